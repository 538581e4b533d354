//! `ffill`, `bfill` and `fill_gaps`: values in place of missing ones, from their neighbours along one axis.

use zarr_convert_kernels::dtype::{DType, Kind, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Compare;

use super::builder::Term;
use super::call::Call;
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{Locate, Stop, mistake};
use super::lineage::Lineage;
use super::operators::{compare, select};
use super::parse::{Syntax, SyntaxTree};
use super::ruler::{Ruler, Scale, number_in, seconds};
use super::shape::Value;
use crate::time::durations::Duration;
use crate::windowed::{AlongLines, LineOperation};

/// `float64` holds every integer up to this.
const EXACT_INTEGERS: i128 = 1 << 53;

pub(super) fn with_nearest(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let value = compiler.lower(call.required("a")?)?;
    let axis = compiler.one_axis(&value.dims, call)?;
    let limit = match call.get("limit") {
        Some(tree) => u64::try_from(compiler.whole_number(tree)?)
            .ok()
            .filter(|&limit| limit > 0)
            .ok_or_else(|| mistake(&tree.span, "limit is a number of elements, 1 or more"))?,
        None => u64::MAX,
    };
    let (dtype, range) = (compiler.builder.dtype(value.term), compiler.builder.interval(value.term));
    if dtype.kind() <= Kind::Integer && value.missing.is_none() {
        return Ok(value);
    }
    if range.is_some_and(|(least, greatest)| greatest.max(-least) > EXACT_INTEGERS) {
        let why = format!("{} would round integers past 2^53; cast them first, as with i32(a) or f64(a)", call.name);
        return Err(mistake(call.span, why));
    }
    let operation = LineOperation::FillNearest { is_forward: call.name == "ffill", limit };
    let filled = along_lines(compiler, call, (value, axis), operation).locate(call.span)?;
    range.map_or(Ok(filled.clone()), |range| as_integers(compiler, filled, dtype, range)).locate(call.span)
}

/// Floats as the integers within `range` that they were made of.
fn as_integers(compiler: &mut Compiler, floats: Value, dtype: DType, range: (i128, i128)) -> Result<Value> {
    let builder = &mut compiler.builder;
    let is_missing = compare(builder, Compare::NotEqual, floats.term, floats.term)?;
    let present = select(builder, is_missing, Term::Weak(Number::Int(range.0)), floats.term)?;
    let integers = builder.node(present, dtype)?;
    Ok(Value {
        term: Term::Node(builder.graph.bound(integers, range)),
        missing: Some(builder.strong(is_missing)?),
        ..floats
    })
}

pub(super) fn with_lines(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let value = compiler.lower(call.required("a")?)?;
    let axis = compiler.one_axis(&value.dims, call)?;
    let ruler = Ruler::of(compiler, &value.dims[axis]).and_then(Ruler::monotonic).locate(call.span)?;
    let widest = call.get("max_gap").map_or(Ok(f64::INFINITY), |tree| widest_gap(compiler, tree, &ruler))?;
    let value = Value { lineage: Lineage { is_blended: true, ..value.lineage }, ..value };
    let operation = LineOperation::FillLinear { positions: ruler.positions, widest };
    along_lines(compiler, call, (value, axis), operation).locate(call.span)
}

/// `max_gap` as a distance along the ruler.
fn widest_gap(compiler: &mut Compiler, tree: &SyntaxTree, ruler: &Ruler) -> Result<f64, Stop> {
    let of_times = || Error::usage("along times, max_gap is a duration in days or less, as in max_gap=\"5 days\"");
    let widest = match (&tree.syntax, &ruler.scale) {
        (Syntax::Text(text), Scale::Times { .. }) => Duration::parse(text).and_then(|duration| match duration {
            Duration::Nanoseconds(len) => Ok(seconds(len)),
            Duration::Months(_) => Err(of_times()),
        }),
        (_, Scale::Times { .. }) => Err(of_times()),
        (Syntax::Text(text), _) => number_in(text, ruler.unit()),
        _ => Ok(compiler.real_number(tree)?),
    };
    let widest = widest.locate(&tree.span)?;
    if widest > 0.0 { Ok(widest) } else { Err(mistake(&tree.span, "max_gap is greater than 0")) }
}

fn along_lines(
    compiler: &mut Compiler,
    call: &Call,
    (value, axis): (Value, usize),
    operation: LineOperation,
) -> Result<Value> {
    compiler.cross(&value.dims[axis], Reach::Neighbours(call.name.to_owned()));
    let value = compiler.as_floats(value, call.name)?;
    let op = AlongLines::new(value.shape(), axis, operation, compiler.builder.dtype(value.term))?;
    Ok(Value { term: compiler.windowed(op, &[&value])?, ..value })
}
