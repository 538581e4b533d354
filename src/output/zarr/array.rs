//! One Zarr array of an output.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::block_writer::BlockWriter;
use super::object_writer::ObjectWriter;
use crate::output::{ArrayLayout, ArrayMemory, BlockSink, ObjectSink, OutputArray, WriteMode};
use crate::region::Coords;
use crate::source::{ChunkLayout, ChunkSource, ReadCost, ZarrSource};
use crate::store::Location;
use crate::zarr::format::{ArrayMeta, BlockEncoder, Coder};

pub(crate) struct ZarrArray {
    meta: Arc<ArrayMeta>,
    layout: ArrayLayout,
}

impl ZarrArray {
    pub fn new(meta: Arc<ArrayMeta>) -> Self {
        Self::within(meta.shape[..].into(), meta)
    }

    /// Some objects of an array of the shape `whole`, staged as the array `meta`.
    pub fn within(whole: Coords, meta: Arc<ArrayMeta>) -> Self {
        let layout = ArrayLayout {
            grid: ChunkLayout::of(&meta),
            whole,
            type_name: meta.element.name(),
            has_fill: meta.fill.is_some(),
            is_raw: meta.codecs.is_raw(&meta.element),
            is_sharded: meta.shards.is_some(),
            block_len: BlockEncoder::block_len(&meta),
        };
        Self { meta, layout }
    }

    fn object(&self, folder: &Location, coords: &[u64]) -> Location {
        folder.join(&self.meta.keys.key(coords))
    }
}

impl OutputArray for ZarrArray {
    fn layout(&self) -> &ArrayLayout {
        &self.layout
    }

    fn memory(&self, bytes: u64) -> ArrayMemory {
        let codecs = &self.meta.codecs;
        ArrayMemory {
            encoded: codecs.encoded_bound(bytes),
            encoding: codecs.encode_memory(bytes),
            decoding: codecs.decode_memory(bytes),
            sink: self.meta.index_memory().saturating_mul(2),
        }
    }

    fn fingerprint(&self, skips_history: bool) -> Vec<u8> {
        self.meta.fingerprint(skips_history)
    }

    fn encode(&self, coder: &mut Coder, chunk: &[u8], out: &mut Buffer) -> Result<usize> {
        coder.encode(&self.meta, chunk, out)
    }

    fn encode_strings(&self, coder: &mut Coder, strings: &[&[u8]]) -> Result<Vec<u8>> {
        coder.encode_items(&self.meta, strings)
    }

    fn decode(&self, coder: &mut Coder, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        coder.decode(&self.meta, encoded, out)
    }

    fn object_sink(&self, folder: &Location, object: &[u64], mode: WriteMode) -> Box<dyn ObjectSink> {
        Box::new(ObjectWriter::new(self.meta.clone(), self.object(folder, object), mode))
    }

    fn block_sink(&self, folder: &Location, object: &[u64], mode: WriteMode) -> Option<Box<dyn BlockSink + '_>> {
        Some(Box::new(BlockWriter::new(&self.meta, self.object(folder, object), mode.is_atomic)?))
    }

    fn object_at(&self, key: &str) -> Option<u64> {
        self.meta.object_at(key, &self.meta.object_grid())
    }

    fn read_back(&self, folder: Location) -> Box<dyn ChunkSource> {
        Box::new(ZarrSource::new(folder, self.meta.clone()))
    }

    fn read_cost(&self, is_remote: bool) -> ReadCost {
        ZarrSource::read_cost_of(&self.meta, is_remote)
    }
}
