//! The threads on which a team's workers run, beside the calling one.
//!
//! Each is a pool of its own. In one pool every idle thread looks for work in all the others, which among the hundreds
//! that wait on a network costs a quarter of a short job's CPU time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};
use zarr_convert_kernels::error::{Error, Result};

type Thread = OnceLock<Result<ThreadPool>>;

pub(super) struct Threads(Vec<Thread>);

impl Threads {
    /// No thread starts until it has work.
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| OnceLock::new()).collect())
    }

    /// Runs `work` on all the items at once, the first of them on this thread.
    pub fn each<T: Sync>(&self, items: &[T], work: &(impl Fn(&T) + Sync)) -> Result<()> {
        let gate = Gate { awaited: items.len().into(), open: OnceLock::new() };
        hand_out(&self.0[..items.len().saturating_sub(1)], items, &gate, work)
    }
}

/// Holds threads until all have their items. With fewer cores than threads, the first would hold up the rest.
struct Gate {
    awaited: AtomicUsize,
    open: OnceLock<()>,
}

impl Gate {
    fn pass(&self) {
        if self.awaited.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.open();
        }
        self.open.wait();
    }

    fn open(&self) {
        self.open.get_or_init(|| ());
    }
}

/// Gives half of the items to the first of their threads, which does the same with them. Threads so start and wake each
/// other, and the last has its item after a few steps.
fn hand_out<T: Sync>(threads: &[Thread], items: &[T], gate: &Gate, work: &(impl Fn(&T) + Sync)) -> Result<()> {
    let (own_threads, [thread, its_threads @ ..]) = threads.split_at(threads.len() / 2) else {
        if let [item] = items {
            gate.pass();
            work(item);
        }
        return Ok(());
    };
    let start = || {
        let built = ThreadPoolBuilder::new().num_threads(1).build();
        built.map_err(|error| Error::data(format!("cannot start a thread: {error}; fewer --threads may fit")))
    };
    let thread = thread.get_or_init(start).as_ref().map_err(Clone::clone).inspect_err(|_| gate.open())?;
    let ((own_items, its_items), mut its_outcome) = (items.split_at(own_threads.len() + 1), Ok(()));
    thread.in_place_scope(|scope| {
        scope.spawn(|_| its_outcome = hand_out(its_threads, its_items, gate, work));
        hand_out(own_threads, own_items, gate, work)
    })?;
    its_outcome
}
