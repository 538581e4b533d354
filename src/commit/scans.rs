//! The answers of scans that one part has run, kept in the work folder for later parts and for `--finalize`.

use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use super::{Destination, Identity};
use crate::ops::Answers;
use crate::store::Location;

const VERSION: u32 = 1;
/// The most values that a record holds. Longer answers, such as millions of labels, would take more memory as JSON than
/// the budget has room for.
const MOST_VALUES: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct ScanRecord {
    version: u32,
    /// When the part that ran the scans began.
    started: i64,
    pub answers: Answers,
}

/// Where a round of scans is recorded. `identity` belongs to the plan of the scans, and `round` counts the job's
/// earlier plans of scans.
pub(crate) fn scan_location(destination: &Destination, identity: &Identity, round: usize) -> Location {
    destination.phase_folder("scans").join(&format!("{round}.{}", identity.digest))
}

impl ScanRecord {
    /// A record of `answers`. `None` if a later run could not use it.
    pub fn new(identity: &Identity, answers: &Answers) -> Option<Self> {
        let is_small = answers.values().map(Vec::len).sum::<usize>() <= MOST_VALUES;
        (is_small && identity.shows_every_change).then(|| Self {
            version: VERSION,
            started: identity.started,
            answers: answers.clone(),
        })
    }

    /// Reads a record. `None` unless there is one, and the inputs are known not to have changed since its scans.
    pub fn read(location: &Location, identity: &Identity) -> Result<Option<Self>> {
        let Some(bytes) = location.get(64 * MOST_VALUES as u64)? else { return Ok(None) };
        let record = serde_json::from_slice::<Self>(&bytes).ok();
        let Some(record) = record.filter(|record| record.version == VERSION && identity.shows_every_change) else {
            return Ok(None);
        };
        Ok(identity.changed_since(record.started)?.is_none().then_some(record))
    }

    pub fn write(&self, location: &Location) -> Result<()> {
        location.put(&serde_json::to_vec(self).map_err(|error| Error::data(error.to_string()))?, true)
    }
}
