//! The states of a reduction's partitions, as objects in the work folder: one for each chunk of the result and bundle.

use std::collections::BTreeMap;
use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Accumulator;

use super::gather::distance;
use super::segments::Segments;
use crate::plan::{Partials, Pass};
use crate::region::{self, Coords, Pieces, Region};
use crate::store::Location;

/// The runs of states that `part` has among those of `all`, which have their axes in `order`.
pub(super) fn runs<'a>(
    part: &'a [Range<u64>],
    all: &'a [Range<u64>],
    order: &[usize],
    cut: usize,
) -> impl Iterator<Item = Range<usize>> + use<'a> {
    let strides = region::strides(&region::extents(all), order, 1);
    let rows = Pieces::new(part, &region::leading_box(&region::extents(part), &order[cut..], u64::MAX));
    (0..rows.count()).map(move |n| {
        let row = rows.nth(n);
        let first = distance(&row, all.iter().map(|range| range.start), &strides) as usize;
        first..first + region::volume(&row) as usize
    })
}

/// The place in `order` of the fastest axis on which `part` is not the whole of `all`. States lie side by side from
/// there on.
pub(super) fn last_cut(part: &[Range<u64>], all: &[Range<u64>], order: &[usize]) -> usize {
    order.iter().rposition(|&axis| part[axis] != all[axis]).unwrap_or(0)
}

/// The partitions of one bundle.
pub(super) struct Bundle<'a> {
    pub pass: &'a Pass,
    pub partials: &'a Partials,
    pub number: u64,
}

impl Bundle<'_> {
    pub fn count(pass: &Pass, partials: &Partials) -> u64 {
        region::volume(&pass.all_partitions()).div_ceil(partials.bundle)
    }

    /// The coordinates of each partition in the bundle.
    pub fn partitions(&self) -> impl Iterator<Item = Coords> {
        let (all, first) = (self.pass.all_partitions(), self.number * self.partials.bundle);
        (first..region::volume(&all).min(first + self.partials.bundle)).map(move |n| region::nth(&all, n))
    }

    fn object(&self, chunk: &[u64]) -> Location {
        let chunks = region::covering(&self.pass.result(), &self.pass.chunks);
        self.partials.folder.join(&format!("{}/{}", region::ordinal(&chunks, chunk), self.number))
    }

    /// The results in a chunk that a partition has members of.
    fn results(&self, chunk: &[u64], partition: &[u64]) -> Option<Region> {
        let all = region::intersection(&region::cell_region(chunk, &self.pass.chunks), &self.pass.result());
        Some(Segments::of(self.pass, &self.pass.partition(&all, partition), &all)?.narrow(self.pass, &all))
    }

    /// Adds one partition's states, which cover `results`, to the bytes of each chunk.
    pub fn save(
        &self,
        partition: &[u64],
        (states, results): (&[Accumulator], &[Range<u64>]),
        saved: &mut BTreeMap<Coords, Vec<u8>>,
    ) {
        let order = self.pass.state_order();
        for chunk in region::positions(&region::covering(results, &self.pass.chunks)) {
            let Some(own) = self.results(&chunk, partition) else { continue };
            let bytes = saved.entry(chunk).or_default();
            for accumulator in states {
                runs(&own, results, &order, last_cut(&own, results, &order))
                    .for_each(|run| accumulator.save(run, bytes));
            }
        }
    }

    pub fn store(&self, saved: BTreeMap<Coords, Vec<u8>>) -> Result<()> {
        saved.iter().try_for_each(|(chunk, bytes)| self.object(chunk).put(bytes, true))
    }

    /// Loads the bundle's objects for the chunks of a tile.
    pub fn load(&self, tile: &[Range<u64>]) -> Result<Vec<(Coords, zarr_convert_kernels::kernel::Buffer)>> {
        let chunks = region::covering(tile, &self.pass.chunks);
        let has_states = |chunk: &Coords| self.partitions().any(|partition| self.results(chunk, &partition).is_some());
        let load = |chunk: Coords| {
            Ok((chunk.clone(), self.object(&chunk).get(u64::MAX)?.ok_or_else(|| self.damaged(&chunk))?))
        };
        region::positions(&chunks).filter(has_states).map(load).collect()
    }

    /// Adds the states in one object to those of a tile, partition by partition.
    pub fn merge(
        &self,
        chunk: &[u64],
        mut saved: &[u8],
        (total, tile): (&mut [Accumulator], &[Range<u64>]),
    ) -> Result<()> {
        let order = self.pass.state_order();
        for own in self.partitions().filter_map(|partition| self.results(chunk, &partition)) {
            for accumulator in &mut *total {
                let mut runs = runs(&own, tile, &order, last_cut(&own, tile, &order));
                runs.try_for_each(|run| accumulator.merge_saved(run, &mut saved)).ok_or_else(|| self.damaged(chunk))?;
            }
        }
        if saved.is_empty() { Ok(()) } else { Err(self.damaged(chunk)) }
    }

    fn damaged(&self, chunk: &[u64]) -> Error {
        Error::data("this partial result is missing or damaged; run the phases again from the first")
            .at(self.object(chunk))
    }
}
