//! The affine transforms that place a grid on the Earth.

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::{crs, multiscales, roles};
use crate::dataset::{AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Pick};
use crate::zarr::format::{Attributes, json};

/// The positions that are taken along one axis, and how many.
type Taken = (AxisMap, u64);

const Y: [&str; 4] = ["y", "lat", "latitude", "northing"];
const X: [&str; 4] = ["x", "lon", "longitude", "easting"];

/// The attributes that describe one grid, and so hold only for the arrays on it.
#[rustfmt::skip]
const GRID_KEYS: [&str; 7] = [
    "GeoTransform", "spatial:transform", "spatial:shape", "spatial:bbox", "proj:transform", "proj:shape", "proj:bbox",
];

/// What is taken of a map.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    /// Along y, then along x.
    pub taken: [Taken; 2],
    /// How far each new pixel's centre is from that of the pixel taken, where it stands for a block.
    pub offset: [f64; 2],
    /// The map's `spatial:transform`, for a group that has a box and no transform of its own.
    pub transform: Option<Affine>,
    /// True if that transform gives the centres of pixels, and not their corners.
    pub is_node: bool,
}

pub(crate) fn is_georeferencing(key: &str) -> bool {
    key.starts_with("spatial:")
        || key.starts_with("proj:")
        || crs::KEYS.contains(&key)
        || matches!(key, "GeoTransform" | "AREA_OR_POINT" | "zarr_conventions")
}

pub(crate) fn drop_grid(attributes: &mut Attributes) {
    attributes.retain(|key, _| !GRID_KEYS.contains(&key.as_str()));
}

/// An attribute of the variable's own, or else one that it inherits.
fn attribute<'a>(variable: &'a Variable, key: &str) -> Option<&'a Value> {
    variable.attributes.get(key).or(variable.inherited.get(key))
}

/// The GeoZarr attributes that an array inherits. `groups` has the attributes of each group above it, innermost first,
/// with the array's path in that group.
pub(crate) fn inherited<'a>(own: &Attributes, groups: impl Iterator<Item = (&'a Attributes, &'a str)>) -> Attributes {
    let mut found = Attributes::new();
    let mut add = |attributes: &Attributes, with_grid: bool| {
        // The spellings of a CRS are inherited together or not at all.
        let has_crs = crs::KEYS.iter().any(|key| own.contains_key(*key) || found.contains_key(*key));
        for (key, value) in attributes {
            let is_geozarr = key.starts_with("spatial:") || key.starts_with("proj:") || key == "zarr_conventions";
            let is_withheld =
                (!with_grid && GRID_KEYS.contains(&key.as_str())) || (has_crs && crs::KEYS.contains(&key.as_str()));
            if is_geozarr && !is_withheld && !own.contains_key(key) {
                found.entry(key).or_insert_with(|| value.clone());
            }
        }
    };
    for (attributes, path) in groups {
        let levels = multiscales::levels(attributes);
        let level = multiscales::level_of(&levels, path);
        if let Some(level) = level {
            add(levels[level].entry, true);
        }
        add(attributes, !path.contains('/') && level.is_none_or(|level| level == 0));
    }
    multiscales::drop_all(&mut found);
    if found.keys().all(|key| key == "zarr_conventions") {
        found.clear();
    }
    found
}

/// The places of the y and x dimensions that `spatial:dimensions` names.
fn declared_plane(variable: &Variable) -> Option<[usize; 2]> {
    let names: &[Value; 2] = attribute(variable, "spatial:dimensions")?.as_array()?.last_chunk()?;
    let [y, x] = names
        .each_ref()
        .map(|name| variable.dims.iter().position(|dim| dim.name.is_some() && dim.name.as_deref() == name.as_str()));
    Some([y?, x?])
}

fn find(dims: &[Dimension], usual: [&str; 4]) -> Option<usize> {
    dims.iter().position(|dim| dim.name.as_ref().is_some_and(|name| usual.contains(&name.to_lowercase().as_str())))
}

/// The place of the dimension that has one of y's usual names.
pub(crate) fn y_axis(dims: &[Dimension]) -> Option<usize> {
    find(dims, Y)
}

/// The places of the dimensions that have y's and x's usual names.
pub(crate) fn named_plane(dims: &[Dimension]) -> Option<[usize; 2]> {
    Some([find(dims, Y)?, find(dims, X)?])
}

/// Whether a reader can tell y and x by their names, wherever they are.
pub(crate) fn has_named_plane(variable: &Variable) -> bool {
    declared_plane(variable).or(named_plane(&variable.dims)).is_some()
}

/// Marks the y and x dimensions: those that GeoZarr names, those with the usual names, or else the last two.
pub(crate) fn mark_plane(variable: &mut Variable) {
    let (declared, dims) = (declared_plane(variable), &mut variable.dims);
    let last_two = || dims.len().checked_sub(2).map(|y| [y, y + 1]);
    let Some(plane) = declared.or_else(|| named_plane(dims)).or_else(last_two) else { return };
    if plane.iter().all(|&axis| dims[axis].kind == AxisKind::Other) {
        (dims[plane[0]].kind, dims[plane[1]].kind) = (AxisKind::Y, AxisKind::X);
    }
}

/// Whether a variable says that it lies on the Earth, or has no names to tell by.
pub(crate) fn is_map(variable: &Variable) -> bool {
    let keys = ["grid_mapping", "GeoTransform", "spatial:transform", "proj:transform"];
    let (dims, is_placed) = (&variable.dims, keys.iter().any(|key| variable.attributes.contains_key(*key)));
    dims.len() >= 2
        && (is_placed
            || declared_plane(variable).or(named_plane(dims)).is_some()
            || variable.dimension_names().next().is_none())
}

/// Whether a variable has values on a map: data and flags do, and bounds do not.
pub(crate) fn is_on_map(variable: &Variable) -> bool {
    variable.axis_of_kind(AxisKind::Y).is_some()
        && (variable.is_data || variable.cf.as_ref().is_some_and(|cf| cf.is_flags))
}

/// What `picks` takes from a variable's y and x dimensions, unless that is all of both.
pub(crate) fn plane_taken(variable: &Variable, picks: &[Pick]) -> Option<Plane> {
    let axes = [variable.axis_of_kind(AxisKind::Y)?, variable.axis_of_kind(AxisKind::X)?];
    let is_cut = |&axis: &usize| picks[axis] != Pick::all(variable.dims[axis].len);
    axes.iter().any(is_cut).then(|| Plane {
        taken: axes.map(|axis| picks[axis].taken()),
        offset: [0.0; 2],
        transform: attribute(variable, "spatial:transform").and_then(|value| six("", value).ok()),
        is_node: is_node(variable),
    })
}

/// The height and width of a pixel, by GeoZarr's transform.
pub(super) fn pixel_size(variable: &Variable) -> Option<[f64; 2]> {
    let [a, b, _, d, e, _] =
        six("", attribute(variable, "spatial:transform").or(attribute(variable, "proj:transform"))?).ok()?;
    Some([b.hypot(e), a.hypot(d)])
}

fn is_node(variable: &Variable) -> bool {
    attribute(variable, "spatial:registration").is_some_and(|registration| registration == "node")
}

/// Refuses to cut the z dimension of a GeoZarr grid, whose transform has no terms for it.
pub(crate) fn check_cut(variable: &Variable, picks: &[Pick]) -> Result<()> {
    let names = attribute(variable, "spatial:dimensions").and_then(Value::as_array);
    let Some([z, _, _]) = names.map(Vec::as_slice) else { return Ok(()) };
    let is_cut = |(dim, pick): (&Dimension, &Pick)| dim.name.as_deref() == z.as_str() && *pick != Pick::all(dim.len);
    if variable.dims.iter().zip(picks).any(is_cut) {
        return Err(
            Error::data(format!("the spatial: attributes cannot follow a selection along {z}")).at(&variable.subject)
        );
    }
    Ok(())
}

/// The transform from the corners of pixels to the map, for the variable at `path`.
pub(crate) fn transform(dataset: &Dataset, path: &VariablePath) -> Option<Affine> {
    let variable = dataset.variables.get(path)?;
    if let Some([a, b, c, d, e, f]) = attribute(variable, "spatial:transform").and_then(|value| six("", value).ok()) {
        let half = if is_node(variable) { 0.5 } else { 0.0 };
        return Some([a, b, c - half * (a + b), d, e, f - half * (d + e)]);
    }
    if let Some(value) = attribute(variable, "proj:transform") {
        return six("", value).ok();
    }
    let key = "GeoTransform";
    from_gdal(variable.attributes.get(key).or_else(|| roles::grid_mapping(dataset, path)?.attributes.get(key))?).ok()
}

/// `[a, b, c, d, e, f]`, where a pixel's corner is at `(a*col + b*row + c, d*col + e*row + f)`.
pub(crate) type Affine = [f64; 6];

/// GDAL's order of the same six numbers.
const GDAL_ORDER: [usize; 6] = [2, 0, 1, 5, 3, 4];

/// The transform under which each pixel that is taken keeps its centre.
fn moved([a, b, c, d, e, f]: Affine, Plane { taken, offset, is_node, .. }: Plane) -> Affine {
    let [(row, height), (column, width)] = [0, 1].map(|axis| {
        let map = taken[axis].0;
        let (start, step, repeat) = (map.start as f64 + offset[axis], map.step as f64, map.repeat as f64);
        (if is_node { (start + 0.5) / repeat - 0.5 } else { (start + 0.5 - step / 2.0) / repeat }, step / repeat)
    });
    [a * width, b * height, c + a * column + b * row, d * width, e * height, f + d * column + e * row]
}

fn six(key: &str, value: &Value) -> Result<Affine> {
    let numbers: Option<Vec<f64>> = match value {
        Value::Array(items) => items.iter().map(Value::as_f64).collect(),
        other => other.as_str().and_then(|text| text.split_whitespace().map(|part| part.parse().ok()).collect()),
    };
    let numbers = numbers.and_then(|numbers| numbers.first_chunk().copied());
    numbers.ok_or_else(|| {
        Error::data(format!("the attribute {key} is not six numbers, so it cannot follow the selection"))
    })
}

/// A transform as the attribute `GeoTransform`.
pub(crate) fn gdal_text(affine: Affine) -> String {
    GDAL_ORDER.map(|place| format!("{:?}", affine[place])).join(" ")
}

fn from_gdal(value: &Value) -> Result<Affine> {
    let mut affine = Affine::default();
    GDAL_ORDER.into_iter().zip(six("GeoTransform", value)?).for_each(|(place, number)| affine[place] = number);
    Ok(affine)
}

/// Rewrites the transforms, shapes and boxes among `attributes` for a part of the grid.
pub(crate) fn select(attributes: &mut Attributes, plane: Plane) -> Result<()> {
    let is_affine = attributes.get("spatial:transform_type").is_none_or(|kind| kind == "affine");
    let unknown = ["gcps", "rpcs"].into_iter().find(|key| attributes.contains_key(*key));
    if let Some(key) = unknown.or((!is_affine).then_some("spatial:transform_type")) {
        return Err(Error::data(format!(
            "the attribute {key} places the grid by other means than an affine transform, so it cannot follow the selection"
        )));
    }
    if let Some(value) = attributes.get_mut("GeoTransform") {
        let affine = moved(from_gdal(value)?, Plane { is_node: false, ..plane });
        *value = if value.is_array() {
            GDAL_ORDER.map(|place| affine[place]).to_vec().into()
        } else {
            gdal_text(affine).into()
        };
    }
    let is_node = attributes.get("spatial:registration").map_or(plane.is_node, |registration| registration == "node");
    select_keys(attributes, "spatial", Plane { is_node, ..plane })?;
    select_keys(attributes, "proj", Plane { is_node: false, transform: None, ..plane })
}

/// Moves the transforms and boxes among `attributes` along x.
pub(crate) fn shift_x(attributes: &mut Attributes, distance: f64) -> Result<()> {
    for (key, value) in attributes.iter_mut() {
        let places = match (key.as_str(), &*value) {
            ("GeoTransform", Value::Array(_)) => vec![0],
            ("GeoTransform", _) => {
                let [a, b, c, d, e, f] = from_gdal(value)?;
                *value = gdal_text([a, b, c + distance, d, e, f]).into();
                continue;
            }
            ("spatial:transform" | "proj:transform", _) => vec![2],
            ("spatial:bbox" | "proj:bbox", Value::Array(corners)) => vec![0, corners.len() / 2],
            _ => continue,
        };
        for place in places {
            let moved = value.get(place).and_then(Value::as_f64).map(|x| x + distance);
            value[place] =
                moved.ok_or_else(|| Error::data(format!("the attribute {key} is not a list of numbers")))?.into();
        }
    }
    Ok(())
}

fn select_keys(attributes: &mut Attributes, prefix: &str, plane: Plane) -> Result<()> {
    let Plane { taken, transform, is_node, .. } = plane;
    let [transform_key, shape, bbox] = ["transform", "shape", "bbox"].map(|name| format!("{prefix}:{name}"));
    let own = attributes.get(&transform_key).map(|value| six(&transform_key, value)).transpose()?;
    let affine = own.or(transform).map(|affine| moved(affine, plane));
    match (attributes.get_mut(&transform_key), affine) {
        (Some(Value::Array(items)), Some(affine)) => drop(items.splice(..6, affine.map(json::float))),
        (Some(text), Some(affine)) => *text = affine.to_vec().into(),
        _ => {}
    }
    if let Some(Value::Array(lengths)) = attributes.get_mut(&shape) {
        lengths.splice(lengths.len().saturating_sub(2).., taken.map(|(_, len)| len.into()));
    }
    if let Some(value) = attributes.get_mut(&bbox) {
        let why = || Error::data(format!("the attribute {bbox} cannot follow the selection without {transform_key}"));
        let [a, b, c, d, e, f] = affine.ok_or_else(why)?;
        let [rows, columns] = taken.map(|(_, len)| len.saturating_sub(is_node.into()) as f64);
        // A box of six numbers has z after each x and y.
        let z = |place: usize| value.as_array().filter(|old| old.len() == 6).map(|old| old[place].clone());
        let corner = |pick: fn(f64, f64) -> f64, z: Option<Value>| {
            let x = c + pick(a * columns, 0.0) + pick(b * rows, 0.0);
            [x, f + pick(d * columns, 0.0) + pick(e * rows, 0.0)].map(json::float).into_iter().chain(z)
        };
        *value = corner(f64::min, z(2)).chain(corner(f64::max, z(5))).collect();
    }
    Ok(())
}
