//! A source at a list of positions along one axis. Each run of positions within one inner chunk becomes a chunk.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, InputFile, ReadCost};
use crate::dataset::Edges;
use crate::region::{self, Coords};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

pub(crate) struct Indexed {
    inner: Arc<dyn ChunkSource>,
    axis: usize,
    positions: Vec<u64>,
    layout: ChunkLayout,
}

impl Indexed {
    /// Selects `positions` of `inner` along `axis`. `positions` must not be empty.
    pub fn new(inner: Arc<dyn ChunkSource>, axis: usize, positions: Vec<u64>) -> Self {
        let (own, edges) = (inner.layout(), &inner.layout().chunks[axis]);
        let runs = positions.chunk_by(|&one, &other| edges.chunk_at(one) == edges.chunk_at(other));
        let runs = runs.flat_map(|run| run.chunks(edges.longest() as usize));
        let (mut shape, mut chunks) = (own.shape.clone(), own.chunks.clone());
        shape[axis] = positions.len() as u64;
        chunks[axis] = Edges::from_lengths(&Vec::from_iter(runs.map(|run| run.len() as u64)));
        let (order, fill) = (own.order.clone(), own.fill.clone());
        let layout = ChunkLayout { shape, objects: chunks.clone(), chunks, order, fill, item: own.item };
        Self { inner, axis, positions, layout }
    }

    fn run(&self, chunk: &[u64]) -> &[u64] {
        let range = self.layout.chunks[self.axis].range(chunk[self.axis]);
        &self.positions[range.start as usize..range.end as usize]
    }

    fn inner_chunk(&self, chunk: &[u64]) -> Coords {
        let mut inner = Coords::from(chunk);
        inner[self.axis] = self.inner.layout().chunks[self.axis].chunk_at(self.run(chunk)[0]);
        inner
    }

    /// Hands `take` each stretch of the inner chunk that is wanted, in order: in bytes, or in elements for strings.
    fn each_stretch(&self, chunk: &[u64], mut take: impl FnMut(std::ops::Range<usize>)) {
        let (inner, layout) = (self.inner_chunk(chunk), self.inner.layout());
        let extent = |axis: usize| layout.chunks[axis].range(inner[axis]);
        let (stride, range) = (layout.strides(&inner)[self.axis] as usize, extent(self.axis));
        let slower = layout.order.iter().take_while(|&&axis| axis != self.axis);
        let stretches = Vec::from_iter(self.run(chunk).chunk_by(|one, next| one + 1 == *next));
        for outer in 0..region::product(slower.map(|&axis| extent(axis).end - extent(axis).start)) {
            for stretch in &stretches {
                let start = (outer * (range.end - range.start) + stretch[0] - range.start) as usize * stride;
                take(start..start + stretch.len() * stride);
            }
        }
    }
}

impl ChunkSource for Indexed {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let (cost, bytes) = (self.inner.read_cost(), self.inner.layout().chunk_bytes());
        ReadCost { is_raw: false, decode_memory: cost.decode_memory.saturating_add(bytes.saturating_mul(2)), ..cost }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        self.inner.fetch(&self.inner_chunk(chunk), reader, out)
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.inner.decode(&self.inner_chunk(chunk), reader, out)?;
        let (taken, mut len) = (&mut reader.spare[0], 0);
        // Positions may repeat, so a run can be longer than the short inner chunk that it comes from.
        taken.resize(self.layout.chunk_bytes() as usize)?;
        self.each_stretch(chunk, |stretch| {
            taken[len..][..stretch.len()].copy_from_slice(&out[stretch.clone()]);
            len += stretch.len();
        });
        std::mem::swap(out, taken);
        out.resize(len)
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(all) = self.inner.read_strings(&self.inner_chunk(chunk), reader)? else { return Ok(None) };
        let mut taken = Vec::new();
        self.each_stretch(chunk, |stretch| taken.extend_from_slice(&all[stretch]));
        Ok(Some(taken))
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        self.inner.input()
    }

    fn files(&self) -> &[Arc<InputFile>] {
        self.inner.files()
    }

    fn stores(&self) -> Vec<&Location> {
        self.inner.stores()
    }

    fn blame(&self, chunk: &[u64], error: Error) -> Error {
        self.inner.blame(&self.inner_chunk(chunk), error)
    }

    fn inner(&self) -> Vec<&Arc<dyn ChunkSource>> {
        vec![&self.inner]
    }

    fn release(&self) {
        self.inner.release();
    }
}
