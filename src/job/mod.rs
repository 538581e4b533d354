//! A job, and the threads that it runs on. `driver` does it from start to end.

mod append;
mod contents;
mod driver;
mod files;
mod index;
pub(crate) mod inputs;
mod open;
mod preview;
mod regrid;
mod rules;
mod scans;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use zarr_convert_kernels::error::{Error, Result};

use self::inputs::Input;
pub(crate) use self::open::OpenJob;
use crate::commit::{Safety, Share};
use crate::exec::{Effort, Monitor};
use crate::ops::append::Fit;
use crate::ops::concat::Concat;
use crate::ops::regrid::Regrid;
use crate::ops::{Operation, Pyramid, RenameInputs};
use crate::output::{FileFlags, FileRegistration, Layout, NamePattern};
use crate::report::{Bytes, Report, Seconds};
use crate::source::OpenOptions;
use crate::store::{Opener, is_url};
use crate::{backend, host};

/// Planning and metadata wait on the store more than they compute, which matters over a network.
const REMOTE_THREADS: usize = 32;

/// One conversion, with every flag parsed and no store yet opened. Make it with [`Job::from_args`].
pub struct Job {
    pub(crate) inputs: Vec<Input>,
    pub(crate) opening: OpenOptions,
    pub(crate) concat: Concat,
    /// Set if the inputs are put on another grid.
    pub(crate) regrid: Option<Regrid>,
    /// Whether `--format` asks for Icechunk, if it is given.
    pub(crate) is_icechunk: Option<bool>,
    /// The dimension or coordinate of `--append` or `--update`.
    pub(crate) append: Option<String>,
    /// True under `--update`.
    pub(crate) updates: bool,
    pub(crate) renames: Arc<RenameInputs>,
    /// What the flags say of lower levels, which a store that grows has too.
    pub(crate) pyramid: Pyramid,
    /// How appended values are cast.
    pub(crate) fit: Fit,
    /// The operations, in the order in which they apply.
    pub(crate) operations: Arc<[Box<dyn Operation>]>,
    /// The path or URL of `OUT`. `None` prints the result.
    pub(crate) output: Option<PathBuf>,
    /// Set if the output is not Zarr.
    pub(crate) files: Option<FileOutput>,
    pub(crate) layout: Layout,
    /// The most elements along either side of a preview's sample, if one is wanted.
    pub(crate) preview_side: Option<u64>,
    pub(crate) threads: usize,
    pub(crate) uses_gpu: bool,
    pub(crate) max_memory: Option<u64>,
    pub(crate) temp_dir: Option<PathBuf>,
    pub(crate) safety: Safety,
    pub(crate) share: Share,
    pub(crate) opener: Opener,
    /// The flags that decide the result, as typed. Journals of other commands are not trusted.
    pub(crate) command: String,
    /// True under `--history`.
    pub(crate) has_history: bool,
}

/// An output of one file, or of one for each label.
pub(crate) struct FileOutput {
    pub format: &'static FileRegistration,
    pub pattern: Option<NamePattern>,
    pub flags: FileFlags,
}

pub(crate) fn dry_run(job: &Job) -> Result<Report> {
    in_pool(job, || job.files.as_ref().map_or_else(|| driver::dry_run(job), |output| files::dry_run(job, output)))
}

/// Does the job on its threads, and adds the times, bytes and memory to its report.
pub(crate) fn convert(job: &Job, monitor: &Monitor) -> Result<Report> {
    in_pool(job, || {
        let (start, mut effort) = (Instant::now(), Effort::default());
        if job.uses_gpu && job.share != Share::Finalize {
            backend::require_gpu()?;
        }
        let mut report = match &job.files {
            Some(output) => files::run(job, output, monitor, &mut effort)?,
            None => driver::run(job, monitor, &mut effort)?,
        };
        let [read, process, write] =
            [effort.clock.read, effort.clock.process, effort.clock.write].map(|time| time.as_secs_f64());
        report.seconds = Some(Seconds { wall: start.elapsed().as_secs_f64(), read, process, write });
        report.bytes =
            Some(Bytes { read: effort.bytes_read, written: effort.bytes_written, processed: monitor.progress().0 });
        report.memory.peak = Some(host::peak_memory());
        report.passes.clear();
        Ok(report)
    })
}

/// Runs `work` where rayon's iterators keep to the job's threads.
pub(crate) fn in_pool<T: Send>(job: &Job, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let is_remote = job.inputs.iter().map(|input| &input.path).chain(&job.output).any(|path| is_url(path));
    let threads = if is_remote { job.threads.max(REMOTE_THREADS) } else { job.threads };
    // The deepest expression that is allowed recurses further than a default stack goes.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
    pool.map_err(|error| Error::data(format!("cannot start {threads} threads: {error}")))?.install(work)
}
