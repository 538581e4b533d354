//! Loops over slices: casts, arithmetic, reductions and strided copies.
//!
//! Buffers are little-endian bytes of any alignment. No result depends on a fused multiply-add or on
//! an element's neighbours, so every `Isa` gives the same bits.

#[macro_use]
mod dispatch;
#[macro_use]
mod element;

pub mod bits;
mod buffer;
mod cast;
mod checked;
mod complex;
mod downsample;
mod float;
mod fold;
pub mod gaussian;
mod integer;
mod isa;
mod labels;
pub mod lines;
mod logic;
pub mod lz4;
pub mod math;
mod op;
mod packed_ints;
mod prefix_sum;
pub mod resample;
pub mod shuffle;
mod strided;
mod subsample;
#[cfg(test)]
mod tests;
mod transpose;
pub mod unpack;

pub use buffer::Buffer;
pub use cast::CastTarget;
pub use downsample::{Downsample, Downsampler, MOST_MEMBERS};
pub use fold::{
    Accumulator, GroupedSelect, Member, Mode, PARTIAL_BYTES, Quantile, RadixSelect, RowGroups, SKIPPED, Selection,
    Selector, Table, Window, WindowShape, deal,
};
pub use isa::Isa;
pub use labels::{LabelIndex, LabelSet};
pub use op::*;
pub use packed_ints::PackedInts;
pub use prefix_sum::prefix_sums;
pub use strided::{copy_strided, fill, is_filled};
pub use subsample::take_every;

use crate::dtype::{Kind, Scalar};
use crate::error::{Error, Result};
use dispatch::{Routine, routine};

/// An operation with its loop chosen.
#[derive(Clone)]
pub struct Kernel(Routine);

impl Kernel {
    pub fn new(op: Op, isa: Isa) -> Result<Self> {
        choose(op, isa).map(Self).ok_or_else(|| Error::usage(format!("there is no loop for {op:?}")))
    }

    /// Fills `out`, from as many elements of each argument. Unused arguments may be empty.
    #[inline]
    pub fn run(&self, args: [&[u8]; 3], out: &mut [u8], tally: &mut Tally) {
        (self.0)(args, out, tally);
    }
}

/// An operation on one element, and what it counted.
pub fn apply_once(op: Op, values: &[Scalar]) -> Option<(Scalar, Tally)> {
    let (mut out, mut tally) = ([0; 16], Tally::default());
    let args = std::array::from_fn(|n| values.get(n).map_or(&[][..], Scalar::bytes));
    choose(op, Isa::detect().ok()?)?(args, &mut out[..op.dtype().size()], &mut tally);
    Some((Scalar::from_bytes(op.dtype(), &out), tally))
}

fn choose(op: Op, isa: Isa) -> Option<Routine> {
    match op {
        Op::Constant(value) => Some(routine(move |_, out, _| fill(out, value.bytes()))),
        Op::Cast { from, to, rule } => cast::cast(from, to, rule, isa),
        Op::Pack { from, to, scale, offset, rule } => {
            cast::pack(from, to, cast::ScaleOffset::new(scale, offset), rule, isa)
        }
        Op::KeepBits { dtype, bits, overflow } => cast::keep_bits(dtype, bits, overflow, isa),
        Op::Unary(op, dtype) => match dtype.kind() {
            Kind::Bool => logic::unary(op, isa),
            Kind::Integer => integer::unary(op, dtype, isa),
            Kind::Float => with_real!(dtype, |F| float::unary::<F>(op, isa)),
            Kind::Complex => with_real!(dtype.part(), |F| complex::unary::<F>(op, isa)),
        },
        Op::Binary(op, dtype) => match dtype.kind() {
            Kind::Bool => logic::bitwise(op, isa),
            Kind::Integer => integer::binary(op, dtype, isa),
            Kind::Float => with_real!(dtype, |F| float::binary::<F>(op, isa)),
            Kind::Complex => with_real!(dtype.part(), |F| complex::binary::<F>(op, isa)),
        },
        Op::Checked { op, left, right, out } => checked::binary(op, [left, right, out], isa),
        Op::Compare(op, left, right) => logic::compare(op, left, right, isa),
        Op::Select(dtype) => logic::select(dtype, isa),
        Op::Note(event, dtype) => Some(logic::note(event, dtype, isa)),
    }
}

/// Why the first element of `args` has no result, if it has none.
pub fn fault_of(op: Op, args: [&[u8]; 3]) -> Option<Fault> {
    let argument = |index: usize, dtype| Scalar::from_bytes(dtype, args[index]);
    match op {
        Op::Cast { from, to, rule } => cast::cast_fault(argument(0, from), to, rule),
        Op::Pack { from, to, scale, offset, rule } => {
            cast::cast_fault(cast::ScaleOffset::new(scale, offset).steps_of(argument(0, from)), to, rule)
        }
        Op::KeepBits { dtype, bits, overflow } => cast::keep_bits_fault(argument(0, dtype), bits, overflow),
        Op::Binary(Binary::Power, dtype) if dtype.is_signed_integer() => {
            (argument(1, dtype).number().whole()? < 0).then_some(Fault::NegativePower)
        }
        Op::Checked { op, left, right, out } => {
            let (left, right) = (argument(0, left).number().whole()?, argument(1, right).number().whole()?);
            checked::exact(op, left, right, out.limits()?).err()
        }
        Op::Note(Event::Fault(fault), _) => (args[0][0] != 0).then_some(fault),
        _ => None,
    }
}
