//! The threads on which a team's workers run, beside the calling one.
//!
//! Each is a pool of its own. In one pool every idle thread looks for work in all the others, which among the hundreds
//! that wait on a network costs a quarter of a short job's CPU time.

use std::sync::OnceLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use zarr_convert_kernels::error::{Error, Result};

pub(super) struct Threads(Vec<OnceLock<Result<ThreadPool>>>);

impl Threads {
    /// No thread starts until it has work.
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| OnceLock::new()).collect())
    }

    /// Runs `work` on all the items at once, the first of them on this thread.
    pub fn each<T: Sync>(&self, items: &[T], work: &(impl Fn(&T) + Sync)) -> Result<()> {
        let [own, others @ ..] = items else { return Ok(()) };
        let start = || {
            let built = ThreadPoolBuilder::new().num_threads(1).build();
            built.map_err(|error| Error::data(format!("cannot start {} threads: {error}", self.0.len() + 1)))
        };
        let threads =
            self.0[..others.len()].iter().map(|thread| thread.get_or_init(start).as_ref().map_err(Clone::clone));
        let (threads, all_ready) = (threads.collect::<Result<Vec<_>>>()?, OnceLock::new());
        let once_ready = |item: &T| {
            all_ready.wait();
            work(item);
        };
        // Threads that began at once would compete for the cores with this one, and hold up the rest.
        hand_out(&threads, others, &once_ready, || {
            all_ready.get_or_init(|| ());
            work(own);
        });
        Ok(())
    }
}

/// Gives each thread its item, calls `meanwhile`, and waits for them all.
fn hand_out<T: Sync>(threads: &[&ThreadPool], items: &[T], work: &(impl Fn(&T) + Sync), meanwhile: impl FnOnce()) {
    let ([thread, threads @ ..], [item, items @ ..]) = (threads, items) else { return meanwhile() };
    thread.in_place_scope(|scope| {
        scope.spawn(|_| work(item));
        hand_out(threads, items, work, meanwhile);
    });
}
