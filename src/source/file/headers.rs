//! What was read of files while they were opened, kept so that the other parts of a job need not read it again.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexSet;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use crate::store::Location;

/// The largest part of a file that is kept. A larger one is read again by whoever needs it.
const MOST_KEPT_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
struct RecordedHeader {
    size: u64,
    /// When the file last changed, if it is on a disk.
    changed: Option<(i64, i64)>,
    /// The parts that were read, by their start and length.
    parts: HashMap<(u64, u64), Arc<[u8]>>,
}

/// The recorded headers, by the files' absolute names.
#[derive(Default)]
pub(crate) struct Headers {
    files: RwLock<HashMap<String, RecordedHeader>>,
    /// Whether new reads are recorded. If not, only loaded headers are served.
    is_recording: bool,
}

/// The headers as they are saved. Files of one series share most of their bytes, so each part is stored once and named
/// by its index.
#[derive(Serialize, Deserialize)]
struct Saved {
    parts: Vec<String>,
    files: Vec<SavedFile>,
}

#[derive(Serialize, Deserialize)]
struct SavedFile {
    name: String,
    size: u64,
    changed: Option<(i64, i64)>,
    /// Each part's start in the file, and its index among the saved parts.
    parts: Vec<(u64, usize)>,
}

fn changed(location: &Location) -> Option<(i64, i64)> {
    use std::os::unix::fs::MetadataExt;
    location.path()?.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}

impl Headers {
    pub fn recording() -> Self {
        Self { is_recording: true, ..Self::default() }
    }

    /// The size of a file that is known, and has not changed since.
    pub(super) fn size(&self, location: &Location) -> Option<u64> {
        let files = self.files.read();
        files.get(&location.absolute()).filter(|known| known.changed == changed(location)).map(|known| known.size)
    }

    /// Starts the record of a file, and tells whether there is one.
    pub(super) fn begin(&self, location: &Location, size: u64) -> bool {
        if self.is_recording {
            self.files.write().insert(
                location.absolute(),
                RecordedHeader { size, changed: changed(location), ..RecordedHeader::default() },
            );
        }
        self.is_recording
    }

    pub(super) fn get(&self, name: &str, start: u64, len: u64) -> Option<Arc<[u8]>> {
        self.files.read().get(name)?.parts.get(&(start, len)).cloned()
    }

    pub(super) fn record(&self, name: &str, start: u64, bytes: &[u8]) {
        if self.is_recording
            && bytes.len() <= MOST_KEPT_BYTES
            && let Some(header) = self.files.write().get_mut(name)
        {
            header.parts.insert((start, bytes.len() as u64), bytes.into());
        }
    }

    pub fn save(&self) -> Result<Vec<u8>> {
        let (files, mut parts) = (self.files.read(), IndexSet::new());
        let file = |(name, header): (&String, &RecordedHeader)| SavedFile {
            name: name.clone(),
            size: header.size,
            changed: header.changed,
            parts: header
                .parts
                .iter()
                .map(|(&(start, _), bytes)| (start, parts.insert_full(bytes.clone()).0))
                .collect(),
        };
        let files = files.iter().map(file).collect();
        let saved = Saved { files, parts: parts.iter().map(|bytes| STANDARD.encode(bytes)).collect() };
        Ok(serde_json::to_vec(&saved).map_err(std::io::Error::from)?)
    }

    /// Adds the files that another run has saved.
    pub fn load(&self, bytes: &[u8]) -> Result<()> {
        let damaged = || Error::data("this index is damaged; run phase 0 again");
        let saved: Saved = serde_json::from_slice(bytes).map_err(|_| damaged())?;
        let parts = saved.parts.iter().map(|text| STANDARD.decode(text).ok().map(Arc::<[u8]>::from));
        let all = parts.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
        for SavedFile { name, size, changed, parts } in saved.files {
            let part =
                |(start, place): (u64, usize)| all.get(place).map(|bytes| ((start, bytes.len() as u64), bytes.clone()));
            let parts = parts.into_iter().map(part).collect::<Option<_>>().ok_or_else(damaged)?;
            self.files.write().insert(name, RecordedHeader { size, changed, parts });
        }
        Ok(())
    }

    pub fn clear(&self) {
        *self.files.write() = HashMap::new();
    }
}
