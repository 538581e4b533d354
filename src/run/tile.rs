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
use crate::plan::{Target, Work};

/// One chunk of every target.
pub(super) struct Sheet<'a> {
    bytes: SmallVec<[&'a mut [u8]; 1]>,
    /// The elements that have been computed. The rest of a touched sheet has the fill value.
    computed: u64,
    tallies: Tallies,
}

impl<'a> Sheet<'a> {
    pub fn new(bytes: impl IntoIterator<Item = &'a mut [u8]>) -> Self {
        let bytes: SmallVec<_> = bytes.into_iter().collect();
        Self { tallies: Tallies::from_elem(Tally::default(), bytes.len()), bytes, computed: 0 }
    }
}

/// The chunks of a tile. Those of objects that this run does not write have no sheet.
pub(super) struct Canvas<'a> {
    chunks: Region,
    sheets: SmallVec<[Option<Mutex<Sheet<'a>>>; 1]>,
    /// An axis, and the band along it that the sheets hold, where they do not hold whole chunks.
    pub rows: Option<(usize, Range<u64>)>,
}

impl<'a> Canvas<'a> {
    pub fn new(tile: &[Range<u64>], chunk: &[u64]) -> Self {
        let chunks = grid::covering(tile, chunk);
        Self { sheets: (0..grid::volume(&chunks)).map(|_| None).collect(), chunks, rows: None }
    }

    pub fn add(&mut self, chunk: &[u64], sheet: Sheet<'a>) {
        self.sheets[grid::ordinal(&self.chunks, chunk) as usize] = Some(Mutex::new(sheet));
    }

    fn sheet(&self, chunk: &[u64]) -> Option<&Mutex<Sheet<'a>>> {
        self.sheets[grid::ordinal(&self.chunks, chunk) as usize].as_ref()
    }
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
        let (mut canvas, mut rest) = (Canvas::new(tile, &pass.chunks), &mut buffer[..]);
        for (_, chunk) in &leaving {
            canvas.add(chunk, Sheet::new(sizes.iter().map_while(|&size| rest.split_off_mut(..size))));
        }
        match &pass.work {
            Work::Reduce { program, folds, finish } => self.reduce(crew, &canvas, tile, program, folds, finish)?,
            _ => self.fill_canvas(crew, &canvas, tile)?,
        }
        if let (Work::Copy, [Target::Scratch(scratch)]) = (&pass.work, &pass.targets[..]) {
            let place = |(_, chunk): &(_, Coords)| self.outcome(&canvas, chunk, tile).0.then(|| scratch.place(chunk));
            let places: Vec<_> = leaving.iter().map(place).collect();
            drop(canvas);
            self.spill(crew, scratch, &places, &buffer)?;
        } else {
            crew.each(leaving.len() as u64, self.run.monitor, |worker, n| {
                let (object, chunk) = &leaving[n as usize];
                let (is_painted, tallies) = self.outcome(&canvas, chunk, tile);
                let Some(sheet) = canvas.sheet(chunk) else { return Ok(()) };
                sheet.lock().bytes.iter().enumerate().try_for_each(|(target, bytes)| {
                    self.emit(worker, object, chunk, target, is_painted.then_some(bytes), &tallies)
                })
            })?;
            drop(canvas);
        }
        crew.leader(|worker| worker.canvas = buffer);
        Ok(())
    }

    /// Whether any of a chunk was painted, and the counts for its part of `tile`, absent elements included.
    pub fn outcome(&self, canvas: &Canvas, chunk: &[u64], tile: &[Range<u64>]) -> (bool, Tallies) {
        let Some(sheet) = canvas.sheet(chunk).map(Mutex::lock) else { return Default::default() };
        let all = grid::volume(&grid::intersection(&grid::cell_region(chunk, &self.pass.chunks), tile));
        let mut tallies = sheet.tallies.clone();
        let absent = tallies.iter_mut().zip(self.pass.absent.iter().flatten());
        absent.for_each(|(tally, each)| tally.add(each, all - sheet.computed));
        (sheet.computed > 0, tallies)
    }

    pub fn fill_canvas(&self, crew: &mut Crew, canvas: &Canvas, tile: &[Range<u64>]) -> Result<()> {
        let program = if let Work::Compute(program) = &self.pass.work { Some(&**program) } else { None };
        let cells = Cells::new(tile, self.pass.lead());
        self.with_gathered(crew, tile, |crew, gathered| {
            crew.each(cells.count(), self.run.monitor, |worker, n| {
                let cell = cells.nth(n);
                let chunks = grid::covering(&cell, &self.pass.chunks);
                if grid::positions(&chunks).any(|chunk| canvas.sheet(&chunk).is_some()) {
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
            let chunks = grid::covering(region, &pass.chunks);
            let (mut fresh, mut busy) = (grid::positions(&chunks), Vec::new());
            // A sheet that another worker has is left for last, or workers would queue behind the slowest.
            while let Some((chunk, waits)) =
                fresh.next().map(|chunk| (chunk, false)).or_else(|| Some((busy.pop()?, true)))
            {
                let Some(sheet) = canvas.sheet(&chunk) else { continue };
                let Some(mut sheet) = (if waits { Some(sheet.lock()) } else { sheet.try_lock() }) else {
                    busy.push(chunk);
                    continue;
                };
                let Sheet { bytes, computed, tallies } = &mut *sheet;
                let mut whole = grid::cell_region(&chunk, &pass.chunks);
                canvas.rows.iter().for_each(|(axis, rows)| whole[*axis] = rows.clone());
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
