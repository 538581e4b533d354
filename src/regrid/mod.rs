//! The geometry of moving a map to another grid: where pixels lie, and with which weights they make the new ones.
//!
//! A position among pixels is `[column, row]`, counted from the outer corner of the first, so its centre is at 0.5.
//! Nothing here reads a value. `source/regridded/` applies the weights.

mod areas;
mod axis;
mod coverage;
mod extent;
mod features;
mod grid;
mod lattice;
mod mesh;
mod outline;
mod overlaps;
mod polygons;
mod resampler;
mod separable;
mod space;
mod sphere;
mod stencil;
#[cfg(test)]
mod tests;
mod warp;

use std::ops::Range;

pub(crate) use self::axis::{Anchor, GridAxis};
pub(crate) use self::coverage::{edges, signed_area};
pub(crate) use self::extent::{common_lattice, covering_box, extent_in, pixel_size_in};
pub(crate) use self::features::{Coverage, LONGEST_BLOCK, Run, Weighting};
pub(crate) use self::grid::{Geometry, PixelGrid};
pub(crate) use self::mesh::Mesh;
pub(crate) use self::polygons::{Outlines, Ring};
pub(crate) use self::resampler::{Method, Resampler, STEP_BYTES, Step, WINDOW_PIXELS, Weights};
pub(crate) use self::space::Space;
pub(crate) use self::warp::{Warp, fill_box};

/// Columns and rows. A window of a source may reach past its edges.
pub(crate) type PixelBox = [Range<i64>; 2];

pub(crate) fn sides(pixels: &PixelBox) -> [usize; 2] {
    pixels.each_ref().map(|range| (range.end - range.start).max(0) as usize)
}

pub(crate) fn pixel_count(pixels: &PixelBox) -> usize {
    let [columns, rows] = sides(pixels);
    columns.saturating_mul(rows)
}

pub(crate) fn common(one: &PixelBox, other: &PixelBox) -> PixelBox {
    [0, 1].map(|axis| one[axis].start.max(other[axis].start)..one[axis].end.min(other[axis].end))
}

/// The least box that holds `known`, if there is one, and `pixels`.
pub(crate) fn hull(known: Option<PixelBox>, pixels: &PixelBox) -> PixelBox {
    let known = known.as_ref().unwrap_or(pixels);
    [0, 1].map(|axis| known[axis].start.min(pixels[axis].start)..known[axis].end.max(pixels[axis].end))
}

/// The cells of this side that a box touches.
pub(crate) fn cells_of(pixels: &PixelBox, [width, height]: [i64; 2]) -> PixelBox {
    [(&pixels[0], width), (&pixels[1], height)].map(|(range, side)| range.start / side..(range.end + side - 1) / side)
}

/// The column and row of each place in a box, in C order.
pub(crate) fn each_cell([columns, rows]: PixelBox) -> impl Iterator<Item = [i64; 2]> {
    rows.flat_map(move |row| columns.clone().map(move |column| [column, row]))
}

/// The multiple of `period` that brings `value` nearest to `reference`.
fn turns_towards(value: f64, reference: f64, period: Option<f64>) -> f64 {
    period.map_or(0.0, |period| ((reference - value) / period).round() * period)
}
