//! Gives a dataset the dimension names of another, and its positions in another order.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::cf::axes;
use crate::conventions::{bands, georeference, ome};
use crate::dataset::{AxisKind, Dataset, Georeference, Variable};
use crate::expr::{AxisDirection, AxisId, AxisMap, LabelOrder, Node, Pick, Source, axis_of};
use crate::ops::selection::by_label;
use crate::ops::selection::take::{check_structure, take};
use crate::ops::{Context, Rename};
use crate::region::Coords;

/// The dataset with dimensions renamed, and their coordinates with them. A name that it has already is not given again.
pub(crate) fn renamed(dataset: Dataset, mut names: IndexMap<String, String>) -> Result<Dataset> {
    let has = |name: &str| {
        dataset.variables.iter().any(|(path, own)| **path == *name || own.dimension_names().any(|own| own == name))
    };
    names.retain(|old, new| has(old) && !has(new));
    if names.is_empty() {
        return Ok(dataset);
    }
    let unselected = dataset.unselected.as_deref().map(|whole| renamed(whole.clone(), names.clone()).map(Arc::new));
    Ok(Dataset { unselected: unselected.transpose()?, ..Rename(names).renamed(&dataset)? })
}

/// The dataset with each dimension called as `model` calls the axis of that kind in the same variable.
pub(crate) fn renamed_like(dataset: Dataset, model: &Dataset) -> Result<Dataset> {
    let mut names = IndexMap::new();
    for (path, variable) in &dataset.variables {
        let Some(theirs) = model.variables.get(path) else { continue };
        let unmatched = |dataset: &Dataset, own: &Variable, other: &Variable| {
            let dims = own.dims.iter().filter(|dim| other.dims.iter().all(|other| other.name != dim.name));
            Vec::from_iter(dims.filter_map(|dim| Some((dim.name.clone()?, axes::identity(dataset, path, dim)))))
        };
        let candidates = unmatched(model, theirs, variable);
        for (name, identity) in unmatched(&dataset, variable, theirs) {
            let mut same = candidates.iter().filter(|(_, other)| identity.may_be(other));
            if let (Some((new, _)), None) = (same.next(), same.next()) {
                names.insert(name, new.clone());
            }
        }
    }
    renamed(dataset, names)
}

/// The name of the dataset's one dimension of times, if `name` is a usual name for such a dimension.
pub(crate) fn only_time_dimension(dataset: &Dataset, name: &str) -> Option<String> {
    let all = dataset.data_variables().flat_map(|(path, variable)| variable.dims.iter().map(move |dim| (path, dim)));
    let times =
        all.filter(|(path, dim)| matches!(dataset.coordinate(path, dim), Ok(Some(own)) if own.time_units().is_some()));
    let mut names = times.filter_map(|(_, dim)| dim.name.as_ref());
    let first = names.next().filter(|_| axes::by_name(&name.to_lowercase()) == Some(AxisDirection::Time))?;
    names.all(|other| other == first).then(|| first.clone())
}

/// The lists of positions that have been put over an input's sources.
pub(crate) struct Reordering {
    /// The shape of each source that the input had before.
    shapes: Vec<Coords>,
    lists: Vec<(Node, AxisId, Arc<[u64]>)>,
}

fn shapes(context: &Context) -> Vec<Coords> {
    context.sources.iter().map(|source| source.layout().shape[..].into()).collect()
}

impl Reordering {
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// Adds the same sources, under the same numbers, to the context of the input once that has been opened again.
    pub fn repeat(&self, context: &mut Context) -> Result<()> {
        let Some(first) = context.sources.first().filter(|_| self.shapes.starts_with(&shapes(context))).cloned() else {
            return Err(Error::data("one of the inputs has changed during the run"));
        };
        // Sources that preparing the input added are not read again, and only their numbers are kept.
        let opened = context.sources.len();
        context.sources.resize(self.shapes.len(), first.clone());
        for (node, axis, positions) in &self.lists {
            match node {
                Node::Load { source: Source::Input(number), .. } if (opened..self.shapes.len()).contains(number) => {
                    context.sources.push(first.clone())
                }
                _ => drop(by_label::indexed(context, node, *axis, &positions[..])?),
            }
        }
        Ok(())
    }
}

/// The dataset with each dimension of each variable in the order that `orders` gives.
pub(crate) fn reordered(
    context: &mut Context,
    mut dataset: Dataset,
    orders: &[Vec<LabelOrder>],
) -> Result<(Dataset, Reordering)> {
    if orders.iter().flatten().any(|order| *order == LabelOrder::Reversed) {
        let picks = |(variable, orders): (&Arc<Variable>, &Vec<LabelOrder>)| {
            let pick = |(len, order): (u64, &LabelOrder)| match order {
                LabelOrder::Reversed => Pick::Slice { map: AxisMap::reversed(len), len },
                _ => Pick::all(len),
            };
            variable.shape().into_iter().zip(orders).map(pick).collect()
        };
        let picks = Vec::from_iter(dataset.variables.values().zip(orders).map(picks));
        dataset = take(&mut context.graph, &dataset, &picks)?;
    }
    let (mut reordering, mut listed, mut channels, mut is_map_listed) =
        (Reordering { shapes: shapes(context), lists: Vec::new() }, Vec::new(), IndexMap::new(), false);
    for (variable, orders) in dataset.variables.values_mut().zip(orders) {
        for (axis, order) in orders.iter().enumerate() {
            let LabelOrder::Listed(positions) = order else { continue };
            let (variable, along) = (Arc::make_mut(variable), axis_of(axis, orders.len()));
            is_map_listed |= variable.dims[axis].axis.is_on_map() && variable.is_on_map();
            if positions.iter().copied().eq(0..variable.dims[axis].len) {
                continue;
            }
            reordering.lists.push((variable.node.clone(), along, positions.clone()));
            variable.node = by_label::indexed(context, &variable.node, along, &positions[..])?;
            let image = variable.image_path().map(str::to_owned);
            let dims = variable.dims.clone();
            bands::follow(variable, &dims, |own| (own == axis).then(|| positions.to_vec()));
            let dim = &mut variable.dims[axis];
            dim.len = positions.len() as u64;
            dim.axis.labels = positions.iter().map_while(|&at| dim.axis.labels.get(at as usize).cloned()).collect();
            channels.extend(image.filter(|_| dim.axis.kind == AxisKind::Channel).map(|image| (image, positions)));
            listed.extend(dim.name.clone());
        }
    }
    check_structure(&dataset, &listed.iter().map(String::as_str).collect())?;
    let is_array = dataset.is_array();
    for (image, positions) in channels {
        if let Some(group) = dataset.groups.get_mut(if is_array { "" } else { image.as_str() }) {
            ome::pick_channels(&mut Arc::make_mut(group).attributes, positions);
        }
    }
    // The coordinates say where the columns now lie.
    if is_map_listed {
        for variable in dataset.variables.values_mut() {
            Arc::make_mut(variable).georeference.drop_transforms();
        }
        for group in dataset.groups.values_mut() {
            georeference::change_group(&mut Arc::make_mut(group).attributes, Georeference::drop_transforms);
        }
    }
    Ok((dataset, reordering))
}
