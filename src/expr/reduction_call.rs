//! The arguments of a reduction: its axes, and what `every`, `by` or `window` makes of them.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::LabelIndex;

use super::builder::Term;
use super::compile::{Compiler, bind};
use super::crossing::Reach;
use super::diagnostic::{self, Locate, Stop, mistake};
use super::frame::{GroupTable, Membership};
use super::grouping::{Grouper, Grouping, TimeGrouper};
use super::parse::{Argument, Syntax, SyntaxTree};
use super::reductions::{Groups, ReductionRequest, Statistic, reduce};
use super::shape::{AxisDirection, Dim, Value, broadcast, match_names};
use super::zonal::{self, Zones};
use super::{positional, weighted};

/// A call's arguments, by the names of its parameters.
struct Call<'a> {
    parameters: Vec<&'static str>,
    trees: Vec<Option<&'a SyntaxTree>>,
}

impl<'a> Call<'a> {
    fn get(&self, parameter: &str) -> Option<&'a SyntaxTree> {
        self.trees[self.parameters.iter().position(|known| *known == parameter)?]
    }

    fn flag(&self, parameter: &str) -> Result<bool, Stop> {
        match self.get(parameter) {
            None => Ok(false),
            Some(SyntaxTree { syntax: Syntax::Bool(flag), .. }) => Ok(*flag),
            Some(other) => Err(mistake(&other.span, format!("{parameter} is True or False"))),
        }
    }
}

fn items(tree: &SyntaxTree) -> &[SyntaxTree] {
    if let Syntax::List(items) = &tree.syntax { items } else { std::slice::from_ref(tree) }
}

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
    ];
    let parameters = Vec::from_iter(optional.into_iter().filter_map(|(parameter, has_it)| has_it.then_some(parameter)));
    let call = Call { trees: bind(name, &parameters, 1 + usize::from(whole.is_some()), arguments, span)?, parameters };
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
    let clashes = [("every", "by"), ("every", "window"), ("by", "window"), ("window", "weights"), ("weights", "ddof")];
    if let Some((one, other)) = clashes
        .into_iter()
        .skip(usize::from(features.is_some()))
        .find(|(one, other)| call.get(one).and(call.get(other)).is_some())
    {
        return Err(mistake(span, format!("one reduction takes {one}= or {other}=, and not both")));
    }
    if let Some(tree) = call.get("center").or(call.get("min_count")).filter(|_| call.get("window").is_none()) {
        return Err(mistake(&tree.span, "center and min_count go with window="));
    }

    let mut values = vec![compiler.lower(call.get("a").unwrap_or(&arguments[0].value))?];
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
    let mut axes = Vec::new();
    for tree in call.get("axis").map_or(&[][..], items) {
        let axis = compiler.axis(dims, tree)?;
        if axes.contains(&axis) {
            return Err(mistake(&tree.span, "this axis is named twice"));
        }
        axes.push(axis);
    }
    let named = call.get("axis").map(|_| &axes[..]);
    let mut window: Vec<Option<Window>> = Vec::new();
    let groups = match (labels, call.get("every").or(by), call.get("window")) {
        (Some(labels), ..) => Some(labels.groups(compiler, values.pop().as_ref(), &axes).locate(span)?),
        (_, Some(SyntaxTree { syntax: Syntax::Text(text), span }), _) => {
            Some(by_time(compiler, dims, named, text, call.get("every").is_some()).locate(span)?)
        }
        (_, Some(tree), _) => Some(in_blocks(dims, &sizes(compiler, dims, named, tree)?)),
        (_, _, Some(tree)) => {
            window = windows(dims, &sizes(compiler, dims, named, tree)?, &call)?;
            for (dim, _) in dims.iter().zip(&window).filter(|(_, window)| window.is_some_and(|window| window.len > 1)) {
                compiler.cross(dim, Reach::Neighbours("window=".to_owned()));
            }
            Some(in_windows(compiler, dims, &window, &call)?)
        }
        _ => None,
    };
    let is_reduced = |axis: usize| match &groups {
        Some(groups) => groups.frame.axes[axis].membership != Membership::Kept,
        None => named.map_or(zones.is_none(), |named| named.contains(&axis)),
    };
    for (axis, dim) in dims.iter().enumerate().filter(|(axis, _)| is_reduced(*axis)) {
        let membership = groups.as_ref().map(|groups| &groups.frame.axes[axis].membership);
        match (membership, call.get("every").map(|tree| &tree.syntax)) {
            (Some(Membership::Window { .. }), _) => {}
            (Some(&Membership::Blocks(block)), _) => compiler.cross(dim, Reach::Blocks(block)),
            (Some(Membership::Listed(_)), Some(Syntax::Text(text))) => {
                let accumulates = !matches!(statistic, Min | Max | Mean | Quantile | Mode | Any | All | Idx { .. });
                compiler.cross(dim, Reach::Periods { text: text.clone(), accumulates })
            }
            _ => compiler.cross(dim, Reach::Whole),
        }
        if matches!(statistic, Arg { .. } | Idx { .. }) {
            compiler.cross(dim, Reach::Order);
        }
    }
    let request = ReductionRequest {
        keep_dims: call.flag("keepdims")?,
        ddof: call.get("ddof").map_or(Ok(0), |ddof| compiler.whole_number(ddof))?,
        fraction: match (call.get("q"), whole) {
            (Some(tree), Some((_, whole))) => fraction(compiler, tree, whole)?,
            _ => 0.5,
        },
        groups: groups.clone(),
        ..ReductionRequest::new(statistic, skip_nan, (0..dims.len()).map(is_reduced).collect())
    };
    let value = values.remove(0);
    if let Some(zones) = zones {
        let weights = call.get("weights").map(|_| values.remove(0));
        return zonal::reduce(compiler, (value, weights), zones, &request).locate(span);
    }
    match (statistic, values.pop()) {
        (_, Some(weights)) => weighted::reduce(compiler, value, weights, &request),
        (Arg { greatest }, _) => {
            let before = window.iter().flatten().next().map(|window| window.before);
            positional::position(compiler, value, &request, greatest, before)
        }
        (Idx { greatest }, _) => positional::label(compiler, value, &request, greatest),
        _ => reduce(&mut compiler.builder, value, &request),
    }
    .locate(span)
}

fn fraction(compiler: &mut Compiler, tree: &SyntaxTree, whole: f64) -> Result<f64, Stop> {
    let why = || mistake(&tree.span, format!("this must be one number from 0 to {whole}"));
    if let Syntax::List(_) = tree.syntax {
        return Err(why());
    }
    match compiler.lower(tree)?.term {
        Term::Weak(number) if (0.0..=whole).contains(&number.to_f64()) && number.imaginary() == 0.0 => {
            Ok(number.to_f64() / whole)
        }
        _ => Err(why()),
    }
}

/// The size that `every` or `window` gives each dimension, if it is reduced.
fn sizes(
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

/// A moving window along one axis.
#[derive(Clone, Copy)]
struct Window {
    len: u64,
    /// The number of elements before its own. An even window that is centred has one more before than after.
    before: u64,
}

/// The window along each dimension. Unless `center` says otherwise, it trails in time, which has a past, and is centred in
/// space, so that a map stays in its place.
fn windows(dims: &[Dim], sizes: &[Option<u64>], call: &Call) -> Result<Vec<Option<Window>>, Stop> {
    use AxisDirection::{X, Y, Z};
    let stated = call.get("center").map(|_| call.flag("center")).transpose()?;
    // Without names, only a window over both of the last two axes is known to be on a plane.
    let plane = dims
        .len()
        .checked_sub(2)
        .filter(|&y| (y..y + 2).all(|axis| dims[axis].name.is_none() && sizes[axis].is_some()));
    let window = |(axis, (dim, size)): (usize, (&Dim, &Option<u64>))| {
        let direction = dim.identity().and_then(|identity| identity.direction);
        let is_in_space = matches!(direction, Some(X | Y | Z)) || plane.is_some_and(|y| axis >= y);
        size.map(|len| Window { len, before: if stated.unwrap_or(is_in_space) { len / 2 } else { len - 1 } })
    };
    Ok(dims.iter().zip(sizes).enumerate().map(window).collect())
}

fn in_windows(compiler: &mut Compiler, dims: &[Dim], windows: &[Option<Window>], call: &Call) -> Result<Groups, Stop> {
    let mut min_count = crate::region::product(windows.iter().flatten().map(|window| window.len));
    if let Some(tree) = call.get("min_count") {
        let count = u64::try_from(compiler.whole_number(tree)?).ok().filter(|count| (1..=min_count).contains(count));
        min_count =
            count.ok_or_else(|| mistake(&tree.span, format!("min_count is from 1 to the window's {min_count}")))?;
    }
    let membership = |(dim, window): (&Dim, &Option<Window>)| match *window {
        Some(Window { len, before }) => {
            Membership::Window { before: before.min(dim.len), after: (len - 1 - before).min(dim.len) }
        }
        None => Membership::Kept,
    };
    Ok(Groups::new(dims, dims.iter().zip(windows).map(membership), min_count))
}

/// Groups the dimension that has times. Other dimensions that `axis` names are reduced whole.
fn by_time(compiler: &Compiler, dims: &[Dim], named: Option<&[usize]>, text: &str, is_period: bool) -> Result<Groups> {
    let mut timed = (0..dims.len())
        .filter(|axis| named.is_none_or(|named| named.contains(axis)) && compiler.scope.has_times(&dims[*axis]));
    let time = match (timed.next(), timed.next()) {
        (Some(only), None) => only,
        (None, _) => {
            return Err(Error::usage(format!(
                "{text:?} needs an axis whose coordinate is times, with units such as \"days since 2000-01-01\""
            )));
        }
        _ => return Err(Error::usage("several dimensions have times; choose one with axis=")),
    };
    let grouper = compiler.scope.time_grouper(&dims[time], text, is_period)?;
    let (table, len) =
        (GroupTable::new(compiler.scope.time_groups(&dims[time], &grouper)?, grouper.len()), grouper.len());
    let name = match grouper {
        TimeGrouper::Periods { .. } => dims[time].name.clone(),
        TimeGrouper::Parts { name, .. } => Some(new_dimension_name(dims, name)?),
    };
    let mut memberships = vec![Membership::Kept; dims.len()];
    named.into_iter().flatten().for_each(|&axis| memberships[axis] = Membership::All);
    memberships[time] = Membership::Listed(Arc::new(table));
    let mut groups = Groups::new(dims, memberships, 1);
    let grouping = Grouping { grouper: Grouper::Times(grouper), original: vec![dims[time].clone()] };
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
        let memberships = (0..dims.len()).map(|axis| {
            if places.contains(&axis) || named.contains(&axis) { Membership::All } else { Membership::Kept }
        });
        let (mut groups, first) = (Groups::new(dims, memberships, 0), places.iter().copied().min().unwrap_or(0));
        let kept = Vec::from_iter((0..dims.len()).filter(|axis| !places.contains(axis)).map(|axis| dims[axis].clone()));
        Arc::make_mut(&mut groups.frame).labels = Some((first, index.clone()));
        groups.labels = Some(compiler.node_of(&met)?);
        let (len, original) = (index.count(), own.clone());
        let grouping =
            Grouping { grouper: Grouper::Labels { operand: Box::new(operand), index, dtype, names: None }, original };
        groups.dims[first] = Some(grouping.dimension(len, Some(new_dimension_name(&kept, &name)?)));
        Ok(groups)
    }
}
