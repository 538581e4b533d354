//! Exponentials and the hyperbolic functions.

use std::f64::consts;

use zarr_convert_kernels::kernel::math::tables::{EXP, LN_2};

use super::{PtxValue, pick, polynomial, rounder};

/// A whole number `k`, held as `k + rounder`.
#[derive(Clone, Copy)]
pub(super) struct PtxExponent<'a>(PtxValue<'a>);

impl<'a> PtxExponent<'a> {
    pub fn nearest(x: PtxValue<'a>) -> Self {
        Self(x + rounder(x))
    }

    pub fn value(self) -> PtxValue<'a> {
        self.0 - rounder(self.0)
    }

    pub fn power(self) -> PtxValue<'a> {
        self.power_of(self.0.bits())
    }

    pub fn scale(self, x: PtxValue<'a>) -> PtxValue<'a> {
        let half = self.0.bits() >> 1;
        x * self.power_of(half) * self.power_of(self.0.bits() - half)
    }

    fn power_of(self, low_bits: PtxValue<'a>) -> PtxValue<'a> {
        ((low_bits << self.0.mantissa()) + self.0.like(1).bits()).read_as(self.0.ty)
    }
}

fn exp2_limit(x: PtxValue<'_>) -> PtxValue<'_> {
    x.like(x.bias() + x.mantissa() + 3)
}

pub(super) fn exp_limit(x: PtxValue<'_>) -> PtxValue<'_> {
    exp2_limit(x) * consts::LN_2
}

fn negligible_one_limit(x: PtxValue<'_>) -> PtxValue<'_> {
    x.like(x.mantissa() + 3) * consts::LN_2
}

pub(super) fn expm1_near_zero<'a>(r: PtxValue<'a>, series: &[f64]) -> PtxValue<'a> {
    (r * r).mul_add(polynomial(r, series), r)
}

/// The `k` and `p` for which `exp(x) = 2^k (1 + p)`.
fn expand(x: PtxValue<'_>) -> (PtxExponent<'_>, PtxValue<'_>) {
    let (k, ln2) = (PtxExponent::nearest(x * consts::LOG2_E), pick(&LN_2, x));
    let octaves = k.value();
    (k, expm1_near_zero(octaves.mul_add(-ln2[1], octaves.mul_add(-ln2[0], x)), &pick(&EXP, x)))
}

fn minus_one<'a>(k: PtxExponent<'a>, p: PtxValue<'a>) -> PtxValue<'a> {
    let power = k.power();
    power * p + (power - 1.0)
}

fn halved<'a>(k: PtxExponent<'a>, p: PtxValue<'a>) -> PtxValue<'a> {
    k.scale((1.0 + p) * 0.5)
}

pub fn exp(x: PtxValue<'_>) -> PtxValue<'_> {
    let (k, p) = expand(x.at_least(-exp_limit(x)).at_most(exp_limit(x)));
    k.scale(1.0 + p)
}

pub fn exp2(x: PtxValue<'_>) -> PtxValue<'_> {
    let x = x.at_least(-exp2_limit(x)).at_most(exp2_limit(x));
    let k = PtxExponent::nearest(x);
    k.scale(1.0 + expm1_near_zero((x - k.value()) * consts::LN_2, &pick(&EXP, x)))
}

pub fn expm1(x: PtxValue<'_>) -> PtxValue<'_> {
    let (k, p) = expand(x.at_least(-negligible_one_limit(x)).at_most(exp_limit(x)));
    x.gt(negligible_one_limit(x)).choose(k.scale(1.0 + p), minus_one(k, p)).copysign(x)
}

pub fn sinh(x: PtxValue<'_>) -> PtxValue<'_> {
    let (k, p) = expand(x.abs().at_most(exp_limit(x)));
    let grown = minus_one(k, p);
    x.abs().gt(negligible_one_limit(x)).choose(halved(k, p), 0.5 * (grown + grown / (grown + 1.0))).copysign(x)
}

pub fn cosh(x: PtxValue<'_>) -> PtxValue<'_> {
    let (k, p) = expand(x.abs().at_most(exp_limit(x)));
    let half = halved(k, p);
    half + 0.25 / half
}

pub fn tanh(x: PtxValue<'_>) -> PtxValue<'_> {
    let (k, p) = expand((x.abs() + x.abs()).at_most(negligible_one_limit(x) + 1.0));
    let grown = minus_one(k, p);
    (grown / (grown + 2.0)).copysign(x)
}
