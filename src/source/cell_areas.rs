//! The areas of a map's pixels as a source of `float64`, in rows and columns.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::region;
use crate::regrid::PixelGrid;
use crate::zarr::ChunkReader;

pub(crate) struct CellAreas {
    grid: Arc<PixelGrid>,
    layout: ChunkLayout,
}

impl CellAreas {
    pub fn new(grid: Arc<PixelGrid>, chunks: [u64; 2]) -> Self {
        let (shape, chunks, fill) =
            (vec![grid.size[1], grid.size[0]], Edges::regular_grid(&chunks), f64::NAN.to_le_bytes().to_vec());
        let layout =
            ChunkLayout { shape, objects: chunks.clone(), chunks, order: region::c_order(2), fill, item: Some(8) };
        Self { grid, layout }
    }
}

impl ChunkSource for CellAreas {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost { is_raw: false, ..ReadCost::IN_MEMORY }
    }

    fn fetch(&self, chunk: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        let pixels = [1, 0].map(|axis| {
            let own = self.layout.chunks[axis].range(chunk[axis]);
            own.start..own.end.min(self.layout.shape[axis])
        });
        out.resize(self.layout.chunk_bytes() as usize)?;
        let (width, (areas, _)) = (self.layout.chunks[1].longest() as usize, out.as_chunks_mut());
        self.grid.areas(pixels, |[row, column], area| {
            areas[row * width + column] = if area.is_nan() { f64::NAN } else { area }.to_le_bytes()
        });
        Ok(true)
    }

    fn decode(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn table_memory(&self) -> u64 {
        self.grid.memory()
    }
}
