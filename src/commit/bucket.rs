//! An output in a bucket, which cannot rename. Objects are written in their place while the output has no metadata, so
//! nothing opens as Zarr until the metadata is written last.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::audit::audit;
use super::destination::{Destination, JOURNALS, LOCK};
use super::journal::{Arrays, Journal};
use super::lease::{Lease, read_live, retire};
use super::{Commit, Share, Transaction, busy, check_input_survives};
use crate::exec::Monitor;
use crate::store::{Depth, Location, METADATA_NAMES, WORK_DIR_SUFFIX, join, relative, split};
use crate::zarr::Document;

/// The key that marks the output as ours to replace although it is not Zarr.
const UNFINISHED: &str = "unfinished";
/// The key that says that the output has no metadata anywhere, so that each part need not list it all.
const WITHDRAWN: &str = "withdrawn";
/// A key that is never written. Removing it shows whether deletes are allowed.
const NOTHING: &str = "nothing";
/// The team of all the runs that write members of one group.
const MEMBERS: &str = "member";
/// The bytes of a marker. A listing spends a request on each empty object, to tell it from a folder.
const MARK: &[u8] = b"1";

pub(super) struct Bucket {
    destination: Destination,
    /// The outcome of looking ahead for the parent groups, until it is asked for.
    parents_found: Option<Result<()>>,
    /// The request that marks a new output as unfinished. It runs beside the first reads, and ends before the lease.
    marking: Mutex<Option<JoinHandle<Result<()>>>>,
    lease: Option<Lease>,
    /// True if nothing at all was at the output when it was last checked.
    was_empty: AtomicBool,
    /// True if nothing but the lease was there once it was taken, which saves the requests that look for old objects.
    is_new: bool,
    /// Why the work folder is still there after the output was published.
    leftover: Option<Error>,
}

impl Bucket {
    pub fn new(out: Location) -> Self {
        let work_dir = join(&out.key, WORK_DIR_SUFFIX);
        Self {
            destination: Destination::new(out, work_dir),
            parents_found: None,
            marking: Mutex::default(),
            lease: None,
            was_empty: false.into(),
            is_new: false,
            leftover: None,
        }
    }

    fn displaced(&self) -> Error {
        let why = "while this one was stalled, and may hold objects of both; run the one that is wanted again";
        Error::data(format!("another run took over {} {why} with --overwrite", self.destination.out))
    }

    /// Makes what is at the output stop opening as Zarr, before any of its objects change.
    fn withdraw(&self, is_part: bool) -> Result<()> {
        let Destination { out, work_dir, .. } = &self.destination;
        let withdrawn = work_dir.join(WITHDRAWN);
        if is_part && read_live(&withdrawn)?.is_some() && Document::read(out)?.is_none() {
            return Ok(());
        }
        let marker = work_dir.join(UNFINISHED);
        if self.is_new {
            // Until the marker is there, the lease marks the output.
            *self.marking.lock() = Some(thread::Builder::new().spawn(move || marker.put(MARK, false))?);
            return Ok(());
        }
        marker.put(MARK, false)?;
        let mut documents = keys_in(out, |key| METADATA_NAMES.contains(&split(key).1))?;
        if !documents.is_empty() {
            self.destination.refresh_groups(false)?;
        }
        // No node may open without its members, or without its attributes.
        let removal_order = |key: &String| (key.matches('/').count(), key.ends_with(".zattrs"));
        documents.sort_by_key(removal_order);
        documents
            .chunk_by(|one, other| removal_order(one) == removal_order(other))
            .try_for_each(|keys| out.remove_each(keys))?;
        if is_part { withdrawn.put(MARK, false) } else { Ok(()) }
    }

    fn await_marker(&self) -> Result<()> {
        self.marking.lock().take().and_then(|request| request.join().ok()).unwrap_or(Ok(()))
    }

    /// The keys in the work folder, except the leases and `spared`.
    fn work_keys(&self, spared: &[&str]) -> Result<Vec<String>> {
        keys_in(&self.destination.work_dir, |key| relative(key, LOCK).is_none() && !spared.contains(&key))
    }

    /// Empties the work folder of a complete output. What may not be removed is retired, so that no run builds on it.
    fn clean_up(&self, keys: &[String]) -> Result<()> {
        let work_dir = &self.destination.work_dir;
        work_dir.remove_each(keys).or_else(|refusal| {
            keys.par_iter().try_for_each(|key| retire(&work_dir.join(key)).map(drop))?;
            Err(refusal)
        })
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.await_marker().ok();
    }
}

fn needs_removal(refusal: Error) -> Error {
    refusal.reword(|why| {
        format!("{why}\nto replace, add to or resume what is there needs permission to delete; a new OUT does not")
    })
}

pub(super) fn keys_in(folder: &Location, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    folder.list(Depth::All, |entry| {
        keys.extend(wanted(entry.key).then(|| entry.key.to_owned()));
        Ok(true)
    })?;
    Ok(keys)
}

impl Transaction for Bucket {
    fn destination(&self) -> &Destination {
        &self.destination
    }

    fn look_ahead(&mut self) {
        self.parents_found = Some(self.destination.find_parent_groups(|_| false));
    }

    fn find_parent_groups(&mut self) -> Result<()> {
        self.parents_found.take().unwrap_or_else(|| self.destination.find_parent_groups(|_| false))
    }

    fn check_input_survives(&self, input: &Location) -> Result<()> {
        check_input_survives(&self.destination.out, input, || {
            let why = "as a bucket cannot swap two stores; write beside it";
            Err(Error::usage(format!("{input} cannot be converted in place, {why}")))
        })
    }

    fn check_free(&self, overwrite: bool) -> Result<bool> {
        let (destination, mut is_empty) = (&self.destination, true);
        let holds_output = destination.holds(|name| {
            is_empty = false;
            name != WORK_DIR_SUFFIX
        })?;
        self.was_empty.store(is_empty, Relaxed);
        if !holds_output {
            return Ok(false);
        }
        match Document::read(&destination.out) {
            // A run marks the output before it withdraws the node, so in this order one of the two is seen.
            Ok(None) if destination.holds(|name| name == WORK_DIR_SUFFIX)? => Ok(true),
            node => destination.check_replaceable(node.map(|node| node.is_some()), false, overwrite).map(|()| true),
        }
    }

    fn lock(&mut self, team: Option<&str>, monitor: &Monitor) -> Result<()> {
        let Destination { out, work_dir, .. } = &self.destination;
        let was_empty = self.was_empty.load(Relaxed);
        // A node that is there will lose objects, so a refusal must come before anything has changed.
        if !was_empty && Document::read(out)?.is_some() {
            out.blame(out.store.remove(&work_dir.join(NOTHING).key)).map_err(needs_removal)?;
        }
        let leases = work_dir.join(LOCK);
        let lease = Lease::announce(&leases, team, monitor)?;
        self.is_new = was_empty
            && team.is_none()
            && out.list(Depth::All, |entry| Ok(join(&out.key, entry.key) == lease.object().key))?;
        if !self.is_new && !lease.wait_for_others(&leases, team, monitor)? {
            return Err(busy(&self.destination));
        }
        self.lease = Some(lease);
        Ok(())
    }

    fn lock_for_member(&mut self, monitor: &Monitor) -> Result<()> {
        let leases = self.destination.work_dir.join(LOCK);
        // Credentials may allow writing only the member. If the store is at fault, the run's own requests report it.
        let Ok(lease) = Lease::announce(&leases, Some(MEMBERS), monitor) else { return Ok(()) };
        if !lease.wait_for_others(&leases, Some(MEMBERS), monitor)? {
            return Err(busy(&self.destination));
        }
        self.lease = Some(lease);
        Ok(())
    }

    fn data(&self, _digest: &str) -> Location {
        self.destination.out.clone()
    }

    fn shares_keys(&self) -> bool {
        true
    }

    fn begin(&self, share: Share, digest: &str, may_replace: bool) -> Result<()> {
        if !self.is_new {
            // Another run may have ended since this one was planned.
            self.check_free(may_replace)?;
        }
        self.withdraw(share != Share::Whole)?;
        if share == Share::Whole {
            return Ok(());
        }
        // This job's objects are about to make other jobs' journals untrue.
        let journals = self.destination.work_dir.join(JOURNALS);
        journals.remove_each(&keys_in(&journals, |key| !key.starts_with(digest))?)
    }

    fn clear(&self) -> Result<()> {
        if self.is_new {
            return Ok(());
        }
        self.destination.work_dir.remove_each(&self.work_keys(&[UNFINISHED])?).map_err(needs_removal)?;
        audit(&self.destination.out, &[], &Arrays::new()).map(drop).map_err(needs_removal)
    }

    fn finish_part(&self, journal: &Journal, done: &Location) -> Result<()> {
        self.check_held()?;
        journal.flush_synced(done)
    }

    /// Another run may have taken this one for dead, and have the output now.
    fn check_held(&self) -> Result<()> {
        if self.lease.as_ref().map_or(Ok(true), Lease::is_held)? { Ok(()) } else { Err(self.displaced()) }
    }

    fn publish(&mut self, commit: &Commit) -> Result<()> {
        self.await_marker()?;
        let check = || rayon::join(|| self.check_held(), || retire(&self.destination.work_dir.join(WITHDRAWN)));
        let ((held, removed), keys) = rayon::join(check, || self.work_keys(&[WITHDRAWN]));
        held.and(removed)?;
        (commit.finish)()?;
        self.destination.list_label()?;
        self.destination.refresh_groups(true)?;
        self.leftover = keys.and_then(|keys| self.clean_up(&keys)).err();
        self.lease = None;
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let warning = |why| format!("the output is complete, but its work folder could not be removed: {why}");
        Vec::from_iter(self.leftover.as_ref().map(warning))
    }

    fn displacement(&self) -> Option<Error> {
        self.lease.as_ref().filter(|lease| lease.is_lost()).map(|_| self.displaced())
    }
}
