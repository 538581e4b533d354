//! A file that is read by byte range.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::Headers;
use crate::store::{ByteRange, Location, Opener, Probe};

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
    /// The first byte, if finding the file has shown it.
    first_byte: Option<u8>,
    /// Reads the content, if that is not the stored bytes as they are.
    content: Option<Content>,
}

type Content = Box<dyn Fn(Range<u64>, &mut Buffer) -> Result<()> + Send + Sync>;

impl InputFile {
    /// Opens the file. `None` if nothing is at `location`.
    pub fn open(location: Location) -> Result<Option<Arc<Self>>> {
        Self::probe(location, None)?.certain()
    }

    pub fn probe(location: Location, headers: Option<&Arc<Headers>>) -> Result<Probe<Arc<Self>>> {
        let known = headers.and_then(|headers| headers.size(&location));
        let mut first = Buffer::default();
        let size =
            known.map_or_else(|| location.probe(ByteRange::Range(0..1), &mut first), |size| Ok(Probe::Found(size)))?;
        // Recorded reads must be the same ones each time.
        let first_byte = first.first().copied().filter(|_| headers.is_none());
        size.try_map(|size| Ok(Arc::new(Self { first_byte, ..Self::new(location, size, headers) })))
    }

    fn new(location: Location, size: u64, headers: Option<&Arc<Headers>>) -> Self {
        let headers = headers.filter(|headers| headers.size(&location).is_some() || headers.begin(&location, size));
        let headers = headers.map(|headers| (headers.clone(), location.absolute()));
        Self { location, size, blocks: Mutex::default(), headers, first_byte: None, content: None }
    }

    /// The file's content if it is compressed, and else the file.
    pub fn expanded(self: Arc<Self>, opener: &Opener) -> Result<Arc<Self>> {
        let Some(content) = opener.spool.expand(&self.location, &self.start()?)? else { return Ok(self) };
        Ok(self.with_content(content.size, Box::new(move |range, buffer| content.read(range, buffer))))
    }

    /// The same file, for a member of a zip, which can be checked and inflated only as a whole. The first read copies it
    /// to temporary data.
    pub fn spooled(&self, opener: &Opener) -> Arc<Self> {
        let (spool, location, content) = (opener.spool.clone(), self.location.clone(), OnceLock::new());
        let read = move |range, buffer: &mut Buffer| {
            content.get_or_init(|| spool.copy(&location)).clone()?.read(range, buffer)
        };
        self.with_content(self.size, Box::new(read))
    }

    fn with_content(&self, size: u64, content: Content) -> Arc<Self> {
        Arc::new(Self { content: Some(content), ..Self::new(self.location.clone(), size, None) })
    }

    /// A file of the same name that holds `head`, and then these parts of this one.
    pub fn rearranged(self: &Arc<Self>, head: Vec<u8>, parts: Vec<Range<u64>>) -> Arc<Self> {
        let (file, mut size) = (self.clone(), head.len() as u64);
        let mut runs = Vec::<(u64, Range<u64>)>::new();
        for part in parts {
            let start = size;
            size += part.end - part.start;
            match runs.last_mut() {
                Some((_, last)) if last.end == part.start => last.end = part.end,
                _ => runs.push((start, part)),
            }
        }
        let read = move |range: Range<u64>, buffer: &mut Buffer| {
            buffer.resize((range.end - range.start) as usize)?;
            let in_head = head.get(range.start as usize..head.len().min(range.end as usize)).unwrap_or_default();
            buffer[..in_head.len()].copy_from_slice(in_head);
            let (mut place, mut piece) = (range.start + in_head.len() as u64, Buffer::default());
            while place < range.end {
                let (start, run) = &runs[runs.partition_point(|(start, _)| *start <= place) - 1];
                let first = run.start + (place - start);
                file.read(first, (run.end - first).min(range.end - place), &mut piece)?;
                buffer[(place - range.start) as usize..][..piece.len()].copy_from_slice(&piece);
                place += piece.len() as u64;
            }
            Ok(())
        };
        self.with_content(size, Box::new(read))
    }

    /// Whether each read is a request over a network.
    pub fn is_fetched(&self) -> bool {
        self.location.store.is_remote() && self.content.is_none()
    }

    /// The first bytes, which tell the format. Those of what may be GRIB are read alone, as its index may spare the rest.
    pub fn start(&self) -> Result<Vec<u8>> {
        let (len, mut buffer) = (self.size.min(16), Buffer::default());
        match self.first_byte {
            Some(b'G') => self.read(0, len, &mut buffer).map(|()| buffer.to_vec()),
            _ => self.header(0, len),
        }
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
        let open =
            |(name, size): (&String, u64)| (size > 0).then(|| Arc::new(Self::new(folder.join(name), size, headers)));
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
        match &self.content {
            _ if len == 0 => self.check(start, len).and_then(|_| buffer.resize(0)),
            Some(read) => read(self.check(start, len)?, buffer),
            None => self.location.read_known(self.check(start, len)?, self.size, buffer),
        }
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
