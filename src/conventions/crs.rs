//! The attributes that hold a CRS.

use std::sync::Arc;

use serde_json::{Value, json};

use super::encode::{edit, edit_with_inherited};
use super::georeference::{GEO_TRANSFORM, NOT_AFFINE};
use super::roles;
use crate::crs::Crs;
use crate::dataset::Variable;
use crate::zarr::format::Attributes;

/// The attributes that may hold a CRS, the most exact first.
#[rustfmt::skip]
pub(super) const KEYS: [&str; 12] = [
    "crs_wkt", "spatial_ref", "proj:wkt2", "_CRS", "proj:code", "proj:epsg", "proj:projjson", "esri_pe_string",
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
    let projection = match name {
        "latitude_longitude" => None,
        "rotated_latitude_longitude" => return None,
        method => Some(method),
    };
    let parameters = attributes.iter().flat_map(|(key, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter_map(|value| Some((key.as_str(), value.as_f64()?)))
    });
    Some(Crs::from_parameters(name, projection, parameters))
}

/// The WKT of a grid mapping, as it is spelled there.
pub(crate) fn stated_wkt(mapping: &Variable) -> Option<&str> {
    mapping.text_attribute(KEYS[0])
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
