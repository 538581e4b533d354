//! The places of a dimension's elements as numbers, for the functions that go by distance.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::compile::Compiler;
use super::shape::Dim;
use crate::time::calendar::Calendar;
use crate::time::dates::{Instant, SECOND};
use crate::units::{in_unit, split_unit};

const MOST_POSITIONS: u64 = 1 << 27;
pub(super) const SECONDS_IN_DAY: f64 = 86_400.0;

pub(super) enum Scale {
    /// No coordinate has numbers, so the positions are counted.
    Counted,
    Numbers {
        unit: Option<String>,
        dtype: DType,
        is_longitude: bool,
    },
    /// The positions are seconds since `origin`.
    Times {
        calendar: Calendar,
        origin: Instant,
    },
}

pub(super) struct Ruler {
    pub positions: Vec<f64>,
    pub scale: Scale,
    name: String,
}

pub(super) fn seconds(nanoseconds: i128) -> f64 {
    (nanoseconds / SECOND) as f64 + (nanoseconds % SECOND) as f64 / SECOND as f64
}

/// A number in `unit`, from text that may name another, as `500hPa` does.
pub(super) fn number_in(text: &str, unit: Option<&str>) -> Result<f64> {
    let (digits, typed) = split_unit(text.trim());
    let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
    let number = number.and_then(|number| if typed.is_empty() { Some(number) } else { in_unit(number, typed, unit?) });
    let own = unit.map_or("which states none".to_owned(), |unit| format!("which is {unit}"));
    number.ok_or_else(|| Error::usage(format!("{text:?} is not a number in the coordinate's unit, {own}")))
}

/// The number as a coordinate of this type holds it, so that 0.1 meets a `float32` 0.1.
pub(super) fn as_stored(number: f64, dtype: DType) -> f64 {
    let stored = Scalar::nearest(dtype, Number::Float(number)).filter(|_| dtype.has_nan());
    stored.map_or(number, |stored| stored.number().to_f64())
}

impl Ruler {
    pub fn of(compiler: &Compiler, dim: &Dim) -> Result<Self> {
        let name = dim.name.as_ref().map_or("the axis".to_owned(), |name| format!("{name:?}"));
        if dim.len > MOST_POSITIONS {
            return Err(Error::usage(format!("{name} has more than 2^27 elements, too many to go by their distances")));
        }
        let (mut positions, scale): (Vec<f64>, _) = if compiler.scope.has_times(dim) {
            let (calendar, times) = compiler.scope.times(dim)?;
            let origin = times.present().next().unwrap_or(0);
            let positions = times.iter().map(|time| time.map_or(f64::NAN, |time| seconds(time - origin)));
            (positions.collect(), Scale::Times { calendar, origin })
        } else if let Some(labels) = compiler.scope.coordinate_values(dim)? {
            let (unit, is_longitude) = (labels.units.map(|units| units.text), labels.is_longitude);
            (labels.values.map(Number::to_f64).collect(), Scale::Numbers { unit, dtype: labels.dtype, is_longitude })
        } else {
            ((0..dim.len).map(|position| position as f64).collect(), Scale::Counted)
        };
        if positions.len() as u64 != dim.len || positions.iter().any(|position| !position.is_finite()) {
            return Err(Error::data(format!("the coordinate of {name} has missing values")));
        }
        if matches!(scale, Scale::Numbers { is_longitude: true, .. }) && !Self::is_monotonic(&positions) {
            for next in 1..positions.len() {
                positions[next] += ((positions[next - 1] - positions[next]) / 360.0).round() * 360.0;
            }
        }
        Ok(Self { positions, scale, name })
    }

    fn is_monotonic(positions: &[f64]) -> bool {
        positions.is_sorted_by(|one, next| one < next) || positions.is_sorted_by(|one, next| one > next)
    }

    /// The ruler, if its positions rise or fall all the way.
    pub fn monotonic(self) -> Result<Self> {
        let why = || {
            format!("the coordinate of {} repeats a value or changes direction, so neighbours are not known", self.name)
        };
        if Self::is_monotonic(&self.positions) { Ok(self) } else { Err(Error::data(why())) }
    }

    pub fn unit(&self) -> Option<&str> {
        if let Scale::Numbers { unit, .. } = &self.scale { unit.as_deref() } else { None }
    }
}
