//! A source at a list of positions along one axis. Each run of positions within one inner chunk becomes a chunk.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, PackedInts};

use super::{ChunkLayout, ChunkSource, InputFile, ReadCost};
use crate::dataset::Edges;
use crate::region::{self, Coords};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// Where positions repeat, a chunk may be longer than the inner one until it takes this many bytes.
const REPEATED_BYTES: u64 = 64 << 10;

pub(crate) struct Indexed {
    inner: Arc<dyn ChunkSource>,
    axis: usize,
    positions: Arc<PackedInts>,
    layout: ChunkLayout,
}

impl Indexed {
    /// Selects `positions` of `inner` along `axis`. `positions` must not be empty.
    pub fn new(inner: Arc<dyn ChunkSource>, axis: usize, positions: Arc<PackedInts>) -> Self {
        let (own, edges) = (inner.layout(), &inner.layout().chunks[axis]);
        let longest = edges.longest().max(REPEATED_BYTES / (own.chunk_bytes() / edges.longest()).max(1));
        let (mut lengths, mut within) = (Vec::new(), 0..0);
        for position in positions.positions() {
            match lengths.last_mut() {
                Some(len) if *len < longest && within.contains(&position) => *len += 1,
                _ => {
                    within = edges.range(edges.chunk_at(position));
                    lengths.push(1);
                }
            }
        }
        let (mut shape, mut chunks) = (own.shape.clone(), own.chunks.clone());
        shape[axis] = positions.len() as u64;
        chunks[axis] = Edges::from_lengths(&lengths);
        let (order, fill) = (own.order.clone(), own.fill.clone());
        let layout = ChunkLayout { shape, objects: chunks.clone(), chunks, order, fill, item: own.item };
        Self { inner, axis, positions, layout }
    }

    fn run(&self, chunk: &[u64]) -> impl Iterator<Item = u64> {
        self.layout.chunks[self.axis].range(chunk[self.axis]).map(|i| self.positions.at(i as usize))
    }

    fn inner_chunk(&self, chunk: &[u64]) -> Coords {
        let mut inner = Coords::from(chunk);
        inner[self.axis] = self.inner.layout().chunks[self.axis].chunk_at(self.run(chunk).next().unwrap_or(0));
        inner
    }

    /// Hands `take` each stretch of the inner chunk that is wanted, in order: in bytes, or in elements for strings.
    fn each_stretch(&self, chunk: &[u64], mut take: impl FnMut(std::ops::Range<usize>)) {
        let (inner, layout) = (self.inner_chunk(chunk), self.inner.layout());
        let extent = |axis: usize| layout.chunks[axis].range(inner[axis]);
        let (stride, range) = (layout.strides(&inner)[self.axis] as usize, extent(self.axis));
        let slower = layout.order.iter().take_while(|&&axis| axis != self.axis);
        let mut stretches = Vec::<[usize; 2]>::new();
        for position in self.run(chunk).map(|position| (position - range.start) as usize) {
            match stretches.last_mut() {
                Some([_, end]) if *end == position => *end += 1,
                _ => stretches.push([position, position + 1]),
            }
        }
        for outer in 0..region::product(slower.map(|&axis| extent(axis).end - extent(axis).start)) {
            let row = (outer * (range.end - range.start)) as usize;
            stretches.iter().for_each(|&[start, end]| take((row + start) * stride..(row + end) * stride));
        }
    }
}

impl ChunkSource for Indexed {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let (cost, bytes) = (self.inner.read_cost(), self.inner.layout().chunk_bytes());
        let stretches = self.layout.chunks[self.axis].longest().saturating_mul(size_of::<[usize; 2]>() as u64);
        let own = bytes.saturating_mul(2).saturating_add(stretches);
        ReadCost { is_raw: false, decode_memory: cost.decode_memory.saturating_add(own), ..cost }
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

    fn table_memory(&self) -> u64 {
        let edges = &self.layout.chunks[self.axis];
        let chunks = if edges.is_regular() { 0 } else { edges.count(self.positions.len() as u64) };
        self.positions.memory() / Arc::strong_count(&self.positions) as u64 + chunks * size_of::<u64>() as u64
    }

    fn release(&self) {
        self.inner.release();
    }
}
