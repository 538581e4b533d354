//! Missing values, packing and units, as xarray reads them.

pub(crate) mod axes;
pub(crate) mod flags;
pub(crate) mod projection;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::encode::edit;
use super::registry::Convention;
use crate::dataset::{CfEncoding, Markers, Units, ValidRange, Validity, Variable};
use crate::zarr::format::{ArrayMeta, Attributes, Format, json};

pub(crate) const FILL_VALUE: &str = "_FillValue";
pub(super) const MISSING_VALUE: &str = "missing_value";
pub(crate) const UNSIGNED: &str = "_Unsigned";
pub(super) const UNITS: &str = "units";
pub(super) const CALENDAR: &str = "calendar";
const VALID: [&str; 3] = ["valid_min", "valid_max", "valid_range"];
pub(crate) const ACTUAL_RANGE: &str = "actual_range";
pub(super) const PACKING: [&str; 2] = ["scale_factor", "add_offset"];

/// The attributes that give each stored value a colour or a name.
const PALETTE: [&str; 2] = ["color_table", "category_names"];

/// The attributes that say which quantity an array holds. They stay true of a selection, a mean or an extreme.
const QUANTITY: [&str; 7] =
    [UNITS, "unit", CALENDAR, "standard_name", "long_name", "units_metadata", super::raster::PHOTOMETRIC];
/// The other attributes that describe an array's values. They are untrue of any result computed from those values.
#[rustfmt::skip]
const DESCRIPTIONS: [&str; 9] = [
    ACTUAL_RANGE, "cell_methods", "flag_values", "flag_masks", "flag_meanings", "dtype", "ancillary_variables",
    PALETTE[0], PALETTE[1],
];
/// The prefixes of attributes from cfgrib and GDAL that describe values, like [`DESCRIPTIONS`].
const DESCRIPTION_PREFIXES: [&str; 2] = ["GRIB_", "STATISTICS_"];

/// Replaces the marker attributes. Where `fill_is_marker`, the array's fill value stands for `_FillValue`.
pub(crate) fn write_markers(markers: &Markers, attributes: &mut Attributes, format: Format, fill_is_marker: bool) {
    let fill = markers.fill.filter(|_| !fill_is_marker).map(|marker| fill_attribute(marker, format));
    let missing = match &markers.missing[..] {
        [] => None,
        [one] if !attributes.get(MISSING_VALUE).is_some_and(Value::is_array) => Some(plain(*one)),
        several => Some(several.iter().copied().map(plain).collect()),
    };
    for (key, value) in [(FILL_VALUE, fill), (MISSING_VALUE, missing)] {
        match value {
            Some(value) => attributes.insert(key.to_owned(), value),
            None => attributes.shift_remove(key),
        };
    }
}

/// Gives `to` the attributes of `from` that depend on how an array is stored.
pub(crate) fn copy_markers(from: &Attributes, to: &mut Attributes) {
    for key in [FILL_VALUE, MISSING_VALUE, "_ARRAY_DIMENSIONS"] {
        match from.get(key) {
            Some(value) => to.insert(key.to_owned(), value.clone()),
            None => to.shift_remove(key),
        };
    }
}

/// `_FillValue` as xarray reads it.
pub(crate) fn fill_attribute(marker: Scalar, format: Format) -> Value {
    match (format, marker.number()) {
        (Format::V3, Number::Float(value)) => base64(value),
        (Format::V3, Number::Complex(real, imaginary)) => Value::Array(vec![base64(real), base64(imaginary)]),
        _ => plain(marker),
    }
}

/// Little-endian numbers as an attribute. A single number is not put in a list, as in netCDF4 and xarray.
pub(crate) fn numbers_attribute(dtype: DType, bytes: &[u8]) -> Value {
    let mut values =
        Vec::from_iter(bytes.chunks_exact(dtype.size()).map(|bytes| plain(Scalar::from_bytes(dtype, bytes))));
    if values.len() == 1 { values.swap_remove(0) } else { values.into() }
}

fn base64(value: f64) -> Value {
    BASE64_STANDARD.encode(value.to_le_bytes()).into()
}

fn plain(value: Scalar) -> Value {
    if value.dtype() == DType::Bool { (value.bits() != 0).into() } else { json::from_number(value.number()) }
}

/// Reads a number from a JSON number, a boolean, text, or a list of one item.
pub(crate) fn number(value: &Value) -> Option<Number> {
    match value {
        Value::Bool(flag) => Some(Number::Int((*flag).into())),
        Value::Array(items) if items.len() == 1 => number(&items[0]),
        _ => json::number(value).or_else(|| value.as_str()?.parse().ok()),
    }
}

fn marker_number(value: &Value) -> Option<Number> {
    number(value).or_else(|| {
        let bytes = BASE64_STANDARD.decode(value.as_str()?).ok()?;
        Some(Number::Float(f64::from_le_bytes(bytes.try_into().ok()?)))
    })
}

/// Whether xarray opens this array as a variable, and so takes a v2 fill value as its marker.
pub(crate) fn is_variable(meta: &ArrayMeta, in_image: bool) -> bool {
    !in_image && meta.dimensions.as_ref().is_some_and(|names| names.iter().all(Option::is_some))
}

/// Whether GDAL wrote this v3 array, and so gave its marker only as the fill value. Arrays that also have GeoZarr's
/// attributes come from writers that state `_FillValue`.
pub(crate) fn has_gdal_marker(meta: &ArrayMeta) -> bool {
    let attributes = &meta.attributes;
    meta.format == Format::V3
        && attributes.contains_key(super::crs::GDAL_CRS)
        && !attributes.contains_key(FILL_VALUE)
        && !attributes.keys().any(|key| key.starts_with("proj:") || key.starts_with("spatial:"))
}

/// Whether a variable's values are indices into a table of colours or names.
pub(crate) fn has_palette(variable: &Variable) -> bool {
    PALETTE.iter().any(|key| variable.attributes.contains_key(*key))
}

/// Drops the colours and names of stored values, for values that are stored otherwise.
pub(crate) fn drop_palette(attributes: &mut Attributes) {
    attributes.retain(|key, _| !PALETTE.contains(&key.as_str()));
}

/// The value that is missing in a NetCDF variable without `_FillValue`. Bytes have none, as every byte is a likely value.
pub(crate) fn default_fill(stored: DType) -> Option<Scalar> {
    let number = match stored {
        DType::Int16 => Number::Int(-32767),
        DType::UInt16 => Number::Int(65535),
        DType::Int32 => Number::Int(-2147483647),
        DType::UInt32 => Number::Int(4294967295),
        DType::Int64 => Number::Int(-9223372036854775806),
        DType::UInt64 => Number::Int(18446744073709551614),
        DType::Float32 | DType::Float64 => Number::Float(9.969_209_968_386_869e36),
        _ => return None,
    };
    Scalar::nearest(stored, number)
}

/// Gives a NetCDF variable without `_FillValue` its type's default fill as an undeclared marker.
pub(super) fn imply_default_fill(variable: &mut Variable) {
    let (Some(stored), Some(cf)) = (variable.encoding.element.dtype(), &mut variable.cf) else { return };
    let fill = default_fill(stored).map(|fill| Scalar::from_bytes(cf.dtype, fill.bytes()));
    cf.validity.undeclared = fill.filter(|fill| cf.validity.markers.fill.is_none() && !cf.markers().contains(fill));
}

/// Reads a numeric array's CF encoding from its attributes.
pub(crate) fn read(meta: &ArrayMeta, stored: DType, in_image: bool) -> Result<CfEncoding> {
    let attributes = &meta.attributes;
    let given = |key: &str| attributes.get(key).filter(|value| !value.is_null());
    let unreadable = |key: &str| Error::data(format!("the attribute {key} is not a number"));
    let unsigned =
        given(UNSIGNED).map(|flag| flag == true || flag.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true")));
    let twin = |dtype: &&DType| {
        dtype.kind() == Kind::Integer && dtype.bits() == stored.bits() && Some(!dtype.is_signed_integer()) == unsigned
    };
    let dtype = DType::ALL.iter().find(twin).filter(|_| stored.kind() == Kind::Integer && stored.bits() >= 8);
    let dtype = dtype.copied().unwrap_or(stored);
    // A marker that the type cannot hold matches nothing.
    let retyped = |number| {
        let found = Scalar::nearest(stored, number).or_else(|| Scalar::nearest(dtype, number));
        found.map(|marker| Scalar::from_bytes(dtype, marker.bytes()))
    };
    let markers_in = |key: &str| -> Result<Vec<Scalar>> {
        let values = match given(key) {
            Some(Value::Array(values)) => &values[..],
            other => other.map_or(&[][..], std::slice::from_ref),
        };
        // Text such as "N/A" matches no value.
        let numbers = values
            .iter()
            .map(marker_number)
            .filter(|number| number.is_some() || key != MISSING_VALUE)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| unreadable(key))?;
        Ok(match numbers[..] {
            [real, imaginary] if key == FILL_VALUE && dtype.kind() == Kind::Complex => {
                Vec::from_iter(retyped(Number::Complex(real.to_f64(), imaginary.to_f64())))
            }
            _ => numbers.into_iter().filter_map(retyped).collect(),
        })
    };
    let mut markers = Markers { fill: markers_in(FILL_VALUE)?.first().copied(), missing: markers_in(MISSING_VALUE)? };
    if let Some(fill) = meta.fill.as_ref().filter(|_| meta.format == Format::V2 && is_variable(meta, in_image)) {
        let fill = Scalar::from_bytes(dtype, fill);
        markers.missing.extend(markers.fill.replace(fill).filter(|other| !other.number().same(fill.number())));
    }
    if let Some(fill) = meta.fill.as_ref().filter(|_| has_gdal_marker(meta) && dtype != DType::Bool) {
        markers.fill = Some(Scalar::from_bytes(dtype, fill));
    }
    let [scale, offset] = PACKING.map(|key| {
        given(key).map(|value| number(value).map(Number::to_f64).ok_or_else(|| unreadable(key))).transpose()
    });
    let is_flags = given("flag_values").or(given("flag_masks")).is_some();
    let validity = Validity { markers, ..Validity::default() };
    Ok(CfEncoding { dtype, validity, scale: scale?, offset: offset?, is_flags })
}

/// The valid range that the attributes state. A limit that is not a number is left out.
fn read_range(attributes: &Attributes) -> ValidRange {
    let [least, greatest, pair] = VALID.map(|key| attributes.get(key));
    let pair = match pair.and_then(Value::as_array).map(Vec::as_slice) {
        Some([least, greatest]) => number(least).zip(number(greatest)).map(Into::into),
        _ => None,
    };
    ValidRange { least: least.and_then(number), greatest: greatest.and_then(number), pair, is_changed: false }
}

/// The attributes that disagree with a variable's types, each with its new value, or `None` if it has to go.
fn outdated(variable: &Variable) -> Vec<(&'static str, Option<Value>)> {
    let (attributes, mut found) = (&variable.attributes, Vec::new());
    for (key, text) in [(UNITS, variable.units.text()), (CALENDAR, variable.units.calendar_name())] {
        if variable.text_attribute(key) != text {
            found.push((key, text.map(Value::from)));
        }
    }
    let Some(cf) = &variable.cf else { return found };
    for (key, term) in PACKING.into_iter().zip([cf.scale, cf.offset]) {
        if attributes.get(key).and_then(number).map(|stated| stated.to_f64().to_bits()) != term.map(f64::to_bits) {
            found.push((key, term.map(json::float)));
        }
    }
    let ValidRange { least, greatest, pair, is_changed: true } = cf.validity.range else { return found };
    for (key, limit) in VALID.into_iter().zip([least, greatest]) {
        let is_listed = attributes.get(key).is_some_and(Value::is_array);
        found.push((key, limit.map(json::from_number).map(|limit| if is_listed { vec![limit].into() } else { limit })));
    }
    found.push((VALID[2], pair.map(|pair| pair.map(json::from_number).to_vec().into())));
    found
}

/// The convention for units, packing and the valid range. Markers depend on the format, so [`write_markers`] writes
/// them.
pub(super) struct Quantities;

impl Convention for Quantities {
    fn read(&self, variable: &mut Variable) {
        let [text, calendar] = [UNITS, CALENDAR].map(|key| variable.text_attribute(key));
        variable.units = Units::new(text, calendar);
        if let Some(cf) = &mut variable.cf {
            cf.validity.range = read_range(&variable.attributes);
        }
    }

    fn is_written(&self, variable: &Variable) -> bool {
        outdated(variable).is_empty()
    }

    fn write(&self, variable: &mut Variable) {
        for (key, value) in outdated(variable) {
            match value {
                Some(value) => variable.attributes.insert(key.to_owned(), value),
                None => variable.attributes.shift_remove(key),
            };
        }
        if let Some(cf) = &mut variable.cf {
            cf.validity.range.is_changed = false;
        }
    }
}

/// Whether CF defines an attribute as text, so that `units=1` is not the number.
pub(crate) fn is_text(key: &str) -> bool {
    #[rustfmt::skip]
    const TEXTS: [&str; 18] = [
        "axis", "cell_methods", "cf_role", "comment", "compress", "computed_standard_name", "Conventions", "external_variables",
        "featureType", "flag_meanings", "geometry_type", "grid_mapping_name", "history", "institution", "positive", "references",
        "source", "title",
    ];
    QUANTITY.contains(&key) || TEXTS.contains(&key) || super::roles::is_reference(key)
}

/// Whether an attribute says what the numbers of a time count.
pub(crate) fn is_time_units(key: &str) -> bool {
    key == UNITS || key == CALENDAR
}

/// Whether an attribute states the valid range, which is in stored values.
pub(crate) fn is_valid_range(key: &str) -> bool {
    VALID.contains(&key)
}

/// Whether an attribute says how values are packed or marked as missing.
pub(crate) fn is_encoding(key: &str) -> bool {
    PACKING.contains(&key) || [FILL_VALUE, MISSING_VALUE, UNSIGNED].contains(&key)
}

/// Whether an attribute sums up the values, so that adding values makes it untrue.
pub(crate) fn is_statistic(key: &str) -> bool {
    key == ACTUAL_RANGE || key.starts_with("STATISTICS_")
}

/// Drops the attributes that describe how the values were stored.
pub(crate) fn drop_encoding(attributes: &mut Attributes) {
    attributes.retain(|key, _| !PACKING.contains(&key.as_str()) && key != UNSIGNED && key != "_eopf_attrs");
}

/// Sets a variable's encoding to `cf`, and drops every attribute that says how its old stored values were read.
pub(crate) fn replace_encoding(variable: &mut Variable, cf: Option<CfEncoding>) {
    variable.cf = cf;
    edit(variable, |attributes| attributes.retain(|key, _| !is_encoding(key) && !is_valid_range(key)));
}

/// Drops the attributes that describe the old values. With `keeps_quantity`, the units and names stay.
pub(crate) fn drop_descriptions(attributes: &mut Attributes, keeps_quantity: bool) {
    drop_encoding(attributes);
    attributes.retain(|key, _| {
        !is_valid_range(key)
            && !DESCRIPTIONS.contains(&key.as_str())
            && !DESCRIPTION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
            && (keeps_quantity || !QUANTITY.iter().any(|known| key.eq_ignore_ascii_case(known)))
    });
}

/// Writes `scale_factor` and `add_offset`, for a reader that finds the packing elsewhere in its file.
pub(crate) fn write_packing(attributes: &mut Attributes, scale: f64, offset: f64) {
    attributes.extend(PACKING.map(str::to_owned).into_iter().zip([scale, offset].map(json::float)));
}
