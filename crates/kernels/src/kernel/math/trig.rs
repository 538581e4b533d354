//! The circular functions and their inverses.

use super::polynomial;
use super::tables::{ARCSIN, ARCTAN, COS, Coefficients, HALF_PI, HALF_PI_FOR_DOUBLE, HALF_PI_FOR_SINGLE, SIN, TAN};
use crate::kernel::element::Real;

/// Whether `x` is past what `sin`, `cos` and `tan` can reduce.
#[inline(always)]
pub(in crate::kernel) fn is_huge_angle<F: Real>(x: F) -> bool {
    x.abs() > F::power_of_two(if F::IS_SINGLE { 24 } else { 22 })
}

/// `x + x^3 P(x^2)`.
#[inline(always)]
fn odd_series<F: Real>(x: F, square: F, table: &Coefficients) -> F {
    (x * square).mul_add(polynomial(square, F::pick(table)), x)
}

/// The first step: `|x|` as whole quarter turns and a rest. The last two bits of the count are the
/// first two of a float, so that it is negative past a half turn, and nonzero for an odd count.
#[inline(always)]
pub(in crate::kernel) fn reduce_angle<F: Real>(x: F) -> [F; 2] {
    let angle = x.abs().double();
    let shifted = angle.mul_add(std::f64::consts::FRAC_2_PI, f64::ROUNDER);
    let turns = shifted - f64::ROUNDER;
    let rest = if F::IS_SINGLE {
        turns.mul_add(-HALF_PI_FOR_SINGLE[1], turns.mul_add(-HALF_PI_FOR_SINGLE[0], angle))
    } else {
        let (first, second) = (angle - turns * HALF_PI_FOR_DOUBLE[0], turns * HALF_PI_FOR_DOUBLE[1]);
        let head = first - second;
        head + (first - head - second - turns * HALF_PI_FOR_DOUBLE[2]) - turns * HALF_PI_FOR_DOUBLE[3]
    };
    [F::from_bits(F::bits_of(shifted.to_bits()) << (8 * F::SIZE - 2)), F::of(rest)]
}

/// The sine and the cosine of the angle less its whole half turns.
#[inline(always)]
fn within_half_turn<F: Real>([quadrant, rest]: [F; 2]) -> (F, F) {
    let square = rest * rest;
    let (sine, cosine) = (odd_series(rest, square, &SIN), square.mul_add(polynomial(square, F::pick(&COS)), F::one()));
    if quadrant == F::zero() { (sine, cosine) } else { (cosine, -sine) }
}

#[inline(always)]
pub(in crate::kernel) fn sin<F: Real>(x: F, reduced: [F; 2]) -> F {
    within_half_turn(reduced).0.times_sign_of(reduced[0].times_sign_of(x))
}

#[inline(always)]
pub(in crate::kernel) fn cos<F: Real>(_: F, reduced: [F; 2]) -> F {
    within_half_turn(reduced).1.times_sign_of(reduced[0])
}

/// The tangent, from its own series: the quotient of the sine and the cosine would be off by just over 4 ULP.
#[inline(always)]
pub(in crate::kernel) fn tan<F: Real>(x: F, [quadrant, rest]: [F; 2]) -> F {
    let tangent = odd_series(rest, rest * rest, &TAN);
    (if quadrant == F::zero() { tangent } else { -tangent.recip() }).times_sign_of(x)
}

/// `quarter_turns * pi / 2 - angle`.
#[inline(always)]
fn subtract_from_turns<F: Real>(quarter_turns: f64, angle: F) -> F {
    let (times, half_pi) = (F::of(quarter_turns), F::pick(&HALF_PI));
    times * half_pi[0] - (angle - times * half_pi[1])
}

/// Whether `|x|` is above a half, and its arcsine if not, or half of its arccosine if so.
#[inline(always)]
fn folded_arcsin<F: Real>(x: F) -> (bool, F) {
    let half = F::of(0.5);
    let (large, haversine) = (x.abs() > half, half - half * x.abs());
    let (sine, square) = if large { (haversine.sqrt(), haversine) } else { (x.abs(), x * x) };
    (large, odd_series(sine, square, &ARCSIN))
}

#[inline(always)]
pub(in crate::kernel) fn arcsin<F: Real>(x: F) -> F {
    let (large, angle) = folded_arcsin(x);
    (if large { subtract_from_turns(1.0, angle + angle) } else { angle }).copysign(x)
}

#[inline(always)]
pub(in crate::kernel) fn arccos<F: Real>(x: F) -> F {
    let (large, angle) = folded_arcsin(x);
    let near_an_end = if x < F::zero() { subtract_from_turns(2.0, angle + angle) } else { angle + angle };
    if large { near_an_end } else { subtract_from_turns(1.0, angle.copysign(x)) }
}

/// The first step: the lesser magnitude over the greater.
#[inline(always)]
pub(in crate::kernel) fn slope<F: Real>(y: F, x: F) -> [F; 1] {
    let (lesser, greater) = if y.abs() > x.abs() { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros or two infinities have an angle but no quotient.
    let on_diagonal = if greater == F::zero() { F::zero() } else { F::one() };
    [if lesser == greater { on_diagonal } else { lesser / greater }]
}

#[inline(always)]
pub(in crate::kernel) fn arctan2<F: Real>(y: F, x: F, [slope]: [F; 1]) -> F {
    // The even and the odd terms cancel, so the largest are summed in their order.
    let (square, series) = (slope * slope, F::pick(&ARCTAN));
    let tail = series[0] + square * (series[1] + square * (series[2] + square * polynomial(square, &series[3..])));
    let angle = slope + slope * square * tail;
    let shallow = if x.is_sign_negative() { subtract_from_turns(2.0, angle) } else { angle };
    (if y.abs() > x.abs() { subtract_from_turns(1.0, angle.times_sign_of(x)) } else { shallow }).copysign(y)
}
