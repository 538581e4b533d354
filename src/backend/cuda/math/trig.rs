//! The circular functions and their inverses.

use std::f64::consts::FRAC_2_PI;

use zarr_convert_kernels::kernel::math::tables::{
    ARCSIN, ARCTAN, COS, Coefficients, HALF_PI, HALF_PI_FOR_DOUBLE, HALF_PI_FOR_SINGLE, SIN, TAN,
};

use super::{PtxValue, pick, polynomial, rounder};
use crate::backend::cuda::ptx::Type;

/// Whether `x` is finite, and past what `sin`, `cos` and `tan` can reduce.
pub fn is_huge_angle(x: PtxValue<'_>) -> PtxValue<'_> {
    x.abs().gt(if x.is_single() { 1 << 24 } else { 1 << 22 }) & x.is_finite()
}

fn odd_series<'a>(x: PtxValue<'a>, square: PtxValue<'a>, table: &Coefficients) -> PtxValue<'a> {
    (x * square).mul_add(polynomial(square, &pick(table, x)), x)
}

/// The quadrant, which is negative past a half turn and nonzero if odd, and the rest of `|x|`.
fn reduce_angle(x: PtxValue<'_>) -> [PtxValue<'_>; 2] {
    let angle = x.abs().to(Type::F64);
    let shifted = angle.mul_add(FRAC_2_PI, rounder(angle));
    let turns = shifted - rounder(angle);
    let rest = if x.is_single() {
        turns.mul_add(-HALF_PI_FOR_SINGLE[1], turns.mul_add(-HALF_PI_FOR_SINGLE[0], angle))
    } else {
        let (first, second) = (angle - turns * HALF_PI_FOR_DOUBLE[0], turns * HALF_PI_FOR_DOUBLE[1]);
        let head = first - second;
        head + (first - head - second - turns * HALF_PI_FOR_DOUBLE[2]) - turns * HALF_PI_FOR_DOUBLE[3]
    };
    [(shifted.bits().to(x.ty.unsigned()) << (x.ty.width() - 2)).read_as(x.ty), rest.to(x.ty)]
}

/// The quadrant, and the sine and the cosine of the rest.
fn within_quadrant(x: PtxValue<'_>) -> [PtxValue<'_>; 3] {
    let [quadrant, rest] = reduce_angle(x);
    let square = rest * rest;
    [quadrant, odd_series(rest, square, &SIN), square.mul_add(polynomial(square, &pick(&COS, x)), 1.0)]
}

pub fn sin(x: PtxValue<'_>) -> PtxValue<'_> {
    let [quadrant, sine, cosine] = within_quadrant(x);
    quadrant.eq(0).choose(sine, cosine).times_sign_of(quadrant.times_sign_of(x))
}

pub fn cos(x: PtxValue<'_>) -> PtxValue<'_> {
    let [quadrant, sine, cosine] = within_quadrant(x);
    quadrant.eq(0).choose(cosine, -sine).times_sign_of(quadrant)
}

pub fn tan(x: PtxValue<'_>) -> PtxValue<'_> {
    let [quadrant, rest] = reduce_angle(x);
    let tangent = odd_series(rest, rest * rest, &TAN);
    quadrant.eq(0).choose(tangent, -1.0 / tangent).times_sign_of(x)
}

/// `quarter_turns * pi / 2 - angle`, for one or two quarter turns.
fn subtract_from_turns(quarter_turns: f64, angle: PtxValue<'_>) -> PtxValue<'_> {
    let half_pi = pick(&HALF_PI, angle);
    quarter_turns * half_pi[0] - (angle - quarter_turns * half_pi[1])
}

fn folded_arcsin(x: PtxValue<'_>) -> (PtxValue<'_>, PtxValue<'_>) {
    let (large, haversine) = (x.abs().gt(0.5), 0.5 - 0.5 * x.abs());
    (large, odd_series(large.choose(haversine.sqrt(), x.abs()), large.choose(haversine, x * x), &ARCSIN))
}

pub fn arcsin(x: PtxValue<'_>) -> PtxValue<'_> {
    let (large, angle) = folded_arcsin(x);
    large.choose(subtract_from_turns(1.0, angle + angle), angle).copysign(x)
}

pub fn arccos(x: PtxValue<'_>) -> PtxValue<'_> {
    let (large, angle) = folded_arcsin(x);
    let near_an_end = x.lt(0).choose(subtract_from_turns(2.0, angle + angle), angle + angle);
    large.choose(near_an_end, subtract_from_turns(1.0, angle.copysign(x)))
}

pub fn arctan2<'a>(y: PtxValue<'a>, x: PtxValue<'a>) -> PtxValue<'a> {
    let steep = y.abs().gt(x.abs());
    let (lesser, greater) = (steep.choose(x.abs(), y.abs()), steep.choose(y.abs(), x.abs()));
    let slope = lesser.eq(greater).choose(greater.ne(0).to(y.ty), lesser / greater);
    let (square, series) = (slope * slope, pick(&ARCTAN, y));
    let tail = series[0] + square * (series[1] + square * (series[2] + square * polynomial(square, &series[3..])));
    let angle = slope + slope * square * tail;
    let shallow = x.is_sign_negative().choose(subtract_from_turns(2.0, angle), angle);
    steep.choose(subtract_from_turns(1.0, angle.times_sign_of(x)), shallow).copysign(y)
}
