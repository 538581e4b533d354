//! The groups that `every="month"` and `by="month"` make of times.

use std::collections::BTreeSet;
use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::PackedInts;

use crate::expr::TimeGrouper;
use crate::time::calendar::Calendar;
use crate::time::dates::{Instant, SEASONS, TimePart};
use crate::time::periods::Period;

pub(crate) fn periods(period: Period, calendar: Calendar, times: &PackedInts) -> Result<TimeGrouper> {
    let edges = match (times.present().min(), times.present().max()) {
        (Some(first), Some(last)) => period.edges(first, last, calendar)?,
        _ => Default::default(),
    };
    Ok(TimeGrouper::Periods { edges, calendar: calendar.name(), is_closed_right: period.is_closed_right })
}

/// Groups by the values of a time part that occur, in xarray's order: ascending, and seasons by their names.
pub(crate) fn parts(text: &str, calendar: Calendar, times: &PackedInts) -> Result<TimeGrouper> {
    let typed = text.trim().rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
    let Some(&(name, part)) = TimePart::NAMED.iter().find(|(name, _)| *name == typed) else {
        let names = TimePart::NAMED.map(|(name, _)| name).join(", ");
        return Err(Error::usage(format!("by= takes one of {names}, or an array's name without quotes")));
    };
    let mut values = Vec::from_iter(values_of(part, calendar, times));
    if part == TimePart::Season {
        values.sort_by_key(|&season| SEASONS[season as usize]);
    }
    Ok(TimeGrouper::Parts { name, values })
}

/// The values that a part of the times has.
pub(crate) fn values_of(part: TimePart, calendar: Calendar, times: &PackedInts) -> BTreeSet<i64> {
    // Collecting into a set would first list every time's part.
    let mut values = BTreeSet::new();
    values.extend(times.present().map(|time| part.of(time, calendar)));
    values
}

/// The group of each time, if it has one.
pub(crate) fn groups(grouper: &TimeGrouper, calendar: Calendar, times: &PackedInts) -> Result<PackedInts> {
    match grouper {
        TimeGrouper::Periods { calendar: own, edges, is_closed_right } => {
            if Calendar::from_name(own).is_none_or(|own| !own.shares_days_with(calendar)) {
                let why = format!("the periods are in the calendar {own}, and the times in {}", calendar.name());
                return Err(Error::usage(why));
            }
            Ok(periods_of((edges, *is_closed_right), times).map(|period| period.map(|period| period as i128)).collect())
        }
        TimeGrouper::Parts { name, values } => {
            let part = TimePart::from_name(name);
            let group = |time: Option<Instant>| {
                let own = part?.of(time?, calendar);
                let found = values.binary_search(&own).ok().or_else(|| values.iter().position(|&value| value == own));
                found.map(|group| group as i128)
            };
            Ok(times.iter().map(group).collect())
        }
    }
}

/// The period between `edges` that each time lies in.
pub(super) fn periods_of(
    (edges, is_closed_right): (&PackedInts, bool),
    times: &PackedInts,
) -> impl Iterator<Item = Option<usize>> {
    let (mut last, mut span): (usize, Range<Instant>) = (0, 0..0);
    times.iter().map(move |time| {
        let time = time? - i128::from(is_closed_right);
        // Most times lie in the period of the time before, or in the next.
        if !span.contains(&time) {
            let is_next = !span.is_empty() && time >= span.end && Some(time) < edges.get(last + 2);
            let found = if is_next { last + 1 } else { edges.count_up_to(time).checked_sub(1)? };
            (span, last) = (edges.get(found)?..edges.get(found + 1)?, found);
        }
        Some(last)
    })
}
