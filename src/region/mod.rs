//! Boxes of positions, and regular grids over them.

mod tiling;

use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use self::tiling::{Pieces, leading_box, multiples, resized};

pub(crate) type Coords = SmallVec<[u64; 6]>;
pub(crate) type Region = SmallVec<[Range<u64>; 6]>;
/// The bytes from one element to the next along each axis.
pub(crate) type Strides = SmallVec<[isize; 6]>;

pub(crate) fn product(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

pub(crate) fn whole(shape: &[u64]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}

pub(crate) fn extents(region: &[Range<u64>]) -> Coords {
    region.iter().map(|range| range.end - range.start).collect()
}

pub(crate) fn volume(region: &[Range<u64>]) -> u64 {
    product(region.iter().map(|range| range.end - range.start))
}

pub(crate) fn intersection(one: &[Range<u64>], other: &[Range<u64>]) -> Region {
    let meet = |(one, other): (&Range<u64>, &Range<u64>)| {
        let start = one.start.max(other.start);
        start..one.end.min(other.end).max(start)
    };
    one.iter().zip(other).map(meet).collect()
}

/// The least box that holds both regions.
pub(crate) fn hull(one: &[Range<u64>], other: &[Range<u64>]) -> Region {
    one.iter().zip(other).map(|(one, other)| one.start.min(other.start)..one.end.max(other.end)).collect()
}

/// The cells of a grid of `cell`-sized boxes that `region` touches.
pub(crate) fn covering(region: &[Range<u64>], cell: &[u64]) -> Region {
    region.iter().zip(cell).map(|(range, &cell)| range.start / cell..range.end.div_ceil(cell)).collect()
}

/// The positions of one cell, padding included.
pub(crate) fn cell_region(coords: &[u64], cell: &[u64]) -> Region {
    coords.iter().zip(cell).map(|(&at, &cell)| at * cell..at * cell + cell).collect()
}

/// The `n`th position of `region` in C order.
pub(crate) fn nth(region: &[Range<u64>], mut n: u64) -> Coords {
    let mut coords: Coords = region.iter().map(|range| range.start).collect();
    for (at, range) in coords.iter_mut().zip(region).rev() {
        let len = range.end - range.start;
        *at += n % len;
        n /= len;
    }
    coords
}

/// The inverse of [`nth`].
pub(crate) fn ordinal(region: &[Range<u64>], coords: &[u64]) -> u64 {
    region.iter().zip(coords).fold(0, |n, (range, at)| n * (range.end - range.start) + at - range.start)
}

/// Moves to the next position of `region` in C order, with no division.
pub(crate) fn step(position: &mut [u64], region: &[Range<u64>]) {
    for (at, range) in position.iter_mut().zip(region).rev() {
        *at += 1;
        if *at < range.end {
            return;
        }
        *at = range.start;
    }
}

pub(crate) fn positions(region: &[Range<u64>]) -> impl Iterator<Item = Coords> {
    (0..volume(region)).map(move |n| nth(region, n))
}

/// The strides of a packed buffer whose axes run from slowest to fastest in `order`.
pub(crate) fn strides(shape: &[u64], order: &[usize], item: usize) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    let mut stride = item as isize;
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride = stride.saturating_mul(shape[axis] as isize);
    }
    strides
}

pub(crate) fn c_order(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The shape of boxes of at most `elements` elements that follow each other in C order.
pub(crate) fn slab_shape(shape: &[u64], mut elements: u64) -> Vec<u64> {
    let mut slab = vec![1; shape.len()];
    for (extent, &len) in slab.iter_mut().zip(shape).rev() {
        *extent = len.min(elements).max(1);
        elements = if *extent < len { 1 } else { elements / *extent };
    }
    slab
}

/// Those boxes of an array of this shape, in order.
pub(crate) fn slabs(shape: &[u64], elements: u64) -> impl Iterator<Item = Region> + use<> {
    let (all, slab) = (whole(shape), slab_shape(shape, elements));
    let grid = covering(&all, &slab);
    let count = if shape.contains(&0) { 0 } else { volume(&grid) };
    (0..count).map(move |number| intersection(&cell_region(&nth(&grid, number), &slab), &all))
}
