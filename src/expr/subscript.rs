//! Subscripts: positions, slices and labels, by place or by dimension name.

use zarr_convert_kernels::error::{Error, Result};

use super::builder::Builder;
use super::compile::Compiler;
use super::crossing::Reach;
use super::diagnostic::{Locate, Stop, TextSpan, mistake, nearest};
use super::graph::Graph;
use super::parse::{Argument, Selection, Syntax, SyntaxTree};
use super::scope::Scope;
use super::shape::{Dim, Value, check_size};
use super::view::{Pick, reindexing};

/// The position of the dimension called `name`.
pub(super) fn position_of(dims: &[Dim], name: &str) -> Result<usize> {
    dims.iter().position(|dim| dim.name.as_deref() == Some(name)).ok_or_else(|| {
        let names: Vec<_> = dims.iter().filter_map(|dim| dim.name.as_deref()).collect();
        Error::usage(match nearest(name, names.iter().copied()) {
            Some(near) => format!("there is no dimension {name:?}; did you mean {near:?}?"),
            None if names.is_empty() => {
                format!("there is no dimension {name:?}: these have no names, so use positions")
            }
            None => format!("there is no dimension {name:?}, only {names:?}"),
        })
    })
}

/// Coordinate values as text, which only the coordinate can give a meaning.
#[derive(Clone, Copy)]
pub(crate) enum LabelQuery<'a> {
    One(&'a str),
    /// A range of labels. Both ends are included, and either may be open.
    Range([Option<&'a str>; 2]),
}

struct Subscript {
    /// One pick for each dimension.
    picks: Vec<Pick>,
    /// The dimensions before which `None` puts a new one.
    inserted: Vec<usize>,
    clipped: Vec<usize>,
    /// The dimensions along which positions are counted.
    counted: Vec<usize>,
}

/// What a selection takes.
pub(crate) struct Picks {
    /// One pick for each dimension.
    pub picks: Vec<Pick>,
    /// The dimensions along which a bound lies past the end.
    pub clipped: Vec<usize>,
}

/// What `selection` takes from each dimension. Names that `dims` lacks are passed over.
pub(crate) fn picks(scope: &dyn Scope, dims: &[Dim], selection: &Selection) -> Result<Picks> {
    let applies = |item: &&Argument| item.name.is_none() || dims.iter().any(|dim| dim.name == item.name);
    let items: Vec<_> = selection.items.iter().filter(applies).collect();
    let mut graph = Graph::default();
    match resolve(&mut Compiler::new(Builder::new(&mut graph), scope, false), dims, &items) {
        Ok(Subscript { picks, inserted, clipped, .. }) if inserted.is_empty() => Ok(Picks { picks, clipped }),
        Ok(_) => Err(Error::usage("None adds an axis, which only --expr can do")),
        Err(stop) => Err(stop.underline(&selection.text)),
    }
}

/// Applies the subscript of `-i NAME=PATH[SUBSCRIPT]`. Its slices say what the input is, and so cross nothing.
pub(crate) fn subscript(compiler: &mut Compiler, value: Value, selection: &Selection) -> Result<Value> {
    let (whole, items) = (0..selection.text.len(), Vec::from_iter(&selection.items));
    let taken = resolve(compiler, &value.dims, &items).and_then(|Subscript { picks, inserted, counted, .. }| {
        for place in counted {
            let reach = if let Pick::At(_) = picks[place] { Reach::Positions } else { Reach::Order };
            compiler.cross(&value.dims[place], reach);
        }
        take(compiler.builder.graph, value, &picks, &inserted).locate(&whole)
    });
    taken.map_err(|stop| stop.underline(&selection.text))
}

pub(super) fn index(compiler: &mut Compiler, value: Value, items: &[Argument], span: &TextSpan) -> Result<Value, Stop> {
    let Subscript { picks, inserted, counted, .. } = resolve(compiler, &value.dims, &Vec::from_iter(items))?;
    counted.into_iter().for_each(|place| compiler.cross(&value.dims[place], Reach::Positions));
    take(compiler.builder.graph, value, &picks, &inserted).locate(span)
}

/// The part of `value` that `picks` takes, with a new dimension before each position in `inserted`.
pub(crate) fn take(graph: &mut Graph, mut value: Value, picks: &[Pick], inserted: &[usize]) -> Result<Value> {
    let new = |position| inserted.iter().filter(move |&&before| before == position).map(|_| Dim::new(1, None));
    let mut dims = Vec::new();
    for (position, (dim, pick)) in std::mem::take(&mut value.dims).into_iter().zip(picks).enumerate() {
        dims.extend(new(position));
        if let Pick::Slice { map, len } = *pick {
            dims.push(dim.along(map, len));
        }
    }
    dims.extend(new(picks.len()));
    check_size(&dims)?;
    value.rearranged(graph, &reindexing(picks, inserted), dims)
}

fn resolve(compiler: &mut Compiler, dims: &[Dim], items: &[&Argument]) -> Result<Subscript, Stop> {
    let takes_place =
        |item: &&&Argument| item.name.is_none() && !matches!(item.value.syntax, Syntax::None | Syntax::Ellipsis);
    let mut skipped = Some(dims.len().saturating_sub(items.iter().filter(takes_place).count()));
    let (mut picks, mut inserted, mut clipped, mut next) = (vec![None; dims.len()], Vec::new(), Vec::new(), 0);
    let mut counted = Vec::new();
    for Argument { name, value } in items {
        let position = match (name, &value.syntax) {
            (Some(name), _) => position_of(dims, name).locate(&value.span)?,
            (None, Syntax::None) => {
                inserted.push(next);
                continue;
            }
            (None, Syntax::Ellipsis) => {
                next += skipped.take().ok_or_else(|| mistake(&value.span, "a subscript has only one ..."))?;
                continue;
            }
            (None, _) if next >= dims.len() => {
                return Err(mistake(&value.span, format!("too many indices for {} dimensions", dims.len())));
            }
            (None, _) => {
                next += 1;
                next - 1
            }
        };
        let pick = match &value.syntax {
            Syntax::Slice(parts) if parts[..2].iter().flatten().any(|part| matches!(part.syntax, Syntax::Text(_))) => {
                counted.extend(parts[2].as_ref().map(|_| position));
                label_slice(compiler, &dims[position], parts, &value.span)?
            }
            Syntax::Slice(parts) => {
                let (bounds, len) = (bounds(compiler, parts, &value.span)?, dims[position].len);
                if bounds[..2].iter().flatten().any(|bound| bound.unsigned_abs() > len.into()) {
                    clipped.push(position);
                }
                if !matches!(bounds, [None | Some(0), None, None | Some(1)]) {
                    counted.push(position);
                }
                Pick::slice(bounds, len)
            }
            syntax => {
                counted.extend((!matches!(syntax, Syntax::Text(_) | Syntax::Name(_))).then_some(position));
                one_position(compiler, &dims[position], value, name.is_some())?
            }
        };
        if picks[position].replace(pick).is_some() {
            return Err(mistake(&value.span, "this dimension is already indexed"));
        }
    }
    let picks = picks.into_iter().zip(dims).map(|(pick, dim)| pick.unwrap_or(Pick::all(dim.len))).collect();
    Ok(Subscript { picks, inserted, clipped, counted })
}

/// A slice's start, stop and step.
fn bounds(
    compiler: &mut Compiler,
    parts: &[Option<SyntaxTree>; 3],
    span: &TextSpan,
) -> Result<[Option<i128>; 3], Stop> {
    let mut bounds = [None; 3];
    for (bound, part) in bounds.iter_mut().zip(parts) {
        let part = part.as_ref().filter(|part| !matches!(part.syntax, Syntax::None));
        *bound = part.map(|part| compiler.whole_number(part)).transpose()?;
    }
    if bounds[2] == Some(0) { Err(mistake(span, "a step cannot be zero")) } else { Ok(bounds) }
}

fn label_slice(
    compiler: &mut Compiler,
    dim: &Dim,
    parts: &[Option<SyntaxTree>; 3],
    span: &TextSpan,
) -> Result<Pick, Stop> {
    let [first, last] = [&parts[0], &parts[1]].map(|part| match part {
        Some(SyntaxTree { syntax: Syntax::Text(label), .. }) => Ok(Some(label.as_str())),
        None | Some(SyntaxTree { syntax: Syntax::None, .. }) => Ok(None),
        Some(other) => Err(mistake(&other.span, "the other bound is a label, so this one needs quotes too")),
    });
    let (map, len) = by_coordinate(compiler.scope, dim, LabelQuery::Range([first?, last?])).locate(span)?.taken();
    let step = parts[2].as_ref().map_or(Ok(1), |step| compiler.whole_number(step))?;
    let (inner, len) = Pick::slice([None, None, Some(step.max(1))], len).taken();
    let map = map.after(inner).filter(|_| step > 0);
    map.map(|map| Pick::Slice { map, len })
        .ok_or_else(|| mistake(span, "between labels, a step is a small positive number"))
}

fn by_coordinate(scope: &dyn Scope, dim: &Dim, query: LabelQuery) -> Result<Pick> {
    scope.find_labels(dim, query)?.ok_or_else(|| Error::usage("this dimension has no labels, so give a position"))
}

fn one_position(compiler: &mut Compiler, dim: &Dim, tree: &SyntaxTree, by_name: bool) -> Result<Pick, Stop> {
    let span = &tree.span;
    // A shell strips the quotes from band="B08", so a bare word is a label too.
    if let Syntax::Text(label) | Syntax::Name(label) = &tree.syntax {
        return match &labels(compiler.scope, dim).locate(span)?[..] {
            [] => by_coordinate(compiler.scope, dim, LabelQuery::One(label)),
            labels => label_position(labels, label).map(Pick::At),
        }
        .locate(span);
    }
    let index = compiler.whole_number(tree)?;
    let position = if index < 0 { index + i128::from(dim.len) } else { index };
    if by_name {
        let (labels, len) = (labels(compiler.scope, dim).locate(span)?, i128::from(dim.len));
        let labelled = match labels.iter().position(|label| *label == index.to_string()) {
            // The position before the end is how a position is told from a label, and so is itself never refused.
            _ if (-len..0).contains(&index) => None,
            None => compiler.scope.position_of_label(dim, index).locate(span)?,
            found => found.map(|other| other as u64),
        };
        if let Some(other) = labelled.filter(|&other| i128::from(other) != position) {
            let form = format!("write {}=\"{index}\" for the label", dim.name.as_deref().unwrap_or(""));
            return Err(mistake(
                span,
                match (0..len).contains(&position) {
                    true => format!(
                        "{index} is a position, but also the label at position {other}: {form}, or {} for the position",
                        position - len
                    ),
                    false => format!("{index} is a label, and a number counts positions: {form}"),
                },
            ));
        }
    }
    let position = u64::try_from(position).ok().filter(|&position| position < dim.len);
    position.map(Pick::At).ok_or_else(|| mistake(span, format!("{index} is outside a length of {}", dim.len)))
}

fn labels(scope: &dyn Scope, dim: &Dim) -> Result<Vec<String>> {
    for origin in &dim.origins {
        let labels = scope.labels(origin.operand, origin.axis)?;
        if !labels.is_empty() {
            return Ok((0..dim.len).filter_map(|i| labels.get(origin.map.at(i) as usize).cloned()).collect());
        }
    }
    Ok(Vec::new())
}

fn label_position(labels: &[String], label: &str) -> Result<u64> {
    let mut found = (0..).zip(labels).filter(|(_, known)| *known == label).map(|(position, _)| position);
    match (found.next(), found.next()) {
        (Some(position), None) => Ok(position),
        (Some(one), Some(other)) => Err(Error::usage(format!("positions {one} and {other} are both {label:?}"))),
        _ => Err(Error::usage(format!("there is no label {label:?}, only {:?}", &labels[..labels.len().min(40)]))),
    }
}
