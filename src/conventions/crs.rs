//! The attributes that hold a CRS.

use std::sync::Arc;

use serde_json::{Value, json};

use super::encode::{edit, edit_with_inherited};
use super::georeference::{GEO_TRANSFORM, NOT_AFFINE};
use super::position::PositionUnit;
use super::{cf, multiscales, roles};
use crate::crs::{
    Crs, Earth, Ellipsoid, Method, Projection, System, Term, meridian_named, with_heights, wkt_of_code,
    wkt_of_proj_string, wkt_of_projjson, wkt_of_text,
};
use crate::dataset::{ARRAY, Dataset, Variable, VariablePath};
use crate::zarr::format::Attributes;

const PROJ_UUID: &str = "f17cb550-5864-4468-aeb7-f3180cfb622f";
/// The attribute in which GDAL keeps an array's CRS.
pub(super) const GDAL_CRS: &str = "_CRS";
/// The attributes that may hold a CRS, the most exact first.
#[rustfmt::skip]
pub(super) const KEYS: [&str; 12] = [
    "crs_wkt", "spatial_ref", "proj:wkt2", GDAL_CRS, "proj:code", "proj:epsg", "proj:projjson", "esri_pe_string",
    "epsg_code", "crs", "proj4", "proj4text",
];

pub(crate) fn read(attributes: &Attributes) -> Option<Crs> {
    KEYS.iter().find_map(|key| from_value(attributes.get(*key)?)).or_else(|| from_cf(attributes))
}

fn from_value(value: &Value) -> Option<Crs> {
    match value {
        Value::String(text) => Crs::from_text(text),
        Value::Number(code) => Some(Crs::from_code(code.as_u64()?.try_into().ok()?)),
        // PROJJSON.
        _ if value["id"]["authority"] == "EPSG" => from_value(&value["id"]["code"]),
        _ if value.get("type").is_some() => Crs::from_text(&wkt_of_projjson(value)?),
        // GDAL's `_CRS`.
        _ => ["wkt", "url", "projjson"].iter().find_map(|key| from_value(value.get(key)?)),
    }
}

fn from_cf(attributes: &Attributes) -> Option<Crs> {
    let name = attributes.get("grid_mapping_name")?.as_str()?;
    let parameters = attributes.iter().flat_map(|(key, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter_map(|value| Some((key.as_str(), value.as_f64()?)))
    });
    match name {
        "rotated_latitude_longitude" => Crs::rotated(parameters),
        "latitude_longitude" => Some(Crs::from_parameters(name, None, parameters)),
        method => Some(Crs::from_parameters(name, Some(method), parameters)),
    }
}

/// The WKT of the map at `path`: as it or its grid mapping spells it, that of its EPSG code, or else built from its
/// PROJJSON, PROJ string or CF parameters. `None` unless those are understood in full.
pub(crate) fn wkt(dataset: &Dataset, path: &VariablePath) -> Option<String> {
    stated_wkt(dataset, path).or_else(|| built_wkt(holder(dataset, path)?, coordinate_unit(dataset, path)))
}

/// The attributes that state the CRS of the map at `path`.
fn holder<'a>(dataset: &'a Dataset, path: &VariablePath) -> Option<&'a Attributes> {
    let map = dataset.variables.get(path)?;
    let holders = [Some(&map.attributes), dataset.grid_mapping(path).map(|own| &own.attributes), Some(&map.inherited)];
    holders.into_iter().flatten().find(|attributes| read(attributes).is_some())
}

fn stated_wkt(dataset: &Dataset, path: &VariablePath) -> Option<String> {
    let (holder, code) = (holder(dataset, path)?, dataset.grid(path).crs?.code());
    let mut texts =
        KEYS.iter().filter_map(|key| holder.get(*key)).filter_map(|value| value.get("wkt").unwrap_or(value).as_str());
    texts.find_map(wkt_of_text).or_else(|| wkt_of_code(code?))
}

/// The metres in a unit of a map's x coordinate. `None` for a unit that is no length, such as a scan angle.
fn coordinate_unit(dataset: &Dataset, path: &VariablePath) -> Option<f64> {
    let map = dataset.variables.get(path)?;
    let x = map.plane().and_then(|[_, x]| dataset.coordinate(path, &map.dims[x]).ok()?);
    match x.map_or(PositionUnit::Unstated, |x| PositionUnit::of(x)) {
        PositionUnit::Unstated => Some(1.0),
        PositionUnit::Length(metres) => Some(metres),
        PositionUnit::Angle(_) | PositionUnit::Other => None,
    }
}

/// WKT from the spelling that [`read`] takes. `unit` is that of [`coordinate_unit`].
pub(crate) fn built_wkt(attributes: &Attributes, unit: Option<f64>) -> Option<String> {
    let Some(value) = KEYS.iter().filter_map(|key| attributes.get(*key)).find(|value| from_value(value).is_some())
    else {
        return wkt_of_cf(attributes, unit);
    };
    let wkt = match value {
        Value::String(text) => wkt_of_proj_string(text)?,
        _ => wkt_of_projjson(value.get("projjson").unwrap_or(value))?,
    };
    // A transform is in the unit that was read with the CRS, so WKT in another would misplace it.
    let [read, built] = [from_value(value), Crs::from_text(&wkt)].map(|crs| crs.map_or(1.0, |crs| crs.length_unit()));
    (unit.is_none_or(|metres| metres == 1.0) || (read / built - 1.0).abs() < 1e-9).then_some(wkt)
}

/// CF's parameters of projections, but for `standard_parallel`, which may be two.
#[rustfmt::skip]
const CF_TERMS: [(&str, Term); 13] = [
    ("latitude_of_projection_origin", Term::Latitude), ("grid_north_pole_latitude", Term::Latitude),
    ("longitude_of_projection_origin", Term::Longitude), ("longitude_of_central_meridian", Term::Longitude),
    ("straight_vertical_longitude_from_pole", Term::Longitude), ("grid_north_pole_longitude", Term::Longitude),
    ("scale_factor_at_projection_origin", Term::Scale), ("scale_factor_at_central_meridian", Term::Scale),
    ("azimuth_of_central_line", Term::Azimuth), ("north_pole_grid_longitude", Term::GridAngle),
    ("false_easting", Term::Easting), ("false_northing", Term::Northing), ("perspective_point_height", Term::Height),
];
const CF_SHAPE: [&str; 4] = ["earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening"];
const CF_PARALLELS: &str = "standard_parallel";
const CF_MERIDIAN: &str = "longitude_of_prime_meridian";
/// Parts of the names that writers give to parameters that CF does not have.
#[rustfmt::skip]
const PARAMETER_WORDS: [&str; 13] = [
    "latitude_of", "longitude_of", "parallel", "scale_factor_at", "false_", "semi", "radius", "flattening", "azimuth",
    "grid_angle", "rotation", "meridian", "pole",
];

/// The numbers in an attribute, which are none if it is absent. `None` if it holds something else.
fn numbers(attributes: &Attributes, key: &str) -> Option<Vec<f64>> {
    match attributes.get(key) {
        None => Some(Vec::new()),
        Some(Value::Array(values)) => values.iter().map(Value::as_f64).collect(),
        Some(Value::String(text)) => text.split(',').map(|part| part.trim().parse().ok()).collect(),
        Some(value) => Some(vec![value.as_f64()?]),
    }
}

/// The text of an attribute, unless it only says that there is no name.
fn name_in<'a>(attributes: &'a Attributes, key: &str) -> Option<&'a str> {
    attributes.get(key)?.as_str().filter(|name| !["", "unknown", "undefined"].contains(name))
}

fn wkt_of_cf(attributes: &Attributes, unit: Option<f64>) -> Option<String> {
    let is_foreign = |(key, value): (&String, &Value)| {
        let is_cf = CF_TERMS.iter().any(|(name, _)| name == key)
            || CF_SHAPE.contains(&key.as_str())
            || [CF_PARALLELS, CF_MERIDIAN].contains(&key.as_str());
        !is_cf && !value.is_string() && PARAMETER_WORDS.iter().any(|word| key.to_lowercase().contains(word))
    };
    if attributes.iter().any(is_foreign) {
        return None;
    }
    let earth = match &numbers(attributes, "towgs84")?[..] {
        [] => cf_earth(attributes)?,
        terms => cf_earth(attributes)?.with_shift(terms)?,
    };
    let projection = match attributes.get("grid_mapping_name")?.as_str()? {
        "latitude_longitude" => None,
        method => Some(cf_projection(attributes, method, &earth.ellipsoid, unit)?),
    };
    let name = name_in(attributes, "projected_crs_name").unwrap_or("unknown").to_owned();
    let wkt = System { name, earth, projection, unit: 1.0 }.wkt()?;
    match (name_in(attributes, "geopotential_datum_name"), name_in(attributes, "geoid_name")) {
        (None, None) => Some(wkt),
        (datum, geoid) => Some(with_heights(&wkt, datum.unwrap_or("unknown"), geoid)),
    }
}

fn cf_earth(attributes: &Attributes) -> Option<Earth> {
    let name = name_in(attributes, "reference_ellipsoid_name");
    let [radius, major, minor, inverse] = CF_SHAPE.map(|key| numbers(attributes, key));
    let (radius, major, label) = (radius?, major?, name.unwrap_or("unknown"));
    let mut shapes = Vec::new();
    match (&major[..], &minor?[..], &inverse?[..]) {
        ([], [], []) => {}
        (&[major], [], []) => shapes.push(Ellipsoid::new(label, major, 0.0)?),
        (&[major], minor @ ([] | [_]), inverse @ ([] | [_])) => {
            for &minor in minor {
                shapes.push(Ellipsoid::of_axes(label, major, minor)?);
            }
            for &inverse in inverse {
                shapes.push(Ellipsoid::new(label, major, inverse)?);
            }
        }
        _ => return None,
    }
    for radius in radius {
        shapes.push(Ellipsoid::new(label, radius, 0.0)?);
    }
    if let Some(name) = name.filter(|_| shapes.is_empty()) {
        shapes.push(Ellipsoid::named(name)?);
    }
    let meridian = match (&numbers(attributes, CF_MERIDIAN)?[..], name_in(attributes, "prime_meridian_name")) {
        ([], None) => None,
        ([], Some(name)) => Some(meridian_named(name)?),
        (&[degrees], _) if degrees.is_finite() => Some(degrees),
        _ => return None,
    };
    let (datum, crs_name) = (name_in(attributes, "horizontal_datum_name"), name_in(attributes, "geographic_crs_name"));
    let earth = match (datum.and_then(Earth::of_datum), shapes.first()) {
        (Some(listed), _) => listed,
        (None, Some(shape)) => {
            Earth { meridian: meridian.unwrap_or(0.0), ..Earth::new(datum.unwrap_or("unknown"), shape.clone()) }
        }
        // Without any name or shape, GDAL and pyproj take WGS 84.
        (None, None) => Earth::of_datum(datum.or(crs_name).unwrap_or("WGS 84"))?,
    };
    // Attributes may be 32-bit floats. Some writers give the Earth's radius in kilometres.
    let agrees = shapes.iter().all(|shape| shape.is_near(&earth.ellipsoid, 1.0))
        && meridian.is_none_or(|degrees| (degrees - earth.meridian).abs() < 1e-5);
    (agrees && !(6300.0..6400.0).contains(&earth.ellipsoid.major)).then_some(earth)
}

fn cf_projection(attributes: &Attributes, name: &str, shape: &Ellipsoid, unit: Option<f64>) -> Option<Projection> {
    use Term::{Easting, GridAngle, Latitude, Longitude, Northing, Parallel1, Parallel2, Scale};
    let mut values = Vec::new();
    for (key, term) in CF_TERMS {
        for value in numbers(attributes, key)? {
            // The false origin is in the unit of the coordinates.
            let value = if matches!(term, Easting | Northing) && value != 0.0 { value * unit? } else { value };
            if !values.contains(&(term, value)) {
                values.push((term, value));
            }
        }
    }
    let stated = |term| values.iter().find(|(own, _)| *own == term).map(|(_, value)| *value);
    let (latitude, scale, has_angle) = (stated(Latitude), stated(Scale), stated(GridAngle).is_some());
    stated(Longitude)?;
    // Each method, and the parameters that it has beside or in place of those stated.
    let (method, own) = match (name, &numbers(attributes, CF_PARALLELS)?[..], latitude, scale) {
        ("rotated_latitude_longitude", [], Some(_), _) => {
            (Method::RotatedPole, if has_angle { vec![] } else { vec![(GridAngle, 0.0)] })
        }
        ("geostationary", [], ..) => (cf_sweep(attributes)?, vec![]),
        // Only a geostationary imager's coordinates are known to become metres.
        _ if unit.is_none() => return None,
        ("albers_conical_equal_area", &[first, ref rest @ ..], Some(_), _) if rest.len() < 2 => {
            (Method::Albers, vec![(Parallel1, first), (Parallel2, *rest.first().unwrap_or(&first))])
        }
        ("lambert_conformal_conic", &[only], ..) if latitude.is_none_or(|latitude| latitude == only) => {
            (Method::Lambert1, vec![(Latitude, only)])
        }
        ("lambert_conformal_conic", &[first, ref rest @ ..], Some(_), _) if rest.len() < 2 => {
            (Method::Lambert2, vec![(Parallel1, first), (Parallel2, *rest.first().unwrap_or(&first))])
        }
        ("lambert_cylindrical_equal_area", &[only], ..) => (Method::CylindricalEqualArea, vec![(Parallel1, only)]),
        ("lambert_cylindrical_equal_area", [], _, Some(scale)) => {
            (Method::CylindricalEqualArea, vec![(Parallel1, shape.parallel_of_scale(scale)), (Scale, 1.0)])
        }
        ("mercator", [] | [0.0], _, Some(_)) => (Method::MercatorA, vec![]),
        ("mercator", &[only], ..) => (Method::MercatorB, vec![(Parallel1, only)]),
        ("polar_stereographic", [], _, Some(_)) => (Method::PolarA, vec![]),
        ("polar_stereographic", &[only], ..) if latitude.is_none_or(|pole| pole == 90f64.copysign(only)) => {
            (Method::PolarB, vec![(Parallel1, only), (Latitude, 0.0)])
        }
        ("oblique_mercator", [], Some(_), Some(_)) => (Method::HotineB, vec![(GridAngle, 0.0)]),
        ("azimuthal_equidistant", [], Some(_), _) => (Method::AzimuthalEquidistant, vec![]),
        ("lambert_azimuthal_equal_area", [], Some(_), _) => (Method::AzimuthalEqualArea, vec![]),
        ("orthographic", [], Some(_), _) => (Method::Orthographic, vec![]),
        ("sinusoidal", [], ..) => (Method::Sinusoidal, vec![]),
        ("stereographic", [], Some(_), Some(_)) => (Method::Stereographic, vec![]),
        ("transverse_mercator", [], Some(_), Some(_)) => (Method::TransverseMercator, vec![]),
        ("vertical_perspective", [], Some(_), _) => (Method::Perspective, vec![]),
        _ => return None,
    };
    values.retain(|(term, _)| own.iter().all(|(replaced, _)| replaced != term));
    values.extend(own);
    Projection::new(method, values)
}

fn cf_sweep(attributes: &Attributes) -> Option<Method> {
    let axis = |key| name_in(attributes, key).map(str::to_lowercase);
    match (axis("sweep_angle_axis").as_deref(), axis("fixed_angle_axis").as_deref()) {
        (Some("x"), None | Some("y")) | (None, Some("y")) => Some(Method::GeostationaryX),
        (Some("y"), None | Some("x")) | (None, Some("x")) => Some(Method::GeostationaryY),
        _ => None,
    }
}

/// States a CRS under GeoZarr's convention, unless one is stated. That takes an EPSG code or WKT 2, but no WKT 1.
pub(crate) fn state_for_geozarr(attributes: &mut Attributes, crs: Option<&Crs>, wkt: Option<&str>) {
    let is_wkt2 =
        |wkt: &&str| wkt.split(['[', '(']).next().is_some_and(|keyword| keyword.trim().to_uppercase().ends_with("CRS"));
    let code = crs.and_then(Crs::code).map(|code| ("proj:code", format!("EPSG:{code}")));
    let stated = code.or(wkt.filter(is_wkt2).map(|wkt| ("proj:wkt2", wkt.to_owned())));
    if let Some((key, text)) =
        stated.filter(|_| !attributes.keys().any(|key| key.starts_with("proj:") && KEYS.contains(&key.as_str())))
    {
        attributes.insert(key.to_owned(), text.into());
        multiscales::declare(attributes, "proj", PROJ_UUID);
    }
}

/// Gives the dataset's one array the CRS that its grid mapping or its groups hold, in attributes of its own.
pub(crate) fn state_in_array(dataset: &mut Dataset) {
    let (Some(crs), stated) = (dataset.grid(ARRAY).crs, stated_wkt(dataset, ARRAY)) else { return };
    // CF's parameters move to the array as they are, since not every reader takes WKT that is built from them.
    let parameters = dataset.grid_mapping(ARRAY).filter(|_| stated.is_none()).map(|mapping| mapping.attributes.clone());
    // Built WKT is read in place of what it was built from, so the array must still meet its source with it.
    let is_same = |built: &String| Crs::from_text(built).is_some_and(|built| built.is_same(&crs));
    let wkt = stated.or_else(|| wkt(dataset, ARRAY).filter(is_same));
    edit(Arc::make_mut(&mut dataset.variables[ARRAY]), |attributes| {
        state_for_geozarr(attributes, Some(&crs), wkt.as_deref());
        if let Some(wkt) = wkt {
            attributes.entry(GDAL_CRS).or_insert(json!({"wkt": wkt}));
        }
        let is_parameter = |key: &str| {
            !cf::is_encoding(key)
                && !roles::is_reference(key)
                && !key.starts_with('_')
                && ![GEO_TRANSFORM, "long_name", "standard_name", cf::UNITS].contains(&key)
        };
        for (key, value) in parameters.into_iter().flatten().filter(|(key, _)| is_parameter(key)) {
            attributes.entry(key).or_insert(value);
        }
    });
}

/// The attributes that rioxarray and GDAL read from a grid mapping.
pub(crate) fn grid_mapping_attributes(wkt: &str) -> Attributes {
    KEYS[..2].iter().map(|&key| (key.to_owned(), wkt.into())).collect()
}

/// Drops every spelling of a CRS.
pub(crate) fn drop_all(attributes: &mut Attributes) {
    attributes.retain(|key, _| !KEYS.contains(&key.as_str()));
}

/// Makes a grid mapping hold this CRS, or none.
pub(crate) fn declare_in_mapping(mapping: &mut Variable, wkt: Option<&str>) {
    edit(mapping, |attributes| {
        // Every other attribute of a grid mapping spells out the old CRS.
        attributes.retain(|key, _| key == GEO_TRANSFORM || NOT_AFFINE.contains(&key.as_str()));
        attributes.extend(wkt.into_iter().flat_map(grid_mapping_attributes));
    });
}

/// Makes a map refer to the grid mapping of this name, which holds `wkt`, and to no other CRS. An array that
/// `is_alone` is written without its grid mapping, so it carries the CRS itself, as GDAL would have it.
pub(crate) fn declare_in_map(map: &mut Variable, mapping: &str, wkt: Option<&str>, is_alone: bool) {
    edit_with_inherited(map, |own, inherited| {
        drop_all(own);
        drop_all(Arc::make_mut(inherited));
        let Some(wkt) = wkt else { return };
        own.insert(roles::GRID_MAPPING.to_owned(), mapping.into());
        roles::add_coordinate(own, mapping);
        own.extend(is_alone.then(|| ("_CRS".to_owned(), json!({"wkt": wkt}))));
    });
}
