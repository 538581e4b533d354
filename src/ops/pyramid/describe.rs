//! `--pixel-size` and `--channels`: image metadata that an input lacks.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::ome_axes::AxisType;
use crate::conventions::ome_units::Unit;
use crate::conventions::{geo, omero};
use crate::dataset::{AxisKind, Dataset, Spacing, Variable};
use crate::ops::{Context, Operation, Outcome, check_dimensions};
use crate::zarr::format::Attributes;

const USUAL_NAMES: [&str; 5] = ["t", "c", "z", "y", "x"];
const SAMPLES_LAST: [&str; 5] = ["t", "z", "y", "x", "c"];

pub(crate) struct DescribeImage {
    /// Each dimension's name, pixel size and unit.
    pub sizes: Vec<(String, f64, Option<Unit>)>,
    pub channels: Vec<String>,
}

impl Operation for DescribeImage {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        let (mut has_channels, has_own) =
            (self.channels.is_empty(), datasets.iter().any(|dataset| dataset.binding.is_none()));
        for dataset in datasets.iter_mut().filter(|dataset| dataset.binding.is_none() || !has_own) {
            self.check_alike(dataset)?;
            for variable in
                dataset.variables.values_mut().filter(|variable| variable.is_data() || variable.pyramid.is_some())
            {
                let variable = Arc::make_mut(variable);
                let is_depth = self.sizes.iter().any(|(name, ..)| name == "z");
                name_dimensions(context, variable, !self.channels.is_empty() && !is_depth);
                let group = variable.pyramid.as_ref().and_then(|level| dataset.groups.get(&level.image));
                self.set_sizes(variable, dataset.file_format.is_some());
                has_channels |= variable.is_data()
                    && self.set_channels(variable, group.map_or(&Attributes::new(), |group| &group.attributes))?;
            }
        }
        check_dimensions(
            "--pixel-size",
            self.sizes.iter().map(|(name, ..)| name.as_str()),
            &Vec::from_iter(&datasets),
        )?;
        if !has_channels {
            return Err(Error::usage(
                "--channels names several, and the input has no axis for channels; --dims names its axes",
            ));
        }
        Ok(Outcome::Ready(datasets))
    }
}

impl DescribeImage {
    /// Refuses one list of names for a plate whose images have different channels.
    fn check_alike(&self, dataset: &Dataset) -> Result<()> {
        let images = dataset.groups.values().filter(|_| !self.channels.is_empty() && super::is_plate(dataset));
        let mut named = images
            .map(|image| (&image.path, Vec::from_iter(omero::names(&image.attributes))))
            .filter(|(_, names)| names.iter().any(|name| !name.is_empty()));
        let Some((first, names)) = named.next() else { return Ok(()) };
        let Some((other, theirs)) = named.find(|(_, own)| *own != names) else { return Ok(()) };
        Err(Error::usage(format!(
            "--channels names every image alike, and {first} has {names:?} where {other} has {theirs:?}; first write \
             the plate with one order of channels, which --sel chooses"
        )))
    }

    /// With `is_on_stage` the image's start is a position of the stage, and no offset in pixels.
    fn set_sizes(&self, variable: &mut Variable, is_on_stage: bool) {
        for dim in &mut variable.dims {
            let Some((_, size, unit)) = self.sizes.iter().find(|(name, ..)| Some(name) == dim.name.as_ref()) else {
                continue;
            };
            // A lower level or a label image keeps its ratio to level 0, and every level keeps its offset in pixels.
            let step = size * dim.pyramid.level_zero.as_ref().map_or(1.0, |level_zero| level_zero.factor);
            let start =
                dim.axis.spacing.as_ref().filter(|old| old.step != 0.0).map_or(0.0, |old| old.start / old.step * step);
            let on_stage = dim
                .axis
                .spacing
                .as_ref()
                .filter(|_| is_on_stage)
                .and_then(|old| Unit::parse(old.unit.as_deref()?)?.convert(old.start, (*unit)?));
            let start = on_stage.unwrap_or(start);
            dim.axis.spacing = Some(Spacing { start, step, unit: unit.map(|unit| unit.name.into()) });
        }
    }

    /// Sets the channel names. Returns false if there are none, or the variable has no place for them.
    fn set_channels(&self, variable: &mut Variable, image: &Attributes) -> Result<bool> {
        if self.channels.is_empty() {
            return Ok(false);
        }
        let Some(dim) = variable.dims.iter_mut().find(|dim| AxisType::of(image, dim) == AxisType::Channel) else {
            variable
                .attributes
                .extend((self.channels.len() == 1).then(|| (ONLY_CHANNEL.to_owned(), self.channels[0].clone().into())));
            return Ok(self.channels.len() == 1);
        };
        if dim.len != self.channels.len() as u64 {
            let why = format!(
                "--channels has {} names, and {} has {} channels",
                self.channels.len(),
                variable.subject,
                dim.len
            );
            return Err(Error::usage(why));
        }
        let is_moved =
            |(name, own): &(&String, &String)| name != own && !name.is_empty() && dim.axis.labels.contains(name);
        if let Some((name, own)) = self.channels.iter().zip(dim.axis.labels.iter()).find(is_moved) {
            let (subject, order) = (&variable.subject, dim.axis.labels.join(","));
            return Err(Error::usage(format!(
                "--channels would give the channel {own:?} of {subject} the name of its channel {name:?}; give the \
                 names in its own order, {order:?}, and choose another order with --sel"
            )));
        }
        (dim.axis.kind, dim.axis.labels) = (AxisKind::Channel, self.channels[..].into());
        Ok(true)
    }
}

/// The attribute that has the label of an image with no axis for channels.
pub(super) const ONLY_CHANNEL: &str = "long_name";

/// Gives OME's usual names to the dimensions of an array that has none. A last dimension of 3 or 4 holds the colours
/// of a picture. Otherwise a third dimension is z, unless `has_channels`.
pub(super) fn name_dimensions(context: &mut Context, variable: &mut Variable, has_channels: bool) {
    let rank = variable.dims.len();
    if variable.dimension_names().next().is_some() || !(2..=USUAL_NAMES.len()).contains(&rank) {
        return;
    }
    let names: &[&str] = match variable.shape()[..] {
        [.., rows, columns, 3 | 4] if rows.min(columns) > 4 => &SAMPLES_LAST[SAMPLES_LAST.len() - rank..],
        [_, _, _] if has_channels => &["c", "y", "x"],
        _ => &USUAL_NAMES[USUAL_NAMES.len() - rank..],
    };
    if rank > 2 {
        context.warn(format!("dimensions with no names are taken for {}; --dims names them", names.join(",")));
    }
    variable.dims.iter_mut().zip(names).for_each(|(dim, name)| dim.name = Some((*name).to_owned()));
    variable.dims.iter_mut().for_each(|dim| dim.axis.kind = AxisKind::Other);
    geo::mark_plane(variable);
}
