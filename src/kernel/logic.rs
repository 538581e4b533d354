//! Operations that make or take `bool`.

use num_complex::Complex;

use super::dispatch::{Routine, routine};
use super::element::{Element, Integer};
use super::{Binary, Compare, Event, Level, Unary, complex};
use crate::dtype::{DType, Kind};

pub(super) fn unary(op: Unary, level: Level) -> Option<Routine> {
    (op == Unary::Invert).then(|| vector!(level, |x: bool| -> bool { !x }))
}

/// Byte by byte, which serves `bool` and every integer type.
pub(super) fn bitwise(op: Binary, level: Level) -> Option<Routine> {
    Some(match op {
        Binary::And => vector!(level, |x: u8, y: u8| -> u8 { x & y }),
        Binary::Or => vector!(level, |x: u8, y: u8| -> u8 { x | y }),
        Binary::Xor => vector!(level, |x: u8, y: u8| -> u8 { x ^ y }),
        _ => return None,
    })
}

pub(super) fn compare(op: Compare, left: DType, right: DType, level: Level) -> Option<Routine> {
    Some(match (left, right) {
        (DType::Int64, DType::UInt64) => mixed(op, true, level),
        (DType::UInt64, DType::Int64) => mixed(op, false, level),
        _ if left != right => return None,
        _ => match left.kind() {
            Kind::Bool => ordered::<u8>(op, level),
            Kind::Integer => with_integer!(left, |T| ordered::<T>(op, level)),
            Kind::Float => with_real!(left, |F| ordered::<F>(op, level)),
            Kind::Complex => with_real!(left.part(), |F| complex::compare::<F>(op)),
        },
    })
}

fn ordered<T: Element + PartialOrd>(op: Compare, level: Level) -> Routine {
    match op {
        Compare::Less => vector!(level, |x: T, y: T| -> bool { x < y }),
        Compare::LessEqual => vector!(level, |x: T, y: T| -> bool { x <= y }),
        Compare::Equal | Compare::NotEqual => {
            let negated = op == Compare::NotEqual;
            vector!(level, |x: T, y: T| -> bool { (x == y) ^ negated })
        }
    }
}

/// `int64` against `uint64`: a top bit on either side makes the signed one the lesser.
fn mixed(op: Compare, signed_first: bool, level: Level) -> Routine {
    let [less, equal, greater] = match op {
        Compare::Less => [true, false, false],
        Compare::LessEqual => [true, true, false],
        Compare::Equal => [false, true, false],
        Compare::NotEqual => [true, false, true],
    };
    let apart = if signed_first { less } else { greater };
    vector!(level, |x: i64, y: i64| -> bool {
        if (x | y) < 0 { apart } else { (x < y) & less | (x == y) & equal | (x > y) & greater }
    })
}

pub(super) fn select(dtype: DType, level: Level) -> Option<Routine> {
    /// By mask, because a branch would be mispredicted.
    #[inline(always)]
    fn blend<T: Integer>(condition: bool, yes: T, no: T) -> T {
        T::wrap(no.word() ^ ((yes.word() ^ no.word()) & u64::from(condition).wrapping_neg()))
    }
    if dtype == DType::Complex128 {
        return Some(scalar!(|condition: bool, yes: Complex<u64>, no: Complex<u64>| -> Complex<u64> {
            Complex::new(blend(condition, yes.re, no.re), blend(condition, yes.im, no.im))
        }));
    }
    Some(with_unsigned!(dtype, |T| vector!(level, |condition: bool, yes: T, no: T| -> T { blend(condition, yes, no) })))
}

pub(super) fn note(event: Event, dtype: DType, level: Level) -> Routine {
    routine(move |[flags, values, _], out, tally| {
        out.copy_from_slice(&values[..out.len()]);
        let count = level.run(
            &flags[..out.len() / dtype.size()],
            &mut (),
            #[inline(always)]
            |flags, _| count_true(flags),
        );
        match event {
            Event::Nodata => tally.nodata += count,
            Event::Clamped => tally.clamped += count,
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
