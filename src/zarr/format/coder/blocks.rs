//! Large chunks in blocks that stay in the cache, where the codecs allow: none, or Blosc alone.

use std::io::Read;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::Coder;
use crate::zarr::format::ArrayMeta;
use crate::zarr::format::codec::{BlockTable, Blosc, BloscBlocks, Codec};
use crate::zarr::format::pipeline::Serializer;

/// The elements of a block that has no codec.
const RAW_ELEMENTS: usize = 32 * 1024;

fn lone_blosc(meta: &ArrayMeta) -> Option<&Blosc> {
    match (&meta.codecs.serializer, &meta.codecs.codecs[..]) {
        (Serializer::Bytes(_), [Codec::Blosc(blosc)]) if !meta.codecs.reshapes(&meta.element) => Some(blosc),
        _ => None,
    }
}

/// Whether an array's chunks can be read and written a block at a time.
pub(crate) fn has_blocks(meta: &ArrayMeta) -> bool {
    meta.shards.is_none() && (meta.codecs.is_raw(&meta.element) || lone_blosc(meta).is_some())
}

pub(crate) struct BlockReader {
    stream: Box<dyn Read>,
    table: Option<BlockTable>,
    item: usize,
    blocks: usize,
    /// Decoded bytes still to come.
    left: usize,
}

impl BlockReader {
    /// Starts to read a chunk by blocks. `None` if it has to be read whole, which is also how a damaged chunk gets its
    /// error.
    pub fn open(meta: &ArrayMeta, mut stream: Box<dyn Read>, stored: u64) -> Option<Self> {
        let (item, decoded) = (meta.element.size()?, meta.chunk_bytes());
        let take = |len| {
            let mut bytes = vec![0; len];
            stream.read_exact(&mut bytes).ok().map(|()| bytes)
        };
        let table = match lone_blosc(meta) {
            Some(_) if stored <= meta.codecs.stored_limit(decoded) => {
                let table = BlockTable::read(stored as usize, decoded as usize, take);
                Some(table.filter(|table| table.lengths(0).1.is_multiple_of(item))?)
            }
            None if stored == decoded => None,
            _ => return None,
        };
        Some(Self { stream, table, item, blocks: 0, left: decoded as usize })
    }

    /// Decodes the next block, a whole number of elements, into `out`.
    pub fn next(&mut self, coder: &mut Coder, encoded: &mut Buffer, out: &mut Buffer) -> Result<()> {
        if self.left == 0 {
            return Err(Error::data("the chunk ends too soon"));
        }
        match &self.table {
            Some(table) => {
                let (stored, decoded) = table.lengths(self.blocks);
                encoded.resize(stored).and_then(|()| out.resize(decoded))?;
                self.stream.read_exact(encoded)?;
                table.decode(&mut coder.contexts, self.blocks, encoded, out)?;
            }
            None => {
                out.resize(self.left.min(RAW_ELEMENTS * self.item))?;
                self.stream.read_exact(out)?;
            }
        }
        (self.blocks, self.left) = (self.blocks + 1, self.left - out.len());
        Ok(())
    }
}

pub(crate) struct BlockEncoder {
    blocks: Option<BloscBlocks>,
    /// The decoded bytes of every block but the last.
    pub len: usize,
}

impl BlockEncoder {
    /// The decoded bytes of a block of this array's chunks. `None` if a chunk has to be encoded whole.
    pub fn block_len(meta: &ArrayMeta) -> Option<usize> {
        let item = meta.element.size().filter(|_| has_blocks(meta))?;
        let Some(blosc) = lone_blosc(meta) else { return Some(RAW_ELEMENTS * item) };
        BloscBlocks::block_len(blosc, meta.chunk_bytes() as usize).filter(|len| len.is_multiple_of(item))
    }

    pub fn new(meta: &ArrayMeta) -> Option<Self> {
        let len = Self::block_len(meta)?;
        Some(Self { len, blocks: lone_blosc(meta).map(|blosc| BloscBlocks::new(blosc, meta.chunk_bytes() as usize)) })
    }

    pub fn encode<'a>(&mut self, coder: &mut Coder, block: &'a [u8], out: &'a mut Buffer) -> Result<&'a [u8]> {
        let Some(blocks) = &mut self.blocks else { return Ok(block) };
        out.resize(blocks.room())?;
        let len = blocks.encode(&mut coder.contexts, block, out)?;
        Ok(&out[..len])
    }

    /// The bytes that go before the blocks. Their length is fixed, and their contents final after the last block.
    pub fn head(&self, is_plain: bool) -> Vec<u8> {
        self.blocks.as_ref().map(|blocks| blocks.head(is_plain)).unwrap_or_default()
    }

    /// Whether the blocks so far are shorter than they would be plain.
    pub fn shrinks(&self) -> bool {
        self.blocks.as_ref().is_none_or(BloscBlocks::shrinks)
    }
}
