//! A lease, which stands in for a lock in a bucket.
//!
//! A run writes an object of its own and then lists the others', so of two runs at least one sees
//! the other. It rewrites its object while it lives; one that stays the same is a dead run's.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use crate::exec::Monitor;
use crate::store::{ByteRange, Depth, Location, split};

/// The time between rewrites of a lease. Google allows one write a second to an object.
const HEARTBEAT: Duration = Duration::from_millis(1500);
/// A run that is silent for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);
const MAX_BYTES: u64 = 64;
/// What a run's own object is overwritten with where it may not be removed. It is no JSON, and so no journal.
const ENDED: &[u8] = b"ended";

/// Removes a run's own object, or else marks it as ended. Returns the reason if it had to stay.
pub(super) fn retire(object: &Location) -> Result<Option<Error>> {
    let Err(refusal) = object.remove() else { return Ok(None) };
    if object.read(ByteRange::Range(0..0), &mut Buffer::default())?.is_none() {
        return Ok(None);
    }
    object.put(ENDED, true).map(|()| Some(refusal))
}

/// A small object's bytes, unless it is absent or retired.
pub(super) fn read_live(object: &Location) -> Result<Option<Buffer>> {
    Ok(object.get(MAX_BYTES)?.filter(|bytes| **bytes != *ENDED))
}

pub(super) struct Lease {
    own: Location,
    /// Set once the lease is lost. Its object is then never written again.
    is_lost: Arc<AtomicBool>,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    /// Writes this run's object. The caller must then find that there is no other, or wait for the others to end. If a
    /// later run takes this one for dead, `monitor` is halted.
    pub fn announce(folder: &Location, team: Option<&str>, monitor: &Monitor) -> Result<Self> {
        let name = format!("{}.{:016x}", team.unwrap_or("alone"), RandomState::new().hash_one(std::process::id()));
        let mut lease = Self { own: folder.join(&name), is_lost: Arc::default(), heartbeat: None };
        lease.own.put(b"0", true)?;
        let (own, is_lost, stop) = (lease.own.clone(), lease.is_lost.clone(), monitor.stop_flag());
        let (alive, ended) = mpsc::channel();
        let heartbeat = thread::Builder::new().spawn(move || {
            for beat in (1u64..).take_while(|_| ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout)) {
                // A store that fails here fails the run's own requests too, and they report it.
                match read_live(&own) {
                    Ok(Some(_)) if ended.try_recv() == Err(TryRecvError::Disconnected) => return,
                    Ok(Some(_)) => drop(own.put(beat.to_string().as_bytes(), true)),
                    Ok(None) => {
                        is_lost.store(true, Relaxed);
                        return stop.store(true, Relaxed);
                    }
                    Err(_) => {}
                }
            }
        })?;
        lease.heartbeat = Some((alive, heartbeat));
        Ok(lease)
    }

    pub fn object(&self) -> &Location {
        &self.own
    }

    /// Waits for the other leases to end or expire. False if another run is alive. Runs of one `team` ignore each
    /// other.
    pub fn wait_for_others(&self, folder: &Location, team: Option<&str>, monitor: &Monitor) -> Result<bool> {
        let name = split(&self.own.key).1;
        let (mut rivals, mut ended) = (Vec::new(), Vec::new());
        folder.list(Depth::Children, |entry| {
            if entry.key != name && team.is_none_or(|team| !entry.key.starts_with(team)) {
                let rival = folder.join(entry.key);
                match read_live(&rival)? {
                    Some(beat) => rivals.push((rival, beat)),
                    None => ended.push(entry.key.to_owned()),
                }
            }
            Ok(true)
        })?;
        // Ended leases harm nothing, so a failure to remove them is ignored.
        folder.remove_each(&ended).ok();
        let start = Instant::now();
        while !rivals.is_empty() && start.elapsed() < SILENCE {
            thread::sleep(POLL);
            monitor.check()?;
            for (rival, before) in std::mem::take(&mut rivals) {
                match read_live(&rival)? {
                    Some(beat) if *beat != *before => return Ok(false),
                    beat => rivals.extend(beat.map(|beat| (rival, beat))),
                }
            }
        }
        rivals.iter().try_for_each(|(rival, _)| retire(rival).map(drop))?;
        Ok(true)
    }

    /// Whether `folder` has no other lease, of a live run or a dead one.
    #[cfg(feature = "icechunk")]
    pub fn is_alone(&self, folder: &Location) -> Result<bool> {
        folder.list(Depth::Children, |entry| Ok(entry.key == split(&self.own.key).1))
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Asks the store whether the lease is still held. [`Self::is_lost`] may be a heartbeat behind.
    pub fn is_held(&self) -> Result<bool> {
        Ok(!self.is_lost() && read_live(&self.own)?.is_some())
    }
}

impl Drop for Lease {
    /// Ends the lease. If its object cannot be removed, the next run only waits a little.
    fn drop(&mut self) {
        if let Some((alive, heartbeat)) = self.heartbeat.take() {
            drop(alive);
            heartbeat.join().ok();
        }
        retire(&self.own).ok();
    }
}
