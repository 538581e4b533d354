//! The attributes that hold a CRS.

use std::sync::Arc;

use serde_json::{Value, json};

use super::encode::{edit, edit_with_inherited};
use super::georeference::{GEO_TRANSFORM, NOT_AFFINE};
use super::{cf, multiscales, roles};
use crate::crs::{Crs, wkt_of_code, wkt_of_text};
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

/// The WKT of the map at `path`: as it or its grid mapping spells it, or else that of its EPSG code.
pub(crate) fn wkt(dataset: &Dataset, path: &VariablePath) -> Option<String> {
    let (map, code) = (dataset.variables.get(path)?, dataset.grid(path).crs?.code());
    let mut holders =
        [Some(&map.attributes), dataset.grid_mapping(path).map(|own| &own.attributes), Some(&map.inherited)]
            .into_iter()
            .flatten();
    let holder = holders.find(|attributes| read(attributes).is_some())?;
    let mut texts =
        KEYS.iter().filter_map(|key| holder.get(*key)).filter_map(|value| value.get("wkt").unwrap_or(value).as_str());
    texts.find_map(wkt_of_text).or_else(|| wkt_of_code(code?))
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
    let (Some(crs), wkt) = (dataset.grid(ARRAY).crs, wkt(dataset, ARRAY)) else { return };
    // CF's parameters have no other spelling here, so they move to the array as they are.
    let parameters = dataset.grid_mapping(ARRAY).filter(|_| wkt.is_none()).map(|mapping| mapping.attributes.clone());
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
