//! Arrays that the graph defines for itself. A load reads one as it reads an input, so subscripts and broadcasting need
//! not know what it is.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Fold, LabelIndex, Mode, PackedInts, Quantile, Selection};

use super::frame::{Frame, Membership};
use super::graph::{Graph, Node, NodeId, Source};
use super::view::{AxisId, AxisMap, Index, View};
use crate::windowed::Windowed;

pub(crate) const SAVED_PIECE_WORDS: usize = 3 << 16;

/// Sees every value of an array, in any order, during a scan that planning waits for.
pub(crate) trait Observer: Send + Sync {
    fn observe(&self, values: &[u8]) -> Result<()>;

    /// The memory that the observer may come to need for so many elements. It is to keep within the job's `budget`.
    fn wanted_bytes(&self, _elements: u64, _budget: Option<u64>) -> u64 {
        0
    }

    /// Called once an array has been seen. Fails if the observer could not keep what it saw.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Gives what this round has seen, for other parts to merge. The observer is not used afterwards.
    fn save(&self) -> Vec<u64>;

    /// Adds what another part has saved in the same round. More than [`SAVED_PIECE_WORDS`] come in pieces.
    fn merge_saved(&self, saved: &[u64]) -> Result<()>;

    /// Called once every array has been seen. Returns the answer as bits, or `None` to ask for another round.
    fn end_round(&self) -> Option<Vec<u64>>;
}

/// A shared value that is equal only to itself.
pub(crate) struct Identical<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Identical<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Identical<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Eq for Identical<T> {}

impl<T: ?Sized> Hash for Identical<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

/// How an aggregate computes a result from its members.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Fold(Fold),
    /// A quantile or the mode of `float32` or `float64` members, as `float64`.
    Select(Selection),
    /// The number of members as `float64`, or NaN where there are fewer than `least`.
    Size {
        least: u64,
    },
    /// The member that the label names, or without an index the one at that position. NaN or 0 where there is none. The
    /// map says which of the index's groups the members are.
    Lookup(Option<(Arc<LabelIndex>, AxisMap)>),
    /// Shows the members to an observer, and has no result.
    Observe(Identical<dyn Observer>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Aggregate {
    pub method: Method,
    pub arg: NodeId,
    pub frame: Arc<Frame>,
    /// The 64-bit label of each element.
    pub labels: Option<NodeId>,
}

/// An array that a windowed operation reads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct WindowedArgument {
    pub node: NodeId,
    pub shape: Vec<u64>,
    /// The chunks of the argument's temporary data, if it is computed. By default they follow its inputs' chunks.
    pub chunks: Option<Vec<u64>>,
    /// True if each window is computed as it is read, which suits an operation that reads an element once at most.
    pub is_fused: bool,
}

impl WindowedArgument {
    pub fn new(node: NodeId, shape: Vec<u64>) -> Self {
        Self { node, shape, chunks: None, is_fused: false }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Derived {
    Aggregate(Aggregate),
    /// A value that is computed once, into temporary data.
    Stored {
        arg: NodeId,
        shape: Vec<u64>,
    },
    /// The source of the load `arg`, at these positions along one of its axes.
    Taken {
        arg: NodeId,
        axis: usize,
        positions: Arc<PackedInts>,
    },
    /// Constants along one axis.
    Table {
        dtype: DType,
        bits: Arc<PackedInts>,
    },
    /// The integers 0, 1, 2 and so on, as `int64`.
    Positions(u64),
    /// The stored values of the job's output at this path, which an earlier pass writes.
    Output(Arc<str>),
    /// An array computed tile by tile as it is read, from windows of the arguments.
    Windowed {
        op: Identical<dyn Windowed>,
        args: Vec<WindowedArgument>,
    },
}

impl Derived {
    pub fn args(&self) -> impl Iterator<Item = NodeId> {
        let args: SmallVec<[NodeId; 2]> = match self {
            Self::Aggregate(aggregate) => std::iter::once(aggregate.arg).chain(aggregate.labels).collect(),
            Self::Stored { arg, .. } | Self::Taken { arg, .. } => smallvec![*arg],
            Self::Windowed { args, .. } => args.iter().map(|arg| arg.node).collect(),
            Self::Table { .. } | Self::Positions(_) | Self::Output(_) => SmallVec::new(),
        };
        args.into_iter()
    }

    /// The tables that the array keeps in memory, each with its address and its bytes. Arrays may share one.
    pub(super) fn tables(&self) -> Vec<(usize, u64)> {
        let of_index = |index: &Arc<LabelIndex>| (Arc::as_ptr(index).addr(), index.memory());
        match self {
            Self::Aggregate(Aggregate { method: Method::Lookup(Some((index, _))), .. }) => vec![of_index(index)],
            Self::Aggregate(Aggregate { frame, .. }) => {
                let listed = frame.axes.iter().filter_map(|axis| match &axis.membership {
                    Membership::Listed(table) => Some((Arc::as_ptr(table).addr(), table.memory())),
                    Membership::Spans(spans) => Some((Arc::as_ptr(spans).addr(), spans.memory())),
                    _ => None,
                });
                listed.chain(frame.labels.iter().map(|(_, index)| of_index(index))).collect()
            }
            Self::Taken { positions: list, .. } | Self::Table { bits: list, .. } => {
                vec![(Arc::as_ptr(list).addr(), list.memory())]
            }
            Self::Windowed { op, .. } => op.0.table().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn with_args(&self, change: impl Fn(NodeId) -> NodeId) -> Self {
        let mut copy = self.clone();
        match &mut copy {
            Self::Aggregate(Aggregate { arg, labels, .. }) => (*arg, *labels) = (change(*arg), labels.map(&change)),
            Self::Stored { arg, .. } | Self::Taken { arg, .. } => *arg = change(*arg),
            Self::Windowed { args, .. } => args.iter_mut().for_each(|arg| arg.node = change(arg.node)),
            Self::Table { .. } | Self::Positions(_) | Self::Output(_) => {}
        }
        copy
    }
}

/// A load of all of an aggregate.
pub(crate) fn aggregate(graph: &mut Graph, aggregate: Aggregate) -> NodeId {
    let dtype = match aggregate.method {
        Method::Fold(fold) => fold.dtype(graph.dtype(aggregate.arg)),
        Method::Lookup(_) => graph.dtype(aggregate.arg),
        Method::Select(_) | Method::Size { .. } | Method::Observe(_) => DType::Float64,
    };
    let shape = aggregate.frame.result_shape();
    let source = graph.derive(Derived::Aggregate(aggregate));
    graph.add(Node::load(source, dtype, &shape))
}

/// A load of `arg` from temporary data, so that it is computed once however often it is read.
pub(crate) fn stored(graph: &mut Graph, arg: NodeId, shape: &[u64]) -> NodeId {
    let source = graph.derive(Derived::Stored { arg, shape: shape.to_vec() });
    graph.add(Node::load(source, graph.dtype(arg), shape))
}

/// A load of all of the job's output at `path`, as it is stored.
pub(crate) fn output(graph: &mut Graph, path: &str, dtype: DType, shape: &[u64]) -> Node {
    Node::load(graph.derive(Derived::Output(path.into())), dtype, shape)
}

/// A load of all of a windowed operation's result. An argument that is no plain load is computed into temporary data.
pub(crate) fn windowed(graph: &mut Graph, op: impl Windowed, args: Vec<WindowedArgument>) -> Node {
    shared_windowed(graph, Arc::new(op), args)
}

pub(super) fn shared_windowed(graph: &mut Graph, op: Arc<dyn Windowed>, args: Vec<WindowedArgument>) -> Node {
    let (dtype, shape) = (op.dtype(), op.shape().to_vec());
    Node::load(graph.derive(Derived::Windowed { op: Identical(op), args }), dtype, &shape)
}

fn along(graph: &mut Graph, derived: Derived, dtype: DType, axis: AxisId, len: u64) -> NodeId {
    let source = graph.derive(derived);
    graph.add(Node::Load { source, view: vec![Index::along(axis, AxisMap::IDENTITY, len)], dtype })
}

pub(super) fn positions(graph: &mut Graph, axis: AxisId, len: u64) -> NodeId {
    along(graph, Derived::Positions(len), DType::Int64, axis, len)
}

pub(super) fn table(
    graph: &mut Graph,
    axis: AxisId,
    dtype: DType,
    numbers: impl Iterator<Item = Number>,
) -> Result<NodeId> {
    let bits = packed(dtype, numbers)?;
    let len = bits.len() as u64;
    Ok(along(graph, Derived::Table { dtype, bits: bits.into() }, dtype, axis, len))
}

/// The bits of real numbers as `dtype`.
pub(crate) fn packed(dtype: DType, numbers: impl IntoIterator<Item = Number>) -> Result<PackedInts> {
    let bits = |number: Number| match Scalar::nearest(dtype, number) {
        Some(value) => Ok(value.bits() as u64),
        None => Err(Error::data(format!("{number} does not fit {dtype}"))),
    };
    numbers.into_iter().map(bits).collect()
}

/// `positions` of a view, as positions of its source.
pub(crate) fn mapped(positions: &Arc<PackedInts>, map: AxisMap) -> Arc<PackedInts> {
    match map {
        AxisMap::IDENTITY => positions.clone(),
        _ => Arc::new(positions.positions().map(|position| map.at(position)).collect()),
    }
}

/// Selects `positions` of `root` along an axis.
pub(crate) fn taken(graph: &mut Graph, root: NodeId, along: AxisId, positions: &Arc<PackedInts>) -> Result<NodeId> {
    let mut loads = HashMap::new();
    for arg in graph.reachable(&[root], true) {
        let Node::Load { mut view, dtype, .. } = graph.node(arg).clone() else { continue };
        let Some(axis) = view.iter().position(|index| matches!(index, Index::Along(own, _) if *own == along)) else {
            continue;
        };
        let Index::Along(_, map) = view[axis] else { continue };
        view[axis] = Index::along(along, AxisMap::IDENTITY, positions.len() as u64);
        let positions = mapped(positions, map);
        loads.insert(arg, Node::Load { source: graph.derive(Derived::Taken { arg, axis, positions }), view, dtype });
    }
    graph.rewrite(root, true, |id, _| Ok(loads.get(&id).cloned()))
}

/// What the aggregates that one pass computes have in common.
#[derive(Clone, PartialEq)]
pub(crate) struct AggregateKey {
    pub frame: Arc<Frame>,
    pub labels: Option<NodeId>,
    pub view: View,
    /// The table of a lookup, as a pass reads only one.
    table: Option<NodeId>,
    /// A representative method, which decides what shares a pass: folds and sizes share one, and so do quantiles, and modes.
    pub method: Method,
}

impl AggregateKey {
    pub(crate) fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        let Node::Load { source: Source::Derived(number), view, .. } = graph.node(id) else { return None };
        let Derived::Aggregate(Aggregate { method, arg, frame, labels }) = graph.derived(*number) else { return None };
        let method = match method {
            Method::Fold(_) | Method::Size { .. } => Method::Size { least: 0 },
            Method::Select(Selection::Quantile(_)) => Method::Select(Selection::Quantile(Quantile::new(0.5, false, 0))),
            Method::Select(Selection::Mode(_)) => Method::Select(Selection::Mode(Mode::default())),
            other => other.clone(),
        };
        let table = matches!(method, Method::Lookup(_)).then_some(*arg);
        Some(Self { frame: frame.clone(), labels: *labels, view: view.clone(), table, method })
    }
}
