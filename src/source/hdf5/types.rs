//! HDF5's types as NumPy's, the way that h5py reads them.

use hdf5_reader::{ByteOrder, CompoundField, Datatype, StringSize, VarLenKind};
use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use crate::zarr::format::NumpyType;

pub(super) fn is_text_of_any_length(datatype: &Datatype) -> bool {
    matches!(
        datatype,
        Datatype::String { size: StringSize::Variable, .. } | Datatype::VarLen { kind: VarLenKind::String, .. }
    )
}

/// The type of the elements of an array type, its part of the stored `message`, and the array's shape. Any other type
/// is its own element.
pub(super) fn array_element<'a>(datatype: &'a Datatype, message: &'a [u8]) -> (&'a Datatype, &'a [u8], Vec<u64>) {
    let Datatype::Array { base, dims } = datatype else { return (datatype, message, Vec::new()) };
    // Version 2 has three spare bytes and a permutation.
    let is_old = message.first().is_some_and(|first| first >> 4 < 3);
    let own = message.get(if is_old { 12 + 8 * dims.len() } else { 9 + 4 * dims.len() }..).unwrap_or_default();
    let (element, message, inner) = array_element(base, own);
    (element, message, [dims.clone(), inner].concat())
}

pub(super) fn numpy_type(datatype: &Datatype) -> Result<NumpyType> {
    NumpyType::parse(&description(datatype)?)
}

fn description(datatype: &Datatype) -> Result<Value> {
    let code = |order: &ByteOrder, kind: char, size: u8| {
        format!("{}{kind}{size}", if *order == ByteOrder::BigEndian { '>' } else { '<' }).into()
    };
    let unread = |what: &str| Err(Error::data(format!("it holds {what}, which Zarr has no type for")));
    Ok(match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => code(byte_order, if *signed { 'i' } else { 'u' }, *size),
        Datatype::Bitfield { size, byte_order } => code(byte_order, 'u', *size),
        Datatype::FloatingPoint { size, byte_order } => code(byte_order, 'f', *size),
        Datatype::String { size: StringSize::Fixed(size), .. } => format!("|S{size}").into(),
        Datatype::Opaque { size, .. } => format!("|V{size}").into(),
        Datatype::Enum { base, members } => {
            let is_bool = members
                .iter()
                .map(|member| (&member.name[..], &member.value[..]))
                .eq([("FALSE", &[0][..]), ("TRUE", &[1])]);
            if is_bool { "|b1".into() } else { description(base)? }
        }
        Datatype::Compound { size: total, fields } => match &fields[..] {
            [
                CompoundField {
                    name: real,
                    byte_offset: 0,
                    datatype: part @ Datatype::FloatingPoint { size: size @ (4 | 8), byte_order },
                },
                other,
            ] if real == "r"
                && other.name == "i"
                && *total == 2 * u32::from(*size)
                && description(&other.datatype)? == description(part)? =>
            {
                code(byte_order, 'c', 2 * size)
            }
            _ => structure(fields, *total as usize)?,
        },
        Datatype::Array { .. } => return unread("records with an array in a field"),
        Datatype::Reference { .. } => return unread("references"),
        Datatype::String { .. } | Datatype::VarLen { .. } => {
            return unread("lists of any length, or records with text of any length");
        }
    })
}

/// Describes a compound type. Zarr's structures have no gaps, so each gap becomes a field of raw bytes.
fn structure(fields: &[CompoundField], total: usize) -> Result<Value> {
    let mut sorted = Vec::from_iter(fields);
    sorted.sort_by_key(|field| field.byte_offset);
    let (mut described, mut end) = (Vec::new(), 0);
    for field in sorted.into_iter().map(Some).chain([None]) {
        let start = field.map_or(total, |field| field.byte_offset as usize);
        let gap = start.checked_sub(end).ok_or_else(|| Error::data("the fields of its records overlap"))?;
        if gap > 0 {
            described.push(json!([format!("padding_{end}"), format!("|V{gap}")]));
        }
        if let Some(field) = field {
            described.push(json!([field.name, description(&field.datatype)?]));
            end = start + numpy_type(&field.datatype)?.element.size().unwrap_or(0);
        }
    }
    Ok(described.into())
}

/// NetCDF's default fill value of a type, as `item` little-endian bytes.
pub(super) fn netcdf_default_fill(datatype: &Datatype, item: usize) -> Vec<u8> {
    const FLOAT: f64 = 9.969_209_968_386_869e36;
    match *datatype {
        Datatype::FloatingPoint { size: 4, .. } => (FLOAT as f32).to_le_bytes().to_vec(),
        Datatype::FloatingPoint { size: 8, .. } => FLOAT.to_le_bytes().to_vec(),
        Datatype::FixedPoint { size: 8, signed: true, .. } => (i64::MIN + 2).to_le_bytes().to_vec(),
        Datatype::FixedPoint { size: 8, signed: false, .. } => (u64::MAX - 1).to_le_bytes().to_vec(),
        Datatype::FixedPoint { size: size @ (1 | 2 | 4), signed: true, .. } => {
            (1 - (1i64 << (8 * size - 1))).to_le_bytes()[..item].to_vec()
        }
        Datatype::FixedPoint { signed: false, .. } => vec![0xff; item],
        _ => vec![0; item],
    }
}

/// Refuses a number that does not fill its bytes in the usual way, which the library does not report. `message` is the
/// datatype as it is stored.
pub(super) fn check_usual_bits(datatype: &Datatype, message: &[u8]) -> Result<()> {
    let (size, exponent_bits) = match *datatype {
        Datatype::FixedPoint { size, .. } => (size, None),
        Datatype::FloatingPoint { size, .. } => (
            size,
            Some(match size {
                2 => 5,
                4 => 8,
                _ => 11,
            }),
        ),
        _ => return Ok(()),
    };
    // After 8 bytes come the offset and the count of the bits, and then a float's exponent's place and size.
    let is_whole = message.get(8..12) == Some(&[0, 0, size.wrapping_mul(8), 0]);
    if is_whole && exponent_bits.is_none_or(|bits| message.get(13) == Some(&bits)) {
        return Ok(());
    }
    Err(Error::data("its numbers have a layout of bits that is not read"))
}
