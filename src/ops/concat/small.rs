//! Joins the variables that were read while planning, and makes the coordinates that a pattern's fields give.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::label::{Label, NaturalText};
use crate::dataset::{Dimension, Variable};
use crate::expr::AxisMap;
use crate::ops::Context;
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::values;
use crate::region;
use crate::source::InputRun;
use crate::store::Location;
use crate::time::calendar::Calendar;
use crate::time::dates::Instant;
use crate::time::units::TimeUnits;

/// Which input has each element of a joined variable.
pub(super) struct Elements<'a> {
    /// The elements before the joined axis, along it, and after it.
    shape: [u64; 3],
    /// Runs that do not overlap, in order, each with its input's values.
    runs: Vec<(InputRun, &'a Coordinate)>,
}

impl<'a> Elements<'a> {
    /// Lays out `runs`. Fails with the numbers of two inputs if they overlap and differ.
    pub fn new(shape: [u64; 3], runs: impl Iterator<Item = (InputRun, &'a Coordinate)>) -> Result<Self, [usize; 2]> {
        let (mut all, mut elements) = (Vec::from_iter(runs), Self { shape, runs: Vec::new() });
        all.sort_by_key(|(run, _)| run.start);
        for (run, values) in all {
            let overlapping = elements.runs.iter().rev().take_while(|(known, _)| known.end() > run.start);
            for &(known, theirs) in overlapping.filter(|(known, _)| known.input != run.input) {
                if !elements.agree([(known, theirs), (run, values)]) {
                    return Err([known.input, run.input]);
                }
            }
            let start = elements.runs.last().map_or(0, |(last, _)| last.end()).max(run.start);
            if start < run.end() {
                let map = AxisMap { start: run.map.at(start - run.start), ..run.map };
                elements.runs.push((InputRun { start, len: run.end() - start, map, ..run }, values));
            }
        }
        Ok(elements)
    }

    /// The index into an input's values of the first element at a position of its run.
    fn index(&self, (run, values): (InputRun, &Coordinate), outer: u64, position: u64) -> u64 {
        let [before, _, after] = self.shape;
        (outer * (values.column.len() / (before * after).max(1)) + run.map.at(position - run.start)) * after
    }

    /// Whether two runs have the same values where they overlap.
    fn agree(&self, sides: [(InputRun, &Coordinate); 2]) -> bool {
        let ([before, _, after], [(one, values), (other, theirs)]) = (self.shape, sides);
        let (start, end) = (one.start.max(other.start), one.end().min(other.end()));
        let agrees = |line: u64| {
            let maps = sides.map(|side| AxisMap {
                start: self.index(side, line / after, start) + line % after,
                step: side.0.map.step * after as i64,
                repeat: 1,
            });
            values.first_difference(theirs, maps, end - start).is_none()
        };
        start >= end || (0..before * after).all(agrees)
    }

    /// The first position along the joined axis that no input has.
    pub fn first_gap(&self) -> Option<u64> {
        let end = self.runs.iter().fold(0, |end, (run, _)| if run.start == end { run.end() } else { end });
        (end < self.shape[1]).then_some(end)
    }

    pub fn len(&self) -> u64 {
        region::product(self.shape)
    }

    fn inputs(&self) -> impl Iterator<Item = &'a Coordinate> {
        self.runs.iter().map(|(_, values)| *values)
    }

    /// For each element in C order: an input's values, and the index into them.
    pub fn iter(&self) -> impl Iterator<Item = Option<(&'a Coordinate, u64)>> + Clone {
        let [before, len, after] = self.shape;
        (0..before * len).flat_map(move |row| {
            let position = row % len;
            let run = self.runs.get(self.runs.partition_point(|(run, _)| run.end() <= position));
            let run = run.filter(|(run, _)| run.start <= position);
            let first = run.map(|&run| (run.1, self.index(run, row / len, position)));
            (0..after).map(move |inner| first.map(|(values, index)| (values, index + inner)))
        })
    }

    pub fn instants(&self) -> impl Iterator<Item = Option<Instant>> + Clone {
        self.iter().map(|element| element.and_then(|(values, index)| values.time_at(index)))
    }

    /// Whether every element is there, and stored as `template` stores it.
    pub fn is_stored_like(&self, template: &Variable, time: Option<TimeUnits>) -> bool {
        let is_alike = |values: &Coordinate| {
            values.has_encoding(template.cf.as_ref())
                && values.time == time
                && (template.cf.is_some() || values.column.element == template.encoding.element)
        };
        self.first_gap().is_none() && self.inputs().all(is_alike)
    }
}

pub(super) fn stored(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    elements: &Elements,
) -> Variable {
    values::stored_like(
        context,
        origin,
        template,
        dims,
        elements.iter().flatten().map(|(values, index)| values.column.bytes(index)).collect(),
    )
}

/// Joins elements whose encodings differ: as numbers in a type that holds them all, or as text.
pub(super) fn converted(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    dims: Vec<Dimension>,
    elements: &Elements,
) -> Result<Variable> {
    let physical = |values: &Coordinate| values.cf.as_ref().map(|cf| cf.physical_type().unwrap_or(cf.dtype));
    if let Some(dtypes) = elements.inputs().map(physical).collect::<Option<Vec<_>>>() {
        let of_gaps = elements.first_gap().map(|_| DType::Float32);
        let dtype = dtypes.into_iter().chain(of_gaps).reduce(DType::promote).unwrap_or(DType::Float64);
        let number = |element: Option<(&Coordinate, u64)>| {
            element.and_then(|(values, index)| values.number(index).filter(|_| !values.is_missing(index)))
        };
        let is_rounded = |number: &Number| !number.is_nan() && Scalar::exact(dtype, *number).is_none();
        if let Some(number) = elements.iter().filter_map(number).find(is_rounded) {
            let why = format!("{dtype} is the type that would join the inputs' values, and it cannot hold {number}");
            return Err(Error::data(why).at(&template.subject));
        }
        if template.cf.as_ref().is_none_or(|cf| cf.dtype != dtype) {
            context.warn(format!("{} differs between the inputs in type, packing or presence, so its physical values are joined, as {dtype}", template.subject));
        }
        let numbers = elements.iter().map(|element| number(element).unwrap_or(Number::Float(f64::NAN)));
        let mut variable = values::of_numbers(context, origin, template, dims, dtype, numbers)?;
        variable.record_unpacking(elements.inputs().filter_map(|values| values.cf.as_ref()), false);
        return Ok(variable);
    }
    if elements.inputs().any(|values| values.column.len() > 0 && values.column.text(0).is_none()) {
        return Err(Error::data("the inputs hold it in types that cannot be joined").at(&template.subject));
    }
    let texts =
        elements.iter().map(|element| element.map_or(Vec::new(), |(values, index)| values.column.content(index)));
    values::of_text(context, origin, template, dims, texts.collect())
}

/// The coordinate of a dimension whose labels come from the inputs' names.
pub(super) fn of_labels(
    context: &mut Context,
    origin: &Location,
    template: &Variable,
    name: &str,
    labels: &[Label],
) -> Result<Arc<Variable>> {
    let (template, dims) =
        (values::blank(template, name), vec![Dimension::new(Some(name.to_owned()), labels.len() as u64)]);
    let instants = Vec::from_iter(labels.iter().filter_map(Label::as_instant));
    let numbers = labels.iter().filter_map(Label::as_number);
    let dtype = if numbers.clone().all(|number| number.whole().is_some()) { DType::Int64 } else { DType::Float64 };
    let texts = labels.iter().filter_map(|label| match label {
        Label::Text(NaturalText(text)) => Some(text),
        _ => None,
    });
    Ok(Arc::new(match labels[0] {
        Label::Time(_) => {
            // Seconds leave room for any date that a later --append brings.
            let seconds = [instants.clone(), vec![crate::time::dates::SECOND]].concat();
            let encoding = TimeEncoding::holding(&seconds, None, Calendar::ProlepticGregorian);
            encoding.variable(context, origin, &template, dims, &Vec::from_iter(instants.into_iter().map(Some)))?
        }
        Label::Number(..) => values::of_numbers(context, origin, &template, dims, dtype, numbers)?,
        _ => values::of_text(context, origin, &template, dims, texts.collect())?,
    }))
}
