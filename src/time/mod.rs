//! Calendars, dates and periods.

pub(crate) mod calendar;
pub(crate) mod dates;
mod epoch;
pub(crate) mod periods;
pub(crate) mod units;
