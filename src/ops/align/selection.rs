//! Makes a selection take the same places of every operand, whatever each calls its axes and however it orders them.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use zarr_convert_kernels::error::{Error, Result, printable};

use super::arrange;
use super::labels::LabelSource;
use super::stored::StoredValues;
use crate::conventions::cf::axes;
use crate::conventions::roles;
use crate::dataset::{Dataset, Dimension, VariablePath};
use crate::expr::{AxisDirection, AxisMap, LabelOrder, Pick};
use crate::ops::Context;
use crate::ops::selection::take::take_variable;

/// The dimensions that a selection cuts, by name, each with the number of the first dataset that has it.
pub(crate) struct SharedAxes {
    leaders: IndexMap<String, usize>,
    /// For each dataset, the names that it has been given, and its own.
    renamed: Vec<IndexMap<String, String>>,
}

/// The dimensions of a dataset's variables, those of data at full size first.
fn dimensions(dataset: &Dataset) -> impl Iterator<Item = (&VariablePath, &Dimension)> {
    let all = dataset.data_variables().filter(|(_, variable)| !variable.is_scaled()).chain(dataset.members());
    all.flat_map(|(path, variable)| variable.dims.iter().map(move |dim| (path, dim)))
}

fn find<'a>(dataset: &'a Dataset, name: &str) -> Option<(&'a VariablePath, &'a Dimension)> {
    dimensions(dataset).find(|(_, dim)| dim.name.as_deref() == Some(name))
}

fn has_position(dataset: &Dataset, name: &str) -> bool {
    find(dataset, name).is_some_and(|(_, dim)| dim.axis.has_position)
}

/// The names of the dimensions that `picks` cuts, with what it takes in the first dataset that has each.
pub(crate) fn cut_dimensions(datasets: &[Dataset], picks: &[Vec<Vec<Pick>>]) -> IndexMap<String, Pick> {
    let mut cut = IndexMap::new();
    for (dataset, picks) in datasets.iter().zip(picks) {
        for (variable, picks) in
            dataset.variables.values().zip(picks).filter(|(own, _)| own.is_data() && !own.is_scaled())
        {
            for (dim, &pick) in variable.dims.iter().zip(picks).filter(|(dim, pick)| **pick != Pick::all(dim.len)) {
                if let Some(name) = &dim.name {
                    cut.entry(name.clone()).or_insert(pick);
                }
            }
        }
    }
    cut
}

impl SharedAxes {
    /// Gives each of `names` to the axis of that kind in every dataset that calls it otherwise.
    pub fn new<'a>(datasets: &mut [Dataset], names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let leader = |name: &str| Some((name.to_owned(), datasets.iter().position(|own| find(own, name).is_some())?));
        let leaders = IndexMap::<String, usize>::from_iter(names.into_iter().filter_map(leader));
        let mut renamed = Vec::new();
        for n in 0..datasets.len() {
            let (dataset, mut names) = (&datasets[n], IndexMap::new());
            for (name, &leader) in leaders.iter().filter(|(name, _)| find(dataset, name).is_none()) {
                let Some((path, dim)) = find(&datasets[leader], name) else { continue };
                let wanted = axes::identity(&datasets[leader], path, dim);
                let same = dimensions(dataset).filter(|(path, dim)| axes::identity(dataset, path, dim).may_be(&wanted));
                let same = IndexSet::<&String>::from_iter(same.filter_map(|(_, dim)| dim.name.as_ref()));
                if let [own] = Vec::from_iter(same)[..]
                    && !leaders.contains_key(own)
                    && dataset.member(name).is_none()
                {
                    names.insert(own.clone(), name.clone());
                }
            }
            renamed.push(names.iter().map(|(own, given)| (given.clone(), own.clone())).collect());
            if !names.is_empty() {
                datasets[n] = arrange::renamed(dataset.clone(), names)?;
            }
        }
        Ok(Self { leaders, renamed })
    }

    /// Puts every dataset in the leader's order along the dimensions that are `cut` by position.
    pub fn match_orders(
        &self,
        context: &mut Context,
        datasets: &mut [Dataset],
        cut: &IndexMap<String, Pick>,
    ) -> Result<()> {
        for (name, &leader, &pick) in cut.iter().filter_map(|(name, pick)| Some((name, self.leaders.get(name)?, pick)))
        {
            let mut leading = None;
            for n in (0..datasets.len()).filter(|&n| n != leader) {
                let source = |dataset: &Dataset| match find(dataset, name) {
                    Some((path, dim)) if dim.len > 1 => {
                        Ok(LabelSource::of(&context.sources, dataset, path, dim)?.map(|labels| (labels, dim.len)))
                    }
                    _ => Ok::<_, Error>(None),
                };
                let (Some((one, len)), Some((other, their_len))) = (source(&datasets[leader])?, source(&datasets[n])?)
                else {
                    continue;
                };
                if one.is_one_grid(&other) {
                    continue;
                }
                let (one, other) =
                    (if let Some(known) = &leading { known } else { &*leading.insert(one.read()?) }, other.read()?);
                let order = one.order_in((AxisMap::IDENTITY, len), &other, (AxisMap::IDENTITY, their_len));
                let order = order.filter(|_| len == their_len || one.are_names()).unwrap_or(LabelOrder::Same);
                // One position leaves no dimension along which the operands would be compared later.
                if let (Pick::At(start), LabelOrder::Same, Some((path, dim))) =
                    (pick, &order, find(&datasets[leader], name))
                    && !matches!(
                        axes::identity(&datasets[leader], path, dim).direction,
                        None | Some(AxisDirection::Time)
                    )
                    && start < their_len
                    && (dim.axis.spacing.is_none() || [leader, n].iter().all(|&n| has_position(&datasets[n], name)))
                    && one.first_difference(&other, [AxisMap { start, ..AxisMap::IDENTITY }; 2], 1).is_some()
                {
                    let (own, theirs) =
                        (printable(&one.shown(start)).to_string(), printable(&other.shown(start)).to_string());
                    return Err(Error::data(format!(
                        "--select: position {start} of {name:?} is {own} in {} and {theirs} in {}; use --sel, or subscript each operand",
                        datasets[leader].location, datasets[n].location
                    )));
                }
                if order != LabelOrder::Same {
                    let follow = |dim: &Dimension| {
                        if dim.name.as_ref() == Some(name) && dim.len == their_len {
                            order.clone()
                        } else {
                            LabelOrder::Same
                        }
                    };
                    let orders =
                        Vec::from_iter(datasets[n].variables.values().map(|own| own.dims.iter().map(follow).collect()));
                    datasets[n] = arrange::reordered(context, datasets[n].clone(), &orders)?.0;
                }
            }
        }
        Ok(())
    }

    /// Gives every dataset the leader's very numbers where it has nearly those, so that a range of labels that ends on
    /// one of them takes it from all.
    pub fn share_coordinates(&self, context: &mut Context, datasets: &mut [Dataset]) -> Result<()> {
        for (name, &leader) in &self.leaders {
            let Some(own) =
                datasets[leader].member(name).filter(|own| own.cf.is_some() && own.time_units().is_none()).cloned()
            else {
                continue;
            };
            let (stored, mut labels) = (StoredValues::new(&context.sources, name, &own), None);
            for dataset in &mut datasets[..] {
                let found = dataset.variables.get_mut(&VariablePath::member(name));
                let Some(theirs) = found.filter(|theirs| theirs.dims.len() == 1 && theirs.shape() == own.shape())
                else {
                    continue;
                };
                let other = StoredValues::new(&context.sources, name, theirs);
                if stored.is_in_one_array_with(&other) {
                    continue;
                }
                let (one, other) =
                    (if let Some(known) = &labels { known } else { &*labels.insert(stored.read()?) }, other.read()?);
                let all @ (_, len) = (AxisMap::IDENTITY, own.dims[0].len);
                let map = match one.order_in(all, &other, all) {
                    Some(LabelOrder::Same) => AxisMap::IDENTITY,
                    Some(LabelOrder::Reversed) => AxisMap::reversed(len),
                    _ => continue,
                };
                if let (Some(one), Some(other)) = (one.coordinate(), other.coordinate())
                    && one.first_difference(other, [AxisMap::IDENTITY, map], len).is_some()
                {
                    let mut shared = take_variable(&mut context.graph, &own, &[Pick::Slice { map, len }], None)?;
                    if theirs.bounds != own.bounds {
                        roles::drop_bounds(&mut shared);
                    }
                    *theirs = Arc::new(shared);
                }
            }
        }
        Ok(())
    }

    /// The selected datasets with their own names again. Refuses a dimension of which one operand has a single position
    /// left, as that would be broadcast over the others'.
    pub fn restore(self, datasets: Vec<Dataset>) -> Result<Vec<Dataset>> {
        for name in self.leaders.keys() {
            let len = |dataset: &Dataset| find(dataset, name).map_or(0, |(_, dim)| dim.len);
            let is_cut_to_one = |dataset: &&Dataset| {
                len(dataset) == 1 && dataset.unselected.as_deref().is_some_and(|whole| len(whole) > 1)
            };
            if let (Some(short), Some(long)) =
                (datasets.iter().find(is_cut_to_one), datasets.iter().find(|own| len(own) > 1))
            {
                return Err(Error::data(format!(
                    "the selection takes 1 position along {name:?} from {} and {} from {}, so they are not on one grid; \
                     put them on one grid with --like",
                    short.location,
                    len(long),
                    long.location
                )));
            }
        }
        datasets.into_iter().zip(self.renamed).map(|(dataset, names)| arrange::renamed(dataset, names)).collect()
    }
}
