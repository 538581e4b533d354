//! The commands that read and report, and write nothing: `--info`, `--stats` and `--compare`.

mod attributes;
mod compare;
mod difference;
mod info;
mod pyramid;
mod stats;

pub(crate) use compare::{ArrayComparison, Comparison, compare, compare_arrays};
pub(crate) use info::{ArrayInfo, Info, info};
pub(crate) use pyramid::ImageInfo;
use serde::Serialize;
pub(crate) use stats::{Statistics, Stats, stats};
use zarr_convert_kernels::error::Result;

use crate::dataset::Dataset;
use crate::exec::Monitor;
use crate::job::{Job, OpenJob, in_pool};

/// A command's result, with its warnings.
#[derive(Serialize)]
pub(crate) struct Findings<T> {
    #[serde(flatten)]
    pub found: T,
    pub warnings: Vec<String>,
}

/// Calls `inspect` for each input in turn, or with `is_combined` once for all. `inspect` gets the open job and the
/// inputs to apply it to.
fn each_input<T: Send>(
    job: &Job,
    is_combined: bool,
    monitor: &Monitor,
    inspect: impl Fn(&mut OpenJob, Vec<Dataset>) -> Result<T> + Sync,
) -> Result<Vec<Findings<T>>> {
    in_pool(job, || {
        let mut open = OpenJob::new(job, None, false, monitor)?;
        let inputs = open.inputs.clone();
        let findings = |inputs: &[Dataset]| {
            let found = inspect(&mut open, inputs.to_vec())?;
            Ok(Findings { found, warnings: std::mem::take(&mut open.context.warnings).into_iter().collect() })
        };
        inputs.chunks(if is_combined { inputs.len() } else { 1 }).map(findings).collect()
    })
}
