//! Cuts regions into boxes of a given size.

use std::ops::Range;

use super::{Coords, Region, cell_region, covering, extents, nth, product, volume, whole};

/// A shape of about `bytes`, from halving the longest axis of `start` or doubling its least grown one.
pub(crate) fn resized(start: &[u64], shape: &[u64], item: u64, bytes: u64) -> Vec<u64> {
    let mut extents: Vec<u64> = start.iter().zip(shape).map(|(&start, &len)| start.min(len).max(1)).collect();
    while product(extents.iter().copied()).saturating_mul(item) > bytes {
        let Some(longest) = extents.iter_mut().rev().max().filter(|longest| **longest > 1) else { break };
        *longest = longest.div_ceil(2);
    }
    let counts: Vec<u64> = shape.iter().zip(&extents).map(|(len, extent)| len.div_ceil(*extent)).collect();
    let grown = multiples(&counts, bytes / product(extents.iter().copied()).saturating_mul(item).max(1));
    extents.iter().zip(grown).zip(shape).map(|((extent, times), &len)| (extent * times).min(len.max(1))).collect()
}

/// How many times to take each axis, within `limits`, for a product of at most `budget`.
pub(crate) fn multiples(limits: &[u64], budget: u64) -> Vec<u64> {
    let mut times = vec![1u64; limits.len()];
    loop {
        let total = product(times.iter().copied());
        let next = |axis: usize| (times[axis] * 2).min(limits[axis]).min(budget / (total / times[axis]));
        let growing = (0..times.len()).rev().filter(|&axis| next(axis) > times[axis]);
        let Some(axis) = growing.min_by_key(|&axis| times[axis]) else { return times };
        times[axis] = next(axis);
    }
}

/// A region, cut into equal boxes from its corner on.
pub(crate) struct Pieces {
    region: Region,
    shape: Coords,
    grid: Region,
}

impl Pieces {
    pub fn new(region: &[Range<u64>], shape: &[u64]) -> Self {
        Self { grid: covering(&whole(&extents(region)), shape), region: region.into(), shape: shape.into() }
    }

    /// Boxes of at most `most` positions, which are longest along the last axes of `order`.
    pub fn of_at_most(region: &[Range<u64>], order: &[usize], most: u64) -> Self {
        Self::new(region, &leading_box(&extents(region), order, most))
    }

    pub fn count(&self) -> u64 {
        volume(&self.grid)
    }

    pub fn nth(&self, n: u64) -> Region {
        let within = cell_region(&nth(&self.grid, n), &self.shape);
        let moved = |(part, all): (&Range<u64>, &Range<u64>)| all.start + part.start..all.end.min(all.start + part.end);
        within.iter().zip(&self.region).map(moved).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        (0..self.count()).map(|n| self.nth(n))
    }
}

/// The extents of the first `most` positions or fewer, walked in `order`. They are 1 along other axes.
pub(crate) fn leading_box(extents: &[u64], order: &[usize], mut most: u64) -> Coords {
    let mut shape = Coords::from_elem(1, extents.len());
    for &axis in order.iter().rev() {
        shape[axis] = extents[axis].min(most).max(1);
        most /= shape[axis];
    }
    shape
}
