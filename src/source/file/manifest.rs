//! Where an array's chunks are in a file, and how they are decoded.

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::InputFile;
use crate::region::{self, Coords};
use crate::zarr::format::{Coder, NumpyType};

/// An array that is stored in one piece is read in slabs of about this size.
const SLAB_BYTES: u64 = 1 << 20;

/// The stored bytes of one chunk.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::source) struct Extent {
    /// An index into the manifest's files.
    pub file: u32,
    pub start: u64,
    pub len: u64,
    /// HDF5's mask of the filters that this chunk did not go through.
    pub skipped_filters: u32,
}

/// The chunks that are stored, each with its place in C order, sorted by that.
type ChunkTable = Vec<(u64, Extent)>;

pub(in crate::source) enum ChunkLocator {
    /// Each element is at `start` plus its position times `strides`.
    Contiguous { start: u64, strides: Coords },
    /// A table that is read once, when a chunk is first wanted.
    Table { read: Box<dyn Fn() -> Result<ChunkTable> + Send + Sync>, table: OnceLock<Result<ChunkTable>> },
}

impl ChunkLocator {
    pub fn lazy(read: impl Fn() -> Result<ChunkTable> + Send + Sync + 'static) -> Self {
        Self::Table { read: Box::new(read), table: OnceLock::new() }
    }
}

/// The coder and buffers that a worker lends to a decoder.
pub(in crate::source) struct Workspace<'a> {
    pub coder: &'a mut Coder,
    pub spare: [&'a mut Buffer; 2],
}

pub(in crate::source) trait Decoder: Send + Sync {
    /// Fills `out`, which is one whole chunk, with little-endian elements.
    fn decode(&self, chunk: &[u64], extent: &Extent, encoded: &[u8], work: Workspace, out: &mut [u8]) -> Result<()>;

    /// The memory that decoding a chunk of this size takes.
    fn memory(&self, _chunk_bytes: u64) -> u64 {
        0
    }

    /// The decoded bytes of a stored chunk, if the array uses only a part of each.
    fn stored_chunk_bytes(&self) -> Option<u64> {
        None
    }

    /// The decoder's steps, as `--info` names them.
    fn name(&self) -> String;

    /// The decoder's steps as codecs of numcodecs, or the name of what Zarr lacks for that.
    fn as_codecs(&self) -> Result<Vec<Value>, String>;

    /// Whether the codecs of [`Self::as_codecs`] are all that decoding does, so that chunks can be copied undecoded.
    fn is_verbatim(&self) -> bool {
        true
    }

    /// For strings of any length: the text that one decoded element refers to.
    fn string(&self, _reference: &[u8]) -> Result<Vec<u8>> {
        Err(Error::data("this array holds no strings"))
    }
}

/// The decoder of uncompressed elements. The last slab of an axis may be short.
struct Plain(NumpyType);

impl Decoder for Plain {
    fn decode(&self, _: &[u64], _: &Extent, encoded: &[u8], _: Workspace, out: &mut [u8]) -> Result<()> {
        let out = &mut out[..encoded.len()];
        out.copy_from_slice(encoded);
        self.0.to_little_endian(out);
        Ok(())
    }

    fn name(&self) -> String {
        "none".to_owned()
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        Ok(Vec::new())
    }
}

pub(in crate::source) struct Manifest {
    pub files: Vec<Arc<InputFile>>,
    /// The type that the decoder gives. For strings of any length it is that of their references.
    pub stored: NumpyType,
    pub shape: Vec<u64>,
    pub chunks: Vec<u64>,
    /// The axes of a decoded chunk, from slowest to fastest.
    pub order: Vec<usize>,
    /// Whether the file has chunks. False if `chunks` are only the slabs in which an uncompressed array is read.
    pub is_chunked: bool,
    pub index: ChunkLocator,
    pub decoder: Box<dyn Decoder>,
}

impl Manifest {
    /// The manifest of an array in one piece at `start`. `record_bytes`, if given, is the distance between positions of
    /// its first axis.
    pub fn contiguous(
        file: &Arc<InputFile>,
        stored: NumpyType,
        shape: &[u64],
        order: Vec<usize>,
        start: u64,
        record_bytes: Option<u64>,
    ) -> Result<Self> {
        let (mut chunks, mut strides) = (vec![1; shape.len()], Coords::from_elem(0, shape.len()));
        let item = stored.element.size().unwrap_or(1) as u64;
        let mut stride = item;
        for &axis in order.iter().rev() {
            (strides[axis], chunks[axis]) = (stride, (SLAB_BYTES / stride.max(1)).clamp(1, shape[axis].max(1)));
            stride = stride.saturating_mul(shape[axis]);
        }
        if let Some(record_bytes) = record_bytes.filter(|&bytes| bytes != strides[0]) {
            (strides[0], chunks[0]) = (record_bytes, 1);
        }
        if !shape.contains(&0) {
            let to_last = shape.iter().zip(&strides).map(|(len, stride)| (len - 1).saturating_mul(*stride));
            file.check(start, to_last.fold(item, u64::saturating_add))?;
        }
        let (index, decoder) = (ChunkLocator::Contiguous { start, strides }, Box::new(Plain(stored.clone())));
        Ok(Self {
            files: vec![file.clone()],
            stored,
            shape: shape.to_vec(),
            chunks,
            order,
            is_chunked: false,
            index,
            decoder,
        })
    }

    pub fn item(&self) -> usize {
        self.stored.element.size().unwrap_or(1)
    }

    pub fn chunk_bytes(&self) -> u64 {
        region::product(self.chunks.iter().copied()).saturating_mul(self.item() as u64)
    }

    pub fn grid(&self) -> region::Region {
        region::covering(&region::whole(&self.shape), &self.chunks)
    }

    /// The table of stored chunks. `None` for an array in one piece, all of whose chunks are stored.
    pub fn table(&self) -> Result<Option<&ChunkTable>> {
        let ChunkLocator::Table { read, table } = &self.index else { return Ok(None) };
        let checked = || {
            let mut table = zarr_convert_kernels::error::guarded(read)?;
            table.sort_unstable_by_key(|(place, _)| *place);
            // No compressor doubles a chunk, so a longer one would only take memory that the plan has not counted.
            let bytes = self.decoder.stored_chunk_bytes().unwrap_or(self.chunk_bytes());
            let limit = bytes.saturating_mul(2).saturating_add(1 << 17);
            for (_, extent) in &table {
                self.files[extent.file as usize].check(extent.start, extent.len)?;
                if extent.len > limit {
                    return Err(Error::data(format!(
                        "a chunk is oversized: {} bytes, where {limit} is the most",
                        extent.len
                    )));
                }
            }
            Ok(table)
        };
        table.get_or_init(checked).as_ref().map(Some).map_err(Clone::clone)
    }

    /// Where a chunk is stored. `None` if it was never written.
    pub fn locate(&self, chunk: &[u64]) -> Result<Option<Extent>> {
        if let ChunkLocator::Contiguous { start, strides } = &self.index {
            let region = region::intersection(&region::cell_region(chunk, &self.chunks), &region::whole(&self.shape));
            let offset: u64 = region.iter().zip(strides).map(|(range, stride)| range.start * stride).sum();
            return Ok(Some(Extent {
                start: start + offset,
                len: region::volume(&region) * self.item() as u64,
                ..Extent::default()
            }));
        }
        let place = region::ordinal(&self.grid(), chunk);
        Ok(self.table()?.and_then(|table| Some(table[table.binary_search_by_key(&place, |(place, _)| *place).ok()?].1)))
    }
}
