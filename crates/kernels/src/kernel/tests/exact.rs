//! A cast worked out on exact fractions, sharing no arithmetic with the kernels or with `FloatFormat`.

use crate::dtype::{DType, FloatFormat, Kind, Rounding, Specials};
use crate::kernel::{CastRule, Fault, Overflow};

/// `numerator * 2^exponent`, with a sign.
#[derive(Clone, Copy, Debug)]
pub struct Finite {
    negative: bool,
    numerator: u128,
    exponent: i32,
}

#[derive(Clone, Copy, Debug)]
pub enum ExactValue {
    Nan,
    Infinite { negative: bool },
    Finite(Finite),
}

impl ExactValue {
    fn is_zero(self) -> bool {
        matches!(self, Self::Finite(Finite { numerator: 0, .. }))
    }
}

fn decode_float(format: FloatFormat, code: u128) -> ExactValue {
    let (mantissa_bits, width) = (format.mantissa_bits, format.mantissa_bits + format.exponent_bits);
    let (negative, magnitude) = (code >> width & 1 == 1, code % (1 << width));
    let (field, fraction) = (magnitude >> mantissa_bits, magnitude % (1 << mantissa_bits));
    match format.specials {
        Specials::Ieee if field + 1 == 1 << format.exponent_bits => {
            if fraction == 0 {
                ExactValue::Infinite { negative }
            } else {
                ExactValue::Nan
            }
        }
        Specials::NanAllOnes | Specials::PowersOfTwo if magnitude + 1 == 1 << width => ExactValue::Nan,
        Specials::NanNegativeZero if negative && magnitude == 0 => ExactValue::Nan,
        specials => {
            let normal = field > 0 || specials == Specials::PowersOfTwo;
            let exponent = field as i32 + i32::from(!normal) - format.bias - mantissa_bits as i32;
            ExactValue::Finite(Finite {
                negative,
                numerator: fraction + (u128::from(normal) << mantissa_bits),
                exponent,
            })
        }
    }
}

/// The real and the imaginary part.
pub fn decode(dtype: DType, code: u128) -> [ExactValue; 2] {
    let whole =
        |value: i128| ExactValue::Finite(Finite { negative: value < 0, numerator: value.unsigned_abs(), exponent: 0 });
    let width = 8 * dtype.part().size();
    match dtype.float_format() {
        Some(format) if dtype.kind() == Kind::Complex => [code, code >> width].map(|code| decode_float(format, code)),
        Some(format) => [decode_float(format, code), whole(0)],
        None if dtype == DType::Bool => [whole((code != 0).into()), whole(0)],
        None if dtype.is_signed_integer() && code >> (width - 1) == 1 => [whole(code as i128 - (1 << width)), whole(0)],
        None => [whole(code as i128), whole(0)],
    }
}

/// How many times `2^step` the rounded magnitude is, and whether that changed it. A count past
/// 2^100 keeps only its low bits and its being large.
fn steps(value: Finite, step: i32, rounding: Rounding) -> (u128, bool) {
    let shift = step - value.exponent;
    if shift <= 0 {
        let huge = value.numerator != 0 && -shift > 64;
        return (if huge { 1 << 100 } else { value.numerator << -shift.max(-64) }, false);
    }
    let unit = 1u128 << shift.min(100);
    let (below, from_below) = (value.numerator >> shift.min(100), value.numerator & (unit - 1));
    let from_above = unit - from_below;
    let up = from_below != 0
        && match rounding {
            Rounding::TowardsZero => false,
            Rounding::TowardsPositive => !value.negative,
            Rounding::TowardsNegative => value.negative,
            Rounding::NearestAway => from_above <= from_below,
            Rounding::NearestEven => (from_above, (below + 1) % 2) < (from_below, below % 2),
        };
    (below + u128::from(up), from_below != 0)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    /// The code of each part; `None` is any NaN.
    pub codes: [Option<u128>; 2],
    pub clamped: bool,
    pub wrapped: bool,
    pub nodata: bool,
}

fn plain(code: u128) -> Expected {
    Expected { codes: [Some(code), Some(0)], ..Expected::default() }
}

pub fn cast([real, imaginary]: [ExactValue; 2], to: DType, rule: &CastRule) -> Result<Expected, Fault> {
    let nan = matches!(real, ExactValue::Nan) || matches!(imaginary, ExactValue::Nan);
    if let (true, Some(marker)) = (nan, rule.nan) {
        let width = 8 * to.part().size();
        return Ok(Expected {
            codes: [Some(marker.bits() % (1 << width)), Some(marker.bits() >> width)],
            nodata: true,
            ..plain(0)
        });
    }
    let overflow = if rule.exact { Overflow::Error } else { rule.overflow };
    if to == DType::Bool {
        let truth = !(real.is_zero() && imaginary.is_zero());
        let is_one = matches!(
            real,
            ExactValue::Finite(value) if !value.negative && steps(value, 0, rule.rounding) == (1, false)
        );
        return match rule.exact && truth && !(is_one && imaginary.is_zero()) {
            true => Err(if nan { Fault::Nan } else { Fault::Inexact }),
            false => Ok(plain(truth.into())),
        };
    }
    if to.kind() != Kind::Complex && !imaginary.is_zero() && overflow != Overflow::Numpy {
        return Err(Fault::Imaginary);
    }
    let Some(format) = to.float_format() else {
        return to_integer(real, to, rule, overflow);
    };
    let mut expected = to_float(real, format, rule, overflow)?;
    if to.kind() == Kind::Complex {
        let other = to_float(imaginary, format, rule, overflow)?;
        expected.codes[1] = other.codes[0];
        expected.clamped |= other.clamped;
    }
    Ok(expected)
}

fn to_integer(value: ExactValue, to: DType, rule: &CastRule, overflow: Overflow) -> Result<Expected, Fault> {
    let rounding = if rule.overflow == Overflow::Numpy { Rounding::TowardsZero } else { rule.rounding };
    let (negative, (magnitude, changed)) = match value {
        ExactValue::Nan if overflow == Overflow::Numpy => return Ok(plain(0)),
        ExactValue::Nan => return Err(Fault::Nan),
        ExactValue::Infinite { .. } if overflow == Overflow::Wrap => return Err(Fault::OutOfRange),
        ExactValue::Infinite { negative } => (negative, (1 << 100, false)),
        ExactValue::Finite(value) => (value.negative, steps(value, 0, rounding)),
    };
    let whole = if negative { -(magnitude as i128) } else { magnitude as i128 };
    let code = |whole: i128| whole as u128 & ((1 << (8 * to.size())) - 1);
    let allowed =
        |whole: i128| overflow == Overflow::Numpy || rule.reserved.is_none_or(|marker| marker.bits() != code(whole));
    let (least, greatest) = to.limits().unwrap();
    if (least..=greatest).contains(&whole) && allowed(whole) {
        return if rule.exact && changed { Err(Fault::Inexact) } else { Ok(plain(code(whole))) };
    }
    match overflow {
        Overflow::Error => Err(Fault::OutOfRange),
        Overflow::Clamp => {
            let candidates = if whole <= least { [least, least + 1] } else { [greatest, greatest - 1] };
            Ok(Expected { clamped: true, ..plain(code(candidates.into_iter().find(|&whole| allowed(whole)).unwrap())) })
        }
        Overflow::Wrap | Overflow::Numpy => match ((whole - least) & (greatest - least)) + least {
            wrapped if allowed(wrapped) => Ok(Expected { wrapped: true, ..plain(code(wrapped)) }),
            _ => Err(Fault::OnMarker),
        },
    }
}

fn to_float(value: ExactValue, format: FloatFormat, rule: &CastRule, overflow: Overflow) -> Result<Expected, Fault> {
    let any_nan = Expected { codes: [None, Some(0)], ..plain(0) };
    let (mantissa_bits, sign_bit) =
        (format.mantissa_bits as i32, 1u128 << (format.mantissa_bits + format.exponent_bits));
    let (ieee, unsigned) = (format.specials == Specials::Ieee, format.specials == Specials::PowersOfTwo);
    let infinity = sign_bit - (1 << mantissa_bits);
    let greatest = match format.specials {
        Specials::Ieee => infinity - 1,
        Specials::NanAllOnes | Specials::PowersOfTwo => sign_bit - 2,
        _ => sign_bit - 1,
    };
    let signed = |negative: bool, code: u128| {
        plain(if negative && (code > 0 || format.specials != Specials::NanNegativeZero) {
            code + sign_bit
        } else {
            code
        })
    };
    let (negative, too_small) = match value {
        ExactValue::Nan if format.specials != Specials::Finite => return Ok(any_nan),
        ExactValue::Nan if overflow == Overflow::Numpy => return Ok(any_nan),
        ExactValue::Nan => return Err(Fault::Nan),
        ExactValue::Infinite { negative } if ieee => return Ok(signed(negative, infinity)),
        ExactValue::Infinite { negative } => (negative, false),
        ExactValue::Finite(value) if unsigned && (value.negative || value.numerator == 0) => (true, false),
        ExactValue::Finite(value) if value.numerator == 0 => return Ok(signed(value.negative, 0)),
        ExactValue::Finite(value) => {
            let field = value.exponent + value.numerator.ilog2() as i32 + format.bias;
            let field = if unsigned { field } else { field.max(1) };
            let rounding = if rule.overflow == Overflow::Numpy { Rounding::NearestEven } else { rule.rounding };
            let (count, changed) = steps(value, field - format.bias - mantissa_bits, rounding);
            match u128::try_from(i128::from(field - 1) * (1 << mantissa_bits) + count as i128) {
                Ok(code) if code <= greatest && rule.exact && changed => return Err(Fault::Inexact),
                Ok(code) if code <= greatest => return Ok(signed(value.negative, code)),
                code => (value.negative, code.is_err()),
            }
        }
    };
    match overflow {
        Overflow::Error | Overflow::Wrap => Err(Fault::OutOfRange),
        Overflow::Clamp if unsigned && (negative || too_small) => Ok(Expected { clamped: true, ..plain(0) }),
        Overflow::Clamp => Ok(Expected { clamped: true, ..signed(negative, greatest) }),
        Overflow::Numpy if too_small => Ok(plain(0)),
        Overflow::Numpy if ieee => Ok(signed(negative, infinity)),
        Overflow::Numpy if format.specials == Specials::Finite => Ok(signed(negative, greatest)),
        Overflow::Numpy => Ok(any_nan),
    }
}
