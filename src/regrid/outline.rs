//! The outline of a cell of one grid among the pixels of another.

use super::coverage::signed_area;
use super::{PixelGrid, turns_towards};
use crate::crs::Point;

/// A piece of an edge is a parabola if it leaves its chord by less than this, in pixels and as a share of the chord.
const FLATNESS: f64 = 2.5e-4;
const MOST_HALVINGS: u32 = 30;
const MOST_POINTS: usize = 1 << 13;
/// A cell that has no outline is quartered this many times, and the pieces that still have none are left out.
const MOST_QUARTERINGS: u32 = 6;
/// A cell whose edge lies on a seam has an outline once it is this much smaller.
const INSET: f64 = 1e-9;

/// A box of a cell, whose own coordinates run from 0 to 1.
#[derive(Clone, Copy)]
struct Part {
    corner: Point,
    side: f64,
}

impl Part {
    fn at(self, shares: Point) -> Point {
        [0, 1].map(|axis| self.corner[axis] + self.side * shares[axis])
    }
}

pub(super) struct Tracer {
    /// The size of the grid that outlines lie on.
    size: Point,
    /// The columns of that grid in one turn round the Earth.
    pub turn: Option<f64>,
    /// The rows of its poles.
    poles: Option<[f64; 2]>,
    /// How often each cell is quartered in any case, so that no piece spans much of the globe.
    least_quarterings: u32,
}

impl Tracer {
    /// Traces the cells of `cells` on the grid `onto`.
    pub fn new(cells: &PixelGrid, onto: &PixelGrid) -> Self {
        let degrees = cells.space.angle_unit().or(cells.space.length_unit().map(|metres| metres / 1e5)).unwrap_or(0.0);
        let side = cells.axes().map_or(0.0, |[x, y]| x.step().abs().max(y.step().abs()) * degrees);
        let poles = |y: &super::GridAxis| y.pole.map(|pole| [-pole, pole].map(|pole| y.unwrapped_position(pole)));
        Self {
            size: onto.size.map(|len| len as f64),
            turn: onto.axes().and_then(|[x, _]| x.turn_in_pixels()),
            poles: onto.axes().and_then(|[_, y]| poles(y)),
            least_quarterings: (side / 15.0).log2().ceil().clamp(0.0, 5.0) as u32,
        }
    }

    /// The polygons that make up a cell. `map` gives the position of each of the cell's points.
    pub fn trace(&self, map: &dyn Fn(Point) -> Point) -> Vec<Vec<Point>> {
        let (mut polygons, mut pending) = (Vec::new(), vec![(Part { corner: [0.0; 2], side: 1.0 }, 0)]);
        while let Some((part, depth)) = pending.pop() {
            if depth >= self.least_quarterings {
                let inset = Part { corner: part.at([INSET; 2]), side: part.side * (1.0 - 2.0 * INSET) };
                if let Some(polygon) = self.polygon(map, part).or_else(|| self.polygon(map, inset)) {
                    polygons.push(polygon);
                    continue;
                }
                let samples = [0.0, 0.5, 1.0].into_iter().flat_map(|y| [0.0, 0.5, 1.0].map(|x| [x, y]));
                let is_off_the_map = || samples.map(|shares| map(part.at(shares))).all(|at| at[0].is_nan());
                if depth == self.least_quarterings + MOST_QUARTERINGS || is_off_the_map() {
                    continue;
                }
            }
            let quarters = [[0.5, 0.5], [0.0, 0.5], [0.5, 0.0], [0.0, 0.0]];
            pending.extend(quarters.map(|shares| (Part { corner: part.at(shares), side: part.side / 2.0 }, depth + 1)));
        }
        polygons
    }

    /// `None` if the outline leaves the map, or crosses a cut in it.
    fn polygon(&self, map: &dyn Fn(Point) -> Point, part: Part) -> Option<Vec<Point>> {
        let corners = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]].map(|shares| part.at(shares));
        let mut positions = [[0.0; 2]; 4];
        for (position, corner) in positions.iter_mut().zip(corners) {
            *position = finite(map(corner))?;
        }
        let mut points = vec![positions[0]];
        for (from, to) in [(0, 1), (1, 2), (2, 3), (3, 0)] {
            self.follow(map, [corners[from], corners[to]], positions[to], 0, &mut points)?;
        }
        let (first, last) = (points[0], points[points.len() - 1]);
        if self.turn.is_some_and(|turn| (last[0] - first[0]).abs() > turn / 2.0) {
            // The outline has gone round a pole, so the cell reaches up to it.
            let mean = points.iter().map(|point| point[1]).sum::<f64>() / points.len() as f64;
            let pole =
                self.poles?.into_iter().min_by(|one, other| (one - mean).abs().total_cmp(&(other - mean).abs()))?;
            points.extend([[last[0], pole], [first[0], pole]]);
        } else if points.len() > 32 && signed_area(&points) * self.orientation(map, part) < 0.0 {
            // An azimuthal map turns the cell that holds its antipode inside out.
            return None;
        }
        Some(points)
    }

    /// The signed area of a very small polygon at a part's middle.
    fn orientation(&self, map: &dyn Fn(Point) -> Point, part: Part) -> f64 {
        let [middle, right, below] = [[0.5, 0.5], [0.5001, 0.5], [0.5, 0.5001]].map(|shares| map(part.at(shares)));
        signed_area(&[middle, self.beside(right, middle), self.beside(below, middle)])
    }

    fn beside(&self, point: Point, other: Point) -> Point {
        [point[0] + turns_towards(point[0], other[0], self.turn), point[1]]
    }

    /// Adds the points of an edge up to `end`, which is the position of its far end.
    fn follow(
        &self,
        map: &dyn Fn(Point) -> Point,
        [from, to]: [Point; 2],
        end: Point,
        depth: u32,
        points: &mut Vec<Point>,
    ) -> Option<()> {
        let (start, halfway) = (points[points.len() - 1], [0, 1].map(|axis| from[axis].midpoint(to[axis])));
        let middle = self.beside(finite(map(halfway))?, start);
        let end = self.beside(end, middle);
        let (chord, off) = (
            [0, 1].map(|axis| end[axis] - start[axis]),
            [0, 1].map(|axis| middle[axis] - start[axis].midpoint(end[axis])),
        );
        let length = chord[0].hypot(chord[1]).max(f64::MIN_POSITIVE);
        let (along, aside) =
            ((off[0] * chord[0] + off[1] * chord[1]) / length, (off[1] * chord[0] - off[0] * chord[1]) / length);
        let outside = |axis: usize| (-start[axis].max(end[axis])).max(start[axis].min(end[axis]) - self.size[axis]);
        let away = outside(1).max(if self.turn.is_some() { 0.0 } else { outside(0) }).max(0.0);
        let tolerance = FLATNESS * length.min(1.0) + 2e-6 * length + 1e-9 + 0.01 * (away - length).max(0.0);
        let is_on_pole = |point: Point| self.poles.into_iter().flatten().any(|pole| (point[1] - pole).abs() < 1e-5);
        if [start, middle, end].into_iter().all(is_on_pole) {
            points.push(end);
        } else if aside.abs() <= tolerance && along.abs() <= 0.02 * length + tolerance {
            // A triangle has the area of a parabola's segment if it is a third higher.
            let raise = aside / 3.0 / length;
            points.extend([[middle[0] - chord[1] * raise, middle[1] + chord[0] * raise], end]);
        } else if depth < MOST_HALVINGS && points.len() < MOST_POINTS {
            self.follow(map, [from, halfway], middle, depth + 1, points)?;
            self.follow(map, [halfway, to], end, depth + 1, points)?;
        } else {
            // A small step is where the shift of a datum changes.
            points
                .push(Some(end).filter(|_| length < 0.01 * self.size[0].min(self.size[1]) && depth == MOST_HALVINGS)?);
        }
        Some(())
    }
}

fn finite(point: Point) -> Option<Point> {
    (point[0] + point[1]).is_finite().then_some(point)
}
