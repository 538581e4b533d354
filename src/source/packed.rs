//! An array that planning has worked out and keeps packed, such as a long new coordinate or a table.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, PackedInts};

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::region;
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// The positions along the first axis in one chunk.
const CHUNK_ROWS: u64 = 1 << 16;

pub(crate) struct Packed {
    /// The bits of each element, in C order.
    bits: Arc<PackedInts>,
    layout: ChunkLayout,
    input: Option<(Location, Arc<ArrayMeta>)>,
}

impl Packed {
    /// A source whose elements take `item` bytes.
    pub fn new(bits: Arc<PackedInts>, shape: &[u64], item: usize) -> Self {
        let extent = |(axis, &len): (usize, &u64)| if axis == 0 { len.min(CHUNK_ROWS) } else { len };
        let chunks = Edges::regular_grid(&Vec::from_iter(shape.iter().enumerate().map(extent)));
        let (shape, order, fill) = (shape.to_vec(), region::c_order(shape.len()), vec![0; item]);
        let layout = ChunkLayout { shape, objects: chunks.clone(), chunks, order, fill, item: Some(item) };
        Self { bits, layout, input: None }
    }

    /// The source as an input with this location and description.
    pub fn described(self, location: Location, meta: Arc<ArrayMeta>) -> Self {
        Self { input: Some((location, meta)), ..self }
    }
}

impl ChunkSource for Packed {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost::IN_MEMORY
    }

    fn fetch(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        Ok(true)
    }

    fn decode(&self, chunk: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let (bytes, item) = (self.layout.chunk_bytes() as usize, self.layout.fill.len());
        out.resize(bytes)?;
        self.bits.write_bytes(chunk.first().map_or(0, |&at| at as usize) * (bytes / item), item, out);
        Ok(())
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        self.input.as_ref().map(|(location, meta)| (location, &**meta))
    }

    fn stores(&self) -> Vec<&Location> {
        Vec::new()
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn table_memory(&self) -> u64 {
        self.bits.memory()
    }
}
