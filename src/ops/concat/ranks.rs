//! The order of inputs that have no coordinate to be sorted by.

use std::collections::{BTreeSet, HashMap};

use zarr_convert_kernels::error::{Error, Result};

use super::label::Label;
use super::{Axes, JoinedInput, VARIABLE_FIELD};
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
        let is_unlabelled = inputs.iter().any(|input| matches!(input.labels[..], [Label::Place(..), ..]));
        match axes.dimension.as_ref().filter(|_| self.is_uneven && is_unlabelled) {
            Some(name) => Err(Error::data(format!(
                "some values of the pattern's fields have more inputs than others, and no coordinate says where along {name:?} they belong; write {{{name}}} in the pattern"
            ))),
            None => Ok(()),
        }
    }
}
