//! Where the least or greatest value is. A value and its position become the parts of a complex number, and the least
//! of those is the first of the least values.

use zarr_convert_kernels::dtype::DType::{Float64, Int64};
use zarr_convert_kernels::dtype::{Kind, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare, Event, Fault, Op};

use super::builder::Term;
use super::compile::Compiler;
use super::derived;
use super::frame::{FrameAxis, Membership};
use super::functions::{Function, call, parts};
use super::grouping::look_up;
use super::lineage::Lineage;
use super::operators::{compare, infix, prefix, select, undefined};
use super::reductions::{ReductionRequest, Statistic, or_missing, reduce};
use super::shape::{Dim, Value};
use super::view::axis_of;

/// A 64-bit integer has this many bits too many for a `float64`. They go with the position.
const LOW_BITS: i128 = 11;
const MOST_POSITIONS: u64 = 1 << 41;

/// The extreme's position in its group or window, or in the reduced axes in C order. `before` is a window's reach.
pub(super) fn position(
    compiler: &mut Compiler,
    value: Value,
    request: &ReductionRequest,
    greatest: bool,
    before: Option<u64>,
) -> Result<Value> {
    let windows = Vec::from_iter((0..value.dims.len()).filter(|&axis| frame_axis(&value, request, axis).is_window()));
    let mut result = first_extreme(compiler, value, request, greatest, true)?;
    let builder = &mut compiler.builder;
    if let Some(before) = before {
        let [axis] = windows[..] else { return Err(Error::usage("a position in a window needs one axis; give axis=")) };
        let own = derived::positions(builder.graph, axis_of(axis, result.dims.len()), result.dims[axis].len);
        let start = infix(builder, "-", Term::Node(own), Term::int(before.into()))?;
        result.term = infix(builder, "-", result.term, start)?;
    }
    if request.groups.is_none() || !result.lineage.is_masked {
        let is_nowhere = call(builder, Function::IsNan, result.term, &[])?;
        let (flags, id) = (builder.strong(is_nowhere)?, builder.node(result.term, Int64)?);
        result.term = Term::Node(builder.graph.note(Event::Fault(Fault::NoValue), flags, id));
        result.lineage.is_masked = false;
    }
    Ok(result)
}

/// The coordinate's value at the extreme, or NaN where all values are missing.
pub(super) fn label(
    compiler: &mut Compiler,
    value: Value,
    request: &ReductionRequest,
    greatest: bool,
) -> Result<Value> {
    let mut reduced = value.dims.iter().zip(&request.reduced).filter(|(_, reduced)| **reduced);
    let (Some((dim, _)), None) = (reduced.next(), reduced.next()) else {
        return Err(Error::usage("idxmin and idxmax give a label along one axis; name it with axis="));
    };
    let why = "this axis has no coordinate of numbers or times; argmin and argmax give the position";
    let (labels, len) = (compiler.scope.coordinate_values(dim)?.ok_or_else(|| Error::usage(why))?, dim.len);
    let mut found = first_extreme(compiler, value, request, greatest, false)?;
    let builder = &mut compiler.builder;
    let is_nowhere = call(builder, Function::IsNan, found.term, &[])?;
    let position = select(builder, is_nowhere, Term::int(-1), found.term)?;
    found.term = Term::Node(builder.node(position, Int64)?);
    let dtype = if found.lineage.is_masked {
        labels.dtype.promote(zarr_convert_kernels::dtype::DType::Float32)
    } else {
        labels.dtype
    };
    let table = derived::table(builder.graph, 0, dtype, labels.values)?;
    let lineage = Lineage { label_units: labels.units, ..found.lineage.clone() };
    look_up(compiler, Value { lineage, ..Value::new(table, vec![Dim::new(len, None)]) }, 0, found, None)
}

fn frame_axis(value: &Value, request: &ReductionRequest, axis: usize) -> FrameAxis {
    let whole = || FrameAxis {
        len: value.dims[axis].len,
        membership: if request.reduced[axis] { Membership::All } else { Membership::Kept },
    };
    request.groups.as_ref().map_or_else(whole, |groups| groups.frame.axes[axis].clone())
}

/// Each element's position as a `float64`, and a bound on those positions.
fn positions(
    compiler: &mut Compiler,
    value: &Value,
    request: &ReductionRequest,
    within_groups: bool,
) -> Result<(Term, u64)> {
    let (builder, mut flat, mut count) = (&mut compiler.builder, Term::int(0), 1u64);
    for place in (0..value.dims.len()).rev().filter(|&place| request.reduced[place]) {
        let (FrameAxis { len, membership }, axis) =
            (frame_axis(value, request, place), axis_of(place, value.dims.len()));
        let own = Term::Node(derived::positions(builder.graph, axis, len));
        let (own, extent) = match membership {
            Membership::Blocks(block) if within_groups => (infix(builder, "%", own, Term::int(block.into()))?, block),
            Membership::Listed(table) if within_groups => {
                let mut counts = vec![0u32; table.count()];
                let ranks = table.groups.iter().map(|group| {
                    let count = group.map(|group| &mut counts[group as usize]);
                    Number::Int(count.map_or(0, |count| std::mem::replace(count, *count + 1)).into())
                });
                (Term::Node(derived::table(builder.graph, axis, Int64, ranks)?), len)
            }
            _ => (own, len),
        };
        let own = Term::Node(builder.node(own, Float64)?);
        let step = if count == 1 { own } else { infix(builder, "*", own, Term::float(count as f64))? };
        flat = if let Term::Weak(_) = flat { step } else { infix(builder, "+", flat, step)? };
        count = count.saturating_mul(extent);
    }
    if count > MOST_POSITIONS {
        return Err(Error::usage("a position can be found among at most 2^41 elements"));
    }
    Ok((Term::Node(builder.node(flat, Float64)?), count.max(1)))
}

/// The first extreme's position as a `float64`, or NaN where there is no value. `is_masked` in the result's lineage
/// says whether NaN can occur.
fn first_extreme(
    compiler: &mut Compiler,
    mut value: Value,
    request: &ReductionRequest,
    greatest: bool,
    within_groups: bool,
) -> Result<Value> {
    let (mut place, count) = positions(compiler, &value, request, within_groups)?;
    let (x, count) = (Term::Node(compiler.node_with_nan(&mut value)?), Term::float(count as f64));
    let builder = &mut compiler.builder;
    let (dtype, mut key) = (builder.dtype(x), x);
    if dtype.kind() == Kind::Complex {
        return Err(undefined("the position of an extreme", dtype));
    }
    let is_split = dtype.kind() == Kind::Integer && dtype.bits() == 64;
    if is_split {
        let ordered = if greatest { prefix(builder, "~", x)? } else { x };
        let low = infix(builder, "&", ordered, Term::int((1 << LOW_BITS) - 1))?;
        let low = infix(builder, "*", low, count)?;
        (key, place) = (infix(builder, ">>", ordered, Term::int(LOW_BITS))?, infix(builder, "+", low, place)?);
    }
    key = Term::Node(builder.node(key, Float64)?);
    if greatest && !is_split {
        key = prefix(builder, "-", key)?;
    }
    let skip_nan = request.skip_nan && dtype.kind() == Kind::Float;
    if dtype.kind() == Kind::Float && !skip_nan {
        // As in NumPy the first NaN wins, even over an infinity.
        let (is_nan, earlier) = (call(builder, Function::IsNan, x, &[])?, infix(builder, "-", place, count)?);
        (key, place) =
            (select(builder, is_nan, Term::float(f64::NEG_INFINITY), key)?, select(builder, is_nan, earlier, place)?);
    }
    let pair = [builder.strong(key)?, builder.strong(place)?];
    let term = Term::Node(builder.graph.apply(Op::Binary(Binary::Complex, Float64), &pair));
    let lineage = Lineage { is_masked: skip_nan, ..Lineage::computed_from([value.lineage.clone()]) };
    let request = ReductionRequest { statistic: Statistic::Min, skip_nan, ..request.clone() };
    let mut result = reduce(builder, Value { term, lineage, missing: None, ..value }, &request)?;
    let [key, place] = parts(builder, result.term)?;
    let (is_found, place) = (compare(builder, Compare::Equal, key, key)?, infix(builder, "%", place, count)?);
    result.term = or_missing(builder, is_found, place)?;

    Ok(Value { lineage: Lineage::computed_from([result.lineage]), ..result })
}
