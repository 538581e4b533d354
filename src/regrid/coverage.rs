//! The exact share of each pixel that a polygon covers, from the signed areas beside its edges.

use super::{PixelBox, common, sides};
use crate::crs::Point;

/// A smaller share than this of both the pixel and the polygon is rounding.
const SLIVER: f64 = 1e-8;

/// The pixels of `within` that a polygon may touch.
pub(super) fn reach(polygon: &[Point], within: &PixelBox) -> PixelBox {
    let along = |axis: usize| {
        let end = |pick: fn(f64, f64) -> f64| polygon.iter().map(|point| point[axis]).fold(f64::NAN, pick);
        end(f64::min).floor() as i64..end(f64::max).ceil() as i64
    };
    common(&[along(0), along(1)], within)
}

pub(crate) fn edges(polygon: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    polygon.iter().copied().zip(polygon.iter().copied().cycle().skip(1))
}

/// A polygon's area in pixels. Its sign tells which way the corners go round.
pub(crate) fn signed_area(polygon: &[Point]) -> f64 {
    edges(polygon).map(|(from, to)| (polygon[0][0] - from[0].midpoint(to[0])) * (to[1] - from[1])).sum()
}

/// The share of a row's area above `t` of its height is `t + t * (1 - t) * (bend + twist * (1 - 2 * t))`.
#[derive(Default)]
pub(super) struct RowProfile {
    bend: f64,
    twist: f64,
}

impl RowProfile {
    /// The profile of a row of latitudes, from their sines at its top, middle and bottom, and its height in radians.
    pub fn of_sines([top, middle, bottom]: [f64; 3], height: f64) -> Self {
        let bend = if top == bottom { 0.0 } else { 4.0 * (middle - top) / (bottom - top) - 2.0 };
        Self { bend, twist: -height * height / 12.0 }
    }
}

#[derive(Default)]
pub(super) struct Rasteriser {
    /// How the covered share changes from each pixel to the next in its row.
    changes: Vec<f64>,
}

impl Rasteriser {
    /// Hands `visit` each of `pixels` that the polygon overlaps, in C order, with the share that it covers.
    ///
    /// In a row of latitudes, area is not even from top to bottom. `profile` says how it lies in each row.
    pub fn cover(
        &mut self,
        polygon: &[Point],
        pixels: &PixelBox,
        profile: impl Fn(i64) -> RowProfile,
        visit: impl FnMut([i64; 2], f64),
    ) {
        self.cover_rings(&[polygon], pixels, profile, visit);
    }

    /// Like [`Self::cover`], for a polygon of several parts, whose holes turn the other way.
    pub fn cover_rings(
        &mut self,
        rings: &[impl AsRef<[Point]>],
        pixels: &PixelBox,
        profile: impl Fn(i64) -> RowProfile,
        mut visit: impl FnMut([i64; 2], f64),
    ) {
        let ([width, height], [left, top]) = (sides(pixels), [pixels[0].start, pixels[1].start]);
        if width == 0 || height == 0 {
            return;
        }
        self.changes.clear();
        self.changes.resize((width + 1) * height, 0.0);
        for (from, to) in rings.iter().flat_map(|ring| edges(ring.as_ref())).filter(|(from, to)| from[1] != to[1]) {
            let (sense, upper, lower) = if from[1] < to[1] { (1.0, from, to) } else { (-1.0, to, from) };
            let slope = (lower[0] - upper[0]) / (lower[1] - upper[1]);
            for row in (upper[1].floor() as i64).max(top)..(lower[1].ceil() as i64).min(pixels[1].end) {
                let ends = [upper[1].max(row as f64), lower[1].min(row as f64 + 1.0)];
                let ends = ends.map(|y| [upper[0] - left as f64 + (y - upper[1]) * slope, y - row as f64]);
                let changes = &mut self.changes[(row - top) as usize * (width + 1)..][..width + 1];
                add_piece(changes, ends, sense, profile(row));
            }
        }
        let area: f64 = rings.iter().map(|ring| signed_area(ring.as_ref())).sum();
        let (sense, least) = (area.signum(), (SLIVER * area.abs().min(1.0)).max(1e-13));
        for (row, changes) in (top..).zip(self.changes.chunks_exact(width + 1)) {
            let mut share = 0.0;
            for (column, change) in (left..).zip(&changes[..width]) {
                share += change * sense;
                if share > least {
                    visit([column, row], share);
                }
            }
        }
    }
}

/// Adds a downward piece of an edge within one row. Everything to its right is covered by its height.
fn add_piece(changes: &mut [f64], [upper, lower]: [Point; 2], sense: f64, RowProfile { bend, twist }: RowProfile) {
    let measure = |t: f64| t + t * (1.0 - t) * (bend + twist * (1.0 - 2.0 * t));
    let width = (changes.len() - 1) as f64;
    let (west, east, sense) = if upper[0] <= lower[0] { (upper, lower, sense) } else { (lower, upper, -sense) };
    let mut from = west;
    while from[0] < width {
        let column = from[0].floor().max(-1.0);
        let to = match column + 1.0 {
            x if x < east[0] => [x, west[1] + (x - west[0]) / (east[0] - west[0]) * (east[1] - west[1])],
            _ => east,
        };
        let (height, rise) = (measure(to[1]) - measure(from[1]), to[1] - from[1]);
        let mut beyond = height;
        if column >= 0.0 {
            let curvature = bend + twist * (3.0 - 3.0 * (from[1] + to[1]));
            beyond = (from[0].midpoint(to[0]) - column) * height - curvature * (to[0] - from[0]) * rise * rise / 6.0;
            changes[column as usize] += sense * (height - beyond);
        }
        changes[(column + 1.0) as usize] += sense * beyond;
        if to == east {
            return;
        }
        from = to;
    }
}
