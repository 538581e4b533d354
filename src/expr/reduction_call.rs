//! The arguments of a reduction: its axes, and what `every`, `by` or `window` makes of them.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Compare, LabelIndex};

use super::builder::Term;
use super::call::{Call, items};
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{self, Locate, Stop, mistake};
use super::frame::{GroupTable, Membership};
use super::grouping::{GivenLabels, Grouper, Grouping, TimeGrouper, take_listed};
use super::lineage::Lineage;
use super::moving::{self, Window};
use super::operators::{compare, select};
use super::parse::{Argument, Syntax, SyntaxTree};
use super::reductions::{Groups, ReductionRequest, Statistic, or_missing, reduce};
use super::shape::{Dim, Value, broadcast, check_size, match_names};
use super::view::axis_of;
use super::zonal::{self, Zones};
use super::{derived, missing, periods, positional, trend, weighted};

/// The most quantiles that one call lists.
const MOST_QUANTILES: usize = 1000;

pub(super) fn reduction(
    compiler: &mut Compiler,
    (name, statistic, skip_nan): (&str, Statistic, bool),
    arguments: &[Argument],
    span: &diagnostic::TextSpan,
) -> Result<Value, Stop> {
    use Statistic::*;
    let whole = [("quantile", 1.0), ("percentile", 100.0)].into_iter().find(|(ending, _)| name.ends_with(ending));
    let has_ddof = matches!(statistic, Variance | Deviation);
    let optional = [
        ("a", true),
        ("q", whole.is_some()),
        ("axis", true),
        ("keepdims", true),
        ("ddof", has_ddof),
        ("every", true),
        ("by", true),
        ("window", true),
        ("center", true),
        ("min_count", true),
        ("weights", has_ddof || matches!(statistic, Sum | Mean)),
        ("closed", true),
        ("offset", true),
    ];
    let parameters = Vec::from_iter(optional.into_iter().filter_map(|(parameter, has_it)| has_it.then_some(parameter)));
    let call = Call::new(name, (parameters, 1 + usize::from(whole.is_some())), arguments, span)?;
    // In NumPy max(a, 0) reduces the first axis, and in Python it is the greater of the two.
    if matches!(statistic, Min | Max)
        && let Some(Argument { name: None, value }) = arguments.get(1)
    {
        let pairwise = if statistic == Min { "minimum" } else { "maximum" };
        return Err(mistake(&value.span, format!("write axis= to reduce an axis, or {pairwise}(a, b) to compare")));
    }
    let features = call.get("by").and_then(|tree| match &tree.syntax {
        Syntax::Name(name) => Some((tree, name, compiler.scope.features(name)?)),
        _ => None,
    });
    let by = call.get("by").filter(|_| features.is_none());
    check_combination(&call, statistic, features.is_some())?;
    let mut values = vec![compiler.lower(call.required("a")?)?];
    let by_operand = by.filter(|tree| !matches!(tree.syntax, Syntax::Text(_)));
    let mut labels = by_operand.map(|tree| Labels::new(compiler, tree)).transpose()?;
    values.extend(call.get("weights").map(|tree| compiler.lower(tree)).transpose()?);
    values.extend(labels.as_ref().map(|labels| labels.operand.clone()));
    let zones = features.map(|(tree, name, features)| {
        compiler.lower(tree).map(|operand| Zones { name: name.clone(), features, operand })
    });
    let zones = zones.transpose()?;
    values.extend(zones.as_ref().map(|zones| zones.operand.clone()));
    if values.len() > 1 {
        // The labels are found again among the broadcast dimensions by their names.
        match_names(&mut values).locate(span)?;
        if let (Some(labels), Some(matched)) = (&mut labels, values.last()) {
            labels.operand.dims.clone_from(&matched.dims);
        }
        let (met, dims) = broadcast(compiler, values).locate(span)?;
        values = met.into_iter().map(|value| Value { dims: dims.clone(), ..value }).collect();
    }
    let dims = &values[0].dims.clone();
    let mut axes = call.get("axis").map(|tree| compiler.axes(dims, tree)).transpose()?;
    if statistic == Trend && axes.is_none() && labels.is_none() && zones.is_none() {
        axes = Some(vec![compiler.one_axis(dims, &call)?]);
    }
    let (named, period, mut before) = (axes.as_deref(), periods::of_call(&call)?, None);
    let groups = match (labels, call.get("every").or(by), call.get("window")) {
        (Some(labels), ..) => Some(labels.groups(compiler, values.pop().as_ref(), named.unwrap_or(&[])).locate(span)?),
        (_, Some(SyntaxTree { syntax: Syntax::Text(text), span }), window) => {
            let time = periods::time_axis(compiler, dims, named, text).locate(span)?;
            let grouper = match period {
                Some((_, period)) => compiler.scope.periods(&dims[time], period),
                None => compiler.scope.time_parts(&dims[time], text),
            };
            let windows =
                window.map(|tree| moving::windows(compiler, (dims, Some(&[time])), (&call, tree), Some(true)));
            let window = windows.transpose()?.and_then(|mut all| all.swap_remove(time));
            let grouped = grouper.and_then(|grouper| by_time(compiler, &mut values[0], (named, time), grouper, window));
            Some(grouped.locate(span)?)
        }
        (_, Some(tree), _) => Some(in_blocks(dims, &sizes(compiler, dims, named, tree)?)),
        (_, _, Some(tree)) => {
            let windows = moving::windows(compiler, (dims, named), (&call, tree), None)?;
            before = match windows.iter().flatten().next() {
                Some(Window::Uneven(_)) if matches!(statistic, Arg { .. }) => {
                    return Err(mistake(
                        span,
                        "windows of uneven times have no one start; idxmin and idxmax give the time",
                    ));
                }
                Some(Window::Even { before, .. }) => Some(*before),
                _ => None,
            };
            Some(moving::groups(compiler, dims, &windows, &call)?)
        }
        _ => None,
    };
    let is_reduced = |axis: usize| match &groups {
        Some(groups) => groups.frame.axes[axis].membership != Membership::Kept,
        None => named.map_or(zones.is_none(), |named| named.contains(&axis)),
    };
    for (axis, dim) in dims.iter().enumerate().filter(|(axis, _)| is_reduced(*axis)) {
        match (groups.as_ref().map(|groups| &groups.frame.axes[axis].membership), period) {
            (Some(Membership::Window { .. } | Membership::Spans(_)), _) => {}
            (Some(&Membership::Blocks(block)), _) => compiler.cross(dim, Reach::Blocks(block)),
            (Some(Membership::Listed(_)), Some((text, period))) => {
                let accumulates = !matches!(statistic, Min | Max | Mean | Quantile | Mode | Any | All | Idx { .. });
                compiler.cross(dim, Reach::Periods { text: text.to_owned(), period, accumulates })
            }
            _ => compiler.cross(dim, Reach::Whole),
        }
        if matches!(statistic, Arg { .. } | Idx { .. }) {
            compiler.cross(dim, Reach::Order);
        }
    }
    let request = ReductionRequest {
        keep_dims: call.flag("keepdims")?.unwrap_or(false),
        ddof: call.get("ddof").map_or(Ok(0), |ddof| compiler.whole_number(ddof))?,
        groups: groups.clone(),
        ..ReductionRequest::new(statistic, skip_nan, (0..dims.len()).map(is_reduced).collect())
    };
    let weights = call.get("weights").map(|_| values.remove(1));
    let operands = Operands { value: values.swap_remove(0), weights, zones, before };
    let mut result = match (call.get("q"), whole) {
        (Some(tree), Some(whole)) => quantiles(compiler, &operands, &request, tree, whole)?,
        _ => operands.reduce(compiler, &request).locate(span)?,
    };
    // A moving window counts its own values.
    if let Some(tree) = call.get("min_count").filter(|_| call.get("window").is_none() || by.is_some()) {
        let least = Some(compiler.whole_number(tree)?).filter(|least| (0..1 << 48).contains(least));
        let least = least.ok_or_else(|| mistake(&tree.span, "min_count is a number of values"))?;
        result = operands.with_enough(compiler, result, &request, least).locate(span)?;
    }
    // A label may be absent at some position of a dimension that stays, and then has no statistic but a total.
    let may_be_empty = groups.iter().flat_map(|own| own.dims.iter().flatten()).any(Dim::has_partial_labels);
    if may_be_empty && !matches!(statistic, Statistic::Sum | Statistic::Product | Statistic::Count | Any | All) {
        result = operands.with_enough(compiler, result, &request, 1).locate(span)?;
    }
    Ok(result)
}

fn check_combination(call: &Call, statistic: Statistic, is_by_polygons: bool) -> Result<(), Stop> {
    let is_by_time = call.get("by").is_some_and(|tree| matches!(tree.syntax, Syntax::Text(_)));
    let clashes = [
        ("every", "by", !is_by_polygons),
        ("every", "window", true),
        ("by", "window", !is_by_time || matches!(statistic, Statistic::Arg { .. } | Statistic::Idx { .. })),
        ("window", "weights", true),
        ("weights", "ddof", true),
    ];
    let is_given =
        |&(one, other, clashes): &(&str, &str, bool)| clashes && call.get(one).and(call.get(other)).is_some();
    if let Some((one, other, _)) = clashes.into_iter().find(is_given) {
        return Err(mistake(call.span, format!("this reduction takes {one}= or {other}=, and not both")));
    }
    match (call.get("center"), call.get("window")) {
        (Some(tree), None) => Err(mistake(&tree.span, "center goes with window=")),
        (_, Some(tree)) if statistic == Statistic::Trend => {
            Err(mistake(&tree.span, "trend takes every= or by=, and no window="))
        }
        _ => Ok(()),
    }
}

/// What a reduction is applied to. All have the same dimensions.
struct Operands {
    value: Value,
    weights: Option<Value>,
    zones: Option<Zones>,
    /// The number of elements that a moving window has before its own.
    before: Option<u64>,
}

impl Operands {
    fn reduce(&self, compiler: &mut Compiler, request: &ReductionRequest) -> Result<Value> {
        let (value, weights) =
            (self.value.clone(), self.weights.clone().filter(|_| request.statistic != Statistic::Count));
        match (request.statistic, self.zones.clone(), weights) {
            (_, Some(zones), weights) => zonal::reduce(compiler, (value, weights), zones, request),
            (_, _, Some(weights)) => weighted::reduce(compiler, value, weights, request),
            (Statistic::Arg { greatest }, ..) => positional::position(compiler, value, request, greatest, self.before),
            (Statistic::Idx { greatest }, ..) => positional::label(compiler, value, request, greatest),
            (Statistic::Trend, ..) => trend::slope(compiler, value, request),
            _ => reduce(&mut compiler.builder, value, request),
        }
    }

    /// The result, which is missing where it has fewer than `least` values.
    fn with_enough(
        &self,
        compiler: &mut Compiler,
        mut result: Value,
        request: &ReductionRequest,
        least: i128,
    ) -> Result<Value> {
        let counting = ReductionRequest { statistic: Statistic::Count, skip_nan: true, ddof: 0, ..request.clone() };
        let count = self.reduce(compiler, &counting)?.term;
        let builder = &mut compiler.builder;
        let is_enough = compare(builder, Compare::LessEqual, Term::int(least), count)?;
        missing::as_nan(builder, &mut result, DType::Float32)?;
        result.term = or_missing(builder, is_enough, result.term)?;
        result.lineage.is_masked = true;
        result.lineage.has_marker = true;
        Ok(result)
    }
}

/// One quantile, or with a list each of them along a new first dimension. The pair names that, and has the greatest value
/// of `q`.
fn quantiles(
    compiler: &mut Compiler,
    operands: &Operands,
    request: &ReductionRequest,
    tree: &SyntaxTree,
    (name, whole): (&str, f64),
) -> Result<Value, Stop> {
    if !(1..=MOST_QUANTILES).contains(&items(tree).len()) {
        return Err(mistake(&tree.span, format!("the list has from 1 to {MOST_QUANTILES} numbers")));
    }
    let (mut values, mut results) = (Vec::new(), Vec::new());
    for item in items(tree) {
        let q = compiler.real_number(item).ok().filter(|q| (0.0..=whole).contains(q));
        let q = q.ok_or_else(|| mistake(&item.span, format!("this must be one number from 0 to {whole}")))?;
        let request = ReductionRequest { fraction: q / whole, ..request.clone() };
        results.push(operands.reduce(compiler, &request).locate(&tree.span)?);
        values.push(q);
    }
    if !matches!(tree.syntax, Syntax::List(_)) {
        return Ok(results.swap_remove(0));
    }
    let (len, name) = (values.len() as u64, new_dimension_name(&results[0].dims, name).locate(&tree.span)?);
    let grouper = Grouper::Given(GivenLabels::Numbers { values, unit: None });
    stacked(compiler, results, Grouping { grouper, original: Vec::new() }.dimension(len, Some(name))).locate(&tree.span)
}

/// Floats of one shape along a new first dimension.
fn stacked(compiler: &mut Compiler, parts: Vec<Value>, dim: Dim) -> Result<Value> {
    let (builder, mut term, dims) = (&mut compiler.builder, parts[0].term, [&[dim], &parts[0].dims[..]].concat());
    check_size(&dims)?;
    let positions = Term::Node(derived::positions(builder.graph, axis_of(0, dims.len()), dims[0].len));
    for (part, position) in parts.iter().zip(0..).skip(1) {
        let is_own = compare(builder, Compare::Equal, positions, Term::int(position))?;
        term = select(builder, is_own, part.term, term)?;
    }
    Ok(Value { term, dims, missing: None, lineage: Lineage::chosen_from(parts.into_iter().map(|part| part.lineage)) })
}

/// The size that `every` or `window` gives each dimension, if it is reduced.
pub(super) fn sizes(
    compiler: &mut Compiler,
    dims: &[Dim],
    named: Option<&[usize]>,
    tree: &SyntaxTree,
) -> Result<Vec<Option<u64>>, Stop> {
    let (axes, trees) = (named.map_or_else(|| Vec::from_iter(0..dims.len()), <[usize]>::to_vec), items(tree));
    if trees.len() != axes.len() && (trees.len() != 1 || axes.is_empty()) {
        return Err(mistake(&tree.span, format!("give one size, or one for each of the {} reduced axes", axes.len())));
    }
    let mut sizes = vec![None; dims.len()];
    for (axis, tree) in axes.into_iter().zip(trees.iter().cycle()) {
        let size = if let Syntax::Text(_) = tree.syntax { 0 } else { compiler.whole_number(tree)? };
        if !(1..=1 << 48).contains(&size) {
            return Err(mistake(&tree.span, "this must be a number of elements, from 1 to 2^48"));
        }
        sizes[axis] = Some(size as u64);
    }
    Ok(sizes)
}

fn in_blocks(dims: &[Dim], sizes: &[Option<u64>]) -> Groups {
    // Blocks of one element change nothing, so their dimension keeps its coordinate.
    let dimension = |(dim, size): (&Dim, &Option<u64>)| {
        let block = size.filter(|&block| block > 1)?;
        let grouping = Grouping { grouper: Grouper::Blocks(block), original: vec![dim.clone()] };
        Some(grouping.dimension(dim.len.div_ceil(block), dim.name.clone()))
    };
    let memberships = sizes.iter().map(|size| size.map_or(Membership::Kept, Membership::Blocks));
    Groups { dims: dims.iter().zip(sizes).map(dimension).collect(), ..Groups::new(dims, memberships, 0) }
}

/// Groups the dimension `time`, and reduces the others that are `named` whole. With a window, each time brings its
/// neighbours to its group, and `value` gets them all along that dimension.
fn by_time(
    compiler: &mut Compiler,
    value: &mut Value,
    (named, time): (Option<&[usize]>, usize),
    grouper: TimeGrouper,
    window: Option<Window>,
) -> Result<Groups> {
    let (original, len) = (value.dims[time].clone(), grouper.len());
    let name = match grouper {
        TimeGrouper::Periods { .. } => original.name.clone(),
        TimeGrouper::Parts { name, .. } => Some(new_dimension_name(&value.dims, name)?),
    };
    let mut of_members = compiler.scope.time_groups(&original, &grouper)?;
    if let Some(window) = window.filter(|_| original.len > 0) {
        let (members, owners) = window.members(original.len)?;
        of_members = owners.positions().map(|own| of_members.get(own as usize)).collect();
        value.dims[time] = Dim::new(members.len() as u64, original.name.clone());
        *value = take_listed(compiler, value.clone(), time, members)?;
    }
    let mut memberships = vec![Membership::Kept; value.dims.len()];
    named.into_iter().flatten().for_each(|&axis| memberships[axis] = Membership::All);
    memberships[time] = Membership::Listed(Arc::new(GroupTable::new(of_members, len)));
    let mut groups = Groups::new(&value.dims, memberships, 1);
    let grouping = Grouping { grouper: Grouper::Times(grouper), original: vec![original] };
    groups.dims[time] = Some(grouping.dimension(len as u64, name));
    Ok(groups)
}

fn new_dimension_name(dims: &[Dim], name: &str) -> Result<String> {
    match dims.iter().any(|dim| dim.name.as_deref() == Some(name)) {
        true => Err(Error::usage(format!("the groups would make a second dimension called {name:?}"))),
        false => Ok(name.to_owned()),
    }
}

/// The operand of `by`, and the labels that it has.
struct Labels {
    /// The operand, widened to 64 bits.
    operand: Value,
    name: String,
    dtype: DType,
    index: Arc<LabelIndex>,
}

impl Labels {
    fn new(compiler: &mut Compiler, tree: &SyntaxTree) -> Result<Self, Stop> {
        let mut operand = compiler.lower(tree)?;
        let own = compiler.builder.dtype(operand.term);
        if operand.dims.is_empty() || own.kind() == Kind::Complex {
            return Err(mistake(&tree.span, "by takes an array of whole numbers, or text such as \"month\""));
        }
        let id = compiler.node_with_nan(&mut operand).locate(&tree.span)?;
        let is_float = compiler.builder.dtype(operand.term).kind() == Kind::Float;
        let wide = if is_float {
            DType::Float64
        } else if own == DType::UInt64 {
            own
        } else {
            DType::Int64
        };
        operand.term = Term::Node(compiler.builder.graph.convert(id, wide));
        let (id, text) = (compiler.node_of(&operand).locate(&tree.span)?, compiler.text_at(&tree.span));
        let found = compiler.scope.distinct(compiler.builder.graph, id, &operand.shape(), &text).locate(&tree.span)?;
        let index = found.ok_or(Stop::AwaitsLabels)?;
        operand.lineage.is_masked = index.has_missing();
        let name = match &tree.syntax {
            Syntax::Name(name) => name.rsplit('/').next().and_then(|name| name.split('(').next()).unwrap_or(name),
            _ => "group",
        };
        Ok(Self {
            operand,
            name: name.to_owned(),
            dtype: if own.kind() == Kind::Float { DType::Int64 } else { own },
            index,
        })
    }

    /// Makes one group for each label. `met` is the operand, broadcast to the values that it groups. The axes in
    /// `named` are reduced too.
    fn groups(self, compiler: &mut Compiler, met: Option<&Value>, named: &[usize]) -> Result<Groups> {
        let (met, Self { operand, name, dtype, index }) = (met.unwrap_or(&self.operand).clone(), self);
        let (dims, own) = (&met.dims, &operand.dims);
        let by_name = own.iter().map(|own| dims.iter().position(|dim| dim.name.is_some() && dim.name == own.name));
        let places =
            by_name.collect::<Option<Vec<_>>>().unwrap_or_else(|| (dims.len() - own.len()..dims.len()).collect());
        // Where `axis=` names some of the labels' dimensions, the others stay.
        let is_partial = places.iter().any(|axis| named.contains(axis));
        let stays = |axis: &usize| is_partial && !named.contains(axis);
        let original =
            Vec::from_iter(own.iter().zip(&places).filter(|(_, axis)| !stays(axis)).map(|(own, _)| own.clone()));
        let places = Vec::from_iter(places.into_iter().filter(|axis| !stays(axis)));
        let memberships = (0..dims.len()).map(|axis| {
            if places.contains(&axis) || named.contains(&axis) { Membership::All } else { Membership::Kept }
        });
        let (mut groups, first) = (Groups::new(dims, memberships, 0), places.iter().copied().min().unwrap_or(0));
        let kept = Vec::from_iter((0..dims.len()).filter(|axis| !places.contains(axis)).map(|axis| dims[axis].clone()));
        Arc::make_mut(&mut groups.frame).labels = Some((first, index.clone()));
        groups.labels = Some(compiler.node_of(&met)?);
        let len = index.count();
        let grouping =
            Grouping { grouper: Grouper::Labels { operand: Box::new(operand), index, dtype, names: None }, original };
        groups.dims[first] = Some(grouping.dimension(len, Some(new_dimension_name(&kept, &name)?)));
        Ok(groups)
    }
}
