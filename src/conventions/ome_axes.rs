//! The axes of an OME image, and the metadata of its levels as their dimensions give it.

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::ome::{KEYS, TRANSFORMS, items, section, versioned};
use super::ome_units::{Quantity, Unit};
use crate::dataset::{AxisKind, Dimension};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, Format};

const DEPTHS: [&str; 9] = ["z", "depth", "height", "plane", "page", "slice", "level", "y", "x"];

/// The types of axes, in the order that OME requires.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AxisType {
    Time,
    Channel,
    Space,
}

fn listed_axis<'a>(image: &'a Attributes, dim: &Dimension) -> Option<&'a Value> {
    let axes = items(items(section(image).get("multiscales")).first()?.get("axes"));
    axes.iter().find(|axis| axis["name"].as_str().is_some_and(|name| Some(name) == dim.name.as_deref()))
}

impl AxisType {
    /// A dimension's type, from the attributes of the image's group, or else from its unit or name. Any other axis
    /// counts as the channel axis.
    pub fn of(image: &Attributes, dim: &Dimension) -> Self {
        let name = dim.name.as_deref().unwrap_or("").to_lowercase();
        let unit = dim.axis.spacing.as_ref().and_then(|spacing| Unit::parse(spacing.unit.as_deref()?));
        match (listed_axis(image, dim).and_then(|axis| axis["type"].as_str()), unit.map(|unit| unit.quantity)) {
            (Some("time"), _) | (None, Some(Quantity::Time)) => Self::Time,
            (Some("space"), _) | (None, Some(Quantity::Length)) => Self::Space,
            (Some(_), _) => Self::Channel,
            _ if matches!(name.as_str(), "t" | "time") => Self::Time,
            _ if dim.axis.kind == AxisKind::Channel || matches!(name.as_str(), "c" | "band" | "channel") => {
                Self::Channel
            }
            _ if dim.axis.is_on_map() || DEPTHS.contains(&name.as_str()) => Self::Space,
            _ => Self::Channel,
        }
    }
}

/// Whether OME allows an image these dimensions, in some order.
pub(crate) fn are_image_dimensions(image: &Attributes, dims: &[Dimension]) -> bool {
    let count = |wanted| dims.iter().filter(|dim| AxisType::of(image, dim) == wanted).count();
    count(AxisType::Time) <= 1 && count(AxisType::Channel) <= 1 && (2..=3).contains(&count(AxisType::Space))
}

/// The permutation that puts the dimensions in OME's order. Fails if an OME image cannot have these dimensions.
pub(crate) fn order(image: &Attributes, dims: &[Dimension]) -> Result<Vec<usize>> {
    let types = Vec::from_iter(dims.iter().map(|dim| AxisType::of(image, dim)));
    if !are_image_dimensions(image, dims) {
        let names = Vec::from_iter(dims.iter().map(|dim| dim.name.as_deref().unwrap_or("")));
        return Err(Error::usage(format!(
            "a map has two space axes and an OME image two or three, and at most one for time and one for channels; the result has {names:?}"
        )));
    }
    let plane = |dim: &Dimension| [AxisKind::Y, AxisKind::X].iter().position(|kind| *kind == dim.axis.kind);
    let mut order = Vec::from_iter(0..dims.len());
    order.sort_by_key(|&axis| (types[axis], plane(&dims[axis])));
    Ok(order)
}

/// Takes the OME attributes out of a group of any version, as 0.5 nests them.
fn take_section(attributes: &mut Attributes) -> Attributes {
    let mut ome = Attributes::from_iter([("version".to_owned(), json!("0.5"))]);
    match attributes.shift_remove("ome") {
        Some(Value::Object(own)) => ome.extend(own.into_iter().filter(|(key, _)| key != "version")),
        _ => ome.extend(KEYS.into_iter().filter_map(|key| attributes.shift_remove_entry(key))),
    }
    versioned(&mut ome).for_each(|part| drop(part.shift_remove("version")));
    ome
}

/// Makes a group the image whose levels, `0`, `1` and so on, have these dimensions. `method` is how they were made.
/// The group is then in the form of Zarr v3, and is translated when it is stored.
pub(crate) fn describe(group: &mut Group, levels: &[&[Dimension]], method: &str, is_label: bool) {
    let axis = |dim: &Dimension| {
        let kind = ["time", "channel", "space"][AxisType::of(&group.attributes, dim) as usize];
        let mut axis =
            listed_axis(&group.attributes, dim).cloned().unwrap_or_else(|| json!({"name": dim.name, "type": kind}));
        if let (Some(axis), Some(spacing)) = (axis.as_object_mut(), &dim.axis.spacing) {
            match &spacing.unit {
                Some(unit) => axis.insert("unit".to_owned(), (**unit).into()),
                None => axis.shift_remove("unit"),
            };
        }
        axis
    };
    let level = |(number, dims): (usize, &&[Dimension])| {
        let spacings = dims
            .iter()
            .map(|dim| dim.axis.spacing.as_ref().map_or((1.0, 0.0), |spacing| (spacing.step, spacing.start)));
        let (scale, translation): (Vec<_>, Vec<_>) = spacings.unzip();
        let transforms =
            json!([{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]);
        json!({"path": number.to_string(), TRANSFORMS: transforms})
    };
    let (axes, datasets) =
        (Vec::from_iter(levels[0].iter().map(axis)), Vec::from_iter(levels.iter().enumerate().map(level)));
    let mut ome = take_section(&mut group.attributes);
    let name = items(ome.get("multiscales")).first().and_then(|old| old.get("name")).cloned();
    let mut multiscale = json!({"name": name.unwrap_or("".into()), "axes": axes, "datasets": datasets});
    if levels.len() > 1 {
        multiscale["type"] = method.into();
    }
    ome.insert("multiscales".to_owned(), json!([multiscale]));
    if is_label {
        ome.entry("image-label").or_insert_with(|| json!({"source": {"image": "../../"}}));
    }
    group.attributes.insert("ome".to_owned(), ome.into());
    group.format = Format::V3;
}
