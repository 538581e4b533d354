//! Reduces a tile partition by partition, whole or in groups, and merges the partitions in a fixed order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, Fold, Tally, fill};

use super::PassKind;
use crate::backend::{Failure, Program, States, Strided};
use crate::exec::aggregation::{AggregateGoal, Aggregation};
use crate::exec::finish::{Finish, FinishInput, overflow};
use crate::exec::gather::{distance, with_inputs};
use crate::exec::packed::column_order;
use crate::exec::partials::{Bundle, last_cut, runs};
use crate::exec::partitions::{Overlap, advance, each_overlap, slabs};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{scatter, scatter_memory};
use crate::exec::segments::{Segments, StateBox};
use crate::exec::stream::{count_streams, fault_after, open_streams, packed};
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::{InOrder, Worker, Workers, timed};
use crate::expr::derived::Method;
use crate::expr::{AxisId, Frame, Node, Tape, reduced_parts};
use crate::plan::{Goal, Grain, Link, Lowered, Partials, Pass, PassBuilder, StateBytes, Work};
use crate::region::{self, Pieces, Region};

/// A streamed reduction starts the tape afresh for each run of states, so it needs at least this many.
const STREAMED_STATES: u64 = 2048;
/// This many results are finished at once, in the cache.
const FINISHED_STATES: u64 = 16 * 1024;
/// This many states of eight bytes fill a huge page.
const EMPTIED_STATES: usize = 256 * 1024;

pub(super) struct Reduce(Aggregation);

impl Work for Reduce {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn grain(&self) -> Grain {
        Grain::Reduction
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.0.program)
    }

    fn worker_bytes(&self) -> u64 {
        let folding = match self.0.labels {
            Some(_) => scatter_memory(&self.0),
            None => self.0.program.memory() + self.0.finish.memory(),
        };
        folding + FINISHED_STATES * self.0.finish.input_bytes()
    }

    fn state_bytes(&self) -> StateBytes {
        let states = self.0.folds().map(|(fold, dtype)| Accumulator::state_bytes(fold, dtype) as u64).sum();
        StateBytes { shared: states, per_worker: states, per_column: 0 }
    }

    fn has_partials(&self) -> bool {
        !self.0.methods.is_empty()
    }

    fn can_stream(&self, pass: &Pass, chunk: &[u64]) -> bool {
        let walked = pass.order.iter().filter(|&&axis| !pass.groups.contains(axis));
        let reduces_slowest_axes = walked.is_sorted_by_key(|&axis| axis < pass.rank());
        let states = region::product(chunk[..pass.rank()].iter().copied());
        reduces_slowest_axes && states >= STREAMED_STATES && self.0.labels.is_none()
    }

    fn warning(&self, pass: &Pass) -> Option<String> {
        let row_axes = pass.order.iter().rev().take_while(|&&axis| axis >= pass.rank());
        let what =
            self.0.program.offload.as_ref()?.folded_on_host(region::product(row_axes.map(|&axis| pass.shape[axis])))?;
        Some(format!("{}: the GPU computes the values, and the CPU does {what}", pass.subject))
    }
}

impl PassKind for Reduce {
    /// Accepts roots that are made only of folds over the same axes or groups, and vary along all the goal's axes.
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let has_groups = |frame: &Frame, method: &Method| matches!(method, Method::Size { .. }) && frame.windows() == 0;
        if let Some(found) = AggregateGoal::of(builder, goal, has_groups)? {
            return found.lower(builder, goal, "reduction in groups", Self);
        }
        let varying: BTreeSet<AxisId> =
            goal.domain.iter().filter(|(_, len)| *len != 1).map(|(axis, _)| *axis).collect();
        let [(axes, parts)] = &reduced_parts(&builder.graph, goal.roots)[..] else { return Ok(None) };
        if !axes.free.is_superset(&varying) || !goal.roots.iter().all(|root| parts.binary_search(root).is_ok()) {
            return Ok(None);
        }
        if let Some(chunks) = builder.chunks_for_parts(goal, &axes.over) {
            return super::map::through_chunks(builder, goal, chunks);
        }
        let (finish, reductions) = Tape::compile(&builder.graph, goal.roots);
        let fold = |&id| match *builder.graph.node(id) {
            Node::Fold { fold, arg, .. } => Some(((fold, builder.graph.dtype(arg)), arg)),
            _ => None,
        };
        let (folds, args): (Vec<(Fold, DType)>, Vec<_>) = reductions.iter().filter_map(fold).unzip();
        let args = builder.after_reductions(&args, &[&goal.domain[..], &axes.over].concat())?;
        let (tape, leaves) = Tape::compile(&builder.graph, &args);
        let aggregation = Aggregation {
            program: builder.program(tape, &folds)?,
            finish: Finish::new(
                Program::new(finish, builder.settings.isa)?,
                (0..folds.len()).map(FinishInput::Result).collect(),
            ),
            methods: folds.into_iter().map(|(fold, dtype)| (Method::Fold(fold), dtype)).collect(),
            labels: None,
        };
        let dependents = aggregation.dependents();
        Ok(Some(Lowered {
            dependents,
            reduced: axes.over.clone(),
            ..Lowered::new(Arc::new(Self(aggregation)), leaves)
        }))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        runner.each_tile(workers, region, |workers, tile| match &runner.pass.partials {
            Some(partials) if partials.is_folding => self.save_partials(runner, workers, tile, partials),
            partials => fill_and_write(runner, workers, task, tile, |workers, buffer| {
                let empty = self.empty_total(runner, workers, region::volume(tile))?;
                let total = match partials {
                    Some(partials) => merge_partials(runner, workers, tile, partials, empty)?,
                    None => self.reduce(runner, workers, tile, empty)?,
                };
                self.finish(runner, workers, buffer, tile, &total)?;
                workers.leader(|worker| worker.total = total);
                Ok(())
            }),
        })
    }
}

impl Reduce {
    /// The empty states of a tile. Their first use faults pages in, so the whole team takes part.
    fn empty_total(&self, runner: &PassRunner, workers: &mut Workers, count: u64) -> Result<Vec<Accumulator>> {
        let mut total = workers.leader(|worker| std::mem::take(&mut worker.total));
        self.0.add_accumulators(&mut total, runner.run.isa)?;
        for accumulator in &mut total {
            let (states, empty) = accumulator.resize(count as usize)?;
            let runs = Vec::from_iter(states.chunks_mut(EMPTIED_STATES * empty.len()).map(Mutex::new));
            workers.each(runs.len() as u64, runner.run.monitor, |_, n| {
                fill(&mut runs[n as usize].lock(), &empty);
                Ok(())
            })?;
        }
        Ok(total)
    }

    /// Reduces a tile into its `empty` states, which are in the pass's order of states.
    fn reduce(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile: &[Range<u64>],
        empty: Vec<Accumulator>,
    ) -> Result<Vec<Accumulator>> {
        let (pass, monitor, order) = (runner.pass, runner.run.monitor, runner.pass.state_order());
        let total = Mutex::new(empty);
        let partitions = pass.partitions_of(tile);
        let count = if self.0.methods.is_empty() { 0 } else { region::volume(&partitions) };
        let slabs = slabs(pass, workers, tile, count);
        // Only the partitions of one slab have to take turns.
        let (turns, across) = (Vec::from_iter(slabs.iter().map(|_| InOrder::new(()))), slabs.len() as u64);
        workers.each(count * across, monitor, |worker, n| {
            advance(runner, tile, n, count * across);
            let (partition, slab) = (n / across, (n % across) as usize);
            let results = self.fold_partition(runner, worker, &slabs[slab], &region::nth(&partitions, partition))?;
            turns[slab].in_turn(partition, monitor, |()| {
                if let Some(results) = &results {
                    let total = &mut *total.lock();
                    timed(&mut worker.clock.process, || merge((total, tile), (&worker.partial, results), &order));
                }
                Ok(())
            })
        })?;
        Ok(total.into_inner())
    }

    /// Leaves the states of one partition in `worker.partial`, and gives the part of `tile` that they cover.
    fn fold_partition(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        tile: &[Range<u64>],
        coords: &[u64],
    ) -> Result<Option<Region>> {
        let (pass, partition) = (runner.pass, runner.pass.partition(tile, coords));
        let Some(segments) = Segments::of(pass, &partition, tile) else { return Ok(None) };
        let (results, mut partial) = (segments.narrow(pass, tile), std::mem::take(&mut worker.partial));
        let count = region::volume(&results) as usize;
        self.0.add_accumulators(&mut partial, runner.run.isa)?;
        timed(&mut worker.clock.process, || partial.iter_mut().try_for_each(|accumulator| accumulator.reset(count)))?;
        let strides = &region::strides(&region::extents(&results), &pass.state_order(), 1);
        each_overlap(runner, worker, &partition, &results, |worker, overlap| {
            self.fold_overlap(
                runner,
                worker,
                &overlap,
                &mut StateBox { accumulators: &mut partial, results: &results, strides },
            )
        })?;
        worker.partial = partial;
        Ok(Some(results))
    }

    /// Folds this part's share of the partitions, and stores their states.
    fn save_partials(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile: &[Range<u64>],
        partials: &Partials,
    ) -> Result<()> {
        let own = runner.run.units_of(runner.pass, Bundle::count(runner.pass, partials));
        workers.each(own.end - own.start, runner.run.monitor, |worker, n| {
            let (bundle, mut saved) =
                (Bundle { pass: runner.pass, partials, number: own.start + n }, Default::default());
            advance(runner, tile, n, own.end - own.start);
            for partition in bundle.partitions() {
                if let Some(results) = self.fold_partition(runner, worker, tile, &partition)? {
                    bundle.save(&partition, (&worker.partial, &results), &mut saved);
                }
            }
            timed(&mut worker.clock.write, || bundle.store(saved))
        })
    }

    fn finish(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        tile_buffer: &TileBuffer,
        tile: &[Range<u64>],
        total: &[Accumulator],
    ) -> Result<()> {
        let (order, finish) = (runner.pass.state_order(), &self.0.finish);
        let strides = region::strides(&region::extents(tile), &order, 1);
        let pieces = Pieces::of_at_most(tile, &order, FINISHED_STATES);
        workers.each(pieces.count(), runner.run.monitor, |worker, n| {
            let (piece, mut results) = (pieces.nth(n), std::mem::take(&mut worker.results));
            let first = distance(&piece, tile.iter().map(|range| range.start), &strides) as usize;
            finish.allocate_results(&mut results, region::volume(&piece))?;
            for (accumulator, bytes) in total.iter().zip(&mut results) {
                accumulator
                    .finish(first, bytes)
                    .map_or(Ok(()), |place| Err(overflow(runner, &piece, &order, place)))?;
            }
            finish.run(runner, worker, tile_buffer, (&piece, &order), &results)?;
            worker.results = results;
            Ok(())
        })
    }

    fn fold_overlap(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        overlap: &Overlap,
        states: &mut StateBox,
    ) -> Result<()> {
        let (program, mut tallies) = (&self.0.program, self.0.program.tallies());
        if self.0.labels.is_some() {
            tallies = scatter(runner, worker, &self.0, overlap, states.results, |places, values| {
                let pairs = states.accumulators.iter_mut().zip(values);
                pairs.for_each(|(accumulator, values)| accumulator.fold_scattered(places, values));
                Ok(())
            })?;
        } else if !stream_fold(runner, worker, overlap.region, program, states, &mut tallies)? {
            with_inputs(runner, worker, overlap.region, overlap.gathered, |worker, inputs| {
                overlap.segments.fold(runner, worker, program, (inputs, overlap.region), states, &mut tallies)
            })?;
        }
        runner.count_operands(&self.0, &tallies);
        Ok(())
    }
}

/// Merges the states that the parts stored into the `empty` states of a tile.
fn merge_partials(
    runner: &PassRunner,
    workers: &mut Workers,
    tile: &[Range<u64>],
    partials: &Partials,
    empty: Vec<Accumulator>,
) -> Result<Vec<Accumulator>> {
    let (total, monitor) = (InOrder::new(empty), runner.run.monitor);
    workers.each(Bundle::count(runner.pass, partials), monitor, |worker, number| {
        let bundle = Bundle { pass: runner.pass, partials, number };
        let objects = timed(&mut worker.clock.read, || bundle.load(tile))?;
        total.in_turn(number, monitor, |total| {
            objects.iter().try_for_each(|(chunk, saved)| bundle.merge(chunk, saved, (total, tile)))
        })
    })?;
    Ok(total.into_inner())
}

/// Adds the states of a part of a tile to the tile's. Both have their axes in `order`.
fn merge(
    (total, tile): (&mut Vec<Accumulator>, &[Range<u64>]),
    (partial, part): (&[Accumulator], &[Range<u64>]),
    order: &[usize],
) {
    let cut = last_cut(part, tile, order);
    for (own, theirs) in runs(part, tile, order, cut).zip(runs(part, part, order, cut)) {
        total.iter_mut().zip(partial).for_each(|(total, partial)| total.merge_at(own.start, partial, theirs.clone()));
    }
}

/// The first state of the row that a position along the reduced axes is folded into, if there is one.
fn state_of(pass: &Pass, position: &[u64], states: &StateBox) -> Option<usize> {
    let along = |link: &Link| {
        let (position, wanted) = (position[link.reduced], link.results_in(states.results));
        let group = link.axis.run_at(position, position + 1).0.filter(|group| wanted.contains(group))?;
        Some((group - wanted.start) as usize * link.result.map_or(0, |axis| states.strides[axis] as usize))
    };
    pass.groups.links.iter().map(along).sum()
}

/// Folds an overlap whose reduced axes come first into states that it spans. The sums come in the same order as from
/// a decoded chunk. False if the overlap has to be decoded whole.
fn stream_fold(
    runner: &PassRunner,
    worker: &mut Worker,
    overlap: &[Range<u64>],
    program: &Program,
    states: &mut StateBox,
    tallies: &mut [Tally],
) -> Result<bool> {
    let pass = runner.pass;
    if !pass.streams || column_order(pass).iter().any(|&axis| overlap[axis] != states.results[axis]) {
        return Ok(false);
    }
    let chunk = pass.operands[0].locate(overlap).chunk;
    let Some(mut streams) = open_streams(runner, worker, &chunk, overlap)? else { return Ok(false) };
    let count = region::volume(&overlap[..pass.rank()]) as usize;
    let rows: Region =
        pass.order.iter().filter(|&&axis| axis >= pass.rank()).map(|&axis| overlap[axis].clone()).collect();
    let (mut done, mut position) = (0, vec![0; overlap.len()]);
    while done < region::volume(overlap) as usize {
        let reduced = pass.order.iter().filter(|&&axis| axis >= pass.rank());
        reduced.zip(region::nth(&rows, (done / count) as u64)).for_each(|(&axis, at)| position[axis] = at);
        let first = state_of(pass, &position, states);
        done += streams.advance(worker, count - done % count, |worker, inputs, len| {
            let Some(first) = first else { return Ok(()) };
            let layout = Strided { offset: first + done % count, ..packed(&mut *states.accumulators, 1) };
            let fold = || worker.machine.fold(program, &[len], inputs, States { layout, row_axes: 0 }, tallies);
            let outcome = timed(&mut worker.clock.process, fold);
            outcome?.map_err(|failure| fault_after(runner, Failure { output: 0, ..*failure }, done, overlap))
        })?;
    }
    count_streams(runner, worker, &streams);
    Ok(true)
}
