//! The functions whose values come of coordinates, as operands: `month(time)` and the like, and `cell_area(a)`.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::bounds::Bounds;
use super::labels::CoordinateLabels;
use super::values;
use crate::conventions;
use crate::dataset::{ARRAY, Binding, Dataset, Units};
use crate::ops::Context;
use crate::ops::regrid::locate::Locator;
use crate::ops::regrid::plane::plane_operand;
use crate::source::CellAreas;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, Instant, TimePart};
use crate::zarr::format::Attributes;

#[derive(Clone, Copy)]
pub(crate) enum CoordinateFunction {
    TimePart(TimePart),
    DaysInMonth,
    CellArea,
}

/// The array that a name is about, and the function if it is one such as `month(time)`.
pub(crate) fn of_name(name: &str) -> (&str, Option<CoordinateFunction>) {
    let function = |(function, of)| {
        let own = match function {
            "days_in_month" => CoordinateFunction::DaysInMonth,
            "cell_area" => CoordinateFunction::CellArea,
            _ => CoordinateFunction::TimePart(TimePart::from_name(function)?),
        };
        Some((of, Some(own)))
    };
    name.strip_suffix(')').and_then(|call| call.split_once('(')).and_then(function).unwrap_or((name, None))
}

impl CoordinateFunction {
    /// The operand with the function's values in place of its own.
    pub fn apply(self, context: &mut Context, operand: Dataset) -> Result<Dataset> {
        match self {
            Self::TimePart(part) => of_times(context, operand, |time, calendar| part.of(time, calendar)),
            Self::DaysInMonth => of_times(context, operand, dates::days_in_month),
            Self::CellArea => cell_areas(context, operand),
        }
    }
}

fn cell_areas(context: &mut Context, operand: Dataset) -> Result<Dataset> {
    let subject = operand.variables[ARRAY].subject.clone();
    let located = Locator::default().maps(&context.sources, &operand).shift_remove(ARRAY).transpose()?;
    let why = "has no transform, coordinates of rows and columns or pixel size, so its cells have no known area";
    let located = located.ok_or_else(|| Error::usage(format!("{subject} {why}")))?;
    if !located.grid.has_areas() {
        return Err(Error::usage(format!(
            "the projection of {subject} cannot be computed, so its cells have no known area"
        )));
    }
    let binding = operand.binding.clone().map(|own| Binding { subscript: None, ..own });
    let source = |chunks| Arc::new(CellAreas::new(located.grid.clone(), chunks)) as _;
    let mut areas = plane_operand(context, (operand, &located), source, &subject)?;
    Arc::make_mut(&mut areas.variables[ARRAY]).units = Units::new(located.grid.area_unit().as_deref(), None);
    Ok(Dataset { binding, ..areas })
}

/// The operand with a number for each time in place of the time: `int64`, or with NaN for missing ones `float64`.
fn of_times(context: &mut Context, mut operand: Dataset, of: impl Fn(Instant, Calendar) -> i64) -> Result<Dataset> {
    let array = operand.variables[ARRAY].clone();
    let Some(CoordinateLabels::Times(calendar, times)) = CoordinateLabels::read(&context.sources, &array)? else {
        return Err(Error::usage(format!("{} holds no times in units and a calendar that are known", array.subject)));
    };
    let times = match Bounds::read(&context.sources, &operand, ARRAY)? {
        Some(bounds) => bounds.middles(&array, &times),
        None => times,
    };
    let dtype = if times.iter().any(|time| time.is_none()) { DType::Float64 } else { DType::Int64 };
    let parts =
        times.iter().map(|time| time.map_or(Number::Float(f64::NAN), |time| Number::Int(of(time, calendar).into())));
    let mut parts = values::of_numbers(context, &operand.location, &array, array.dims.clone(), dtype, parts)?;
    conventions::edit(&mut parts, Attributes::clear);
    operand.variables[ARRAY] = Arc::new(parts);
    Ok(operand)
}
