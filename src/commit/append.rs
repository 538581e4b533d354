//! An append to a store. Its objects are finished aside and then put in place, where no reader looks for their new
//! elements until the shapes change. Each step replaces one whole object.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use super::destination::edit_group;
use super::{Destination, Transaction};
use crate::exec::Monitor;
use crate::region;
use crate::store::{Location, Opener};
use crate::zarr::format::{ArrayMeta, Attributes, Format, json};
use crate::zarr::{Document, refresh_consolidated};

/// In the work folder.
const RECORD: &str = "append.json";
const STAGING: &str = "append";
const RECORD_VERSION: u64 = 1;

/// It is there from before the store first changes until the append is complete.
#[derive(Serialize, Deserialize)]
pub(crate) struct AppendRecord {
    version: u64,
    pub command: String,
    /// What `--append` was given.
    pub dimension: String,
    /// Before the append.
    pub length: u64,
}

impl AppendRecord {
    pub fn new(command: &str, dimension: &str, length: u64) -> Self {
        Self { version: RECORD_VERSION, command: command.to_owned(), dimension: dimension.to_owned(), length }
    }
}

/// What becomes of one node of the store.
#[derive(Default)]
pub(crate) struct Change {
    pub path: String,
    /// An axis of an array, and its new length.
    pub length: Option<(usize, u64)>,
    /// An array's last objects as they are staged, the axis, and the position along it at which they begin.
    pub tail: Option<(Arc<ArrayMeta>, usize, u64)>,
    /// The attributes to set, and with `None` to remove.
    pub attributes: Vec<(String, Option<serde_json::Value>)>,
}

pub(crate) struct Append {
    /// Holds the lock, and never publishes.
    store: Box<dyn Transaction>,
    /// On a disk: in the work folder, or for a bucket in a temporary one.
    staging: Location,
    _temporary: Option<tempfile::TempDir>,
    fsync: bool,
}

impl Append {
    /// Locks the store.
    pub fn begin(
        mut store: Box<dyn Transaction>,
        opener: &Opener,
        temp_dir: Option<&Path>,
        fsync: bool,
        monitor: &Monitor,
    ) -> Result<Self> {
        store.lock(None, monitor)?;
        let work_dir = &store.destination().work_dir;
        let folder = || tempfile::tempdir_in(temp_dir.map_or_else(std::env::temp_dir, Path::to_owned));
        let temporary = work_dir.store.is_remote().then(folder).transpose()?;
        let staging = temporary
            .as_ref()
            .map_or(Ok(work_dir.join(STAGING)), |folder| opener.output(&folder.path().join(STAGING)))?;
        let append = Self { store, staging, _temporary: temporary, fsync };
        append.staging.remove_all().map(|()| append)
    }

    pub fn destination(&self) -> &Destination {
        self.store.destination()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.store.warnings()
    }

    /// Where to write a store that is on its way.
    pub fn staged(&self, name: &str) -> PathBuf {
        self.staging.join(name).path().unwrap_or_default()
    }

    /// The record of an append that was stopped part of the way.
    pub fn unfinished(destination: &Destination) -> Result<Option<AppendRecord>> {
        let file = destination.work_dir.join(RECORD);
        // One that cannot be read was being written, before anything had changed.
        match file.get(1 << 26)?.and_then(|bytes| serde_json::from_slice::<AppendRecord>(&bytes).ok()) {
            Some(record) if record.version != RECORD_VERSION => Err(Error::data("a later release wrote it").at(file)),
            record => Ok(record),
        }
    }

    fn place(&self, from: &Location, to: &Location) -> Result<()> {
        match to.store.disk() {
            Some(disk) => to.blame(disk.replace(&from.key, &to.key)),
            None => from.copy_to(to),
        }
    }

    /// It must come before any change to the store.
    pub fn record(&self, record: &AppendRecord) -> Result<()> {
        self.check_lock()?;
        self.put(&self.destination().work_dir.join(RECORD), &serde_json::to_vec(record).map_err(std::io::Error::from)?)
    }

    /// `tails` names the staged store. `changes` end with the coordinate's, whose shape says that all else is in place.
    /// `consolidated` has the paths of the groups with such metadata, the outermost first.
    pub fn publish(&self, tails: &str, changes: &[Change], consolidated: &[&String]) -> Result<()> {
        let destination @ Destination { out, work_dir, .. } = self.store.destination();
        for Change { path, tail, .. } in changes {
            let Some((meta, axis, start)) = tail else { continue };
            let objects = meta.object_grid();
            (0..region::volume(&objects)).into_par_iter().try_for_each(|n| {
                let mut coords = region::nth(&objects, n);
                coords[*axis] += start / meta.object_shape()[*axis];
                let key = meta.keys.key(&coords);
                let (from, to) = (self.staging.join(tails).join(path).join(&key), out.join(path).join(&key));
                // An object that is all fill value is absent, and a stopped append may have left another there.
                if from.path().is_some_and(|path| path.exists()) { self.place(&from, &to) } else { to.remove() }
            })?;
        }
        self.sync()?;
        self.check_lock()?;
        changes.iter().try_for_each(|change| self.write_documents(change))?;
        // The innermost first, so that the top group's shows the new dataset last.
        for group in consolidated.iter().rev().map(|path| out.join(path)) {
            edit_group(&group, || refresh_consolidated(&group, None))?;
        }
        destination.refresh_groups(true)?;
        self.sync()?;
        self.staging.remove_all()?;
        work_dir.join(RECORD).remove()
    }

    /// Fails if another run has taken this one for dead.
    fn check_lock(&self) -> Result<()> {
        self.store.displacement().map_or(Ok(()), Err)
    }

    fn put(&self, to: &Location, bytes: &[u8]) -> Result<()> {
        let staged = self.staging.join("document");
        staged.put(bytes, false)?;
        // This also covers the staged objects, which must not be empty after a power cut once they replace old values.
        self.sync()?;
        self.place(&staged, to)
    }

    fn sync(&self) -> Result<()> {
        let out = &self.destination().out;
        if self.fsync { out.blame(out.store.sync()) } else { Ok(()) }
    }

    /// Edits the documents as they are stored, so that all else in them stays.
    pub fn write_documents(&self, Change { path, length, attributes, .. }: &Change) -> Result<()> {
        let node = self.store.destination().out.join(path);
        let mut document = Document::read(&node)?.ok_or_else(|| Error::data("it has gone").at(&node))?;
        let mut all: Attributes = document.attributes();
        for (key, value) in attributes {
            match value {
                Some(value) => all.insert(key.clone(), value.clone()),
                None => all.shift_remove(key),
            };
        }
        match document.format {
            _ if attributes.is_empty() => {}
            Format::V2 => self.put(&node.join(".zattrs"), &json::to_bytes(&all.into()))?,
            Format::V3 => document.main["attributes"] = all.into(),
        }
        if let Some((axis, length)) = *length {
            document.main["shape"][axis] = length.into();
        }
        self.put(&node.join(document.file_name()), &json::to_bytes(&document.main))
    }
}

impl Drop for Append {
    /// What cannot be removed here, the next append removes.
    fn drop(&mut self) {
        self.staging.remove_all().ok();
        self.store.abandon(false);
    }
}
