//! One thread's buffers, and how threads share out tasks.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use zarr_convert_kernels::error::{Error, ErrorKind, Result};
use zarr_convert_kernels::kernel::{Accumulator, Buffer, Selector};

use super::Monitor;
use super::threads::Threads;
use crate::backend::Machine;
use crate::output::BlockTools;
use crate::region::Coords;
use crate::zarr::ChunkReader;

/// A decoded chunk, kept in case the next overlap or another operand wants the same one.
#[derive(Default)]
pub(super) struct ChunkSlot {
    pub bytes: Buffer,
    /// The source and chunk that `bytes` holds.
    pub holds: Option<(usize, Coords)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    pub read: Duration,
    pub process: Duration,
    pub write: Duration,
}

pub(super) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

/// One thread's buffers. They are kept from task to task, because fresh memory costs page faults.
#[derive(Default)]
pub(super) struct Worker {
    pub reader: ChunkReader,
    pub slots: Vec<ChunkSlot>,
    pub machine: Machine,
    pub encoded: Buffer,
    pub checking: Buffer,
    pub tile_buffer: Buffer,
    pub gathered: Vec<Buffer>,
    /// The states of a reduction for one partition, and for a whole tile.
    pub partial: Vec<Accumulator>,
    pub total: Vec<Accumulator>,
    /// The values of an aggregation's operands in one small box, and its results.
    pub values: Vec<Buffer>,
    pub results: Vec<Buffer>,
    pub selector: Selector,
    /// The state that a tile has left for the next tile of its task.
    pub carried: Option<Box<dyn Any + Send>>,
    /// The last chunk of strings that was decoded.
    pub items: Option<(Coords, Option<Vec<Vec<u8>>>)>,
    pub clock: Clock,
    /// The pass that the worker last worked on, and the memory that it had there.
    pub last_pass: Option<(usize, u64)>,
    /// Whether the worker may have buffers.
    is_used: bool,
}

/// Buffers up to this size are kept from one pass to the next.
const KEPT_BYTES: u64 = 2 << 20;

impl Worker {
    /// Prepares the worker for a pass. Each pass was planned with the whole budget, so a large one's buffers must not
    /// outlive it.
    pub fn begin(&mut self, pass: usize, memory: u64) {
        match self.last_pass {
            Some((last, _)) if last == pass => return,
            Some((_, had)) if had.max(memory) > KEPT_BYTES => self.release(),
            _ => self.slots.iter_mut().for_each(|slot| slot.holds = None),
        }
        (self.items, self.last_pass, self.is_used) = (None, Some((pass, memory)), true);
        self.partial.clear();
        self.total.clear();
    }

    /// Lends `work` the worker's coder and buffers, and counts its time as writing.
    pub fn with_block_tools<T>(&mut self, work: impl FnOnce(&mut BlockTools) -> T) -> T {
        let mut tools =
            BlockTools { coder: &mut self.reader.coder, encoded: &mut self.encoded, spare: &mut self.checking };
        timed(&mut self.clock.write, || work(&mut tools))
    }

    fn put_to_use(&mut self) -> &mut Self {
        self.is_used = true;
        self
    }

    fn release(&mut self) {
        let reader = ChunkReader { bytes_read: self.reader.bytes_read, ..ChunkReader::default() };
        *self = Self { reader, clock: self.clock, ..Self::default() };
    }
}

#[derive(Clone, Copy)]
pub(super) struct Team<'a> {
    pub threads: &'a Threads,
    pub workers: &'a [Mutex<Worker>],
}

impl Team<'_> {
    /// Frees the workers' buffers. Returning pages takes the system about as long as giving them, so all take part.
    pub fn release(self) -> Result<()> {
        let used = self.workers.iter().rposition(|worker| worker.lock().is_used).map_or(0, |last| last + 1);
        self.threads.each(&self.workers[..used], &|worker| worker.lock().release())
    }
}

/// The workers that share some work: the one that has the task, or the whole team.
pub(super) enum Workers<'a> {
    Solo(&'a mut Worker),
    Team(Team<'a>),
}

impl Workers<'_> {
    /// Runs `work` on the worker that keeps the shared buffers.
    pub fn leader<T>(&mut self, work: impl FnOnce(&mut Worker) -> T) -> T {
        match self {
            Self::Solo(worker) => work(worker),
            Self::Team(team) => work(team.workers[0].lock().put_to_use()),
        }
    }

    /// Does work items `0..count`. They start in order, so one may wait for an earlier one.
    pub fn each(
        &mut self,
        count: u64,
        monitor: &Monitor,
        item: impl Fn(&mut Worker, u64) -> Result<()> + Sync,
    ) -> Result<()> {
        let item = |worker: &mut Worker, n| monitor.check().and_then(|()| item(worker, n));
        let Team { threads, workers } = match self {
            Self::Team(team) if count > 1 && team.workers.len() > 1 => *team,
            _ => return self.leader(|worker| (0..count).try_for_each(|n| item(worker, n))),
        };
        let (next, failures) = (AtomicU64::new(0), Mutex::new(Vec::new()));
        let work = |worker: &Mutex<Worker>| {
            let mut worker = worker.lock();
            let worker = worker.put_to_use();
            while let n = next.fetch_add(1, Ordering::Relaxed)
                && n < count
            {
                if let Err(error) = item(worker, n) {
                    monitor.halt();
                    return failures.lock().push((n, error));
                }
            }
        };
        threads.each(&workers[..workers.len().min(count as usize)], &work)?;
        // One failure halts the others, and it is that one which the user should see.
        let first = failures
            .into_inner()
            .into_iter()
            .min_by_key(|(n, error): &(u64, Error)| (error.kind() == ErrorKind::Interrupted, *n));
        first.map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// Lets work items that finish in any order update `T` in the order of their numbers.
pub(super) struct InOrder<T> {
    state: Mutex<(u64, T)>,
    /// An item waits on the one for its number, so that a turn does not wake every worker.
    moved: [Condvar; 32],
}

impl<T> InOrder<T> {
    pub fn new(value: T) -> Self {
        Self { state: Mutex::new((0, value)), moved: Default::default() }
    }

    pub fn in_turn<R>(&self, turn: u64, monitor: &Monitor, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let (mut state, moved) = (self.state.lock(), |turn: u64| &self.moved[turn as usize % self.moved.len()]);
        while state.0 != turn {
            monitor.check()?;
            moved(turn).wait_for(&mut state, Duration::from_millis(20));
        }
        let result = work(&mut state.1)?;
        state.0 += 1;
        moved(turn + 1).notify_all();
        Ok(result)
    }

    pub fn into_inner(self) -> T {
        self.state.into_inner().1
    }
}

/// Limits computing to `--threads` where there are more workers than threads, to keep remote requests in flight.
pub(super) struct CpuPermits {
    free: Option<Mutex<usize>>,
    freed: Condvar,
}

impl CpuPermits {
    pub fn new(threads: usize, workers: usize) -> Self {
        Self { free: (workers > threads).then(|| Mutex::new(threads)), freed: Condvar::new() }
    }

    pub fn timed<T>(&self, total: &mut Duration, work: impl FnOnce() -> T) -> T {
        let Some(free) = &self.free else { return timed(total, work) };
        let mut count = free.lock();
        self.freed.wait_while(&mut count, |count| *count == 0);
        *count -= 1;
        drop(count);
        let result = timed(total, work);
        *free.lock() += 1;
        self.freed.notify_one();
        result
    }
}
