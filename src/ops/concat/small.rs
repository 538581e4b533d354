//! Joins the variables that were read while planning, and makes the coordinates that a pattern's fields give.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::label::Label;
use crate::dataset::{Dimension, Variable};
use crate::ops::Context;
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::values;
use crate::region;
use crate::source::InputRun;
use crate::store::Location;
use crate::time::calendar::Calendar;

/// For each element of the joined variable in C order: an input's values, and the index into them.
pub(super) type Elements<'a> = Vec<Option<(&'a Coordinate, u64)>>;

/// Lays out the elements of `runs`, which come with their inputs' values. Fails with the numbers of two inputs if they
/// overlap and differ.
pub(super) fn elements<'a>(
    shape: &[u64],
    axis: usize,
    runs: impl Iterator<Item = (InputRun, &'a Coordinate)>,
) -> Result<Elements<'a>, [usize; 2]> {
    let (before, after) =
        (region::product(shape[..axis].iter().copied()), region::product(shape[axis + 1..].iter().copied()));
    let mut elements = vec![None; region::product(shape.iter().copied()) as usize];
    for (run, values) in runs {
        let own_len = values.column.len() / (before * after).max(1);
        for index in region::positions(&region::whole(&[before, run.len, after])) {
            let own = (index[0] * own_len + run.map.at(index[1])) * after + index[2];
            let place = &mut elements[((index[0] * shape[axis] + run.start + index[1]) * after + index[2]) as usize];
            let (input, known, there) = *place.get_or_insert((run.input, values, own));
            let maps = [there, own].map(|start| crate::expr::AxisMap { start, step: 1, repeat: 1 });
            if input != run.input && known.first_difference(values, maps, 1).is_some() {
                return Err([input, run.input]);
            }
        }
    }
    Ok(elements.into_iter().map(|element| element.map(|(_, values, index)| (values, index))).collect())
}

/// Whether every element is there, and stored as `template` stores it.
pub(super) fn is_stored_like(
    elements: &Elements,
    template: &Variable,
    time: Option<crate::time::units::TimeUnits>,
) -> bool {
    let is_alike = |values: &Coordinate| {
        values.has_encoding(template.cf.as_ref())
            && values.time == time
            && (template.cf.is_some() || values.column.element == template.encoding.element)
    };
    elements.iter().all(|element| element.is_some_and(|(values, _)| is_alike(values)))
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
        elements.iter().flatten().map(|(values, index)| values.column.bytes(*index).to_vec()).collect(),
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
    let physical =
        |(values, _): &(&Coordinate, u64)| values.cf.as_ref().map(|cf| cf.physical_type().unwrap_or(cf.dtype));
    if let Some(dtypes) = elements.iter().flatten().map(physical).collect::<Option<Vec<_>>>() {
        let of_gaps = elements.iter().any(Option::is_none).then_some(DType::Float32);
        let dtype = dtypes.into_iter().chain(of_gaps).reduce(DType::promote).unwrap_or(DType::Float64);
        let number = |element: &Option<(&Coordinate, u64)>| {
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
        return values::of_numbers(
            context,
            origin,
            template,
            dims,
            dtype,
            elements.iter().map(|element| number(element).unwrap_or(Number::Float(f64::NAN))),
        );
    }
    let text = |element: &Option<(&Coordinate, u64)>| {
        element.map_or(Some(Vec::new()), |(values, index)| values.column.text(index).map(String::into_bytes))
    };
    let texts = elements.iter().map(text).collect::<Option<_>>();
    values::of_text(
        context,
        origin,
        template,
        dims,
        texts.ok_or_else(|| Error::data("the inputs hold it in types that cannot be joined").at(&template.subject))?,
    )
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
    let instants = Vec::from_iter(
        labels.iter().filter_map(|label| if let Label::Time(instant) = label { Some(*instant) } else { None }),
    );
    let numbers = Vec::from_iter(
        labels
            .iter()
            .filter_map(|label| if let Label::Number(_, whole) = label { whole.map(Number::Int) } else { None }),
    );
    let texts = labels
        .iter()
        .filter_map(|label| if let Label::Text(_, text) = label { Some(text.clone().into_bytes()) } else { None });
    Ok(Arc::new(match labels[0] {
        Label::Time(_) => {
            // Seconds leave room for any date that a later --append brings.
            let seconds = [instants.clone(), vec![crate::time::dates::SECOND]].concat();
            let encoding = TimeEncoding::holding(&seconds, None, Calendar::ProlepticGregorian);
            encoding.variable(context, origin, &template, dims, &Vec::from_iter(instants.into_iter().map(Some)))?
        }
        Label::Number(..) => values::of_numbers(context, origin, &template, dims, DType::Int64, numbers)?,
        _ => values::of_text(context, origin, &template, dims, texts.collect())?,
    }))
}
