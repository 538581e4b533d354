//! Polygons among the pixels of a grid, and the pixels whose centres they hold.

use std::ops::Range;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::coverage::edges;
use super::space::Link;
use super::{Anchor, PixelBox, PixelGrid, Space, common, extent_in, hull, pixel_count, turns_towards};
use crate::crs::Point;

/// An edge is cut until its middle is within this of the straight line, in pixels, or has been halved so often.
const FLATNESS: f64 = 0.01;
const MOST_HALVINGS: u32 = 16;
/// A corner this near to a pixel's edge does not reach into the next.
const SNAP: f64 = 1e-7;

/// The corners of a polygon's outer edge or of a hole, which turn in opposite senses. The first is not repeated.
pub(crate) type Ring = Vec<Point>;

/// The rings of some features, in columns and rows.
pub(crate) struct Outlines {
    pub(super) shapes: Vec<Vec<Ring>>,
    /// The pixels that each feature may touch.
    pub boxes: Vec<PixelBox>,
}

/// The least and greatest x and y of some corners.
fn extent<'a>(corners: impl Iterator<Item = &'a Point>) -> [[f64; 2]; 2] {
    corners.fold([[f64::INFINITY, f64::NEG_INFINITY]; 2], |all, corner| {
        [0, 1].map(|axis| [all[axis][0].min(corner[axis]), all[axis][1].max(corner[axis])])
    })
}

/// The part of a ring within a box. It may run to and fro along the box's sides, which adds no area.
fn clipped(mut ring: Ring, limits: [[f64; 2]; 2]) -> Ring {
    for (axis, end) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let depth = |corner: &Point| (corner[axis] - limits[axis][end]) * if end == 0 { 1.0 } else { -1.0 };
        if ring.iter().all(|corner| depth(corner) >= 0.0) {
            continue;
        }
        let all = std::mem::take(&mut ring);
        for (from, to) in edges(&all) {
            let (before, after) = (depth(&from), depth(&to));
            ring.extend((before >= 0.0).then_some(from));
            let crossing = || [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * before / (before - after));
            ring.extend((before * after < 0.0).then(crossing));
        }
    }
    ring
}

/// The copies of a ring, whole `period`s apart along x, that reach into `limits`.
fn copies(ring: &[Point], period: Option<f64>, limits: [[f64; 2]; 2]) -> impl Iterator<Item = Ring> {
    let [[west, east], [south, north]] = extent(ring.iter());
    let turns = period.map_or(0..=0, |period| {
        ((limits[0][0] - east) / period).ceil() as i64..=((limits[0][1] - west) / period).floor() as i64
    });
    let shifts = turns.map(move |turn| turn as f64 * period.unwrap_or(0.0));
    let reaches = move |shift: &f64| {
        west + shift < limits[0][1] && east + shift > limits[0][0] && south < limits[1][1] && north > limits[1][0]
    };
    shifts.filter(reaches).map(move |shift| ring.iter().map(|&[x, y]| [x + shift, y]).collect())
}

/// The way from the shapes' coordinates to a grid's pixels.
struct Placing<'a> {
    grid: &'a PixelGrid,
    anchor: Anchor,
    link: Link,
    /// The part of the shapes' space that holds the grid. A projection goes wrong far outside it.
    limits: Option<[[f64; 2]; 2]>,
    turn: Option<f64>,
    /// The columns after which the map would repeat.
    period: Option<f64>,
}

impl Placing<'_> {
    /// The position of a corner, on the side of any seam that is nearer to `beside`.
    fn position(&self, corner: Point, beside: Option<Point>) -> Point {
        let world = self.link.apply(corner);
        let position = match self.grid.axes() {
            Some([x, y]) if self.link.is_identity() => {
                return [x.place(world[0], self.anchor), y.place(world[1], self.anchor)];
            }
            _ => self.grid.to_pixel(world, self.anchor),
        };
        [position[0] + beside.map_or(0.0, |beside| turns_towards(position[0], beside[0], self.period)), position[1]]
    }

    /// Adds the positions after `from`, which is the last in `ring`, up to that of `to`.
    fn follow(&self, [from, to]: [Point; 2], halvings: u32, ring: &mut Ring) {
        let (start, middle) = (ring[ring.len() - 1], [0, 1].map(|axis| from[axis].midpoint(to[axis])));
        let halfway = self.position(middle, Some(start));
        let end = self.position(to, Some(halfway));
        let distance = |one: Point, other: Point| (one[0] - other[0]).abs().max((one[1] - other[1]).abs());
        let is_bent = distance(halfway, [0, 1].map(|axis| start[axis].midpoint(end[axis]))) > FLATNESS;
        // A long edge may bend both ways, and have its middle on the line.
        let is_long = halvings < 2 && distance(start, end) > 4.0;
        if (is_bent || is_long) && halvings < MOST_HALVINGS {
            self.follow([from, middle], halvings + 1, ring);
            self.follow([middle, to], halvings + 1, ring);
        } else {
            ring.push(end);
        }
    }

    /// `None` if the grid has no position for a part of the ring.
    fn ring(&self, corners: &[Point]) -> Option<Ring> {
        if self.link.is_identity() && self.grid.axes().is_some() && self.grid.is_even(self.anchor) {
            return Some(corners.iter().map(|&corner| self.position(corner, None)).collect());
        }
        let mut ring = vec![self.position(corners[0], None)];
        edges(corners).for_each(|(from, to)| self.follow([from, to], 0, &mut ring));
        let (first, last) = (ring[0], ring[ring.len() - 1]);
        if self.period.is_some_and(|period| (last[0] - first[0]).abs() > period / 2.0) {
            // The ring goes round a pole.
            let ([_, y], degrees) = (self.grid.axes()?, self.grid.space.angle_unit()?);
            let side = ring.iter().map(|position| y.coordinate(position[1], self.anchor)).sum();
            let pole = y.place((90.0 / degrees).copysign(side), self.anchor);
            ring.extend([[last[0], pole], [first[0], pole]]);
        }
        ring.iter().all(|position| (position[0] + position[1]).is_finite()).then_some(ring)
    }

    fn shape(&self, rings: &[Ring]) -> Option<Vec<Ring>> {
        let (mut placed, all) = (Vec::new(), self.grid.size.map(|len| [0.0, len as f64]));
        for ring in rings {
            let parts = match self.limits {
                Some(limits) => Vec::from_iter(copies(ring, self.turn, limits).map(|copy| clipped(copy, limits))),
                None => vec![ring.clone()],
            };
            for part in parts.iter().filter(|part| part.len() >= 3) {
                placed.extend(copies(&self.ring(part)?, self.period, all));
            }
        }
        Some(placed)
    }
}

impl Outlines {
    /// `anchor` says whether positions are to be true at the pixels' centres or at their edges.
    pub fn new(shapes: &[Vec<Ring>], space: &Space, grid: &PixelGrid, anchor: Anchor) -> Result<Self> {
        let (link, turn) = (space.link_to(&grid.space)?, space.circumference());
        let limits = match link.is_identity() && grid.mesh().is_none() {
            true => None,
            false => extent_in(grid, space)?.map(|[west, south, east, north]| {
                let [across, down] = [east - west, north - south].map(|side| side / 50.0);
                let across = turn.map_or(across, |turn| across.min((turn - (east - west)) / 2.0));
                [[west - across, east + across], [south - down, north + down]]
            }),
        };
        // A map that holds a pole of the shapes' CRS, or most of the Earth, has no sure bounds there.
        let limits = limits.filter(|_| turn.is_some() || grid.space.angle_unit().is_none());
        let period = grid.axes().and_then(|[x, _]| x.turn_in_pixels()).or(grid.period().map(|period| period as f64));
        let placing = Placing { grid, anchor, link, limits, turn, period };
        let shape = |(number, rings): (usize, &Vec<Ring>)| {
            let why = format!(
                "feature {number} reaches where the map has no positions; first give it a regular grid with --to-crs"
            );
            placing.shape(rings).ok_or_else(|| Error::data(why))
        };
        let shapes =
            shapes.par_iter().enumerate().map(shape).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        let boxes = shapes.iter().map(|rings| reach(rings.iter().flatten(), &grid.all())).collect();
        Ok(Self { shapes, boxes })
    }

    pub fn is_empty(&self) -> bool {
        self.boxes.iter().all(|pixels| pixel_count(pixels) == 0)
    }

    /// The least box that holds all the features. On a grid that repeats, its columns may go on past the last.
    pub fn bounds(&self, grid: &PixelGrid) -> Option<PixelBox> {
        let rings = self.shapes.iter().flatten().map(|ring| reach(ring.iter(), &grid.all()));
        let mut boxes = Vec::from_iter(rings.filter(|pixels| pixel_count(pixels) > 0));
        let all = boxes.iter().fold(None, |all, own| Some(hull(all, own)))?;
        let Some(period) = grid.period().filter(|_| grid.space.is_in_degrees() && grid.axes().is_some()) else {
            return Some(all);
        };
        boxes.sort_by_key(|own| own[0].start);
        let (mut columns, mut end) = (all[0].clone(), all[0].start);
        for own in boxes {
            if end + period - own[0].start < columns.end - columns.start {
                columns = own[0].start..end + period;
            }
            end = end.max(own[0].end);
        }
        Some([columns, all[1].clone()])
    }

    /// Hands `visit` each run of columns in a row of `pixels` whose centres a feature holds.
    pub fn fill(&self, feature: usize, pixels: &PixelBox, mut visit: impl FnMut(i64, Range<i64>)) {
        let ([columns, rows], mut crossings) = (common(pixels, &self.boxes[feature]), Vec::new());
        for ring in &self.shapes[feature] {
            for (from, to) in edges(ring) {
                let (upper, lower, sense) = if from[1] < to[1] { (from, to, 1) } else { (to, from, -1) };
                let [first, end] = [upper, lower].map(|corner| (corner[1] - 0.5).ceil() as i64);
                for row in first.max(rows.start)..end.min(rows.end) {
                    let x = upper[0] + (row as f64 + 0.5 - upper[1]) * (lower[0] - upper[0]) / (lower[1] - upper[1]);
                    crossings.push((row, ((x + 0.5).floor() as i64).max(columns.start).min(columns.end), sense));
                }
            }
        }
        crossings.sort_unstable();
        let mut winding = 0;
        for pair in crossings.windows(2) {
            winding += pair[0].2;
            if winding != 0 && pair[0].1 < pair[1].1 {
                visit(pair[0].0, pair[0].1..pair[1].1);
            }
        }
    }
}

/// The pixels of `within` that the box round some corners overlaps.
fn reach<'a>(corners: impl Iterator<Item = &'a Point>, within: &PixelBox) -> PixelBox {
    let pixels = extent(corners).map(|[low, high]| (low + SNAP).floor() as i64..(high - SNAP).ceil() as i64);
    Some(common(&pixels, within)).filter(|own| own.iter().all(|range| !range.is_empty())).unwrap_or([0..0, 0..0])
}
