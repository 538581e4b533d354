//! The positions along an axis, as an operand.

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::zarr::ChunkReader;

const CHUNK_LEN: u64 = 1 << 16;

/// A source of the integers 0, 1, 2 and so on, as `int64`.
pub(crate) struct Positions(ChunkLayout);

impl Positions {
    pub fn new(len: u64) -> Self {
        let chunks = Edges::regular_grid(&[len.min(CHUNK_LEN)]);
        Self(ChunkLayout {
            shape: vec![len],
            objects: chunks.clone(),
            chunks,
            order: vec![0],
            fill: vec![0; 8],
            item: Some(8),
        })
    }
}

impl ChunkSource for Positions {
    fn layout(&self) -> &ChunkLayout {
        &self.0
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost::IN_MEMORY
    }

    fn fetch(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        Ok(true)
    }

    fn decode(&self, chunk: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        out.resize(self.0.chunk_bytes() as usize)?;
        for (bytes, position) in out.as_chunks_mut().0.iter_mut().zip(self.0.chunks[0].range(chunk[0])) {
            *bytes = position.to_le_bytes();
        }
        Ok(())
    }

    fn is_dense(&self) -> bool {
        true
    }
}
