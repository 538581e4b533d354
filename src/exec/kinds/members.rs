//! Makes each result from a table of all its members: quantiles, modes, and folds in windows over several axes.

use std::ops::Range;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, RowGroups, Selection, Table};

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation, smaller_chunks};
use crate::exec::finish::overflow;
use crate::exec::gather::{Inputs, with_gathered, with_inputs};
use crate::exec::packed::{column_order, evaluate_packed, table_order};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::{Worker, Workers, timed};
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, Pass, PassBuilder, Work};
use crate::region::{self, Coords, Pieces};

/// A table of this many values stays in the cache. It has at least `LEAST_COLUMNS` columns where the tile does.
const TABLE_VALUES: u64 = 64 * 1024;
const LEAST_COLUMNS: u64 = 64;
/// The bytes for each value: its row's number, its key while it is sorted, and a state.
const BOOKKEEPING_BYTES: u64 = 36;

pub(super) struct Members {
    aggregation: Aggregation,
    /// The rows of a table for one result.
    rows: u64,
}

impl Work for Members {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn grain(&self) -> Grain {
        Grain::Gathered
    }

    fn worker_bytes(&self) -> u64 {
        let Self { aggregation, rows } = self;
        let sorting = rows.saturating_mul(aggregation.value_bytes() + 12);
        let usual = TABLE_VALUES * (aggregation.value_bytes() + aggregation.finish.input_bytes() + BOOKKEEPING_BYTES);
        usual.max(sorting).saturating_add(aggregation.memory())
    }
}

impl PassKind for Members {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let accepts = |_: &_, method: &Method| matches!(method, Method::Select(_) | Method::Size { .. });
        let Some(found) = AggregateGoal::of(builder, goal, accepts)? else { return Ok(None) };
        let (rows, bytes) = (found.frame.longest_hull(), found.operand_bytes(builder));
        let gathered = |chunks: &[u64]| {
            let links = found.groups.links.iter();
            let growth = links
                .map(|link| link.axis.longest_hull(link.count_in(chunks)).div_ceil(link.axis.longest_hull(1).max(1)));
            region::product(growth.chain([rows, bytes, found.columns(chunks)]))
        };
        match smaller_chunks(builder, &goal.chunks(), gathered) {
            Some(chunks) => super::map::through_chunks(builder, goal, chunks),
            None => found.lower(builder, goal, "quantiles or windows", |aggregation| Self { aggregation, rows }),
        }
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        let (pass, monitor) = (runner.pass, runner.run.monitor);
        runner.each_tile(workers, region, |workers, tile| {
            let (members, pieces) = (pass.members_of(tile), Pieces::new(tile, &self.piece_shape(pass, tile)));
            fill_and_write(runner, workers, task, tile, |workers, buffer| {
                with_gathered(runner, workers, &members, |workers, gathered| {
                    workers.each(pieces.count(), monitor, |worker, n| {
                        with_inputs(runner, worker, &members, gathered, |worker, inputs| {
                            self.compute(runner, worker, (inputs, &members), &pieces.nth(n), buffer)
                        })
                    })
                })
            })?;
            monitor.advance(region::volume(tile) * pass.progress_bytes());
            Ok(())
        })
    }
}

impl Members {
    /// The box of results that one table serves.
    fn piece_shape(&self, pass: &Pass, tile: &[Range<u64>]) -> Coords {
        let (extents, columns) = (region::extents(tile), column_order(pass));
        let least_columns = region::product(columns.iter().map(|&axis| extents[axis])).min(LEAST_COLUMNS);
        let linked = Vec::from_iter(pass.groups.links.iter().filter_map(|link| link.result));
        let groups = region::leading_box(&extents, &linked, TABLE_VALUES / least_columns / self.rows.max(1));
        let rows = self.rows.max(1).saturating_mul(region::product(groups.iter().copied()));
        let mut shape = region::leading_box(&extents, &columns, TABLE_VALUES / rows);
        for (link, axis) in pass.groups.links.iter().filter_map(|link| Some((link, link.result?))) {
            // Groups that recur are spread over the same rows.
            shape[axis] = if link.axis.has_recurring_groups() { extents[axis] } else { groups[axis] };
        }
        shape
    }

    fn compute(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        inputs: (&Inputs, &[Range<u64>]),
        piece: &[Range<u64>],
        tile_buffer: &TileBuffer,
    ) -> Result<()> {
        let (pass, Aggregation { methods, program, finish, .. }) = (runner.pass, &self.aggregation);
        let members = pass.members_of(piece);
        let tallies = evaluate_packed(runner, worker, program, inputs, (&members, &table_order(pass)))?;
        runner.count_operands(&self.aggregation, &tallies);
        let order = Vec::from_iter(pass.groups.links.iter().filter_map(|link| link.result).chain(column_order(pass)));
        let (groups, mut results) = (&row_groups(pass, piece, &members), std::mem::take(&mut worker.results));
        let columns = region::volume(&members[..pass.rank()]) as usize;
        finish.allocate_results(&mut results, region::volume(piece))?;
        let Worker { values, selector, clock, partial, .. } = worker;
        self.aggregation.add_accumulators(partial, runner.run.isa)?;
        let mut accumulators = partial.iter_mut();
        for (((method, dtype), values), out) in methods.iter().zip(&*values).zip(&mut results) {
            let table = Table { dtype: *dtype, values, columns, groups };
            timed(&mut clock.process, || match *method {
                Method::Select(Selection::Mode(mode)) => mode.of_table(table, out),
                Method::Select(Selection::Quantile(quantile)) => {
                    selector.select(runner.run.isa, quantile, table, out);
                    Ok(())
                }
                Method::Fold(_) => accumulators.next().map_or(Ok(()), |totals| {
                    fold_rows(totals, table)?;
                    totals.finish(0, out).map_or(Ok(()), |place| Err(overflow(runner, piece, &order, place)))
                }),
                _ => Ok(()),
            })?;
        }
        finish.run(runner, worker, tile_buffer, (piece, &order), &results)?;
        worker.results = results;
        Ok(())
    }
}

fn fold_rows(accumulator: &mut Accumulator, table: Table) -> Result<()> {
    let row_bytes = table.columns * table.dtype.size();
    accumulator.reset(table.groups.ends.len() * table.columns)?;
    for group in 0..table.groups.ends.len() {
        for &row in table.groups.of(group) {
            accumulator.fold_each(group * table.columns, &table.values[row as usize * row_bytes..][..row_bytes]);
        }
    }
    Ok(())
}

/// The rows of the table of `members` that each group in `results` has.
fn row_groups(pass: &Pass, results: &[Range<u64>], members: &[Range<u64>]) -> RowGroups {
    let (links, mut groups) = (&pass.groups.links, RowGroups::default());
    for group in region::positions(&Vec::from_iter(links.iter().map(|link| link.results_in(results)))) {
        let mut rows = vec![0];
        for (axis, all) in members.iter().enumerate().skip(pass.rank()) {
            let runs = match links.iter().zip(&group).find(|(link, _)| link.reduced == axis) {
                Some((link, &result)) => Vec::from_iter(link.axis.members(result)),
                None => vec![all.clone()],
            };
            let (mut finer, len) = (Vec::new(), (all.end - all.start) as u32);
            for outer in rows {
                runs.iter().for_each(|run| finer.extend(run.clone().map(|at| outer * len + (at - all.start) as u32)));
            }
            rows = finer;
        }
        if groups.rows.is_empty() {
            groups.rows = rows
        } else {
            groups.rows.extend(rows)
        }
        groups.ends.push(groups.rows.len());
    }
    groups
}
