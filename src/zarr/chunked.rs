//! Anything that a pass reads chunk by chunk.

use std::sync::Arc;

use super::array::{Array, ChunkReader};
use super::scratch::Scratch;
use crate::error::Result;
use crate::kernel::Buffer;

#[derive(Clone)]
pub(crate) enum Chunked {
    Array(Arc<Array>),
    Scratch(Arc<Scratch>),
}

impl Chunked {
    pub fn array(&self) -> Option<&Arc<Array>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// Tells sources apart for as long as they live.
    pub fn id(&self) -> usize {
        match self {
            Self::Array(array) => Arc::as_ptr(array).addr(),
            Self::Scratch(scratch) => Arc::as_ptr(scratch).addr(),
        }
    }

    pub fn chunks(&self) -> &[u64] {
        match self {
            Self::Array(array) => &array.meta.chunks,
            Self::Scratch(scratch) => &scratch.chunks,
        }
    }

    /// The axes of a decoded chunk, from slowest to fastest.
    pub fn order(&self) -> Vec<usize> {
        match self {
            Self::Array(array) => array.meta.codecs.order(array.meta.shape.len()),
            Self::Scratch(scratch) => scratch.order.clone(),
        }
    }

    pub fn fill(&self) -> Vec<u8> {
        match self {
            Self::Array(array) => array.meta.fill_bytes(),
            Self::Scratch(scratch) => scratch.fill.clone(),
        }
    }

    pub fn chunk_bytes(&self) -> u64 {
        match self {
            Self::Array(array) => array.meta.chunk_bytes(),
            Self::Scratch(scratch) => scratch.chunk_bytes(),
        }
    }

    /// Decodes a chunk into `out`. False if it is absent.
    pub fn read(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        match self {
            Self::Array(array) => array.read(chunk, reader, out),
            Self::Scratch(scratch) => scratch.read(chunk, out),
        }
    }
}
