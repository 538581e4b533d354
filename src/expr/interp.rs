//! `interp`: values on the line between neighbours, by a coordinate or by another variable.

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare};

use super::builder::Term;
use super::call::{Call, items};
use super::compile::Compiler;
use super::crossing::Reach;
use super::derived;
use super::diagnostic::{Locate, Stop, mistake};
use super::grouping::{GivenLabels, Grouper, Grouping, take_listed};
use super::lineage::Lineage;
use super::operators::{binary, compare, select};
use super::parse::{Argument, Syntax, SyntaxTree};
use super::ruler::{Ruler, Scale, as_stored, number_in, seconds};
use super::shape::{Dim, Value, broadcast};
use super::subscript::{position_of, take};
use super::view::{AxisMap, Index, Pick, axis_of};
use crate::time::dates::parse_period;
use crate::windowed::{AlongLines, LineOperation};

/// The name of the targets' own dimension while they meet the values, which may have another of its name.
const TARGETS: &str = "the targets";

/// Whether a call names dimensions, as `interp(a, level=[850, 500])` does.
pub(super) fn is_by_coordinate(arguments: &[Argument]) -> bool {
    let is_dimension = |argument: &Argument| argument.name.as_deref().is_some_and(|name| name != "at");
    matches!(arguments, [_, rest @ ..] if !rest.is_empty() && rest.iter().all(is_dimension))
}

fn pick(compiler: &mut Compiler, value: Value, axis: usize, pick: Pick) -> Result<Value> {
    let mut picks = Vec::from_iter(value.dims.iter().map(|dim| Pick::all(dim.len)));
    picks[axis] = pick;
    take(compiler.builder.graph, value, &picks, &[])
}

/// The dimension of listed targets, which takes the place of `old`.
fn dimension(labels: GivenLabels, len: usize, old: &Dim, is_on_coordinate: bool) -> Dim {
    let original = Vec::from_iter(is_on_coordinate.then(|| old.clone()));
    let dim = Grouping { grouper: Grouper::Given(labels), original }.dimension(len as u64, old.name.clone());
    Dim { identity: old.identity.clone(), ..dim }
}

/// The numbers that a list or one item stands for, in `unit`. `None` if it is an array.
fn listed_numbers(compiler: &mut Compiler, tree: &SyntaxTree, unit: Option<&str>) -> Result<Option<Vec<f64>>, Stop> {
    if !matches!(tree.syntax, Syntax::List(_) | Syntax::Text(_)) && matches!(compiler.lower(tree)?.term, Term::Node(_))
    {
        return Ok(None);
    }
    let mut number = |item: &SyntaxTree| match &item.syntax {
        Syntax::Text(text) => number_in(text, unit).locate(&item.span),
        _ => compiler.real_number(item),
    };
    let numbers = items(tree).iter().map(&mut number).collect::<Result<Vec<_>, _>>()?;
    if numbers.is_empty() { Err(mistake(&tree.span, "the list is empty")) } else { Ok(Some(numbers)) }
}

pub(super) fn by_coordinates(compiler: &mut Compiler, arguments: &[Argument]) -> Result<Value, Stop> {
    let mut value = compiler.lower(&arguments[0].value)?;
    for Argument { name, value: tree } in &arguments[1..] {
        let axis = position_of(&value.dims, name.as_deref().unwrap_or("")).locate(&tree.span)?;
        value = by_coordinate(compiler, value, axis, tree)?;
    }
    Ok(value)
}

fn by_coordinate(compiler: &mut Compiler, value: Value, axis: usize, tree: &SyntaxTree) -> Result<Value, Stop> {
    let (span, old) = (&tree.span, value.dims[axis].clone());
    compiler.cross(&old, Reach::Neighbours("interp".to_owned()));
    let ruler = Ruler::of(compiler, &old).and_then(Ruler::monotonic).locate(span)?;
    let (labels, targets) = match ruler.scale {
        Scale::Counted => return Err(mistake(span, "this dimension has no coordinate of numbers or times")),
        Scale::Times { calendar, origin } => {
            let instant = |item: &SyntaxTree| {
                let date = if let Syntax::Text(text) = &item.syntax { parse_period(text, calendar) } else { None };
                let why = "this must be a date of the coordinate's calendar in quotes, as in \"2021-06-01T06:00\"";
                date.map(|period| period.start).ok_or_else(|| mistake(&item.span, why))
            };
            let times = items(tree).iter().map(instant).collect::<Result<Vec<_>, _>>()?;
            let targets = Vec::from_iter(times.iter().map(|time| seconds(time - origin)));
            (GivenLabels::Times(calendar, times.into_iter().map(Some).collect()), targets)
        }
        Scale::Numbers { ref unit, dtype, is_longitude } => {
            let Some(values) = listed_numbers(compiler, tree, unit.as_deref())? else {
                let numbers = ruler.positions.iter().map(|&own| Number::Float(own));
                let table = derived::table(compiler.builder.graph, 0, DType::Float64, numbers).locate(span)?;
                let lineage = Lineage { units: unit.as_deref().map(Into::into), ..Lineage::default() };
                let (positions, targets) = (Value::new(table, vec![old]).with_lineage(lineage), compiler.lower(tree)?);
                return at_array(compiler, [value, positions, targets], axis).locate(span);
            };
            let least = ruler.positions.iter().copied().fold(f64::INFINITY, f64::min);
            let turned = |own: f64| own - if is_longitude { ((own - least) / 360.0).floor() * 360.0 } else { 0.0 };
            let targets = values.iter().map(|&own| as_stored(turned(as_stored(own, dtype)), dtype)).collect();
            (GivenLabels::Numbers { values, unit: unit.clone() }, targets)
        }
    };
    let neighbours = Vec::from_iter(targets.iter().map(|&target| neighbours(&ruler.positions, target)));
    if neighbours.iter().all(Option::is_none) {
        let ends =
            ruler.positions.first().zip(ruler.positions.last()).filter(|_| !matches!(labels, GivenLabels::Times(..)));
        let range =
            ends.map(|(first, last)| format!(", which runs from {first} to {last} {}", ruler.unit().unwrap_or("")));
        return Err(mistake(span, format!("this lies outside the coordinate{}", range.unwrap_or_default().trim_end())));
    }
    let mut value = compiler.as_floats(value, "interp").locate(span)?;
    value.dims[axis] = dimension(labels, targets.len(), &old, true);
    let value = blended(compiler, value, axis, &neighbours).locate(span)?;
    if let Syntax::List(_) = tree.syntax { Ok(value) } else { pick(compiler, value, axis, Pick::At(0)).locate(span) }
}

/// The positions on either side of a target, and its share of the way from the first. `None` if it lies outside.
fn neighbours(positions: &[f64], target: f64) -> Option<([u64; 2], f64)> {
    let rises = positions.first() <= positions.last();
    let before = positions.partition_point(|&own| if rises { own <= target } else { own >= target }).checked_sub(1)?;
    if positions[before] == target {
        return Some(([before as u64; 2], 0.0));
    }
    let share = (target - positions[before]) / (positions.get(before + 1)? - positions[before]);
    Some(([before as u64, before as u64 + 1], share))
}

/// Each target from its two neighbours. `value` has the result's dimensions already.
fn blended(
    compiler: &mut Compiler,
    value: Value,
    axis: usize,
    neighbours: &[Option<([u64; 2], f64)>],
) -> Result<Value> {
    let any = neighbours.iter().flatten().next().map_or([0; 2], |(positions, _)| *positions);
    let mut side = |side: usize| {
        let positions = neighbours.iter().map(|own| own.map_or(any, |(positions, _)| positions)[side]).collect();
        let taken = take_listed(compiler, value.clone(), axis, positions)?;
        compiler.builder.node(taken.term, DType::Float64).map(Term::Node)
    };
    let (before, after, builder) = (side(0)?, side(1)?, &mut compiler.builder);
    let shares = neighbours.iter().map(|own| Number::Float(own.map_or(f64::NAN, |(_, share)| share)));
    let share = Term::Node(derived::table(builder.graph, axis_of(axis, value.dims.len()), DType::Float64, shares)?);
    let step = binary(builder, Binary::Subtract, after, before)?;
    let step = binary(builder, Binary::Multiply, step, share)?;
    let (between, is_exact) =
        (binary(builder, Binary::Add, before, step)?, compare(builder, Compare::Equal, share, Term::int(0))?);
    let term = select(builder, is_exact, before, between)?;
    let is_masked = value.lineage.is_masked || neighbours.contains(&None);
    let lineage = Lineage { is_masked, is_blended: true, ..value.lineage };
    Ok(Value { term: Term::Node(builder.node(term, builder.dtype(value.term))?), lineage, ..value })
}

pub(super) fn by_variable(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let (span, tree) = (call.span, call.required("at")?);
    let (value, positions) = (compiler.lower(call.required("a")?)?, compiler.lower(call.required("x")?)?);
    if call.get("axis").is_none() && value.dims.len() != 1 {
        return Err(mistake(span, "interp runs along one axis; name it with axis="));
    }
    let axis = compiler.one_axis(&value.dims, call)?;
    let (old, unit) = (value.dims[axis].clone(), positions.lineage.known_units().map(str::to_owned));
    compiler.cross(&old, Reach::Neighbours(call.name.to_owned()));
    let Some(values) = listed_numbers(compiler, tree, unit.as_deref())? else {
        let targets = compiler.lower(tree)?;
        return at_array(compiler, [value, positions, targets], axis).locate(span);
    };
    let (rank, dtype) = (value.dims.len(), compiler.builder.dtype(positions.term));
    let ([value, positions], mut dims) = match broadcast(compiler, vec![value, positions]).locate(span)? {
        (met, dims) if dims.len() == rank => ([0, 1].map(|n| Value { dims: dims.clone(), ..met[n].clone() }), dims),
        _ => return Err(mistake(span, "x has a dimension that the values lack")),
    };
    let numbers = values.iter().map(|&own| Number::Float(as_stored(own, dtype)));
    let table = derived::table(compiler.builder.graph, axis_of(axis, rank), DType::Float64, numbers).locate(span)?;
    let count = values.len();
    dims[axis] = dimension(GivenLabels::Numbers { values, unit }, count, &old, false);
    let result = along_lines(compiler, [value, positions, Value::new(table, dims)], axis, dtype).locate(span)?;
    if let Syntax::List(_) = tree.syntax { Ok(result) } else { pick(compiler, result, axis, Pick::At(0)).locate(span) }
}

/// Interpolates at the elements of an array. That has some of the values' other dimensions, and at most one of its own,
/// which takes the place of `axis`.
fn at_array(compiler: &mut Compiler, [value, positions, mut targets]: [Value; 3], axis: usize) -> Result<Value> {
    if value.dims.iter().chain(&targets.dims).any(|dim| dim.name.is_none()) {
        return Err(Error::usage("to interpolate at an array, all dimensions need names; --dims gives them"));
    }
    if let Some((own, theirs)) = positions.lineage.known_units().zip(targets.lineage.known_units())
        && crate::units::in_unit(1.0, theirs, own) != Some(1.0)
    {
        return Err(Error::usage(format!(
            "the targets are in {theirs:?}, and the positions in {own:?}; to_units converts them"
        )));
    }
    let (rank, dtype) = (value.dims.len(), DType::Float64);
    let is_shared = |dim: &Dim| value.dims.iter().enumerate().any(|(n, own)| n != axis && own.is_one_axis_with(dim));
    let own = targets.dims.iter().position(|dim| !is_shared(dim));
    let own = own.map(|place| {
        let apart = Dim::new(targets.dims[place].len, Some(TARGETS.to_owned()));
        std::mem::replace(&mut targets.dims[place], apart)
    });
    // A constant with every dimension sets their order.
    let all = Value::new(compiler.builder.graph.number(DType::Bool, Number::Int(0))?, Vec::new());
    let extra = own.as_ref().map(|own| Dim::new(own.len, Some(TARGETS.to_owned())));
    let frame =
        Value { dims: value.dims.iter().map(|dim| Dim::new(dim.len, dim.name.clone())).chain(extra).collect(), ..all };
    let (met, dims) = broadcast(compiler, vec![frame, value, positions, targets])?;
    if dims.len() != rank + usize::from(own.is_some()) {
        return Err(Error::usage("x has only the values' dimensions, and the targets at most one of their own"));
    }
    let [mut value, mut positions, mut targets] = [1, 2, 3].map(|n| Value { dims: dims.clone(), ..met[n].clone() });
    let Some(own) = own else {
        targets = pick(compiler, targets, axis, Pick::all(1))?;
        let result = along_lines(compiler, [value, positions, targets], axis, dtype)?;
        return pick(compiler, result, axis, Pick::At(0));
    };
    (value, positions) = (pick(compiler, value, rank, Pick::At(0))?, pick(compiler, positions, rank, Pick::At(0))?);
    let moved = |place: usize| match place {
        _ if place == axis => Index::At(0),
        _ => Index::Along(axis_of(if place == rank { axis } else { place }, rank), AxisMap::IDENTITY),
    };
    let mut dims = value.dims.clone();
    dims[axis] = own;
    targets = targets.rearranged(compiler.builder.graph, &Vec::from_iter((0..=rank).rev().map(moved)), dims)?;
    along_lines(compiler, [value, positions, targets], axis, dtype)
}

/// Interpolates values and positions of one shape at targets of the result's shape, which `target_type` holds.
fn along_lines(compiler: &mut Compiler, given: [Value; 3], axis: usize, target_type: DType) -> Result<Value> {
    let [value, positions, targets] = given.map(|own| compiler.as_floats(own, "interp"));
    let mut given = [value?, positions?, targets?];
    let own = compiler.builder.dtype(given[0].term);
    let dtype = own.promote(compiler.builder.dtype(given[1].term)).promote(target_type);
    for value in &mut given {
        value.term = Term::Node(compiler.builder.node(value.term, dtype)?);
    }
    if given[0].dims[axis].len == 0 {
        return Err(Error::usage("there is nothing to interpolate along an axis of no elements"));
    }
    let op = AlongLines::new(given[0].shape(), axis, LineOperation::Interpolate(given[2].dims[axis].len), dtype)?;
    let term = compiler.windowed(op, &given.each_ref())?;
    let [value, _, targets] = given;
    let lineage = Lineage { is_masked: true, is_blended: true, ..value.lineage };
    Ok(Value { term: Term::Node(compiler.builder.node(term, own)?), dims: targets.dims, lineage, missing: None })
}
