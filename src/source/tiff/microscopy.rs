//! Stacks of planes as OME-Zarr images.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::calibration::Calibration;
use super::colours;
use super::decode::Unpacking;
use super::gdal::Metadata;
use super::stack::Stack;
use crate::conventions::ome_units::Unit;
use crate::conventions::{cf, omero};
use crate::dataset::Spacing;
use crate::source::file::FileTree;
use crate::store::join;
use crate::zarr::format::{self, Attributes};

/// The names and types of the axes, in OME-Zarr's order.
const AXES: [(&str, &str); 5] = [("t", "time"), ("c", "channel"), ("z", "space"), ("y", "space"), ("x", "space")];

/// The size of a step along an axis.
#[derive(Clone, Copy, Default)]
pub(super) struct AxisStep {
    pub size: Option<f64>,
    unit: Option<Unit>,
    /// The coordinate of the first position, in `unit`.
    pub start: f64,
    /// True if the file gives a stage position, which may be 0.
    has_position: bool,
}

impl AxisStep {
    pub fn new(size: Option<f64>, symbol: &str) -> Self {
        let size = size.filter(|size| size.is_normal()).map(f64::abs);
        // ImageJ escapes what is not ASCII.
        let symbol = symbol.replace("\\u00B5", "µ").replace("\\u00C5", "Å");
        Self { size, unit: size.and(Unit::parse(&symbol)), ..Self::default() }
    }

    /// The spacing, if the file states a size.
    pub fn spacing(self) -> Option<Spacing> {
        Some(Spacing { start: self.start, step: self.size?, unit: self.unit.map(|unit| unit.name.into()) })
    }

    /// `origin` is the position, in steps, at which the coordinate is 0.
    pub fn with_origin(self, origin: Option<f64>) -> Self {
        let origin = origin.filter(|origin| origin.is_finite()).unwrap_or(0.0);
        Self { start: 0.0 - origin * self.size.unwrap_or(1.0), ..self }
    }

    /// A coordinate with no unit is in that of the step. One that cannot be set against the step leaves the start at 0.
    pub fn starting_at(self, (coordinate, symbol): (f64, Option<&str>)) -> Self {
        let start = match symbol {
            Some("pixel") => Some(coordinate * self.size.unwrap_or(1.0)),
            Some(symbol) => self.unit.and_then(|own| Unit::parse(symbol)?.convert(coordinate, own)),
            None => self.size.map(|_| coordinate),
        };
        Self { start: start.unwrap_or(0.0), has_position: start.is_some(), ..self }
    }
}

#[derive(Clone, Default)]
pub(super) struct Channel {
    pub label: Option<String>,
    pub rgb: Option<u32>,
    /// The colour in which each level is shown, from the darkest level up. Empty if the file has none.
    pub lookup_table: Vec<[u8; 3]>,
    /// The dye and the wavelengths, under their names in OME-XML.
    pub light: Attributes,
}

impl Channel {
    /// The channel's entry in `omero`. `sample` is GDAL's name for the colour of its sample.
    fn entry(&self, sample: &str, limits: (f64, f64)) -> Value {
        // A table that ends in black runs backwards.
        let ends = [self.lookup_table.last(), self.lookup_table.first()];
        let end = ends.into_iter().flatten().find(|colour| **colour != [0; 3]);
        let rgb = self.rgb.or(end.map(|&[red, green, blue]| u32::from_be_bytes([0, red, green, blue])));
        let colour = omero::colour_of_sample(sample).map_or(format!("{:06X}", rgb.unwrap_or(0xffffff)), str::to_owned);
        let mut entry = omero::channel(self.label.as_deref().unwrap_or(""), &colour, limits, sample != omero::ALPHA);
        if !is_ramp(&self.lookup_table) {
            entry["color_table"] = json!(self.lookup_table);
        }
        if !self.light.is_empty() {
            entry[omero::LIGHT] = self.light.clone().into();
        }
        entry
    }
}

/// True if the table rises evenly from black to its last colour, which then says all.
fn is_ramp(table: &[[u8; 3]]) -> bool {
    let Some(last) = table.last() else { return true };
    let is_on_ramp = |(level, colour): (usize, &[u8; 3])| {
        let share = level as f64 / (table.len() - 1).max(1) as f64;
        colour.iter().zip(last).all(|(&part, &most)| (f64::from(part) - share * f64::from(most)).abs() <= 1.5)
    };
    table.iter().enumerate().all(is_on_ramp)
}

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

fn ome(mut value: Value) -> Attributes {
    value["version"] = "0.5".into();
    Attributes::from_iter([("ome".to_owned(), value)])
}

impl Image {
    /// Adds the image as the group at `path`. Time, channel and z are left out where they have one position.
    fn add_to(self, tree: &mut FileTree, path: &str) -> Result<()> {
        let Self { name, mut stack, lengths, spacings, channels, metadata, calibration, units } = self;
        stack.format.expect_plane()?;
        let kept = Vec::from_iter((0..5).filter(|&axis| axis >= 3 || lengths[axis] > 1));
        let shape = [&lengths[..], &stack.format.shape].concat();
        (stack.shape, stack.row_axis) = (kept.iter().map(|&axis| shape[axis]).collect(), kept.len() - 2);
        stack.sample_axis = kept.iter().position(|&axis| axis == 1);
        let axis = |&axis: &usize| match spacings[axis].unit {
            Some(unit) => json!({"name": AXES[axis].0, "type": AXES[axis].1, "unit": unit.name}),
            None => json!({"name": AXES[axis].0, "type": AXES[axis].1}),
        };
        let scale = Vec::from_iter(kept.iter().map(|&axis| spacings[axis].size.unwrap_or(1.0)));
        let mut transformations = vec![json!({"type": "scale", "scale": scale})];
        if kept.iter().any(|&axis| spacings[axis].start != 0.0 || spacings[axis].has_position) {
            let starts = Vec::from_iter(kept.iter().map(|&axis| spacings[axis].start + 0.0));
            transformations.push(json!({"type": "translation", "translation": starts}));
        }
        let level = json!({"path": "0", "coordinateTransformations": transformations});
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
        let multiscale = json!({"name": name.unwrap_or_default(), "axes": Vec::from_iter(kept.iter().map(axis)), "datasets": [level]});
        let mut described = json!({"multiscales": [multiscale]});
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
            described["omero"] = json!({"channels": Vec::from_iter(samples.iter().enumerate().map(entry))});
        }
        tree.groups.push((path.to_owned(), ome(described)));
        let names = Vec::from_iter(kept.iter().map(|&axis| AXES[axis].0));
        tree.arrays.push((join(path, "0"), Ok(stack.array(unpacking)?.named(&names, attributes))));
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
