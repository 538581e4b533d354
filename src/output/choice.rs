//! Which format `OUT` and `--format` ask for.

use std::path::Path;

use zarr_convert_kernels::error::{Error, Result};

use super::{FILE_FORMATS, FileRegistration};
use crate::store::{is_url, without_secrets};

/// The name of Zarr in `--format`.
const ZARR: &str = "zarr";
pub(crate) const ICECHUNK: &str = "icechunk";
/// The endings of formats that are not written, which a Zarr folder would be mistaken for.
#[rustfmt::skip]
const OTHER_ENDINGS: &[&str] = &[
    ".h5", ".hdf5", ".he5", ".hdf", ".nc3", ".grib", ".grib2", ".grb", ".grb2", ".parquet", ".feather", ".png", ".jpg",
    ".jpeg", ".jp2", ".gif", ".webp", ".npz", ".mat", ".gpkg", ".shp", ".geojson", ".vrt", ".xlsx", ".xls", ".tsv",
    ".txt", ".gz", ".czi", ".nd2", ".lif", ".ims", ".mrc", ".svs", ".json", ".jsonl", ".xml", ".html", ".pdf", ".svg",
    ".bmp", ".asc", ".img", ".kml", ".kmz", ".h4", ".hdf4", ".nii", ".n5", ".fits", ".dcm", ".pkl", ".arrow",
    ".sqlite", ".tar", ".tgz", ".bz2", ".xz", ".zst",
];

/// The values of `--format`.
pub(crate) fn format_names() -> Vec<&'static str> {
    [ZARR, ICECHUNK]
        .into_iter()
        .chain(FILE_FORMATS.iter().map(|format| format.flag))
        .filter(|flag| !flag.is_empty())
        .collect()
}

/// The format of one file that is asked for. `None` is Zarr, or JSON if there is no `out`.
pub(crate) fn file_format(out: Option<&Path>, flag: Option<&str>) -> Result<Option<&'static FileRegistration>> {
    if let Some(flag) = flag {
        return Ok(FILE_FORMATS.iter().copied().find(|format| format.flag.eq_ignore_ascii_case(flag)));
    }
    let Some(out) = out else { return Ok(None) };
    let text = without_secrets(&out.to_string_lossy());
    let path = if is_url(out) { text.split('?').next().unwrap_or_default() } else { &text };
    let name = path.trim_end_matches('/').to_lowercase();
    if let Some(ending) = OTHER_ENDINGS.iter().find(|ending| name.ends_with(**ending)) {
        let ways = "write .nc, .tif, .ome.tif, .csv or .npy, or add --format zarr for a store of this name";
        let printed = if *ending == ".json" { "an OUT of - prints JSON, or " } else { "" };
        return Err(Error::usage(format!("{text}: {ending} files are not written; {printed}{ways}")));
    }
    Ok(FILE_FORMATS.iter().copied().find(|format| format.endings.iter().any(|ending| name.ends_with(ending))))
}
