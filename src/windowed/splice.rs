//! Puts one array after another along an axis.

use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::copy_strided;

use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{self, Coords, Region};

pub(crate) struct Splice {
    pub shape: Vec<u64>,
    pub dtype: DType,
    pub axis: usize,
    /// The first argument's length along the axis. The second has the rest.
    pub first_len: u64,
    pub tile: Coords,
}

impl Windowed for Splice {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn tiling(&self, _chunks: &[Coords]) -> Tiling {
        let window_bytes = region::product(self.tile.iter().copied()).saturating_mul(self.dtype.size() as u64);
        Tiling {
            tile: self.tile.clone(),
            window: None,
            window_bytes,
            working_bytes: 0,
            is_chunkwise: false,
            preserves_fill: false,
        }
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        let (Range { start, end }, seam) = (tile[self.axis].clone(), self.first_len);
        let parts = [start..end.min(seam), start.saturating_sub(seam)..end.saturating_sub(seam)];
        let window = |(argument, part): (usize, Range<u64>)| {
            let mut region = Region::from(tile);
            region[self.axis] = part;
            ArgumentWindow { argument, region }
        };
        parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()).map(window).collect()
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let mut offset = 0;
        for Patch { region, bytes, strides, .. } in windows {
            let lengths = SmallVec::<[usize; 6]>::from_iter(region::extents(region).iter().map(|&len| len as usize));
            copy_strided(self.dtype.size(), &lengths, bytes, 0, strides, tile.bytes, offset, tile.strides);
            offset += lengths[self.axis] * tile.strides[self.axis] as usize;
        }
        Ok(())
    }

    fn copied_argument(&self) -> Option<usize> {
        Some(1)
    }
}
