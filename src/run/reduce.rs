//! Reduces a tile slab by slab, and merges the slabs in a fixed order.

use std::ops::Range;

use super::gather::{Cells, Gathered, Inputs, distance, lengths};
use super::tile::{Canvas, narrowed, walked};
use super::unit::Sweep;
use super::worker::{Crew, Turnstile, Worker, timed};
use crate::backend::{Failure, Program, States, Strided};
use crate::dtype::DType;
use crate::error::Result;
use crate::grid::{self, Strides};
use crate::kernel::{Accumulator, Buffer, Fold, Tally};

impl Sweep<'_> {
    fn accumulators(
        &self,
        mut reused: Vec<Accumulator>,
        folds: &[(Fold, DType)],
        count: u64,
    ) -> Result<Vec<Accumulator>> {
        for &(fold, dtype) in &folds[reused.len()..] {
            reused.push(Accumulator::new(fold, dtype, self.run.level)?);
        }
        reused.iter_mut().for_each(|accumulator| accumulator.reset(count as usize));
        Ok(reused)
    }

    pub fn reduce(
        &self,
        crew: &mut Crew,
        canvas: &Canvas,
        tile: &[Range<u64>],
        program: &Program,
        folds: &[(Fold, DType)],
        finish: &Program,
    ) -> Result<()> {
        let (pass, monitor, count) = (self.pass, self.run.monitor, grid::volume(tile));
        let kept: Vec<usize> = pass.order.iter().copied().filter(|&axis| axis < pass.rank()).collect();
        let mut strides = grid::strides(&grid::extents(tile), &kept, 1);
        strides.resize(pass.shape.len(), 0);
        let total = Turnstile::new(self.accumulators(Vec::new(), folds, count)?);
        let slabs = pass.slab_grid();
        crew.each(grid::volume(&slabs), monitor, |worker, n| {
            let slab = pass.slab(tile, &grid::nth(&slabs, n));
            let mut partial = timed(&mut worker.clock.process, || {
                self.accumulators(std::mem::take(&mut worker.partial), folds, count)
            })?;
            self.with_gathered(&mut Crew::Solo(worker), &slab, |crew, gathered| {
                let cells = Cells::new(&slab, pass.lead());
                (0..cells.count()).map(|n| cells.nth(n)).try_for_each(|cell| {
                    monitor.check()?;
                    let offset = distance(&cell, tile.iter().map(|range| range.start), &strides) as usize;
                    let layout = Strided { bytes: &mut partial[..], offset, strides: walked(&strides, &pass.order) };
                    crew.leader(|worker| self.fold_cell(worker, &cell, gathered, program, layout, count as usize))
                })
            })?;
            total.in_turn(n, monitor, |total| {
                timed(&mut worker.clock.process, || {
                    total.iter_mut().zip(&partial).for_each(|(total, partial)| total.merge(partial))
                });
                Ok(())
            })?;
            worker.partial = partial;
            Ok(())
        })?;
        let mut results = Vec::new();
        for (accumulator, dtype) in total.into_inner().into_iter().zip(&finish.tape.inputs) {
            let mut bytes = Buffer::default();
            bytes.resize(count as usize * dtype.size())?;
            if let Some(at) = accumulator.finish(0, &mut bytes) {
                let position = grid::nth(&grid::whole(&walked(&grid::extents(tile), &kept)), at as u64);
                return Err(self.fault(Failure::overflow(position), tile, &kept));
            }
            results.push((bytes, grid::strides(&grid::extents(tile), &kept, dtype.size())));
        }
        let inputs: Inputs = results
            .iter()
            .map(|(bytes, strides): &(Buffer, Strides)| Strided {
                bytes: &bytes[..],
                offset: 0,
                strides: strides.clone(),
            })
            .collect();
        crew.leader(|worker| self.paint(worker, canvas, tile, &inputs, Some(finish)))
    }

    /// `count` is the number of the tile's states.
    fn fold_cell(
        &self,
        worker: &mut Worker,
        cell: &[Range<u64>],
        gathered: &[Gathered],
        program: &Program,
        layout: Strided<&mut [Accumulator]>,
        count: usize,
    ) -> Result<()> {
        let (pass, order, mut tallies) = (self.pass, &self.pass.order[..], program.tallies());
        if !self.stream_fold(worker, cell, program, layout.bytes, count, &mut tallies)? {
            let states =
                States { layout, row_axes: order.iter().rev().take_while(|&&axis| axis >= pass.rank()).count() };
            self.with_inputs(worker, cell, gathered, |Worker { machine, clock, .. }, inputs| {
                let (shape, inputs) = (walked(&lengths(cell), order), narrowed(inputs, cell, cell, order));
                let outcome = self
                    .run
                    .gate
                    .timed(&mut clock.process, || machine.fold(program, &shape, &inputs, states, &mut tallies));
                outcome?.map_err(|failure| self.fault(Failure { output: 0, ..*failure }, cell, order))
            })?;
        }
        // Several folds often share one cast, which must count once.
        let most = |count: fn(&Tally) -> u64| tallies.iter().map(count).max().unwrap_or(0);
        self.count_aside(&Tally {
            clamped: most(|tally| tally.clamped),
            wrapped: most(|tally| tally.wrapped),
            ..Tally::default()
        });
        self.run
            .monitor
            .advance(grid::volume(cell) * pass.operands.iter().map(|operand| operand.item() as u64).sum::<u64>());
        Ok(())
    }
}
