//! Logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_E};

use zarr_convert_kernels::kernel::math::tables::{Coefficients, LN_2, LOG, LOG10_2};

use super::{PtxValue, pick, polynomial, rounder};

/// The `e` and `f` for which `x = 2^e (1 + f)`, for a positive normal number.
pub(super) fn split_normal(x: PtxValue<'_>) -> (PtxValue<'_>, PtxValue<'_>) {
    let least = x.like(FRAC_1_SQRT_2).bits();
    let shifted = x.bits() + (x.like(1).bits() - least);
    let exponent = (x.like(rounder(x)) | shifted >> x.mantissa()) - (rounder(x) + f64::from(x.bias()));
    (exponent, ((shifted & ((1u64 << x.mantissa()) - 1)) + least).read_as(x.ty) - 1.0)
}

/// The `e` and `f` for which `x = 2^e (1 + f)`, for any positive finite number.
pub(super) fn split(x: PtxValue<'_>) -> (PtxValue<'_>, PtxValue<'_>) {
    let subnormal = x.lt(x.builder.constant(x.ty, 1 << x.mantissa()));
    let (exponent, f) = split_normal(x * subnormal.choose(x.like(1u64 << x.mantissa()), 1));
    (exponent - subnormal.choose(x.like(x.mantissa()), 0), f)
}

pub(super) fn log1p_near_zero<'a>(f: PtxValue<'a>, series: &[f64]) -> PtxValue<'a> {
    let s = f / (2.0 + f);
    let square = s * s;
    s.mul_add(square.mul_add(polynomial(square, series), -f), f)
}

fn with_specials<'a>(x: PtxValue<'a>, exponent: PtxValue<'a>) -> PtxValue<'a> {
    let special = x.unless(x.lt(0), f64::NAN).unless(x.eq(0), f64::NEG_INFINITY);
    special.is_finite().choose(exponent, special)
}

fn combine<'a>(exponent: PtxValue<'a>, unit: &Coefficients, rest: PtxValue<'a>) -> PtxValue<'a> {
    let unit = pick(unit, rest);
    exponent.mul_add(unit[0], exponent.mul_add(unit[1], rest))
}

/// The `e` and `log(1 + f)` for which `x = 2^e (1 + f)`.
fn parts(x: PtxValue<'_>) -> (PtxValue<'_>, PtxValue<'_>) {
    let (exponent, f) = split(x);
    (with_specials(x, exponent), log1p_near_zero(f, &pick(&LOG, x)))
}

pub fn log(x: PtxValue<'_>) -> PtxValue<'_> {
    let (exponent, rest) = parts(x);
    combine(exponent, &LN_2, rest)
}

pub fn log2(x: PtxValue<'_>) -> PtxValue<'_> {
    let (exponent, rest) = parts(x);
    exponent + rest * LOG2_E
}

pub fn log10(x: PtxValue<'_>) -> PtxValue<'_> {
    let (exponent, rest) = parts(x);
    combine(exponent, &LOG10_2, rest * LOG10_E)
}

pub fn log1p(x: PtxValue<'_>) -> PtxValue<'_> {
    let sum = 1.0 + x;
    let (exponent, f) = split_normal(sum);
    let exponent = with_specials(sum, exponent);
    let lost = exponent.is_finite().choose((x - (sum - 1.0)) / sum, 0);
    combine(exponent, &LN_2, log1p_near_zero(f, &pick(&LOG, x)) + lost).copysign(x)
}
