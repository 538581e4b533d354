//! Regroups strings of any length into other chunks.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::PassKind;
use crate::backend::Tallies;
use crate::exec::emit::store;
use crate::exec::gather::{ChunkOverlaps, distance};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::worker::{Worker, Workers, timed};
use crate::plan::{ChunkPosition, Goal, Grain, Lowered, PassBuilder, Work};
use crate::region::{self, Coords};

pub(super) struct Strings;

impl Work for Strings {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn grain(&self) -> Grain {
        Grain::Chunk
    }
}

impl PassKind for Strings {
    fn lower(_: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let holds_strings = goal.targets[0].layout().item.is_none();
        Ok(holds_strings.then(|| Lowered::new(Arc::new(Self), goal.roots.to_vec())))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        runner.each_tile(workers, region, |workers, tile| workers.leader(|worker| regroup(runner, worker, task, tile)))
    }
}

fn regroup(runner: &PassRunner, worker: &mut Worker, task: &Task, tile: &[Range<u64>]) -> Result<()> {
    let (pass, operand, chunk) = (runner.pass, &runner.pass.operands[0], runner.chunk_of(tile));
    let Some(output) = pass.targets[0].output() else { return Ok(()) };
    let to_strides = region::strides(&pass.chunks, &pass.target_order, 1);
    let mut items = vec![operand.fill().to_vec(); region::product(pass.chunks.iter().copied()) as usize];
    let (overlaps, mut is_stored) = (ChunkOverlaps::new(tile, Some(operand)), pass.absent.is_none());
    for overlap in (0..overlaps.count()).map(|n| overlaps.nth(n)) {
        let ChunkPosition { chunk: source, offset, strides: from_strides } = operand.locate(&overlap);
        if worker.items.as_ref().is_none_or(|(held, _)| *held != source) {
            let decoded = timed(&mut worker.clock.read, || operand.source.read_strings(&source, &mut worker.reader))?;
            if decoded.is_some() {
                runner.count_read(operand);
            }
            worker.items = Some((source, decoded));
        }
        let Some((_, Some(decoded))) = &worker.items else { continue };
        is_stored = true;
        for position in region::positions(&overlap) {
            let at = region::cell_region(&position, &Coords::from_elem(1, position.len()));
            let place = |region: &[Range<u64>], strides| distance(&at, region.iter().map(|range| range.start), strides);
            items[place(tile, &to_strides) as usize]
                .clone_from(&decoded[offset.wrapping_add_signed(place(&overlap, &from_strides))]);
        }
    }
    let layout = output.layout();
    let is_written = is_stored && (!layout.has_fill || items.iter().any(|item| *item != layout.grid.fill));
    let items: Vec<&[u8]> = items.iter().map(Vec::as_slice).collect();
    let encode = || timed(&mut worker.clock.write, || output.array.encode_strings(&mut worker.reader.coder, &items));
    let encoded = is_written.then(encode).transpose()?;
    store(runner, worker, &task.objects[0], &chunk, 0, encoded.as_deref(), &Tallies::new())
}
