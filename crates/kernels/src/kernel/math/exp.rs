//! Exponentials and the hyperbolic functions, all from `exp(x) = 2^k (1 + p)`.

use super::polynomial;
use super::tables::{EXP, LN_2};
use crate::kernel::element::Real;

/// A whole number `k`, held as `k + ROUNDER` so that it is at hand as a float and as bits.
#[derive(Clone, Copy)]
pub(super) struct Exponent<F>(F);

impl<F: Real> Exponent<F> {
    #[inline(always)]
    pub fn nearest(x: F) -> Self {
        Self(x + F::ROUNDER)
    }

    #[inline(always)]
    pub fn value(self) -> F {
        self.0 - F::ROUNDER
    }

    /// `2^k`, if that is a normal number.
    #[inline(always)]
    pub fn power(self) -> F {
        Self::power_of(self.0.bits())
    }

    /// `x 2^k` in two steps, so that the result may be subnormal or infinite.
    #[inline(always)]
    pub fn scale(self, x: F) -> F {
        let half = self.0.bits() >> 1;
        x * Self::power_of(half) * Self::power_of(self.0.bits() - half)
    }

    #[inline(always)]
    fn power_of(low_bits: F::Bits) -> F {
        F::from_bits((low_bits << F::MANTISSA) + F::one().bits())
    }
}

/// The magnitude past which `2^x` is infinite or zero.
#[inline(always)]
fn exp2_limit<F: Real>() -> F {
    F::of(f64::from(F::BIAS) + F::MANTISSA as f64 + 3.0)
}

#[inline(always)]
pub(super) fn exp_limit<F: Real>() -> F {
    exp2_limit::<F>() * F::LN_2()
}

/// The `x` past which 1 is negligible beside `exp(x)`.
#[inline(always)]
fn negligible_one_limit<F: Real>() -> F {
    F::of(F::MANTISSA as f64 + 3.0) * F::LN_2()
}

#[inline(always)]
pub(super) fn expm1_near_zero<F: Real>(r: F, series: &[F]) -> F {
    (r * r).mul_add(polynomial(r, series), r)
}

/// The first step: `k` as an `Exponent` holds it, and the `r` for which `x = k ln(2) + r`.
#[inline(always)]
fn reduce<F: Real>(x: F) -> [F; 2] {
    let (k, ln2) = (Exponent::nearest(x * F::LOG2_E()), F::pick(&LN_2));
    [k.0, k.value().mul_add(-ln2[1], k.value().mul_add(-ln2[0], x))]
}

/// The `k` and `p` for which `exp(x) = 2^k (1 + p)`.
#[inline(always)]
fn expand<F: Real>([k, r]: [F; 2]) -> (Exponent<F>, F) {
    (Exponent(k), expm1_near_zero(r, F::pick(&EXP)))
}

#[inline(always)]
fn minus_one<F: Real>(k: Exponent<F>, p: F) -> F {
    k.power() * p + (k.power() - F::one())
}

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)` is.
#[inline(always)]
fn halved<F: Real>(k: Exponent<F>, p: F) -> F {
    k.scale((F::one() + p) * F::of(0.5))
}

#[inline(always)]
pub(in crate::kernel) fn reduce_for_exp<F: Real>(x: F) -> [F; 2] {
    reduce(x.at_least(-exp_limit::<F>()).at_most(exp_limit()))
}

#[inline(always)]
pub(in crate::kernel) fn reduce_for_exp2<F: Real>(x: F) -> [F; 2] {
    let x = x.at_least(-exp2_limit::<F>()).at_most(exp2_limit());
    let k = Exponent::nearest(x);
    [k.0, (x - k.value()) * F::LN_2()]
}

#[inline(always)]
pub(in crate::kernel) fn exp<F: Real>(_: F, reduced: [F; 2]) -> F {
    let (k, p) = expand(reduced);
    k.scale(F::one() + p)
}

#[inline(always)]
pub(in crate::kernel) fn reduce_for_expm1<F: Real>(x: F) -> [F; 2] {
    reduce(x.at_least(-negligible_one_limit::<F>()).at_most(exp_limit()))
}

#[inline(always)]
pub(in crate::kernel) fn expm1<F: Real>(x: F, reduced: [F; 2]) -> F {
    let (k, p) = expand(reduced);
    let (large, small) = (k.scale(F::one() + p), minus_one(k, p));
    (if x > negligible_one_limit() { large } else { small }).copysign(x)
}

#[inline(always)]
pub(in crate::kernel) fn reduce_magnitude<F: Real>(x: F) -> [F; 2] {
    reduce(x.abs().at_most(exp_limit()))
}

#[inline(always)]
pub(in crate::kernel) fn sinh<F: Real>(x: F, reduced: [F; 2]) -> F {
    let (k, p) = expand(reduced);
    let grown = minus_one(k, p);
    let (large, small) = (halved(k, p), F::of(0.5) * (grown + grown / (grown + F::one())));
    (if x.abs() > negligible_one_limit() { large } else { small }).copysign(x)
}

#[inline(always)]
pub(in crate::kernel) fn cosh<F: Real>(_: F, reduced: [F; 2]) -> F {
    let (k, p) = expand(reduced);
    let half = halved(k, p);
    half + F::of(0.25) / half
}

#[inline(always)]
pub(in crate::kernel) fn reduce_for_tanh<F: Real>(x: F) -> [F; 2] {
    reduce((x.abs() + x.abs()).at_most(negligible_one_limit::<F>() + F::one()))
}

#[inline(always)]
pub(in crate::kernel) fn tanh<F: Real>(x: F, reduced: [F; 2]) -> F {
    let (k, p) = expand(reduced);
    let grown = minus_one(k, p);
    (grown / (grown + F::of(2.0))).copysign(x)
}
