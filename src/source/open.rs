//! Finds out what an input is, and opens it as a dataset.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, guarded};

use super::file::{FileTree, InputFile};
use super::{Headers, Sources, hdf5, netcdf3, npy, tiff, zarr};
use crate::conventions::imply_default_fills;
use crate::dataset::Dataset;
use crate::store::{Location, Opener, Probe, ancestors, relative};
use crate::zarr::{Document, strip_metadata_name};

/// In a bucket, a name with one of these ends is tried as a file before it is tried as Zarr, which saves requests.
const USUAL_ENDS: [&str; 10] = [".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".tif", ".tiff", ".btf", ".npy"];

/// Formats that are not read: their first bytes, their names, and a command that converts them.
const OTHER_FORMATS: [(&[u8], &str, &str); 7] = [
    (b"GRIB", "GRIB", "cdo -f nc4 copy"),
    (b"\x0e\x03\x13\x01", "HDF4", "h4toh5"),
    (b"ZISRAWFILE", "CZI", "bioformats2raw"),
    (b"\xda\xce\xbe\x0a", "ND2", "bioformats2raw"),
    (b"\0\0\0\x0cjP  ", "JPEG 2000", "gdal_translate"),
    (b"\xff\x4f\xff\x51", "JPEG 2000", "gdal_translate"),
    (b"\x1f\x8b", "gzip", "gunzip"),
];

/// How much to read of the group around an array that is given alone. Each step costs requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Surroundings {
    None,
    /// The group's attributes, which may make the array a level of an OME image.
    Group,
    /// The group's attributes, and the array's coordinates.
    Coordinates,
}

#[derive(Clone, Copy)]
pub(crate) struct OpenOptions {
    pub surroundings: Surroundings,
    /// True under `--codec keep`.
    pub keeps_codecs: bool,
    /// True if `--crs` will replace the input's own, which then need not be understood.
    pub has_declared_crs: bool,
    /// Whether a plain TIFF's axes get names, as they must for it to be joined along one.
    pub names_axes: bool,
    /// True under `--allow-gaps`.
    pub allows_gaps: bool,
}

impl OpenOptions {
    /// The options that open an input alone, as it is.
    pub const PLAIN: Self = Self {
        surroundings: Surroundings::None,
        keeps_codecs: false,
        has_declared_crs: false,
        names_axes: false,
        allows_gaps: false,
    };
}

/// Opens the input at `path` as a dataset. `replaced` is the folder that the run will replace, into which no link of
/// the input may lead.
pub(crate) fn open(
    sources: &mut Sources,
    opener: &Opener,
    path: &Path,
    replaced: Option<PathBuf>,
    options: OpenOptions,
    headers: Option<&Arc<Headers>>,
) -> Result<Dataset> {
    let location = opener.input(strip_metadata_name(path), replaced.clone())?;
    // A server may refuse every name that is missing, so the first refusal counts only if nothing is found.
    let (mut found, mut refusal) = (None, None);
    if location.path().is_some() {
        // Rebuilding a path from its components drops a trailing slash.
        if let Some(file) = path
            .ancestors()
            .map(|path| path.components().as_path())
            .find(|path| path.is_file())
            .filter(|_| strip_metadata_name(path) == path)
        {
            let inside = path.strip_prefix(file).unwrap_or(path).to_string_lossy();
            found = InputFile::probe(opener.input(file, replaced)?, headers)?
                .certain()?
                .map(|file| (file, inside.into_owned()));
        }
    } else {
        let has_usual_end = |key: &str| USUAL_ENDS.iter().any(|end| key.to_lowercase().ends_with(end));
        found = find_file(&location, headers, has_usual_end, &mut refusal)?;
    }
    if found.is_none() {
        match Document::probe(&location)? {
            Probe::Found(top) => {
                let attributes_warning = top.attributes_warning(&location);
                let mut dataset = match top.is_array {
                    true => zarr::open_array(sources, location, &top, options.surroundings)?,
                    false => zarr::open_group(sources, location, top)?,
                };
                dataset.warnings.extend(attributes_warning);
                return Ok(dataset);
            }
            Probe::Refused(error) => drop(refusal.get_or_insert(error)),
            Probe::Absent => {}
        }
        if location.path().is_none() {
            found = find_file(&location, headers, |key| key == location.key, &mut refusal)?;
        }
    }
    match found {
        Some((file, inside)) => {
            let (format, tree) = file.location.blame(read_file(&file, options))?;
            let mut dataset = tree.dataset(sources, &file, &inside, options.keeps_codecs)?;
            if format.starts_with("NetCDF") {
                imply_default_fills(&mut dataset);
            }
            Ok(Dataset { file_format: Some(format), ..dataset })
        }
        None if location.path().is_some_and(|path| !path.exists()) => Err(Error::data("not found").at(location)),
        None => {
            let why = "not a Zarr array or group: it has no zarr.json, .zarray or .zgroup";
            let advice = format!(
                "to join the files in a folder, give a pattern, as in: '{}' --concat time",
                location.join("*.nc")
            );
            Err(refusal.unwrap_or_else(|| Error::data(format!("{why}\n{advice}")).at(location)))
        }
    }
}

/// In a store without folders: the file at or above `location` whose key `is_likely`, and the path within it.
fn find_file(
    location: &Location,
    headers: Option<&Arc<Headers>>,
    is_likely: impl Fn(&str) -> bool,
    refusal: &mut Option<Error>,
) -> Result<Option<(Arc<InputFile>, String)>> {
    for key in ancestors(&location.key).filter(|key| !key.is_empty() && is_likely(key)) {
        match InputFile::probe(Location { store: location.store.clone(), key: key.to_owned() }, headers)? {
            // A web server may answer for a folder with a page that lists it.
            Probe::Found(file) if !file.location.blame(file.header(0, 1))?.starts_with(b"<") => {
                return Ok(Some((file, relative(&location.key, key).unwrap_or("").to_owned())));
            }
            Probe::Refused(error) => drop(refusal.get_or_insert(error)),
            _ => {}
        }
    }
    Ok(None)
}

/// Recognises a file by its first bytes, and reads its tree. Also returns the format's name.
pub(super) fn read_file(file: &Arc<InputFile>, options: OpenOptions) -> Result<(&'static str, FileTree)> {
    let start = file.header(0, file.size.min(16))?;
    guarded(|| match &start[..] {
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => Ok(("NetCDF-3", netcdf3::read(file)?)),
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Ok(("TIFF", tiff::read(file, options)?)),
        _ if start.starts_with(npy::MAGIC) => Ok((".npy", npy::read(file)?)),
        _ if hdf5::is_hdf5(file)? => hdf5::read(file),
        _ => Err(Error::data(match OTHER_FORMATS.iter().find(|(magic, ..)| start.starts_with(magic)) {
            Some((_, name, tool)) => {
                format!("this is a {name} file, which is not read; `{tool}` converts it to a format that is")
            }
            None => "not Zarr, NetCDF, HDF5, TIFF or .npy".to_owned(),
        })),
    })
}
