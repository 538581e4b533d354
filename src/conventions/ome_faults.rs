//! Where an image's OME metadata contradicts itself or its arrays.

use std::collections::HashSet;

use serde_json::Value;

use super::ome::{TRANSFORMS, items, level_path, section};
use super::omero;
use crate::zarr::format::Attributes;

pub(crate) struct Fault {
    /// The rest of a sentence about the metadata.
    pub what: String,
    /// True if making the levels again gives right metadata with no guess.
    pub is_mended_by_pyramid: bool,
}

/// The faults in a group's attributes. `shape` finds an array by its path in the group. What older versions leave out,
/// such as axes or scales, is no fault.
pub(crate) fn faults(attributes: &Attributes, shape: impl Fn(&str) -> Option<Vec<u64>>) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut add = |is_mended_by_pyramid, what| faults.push(Fault { what, is_mended_by_pyramid });
    for multiscale in items(section(attributes).get("multiscales")) {
        let axes = items(multiscale.get("axes"));
        let names = Vec::from_iter(axes.iter().filter_map(|axis| axis.get("name").unwrap_or(axis).as_str()));
        if HashSet::<_>::from_iter(&names).len() < names.len() {
            add(false, format!("gives two axes one name: {names:?}"));
        }
        let types =
            axes.iter().filter_map(|axis| ["time", "channel", "space"].iter().position(|kind| axis["type"] == *kind));
        if !types.is_sorted() {
            add(true, format!("has the axes {names:?}, and OME's order is time, channel, space"));
        }
        for (number, level) in items(multiscale.get("datasets")).iter().enumerate() {
            let path = level_path("", level);
            let Some(shape) = shape(&path) else {
                add(number > 0, format!("lists the level {path:?}, which is not there"));
                continue;
            };
            if !axes.is_empty() && axes.len() != shape.len() {
                add(number > 0, format!("has {} axes, and the level {path:?} has {}", axes.len(), shape.len()));
                continue;
            }
            if let Some(kind) = [level, multiscale].into_iter().find_map(|holder| misfit(holder, shape.len())) {
                add(number > 0, format!("has a {kind} that is not a number for each axis of the level {path:?}"));
            }
            let listed = omero::channels(attributes).len() as u64;
            let channels = axes.iter().position(|axis| axis["type"] == "channel").map(|axis| shape[axis]);
            if let Some(count) = channels.filter(|&count| number == 0 && listed != 0 && listed != count) {
                add(true, format!("lists {listed} channels, and the image has {count}"));
            }
        }
    }
    faults
}

pub(crate) fn has_negative_scale(attributes: &Attributes) -> bool {
    let levels = items(section(attributes).get("multiscales")).iter().flat_map(|image| items(image.get("datasets")));
    let scales = levels.flat_map(|level| items(level.get(TRANSFORMS))).flat_map(|item| items(item.get("scale")));
    scales.filter_map(Value::as_f64).any(|term| term < 0.0)
}

/// The kind of the first transformation that does not have `rank` finite numbers.
fn misfit(holder: &Value, rank: usize) -> Option<&'static str> {
    let fits = |terms: &Value| {
        let terms = items(Some(terms));
        terms.len() == rank && terms.iter().all(|term| term.as_f64().is_some_and(f64::is_finite))
    };
    let is_wrong =
        |kind: &&str| items(holder.get(TRANSFORMS)).iter().filter_map(|item| item.get(kind)).any(|terms| !fits(terms));
    ["scale", "translation"].into_iter().find(is_wrong)
}
