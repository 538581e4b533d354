//! Elementary functions without branches or fused operations, so that a loop over them vectorises
//! and gives the same bits on any machine. `docs/accuracy.md` has their errors.

mod exp;
mod log;
mod power;
pub(crate) mod tables;
mod trig;

pub(super) use exp::{cosh, exp, exp2, expm1, sinh, tanh};
pub(super) use log::{log, log1p, log2, log10};
pub(super) use power::{cbrt, hypot, pow};
pub(super) use trig::{arccos, arcsin, arctan, arctan2, cos, is_huge_angle, sin, tan};

use super::element::Real;

/// Horner's rule in `x^2` on the even and the odd terms, which halves the chain of dependent steps.
#[inline(always)]
fn polynomial<F: Real>(x: F, coefficients: &[F]) -> F {
    let (square, len) = (x * x, coefficients.len());
    let (mut last, mut other) = (coefficients[len - 1], coefficients[len - 2]);
    let mut index = len - 2;
    while index > 0 {
        index -= 1;
        (last, other) = (other, last * square + coefficients[index]);
    }
    other + x * last
}
