//! A PROJ string as WKT.

use super::earth::{Earth, Ellipsoid, meridian_named};
use super::methods::Method::{self, *};
use super::methods::Term::{self, *};
use super::system::{Projection, System};

/// The datums that PROJ strings can name, and the codes of their geographic CRSs.
#[rustfmt::skip]
const DATUMS: [(&str, u32); 10] = [
    ("WGS84", 4326), ("NAD83", 4269), ("NAD27", 4267), ("OSGB36", 4277), ("potsdam", 4314), ("nzgd49", 4272),
    ("GGRS87", 4121), ("ire65", 4299), ("carthage", 4223), ("hermannskogel", 4312),
];

#[rustfmt::skip]
const UNITS: [(&str, f64); 6] =
    [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("us-ft", 1200.0 / 3937.0), ("yd", 0.9144), ("mi", 1609.344)];

#[rustfmt::skip]
const TERMS: [(&str, Term); 11] = [
    ("lat_0", Latitude), ("lon_0", Longitude), ("lat_1", Parallel1), ("lat_2", Parallel2), ("k", Scale),
    ("k_0", Scale), ("x_0", Easting), ("y_0", Northing), ("h", Height), ("alpha", Azimuth), ("gamma", GridAngle),
];

/// The projections whose settings are just the parameters of one method.
#[rustfmt::skip]
const PLAIN: [(&str, Method); 15] = [
    ("tmerc", TransverseMercator), ("aea", Albers), ("laea", AzimuthalEqualArea), ("aeqd", AzimuthalEquidistant),
    ("cass", Cassini), ("eqdc", EquidistantConic), ("eqearth", EqualEarth), ("gnom", Gnomonic), ("moll", Mollweide),
    ("nsper", Perspective), ("ortho", Orthographic), ("poly", Polyconic), ("robin", Robinson), ("sinu", Sinusoidal),
    ("sterea", ObliqueStereographic),
];

/// The settings that have not been used yet.
struct Settings<'a>(Vec<(&'a str, &'a str)>);

/// `None` unless each setting is understood.
pub(crate) fn wkt_of_proj_string(text: &str) -> Option<String> {
    let parts = text.split_whitespace().map(|part| part.trim_start_matches('+'));
    let idle = ["no_defs", "wktext", "type=crs", "axis=enu"];
    let parts = parts.filter(|part| !idle.contains(part)).map(|part| part.split_once('=').unwrap_or((part, "")));
    let mut settings = Settings(parts.collect());
    let name = settings.take("proj")?;
    if name == "merc" && settings.is_web_mercator() {
        let (earth, projection) = (Earth::of_code(4326)?, Some(Projection::new(WebMercator, Vec::new())?));
        return System { name: "WGS 84 / Pseudo-Mercator".to_owned(), earth, projection, unit: 1.0 }.wkt();
    }
    let earth = settings.earth()?;
    let (projection, unit) = match name {
        _ if is_geographic(name) => (None, 1.0),
        "ob_tran" => (Some(settings.rotated_pole()?), 1.0),
        _ => (Some(settings.projection(name)?), settings.unit()?),
    };
    settings.0.is_empty().then(|| System { name: "unknown".to_owned(), earth, projection, unit }.wkt())?
}

fn is_geographic(name: &str) -> bool {
    matches!(name, "longlat" | "latlong" | "lonlat" | "latlon")
}

impl<'a> Settings<'a> {
    fn take(&mut self, key: &str) -> Option<&'a str> {
        let place = self.0.iter().position(|(name, _)| *name == key)?;
        Some(self.0.remove(place).1)
    }

    /// A setting that is not a number stays, and so refuses the whole string.
    fn number(&mut self, key: &str) -> Option<f64> {
        let number = self.0.iter().find(|(name, _)| *name == key)?.1.parse().ok()?;
        self.take(key).map(|_| number)
    }

    fn is_web_mercator(&self) -> bool {
        let is_neutral = |&(key, value): &(&str, &str)| match key {
            "lat_ts" | "lon_0" | "x_0" | "y_0" => value.parse() == Ok(0.0),
            "k" => value.parse() == Ok(1.0),
            _ => (key, value) == ("units", "m"),
        };
        let telling = self.0.iter().copied().filter(|setting| !is_neutral(setting));
        telling.eq([("a", "6378137"), ("b", "6378137"), ("nadgrids", "@null")])
    }

    fn earth(&mut self) -> Option<Earth> {
        let named = match self.take("ellps") {
            Some(name) => Some(Ellipsoid::named(name)?),
            None => None,
        };
        let numbers = ["R", "a", "b", "rf", "f"].map(|key| self.number(key));
        let shape = match (named, numbers) {
            (named, [None, None, None, None, None]) => named,
            (_, [Some(radius), None, None, None, None]) | (None, [None, Some(radius), None, None, None]) => {
                Some(Ellipsoid::new("unknown", radius, 0.0)?)
            }
            (None, [None, Some(major), Some(minor), None, None]) => Some(Ellipsoid::of_axes("unknown", major, minor)?),
            (None, [None, Some(major), None, Some(inverse), None]) => Some(Ellipsoid::new("unknown", major, inverse)?),
            (None, [None, Some(major), None, None, Some(flattening)]) => {
                Some(Ellipsoid::of_axes("unknown", major, major * (1.0 - flattening))?)
            }
            _ => return None,
        };
        let mut earth = match (self.take("datum"), shape) {
            (None, Some(shape)) => Earth::new("unknown", shape),
            // Without a datum or a shape, PROJ takes WGS 84.
            (name, shape) => {
                let earth = Earth::of_code(DATUMS.iter().find(|(known, _)| *known == name.unwrap_or("WGS84"))?.1)?;
                shape.is_none_or(|shape| shape.is_near(&earth.ellipsoid, 1e-3)).then_some(earth)?
            }
        };
        if let Some(meridian) = self.take("pm") {
            earth.meridian = meridian_named(meridian).or(meridian.parse().ok())?;
            if !earth.meridian.is_finite() || (earth.meridian != 0.0 && earth.code.is_some()) {
                return None;
            }
        }
        match self.take("towgs84") {
            Some(terms) => {
                earth.with_shift(&terms.split(',').map(|term| term.parse().ok()).collect::<Option<Vec<_>>>()?)
            }
            None => Some(earth),
        }
    }

    fn unit(&mut self) -> Option<f64> {
        match self.take("units") {
            Some(name) => UNITS.iter().find(|(known, _)| *known == name).map(|(_, size)| *size),
            None => Some(self.number("to_meter").unwrap_or(1.0)).filter(|size| size.is_normal() && *size > 0.0),
        }
    }

    fn rotated_pole(&mut self) -> Option<Projection> {
        self.take("o_proj").filter(|name| is_geographic(name))?;
        let values = vec![
            (Latitude, self.number("o_lat_p")?),
            (Longitude, self.number("lon_0").unwrap_or(0.0) - 180.0),
            (GridAngle, self.number("o_lon_p").unwrap_or(0.0)),
        ];
        Projection::new(RotatedPole, values)
    }

    fn projection(&mut self, name: &str) -> Option<Projection> {
        if name == "utm" {
            let is_south = self.0.contains(&("south", "")) && self.take("south").is_some();
            return Projection::utm(self.number("zone")?, is_south);
        }
        let mut values = Vec::from_iter(TERMS.iter().filter_map(|&(key, term)| Some((term, self.number(key)?))));
        let stated = |term| values.iter().find(|(own, _)| *own == term).map(|(_, value)| *value);
        let [latitude, first, second, azimuth, angle] =
            [Latitude, Parallel1, Parallel2, Azimuth, GridAngle].map(stated);
        let is_polar = latitude.is_some_and(|latitude| latitude.abs() == 90.0);
        let method = match (name, self.number("lat_ts")) {
            ("merc", None | Some(0.0)) => MercatorA,
            ("merc" | "cea" | "eqc", parallel) if first.is_none() => {
                values.push((Parallel1, parallel.unwrap_or(0.0)));
                match name {
                    "merc" => MercatorB,
                    "cea" => CylindricalEqualArea,
                    _ => Equirectangular,
                }
            }
            ("stere", parallel) if is_polar && (parallel.is_none() || parallel == latitude) => PolarA,
            ("stere", Some(parallel)) if is_polar && parallel * latitude? > 0.0 => {
                values.retain(|(term, _)| *term != Latitude);
                values.push((Parallel1, parallel));
                PolarB
            }
            (_, Some(_)) => return None,
            ("stere", _) => Stereographic,
            ("lcc", _) if second.is_none_or(|second| Some(second) == first) && latitude == Some(first?) => {
                values.retain(|(term, _)| !matches!(term, Parallel1 | Parallel2));
                Lambert1
            }
            ("lcc", _) => Lambert2,
            ("geos", _) => match self.take("sweep") {
                Some("x") => GeostationaryX,
                Some("y") | None => GeostationaryY,
                Some(_) => return None,
            },
            ("somerc", _) => {
                values.extend([(Azimuth, 90.0), (GridAngle, 90.0)]);
                HotineB
            }
            ("omerc", _) if values.iter().all(|(term, _)| *term != Longitude) => {
                values.push((Longitude, self.number("lonc")?));
                if angle.is_none() {
                    values.push((GridAngle, azimuth?));
                }
                if self.take("no_uoff").or(self.take("no_off")).is_some() { HotineA } else { HotineB }
            }
            _ => PLAIN.iter().find(|(known, _)| *known == name)?.1,
        };
        Projection::new(method, values)
    }
}
