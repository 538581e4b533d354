//! Reads a stored array's chunks, from their own objects or out of shards.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::format::{ArrayMeta, BlockReader, Coder, Sharding};
use super::listing::Listing;
use crate::region::{self, Region};
use crate::store::{ByteRange, Location};

/// The most that a chunk of strings may take as it is stored.
const MAX_ITEM_BYTES: u64 = 2 << 30;
/// The shard indexes kept for each array: at least two, and more while they fit.
const INDEX_CACHE_BYTES: u64 = 1 << 20;
const ROW_CACHE_BYTES: u64 = 32 << 20;
const MAX_CACHED_INDEXES: u64 = 256;

/// Where each chunk is in a shard; `None` for an absent shard.
type ShardIndex = Option<Vec<Option<Range<u64>>>>;
type IndexCell = Arc<OnceLock<Result<ShardIndex>>>;

/// One thread's coder, buffers and counters for reading chunks.
#[derive(Default)]
pub(crate) struct ChunkReader {
    pub coder: Coder,
    pub encoded: Buffer,
    pub bytes_read: u64,
    /// The chunks of inputs that were read to compute other chunks, until the caller has counted them.
    pub input_chunks: u64,
    /// Buffers for the steps of decoding a chunk of another format.
    pub spare: [Buffer; 3],
    /// A buffer for what a chunk is made from: an input's chunk in a join, or the windows of a tile.
    pub part: Buffer,
}

pub(crate) struct Array {
    pub location: Location,
    pub meta: Arc<ArrayMeta>,
    /// The array's location in the store that its chunks are read through. See [`Self::chunk_folder`].
    chunks: Location,
    objects: Region,
    cached_indexes: u64,
    listing: OnceLock<Listing>,
    indexes: Mutex<VecDeque<(u64, IndexCell)>>,
}

/// How many shard indexes an array keeps.
fn cached_indexes(meta: &ArrayMeta) -> u64 {
    // A walk in C order comes back to each shard of a row, from the first axis on which shards are several chunks deep.
    let deep = meta.object_shape().iter().zip(&meta.chunks).position(|(object, chunk)| object != chunk);
    let row = deep.map_or(0, |axis| region::volume(&meta.object_grid()[axis + 1..]));
    let fitting = |bytes: u64| bytes / meta.index_memory().max(1);
    fitting(INDEX_CACHE_BYTES).max(row.min(fitting(ROW_CACHE_BYTES))).clamp(2, MAX_CACHED_INDEXES)
}

impl Array {
    /// The bytes of the shard indexes that an array with this metadata keeps.
    pub fn cache_memory(meta: &ArrayMeta) -> u64 {
        meta.index_memory().saturating_mul(cached_indexes(meta).min(region::volume(&meta.object_grid())))
    }

    /// An array's `location`, in a store that keeps a chunk's own gzip apart from a server's.
    pub fn chunk_folder(location: &Location, meta: &ArrayMeta) -> Location {
        let is_gzip = meta.shards.is_none() && meta.codecs.ends_in_gzip();
        let store = is_gzip.then(|| location.store.of_gzip_streams()).flatten();
        store.map_or_else(|| location.clone(), |store| Location { store, key: location.key.clone() })
    }

    pub fn new(location: Location, meta: Arc<ArrayMeta>) -> Self {
        Self {
            chunks: Self::chunk_folder(&location, &meta),
            objects: meta.object_grid(),
            cached_indexes: cached_indexes(&meta),
            location,
            meta,
            listing: OnceLock::new(),
            indexes: Mutex::default(),
        }
    }

    /// Lists what is stored, unless that would take far longer than asking for `wanted` objects.
    pub fn list(&self, wanted: u64) -> Result<Option<&Listing>> {
        let limit =
            if wanted >= region::volume(&self.objects) { u64::MAX } else { wanted.saturating_mul(16).max(2000) };
        if self.listing.get().is_none()
            && let Some(listing) = Listing::read(&self.location, &self.meta, limit)?
        {
            self.listing.get_or_init(|| listing);
        }
        Ok(self.listing())
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.listing.get()
    }

    /// Whether every chunk is known to be stored.
    pub fn is_dense(&self) -> bool {
        self.meta.shards.is_none()
            && self.listing().is_some_and(|listing| listing.objects.len() == region::volume(&self.objects))
    }

    /// Frees the shard indexes.
    pub fn release(&self) {
        *self.indexes.lock() = VecDeque::new();
    }

    /// Where an object is, unless the listing says that it is absent.
    fn object(&self, coords: &[u64]) -> Option<Location> {
        let absent =
            self.listing().is_some_and(|listing| !listing.objects.contains(region::ordinal(&self.objects, coords)));
        (!absent).then(|| self.chunks.join(&self.meta.keys.key(coords)))
    }

    /// Fails if an object that was listed is no longer there.
    fn require_if_listed<T>(&self, object: &Location, found: Option<T>) -> Result<Option<T>> {
        if found.is_none() && self.listing().is_some() { Err(vanished(object)) } else { Ok(found) }
    }

    /// Names a chunk's key in an error.
    pub fn locate_error(&self, chunk: &[u64], error: Error) -> Error {
        let error = if self.meta.shards.is_some() { error.at(format!("chunk {chunk:?}")) } else { error };
        error.at(self.location.join(&self.meta.keys.key(&self.meta.locate(chunk).0)))
    }

    fn blame<T>(&self, chunk: &[u64], result: Result<T>) -> Result<T> {
        result.map_err(|error| self.locate_error(chunk, error))
    }

    /// Reads a chunk as it is stored, and gives the bytes fetched. `None` if it is absent.
    pub fn fetch(&self, chunk: &[u64], buffer: &mut Buffer) -> Result<Option<u64>> {
        let meta = &self.meta;
        let (coords, place) = meta.locate(chunk);
        let Some(object) = self.object(&coords) else { return Ok(None) };
        let limit = meta.element.size().map_or(MAX_ITEM_BYTES, |_| meta.codecs.stored_limit(meta.chunk_bytes()));
        let Some(shards) = &meta.shards else {
            return self.require_if_listed(&object, object.read(ByteRange::Whole { limit }, buffer)?);
        };
        let cell = self.index_cell(region::ordinal(&self.objects, &coords));
        let index = cell.get_or_init(|| self.read_index(&object, shards)).as_ref().map_err(Clone::clone)?;
        let Some(range) = index.as_ref().and_then(|index| index[place as usize].clone()) else { return Ok(None) };
        let len = range.end - range.start;
        self.blame(chunk, ByteRange::Whole { limit }.within(len))?;
        object.read(ByteRange::Range(range), buffer)?.ok_or_else(|| vanished(&object))?;
        Ok(Some(len))
    }

    fn index_cell(&self, object: u64) -> IndexCell {
        let mut indexes = self.indexes.lock();
        let known = indexes.iter().position(|(known, _)| *known == object).and_then(|at| indexes.remove(at));
        let cell = known.map(|(_, cell)| cell).unwrap_or_default();
        indexes.truncate(self.cached_indexes as usize - 1);
        indexes.push_front((object, cell.clone()));
        cell
    }

    fn read_index(&self, object: &Location, shards: &Sharding) -> Result<ShardIndex> {
        let count = self.meta.chunks_per_object();
        let len = shards.index_len(count);
        let mut buffer = Buffer::default();
        let size = object
            .read(if shards.index_at_start() { ByteRange::Range(0..len) } else { ByteRange::Tail(len) }, &mut buffer)?;
        self.require_if_listed(object, size)?
            .map(|size| object.blame(shards.decode_index(&buffer, count as usize, size)))
            .transpose()
    }

    /// Fetches a chunk for [`Self::decode`]; one with no codec lands in `out` at once. False if it is absent.
    pub fn fetch_for(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        let len =
            self.fetch(chunk, if self.meta.codecs.is_raw(&self.meta.element) { out } else { &mut reader.encoded })?;
        reader.bytes_read += len.unwrap_or(0);
        Ok(len.is_some())
    }

    /// Decodes what [`Self::fetch_for`] left in `reader` into `out`.
    pub fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        if !self.meta.codecs.is_raw(&self.meta.element) {
            self.blame(chunk, out.resize(self.meta.chunk_bytes() as usize))?;
        }
        self.decode_into(chunk, reader, out)
    }

    /// Decodes what [`Self::fetch_for`] fetched into a slice of the chunk's size.
    pub fn decode_into(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut [u8]) -> Result<()> {
        let meta = &self.meta;
        if meta.codecs.is_raw(&meta.element) {
            self.blame(chunk, reader.coder.check(meta, out))?;
        } else {
            self.blame(chunk, reader.coder.decode(meta, &reader.encoded, out))?;
        }
        // NumPy takes any nonzero byte for true, and the kernels take only 1.
        if meta.element.dtype() == Some(DType::Bool) {
            out.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(())
    }

    /// Fetches and decodes a chunk. False if it is absent.
    pub fn read(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        Ok(self.fetch_for(chunk, reader, out)? && self.decode(chunk, reader, out).map(|()| true)?)
    }

    /// Decodes a chunk of strings.
    pub fn read_items(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(len) = self.fetch(chunk, &mut reader.encoded)? else { return Ok(None) };
        reader.bytes_read += len;
        self.blame(chunk, reader.coder.decode_items(&self.meta, &reader.encoded)).map(Some)
    }

    /// An unsharded chunk to be read in blocks, and its stored size. `None` if it is absent or has to be read whole.
    pub fn blocks(&self, chunk: &[u64]) -> Result<Option<(BlockReader, u64)>> {
        let Some(object) = self.object(chunk) else { return Ok(None) };
        let opened =
            object.blame(object.store.stream(&object.key, self.meta.codecs.stored_limit(self.meta.chunk_bytes())))?;
        Ok(opened.and_then(|(stream, size)| Some((BlockReader::open(&self.meta, stream, size)?, size))))
    }
}

fn vanished(object: &Location) -> Error {
    Error::data("it was there when the run began, and is gone").at(object)
}
