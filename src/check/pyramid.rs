//! Refuses an output inside a pyramid whose metadata it would make wrong.

use std::slice;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{multiscales, ome};
use crate::dataset::{Dataset, Variable};
use crate::ops::Context;
use crate::source;
use crate::store::{relative, split};
use crate::zarr::{Document, ParentGroup};

/// Refuses to change what OME metadata lists. A level must keep its shape, type and axes, and an image or a well must
/// stay one.
pub(super) fn check_image(context: &mut Context, dataset: &Dataset, parent: &ParentGroup) -> Result<()> {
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
        source::open_member(&mut context.sources, &mut members, &parent.location.join(folder), name, &[]);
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
pub(super) fn check_map(dataset: &Dataset, parent: &ParentGroup) -> Result<()> {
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

/// Refuses to append to one level of a GeoZarr pyramid, which would leave the others shorter.
pub(crate) fn check_growth(parents: &[ParentGroup]) -> Result<()> {
    let is_level = |parent: &&ParentGroup| {
        let levels = multiscales::levels(&parent.group.attributes);
        levels.len() > 1
            && levels
                .iter()
                .any(|level| relative(&parent.path, level.asset).or(relative(level.asset, &parent.path)).is_some())
    };
    let Some(pyramid) = parents.iter().find(is_level) else { return Ok(()) };
    let why = format!("the output is one level of the pyramid {}, and the others would not grow", pyramid.location);
    Err(Error::usage(format!("{why}; give the pyramid as OUT")))
}
