//! An array of the output as the source of a later pass.

use std::sync::{Arc, OnceLock, Weak};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::OutputArray;
use crate::source::{ChunkLayout, ChunkSource, ReadCost, Subscriber};
use crate::store::Location;
use crate::zarr::ChunkReader;

pub(crate) struct ReadBack {
    array: Arc<dyn OutputArray>,
    is_remote: bool,
    /// The source of the written objects. It is set late, because their location is not known until the plan is
    /// complete.
    objects: OnceLock<Box<dyn ChunkSource>>,
    /// The first subscriber, which lives as long as the pass that reads it. Any later one reads the chunks back.
    subscriber: OnceLock<Weak<dyn Subscriber>>,
}

impl ReadBack {
    pub fn new(array: Arc<dyn OutputArray>, is_remote: bool) -> Self {
        Self { array, is_remote, objects: OnceLock::new(), subscriber: OnceLock::new() }
    }

    /// Says where the array's objects are. To be called before any read.
    pub fn bind(&self, folder: Location) {
        self.objects.get_or_init(|| self.array.read_back(folder));
    }

    /// The source that is to be offered this array's chunks, while it has room for them.
    pub fn subscriber(&self) -> Option<Arc<dyn Subscriber>> {
        self.subscriber.get()?.upgrade().filter(|subscriber| subscriber.has_room())
    }

    fn objects(&self) -> Result<&dyn ChunkSource> {
        self.objects.get().map(Box::as_ref).ok_or_else(|| Error::data("an output was read before it had a place"))
    }
}

impl ChunkSource for ReadBack {
    fn layout(&self) -> &ChunkLayout {
        &self.array.layout().grid
    }

    fn read_cost(&self) -> ReadCost {
        self.array.read_cost(self.is_remote)
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        // The report counts only what was read from inputs.
        let counted = reader.bytes_read;
        let found = self.objects()?.fetch(chunk, reader, out);
        reader.bytes_read = counted;
        found
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.objects()?.decode(chunk, reader, out)
    }

    fn subscribe(&self, subscriber: Weak<dyn Subscriber>) {
        self.subscriber.get_or_init(|| subscriber);
    }

    fn release(&self) {
        if let Some(objects) = self.objects.get() {
            objects.release();
        }
    }
}
