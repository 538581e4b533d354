//! The distinct labels of an array, and the group of each element's label.

use std::hash::{Hash, Hasher};

use super::SKIPPED;
use crate::dtype::{DType, Number};

const SIGN: u64 = 1 << 63;
/// New labels join the sorted ones once there are this many, or a quarter as many as are sorted.
const FEWEST_MERGED: usize = 4096;

/// Finds groups from labels of `int64`, `uint64` or `float64`. Groups are in the order of their labels.
#[derive(Debug, PartialEq, Eq)]
pub struct LabelIndex {
    dtype: DType,
    /// The labels as unsigned numbers that keep their order, ascending.
    keys: Vec<u64>,
    /// Where each bucket's keys start. A key's bucket is its distance from the first, less its low `shift` bits. Empty
    /// if the keys are consecutive.
    starts: Vec<u32>,
    shift: u32,
    has_missing: bool,
}

/// `None` for a float that is no `int64`.
#[inline(always)]
fn key_of(dtype: DType, bits: u64) -> Option<u64> {
    match dtype {
        DType::Float64 => {
            let value = f64::from_bits(bits);
            (value as i64 as f64 == value && value < SIGN as f64).then_some(value as i64 as u64 ^ SIGN)
        }
        DType::UInt64 => Some(bits),
        _ => Some(bits ^ SIGN),
    }
}

impl LabelIndex {
    /// The index of the labels with these bits. A float that is no whole number stands for missing labels.
    pub fn new(dtype: DType, mut labels: Vec<u64>) -> Self {
        let count = labels.len();
        labels.retain_mut(|label| key_of(dtype, *label).map(|key| *label = key).is_some());
        labels.sort_unstable();
        let mut index = Self { dtype, has_missing: labels.len() < count, keys: labels, starts: Vec::new(), shift: 0 };
        index.fill_buckets();
        index
    }

    fn fill_buckets(&mut self) {
        self.starts = Vec::new();
        let [first, .., last] = self.keys[..] else { return };
        let count = self.keys.len() as u64;
        if last - first < count {
            return;
        }
        self.shift = ((last - first) / count).ilog2() + 1;
        self.starts = vec![0; ((last - first) >> self.shift) as usize + 2];
        for key in &self.keys {
            self.starts[((key - first) >> self.shift) as usize + 1] += 1;
        }
        for bucket in 1..self.starts.len() {
            self.starts[bucket] += self.starts[bucket - 1];
        }
    }

    /// The number of groups.
    pub fn count(&self) -> u64 {
        self.keys.len() as u64
    }

    /// Whether some element's label is NaN.
    pub fn has_missing(&self) -> bool {
        self.has_missing
    }

    pub fn memory(&self) -> u64 {
        (size_of_val(&self.keys[..]) + size_of_val(&self.starts[..])) as u64
    }

    /// Each group's label.
    pub fn labels(&self) -> impl Iterator<Item = Number> {
        let label = |&key: &u64| if self.dtype == DType::UInt64 { key.into() } else { ((key ^ SIGN) as i64).into() };
        self.keys.iter().map(label).map(Number::Int)
    }

    #[inline(always)]
    fn find(&self, key: u64) -> Option<u32> {
        let distance = key.checked_sub(*self.keys.first()?)?;
        if self.starts.is_empty() {
            return (distance < self.count()).then_some(distance as u32);
        }
        let &[start, end] = self.starts.get(usize::try_from(distance >> self.shift).ok()?..)?.first_chunk()?;
        Some(start + self.keys[start as usize..end as usize].binary_search(&key).ok()? as u32)
    }

    /// The group of each label, or [`SKIPPED`].
    pub fn groups(&self, labels: &[u8]) -> Vec<u32> {
        let labels = labels.as_chunks::<8>().0;
        let (mut groups, mut last) = (vec![SKIPPED; labels.len()], None);
        for (group, &label) in groups.iter_mut().zip(labels) {
            let bits = u64::from_le_bytes(label);
            *group = match last {
                // Neighbours mostly share a label.
                Some((known, group)) if known == bits => group,
                _ => key_of(self.dtype, bits).and_then(|key| self.find(key)).unwrap_or(SKIPPED),
            };
            last = Some((bits, *group));
        }
        groups
    }
}

impl Hash for LabelIndex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.keys.len(), self.keys.first(), self.keys.last()).hash(state);
    }
}

/// Collects distinct labels.
pub struct LabelSet {
    sorted: LabelIndex,
    /// Keys that `sorted` lacks, perhaps repeated.
    pending: Vec<u64>,
}

/// The labels of a piece that a [`LabelSet`] did not have.
#[derive(Default)]
pub struct NewLabels {
    keys: Vec<u64>,
    has_missing: bool,
}

impl NewLabels {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.has_missing
    }
}

impl LabelSet {
    /// The most memory for each label, while new ones are merged.
    pub const LABEL_BYTES: u64 = 16;

    pub fn new(dtype: DType) -> Self {
        Self { sorted: LabelIndex::new(dtype, Vec::new()), pending: Vec::new() }
    }

    /// A lower bound on the number of labels, within a quarter of it once there are many.
    pub fn count(&self) -> u64 {
        self.sorted.count()
    }

    /// Finds the labels to add, which several threads can do at once. Fails with a float that is no whole number.
    pub fn new_among(&self, labels: &[u8]) -> Result<NewLabels, f64> {
        let mut new = NewLabels::default();
        for (group, &label) in self.sorted.groups(labels).into_iter().zip(labels.as_chunks().0) {
            if group != SKIPPED {
                continue;
            }
            match (key_of(self.sorted.dtype, u64::from_le_bytes(label)), f64::from_le_bytes(label)) {
                (Some(key), _) if new.keys.last() == Some(&key) => {}
                (Some(key), _) => new.keys.push(key),
                (None, value) if value.is_nan() => new.has_missing = !self.sorted.has_missing,
                (None, value) => return Err(value),
            }
        }
        Ok(new)
    }

    pub fn add(&mut self, new: &NewLabels) {
        self.sorted.has_missing |= new.has_missing;
        self.pending.extend(&new.keys);
        if self.pending.len() >= FEWEST_MERGED.max(self.sorted.keys.len() / 4) {
            self.merge();
            self.sorted.fill_buckets();
        }
    }

    /// Merges from the end, so that the keys are never held twice.
    fn merge(&mut self) {
        self.pending.sort_unstable();
        self.pending.dedup();
        // Another thread may have added a key since it was found to be new.
        self.pending.retain(|&key| self.sorted.find(key).is_none());
        let keys = &mut self.sorted.keys;
        let mut unmoved = keys.len();
        keys.reserve_exact(self.pending.len());
        keys.resize(unmoved + self.pending.len(), 0);
        while let Some(key) = self.pending.pop() {
            while unmoved > 0 && keys[unmoved - 1] > key {
                keys[unmoved + self.pending.len()] = keys[unmoved - 1];
                unmoved -= 1;
            }
            keys[unmoved + self.pending.len()] = key;
        }
    }

    /// Empties the set, and gives the labels as [`LabelIndex::new`] takes them.
    pub fn take_bits(&mut self) -> Vec<u64> {
        self.merge();
        let LabelIndex { dtype, mut keys, has_missing, .. } =
            std::mem::replace(self, Self::new(self.sorted.dtype)).sorted;
        for key in keys.iter_mut().filter(|_| dtype != DType::UInt64) {
            *key = if dtype == DType::Float64 { ((*key ^ SIGN) as i64 as f64).to_bits() } else { *key ^ SIGN };
        }
        if has_missing {
            keys.reserve_exact(1);
            keys.push(f64::NAN.to_bits());
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_label_finds_its_rank() {
        let mixed = |i: i64| i.wrapping_mul(0x1e37_79b9_7f4a_7c15);
        let kinds: [&dyn Fn(i64) -> i64; 4] =
            [&|i| i % 9000 - 40, &|i| mixed(i % 20_000), &|i| (i % 5000).pow(3), &|i| {
                [i64::MIN, i64::MAX][i as usize % 2]
            }];
        for label in kinds {
            let labels = Vec::from_iter((0..50_000).map(label));
            let (bytes, mut set) = (bytemuck::cast_slice(&labels), LabelSet::new(DType::Int64));
            for piece in bytes.chunks(8000) {
                set.add(&set.new_among(piece).unwrap());
            }
            let index = LabelIndex::new(DType::Int64, set.take_bits());
            let sorted = Vec::from_iter(BTreeSet::from_iter(labels.iter().copied()));
            assert!(index.labels().eq(sorted.iter().map(|&label| Number::Int(label.into()))));
            assert!(index.groups(bytes).iter().map(|&group| sorted[group as usize]).eq(labels.iter().copied()));
            assert_eq!(index.groups(&(-41i64).to_le_bytes()), [SKIPPED]);
        }
    }
}
