//! What becomes of an OME image whose full level `--each` has computed.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::result::Evaluated;
use crate::conventions::{ome, ome_axes, omero};
use crate::dataset::{AxisKind, Dataset, ImageLevel, Variable, VariablePath};
use crate::expr::Dim;
use crate::ops::Context;
use crate::store::{ancestors, join};

/// `dataset` has the result at `path` already. `band` is the one channel that the expression names, if it names one.
pub(super) fn follow(
    dataset: &mut Dataset,
    path: &VariablePath,
    old: &Variable,
    evaluated: &Evaluated,
    band: Option<&str>,
) -> Result<()> {
    let Some((level, group)) = old.image().and_then(|level| Some((level, dataset.groups.get_mut(&level.image)?)))
    else {
        return Ok(());
    };
    let (attributes, new) = (&mut Arc::make_mut(group).attributes, Arc::make_mut(&mut dataset.variables[path]));
    ome_axes::order(attributes, &new.dims)?;
    if let Some(channels) = old.axis_of_kind(AxisKind::Channel).map(|axis| &old.dims[axis]) {
        let is_kept = |dim: &&Dim| dim.name == channels.name && dim.grouping.is_none();
        let positions =
            match evaluated.dims.iter().find(is_kept).and_then(|dim| Some((dim.origins.first()?.map, dim.len))) {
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
    let needs_windows = level.needs_windows || evaluated.lineage.is_new_quantity;
    new.level = Some(ImageLevel { needs_windows, old_levels: level.old_levels.or(Some(0)), ..level.clone() });
    Ok(())
}

/// Leaves out the label images of these images, whose grids have changed.
pub(super) fn leave_out_labels(context: &mut Context, dataset: &mut Dataset, images: &[&str]) {
    let folders: std::collections::HashSet<String> = images.iter().map(|image| join(image, ome::LABELS)).collect();
    if !folders.iter().any(|folder| dataset.groups.contains_key(folder)) {
        return;
    }
    if context.labelled.is_none() {
        context.warn("the label images are left out, because the expression changes the grid".to_owned());
    }
    let is_kept = |path: &str| !ancestors(path).any(|folder| folders.contains(folder));
    dataset.variables.retain(|path, _| is_kept(path));
    dataset.groups.retain(|path, _| is_kept(path));
    dataset.files.retain(|path| is_kept(path));
}
