//! An output at a lower resolution, as the source of the next level of its pyramid.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use num_integer::lcm;
use parking_lot::Mutex;
use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, Downsampler};

use super::part::Part;
use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::expr::{AxisMap, Index, axis_of};
use crate::region::{self, Coords, Region};
use crate::zarr::ChunkReader;

/// Each chunk is made from the fewest chunks of the level above that hold whole blocks: mostly one.
pub(crate) struct Downsampled {
    above: Arc<dyn ChunkSource>,
    layout: ChunkLayout,
    factors: Vec<u64>,
    /// The extents above that one chunk is made from.
    span: Coords,
    downsampler: Downsampler,
    /// True if the downsampler is given only the middle row of each block.
    takes_middle: bool,
    /// Chunks that were made while those above were still in memory.
    ready: Mutex<HashMap<Coords, Buffer>>,
    /// The bytes that all the levels of a job may still keep so.
    room: Arc<AtomicU64>,
}

impl Downsampled {
    pub fn new(
        above: Arc<dyn ChunkSource>,
        shape: Vec<u64>,
        factors: Vec<u64>,
        (downsampler, takes_middle): (Downsampler, bool),
        room: Arc<AtomicU64>,
    ) -> Self {
        let own = above.layout();
        let span = |axis: usize| match own.chunks[axis].longest() {
            chunk if chunk >= own.shape[axis] => chunk,
            chunk => lcm(chunk, factors[axis]),
        };
        let span = Coords::from_iter((0..shape.len()).map(span));
        let chunks = Edges::regular_grid(&Vec::from_iter(
            span.iter().zip(&factors).map(|(span, factor)| span.div_ceil(*factor)),
        ));
        let (order, fill) = (own.order.clone(), own.fill.clone());
        let layout = ChunkLayout { shape, objects: chunks.clone(), chunks, order, fill, item: own.item };
        Self { above, layout, factors, span, downsampler, takes_middle, ready: Mutex::default(), room }
    }

    fn is_chunk_for_chunk(&self) -> bool {
        self.span.iter().zip(&self.above.layout().chunks).all(|(span, edges)| *span == edges.longest())
    }

    /// Whether [`Self::offer`] would keep a chunk now.
    pub fn has_room(&self) -> bool {
        self.is_chunk_for_chunk() && self.room.load(Relaxed) >= self.layout.chunk_bytes()
    }

    /// Takes a decoded chunk of the level above as it is written, which saves reading it back.
    pub fn offer(&self, chunk: &[u64], decoded: &[u8]) -> Result<()> {
        let take = |room: u64| room.checked_sub(self.layout.chunk_bytes());
        if self.is_chunk_for_chunk() && self.room.try_update(Relaxed, Relaxed, take).is_ok() {
            let mut own = Buffer::default();
            self.downsample(chunk, decoded, &mut own)?;
            self.ready.lock().insert(chunk.into(), own);
        }
        Ok(())
    }

    fn region_above(&self, chunk: &[u64]) -> Region {
        region::intersection(&region::cell_region(chunk, &self.span), &region::whole(&self.above.layout().shape))
    }

    /// `above` has the extents of `span`, in the layout's order.
    fn downsample(&self, chunk: &[u64], above: &[u8], out: &mut Buffer) -> Result<()> {
        let (item, valid) = (self.layout.fill.len(), region::extents(&self.region_above(chunk)));
        let (from, to) = (region::strides(&self.span, &self.layout.order, item), self.layout.strides(chunk));
        out.resize(self.layout.chunk_bytes() as usize)?;
        let Some((&last, outer)) = self.layout.order.split_last() else { return Ok(()) };
        let results = Region::from_iter(outer.iter().map(|&axis| 0..valid[axis].div_ceil(self.factors[axis])));
        let (row_bytes, out_bytes) =
            (valid[last] as usize * item, valid[last].div_ceil(self.factors[last]) as usize * item);
        let (mut position, mut rows) = (Coords::from_elem(0, outer.len()), SmallVec::<[&[u8]; 4]>::new());
        for _ in 0..region::volume(&results) {
            let mut first = 0;
            rows.clear();
            rows.push(above);
            for (&axis, &at) in outer.iter().zip(&position) {
                let (factor, stride, known) = (self.factors[axis], from[axis] as usize, rows.len());
                let mut members = at * factor..valid[axis].min(at * factor + factor);
                if self.takes_middle {
                    members.start = (members.start + (factor - 1) / 2).min(members.end - 1);
                    members.end = members.start + 1;
                }
                rows.iter_mut().for_each(|row| *row = &row[members.start as usize * stride..]);
                for later in 1..(members.end - members.start) as usize {
                    (0..known).for_each(|row| rows.push(&rows[row][later * stride..]));
                }
                first += at as usize * to[axis] as usize;
            }
            rows.iter_mut().for_each(|row| *row = &row[..row_bytes]);
            self.downsampler.row(&rows, self.factors[last] as usize, &mut out[first..][..out_bytes]);
            region::step(&mut position, &results);
        }
        Ok(())
    }
}

impl ChunkSource for Downsampled {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let (cost, chunk) = (self.above.read_cost(), self.above.layout().chunk_bytes());
        let span = if self.is_chunk_for_chunk() { 0 } else { region::product(self.span.iter().copied()) };
        let memory = span.saturating_mul(self.layout.fill.len() as u64).saturating_add(chunk);
        ReadCost { is_raw: false, decode_memory: cost.decode_memory.saturating_add(memory), ..cost }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        if let Some(ready) = self.ready.lock().remove(chunk) {
            self.room.fetch_add(self.layout.chunk_bytes(), Relaxed);
            *out = ready;
            return Ok(true);
        }
        let mut above = std::mem::take(&mut reader.part);
        let is_stored = !self.is_chunk_for_chunk() || self.above.read(chunk, reader, &mut above)?;
        if !self.is_chunk_for_chunk() {
            let (rank, item) = (self.span.len(), self.layout.fill.len());
            let view = Vec::from_iter((0..rank).map(|axis| Index::Along(axis_of(axis, rank), AxisMap::IDENTITY)));
            above.resize(region::product(self.span.iter().copied()) as usize * item)?;
            let (part, strides) = (
                Part { source: &*self.above, view: &view, convert: None },
                region::strides(&self.span, &self.layout.order, item),
            );
            part.read_into(&self.region_above(chunk), &strides, reader, out, &mut above)?;
        }
        if is_stored {
            self.downsample(chunk, &above, out)?;
        }
        reader.part = above;
        Ok(is_stored)
    }

    fn decode(&self, _chunk: &[u64], _reader: &mut ChunkReader, _out: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn inner(&self) -> Option<&Arc<dyn ChunkSource>> {
        Some(&self.above)
    }

    fn release(&self) {
        self.above.release();
    }
}

impl Drop for Downsampled {
    fn drop(&mut self) {
        self.room.fetch_add(self.ready.get_mut().len() as u64 * self.layout.chunk_bytes(), Relaxed);
    }
}
