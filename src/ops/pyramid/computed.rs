//! What becomes of a pyramid whose variables `--each` has computed.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{ome, ome_axes, ome_join, ome_plate, omero};
use crate::dataset::pyramid::ImageLevel;
use crate::dataset::{AxisKind, Dataset, Variable, VariablePath};
use crate::expr::{Dim, Lineage};
use crate::ops::Context;
use crate::ops::export::UNNAMED;
use crate::store::{ancestors, join, relative};

/// Updates an OME image's metadata for a computed level 0. `dataset` has the result at `path` already. `band` is the
/// one channel that the expression names, if it names one.
pub(crate) fn update_image(
    dataset: &mut Dataset,
    path: &VariablePath,
    old: &Variable,
    (dims, lineage): (&[Dim], &Lineage),
    band: Option<&str>,
) -> Result<()> {
    let Some((level, group)) = old.level_zero().and_then(|level| Some((level, dataset.groups.get_mut(&level.image)?)))
    else {
        return Ok(());
    };
    let (attributes, new) = (&mut Arc::make_mut(group).attributes, Arc::make_mut(&mut dataset.variables[path]));
    ome_axes::order(attributes, &new.dims)?;
    if let Some(channels) = old.axis_of_kind(AxisKind::Channel).map(|axis| &old.dims[axis]) {
        let is_kept = |dim: &&Dim| dim.name == channels.name && dim.grouping.is_none();
        let positions = match dims.iter().find(is_kept).and_then(|dim| Some((dim.origins.first()?.map, dim.len))) {
            Some((map, len)) => Vec::from_iter((0..len).map(|place| map.at(place))),
            None => Vec::from_iter(
                channels.axis.labels.iter().position(|label| Some(&label[..]) == band).map(|place| place as u64),
            ),
        };
        ome::pick_channels(attributes, &positions);
    }
    if new.shape() != old.shape() {
        omero::drop_default_plane(attributes);
    }
    let needs_windows = level.needs_windows || lineage.is_new_quantity;
    new.pyramid = Some(ImageLevel { needs_windows, old_levels: level.old_levels.or(Some(0)), ..level.clone() });
    Ok(())
}

/// Whether the result at `path` has dimensions that the image can have.
pub(crate) fn stays_image(dataset: &Dataset, path: &VariablePath, image: &str) -> bool {
    dataset
        .groups
        .get(image)
        .is_none_or(|group| ome_axes::are_image_dimensions(&group.attributes, &dataset.variables[path].dims))
}

/// Records on a plate's image which channel the result at `path` measures, if that is one. `band` is the channel that the
/// expression names.
pub(crate) fn record_channel(dataset: &mut Dataset, (path, old): (&VariablePath, &Variable), band: Option<&str>) {
    let has_channels =
        |variable: &Variable| variable.axis_of_kind(AxisKind::Channel).map(|axis| variable.dims[axis].len);
    let is_single = super::is_plate(dataset) && has_channels(&dataset.variables[path]).is_none();
    let Some(group) = old.full_image_path().filter(|_| is_single).and_then(|image| dataset.groups.get_mut(image))
    else {
        return;
    };
    let only = omero::channels(&group.attributes)
        .first()
        .map(ome_join::channel_name)
        .filter(|_| has_channels(old).unwrap_or(1) == 1);
    if let Some(name) = band.or(only).filter(|name| !name.is_empty()).map(str::to_owned) {
        Arc::make_mut(group).attributes.insert(ome_plate::CHANNEL.to_owned(), name.into());
    }
}

/// The path of the full level of the label image called `name`, in the image that the variable at `path` is a level of.
pub(crate) fn label_named(dataset: &Dataset, path: &VariablePath, name: &str) -> Option<VariablePath> {
    let labels = join(dataset.variables.get(path)?.image_path()?, ome::LABELS);
    let full = ome::level_paths(dataset.groups.get(&join(&labels, name))?).ok()?.into_iter().next()?;
    Some(VariablePath::Member(full)).filter(|full| dataset.variables.contains_key(full))
}

/// Makes plain arrays of the results at these paths, which are measurements of their images. Label images are left out.
pub(crate) fn dissolve_images(dataset: &mut Dataset, measured: &[(VariablePath, &str)]) {
    let places = if measured.is_empty() { Vec::new() } else { ome_plate::places(dataset) };
    let labels = std::collections::HashSet::<_>::from_iter(measured.iter().map(|(_, image)| join(image, ome::LABELS)));
    let is_kept = |path: &str| !ancestors(path).any(|folder| labels.contains(folder));
    let images = std::collections::HashMap::<_, _>::from_iter(measured.iter().map(|(path, image)| (path, *image)));
    let plain = |(path, variable): (VariablePath, Arc<Variable>)| match images.get(&path) {
        Some(image) => {
            (VariablePath::Member(join(image, UNNAMED)), Arc::new(Variable { pyramid: None, ..(*variable).clone() }))
        }
        None => (path, variable),
    };
    dataset.variables =
        std::mem::take(&mut dataset.variables).into_iter().filter(|(path, _)| is_kept(path)).map(plain).collect();
    dataset.groups.retain(|path, _| is_kept(path));
    for group in dataset.groups.values_mut().filter(|_| !measured.is_empty()) {
        ome::drop_all(&mut Arc::make_mut(group).attributes);
    }
    for (path, place) in places {
        dataset.groups.entry(path).and_modify(|group| Arc::make_mut(group).attributes.extend(place));
    }
}

/// Refuses or warns of an expression on a lower level that is not made again. `changes_grid` is true if the result has
/// other rows or columns.
pub(crate) fn check_computed(context: &mut Context, old: &Variable, changes_grid: bool) -> Result<()> {
    if !old.is_scaled() {
        return Ok(());
    }
    if changes_grid {
        let why = "the expression changes the grid of a pyramid; add --pyramid to make its levels again";
        return Err(Error::usage(why));
    }
    let what = "each level of the pyramid is computed from its own old values";
    context.warn(format!("{what}; add --pyramid to make the lower ones from the new full level"));
    Ok(())
}

/// Refuses to part these images, whose grids have changed, from their label images. An output that is itself a label
/// image has no use for them.
pub(crate) fn leave_out_labels(context: &Context, dataset: &mut Dataset, images: &[&str]) -> Result<()> {
    let folders: std::collections::HashSet<String> = images.iter().map(|image| join(image, ome::LABELS)).collect();
    let is_kept = |path: &str| !ancestors(path).any(|folder| folders.contains(folder));
    if let Some(path) = dataset
        .variables
        .keys()
        .find(|path| !is_kept(path))
        .filter(|_| context.labelled.is_none() && !context.makes_labels)
    {
        let pattern = if relative(path, ome::LABELS).is_some() { "labels" } else { "'*/labels/*'" };
        let why = "the expression changes the image's grid, and its label images would no longer lie on it";
        return Err(Error::usage(format!("{why}; leave them out with --drop {pattern}, or cut both with --select")));
    }
    dataset.variables.retain(|path, _| is_kept(path));
    dataset.groups.retain(|path, _| is_kept(path));
    dataset.files.retain(|path| is_kept(path));
    Ok(())
}
