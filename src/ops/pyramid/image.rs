//! OME images from arrays, and their lower levels.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Downsample;

use super::describe::{ONLY_CHANNEL, name_dimensions};
use super::old_levels::drop_empty_groups;
use super::{LevelRecipe, Levels, coarser, halvings, label, method_for, method_name};
use crate::conventions::ome_axes::{self, AxisType};
use crate::conventions::ome_units::Unit;
use crate::conventions::{self, geo, ome, omero, roles};
use crate::dataset::pyramid::ImageLevel;
use crate::dataset::{AxisKind, Dataset, Dimension, Provenance, Spacing, Variable, VariablePath};
use crate::ops::Context;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::store::{ancestors, join};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, KeyEncoding};

/// Coordinates are evenly spaced within this share of their step.
const EVENNESS: f64 = 1e-4;

/// Each data variable as an image of one level: the only one at the root, and several each at its own path.
pub(super) fn from_arrays(context: &mut Context, dataset: &Dataset) -> Result<Dataset> {
    let data = Vec::from_iter(dataset.data_variables());
    if data.is_empty() {
        return Err(Error::usage("there is no data variable to make an image of"));
    }
    let mut images =
        Dataset { file_format: dataset.file_format, ..Dataset::new(dataset.location.clone(), dataset.format) };
    let mut described = HashSet::new();
    for (path, variable) in &data {
        let (image, mut variable) = (if data.len() == 1 { "" } else { path }, (***variable).clone());
        name_dimensions(context, &mut variable, false);
        for dim in &mut variable.dims {
            let is_described = describe(dim, CoordinateLabels::along(&context.sources, dataset, path, dim)?);
            described.extend(dim.name.as_ref().filter(|_| is_described).and_then(|name| dataset.resolve(path, name)));
        }
        conventions::edit(&mut variable, |attributes| {
            attributes.retain(|key, _| !roles::is_reference(key) && !geo::is_georeferencing(key))
        });
        let is_label = variable.pyramid.as_ref().is_some_and(|level| level.is_label);
        variable.pyramid = Some(ImageLevel {
            is_label,
            old_levels: Some(0),
            needs_windows: true,
            ..ImageLevel::new(image.to_owned(), true)
        });
        images.variables.insert(VariablePath::Member(join(image, "0")), Arc::new(variable));
        for folder in ancestors(image) {
            let old = dataset.groups.get(folder).filter(|_| !dataset.is_array());
            let (mut attributes, is_consolidated) =
                old.map(|old| (old.attributes.clone(), old.is_consolidated)).unwrap_or_default();
            attributes.retain(|key, _| !roles::is_reference(key) && !geo::is_georeferencing(key));
            let group = Group { path: folder.to_owned(), format: dataset.format, attributes, is_consolidated };
            images.groups.entry(folder.to_owned()).or_insert_with(|| Arc::new(group));
        }
    }
    let lost = dataset.members().filter(|(path, variable)| !variable.is_data() && !described.contains(*path));
    let lost = Vec::from_iter(lost.map(|(path, _)| printable(path))).join(", ");
    if !lost.is_empty() {
        context.warn(format!("an OME image has no place for {lost}, so that is left out"));
    }
    Ok(images)
}

/// Takes a dimension's labels or spacing from its coordinate. Returns false if that loses some of the coordinate's
/// information.
fn describe(dim: &mut Dimension, labels: Option<CoordinateLabels>) -> bool {
    let Some(labels) = labels else { return true };
    if AxisType::of(&Attributes::new(), dim) == AxisType::Channel
        && !matches!(&labels, CoordinateLabels::Numbers(numbers) if numbers.unit.as_deref().and_then(Unit::parse).is_some())
    {
        if dim.axis.labels.is_empty() {
            dim.axis.labels = (0..labels.len()).map(|place| labels.text(place)).collect();
        }
        dim.axis.kind = AxisKind::Channel;
        return true;
    }
    let CoordinateLabels::Numbers(numbers) = labels else { return false };
    let values = Vec::from_iter(numbers.values.iter().map(|value| value.to_f64()));
    let (Some(&start), Some(last)) = (values.first(), values.last()) else { return true };
    let step = if values.len() > 1 { (last - start) / (values.len() - 1) as f64 } else { 1.0 };
    let is_even =
        values.iter().zip(0..).all(|(value, n)| (value - start - step * f64::from(n)).abs() <= step.abs() * EVENNESS);
    if let Some(unit) = numbers.unit.as_deref().and_then(Unit::parse).filter(|_| is_even && step != 0.0) {
        dim.axis.spacing.get_or_insert(Spacing { start, step, unit: Some(unit.name.into()) });
    }
    // Numbers that count the planes, as those in the names of files do, say no more than their order.
    let is_count = is_even && step == 1.0 && (start == 0.0 || start == 1.0);
    is_count || dim.axis.spacing.is_some()
}

/// Gives each image whose levels have been taken away its new ones, and its metadata.
pub(super) fn add_levels(
    context: &mut Context,
    dataset: &mut Dataset,
    levels: Option<Levels>,
    method: Option<Downsample>,
) -> Result<()> {
    let is_array = dataset.is_array();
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
        }
        recipes.push(LevelRecipe::new(factors, method)?);
        all.push(Variable { dims, pyramid: Some(ImageLevel::new(group.path.clone(), false)), ..above.clone() });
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
    Ok(omero::complete(&mut group.attributes, count, labels, limits))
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
