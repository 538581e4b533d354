//! Watches a run from another thread, and stops it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// A run's progress, and the means to stop it. Each run needs its own.
#[derive(Debug, Default)]
pub struct Monitor {
    total: AtomicU64,
    done: AtomicU64,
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

    /// What halts the run, for a thread that cannot borrow it.
    pub(super) fn halter(&self) -> impl Fn() + Send + 'static {
        let stopped = self.stopped.clone();
        move || stopped.store(true, Relaxed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(super) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }
}
