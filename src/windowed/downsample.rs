//! Makes each element from one block of the argument, as the next level of a pyramid is made.

use std::ops::Range;

use num_integer::lcm;
use smallvec::{SmallVec, smallvec};
use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Downsample, Downsampler, Isa};

use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{self, Coords, Region};

pub(crate) struct Downsampling {
    argument_shape: Vec<u64>,
    shape: Vec<u64>,
    /// The extents of a block. Blocks at the argument's end may be short, or left out of the result.
    pub factors: Vec<u64>,
    pub method: Downsample,
    dtype: DType,
    downsampler: Downsampler,
}

impl Downsampling {
    /// Sets up a downsampling of stored values, which skips `markers`.
    pub fn new(
        (argument_shape, shape): (Vec<u64>, Vec<u64>),
        factors: Vec<u64>,
        method: Downsample,
        dtype: DType,
        markers: &[Scalar],
    ) -> Result<Self> {
        let downsampler = Downsampler::new(method, dtype, markers, Isa::detect()?)
            .ok_or_else(|| Error::usage(format!("{dtype} takes only --downsample nearest")))?;
        Ok(Self { argument_shape, shape, factors, method, dtype, downsampler })
    }
}

impl Windowed for Downsampling {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    /// A tile is made from the fewest chunks that hold whole blocks: mostly one.
    fn tiling(&self, chunks: &[Coords]) -> Tiling {
        let extent = |(axis, &chunk): (usize, &u64)| {
            if chunk >= self.argument_shape[axis] { chunk } else { lcm(chunk, self.factors[axis]) }
        };
        let window = Coords::from_iter(chunks[0].iter().enumerate().map(extent));
        let is_chunkwise = window == chunks[0];
        Tiling {
            tile: window.iter().zip(&self.factors).map(|(extent, factor)| extent.div_ceil(*factor)).collect(),
            window: None,
            window_bytes: region::product(window).saturating_mul(self.dtype.size() as u64),
            working_bytes: 0,
            is_chunkwise,
            // A block of fill values may give another marker, so only an absent chunk's own tile stays absent.
            preserves_fill: is_chunkwise,
        }
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        let blocks = tile.iter().zip(&self.factors).zip(&self.argument_shape);
        let region = blocks.map(|((range, factor), &len)| range.start * factor..len.min(range.end * factor)).collect();
        smallvec![ArgumentWindow { argument: 0, region }]
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let (window, item) = (&windows[0], self.dtype.size());
        let (valid, extents) = (region::extents(window.region), region::extents(tile.region));
        let Some((&last, outer)) = tile.order.split_last() else { return Ok(()) };
        let results = Region::from_iter(outer.iter().map(|&axis| 0..extents[axis]));
        let (row_bytes, out_bytes) = (valid[last] as usize * item, extents[last] as usize * item);
        let (mut position, mut rows) = (Coords::from_elem(0, outer.len()), SmallVec::<[&[u8]; 4]>::new());
        for _ in 0..region::volume(&results) {
            let mut first = 0;
            rows.clear();
            rows.push(window.bytes);
            for (&axis, &at) in outer.iter().zip(&position) {
                let (factor, stride, known) = (self.factors[axis], window.strides[axis] as usize, rows.len());
                let mut members = at * factor..valid[axis].min(at * factor + factor);
                // For the nearest element, the downsampler is given only the middle row of each block.
                if self.method == Downsample::Nearest {
                    members.start = (members.start + (factor - 1) / 2).min(members.end - 1);
                    members.end = members.start + 1;
                }
                rows.iter_mut().for_each(|row| *row = &row[members.start as usize * stride..]);
                for later in 1..(members.end - members.start) as usize {
                    (0..known).for_each(|row| rows.push(&rows[row][later * stride..]));
                }
                first += at as usize * tile.strides[axis] as usize;
            }
            rows.iter_mut().for_each(|row| *row = &row[..row_bytes]);
            self.downsampler.row(&rows, self.factors[last] as usize, &mut tile.bytes[first..][..out_bytes]);
            region::step(&mut position, &results);
        }
        Ok(())
    }
}
