//! The groups that `every="month"` and `by="month"` make of times.

use std::collections::BTreeSet;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::SKIPPED;

use crate::expr::TimeGrouper;
use crate::time::calendar::Calendar;
use crate::time::dates::{Instant, SEASONS, TimePart};
use crate::time::periods::Period;

pub(super) fn periods(text: &str, calendar: Calendar, times: &[Option<Instant>]) -> Result<TimeGrouper> {
    let (period, known) = (Period::parse(text)?, || times.iter().flatten().copied());
    let edges = match (known().min(), known().max()) {
        (Some(first), Some(last)) => period.edges(first, last, calendar)?,
        _ => Default::default(),
    };
    Ok(TimeGrouper::Periods { edges, calendar: calendar.name() })
}

/// Groups by the values of a time part that occur, in xarray's order: ascending, and seasons by their names.
pub(super) fn parts(text: &str, calendar: Calendar, times: &[Option<Instant>]) -> Result<TimeGrouper> {
    let typed = text.trim().rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
    let Some(&(name, part)) = TimePart::NAMED.iter().find(|(name, _)| *name == typed) else {
        let names = TimePart::NAMED.map(|(name, _)| name).join(", ");
        return Err(Error::usage(format!("by= takes one of {names}, or an array's name without quotes")));
    };
    let mut values = Vec::from_iter(BTreeSet::from_iter(times.iter().flatten().map(|&time| part.of(time, calendar))));
    if part == TimePart::Season {
        values.sort_by_key(|&season| SEASONS[season as usize]);
    }
    Ok(TimeGrouper::Parts { name, values })
}

/// The group of each time, or [`SKIPPED`].
pub(super) fn groups(grouper: &TimeGrouper, calendar: Calendar, times: &[Option<Instant>]) -> Result<Vec<u32>> {
    if let TimeGrouper::Periods { calendar: own, .. } = grouper
        && Calendar::from_name(own).is_none_or(|own| !own.shares_days_with(calendar))
    {
        return Err(Error::usage(format!(
            "the periods are in the calendar {own}, and the times in {}",
            calendar.name()
        )));
    }
    let group = |time: Instant| match grouper {
        TimeGrouper::Periods { edges, .. } => edges.partition_point(|&edge| edge <= time).checked_sub(1),
        TimeGrouper::Parts { name, values } => {
            let own = TimePart::from_name(name)?.of(time, calendar);
            values.iter().position(|&value| value == own)
        }
    };
    let group = |time: &Option<Instant>| group((*time)?).filter(|&group| group < grouper.len());
    Ok(times.iter().map(|time| group(time).map_or(SKIPPED, |group| group as u32)).collect())
}
