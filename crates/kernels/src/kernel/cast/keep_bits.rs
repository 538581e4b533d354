//! Rounding floats to fewer mantissa bits within their own type.

use num_traits::PrimInt;

use super::pipeline::{CastStep, LONGEST_RUN, Seen};
use crate::dtype::{DType, Kind, Scalar};
use crate::kernel::dispatch::{Routine, routine};
use crate::kernel::element::Integer;
use crate::kernel::{Fault, Isa, Overflow};

#[derive(Clone, Copy)]
struct Trimmer<T> {
    /// The mantissa bits that are dropped.
    dropped: T,
    /// The lowest mantissa bit that is kept, unless all are kept.
    parity: T,
    sign: T,
    infinity: T,
    /// What a value that rounds to infinity becomes.
    ceiling: T,
}

impl<T: Integer + PrimInt> Trimmer<T> {
    fn new(dtype: DType, bits: u32, overflow: Overflow) -> Option<Self> {
        let format = dtype.float_format().filter(|_| dtype.kind() == Kind::Float)?;
        let (step, infinity) = (1 << format.mantissa_bits.saturating_sub(bits), format.infinity()?);
        let ceiling = if overflow == Overflow::Numpy { infinity } else { infinity - step };
        let [dropped, parity, sign, infinity, ceiling] =
            [step - 1, step & !1, format.sign_bit(), infinity, ceiling].map(T::wrap);
        Some(Self { dropped, parity, sign, infinity, ceiling })
    }

    /// The rounded code, and whether it overflowed.
    #[inline(always)]
    fn trim(self, code: T) -> (T, bool) {
        let magnitude = code & !self.sign;
        let odd = (code & self.parity).min(T::one());
        let rounded = (magnitude + (self.dropped >> 1) + odd) & !self.dropped;
        let finite = magnitude < self.infinity;
        (if finite { rounded.min(self.ceiling) | code & self.sign } else { code }, finite & (rounded == self.infinity))
    }
}

pub(in crate::kernel) fn keep_bits(dtype: DType, bits: u32, overflow: Overflow, isa: Isa) -> Option<Routine> {
    fn trim_step<T: Integer + PrimInt>(trimmer: Trimmer<T>, isa: Isa) -> CastStep {
        cast_step!(isa, |code: T, seen: Seen<T::Count>| -> T {
            let (trimmed, overflowed) = trimmer.trim(code);
            seen.outside(overflowed);
            trimmed
        })
    }
    let step = with_unsigned!(dtype, |T| trim_step(Trimmer::<T>::new(dtype, bits, overflow)?, isa));
    Some(routine(move |[source, ..], out, tally| {
        for (source, out) in source.chunks(LONGEST_RUN).zip(out.chunks_mut(LONGEST_RUN)) {
            let overflowed = (step.run)(source, out).outside;
            match overflow {
                Overflow::Error | Overflow::Wrap => tally.faults += overflowed,
                Overflow::Clamp => tally.clamped += overflowed,
                Overflow::Numpy => {}
            }
        }
    }))
}

pub(in crate::kernel) fn keep_bits_fault(value: Scalar, bits: u32, overflow: Overflow) -> Option<Fault> {
    let (_, overflowed) = Trimmer::<u64>::new(value.dtype(), bits, overflow)?.trim(value.bits() as u64);
    (overflowed && matches!(overflow, Overflow::Error | Overflow::Wrap)).then_some(Fault::OutOfRange)
}
