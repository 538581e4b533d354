//! Holds encoded chunks in the order in which they are finished, until a file takes them in its own.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{self, Buffer};

use super::encoding::ChunkEncoding;
use crate::dataset::{Dimension, Edges};
use crate::output::{ArrayLayout, ArrayMemory, ObjectSink, OutputArray, WriteMode};
use crate::region::{self};
use crate::source::{ChunkLayout, ChunkSource, Medium, ReadCost};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::{Coder, ElementType};

/// Where an encoded chunk lies in the spool. An absent one has no length.
#[derive(Clone, Copy, Default)]
pub(in crate::output) struct Extent {
    start: u64,
    pub len: u64,
}

/// A temporary file with no name, so that a killed run leaves nothing of it.
pub(super) struct Spool {
    folder: PathBuf,
    /// The file is made by the first chunk, because planning writes nothing.
    file: OnceLock<Result<File>>,
    end: AtomicU64,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    fn blame(&self, error: std::io::Error) -> Error {
        Error::from(error).at(format!("temporary data in {}", self.folder.display()))
    }

    fn file(&self) -> Result<&File> {
        let create = || tempfile::tempfile_in(&self.folder).map_err(|error| self.blame(error));
        self.file.get_or_init(create).as_ref().map_err(Error::clone)
    }

    fn add(&self, bytes: &[u8]) -> Result<Extent> {
        let extent = Extent { start: self.end.fetch_add(bytes.len() as u64, Relaxed), len: bytes.len() as u64 };
        self.file()?.write_all_at(bytes, extent.start).map(|()| extent).map_err(|error| self.blame(error))
    }

    fn read(&self, extent: Extent, out: &mut Buffer) -> Result<()> {
        out.resize(extent.len as usize)?;
        self.read_into(extent, out)
    }

    fn read_into(&self, extent: Extent, out: &mut [u8]) -> Result<()> {
        self.file()?.read_exact_at(out, extent.start).map_err(|error| self.blame(error))
    }
}

/// How a format stores one variable.
#[derive(Clone, Debug)]
pub(in crate::output) struct Storage {
    pub element: ElementType,
    pub chunks: Vec<u64>,
    /// What a chunk that is left out holds. With `None` every chunk is written.
    pub fill: Option<Vec<u8>>,
    pub encoding: ChunkEncoding,
}

/// One array of an output, in the spool.
#[derive(Clone)]
pub(super) struct SpooledArray(pub Arc<SpooledChunks>);

pub(in crate::output) struct SpooledChunks {
    pub storage: Storage,
    pub dims: Vec<Dimension>,
    layout: ArrayLayout,
    spool: Arc<Spool>,
    /// The chunks in C order. Empty until the first is written.
    extents: Mutex<Vec<Extent>>,
    /// A chunk of the fill value, once a file has asked for it.
    filled: OnceLock<Result<Extent>>,
}

impl SpooledArray {
    pub fn new(spool: Arc<Spool>, dims: Vec<Dimension>, storage: Storage) -> Self {
        let (chunks, item) = (Edges::regular_grid(&storage.chunks), storage.element.size());
        let layout = ArrayLayout {
            grid: ChunkLayout {
                shape: dims.iter().map(|dim| dim.len).collect(),
                objects: chunks.clone(),
                chunks,
                order: region::c_order(dims.len()),
                fill: storage.fill.clone().unwrap_or_else(|| vec![0; item.unwrap_or(0)]),
                item,
            },
            whole: dims.iter().map(|dim| dim.len).collect(),
            type_name: storage.element.name(),
            has_fill: storage.fill.is_some(),
            is_raw: storage.encoding == ChunkEncoding::RAW && item.is_some(),
            is_sharded: false,
            block_len: None,
        };
        Self(Arc::new(SpooledChunks {
            storage,
            dims,
            layout,
            spool,
            extents: Mutex::default(),
            filled: OnceLock::new(),
        }))
    }
}

impl SpooledChunks {
    pub fn grid(&self) -> &ChunkLayout {
        &self.layout.grid
    }

    pub fn count(&self) -> u64 {
        region::volume(&self.grid().object_grid())
    }

    /// `None` if the chunk holds only the fill value.
    pub fn extent(&self, chunk: &[u64]) -> Option<Extent> {
        let place = region::ordinal(&self.grid().object_grid(), chunk) as usize;
        self.extents.lock().get(place).copied().filter(|extent| extent.len > 0)
    }

    /// As [`Self::extent`], for a format that has no absent chunks.
    pub fn extent_or_fill(&self, chunk: &[u64]) -> Result<Extent> {
        let encode = || {
            let (mut values, mut encoded) = (vec![0; self.grid().chunk_bytes() as usize], Buffer::default());
            kernel::fill(&mut values, &self.grid().fill);
            let len = self.storage.encoding.encode(&values, &mut encoded)?;
            self.spool.add(&encoded[..len])
        };
        self.extent(chunk).map_or_else(|| self.filled.get_or_init(encode).clone(), Ok)
    }

    pub fn read_encoded(&self, extent: Extent, out: &mut [u8]) -> Result<()> {
        self.spool.read_into(extent, out)
    }
}

impl OutputArray for SpooledArray {
    fn layout(&self) -> &ArrayLayout {
        &self.0.layout
    }

    fn memory(&self, bytes: u64) -> ArrayMemory {
        self.0.storage.encoding.memory(bytes)
    }

    fn fingerprint(&self, _skips_history: bool) -> Vec<u8> {
        format!("{:?} {:?}", self.0.grid().shape, self.0.storage).into_bytes()
    }

    fn encode(&self, _coder: &mut Coder, chunk: &[u8], out: &mut Buffer) -> Result<usize> {
        self.0.storage.encoding.encode(chunk, out)
    }

    /// Each string follows its length.
    fn encode_strings(&self, _coder: &mut Coder, strings: &[&[u8]]) -> Result<Vec<u8>> {
        let framed = strings.iter().flat_map(|text| (text.len() as u32).to_le_bytes().into_iter().chain(text.to_vec()));
        Ok(framed.collect())
    }

    fn decode(&self, coder: &mut Coder, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        self.0.storage.encoding.decode(coder, encoded, out)
    }

    fn object_sink(&self, _folder: &Location, _object: &[u64], mode: WriteMode) -> Box<dyn ObjectSink> {
        Box::new(ChunkSink { array: self.0.clone(), verifies: mode.verify, len: None })
    }

    fn object_at(&self, _key: &str) -> Option<u64> {
        None
    }

    fn read_back(&self, _folder: Location) -> Box<dyn ChunkSource> {
        Box::new(self.clone())
    }

    fn read_cost(&self, _is_remote: bool) -> ReadCost {
        ChunkSource::read_cost(self)
    }
}

impl ChunkSource for SpooledArray {
    fn layout(&self) -> &ChunkLayout {
        self.0.grid()
    }

    fn read_cost(&self) -> ReadCost {
        let (is_raw, memory) = (self.0.layout.is_raw, self.memory(self.0.grid().chunk_bytes()));
        let decode_memory = if is_raw { 0 } else { memory.encoded + memory.decoding };
        ReadCost { medium: Medium::Files, is_raw, decode_memory, cache_memory: 0, work: 1.0 }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        let Some(extent) = self.0.extent(chunk) else { return Ok(false) };
        self.0.spool.read(extent, if self.0.layout.is_raw { out } else { &mut reader.encoded }).map(|()| true)
    }

    fn decode(&self, _chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        if self.0.layout.is_raw {
            return Ok(());
        }
        out.resize(self.0.grid().chunk_bytes() as usize)?;
        self.0.storage.encoding.decode(&mut reader.coder, &reader.encoded, out)
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(extent) = self.0.extent(chunk) else { return Ok(None) };
        self.0.spool.read(extent, &mut reader.encoded)?;
        let mut rest = &reader.encoded[..];
        let next = || {
            let (len, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u32::from_le_bytes(*len) as usize).map(<[u8]>::to_vec)
        };
        Ok(Some(std::iter::from_fn(next).collect()))
    }
}

struct ChunkSink {
    array: Arc<SpooledChunks>,
    verifies: bool,
    len: Option<u64>,
}

impl ObjectSink for ChunkSink {
    fn append(&mut self, chunk: &[u64], encoded: &[u8]) -> Result<()> {
        let (array, mut written) = (&self.array, Buffer::default());
        let extent = array.spool.add(encoded)?;
        if self.verifies && array.spool.read(extent, &mut written).map(|()| *written != *encoded)? {
            return Err(Error::data("--verify: what was read back is not what was written"));
        }
        let mut extents = array.extents.lock();
        extents.resize(array.count() as usize, Extent::default());
        extents[region::ordinal(&array.grid().object_grid(), chunk) as usize] = extent;
        self.len = Some(extent.len);
        Ok(())
    }

    fn finish(self: Box<Self>, _spare: &mut Buffer) -> Result<Option<u64>> {
        Ok(self.len)
    }
}
