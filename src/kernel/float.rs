//! Arithmetic on `float32` and `float64`.

use num_complex::Complex;

use super::dispatch::{Routine, routine};
use super::element::{Element, Real, items, items_mut};
use super::{Binary, Level, Unary, math};

pub(super) fn unary<F: Real>(op: Unary, level: Level) -> Option<Routine> {
    macro_rules! of {
        ($function:path) => {
            vector!(level, |x: F| -> F { $function(x).canonical() })
        };
    }
    // Huge angles need a long reduction, which is left to a second, scalar pass over just those.
    macro_rules! of_angle {
        ($function:path, $for_huge:path) => {
            routine(move |args, out, _| {
                let huge = level.run(
                    args,
                    out,
                    #[inline(always)]
                    |args, out| {
                        let mut huge = false;
                        each!(args, out, |x: F| -> F {
                            huge |= math::is_huge_angle(x);
                            $function(x).canonical()
                        });
                        huge
                    },
                );
                if huge {
                    redo_huge_angles::<F>(args[0], out, $for_huge);
                }
            })
        };
    }
    Some(match op {
        Unary::Negate => of!(F::neg),
        Unary::Abs => of!(F::abs),
        Unary::Sign => of!(sign),
        Unary::Sqrt => of!(F::sqrt),
        Unary::Floor => of!(F::floor),
        Unary::Ceil => of!(F::ceil),
        Unary::Trunc => of!(F::trunc),
        Unary::Rint => of!(F::rint),
        Unary::Cbrt => of!(math::cbrt),
        Unary::Exp => of!(math::exp),
        Unary::Exp2 => of!(math::exp2),
        Unary::Expm1 => of!(math::expm1),
        Unary::Log => of!(math::log),
        Unary::Log2 => of!(math::log2),
        Unary::Log10 => of!(math::log10),
        Unary::Log1p => of!(math::log1p),
        Unary::Sin => of_angle!(math::sin, libm::sin),
        Unary::Cos => of_angle!(math::cos, libm::cos),
        Unary::Tan => of_angle!(math::tan, libm::tan),
        Unary::Arcsin => of!(math::arcsin),
        Unary::Arccos => of!(math::arccos),
        Unary::Arctan => of!(math::arctan),
        Unary::Sinh => of!(math::sinh),
        Unary::Cosh => of!(math::cosh),
        Unary::Tanh => of!(math::tanh),
        Unary::Invert | Unary::Real | Unary::Imag => return None,
    })
}

fn redo_huge_angles<F: Real>(angles: &[u8], out: &mut [u8], function: fn(f64) -> f64) {
    let out = items_mut::<F>(out);
    for (angle, result) in items::<F>(angles, out.len()).iter().map(F::load).zip(out) {
        if math::is_huge_angle(angle) {
            *result = Element::store(F::of(function(angle.double())).canonical());
        }
    }
}

pub(super) fn binary<F: Real>(op: Binary, level: Level) -> Option<Routine> {
    macro_rules! of {
        (|$x:ident, $y:ident| $result:expr) => {
            vector!(level, |$x: F, $y: F| -> F { F::canonical($result) })
        };
    }
    Some(match op {
        Binary::Add => of!(|x, y| x + y),
        Binary::Subtract => of!(|x, y| x - y),
        Binary::Multiply => of!(|x, y| x * y),
        Binary::Divide => of!(|x, y| x / y),
        Binary::Power => of!(|x, y| math::pow(x, y)),
        Binary::Arctan2 => of!(|y, x| math::arctan2(y, x)),
        Binary::Hypot => of!(|x, y| math::hypot(x, y)),
        Binary::Minimum => of!(|x, y| if (x < y) | x.is_nan() { x } else { y }),
        Binary::Maximum => of!(|x, y| if (x > y) | x.is_nan() { x } else { y }),
        Binary::Fmin => of!(|x, y| if (x < y) | y.is_nan() { x } else { y }),
        Binary::Fmax => of!(|x, y| if (x > y) | y.is_nan() { x } else { y }),
        Binary::FloorDivide => scalar!(|x: F, y: F| -> F { divide(x, y).0.canonical() }),
        Binary::Remainder => scalar!(|x: F, y: F| -> F { divide(x, y).1.canonical() }),
        Binary::Complex => vector!(level, |x: F, y: F| -> Complex<F> { Complex::new(x.canonical(), y.canonical()) }),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => return None,
    })
}

/// As in NumPy, either zero gives positive zero.
#[inline(always)]
fn sign<F: Real>(x: F) -> F {
    if x.abs() > F::zero() { F::one().copysign(x) } else { x.abs() }
}

/// Python's quotient and remainder.
#[inline(always)]
fn divide<F: Real>(x: F, y: F) -> (F, F) {
    let truncated = x % y;
    if y == F::zero() {
        return (x / y, truncated);
    }
    let mut quotient = (x - truncated) / y;
    let mut remainder = if truncated == F::zero() { truncated.copysign(y) } else { truncated };
    if (remainder < F::zero()) != (y < F::zero()) && remainder != F::zero() {
        remainder = remainder + y;
        quotient = quotient - F::one();
    }
    if quotient == F::zero() {
        return (quotient.copysign(x / y), remainder);
    }
    // The quotient is whole but for rounding.
    let below = quotient.floor();
    (if quotient - below > F::of(0.5) { below + F::one() } else { below }, remainder)
}
