//! An array that lives only for one run: a pass's result, or a staged operand.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::grid;
use crate::kernel::{Buffer, copy_strided};

/// Raw chunks at fixed places in memory or in one file. The file has no name, so a kill leaves nothing.
pub(crate) struct Scratch {
    pub shape: Vec<u64>,
    pub chunks: Vec<u64>,
    pub order: Vec<usize>,
    /// What an absent element reads as; its length is the element's.
    pub fill: Vec<u8>,
    /// Where the file goes. `None` keeps the chunks in memory.
    folder: Option<PathBuf>,
    file: OnceLock<Result<File>>,
    memory: Mutex<Vec<u8>>,
    written: Mutex<RoaringTreemap>,
}

impl Scratch {
    pub fn new(shape: &[u64], chunks: &[u64], order: Vec<usize>, fill: Vec<u8>, folder: Option<PathBuf>) -> Self {
        let chunks = chunks.iter().zip(shape).map(|(&chunk, &len)| chunk.min(len).max(1)).collect();
        let (file, memory, written) = Default::default();
        Self { shape: shape.to_vec(), chunks, order, fill, folder, file, memory, written }
    }

    pub fn chunk_bytes(&self) -> u64 {
        grid::product(self.chunks.iter().copied()).saturating_mul(self.fill.len() as u64)
    }

    pub fn bytes(&self) -> u64 {
        grid::volume(&self.grid()).saturating_mul(self.chunk_bytes())
    }

    pub fn is_in_memory(&self) -> bool {
        self.folder.is_none()
    }

    fn grid(&self) -> grid::Region {
        grid::covering(&grid::whole(&self.shape), &self.chunks)
    }

    fn on_file(&self, work: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let folder = self.folder.clone().unwrap_or_default();
        let file = self.file.get_or_init(|| Ok(tempfile::tempfile_in(&folder)?)).as_ref().map_err(Clone::clone);
        file.and_then(|file| Ok(work(file)?)).map_err(|error: Error| {
            error.reword(|why| format!("temporary data in {}: {why}; --temp-dir names another place", folder.display()))
        })
    }

    pub fn write(&self, chunk: &[u64], bytes: &[u8]) -> Result<()> {
        let place = grid::ordinal(&self.grid(), chunk);
        let offset = place * self.chunk_bytes();
        if self.is_in_memory() {
            let mut memory = self.memory.lock();
            memory.resize(self.bytes() as usize, 0);
            memory[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        } else {
            self.on_file(|file| file.write_all_at(bytes, offset))?;
        }
        self.written.lock().insert(place);
        Ok(())
    }

    /// False if the chunk is absent.
    pub fn read(&self, chunk: &[u64], out: &mut Buffer) -> Result<bool> {
        let place = grid::ordinal(&self.grid(), chunk);
        if !self.written.lock().contains(place) {
            return Ok(false);
        }
        let (offset, len) = (place * self.chunk_bytes(), self.chunk_bytes() as usize);
        out.resize(len)?;
        if self.is_in_memory() {
            out.copy_from_slice(&self.memory.lock()[offset as usize..][..len]);
        } else {
            self.on_file(|file| file.read_exact_at(out, offset))?;
        }
        Ok(true)
    }

    /// Every element, in C order.
    pub fn contents(&self) -> Result<Vec<u8>> {
        let (all, item) = (grid::whole(&self.shape), self.fill.len());
        let mut contents = self.fill.repeat(grid::volume(&all) as usize);
        let strides = grid::strides(&self.shape, &grid::c_order(all.len()), item);
        let (chunk_strides, mut buffer) = (grid::strides(&self.chunks, &self.order, item), Buffer::default());
        for chunk in grid::positions(&self.grid()) {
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
