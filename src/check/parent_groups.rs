//! Refuses an output that would leave the groups above it wrong or invalid.

use zarr_convert_kernels::error::{Error, Result};

use super::pyramid;
use crate::dataset::{ARRAY, Dataset, USUAL_GRID_MAPPINGS, Variable, VariablePath};
use crate::ops::{Context, Meeting, Mismatch, Placement, agree, align};
use crate::source;
use crate::zarr::{Document, ParentGroup};

/// Checks `dataset` against `parents`, the groups that it is written into, innermost first.
pub(super) fn check(context: &mut Context, dataset: &Dataset, parents: &[ParentGroup]) -> Result<()> {
    for parent in parents {
        pyramid::check_image(context, dataset, parent)?;
        pyramid::check_map(dataset, parent)?;
    }
    let Some(parent) = parents.first() else { return Ok(()) };
    if parent.is_nczarr {
        let why = format!("{} has netCDF-C's own list of its arrays and dimensions", parent.location);
        if Document::read(&parent.location.join(&parent.path))?.is_some() {
            return Err(Error::usage(format!("{why}, which replacing one would make wrong; convert the whole group")));
        }
        context.warn(format!("{why}, so netCDF-C will not show the new one"));
    }
    match dataset.variables.get(ARRAY) {
        Some(array) if !parent.path.contains('/') => check_coordinates(context, dataset, array, parent),
        _ => Ok(()),
    }
}

/// Checks an array against the coordinates and CRS of the group that it joins, because they will describe it.
fn check_coordinates(context: &mut Context, dataset: &Dataset, array: &Variable, parent: &ParentGroup) -> Result<()> {
    let group = &parent.location;
    if array.dims.iter().any(|dim| dim.name.is_none()) {
        context.warn(format!("the result has a dimension with no name, so xarray will not open the group {group}"));
    }
    let mut members = Dataset::new(group.clone(), dataset.format);
    for dim in &array.dims {
        let Some(dimension) = dim.name.as_deref().filter(|&dimension| dimension != parent.path) else { continue };
        source::open_member(&mut context.sources, &mut members, group, dimension, &[]);
        let Some(theirs) = members.get(&VariablePath::member(dimension))? else { continue };
        let agrees = match dataset.coordinate(ARRAY, dim)? {
            Some(own) => agree(&context.sources, theirs, own)?,
            None => theirs.shape() == [dim.len],
        };
        if !agrees {
            let why = format!("the result's coordinates along {dimension:?} are not those of the group {group}");
            return Err(Error::usage(format!(
                "{why}, so xarray would misplace it or could no longer open the group; write it elsewhere"
            )));
        }
    }
    let Some(own) = dataset.grid(ARRAY).crs.map(|crs| Placement::of_crs(Some(crs))) else { return Ok(()) };
    for name in array.georeference.mapping.as_deref().into_iter().chain(USUAL_GRID_MAPPINGS) {
        source::open_member(&mut context.sources, &mut members, group, name, &[]);
        let theirs = Placement::of_crs(members.grid(&VariablePath::member(name)).crs);
        if let Err(Mismatch::Crs([own, theirs])) = align(&own, &theirs, Meeting::WHOLE) {
            return Err(Error::usage(format!(
                "the result has the CRS {own}, and the group {group} has {theirs}; write it elsewhere"
            )));
        }
    }
    Ok(())
}
