//! Unpacks the integers of a GRIB field, and scales them to floats.

mod ccsds;
mod groups;

pub use ccsds::Ccsds;
pub use groups::{Differences, Group, unpack_groups};

use crate::error::{Error, Result};

/// The widest integer that one load holds wherever it starts.
pub const MOST_BITS: u32 = 56;

/// Reads integers that follow each other with no gaps, the highest bit first. Past the end it reads zeros.
#[derive(Clone, Copy)]
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The bits from `position` on, of which the first `MOST_BITS` count.
    #[inline(always)]
    fn word_at(&self, position: usize) -> u64 {
        let start = position / 8;
        let word = match self.bytes.get(start..start + 8).and_then(<[u8]>::first_chunk) {
            Some(word) => *word,
            None => self.last_word(start),
        };
        u64::from_be_bytes(word) << (position % 8)
    }

    #[cold]
    fn last_word(&self, start: usize) -> [u8; 8] {
        std::array::from_fn(|offset| self.bytes.get(start + offset).copied().unwrap_or(0))
    }

    #[inline(always)]
    pub fn take(&mut self, width: u32) -> u64 {
        let value = self.word_at(self.position) >> 1 >> (63 - width);
        self.position += width as usize;
        value
    }

    /// An integer whose first bit is its sign.
    pub fn take_signed(&mut self, width: u32) -> i64 {
        let sign = if self.take(width.min(1)) == 1 { -1 } else { 1 };
        sign * self.take(width.saturating_sub(1)) as i64
    }

    /// A reader of the next `count` integers. This one goes on at the byte after them.
    pub fn split_off(&mut self, count: usize, width: u32) -> Self {
        let first = *self;
        self.position = (self.position + count * width as usize).next_multiple_of(8);
        first
    }

    /// Fails if more has been read than there is.
    pub fn check(&self) -> Result<()> {
        if self.position > 8 * self.bytes.len() { Err(Error::data("its values end early")) } else { Ok(()) }
    }
}

/// Where unpacked values go: `(integer * binary + reference) * decimal`, as `float32` or `float64`.
pub struct Scaled<'a> {
    pub reference: f64,
    pub binary: f64,
    pub decimal: f64,
    pub is_double: bool,
    /// The room of the values that are still to come.
    pub out: &'a mut [u8],
}

impl Scaled<'_> {
    pub fn remaining(&self) -> usize {
        self.out.len() / if self.is_double { 8 } else { 4 }
    }

    /// Stores as many of the integers as there is room for.
    #[inline(always)]
    pub fn extend(&mut self, integers: impl ExactSizeIterator<Item = f64>) {
        let Self { reference, binary, decimal, .. } = *self;
        let count = integers.len().min(self.remaining());
        let values = integers.map(|integer| (integer * binary + reference) * decimal);
        let out = self.out.split_off_mut(..count * if self.is_double { 8 } else { 4 }).unwrap_or_default();
        if self.is_double {
            out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, value)| *to = value.to_le_bytes());
        } else {
            out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, value)| *to = (value as f32).to_le_bytes());
        }
    }

    /// Stores all the remaining values, from integers of one width.
    pub fn unpack(&mut self, mut bits: BitReader, width: u32) -> Result<()> {
        self.extend((0..self.remaining()).map(|_| bits.take(width) as i64 as f64));
        bits.check()
    }
}

/// The number of points, among the first `points`, that a bitmap has values for.
pub fn count_present(bitmap: &[u8], points: usize) -> usize {
    let last = bitmap.get(points / 8).map_or(0, |byte| byte & !(u8::MAX >> (points % 8)));
    bitmap.iter().take(points / 8).chain([&last]).map(|byte| byte.count_ones() as usize).sum()
}

/// Moves the first `present` values to the points that the bitmap has, and gives the others `missing`.
pub fn spread<const N: usize>(values: &mut [[u8; N]], bitmap: &[u8], mut present: usize, missing: [u8; N]) {
    for point in (0..values.len()).rev() {
        let is_present = bitmap[point / 8] & (0x80 >> (point % 8)) != 0;
        present -= usize::from(is_present);
        values[point] = if is_present { values[present] } else { missing };
    }
}
