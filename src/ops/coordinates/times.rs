//! Instants as a variable of CF times.

use std::borrow::Borrow;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;

use super::values;
use crate::dataset::{Dimension, Variable};
use crate::ops::Context;
use crate::store::Location;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, DAY, HOUR, Instant, MINUTE, SECOND};
use crate::time::units::{NOT_A_TIME, TimeUnits};

#[rustfmt::skip]
const STEPS: [(&str, i128); 7] = [
    ("days", DAY), ("hours", HOUR), ("minutes", MINUTE), ("seconds", SECOND),
    ("milliseconds", 1_000_000), ("microseconds", 1000), ("nanoseconds", 1),
];

/// How instants are stored.
#[derive(Clone)]
pub(crate) struct TimeEncoding {
    pub units: TimeUnits,
    pub dtype: DType,
    /// The new text of the attribute `units`, if that has to change.
    pub text: Option<String>,
}

impl TimeEncoding {
    /// The stored number, if it stands for just this instant.
    pub fn number(&self, instant: Instant) -> Option<Number> {
        let (TimeUnits { step, epoch, .. }, since) = (self.units, instant - self.units.epoch);
        if self.units.counts_months {
            let date = dates::date_of(instant, self.units.calendar);
            let number = Number::Int(i128::from(12 * (date.year - 1970) + date.month - 1).div_euclid(step));
            return (self.units.instant(number) == Some(instant)).then_some(number);
        }
        if since % step == 0 {
            return Scalar::exact(self.dtype, Number::Int(since / step)).map(Scalar::number);
        }
        // A fraction will do if every reader takes it back to the same microsecond.
        let stored = Scalar::nearest(self.dtype, Number::Float(since as f64 / step as f64))
            .filter(|_| self.dtype.kind() == Kind::Float)?;
        let back = self.units.instant(stored.number())?;
        (back.abs_diff(epoch + since) < 500 && instant % 1000 == 0).then_some(stored.number())
    }

    /// An encoding for these instants: `preferred` if it holds every instant, and otherwise whole numbers of the
    /// longest unit that does.
    pub fn holding(
        instants: impl IntoIterator<Item: Borrow<Instant>> + Clone,
        preferred: Option<Self>,
        calendar: Calendar,
    ) -> Self {
        let all = || instants.clone().into_iter().map(|instant| *instant.borrow());
        if let Some(preferred) =
            preferred.clone().filter(|preferred| all().all(|instant| preferred.number(instant).is_some()))
        {
            return preferred;
        }
        let own = preferred.map(|preferred| preferred.units).filter(|units| !units.counts_months);
        let (longest, mut epoch) = own.map_or((DAY, 0), |units| (units.step, units.epoch));
        let divides = |step: i128, epoch: i128| all().all(|instant| (instant - epoch) % step == 0);
        let (name, step) =
            STEPS.into_iter().find(|&(_, step)| step <= longest && divides(step, epoch)).unwrap_or(STEPS[6]);
        if all().any(|instant| i64::try_from((instant - epoch) / step).is_err()) {
            epoch = all().next().unwrap_or(epoch);
        }
        let text = Some(format!("{name} since {}", dates::format(epoch, calendar)));
        Self { units: TimeUnits { calendar, step, epoch, counts_months: false }, dtype: DType::Int64, text }
    }

    /// This encoding, with its steps counted from `epoch`.
    pub fn since(self, epoch: Instant) -> Self {
        let (name, step) = STEPS.into_iter().find(|&(_, step)| step == self.units.step).unwrap_or(STEPS[6]);
        let text = Some(format!("{name} since {}", dates::format(epoch, self.units.calendar)));
        Self { units: TimeUnits { step, epoch, ..self.units }, text, ..self }
    }

    /// The time encoding of a variable. `None` unless it has units of time and numbers that are not packed.
    pub fn of(variable: &Variable, units: Option<TimeUnits>) -> Option<Self> {
        Some(Self { units: units?, dtype: variable.cf.as_ref().filter(|cf| !cf.is_packed())?.dtype, text: None })
    }

    /// A variable of these instants, otherwise like `template`. The encoding must hold every instant. Missing times are
    /// NaN, or NaT where a float would round the others.
    pub fn variable(
        &self,
        context: &mut Context,
        origin: &Location,
        template: &Variable,
        dims: Vec<Dimension>,
        instants: impl IntoIterator<Item: Borrow<Option<Instant>>> + Clone,
    ) -> Result<Variable> {
        let all = || instants.clone().into_iter().map(|instant| *instant.borrow());
        let numbers = || all().map(|instant| self.number(instant?));
        let fits_float = || numbers().flatten().all(|number| Scalar::exact(DType::Float64, number).is_some());
        let dtype = match self.dtype {
            dtype if dtype.has_nan() || all().all(|instant| instant.is_some()) => dtype,
            _ if fits_float() => DType::Float64,
            _ => DType::Int64,
        };
        let missing = if dtype.has_nan() { Number::Float(f64::NAN) } else { NOT_A_TIME };
        let numbers = numbers().map(|number| number.unwrap_or(missing));
        let mut variable = values::of_numbers(context, origin, template, dims, dtype, numbers)?;
        if let Some(text) = &self.text {
            variable.units = variable.units.with_time(text, Some(self.units.calendar));
        }
        Ok(variable)
    }
}
