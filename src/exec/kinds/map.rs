//! Computes each element of the targets from the operands' elements at its place, or copies the one operand.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::PassKind;
use crate::backend::{Machine, Program};
use crate::exec::emit::{append_block, block_sink, finish_blocks};
use crate::exec::runner::{Object, PassRunner, Task};
use crate::exec::stream::{count_streams, fault_after, open_streams, packed};
use crate::exec::strips::strips;
use crate::exec::tile::{evaluate_tile, fill_and_write};
use crate::exec::worker::{Worker, Workers, timed};
use crate::expr::Tape;
use crate::plan::{Goal, Grain, Lowered, Pass, PassBuilder, Target, Work};
use crate::region;

pub(super) struct Map {
    /// The program to run. `None` where elements are only rearranged, and keep their bits.
    program: Option<Program>,
}

impl Map {
    pub fn copy() -> Arc<dyn Work> {
        Arc::new(Self { program: None })
    }
}

/// Reaches a goal through temporary chunks of this shape, where the goal's kind of pass has no room for the targets'
/// chunks.
pub(super) fn through_chunks(builder: &mut PassBuilder, goal: &Goal, chunks: Vec<u64>) -> Result<Option<Lowered>> {
    let loads = builder.stored(goal.roots, goal.domain, Some(chunks))?;
    let roots = Vec::from_iter(loads.into_iter().map(|load| builder.graph.add(load)));
    Map::lower(builder, &Goal { roots: &roots, ..*goal })
}

impl Work for Map {
    fn name(&self) -> &'static str {
        if self.program.is_some() { "compute" } else { "copy" }
    }

    fn grain(&self) -> Grain {
        Grain::Element
    }

    fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    fn worker_bytes(&self) -> u64 {
        self.program.as_ref().map_or(0, |program| program.memory() + Machine::patch_memory(program))
    }

    fn can_stream(&self, pass: &Pass, chunk: &[u64]) -> bool {
        let takes_blocks = matches!(&pass.targets[..], [Target::Output(output)] if output.layout().block_len.is_some());
        self.program.is_some() && takes_blocks && *chunk == *pass.chunks
    }
}

impl PassKind for Map {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let roots = builder.after_reductions(goal.roots, goal.domain)?;
        let (tape, leaves) = Tape::compile(&builder.graph, &roots);
        let program = if tape.is_copy() { None } else { Some(builder.program(tape, &[])?) };
        let dependents = program.iter().flat_map(|program| (0..leaves.len()).map(|n| program.outputs_of(n).to_vec()));
        Ok(Some(Lowered { dependents: dependents.collect(), ..Lowered::new(Arc::new(Self { program }), leaves) }))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        let pass = runner.pass;
        if let Some(strip) = pass.schedule.strip {
            return strips(runner, workers, task, region, strip);
        }
        runner.each_tile(workers, region, |workers, tile| {
            // A pass that streams has no shards, so an object is a chunk.
            if let (Some(program), [object]) = (self.program.as_ref().filter(|_| pass.streams), &task.objects[..])
                && region::volume(&region::covering(tile, &pass.chunks)) == 1
                && workers.leader(|worker| stream_chunk(runner, worker, program, object, tile))?
            {
                return Ok(());
            }
            fill_and_write(runner, workers, task, tile, |workers, buffer| evaluate_tile(runner, workers, buffer, tile))
        })
    }
}

/// Computes and writes one chunk. False if it has to go through a tile after all.
fn stream_chunk(
    runner: &PassRunner,
    worker: &mut Worker,
    program: &Program,
    object: &Object,
    tile: &[Range<u64>],
) -> Result<bool> {
    let (value, total) = (&runner.targets[0].0[..], region::volume(tile) as usize);
    let (Some(mut streams), Some(mut writer)) =
        (open_streams(runner, worker, &object.coords, tile)?, block_sink(runner, object))
    else {
        return Ok(false);
    };
    let (mut tallies, step) = (program.tallies(), writer.block_len() / value.len());
    let mut block = std::mem::take(&mut worker.tile_buffer);
    for start in (0..total).step_by(step) {
        runner.run.monitor.check()?;
        let (end, mut done) = (total.min(start + step), start);
        block.resize((end - start) * value.len())?;
        while done < end {
            done += streams.advance(worker, end - done, |worker, inputs, len| {
                let outputs = &mut [packed(&mut block[(done - start) * value.len()..], value.len())];
                let outcome = timed(&mut worker.clock.process, || {
                    worker.machine.store(program, &[len], inputs, outputs, &mut tallies)
                });
                outcome?.map_err(|failure| fault_after(runner, *failure, done, tile))
            })?;
        }
        append_block(runner, worker, &mut *writer, &block)?;
    }
    worker.tile_buffer = block;
    count_streams(runner, worker, &streams);
    runner.run.monitor.advance((total * value.len()) as u64);
    finish_blocks(runner, worker, object, writer, &tallies).map(|()| true)
}
