//! Takes a region of a dataset. This is the one place that updates the grid's metadata to match.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::alpha;
use crate::conventions::{TakenRegion, bands, follow_selection, geo, roles, structure};
use crate::dataset::{ARRAY, Dataset, GridCut, Variable};
use crate::expr::{Graph, Pick};
use crate::store::{ancestors, split};

/// Cuts a dataset. `picks` has an entry for each of the dataset's variables, in their order.
pub(crate) fn take(graph: &mut Graph, dataset: &Dataset, picks: &[Vec<Pick>]) -> Result<Dataset> {
    take_blocks(graph, dataset, picks, [0.0; 2])
}

/// Cuts a dataset like [`take`], where the picks are the first pixels of blocks, whose centres lie `offset` further
/// along y and x.
pub(crate) fn take_blocks(
    graph: &mut Graph,
    dataset: &Dataset,
    picks: &[Vec<Pick>],
    offset: [f64; 2],
) -> Result<Dataset> {
    let mut cuts = cuts(dataset, picks);
    cuts.values_mut().for_each(|cut| cut.offset = offset);
    let mut taken = dataset.clone();
    for (((path, variable), picks), slot) in dataset.variables.iter().zip(picks).zip(taken.variables.values_mut()) {
        geo::check_cut(variable, picks)?;
        let of_group = || cuts.get(split(path).0).copied().filter(|_| variable.dims.len() < 2);
        let cut = variable.grid_cut(picks).map(|cut| GridCut { offset, ..cut }).or_else(of_group);
        let mut part = take_variable(graph, variable, picks, cut)?;
        for (dim, pick) in variable.dims.iter().zip(picks).filter(|_| variable.is_data() && !dataset.is_array()) {
            // The coordinate of a dropped dimension becomes a scalar, which is a coordinate only if it is named as one.
            if let (Pick::At(_), Some(name)) = (pick, &dim.name)
                && dataset.coordinate(path, dim)?.is_some()
            {
                roles::add_coordinate(&mut part.attributes, name);
            }
        }
        *slot = Arc::new(part);
    }
    alpha::keep_as_masks(graph, (dataset, picks), &mut taken)?;
    let region = TakenRegion { dataset, picks, cuts: &cuts };
    for (folder, group) in &mut taken.groups {
        follow_selection(Arc::make_mut(group), folder, &region)?;
    }
    let dims = dataset.variables.values().zip(picks).flat_map(|(variable, picks)| variable.dims.iter().zip(picks));
    let changed = dims.filter(|(dim, pick)| **pick != Pick::all(dim.len)).filter_map(|(dim, _)| dim.name.as_deref());
    let changed = changed.collect();
    match taken.variables.get_mut(ARRAY) {
        // One array's values are right without its geometry or mesh.
        Some(array) if first_indexed(dataset, &changed).is_some() => {
            structure::drop_references(&mut Arc::make_mut(array).attributes)
        }
        Some(_) => {}
        None => check_structure(dataset, &changed)?,
    }
    Ok(taken)
}

/// What is taken of the map at each path. A group's transforms, and its grid mappings', describe the first map in or
/// below it, which in a pyramid is at full size.
fn cuts<'a>(dataset: &'a Dataset, picks: &[Vec<Pick>]) -> HashMap<&'a str, GridCut> {
    let mut variables = Vec::from_iter(dataset.variables.iter().zip(picks));
    variables.sort_by_key(|((_, variable), _)| (variable.is_scaled(), !variable.is_data()));
    let mut cuts = HashMap::new();
    for ((path, variable), picks) in variables {
        if let Some(cut) = variable.grid_cut(picks).filter(|_| variable.is_on_map()) {
            for folder in ancestors(path) {
                cuts.entry(folder).or_insert(cut);
            }
        }
    }
    cuts
}

/// The first variable that holds positions along one of these dimensions as its values, and that dimension.
fn first_indexed<'a>(dataset: &'a Dataset, dimensions: &HashSet<&str>) -> Option<(&'a Variable, &'a str)> {
    dataset.variables.iter().find_map(|(path, variable)| {
        let indexed = structure::indexed_dimensions(dataset, path);
        Some((&**variable, indexed.into_iter().find(|name| dimensions.contains(name))?))
    })
}

/// Refuses to cut a dimension whose positions a geometry, a mesh or a ragged array holds as values.
pub(crate) fn check_structure(dataset: &Dataset, cut: &HashSet<&str>) -> Result<()> {
    let Some((variable, name)) = first_indexed(dataset, cut) else { return Ok(()) };
    let why = format!("{} refers to positions along {name:?}, which a selection would make wrong", variable.subject);
    Err(Error::usage(format!("{why}; give one array as IN to cut it without that structure")))
}

/// Cuts one variable. `cut` is what is taken of the map that the variable's transforms describe, if it has any.
pub(crate) fn take_variable(
    graph: &mut Graph,
    variable: &Variable,
    picks: &[Pick],
    cut: Option<GridCut>,
) -> Result<Variable> {
    let kept = variable.dims.iter().zip(picks).filter_map(|(dim, pick)| match *pick {
        Pick::At(_) => None,
        Pick::Slice { map, len } => Some(dim.along(map, len)),
    });
    let mut part = Variable { node: graph.take(&variable.node, picks)?, dims: kept.collect(), ..variable.clone() };
    let is_cut = |axis: usize| picks[axis] != Pick::all(variable.dims[axis].len);
    bands::follow(&mut part, &variable.dims, |axis| is_cut(axis).then(|| bands::positions(picks[axis])));
    if let Some(cut) = cut {
        part.georeference.cut(cut).map_err(|error| error.at(&variable.subject))?;
    }
    Ok(part)
}
