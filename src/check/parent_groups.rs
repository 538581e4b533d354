//! Refuses an output that would leave the groups above it wrong or invalid.

use std::slice;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{multiscales, ome};
use crate::dataset::{ARRAY, Dataset, USUAL_GRID_MAPPINGS, Variable, VariablePath};
use crate::ops::{Context, Meeting, Mismatch, Placement, agree, align};
use crate::source;
use crate::store::{relative, split};
use crate::zarr::{Document, ParentGroup};

/// `parents` are the groups that `dataset` is written into, innermost first.
pub(super) fn check(context: &mut Context, dataset: &Dataset, parents: &[ParentGroup]) -> Result<()> {
    for parent in parents {
        check_image(context, dataset, parent)?;
        check_map_level(dataset, parent)?;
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

/// A group's coordinates and CRS will describe the array that joins it.
fn check_coordinates(context: &mut Context, dataset: &Dataset, array: &Variable, parent: &ParentGroup) -> Result<()> {
    let group = &parent.location;
    if array.dims.iter().any(|dim| dim.name.is_none()) {
        context.warn(format!("the result has a dimension with no name, so xarray will not open the group {group}"));
    }
    let mut members = Dataset::new(group.clone(), dataset.format);
    for dim in &array.dims {
        let Some(dimension) = dim.name.as_deref().filter(|&dimension| dimension != parent.path) else { continue };
        source::open_member(&mut context.sources, &mut members, group, dimension);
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
        source::open_member(&mut context.sources, &mut members, group, name);
        let theirs = Placement::of_crs(members.grid(&VariablePath::member(name)).crs);
        if let Err(Mismatch::Crs([own, theirs])) = align(&own, &theirs, Meeting::WHOLE) {
            return Err(Error::usage(format!(
                "the result has the CRS {own}, and the group {group} has {theirs}; write it elsewhere"
            )));
        }
    }
    Ok(())
}

/// What OME metadata lists must stay what it is: a level of the same shape, type and axes, or an image or a well.
fn check_image(context: &mut Context, dataset: &Dataset, parent: &ParentGroup) -> Result<()> {
    let refuse = |path: &str, what: &str| {
        let (listed, image) = (parent.location.join(path), &parent.location);
        Err(Error::usage(format!(
            "{listed} is {what}, which the OME metadata of {image} depends on; write the result elsewhere, or convert all of {image}"
        )))
    };
    for path in ome::listed_groups(&parent.group) {
        let Some(within) = relative(path, &parent.path) else { continue };
        let is_kept = !dataset.is_array() && dataset.groups.get(within).is_some_and(|group| ome::can_be_listed(group));
        if !is_kept && Document::read(&parent.location.join(path))?.is_some() {
            return refuse(path, "an image or a well");
        }
    }
    for (path, level) in ome::levels(slice::from_ref(&parent.group)) {
        let Some(within) = relative(&path, &parent.path) else { continue };
        let ((folder, name), mut members) = (split(&path), Dataset::new(parent.location.clone(), dataset.format));
        source::open_member(&mut context.sources, &mut members, &parent.location.join(folder), name);
        let new = dataset.members().find_map(|(path, variable)| (**path == *within).then_some(variable));
        let Some(old) = members.member(name) else {
            if new.is_some_and(|new| level.axes.is_empty() || new.dims.len() == level.axes.len()) {
                continue;
            }
            return refuse(&path, &format!("a level with {} axes", level.axes.len()));
        };
        let dtype = |variable: &Variable| variable.cf.as_ref().map(|cf| cf.dtype);
        let has_axes = |new: &Variable| match new.dimension_names().next() {
            Some(_) => level.axes.is_empty() || new.dims.iter().map(|dim| &dim.name).eq(&level.axes),
            None => old.dimension_names().next().is_none(),
        };
        if !new.is_some_and(|new| new.shape() == old.shape() && dtype(new) == dtype(old) && has_axes(new)) {
            let axes = Vec::from_iter(level.axes.iter().flatten());
            return refuse(
                &path,
                &format!(
                    "a level of {} with the shape {:?} and the axes {axes:?}",
                    old.encoding.element.name(),
                    old.shape()
                ),
            );
        }
    }
    Ok(())
}

/// A map in a level of a GeoZarr pyramid must have the shape that the layout gives for it.
fn check_map_level(dataset: &Dataset, parent: &ParentGroup) -> Result<()> {
    let levels = multiscales::levels(&parent.group.attributes);
    let level = multiscales::level_of(&levels, &parent.path);
    let stated = level.and_then(|level| levels[level].entry.get("spatial:shape")?.as_array()?.last_chunk::<2>());
    let Some(stated) = stated else { return Ok(()) };
    for (_, variable) in dataset.data_variables() {
        let Some([y, x]) = variable.plane() else { continue };
        if stated[0] != variable.dims[y].len || stated[1] != variable.dims[x].len {
            let why = format!(
                "this level of the pyramid {} has {} rows and {} columns",
                parent.location, stated[0], stated[1]
            );
            return Err(Error::usage(format!("{why}, and the result has not; write it elsewhere")));
        }
    }
    Ok(())
}
