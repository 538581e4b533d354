//! Puts listed positions first along a dimension, so that a slice can take them.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use super::find::Found;
use super::longitude;
use crate::conventions::{bands, georeference, ome};
use crate::dataset::{AxisKind, Dataset, Georeference};
use crate::expr::{AxisId, AxisMap, Index, Node, Source, axis_of, derived};
use crate::ops::Context;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::selection::take::check_structure;
use crate::source::Indexed;
use crate::store::{ancestors, split};

/// The positions listed along one axis of a variable. `place` is the variable's index in the dataset.
pub(super) struct Listed {
    pub place: usize,
    pub axis: usize,
    pub found: Arc<Found>,
}

/// `node` with `positions` along an axis.
pub(crate) fn indexed(
    context: &mut Context,
    node: &Node,
    along: AxisId,
    positions: impl IntoIterator<Item: Borrow<u64>>,
) -> Result<Node> {
    at_positions(context, node, along, &Arc::new(positions.into_iter().map(|position| *position.borrow()).collect()))
}

fn at_positions(context: &mut Context, node: &Node, along: AxisId, positions: &Arc<PackedInts>) -> Result<Node> {
    let Context { graph, sources, .. } = context;
    let mut replace = |node: &Node| {
        let Node::Load { source: Source::Input(source), view, dtype } = node else { return None };
        let own = view.iter().position(|index| matches!(index, Index::Along(axis, _) if *axis == along))?;
        let (Index::Along(_, map), mut view) = (view[own], view.clone()) else { return None };
        view[own] = Index::Along(along, AxisMap::IDENTITY);
        let positions = derived::mapped(positions, map);
        sources.push(Arc::new(Indexed::new(sources[*source].clone(), own, positions)));
        Some(Node::Load { source: Source::Input(sources.len() - 1), view, dtype: *dtype })
    };
    let root = if graph.has_derived() { Some(graph.add(node.clone())) } else { None };
    if let Some(root) = root.filter(|&root| graph.combines_elements(root)) {
        return derived::taken(graph, root, along, positions).map(|id| graph.node(id).clone());
    }
    if let Node::Load { .. } = node {
        return Ok(replace(node).unwrap_or_else(|| node.clone()));
    }
    let root = graph.add(node.clone());
    graph.rewrite(root, true, |_, node| Ok(replace(node))).map(|id| graph.node(id).clone())
}

/// How far the map's transform moves along x. `None` if no transform describes the listed positions.
fn grid_shift(context: &Context, dataset: &Dataset, listed: &Listed) -> Result<Option<f64>> {
    let Some((path, variable)) = dataset.variables.get_index(listed.place) else { return Ok(None) };
    let labels = CoordinateLabels::along(&context.sources, dataset, path, &variable.dims[listed.axis])?;
    let (Some(west), Some(CoordinateLabels::Numbers(numbers))) = (listed.found.west, labels) else { return Ok(None) };
    let old = Vec::from_iter(numbers.values.iter().map(|value| value.to_f64()));
    let new = |position: u64| old[position as usize] + longitude::shift(old[position as usize], west);
    let step = (old[old.len() - 1] - old[0]) / (old.len() - 1).max(1) as f64;
    let distance = new(listed.found.positions.at(0)) - old[0];
    let is_even = listed
        .found
        .positions
        .positions()
        .zip(&old)
        .all(|(position, old)| (new(position) - old - distance).abs() <= step / 100.0);
    Ok(is_even.then_some(distance))
}

pub(super) fn reorder(context: &mut Context, dataset: &Dataset, all: &[Listed]) -> Result<Dataset> {
    let (mut result, mut cut) = (dataset.clone(), HashSet::new());
    // For each folder, how far its transforms move along x, or `None` if they are dropped.
    let mut grids: HashMap<&str, Option<f64>> = HashMap::new();
    let (mut channels, mut longitudes, mut padded) = (HashMap::new(), HashMap::new(), HashMap::new());
    for listed @ Listed { place, axis, found } in all {
        let Some((path, old)) = dataset.variables.get_index(*place) else { continue };
        let (dim, variable) = (&old.dims[*axis], Arc::make_mut(&mut result.variables[*place]));
        let has_coordinate = dataset.coordinate(path, dim)?.is_some();
        let is_on_map = dim.axis.is_on_map() && old.is_on_map();
        let shift = if is_on_map { grid_shift(context, dataset, listed)? } else { None };
        let is_placed = dim.axis.spacing.is_some()
            || (is_on_map && !has_coordinate && shift.is_none() && dataset.grid(path).transform.is_some());
        if is_placed || (dim.is_scaled() && dim.axis.kind != AxisKind::Channel && is_on_map) {
            let why = "--sel: its metadata can describe only evenly spaced positions, and these are not";
            return Err(Error::usage(why).at(&old.subject));
        }
        if is_on_map {
            for folder in ancestors(split(path).0) {
                grids.entry(folder).and_modify(|known| *known = known.and(shift)).or_insert(shift);
            }
        }
        // The dimension keeps its length, so that the slice updates the transform, the shape and the box.
        // The bands that make a picture transparent stay until then too, as the slice makes a mask of them.
        let transparency = bands::Transparency::of(old).filter(|own| own.axis == *axis);
        let lacking = transparency.map_or(Vec::new(), |own| own.lacking(&Vec::from_iter(found.positions.positions())));
        let positions: &Arc<PackedInts> =
            padded.entry((Arc::as_ptr(found), dim.len, lacking.clone())).or_insert_with(|| {
                let count = found.positions.len();
                let added = |i: usize| lacking.get(i.checked_sub(count)?).map(|&band| band.into());
                let position = |i: usize| added(i).or(found.positions.get(i.min(count - 1)));
                Arc::new((0..(count + lacking.len()).max(dim.len as usize)).map(position).collect())
            });
        bands::follow(variable, &old.dims, |own| (own == *axis).then(|| Vec::from_iter(positions.positions())));
        variable.node = at_positions(context, &variable.node, axis_of(*axis, old.dims.len()), positions)?;
        variable.dims[*axis].len = positions.len() as u64;
        variable.dims[*axis].axis.labels =
            positions.positions().map_while(|position| dim.axis.labels.get(position as usize).cloned()).collect();
        cut.extend(dim.name.as_deref());
        if let Some(image) = old.image_path().filter(|_| dim.axis.kind == AxisKind::Channel && !dataset.is_array()) {
            channels.insert(image, found);
        }
        if let Some(west) = found.west.filter(|_| old.dims.len() == 1 && (dim.name.as_deref() == Some(split(path).1))) {
            longitudes.insert(path, west);
        }
    }
    if !dataset.is_array() {
        check_structure(dataset, &cut)?;
    }
    for (path, west) in longitudes {
        longitude::rewrite(context, &mut result, path, west)?;
    }
    let follow = |georeference: &mut Georeference, folder: &str| match grids.get(folder) {
        Some(&Some(distance)) => georeference.shift_x(distance),
        Some(None) => {
            georeference.drop_transforms();
            Ok(())
        }
        None => Ok(()),
    };
    for (path, variable) in &mut result.variables {
        if variable.dims.is_empty() || variable.dimension_names().any(|name| cut.contains(name)) {
            follow(&mut Arc::make_mut(variable).georeference, split(path).0)?;
        }
    }
    for (path, group) in &mut result.groups {
        let attributes = &mut Arc::make_mut(group).attributes;
        georeference::change_group(attributes, |georeference| follow(georeference, path))?;
        if let Some(found) = channels.get(path.as_str()) {
            ome::pick_channels(attributes, &Vec::from_iter(found.positions.positions()));
        }
    }
    Ok(result)
}
