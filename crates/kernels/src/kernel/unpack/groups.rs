//! Complex and second-order packing: groups of integers, each with a reference and a width of its own.

use super::{BitReader, MOST_BITS, Scaled};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Group {
    pub reference: u64,
    pub width: u64,
    pub len: u64,
}

/// Spatial differencing of an order from 0 to 3.
#[derive(Default)]
pub struct Differences {
    /// The first values, as many as the order.
    pub first: Vec<i64>,
    /// What was subtracted from each difference.
    pub bias: i64,
}

/// Fills `out` from groups, whose references have `reference_width` bits. The greatest `missing_codes` integers of each
/// width stand for missing values.
pub fn unpack_groups(
    groups: impl Iterator<Item = Group>,
    mut bits: BitReader,
    (reference_width, missing_codes): (u32, u64),
    Differences { first, bias }: &Differences,
    out: &mut Scaled,
) -> Result<()> {
    let miscount = || Error::data("its groups do not add up to its number of values");
    let order = first.len();
    let (mut seen, mut last) = (0, [0_i64; 3]);
    let mut restore = |integer: u64| {
        let guess = match order {
            0 => return integer as i64 as f64,
            1 => last[0],
            2 => last[0].wrapping_mul(2).wrapping_sub(last[1]),
            _ => last[0].wrapping_sub(last[1]).wrapping_mul(3).wrapping_add(last[2]),
        };
        let value = first.get(seen).copied().unwrap_or(guess.wrapping_add(integer as i64).wrapping_add(*bias));
        (seen, last) = (seen + 1, [value, last[0], last[1]]);
        value as f64
    };
    // No header states the width of the restored integers, so it is known only here.
    let mut greatest = 0_f64;
    let first_missing = |width: u32| (1_u64 << width).saturating_sub(missing_codes);
    for Group { reference, width, len } in groups {
        if len > out.remaining() as u64 || width > MOST_BITS.into() {
            return Err(miscount());
        }
        let width = width as u32;
        let limit = match width {
            0 => u64::from(reference < first_missing(reference_width)),
            _ => first_missing(width),
        };
        out.extend((0..len as usize).map(|_| match bits.take(width) {
            own if own < limit => {
                let integer = restore(reference + own);
                greatest = greatest.max(integer.abs());
                integer
            }
            _ => f64::NAN,
        }));
    }
    if !out.is_double && greatest > f64::from(1 << f32::MANTISSA_DIGITS) {
        return Err(Error::data(
            "its integers are wider than its header shows, and float32 would round them; \
             `grib_set -r -s packingType=grid_ieee,precision=2` repacks it",
        ));
    }
    if out.remaining() > 0 { Err(miscount()) } else { bits.check() }
}
