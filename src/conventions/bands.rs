//! Attributes that list one value for each band, as those of a GeoTIFF do: colours, and names on which the bands differ.

use serde_json::Value;
use zarr_convert_kernels::dtype::Number;

use super::encode::edit;
use super::{cf, omero};
use crate::dataset::{AxisKind, Dimension, Variable};
use crate::expr::Pick;
use crate::zarr::format::Attributes;

/// The attribute with each band's colour, under GDAL's names in lower case.
pub(super) const COLOURS: &str = "color_interpretation";
/// The attribute with the value that each band has where a pixel is missing, which is GDAL's `NODATA_VALUES`.
pub(crate) const NODATA_COLOUR: &str = "band_nodata_values";
/// The prefix of a list that stands for an attribute on which the bands differ.
pub(super) const PREFIX: &str = "band_";

fn list<'a>(key: &str, value: &'a Value) -> Option<&'a Vec<Value>> {
    value.as_array().filter(|_| key == COLOURS || key.starts_with(PREFIX))
}

/// Whether an attribute has a value for each band.
pub(super) fn is_per_band(key: &str, value: &Value) -> bool {
    list(key, value).is_some()
}

/// The axis that a list of `count` bands runs along. Samples without a name come last.
pub(super) fn axis(dims: &[Dimension], count: usize) -> Option<usize> {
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

/// The bands that say where a picture is transparent.
#[derive(PartialEq)]
pub(crate) struct Transparency {
    pub axis: usize,
    /// A pixel is transparent where each of these bands has its value.
    pub keys: Vec<(u64, Number)>,
    /// True if the one key is an alpha band, which is never missing itself.
    pub is_alpha: bool,
}

impl Transparency {
    /// The variable's colour of nodata, or else its alpha band, as in GDAL.
    pub fn of(variable: &Variable) -> Option<Self> {
        if let Some(values) = variable.attributes.get(NODATA_COLOUR).and_then(Value::as_array) {
            let keys =
                values.iter().zip(0..).map(|(value, band)| Some((band, cf::number(value)?))).collect::<Option<_>>()?;
            return Some(Self { axis: axis(&variable.dims, values.len())?, keys, is_alpha: false });
        }
        let colours = colours(variable);
        let band = colours.iter().position(|colour| colour == "alpha").filter(|_| colours.len() > 1)?;
        Some(Self {
            axis: axis(&variable.dims, colours.len())?,
            keys: vec![(band as u64, Number::Int(0))],
            is_alpha: true,
        })
    }

    /// The bands that it needs, and that `taken` lacks.
    pub fn lacking(&self, taken: &[u64]) -> Vec<u64> {
        self.keys.iter().map(|(band, _)| *band).filter(|band| !taken.contains(band)).collect()
    }
}

/// Drops the colour of nodata, which means another thing on fewer bands or other values.
pub(crate) fn drop_nodata_colour(attributes: &mut Attributes) {
    attributes.shift_remove(NODATA_COLOUR);
}

/// Gives a result the colours of `located`, which is its operand as the expression cuts it, if it has those bands.
pub(super) fn keep_colours(result: &mut Variable, located: &Variable) {
    let colours = colours(located);
    let named = |variable: &Variable| axis(&variable.dims, colours.len()).map(|axis| variable.dims[axis].name.clone());
    if colours.len() > 1 && named(result).is_some() && named(result) == named(located) {
        result.attributes.insert(COLOURS.to_owned(), without_alpha(colours));
    }
}

fn without_alpha(colours: &[Value]) -> Value {
    colours.iter().map(|colour| if colour == "alpha" { omero::OPACITY.into() } else { colour.clone() }).collect()
}

/// Makes the alpha band hide nothing. What was transparent is missing by now, and the band has other values.
pub(crate) fn disown_alpha(variable: &mut Variable) {
    let kept = without_alpha(colours(variable));
    edit(variable, |attributes| attributes.insert(COLOURS.to_owned(), kept));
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
