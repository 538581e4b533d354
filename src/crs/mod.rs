//! Coordinate reference systems, read only as far as it takes to know that two differ.
//!
//! One CRS has many spellings, so text is never compared. Two differ if their EPSG codes do, or else if the numbers
//! that define their projections do. Where neither is known, they are taken to be the same.

mod epsg;
mod parse;
mod wkt;

use std::fmt;

use zarr_convert_kernels::error::printable;

pub(crate) use self::epsg::{wkt_of_code, wkt_of_text};

/// Each family of projections, and what its name holds in WKT, CF and PROJ strings. The first match counts.
const FAMILIES: [&[&str]; 8] = [
    &["transversemercator", "gausskruger", "tmerc", "utm"],
    &["merc"],
    &["stere"],
    &["azimuthalequalarea", "laea"],
    &["albers", "aea"],
    &["conformal", "lcc"],
    &["sinu"],
    &["geos"],
];

/// A false origin is given in metres, in feet or in US survey feet.
const LENGTH_UNITS: [f64; 3] = [1.0, 0.3048, 1200.0 / 3937.0];

#[derive(Clone, Debug)]
pub(crate) struct Crs {
    name: String,
    code: Option<u32>,
    definition: Option<Definition>,
}

#[derive(Clone, Debug, Default)]
struct Definition {
    is_projected: bool,
    /// An index into [`FAMILIES`].
    family: Option<usize>,
    /// The parameters that are not 0. Formats disagree on their names, so only their kinds are kept.
    longitudes: Vec<f64>,
    latitudes: Vec<f64>,
    false_origin: Vec<f64>,
    semi_major_axis: Option<f64>,
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

impl Definition {
    fn projected(method: &str) -> Self {
        let method = letters(method);
        let family = FAMILIES.iter().position(|names| names.iter().any(|name| method.contains(name)));
        Self { is_projected: true, family, ..Self::default() }
    }

    fn add_parameter(&mut self, name: &str, value: f64) {
        let name = letters(name);
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if has(&["semimajor", "earthradius"]) {
            self.semi_major_axis = Some(value);
        } else if value == 0.0 || !self.is_projected || has(&["scale", "primemeridian"]) {
        } else if has(&["easting", "northing"]) || name == "x0" || name == "y0" {
            self.false_origin.push(value);
        } else if name.starts_with("lon") || has(&["longitude", "meridian"]) {
            self.longitudes.push(value.rem_euclid(360.0));
        } else if name.starts_with("lat") || has(&["parallel"]) {
            self.latitudes.push(value);
        }
    }

    /// The latitudes to compare. Beside a standard parallel, some formats name the pole and some do not.
    fn latitudes(&self) -> Vec<f64> {
        let others = Vec::from_iter(self.latitudes.iter().copied().filter(|latitude| latitude.abs() != 90.0));
        if others.is_empty() { self.latitudes.clone() } else { others }
    }

    fn differs(&self, other: &Self) -> bool {
        let covers = |all: &[f64], some: &[f64], unit: f64| {
            some.iter().all(|one| all.iter().any(|other| (one * unit - other).abs() <= 1e-6 * other.abs().max(1.0)))
        };
        let same = |one: &[f64], other: &[f64], unit: f64| covers(one, other, unit) && covers(other, one, 1.0 / unit);
        let (own, theirs) = (&self.false_origin, &other.false_origin);
        self.is_projected != other.is_projected
            || matches!((self.family, other.family), (Some(one), Some(other)) if one != other)
            || matches!((self.semi_major_axis, other.semi_major_axis), (Some(one), Some(other)) if (one - other).abs() > 1.0)
            || !same(&self.longitudes, &other.longitudes, 1.0)
            || !same(&self.latitudes(), &other.latitudes(), 1.0)
            || !LENGTH_UNITS.into_iter().any(|unit| same(own, theirs, unit) || same(theirs, own, unit))
    }
}

impl Crs {
    pub fn code(&self) -> Option<u32> {
        self.code
    }

    pub fn is_geographic(&self) -> bool {
        self.is_geographic_if_known() == Some(true)
    }

    /// Whether the CRS is geographic. `None` if its definition is unknown, or for a rotated pole, whose angles are not
    /// true longitudes and latitudes.
    pub fn is_geographic_if_known(&self) -> Option<bool> {
        self.definition.as_ref().map(|definition| !definition.is_projected)
    }

    pub fn differs(&self, other: &Self) -> bool {
        match (self.code, other.code, &self.definition, &other.definition) {
            (Some(one), Some(other), ..) => one != other,
            (.., Some(one), Some(other)) => one.differs(other),
            _ => false,
        }
    }
}

impl fmt::Display for Crs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => write!(f, "EPSG:{code}"),
            None => write!(f, "\"{}\"", printable(&self.name)),
        }
    }
}
