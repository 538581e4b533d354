//! The cast of one value, under any rule. The vector loops must agree with this module.

use super::CastTarget;
use crate::dtype::{DType, FloatFormat, Kind, Number, Rounding, Scalar, Specials};
use crate::kernel::{Fault, Overflow, Tally};

/// How a cast changed a value, for the tally.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ValueChange {
    None,
    Clamped,
    Wrapped,
    Nodata,
}

pub(super) type CastResult = Result<(u128, ValueChange), Fault>;

impl CastTarget {
    /// Counts the result's change in `tally`, and returns the bits to store.
    pub(super) fn count(self, outcome: CastResult, tally: &mut Tally) -> u128 {
        match outcome {
            Ok((_, ValueChange::None)) => {}
            Ok((_, ValueChange::Clamped)) => tally.clamped += 1,
            Ok((_, ValueChange::Wrapped)) => tally.wrapped += 1,
            Ok((_, ValueChange::Nodata)) => tally.nodata += 1,
            Err(_) => tally.faults += 1,
        }
        outcome.map_or(0, |(bits, _)| bits)
    }
}

pub(super) fn cast(value: Scalar, target: CastTarget) -> CastResult {
    let (number, to) = (value.number(), target.dtype);
    if let Some(marker) = target.marker.filter(|_| number.is_nan()) {
        return Ok((marker, ValueChange::Nodata));
    }
    if to == DType::Bool {
        return to_bool(number, target);
    }
    if number.imaginary() != 0.0 && to.kind() != Kind::Complex && !target.is_numpy() {
        return Err(Fault::Imaginary);
    }
    let Some(format) = to.float_format() else {
        return to_integer(number, target);
    };
    let from = value.dtype().part();
    let (real, change) = to_float(Scalar::from_bits(from, value.bits()), format, target)?;
    if to.kind() != Kind::Complex || value.dtype().kind() != Kind::Complex {
        return Ok((real, change));
    }
    let (imaginary, other) = to_float(Scalar::from_bits(from, value.bits() >> from.bits()), format, target)?;
    Ok((real | imaginary << to.part().bits(), change.max(other)))
}

fn to_bool(number: Number, target: CastTarget) -> CastResult {
    match number.whole() {
        Some(0) => Ok((0, ValueChange::None)),
        _ if target.exact && number.is_nan() => Err(Fault::Nan),
        whole if target.exact && whole != Some(1) => Err(Fault::Inexact),
        _ => Ok((1, ValueChange::None)),
    }
}

pub(super) fn round(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::NearestEven => value.round_ties_even(),
        Rounding::NearestAway => value.round(),
        Rounding::TowardsZero => value.trunc(),
        Rounding::TowardsPositive => value.ceil(),
        Rounding::TowardsNegative => value.floor(),
    }
}

fn to_integer(number: Number, target: CastTarget) -> CastResult {
    let real = number.to_f64();
    if real.is_nan() {
        return if target.is_numpy() { Ok((0, ValueChange::None)) } else { Err(Fault::Nan) };
    }
    let (whole, inexact) = match number {
        Number::Int(value) => (value, false),
        // From here up a float is a multiple of 2^64, and so is the stand-in.
        _ if real.abs() > 1e36 => (if real < 0.0 { -1 << 100 } else { 1 << 100 }, false),
        _ => (round(real, target.rounding) as i128, real.fract() != 0.0),
    };
    let range = target.least..=target.greatest;
    if range.contains(&whole) {
        return if target.exact && inexact { Err(Fault::Inexact) } else { Ok((whole as u128, ValueChange::None)) };
    }
    let unused = 128 - target.dtype.bits();
    let wrapped =
        if target.dtype.is_signed_integer() { whole << unused >> unused } else { whole & !(-1 << target.dtype.bits()) };
    match target.overflow {
        Overflow::Error => Err(Fault::OutOfRange),
        Overflow::Clamp => Ok((whole.clamp(target.least, target.greatest) as u128, ValueChange::Clamped)),
        Overflow::Wrap if real.is_infinite() => Err(Fault::OutOfRange),
        Overflow::Wrap if !range.contains(&wrapped) => Err(Fault::OnMarker),
        Overflow::Wrap | Overflow::Numpy => Ok((wrapped as u128, ValueChange::Wrapped)),
    }
}

/// Casts `value`, a real number or one part of a complex one, to a float format.
fn to_float(value: Scalar, format: FloatFormat, target: CastTarget) -> CastResult {
    let (number, to) = (value.number(), target.dtype.part());
    if value.dtype() == to {
        return Ok((value.bits(), ValueChange::None));
    }
    if number.is_nan() {
        return nan(value, to, target.is_numpy()).map(|code| (code.into(), ValueChange::None)).ok_or(Fault::Nan);
    }
    let code = match number {
        Number::Int(value) => format.round(value < 0, value.unsigned_abs(), 0, target.rounding),
        _ => format.encode(number.to_f64(), target.rounding),
    };
    if let Some(code) = code {
        let inexact = target.exact && !Number::Float(format.decode(code)).same(number);
        return if inexact { Err(Fault::Inexact) } else { Ok((code.into(), ValueChange::None)) };
    }
    let real = number.to_f64();
    let unsigned = format.specials == Specials::PowersOfTwo;
    let sign = if real < 0.0 && !unsigned { format.sign_bit() } else { 0 };
    match target.overflow {
        Overflow::Error | Overflow::Wrap => Err(Fault::OutOfRange),
        Overflow::Clamp if unsigned && real < 1.0 => Ok((0, ValueChange::Clamped)),
        Overflow::Clamp => Ok(((format.greatest() | sign).into(), ValueChange::Clamped)),
        Overflow::Numpy if unsigned && 0.0 < real && real < 1.0 => Ok((0, ValueChange::None)),
        Overflow::Numpy => Ok(((numpy_overflow(format) | sign).into(), ValueChange::None)),
    }
}

/// What `ml_dtypes` makes of a positive value that is too large.
pub(super) fn numpy_overflow(format: FloatFormat) -> u64 {
    format.infinity().or(format.nan()).unwrap_or(format.greatest())
}

/// The NaN `value` in another float type. Its sign is kept, and so is its payload as far as NumPy
/// keeps it: the CPU makes a signalling NaN quiet, but NumPy's code for `float16` does not.
pub(super) fn nan(value: Scalar, to: DType, numpy: bool) -> Option<u64> {
    use DType::{BFloat16, Float16, Float32, Float64};
    let (from, bits) = (value.dtype(), value.bits() as u64);
    let (source, format) = (from.float_format()?, to.float_format()?);
    let signed = format.specials != Specials::PowersOfTwo;
    let sign = if signed && bits & source.sign_bit() != 0 { format.sign_bit() } else { 0 };
    let Some(quiet) = format.nan() else {
        // `ml_dtypes` gives the zero of the other sign.
        return numpy.then_some(sign ^ format.sign_bit());
    };
    if from.size() == 1 || !matches!(to, Float16 | Float32 | Float64) {
        return Some(sign | quiet);
    }
    let payload = bits << (64 - source.mantissa_bits) >> (64 - format.mantissa_bits);
    let by_cpu = matches!((from, to), (Float64, Float32) | (Float32 | BFloat16, Float64));
    Some(sign | if by_cpu { quiet | payload } else { format.infinity()? | payload.max(1) })
}
