//! Finds quantiles of more members than fit in memory by reading the operands once for each round of
//! a radix selection.

use std::ops::Range;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{RadixSelect, Selection};

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation, has_room, smaller_chunks};
use crate::exec::partitions::{advance, each_overlap};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{scatter, scatter_memory};
use crate::exec::segments::Segments;
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::Workers;
use crate::expr::Frame;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, StateBytes, Work};
use crate::store::{Location, ShareName, Shares};
use crate::{host, region};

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

    fn counting_rounds(&self) -> Option<usize> {
        self.is_forked.then(|| self.rounds())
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
            let (searches, partials) = (self.searches(region::volume(tile)), runner.pass.partials.as_ref());
            let end_round = || open(&searches).iter().for_each(|(_, search)| search.lock().end_round());
            let earlier = partials.map_or(0, |partials| partials.earlier_rounds);
            if let Some(partials) = partials {
                let folder = |round: usize| partials.folder.join(&round.to_string());
                for round in 0..earlier {
                    merge_counts(&folder(round), &searches)?;
                    end_round();
                }
                if partials.is_folding {
                    self.count(runner, workers, tile, &searches, earlier)?;
                    return save_counts(runner, &folder(earlier), &searches);
                }
            }
            for round in earlier..self.rounds() {
                self.count(runner, workers, tile, &searches, round)?;
                end_round();
            }
            fill_and_write(runner, workers, task, tile, |workers, buffer| {
                self.finish(runner, workers, buffer, tile, &searches)
            })
        })
    }
}

/// The searches that need another round, each with the number of its method.
fn open(searches: &[Mutex<RadixSelect>]) -> Vec<(usize, &Mutex<RadixSelect>)> {
    searches.iter().enumerate().filter(|(_, search)| !search.lock().is_done()).collect()
}

/// Leaves this part's counts of one round in its folder.
fn save_counts(runner: &PassRunner, folder: &Location, searches: &[Mutex<RadixSelect>]) -> Result<()> {
    let ((index, count), mut saved) = (runner.run.share.map_or((0, 1), |share| (share.index, share.count)), Vec::new());
    open(searches).iter().for_each(|(_, search)| search.lock().save(&mut saved));
    // Each budget has a folder of its own, so the name need not tell them apart.
    let name = ShareName { index, count, memory: 0, started: host::now() };
    name.location(folder).put(bytemuck::cast_slice(&saved), true)
}

/// Adds every part's counts of one round.
fn merge_counts(folder: &Location, searches: &[Mutex<RadixSelect>]) -> Result<()> {
    let damaged = |location: &Location| {
        Error::data("this partial result is missing or damaged; run the phases again from the first").at(location)
    };
    let (names, _) = Shares::list(folder)?.complete().ok_or_else(|| damaged(folder))?;
    for location in names.into_iter().map(|name| name.location(folder)) {
        let bytes = location.get(2 * FORKED_BYTES)?.ok_or_else(|| damaged(&location))?;
        let mut saved = bytemuck::try_cast_slice(&bytes).map_err(|_| damaged(&location))?;
        let merged = open(searches).iter().try_for_each(|(_, search)| search.lock().merge_saved(&mut saved));
        merged.filter(|()| saved.is_empty()).ok_or_else(|| damaged(&location))?;
    }
    Ok(())
}

impl Histogram {
    fn rounds(&self) -> usize {
        let widest = self.aggregation.methods.iter().map(|(_, dtype)| dtype.bits()).max().unwrap_or(0);
        (widest / self.digit_bits) as usize
    }

    fn searches(&self, results: u64) -> Vec<Mutex<RadixSelect>> {
        let search = |(method, dtype): &(Method, _)| match *method {
            Method::Select(Selection::Quantile(quantile)) => {
                Some(Mutex::new(RadixSelect::new(quantile, *dtype, results as usize, self.digit_bits)))
            }
            _ => None,
        };
        self.aggregation.methods.iter().filter_map(search).collect()
    }

    /// Counts the members of this run's partitions in one round.
    fn count(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile: &[Range<u64>],
        searches: &[Mutex<RadixSelect>],
        round: usize,
    ) -> Result<()> {
        let (pass, open, partitions) = (runner.pass, open(searches), runner.pass.partitions_of(tile));
        let (all, is_shared) = (region::volume(&partitions), pass.is_folding_partials());
        let own = if is_shared { runner.run.units_of(pass, all) } else { 0..all };
        let (done, steps) =
            if is_shared { (0, own.end - own.start) } else { (round as u64 * all, self.rounds() as u64 * all) };
        let (forks, has_forks) = (Mutex::new(Vec::new()), self.is_forked && matches!(workers, Workers::Team(_)));
        workers.each(own.end - own.start, runner.run.monitor, |worker, n| {
            let partition = pass.partition(tile, &region::nth(&partitions, own.start + n));
            advance(runner, tile, done + n, steps);
            if Segments::of(pass, &partition, tile).is_none() {
                return Ok(());
            }
            let idle = forks.lock().pop();
            let new = || Vec::from_iter(open.iter().map(|(_, search)| search.lock().fork()));
            let mut fork = idle.or_else(|| has_forks.then(new));
            each_overlap(runner, worker, &partition, tile, |worker, overlap| {
                let tallies = scatter(runner, worker, &self.aggregation, &overlap, tile, |places, values| {
                    for (place, (n, shared)) in open.iter().enumerate() {
                        match &mut fork {
                            Some(fork) => fork[place].add(places.iter().copied(), &values[*n]),
                            None => shared.lock().add(places.iter().copied(), &values[*n]),
                        }
                    }
                    Ok(())
                })?;
                runner.count_operands(&self.aggregation, if round == 0 { &tallies } else { &[] });
                Ok(())
            })?;
            forks.lock().extend(fork);
            Ok(())
        })?;
        for fork in forks.into_inner() {
            open.iter().zip(&fork).for_each(|((_, search), fork)| search.lock().merge(fork));
        }
        Ok(())
    }

    fn finish(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile_buffer: &TileBuffer,
        tile: &[Range<u64>],
        searches: &[Mutex<RadixSelect>],
    ) -> Result<()> {
        let (pass, count) = (runner.pass, region::volume(tile));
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
