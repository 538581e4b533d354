//! Fill values, between JSON and the bytes of one element.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::element::{ByteOrder, ElementType, Fixed, VariableLength, widen};
use super::{Format, json};

const NOT_A_TIME: i64 = i64::MIN;

/// Reads a fill value as one element. `order` is the byte order of a base64 value.
pub(super) fn read(element: &ElementType, order: &ByteOrder, value: &Value) -> Result<Option<Vec<u8>>> {
    let bytes = match (element, value) {
        // zarr-python reads the absent chunks of such an array as NaT, not as 1970.
        (ElementType::Fixed(Fixed::Time { .. }), Value::Null) => Some(NOT_A_TIME.to_le_bytes().to_vec()),
        (_, Value::Null) => return Ok(None),
        // zarr-python 2 wrote its default of 0 whatever the type.
        (ElementType::Variable(VariableLength::Bytes), Value::Number(_)) => return Ok(None),
        _ => bytes(element, order, value),
    };
    let error = || Error::data(format!("fill_value {} is not a value of {}", json::brief(value), element.name()));
    bytes.map(Some).ok_or_else(error)
}

fn bytes(element: &ElementType, order: &ByteOrder, value: &Value) -> Option<Vec<u8>> {
    let text = || value.as_str().map(String::from).or_else(|| value.is_number().then(|| value.to_string()));
    let mut bytes = match element {
        ElementType::Number(DType::Float4E2M1Fn) if value.as_str().is_some_and(|text| text.ends_with('=')) => {
            binary(value)?.iter().map(|code| code & 0xf).collect()
        }
        ElementType::Number(dtype) => scalar(*dtype, value)?.bytes().to_vec(),
        ElementType::Fixed(Fixed::Time { .. }) if value == "NaT" => NOT_A_TIME.to_le_bytes().to_vec(),
        ElementType::Fixed(Fixed::Time { .. }) => scalar(DType::Int64, value)?.bytes().to_vec(),
        ElementType::Fixed(Fixed::Utf32(_)) => text()?.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
        ElementType::Fixed(_) if value == 0 => Vec::new(),
        ElementType::Fixed(Fixed::Struct(fields)) if value.is_object() => {
            let parts = fields.iter().map(|field| bytes(&field.element, order, value.get(&field.name)?));
            parts.collect::<Option<Vec<_>>>()?.concat()
        }
        ElementType::Fixed(Fixed::Struct(_)) => {
            let mut bytes = binary(value)?;
            order.swap(element, &mut bytes);
            bytes
        }
        // Some writers give the text itself in place of its base64.
        ElementType::Fixed(Fixed::Bytes(_)) => binary(value).or_else(|| text().map(String::into_bytes))?,
        ElementType::Fixed(Fixed::Raw(_)) | ElementType::Variable(VariableLength::Bytes) => binary(value)?,
        ElementType::Variable(VariableLength::Utf8) => text()?.into_bytes(),
        ElementType::Variable(VariableLength::Object) => json::to_bytes(value),
    };
    let size = element.size().unwrap_or(bytes.len());
    if bytes.len() > size {
        return None;
    }
    bytes.resize(size, 0);
    Some(bytes)
}

fn binary(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Array(bytes) => bytes.iter().map(|byte| u8::try_from(byte.as_u64()?).ok()).collect(),
        _ => BASE64.decode(value.as_str()?).ok(),
    }
}

/// A number in any of the spellings that writers use.
pub(super) fn scalar(dtype: DType, value: &Value) -> Option<Scalar> {
    if dtype.kind() == Kind::Complex {
        let part = |value| scalar(dtype.part(), value).map(Scalar::bits);
        let (real, imaginary) = match value.as_array().map(Vec::as_slice) {
            Some([real, imaginary]) => (part(real)?, part(imaginary)?),
            _ => (part(value)?, 0),
        };
        return Some(Scalar::from_bits(dtype, real | imaginary << (dtype.bits() / 2)));
    }
    let number = match value {
        Value::Bool(flag) => Number::Int(i128::from(*flag)),
        Value::String(text) => match text.strip_prefix("0x") {
            Some(digits) => {
                let bits = u128::from_str_radix(digits, 16).ok().filter(|bits| bits >> (8 * dtype.size()) == 0)?;
                let mut bytes = bits.to_le_bytes();
                widen(dtype, &mut bytes);
                return Some(Scalar::from_bytes(dtype, &bytes));
            }
            None if text.eq_ignore_ascii_case("true") => Number::Int(1),
            None if text.eq_ignore_ascii_case("false") => Number::Int(0),
            None => text.parse().ok()?,
        },
        _ => json::number(value)?,
    };
    // A number too great for a float type is infinite to the other readers.
    let infinite = || Scalar::nearest(dtype, Number::Float(number.to_f64() * f64::INFINITY));
    Scalar::nearest(dtype, number).or_else(|| infinite().filter(|_| dtype.kind() == Kind::Float))
}

pub(super) fn write(element: &ElementType, order: &ByteOrder, fill: Option<&[u8]>, format: Format) -> Result<Value> {
    if fill.is_none() && format == Format::V2 {
        return Ok(Value::Null);
    }
    let mut bytes = fill.unwrap_or_default().to_vec();
    bytes.resize(element.size().unwrap_or(bytes.len()), 0);
    Ok(match element {
        // TensorStore, the one reader of this type in v2, takes its fill as bytes.
        ElementType::Number(DType::Float4E2M1Fn) if format == Format::V2 => BASE64.encode(bytes).into(),
        ElementType::Number(dtype) => scalar_value(Scalar::from_bytes(*dtype, &bytes), format),
        ElementType::Fixed(Fixed::Time { .. }) => scalar_value(Scalar::from_bytes(DType::Int64, &bytes), format),
        ElementType::Fixed(Fixed::Utf32(_)) | ElementType::Variable(VariableLength::Utf8) => {
            element.text(&bytes).ok_or_else(|| Error::data("the fill value is not valid Unicode"))?.into()
        }
        // TensorStore takes a v2 string only at its full length.
        ElementType::Fixed(_) | ElementType::Variable(VariableLength::Bytes) => {
            order.swap(element, &mut bytes);
            BASE64.encode(bytes).into()
        }
        ElementType::Variable(VariableLength::Object) => json::parse(&bytes)?,
    })
}

pub(super) fn scalar_value(scalar: Scalar, format: Format) -> Value {
    let dtype = scalar.dtype();
    match scalar.number() {
        Number::Int(value) if dtype == DType::Bool => Value::Bool(value != 0),
        Number::Complex(..) => {
            let part = |bytes| scalar_value(Scalar::from_bytes(dtype.part(), bytes), format);
            scalar.bytes().chunks(dtype.part().size()).map(part).collect()
        }
        Number::Float(value) if value.is_nan() && format == Format::V3 && Scalar::nan(dtype) != Some(scalar) => {
            format!("0x{:0digits$x}", scalar.bits(), digits = 2 * dtype.size()).into()
        }
        Number::Float(value) if !value.is_finite() => json::special_name(value).into(),
        number => json::from_number(number),
    }
}
