//! Chunks of strings: a count, then each string after its length, all as little-endian `u32`.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{Chunk, ChunkBytes, Coder};
use crate::zarr::format::ArrayMeta;
use crate::zarr::format::pipeline::MAX_ITEM_BYTES;

impl Coder {
    /// The elements of one chunk, in the pipeline's `order`.
    pub fn decode_items(&mut self, meta: &ArrayMeta, encoded: &[u8]) -> Result<Vec<Vec<u8>>> {
        expect_items(meta)?;
        self.decode_item_chunk(Chunk::of(meta), encoded)
    }

    pub fn encode_items(&mut self, meta: &ArrayMeta, items: &[&[u8]]) -> Result<Vec<u8>> {
        expect_items(meta)?;
        let len = items.iter().fold(4, |len, item| len + 4 + item.len() as u64);
        if len > MAX_ITEM_BYTES {
            return Err(Error::usage(format!(
                "a chunk would have {len} bytes of strings, past 2 GiB; use smaller --chunks"
            )));
        }
        if meta.codecs.nested().is_some() || items.len() as u64 != Chunk::of(meta).elements() {
            return Err(Error::data(format!(
                "{} strings are not a chunk of {:?} in {}",
                items.len(),
                meta.chunks,
                meta.codecs
            )));
        }
        let mut bytes = Vec::with_capacity(len as usize);
        bytes.extend((items.len() as u32).to_le_bytes());
        for item in items {
            bytes.extend((item.len() as u32).to_le_bytes());
            bytes.extend(*item);
        }
        let mut out = Buffer::default();
        let len = self.apply(&meta.codecs.codecs, ChunkBytes::new(&bytes), &mut out)?;
        Ok(out[..len].to_vec())
    }

    pub(super) fn decode_item_chunk(&mut self, chunk: Chunk, encoded: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut held = ChunkBytes::new(encoded);
        self.undo(chunk, 0..chunk.codecs.codecs.len(), &mut held)?;
        let items = match chunk.codecs.nested() {
            Some(nested) => self.decode_item_shard(chunk, nested, held.bytes()),
            None => split(held.bytes(), chunk.elements()),
        };
        self.spare.extend(held.buffer);
        items
    }
}

fn expect_items(meta: &ArrayMeta) -> Result<()> {
    if meta.element.size().is_some() || meta.element.is_opaque() {
        return Err(Error::usage(format!("an array of type {} cannot be read as strings", meta.element.name())));
    }
    Ok(())
}

/// Room for `count` strings.
pub(super) fn list(count: u64) -> Result<Vec<Vec<u8>>> {
    let mut items = Vec::new();
    if count > MAX_ITEM_BYTES / 4 || items.try_reserve_exact(count as usize).is_err() {
        return Err(Error::data(format!("cannot allocate a chunk of {count} strings")));
    }
    Ok(items)
}

fn split(mut bytes: &[u8], expected: u64) -> Result<Vec<Vec<u8>>> {
    let truncated = || Error::data("the chunk is truncated: it ends among its strings");
    let length = |bytes: &mut &[u8]| -> Result<usize> {
        let (word, rest) = bytes.split_first_chunk().ok_or_else(truncated)?;
        *bytes = rest;
        Ok(u32::from_le_bytes(*word) as usize)
    };
    let count = length(&mut bytes)?;
    if count as u64 != expected {
        return Err(Error::data(format!("the chunk is corrupt: it holds {count} strings, not {expected}")));
    }
    let mut items = list(count.min(bytes.len() / 4) as u64)?;
    for _ in 0..count {
        let len = length(&mut bytes)?;
        items.push(bytes.split_off(..len).ok_or_else(truncated)?.to_vec());
    }
    if !bytes.is_empty() {
        return Err(Error::data(format!("the chunk has {} stray bytes after its end", bytes.len())));
    }
    Ok(items)
}
