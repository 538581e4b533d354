//! Compares coordinates by what they stand for: physical values, instants or text.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::Result;

use crate::dataset::{CfEncoding, Dataset, Variable, VariablePath};
use crate::expr::{AxisMap, Node, Source};
use crate::ops::align::stored::{self, StoredValues};
use crate::source::{Column, Sources};
use crate::store::split;
use crate::time::dates::{Instant, SECOND};
use crate::time::units::{NOT_A_TIME, TimeUnits};

/// The values of a small variable, in C order.
pub(crate) struct Coordinate {
    pub cf: Option<CfEncoding>,
    /// Units of time that cannot be read, such as months.
    unknown_units: Option<String>,
    pub column: Column,
    pub time: Option<TimeUnits>,
}

/// The absolute location of a variable's stored array, which does not depend on how the input's path was typed.
fn stored_location(sources: &Sources, variable: &Variable) -> Option<String> {
    let Node::Load { source: Source::Input(source), .. } = variable.node else { return None };
    Some(sources[source].input()?.0.absolute())
}

/// Whether both variables are parts of one stored array.
pub(crate) fn are_one_array(sources: &Sources, one: &Variable, other: &Variable) -> bool {
    stored_location(sources, one) == stored_location(sources, other)
}

/// Whether two coordinates of any rank are equal, within a thousandth of their step.
pub(crate) fn agree(sources: &Sources, one: &Variable, other: &Variable) -> Result<bool> {
    if one.shape() != other.shape() || one.node == other.node {
        return Ok(one.shape() == other.shape());
    }
    let [one, other] = [one, other].map(|side| StoredValues::new(sources, split(&side.subject).1, side));
    Ok(one.find_difference(&other)?.is_none())
}

impl Coordinate {
    pub fn read(sources: &Sources, variable: &Variable) -> Result<Self> {
        Ok(Self::of_column(variable, Column::read(sources, variable)?))
    }

    /// Some of a variable's elements.
    pub fn of_column(variable: &Variable, column: Column) -> Self {
        let (time, unknown_units) = (variable.time_units(), variable.units.unknown_time().map(str::to_owned));
        Self { cf: variable.cf.clone(), unknown_units, column, time }
    }

    /// Reads the variable at `path`. Bounds without units get their coordinate's units of time.
    pub fn read_path(sources: &Sources, dataset: &Dataset, path: &VariablePath) -> Result<Self> {
        Ok(Self { time: dataset.time_units(path), ..Self::read(sources, &dataset.variables[path])? })
    }

    /// Whether both datasets have the same coordinate at `path`, within a thousandth of its step.
    pub fn agrees_in(sources: &Sources, sides: &[Dataset; 2], path: &VariablePath) -> Result<bool> {
        stored::coordinates_agree(sources, sides, path)
    }

    /// Whether the coordinate has the encoding `cf`.
    pub fn has_encoding(&self, cf: Option<&CfEncoding>) -> bool {
        match (&self.cf, cf) {
            (Some(own), Some(other)) => own.is_identical(other),
            (own, other) => own.is_none() && other.is_none(),
        }
    }

    /// The physical value of element `i`. `None` for text.
    pub fn number(&self, i: u64) -> Option<Number> {
        let Some(cf) = &self.cf else {
            return self.time.map(|_| Scalar::from_bytes(DType::Int64, self.column.bytes(i)).number());
        };
        let stored = self.column.number(i)?;
        let unpacked = || Number::Float(stored.to_f64() * cf.scale.unwrap_or(1.0) + cf.offset.unwrap_or(0.0));
        Some(if cf.is_packed() { unpacked() } else { stored })
    }

    pub fn is_missing(&self, i: u64) -> bool {
        let is_marked = match (&self.cf, self.column.number(i)) {
            (Some(cf), Some(stored)) => {
                let markers = &cf.validity.markers;
                let mut all = markers.fill.iter().chain(&markers.missing).chain(&cf.validity.undeclared);
                stored.is_nan() || all.any(|marker| marker.number().same(stored))
            }
            _ => false,
        };
        is_marked || (self.time.is_some() && self.number(i) == Some(NOT_A_TIME))
    }

    /// The time that was meant: a float that stands for a whole second, as closely as it can, gives that second.
    pub fn time_at(&self, i: u64) -> Option<Instant> {
        let (instant, error) = self.instant(i).filter(|_| !self.is_missing(i))?;
        let rounded = |unit: i128| (instant + unit / 2).div_euclid(unit) * unit;
        let candidates = [SECOND, 1_000_000, 1000].map(rounded);
        Some(candidates.into_iter().find(|round| round.abs_diff(instant) as f64 <= error.ceil()).unwrap_or(instant))
    }

    /// An instant, and how far rounding to the stored type may have moved it.
    pub fn instant(&self, i: u64) -> Option<(i128, f64)> {
        let (time, number) = (self.time?, self.number(i)?);
        let precision = match (number, self.column.dtype()) {
            (Number::Int(_), _) => 0.0,
            (_, Some(DType::Float32)) => f64::from(f32::EPSILON) / 2.0,
            _ => f64::EPSILON,
        };
        Some((time.instant(number)?, number.to_f64().abs() * precision * time.step as f64))
    }

    /// Whether both count the same thing, as far as times go: days of one calendar, or no times that are known.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        match (self.time, other.time) {
            (Some(one), Some(other)) => one.calendar.shares_days_with(other.calendar),
            (None, None) => self.unknown_units == other.unknown_units,
            _ => false,
        }
    }

    /// Whether both have the same stored values, and read them alike.
    pub fn is_stored_like(&self, other: &Self) -> bool {
        self.has_encoding(other.cf.as_ref()) && self.time == other.time && self.column == other.column
    }

    /// The first of `len` positions at which the values differ by more than their types round, where `maps` says which
    /// of their elements meet.
    pub fn first_difference(&self, other: &Self, maps: [AxisMap; 2], len: u64) -> Option<u64> {
        if !self.is_comparable_with(other) {
            return (len > 0).then_some(0);
        }
        if maps[0] == maps[1] && len > 1 && self.is_stored_like(other) {
            return None;
        }
        let has_float32 = [self, other].iter().any(|side| side.column.dtype() == Some(DType::Float32));
        let narrow = |number| Scalar::nearest(DType::Float32, number);
        (0..len).find(|&i| {
            let [here, there] = maps.map(|map| map.at(i));
            if self.is_missing(here) || other.is_missing(there) {
                // Other writers copy a default fill as it is, and do not declare it.
                let is_copy = |side: &Self, at, copy: &Self, copy_at| {
                    let fill = side.cf.as_ref().and_then(|cf| cf.validity.undeclared).map(Scalar::number);
                    fill.is_some() && side.column.number(at) == fill && copy.column.number(copy_at) == fill
                };
                return self.is_missing(here) != other.is_missing(there)
                    && !is_copy(self, here, other, there)
                    && !is_copy(other, there, self, here);
            }
            if let (Some((one, own_error)), Some((two, their_error))) = (self.instant(here), other.instant(there)) {
                return one.abs_diff(two) as f64 > (own_error + their_error).ceil();
            }
            let (Some(one), Some(two)) = (self.number(here), other.number(there)) else {
                return self.column.content(here) != other.column.content(there);
            };
            !(one.same(two) || (has_float32 && narrow(one) == narrow(two)))
        })
    }
}
