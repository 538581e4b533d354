//! Fills a tile's chunks from the operands, then writes them.

use std::ops::Range;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::gather::{Cells, Inputs, distance, lengths};
use super::unit::{Object, Sweep, Unit};
use super::worker::{Crew, Worker};
use crate::backend::{Program, Strided, Tallies};
use crate::error::Result;
use crate::grid::{self, Coords, Region, Strides};
use crate::kernel::{Tally, copy_strided, fill};
use crate::plan::Work;

/// One chunk of every target.
struct Sheet<'a> {
    bytes: SmallVec<[&'a mut [u8]; 1]>,
    /// The elements that have been computed. The rest of a touched sheet has the fill value.
    computed: u64,
    tallies: Tallies,
}

/// The chunks of a tile. Those of objects that this run does not write have no sheet.
pub(super) struct Canvas<'a> {
    chunks: Region,
    sheets: SmallVec<[Option<Mutex<Sheet<'a>>>; 1]>,
}

/// Reorders per-axis values from the pass's order of axes into the order in which they are walked.
pub(super) fn walked<T: Copy>(values: &[T], order: &[usize]) -> SmallVec<[T; 6]> {
    order.iter().map(|&axis| values[axis]).collect()
}

/// The inputs from the corner of `part` on, given them from the corner of `all`.
pub(super) fn narrowed<'a>(
    inputs: &Inputs<'a>,
    all: &[Range<u64>],
    part: &[Range<u64>],
    order: &[usize],
) -> Inputs<'a> {
    let narrow = |input: &Strided<&'a [u8]>| Strided {
        bytes: input.bytes,
        offset: input.offset.wrapping_add_signed(distance(part, all.iter().map(|range| range.start), &input.strides)),
        strides: walked(&input.strides, order),
    };
    inputs.iter().map(narrow).collect()
}

impl Sweep<'_> {
    pub fn tile(&self, crew: &mut Crew, unit: &Unit, tile: &[Range<u64>]) -> Result<()> {
        let pass = self.pass;
        let chunks = grid::covering(tile, &pass.chunks);
        // Object by object, so that few are open at once.
        let mut leaving = SmallVec::<[(&Object, Coords); 1]>::new();
        for object in &unit.objects {
            leaving.extend(grid::positions(&grid::intersection(&object.chunks, &chunks)).map(|chunk| (object, chunk)));
        }
        if let ([(object, chunk)], 1) = (&leaving[..], grid::volume(&chunks))
            && crew.leader(|worker| self.stream_chunk(worker, object, chunk, tile))?
        {
            return Ok(());
        }
        let sizes: SmallVec<[usize; 2]> = pass.targets.iter().map(|target| target.chunk_bytes() as usize).collect();
        let mut buffer = crew.leader(|worker| std::mem::take(&mut worker.canvas));
        buffer.resize(leaving.len() * sizes.iter().sum::<usize>())?;
        let mut canvas = Canvas { sheets: (0..grid::volume(&chunks)).map(|_| None).collect(), chunks };
        let mut rest = &mut buffer[..];
        for (_, chunk) in &leaving {
            let bytes = sizes.iter().map_while(|&size| rest.split_off_mut(..size)).collect();
            let sheet = Sheet { bytes, computed: 0, tallies: Tallies::from_elem(Tally::default(), sizes.len()) };
            canvas.sheets[grid::ordinal(&canvas.chunks, chunk) as usize] = Some(Mutex::new(sheet));
        }
        match &pass.work {
            Work::Reduce { program, folds, finish } => self.reduce(crew, &canvas, tile, program, folds, finish)?,
            Work::Compute(program) => self.fill_canvas(crew, &canvas, tile, Some(program))?,
            _ => self.fill_canvas(crew, &canvas, tile, None)?,
        }
        crew.each(leaving.len() as u64, self.run.monitor, |worker, n| {
            let (object, chunk) = &leaving[n as usize];
            let Some(sheet) = &canvas.sheets[grid::ordinal(&canvas.chunks, chunk) as usize] else { return Ok(()) };
            let Sheet { bytes, computed, tallies } = &mut *sheet.lock();
            let absent = grid::volume(&grid::intersection(&grid::cell_region(chunk, &pass.chunks), tile)) - *computed;
            tallies.iter_mut().zip(pass.absent.iter().flatten()).for_each(|(tally, each)| tally.add(each, absent));
            bytes.iter().enumerate().try_for_each(|(target, bytes)| {
                self.emit(worker, object, chunk, target, (*computed > 0).then_some(bytes), tallies)
            })
        })?;
        drop(canvas);
        crew.leader(|worker| worker.canvas = buffer);
        Ok(())
    }

    fn fill_canvas(
        &self,
        crew: &mut Crew,
        canvas: &Canvas,
        tile: &[Range<u64>],
        program: Option<&Program>,
    ) -> Result<()> {
        let cells = Cells::new(tile, self.pass.lead());
        self.with_gathered(crew, tile, |crew, gathered| {
            crew.each(cells.count(), self.run.monitor, |worker, n| {
                let cell = cells.nth(n);
                let chunks = grid::covering(&cell, &self.pass.chunks);
                if grid::positions(&chunks)
                    .any(|chunk| canvas.sheets[grid::ordinal(&canvas.chunks, &chunk) as usize].is_some())
                {
                    self.with_inputs(worker, &cell, gathered, |worker, inputs| {
                        self.paint(worker, canvas, &cell, inputs, program)
                    })?;
                }
                self.run.monitor.advance(grid::volume(&cell) * self.pass.weight());
                Ok(())
            })
        })
    }

    /// Computes `region` into each chunk that it overlaps. Without a program the one input is copied.
    pub fn paint(
        &self,
        worker: &mut Worker,
        canvas: &Canvas,
        region: &[Range<u64>],
        inputs: &Inputs,
        program: Option<&Program>,
    ) -> Result<()> {
        let (pass, order) = (self.pass, &self.pass.target_order[..]);
        let Worker { machine, clock, .. } = worker;
        self.run.gate.timed(&mut clock.process, || {
            for chunk in grid::positions(&grid::covering(region, &pass.chunks)) {
                let Some(sheet) = &canvas.sheets[grid::ordinal(&canvas.chunks, &chunk) as usize] else { continue };
                let Sheet { bytes, computed, tallies } = &mut *sheet.lock();
                let whole = grid::cell_region(&chunk, &pass.chunks);
                let part = grid::intersection(&whole, region);
                if *computed == 0 && part != whole {
                    self.fill_unpainted(bytes, &whole, &part);
                }
                *computed += grid::volume(&part);
                let (shape, inputs) = (walked(&lengths(&part), order), narrowed(inputs, region, &part, order));
                let mut outputs: SmallVec<[_; 1]> = bytes
                    .iter_mut()
                    .zip(&self.targets)
                    .map(|(bytes, (_, strides))| Strided {
                        bytes: &mut **bytes,
                        offset: distance(&part, whole.iter().map(|range| range.start), strides) as usize,
                        strides: walked(strides, order),
                    })
                    .collect();
                match (program, &inputs[..], &mut outputs[..]) {
                    (None, [from], [to]) => copy_strided(
                        self.targets[0].0.len(),
                        &shape,
                        from.bytes,
                        from.offset,
                        &from.strides,
                        to.bytes,
                        to.offset,
                        &to.strides,
                    ),
                    (None, ..) => {}
                    (Some(program), inputs, outputs) => {
                        machine
                            .store(program, &shape, inputs, outputs, tallies)?
                            .map_err(|failure| self.fault(*failure, &part, order))?;
                    }
                }
            }
            Ok(())
        })
    }

    /// Gives the fill value to what may never be painted: padding, and the places of absent inputs.
    fn fill_unpainted(&self, sheet: &mut [&mut [u8]], whole: &[Range<u64>], first: &[Range<u64>]) {
        let inside = grid::intersection(whole, &self.pass.result());
        for (bytes, (value, strides)) in sheet.iter_mut().zip(&self.targets) {
            if self.pass.absent.is_some() && *inside != *first {
                fill(bytes, value);
                continue;
            }
            for axis in (0..whole.len()).filter(|&axis| inside[axis] != whole[axis]) {
                let mut padding = Region::from(whole);
                padding[axis].start = inside[axis].end;
                let offset = distance(&padding, whole.iter().map(|range| range.start), strides) as usize;
                copy_strided(
                    value.len(),
                    &lengths(&padding),
                    value,
                    0,
                    &Strides::from_elem(0, whole.len()),
                    bytes,
                    offset,
                    strides,
                );
            }
        }
    }
}
