//! The part of each spooled array that belongs to one file.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result, printable};

use super::spool::{Extent, SpooledArray, Storage};
use crate::dataset::Dimension;
use crate::output::Sighting;
use crate::region::{self, Coords, Region};
use crate::source::Column;

/// What a file is written from.
pub(in crate::output) struct FileContents<'a> {
    pub(super) arrays: &'a BTreeMap<String, SpooledArray>,
    /// The positions that the file has along each dimension that the files divide.
    pub(super) ranges: &'a [(String, Range<u64>)],
    pub(super) sightings: &'a HashMap<&'a str, Sighting>,
}

impl FileContents<'_> {
    pub fn array(&self, path: &str) -> Result<ArrayPart<'_>> {
        let array = self.arrays.get(path).ok_or_else(|| Error::usage(format!("{} is not stored", printable(path))))?;
        let divided_range = |dim: &Dimension| {
            self.ranges.iter().find(|(name, _)| Some(name) == dim.name.as_ref()).map(|(_, range)| range.clone())
        };
        let region = array.0.dims.iter().map(|dim| divided_range(dim).unwrap_or(0..dim.len)).collect();
        let is_divided = array.0.dims.iter().any(|dim| divided_range(dim).is_some());
        let sighting = self.sightings.get(path).copied().unwrap_or_default();
        Ok(ArrayPart { array, region, is_divided, sighting })
    }
}

/// A box of an array that begins where a chunk does. Positions count from its corner.
pub(in crate::output) struct ArrayPart<'a> {
    array: &'a SpooledArray,
    region: Region,
    /// Whether the files divide one of the array's dimensions.
    pub is_divided: bool,
    /// What the run saw of the watched value, in all the files.
    pub sighting: Sighting,
}

impl ArrayPart<'_> {
    pub fn storage(&self) -> &Storage {
        &self.array.0.storage
    }

    pub fn shape(&self) -> Coords {
        region::extents(&self.region)
    }

    /// The coordinates of the part's chunks.
    pub fn chunk_grid(&self) -> Region {
        region::covering(&region::whole(&self.shape()), &self.storage().chunks)
    }

    /// Boxes of at most `elements` elements that follow each other in C order.
    pub fn slabs(&self, elements: u64) -> impl Iterator<Item = Region> + use<> {
        region::slabs(&self.shape(), elements)
    }

    /// The elements of each chunk.
    pub fn chunk_regions(&self) -> impl Iterator<Item = Region> {
        let (whole, grid) = (region::whole(&self.shape()), self.chunk_grid());
        (0..region::volume(&grid)).map(move |number| {
            region::intersection(&region::cell_region(&region::nth(&grid, number), &self.storage().chunks), &whole)
        })
    }

    fn in_array(&self, chunk: &[u64]) -> Coords {
        let first = self.region.iter().zip(&self.storage().chunks).map(|(range, extent)| range.start / extent);
        first.zip(chunk).map(|(first, own)| first + own).collect()
    }

    /// `None` if the chunk holds only the fill value.
    pub fn extent(&self, chunk: &[u64]) -> Option<Extent> {
        self.array.0.extent(&self.in_array(chunk))
    }

    pub fn extent_or_fill(&self, chunk: &[u64]) -> Result<Extent> {
        self.array.0.extent_or_fill(&self.in_array(chunk))
    }

    pub(super) fn read_encoded(&self, extent: Extent, out: &mut [u8]) -> Result<()> {
        self.array.0.read_encoded(extent, out)
    }

    /// The decoded elements of a box.
    pub fn read(&self, region: &[Range<u64>]) -> Result<Column> {
        let moved = region.iter().zip(&self.region).map(|(own, part)| part.start + own.start..part.start + own.end);
        Column::of_region(self.array, self.storage().element.clone(), &Region::from_iter(moved))
    }
}
