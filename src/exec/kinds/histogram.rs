//! Finds quantiles of more members than fit in memory by reading the operands once for each round of
//! a radix selection.

use std::ops::Range;

use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{RadixSelect, Selection};

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation, has_room, smaller_chunks};
use crate::exec::partitions::{advance, each_overlap};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{scatter, scatter_memory};
use crate::exec::segments::Segments;
use crate::exec::tile::{TileBuffer, fill_and_write};
use crate::exec::worker::Workers;
use crate::expr::Frame;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, StateBytes, Work};
use crate::region;

/// Up to this many members are always sorted in memory, where each takes `SORTED_BYTES`.
const FEW_MEMBERS: u64 = 1 << 14;
const SORTED_BYTES: u64 = 32;
/// More than `MANY_MEMBERS` are sorted only where there are several results for the workers to share, and never past
/// `MOST_SORTED`.
const MANY_MEMBERS: u64 = 1 << 20;
const MOST_SORTED: u64 = 1 << 28;
/// The largest histograms of a chunk that each worker has a copy of.
const FORKED_BYTES: u64 = 4 << 20;

pub(super) struct Histogram {
    aggregation: Aggregation,
    digit_bits: u32,
    /// Whether each worker of a team counts in histograms of its own. If not, they take turns with one set.
    is_forked: bool,
}

impl Work for Histogram {
    fn name(&self) -> &'static str {
        "histogram"
    }

    fn grain(&self) -> Grain {
        Grain::Reduction
    }

    fn worker_bytes(&self) -> u64 {
        scatter_memory(&self.aggregation)
    }

    fn state_bytes(&self) -> StateBytes {
        let shared = result_bytes(self.digit_bits, self.aggregation.methods.len());
        StateBytes { shared, per_worker: if self.is_forked { shared } else { 0 }, per_column: 0 }
    }
}

fn result_bytes(digit_bits: u32, quantiles: usize) -> u64 {
    (RadixSelect::bytes_per_result(digit_bits) + size_of::<f64>() as u64) * quantiles as u64
}

/// Whether each result's members are few enough to be sorted in memory.
pub(super) fn is_sorted(builder: &PassBuilder, frame: &Frame) -> bool {
    let (members, results) = (frame.longest_hull(), region::product(frame.result_shape()));
    let most_sorted = if results > 4 { MOST_SORTED } else { MANY_MEMBERS };
    members <= FEW_MEMBERS || (members <= most_sorted && has_room(builder, members * SORTED_BYTES))
}

impl PassKind for Histogram {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let is_quantile = |frame: &Frame, method: &Method| {
            matches!(method, Method::Select(Selection::Quantile(_))) && frame.windows() == 0
        };
        let Some(found) = AggregateGoal::of(builder, goal, is_quantile)? else { return Ok(None) };
        if is_sorted(builder, &found.frame) {
            return Ok(None);
        }
        let (chunks, quantiles) = (goal.chunks(), found.methods.len());
        let digit_bits = |chunks: &[u64]| RadixSelect::digit_bits(region::product(chunks.iter().copied()));
        let bytes = result_bytes(digit_bits(&chunks), quantiles);
        if let Some(chunks) =
            smaller_chunks(builder, &chunks, |chunks| region::product(chunks.iter().copied()).saturating_mul(bytes))
        {
            return super::map::through_chunks(builder, goal, chunks);
        }
        let is_forked = region::product(chunks.iter().copied()).saturating_mul(bytes) <= FORKED_BYTES;
        let digit_bits = digit_bits(&chunks);
        found.lower(builder, goal, "quantiles", |aggregation| Self { aggregation, digit_bits, is_forked })
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        runner.each_tile(workers, region, |workers, tile| {
            fill_and_write(runner, workers, task, tile, |workers, buffer| self.select(runner, workers, buffer, tile))
        })
    }
}

impl Histogram {
    fn select(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile_buffer: &TileBuffer,
        tile: &[Range<u64>],
    ) -> Result<()> {
        let (pass, count) = (runner.pass, region::volume(tile));
        let search = |(method, dtype): &(Method, _)| match *method {
            Method::Select(Selection::Quantile(quantile)) => {
                Some(Mutex::new(RadixSelect::new(quantile, *dtype, count as usize, self.digit_bits)))
            }
            _ => None,
        };
        let searches = Vec::from_iter(self.aggregation.methods.iter().filter_map(search));
        let widest = self.aggregation.methods.iter().map(|(_, dtype)| dtype.bits()).max().unwrap_or(0);
        let (partitions, rounds) = (pass.partitions_of(tile), u64::from(widest / self.digit_bits));
        for round in 0..rounds {
            let open = Vec::from_iter(searches.iter().enumerate().filter(|(_, search)| !search.lock().is_done()));
            let (forks, has_forks) = (Mutex::new(Vec::new()), self.is_forked && matches!(workers, Workers::Team(_)));
            workers.each(region::volume(&partitions), runner.run.monitor, |worker, n| {
                let (partition, all) =
                    (pass.partition(tile, &region::nth(&partitions, n)), region::volume(&partitions));
                advance(runner, tile, round * all + n, rounds * all);
                if Segments::of(pass, &partition, tile).is_none() {
                    return Ok(());
                }
                let idle = forks.lock().pop();
                let fork = || Vec::from_iter(open.iter().map(|(_, search)| search.lock().fork()));
                let mut own = idle.or_else(|| has_forks.then(fork));
                each_overlap(runner, worker, &partition, tile, |worker, overlap| {
                    let tallies = scatter(runner, worker, &self.aggregation, &overlap, tile, |places, values| {
                        for (place, (n, shared)) in open.iter().enumerate() {
                            match &mut own {
                                Some(own) => own[place].add(places.iter().copied(), &values[*n]),
                                None => shared.lock().add(places.iter().copied(), &values[*n]),
                            }
                        }
                        Ok(())
                    })?;
                    runner.count_operands(&self.aggregation, if round == 0 { &tallies } else { &[] });
                    Ok(())
                })?;
                forks.lock().extend(own);
                Ok(())
            })?;
            for own in forks.into_inner() {
                open.iter().zip(&own).for_each(|((_, search), own)| search.lock().merge(own));
            }
            open.iter().for_each(|(_, search)| search.lock().end_round());
        }
        let (finish, mut results) = (&self.aggregation.finish, Vec::new());
        finish.allocate_results(&mut results, count)?;
        for (search, bytes) in searches.iter().zip(&mut results) {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(search.lock().results())
                .for_each(|(bytes, result)| *bytes = result.to_le_bytes());
        }
        workers.leader(|worker| finish.run(runner, worker, tile_buffer, (tile, &pass.state_order()), &results))
    }
}
