//! Runs the tape on one block, with its registers in the cache.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, Fault, Isa, Kernel, Tally, fault_of};

use super::cuda::Offload;
use super::failure::Failure;
use crate::expr::{Slot, Step, Tape};

/// What all the slots of a block may take together. A step touches three at most, so those stay in the L1 cache.
const BLOCK_BYTES: usize = 96 * 1024;
const FOLDED_BLOCK_BYTES: usize = 24 * 1024;
/// Keeps registers from starting at the same place in a page, where loads would wait on stores.
const SKEW: usize = 192;

/// One tally for each output.
pub(crate) type Tallies = SmallVec<[Tally; 1]>;

/// Lists of outputs.
type Owners = Vec<SmallVec<[usize; 2]>>;

/// A tape with its kernels chosen.
pub(crate) struct Program {
    pub tape: Tape,
    /// The GPU's kernels, if the tape runs there.
    pub offload: Option<Offload>,
    /// The most elements of one block.
    pub(super) block: usize,
    /// The most elements of one block in a reduction, where the size sets the order of the sums.
    pub(super) folded_block: usize,
    /// A reduction skips these steps, and folds the inputs where they are.
    pub(super) final_copies: Vec<(usize, usize)>,
    /// Whether the tape only copies its one input, of a type whose bytes all have a meaning.
    pub(super) is_copy: bool,
    id: u64,
    kernels: Vec<Kernel>,
    /// The outputs that depend on each step, whose tallies it counts in.
    pub(super) owners: Owners,
    /// The outputs that depend on each input.
    input_owners: Owners,
    /// Where each register starts, and where the last one ends.
    offsets: Vec<usize>,
}

impl Program {
    pub fn new(tape: Tape, isa: Isa) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let kernels = tape.prelude.iter().chain(&tape.steps).map(|step| Kernel::new(step.op, isa));
        let slots = tape.inputs.iter().chain(&tape.outputs).map(|dtype| dtype.size());
        let width: usize = slots.chain(tape.registers.iter().copied()).sum();
        let final_copies = tape.final_copies();
        let copied: usize = final_copies.iter().map(|&(_, output)| tape.outputs[output].size()).sum();
        let fitting = |bytes: usize, width: usize| {
            if tape.steps.len() == 1 { 4096 } else { (bytes / width.max(1) / 64 * 64).clamp(512, 4096) }
        };
        let (block, folded_block) = (fitting(BLOCK_BYTES, width), fitting(FOLDED_BLOCK_BYTES, width - copied));
        let folded_block = folded_block.min(block);
        let mut offsets = vec![0];
        for size in &tape.registers {
            offsets.push(offsets[offsets.len() - 1] + size * block + SKEW);
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (owners, input_owners) = owners(&tape);
        Ok(Self {
            kernels: kernels.collect::<Result<_>>()?,
            is_copy: tape.is_copy() && tape.outputs[0] == tape.outputs[0].ordinary() && tape.outputs[0] != DType::Bool,
            owners,
            input_owners,
            tape,
            block,
            folded_block,
            final_copies,
            id,
            offsets,
            offload: None,
        })
    }

    /// The bytes of the registers, and of a block of each input and output, and those pinned for the GPU.
    pub fn memory(&self) -> u64 {
        let slots: usize = self.tape.inputs.iter().chain(&self.tape.outputs).map(|dtype| dtype.size()).sum();
        let pinned = if self.offload.is_some() { Offload::MEMORY } else { 0 };
        (self.offsets[self.offsets.len() - 1] + slots * self.block) as u64 + pinned
    }

    /// The outputs that depend on an input.
    pub fn outputs_of(&self, input: usize) -> &[usize] {
        &self.input_owners[input]
    }

    pub fn tallies(&self) -> Tallies {
        Tallies::from_elem(Tally::default(), self.tape.outputs.len())
    }
}

/// The outputs that depend on each step, and on each input.
fn owners(tape: &Tape) -> (Owners, Owners) {
    let mut inputs: Owners = vec![SmallVec::new(); tape.inputs.len()];
    let mut registers: Owners = vec![SmallVec::new(); tape.registers.len()];
    let mut outputs: Owners = (0..tape.outputs.len()).map(|n| [n][..].into()).collect();
    let mut owners = Vec::new();
    for step in tape.steps.iter().rev() {
        let these = match step.target {
            Slot::Register(n) => std::mem::take(&mut registers[n]),
            Slot::Output(n) | Slot::Input(n) => std::mem::take(&mut outputs[n]),
        };
        for (slot, _) in &step.args {
            let readers = match *slot {
                Slot::Register(n) => &mut registers[n],
                Slot::Output(n) => &mut outputs[n],
                Slot::Input(n) => &mut inputs[n],
            };
            readers.extend_from_slice(&these);
            readers.sort_unstable();
            readers.dedup();
        }
        owners.push(these);
    }
    owners.reverse();
    (owners, inputs)
}

#[derive(Default)]
pub(super) struct Registers {
    bytes: Buffer,
    /// The id of the program whose constants are in place.
    loaded: u64,
}

impl Registers {
    pub fn load(&mut self, program: &Program) -> Result<()> {
        if self.loaded != program.id {
            self.bytes.resize(program.offsets[program.offsets.len() - 1])?;
            for (step, kernel) in program.tape.prelude.iter().zip(&program.kernels) {
                self.step(program, step, &[], &mut [], program.block, |args, out| {
                    kernel.run(args, out, &mut Tally::default());
                });
            }
            self.loaded = program.id;
        }
        Ok(())
    }

    /// Runs the tape's first `steps` on `len` elements. A failure's position is its element's place in the block.
    pub fn evaluate(
        &mut self,
        program: &Program,
        steps: usize,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        len: usize,
        tallies: &mut [Tally],
    ) -> Result<(), Box<Failure>> {
        let (kernels, mut tally) = (&program.kernels[program.tape.prelude.len()..], Tally::default());
        for ((step, kernel), owners) in program.tape.steps[..steps].iter().zip(kernels).zip(&program.owners) {
            self.step(
                program,
                step,
                inputs,
                outputs,
                len,
                #[inline(always)]
                |args, out| {
                    kernel.run(args, out, &mut tally);
                    if tally.is_empty() {
                        return Ok(());
                    }
                    if tally.faults > 0 {
                        return Err(find_fault(step, args, len, owners.first().copied().unwrap_or(0)));
                    }
                    owners.iter().for_each(|&owner| tallies[owner].add(&tally, 1));
                    tally = Tally::default();
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Hands `work` the step's arguments and target.
    #[inline(always)]
    fn step<T>(
        &mut self,
        program: &Program,
        step: &Step,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        len: usize,
        work: impl FnOnce([&[u8]; 3], &mut [u8]) -> T,
    ) -> T {
        let (start, end) = match step.target {
            Slot::Register(n) => (program.offsets[n], program.offsets[n + 1]),
            _ => (0, 0),
        };
        let (before, rest) = self.bytes.split_at_mut(start);
        let (register, after) = rest.split_at_mut(end - start);
        let mut output: &mut [u8] = &mut [];
        if let Slot::Output(n) = step.target {
            output = std::mem::take(&mut outputs[n]);
        }
        let mut args: [&[u8]; 3] = [&[]; 3];
        for (arg, &(slot, dtype)) in args.iter_mut().zip(&step.args) {
            let bytes = match slot {
                Slot::Input(n) => inputs[n],
                Slot::Output(n) => &*outputs[n],
                Slot::Register(n) if program.offsets[n] < start => &before[program.offsets[n]..],
                Slot::Register(n) => &after[program.offsets[n] - end..],
            };
            *arg = &bytes[..len * dtype.size()];
        }
        let Slot::Output(n) = step.target else {
            return work(args, &mut register[..len * step.op.dtype().size()]);
        };
        let result = work(args, output);
        outputs[n] = output;
        result
    }
}

#[cold]
fn find_fault(step: &Step, args: [&[u8]; 3], len: usize, output: usize) -> Box<Failure> {
    let element = |i: usize| args.map(|arg| &arg[i * (arg.len() / len)..][..arg.len() / len]);
    let found = (0..len).find_map(|i| fault_of(step.op, element(i)).map(|fault| (i, fault)));
    let (i, fault) = found.unwrap_or((0, Fault::OutOfRange));
    let values = step.args.iter().zip(element(i)).map(|(&(_, dtype), bytes)| Scalar::from_bytes(dtype, bytes));
    Box::new(Failure { position: [i as u64][..].into(), output, fault, op: Some(step.op), values: values.collect() })
}
