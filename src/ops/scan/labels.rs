//! The scan for the labels that `by=` groups by.

use std::sync::OnceLock;

use indicatif::HumanBytes;
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::LabelSet;

use crate::expr::derived::Observer;

const MOST_LABELS: u64 = 1 << 24;
/// Labels may take all of a budget but this, and `FEW_LABELS` fit any budget.
const OTHER_BYTES: u64 = 32 << 20;
/// The room for resident code in a budget that an error suggests.
const CODE_BYTES: u64 = 12 << 20;
const FEW_LABELS: u64 = 1 << 18;
/// Once there are too many labels to keep, one in this many is kept, to estimate their number.
const SAMPLED: u64 = 64;

/// The bits of the distinct values of a 64-bit array.
pub(crate) struct DistinctValues {
    found: RwLock<Found>,
    budget: OnceLock<u64>,
}

struct Found {
    labels: LabelSet,
    is_sample: bool,
}

fn sample(labels: impl Iterator<Item = [u8; 8]>) -> Vec<u8> {
    labels.filter(|label| xxh3_64(label).is_multiple_of(SAMPLED)).flatten().collect()
}

fn not_whole(value: f64) -> Error {
    Error::usage(format!("by= takes labels that are whole numbers, and one is {value}; make bins, as in floor(a/10)"))
}

impl DistinctValues {
    pub fn new(dtype: DType) -> Self {
        Self { found: RwLock::new(Found { labels: LabelSet::new(dtype), is_sample: false }), budget: OnceLock::new() }
    }

    fn most_kept(&self) -> u64 {
        let room = |budget: &u64| (budget.saturating_sub(OTHER_BYTES) / LabelSet::LABEL_BYTES).max(FEW_LABELS);
        self.budget.get().map_or(u64::MAX, room)
    }
}

fn check_count(count: u64) -> Result<()> {
    if count > MOST_LABELS { Err(Error::usage("by= takes at most 2^24 different labels")) } else { Ok(()) }
}

impl Observer for DistinctValues {
    fn observe(&self, values: &[u8]) -> Result<()> {
        let found = self.found.read();
        let was_sample = found.is_sample;
        let new = match was_sample {
            true => found.labels.new_among(&sample(values.as_chunks().0.iter().copied())),
            false => found.labels.new_among(values),
        };
        drop(found);
        let Some(new) = Some(new.map_err(not_whole)?).filter(|new| !new.is_empty()) else { return Ok(()) };
        let mut found = self.found.write();
        if found.is_sample != was_sample {
            drop(found);
            return self.observe(values);
        }
        found.labels.add(&new);
        if !found.is_sample && found.labels.count() > self.most_kept() {
            let kept = sample(found.labels.take_bits().into_iter().map(u64::to_le_bytes));
            let kept = found.labels.new_among(&kept).map_err(not_whole)?;
            found.labels.add(&kept);
            found.is_sample = true;
        }
        check_count(found.labels.count())
    }

    fn wanted_bytes(&self, elements: u64, budget: Option<u64>) -> u64 {
        if let Some(budget) = budget {
            self.budget.get_or_init(|| budget);
        }
        elements.min(MOST_LABELS).min(self.most_kept()) * LabelSet::LABEL_BYTES
    }

    fn check(&self) -> Result<()> {
        let mut found = self.found.write();
        let Some(&budget) = self.budget.get().filter(|_| found.is_sample) else { return Ok(()) };
        let sampled = found.labels.take_bits().len() as u64;
        check_count(sampled * SAMPLED)?;
        // Four standard deviations of the estimate.
        let most = (sampled + 4 * sampled.isqrt()) * SAMPLED;
        Err(Error::usage(format!(
            "{} of memory is too little for about {} labels; the least that would do is --max-memory {}MiB",
            HumanBytes(budget),
            sampled * SAMPLED,
            (OTHER_BYTES + CODE_BYTES + most * LabelSet::LABEL_BYTES).div_ceil(1 << 20)
        )))
    }

    fn save(&self) -> Vec<u64> {
        self.found.write().labels.take_bits()
    }

    fn merge_saved(&self, saved: &[u64]) -> Result<()> {
        self.observe(bytemuck::cast_slice(saved))
    }

    fn end_round(&self) -> Option<Vec<u64>> {
        Some(self.found.write().labels.take_bits())
    }
}
