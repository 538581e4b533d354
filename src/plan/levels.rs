//! The outputs that are lower levels of a pyramid, and the passes that make each from the one before.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Downsample, Downsampler, Tally};

use super::lower::new_pass;
use super::{GroupAxes, Operand, Output, Pass, Purpose, Settings, Target};
use crate::conventions::cf;
use crate::dataset::{Downsampling, Variable};
use crate::expr::{AxisMap, Index};
use crate::source::{Downsampled, Written};
use crate::zarr::format::ArrayMeta;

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

/// It is stored as the level above is, in chunks and shards no longer than it needs.
fn meta(above: &ArrayMeta, variable: &Variable) -> ArrayMeta {
    let mut meta = ArrayMeta { shape: variable.shape(), attributes: variable.attributes.clone(), ..above.clone() };
    let fitted = |extents: &[u64], axis: usize| extents[axis].min(variable.dims[axis].len).max(1);
    meta.chunks = (0..meta.shape.len()).map(|axis| fitted(&above.chunks, axis)).collect();
    let shard = |axis: usize| fitted(above.object_shape(), axis).next_multiple_of(meta.chunks[axis]);
    meta.shards = above.shards.as_ref().map(|shards| shards.with_shape((0..meta.shape.len()).map(shard).collect()));
    cf::copy_markers(&above.attributes, &mut meta.attributes);
    meta
}

pub(super) fn lower_level(
    above: &Output,
    (path, variable): (&str, &Variable),
    Downsampling { factors, method, .. }: &Downsampling,
    room: &Arc<AtomicU64>,
    settings: &Settings,
) -> Result<(Arc<Output>, Pass)> {
    let (cf, meta) = (variable.numeric()?, Arc::new(meta(&above.meta, variable)));
    let downsampler = Downsampler::new(*method, cf.dtype, &cf.markers.all(), settings.isa);
    let downsampler = downsampler
        .ok_or_else(|| Error::usage(format!("{} takes only --downsample nearest", cf.dtype)).at(&variable.subject))?;
    let loop_and_rows = (downsampler, *method == Downsample::Nearest);
    let source = Arc::new(Downsampled::new(
        above.written.clone(),
        meta.shape.clone(),
        factors.clone(),
        loop_and_rows,
        room.clone(),
    ));
    above.written.set_next_level(&source);
    let output = Arc::new(Output {
        path: path.to_owned(),
        subject: variable.subject.clone(),
        written: Arc::new(Written::new(meta.clone(), settings.store.is_some_and(|store| store.is_remote()))),
        input_dtypes: vec![meta.element.name()],
        intermediate: meta.element.name(),
        is_packed: false,
        absent: above.absent.map(|_| Tally::default()),
        moves: false,
        is_lower_level: true,
        meta,
    });
    let shape = &output.meta.shape;
    let view = shape.iter().zip(0..).map(|(&len, axis)| Index::along(axis, AxisMap::IDENTITY, len)).collect();
    let (operands, targets) = (vec![Operand::new(source, view, shape.len())], vec![Target::Output(output.clone())]);
    let (subject, copy) = (variable.subject.clone(), (settings.kinds.copy)());
    let pass = new_pass(subject, Purpose::Result, shape[..].into(), GroupAxes::default(), operands, copy, targets);
    let pass = Pass { serves: vec![output.clone()], absent: output.absent.map(|tally| vec![tally]), ..pass };
    Ok((output, pass))
}
