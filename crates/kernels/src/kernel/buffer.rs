//! Reusable byte buffers whose memory is predictable: aligned, and given back on drop.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::error::{Error, Result};

pub(super) const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// From this size up a buffer is its own mapping, which no allocator can hold on to.
const MAPPED_FROM: usize = 64 << 10;

enum Allocation {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl Default for Allocation {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

/// Bytes that start on a cache line.
#[derive(Default)]
pub struct Buffer {
    memory: Allocation,
    start: usize,
    len: usize,
    capacity: usize,
}

impl Buffer {
    /// Sets the length. The contents are unspecified afterwards, and the allocation never shrinks.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len > self.capacity {
            // The old memory goes first, so that the two are never resident together.
            *self = Self::default();
            // Encoded chunks differ a little in length, and each new mapping would fault its pages in again.
            let capacity = if len < MAPPED_FROM { len } else { len.saturating_add(len / 4) };
            let (memory, start) =
                if len < MAPPED_FROM { allocate(len) } else { map(len, capacity) }.ok_or_else(|| {
                    Error::data(format!("cannot allocate {len} bytes; a lower --max-memory or fewer --threads may fit"))
                })?;
            *self = Self { memory, start, len, capacity };
        }
        self.len = len;
        Ok(())
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.capacity
    }
}

/// The memory, and the offset of its first aligned byte.
fn allocate(len: usize) -> Option<(Allocation, usize)> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len + CACHE_LINE).ok()?;
    bytes.resize(len + CACHE_LINE, 0);
    let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    Some((Allocation::Heap(bytes), start))
}

fn map(len: usize, capacity: usize) -> Option<(Allocation, usize)> {
    if len < HUGE_PAGE || !cfg!(target_os = "linux") {
        let map = MmapMut::map_anon(capacity).ok()?;
        // One call that populates all the mapping's pages costs less than a fault on each.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::PopulateWrite, 0, len);
        return Some((Allocation::Mapped(map), 0));
    }
    // The slack is never touched, so it costs addresses and no memory.
    let map = MmapMut::map_anon(capacity.checked_add(HUGE_PAGE)?).ok()?;
    let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    #[cfg(target_os = "linux")]
    {
        use memmap2::Advice;
        // A huge page under the tail would make more resident than was asked for. Advice that the
        // system declines costs only speed.
        let whole = len - len % HUGE_PAGE;
        let _ = map.advise_range(Advice::HugePage, start, whole);
        let _ = map.advise_range(Advice::NoHugePage, start + whole, map.len() - start - whole);
    }
    Some((Allocation::Mapped(map), start))
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &self.memory {
            Allocation::Heap(bytes) => bytes,
            Allocation::Mapped(map) => map,
        };
        &all[self.start..self.start + self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.memory {
            Allocation::Heap(bytes) => bytes,
            Allocation::Mapped(map) => map,
        };
        &mut all[self.start..self.start + self.len]
    }
}
