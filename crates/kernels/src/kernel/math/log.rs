//! Logarithms, all from `x = 2^e (1 + f)` with `1 + f` between the square roots of 1/2 and 2.

use super::polynomial;
use super::tables::{LN_2, LOG, LOG10_2};
use crate::kernel::element::Real;

/// Splits a positive normal number into `2^e (1 + f)`, and returns `e` and `f`.
#[inline(always)]
pub(super) fn split_normal<F: Real>(x: F) -> (F, F) {
    let least = F::FRAC_1_SQRT_2().bits();
    let shifted = x.bits() + (F::one().bits() - least);
    let exponent = F::from_bits(shifted >> F::MANTISSA | F::ROUNDER.bits()) - (F::ROUNDER + F::of(F::BIAS.into()));
    (exponent, F::from_bits((shifted & F::bits_of((1 << F::MANTISSA) - 1)) + least) - F::one())
}

/// Splits any positive finite number into `2^e (1 + f)`, and returns `e` and `f`.
#[inline(always)]
pub(super) fn split<F: Real>(x: F) -> (F, F) {
    let subnormal = x < F::min_positive_value();
    let (exponent, f) = split_normal(x * if subnormal { F::power_of_two(F::MANTISSA as i32) } else { F::one() });
    (exponent - if subnormal { F::of(F::MANTISSA as f64) } else { F::zero() }, f)
}

/// `s`, for which `log(1 + f) = 2 atanh(s)`.
#[inline(always)]
pub(super) fn ratio<F: Real>(f: F) -> F {
    f / (F::of(2.0) + f)
}

/// `log(1 + f)`, arranged so that the exact `f` is the leading term.
#[inline(always)]
pub(super) fn log1p_near_zero<F: Real>(f: F, s: F, series: &[F]) -> F {
    s.mul_add((s * s).mul_add(polynomial(s * s, series), -f), f)
}

/// Where `x` is not positive and finite, any logarithm of it stands in for the exponent, and
/// swamps what is added to that.
#[inline(always)]
fn with_specials<F: Real>(x: F, exponent: F) -> F {
    let special = if x < F::zero() { F::nan() } else { x };
    let special = if x == F::zero() { F::neg_infinity() } else { special };
    if special.abs() < F::infinity() { exponent } else { special }
}

/// `exponent * unit + rest`, where `unit` is a head and a tail, both positive.
#[inline(always)]
fn combine<F: Real>(exponent: F, unit: &[F], rest: F) -> F {
    exponent.mul_add(unit[0], exponent.mul_add(unit[1], rest))
}

/// The first step: `e`, `f` and `s`.
#[inline(always)]
pub(in crate::kernel) fn reduce_for_log<F: Real>(x: F) -> [F; 3] {
    let (exponent, f) = split(x);
    [with_specials(x, exponent), f, ratio(f)]
}

#[inline(always)]
pub(in crate::kernel) fn log<F: Real>(_: F, [exponent, f, s]: [F; 3]) -> F {
    combine(exponent, F::pick(&LN_2), log1p_near_zero(f, s, F::pick(&LOG)))
}

#[inline(always)]
pub(in crate::kernel) fn log2<F: Real>(_: F, [exponent, f, s]: [F; 3]) -> F {
    exponent + log1p_near_zero(f, s, F::pick(&LOG)) * F::LOG2_E()
}

#[inline(always)]
pub(in crate::kernel) fn log10<F: Real>(_: F, [exponent, f, s]: [F; 3]) -> F {
    combine(exponent, F::pick(&LOG10_2), log1p_near_zero(f, s, F::pick(&LOG)) * F::LOG10_E())
}

#[inline(always)]
pub(in crate::kernel) fn reduce_for_log1p<F: Real>(x: F) -> [F; 3] {
    let (exponent, f) = split_normal(F::one() + x);
    [with_specials(F::one() + x, exponent), f, ratio(f)]
}

#[inline(always)]
pub(in crate::kernel) fn log1p<F: Real>(x: F, [exponent, f, s]: [F; 3]) -> F {
    let sum = F::one() + x;
    let lost = if exponent.abs() < F::infinity() { (x - (sum - F::one())) / sum } else { F::zero() };
    combine(exponent, F::pick(&LN_2), log1p_near_zero(f, s, F::pick(&LOG)) + lost).copysign(x)
}
