//! The slope along one axis, as NumPy's `gradient` has it: from both neighbours, and from one at the ends.

use std::ops::Range;

use smallvec::smallvec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;
use zarr_convert_kernels::kernel::lines::{SlopeWeights, Slopes};

use super::halo::Halo;
use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::Coords;

pub(crate) struct Gradient {
    halo: Halo,
    axis: usize,
    weights: Vec<SlopeWeights>,
    is_even: bool,
    dtype: DType,
    isa: Isa,
}

impl Gradient {
    /// `steps` has the distance from each position along the axis to the next. There is at least one.
    pub fn new(shape: Vec<u64>, axis: usize, steps: &[f64], dtype: DType) -> Result<Self> {
        let is_even = steps.iter().all(|step| *step == steps[0]);
        let inner = steps.windows(2).map(|pair| match (pair[0], pair[1]) {
            (step, _) if is_even => [0.5 / step, 0.0],
            (before, after) => [after / before, before / after].map(|ratio| ratio / (before + after)),
        });
        let first = if is_even { [1.0 / steps[0], 0.0] } else { [0.0, 1.0 / steps[0]] };
        let weights = [first].into_iter().chain(inner).chain([[1.0 / steps[steps.len() - 1], 0.0]]).collect();
        Ok(Self { halo: Halo::along(shape, axis, 1), axis, weights, is_even, dtype, isa: Isa::detect()? })
    }
}

impl Windowed for Gradient {
    fn shape(&self) -> &[u64] {
        &self.halo.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn tiling(&self, chunks: &[Coords]) -> Tiling {
        self.halo.tiling(&chunks[0], self.dtype, 1)
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        smallvec![ArgumentWindow { argument: 0, region: self.halo.window(tile) }]
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let (window, item, rows) = (&windows[0], self.dtype.size(), &tile.region[self.axis]);
        let (lines, values) = (window.lines(tile.order, self.axis, self.dtype), window.packed(tile.order, item));
        let slopes = Slopes {
            first: usize::from(rows.start > 0),
            weights: &self.weights[rows.start as usize..rows.end as usize],
            is_even: self.is_even,
        };
        tile.fill_packed(item, |out| lines.differentiate(self.isa, slopes, &values, out));
        Ok(())
    }

    fn table(&self) -> Option<(usize, u64)> {
        Some((self.weights.as_ptr().addr(), size_of_val(&self.weights[..]) as u64))
    }
}
