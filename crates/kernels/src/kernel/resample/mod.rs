//! The values of a new grid from a window of the old one, and the merging of several such layers.
//!
//! A window is a plane of elements in C order. Where values are computed, they are `float32` or `float64`, and NaN is
//! missing. Each result is summed in the order of the window, so it does not depend on the window's extent.

mod areas;
mod merge;
mod points;
mod store;

use std::ops::{Add, Mul, Sub};

pub use self::areas::{AreaMethod, Overlaps, Partial};
pub use self::merge::{Gap, Stack, keep_extremes};
pub use self::points::{OUTSIDE, Points, Quad};
pub use self::store::Quantiser;
use super::element::LaneValue;

/// The float type of a window and of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

/// A plane of floats.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    pub precision: Precision,
}

trait Sample:
    LaneValue + PartialOrd + From<f32> + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    const NAN: Self;

    fn narrowed(value: f64) -> Self;

    #[inline(always)]
    fn is_missing(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

impl Sample for f32 {
    const NAN: Self = Self::NAN;

    #[inline(always)]
    fn narrowed(value: f64) -> Self {
        value as Self
    }
}

impl Sample for f64 {
    const NAN: Self = Self::NAN;

    #[inline(always)]
    fn narrowed(value: f64) -> Self {
        value
    }
}

/// Adding this constant leaves the nearest integer in the low bits of the sum, with no conversion.
const ROUNDER: f64 = 1.5 / f64::EPSILON;

/// Evaluates `$body` with `$T` as the float type of a [`Precision`].
macro_rules! with_precision {
    ($precision:expr, |$T:ident| $body:expr) => {
        match $precision {
            Precision::Single => {
                type $T = f32;
                $body
            }
            Precision::Double => {
                type $T = f64;
                $body
            }
        }
    };
}
use with_precision;
