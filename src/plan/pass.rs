//! A pass: one walk over some operands that fills some targets. It is data, and `exec` only follows it.
//!
//! Its result is cut into tasks of whole stored objects, and a task into tiles that fit in memory.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;
use zarr_convert_kernels::kernel::Tally;

use super::groups::GroupAxes;
use super::operand::{Access, PassOperand};
use super::output::Output;
use super::schedule::Strip;
use crate::backend::Program;
use crate::expr::Membership;
use crate::region::{self, Coords, Region};
use crate::source::{ChunkLayout, ChunkSource, Scratch};
use crate::store::Location;

/// The smallest thing that a kind of pass can work on, which limits how it may be scheduled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grain {
    /// One chunk at a time, never decoded.
    EncodedChunk,
    /// One chunk at a time, on one worker.
    Chunk,
    /// Any box of elements.
    Element,
    /// Any box of results, each made from all the elements along the pass's last axes.
    Reduction,
    /// Any box of results, from operands that are gathered whole along the reduced axes.
    Gathered,
}

/// The bytes that a pass keeps for each element of its tile, beside the targets'.
#[derive(Default)]
pub(crate) struct StateBytes {
    pub shared: u64,
    pub per_worker: u64,
    /// The bytes for each position along the axes that do not run over groups.
    pub per_column: u64,
}

/// What the scheduler needs to know of a kind of pass. Each kind is a file in `exec/kinds`.
pub(crate) trait Work: Any + Send + Sync {
    /// The name that `--dry-run` shows.
    fn name(&self) -> &'static str;

    fn grain(&self) -> Grain;

    /// The program that the pass runs on its operands.
    fn program(&self) -> Option<&Program> {
        None
    }

    /// The bytes that each worker needs for this work, whatever the tile.
    fn worker_bytes(&self) -> u64 {
        0
    }

    fn state_bytes(&self) -> StateBytes {
        StateBytes::default()
    }

    /// The further bytes that the work can use. It gets what the budget has to spare, in [`Schedule::spare`].
    fn wanted_bytes(&self) -> u64 {
        0
    }

    /// Whether the pass could take chunks of this shape a block at a time, if all its operands can be read in blocks.
    fn can_stream(&self, _pass: &Pass, _chunk: &[u64]) -> bool {
        false
    }

    /// Whether the pass can save the states of its partitions, and merge them later.
    fn has_partials(&self) -> bool {
        false
    }

    /// The rounds in which parts can share the pass, if it only counts and so needs no order. Each round needs all the
    /// counts of the one before.
    fn counting_rounds(&self) -> Option<usize> {
        None
    }

    /// What the user should know of how this pass will run.
    fn warning(&self, _pass: &Pass) -> Option<String> {
        None
    }
}

#[derive(Clone)]
pub(crate) enum Target {
    Output(Arc<Output>),
    Scratch(Arc<Scratch>),
}

impl Target {
    pub fn output(&self) -> Option<&Arc<Output>> {
        if let Self::Output(output) = self { Some(output) } else { None }
    }

    pub fn scratch(&self) -> Option<&Arc<Scratch>> {
        if let Self::Scratch(scratch) = self { Some(scratch) } else { None }
    }

    /// The source through which a later pass reads the target.
    pub fn source(&self) -> Arc<dyn ChunkSource> {
        match self {
            Self::Output(output) => output.read_back.clone(),
            Self::Scratch(scratch) => scratch.clone(),
        }
    }

    pub fn layout(&self) -> &ChunkLayout {
        match self {
            Self::Output(output) => output.read_back.layout(),
            Self::Scratch(scratch) => scratch.layout(),
        }
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.layout().chunk_bytes()
    }
}

/// The unit of work that a pass's workers divide among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Each worker takes whole tasks, and needs no other worker.
    #[default]
    Tasks,
    /// The workers take the chunks of one shard, and append them in order.
    Chunks,
    /// The workers fill one tile together, then write it together.
    Tile,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    /// The part of the result that is in memory at once: whole chunks, and either whole objects or
    /// a run of one shard's chunks in their stored order.
    pub tile: Coords,
    /// Where this is set, the tile is one chunk deep along its axis and only a strip of it is in memory.
    pub strip: Option<Strip>,
    pub spread: Spread,
    pub workers: usize,
    pub memory: u64,
    /// The part of `memory` that goes to [`Work::wanted_bytes`].
    pub spare: u64,
    /// Input chunks decoded, repeats included, if all are stored.
    pub reads: f64,
    /// Input chunks decoded if each were decoded only once.
    pub least_reads: f64,
    /// The estimated time, in bytes' worth of decoding.
    pub time: f64,
}

/// Why a pass is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The pass makes what the job stores, prints or draws.
    Result,
    /// The pass measures a range, so that the rest can be planned.
    RangeScan,
    /// The pass computes a reduction that a later pass reads.
    Intermediate,
    /// The pass writes a spill file that a later pass reads. The two take turns on one spill region after another.
    Spill,
}

/// A reduced axis is cut into partitions, which are reduced apart and merged in order. They follow the input's chunks
/// alone, so neither the budget nor the threads change a bit of the result.
#[derive(Clone, Copy)]
pub(crate) struct Partitioning {
    pub len: u64,
    /// How much shorter the first partition is, so that the others start where chunks do.
    pub short: u64,
}

impl Partitioning {
    /// The number of partitions of an axis of this length.
    pub fn count(self, axis_len: u64) -> u64 {
        (axis_len + self.short).div_ceil(self.len)
    }
}

/// How the parts of a job share a pass. No schedule changes it, so they all agree.
#[derive(Clone)]
pub(crate) struct Shared {
    pub phase: usize,
    /// Which part has the first share.
    pub share_rotation: usize,
    /// The box of temporary results that goes to one part, so that no two read the same chunk of the first operand.
    pub unit: Coords,
}

/// The states that each partition of a reduction leaves, on their way from the parts that fold to those that merge.
#[derive(Clone)]
pub(crate) struct Partials {
    /// The folder that has an object for each chunk of the result and each bundle, or for each round and part.
    pub folder: Location,
    /// The number of partitions in one bundle, which follow each other in C order.
    pub bundle: u64,
    /// True for the pass that folds, and false for the pass that merges.
    pub is_folding: bool,
    /// For a pass that counts in rounds: the rounds that earlier passes have counted.
    pub earlier_rounds: usize,
}

#[derive(Clone)]
pub(crate) struct Pass {
    /// The name of the pass in errors.
    pub subject: Arc<str>,
    pub purpose: Purpose,
    /// The earlier passes whose targets this pass reads, by their places in the plan.
    pub needs: Vec<usize>,
    /// The lengths of the result's axes, then of the reduced axes.
    pub shape: Coords,
    pub groups: GroupAxes,
    pub operands: Vec<PassOperand>,
    pub work: Arc<dyn Work>,
    pub targets: Vec<Target>,
    /// The outputs whose reports count this pass's reads.
    pub serves: Vec<Arc<Output>>,
    /// For each target: the places in `serves` of the outputs that are made from it.
    pub counted_in: Vec<Vec<usize>>,
    /// The targets' chunks and stored objects, along the result's axes.
    pub chunks: Coords,
    pub objects: Coords,
    /// The targets' order in memory.
    pub target_order: Vec<usize>,
    /// Every axis, from the slowest walked to the fastest.
    pub order: Vec<usize>,
    /// The partitioning of each reduced axis.
    pub partitions: Vec<Partitioning>,
    /// Set if the targets may be absent wherever all operands are. Holds the tally that each absent element adds to
    /// each target.
    pub absent: Option<Vec<Tally>>,
    pub schedule: Schedule,
    /// The tasks that have anything to do, where that is known and is not all of them.
    pub stored_tasks: Option<RoaringTreemap>,
    /// The shape of the box that is spilled at once, if this pass spills or reads a spill.
    pub spill_region: Coords,
    /// True if chunks go from their files through the tape in blocks that stay in the cache.
    pub streams: bool,
    /// Set if the parts of a job share this pass. Any other pass is run by each part that needs it.
    pub shared: Option<Shared>,
    /// Set on the passes of a reduction whose partitions the parts share.
    pub partials: Option<Partials>,
}

impl Pass {
    /// The number of the result's axes.
    pub fn rank(&self) -> usize {
        self.chunks.len()
    }

    pub fn result(&self) -> Region {
        region::whole(&self.shape[..self.rank()])
    }

    /// The operand whose chunks the tile is walked by.
    pub fn lead(&self) -> Option<&PassOperand> {
        self.operands.iter().find(|operand| operand.access == Access::Streamed)
    }

    /// The pass's shape as the operands see it, with one position along each axis that runs over groups.
    pub fn operand_shape(&self) -> Coords {
        let len = |(axis, &len): (usize, &u64)| if self.groups.contains(axis) { len.min(1) } else { len };
        self.shape.iter().enumerate().map(len).collect()
    }

    /// The result's axes in the walking order, with each axis of groups in the place of the reduced axis that it cuts.
    pub fn state_order(&self) -> Vec<usize> {
        let place = |&axis: &usize| match axis < self.rank() {
            true => self.groups.links.iter().all(|link| link.result != Some(axis)).then_some(axis),
            false => self.groups.link_of(axis)?.result,
        };
        self.order.iter().filter_map(place).collect()
    }

    /// The shape of a task: whole objects, which one worker or one team writes.
    pub fn task_shape(&self, tile: &[u64]) -> Coords {
        let mut shape: Coords = tile.iter().zip(&self.objects).map(|(tile, object)| *tile.max(object)).collect();
        if let Some(axis) = self.groups.sequence_axis {
            shape[axis] = self.shape[axis].max(1);
        }
        shape
    }

    pub fn task_grid(&self) -> Region {
        region::covering(&self.result(), &self.task_shape(&self.schedule.tile))
    }

    pub fn task_count(&self) -> u64 {
        self.stored_tasks.as_ref().map_or_else(|| region::volume(&self.task_grid()), RoaringTreemap::len)
    }

    /// The `n`th task that has anything to do.
    pub fn task(&self, n: u64) -> Region {
        let n = self.stored_tasks.as_ref().and_then(|tasks| tasks.select(n)).unwrap_or(n);
        self.task_region(&region::nth(&self.task_grid(), n))
    }

    /// The coordinates of the tasks that lie in a spill region.
    pub fn tasks_in(&self, region: &[Range<u64>]) -> Region {
        region::covering(&region::intersection(region, &self.result()), &self.task_shape(&self.schedule.tile))
    }

    /// The region of the task at these coordinates. `None` if that task has nothing to do.
    pub fn task_at(&self, coords: &[u64]) -> Option<Region> {
        let is_idle = |tasks: &RoaringTreemap| !tasks.contains(region::ordinal(&self.task_grid(), coords));
        (!self.stored_tasks.as_ref().is_some_and(is_idle)).then(|| self.task_region(coords))
    }

    fn task_region(&self, coords: &[u64]) -> Region {
        region::intersection(&region::cell_region(coords, &self.task_shape(&self.schedule.tile)), &self.result())
    }

    /// The number of elements of the result that the tasks cover.
    pub fn elements(&self) -> u64 {
        match self.stored_tasks {
            Some(_) => (0..self.task_count()).map(|n| region::volume(&self.task(n))).sum(),
            None => region::volume(&self.result()),
        }
    }

    /// The box of the operands that a box of results is made from.
    pub fn members_of(&self, results: &[Range<u64>]) -> Region {
        let range = |axis: usize| match (results.get(axis), self.groups.link_of(axis)) {
            (Some(_), _) if self.groups.contains(axis) => 0..1,
            (Some(range), _) => range.clone(),
            (None, Some(link)) => link.axis.hull(link.results_in(results)),
            (None, None) => 0..self.shape[axis],
        };
        (0..self.shape.len()).map(range).collect()
    }

    /// The coordinates of the partitions that a box of results is made from.
    pub fn partitions_of(&self, results: &[Range<u64>]) -> Region {
        let touched = |(partitions, range): (&Partitioning, &Range<u64>)| match range.is_empty() {
            true => 0..0,
            false => (range.start + partitions.short) / partitions.len..partitions.count(range.end),
        };
        self.partitions.iter().zip(&self.members_of(results)[self.rank()..]).map(touched).collect()
    }

    /// The axis of the result along which workers can share a reduction's tile, and the most chunks of the lead that
    /// `extents` holds along it. Gathered operands rule it out, as each worker would read them again.
    pub fn slab_axis(&self, extents: &[u64]) -> Option<(usize, u64)> {
        let has_gathered = self.operands.iter().any(|operand| operand.access == Access::Gathered);
        let lead = self.lead().filter(|_| self.work.has_partials() && self.partials.is_none() && !has_gathered)?;
        let chunks = |axis: usize| Some((axis, lead.boundaries[axis].as_ref()?.count(extents[axis])));
        (0..self.rank()).filter(|&axis| !self.groups.contains(axis)).filter_map(chunks).max_by_key(|&(_, count)| count)
    }

    pub fn all_partitions(&self) -> Region {
        let count = |(partitions, &len): (&Partitioning, &u64)| 0..if len == 0 { 0 } else { partitions.count(len) };
        self.partitions.iter().zip(&self.shape[self.rank()..]).map(count).collect()
    }

    pub fn writes_outputs(&self) -> bool {
        self.targets[0].output().is_some() && !self.is_folding_partials()
    }

    pub fn is_folding_partials(&self) -> bool {
        self.partials.as_ref().is_some_and(|partials| partials.is_folding)
    }

    /// The operands' part of `tile` along the result's axes, and one partition along the rest.
    pub fn partition(&self, tile: &[Range<u64>], coords: &[u64]) -> Region {
        let reduced = self.partitions.iter().zip(&self.shape[self.rank()..]).zip(coords);
        let range = |((&Partitioning { len, short }, &axis_len), at): ((&Partitioning, &u64), &u64)| {
            (at * len).saturating_sub(short)..(at * len + len - short).min(axis_len)
        };
        let kept =
            tile.iter().enumerate().map(|(axis, range)| if self.groups.contains(axis) { 0..1 } else { range.clone() });
        kept.chain(reduced.map(range)).collect()
    }

    /// The extents that are in memory at once: the tile or one strip of it, then a partition.
    pub fn held(&self, tile: &[u64], strip: Option<Strip>) -> Coords {
        let extents = tile.iter().copied().chain(self.partitions.iter().map(|partitions| partitions.len));
        let mut held: Coords = extents.zip(&self.shape).map(|(extent, &len)| extent.min(len).max(1)).collect();
        for link in self.groups.links.iter().filter(|_| self.work.grain() == Grain::Gathered) {
            let count = link.count_in(&held);
            let members = match link.axis.membership {
                Membership::Window { after, .. } if self.groups.sequence_axis.is_some() => count + after,
                Membership::Spans(_) if self.groups.sequence_axis.is_some() => count,
                _ => link.axis.longest_hull(count),
            };
            held[link.reduced] = members.clamp(1, held[link.reduced]);
        }
        if let Some(strip) = strip {
            held[strip.axis] = held[strip.axis].min(strip.most_rows());
        }
        held
    }

    /// The extents of the operands that one chunk of the targets is made from at once.
    pub fn operand_extents(&self) -> Coords {
        let mut extents = self.held(&self.chunks, None);
        (0..self.rank()).filter(|&axis| self.groups.contains(axis)).for_each(|axis| extents[axis] = 1);
        extents
    }

    pub fn object_grid(&self) -> Region {
        region::covering(&self.result(), &self.objects)
    }

    /// The bytes that one element of the result counts for in the progress.
    pub fn progress_bytes(&self) -> u64 {
        match self.work.grain() {
            Grain::Reduction => {
                let elements = region::product(self.shape[self.rank()..].iter().copied());
                let groups = (0..self.rank()).filter(|&axis| self.groups.contains(axis)).map(|axis| self.shape[axis]);
                elements.saturating_mul(self.operand_bytes()) / region::product(groups).max(1)
            }
            _ => self.targets.iter().map(|target| target.layout().fill.len().max(1) as u64).sum(),
        }
    }

    /// The bytes of one element of every operand.
    pub fn operand_bytes(&self) -> u64 {
        self.operands.iter().map(|operand| operand.item() as u64).sum()
    }

    /// Whether `next` is a spill of what this pass writes.
    pub fn feeds(&self, next: &Self) -> bool {
        next.purpose == Purpose::Spill && next.operands[0].source.id() == self.targets[0].source().id()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.work.program().is_some_and(|program| program.offload.is_some())
    }

    pub fn release_sources(&self) {
        self.operands.iter().for_each(|operand| operand.source.release());
    }
}
