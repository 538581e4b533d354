//! Positions in the source, transformed at a few points and interpolated between them, as GDAL's warper does. The
//! squares are fixed on the target, so a pixel's position does not depend on the box that asks for it.

use super::{Anchor, PixelBox, Warp, common, pixel_count, turns_towards};
use crate::crs::Point;

/// The sides of the largest and the smallest square that is interpolated.
const LARGEST: i64 = 256;
const SMALLEST: i64 = 8;
/// How far an interpolated position may lie from the true one, in source pixels.
const TOLERANCE: f64 = 5e-4;
/// Where that is checked. The last two points see bends that are symmetric about the middle.
const CHECKS: [Point; 7] = [[0.5, 0.5], [0.5, 0.0], [0.0, 0.5], [1.0, 0.5], [0.5, 1.0], [0.25, 0.25], [0.75, 0.8]];

/// A square of the target's pixels.
pub(super) struct Square {
    pub corner: [i64; 2],
    pub side: i64,
    /// The source's positions at the top left, top right, bottom left and bottom right, not cut by any seam. `None` for
    /// a square in which each position has to be transformed.
    pub positions: Option<[Point; 4]>,
}

impl Square {
    pub fn pixels(&self) -> PixelBox {
        self.corner.map(|start| start..start + self.side)
    }
}

pub(super) fn interpolate([a, b, c, d]: &[Point; 4], [across, down]: Point) -> Point {
    [0, 1].map(|axis| {
        let (left, right) = (a[axis] + (c[axis] - a[axis]) * down, b[axis] + (d[axis] - b[axis]) * down);
        left + (right - left) * across
    })
}

/// The squares that cover `pixels`. Their positions are those of the pixels' centres, or of their corners.
pub(super) fn squares(warp: &Warp, pixels: &PixelBox, anchor: Anchor, may_interpolate: bool) -> Vec<Square> {
    let [columns, rows] = pixels.each_ref().map(|range| range.start / LARGEST..(range.end + LARGEST - 1) / LARGEST);
    let largest =
        rows.flat_map(|row| columns.clone().map(move |column| ([column, row].map(|at| at * LARGEST), LARGEST)));
    let (mut pending, mut found) = (Vec::from_iter(largest), Vec::new());
    let may_interpolate = may_interpolate && warp.source.is_even(anchor) && warp.target.is_even(anchor);
    while let Some((corner, side)) = pending.pop() {
        let mut square = Square { corner, side, positions: None };
        if pixel_count(&common(&square.pixels(), pixels)) == 0 {
            continue;
        }
        square.positions = may_interpolate.then(|| smooth_positions(warp, &square, anchor)).flatten();
        if square.positions.is_some() || side <= SMALLEST || !may_interpolate {
            found.push(square);
        } else {
            let half = side / 2;
            pending.extend(
                [[0, 0], [half, 0], [0, half], [half, half]].map(|[x, y]| ([corner[0] + x, corner[1] + y], half)),
            );
        }
    }
    found
}

fn smooth_positions(warp: &Warp, square: &Square, anchor: Anchor) -> Option<[Point; 4]> {
    let (start, period) =
        (if anchor == Anchor::Centres { 0.5 } else { 0.0 }, warp.source.period().map(|own| own as f64));
    let exact = |shares: Point| {
        warp.in_source(
            [0, 1].map(|axis| square.corner[axis] as f64 + start + shares[axis] * square.side as f64),
            anchor,
        )
    };
    let first = Some(exact([0.0; 2])).filter(|first| (first[0] + first[1]).is_finite())?;
    let unwrapped = |shares: Point| {
        let [column, row] = exact(shares);
        [column + turns_towards(column, first[0], period), row]
    };
    let corners = [first, unwrapped([1.0, 0.0]), unwrapped([0.0, 1.0]), unwrapped([1.0; 2])];
    let is_near = |&shares: &Point| {
        let (exact, guess) = (unwrapped(shares), interpolate(&corners, shares));
        (0..2).all(|axis| (exact[axis] - guess[axis]).abs() <= TOLERANCE)
    };
    CHECKS.iter().all(is_near).then_some(corners)
}
