//! Cast steps that give integers and `bool`. A target's sign matters only to its limits, so each loop
//! is made for the unsigned type of its size.

use num_traits::{Float, PrimInt, WrappingSub, Zero};

use super::CastTarget;
use super::pipeline::{CastStep, Seen};
use super::types::CastSource;
use crate::dtype::{DType, Rounding};
use crate::kernel::Isa;
use crate::kernel::element::{Integer, LaneValue, Real};

/// The values of `from` that the target can hold. There is always one: the marker is at most one of 0 and 1.
fn shared_range<S: Integer>(from: DType, target: CastTarget) -> (S, S) {
    let (least, greatest) = from.limits().unwrap_or_default();
    (S::wrap(least.max(target.least) as u64), S::wrap(greatest.min(target.greatest) as u64))
}

/// A range of words, moved to start at the least signed one, so that one comparison checks both ends.
#[derive(Clone, Copy)]
struct BiasedRange<W> {
    addend: W,
    last: W,
}

impl<W: Integer> BiasedRange<W> {
    fn new(least: u64, greatest: u64) -> Self {
        let addend = (1u64 << (W::BITS - 1)).wrapping_sub(least);
        Self { addend: W::wrap(addend), last: W::wrap(greatest.wrapping_add(addend)) }
    }

    #[inline(always)]
    fn excludes(self, word: u64) -> bool {
        W::wrap(word.wrapping_add(self.addend.word())) > self.last
    }
}

/// The step that keeps an integer's low bits, unchecked.
pub(super) fn resize<S: Integer, T: Integer>(isa: Isa) -> CastStep {
    cast_step!(isa, |x: S| -> T { T::wrap(x.word()) })
}

/// The step that keeps an integer's low bits, and doubts a block with any value out of range, which costs less than
/// counting them. `None` unless a mask can check the range. `S` is unsigned, so the step cannot widen a negative value.
pub(super) fn resize_fitting<S: Integer + PrimInt + WrappingSub, T: Integer>(
    from: DType,
    target: CastTarget,
    isa: Isa,
) -> Option<CastStep> {
    let (least, greatest) = shared_range::<S>(from, target);
    let span = greatest.wrapping_sub(&least);
    let is_mask = span.leading_zeros() == span.count_zeros();
    (is_mask && from != DType::Bool && (T::SIZE <= S::SIZE || least.word() == 0)).then(|| {
        cast_step!(isa, |x: S, seen: Seen<S>| -> T {
            seen.doubtful = seen.doubtful | x.wrapping_sub(&least) & !span;
            T::wrap(x.word())
        })
    })
}

/// The step that keeps an integer's low bits, and counts the values out of range.
pub(super) fn resize_counting<S: Integer, T: Integer>(from: DType, target: CastTarget, isa: Isa) -> CastStep {
    let (least, greatest) = shared_range::<S>(from, target);
    let span = BiasedRange::<S::Signed>::new(least.word(), greatest.word());
    cast_step!(isa, |x: S, seen: Seen<S::Count>| -> T {
        seen.outside(span.excludes(x.word()));
        T::wrap(x.word())
    })
}

pub(super) fn clamp<S: Integer>(from: DType, target: CastTarget, isa: Isa) -> CastStep {
    let (least, greatest) = shared_range::<S>(from, target);
    cast_step!(isa, |x: S, seen: Seen<S::Count>| -> S {
        let clamped = x.max(least).min(greatest);
        seen.outside(clamped != x);
        clamped
    })
}

/// Wraps bytes to a type narrower than a byte.
pub(super) fn wrap_narrow(to: DType, isa: Isa) -> CastStep {
    let mask = (1u8 << to.bits()) - 1;
    let sign = if to.is_signed_integer() { mask / 2 + 1 } else { 0 };
    cast_step!(isa, |x: u8| -> u8 { (x & mask ^ sign).wrapping_sub(sign) })
}

pub(super) fn integer_to_bool<S: Integer>(isa: Isa) -> CastStep {
    cast_step!(isa, |x: S| -> bool { x.word() != 0 })
}

pub(super) fn float_to_bool<S: CastSource>(isa: Isa) -> CastStep {
    cast_step!(isa, |x: S| -> bool { (x.wide() != S::Wide::zero()) | x.has_imaginary() })
}

pub(super) fn float_to_marked_bool<F: Real>(marker: bool, isa: Isa) -> CastStep {
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> bool {
        seen.nan(x.is_nan());
        if x.is_nan() { marker } else { x != F::zero() }
    })
}

/// The float nearest to `limit` that is no further from zero.
fn round_limit_inward<F: Real>(limit: i128) -> F {
    let nearest = F::of(limit as f64);
    if (nearest.double() as i128).abs() > limit.abs() { F::from_bits(nearest.bits() - F::bits_of(1)) } else { nearest }
}

/// The direct loop for a pair of types, which rounds to nearest or truncates, and counts the values out of range. When
/// it truncates it also wraps such values, unless it doubts them for being NaN or very large.
pub(super) fn direct_step<S: CastSource, T: Integer, const TRUNCATE: bool>(target: CastTarget, isa: Isa) -> CastStep {
    if const { S::Wide::IS_SINGLE && T::SIZE <= 4 && (TRUNCATE || T::SIZE == 4) } {
        by_conversion::<S, T, TRUNCATE>(target, isa)
    } else if const { T::SIZE < S::Wide::SIZE } {
        by_addition::<S, S::Wide, T, TRUNCATE>(target, isa)
    } else {
        by_addition::<S, f64, T, TRUNCATE>(target, isa)
    }
}

fn by_conversion<S: CastSource, T: Integer, const TRUNCATE: bool>(target: CastTarget, isa: Isa) -> CastStep {
    let span = BiasedRange::<i32>::new(target.least as u64, target.greatest.min(i32::MAX.into()) as u64);
    let strict = !target.is_numpy();
    cast_step!(isa, |value: S, seen: Seen<u32>| -> T {
        let x = value.nearest_single();
        let rounded = if TRUNCATE { x } else { x.rint() };
        let small = rounded.abs() < f32::power_of_two(31);
        // SAFETY: a number that is less than 2^31 from zero truncates to an `i32`.
        let whole = unsafe { (if small { rounded } else { 0.0 }).to_int_unchecked::<i32>() };
        seen.doubt(!small | strict & value.has_imaginary());
        seen.outside(span.excludes(whole.word()));
        T::wrap(whole.word())
    })
}

/// Rounds by adding `F::ROUNDER`.
fn by_addition<S: CastSource, F: Real, T: Integer, const TRUNCATE: bool>(target: CastTarget, isa: Isa) -> CastStep {
    let (reach, zero) = (1 << (F::MANTISSA - 2), i128::from(F::word_of(F::ROUNDER.bits())));
    let span = BiasedRange::<F::Signed>::new(
        (zero + target.least.max(-reach)) as u64,
        (zero + target.greatest.min(reach)) as u64,
    );
    let strict = !target.is_numpy();
    cast_step!(isa, |value: S, seen: Seen<F::Word>| -> T {
        let x = F::of((if TRUNCATE { value.wide().trunc() } else { value.wide() }).double());
        let shifted = (x + F::ROUNDER).bits();
        let small = x.abs() < F::power_of_two(F::MANTISSA as i32 - 2);
        seen.doubt(TRUNCATE & !small | strict & value.has_imaginary());
        seen.outside(span.excludes(F::word_of(shifted)));
        T::wrap(F::word_of(shifted - F::ROUNDER.bits()))
    })
}

/// The low bits of the integer nearest to `x`, for `|x| <= 2^T::BITS`.
#[inline(always)]
fn low_bits<F: Real, T: Integer>(x: F) -> T {
    #[inline(always)]
    fn in_halves<F: Real>(x: F) -> u64 {
        let half = 4 * F::SIZE;
        let upper = x * F::power_of_two(-(half as i32)) + F::ROUNDER;
        let lower = x - (upper - F::ROUNDER) * F::power_of_two(half as i32) + F::ROUNDER;
        F::word_of((upper.bits() << half) + lower.bits() - F::ROUNDER.bits())
    }
    T::wrap(if T::SIZE < F::SIZE {
        F::word_of((x + F::ROUNDER).bits())
    } else if T::SIZE == F::SIZE {
        in_halves(x)
    } else {
        in_halves(x.double())
    })
}

/// An integer target's limits and marker, for a loop over floats.
#[derive(Clone, Copy)]
pub(super) struct Bounds<F, T> {
    pub low: F,
    pub high: F,
    least: T,
    greatest: T,
    marker: T,
    /// The marker as a float, where the float type holds it.
    float_marker: F,
}

impl<F: Real, T: Integer> Bounds<F, T> {
    pub fn new(target: CastTarget) -> Self {
        let marker = T::wrap(target.marker.unwrap_or(0) as u64);
        Self {
            low: round_limit_inward(target.least),
            high: round_limit_inward(target.greatest),
            least: T::wrap(target.least as u64),
            greatest: T::wrap(target.greatest as u64),
            marker,
            float_marker: F::of(marker.word() as f64),
        }
    }

    /// The whole number `x` clamped, or the marker for NaN.
    #[inline(always)]
    pub fn saturate(self, x: F, seen: &mut Seen<F::Word>) -> T {
        let (below, above, nan) = (x < self.low, x > self.high, x.is_nan());
        seen.outside(below | above);
        seen.nan(nan);
        if T::SIZE < F::SIZE {
            return low_bits(if nan { self.float_marker } else { x.at_least(self.low).at_most(self.high) });
        }
        let whole = if below { self.least } else { low_bits(x) };
        let whole = if above { self.greatest } else { whole };
        if nan { self.marker } else { whole }
    }
}

/// The step that rounds floats to nearest and clamps them.
pub(super) fn saturate<F: Real, T: Integer>(target: CastTarget, isa: Isa) -> CastStep {
    let bounds = Bounds::<F, T>::new(target);
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> T { bounds.saturate(x.rint(), seen) })
}

/// The step that truncates floats or rounds them to nearest, and wraps. An infinity is 0 under NumPy's rule and
/// doubtful otherwise.
pub(super) fn wrap<F: Real, T: Integer>(target: CastTarget, isa: Isa) -> CastStep {
    let bounds = Bounds::<F, T>::new(target);
    let truncate = target.rounding == Rounding::TowardsZero;
    let refused = if target.is_numpy() { F::nan() } else { F::infinity() };
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> T {
        let whole = if truncate { x.trunc() } else { x.rint() };
        seen.outside((whole < bounds.low) | (whole > bounds.high));
        seen.nan(x.is_nan());
        seen.doubt(x.abs() == refused);
        let bits = T::BITS as i32;
        let rest = whole - (whole * F::power_of_two(-bits)).rint() * F::power_of_two(bits);
        let wrapped = low_bits(if rest.is_nan() { F::zero() } else { rest });
        if x.is_nan() { bounds.marker } else { wrapped }
    })
}

/// The step that doubts the reserved value, even where it stands for NaN.
pub(super) fn refuse<T: Integer>(reserved: i128, isa: Isa) -> CastStep {
    let reserved = T::wrap(reserved as u64);
    cast_step!(isa, |x: T, seen: Seen<T::Count>| -> T {
        seen.doubt(x == reserved);
        x
    })
}
