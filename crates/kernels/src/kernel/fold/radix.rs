//! Exact quantiles of more values than memory holds. Each round sees every value, and finds a few more bits of each
//! result's key from a histogram.

use super::SKIPPED;
use super::extreme::{KeyOrder, OfFloats};
use super::quantile::{Quantile, interpolate};
use crate::dtype::DType;
use crate::kernel::element::{Integer, LaneValue, Real, all_items};

/// The search for one result. Keys are unsigned, and start at the top bit.
#[derive(Clone, Copy, Default)]
struct RankSearch {
    all: u64,
    /// The wanted rank among the keys that start with `prefix`. `None` if the result is NaN.
    rank: Option<u64>,
    share: f64,
    prefix: u64,
    /// The least key that is greater than all keys that start with `prefix`. After the last round, the key of the next
    /// rank.
    above: u64,
}

pub struct RadixSelect {
    quantile: Quantile,
    dtype: DType,
    digit_bits: u32,
    known_bits: u32,
    searches: Vec<RankSearch>,
    counts: Vec<u64>,
}

impl RadixSelect {
    /// The bits that one round finds. Wider digits take fewer rounds, and more memory for each result.
    pub fn digit_bits(results: u64) -> u32 {
        match results {
            ..=4 => 16,
            5..=0x10000 => 8,
            _ => 4,
        }
    }

    pub fn bytes_per_result(digit_bits: u32) -> u64 {
        (8 << digit_bits) + size_of::<RankSearch>() as u64
    }

    /// Starts the searches. `dtype` is `float32` or `float64`.
    pub fn new(quantile: Quantile, dtype: DType, results: usize, digit_bits: u32) -> Self {
        let (searches, counts) =
            (vec![RankSearch { above: u64::MAX, ..RankSearch::default() }; results], vec![0; results << digit_bits]);
        Self { quantile, dtype, digit_bits, known_bits: 0, searches, counts }
    }

    pub fn is_done(&self) -> bool {
        self.known_bits == self.dtype.bits()
    }

    /// Counts each value for the result that goes with it.
    pub fn add(&mut self, results: impl Iterator<Item = u32>, values: &[u8]) {
        if self.dtype == DType::Float32 {
            self.count(results.zip(all_items::<f32>(values).iter().map(f32::load)))
        } else {
            self.count(results.zip(all_items::<f64>(values).iter().map(f64::load)))
        }
    }

    pub(super) fn count<F: Real>(&mut self, values: impl Iterator<Item = (u32, F)>) {
        let (order, known) = (OfFloats::<F>::new(false, true), !(u64::MAX >> self.known_bits));
        for (result, value) in values.filter(|(result, _)| *result != SKIPPED) {
            let search = &mut self.searches[result as usize];
            let key = (order.key(value).word() << (64 - 8 * F::SIZE)) ^ (1 << 63);
            search.all += 1;
            if key & known == search.prefix && !value.is_nan() {
                let digit = (key << self.known_bits) >> (64 - self.digit_bits);
                self.counts[((result as usize) << self.digit_bits) + digit as usize] += 1;
            }
            search.above = search.above.min(if key & known > search.prefix { key } else { u64::MAX });
        }
    }

    /// A copy with no counts, which can count some of this round's values for [`Self::merge`].
    pub fn fork(&self) -> Self {
        let searches = self.searches.iter().map(|search| RankSearch { all: 0, ..*search }).collect();
        Self { searches, counts: vec![0; self.counts.len()], ..*self }
    }

    pub fn merge(&mut self, fork: &Self) {
        self.counts.iter_mut().zip(&fork.counts).for_each(|(count, other)| *count += other);
        for (search, other) in self.searches.iter_mut().zip(&fork.searches) {
            (search.all, search.above) = (search.all + other.all, search.above.min(other.above));
        }
    }

    /// Appends this round's counts to `out`, for another process to merge.
    pub fn save(&self, out: &mut Vec<u64>) {
        out.extend(self.searches.iter().flat_map(|search| [search.all, search.above]));
        out.extend(&self.counts);
    }

    /// Merges the counts at the front of `saved`, which are of the same round. `None` if there are too few.
    pub fn merge_saved(&mut self, saved: &mut &[u64]) -> Option<()> {
        let (searches, counts) = (saved.split_off(..2 * self.searches.len())?, saved.split_off(..self.counts.len())?);
        self.counts.iter_mut().zip(counts).for_each(|(count, other)| *count = count.saturating_add(*other));
        for (search, &[all, above]) in self.searches.iter_mut().zip(searches.as_chunks().0) {
            (search.all, search.above) = (search.all.saturating_add(all), search.above.min(above));
        }
        Some(())
    }

    /// Narrows each search. Call it once every value has been added.
    pub fn end_round(&mut self) {
        let is_first = self.known_bits == 0;
        self.known_bits += self.digit_bits;
        let (shift, is_last) = (64 - self.known_bits, self.is_done());
        for (search, counts) in self.searches.iter_mut().zip(self.counts.chunks(1 << self.digit_bits)) {
            if is_first && let Some((rank, share)) = self.quantile.rank(counts.iter().sum(), search.all) {
                (search.rank, search.share) = (Some(rank), share);
            }
            let Some(rank) = search.rank else { continue };
            // The digit of the key of a rank, and the rank among the keys that have it.
            let find = |mut rank: u64| {
                let digit = counts.iter().position(|&count| rank.checked_sub(count).map(|rest| rank = rest).is_none());
                digit.map(|digit| (search.prefix | (digit as u64) << shift, rank))
            };
            let (found, next) = (find(rank), find(rank + 1));
            search.above = if is_last { next.map_or(search.above, |(key, _)| key) } else { u64::MAX };
            (search.prefix, search.rank) = (found.map_or(0, |(key, _)| key), found.map(|(_, rank)| rank));
        }
        self.counts.fill(0);
    }

    pub fn results(&self) -> impl Iterator<Item = f64> {
        fn value<F: Real>(key: u64) -> f64 {
            OfFloats::<F>::new(false, true).value(F::Signed::wrap((key ^ (1 << 63)) >> (64 - 8 * F::SIZE))).double()
        }
        let value = if self.dtype == DType::Float32 { value::<f32> } else { value::<f64> };
        let result = move |search: &RankSearch| interpolate(value(search.prefix), value(search.above), search.share);
        self.searches.iter().map(move |search| search.rank.map_or(f64::NAN, |_| result(search)))
    }
}
