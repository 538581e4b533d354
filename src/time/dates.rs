//! Instants as people write them, and their parts.

use std::ops::Range;

use super::calendar::{Calendar, Date};

/// Nanoseconds since 1970-01-01 in some calendar.
pub(crate) type Instant = i128;

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const MINUTE: i128 = 60 * SECOND;
pub(crate) const HOUR: i128 = 60 * MINUTE;
pub(crate) const DAY: i128 = 24 * HOUR;
pub(crate) const SEASONS: [&str; 4] = ["DJF", "MAM", "JJA", "SON"];

pub(crate) fn date_of(instant: Instant, calendar: Calendar) -> Date {
    calendar.date(instant.div_euclid(DAY) as i64)
}

pub(crate) fn days_in_month(instant: Instant, calendar: Calendar) -> i64 {
    let Date { year, month, .. } = date_of(instant, calendar);
    let start = |month| calendar.start_of_month(12 * year + month).unwrap_or(0);
    start(month) - start(month - 1)
}

/// Reads `1990-1-1`, `2021-06-01T06:00:00Z`, `20210601T0600`, WRF's `2021-06-01_06:00:00` or
/// `1992-10-8 15:15:42.5 -6:00`, as the period that its last field spans.
pub(crate) fn parse_period(text: &str, calendar: Calendar) -> Option<Range<Instant>> {
    let text = text.trim().to_ascii_lowercase().replace('/', "-");
    let text = ["z", "utc", "gmt"].iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(&text).trim();
    let is_run_together = matches!(text.len(), 10 | 12 | 14) && text.bytes().all(|byte| byte.is_ascii_digit());
    let (date, clock) = match is_run_together {
        true => text.split_at(8),
        false => text.split_once(['t', ' ', '_']).unwrap_or((text, "")),
    };
    let (is_negative, date) = date.strip_prefix('-').map_or((false, date), |date| (true, date));
    let parts = match date.parse::<i64>() {
        Ok(packed) if date.len() == 8 => vec![packed / 10_000, packed / 100 % 100, packed % 100],
        _ => date.split('-').map(|part| part.parse().ok()).collect::<Option<Vec<i64>>>()?,
    };
    let year = if is_negative { i64::from(!calendar.has_year_zero()) - parts[0] } else { parts[0] };
    let [month, day] = [1, 2].map(|place| parts.get(place).copied().unwrap_or(1));
    let day = calendar.day_number(Date { year, month, day }).filter(|_| parts.len() <= 3)?;
    let clock = clock.trim();
    let (clock, zone) = clock.split_at(clock.find(['+', '-', ' ']).unwrap_or(clock.len()));
    // `2000_06` may be a month, and `2000-01-01_06-15` a time of day, so neither is read as an hour.
    if !clock.is_empty() && !clock.contains(':') && (parts.len() < 3 || (text.contains('_') && !zone.is_empty())) {
        return None;
    }
    let offset = zone.trim().trim_start_matches(['+', '-']);
    // UDUNITS writes `+530` for `+0530`.
    let offset = if offset.len() == 3 && !offset.contains(':') { &format!("0{offset}") } else { offset };
    let (clock, offset) = (&with_colons(clock), parse_clock(&with_colons(offset))?);
    let start = i128::from(day) * DAY + parse_clock(clock)? + if zone.contains('-') { offset } else { -offset };
    let days_until = |months| Some(i128::from(calendar.start_of_month(12 * year + months)? - day) * DAY);
    let len = match (parts.len(), clock.split_terminator(':').count()) {
        _ if clock.contains('.') => 1,
        (1, 0) => days_until(12)?,
        (2, 0) => days_until(month)?,
        (_, fields) => [DAY, HOUR, MINUTE, SECOND][fields],
    };
    Some(start..start + len)
}

/// Turns ISO 8601's basic `0630` and `063015.5` into the extended form.
fn with_colons(clock: &str) -> String {
    match clock.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(clock.len()) {
        4 if clock.len() == 4 => format!("{}:{}", &clock[..2], &clock[2..]),
        6 => format!("{}:{}:{}", &clock[..2], &clock[2..4], &clock[4..]),
        _ => clock.to_owned(),
    }
}

/// The nanoseconds in `6`, `06:30` or `06:30:15.5`.
fn parse_clock(text: &str) -> Option<i128> {
    let parts = Vec::from_iter(text.split_terminator(':'));
    let term = |(part, (unit, most)): (&&str, (i128, f64))| {
        let value = part.parse::<f64>().ok().filter(|value| (0.0..=most).contains(value))?;
        Some((value * unit as f64).round() as i128)
    };
    parts
        .iter()
        .zip([(HOUR, 24.0), (MINUTE, 59.0), (SECOND, 60.0)])
        .map(term)
        .sum::<Option<i128>>()
        .filter(|_| parts.len() <= 3)
}

/// ISO 8601, less the fields at the end that are zero.
pub(crate) fn format(instant: Instant, calendar: Calendar) -> String {
    let (Date { year, month, day }, clock) = (date_of(instant, calendar), instant.rem_euclid(DAY));
    let year = year - i64::from(year <= 0 && !calendar.has_year_zero());
    let mut text = format!("{}{:04}-{month:02}-{day:02}", if year < 0 { "-" } else { "" }, year.abs());
    if clock != 0 {
        text += &format!("T{:02}:{:02}", clock / HOUR, clock % HOUR / MINUTE);
    }
    if clock % MINUTE != 0 {
        text += &format!(":{:02}", clock % MINUTE / SECOND);
    }
    if clock % SECOND != 0 {
        text += format!(".{:09}", clock % SECOND).trim_end_matches('0');
    }
    text
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimePart {
    Year,
    /// An index into [`SEASONS`].
    Season,
    Month,
    Day,
    DayOfYear,
    Hour,
    Minute,
}

impl TimePart {
    #[rustfmt::skip]
    pub const NAMED: [(&str, Self); 7] = [
        ("year", Self::Year), ("season", Self::Season), ("month", Self::Month), ("day", Self::Day),
        ("dayofyear", Self::DayOfYear), ("hour", Self::Hour), ("minute", Self::Minute),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, part)| part)
    }

    pub fn of(self, instant: Instant, calendar: Calendar) -> i64 {
        let date = || date_of(instant, calendar);
        match self {
            Self::Year => date().year - i64::from(date().year <= 0 && !calendar.has_year_zero()),
            Self::Season => date().month % 12 / 3,
            Self::Month => date().month,
            Self::Day => date().day,
            Self::DayOfYear => {
                instant.div_euclid(DAY) as i64 + 1 - calendar.start_of_month(12 * date().year).unwrap_or(0)
            }
            Self::Hour => (instant.rem_euclid(DAY) / HOUR) as i64,
            Self::Minute => (instant.rem_euclid(HOUR) / MINUTE) as i64,
        }
    }
}
