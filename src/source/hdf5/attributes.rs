//! HDF5's attributes as JSON.

use hdf5_reader::{Attribute, Datatype, StringPadding, StringSize};
use serde_json::Value;

use super::types::numpy_type;
use crate::conventions::cf;
use crate::dataset::AttributeTypes;
use crate::zarr::format::Attributes;

/// The attributes that hold the structure of the file, which the dimension names replace.
const STRUCTURE: [&str; 7] = [
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
];
const OF_SCALES: [&str; 2] = ["CLASS", "NAME"];

/// Converts attributes to JSON. One that has no form in JSON, such as a reference, is left out with a warning.
pub(super) fn to_json(attributes: &[Attribute], is_scale: bool, path: &str, warnings: &mut Vec<String>) -> Attributes {
    let is_structure = |name: &str| STRUCTURE.contains(&name) || (is_scale && OF_SCALES.contains(&name));
    let mut converted = Attributes::new();
    for attribute in attributes.iter().filter(|attribute| !is_structure(&attribute.name)) {
        match value(attribute) {
            Some(value) => drop(converted.insert(attribute.name.clone(), value)),
            None => warnings.push(format!(
                "the attribute {:?} of {:?} has no form in JSON, and is left out",
                attribute.name,
                format!("/{path}")
            )),
        }
    }
    converted
}

/// The types of those of `converted` that are plain numbers.
pub(super) fn types(attributes: &[Attribute], converted: &Attributes) -> AttributeTypes {
    let dtype = |attribute: &Attribute| numpy_type(&attribute.datatype).ok()?.element.dtype();
    AttributeTypes::new(converted, attributes.iter().filter_map(|own| Some((&*own.name, dtype(own)?))))
}

fn value(attribute: &Attribute) -> Option<Value> {
    let count = attribute.num_elements().ok()? as usize;
    let mut items: Vec<Value> = match (&attribute.decoded_strings, count) {
        (_, 0) if matches!(attribute.datatype, Datatype::String { .. }) => return Some("".into()),
        (_, 0) => Vec::new(),
        (Some(strings), _) => strings.iter().map(|text| text.as_str().into()).collect(),
        (None, _) => {
            let size = hdf5_reader::dtype_element_size(&attribute.datatype).ok().filter(|&size| size > 0)?;
            attribute
                .raw_data
                .get(..count.checked_mul(size)?)?
                .chunks(size)
                .map(|bytes| element(&attribute.datatype, bytes))
                .collect::<Option<_>>()?
        }
    };
    if items.len() == 1 {
        return items.pop();
    }
    for &len in attribute.shape.iter().skip(1).rev().filter(|&&len| len > 0) {
        items = items.chunks(len as usize).map(Value::from).collect();
    }
    Some(items.into())
}

fn element(datatype: &Datatype, bytes: &[u8]) -> Option<Value> {
    match datatype {
        Datatype::String { size: StringSize::Fixed(size), padding, .. } => {
            let text = String::from_utf8_lossy(bytes.get(..*size as usize)?);
            Some(match padding {
                StringPadding::SpacePad => text.trim_end_matches(' ').into(),
                _ => text.split('\0').next()?.into(),
            })
        }
        Datatype::Compound { fields, .. } => {
            let field = |field: &hdf5_reader::CompoundField| {
                Some((field.name.clone(), element(&field.datatype, bytes.get(field.byte_offset as usize..)?)?))
            };
            fields.iter().map(field).collect::<Option<Attributes>>().map(Value::Object)
        }
        Datatype::Array { base, dims } => {
            let size = hdf5_reader::dtype_element_size(base).ok().filter(|&size| size > 0)?;
            bytes
                .chunks_exact(size)
                .take(crate::region::product(dims.iter().copied()) as usize)
                .map(|bytes| element(base, bytes))
                .collect()
        }
        _ => {
            let stored = numpy_type(datatype).ok()?;
            let dtype = stored.element.dtype()?;
            let mut bytes = bytes.get(..dtype.size())?.to_vec();
            stored.to_little_endian(&mut bytes);
            Some(cf::numbers_attribute(dtype, &bytes))
        }
    }
}

/// An enumeration's names, as CF's flags.
pub(super) fn of_enumeration(datatype: &Datatype) -> Attributes {
    let is_bool = || {
        numpy_type(datatype)
            .is_ok_and(|stored| stored.element.dtype() == Some(zarr_convert_kernels::dtype::DType::Bool))
    };
    let Datatype::Enum { base, members } = datatype else { return Attributes::new() };
    let values: Value = members.iter().filter_map(|member| element(base, &member.value)).collect();
    let names = Vec::from_iter(members.iter().map(|member| member.name.replace(' ', "_"))).join(" ");
    [("flag_values".to_owned(), values), ("flag_meanings".to_owned(), names.into())]
        .into_iter()
        .filter(|_| !is_bool())
        .collect()
}
