//! OME images and their lower levels.

mod from_arrays;

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Downsample;

pub(super) use self::from_arrays::from_arrays;
use super::describe::{ONLY_CHANNEL, name_dimensions};
use super::old_levels::drop_empty_groups;
use super::{LevelRecipe, Levels, coarser, halvings, label, method_for, method_name};
use crate::conventions::ome_axes::{self, AxisType};
use crate::conventions::ome_units::Unit;
use crate::conventions::{self, geo, ome, omero, roles};
use crate::dataset::pyramid::ImageLevel;
use crate::dataset::{Dataset, Dimension, Provenance, Spacing, Variable, VariablePath};
use crate::ops::Context;
use crate::ops::encode::apply_mask;
use crate::store::join;
use crate::zarr::Group;
use crate::zarr::format::KeyEncoding;

/// Marks what a mask hides in each image that gets lower levels, as OME has no masks for them.
fn apply_masks(context: &mut Context, dataset: &mut Dataset, levels: Option<Levels>) -> Result<()> {
    let gets_levels = |variable: &Variable| {
        let old = variable.level_zero().and_then(|image| image.old_levels);
        old.is_some_and(|old| !matches!(levels.unwrap_or(Levels::Count(old + 1)), Levels::Count(1)))
    };
    let images = dataset.variables.iter().filter(|(_, image)| gets_levels(image)).map(|(path, _)| path.clone());
    Vec::from_iter(images).iter().try_for_each(|path| apply_mask(&mut context.graph, dataset, path))
}

/// Gives the images chunks of one time and one channel, as viewers show those apart.
pub(super) fn chunk_by_planes(dataset: &mut Dataset) {
    let is_array = dataset.is_array();
    for variable in dataset.variables.values_mut().filter(|_| !is_array) {
        let Some(image) = variable.image_path().and_then(|path| dataset.groups.get(path)) else { continue };
        let is_apart =
            |dim: &&mut Dimension| dim.name.is_some() && AxisType::of(&image.attributes, dim) != AxisType::Space;
        Arc::make_mut(variable).dims.iter_mut().filter(is_apart).for_each(|dim| (dim.chunk, dim.object) = (1, 1));
    }
}

/// Gives each image whose levels have been taken away its new ones, and its metadata.
pub(super) fn add_levels(
    context: &mut Context,
    dataset: &mut Dataset,
    levels: Option<Levels>,
    method: Option<Downsample>,
) -> Result<()> {
    let is_array = dataset.is_array();
    if !is_array {
        apply_masks(context, dataset, levels)?;
    }
    let (mut variables, mut moved) = (indexmap::IndexMap::new(), Vec::new());
    for (path, mut variable) in std::mem::take(&mut dataset.variables) {
        let image = variable.level_zero().filter(|_| !is_array).cloned();
        let Some((mut image, group)) =
            image.and_then(|image| dataset.groups.get_mut(&image.image).map(|group| (image, group)))
        else {
            variables.insert(path, variable);
            continue;
        };
        // A TIFF has no display windows, so those that its reader gives cover the whole type.
        image.needs_windows |= dataset.file_format.is_some() && !omero::channels(&group.attributes).is_empty();
        let Some(old_levels) = image.old_levels else {
            Arc::make_mut(&mut variable).pyramid = Some(image);
            variables.insert(path, variable);
            continue;
        };
        let (group, subject) = (Arc::make_mut(group), variable.subject.clone());
        let (mut all, recipes) = image_levels(context, group, (*variable).clone(), image, (levels, old_levels), method)
            .map_err(|error| error.at(subject))?;
        context.attribute_pool.share(&mut group.attributes);
        for (number, recipe) in recipes.into_iter().enumerate() {
            let above = (&join(&group.path, &number.to_string())[..], all[number].shape());
            recipe.apply(&mut context.graph, &mut all[number + 1], above)?;
        }
        variables.extend(
            all.into_iter()
                .enumerate()
                .map(|(number, level)| (VariablePath::Member(join(&group.path, &number.to_string())), Arc::new(level))),
        );
        moved.push(path);
    }
    dataset.variables = variables;
    drop_empty_groups(dataset, moved.iter().map(|path| &**path));
    Ok(())
}

/// The levels of one image, and the recipe of each lower one. The image's group is described anew. Without `levels` it
/// gets as many as it had.
fn image_levels(
    context: &mut Context,
    group: &mut Group,
    mut full: Variable,
    mut image: ImageLevel,
    (levels, old_levels): (Option<Levels>, usize),
    method: Option<Downsample>,
) -> Result<(Vec<Variable>, Vec<LevelRecipe>)> {
    if image.is_label && full.provenance != Provenance::Stored {
        label::to_integers(context, &mut full)?;
    }
    name_dimensions(context, &mut full, false);
    let order = ome_axes::order(&group.attributes, &full.dims)?;
    full.node = context.graph.transpose(&full.node, &order)?;
    full.dims = order.iter().map(|&axis| full.dims[axis].clone()).collect();
    let space = Vec::from_iter(
        (0..order.len()).filter(|&axis| AxisType::of(&group.attributes, &full.dims[axis]) == AxisType::Space),
    );
    for &axis in &space {
        full.dims[axis].axis.spacing.get_or_insert(Spacing { start: 0.0, step: 1.0, unit: None });
    }
    for dim in &mut full.dims {
        let Some(spacing) = dim.axis.spacing.take_if(|spacing| spacing.step < 0.0) else { continue };
        let name = dim.name.as_deref().unwrap_or_default();
        context.warn(format!("positions along {name:?} descend, and OME's cannot, so the image is mirrored there"));
        let middle = spacing.middle(dim.len);
        dim.axis.spacing = Some(spacing.ascending(middle));
    }
    Arc::make_mut(&mut full.encoding).keys = KeyEncoding::nested(full.encoding.format);
    let is_label = image.is_label || !full.is_data() || ome::is_under_labels(&group.path);
    let is_new_label = is_label && (context.labelled.is_some() || full.provenance == Provenance::Computed);
    let (method, keeps_steps) = (
        method_for(&full, method, is_label),
        levels.is_none() && space.iter().all(|&axis| full.dims[axis].pyramid.steps.len() == old_levels),
    );
    let (levels, mut all, mut recipes) = (levels.unwrap_or(Levels::Count(old_levels + 1)), vec![full], Vec::new());
    while let Some(above) =
        all.last().filter(|above| levels.has_next_level(all.len(), space.iter().map(|&axis| above.dims[axis].len)))
    {
        let (mut factors, mut dims) = (vec![1; order.len()], above.dims.clone());
        for (&axis, halving) in space.iter().zip(halvings(&pixel_sizes(&above.dims, &space))) {
            let (dim, old) =
                (&above.dims[axis], above.dims[axis].pyramid.steps.get(all.len() - 1).filter(|_| keeps_steps));
            factors[axis] = old.map_or(halving, |old| old.factor);
            let len = old.filter(|old| old.from == dim.len).map_or(dim.len.div_ceil(factors[axis]), |old| old.to);
            dims[axis] = coarser(dim, factors[axis], len);
            // A new label image lies on the levels that its image keeps.
            if let (Some(new), Some(own)) = (&mut dims[axis].axis.spacing, &dim.axis.spacing)
                && is_new_label
                && old.is_some_and(|old| old.keeps_start)
            {
                new.start = own.start;
            }
        }
        recipes.push(LevelRecipe::new(factors, method)?);
        let mut level = Variable { dims, pyramid: Some(ImageLevel::new(group.path.clone(), false)), ..above.clone() };
        // The arrays beside the levels, and a map's transform, are on the grid of level 0.
        conventions::edit(&mut level, |attributes| {
            attributes.retain(|key, _| !roles::is_reference(key) && !geo::is_georeferencing(key))
        });
        all.push(level);
    }
    ome_axes::describe(group, &Vec::from_iter(all.iter().map(|level| &level.dims[..])), &method_name(method), is_label);
    if !is_label {
        image.needs_windows |= complete_channels(group, &all[0])?;
    }
    all[0].pyramid = Some(ImageLevel { needs_windows: image.needs_windows && !is_label, old_levels: None, ..image });
    Ok((all, recipes))
}

/// Completes the image's list of channels. Returns true if any channel was added.
fn complete_channels(group: &mut Group, full: &Variable) -> Result<bool> {
    let limits = full.numeric()?.dtype.limits().map_or((0.0, 1.0), |(least, greatest)| (least as f64, greatest as f64));
    let only = Vec::from_iter(full.text_attribute(ONLY_CHANNEL).map(str::to_owned));
    let channels = full.dims.iter().find(|dim| AxisType::of(&group.attributes, dim) == AxisType::Channel);
    let (count, labels) = channels.map_or((1, &only[..]), |dim| (dim.len as usize, &dim.axis.labels[..]));
    Ok(omero::complete(&mut group.attributes, count, (labels, &omero::samples(&full.attributes, count)), limits))
}

/// The length and the pixel size of each space axis, in the unit of the last axis.
fn pixel_sizes(dims: &[Dimension], space: &[usize]) -> Vec<(u64, f64)> {
    let unit = |axis: usize| Unit::parse(dims[axis].axis.spacing.as_ref()?.unit.as_deref()?);
    let size = |&axis: &usize| {
        let step = dims[axis].axis.spacing.as_ref().map_or(1.0, |spacing| spacing.step);
        let converted =
            unit(axis).zip(space.last().and_then(|&last| unit(last))).and_then(|(own, last)| own.convert(step, last));
        (dims[axis].len, converted.unwrap_or(step))
    };
    space.iter().map(size).collect()
}
