//! Finds the positions that labels stand for.

use std::cmp::Ordering;
use std::ops::Range;

use zarr_convert_kernels::dtype::{Kind, Number, Scalar};
use zarr_convert_kernels::kernel::PackedInts;

use super::criterion::{list, unquoted};
use super::longitude;
use crate::conventions::ome_units::Unit;
use crate::expr::{AxisMap, LabelQuery, Pick, nearest};
use crate::ops::coordinates::blocks::TURN;
use crate::ops::coordinates::labels::{CoordinateLabels, Numbers};
use crate::ops::coordinates::time_groups;
use crate::time::calendar::Calendar;
use crate::time::dates::{DAY, HOUR, Instant, MINUTE, SEASONS, SECOND, TimePart, parse_period};
use crate::units::{in_unit, split_unit};

/// Labels past this many are left out of a message.
const MOST_LISTED: usize = 20;
/// A label is one step away within this share of the step.
const STEP_ROUNDING: f64 = 1e-3;

#[derive(Clone, Default)]
pub(super) struct Found {
    pub positions: PackedInts,
    /// True for one label, whose dimension is dropped.
    pub is_scalar: bool,
    /// The western limit, if the longitudes are to ascend from it across the seam.
    pub west: Option<f64>,
}

/// The labels that are searched.
#[derive(Clone, Copy)]
pub(super) struct Searched<'a> {
    pub labels: &'a CoordinateLabels,
    /// For times with bounds: the instants that decide which periods they belong to.
    pub middles: Option<&'a PackedInts>,
}

/// Why nothing was found, and labels that would find something.
pub(super) struct Miss {
    pub why: String,
    pub instead: Option<String>,
}

impl Miss {
    pub fn new(why: String) -> Self {
        Self { why, instead: None }
    }
}

impl Found {
    pub fn of(positions: impl IntoIterator<Item = usize>) -> Self {
        Self { positions: positions.into_iter().map(|position| position as u64).collect(), ..Self::default() }
    }

    /// The positions as a pick. `None` unless the positions are evenly spaced, and keep their labels.
    pub fn as_pick(&self) -> Option<Pick> {
        let (start, len) =
            (self.positions.positions().next().filter(|_| self.west.is_none())?, self.positions.len() as u64);
        let step = self.positions.positions().nth(1).map_or(1, |next| next.wrapping_sub(start) as i64);
        let map = AxisMap { start, step, repeat: 1 };
        let is_even = step != 0 && self.positions.positions().zip(0..).all(|(position, i)| position == map.at(i));
        is_even.then_some(if self.is_scalar { Pick::At(start) } else { Pick::Slice { map, len } })
    }
}

/// Finds the positions for the text of `--sel`: a list, a range or one label.
pub(super) fn find_typed(searched: Searched, text: &str, takes_nearest: bool) -> Result<Found, Miss> {
    let labels = searched.labels;
    let is_label =
        matches!(labels, CoordinateLabels::Text(labels) if labels.iter().any(|label| label == unquoted(text)));
    if let Some(items) = list(text).filter(|_| !is_label) {
        let each = Vec::from_iter(items.iter().map(|item| find_typed(searched, item, takes_nearest)));
        let suggested = |(item, found): (&&str, &Result<Found, Miss>)| match found {
            Ok(_) => Some((*item).to_owned()),
            Err(miss) => miss.instead.clone(),
        };
        let instead = items.iter().zip(&each).map(suggested).collect::<Option<Vec<_>>>();
        let instead = instead.map(|all| format!("[{}]", all.join(",")));
        let each = each.into_iter().collect::<Result<Vec<_>, _>>().map_err(|miss| Miss { instead, ..miss })?;
        if each.is_empty() || each.iter().any(|found| found.west.is_some()) {
            return Err(no_match(labels, "a list needs a label, and cannot hold a range across the seam"));
        }
        return Ok(Found {
            positions: each.iter().flat_map(|found| found.positions.iter()).collect(),
            ..Found::default()
        });
    }
    let at_colon = || match labels {
        // A colon may also be part of a time of day, so both sides must be dates with a year in full.
        CoordinateLabels::Times(calendar, _) => {
            text.match_indices(':').map(|(index, _)| (&text[..index], &text[index + 1..])).find(|sides| {
                let is_date = |side: &str| {
                    side.split(['-', '/']).next().is_some_and(|year| year.len() >= 4)
                        && parse_period(side, *calendar).is_some()
                };
                [sides.0, sides.1].map(unquoted).iter().all(|side| side.is_empty() || is_date(side))
            })
        }
        _ => text.split_once(':'),
    };
    let query = match text.split_once("..").or_else(at_colon).filter(|_| !is_label) {
        Some((first, last)) => {
            LabelQuery::Range([first, last].map(|bound| Some(unquoted(bound)).filter(|bound| !bound.is_empty())))
        }
        None => LabelQuery::One(unquoted(text)),
    };
    find(searched, query, takes_nearest)
}

pub(super) fn find(searched: Searched, query: LabelQuery, takes_nearest: bool) -> Result<Found, Miss> {
    let labels = searched.labels;
    let found = match (labels, query) {
        (CoordinateLabels::Numbers(numbers), LabelQuery::One(label)) => {
            // Levels are spoken of in hPa, and often stored in Pa.
            let spoken = format!("{label}hPa");
            return find_number(labels, numbers, label, takes_nearest).map_err(|miss| {
                if find_number(labels, numbers, &spoken, false).is_ok() {
                    Miss { instead: Some(spoken), ..miss }
                } else {
                    miss
                }
            });
        }
        (CoordinateLabels::Times(calendar, times), LabelQuery::One(label)) => {
            return find_time(searched, *calendar, times, label, takes_nearest);
        }
        (CoordinateLabels::Text(labels), LabelQuery::One(label)) => return find_text(labels, label),
        (CoordinateLabels::Numbers(numbers), LabelQuery::Range(bounds)) => {
            let [first, last] = bounds.map(|bound| bound.map(|text| number(labels, numbers, text)).transpose());
            match [first?, last?] {
                [Some(first), Some(last)] if numbers.is_longitude => longitude::range(numbers, first, last)?,
                bounds => between(numbers, bounds.map(|bound| bound.map(|bound| numbers.narrowed(bound)))),
            }
        }
        (CoordinateLabels::Times(calendar, times), LabelQuery::Range(bounds)) => {
            let [first, last] =
                bounds.map(|bound| bound.map(|text| range_end(searched, *calendar, times, text)).transpose());
            let span = match (first?, last?) {
                (Some(first), Some(last)) if first.start >= last.end => last.start..first.end,
                (first, last) => {
                    first.map_or(Instant::MIN, |first| first.start)..last.map_or(Instant::MAX, |last| last.end)
                }
            };
            during(searched.middles.unwrap_or(times), &span)
        }
        (CoordinateLabels::Text(labels), LabelQuery::Range(bounds)) => {
            let [first, last] = bounds.map(|bound| bound.map(|text| find_text(labels, text)).transpose());
            let ends = [
                first?.map_or(0, |found| found.positions.at(0) as usize),
                last?.map_or(labels.len(), |found| found.positions.at(0) as usize),
            ];
            Found::of((0..labels.len()).filter(|index| (ends[0].min(ends[1])..=ends[0].max(ends[1])).contains(index)))
        }
    };
    if found.positions.is_empty() { Err(no_match(labels, "nothing lies in that range")) } else { Ok(found) }
}

/// The times that have one of these values of a part, in their own order.
pub(super) fn by_part(searched: Searched, part: TimePart, text: &str) -> Result<Found, Miss> {
    let CoordinateLabels::Times(calendar, times) = searched.labels else {
        return Err(Miss::new("its coordinate holds no times in units and a calendar that are known".to_owned()));
    };
    let times = searched.middles.unwrap_or(times);
    let spelled =
        |value: i64| if part == TimePart::Season { SEASONS[value as usize].to_owned() } else { value.to_string() };
    let miss = |why: String| {
        let known = time_groups::values_of(part, *calendar, times);
        let listed = Vec::from_iter(known.iter().take(MOST_LISTED).map(|&value| spelled(value)));
        let more = if known.len() > MOST_LISTED { ", ..." } else { "" };
        Miss { why: format!("{why}; the times have {}{more}", listed.join(", ")), instead: listed.first().cloned() }
    };
    let value = |text: &str| {
        let season =
            || SEASONS.iter().position(|name| name.eq_ignore_ascii_case(unquoted(text))).map(|place| place as i64);
        if part == TimePart::Season { season() } else { unquoted(text).parse().ok() }
            .ok_or_else(|| miss(format!("{text:?} is no such part")))
    };
    let mut ranges = Vec::new();
    for item in list(text).unwrap_or_else(|| vec![text]) {
        let (first, last) = item.split_once("..").or(item.split_once(':')).unwrap_or((item, item));
        let bound = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { value(text) };
        ranges.push((bound(first, i64::MIN)?, bound(last, i64::MAX)?));
    }
    // All parts but the year wrap around, so 11..2 is November to February.
    let holds = |&(first, last): &(i64, i64), value| match first <= last || part == TimePart::Year {
        true => (first.min(last)..=first.max(last)).contains(&value),
        false => value >= first || value <= last,
    };
    let is_wanted = |value: i64| ranges.iter().any(|range| holds(range, value));
    let found =
        Found::of((0..times.len()).filter(|&i| times.get(i).is_some_and(|time| is_wanted(part.of(time, *calendar)))));
    if found.positions.is_empty() { Err(miss("no time has that part".to_owned())) } else { Ok(found) }
}

fn no_match(labels: &CoordinateLabels, why: &str) -> Miss {
    let Some([first, last]) = labels.ends().map(|ends| ends.map(|end| labels.text(end))) else {
        return Miss::new(format!("{why}; the coordinate has no values"));
    };
    let unit = match labels {
        CoordinateLabels::Numbers(Numbers { unit: Some(unit), .. }) => format!(" {unit}"),
        CoordinateLabels::Times(calendar, _) => format!(" in the {} calendar", calendar.name()),
        _ => String::new(),
    };
    Miss {
        why: format!("{why}; the coordinate runs from {first} to {last}{unit}"),
        instead: Some(format!("{first}..{last}")),
    }
}

/// Finds one label, or the nearest. `distance` gives a value minus the label. `is_equal` says which positions have
/// the label itself.
fn find_exact_or_nearest(
    labels: &CoordinateLabels,
    distance: impl Fn(usize) -> Option<f64>,
    is_equal: impl Fn(usize) -> bool,
    takes_nearest: bool,
) -> Result<Found, Miss> {
    let equal = Found::of((0..labels.len()).filter(|&index| is_equal(index)));
    if !equal.positions.is_empty() {
        return Ok(Found { is_scalar: equal.positions.len() == 1, ..equal });
    }
    let known = || (0..labels.len()).filter_map(|index| Some((distance(index)?, index)));
    // As in pandas, a tie goes to the greater value.
    let closest = known().min_by(|one, other| one.0.abs().total_cmp(&other.0.abs()).then(other.0.total_cmp(&one.0)));
    let miss = no_match(labels, "there is no such label");
    let Some((least, index)) = closest else { return Err(miss) };
    // The step at the coordinate's end. A coordinate of one value has none, and is nearest to anything.
    let step = known().map(|(other, _)| (other - least).abs()).filter(|&gap| gap > 0.0).fold(f64::NAN, f64::min);
    let is_outside = known().all(|(other, _)| other.signum() == least.signum());
    let why = match (takes_nearest, is_outside && least.abs() > step * (1.0 + STEP_ROUNDING)) {
        (true, false) => return Ok(Found { is_scalar: true, ..Found::of([index]) }),
        (true, true) => no_match(labels, "this is more than one step outside, too far for --nearest").why,
        (false, true) => miss.why,
        (false, false) => format!("{}, and --nearest would take {}", miss.why, labels.text(index)),
    };
    Err(Miss { why, instead: Some(labels.text(index)) })
}

/// A label in the coordinate's own unit.
fn number(labels: &CoordinateLabels, numbers: &Numbers, text: &str) -> Result<Number, Miss> {
    let (digits, unit) = split_unit(text.trim_end_matches('°'));
    let label: Number = digits
        .parse()
        .ok()
        .filter(|label: &Number| !label.is_nan())
        .ok_or_else(|| no_match(labels, &format!("{text:?} is not a number")))?;
    Ok(match numbers.unit.as_deref() {
        own if unit.is_empty() || own == Some(unit) => label,
        own => {
            let converted = Unit::parse(unit)
                .zip(own.and_then(Unit::parse))
                .and_then(|(unit, own)| unit.convert(label.to_f64(), own))
                .or_else(|| in_unit(label.to_f64(), unit, own?));
            Number::Float(
                converted
                    .ok_or_else(|| no_match(labels, &format!("{text:?} is not a number in the coordinate's unit")))?,
            )
        }
    })
}

impl Numbers {
    pub(super) fn narrowed(&self, label: Number) -> Number {
        let narrow = Scalar::nearest(self.dtype, label).filter(|_| self.dtype.kind() == Kind::Float);
        narrow.map_or(label, Scalar::number)
    }

    /// Compares a value with a label, within the tolerance. `None` for a missing value.
    pub(super) fn compare(&self, value: Number, label: Number) -> Option<Ordering> {
        match (value, label.whole()) {
            (Number::Int(value), Some(label)) => Some(value.cmp(&label)),
            _ if (value.to_f64() - label.to_f64()).abs() <= self.tolerance => Some(Ordering::Equal),
            _ => value.to_f64().partial_cmp(&label.to_f64()),
        }
    }
}

/// The positions of the values between two bounds. Either bound may be the greater.
pub(super) fn between(numbers: &Numbers, mut bounds: [Option<Number>; 2]) -> Found {
    if matches!(bounds, [Some(first), Some(last)] if first.to_f64() > last.to_f64()) {
        bounds.reverse();
    }
    let is_within = |value: Number| {
        let allows =
            |bound: Option<Number>, beyond| bound.is_none_or(|bound| numbers.compare(value, bound) != Some(beyond));
        !value.is_nan() && allows(bounds[0], Ordering::Less) && allows(bounds[1], Ordering::Greater)
    };
    Found::of((0..numbers.values.len()).filter(|&index| is_within(numbers.values.get(index))))
}

fn find_number(labels: &CoordinateLabels, numbers: &Numbers, text: &str, takes_nearest: bool) -> Result<Found, Miss> {
    let stated = number(labels, numbers, text)?;
    let mut label = numbers.narrowed(stated);
    let has = |label, index: usize| numbers.compare(numbers.values.get(index), label) == Some(Ordering::Equal);
    if numbers.is_longitude {
        let typed = split_unit(text).0.parse().unwrap_or(f64::NAN);
        let turned = [0.0, TURN, -TURN].map(|turn| numbers.narrowed(Number::Float(typed + turn)));
        label =
            turned.into_iter().find(|&label| (0..numbers.values.len()).any(|index| has(label, index))).unwrap_or(label);
    }
    let distance = |index: usize| {
        let distance =
            Some(numbers.values.get(index).to_f64() - label.to_f64()).filter(|distance| !distance.is_nan())?;
        Some(if numbers.is_longitude { distance - (distance / TURN).round() * TURN } else { distance })
    };
    find_exact_or_nearest(labels, distance, |index| has(label, index), takes_nearest)
}

fn period(labels: &CoordinateLabels, calendar: Calendar, text: &str) -> Result<Range<Instant>, Miss> {
    parse_period(text, calendar).ok_or_else(|| {
        no_match(labels, &format!("{text:?} is not a date of this calendar, in the form 2021-06-01T06:00"))
    })
}

fn during(times: &PackedInts, span: &Range<Instant>) -> Found {
    Found::of((0..times.len()).filter(|&index| times.get(index).is_some_and(|time| span.contains(&time))))
}

/// Whether a date that spans this period is as precise as the times are.
fn is_precise(times: &PackedInts, span: &Range<Instant>) -> bool {
    let divides_all = |unit: &i128| times.present().all(|time| time % unit == 0);
    span.end - span.start <= [DAY, HOUR, MINUTE, SECOND].into_iter().find(divides_all).unwrap_or(1)
}

/// The period that an end of a range stands for. A precise date in which no cell has its middle names the cell that has
/// it as its label.
fn range_end(searched: Searched, calendar: Calendar, times: &PackedInts, text: &str) -> Result<Range<Instant>, Miss> {
    let span = period(searched.labels, calendar, text)?;
    let Some(middles) = searched.middles else { return Ok(span) };
    let is_label = is_precise(times, &span) && !middles.present().any(|middle| span.contains(&middle));
    let labelled = times.iter().position(|time| is_label && time == Some(span.start));
    Ok(labelled.and_then(|index| middles.get(index)).map_or(span, |middle| middle..middle + 1))
}

/// As in pandas, a date is one label if it is as precise as the times are, and otherwise its whole period.
fn find_time(
    Searched { labels, middles }: Searched,
    calendar: Calendar,
    times: &PackedInts,
    text: &str,
    takes_nearest: bool,
) -> Result<Found, Miss> {
    let span = period(labels, calendar, text)?;
    let (is_precise, places) = (is_precise(times, &span), middles.unwrap_or(times));
    let within = during(places, &span);
    if !within.positions.is_empty() {
        return Ok(Found { is_scalar: is_precise && within.positions.len() == 1, ..within });
    }
    let distance = |index: usize| places.get(index).map(|time| (time - span.start) as f64);
    find_exact_or_nearest(labels, distance, |index| is_precise && times.get(index) == Some(span.start), takes_nearest)
}

fn find_text(labels: &[String], label: &str) -> Result<Found, Miss> {
    let found = Found::of((0..labels.len()).filter(|&index| labels[index] == label));
    if !found.positions.is_empty() {
        return Ok(Found { is_scalar: found.positions.len() == 1, ..found });
    }
    let more = if labels.len() > MOST_LISTED { " and more" } else { "" };
    Err(Miss {
        why: format!("there is no label {label:?}, only {:?}{more}", &labels[..labels.len().min(MOST_LISTED)]),
        instead: nearest(label, labels.iter().map(String::as_str))
            .or(labels.first().map(String::as_str))
            .map(str::to_owned),
    })
}
