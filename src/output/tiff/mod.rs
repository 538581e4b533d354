//! TIFF: a map as a Cloud Optimized GeoTIFF, and anything else as an OME-TIFF.

mod cog;
mod descriptive;
mod directory;
mod gdal;
mod ome;
mod ome_xml;
mod tiles;
mod xml;

use super::file::FileRegistration;
use crate::ops::export;

/// A `.tif` file, whose kind the result decides.
pub(super) const TIFF: FileRegistration = FileRegistration {
    flag: "",
    name: "TIFF",
    endings: &[".tif", ".tiff", ".btf", ".tf8"],
    sidecars: &[".aux.xml", ".ovr", ".msk"],
    recognises: |start| [b"II*\0", b"II+\0", b"MM\0*", b"MM\0+"].iter().any(|magic| start.starts_with(*magic)),
    arrange: |context, dataset, options| {
        let is_raster = export::is_map(&dataset) || export::is_masked_picture(&dataset);
        (if is_raster && !options.flags.pyramid.is_image { cog::arrange } else { ome::arrange })(
            context, dataset, options,
        )
    },
};

pub(super) const COG: FileRegistration = FileRegistration {
    flag: "cog",
    endings: &[".geotiff", ".geotif", ".gtiff", ".cog"],
    arrange: cog::arrange,
    ..TIFF
};

pub(super) const OME_TIFF: FileRegistration = FileRegistration {
    flag: "ome-tiff",
    endings: &[".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf8"],
    arrange: ome::arrange,
    ..TIFF
};
