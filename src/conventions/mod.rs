//! What attributes mean in CF, xarray, GDAL, GeoZarr and OME. Only this module reads or writes the attributes behind a
//! variable's types: [`decode_tree`] reads them on the way in, and [`encode`] writes them on the way out.

mod attribute_edit;
pub(crate) mod bands;
pub(crate) mod cf;
pub(crate) mod classes;
mod computed;
pub(crate) mod crs;
mod decode;
pub(crate) mod durations;
mod encode;
mod extract;
pub(crate) mod geo;
pub(crate) mod georeference;
pub(crate) mod labels;
pub(crate) mod legend;
pub(crate) mod mappings;
pub(crate) mod masks;
pub(crate) mod multiscales;
#[cfg(feature = "netcdf")]
pub(crate) mod netcdf;
pub(crate) mod ome;
pub(crate) mod ome_axes;
pub(crate) mod ome_faults;
pub(crate) mod ome_join;
pub(crate) mod ome_plate;
pub(crate) mod ome_systems;
pub(crate) mod ome_units;
pub(crate) mod omero;
pub(crate) mod position;
pub(crate) mod raster;
pub(crate) mod references;
mod registry;
pub(crate) mod regridded;
pub(crate) mod roles;
pub(crate) mod space;
pub(crate) mod structure;

pub(crate) use self::attribute_edit::AttributeEdit;
pub(crate) use self::computed::{CELL_METHODS, describe_result, zero_points};
pub(crate) use self::decode::{StoredArray, decode_array, decode_tree, imply_default_fills};
pub(crate) use self::encode::{edit, encode, encode_variable};
pub(crate) use self::extract::extract;
pub(crate) use self::labels::adopt_names;
pub(crate) use self::registry::{TakenRegion, follow_selection, retain_members};

/// Whether `--info` shows what an attribute means, so that it need not show the attribute too.
pub(crate) fn is_described(key: &str) -> bool {
    cf::is_encoding(key)
        || cf::is_time_units(key)
        || crs::KEYS.contains(&key)
        || [georeference::GEO_TRANSFORM, "_ARRAY_DIMENSIONS", "ome", "multiscales", "omero"].contains(&key)
}
