//! The encoding that joins integers as integers. They may be codes or bits, which floats would let be averaged.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};

use super::large::Gaps;
use crate::dataset::CfEncoding;

/// Whether `number` can be a valid value under `cf`.
fn may_be_valid(cf: &CfEncoding, number: Number) -> bool {
    let ends = cf.limits().map(|limit| limit.and_then(|limit| limit.number().whole()));
    let is_in_range = |whole| ends[0].is_none_or(|least| least <= whole) && ends[1].is_none_or(|most| whole <= most);
    Scalar::exact(cf.dtype, number).is_some()
        && number.whole().is_some_and(is_in_range)
        && !cf.masking().markers().iter().any(|marker| marker.number().same(number))
}

fn wider(dtype: DType) -> DType {
    match dtype {
        DType::UInt8 => DType::UInt16,
        DType::UInt16 => DType::UInt32,
        DType::Int8 => DType::Int16,
        DType::Int16 => DType::Int32,
        _ => DType::Int64,
    }
}

/// The end of an integer type that usually marks missing values.
fn usual_marker(dtype: DType) -> Option<Number> {
    dtype.limits().map(|(least, greatest)| Number::Int(if least < 0 { least } else { greatest }))
}

/// The encoding for inputs that hold unpacked integers, if some may be missing. Its marker is valid in no input, if
/// need be in a wider type. 64 bits have none, so they take the first marker, and a valid value on it is an error.
pub(in crate::ops) fn common_encoding(all: &[&CfEncoding], gaps: Gaps) -> Option<CfEncoding> {
    let dtype = all.iter().map(|cf| cf.dtype.ordinary()).reduce(DType::promote)?;
    let is_marked = all.iter().any(|cf| cf.marks_missing());
    let has_gaps = matches!(gaps, Gaps::Missing | Gaps::InPicture);
    if dtype.kind() != Kind::Integer || all.iter().any(|cf| cf.is_packed()) || !(has_gaps || is_marked) {
        return None;
    }
    if gaps == Gaps::InPicture && !is_marked && dtype.bits() < 64 {
        return None;
    }
    let markers = all.iter().flat_map(|cf| cf.masking().markers()).map(Scalar::number).chain(usual_marker(dtype));
    let mut markers = markers.filter_map(|number| Scalar::exact(dtype, number));
    let free = markers.clone().find(|marker| all.iter().all(|cf| !may_be_valid(cf, marker.number())));
    let (dtype, marker) = match free {
        Some(_) => (dtype, free),
        None if dtype.bits() == 64 => (dtype, markers.next()),
        None => (wider(dtype), Scalar::exact(wider(dtype), usual_marker(wider(dtype))?)),
    };
    let mut joined = CfEncoding { is_flags: all[0].is_flags, ..CfEncoding::plain(dtype, marker) };
    // A later input must not change what is computed from the first, whose plain integers divide in double precision.
    let first = all[0].physical_type().unwrap_or(DType::Float64);
    joined.validity.decoded_type = Some(all.iter().map(|cf| cf.dtype.ordinary()).fold(first, DType::promote));
    Some(joined)
}
