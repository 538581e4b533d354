//! Takes each result from a table, at the place that a label gives.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::LabelIndex;

use super::PassKind;
use crate::exec::aggregation::{AggregateGoal, Aggregation};
use crate::exec::gather::{Inputs, distance, with_gathered, with_inputs};
use crate::exec::packed::{column_order, evaluate_packed};
use crate::exec::runner::{PassRunner, Task};
use crate::exec::scatter::{PIECE_ELEMENTS, scatter_memory};
use crate::exec::tile::fill_and_write;
use crate::exec::tile_buffer::TileBuffer;
use crate::exec::worker::{Worker, Workers};
use crate::expr::AxisMap;
use crate::expr::derived::Method;
use crate::plan::{Goal, Grain, Lowered, PassBuilder, Work};
use crate::region::{self, Pieces, Region};

/// A lookup pass, whose program computes the labels. The table is its last operand, and runs along its one reduced
/// axis.
pub(super) struct Lookup {
    aggregation: Aggregation,
    /// Maps labels to groups, and rows of the table to groups. Without an index, a label is a position in the table.
    index: Option<(Arc<LabelIndex>, AxisMap)>,
    dtype: DType,
}

impl Work for Lookup {
    fn name(&self) -> &'static str {
        "lookup"
    }

    fn grain(&self) -> Grain {
        Grain::Gathered
    }

    fn worker_bytes(&self) -> u64 {
        scatter_memory(&self.aggregation) + PIECE_ELEMENTS * (self.dtype.size() + 2 * size_of::<isize>()) as u64
    }
}

impl PassKind for Lookup {
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>> {
        let found = AggregateGoal::of(builder, goal, |_, method| matches!(method, Method::Lookup(_)))?;
        let Some(mut found) = found else { return Ok(None) };
        let (Method::Lookup(index), dtype) = found.methods[0].clone() else { return Ok(None) };
        let table = found.args.remove(0);
        let lowered =
            found.lower(builder, goal, "lookup by label", |aggregation| Self { aggregation, index, dtype })?;
        Ok(lowered.map(|lowered| Lowered { leaves: [lowered.leaves, vec![table]].concat(), ..lowered }))
    }

    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()> {
        let (pass, monitor) = (runner.pass, runner.run.monitor);
        runner.each_tile(workers, region, |workers, tile| {
            let (members, pieces) =
                (pass.members_of(tile), Pieces::of_at_most(tile, &column_order(pass), PIECE_ELEMENTS));
            fill_and_write(runner, workers, task, tile, |workers, buffer| {
                with_gathered(runner, workers, &members, |workers, gathered| {
                    workers.each(pieces.count(), monitor, |worker, n| {
                        with_inputs(runner, worker, &members, gathered, |worker, inputs| {
                            self.look_up(runner, worker, (inputs, &members), &pieces.nth(n), buffer)
                        })
                    })
                })
            })?;
            monitor.advance(region::volume(tile) * pass.progress_bytes());
            Ok(())
        })
    }
}

impl Lookup {
    fn look_up(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        (inputs, all): (&Inputs, &[Range<u64>]),
        piece: &[Range<u64>],
        tile_buffer: &TileBuffer,
    ) -> Result<()> {
        let (pass, order, finish) = (runner.pass, column_order(runner.pass), &self.aggregation.finish);
        let (table, len, mut corner) = (&inputs[inputs.len() - 1], pass.shape[pass.rank()], Region::from(piece));
        corner.push(0..1);
        let tallies = evaluate_packed(runner, worker, &self.aggregation.program, (inputs, all), (&corner, &order))?;
        runner.count_operands(&self.aggregation, &tallies);
        // Where each element's row of the table starts.
        let mut rows =
            vec![table.offset as isize + distance(&corner, all.iter().map(|range| range.start), &table.strides)];
        for &axis in &order {
            let steps = 0..(piece[axis].end - piece[axis].start) as isize;
            rows =
                rows.iter().flat_map(|row| steps.clone().map(move |step| row + step * table.strides[axis])).collect();
        }
        let labels = &worker.values[0];
        let places = match &self.index {
            Some((index, map)) => {
                let row = |group: u32| map.within(group.into()..u64::from(group) + 1, len).next().unwrap_or(len);
                Vec::from_iter(index.groups(labels).into_iter().map(row))
            }
            None => Vec::from_iter(labels.as_chunks().0.iter().copied().map(u64::from_le_bytes)),
        };
        let (mut results, item) = (std::mem::take(&mut worker.results), self.dtype.size());
        let missing = Scalar::nan(self.dtype).unwrap_or(Scalar::from_bits(self.dtype, 0));
        finish.allocate_results(&mut results, region::volume(piece))?;
        for ((out, row), place) in results[0].chunks_exact_mut(item).zip(rows).zip(places) {
            let found = || &table.bytes[(row + place as isize * table.strides[pass.rank()]) as usize..][..item];
            out.copy_from_slice(if place < len { found() } else { missing.bytes() });
        }
        finish.run(runner, worker, tile_buffer, (piece, &order), &results)?;
        worker.results = results;
        Ok(())
    }
}
