//! Reads WKT of any dialect strictly: a node that is not understood gives `None`.

use super::earth::{Earth, Ellipsoid};
use super::letters;
use super::methods::{Method, Term};
use super::system::{Projection, are_same_values, value_of};
use super::units::{DEGREE, Unit};
use super::wkt::Wkt;

const PROJECTED: &[&str] = &["PROJCS", "PROJCRS", "PROJECTEDCRS"];
const GEOGRAPHIC: &[&str] = &["GEOGCS", "GEOGCRS", "GEOGRAPHICCRS", "GEODCRS", "BASEGEOGCRS", "BASEGEODCRS"];
const DATUMS: &[&str] = &["DATUM", "GEODETICDATUM", "TRF", "ENSEMBLE"];
const ELLIPSOIDS: &[&str] = &["SPHEROID", "ELLIPSOID"];
const UNITS: &[&str] = &["UNIT", "LENGTHUNIT", "ANGLEUNIT", "SCALEUNIT"];
pub(super) const AXES: &[&str] = &["CS", "AXIS", "UNIT", "LENGTHUNIT", "ANGLEUNIT"];

/// A horizontal CRS as WKT states it.
pub(super) struct Horizontal {
    pub name: String,
    pub code: Option<u32>,
    pub earth: Earth,
    pub conversion: Option<Conversion>,
    /// The size of the coordinates' unit, in metres or radians.
    pub unit: f64,
    /// The directions of the axes in alphabetical order, or none if they are easting and northing.
    pub odd_axes: Vec<String>,
}

pub(super) enum Conversion {
    Known(Projection),
    /// The letters of a method's name, and its parameters. They can only be compared.
    Other(String, Vec<(Term, f64)>),
}

impl Horizontal {
    /// Whether both are one CRS, but for the order of the axes.
    pub fn agrees_with(&self, listed: &Self) -> bool {
        let is_same_conversion = match (&self.conversion, &listed.conversion) {
            (None, None) => true,
            (Some(Conversion::Known(one)), Some(Conversion::Known(other))) => {
                one.method == other.method && are_same_values(one.values(), other.values())
            }
            (Some(Conversion::Other(name, one)), Some(Conversion::Other(listed, other))) => {
                name == listed && are_same_values(one, other)
            }
            _ => false,
        };
        is_same_conversion
            && sized(self.unit).has_size(listed.unit)
            && self.odd_axes == listed.odd_axes
            && self.earth.agrees_with(&listed.earth)
    }
}

pub(super) fn sized(size: f64) -> Unit {
    Unit { name: "unknown", size }
}

/// The size of a node's own unit, or `usual` if it has none.
fn own_unit(node: &Wkt, usual: Option<f64>) -> Option<f64> {
    node.child(UNITS).map_or(usual, |unit| unit.number_at(1).filter(|&size| size > 0.0))
}

fn axes<'a>(crs: &'a Wkt) -> impl Iterator<Item = &'a Wkt<'a>> {
    crs.children.iter().filter(|child| child.is(&["AXIS"]))
}

/// The size of the one unit that all axes have.
pub(super) fn axis_unit(crs: &Wkt) -> Option<f64> {
    let shared = own_unit(crs, None);
    let mut sizes = axes(crs).map(|axis| own_unit(axis, shared));
    let first = sizes.next().unwrap_or(shared)?;
    sizes.all(|size| size == Some(first)).then_some(first)
}

/// The directions of the axes, in alphabetical order.
pub(super) fn directions(crs: &Wkt) -> Vec<String> {
    let mut found = Vec::from_iter(axes(crs).map(|axis| axis.values.get(1).unwrap_or(&"").to_ascii_lowercase()));
    found.sort();
    found
}

/// The horizontal part of any WKT: also of a compound CRS, a rotated pole, or one that GDAL defines by a PROJ string.
pub(super) fn of_text(text: &str) -> Option<Horizontal> {
    let whole = Wkt::parse(text)?;
    let crs = match whole.is(&["COMPD_CS", "COMPOUNDCRS"]) {
        true => whole.children.first()?,
        false => &whole,
    };
    let of_proj_string = || {
        let extension = crs.child(&["EXTENSION"]).filter(|extension| extension.name() == "PROJ4")?;
        of_text(&super::wkt_of_proj_string(extension.values.get(1)?)?)
    };
    horizontal(crs).or_else(|| rotated(crs, text)).or_else(of_proj_string)
}

/// A rotated pole in WKT 2, by the convention of CF, GRIB or PROJ.
fn rotated(crs: &Wkt, text: &str) -> Option<Horizontal> {
    crs.child(&["DERIVINGCONVERSION"])?;
    let pole = super::Crs::from_text(text)?.pole?;
    let values = [Term::Latitude, Term::Longitude, Term::GridAngle].into_iter().zip(pole).collect();
    // GRIB's angle of rotation has the other sign, and writers disagree on it.
    if pole[2] != 0.0 && letters(text).contains("axisrotation") {
        return None;
    }
    let conversion = Some(Conversion::Known(Projection::new(Method::RotatedPole, values)?));
    let (earth, unit) = (earth(crs.child(GEOGRAPHIC)?)?, axis_unit(crs)?);
    Some(Horizontal { name: crs.name().to_owned(), code: None, earth, conversion, unit, odd_axes: Vec::new() })
}

pub(super) fn horizontal(crs: &Wkt) -> Option<Horizontal> {
    if crs.is(&["BOUNDCRS"]) {
        return bound(crs);
    }
    let unit = axis_unit(crs)?;
    let (earth, conversion) = if crs.is(PROJECTED) {
        let is_understood = crs.has_only(&[GEOGRAPHIC, AXES, &["PROJECTION", "PARAMETER", "CONVERSION", "EXTENSION"]]);
        let earth = earth(crs.child(GEOGRAPHIC).filter(|_| is_understood)?)?;
        let conversion = conversion(crs, earth.unit, unit)?;
        (earth, Some(conversion))
    } else {
        let is_ellipsoidal = crs.child(&["CS"]).is_none_or(|kind| kind.name().eq_ignore_ascii_case("ellipsoidal"));
        (earth(Some(crs).filter(|crs| crs.is(GEOGRAPHIC) && is_ellipsoidal)?)?, None)
    };
    let mut odd_axes = directions(crs);
    let pole = if let Some(Conversion::Known(projection)) = &conversion { projection.pole() } else { None };
    // From a pole, easting and northing both lead south, or both north.
    if odd_axes == ["east", "north"]
        || pole.is_some_and(|pole| odd_axes == [if pole > 0.0 { "south" } else { "north" }; 2])
    {
        odd_axes.clear();
    }
    Some(Horizontal { name: crs.name().to_owned(), code: crs.code(), earth, conversion, unit, odd_axes })
}

fn earth(crs: &Wkt) -> Option<Earth> {
    let datum = crs.child(DATUMS).filter(|_| crs.has_only(&[DATUMS, AXES, &["PRIMEM", "DYNAMIC"]]))?;
    let is_understood =
        datum.has_only(&[ELLIPSOIDS, &["TOWGS84", "MEMBER", "ENSEMBLEACCURACY", "ANCHOR", "ANCHOREPOCH"]]);
    let shape = datum.child(ELLIPSOIDS).filter(|_| is_understood)?;
    let major = shape.number_at(1)? * own_unit(shape, Some(1.0))?;
    let mut earth = Earth::new(datum.name(), Ellipsoid::new(shape.name(), major, shape.number_at(2)?)?);
    (earth.name, earth.datum_code) = (crs.name().to_owned(), datum.code());
    // EPSG numbers the usual CRS of a datum 2000 below it.
    earth.code = crs.code().or(datum.code().filter(|code| (6001..7000).contains(code)).map(|code| code - 2000));
    earth.unit = axis_unit(crs).unwrap_or(DEGREE.size);
    if let Some(meridian) = crs.child(&["PRIMEM"]) {
        // GDAL and ESRI give the meridian in degrees whatever the unit of the CRS.
        let unit = own_unit(meridian, Some(if crs.is(&["GEOGCS"]) { DEGREE.size } else { earth.unit }))?;
        earth.meridian = sized(unit).convert(meridian.number_at(1)?, DEGREE.size);
    }
    // Only a listed CRS brings its frame's epoch back.
    if crs.child(&["DYNAMIC"]).is_some() && earth.has_unnamed_datum() {
        return None;
    }
    match datum.child(&["TOWGS84"]) {
        Some(shift) => {
            earth.with_shift(&(0..shift.values.len()).map(|place| shift.number_at(place)).collect::<Option<Vec<_>>>()?)
        }
        None => Some(earth),
    }
}

/// WKT 2's form of `TOWGS84`.
fn bound(crs: &Wkt) -> Option<Horizontal> {
    #[rustfmt::skip]
    const TERMS: [&str; 7] = [
        "xaxistranslation", "yaxistranslation", "zaxistranslation", "xaxisrotation", "yaxisrotation", "zaxisrotation",
        "scaledifference",
    ];
    let source = horizontal(crs.child(&["SOURCECRS"])?.children.first()?).filter(|crs| crs.earth.shift.is_none())?;
    let (target, change) = (crs.child(&["TARGETCRS"])?.children.first()?, crs.child(&["ABRIDGEDTRANSFORMATION"])?);
    let method = letters(change.child(&["METHOD"])?.name());
    let is_helmert = method.starts_with("geocentrictranslations") || method.starts_with("positionvectortransformation");
    if target.code() != Some(4326) || !is_helmert || !change.has_only(&[&["METHOD", "PARAMETER", "VERSION"]]) {
        return None;
    }
    let mut terms = [0.0; 7];
    for parameter in change.find(&["PARAMETER"]) {
        let place = TERMS.iter().position(|name| *name == letters(parameter.name()))?;
        let value = parameter.number_at(1).filter(|_| parameter.has_only(&[]))?;
        // The scale is a ratio here. Rounding gives back the parts per million that it was made from.
        terms[place] = if place == 6 { ((value - 1.0) * 1e15).round() / 1e9 } else { value };
    }
    Some(Horizontal { earth: source.earth.clone().with_shift(&terms)?, ..source })
}

fn conversion(crs: &Wkt, angle_unit: f64, length_unit: f64) -> Option<Conversion> {
    let holder = match crs.child(&["CONVERSION"]) {
        Some(holder) => Some(holder).filter(|holder| holder.has_only(&[&["METHOD", "PARAMETER"]]))?,
        None => crs,
    };
    let name = holder.child(&["PROJECTION", "METHOD"])?.name();
    let mut values = Vec::new();
    for parameter in holder.children.iter().filter(|child| child.is(&["PARAMETER"])) {
        let value = parameter.number_at(1)?;
        if letters(parameter.name()) == "auxiliaryspheretype" && value == 0.0 {
            continue;
        }
        let term = Term::named(parameter.name())?;
        let (usual, wanted) = match term {
            Term::Scale => (1.0, 1.0),
            _ if term.is_length() => (length_unit, 1.0),
            _ => (angle_unit, DEGREE.size),
        };
        values.push((term, sized(own_unit(parameter, Some(usual))?).convert(value, wanted)));
    }
    let method = match (Method::named(name), crs.child(&["EXTENSION"])) {
        (Some(Method::MercatorA), Some(extension)) if is_web_mercator(extension) => Method::WebMercator,
        (_, Some(_)) => return None,
        // PROJ takes some of these for the Web Mercator by their names alone.
        (Some(Method::MercatorA | Method::MercatorB), None)
            if ["pseudo", "web", "popular", "google"].iter().any(|word| letters(crs.name()).contains(word)) =>
        {
            return None;
        }
        (Some(method), None) => method,
        // The axes tell the variants of Krovak apart.
        (None, None) => return Some(Conversion::Other(letters(name).replace("northorientated", ""), values)),
    };
    variant(method, &letters(name), values).map(Conversion::Known)
}

/// The projection that WKT 1 means by a name that several variants share.
fn variant(method: Method, name: &str, mut values: Vec<(Term, f64)>) -> Option<Projection> {
    let [latitude, parallel] = [Term::Latitude, Term::Parallel1].map(|term| value_of(&values, term));
    let has_one_parallel = values.iter().all(|(term, _)| *term != Term::Parallel2);
    match name {
        "polarstereographic" if latitude.abs() != 90.0 => {
            values.retain(|(term, _)| *term != Term::Latitude);
            values.push((Term::Parallel1, latitude));
            Projection::new(Method::PolarB, values)
        }
        "lambertconformalconic" if has_one_parallel && latitude == parallel => {
            values.retain(|(term, _)| *term != Term::Parallel1);
            Projection::new(Method::Lambert1, values)
        }
        // ESRI's grid is not turned, so its angle is the azimuth.
        "hotineobliquemercatorazimuthcenter" | "hotineobliquemercatorazimuthnaturalorigin"
            if values.iter().all(|(term, _)| *term != Term::GridAngle) =>
        {
            values.push((Term::GridAngle, value_of(&values, Term::Azimuth)));
            Projection::new(method, values)
        }
        "behrmann" if parallel != 30.0 => None,
        "stereographicnorthpole" if parallel < 0.0 => None,
        "stereographicsouthpole" if parallel > 0.0 => None,
        _ => Projection::new(method, values),
    }
}

/// Whether this is the PROJ string by which GDAL's WKT 1 marks the Web Mercator.
fn is_web_mercator(extension: &Wkt) -> bool {
    let text = extension.values.get(1).unwrap_or(&"");
    let is_neutral = |part: &str| match part.split_once('=') {
        Some(("+lat_ts" | "+lon_0" | "+x_0" | "+y_0", value)) => value.parse() == Ok(0.0),
        Some(("+k", value)) => value.parse() == Ok(1.0),
        _ => ["+units=m", "+wktext", "+no_defs"].contains(&part),
    };
    let telling = text.split_whitespace().filter(|part| !is_neutral(part));
    telling.eq(["+proj=merc", "+a=6378137", "+b=6378137", "+nadgrids=@null"])
}
