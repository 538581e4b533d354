//! What attributes mean: CF, xarray, GDAL and OME. Pure functions on metadata.

pub(crate) mod cf;
pub(crate) mod crs;
mod decode;
mod extract;
pub(crate) mod geo;
pub(crate) mod multiscales;
pub(crate) mod ome;
pub(crate) mod ome_axes;
pub(crate) mod omero;
pub(crate) mod references;
pub(crate) mod roles;
pub(crate) mod structure;
pub(crate) mod time;
pub(crate) mod units;
mod wkt;

pub(crate) use decode::{StoredArray, decode_array, decode_tree};
pub(crate) use extract::extract;
