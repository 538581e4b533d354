//! Arithmetic on complex numbers, with NumPy's formulas and order.

mod functions;

use num_complex::{Complex, Complex64};

use super::dispatch::Routine;
use super::element::Real;
use super::{Binary, Compare, Isa, Unary, float, math};

pub(super) fn unary<F: Real>(op: Unary, isa: Isa) -> Option<Routine> {
    let function: fn(Complex64) -> Complex64 = match op {
        Unary::Negate => return float::unary::<F>(op, isa),
        Unary::Real => return Some(vector!(isa, |z: Complex<F>| -> F { z.re.canonical() })),
        Unary::Imag => return Some(vector!(isa, |z: Complex<F>| -> F { z.im.canonical() })),
        Unary::Abs => return Some(vector!(isa, |z: Complex<F>| -> F { math::hypot(z.re, z.im).canonical() })),
        Unary::Sign => functions::sign,
        Unary::Sqrt => functions::sqrt,
        Unary::Exp => functions::exp,
        Unary::Exp2 => functions::exp2,
        Unary::Expm1 => functions::expm1,
        Unary::Log => functions::log,
        Unary::Log2 => |z| functions::log(z) * std::f64::consts::LOG2_E,
        Unary::Log10 => |z| functions::log(z) * std::f64::consts::LOG10_E,
        Unary::Log1p => functions::log1p,
        Unary::Sin => functions::sin,
        Unary::Cos => functions::cos,
        Unary::Tan => functions::tan,
        Unary::Arcsin => functions::arcsin,
        Unary::Arccos => functions::arccos,
        Unary::Arctan => functions::arctan,
        Unary::Sinh => functions::sinh,
        Unary::Cosh => functions::cosh,
        Unary::Tanh => functions::tanh,
        Unary::Invert | Unary::Cbrt | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Rint => return None,
    };
    Some(scalar!(|z: Complex<F>| -> Complex<F> { canonical(narrow(function(widen(z)))) }))
}

pub(super) fn binary<F: Real>(op: Binary, isa: Isa) -> Option<Routine> {
    let function: fn(Complex<F>, Complex<F>) -> Complex<F> = match op {
        Binary::Add | Binary::Subtract => return float::binary::<F>(op, isa),
        Binary::Multiply => {
            return Some(vector!(isa, |x: Complex<F>, y: Complex<F>| -> Complex<F> { canonical(x * y) }));
        }
        Binary::Divide => {
            return Some(vector!(isa, |x: Complex<F>, y: Complex<F>| -> Complex<F> { canonical(divide(x, y)) }));
        }
        Binary::Power => power,
        Binary::Minimum => |x, y| if has_nan(x) || less_equal(x, y) { x } else { y },
        Binary::Maximum => |x, y| if has_nan(x) || less_equal(y, x) { x } else { y },
        Binary::Fmin => |x, y| if has_nan(y) || less_equal(x, y) { x } else { y },
        Binary::Fmax => |x, y| if has_nan(y) || less_equal(y, x) { x } else { y },
        _ => return None,
    };
    Some(scalar!(|x: Complex<F>, y: Complex<F>| -> Complex<F> { canonical(function(x, y)) }))
}

pub(super) fn compare<F: Real>(op: Compare) -> Routine {
    scalar!(|x: Complex<F>, y: Complex<F>| -> bool {
        match op {
            Compare::Less => less_equal(x, y) && x != y,
            Compare::LessEqual => less_equal(x, y),
            Compare::Equal => x == y,
            Compare::NotEqual => x != y,
        }
    })
}

#[inline(always)]
pub(super) fn canonical<F: Real>(z: Complex<F>) -> Complex<F> {
    Complex::new(z.re.canonical(), z.im.canonical())
}

#[inline(always)]
pub(super) fn has_nan<F: Real>(z: Complex<F>) -> bool {
    z.re.is_nan() | z.im.is_nan()
}

fn widen<F: Real>(z: Complex<F>) -> Complex64 {
    Complex::new(z.re.double(), z.im.double())
}

fn narrow<F: Real>(z: Complex64) -> Complex<F> {
    Complex::new(F::of(z.re), F::of(z.im))
}

/// Compares by real part, then by imaginary part. A NaN anywhere leaves the two unordered.
fn less_equal<F: Real>(x: Complex<F>, y: Complex<F>) -> bool {
    !has_nan(x) && !has_nan(y) && (x.re, x.im) <= (y.re, y.im)
}

/// Divides by Smith's method, which avoids squaring the divisor.
#[inline(always)]
fn divide<F: Real>(x: Complex<F>, y: Complex<F>) -> Complex<F> {
    let flat = y.re.abs() >= y.im.abs();
    let (greater, lesser) = if flat { (y.re, y.im) } else { (y.im, y.re) };
    let ratio = lesser / greater;
    let scale = (greater + lesser * ratio).recip();
    let (re, im) =
        if flat { (x.re + x.im * ratio, x.im - x.re * ratio) } else { (x.re * ratio + x.im, x.im * ratio - x.re) };
    let by_zero = flat & (greater == F::zero());
    if by_zero { x * F::infinity() } else { Complex::new(re * scale, im * scale) }
}

fn power<F: Real>(base: Complex<F>, exponent: Complex<F>) -> Complex<F> {
    let (zero, one) = (Complex::new(F::zero(), F::zero()), Complex::new(F::one(), F::zero()));
    if exponent == zero {
        return one;
    }
    if base == zero {
        return if exponent.re > F::zero() { zero } else { Complex::new(F::nan(), F::nan()) };
    }
    if !(exponent.im == F::zero() && exponent.re.abs() < F::of(100.0) && exponent.re.fract() == F::zero()) {
        return narrow(functions::exp(widen(exponent) * functions::log(widen(base))));
    }
    // Small whole powers are multiplied out, so that those of Gaussian integers are exact.
    match exponent.re.double() as i32 {
        1 => base,
        2 => base * base,
        3 => base * (base * base),
        count => {
            let (mut product, mut square) = (one, base);
            for bit in 0..=count.unsigned_abs().ilog2() {
                if count.unsigned_abs() >> bit & 1 == 1 {
                    product = product * square;
                }
                square = square * square;
            }
            if count < 0 { divide(one, product) } else { product }
        }
    }
}
