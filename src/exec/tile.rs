//! Fills a tile's chunks from the operands, then writes them.

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::copy_strided;

use super::emit::{emit, spill};
use super::gather::{ChunkOverlaps, Inputs, distance, lengths, with_gathered, with_inputs};
use super::runner::{Object, PassRunner, Task};
use super::tile_buffer::{Stripe, TileBuffer};
use super::worker::{Worker, Workers};
use crate::backend::{Program, Strided};
use crate::plan::{Purpose, Target};
use crate::region::{self, Coords, Region};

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
    let all_sizes: usize = sizes.iter().sum();
    buffer.resize(written.len() * all_sizes)?;
    let (mut tile_buffer, mut rest) = (TileBuffer::new(pass, workers, tile), &mut buffer[..]);
    for (_, chunk) in &written {
        tile_buffer.add(runner, chunk, sizes.iter().map_while(|&size| rest.split_off_mut(..size)));
    }
    fill(workers, &tile_buffer)?;
    let gaps = tile_buffer.gaps();
    workers.each(gaps.len() as u64, runner.run.monitor, |_, n| {
        gaps[n as usize].lock().fill(runner);
        Ok(())
    })?;
    let outcomes: SmallVec<[_; 1]> = written.iter().map(|(_, chunk)| tile_buffer.outcome(pass, chunk, tile)).collect();
    drop(tile_buffer);
    if let (Purpose::Spill, [Target::Scratch(scratch)]) = (pass.purpose, &pass.targets[..]) {
        let places =
            written.iter().zip(&outcomes).map(|((_, chunk), (is_evaluated, _))| (scratch.place(chunk), *is_evaluated));
        spill(runner, workers, scratch, &Vec::from_iter(places), &buffer)?;
    } else {
        workers.each(written.len() as u64, runner.run.monitor, |worker, n| {
            let ((object, chunk), (is_evaluated, tallies)) = (&written[n as usize], &outcomes[n as usize]);
            let mut rest = &buffer[n as usize * all_sizes..];
            sizes.iter().enumerate().try_for_each(|(target, &size)| {
                emit(runner, worker, object, chunk, target, rest.split_off(..size).filter(|_| *is_evaluated), tallies)
            })
        })?;
    }
    workers.leader(|worker| worker.tile_buffer = buffer);
    Ok(())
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
            if region::positions(&chunks).any(|chunk| tile_buffer.has(&chunk)) {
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
    let mut evaluate = |mut stripe: MutexGuard<Stripe>, whole: &Region| {
        let part = region::intersection(whole, region);
        if stripe.computed == 0 && part != *whole {
            stripe.prefill(runner, whole, &part);
        }
        let Stripe { bytes, computed, tallies } = &mut *stripe;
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
        if let Some(program) = program {
            let outcome = machine.store(program, &shape, &inputs, &mut outputs, tallies)?;
            outcome.map_err(|failure| runner.fault(*failure, &part, order))?;
        } else if let ([from], [to]) = (&inputs[..], &mut outputs[..]) {
            let item = runner.targets[0].0.len();
            copy_strided(item, &shape, from.bytes, from.offset, &from.strides, to.bytes, to.offset, &to.strides);
        }
        Result::<()>::Ok(())
    };
    runner.run.permits.timed(&mut clock.process, || {
        let (chunks, mut busy) = (region::covering(region, &pass.chunks), Vec::<(&Mutex<Stripe>, _)>::new());
        for (stripe, whole) in region::positions(&chunks).flat_map(|chunk| tile_buffer.stripes_in(pass, &chunk, region))
        {
            // A stripe that another worker has is left for last, or workers would queue behind the slowest.
            match stripe.try_lock() {
                Some(stripe) => evaluate(stripe, &whole)?,
                None => busy.push((stripe, whole)),
            }
        }
        busy.iter().try_for_each(|(stripe, whole)| evaluate(stripe.lock(), whole))
    })
}
