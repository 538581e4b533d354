//! A store for tests that fails a chosen operation.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ByteRange, Depth, Disk, ListEntry, Sink, Store};

#[derive(Default)]
pub(crate) struct Faults {
    /// The operation that fails, counting from 0.
    pub fail_at: Option<u64>,
    /// Every later operation fails too, as if the process had died.
    pub fatal: bool,
    /// Acts as a file system that cannot swap two folders.
    pub no_exchange: bool,
    /// Flips a bit in each chunk that is written, and says nothing.
    pub corrupt: bool,
    pub operations: AtomicU64,
    /// The key of each object that was created.
    pub created: parking_lot::Mutex<Vec<String>>,
    /// The key of each object that was read at once, and of each that was read as a stream.
    pub read: parking_lot::Mutex<Vec<String>>,
    pub streamed: parking_lot::Mutex<Vec<String>>,
}

impl Faults {
    fn step(&self) -> Result<()> {
        let n = self.operations.fetch_add(1, Ordering::SeqCst);
        let fails = self.fail_at.is_some_and(|at| n == at || (self.fatal && n > at));
        if fails { Err(Error::data("injected fault")) } else { Ok(()) }
    }
}

pub(super) fn wrap(inner: Arc<dyn Store>, faults: Option<Arc<Faults>>) -> Arc<dyn Store> {
    match faults {
        Some(faults) => Arc::new(Faulty { inner, faults }),
        None => inner,
    }
}

struct Faulty {
    inner: Arc<dyn Store>,
    faults: Arc<Faults>,
}

impl Faulty {
    fn inner_disk(&self) -> &dyn Disk {
        self.inner.disk().expect("only folders are wrapped as disks")
    }
}

impl Store for Faulty {
    fn describe(&self, key: &str) -> String {
        self.inner.describe(key)
    }

    fn read(&self, key: &str, span: ByteRange, buffer: &mut Buffer) -> Result<Option<u64>> {
        self.faults.read.lock().push(key.to_owned());
        self.faults.step().and_then(|()| self.inner.read(key, span, buffer))
    }

    fn stream(&self, key: &str, limit: u64) -> Result<Option<(Box<dyn std::io::Read>, u64)>> {
        self.faults.streamed.lock().push(key.to_owned());
        self.faults.step().and_then(|()| self.inner.stream(key, limit))
    }

    fn list(&self, folder: &str, depth: Depth, visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        self.faults.step().and_then(|()| self.inner.list(folder, depth, visit))
    }

    fn create(&self, key: &str, atomic: bool) -> Result<Box<dyn Sink>> {
        self.faults.step()?;
        self.faults.created.lock().push(key.to_owned());
        let corrupt = self.faults.corrupt && key.contains("/c/");
        Ok(Box::new(FaultySink { inner: self.inner.create(key, atomic)?, faults: self.faults.clone(), corrupt }))
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.faults.step().and_then(|()| self.inner.remove(key))
    }

    fn remove_all(&self, folder: &str) -> Result<()> {
        self.faults.step().and_then(|()| self.inner.remove_all(folder))
    }

    fn disk(&self) -> Option<&dyn Disk> {
        self.inner.disk().map(|_| self as &dyn Disk)
    }
}

impl Disk for Faulty {
    fn path(&self, key: &str) -> PathBuf {
        self.inner_disk().path(key)
    }

    fn above(&self) -> Option<(Arc<dyn Store>, String)> {
        self.inner_disk().above().map(|(store, name)| (wrap(store, Some(self.faults.clone())), name))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.faults.step().and_then(|()| self.inner_disk().rename(from, to))
    }

    fn replace(&self, from: &str, to: &str) -> Result<()> {
        self.faults.step().and_then(|()| self.inner_disk().replace(from, to))
    }

    fn exchange(&self, one: &str, other: &str) -> Result<bool> {
        self.faults.step()?;
        Ok(!self.faults.no_exchange && self.inner_disk().exchange(one, other)?)
    }

    fn sync(&self, key: &str) -> Result<()> {
        self.faults.step().and_then(|()| self.inner_disk().sync(key))
    }
}

struct FaultySink {
    inner: Box<dyn Sink>,
    faults: Arc<Faults>,
    corrupt: bool,
}

impl Sink for FaultySink {
    /// A write that fails leaves half of its bytes, as a full disk does.
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut bytes = bytes.to_vec();
        if let (true, Some(last)) = (self.corrupt, bytes.last_mut()) {
            *last ^= 1;
        }
        let outcome = self.faults.step();
        self.inner.write(if outcome.is_ok() { &bytes } else { &bytes[..bytes.len() / 2] })?;
        outcome
    }

    fn rest(&mut self) -> Result<()> {
        self.faults.step().and_then(|()| self.inner.rest())
    }

    fn take_back(self: Box<Self>, head: &[u8]) -> Result<Box<dyn std::io::Read>> {
        self.faults.step().and_then(|()| self.inner.take_back(head))
    }

    fn finish(self: Box<Self>, head: &[u8]) -> Result<()> {
        self.faults.step().and_then(|()| self.inner.finish(head))
    }
}
