//! Exact sums, products and counts.

use super::{InputBytes, PARTIAL_BYTES, Reducer};
use crate::kernel::element::LaneValue;

fn narrow_total(total: i128, signed: bool, wrap: bool) -> Option<u64> {
    let fits = if signed { i64::try_from(total).is_ok() } else { u64::try_from(total).is_ok() };
    (fits || wrap).then_some(total as u64)
}

#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub signed: bool,
    pub wrap: bool,
}

impl Reducer for Sum {
    type Input = u64;
    /// The sum, in a type wide enough for 2^63 values.
    type State = i128;
    type Output = u64;

    fn empty(self) -> i128 {
        0
    }

    #[inline(always)]
    fn add(self, total: i128, value: u64) -> i128 {
        total.wrapping_add(if self.signed { (value as i64).into() } else { value.into() })
    }

    /// Sums the halves of the words apart, which vectorises as 128-bit additions do not.
    #[inline(always)]
    fn add_all(self, mut total: i128, values: &[InputBytes<Self>]) -> i128 {
        let bias = u64::from(self.signed) << 63;
        for run in values.chunks(1 << 30) {
            let (mut low, mut high) = (0u64, 0u64);
            for value in run {
                let biased = u64::load(value) ^ bias;
                low += biased & 0xffff_ffff;
                high += biased >> 32;
            }
            total =
                total.wrapping_add((i128::from(high) << 32) + i128::from(low) - i128::from(bias) * run.len() as i128);
        }
        total
    }

    fn add_partial(self, total: i128, partial: [u8; PARTIAL_BYTES]) -> i128 {
        total.wrapping_add(i128::from_le_bytes(partial))
    }

    #[inline(always)]
    fn merge(self, left: i128, right: i128) -> i128 {
        left.wrapping_add(right)
    }

    #[inline(always)]
    fn finish(self, total: i128) -> Option<u64> {
        narrow_total(total, self.signed, self.wrap)
    }
}

#[derive(Clone, Copy)]
pub(super) struct IntegerProduct {
    pub signed: bool,
    pub wrap: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Factor {
    /// The product's magnitude, modulo 2^64.
    magnitude: u64,
    negative: bool,
    overflowed: bool,
}

impl Factor {
    fn is_zero(self) -> bool {
        self.magnitude == 0 && !self.overflowed
    }
}

impl LaneValue for Factor {
    type Bytes = <(u64, u64) as LaneValue>::Bytes;

    #[inline(always)]
    fn load(bytes: &Self::Bytes) -> Self {
        let (magnitude, flags): (u64, u64) = LaneValue::load(bytes);
        Self { magnitude, negative: flags & 1 != 0, overflowed: flags & 2 != 0 }
    }

    #[inline(always)]
    fn store(self) -> Self::Bytes {
        (self.magnitude, u64::from(self.negative) | u64::from(self.overflowed) << 1).store()
    }
}

impl Reducer for IntegerProduct {
    type Input = u64;
    type State = Factor;
    type Output = u64;

    fn empty(self) -> Factor {
        Factor { magnitude: 1, negative: false, overflowed: false }
    }

    #[inline(always)]
    fn add(self, product: Factor, value: u64) -> Factor {
        let negative = self.signed && (value as i64) < 0;
        let magnitude = if negative { value.wrapping_neg() } else { value };
        self.merge(product, Factor { magnitude, negative, overflowed: false })
    }

    #[inline(always)]
    fn merge(self, left: Factor, right: Factor) -> Factor {
        let (magnitude, carried) = left.magnitude.overflowing_mul(right.magnitude);
        let overflowed = (carried || left.overflowed || right.overflowed) && !left.is_zero() && !right.is_zero();
        Factor { magnitude, negative: left.negative != right.negative, overflowed }
    }

    #[inline(always)]
    fn finish(self, product: Factor) -> Option<u64> {
        let magnitude = i128::from(product.magnitude) + (i128::from(product.overflowed) << 64);
        narrow_total(if product.negative { -magnitude } else { magnitude }, self.signed, self.wrap)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Count;

impl Reducer for Count {
    type Input = bool;
    type State = u64;
    type Output = u64;

    fn empty(self) -> u64 {
        0
    }

    #[inline(always)]
    fn add(self, count: u64, value: bool) -> u64 {
        count + u64::from(value)
    }

    #[inline(always)]
    fn add_all(self, count: u64, flags: &[u8]) -> u64 {
        count + crate::kernel::logic::count_true(flags)
    }

    fn add_partial(self, count: u64, partial: [u8; PARTIAL_BYTES]) -> u64 {
        count + u128::from_le_bytes(partial) as u64
    }

    #[inline(always)]
    fn merge(self, left: u64, right: u64) -> u64 {
        left + right
    }

    #[inline(always)]
    fn finish(self, count: u64) -> Option<u64> {
        Some(count)
    }
}
