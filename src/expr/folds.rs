//! Finds where a graph with reductions must be cut into passes.

use std::collections::{BTreeSet, HashMap};

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::Op;

use super::derived::AggregateKey;
use super::graph::{Graph, Node, NodeId};
use super::view::{AxisId, Index};

/// The axes of a pass that reduces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReduceAxes {
    /// The axes that the pass's result varies along.
    pub free: BTreeSet<AxisId>,
    pub over: Vec<(AxisId, u64)>,
}

#[derive(Clone, PartialEq)]
enum Dependency<K> {
    Constant,
    /// Made only of results of one pass, so that this pass can finish it.
    Reduced(K),
    Mixed,
}

pub(crate) fn reduce_axes(graph: &Graph, arg: NodeId, over: &[(AxisId, u64)]) -> ReduceAxes {
    let (mut free, mut bound) = (BTreeSet::new(), over.to_vec());
    for id in graph.reachable(&[arg], true) {
        match graph.node(id) {
            Node::Load { view, .. } => {
                free.extend(
                    view.iter().filter_map(|index| if let Index::Along(axis, _) = index { Some(*axis) } else { None }),
                );
            }
            Node::Fold { over, .. } => bound.extend(over),
            Node::Apply { .. } => {}
        }
    }
    free.retain(|axis| bound.iter().all(|(other, _)| other != axis));
    ReduceAxes { free, over: over.to_vec() }
}

/// The largest parts of `roots` that one reducing pass each can compute, grouped by that pass.
pub(crate) fn reduced_parts(graph: &Graph, roots: &[NodeId]) -> Vec<(ReduceAxes, Vec<NodeId>)> {
    let pass_of = |id| match graph.node(id) {
        Node::Fold { arg, over, .. } => Some(reduce_axes(graph, *arg, over)),
        _ => None,
    };
    largest_parts(graph, roots, pass_of, |_, _| true)
}

/// The largest parts of `roots` that one aggregating pass each can compute, grouped by that pass. A pass computes all
/// its results, so a part ends before any step that could fail on, or count, a result that `domain` leaves out.
pub(crate) fn aggregated_parts(
    graph: &Graph,
    roots: &[NodeId],
    domain: &[(AxisId, u64)],
) -> Vec<(AggregateKey, Vec<NodeId>)> {
    let takes_all = |(index, len): (&Index, u64)| match *index {
        Index::At(_) => len == 1,
        Index::Along(axis, map) => domain.iter().any(|&(own, count)| own == axis && map.covers(count, len)),
    };
    let may_run = |key: &AggregateKey, op: Op| {
        let counts = matches!(op, Op::Cast { to, .. } if to != DType::Float64);
        !(op.can_fail() || counts) || key.view.iter().zip(key.frame.result_shape()).all(takes_all)
    };
    if graph.has_derived() {
        largest_parts(graph, roots, |id| AggregateKey::of(graph, id), may_run)
    } else {
        Vec::new()
    }
}

/// Finds the largest parts of `roots` that one pass each can compute. `pass_of` tells which pass computes a load or a
/// fold, if any does, and `may_run` whether that pass may go on with an operation.
fn largest_parts<K: Clone + PartialEq>(
    graph: &Graph,
    roots: &[NodeId],
    pass_of: impl Fn(NodeId) -> Option<K>,
    may_run: impl Fn(&K, Op) -> bool,
) -> Vec<(K, Vec<NodeId>)> {
    let mut dependencies: HashMap<NodeId, Dependency<K>> = HashMap::new();
    let mut parts = BTreeSet::from_iter(roots.iter().copied());
    for id in graph.reachable(roots, false) {
        let dependency = match graph.node(id) {
            Node::Load { .. } | Node::Fold { .. } => pass_of(id).map_or(Dependency::Mixed, Dependency::Reduced),
            Node::Apply { op, args } => {
                let mut varying =
                    args.iter().map(|arg| &dependencies[arg]).filter(|dependency| **dependency != Dependency::Constant);
                let first = varying.next().unwrap_or(&Dependency::Constant);
                let ends = matches!(first, Dependency::Reduced(pass) if !may_run(pass, *op));
                let dependency = if !ends && varying.all(|dependency| dependency == first) {
                    first.clone()
                } else {
                    Dependency::Mixed
                };
                parts.extend(args.iter().filter(|_| dependency == Dependency::Mixed));
                dependency
            }
        };
        dependencies.insert(id, dependency);
    }
    let mut groups: Vec<(K, Vec<NodeId>)> = Vec::new();
    for id in parts {
        if let Dependency::Reduced(axes) = &dependencies[&id] {
            match groups.iter_mut().find(|(known, _)| known == axes) {
                Some((_, ids)) => ids.push(id),
                None => groups.push((axes.clone(), vec![id])),
            }
        }
    }
    groups
}
