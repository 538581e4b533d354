//! Compares the coordinates of two operands that are not those of one dimension, such as a swath's latitudes.

use zarr_convert_kernels::error::Result;

use super::stored::StoredValues;
use crate::conventions::cf::axes;
use crate::dataset::{ARRAY, Dataset, Dimension, Variable};
use crate::expr::{AxisDirection, AxisMap, AxisPair, Index, Node, Pick, Source, axis_of};
use crate::region;
use crate::source::Sources;

/// A coordinate with its name.
pub(super) type Named<'a> = (&'a str, &'a Variable);

fn stored(operand: &Dataset) -> impl Iterator<Item = Named<'_>> {
    let is_stored = |(_, coordinate): &Named| matches!(coordinate.node, Node::Load { source: Source::Input(_), .. });
    axes::auxiliary(operand, ARRAY).into_iter().filter(is_stored)
}

/// An operand's longitudes for `X`, or its latitudes for `Y`, of any rank.
pub(super) fn geolocation(operand: &Dataset, direction: AxisDirection) -> Option<Named<'_>> {
    let of_dimensions = operand.variables[ARRAY]
        .dims
        .iter()
        .filter_map(|dim| Some((dim.name.as_deref()?, &**operand.coordinate(ARRAY, dim).ok()??)));
    stored(operand)
        .chain(of_dimensions)
        .find(|(name, coordinate)| axes::lon_or_lat(name, coordinate) == Some(direction))
}

/// An operand's other auxiliary coordinates.
pub(super) fn others(operand: &Dataset) -> impl Iterator<Item = Named<'_>> {
    stored(operand).filter(|(name, coordinate)| axes::lon_or_lat(name, coordinate).is_none())
}

/// The number of the operand's axis that a dimension of one of its coordinates runs along.
pub(super) fn axis_in(operand: &Dataset, dim: &Dimension) -> Option<usize> {
    operand.variables[ARRAY].dims.iter().position(|own| own.name == dim.name)
}

/// Whether a coordinate of each of two operands differs where the operands meet along `pairs`.
pub(super) fn differ(sources: &Sources, sides: [(&Dataset, Named); 2], pairs: &[AxisPair]) -> Result<bool> {
    let values = sides.map(|(_, (name, coordinate))| StoredValues::new(sources, name, coordinate));
    if values[0].is_in_one_array_with(&values[1]) {
        return Ok(false);
    }
    let origin = |pair: &AxisPair, side: usize| [pair.kept, pair.other][side];
    let is_along =
        |side: usize, dim: &Dimension, pair: &AxisPair| axis_in(sides[side].0, dim) == Some(origin(pair, side).axis);
    let dims = |side: usize| &sides[side].1.1.dims;
    let is_used = |pair: &&AxisPair| (0..2).any(|side| dims(side).iter().any(|dim| is_along(side, dim, pair)));
    let pairs = Vec::from_iter(pairs.iter().filter(is_used));
    // Dimensions that the expression has taken away are compared whole. WRF repeats its latitudes for every time.
    let lost = [0, 1].map(|side| {
        let is_lost = |dim: &&Dimension| {
            let is_time = axes::identity(sides[side].0, ARRAY, dim).direction == Some(AxisDirection::Time);
            dim.len > 1 && !is_time && !pairs.iter().any(|pair| is_along(side, dim, pair))
        };
        Vec::from_iter(dims(side).iter().filter(is_lost))
    });
    let is_resampled = |pair: &&AxisPair| pair.kept.map.repeat > 1 || pair.other.map.repeat > 1;
    if pairs.is_empty() || lost[0].iter().map(|dim| dim.len).ne(lost[1].iter().map(|dim| dim.len)) {
        return Ok(false);
    }
    let rank = pairs.len() + lost[0].len();
    let framed = |side: usize| {
        let mut frame =
            Vec::from_iter(pairs.iter().map(|pair| Dimension { chunk: 1, ..Dimension::new(None, pair.len) }));
        frame.extend(lost[side].iter().map(|&dim| dim.clone()));
        let mut change = Vec::new();
        for dim in dims(side).iter().rev() {
            let among_lost = || lost[side].iter().position(|own| own.name == dim.name).map(|place| pairs.len() + place);
            let Some(place) = pairs.iter().position(|pair| is_along(side, dim, pair)).or_else(among_lost) else {
                change.push(Index::At(0));
                continue;
            };
            let map = pairs.get(place).map_or(AxisMap::IDENTITY, |pair| origin(pair, side).map);
            frame[place].chunk = dim.chunk;
            change.push(Index::along(axis_of(place, rank), map, frame[place].len));
        }
        values[side].reindexed(&change, frame)
    };
    if pairs.iter().any(is_resampled) {
        return corners_differ([framed(0)?, framed(1)?], &pairs);
    }
    Ok(framed(0)?.find_difference(&framed(1)?)?.is_some())
}

/// Whether a corner of the fine grid lies outside the coarse cell that it meets. Views that repeat positions cannot be
/// read in blocks.
fn corners_differ([fine, coarse]: [StoredValues; 2], pairs: &[&AxisPair]) -> Result<bool> {
    let shape = fine.variable().shape();
    for corner in region::positions(&vec![0..2; shape.len()]) {
        // Each side gives its element at the corner, and the next one inwards along each axis, which shows its step.
        let read = |values: &StoredValues, side: usize| {
            let pick = |(axis, &len): (usize, &u64)| {
                let repeat = pairs.get(axis).map_or(1, |pair| [pair.kept, pair.other][side].map.repeat);
                let (start, step) = if corner[axis] == 0 { (0, 1) } else { (len.saturating_sub(1), -1) };
                Pick::Slice {
                    map: AxisMap { start, step: step * repeat as i64, repeat: 1 },
                    len: len.div_ceil(repeat).min(2),
                }
            };
            values.picked(&Vec::from_iter(shape.iter().enumerate().map(pick)))?.read()
        };
        if !shape.contains(&0) && !read(&fine, 0)?.starts_within_a_step_of(&read(&coarse, 1)?) {
            return Ok(true);
        }
    }
    Ok(false)
}
