//! Finds the layers under a tile, in a time that does not grow with the number of the others.

use std::collections::HashMap;

use crate::regrid::{PixelBox, cells_of, common, each_cell, pixel_count, sides};

const LEAST_CELL: usize = 32;
/// A footprint on more cells than this is tested against every tile.
const MOST_CELLS: usize = 256;

pub(super) struct LayerIndex {
    /// Each footprint, with the number of its layer. A layer may have several.
    pub footprints: Vec<(PixelBox, usize)>,
    /// The side of a cell, which is that of a typical footprint.
    side: i64,
    cells: HashMap<[i64; 2], Vec<u32>>,
    wide: Vec<u32>,
}

impl LayerIndex {
    pub fn new(mut footprints: Vec<(PixelBox, usize)>) -> Self {
        footprints.retain(|(footprint, _)| pixel_count(footprint) > 0);
        let mut lengths = Vec::from_iter(footprints.iter().map(|(own, _)| sides(own)[0].min(sides(own)[1])));
        lengths.sort_unstable();
        let side = lengths.get(lengths.len() / 2).map_or(LEAST_CELL, |len| LEAST_CELL.max(*len)) as i64;
        let (mut cells, mut wide) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (number, (footprint, _)) in (0..).zip(&footprints) {
            match cells_of(footprint, [side; 2]) {
                own if pixel_count(&own) > MOST_CELLS => wide.push(number),
                own => each_cell(own).for_each(|cell| cells.entry(cell).or_default().push(number)),
            }
        }
        Self { footprints, side, cells, wide }
    }

    /// The numbers of the layers that may have pixels in `tile`, in order.
    pub fn under(&self, tile: &PixelBox) -> Vec<usize> {
        let near = each_cell(cells_of(tile, [self.side; 2])).filter_map(|cell| self.cells.get(&cell)).flatten();
        let footprints = near.chain(&self.wide).map(|&number| &self.footprints[number as usize]);
        let mut layers =
            Vec::from_iter(footprints.filter(|(own, _)| pixel_count(&common(own, tile)) > 0).map(|(_, layer)| *layer));
        layers.sort_unstable();
        layers.dedup();
        layers
    }

    /// A bound on the number of layers at one pixel.
    pub fn depth(&self) -> usize {
        self.cells.values().map(Vec::len).max().unwrap_or(0) + self.wide.len()
    }
}
