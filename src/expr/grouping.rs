//! Dimensions that run over groups, and how a value on one goes back to each element's group.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{LabelIndex, PackedInts};

use super::builder::Term;
use super::compile::Compiler;
use super::derived::{self, Aggregate, Method};
use super::frame::{Frame, Membership};
use super::reductions::or_missing;
use super::shape::{Dim, Value, check_size};
use super::view::{AxisMap, Index, axis_of};
use crate::time::calendar::Calendar;

/// Groups of times. The scope makes them, and finds the group of a time.
#[derive(Debug, PartialEq)]
pub(crate) enum TimeGrouper {
    /// The start of each period and the end of the last, as instants of the calendar with this name.
    Periods { edges: PackedInts, calendar: &'static str, is_closed_right: bool },
    /// The values that a part of the times has, such as the month.
    Parts { name: &'static str, values: Vec<i64> },
}

impl TimeGrouper {
    pub fn len(&self) -> usize {
        match self {
            Self::Periods { edges, .. } => edges.len().saturating_sub(1),
            Self::Parts { values, .. } => values.len(),
        }
    }
}

/// Labels that the expression lists, as the targets of `interp` or several quantiles.
#[derive(Debug, PartialEq)]
pub(crate) enum GivenLabels {
    Numbers { values: Vec<f64>, unit: Option<String> },
    Times(Calendar, PackedInts),
}

#[derive(Debug)]
pub(crate) enum Grouper {
    /// Each result has a label of its own, and no members to go back to.
    Given(GivenLabels),
    Blocks(u64),
    Times(TimeGrouper),
    Labels {
        /// The label of each element, in 64 bits.
        operand: Box<Value>,
        index: Arc<LabelIndex>,
        dtype: DType,
        /// The text that stands for each label, in their order.
        names: Option<Arc<[String]>>,
    },
}

#[derive(Debug)]
pub(crate) struct Grouping {
    pub grouper: Grouper,
    /// The dimensions that were grouped: one, unless labels group them. Given labels have the one whose coordinate they
    /// are values of, if any.
    pub original: Vec<Dim>,
}

type Grouped = Option<(Arc<Grouping>, AxisMap)>;

impl Grouping {
    /// The dimension that runs over the `len` groups of this grouping.
    pub(super) fn dimension(self, len: u64, name: Option<String>) -> Dim {
        let mut dim = Dim::new(len, name);
        if let Grouper::Blocks(block) = self.grouper {
            // A block lies where its first element does, until the result's coordinates are made.
            dim.origins =
                self.original[0].clone().along(AxisMap { step: block as i64, ..AxisMap::IDENTITY }, len).origins;
        }
        Dim { grouping: Some((Arc::new(self), AxisMap::IDENTITY)), ..dim }
    }

    fn has_same_groups(&self, other: &Self) -> bool {
        match (&self.grouper, &other.grouper) {
            (Grouper::Blocks(own), Grouper::Blocks(theirs)) => own == theirs,
            (Grouper::Times(own), Grouper::Times(theirs)) => own == theirs,
            (Grouper::Given(own), Grouper::Given(theirs)) => own == theirs,
            (Grouper::Labels { index: own, names, .. }, Grouper::Labels { index: theirs, names: their_names, .. }) => {
                Arc::ptr_eq(own, theirs) || (own.labels().eq(theirs.labels()) && names == their_names)
            }
            _ => false,
        }
    }
}

impl Dim {
    /// Whether this dimension runs over labels that also vary along a dimension that was not reduced.
    pub(super) fn has_partial_labels(&self) -> bool {
        self.grouping.as_ref().is_some_and(|(grouping, _)| {
            matches!(&grouping.grouper, Grouper::Labels { operand, names: None, .. } if operand.dims.len() > grouping.original.len())
        })
    }
}

fn are_grouped_alike(one: &Dim, other: &Dim) -> bool {
    match (&one.grouping, &other.grouping) {
        (Some((one, _)), Some((other, _))) => one.has_same_groups(other),
        (one, other) => one.is_none() && other.is_none(),
    }
}

/// The grouping of a dimension that two operands share. As in `a[1:] - a[:-1]`, the first says which groups the result
/// has.
pub(super) fn common(one: Grouped, other: Grouped, len: u64) -> Result<Grouped> {
    match (&one, &other) {
        (Some((one, _)), Some((other, _))) if !one.has_same_groups(other) && len > 1 => {
            Err(Error::usage("the operands are grouped differently along one dimension, so their groups do not match"))
        }
        _ => Ok(one.or(other)),
    }
}

/// Broadcasts each grouped value back to its original dimensions, if another operand has one of them.
pub(super) fn ungroup_operands(compiler: &mut Compiler, mut values: Vec<Value>) -> Result<Vec<Value>> {
    for n in 0..values.len() {
        while let Some((place, target)) =
            (0..values[n].dims.len()).find_map(|place| Some((place, find_original_dim(&values, n, place)?)))
        {
            values[n] = ungroup(compiler, values[n].clone(), place, target)?;
        }
    }
    Ok(values)
}

/// Finds the dimension of another operand that dimension `place` of value `n` is a grouping of.
fn find_original_dim(values: &[Value], n: usize, place: usize) -> Option<Dim> {
    let (dims, own) = (&values[n].dims, &values[n].dims[place]);
    let (grouping, _) = own.grouping.as_ref()?;
    let others = values.iter().enumerate().filter(|(other, _)| *other != n);
    let mut candidates = others.flat_map(|(_, other)| other.dims.iter().rev().enumerate());
    let found = candidates.find(|&(from_end, dim)| {
        let is_original = |original: &Dim| match (&original.name, &dim.name) {
            (Some(_), Some(_)) => {
                original.is_one_axis_with(dim)
                    && (are_grouped_alike(original, dim) || own.name != dim.name || dim.grouping.is_none())
            }
            _ => from_end == dims.len() - 1 - place && dim.len == original.len && are_grouped_alike(original, dim),
        };
        let fits = match grouping.grouper {
            Grouper::Given(_) => false,
            Grouper::Times(_) => {
                dim.grouping.is_some() || dim.coordinate().is_some() || (dim.name.is_some() && !dim.origins.is_empty())
            }
            Grouper::Blocks(_) => {
                dim.len == grouping.original[0].len && own.len == dim.len.div_ceil(block_of(grouping))
            }
            Grouper::Labels { .. } => dim.len > 1 || grouping.original.iter().all(|original| original.len == 1),
        };
        fits && !are_grouped_alike(own, dim) && grouping.original.iter().any(is_original)
    });
    found.map(|(_, dim)| dim.clone())
}

fn block_of(grouping: &Grouping) -> u64 {
    if let Grouper::Blocks(block) = grouping.grouper { block } else { 1 }
}

/// Expands `value` along `target`, so that each element has the value of its group.
pub(super) fn ungroup(compiler: &mut Compiler, mut value: Value, place: usize, target: Dim) -> Result<Value> {
    let Some((grouping, map)) = value.dims[place].grouping.clone() else { return Ok(value) };
    let (shape, axis) = (value.shape(), axis_of(place, value.dims.len()));
    let id = compiler.node_with_nan(&mut value)?;
    let stored = derived::stored(compiler.builder.graph, id, &shape);
    value.term = Term::Node(stored);
    match &grouping.grouper {
        Grouper::Given(_) => Ok(value),
        Grouper::Blocks(block) => {
            let mut change = Vec::from_iter((0..shape.len() as u32).map(|axis| Index::Along(axis, AxisMap::IDENTITY)));
            change[axis as usize] = Index::Along(axis, AxisMap { repeat: *block, ..AxisMap::IDENTITY });
            let mut dims = value.dims.clone();
            dims[place] = grouping.original[0].clone();
            value.rearranged(compiler.builder.graph, &change, dims)
        }
        Grouper::Times(grouper) => {
            let groups = compiler.scope.time_groups(&target, grouper)?;
            // A subscript may have left some groups out.
            let found = groups.iter().map(|group| map.within(group? as u64..group? as u64 + 1, shape[place]).next());
            value.dims[place] = target;
            take_or_missing(compiler, value, place, found)
        }
        Grouper::Labels { .. } if value.dims[place].has_partial_labels() => Err(Error::usage(
            "a result goes back to its labels' elements only if axis= has all of their dimensions, or none",
        )),
        Grouper::Labels { operand, index, .. } => {
            if operand.lineage.is_masked || shape[place] < index.count() {
                let float = compiler.builder.dtype(value.term).promote(DType::Float32);
                let id = compiler.builder.graph.convert(id, float);
                value.term = Term::Node(derived::stored(compiler.builder.graph, id, &shape));
                value.lineage.is_masked = true;
            }
            look_up(compiler, value, place, (**operand).clone(), Some((index.clone(), map)))
        }
    }
}

/// Selects `positions` along one dimension of `value`, with NaN for `None`. `value` already has the result's
/// dimensions.
pub(super) fn take_or_missing(
    compiler: &mut Compiler,
    mut value: Value,
    place: usize,
    positions: impl Iterator<Item = Option<u64>> + Clone,
) -> Result<Value> {
    let (id, axis) = (compiler.node_with_nan(&mut value)?, axis_of(place, value.dims.len()));
    let (builder, mut last) = (&mut compiler.builder, positions.clone().flatten().next().unwrap_or(0));
    // A missing position repeats its neighbour, so that it reads no other chunk.
    let nearest = positions.clone().map(|position| {
        last = position.unwrap_or(last);
        last
    });
    let mut nearest: PackedInts = nearest.collect();
    if nearest.is_empty() {
        nearest.push(Some(0));
    }
    value.term = Term::Node(derived::taken(builder.graph, id, axis, &Arc::new(nearest))?);
    if positions.clone().any(|position| position.is_none()) {
        let flags = positions.map(|position| Number::Int(position.is_some().into()));
        let is_found = derived::table(builder.graph, axis, DType::Bool, flags)?;
        (value.term, value.lineage.is_masked) = (or_missing(builder, Term::Node(is_found), value.term)?, true);
    }
    Ok(value)
}

/// Selects `positions` along one dimension of `value`, which already has the result's dimensions.
pub(super) fn take_listed(compiler: &mut Compiler, value: Value, place: usize, positions: PackedInts) -> Result<Value> {
    let (id, axis, positions) = (compiler.node_of(&value)?, axis_of(place, value.dims.len()), Arc::new(positions));
    let mut taken = |id| derived::taken(compiler.builder.graph, id, axis, &positions);
    Ok(Value { term: Term::Node(taken(id)?), missing: value.missing.map(taken).transpose()?, ..value })
}

/// Indexes the load `table` by `labels` along its dimension at `place`, which the dimensions of `labels` replace.
pub(super) fn look_up(
    compiler: &mut Compiler,
    table: Value,
    place: usize,
    labels: Value,
    index: Option<(Arc<LabelIndex>, AxisMap)>,
) -> Result<Value> {
    let (len, count, mut dims) = (table.dims[place].len, labels.dims.len(), table.dims.clone());
    dims.splice(place..=place, labels.dims.iter().cloned());
    check_size(&dims)?;
    // The frame has the result's axes, and then the table's own.
    let rank = dims.len() + 1;
    let along = |position: usize| Index::Along(axis_of(position, rank), AxisMap::IDENTITY);
    let in_frame = |own: usize| {
        along(if own == place {
            rank - 1
        } else if own < place {
            own
        } else {
            own + count - 1
        })
    };
    let table_change = Vec::from_iter((0..table.dims.len()).rev().map(in_frame));
    let labels_change = Vec::from_iter((place..place + count).rev().map(along));
    let (arg, labels) = (compiler.node_of(&table)?, compiler.node_of(&labels)?);
    let graph = &mut *compiler.builder.graph;
    let (arg, labels) = (graph.substitute(arg, &table_change)?, Some(graph.substitute(labels, &labels_change)?));
    let memberships = dims.iter().map(|_| Membership::Kept).chain([Membership::All]);
    let frame = Arc::new(Frame::new(dims.iter().map(|dim| dim.len).chain([len]), memberships));
    let id = derived::aggregate(graph, Aggregate { method: Method::Lookup(index), arg, frame, labels });
    let without_last =
        std::iter::once(Index::At(0)).chain((0..dims.len() as u32).map(|axis| Index::Along(axis, AxisMap::IDENTITY)));
    Ok(Value { term: Term::Node(graph.substitute(id, &Vec::from_iter(without_last))?), dims, ..table })
}
