//! An array that lives only for one job: a pass's result, or a spilled operand.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use roaring::RoaringTreemap;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, Medium, ReadCost};
use crate::dataset::Edges;
use crate::host;
use crate::region::{self, Coords};
use crate::store::{ByteRange, Location};
use crate::zarr::ChunkReader;

/// A file system lets one thread at a time write to a file, so stripes of chunks are dealt out to several.
const MOST_FILES: u64 = 4;
/// Under a low limit on open files, a scratch array takes at most this fraction of the limit.
const FILE_SHARE: u64 = 64;
const STRIPE_BYTES: u64 = 1 << 20;
const CLOSED_APART_BYTES: u64 = 64 << 20;

/// Raw chunks at fixed places in memory or in files. The files have no name, so a kill leaves nothing.
pub(crate) struct Scratch {
    layout: ChunkLayout,
    pub chunks: Vec<u64>,
    /// Whether the array is small enough to be read back from the system's cache.
    pub is_cached: bool,
    /// The shape of the spill region that is held at once, if it is not the whole array. The chunks of each such region
    /// take the same places.
    region: OnceLock<Coords>,
    /// The number of chunks in one stripe.
    stripe: u64,
    /// Where the files go. `None` keeps the chunks in memory.
    folder: Option<PathBuf>,
    files: Vec<OnceLock<Result<File>>>,
    memory: Mutex<Vec<u8>>,
    written: RwLock<RoaringTreemap>,
    /// Set if the parts of a job share the array. Each chunk is then an object in this folder.
    shared: OnceLock<Location>,
}

impl Scratch {
    pub fn new(shape: &[u64], chunks: &[u64], order: Vec<usize>, fill: Vec<u8>, folder: Option<PathBuf>) -> Self {
        let chunks: Vec<_> = chunks.iter().zip(shape).map(|(&chunk, &len)| chunk.min(len).max(1)).collect();
        let (region, memory, written, shared) = Default::default();
        let count = (host::open_file_limit() / FILE_SHARE).clamp(1, MOST_FILES);
        let files = (0..count).map(|_| OnceLock::new()).collect();
        let stripe = STRIPE_BYTES.div_ceil(region::product(chunks.iter().copied().chain([fill.len().max(1) as u64])));
        let grid = Edges::regular_grid(&chunks);
        let item = Some(fill.len());
        let layout = ChunkLayout { shape: shape.to_vec(), objects: grid.clone(), chunks: grid, order, fill, item };
        Self { layout, chunks, is_cached: true, region, stripe, folder, files, memory, written, shared }
    }

    /// A scratch array of one chunk in memory, in C order.
    pub fn whole(shape: &[u64], item: usize) -> Self {
        Self::new(shape, shape, region::c_order(shape.len()), vec![0; item], None)
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.layout.chunk_bytes()
    }

    pub fn bytes(&self) -> u64 {
        region::product(self.held()).saturating_mul(self.chunk_bytes())
    }

    pub fn is_in_memory(&self) -> bool {
        self.folder.is_none() && !self.is_shared()
    }

    /// Keeps the chunks where other processes find them. To be called before the array is scheduled.
    pub fn share(&self, folder: Location) {
        self.shared.get_or_init(|| folder);
    }

    pub fn is_shared(&self) -> bool {
        self.shared.get().is_some()
    }

    /// The object of a chunk, if the array is shared. No folder gets more than some thousands.
    fn object(&self, place: u64) -> Option<Location> {
        self.shared.get().map(|folder| folder.join(&format!("{}/{place}", place >> 12)))
    }

    pub fn place(&self, chunk: &[u64]) -> u64 {
        self.held().zip(chunk).fold(0, |place, (count, at)| place * count + at % count)
    }

    fn held(&self) -> impl Iterator<Item = u64> {
        let extents = self.region.get().map_or(&self.layout.shape[..], |region| region);
        extents.iter().zip(&self.chunks).map(|(len, chunk)| len.div_ceil(*chunk))
    }

    /// Makes the array hold one spill region of this shape at a time. To be called before any write.
    pub fn set_spill_region(&self, region: &[u64]) {
        self.region
            .get_or_init(|| region.iter().zip(&self.layout.shape).map(|(extent, len)| *extent.min(len)).collect());
    }

    /// Makes every chunk absent, for the next spill region.
    pub fn clear(&self) {
        self.written.write().clear();
    }

    /// Whether the chunk at `next` lies right after the one at `place`.
    pub fn follows(&self, place: u64, next: u64) -> bool {
        next == place + 1 && !next.is_multiple_of(self.stripe)
    }

    /// Hands `work` the file that holds a place, and its offset there.
    fn with_file(&self, place: u64, work: impl FnOnce(&File, u64) -> std::io::Result<()>) -> Result<()> {
        let (stripe, folder) = (place / self.stripe, self.folder.as_deref().unwrap_or(Path::new("")));
        let count = self.files.len() as u64;
        let offset = (stripe / count * self.stripe + place % self.stripe) * self.chunk_bytes();
        let file = self.files[(stripe % count) as usize].get_or_init(|| Ok(tempfile::tempfile_in(folder)?));
        file.as_ref().map_err(Clone::clone).and_then(|file| Ok(work(file, offset)?)).map_err(|error: Error| {
            error.reword(|why| format!("temporary data in {}: {why}; --temp-dir names another place", folder.display()))
        })
    }

    /// Writes chunks that follow each other, from `place` on.
    pub fn write(&self, place: u64, bytes: &[u8]) -> Result<()> {
        if self.is_shared() {
            let chunks = bytes.chunks(self.chunk_bytes() as usize).zip(place..);
            return chunks.filter_map(|(bytes, place)| Some(self.object(place)?.put(bytes, true))).collect();
        }
        if self.is_in_memory() {
            let mut memory = self.memory.lock();
            memory.resize(self.bytes() as usize, 0);
            memory[(place * self.chunk_bytes()) as usize..][..bytes.len()].copy_from_slice(bytes);
        } else {
            self.with_file(place, |file, offset| file.write_all_at(bytes, offset))?;
        }
        self.written
            .write()
            .insert_range(place..place + (bytes.len() as u64).checked_div(self.chunk_bytes()).unwrap_or(1));
        Ok(())
    }

    /// Records an absent chunk. In a shared array it is an empty object, so that a lost chunk is not taken for an
    /// absent one.
    pub fn write_absent(&self, place: u64) -> Result<()> {
        self.object(place).map_or(Ok(()), |object| object.put(&[], true))
    }

    /// The elements of an array that was made by [`Self::whole`].
    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = self.memory.lock().clone();
        bytes.resize(region::product(self.layout.shape.iter().copied()) as usize * self.layout.fill.len(), 0);
        bytes
    }
}

impl Drop for Scratch {
    /// Freeing a file's pages and blocks takes about a second for each gibibyte, so large files are closed side by side.
    fn drop(&mut self) {
        if self.bytes() >= CLOSED_APART_BYTES {
            std::thread::scope(|scope| {
                // A file whose thread cannot start is closed here.
                for file in self.files.drain(..) {
                    std::thread::Builder::new().spawn_scoped(scope, || drop(file)).ok();
                }
            });
        }
    }
}

impl ChunkSource for Scratch {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let medium = match self.shared.get() {
            Some(folder) if folder.store.is_remote() => Medium::Network,
            Some(_) => Medium::Files,
            None if self.is_cached => Medium::Cache,
            None => Medium::SpillDisk,
        };
        ReadCost { medium, is_raw: true, decode_memory: 0, cache_memory: 0, work: 1.0 }
    }

    fn fetch(&self, chunk: &[u64], _reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        let (place, len) = (self.place(chunk), self.chunk_bytes() as usize);
        if let Some(object) = self.object(place) {
            return match object.read(ByteRange::Whole { limit: len as u64 }, out)? {
                Some(size) if size == 0 || size == len as u64 => Ok(size > 0),
                _ => {
                    Err(Error::data("this temporary chunk is missing or damaged; run the phases again from the first")
                        .at(object))
                }
            };
        }
        if !self.written.read().contains(place) {
            return Ok(false);
        }
        out.resize(len)?;
        if self.is_in_memory() {
            out.copy_from_slice(&self.memory.lock()[place as usize * len..][..len]);
        } else {
            self.with_file(place, |file, offset| file.read_exact_at(out, offset))?;
        }
        Ok(true)
    }

    fn decode(&self, _chunk: &[u64], _reader: &mut ChunkReader, _out: &mut Buffer) -> Result<()> {
        Ok(())
    }
}
