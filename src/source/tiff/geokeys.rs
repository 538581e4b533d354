//! GeoTIFF's keys as well-known text. The numbers are those of the OGC's GeoTIFF standard, version 1.1.

use std::collections::HashMap;

use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::page;
use crate::crs;

pub(super) const GEO_KEY_DIRECTORY: u16 = 34735;
const DOUBLE_PARAMETERS: u16 = 34736;
const ASCII_PARAMETERS: u16 = 34737;
const USER_DEFINED: u32 = 32767;

const MODEL_TYPE: u16 = 1024;
const RASTER_TYPE: u16 = 1025;
const CITATION: u16 = 1026;
const GEOGRAPHIC_CRS: u16 = 2048;
const GEOGRAPHIC_CITATION: u16 = 2049;
const DATUM: u16 = 2050;
const PRIME_MERIDIAN: u16 = 2051;
const ANGULAR_UNITS: u16 = 2054;
const ELLIPSOID: u16 = 2056;
const SEMI_MAJOR_AXIS: u16 = 2057;
const SEMI_MINOR_AXIS: u16 = 2058;
const INVERSE_FLATTENING: u16 = 2059;
const PRIME_MERIDIAN_LONGITUDE: u16 = 2061;
const TO_WGS84: u16 = 2062;
const PROJECTED_CRS: u16 = 3072;
const PROJECTED_CITATION: u16 = 3073;
const PROJECTION: u16 = 3074;
const METHOD: u16 = 3075;
const LINEAR_UNITS: u16 = 3076;
const LINEAR_UNIT_SIZE: u16 = 3077;
const VERTICAL_CRS: u16 = 4096;
const VERTICAL_UNITS: u16 = 4099;

/// A parameter of a projection: its name in WKT, the keys that writers use for it, and its value without one.
type Parameter = (&'static str, &'static [u16], f64);

const LATITUDE_KEYS: &[u16] = &[3081, 3085, 3089];
const LONGITUDE_KEYS: &[u16] = &[3080, 3084, 3088];
const SCALE_KEYS: &[u16] = &[3092, 3093];
const ORIGIN_LATITUDE: Parameter = ("latitude_of_origin", LATITUDE_KEYS, 0.0);
const CENTRAL_MERIDIAN: Parameter = ("central_meridian", LONGITUDE_KEYS, 0.0);
const CENTRE_LATITUDE: Parameter = ("latitude_of_center", LATITUDE_KEYS, 0.0);
const CENTRE_LONGITUDE: Parameter = ("longitude_of_center", LONGITUDE_KEYS, 0.0);
const PARALLEL_1: Parameter = ("standard_parallel_1", &[3078], 0.0);
const PARALLEL_2: Parameter = ("standard_parallel_2", &[3079], 0.0);
const SCALE: Parameter = ("scale_factor", SCALE_KEYS, 1.0);
const OBLIQUE: &[Parameter] =
    &[CENTRE_LATITUDE, CENTRE_LONGITUDE, ("azimuth", &[3094], 0.0), ("rectified_grid_angle", &[3096], 90.0), SCALE];
const FALSE_ORIGIN: [Parameter; 2] =
    [("false_easting", &[3082, 3086, 3090], 0.0), ("false_northing", &[3083, 3087, 3091], 0.0)];

#[rustfmt::skip]
const METHODS: [(u32, &str, &[Parameter]); 24] = [
    (1, "Transverse_Mercator", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (3, "Hotine_Oblique_Mercator", OBLIQUE),
    (7, "Mercator_1SP", &[CENTRAL_MERIDIAN, SCALE]),
    (8, "Lambert_Conformal_Conic_2SP", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, PARALLEL_1, PARALLEL_2]),
    (9, "Lambert_Conformal_Conic_1SP", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (10, "Lambert_Azimuthal_Equal_Area", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (11, "Albers_Conic_Equal_Area", &[CENTRE_LATITUDE, CENTRE_LONGITUDE, PARALLEL_1, PARALLEL_2]),
    (12, "Azimuthal_Equidistant", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (13, "Equidistant_Conic", &[CENTRE_LATITUDE, CENTRE_LONGITUDE, PARALLEL_1, PARALLEL_2]),
    (14, "Stereographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (15, "Polar_Stereographic", &[ORIGIN_LATITUDE, ("central_meridian", &[3095, 3080, 3084, 3088], 0.0), SCALE]),
    (16, "Oblique_Stereographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (17, "Equirectangular", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, PARALLEL_1]),
    (18, "Cassini_Soldner", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (19, "Gnomonic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (20, "Miller_Cylindrical", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (21, "Orthographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (22, "Polyconic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (23, "Robinson", &[CENTRE_LONGITUDE]),
    (24, "Sinusoidal", &[CENTRE_LONGITUDE]),
    (25, "VanDerGrinten", &[CENTRAL_MERIDIAN]),
    (26, "New_Zealand_Map_Grid", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (28, "Cylindrical_Equal_Area", &[PARALLEL_1, CENTRAL_MERIDIAN]),
    (9815, "Hotine_Oblique_Mercator_Azimuth_Center", OBLIQUE),
];

#[derive(Default)]
pub(super) struct GeoKeys {
    numbers: HashMap<u16, Vec<f64>>,
    texts: HashMap<u16, String>,
}

fn inexpressible(why: impl std::fmt::Display) -> Error {
    Error::data(format!("its CRS cannot be expressed, as {why}; declare it with --crs, or drop it with --crs none"))
}

impl GeoKeys {
    pub fn of(ifd: &Ifd) -> Self {
        let (directory, doubles) = (page::numbers(ifd, GEO_KEY_DIRECTORY), page::numbers(ifd, DOUBLE_PARAMETERS));
        let (ascii, mut keys) = (page::text(ifd, ASCII_PARAMETERS).unwrap_or("").as_bytes(), Self::default());
        for &[key, tag, count, value] in directory.as_chunks().0.iter().skip(1) {
            let (key, start, count) = (key as u16, value as usize, count as usize);
            match tag as u16 {
                0 => drop(keys.numbers.insert(key, vec![value])),
                DOUBLE_PARAMETERS => {
                    drop(keys.numbers.insert(key, doubles.iter().skip(start).take(count).copied().collect()))
                }
                ASCII_PARAMETERS => {
                    let text = Vec::from_iter(ascii.iter().skip(start).take(count).copied());
                    keys.texts.insert(key, String::from_utf8_lossy(&text).trim_end_matches(['|', '\0']).to_owned());
                }
                _ => {}
            }
        }
        keys
    }

    fn number(&self, key: u16) -> Option<f64> {
        self.numbers.get(&key)?.first().copied()
    }

    /// A key's code, from EPSG or GeoTIFF itself. `None` if it is undefined or defined by other keys.
    fn code(&self, key: u16) -> Option<u32> {
        self.number(key).map(|code| code as u32).filter(|&code| code != 0 && code != USER_DEFINED)
    }

    pub fn is_point(&self) -> bool {
        self.code(RASTER_TYPE) == Some(2)
    }

    /// The name with this label in a citation. GDAL cites names as `GCS Name = A|Datum = B|`.
    fn cited(&self, key: u16, label: &str) -> Option<String> {
        let text = self.texts.get(&key)?;
        let name = text.split('|').find_map(|part| part.strip_prefix(label)?.strip_prefix(" = "));
        name.or((label.ends_with("Name") && !text.contains(['=', '|'])).then_some(text))
            .map(|name| name.replace('"', ""))
    }

    /// The CRS as WKT. `None` if the file has no CRS.
    pub fn wkt(&self) -> Result<Option<String>> {
        let has = |keys: &[u16]| keys.iter().any(|&key| self.code(key).is_some());
        let esri = self.texts.values().find_map(|text| text.strip_prefix("ESRI PE String = "));
        let horizontal = match (self.code(PROJECTED_CRS), esri) {
            (Some(code), _) if self.code(MODEL_TYPE) != Some(2) => self.in_linear_units(lookup_epsg(code)?)?,
            (None, Some(wkt)) => wkt.to_owned(),
            _ if has(&[METHOD, PROJECTION]) => self.projected()?,
            _ if self.code(MODEL_TYPE).is_some_and(|model| model != 2) && has(&[GEOGRAPHIC_CRS, DATUM, ELLIPSOID]) => {
                return Err(inexpressible("it is geocentric, or has no method of projection"));
            }
            _ if has(&[GEOGRAPHIC_CRS, DATUM, ELLIPSOID, SEMI_MAJOR_AXIS]) => self.geographic()?,
            _ => match self.cited(CITATION, "PCS Name") {
                Some(name) => format!("LOCAL_CS[\"{name}\",{}]", self.linear_unit(LINEAR_UNITS)?.0),
                None => return Ok(None),
            },
        };
        let Some(code) = self.code(VERTICAL_CRS) else { return Ok(Some(horizontal)) };
        // A geographic CRS with heights above its ellipsoid has its code in this key.
        if let Some(whole) =
            crs::wkt_of_code(code).filter(|wkt| wkt.contains("GEOGCRS[") && horizontal.starts_with("GEOGCS"))
        {
            return Ok(Some(whole));
        }
        let unit = self.linear_unit(VERTICAL_UNITS)?.0;
        let vertical = format!(
            "VERT_CS[\"EPSG:{code}\",VERT_DATUM[\"unknown\",2005],{unit},AXIS[\"Up\",UP],AUTHORITY[\"EPSG\",\"{code}\"]]"
        );
        Ok(Some(format!(
            "COMPD_CS[\"{}\",{horizontal},{vertical}]",
            self.cited(CITATION, "PCS Name").unwrap_or_default()
        )))
    }

    /// Refuses a CRS whose keys give it other units than its code does.
    fn in_linear_units(&self, wkt: String) -> Result<String> {
        match self.code(LINEAR_UNITS) {
            Some(code @ 9001..=9003) if !wkt.contains(&format!("\"{code}\"")) => {
                Err(inexpressible("its units are not those of its EPSG code"))
            }
            _ => Ok(wkt),
        }
    }

    /// The unit as WKT, and its length in metres.
    fn linear_unit(&self, key: u16) -> Result<(String, f64)> {
        let (name, metres) = match (self.code(key), self.number(LINEAR_UNIT_SIZE).filter(|_| key == LINEAR_UNITS)) {
            (None, Some(size)) => ("unknown", size),
            (None | Some(9001), _) => ("metre", 1.0),
            (Some(9002), _) => ("foot", 0.3048),
            (Some(9003), _) => ("US survey foot", 1200.0 / 3937.0),
            (Some(9036), _) => ("kilometre", 1000.0),
            (Some(code), _) => return Err(inexpressible(format!("its unit {code} is not known"))),
        };
        Ok((format!("UNIT[\"{name}\",{metres}]"), metres))
    }

    fn geographic(&self) -> Result<String> {
        // EPSG numbers the usual CRS of a datum 2000 below it, and that of a bare ellipsoid 3000 below.
        let of_datum =
            self.code(DATUM).filter(|code| (6001..7000).contains(code)).and_then(|code| crs::wkt_of_code(code - 2000));
        if let Some(wkt) = self.code(GEOGRAPHIC_CRS).map(lookup_epsg).transpose()?.or(of_datum) {
            return Ok(wkt);
        }
        if self.code(ANGULAR_UNITS).is_some_and(|code| code != 9102 && code != 9122) {
            return Err(inexpressible("its angles are not in degrees"));
        }
        let name = |label| self.cited(GEOGRAPHIC_CITATION, label).unwrap_or_else(|| "unknown".to_owned());
        let ellipsoid = match self.number(SEMI_MAJOR_AXIS) {
            Some(major) => {
                let from_minor =
                    self.number(SEMI_MINOR_AXIS).filter(|&minor| minor != major).map(|minor| major / (major - minor));
                format!(
                    "SPHEROID[\"{}\",{major},{}]",
                    name("Ellipsoid"),
                    self.number(INVERSE_FLATTENING).or(from_minor).unwrap_or(0.0)
                )
            }
            None => {
                let wkt =
                    self.code(ELLIPSOID).and_then(|code| crs::wkt_of_code(code.checked_sub(3000)?)).unwrap_or_default();
                let found =
                    wkt.find("SPHEROID[").and_then(|start| Some(&wkt[start..start + wkt[start..].find("]]")? + 2]));
                found.ok_or_else(|| inexpressible("its ellipsoid is not known"))?.to_owned()
            }
        };
        let meridian = match (self.number(PRIME_MERIDIAN_LONGITUDE), self.code(PRIME_MERIDIAN)) {
            (None | Some(0.0), None | Some(8901)) => "\"Greenwich\",0".to_owned(),
            (Some(longitude), _) => format!("\"{}\",{longitude}", name("Primem")),
            (None, Some(code)) => return Err(inexpressible(format!("its prime meridian {code} is not known"))),
        };
        let shift = self.numbers.get(&TO_WGS84).map_or(String::new(), |terms| {
            format!(",TOWGS84[{}]", Vec::from_iter(terms.iter().chain(&[0.0; 4]).take(7).map(f64::to_string)).join(","))
        });
        Ok(format!(
            "GEOGCS[\"{}\",DATUM[\"{}\",{ellipsoid}{shift}],PRIMEM[{meridian}],UNIT[\"degree\",0.0174532925199433],AXIS[\"Latitude\",NORTH],AXIS[\"Longitude\",EAST]]",
            name("GCS Name"),
            name("Datum")
        ))
    }

    fn projected(&self) -> Result<String> {
        let (geographic, (unit, metres)) = (self.geographic()?, self.linear_unit(LINEAR_UNITS)?);
        if geographic.contains("UNIT[\"grad\"") {
            return Err(inexpressible("its angles are not in degrees"));
        }
        let value =
            |&(name, keys, usual): &Parameter| (name, keys.iter().find_map(|&key| self.number(key)).unwrap_or(usual));
        let (method, parameters): (&str, Vec<(&str, f64)>) = match (self.code(METHOD), self.code(PROJECTION)) {
            (Some(7), _) if self.number(3078).is_some() => {
                ("Mercator_2SP", [PARALLEL_1, CENTRAL_MERIDIAN].iter().chain(&FALSE_ORIGIN).map(value).collect())
            }
            (Some(code), _) => {
                let found = METHODS.iter().find(|(known, ..)| *known == code);
                let (_, name, parameters) =
                    found.ok_or_else(|| inexpressible(format!("its method of projection {code} is not known")))?;
                (name, parameters.iter().chain(&FALSE_ORIGIN).map(value).collect())
            }
            // UTM's zones, north and south.
            (None, Some(code @ (16001..=16060 | 16101..=16160))) => {
                let (meridian, northing) = (6.0 * f64::from(code % 100) - 183.0, if code > 16100 { 1e7 } else { 0.0 });
                let names =
                    [ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE, FALSE_ORIGIN[0], FALSE_ORIGIN[1]].map(|(name, ..)| name);
                (
                    METHODS[0].1,
                    names.into_iter().zip([0.0, meridian, 0.9996, 5e5 / metres, northing / metres]).collect(),
                )
            }
            (None, code) => return Err(inexpressible(format!("its projection {} is not known", code.unwrap_or(0)))),
        };
        let name = self
            .cited(PROJECTED_CITATION, "PCS Name")
            .or_else(|| self.cited(CITATION, "PCS Name"))
            .unwrap_or_else(|| "unknown".to_owned());
        let parameters: String =
            parameters.iter().map(|(name, value)| format!("PARAMETER[\"{name}\",{value}],")).collect();
        Ok(format!("PROJCS[\"{name}\",{geographic},PROJECTION[\"{method}\"],{parameters}{unit}]"))
    }
}

fn lookup_epsg(code: u32) -> Result<String> {
    crs::wkt_of_code(code).ok_or_else(|| inexpressible(format!("EPSG:{code} is not in this program's list")))
}
