//! Calendars, dates and periods.

pub(crate) mod calendar;
pub(crate) mod dates;
pub(crate) mod durations;
mod epoch;
pub(crate) mod periods;
pub(crate) mod units;
