//! One input of a regridded variable: reading a window of it, and resampling that.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::resample::{Overlaps, Partial, Precision, Window};
use zarr_convert_kernels::kernel::{Buffer, Fault, Isa, copy_strided, fill};

use super::caches::{Caches, Held};
use crate::backend::{Machine, Program, Strided};
use crate::expr::View;
use crate::region::{self, Coords, Region, Strides};
use crate::regrid::{Method, PixelBox, PixelGrid, Resampler, Step, Weights, common, pixel_count, sides};
use crate::source::ChunkSource;
use crate::source::view::SourceView;
use crate::zarr::ChunkReader;

pub(crate) struct Layer {
    pub resampler: Arc<Resampler>,
    /// Opens the input, which happens only once a tile needs its pixels.
    pub open: Box<dyn Fn() -> Result<Values> + Send + Sync>,
}

/// An input's values in the type that they are resampled in, with its rows and columns as the last axes.
pub(crate) struct Values {
    /// Tells the input's chunks from those of others, also when it is opened again.
    pub id: u128,
    pub loads: Vec<Load>,
    /// What makes the values of the loads. `None` if they are those of the one load.
    pub program: Option<Program>,
}

pub(crate) struct Load {
    /// The source's number in its input.
    pub number: usize,
    pub source: Arc<dyn ChunkSource>,
    pub view: View,
}

/// The buffers of one worker.
#[derive(Default)]
pub(super) struct Workspace {
    pub reading: Reading,
    pub window: Buffer,
    pub results: Buffer,
    pub canvas: Buffer,
}

#[derive(Default)]
pub(super) struct Reading {
    held: Held,
    loaded: Vec<Buffer>,
    machine: Machine,
}

pub(super) fn precision(dtype: DType) -> Precision {
    if dtype == DType::Float32 { Precision::Single } else { Precision::Double }
}

/// The boxes of a grid that a window shows, each with the window's column at which it begins.
fn pieces(grid: &PixelGrid, window: &PixelBox) -> SmallVec<[(PixelBox, i64); 2]> {
    let Some(period) = grid.period().filter(|_| window[0].start < 0 || window[0].end > grid.size[0] as i64) else {
        let piece = common(window, &grid.all());
        return [(piece.clone(), piece[0].start)].into_iter().filter(|(piece, _)| pixel_count(piece) > 0).collect();
    };
    let turns = window[0].start.div_euclid(period)..=(window[0].end - 1).div_euclid(period);
    let piece = |turn: i64| {
        let moved = [window[0].start - turn * period..window[0].end - turn * period, window[1].clone()];
        let piece = common(&moved, &[0..period, grid.all()[1].clone()]);
        (piece.clone(), piece[0].start + turn * period)
    };
    turns.map(piece).filter(|(piece, _)| pixel_count(piece) > 0).collect()
}

/// A window of some planes.
pub(super) struct WindowRequest<'a> {
    pub grid: &'a PixelGrid,
    pub planes: &'a [Range<u64>],
    pub window: &'a PixelBox,
    /// What lies outside the grid.
    pub gap: Scalar,
}

impl Values {
    /// Fills `out` with the window of each plane in turn.
    pub(super) fn read(
        &self,
        WindowRequest { grid, planes, window, gap }: WindowRequest,
        (caches, reading): (&Caches, &mut Reading),
        reader: &mut ChunkReader,
        out: &mut Buffer,
    ) -> Result<()> {
        let ([width, height], item, order) = (sides(window), gap.dtype().size(), region::c_order(planes.len() + 2));
        let shape: Coords = region::extents(planes).into_iter().chain([height as u64, width as u64]).collect();
        let (strides, pieces) = (region::strides(&shape, &order, item), pieces(grid, window));
        out.resize(region::volume(planes) as usize * width * height * item)?;
        if pieces.iter().map(|(piece, _)| pixel_count(piece)).sum::<usize>() < width * height {
            fill(out, gap.bytes());
        }
        for ([columns, rows], left) in pieces {
            let offset = ((rows.start - window[1].start) as usize * width + (left - window[0].start) as usize) * item;
            let region: Region =
                planes.iter().cloned().chain([rows, columns].map(|own| own.start as u64..own.end as u64)).collect();
            let mut copy = |load: &Load, strides: &Strides, out: &mut [u8]| {
                load.copy((self.id, caches, &mut reading.held), reader, &region, strides, out)
            };
            let Some(program) = &self.program else {
                copy(&self.loads[0], &strides, &mut out[offset..])?;
                continue;
            };
            reading.loaded.resize_with(reading.loaded.len().max(self.loads.len()), Buffer::default);
            let (extents, mut inputs) = (region::extents(&region), SmallVec::<[_; 4]>::new());
            for (load, buffer) in self.loads.iter().zip(&mut reading.loaded) {
                let item = load.source.layout().fill.len();
                buffer.resize(region::volume(&region) as usize * item)?;
                let strides = region::strides(&extents, &order, item);
                copy(load, &strides, buffer)?;
                inputs.push(Strided { bytes: &buffer[..], offset: 0, strides });
            }
            let lengths = Vec::from_iter(extents.iter().map(|&len| len as usize));
            let to = &mut [Strided { bytes: &mut out[..], offset, strides: strides.clone() }];
            reading.machine.store(program, &lengths, &inputs, to, &mut program.tallies())?.map_err(|failure| {
                let location = self.loads.iter().find_map(|load| load.source.input());
                let error = match (failure.fault, failure.values.last()) {
                    (Fault::Inexact, Some(value)) => Error::data(format!("{value} would change in the floats that this method works in; only --resample nearest and --mosaic first or last keep it")),
                    _ => failure.error(),
                };
                error.at(location.map_or(String::new(), |(location, _)| location.to_string()))
            })?;
        }
        Ok(())
    }
}

impl Load {
    /// Copies `region` into `out` at these strides, through the cache.
    fn copy(
        &self,
        (id, caches, held): (u128, &Caches, &mut Held),
        reader: &mut ChunkReader,
        region: &[Range<u64>],
        strides: &Strides,
        out: &mut [u8],
    ) -> Result<()> {
        let (layout, view) =
            (self.source.layout(), SourceView { source: &*self.source, view: &self.view, convert: None });
        for overlap in view.overlaps(region) {
            let key = ((id, self.number, overlap.chunk.clone()), layout.chunk_bytes());
            let slot = caches.chunk(held, key, |buffer| self.source.read(&overlap.chunk, reader, buffer));
            let shape = Vec::from_iter(region::extents(&overlap.region).iter().map(|&len| len as usize));
            let (bytes, offset, from) = match slot.get() {
                Some(Ok(Some(decoded))) => (&decoded[..], overlap.offset, overlap.strides.clone()),
                Some(Err(error)) => return Err(error.clone()),
                _ => (&layout.fill[..], 0, Strides::from_elem(0, region.len())),
            };
            copy_strided(
                layout.fill.len(),
                &shape,
                bytes,
                offset,
                &from,
                out,
                overlap.start_in(region, strides),
                strides,
            );
        }
        Ok(())
    }
}

/// The values of a step's pixels in one plane, from its window. They are `window` itself, or are left in `out`.
pub(super) fn resample<'a>(
    (step, method, isa): (&Step, Method, Isa),
    (window, gap): (&'a [u8], Scalar),
    partial: &mut Partial,
    out: &'a mut [u8],
) -> &'a [u8] {
    let floats = Window { bytes: window, width: sides(&step.window)[0], precision: precision(gap.dtype()) };
    match (&step.weights, method, method.of_areas()) {
        (Weights::Points(points), Method::Bilinear, _) => points.bilinear(isa, floats, out),
        (Weights::Points(points), Method::Cubic, _) => points.cubic(isa, floats, out),
        (Weights::Points(points), ..) => points.nearest(window, gap.bytes(), out),
        (Weights::Separable(both), _, Some(method)) => Overlaps::reduce_separable(both, isa, method, floats, out),
        (Weights::Sparse(overlaps), _, Some(method)) => overlaps.reduce(method, floats, partial, out),
        _ => return window,
    }
    if !step.is_partial {
        partial.clear();
    }
    out
}
