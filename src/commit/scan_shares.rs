//! What each part has seen in a phase that scans for labels or percentiles. A share has, for each observer, a count of
//! 64-bit words and then the words.

use std::io::Read;

use zarr_convert_kernels::error::{Error, Result};

use super::phases::incomplete;
use super::{Destination, Identity};
use crate::expr::derived::SAVED_PIECE_WORDS;
use crate::ops::{Scan, observers};
use crate::store::{Location, ShareName, Shares};

/// The shares of one round of scans.
pub(crate) struct ScanShares {
    folder: Location,
    found: Shares,
    /// The identity of the plan of the scans.
    pub identity: Identity,
}

impl ScanShares {
    /// `round` counts the job's earlier phases of such scans.
    pub fn open(destination: &Destination, identity: Identity, round: usize) -> Result<Self> {
        let folder = destination.phase_folder("scans").join(&format!("{round}.{}.shares", identity.digest));
        Ok(Self { found: Shares::list(&folder)?, folder, identity })
    }

    /// Whether a part has left its share, from the inputs as they are now.
    pub fn has(&self, name: ShareName) -> Result<bool> {
        let Some(found) = self.found.of_part(name) else { return Ok(false) };
        Ok(self.identity.changed_since(found.started)?.is_none())
    }

    pub fn save(&self, name: ShareName, scans: &[Scan]) -> Result<()> {
        let location = name.location(&self.folder);
        let write = || {
            let mut sink = location.store.create(&location.key, true)?;
            for words in observers(scans).map(|observer| observer.save()) {
                sink.write(&(words.len() as u64).to_le_bytes())?;
                sink.write(bytemuck::cast_slice(&words))?;
            }
            sink.finish(&[])?;
            location.store.sync()
        };
        location.blame(write())
    }

    /// Shows the observers what all the parts have seen. The inner error says why the shares of `phase` cannot be used,
    /// and then the observers are as they were.
    pub fn merge(&self, scans: &[Scan], phase: usize) -> Result<Result<()>> {
        let Some((names, started)) = self.found.complete() else {
            return Ok(Err(incomplete(phase, &self.found.missing(), self.found.differ_in_memory())));
        };
        if let Some(changed) = self.identity.changed_since(started)? {
            let why = format!("{changed} has changed since phase {phase} read it; run the phases again from the first");
            return Ok(Err(Error::data(why)));
        }
        for location in names.into_iter().map(|name| name.location(&self.folder)) {
            let advised = |error: Error| error.reword(|why| format!("{why}; run the phases again from the first"));
            location.blame(merge_share(&location, scans)).map_err(advised)?;
        }
        observers(scans).try_for_each(|observer| observer.check()).map(Ok)
    }
}

fn merge_share(location: &Location, scans: &[Scan]) -> Result<()> {
    let damaged = || Error::data("this share of a scan is missing or damaged");
    let (mut stream, size) = location.store.stream(&location.key, u64::MAX)?.ok_or_else(damaged)?;
    let mut left = size;
    let mut read = |count: u64| {
        left = left.checked_sub(count * size_of::<u64>() as u64).ok_or_else(damaged)?;
        let mut words = vec![0u64; count as usize];
        stream.read_exact(bytemuck::cast_slice_mut(&mut words))?;
        Result::<_>::Ok(words)
    };
    for observer in observers(scans) {
        let count = read(1)?[0];
        for start in (0..count).step_by(SAVED_PIECE_WORDS) {
            observer.merge_saved(&read((count - start).min(SAVED_PIECE_WORDS as u64))?)?;
        }
    }
    if left == 0 { Ok(()) } else { Err(damaged()) }
}
