//! Sources of chunks, and the opening of inputs.

mod burned;
mod cell_areas;
mod chunk_cache;
mod column;
mod concatenated;
mod file;
pub(crate) mod grib;
mod hdf5;
mod image;
mod imaris;
mod indexed;
mod jpeg2000;
mod listed;
mod mrc;
mod n5;
mod netcdf3;
mod npy;
mod npz;
mod open;
mod packed;
pub(crate) mod pattern;
mod positions;
mod rectilinear;
pub(crate) mod regridded;
mod repair;
mod scratch;
pub(crate) mod stac;
mod tiff;
mod together;
mod view;
mod windowed;
mod zarr;

use std::sync::{Arc, Weak};

pub(crate) use burned::{Burned, Drawing};
pub(crate) use cell_areas::CellAreas;
pub(crate) use chunk_cache::ChunkCache;
pub(crate) use column::Column;
pub(crate) use concatenated::{Arrangement, Concatenated, InputRun, InputSet, Piece};
pub(crate) use file::{Headers, Inline, InputFile};
pub(crate) use indexed::Indexed;
pub(crate) use listed::ElementList;
pub(crate) use open::{OpenOptions, Surroundings, is_grib, open, open_together};
pub(crate) use packed::Packed;
pub(crate) use positions::Positions;
pub(crate) use repair::AttributeRepair;
pub(crate) use scratch::Scratch;
pub(crate) use tiff::{PlanePosition, omitted_position, omitted_spacing};
pub(crate) use windowed::{ArgumentSource, Formula, WindowedSource};
pub(crate) use zarr::{ZarrSource, open_group, open_member};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use crate::dataset::{ChunkGrid, Edges};
use crate::region::{self, Coords, Strides};
use crate::store::Location;
use crate::zarr::format::{ArrayMeta, BlockReader};
use crate::zarr::{ChunkReader, Listing};

/// The inputs of a job, by the number that the graph's loads have for them.
pub(crate) type Sources = Vec<Arc<dyn ChunkSource>>;

/// The bytes that a string takes in memory, for planning.
const STRING_BYTES: u64 = 64;

/// How a source is cut into chunks, and what a decoded chunk looks like.
pub(crate) struct ChunkLayout {
    pub shape: Vec<u64>,
    pub chunks: ChunkGrid,
    /// What is stored or absent as a whole: shards, or else the chunks.
    pub objects: ChunkGrid,
    /// The axes of a decoded chunk, from slowest to fastest.
    pub order: Vec<usize>,
    /// What an absent element reads as.
    pub fill: Vec<u8>,
    /// The bytes of one element. `None` for strings of any length.
    pub item: Option<usize>,
}

impl ChunkLayout {
    pub fn of(meta: &ArrayMeta) -> Self {
        Self {
            shape: meta.shape.clone(),
            chunks: Edges::regular_grid(&meta.chunks),
            objects: Edges::regular_grid(meta.object_shape()),
            order: meta.codecs.order(meta.shape.len()),
            fill: meta.fill_bytes(),
            item: meta.element.size(),
        }
    }

    /// The decoded bytes of the largest chunk.
    pub fn chunk_bytes(&self) -> u64 {
        self.bytes_of(&self.chunks)
    }

    /// The decoded bytes of the largest object.
    pub fn object_bytes(&self) -> u64 {
        self.bytes_of(&self.objects)
    }

    fn bytes_of(&self, grid: &[Edges]) -> u64 {
        let item = self.item.map_or(STRING_BYTES, |item| item as u64);
        region::product(grid.iter().map(Edges::longest)).saturating_mul(item)
    }

    /// The strides of one decoded chunk, in bytes, or in elements for strings.
    pub fn strides(&self, chunk: &[u64]) -> Strides {
        let ranges = self.chunks.iter().zip(chunk).map(|(edges, &at)| edges.range(at));
        let shape: Coords = ranges.map(|range| range.end - range.start).collect();
        region::strides(&shape, &self.order, self.item.unwrap_or(1))
    }

    pub fn object_grid(&self) -> region::Region {
        self.objects.iter().zip(&self.shape).map(|(edges, &len)| 0..edges.count(len)).collect()
    }
}

/// Where a source's chunks are, from the cheapest place to find one to the dearest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Medium {
    /// Temporary data that stays in memory or in the system's cache.
    Cache,
    /// Files on a disk.
    Files,
    /// Temporary data that is too large for the system's cache.
    SpillDisk,
    Network,
}

/// The cost of reading a source, for the scheduler.
#[derive(Clone, Copy)]
pub(crate) struct ReadCost {
    pub medium: Medium,
    /// True if the stored bytes are the decoded ones.
    pub is_raw: bool,
    /// The bytes that one worker needs beside the decoded chunk: the encoded one, and the codecs' own memory.
    pub decode_memory: u64,
    /// The bytes that the source keeps for all workers, until [`ChunkSource::release`].
    pub cache_memory: u64,
    /// The bytes that are decoded or computed for each byte of a chunk.
    pub work: f64,
}

impl ReadCost {
    /// The cost of chunks that lie decoded in memory.
    pub const IN_MEMORY: Self =
        Self { medium: Medium::Cache, is_raw: true, decode_memory: 0, cache_memory: 0, work: 1.0 };
}

/// How an array of another format than Zarr is stored in its file.
pub(crate) struct FileStorage {
    /// The file's chunks. `None` if the array is contiguous.
    pub chunks: Option<Vec<u64>>,
    pub codecs: String,
}

/// Anything that a pass reads chunk by chunk. The first four methods are all that a source needs; the others let the
/// planner take shortcuts.
pub(crate) trait ChunkSource: Send + Sync {
    fn layout(&self) -> &ChunkLayout;

    fn read_cost(&self) -> ReadCost;

    /// The part of reading a chunk that waits on storage. False if the chunk is absent.
    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool>;

    /// The part of reading a chunk that computes. Afterwards `out` holds the chunk, padding included.
    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()>;

    /// The source's array, if that is Zarr with a codec, whose chunks can be decoded into any slice.
    fn encoded_array(&self) -> Option<&crate::zarr::Array> {
        None
    }

    /// Reads a chunk of strings of any length.
    fn read_strings(&self, _chunk: &[u64], _reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        Err(Error::data("this source holds no strings"))
    }

    /// Where an input is and how it is described. `None` for data that the run itself made.
    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        None
    }

    /// About how many chunks of inputs are read for one of this source's.
    fn input_reads_per_chunk(&self) -> f64 {
        f64::from(self.input().is_some())
    }

    /// The files that hold the source, if it is not Zarr.
    fn files(&self) -> &[Arc<InputFile>] {
        &[]
    }

    /// The Zarr stores that hold the source, whose chunks can change with no trace in their metadata.
    fn stores(&self) -> Vec<&Location> {
        self.input().filter(|_| self.files().is_empty()).map(|(location, _)| location).into_iter().collect()
    }

    /// How an array that is not Zarr is stored in its file. [`Self::input`] has the layout that an output gets.
    fn stored(&self) -> Option<FileStorage> {
        None
    }

    /// Finds out which objects are stored, unless that would take far longer than asking for `wanted` of them.
    fn list(&self, _wanted: u64) -> Result<()> {
        Ok(())
    }

    /// What [`Self::list`] found.
    fn listing(&self) -> Option<&Listing> {
        None
    }

    /// Whether every chunk is known to be stored.
    fn is_dense(&self) -> bool {
        false
    }

    /// Whether [`Self::fetch_encoded`] works, and gives chunks in the codecs of [`Self::input`].
    fn has_encoded_chunks(&self) -> bool {
        false
    }

    /// Leaves a chunk as it is stored in `reader.encoded`. False if it is absent.
    fn fetch_encoded(&self, _chunk: &[u64], _reader: &mut ChunkReader) -> Result<bool> {
        Err(Error::data("this source's chunks cannot be copied undecoded"))
    }

    /// Whether [`Self::blocks`] works.
    fn has_blocks(&self) -> bool {
        false
    }

    /// A chunk to be read a block at a time, and its stored size. `None` if it is absent or has to be read whole.
    fn blocks(&self, _chunk: &[u64]) -> Result<Option<(BlockReader, u64)>> {
        Ok(None)
    }

    /// Names a chunk in an error that was found outside the source.
    fn blame(&self, _chunk: &[u64], error: Error) -> Error {
        error
    }

    /// The sources that this source is a view of, or is computed from.
    fn inner(&self) -> Vec<&Arc<dyn ChunkSource>> {
        Vec::new()
    }

    /// Asks to be offered each chunk as this run writes it. A source that the run does not write offers none.
    fn subscribe(&self, _subscriber: Weak<dyn Subscriber>) {}

    /// The bytes of the tables that the source keeps for the whole job.
    fn table_memory(&self) -> u64 {
        0
    }

    /// The cache in which the source keeps chunks of its inner sources, if it has a use for one.
    fn chunk_cache(&self) -> Option<&ChunkCache> {
        None
    }

    /// Frees the source's caches.
    fn release(&self) {}
}

/// Takes decoded chunks while they are being written, which saves reading them back.
pub(crate) trait Subscriber: Send + Sync {
    /// Whether [`Self::offer`] would use a chunk now.
    fn has_room(&self) -> bool;

    fn offer(&self, chunk: &[u64], decoded: &[u8]) -> Result<()>;
}

/// The inputs that `source` is, or is computed from.
pub(crate) fn inputs_under(source: &Arc<dyn ChunkSource>) -> Sources {
    match source.input() {
        Some(_) => vec![source.clone()],
        None => source.inner().into_iter().flat_map(inputs_under).collect(),
    }
}

impl dyn ChunkSource {
    /// Decodes a chunk into `out`. False if it is absent.
    pub fn read(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        Ok(self.fetch(chunk, reader, out)? && self.decode(chunk, reader, out).map(|()| true)?)
    }

    /// Tells sources apart for as long as they live.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The ids of the innermost sources.
    pub fn base_ids(&self) -> Vec<usize> {
        match &self.inner()[..] {
            [] => vec![self.id()],
            inner => inner.iter().flat_map(|source| source.base_ids()).collect(),
        }
    }

    /// The share of the source's objects that are stored, if they have been listed.
    pub fn stored_share(&self) -> Option<f64> {
        let all = region::volume(&self.layout().object_grid()).max(1);
        self.listing().map(|listing| listing.objects.len() as f64 / all as f64)
    }
}
