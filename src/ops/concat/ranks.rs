//! The order of inputs that have no coordinate to be sorted by.

use std::collections::{BTreeSet, HashMap, HashSet};

use zarr_convert_kernels::error::{Error, Result};

use super::label::{Label, Labels, SortedLabels};
use super::{Axes, JoinedInput, VARIABLE_FIELD, pyramid};
use crate::source::pattern::Match;

/// Each input's rank along the joined dimension. Inputs of different cells or variables lie side by side if they have
/// the same rank.
pub(super) struct InputRanks {
    pub of_inputs: Vec<usize>,
    /// True if nothing but the order given decides, and some cells or variables have more inputs than others.
    is_uneven: bool,
}

impl InputRanks {
    /// Ranks the inputs. `from_names` has each field's label for each input, and `cells` each input's cell.
    pub fn of(axes: &Axes, fields: &[String], matches: &[Match], from_names: &[Vec<Label>], cells: &[u64]) -> Self {
        let place = |name: &str| fields.iter().position(|field| field == name);
        if let Some(labels) = axes.dimension.as_deref().and_then(place).map(|field| &from_names[field]) {
            let distinct = Vec::from_iter(BTreeSet::from_iter(labels));
            let of_inputs = labels.iter().map(|label| distinct.partition_point(|known| *known < label)).collect();
            return Self { of_inputs, is_uneven: false };
        }
        let (mut counts, mut of_inputs) = (HashMap::new(), Vec::new());
        for (found, cell) in matches.iter().zip(cells) {
            let count = counts.entry((cell, place(VARIABLE_FIELD).map(|field| &found.values[field]))).or_insert(0);
            of_inputs.push(*count);
            *count += 1;
        }
        Self { of_inputs, is_uneven: counts.values().min() != counts.values().max() }
    }

    /// Refuses uneven inputs that have no labels, because nothing then says which positions are missing.
    pub fn check(&self, axes: &Axes, inputs: &[JoinedInput]) -> Result<()> {
        let is_unlabelled = inputs.iter().any(|input| input.labels.are_places() && input.labels.len() > 0);
        match axes.dimension.as_ref().filter(|_| self.is_uneven && is_unlabelled) {
            Some(name) => Err(Error::data(format!(
                "some values of the pattern's fields have more inputs than others, and no coordinate says where along {name:?} they belong; write {{{name}}} in the pattern"
            ))),
            None => Ok(()),
        }
    }
}

/// Settles whether labels that no flag has asked for put the inputs in order: an auxiliary time, recorded labels or an
/// image's positions. If they do not, the inputs go by their names or their ranks.
pub(super) fn settle_labels(axes: &mut Axes, inputs: &mut [JoinedInput]) -> Result<()> {
    let spaced = Vec::from_iter(inputs.iter().filter_map(|input| match input.labels.labels {
        Labels::Spaced { start, step, .. } => Some((input, start, step)),
        _ => None,
    }));
    let mut are_placed = true;
    if let Some(&(first, origin, size)) = spaced.first() {
        for &(other, _, step) in &spaced {
            pyramid::check_steps([&first.location, &other.location], axes.name(), [size, step])?;
        }
        // An image that does not say where it lies starts at 0.
        let mut at_zero = spaced.iter().filter(|(_, start, _)| *start == 0.0).map(|(input, ..)| input);
        let mut owners = HashSet::new();
        are_placed = at_zero.all(|input| owners.insert((input.cell, &input.variable)))
            && spaced.iter().any(|&(_, start, _)| start != origin);
    }
    let is_optional = |input: &JoinedInput| axes.is_auxiliary || !matches!(input.labels.labels, Labels::Read(..));
    let are_labelled = are_placed
        && (spaced.is_empty() || spaced.len() == inputs.len())
        && inputs.iter().all(|input| !input.labels.are_places());
    if are_labelled || !inputs.iter().all(is_optional) {
        return Ok(());
    }
    (axes.sorted_by, axes.is_auxiliary) = (None, false);
    let are_planes = inputs.iter().all(|input| input.labels.len() == 1);
    for input in inputs.iter_mut().filter(|_| axes.dimension.is_some()) {
        input.labels = match input.name_label.clone().filter(|_| are_planes) {
            Some(label) => SortedLabels::new(Labels::Listed([label].into()))?,
            None => SortedLabels::places(input.rank, input.labels.len()),
        };
    }
    Ok(())
}
