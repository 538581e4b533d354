//! CF's calendars: from a date to a count of days, and back.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {
    /// Julian until 1582-10-04, and Gregorian from the next day, 1582-10-15.
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
}

/// A date. Years count as astronomers do, so that 0 comes before 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

const LAST_JULIAN: Date = Date { year: 1582, month: 10, day: 4 };
const FIRST_GREGORIAN: Date = Date { year: 1582, month: 10, day: 15 };
const DAYS_BEFORE_MONTH: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
/// The days from 0000-01-01 to the Gregorian 1970-01-01, in the Gregorian and the Julian calendar.
const GREGORIAN_EPOCH: i64 = 719_528;
const JULIAN_EPOCH: i64 = 719_530;

impl Calendar {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::ProlepticGregorian,
            "julian" => Self::Julian,
            "noleap" | "no_leap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::Days360,
            _ => return None,
        })
    }

    /// Whether day numbers mean the same days in both calendars. They do in all the calendars of the real world.
    pub fn shares_days_with(self, other: Self) -> bool {
        let is_real = |calendar| matches!(calendar, Self::Standard | Self::ProlepticGregorian | Self::Julian);
        self == other || (is_real(self) && is_real(other))
    }

    /// The days from 1970-01-01 to the start of a year, by one rule for leap years.
    fn year_start(self, year: i64) -> i64 {
        let multiples_below = |period: i64| (year + period - 1).div_euclid(period);
        match self {
            Self::Standard | Self::ProlepticGregorian => {
                365 * year + multiples_below(4) - multiples_below(100) + multiples_below(400) - GREGORIAN_EPOCH
            }
            Self::Julian => 365 * year + multiples_below(4) - JULIAN_EPOCH,
            Self::NoLeap => 365 * (year - 1970),
            Self::AllLeap => 366 * (year - 1970),
            Self::Days360 => 360 * (year - 1970),
        }
    }

    /// The days from 1970-01-01 to the start of `month`, which runs from 1 to 13.
    fn month_start(self, year: i64, month: i64) -> i64 {
        let start = self.year_start(year);
        let is_leap = self.year_start(year + 1) - start == 366;
        match self {
            Self::Days360 => start + 30 * (month - 1),
            _ => start + DAYS_BEFORE_MONTH[month as usize - 1] + i64::from(is_leap && month > 2),
        }
    }

    /// The days since 1970-01-01. `None` if the calendar has no such date.
    pub fn day_number(self, date: Date) -> Option<i64> {
        let rule = match self {
            Self::Standard if date <= LAST_JULIAN => Self::Julian,
            Self::Standard if date < FIRST_GREGORIAN => return None,
            other => other,
        };
        if !(1..=12).contains(&date.month) || !(1..=31).contains(&date.day) || date.year.abs() > 1 << 40 {
            return None;
        }
        let number = rule.month_start(date.year, date.month) + date.day - 1;
        (number < rule.month_start(date.year, date.month + 1)).then_some(number)
    }

    /// The inverse of [`Self::day_number`].
    pub fn date(self, day_number: i64) -> Date {
        let is_julian = self == Self::Standard && Some(day_number) < self.day_number(FIRST_GREGORIAN);
        let rule = if is_julian { Self::Julian } else { self };
        let days_in_400_years = rule.year_start(400) - rule.year_start(0);
        let mut year = 1971 + (400 * day_number).div_euclid(days_in_400_years);
        while rule.year_start(year) > day_number {
            year -= 1;
        }
        let month = (2..=12).take_while(|&month| rule.month_start(year, month) <= day_number).last().unwrap_or(1);
        Date { year, month, day: day_number - rule.month_start(year, month) + 1 }
    }

    /// The day number of the first day of the month that is `months` after January of the year 0.
    pub fn start_of_month(self, months: i64) -> Option<i64> {
        self.day_number(Date { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: 1 })
    }

    /// The days since Monday. In a model's calendar the year 0 starts on a Monday, as in cftime.
    pub fn weekday(self, day_number: i64) -> i64 {
        let monday = if self.shares_days_with(Self::Standard) { -3 } else { self.year_start(0) };
        (day_number - monday).rem_euclid(7)
    }

    /// Whether the calendar has a year 0. The standard and Julian calendars go from the year -1 to the year 1.
    pub fn has_year_zero(self) -> bool {
        !matches!(self, Self::Standard | Self::Julian)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::ProlepticGregorian => "proleptic_gregorian",
            Self::Julian => "julian",
            Self::NoLeap => "noleap",
            Self::AllLeap => "all_leap",
            Self::Days360 => "360_day",
        }
    }
}
