//! Reductions of integers and bools that can be missing. They treat a missing element as they treat NaN, and stay
//! integers where they can, so that counts are exact.

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;

use super::builder::{Builder, Term};
use super::frame::FrameAxis;
use super::graph::NodeId;
use super::missing;
use super::operators::{prefix, select, truth};
use super::reductions::Statistic::*;
use super::reductions::{self, ReductionRequest};
use super::shape::Value;

/// Reduces `value`, which is missing where `missing` is true.
pub(super) fn reduce(
    builder: &mut Builder,
    mut value: Value,
    missing: NodeId,
    request: &ReductionRequest,
) -> Result<Value> {
    let groups = request.groups.as_ref();
    let counts_members =
        groups.is_some_and(|groups| groups.min_count > 0 && groups.frame.axes.iter().any(FrameAxis::is_window));
    let is_test = matches!(request.statistic, Any | All | CountNonzero);
    if is_test {
        value.term = truth(builder, value.term)?;
    }
    let (least, greatest) = builder.interval(value.term).unwrap_or((0, 0));
    // The value that changes no result.
    let neutral = match request.statistic {
        _ if request.skip_nan && counts_members => None,
        Sum | Any | CountNonzero => Some(0),
        Product | All => Some(1),
        Min => Some(greatest),
        Max => Some(least),
        _ => None,
    };
    let Some(neutral) = neutral else {
        missing::as_nan(builder, &mut value, DType::Float64)?;
        return reductions::reduce(builder, value, request);
    };
    let neutral = Term::Node(builder.graph.number(builder.dtype(value.term), Number::Int(neutral))?);
    let reduced = |builder: &mut Builder, term, statistic| {
        let request = ReductionRequest { statistic, ..request.clone() };
        reductions::reduce(builder, Value { term, missing: None, ..value.clone() }, &request)
    };
    let present = select(builder, Term::Node(missing), neutral, value.term)?;
    let mut result = reduced(builder, present, request.statistic)?;
    if let (Sum | CountNonzero, Term::Node(total)) = (request.statistic, result.term) {
        // The range of a total shows which value is free to be its marker.
        let lengths = value.dims.iter().zip(&request.reduced).filter(|(_, reduced)| **reduced).map(|(dim, _)| dim.len);
        let members = groups.map_or_else(|| crate::region::product(lengths), |groups| groups.frame.longest_hull());
        let [least, greatest] = [least.min(0), greatest.max(0)].map(|end| end.saturating_mul(members.into()));
        builder.graph.bound(total, (least, greatest));
    }
    let spoiling = match request.statistic {
        Min | Max if request.skip_nan => All,
        _ if request.skip_nan || request.statistic == CountNonzero => return Ok(result),
        _ => Any,
    };
    let is_spoilt = reduced(builder, Term::Node(missing), spoiling)?.term;
    let is_spoilt = truth(builder, is_spoilt)?;
    result.missing = Some(builder.strong(is_spoilt)?);
    if is_test {
        // As with `|` and `&`, one true element settles `any`, and one false element settles `all`.
        let answer = truth(builder, result.term)?;
        let settles = if request.statistic == Any { answer } else { prefix(builder, "~", answer)? };
        let settles = builder.strong(settles)?;
        result.missing = missing::except(builder.graph, result.missing, settles);
    }
    missing::settled(builder, result)
}
