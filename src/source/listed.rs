//! Elements of any type that planning has worked out, such as joined labels.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::region;
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// The positions along the first axis in one chunk.
const CHUNK_ROWS: u64 = 1 << 14;

/// The bytes of each element, in C order and in one allocation.
#[derive(Default)]
pub(crate) struct ElementList {
    bytes: Vec<u8>,
    /// Where each element ends. Empty while all have one size.
    ends: Vec<usize>,
    len: usize,
}

impl<T: AsRef<[u8]>> FromIterator<T> for ElementList {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut list = Self::default();
        for element in elements {
            let (element, size) = (element.as_ref(), list.bytes.len().checked_div(list.len));
            if let Some(size) = size.filter(|&size| list.ends.is_empty() && size != element.len()) {
                list.ends.extend((1..=list.len).map(|count| count * size));
            }
            list.bytes.extend_from_slice(element);
            list.ends.extend((!list.ends.is_empty()).then_some(list.bytes.len()));
            list.len += 1;
        }
        list
    }
}

impl ElementList {
    /// Where element `i` starts. After the last element that is the end.
    fn start(&self, i: usize) -> usize {
        match i.min(self.len) {
            0 => 0,
            i if self.ends.is_empty() => i * (self.bytes.len() / self.len),
            i => self.ends[i - 1],
        }
    }

    /// The list as the source of an array with this location and description.
    pub fn source(self, location: Location, meta: Arc<ArrayMeta>) -> Arc<dyn ChunkSource> {
        let extent = |(axis, &len): (usize, &u64)| if axis == 0 { len.min(CHUNK_ROWS) } else { len };
        let extents = Vec::from_iter(meta.shape.iter().enumerate().map(extent));
        let (chunks, order) = (Edges::regular_grid(&extents), region::c_order(extents.len()));
        let layout = ChunkLayout { objects: chunks.clone(), chunks, order, ..ChunkLayout::of(&meta) };
        Arc::new(Listed { elements: self, chunk_len: region::product(extents) as usize, layout, location, meta })
    }
}

struct Listed {
    elements: ElementList,
    /// The elements in one chunk.
    chunk_len: usize,
    layout: ChunkLayout,
    location: Location,
    meta: Arc<ArrayMeta>,
}

impl Listed {
    fn first(&self, chunk: &[u64]) -> usize {
        chunk.first().map_or(0, |&at| at as usize) * self.chunk_len
    }

    fn bytes(&self, first: usize, count: usize) -> &[u8] {
        &self.elements.bytes[self.elements.start(first)..self.elements.start(first + count)]
    }
}

impl ChunkSource for Listed {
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
        let bytes = self.bytes(self.first(chunk), self.chunk_len);
        out.resize(self.layout.chunk_bytes() as usize)?;
        out.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    fn read_strings(&self, chunk: &[u64], _: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(Some((0..self.chunk_len).map(|i| self.bytes(self.first(chunk) + i, 1).to_vec()).collect()))
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }

    fn stores(&self) -> Vec<&Location> {
        Vec::new()
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn table_memory(&self) -> u64 {
        (self.elements.bytes.len() + size_of_val(&self.elements.ends[..])) as u64
    }
}
