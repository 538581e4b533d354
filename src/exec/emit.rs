//! Writes a finished chunk: encoded whole into its object, in blocks, or to a spill.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::is_filled;

use super::Finished;
use super::runner::{Object, PassRunner};
use super::worker::{Worker, Workers, timed};
use crate::backend::Tallies;
use crate::output::BlockSink;
use crate::plan::Target;
use crate::region;
use crate::source::Scratch;

/// Whether to write a chunk: not if it is all fill. Under a null fill value readers may make anything of an absent
/// chunk, so there even zeros are written, unless the input has absent chunks of its own.
fn is_worth_writing(runner: &PassRunner, target: usize, bytes: &[u8]) -> bool {
    let has_null_fill = runner.pass.targets[target].output().is_some_and(|output| !output.layout().has_fill);
    (has_null_fill && runner.pass.absent.is_none()) || !is_filled(bytes, &runner.targets[target].0)
}

/// Encodes and stores one chunk of a target. `bytes` is `None` where every input was absent.
pub(super) fn emit(
    runner: &PassRunner,
    worker: &mut Worker,
    object: &Object,
    chunk: &[u64],
    target: usize,
    bytes: Option<&[u8]>,
    tallies: &Tallies,
) -> Result<()> {
    let output = match &runner.pass.targets[target] {
        Target::Output(output) => output,
        Target::Scratch(scratch) => {
            runner.count_intermediate(target, &tallies[target]);
            return timed(&mut worker.clock.write, || match bytes {
                Some(bytes) => scratch.write(scratch.place(chunk), bytes),
                None => scratch.write_absent(scratch.place(chunk)),
            });
        }
    };
    let bytes = bytes.filter(|bytes| is_worth_writing(runner, target, bytes));
    if let Some(bytes) = bytes
        && let Some(subscriber) = output.read_back.subscriber()
    {
        runner.run.permits.timed(&mut worker.clock.process, || subscriber.offer(chunk, bytes))?;
    }
    let mut encoded = std::mem::take(&mut worker.encoded);
    let stored = match bytes {
        Some(bytes) if !output.layout().is_raw => {
            let Worker { reader, clock, checking, .. } = worker;
            let verify = runner.run.sink.as_ref().is_some_and(|sink| sink.mode.verify);
            let len = runner.run.permits.timed(&mut clock.write, || {
                let len = output.array.encode(&mut reader.coder, bytes, &mut encoded)?;
                if verify {
                    checking.resize(bytes.len())?;
                    output.array.decode(&mut reader.coder, &encoded[..len], checking)?;
                    if **checking != *bytes {
                        return Err(Error::data(format!(
                            "--verify: chunk {chunk:?} does not decode to what was computed"
                        )));
                    }
                }
                Ok(len)
            });
            Some(&encoded[..len?])
        }
        raw => raw,
    };
    store(runner, worker, object, chunk, target, stored, tallies)?;
    worker.encoded = encoded;
    Ok(())
}

/// Opens a block sink for a pass with one target. `None` if the target's chunks are encoded whole.
pub(super) fn block_sink<'a>(runner: &PassRunner<'a>, object: &Object) -> Option<Box<dyn BlockSink + 'a>> {
    let (sink, output) = (runner.run.sink.as_ref()?, runner.pass.targets[0].output()?);
    output.array.block_sink(&sink.data.join(&output.path), &object.coords, sink.mode)
}

pub(super) fn append_block(
    runner: &PassRunner,
    worker: &mut Worker,
    writer: &mut dyn BlockSink,
    block: &[u8],
) -> Result<()> {
    worker.with_block_tools(|tools| writer.append(block, &|| is_worth_writing(runner, 0, block), tools))
}

pub(super) fn finish_blocks(
    runner: &PassRunner,
    worker: &mut Worker,
    object: &Object,
    writer: Box<dyn BlockSink + '_>,
    tallies: &Tallies,
) -> Result<()> {
    let size = worker.with_block_tools(|tools| writer.finish(tools))?;
    let finished = Finished { size, chunks: size.is_some().into(), tally: tallies[0] };
    let tracker = runner.run.sink.as_ref().map(|sink| sink.tracker);
    tracker.map_or(Ok(()), |tracker| tracker.record(object.number, &mut runner.serves.iter().copied().zip([&finished])))
}

/// Adds an encoded chunk to its object, in its turn. The object's last chunk completes it.
pub(super) fn store(
    runner: &PassRunner,
    worker: &mut Worker,
    object: &Object,
    chunk: &[u64],
    target: usize,
    encoded: Option<&[u8]>,
    tallies: &Tallies,
) -> Result<()> {
    let (Some(sink), Some(output)) = (&runner.run.sink, runner.pass.targets[target].output()) else { return Ok(()) };
    let targets = runner.pass.targets.len() as u64;
    let place = region::ordinal(&object.chunks, chunk);
    let Worker { clock, checking, .. } = worker;
    object.progress.in_turn(place * targets + target as u64, runner.run.monitor, |progress| {
        timed(&mut clock.write, || {
            let (writer, finished) = &mut progress[target];
            if let Some(tally) = tallies.get(target) {
                finished.tally.add(tally, 1);
            }
            if let Some(encoded) = encoded {
                let open = || output.array.object_sink(&sink.data.join(&output.path), &object.coords, sink.mode);
                writer.get_or_insert_with(open).append(chunk, encoded)?;
                finished.chunks += 1;
            }
            if place + 1 < region::volume(&object.chunks) {
                return Ok(());
            }
            finished.size = writer.take().map_or(Ok(None), |writer| writer.finish(checking))?;
            if target as u64 + 1 < targets {
                return Ok(());
            }
            sink.tracker.record(
                object.number,
                &mut runner.serves.iter().copied().zip(progress.iter().map(|(_, finished)| finished)),
            )
        })
    })
}

/// Writes the spilled chunks that lie side by side in `bytes`, neighbours in one call. Each has its place, and
/// whether it is present.
pub(super) fn spill(
    runner: &PassRunner,
    workers: &mut Workers,
    scratch: &Scratch,
    places: &[(u64, bool)],
    mut bytes: &[u8],
) -> Result<()> {
    let follows = |one: &(u64, bool), next: &(u64, bool)| one.1 && next.1 && scratch.follows(one.0, next.0);
    let size = scratch.chunk_bytes() as usize;
    let runs: Vec<_> =
        places.chunk_by(follows).filter_map(|run| Some((run[0], bytes.split_off(..run.len() * size)?))).collect();
    workers.each(runs.len() as u64, runner.run.monitor, |worker, n| {
        timed(&mut worker.clock.write, || match runs[n as usize] {
            ((place, true), bytes) => scratch.write(place, bytes),
            ((place, false), _) => scratch.write_absent(place),
        })
    })
}
