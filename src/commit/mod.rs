//! Makes an output appear whole or not at all, and keeps a stopped run's work for the next.

mod append;
mod audit;
mod batch_records;
mod bucket;
mod destination;
mod earlier;
mod files;
mod folder;
#[cfg(feature = "icechunk")]
mod icechunk;
mod identity;
pub(crate) mod journal;
mod lease;
mod parents;
mod phases;
mod resize;
mod scan_shares;
mod scans;
mod staging;
mod write;

use std::path::Path;

pub(crate) use append::{AppendOptions, AppendRecord};
pub(crate) use destination::Destination;
pub(crate) use files::{Batch, FileSet};
pub(crate) use identity::Identity;
pub(crate) use parents::ParentLocks;
pub(crate) use phases::{LeadingPhases, PhaseRecords};
pub(crate) use resize::{NodeChange, Resize, StagedTail};
pub(crate) use scan_shares::ScanShares;
pub(crate) use scans::{ScanRecord, scan_location};
pub(crate) use write::{Safety, Share, Writer, run_unrecorded, sightings};
use zarr_convert_kernels::error::{Error, Result};

use self::journal::Journal;
use crate::exec::Monitor;
use crate::store::icechunk::RepositoryPath;
use crate::store::{Location, Opener};
use crate::zarr::strip_metadata_name;

/// What a killed run of the same command left at the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leftover {
    Nothing,
    /// The killed run's whole result, which this run may replace.
    Output,
    /// The killed run's whole result in place of the input, which must not be converted a second time.
    ConvertedInput,
}

/// What a transaction needs to know to publish.
pub(crate) struct Commit<'a> {
    pub identity: &'a Identity,
    pub may_replace: bool,
    pub fsync: bool,
    /// Set if the transaction appends.
    pub resize: Option<&'a Resize>,
    /// Completes the output around its objects, and gives the folder or file to publish.
    pub finish: &'a dyn Fn() -> Result<Location>,
}

/// One way to get an output into its place. The methods are in the order of a run.
pub(crate) trait Transaction: Send + Sync {
    fn destination(&self) -> &Destination;

    /// Makes the first requests of a run, while it is found out whether the output lies in a repository.
    fn look_ahead(&mut self) {}

    /// Whether the output exists, and the job resizes it and writes the new region.
    fn appends(&self) -> bool {
        false
    }

    /// Tidies up after a run that was killed while it published. `command` identifies this run's job.
    fn recover(&mut self, _command: &str, _monitor: &Monitor) -> Result<Leftover> {
        Ok(Leftover::Nothing)
    }

    /// Finds the groups that the output joins, and refuses a place inside an array.
    fn find_parent_groups(&mut self) -> Result<()>;

    /// Refuses an output whose publication would destroy `input`.
    fn check_input_survives(&self, input: &Location) -> Result<()>;

    /// Whether something is at the output that the run may and must replace.
    fn check_free(&self, overwrite: bool) -> Result<bool>;

    /// Keeps other runs out. Parts give their job's digest as `team`, and share the lock.
    fn lock(&mut self, team: Option<&str>, monitor: &Monitor) -> Result<()>;

    /// Keeps out the runs on this output, for a run that writes one of its members. Such runs share the lock.
    fn lock_for_member(&mut self, monitor: &Monitor) -> Result<()>;

    /// Gives up that lock, and leaves no trace of it if no other run has it.
    fn unlock_for_member(&mut self) {}

    /// Where the objects of the job with this digest go.
    fn data(&self, digest: &str) -> Location;

    /// Where the journal of this name goes.
    fn journal(&self, name: &str) -> Location {
        self.destination().work_dir.join(destination::JOURNALS).join(name)
    }

    /// Whether a later run could use what a failed one leaves.
    fn keeps_work(&self) -> bool {
        true
    }

    /// Whether every job writes to the same keys, so that one spoils another's objects.
    fn shares_keys(&self) -> bool;

    /// Prepares the destination, before the first object is written.
    fn begin(&self, _share: Share, _digest: &str, _may_replace: bool) -> Result<()> {
        Ok(())
    }

    /// Removes what earlier runs left.
    fn clear(&self) -> Result<()>;

    /// Records that a part's share is complete, by writing its journal to `done`. Any machine can then trust it.
    fn finish_part(&self, journal: &Journal, done: &Location) -> Result<()> {
        journal.flush_synced(done)
    }

    /// Fails if the lock or the work folder has been lost, so that objects may be missing.
    fn check_held(&self) -> Result<()>;

    /// Makes the output appear, and removes the work folder.
    fn publish(&mut self, commit: &Commit) -> Result<()>;

    /// After a failure that leaves nothing worth resuming, removes what it can. `has_written` is false before the first
    /// object, when an earlier run's work may still be there.
    fn abandon(&mut self, _has_written: bool) {}

    /// Warnings about what the store did not allow, though the output is right.
    fn warnings(&self) -> Vec<String>;

    /// The error to give if the run was halted because another took its place.
    fn displacement(&self) -> Option<Error> {
        None
    }
}

/// The transaction for `OUT` as it was typed. Nothing is written yet. `is_icechunk` is what `--format` says.
pub(crate) fn open(
    opener: &Opener,
    out: &Path,
    is_icechunk: Option<bool>,
    append: Option<AppendOptions>,
) -> Result<Box<dyn Transaction>> {
    let out = strip_metadata_name(out);
    let mut whole = for_output(opener.output(out)?);
    let to_create = || RepositoryPath::to_create(out, is_icechunk == Some(true)).filter(|_| is_icechunk != Some(false));
    let (found, ()) = rayon::join(|| RepositoryPath::find(&opener.of_output(), out, false), || whole.look_ahead());
    if let Some(path) = found.or_else(to_create) {
        #[cfg(feature = "icechunk")]
        return Ok(Box::new(icechunk::IcechunkCommit::open(opener, &path, append.is_some())?));
        #[cfg(not(feature = "icechunk"))]
        return crate::store::icechunk::lacking(&path);
    }
    match append {
        Some(options) => append::Append::or_create(whole, opener, options),
        None => Ok(whole),
    }
}

/// The transaction that writes `out` whole.
fn for_output(out: Location) -> Box<dyn Transaction> {
    if out.store.is_remote() { Box::new(bucket::Bucket::new(out)) } else { Box::new(folder::Folder::new(out)) }
}

/// Refuses an output whose publication would destroy `input`. `in_place` is the answer where the two are the same node.
fn check_input_survives(out: &Location, input: &Location, in_place: impl FnOnce() -> Result<()>) -> Result<()> {
    if !input.is_within(out) {
        Ok(())
    } else if out.is_within(input) {
        in_place()
    } else {
        Err(Error::usage(format!("{out} would swallow the input {input}; choose another place")))
    }
}

fn busy(destination: &Destination) -> Error {
    Error::data(format!("another run is writing {}; wait for it to end", destination.out))
}
