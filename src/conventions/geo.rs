//! Which dimensions are those of a map, and which attributes an array inherits from GeoZarr's groups.

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::encode::edit_with_inherited;
use super::georeference::{GEO_TRANSFORM, is_of_one_grid};
use super::{crs, multiscales, roles};
use crate::dataset::{AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::expr::Pick;
use crate::zarr::format::{ArrayMeta, Attributes};

/// GeoZarr's attribute for the names of the y and x dimensions.
pub(crate) const DIMENSIONS: &str = "spatial:dimensions";
const SPATIAL_UUID: &str = "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4";
const Y: [&str; 4] = ["y", "lat", "latitude", "northing"];
const X: [&str; 4] = ["x", "lon", "longitude", "easting"];

pub(crate) fn is_georeferencing(key: &str) -> bool {
    key.starts_with("spatial:")
        || key.starts_with("proj:")
        || crs::KEYS.contains(&key)
        || matches!(key, GEO_TRANSFORM | "AREA_OR_POINT" | "zarr_conventions")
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
            let is_withheld = (!with_grid && is_of_one_grid(key)) || (has_crs && crs::KEYS.contains(&key.as_str()));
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

/// The axis numbers of the y and x dimensions that `spatial:dimensions` names.
fn declared_plane(variable: &Variable) -> Option<[usize; 2]> {
    let names: &[Value; 2] = attribute(variable, DIMENSIONS)?.as_array()?.last_chunk()?;
    let [y, x] = names
        .each_ref()
        .map(|name| variable.dims.iter().position(|dim| dim.name.is_some() && dim.name.as_deref() == name.as_str()));
    Some([y?, x?])
}

fn find_named(dims: &[Dimension], usual: [&str; 4]) -> Option<usize> {
    dims.iter().position(|dim| dim.name.as_ref().is_some_and(|name| usual.contains(&name.to_lowercase().as_str())))
}

/// The axis number of the dimension that has one of y's usual names.
pub(crate) fn y_axis(dims: &[Dimension]) -> Option<usize> {
    find_named(dims, Y)
}

/// The axis numbers of the dimensions that have y's and x's usual names.
pub(crate) fn named_plane(dims: &[Dimension]) -> Option<[usize; 2]> {
    Some([find_named(dims, Y)?, find_named(dims, X)?])
}

/// Whether a reader can tell y and x by their names, wherever they are.
pub(crate) fn has_named_plane(variable: &Variable) -> bool {
    declared_plane(variable).or(named_plane(&variable.dims)).is_some()
}

/// Drops GeoZarr's attributes from a dataset whose maps all have a grid mapping, which says the same.
pub(crate) fn drop_restated(dataset: &mut crate::dataset::Dataset) {
    if dataset.data_variables().any(|(path, own)| own.plane().is_some() && dataset.grid_mapping(path).is_none()) {
        return;
    }
    let drop = |own: &mut Attributes| {
        own.retain(|key, _| !(key.starts_with("spatial:") || key.starts_with("proj:") || key == "zarr_conventions"))
    };
    dataset.variables.values_mut().for_each(|own| super::edit(std::sync::Arc::make_mut(own), drop));
    dataset.groups.values_mut().for_each(|own| drop(&mut std::sync::Arc::make_mut(own).attributes));
}

/// Marks the y and x dimensions: those that GeoZarr names, those with the usual names, or else the last two.
pub(crate) fn mark_plane(variable: &mut Variable) {
    let (declared, dims) = (declared_plane(variable), &mut variable.dims);
    let last_two = || dims.len().checked_sub(2).map(|y| [y, y + 1]);
    let Some(plane) = declared.or_else(|| named_plane(dims)).or_else(last_two) else { return };
    if plane.iter().all(|&axis| dims[axis].axis.kind == AxisKind::Other) {
        (dims[plane[0]].axis.kind, dims[plane[1]].axis.kind) = (AxisKind::Y, AxisKind::X);
    }
}

/// Whether a variable is a map: it is georeferenced, its dimensions are named as y and x, or it has no dimension names.
pub(crate) fn is_map(variable: &Variable) -> bool {
    let (dims, own) = (&variable.dims, &variable.georeference);
    let is_placed = own.mapping.is_some() || own.transforms.iter().any(|transform| !transform.is_inherited);
    dims.len() >= 2
        && (is_placed
            || declared_plane(variable).or(named_plane(dims)).is_some()
            || variable.dimension_names().next().is_none())
}

/// Whether a variable says by itself that it lies on the Earth, so that GDAL is a likely reader of it.
pub(crate) fn is_on_earth(variable: &Variable) -> bool {
    let own = &variable.georeference;
    let names = Vec::from_iter(variable.dimension_names().chain(roles::describing(&variable.attributes)));
    let has = |part: &str| names.iter().any(|name| name.to_lowercase().contains(part));
    let is_stated = own.mapping.is_some() || own.crs.is_some() || own.inherited_crs.is_some();
    variable.plane().is_some()
        && (is_stated || !own.transforms.is_empty() || has("spatial_ref") || (has("lat") && has("lon")))
}

/// The attributes of the coordinate along a map's rows or columns. `is_geographic` is `None` if the CRS is not known.
pub(crate) fn coordinate_attributes(kind: AxisKind, is_geographic: Option<bool>) -> Attributes {
    let (axis, angle, units, length) = match kind {
        AxisKind::X => ("X", "longitude", "degrees_east", "projection_x_coordinate"),
        _ => ("Y", "latitude", "degrees_north", "projection_y_coordinate"),
    };
    let described: &[(&str, &str)] = match is_geographic {
        Some(true) => &[("axis", axis), ("standard_name", angle), ("units", units)],
        Some(false) => &[("axis", axis), ("standard_name", length)],
        None => &[("axis", axis)],
    };
    described.iter().map(|&(key, text)| (key.to_owned(), text.into())).collect()
}

/// Names the y and x dimensions under GeoZarr's spatial convention.
pub(crate) fn state_dimensions(attributes: &mut Attributes, names: [String; 2]) {
    attributes.entry(DIMENSIONS).or_insert(names.to_vec().into());
    multiscales::declare(attributes, "spatial", SPATIAL_UUID);
}

/// Whether an array's own metadata shows that the arrays beside it may place it, or mask it.
pub(crate) fn needs_its_group(meta: &ArrayMeta) -> bool {
    let names = Vec::from_iter(meta.dimensions.iter().flatten().flatten().map(|name| name.to_lowercase()));
    let has = |usual: [&str; 4]| names.iter().any(|name| usual.contains(&name.as_str()));
    meta.shape.len() >= 2
        && ((has(Y) && has(X)) || meta.attributes.keys().any(|key| roles::is_reference(key) || is_georeferencing(key)))
}

/// Refuses to cut the z dimension of a GeoZarr grid, whose transform has no terms for it.
pub(crate) fn check_cut(variable: &Variable, picks: &[Pick]) -> Result<()> {
    let names = attribute(variable, DIMENSIONS).and_then(Value::as_array);
    let Some([z, _, _]) = names.map(Vec::as_slice) else { return Ok(()) };
    let is_cut = |(dim, pick): (&Dimension, &Pick)| dim.name.as_deref() == z.as_str() && *pick != Pick::all(dim.len);
    if variable.dims.iter().zip(picks).any(is_cut) {
        return Err(
            Error::data(format!("the spatial: attributes cannot follow a selection along {z}")).at(&variable.subject)
        );
    }
    Ok(())
}

/// Copies a variable's inherited attributes into its own, so that it can be written without its groups.
pub(crate) fn adopt_inherited(variable: &mut Variable) {
    edit_with_inherited(variable, |own, inherited| own.extend((*std::mem::take(inherited)).clone()));
}

/// Whether a coordinate of the variable at `path` holds longitudes, whatever it is called.
pub(crate) fn has_longitudes(dataset: &Dataset, path: &VariablePath) -> bool {
    let variable = &dataset.variables[path];
    let names = roles::coordinate_names(variable.dimension_names(), &variable.attributes);
    names
        .filter_map(|name| dataset.variables.get(&dataset.resolve(path, name)?))
        .any(|found| !found.dims.is_empty() && is_longitude(found))
}

/// Whether a coordinate holds longitudes, by its units and its names.
pub(crate) fn is_longitude(coordinate: &Variable) -> bool {
    let lower = |text: Option<&str>| text.unwrap_or("").to_lowercase();
    let is_named = matches!(lower(coordinate.text_attribute("standard_name")).as_str(), "longitude" | "grid_longitude")
        || ["lon", "longitude"].contains(&lower(coordinate.dimension_names().next()).as_str());
    let units = lower(coordinate.units.text());
    match units.strip_prefix("degree") {
        Some(rest) => is_named || matches!(rest.trim_start_matches(['s', '_', ' ']), "east" | "e"),
        None => is_named && matches!(units.as_str(), "" | "deg"),
    }
}
