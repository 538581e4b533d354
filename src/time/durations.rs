//! Lengths of time as people write them.

use zarr_convert_kernels::error::{Error, Result};

use super::units::step_of;

/// Longer durations are refused, which keeps all arithmetic on them in range.
const MOST_UNITS: f64 = 1e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duration {
    Nanoseconds(i128),
    Months(i64),
}

impl Duration {
    /// Reads `9 hours`, `-1.5h` or `3 months`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (digits, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let count = if digits.is_empty() { Some(1.0) } else { digits.trim().parse::<f64>().ok() };
        let duration = count.filter(|count| count.abs() <= MOST_UNITS).and_then(|count| {
            let months =
                |each: f64| Some(count * each).filter(|all| all.fract() == 0.0).map(|all| Self::Months(all as i64));
            match unit {
                "month" | "months" => months(1.0),
                "year" | "years" => months(12.0),
                // To pandas these are months, and to NumPy minutes and milliseconds.
                "m" | "ms" => None,
                _ => step_of(unit).map(|step| {
                    Self::Nanoseconds(count.trunc() as i128 * step + (count.fract() * step as f64).round() as i128)
                }),
            }
        });
        duration
            .ok_or_else(|| Error::usage(format!("{text:?} is no duration; write it like \"5 days\" or \"9 hours\"")))
    }
}
