//! A result as the images of an OME-TIFF.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::raster::share_encoding;
use super::{full_level, only, transposed};
use crate::conventions::ome_axes::{self, AxisType};
use crate::conventions::{self, raster};
use crate::dataset::{AxisKind, Dataset, Role, Variable, VariablePath};
use crate::ops::encode::apply_mask;
use crate::ops::pyramid::{Overviews, Pyramid, as_images};
use crate::ops::{Context, Levels};
use crate::store::ancestors;

pub(crate) struct Image {
    /// The variable, along those of time, channel, z, y and x that it has. A picture has its channels last.
    pub path: VariablePath,
    /// The path of the image's group.
    pub group: String,
    /// The variable's axes of time, channel and z.
    pub axes: [Option<usize>; 3],
    /// The number of levels, the full one included.
    pub levels: usize,
}

/// The images, the dataset that describes them, and the arrays to store.
pub(crate) fn images(
    context: &mut Context,
    dataset: Dataset,
    (pyramid, tile): (Pyramid, impl Fn(&Variable) -> Result<[u64; 2]>),
) -> Result<(Vec<Image>, Dataset, Dataset)> {
    let dataset = full_level(context, dataset)?;
    let mut dataset = as_images(context, dataset)?;
    let is_listed = |own: &Variable| own.dims.len() <= 1 || matches!(own.role, Role::Bounds | Role::Mask);
    if let Some((path, _)) = dataset.members().find(|(_, own)| own.image_path().is_none() && !is_listed(own)) {
        return Err(Error::usage(format!(
            "an OME-TIFF has no place for {path:?}; leave it out with --drop, or write NetCDF"
        )));
    }
    let found = dataset.members().filter_map(|(path, own)| Some((path.clone(), own.full_image_path()?.to_owned())));
    let (mut found, mut images, mut stored) = (Vec::from_iter(found), Vec::new(), only(&dataset, []));
    // An image comes before its label images.
    found.sort_by_key(|(_, group)| ancestors(group).count());
    for (path, group) in found {
        let paths = std::slice::from_ref(&path);
        let methods = Overviews::image_methods(&dataset.variables[&path], pyramid.method);
        apply_mask(&mut context.graph, &mut dataset, &path)?;
        share_encoding(&mut context.graph, &mut dataset, paths)?;
        let (variable, described) = (&dataset.variables[&path], dataset.groups.get(&group));
        let described = described.map(|group| group.attributes.clone()).unwrap_or_default();
        if variable.shape().contains(&0) {
            return Err(Error::usage(format!("{} is empty, which a TIFF cannot be", variable.subject)));
        }
        let advise = |why: &str| format!("{why}; take one position of the others with --select, or write NetCDF");
        let mut order = ome_axes::order(&described, &variable.dims).map_err(|error| error.reword(advise))?;
        let (kinds, rank) =
            (Vec::from_iter(variable.dims.iter().map(|dim| AxisType::of(&described, dim))), order.len());
        let (y, x) = (order[rank - 2], order[rank - 1]);
        if let Some(colours) = raster::picture_axis(variable).filter(|&axis| kinds[axis] == AxisType::Channel) {
            order.retain(|&axis| axis != colours);
            order.push(colours);
        }
        let mut image = transposed(context, variable, &order)?;
        for (dim, &axis) in image.dims.iter_mut().zip(&order) {
            dim.axis.kind = match dim.axis.kind {
                _ if axis == y => AxisKind::Y,
                _ if axis == x => AxisKind::X,
                AxisKind::Y | AxisKind::X => AxisKind::Other,
                own => own,
            };
        }
        let axes = [AxisType::Time, AxisType::Channel, AxisType::Space]
            .map(|kind| order.iter().position(|&axis| kinds[axis] == kind && axis != y && axis != x));
        let levels = Levels::count_for(pyramid.levels.unwrap_or(Levels::as_before(&image)), &image, tile(&image)?);
        dataset.variables[&path] = Arc::new(image);
        stored.variables.insert(path.clone(), dataset.variables[&path].clone());
        Overviews { methods: vec![(path.clone(), methods)], mask: None, levels }.add_to(context, &mut stored)?;
        images.push(Image { path, group, axes, levels });
    }
    if pyramid.method.is_some() && images.iter().all(|image| image.levels == 1) && pyramid.levels.is_none() {
        return Err(Error::usage(
            "--downsample says how lower levels are made, and this job makes none; add --pyramid",
        ));
    }
    conventions::encode(&mut dataset);
    Ok((images, dataset, stored))
}
