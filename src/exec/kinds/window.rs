//! Folds in a window that moves along one axis. The tiles along it are taken in turn, and each goes on from the state
//! that the one before it left, so a long window reads no more than a short one.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, Window, WindowShape};

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation, folds_among, smaller_chunks};
use crate::exec::finish::overflow;
use crate::exec::gather::{Inputs, with_gathered, with_inputs};
use crate::exec::packed::{column_order, evaluate_packed, table_order};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::{Worker, Workers, timed};
use crate::expr::derived::Method;
use crate::expr::{Frame, Membership, Spans};
use crate::plan::{Goal, Grain, Link, Lowered, PassBuilder, StateBytes, Work};
use crate::region::{self, Pieces, Region};

/// One state covers a strip of columns: wide enough for memory to be read in long runs, unless a worker would then have
/// too few strips.
const STRIP_COLUMNS: RangeInclusive<u64> = 512..=4096;
const STRIPS_PER_WORKER: u64 = 4;
/// About this many values are taken at a time, to stay in the cache.
const SLAB_VALUES: u64 = 8 * 1024;
/// Temporary chunks start from this many rows, so that they are not tiny once their columns are few.
const TEMPORARY_ROWS: u64 = 64;

pub(super) struct MovingWindow {
    aggregation: Aggregation,
    /// The axis of the result that the window moves along.
    axis: usize,
    /// The window's length. `None` if every window starts at the first row.
    len: Option<u64>,
    /// The number of rows that a window has after its own row.
    after: u64,
    /// Set if a window that has no length starts afresh at some rows.
    restarts: Option<Arc<Spans>>,
    column_bytes: u64,
}

/// The state of the windows over some columns, which one tile leaves for the next.
struct WindowState {
    /// The [`PassRunner::number`] of the run that made this state.
    pass_number: usize,
    /// The box of columns, with one position along the window's axis.
    columns: Region,
    first_row: u64,
    next_row: u64,
    /// For each strip, a window for each fold. They are made by the worker that first needs them.
    strips: Vec<Mutex<Vec<Box<dyn Window>>>>,
}

/// A tile that is being computed, and the rows at which its windows end.
struct WindowTile<'a, 'b> {
    buffer: &'a TileBuffer<'b>,
    ends: Range<u64>,
}

impl Work for MovingWindow {
    fn name(&self) -> &'static str {
        "window"
    }

    fn grain(&self) -> Grain {
        Grain::Gathered
    }

    fn worker_bytes(&self) -> u64 {
        self.aggregation.memory()
            + SLAB_VALUES * (self.aggregation.value_bytes() + 2 * self.aggregation.finish.input_bytes())
    }

    fn state_bytes(&self) -> StateBytes {
        StateBytes { per_column: self.column_bytes, ..StateBytes::default() }
    }
}

impl PassKind for MovingWindow {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let accepts = |frame: &Frame, method: &Method| {
            matches!(method, Method::Size { .. }) && frame.windows() == 1 && frame.reduced().count() == 1
        };
        let Some(mut found) = AggregateGoal::of(builder, goal, accepts)? else { return Ok(None) };
        let [Link { result: Some(axis), axis: ref along, .. }] = found.groups.links[..] else { return Ok(None) };
        let (before, after, restarts) = match &along.membership {
            &Membership::Window { before, after } => (before, after, None),
            Membership::Spans(spans) if spans.is_running => (along.len, 0, Some(spans.clone())),
            _ => return Ok(None),
        };
        let len = (before + 1 < along.len).then_some(before + after + 1);
        let [states, values] = WindowShape::rows_kept(len.map(|len| len as usize));
        let kept = folds_among(&found.methods)
            .map(|(fold, dtype)| states * Accumulator::state_bytes(fold, dtype) + values * dtype.size());
        let (column_bytes, bytes) = (kept.sum::<usize>() as u64, found.operand_bytes(builder));
        let need =
            |chunks: &[u64]| found.columns(chunks).saturating_mul(column_bytes + (2 * chunks[axis] + after) * bytes);
        let mut objects = goal.objects();
        if smaller_chunks(builder, &objects, need).is_some() {
            objects[axis] = along.len.min(TEMPORARY_ROWS);
            let chunks = smaller_chunks(builder, &objects, need).unwrap_or(objects);
            if chunks != goal.objects() {
                return super::map::through_chunks(builder, goal, chunks);
            }
        }
        found.groups.sequence_axis = Some(axis);
        found.lower(builder, goal, "moving windows", |aggregation| Self {
            aggregation,
            axis,
            len,
            after,
            restarts,
            column_bytes,
        })
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, tile: &[Range<u64>]) -> Result<()> {
        let (pass, rows) = (runner.pass, &tile[self.axis]);
        let (ends, mut carried) = (rows.start + self.after..rows.end + self.after, self.resume(runner, workers, tile));
        fill_and_write(runner, workers, task, tile, |workers, buffer| {
            // A part or a resumed run starts within the axis, and first fills its windows.
            while carried.next_row < rows.start {
                let end = ends.start.min(carried.next_row + pass.schedule.tile[self.axis]);
                self.push(runner, workers, &mut carried, end, None)?;
            }
            self.push(runner, workers, &mut carried, ends.end, Some(&WindowTile { buffer, ends: ends.clone() }))
        })?;
        runner.run.monitor.advance(region::volume(tile) * pass.progress_bytes());
        if rows.end < pass.shape[self.axis] {
            workers.leader(|worker| worker.carried = Some(Box::new(carried)));
        }
        Ok(())
    }
}

impl MovingWindow {
    fn strips(runner: &PassRunner, columns: &[Range<u64>]) -> Pieces {
        let share = region::volume(columns) / (STRIPS_PER_WORKER * runner.pass.schedule.workers as u64);
        Pieces::of_at_most(
            columns,
            &column_order(runner.pass),
            share.clamp(*STRIP_COLUMNS.start(), *STRIP_COLUMNS.end()),
        )
    }

    /// The state that the tile before left, or else an empty one from which this tile's windows can be filled.
    fn resume(&self, runner: &PassRunner, workers: &mut Workers, tile: &[Range<u64>]) -> WindowState {
        let (mut columns, first_end) = (Region::from(tile), tile[self.axis].start + self.after);
        columns[self.axis] = 0..1;
        // Windows are cut at the multiples of their length, so the bits do not depend on where a run starts.
        let restart = self.restarts.as_ref().map_or(0, |spans| spans.of(first_end).start);
        let first_row = self.len.map_or(restart, |len| (first_end + 1).saturating_sub(len) / len * len);
        let previous =
            workers.leader(|worker| worker.carried.take()).and_then(|previous| previous.downcast::<WindowState>().ok());
        match previous {
            Some(previous)
                if previous.pass_number == runner.number
                    && previous.columns == columns
                    && (first_row..=first_end).contains(&previous.next_row) =>
            {
                *previous
            }
            _ => {
                let strips = (0..Self::strips(runner, &columns).count()).map(|_| Mutex::default()).collect();
                WindowState { pass_number: runner.number, columns, first_row, next_row: first_row, strips }
            }
        }
    }

    /// Takes the rows up to `end` into the windows.
    fn push(
        &self,
        runner: &PassRunner,
        workers: &mut Workers,
        carried: &mut WindowState,
        end: u64,
        output: Option<&WindowTile>,
    ) -> Result<()> {
        let (rows, strips) = (carried.next_row..end, Self::strips(runner, &carried.columns));
        let (axis_len, mut stored) = (runner.pass.shape[self.axis], carried.columns.clone());
        stored.push(rows.start.min(axis_len)..rows.end.min(axis_len));
        with_gathered(runner, workers, &stored, |workers, gathered| {
            workers.each(strips.count(), runner.run.monitor, |worker, n| {
                let (strip, windows) = (strips.nth(n), &mut *carried.strips[n as usize].lock());
                let (len, columns) = (self.len.map(|len| len as usize), region::volume(&strip) as usize);
                let begin = |windows: &mut Vec<_>, first: u64| {
                    for (fold, dtype) in self.aggregation.folds().skip(windows.len()) {
                        let shape = WindowShape { len, columns, first, end: axis_len };
                        windows.push(Accumulator::new(fold, dtype, runner.run.isa)?.window(shape)?);
                    }
                    Result::<()>::Ok(())
                };
                begin(windows, carried.first_row)?;
                with_inputs(runner, worker, &stored, gathered, |worker, inputs| {
                    let (mut start, step) = (rows.start, SLAB_VALUES / columns as u64);
                    while start < rows.end {
                        let mut limit =
                            output.map(|output| output.ends.start).filter(|&first| start < first).unwrap_or(rows.end);
                        if let Some(spans) = &self.restarts {
                            limit = limit.min(spans.next_start(start));
                            if spans.of(start).start == start {
                                windows.clear();
                                begin(windows, start)?;
                            }
                        }
                        let mut slab = strip.clone();
                        slab.push(start..limit.min(start + step));
                        start = limit.min(start + step);
                        self.push_slab(runner, worker, (inputs, &stored), slab, windows, output)?;
                    }
                    Ok(())
                })
            })
        })?;
        carried.next_row = end;
        Ok(())
    }

    /// Takes one slab into the windows. `slab` is some columns and rows, which may lie past the end of the axis.
    fn push_slab(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        inputs: (&Inputs, &[Range<u64>]),
        slab: Region,
        windows: &mut [Box<dyn Window>],
        output: Option<&WindowTile>,
    ) -> Result<()> {
        let (pass, Aggregation { program, finish, .. }) = (runner.pass, &self.aggregation);
        let (rows, stored) = (slab[pass.rank()].clone(), region::intersection(&slab, inputs.1));
        let tallies = evaluate_packed(runner, worker, program, inputs, (&stored, &table_order(pass)))?;
        // Rows that only fill the windows are counted by the tile that has their results, unless this is the first.
        if output.is_some_and(|output| output.ends.start == self.after || rows.start >= output.ends.start) {
            runner.count_operands(&self.aggregation, &tallies);
        }
        let (mut results, mut overflowed) = (std::mem::take(&mut worker.results), None);
        finish.allocate_results(&mut results, region::volume(&slab))?;
        for ((window, values), out) in windows.iter_mut().zip(&worker.values).zip(&mut results) {
            overflowed = overflowed.or(timed(&mut worker.clock.process, || window.push(values, out)));
        }
        if let Some(output) = output.filter(|output| rows.start >= output.ends.start) {
            let (mut region, order) =
                (Region::from(&slab[..pass.rank()]), [vec![self.axis], column_order(pass)].concat());
            region[self.axis] = rows.start - self.after..rows.end - self.after;
            overflowed.map_or(Ok(()), |place| Err(overflow(runner, &region, &order, place)))?;
            finish.run(runner, worker, output.buffer, (&region, &order), &results)?;
        }
        worker.results = results;
        Ok(())
    }
}
