//! The outputs that are lower levels of a pyramid, and the passes that make each from the one before.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Downsample, Downsampler, Tally};

use super::lower::new_pass;
use super::{GroupAxes, Operand, Output, Pass, Purpose, Settings, Target};
use crate::dataset::{Downsampling, Variable};
use crate::expr::{AxisMap, Index};
use crate::output::{OutputFormat, ReadBack};
use crate::source::Downsampled;

/// The most that lower levels keep of chunks that were made while the level above was written, and the share of
/// `--max-memory` that it may be.
const MOST_READY_BYTES: u64 = 64 << 20;
const BUDGET_SHARE: u64 = 16;

/// The bytes that the lower levels among `variables` may keep in memory.
pub(super) fn ready_bytes<'a>(variables: impl Iterator<Item = &'a Variable>, settings: &Settings) -> u64 {
    let lower = variables.filter(|variable| variable.downsampling.is_some());
    let bytes = lower.map(|variable| {
        crate::region::product(variable.shape())
            .saturating_mul(variable.cf.as_ref().map_or(1, |cf| cf.dtype.size()) as u64)
    });
    bytes.fold(0, u64::saturating_add).min(MOST_READY_BYTES).min(settings.max_memory.unwrap_or(u64::MAX) / BUDGET_SHARE)
}

pub(super) fn lower_level(
    format: &dyn OutputFormat,
    above: &Output,
    (path, variable): (&str, &Variable),
    Downsampling { factors, method, .. }: &Downsampling,
    room: &Arc<AtomicU64>,
    settings: &Settings,
) -> Result<(Arc<Output>, Pass)> {
    let (cf, array) = (variable.numeric()?, format.describe_like(path, variable, &above.path)?);
    let downsampler = Downsampler::new(*method, cf.dtype, &cf.markers(), settings.isa);
    let downsampler = downsampler
        .ok_or_else(|| Error::usage(format!("{} takes only --downsample nearest", cf.dtype)).at(&variable.subject))?;
    let loop_and_rows = (downsampler, *method == Downsample::Nearest);
    let source = Arc::new(Downsampled::new(
        above.read_back.clone(),
        variable.shape(),
        factors.clone(),
        loop_and_rows,
        room.clone(),
    ));
    above.read_back.set_next_level(&source);
    let output = Arc::new(Output {
        path: path.to_owned(),
        subject: variable.subject.clone(),
        read_back: Arc::new(ReadBack::new(array.clone(), settings.writes_remotely())),
        input_dtypes: vec![array.layout().type_name.clone()],
        intermediate: array.layout().type_name.clone(),
        is_packed: false,
        absent: above.absent.map(|_| Tally::default()),
        moves: false,
        reads_outputs: true,
        array,
    });
    let shape = output.shape();
    let view = shape.iter().zip(0..).map(|(&len, axis)| Index::along(axis, AxisMap::IDENTITY, len)).collect();
    let (operands, targets) = (vec![Operand::new(source, view, shape.len())], vec![Target::Output(output.clone())]);
    let (subject, copy) = (variable.subject.clone(), (settings.kinds.copy)());
    let pass = new_pass(subject, Purpose::Result, shape[..].into(), GroupAxes::default(), operands, copy, targets);
    let pass = Pass { serves: vec![output.clone()], absent: output.absent.map(|tally| vec![tally]), ..pass };
    Ok((output, pass))
}
