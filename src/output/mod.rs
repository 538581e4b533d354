//! The formats that a job can write. Zarr implements [`OutputFormat`] itself, and the formats of one file share the
//! implementation in `file`. Each is one module, and one entry in `FORMATS` or `FILE_FORMATS`.

mod array;
mod choice;
mod csv;
mod file;
mod layout;
#[cfg(feature = "netcdf")]
mod netcdf;
mod npy;
mod read_back;
mod tiff;
mod zarr;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Tally;

pub(crate) use self::array::{ArrayLayout, ArrayMemory, BlockSink, BlockTools, ObjectSink, OutputArray, WriteMode};
pub(crate) use self::choice::{ICECHUNK, file_format, format_names};
pub(crate) use self::file::{FileFlags, FileName, FileOptions, FilePlace, FileRegistration, Files, NamePattern};
pub(crate) use self::layout::{Layout, Sizing, listed};
pub(crate) use self::read_back::ReadBack;
pub(crate) use self::zarr::{FOLDER, ZarrArray};
use crate::dataset::{Dataset, Variable};
use crate::region::Coords;
use crate::source::ChunkSource;
use crate::store::Location;
use crate::zarr::format::Format;

/// The forms of Zarr that the ending of `OUT` chooses. Any other name is a folder.
const FORMATS: &[&Registration] = &[&zarr::ZIP];
/// The formats of one file. The first that has the ending of `OUT` is chosen.
const FILE_FORMATS: &[&FileRegistration] = &[&NETCDF, &tiff::COG, &tiff::OME_TIFF, &tiff::TIFF, &npy::NPY, &csv::CSV];

const NETCDF: FileRegistration = FileRegistration {
    flag: "netcdf",
    name: "NetCDF",
    endings: &[".nc", ".nc4", ".cdf", ".netcdf"],
    sidecars: &[".aux.xml"],
    recognises: |start| start.starts_with(b"\x89HDF") || start.starts_with(b"CDF"),
    #[cfg(feature = "netcdf")]
    arrange: netcdf::arrange,
    #[cfg(not(feature = "netcdf"))]
    arrange: |_, _, _| Err(zarr_convert_kernels::error::Error::usage("this build lacks the cargo feature netcdf")),
};

/// What is known of a format before any input is open.
pub(crate) struct Registration {
    /// The format's name in messages.
    pub name: &'static str,
    /// The endings of `OUT` that choose the format, in lower case.
    pub endings: &'static [&'static str],
    /// Set if the output is one file. Tells whether an existing file has this format, so that it may be replaced.
    pub recognises_file: Option<fn(&Path) -> Result<bool>>,
    /// Sets up the format to write one dataset.
    pub create: fn(&Dataset, FormatOptions) -> Result<Arc<dyn OutputFormat>>,
}

/// The format to write at `out`. A folder that only has the name of a file stays a folder.
pub(crate) fn registration(out: &Location) -> &'static Registration {
    let name = out.key.to_lowercase();
    let named = FORMATS.iter().find(|format| format.endings.iter().any(|ending| name.ends_with(ending)));
    match named {
        Some(format) if !out.path().is_some_and(|path| path.is_dir()) => format,
        _ => &zarr::FOLDER,
    }
}

/// The shape of the existing array that each variable is a region of, by path.
pub(crate) type WholeShapes = HashMap<String, Coords>;

pub(crate) struct FormatOptions<'a> {
    pub layout: &'a Layout,
    /// The Zarr version of the group that the output joins.
    pub parent_format: Option<Format>,
    /// Empty unless the output exists, and the job writes a region of it.
    pub shapes: WholeShapes,
}

/// How one dataset is stored. The planner has it describe each array, passes write to those arrays, and the
/// transaction has it finish.
pub(crate) trait OutputFormat: Send + Sync {
    /// Decides how a variable is stored, or refuses it. Variables are described in parallel.
    fn describe(&self, request: &ArrayRequest, warnings: &mut Vec<String>) -> Result<Description>;

    /// Stores the variable at `path` like the array described at `model`, in chunks no longer than it needs.
    fn describe_like(&self, path: &str, variable: &Variable, model: &str) -> Result<Arc<dyn OutputArray>>;

    /// The bytes that the format holds while the passes run, and takes to finish. The arrays have been described.
    fn memory(&self) -> u64 {
        0
    }

    /// Completes the output once all its objects are in `data`, and gives the folder or file to publish. A file is
    /// made in `work_dir`.
    fn finish(&self, attachments: &Attachments, data: &Location, work_dir: &Location) -> Result<Location>;
}

/// A variable to be stored, and what the planner knows of its values.
pub(crate) struct ArrayRequest<'a> {
    pub path: &'a str,
    pub variable: &'a Variable,
    /// The type of the variable's node.
    pub dtype: DType,
    /// The inputs that the variable is made from.
    pub inputs: &'a [Arc<dyn ChunkSource>],
    /// For a changed variable: its value where every input has its fill value, and what computing that counts.
    pub fill_result: Option<(Scalar, Tally)>,
}

pub(crate) struct Description {
    pub array: Arc<dyn OutputArray>,
    /// Set if the array may be absent wherever every input is. Holds the tally that each absent element adds.
    pub absent: Option<Tally>,
    /// True if the input's encoded chunks are the array's.
    pub moves: bool,
    /// A value that the format must know whether the array holds, before it can finish.
    pub watched: Option<Scalar>,
}

/// What an output holds beside its arrays and the dataset's own metadata.
#[derive(Default)]
pub(crate) struct Attachments<'a> {
    /// Files of the input that are not Zarr, each with its path in the output.
    pub files: &'a [(Location, String)],
    /// For each image's path, the quantiles that its display windows are made from. Each quantile has a value for every
    /// channel.
    pub display_windows: HashMap<&'a str, Vec<Vec<f64>>>,
    /// What the run saw of each watched value, by the path of its array.
    pub sightings: HashMap<&'a str, Sighting>,
    /// The warnings that finishing gives.
    pub warnings: Mutex<Vec<String>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sighting {
    /// Whether a computed element had the watched value. `None` if the chunks were moved undecoded.
    pub is_held: Option<bool>,
    pub has_absent_chunks: bool,
}
