//! An append to a store, or an update of it. Its objects are finished aside and then put in place, where no reader looks for their new
//! elements until the shapes change. Each step replaces one whole object.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use super::destination::edit_group;
use super::staging::TemporaryFolder;
use super::{Commit, Destination, Leftover, NodeChange, Resize, StagedTail, Transaction};
use crate::exec::Monitor;
use crate::region;
use crate::store::{Location, Opener};
use crate::zarr::format::{Format, json};
use crate::zarr::{Document, refresh_consolidated};

/// The names of the append's record and of its staging folder, in the work folder.
const RECORD: &str = "append.json";
const STAGING: &str = "append";
/// The folder within the staging folder that holds the new objects, under their keys in the store.
const TAILS: &str = "tails";
const RECORD_VERSION: u64 = 1;

/// The record of an append. It exists from before the store first changes until the append is complete.
#[derive(Serialize, Deserialize)]
pub(crate) struct AppendRecord {
    version: u64,
    pub command: String,
    /// The dimension or coordinate that `--append` was given.
    pub dimension: String,
    /// The store's length along the dimension before the append.
    pub length: u64,
    /// The range of the positions that an update replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<[u64; 2]>,
}

impl AppendRecord {
    /// The record of an append that was stopped part of the way.
    pub fn unfinished(destination: &Destination) -> Result<Option<Self>> {
        let file = destination.work_dir.join(RECORD);
        // A record that cannot be parsed was still being written, before anything had changed.
        match file.get(1 << 26)?.and_then(|bytes| serde_json::from_slice::<AppendRecord>(&bytes).ok()) {
            Some(record) if record.version != RECORD_VERSION => Err(Error::data("a later release wrote it").at(file)),
            record => Ok(record),
        }
    }
}

pub(super) struct Append {
    /// The store's own transaction, which holds the lock and never publishes.
    store: Box<dyn Transaction>,
    opener: Opener,
    options: AppendOptions,
    /// The staging folder, once the store is locked.
    staging: Option<Staging>,
}

pub(crate) struct AppendOptions {
    /// The dimension or coordinate that `--append` was given.
    pub dimension: String,
    pub temp_dir: Option<PathBuf>,
    pub fsync: bool,
}

/// The folder on a disk where new objects are staged: in the work folder, or for a bucket in a temporary folder.
struct Staging {
    folder: Location,
    _temporary: Option<TemporaryFolder>,
}

impl Append {
    /// Wraps `store` in an append if its output exists. Otherwise returns `store`, which creates the output.
    pub fn or_create(
        mut store: Box<dyn Transaction>,
        opener: &Opener,
        options: AppendOptions,
    ) -> Result<Box<dyn Transaction>> {
        let out = store.destination().out.clone();
        let is_new_file = |path: &Path| !path.exists() && store.destination().output_format().recognises_file.is_some();
        if out.path().is_some_and(|path| path.is_file() || is_new_file(&path)) {
            return Err(Error::usage("only a folder or a bucket can be added to, and no file").at(&out));
        }
        let Some(top) = Document::read(&out)? else { return Ok(store) };
        if top.is_nczarr() {
            return Err(
                Error::usage("netCDF-C's own metadata cannot be kept in step; convert the store first").at(&out)
            );
        }
        store.find_parent_groups()?;
        Ok(Box::new(Self { store, opener: opener.clone(), options, staging: None }))
    }

    fn new_staging(&self) -> Result<Staging> {
        let work_dir = &self.destination().work_dir;
        if !work_dir.store.is_remote() {
            return Ok(Staging { folder: work_dir.join(STAGING), _temporary: None });
        }
        let temp_dir = self.options.temp_dir.clone().unwrap_or_else(std::env::temp_dir);
        let temporary = TemporaryFolder::create(&temp_dir, &self.destination().out)?;
        Ok(Staging { folder: self.opener.output(&temporary.path().join(STAGING))?, _temporary: Some(temporary) })
    }

    /// The staging folder. A dry run takes no lock, and plans for the store's own work folder.
    fn staging(&self) -> Location {
        match &self.staging {
            Some(staging) => staging.folder.clone(),
            None => self.destination().work_dir.join(STAGING),
        }
    }

    /// Writes the append's record. This must come before any change to the store.
    fn record(&self, command: &str, length: u64, replaced: Option<[u64; 2]>) -> Result<()> {
        let (command, dimension) = (command.to_owned(), self.options.dimension.clone());
        let record = AppendRecord { version: RECORD_VERSION, command, dimension, length, replaced };
        self.check_lock()?;
        self.put(&self.destination().work_dir.join(RECORD), &serde_json::to_vec(&record).map_err(std::io::Error::from)?)
    }

    /// Puts the staged objects in place, then changes the documents, and removes the record.
    fn apply(&self, resize: &Resize) -> Result<()> {
        let destination @ Destination { out, work_dir, .. } = self.destination();
        // Replaced values are seen at once, so a new marker must be declared before them.
        for NodeChange { path, attributes, .. } in resize.changes.iter().filter(|_| resize.replaced.is_some()) {
            if !attributes.is_empty() {
                self.write_documents(&NodeChange {
                    path: path.clone(),
                    attributes: attributes.clone(),
                    ..NodeChange::default()
                })?;
            }
        }
        resize.changes.iter().try_for_each(|change| self.place_tail(change))?;
        self.sync()?;
        self.check_lock()?;
        let mut edits = resize.changes.iter().filter(|change| change.length.is_some() || !change.attributes.is_empty());
        edits.try_for_each(|change| self.write_documents(change))?;
        // The innermost group goes first, so that the top group's metadata shows the new dataset last.
        for group in resize.consolidated.iter().rev().map(|path| out.join(path)) {
            edit_group(&group, || refresh_consolidated(&group, None))?;
        }
        destination.refresh_groups(true)?;
        self.sync()?;
        self.staging().remove_all()?;
        work_dir.join(RECORD).remove()
    }

    fn place_tail(&self, NodeChange { path, tail, .. }: &NodeChange) -> Result<()> {
        let Some(StagedTail { meta, axis, objects: numbers }) = tail else { return Ok(()) };
        let (staged, array) = (self.staging().join(TAILS).join(path), self.destination().out.join(path));
        let objects = meta.object_grid();
        (0..region::volume(&objects)).into_par_iter().try_for_each(|n| {
            let mut coords = region::nth(&objects, n);
            let from = staged.join(&meta.keys.key(&coords));
            coords[*axis] = numbers[coords[*axis] as usize];
            let to = array.join(&meta.keys.key(&coords));
            // An object that is all fill value is absent, and a stopped append may have left another there.
            if from.path().is_some_and(|path| path.exists()) { self.place(&from, &to) } else { to.remove() }
        })
    }

    fn place(&self, from: &Location, to: &Location) -> Result<()> {
        match to.store.disk() {
            Some(disk) => to.blame(disk.replace(&from.key, &to.key)),
            None => from.copy_to(to),
        }
    }

    /// Fails if another run has taken this one for dead.
    fn check_lock(&self) -> Result<()> {
        self.store.displacement().map_or(Ok(()), Err)
    }

    fn put(&self, to: &Location, bytes: &[u8]) -> Result<()> {
        let staged = self.staging().join("document");
        staged.put(bytes, false)?;
        // The sync also covers the staged objects, which must not be empty after a power cut once they replace old
        // values.
        self.sync()?;
        self.place(&staged, to)
    }

    fn sync(&self) -> Result<()> {
        let out = &self.destination().out;
        if self.options.fsync { out.blame(out.store.sync()) } else { Ok(()) }
    }

    /// Edits the documents as they are stored, so that the rest of each is kept.
    fn write_documents(&self, change @ NodeChange { path, attributes, .. }: &NodeChange) -> Result<()> {
        let node = self.store.destination().out.join(path);
        let mut document = Document::read(&node)?.ok_or_else(|| Error::data("it has gone").at(&node))?;
        let all = change.apply_to(&mut document);
        if document.format == Format::V2 && !attributes.is_empty() {
            self.put(&node.join(".zattrs"), &json::to_bytes(&all.into()))?;
        }
        self.put(&node.join(document.file_name()), &json::to_bytes(&document.main))
    }
}

impl Transaction for Append {
    fn destination(&self) -> &Destination {
        self.store.destination()
    }

    fn appends(&self) -> bool {
        true
    }

    /// Recovers the store and also locks it, because it must not change once the job has read it.
    fn recover(&mut self, command: &str, monitor: &Monitor) -> Result<Leftover> {
        let leftover = self.store.recover(command, monitor)?;
        self.store.lock(None, monitor)?;
        self.staging = Some(self.new_staging()?);
        self.staging().remove_all()?;
        // A run that was stopped just after it made the store is like a stopped append to an empty one.
        if leftover == Leftover::Output {
            self.record(command, 0, None)?;
        }
        Ok(Leftover::Nothing)
    }

    /// [`Append::or_create`] has found the parent groups already.
    fn find_parent_groups(&mut self) -> Result<()> {
        Ok(())
    }

    /// An append changes no old value, so an input may lie in the store. An update checks what it reads.
    fn check_input_survives(&self, _input: &Location) -> Result<()> {
        Ok(())
    }

    fn check_free(&self, _overwrite: bool) -> Result<bool> {
        Ok(false)
    }

    /// [`Self::recover`] has taken the lock.
    fn lock(&mut self, _team: Option<&str>, _monitor: &Monitor) -> Result<()> {
        Ok(())
    }

    fn lock_for_member(&mut self, monitor: &Monitor) -> Result<()> {
        self.store.lock_for_member(monitor)
    }

    fn data(&self, _digest: &str) -> Location {
        self.staging().join(TAILS)
    }

    fn journal(&self, name: &str) -> Location {
        self.staging().join(name)
    }

    fn shares_keys(&self) -> bool {
        false
    }

    fn keeps_work(&self) -> bool {
        false
    }

    /// [`Self::recover`] has emptied the staging folder, and the record of a stopped append must stay.
    fn clear(&self) -> Result<()> {
        Ok(())
    }

    fn check_held(&self) -> Result<()> {
        self.store.check_held()
    }

    fn publish(&mut self, commit: &Commit) -> Result<()> {
        let resize = commit.resize.ok_or_else(|| Error::usage("an append needs the store's new shape"))?;
        let (is_stopped, has_changes) = (resize.rollback.is_some(), !resize.changes.is_empty());
        // A stopped append's record stays until its work is undone or complete.
        resize.rollback.iter().flatten().try_for_each(|change| self.write_documents(change))?;
        if resize.writes_objects() || (has_changes && !is_stopped) {
            self.record(&commit.identity.command, resize.length, resize.replaced)?;
        }
        if is_stopped || has_changes { self.apply(resize) } else { Ok(()) }
    }

    fn warnings(&self) -> Vec<String> {
        self.store.warnings()
    }
}

impl Drop for Append {
    /// Removes the staging folder. What cannot be removed here, the next append removes.
    fn drop(&mut self) {
        if let Some(staging) = &self.staging {
            staging.folder.remove_all().ok();
            self.store.abandon(false);
        }
    }
}
