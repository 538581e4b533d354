//! The record of finished objects, which `--resume` and `--finalize` build on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Tally;

use super::earlier::EarlierWork;
use super::{Identity, Share};
use crate::exec::{Finished, Tracker, share_of};
use crate::plan::Output;
use crate::store::Location;
use crate::{host, region};

/// The version of the journal's format, which docs/safety.md describes.
pub(super) const VERSION: u64 = 2;
const MAX_BYTES: u64 = 1 << 30;

/// The bounds on the time between flushes. Within them, a kill costs at most about a twentieth of the work so far.
const SOONEST_FLUSH: Duration = Duration::from_millis(50);
const LATEST_FLUSH: Duration = Duration::from_secs(30);
/// The time between syncs, which is the most work that a restart of the machine can cost.
const SYNC_INTERVAL: Duration = Duration::from_secs(60);

/// The finished work of one output. Objects are numbered in C order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub done: RoaringTreemap,
    pub written: RoaringTreemap,
    pub bytes: u64,
    pub chunks_read: u64,
    pub chunks_written: u64,
    pub tally: Tally,
}

impl Progress {
    pub fn add(&mut self, other: &Self) {
        self.done |= &other.done;
        self.written |= &other.written;
        self.bytes += other.bytes;
        self.chunks_read += other.chunks_read;
        self.chunks_written += other.chunks_written;
        self.tally.add(&other.tally, 1);
    }
}

/// The progress of each output, by its path.
pub(crate) type Arrays = BTreeMap<String, Progress>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u64,
    pub digest: String,
    /// When the earliest run whose work the journal records began.
    pub started: i64,
    pub boot: Option<String>,
    pub arrays: Arrays,
    /// The progress that had reached the disk at the last sync, which is all that holds after a restart.
    pub durable: Arrays,
}

impl Record {
    pub fn read(location: &Location) -> Result<Option<Self>> {
        let Some(bytes) = location.get(MAX_BYTES)? else { return Ok(None) };
        // A journal that a crash left empty or cut short vouches for nothing.
        let Ok(value) = serde_json::from_slice::<serde_json::Value>(&bytes) else { return Ok(None) };
        match value["version"].as_u64() {
            Some(1..=VERSION) => Ok(serde_json::from_value(value).ok()),
            _ => Err(Error::data(format!(
                "{location} was written by a later release; use that, or start again without --resume"
            ))),
        }
    }

    /// The recorded progress that can be trusted now.
    pub fn trusted(self, is_remote: bool) -> Arrays {
        if is_remote || (self.boot.is_some() && self.boot == host::boot_id()) { self.arrays } else { self.durable }
    }
}

struct Flushes {
    next: Instant,
    synced: Instant,
    durable: Arrays,
}

pub(crate) struct Journal {
    /// `None` if no later run can build on this one's objects.
    location: Option<Location>,
    digest: String,
    started: i64,
    share: Share,
    outputs: Vec<Arc<Output>>,
    /// The objects of each output that earlier runs finished.
    before: Vec<RoaringTreemap>,
    progress: Mutex<Vec<Progress>>,
    reads: Vec<AtomicU64>,
    flushes: Mutex<Flushes>,
    began: Instant,
}

impl Journal {
    pub(super) fn new(
        location: Option<Location>,
        identity: &Identity,
        outputs: &[Arc<Output>],
        share: Share,
        earlier: Option<EarlierWork>,
    ) -> Self {
        let EarlierWork { mut arrays, started } =
            earlier.unwrap_or(EarlierWork { arrays: Arrays::new(), started: identity.started });
        let progress: Vec<Progress> =
            outputs.iter().map(|output| arrays.remove(&output.path).unwrap_or_default()).collect();
        let began = Instant::now();
        Self {
            location,
            digest: identity.digest.clone(),
            started,
            share,
            outputs: outputs.to_vec(),
            before: progress.iter().map(|progress| progress.done.clone()).collect(),
            reads: progress.iter().map(|progress| progress.chunks_read.into()).collect(),
            progress: Mutex::new(progress),
            flushes: Mutex::new(Flushes { next: began + SOONEST_FLUSH, synced: began, durable: Arrays::new() }),
            began,
        }
    }

    /// The range of an output's objects that this run must write.
    fn share_of(&self, place: usize, objects: u64) -> std::ops::Range<u64> {
        let reads_outputs = self.outputs[place].reads_outputs;
        match self.share {
            Share::Whole => 0..objects,
            // An output that reads other outputs needs all of them, so without phases it is left to the run that comes
            // last.
            Share::Finalize if reads_outputs => 0..objects,
            Share::Part { index, count, phase } if phase.is_some() || !reads_outputs => {
                share_of(objects, (index, count), place)
            }
            _ => 0..0,
        }
    }

    pub fn snapshot(&self) -> Arrays {
        let all = self.progress.lock();
        let each = self.outputs.iter().zip(all.iter()).zip(&self.reads);
        let begun = each.filter(|((_, progress), reads)| {
            !progress.done.is_empty() || reads.load(Relaxed) > 0 || !progress.tally.is_empty()
        });
        begun
            .map(|((output, progress), reads)| {
                (output.path.clone(), Progress { chunks_read: reads.load(Relaxed), ..progress.clone() })
            })
            .collect()
    }

    pub fn flush(&self) -> Result<()> {
        self.location.as_ref().map_or(Ok(()), |location| self.write(location, &mut self.flushes.lock(), false))
    }

    /// Syncs the store and then writes the journal, so that another machine can trust all that it records.
    pub fn flush_synced(&self, location: &Location) -> Result<()> {
        self.write(location, &mut self.flushes.lock(), true)
    }

    /// The last flush of a run that was stopped. A part's next try may be on another machine.
    pub fn flush_stopped(&self) -> Result<()> {
        // A signal leaves little time, and a sync may take longer.
        self.flush()?;
        match (&self.location, self.share) {
            (Some(location), Share::Part { .. }) => self.flush_synced(location),
            _ => Ok(()),
        }
    }

    fn write(&self, location: &Location, flushes: &mut Flushes, must_sync: bool) -> Result<()> {
        let mut arrays = self.snapshot();
        for progress in arrays.values_mut() {
            progress.done.optimize();
            progress.written.optimize();
        }
        if must_sync || flushes.synced.elapsed() > SYNC_INTERVAL {
            location.blame(location.store.sync())?;
            (flushes.durable, flushes.synced) = (arrays.clone(), Instant::now());
        }
        let start = Instant::now();
        let (digest, durable) = (self.digest.clone(), flushes.durable.clone());
        let record = Record { version: VERSION, digest, started: self.started, boot: host::boot_id(), arrays, durable };
        location.put(&serde_json::to_vec(&record).map_err(std::io::Error::from)?, true)?;
        flushes.next =
            Instant::now() + (self.began.elapsed() / 20).max(start.elapsed() * 100).clamp(SOONEST_FLUSH, LATEST_FLUSH);
        Ok(())
    }
}

impl Tracker for Journal {
    fn place(&self, output: &Output) -> Option<usize> {
        self.outputs.binary_search_by(|known| known.path.cmp(&output.path)).ok()
    }

    fn is_wanted(&self, place: usize, object: u64, objects: u64) -> bool {
        self.share_of(place, objects).contains(&object) && !self.before[place].contains(object)
    }

    fn has_work(&self, output: &Output) -> bool {
        self.place(output).is_some_and(|place| {
            let share = self.share_of(place, region::volume(&output.object_grid()));
            !share.is_empty() && self.before[place].range_cardinality(share.clone()) < share.end - share.start
        })
    }

    fn count_reads(&self, place: usize, chunks: u64) {
        self.reads[place].fetch_add(chunks, Relaxed);
    }

    fn add_tally(&self, place: usize, tally: &Tally, times: u64) {
        self.progress.lock()[place].tally.add(tally, times);
    }

    fn record(&self, object: u64, outputs: &mut dyn Iterator<Item = (usize, &Finished)>) -> Result<()> {
        let mut all = self.progress.lock();
        for (place, finished) in outputs {
            let progress = &mut all[place];
            progress.done.insert(object);
            progress.written.extend(finished.size.map(|_| object));
            progress.bytes += finished.size.unwrap_or(0);
            progress.chunks_written += finished.chunks;
            progress.tally.add(&finished.tally, 1);
        }
        drop(all);
        match (&self.location, self.flushes.try_lock()) {
            (Some(location), Some(mut flushes)) if Instant::now() >= flushes.next => {
                self.write(location, &mut flushes, false)
            }
            _ => Ok(()),
        }
    }
}
