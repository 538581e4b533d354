//! Resampled floats as the stored values of their variable.

use super::{Precision, ROUNDER, Sample, with_precision};
use crate::dtype::{DType, Scalar};
use crate::kernel::Isa;
use crate::kernel::element::{LaneValue, all_items, items_mut};

/// Rounds to the nearest valid value, and to even on a tie. A spline may overshoot the valid range, and a mean of valid
/// values may fall on the marker, and neither may pass for missing.
#[derive(Clone, Copy)]
pub struct Quantiser {
    /// What a missing value becomes. Its type is the result's.
    pub gap: Scalar,
    /// True if no valid value may become `gap`.
    pub is_marker: bool,
    /// The least and the greatest valid value.
    pub range: [f64; 2],
}

trait Stored: LaneValue + PartialEq {
    const IS_INTEGER: bool;

    /// The nearest value to one within the type's range.
    fn nearest(value: f64) -> Self;
    fn neighbour(self, is_above: bool) -> Self;
}

macro_rules! stored {
    ($($($type:ty),+ => $is_integer:expr, $nearest:expr, $below:expr, $above:expr;)*) => {$($(
        impl Stored for $type {
            const IS_INTEGER: bool = $is_integer;

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                $nearest(value)
            }

            fn neighbour(self, is_above: bool) -> Self {
                if is_above { $above(self) } else { $below(self) }
            }
        }
    )+)*};
}

stored! {
    u8, i8, u16, i16, u32, i32 => true, |value: f64| (value + ROUNDER).to_bits() as Self,
        |own: Self| own.saturating_sub(1), |own: Self| own.saturating_add(1);
    u64, i64 => true, |value: f64| value.round_ties_even() as Self,
        |own: Self| own.saturating_sub(1), |own: Self| own.saturating_add(1);
    f32, f64 => false, Self::narrowed, Self::next_down, Self::next_up;
}

impl Quantiser {
    /// Stores `values`. Returns whether any was missing.
    pub fn run(&self, isa: Isa, precision: Precision, values: &[u8], out: &mut [u8]) -> bool {
        use DType::*;
        with_precision!(precision, |T| switch!(self.gap.dtype(), S in {
            Bool | UInt8 => u8, UInt16 => u16, UInt32 => u32, UInt64 => u64, Int8 => i8, Int16 => i16, Int32 => i32,
            Int64 => i64, Float32 => f32, Float64 => f64,
        } => self.run_as::<T, S>(isa, all_items::<T>(values), items_mut::<S>(out)), else true))
    }

    fn run_as<T: Sample, S: Stored>(&self, isa: Isa, values: &[T::Bytes], out: &mut [S::Bytes]) -> bool {
        let (gap, marker) = (S::load(&all_items::<S>(self.gap.bytes())[0]), self.gap.number().to_f64());
        let [mut least, mut greatest] = self.range;
        if self.is_marker && S::IS_INTEGER {
            (least, greatest) = (least + f64::from(least == marker), greatest - f64::from(greatest == marker));
        }
        let (has_missing, has_marked) = isa.run(
            values,
            out,
            #[inline(always)]
            |values, out| {
                let (mut has_missing, mut has_marked) = (false, false);
                for (out, value) in out.iter_mut().zip(values) {
                    let value: f64 = T::load(value).into();
                    let raised = if value > least { value } else { least };
                    let stored = S::nearest(if raised < greatest { raised } else { greatest });
                    has_missing |= value.is_nan();
                    has_marked |= (stored == gap) & !value.is_nan();
                    *out = if value.is_nan() { gap } else { stored }.store();
                }
                (has_missing, has_marked)
            },
        );
        for (out, value) in out.iter_mut().zip(values).take(if has_marked && self.is_marker { usize::MAX } else { 0 }) {
            let value = T::load(value);
            if S::load(out) == gap && !value.is_missing() {
                *out = gap.neighbour(value.into() >= marker && marker < greatest).store();
            }
        }
        has_missing
    }
}
