//! What a cast needs of each ordinary type: how to read it as a float, and how to round to it.

use half::{bf16, f16};
use num_complex::Complex;

use super::small::FloatEncoder;
use crate::kernel::element::{LaneValue, Real};

/// A type to cast from. For a complex number the conversions give the real part.
pub(super) trait CastSource: LaneValue {
    /// The narrower float that holds every value, or `f64` if neither does.
    type Wide: Real;
    /// An upper bound on the magnitude of every finite value.
    const REACH: f64;

    /// The value as a float: exact, or for 64-bit integers rounded to odd, so that rounding it again is as good as
    /// rounding once.
    fn wide(self) -> Self::Wide;

    #[inline(always)]
    fn nearest_single(self) -> f32 {
        self.wide().single()
    }

    #[inline(always)]
    fn nearest_double(self) -> f64 {
        self.wide().double()
    }

    #[inline(always)]
    fn has_imaginary(self) -> bool {
        false
    }
}

macro_rules! exact_sources {
    ($($type:ty: $wide:ty),*) => {$(
        impl CastSource for $type {
            type Wide = $wide;
            const REACH: f64 = <$type>::MAX as f64 + 1.0;

            #[inline(always)]
            fn wide(self) -> $wide {
                self.into()
            }

            #[inline(always)]
            fn nearest_single(self) -> f32 {
                self as f32
            }
        }
    )*};
}
exact_sources!(i8: f32, u8: f32, i16: f32, u16: f32, f32: f32, i32: f64, u32: f64, f64: f64);

macro_rules! long_sources {
    ($($type:ty),*) => {$(
        impl CastSource for $type {
            type Wide = f64;
            const REACH: f64 = <$type>::MAX as f64;

            #[inline(always)]
            fn wide(self) -> f64 {
                // A value that 53 bits cannot hold keeps, of its low bits, only whether any is set.
                let sticky = (self | ((self & 0x7ff) + 0x7ff)) & !0x7ff;
                let nearest = self.nearest_double();
                if nearest.abs() < f64::power_of_two(53) { nearest } else { sticky.nearest_double() }
            }

            #[inline(always)]
            fn nearest_single(self) -> f32 {
                if <$type>::MIN == 0 { self.wide() as f32 } else { self as f32 }
            }

            /// Converts by planting each half of the integer in a float's mantissa, because AVX2 has no such
            /// conversion.
            #[inline(always)]
            fn nearest_double(self) -> f64 {
                let (biased, bias) = (self.abs_diff(<$type>::MIN), <$type>::MIN as f64);
                let (low_unit, high_unit) = (f64::power_of_two(52), f64::power_of_two(84));
                let low = f64::from_bits(low_unit.to_bits() | biased & 0xffff_ffff);
                let high = f64::from_bits(high_unit.to_bits() | biased >> 32);
                high - (high_unit + low_unit - bias) + low
            }
        }
    )*};
}
long_sources!(i64, u64);

impl CastSource for bool {
    type Wide = f32;
    const REACH: f64 = 1.0;

    #[inline(always)]
    fn wide(self) -> f32 {
        self.into()
    }

    #[inline(always)]
    fn nearest_double(self) -> f64 {
        self.into()
    }
}

impl CastSource for bf16 {
    type Wide = f32;
    const REACH: f64 = bf16::MAX.to_f64_const();

    #[inline(always)]
    fn wide(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// Widens a `float16` by moving bits, because arithmetic on a NaN would make it quiet.
#[inline(always)]
fn widen_half<F: Real>(value: f16) -> F {
    let code = F::bits_of(value.to_bits().into());
    let moved = (code & F::bits_of(0x7fff)) << (F::MANTISSA - 10);
    let normal = F::from_bits(moved + F::power_of_two(-15).bits());
    let least_normal = F::power_of_two(-14);
    let subnormal = F::from_bits(moved + least_normal.bits()) - least_normal;
    let finite = if normal < least_normal { subnormal } else { normal }.bits();
    let magnitude = if normal < F::power_of_two(16) { finite } else { moved | F::infinity().bits() };
    F::from_bits(magnitude | (code << (8 * F::SIZE - 16)) & F::SIGN)
}

impl CastSource for f16 {
    type Wide = f32;
    const REACH: f64 = f16::MAX.to_f64_const();

    #[inline(always)]
    fn wide(self) -> f32 {
        widen_half(self)
    }

    #[inline(always)]
    fn nearest_double(self) -> f64 {
        widen_half(self)
    }
}

impl<F: Real + CastSource> CastSource for Complex<F> {
    type Wide = F;
    const REACH: f64 = F::REACH;

    #[inline(always)]
    fn wide(self) -> F {
        self.re
    }

    #[inline(always)]
    fn has_imaginary(self) -> bool {
        self.im != F::zero()
    }
}

/// An ordinary float or complex type to cast to.
pub(super) trait FloatTarget: CastSource {
    /// The nearest value, which is an infinity past the range.
    fn nearest<S: CastSource>(value: S) -> Self;
}

impl FloatTarget for f32 {
    #[inline(always)]
    fn nearest<S: CastSource>(value: S) -> Self {
        value.nearest_single()
    }
}

impl FloatTarget for f64 {
    #[inline(always)]
    fn nearest<S: CastSource>(value: S) -> Self {
        value.nearest_double()
    }
}

impl<F: Real + FloatTarget> FloatTarget for Complex<F> {
    #[inline(always)]
    fn nearest<S: CastSource>(value: S) -> Self {
        Self::new(F::nearest(value), F::zero())
    }
}

/// The code of `x` in a 16-bit IEEE format, given the code to use if `x` is a NaN.
#[inline(always)]
fn narrow<F: Real>(x: F, mantissa_bits: u32, bias: i32, nan: F::Bits) -> u16 {
    let magnitude = if bias < F::BIAS {
        FloatEncoder::<F>::new(mantissa_bits, bias).nearest(x.abs().at_most(F::power_of_two(bias + 1)))
    } else {
        // With the same exponent, the code is the upper half of the bits, subnormal or not.
        let bits = x.abs().bits();
        (bits + F::bits_of(0x7fff) + (bits >> 16 & F::bits_of(1))) >> 16
    };
    let sign = (x.bits() & F::SIGN) >> (8 * F::SIZE - 16);
    F::word_of(sign | if x.is_nan() { nan } else { magnitude }) as u16
}

impl FloatTarget for f16 {
    #[inline(always)]
    fn nearest<S: CastSource>(value: S) -> Self {
        let (x, bits) = (value.wide(), S::Wide::bits_of);
        let payload = (x.bits() >> (S::Wide::MANTISSA - 10) & bits(0x3ff)).max(bits(1));
        Self::from_bits(narrow(x, 10, 15, bits(0x7c00) | payload))
    }
}

impl FloatTarget for bf16 {
    #[inline(always)]
    fn nearest<S: CastSource>(value: S) -> Self {
        Self::from_bits(narrow(value.wide(), 7, 127, S::Wide::bits_of(0x7fc0)))
    }
}

/// As `with_integer`, for the ordinary float and complex types.
macro_rules! with_float {
    ($dtype:expr, |$T:ident| $body:expr) => {{
        use num_complex::Complex;
        use $crate::dtype::DType::*;
        switch!($dtype, $T in {
            Float16 => half::f16, BFloat16 => half::bf16, Float32 => f32, Float64 => f64,
            Complex64 => Complex<f32>, Complex128 => Complex<f64>,
        } => $body, else return None)
    }};
}

/// As `with_integer`, for `bool` and the narrow integers too.
macro_rules! with_whole {
    ($dtype:expr, |$T:ident| $body:expr) => {
        if $dtype == $crate::dtype::DType::Bool {
            type $T = bool;
            $body
        } else {
            with_integer!($dtype.ordinary(), |$T| $body)
        }
    };
}
