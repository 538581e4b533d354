//! Reads and writes a Blosc chunk one block at a time.

use zarr_convert_kernels::error::Result;

use super::{Blosc, BloscHeader, Contexts, HEADER, UNCOMPRESSED, decode_block, read_u32, write_u32};

/// The header and block offsets of a stored chunk whose blocks lie in order.
pub(crate) struct BlockTable {
    header: BloscHeader,
    /// Where each block starts, and where the last one ends.
    edges: Vec<usize>,
}

impl BlockTable {
    /// Reads the table of a chunk of `stored` bytes, whose next bytes `take` gives. `None` unless the chunk decodes to
    /// `decoded` bytes in blocks that follow each other, which a writer with several threads need not do.
    pub fn read(stored: usize, decoded: usize, mut take: impl FnMut(usize) -> Option<Vec<u8>>) -> Option<Self> {
        let header = BloscHeader::parse(&take(HEADER)?, stored).ok()?;
        let first = HEADER + 4 * header.blocks();
        if header.len != decoded || header.flags & UNCOMPRESSED != 0 || first > stored {
            return None;
        }
        let table = take(first - HEADER)?;
        let starts = (0..header.blocks()).map(|index| read_u32(&table, 4 * index).ok());
        let edges: Vec<usize> = starts.chain([Some(stored)]).collect::<Option<_>>()?;
        (edges[0] == first && edges.is_sorted()).then_some(Self { header, edges })
    }

    /// The stored and the decoded length of a block.
    pub fn lengths(&self, index: usize) -> (usize, usize) {
        (self.edges[index + 1] - self.edges[index], self.header.block_len(index))
    }

    pub(in crate::zarr::format) fn decode(
        &self,
        contexts: &mut Contexts,
        index: usize,
        src: &[u8],
        dst: &mut [u8],
    ) -> Result<()> {
        let streams = self.header.streams_at(src, 0, index)?;
        let mut blocks = std::mem::take(&mut contexts.blocks);
        let decoded = decode_block(contexts, &mut blocks, &self.header, &streams, dst);
        contexts.blocks = blocks;
        decoded
    }
}

/// Encodes a chunk block by block, to the same bytes as [`Blosc::encode`].
pub(crate) struct BloscBlocks {
    blosc: Blosc,
    header: BloscHeader,
    head: Vec<u8>,
    blocks: usize,
    len: usize,
}

impl BloscBlocks {
    pub fn new(blosc: &Blosc, decoded: usize) -> Self {
        let header = blosc.header(decoded);
        let len = HEADER + 4 * header.blocks();
        Self { blosc: blosc.clone(), header, head: vec![0; len], blocks: 0, len }
    }

    /// The decoded bytes of a block. `None` at the level that has no blocks.
    pub fn block_len(blosc: &Blosc, decoded: usize) -> Option<usize> {
        (blosc.level > 0).then(|| blosc.block(decoded))
    }

    /// The room that a block needs.
    pub fn room(&self) -> usize {
        self.header.block + 4 * self.header.streams(self.header.block)
    }

    pub(in crate::zarr::format) fn encode(
        &mut self,
        contexts: &mut Contexts,
        block: &[u8],
        dst: &mut [u8],
    ) -> Result<usize> {
        let mut blocks = std::mem::take(&mut contexts.blocks);
        let len = self.blosc.encode_block(contexts, &mut blocks, &self.header, block, dst)?;
        contexts.blocks = blocks;
        write_u32(&mut self.head, HEADER + 4 * self.blocks, self.len);
        (self.blocks, self.len) = (self.blocks + 1, self.len + len);
        Ok(len)
    }

    /// The bytes that go before the blocks encoded so far, or with `is_plain` before the chunk's plain bytes.
    pub fn head(&self, is_plain: bool) -> Vec<u8> {
        let plain = BloscHeader { flags: self.header.flags | UNCOMPRESSED, ..self.header };
        let (header, mut head, len) = if is_plain {
            (&plain, vec![0; HEADER], HEADER + plain.len)
        } else {
            (&self.header, self.head.clone(), self.len)
        };
        header.write(&mut head, len);
        head
    }

    /// Whether the chunk is so far shorter than it would be uncompressed.
    pub fn shrinks(&self) -> bool {
        self.len < HEADER + self.header.len.min(self.blocks * self.header.block)
    }
}
