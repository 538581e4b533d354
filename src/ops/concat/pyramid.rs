//! Joins OME images: each level with the same level of the others, and their axes, positions and channels.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::holes::{Continuity, HoleFinder};
use super::label::{Label, Labels};
use super::order::Order;
use super::{Axes, Concatenation};
use crate::conventions::ome_axes::{self, AxisType};
use crate::conventions::ome_units::Unit;
use crate::conventions::{classes, extract, geo, ome, ome_join, omero};
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Spacing, Units, Variable, VariablePath};
use crate::ops::coordinates::values;
use crate::ops::{Context, DropLevels, Operation};
use crate::region;
use crate::source::omitted_spacing;
use crate::store::Location;
use crate::time::calendar::Calendar;

/// Pixel sizes are equal within this share.
const SAME_SIZE: f64 = 1e-5;

/// What is kept of an input's images.
pub(super) struct Images {
    /// The settings of each channel, by the path of the image.
    channels: HashMap<String, Vec<Value>>,
    /// What the input states of its one position along each stacked dimension.
    stacked: Vec<Option<Spacing>>,
}

impl Images {
    pub fn of(dataset: &Dataset, stacked: &[(String, Vec<Label>)]) -> Self {
        let images = dataset.members().filter_map(|(_, variable)| dataset.groups.get(variable.full_image_path()?));
        Self {
            channels: images.map(|image| (image.path.clone(), omero::channels(&image.attributes).to_vec())).collect(),
            stacked: stacked.iter().map(|(name, _)| omitted_spacing(dataset, name)).collect(),
        }
    }
}

pub(super) fn has_images(dataset: &Dataset) -> bool {
    !dataset.is_array() && dataset.variables.values().any(|variable| variable.image_path().is_some())
}

/// Whether a variable is a level of a label image, which holds integers, and 0 where nothing is labelled.
pub(in crate::ops) fn is_label(variable: &Variable) -> bool {
    variable.pyramid.as_ref().is_some_and(|level| level.is_label)
}

/// Whether a variable is an image's intensities, or a lone array that may become those.
pub(super) fn is_picture(dataset: &Dataset, variable: &Variable) -> bool {
    let may_be_image = variable.image_path().is_some() || (dataset.is_array() && !geo::is_on_earth(variable));
    may_be_image && !classes::is_classes(variable)
}

/// The positions of an image's pixels along a dimension. Lengths are in micrometres and times in seconds, so that
/// inputs may use different units.
pub(crate) fn positions(dim: &Dimension) -> Option<Labels> {
    let Spacing { start, step, unit } = dim.axis.spacing.as_ref().filter(|spacing| spacing.step > 0.0)?;
    let usual = |own: Unit| ["um", "s"].into_iter().find_map(|usual| own.convert(1.0, Unit::parse(usual)?));
    let size = unit.as_deref().and_then(Unit::parse).and_then(usual).unwrap_or(1.0);
    Some(Labels::Spaced { start: start * size, step: step * size, len: dim.len })
}

/// Refuses two images whose steps differ along the dimension that joins them.
pub(crate) fn check_steps([first, other]: [&Location; 2], name: &str, [size, step]: [f64; 2]) -> Result<()> {
    if (step - size).abs() <= size * SAME_SIZE {
        return Ok(());
    }
    Err(Error::data(format!("{first} and {other} differ in their steps along {name:?}: {size} and {step}")))
}

/// The input without its lower levels, if they have fewer pixels along the joined dimension. Those would not line up at
/// the seams, so they are made again from the joined image.
pub(super) fn with_joinable_levels(context: &mut Context, dataset: Dataset, axes: &Axes) -> Result<Dataset> {
    let is_coarser = |variable: &Arc<Variable>| {
        let Some(dim) = axes.axis_in(variable).map(|axis| &variable.dims[axis]) else { return false };
        let step = |dim: &Dimension| dim.axis.spacing.as_ref().map(|spacing| spacing.step);
        variable.is_overview() && (dim.len != dim.counted().len || step(dim) != step(dim.counted()))
    };
    if !dataset.variables.values().any(is_coarser) {
        return Ok(dataset);
    }
    DropLevels { with_labels: true, with_maps: false }.before_joining(context, dataset)
}

/// An image as one variable of a group, as `{var}` needs it. Its positions and channel names become coordinates.
pub(super) fn as_variable(context: &mut Context, dataset: Dataset, axes: &Axes) -> Result<Dataset> {
    let full = Vec::from_iter(dataset.members().filter(|(_, variable)| variable.full_image_path().is_some()));
    let mut array = match full[..] {
        _ if dataset.is_array() || full.is_empty() => return Ok(dataset.clone()),
        [(path, _)] => {
            Dataset { file_format: dataset.file_format, warnings: dataset.warnings.clone(), ..extract(&dataset, path)? }
        }
        _ => {
            let why = "it holds several images or label images, and {var} names one; add its path to the pattern";
            return Err(Error::usage(format!("{why}, or leave the others out with --drop")).at(&dataset.location));
        }
    };
    let image = array.variables[ARRAY].clone();
    for dim in image.dims.iter().filter(|dim| dim.name != axes.dimension) {
        let Some(name) = dim.name.as_deref().filter(|name| array.member(name).is_none()) else { continue };
        let (mut template, dims) = (values::blank(&image, name), vec![Dimension::new(dim.name.clone(), dim.len)]);
        let (origin, names) = (&dataset.location, &dim.axis.labels);
        let coordinate = match &dim.axis.spacing {
            Some(Spacing { start: 0.0, step: 1.0, unit: None }) => continue,
            Some(Spacing { start, step, unit }) => {
                template.units = Units::new(unit.as_deref(), None);
                let numbers = (0..dim.len).map(|i| Number::Float(start + step * i as f64));
                values::of_numbers(context, origin, &template, dims, DType::Float64, numbers)?
            }
            None if names.len() as u64 != dim.len || names.iter().any(String::is_empty) => continue,
            None => values::of_text(context, origin, &template, dims, names.iter().collect())?,
        };
        array.variables.insert(VariablePath::member(name), Arc::new(coordinate));
    }
    Ok(array)
}

/// Makes the joined images' dimensions and documents describe them.
pub(super) fn describe(context: &mut Context, joined: &mut Dataset, join: &Concatenation, order: &Order) -> Result<()> {
    if !join.has_plane_labels {
        move_origin(joined, join, order);
    }
    space_fields(joined, join)?;
    let images = joined.members().filter_map(|(_, variable)| variable.full_image_path().map(str::to_owned));
    for image in Vec::from_iter(images.filter(|_| !joined.is_array())) {
        let Some(mut group) = joined.groups.get(&image).map(|group| (**group).clone()) else { continue };
        let paths = joined.location.join(&image).blame(ome::level_paths(&group))?;
        let missing = |path| Error::data(format!("its level {path:?} is missing")).at(joined.location.join(&image));
        let level = |path| joined.member(path).map(|level| (**level).clone()).ok_or_else(|| missing(path));
        let mut levels: Vec<Variable> = paths.iter().map(|path| level(path)).collect::<Result<_>>()?;
        let advice =
            format!("to join plain arrays, give each input's level, as in {}", joined.location.join(&paths[0]));
        let axes = ome_axes::order(&group.attributes, &levels[0].dims)
            .map_err(|error| error.reword(|why| format!("{why}\nname the new dimension t, c or z; or, {advice}")))?;
        for level in &mut levels {
            if level.dims.len() != axes.len() {
                return Err(Error::data("it has other axes than its image").at(&level.subject));
            }
            level.node = context.graph.transpose(&level.node, &axes)?;
            level.dims = axes.iter().map(|&axis| level.dims[axis].clone()).collect();
        }
        let channel_axis =
            levels[0].dims.iter().position(|dim| AxisType::of(&group.attributes, dim) == AxisType::Channel);
        let name = channel_axis.and_then(|axis| levels[0].dims[axis].name.as_deref());
        match (channel_axis, name.and_then(|name| joined_channels(join, order, &image, name))) {
            (Some(axis), Some((channels, names))) => {
                if channels.iter().any(Option::is_some) || names.iter().any(|name| !name.is_empty()) {
                    let limits = levels[0].numeric()?.dtype.limits().map(|(least, most)| (least as f64, most as f64));
                    ome_join::set_channels(&mut group.attributes, &channels, &names, limits.unwrap_or((0.0, 1.0)));
                }
                joined.variables.shift_remove(&VariablePath::member(name.unwrap_or_default()));
                let names: Arc<[String]> = names.into();
                for level in &mut levels {
                    (level.dims[axis].axis.kind, level.dims[axis].axis.labels) = (AxisKind::Channel, names.clone());
                }
            }
            (Some(_), None) => {}
            (None, _) => check_only_channel(join, &image)?,
        }
        ome_join::set_axes(&mut group, &Vec::from_iter(levels.iter().map(|level| &level.dims[..])));
        joined.variables.extend(paths.iter().map(VariablePath::member).zip(levels.into_iter().map(Arc::new)));
        joined.groups.insert(image, Arc::new(group));
    }
    check_levels(joined, join)
}

/// Starts the joined dimension at the first position of any input.
fn move_origin(joined: &mut Dataset, join: &Concatenation, order: &Order) {
    let Labels::Spaced { start, step, .. } = join.inputs[0].labels.labels else { return };
    let pixels =
        order.label(&join.inputs, 0).as_number().map_or(0.0, |first| ((first.to_f64() - start) / step).round());
    for variable in joined.variables.values_mut() {
        if let Some(axis) = join.axes.axis_in(variable)
            && let Some(spacing) = &mut Arc::make_mut(variable).dims[axis].axis.spacing
        {
            spacing.start += pixels * spacing.step;
        }
    }
}

/// Gives the dimensions that a pattern's fields make the step that every input states, and the first one's position.
fn space_fields(joined: &mut Dataset, join: &Concatenation) -> Result<()> {
    let (cells, first) = (join.cells(), &join.inputs[0]);
    for (field, (name, labels)) in join.stacked.iter().enumerate() {
        let stated = join.inputs.iter().map(|input| Some((input, input.images.stacked[field].as_ref()?)));
        let Some(stated) = stated.collect::<Option<Vec<_>>>() else { continue };
        let (mut spacing, mut starts) = (stated[0].1.clone(), BTreeMap::new());
        for (input, own) in stated {
            check_steps([&first.location, &input.location], name, [spacing.step, own.step])?;
            starts.entry(region::nth(&cells, input.cell)[field]).or_insert(own.start);
        }
        // One step cannot describe planes whose numbers skip one.
        let finder = HoleFinder { name, continuity: Continuity::Regular, allows_gaps: false };
        finder.between_names(labels)?;
        let mut starts = starts.into_values();
        spacing.start = match (starts.next(), starts.next_back()) {
            // OME's axes ascend, so z counts against a stage that went down.
            (Some(start), Some(end)) if end < start => -start,
            (start, _) => start.unwrap_or(0.0),
        };
        for variable in joined.variables.values_mut().filter(|variable| variable.image_path().is_some()) {
            Arc::make_mut(variable).dims[field].axis.spacing = Some(spacing.clone());
        }
    }
    Ok(())
}

/// The settings and the name of each channel of an image, if the join has made or extended the dimension `name`.
fn joined_channels<'a>(
    join: &'a Concatenation,
    order: &Order,
    image: &str,
    name: &str,
) -> Option<(Vec<Option<&'a Value>>, Vec<String>)> {
    let channel = |input: usize, position: u64| join.inputs[input].images.channels.get(image)?.get(position as usize);
    let (channels, labels) = if let Some(field) = join.stacked.iter().position(|(stacked, _)| stacked == name) {
        let (labels, cells) = (join.stacked[field].1.clone(), join.cells());
        let mut channels = vec![None; labels.len()];
        for (number, input) in join.inputs.iter().enumerate().rev() {
            channels[region::nth(&cells, input.cell)[field] as usize] = channel(number, 0);
        }
        (channels, labels)
    } else if join.axes.dimension.as_deref() == Some(name) {
        let mut channels = vec![None; order.len as usize];
        for (run, i) in order.labelled.iter().flat_map(|run| (0..run.len).map(move |i| (run, i))) {
            channels[(run.start + i) as usize] = channel(run.input, run.map.at(i));
        }
        (channels, order.labels(&join.inputs).collect())
    } else {
        return None;
    };
    // A number in a file's name says less than the channel's own name.
    let name = |(channel, label): (&Option<&Value>, &Label)| match (label, channel.map_or("", ome_join::channel_name)) {
        (Label::Text(_), _) | (Label::Number(..) | Label::Time(_), "") => label.written(Calendar::ProlepticGregorian),
        (_, own) => own.to_owned(),
    };
    let names = channels.iter().zip(&labels).map(name).collect();
    Some((channels, names))
}

/// Refuses images with no axis for channels, if each shows another channel.
fn check_only_channel(join: &Concatenation, image: &str) -> Result<()> {
    let mut named = join.inputs.iter().filter_map(|input| {
        let name = ome_join::channel_name(input.images.channels.get(image)?.first()?);
        (!name.is_empty()).then_some((&input.location, name))
    });
    let Some((first, name)) = named.next() else { return Ok(()) };
    let Some((other, its_name)) = named.find(|(_, own)| *own != name) else { return Ok(()) };
    let why = format!("{first} and {other} differ in their channels: {name:?} and {its_name:?}");
    Err(Error::data(format!("{why}; to join them as channels, use --concat c")))
}

/// Refuses levels that only a later input has, as the first input's documents do not list them.
fn check_levels(joined: &Dataset, join: &Concatenation) -> Result<()> {
    let groups = Vec::from_iter(joined.groups.values().map(|group| (**group).clone()).filter(|_| has_images(joined)));
    let listed = ome::levels(&groups);
    let is_unlisted = |(path, variable): &(&VariablePath, &Arc<Variable>)| {
        !groups.is_empty() && variable.image_path().is_some() && !listed.contains_key(&***path)
    };
    match joined.members().find(is_unlisted) {
        Some((_, level)) => Err(uneven_levels(&join.inputs[0].location.to_string(), level)),
        None => Ok(()),
    }
}

/// The error for an input that lacks a level of another's image.
pub(super) fn uneven_levels(lacking: &str, level: &Variable) -> Error {
    let advice =
        if level.is_overview() { "add --pyramid to make the levels again" } else { "leave it out with --drop" };
    Error::data(format!("{lacking} has no level like {}; {advice}", level.subject))
}
