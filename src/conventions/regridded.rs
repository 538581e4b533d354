//! The attributes of maps that move to another grid: those that become untrue, and those that describe the new one.

use super::cf::{self, projection};
use super::computed::CELL_METHODS;
use super::encode::{edit, edit_with_inherited};
use super::{bands, crs, geo, georeference, roles};
use crate::dataset::{Affine, AxisKind, Variable};
use crate::zarr::format::Attributes;

/// The starts of the names, in lower case, under which ACDD, cfgrib, WRF, CMIP and satellites' products describe a grid.
#[rustfmt::skip]
const GRID_PREFIXES: [&str; 24] = [
    "geospatial_lat", "geospatial_lon", "geospatial_bounds", "grib_grid", "grib_latitudeof", "grib_longitudeof",
    "grib_idirection", "grib_jdirection", "grib_iscans", "grib_jscans", "grib_jpoints", "grib_numberofpoints", "grib_dx",
    "grib_dy", "west-east_", "south-north_", "northernmost_", "southernmost_", "easternmost_", "westernmost_",
    "nominal_resolution", "spatial_resolution", "cdi_grid_", "map_proj",
];
const GRID_KEYS: [&str; 9] = ["grib_nx", "grib_ny", "grib_n", "grib_pl", "dx", "dy", "transform", "res", "grid_label"];

/// Drops the attributes that describe the old grid, or sum up the values on it.
pub(crate) fn forget_grid(attributes: &mut Attributes) {
    attributes.retain(|key, _| {
        let lower = key.to_lowercase();
        let is_of_grid = GRID_KEYS.contains(&&*lower) || GRID_PREFIXES.iter().any(|start| lower.starts_with(start));
        let is_placing = geo::is_georeferencing(key) || georeference::NOT_AFFINE.contains(&key.as_str());
        key == "AREA_OR_POINT" || !(is_of_grid || is_placing || cf::is_statistic(key))
    });
}

/// Drops all of a map's attributes but those that say where it lies.
pub(crate) fn keep_only_place(attributes: &mut Attributes) {
    attributes.retain(|key, _| roles::is_locating(key));
}

/// Makes a map refer to the new grid's mapping and auxiliary coordinates, and to nothing of the old grid.
pub(crate) fn refer_to_grid(map: &mut Variable, mapping: Option<&str>, coordinates: &[String], skew: Option<Affine>) {
    let names = map.plane().and_then(|axes| Some([map.dims[axes[0]].name.clone()?, map.dims[axes[1]].name.clone()?]));
    edit_with_inherited(map, |own, inherited| {
        forget_grid(own);
        // What the colour of nodata hid is missing by other means now.
        bands::drop_nodata_colour(own);
        *inherited = Default::default();
        own.shift_remove(roles::GRID_MAPPING);
        own.extend(mapping.map(|name| (roles::GRID_MAPPING.to_owned(), name.into())));
        coordinates.iter().map(String::as_str).chain(mapping).for_each(|name| roles::add_coordinate(own, name));
        if let (Some(affine), Some(names)) = (skew, names) {
            geo::state_dimensions(own, names);
            own.insert(georeference::key_of(crate::dataset::Notation::GeoZarr).to_owned(), affine.to_vec().into());
        }
    });
}

/// The last statistic over a cell's area that a map's `cell_methods` names, such as `sum`.
pub(crate) fn area_statistic(map: &Variable) -> Option<&str> {
    let plane = map.plane().map(|axes| axes.map(|axis| map.dims[axis].name.as_deref()));
    let (mut names, mut found) = (Vec::new(), None);
    for word in map.text_attribute(CELL_METHODS)?.split_whitespace() {
        if let Some(name) = word.strip_suffix(':') {
            names.push(Some(name));
            continue;
        }
        if names.contains(&Some("area")) || plane.is_some_and(|plane| plane.iter().all(|own| names.contains(own))) {
            found = Some(word);
        }
        names.clear();
    }
    found
}

/// Adds a statistic over the new cells to a map's `cell_methods`.
pub(crate) fn add_area_statistic(map: &mut Variable, statistic: &str) {
    let methods = format!("{} area: {statistic}", map.text_attribute(CELL_METHODS).unwrap_or_default());
    edit(map, |own| own.insert(CELL_METHODS.to_owned(), methods.trim().into()));
}

/// The attributes of a grid mapping that GDAL, rioxarray and CDO all read.
pub(crate) fn mapping_attributes(wkt: Option<&str>, transform: Option<Affine>) -> Attributes {
    let of_crs = |wkt| projection::parameters(wkt).into_iter().flatten().chain(crs::grid_mapping_attributes(wkt));
    wkt.into_iter().flat_map(of_crs).chain(transform.map(georeference::gdal_attribute)).collect()
}

/// What the coordinates of a new grid count.
pub(crate) enum Measure<'a> {
    Degrees,
    RotatedDegrees,
    /// So many metres.
    Length(f64),
    Other(Option<&'a str>),
}

pub(crate) fn coordinate_attributes(kind: AxisKind, measure: &Measure) -> Attributes {
    let (is_geographic, units) = match measure {
        Measure::Degrees => (Some(true), None),
        Measure::RotatedDegrees => (None, Some("degrees".to_owned())),
        Measure::Length(metres) => (Some(false), Some(projection::length_unit(*metres))),
        Measure::Other(units) => (None, units.map(str::to_owned)),
    };
    let mut attributes = geo::coordinate_attributes(kind, is_geographic);
    if let Measure::RotatedDegrees = measure {
        let name = if kind == AxisKind::X { "grid_longitude" } else { "grid_latitude" };
        attributes.insert("standard_name".to_owned(), name.into());
    }
    attributes.extend(units.map(|units| (cf::UNITS.to_owned(), units.into())));
    attributes
}

/// Whether a variable is the component of a vector along one of its grid's own axes, by CF, cfgrib, WRF or ROMS.
pub(crate) fn is_along_grid_axis(name: &str, variable: &Variable) -> bool {
    let text = |key: &str| variable.text_attribute(key).unwrap_or_default().to_lowercase();
    let (standard_name, description) = (text("standard_name"), text("description") + &text("long_name"));
    let is_of_cf =
        standard_name.split('_').any(|word| matches!(word, "x" | "y")) && !standard_name.contains("coordinate");
    let is_relative = variable.attributes.get("GRIB_uvRelativeToGrid").is_some_and(|flag| flag == 1);
    let is_wind = [text("GRIB_shortName"), name.to_lowercase()]
        .iter()
        .any(|name| ["u", "v", "ugust", "vgust", "ugrd", "vgrd"].contains(&name.trim_matches(char::is_numeric)))
        || ["eastward", "northward"].iter().any(|word| standard_name.contains(word))
        || description.contains("component of");
    #[rustfmt::skip]
    const DESCRIPTIONS: [&str; 8] = [
        "x-wind", "y-wind", "u at 10 m", "v at 10 m", "u-momentum", "v-momentum", "along i-axis", "along j-axis",
    ];
    is_of_cf
        || ["grid_eastward", "grid_northward"].iter().any(|start| standard_name.starts_with(start))
        || (is_relative && is_wind)
        || DESCRIPTIONS.iter().any(|words| description.contains(words))
}
