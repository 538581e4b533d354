//! Brings operands' elements to the tape: chunk by chunk, or gathered into one buffer.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, copy_strided};

use super::runner::PassRunner;
use super::worker::{ChunkSlot, Worker, Workers, timed};
use crate::backend::Strided;
use crate::plan::{Access, ChunkPosition, PassOperand};
use crate::region::{self, Coords, Region, Strides};
use crate::zarr::Array;

/// Smaller overlaps are not worth a lock each.
const LEAST_SLAB_BYTES: u64 = 4096;

pub(super) type Inputs<'a> = SmallVec<[Strided<&'a [u8]>; 4]>;

/// An operand's elements over a region of the pass, in the order in which it is walked.
pub(super) struct Gathered {
    pub bytes: Buffer,
    corner: Coords,
    strides: Strides,
    is_stored: bool,
}

/// A region, cut wherever an operand's chunks end.
pub(super) struct ChunkOverlaps {
    edges: SmallVec<[SmallVec<[u64; 4]>; 6]>,
    grid: Region,
}

impl ChunkOverlaps {
    pub fn new(region: &[Range<u64>], operand: Option<&PassOperand>) -> Self {
        let along = |(axis, range): (usize, &Range<u64>)| {
            let boundaries = operand.and_then(|operand| operand.boundaries[axis].as_ref());
            let next = |&at: &u64| {
                (at < range.end).then(|| boundaries.map_or(range.end, |found| found.next_end(at, range.end)))
            };
            std::iter::successors(Some(range.start), next).collect::<SmallVec<_>>()
        };
        let edges: SmallVec<[_; 6]> = region.iter().enumerate().map(along).collect();
        Self { grid: edges.iter().map(|edges| 0..edges.len() as u64 - 1).collect(), edges }
    }

    pub fn count(&self) -> u64 {
        region::volume(&self.grid)
    }

    pub fn nth(&self, n: u64) -> Region {
        region::nth(&self.grid, n)
            .iter()
            .zip(&self.edges)
            .map(|(&at, edges)| edges[at as usize]..edges[at as usize + 1])
            .collect()
    }
}

pub(super) fn lengths(region: &[Range<u64>]) -> SmallVec<[usize; 6]> {
    region.iter().map(|range| (range.end - range.start) as usize).collect()
}

/// How far `region` starts from `corner`, in a buffer with these strides.
pub(super) fn distance(region: &[Range<u64>], corner: impl IntoIterator<Item = u64>, strides: &[isize]) -> isize {
    region
        .iter()
        .zip(corner)
        .zip(strides)
        .map(|((range, corner), stride)| (range.start - corner) as isize * stride)
        .sum()
}

/// Decodes a chunk into slot `own`, unless it is there or in an earlier slot. Returns the slot, or `None` if the chunk
/// is absent.
fn load(
    runner: &PassRunner,
    worker: &mut Worker,
    operand: &PassOperand,
    chunk: Coords,
    own: usize,
) -> Result<Option<usize>> {
    if worker.slots.len() <= own {
        worker.slots.resize_with(own + 1, ChunkSlot::default);
    }
    let wanted = Some((operand.source.id(), chunk));
    if let Some(found) = worker.slots[..=own].iter().position(|slot| slot.holds == wanted) {
        return Ok(Some(found));
    }
    let Worker { slots, reader, clock, .. } = worker;
    let (slot, chunk) = (&mut slots[own], wanted.as_ref().map_or(&[][..], |(_, chunk)| chunk));
    slot.holds = None;
    let is_stored = timed(&mut clock.read, || operand.source.fetch(chunk, reader, &mut slot.bytes))?;
    runner.count_input_chunks(std::mem::take(&mut reader.input_chunks));
    if is_stored {
        runner.count_read(operand);
        runner.run.permits.timed(&mut clock.read, || operand.source.decode(chunk, reader, &mut slot.bytes))?;
    }
    slot.holds = wanted.filter(|_| is_stored);
    Ok(is_stored.then_some(own))
}

fn streamed_count(runner: &PassRunner) -> usize {
    runner.pass.operands.iter().filter(|operand| operand.access == Access::Streamed).count()
}

pub(super) fn gather(
    runner: &PassRunner,
    workers: &mut Workers,
    operand: &PassOperand,
    region: &[Range<u64>],
    mut bytes: Buffer,
) -> Result<Gathered> {
    let (part, item) = (operand.own_part(region), operand.item());
    let mut strides = region::strides(&region::extents(&part), &runner.pass.order, item);
    strides
        .iter_mut()
        .zip(&operand.boundaries)
        .filter(|(_, along)| along.is_none())
        .for_each(|(stride, _)| *stride = 0);
    bytes.resize(region::volume(&part) as usize * item)?;
    let corner: Coords = part.iter().map(|range| range.start).collect();
    let (overlaps, is_stored) = (ChunkOverlaps::new(&part, Some(operand)), AtomicBool::new(false));
    let slabs = slabs(&mut bytes, &overlaps, (&corner, &strides), item);
    workers.each(overlaps.count(), runner.run.monitor, |worker, n| {
        let overlap = overlaps.nth(n);
        let (position, (start, slab)) = (operand.locate(&overlap), slabs.get(n as usize).unwrap_or(&slabs[0]));
        let is_whole_chunk = slabs.len() > 1
            && !operand.is_resampled()
            && region::volume(&overlap) * item as u64 == operand.chunk_bytes()
            && lengths(&overlap)
                .iter()
                .zip(position.strides.iter().zip(&strides))
                .all(|(&len, (own, theirs))| len == 1 || own == theirs);
        let slot = match operand.source.encoded_array().filter(|_| is_whole_chunk) {
            Some(array) if decode_into(runner, worker, (operand, array), &position.chunk, &mut slab.lock())? => {
                is_stored.store(true, Relaxed);
                return Ok(());
            }
            Some(_) => None,
            None => load(runner, worker, operand, position.chunk.clone(), streamed_count(runner))?,
        };
        is_stored.fetch_or(slot.is_some(), Relaxed);
        let to = Strided {
            bytes: &mut **slab.lock(),
            offset: distance(&overlap, corner.iter().copied(), &strides) as usize - start,
            strides: strides.clone(),
        };
        timed(&mut worker.clock.process, || match slot.map(|slot| &worker.slots[slot].bytes) {
            None => copy_strided(
                item,
                &lengths(&overlap),
                operand.fill(),
                0,
                &Strides::from_elem(0, overlap.len()),
                to.bytes,
                to.offset,
                &strides,
            ),
            Some(from) if operand.is_resampled() => {
                copy_repeated(operand, &overlap, from, &position, to, &runner.pass.order)
            }
            Some(from) => copy_strided(
                item,
                &lengths(&overlap),
                from,
                position.offset,
                &position.strides,
                to.bytes,
                to.offset,
                &strides,
            ),
        });
        Ok(())
    })?;
    Ok(Gathered { bytes, corner, strides, is_stored: is_stored.into_inner() })
}

/// A part of a gathered buffer for each overlap, with its offset, so that workers fill them side by side. Unless the
/// overlaps follow each other in the buffer, it is one part for all.
fn slabs<'a>(
    mut bytes: &'a mut [u8],
    overlaps: &ChunkOverlaps,
    (corner, strides): (&[u64], &[isize]),
    item: usize,
) -> Vec<(usize, Mutex<&'a mut [u8]>)> {
    let next = |end: &mut usize, n| {
        let (overlap, start) = (overlaps.nth(n), *end);
        let reach: usize =
            lengths(&overlap).iter().zip(strides).map(|(len, &stride)| (len - 1) * stride as usize).sum();
        *end += reach + item;
        (distance(&overlap, corner.iter().copied(), strides) as usize == start).then_some(start..*end)
    };
    let are_large = overlaps.count().saturating_mul(LEAST_SLAB_BYTES) <= bytes.len() as u64;
    let ranges = Vec::from_iter((0..overlaps.count()).take_while(|_| are_large).scan(0, next));
    if (ranges.len() as u64) < overlaps.count() {
        return vec![(0, Mutex::new(bytes))];
    }
    ranges.into_iter().map_while(|range| Some((range.start, Mutex::new(bytes.split_off_mut(..range.len())?)))).collect()
}

/// Decodes a chunk straight into `out`, which saves a copy. False if it is absent.
fn decode_into(
    runner: &PassRunner,
    Worker { reader, clock, .. }: &mut Worker,
    (operand, array): (&PassOperand, &Array),
    chunk: &[u64],
    out: &mut [u8],
) -> Result<bool> {
    let is_stored = timed(&mut clock.read, || array.fetch_for(chunk, reader, &mut Buffer::default()))?;
    if is_stored {
        runner.count_read(operand);
        runner.run.permits.timed(&mut clock.read, || array.decode_into(chunk, reader, out))?;
    }
    Ok(is_stored)
}

/// Gathers each operand that needs it, and gives the buffers back to the workers after `work`.
pub(super) fn with_gathered<T>(
    runner: &PassRunner,
    workers: &mut Workers,
    region: &[Range<u64>],
    work: impl FnOnce(&mut Workers, &[Gathered]) -> Result<T>,
) -> Result<T> {
    let mut gathered = Vec::new();
    for operand in runner.pass.operands.iter().filter(|operand| operand.access == Access::Gathered) {
        let spare = workers.leader(|worker| worker.gathered.pop()).unwrap_or_default();
        gathered.push(gather(runner, workers, operand, region, spare)?);
    }
    let result = work(workers, &gathered);
    workers.leader(|worker| worker.gathered.extend(gathered.into_iter().rev().map(|gathered| gathered.bytes)));
    result
}

/// Reads the streamed chunks of an overlap, and hands `work` every operand from the overlap's corner on. `work` is not
/// called where all operands are absent and the targets may be absent too.
pub(super) fn with_inputs(
    runner: &PassRunner,
    worker: &mut Worker,
    overlap: &[Range<u64>],
    gathered: &[Gathered],
    work: impl FnOnce(&mut Worker, &Inputs) -> Result<()>,
) -> Result<()> {
    let mut loaded = SmallVec::<[_; 4]>::new();
    for operand in runner.pass.operands.iter().filter(|operand| operand.access == Access::Streamed) {
        let ChunkPosition { chunk, offset, strides } = operand.locate(overlap);
        loaded.push(load(runner, worker, operand, chunk, loaded.len())?.map(|slot| (slot, offset, strides)));
    }
    let is_stored = loaded.iter().any(Option::is_some)
        || gathered.iter().chain(runner.resident.iter().flatten()).any(|one| one.is_stored);
    if !is_stored && runner.pass.absent.is_some() {
        return Ok(());
    }
    let slots = std::mem::take(&mut worker.slots);
    let (mut loaded, mut gathered, mut inputs) = (loaded.into_iter(), gathered.iter(), Inputs::new());
    for (operand, resident) in runner.pass.operands.iter().zip(&runner.resident) {
        let copy = if operand.access == Access::Gathered { gathered.next() } else { resident.as_ref() };
        inputs.push(match copy {
            Some(Gathered { bytes, corner, strides, .. }) => Strided {
                bytes,
                offset: distance(overlap, corner.iter().copied(), strides) as usize,
                strides: strides.clone(),
            },
            None => match loaded.next().flatten() {
                Some((slot, offset, strides)) => Strided { bytes: &slots[slot].bytes, offset, strides },
                None => Strided { bytes: operand.fill(), offset: 0, strides: Strides::from_elem(0, overlap.len()) },
            },
        });
    }
    let result = work(worker, &inputs);
    drop(inputs);
    worker.slots = slots;
    result
}

/// Copies an overlap of a resampled operand, whose positions no stride describes.
fn copy_repeated(
    operand: &PassOperand,
    overlap: &[Range<u64>],
    from: &[u8],
    start: &ChunkPosition,
    to: Strided<&mut [u8]>,
    order: &[usize],
) {
    let (item, mut steps) = (operand.item(), start.strides.clone());
    steps
        .iter_mut()
        .zip(&operand.boundaries)
        .for_each(|(step, along)| *step /= along.as_ref().map_or(1, |along| along.map.step as isize));
    let moved = |axis: usize, at: u64| {
        let source = operand.boundaries[axis]
            .as_ref()
            .map_or(0, |along| along.map.at(at).wrapping_sub(along.map.at(overlap[axis].start)) as isize);
        (source * steps[axis], (at - overlap[axis].start) as isize * to.strides[axis])
    };
    let inner = order.iter().copied().rfind(|&axis| operand.boundaries[axis].is_some()).unwrap_or(0);
    let row: Vec<isize> = overlap[inner].clone().map(|at| moved(inner, at).0).collect();
    let mut rows = Region::from(overlap);
    rows[inner].end = rows[inner].start + 1;
    for position in region::positions(&rows) {
        let (source, target) = position
            .iter()
            .enumerate()
            .map(|(axis, &at)| moved(axis, at))
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let (start, out) = (
            start.offset.wrapping_add_signed(source),
            &mut to.bytes[to.offset.wrapping_add_signed(target)..][..row.len() * item],
        );
        match item {
            1 => pick::<1>(from, start, &row, out),
            2 => pick::<2>(from, start, &row, out),
            4 => pick::<4>(from, start, &row, out),
            8 => pick::<8>(from, start, &row, out),
            _ => pick::<16>(from, start, &row, out),
        }
    }
}

fn pick<const ITEM: usize>(from: &[u8], start: usize, offsets: &[isize], out: &mut [u8]) {
    for (element, &offset) in out.as_chunks_mut::<ITEM>().0.iter_mut().zip(offsets) {
        element.copy_from_slice(&from[start.wrapping_add_signed(offset)..][..ITEM]);
    }
}
