//! Decoded chunks that neighbouring tiles share. The cache has the memory that a job's passes leave.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use crate::region::Coords;

/// The bookkeeping of one chunk in the cache.
pub(super) const ENTRY_BYTES: u64 = 512;

/// An input, one of its sources, and a chunk of that.
pub(super) type ChunkKey = (u128, usize, Coords);
/// A decoded chunk, or `None` for an absent one. Whoever asks first decodes it, and the others wait.
pub(super) type Slot = Arc<OnceLock<Result<Option<Buffer>>>>;

struct Chunks {
    slots: LruCache<ChunkKey, (Slot, u64)>,
    bytes: u64,
}

impl Default for Chunks {
    fn default() -> Self {
        Self { slots: LruCache::unbounded(), bytes: 0 }
    }
}

#[derive(Default)]
pub(crate) struct ChunkCache {
    wanted: AtomicU64,
    granted: AtomicU64,
    chunks: Mutex<Chunks>,
}

/// The buffer of a chunk that nobody else holds, so that its pages need not be faulted in again.
fn reclaimed(slot: Slot) -> Option<Buffer> {
    Arc::into_inner(slot)?.into_inner()?.ok()?
}

impl ChunkCache {
    pub fn want(&self, bytes: u64) {
        self.wanted.fetch_max(bytes, Relaxed);
    }

    pub fn wanted(&self) -> u64 {
        self.wanted.load(Relaxed)
    }

    /// Lets the cache use up to `spare` bytes, and returns how many it will.
    pub fn grant(&self, spare: u64) -> u64 {
        self.granted.store(self.wanted().min(spare), Relaxed);
        self.wanted().min(spare)
    }

    pub(super) fn has_room_for(&self, bytes: u64) -> bool {
        bytes + ENTRY_BYTES <= self.granted.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        *self.chunks.lock() = Chunks::default();
    }

    /// A chunk of so many bytes. Unless it is at hand, `read` decodes it, or returns false for an absent one. `dropped`
    /// has chunks that the caller is done with, whose buffers may be used.
    pub(super) fn chunk(
        &self,
        (key, bytes): (ChunkKey, u64),
        mut dropped: Vec<Slot>,
        read: impl FnOnce(&mut Buffer) -> Result<bool>,
    ) -> Slot {
        let (bytes, capacity, mut chunks) = (bytes + ENTRY_BYTES, self.granted.load(Relaxed), self.chunks.lock());
        let slot = chunks.slots.get(&key).map(|(slot, _)| slot.clone()).unwrap_or_else(|| {
            let slot = Slot::default();
            if bytes <= capacity {
                chunks.slots.put(key, (slot.clone(), bytes));
                chunks.bytes += bytes;
            }
            slot
        });
        while chunks.bytes > capacity
            && let Some((_, (oldest, own))) = chunks.slots.pop_lru()
        {
            chunks.bytes -= own;
            dropped.push(oldest);
        }
        drop(chunks);
        let mut buffer =
            dropped.into_iter().find_map(reclaimed).filter(|own| own.len() as u64 <= bytes).unwrap_or_default();
        slot.get_or_init(|| Ok(read(&mut buffer)?.then_some(buffer)));
        slot
    }
}
