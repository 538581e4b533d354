//! The elementary functions of `kernel::math`, operation for operation, so that they give its bits.
//! The reasons for each step are told there.

pub(super) mod exp;
pub(super) mod log;
pub(super) mod power;
pub(super) mod trig;

use zarr_convert_kernels::kernel::math::tables::Coefficients;

use super::ptx::PtxValue;

/// The table's numbers for the width of `x`.
fn pick(table: &Coefficients, x: PtxValue) -> Vec<f64> {
    if x.is_single() { table.single.iter().copied().map(f64::from).collect() } else { table.double.to_vec() }
}

/// The constant whose addition rounds `x` to the nearest integer, which is then in the low bits of the sum.
fn rounder(x: PtxValue) -> f64 {
    1.5 * 2f64.powi(x.mantissa() as i32)
}

fn polynomial<'a>(x: PtxValue<'a>, coefficients: &[f64]) -> PtxValue<'a> {
    let (square, len) = (x * x, coefficients.len());
    let (mut last, mut other) = (x.like(coefficients[len - 1]), x.like(coefficients[len - 2]));
    for &coefficient in coefficients[..len - 2].iter().rev() {
        (last, other) = (other, last.mul_add(square, coefficient));
    }
    x.mul_add(last, other)
}
