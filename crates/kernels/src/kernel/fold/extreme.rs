//! Least and greatest. Each value becomes an integer key of which the least wins, so one loop serves
//! both, any order gives the same bits, and the compiler is free to vectorise.

use num_complex::Complex;

use super::{InputBytes, Reducer};
use crate::dtype::DType;
use crate::kernel::complex::has_nan;
use crate::kernel::element::{Integer, LaneValue, Real};

pub(super) trait KeyOrder: Copy + Send + Sync + 'static {
    type Value: LaneValue;
    type Key: Integer;

    /// The key of an empty state, which wins over no value.
    fn identity_key(self) -> Self::Key;
    fn key(self, value: Self::Value) -> Self::Key;
    fn value(self, key: Self::Key) -> Self::Value;
}

#[derive(Clone, Copy)]
pub(super) struct Least<O>(pub O);

impl<O: KeyOrder> Least<O> {
    /// Converts a key to a state, or back. If the two were the same, the compiler would update a state with a masked
    /// store, which is very slow on AMD's CPUs.
    #[inline(always)]
    fn recode(self, key: O::Key) -> O::Key {
        O::Key::wrap(key.word() ^ self.0.identity_key().word())
    }
}

impl<O: KeyOrder> Reducer for Least<O> {
    type Input = O::Value;
    type State = O::Key;
    type Output = O::Value;

    fn empty(self) -> O::Key {
        self.recode(self.0.identity_key())
    }

    #[inline(always)]
    fn add(self, state: O::Key, value: O::Value) -> O::Key {
        self.recode(self.recode(state).min(self.0.key(value)))
    }

    #[inline(always)]
    fn add_all(self, state: O::Key, values: &[InputBytes<Self>]) -> O::Key {
        let mut least = self.recode(state);
        for value in values {
            least = least.min(self.0.key(LaneValue::load(value)));
        }
        self.recode(least)
    }

    #[inline(always)]
    fn merge(self, left: O::Key, right: O::Key) -> O::Key {
        self.recode(self.recode(left).min(self.recode(right)))
    }

    #[inline(always)]
    fn finish(self, state: O::Key) -> Option<O::Value> {
        Some(self.0.value(self.recode(state)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct OfIntegers<T> {
    /// The bits that differ between a value and its key.
    flipped: T,
    loser: T,
}

impl<T: Integer> OfIntegers<T> {
    pub fn new(dtype: DType, greatest: bool) -> Option<Self> {
        let (low, high) = dtype.limits()?;
        let (winner, loser) = if greatest { (high, low) } else { (low, high) };
        Some(Self { flipped: T::wrap(winner as u64), loser: T::wrap(loser as u64) })
    }
}

impl<T: Integer> KeyOrder for OfIntegers<T> {
    type Value = T;
    type Key = T;

    #[inline(always)]
    fn identity_key(self) -> T {
        self.key(self.loser)
    }

    #[inline(always)]
    fn key(self, value: T) -> T {
        T::wrap(value.word() ^ self.flipped.word())
    }

    #[inline(always)]
    fn value(self, key: T) -> T {
        self.key(key)
    }
}

#[derive(Clone, Copy)]
pub(super) struct OfFloats<F: Real> {
    /// The sign bit if the greatest wins.
    negation: F::Bits,
    nan: F::Signed,
    empty: F::Signed,
}

impl<F: Real> OfFloats<F> {
    pub fn new(greatest: bool, skip_nan: bool) -> Self {
        let signed = |bits| F::Signed::wrap(F::word_of(bits));
        let (nan, empty) = if skip_nan { (!F::SIGN, !F::SIGN) } else { (F::SIGN, F::infinity().bits()) };
        Self { negation: if greatest { F::SIGN } else { F::bits_of(0) }, nan: signed(nan), empty: signed(empty) }
    }

    /// Turns sign and magnitude into two's complement, and back.
    #[inline(always)]
    fn reorder(bits: F::Bits) -> F::Bits {
        bits ^ (F::bits_of(0) - (bits >> (8 * F::SIZE - 1))) >> 1
    }
}

impl<F: Real> KeyOrder for OfFloats<F> {
    type Value = F;
    type Key = F::Signed;

    #[inline(always)]
    fn identity_key(self) -> F::Signed {
        self.empty
    }

    #[inline(always)]
    fn key(self, value: F) -> F::Signed {
        if value.is_nan() { self.nan } else { F::Signed::wrap(F::word_of(Self::reorder(value.bits() ^ self.negation))) }
    }

    #[inline(always)]
    fn value(self, key: F::Signed) -> F {
        F::from_bits(Self::reorder(F::bits_of(key.word())) ^ self.negation).canonical()
    }
}

/// Orders complex numbers by real part, then by imaginary part. A NaN in either makes both NaN.
#[derive(Clone, Copy)]
pub(super) struct OfComplex<F: Real>(pub OfFloats<F>);

impl<F: Real> Reducer for OfComplex<F> {
    type Input = Complex<F>;
    /// The keys of the two parts, with both zeros counted as equal, and then the real part's exact key.
    type State = [F::Signed; 3];
    type Output = Complex<F>;

    fn empty(self) -> Self::State {
        [self.0.empty; 3]
    }

    #[inline(always)]
    fn add(self, keys: Self::State, z: Complex<F>) -> Self::State {
        let own = [self.0.key(z.re + F::zero()), self.0.key(z.im), self.0.key(z.re)];
        keys.min(if has_nan(z) { [self.0.nan; 3] } else { own })
    }

    #[inline(always)]
    fn merge(self, left: Self::State, right: Self::State) -> Self::State {
        left.min(right)
    }

    #[inline(always)]
    fn finish(self, [_, im, re]: Self::State) -> Option<Complex<F>> {
        Some(Complex::new(self.0.value(re), self.0.value(im)))
    }
}
