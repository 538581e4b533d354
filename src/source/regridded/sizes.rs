//! The tiles of a regridded source, and the memory and work that one takes.

use super::caches::HELD_BYTES;
use super::{Merge, Recipe};
use crate::region::{self, Coords};
use crate::regrid::{STEP_BYTES, WINDOW_PIXELS, pixel_count};
use crate::source::ReadCost;

/// The longest side of a tile, and of its window in a source.
const TILE_SIDE: u64 = 512;
const WINDOW_SIDE: f64 = 2048.0;
/// A tile with many planes shrinks to this side before it takes fewer of them.
const LEAST_SIDE: u64 = 16;
/// Chunks with a shorter side than this are too many to be tiles.
const LEAST_CLIPPED_SIDE: u64 = 8;
const TILE_ELEMENTS: u64 = 1 << 21;
/// The most elements in the windows that are read at once.
pub(super) const READ_ELEMENTS: u64 = 1 << 19;
/// The rows of the target whose windows the cache should hold, so that the next row of tasks finds what it shares.
const CACHED_ROWS: f64 = 1280.0;

/// How the inputs of a variable are read, at the worst.
#[derive(Clone)]
pub(crate) struct InputCost {
    /// The extents of a chunk, with the rows and columns last.
    pub chunk: Coords,
    pub chunk_bytes: u64,
    /// The bytes of one element of all the arrays that are read for it.
    pub item: u64,
    pub read: ReadCost,
}

impl InputCost {
    pub fn worst(self, other: &Self) -> Self {
        let (own, theirs) = (self.read, other.read);
        let read = ReadCost {
            medium: own.medium.max(theirs.medium),
            is_raw: false,
            decode_memory: own.decode_memory.max(theirs.decode_memory),
            cache_memory: own.cache_memory.max(theirs.cache_memory),
            work: own.work.max(theirs.work),
        };
        let chunk = self.chunk.iter().zip(&other.chunk).map(|(own, theirs)| *own.max(theirs)).collect();
        Self { chunk, chunk_bytes: self.chunk_bytes.max(other.chunk_bytes), item: self.item.max(other.item), read }
    }
}

impl Recipe {
    fn scale(&self) -> f64 {
        self.layers.iter().map(|layer| layer.resampler.warp.scale).fold(0.0, f64::max)
    }

    /// The bytes that merging takes for each element of a tile, where up to `depth` layers meet.
    fn merging_bytes(&self, depth: usize) -> u64 {
        let canvas = self.gap.dtype().size() as u64;
        match self.merge {
            _ if self.layers.len() == 1 => 0,
            Merge::Median => canvas + 4 + 8 * depth as u64,
            Merge::Mean => canvas + 12,
            _ => canvas,
        }
    }

    /// The shape of a tile. It takes the planes of one chunk of the inputs, so that none is decoded for several.
    pub(super) fn tile(&self, depth: usize) -> Coords {
        let planes =
            Coords::from_iter(self.planes.iter().zip(&self.inputs.chunk).map(|(len, chunk)| *len.min(chunk).max(&1)));
        let most = TILE_ELEMENTS * 16 / self.merging_bytes(depth).max(16);
        let mut side = 1 << ((WINDOW_SIDE / self.scale()) as u64).clamp(1, TILE_SIDE).ilog2();
        // Under a clip a tile is no larger than a chunk, so that those outside it are not read.
        let is_copy =
            self.clip.is_some() && self.layers.iter().all(|layer| layer.resampler.warp.offset == Some([0, 0]));
        let chunk =
            self.inputs.chunk.last_chunk::<2>().filter(|own| is_copy && own[0].min(own[1]) >= LEAST_CLIPPED_SIDE);
        let limits = [0, 1].map(|axis| self.target.size[1 - axis].min(chunk.map_or(u64::MAX, |own| own[axis])));
        let sides = |side: u64| limits.map(|len| len.clamp(1, side));
        while side > LEAST_SIDE && region::product(planes.iter().copied().chain(sides(side))) > most {
            side /= 2;
        }
        let planes = region::slab_shape(&planes, (most / region::product(sides(side))).max(1));
        planes.into_iter().chain(sides(side)).collect()
    }

    /// The bytes of all the inputs' values, decoded.
    fn input_bytes(&self) -> u64 {
        let pixels = self.layers.iter().map(|layer| region::product(layer.resampler.warp.source.size));
        let pixels = pixels.fold(0, u64::saturating_add);
        region::product(self.planes.iter().copied().chain([pixels, self.inputs.item]))
    }

    pub(super) fn read_cost(&self, tile: &[u64], depth: usize) -> ReadCost {
        let InputCost { chunk_bytes, item, read, .. } = self.inputs;
        let (elements, working) = (region::product(tile.iter().copied()), self.gap.dtype().size() as u64);
        let all = self.input_bytes().saturating_add(chunk_bytes).saturating_mul(2);
        let windows = (READ_ELEMENTS.max(WINDOW_PIXELS as u64) * (item + working)).min(all.saturating_mul(16));
        let weights = self.layers.iter().map(|layer| match &layer.resampler {
            own if own.warp.offset.is_some() => 0,
            own if own.method.of_areas().is_some() => {
                (pixel_count(&own.footprint) as u64 * 256).saturating_add(all.saturating_mul(64)).min(STEP_BYTES)
            }
            own => (pixel_count(&own.footprint) as u64 * 256).min(STEP_BYTES / 2),
        });
        let parts = [HELD_BYTES.min(all), chunk_bytes, read.decode_memory, windows, weights.max().unwrap_or(0)];
        let buffers = parts.into_iter().chain([elements * self.merging_bytes(depth), elements.min(1 << 15) * working]);
        let open = self.layers.len().min(crate::source::concatenated::MOST_OPEN) as u64;
        ReadCost {
            medium: read.medium,
            is_raw: false,
            decode_memory: buffers.fold(0, u64::saturating_add),
            cache_memory: read.cache_memory.saturating_mul(open),
            work: 1.0 + self.scale().powi(2) * read.work,
        }
    }

    /// The bytes of decoded chunks that let each be decoded once.
    pub(super) fn wanted_chunk_bytes(&self, tile: &[u64]) -> u64 {
        let (InputCost { chunk, chunk_bytes, item, .. }, rank) = (&self.inputs, tile.len());
        let is_one_tile = tile[rank - 2..] == [self.target.size[1], self.target.size[0]];
        let has_whole_chunks =
            self.planes.iter().zip(chunk).zip(tile).all(|((len, chunk), tile)| len.min(chunk) <= tile);
        let is_one_chunk = |layer: &super::Layer| {
            layer.resampler.warp.source.size.iter().rev().zip(&chunk[rank - 2..]).all(|(len, chunk)| len <= chunk)
        };
        if is_one_tile && has_whole_chunks && self.layers.iter().all(is_one_chunk) {
            return 0;
        }
        let columns = self.target.size[0] as f64 * self.scale() + 2.0 * chunk[rank - 1] as f64;
        let rows = CACHED_ROWS * self.scale().min(2.0) + 2.0 * chunk[rank - 2] as f64;
        let planes = region::product(chunk[..rank - 2].iter().copied());
        let band = (columns * rows * (planes * item) as f64) as u64;
        band.min(self.input_bytes().saturating_mul(2)).max(2 * chunk_bytes + (1 << 16))
    }
}
