//! Arithmetic on `float32` and `float64`.

use num_complex::Complex;

use super::dispatch::{Routine, routine};
use super::element::{Real, items, items_mut};
use super::{Binary, Isa, Unary, math};

/// A `Routine` that runs one of `math`'s two steps over a short run and then the other. In one loop
/// the chain of dependent operations is too long for the CPU to overlap enough elements.
macro_rules! in_two_steps {
    ($isa:expr, |$($x:ident),+| $first:expr, |$midway:ident| $second:expr) => {
        routine(move |[$($x,)+ ..], out, _| {
            let mut midway = Midway::new();
            for (run, out) in items_mut::<F>(out).chunks_mut(RUN).enumerate() {
                let args = [$(&items::<F>($x, run * RUN + out.len())[run * RUN..]),+];
                $isa.run((args, out.len()), &mut midway, #[inline(always)] |([$($x),+], len), midway| {
                    let len = len.min(RUN);
                    $(let $x = &$x[..len];)+
                    for index in 0..len {
                        $(#[allow(unused_variables)] let $x = F::load(&$x[index]);)+
                        midway.set(index, $first);
                    }
                });
                $isa.run((args, &midway), out, #[inline(always)] |([$($x),+], midway), out| {
                    let len = out.len().min(RUN);
                    $(let $x = &$x[..len];)+
                    let out = &mut out[..len];
                    for index in 0..len {
                        $(let $x = F::load(&$x[index]);)+
                        let $midway = midway.get(index);
                        out[index] = F::canonical($second).store();
                    }
                });
            }
        })
    };
}

/// The elements in one run: few enough for the first step's results to stay in the L1 cache.
const RUN: usize = 256;

/// What a first step hands on for each element of a run.
#[repr(align(64))]
struct Midway<F, const N: usize>([[F; RUN]; N]);

impl<F: Real, const N: usize> Midway<F, N> {
    #[inline(always)]
    fn new() -> Self {
        Self([[F::zero(); RUN]; N])
    }

    #[inline(always)]
    fn set(&mut self, index: usize, values: [F; N]) {
        for (column, value) in self.0.iter_mut().zip(values) {
            column[index] = value;
        }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> [F; N] {
        std::array::from_fn(|column| self.0[column][index])
    }
}

pub(super) fn unary<F: Real>(op: Unary, isa: Isa) -> Option<Routine> {
    macro_rules! of {
        ($function:path) => {
            vector!(isa, |x: F| -> F { $function(x).canonical() })
        };
        ($first:path, $second:path) => {
            in_two_steps!(isa, |x| $first(x), |reduced| $second(x, reduced))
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
        Unary::Cbrt => of!(math::reduce_for_cbrt, math::cbrt),
        Unary::Exp => of!(math::reduce_for_exp, math::exp),
        Unary::Exp2 => of!(math::reduce_for_exp2, math::exp),
        Unary::Expm1 => of!(math::reduce_for_expm1, math::expm1),
        Unary::Log => of!(math::reduce_for_log, math::log),
        Unary::Log2 => of!(math::reduce_for_log, math::log2),
        Unary::Log10 => of!(math::reduce_for_log, math::log10),
        Unary::Log1p => of!(math::reduce_for_log1p, math::log1p),
        Unary::Sin => with_huge_angles::<F>(of!(math::reduce_angle, math::sin), libm::sin, isa),
        Unary::Cos => with_huge_angles::<F>(of!(math::reduce_angle, math::cos), libm::cos, isa),
        Unary::Tan => with_huge_angles::<F>(of!(math::reduce_angle, math::tan), libm::tan, isa),
        Unary::Arcsin => of!(math::arcsin),
        Unary::Arccos => of!(math::arccos),
        Unary::Arctan => in_two_steps!(isa, |y| math::slope(y, F::one()), |slope| math::arctan2(y, F::one(), slope)),
        Unary::Sinh => of!(math::reduce_magnitude, math::sinh),
        Unary::Cosh => of!(math::reduce_magnitude, math::cosh),
        Unary::Tanh => of!(math::reduce_for_tanh, math::tanh),
        Unary::Invert | Unary::Real | Unary::Imag => return None,
    })
}

/// Runs `usual`, and then `function` for each angle that needs a long reduction.
fn with_huge_angles<F: Real>(usual: Routine, function: fn(f64) -> f64, isa: Isa) -> Routine {
    routine(move |args, out, tally| {
        usual(args, out, tally);
        let out = items_mut::<F>(out);
        let angles = items::<F>(args[0], out.len());
        let any_huge = isa.run(
            angles,
            &mut (),
            #[inline(always)]
            |angles, _| angles.iter().fold(false, |any, angle| any | math::is_huge_angle(F::load(angle))),
        );
        if any_huge {
            for (angle, result) in angles.iter().map(F::load).zip(out).filter(|(angle, _)| math::is_huge_angle(*angle))
            {
                *result = F::of(function(angle.double())).canonical().store();
            }
        }
    })
}

pub(super) fn binary<F: Real>(op: Binary, isa: Isa) -> Option<Routine> {
    macro_rules! of {
        (|$x:ident, $y:ident| $result:expr) => {
            vector!(isa, |$x: F, $y: F| -> F { F::canonical($result) })
        };
    }
    Some(match op {
        Binary::Add => of!(|x, y| x + y),
        Binary::Subtract => of!(|x, y| x - y),
        Binary::Multiply => of!(|x, y| x * y),
        Binary::Divide => of!(|x, y| x / y),
        Binary::Power => in_two_steps!(isa, |x, y| math::log_for_pow(x), |log| math::pow(x, y, log)),
        Binary::Arctan2 => in_two_steps!(isa, |y, x| math::slope(y, x), |slope| math::arctan2(y, x, slope)),
        Binary::Hypot => of!(|x, y| math::hypot(x, y)),
        Binary::Minimum => of!(|x, y| if (x < y) | x.is_nan() { x } else { y }),
        Binary::Maximum => of!(|x, y| if (x > y) | x.is_nan() { x } else { y }),
        Binary::Fmin => of!(|x, y| if (x < y) | y.is_nan() { x } else { y }),
        Binary::Fmax => of!(|x, y| if (x > y) | y.is_nan() { x } else { y }),
        Binary::FloorDivide => scalar!(|x: F, y: F| -> F { divide(x, y).0.canonical() }),
        Binary::Remainder => scalar!(|x: F, y: F| -> F { divide(x, y).1.canonical() }),
        Binary::Complex => vector!(isa, |x: F, y: F| -> Complex<F> { Complex::new(x.canonical(), y.canonical()) }),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => return None,
    })
}

/// The sign of `x`. As in NumPy, either zero gives positive zero.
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
