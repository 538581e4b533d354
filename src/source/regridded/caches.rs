//! What all the regridded sources of a job keep between tiles: decoded chunks, which neighbouring tiles share, and
//! weights, which all times and levels share.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, Isa};

use super::layer::Workspace;
use crate::regrid::{Method, PixelBox, Resampler, Step};
use crate::source::chunk_cache::{ChunkCache, ChunkKey, ENTRY_BYTES, Slot};

/// The chunks that one worker holds on to in any case, beside the one that it reads.
pub(super) const HELD_BYTES: u64 = 6 << 20;

/// The fingerprints of two grids, the method, and a tile.
type StepsKey = (u128, u128, Method, PixelBox);

/// The bytes that a cache would use, and that it may.
#[derive(Default)]
struct Allowance {
    wanted: AtomicU64,
    granted: AtomicU64,
}

#[derive(Default)]
struct KeptSteps {
    /// `None` while a tile's steps are being worked out, or if they did not fit.
    tiles: HashMap<StepsKey, Option<Arc<[Step]>>>,
    bytes: u64,
}

/// The chunks that a worker has used last.
#[derive(Default)]
pub(super) struct Held(VecDeque<(ChunkKey, Slot, u64)>);

#[derive(Default)]
pub(crate) struct Caches {
    chunks: ChunkCache,
    weight_allowance: Allowance,
    fixed_memory: AtomicU64,
    steps: Mutex<KeptSteps>,
    workspaces: Mutex<Vec<Workspace>>,
}

impl Caches {
    pub fn want(&self, chunk_bytes: u64, weight_bytes: u64) {
        self.chunks.want(chunk_bytes);
        self.weight_allowance.wanted.fetch_max(weight_bytes, Relaxed);
    }

    /// Counts memory that is held for the whole job: open inputs, grids and lists of layers.
    pub fn set_fixed_memory(&self, bytes: u64) {
        self.fixed_memory.store(bytes, Relaxed);
    }

    pub fn fixed_memory(&self) -> u64 {
        self.fixed_memory.load(Relaxed)
    }

    /// Lets the caches use up to `spare` bytes, and returns how many they will.
    pub fn grant(&self, spare: u64) -> u64 {
        let (chunks, weights) = (self.chunks.wanted(), self.weight_allowance.wanted.load(Relaxed));
        // The allocator does not return all that a cache frees.
        let spare = spare - spare / 4;
        let weights = weights.min(spare - chunks.min(spare / 2));
        self.weight_allowance.granted.store(weights, Relaxed);
        self.chunks.grant(spare - weights) + weights
    }

    pub(super) fn with_workspace<T>(&self, work: impl FnOnce(&mut Workspace) -> T) -> T {
        let mut workspace = self.workspaces.lock().pop().unwrap_or_default();
        let outcome = work(&mut workspace);
        self.workspaces.lock().push(workspace);
        outcome
    }

    /// Frees all but the weights, which a later pass may need.
    pub(super) fn release(&self) {
        self.workspaces.lock().clear();
        self.chunks.clear();
    }

    /// A chunk of so many bytes. Unless it is at hand, `read` decodes it, or returns false for an absent one.
    pub(super) fn chunk(
        &self,
        held: &mut Held,
        (key, bytes): (ChunkKey, u64),
        read: impl FnOnce(&mut Buffer) -> Result<bool>,
    ) -> Slot {
        if let Some((_, slot, _)) = held.0.iter().rev().find(|(own, ..)| *own == key) {
            return slot.clone();
        }
        let mut dropped = Vec::new();
        let mut total = bytes + ENTRY_BYTES + held.0.iter().map(|(.., bytes)| bytes).sum::<u64>();
        while let Some((_, slot, own)) = held.0.pop_front_if(|_| total > HELD_BYTES) {
            total -= own;
            dropped.push(slot);
        }
        let slot = self.chunks.chunk((key.clone(), bytes), dropped, read);
        held.0.push_back((key, slot.clone(), bytes + ENTRY_BYTES));
        slot
    }

    /// Hands `visit` the steps of a tile, and keeps them for the next time while there is room.
    pub(super) fn steps(
        &self,
        (resampler, isa): (&Resampler, Isa),
        tile: &PixelBox,
        visit: &mut dyn FnMut(&Step) -> Result<()>,
    ) -> Result<()> {
        let (warp, capacity) = (&resampler.warp, self.weight_allowance.granted.load(Relaxed));
        let key = (warp.source.fingerprint, warp.target.fingerprint, resampler.method, tile.clone());
        let reserve = |bytes: u64| {
            let mut kept = self.steps.lock();
            (kept.bytes + bytes <= capacity).then(|| kept.bytes += bytes).is_some()
        };
        let known = if resampler.weight_bytes() > 0 { self.steps.lock().tiles.get(&key).cloned() } else { Some(None) };
        if let Some(Some(steps)) = known {
            return steps.iter().try_for_each(visit);
        }
        let is_first = known.is_none() && reserve(ENTRY_BYTES) && {
            let mut kept = self.steps.lock();
            let count = kept.tiles.len();
            kept.tiles.entry(key.clone()).or_default();
            kept.tiles.len() > count
        };
        let mut steps = is_first.then(Vec::new);
        resampler.steps(isa, tile, &mut |step| {
            visit(&step)?;
            match &mut steps {
                Some(steps) if reserve(step.memory()) => steps.push(step),
                Some(_) => self.steps.lock().bytes -= steps.take().iter().flatten().map(Step::memory).sum::<u64>(),
                None => {}
            }
            Ok(())
        })?;
        if let Some(steps) = steps {
            self.steps.lock().tiles.insert(key, Some(steps.into()));
        }
        Ok(())
    }
}
