//! Single values: `Number` has no storage type, `Scalar` is the bytes of one.

use std::fmt;
use std::str::FromStr;

use super::{DType, Kind, Rounding};
use crate::error::{Error, Result};

/// A value as a user or a metadata document writes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

impl Number {
    /// The real part, rounded to the nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) | Self::Complex(value, _) => value,
        }
    }

    pub fn imaginary(self) -> f64 {
        if let Self::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }

    /// The value as an integer, if it is one.
    pub fn whole(self) -> Option<i128> {
        if let Self::Int(value) = self {
            return Some(value);
        }
        let real = self.to_f64();
        (self.imaginary() == 0.0 && real.fract() == 0.0 && real.abs() < i128::MAX as f64).then_some(real as i128)
    }

    pub fn is_nan(self) -> bool {
        self.to_f64().is_nan() || self.imaginary().is_nan()
    }

    /// Whether the two are the same number, any NaN being the same as any other.
    pub fn same(self, other: Self) -> bool {
        match (self.whole(), other.whole()) {
            (None, None) if self.is_nan() => other.is_nan(),
            (None, None) => self.to_f64() == other.to_f64() && self.imaginary() == other.imaginary(),
            (left, right) => left == right,
        }
    }
}

impl FromStr for Number {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Word processors and papers write a minus sign where a hyphen is meant.
        let plain = text.trim().replace('\u{2212}', "-");
        plain
            .parse()
            .map(Self::Int)
            .or_else(|_| plain.parse().map(Self::Float))
            .map_err(|_| Error::usage(format!("{text:?} is not a number; write it like -9999, 1.5e-3 or nan")))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex(real, imaginary) => write!(f, "({real:?}{imaginary:+?}j)"),
        }
    }
}

/// One value of a type. Equality is by bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bytes: [u8; 16],
}

impl Scalar {
    pub fn from_bits(dtype: DType, bits: u128) -> Self {
        Self { dtype, bytes: (bits & u128::MAX >> (128 - 8 * dtype.size())).to_le_bytes() }
    }

    /// The value at the start of `bytes`.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let mut scalar = Self::from_bits(dtype, 0);
        scalar.bytes[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        scalar
    }

    /// The nearest value of a float type, or the same value of an integer type. `None` where there is none.
    pub fn nearest(dtype: DType, number: Number) -> Option<Self> {
        let Some(format) = dtype.float_format() else {
            let (least, greatest) = dtype.limits()?;
            let value = number.whole().filter(|value| (least..=greatest).contains(value))?;
            return Some(Self::from_bits(dtype, value as u128));
        };
        let real = match number {
            Number::Int(value) => format.round(value < 0, value.unsigned_abs(), 0, Rounding::NearestEven),
            _ => format.encode(number.to_f64(), Rounding::NearestEven),
        }?;
        let imaginary = match dtype.kind() {
            Kind::Complex => {
                u128::from(format.encode(number.imaginary(), Rounding::NearestEven)?) << (dtype.bits() / 2)
            }
            _ if number.imaginary() == 0.0 => 0,
            _ => return None,
        };
        Some(Self::from_bits(dtype, u128::from(real) | imaginary))
    }

    /// `number` in `dtype`, if that holds it exactly.
    pub fn exact(dtype: DType, number: Number) -> Option<Self> {
        Self::nearest(dtype, number).filter(|scalar| scalar.number().same(number))
    }

    pub fn nan(dtype: DType) -> Option<Self> {
        Self::nearest(dtype, Number::Float(f64::NAN))
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u128 {
        u128::from_le_bytes(self.bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.dtype.size()]
    }

    pub fn number(self) -> Number {
        let (bits, width) = (self.bits(), 8 * self.dtype.size() as u32);
        match self.dtype.float_format() {
            Some(format) if self.dtype.kind() == Kind::Complex => {
                let part = |shift: u32| format.decode(Self::from_bits(self.dtype.part(), bits >> shift).bits() as u64);
                Number::Complex(part(0), part(width / 2))
            }
            Some(format) => Number::Float(format.decode(bits as u64)),
            None if self.dtype == DType::Bool => Number::Int(i128::from(bits != 0)),
            None if self.dtype.is_signed_integer() => Number::Int((bits << (128 - width)) as i128 >> (128 - width)),
            None => Number::Int(bits as i128),
        }
    }
}

impl fmt::Display for Scalar {
    /// Writes the fewest digits that parse back to the same value.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number() {
            Number::Int(value) if self.dtype == DType::Bool => write!(f, "{}", value != 0),
            Number::Float(value) if self.dtype != DType::Float64 => write!(f, "{:?}", value as f32),
            Number::Complex(real, imaginary) if self.dtype == DType::Complex64 => {
                write!(f, "({:?}{:+?}j)", real as f32, imaginary as f32)
            }
            number => number.fmt(f),
        }
    }
}
