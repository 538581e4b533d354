//! Polygons as a map: each pixel has the code of the feature that holds its centre.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, fill};

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::Edges;
use crate::region;
use crate::regrid::{Anchor, Outlines, PixelBox, PixelGrid, cells_of, each_cell, pixel_count};
use crate::shapes::Features;
use crate::zarr::ChunkReader;

/// The side of the squares by which features are found.
const SQUARE: i64 = 512;

/// Features on one grid, to be drawn a box at a time.
pub(crate) struct Drawing {
    pub outlines: Outlines,
    order: Vec<u32>,
    /// The places in `order` of the features that may touch each square.
    squares: HashMap<[i64; 2], Vec<u32>>,
}

impl Drawing {
    pub fn new(features: &Features, grid: &PixelGrid) -> Result<Self> {
        let (outlines, mut squares) = (features.on(grid, Anchor::Centres)?, HashMap::<_, Vec<u32>>::new());
        // A feature is drawn once, where its last entry is.
        let mut is_drawn = vec![false; features.codes.len()];
        let mut order = features.drawing_order.clone();
        order.reverse();
        order.retain(|&feature| !std::mem::replace(&mut is_drawn[feature as usize], true));
        order.reverse();
        for (&feature, place) in order.iter().zip(0..) {
            let pixels = &outlines.boxes[feature as usize];
            each_cell(cells_of(pixels, [SQUARE; 2]))
                .filter(|_| pixel_count(pixels) > 0)
                .for_each(|square| squares.entry(square).or_default().push(place));
        }
        Ok(Self { outlines, order, squares })
    }

    /// Hands `visit` each feature with each run of `pixels` whose centres it holds, by its row and its columns within
    /// the box. The features that are on top come last.
    pub fn draw(&self, pixels: &PixelBox, mut visit: impl FnMut(usize, usize, Range<usize>)) {
        let mut places = Vec::from_iter(
            each_cell(cells_of(pixels, [SQUARE; 2])).filter_map(|square| self.squares.get(&square)).flatten(),
        );
        places.sort_unstable();
        places.dedup();
        let within = |axis: usize, at: i64| (at - pixels[axis].start) as usize;
        for feature in places.into_iter().map(|&place| self.order[place as usize] as usize) {
            self.outlines.fill(feature, pixels, |row, columns| {
                visit(feature, within(1, row), within(0, columns.start)..within(0, columns.end));
            });
        }
    }
}

/// The codes as `float64` in rows and columns, with NaN outside all features.
pub(crate) struct Burned {
    features: Arc<Features>,
    grid: Arc<PixelGrid>,
    /// Made once a pixel is read, which a reduction by the features never does.
    drawing: OnceLock<Result<Drawing>>,
    layout: ChunkLayout,
}

impl Burned {
    pub fn new(features: Arc<Features>, grid: Arc<PixelGrid>, chunks: [u64; 2]) -> Self {
        let (shape, chunks, fill) =
            (vec![grid.size[1], grid.size[0]], Edges::regular_grid(&chunks), f64::NAN.to_le_bytes().to_vec());
        let layout =
            ChunkLayout { shape, objects: chunks.clone(), chunks, order: region::c_order(2), fill, item: Some(8) };
        Self { features, grid, drawing: OnceLock::new(), layout }
    }
}

impl ChunkSource for Burned {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost { is_raw: false, ..ReadCost::IN_MEMORY }
    }

    fn fetch(&self, chunk: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        // Drawing uses the pool, whose other tasks may come here too, so nobody waits for it.
        let drawing = self.drawing.get().unwrap_or_else(|| {
            let own = Drawing::new(&self.features, &self.grid);
            self.drawing.get_or_init(|| own)
        });
        let pixels =
            [1, 0].map(|axis| self.layout.chunks[axis].range(chunk[axis])).map(|own| own.start as i64..own.end as i64);
        let (width, mut is_drawn) = ((pixels[0].end - pixels[0].start) as usize, false);
        out.resize(self.layout.chunk_bytes() as usize)?;
        fill(out, &self.layout.fill);
        drawing.as_ref().map_err(Error::clone)?.draw(&pixels, |feature, row, columns| {
            is_drawn = true;
            fill(
                &mut out[8 * (row * width + columns.start)..][..8 * columns.len()],
                &self.features.codes[feature].to_le_bytes(),
            );
        });
        Ok(is_drawn)
    }

    fn decode(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn table_memory(&self) -> u64 {
        self.features.memory()
    }
}
