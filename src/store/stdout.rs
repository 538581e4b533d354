//! Standard output, as a store that takes one object after another.

use std::io::Write;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Buffer;

use super::{ByteRange, Depth, ListEntry, Location, Sink, Store};

struct Stdout;

pub(crate) fn stdout() -> Location {
    Location { store: Arc::new(Stdout), key: String::new() }
}

impl Store for Stdout {
    fn describe(&self, _key: &str) -> String {
        "stdout".to_owned()
    }

    fn read(&self, _key: &str, _span: ByteRange, _buffer: &mut Buffer) -> Result<Option<u64>> {
        Ok(None)
    }

    fn list(&self, _folder: &str, _depth: Depth, _visit: &mut dyn FnMut(ListEntry) -> Result<bool>) -> Result<bool> {
        Ok(true)
    }

    fn create(&self, _key: &str, _atomic: bool) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Self))
    }

    fn remove(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn remove_all(&self, _folder: &str) -> Result<()> {
        Ok(())
    }
}

impl Sink for Stdout {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(std::io::stdout().write_all(bytes)?)
    }

    fn finish(self: Box<Self>, _head: &[u8]) -> Result<()> {
        Ok(std::io::stdout().flush()?)
    }
}
