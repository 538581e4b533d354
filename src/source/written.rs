//! An output as the source of a later pass.

use std::sync::{Arc, OnceLock, Weak};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, Downsampled, ReadCost, zarr};
use crate::store::Location;
use crate::zarr::format::ArrayMeta;
use crate::zarr::{Array, ChunkReader};

pub(crate) struct Written {
    meta: Arc<ArrayMeta>,
    layout: ChunkLayout,
    is_remote: bool,
    /// Where the objects go is not known until the plan is complete.
    array: OnceLock<Array>,
    /// It lives as long as the pass that reads it.
    next_level: OnceLock<Weak<Downsampled>>,
}

impl Written {
    pub fn new(meta: Arc<ArrayMeta>, is_remote: bool) -> Self {
        Self { layout: ChunkLayout::of(&meta), meta, is_remote, array: OnceLock::new(), next_level: OnceLock::new() }
    }

    /// Says where the output's objects are. To be called before any read.
    pub fn bind(&self, location: Location) {
        self.array.get_or_init(|| Array::new(location, self.meta.clone()));
    }

    pub fn set_next_level(&self, source: &Arc<Downsampled>) {
        self.next_level.get_or_init(|| Arc::downgrade(source));
    }

    /// The source of the next level of its pyramid, while that has room for chunks.
    pub fn next_level(&self) -> Option<Arc<Downsampled>> {
        self.next_level.get()?.upgrade().filter(|source| source.has_room())
    }

    fn array(&self) -> Result<&Array> {
        self.array.get().ok_or_else(|| Error::data("an output was read before it had a place"))
    }
}

impl ChunkSource for Written {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        zarr::read_cost(&self.meta, self.is_remote)
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        // The report counts what was read from inputs.
        let counted = reader.bytes_read;
        let found = self.array()?.fetch_for(chunk, reader, out);
        reader.bytes_read = counted;
        found
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.array()?.decode(chunk, reader, out)
    }

    fn release(&self) {
        if let Some(array) = self.array.get() {
            array.release();
        }
    }
}
