//! Casts under every rule, packing, and rounding to fewer mantissa bits.

use zarr_convert_kernels::dtype::{DType, FloatFormat, Kind, Rounding};
use zarr_convert_kernels::kernel::{CastTarget, Overflow};

use super::element::{Figure, Notes, register_type, wrap};
use super::float::{direction, significand};
use super::integer::Signed;
use super::ptx::{PtxValue, Round, Type};

pub(super) fn cast<'a>(
    x: PtxValue<'a>,
    from: DType,
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let ty = register_type(target.dtype)?;
    if from.kind() != Kind::Float {
        let x = if from == DType::Bool { x.to(Type::U32) } else { x };
        return match target.dtype.kind() {
            Kind::Bool => Some(to_bool(x, None, target, notes)),
            Kind::Integer => between_integers(x, from, target, notes),
            _ => integer_to_float(x, from, target, notes),
        };
    }
    let wide = match from {
        DType::Float16 => x.widen_half(),
        DType::BFloat16 => (x << 16).read_as(Type::F32),
        _ => x,
    };
    let nan = wide.is_nan();
    let result = match target.dtype.kind() {
        _ if from == target.dtype => x,
        Kind::Bool => to_bool(wide, target.marker.map(|_| nan), target, notes),
        Kind::Integer => float_to_integer(wide, target, notes)?.0,
        _ => between_floats(wide, target, notes)?.unless(nan, carry_nan(x, from, target.dtype)?),
    };
    let Some(marker) = target.marker else { return Some(result) };
    notes.push((Figure::Nodata, nan));
    Some(result.unless(nan, constant(x, target.dtype, ty, marker)))
}

/// The element of `dtype` whose bytes are `bits`, in the kernel that `anchor` belongs to.
pub(super) fn constant(anchor: PtxValue<'_>, dtype: DType, ty: Type, bits: u128) -> PtxValue<'_> {
    let unused = if dtype.is_signed_integer() { 64 - 8 * dtype.size() } else { 0 };
    anchor.builder.constant(ty, ((bits as i64) << unused >> unused) as u64)
}

fn to_bool<'a>(
    x: PtxValue<'a>,
    marked: Option<PtxValue<'a>>,
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> PtxValue<'a> {
    if target.exact {
        let changed = x.ne(0) & x.ne(1);
        notes.push((Figure::Faults, marked.map_or(changed, |marked| changed & !marked)));
    }
    x.ne(0)
}

/// Applies the rule to an integer result, given its low bits and the end of the range that it is past.
fn apply_range_rule<'a>(
    low_bits: PtxValue<'a>,
    [below, above]: [PtxValue<'a>; 2],
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> PtxValue<'a> {
    let outside = below | above;
    match target.overflow {
        Overflow::Error => {
            notes.push((Figure::Faults, outside));
            low_bits
        }
        Overflow::Clamp => {
            notes.push((Figure::Clamped, outside));
            low_bits.unless(below, target.least).unless(above, target.greatest)
        }
        Overflow::Wrap | Overflow::Numpy => {
            let wrapped = wrap(low_bits, target.dtype);
            notes.push((Figure::Wrapped, outside));
            if target.dtype.limits() != Some((target.least, target.greatest)) {
                notes.push((Figure::Faults, outside & (wrapped.lt(target.least) | wrapped.gt(target.greatest))));
            }
            wrapped
        }
    }
}

fn between_integers<'a>(
    x: PtxValue<'a>,
    from: DType,
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let ((least, greatest), resized) = (from.limits()?, x.to(register_type(target.dtype)?));
    if target.least <= least && greatest <= target.greatest {
        return Some(resized);
    }
    Some(apply_range_rule(resized, [x.lt(target.least.max(least)), x.gt(target.greatest.min(greatest))], target, notes))
}

/// The integer, the whole float that it was made from, and whether that was in range.
fn float_to_integer<'a>(
    x: PtxValue<'a>,
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> Option<(PtxValue<'a>, PtxValue<'a>, PtxValue<'a>)> {
    let (ty, format, whole) = (register_type(target.dtype)?, format_of(x)?, x.round(target.rounding));
    let inward = |limit: i128| {
        let code = format.round(limit < 0, limit.unsigned_abs(), 0, Rounding::TowardsZero)?;
        Some(x.builder.constant(x.ty, code))
    };
    let (low, high) = (inward(target.least)?, inward(target.greatest)?);
    if target.marker.is_none() && !target.is_numpy() {
        notes.push((Figure::Faults, x.is_nan()));
    }
    if target.exact {
        notes.push((Figure::Faults, whole.lt(x) | whole.gt(x)));
    }
    if target.overflow == Overflow::Wrap {
        notes.push((Figure::Faults, x.is_infinite()));
    }
    let low_bits = if target.wraps() {
        let modulus = 2f64.powi(ty.width() as i32);
        let rest = whole.abs() - (whole.abs() * modulus.recip()).whole(Round::Zero) * modulus;
        let magnitude = x.is_finite().choose(rest, 0).to(ty.unsigned());
        Signed { negative: whole.lt(0), magnitude }.word().read_as(ty)
    } else {
        whole.to(ty)
    };
    Some((
        apply_range_rule(low_bits, [whole.lt(low), whole.gt(high)], target, notes),
        whole,
        whole.ge(low) & whole.le(high),
    ))
}

fn format_of(x: PtxValue) -> Option<FloatFormat> {
    (if x.is_single() { DType::Float32 } else { DType::Float64 }).float_format()
}

fn integer_to_float<'a>(
    x: PtxValue<'a>,
    from: DType,
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let ty = register_type(target.dtype)?;
    if ty.is_float() && target.dtype.holds(from) {
        return Some(x.to(ty));
    }
    if let Some(round) = direction(target.rounding).filter(|_| ty.is_float() && !target.exact) {
        return Some(x.rounded(ty, round));
    }
    let Signed { negative, magnitude } = Signed::of(x);
    let below = magnitude.rounded(if ty.is_float() { ty } else { Type::F32 }, Round::Zero);
    let rest = magnitude - below.to(magnitude.ty);
    let signed = |magnitude: PtxValue<'a>| magnitude.unless(negative, -magnitude);
    if !ty.is_float() {
        // Rounded to odd, a `float32` still tells which way the integer rounds to 16 bits.
        return between_floats(signed(below | rest.ne(0).to(Type::U32)), target, notes);
    }
    if target.exact {
        notes.push((Figure::Faults, rest.ne(0)));
    }
    let above = (below.bits() + 1).read_as(ty);
    let away = rest.ne(0) & (rest + rest).ge((above - below).to(rest.ty));
    Some(signed(below.unless(away, above)))
}

/// Casts `float32` or `float64` to another float type. The result for NaN is unspecified.
fn between_floats<'a>(x: PtxValue<'a>, target: CastTarget, notes: &mut Notes<'a>) -> Option<PtxValue<'a>> {
    let (ty, format) = (register_type(target.dtype)?, target.dtype.float_format()?);
    if ty.is_float() && ty.width() >= x.ty.width() {
        return Some(x.to(ty));
    }
    let (infinity, finite) = (format.infinity()?, x.is_finite());
    // In the other modes `cvt` would hide an overflow behind the greatest finite value.
    let magnitude = if ty == Type::F32 && target.rounding == Rounding::NearestEven && !target.exact {
        x.abs().to(ty).bits()
    } else {
        let (code, inexact) = round_magnitude(x, format, target.rounding);
        if target.exact {
            notes.push((Figure::Faults, inexact & finite));
        }
        finite.choose(code.min(infinity), infinity).to(Type::U32)
    };
    let overflowed = magnitude.eq(infinity) & finite;
    let magnitude = settle_overflow(magnitude, overflowed, format.greatest(), target.overflow, notes);
    Some(magnitude.unless(x.is_sign_negative(), magnitude | format.sign_bit()).read_as(ty))
}

/// Applies the rule to the code of a magnitude, which is that of infinity where it `overflowed`.
fn settle_overflow<'a>(
    code: PtxValue<'a>,
    overflowed: PtxValue<'a>,
    greatest: u64,
    rule: Overflow,
    notes: &mut Notes<'a>,
) -> PtxValue<'a> {
    match rule {
        Overflow::Error | Overflow::Wrap => notes.push((Figure::Faults, overflowed)),
        Overflow::Clamp => notes.push((Figure::Clamped, overflowed)),
        Overflow::Numpy => {}
    }
    if rule == Overflow::Clamp { code.unless(overflowed, greatest) } else { code }
}

/// The code of `|x|` in a narrower format with an unbounded exponent, and whether it is inexact.
fn round_magnitude(x: PtxValue<'_>, format: FloatFormat, rounding: Rounding) -> (PtxValue<'_>, PtxValue<'_>) {
    let (significand, exponent) = significand(x);
    let above_subnormal = exponent + (format.bias - x.bias() as i32 - 1);
    // A shift of two more bits than the significand has leaves it far enough below a half, so the shift is capped
    // there.
    let dropped = ((-above_subnormal).max(0) + (x.mantissa() - format.mantissa_bits)).min(x.mantissa() + 2);
    let (whole, step) = (significand >> dropped, significand.like(1) << dropped);
    let (rest, half) = (significand & (step - 1), step >> 1);
    let up = match rounding {
        Rounding::NearestEven => (rest + (whole & 1)).gt(half),
        Rounding::NearestAway => rest.ge(half),
        Rounding::TowardsZero => x.builder.constant(Type::Pred, 0),
        Rounding::TowardsPositive => rest.ne(0) & x.gt(0),
        Rounding::TowardsNegative => rest.ne(0) & x.lt(0),
    };
    // The hidden bit, and a carry out of the mantissa, each add one to the exponent field.
    ((above_subnormal.max(0).to(whole.ty) << format.mantissa_bits) + whole + up.to(whole.ty), rest.ne(0))
}

/// The NaN `x` in another type, with as much of its payload as the CPU keeps. `cvt` may keep none.
fn carry_nan(x: PtxValue<'_>, from: DType, to: DType) -> Option<PtxValue<'_>> {
    use DType::{BFloat16, Float32, Float64};
    let (source, format, ty) = (from.float_format()?, to.float_format()?, register_type(to)?);
    let payload = x.bits().to(Type::U64) << (64 - source.mantissa_bits) >> (64 - format.mantissa_bits);
    let payload = payload.to(ty.unsigned());
    let magnitude = match (from, to) {
        (_, BFloat16) => payload.like(format.nan()?),
        (Float64, Float32) | (Float32 | BFloat16, Float64) => payload | format.nan()?,
        _ => payload.max(1) | format.infinity()?,
    };
    Some(magnitude.unless((x.bits() & source.sign_bit()).ne(0), magnitude | format.sign_bit()).read_as(ty))
}

pub(super) fn pack<'a>(
    x: PtxValue<'a>,
    [scale, offset]: [f64; 2],
    target: CastTarget,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let x = x.to(Type::F64);
    let steps = (x - offset) / scale;
    let (result, stored, inside) = float_to_integer(steps, target, notes)?;
    notes.push((Figure::MaxError, inside.choose((stored * scale + offset - x).abs(), 0)));
    let Some(marker) = target.marker else { return Some(result) };
    notes.push((Figure::Nodata, steps.is_nan()));
    Some(result.unless(steps.is_nan(), constant(x, target.dtype, result.ty, marker)))
}

pub(super) fn keep_bits<'a>(
    x: PtxValue<'a>,
    dtype: DType,
    bits: u32,
    rule: Overflow,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let format = dtype.float_format()?;
    let (step, infinity) = (1u64 << format.mantissa_bits.saturating_sub(bits), format.infinity()?);
    let (code, dropped) = (x.bits(), step - 1);
    let (magnitude, odd) = (code & (format.sign_bit() - 1), (code & (step & !1)).min(1));
    let (rounded, finite) = ((magnitude + (dropped >> 1) + odd) & !dropped, magnitude.lt(infinity));
    let rounded = settle_overflow(rounded, finite & rounded.eq(infinity), infinity - step, rule, notes);
    Some(x.unless(finite, rounded | code & format.sign_bit()))
}
