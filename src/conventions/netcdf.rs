//! Attributes in the types that NetCDF has. JSON has only one kind of number, and NetCDF no structures.

use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

use super::cf::{self, ACTUAL_RANGE, CALENDAR, FILL_VALUE, MISSING_VALUE, UNITS, UNSIGNED};
use super::raster::as_text;
use crate::dataset::Variable;
use crate::time::units::step_of;
use crate::zarr::format::{Attributes, ElementType, json};

pub(crate) enum TypedValue {
    Text(String),
    Texts(Vec<String>),
    /// Numbers of one type. There is at least one.
    Numbers(Vec<Scalar>),
}

/// The attributes that Zarr or HDF5 use for an array's structure, and that would be untrue in another file.
const STRUCTURE: [&str; 4] = ["_ARRAY_DIMENSIONS", "_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates"];

/// NumPy's units of time, and CF's names for them.
#[rustfmt::skip]
const TIME_UNITS: [(&str, &str); 7] = [
    ("D", "days"), ("h", "hours"), ("m", "minutes"), ("s", "seconds"), ("ms", "milliseconds"), ("us", "microseconds"),
    ("ns", "nanoseconds"),
];

fn exactly(dtype: DType, numbers: &[Number]) -> Option<Vec<Scalar>> {
    numbers.iter().map(|&number| Scalar::exact(dtype, number)).collect()
}

/// `preferred` is the type of the numbers if it holds them all.
fn typed(value: &Value, preferred: Option<DType>) -> TypedValue {
    let value = &json::expanded(value).unwrap_or_else(|| value.clone());
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if let Some(numbers) = items.iter().map(json::number).collect::<Option<Vec<_>>>().filter(|own| !own.is_empty()) {
        let are_whole = numbers.iter().all(|number| matches!(number, Number::Int(_)));
        let integers = [DType::Int32, DType::Int64, DType::UInt64].into_iter().filter(|_| are_whole);
        let mut types = preferred.into_iter().chain(integers).chain([DType::Float64]);
        if let Some(numbers) = types.find_map(|dtype| exactly(dtype, &numbers)) {
            return TypedValue::Numbers(numbers);
        }
    }
    match value.is_array() && !items.is_empty() && items.iter().all(Value::is_string) {
        true => TypedValue::Texts(items.iter().map(as_text).collect()),
        false => TypedValue::Text(as_text(value)),
    }
}

pub(crate) fn group_attributes(attributes: &Attributes) -> Vec<(String, TypedValue)> {
    let own = attributes.iter().filter(|(key, _)| !STRUCTURE.contains(&key.as_str()));
    own.map(|(key, value)| (key.clone(), typed(value, None))).collect()
}

/// The attributes by which xarray knows the types that NetCDF stores as integers. `None` for a time with no name in CF.
fn type_attributes(element: &ElementType) -> Option<Vec<(&'static str, String)>> {
    let Some((unit, scale)) = element.time_unit() else {
        return Some(Vec::from_iter((element.dtype() == Some(DType::Bool)).then(|| ("dtype", "bool".to_owned()))));
    };
    let step = step_of(unit)? * i128::from(scale);
    let (_, name) = TIME_UNITS.into_iter().find(|(known, _)| step_of(known) == Some(step))?;
    Some(match element.datetime_unit() {
        Some(_) => vec![(UNITS, format!("{name} since 1970-01-01")), (CALENDAR, "proleptic_gregorian".to_owned())],
        None => vec![(UNITS, name.to_owned()), ("dtype", element.name())],
    })
}

/// The attributes of a variable that is stored as `element`, but for `_FillValue`. `None` if none can say what a time
/// counts.
pub(crate) fn variable_attributes(variable: &Variable, element: &ElementType) -> Option<Vec<(String, TypedValue)>> {
    let (of_type, stored) = (type_attributes(element)?, element.dtype().filter(|dtype| *dtype != DType::Bool));
    let is_replaced = |key: &str| {
        key == FILL_VALUE || (key == MISSING_VALUE && stored.is_some()) || of_type.iter().any(|(own, _)| *own == key)
    };
    let mut all = Vec::new();
    for (key, value) in
        variable.attributes.iter().filter(|(key, _)| !STRUCTURE.contains(&key.as_str()) && !is_replaced(key))
    {
        let cf = variable.cf.as_ref();
        let preferred = match key.as_str() {
            "flag_values" | "flag_masks" => stored,
            ACTUAL_RANGE => stored.filter(|_| cf.is_some_and(|cf| !cf.is_packed())),
            // The type of a range says whether it is in physical values.
            _ if cf::is_valid_range(key) => stored.filter(|_| cf.is_some_and(|cf| !cf.has_physical_range())),
            UNSIGNED => None,
            _ if cf::is_encoding(key) => Some(DType::Float64),
            _ => None,
        };
        let value = match (preferred, value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)) {
            // A limit that was typed in decimal stands for the nearest float.
            (Some(dtype), items) if dtype.kind() == Kind::Float && !items.is_empty() => {
                let nearest = items.iter().map(|item| Scalar::nearest(dtype, cf::number(item)?)).collect::<Option<_>>();
                nearest.map_or_else(|| typed(value, None), TypedValue::Numbers)
            }
            _ => typed(value, preferred),
        };
        all.push((key.clone(), value));
    }
    if let (Some(dtype), Some(cf)) = (stored, variable.cf.as_ref().filter(|cf| !cf.validity.markers.missing.is_empty()))
    {
        let as_stored = |marker: &Scalar| Scalar::from_bytes(dtype, marker.bytes());
        all.push((
            MISSING_VALUE.to_owned(),
            TypedValue::Numbers(cf.validity.markers.missing.iter().map(as_stored).collect()),
        ));
    }
    all.extend(of_type.into_iter().map(|(key, text)| (key.to_owned(), TypedValue::Text(text))));
    Some(all)
}
