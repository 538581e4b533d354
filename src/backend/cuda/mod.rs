//! The tape as generated PTX, for NVIDIA GPUs. `docs/gpu.md` says what has been checked, and how.

#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
mod batch;
mod cast;
#[cfg_attr(not(feature = "cuda"), path = "no_driver.rs")]
mod driver;
mod element;
mod float;
mod fold;
mod integer;
mod layout;
mod lower;
mod math;
mod ptx;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(super) use batch::{Batcher, WalkOperands};
pub(crate) use driver::require_gpu;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::Fold;

use self::layout::{ARENA_BYTES, ArenaLayout};
use self::ptx::PtxKernel;
use super::Program;

/// A program's kernels for the device.
pub(crate) struct Offload {
    layout: ArenaLayout,
    tape: PtxKernel,
    /// Reduces the tape's outputs, where they feed folds that the device can do.
    fold: Option<PtxKernel>,
}

impl Offload {
    /// The host memory that each worker pins.
    pub const MEMORY: u64 = ARENA_BYTES as u64;

    /// Generates a program's kernels. The error names what keeps it on the CPU. `folds` is empty unless it feeds a
    /// reduction.
    pub fn new(program: &Program, folds: &[(Fold, DType)]) -> Result<Self, String> {
        let tape = &program.tape;
        let results = tape.prelude.iter().chain(&tape.steps).map(|step| step.op.dtype());
        let mut dtypes = tape.inputs.iter().copied().chain(results);
        if let Some(dtype) = dtypes.find(|&dtype| element::register_type(dtype).is_none()) {
            return Err(dtype.to_string());
        }
        let layout = ArenaLayout::new(tape, !folds.is_empty()).ok_or("room for so many arrays")?;
        let tape = lower::tape_kernel(program, &layout).ok_or("kernel for one of the operations")?;
        let fold = if folds.is_empty() { None } else { fold::fold_kernel(folds, &layout) };
        Ok(Self { layout, tape, fold })
    }

    /// What keeps a reduction off the device, if its rows have this many elements.
    pub fn folded_on_host(&self, row: u64) -> Option<&'static str> {
        match self.fold {
            None => Some("the reduction, as it holds prod, std or var"),
            Some(_) if row < fold::LEAST_ROW as u64 => Some("the reduction, as it is not along a long last axis"),
            Some(_) => None,
        }
    }

    /// One PTX module with every distinct kernel.
    pub fn module<'a>(offloads: impl Iterator<Item = &'a Self>) -> String {
        let entries = offloads.flat_map(|offload| offload.fold.iter().chain([&offload.tape]));
        let distinct: BTreeMap<_, _> = entries.map(|entry| (&entry.name, entry.text.as_str())).collect();
        std::iter::once(ptx::HEADER).chain(distinct.into_values()).collect()
    }
}
