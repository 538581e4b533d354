//! What the readers of microscopes' formats share: axes and channels, as the documents of an OME-Zarr image.

use serde_json::{Value, json};

use super::file::{FileArray, FileTree};
use crate::conventions::ome_units::Unit;
use crate::conventions::omero;
use crate::dataset::Spacing;
use crate::store::join;
use crate::zarr::format::Attributes;

/// The names and types of the axes, in OME-Zarr's order.
pub(super) const AXES: [(&str, &str); 5] =
    [("t", "time"), ("c", "channel"), ("z", "space"), ("y", "space"), ("x", "space")];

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
    pub fn entry(&self, sample: &str, limits: (f64, f64)) -> Value {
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

pub(super) fn ome(mut value: Value) -> Attributes {
    value["version"] = "0.5".into();
    Attributes::from_iter([("ome".to_owned(), value)])
}

/// The places in [`AXES`] of the axes that an image keeps: rows, columns, and those with several positions.
pub(super) fn kept_axes(lengths: [u64; 3]) -> Vec<usize> {
    (0..5).filter(|&axis| axis >= 3 || lengths[axis] > 1).collect()
}

/// The least and the greatest value that a viewer is told to expect of an array.
pub(super) fn limits(array: &FileArray) -> (f64, f64) {
    let limits = array.element.dtype().and_then(|dtype| dtype.limits());
    limits.map_or((0.0, 1.0), |(least, greatest)| (least as f64, greatest as f64))
}

/// An image of one level.
#[derive(Default)]
pub(super) struct ImageDescription {
    pub name: String,
    /// The place in [`AXES`] of each of the array's axes.
    pub axes: Vec<usize>,
    /// The spacing along each of the five axes.
    pub steps: [AxisStep; 5],
    /// The entries of `omero`, if the file states anything of its channels.
    pub channels: Vec<Value>,
    /// The other attributes of the image's group.
    pub attributes: Attributes,
}

impl ImageDescription {
    /// Adds the image as the group at `path`.
    pub fn add_to(self, tree: &mut FileTree, path: &str, array: FileArray) {
        let Self { name, axes, steps, channels, attributes } = self;
        let axis = |&axis: &usize| match steps[axis].unit {
            Some(unit) => json!({"name": AXES[axis].0, "type": AXES[axis].1, "unit": unit.name}),
            None => json!({"name": AXES[axis].0, "type": AXES[axis].1}),
        };
        let scale = Vec::from_iter(axes.iter().map(|&axis| steps[axis].size.unwrap_or(1.0)));
        let mut transformations = vec![json!({"type": "scale", "scale": scale})];
        if axes.iter().any(|&axis| steps[axis].start != 0.0 || steps[axis].has_position) {
            let starts = Vec::from_iter(axes.iter().map(|&axis| steps[axis].start + 0.0));
            transformations.push(json!({"type": "translation", "translation": starts}));
        }
        let level = json!({"path": "0", "coordinateTransformations": transformations});
        let multiscale = json!({"name": name, "axes": Vec::from_iter(axes.iter().map(axis)), "datasets": [level]});
        let mut described = json!({"multiscales": [multiscale]});
        if !channels.is_empty() {
            described["omero"] = json!({"channels": channels});
        }
        tree.groups.push((path.to_owned(), ome(described).into_iter().chain(attributes).collect()));
        let dimensions = Some(axes.iter().map(|&axis| Some(AXES[axis].0.to_owned())).collect());
        tree.arrays.push((join(path, "0"), Ok(FileArray { dimensions, ..array })));
    }
}
