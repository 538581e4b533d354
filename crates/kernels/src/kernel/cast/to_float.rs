//! Cast steps that give floats.

use num_complex::Complex;
use num_traits::Float;

use super::CastTarget;
use super::pipeline::{CastStep, Seen};
use super::types::{CastSource, FloatTarget};
use crate::dtype::{DType, FloatFormat, Kind, Rounding, Specials};
use crate::kernel::element::{Integer, Real};
use crate::kernel::{Isa, complex};

/// The least magnitude that rounds, to nearest, past the format's greatest value.
pub(super) fn least_overflowing<F: Real>(format: FloatFormat) -> F {
    let (greatest, before) = (format.decode(format.greatest()), format.decode(format.greatest() - 1));
    let tie = F::of(greatest + (greatest - before) / 2.0);
    if format.greatest() & 1 == 1 { tie } else { F::from_bits(tie.bits() + F::bits_of(1)) }
}

/// The direct loop for a pair of types, which rounds to nearest. If `strict`, it doubts an imaginary part and a
/// magnitude past the range.
pub(super) fn nearest(from: DType, to: DType, strict: bool, isa: Isa) -> Option<CastStep> {
    fn step_for_pair<S: CastSource, T: FloatTarget>(format: FloatFormat, strict: bool, isa: Isa) -> CastStep {
        let too_large = if strict { least_overflowing(format) } else { S::Wide::nan() };
        cast_step!(isa, |x: S, seen: Seen<<S::Wide as Real>::Word>| -> T {
            seen.doubt(strict & x.has_imaginary() | (const { S::REACH > T::REACH } && x.wide().abs() >= too_large));
            T::nearest(x)
        })
    }
    if from == to {
        return Some(CastStep::copy(to.size()));
    }
    let format = to.float_format()?;
    let step = if from.kind() <= Kind::Integer {
        with_whole!(from, |S| with_float!(to, |T| step_for_pair::<S, T>(format, strict, isa)))
    } else {
        with_float!(from, |S| with_float!(to, |T| step_for_pair::<S, T>(format, strict, isa)))
    };
    #[cfg(target_arch = "x86_64")]
    let step = match (from, to) {
        (DType::Complex128, DType::Float32 | DType::Float64) => super::narrow_avx2::accelerate_reals(step, strict, isa),
        _ => super::f16c::accelerate(step, from, to, isa),
    };
    Some(step)
}

/// The step from a 64-bit integer to `float64`, rounded to odd. That suits only a narrower target, so for any other the
/// step doubts what it rounds.
pub(super) fn from_long<S: CastSource<Wide = f64>>(target: CastTarget, isa: Isa) -> CastStep {
    let too_large = if target.dtype.part() == DType::Float64 { f64::power_of_two(53) } else { f64::INFINITY };
    cast_step!(isa, |x: S, seen: Seen<u64>| -> f64 {
        seen.doubt(x.wide().abs() >= too_large);
        x.wide()
    })
}

/// The step that takes the real part, or NaN if the imaginary part is NaN and the target has a marker.
pub(super) fn real_part<F: Real>(target: CastTarget, isa: Isa) -> CastStep {
    let (marks, strict) = (target.marker.is_some(), !target.is_numpy());
    cast_step!(isa, |z: Complex<F>, seen: Seen<F::Word>| -> F {
        let missing = marks & complex::has_nan(z);
        seen.doubt(strict & !missing & (z.im != F::zero()));
        if missing { F::nan() } else { z.re }
    })
}

/// Rounds to a whole number in any mode, chosen by numbers and not by branches.
#[derive(Clone, Copy)]
pub(super) struct Rounder<F> {
    to_even: bool,
    /// The least fraction that takes a positive number, and a negative one, away from zero.
    positive: F,
    negative: F,
}

impl<F: Real> Rounder<F> {
    pub fn new(rounding: Rounding) -> Self {
        let (any, half, never) = (F::from_bits(F::bits_of(1)), F::of(0.5), F::one());
        let (positive, negative) = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => (half, half),
            Rounding::TowardsZero => (never, never),
            Rounding::TowardsPositive => (any, never),
            Rounding::TowardsNegative => (never, any),
        };
        Self { to_even: rounding == Rounding::NearestEven, positive, negative }
    }

    #[inline(always)]
    pub fn round(self, x: F) -> F {
        let whole = x.abs().trunc();
        let away = x.abs() - whole >= if x < F::zero() { self.negative } else { self.positive };
        if self.to_even { x.rint() } else { (if away { whole + F::one() } else { whole }).copysign(x) }
    }
}

/// The step that rounds to the target's precision but keeps the type, after which rounding to nearest changes nothing.
/// Under `exact` it doubts any change.
pub(super) fn round<F: Real>(target: CastTarget, isa: Isa) -> CastStep {
    let (relative_step, least_step) = match target.dtype.float_format() {
        Some(format) => (F::power_of_two(-(format.mantissa_bits as i32)), F::of(format.decode(1))),
        None => (F::zero(), F::one()),
    };
    let (rounder, exact) = (Rounder::new(target.rounding), target.exact);
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> F {
        let step = (F::from_bits(x.bits() & F::infinity().bits()) * relative_step).at_least(least_step);
        // A finite value must stay finite to count as out of range.
        let rounded = (rounder.round(x / step) * step).at_least(F::min_value()).at_most(F::max_value());
        let finite = x.abs() < F::infinity();
        seen.doubt(exact & finite & (rounded != x));
        if finite { rounded } else { x }
    })
}

/// Clamps the finite values that would round to infinity in `format`.
pub(super) fn clamp<F: Real>(format: FloatFormat, isa: Isa) -> CastStep {
    let (too_large, greatest) = (least_overflowing::<F>(format), F::of(format.decode(format.greatest())));
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> F {
        let outside = (x.abs() >= too_large) & (x.abs() < F::infinity());
        seen.outside(outside);
        if outside { greatest.copysign(x) } else { x }
    })
}

/// Replaces NaN in values that already have the target's type.
pub(super) fn mark_nan(dtype: DType, marker: u128, isa: Isa) -> Option<CastStep> {
    fn by_code<T: Integer>(format: FloatFormat, marker: u128, isa: Isa) -> CastStep {
        let magnitude = format.sign_bit() - 1;
        let (mask, first, last) = match format.specials {
            Specials::NanNegativeZero => (u64::MAX, format.sign_bit(), format.sign_bit()),
            _ => (magnitude, format.infinity().unwrap_or(format.greatest()) + 1, magnitude),
        };
        let [mask, first, last, marker] = [mask, first, last, marker as u64].map(T::wrap);
        cast_step!(isa, |code: T, seen: Seen<T::Count>| -> T {
            let masked = T::wrap(code.word() & mask.word());
            let nan = (masked >= first) & (masked <= last);
            seen.nan(nan);
            if nan { marker } else { code }
        })
    }
    fn by_parts<F: Real>(marker: u128, isa: Isa) -> CastStep {
        let [re, im] = [marker, marker >> (8 * F::SIZE)].map(|bits| F::from_bits(F::bits_of(bits as u64)));
        cast_step!(isa, |z: Complex<F>, seen: Seen<F::Word>| -> Complex<F> {
            seen.nan(complex::has_nan(z));
            if complex::has_nan(z) { Complex::new(re, im) } else { z }
        })
    }
    Some(if dtype.kind() == Kind::Complex {
        with_real!(dtype.part(), |F| by_parts::<F>(marker, isa))
    } else {
        with_unsigned!(dtype, |T| by_code::<T>(dtype.float_format()?, marker, isa))
    })
}
