//! Spills: where a tile would decode an operand's chunks many times over, the operand first goes through temporary
//! chunks whose shape lies between its own and the targets'.

use std::sync::Arc;

use num_integer::gcd;
use zarr_convert_kernels::kernel::Tally;

use super::cost::{CHUNK_BYTES, Limits, total_time, worker_memory};
use super::strip::finest_strip;
use super::{cheapest_passes, tiles};
use crate::expr::{AxisId, AxisMap, Index};
use crate::plan::lower::{choose_streamed, new_pass};
use crate::plan::{Access, Grain, GroupAxes, Pass, PassOperand, Purpose, Settings, Target};
use crate::region::{Coords, product};
use crate::source::Scratch;

/// Spilled chunks gain nothing from being larger than this.
const MOST_CHUNK_BYTES: u64 = 4 << 20;
/// Chunks under these sizes cost more to find than to copy, in the system's cache and on a disk.
const CACHED_CHUNK_BYTES: u64 = 32 << 10;
const DISK_CHUNK_BYTES: u64 = 512 << 10;
/// A spill may itself be spilled. Each level multiplies the chunks' size by about the budget over that size.
const MAX_SPILL_DEPTH: usize = 4;
/// A spill region this much larger than the tiles has enough of them to keep every worker busy.
const REGION_OVER_MEMORY: u64 = 8;

/// The quickest way to spill operand `n`: the passes that do it, and then `pass` reading from there.
pub(super) fn spilled(pass: &Pass, n: usize, limits: &Limits, spill_depth: usize) -> Option<Vec<Pass>> {
    let (operand, grain) = (&pass.operands[n], pass.work.grain());
    // The lead of a reduction sets the order of its sums, which the budget must not change.
    let leads_reduction = grain == Grain::Reduction && operand.access == Access::Streamed;
    if operand.is_resampled()
        || pass.partials.is_some()
        || grain == Grain::Chunk
        || leads_reduction
        || spill_depth >= MAX_SPILL_DEPTH
    {
        return None;
    }
    // No spill region is smaller than the box in which the operand's chunks and the targets' objects both end.
    let aligned =
        |axis: usize| pass.objects.get(axis).map_or(u64::MAX, |&object| tiles::aligned_extent(pass, axis, object));
    let region = min_extents(&Coords::from_iter((0..pass.shape.len()).map(aligned)), &pass.shape);
    let is_cached = operand.bytes_in(&region) < limits.free_memory() / 2;
    let ways = chunk_shapes(pass, n, limits, is_cached).into_iter().filter_map(|chunks| {
        let (writer, mut reader) = through_scratch(pass, n, &chunks, limits.settings, is_cached);
        reader.schedule = tiles::best(&reader, limits).ok()?;
        let mut passes = cheapest_passes(writer, limits, spill_depth + 1).ok()?;
        passes.push(reader);
        Some(passes)
    });
    ways.min_by(|one, other| total_time(one).total_cmp(&total_time(other)))
}

/// Gives the passes that spill, and the last one, which reads, a spill region: a box that splits no task of any of them.
/// A spill that only feeds another gets a smaller region of its own, so that it stays in the system's cache.
pub(super) fn share_region(passes: &mut [Pass]) {
    let [writers @ .., reader] = &*passes else { return };
    let whole: Coords = reader.shape.iter().map(|&len| len.max(1)).collect();
    let memory = passes.iter().map(|pass| pass.schedule.memory).max().unwrap_or(0);
    let item = |writers: &[Pass]| writers.iter().map(|writer| writer.operands[0].item() as u64).sum::<u64>().max(1);
    let room = |writers: &[Pass]| memory.saturating_mul(REGION_OVER_MEMORY) / item(writers);
    let mut regions = vec![region_of(passes, &whole, room(writers)); passes.len()];
    for inner in (0..writers.len().saturating_sub(1)).rev().filter(|&inner| writers[inner].feeds(&writers[inner + 1])) {
        let first = (0..inner).rev().take_while(|&before| writers[before].feeds(&writers[before + 1])).last();
        let chain = &writers[first.unwrap_or(inner)..=inner + 1];
        regions[inner] = region_of(chain, &regions[inner + 1], room(&writers[inner..=inner]));
    }
    for (pass, region) in passes.iter_mut().zip(regions) {
        if let Some(scratch) = pass.targets[0].scratch().filter(|_| pass.purpose == Purpose::Spill) {
            scratch.set_spill_region(&region);
        }
        pass.spill_region = region;
    }
}

/// A box within `most` that splits no task of these passes, and has about `room` elements if that is more. It is whole
/// along the axes that the last pass reduces or groups.
fn region_of(passes: &[Pass], most: &[u64], room: u64) -> Coords {
    let (reader, mut region) = (&passes[passes.len() - 1], Coords::from(most));
    for (axis, extent) in
        region.iter_mut().enumerate().take(reader.rank()).filter(|(axis, _)| !reader.groups.contains(*axis))
    {
        let tasks = passes.iter().map(|pass| pass.task_shape(&pass.schedule.tile)[axis]);
        // The extent is the tasks' least common multiple, or the whole axis if that is less.
        *extent = tasks.fold(1, |all, task| (all / gcd(all, task)).saturating_mul(task).min(*extent));
    }
    min_extents(&grow_towards(&region, most, room), most)
}

/// The pass that writes operand `n` in these chunks, and `pass` reading it from there.
pub(in crate::plan) fn through_scratch(
    pass: &Pass,
    n: usize,
    chunks: &[u64],
    settings: &Settings,
    is_cached: bool,
) -> (Pass, Pass) {
    let (operand, mut reader) = (pass.operands[n].clone(), pass.clone());
    let (folder, shape) = (Some(settings.temp_dir.clone()), pass.operand_shape());
    let mut scratch = Scratch::new(&shape, chunks, pass.order.clone(), operand.fill().to_vec(), folder);
    scratch.is_cached = is_cached;
    let scratch = Arc::new(scratch);
    let view = shape.iter().zip(0..).map(|(&len, axis): (_, AxisId)| Index::along(axis, AxisMap::IDENTITY, len));
    reader.operands[n] = PassOperand::new(scratch.clone(), view.collect(), pass.shape.len());
    if !matches!(pass.work.grain(), Grain::Reduction | Grain::Gathered) {
        choose_streamed(&mut reader);
    }
    let (copy, targets) = ((settings.kinds.copy)(), vec![Target::Scratch(scratch)]);
    let writer =
        new_pass(pass.subject.clone(), Purpose::Spill, shape, GroupAxes::default(), vec![operand], copy, targets);
    (Pass { serves: pass.serves.clone(), absent: Some(vec![Tally::default()]), ..writer }, reader)
}

/// Shapes of spilled chunks that are worth trying.
///
/// The writer's tile grows from the operand's chunks towards the targets', and the reader's tile the other way, each as
/// far as memory allows. Where the two overlap is the largest chunk that both handle whole.
fn chunk_shapes(pass: &Pass, n: usize, limits: &Limits, is_cached: bool) -> Vec<Coords> {
    let (operand, item) = (&pass.operands[n], pass.operands[n].item().max(1) as u64);
    let (from, to) = (operand.chunk_extents(&pass.shape), pass.operand_extents());
    let least = min_extents(&from, &to);
    let (writer, reader) = through_scratch(pass, n, &least, limits.settings, is_cached);
    // A shard's chunks are written in order, which leaves a tile little choice of shape.
    let holds_several = pass.work.grain() != Grain::Reduction && pass.objects == pass.chunks;
    let strip = finest_strip(pass, limits);
    let widest = pass.targets.iter().map(|target| target.layout().fill.len() as u64).sum::<u64>().max(item);
    let volume = |shape: &[u64]| product(shape.iter().copied());
    let mut shapes = Vec::new();
    for reader_room in tile_budgets(limits, worker_memory(&reader, strip, limits)) {
        for writer_room in tile_budgets(limits, worker_memory(&writer, None, limits)) {
            let writer_tile = grow_towards(&from, &to, writer_room / item);
            // The bytes that the reader holds of one target chunk: a strip if it can, and else all of it.
            let held = strip.map_or(u64::MAX, |strip| strip.block + strip.row * writer_tile[strip.axis]);
            let held = held.min(volume(&to).saturating_mul(widest)).saturating_add(2 * CHUNK_BYTES);
            let count = if holds_several { reader_room / held } else { 1 };
            let reader_tile = grow_towards(&to, &from, volume(&to).saturating_mul(count));
            let chunks = min_extents(&writer_tile, &reader_tile);
            let is_huge = volume(&chunks) > MOST_CHUNK_BYTES / item;
            shapes.push(if is_huge { grow_towards(&least, &chunks, MOST_CHUNK_BYTES / item) } else { chunks.clone() });
            // Tiny chunks are slow, so also try larger ones than the writer can fill, for a deeper spill to make.
            let worthwhile = if is_cached { CACHED_CHUNK_BYTES } else { DISK_CHUNK_BYTES };
            let larger = grow_towards(&chunks, &reader_tile, worthwhile.min(limits.memory / 64) / item);
            if volume(&larger) >= 4 * volume(&chunks) {
                shapes.push(larger);
            }
        }
    }
    shapes.sort();
    shapes.dedup();
    shapes
}

/// The bytes left for a tile that a team shares, and for a tile that each worker has.
fn tile_budgets(limits: &Limits, worker: u64) -> [u64; 2] {
    // A tight budget has no room for every thread, and the shares of those left out go to the others.
    let team = (limits.memory / worker.saturating_add(worker / 2)).clamp(1, limits.settings.threads as u64);
    let spare = limits.memory.saturating_sub(worker.saturating_mul(team)) / 8 * 7;
    [spare, spare / team]
}

pub(in crate::plan) fn min_extents(one: &[u64], other: &[u64]) -> Coords {
    one.iter().zip(other).map(|(one, other)| *one.min(other)).collect()
}

/// A multiple of `base` that reaches towards `goal` as far as `room` elements allow, last axes first.
/// It divides the goal where a divisor is near, so that the two grids' ends meet.
pub(in crate::plan) fn grow_towards(base: &[u64], goal: &[u64], room: u64) -> Coords {
    let mut extents = Coords::from(base);
    for axis in (0..base.len()).rev() {
        let wanted = goal[axis].div_ceil(base[axis]);
        let most = (room / product(extents.iter().copied())).clamp(1, wanted);
        let divisor = (most.div_ceil(2)..=most).rev().take(1000).find(|times| wanted.is_multiple_of(*times));
        extents[axis] *= divisor.unwrap_or(most);
    }
    extents
}
