//! Puts runs of its arguments one after another along an axis.

use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::copy_strided;

use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{self, Coords, Region};

/// `len` positions of the result from `start` on, which are those of an argument from `first` on.
#[derive(Clone, Copy)]
pub(crate) struct SpliceRun {
    pub start: u64,
    pub len: u64,
    pub argument: usize,
    pub first: u64,
}

pub(crate) struct Splice {
    pub shape: Vec<u64>,
    pub dtype: DType,
    pub axis: usize,
    /// The runs in order, which leave no gap.
    pub runs: Vec<SpliceRun>,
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
        let Range { start, end } = tile[self.axis];
        let window = |run: &SpliceRun| {
            let mut region = Region::from(tile);
            region[self.axis] = run.first + start.saturating_sub(run.start)..run.first + run.len.min(end - run.start);
            ArgumentWindow { argument: run.argument, region }
        };
        let later = &self.runs[self.runs.partition_point(|run| run.start + run.len <= start)..];
        later.iter().take_while(|run| run.start < end).map(window).collect()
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
