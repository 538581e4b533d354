//! The axes of a pass whose results run over groups or windows of its operands' elements.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::operand::{Access, ChunkBoundaries, PassOperand};
use crate::expr::FrameAxis;

/// Counts of chunk reads, keyed by the source's id, whether it is streamed, and the number of groups in a tile.
type KnownReads = HashMap<(usize, bool, u64), u64>;

/// A reduced axis that is cut into groups or windows, and the axis of the result that runs over them.
#[derive(Clone)]
pub(crate) struct Link {
    /// The result's axis. `None` if there is only one result, so the targets have no axis for it.
    pub result: Option<usize>,
    pub reduced: usize,
    pub axis: FrameAxis,
    /// A cache for [`Self::reads`], which the scheduler calls thousands of times.
    known_reads: Arc<Mutex<KnownReads>>,
}

impl Link {
    pub fn new(result: Option<usize>, reduced: usize, axis: FrameAxis) -> Self {
        Self { result, reduced, axis, known_reads: Arc::default() }
    }

    /// The groups or windows in a box of results.
    pub fn results_in(&self, region: &[Range<u64>]) -> Range<u64> {
        self.result.map_or(0..1, |axis| region[axis].clone())
    }

    /// The number of groups or windows in a box with these extents.
    pub fn count_in(&self, extents: &[u64]) -> u64 {
        self.result.map_or(1, |axis| extents[axis])
    }

    /// The chunks that are decoded along the reduced axis, repeats included, for tiles of `count` groups.
    pub(super) fn reads(&self, operand: &PassOperand, boundaries: &ChunkBoundaries, count: u64) -> u64 {
        let (all, skips_chunks) = (self.axis.results(), operand.access == Access::Streamed);
        let of_tile = |start: u64| {
            let groups = start..all.min(start + count);
            let mut runs = match skips_chunks {
                true => Vec::from_iter(groups.flat_map(|group| self.axis.members(group))),
                false => vec![self.axis.hull(groups)],
            };
            runs.iter_mut().for_each(|run| *run = boundaries.chunks_of(run.clone()));
            runs.sort_unstable_by_key(|chunks| chunks.start);
            let add = |(sum, end): (u64, u64), run: Range<u64>| {
                (sum + run.end.saturating_sub(run.start.max(end)), end.max(run.end))
            };
            runs.into_iter().fold((0, 0), add).0
        };
        let mut known = self.known_reads.lock();
        let reads = || (0..all).step_by(count.max(1) as usize).map(of_tile).sum();
        *known.entry((operand.source.id(), skips_chunks, count)).or_insert_with(reads)
    }
}

#[derive(Clone, Default)]
pub(crate) struct GroupAxes {
    pub links: Vec<Link>,
    /// The axis of the result that runs over an operand's labels.
    pub label_axis: Option<usize>,
    /// The axis of the result along which each tile goes on from the state that the one before it left.
    pub sequence_axis: Option<usize>,
}

impl GroupAxes {
    /// Whether an axis of the result runs over groups or windows. No operand varies along such an axis.
    pub fn contains(&self, axis: usize) -> bool {
        self.label_axis == Some(axis) || self.links.iter().any(|link| link.result == Some(axis))
    }

    pub fn link_of(&self, reduced: usize) -> Option<&Link> {
        self.links.iter().find(|link| link.reduced == reduced)
    }
}
