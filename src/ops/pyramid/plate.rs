//! Puts images together as an OME plate.

use std::collections::BTreeMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::{as_images, image};
use crate::conventions::ome_axes::AxisType;
use crate::conventions::ome_plate::{self, Well};
use crate::conventions::{ome, ome_join, omero};
use crate::dataset::{AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::ops::Context;
use crate::store::{join, split};
use crate::zarr::Group;
use crate::zarr::format::Format;

/// Warnings about single images past this many are left out.
const MOST_WARNINGS: usize = 10;

pub(crate) struct Plate {
    dataset: Option<Dataset>,
    /// The names of each well's fields.
    wells: BTreeMap<Well, Vec<String>>,
    /// The first image, and the names of its channels.
    channels: Option<(String, Vec<String>)>,
    allows_gaps: bool,
}

/// Adds the groups and the variables of `part` below `path`.
pub(super) fn graft(whole: &mut Dataset, path: &str, part: Dataset) {
    let moved = |own: &str| if own.is_empty() { path.to_owned() } else { join(path, own) };
    for group in part.groups.into_values().map(Arc::unwrap_or_clone) {
        let path = moved(&group.path);
        whole.groups.insert(path.clone(), Arc::new(Group { path, is_consolidated: false, ..group }));
    }
    for (own, mut variable) in part.variables {
        if let Some(level) = &mut Arc::make_mut(&mut variable).pyramid {
            level.image = moved(&level.image);
        }
        whole.variables.insert(VariablePath::Member(moved(&own)), variable);
    }
    whole.unreadable.extend(part.unreadable.into_iter().map(|(own, error)| (VariablePath::Member(moved(&own)), error)));
}

/// Gives each image's axis of channels its names, as reading the stored image would.
fn mark_channels(images: &mut Dataset) {
    for variable in images.variables.values_mut().filter(|variable| variable.is_data()) {
        let Some(image) = variable.image_path().and_then(|path| images.groups.get(path)) else { continue };
        let is_unmarked = |dim: &Dimension| {
            dim.axis.kind != AxisKind::Channel && AxisType::of(&image.attributes, dim) == AxisType::Channel
        };
        if let Some(axis) = variable.dims.iter().position(is_unmarked) {
            let axis = &mut Arc::make_mut(variable).dims[axis].axis;
            (axis.kind, axis.labels) =
                (AxisKind::Channel, omero::names(&image.attributes).map(str::to_owned).collect());
        }
    }
}

fn channel_names(image: &Group, full: &Variable) -> Vec<String> {
    let (count, stated) = (
        full.axis_of_kind(AxisKind::Channel).map_or(1, |axis| full.dims[axis].len),
        omero::channels(&image.attributes),
    );
    (0..count as usize).map(|place| stated.get(place).map_or("", ome_join::channel_name).to_owned()).collect()
}

impl Plate {
    pub fn new(allows_gaps: bool) -> Self {
        Self { dataset: None, wells: BTreeMap::new(), channels: None, allows_gaps }
    }

    /// Adds an image to a well. With no `field`, that may be a file of several, which are then the well's fields.
    pub fn add(&mut self, context: &mut Context, well: Well, field: Option<&str>, input: Dataset) -> Result<()> {
        let (location, warnings, format) = (input.location.clone(), input.warnings.clone(), input.format);
        context
            .warnings
            .extend(input.files.first().map(|file| format!("files that are not Zarr, such as {file}, are left out")));
        let mut part = as_images(context, input)?;
        image::add_levels(context, &mut part, None, None).map_err(|error| error.at(&location))?;
        mark_channels(&mut part);
        let mut fields = Vec::new();
        for (_, full) in part.data_variables() {
            let Some(image) = full.full_image_path().and_then(|path| part.groups.get(path)) else { continue };
            self.check_channels(&full.subject, channel_names(image, full))?;
            fields.push(image.path.clone());
        }
        part.groups.values_mut().for_each(|group| context.attribute_pool.share(&mut Arc::make_mut(group).attributes));
        let is_one = fields == [""];
        if !is_one && (field.is_some() || fields.iter().any(|path| !split(path).0.is_empty())) {
            return Err(Error::usage("it is not one image; add an image's path to the pattern").at(location));
        }
        let plate = self
            .dataset
            .get_or_insert_with(|| Dataset { file_format: part.file_format, ..Dataset::new(location, format) });
        plate.warnings.extend(warnings.into_iter().take(MOST_WARNINGS.saturating_sub(plate.warnings.len())));
        if is_one {
            fields[0] = field.unwrap_or("0").to_owned();
        } else {
            part.groups.remove(split(ome::XML).0);
        }
        graft(plate, &if is_one { join(&well.path(), &fields[0]) } else { well.path() }, part);
        self.wells.entry(well).or_default().extend(fields);
        Ok(())
    }

    fn check_channels(&mut self, subject: &str, names: Vec<String>) -> Result<()> {
        let (first, known) = self.channels.get_or_insert_with(|| (subject.to_owned(), names.clone()));
        if *known == names || self.allows_gaps {
            return Ok(());
        }
        let why = format!("{first} and {subject} differ in their channels: {known:?} and {names:?}");
        Err(Error::data(format!("{why}; with --allow-gaps each image keeps its own")))
    }

    pub fn finish(self) -> Result<Dataset> {
        let mut plate = self.dataset.ok_or_else(|| Error::usage("there is no input"))?;
        for (path, documents) in ome_plate::groups(&self.wells) {
            let mut attributes = plate.groups.get(&path).map(|own| own.attributes.clone()).unwrap_or_default();
            ome::drop_all(&mut attributes);
            attributes.extend(documents);
            let group = Group { path: path.clone(), format: Format::V3, attributes, is_consolidated: false };
            plate.groups.insert(path, Arc::new(group));
        }
        Ok(plate)
    }
}
