//! Reads a box of a source, seen through a view, into a buffer.

use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, copy_strided};

use super::{ChunkCache, ChunkSource};
use crate::backend::{Machine, Program, Strided};
use crate::expr::Index;
use crate::region::{self, Coords, Region, Strides};
use crate::zarr::ChunkReader;

pub(super) struct SourceView<'a> {
    pub source: &'a (dyn ChunkSource + 'static),
    /// The view of the source. Its axes count from the box's last axis.
    pub view: &'a [Index],
    /// The conversion that each element goes through, if any.
    pub convert: Option<&'a Program>,
}

/// What one chunk holds of a box.
pub(super) struct ChunkOverlap {
    pub chunk: Coords,
    pub region: Region,
    /// Within the decoded chunk: the first element, and the stride along each axis of the box.
    pub offset: usize,
    pub strides: Strides,
}

impl ChunkOverlap {
    /// Where the overlap starts in a buffer that holds `whole`.
    pub fn start_in(&self, whole: &[Range<u64>], strides: &[isize]) -> usize {
        self.region
            .iter()
            .zip(whole)
            .zip(strides)
            .map(|((part, whole), stride)| (part.start - whole.start) as usize * *stride as usize)
            .sum()
    }
}

impl SourceView<'_> {
    pub fn overlaps(&self, region: &[Range<u64>]) -> Vec<ChunkOverlap> {
        let (layout, place) = (self.source.layout(), |axis: u32| region.len() - 1 - axis as usize);
        let mut cuts: SmallVec<[Vec<u64>; 6]> = region.iter().map(|range| vec![range.start, range.end]).collect();
        for (index, edges) in self.view.iter().zip(&layout.chunks) {
            if let Index::Along(axis, map) = *index {
                let Range { start, end } = region[place(axis)];
                let next = |&at: &u64| (at < end).then(|| map.within(edges.range(edges.chunk_at(map.at(at))), end).end);
                cuts[place(axis)] = std::iter::successors(Some(start), next).collect();
            }
        }
        let overlap = |cell: Coords| {
            let region: Region =
                cell.iter().zip(&cuts).map(|(&n, cuts)| cuts[n as usize]..cuts[n as usize + 1]).collect();
            let at = |index: &Index| match *index {
                Index::At(position) => position,
                Index::Along(axis, map) => map.at(region[place(axis)].start),
            };
            let chunk: Coords =
                self.view.iter().zip(&layout.chunks).map(|(index, edges)| edges.chunk_at(at(index))).collect();
            let (mut offset, mut strides) = (0, Strides::from_elem(0, region.len()));
            for (own, (index, stride)) in self.view.iter().zip(layout.strides(&chunk)).enumerate() {
                offset += (at(index) - layout.chunks[own].range(chunk[own]).start) as usize * stride as usize;
                if let Index::Along(axis, map) = *index {
                    strides[place(axis)] = stride.wrapping_mul(map.step as isize);
                }
            }
            ChunkOverlap { chunk, region, offset, strides }
        };
        let cells: Region =
            cuts.iter().map(|cuts| 0..if region::volume(region) == 0 { 0 } else { cuts.len() as u64 - 1 }).collect();
        region::positions(&cells).map(overlap).collect()
    }

    /// Copies `region` into `out` at these strides. `decoded` holds one chunk at a time. Returns the number of stored
    /// chunks.
    pub fn read_into(
        &self,
        region: &[Range<u64>],
        strides: &Strides,
        reader: &mut ChunkReader,
        decoded: &mut Buffer,
        out: &mut [u8],
    ) -> Result<u64> {
        self.read_through(None, (region, strides), reader, decoded, out)
    }

    /// Like [`Self::read_into`], with the chunks taken from `cache` where they are there.
    pub fn read_through(
        &self,
        cache: Option<&ChunkCache>,
        (region, strides): (&[Range<u64>], &Strides),
        reader: &mut ChunkReader,
        decoded: &mut Buffer,
        out: &mut [u8],
    ) -> Result<u64> {
        let (fill, mut machine, mut stored) = (&self.source.layout().fill, Machine::default(), 0);
        let chunk_bytes = self.source.layout().chunk_bytes();
        for overlap in self.overlaps(region) {
            let mut read = |buffer: &mut Buffer| {
                let is_stored = self.source.read(&overlap.chunk, reader, buffer)?;
                reader.input_chunks += u64::from(is_stored && cache.is_some() && self.source.input().is_some());
                Ok(is_stored)
            };
            let key = ((0, self.source.id(), overlap.chunk.clone()), chunk_bytes);
            let slot = cache.map(|cache| cache.chunk(key, Vec::new(), &mut read));
            let chunk = match slot.as_ref().and_then(|slot| slot.get()) {
                Some(cached) => cached.as_ref().map_err(Clone::clone)?.as_ref(),
                None => read(decoded)?.then_some(&*decoded),
            };
            stored += u64::from(chunk.is_some());
            let from = match chunk {
                Some(chunk) => Strided { bytes: &chunk[..], offset: overlap.offset, strides: overlap.strides.clone() },
                None => Strided { bytes: &fill[..], offset: 0, strides: Strides::from_elem(0, region.len()) },
            };
            let (shape, offset) = (
                Vec::from_iter(region::extents(&overlap.region).iter().map(|&len| len as usize)),
                overlap.start_in(region, strides),
            );
            match self.convert {
                None => copy_strided(fill.len(), &shape, from.bytes, from.offset, &from.strides, out, offset, strides),
                Some(program) => {
                    let to = &mut [Strided { bytes: &mut *out, offset, strides: strides.clone() }];
                    let outcome = machine.store(program, &shape, &[from], to, &mut program.tallies())?;
                    outcome.map_err(|failure| self.source.blame(&overlap.chunk, failure.error()))?;
                }
            }
        }
        Ok(stored)
    }

    /// Copies `region` of strings of any length into `out`, with strides in elements.
    pub fn read_strings_into(
        &self,
        region: &[Range<u64>],
        strides: &Strides,
        reader: &mut ChunkReader,
        out: &mut [Vec<u8>],
    ) -> Result<()> {
        for overlap in self.overlaps(region) {
            let (strings, start) =
                (self.source.read_strings(&overlap.chunk, reader)?, overlap.start_in(region, strides));
            for position in region::positions(&region::whole(&region::extents(&overlap.region))) {
                let distance = |strides: &Strides| {
                    position.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum::<isize>()
                };
                let string = strings
                    .as_ref()
                    .map(|strings| &strings[overlap.offset.wrapping_add_signed(distance(&overlap.strides))]);
                out[start + distance(strides) as usize].clone_from(string.unwrap_or(&self.source.layout().fill));
            }
        }
        Ok(())
    }
}
