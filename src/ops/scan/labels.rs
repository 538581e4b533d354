//! The scan for the labels that `by=` groups by.

use std::collections::HashSet;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use crate::expr::derived::Observer;

const MOST_LABELS: usize = 1 << 24;

/// The bits of the distinct values of a 64-bit array.
#[derive(Default)]
pub(crate) struct DistinctValues(Mutex<HashSet<u64>>);

impl Observer for DistinctValues {
    fn observe(&self, values: &[u8]) -> Result<()> {
        let mut own = Vec::from_iter(values.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        own.dedup();
        let mut all = self.0.lock();
        all.extend(own);
        match all.len() > MOST_LABELS {
            true => Err(Error::usage("by= takes at most 2^24 different labels")),
            false => Ok(()),
        }
    }

    fn end_round(&self) -> Option<Vec<u64>> {
        Some(std::mem::take(&mut *self.0.lock()).into_iter().collect())
    }
}
