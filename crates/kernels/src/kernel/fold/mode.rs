//! The commonest value, and of several the least, as in SciPy.

use std::collections::HashMap;

use super::extreme::{KeyOrder, OfFloats};
use super::quantile::Table;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::element::{LaneValue, Real, all_items, items_mut};

/// From this magnitude on, `float64` does not tell all integers apart.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;
/// The bytes of one count in a hash table, at the moment when that grows.
const COUNT_BYTES: u64 = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    pub skip_nan: bool,
    /// The result is NaN where fewer values than this are numbers.
    pub min_count: u64,
    /// True if the values were 64-bit integers.
    pub is_of_wide_integers: bool,
}

/// The commonest of the values that have been seen so far, in any order.
#[derive(Clone, Copy, Default)]
struct Leader {
    value: f64,
    count: u64,
    numbers: u64,
    has_nan: bool,
}

impl Leader {
    /// Takes in all the copies of one value.
    fn see(&mut self, value: f64, count: u64) {
        if value.is_nan() {
            self.has_nan = true;
            return;
        }
        self.numbers += count;
        if count > self.count || (count == self.count && value < self.value) {
            (self.value, self.count) = (value, count);
        }
    }
}

impl Mode {
    fn result(self, leader: Leader) -> Result<f64> {
        if leader.numbers < self.min_count.max(1) || (leader.has_nan && !self.skip_nan) {
            return Ok(f64::NAN);
        }
        // Integers that were rounded to one float can only have won wrongly.
        if self.is_of_wide_integers && leader.value.abs() >= FIRST_INEXACT {
            return Err(Error::data("mode cannot tell integers of 2^53 or more apart; subtract their least first"));
        }
        Ok(leader.value + 0.0)
    }

    /// The mode of the values that have these keys, which it sorts.
    pub(super) fn among<F: Real>(self, keys: &mut [F::Signed]) -> Result<f64> {
        let (order, mut leader) = (OfFloats::<F>::new(false, true), Leader::default());
        let value = |key: &F::Signed| order.value(*key).double();
        keys.sort_unstable();
        // The two zeros have keys side by side, and are one value.
        for run in keys.chunk_by(|one, next| one == next || value(one) == value(next)) {
            leader.see(value(&run[0]), run.len() as u64);
        }
        self.result(leader)
    }

    /// Fills `out` with a `float64` for each column of each group.
    pub fn of_table(self, table: Table, out: &mut [u8]) -> Result<()> {
        match table.dtype {
            DType::Float32 => self.of_columns::<f32>(table, out),
            _ => self.of_columns::<f64>(table, out),
        }
    }

    fn of_columns<F: Real>(self, table: Table, out: &mut [u8]) -> Result<()> {
        let (order, values, mut keys) = (OfFloats::<F>::new(false, true), all_items::<F>(table.values), Vec::new());
        for (place, out) in items_mut::<f64>(out).iter_mut().enumerate() {
            let (rows, column) = (table.groups.of(place / table.columns), place % table.columns);
            keys.clear();
            keys.extend(rows.iter().map(|&row| order.key(F::load(&values[row as usize * table.columns + column]))));
            *out = self.among::<F>(&mut keys)?.store();
        }
        Ok(())
    }
}

/// Counts each distinct value of groups that are too large to gather. When its room runs out, it gives up the later
/// groups, which then wait for another round.
pub(super) struct ModeCounts {
    mode: Mode,
    /// The counts by group and by the bits of the value.
    counts: HashMap<(u32, u64), u64>,
    most_counts: usize,
    /// The groups below this are counted.
    groups: u32,
}

impl ModeCounts {
    pub fn new(mode: Mode, groups: u32, room: u64) -> Self {
        Self { mode, counts: HashMap::new(), most_counts: (room / COUNT_BYTES) as usize, groups }
    }

    pub fn count(&mut self, members: impl Iterator<Item = (u32, f64)>) {
        let bits = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits();
        let mut members = members.map(|(group, value)| (group, bits(value))).peekable();
        while let Some(key) = members.next() {
            // Classes come in runs, and each run is looked up once.
            let run = 1 + std::iter::from_fn(|| members.next_if_eq(&key)).count() as u64;
            if key.0 < self.groups {
                *self.counts.entry(key).or_default() += run;
            }
            while self.counts.len() > self.most_counts {
                self.groups /= 2;
                self.counts.retain(|&(group, _), _| group < self.groups);
            }
        }
    }

    /// The modes of the first groups, as many as there was room for.
    pub fn results(&self) -> Result<Vec<f64>> {
        if self.groups == 0 {
            return Err(Error::data(
                "a mode has more distinct values than there is memory to count; round them, or raise --max-memory",
            ));
        }
        let mut leaders = vec![Leader::default(); self.groups as usize];
        for (&(group, bits), &count) in &self.counts {
            leaders[group as usize].see(f64::from_bits(bits), count);
        }
        leaders.into_iter().map(|leader| self.mode.result(leader)).collect()
    }
}
