//! CF's grid mappings, for the formats that keep a CRS elsewhere or only there.

use super::crs::GDAL_CRS;
use super::encode::edit;
use super::{cf, georeference, roles};
use crate::dataset::{Affine, Dataset, Role, USUAL_GRID_MAPPINGS, Variable, VariablePath};
use crate::store::split;

/// The height of a geostationary satellite, in metres.
pub(crate) fn satellite_height(mapping: &Variable) -> Option<f64> {
    let height = cf::number(mapping.attributes.get("perspective_point_height")?)?;
    (mapping.text_attribute("grid_mapping_name")? == "geostationary").then(|| height.to_f64())
}

/// Whether the variable at `path` only holds a CRS, also where other variables list it as a coordinate.
pub(crate) fn is_mapping(dataset: &Dataset, path: &VariablePath) -> bool {
    dataset.variables.get(path).is_some_and(|own| {
        let states_grid = own.georeference.crs.is_some() || !own.georeference.transforms.is_empty();
        own.role == Role::GridMapping
            || (own.dims.is_empty() && !own.is_data() && (states_grid || USUAL_GRID_MAPPINGS.contains(&split(path).1)))
    })
}

/// Whether a grid mapping says only that the coordinates are longitudes and latitudes, on no particular datum.
pub(crate) fn is_plain_geographic(mapping: &Variable) -> bool {
    let is_neutral =
        |key: &String| ["grid_mapping_name", "long_name", "comment"].contains(&key.as_str()) || key.starts_with('_');
    mapping.text_attribute("grid_mapping_name") == Some("latitude_longitude")
        && mapping.attributes.keys().all(is_neutral)
}

/// Makes a map name the grid mapping that has taken over its CRS.
pub(crate) fn refer_to(map: &mut Variable, mapping: &str) {
    edit(map, |own| {
        own.shift_remove(GDAL_CRS);
        own.insert(roles::GRID_MAPPING.to_owned(), mapping.into());
        roles::add_coordinate(own, mapping);
    });
}

/// Gives a grid mapping that has no CRS a transform. GDAL reads one only beside WKT, which may be empty, and whose name
/// it takes in any case. rioxarray would fail on empty WKT, and looks only for the name in lower case.
pub(crate) fn state_without_crs(mapping: &mut Variable, transform: Affine) {
    edit(mapping, |own| own.extend([georeference::gdal_attribute(transform), ("CRS_WKT".to_owned(), "".into())]));
}
