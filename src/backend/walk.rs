//! Runs a program over a box of strided operands, block by block.

use std::ops::Deref;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, Buffer, Tally, copy_strided};

use super::cpu::{Program, Registers};
use super::cuda::{Batcher, WalkOperands};
use super::cursor::{Cursor, Strided};
use super::failure::Failure;
use crate::region::{self, Coords};

/// The elements of a box that is transposed at once, and its depth along the operand's fastest axis.
const PATCH: usize = 32 * 1024;
const PATCH_DEPTH: usize = 64;
/// The bytes that all the inputs' patches take, roughly. With many inputs a patch has fewer elements.
const PATCH_BYTES: usize = 2 << 20;
/// One step on every second item or so waits on memory, which the gathering keeps busy only across a block this short.
const SKIPPING_BLOCK_BYTES: usize = 4096;

type Shape = SmallVec<[usize; 6]>;
type Few<T> = SmallVec<[T; 6]>;

/// The result of a walk. The outer error is the machine's own; the inner one is an element's.
pub(super) type WalkResult = Result<Result<(), Box<Failure>>>;

/// Where a reduction's values go: one accumulator for each output, all laid out alike.
pub(crate) struct States<'a> {
    /// The accumulators. Offsets and strides count states, and are zero along reduced axes.
    pub layout: Strided<&'a mut [Accumulator]>,
    /// How many of the last axes are reduced. Rows along them are summed whole, so that the result
    /// does not depend on how the other axes were cut.
    pub row_axes: usize,
}

/// One thread's registers and spare blocks.
#[derive(Default)]
pub(crate) struct Machine {
    registers: Registers,
    blocks: Buffer,
    patches: Buffer,
    pub(super) batcher: Batcher,
}

fn patch_len(program: &Program) -> usize {
    let width: usize = program.tape.inputs.iter().map(|dtype| dtype.size()).sum();
    (PATCH_BYTES / width.max(1) / PATCH_DEPTH * PATCH_DEPTH).clamp(PATCH_DEPTH, PATCH)
}

impl Machine {
    /// The most bytes that transposing takes, beside [`Program::memory`].
    pub fn patch_memory(program: &Program) -> u64 {
        let len = patch_len(program);
        program.tape.inputs.iter().map(|dtype| (len * dtype.size()) as u64).sum()
    }

    /// Computes every element of `shape`, whose last axis should be the outputs' fastest.
    pub fn store(
        &mut self,
        program: &Program,
        shape: &[usize],
        inputs: &[Strided<&[u8]>],
        outputs: &mut [Strided<&mut [u8]>],
        tallies: &mut [Tally],
    ) -> WalkResult {
        if let ([from], [to], None) = (inputs, &mut *outputs, &program.offload)
            && program.is_copy
        {
            let item = program.tape.outputs[0].size();
            copy_strided(item, shape, from.bytes, from.offset, &from.strides, to.bytes, to.offset, &to.strides);
            return Ok(Ok(()));
        }
        let Some(deep) = inputs.iter().find_map(|input| crossing_axis(shape, &input.strides)) else {
            return self.walk(program, shape, inputs, outputs, None, tallies);
        };
        let (most, mut patch) = (patch_len(program), Coords::from_elem(1, shape.len()));
        patch[deep] = shape[deep].min(PATCH_DEPTH) as u64;
        for axis in (0..shape.len()).rev() {
            let room = most as u64 / (region::product(patch.iter().copied()) / patch[axis]);
            patch[axis] = room.min(shape[axis] as u64).max(1);
        }
        let mut patches = std::mem::take(&mut self.patches);
        patches.resize(Self::patch_memory(program) as usize)?;
        let all = region::whole(&shape.iter().map(|&len| len as u64).collect::<Coords>());
        for coords in region::positions(&region::covering(&all, &patch)) {
            let region = region::intersection(&region::cell_region(&coords, &patch), &all);
            let (corner, extents) = (region.iter().map(|range| range.start), region::extents(&region));
            let part: Shape = extents.iter().map(|&len| len as usize).collect();
            let mut sources = Few::new();
            for ((input, dtype), spare) in
                inputs.iter().zip(&program.tape.inputs).zip(split(&mut patches, &program.tape.inputs, most))
            {
                let offset = input.offset_of(corner.clone());
                if crossing_axis(shape, &input.strides).is_none() {
                    sources.push(Strided { offset, ..input.clone() });
                    continue;
                }
                let strides = region::strides(&extents, &region::c_order(part.len()), dtype.size());
                copy_strided(dtype.size(), &part, input.bytes, offset, &input.strides, spare, 0, &strides);
                sources.push(Strided { bytes: spare, offset: 0, strides });
            }
            let mut targets: Few<_> = outputs
                .iter_mut()
                .map(|out| Strided {
                    offset: out.offset_of(corner.clone()),
                    strides: out.strides.clone(),
                    bytes: &mut *out.bytes,
                })
                .collect();
            if let Err(mut failure) = self.walk(program, &part, &sources, &mut targets, None, tallies)? {
                failure.position.iter_mut().zip(corner).for_each(|(at, start)| *at += start);
                return Ok(Err(failure));
            }
        }
        self.patches = patches;
        Ok(Ok(()))
    }

    /// Computes every element of `shape` and folds it into its state.
    pub fn fold(
        &mut self,
        program: &Program,
        shape: &[usize],
        inputs: &[Strided<&[u8]>],
        states: States,
        tallies: &mut [Tally],
    ) -> WalkResult {
        self.walk(program, shape, inputs, &mut [], Some(states), tallies)
    }

    fn walk(
        &mut self,
        program: &Program,
        shape: &[usize],
        inputs: &[Strided<&[u8]>],
        outputs: &mut [Strided<&mut [u8]>],
        states: Option<States>,
        tallies: &mut [Tally],
    ) -> WalkResult {
        let (tape, block) = (&program.tape, program.block);
        self.registers.load(program)?;
        if let Some(offload) = &program.offload {
            let operands = WalkOperands { shape, inputs, outputs, states };
            return self.batcher.walk(program, offload, &mut self.registers, operands, tallies);
        }
        let width = |dtypes: &[DType]| dtypes.iter().map(|dtype| dtype.size() * block).sum::<usize>();
        self.blocks.resize(width(&tape.inputs) + width(&tape.outputs))?;
        let (input_blocks, output_blocks) = self.blocks.split_at_mut(width(&tape.inputs));
        let mut input_blocks: Few<_> = split(input_blocks, &tape.inputs, block).collect();
        let mut output_blocks: Few<_> = split(output_blocks, &tape.outputs, block).collect();
        let (mut readers, mut writers) = (cursors(shape, inputs, &tape.inputs), cursors(shape, outputs, &tape.outputs));
        let mut folder = states.map(|states| BlockReducer::new(shape, states));
        let (total, mut done) = (shape.iter().product::<usize>(), 0);
        // One step on packed operands needs no register and no spare block, so it takes them whole.
        let is_direct = tape.steps.len() == 1 && tape.registers.is_empty();
        let is_packed = readers.iter().chain(&writers).all(|cursor| cursor.is_packed(total));
        let longest = match (is_direct, is_packed) {
            (true, true) => total,
            (true, false) if readers.iter().any(Cursor::skips_items) => {
                let widest = tape.inputs.iter().chain(&tape.outputs).fold(1, |widest, dtype| dtype.size().max(widest));
                block.min(SKIPPING_BLOCK_BYTES / widest)
            }
            _ => block,
        };
        let skipped = if folder.is_some() { &program.final_copies[..] } else { &[] };
        let steps = tape.steps.len() - skipped.len();
        while done < total {
            // A reduction's blocks set the order of its sums.
            let len = match &folder {
                Some(folder) => folder.block_len(program.folded_block),
                None => readers.iter().chain(&writers).map(Cursor::best_len).fold(longest, usize::min),
            };
            let len = len.min(total - done);
            let upcoming =
                writers.first().zip(outputs.first()).map_or(&[][..], |(writer, out)| writer.upcoming(out.bytes, len));
            let sources = readers.iter_mut().zip(inputs).zip(&mut input_blocks);
            let sources: Few<&[u8]> =
                sources.map(|((reader, input), spare)| reader.read(input.bytes, len, spare, upcoming)).collect();
            let (mut targets, mut scattered) = (Few::<&mut [u8]>::new(), Few::new());
            let mut places = writers.iter_mut().zip(outputs.iter_mut());
            for (n, (spare, dtype)) in output_blocks.iter_mut().zip(&tape.outputs).enumerate() {
                match places.next() {
                    Some((writer, output)) if writer.is_packed(len) => {
                        targets.push(&mut output.bytes[writer.next(len).offset..][..len * dtype.size()]);
                    }
                    place => {
                        targets.push(&mut spare[..len * dtype.size()]);
                        scattered.extend(place.map(|(writer, output)| (n, writer, &mut *output.bytes)));
                    }
                }
            }
            if let Err(mut failure) = self.registers.evaluate(program, steps, &sources, &mut targets, len, tallies) {
                let all = region::whole(&shape.iter().map(|&len| len as u64).collect::<Coords>());
                failure.position = region::nth(&all, done as u64 + failure.position[0]);
                return Ok(Err(failure));
            }
            for (n, writer, bytes) in scattered {
                writer.write(bytes, len, targets[n]);
            }
            if let Some(folder) = &mut folder {
                let mut values: Few<&[u8]> = targets.iter().map(|target| &**target).collect();
                skipped.iter().for_each(|&(input, output)| values[output] = sources[input]);
                folder.fold(&values, len);
            }
            done += len;
        }
        Ok(Ok(()))
    }
}

pub(super) fn cursors<B>(shape: &[usize], operands: &[Strided<B>], dtypes: &[DType]) -> Few<Cursor> {
    operands.iter().zip(dtypes).map(|(one, dtype)| Cursor::new(shape, one.offset, &one.strides, dtype.size())).collect()
}

/// `len` elements of `bytes` for each type.
fn split<'a>(mut bytes: &'a mut [u8], dtypes: &[DType], len: usize) -> impl Iterator<Item = &'a mut [u8]> {
    dtypes.iter().map_while(move |dtype| bytes.split_off_mut(..len * dtype.size()))
}

/// An operand's fastest axis, where that is not the one being walked fastest.
fn crossing_axis(shape: &[usize], strides: &[isize]) -> Option<usize> {
    let mut moving = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    let last = moving.next_back()?;
    let faster = moving.filter(|&axis| strides[axis] != 0 && strides[axis].abs() < strides[last].abs());
    faster.min_by_key(|&axis| strides[axis].abs())
}

/// Feeds blocks to accumulators.
pub(super) struct BlockReducer<'a> {
    accumulators: &'a mut [Accumulator],
    /// A cursor that moves on by one state for each row.
    cursor: Cursor,
    pub row: usize,
    done_in_row: usize,
    state: usize,
}

impl<'a> BlockReducer<'a> {
    pub fn new(shape: &[usize], States { layout, row_axes }: States<'a>) -> Self {
        let (outer, row) = shape.split_at(shape.len() - row_axes);
        let cursor = Cursor::new(outer, layout.offset, &layout.strides[..outer.len()], 1);
        Self { accumulators: layout.bytes, cursor, row: row.iter().product(), done_in_row: 0, state: 0 }
    }

    /// The length of the next block. Blocks hold whole rows, or start at a multiple of `block` within one.
    pub fn block_len(&self, block: usize) -> usize {
        if self.row <= block { block / self.row * self.row } else { block.min(self.row - self.done_in_row) }
    }

    /// Takes equally many partial results for each row, or segment of one, among the next `len` elements.
    pub fn fold_partials(&mut self, partials: &[&mut [u8]], len: usize) {
        let segments = len.div_ceil(self.row);
        for segment in 0..segments {
            if self.done_in_row == 0 {
                self.state = self.cursor.next(1).offset;
            }
            for (accumulator, partials) in self.accumulators.iter_mut().zip(partials) {
                let each = partials.len() / segments;
                accumulator.fold_partials(self.state, &partials[segment * each..][..each]);
            }
            self.done_in_row = (self.done_in_row + len / segments) % self.row;
        }
    }

    pub fn fold(&mut self, values: &[impl Deref<Target = [u8]>], len: usize) {
        let sizes: Few<usize> = values.iter().map(|values| values.len() / len).collect();
        let mut feed = |first: usize, count: usize, state: usize, all_into_one: bool| {
            for ((accumulator, values), size) in self.accumulators.iter_mut().zip(values).zip(&sizes) {
                let values = &values[first * size..][..count * size];
                if all_into_one { accumulator.fold_all(state, values) } else { accumulator.fold_each(state, values) }
            }
        };
        let mut done = 0;
        while done < len && self.row > 1 {
            if self.done_in_row == 0 {
                self.state = self.cursor.next(1).offset;
            }
            let count = (len - done).min(self.row);
            feed(done, count, self.state, true);
            self.done_in_row += count;
            if self.done_in_row == self.row {
                self.done_in_row = 0;
            }
            done += count;
        }
        while done < len {
            let run = self.cursor.next(len - done);
            let together = if run.strides[1] == 1 { run.shape[1] } else { 1 };
            for row in 0..run.shape[0] as isize {
                for column in (0..run.shape[1] as isize).step_by(together) {
                    let state = run.offset.wrapping_add_signed(row * run.strides[0] + column * run.strides[1]);
                    feed(done, together, state, false);
                    done += together;
                }
            }
        }
    }
}
