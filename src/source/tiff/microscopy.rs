//! Stacks of planes as OME-Zarr images.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

use super::calibration::Calibration;
use super::colours;
use super::decode::Unpacking;
use super::stack::Stack;
use crate::conventions::cf;
use crate::source::file::FileTree;
use crate::store::join;
use crate::zarr::format::Attributes;

/// The names and types of the axes, in OME-Zarr's order.
const AXES: [(&str, &str); 5] = [("t", "time"), ("c", "channel"), ("z", "space"), ("y", "space"), ("x", "space")];

#[rustfmt::skip]
const UNITS: [(&[&str], &str); 13] = [
    (&["µm", "μm", "um", "micron", "microns", "\\u00B5m"], "micrometer"), (&["nm"], "nanometer"), (&["mm"], "millimeter"),
    (&["cm"], "centimeter"), (&["m", "meter"], "meter"), (&["pm"], "picometer"), (&["Å"], "angstrom"), (&["in", "inch"], "inch"),
    (&["s", "sec"], "second"), (&["ms", "msec"], "millisecond"), (&["µs", "μs", "us"], "microsecond"), (&["min"], "minute"),
    (&["h", "hr"], "hour"),
];

/// The size of a step along an axis.
#[derive(Clone, Copy, Default)]
pub(super) struct AxisStep {
    size: Option<f64>,
    unit: Option<&'static str>,
    /// The position, in steps, at which the coordinate is 0.
    origin: f64,
}

impl AxisStep {
    pub fn new(size: Option<f64>, symbol: &str) -> Self {
        let size = size.filter(|size| size.is_normal()).map(f64::abs);
        Self {
            size,
            unit: size
                .and(UNITS.iter().find(|(symbols, name)| symbols.contains(&symbol) || *name == symbol))
                .map(|(_, name)| *name),
            origin: 0.0,
        }
    }

    pub fn with_origin(self, origin: Option<f64>) -> Self {
        Self { origin: origin.filter(|origin| origin.is_finite()).unwrap_or(0.0), ..self }
    }
}

#[derive(Clone, Default)]
pub(super) struct Channel {
    pub label: Option<String>,
    pub rgb: Option<u32>,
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
    /// The colour of each sample of a pixel.
    pub sample_colours: Vec<String>,
    pub calibration: Calibration,
    /// What the calibrated values count.
    pub units: Option<String>,
}

fn ome(mut value: Value) -> Attributes {
    value["version"] = "0.5".into();
    Attributes::from_iter([("ome".to_owned(), value)])
}

impl Image {
    /// Adds the image as the group at `path`. Time, channel and z are left out where they have one position.
    fn add_to(self, tree: &mut FileTree, path: &str) -> Result<()> {
        let Self { name, mut stack, lengths, spacings, channels, sample_colours, calibration, units } = self;
        stack.format.expect_plane()?;
        let kept = Vec::from_iter((0..5).filter(|&axis| axis >= 3 || lengths[axis] > 1));
        let shape = [&lengths[..], &stack.format.shape].concat();
        (stack.shape, stack.row_axis) = (kept.iter().map(|&axis| shape[axis]).collect(), kept.len() - 2);
        stack.sample_axis = kept.iter().position(|&axis| axis == 1);
        let axis = |&axis: &usize| match spacings[axis].unit {
            Some(unit) => json!({"name": AXES[axis].0, "type": AXES[axis].1, "unit": unit}),
            None => json!({"name": AXES[axis].0, "type": AXES[axis].1}),
        };
        let scale = Vec::from_iter(kept.iter().map(|&axis| spacings[axis].size.unwrap_or(1.0)));
        let mut transformations = vec![json!({"type": "scale", "scale": scale})];
        if kept.iter().any(|&axis| spacings[axis].origin != 0.0) {
            let starts =
                Vec::from_iter(kept.iter().zip(&scale).map(|(&axis, step)| 0.0 - spacings[axis].origin * step));
            transformations.push(json!({"type": "translation", "translation": starts}));
        }
        let level = json!({"path": "0", "coordinateTransformations": transformations});
        let mut attributes = Attributes::from_iter(units.map(|units| ("units".to_owned(), units.into())));
        let colours = Vec::from_iter(sample_colours.iter().cycle().take(lengths[1] as usize).cloned());
        attributes.extend(colours::attribute(&colours));
        let limits = stack.format.stored.element.dtype().and_then(DType::limits);
        let mut limits = limits.map_or((0.0, 1.0), |(least, greatest)| (least as f64, greatest as f64));
        let unpacking = match calibration {
            Calibration::None => None,
            Calibration::Linear { scale, offset } => {
                if (scale, offset) != (1.0, 0.0) {
                    cf::write_packing(&mut attributes, scale, offset);
                }
                None
            }
            Calibration::Table(values) => {
                let finite = values.iter().filter(|value| value.is_finite());
                limits = finite
                    .fold((f64::MAX, f64::MIN), |(least, greatest), &value| (least.min(value), greatest.max(value)));
                Some(Unpacking::Table(values))
            }
        };
        let multiscale = json!({"name": name.unwrap_or_default(), "axes": Vec::from_iter(kept.iter().map(axis)), "datasets": [level]});
        let mut described = json!({"multiscales": [multiscale]});
        if channels.iter().any(|channel| channel.label.is_some() || channel.rgb.is_some()) {
            let (least, greatest) = limits;
            let channel = |place: usize| {
                let Channel { label, rgb } = channels.get(place).cloned().unwrap_or_default();
                let window = json!({"min": least, "max": greatest, "start": least, "end": greatest});
                json!({"label": label.unwrap_or_default(), "color": format!("{:06X}", rgb.unwrap_or(0xffffff)), "window": window, "active": true})
            };
            described["omero"] = json!({"channels": Vec::from_iter((0..lengths[1] as usize).map(channel))});
        }
        tree.groups.push((path.to_owned(), ome(described)));
        let names = Vec::from_iter(kept.iter().map(|&axis| AXES[axis].0));
        tree.arrays.push((join(path, "0"), Ok(stack.array(unpacking)?.named(&names, attributes))));
        Ok(())
    }
}

/// The tree of one image, or of several in bioformats2raw's layout. `original` is the file's own description, kept as
/// an attribute.
pub(super) fn tree(images: Vec<Image>, original: (&str, &str), warnings: Vec<String>) -> Result<FileTree> {
    let (mut tree, count) = (FileTree { warnings, ..FileTree::default() }, images.len());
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
