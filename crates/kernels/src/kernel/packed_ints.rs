//! A long list of integers in little memory. Coordinates, positions and groups mostly rise in even steps, so each block
//! keeps a straight line, and each value only its distance from that line.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Buffer;

const BLOCK_LEN: usize = 256;
/// The codes of this many blocks make a page. A large one is a mapping of its own, so that it goes back to the system
/// when the list is dropped.
const PAGE_BLOCKS: usize = 512;

/// Value `i` of a block is `base + i * step + code * unit`.
#[derive(Clone)]
struct Block {
    base: i128,
    step: i128,
    unit: i128,
    /// Where the block's codes start in its page.
    start: usize,
    /// The bytes of one code. There are none where every value is on the line.
    width: u8,
    /// True if the code 0 stands for a missing value.
    has_missing: bool,
}

/// Integers below 2^112 in magnitude, any of which may be missing.
#[derive(Clone, Default)]
pub struct PackedInts {
    blocks: Vec<Block>,
    pages: Vec<Arc<Buffer>>,
    /// The codes after the last whole page.
    codes: Vec<u8>,
    /// The values after the last whole block.
    tail: Vec<Option<i128>>,
}

impl PackedInts {
    pub fn len(&self) -> usize {
        self.blocks.len() * BLOCK_LEN + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the list takes.
    pub fn memory(&self) -> u64 {
        (size_of_val(&self.blocks[..])
            + self.pages.iter().map(|page| page.len()).sum::<usize>()
            + self.codes.len()
            + size_of_val(&self.tail[..])) as u64
    }

    pub fn push(&mut self, value: Option<i128>) {
        self.tail.push(value);
        if self.tail.len() == BLOCK_LEN {
            self.blocks.push(pack(&self.tail, &mut self.codes));
            self.tail.clear();
            if self.blocks.len() == (self.pages.len() + 1) * PAGE_BLOCKS {
                self.close_page();
            }
        }
    }

    /// If no mapping can be had, the codes go on growing where they are.
    fn close_page(&mut self) {
        let mut page = Buffer::default();
        if page.resize(self.codes.len()).is_ok() {
            page.copy_from_slice(&std::mem::take(&mut self.codes));
            self.pages.push(Arc::new(page));
        }
    }

    /// `None` for a missing value, and past the end.
    pub fn get(&self, i: usize) -> Option<i128> {
        let Some(block) = self.blocks.get(i / BLOCK_LEN) else {
            return *self.tail.get(i - self.blocks.len() * BLOCK_LEN)?;
        };
        let (page, i, width) = (i / BLOCK_LEN / PAGE_BLOCKS, i % BLOCK_LEN, usize::from(block.width));
        let mut code = 0;
        if width > 0 {
            let codes = self.pages.get(page).map_or(&self.codes[..], |page| page);
            for &byte in codes[block.start + i * width..][..width].iter().rev() {
                code = code << 8 | i128::from(byte);
            }
        }
        (code != 0 || !block.has_missing).then(|| block.base + block.step * i as i128 + block.unit * code)
    }

    /// A value of a list of positions or counts, which has no missing ones.
    pub fn at(&self, i: usize) -> u64 {
        self.get(i).unwrap_or(0) as u64
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Option<i128>> + ExactSizeIterator + Clone {
        (0..self.len()).map(|i| self.get(i))
    }

    /// The values that are not missing.
    pub fn present(&self) -> impl DoubleEndedIterator<Item = i128> + Clone {
        (0..self.len()).filter_map(|i| self.get(i))
    }

    /// The values of a list of positions or counts.
    pub fn positions(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone {
        (0..self.len()).map(|i| self.at(i))
    }

    /// In an ascending list, the number of values up to and including `value`.
    pub fn count_up_to(&self, value: i128) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.get(middle) <= Some(value) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// Fills `out` with the low `item` bytes of each value from `first` on, and with zeros past the end.
    pub fn write_bytes(&self, first: usize, item: usize, out: &mut [u8]) {
        for (bytes, i) in out.chunks_exact_mut(item).zip(first..) {
            bytes.copy_from_slice(&self.get(i).unwrap_or(0).to_le_bytes()[..item]);
        }
    }
}

fn pack(values: &[Option<i128>], codes: &mut Vec<u8>) -> Block {
    let present = || values.iter().zip(0..).filter_map(|(value, i): (_, i128)| Some((i, (*value)?)));
    let (start, first) = present().next().unwrap_or_default();
    let (end, last) = present().last().unwrap_or_default();
    // Most blocks are one straight line, which takes no division for each value to see.
    let slope = (last - first) / (end - start).max(1);
    if values.iter().zip(0..).all(|(value, i): (_, i128)| *value == Some(first + slope * i)) {
        return Block { base: first, step: slope, unit: 1, start: codes.len(), width: 0, has_missing: false };
    }
    let unit = present().fold(0, |unit, (_, value)| if unit == 1 { 1 } else { gcd(value - first, unit) }).max(1);
    let step = (last - first) / unit / (end - start).max(1) * unit;
    let (low, high) = present()
        .map(|(i, value)| value - step * i)
        .fold((first - step * start, first - step * start), |(low, high), rest| (low.min(rest), high.max(rest)));
    let has_missing = values.contains(&None);
    let base = if has_missing { low - unit } else { low };
    let width = (i128::BITS - ((high - base) / unit).leading_zeros()).div_ceil(8) as u8;
    let block = Block { base, step, unit, start: codes.len(), width, has_missing };
    for (value, i) in values.iter().zip(0..).filter(|_| width > 0) {
        let code = value.map_or(0, |value| (value - step * i - base) / unit);
        codes.extend_from_slice(&code.to_le_bytes()[..width.into()]);
    }
    block
}

fn gcd(mut one: i128, mut other: i128) -> i128 {
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one.abs()
}

impl PartialEq for PackedInts {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl Eq for PackedInts {}

impl std::fmt::Debug for PackedInts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl Hash for PackedInts {
    /// A sample tells most lists apart, and takes no longer for a long one.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.len(), self.get(0), self.get(self.len() / 2)).hash(state);
    }
}

impl FromIterator<Option<i128>> for PackedInts {
    fn from_iter<I: IntoIterator<Item = Option<i128>>>(values: I) -> Self {
        let mut list = Self::default();
        for value in values {
            list.push(value);
        }
        list
    }
}

impl FromIterator<u64> for PackedInts {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        values.into_iter().map(|value| Some(i128::from(value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::PackedInts;

    type Values<'a> = &'a dyn Fn(i128) -> Option<i128>;

    #[test]
    fn every_value_comes_back_and_even_steps_take_next_to_nothing() {
        let noise = |i: i128| (i * 0x9e37_79b9_7f4a_7c15) % (1 << 61);
        let lists: [(Values, u64); 6] = [
            (&|i| Some((1 << 100) - i * 3_600_000_000_000), 1),
            (&|i| Some((i * 60 + noise(i) % 50) * 1_000_000_000), 3),
            (&|i| (i % 7 != 0).then_some(i - 500), 2),
            (&|_| None, 2),
            (&|i| Some(noise(i) << 50), 10),
            (&|i| Some(if i % 2 == 0 { (1 << 111) - i } else { i * i - (1 << 111) }), 17),
        ];
        for (value, bytes) in lists {
            let list: PackedInts = (0..140_010).map(value).collect();
            assert!(list.iter().eq((0..140_010).map(value)) && list.get(140_010).is_none());
            assert!(list.memory() < bytes * 140_010, "{}", list.memory());
        }
    }
}
