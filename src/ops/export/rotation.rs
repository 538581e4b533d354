//! Places the rotated maps of a NetCDF file that have no CRS, and so neither coordinates nor WKT.

use std::sync::Arc;

use crate::conventions::mappings;
use crate::dataset::{Affine, Dataset, VariablePath};

/// The transform of the map at `path`, if it is rotated and has no CRS.
pub(super) fn bare_rotation(dataset: &Dataset, path: &VariablePath) -> Option<Affine> {
    let grid = dataset.grid(path);
    grid.transform.filter(|[_, b, _, d, ..]| grid.crs.is_none() && (*b != 0.0 || *d != 0.0))
}

/// Makes the grid mapping of each such map state its transform so that GDAL reads it.
pub(crate) fn with_rotations(dataset: Dataset) -> Dataset {
    let mut result = dataset.clone();
    for (path, _) in dataset.members().filter(|(_, map)| map.is_on_map()) {
        let (Some(transform), Some(mapping)) = (bare_rotation(&dataset, path), dataset.grid_mapping(path)) else {
            continue;
        };
        if let Some(place) = dataset.variables.values().position(|own| std::ptr::eq(&**own, mapping)) {
            mappings::state_without_crs(Arc::make_mut(&mut result.variables[place]), transform);
        }
    }
    result
}
