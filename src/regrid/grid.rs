//! Where each pixel of a map lies.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::{Anchor, GridAxis, Mesh, PixelBox, Space, sphere, turns_towards};
use crate::crs::Point;
use crate::dataset::Affine;

pub(crate) enum Geometry {
    /// The axis of the columns, and that of the rows.
    Rectilinear([GridAxis; 2]),
    /// A transform whose rows do not run along x.
    Skewed(Affine),
    Curvilinear(Mesh),
}

pub(crate) struct PixelGrid {
    pub space: Arc<Space>,
    /// The numbers of columns and of rows.
    pub size: [u64; 2],
    pub geometry: Geometry,
    /// Equal for grids that are stated alike.
    pub fingerprint: u128,
}

impl PixelGrid {
    fn new(space: Arc<Space>, size: [u64; 2], geometry: Geometry) -> Self {
        let mut hash = Xxh3::new();
        hash.update(format!("{size:?} {space} {:?}", space.wkt).as_bytes());
        match &geometry {
            Geometry::Rectilinear(axes) => axes.iter().for_each(|axis| axis.hash(&mut hash)),
            Geometry::Skewed(affine) => hash.update(bytemuck::cast_slice(affine)),
            Geometry::Curvilinear(mesh) => mesh.hash(&mut hash),
        }
        Self { space, size, geometry, fingerprint: hash.digest128() }
    }

    pub fn of_axes(space: Arc<Space>, [mut x, mut y]: [GridAxis; 2]) -> Self {
        if let Some(turn) = space.circumference() {
            x.round_the_earth(turn);
        }
        if let Some(degrees) = space.angle_unit() {
            y.between_poles(90.0 / degrees, x.is_global());
        }
        Self::new(space, [x.len, y.len], Geometry::Rectilinear([x, y]))
    }

    /// `None` for a transform that puts all pixels on a line.
    pub fn of_affine(space: Arc<Space>, affine @ [a, b, c, d, e, f]: Affine, size: [u64; 2]) -> Option<Self> {
        ((a * e - b * d).is_normal() && (c + f).is_finite()).then(|| match (b, d) {
            (0.0, 0.0) => Self::of_axes(space, [GridAxis::even(c, a, size[0]), GridAxis::even(f, e, size[1])]),
            _ => Self::new(space, size, Geometry::Skewed(affine)),
        })
    }

    pub fn of_mesh(space: Arc<Space>, mesh: Mesh) -> Self {
        Self::new(space, mesh.size().map(|len| len as u64), Geometry::Curvilinear(mesh))
    }

    pub fn axes(&self) -> Option<&[GridAxis; 2]> {
        if let Geometry::Rectilinear(axes) = &self.geometry { Some(axes) } else { None }
    }

    pub fn mesh(&self) -> Option<&Mesh> {
        if let Geometry::Curvilinear(mesh) = &self.geometry { Some(mesh) } else { None }
    }

    pub fn is_even(&self, anchor: Anchor) -> bool {
        self.mesh().is_none() && self.axes().into_iter().flatten().all(|axis| axis.is_even(anchor))
    }

    /// The transform of a grid whose centres are evenly spaced.
    pub fn affine(&self) -> Option<Affine> {
        match &self.geometry {
            Geometry::Skewed(affine) => Some(*affine),
            Geometry::Rectilinear(axes @ [x, y]) if self.is_even(Anchor::Centres) => {
                let corner = |axis: &GridAxis| match axis.coordinate(0.0, Anchor::Centres) {
                    // The stated edge has not been through any rounding.
                    corner if (axis.edge(0.0) - corner).abs() < 1e-6 * axis.step().abs() => axis.edge(0.0),
                    corner => corner,
                };
                let [left, top] = axes.each_ref().map(corner);
                Some([x.step(), 0.0, left, 0.0, y.step(), top])
            }
            _ => None,
        }
    }

    pub fn all(&self) -> PixelBox {
        self.size.map(|len| 0..len as i64)
    }

    /// The number of columns after which they repeat, on a grid that reaches round the Earth.
    pub fn period(&self) -> Option<i64> {
        let of_mesh = self.mesh().filter(|mesh| mesh.is_periodic).map(|_| self.size[0]);
        self.axes().and_then(|[x, _]| x.period).or(of_mesh).map(|period| period as i64)
    }

    /// Whether a position is at least `margin` pixels inside the grid.
    pub fn holds(&self, [column, row]: Point, margin: f64) -> bool {
        let within = |position: f64, len: u64| position >= margin && position < len as f64 - margin;
        within(row, self.size[1]) && (within(column, self.size[0]) || (self.period().is_some() && column.is_finite()))
    }

    pub fn to_world(&self, position @ [column, row]: Point, anchor: Anchor) -> Point {
        match &self.geometry {
            Geometry::Rectilinear([x, y]) => [x.coordinate(column, anchor), y.coordinate(row, anchor)],
            Geometry::Skewed([a, b, c, d, e, f]) => [a * column + b * row + c, d * column + e * row + f],
            Geometry::Curvilinear(mesh) => sphere::lon_lat(mesh.at(position)),
        }
    }

    pub fn to_pixel(&self, point: Point, anchor: Anchor) -> Point {
        match &self.geometry {
            Geometry::Rectilinear([x, y]) => [x.position(point[0], anchor), y.position(point[1], anchor)],
            Geometry::Skewed([a, b, c, d, e, f]) => {
                let middle = self.to_world(self.size.map(|len| len as f64 / 2.0), anchor)[0];
                let turn = self.space.angle_unit().map(|degrees| 360.0 / degrees);
                let (x, y) = (point[0] + turns_towards(point[0], middle, turn) - c, point[1] - f);
                [e * x - b * y, a * y - d * x].map(|value| value / (a * e - b * d))
            }
            Geometry::Curvilinear(mesh) => mesh.position(sphere::vector(point)),
        }
    }

    /// The bytes that the grid's tables take.
    pub fn memory(&self) -> u64 {
        let listed = self.axes().into_iter().flatten().filter(|axis| !axis.is_even(Anchor::Edges));
        self.mesh().map_or(0, Mesh::memory) + listed.map(|axis| 16 * axis.len).sum::<u64>()
    }
}
