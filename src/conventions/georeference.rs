//! A grid's attributes, as GeoZarr, STAC and GDAL spell them: reading them into a [`Georeference`], and writing it
//! back.

use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::encode::edit;
use super::registry::{Convention, TakenRegion};
use super::{crs, geo, roles};
use crate::dataset::{Affine, Georeference, GridChange, GridCut, Notation, Transform, Variable};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, json};

pub(super) const GEO_TRANSFORM: &str = "GeoTransform";
/// The attributes that place a grid by control points or polynomials.
pub(super) const NOT_AFFINE: [&str; 2] = ["gcps", "rpcs"];
const REGISTRATION: &str = "spatial:registration";
const TRANSFORM_TYPE: &str = "spatial:transform_type";

/// The attribute names of one notation.
struct Keys {
    notation: Notation,
    transform: &'static str,
    shape: Option<&'static str>,
    bbox: Option<&'static str>,
}

#[rustfmt::skip]
const NOTATIONS: [Keys; 3] = [
    Keys { notation: Notation::GeoZarr, transform: "spatial:transform", shape: Some("spatial:shape"), bbox: Some("spatial:bbox") },
    Keys { notation: Notation::Stac, transform: "proj:transform", shape: Some("proj:shape"), bbox: Some("proj:bbox") },
    Keys { notation: Notation::Gdal, transform: GEO_TRANSFORM, shape: None, bbox: None },
];

/// The index in an [`Affine`] of each of GDAL's six numbers.
const GDAL_ORDER: [usize; 6] = [2, 0, 1, 5, 3, 4];

/// The convention for the CRS, the transforms and the grid mapping's name.
pub(super) struct Grids;

impl Convention for Grids {
    fn read(&self, variable: &mut Variable) {
        variable.georeference = read(&variable.attributes, &variable.inherited);
    }

    fn is_written(&self, variable: &Variable) -> bool {
        variable.georeference.change.is_none()
    }

    fn write(&self, variable: &mut Variable) {
        write(&variable.georeference, &mut variable.attributes);
        if !variable.inherited.is_empty() {
            write(&variable.georeference, Arc::make_mut(&mut variable.inherited));
        }
        variable.georeference.change = None;
    }

    fn follow_selection(&self, group: &mut Group, folder: &str, taken: &TakenRegion) -> Result<()> {
        taken.cuts.get(folder).map_or(Ok(()), |&cut| cut_group(&mut group.attributes, cut))
    }
}

/// Whether an attribute describes one grid, and so holds only for the arrays on it.
pub(super) fn is_of_one_grid(key: &str) -> bool {
    NOTATIONS.iter().any(|keys| [Some(keys.transform), keys.shape, keys.bbox].contains(&Some(key)))
}

/// Whether an attribute describes one level of a pyramid, and so belongs in its layout.
pub(crate) fn is_of_one_level(key: &str) -> bool {
    NOTATIONS.iter().any(|keys| [Some(keys.transform), keys.shape].contains(&Some(key)))
}

/// Gives a map that is written alone its transform in GeoZarr's notation, or else its grid mapping's control points.
pub(crate) fn state_in_array(map: &mut Variable, transform: Option<Affine>, mapping: Option<&Variable>) {
    let names = map.plane().and_then(|axes| Some([map.dims[axes[0]].name.clone()?, map.dims[axes[1]].name.clone()?]));
    let is_stated = map.georeference.affine_in(Notation::GeoZarr).is_some();
    edit(map, |attributes| {
        if let Some(transform) = transform.filter(|_| !is_stated) {
            attributes.insert(NOTATIONS[0].transform.to_owned(), transform.map(json::float).to_vec().into());
            attributes.shift_remove(REGISTRATION);
        }
        if let Some(names) = names.filter(|_| transform.is_some()) {
            geo::state_dimensions(attributes, names);
        }
        attributes
            .extend(NOT_AFFINE.iter().filter_map(|&key| Some((key.to_owned(), mapping?.attributes.get(key)?.clone()))));
    });
}

/// The attribute that holds a transform in this notation.
pub(crate) fn key_of(notation: Notation) -> &'static str {
    NOTATIONS[notation as usize].transform
}

/// GDAL's attribute for a transform.
pub(crate) fn gdal_attribute(affine: Affine) -> (String, Value) {
    (GEO_TRANSFORM.to_owned(), gdal_text(affine).into())
}

/// A transform as GDAL's attribute holds it.
pub(crate) fn gdal_text(affine: Affine) -> String {
    GDAL_ORDER.map(|place| format!("{:?}", affine[place])).join(" ")
}

fn read_affine(keys: &Keys, value: &Value) -> Result<Affine> {
    let numbers: Option<Vec<f64>> = match value {
        Value::Array(items) => items.iter().map(Value::as_f64).collect(),
        other => other.as_str().and_then(|text| text.split_whitespace().map(|part| part.parse().ok()).collect()),
    };
    let stated: Affine = numbers.and_then(|numbers| numbers.first_chunk().copied()).ok_or_else(|| {
        Error::data(format!("the attribute {} is not six numbers, so it cannot follow the selection", keys.transform))
    })?;
    let mut affine = stated;
    if keys.notation == Notation::Gdal {
        GDAL_ORDER.into_iter().zip(stated).for_each(|(place, number)| affine[place] = number);
    }
    Ok(affine)
}

/// Reads a georeference from attributes. `inherited` has the attributes from the groups above an array.
fn read(own: &Attributes, inherited: &Attributes) -> Georeference {
    let stated = |key: &str| own.get(key).or(inherited.get(key));
    let transform = |keys: &Keys| {
        let affine = read_affine(keys, stated(keys.transform)?);
        Some(Transform { notation: keys.notation, is_inherited: !own.contains_key(keys.transform), affine })
    };
    let bounding_box = |keys: &Keys| {
        let bbox = keys.bbox.filter(|bbox| own.contains_key(*bbox))?;
        let why = format!("the attribute {bbox} cannot follow the selection without {}", keys.transform);
        Some((keys.notation, Error::data(why)))
    };
    let other_type = own.get(TRANSFORM_TYPE).is_some_and(|kind| kind != "affine").then_some(TRANSFORM_TYPE);
    let not_affine = NOT_AFFINE.into_iter().find(|key| own.contains_key(*key)).or(other_type).map(|key| {
        Error::data(format!(
            "the attribute {key} places the grid by other means than an affine transform, so it cannot follow the selection"
        ))
    });
    Georeference {
        crs: crs::read(own).map(Arc::new),
        inherited_crs: crs::read(inherited).map(Arc::new),
        mapping: roles::grid_mapping_in(own).map(str::to_owned),
        transforms: NOTATIONS.iter().filter_map(transform).collect(),
        is_node: stated(REGISTRATION).map(|registration| registration == "node"),
        not_affine,
        boxes: NOTATIONS.iter().filter_map(bounding_box).collect(),
        change: None,
    }
}

/// Rewrites the transforms, shapes and boxes that `attributes` already has, keeping the position and form of each.
fn write(georeference: &Georeference, attributes: &mut Attributes) {
    let Some(change) = &georeference.change else { return };
    if change.is_dropped {
        return attributes.retain(|key, _| !is_of_one_grid(key));
    }
    for keys in &NOTATIONS {
        let affine = georeference.affine_in(keys.notation);
        match (attributes.get_mut(keys.transform), affine) {
            (Some(value), Some(affine)) => write_affine(keys.notation, affine, value),
            (Some(_), None) => drop(attributes.shift_remove(keys.transform)),
            (None, _) => {}
        }
        if let Some(cut) = &change.cut
            && let Some(Value::Array(lengths)) = keys.shape.and_then(|shape| attributes.get_mut(shape))
        {
            lengths.splice(lengths.len().saturating_sub(2).., cut.taken.map(|(_, len)| len.into()));
        }
        if let Some(key) = keys.bbox
            && let Some(old) = attributes.get_mut(key)
        {
            match changed_box(old, keys.notation, affine, change) {
                Some(new) => *old = new,
                None => drop(attributes.shift_remove(key)),
            }
        }
    }
}

fn write_affine(notation: Notation, affine: Affine, value: &mut Value) {
    match (notation, value) {
        (Notation::Gdal, value @ Value::Array(_)) => *value = GDAL_ORDER.map(|place| affine[place]).to_vec().into(),
        (Notation::Gdal, value) => *value = gdal_text(affine).into(),
        // A list of nine has the last row of the matrix too.
        (_, Value::Array(items)) if items.len() >= 6 => drop(items.splice(..6, affine.map(json::float))),
        (_, value) => *value = affine.to_vec().into(),
    }
}

/// The bounding box after `change`. `None` if it cannot be worked out.
fn changed_box(old: &Value, notation: Notation, affine: Option<Affine>, change: &GridChange) -> Option<Value> {
    let Some(cut) = &change.cut else {
        let mut corners = old.as_array()?.clone();
        for place in [0, corners.len() / 2] {
            corners[place] = (corners.get(place)?.as_f64()? + change.shift).into();
        }
        return Some(corners.into());
    };
    let is_geozarr = notation == Notation::GeoZarr;
    let [a, b, c, d, e, f] = affine.or(cut.transform.filter(|_| is_geozarr))?;
    let [rows, columns] = cut.taken.map(|(_, len)| len.saturating_sub((cut.is_node && is_geozarr).into()) as f64);
    // A box of six numbers has z after each x and y.
    let z = |place: usize| old.as_array().filter(|old| old.len() == 6).map(|old| old[place].clone());
    let corner = |pick: fn(f64, f64) -> f64, z: Option<Value>| {
        let x = c + pick(a * columns, 0.0) + pick(b * rows, 0.0);
        [x, f + pick(d * columns, 0.0) + pick(e * rows, 0.0)].map(json::float).into_iter().chain(z)
    };
    Some(corner(f64::min, z(2)).chain(corner(f64::max, z(5))).collect())
}

/// Applies `change` to the grid that a group, or a level in a pyramid's layout, describes.
pub(crate) fn change_group<T>(attributes: &mut Attributes, change: impl FnOnce(&mut Georeference) -> T) -> T {
    let mut georeference = read(attributes, &Attributes::new());
    let outcome = change(&mut georeference);
    write(&georeference, attributes);
    outcome
}

/// Rewrites a group's transforms, shapes and boxes for a part of its grid.
pub(crate) fn cut_group(attributes: &mut Attributes, cut: GridCut) -> Result<()> {
    change_group(attributes, |georeference| georeference.cut(cut))
}
