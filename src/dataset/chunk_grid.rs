//! Where chunks begin and end along an axis.

use std::ops::Range;
use std::sync::Arc;

/// The chunk edges of an array, with one entry for each axis.
pub(crate) type ChunkGrid = Vec<Edges>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edges {
    /// Every chunk has this length, and the last may reach past the array's end.
    Regular(u64),
    /// `bounds` ascends from 0, and has each chunk's start and the last one's end.
    Uneven { bounds: Arc<[u64]>, longest: u64 },
}

impl Edges {
    /// Builds the edges from the length of each chunk. No length may be 0.
    pub fn from_lengths(lengths: &[u64]) -> Self {
        let longest = lengths.iter().copied().max().unwrap_or(1);
        if lengths.iter().all(|&len| len == longest) {
            return Self::Regular(longest);
        }
        let ends = lengths.iter().scan(0, |end: &mut u64, &len| {
            *end = end.saturating_add(len);
            Some(*end)
        });
        Self::Uneven { bounds: std::iter::once(0).chain(ends).collect(), longest }
    }

    pub fn regular_grid(chunks: &[u64]) -> ChunkGrid {
        chunks.iter().map(|&len| Self::Regular(len.max(1))).collect()
    }

    pub fn is_regular(&self) -> bool {
        matches!(self, Self::Regular(_))
    }

    pub fn longest(&self) -> u64 {
        let (Self::Regular(longest) | Self::Uneven { longest, .. }) = self;
        *longest
    }

    /// The number of the chunk that holds a position.
    pub fn chunk_at(&self, position: u64) -> u64 {
        match self {
            Self::Regular(len) => position / len,
            Self::Uneven { bounds, .. } => bounds.partition_point(|&start| start <= position) as u64 - 1,
        }
    }

    /// The positions of a chunk, padding included.
    pub fn range(&self, chunk: u64) -> Range<u64> {
        match self {
            Self::Regular(len) => chunk * len..chunk * len + len,
            Self::Uneven { bounds, .. } => bounds[chunk as usize]..bounds[chunk as usize + 1],
        }
    }

    /// The number of chunks in an axis of this length.
    pub fn count(&self, len: u64) -> u64 {
        len.checked_sub(1).map_or(0, |last| self.chunk_at(last) + 1)
    }
}
