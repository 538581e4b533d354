//! An output on a disk, as a folder or one file: made in a work folder beside its place, and renamed or swapped into it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use super::destination::{Destination, JOURNALS, LOCK};
use super::journal::VERSION;
use super::{Commit, Leftover, Transaction, busy, check_input_survives};
use crate::exec::Monitor;
use crate::store::{COMMIT_SUFFIX, Depth, Disk, Location, WORK_DIR_SUFFIX, is_temporary};
use crate::zarr::Document;

/// The longest output name that is used unhashed. File names end at 255 bytes, and the work folder's name is longer
/// than the output's.
const LONGEST_STEM: usize = 200;
/// How long a run that writes a member waits for the lock on its group.
const TIDYING_POLLS: u32 = 50;
const TIDYING_POLL: Duration = Duration::from_millis(10);
/// Where the replaced node waits, on a file system that cannot swap two folders.
const OLD: &str = "old";
/// Where release 0.2.0 kept the commit record, in the work folder.
const INNER_RECORD: &str = "commit.json";

/// A record written before the output is moved, so that the next run can tell how far this one got. It lies beside the
/// work folder and is removed after it, so it is there as long as any trace of the run is.
#[derive(Serialize, Deserialize)]
struct CommitRecord {
    version: u64,
    command: String,
    /// The inode of the new output's folder.
    inode: Option<u64>,
    in_place: bool,
}

pub(super) struct Folder {
    destination: Destination,
    record: Location,
    /// The inode of what was at the output when planning began.
    inode: Option<u64>,
    /// The locked file. The system releases the lock when the process dies.
    lock: Option<File>,
    /// Why the file system gave no lock.
    lock_error: Option<std::io::Error>,
}

fn path(location: &Location) -> PathBuf {
    location.path().unwrap_or_default()
}

impl Folder {
    /// A transaction for `out`, whose store is the folder that holds it.
    pub fn new(out: Location) -> Self {
        let stem = match out.key.len() > LONGEST_STEM {
            true => format!("{:x}", xxhash_rust::xxh3::xxh3_64(out.key.as_bytes())),
            false => out.key.clone(),
        };
        let record = Location { store: out.store.clone(), key: format!(".{stem}{COMMIT_SUFFIX}") };
        Self {
            inode: out.inode(),
            destination: Destination::new(out, format!(".{stem}{WORK_DIR_SUFFIX}")),
            record,
            lock: None,
            lock_error: None,
        }
    }

    fn disk(&self) -> Result<&dyn Disk> {
        self.destination
            .out
            .store
            .disk()
            .ok_or_else(|| Error::usage("not a folder on a disk").at(&self.destination.out))
    }

    /// The commit record that a killed run left, if there is one.
    fn leftover_record(&self) -> Option<Location> {
        [self.record.clone(), self.destination.work_dir.join(INNER_RECORD)]
            .into_iter()
            .find(|record| path(record).exists())
    }

    fn take_lock(&mut self, is_shared: bool) -> Result<()> {
        if self.try_lock(is_shared)? { Ok(()) } else { Err(busy(&self.destination)) }
    }

    /// False if another run has the lock.
    fn try_lock(&mut self, is_shared: bool) -> Result<bool> {
        let folder = path(&self.destination.work_dir);
        // A run empties its work folder, and whatever a link leads to is not its own.
        if folder.is_symlink() {
            let why =
                "the work folder is a symbolic link; remove it, and name a place for temporary data with --temp-dir";
            return Err(Error::usage(why).at(&self.destination.work_dir));
        }
        let blame = |error: std::io::Error| Error::from(error).at(format!("cannot write {}", self.destination.out));
        // A run that is ending removes the folder, so the file that was locked may be gone by then.
        for _ in 0..100 {
            fs::create_dir_all(&folder).map_err(blame)?;
            let file = match File::options().read(true).append(true).create(true).open(folder.join(LOCK)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened.map_err(blame)?,
            };
            match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
                Err(TryLockError::WouldBlock) => break,
                // File systems without locks say ENOSYS, ENOLCK, EOPNOTSUPP or 524, which has no name.
                Err(TryLockError::Error(error)) => self.lock_error = Some(error),
                Ok(()) => {}
            }
            self.lock = Some(file);
            if self.is_intact() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the work folder is still the one that was locked.
    fn is_intact(&self) -> bool {
        let (held, found) =
            (self.lock.as_ref().map(File::metadata), fs::metadata(path(&self.destination.work_dir.join(LOCK))));
        matches!((held, found), (Some(Ok(held)), Ok(found)) if held.ino() == found.ino())
    }

    /// Removes the work folder if it holds only the lock. A failure is harmless: another run may already be using it.
    fn remove_if_unused(&mut self) {
        let folder = path(&self.destination.work_dir);
        let is_unused = fs::read_dir(&folder).is_ok_and(|entries| entries.count() == 1)
            && fs::remove_file(folder.join(LOCK)).is_ok();
        // NFS keeps a removed file in its folder until it is closed.
        self.lock = None;
        if is_unused {
            fs::remove_dir(folder).ok();
        }
    }

    /// Removes every trace of a run that has published, its commit record last.
    fn clean_up(&mut self) -> Result<()> {
        self.clear()?;
        self.remove_if_unused();
        self.record.remove()
    }

    /// Moves the finished output into its place, and any old node into the work folder.
    fn move_into_place(&self, data: &Location, replaces: bool) -> Result<()> {
        let (disk, out, old) = (self.disk()?, &self.destination.out, self.destination.work_dir.join(OLD));
        if replaces {
            if disk.exchange(&data.key, &out.key)? {
                return Ok(());
            }
            disk.rename(&out.key, &old.key)?;
        }
        // If putting the old node back fails too, the next run does it.
        disk.rename(&data.key, &out.key).inspect_err(|_| drop(replaces.then(|| disk.rename(&old.key, &out.key))))
    }

    fn join_groups(&self) -> Result<()> {
        if self.destination.out.inode().is_some() {
            self.destination.create_groups_between()?;
            self.destination.list_label()?;
        }
        self.destination.refresh_groups(true)
    }
}

impl Transaction for Folder {
    fn destination(&self) -> &Destination {
        &self.destination
    }

    fn recover(&mut self, command: &str, _monitor: &Monitor) -> Result<Leftover> {
        let Some(file) = self.leftover_record() else { return Ok(Leftover::Nothing) };
        self.find_parent_groups()?;
        self.take_lock(false)?;
        let (out, old) = (&self.destination.out, self.destination.work_dir.join(OLD));
        let record = file.get(1 << 26)?.and_then(|bytes| serde_json::from_slice::<CommitRecord>(&bytes).ok());
        if out.inode().is_none() && old.inode().is_some() {
            out.blame(self.disk()?.rename(&old.key, &out.key))?;
        }
        self.join_groups()?;
        self.inode = out.inode();
        let Some(record) = record.filter(|record| record.inode == self.inode) else {
            // The earlier run was killed before it published, and its objects may serve --resume.
            file.remove()?;
            self.remove_if_unused();
            return Ok(Leftover::Nothing);
        };
        if file.key != self.record.key {
            self.disk()?.rename(&file.key, &self.record.key)?;
        }
        self.clean_up()?;
        Ok(match (record.command == command, record.in_place) {
            (false, _) => Leftover::Nothing,
            (true, false) => Leftover::Output,
            (true, true) => Leftover::ConvertedInput,
        })
    }

    fn find_parent_groups(&mut self) -> Result<()> {
        let work_dir = path(&self.destination.work_dir);
        self.destination.find_parent_groups(|folder| {
            let leads_to_output = |name: &str| work_dir.starts_with(path(folder).join(name));
            // A killed run may have left a temporary file while it made the folder a group.
            folder
                .list(Depth::Children, |entry| Ok(leads_to_output(entry.key) || is_temporary(entry.key)))
                .unwrap_or(false)
        })?;
        // No reader looks for a group's members in a file.
        if self.destination.output_format().recognises_file.is_some() {
            (self.destination.parents, self.destination.between) = Default::default();
        }
        Ok(())
    }

    fn check_input_survives(&self, input: &Location) -> Result<()> {
        check_input_survives(&self.destination.out, input, || Ok(()))
    }

    fn check_free(&self, overwrite: bool) -> Result<bool> {
        let (destination, place) = (&self.destination, path(&self.destination.out));
        if !place.exists() {
            return Ok(false);
        }
        let (is_known, is_empty) = match destination.output_format().recognises_file {
            Some(recognises) => (recognises(&place), false),
            None if place.is_dir() => {
                (Document::read(&destination.out).map(|node| node.is_some()), !destination.holds(|_| true)?)
            }
            None => (Ok(false), false),
        };
        destination.check_replaceable(is_known, is_empty, overwrite).map(|()| true)
    }

    fn lock(&mut self, team: Option<&str>, _monitor: &Monitor) -> Result<()> {
        self.take_lock(team.is_some())?;
        if self.inode != self.destination.out.inode() || self.leftover_record().is_some() {
            let out = &self.destination.out;
            return Err(Error::data(format!("another run has changed {out} since this one was planned; run it again")));
        }
        Ok(())
    }

    fn lock_for_member(&mut self, _monitor: &Monitor) -> Result<()> {
        // Whoever may not make the work folder cannot append to the group either.
        let made = fs::create_dir_all(path(&self.destination.work_dir));
        let file = path(&self.destination.work_dir.join(LOCK));
        let opened = made.and_then(|()| File::options().append(true).create(true).open(&file));
        if opened
            .is_err_and(|error| matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem))
        {
            self.lock = File::open(file).ok();
            let is_held =
                self.lock.as_ref().is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
            return if is_held { Err(busy(&self.destination)) } else { Ok(()) };
        }
        // Another member's run has the lock alone for a moment as it tidies up.
        for _ in 0..TIDYING_POLLS {
            if self.try_lock(true)? {
                return Ok(());
            }
            std::thread::sleep(TIDYING_POLL);
        }
        Err(busy(&self.destination))
    }

    fn unlock_for_member(&mut self) {
        if self.lock.as_ref().is_some_and(|file| !matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
            && self.is_intact()
        {
            self.remove_if_unused();
        }
    }

    fn data(&self, digest: &str) -> Location {
        self.destination.work_dir.join(digest)
    }

    fn shares_keys(&self) -> bool {
        false
    }

    fn clear(&self) -> Result<()> {
        let (work_dir, mut entries) = (&self.destination.work_dir, Vec::new());
        work_dir.list(Depth::Children, |entry| {
            entries.extend((entry.key != LOCK).then(|| (entry.key.to_owned(), entry.is_folder)));
            Ok(true)
        })?;
        // Journals go first, so that none outlives its objects.
        entries.sort_by_key(|(name, _)| name != JOURNALS);
        entries.iter().try_for_each(|(name, is_folder)| match is_folder {
            true => work_dir.join(name).remove_all(),
            false => work_dir.join(name).remove(),
        })
    }

    fn check_held(&self) -> Result<()> {
        let why =
            || format!("{} was removed during the run, so the output would be incomplete", self.destination.work_dir);
        if self.is_intact() { Ok(()) } else { Err(Error::data(why())) }
    }

    fn publish(&mut self, commit: &Commit) -> Result<()> {
        let destination = &self.destination;
        let out = &destination.out;
        let sync = |is_wanted: bool| if is_wanted { out.blame(out.store.sync()) } else { Ok(()) };
        let data = (commit.finish)()?;
        self.check_held()?;
        let replaces = self.check_free(commit.may_replace)?;
        let in_place =
            commit.identity.inputs.iter().any(|input| PathBuf::from(input.absolute()).starts_with(path(out)));
        let record =
            CommitRecord { version: VERSION, command: commit.identity.command.clone(), inode: data.inode(), in_place };
        self.record.put(&serde_json::to_vec(&record).map_err(std::io::Error::from)?, false)?;
        // The input is about to be deleted, so its replacement must be on the disk whatever was asked.
        sync(commit.fsync || in_place)?;
        if replaces {
            destination.refresh_groups(false)?;
        }
        out.blame(self.move_into_place(&data, replaces))?;
        self.join_groups()?;
        sync(commit.fsync)?;
        self.clean_up()
    }

    fn warnings(&self) -> Vec<String> {
        let out = &self.destination.out;
        let warning =
            |error| format!("{out} cannot be locked, so nothing keeps another run from writing it too: {error}");
        Vec::from_iter(self.lock_error.as_ref().map(warning))
    }

    fn abandon(&mut self, has_written: bool) {
        if !has_written || self.clear().is_ok() {
            self.remove_if_unused();
        }
    }
}
