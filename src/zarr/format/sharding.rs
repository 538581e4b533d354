//! The index that says where in a shard each chunk is.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};

use super::codec::Checksum;

const ENTRY_BYTES: usize = 16;
const ABSENT: u64 = u64::MAX;

/// How an array's chunks are grouped into stored objects.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sharding {
    pub shape: Vec<u64>,
    pub(super) index: IndexFormat,
}

impl Sharding {
    /// Shards with the index at the end, under a CRC-32C.
    pub fn new(shape: Vec<u64>) -> Self {
        Self { shape, index: IndexFormat::default() }
    }

    pub fn with_shape(&self, shape: Vec<u64>) -> Self {
        Self { shape, index: self.index.clone() }
    }

    pub fn index_at_start(&self) -> bool {
        self.index.at_start
    }

    pub fn index_len(&self, chunks_per_shard: u64) -> u64 {
        self.index.len(chunks_per_shard)
    }

    /// Each chunk's bytes within the shard, in C order; `None` for an absent chunk.
    pub fn decode_index(
        &self,
        bytes: &[u8],
        chunks_per_shard: usize,
        shard_len: u64,
    ) -> Result<Vec<Option<Range<u64>>>> {
        self.index.decode(bytes, chunks_per_shard, shard_len)
    }

    pub fn encode_index(&self, entries: &[Option<Range<u64>>]) -> Vec<u8> {
        self.index.encode(entries)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct IndexFormat {
    pub at_start: bool,
    pub big_endian: bool,
    pub checksums: Vec<Checksum>,
}

impl Default for IndexFormat {
    fn default() -> Self {
        Self { at_start: false, big_endian: false, checksums: vec![Checksum::CRC32C] }
    }
}

impl IndexFormat {
    pub fn len(&self, chunks: u64) -> u64 {
        chunks.saturating_mul(ENTRY_BYTES as u64).saturating_add((Checksum::LEN * self.checksums.len()) as u64)
    }

    pub fn decode(&self, mut bytes: &[u8], chunks: usize, shard_len: u64) -> Result<Vec<Option<Range<u64>>>> {
        let len = self.len(chunks as u64);
        if bytes.len() as u64 != len || shard_len < len {
            return Err(Error::data(format!(
                "truncated: a shard of {shard_len} bytes has no room for its index of {len}"
            )));
        }
        for checksum in self.checksums.iter().rev() {
            bytes = &bytes[checksum.verify(bytes).map_err(|error| error.at("the shard index is damaged"))?];
        }
        let body = if self.at_start { len..shard_len } else { 0..shard_len - len };
        let read = if self.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let entry = |(chunk, &[start, size]): (usize, &[[u8; 8]; 2])| match (read(start), read(size)) {
            (ABSENT, ABSENT) => Ok(None),
            (start, size) if start >= body.start && start.saturating_add(size) <= body.end => {
                Ok(Some(start..start + size))
            }
            (start, size) => Err(Error::data(format!(
                "the shard is truncated or its index damaged: chunk {chunk} has {size} bytes at {start}, \
                 but the chunks lie in bytes {body:?}"
            ))),
        };
        bytes.as_chunks().0.as_chunks().0.iter().enumerate().map(entry).collect()
    }

    pub fn encode(&self, entries: &[Option<Range<u64>>]) -> Vec<u8> {
        let write = if self.big_endian { u64::to_be_bytes } else { u64::to_le_bytes };
        let mut bytes = Vec::with_capacity(self.len(entries.len() as u64) as usize);
        for entry in entries {
            let (start, size) = entry.as_ref().map_or((ABSENT, ABSENT), |range| (range.start, range.end - range.start));
            bytes.extend(write(start));
            bytes.extend(write(size));
        }
        for checksum in &self.checksums {
            let (at, sum) = (if checksum.at_start { 0 } else { bytes.len() }, checksum.of(&bytes));
            bytes.splice(at..at, sum);
        }
        bytes
    }
}
