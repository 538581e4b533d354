//! Reductions, as folds under a little arithmetic.

use std::sync::Arc;

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Kind, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{self, Binary, Compare, Fold, Selection, Unary};

use super::builder::{Builder, Term, working_type};
use super::derived::{self, Aggregate, Method};
use super::frame::{Frame, FrameAxis, Membership};
use super::functions::{Function, call, map_parts, parts, unary};
use super::graph::{Graph, Node, NodeId};
use super::operators::{binary, compare, infix, select, undefined};
use super::shape::{Dim, MAX_DIMENSIONS, Value};
use super::subscript::take;
use super::view::{AxisId, AxisMap, Index, Pick, axis_of};
use super::{masked_reductions, missing};
use crate::region;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Statistic {
    Sum,
    Product,
    Min,
    Max,
    Mean,
    Variance,
    Deviation,
    Any,
    All,
    CountNonzero,
    /// The number of values that are not missing.
    Count,
    /// The quantile at the request's `fraction`.
    Quantile,
    /// The commonest value.
    Mode,
    /// The slope of the least-squares line.
    Trend,
    /// The position of the least or the greatest value.
    Arg {
        greatest: bool,
    },
    /// The coordinate's label at the least or the greatest value.
    Idx {
        greatest: bool,
    },
}

use Statistic::*;

/// Each name with its statistic, and whether it skips NaN.
#[rustfmt::skip]
pub(super) const REDUCTIONS: &[(&str, Statistic, bool)] = &[
    ("sum", Sum, false), ("nansum", Sum, true), ("prod", Product, false), ("nanprod", Product, true),
    ("min", Min, false), ("nanmin", Min, true), ("max", Max, false), ("nanmax", Max, true),
    ("mean", Mean, false), ("nanmean", Mean, true), ("var", Variance, false), ("nanvar", Variance, true),
    ("std", Deviation, false), ("nanstd", Deviation, true),
    ("any", Any, false), ("all", All, false), ("count_nonzero", CountNonzero, false), ("count", Count, true),
    ("median", Quantile, false), ("nanmedian", Quantile, true), ("quantile", Quantile, false), ("nanquantile", Quantile, true),
    ("percentile", Quantile, false), ("nanpercentile", Quantile, true), ("mode", Mode, false), ("nanmode", Mode, true),
    ("argmin", Arg { greatest: false }, false), ("nanargmin", Arg { greatest: false }, true),
    ("argmax", Arg { greatest: true }, false), ("nanargmax", Arg { greatest: true }, true),
    ("idxmin", Idx { greatest: false }, true), ("idxmax", Idx { greatest: true }, true), ("trend", Trend, true),
];

pub(super) fn is_reduction(name: &str) -> bool {
    REDUCTIONS.iter().any(|(known, ..)| *known == name)
}

/// What a call asks for, beside its operand.
#[derive(Clone)]
pub(super) struct ReductionRequest {
    pub statistic: Statistic,
    pub skip_nan: bool,
    /// For each dimension, whether it is reduced.
    pub reduced: Vec<bool>,
    pub keep_dims: bool,
    pub ddof: i128,
    /// Which quantile to take, from 0 to 1.
    pub fraction: f64,
    pub groups: Option<Groups>,
}

/// What `every`, `by` or `window` makes of the reduced dimensions.
#[derive(Clone)]
pub(super) struct Groups {
    pub frame: Arc<Frame>,
    pub labels: Option<NodeId>,
    /// The result's dimension in place of each of the operand's. `None` where it has none, or the operand's own.
    pub dims: Vec<Option<Dim>>,
    /// The fewest values that a result needs. With fewer it is missing.
    pub min_count: u64,
}

impl ReductionRequest {
    pub fn new(statistic: Statistic, skip_nan: bool, reduced: Vec<bool>) -> Self {
        Self { statistic, skip_nan, reduced, keep_dims: false, ddof: 0, fraction: 0.5, groups: None }
    }

    /// The request's groups, or else one that holds all of the reduced dimensions.
    pub fn groups_of(&self, dims: &[Dim]) -> Groups {
        let memberships = self.reduced.iter().map(|&reduced| if reduced { Membership::All } else { Membership::Kept });
        self.groups.clone().unwrap_or_else(|| Groups::new(dims, memberships, 0))
    }
}

/// The elements that each result is made from.
pub(super) enum Over<'a> {
    Axes(&'a [(AxisId, u64)]),
    Groups(&'a Groups),
}

impl Groups {
    pub fn new(dims: &[Dim], memberships: impl IntoIterator<Item = Membership>, min_count: u64) -> Self {
        let frame = Arc::new(Frame::new(dims.iter().map(|dim| dim.len), memberships));
        Self { frame, labels: None, dims: vec![None; dims.len()], min_count }
    }

    fn aggregate(&self, graph: &mut Graph, method: Method, arg: NodeId) -> NodeId {
        derived::aggregate(graph, Aggregate { method, arg, frame: self.frame.clone(), labels: self.labels })
    }

    fn fold(&self, graph: &mut Graph, mut fold: Fold, mut arg: NodeId) -> NodeId {
        let axes = &self.frame.axes;
        if axes.iter().filter(|axis| axis.is_window()).count() < 2 || matches!(fold, Fold::Spread { .. }) {
            return self.aggregate(graph, Method::Fold(fold), arg);
        }
        // A window over several axes is one along each in turn.
        for along in (0..axes.len()).filter(|&axis| axes[axis].is_window()) {
            let memberships = (0..axes.len())
                .map(|axis| if axis == along { axes[axis].membership.clone() } else { Membership::Kept });
            let frame = Arc::new(Frame::new(axes.iter().map(|axis| axis.len), memberships));
            arg = derived::aggregate(graph, Aggregate { method: Method::Fold(fold), arg, frame, labels: None });
            fold = if fold == Fold::Count { Fold::IntegerSum { wrap: true } } else { fold };
        }
        arg
    }

    /// Whether some result has fewer members than `min_count`.
    fn has_short_group(&self) -> bool {
        self.labels.is_none() && region::product(self.frame.reduced().map(FrameAxis::least_size)) < self.min_count
    }
}

impl Over<'_> {
    /// The number of members, or NaN where a group has fewer than `least`.
    fn size(&self, builder: &mut Builder, least: u64) -> Result<Term> {
        let always = builder.graph.constant(Scalar::from_bits(Bool, 1));
        match self {
            Self::Axes(axes) => {
                Ok(Term::int(axes.iter().map(|&(_, len)| i128::from(len)).fold(1, i128::saturating_mul)))
            }
            Self::Groups(groups) if groups.labels.is_some() => count_true(builder, Term::Node(always), self),
            Self::Groups(groups) => Ok(Term::Node(groups.aggregate(builder.graph, Method::Size { least }, always))),
        }
    }

    /// The number of members that are not `missing`, as a float.
    fn present(&self, builder: &mut Builder, missing: Term) -> Result<Term> {
        let size = match self.size(builder, 0)? {
            Term::Weak(size) => Term::float(size.to_f64()),
            size => Term::Node(builder.node(size, Float64)?),
        };
        let absent = count_true(builder, missing, self)?;
        infix(builder, "-", size, absent)
    }
}

impl Statistic {
    /// Whether the statistic is found among all the members at once, and not by a fold.
    fn is_selection(self) -> bool {
        matches!(self, Quantile | Mode)
    }

    /// The statistic's name in CF's `cell_methods`.
    pub fn cell_method(self, fraction: f64) -> Option<&'static str> {
        Some(match self {
            Sum => "sum",
            Min => "minimum",
            Max => "maximum",
            Mean => "mean",
            Variance => "variance",
            Deviation => "standard_deviation",
            Quantile if fraction == 0.5 => "median",
            Mode => "mode",
            _ => return None,
        })
    }
}

/// The first axis number for a reduction of `operand`. Each depth of nesting has axis numbers of its own, so an outer
/// reduction never captures an inner one's.
pub(crate) fn first_reduced_axis(graph: &Graph, operand: NodeId) -> AxisId {
    (graph.fold_depth(operand) + 1) * MAX_DIMENSIONS as AxisId
}

pub(super) fn reduce(builder: &mut Builder, value: Value, request: &ReductionRequest) -> Result<Value> {
    // NumPy's `any`, `all` and `count_nonzero` take NaN for true, which a missing value is not.
    let is_test = matches!(request.statistic, Any | All | CountNonzero);
    if let Some(missing) = if is_test { missing::of(builder, &value)? } else { value.missing } {
        return masked_reductions::reduce(builder, value, missing, request);
    }
    let id = builder.strong(value.term)?;
    let names =
        value.dims.iter().zip(&request.reduced).filter(|(_, reduced)| **reduced).map(|(dim, _)| dim.name.as_deref());
    let lineage = value.lineage.reduced(request, names.collect());
    if request.groups.is_some() || request.statistic.is_selection() {
        return in_groups(builder, id, Value { lineage, ..value }, request);
    }
    let first_axis = first_reduced_axis(builder.graph, id);
    let rank = request.reduced.iter().filter(|&&reduced| !reduced || request.keep_dims).count();
    let (mut dims, mut over, mut change) = (Vec::new(), Vec::new(), Vec::new());
    for (dim, &reduced) in value.dims.into_iter().zip(&request.reduced) {
        let axis = if reduced { first_axis + over.len() as AxisId } else { axis_of(dims.len(), rank) };
        change.push(Index::along(axis, AxisMap::IDENTITY, dim.len));
        if !reduced {
            dims.push(dim);
            continue;
        }
        over.push((axis, dim.len));
        if request.keep_dims {
            dims.push(Dim::new(1, dim.name));
        }
    }
    change.reverse();
    let x = Term::Node(builder.graph.substitute(id, &change)?);
    Ok(Value { term: statistic(builder, x, &Over::Axes(&over), request)?, dims, lineage, missing: None })
}

/// Reduces by groups. `value` is the operand, with the result's lineage, and `id` its node.
fn in_groups(builder: &mut Builder, id: NodeId, mut value: Value, request: &ReductionRequest) -> Result<Value> {
    let groups = &request.groups_of(&value.dims);
    let (over, x) = (Over::Groups(groups), Term::Node(id));
    let is_window = groups.frame.axes.iter().any(FrameAxis::is_window);
    let counts_numbers = is_window && request.skip_nan && builder.dtype(x).kind() > Kind::Integer;
    // Where a window needs all its values, one NaN makes it NaN, so there is nothing to count.
    let needs_all = groups.min_count >= groups.frame.longest_hull();
    let lets_nan_through = counts_numbers && needs_all && request.statistic != Count;
    let request = &ReductionRequest { skip_nan: request.skip_nan && !lets_nan_through, ..request.clone() };
    let mut term = statistic(builder, x, &over, request)?;
    let mut is_enough = None;
    if !request.statistic.is_selection() && counts_numbers && request.skip_nan && groups.min_count > 0 {
        let missing = call(builder, Function::IsNan, x, &[])?;
        let count = over.present(builder, missing)?;
        is_enough = Some(compare(builder, Compare::LessEqual, Term::int(groups.min_count.into()), count)?);
    } else if !request.statistic.is_selection()
        && groups.has_short_group()
        && (request.statistic != Mean || request.skip_nan)
    {
        let size = over.size(builder, groups.min_count)?;
        is_enough = Some(compare(builder, Compare::Equal, size, size)?);
    }
    if let Some(is_enough) = is_enough {
        term = or_missing(builder, is_enough, term)?;
    }
    value.lineage.is_masked |= is_enough.is_some() || groups.has_short_group();
    let mut picks = Vec::new();
    for ((dim, axis), new) in value.dims.iter_mut().zip(&groups.frame.axes).zip(&groups.dims) {
        let is_gone = axis.membership == Membership::All && new.is_none();
        *dim = new.clone().unwrap_or_else(|| if is_gone { Dim::new(1, dim.name.take()) } else { dim.clone() });
        let is_labelled = groups.dims.iter().flatten().any(|new| new.replaces(dim));
        picks.push(if is_gone && (!request.keep_dims || is_labelled) { Pick::At(0) } else { Pick::all(dim.len) });
    }
    take(builder.graph, Value { term, missing: None, ..value }, &picks, &[])
}

/// `x`, or NaN where `is_kept` is false. An integer becomes the float type that xarray gives it.
pub(super) fn or_missing(builder: &mut Builder, is_kept: Term, x: Term) -> Result<Term> {
    let x = Term::Node(builder.node(x, builder.dtype(x).promote(Float32))?);
    select(builder, is_kept, x, Term::float(f64::NAN))
}

/// The count of NaNs and, of the other values, the least, the greatest, the sum and the sum of squared deviations.
pub(super) fn summary(builder: &mut Builder, x: Term, over: &Over) -> Result<[Term; 5]> {
    let (dtype, missing) = (builder.dtype(x), call(builder, Function::IsNan, x, &[])?);
    let skip_nan = dtype.kind() > Kind::Integer;
    let present = if skip_nan { select(builder, missing, Term::int(0), x)? } else { x };
    Ok([
        count_true(builder, missing, over)?,
        add_fold(builder, Fold::Min { skip_nan }, x, working_type(dtype), over)?,
        add_fold(builder, Fold::Max { skip_nan }, x, working_type(dtype), over)?,
        float_sum(builder, present, over)?,
        spread(builder, x, missing, skip_nan, over)?,
    ])
}

fn add_fold(builder: &mut Builder, fold: Fold, x: Term, input: DType, over: &Over) -> Result<Term> {
    let arg = builder.node(x, input)?;
    Ok(Term::Node(match over {
        Over::Axes(axes) => builder.graph.add(Node::Fold { fold, arg, over: axes.to_vec() }),
        Over::Groups(groups) => groups.fold(builder.graph, fold, arg),
    }))
}

fn count_true(builder: &mut Builder, flags: Term, over: &Over) -> Result<Term> {
    add_fold(builder, Fold::Count, flags, Bool, over)
}

/// The sum in `float64`, or in `complex128`.
fn float_sum(builder: &mut Builder, x: Term, over: &Over) -> Result<Term> {
    match builder.dtype(x) {
        Complex64 | Complex128 => map_parts(builder, x, |builder, part| float_sum(builder, part, over)),
        dtype => add_fold(builder, Fold::FloatSum, x, dtype.promote(Float32), over),
    }
}

fn statistic(builder: &mut Builder, x: Term, over: &Over, request: &ReductionRequest) -> Result<Term> {
    let dtype = builder.dtype(x);
    let integer = dtype.kind() <= Kind::Integer;
    let skip_nan = request.skip_nan && !integer;
    let (is_empty, least) = match over {
        Over::Axes(axes) => (axes.iter().any(|&(_, len)| len == 0), 0),
        Over::Groups(groups) => {
            (groups.frame.reduced().any(|axis| axis.membership == Membership::All && axis.len == 0), groups.min_count)
        }
    };
    let missing = call(builder, Function::IsNan, x, &[])?;
    let or_else = |builder: &mut Builder, value| if skip_nan { select(builder, missing, value, x) } else { Ok(x) };
    let present =
        |builder: &mut Builder| if skip_nan { over.present(builder, missing) } else { over.size(builder, least) };
    let long = if dtype == Bool || dtype.is_signed_integer() { Int64 } else { UInt64 };
    let wrap = builder.numpy();
    let (result, result_type) = match request.statistic {
        Sum if dtype == Bool => return count_true(builder, x, over),
        Sum if integer => return add_fold(builder, Fold::IntegerSum { wrap }, x, long, over),
        Product if integer => return add_fold(builder, Fold::Product { wrap }, x, long, over),
        Count if integer => return over.size(builder, 0).and_then(|size| builder.node(size, Int64)).map(Term::Node),
        Count => {
            let is_number = compare(builder, Compare::Equal, x, x)?;
            return count_true(builder, is_number, over);
        }
        Quantile | Trend | Arg { .. } | Idx { .. } => {
            let (Over::Groups(groups), false) = (over, dtype.kind() == Kind::Complex) else {
                return Err(undefined("a quantile", dtype));
            };
            let arg = builder.node(x, dtype.promote(Float32))?;
            let method = Method::Select(Selection::Quantile(kernel::Quantile::new(request.fraction, skip_nan, least)));
            (Term::Node(groups.aggregate(builder.graph, method, arg)), dtype)
        }
        Mode => {
            let (Over::Groups(groups), false) = (over, dtype.kind() == Kind::Complex) else {
                return Err(undefined("a mode", dtype));
            };
            let mode = kernel::Mode { skip_nan, min_count: least, is_of_wide_integers: integer && dtype.bits() > 32 };
            let arg = builder.node(x, dtype.promote(Float32))?;
            let found = Term::Node(groups.aggregate(builder.graph, Method::Select(Selection::Mode(mode)), arg));
            let has_enough = region::product(groups.frame.reduced().map(FrameAxis::least_size)) >= least.max(1);
            return builder.node(found, if has_enough { dtype } else { dtype.promote(Float32) }).map(Term::Node);
        }
        Min | Max if is_empty => return Err(Error::data("there is no least or greatest of no elements")),
        Min | Max => {
            let fold = if request.statistic == Min { Fold::Min { skip_nan } } else { Fold::Max { skip_nan } };
            let extreme = add_fold(builder, fold, x, working_type(dtype), over)?;
            let id = builder.node(extreme, dtype)?;
            return Ok(Term::Node(builder.interval(x).map_or(id, |interval| builder.graph.bound(id, interval))));
        }
        Any | All | CountNonzero => {
            let op = if request.statistic == All { Compare::Equal } else { Compare::NotEqual };
            let flags = compare(builder, op, x, Term::int(0))?;
            let total = count_true(builder, flags, over)?;
            return if request.statistic == CountNonzero {
                Ok(total)
            } else {
                compare(builder, op, total, Term::int(0))
            };
        }
        Sum => {
            let x = or_else(builder, Term::int(0))?;
            (float_sum(builder, x, over)?, dtype)
        }
        Product => {
            let x = or_else(builder, Term::int(1))?;
            (add_fold(builder, Fold::Product { wrap }, x, dtype.promote(Float64), over)?, dtype)
        }
        Mean => {
            let (x, count) = (or_else(builder, Term::int(0))?, present(builder)?);
            let sum = float_sum(builder, x, over)?;
            (binary(builder, Binary::Divide, sum, count)?, dtype)
        }
        Variance | Deviation => {
            if request.ddof < 0 {
                return Err(undefined("a negative ddof", dtype));
            }
            let squares = spread(builder, x, missing, skip_nan, over)?;
            let count = present(builder)?;
            let freedom = infix(builder, "-", count, Term::int(request.ddof))?;
            let enough = compare(builder, Compare::Less, Term::int(0), freedom)?;
            let freedom = select(builder, enough, freedom, Term::float(if skip_nan { f64::NAN } else { 0.0 }))?;
            let mut result = binary(builder, Binary::Divide, squares, freedom)?;
            if request.statistic == Deviation {
                result = unary(builder, Unary::Sqrt, Float64, result)?;
            }
            (result, dtype.part())
        }
    };
    builder.node(result, if integer { Float64 } else { builder.arithmetic_type(result_type) }).map(Term::Node)
}

fn spread(builder: &mut Builder, x: Term, missing: Term, skip_nan: bool, over: &Over) -> Result<Term> {
    let fold = Fold::Spread { skip_nan };
    if builder.dtype(x).kind() != Kind::Complex {
        let input = builder.dtype(x).promote(Float32);
        return add_fold(builder, fold, x, input, over);
    }
    let mut total = Term::int(0);
    for part in parts(builder, x)? {
        let part = select(builder, missing, Term::float(f64::NAN), part)?;
        let spread = add_fold(builder, fold, part, Float64, over)?;
        total = binary(builder, Binary::Add, total, spread)?;
    }
    Ok(total)
}
