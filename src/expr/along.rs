//! Functions that run along one axis and keep it: `cumsum`, `diff` and `shift`.

use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::call::Call;
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{Locate, Stop, mistake};
use super::frame::{GroupTable, Membership, Spans};
use super::grouping::take_or_missing;
use super::operators::infix;
use super::reduction_call::sizes;
use super::reductions::{Groups, ReductionRequest, Statistic, reduce};
use super::shape::{Dim, Value};
use super::subscript::take;
use super::view::Pick;
use super::{missing, periods};
use crate::time::periods::Period;

/// A shift and a sum that restarts keep a table of positions, and a difference of order n reads n + 1 neighbours.
const MOST_LISTED: u64 = 1 << 27;
const MOST_DIFFERENCES: i128 = 16;

pub(super) fn cumulative_sum(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let (value, period) = (compiler.lower(call.required("a")?)?, periods::of_call(call)?);
    let axis = compiler.one_axis(&value.dims, call)?;
    let dim = &value.dims[axis];
    let (window, reach) = match (period, call.get("every")) {
        (_, Some(tree)) if dim.len > MOST_LISTED => {
            return Err(mistake(&tree.span, "a sum restarts along an axis of at most 2^27 elements"));
        }
        (Some((text, period)), _) => {
            periods::time_axis(compiler, &value.dims, Some(&[axis]), text).locate(call.span)?;
            let reach = Reach::Periods { text: text.to_owned(), period, accumulates: true };
            (since_start_of_period(compiler, dim, period).locate(call.span)?, reach)
        }
        (None, Some(tree)) => {
            let block = sizes(compiler, &value.dims, Some(&[axis]), tree)?[axis].unwrap_or(1);
            let spans = Spans::new((0..dim.len).map(|own| own - own % block..own + 1));
            (Membership::Spans(Arc::new(spans)), Reach::Blocks(block))
        }
        (None, None) => (Membership::Window { before: dim.len, after: 0 }, Reach::Neighbours(call.name.to_owned())),
    };
    compiler.cross(dim, reach);
    let places = 0..value.dims.len();
    let memberships = places.clone().map(|place| if place == axis { window.clone() } else { Membership::Kept });
    let request = ReductionRequest {
        groups: Some(Groups::new(&value.dims, memberships, 0)),
        ..ReductionRequest::new(
            Statistic::Sum,
            call.name.starts_with("nan"),
            places.map(|place| place == axis).collect(),
        )
    };
    let sums = reduce(&mut compiler.builder, value, &request).locate(call.span)?;
    Ok(Value { lineage: sums.lineage.in_same_units(), ..sums })
}

/// Each time with the earlier ones of its period.
fn since_start_of_period(compiler: &Compiler, dim: &Dim, period: Period) -> Result<Membership> {
    let grouper = compiler.scope.periods(dim, period)?;
    let table = GroupTable::new(compiler.scope.time_groups(dim, &grouper)?, grouper.len());
    let (_, times) = compiler.scope.times(dim)?;
    if !times.iter().is_sorted() || times.iter().any(|time| time.is_none()) {
        return Err(Error::usage("a sum that restarts with each period needs times that ascend, with none missing"));
    }
    let runs = (0..table.count()).flat_map(|group| table.members(group));
    let windows = runs.flat_map(|run| run.clone().map(move |own| run.start..own + 1));
    Ok(Membership::Spans(Arc::new(Spans::new(windows))))
}

pub(super) fn shift(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let value = compiler.lower(call.required("a")?)?;
    let axis = compiler.one_axis(&value.dims, call)?;
    compiler.cross(&value.dims[axis], Reach::Neighbours(call.name.to_owned()));
    let (n, len) = (compiler.whole_number(call.required("n")?)?, value.dims[axis].len);
    if len > MOST_LISTED {
        return Err(mistake(call.span, "shift takes an axis of at most 2^27 elements"));
    }
    if n == 0 || len == 0 {
        return Ok(value);
    }
    let from = |at: u64| u64::try_from(i128::from(at).saturating_sub(n)).ok().filter(|&from| from < len);
    take_or_missing(compiler, value, axis, (0..len).map(from)).locate(call.span)
}

pub(super) fn differences(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let mut value = compiler.lower(call.required("a")?)?;
    let axis = match (call.get("axis"), value.dims.len().checked_sub(1)) {
        (None, Some(last)) => last,
        _ => compiler.one_axis(&value.dims, call)?,
    };
    compiler.cross(&value.dims[axis], Reach::Neighbours(call.name.to_owned()));
    let n = call.get("n").map_or(Ok(1), |tree| compiler.whole_number(tree))?;
    if !(0..=MOST_DIFFERENCES).contains(&n) {
        return Err(mistake(call.span, format!("n is from 0 to {MOST_DIFFERENCES}")));
    }
    for _ in 0..n {
        value = difference(compiler, value, axis).locate(call.span)?;
    }
    Ok(value)
}

/// Subtracts from each element the one before it. As in xarray, the result has the later one's coordinate.
fn difference(compiler: &mut Compiler, value: Value, axis: usize) -> Result<Value> {
    let mut part = |bounds: [Option<i128>; 3]| {
        let mut picks = Vec::from_iter(value.dims.iter().map(|dim| Pick::all(dim.len)));
        picks[axis] = Pick::slice(bounds, value.dims[axis].len);
        take(compiler.builder.graph, value.clone(), &picks, &[])
    };
    let sides = [part([Some(1), None, None])?, part([None, Some(-1), None])?];
    let builder = &mut compiler.builder;
    let symbol = if builder.dtype(value.term) == DType::Bool { "!=" } else { "-" };
    let (term, missing) =
        (infix(builder, symbol, sides[0].term, sides[1].term)?, missing::after_infix(builder, symbol, &sides)?);
    let [later, _] = sides;
    Ok(Value { term, missing, dims: later.dims, lineage: later.lineage.of_differences() })
}
