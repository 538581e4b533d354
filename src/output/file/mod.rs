//! What the formats of one file share. Passes encode chunks on all cores and in any order into a spool, and each file is
//! then written from the spool. A format says how its chunks are encoded, and what goes around them.

mod deflate;
mod encoding;
mod names;
mod part;
mod predictor;
mod read_ahead;
mod spool;
mod target;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Tally;

pub(super) use self::encoding::{ChunkEncoding, Compression, Filter};
pub(crate) use self::names::{FileName, NamePattern};
pub(super) use self::part::{ArrayPart, FileContents};
pub(super) use self::predictor::Rows;
pub(super) use self::read_ahead::each_encoded;
pub(super) use self::spool::{Extent, Storage};
use self::spool::{Spool, SpooledArray};
pub(super) use self::target::Target;
use super::{ArrayRequest, Attachments, Description, Layout, OutputArray, OutputFormat};
use crate::dataset::{Dataset, Dimension, Provenance, Variable};
use crate::ops::export::{self, Missing};
use crate::ops::{Context, Pyramid};
use crate::region;
use crate::store::{CLIENT_BYTES, Location};
use crate::zarr::format::ElementType;

/// Each chunk has an entry in memory, and one in the file's index.
const MOST_CHUNKS: u64 = 20_000_000;

/// What is known of a format of one file before any input is open.
pub(crate) struct FileRegistration {
    /// The format's name in `--format`.
    pub flag: &'static str,
    /// The format's name in messages.
    pub name: &'static str,
    /// The endings of `OUT` that choose the format, in lower case.
    pub endings: &'static [&'static str],
    /// The endings of the files beside one of this format that readers take to describe it.
    pub sidecars: &'static [&'static str],
    /// Whether a file that starts with these bytes has this format, so that it may be replaced.
    pub recognises: fn(&[u8]) -> bool,
    /// Turns a result into what the format can hold, or refuses it.
    pub(super) arrange: fn(&mut Context, Dataset, &FileOptions) -> Result<Arranged>,
}

/// The flags that a format of one file acts on.
#[derive(Clone, Copy)]
pub(crate) struct FileFlags {
    pub pyramid: Pyramid,
    /// What the flags say of packed and missing values, for a format that cannot describe them.
    pub missing: Missing,
}

pub(crate) struct FileOptions<'a> {
    pub layout: &'a Layout,
    pub flags: FileFlags,
    pub threads: usize,
    /// The dimensions that the files divide.
    pub divided: &'a [String],
    /// Those of which each file has one position.
    pub single: &'a [String],
    /// The lengths that chunks must divide. They are of the whole series, so a file is the same in any part or batch.
    pub periods: &'a [(String, u64)],
}

impl FileOptions<'_> {
    /// Refuses the flags that only a format with chunks and levels takes.
    pub(super) fn expect_flat(&self, format: &str) -> Result<()> {
        let Pyramid { levels, method, .. } = self.flags.pyramid;
        let has_codec = self.layout.codec.as_ref().is_some_and(|codec| !codec.trim().eq_ignore_ascii_case("none"));
        let flags = [
            ("--chunks", self.layout.chunks.is_some()),
            ("--codec", has_codec),
            ("--pyramid", levels.is_some()),
            ("--downsample", method.is_some()),
        ];
        match flags.into_iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => Err(Error::usage(format!("{format} has no use for {flag}; leave it out"))),
            None => Ok(()),
        }
    }
}

/// A result in the form that a format holds.
pub(super) struct Arranged {
    pub format: Box<dyn FileFormat>,
    /// The dataset of which each file describes a part.
    pub described: Dataset,
    /// The variables that the passes compute for the files.
    pub stored: Dataset,
}

/// A variable that a format is to store.
pub(super) struct StorageRequest<'a> {
    pub path: &'a str,
    pub variable: &'a Variable,
    pub element: ElementType,
    /// The dimensions, each no longer than a chunk may be if no chunk is to lie in two files.
    pub dims: Vec<Dimension>,
}

pub(super) trait FileFormat: Send + Sync {
    /// Decides how a variable is stored, or refuses it.
    fn storage(&self, request: &StorageRequest) -> Result<Storage>;

    /// Whether a chunk may be longer than its array.
    fn pads_chunks(&self) -> bool {
        false
    }

    /// A value that the format must know whether the variable holds.
    fn watched(&self, _request: &StorageRequest) -> Option<Scalar> {
        None
    }

    /// Describes the file that holds `dataset`, or refuses it. Nothing has been computed yet.
    fn writer(&self, context: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>>;

    /// The bytes of memory that writing a file takes, if its arrays have so many chunks, and none larger than that.
    fn memory(&self, chunks: u64, chunk_bytes: u64) -> u64;
}

pub(super) trait FileWriter: Send + Sync {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()>;
}

/// Where the files of one plan are made.
pub(crate) struct FilePlace<'a> {
    /// The folder for the spool.
    pub temp_dir: PathBuf,
    /// The folder in which the files are published.
    pub folder: &'a Location,
    pub verifies: bool,
    /// Set when the run is to stop.
    pub is_stopped: Arc<AtomicBool>,
}

/// The files that one plan computes.
pub(crate) struct Files {
    format: Box<dyn FileFormat>,
    files: Vec<(FileName, Box<dyn FileWriter>)>,
    periods: Vec<(String, u64)>,
    spool: Arc<Spool>,
    arrays: Mutex<BTreeMap<String, SpooledArray>>,
    folder: Location,
    store_memory: u64,
    verifies: bool,
    is_stopped: Arc<AtomicBool>,
}

impl Files {
    /// Sets up the writing of `dataset` as these files, and gives the variables to plan.
    pub fn new(
        context: &mut Context,
        (registration, options): (&FileRegistration, &FileOptions),
        (dataset, names): (Dataset, Vec<FileName>),
        place: FilePlace,
    ) -> Result<(Self, Dataset)> {
        let Arranged { format, described, mut stored } = (registration.arrange)(context, dataset, options)?;
        for file in std::mem::take(&mut stored.files) {
            context.warn(format!("the file {} is no array, and is left out", stored.location.join(&file)));
        }
        let mut files = Vec::new();
        for name in names {
            let own = export::cut(context, &described, &name.ranges)?;
            files.push((name, format.writer(context, &own)?));
        }
        let FilePlace { temp_dir, folder, verifies, is_stopped } = place;
        let (store, folder) = (&folder.store, folder.clone());
        let bytes = |own: &Arc<Variable>| {
            region::product(own.shape()).saturating_mul(own.encoding.element.size().unwrap_or(64).max(24) as u64)
        };
        let largest = stored.variables.values().map(bytes).fold(0, u64::saturating_add) / files.len().max(1) as u64;
        let store_memory = store.sink_memory(largest) + u64::from(store.is_remote()) * CLIENT_BYTES;
        let (spool, arrays) = (Arc::new(Spool::new(temp_dir)), Mutex::default());
        let periods = options.periods.to_vec();
        Ok((Self { format, files, periods, spool, arrays, folder, store_memory, verifies, is_stopped }, stored))
    }

    /// The length that the chunks along a dimension must divide. `None` unless several files share the dimension.
    fn period(&self, dim: &Dimension) -> Option<u64> {
        self.periods.iter().find(|(name, _)| Some(name) == dim.name.as_ref()).map(|(_, period)| *period)
    }

    fn add_array(&self, path: &str, variable: &Variable, storage: Storage) -> Result<Arc<dyn OutputArray>> {
        let array = SpooledArray::new(self.spool.clone(), variable.dims.clone(), storage);
        if array.0.count() > MOST_CHUNKS {
            let count = array.0.count();
            let why = format!("the output would have {count} chunks, and the limit for files is {MOST_CHUNKS}");
            return Err(Error::usage(format!("{why}; use larger --chunks, or write Zarr")));
        }
        self.arrays.lock().insert(path.to_owned(), array.clone());
        Ok(Arc::new(array))
    }
}

impl OutputFormat for Files {
    fn describe(&self, request: &ArrayRequest, _warnings: &mut Vec<String>) -> Result<Description> {
        let (path, variable) = (request.path, request.variable);
        let is_untouched = variable.provenance == Provenance::Stored;
        let element = if is_untouched { variable.encoding.element.clone() } else { ElementType::Number(request.dtype) };
        if element.is_opaque() {
            return Err(Error::usage("it holds Python's objects, which only Zarr can; leave it out with --drop"));
        }
        let periods = Vec::from_iter(variable.dims.iter().map(|dim| self.period(dim)));
        let within =
            |(dim, period): (&Dimension, &Option<u64>)| Dimension { len: period.unwrap_or(dim.len), ..dim.clone() };
        let own =
            StorageRequest { path, variable, element, dims: variable.dims.iter().zip(&periods).map(within).collect() };
        let mut storage = self.format.storage(&own)?;
        for (extent, period) in storage.chunks.iter_mut().zip(periods) {
            *extent = period.and_then(|period| (1..=*extent).rfind(|own| period % own == 0)).unwrap_or(*extent);
        }
        let absent = match (is_untouched, request.fill_result, &storage.fill) {
            (true, _, Some(fill)) if *fill == variable.encoding.fill_bytes() => Some(Tally::default()),
            (false, Some((result, tally)), Some(fill)) if fill == result.bytes() => Some(tally),
            _ => None,
        };
        let (watched, array) = (self.format.watched(&own), self.add_array(path, variable, storage)?);
        Ok(Description { array, absent, moves: false, watched })
    }

    fn describe_like(&self, path: &str, variable: &Variable, model: &str) -> Result<Arc<dyn OutputArray>> {
        let storage = self.arrays.lock().get(model).map(|model| model.0.storage.clone());
        let mut storage = storage.ok_or_else(|| Error::usage(format!("{} is not stored", printable(model))))?;
        for (extent, dim) in storage.chunks.iter_mut().zip(&variable.dims).filter(|_| !self.format.pads_chunks()) {
            *extent = dim.len.clamp(1, *extent);
        }
        self.add_array(path, variable, storage)
    }

    fn memory(&self) -> u64 {
        let arrays = self.arrays.lock();
        let chunks: u64 = arrays.values().map(|array| array.0.count()).sum();
        let largest = arrays.values().map(|array| array.0.grid().chunk_bytes()).max().unwrap_or(0);
        let writing = self.format.memory(chunks.div_ceil(self.files.len().max(1) as u64), largest);
        chunks * size_of::<Extent>() as u64 + writing + target::BATCH_BYTES as u64 + self.store_memory
    }

    fn finish(&self, attachments: &Attachments, data: &Location, work_dir: &Location) -> Result<Location> {
        let arrays = self.arrays.lock();
        for (FileName { path, ranges }, writer) in &self.files {
            let contents = FileContents { arrays: &arrays, ranges, sightings: &attachments.sightings };
            let target = Target {
                location: data.join(path),
                published: self.folder.join(path),
                work_dir,
                is_stopped: &self.is_stopped,
                verifies: self.verifies,
            };
            writer.write(&contents, &target)?;
        }
        Ok(data.clone())
    }
}

/// The chunks of about `elements` elements that follow each other in C order.
pub(super) fn slabs(dims: &[Dimension], elements: u64) -> Vec<u64> {
    region::slab_shape(&Vec::from_iter(dims.iter().map(|dim| dim.len)), elements)
}
