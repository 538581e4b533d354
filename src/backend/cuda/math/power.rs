//! Powers and roots.

use std::f64::consts;

use zarr_convert_kernels::kernel::math::tables::{EXP, LN_2, POW_DOUBLE_LOG, POW_SINGLE_EXP, POW_SINGLE_LOG};

use super::exp::{PtxExponent, exp_limit, exp2, expm1_near_zero};
use super::log::{log1p_near_zero, log2, split, split_normal};
use super::{PtxValue, polynomial};
use crate::backend::cuda::ptx::{Round, Type};

pub fn pow<'a>(x: PtxValue<'a>, y: PtxValue<'a>) -> PtxValue<'a> {
    let is_whole = |x: PtxValue<'a>| x.whole(Round::Zero).eq(x);
    let (base, whole) = (x.abs(), is_whole(y));
    let result = if x.is_single() {
        short_pow(base.to(Type::F64), y.to(Type::F64)).to(x.ty)
    } else {
        exp_of_product(y, long_log(base))
    };
    let extreme = (base.eq(0) ^ y.lt(0)).choose(x.like(0), f64::INFINITY);
    let result = result
        .unless(x.lt(0) & !whole, f64::NAN)
        .unless(base.eq(0) | base.is_infinite(), extreme)
        .unless(base.eq(1) & whole, 1);
    result
        .unless(whole & !is_whole(y * 0.5), result.times_sign_of(x))
        .unless(x.is_nan() | y.is_nan(), f64::NAN)
        .unless(x.eq(1) | y.eq(0), 1)
}

/// The power in `float64`, to the precision that `float32` needs.
fn short_pow<'a>(base: PtxValue<'a>, y: PtxValue<'a>) -> PtxValue<'a> {
    let (exponent, f) = split_normal(base);
    let log = exponent + log1p_near_zero(f, POW_SINGLE_LOG) * consts::LOG2_E;
    let product = (y * log).at_least(-200.0).at_most(200.0);
    let k = PtxExponent::nearest(product);
    k.power() * (1.0 + expm1_near_zero((product - k.value()) * consts::LN_2, POW_SINGLE_EXP))
}

/// The leading `bits` bits.
fn head(x: PtxValue<'_>, bits: u32) -> PtxValue<'_> {
    (x.bits() & u64::MAX << (f64::MANTISSA_DIGITS - bits)).read_as(x.ty)
}

/// `log(x)` to about 64 bits, as a head and a tail.
fn long_log(x: PtxValue<'_>) -> [PtxValue<'_>; 2] {
    let (exponent, f) = split(x);
    let reciprocal = 1.0 / (2.0 + f);
    let (s_head, f_head) = (head(f * reciprocal, 17), head(f, 26));
    let s_tail = (f - 2.0 * s_head - s_head * f_head - s_head * (f - f_head)) * reciprocal;
    let s = s_head + s_tail;
    let (square, cube) = (s * s, s_head * s_head * s_head);
    let cubic_head = head(cube * (2.0 / 3.0), 26);
    let cubic_tail = (cube - 1.5 * cubic_head + s_tail * (square + s_head * (s + s_head))) * (2.0 / 3.0);
    let higher = square * square * s * polynomial(square, POW_DOUBLE_LOG);
    let tail = exponent * LN_2.double[1] + (2.0 * s_tail + cubic_tail) + higher;
    let octaves = exponent * LN_2.double[0];
    let log_head = head(octaves + 2.0 * s_head + cubic_head + tail, 26);
    [log_head, octaves - log_head + 2.0 * s_head + cubic_head + tail]
}

fn exp_of_product<'a>(y: PtxValue<'a>, [log_head, log_tail]: [PtxValue<'a>; 2]) -> PtxValue<'a> {
    let (y_head, limit) = (head(y, 26), exp_limit(y));
    let (product, rest) = (y_head * log_head, (y - y_head) * log_head + y * log_tail);
    let rest = product.abs().lt(limit).choose(rest, 0);
    let product = product.at_least(-limit).at_most(limit);
    let k = PtxExponent::nearest((product + rest) * consts::LOG2_E);
    let (r_head, r_tail) = (product - k.value() * LN_2.double[0], rest - k.value() * LN_2.double[1]);
    let (r, leading) = (r_head + r_tail, 1.0 + r_head);
    k.scale(leading + (1.0 - leading + r_head + r_tail + r * r * polynomial(r, EXP.double)))
}

pub fn cbrt(x: PtxValue<'_>) -> PtxValue<'_> {
    let (magnitude, third) = (x.abs(), 1.0 / 3.0);
    let guess = exp2(log2(magnitude) * third);
    let root = guess - (guess - magnitude / (guess * guess)) * third;
    (magnitude.gt(0) & x.is_finite()).choose(root.copysign(x), x)
}

pub fn hypot<'a>(x: PtxValue<'a>, y: PtxValue<'a>) -> PtxValue<'a> {
    let (edge, shift) = if x.is_single() { (40, 90) } else { (300, 600) };
    let (up, down) = (2f64.powi(shift), 2f64.powi(-shift));
    let larger = x.abs().at_least(y.abs());
    let (large, small) = (larger.gt(2f64.powi(edge)), larger.lt(2f64.powi(-edge)));
    let scale = x.like(1).unless(large, down).unless(small, up);
    let back = x.like(1).unless(large, up).unless(small, down);
    let (a, b) = (x * scale, y * scale);
    ((a * a + b * b).sqrt() * back).unless(x.is_infinite() | y.is_infinite(), f64::INFINITY)
}
