//! The epoch in a unit of time, in the spellings that xarray and cftime read. One that has two readings is not read.

use super::calendar::Calendar;
use super::dates::{Instant, parse_period};

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december",
];

/// Parses text in lower case.
pub(super) fn parse(text: &str, calendar: Calendar) -> Option<Instant> {
    let period = parse_period(text, calendar).or_else(|| parse_period(&as_iso(text)?, calendar));
    period.map(|period| period.start)
}

fn as_iso(text: &str) -> Option<String> {
    let text = text.trim_matches([' ', '\'', '"']);
    // A remark in brackets counts only if it has a number or an era.
    let is_remark = |rest: &str| !rest.contains(|letter: char| letter.is_ascii_digit()) && !rest.contains("bc");
    let text = text.split_once('(').filter(|(_, rest)| is_remark(rest)).map_or(text, |(text, _)| text);
    let (date, rest) = date(text.trim_start_matches('+'))?;
    // Straight after the date, a sign may start a zone or a time of day. Only a time of day has seconds.
    let rest = match rest.strip_prefix(['+', '-']) {
        Some(clock) if clock.matches(':').count() == 2 || clock.trim_matches(['0', ':']).is_empty() => clock,
        Some(_) => return None,
        None => rest.trim_start_matches([' ', ',', ':', '_', 't']),
    };
    let (clock, rest) = split_run(rest, |letter| letter.is_ascii_digit() || ":.,".contains(letter));
    let words = Vec::from_iter(rest.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()));
    // As in xarray, times stay on the clock of a zone that is given only by its name.
    let is_zone = |word: &str| word.len() <= 5 && word.ends_with('t');
    let is_known = |word: &&str| is_zone(word) || ["am", "pm", "h", "utc", "z", "zulu", "local", "time"].contains(word);
    let clock = time_of_day(clock, &words).filter(|_| words.iter().all(is_known))?;
    let offset = rest.replace(|letter: char| letter.is_alphabetic() || " ()".contains(letter), "");
    Some(format!("{date} {clock} {offset}"))
}

fn split_run(text: &str, is_in_run: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !is_in_run(letter)).unwrap_or(text.len()))
}

/// The date at the start of the text as `Y-M-D`, and what follows it.
fn date(text: &str) -> Option<(String, &str)> {
    let (sign, mut rest) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    if let (packed, rest) = split_run(rest, |letter| letter.is_ascii_digit())
        && packed.len() == 8
    {
        return Some((format!("{sign}{packed}"), rest));
    }
    let mut fields = [""; 3];
    for field in &mut fields {
        rest = rest.trim_start_matches(['-', '/', '.', ',', ' ']);
        let is_number = rest.starts_with(|letter: char| letter.is_ascii_digit());
        (*field, rest) =
            split_run(rest, |letter| if is_number { letter.is_ascii_digit() } else { letter.is_alphabetic() });
    }
    let named = |field: &str| MONTHS.iter().position(|name| field.len() >= 3 && name.starts_with(field));
    let [first, second, third] = fields.map(|field| field.parse().ok().or(named(field).map(|month| month + 1)));
    let (first, second, third) = (first?, second?, third?);
    let (year, month, day) = match fields.map(named) {
        [None, None, None] if fields[2].len() <= 2 => (first, second, third),
        [None, Some(_), None] if fields[0].len() > 2 => (first, second, third),
        _ if fields[2].len() <= 2 => return None,
        [Some(_), None, None] => (third, first, second),
        [None, Some(_), None] => (third, second, first),
        // Before a year, the month and the day may come in either order.
        [None, None, None] if first == second || first.max(second) > 12 => {
            (third, first.min(second), first.max(second))
        }
        _ => return None,
    };
    Some((format!("{sign}{year}-{month}-{day}"), rest))
}

/// The clock of 24 hours, with a decimal point. `words` may have `am` or `pm`.
fn time_of_day(clock: &str, words: &[&str]) -> Option<String> {
    let clock = clock.trim_end_matches(['.', ',']).replace(',', ".");
    let mut fields = Vec::from_iter(clock.split(':').map(str::to_owned));
    // Some writers add a fourth field of zeros.
    fields.pop_if(|last| clock.matches(':').count() == 3 && last.trim_matches('0').is_empty());
    if let Some(half) = words.iter().find_map(|word| ["am", "pm"].iter().position(|half| half == word)) {
        fields[0] = (fields[0].parse::<usize>().ok().filter(|hour| *hour <= 12)? % 12 + 12 * half).to_string();
    }
    Some(if clock.is_empty() { "0:0".to_owned() } else { fields.join(":") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::dates::format;

    fn read(text: &str) -> Option<String> {
        parse(text, Calendar::ProlepticGregorian).map(|instant| format(instant, Calendar::ProlepticGregorian))
    }

    #[test]
    fn spellings_of_one_instant() {
        #[rustfmt::skip]
        let spellings = [
            "2000-1-13 20:34:5 +530", "2000-01-13 09:04:05 -600", "2000-01-13 16:04:05 +0100 utc", "13-jan-2000 15:04:05",
            "january 13, 2000 3:04:05 pm", "2000.01.13 t 15:04:05 (utc)", "1/13/2000, 15:04:05:00", "2000-01-13-15:04:05",
        ];
        for text in spellings {
            assert_eq!(read(text).as_deref(), Some("2000-01-13T15:04:05"), "{text}");
        }
    }

    #[test]
    fn what_has_two_readings_is_not_read() {
        for text in ["1/2/2000", "02-jan-00", "2000-01-02+01:00", "0100-01-01 bc", "0100-01-01 (bce)", "the start", ""]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
