//! Exact quantiles of values that are in memory, by NumPy's default method. Floats are ordered as integer keys, with
//! NaN last, so every way of selecting gives the same bits.

use super::extreme::{KeyOrder, OfFloats};
use crate::dtype::DType;
use crate::kernel::Isa;
use crate::kernel::element::{Integer, LaneValue, Real, all_items, items_mut};

/// A sorting network sorts this many results side by side.
const LANES: usize = 32;
/// Past `MOST_SORTED` members, or with under `FEWEST_LANES` results, selecting one result at a time is quicker.
const MOST_SORTED: usize = 256;
const FEWEST_LANES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantile {
    /// The quantile's fraction, as the bits of a `float64` from 0 to 1.
    fraction: u64,
    skip_nan: bool,
    min_count: u64,
}

impl Quantile {
    /// A quantile whose result is NaN where fewer than `min_count` values are numbers.
    pub fn new(fraction: f64, skip_nan: bool, min_count: u64) -> Self {
        Self { fraction: fraction.to_bits(), skip_nan, min_count: min_count.max(1) }
    }

    /// The rank of the value at or below the quantile, and the share of the way to the next. `None` gives NaN.
    #[inline(always)]
    pub(super) fn rank(self, numbers: u64, all: u64) -> Option<(u64, f64)> {
        if numbers < self.min_count || (numbers < all && !self.skip_nan) {
            return None;
        }
        let place = (numbers - 1) as i64 as f64 * f64::from_bits(self.fraction);
        Some((place as i64 as u64, place - place as i64 as f64))
    }
}

/// Interpolates from the nearer end, as NumPy does, so that the result never leaves the interval.
#[inline(always)]
pub(super) fn interpolate(low: f64, high: f64, share: f64) -> f64 {
    // Every case is computed and then chosen, so that a loop over lanes is vectorised.
    let distance = high - low;
    let (from_low, from_high) = (low + distance * share, high - distance * (1.0 - share));
    let (middle, far_apart) = (low / 2.0 + high / 2.0, (low * (1.0 - share) + high * share).canonical());
    let nearer = if share < 0.5 { from_low } else { from_high };
    let between = if share == 0.5 { middle } else { nearer };
    let between = if distance.is_finite() { between } else { far_apart };
    if (share == 0.0) | (low == high) { low } else { between }
}

/// Groups of the rows of a table.
#[derive(Default)]
pub struct RowGroups {
    /// The rows of one group after another.
    pub rows: Vec<u32>,
    /// Where each group's rows end.
    pub ends: Vec<usize>,
}

impl RowGroups {
    pub fn of(&self, group: usize) -> &[u32] {
        &self.rows[group.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[group]]
    }
}

/// Finds quantiles, and keeps its last sorting network.
#[derive(Default)]
pub struct Selector {
    len: usize,
    /// The highest rank that the network puts in its place.
    last: usize,
    network: Vec<[u8; 2]>,
}

/// The `float32` or `float64` values that quantiles are taken from, row by row.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub dtype: DType,
    pub values: &'a [u8],
    pub columns: usize,
    pub groups: &'a RowGroups,
}

impl Selector {
    /// Fills `out` with a `float64` for each column of each group.
    pub fn select(&mut self, isa: Isa, quantile: Quantile, table: Table, out: &mut [u8]) {
        let (out, is_single) = (items_mut::<f64>(out), table.dtype == DType::Float32);
        let longest = (0..table.groups.ends.len()).map(|group| table.groups.of(group).len()).max().unwrap_or(0);
        if longest > MOST_SORTED || out.len() < FEWEST_LANES {
            return if is_single {
                by_selection::<f32>(quantile, table, out)
            } else {
                by_selection::<f64>(quantile, table, out)
            };
        }
        let last = (f64::from_bits(quantile.fraction) * longest.saturating_sub(1) as f64).ceil() as usize;
        if (self.len, self.last) != (longest, last) {
            (self.len, self.last, self.network) = (longest, last, prune_network(last, merge_exchange(longest)));
        }
        if is_single {
            self.by_network::<f32>(isa, quantile, table, out)
        } else {
            self.by_network::<f64>(isa, quantile, table, out)
        }
    }

    fn by_network<F: Real>(&self, isa: Isa, quantile: Quantile, table: Table, out: &mut [[u8; 8]]) {
        let order = OfFloats::<F>::new(false, true);
        let mut keys = vec![KeyLanes([order.identity_key(); LANES]); self.len.max(1)];
        // The ranks, indexed by how many members are numbers. A share that is NaN stands for no result.
        let ranks = Vec::from_iter((0..=self.len as u64).map(|numbers| match quantile.rank(numbers, numbers) {
            Some((rank, share)) => (rank as usize, rank as usize + usize::from(share > 0.0), share),
            None => (0, 0, f64::NAN),
        }));
        isa.run(
            (out, &self.network[..], &ranks[..]),
            &mut keys[..],
            #[inline(always)]
            |(out, network, ranks), keys| {
                for (batch, out) in out.chunks_mut(LANES).enumerate() {
                    let (sizes, mut numbers) = load_lanes::<F>(table, batch * LANES, out.len(), keys);
                    for lane in 0..LANES {
                        numbers[lane] *= u32::from(quantile.skip_nan | (numbers[lane] == sizes[lane]));
                    }
                    sort_lanes(network, keys);
                    let (mut lows, mut highs, mut shares) = (keys[0].0, keys[0].0, [0.0; LANES]);
                    for lane in 0..LANES {
                        let (rank, next, share) = ranks[numbers[lane] as usize];
                        (lows[lane], highs[lane], shares[lane]) = (keys[rank].0[lane], keys[next].0[lane], share);
                    }
                    let mut results = [[0; 8]; LANES];
                    for lane in 0..LANES {
                        let (low, high) = (order.value(lows[lane]).double(), order.value(highs[lane]).double());
                        let between = interpolate(low, high, shares[lane]);
                        results[lane] = if shares[lane].is_nan() { f64::NAN } else { between }.store();
                    }
                    match out.first_chunk_mut() {
                        Some(out) => *out = results,
                        None => out.copy_from_slice(&results[..out.len()]),
                    }
                }
            },
        );
    }
}

/// One key of each lane, aligned so that no vector straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct KeyLanes<K>([K; LANES]);

#[inline(always)]
fn sort_lanes<K: Integer>(network: &[[u8; 2]], keys: &mut [KeyLanes<K>]) {
    for &[one, other] in network {
        let (left, right) = (keys[usize::from(one)].0, keys[usize::from(other)].0);
        let (mut least, mut greatest) = (left, right);
        for lane in 0..LANES {
            (least[lane], greatest[lane]) = (left[lane].min(right[lane]), left[lane].max(right[lane]));
        }
        (keys[usize::from(one)].0, keys[usize::from(other)].0) = (least, greatest);
    }
}

/// Puts the keys of `count` results from `first` on into lanes, padded as NaN. Gives each lane's number of members,
/// and how many of those are numbers.
#[inline(always)]
fn load_lanes<F: Real>(
    table: Table,
    first: usize,
    count: usize,
    keys: &mut [KeyLanes<F::Signed>],
) -> ([u32; LANES], [u32; LANES]) {
    let (order, values) = (OfFloats::<F>::new(false, true), all_items::<F>(table.values));
    let (mut sizes, mut numbers, mut lane) = ([0; LANES], [0; LANES], 0);
    while lane < count {
        let (rows, column) = (table.groups.of((first + lane) / table.columns), (first + lane) % table.columns);
        let width = (table.columns - column).min(count - lane);
        for (KeyLanes(keys), &row) in keys.iter_mut().zip(rows) {
            let values = &values[row as usize * table.columns + column..][..width];
            if let Some(values) = values.first_chunk::<LANES>() {
                for lane in 0..LANES {
                    keys[lane] = order.key(F::load(&values[lane]));
                    numbers[lane] += u32::from(keys[lane] != order.identity_key());
                }
                continue;
            }
            for ((key, numbers), value) in keys[lane..].iter_mut().zip(&mut numbers[lane..]).zip(values) {
                *key = order.key(F::load(value));
                *numbers += u32::from(*key != order.identity_key());
            }
        }
        keys[rows.len()..].iter_mut().for_each(|KeyLanes(keys)| keys[lane..lane + width].fill(order.identity_key()));
        sizes[lane..lane + width].fill(rows.len() as u32);
        lane += width;
    }
    (sizes, numbers)
}

fn by_selection<F: Real>(quantile: Quantile, table: Table, out: &mut [[u8; 8]]) {
    let (order, values, mut keys) = (OfFloats::<F>::new(false, true), all_items::<F>(table.values), Vec::new());
    for (place, out) in out.iter_mut().enumerate() {
        let (rows, column) = (table.groups.of(place / table.columns), place % table.columns);
        keys.clear();
        keys.extend(rows.iter().map(|&row| order.key(F::load(&values[row as usize * table.columns + column]))));
        *out = select_among::<F>(quantile, &mut keys).store();
    }
}

/// The quantile of the values that have these keys, which it reorders.
pub(super) fn select_among<F: Real>(quantile: Quantile, keys: &mut [F::Signed]) -> f64 {
    let order = OfFloats::<F>::new(false, true);
    let numbers = keys.iter().filter(|&&key| key != order.identity_key()).count();
    let Some((rank, share)) = quantile.rank(numbers as u64, keys.len() as u64) else { return f64::NAN };
    let (_, &mut low, above) = keys.select_nth_unstable(rank as usize);
    let high = above.iter().copied().min().unwrap_or(low);
    interpolate(order.value(low).double(), order.value(high).double(), share)
}

/// The pairs of a sorting network on which the ranks up to `last` depend.
fn prune_network(last: usize, network: Vec<[u8; 2]>) -> Vec<[u8; 2]> {
    let mut is_needed = Vec::from_iter((0..MOST_SORTED).map(|rank| rank <= last));
    let mut matters = |&[one, other]: &[u8; 2]| {
        let matters = is_needed[usize::from(one)] || is_needed[usize::from(other)];
        (is_needed[usize::from(one)], is_needed[usize::from(other)]) = (matters, matters);
        matters
    };
    let mut kept = Vec::from_iter(network.into_iter().rev().filter(&mut matters));
    kept.reverse();
    kept
}

/// The pairs that Batcher's merge exchange compares to sort `len` keys.
fn merge_exchange(len: usize) -> Vec<[u8; 2]> {
    let (top, mut pairs) = (len.next_power_of_two() / 2, Vec::new());
    for bit in std::iter::successors(Some(top), |bit| Some(bit / 2)).take_while(|&bit| bit > 0) {
        let (mut span, mut side, mut distance) = (top, 0, bit);
        loop {
            let firsts = (0..len.saturating_sub(distance)).filter(|first| first & bit == side);
            pairs.extend(firsts.map(|first| [first as u8, (first + distance) as u8]));
            if span == bit {
                break;
            }
            (distance, span, side) = (span - bit, span / 2, bit);
        }
    }
    pairs
}
