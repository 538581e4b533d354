//! The CRS, the size of the pixels and the bounds of the new grid, where the flags leave them open.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::Regrid;
use crate::regrid::{Anchor, GridAxis, PixelGrid, Space, extent_in, pixel_size_in};

const MOST_PIXELS: f64 = 1e12;
const LONGEST_SIDE: f64 = 1e8;
/// An edge this near to a line of the lattice lies on it, in pixels.
const SNAP: f64 = 5e-3;

/// The place among `grids` of the one with the smallest pixels in `space`, and their width and height.
pub(super) fn finest(grids: &[&PixelGrid], space: &Space) -> Result<Option<(usize, [f64; 2])>> {
    let mut finest: Option<(usize, [f64; 2])> = None;
    for (place, grid) in grids.iter().enumerate() {
        let is_finer =
            |size: &[f64; 2]| finest.is_none_or(|(_, own)| size[0] * size[1] < own[0] * own[1] * (1.0 - 1e-6));
        finest = pixel_size_in(grid, space)?.filter(is_finer).map(|size| (place, size)).or(finest);
    }
    Ok(finest)
}

/// The west, south, east and north of all the grids in `space`.
fn union(grids: &[&PixelGrid], space: &Space) -> Result<[f64; 4]> {
    let extents = grids.iter().filter_map(|grid| extent_in(grid, space).transpose()).collect::<Result<Vec<_>>>()?;
    let first = *extents.first().ok_or_else(|| Error::usage(format!("no input lies on the map of {space}")))?;
    let hull = |extents: &[[f64; 4]]| {
        extents.iter().fold(extents[0], |all, own| {
            [all[0].min(own[0]), all[1].min(own[1]), all[2].max(own[2]), all[3].max(own[3])]
        })
    };
    let (plain, Some(turn)) = (hull(&extents), space.circumference()) else { return Ok(hull(&extents)) };
    // Inputs on both sides of the antimeridian are nearer across it.
    let beside_first = |&[west, south, east, north]: &[f64; 4]| {
        let shift = ((first[0].midpoint(first[2]) - west.midpoint(east)) / turn).round() * turn;
        [west + shift, south, east + shift, north]
    };
    let across = hull(&Vec::from_iter(extents.iter().map(beside_first)));
    let width = |extent: [f64; 4]| extent[2] - extent[0];
    Ok(if width(across) < width(plain) - turn / 12.0 { across } else { plain })
}

/// Whether the model's own grid is the one that the flags ask for.
pub(super) fn suits(flags: &Regrid, model: &PixelGrid, grids: &[&PixelGrid]) -> Result<bool> {
    if flags.amends_grid() || flags.like.is_some() || grids.len() == 1 {
        return Ok(!flags.amends_grid());
    }
    let is_beside = |grid: &&PixelGrid| grid.space.link_to(&model.space).is_ok_and(|link| link.is_identity());
    let is_lattice = model.axes().is_some_and(|[x, _]| !x.is_global()) && model.is_even(Anchor::Centres);
    if flags.merge.is_none() && !(is_lattice && grids.iter().all(is_beside)) {
        return Ok(true);
    }
    let (own, all) = (union(&[model], &model.space)?, union(grids, &model.space)?);
    let Some([x, y]) = model.axes() else { return Ok(false) };
    Ok((0..4).all(|side| (own[side] - all[side]).abs() <= SNAP * [x, y][side % 2].step().abs()))
}

/// The grid that the flags ask for. `model` has the pixels that it gets by default, and `unit` is set for an image, to the
/// size in `space` of the unit that the flags are in. An image's new pixels start at its corner, as a stage has no round places.
pub(super) fn grid(
    flags: &Regrid,
    space: Arc<Space>,
    (model, default_size): (&PixelGrid, Option<[f64; 2]>),
    grids: &[&PixelGrid],
    unit: Option<f64>,
) -> Result<PixelGrid> {
    let size = flags.resolution.map(|size| size.map(|side| side * unit.unwrap_or(1.0))).or(default_size);
    let size = size.ok_or_else(|| Error::usage(format!("no input lies on the map of {space}")))?;
    let own = model.axes().filter(|_| model.space.link_to(&space).is_ok_and(|link| link.is_identity()));
    let (turn, pole) = (space.circumference(), space.angle_unit().map(|degrees| 90.0 / degrees));
    let extent = match flags.bounds {
        Some(bounds) => checked_bounds(bounds.map(|edge| edge * unit.unwrap_or(1.0)), &space, size)?,
        None => union(grids, &space)?,
    };
    let along = |axis: usize| {
        let (step, mut low, mut high) = (size[axis], extent[axis], extent[axis + 2]);
        // Rows run from north to south, unless the model's own run the other way.
        let is_falling = own.map_or(axis == 1 && space.crs.is_some(), |own| own[axis].step() < 0.0);
        let is_exact = flags.bounds.is_some() || (flags.like.is_some() && own.is_some());
        // No part of a source pixel may be cut off, however large the new ones are.
        let snap = SNAP * default_size.map_or(1.0, |own| (own[axis] / step).min(1.0));
        if !is_exact {
            let kept = own
                .map(|own| &own[axis])
                .filter(|own| (flags.resolution.is_none() || unit.is_some()) && own.is_even(Anchor::Centres));
            let anchor = kept.map_or(0.0, |own| own.coordinate(0.0, Anchor::Centres));
            let lines = |edge: f64| (edge - anchor) / step;
            let is_round = axis == 0 && turn.is_some_and(|turn| high - low >= turn - snap * step);
            let (first, last) =
                (if is_round { lines(low).round() } else { (lines(low) + snap).floor() }, (lines(high) - snap).ceil());
            (low, high) = (anchor + first * step, anchor + last * step);
            if let Some(turn) = turn.filter(|turn| axis == 0 && (is_round || high - low > *turn)) {
                high = low + turn;
            }
            if let Some(pole) = pole.filter(|_| axis == 1 && kept.is_none()) {
                (low, high) = (low.max(-pole), high.min(pole));
            }
        }
        let len = ((high - low) / step - snap).ceil().max(1.0);
        // The north and the west are kept where the pixels do not fill the bounds exactly.
        let low = if axis == 1 && space.crs.is_some() { high - len * step } else { low };
        match (is_falling, axis == 1 && space.crs.is_some()) {
            (true, true) => (high, -step, len),
            (true, false) => (low + len * step, -step, len),
            (false, _) => (low, step, len),
        }
    };
    let [columns, rows] = [along(0), along(1)];
    if !(columns.2 * rows.2 <= MOST_PIXELS && columns.2.max(rows.2) <= LONGEST_SIDE) {
        let (unit, [width, height]) = (space.unit_name(), [columns.2, rows.2]);
        let why = format!(
            "the new grid would have {width:.0} by {height:.0} pixels, and the limits are 10^12 in all and 10^8 a side"
        );
        return Err(Error::usage(format!(
            "{why}; --resolution and --bounds are in the unit of {space}, which is {unit}; if that is as meant, give smaller --bounds"
        )));
    }
    Ok(PixelGrid::of_axes(space, [columns, rows].map(|(corner, step, len)| GridAxis::even(corner, step, len as u64))))
}

fn checked_bounds([west, south, mut east, north]: [f64; 4], space: &Space, size: [f64; 2]) -> Result<[f64; 4]> {
    let fault = |why: &str| {
        Error::usage(format!("--bounds: {why}; write W,S,E,N in {}, the unit of {space}", space.unit_name()))
    };
    if let Some(degrees) = space.angle_unit() {
        east += if east < west { 360.0 / degrees } else { 0.0 };
        if south.abs().max(north.abs()) > 90.0 / degrees + size[1] || east - west > 360.0 / degrees + 2.0 * size[0] {
            return Err(fault("they reach past the poles, or more than once round the Earth"));
        }
    }
    if east <= west || north <= south {
        return Err(fault("the east must exceed the west, and the north the south"));
    }
    Ok([west, south, east, north])
}
