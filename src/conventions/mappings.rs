//! CF's grid mappings, for the formats that keep a CRS elsewhere or only there.

use std::sync::Arc;

use super::crs::GDAL_CRS;
use super::encode::edit;
use super::{cf, georeference, roles};
use crate::dataset::{Affine, Dataset, Role, USUAL_GRID_MAPPINGS, Units, Variable, VariablePath};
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

/// Adds CF's parameters to each grid mapping that has only WKT, and the unit to its coordinates. CDO reads no WKT, and
/// without them takes a map for a plane in which all pixels weigh the same.
pub(crate) fn add_cf_parameters(dataset: &mut Dataset) {
    let maps = dataset.members().filter(|(_, map)| map.is_on_map());
    for path in Vec::from_iter(maps.map(|(path, _)| path.clone())) {
        let mapping = dataset.grid_mapping_name(&path).and_then(|name| dataset.resolve(&path, name));
        let is_bare = |mapping: &_| {
            dataset.variables.get(mapping).is_some_and(|own| !own.attributes.contains_key("grid_mapping_name"))
        };
        let parameters = || cf::projection::parameters(&super::crs::wkt(dataset, &path)?);
        let Some((mapping, parameters)) = mapping.filter(is_bare).and_then(|own| Some((own, parameters()?))) else {
            continue;
        };
        let (grid, map) = (dataset.grid(&path), dataset.variables[&path].clone());
        edit(Arc::make_mut(&mut dataset.variables[&mapping]), |own| {
            for (key, value) in parameters {
                own.entry(key).or_insert(value);
            }
        });
        let Some(crs) = grid.crs.filter(|crs| crs.is_geographic_if_known() == Some(false)) else { continue };
        for dim in map.dims.iter().filter(|dim| dim.axis.is_on_map()) {
            let place = dim.name.as_ref().and_then(|name| dataset.resolve(&path, name));
            if let Some(coordinate) =
                place.and_then(|place| dataset.variables.get_mut(&place)).filter(|own| own.units.text().is_none())
            {
                Arc::make_mut(coordinate).units =
                    Units::new(Some(&cf::projection::length_unit(crs.length_unit())), None);
            }
        }
    }
}
