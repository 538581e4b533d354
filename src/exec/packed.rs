//! Evaluates a small box of the operands into packed buffers, for the passes that work on values and not on the tape.

use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::gather::{Inputs, lengths};
use super::runner::PassRunner;
use super::tile::{narrowed, walked};
use super::worker::Worker;
use crate::backend::{Failure, Program, Strided, Tallies};
use crate::plan::Pass;
use crate::region;

/// The reduced axes, then the others in the walking order. Values in this order are a table with a row for each member.
pub(super) fn table_order(pass: &Pass) -> Vec<usize> {
    (pass.rank()..pass.shape.len()).chain(column_order(pass)).collect()
}

/// The axes of the result that do not run over groups, in the walking order.
pub(super) fn column_order(pass: &Pass) -> Vec<usize> {
    pass.order.iter().copied().filter(|&axis| axis < pass.rank() && !pass.groups.contains(axis)).collect()
}

/// Leaves the program's outputs over `part` in `worker.values`, with their axes in `order`. `inputs` start at the
/// corner of `all`.
pub(super) fn evaluate_packed(
    runner: &PassRunner,
    worker: &mut Worker,
    program: &Program,
    (inputs, all): (&Inputs, &[Range<u64>]),
    (part, order): (&[Range<u64>], &[usize]),
) -> Result<Tallies> {
    let (Worker { values, machine, clock, .. }, mut tallies) = (worker, program.tallies());
    values.resize_with(program.tape.outputs.len(), Buffer::default);
    let (extents, mut outputs) = (region::extents(part), SmallVec::<[_; 2]>::new());
    for (bytes, dtype) in values.iter_mut().zip(&program.tape.outputs) {
        bytes.resize(region::volume(part) as usize * dtype.size())?;
        let strides = walked(&region::strides(&extents, order, dtype.size()), order);
        outputs.push(Strided { bytes: &mut bytes[..], offset: 0, strides });
    }
    if region::volume(part) > 0 && !outputs.is_empty() {
        let (shape, inputs) = (walked(&lengths(part), order), narrowed(inputs, all, part, order));
        let inputs = &inputs[..program.tape.inputs.len()];
        let store = || machine.store(program, &shape, inputs, &mut outputs, &mut tallies);
        let outcome = runner.run.permits.timed(&mut clock.process, store)?;
        outcome.map_err(|failure| runner.fault(Failure { output: 0, ..*failure }, part, order))?;
    }
    Ok(tallies)
}
