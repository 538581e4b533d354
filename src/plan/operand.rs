//! What a pass reads: a source, seen through a view.

use std::ops::Range;
use std::sync::Arc;

use num_integer::gcd;

use crate::dataset::Edges;
use crate::expr::{AxisMap, Index, View};
use crate::region::{self, Coords, Region, Strides};
use crate::source::{ChunkSource, Medium, ReadCost};

/// How an operand's elements reach the tape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Read straight from each decoded chunk in turn. The chunks of all streamed operands end at the same places.
    Streamed,
    /// Copied out of its chunks into a buffer that covers the tile.
    Gathered,
    /// Gathered once for the whole pass, because every tile would read the same chunks.
    Resident,
}

/// Where an operand's chunks end along one axis of a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChunkBoundaries {
    /// Maps the pass's positions to the source's.
    pub map: AxisMap,
    pub edges: Edges,
}

impl ChunkBoundaries {
    /// The distance after which the ends of chunks repeat. For uneven chunks, which never repeat, it is the longest
    /// chunk's length.
    pub fn period(&self) -> u64 {
        let chunk_len = self.edges.longest().saturating_mul(self.map.repeat);
        chunk_len / gcd(chunk_len, self.map.step.unsigned_abs())
    }

    fn chunk_at(&self, position: u64) -> u64 {
        self.edges.chunk_at(self.map.at(position))
    }

    /// Whether a chunk ends at each multiple of the period, on an axis of length `len`.
    pub fn is_aligned(&self, len: u64) -> bool {
        match self.period() {
            period if period < len && self.edges.is_regular() => self.chunk_at(period - 1) != self.chunk_at(period),
            _ => self.count(len) <= 1,
        }
    }

    /// The number of chunks that `len` elements touch.
    pub fn count(&self, len: u64) -> u64 {
        len.checked_sub(1).map_or(0, |last| (self.chunk_at(0).abs_diff(self.chunk_at(last)) + 1).min(len))
    }

    /// The chunks from the first that these positions touch to the last.
    pub fn chunks_of(&self, positions: Range<u64>) -> Range<u64> {
        if positions.is_empty() {
            return 0..0;
        }
        let (first, last) = (self.chunk_at(positions.start), self.chunk_at(positions.end - 1));
        first.min(last)..first.max(last) + 1
    }

    /// The first position after this one, up to `limit`, that lies in another chunk.
    pub fn next_end(&self, position: u64, limit: u64) -> u64 {
        self.map.within(self.edges.range(self.chunk_at(position)), limit).end
    }

    /// Whether these chunks end at the same places as the chunks of `other`.
    pub fn matches(&self, other: &Self, len: u64) -> bool {
        let phase = |one: &Self| {
            let start = if one.edges.is_regular() { one.map.start % one.edges.longest() } else { one.map.start };
            AxisMap { start, ..one.map }
        };
        (self.edges == other.edges && phase(self) == phase(other)) || (self.count(len) <= 1 && other.count(len) <= 1)
    }
}

/// Where a region of a pass begins in a source.
pub(crate) struct ChunkPosition {
    pub chunk: Coords,
    /// Within the decoded chunk: the first element's offset, and the stride along each axis of the pass.
    pub offset: usize,
    pub strides: Strides,
}

#[derive(Clone)]
pub(crate) struct PassOperand {
    pub source: Arc<dyn ChunkSource>,
    /// The view of the source. Its axes are positions in the pass's shape.
    pub view: View,
    pub access: Access,
    /// The chunk boundaries along each axis of the pass. `None` where the operand is broadcast.
    pub boundaries: Vec<Option<ChunkBoundaries>>,
    pub cost: ReadCost,
}

impl PassOperand {
    pub fn new(source: Arc<dyn ChunkSource>, view: View, rank: usize) -> Self {
        let mut boundaries = vec![None; rank];
        for (index, edges) in view.iter().zip(&source.layout().chunks) {
            if let Index::Along(axis, map) = *index {
                boundaries[axis as usize] = Some(ChunkBoundaries { map, edges: edges.clone() });
            }
        }
        Self { cost: source.read_cost(), source, view, access: Access::Gathered, boundaries }
    }

    /// What an absent element reads as.
    pub fn fill(&self) -> &[u8] {
        &self.source.layout().fill
    }

    pub fn item(&self) -> usize {
        self.fill().len()
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.source.layout().chunk_bytes()
    }

    pub fn is_input(&self) -> bool {
        self.source.input().is_some()
    }

    pub fn is_remote(&self) -> bool {
        self.cost.medium == Medium::Network
    }

    pub fn is_resampled(&self) -> bool {
        self.boundaries.iter().flatten().any(|boundaries| boundaries.map.repeat > 1)
    }

    /// The axes of the pass that the operand varies along, from its slowest to its fastest.
    pub fn axes(&self) -> Vec<usize> {
        let along =
            |&axis: &usize| if let Index::Along(place, _) = self.view[axis] { Some(place as usize) } else { None };
        self.source.layout().order.iter().filter_map(along).collect()
    }

    /// Where the first element of `region` is.
    pub fn locate(&self, region: &[Range<u64>]) -> ChunkPosition {
        let layout = self.source.layout();
        let position = |index: &Index| match *index {
            Index::At(position) => position,
            Index::Along(axis, map) => map.at(region[axis as usize].start),
        };
        let chunk: Coords =
            self.view.iter().zip(&layout.chunks).map(|(index, edges)| edges.chunk_at(position(index))).collect();
        let (mut offset, mut strides) = (0, Strides::from_elem(0, self.boundaries.len()));
        for (own_axis, (index, stride)) in self.view.iter().zip(layout.strides(&chunk)).enumerate() {
            let within = position(index) - layout.chunks[own_axis].range(chunk[own_axis]).start;
            offset += within as usize * stride as usize;
            if let Index::Along(axis, map) = *index {
                strides[axis as usize] = stride.wrapping_mul(map.step as isize);
            }
        }
        ChunkPosition { chunk, offset, strides }
    }

    /// The part of `region` that holds each of the operand's distinct elements once.
    pub fn own_part(&self, region: &[Range<u64>]) -> Region {
        let part = |(range, boundaries): (&Range<u64>, &Option<_>)| match boundaries {
            Some(_) => range.clone(),
            None => range.start..range.start + 1,
        };
        region.iter().zip(&self.boundaries).map(part).collect()
    }

    /// The extents of the operand's chunks, within a pass of this shape.
    pub fn chunk_extents(&self, shape: &[u64]) -> Coords {
        let period = |(along, &len): (&Option<ChunkBoundaries>, &u64)| {
            along.as_ref().map_or(1, ChunkBoundaries::period).min(len).max(1)
        };
        self.boundaries.iter().zip(shape).map(period).collect()
    }

    pub fn chunks_touched(&self, shape: &[u64]) -> u64 {
        let count = |(boundaries, &len): (&Option<ChunkBoundaries>, &u64)| {
            boundaries.as_ref().map_or(len.min(1), |found| found.count(len))
        };
        region::product(self.boundaries.iter().zip(shape).map(count))
    }

    pub fn objects_touched(&self, shape: &[u64]) -> u64 {
        region::product(self.view.iter().zip(&self.source.layout().objects).map(|(index, edges)| match *index {
            Index::At(_) => 1,
            Index::Along(axis, map) => ChunkBoundaries { map, edges: edges.clone() }.count(shape[axis as usize]),
        }))
    }

    /// The bytes of the operand's distinct elements in a box of these extents.
    pub fn bytes_in(&self, extents: &[u64]) -> u64 {
        let own = self.boundaries.iter().zip(extents).filter(|(boundaries, _)| boundaries.is_some());
        region::product(own.map(|(_, &extent)| extent)).saturating_mul(self.item() as u64)
    }
}
