//! Calendar periods, such as months or spans of six hours.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use super::calendar::Calendar;
use super::dates::{DAY, HOUR, Instant, MINUTE, SECOND, date_of};

const MOST_PERIODS: usize = 1 << 24;

#[derive(Clone, Copy)]
enum PeriodUnit {
    /// A fixed number of nanoseconds, counted from the start of the first day.
    Fixed(i128),
    Week,
    /// `len` months, with one period starting `lead` months before January.
    Months {
        len: i64,
        lead: i64,
    },
}

#[rustfmt::skip]
const UNITS: [(&str, PeriodUnit); 8] = [
    ("second", PeriodUnit::Fixed(SECOND)), ("minute", PeriodUnit::Fixed(MINUTE)), ("hour", PeriodUnit::Fixed(HOUR)),
    ("day", PeriodUnit::Fixed(DAY)), ("week", PeriodUnit::Week), ("month", PeriodUnit::Months { len: 1, lead: 0 }),
    ("season", PeriodUnit::Months { len: 3, lead: 1 }), ("year", PeriodUnit::Months { len: 12, lead: 0 }),
];

pub(crate) struct Period {
    count: u32,
    unit: PeriodUnit,
}

impl Period {
    /// Reads `month` or `6 hours`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (digits, name) = lower.split_at(lower.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(0));
        let count = if digits.is_empty() { Some(1) } else { digits.parse().ok().filter(|&count| count > 0) };
        let unit = UNITS.iter().find(|(known, _)| name.trim().strip_suffix('s').unwrap_or(name.trim()) == *known);
        count.zip(unit).map(|(count, &(_, unit))| Self { count, unit }).ok_or_else(|| {
            let names = UNITS.map(|(name, _)| name).join(", ");
            Error::usage(format!("{text:?} is no period; write one of {names}, or a multiple such as \"6 hours\""))
        })
    }

    /// Whether the edges of the periods depend on the first time that they are counted from.
    pub fn depends_on_start(&self) -> bool {
        match self.unit {
            PeriodUnit::Fixed(len) => DAY % (len * i128::from(self.count)) != 0,
            _ => self.count > 1,
        }
    }

    /// Whether two starts of periods are a whole number of periods apart.
    pub fn are_in_step(&self, one: Instant, other: Instant, calendar: Calendar) -> bool {
        let month = |time| {
            let date = date_of(time, calendar);
            i128::from(12 * date.year + date.month)
        };
        let (distance, unit) = match self.unit {
            PeriodUnit::Fixed(len) => (other - one, len),
            PeriodUnit::Week => (other - one, 7 * DAY),
            PeriodUnit::Months { len, .. } => (month(other) - month(one), len.into()),
        };
        distance % (unit * i128::from(self.count)) == 0
    }

    /// The start of each period from the one that holds `first` to the one that holds `last`, and the end of the last
    /// period.
    pub fn edges(&self, first: Instant, last: Instant, calendar: Calendar) -> Result<PackedInts> {
        let (count, day, date) = (i128::from(self.count), first.div_euclid(DAY), date_of(first, calendar));
        let edge = |n: i64| match self.unit {
            PeriodUnit::Fixed(len) => Some(first - (first - day * DAY) % (len * count) + i128::from(n) * len * count),
            PeriodUnit::Week => {
                Some((day - i128::from(calendar.weekday(day as i64)) + i128::from(n) * 7 * count) * DAY)
            }
            PeriodUnit::Months { len, lead } => {
                let month = 12 * date.year + date.month - 1;
                let start = month - (month + lead).rem_euclid(len) + n * len * i64::from(self.count);
                Some(i128::from(calendar.start_of_month(start)?) * DAY)
            }
        };
        let too_many = || Error::usage("the times span more than 2^24 such periods");
        if edge(MOST_PERIODS as i64).is_some_and(|edge| edge <= last) {
            return Err(too_many());
        }
        let mut edges = PackedInts::default();
        while edges.iter().next_back().flatten().is_none_or(|edge| edge <= last) {
            edges.push(Some(edge(edges.len() as i64).ok_or_else(too_many)?));
        }
        Ok(edges)
    }
}
