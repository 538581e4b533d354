//! Operations that need each line along an axis whole: filling gaps, and interpolating by another variable.

use std::ops::Range;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;
use zarr_convert_kernels::kernel::lines::Filling;

use super::halo::Halo;
use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{Coords, Region};

pub(crate) enum LineOperation {
    FillNearest {
        is_forward: bool,
        limit: u64,
    },
    FillLinear {
        positions: Vec<f64>,
        widest: f64,
    },
    /// The arguments are the values, their positions, and this many targets on each line.
    Interpolate(u64),
}

pub(crate) struct AlongLines {
    /// The values' shape, with a reach of the whole axis.
    halo: Halo,
    shape: Vec<u64>,
    axis: usize,
    operation: LineOperation,
    dtype: DType,
    isa: Isa,
}

impl AlongLines {
    /// `shape` is that of the values, and all arguments are floats of `dtype`.
    pub fn new(mut shape: Vec<u64>, axis: usize, operation: LineOperation, dtype: DType) -> Result<Self> {
        let halo = Halo::along(shape.clone(), axis, shape[axis]);
        if let LineOperation::Interpolate(count) = operation {
            shape[axis] = count;
        }
        Ok(Self { halo, shape, axis, operation, dtype, isa: Isa::detect()? })
    }

    fn arguments(&self) -> usize {
        if let LineOperation::Interpolate(_) = self.operation { 3 } else { 1 }
    }
}

impl Windowed for AlongLines {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn tiling(&self, chunks: &[Coords]) -> Tiling {
        let mut longest = self.halo.shape.clone();
        longest[self.axis] = longest[self.axis].max(self.shape[self.axis]);
        let halo = Halo::along(longest.clone(), self.axis, longest[self.axis]);
        let mut tiling = halo.tiling(&chunks[0], self.dtype, self.arguments() as u64);
        // Each column has a state of a value and a row.
        tiling.working_bytes = tiling.working_bytes.saturating_add(4 * tiling.window_bytes / tiling.tile[self.axis]);
        tiling.tile[self.axis] = self.shape[self.axis].max(1);
        tiling
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        let region = |argument| if argument < 2 { self.halo.window(tile) } else { Region::from(tile) };
        (0..self.arguments()).map(|argument| ArgumentWindow { argument, region: region(argument) }).collect()
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let (item, lines) = (self.dtype.size(), windows[0].lines(tile.order, self.axis, self.dtype));
        let given = Vec::from_iter(windows.iter().map(|window| window.packed(tile.order, item)));
        tile.fill_packed(item, |out| {
            let filling = match self.operation {
                LineOperation::FillNearest { is_forward, limit } => Filling::Nearest { is_forward, limit },
                LineOperation::FillLinear { ref positions, widest } => Filling::Linear { positions, widest },
                LineOperation::Interpolate(count) => {
                    return lines.interpolate(self.isa, [&given[0], &given[1], &given[2]], count as usize, out);
                }
            };
            out.copy_from_slice(&given[0]);
            lines.fill(self.isa, filling, out);
        });
        Ok(())
    }

    fn table(&self) -> Option<(usize, u64)> {
        let LineOperation::FillLinear { positions, .. } = &self.operation else { return None };
        Some((positions.as_ptr().addr(), size_of_val(&positions[..]) as u64))
    }
}
