//! The generated kernels, run by an interpreter or a GPU, against the CPU's.

mod batches;
mod interpreter;
mod operations;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::kernel::{Fold, Isa, Op};

use super::Offload;
use super::batch::DeviceQueue;
use super::driver::open_queue;
use crate::backend::Program;
use crate::expr::{Slot, Step, Tape};

/// The interpreter, unless `TEST_ON_GPU` is set.
fn queue() -> Box<dyn DeviceQueue> {
    match std::env::var_os("TEST_ON_GPU") {
        Some(_) => open_queue().unwrap(),
        None => Box::new(interpreter::Interpreter::new()),
    }
}

fn step(op: Op, args: &[(Slot, DType)], target: Slot) -> Step {
    Step { op, args: args.into(), target }
}

fn offloaded(tape: Tape, folds: &[(Fold, DType)]) -> Program {
    let mut program = Program::new(tape, Isa::detect().unwrap()).unwrap();
    program.offload = Some(Offload::new(&program, folds).unwrap());
    program
}

/// The tape of one operation.
fn single(op: Op, inputs: &[DType]) -> Tape {
    let args: Vec<_> = inputs.iter().enumerate().map(|(n, &dtype)| (Slot::Input(n), dtype)).collect();
    let steps = vec![step(op, &args, Slot::Output(0))];
    Tape { inputs: inputs.to_vec(), outputs: vec![op.dtype()], steps, ..Tape::default() }
}

fn double(value: f64) -> Scalar {
    Scalar::nearest(DType::Float64, Number::Float(value)).unwrap()
}

fn noise(seed: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes())
}
