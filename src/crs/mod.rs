//! Coordinate reference systems. A [`Crs`] is read only as far as it takes to know that two are the same. A [`System`]
//! is understood in full, so that it can be spelled as WKT or as GeoTIFF's keys.
//!
//! One CRS has many spellings. Two are the same if their EPSG codes are, or else the numbers that define their
//! projections. Where neither is known, they must have the same text.

mod citation;
mod datum;
mod earth;
mod epsg;
mod from_wkt;
mod geo_keys;
pub(crate) mod keys;
mod methods;
mod parse;
mod proj_string;
mod projector;
mod projjson;
mod system;
#[cfg(test)]
mod tests;
mod to_wkt;
pub(crate) mod units;
mod wkt;

use std::fmt;

use zarr_convert_kernels::error::printable;

pub(crate) use self::earth::{Earth, Ellipsoid, meridian_named};
pub(crate) use self::epsg::{is_northing_first, wkt_of_code, wkt_of_text};
pub(crate) use self::geo_keys::{GeoKeyTags, geo_keys};
pub(crate) use self::methods::{Method, Term};
pub(crate) use self::proj_string::wkt_of_proj_string;
pub(crate) use self::projector::{NOWHERE, Point, Projector, Transformer};
pub(crate) use self::projjson::wkt_of_projjson;
pub(crate) use self::system::{Projection, System};
pub(crate) use self::to_wkt::with_heights;

/// Each family of projections, and what its name holds in WKT, CF and PROJ strings. The first match counts.
const FAMILIES: [&[&str]; 14] = [
    &["transversemercator", "gausskruger", "tmerc", "utm"],
    &["obliquemercator", "somerc", "rectifiedskew", "swissoblique"],
    &["merc"],
    &["stere"],
    &["azimuthalequalarea", "laea"],
    &["albers", "aea"],
    &["conformal", "lcc"],
    &["sinu"],
    &["geos"],
    &["cylindricalequalarea", "cea", "behrmann"],
    &["equirectangular", "equidistantcylindrical", "platecarree", "eqc"],
    &["azimuthalequidistant", "aeqd"],
    &["equalearth", "eqearth"],
    &["polyconic", "poly"],
];

/// A false origin is given in metres, in feet or in US survey feet.
const LENGTH_UNITS: [f64; 3] = [1.0, 0.3048, 1200.0 / 3937.0];

#[derive(Clone, Debug, Default)]
pub(crate) struct Crs {
    name: String,
    code: Option<u32>,
    definition: Option<Definition>,
    /// The latitude and longitude of a rotated grid's north pole, and the grid's longitude of the true pole.
    pole: Option<[f64; 3]>,
    /// The text that states the CRS, without spaces, if nothing else is known of it.
    text: Option<String>,
}

#[derive(Clone, Debug, Default)]
struct Definition {
    is_projected: bool,
    /// An index into [`FAMILIES`].
    family: Option<usize>,
    /// The letters of the projection's name, which tell it from others outside the families.
    method: String,
    scale: Option<f64>,
    datum: Option<Datum>,
    /// The parameters that are not 0. Formats disagree on their names, so only their kinds are kept.
    longitudes: Vec<f64>,
    latitudes: Vec<f64>,
    false_origin: Vec<f64>,
    semi_major_axis: Option<f64>,
    /// The metres in one unit of a projection's coordinates.
    length_unit: Option<f64>,
    /// The radians in one unit of longitude and latitude.
    angle_unit: Option<f64>,
}

/// What a datum's name says. Formats abbreviate it in many ways, but keep its year.
#[derive(Clone, Debug)]
struct Datum {
    words: String,
    /// The last two digits of the year.
    year: Option<u32>,
}

impl Datum {
    /// `None` for a name that only tells the ellipsoid.
    fn named(name: &str) -> Option<Self> {
        let words = letters(name.trim_start_matches("D_")).replace("datum", "").replace("ensemble", "");
        let is_unnamed = ["unknown", "unnamed", "undefined", "notspecified", "basedon", "grs", "spher", "custom"];
        let digits = name.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty());
        let year = digits.filter(|digits| matches!(digits.len(), 2 | 4)).and_then(|digits| digits.parse::<u32>().ok());
        let is_named = !words.is_empty() && !is_unnamed.iter().any(|part| words.contains(part));
        is_named.then(|| Self { words, year: year.map(|year| year % 100) })
    }

    fn differs(&self, other: &Self) -> bool {
        match (self.year, other.year) {
            (Some(one), Some(other)) => one != other,
            _ => !self.words.contains(&other.words) && !other.words.contains(&self.words),
        }
    }
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

impl Definition {
    fn projected(method: &str) -> Self {
        let method = letters(method);
        // PROJ's name for the oblique Mercator is also a part of "Pseudo Mercator".
        let method = if method == "omerc" { "obliquemercator".to_owned() } else { method };
        let family = FAMILIES.iter().position(|names| names.iter().any(|name| method.contains(name)));
        Self { is_projected: true, family, method, ..Self::default() }
    }

    fn add_parameter(&mut self, name: &str, value: f64) {
        let name = letters(name);
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if has(&["semimajor", "earthradius"]) || name == "a" || name == "r" {
            self.semi_major_axis = Some(value);
        } else if has(&["scale"]) || name == "k" || name == "k0" {
            self.scale = Some(value);
        } else if value == 0.0 || !self.is_projected || has(&["primemeridian"]) {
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
        let is_named_alike = self.method.starts_with(&other.method) || other.method.starts_with(&self.method);
        self.is_projected != other.is_projected
            || self.family != other.family
            || (self.family.is_none() && !is_named_alike)
            || matches!((self.scale, other.scale), (Some(one), Some(other)) if (one - other).abs() > 1e-7)
            || matches!((&self.datum, &other.datum), (Some(one), Some(other)) if one.differs(other))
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

    /// The metres in one unit of the coordinates, which are metres unless the CRS says otherwise.
    pub fn length_unit(&self) -> f64 {
        self.definition.as_ref().and_then(|own| own.length_unit).filter(|unit| unit.is_normal()).unwrap_or(1.0)
    }

    pub fn is_geographic(&self) -> bool {
        self.is_geographic_if_known() == Some(true)
    }

    /// Whether the CRS is geographic. `None` if its definition is unknown, or for a rotated pole, whose angles are not
    /// true longitudes and latitudes.
    pub fn is_geographic_if_known(&self) -> Option<bool> {
        self.definition.as_ref().map(|definition| !definition.is_projected)
    }

    /// Whether both are known to be one CRS.
    pub fn is_same(&self, other: &Self) -> bool {
        if let (Some(one), Some(other)) = (self.pole, other.pole) {
            return one
                .iter()
                .zip(other)
                .all(|(one, other)| ((one - other + 180.0).rem_euclid(360.0) - 180.0).abs() < 1e-4);
        }
        match (self.code, other.code, &self.definition, &other.definition) {
            (Some(one), Some(other), ..) => one == other,
            (.., Some(one), Some(other)) => !one.differs(other),
            _ => self.text.is_some() && self.text == other.text,
        }
    }
}

impl fmt::Display for Crs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.pole) {
            (Some(code), _) => write!(f, "EPSG:{code}"),
            (None, Some([latitude, longitude, _])) => write!(f, "rotated pole at {latitude}, {longitude}"),
            (None, None) => write!(f, "\"{}\"", printable(&self.name)),
        }
    }
}
