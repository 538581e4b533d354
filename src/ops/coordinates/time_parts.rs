//! `month(time)` and the like, as operands.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::bounds::Bounds;
use super::labels::CoordinateLabels;
use super::values;
use crate::conventions;
use crate::dataset::{ARRAY, Dataset};
use crate::ops::Context;
use crate::time::dates::TimePart;
use crate::zarr::format::Attributes;

/// The coordinate and the part in a name such as `month(time)`.
pub(crate) fn of_name(name: &str) -> Option<(&str, TimePart)> {
    let (function, of) = name.strip_suffix(')')?.split_once('(')?;
    Some((of, TimePart::from_name(function)?))
}

/// The operand with a part of each time in place of the time: `int64`, or with NaN for missing ones `float64`.
pub(crate) fn replace(context: &mut Context, mut operand: Dataset, part: TimePart) -> Result<Dataset> {
    let array = operand.variables[ARRAY].clone();
    let Some(CoordinateLabels::Times(calendar, times)) = CoordinateLabels::read(&context.sources, &array)? else {
        return Err(Error::usage(format!("{} holds no times in units and a calendar that are known", array.subject)));
    };
    let times = match Bounds::read(&context.sources, &operand, ARRAY)? {
        Some(bounds) => bounds.middles(&array, &times),
        None => times,
    };
    let dtype = if times.iter().any(|time| time.is_none()) { DType::Float64 } else { DType::Int64 };
    let parts = times
        .iter()
        .map(|time| time.map_or(Number::Float(f64::NAN), |time| Number::Int(part.of(time, calendar).into())));
    let mut parts = values::of_numbers(context, &operand.location, &array, array.dims.clone(), dtype, parts)?;
    conventions::edit(&mut parts, Attributes::clear);
    operand.variables[ARRAY] = Arc::new(parts);
    Ok(operand)
}
