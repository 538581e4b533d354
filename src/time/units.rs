//! Times that are stored as numbers: CF's units of time, and NumPy's `datetime64`.

use zarr_convert_kernels::dtype::Number;

use super::calendar::Calendar;
use super::dates::{DAY, HOUR, Instant, MINUTE, SECOND};
use super::epoch;

/// About three billion years, which keeps all arithmetic on dates in range.
const MOST_DAYS: i128 = 1 << 40;

/// NumPy's NaT, which xarray also writes into CF times of `int64` without declaring it.
pub(crate) const NOT_A_TIME: Number = Number::Int(i64::MIN as i128);

/// What the numbers of a time variable count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeUnits {
    pub calendar: Calendar,
    /// The length of one unit in nanoseconds, or in months if `counts_months`.
    pub step: i128,
    pub epoch: Instant,
    /// True for NumPy's months and years.
    pub counts_months: bool,
}

/// The length of a unit, by its name in CF or NumPy. Months and years have no one length.
pub(crate) fn step_of(unit: &str) -> Option<i128> {
    Some(match unit {
        "W" | "week" | "weeks" => 7 * DAY,
        "D" | "d" | "day" | "days" => DAY,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "ms" | "msec" | "msecs" | "millisec" | "millisecs" | "millisecond" | "milliseconds" => 1_000_000,
        "us" | "usec" | "usecs" | "microsec" | "microsecs" | "microsecond" | "microseconds" => 1_000,
        "ns" | "nanosecond" | "nanoseconds" => 1,
        _ => return None,
    })
}

impl TimeUnits {
    /// Parses text such as `days since 2000-01-01`. `None` unless the unit and the calendar are known.
    pub fn parse(text: &str, calendar: Option<&str>) -> Option<Self> {
        let calendar = Calendar::from_name(calendar.unwrap_or("standard"))?;
        let text = Vec::from_iter(text.split_whitespace()).join(" ").to_ascii_lowercase();
        let (unit, epoch) = text.split_once(" since ")?;
        let step = match unit.trim() {
            "month" | "months" if calendar == Calendar::Days360 => 30 * DAY,
            "common_year" | "common_years" => 365 * DAY,
            unit => step_of(unit)?,
        };
        Some(Self { calendar, step, epoch: epoch::parse(epoch, calendar)?, counts_months: false })
    }

    /// The units of a `datetime64` whose step is `count` of this unit.
    pub fn of_datetime(unit: &str, count: i128) -> Option<Self> {
        let months = [("M", 1), ("Y", 12)].into_iter().find_map(|(name, months)| (name == unit).then_some(months));
        let (step, counts_months) = (months.or(step_of(unit))? * count, months.is_some());
        Some(Self { calendar: Calendar::ProlepticGregorian, step, epoch: 0, counts_months })
    }

    /// The instant that a stored number stands for. `None` for NaN, and for a number too large to be a time.
    pub fn instant(&self, number: Number) -> Option<Instant> {
        let (whole, fraction) = match number {
            Number::Int(whole) => (whole, 0.0),
            Number::Float(value) if value.abs() < 1e30 => (value.trunc() as i128, value.fract()),
            _ => return None,
        };
        let steps = whole.checked_mul(self.step)?;
        if self.counts_months {
            let months = i64::try_from(steps).ok().filter(|months| months.unsigned_abs() < 1 << 34)?;
            return Some(i128::from(self.calendar.start_of_month(12 * 1970 + months)?) * DAY);
        }
        let instant = steps.checked_add(self.epoch + (fraction * self.step as f64).round() as i128)?;
        (instant.unsigned_abs() < (MOST_DAYS * DAY) as u128).then_some(instant)
    }
}
