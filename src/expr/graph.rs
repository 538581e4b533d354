//! The typed graph. Equal subexpressions are one node, and constants fold as they are added.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexSet;
use smallvec::SmallVec;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Event, Fold, Op, Overflow, apply_once};

use super::derived::Derived;
use super::view::{AxisId, AxisMap, Index, Pick, View, axis_of, reindexing};

/// Subscripts copy the nodes under them, so named expressions that build on each other can grow fast.
const MAX_COPIED_NODES: usize = 1 << 20;

/// A node's arguments always have lower ids than it has.
pub(crate) type NodeId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    /// An array that the caller knows by this number.
    Input(usize),
    /// A reduction that an earlier pass computes.
    Intermediate(usize),
    /// The array that the graph defines under this number.
    Derived(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Load {
        source: Source,
        view: View,
        dtype: DType,
    },
    Apply {
        op: Op,
        args: SmallVec<[NodeId; 3]>,
    },
    /// `arg` reduced over these axes, each with its length.
    Fold {
        fold: Fold,
        arg: NodeId,
        over: Vec<(AxisId, u64)>,
    },
}

impl Node {
    /// A load of a whole array of this shape.
    pub fn load(source: Source, dtype: DType, shape: &[u64]) -> Self {
        let index = |(n, &len)| Index::along(axis_of(n, shape.len()), AxisMap::IDENTITY, len);
        Self::Load { source, view: shape.iter().enumerate().map(index).collect(), dtype }
    }

    fn outside_source(&self) -> Option<Source> {
        match self {
            Self::Load { source, .. } if !matches!(source, Source::Derived(_)) => Some(*source),
            _ => None,
        }
    }

    fn args(&self) -> &[NodeId] {
        match self {
            Self::Load { .. } => &[],
            Self::Apply { args, .. } => args,
            Self::Fold { arg, .. } => std::slice::from_ref(arg),
        }
    }

    fn with_args(&self, change: impl Fn(NodeId) -> NodeId) -> Self {
        match self {
            Self::Load { .. } => self.clone(),
            Self::Apply { op, args } => Self::Apply { op: *op, args: args.iter().copied().map(change).collect() },
            Self::Fold { fold, arg, over } => Self::Fold { fold: *fold, arg: change(*arg), over: over.clone() },
        }
    }

    /// A load with each ordinary axis `n` replaced by `change[n]`. `None` for other nodes.
    fn substituted(&self, change: &[Index]) -> Result<Option<Self>> {
        let Self::Load { source, view, dtype } = self else { return Ok(None) };
        let view = view.iter().map(|index| index.substitute(change)).collect::<Option<_>>();
        let view = view.ok_or_else(|| Error::usage("an operand with a step in its subscript cannot be resampled"))?;
        Ok(Some(Self::Load { source: *source, view, dtype: *dtype }))
    }
}

/// The least and greatest value that an integer node can have.
pub(super) type Interval = (i128, i128);

struct Entry {
    node: Node,
    dtype: DType,
    interval: Option<Interval>,
    /// How deep reductions nest under and at this node.
    folds: u32,
}

#[derive(Default)]
pub(crate) struct Graph {
    entries: Vec<Entry>,
    known: HashMap<Node, NodeId>,
    derived: IndexSet<Derived>,
    /// The number of nodes that rewriting has added.
    copied: usize,
}

impl Graph {
    pub fn add(&mut self, node: Node) -> NodeId {
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        let dtype = match &node {
            Node::Load { dtype, .. } => *dtype,
            Node::Apply { op, .. } => op.dtype(),
            Node::Fold { fold, arg, .. } => fold.dtype(self.dtype(*arg)),
        };
        let interval = match &node {
            Node::Apply { op: Op::Constant(value), .. } if dtype.kind() <= Kind::Integer => {
                value.number().whole().map(|value| (value, value))
            }
            _ => dtype.limits(),
        };
        let below = node.args().iter().map(|&arg| self.entries[arg].folds).max().unwrap_or(0);
        let folds = below + u32::from(matches!(node, Node::Fold { .. }));
        self.known.insert(node.clone(), self.entries.len());
        self.entries.push(Entry { node, dtype, interval, folds });
        self.entries.len() - 1
    }

    pub fn derive(&mut self, derived: Derived) -> Source {
        Source::Derived(self.derived.insert_full(derived).0)
    }

    /// The bytes of the tables of groups, labels and positions that the graph keeps.
    pub fn table_memory(&self) -> u64 {
        HashMap::<_, _>::from_iter(self.derived.iter().flat_map(Derived::tables)).values().sum()
    }

    pub fn has_derived(&self) -> bool {
        !self.derived.is_empty()
    }

    pub fn derived(&self, number: usize) -> &Derived {
        &self.derived[number]
    }

    /// The derived array that a node loads, if it loads one.
    pub fn derived_of(&self, node: &Node) -> Option<&Derived> {
        if let Node::Load { source: Source::Derived(number), .. } = node { Some(self.derived(*number)) } else { None }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.entries[id].node
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.entries[id].dtype
    }

    pub(super) fn interval(&self, id: NodeId) -> Option<Interval> {
        self.entries[id].interval
    }

    pub(super) fn fold_depth(&self, id: NodeId) -> u32 {
        self.entries[id].folds
    }

    /// Records that an integer node stays within `least..=greatest`.
    pub(super) fn bound(&mut self, id: NodeId, (least, greatest): Interval) -> NodeId {
        if let Some((low, high)) = &mut self.entries[id].interval
            && least <= *high
            && *low <= greatest
        {
            (*low, *high) = (least.max(*low), greatest.min(*high));
        }
        id
    }

    pub fn constant(&mut self, value: Scalar) -> NodeId {
        self.add(Node::Apply { op: Op::Constant(value), args: SmallVec::new() })
    }

    /// The constant nearest to `number`.
    pub fn number(&mut self, dtype: DType, number: Number) -> Result<NodeId> {
        let value = Scalar::nearest(dtype, number);
        Ok(self.constant(value.ok_or_else(|| Error::usage(format!("{number} does not fit {dtype}")))?))
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        if let Node::Apply { op: Op::Constant(value), .. } = self.node(id) { Some(*value) } else { None }
    }

    pub fn apply(&mut self, op: Op, args: &[NodeId]) -> NodeId {
        match self.folded(op, args) {
            Some(value) => self.constant(value),
            None => self.add(Node::Apply { op, args: args.into() }),
        }
    }

    /// `id`, with `event` counted wherever `flags` is true.
    pub fn note(&mut self, event: Event, flags: NodeId, id: NodeId) -> NodeId {
        let noted = self.apply(Op::Note(event, self.dtype(id)), &[flags, id]);
        self.interval(id).map_or(noted, |interval| self.bound(noted, interval))
    }

    /// The result of `op` on constants. An operation that faults or counts is not folded, so that the run reports it.
    fn folded(&self, op: Op, args: &[NodeId]) -> Option<Scalar> {
        let values: SmallVec<[Scalar; 3]> = args.iter().map(|&arg| self.as_constant(arg)).collect::<Option<_>>()?;
        apply_once(op, &values).filter(|(_, tally)| tally.is_empty()).map(|(value, _)| value)
    }

    /// A cast under `rule`.
    pub fn cast(&mut self, id: NodeId, to: DType, rule: CastRule) -> NodeId {
        let from = self.dtype(id);
        if from == to && rule.nan.is_none() && rule.reserved.is_none() {
            return id;
        }
        let cast = self.apply(Op::Cast { from, to, rule }, &[id]);
        match (self.interval(id), to.limits()) {
            (Some(have), Some(room)) if room.0 <= have.0 && have.1 <= room.1 && rule.reserved.is_none() => {
                self.bound(cast, have)
            }
            _ => cast,
        }
    }

    /// The cast that promotion implies, which never faults.
    pub fn convert(&mut self, id: NodeId, to: DType) -> NodeId {
        self.cast(id, to, CastRule { overflow: Overflow::Numpy, ..CastRule::default() })
    }

    /// The nodes that `roots` depend on, arguments first. The search goes under reductions only if asked.
    pub fn reachable(&self, roots: &[NodeId], under_folds: bool) -> BTreeSet<NodeId> {
        let (mut seen, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if seen.insert(id) && (under_folds || !matches!(self.node(id), Node::Fold { .. })) {
                pending.extend(self.node(id).args());
            }
        }
        seen
    }

    /// A node's arguments, or the arguments of the derived array that it loads.
    fn inputs_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = NodeId> {
        node.args().iter().copied().chain(self.derived_of(node).into_iter().flat_map(Derived::args))
    }

    /// Every node that `roots` depend on, under reductions and derived arrays too.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
        let (mut seen, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                pending.extend(self.inputs_of(self.node(id)));
            }
        }
        seen
    }

    /// Whether an element of `root` may depend on other places than its own.
    pub fn combines_elements(&self, root: NodeId) -> bool {
        let combines = |node: &Node| matches!(node, Node::Fold { .. }) || self.derived_of(node).is_some();
        self.reachable(&[root], false).into_iter().any(|id| combines(self.node(id)))
    }

    /// The sources outside the graph that `roots` are computed from.
    pub fn sources(&self, roots: &[NodeId]) -> BTreeSet<Source> {
        self.ancestors(roots.iter().copied()).into_iter().filter_map(|id| self.node(id).outside_source()).collect()
    }

    /// The sources outside the graph that `node` is computed from. The node need not be in the graph.
    pub fn sources_of(&self, node: &Node) -> BTreeSet<Source> {
        node.outside_source()
            .map_or_else(|| self.sources(&Vec::from_iter(self.inputs_of(node))), |source| [source].into())
    }

    /// The path of the first of the job's outputs that `node` is computed from, if there is one.
    pub fn output_under(&self, node: &Node) -> Option<&Arc<str>> {
        if !self.has_derived() {
            return None;
        }
        let nodes = self.ancestors(self.inputs_of(node)).into_iter().map(|id| self.node(id));
        nodes.chain([node]).find_map(|node| match self.derived_of(node) {
            Some(Derived::Output(path)) => Some(path),
            _ => None,
        })
    }

    /// A graph of only `roots` and what they depend on, and their ids in it. Nodes keep their order.
    pub fn subgraph<'a>(&self, roots: impl Iterator<Item = &'a Node> + Clone) -> (Self, Vec<NodeId>) {
        let tops = roots.clone().flat_map(|root| self.known.get(root).copied().into_iter().chain(self.inputs_of(root)));
        let (mut graph, mut copies) = (Self::default(), HashMap::new());
        let mut copy = |node: &Node, copies: &HashMap<NodeId, NodeId>| {
            let mut copy = node.with_args(|arg| copies[&arg]);
            if let (Node::Load { source, .. }, Some(derived)) = (&mut copy, self.derived_of(node)) {
                *source = graph.derive(derived.with_args(|arg| copies[&arg]));
            }
            graph.add(copy)
        };
        for id in self.ancestors(tops) {
            copies.insert(id, copy(self.node(id), &copies));
        }
        let roots = roots.map(|root| copy(root, &copies)).collect();
        (graph, roots)
    }

    /// The part of `node` that `picks` takes. A load is not added to the graph for this.
    pub fn take(&mut self, node: &Node, picks: &[Pick]) -> Result<Node> {
        self.reindexed(node, &reindexing(picks, &[]))
    }

    /// `node` with its dimensions in another order: dimension `n` of the result is dimension `order[n]` of `node`.
    pub fn transpose(&mut self, node: &Node, order: &[usize]) -> Result<Node> {
        let mut change = vec![Index::At(0); order.len()];
        for (new, &old) in order.iter().enumerate() {
            change[axis_of(old, order.len()) as usize] = Index::Along(axis_of(new, order.len()), AxisMap::IDENTITY);
        }
        self.reindexed(node, &change)
    }

    /// `node` with each ordinary axis `n` replaced by `change[n]`.
    pub fn reindexed(&mut self, node: &Node, change: &[Index]) -> Result<Node> {
        if let Some(load) = node.substituted(change)? {
            return Ok(load);
        }
        let id = self.add(node.clone());
        self.substitute(id, change).map(|id| self.node(id).clone())
    }

    /// A copy of `root` in which each node is replaced by what `replace` returns for it, if anything.
    pub fn rewrite(
        &mut self,
        root: NodeId,
        under_folds: bool,
        mut replace: impl FnMut(NodeId, &Node) -> Result<Option<Node>>,
    ) -> Result<NodeId> {
        if self.copied > MAX_COPIED_NODES {
            return Err(Error::usage(format!("the expressions expand to more than {MAX_COPIED_NODES} operations")));
        }
        let before = self.entries.len();
        let mut copies = HashMap::new();
        for id in self.reachable(&[root], under_folds) {
            let node = match (replace(id, self.node(id))?, self.node(id)) {
                (Some(node), _) => node,
                (None, Node::Load { .. }) => continue,
                (None, node) => node.with_args(|arg| copies.get(&arg).copied().unwrap_or(arg)),
            };
            let new = self.add(node);
            if let Some(interval) = self.interval(id) {
                self.bound(new, interval);
            }
            copies.insert(id, new);
        }
        self.copied += self.entries.len() - before;
        Ok(copies.get(&root).copied().unwrap_or(root))
    }

    /// `root` with each ordinary axis `n` replaced by `change[n]`, down to the loads. This is how a
    /// subscript comes to read only what it needs.
    pub fn substitute(&mut self, root: NodeId, change: &[Index]) -> Result<NodeId> {
        self.rewrite(root, true, |_, node| node.substituted(change))
    }
}
