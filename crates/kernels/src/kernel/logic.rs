//! Operations that make or take `bool`.

use num_complex::Complex;

use super::dispatch::{Routine, routine};
use super::element::{Integer, LaneValue};
use super::{Binary, Compare, Event, Isa, Unary, complex};
use crate::dtype::{DType, Kind};

pub(super) fn unary(op: Unary, isa: Isa) -> Option<Routine> {
    (op == Unary::Invert).then(|| vector!(isa, |x: bool| -> bool { !x }))
}

/// A bitwise operation, done byte by byte, which serves `bool` and every integer type.
pub(super) fn bitwise(op: Binary, isa: Isa) -> Option<Routine> {
    Some(match op {
        Binary::And => vector!(isa, |x: u8, y: u8| -> u8 { x & y }),
        Binary::Or => vector!(isa, |x: u8, y: u8| -> u8 { x | y }),
        Binary::Xor => vector!(isa, |x: u8, y: u8| -> u8 { x ^ y }),
        _ => return None,
    })
}

pub(super) fn compare(op: Compare, left: DType, right: DType, isa: Isa) -> Option<Routine> {
    Some(match (left, right) {
        (DType::Int64, DType::UInt64) => mixed(op, true, isa),
        (DType::UInt64, DType::Int64) => mixed(op, false, isa),
        _ if left != right => return None,
        _ => match left.kind() {
            Kind::Bool => ordered::<u8>(op, isa),
            Kind::Integer => with_integer!(left, |T| ordered::<T>(op, isa)),
            Kind::Float => with_real!(left, |F| ordered::<F>(op, isa)),
            Kind::Complex => with_real!(left.part(), |F| complex::compare::<F>(op)),
        },
    })
}

fn ordered<T: LaneValue + PartialOrd>(op: Compare, isa: Isa) -> Routine {
    match op {
        Compare::Less => vector!(isa, |x: T, y: T| -> bool { x < y }),
        Compare::LessEqual => vector!(isa, |x: T, y: T| -> bool { x <= y }),
        Compare::Equal | Compare::NotEqual => {
            let negated = op == Compare::NotEqual;
            vector!(isa, |x: T, y: T| -> bool { (x == y) ^ negated })
        }
    }
}

/// Compares `int64` with `uint64`: a top bit on either side makes the signed one the lesser.
fn mixed(op: Compare, signed_first: bool, isa: Isa) -> Routine {
    let [less, equal, greater] = match op {
        Compare::Less => [true, false, false],
        Compare::LessEqual => [true, true, false],
        Compare::Equal => [false, true, false],
        Compare::NotEqual => [true, false, true],
    };
    let apart = if signed_first { less } else { greater };
    vector!(isa, |x: i64, y: i64| -> bool {
        if (x | y) < 0 { apart } else { (x < y) & less | (x == y) & equal | (x > y) & greater }
    })
}

pub(super) fn select(dtype: DType, isa: Isa) -> Option<Routine> {
    /// Selects by mask, because a branch would be mispredicted.
    #[inline(always)]
    fn blend<T: Integer>(condition: bool, yes: T, no: T) -> T {
        T::wrap(no.word() ^ ((yes.word() ^ no.word()) & u64::from(condition).wrapping_neg()))
    }
    if dtype == DType::Complex128 {
        return Some(scalar!(|condition: bool, yes: Complex<u64>, no: Complex<u64>| -> Complex<u64> {
            Complex::new(blend(condition, yes.re, no.re), blend(condition, yes.im, no.im))
        }));
    }
    Some(with_unsigned!(dtype, |T| vector!(isa, |condition: bool, yes: T, no: T| -> T { blend(condition, yes, no) })))
}

pub(super) fn note(event: Event, dtype: DType, isa: Isa) -> Routine {
    routine(move |[flags, values, _], out, tally| {
        out.copy_from_slice(&values[..out.len()]);
        let count = isa.run(
            &flags[..out.len() / dtype.size()],
            &mut (),
            #[inline(always)]
            |flags, _| count_true(flags),
        );
        match event {
            Event::Nodata => tally.nodata += count,
            Event::Clamped => tally.clamped += count,
            Event::Unmasked => tally.unmasked += count,
            Event::Fault(_) => tally.faults += count,
        }
    })
}

#[inline(always)]
pub(super) fn count_true(flags: &[u8]) -> u64 {
    let mut total = 0;
    // A narrow counter fits more lanes in a vector.
    for run in flags.chunks(1 << 15) {
        let mut count = 0u16;
        for &flag in run {
            count += u16::from(flag != 0);
        }
        total += u64::from(count);
    }
    total
}
