//! Numbers that count time, for the formats whose readers do not decode them.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};

use crate::dataset::Variable;
use crate::time::units::{NOT_A_TIME, step_of};

/// NumPy's units of time, and CF's names for them.
#[rustfmt::skip]
pub(super) const TIME_UNITS: [(&str, &str); 7] = [
    ("D", "days"), ("h", "hours"), ("m", "minutes"), ("s", "seconds"), ("ms", "milliseconds"), ("us", "microseconds"),
    ("ns", "nanoseconds"),
];

/// The nanoseconds that a variable's numbers count, if xarray stored durations as those.
pub(crate) fn step(variable: &Variable) -> Option<i128> {
    variable.text_attribute("dtype").filter(|dtype| dtype.starts_with("timedelta64"))?;
    let (unit, _) = TIME_UNITS.into_iter().find(|(_, name)| variable.units.text() == Some(name))?;
    step_of(unit)
}

/// The unit of numbers that count time, and stand for neither dates nor stored durations.
pub(crate) fn bare_unit(variable: &Variable) -> Option<String> {
    if let Some(since) = variable.units.unknown_time() {
        return Some(variable.units.calendar_name().map_or(since.to_owned(), |calendar| format!("{since} {calendar}")));
    }
    let is_of_time =
        |unit: &&str| TIME_UNITS.iter().any(|(_, name)| name == unit) || ["months", "years"].contains(unit);
    variable.units.text().filter(is_of_time).filter(|_| step(variable).is_none()).map(str::to_owned)
}

/// Makes NumPy's "not a time" a marker of dates or durations in `int64`, where xarray stores it undeclared.
pub(crate) fn declare_not_a_time(variable: &mut Arc<Variable>) {
    let is_time = variable.time_units().is_some() || step(variable).is_some();
    let marker = Scalar::exact(DType::Int64, NOT_A_TIME).filter(|_| is_time);
    if let (Some(marker), Some(cf)) = (marker, &mut Arc::make_mut(variable).cf)
        && cf.dtype == DType::Int64
    {
        cf.validity.markers.missing.push(marker);
    }
}
