//! Writes one object as a stream: a chunk, or a shard's chunks and its index.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use crate::output::{ObjectSink, WriteMode};
use crate::store::{ByteRange, Location, Sink};
use crate::zarr::format::ArrayMeta;

/// A shard's small chunks are gathered up to this size, to save system calls.
const BATCH_BYTES: usize = 64 * 1024;

pub(super) struct ObjectWriter {
    meta: Arc<ArrayMeta>,
    location: Location,
    atomic: bool,
    /// The object's sink. It is opened by the first chunk, so that an object with none is never made.
    sink: Option<Box<dyn Sink>>,
    batch: Vec<u8>,
    len: u64,
    index: Vec<Option<Range<u64>>>,
    /// The digest of each block, if the object is to be read back.
    digests: Option<Vec<(Range<u64>, u64)>>,
}

impl ObjectWriter {
    pub fn new(meta: Arc<ArrayMeta>, location: Location, mode: WriteMode) -> Self {
        let (atomic, digests) = (mode.is_atomic, mode.verify.then(Vec::new));
        Self { meta, location, atomic, sink: None, batch: Vec::new(), len: 0, index: Vec::new(), digests }
    }

    /// Adds an encoded chunk, which has this place if the object is a shard.
    fn try_append(&mut self, place: u64, bytes: &[u8]) -> Result<()> {
        let meta = &self.meta;
        let sink = match &mut self.sink {
            Some(sink) => sink,
            empty => empty.insert(self.location.store.create(&self.location.key, self.atomic)?),
        };
        if let Some(shards) = meta.shards.as_ref().filter(|_| self.index.is_empty()) {
            self.index = vec![None; meta.chunks_per_object() as usize];
            if shards.index_at_start() {
                self.len = shards.index_len(meta.chunks_per_object());
                sink.reserve(self.len)?;
            }
        }
        let range = self.len..self.len + bytes.len() as u64;
        self.len = range.end;
        if let Some(digests) = &mut self.digests {
            digests.push((range.clone(), xxh3_64(bytes)));
        }
        let Some(entry) = self.index.get_mut(place as usize) else { return sink.write(bytes) };
        *entry = Some(range);
        if self.batch.len() + bytes.len() > BATCH_BYTES && !self.batch.is_empty() {
            sink.write(&self.batch)?;
            self.batch.clear();
        }
        if bytes.len() > BATCH_BYTES {
            return sink.write(bytes);
        }
        self.batch.extend_from_slice(bytes);
        Ok(())
    }
}

impl ObjectSink for ObjectWriter {
    fn append(&mut self, chunk: &[u64], encoded: &[u8]) -> Result<()> {
        let appended = self.try_append(self.meta.locate(chunk).1, encoded);
        self.location.blame(appended)
    }

    fn finish(mut self: Box<Self>, spare: &mut Buffer) -> Result<Option<u64>> {
        let Some(mut sink) = self.sink.take() else { return Ok(None) };
        let mut head = Vec::new();
        if let Some(shards) = &self.meta.shards {
            let index = shards.encode_index(&self.index);
            let start = if shards.index_at_start() { 0 } else { self.len };
            let range = start..start + index.len() as u64;
            self.len = self.len.max(range.end);
            if let Some(digests) = &mut self.digests {
                digests.push((range, xxh3_64(&index)));
            }
            if shards.index_at_start() {
                head = index
            } else {
                self.batch.extend(index)
            }
            self.location.blame(sink.write(&self.batch))?;
        }
        self.location.blame(sink.finish(&head))?;
        for (range, digest) in self.digests.into_iter().flatten() {
            if self.location.read(ByteRange::Range(range), spare)? != Some(self.len) || xxh3_64(spare) != digest {
                return Err(Error::data("--verify: what was read back is not what was written").at(self.location));
            }
        }
        Ok(Some(self.len))
    }
}
