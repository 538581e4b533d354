//! A curvilinear grid: a longitude and a latitude for each pixel.

use std::collections::HashSet;

use xxhash_rust::xxh3::Xxh3;

use super::sphere::{self, Ball, Vector, between, cross, distance, dot, unit};
use crate::crs::{NOWHERE, Point};

/// The side of a leaf of the search tree, in cells.
const LEAF: usize = 4;
/// Models repeat cells this near to the border, across the seam and along the fold of a tripolar grid.
const HALO: usize = 3;
const MISSING: Vector = [f64::NAN; 3];

/// One level of the search tree: a ball round each square of cells.
struct Level {
    size: [usize; 2],
    balls: Vec<Ball>,
}

pub(crate) struct Mesh {
    size: [usize; 2],
    /// The centres, inside a ring of those that further cells would have.
    centres: Vec<Vector>,
    /// Each cell's corners, if they are stated. Otherwise they lie between the centres.
    corners: Vec<[Point; 4]>,
    /// The cells that are copies of others.
    repeats: HashSet<[usize; 2]>,
    /// True if the first column follows the last.
    pub(super) is_periodic: bool,
    /// True if every cell has a place.
    pub(super) is_complete: bool,
    /// From the leaves to the root.
    levels: Vec<Level>,
}

impl Mesh {
    /// `centres` and any `corners` are in C order, with NaN where they are missing. Both sides must be at least 2.
    pub fn new(size @ [columns, rows]: [usize; 2], centres: &[Point], corners: Vec<[Point; 4]>) -> Self {
        let (repeats, levels) = Default::default();
        let ringed = vec![MISSING; (columns + 2) * (rows + 2)];
        let mut mesh = Self { size, centres: ringed, corners, repeats, is_periodic: false, is_complete: true, levels };
        for (place, &centre) in centres.iter().enumerate() {
            let (column, row) = (place % columns, place / columns);
            let is_twin = |is_there: bool, other: usize| is_there && centres[other] == centre;
            // Ocean models give one dummy position to whole blocks of land.
            let is_dummy = (is_twin(column > 0, place.wrapping_sub(1)) || is_twin(column + 1 < columns, place + 1))
                && (is_twin(row > 0, place.wrapping_sub(columns)) || is_twin(row + 1 < rows, place + columns));
            if !is_dummy && centre[0].is_finite() && centre[1].abs() <= 90.0 {
                mesh.centres[(row + 1) * (columns + 2) + column + 1] = sphere::vector(centre);
            } else {
                mesh.is_complete = false;
            }
        }
        mesh.add_ring();
        mesh.find_repeats();
        mesh.build_tree();
        mesh
    }

    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// A centre, by its column and row with the ring counted.
    fn node(&self, column: usize, row: usize) -> Vector {
        self.centres[row * (self.size[0] + 2) + column]
    }

    fn add_ring(&mut self) {
        let ([columns, rows], width) = (self.size, self.size[0] + 2);
        let beyond = |last: Vector, before: Vector| unit(between(before, last, 2.0));
        let closes = |row: &usize| {
            let [first, second, last] = [1, 2, columns].map(|column| self.node(column, *row));
            distance(beyond(first, second), last) <= 0.5 * distance(first, second) + 1e-12
        };
        let placed = (1..=rows).filter(|&row| !(self.node(1, row)[0] + self.node(columns, row)[0]).is_nan());
        self.is_periodic = columns > 3 && placed.clone().filter(closes).count() * 4 > placed.count() * 3;
        for row in 1..=rows {
            let [first, second, before, last] = [1, 2, columns - 1, columns].map(|column| self.node(column, row));
            [self.centres[row * width], self.centres[row * width + columns + 1]] =
                if self.is_periodic { [last, first] } else { [beyond(first, second), beyond(last, before)] };
        }
        for column in 0..width {
            self.centres[column] = beyond(self.node(column, 1), self.node(column, 2));
            self.centres[(rows + 1) * width + column] = beyond(self.node(column, rows), self.node(column, rows - 1));
        }
    }

    /// Of cells in one place, the one furthest from the border counts. Models leave the others without values.
    fn find_repeats(&mut self) {
        let [columns, rows] = self.size;
        let depth = |[column, row]: [usize; 2]| column.min(columns - 1 - column).min(row).min(rows - 1 - row);
        let cells = (0..rows).flat_map(|row| (0..columns).map(move |column| [column, row]));
        let mut border = Vec::from_iter(cells.filter(|&cell| depth(cell) < HALO));
        border.sort_by_key(|&[column, row]| {
            std::cmp::Reverse((row.min(rows - 1 - row).min(HALO), column.min(columns - 1 - column).min(HALO)))
        });
        let mut seen = HashSet::new();
        for cell in border {
            let centre = self.node(cell[0] + 1, cell[1] + 1);
            // The cells of a row that ends at a pole share their centre, and no area.
            if centre[2].abs() < 1.0 - 1e-14 && !seen.insert(centre.map(|part| (part * 1e9).round() as i64)) {
                self.repeats.insert(cell);
            }
        }
    }

    fn build_tree(&mut self) {
        let size = self.size.map(|len| (len + 1).div_ceil(LEAF));
        let leaf = |place: usize| {
            let [columns, rows] = self.leaf_span([place % size[0], place / size[0]]);
            let mut points = Vec::new();
            for (column, row) in
                (rows.start..=rows.end).flat_map(|row| (columns.start..=columns.end).map(move |own| (own, row)))
            {
                points.push(self.node(column, row));
                if column < columns.end.min(self.size[0]) && row < rows.end.min(self.size[1]) {
                    points.extend(self.cell([column, row]).into_iter().flatten());
                }
            }
            Ball::around(points.iter().map(|&point| Ball::at(point)))
        };
        let mut levels = vec![Level { size, balls: (0..size[0] * size[1]).map(leaf).collect() }];
        while let Some(below) = levels.last().filter(|below| below.balls.len() > 1) {
            let size = below.size.map(|len| len.div_ceil(2));
            let parent = |place: usize| {
                let children = below.children([place % size[0], place / size[0]]);
                Ball::around(children.map(|[column, row]| below.balls[row * below.size[0] + column]))
            };
            levels.push(Level { size, balls: (0..size[0] * size[1]).map(parent).collect() });
        }
        self.levels = levels;
    }

    /// The columns and rows of a leaf's squares between centres. Those that the grid has are its cells too.
    fn leaf_span(&self, leaf: [usize; 2]) -> [std::ops::Range<usize>; 2] {
        [0, 1].map(|axis| leaf[axis] * LEAF..(leaf[axis] * LEAF + LEAF).min(self.size[axis] + 1))
    }

    fn search(&self, ball: &Ball, visit: &mut impl FnMut([usize; 2])) {
        self.descend(self.levels.len() - 1, [0, 0], ball, visit);
    }

    fn descend(&self, depth: usize, node: [usize; 2], ball: &Ball, visit: &mut impl FnMut([usize; 2])) {
        let level = &self.levels[depth];
        if !level.balls[node[1] * level.size[0] + node[0]].touches(ball) {
            return;
        }
        if depth > 0 {
            return self.levels[depth - 1].children(node).for_each(|child| self.descend(depth - 1, child, ball, visit));
        }
        let [columns, rows] = self.leaf_span(node);
        rows.for_each(|row| columns.clone().for_each(|column| visit([column, row])));
    }

    /// A cell's corners, in order round it. `None` if it has no place.
    pub(super) fn cell(&self, [column, row]: [usize; 2]) -> Option<[Vector; 4]> {
        let corner = |(column, row): (usize, usize)| unit(sphere::within(self.square([column, row]), [0.5, 0.5]));
        let corners = match self.corners.get(row * self.size[0] + column) {
            Some(stated) => stated.map(sphere::vector),
            None => [(column, row), (column + 1, row), (column + 1, row + 1), (column, row + 1)].map(corner),
        };
        let all = corners.into_iter().chain([self.node(column + 1, row + 1)]);
        all.map(|point| point[0]).sum::<f64>().is_finite().then_some(corners)
    }

    /// The cells that may touch `ball`, in C order, without the repeats.
    pub(super) fn cells_near(&self, ball: &Ball) -> Vec<[usize; 2]> {
        let mut cells = Vec::new();
        self.search(ball, &mut |cell| {
            cells.extend(Some(cell).filter(|cell| cell[0] < self.size[0] && cell[1] < self.size[1]));
        });
        cells.retain(|cell| !self.repeats.contains(cell));
        cells.sort_unstable_by_key(|&[column, row]| (row, column));
        cells
    }

    /// Four neighbouring centres in order, with the ring counted.
    fn square(&self, [column, row]: [usize; 2]) -> [Vector; 4] {
        [(0, 0), (1, 0), (1, 1), (0, 1)].map(|(right, down)| self.node(column + right, row + down))
    }

    /// The direction of a position.
    pub(super) fn at(&self, position: Point) -> Vector {
        let square = [0, 1].map(|axis| ((position[axis] + 0.5).max(0.0) as usize).min(self.size[axis]));
        match [0, 1].map(|axis| position[axis] + 0.5 - square[axis] as f64) {
            // A centre has its place also beside one that has none.
            [0.0, 0.0] => self.node(square[0], square[1]),
            shares => sphere::within(self.square(square), shares),
        }
    }

    /// The position of a point. It is NaN outside the grid.
    pub(super) fn position(&self, point: Vector) -> Point {
        let east = unit(cross(if point[2].abs() < 0.9 { [0.0, 0.0, 1.0] } else { [1.0, 0.0, 0.0] }, point));
        let (north, mut best) = (cross(point, east), (u8::MAX, NOWHERE));
        self.search(&Ball::at(point), &mut |square| {
            let corners = self.square(square);
            if best.0 == 0 || !corners.iter().all(|&corner| dot(corner, point) > 0.0) {
                return;
            }
            let Some(shares) = shares_of_origin(corners.map(|corner| [dot(corner, east), dot(corner, north)])) else {
                return;
            };
            let mut position = [0, 1].map(|axis| square[axis] as f64 + shares[axis] - 0.5);
            if self.is_periodic {
                position[0] = position[0].rem_euclid(self.size[0] as f64);
            }
            let is_on_ring = (0..2).any(|axis| square[axis] == 0 || square[axis] == self.size[axis]);
            let rank = 2 * u8::from(self.repeats.contains(&position.map(|own| own as usize))) + u8::from(is_on_ring);
            if rank < best.0 && (0..2).all(|axis| (0.0..self.size[axis] as f64).contains(&position[axis])) {
                best = (rank, position);
            }
        });
        best.1
    }

    pub(super) fn hash(&self, hash: &mut Xxh3) {
        hash.update(bytemuck::cast_slice(&self.centres));
        hash.update(bytemuck::cast_slice(&self.corners));
    }

    pub(super) fn memory(&self) -> u64 {
        let balls: usize = self.levels.iter().map(|level| size_of_val(&level.balls[..])).sum();
        (size_of_val(&self.centres[..]) + size_of_val(&self.corners[..]) + balls + 32 * self.repeats.len()) as u64
    }
}

impl Level {
    fn children(&self, [column, row]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> + Clone {
        let all = [[0, 0], [1, 0], [0, 1], [1, 1]].map(|[right, down]| [2 * column + right, 2 * row + down]);
        all.into_iter().filter(|child| child[0] < self.size[0] && child[1] < self.size[1])
    }
}

/// Where the origin lies in a quadrilateral, by Newton's method. `None` if it lies outside.
fn shares_of_origin(corners @ [a, b, c, d]: [Point; 4]) -> Option<Point> {
    const SLACK: f64 = 1e-9;
    let extent = |axis: usize| corners.iter().fold(0.0, |most, corner| corner[axis].abs().max(most));
    let (size, mut shares) = (extent(0) + extent(1), [0.5; 2]);
    let is_beside =
        |axis: usize| [1.0, -1.0].iter().any(|side| corners.iter().all(|own| own[axis] * side > SLACK * size));
    if is_beside(0) || is_beside(1) {
        return None;
    }
    for _ in 0..24 {
        let [u, v] = shares;
        let twist = [0, 1].map(|axis| a[axis] - b[axis] + c[axis] - d[axis]);
        let across = [0, 1].map(|axis| b[axis] - a[axis] + twist[axis] * v);
        let down = [0, 1].map(|axis| d[axis] - a[axis] + twist[axis] * u);
        let [x, y] = [0, 1].map(|axis| a[axis] + (b[axis] - a[axis]) * u + down[axis] * v);
        if x.abs() + y.abs() <= size * 1e-11 {
            let is_inside = shares.iter().all(|share| (-SLACK..=1.0 + SLACK).contains(share));
            return is_inside.then(|| shares.map(|share| share.clamp(0.0, 1.0)));
        }
        let determinant = across[0] * down[1] - across[1] * down[0];
        shares = [u - (x * down[1] - y * down[0]) / determinant, v - (y * across[0] - x * across[1]) / determinant];
    }
    None
}
