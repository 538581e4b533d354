//! Between a CRS's coordinates and longitude and latitude, and from one CRS to another.
//!
//! proj4rs does only the projection itself, from a definition that is written here. Units, meridians, rotated poles and
//! datums are not left to it, as it drops some of them without an error.

use std::sync::Arc;

use proj4rs::Proj;

use super::datum::DatumShift;
use super::earth::Earth;
use super::from_wkt::{self, Conversion};
use super::methods::{Method, Term};
use super::system::value_of;
use super::units::DEGREE;

/// x and y, or longitude and latitude. A point that a CRS does not have is NaN.
pub(crate) type Point = [f64; 2];
pub(crate) const NOWHERE: Point = [f64::NAN; 2];

/// A point that comes back further than this from a round trip is off the map, in degrees and in metres.
const ROUND_TRIP_DEGREES: f64 = 1e-3;
const ROUND_TRIP_METRES: f64 = 100.0;
/// The latitude at which the Web Mercator's square ends. No Mercator map reaches the poles.
const MERCATOR_LIMIT: f64 = 85.051_128_779_806_59;

/// The projections that give points on the far side of the Earth a place on the map too.
const OVERLAPPING: [&str; 9] = ["geos", "nsper", "ortho", "gnom", "omerc", "cass", "poly", "nzmg", "krovak"];
/// The projections on which every position that can be inverted is a true one.
const UNBOUNDED: [&str; 4] = ["tmerc", "laea", "stere", "sterea"];
const CYLINDERS: [&str; 4] = ["merc", "cea", "eqc", "mill"];

enum Mapping {
    Geographic,
    /// The latitude and longitude of the grid's north pole, and the grid's longitude of the true pole.
    Rotated([f64; 3]),
    Projected {
        name: &'static str,
        plane: Box<Proj>,
        globe: Box<Proj>,
    },
}

pub(crate) struct Projector {
    mapping: Mapping,
    earth: Earth,
    /// The degrees or metres in one unit of the coordinates.
    unit: f64,
    /// Equal for two projectors that put each longitude and latitude at the same coordinates.
    definition: String,
}

/// A projection's name in PROJ, and the settings that its parameters do not give.
fn spelling(method: Method, values: &[(Term, f64)]) -> Option<(&'static str, String)> {
    use Method::*;
    let [latitude, longitude, parallel, azimuth, angle] =
        [Term::Latitude, Term::Longitude, Term::Parallel1, Term::Azimuth, Term::GridAngle]
            .map(|term| value_of(values, term));
    let oblique = format!("+lonc={longitude} +alpha={azimuth} +gamma={angle}");
    let plain = |name| (name, String::new());
    Some(match method {
        Albers => plain("aea"),
        AzimuthalEqualArea => plain("laea"),
        AzimuthalEquidistant => plain("aeqd"),
        Cassini => plain("cass"),
        CylindricalEqualArea => ("cea", format!("+lat_ts={parallel}")),
        EqualEarth => plain("eqearth"),
        EquidistantConic => plain("eqdc"),
        Equirectangular => ("eqc", format!("+lat_ts={parallel}")),
        GeostationaryX => ("geos", "+sweep=x".to_owned()),
        GeostationaryY => ("geos", "+sweep=y".to_owned()),
        Gnomonic => plain("gnom"),
        HotineB if azimuth == 90.0 && angle == 90.0 => plain("somerc"),
        HotineB => ("omerc", oblique),
        HotineA => ("omerc", oblique + " +no_uoff"),
        Lambert1 => ("lcc", format!("+lat_1={latitude}")),
        Lambert2 => plain("lcc"),
        MercatorA | WebMercator => plain("merc"),
        MercatorB => ("merc", format!("+lat_ts={parallel}")),
        Miller => plain("mill"),
        Mollweide => plain("moll"),
        NewZealand => plain("nzmg"),
        ObliqueStereographic => plain("sterea"),
        Orthographic => plain("ortho"),
        Perspective => plain("nsper"),
        PolarA | Stereographic => plain("stere"),
        PolarB => ("stere", format!("+lat_0={} +lat_ts={parallel}", 90f64.copysign(parallel))),
        Polyconic => plain("poly"),
        Robinson => plain("robin"),
        Sinusoidal => plain("sinu"),
        TransverseMercator => plain("tmerc"),
        RotatedPole => return None,
    })
}

/// The settings of a projection's parameters, but for those that are neutral or that `special` has.
fn settings(name: &str, values: &[(Term, f64)], special: &str) -> String {
    #[rustfmt::skip]
    const KEYS: [(Term, &str); 8] = [
        (Term::Latitude, "lat_0"), (Term::Longitude, "lon_0"), (Term::Parallel1, "lat_1"), (Term::Parallel2, "lat_2"),
        (Term::Scale, "k_0"), (Term::Easting, "x_0"), (Term::Northing, "y_0"), (Term::Height, "h"),
    ];
    let is_cone = matches!(name, "aea" | "eqdc" | "lcc") && special.is_empty();
    let setting = |&(term, key): &(Term, &str)| {
        let value = value_of(values, term);
        let is_stated = match term {
            Term::Parallel1 | Term::Parallel2 => is_cone,
            Term::Latitude => !special.contains("lat_0"),
            Term::Longitude => name != "omerc",
            _ => value != term.neutral(),
        };
        is_stated.then(|| format!(" +{key}={value}"))
    };
    format!("+proj={name} {special}{}", String::from_iter(KEYS.iter().filter_map(setting)))
}

impl Projector {
    /// `None` unless the CRS is understood in full, and its projection is one that can be computed.
    pub fn new(wkt: &str) -> Option<Self> {
        let crs = from_wkt::of_text(wkt).filter(|crs| crs.odd_axes.is_empty())?;
        let (mut earth, mut minor) = (crs.earth, None);
        let angular = |mapping, earth: Earth, pole: String| {
            let unit = if DEGREE.has_size(crs.unit) { 1.0 } else { crs.unit.to_degrees() };
            Some(Self { mapping, definition: format!("{pole} {unit} {}", earth.meridian), earth, unit })
        };
        let (name, settings) = match &crs.conversion {
            None => return angular(Mapping::Geographic, earth, String::new()),
            Some(Conversion::Known(pole)) if pole.method == Method::RotatedPole => {
                let terms = [Term::Latitude, Term::Longitude, Term::GridAngle].map(|term| pole.value(term));
                return angular(Mapping::Rotated(terms), earth, format!("{terms:?}"));
            }
            Some(Conversion::Known(projection)) => {
                minor = (projection.method == Method::WebMercator).then_some(earth.ellipsoid.major);
                let (name, special) = spelling(projection.method, projection.values())?;
                (name, settings(name, projection.values(), &special))
            }
            Some(Conversion::Other(method, values)) => match method.as_str() {
                "krovak" => ("krovak", settings("krovak", values, "")),
                "geostationarysatellite" => ("geos", settings("geos", values, "+sweep=y")),
                _ => return None,
            },
        };
        let shape = format!("+a={} +b={}", earth.ellipsoid.major, minor.unwrap_or(earth.ellipsoid.minor()));
        let [plane, globe] = [&settings, "+proj=longlat"]
            .map(|settings| Proj::from_proj_string(&format!("{settings} {shape}")).ok().map(Box::new));
        earth.unit = DEGREE.size;
        let definition = format!("{settings} {shape} {} {}", crs.unit, earth.meridian);
        let plane = plane.filter(|plane| plane.has_forward() && plane.has_inverse())?;
        Some(Self { mapping: Mapping::Projected { name, plane, globe: globe? }, earth, unit: crs.unit, definition })
    }

    /// The degrees in one unit of the coordinates. `None` unless they are angles, rotated ones included.
    pub fn angle_unit(&self) -> Option<f64> {
        (!matches!(self.mapping, Mapping::Projected { .. })).then_some(self.unit)
    }

    /// The metres in one unit of the coordinates. `None` if they are angles.
    pub fn length_unit(&self) -> Option<f64> {
        self.angle_unit().is_none().then_some(self.unit)
    }

    pub fn ellipsoid(&self) -> &super::earth::Ellipsoid {
        &self.earth.ellipsoid
    }

    pub fn is_rotated(&self) -> bool {
        matches!(self.mapping, Mapping::Rotated(_))
    }

    /// Whether x runs east and y north everywhere.
    pub fn is_north_up(&self) -> bool {
        match &self.mapping {
            Mapping::Projected { name, .. } => CYLINDERS.contains(name),
            other => matches!(other, Mapping::Geographic),
        }
    }

    /// The distance along x that leads once round the Earth, on a map that repeats.
    pub fn circumference(&self) -> Option<f64> {
        match &self.mapping {
            Mapping::Projected { name, plane, .. } => CYLINDERS.contains(name).then(|| {
                let middle = plane.longitude_of_origin().to_degrees() + self.earth.meridian;
                4.0 * (self.forward([middle + 90.0, 0.0])[0] - self.forward([middle, 0.0])[0])
            }),
            _ => Some(360.0 / self.unit),
        }
    }

    /// The x of a projection's central meridian.
    pub fn central_x(&self) -> f64 {
        if let Mapping::Projected { plane, .. } = &self.mapping { plane.false_easting() / self.unit } else { 0.0 }
    }

    /// The least and the greatest y that are shown of a map whose poles lie at infinity.
    pub fn usual_rows(&self) -> Option<[f64; 2]> {
        let is_mercator = matches!(self.mapping, Mapping::Projected { name: "merc", .. });
        is_mercator.then(|| [-MERCATOR_LIMIT, MERCATOR_LIMIT].map(|lat| self.forward([0.0, lat])[1]))
    }

    /// The coordinates of a longitude from Greenwich and a latitude, in degrees on the CRS's own datum.
    pub fn forward(&self, [lon, lat]: Point) -> Point {
        let own = [lon - self.earth.meridian, lat];
        let point = match &self.mapping {
            Mapping::Geographic => own,
            Mapping::Rotated([pole_lat, pole_lon, turn]) => {
                let [lon, lat] = tilted([own[0] - pole_lon - 180.0, lat], *pole_lat, 1.0);
                [lon + turn, lat]
            }
            Mapping::Projected { name, plane, globe } => {
                let point = project(globe, plane, own);
                let is_true = || {
                    let back = unproject(plane, globe, point);
                    let along = ((back[0] - own[0] + 180.0).rem_euclid(360.0) - 180.0) * lat.to_radians().cos();
                    along.hypot(back[1] - lat) < ROUND_TRIP_DEGREES
                };
                // The transverse Mercator's series diverges towards the two points that lie at infinity.
                let from_meridian = (own[0].to_radians() - plane.longitude_of_origin()).sin() * lat.to_radians().cos();
                let is_sure = !OVERLAPPING.contains(name) && (*name != "tmerc" || from_meridian.abs() < 0.6);
                if is_sure || is_true() { point } else { NOWHERE }
            }
        };
        point.map(|value| value / self.unit)
    }

    /// The reverse of [`Self::forward`].
    pub fn inverse(&self, point: Point) -> Point {
        let point = point.map(|value| value * self.unit);
        let [lon, lat] = match &self.mapping {
            Mapping::Geographic | Mapping::Rotated(_) if point[1].abs() > 90.0 + 1e-9 => NOWHERE,
            Mapping::Geographic => point,
            Mapping::Rotated([pole_lat, pole_lon, turn]) => {
                let [lon, lat] = tilted([point[0] - turn, point[1]], *pole_lat, -1.0);
                [lon + pole_lon + 180.0, lat]
            }
            Mapping::Projected { name, plane, globe } => {
                let place = unproject(plane, globe, point);
                let is_true = || {
                    let back = project(globe, plane, place);
                    let along = if CYLINDERS.contains(name) { 0.0 } else { back[0] - point[0] };
                    along.hypot(back[1] - point[1]) < ROUND_TRIP_METRES
                };
                if UNBOUNDED.contains(name) || is_true() { place } else { NOWHERE }
            }
        };
        [lon + self.earth.meridian, lat]
    }

    /// Whether the CRS's ellipsoid is known to be centred on the Earth's mass, as a satellite's is.
    fn is_centred(&self) -> bool {
        !self.earth.ellipsoid.is_of_a_survey() || matches!(self.mapping, Mapping::Projected { name: "geos", .. })
    }
}

fn finite(point: Point) -> Point {
    if (point[0] + point[1]).is_finite() { point } else { NOWHERE }
}

fn project(globe: &Proj, plane: &Proj, [lon, lat]: Point) -> Point {
    if !(lon + lat).is_finite() {
        return NOWHERE;
    }
    let lon = if lon.abs() > 360.0 { lon % 360.0 } else { lon };
    proj4rs::adaptors::transform_xy(globe, plane, lon.to_radians(), lat.to_radians())
        .map_or(NOWHERE, |point| finite(point.into()))
}

fn unproject(plane: &Proj, globe: &Proj, [x, y]: Point) -> Point {
    if !(x + y).is_finite() {
        return NOWHERE;
    }
    proj4rs::adaptors::transform_xy(plane, globe, x, y)
        .map_or(NOWHERE, |(lon, lat)| finite([lon.to_degrees(), lat.to_degrees()]))
}

/// Turns the globe about the axis through 90 degrees east, towards a pole at this latitude, or with a `sense` of -1 back.
fn tilted([lon, lat]: Point, pole: f64, sense: f64) -> Point {
    let [(sin_lon, cos_lon), (sin_lat, cos_lat), (sin, cos)] =
        [lon, lat, pole].map(|angle| angle.to_radians().sin_cos());
    let (x, y, z) = (cos_lat * cos_lon, cos_lat * sin_lon, sin_lat);
    let (x, z) = (sin * x + sense * cos * z, sin * z - sense * cos * x);
    [y.atan2(x).to_degrees(), z.atan2(x.hypot(y)).to_degrees()]
}

/// From the coordinates of one CRS to those of another.
pub(crate) struct Transformer {
    ends: [Arc<Projector>; 2],
    shift: Option<DatumShift>,
}

impl Transformer {
    /// The error is the side, 0 or 1, whose datum has no known shift.
    pub fn new(from: Arc<Projector>, to: Arc<Projector>) -> Result<Self, usize> {
        let shift = DatumShift::between([&from, &to].map(|side| (&side.earth, side.is_centred())))?;
        Ok(Self { ends: [from, to], shift })
    }

    pub fn is_identity(&self) -> bool {
        self.shift.is_none() && self.ends[0].definition == self.ends[1].definition
    }

    pub fn apply(&self, point: Point) -> Point {
        let place = self.ends[0].inverse(point);
        self.ends[1].forward(self.shift.as_ref().map_or(place, |shift| shift.apply(place)))
    }
}
