//! Takes strided operands through the device, a batch at a time.

use std::ops::Range;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Tally;

use super::fold::{LEAST_ROW, PARTIAL_BYTES, threads_per_row};
use super::layout::{ArenaLayout, TALLY_BYTES};
use super::lower::elements_at_once;
use super::ptx::PtxKernel;
use super::{Offload, driver};
use crate::backend::cpu::Registers;
use crate::backend::walk::{BlockReducer, WalkResult, cursors};
use crate::backend::{Failure, Program, States, Strided};
use crate::region::{self, Coords};

pub(super) struct Launch<'a> {
    pub entry: &'a PtxKernel,
    /// How many threads have something to do. Any number gives the same result.
    pub tasks: usize,
    /// The parameters after the arena.
    pub args: &'a [u32],
}

/// One worker's connection to a device: an arena on the host and on the device, and a queue.
pub(super) trait DeviceQueue: Send {
    fn host(&mut self) -> &mut [u8];

    /// Copies ranges of the arena to the device, launches, copies ranges back, and waits for it all.
    fn run(&mut self, upload: &[Range<usize>], launches: &[Launch], download: &[Range<usize>]) -> Result<()>;
}

/// A worker's queue, opened when it is first needed.
#[derive(Default)]
pub(in crate::backend) struct Batcher {
    pub(super) queue: Option<Box<dyn DeviceQueue>>,
}

/// The operands of one walk.
pub(in crate::backend) struct WalkOperands<'a, 'b, 'c> {
    pub shape: &'a [usize],
    pub inputs: &'a [Strided<&'a [u8]>],
    pub outputs: &'a mut [Strided<&'b mut [u8]>],
    pub states: Option<States<'c>>,
}

impl Batcher {
    /// Does what `Machine::walk` does, on the device. `registers` serve the batches for which the device has no result.
    pub fn walk(
        &mut self,
        program: &Program,
        offload: &Offload,
        registers: &mut Registers,
        WalkOperands { shape, inputs, outputs, states }: WalkOperands,
        tallies: &mut [Tally],
    ) -> WalkResult {
        let queue = match &mut self.queue {
            Some(queue) => queue,
            empty => empty.insert(driver::open_queue()?),
        };
        let (tape, layout) = (&program.tape, &offload.layout);
        let (mut readers, mut writers) = (cursors(shape, inputs, &tape.inputs), cursors(shape, outputs, &tape.outputs));
        let mut folder = states.map(|states| BlockReducer::new(shape, states));
        let row = folder.as_ref().map_or(1, |folder| folder.row);
        let fold_entry = offload.fold.as_ref().filter(|_| row >= LEAST_ROW);
        let (total, mut done) = (shape.iter().product::<usize>(), 0);
        while done < total {
            let len = folder.as_ref().map_or(layout.batch, |folder| folder.block_len(layout.batch)).min(total - done);
            let (sources, values) =
                (ranges(&layout.inputs, &tape.inputs, len), ranges(&layout.outputs, &tape.outputs, len));
            for ((reader, input), range) in readers.iter_mut().zip(inputs).zip(&sources) {
                reader.read_into(input.bytes, len, &mut queue.host()[range.clone()]);
            }
            queue.host()[layout.tallies.clone()].fill(0);

            // A batch holds whole rows, or a segment of one.
            let segment = row.min(len);
            let (args, tasks) = ([len as u32, segment as u32], len / segment * threads_per_row(segment));
            let threads = len.div_ceil(elements_at_once(tape));
            let mut launches = vec![Launch { entry: &offload.tape, tasks: threads, args: &args[..1] }];
            launches.extend(fold_entry.map(|entry| Launch { entry, tasks, args: &args }));
            let results = match fold_entry {
                Some(_) => layout.partials.iter().map(|&start| start..start + tasks * PARTIAL_BYTES).collect(),
                None => values.clone(),
            };
            let with_tallies = |ranges: &[Range<usize>]| [std::slice::from_ref(&layout.tallies), ranges].concat();
            queue.run(&with_tallies(&sources), &launches, &with_tallies(&results))?;

            let counted: Vec<Tally> = queue.host()[layout.tallies.clone()].chunks(TALLY_BYTES).map(tally_of).collect();
            if counted.iter().all(|tally| tally.faults == 0) {
                tallies.iter_mut().zip(&counted).for_each(|(total, tally)| total.add(tally, 1));
            } else if let Err(mut failure) = compute_on_cpu(program, layout, registers, queue.host(), len, tallies) {
                let all = region::whole(&shape.iter().map(|&len| len as u64).collect::<Coords>());
                failure.position = region::nth(&all, done as u64 + failure.position[0]);
                return Ok(Err(failure));
            } else if fold_entry.is_some() {
                // Folding on the host would add in another order.
                queue.run(&values, &launches[1..], &results)?;
            }

            let results = split_ranges(queue.host(), &results);
            for ((writer, output), values) in writers.iter_mut().zip(outputs.iter_mut()).zip(&results) {
                writer.write(output.bytes, len, values);
            }
            match &mut folder {
                Some(folder) if fold_entry.is_some() => folder.fold_partials(&results, len),
                Some(folder) => folder.fold(&results, len),
                None => {}
            }
            done += len;
        }
        Ok(Ok(()))
    }
}

/// The first `len` elements of each array.
fn ranges(starts: &[usize], dtypes: &[DType], len: usize) -> Vec<Range<usize>> {
    starts.iter().zip(dtypes).map(|(&start, dtype)| start..start + len * dtype.size()).collect()
}

/// The parts of `arena` at `ranges`, which are in order.
fn split_ranges<'a>(mut arena: &'a mut [u8], ranges: &[Range<usize>]) -> Vec<&'a mut [u8]> {
    let mut end = 0;
    let part = |range: &Range<usize>| {
        let start = std::mem::replace(&mut end, range.end);
        Some(&mut arena.split_off_mut(..range.end - start)?[range.start - start..])
    };
    ranges.iter().map_while(part).collect()
}

/// Reads a tally from words in the order of `Figure`.
pub(super) fn tally_of(bytes: &[u8]) -> Tally {
    let [faults, clamped, wrapped, nodata, unmasked, max_error] = bytemuck::pod_read_unaligned::<[u64; 6]>(bytes);
    Tally { faults, clamped, wrapped, nodata, unmasked, max_error: f64::from_bits(max_error) }
}

/// Computes the batch in the host's arena on the CPU, which names the element if one has no result.
fn compute_on_cpu(
    program: &Program,
    layout: &ArenaLayout,
    registers: &mut Registers,
    arena: &mut [u8],
    len: usize,
    tallies: &mut [Tally],
) -> Result<(), Box<Failure>> {
    let tape = &program.tape;
    for first in (0..len).step_by(program.block) {
        let count = program.block.min(len - first);
        let arrays = layout.inputs.iter().zip(&tape.inputs).chain(layout.outputs.iter().zip(&tape.outputs));
        let blocks = arrays.map(|(start, dtype)| start + first * dtype.size()..start + (first + count) * dtype.size());
        let mut blocks = split_ranges(arena, &blocks.collect::<Vec<_>>());
        let (sources, targets) = blocks.split_at_mut(tape.inputs.len());
        let sources: Vec<&[u8]> = sources.iter().map(|source| &**source).collect();
        if let Err(mut failure) =
            registers.evaluate(program, program.tape.steps.len(), &sources, targets, count, tallies)
        {
            failure.position[0] += first as u64;
            return Err(failure);
        }
    }
    Ok(())
}
