//! Stacks of planes as OME-Zarr images.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::calibration::Calibration;
use super::colours;
use super::decode::Unpacking;
use super::gdal::Metadata;
use super::stack::Stack;
use crate::conventions::cf;
use crate::source::file::{FileArray, FileTree};
use crate::source::image::{AxisStep, Channel, ImageDescription, kept_axes, ome};
use crate::zarr::format::{self, Attributes};

pub(super) struct Image {
    pub name: Option<String>,
    /// The image's pages, in C order over time, channel and z.
    pub stack: Stack,
    /// The lengths along time, channel and z. The samples of a pixel count as channels.
    pub lengths: [u64; 3],
    /// The spacing along each of the five axes.
    pub spacings: [AxisStep; 5],
    pub channels: Vec<Channel>,
    /// What the first page states of its samples.
    pub metadata: Metadata,
    pub calibration: Calibration,
    /// What the calibrated values count.
    pub units: Option<String>,
}

/// The attributes that give the stored values their meaning, and how they are unpacked where attributes cannot do that.
fn encoding(stack: &Stack, metadata: &Metadata, calibration: Calibration) -> Result<(Attributes, Option<Unpacking>)> {
    let (mut attributes, dtype) = (metadata.encoding(&stack.format), stack.format.stored.element.dtype());
    let is_calibrated_twice = match calibration {
        Calibration::None => false,
        Calibration::Linear { .. } => metadata.bands[0].packing() != (1.0, 0.0),
        Calibration::Table(_) => !attributes.is_empty(),
    };
    if is_calibrated_twice || metadata.unpacking(&stack.format)?.is_some() {
        let why = "GDAL's scale, offset or nodata differ between its samples, or add to ImageJ's calibration";
        return Err(Error::data(format!("{why}; `gdal_edit -unsetmd` removes one of the two descriptions")));
    }
    let mut unpacking = match calibration {
        Calibration::Linear { scale, offset } if (scale, offset) != (1.0, 0.0) => {
            cf::write_packing(&mut attributes, scale, offset);
            None
        }
        Calibration::Table(values) => Some(Unpacking::Table(values)),
        _ => None,
    };
    if stack.pages.iter().any(Option::is_none) && !attributes.contains_key(cf::FILL_VALUE) {
        attributes.insert(cf::FILL_VALUE.to_owned(), format::json::float(f64::NAN));
        if let Some(integer) = dtype.filter(|dtype| dtype.limits().is_some()) {
            if integer.bits() == 64 {
                return Err(Error::data("--allow-gaps: no float holds its 64-bit integers and NaN for the gaps"));
            }
            unpacking = Some(Unpacking::Float(integer.promote(DType::Float32)));
        }
    }
    Ok((attributes, unpacking))
}

impl Image {
    /// Adds the image as the group at `path`. Time, channel and z are left out where they have one position.
    fn add_to(self, tree: &mut FileTree, path: &str) -> Result<()> {
        let Self { name, mut stack, lengths, spacings, channels, metadata, calibration, units } = self;
        stack.format.expect_plane()?;
        let kept = kept_axes(lengths);
        let shape = [&lengths[..], &stack.format.shape].concat();
        (stack.shape, stack.row_axis) = (kept.iter().map(|&axis| shape[axis]).collect(), kept.len() - 2);
        stack.sample_axis = kept.iter().position(|&axis| axis == 1);
        let (mut attributes, unpacking) = encoding(&stack, &metadata, calibration)?;
        let units = units.map(Value::from).or_else(|| metadata.bands[0].items.get("units").cloned());
        attributes.extend(units.map(|units| ("units".to_owned(), units)));
        let samples = Vec::from_iter(metadata.colours().into_iter().cycle().take(lengths[1] as usize));
        attributes.extend(colours::attribute(&samples));
        // A table's values need not rise with the stored ones.
        attributes.extend(metadata.photometric_attribute().filter(|_| !matches!(unpacking, Some(Unpacking::Table(_)))));
        let limits = match (&unpacking, stack.format.stored.element.dtype().and_then(DType::limits)) {
            (Some(Unpacking::Table(values)), _) => {
                let finite = values.iter().filter(|value| value.is_finite());
                finite.fold((f64::MAX, f64::MIN), |(least, greatest), &value| (least.min(value), greatest.max(value)))
            }
            (_, limits) => limits.map_or((0.0, 1.0), |(least, greatest)| (least as f64, greatest as f64)),
        };
        let mut described =
            ImageDescription { name: name.unwrap_or_default(), axes: kept, steps: spacings, ..Default::default() };
        let is_stated = |channel: &Channel| {
            channel.label.is_some()
                || channel.rgb.is_some()
                || !channel.lookup_table.is_empty()
                || !channel.light.is_empty()
        };
        if channels.iter().any(is_stated) || colours::are_stated(&samples) {
            let entry = |(place, sample): (usize, &String)| {
                let mut channel = channels.get(place).cloned().unwrap_or_default();
                if samples.len() == metadata.bands.len() && colours::are_stated(std::slice::from_ref(sample)) {
                    channel.label.get_or_insert_with(|| sample.clone());
                }
                channel.entry(sample, limits)
            };
            described.channels = samples.iter().enumerate().map(entry).collect();
        }
        described.add_to(tree, path, FileArray { attributes, ..stack.array(unpacking)? });
        Ok(())
    }
}

/// The tree of one image, or of several in bioformats2raw's layout. `original` is the file's own description, kept as
/// an attribute.
pub(super) fn tree(images: Vec<Image>, original: (&str, &str)) -> Result<FileTree> {
    let (mut tree, count) = (FileTree::default(), images.len());
    if count > 1 {
        tree.groups.push((String::new(), ome(json!({"bioformats2raw.layout": 3}))));
        tree.groups.push(("OME".to_owned(), ome(json!({"series": Vec::from_iter((0..count).map(|n| n.to_string()))}))));
    }
    for (number, image) in images.into_iter().enumerate() {
        image.add_to(&mut tree, &if count > 1 { number.to_string() } else { String::new() })?;
    }
    if let Some((_, root)) = tree.groups.first_mut() {
        root.insert(original.0.to_owned(), original.1.into());
    }
    Ok(tree)
}
