//! Makes the targets of a pass from the results of its folds.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::gather::Inputs;
use super::runner::PassRunner;
use super::tile::{evaluate_into, walked};
use super::tile_buffer::TileBuffer;
use super::worker::Worker;
use crate::backend::{Failure, Machine, Program, Strided};
use crate::plan::Pass;
use crate::region::{self, Coords, Strides};

#[derive(Clone, Copy)]
pub(super) enum FinishInput {
    /// The result of the fold or other method with this number.
    Result(usize),
    /// The number of members as `float64`, or NaN where there are fewer than `least`.
    Size { least: u64 },
}

pub(super) struct Finish {
    program: Program,
    inputs: Vec<FinishInput>,
}

impl Finish {
    pub fn new(program: Program, inputs: Vec<FinishInput>) -> Self {
        Self { program, inputs }
    }

    pub fn memory(&self) -> u64 {
        self.program.memory() + Machine::patch_memory(&self.program)
    }

    /// The targets that depend on a method's result. All depend on the labels, whose number follows the methods'.
    pub fn targets_of(&self, method: usize) -> Vec<usize> {
        // Inputs are in the order of their methods, with sizes among them.
        let is_it = |input: &FinishInput| matches!(*input, FinishInput::Result(n) if n == method);
        match self.inputs.iter().skip(method).position(is_it) {
            Some(sizes) => self.program.outputs_of(method + sizes).to_vec(),
            None => (0..self.program.tape.outputs.len()).collect(),
        }
    }

    /// The bytes of one element of every input.
    pub fn input_bytes(&self) -> u64 {
        self.program.tape.inputs.iter().map(|dtype| dtype.size() as u64).sum()
    }

    /// Gives each method a buffer for `count` results.
    pub fn allocate_results(&self, results: &mut Vec<Buffer>, count: u64) -> Result<()> {
        for (input, dtype) in self.inputs.iter().zip(&self.program.tape.inputs) {
            if let FinishInput::Result(n) = *input {
                results.resize_with(results.len().max(n + 1), Buffer::default);
                results[n].resize(count as usize * dtype.size())?;
            }
        }
        Ok(())
    }

    /// Computes `region` of the targets. Each of `results` covers it, with its axes in `order`.
    pub fn run(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        tile_buffer: &TileBuffer,
        (region, order): (&[Range<u64>], &[usize]),
        results: &[Buffer],
    ) -> Result<()> {
        let sizes = |input: &FinishInput| match *input {
            FinishInput::Size { least } => sizes(runner.pass, region, order, least),
            FinishInput::Result(_) => Default::default(),
        };
        let (sizes, mut inputs) = (Vec::from_iter(self.inputs.iter().map(sizes)), Inputs::new());
        for ((input, dtype), (sizes, strides)) in self.inputs.iter().zip(&self.program.tape.inputs).zip(&sizes) {
            let (bytes, strides) = match *input {
                FinishInput::Result(n) => {
                    (&results[n][..], region::strides(&region::extents(region), order, dtype.size()))
                }
                FinishInput::Size { .. } => (bytemuck::cast_slice(sizes), strides.clone()),
            };
            inputs.push(Strided { bytes, offset: 0, strides });
        }
        evaluate_into(runner, worker, tile_buffer, region, &inputs, Some(&self.program))
    }
}

/// The sizes of the groups in a box of results, and their strides along its axes.
fn sizes(pass: &Pass, region: &[Range<u64>], order: &[usize], least: u64) -> (Vec<f64>, Strides) {
    let whole = (pass.rank()..pass.shape.len()).filter(|&axis| pass.groups.link_of(axis).is_none());
    let alone = pass.groups.links.iter().filter(|link| link.result.is_none()).map(|link| link.axis.size(0));
    let mut sizes = vec![region::product(whole.map(|axis| pass.shape[axis]).chain(alone)) as f64];
    let mut strides = Strides::from_elem(0, region.len());
    for &axis in order.iter().rev() {
        let Some(link) = pass.groups.links.iter().find(|link| link.result == Some(axis)) else { continue };
        let own = Vec::from_iter(region[axis].clone().map(|result| link.axis.size(result) as f64));
        let own = if own.iter().all(|&size| size == own[0]) { &own[..1] } else { &own };
        strides[axis] = if own.len() > 1 { size_of_val(&sizes[..]) as isize } else { 0 };
        sizes = own.iter().flat_map(|own| sizes.iter().map(move |inner| own * inner)).collect();
    }
    sizes.iter_mut().filter(|size| **size < least as f64).for_each(|size| *size = f64::NAN);
    (sizes, strides)
}

/// The error for a total that overflows, at this place among the results of `region` in `order`.
pub(super) fn overflow(runner: &PassRunner, region: &[Range<u64>], order: &[usize], place: usize) -> Error {
    let position: Coords = region::nth(&region::whole(&walked(&region::extents(region), order)), place as u64);
    runner.fault(Failure::overflow(position), region, order)
}
