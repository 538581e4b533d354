//! What attributes mean: CF, xarray, GDAL and OME. Pure functions on metadata.

pub(crate) mod cf;
pub(crate) mod geo;
pub(crate) mod ome;
pub(crate) mod roles;
