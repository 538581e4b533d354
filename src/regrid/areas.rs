//! The true area of each pixel of a map.

use std::ops::Range;

use super::{Anchor, PixelGrid, sphere};
use crate::crs::Point;

/// The radius of the Earth in metres where no CRS gives its shape, as in CDO.
const USUAL_RADIUS: f64 = 6_371_000.0;
/// A projection's scale changes so slowly that areas are interpolated between pixels this many metres apart.
const SAMPLE_DISTANCE: f64 = 5000.0;
const LONGEST_STEP: f64 = 256.0;

/// The sphere that has an ellipsoid's area, and on which each region has too.
#[derive(Clone, Copy)]
struct AuthalicSphere {
    eccentricity: f64,
    radius_squared: f64,
}

impl AuthalicSphere {
    fn new(major: f64, flattening: f64) -> Self {
        let own = Self { eccentricity: (flattening * (2.0 - flattening)).sqrt(), radius_squared: major * major };
        Self { radius_squared: own.radius_squared * own.zone(1.0) / 2.0, ..own }
    }

    /// A measure of the area between the equator and the latitude with this sine.
    fn zone(self, sine: f64) -> f64 {
        match self.eccentricity {
            0.0 => 2.0 * sine,
            e => (1.0 - e * e) * (sine / (1.0 - (e * sine).powi(2)) + (e * sine).atanh() / e),
        }
    }

    /// The sine of the sphere's latitude for one of the ellipsoid, in degrees.
    fn sine(self, latitude: f64) -> f64 {
        (self.zone(latitude.clamp(-90.0, 90.0).to_radians().sin()) / self.zone(1.0)).clamp(-1.0, 1.0)
    }

    /// The area within four corners, each a longitude and a latitude.
    fn area(self, corners: [Point; 4]) -> f64 {
        let vector = |[lon, lat]: Point| {
            // Near a pole the sine cannot tell latitudes apart, and the series of the latitude itself is used.
            let (e2, twice) = (self.eccentricity.powi(2), 2.0 * lat.to_radians());
            let shift = (e2 / 3.0 + e2 * e2 * (31.0 / 180.0 + e2 * 59.0 / 560.0)) * twice.sin()
                - e2 * e2 * (23.0 / 360.0 + e2 * 251.0 / 3780.0) * (2.0 * twice).sin();
            sphere::vector([lon, lat - shift.to_degrees()])
        };
        sphere::area(&corners.map(vector)).abs() * self.radius_squared
    }
}

impl PixelGrid {
    /// The unit of [`Self::areas`], if it is known.
    pub fn area_unit(&self) -> Option<String> {
        let is_on_earth = self.space.crs.is_some() || self.mesh().is_some();
        if is_on_earth { Some("m2".to_owned()) } else { self.space.plane_unit.as_ref().map(|unit| format!("{unit}2")) }
    }

    /// Whether [`Self::areas`] are true. A projection that cannot be computed has no known scale.
    pub fn has_areas(&self) -> bool {
        self.space.crs.is_none() || self.space.projector.is_some() || self.mesh().is_some()
    }

    fn earth(&self) -> AuthalicSphere {
        match self.space.projector.as_ref().filter(|_| !self.space.is_assumed).map(|own| own.ellipsoid()) {
            Some(own) if own.inverse_flattening > 0.0 => AuthalicSphere::new(own.major, 1.0 / own.inverse_flattening),
            own => AuthalicSphere::new(own.map_or(USUAL_RADIUS, |own| own.major), 0.0),
        }
    }

    /// The area of one pixel, from its corners. It may lie past the grid's edge, if that is even.
    fn area_of(&self, earth: AuthalicSphere, [column, row]: [u64; 2]) -> f64 {
        if let Some(mesh) = self.mesh() {
            let cell = mesh.cell([column as usize, row as usize]);
            return cell.map_or(f64::NAN, |corners| earth.area(corners.map(sphere::lon_lat)));
        }
        let corners = [[0, 0], [1, 0], [1, 1], [0, 1]]
            .map(|[right, down]| self.to_world([(column + right) as f64, (row + down) as f64], Anchor::Edges));
        match &self.space.projector {
            Some(projector) => earth.area(corners.map(|corner| projector.inverse(corner))),
            None => super::signed_area(&corners.map(|[x, y]| [x - corners[0][0], y - corners[0][1]])).abs(),
        }
    }

    /// Hands `put` the area of each pixel in these columns and rows, with its row and column among them.
    pub fn areas(&self, [columns, rows]: [Range<u64>; 2], mut put: impl FnMut([usize; 2], f64)) {
        let earth = self.earth();
        if let (Some([x, y]), Some(degrees)) = (self.axes(), self.space.angle_unit()) {
            let width = |column: u64| ((x.edge(column as f64 + 1.0) - x.edge(column as f64)) * degrees).to_radians();
            let widths = Vec::from_iter(columns.map(width));
            for (down, row) in rows.enumerate() {
                let [top, bottom] = [row, row + 1].map(|edge| earth.sine(y.edge(edge as f64) * degrees));
                let band = (top - bottom) * earth.radius_squared;
                widths.iter().enumerate().for_each(|(right, width)| put([down, right], (band * width).abs()));
            }
            return;
        }
        let metres = self.affine().filter(|_| self.is_even(Anchor::Edges)).zip(self.space.length_unit());
        let side = metres.map(|([a, b, _, d, e, _], unit)| a.hypot(d).max(b.hypot(e)) * unit);
        let step = side.map_or(1.0, |side| (SAMPLE_DISTANCE / side).clamp(1.0, LONGEST_STEP)) as u64;
        for top in (rows.start - rows.start % step..rows.end).step_by(step as usize) {
            for left in (columns.start - columns.start % step..columns.end).step_by(step as usize) {
                let sample = |right: u64, down: u64| self.area_of(earth, [left + right * step, top + down * step]);
                let samples = (step > 1).then(|| [sample(0, 0), sample(1, 0), sample(0, 1), sample(1, 1)]);
                let samples = samples.filter(|samples| samples.iter().all(|own| own.is_finite()));
                for row in top.max(rows.start)..rows.end.min(top + step) {
                    for column in left.max(columns.start)..columns.end.min(left + step) {
                        let [right, down] = [column - left, row - top].map(|own| own as f64 / step as f64);
                        let area = match samples {
                            Some([a, b, c, d]) => (a + (b - a) * right) * (1.0 - down) + (c + (d - c) * right) * down,
                            None => self.area_of(earth, [column, row]),
                        };
                        put([(row - rows.start) as usize, (column - columns.start) as usize], area);
                    }
                }
            }
        }
    }
}
