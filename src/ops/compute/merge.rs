//! Puts named results into one group.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{multiscales, ome, roles};
use crate::dataset::{ARRAY, Dataset, Notation, Provenance, Role, Variable, VariablePath};
use crate::ops::coordinates::compare;
use crate::ops::{Meeting, Placement, align};
use crate::source::Sources;
use crate::zarr::Group;

/// A group of the results and then their coordinates, beside the variables of the `kept` groups that no result replaces. Unless the results are only printed, they must agree on every
/// dimension and coordinate, or the group would not open or would misplace one.
pub(super) fn merge(
    sources: &Sources,
    results: &[(Option<&str>, Dataset)],
    kept: &[Dataset],
    is_printed: bool,
) -> Result<Dataset> {
    let clash = |name: &str| {
        Error::usage(format!(
            "the results differ along {name:?}, so they cannot share a group; compute them in separate runs, or put maps on one grid with --resample"
        ))
    };
    let first = &results[0].1;
    let (mut merged, mut lengths) = (Dataset::new(first.location.clone(), first.format), HashMap::new());
    for (name, result) in results {
        let array = &result.variables[ARRAY];
        for dim in array.dims.iter().filter(|_| !is_printed) {
            if let Some(name) = dim.name.as_ref().filter(|&name| *lengths.entry(name).or_insert(dim.len) != dim.len) {
                return Err(clash(name));
            }
        }
        merged.variables.insert(name.map_or(VariablePath::Array, VariablePath::member), array.clone());
    }
    let is_replaced = |path: &VariablePath| results.iter().any(|(name, _)| *name == Some(&**path));
    let mut beside = Vec::new();
    for (path, variable) in kept.iter().flat_map(|group| &group.variables) {
        if is_replaced(path) && !matches!(variable.role, Role::Coordinate | Role::Bounds | Role::GridMapping) {
            continue;
        }
        for dim in variable.dims.iter().filter(|_| !is_printed && !path.contains('/')) {
            if let Some(name) = dim.name.as_ref().filter(|&name| *lengths.entry(name).or_insert(dim.len) != dim.len) {
                let why =
                    format!("--var keeps {}, which has another length along {name:?} than a result", variable.subject);
                return Err(Error::usage(format!("{why}; --each computes on every variable")));
            }
        }
        if !variable.is_data() {
            beside.push((path, variable));
        } else if merged.variables.insert(path.clone(), variable.clone()).is_some() {
            return Err(Error::usage(format!("--var keeps {path:?} of two inputs; name one of them with -i")));
        }
    }
    let of_results = results.iter().flat_map(|(_, result)| &result.variables).filter(|(path, _)| !path.is_array());
    for (name, coordinate) in beside.into_iter().chain(of_results) {
        let known = merged.variables.entry(name.clone()).or_insert_with(|| coordinate.clone());
        if is_printed || Arc::ptr_eq(known, coordinate) || (!known.is_data() && is_computed_alike(known, coordinate)) {
            continue;
        }
        if known.is_data() {
            return Err(Error::usage(format!("{name:?} is the name of a coordinate; give the result another")));
        }
        if !is_same(sources, known, coordinate)? {
            return Err(clash(name));
        }
    }
    if let Some(base) = kept.first() {
        let groups = BTreeMap::from_iter(kept.iter().rev().flat_map(|own| own.groups.clone()));
        return Ok(Dataset { variables: merged.variables, groups, ..base.clone() });
    }
    let (mut attributes, is_consolidated) =
        first.groups.get("").map(|group| (group.attributes.clone(), group.is_consolidated)).unwrap_or_default();
    ome::drop_all(&mut attributes);
    multiscales::drop_all(&mut attributes);
    roles::retain_coordinates(&mut attributes, |name| merged.member(name).is_some_and(|found| !found.is_data()));
    let root = Group { path: String::new(), format: first.format, attributes, is_consolidated };
    merged.groups.insert(String::new(), Arc::new(root));
    Ok(merged)
}

/// Whether two coordinates are the same computation, as the means of one coordinate's blocks are.
fn is_computed_alike(one: &Variable, other: &Variable) -> bool {
    one.provenance == Provenance::Computed && one.node == other.node
}

/// Whether two coordinates agree. Grid mappings are compared by what they state, and other coordinates by their values.
fn is_same(sources: &Sources, one: &Variable, other: &Variable) -> Result<bool> {
    if one.georeference.crs.is_none() || other.georeference.crs.is_none() {
        return compare::agree(sources, one, other);
    }
    // A result that has lost a dimension of the map keeps the whole map's transform, so only the transforms of
    // different inputs are compared.
    let is_moved = match [one, other].map(|mapping| mapping.georeference.affine_in(Notation::Gdal)) {
        [Some(own), Some(theirs)] => own != theirs && !compare::are_one_array(sources, one, other),
        _ => false,
    };
    let [own, theirs] = [one, other].map(|mapping| Placement::of_crs(mapping.georeference.crs.clone()));
    Ok(align(&own, &theirs, Meeting::WHOLE).is_ok() && !is_moved)
}
