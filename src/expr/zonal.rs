//! Reductions over polygons, and values at points. Both gather pieces of a map, and reduce those by their labels.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare, LabelIndex, Unary};

use super::builder::{Builder, Term};
use super::compile::Compiler;
use super::crossing::Reach;
use super::derived::{self, WindowedArgument};
use super::frame::{Frame, FrameAxis, Membership};
use super::functions::unary;
use super::graph::{Graph, NodeId};
use super::grouping::{Grouper, Grouping, look_up};
use super::lineage::Lineage;
use super::operators::{binary, compare, select, undefined};
use super::reductions::{self, Groups, ReductionRequest, Statistic};
use super::shape::{Dim, Value};
use super::view::{AxisMap, Index, axis_of};
use super::{missing, weighted};
use crate::regrid::{Coverage, Weighting};
use crate::shapes::Features;
use crate::windowed::{Gather, Summary, Windowed};

/// A map as it is gathered.
pub(crate) struct Map {
    pub shape: Vec<u64>,
    /// The axes of the columns and of the rows.
    pub plane: [usize; 2],
    /// The positions along each axis at which its blocks start.
    pub starts: Vec<Vec<u64>>,
}

/// The summaries of a map's pieces. Their axis is in the place of the map's first.
struct Pieces {
    parts: Vec<Term>,
    op: Arc<Gather>,
    place: usize,
    len: u64,
}

impl Map {
    pub fn plane_starts(&self) -> [Vec<u64>; 2] {
        self.plane.map(|axis| self.starts[axis].clone())
    }

    fn gather(&self, graph: &mut Graph, args: &[NodeId], coverage: Arc<Coverage>, summary: Summary) -> Result<Pieces> {
        let others = Vec::from_iter((0..self.shape.len()).filter(|axis| !self.plane.contains(axis)));
        let order = [&others[..], &[self.plane[1], self.plane[0]]].concat();
        let planes = Vec::from_iter(others.iter().map(|&axis| match self.starts[axis][..] {
            [_, second, third, ..] => [self.shape[axis], third - second, (third - second).saturating_sub(second)],
            [_, second] => {
                let chunk = second.max(self.shape[axis] - second);
                [self.shape[axis], chunk, chunk - second]
            }
            _ => [self.shape[axis], self.shape[axis].max(1), 0],
        }));
        let op = Arc::new(Gather::new(coverage, summary, args.iter().map(|&arg| graph.dtype(arg)).collect(), &planes));
        let mut windows = Vec::new();
        for &arg in args {
            let node = graph.transpose(&graph.node(arg).clone(), &order)?;
            let shape = order.iter().map(|&axis| self.shape[axis]).collect();
            windows.push(WindowedArgument { is_fused: true, ..WindowedArgument::new(graph.add(node), shape) });
        }
        let (all, shape) = (derived::shared_windowed(graph, op.clone(), windows), op.shape());
        let all = graph.add(all);
        // The parts come of one reading, so they are stored before each is used.
        let (all, place, len) =
            (derived::stored(graph, all, shape), self.plane[0].min(self.plane[1]), shape[shape.len() - 1]);
        let along = |position: usize, lead: u64, len: u64| {
            Index::along(axis_of(position, others.len() + 1), AxisMap { start: lead, ..AxisMap::IDENTITY }, len)
        };
        let mut change = vec![along(place, 0, len)];
        change
            .extend(planes.iter().enumerate().rev().map(|(n, own)| along(n + usize::from(n >= place), own[2], own[0])));
        let part = |part| graph.substitute(all, &[&change[..], &[Index::At(part)]].concat()).map(Term::Node);
        Ok(Pieces { parts: (0..shape[0]).map(part).collect::<Result<_>>()?, op, place, len })
    }

    /// What stands for each axis once the map's two are one, which gets `new`.
    pub fn merged<T: Clone>(&self, all: &[T], new: T) -> Vec<T> {
        let mut kept = all.to_vec();
        kept.remove(self.plane[0].max(self.plane[1]));
        kept[self.plane[0].min(self.plane[1])] = new;
        kept
    }

    fn plain_dims(&self, len: u64) -> Vec<Dim> {
        self.merged(&self.shape, len).into_iter().map(|len| Dim::new(len, None)).collect()
    }

    /// The values of `node` at the one pixel of each point. A point outside the map gets NaN or 0.
    pub fn at_points(&self, compiler: &mut Compiler, node: NodeId, coverage: Arc<Coverage>) -> Result<NodeId> {
        let mut slots = vec![0; coverage.count];
        let pieces = self.gather(compiler.builder.graph, &[node], coverage, Summary::Pixels)?;
        pieces
            .op
            .features()
            .zip(0..)
            .for_each(|(point, slot)| point.iter().for_each(|&own| slots[own as usize] = slot));
        let positions = derived::table(
            compiler.builder.graph,
            0,
            DType::Int64,
            slots.iter().map(|&slot: &u64| Number::Int(slot.into())),
        )?;
        let positions = Value::new(positions, vec![Dim::new(slots.len() as u64, None)]);
        let table = Value { dims: self.plain_dims(pieces.len), ..Value::scalar(pieces.parts[0]) };
        let found = look_up(compiler, table, pieces.place, positions, None)?;
        compiler.node_of(&found)
    }

    /// The floats of `node` between the pixels of each point.
    pub fn between_pixels(&self, compiler: &mut Compiler, node: NodeId, coverage: Arc<Coverage>) -> Result<NodeId> {
        let (builder, count) = (&mut compiler.builder, coverage.count);
        let pieces =
            self.gather(builder.graph, &[node], coverage, Summary::Moments { skip_nan: true, spread: false })?;
        let dims = self.plain_dims(pieces.len);
        let groups =
            pieces.grouped(builder.graph, Groups::new(&dims, dims.iter().map(|_| Membership::Kept), 0), count)?;
        let request = pieces.request(Statistic::Sum, false, groups);
        let mut sum = |term| reductions::reduce(builder, Value { dims: dims.clone(), ..Value::scalar(term) }, &request);
        let (total, weight) = (sum(pieces.parts[0])?.term, sum(pieces.parts[1])?.term);
        let mean = binary(builder, Binary::Divide, total, weight)?;
        builder.node(mean, builder.graph.dtype(node))
    }
}

impl Pieces {
    /// Adds to `groups`, which has an axis for the pieces, one group for each of `count` features.
    fn grouped(&self, graph: &mut Graph, mut groups: Groups, count: usize) -> Result<Groups> {
        let numbers = self.op.features().map(|feature| Number::Int(feature.map_or(-1, i128::from)));
        let own = derived::table(graph, 0, DType::Int64, numbers)?;
        let along = Index::along(axis_of(self.place, groups.dims.len()), AxisMap::IDENTITY, self.len);
        let (index, frame) =
            (Arc::new(LabelIndex::new(DType::Int64, (0..count as u64).collect())), Arc::make_mut(&mut groups.frame));
        frame.axes[self.place].membership = Membership::All;
        frame.labels = Some((self.place, index.clone()));
        let original = vec![Dim::new(self.len, None)];
        let operand = Box::new(Value::new(own, original.clone()));
        let grouper = Grouper::Labels { operand, index, dtype: DType::Int64, names: None };
        groups.dims[self.place] = Some(Grouping { grouper, original }.dimension(count as u64, None));
        Ok(Groups { labels: Some(graph.substitute(own, &[along])?), ..groups })
    }

    fn request(&self, statistic: Statistic, skip_nan: bool, groups: Groups) -> ReductionRequest {
        let reduced = groups.frame.axes.iter().map(|axis| axis.membership != Membership::Kept).collect();
        ReductionRequest { groups: Some(groups), ..ReductionRequest::new(statistic, skip_nan, reduced) }
    }
}

/// The operand of `by`, where that is a file of polygons.
#[derive(Clone)]
pub(super) struct Zones {
    pub name: String,
    pub features: Arc<Features>,
    /// The features' codes on the map.
    pub operand: Value,
}

impl Zones {
    /// The result's dimension.
    fn dimension(self, compiler: &mut Compiler) -> Result<Dim> {
        let Self { name, features, mut operand } = self;
        if let Some(code) = features.codes.iter().find(|code| code.fract() != 0.0) {
            return Err(Error::usage(format!("by takes labels that are whole numbers or text, and {name} has {code}")));
        }
        let index =
            Arc::new(LabelIndex::new(DType::Float64, features.codes.iter().map(|code| code.to_bits()).collect()));
        operand.term = Term::Node(compiler.node_with_nan(&mut operand)?);
        let (original, names) = (operand.dims.clone(), features.names.clone());
        let grouper = Grouper::Labels { operand: Box::new(operand), index, dtype: DType::Int64, names };
        Ok(Grouping { grouper, original }.dimension(features.codes.len() as u64, Some(name)))
    }
}

/// Reduces `value` over each feature, and along the other axes as `request` says. All have the same dimensions.
pub(super) fn reduce(
    compiler: &mut Compiler,
    (mut value, mut weights): (Value, Option<Value>),
    zones: Zones,
    request: &ReductionRequest,
) -> Result<Value> {
    use Statistic::*;
    let (dtype, statistic, skip_nan) = (compiler.builder.dtype(value.term), request.statistic, request.skip_nan);
    if dtype.kind() == Kind::Complex {
        return Err(undefined("a reduction over polygons", dtype));
    }
    if matches!(statistic, Arg { .. } | Idx { .. }) || request.ddof != 0 || request.keep_dims {
        return Err(Error::usage("a reduction over polygons takes no ddof or keepdims, and finds no position"));
    }
    if statistic == Trend {
        return Err(Error::usage("reduce over the polygons first, as in trend(nanmean(a, by=zone), axis=\"time\")"));
    }
    if value.dims.iter().any(|dim| dim.name.as_ref() == Some(&zones.name)) {
        return Err(Error::usage(format!("the polygons would make a second dimension called {:?}", zones.name)));
    }
    let node = compiler.node_of(&value)?;
    let (map, grid) = compiler.scope.map_of(compiler.builder.graph, node, (&zones.name, &value.dims))?;
    let mut groups = request.groups_of(&value.dims);
    if map.plane.iter().any(|&axis| !matches!(groups.frame.axes[axis].membership, Membership::Kept | Membership::All)) {
        return Err(Error::usage("with polygons, every= goes along another axis than the map's; name it with axis="));
    }
    map.plane.iter().for_each(|&axis| compiler.cross(&value.dims[axis], Reach::Whole));
    let others = (0..value.dims.len()).filter(|axis| request.reduced[*axis] && !map.plane.contains(axis));
    let names = others.map(|axis| value.dims[axis].name.as_deref()).chain([Some("area")]).collect();
    let mut lineage = Lineage { is_masked: true, ..value.lineage.clone().reduced(request, names) };
    lineage.has_lost_units |= statistic == Sum && weights.as_ref().is_some_and(|own| !own.lineage.operands.is_empty());

    let is_average = matches!(statistic, Mean | Variance | Deviation);
    let weighting = if is_average && weights.is_none() { Weighting::Area } else { Weighting::Share };
    let coverage = zones.features.coverage(&grid, map.plane_starts(), weighting)?;
    let is_wide = dtype.kind() == Kind::Integer && dtype.bits() > 32;
    let summary = match statistic {
        Sum | Mean | Variance | Deviation => {
            Summary::Moments { skip_nan, spread: matches!(statistic, Variance | Deviation) }
        }
        Min | Max if !is_wide => Summary::Extreme { skip_nan, is_greatest: statistic == Max },
        _ => Summary::Pixels,
    };
    let is_complete = value.missing.is_none() && coverage.outside.is_empty();
    let float = compiler.builder.arithmetic_type(dtype.promote(DType::Float32));
    missing::as_nan(&mut compiler.builder, &mut value, float)?;
    let keeps_type = summary == Summary::Pixels && is_complete;
    let mut args =
        vec![compiler.builder.node(value.term, if keeps_type { dtype } else { dtype.promote(DType::Float32) })?];
    if let Some(weights) = &mut weights {
        let node = compiler.node_with_nan(weights)?;
        args.push(compiler.builder.node(Term::Node(node), DType::Float64)?);
    }
    let (count, has_outside) = (coverage.count, !coverage.outside.is_empty());
    let pieces = map.gather(compiler.builder.graph, &args, coverage, summary)?;
    let axes = map.merged(&groups.frame.axes, FrameAxis { len: pieces.len, membership: Membership::All });
    (groups.frame, groups.dims) = (Arc::new(Frame { axes, labels: None }), map.merged(&groups.dims, None));
    let groups = pieces.grouped(compiler.builder.graph, groups, count)?;
    let own = Lineage { has_marker: value.lineage.has_marker || has_outside, ..value.lineage };
    let piece = Value {
        term: pieces.parts[0],
        dims: map.merged(&value.dims, Dim::new(pieces.len, None)),
        lineage: own,
        missing: None,
    };
    let mut result = match summary {
        Summary::Moments { .. } => of_moments(compiler, piece, &pieces, (statistic, groups))?,
        _ => {
            let request =
                ReductionRequest { fraction: request.fraction, ..pieces.request(statistic, skip_nan, groups) };
            reductions::reduce(&mut compiler.builder, piece, &request)?
        }
    };
    let builder = &mut compiler.builder;
    match summary {
        Summary::Pixels => {}
        Summary::Extreme { .. } if is_complete && request.groups.is_none() => {
            result.term = Term::Node(builder.node(result.term, dtype)?)
        }
        Summary::Moments { .. } if dtype.kind() <= Kind::Integer => {}
        _ => result.term = Term::Node(builder.node(result.term, float)?),
    }
    let is_of_pieces = |dim: &Dim| {
        dim.name.is_none()
            && dim.grouping.as_ref().is_some_and(|(own, _)| matches!(own.grouper, Grouper::Labels { .. }))
    };
    let dimension = zones.dimension(compiler)?;
    result.dims.iter_mut().filter(|dim| is_of_pieces(dim)).for_each(|dim| *dim = dimension.clone());
    Ok(Value { lineage, ..result })
}

/// A sum, mean or variance from the moments of the pieces. `piece` has their dimensions.
fn of_moments(
    compiler: &mut Compiler,
    piece: Value,
    pieces: &Pieces,
    (statistic, groups): (Statistic, Groups),
) -> Result<Value> {
    let (request, [sums, weights]) =
        (pieces.request(Statistic::Sum, false, groups), [pieces.parts[0], pieces.parts[1]]);
    let total = |builder: &mut Builder, term| reductions::reduce(builder, Value { term, ..piece.clone() }, &request);
    let builder = &mut compiler.builder;
    if statistic == Statistic::Sum {
        return total(builder, sums);
    }
    let (sum, weight) = (
        total(builder, if statistic == Statistic::Mean { sums } else { pieces.parts[2] })?,
        total(builder, weights)?.term,
    );
    let mut term = binary(builder, Binary::Divide, sum.term, weight)?;
    if statistic != Statistic::Mean {
        // The variance is that within the pieces, and that of their means.
        let (is_empty, means) =
            (compare(builder, Compare::Equal, weights, Term::int(0))?, binary(builder, Binary::Divide, sums, weights)?);
        let [means, weights] =
            [select(builder, is_empty, Term::int(0), means)?, weights].map(|term| Value { term, ..piece.clone() });
        let between = weighted::reduce(
            compiler,
            means,
            weights,
            &ReductionRequest { statistic: Statistic::Variance, ..request.clone() },
        )?;
        term = binary(&mut compiler.builder, Binary::Add, term, between.term)?;
    }
    if statistic == Statistic::Deviation {
        term = unary(&mut compiler.builder, Unary::Sqrt, DType::Float64, term)?;
    }
    Ok(Value { term, ..sum })
}
