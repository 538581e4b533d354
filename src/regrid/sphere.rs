//! Points and polygons on the unit sphere.

use crate::crs::Point;

pub(super) type Vector = [f64; 3];

pub(super) fn vector([lon, lat]: Point) -> Vector {
    let ((sin_lon, cos_lon), (sin_lat, cos_lat)) = (lon.to_radians().sin_cos(), lat.to_radians().sin_cos());
    [cos_lat * cos_lon, cos_lat * sin_lon, sin_lat]
}

/// The longitude and latitude towards a vector of any length.
pub(super) fn lon_lat([x, y, z]: Vector) -> Point {
    [y.atan2(x).to_degrees(), z.atan2(x.hypot(y)).to_degrees()]
}

pub(super) fn dot(one: Vector, other: Vector) -> f64 {
    one[0] * other[0] + one[1] * other[1] + one[2] * other[2]
}

pub(super) fn cross([a, b, c]: Vector, [x, y, z]: Vector) -> Vector {
    [b * z - c * y, c * x - a * z, a * y - b * x]
}

pub(super) fn difference(one: Vector, other: Vector) -> Vector {
    [one[0] - other[0], one[1] - other[1], one[2] - other[2]]
}

pub(super) fn length(vector: Vector) -> f64 {
    dot(vector, vector).sqrt()
}

pub(super) fn distance(one: Vector, other: Vector) -> f64 {
    length(difference(one, other))
}

pub(super) fn unit(vector: Vector) -> Vector {
    let length = length(vector);
    vector.map(|part| part / length)
}

pub(super) fn between(one: Vector, other: Vector, share: f64) -> Vector {
    [0, 1, 2].map(|axis| one[axis] + (other[axis] - one[axis]) * share)
}

/// A point of the cell with these corners, which go round it. The cell's edges are great circles.
pub(super) fn within([a, b, c, d]: [Vector; 4], [across, down]: Point) -> Vector {
    between(between(a, b, across), between(d, c, across), down)
}

/// The area of a polygon of great circles. It is negative if the corners go clockwise.
pub(super) fn area(corners: &[Vector]) -> f64 {
    let triangle = |pair: &[Vector]| {
        let (a, b, c) = (corners[0], pair[0], pair[1]);
        let volume = dot(a, cross(difference(b, a), difference(c, a)));
        2.0 * volume.atan2(1.0 + dot(a, b) + dot(b, c) + dot(c, a))
    };
    corners.windows(2).skip(1).map(triangle).sum()
}

/// The area that a polygon shares with a convex cell.
pub(super) fn shared_area(polygon: &[Vector], cell: &[Vector; 4]) -> f64 {
    let (sense, mut kept) = (area(cell).signum(), polygon.to_vec());
    for (&start, &end) in cell.iter().zip(cell.iter().cycle().skip(1)) {
        let normal = cross(start, difference(end, start));
        let (height, all) = (|point| sense * dot(normal, difference(point, start)), std::mem::take(&mut kept));
        for (&from, &to) in all.iter().zip(all.iter().cycle().skip(1)) {
            let (before, after) = (height(from), height(to));
            kept.extend((before >= 0.0).then_some(from));
            kept.extend((before * after < 0.0).then(|| unit(between(from, to, before / (before - after)))));
        }
    }
    area(&kept).abs()
}

/// A ball in space, which holds a cap of the sphere.
#[derive(Clone, Copy)]
pub(super) struct Ball {
    pub centre: Vector,
    /// Negative for a ball that holds nothing.
    pub radius: f64,
}

impl Ball {
    pub fn at(centre: Vector) -> Self {
        Self { centre, radius: if centre[0].is_nan() { -1.0 } else { 0.0 } }
    }

    pub fn around(parts: impl Iterator<Item = Self> + Clone) -> Self {
        let parts = parts.filter(|part| part.radius >= 0.0);
        let mean = |mean, (part, count): (Self, u32)| between(mean, part.centre, 1.0 / f64::from(count));
        let centre = parts.clone().zip(1..).fold([0.0; 3], mean);
        Self { centre, radius: parts.map(|part| distance(part.centre, centre) + part.radius).fold(-1.0, f64::max) }
    }

    pub fn touches(&self, other: &Self) -> bool {
        let (apart, reach) = (difference(self.centre, other.centre), self.radius + other.radius + 1e-12);
        self.radius >= 0.0 && other.radius >= 0.0 && dot(apart, apart) <= reach * reach
    }
}
