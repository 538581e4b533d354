//! Brings operands to common names and a common order before they are broadcast. Along each dimension, the earliest
//! input leads and the others follow.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::identity::AxisDirection;
use super::{Dim, Locator, Value, is_named};
use crate::expr::compile::Compiler;
use crate::expr::grouping::{self, Grouper, Grouping, TimeGrouper};
use crate::expr::subscript::take;
use crate::expr::view::{AxisMap, Pick};

impl TimeGrouper {
    /// The dimensions that hold a stored climatology, named after the part of a time that they run over.
    pub const STORED_PARTS: [&str; 5] = ["month", "season", "dayofyear", "hour", "year"];
}

/// How one axis has the labels of another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LabelOrder {
    Same,
    Reversed,
    /// For each of the other's labels, its position along this axis.
    Listed(Arc<[u64]>),
}

/// A value's number, and the place of one of its dimensions.
type Place = (usize, usize);

/// The number of the earliest operand that a dimension comes from.
fn precedence(dim: &Dim) -> usize {
    let original = dim.grouping.iter().flat_map(|(grouping, _)| &grouping.original).map(precedence);
    dim.origins.iter().map(|origin| origin.operand).chain(original).min().unwrap_or(usize::MAX)
}

fn has(value: &Value, dim: &Dim) -> bool {
    value.dims.iter().any(|own| own.name == dim.name)
}

fn name(dim: &Dim) -> &str {
    dim.name.as_deref().unwrap_or("")
}

/// Expands each stored climatology along the times of another operand, so that each time has the value of its group.
pub(super) fn ungroup_climatologies(compiler: &mut Compiler, values: &mut [Value]) -> Result<()> {
    let scope = compiler.scope;
    let is_time = |dim: &Dim| {
        scope.has_times(dim) || dim.identity().is_some_and(|own| own.direction == Some(AxisDirection::Time))
    };
    let is_part = |dim: &Dim| TimeGrouper::STORED_PARTS.contains(&name(dim));
    for n in 0..values.len() {
        let own = &values[n];
        if values.len() < 2
            || !own.dims.iter().any(|dim| is_part(dim) && dim.grouping.is_none())
            || own.dims.iter().any(is_time)
        {
            continue;
        }
        let Some(other) = values.iter().find(|other| other.dims.iter().any(is_time)) else { continue };
        let parts = Vec::from_iter(
            (0..own.dims.len()).filter(|&place| is_part(&own.dims[place]) && !has(other, &own.dims[place])),
        );
        let (place, times) = match (&parts[..], &Vec::from_iter(other.dims.iter().filter(|dim| is_time(dim)))[..]) {
            ([], _) => continue,
            (&[place], &[times]) => (place, times.clone()),
            (&[one, two, ..], _) => {
                let (one, two) = (name(&own.dims[one]), name(&own.dims[two]));
                return Err(Error::usage(format!(
                    "a climatology goes back to the times by one dimension, and this has {one:?} and {two:?}; subscript or reduce one"
                )));
            }
            _ => return Err(Error::usage("a climatology meets several dimensions of times; subscript all but one")),
        };
        if own.dims[place].grouping.is_none() {
            let grouper = Grouper::Times(scope.stored_groups(&own.dims[place])?);
            let mut value = own.clone();
            value.dims[place].grouping =
                Some((Arc::new(Grouping { grouper, original: vec![times.clone()] }), AxisMap::IDENTITY));
            values[n] = grouping::ungroup(compiler, value, place, times)?;
        }
    }
    Ok(())
}

/// The dimensions of other values that run the same way as the one at `place`, where no name pairs either.
fn parallels(values: &[Value], (n, place): Place) -> Vec<Place> {
    let (own, dim) = (&values[n], &values[n].dims[place]);
    let is_parallel = |other: &Dim| match (dim.identity(), other.identity()) {
        // Two axes of bands may be those of a matrix that mixes them.
        (Some(one), Some(two)) if one.direction == Some(AxisDirection::Band) => {
            one.is_parallel_to(two) && (dim.len == other.len || (one.is_measured && two.is_measured))
        }
        (Some(one), Some(two)) => one.is_parallel_to(two),
        _ => false,
    };
    let others = values.iter().enumerate().filter(|(_, other)| !has(other, dim));
    let dims = others.flat_map(|(n, other)| other.dims.iter().enumerate().map(move |(place, dim)| ((n, place), dim)));
    dims.filter(|(_, other)| !has(own, other) && is_parallel(other)).map(|(place, _)| place).collect()
}

/// Gives dimensions that are one axis one name, and refuses those that would stand beside each other.
pub(in crate::expr) fn match_names(values: &mut [Value]) -> Result<()> {
    if !values.iter().all(|value| is_named(&value.dims)) {
        return Ok(());
    }
    let places = values.iter().enumerate().flat_map(|(n, value)| (0..value.dims.len()).map(move |place| (n, place)));
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|&(n, place)| {
        let dim = &values[n].dims[place];
        (dim.is_between, dim.len == 1, precedence(dim))
    });
    for (count, &(n, place)) in places.iter().enumerate() {
        let mut leaders = parallels(values, (n, place));
        leaders.retain(|leader| places[..count].contains(leader));
        let Some(&first) = leaders.first() else { continue };
        let (leader, dim) = (values[first.0].dims[first.1].clone(), &values[n].dims[place]);
        let (own, theirs) = (name(dim), name(&leader));
        let rivals = parallels(values, first).into_iter().filter(|rival| rival.0 == n).count();
        if rivals > 1 || leaders.iter().any(|&(n, place)| values[n].dims[place].name != leader.name) {
            return Err(Error::usage(format!(
                "several dimensions run the same way as {own:?} and {theirs:?}, so it is not known which are one; subscript all but two"
            )));
        }
        let (Some(one), Some(other)) = (dim.identity(), leader.identity()) else { continue };
        let is_twin = one.is_twin_of(other);
        if is_twin && dim.is_between && !leader.is_between && dim.len == leader.len {
            values[n].dims[place] = Dim { identity: leader.identity, ..Dim::new(leader.len, leader.name) };
        } else if (dim.len == 1) != (leader.len == 1) || (one.may_be(other) && (!is_twin || dim.len == leader.len)) {
            values[n].dims[place].name = leader.name;
        } else if is_twin {
            let staggered = if one.point.is_empty() { theirs } else { own };
            let like = if one.is_measured && other.is_measured { ", or put them on one grid with --like" } else { "" };
            return Err(Error::usage(format!(
                "{theirs:?} and {own:?} are different points of a staggered grid, and would multiply out\n\
                 average one to the other's points, as in (u[{staggered}=1:] + u[{staggered}=:-1]) / 2{like}"
            )));
        } else {
            return Err(Error::usage(format!(
                "{theirs:?} and {own:?} are both vertical, and no coordinates with units show that they are one axis\n\
                 subscript or reduce one of them; if they are one, give one operand a nameless axis: (a + b[None])[0]"
            )));
        }
    }
    Ok(())
}

/// Puts the positions along each dimension in the order of its leader. `places` has each dimension's place in the result.
pub(super) fn match_orders(compiler: &mut Compiler, values: &mut [Value], places: &[Vec<usize>]) -> Result<()> {
    match_groups(compiler, values)?;
    let mut labelled = Vec::new();
    for (n, value) in values.iter().enumerate() {
        let labels =
            |(place, dim): (usize, &Dim)| Some((dim.references[Locator::Labels as usize]?, dim.len, (n, place)));
        labelled.extend(value.dims.iter().enumerate().filter(|(_, dim)| dim.grouping.is_none()).filter_map(labels));
    }
    labelled.sort_by_key(|&(origin, len, (n, place))| {
        (places[n][place], len == 1 && !values[n].dims[place].is_band, origin.operand)
    });
    for axis in labelled.chunk_by(|(.., one), (.., next)| places[one.0][one.1] == places[next.0][next.1]) {
        let (leader, leader_len, _) = axis[0];
        for &(origin, len, (n, place)) in &axis[1..] {
            match compiler.scope.order((leader, leader_len), (origin, len))? {
                LabelOrder::Same => {}
                LabelOrder::Reversed => {
                    let mut picks = Vec::from_iter(values[n].dims.iter().map(|dim| Pick::all(dim.len)));
                    picks[place] = Pick::Slice { map: AxisMap::reversed(len), len };
                    values[n] = take(compiler.builder.graph, values[n].clone(), &picks, &[])?;
                }
                LabelOrder::Listed(positions) => values[n] = listed(compiler, values[n].clone(), place, &positions)?,
            }
        }
    }
    Ok(())
}

/// Puts a stored climatology in the order of one that the expression computes.
fn match_groups(compiler: &mut Compiler, values: &mut [Value]) -> Result<()> {
    let dims = values.iter().flat_map(|value| &value.dims);
    for (grouping, map, len) in
        Vec::from_iter(dims.filter_map(|dim| dim.grouping.clone().map(|(own, map)| (own, map, dim.len))))
    {
        let Grouper::Times(TimeGrouper::Parts { name: part, values: wanted }) = &grouping.grouper else { continue };
        for value in &mut *values {
            let is_stored = |dim: &Dim| name(dim) == *part && dim.grouping.is_none() && dim.len > 1 && dim.len >= len;
            let Some(place) = value.dims.iter().position(is_stored).filter(|_| len > 1) else { continue };
            // Labels that name no groups are reported when they are compared.
            let Ok(TimeGrouper::Parts { values: stored, .. }) = compiler.scope.stored_groups(&value.dims[place]) else {
                continue;
            };
            let position =
                |i| stored.iter().position(|own| Some(own) == wanted.get(map.at(i) as usize)).map(|at| at as u64);
            if let Some(positions) = (0..len).map(position).collect::<Option<Vec<_>>>() {
                *value = listed(compiler, value.clone(), place, &positions)?;
            }
        }
    }
    Ok(())
}

/// The value at these positions along one dimension, which then has only the leader's labels.
fn listed(compiler: &mut Compiler, mut value: Value, place: usize, positions: &[u64]) -> Result<Value> {
    let old = &value.dims[place];
    let is_whole = positions.iter().copied().eq(0..old.len);
    let mut dim = Dim {
        identity: old.identity.clone(),
        is_band: old.is_band,
        ..Dim::new(positions.len() as u64, old.name.clone())
    };
    dim.references[Locator::Crs as usize] = old.references[Locator::Crs as usize];
    value.dims[place] = dim;
    if is_whole {
        return Ok(value);
    }
    grouping::take_listed(compiler, value, place, positions.iter().copied().collect())
}

/// Refuses to compare two values, or to choose between them, if they are flags whose codes mean different things.
pub(in crate::expr) fn check_codes(compiler: &Compiler, values: &[Value]) -> Result<()> {
    let codes = |value: &Value| value.lineage.operands.first().copied().filter(|_| !value.lineage.is_new_quantity);
    match values {
        [one, other] if let (Some(one), Some(other)) = (codes(one), codes(other)) => {
            compiler.scope.check_codes([one, other])
        }
        _ => Ok(()),
    }
}
