//! Plain arrays as OME images. What OME's axes cannot say of the coordinates stays in arrays beside the levels.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::ome_axes::AxisType;
use crate::conventions::ome_units::Unit;
use crate::conventions::{self, geo, roles};
use crate::dataset::pyramid::ImageLevel;
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Role, Spacing, Variable, VariablePath};
use crate::expr::{AxisMap, Pick};
use crate::ops::Context;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::encode::apply_mask;
use crate::ops::pyramid::describe::name_dimensions;
use crate::ops::selection::take::take;
use crate::store::{ancestors, join, split};
use crate::zarr::Group;
use crate::zarr::format::Attributes;

/// Coordinates are evenly spaced within this share of their step.
const EVENNESS: f64 = 1e-4;

/// Each data variable as an image of one level: the only one at the root, and several each at its own path.
pub(in crate::ops::pyramid) fn from_arrays(context: &mut Context, dataset: &Dataset) -> Result<Dataset> {
    let mut dataset = ascending(context, dataset)?;
    // The mask of a single array is not written.
    apply_mask(&mut context.graph, &mut dataset, ARRAY)?;
    let dataset = &dataset;
    let data = Vec::from_iter(dataset.data_variables());
    if data.is_empty() {
        return Err(no_data(dataset));
    }
    let mut images =
        Dataset { file_format: dataset.file_format, ..Dataset::new(dataset.location.clone(), dataset.format) };
    let (mut described, mut undescribed, mut levels) = (HashSet::new(), HashSet::new(), Vec::new());
    for (path, variable) in &data {
        let mut variable = (***variable).clone();
        name_dimensions(context, &mut variable, false);
        for dim in &mut variable.dims {
            let is_described = describe(dim, CoordinateLabels::along(&context.sources, dataset, path, dim)?);
            let coordinate = dim.name.as_ref().and_then(|name| dataset.resolve(path, name));
            if is_described { &mut described } else { &mut undescribed }.extend(coordinate);
        }
        levels.push((*path, variable));
    }
    let is_kept = |path: &VariablePath| {
        let variable = &dataset.variables[path];
        !variable.is_data() && (!described.contains(path) || undescribed.contains(path) || !variable.bounds.is_empty())
    };
    let kept = Vec::from_iter(dataset.members().filter(|(path, _)| is_kept(path)));
    let unlink = |path: &VariablePath, variable: &mut Variable| {
        let is_gone = |name: &str| dataset.resolve(path, name).is_none_or(|named| !is_kept(&named));
        conventions::edit(variable, |attributes| roles::drop_references(attributes, is_gone));
    };
    for (path, mut variable) in levels {
        let image = if data.len() == 1 { "" } else { path };
        geo::adopt_inherited(&mut variable);
        unlink(path, &mut variable);
        let is_label = variable.pyramid.as_ref().is_some_and(|level| level.is_label);
        variable.pyramid = Some(ImageLevel {
            is_label,
            old_levels: Some(0),
            needs_windows: true,
            ..ImageLevel::new(image.to_owned(), true)
        });
        images.variables.insert(VariablePath::Member(join(image, "0")), Arc::new(variable));
        add_groups(&mut images, dataset, image);
    }
    for (path, variable) in kept {
        // The only image moves to the root, and what it names must follow.
        let new = if data.len() == 1 { split(path).1 } else { path };
        if new.parse::<u8>().is_ok() || images.variables.contains_key(&VariablePath::member(new)) {
            let why = format!("an OME image has no place for {}, as its name is taken", variable.subject);
            return Err(Error::usage(format!("{why}; give it another with --rename, or leave it out with --drop")));
        }
        let mut variable = (**variable).clone();
        unlink(path, &mut variable);
        images.variables.insert(VariablePath::member(new), Arc::new(variable));
        add_groups(&mut images, dataset, split(new).0);
    }
    Ok(images)
}

/// The error for a dataset with no data variable, which names an array that looks like an image.
fn no_data(dataset: &Dataset) -> Error {
    let is_like_image = |own: &Variable| own.dims.len() >= 2 && matches!(own.role, Role::Other | Role::Classes);
    Error::usage(match dataset.members().find(|(_, own)| is_like_image(own)) {
        Some((path, own)) if own.cf.is_some() => format!(
            "{path:?} holds bools, flags or times, and is on no map; for an image of its stored numbers, give IN/{path} as IN"
        ),
        Some((path, own)) => format!(
            "{path:?} holds {}, and a TIFF or a pyramid only numbers; write NetCDF, which stores times as numbers, and convert OUT.nc/{path} with --dtype i32",
            own.encoding.element.name()
        ),
        None => "there is no data variable to make an image of".to_owned(),
    })
}

/// Adds the group at `path` and those above it, with the attributes that `old` has there.
fn add_groups(images: &mut Dataset, old: &Dataset, path: &str) {
    for folder in ancestors(path) {
        let group = old.groups.get(folder).filter(|_| !old.is_array());
        let (mut attributes, is_consolidated) =
            group.map(|group| (group.attributes.clone(), group.is_consolidated)).unwrap_or_default();
        attributes.retain(|key, _| !roles::is_reference(key) && !geo::is_georeferencing(key));
        let group = Group { path: folder.to_owned(), format: old.format, attributes, is_consolidated };
        images.groups.entry(folder.to_owned()).or_insert_with(|| Arc::new(group));
    }
}

/// Reverses each dimension whose coordinate would give it a negative scale, which OME does not have.
fn ascending(context: &mut Context, dataset: &Dataset) -> Result<Dataset> {
    let coordinate = |path: &VariablePath, dim: &Dimension| dataset.resolve(path, dim.name.as_ref()?);
    let mut descending = HashSet::new();
    for (path, variable) in dataset.data_variables() {
        for mut dim in variable.dims.iter().filter(|dim| dim.axis.spacing.is_none()).cloned() {
            let labels = CoordinateLabels::along(&context.sources, dataset, path, &dim)?;
            describe(&mut dim, labels);
            if dim.axis.spacing.as_ref().is_some_and(|spacing| spacing.step < 0.0) {
                descending.extend(coordinate(path, &dim));
            }
        }
    }
    if descending.is_empty() {
        return Ok(dataset.clone());
    }
    let picks = |(path, variable): (&VariablePath, &Arc<Variable>)| {
        let pick = |dim: &Dimension| match coordinate(path, dim).is_some_and(|path| descending.contains(&path)) {
            true => Pick::Slice { map: AxisMap { start: dim.len - 1, step: -1, ..AxisMap::IDENTITY }, len: dim.len },
            false => Pick::all(dim.len),
        };
        variable.dims.iter().map(pick).collect()
    };
    take(&mut context.graph, dataset, &Vec::from_iter(dataset.variables.iter().map(picks)))
}

/// Takes a dimension's labels or spacing from its coordinate. Returns false if that loses some of the coordinate's
/// information.
fn describe(dim: &mut Dimension, labels: Option<CoordinateLabels>) -> bool {
    let Some(labels) = labels else { return true };
    let unit = match &labels {
        CoordinateLabels::Numbers(numbers) => numbers.unit.clone(),
        _ => None,
    };
    let known_unit = unit.as_deref().and_then(Unit::parse);
    let is_channel = AxisType::of(&Attributes::new(), dim) == AxisType::Channel && known_unit.is_none();
    let names_channels = is_channel && dim.axis.labels.is_empty();
    if is_channel {
        dim.axis.kind = AxisKind::Channel;
    }
    if names_channels {
        dim.axis.labels = (0..labels.len()).map(|place| labels.text(place)).collect();
    }
    let CoordinateLabels::Numbers(numbers) = labels else { return names_channels };
    let values = Vec::from_iter(numbers.values.iter().map(|value| value.to_f64()));
    let (Some(&start), Some(last)) = (values.first(), values.last()) else { return true };
    let step = if values.len() > 1 { (last - start) / (values.len() - 1) as f64 } else { 1.0 };
    let is_even =
        values.iter().zip(0..).all(|(value, n)| (value - start - step * f64::from(n)).abs() <= step.abs() * EVENNESS);
    if let Some(unit) = known_unit.filter(|_| is_even && step != 0.0 && dim.axis.spacing.is_none()) {
        dim.axis.spacing = Some(Spacing { start, step, unit: Some(unit.name.into()) });
        return true;
    }
    // Numbers that count the planes, as those in the names of files do, say no more than their order.
    let is_count = is_even && step == 1.0 && (start == 0.0 || start == 1.0);
    unit.is_none() && (is_count || names_channels)
}
