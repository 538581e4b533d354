//! The sample that `--preview` draws.

use zarr_convert_kernels::error::Result;

use super::open::OpenJob;
use crate::dataset::{Dataset, Variable};
use crate::ops;
use crate::plan::{InMemory, Measurement};
use crate::report::{Sample, SampleChannel};

/// Under `--max-memory` a preview's sample is made smaller, until each of its elements has this many bytes.
const BYTES_PER_SAMPLE: u64 = 256;

/// The values to draw of `result`, and the channels of an image. `None` unless a preview is wanted.
pub(super) fn sample(open: &mut OpenJob, result: &Dataset) -> Result<Option<(Variable, Vec<SampleChannel>)>> {
    take_sample(open, result, true)
}

fn take_sample(
    open: &mut OpenJob,
    result: &Dataset,
    reads_output: bool,
) -> Result<Option<(Variable, Vec<SampleChannel>)>> {
    let most = open.job.max_memory.unwrap_or(u64::MAX) / BYTES_PER_SAMPLE;
    open.job.preview_side.map(|side| ops::sample(&mut open.context, result, side, most, reads_output)).transpose()
}

pub(super) fn drawn(values: &InMemory, title: String, channels: Vec<SampleChannel>) -> Sample {
    Sample { values: values.floats(), columns: values.shape().last().map_or(1, |&len| len as usize), channels, title }
}

/// Computes the sample in a plan of its own, as the arrays of a file cannot be read back.
pub(super) fn measure(open: &mut OpenJob, result: &Dataset) -> Result<Option<Sample>> {
    let Some((sample, channels)) = take_sample(open, result, false)? else { return Ok(None) };
    let measurement =
        Measurement { subject: "--preview".into(), shape: sample.shape(), nodes: vec![sample.node.clone()] };
    let mut plan = open.plan_measurements(&[measurement], None)?;
    open.run_measurements(&mut plan)?;
    Ok(plan.printed.first().map(|values| drawn(values, sample.subject.to_string(), channels)))
}
