//! GeoTIFF's keys as well-known text.

use std::collections::HashMap;
use std::ops::Range;

use tiff_reader::Ifd;
use zarr_convert_kernels::error::{Error, Result};

use super::page;
use crate::crs;
pub(super) use crate::crs::keys::GEO_KEY_DIRECTORY;
use crate::crs::keys::*;
use crate::crs::units::{self, DEGREE, METRE, Unit};

#[derive(Default)]
pub(super) struct GeoKeys {
    numbers: HashMap<u16, Vec<f64>>,
    texts: HashMap<u16, String>,
    is_version_1_1: bool,
}

fn inexpressible(why: impl std::fmt::Display) -> Error {
    Error::data(format!("its CRS cannot be expressed, as {why}; declare it with --crs, or drop it with --crs none"))
}

impl GeoKeys {
    pub fn of(ifd: &Ifd) -> Self {
        let (directory, doubles) = (page::numbers(ifd, GEO_KEY_DIRECTORY), page::numbers(ifd, DOUBLE_PARAMETERS));
        let (ascii, mut keys) = (page::text(ifd, ASCII_PARAMETERS).unwrap_or("").as_bytes(), Self::default());
        keys.is_version_1_1 = directory.get(2) == Some(&1.0);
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
        let esri = self.texts.values().find_map(|text| text.strip_prefix(WKT_CITATION));
        let horizontal = match (self.code(PROJECTED_CRS), esri) {
            (Some(code), _) if self.code(MODEL_TYPE) != Some(2) => self.in_linear_units(lookup_epsg(code)?)?,
            (None, Some(wkt)) => wkt.to_owned(),
            _ if has(&[METHOD, PROJECTION]) => self.projected()?,
            _ if self.code(MODEL_TYPE).is_some_and(|model| model != 2) && has(&[GEOGRAPHIC_CRS, DATUM, ELLIPSOID]) => {
                return Err(inexpressible("it is geocentric, or has no method of projection"));
            }
            _ if has(&[GEOGRAPHIC_CRS, DATUM, ELLIPSOID, SEMI_MAJOR_AXIS]) => self.geographic()?,
            _ => match self.cited(CITATION, "PCS Name") {
                Some(name) => format!("LOCAL_CS[\"{name}\",{}]", self.unit(LINEAR_UNITS)?.unwrap_or(METRE).wkt()),
                None => return Ok(None),
            },
        };
        // A geographic CRS with heights above its ellipsoid has its code in this key.
        let whole = self.code(VERTICAL_CRS).and_then(crs::wkt_of_code).filter(|wkt| wkt.contains("GEOGCRS["));
        if whole.is_some() && horizontal.starts_with("GEOGCS") {
            return Ok(whole);
        }
        // Version 1.0 has ellipsoids and datums in this key, with the codes from 5001 to 5106.
        let code = self.code(VERTICAL_CRS).filter(|code| whole.is_none() && !(5001..=5106).contains(code));
        let vertical = self.vertical(code)?.filter(|_| !horizontal.contains("VERTCS["));
        let name = self.cited(CITATION, "PCS Name").unwrap_or_default();
        Ok(Some(match vertical {
            Some(vertical) => format!("COMPD_CS[\"{name}\",{horizontal},{vertical}]"),
            None => horizontal,
        }))
    }

    /// The vertical CRS with this EPSG code, or else the one that other keys define.
    fn vertical(&self, code: Option<u32>) -> Result<Option<String>> {
        let (stated, usual) = (self.unit(VERTICAL_UNITS)?, code.map_or(METRE, Unit::of_vertical_crs));
        let (unit, datum) = (stated.unwrap_or(usual), self.code(VERTICAL_DATUM));
        let is_usual = unit.has_size(usual.size);
        // Many writers of version 1.0 state metres in every file, with or without heights.
        let is_defined =
            self.is_version_1_1 && self.code(VERTICAL_CRS).is_none() && (stated.is_some() || datum.is_some());
        if code.is_none() && is_usual && !is_defined {
            return Ok(None);
        }
        let authority =
            |code: Option<u32>| code.map_or(String::new(), |code| format!(",AUTHORITY[\"EPSG\",\"{code}\"]"));
        let (name, datum_name) =
            match (self.cited(VERTICAL_CITATION, "VCS Name"), self.cited(VERTICAL_CITATION, "Datum")) {
                (Some(name), Some(datum)) => (name, datum),
                _ => (code.map_or("unknown".to_owned(), |code| format!("EPSG:{code}")), "unknown".to_owned()),
            };
        let axis = if code.is_some_and(units::is_depth) { "\"Depth\",DOWN" } else { "\"Up\",UP" };
        Ok(Some(format!(
            "VERT_CS[\"{name}\",VERT_DATUM[\"{datum_name}\",2005{}],{},AXIS[{axis}]{}]",
            authority(datum),
            unit.wkt(),
            authority(code.filter(|_| is_usual))
        )))
    }

    /// A listed projected CRS in the units that the keys give it, which GDAL prefers to those of its code.
    fn in_linear_units(&self, mut wkt: String) -> Result<String> {
        let Some(unit) = self.unit(LINEAR_UNITS)? else { return Ok(wkt) };
        let own = wkt
            .rfind("UNIT[")
            .and_then(|start| Some((node(&wkt, start, "UNIT[")?, node_number(&wkt, start, "UNIT[")?)));
        let Some((place, size)) = own.filter(|(_, size)| !unit.has_size(*size)) else { return Ok(wkt) };
        let authority = wkt.rfind(",AUTHORITY[").filter(|&start| start >= place.end);
        let Some(authority) = authority.filter(|_| wkt.starts_with("PROJCS[") && !wkt.contains("EXTENSION[")) else {
            return Err(inexpressible("its units are not those of its EPSG code"));
        };
        wkt.replace_range(authority.., "]");
        wkt.replace_range(place, &unit.wkt());
        for (name, ..) in FALSE_ORIGIN {
            let opening = format!("PARAMETER[\"{name}\"");
            if let (Some(place), Some(value)) = (node(&wkt, 0, &opening), node_number(&wkt, 0, &opening)) {
                wkt.replace_range(place, &format!("{opening},{}]", value * size / unit.size));
            }
        }
        Ok(wkt)
    }

    /// The unit that a key names. The size of one with no code is in the next key.
    fn unit(&self, key: u16) -> Result<Option<Unit>> {
        let Some(code) = self.code(key) else {
            let size = self.number(key + 1).filter(|_| matches!(key, ELLIPSOID_UNITS | ANGULAR_UNITS | LINEAR_UNITS));
            return match size {
                Some(size) if !size.is_normal() || size < 0.0 => {
                    Err(inexpressible(format!("a unit has the size {size}")))
                }
                _ => Ok(size.map(|size| Unit { name: "unknown", size })),
            };
        };
        let unit =
            if matches!(key, ANGULAR_UNITS | AZIMUTH_UNITS) { Unit::of_angle(code) } else { Unit::of_length(code) };
        unit.map(Some).ok_or_else(|| inexpressible(format!("its unit {code} is not known")))
    }

    fn geographic(&self) -> Result<String> {
        if let Some(code) = self.code(GEOGRAPHIC_CRS) {
            return lookup_epsg(code);
        }
        let unit = self.unit(ANGULAR_UNITS)?.unwrap_or(DEGREE);
        let name = |label| self.cited(GEOGRAPHIC_CITATION, label).unwrap_or_else(|| "unknown".to_owned());
        // EPSG numbers the usual CRS of a datum 2000 below it.
        let listed =
            self.code(DATUM).filter(|code| (6001..7000).contains(code)).and_then(|code| crs::wkt_of_code(code - 2000));
        let listed = listed.unwrap_or_default();
        let listed_longitude = node_number(&listed, 0, "PRIMEM[").map(|degrees| DEGREE.convert(degrees, unit.size));
        let longitude = match (self.number(PRIME_MERIDIAN_LONGITUDE), self.code(PRIME_MERIDIAN)) {
            (Some(longitude), _) => longitude,
            (None, None | Some(8901)) => listed_longitude.unwrap_or(0.0),
            (None, Some(code)) => listed_longitude
                .filter(|_| listed.contains(&format!("\"{code}\"")))
                .ok_or_else(|| inexpressible(format!("its prime meridian {code} is not known")))?,
        };
        if listed_longitude.is_some_and(|listed| (listed - longitude).abs() < 1e-8)
            && unit.has_size(angle_size(&listed))
        {
            return Ok(listed);
        }
        let datum = match node(&listed, 0, "DATUM[") {
            Some(place) => listed[place].to_owned(),
            None => self.datum()?,
        };
        let meridian = if longitude == 0.0 { "Greenwich".to_owned() } else { name("Primem") };
        Ok(format!(
            "GEOGCS[\"{}\",{datum},PRIMEM[\"{meridian}\",{longitude}],{},AXIS[\"Latitude\",NORTH],AXIS[\"Longitude\",EAST]]",
            name("GCS Name"),
            unit.wkt()
        ))
    }

    /// A datum that has no code.
    fn datum(&self) -> Result<String> {
        let name = |label| self.cited(GEOGRAPHIC_CITATION, label).unwrap_or_else(|| "unknown".to_owned());
        let ellipsoid = match self.number(SEMI_MAJOR_AXIS) {
            Some(major) => {
                let from_minor =
                    self.number(SEMI_MINOR_AXIS).filter(|&minor| minor != major).map(|minor| major / (major - minor));
                // GDAL reads the axes as metres whatever their unit, so some writers give the Earth's in metres.
                let unit = if (6.3e6..6.4e6).contains(&major) { None } else { self.unit(ELLIPSOID_UNITS)? };
                let major = unit.unwrap_or(METRE).convert(major, METRE.size);
                format!(
                    "SPHEROID[\"{}\",{major},{}]",
                    name("Ellipsoid"),
                    self.number(INVERSE_FLATTENING).or(from_minor).unwrap_or(0.0)
                )
            }
            None => {
                // EPSG numbers the CRS of a bare ellipsoid 3000 below it.
                let wkt =
                    self.code(ELLIPSOID).and_then(|code| crs::wkt_of_code(code.checked_sub(3000)?)).unwrap_or_default();
                let found =
                    wkt.find("SPHEROID[").and_then(|start| Some(&wkt[start..start + wkt[start..].find("]]")? + 2]));
                found.ok_or_else(|| inexpressible("its ellipsoid is not known"))?.to_owned()
            }
        };
        let shift = self.numbers.get(&TO_WGS84).map_or(String::new(), |terms| {
            format!(",TOWGS84[{}]", Vec::from_iter(terms.iter().chain(&[0.0; 4]).take(7).map(f64::to_string)).join(","))
        });
        Ok(format!("DATUM[\"{}\",{ellipsoid}{shift}]", name("Datum")))
    }

    fn projected(&self) -> Result<String> {
        let (geographic, unit) = (self.geographic()?, self.unit(LINEAR_UNITS)?.unwrap_or(METRE));
        // WKT has a projection's angles in the unit of its geographic CRS.
        let size = angle_size(&geographic);
        let angles = self.unit(ANGULAR_UNITS)?.unwrap_or(Unit { name: "unknown", size });
        let azimuths = self.unit(AZIMUTH_UNITS)?.unwrap_or(angles);
        let value = |&(name, keys, usual): &Parameter| {
            let stated = keys.iter().find_map(|&key| self.number(key));
            let value = match (name, stated) {
                ("scale_factor" | "false_easting" | "false_northing", _) => stated.unwrap_or(usual),
                ("azimuth", Some(angle)) => azimuths.convert(angle, size),
                (_, Some(angle)) => angles.convert(angle, size),
                (_, None) => DEGREE.convert(usual, size),
            };
            (name, value)
        };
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
                    names
                        .into_iter()
                        .zip([0.0, DEGREE.convert(meridian, size), 0.9996, 5e5 / unit.size, northing / unit.size])
                        .collect(),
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
        Ok(format!("PROJCS[\"{name}\",{geographic},PROJECTION[\"{method}\"],{parameters}{}]", unit.wkt()))
    }
}

/// The place of the first node at or after `from` that starts with `opening`.
fn node(wkt: &str, from: usize, opening: &str) -> Option<Range<usize>> {
    let (start, mut depth) = (from + wkt[from..].find(opening)?, 0);
    let last = wkt[start..].bytes().position(|byte| {
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
        byte == b']' && depth == 0
    })?;
    Some(start..start + last + 1)
}

/// The number that follows the name in such a node.
fn node_number(wkt: &str, from: usize, opening: &str) -> Option<f64> {
    wkt[node(wkt, from, opening)?].split_once("\",")?.1.split([',', ']']).next()?.trim().parse().ok()
}

/// The size in radians of a geographic CRS's unit, which comes after its prime meridian.
fn angle_size(wkt: &str) -> f64 {
    node(wkt, 0, "PRIMEM[").and_then(|meridian| node_number(wkt, meridian.end, "UNIT[")).unwrap_or(DEGREE.size)
}

pub(super) fn is_in_degrees(geographic_wkt: &str) -> bool {
    (angle_size(geographic_wkt) / DEGREE.size - 1.0).abs() < 1e-6
}

fn lookup_epsg(code: u32) -> Result<String> {
    crs::wkt_of_code(code).ok_or_else(|| inexpressible(format!("EPSG:{code} is not in this program's list")))
}
