//! Finds out what an input is, and opens it as a dataset.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result, guarded};
use zarr_convert_kernels::kernel::Buffer;

use super::file::{FileTree, InputFile};
use super::grib::{self, GribOptions};
use super::{
    AttributeRepair, Headers, Sources, hdf5, imaris, jpeg2000, mrc, n5, netcdf3, npy, npz, tiff, together, zarr,
};
use crate::conventions::imply_default_fills;
use crate::dataset::Dataset;
use crate::store::icechunk::{self, RepositoryPath};
use crate::store::{Location, Opener, Probe, ancestors, kerchunk, relative, split, without_secrets};
use crate::zarr::{Document, strip_metadata_name};

/// In a bucket, a name with one of these ends is tried as a file before it is tried as Zarr, which saves requests.
#[rustfmt::skip]
const USUAL_ENDS: [&str; 25] = [
    ".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".tif", ".tiff", ".btf", ".npy", ".grib", ".grib2", ".grb", ".grb2",
    ".jp2", ".j2k", ".json", ".gz", ".bz2", ".npz", ".svs", ".ims", ".mrc", ".mrcs", ".map",
];
/// Inputs with these ends are not asked whether they are GRIB before they are joined.
const NEVER_GRIB: [&str; 9] = [".zarr", ".zip", ".nc", ".nc4", ".h5", ".hdf5", ".tif", ".tiff", ".npy"];
const MOST_REFERENCE_BYTES: u64 = 4 << 30;

/// Formats that are not read: their first bytes, their names, and a command that converts them.
const OTHER_FORMATS: [(&[u8], &str, &str); 3] = [
    (b"\x0e\x03\x13\x01", "HDF4", "h4toh5"),
    (b"ZISRAWFILE", "CZI", "bioformats2raw"),
    (b"\xda\xce\xbe\x0a", "ND2", "bioformats2raw"),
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

#[derive(Clone)]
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
    pub repairs: Vec<AttributeRepair>,
    pub grib: GribOptions,
}

impl OpenOptions {
    /// The options that open an input alone, as it is.
    pub const PLAIN: Self = Self {
        surroundings: Surroundings::None,
        keeps_codecs: false,
        has_declared_crs: false,
        names_axes: false,
        allows_gaps: false,
        repairs: Vec::new(),
        grib: GribOptions::PLAIN,
    };
}

/// What is at an input's path.
enum Found {
    Zarr(Location, Box<Document>),
    /// A file, and the path that follows its name.
    File(Arc<InputFile>, String),
    /// Neither, with the first refusal of a server, which may refuse every name that is missing.
    Nothing(Location, Option<Error>),
}

fn find(opener: &Opener, path: &Path, replaced: Option<PathBuf>, headers: Option<&Arc<Headers>>) -> Result<Found> {
    let location = opener.input(strip_metadata_name(path), replaced.clone())?;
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
            Probe::Found(top) => return Ok(Found::Zarr(location, Box::new(top))),
            Probe::Refused(error) => drop(refusal.get_or_insert(error)),
            Probe::Absent => {}
        }
        // NCEP's files have no ending, as in `gfs.t00z.pgrb2.0p25.f003`, and a variable's name may follow.
        let is_likely =
            |key: &str| key == location.key || key == split(&location.key).0 || split(key).1.contains("grb");
        if location.path().is_none() {
            found = find_file(&location, headers, is_likely, &mut refusal)?;
        }
    }
    Ok(match found {
        Some((file, inside)) => Found::File(file.location.clone().blame(file.expanded(opener))?, inside),
        None => Found::Nothing(location, refusal),
    })
}

/// Opens the input at `path` as a dataset. `replaced` is the folder that the run will replace, into which no link of
/// the input may lead.
pub(crate) fn open(
    sources: &mut Sources,
    opener: &Opener,
    path: &Path,
    replaced: Option<PathBuf>,
    options: &OpenOptions,
    headers: Option<&Arc<Headers>>,
) -> Result<Dataset> {
    let (location, refusal) = match find(opener, path, replaced.clone(), headers)? {
        Found::Zarr(location, top) => return open_zarr(sources, location, *top, options),
        Found::File(file, inside) => return open_file(sources, opener, &file, &inside, options),
        Found::Nothing(location, refusal) => (location, refusal),
    };
    if let Some(repository) = RepositoryPath::find(opener, strip_metadata_name(path), true) {
        return open_node(sources, icechunk::open(opener, &repository)?, options);
    }
    if location.path().is_some_and(|path| !path.exists()) {
        return Err(Error::data("not found").at(location));
    }
    if let Some(tree) = n5::read(&location)? {
        return Ok(Dataset { file_format: Some("N5"), ..tree.dataset_at(sources, &location, "", options)? });
    }
    if let Ok((paths, warning)) = together::in_folder(&location, path)
        && let [first, others @ ..] = &paths[..]
    {
        let mut dataset = open_together(sources, opener, (first, others), replaced, options, None)?;
        dataset.warnings.extend(warning);
        return Ok(Dataset { location, ..dataset });
    }
    let why = "not a Zarr array or group: it has no zarr.json, .zarray or .zgroup";
    let advice =
        format!("to join the files in a folder, give a pattern, as in: '{}' --concat time", location.join("*.nc"));
    Err(refusal.unwrap_or_else(|| Error::data(format!("{why}\n{advice}")).at(location)))
}

/// Whether the input at `path` is a GRIB file, or a variable of one.
pub(crate) fn is_grib(opener: &Opener, path: &Path) -> bool {
    let has_end = |own: &Path| NEVER_GRIB.iter().any(|end| own.to_string_lossy().to_lowercase().ends_with(end));
    let is_found =
        || matches!(find(opener, path, None, None), Ok(Found::File(file, _)) if grib::is_grib(&file).unwrap_or(false));
    !path.ancestors().take(2).any(has_end) && is_found()
}

/// As [`open`], for an input that may have further GRIB files.
pub(crate) fn open_together(
    sources: &mut Sources,
    opener: &Opener,
    (first, others): (&Path, &[PathBuf]),
    replaced: Option<PathBuf>,
    options: &OpenOptions,
    headers: Option<&Arc<Headers>>,
) -> Result<Dataset> {
    if others.is_empty() {
        return open(sources, opener, first, replaced, options, headers);
    }
    let paths = Vec::from_iter([first].into_iter().chain(others.iter().map(PathBuf::as_path)));
    let file_at = |path: &&Path| match find(opener, path, replaced.clone(), None)? {
        Found::File(file, inside) if file.location.blame(grib::is_grib(&file))? => {
            file.release();
            Ok((file, inside))
        }
        Found::Nothing(location, refusal) => Err(refusal.unwrap_or_else(|| Error::data("not found").at(location))),
        _ => Err(Error::data("it is not GRIB, and the first input is").at(without_secrets(&path.to_string_lossy()))),
    };
    let (files, insides): (Vec<_>, Vec<_>) = paths.par_iter().map(file_at).collect::<Result<_>>()?;
    if insides.iter().any(|inside| *inside != insides[0]) {
        return Err(Error::usage("GRIB files that are joined need the same variable after their names; use --var"));
    }
    let tree = grib::read(&files, &insides[0], &options.grib)?;
    Ok(Dataset { file_format: Some("GRIB"), ..tree.dataset(sources, &files[0], &insides[0], options)? })
}

fn open_zarr(sources: &mut Sources, location: Location, top: Document, options: &OpenOptions) -> Result<Dataset> {
    let attributes_warning = top.attributes_warning(&location);
    let mut dataset = match top.is_array {
        true => zarr::open_array(sources, location, &top, options)?,
        false => zarr::open_group(sources, location, top, &options.repairs)?,
    };
    dataset.warnings.extend(attributes_warning);
    Ok(dataset)
}

/// Opens a node of a store of references.
fn open_node(sources: &mut Sources, location: Location, options: &OpenOptions) -> Result<Dataset> {
    let top = Document::read(&location)?.ok_or_else(|| Error::data("there is no array or group here").at(&location))?;
    open_zarr(sources, location, top, options)
}

fn open_file(
    sources: &mut Sources,
    opener: &Opener,
    file: &Arc<InputFile>,
    inside: &str,
    options: &OpenOptions,
) -> Result<Dataset> {
    let location = &file.location;
    let (format, tree) = match location.blame(guarded(|| read_file(opener, file, options)))? {
        Content::Tree(format, tree) => (format, *tree),
        Content::Grib => ("GRIB", grib::read(std::slice::from_ref(file), inside, &options.grib)?),
        Content::Store(root) => return open_node(sources, root.join(inside), options),
    };
    let mut dataset = tree.dataset(sources, file, inside, options)?;
    if format.starts_with("NetCDF") {
        imply_default_fills(&mut dataset);
    }
    Ok(Dataset { file_format: Some(format), ..dataset })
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
            Probe::Found(file) if !file.location.blame(file.start())?.starts_with(b"<") => {
                return Ok(Some((file, relative(&location.key, key).unwrap_or("").to_owned())));
            }
            Probe::Refused(error) => drop(refusal.get_or_insert(error)),
            _ => {}
        }
    }
    Ok(None)
}

enum Content {
    /// A format's name, and the file's tree.
    Tree(&'static str, Box<FileTree>),
    /// Messages, which may be sorted with those of other files.
    Grib,
    /// References that describe a Zarr store.
    Store(Location),
}

/// Recognises a file by its first bytes, and reads what describes its arrays.
fn read_file(opener: &Opener, file: &Arc<InputFile>, options: &OpenOptions) -> Result<Content> {
    let start = file.start()?;
    let (format, tree) = match &start[..] {
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => ("NetCDF-3", netcdf3::read(file)?),
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => ("TIFF", tiff::read(file, options, false)?),
        _ if start.starts_with(npy::MAGIC) => (".npy", npy::read(file)?),
        _ if start.starts_with(npz::MAGIC) => (".npz", npz::read(opener, file)?),
        _ if jpeg2000::is_jpeg2000(&start) => ("JPEG 2000", jpeg2000::read(file, options)?),
        _ if !start.starts_with(hdf5::MAGIC) && grib::is_grib(file)? => return Ok(Content::Grib),
        _ if !start.starts_with(hdf5::MAGIC) && mrc::is_mrc(file)? => ("MRC", mrc::read(file)?),
        _ if hdf5::is_hdf5(file)? => match hdf5::read(opener, file)? {
            (_, tree) if imaris::is_imaris(&tree) => ("Imaris", imaris::image(tree)?),
            other => other,
        },
        _ if file.size <= MOST_REFERENCE_BYTES
            && kerchunk::is_kerchunk(&file.header(0, file.size.min(kerchunk::TELLING_BYTES))?) =>
        {
            let mut bytes = Buffer::default();
            file.read(0, file.size, &mut bytes)?;
            return kerchunk::open(opener, &file.location, &bytes).map(Content::Store);
        }
        _ => {
            return Err(Error::data(match OTHER_FORMATS.iter().find(|(magic, ..)| start.starts_with(magic)) {
                Some((_, name, tool)) => {
                    format!("this is a {name} file, which is not read; `{tool}` converts it to a format that is")
                }
                None => {
                    "not Zarr, NetCDF, HDF5, GRIB, TIFF, JPEG 2000, MRC, kerchunk's references, .npy or .npz".to_owned()
                }
            }));
        }
    };
    Ok(Content::Tree(format, Box::new(tree)))
}
