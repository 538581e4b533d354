//! Fills a task's chunks a strip at a time, and writes each block as soon as it is complete.

use std::ops::Range;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Tally, fill};

use super::emit::{append_block, block_sink, finish_blocks};
use super::runner::{PassRunner, Task};
use super::tile::evaluate_tile;
use super::tile_buffer::TileBuffer;
use super::worker::{Worker, Workers};
use crate::output::BlockSink;
use crate::plan::Strip;
use crate::region::{self, Region};

/// A chunk that is being written a strip at a time.
struct OpenChunk<'a> {
    /// What is left of the last strip, then the rows of this one.
    bytes: &'a mut [u8],
    writer: Option<Box<dyn BlockSink + 'a>>,
    tally: Tally,
    is_evaluated: bool,
    /// False until a strip is evaluated. Until then `bytes` is not touched, so that absent chunks cost no time.
    is_begun: bool,
}

/// Computes and writes `region` strip by strip. `region` is one chunk deep along the strip's axis.
pub(super) fn strips(
    runner: &PassRunner,
    workers: &mut Workers,
    task: &Task,
    region: &[Range<u64>],
    strip: Strip,
) -> Result<()> {
    let (size, block) = (strip.buffer_bytes() as usize, strip.block as usize);
    let mut buffer = workers.leader(|worker| std::mem::take(&mut worker.tile_buffer));
    buffer.resize(task.objects.len() * size)?;
    let mut chunks = Vec::new();
    for (object, bytes) in task.objects.iter().zip(buffer.chunks_mut(size)) {
        let writer = block_sink(runner, object).ok_or_else(|| Error::data("these codecs take no blocks"))?;
        chunks.push(Mutex::new(OpenChunk {
            bytes,
            writer: Some(writer),
            tally: Tally::default(),
            is_evaluated: false,
            is_begun: false,
        }));
    }
    let (mut start, mut held) = (region[strip.axis].start, 0);
    let last = start + runner.pass.chunks[strip.axis];
    while start < last {
        let end = strip.end(start, held as u64).min(last);
        let len = held + ((end - start) * strip.row) as usize;
        evaluate_strip(runner, workers, task, &mut chunks, region, (strip.axis, start..end), held..len)?;
        let ready = if end == last { len } else { len - len % block };
        workers.each(chunks.len() as u64, runner.run.monitor, |worker, n| {
            let chunk = &mut *chunks[n as usize].lock();
            send_blocks(runner, worker, chunk, held..len, ready)?;
            let Some(writer) = chunk.writer.take_if(|_| end == last) else { return Ok(()) };
            finish_blocks(runner, worker, &task.objects[n as usize], writer, &[chunk.tally][..].into())
        })?;
        (start, held) = (end, len - ready);
    }
    drop(chunks);
    workers.leader(|worker| worker.tile_buffer = buffer);
    Ok(())
}

/// Computes these rows of `region` into the `fresh` bytes of each chunk.
fn evaluate_strip(
    runner: &PassRunner,
    workers: &mut Workers,
    task: &Task,
    chunks: &mut [Mutex<OpenChunk>],
    region: &[Range<u64>],
    (axis, rows): (usize, Range<u64>),
    fresh: Range<usize>,
) -> Result<()> {
    let (mut part, mut tile_buffer) =
        (Region::from(region), TileBuffer::of_strip(runner.pass, region, axis, rows.clone()));
    part[axis] = rows.start..rows.end.min(region[axis].end).max(rows.start);
    for (object, chunk) in task.objects.iter().zip(chunks.iter_mut()) {
        tile_buffer.add(runner, &object.coords, [&mut chunk.get_mut().bytes[fresh.clone()]]);
    }
    if region::volume(&part) > 0 {
        evaluate_tile(runner, workers, &tile_buffer, &part)?;
    }
    let evaluated: Vec<_> =
        task.objects.iter().map(|object| tile_buffer.outcome(runner.pass, &object.coords, &part)).collect();
    drop(tile_buffer);
    for (chunk, (is_evaluated, tallies)) in chunks.iter_mut().map(Mutex::get_mut).zip(evaluated) {
        chunk.is_evaluated = is_evaluated;
        tallies.iter().for_each(|tally| chunk.tally.add(tally, 1));
    }
    Ok(())
}

/// Writes a chunk's first `ready` bytes, and moves the rest of the `fresh` ones to the front.
fn send_blocks(
    runner: &PassRunner,
    worker: &mut Worker,
    chunk: &mut OpenChunk,
    fresh: Range<usize>,
    ready: usize,
) -> Result<()> {
    let Some(writer) = chunk.writer.as_deref_mut() else { return Ok(()) };
    let unevaluated = match (chunk.is_begun, chunk.is_evaluated) {
        (false, false) => {
            writer.skip(ready.div_ceil(writer.block_len()));
            return Ok(());
        }
        (false, true) => 0..fresh.start,
        (true, false) => fresh.clone(),
        (true, true) => 0..0,
    };
    fill(&mut chunk.bytes[unevaluated], &runner.targets[0].0);
    chunk.is_begun = true;
    chunk.bytes[..ready]
        .chunks(writer.block_len())
        .try_for_each(|block| append_block(runner, worker, writer, block))?;
    chunk.bytes.copy_within(ready..fresh.end, 0);
    writer.rest()
}
