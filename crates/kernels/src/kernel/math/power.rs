//! Powers and roots.

use super::exp::{Exponent, exp, exp_limit, expm1_near_zero, reduce_for_exp2};
use super::log::{log1p_near_zero, log2, ratio, split, split_normal};
use super::polynomial;
use super::tables::{EXP, LN_2, POW_DOUBLE_LOG, POW_SINGLE_EXP, POW_SINGLE_LOG};
use crate::kernel::element::Real;

/// The first step: a logarithm of `|x|`, as a head and a tail. For `f32`, to which `f64` has bits
/// and range to spare, it is to base 2 and all in the head.
#[inline(always)]
pub(in crate::kernel) fn log_for_pow<F: Real>(x: F) -> [f64; 2] {
    if !F::IS_SINGLE {
        return long_log(x.abs().double());
    }
    let (exponent, f) = split_normal(x.abs().double());
    [exponent + log1p_near_zero(f, ratio(f), POW_SINGLE_LOG) * std::f64::consts::LOG2_E, 0.0]
}

#[inline(always)]
pub(in crate::kernel) fn pow<F: Real>(x: F, y: F, log: [f64; 2]) -> F {
    let (zero, one, base) = (F::zero(), F::one(), x.abs());
    let result = F::of(if F::IS_SINGLE { short_exp2(y.double() * log[0]) } else { exp_of_product(y.double(), log) });
    let whole = is_whole(y);
    let result = if (x < zero) & !whole { F::nan() } else { result };
    let extreme = if (base == zero) == (y < zero) { F::infinity() } else { zero };
    let result = if (base == zero) | (base == F::infinity()) { extreme } else { result };
    let result = if (base == one) & whole { one } else { result };
    let result = if whole & !is_whole(y * F::of(0.5)) { result.times_sign_of(x) } else { result };
    let result = if x.is_nan() | y.is_nan() { F::nan() } else { result };
    if (x == one) | (y == zero) { one } else { result }
}

/// Whether `x` is a whole number. The infinities count as whole.
#[inline(always)]
fn is_whole<F: Real>(x: F) -> bool {
    let all_whole = F::power_of_two(F::MANTISSA as i32);
    (x.abs() >= all_whole) | (x.abs() + all_whole - all_whole == x.abs())
}

#[inline(always)]
fn short_exp2(x: f64) -> f64 {
    let x = x.at_least(-200.0).at_most(200.0);
    let k = Exponent::nearest(x);
    k.power() * (1.0 + expm1_near_zero((x - k.value()) * std::f64::consts::LN_2, POW_SINGLE_EXP))
}

/// The leading `bits` bits. Products of such heads are exact without a fused multiply-add.
#[inline(always)]
fn head(x: f64, bits: u32) -> f64 {
    f64::from_bits(x.to_bits() & u64::MAX << (f64::MANTISSA_DIGITS - bits))
}

/// `log(x)` to about 64 bits, as a head of 26 bits and a tail.
#[inline(always)]
fn long_log(x: f64) -> [f64; 2] {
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
    [log_head, octaves - log_head + 2.0 * s_head + cubic_head + tail]
}

#[inline(always)]
fn exp_of_product(y: f64, [log_head, log_tail]: [f64; 2]) -> f64 {
    let (y_head, limit) = (head(y, 26), exp_limit::<f64>());
    let (product, rest) = (y_head * log_head, (y - y_head) * log_head + y * log_tail);
    let rest = if product.abs() < limit { rest } else { 0.0 };
    let product = product.at_least(-limit).at_most(limit);
    let k = Exponent::nearest((product + rest) * std::f64::consts::LOG2_E);
    let (r_head, r_tail) = (product - k.value() * LN_2.double[0], rest - k.value() * LN_2.double[1]);
    // The one large rounding comes last, so that a power such as 10^2 comes out exact.
    let (r, leading) = (r_head + r_tail, 1.0 + r_head);
    k.scale(leading + (1.0 - leading + r_head + r_tail + r * r * polynomial(r, EXP.double)))
}

/// The first step: a third of the logarithm, ready for `exp`.
#[inline(always)]
pub(in crate::kernel) fn reduce_for_cbrt<F: Real>(x: F) -> [F; 2] {
    let (exponent, f) = split(x.abs());
    reduce_for_exp2(log2(x, [exponent, f, ratio(f)]) * F::of(1.0 / 3.0))
}

/// The cube root. A step of Newton's method makes up for the rounding of the logarithm.
#[inline(always)]
pub(in crate::kernel) fn cbrt<F: Real>(x: F, reduced: [F; 2]) -> F {
    let (magnitude, third, guess) = (x.abs(), F::of(1.0 / 3.0), exp(x, reduced));
    let root = guess - (guess - magnitude / (guess * guess)) * third;
    if (magnitude > F::zero()) & (magnitude < F::infinity()) { root.copysign(x) } else { x }
}

#[inline(always)]
pub(in crate::kernel) fn hypot<F: Real>(x: F, y: F) -> F {
    // The arguments are scaled so that the larger square neither overflows nor loses bits.
    let (edge, shift) = if F::IS_SINGLE { (40, 90) } else { (300, 600) };
    let (up, down) = (F::power_of_two(shift), F::power_of_two(-shift));
    let larger = x.abs().at_least(y.abs());
    let (scale, back) = if larger > F::power_of_two(edge) { (down, up) } else { (F::one(), F::one()) };
    let (scale, back) = if larger < F::power_of_two(-edge) { (up, down) } else { (scale, back) };
    let (a, b) = (x * scale, y * scale);
    let result = (a * a + b * b).sqrt() * back;
    if (x.abs() == F::infinity()) | (y.abs() == F::infinity()) { F::infinity() } else { result }
}
