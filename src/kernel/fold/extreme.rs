//! Least and greatest. Each value becomes an integer key of which the least wins, so one loop serves
//! both, any order gives the same bits, and the compiler is free to vectorise.

use num_complex::Complex;

use super::Reducer;
use crate::dtype::DType;
use crate::kernel::complex::has_nan;
use crate::kernel::element::{Integer, Real};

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

    #[inline(always)]
    fn flip(self, value: T) -> T {
        T::wrap(value.word() ^ self.flipped.word())
    }
}

impl<T: Integer> Reducer for OfIntegers<T> {
    type Input = T;
    type State = T;
    type Output = T;

    fn empty(self) -> T {
        self.flip(self.loser)
    }

    #[inline(always)]
    fn add(self, key: T, value: T) -> T {
        key.min(self.flip(value))
    }

    fn merge(self, left: T, right: T) -> T {
        left.min(right)
    }

    fn finish(self, key: T) -> Option<T> {
        Some(self.flip(key))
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

    #[inline(always)]
    fn key(self, value: F) -> F::Signed {
        if value.is_nan() { self.nan } else { F::Signed::wrap(F::word_of(Self::reorder(value.bits() ^ self.negation))) }
    }

    fn value(self, key: F::Signed) -> F {
        F::from_bits(Self::reorder(F::bits_of(key.word())) ^ self.negation).canonical()
    }
}

impl<F: Real> Reducer for OfFloats<F> {
    type Input = F;
    type State = F::Signed;
    type Output = F;

    fn empty(self) -> F::Signed {
        self.empty
    }

    #[inline(always)]
    fn add(self, key: F::Signed, value: F) -> F::Signed {
        key.min(self.key(value))
    }

    fn merge(self, left: F::Signed, right: F::Signed) -> F::Signed {
        left.min(right)
    }

    fn finish(self, key: F::Signed) -> Option<F> {
        Some(self.value(key))
    }
}

/// By real part, then by imaginary part. A NaN in either makes both NaN.
#[derive(Clone, Copy)]
pub(super) struct OfComplex<F: Real>(pub OfFloats<F>);

impl<F: Real> Reducer for OfComplex<F> {
    type Input = Complex<F>;
    /// The keys of the two parts with either zero as the same, and then the real part's own.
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

    fn merge(self, left: Self::State, right: Self::State) -> Self::State {
        left.min(right)
    }

    fn finish(self, [_, im, re]: Self::State) -> Option<Complex<F>> {
        Some(Complex::new(self.0.value(re), self.0.value(im)))
    }
}
