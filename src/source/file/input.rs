//! A file that is read by byte range.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::Headers;
use crate::store::{ByteRange, Location, Probe};

/// Headers are read in many small steps, so they come through a cache of blocks. A request has to be worth its wait.
const LOCAL_BLOCK_BYTES: u64 = 16 << 10;
const REMOTE_BLOCK_BYTES: u64 = 128 << 10;
const CACHED_BLOCKS: usize = 8;
/// The most that one part of a header may take.
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// The start, past the end of any file, under which the sizes of the files beside it are recorded.
const SIZES_BESIDE: u64 = u64::MAX;

pub(crate) struct InputFile {
    pub location: Location,
    pub size: u64,
    /// The cached blocks, each with its start. The one used last is at the end.
    blocks: Mutex<Vec<(u64, Vec<u8>)>>,
    /// The store of headers in which this file's reads are recorded or found, and the file's name there.
    headers: Option<(Arc<Headers>, String)>,
}

impl InputFile {
    /// Opens the file. `None` if nothing is at `location`.
    pub fn open(location: Location) -> Result<Option<Arc<Self>>> {
        Self::probe(location, None)?.certain()
    }

    pub fn probe(location: Location, headers: Option<&Arc<Headers>>) -> Result<Probe<Arc<Self>>> {
        let known = headers.and_then(|headers| headers.size(&location));
        let size = known.map_or_else(
            || location.probe(ByteRange::Range(0..1), &mut Buffer::default()),
            |size| Ok(Probe::Found(size)),
        )?;
        size.try_map(|size| Ok(Self::new(location, size, headers)))
    }

    fn new(location: Location, size: u64, headers: Option<&Arc<Headers>>) -> Arc<Self> {
        let headers = headers.filter(|headers| headers.size(&location).is_some() || headers.begin(&location, size));
        let headers = headers.map(|headers| (headers.clone(), location.absolute()));
        Arc::new(Self { location, size, blocks: Mutex::default(), headers })
    }

    /// Opens those of these files in `folder` that exist and are not empty. What a remote store answers is recorded
    /// with this file's header, so that it is asked once in a job.
    pub fn find_beside(&self, folder: &Location, names: &[String]) -> Result<Vec<Option<Arc<Self>>>> {
        let known = self.recorded_part(SIZES_BESIDE, size_of::<u64>() as u64 * names.len() as u64);
        let sizes = match known.filter(|_| folder.store.is_remote()) {
            Some(bytes) => bytes.as_chunks().0.iter().map(|&size| u64::from_le_bytes(size)).collect(),
            None => folder.store.sizes(&Vec::from_iter(names.iter().map(|name| folder.join(name).key)))?,
        };
        self.record(SIZES_BESIDE, &Vec::from_iter(sizes.iter().flat_map(|size| size.to_le_bytes())));
        let headers = self.headers.as_ref().map(|(headers, _)| headers);
        let open = |(name, size): (&String, u64)| (size > 0).then(|| Self::new(folder.join(name), size, headers));
        Ok(names.iter().zip(sizes).map(open).collect())
    }

    fn recorded_part(&self, start: u64, len: u64) -> Option<Arc<[u8]>> {
        self.headers.as_ref().and_then(|(headers, name)| headers.get(name, start, len))
    }

    fn record(&self, start: u64, bytes: &[u8]) {
        self.headers.iter().for_each(|(headers, name)| headers.record(name, start, bytes));
    }

    /// Refuses a range that goes past the end of the file.
    pub fn check(&self, start: u64, len: u64) -> Result<Range<u64>> {
        match start.saturating_add(len) {
            end if end <= self.size => Ok(start..end),
            end => Err(Error::data(format!("the file is cut short: it has {} bytes, and needs {end}", self.size))),
        }
    }

    pub fn read(&self, start: u64, len: u64, buffer: &mut Buffer) -> Result<()> {
        if let Some(known) = self.recorded_part(start, len) {
            return buffer.resize(known.len()).map(|()| buffer.copy_from_slice(&known));
        }
        self.read_anew(start, len, buffer).map(|()| self.record(start, buffer))
    }

    fn read_anew(&self, start: u64, len: u64, buffer: &mut Buffer) -> Result<()> {
        self.location.read_known(self.check(start, len)?, self.size, buffer)
    }

    /// Reads a part of a header.
    pub fn header(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        let block_len = if self.location.store.is_remote() { REMOTE_BLOCK_BYTES } else { LOCAL_BLOCK_BYTES };
        let (mut range, mut buffer) = (self.check(start, len)?, Buffer::default());
        if len > MAX_HEADER_BYTES {
            return Err(Error::data(format!("a part of its header has {len} bytes; the limit is 256 MiB")));
        }
        if let Some(known) = self.recorded_part(start, len) {
            return Ok(known.to_vec());
        }
        if len > block_len {
            return self.read(start, len, &mut buffer).map(|()| buffer.to_vec());
        }
        let (mut blocks, mut bytes) = (self.blocks.lock(), Vec::with_capacity(len as usize));
        while !range.is_empty() {
            let first = range.start / block_len * block_len;
            let block = match blocks.iter().position(|(start, _)| *start == first) {
                Some(place) => blocks.remove(place).1,
                None => {
                    self.read_anew(first, block_len.min(self.size - first), &mut buffer).map(|()| buffer.to_vec())?
                }
            };
            let end = range.end.min(first + block_len);
            bytes.extend_from_slice(&block[(range.start - first) as usize..(end - first) as usize]);
            if blocks.len() == CACHED_BLOCKS {
                blocks.remove(0);
            }
            blocks.push((first, block));
            range.start = end;
        }
        self.record(start, &bytes);
        Ok(bytes)
    }

    /// Frees the cache.
    pub fn release(&self) {
        *self.blocks.lock() = Vec::new();
    }
}
