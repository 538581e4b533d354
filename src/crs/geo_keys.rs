//! A CRS as GeoTIFF's keys: by its EPSG code, else by its parameters, else as WKT in a citation.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::{Error, Result};

use super::citation::citation;
use super::earth::Earth;
use super::from_wkt::{self, AXES, Conversion, Horizontal, axis_unit, directions, sized};
use super::keys::*;
use super::methods::{Method, Term};
use super::system::Projection;
use super::units::{self, DEGREE, Unit};
use super::wkt::Wkt;
use super::{letters, wkt_of_code};

const VERTICAL: &[&str] = &["VERT_CS", "VERTCRS", "VERTICALCRS"];

/// The values of the TIFF tags 34735, 34736 and 34737. `ascii` lacks the final NUL.
#[derive(Debug)]
pub(crate) struct GeoKeyTags {
    pub directory: Vec<u16>,
    pub doubles: Vec<f64>,
    pub ascii: String,
}

enum Value {
    Code(u32),
    Numbers(Vec<f64>),
    Text(String),
}

#[derive(Default)]
struct Keys(BTreeMap<u16, Value>);

/// The keys of a CRS in any dialect of WKT. With `is_point`, the file's transform leads to the centres of pixels.
pub(crate) fn geo_keys(wkt: Option<&str>, is_point: bool) -> Result<GeoKeyTags> {
    let refuse = |why: &str| {
        Error::data(format!(
            "a GeoTIFF cannot hold its CRS, as {why}; declare it with --crs, or drop it with --crs none"
        ))
    };
    let (mut keys, mut is_version_1_1) = (Keys::default(), false);
    if let Some(text) = wkt {
        let (crs, rest) =
            Wkt::parse_first(text).filter(|_| !text.contains('\0')).ok_or_else(|| refuse("it is not WKT"))?;
        if !rest.trim().is_empty() || keys.crs(&crs).is_none() {
            keys = Keys::default();
            keys.code(MODEL_TYPE, USER_DEFINED);
            let text = citation(text).ok_or_else(|| refuse("keys cannot say it and its WKT is too long for GDAL"))?;
            keys.0.insert(PROJECTED_CITATION, Value::Text(text));
        }
        // GDAL drops the heights of a CRS in a file of version 1.0.
        is_version_1_1 = keys.0.contains_key(&VERTICAL_CRS) || keys.0.contains_key(&PROJECTED_CITATION);
    }
    keys.code(RASTER_TYPE, if is_point { 2 } else { 1 });
    keys.tags(is_version_1_1).ok_or_else(|| refuse("its names are too long"))
}

/// Whether a key can hold this EPSG code.
fn fits(code: &u32) -> bool {
    (1024..USER_DEFINED).contains(code)
}

fn listed(code: u32) -> Option<Horizontal> {
    from_wkt::horizontal(&Wkt::parse(&wkt_of_code(code)?)?)
}

/// The code that a CRS without one is likely to have.
fn likely_code(crs: &Horizontal) -> Option<u32> {
    let Conversion::Known(projection) = crs.conversion.as_ref()? else { return None };
    let zone = ((projection.value(Term::Longitude) + 183.0) / 6.0).clamp(1.0, 60.0) as u32;
    match projection.method {
        Method::WebMercator => Some(3857),
        Method::TransverseMercator => Some(zone + if projection.value(Term::Northing) == 0.0 { 32600 } else { 32700 }),
        _ => None,
    }
}

/// A name without the character that divides a citation.
fn plain(name: &str) -> String {
    name.replace('|', " ")
}

/// Each method that gives `None` has found something that keys cannot say.
impl Keys {
    fn code(&mut self, key: u16, code: u32) {
        self.0.insert(key, Value::Code(code));
    }

    fn number(&mut self, key: u16, number: f64) {
        self.0.insert(key, Value::Numbers(vec![number]));
    }

    fn name(&mut self, key: u16, name: &str) {
        self.0.insert(key, Value::Text(plain(name)));
    }

    fn crs(&mut self, crs: &Wkt) -> Option<()> {
        match crs.keyword.as_str() {
            "COMPD_CS" | "COMPOUNDCRS" => self.compound(crs),
            "LOCAL_CS" => self.local(crs),
            _ => self.horizontal(from_wkt::horizontal(crs)?),
        }
    }

    fn compound(&mut self, crs: &Wkt) -> Option<()> {
        let [first, second, rest @ ..] = &crs.children[..] else { return None };
        if !second.is(VERTICAL)
            || !crs.has_only(&[&[&first.keyword], VERTICAL])
            || rest.iter().any(|node| node.is(VERTICAL))
        {
            return None;
        }
        // WKT 2 leaves out the codes of the parts if the whole has one.
        let whole = crs.code().and_then(wkt_of_code).unwrap_or_default();
        let parts = Wkt::parse(&whole).map(|whole| whole.children).unwrap_or_default();
        let mut horizontal = from_wkt::horizontal(first)?;
        horizontal.code = horizontal.code.or(parts.first().and_then(Wkt::code));
        self.horizontal(horizontal)?;
        let listed = parts.get(1).filter(|part| letters(part.name()) == letters(second.name()));
        self.vertical(second, second.code().or(listed.and_then(Wkt::code)))?;
        self.name(CITATION, crs.name());
        Some(())
    }

    fn vertical(&mut self, crs: &Wkt, code: Option<u32>) -> Option<()> {
        const DATUMS: &[&str] = &["VERT_DATUM", "VDATUM", "VERTICALDATUM", "ENSEMBLE"];
        let datum = crs.child(DATUMS).filter(|_| crs.has_only(&[DATUMS, AXES]))?;
        let (unit, directions) = (axis_unit(crs)?, directions(crs));
        let direction = if code.is_some_and(units::is_depth) { "down" } else { "up" };
        // The type 2002 is that of heights above the ellipsoid.
        let is_plain = datum.has_only(&[&["MEMBER", "ENSEMBLEACCURACY"]]) && datum.values.get(1) != Some(&"2002");
        if !is_plain || directions != [direction] {
            return None;
        }
        match code {
            // Readers take the codes from 5001 to 5106 for ellipsoids and datums, as version 1.0 has them.
            Some(code)
                if fits(&code) && !(5001..=5106).contains(&code) && Unit::of_vertical_crs(code).has_size(unit) =>
            {
                self.code(VERTICAL_CRS, code);
                // Our reader has no list of vertical CRSs to take the names from.
                let names = format!("VCS Name = {}|Datum = {}|", plain(crs.name()), plain(datum.name()));
                self.0.insert(VERTICAL_CITATION, Value::Text(names));
            }
            None if datum.code().is_some_and(|code| fits(&code)) || datum.name() == "unknown" => {
                self.code(VERTICAL_CRS, USER_DEFINED);
                self.name(VERTICAL_CITATION, crs.name());
                self.code(VERTICAL_DATUM, datum.code().unwrap_or(USER_DEFINED));
                self.code(VERTICAL_UNITS, Unit::length_code(unit)?);
            }
            _ => return None,
        }
        Some(())
    }

    fn local(&mut self, crs: &Wkt) -> Option<()> {
        let directions = directions(crs);
        let is_plain = crs.has_only(&[AXES]) && (directions.is_empty() || directions == ["east", "north"]);
        if !is_plain || crs.name().is_empty() || crs.name().contains(['|', '=']) {
            return None;
        }
        self.name(CITATION, crs.name());
        self.code(LINEAR_UNITS, Unit::length_code(axis_unit(crs)?)?);
        Some(())
    }

    fn horizontal(&mut self, crs: Horizontal) -> Option<()> {
        let is_true = |code: &u32| fits(code) && listed(*code).is_some_and(|listed| crs.agrees_with(&listed));
        self.code(MODEL_TYPE, if crs.conversion.is_some() { 1 } else { 2 });
        if let Some(code) = crs.code.or(likely_code(&crs)).filter(is_true) {
            self.code(if crs.conversion.is_some() { PROJECTED_CRS } else { GEOGRAPHIC_CRS }, code);
            return Some(());
        }
        // A code that is not in the list may tell readers more than the parameters do. Versions of GDAL disagree on
        // angles in other units than degrees.
        if crs.code.is_some() || !crs.odd_axes.is_empty() || !DEGREE.has_size(crs.earth.unit) {
            return None;
        }
        self.earth(&crs.earth)?;
        match &crs.conversion {
            None => Some(()),
            Some(Conversion::Known(projection)) => {
                self.name(CITATION, &crs.name);
                self.projection(projection, crs.unit)
            }
            Some(Conversion::Other(..)) => None,
        }
    }

    fn earth(&mut self, earth: &Earth) -> Option<()> {
        self.code(ANGULAR_UNITS, 9102);
        if earth.code.is_some() || !earth.has_unnamed_datum() {
            // A reader finds the shift of a named datum only by its code.
            let listed = earth.code.map_or_else(|| Earth::of_datum(&earth.datum), Earth::of_code)?;
            let is_true = earth.agrees_with(&listed) && DEGREE.has_size(listed.unit);
            self.code(GEOGRAPHIC_CRS, listed.code.filter(|code| is_true && fits(code))?);
            return Some(());
        }
        let shape = &earth.ellipsoid;
        // With ESRI's prefixes, PROJ would take a reader's WKT for ESRI's, and ignore parameters that ESRI lacks.
        let [name, datum, ellipsoid] =
            [earth.name.trim_start_matches("GCS_"), earth.datum.trim_start_matches("D_"), &shape.name].map(plain);
        let names =
            format!("GCS Name = {name}|Datum = {datum}|Ellipsoid = {ellipsoid}|Primem = {}|", earth.meridian_name());
        self.0.insert(GEOGRAPHIC_CITATION, Value::Text(names));
        for key in [GEOGRAPHIC_CRS, DATUM, ELLIPSOID] {
            self.code(key, USER_DEFINED);
        }
        self.number(SEMI_MAJOR_AXIS, shape.major);
        if shape.inverse_flattening == 0.0 {
            self.number(SEMI_MINOR_AXIS, shape.major);
        } else {
            self.number(INVERSE_FLATTENING, shape.inverse_flattening);
        }
        self.number(PRIME_MERIDIAN_LONGITUDE, earth.meridian);
        if let Some(shift) = earth.shift {
            let count = if shift[3..] == [0.0; 4] { 3 } else { 7 };
            self.0.insert(TO_WGS84, Value::Numbers(shift[..count].to_vec()));
        }
        Some(())
    }

    fn projection(&mut self, projection: &Projection, unit: f64) -> Option<()> {
        let (method, code) = (projection.method, projection.method.spelling()?.2?);
        let parameters = match method {
            Method::MercatorB => &[PARALLEL_1, CENTRAL_MERIDIAN],
            _ => METHODS.iter().find(|(known, ..)| *known == code)?.2,
        };
        for &(name, keys, _) in parameters.iter().chain(&FALSE_ORIGIN) {
            let term = Term::named(name)?;
            let value = match term {
                Term::Latitude if method == Method::PolarB => projection.value(Term::Parallel1),
                _ if term.is_length() => sized(1.0).convert(projection.value(term), unit),
                _ => projection.value(term),
            };
            self.number(*keys.get(usual_key(method, term))?, value);
        }
        self.code(PROJECTED_CRS, USER_DEFINED);
        self.code(PROJECTION, USER_DEFINED);
        self.code(METHOD, code);
        self.code(LINEAR_UNITS, Unit::length_code(unit).unwrap_or(USER_DEFINED));
        if Unit::length_code(unit).is_none() {
            self.number(LINEAR_UNITS + 1, unit);
        }
        Some(())
    }

    fn tags(self, is_version_1_1: bool) -> Option<GeoKeyTags> {
        let short = |number: usize| u16::try_from(number).ok();
        let mut directory = vec![1, 1, is_version_1_1.into(), short(self.0.len())?];
        let (mut doubles, mut ascii) = (Vec::new(), String::new());
        for (key, value) in self.0 {
            match value {
                Value::Code(code) => directory.extend([key, 0, 1, code.try_into().ok()?]),
                Value::Numbers(numbers) => {
                    directory.extend([key, DOUBLE_PARAMETERS, short(numbers.len())?, short(doubles.len())?]);
                    doubles.extend(numbers);
                }
                Value::Text(text) => {
                    directory.extend([key, ASCII_PARAMETERS, short(text.len() + 1)?, short(ascii.len())?]);
                    ascii += &(text + "|");
                }
            }
        }
        Some(GeoKeyTags { directory, doubles, ascii })
    }
}

/// Which of a parameter's keys a method usually has: that of the natural origin, the false origin or the centre.
fn usual_key(method: Method, term: Term) -> usize {
    use Method::*;
    match (method, term) {
        (Lambert2, Term::Latitude | Term::Longitude | Term::Easting | Term::Northing) => 1,
        (HotineA | HotineB, Term::Scale) => 1,
        (
            AzimuthalEqualArea | AzimuthalEquidistant | Equirectangular | Gnomonic | HotineA | HotineB | Miller
            | NewZealand | Orthographic | Robinson | Sinusoidal | Stereographic,
            Term::Latitude | Term::Longitude,
        ) => 2,
        _ => 0,
    }
}
