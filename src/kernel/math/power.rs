//! Powers and roots.

use super::exp::{Exponent, exp_limit, exp2, expm1_near_zero};
use super::log::{log1p_near_zero, split, split_normal};
use super::polynomial;
use super::tables::{EXP, LN_2, LOG, POW_DOUBLE_LOG, POW_SINGLE_EXP, POW_SINGLE_LOG};
use crate::kernel::element::Real;

#[inline(always)]
pub(in crate::kernel) fn pow<F: Real>(x: F, y: F) -> F {
    let (zero, one, base) = (F::zero(), F::one(), x.abs());
    let result = F::of(if F::IS_SINGLE {
        positive_pow_single(base.double(), y.double())
    } else {
        positive_pow_double(base.double(), y.double())
    });
    let whole = is_whole(y);
    let result = if (x < zero) & !whole { F::nan() } else { result };
    let extreme = if (base == zero) == (y < zero) { F::infinity() } else { zero };
    let result = if (base == zero) | (base == F::infinity()) { extreme } else { result };
    let result = if (base == one) & whole { one } else { result };
    let result = if whole & !is_whole(y * F::of(0.5)) { result.times_sign_of(x) } else { result };
    let result = if x.is_nan() | y.is_nan() { F::nan() } else { result };
    if (x == one) | (y == zero) { one } else { result }
}

/// The infinities count as whole.
#[inline(always)]
fn is_whole<F: Real>(x: F) -> bool {
    let all_whole = F::power_of_two(F::MANTISSA as i32);
    (x.abs() >= all_whole) | (x.abs() + all_whole - all_whole == x.abs())
}

/// `f64` has bits and range to spare for `f32` arguments.
#[inline(always)]
fn positive_pow_single(x: f64, y: f64) -> f64 {
    let (exponent, f) = split_normal(x);
    let log2 = exponent + log1p_near_zero(f, POW_SINGLE_LOG) * std::f64::consts::LOG2_E;
    let product = (y * log2).at_least(-200.0).at_most(200.0);
    let k = Exponent::nearest(product);
    k.power() * (1.0 + expm1_near_zero((product - k.value()) * std::f64::consts::LN_2, POW_SINGLE_EXP))
}

/// The leading `bits` bits. Products of such heads are exact without a fused multiply-add.
#[inline(always)]
fn head(x: f64, bits: u32) -> f64 {
    f64::from_bits(x.to_bits() & u64::MAX << (f64::MANTISSA_DIGITS - bits))
}

/// `log(x)` to about 64 bits, as a head of 26 bits and a tail.
#[inline(always)]
fn long_log(x: f64) -> (f64, f64) {
    let (exponent, f) = split(x);
    let reciprocal = 1.0 / (2.0 + f);
    // With 17 bits, the cube of the head is exact.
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
    (log_head, octaves - log_head + 2.0 * s_head + cubic_head + tail)
}

#[inline(always)]
fn positive_pow_double(x: f64, y: f64) -> f64 {
    let ((log_head, log_tail), y_head, limit) = (long_log(x), head(y, 26), exp_limit::<f64>());
    let (product, rest) = (y_head * log_head, (y - y_head) * log_head + y * log_tail);
    let rest = if product.abs() < limit { rest } else { 0.0 };
    let product = product.at_least(-limit).at_most(limit);
    let k = Exponent::nearest((product + rest) * std::f64::consts::LOG2_E);
    let (r_head, r_tail) = (product - k.value() * LN_2.double[0], rest - k.value() * LN_2.double[1]);
    // The one large rounding comes last, so that a power such as 10^2 comes out exact.
    let (r, leading) = (r_head + r_tail, 1.0 + r_head);
    k.scale(leading + (1.0 - leading + r_head + r_tail + r * r * polynomial(r, EXP.double)))
}

#[inline(always)]
pub(in crate::kernel) fn cbrt<F: Real>(x: F) -> F {
    let (magnitude, third) = (x.abs(), F::of(1.0 / 3.0));
    let (exponent, f) = split(magnitude);
    let guess = exp2((exponent + log1p_near_zero(f, F::pick(&LOG)) * F::LOG2_E()) * third);
    let root = guess - (guess - magnitude / (guess * guess)) * third;
    if (magnitude > F::zero()) & (magnitude < F::infinity()) { root.copysign(x) } else { x }
}

#[inline(always)]
pub(in crate::kernel) fn hypot<F: Real>(x: F, y: F) -> F {
    // Scaled so that the larger square neither overflows nor loses bits.
    let (edge, shift) = if F::IS_SINGLE { (40, 90) } else { (300, 600) };
    let (up, down) = (F::power_of_two(shift), F::power_of_two(-shift));
    let larger = x.abs().at_least(y.abs());
    let (scale, back) = if larger > F::power_of_two(edge) { (down, up) } else { (F::one(), F::one()) };
    let (scale, back) = if larger < F::power_of_two(-edge) { (up, down) } else { (scale, back) };
    let (a, b) = (x * scale, y * scale);
    let result = (a * a + b * b).sqrt() * back;
    if (x.abs() == F::infinity()) | (y.abs() == F::infinity()) { F::infinity() } else { result }
}
