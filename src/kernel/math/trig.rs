//! The circular functions and their inverses.

use super::polynomial;
use super::tables::{ARCSIN, ARCTAN, COS, HALF_PI, HALF_PI_FOR_DOUBLE, HALF_PI_FOR_SINGLE, SIN, Table};
use crate::kernel::element::Real;

/// Whether `x` is past what `sin`, `cos` and `tan` can reduce.
#[inline(always)]
pub(in crate::kernel) fn is_huge_angle<F: Real>(x: F) -> bool {
    x.abs() > F::power_of_two(if F::IS_SINGLE { 24 } else { 22 })
}

/// `x + x^3 P(x^2)`.
#[inline(always)]
fn odd_series<F: Real>(x: F, square: F, table: &Table) -> F {
    x + x * square * polynomial(square, F::pick(table))
}

/// `|x|` as a count of quarter turns, and the sine and cosine of what is left.
#[inline(always)]
fn reduce<F: Real>(x: F) -> (F::Bits, F, F) {
    let angle = x.abs().double();
    let shifted = angle * std::f64::consts::FRAC_2_PI + f64::ROUNDER;
    let turns = shifted - f64::ROUNDER;
    let rest = F::of(if F::IS_SINGLE {
        angle - turns * HALF_PI_FOR_SINGLE[0] - turns * HALF_PI_FOR_SINGLE[1]
    } else {
        let (first, second) = (angle - turns * HALF_PI_FOR_DOUBLE[0], turns * HALF_PI_FOR_DOUBLE[1]);
        let head = first - second;
        head + (first - head - second - turns * HALF_PI_FOR_DOUBLE[2]) - turns * HALF_PI_FOR_DOUBLE[3]
    });
    let square = rest * rest;
    let cosine = F::one() + square * polynomial(square, F::pick(&COS));
    (F::bits_of(shifted.to_bits()), odd_series(rest, square, &SIN), cosine)
}

#[inline(always)]
fn is_odd<F: Real>(turns: F::Bits) -> bool {
    turns & F::bits_of(1) != F::bits_of(0)
}

/// The sine of the angle that is `turns` quarter turns further on.
#[inline(always)]
fn turned<F: Real>(turns: F::Bits, sine: F, cosine: F) -> F {
    (if is_odd::<F>(turns) { cosine } else { sine }).times_sign_of(F::from_bits(turns << (8 * F::SIZE - 2)))
}

#[inline(always)]
pub(in crate::kernel) fn sin<F: Real>(x: F) -> F {
    let (turns, sine, cosine) = reduce(x);
    turned(turns, sine, cosine).times_sign_of(x)
}

#[inline(always)]
pub(in crate::kernel) fn cos<F: Real>(x: F) -> F {
    let (turns, sine, cosine) = reduce(x);
    turned(turns + F::bits_of(1), sine, cosine)
}

#[inline(always)]
pub(in crate::kernel) fn tan<F: Real>(x: F) -> F {
    let (turns, sine, cosine) = reduce(x);
    let (above, below) = if is_odd::<F>(turns) { (-cosine, sine) } else { (sine, cosine) };
    (above / below).times_sign_of(x)
}

/// `quarter_turns * pi / 2 - angle`.
#[inline(always)]
fn short_of<F: Real>(quarter_turns: f64, angle: F) -> F {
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
    (if large { short_of(1.0, angle + angle) } else { angle }).copysign(x)
}

#[inline(always)]
pub(in crate::kernel) fn arccos<F: Real>(x: F) -> F {
    let (large, angle) = folded_arcsin(x);
    let near_an_end = if x < F::zero() { short_of(2.0, angle + angle) } else { angle + angle };
    if large { near_an_end } else { short_of(1.0, angle.copysign(x)) }
}

#[inline(always)]
pub(in crate::kernel) fn arctan<F: Real>(x: F) -> F {
    let steep = x.abs() > F::one();
    let slope = if steep { x.abs().recip() } else { x.abs() };
    let angle = odd_series(slope, slope * slope, &ARCTAN);
    (if steep { short_of(1.0, angle) } else { angle }).copysign(x)
}

#[inline(always)]
pub(in crate::kernel) fn arctan2<F: Real>(y: F, x: F) -> F {
    let steep = y.abs() > x.abs();
    let (lesser, greater) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros or two infinities have an angle but no quotient.
    let on_diagonal = if greater == F::zero() { F::zero() } else { F::one() };
    let slope = if lesser == greater { on_diagonal } else { lesser / greater };
    let angle = odd_series(slope, slope * slope, &ARCTAN);
    let shallow = if x.is_sign_negative() { short_of(2.0, angle) } else { angle };
    (if steep { short_of(1.0, angle.times_sign_of(x)) } else { shallow }).copysign(y)
}
