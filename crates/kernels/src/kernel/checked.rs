//! Exact arithmetic on `int64` and `uint64` in any mix.

use super::dispatch::{Routine, routine};
use super::{Binary, Fault, Isa};
use crate::dtype::DType;

/// The loop for a checked operation. `dtypes` are the types of the two arguments and of the result.
pub(super) fn binary(op: Binary, dtypes: [DType; 3], isa: Isa) -> Option<Routine> {
    if dtypes.iter().any(|dtype| !matches!(dtype, DType::Int64 | DType::UInt64)) {
        return None;
    }
    let signed = dtypes.map(|dtype| u64::from(dtype == DType::Int64));
    let limits = dtypes[2].limits()?;
    macro_rules! one_by_one {
        ($op:expr) => {
            routine(move |args, out, tally| {
                each!(args, out, |x: u64, y: u64| -> u64 {
                    let result = exact($op, widen(x, signed[0]), widen(y, signed[1]), limits);
                    tally.faults += u64::from(result.is_err());
                    result.unwrap_or(0) as u64
                })
            })
        };
    }
    Some(match op {
        Binary::Add => sum::<false>(signed, isa),
        Binary::Subtract => sum::<true>(signed, isa),
        Binary::Multiply => one_by_one!(Binary::Multiply),
        Binary::Divide | Binary::Fmin | Binary::Fmax | Binary::Arctan2 | Binary::Hypot | Binary::Complex => {
            return None;
        }
        _ => one_by_one!(op),
    })
}

/// The upper half of `word` as a 128-bit number, if `signed` is 1.
#[inline(always)]
fn upper(word: u64, signed: u64) -> u64 {
    (word >> 63 & signed).wrapping_neg()
}

#[inline(always)]
fn widen(word: u64, signed: u64) -> i128 {
    i128::from(upper(word, signed)) << 64 | i128::from(word)
}

/// Adds or subtracts in two 64-bit halves, because a loop over `i128` is not vectorised.
fn sum<const SUBTRACT: bool>(signed: [u64; 3], isa: Isa) -> Routine {
    routine(move |args, out, tally| {
        tally.faults += isa.run(
            args,
            out,
            #[inline(always)]
            move |args, out| {
                let mut faults = 0;
                each!(args, out, |x: u64, y: u64| -> u64 {
                    let (x_upper, y_upper) = (upper(x, signed[0]), upper(y, signed[1]));
                    let (low, high) = if SUBTRACT {
                        (x.wrapping_sub(y), x_upper.wrapping_sub(y_upper).wrapping_sub(u64::from(x < y)))
                    } else {
                        (x.wrapping_add(y), x_upper.wrapping_add(y_upper).wrapping_add(u64::from(!x < y)))
                    };
                    faults += u64::from(high != upper(low, signed[2]));
                    low
                });
                faults
            },
        );
    })
}

/// The result of `op` on two 64-bit numbers, if it lies within `limits`.
#[inline(always)]
pub(super) fn exact(op: Binary, x: i128, y: i128, limits: (i128, i128)) -> Result<i128, Fault> {
    let result = match op {
        Binary::Add => Some(x + y),
        Binary::Subtract => Some(x - y),
        Binary::Multiply => (x.unsigned_abs() as u64)
            .checked_mul(y.unsigned_abs() as u64)
            .map(|magnitude| if (x < 0) == (y < 0) { i128::from(magnitude) } else { -i128::from(magnitude) }),
        Binary::Power if y < 0 => return Err(Fault::NegativePower),
        // Past an exponent of 128 only 0, 1 and -1 have a result, and for them only its parity matters.
        Binary::Power => x.checked_pow(y.min(128 + (y & 1)) as u32),
        Binary::FloorDivide => Some(divide(x, y).0),
        Binary::Remainder => Some(divide(x, y).1),
        Binary::Minimum => Some(x.min(y)),
        Binary::Maximum => Some(x.max(y)),
        Binary::And => Some(x & y),
        Binary::Or => Some(x | y),
        Binary::Xor => Some(x ^ y),
        Binary::ShiftLeft | Binary::ShiftRight if y < 0 => return Err(Fault::NegativeShift),
        Binary::ShiftLeft => x.checked_mul(1 << y.min(64)),
        Binary::ShiftRight => Some(x >> y.min(64)),
        Binary::Divide | Binary::Fmin | Binary::Fmax | Binary::Arctan2 | Binary::Hypot | Binary::Complex => None,
    };
    result.filter(|result| (limits.0..=limits.1).contains(result)).ok_or(Fault::Overflow)
}

/// Python's quotient and remainder of two 64-bit numbers. A zero divisor gives zeros.
#[inline]
pub(super) fn divide(x: i128, y: i128) -> (i128, i128) {
    let Some(magnitude) = (x.unsigned_abs() as u64).checked_div(y.unsigned_abs() as u64) else {
        return (0, 0);
    };
    let quotient = if (x < 0) == (y < 0) { i128::from(magnitude) } else { -i128::from(magnitude) };
    let remainder = x - quotient * y;
    if remainder != 0 && (x < 0) != (y < 0) { (quotient - 1, remainder + y) } else { (quotient, remainder) }
}
