//! Part of an object, read as a stream of byte ranges.

use std::io::{self, Read};
use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ByteRange, Location};

/// A request over a network has to be large to be worth its wait.
const REMOTE_RANGE_BYTES: u64 = 4 << 20;
const LOCAL_RANGE_BYTES: u64 = 128 << 10;

pub(super) struct RangeReader {
    object: Location,
    /// The byte range that is not yet fetched.
    rest: Range<u64>,
    size: u64,
    fetched: Buffer,
    used: usize,
}

impl Location {
    /// Reads from an object that is known to have `size` bytes.
    pub fn read_known(&self, range: Range<u64>, size: u64, buffer: &mut Buffer) -> Result<()> {
        match self.store.read(&self.key, ByteRange::Range(range), buffer)? {
            Some(found) if found == size => Ok(()),
            _ => Err(Error::data("it changed while it was being read")),
        }
    }
}

impl RangeReader {
    pub fn new(object: Location, range: Range<u64>, size: u64) -> Self {
        Self { object, rest: range, size, fetched: Buffer::default(), used: 0 }
    }
}

impl Read for RangeReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.used == self.fetched.len() && !self.rest.is_empty() {
            let most = if self.object.store.is_remote() { REMOTE_RANGE_BYTES } else { LOCAL_RANGE_BYTES };
            let end = self.rest.end.min(self.rest.start + most);
            self.object.read_known(self.rest.start..end, self.size, &mut self.fetched).map_err(io::Error::other)?;
            (self.rest.start, self.used) = (end, 0);
        }
        let len = (&self.fetched[self.used..]).read(out)?;
        self.used += len;
        Ok(len)
    }
}
