//! An array that lives only for one run: a pass's result, or a staged operand.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::grid::{self, Coords};
use crate::host;
use crate::kernel::{Buffer, copy_strided};

/// A file system lets one thread at a time write to a file, so stripes of chunks are dealt out to several.
const MOST_FILES: u64 = 4;
/// Under a low limit on open files, it takes one in this many at most.
const FILE_SHARE: u64 = 64;
const STRIPE_BYTES: u64 = 1 << 20;

/// Raw chunks at fixed places in memory or in files. The files have no name, so a kill leaves nothing.
pub(crate) struct Scratch {
    pub shape: Vec<u64>,
    pub chunks: Vec<u64>,
    pub order: Vec<usize>,
    /// What an absent element reads as; its length is the element's.
    pub fill: Vec<u8>,
    /// Whether it is small enough to be read back from the system's cache.
    pub is_cached: bool,
    /// The box that it holds at once, if not all. The chunks of each such box take the same places.
    window: OnceLock<Coords>,
    /// The chunks of one stripe.
    stripe: u64,
    /// Where the files go. `None` keeps the chunks in memory.
    folder: Option<PathBuf>,
    files: Vec<OnceLock<Result<File>>>,
    memory: Mutex<Vec<u8>>,
    written: RwLock<RoaringTreemap>,
}

impl Scratch {
    pub fn new(shape: &[u64], chunks: &[u64], order: Vec<usize>, fill: Vec<u8>, folder: Option<PathBuf>) -> Self {
        let chunks: Vec<_> = chunks.iter().zip(shape).map(|(&chunk, &len)| chunk.min(len).max(1)).collect();
        let (window, memory, written) = Default::default();
        let count = (host::open_file_limit() / FILE_SHARE).clamp(1, MOST_FILES);
        let files = (0..count).map(|_| OnceLock::new()).collect();
        let stripe = STRIPE_BYTES.div_ceil(grid::product(chunks.iter().copied().chain([fill.len().max(1) as u64])));
        Self {
            shape: shape.to_vec(),
            chunks,
            order,
            fill,
            is_cached: true,
            window,
            stripe,
            folder,
            files,
            memory,
            written,
        }
    }

    pub fn chunk_bytes(&self) -> u64 {
        grid::product(self.chunks.iter().copied()).saturating_mul(self.fill.len() as u64)
    }

    pub fn bytes(&self) -> u64 {
        grid::product(self.held()).saturating_mul(self.chunk_bytes())
    }

    pub fn is_in_memory(&self) -> bool {
        self.folder.is_none()
    }

    pub fn place(&self, chunk: &[u64]) -> u64 {
        self.held().zip(chunk).fold(0, |place, (count, at)| place * count + at % count)
    }

    fn held(&self) -> impl Iterator<Item = u64> {
        let extents = self.window.get().map_or(&self.shape[..], |window| window);
        extents.iter().zip(&self.chunks).map(|(len, chunk)| len.div_ceil(*chunk))
    }

    /// Makes it hold one box of this shape at a time. To be called before any write.
    pub fn hold_only(&self, window: &[u64]) {
        self.window.get_or_init(|| window.into());
    }

    /// Makes every chunk absent, for the next window.
    pub fn clear(&self) {
        self.written.write().clear();
    }

    /// Whether the chunk at `next` lies right after the one at `place`.
    pub fn follows(&self, place: u64, next: u64) -> bool {
        next == place + 1 && !next.is_multiple_of(self.stripe)
    }

    /// Hands `work` the file that holds a place, and its offset there.
    fn on_file(&self, place: u64, work: impl FnOnce(&File, u64) -> std::io::Result<()>) -> Result<()> {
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
        if self.is_in_memory() {
            let mut memory = self.memory.lock();
            memory.resize(self.bytes() as usize, 0);
            memory[(place * self.chunk_bytes()) as usize..][..bytes.len()].copy_from_slice(bytes);
        } else {
            self.on_file(place, |file, offset| file.write_all_at(bytes, offset))?;
        }
        self.written
            .write()
            .insert_range(place..place + (bytes.len() as u64).checked_div(self.chunk_bytes()).unwrap_or(1));
        Ok(())
    }

    /// False if the chunk is absent.
    pub fn read(&self, chunk: &[u64], out: &mut Buffer) -> Result<bool> {
        let (place, len) = (self.place(chunk), self.chunk_bytes() as usize);
        if !self.written.read().contains(place) {
            return Ok(false);
        }
        out.resize(len)?;
        if self.is_in_memory() {
            out.copy_from_slice(&self.memory.lock()[place as usize * len..][..len]);
        } else {
            self.on_file(place, |file, offset| file.read_exact_at(out, offset))?;
        }
        Ok(true)
    }

    /// Every element, in C order.
    pub fn contents(&self) -> Result<Vec<u8>> {
        let (all, item) = (grid::whole(&self.shape), self.fill.len());
        let mut contents = self.fill.repeat(grid::volume(&all) as usize);
        let strides = grid::strides(&self.shape, &grid::c_order(all.len()), item);
        let (chunk_strides, mut buffer) = (grid::strides(&self.chunks, &self.order, item), Buffer::default());
        for chunk in grid::positions(&grid::covering(&all, &self.chunks)) {
            if self.read(&chunk, &mut buffer)? {
                let region = grid::intersection(&grid::cell_region(&chunk, &self.chunks), &all);
                let shape: Vec<_> = grid::extents(&region).iter().map(|&len| len as usize).collect();
                let offset =
                    region.iter().zip(&strides).map(|(range, &stride)| range.start as usize * stride as usize).sum();
                copy_strided(item, &shape, &buffer, 0, &chunk_strides, &mut contents, offset, &strides);
            }
        }
        Ok(contents)
    }
}
