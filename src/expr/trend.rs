//! `trend`: the slope of the least-squares line, from sums that one pass makes.

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare};

use super::builder::{Builder, Term};
use super::compile::Compiler;
use super::derived;
use super::operators::{binary, compare, select};
use super::reductions::{ReductionRequest, Statistic, or_missing, reduce};
use super::ruler::{Ruler, SECONDS_IN_DAY, Scale};
use super::shape::Value;
use super::view::axis_of;
use crate::time::calendar::Calendar;

/// The days in a year, and its name for UDUNITS.
fn year_of(calendar: Calendar) -> (f64, &'static str) {
    match calendar {
        Calendar::Days360 => (360.0, "360 day"),
        Calendar::NoLeap => (365.0, "365 day"),
        Calendar::AllLeap => (366.0, "366 day"),
        _ => (365.25, "year"),
    }
}

/// The positions less the middle of their group, so that the sums of their squares lose no digits.
fn centred(positions: &[f64], value: &Value, request: &ReductionRequest, axis: usize) -> Vec<f64> {
    let (groups, mut centred) = (request.groups_of(&value.dims), vec![0.0; positions.len()]);
    let along = &groups.frame.axes[axis];
    for group in 0..along.results() {
        let members = || along.members(group).flatten().map(|member| member as usize);
        let middle = members().map(|member| positions[member]).sum::<f64>() / along.size(group) as f64;
        members().for_each(|member| centred[member] = positions[member] - middle);
    }
    centred
}

pub(super) fn slope(compiler: &mut Compiler, value: Value, request: &ReductionRequest) -> Result<Value> {
    let [axis] = Vec::from_iter((0..value.dims.len()).filter(|&axis| request.reduced[axis]))[..] else {
        return Err(Error::usage("a trend runs along one axis; name it with axis="));
    };
    let ruler = Ruler::of(compiler, &value.dims[axis])?;
    let (size, unit) = match ruler.scale {
        Scale::Times { calendar, .. } => (year_of(calendar).0 * SECONDS_IN_DAY, Some(year_of(calendar).1)),
        _ => (1.0, ruler.unit()),
    };
    let positions = centred(&ruler.positions, &value, request, axis).into_iter().map(|own| Number::Float(own / size));
    let value = compiler.as_floats(value, "trend")?;
    let builder = &mut compiler.builder;
    let x = Term::Node(derived::table(builder.graph, axis_of(axis, value.dims.len()), DType::Float64, positions)?);
    let (dtype, y) = (builder.dtype(value.term), Term::Node(builder.node(value.term, DType::Float64)?));
    let is_present = compare(builder, Compare::Equal, y, y)?;
    let x = select(builder, is_present, x, Term::float(f64::NAN))?;
    let of = |builder: &mut Builder, statistic, term| {
        reduce(
            builder,
            Value { term, ..value.clone() },
            &ReductionRequest { statistic, skip_nan: true, ..request.clone() },
        )
    };
    let product = binary(builder, Binary::Multiply, x, y)?;
    let (joint, variance) = (of(builder, Statistic::Mean, product)?, of(builder, Statistic::Variance, x)?.term);
    let means = [of(builder, Statistic::Mean, x)?.term, of(builder, Statistic::Mean, y)?.term];
    let apart = binary(builder, Binary::Multiply, means[0], means[1])?;
    let covariance = binary(builder, Binary::Subtract, joint.term, apart)?;
    let slope = binary(builder, Binary::Divide, covariance, variance)?;
    let has_two = compare(builder, Compare::Less, Term::int(0), variance)?;
    let slope = or_missing(builder, has_two, slope)?;
    let mut lineage = value.lineage.of_slopes(unit);
    lineage.is_masked |= joint.lineage.is_masked;
    Ok(Value { term: Term::Node(builder.node(slope, dtype)?), lineage, ..joint })
}
