//! Where an OME-TIFF's image lies: its pixel sizes, and the positions of the stage.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::ome_xml::children;
use crate::conventions::ome_units::Unit;
use crate::source::image::AxisStep;

/// When or at which height an image's first plane was taken, in seconds or micrometres.
#[derive(Clone, Debug)]
pub(crate) struct PlanePosition {
    pub at: f64,
    /// The step that the file states along that axis.
    pub step: Option<f64>,
    /// The date of the acquisition, from which a time counts.
    pub origin: Option<String>,
}

fn number(node: Node, name: &str) -> Option<f64> {
    node.attribute(name)?.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// A number and its unit, if it has one.
fn quantity<'a>(node: Node<'a, '_>, name: &str) -> Option<(f64, Option<&'a str>)> {
    Some((number(node, name)?, node.attribute(&*format!("{name}Unit")).filter(|unit| *unit != "reference frame")))
}

pub(super) fn plane_position(image: Node, pixels: Node, is_time: bool) -> Option<PlanePosition> {
    let (position, size, usual) =
        if is_time { ("DeltaT", "TimeIncrement", "s") } else { ("PositionZ", "PhysicalSizeZ", "µm") };
    let converted = |node, name| {
        let (number, unit) = quantity(node, name)?;
        Unit::parse(unit.unwrap_or(usual))?.convert(number, Unit::parse(usual)?)
    };
    let date = children(image, "AcquisitionDate").next().and_then(|date| date.text()).filter(|_| is_time);
    Some(PlanePosition {
        at: children(pixels, "Plane").filter_map(|plane| converted(plane, position)).reduce(f64::min)?,
        step: converted(pixels, size).filter(|step| step.is_normal()).map(f64::abs),
        origin: date.map(str::to_owned),
    })
}

/// The steps along time, channel, z, y and x. The image lies where its first plane does. Other planes' positions stay
/// in the XML.
pub(super) fn steps(image: Node, pixels: Node) -> [AxisStep; 5] {
    let step =
        |name, usual| quantity(pixels, name).map(|(size, unit)| AxisStep::new(Some(size), unit.unwrap_or(usual)));
    let place = |plane: Node| ["TheT", "TheC", "TheZ"].map(|name| number(plane, name).unwrap_or(0.0) as u64);
    let planes = BTreeMap::from_iter(children(pixels, "Plane").map(|plane| (place(plane), plane)));
    let label = children(image, "StageLabel").next();
    let position = |size, of_plane, of_label| {
        let first = planes.iter().find_map(|(place, plane)| Some((place[2], quantity(*plane, of_plane)?)));
        let step = step(size, "µm").unwrap_or_default();
        first
            .or_else(|| Some((0, quantity(label?, of_label)?)))
            .map_or((step, 0), |(z, start)| (step.starting_at(start), z))
    };
    let ((y, _), (x, _)) = (position("PhysicalSizeY", "PositionY", "Y"), position("PhysicalSizeX", "PositionX", "X"));
    let (mut z, first_plane) = position("PhysicalSizeZ", "PositionZ", "Z");
    let first_stack = planes.range(..[0, 1, 0]).filter_map(|(_, plane)| number(*plane, "PositionZ"));
    if let [first, .., last] = Vec::from_iter(first_stack)[..]
        && last < first
    {
        // OME's axes ascend, so z counts against a stage that went down.
        z.start = -z.start;
    }
    z.start -= first_plane as f64 * z.size.unwrap_or(0.0);
    [step("TimeIncrement", "s").unwrap_or_default(), AxisStep::default(), z, y, x]
}
