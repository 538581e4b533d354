//! Smooths floats with a Gaussian, one axis after another within each tile.

use std::ops::Range;

use smallvec::smallvec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;
use zarr_convert_kernels::kernel::gaussian::{self, SmoothedAxis};

use super::halo::Halo;
use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{self, Coords};

pub(crate) struct Gaussian {
    halo: Halo,
    /// The weights along each axis, from the centre outwards.
    weights: Vec<Vec<f64>>,
    dtype: DType,
    may_have_nan: bool,
    isa: Isa,
}

impl Gaussian {
    /// `sigmas` has a standard deviation in elements for each axis.
    pub fn new(shape: Vec<u64>, sigmas: &[f64], dtype: DType, may_have_nan: bool) -> Result<Self> {
        let sigmas = sigmas.iter().zip(&shape).map(|(&sigma, &len)| if len > 1 { sigma } else { 0.0 });
        let (reach, weights) = sigmas.map(|sigma| (gaussian::radius(sigma), gaussian::weights(sigma))).unzip();
        Ok(Self { halo: Halo { shape, reach }, weights, dtype, may_have_nan, isa: Isa::detect()? })
    }
}

impl Windowed for Gaussian {
    fn shape(&self) -> &[u64] {
        &self.halo.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn tiling(&self, chunks: &[Coords]) -> Tiling {
        let mut tiling = self.halo.tiling(&chunks[0], self.dtype, 1);
        // NaN takes one more window and one more tile, and the slices of all stages together at most another window.
        tiling.working_bytes = region::product([tiling.working_bytes, 1 + u64::from(self.may_have_nan)]);
        tiling
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        smallvec![ArgumentWindow { argument: 0, region: self.halo.window(tile) }]
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let (window, item) = (&windows[0], self.dtype.size());
        let axes = Vec::from_iter(tile.order.iter().map(|&axis| SmoothedAxis {
            weights: &self.weights[axis],
            len: self.halo.shape[axis],
            window: window.region[axis].clone(),
            results: tile.region[axis].clone(),
        }));
        let values = window.packed(tile.order, item);
        tile.fill_packed(item, |out| gaussian::smooth(self.isa, self.dtype, &axes, self.may_have_nan, &values, out));
        Ok(())
    }
}
