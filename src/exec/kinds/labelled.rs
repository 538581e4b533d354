//! Finds the quantiles and modes of labels, and the modes of large groups. One reading of the operands counts each result's members, and each further one
//! gathers as many results as the spare memory holds. So the number of readings follows the values, and not the labels.

use std::ops::Range;

use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, GroupedSelect, Member, Selection, deal};

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation, smaller_chunks};
use crate::exec::partitions::{advance, each_overlap};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{PIECE_ELEMENTS, scatter, scatter_memory};
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::{Workers, timed};
use crate::expr::Frame;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, Spread, StateBytes, Work};
use crate::region;

/// Values up to this size are gathered all at once. Of more, those of large groups are only counted.
const MOST_GATHERED_BYTES: u64 = 1 << 30;
/// The results are dealt out to this many searches for each worker, so that workers seldom wait for one.
const SHARDS_PER_WORKER: usize = 4;
const MOST_SHARDS: usize = 64;
/// The room that each worker brings, whatever the budget has to spare.
const LEAST_ROOM: u64 = 1 << 20;

pub(super) struct GroupedSelection {
    aggregation: Aggregation,
    wanted_bytes: u64,
}

/// The searches for one share of a tile's results: one for each method.
type Shard = Mutex<Vec<GroupedSelect>>;

fn result_bytes(quantiles: usize) -> u64 {
    (GroupedSelect::GROUP_BYTES + size_of::<f64>() as u64) * quantiles as u64
}

impl Work for GroupedSelection {
    fn name(&self) -> &'static str {
        "histogram"
    }

    fn grain(&self) -> Grain {
        Grain::Reduction
    }

    fn worker_bytes(&self) -> u64 {
        scatter_memory(&self.aggregation) + 2 * PIECE_ELEMENTS * size_of::<Member>() as u64 + LEAST_ROOM
    }

    fn state_bytes(&self) -> StateBytes {
        StateBytes { shared: result_bytes(self.aggregation.methods.len()), ..StateBytes::default() }
    }

    fn wanted_bytes(&self) -> u64 {
        self.wanted_bytes
    }
}

impl PassKind for GroupedSelection {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let accepts = |frame: &Frame, method: &Method| match method {
            Method::Select(Selection::Mode(_)) => frame.labels.is_some() || frame.windows() == 0,
            other => matches!(other, Method::Select(_)) && frame.labels.is_some(),
        };
        let Some(found) = AggregateGoal::of(builder, goal, accepts)? else { return Ok(None) };
        if found.frame.labels.is_none() && super::histogram::is_sorted(builder, &found.frame) {
            return Ok(None);
        }
        let bytes = result_bytes(found.methods.len());
        let need = |chunks: &[u64]| region::product(chunks.iter().copied()).saturating_mul(bytes);
        if let Some(chunks) = smaller_chunks(builder, &goal.chunks(), need) {
            return super::map::through_chunks(builder, goal, chunks);
        }
        let dtypes = || found.methods.iter().map(|&(_, dtype)| dtype);
        let elements = region::product(found.frame.axes.iter().map(|axis| axis.len));
        let gathered = elements.saturating_mul(dtypes().map(|dtype| dtype.size() as u64).sum());
        let counted =
            region::product(found.frame.result_shape()).saturating_mul(dtypes().map(GroupedSelect::radix_cost).sum());
        let wanted_bytes = if gathered <= MOST_GATHERED_BYTES { gathered } else { gathered.min(counted) };
        found.lower(builder, goal, "quantiles", |aggregation| Self { aggregation, wanted_bytes })
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        runner.each_tile(workers, region, |workers, tile| {
            fill_and_write(runner, workers, task, tile, |workers, buffer| self.select(runner, workers, buffer, tile))
        })
    }
}

impl GroupedSelection {
    fn select(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile_buffer: &TileBuffer,
        tile: &[Range<u64>],
    ) -> Result<()> {
        let (pass, count) = (runner.pass, region::volume(tile) as usize);
        let team = if pass.schedule.spread == Spread::Tile { pass.schedule.workers } else { 1 };
        let shard_count = if team > 1 { (team * SHARDS_PER_WORKER).next_power_of_two().min(MOST_SHARDS) } else { 1 };
        let search = |(method, dtype): &(Method, _)| match *method {
            Method::Select(selection) => Some(GroupedSelect::new(selection, *dtype, count.div_ceil(shard_count))),
            _ => None,
        };
        let shards = Vec::from_iter(
            (0..shard_count).map(|_| Mutex::new(self.aggregation.methods.iter().filter_map(search).collect())),
        );
        self.read(runner, workers, tile, &shards, 0)?;
        let spare = pass.schedule.spare / pass.schedule.workers as u64;
        self.share_room(&shards, (spare + LEAST_ROOM) * team as u64);
        for round in 1.. {
            workers.each(shard_count as u64, runner.run.monitor, |worker, n| {
                let end_round = || shards[n as usize].lock().iter_mut().try_for_each(GroupedSelect::end_round);
                timed(&mut worker.clock.process, end_round)
            })?;
            if shards.iter().all(|shard| shard.lock().iter().all(GroupedSelect::is_done)) {
                break;
            }
            self.read(runner, workers, tile, &shards, round)?;
        }
        let (finish, mut results) = (&self.aggregation.finish, Vec::<Buffer>::new());
        finish.allocate_results(&mut results, count as u64)?;
        for (first, shard) in shards.into_iter().enumerate() {
            for (search, bytes) in shard.into_inner().iter().zip(&mut results) {
                let places = bytes.as_chunks_mut().0.iter_mut().skip(first).step_by(shard_count);
                places.zip(search.results()).for_each(|(bytes, result)| *bytes = result.to_le_bytes());
            }
        }
        workers.leader(|worker| finish.run(runner, worker, tile_buffer, (tile, &pass.state_order()), &results))
    }

    /// Divides `room` among the searches by what their groups take, so that they all need as many rounds.
    fn share_room(&self, shards: &[Shard], room: u64) {
        let cost = |limit: u64| {
            let of_shard = |shard: &Shard| shard.lock().iter().map(|search| search.cost(limit)).sum::<u64>();
            shards.iter().map(of_shard).sum::<u64>()
        };
        let radix_cost = self.aggregation.methods.iter().map(|&(_, dtype)| GroupedSelect::radix_cost(dtype)).max();
        let limit = radix_cost.filter(|_| cost(u64::MAX) > room).unwrap_or(u64::MAX);
        let all = u128::from(cost(limit).max(1));
        for shard in shards {
            for search in shard.lock().iter_mut() {
                search.allow((u128::from(search.cost(limit)) * u128::from(room) / all) as u64, limit);
            }
        }
    }

    /// Shows every member of the tile's results to the searches.
    fn read(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile: &[Range<u64>],
        shards: &[Shard],
        round: u64,
    ) -> Result<()> {
        let (pass, partitions) = (runner.pass, runner.pass.partitions_of(tile));
        let all = region::volume(&partitions);
        workers.each(all, runner.run.monitor, |worker, n| {
            // How many rounds there are is not known at first. Most jobs have two.
            if round < 2 {
                advance(runner, tile, round * all + n, 2 * all);
            }
            let (partition, mut dealt) =
                (pass.partition(tile, &region::nth(&partitions, n)), vec![Vec::new(); shards.len()]);
            each_overlap(runner, worker, &partition, tile, |worker, overlap| {
                let tallies = scatter(runner, worker, &self.aggregation, &overlap, tile, |places, values| {
                    deal(places, &mut dealt);
                    // Workers start at different shards, or they would queue behind each other.
                    let turns = shards.iter().zip(&dealt).cycle().skip(n as usize % shards.len()).take(shards.len());
                    for (shard, members) in turns.filter(|(_, members)| !members.is_empty()) {
                        shard.lock().iter_mut().zip(values).for_each(|(search, values)| search.add(members, values));
                    }
                    Ok(())
                })?;
                runner.count_operands(&self.aggregation, if round == 0 { &tallies } else { &[] });
                Ok(())
            })
        })
    }
}
