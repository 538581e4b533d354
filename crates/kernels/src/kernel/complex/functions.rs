//! Elementary functions of a complex number. The sign of a zero picks the side of a branch cut, as in C.

use std::f64::consts::{FRAC_PI_2, LN_2};

use libm::{atan2, hypot};
use num_complex::Complex64 as Complex;

/// Past this real part, its `exp` may overflow although the complex result does not.
const EXP_EDGE: f64 = 709.0;
/// Past this magnitude, 1 is negligible beside `|z|^2`.
const LARGE: f64 = 1e9;

fn times_i(z: Complex) -> Complex {
    Complex::new(-z.im, z.re)
}

fn over_i(z: Complex) -> Complex {
    Complex::new(z.im, -z.re)
}

fn is_large(z: Complex) -> bool {
    z.re.abs() > LARGE || z.im.abs() > LARGE
}

/// A product in which an exact zero wins over an infinity or a NaN.
fn times(factor: f64, maybe_zero: f64) -> f64 {
    if maybe_zero == 0.0 { maybe_zero * 1f64.copysign(factor) } else { factor * maybe_zero }
}

/// `exp(x) * factor`, which is finite whenever the product is.
fn exp_times(x: f64, factor: f64) -> f64 {
    if x > EXP_EDGE {
        let root = libm::exp(x / 4.0);
        (0..4).fold(factor, |product, _| times(root, product))
    } else {
        times(libm::exp(x).abs(), factor)
    }
}

pub(super) fn sign(z: Complex) -> Complex {
    match (z.re.is_infinite(), z.im.is_infinite(), hypot(z.re, z.im)) {
        (true, true, _) => Complex::new(f64::NAN, f64::NAN),
        (true, false, _) => Complex::new(z.re.signum(), 0.0),
        (false, true, _) => Complex::new(0.0, z.im.signum()),
        (.., 0.0) => Complex::new(0.0, 0.0),
        (.., f64::INFINITY) => sign(z * 0.5),
        (.., length) => z / length,
    }
}

pub(super) fn sqrt(z: Complex) -> Complex {
    if z.im.is_infinite() {
        return Complex::new(f64::INFINITY, z.im);
    }
    let scale: f64 = match z.re.abs().max(z.im.abs()) {
        0.0 if !z.is_nan() => return Complex::new(0.0, z.im),
        1e300.. => 0.5,
        ..1e-300 => (1u64 << 60) as f64,
        _ => 1.0,
    };
    let scaled = z * (scale * scale);
    let greater = (0.5 * (scaled.re.abs() + hypot(scaled.re, scaled.im))).sqrt() / scale;
    let lesser = z.im.abs() / (2.0 * greater);
    if z.re >= 0.0 {
        Complex::new(greater, lesser.copysign(z.im))
    } else {
        Complex::new(lesser, greater.copysign(z.im))
    }
}

pub(super) fn exp(z: Complex) -> Complex {
    if z.re.is_infinite() && !z.im.is_finite() {
        return if z.re < 0.0 { Complex::new(0.0, 0.0) } else { Complex::new(z.re, f64::NAN) };
    }
    let (sine, cosine) = libm::sincos(z.im);
    Complex::new(exp_times(z.re, cosine), exp_times(z.re, sine))
}

pub(super) fn exp2(z: Complex) -> Complex {
    if z.re.abs() < 1000.0 { exp(Complex::new(0.0, z.im * LN_2)) * libm::exp2(z.re) } else { exp(z * LN_2) }
}

pub(super) fn expm1(z: Complex) -> Complex {
    let grown = exp(z);
    if z.re.abs() < 1.0 {
        let half_sine = libm::sin(z.im / 2.0);
        Complex::new(libm::expm1(z.re) * libm::cos(z.im) - 2.0 * half_sine * half_sine, grown.im)
    } else {
        grown - 1.0
    }
}

/// `a^2 + b^2 + c`, keeping what the roundings lose, because the terms may cancel.
fn squares_plus(a: f64, b: f64, c: f64) -> f64 {
    let (mut sum, mut lost) = (c, 0.0);
    for x in [a, b] {
        let square = x * x;
        let next = sum + square;
        let taken = next - sum;
        lost += (sum - (next - taken)) + (square - taken) + libm::fma(x, x, -square);
        sum = next;
    }
    sum + lost
}

pub(super) fn log(z: Complex) -> Complex {
    let log_length = match hypot(z.re, z.im) {
        0.71..1.42 => 0.5 * libm::log1p(squares_plus(z.re, z.im, -1.0)),
        1e300.. => libm::log(hypot(z.re / 2.0, z.im / 2.0)) + LN_2,
        ..1e-300 => libm::log(hypot(libm::scalbn(z.re, 60), libm::scalbn(z.im, 60))) - 60.0 * LN_2,
        length => libm::log(length),
    };
    Complex::new(log_length, atan2(z.im, z.re))
}

pub(super) fn log1p(z: Complex) -> Complex {
    if z.re.abs() < 0.5 && z.im.abs() < 1.0 {
        Complex::new(0.5 * libm::log1p(squares_plus(z.re, z.im, 2.0 * z.re)), atan2(z.im, 1.0 + z.re))
    } else {
        log(z + 1.0)
    }
}

/// `sinh(x) * a` and `cosh(x) * b`.
fn hyperbolic(x: f64, a: f64, b: f64) -> (f64, f64) {
    if x.abs() > EXP_EDGE {
        (exp_times(x.abs(), 0.5 * a) * x.signum(), exp_times(x.abs(), 0.5 * b))
    } else if x == 0.0 {
        (times(a, x), b)
    } else {
        (times(libm::sinh(x), a), times(libm::cosh(x).abs(), b))
    }
}

pub(super) fn sinh(z: Complex) -> Complex {
    let (sine, cosine) = libm::sincos(z.im);
    let (re, im) = hyperbolic(z.re, cosine, sine);
    Complex::new(if z.re.is_infinite() && re.is_nan() { f64::INFINITY } else { re }, im)
}

pub(super) fn cosh(z: Complex) -> Complex {
    let (sine, cosine) = libm::sincos(z.im);
    let (im, re) = hyperbolic(z.re, sine, cosine);
    Complex::new(if z.re.is_infinite() && re.is_nan() { f64::INFINITY } else { re }, im)
}

pub(super) fn tanh(z: Complex) -> Complex {
    let (sine, cosine) = libm::sincos(z.im);
    if z.re.is_infinite() || (z.re.abs() > 22.0 && z.im.is_finite()) {
        let im = if z.im.is_finite() { 4.0 * sine * cosine * libm::exp(-2.0 * z.re.abs()) } else { 0.0 };
        return Complex::new(z.re.signum(), im);
    }
    if z.im == 0.0 {
        return Complex::new(libm::tanh(z.re), z.im);
    }
    let (sinh, cosh) = (libm::sinh(z.re), libm::cosh(z.re));
    let below = sinh * sinh + cosine * cosine;
    Complex::new(if z.re == 0.0 { z.re } else { sinh * cosh / below }, sine * cosine / below)
}

pub(super) fn sin(z: Complex) -> Complex {
    over_i(sinh(times_i(z)))
}

pub(super) fn cos(z: Complex) -> Complex {
    cosh(times_i(z))
}

pub(super) fn tan(z: Complex) -> Complex {
    over_i(tanh(times_i(z)))
}

/// The real parts of the arcsine and the arccosine, and the imaginary part of the arcsine, by
/// Kahan's products of square roots, in which nothing cancels.
fn inverse_sine_parts(z: Complex) -> (f64, f64, f64) {
    if is_large(z) {
        return (atan2(z.re, z.im.abs()), atan2(z.im.abs(), z.re), (log(z).re + LN_2).copysign(z.im));
    }
    if z.re == 0.0 {
        return (z.re, FRAC_PI_2, libm::asinh(z.im));
    }
    let (minus, plus) = (sqrt(Complex::new(1.0 - z.re, -z.im)), sqrt(z + 1.0));
    let imaginary = libm::asinh(minus.re * plus.im - minus.im * plus.re);
    (atan2(z.re, minus.re * plus.re - minus.im * plus.im), 2.0 * atan2(minus.re, plus.re), imaginary)
}

pub(super) fn arcsin(z: Complex) -> Complex {
    let (re, _, im) = inverse_sine_parts(z);
    Complex::new(re, im)
}

pub(super) fn arccos(z: Complex) -> Complex {
    let (_, re, im) = inverse_sine_parts(z);
    Complex::new(re, -im)
}

pub(super) fn arctan(z: Complex) -> Complex {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (re, im) = if is_large(z) {
        let length = hypot(x / 2.0, y / 2.0);
        let (across, up) = if length.is_infinite() { (0.0, 0.0) } else { (x / length / 4.0, y / length / 4.0) };
        (if x.is_nan() { x } else { FRAC_PI_2 - across / length }, up / length)
    } else if y == 0.0 {
        (libm::atan(x), y)
    } else if y == 1.0 && x < 1.0 / LARGE {
        // Beside the pole, the square of the distance to it could underflow.
        (0.5 * atan2(2.0 * x, -x * x).abs() * f64::from(x != 0.0), 0.5 * (LN_2 - libm::log(x)))
    } else {
        let to_pole = x * x + (1.0 - y) * (1.0 - y);
        (0.5 * atan2(2.0 * x, 0.0 - squares_plus(x, y, -1.0)), 0.25 * libm::log1p(4.0 * y / to_pole))
    };
    Complex::new(re.copysign(z.re), im.copysign(z.im))
}
