//! What a pass takes in memory and time, for a given tile and number of workers.

use std::sync::OnceLock;

use num_integer::gcd;

use super::strip::Strip;
use crate::expr::Membership;
use crate::host;
use crate::plan::operand::ChunkBoundaries;
use crate::plan::pass::Schedule;
use crate::plan::{Access, Grain, Link, Pass, PassOperand, Settings, Spread, Target};
use crate::region::{self, Coords, product};
use crate::source::Medium;

/// The memory of one worker: a thread's stack, its allocator's arena and a shard's batch.
const WORKER_BYTES: u64 = 512 * 1024;
/// The bookkeeping for one chunk or object of a tile.
pub(super) const CHUNK_BYTES: u64 = 768;

// Costs are in bytes' worth of decoding.
const RAW_COST: f64 = 0.3;
const OBJECT_COST: f64 = 8_000.0;
/// The cost of finding a spilled chunk in the system's cache, or on a disk. Neighbours are written together.
const CACHED_COST: f64 = 3_000.0;
const SEEK_COST: f64 = 300_000.0;
const REQUEST_COST: f64 = 30_000_000.0;
const THREAD_COST: f64 = 50_000.0;
/// The cost of taking one element into a moving window, or through a sort.
const GATHERED_COST: f64 = 8.0;

/// What the passes of a job may use.
#[derive(Clone)]
pub(super) struct Limits<'a> {
    pub settings: &'a Settings<'a>,
    /// The bytes that passes may use, beside what the process needs anyway.
    pub memory: u64,
    /// A task that costs less than this is small beside the whole job, so other passes keep the threads busy meanwhile.
    pub small_task: f64,
    pub free_memory: OnceLock<u64>,
}

impl Limits<'_> {
    /// The machine's free memory. Asking takes about a millisecond, so a small job never asks.
    pub fn free_memory(&self) -> u64 {
        *self.free_memory.get_or_init(host::free_memory)
    }
}

fn sum(terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}

/// The cost of finding and decoding one chunk.
fn chunk_cost(operand: &PassOperand) -> f64 {
    let finding = match operand.cost.medium {
        Medium::Files | Medium::Network => OBJECT_COST,
        Medium::Cache => CACHED_COST,
        Medium::SpillDisk => SEEK_COST,
    };
    operand.chunk_bytes() as f64 * operand.cost.work * if operand.cost.is_raw { RAW_COST } else { 1.0 } + finding
}

pub(super) fn total_time(passes: &[Pass]) -> f64 {
    passes.iter().map(|pass| pass.schedule.time).sum()
}

pub(super) fn is_remote(pass: &Pass, limits: &Limits) -> bool {
    pass.operands.iter().any(PassOperand::is_remote) || writes_remotely(pass, limits)
}

fn writes_remotely(pass: &Pass, limits: &Limits) -> bool {
    (pass.targets[0].output().is_some() || pass.shared.is_some() || pass.partials.is_some())
        && limits.settings.writes_remotely()
}

/// The number of tiles or partitions along an axis. Tiles start afresh in each shard.
fn tiles_along(pass: &Pass, tile: &[u64], axis: usize) -> u64 {
    let len = pass.shape[axis];
    match tile.get(axis) {
        None => pass.partitions[axis - pass.rank()].count(len),
        Some(&tile) if tile >= pass.objects[axis] => len.div_ceil(tile),
        Some(&tile) => {
            len / pass.objects[axis] * pass.objects[axis].div_ceil(tile) + (len % pass.objects[axis]).div_ceil(tile)
        }
    }
}

/// The share of the ends of tiles of this length at which a chunk ends too. The others split a chunk.
fn shared_ends(boundaries: &ChunkBoundaries, len: u64, step: u64) -> f64 {
    let period = boundaries.period();
    if boundaries.is_aligned(len) && period < len { gcd(step, period) as f64 / period as f64 } else { 0.0 }
}

/// The number of chunks that are decoded along a reduced axis that is cut into groups or windows.
fn linked_reads(pass: &Pass, operand: &PassOperand, tile: &[u64], link: &Link) -> f64 {
    let (len, count) = (link.axis.len, link.count_in(tile));
    let tiles = link.result.map_or(1, |axis| tiles_along(pass, tile, axis)) as f64;
    let Some(boundaries) = &operand.boundaries[link.reduced] else { return tiles };
    let chunks_over = |reach: u64| reach.div_ceil(boundaries.period()) as f64;
    let again = match link.axis.membership {
        Membership::Listed(_) => return link.reads(operand, boundaries, count) as f64,
        Membership::Blocks(block) => 1.0 - shared_ends(boundaries, len, count.saturating_mul(block)),
        Membership::Window { after, .. } if pass.groups.sequence_axis.is_some() => {
            1.0 - shared_ends(boundaries, len, gcd(count, after))
        }
        Membership::Window { before, after } => chunks_over(before) + chunks_over(after),
        Membership::Spans(_) if pass.groups.sequence_axis.is_some() => 1.0 - shared_ends(boundaries, len, count),
        Membership::Spans(ref spans) => spans.reach.into_iter().map(chunks_over).sum(),
        Membership::Kept | Membership::All => 0.0,
    };
    boundaries.count(len) as f64 + ((tiles - 1.0).max(0.0) * again).ceil()
}

/// How many chunks of an operand are decoded, repeats included.
pub(in crate::plan) fn reads(pass: &Pass, operand: &PassOperand, tile: &[u64]) -> f64 {
    if operand.access == Access::Resident {
        return operand.chunks_touched(&pass.shape) as f64;
    }
    let along = |(axis, &len): (usize, &u64)| {
        if let Some(link) = pass.groups.link_of(axis) {
            return linked_reads(pass, operand, tile, link);
        }
        if pass.groups.links.iter().any(|link| link.result == Some(axis)) {
            return 1.0;
        }
        let tiles = tiles_along(pass, tile, axis) as f64;
        let Some(boundaries) = &operand.boundaries[axis] else { return tiles };
        let chunks = boundaries.count(len) as f64;
        let step = match tile.get(axis) {
            None if operand.access == Access::Streamed => return chunks,
            None => pass.partitions[axis - pass.rank()].len,
            Some(&tile) if tile < pass.objects[axis] && pass.objects[axis] < len => gcd(tile, pass.objects[axis]),
            Some(&tile) => tile,
        };
        (chunks + ((tiles - 1.0).max(0.0) * (1.0 - shared_ends(boundaries, len, step))).ceil()).min(len as f64)
    };
    pass.shape.iter().enumerate().map(along).product()
}

pub(super) fn reading_cost(pass: &Pass, tile: &[u64]) -> f64 {
    pass.operands.iter().map(|operand| reads(pass, operand, tile) * chunk_cost(operand)).sum()
}

/// The cost of reading if each chunk is read once.
pub(super) fn least_reading_cost(pass: &Pass) -> f64 {
    pass.operands.iter().map(|operand| operand.chunks_touched(&pass.shape) as f64 * chunk_cost(operand)).sum()
}

pub(super) fn chunk_count(pass: &Pass) -> u64 {
    region::volume(&region::covering(&pass.result(), &pass.chunks))
}

pub(super) fn writing_cost(pass: &Pass) -> f64 {
    let one = |target: &Target| match target {
        Target::Output(_) => target.chunk_bytes() as f64 * 1.5 + OBJECT_COST,
        Target::Scratch(_) => target.chunk_bytes() as f64 * 1.2 + CACHED_COST / 2.0,
    };
    chunk_count(pass) as f64 * pass.targets.iter().map(one).sum::<f64>()
}

fn chunks_in(pass: &Pass, tile: &[u64]) -> u64 {
    product(pass.held(tile, None).iter().zip(&pass.chunks).map(|(extent, chunk)| extent.div_ceil(*chunk)))
}

/// The bytes that each worker needs, whatever the tile.
pub(super) fn worker_memory(pass: &Pass, strip: Option<Strip>, limits: &Limits) -> u64 {
    let streamed = pass.operands.iter().filter(|operand| operand.access == Access::Streamed);
    let gathered = pass.operands.iter().filter(|operand| operand.access != Access::Streamed);
    let decoded =
        sum(streamed.map(|operand| operand.chunk_bytes()).chain(gathered.map(|operand| operand.chunk_bytes()).max()));
    let decoding = pass.operands.iter().map(|operand| operand.cost.decode_memory).max().unwrap_or(0);
    let (mut encoding, mut open_objects) = (0, 0);
    for output in pass.targets.iter().filter_map(Target::output) {
        let layout = output.layout();
        let bytes = strip.map_or_else(|| layout.grid.chunk_bytes(), |strip| strip.block);
        let memory = output.array.memory(bytes);
        let encoded = if layout.is_raw || output.moves { 0 } else { sum([memory.encoded, memory.encoding]) };
        let checking = if limits.settings.verify {
            sum([memory.encoded, memory.decoding])
        } else {
            // Writing in blocks needs a spare block, and the memory to decode one.
            strip.map_or(0, |_| sum([bytes, memory.decoding]))
        };
        encoding = encoding.max(sum([encoded, checking]));
        let buffer = limits.settings.store.map_or(0, |store| store.sink_memory(layout.grid.object_bytes()));
        open_objects = sum([open_objects, memory.sink, buffer]);
    }
    // Moved chunks are decoded only where a codec has no cheaper check.
    sum([WORKER_BYTES, decoded, decoding, encoding, open_objects, pass.work.worker_bytes()])
}

/// The bytes that one tile takes, and the further bytes for each worker that helps to fill it.
fn tile_memory(pass: &Pass, tile: &[u64], strip: Option<Strip>) -> (u64, u64) {
    let held = pass.held(tile, strip);
    let chunk = match (pass.work.grain(), strip) {
        (Grain::EncodedChunk, _) => 0,
        // Beside its buffer, a chunk that is under way has its writer and its table of blocks.
        (_, Some(strip)) => strip.buffer_bytes() + CHUNK_BYTES + 4 * (pass.targets[0].chunk_bytes() / strip.block),
        _ => sum(pass.targets.iter().map(Target::chunk_bytes)),
    };
    let tile_buffer = chunks_in(pass, tile).saturating_mul(chunk.saturating_add(CHUNK_BYTES));
    let gathered = sum(pass
        .operands
        .iter()
        .filter(|operand| operand.access == Access::Gathered)
        .map(|operand| operand.bytes_in(&held)));
    let (count, states) = (product(held[..pass.rank()].iter().copied()), pass.work.state_bytes());
    let [shared, per_worker] = [states.shared, states.per_worker].map(|bytes| count.saturating_mul(bytes));
    let columns = product((0..pass.rank()).filter(|&axis| !pass.groups.contains(axis)).map(|axis| held[axis]));
    let shared = shared.saturating_add(columns.saturating_mul(states.per_column));
    // A worker that saves or loads partial results has a bundle of them.
    let bundle = pass.partials.as_ref().map_or(0, |partials| partials.bundle);
    let per_worker = per_worker.saturating_mul(1 + bundle);
    // In a reduction each worker gathers for its own partition.
    match pass.work.grain() {
        Grain::Reduction => (sum([tile_buffer, shared]), sum([per_worker, gathered])),
        _ => (sum([tile_buffer, shared, gathered]), per_worker),
    }
}

pub(super) fn estimate(
    pass: &Pass,
    tile: &Coords,
    strip: Option<Strip>,
    spread: Spread,
    workers: usize,
    limits: &Limits,
) -> Schedule {
    let team = workers as u64;
    let (per_tile, per_helper) = tile_memory(pass, tile, strip);
    let shared = pass.operands.iter().map(|operand| {
        let resident = if operand.access == Access::Resident { operand.bytes_in(&pass.shape) } else { 0 };
        sum([resident, operand.cost.cache_memory])
    });
    let tiles = per_tile.saturating_mul(if spread == Spread::Tile { 1 } else { team });
    let memory = sum([sum(shared), tiles, sum([worker_memory(pass, strip, limits), per_helper]).saturating_mul(team)]);

    let (reading, writing) = (reading_cost(pass, tile), writing_cost(pass));
    let all_reads: f64 = pass.operands.iter().map(|operand| reads(pass, operand, tile)).sum();
    let tasks = region::volume(&region::covering(&pass.result(), &pass.task_shape(tile))).max(1);
    // Of `count` equal tasks, how many the team does at once on average.
    let parallelism = |count: f64| count.max(1.0) / (count.max(1.0) / team as f64).ceil();
    let (readers, writers) = match spread {
        Spread::Tasks if (reading + writing) / tasks as f64 <= limits.small_task => (team as f64, team as f64),
        Spread::Tasks => (parallelism(tasks as f64), parallelism(tasks as f64)),
        Spread::Chunks => (
            0.8 * parallelism((chunk_count(pass) / tasks) as f64),
            0.8 * parallelism((chunk_count(pass) / tasks) as f64),
        ),
        Spread::Tile => {
            let tiles = product((0..pass.rank()).map(|axis| tiles_along(pass, tile, axis))).max(1) as f64;
            let strips = strip.map_or(1, |strip| pass.chunks[strip.axis].div_ceil(strip.most_rows())) as f64;
            let tasks = match pass.work.grain() {
                Grain::Reduction => {
                    let held = pass.held(tile, None);
                    let slabs = pass.slab_axis(&held).map_or(1, |(_, chunks)| chunks);
                    region::volume(&pass.partitions_of(&region::whole(&held[..pass.rank()]))) as f64 * slabs as f64
                }
                Grain::Gathered => all_reads / tiles / pass.operands.len().max(1) as f64,
                _ => pass.lead().map_or(1.0, |lead| reads(pass, lead, tile) / tiles / strips),
            };
            (0.9 * parallelism(tasks), 0.9 * parallelism(chunks_in(pass, tile) as f64))
        }
    };
    let cores = limits.settings.threads as f64;
    let fetches: f64 =
        pass.operands.iter().filter(|operand| operand.is_remote()).map(|operand| reads(pass, operand, tile)).sum();
    let uploads = if writes_remotely(pass, limits) { region::volume(&pass.object_grid()) } else { 0 };
    let waiting = REQUEST_COST * (fetches / readers + uploads as f64 / writers);
    let starting = if limits.small_task > 0.0 { 0.0 } else { THREAD_COST * team as f64 };
    let computing = match (pass.work.grain(), spread) {
        (Grain::Gathered, Spread::Tile) => {
            GATHERED_COST * product(pass.operand_shape()) as f64 / (0.9 * team as f64).min(cores)
        }
        (Grain::Gathered, _) => GATHERED_COST * product(pass.operand_shape()) as f64 / readers.min(cores),
        _ => 0.0,
    };
    let time = reading / readers.min(cores) + computing + writing / writers.min(cores) + waiting + starting;
    let least_reads = pass.operands.iter().map(|operand| operand.chunks_touched(&pass.shape) as f64).sum();
    Schedule { tile: tile.clone(), strip, spread, workers, memory, spare: 0, reads: all_reads, least_reads, time }
}
