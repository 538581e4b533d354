//! The index of many files, as the parts of a job's first phase have left it: each share has a run of the files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};

use crate::exec::share_of;
use crate::ops::concat::BATCH;
use crate::source::Headers;
use crate::store::{Depth, Location};

pub(crate) struct HeaderIndex {
    folder: Location,
    count: u64,
    /// The headers of only those shares whose files are being opened, so that memory stays small.
    pub headers: Arc<Headers>,
    loaded: Mutex<Range<u64>>,
}

impl HeaderIndex {
    pub fn share(folder: &Location, index: u64, count: u64) -> Location {
        folder.join(&format!("{index}.{count}"))
    }

    /// Opens the index in `folder`. It is an error unless all the shares are there.
    pub fn open(folder: Location) -> Result<Self> {
        let mut found = BTreeMap::<u64, u64>::new();
        folder.list(Depth::Children, |entry| {
            let count =
                entry.key.split_once('.').and_then(|(index, count)| index.parse::<u64>().and(count.parse()).ok());
            if let Some(count) = count {
                *found.entry(count).or_default() += 1;
            }
            Ok(true)
        })?;
        let count = found.into_iter().find_map(|(count, shares)| (count == shares).then_some(count));
        let count = count.ok_or_else(|| {
            Error::data("phase 0 is not complete: not every part has done it with this command and these inputs")
        })?;
        Ok(Self { folder, count, headers: Arc::default(), loaded: Mutex::new(0..0) })
    }

    /// Loads the shares of the files that are opened next, once `done` of `total` have been.
    pub fn load_from(&self, done: usize, total: usize) -> Result<()> {
        let holds = |index: &u64| {
            let own = share_of(total as u64, (*index, self.count), 0);
            own.start < (done + BATCH) as u64 && own.end > done as u64
        };
        let first = (0..self.count).find(holds).unwrap_or(self.count);
        let wanted = first..(first..self.count).find(|index| !holds(index)).unwrap_or(self.count);
        if std::mem::replace(&mut *self.loaded.lock(), wanted.clone()) == wanted {
            return Ok(());
        }
        self.headers.clear();
        for share in wanted.map(|index| Self::share(&self.folder, index, self.count)) {
            share.get(u64::MAX)?.map_or(Ok(()), |bytes| share.blame(self.headers.load(&bytes)))?;
        }
        Ok(())
    }
}
