//! Exponentials and the hyperbolic functions.

use std::f64::consts;

use zarr_convert_kernels::kernel::math::tables::{EXP, LN_2};

use super::{Value, pick, polynomial, rounder};

/// A whole number `k`, held as `k + rounder`.
#[derive(Clone, Copy)]
pub(super) struct Exponent<'a>(Value<'a>);

impl<'a> Exponent<'a> {
    pub fn nearest(x: Value<'a>) -> Self {
        Self(x + rounder(x))
    }

    pub fn value(self) -> Value<'a> {
        self.0 - rounder(self.0)
    }

    pub fn power(self) -> Value<'a> {
        self.power_of(self.0.bits())
    }

    pub fn scale(self, x: Value<'a>) -> Value<'a> {
        let half = self.0.bits() >> 1;
        x * self.power_of(half) * self.power_of(self.0.bits() - half)
    }

    fn power_of(self, low_bits: Value<'a>) -> Value<'a> {
        ((low_bits << self.0.mantissa()) + self.0.like(1).bits()).read_as(self.0.ty)
    }
}

fn exp2_limit(x: Value<'_>) -> Value<'_> {
    x.like(x.bias() + x.mantissa() + 3)
}

pub(super) fn exp_limit(x: Value<'_>) -> Value<'_> {
    exp2_limit(x) * consts::LN_2
}

fn swamping(x: Value<'_>) -> Value<'_> {
    x.like(x.mantissa() + 3) * consts::LN_2
}

pub(super) fn expm1_near_zero<'a>(r: Value<'a>, series: &[f64]) -> Value<'a> {
    (r * r).mul_add(polynomial(r, series), r)
}

/// The `k` and `p` for which `exp(x) = 2^k (1 + p)`.
fn expand(x: Value<'_>) -> (Exponent<'_>, Value<'_>) {
    let (k, ln2) = (Exponent::nearest(x * consts::LOG2_E), pick(&LN_2, x));
    let octaves = k.value();
    (k, expm1_near_zero(octaves.mul_add(-ln2[1], octaves.mul_add(-ln2[0], x)), &pick(&EXP, x)))
}

fn minus_one<'a>(k: Exponent<'a>, p: Value<'a>) -> Value<'a> {
    let power = k.power();
    power * p + (power - 1.0)
}

fn halved<'a>(k: Exponent<'a>, p: Value<'a>) -> Value<'a> {
    k.scale((1.0 + p) * 0.5)
}

pub fn exp(x: Value<'_>) -> Value<'_> {
    let (k, p) = expand(x.at_least(-exp_limit(x)).at_most(exp_limit(x)));
    k.scale(1.0 + p)
}

pub fn exp2(x: Value<'_>) -> Value<'_> {
    let x = x.at_least(-exp2_limit(x)).at_most(exp2_limit(x));
    let k = Exponent::nearest(x);
    k.scale(1.0 + expm1_near_zero((x - k.value()) * consts::LN_2, &pick(&EXP, x)))
}

pub fn expm1(x: Value<'_>) -> Value<'_> {
    let (k, p) = expand(x.at_least(-swamping(x)).at_most(exp_limit(x)));
    x.gt(swamping(x)).choose(k.scale(1.0 + p), minus_one(k, p)).copysign(x)
}

pub fn sinh(x: Value<'_>) -> Value<'_> {
    let (k, p) = expand(x.abs().at_most(exp_limit(x)));
    let grown = minus_one(k, p);
    x.abs().gt(swamping(x)).choose(halved(k, p), 0.5 * (grown + grown / (grown + 1.0))).copysign(x)
}

pub fn cosh(x: Value<'_>) -> Value<'_> {
    let (k, p) = expand(x.abs().at_most(exp_limit(x)));
    let half = halved(k, p);
    half + 0.25 / half
}

pub fn tanh(x: Value<'_>) -> Value<'_> {
    let (k, p) = expand((x.abs() + x.abs()).at_most(swamping(x) + 1.0));
    let grown = minus_one(k, p);
    (grown / (grown + 2.0)).copysign(x)
}
