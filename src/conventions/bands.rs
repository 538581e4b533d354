//! Attributes that list one value for each band, as those of a GeoTIFF do: colours, and names on which the bands differ.

use serde_json::Value;

use super::encode::edit;
use crate::dataset::{AxisKind, Dimension, Variable};
use crate::expr::Pick;

/// The attribute with each band's colour, under GDAL's names in lower case.
const COLOURS: &str = "color_interpretation";
/// The prefix of a list that stands for an attribute on which the bands differ.
const PREFIX: &str = "band_";

fn list<'a>(key: &str, value: &'a Value) -> Option<&'a Vec<Value>> {
    value.as_array().filter(|_| key == COLOURS || key.starts_with(PREFIX))
}

/// Whether an attribute has a value for each band.
pub(super) fn is_per_band(key: &str, value: &Value) -> bool {
    list(key, value).is_some()
}

/// The axis that a list of `count` bands runs along. Samples without a name come last.
fn axis(dims: &[Dimension], count: usize) -> Option<usize> {
    let rank = |dim: &Dimension| match dim.name.as_deref() {
        _ if dim.axis.kind == AxisKind::Channel => Some(3),
        Some("band" | "c" | "s" | "sample") => Some(3),
        Some(_) => (!dim.axis.is_on_map()).then_some(1),
        None => Some(0),
    };
    let fitting = dims.iter().enumerate().filter(|(_, dim)| dim.len == count as u64);
    fitting.filter_map(|(axis, dim)| Some((rank(dim)?, axis))).max().map(|(_, axis)| axis)
}

fn colours(variable: &Variable) -> &[Value] {
    variable.attributes.get(COLOURS).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether a variable's bands are the colours of a picture.
pub(crate) fn has_colours(variable: &Variable) -> bool {
    colours(variable).iter().any(|colour| !matches!(colour.as_str(), Some("gray" | "undefined" | "palette")))
}

/// The axis of a variable's bands and the position of its alpha band, if it has one beside others.
pub(crate) fn alpha(variable: &Variable) -> Option<(usize, u64)> {
    let colours = colours(variable);
    let band = colours.iter().position(|colour| colour == "alpha").filter(|_| colours.len() > 1)?;
    Some((axis(&variable.dims, colours.len())?, band as u64))
}

/// Makes each list follow a choice of positions. `dims` are the dimensions before it, and `chosen` gives the positions
/// that are taken along an axis, or `None` if it stays whole.
pub(crate) fn follow(variable: &mut Variable, dims: &[Dimension], chosen: impl Fn(usize) -> Option<Vec<u64>>) {
    let taken = |(key, value): (&String, &Value)| {
        let items = list(key, value)?;
        let positions = chosen(axis(dims, items.len())?)?;
        Some((key.clone(), positions.iter().filter_map(|&at| items.get(at as usize).cloned()).collect::<Value>()))
    };
    let changed = Vec::from_iter(variable.attributes.iter().filter_map(taken));
    if !changed.is_empty() {
        edit(variable, |attributes| attributes.extend(changed));
    }
}

/// The positions that a pick takes.
pub(crate) fn positions(pick: Pick) -> Vec<u64> {
    let (map, len) = pick.taken();
    (0..len).map(|i| map.at(i)).collect()
}
