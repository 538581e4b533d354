//! Calendar periods, such as months or spans of six hours.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use super::calendar::Calendar;
use super::dates::{DAY, HOUR, Instant, MINUTE, SECOND, date_of};
use super::durations::Duration;

const MOST_PERIODS: usize = 1 << 24;

#[derive(Clone, Copy, Debug)]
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    count: u32,
    unit: PeriodUnit,
    /// The nanoseconds by which every edge is later than its usual place.
    offset: i128,
    /// True if a time on an edge belongs to the period that ends there.
    pub is_closed_right: bool,
}

impl Period {
    /// Reads `month` or `6 hours`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (digits, name) = lower.split_at(lower.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(0));
        let count = if digits.is_empty() { Some(1) } else { digits.parse().ok().filter(|&count| count > 0) };
        let unit = UNITS.iter().find(|(known, _)| name.trim().strip_suffix('s').unwrap_or(name.trim()) == *known);
        count.zip(unit).map(|(count, &(_, unit))| Self { count, unit, offset: 0, is_closed_right: false }).ok_or_else(
            || {
                let names = UNITS.map(|(name, _)| name).join(", ");
                Error::usage(format!("{text:?} is no period; write one of {names}, or a multiple such as \"6 hours\""))
            },
        )
    }

    /// These periods, with their edges so much later.
    pub fn moved(self, offset: Duration) -> Result<Self> {
        match (offset, self.unit) {
            (Duration::Nanoseconds(offset), _) => Ok(Self { offset, ..self }),
            (Duration::Months(months), PeriodUnit::Months { len, lead }) => {
                Ok(Self { unit: PeriodUnit::Months { len, lead: lead - months }, ..self })
            }
            _ => Err(Error::usage("an offset in months is for periods of months, seasons or years")),
        }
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
            let date = date_of(time - self.offset, calendar);
            i128::from(12 * date.year + date.month)
        };
        let (distance, unit) = match self.unit {
            PeriodUnit::Fixed(len) => (other - one, len),
            PeriodUnit::Week => (other - one, 7 * DAY),
            PeriodUnit::Months { len, .. } => (month(other) - month(one), len.into()),
        };
        distance % (unit * i128::from(self.count)) == 0
    }

    /// Whether a period begins at `time`, given that one does at `start`.
    pub fn is_edge(&self, start: Instant, time: Instant, calendar: Calendar) -> bool {
        let starts_month = || {
            let moved = time - self.offset;
            moved.rem_euclid(DAY) == 0 && date_of(moved, calendar).day == 1
        };
        self.are_in_step(start, time, calendar) && (!matches!(self.unit, PeriodUnit::Months { .. }) || starts_month())
    }

    /// The start of each period from the one that holds `first` to the one that holds `last`, and the end of the last
    /// period.
    pub fn edges(&self, first: Instant, last: Instant, calendar: Calendar) -> Result<PackedInts> {
        let (count, day, date) = (i128::from(self.count), first.div_euclid(DAY), date_of(first, calendar));
        let [first, last] = [first, last].map(|time| time - i128::from(self.is_closed_right));
        // Periods are counted from the first day, week, month or year with data, wherever the offset puts their edges.
        let fixed = |origin: Instant, len: i128, n: i64| {
            origin
                + ((first - self.offset - origin).div_euclid(len * count) + i128::from(n)) * len * count
                + self.offset
        };
        let edge = |n: i64| match self.unit {
            PeriodUnit::Fixed(len) => Some(fixed(day * DAY, len, n)),
            PeriodUnit::Week => Some(fixed((day - i128::from(calendar.weekday(day as i64))) * DAY, 7 * DAY, n)),
            PeriodUnit::Months { len, lead } => {
                let [month, moved] =
                    [date, date_of(first - self.offset, calendar)].map(|own| 12 * own.year + own.month - 1);
                let (origin, months) = (month - (month + lead).rem_euclid(len), len * i64::from(self.count));
                let start = origin + ((moved - origin).div_euclid(months) + n) * months;
                Some(i128::from(calendar.start_of_month(start)?) * DAY + self.offset)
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
