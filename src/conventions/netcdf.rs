//! Attributes in the types that NetCDF has. JSON has only one kind of number, and NetCDF no structures.

use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

use super::cf::{self, ACTUAL_RANGE, CALENDAR, FILL_VALUE, MISSING_VALUE, PACKING, UNITS, UNSIGNED};
use super::durations::TIME_UNITS;
use super::raster::as_text;
use crate::dataset::{AttributeTypes, Variable};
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

fn exactly(dtype: DType, numbers: &[Number]) -> Option<Vec<Scalar>> {
    numbers.iter().map(|&number| Scalar::exact(dtype, number)).collect()
}

/// The type that an attribute had in its file, if it is unchanged and NetCDF has that type.
fn stated_type(types: &AttributeTypes, key: &str, value: &Value) -> Option<DType> {
    types.of(key, value).filter(|dtype| match dtype.kind() {
        Kind::Integer => dtype.bits() >= 8,
        _ => matches!(dtype, DType::Float32 | DType::Float64),
    })
}

/// Numbers get the first of the `preferred` types that holds them all.
fn typed(value: &Value, preferred: impl IntoIterator<Item = DType>) -> TypedValue {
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

pub(crate) fn group_attributes(attributes: &Attributes, types: Option<&AttributeTypes>) -> Vec<(String, TypedValue)> {
    let own = attributes.iter().filter(|(key, _)| !STRUCTURE.contains(&key.as_str()));
    own.map(|(key, value)| (key.clone(), typed(value, types.and_then(|types| stated_type(types, key, value)))))
        .collect()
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
    let stated = |key: &str| stated_type(&variable.attribute_types, key, variable.attributes.get(key)?);
    // Readers unpack to the type of the scale and the offset, so an input's packing keeps its type.
    let is_input_packing = PACKING.iter().all(|key| !variable.attributes.contains_key(*key) || stated(key).is_some());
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
            _ if cf::is_encoding(key) => stated(key).filter(|_| is_input_packing).or(Some(DType::Float64)),
            _ => None,
        };
        let value = match (preferred, value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)) {
            // A limit that was typed in decimal stands for the nearest float.
            (Some(dtype), items) if dtype.kind() == Kind::Float && !items.is_empty() => {
                let nearest = items.iter().map(|item| Scalar::nearest(dtype, cf::number(item)?)).collect::<Option<_>>();
                nearest.map_or_else(|| typed(value, None), TypedValue::Numbers)
            }
            (Some(dtype), items)
                if stated(key).is_none() && cf.is_some_and(|cf| cf.dtype != dtype) && preferred == stored =>
            {
                // Under `_Unsigned`, a value is spelled in the stored type, by its bits.
                let as_stored = |item: &Value| {
                    let number = json::number(item)?;
                    let own = Scalar::exact(dtype, number).or(Scalar::exact(cf?.dtype, number))?;
                    Some(Scalar::from_bytes(dtype, own.bytes()))
                };
                let numbers = items.iter().map(as_stored).collect::<Option<Vec<_>>>().filter(|own| !own.is_empty());
                numbers.map_or_else(|| typed(value, None), TypedValue::Numbers)
            }
            _ => typed(value, preferred.into_iter().chain(stated(key))),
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
