//! Fills a tile's chunks from the operands, then writes them.

use std::ops::Range;

use parking_lot::Mutex;
use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Tally, copy_strided, fill};

use super::emit::{emit, spill};
use super::gather::{ChunkOverlaps, Inputs, distance, lengths, with_gathered, with_inputs};
use super::runner::{Object, PassRunner, Task};
use super::worker::{Worker, Workers};
use crate::backend::{Program, Strided, Tallies};
use crate::plan::{Purpose, Target};
use crate::region::{self, Coords, Region, Strides};

/// One chunk of every target.
pub(super) struct ChunkBuffer<'a> {
    bytes: SmallVec<[&'a mut [u8]; 1]>,
    /// The number of elements that have been computed. The rest of a touched buffer has the fill value.
    computed: u64,
    tallies: Tallies,
}

impl<'a> ChunkBuffer<'a> {
    pub fn new(bytes: impl IntoIterator<Item = &'a mut [u8]>) -> Self {
        let bytes: SmallVec<_> = bytes.into_iter().collect();
        Self { tallies: Tallies::from_elem(Tally::default(), bytes.len()), bytes, computed: 0 }
    }
}

/// The chunks of a tile. Chunks of objects that this run does not write have no buffer.
pub(super) struct TileBuffer<'a> {
    chunks: Region,
    chunk_buffers: SmallVec<[Option<Mutex<ChunkBuffer<'a>>>; 1]>,
    /// An axis, and the strip along it that the buffers hold, where they do not hold whole chunks.
    pub rows: Option<(usize, Range<u64>)>,
}

impl<'a> TileBuffer<'a> {
    pub fn new(tile: &[Range<u64>], chunk: &[u64]) -> Self {
        let chunks = region::covering(tile, chunk);
        Self { chunk_buffers: (0..region::volume(&chunks)).map(|_| None).collect(), chunks, rows: None }
    }

    pub fn add(&mut self, chunk: &[u64], chunk_buffer: ChunkBuffer<'a>) {
        self.chunk_buffers[region::ordinal(&self.chunks, chunk) as usize] = Some(Mutex::new(chunk_buffer));
    }

    fn chunk_buffer(&self, chunk: &[u64]) -> Option<&Mutex<ChunkBuffer<'a>>> {
        self.chunk_buffers[region::ordinal(&self.chunks, chunk) as usize].as_ref()
    }
}

/// Reorders per-axis values from the pass's order of axes into the order in which they are walked.
pub(super) fn walked<T: Copy>(values: &[T], order: &[usize]) -> SmallVec<[T; 6]> {
    order.iter().map(|&axis| values[axis]).collect()
}

/// Moves the start of `inputs` from the corner of `all` to the corner of `part`.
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

/// Has `fill` compute a tile, then writes the chunks of it that are this run's.
pub(super) fn fill_and_write(
    runner: &PassRunner,
    workers: &mut Workers,
    task: &Task,
    tile: &[Range<u64>],
    fill: impl FnOnce(&mut Workers, &TileBuffer) -> Result<()>,
) -> Result<()> {
    let pass = runner.pass;
    let chunks = region::covering(tile, &pass.chunks);
    // Chunks are written object by object, so that few objects are open at once.
    let mut written = SmallVec::<[(&Object, Coords); 1]>::new();
    for object in &task.objects {
        written.extend(region::positions(&region::intersection(&object.chunks, &chunks)).map(|chunk| (object, chunk)));
    }
    let sizes: SmallVec<[usize; 2]> = pass.targets.iter().map(|target| target.chunk_bytes() as usize).collect();
    let mut buffer = workers.leader(|worker| std::mem::take(&mut worker.tile_buffer));
    buffer.resize(written.len() * sizes.iter().sum::<usize>())?;
    let (mut tile_buffer, mut rest) = (TileBuffer::new(tile, &pass.chunks), &mut buffer[..]);
    for (_, chunk) in &written {
        tile_buffer.add(chunk, ChunkBuffer::new(sizes.iter().map_while(|&size| rest.split_off_mut(..size))));
    }
    fill(workers, &tile_buffer)?;
    if let (Purpose::Spill, [Target::Scratch(scratch)]) = (pass.purpose, &pass.targets[..]) {
        let place =
            |(_, chunk): &(_, Coords)| outcome(runner, &tile_buffer, chunk, tile).0.then(|| scratch.place(chunk));
        let places: Vec<_> = written.iter().map(place).collect();
        drop(tile_buffer);
        spill(runner, workers, scratch, &places, &buffer)?;
    } else {
        workers.each(written.len() as u64, runner.run.monitor, |worker, n| {
            let (object, chunk) = &written[n as usize];
            let (is_evaluated, tallies) = outcome(runner, &tile_buffer, chunk, tile);
            let Some(chunk_buffer) = tile_buffer.chunk_buffer(chunk) else { return Ok(()) };
            chunk_buffer.lock().bytes.iter().enumerate().try_for_each(|(target, bytes)| {
                emit(runner, worker, object, chunk, target, is_evaluated.then_some(bytes), &tallies)
            })
        })?;
        drop(tile_buffer);
    }
    workers.leader(|worker| worker.tile_buffer = buffer);
    Ok(())
}

/// Whether any of a chunk was evaluated, and the counts for its part of `tile`, absent elements included.
pub(super) fn outcome(
    runner: &PassRunner,
    tile_buffer: &TileBuffer,
    chunk: &[u64],
    tile: &[Range<u64>],
) -> (bool, Tallies) {
    let Some(chunk_buffer) = tile_buffer.chunk_buffer(chunk).map(Mutex::lock) else { return Default::default() };
    let all = region::volume(&region::intersection(&region::cell_region(chunk, &runner.pass.chunks), tile));
    let mut tallies = chunk_buffer.tallies.clone();
    let absent = tallies.iter_mut().zip(runner.pass.absent.iter().flatten());
    absent.for_each(|(tally, each)| tally.add(each, all - chunk_buffer.computed));
    (chunk_buffer.computed > 0, tallies)
}

/// Runs the pass's program, or its copy, on each chunk overlap of a tile.
pub(super) fn evaluate_tile(
    runner: &PassRunner,
    workers: &mut Workers,
    tile_buffer: &TileBuffer,
    tile: &[Range<u64>],
) -> Result<()> {
    let program = runner.pass.work.program();
    let overlaps = ChunkOverlaps::new(tile, runner.pass.lead());
    with_gathered(runner, workers, tile, |workers, gathered| {
        workers.each(overlaps.count(), runner.run.monitor, |worker, n| {
            let overlap = overlaps.nth(n);
            let chunks = region::covering(&overlap, &runner.pass.chunks);
            if region::positions(&chunks).any(|chunk| tile_buffer.chunk_buffer(&chunk).is_some()) {
                with_inputs(runner, worker, &overlap, gathered, |worker, inputs| {
                    evaluate_into(runner, worker, tile_buffer, &overlap, inputs, program)
                })?;
            }
            runner.run.monitor.advance(region::volume(&overlap) * runner.pass.progress_bytes());
            Ok(())
        })
    })
}

/// Computes `region` into each chunk that it overlaps. Without a program the one input is copied.
pub(super) fn evaluate_into(
    runner: &PassRunner,
    worker: &mut Worker,
    tile_buffer: &TileBuffer,
    region: &[Range<u64>],
    inputs: &Inputs,
    program: Option<&Program>,
) -> Result<()> {
    let (pass, order) = (runner.pass, &runner.pass.target_order[..]);
    let Worker { machine, clock, .. } = worker;
    runner.run.permits.timed(&mut clock.process, || {
        let chunks = region::covering(region, &pass.chunks);
        let (mut fresh, mut busy) = (region::positions(&chunks), Vec::new());
        // A buffer that another worker has is left for last, or workers would queue behind the slowest.
        while let Some((chunk, waits)) = fresh.next().map(|chunk| (chunk, false)).or_else(|| Some((busy.pop()?, true)))
        {
            let Some(chunk_buffer) = tile_buffer.chunk_buffer(&chunk) else { continue };
            let Some(mut chunk_buffer) = (if waits { Some(chunk_buffer.lock()) } else { chunk_buffer.try_lock() })
            else {
                busy.push(chunk);
                continue;
            };
            let ChunkBuffer { bytes, computed, tallies } = &mut *chunk_buffer;
            let mut whole = region::cell_region(&chunk, &pass.chunks);
            if let Some((axis, rows)) = &tile_buffer.rows {
                whole[*axis] = rows.clone();
            }
            let part = region::intersection(&whole, region);
            if *computed == 0 && part != whole {
                prefill(runner, bytes, &whole, &part);
            }
            *computed += region::volume(&part);
            let (shape, inputs) = (walked(&lengths(&part), order), narrowed(inputs, region, &part, order));
            let mut outputs: SmallVec<[_; 1]> = bytes
                .iter_mut()
                .zip(&runner.targets)
                .map(|(bytes, (_, strides))| Strided {
                    bytes: &mut **bytes,
                    offset: distance(&part, whole.iter().map(|range| range.start), strides) as usize,
                    strides: walked(strides, order),
                })
                .collect();
            match (program, &inputs[..], &mut outputs[..]) {
                (None, [from], [to]) => copy_strided(
                    runner.targets[0].0.len(),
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
                        .map_err(|failure| runner.fault(*failure, &part, order))?;
                }
            }
        }
        Ok(())
    })
}

/// Gives the fill value to what may never be evaluated: padding, and the places of absent inputs.
fn prefill(runner: &PassRunner, chunk_buffer: &mut [&mut [u8]], whole: &[Range<u64>], first: &[Range<u64>]) {
    let inside = region::intersection(whole, &runner.pass.result());
    for (bytes, (value, strides)) in chunk_buffer.iter_mut().zip(&runner.targets) {
        if runner.pass.absent.is_some() && *inside != *first {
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
