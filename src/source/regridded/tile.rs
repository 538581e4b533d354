//! Computes one tile of a regridded source: each layer under it a step at a time, merged as they come.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::resample::{Gap, OUTSIDE, Partial, Stack, keep_extremes};
use zarr_convert_kernels::kernel::{Buffer, fill};

use super::layer::{WindowRequest, Workspace, precision, resample};
use super::sizes::READ_ELEMENTS;
use super::{Layer, Merge, Regridded};
use crate::region::{self, Region};
use crate::regrid::{PixelBox, Step, Weights, common, pixel_count, sides};
use crate::zarr::ChunkReader;

/// A tile's place in the source, and in its chunk.
struct Tile {
    planes: Region,
    /// The planes of the chunk, padding included.
    padded: Region,
    pixels: PixelBox,
    /// The elements in a row of the chunk, and in a plane.
    strides: [usize; 2],
}

impl Tile {
    /// Where each row of `pixels` lies in the chunk, in the plane at these coordinates.
    fn rows(&self, plane: &[u64], pixels: &PixelBox) -> impl Iterator<Item = Range<usize>> + use<> {
        let ([row, size], [width, height]) = (self.strides, sides(pixels));
        let [left, top] = [0, 1].map(|axis| (pixels[axis].start - self.pixels[axis].start) as usize);
        let first = region::ordinal(&self.padded, plane) as usize * size + top * row + left;
        (0..height).map(move |number| first + number * row..first + number * row + width)
    }

    fn all_rows(&self, pixels: &PixelBox) -> impl Iterator<Item = Range<usize>> {
        region::positions(&self.planes).flat_map(|plane| self.rows(&plane, pixels))
    }
}

fn bytes(elements: &Range<usize>, item: usize) -> Range<usize> {
    elements.start * item..elements.end * item
}

/// Where the layers' values go.
enum Canvas<'a> {
    /// The chunk itself, for the only layer under a tile.
    Stored(&'a mut [u8]),
    Merged(&'a mut [u8]),
    Stacked(Stack),
}

struct Painter<'a> {
    source: &'a Regridded,
    tile: &'a Tile,
    canvas: Canvas<'a>,
    /// The number of pixels that have been set, in each plane.
    painted: usize,
    has_gaps: bool,
}

/// Leaves the tile at `chunk` in `out`. False if no layer has any of it.
pub(super) fn compute(
    source: &Regridded,
    chunk: &[u64],
    workspace: &mut Workspace,
    reader: &mut ChunkReader,
    out: &mut Buffer,
) -> Result<bool> {
    let (recipe, rank, padded) = (&source.recipe, chunk.len(), region::cell_region(chunk, &source.tile));
    let region = region::intersection(&padded, &region::whole(&source.layout.shape));
    let tile = &Tile {
        planes: region[..rank - 2].iter().cloned().collect(),
        padded: padded[..rank - 2].iter().cloned().collect(),
        pixels: [rank - 1, rank - 2].map(|axis| region[axis].start as i64..region[axis].end as i64),
        strides: [source.tile[rank - 1], source.tile[rank - 1] * source.tile[rank - 2]].map(|len| len as usize),
    };
    let mut layers = source.index.under(&tile.pixels);
    if recipe.merge == Merge::Last {
        layers.reverse();
    }
    let (width, mut is_held) = (sides(&tile.pixels)[0], Vec::new());
    if let Some(clip) = &recipe.clip {
        is_held.resize(pixel_count(&tile.pixels), false);
        clip.draw(&tile.pixels, |_, row, columns| is_held[row * width..][columns].fill(true));
        layers.retain(|_| is_held.contains(&true));
    }
    if layers.is_empty() && recipe.allows_gaps {
        return Ok(false);
    }
    let (len, item, stored_item) =
        (region::volume(&padded) as usize, recipe.gap.dtype().size(), source.layout.fill.len());
    out.resize(len * stored_item)?;
    fill(out, &source.layout.fill);
    let mut floats = std::mem::take(&mut workspace.canvas);
    let is_stored_later = layers.len() > 1 && recipe.quantiser.is_some();
    if is_stored_later {
        floats.resize(len * item)?;
        fill(&mut floats, recipe.gap.bytes());
    }
    let merged = if is_stored_later { &mut floats[..] } else { &mut out[..] };
    let canvas = match recipe.merge {
        _ if layers.len() <= 1 => Canvas::Stored(&mut *merged),
        Merge::Mean | Merge::Median => Canvas::Stacked(Stack::new(len, recipe.merge == Merge::Median)),
        _ => Canvas::Merged(&mut *merged),
    };
    let mut painter = Painter { source, tile, canvas, painted: 0, has_gaps: false };
    for &number in &layers {
        painter.paint(&recipe.layers[number], workspace, reader)?;
    }
    let Painter { canvas, painted, mut has_gaps, .. } = painter;
    if let Canvas::Stacked(stack) = canvas {
        stack.finish(precision(recipe.gap.dtype()), merged);
    }
    if let Some(quantiser) = recipe.quantiser.filter(|_| is_stored_later) {
        for row in tile.all_rows(&tile.pixels) {
            let (values, out) = (&floats[bytes(&row, item)], &mut out[bytes(&row, stored_item)]);
            has_gaps |= quantiser.run(source.isa, precision(recipe.gap.dtype()), values, out);
        }
    }
    workspace.canvas = floats;
    for (row, is_held) in tile.all_rows(&tile.pixels).zip(is_held.chunks(width).cycle()) {
        let mut start = row.start;
        for run in is_held.chunk_by(|one, next| one == next) {
            if !run[0] {
                fill(&mut out[bytes(&(start..start + run.len()), stored_item)], &source.layout.fill);
            }
            start += run.len();
        }
    }
    if !recipe.allows_gaps && (has_gaps || painted < pixel_count(&tile.pixels)) {
        return Err(Error::data(
            "the new grid reaches past the input's edge, and its type has no marker for that; give one with --in-nodata",
        ));
    }
    Ok(painted > 0)
}

impl Painter<'_> {
    /// Whether earlier layers have left nothing for a later one to set in `pixels`.
    fn is_settled(&self, pixels: &PixelBox) -> bool {
        let (recipe, Canvas::Merged(canvas)) = (&self.source.recipe, &self.canvas) else { return false };
        let has_gap = |row| Gap(recipe.gap).is_in(self.source.isa, &canvas[bytes(&row, recipe.gap.dtype().size())]);
        matches!(recipe.merge, Merge::First | Merge::Last) && !self.tile.all_rows(pixels).any(has_gap)
    }

    fn paint(&mut self, layer: &Layer, workspace: &mut Workspace, reader: &mut ChunkReader) -> Result<()> {
        let (Regridded { recipe, caches, isa, .. }, tile, resampler) = (self.source, self.tile, &*layer.resampler);
        if self.is_settled(&common(&tile.pixels, &resampler.footprint)) {
            return Ok(());
        }
        let (gap, item, mut opened) = (recipe.gap, recipe.gap.dtype().size(), None);
        let mut partials = Vec::from_iter((0..region::volume(&tile.planes)).map(|_| Partial::default()));
        caches.steps((resampler, *isa), &tile.pixels, &mut |step: &Step| {
            if self.is_settled(&step.pixels) {
                return Ok(());
            }
            let values = match &opened {
                Some(values) => values,
                None => opened.insert((layer.open)()?),
            };
            let (size, Workspace { reading, window, results, .. }) = (pixel_count(&step.window), &mut *workspace);
            results.resize(pixel_count(&step.pixels) * item)?;
            for slab in region::slabs(&region::extents(&tile.planes), (READ_ELEMENTS / size.max(1) as u64).max(1)) {
                let planes: Region = slab
                    .iter()
                    .zip(&tile.planes)
                    .map(|(own, all)| all.start + own.start..all.start + own.end)
                    .collect();
                let request =
                    WindowRequest { grid: &resampler.warp.source, planes: &planes, window: &step.window, gap };
                values.read(request, (caches, reading), reader, window)?;
                for (number, plane) in region::positions(&planes).enumerate() {
                    let (own, partial) =
                        (&window[number * size * item..][..size * item], region::ordinal(&tile.planes, &plane));
                    let values =
                        resample((step, resampler.method, *isa), (own, gap), &mut partials[partial as usize], results);
                    if !step.is_partial {
                        self.put(&plane, &step.pixels, values);
                    }
                }
            }
            self.painted += if step.is_partial { 0 } else { pixel_count(&step.pixels) };
            if let (Weights::Points(points), false, None) = (&step.weights, recipe.allows_gaps, recipe.quantiser) {
                self.has_gaps |= points.cells.contains(&OUTSIDE);
            }
            Ok(())
        })
    }

    /// Merges the values of a box of one plane into the canvas.
    fn put(&mut self, plane: &[u64], pixels: &PixelBox, values: &[u8]) {
        let Regridded { recipe, layout, isa, .. } = self.source;
        let (item, precision) = (recipe.gap.dtype().size(), precision(recipe.gap.dtype()));
        for (row, values) in self.tile.rows(plane, pixels).zip(values.chunks_exact(sides(pixels)[0] * item)) {
            match (&mut self.canvas, recipe.quantiser, recipe.merge) {
                (Canvas::Stored(out), Some(quantiser), _) => {
                    self.has_gaps |= quantiser.run(*isa, precision, values, &mut out[bytes(&row, layout.fill.len())]);
                }
                (Canvas::Stored(out), None, _) => out[bytes(&row, item)].copy_from_slice(values),
                (Canvas::Merged(out), _, Merge::Min | Merge::Max) => {
                    keep_extremes(precision, recipe.merge == Merge::Max, values, &mut out[bytes(&row, item)]);
                }
                (Canvas::Merged(out), ..) => Gap(recipe.gap).fill_from(*isa, values, &mut out[bytes(&row, item)]),
                (Canvas::Stacked(stack), ..) => stack.add(precision, row.start, values),
            }
        }
    }
}
