//! Logarithms, all from `x = 2^e (1 + f)` with `1 + f` between the square roots of 1/2 and 2.

use super::polynomial;
use super::tables::{LN_2, LOG, LOG10_2};
use crate::kernel::element::Real;

/// `e` and `f`, for a positive normal number.
#[inline(always)]
pub(super) fn split_normal<F: Real>(x: F) -> (F, F) {
    let least = F::FRAC_1_SQRT_2().bits();
    let shifted = x.bits() + (F::one().bits() - least);
    let exponent = F::from_bits(shifted >> F::MANTISSA | F::ROUNDER.bits()) - (F::ROUNDER + F::of(F::BIAS.into()));
    (exponent, F::from_bits((shifted & F::bits_of((1 << F::MANTISSA) - 1)) + least) - F::one())
}

/// `e` and `f`, for any positive finite number.
#[inline(always)]
pub(super) fn split<F: Real>(x: F) -> (F, F) {
    let subnormal = x < F::min_positive_value();
    let (exponent, f) = split_normal(x * if subnormal { F::power_of_two(F::MANTISSA as i32) } else { F::one() });
    (exponent - if subnormal { F::of(F::MANTISSA as f64) } else { F::zero() }, f)
}

/// `2 atanh(s)` for `s = f / (2 + f)`, arranged so that the exact `f` is the leading term.
#[inline(always)]
pub(super) fn log1p_near_zero<F: Real>(f: F, series: &[F]) -> F {
    let s = f / (F::of(2.0) + f);
    f - s * (f - s * s * polynomial(s * s, series))
}

/// `result` where `x` is positive and finite, and what any logarithm gives elsewhere.
#[inline(always)]
fn with_specials<F: Real>(x: F, result: F) -> F {
    let result = if x < F::infinity() { result } else { x };
    let result = if x == F::zero() { F::neg_infinity() } else { result };
    if x < F::zero() { F::nan() } else { result }
}

/// `exponent * unit + rest`, where `unit` is a head and a tail.
#[inline(always)]
fn combine<F: Real>(exponent: F, unit: &[F], rest: F) -> F {
    exponent * unit[0] + (rest + exponent * unit[1])
}

#[inline(always)]
pub(in crate::kernel) fn log<F: Real>(x: F) -> F {
    let (exponent, f) = split(x);
    with_specials(x, combine(exponent, F::pick(&LN_2), log1p_near_zero(f, F::pick(&LOG))))
}

#[inline(always)]
pub(in crate::kernel) fn log2<F: Real>(x: F) -> F {
    let (exponent, f) = split(x);
    with_specials(x, exponent + log1p_near_zero(f, F::pick(&LOG)) * F::LOG2_E())
}

#[inline(always)]
pub(in crate::kernel) fn log10<F: Real>(x: F) -> F {
    let (exponent, f) = split(x);
    with_specials(x, combine(exponent, F::pick(&LOG10_2), log1p_near_zero(f, F::pick(&LOG)) * F::LOG10_E()))
}

#[inline(always)]
pub(in crate::kernel) fn log1p<F: Real>(x: F) -> F {
    let sum = F::one() + x;
    let lost = (x - (sum - F::one())) / sum;
    let (exponent, f) = split_normal(sum);
    with_specials(sum, combine(exponent, F::pick(&LN_2), log1p_near_zero(f, F::pick(&LOG)) + lost)).copysign(x)
}
