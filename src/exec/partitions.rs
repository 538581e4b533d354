//! Visits the chunk overlaps of a partition that a box of results is made from.

use std::ops::Range;

use zarr_convert_kernels::error::Result;

use super::gather::{ChunkOverlaps, Gathered, with_gathered};
use super::runner::PassRunner;
use super::segments::Segments;
use super::worker::{Worker, Workers};
use crate::plan::Pass;
use crate::region::{self, Region};

/// With this many work items each, the workers of a team end at nearly the same time.
const ITEMS_PER_WORKER: u64 = 64;

pub(super) struct Overlap<'a> {
    pub region: &'a [Range<u64>],
    pub segments: Segments,
    pub gathered: &'a [Gathered],
}

/// Visits each chunk overlap of `partition`. A chunk that has no member of `results` is not read.
pub(super) fn each_overlap(
    runner: &PassRunner,
    worker: &mut Worker,
    partition: &[Range<u64>],
    results: &[Range<u64>],
    mut visit: impl FnMut(&mut Worker, Overlap) -> Result<()>,
) -> Result<()> {
    let (pass, monitor) = (runner.pass, runner.run.monitor);
    with_gathered(runner, &mut Workers::Solo(worker), partition, |workers, gathered| {
        let overlaps = ChunkOverlaps::new(partition, pass.lead());
        for region in (0..overlaps.count()).map(|n| overlaps.nth(n)) {
            monitor.check()?;
            if let Some(segments) = Segments::of(pass, &region, results) {
                workers.leader(|worker| visit(worker, Overlap { region: &region, segments, gathered }))?;
            }
        }
        Ok(())
    })
}

/// Cuts a tile at the lead's chunks, where its partitions alone are too few for a team. No result is in two slabs, so
/// the bits do not depend on the cut.
pub(super) fn slabs(pass: &Pass, workers: &Workers, tile: &[Range<u64>], partitions: u64) -> Vec<Region> {
    let axis = pass.slab_axis(&region::extents(tile)).filter(|_| partitions > 0);
    let (Workers::Team(team), Some((axis, _))) = (workers, axis) else { return vec![tile.into()] };
    let mut line = Region::from_iter(pass.shape.iter().map(|_| 0..1));
    line[axis] = tile[axis].clone();
    let overlaps = ChunkOverlaps::new(&line, pass.lead());
    let count = (ITEMS_PER_WORKER * team.workers.len() as u64).div_ceil(partitions).min(overlaps.count());
    let slab = |n: u64| {
        let (first, end) = (n * overlaps.count() / count, (n + 1) * overlaps.count() / count);
        let mut slab = Region::from(tile);
        slab[axis] = overlaps.nth(first)[axis].start..overlaps.nth(end - 1)[axis].end;
        slab
    };
    (0..count).map(slab).collect()
}

/// Counts a tile of a reduction as done in the progress, a share at a time.
pub(super) fn advance(runner: &PassRunner, tile: &[Range<u64>], share: u64, shares: u64) {
    let all = u128::from(region::volume(tile).saturating_mul(runner.pass.progress_bytes()));
    let up_to = |share: u64| (all * u128::from(share) / u128::from(shares)) as u64;
    runner.run.monitor.advance(up_to(share + 1) - up_to(share));
}
