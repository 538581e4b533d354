//! The records of the files that a job has published.
//!
//! A record lists a batch from before its first file appears until the job ends. It lets the same command replace those
//! files after a kill, and tells `--resume` and `--finalize` which are finished.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;
use zarr_convert_kernels::error::{Error, Result};

use super::Identity;
use crate::host;
use crate::store::{Depth, Location};

/// The version of the record's format, which docs/safety.md describes.
const VERSION: u64 = 1;
const SUFFIX: &str = ".files.json";
const MOST_BYTES: u64 = 1 << 28;

#[derive(Serialize, Deserialize)]
pub(super) struct BatchRecord {
    version: u64,
    digest: String,
    /// When the run began, in nanoseconds since 1970.
    started: i64,
    /// The machine's boot id, if the files may not have reached the disk yet.
    pub boot: Option<String>,
    pub files: Vec<String>,
    /// The size of each file. Empty until all are in place.
    pub sizes: Vec<u64>,
    /// The inode of the new file, if it replaces an input.
    pub in_place: Option<u64>,
}

impl BatchRecord {
    pub fn new(paths: &[&str], identity: &Identity) -> Self {
        let (digest, files) = (identity.digest.clone(), paths.iter().map(|path| (*path).to_owned()).collect());
        Self {
            version: VERSION,
            digest,
            started: identity.started,
            boot: None,
            files,
            sizes: Vec::new(),
            in_place: None,
        }
    }
}

pub(super) struct BatchRecords {
    /// `None` if no records are kept.
    folder: Option<Location>,
    pub command: String,
    /// The records of this command's earlier runs and other parts.
    pub own: Vec<BatchRecord>,
}

impl BatchRecords {
    pub fn new(folder: Option<Location>, command: &str) -> Self {
        Self { folder, command: format!("{:016x}", xxh3_64(command.as_bytes())), own: Vec::new() }
    }

    pub fn are_kept(&self) -> bool {
        self.folder.is_some()
    }

    /// Whether it is known that no command has a record.
    pub fn are_absent(&self) -> bool {
        self.files(|_| true).is_ok_and(|files| files.is_empty())
    }

    /// The records' files. `is_wanted` is told whether each is of this command.
    fn files(&self, is_wanted: impl Fn(bool) -> bool) -> Result<Vec<Location>> {
        let (Some(folder), mut files) = (&self.folder, Vec::new()) else { return Ok(Vec::new()) };
        folder.list(Depth::Children, |entry| {
            files.extend(
                (entry.key.ends_with(SUFFIX) && is_wanted(entry.key.starts_with(&self.command)))
                    .then(|| folder.join(entry.key)),
            );
            Ok(true)
        })?;
        Ok(files)
    }

    pub fn read(&mut self) -> Result<()> {
        let read = |file: &Location| {
            // A record that a crash left empty vouches for nothing.
            let value =
                file.get(MOST_BYTES)?.and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
            match value {
                Some(value) if value["version"] != VERSION => Err(Error::data("a later release wrote it").at(file)),
                value => Ok(value.and_then(|value| BatchRecord::deserialize(value).ok())),
            }
        };
        let found = self.files(|is_own| is_own)?.par_iter().map(read).collect::<Result<Vec<_>>>()?;
        self.own = found.into_iter().flatten().collect();
        Ok(())
    }

    pub fn save(&self, record: &BatchRecord) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let name = format!("{}.{:016x}{SUFFIX}", self.command, xxh3_64(record.files.join("\n").as_bytes()));
        folder.join(&name).put(&serde_json::to_vec(record).map_err(std::io::Error::from)?, true)
    }

    /// The size of each file whose latest batch this job finished, from inputs that have not changed since.
    pub fn sizes(&self, identity: &Identity) -> Result<HashMap<&str, u64>> {
        let (mut records, mut latest, boot) = (Vec::from_iter(&self.own), HashMap::new(), host::boot_id());
        records.sort_by_key(|record| record.started);
        for record in records {
            let holds = record.digest == identity.digest && (record.boot.is_none() || record.boot == boot);
            for (place, path) in record.files.iter().enumerate() {
                latest.insert(&**path, record.sizes.get(place).filter(|_| holds).map(|size| (*size, record.started)));
            }
        }
        let Some(started) = latest.values().flatten().map(|(_, started)| *started).min() else {
            return Ok(HashMap::new());
        };
        let is_current = identity.changed_since(started)?.is_none();
        Ok(latest.into_iter().filter_map(|(path, found)| Some((path, found.filter(|_| is_current)?.0))).collect())
    }

    /// Removes the records of other commands, which this one's files are about to make untrue.
    pub fn remove_others(&self) -> Result<()> {
        self.files(|is_own| !is_own)?.par_iter().try_for_each(Location::remove)
    }

    pub fn remove_all(&self) -> Result<()> {
        self.files(|_| true)?.par_iter().try_for_each(Location::remove)
    }
}
