//! Watches a run from another thread, and stops it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use zarr_convert_kernels::error::{Error, Result};

/// A run's progress, and the means to stop it. Each run needs its own.
#[derive(Debug, Default)]
pub struct Monitor {
    total: AtomicU64,
    done: AtomicU64,
    /// The number of inputs to join that are open, and their total.
    inputs: [AtomicU64; 2],
    stopped: Arc<AtomicBool>,
}

impl Monitor {
    /// The decoded bytes dealt with so far, and in all.
    pub fn progress(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Asks the run to end soon. It keeps its finished objects for `--resume`.
    pub fn halt(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// The flag that halts the run when it is set, for a thread or a signal handler that cannot borrow the monitor.
    pub(crate) fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stopped.clone()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Records that `done` of `total` inputs are open. Fails if the run has been halted.
    pub(crate) fn opened(&self, done: usize, total: usize) -> Result<()> {
        self.inputs.iter().zip([done, total]).for_each(|(slot, count)| slot.store(count as u64, Relaxed));
        self.check()
    }

    /// While inputs are being joined: how many are open, and how many there are.
    pub(crate) fn opening(&self) -> Option<[u64; 2]> {
        Some(self.inputs.each_ref().map(|count| count.load(Relaxed))).filter(|[done, total]| done < total)
    }

    pub(super) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }
}
