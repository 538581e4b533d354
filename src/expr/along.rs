//! Functions that run along one axis and keep it: `cumsum`, `diff` and `shift`.

use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

use super::compile::{Compiler, bind};
use super::crossing::Reach;
use super::diagnostic::{self, Locate, Stop, mistake};
use super::frame::{Frame, Membership};
use super::grouping::take_or_missing;
use super::missing;
use super::operators::infix;
use super::parse::Argument;
use super::reductions::{Groups, ReductionRequest, Statistic, reduce};
use super::shape::Value;
use super::subscript::take;
use super::view::Pick;

pub(super) const FUNCTIONS: [&str; 4] = ["cumsum", "nancumsum", "diff", "shift"];
/// A shift keeps a table of positions, and a difference of order n reads n + 1 neighbours.
const MOST_SHIFTED: u64 = 1 << 27;
const MOST_DIFFERENCES: i128 = 16;

pub(super) fn call(
    compiler: &mut Compiler,
    name: &str,
    arguments: &[Argument],
    span: &diagnostic::TextSpan,
) -> Result<Value, Stop> {
    let parameters: &[&str] = if name.ends_with("cumsum") { &["a", "axis"] } else { &["a", "n", "axis"] };
    let trees = bind(name, parameters, 1 + usize::from(name == "shift"), arguments, span)?;
    let mut value = compiler.lower(trees[0].unwrap_or(&arguments[0].value))?;
    let axis = match (trees[parameters.len() - 1], value.dims.len()) {
        (Some(tree), _) => compiler.axis(&value.dims, tree)?,
        (None, rank) if rank == 1 || (rank > 1 && name == "diff") => rank - 1,
        _ => return Err(mistake(span, format!("{name} runs along one axis; name it with axis="))),
    };
    compiler.cross(&value.dims[axis], Reach::Neighbours(name.to_owned()));
    if parameters.len() == 2 {
        return cumulative_sum(compiler, value, axis, name.starts_with("nan")).locate(span);
    }
    let (n, len) = (trees[1].map_or(Ok(1), |tree| compiler.whole_number(tree))?, value.dims[axis].len);
    match name {
        "diff" if (0..=MOST_DIFFERENCES).contains(&n) => {
            for _ in 0..n {
                value = difference(compiler, value, axis).locate(span)?;
            }
            Ok(value)
        }
        "diff" => Err(mistake(span, format!("n is from 0 to {MOST_DIFFERENCES}"))),
        _ if len > MOST_SHIFTED => Err(mistake(span, "shift takes an axis of at most 2^27 elements")),
        _ if n == 0 || len == 0 => Ok(value),
        _ => {
            let from = |at: u64| u64::try_from(i128::from(at).saturating_sub(n)).ok().filter(|&from| from < len);
            take_or_missing(compiler, value, axis, (0..len).map(from)).locate(span)
        }
    }
}

fn cumulative_sum(compiler: &mut Compiler, value: Value, axis: usize, skip_nan: bool) -> Result<Value> {
    let (rank, window) = (value.dims.len(), Membership::Window { before: value.dims[axis].len, after: 0 });
    let memberships = (0..rank).map(|place| if place == axis { window.clone() } else { Membership::Kept });
    let groups = Groups {
        frame: Arc::new(Frame::new(value.shape(), memberships)),
        labels: None,
        dims: vec![None; rank],
        min_count: 0,
    };
    let request = ReductionRequest {
        groups: Some(groups),
        ..ReductionRequest::new(Statistic::Sum, skip_nan, (0..rank).map(|place| place == axis).collect())
    };
    let sums = reduce(&mut compiler.builder, value, &request)?;
    Ok(Value { lineage: sums.lineage.in_same_units(), ..sums })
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
    Ok(Value { term, missing, dims: later.dims, lineage: later.lineage.in_same_units() })
}
