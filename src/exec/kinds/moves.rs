//! Moves encoded chunks as they are.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::PassKind;
use crate::backend::Tallies;
use crate::exec::emit::store;
use crate::exec::runner::{PassRunner, Task};
use crate::exec::worker::{Worker, Workers, timed};
use crate::plan::{Goal, Grain, Lowered, PassBuilder, Work};

pub(super) struct Move;

impl Work for Move {
    fn name(&self) -> &'static str {
        "move"
    }

    fn grain(&self) -> Grain {
        Grain::EncodedChunk
    }
}

impl PassKind for Move {
    fn lower(_: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let moves = goal.targets[0].output().is_some_and(|output| output.moves);
        Ok(moves.then(|| Lowered::new(Arc::new(Self), goal.roots.to_vec())))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        runner
            .each_tile(workers, region, |workers, tile| workers.leader(|worker| move_chunk(runner, worker, task, tile)))
    }
}

fn move_chunk(runner: &PassRunner, worker: &mut Worker, task: &Task, tile: &[Range<u64>]) -> Result<()> {
    let (operand, chunk) = (&runner.pass.operands[0], runner.chunk_of(tile));
    let Worker { reader, clock, tile_buffer: decoded, .. } = worker;
    let is_stored = timed(&mut clock.read, || operand.source.fetch_encoded(&chunk, reader))?;
    let encoded = std::mem::take(&mut reader.encoded);
    if let Some((_, meta)) = operand.source.input().filter(|_| is_stored) {
        runner.count_read(operand);
        // A damaged chunk must not pass into the output unnoticed.
        let subscriber = runner.pass.targets[0].output().and_then(|output| output.read_back.subscriber());
        let checked = runner.run.permits.timed(&mut clock.read, || match subscriber {
            Some(subscriber) => {
                decoded.resize(meta.chunk_bytes() as usize)?;
                reader.coder.decode(meta, &encoded, decoded)?;
                subscriber.offer(&chunk, decoded)
            }
            None => reader.coder.check(meta, &encoded),
        });
        checked.map_err(|error| operand.source.blame(&chunk, error))?;
    }
    store(runner, worker, &task.objects[0], &chunk, 0, is_stored.then_some(&encoded[..]), &Tallies::new())?;
    worker.reader.encoded = encoded;
    Ok(())
}
