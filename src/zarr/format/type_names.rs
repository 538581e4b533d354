//! How each format spells the element types: v2's `dtype` and v3's `data_type`.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::Format;
use super::element::{ByteOrder, ElementType, Field, Fixed, VariableLength, time_suffix};
use super::json::brief;

const TIME_UNITS: [&str; 14] = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", "generic"];
/// The largest element. A fill value is one element, so this bounds what a short document can make us allocate.
const MAX_ELEMENT_BYTES: usize = 64 << 20;

/// Reads a v2 `dtype`. An object array comes back as `VariableLength::Object`: only its filters say what it holds.
pub(super) fn read_v2(value: &Value) -> Result<(ElementType, ByteOrder)> {
    let mut big = Vec::new();
    let element = check_element(v2_element(value, &mut big), value)?;
    Ok((element, ByteOrder::from_leaves(big)))
}

pub(super) fn read_v3(value: &Value) -> Result<ElementType> {
    check_element(v3_element(value), value)
}

fn check_element(element: Option<ElementType>, value: &Value) -> Result<ElementType> {
    let element = element.ok_or_else(|| Error::data(format!("the data type {} is not supported", brief(value))))?;
    match element.size() {
        None | Some(1..=MAX_ELEMENT_BYTES) => Ok(element),
        Some(size) => Err(Error::data(format!(
            "the data type {} has {size} bytes to an element; 1 to {MAX_ELEMENT_BYTES} are supported",
            brief(value)
        ))),
    }
}

fn field(name: &Value, element: ElementType, shape: Vec<u64>) -> Option<Field> {
    (element.size()? > 0 && !shape.contains(&0)).then_some(Field { name: name.as_str()?.into(), element, shape })
}

fn time(delta: bool, unit: &str, scale: u64) -> Option<Fixed> {
    let unit = if unit == "\u{3bc}s" { "us" } else { unit };
    Some(Fixed::Time { delta, unit: TIME_UNITS.into_iter().find(|&known| known == unit)?, scale })
}

fn v2_element(value: &Value, big: &mut Vec<bool>) -> Option<ElementType> {
    if let Some(fields) = value.as_array() {
        let fields = fields.iter().map(|entry| {
            let shape = match entry.get(2) {
                None => Vec::new(),
                Some(Value::Array(lengths)) => lengths.iter().map(Value::as_u64).collect::<Option<_>>()?,
                Some(len) => vec![len.as_u64()?],
            };
            field(entry.get(0)?, v2_element(entry.get(1)?, big)?, shape)
        });
        return Some(ElementType::Fixed(Fixed::Struct(fields.collect::<Option<_>>()?)));
    }
    let text = value.as_str()?;
    let code = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
    let element = match DType::from_numpy_code(code).or_else(|| DType::from_name(code)) {
        Some(DType::UInt1) => return None,
        Some(dtype) => ElementType::Number(dtype),
        None if matches!(code, "O" | "O4" | "O8") => ElementType::Variable(VariableLength::Object),
        None => ElementType::Fixed(v2_fixed(code)?),
    };
    if element.has_order() {
        big.push(text.starts_with('>'));
    }
    Some(element)
}

fn v2_fixed(code: &str) -> Option<Fixed> {
    match code.split_at_checked(1)? {
        ("S", len) => Some(Fixed::Bytes(len.parse().ok()?)),
        ("U", len) => Some(Fixed::Utf32(len.parse::<usize>().ok()?.checked_mul(4)?)),
        ("V", len) => Some(Fixed::Raw(len.parse().ok()?)),
        (kind @ ("M" | "m"), "8") => time(kind == "m", "generic", 1),
        (kind @ ("M" | "m"), rest) => {
            let step = rest.strip_prefix("8[")?.strip_suffix(']')?;
            let (scale, unit) = step.split_at(step.find(|c: char| !c.is_ascii_digit())?);
            time(kind == "m", unit, if scale.is_empty() { 1 } else { scale.parse().ok()? })
        }
        _ => None,
    }
}

fn v3_element(value: &Value) -> Option<ElementType> {
    let (name, config) = (value.as_str().or(value["name"].as_str())?, &value["configuration"]);
    let len = || usize::try_from(config["length_bytes"].as_u64()?).ok();
    let fixed = match name {
        "string" => return Some(ElementType::Variable(VariableLength::Utf8)),
        "bytes" | "binary" | "variable_length_bytes" => return Some(ElementType::Variable(VariableLength::Bytes)),
        "complex_float32" => return Some(ElementType::Number(DType::Complex64)),
        "complex_float64" => return Some(ElementType::Number(DType::Complex128)),
        "null_terminated_bytes" => Fixed::Bytes(len()?),
        "fixed_length_utf32" => Fixed::Utf32(len().filter(|len| len % 4 == 0)?),
        "raw_bytes" => Fixed::Raw(len()?),
        "numpy.datetime64" | "numpy.timedelta64" => {
            time(name == "numpy.timedelta64", config["unit"].as_str()?, config["scale_factor"].as_u64()?)?
        }
        "structured" | "struct" => {
            let fields = config["fields"].as_array()?.iter().map(|entry| {
                let data_type = entry.get(1).or(entry.get("data_type"))?;
                field(entry.get(0).or(entry.get("name"))?, v3_element(data_type)?, Vec::new())
            });
            Fixed::Struct(fields.collect::<Option<_>>()?)
        }
        _ => match name.strip_prefix('r') {
            Some(bits) => Fixed::Raw(bits.parse::<usize>().ok().filter(|bits| bits % 8 == 0)? / 8),
            None => return DType::from_name(name).map(ElementType::Number),
        },
    };
    Some(ElementType::Fixed(fixed))
}

pub(super) fn write_v2(element: &ElementType, order: &ByteOrder) -> Result<Value> {
    v2_value(element, order, &mut 0)
}

fn v2_value(element: &ElementType, order: &ByteOrder, leaf: &mut usize) -> Result<Value> {
    use DType::*;
    let code = match element {
        ElementType::Number(dtype @ (UInt1 | UInt2 | UInt4 | Float8E4M3 | Float6E2M3Fn | Float6E3M2Fn)) => {
            return Err(Error::usage(format!("Zarr v2 has no name for {dtype}; write it with --zarr-format 3")));
        }
        ElementType::Number(dtype) => match dtype.numpy_code() {
            Some(code) => code.to_owned(),
            // TensorStore's names, which have no byte-order mark.
            None if !order.is_big(*leaf) || !element.has_order() => {
                *leaf += usize::from(element.has_order());
                return Ok(dtype.name().into());
            }
            None => dtype.name().into(),
        },
        ElementType::Fixed(Fixed::Struct(fields)) => {
            let entry = |field: &Field| {
                let dtype = v2_value(&field.element, order, leaf)?;
                Ok(if field.shape.is_empty() {
                    json!([field.name, dtype])
                } else {
                    json!([field.name, dtype, field.shape])
                })
            };
            return fields.iter().map(entry).collect();
        }
        ElementType::Fixed(Fixed::Time { delta, unit, scale }) => {
            format!("{}8{}", if *delta { 'm' } else { 'M' }, time_suffix(unit, *scale))
        }
        ElementType::Fixed(_) => element.name(),
        ElementType::Variable(_) => "O".into(),
    };
    if !element.has_order() {
        return Ok(format!("|{code}").into());
    }
    *leaf += 1;
    Ok(format!("{}{code}", if order.is_big(*leaf - 1) { '>' } else { '<' }).into())
}

pub(super) fn write_v3(element: &ElementType) -> Result<Value> {
    let named = |name: &str, configuration: Value| json!({"name": name, "configuration": configuration});
    let v2_only = |what: &str| Error::usage(format!("Zarr v3 has no type for {what}; keep it with --zarr-format 2"));
    Ok(match element {
        ElementType::Number(DType::UInt1) => "uint8".into(),
        ElementType::Number(dtype) => dtype.name().into(),
        ElementType::Fixed(Fixed::Time { delta, unit, scale }) => named(
            if *delta { "numpy.timedelta64" } else { "numpy.datetime64" },
            json!({"unit": unit, "scale_factor": scale}),
        ),
        ElementType::Fixed(Fixed::Bytes(size)) => named("null_terminated_bytes", json!({"length_bytes": size})),
        ElementType::Fixed(Fixed::Utf32(size)) => named("fixed_length_utf32", json!({"length_bytes": size})),
        ElementType::Fixed(Fixed::Raw(size)) => named("raw_bytes", json!({"length_bytes": size})),
        ElementType::Fixed(Fixed::Struct(fields)) => {
            if fields.iter().any(|field| !field.shape.is_empty()) {
                return Err(v2_only("a structure with a field that is an array"));
            }
            let fields = fields.iter().map(|field| Ok(json!([field.name, write_v3(&field.element)?])));
            named("structured", json!({"fields": fields.collect::<Result<Value>>()?}))
        }
        ElementType::Variable(VariableLength::Utf8) => "string".into(),
        ElementType::Variable(VariableLength::Bytes) => "variable_length_bytes".into(),
        ElementType::Variable(VariableLength::Object) => return Err(v2_only("Python objects")),
    })
}

/// Whether zarr-python 3 reads this type in `format`.
pub(super) fn is_in_zarr_python(element: &ElementType, format: Format) -> bool {
    match element {
        ElementType::Number(dtype) => dtype.numpy_code().is_some() || *dtype == DType::UInt1,
        ElementType::Fixed(Fixed::Struct(fields)) => fields.iter().all(|field| {
            let nested_in_v2 = format == Format::V2 && matches!(field.element, ElementType::Fixed(Fixed::Struct(_)));
            field.shape.is_empty() && !nested_in_v2 && is_in_zarr_python(&field.element, format)
        }),
        _ => !element.is_opaque(),
    }
}

/// NumPy's name for a little-endian type that has no fields.
pub(crate) fn numpy_name(element: &ElementType) -> Option<String> {
    write_v2(element, &ByteOrder::Little).ok()?.as_str().map(str::to_owned)
}
