//! What operations on neighbours share: tiles with a margin round them, and boxes without gaps for their loops.

use std::borrow::Cow;
use std::ops::Range;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::copy_strided;
use zarr_convert_kernels::kernel::lines::Lines;

use super::{Patch, Tiling};
use crate::region::{self, Coords, Region, Strides};

/// A window is kept under this many elements, unless its margins alone need more.
const WINDOW_ELEMENTS: u64 = 3 << 19;
/// A tile is at least this many times as long as its margin, where there is room.
const MARGINS_IN_TILE: u64 = 4;

/// An array whose elements each depend on those within `reach` along each axis.
pub(super) struct Halo {
    pub shape: Vec<u64>,
    pub reach: Coords,
}

impl Halo {
    /// A halo along one axis.
    pub fn along(shape: Vec<u64>, axis: usize, reach: u64) -> Self {
        Self { reach: (0..shape.len()).map(|own| if own == axis { reach } else { 0 }).collect(), shape }
    }

    fn window_extents(&self, tile: &[u64]) -> Coords {
        (0..tile.len()).map(|axis| self.shape[axis].min(tile[axis] + 2 * self.reach[axis]).max(1)).collect()
    }

    /// Tiles of whole chunks, or of parts of one, for `arguments` windows of this type and one copy of each.
    pub fn tiling(&self, chunks: &[u64], dtype: DType, arguments: u64) -> Tiling {
        let (axes, len) = (0..chunks.len(), |axis: usize| self.shape[axis].max(1));
        let wanted = |axis: usize| (MARGINS_IN_TILE * self.reach[axis]).max(1).next_multiple_of(chunks[axis]);
        let mut tile = Coords::from_iter(axes.clone().map(|axis| wanted(axis).min(len(axis))));
        while region::product(self.window_extents(&tile)).saturating_mul(arguments) > WINDOW_ELEMENTS {
            let can_halve = |&axis: &usize| tile[axis] >= 2 * self.reach[axis].max(1);
            // The slowest axis without a margin goes first, as cutting it costs nothing and leaves the rows long.
            let free = axes.clone().filter(can_halve).find(|&axis| self.reach[axis] == 0);
            let roomiest = || axes.clone().rev().filter(can_halve).max_by_key(|&axis| tile[axis] / self.reach[axis]);
            let Some(axis) = free.or_else(roomiest) else { break };
            tile[axis] = tile[axis].div_ceil(2);
        }
        let (window, item) = (self.window_extents(&tile), dtype.size() as u64);
        let window_bytes = region::product(window.iter().copied().chain([item, arguments]));
        let working_bytes = window_bytes.saturating_add(region::product(tile.iter().copied().chain([item])));
        Tiling { tile, window: Some(window), window_bytes, working_bytes, is_chunkwise: false, preserves_fill: false }
    }

    pub fn window(&self, tile: &[Range<u64>]) -> Region {
        let widened = |(axis, own): (usize, &Range<u64>)| {
            own.start.saturating_sub(self.reach[axis])..self.shape[axis].min(own.end + self.reach[axis])
        };
        tile.iter().enumerate().map(widened).collect()
    }
}

impl<Bytes> Patch<'_, Bytes> {
    fn lengths(&self) -> Vec<usize> {
        self.region.iter().map(|own| (own.end - own.start) as usize).collect()
    }

    /// The strides that the box has without gaps in this order. `None` if those are its own.
    fn packed_strides(&self, order: &[usize], item: usize) -> Option<Strides> {
        let (extents, own) = (region::extents(self.region), self.strides);
        let packed = region::strides(&extents, order, item);
        (0..extents.len()).any(|axis| extents[axis] > 1 && own[axis] != packed[axis]).then_some(packed)
    }

    /// The box as lines along `axis`, once it is packed in this order.
    pub(super) fn lines(&self, order: &[usize], axis: usize, dtype: DType) -> Lines {
        let (lengths, faster) = (self.lengths(), order.iter().skip_while(|&&own| own != axis).skip(1));
        Lines { dtype, rows: lengths[axis], columns: faster.map(|&own| lengths[own]).product() }
    }
}

impl<'a> Patch<'_, &'a [u8]> {
    /// The elements without gaps, with the axes in this order.
    pub(super) fn packed(&self, order: &[usize], item: usize) -> Cow<'a, [u8]> {
        let len = region::volume(self.region) as usize * item;
        let Some(strides) = self.packed_strides(order, item) else { return self.bytes[..len].into() };
        let mut packed = vec![0; len];
        copy_strided(item, &self.lengths(), self.bytes, 0, self.strides, &mut packed, 0, &strides);
        packed.into()
    }
}

impl Patch<'_, &mut [u8]> {
    /// Has `fill` write the elements without gaps, in the box's own order.
    pub(super) fn fill_packed(self, item: usize, fill: impl FnOnce(&mut [u8])) {
        let len = region::volume(self.region) as usize * item;
        let Some(strides) = self.packed_strides(self.order, item) else { return fill(&mut self.bytes[..len]) };
        let mut packed = vec![0; len];
        fill(&mut packed);
        copy_strided(item, &self.lengths(), &packed, 0, &strides, self.bytes, 0, self.strides);
    }
}
