//! Visits the chunk overlaps of a partition that a box of results is made from.

use std::ops::Range;

use zarr_convert_kernels::error::Result;

use super::gather::{ChunkOverlaps, Gathered, with_gathered};
use super::runner::PassRunner;
use super::segments::Segments;
use super::worker::{Worker, Workers};
use crate::region;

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

/// Counts a tile of a reduction as done in the progress, a share at a time.
pub(super) fn advance(runner: &PassRunner, tile: &[Range<u64>], share: u64, shares: u64) {
    let all = u128::from(region::volume(tile).saturating_mul(runner.pass.progress_bytes()));
    let up_to = |share: u64| (all * u128::from(share) / u128::from(shares)) as u64;
    runner.run.monitor.advance(up_to(share + 1) - up_to(share));
}
