//! The values that loops see, read from and written to unaligned little-endian bytes.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Shl, Shr, Sub};

use bytemuck::Pod;
use num_complex::Complex;
use num_traits::{Float, FloatConst};

use super::math::tables::Coefficients;

pub(super) trait LaneValue: Copy + Send + Sync + 'static {
    /// The value's stored form. It has no alignment, so that any byte slice can be viewed as a slice of these.
    type Bytes: Pod;
    const SIZE: usize = size_of::<Self::Bytes>();

    fn load(bytes: &Self::Bytes) -> Self;
    fn store(self) -> Self::Bytes;
}

/// The first `len` elements of `bytes`.
#[inline(always)]
pub(super) fn items<T: LaneValue>(bytes: &[u8], len: usize) -> &[T::Bytes] {
    &bytemuck::cast_slice(&bytes[..len * T::SIZE])[..len]
}

#[inline(always)]
pub(super) fn all_items<T: LaneValue>(bytes: &[u8]) -> &[T::Bytes] {
    items::<T>(bytes, bytes.len() / T::SIZE)
}

#[inline(always)]
pub(super) fn items_mut<T: LaneValue>(bytes: &mut [u8]) -> &mut [T::Bytes] {
    let whole = bytes.len() - bytes.len() % T::SIZE;
    bytemuck::cast_slice_mut(&mut bytes[..whole])
}

macro_rules! elements {
    ($($type:ty),*) => {$(
        impl LaneValue for $type {
            type Bytes = [u8; size_of::<Self>()];

            #[inline(always)]
            fn load(bytes: &Self::Bytes) -> Self {
                Self::from_le_bytes(*bytes)
            }

            #[inline(always)]
            fn store(self) -> Self::Bytes {
                self.to_le_bytes()
            }
        }
    )*};
}
elements!(i8, i16, i32, i64, i128, u8, u16, u32, u64, f32, f64, half::f16, half::bf16);

impl LaneValue for bool {
    type Bytes = u8;

    #[inline(always)]
    fn load(byte: &u8) -> Self {
        *byte != 0
    }

    #[inline(always)]
    fn store(self) -> u8 {
        self.into()
    }
}

impl<T: LaneValue> LaneValue for Complex<T> {
    type Bytes = [T::Bytes; 2];

    #[inline(always)]
    fn load(bytes: &Self::Bytes) -> Self {
        Self::new(T::load(&bytes[0]), T::load(&bytes[1]))
    }

    #[inline(always)]
    fn store(self) -> Self::Bytes {
        [self.re.store(), self.im.store()]
    }
}

impl<T: LaneValue> LaneValue for (T, T) {
    type Bytes = [T::Bytes; 2];

    #[inline(always)]
    fn load(bytes: &Self::Bytes) -> Self {
        (T::load(&bytes[0]), T::load(&bytes[1]))
    }

    #[inline(always)]
    fn store(self) -> Self::Bytes {
        [self.0.store(), self.1.store()]
    }
}

impl<T: LaneValue> LaneValue for [T; 3] {
    type Bytes = [T::Bytes; 3];

    #[inline(always)]
    fn load(bytes: &Self::Bytes) -> Self {
        [T::load(&bytes[0]), T::load(&bytes[1]), T::load(&bytes[2])]
    }

    #[inline(always)]
    fn store(self) -> Self::Bytes {
        [self[0].store(), self[1].store(), self[2].store()]
    }
}

/// An integer, or `bool` as 0 and 1. Going through `u64` costs nothing once inlined.
pub(super) trait Integer: LaneValue + Ord {
    /// A counter that fills a vector lane as this type does, so that counting needs no shuffles.
    type Count: Integer;
    /// The signed integer of the same size.
    type Signed: Integer;
    const BITS: u32 = 8 * Self::SIZE as u32;

    /// The low bits of `word`.
    fn wrap(word: u64) -> Self;
    /// The value in 64 bits, extended with the sign if the type has one.
    fn word(self) -> u64;
}

macro_rules! integers {
    ($($type:ty: $count:ty, $signed:ty);*) => {$(
        impl Integer for $type {
            type Count = $count;
            type Signed = $signed;

            #[inline(always)]
            fn wrap(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integers!(i8: u16, i8; i16: u16, i16; i32: u32, i32; i64: u64, i64);
integers!(u8: u16, i8; u16: u16, i16; u32: u32, i32; u64: u64, i64);

impl Integer for bool {
    type Count = u16;
    type Signed = i8;

    #[inline(always)]
    fn wrap(word: u64) -> Self {
        word != 0
    }

    #[inline(always)]
    fn word(self) -> u64 {
        self.into()
    }
}

/// `f32` or `f64`.
pub(super) trait Real: LaneValue + Float + FloatConst {
    /// The unsigned and the signed integer of the same size.
    type Word: Integer;
    type Signed: Integer;
    type Bits: Copy
        + Ord
        + Send
        + Sync
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + Not<Output = Self::Bits>
        + BitAnd<Output = Self::Bits>
        + BitOr<Output = Self::Bits>
        + BitXor<Output = Self::Bits>
        + Shl<usize, Output = Self::Bits>
        + Shr<usize, Output = Self::Bits>;

    const IS_SINGLE: bool = Self::SIZE == 4;
    const MANTISSA: usize;
    const BIAS: i32;
    const SIGN: Self::Bits;
    /// Adding this to a number below `2^(MANTISSA - 1)` rounds it to the nearest integer, which
    /// is then in the low bits of the sum. Unlike a conversion, that is one vector instruction anywhere.
    const ROUNDER: Self;

    fn of(value: f64) -> Self;
    fn single(self) -> f32;
    fn double(self) -> f64;
    fn bits(self) -> Self::Bits;
    fn from_bits(bits: Self::Bits) -> Self;
    fn bits_of(word: u64) -> Self::Bits;
    fn word_of(bits: Self::Bits) -> u64;
    fn rint(self) -> Self;
    fn pick(table: &Coefficients) -> &'static [Self];

    /// `2^exponent`, for the exponent of a normal number.
    #[inline(always)]
    fn power_of_two(exponent: i32) -> Self {
        Self::from_bits(Self::bits_of((exponent + Self::BIAS) as u64) << Self::MANTISSA)
    }

    /// Makes any NaN the positive quiet one. The choice is between integers, or the optimiser could treat one NaN as
    /// good as another.
    #[inline(always)]
    fn canonical(self) -> Self {
        let quiet = Self::infinity().bits() | Self::bits_of(1 << (Self::MANTISSA - 1));
        Self::from_bits(if self.is_nan() { quiet } else { self.bits() })
    }

    /// The value, raised to `least` if it is below. NaN is kept.
    #[inline(always)]
    fn at_least(self, least: Self) -> Self {
        if self < least { least } else { self }
    }

    /// The value, lowered to `greatest` if it is above. NaN is kept.
    #[inline(always)]
    fn at_most(self, greatest: Self) -> Self {
        if self > greatest { greatest } else { self }
    }

    /// The value, negated if `other` has its sign bit set.
    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        Self::from_bits(self.bits() ^ (other.bits() & Self::SIGN))
    }
}

macro_rules! real {
    ($type:ty, $word:ty, $signed:ty, $column:ident) => {
        impl Real for $type {
            type Word = $word;
            type Signed = $signed;
            type Bits = Wrapping<$word>;

            const MANTISSA: usize = Self::MANTISSA_DIGITS as usize - 1;
            const BIAS: i32 = Self::MAX_EXP - 1;
            const SIGN: Self::Bits = Wrapping(1 << (<$word>::BITS - 1));
            const ROUNDER: Self = 1.5 / Self::EPSILON;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn single(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn double(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn bits(self) -> Self::Bits {
                Wrapping(self.to_bits())
            }

            #[inline(always)]
            fn from_bits(bits: Self::Bits) -> Self {
                <$type>::from_bits(bits.0)
            }

            #[inline(always)]
            fn bits_of(word: u64) -> Self::Bits {
                Wrapping(word as $word)
            }

            #[inline(always)]
            fn word_of(bits: Self::Bits) -> u64 {
                bits.0 as u64
            }

            #[inline(always)]
            fn rint(self) -> Self {
                self.round_ties_even()
            }

            #[inline(always)]
            fn pick(table: &Coefficients) -> &'static [Self] {
                table.$column
            }
        }
    };
}
real!(f32, u32, i32, single);
real!(f64, u64, i64, double);

/// Evaluates `$body` with `$T` as the type listed for `$value`, or gives `$otherwise`.
macro_rules! switch {
    ($value:expr, $T:ident in {$($case:pat => $type:ty),+ $(,)?} => $body:expr, else $otherwise:expr) => {
        match $value {
            $($case => {
                type $T = $type;
                $body
            })+
            _ => $otherwise,
        }
    };
}

/// Evaluates `$body` with `$T` as an ordinary integer type. Any other type returns `None`.
macro_rules! with_integer {
    ($dtype:expr, |$T:ident| $body:expr) => {{
        use $crate::dtype::DType::*;
        switch!($dtype, $T in {
            Int8 => i8, Int16 => i16, Int32 => i32, Int64 => i64,
            UInt8 => u8, UInt16 => u16, UInt32 => u32, UInt64 => u64,
        } => $body, else return None)
    }};
}

/// As `with_integer`, for loops that depend on the size alone.
macro_rules! with_unsigned {
    ($dtype:expr, |$T:ident| $body:expr) => {
        switch!($dtype.size(), $T in {1 => u8, 2 => u16, 4 => u32, 8 => u64} => $body, else return None)
    };
}

macro_rules! with_real {
    ($dtype:expr, |$T:ident| $body:expr) => {{
        use $crate::dtype::DType::{Float32, Float64};
        switch!($dtype, $T in {Float32 => f32, Float64 => f64} => $body, else return None)
    }};
}
