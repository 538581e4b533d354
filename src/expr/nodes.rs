//! Arithmetic on nodes that already share their axes, for the formulas of flags.
//!
//! Builds a node with the types of the expression language. Integers never wrap here, even under `--numpy`.

use zarr_convert_kernels::dtype::{DType, Kind, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare};

use super::builder::{Builder, Term};
use super::functions::{Function, call};
use super::graph::{Graph, NodeId};
use super::operators;
use super::reductions::{self, ReductionRequest, Statistic, first_reduced_axis, reduce};
use super::shape::{Dim, Value};
use super::view::{AxisId, AxisMap, Index};

fn build(graph: &mut Graph, term: impl FnOnce(&mut Builder) -> Result<Term>) -> Result<NodeId> {
    let builder = &mut Builder::new(graph);
    let term = term(builder)?;
    builder.strong(term)
}

pub(crate) fn binary(graph: &mut Graph, op: Binary, left: NodeId, right: NodeId) -> Result<NodeId> {
    build(graph, |builder| operators::binary(builder, op, Term::Node(left), Term::Node(right)))
}

pub(crate) fn compare(graph: &mut Graph, op: Compare, left: NodeId, right: NodeId) -> Result<NodeId> {
    build(graph, |builder| operators::compare(builder, op, Term::Node(left), Term::Node(right)))
}

pub(crate) fn is_nan(graph: &mut Graph, node: NodeId) -> Result<NodeId> {
    compare(graph, Compare::NotEqual, node, node)
}

/// The least and the greatest value that an integer node can have.
pub(crate) fn interval(graph: &Graph, node: NodeId) -> Option<(i128, i128)> {
    graph.interval(node)
}

/// A node that has these values along one axis.
pub(crate) fn table(
    graph: &mut Graph,
    axis: AxisId,
    dtype: DType,
    values: impl Iterator<Item = Number>,
) -> Result<NodeId> {
    super::derived::table(graph, axis, dtype, values)
}

pub(crate) fn not(graph: &mut Graph, flags: NodeId) -> Result<NodeId> {
    build(graph, |builder| operators::prefix(builder, "~", Term::Node(flags)))
}

/// Replaces each infinity by NaN.
pub(crate) fn finite(graph: &mut Graph, node: NodeId) -> Result<NodeId> {
    build(graph, |builder| {
        let x = Term::Node(node);
        if builder.dtype(x).kind() != Kind::Float {
            return Ok(x);
        }
        let is_infinite = call(builder, Function::IsInf, x, &[])?;
        operators::select(builder, is_infinite, Term::float(f64::NAN), x)
    })
}

/// A statistic of the finite values as `float64`, at each position of `kept_axis`. NaN where there is none.
fn finite_statistic(
    graph: &mut Graph,
    (node, shape): (NodeId, &[u64]),
    kept_axis: Option<usize>,
    (statistic, fraction): (Statistic, f64),
) -> Result<NodeId> {
    let value = Value::new(finite(graph, node)?, shape.iter().map(|&len| Dim::new(len, None)).collect());
    let reduced = (0..shape.len()).map(|axis| Some(axis) != kept_axis).collect();
    build(graph, |builder| {
        let result =
            reduce(builder, value, &ReductionRequest { fraction, ..ReductionRequest::new(statistic, true, reduced) })?;
        call(builder, Function::Cast(DType::Float64), result.term, &[])
    })
}

/// The least and the greatest finite value.
pub(crate) fn finite_range(
    graph: &mut Graph,
    node: NodeId,
    shape: &[u64],
    kept_axis: Option<usize>,
) -> Result<[NodeId; 2]> {
    let mut extreme = |statistic| finite_statistic(graph, (node, shape), kept_axis, (statistic, 0.0));
    Ok([extreme(Statistic::Min)?, extreme(Statistic::Max)?])
}

pub(crate) fn finite_quantiles(
    graph: &mut Graph,
    node: NodeId,
    shape: &[u64],
    kept_axis: Option<usize>,
    fractions: &[f64],
) -> Result<Vec<NodeId>> {
    fractions
        .iter()
        .map(|&fraction| finite_statistic(graph, (node, shape), kept_axis, (Statistic::Quantile, fraction)))
        .collect()
}

pub(crate) fn select(graph: &mut Graph, flags: NodeId, yes: NodeId, no: NodeId) -> Result<NodeId> {
    build(graph, |builder| operators::select(builder, Term::Node(flags), Term::Node(yes), Term::Node(no)))
}

pub(crate) fn abs(graph: &mut Graph, node: NodeId) -> Result<NodeId> {
    build(graph, |builder| call(builder, Function::Abs, Term::Node(node), &[]))
}

/// Prepares `node` to be folded over all its dimensions but `kept_axis`. Also returns the axes to fold over.
pub(crate) fn for_fold(
    graph: &mut Graph,
    node: NodeId,
    shape: &[u64],
    kept_axis: Option<usize>,
) -> Result<(NodeId, Vec<(AxisId, u64)>)> {
    let first = first_reduced_axis(graph, node);
    let axes = Vec::from_iter(
        shape.iter().enumerate().map(|(n, &len)| (if Some(n) == kept_axis { 0 } else { first + n as AxisId }, len)),
    );
    let change = Vec::from_iter(axes.iter().rev().map(|&(axis, len)| Index::along(axis, AxisMap::IDENTITY, len)));
    Ok((graph.substitute(node, &change)?, axes.into_iter().filter(|&(axis, _)| axis != 0).collect()))
}

/// At each position of `kept_axis`: the count of NaNs and, of the other values, the least, the greatest, the sum and the
/// sum of squared deviations from the mean.
pub(crate) fn summary(graph: &mut Graph, node: NodeId, shape: &[u64], kept_axis: Option<usize>) -> Result<Vec<NodeId>> {
    let (node, over) = for_fold(graph, node, shape, kept_axis)?;
    let builder = &mut Builder::new(graph);
    reductions::summary(builder, Term::Node(node), &reductions::Over::Axes(&over))?
        .into_iter()
        .map(|term| builder.strong(term))
        .collect()
}
