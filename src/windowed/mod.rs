//! Operations whose result is computed tile by tile, each tile from windows of the arguments. Each is one file that
//! implements [`Windowed`], and `expr::derived::windowed` puts it in the graph.

mod downsample;
mod gather;
mod gaussian;
mod gradient;
mod halo;
mod lines;
mod splice;

use std::any::Any;
use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

pub(crate) use self::downsample::Downsampling;
pub(crate) use self::gather::{Gather, Summary};
pub(crate) use self::gaussian::Gaussian;
pub(crate) use self::gradient::Gradient;
pub(crate) use self::lines::{AlongLines, LineOperation};
pub(crate) use self::splice::{Splice, SpliceRun};
use crate::region::{Coords, Region, Strides};

/// An operation that computes each tile of its result from windows of its arguments. No element of the result may
/// depend on how it is cut into tiles, for that follows the arguments' chunks.
pub(crate) trait Windowed: Any + Send + Sync {
    fn shape(&self) -> &[u64];

    fn dtype(&self) -> DType;

    /// How to cut the result, given the shape of each argument's chunks.
    fn tiling(&self, chunks: &[Coords]) -> Tiling;

    /// The windows that a tile is computed from, each within its argument. The tile lies within the result.
    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows;

    /// Computes every element of `tile`. `windows` holds the values of [`Self::windows`], in their order.
    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()>;

    /// The address and the bytes of a table that the operation keeps in memory. Operations may share one.
    fn table(&self) -> Option<(usize, u64)> {
        None
    }

    /// For an operation that only copies: the argument whose inputs and arithmetic stand for the result's in reports.
    fn copied_argument(&self) -> Option<usize> {
        None
    }
}

pub(crate) struct Tiling {
    pub tile: Coords,
    /// The extents of the first argument's largest window, if tiles lie on the arguments' grid and may share their chunks.
    pub window: Option<Coords>,
    /// The most bytes that the windows of one tile take together.
    pub window_bytes: u64,
    /// The bytes that computing a tile takes, beside the tile and its windows.
    pub working_bytes: u64,
    /// True if there is one argument, and each tile's one window lies in the chunk with the tile's coordinates. Such a
    /// window is not copied, and a tile can be computed while its chunk is being written.
    pub is_chunkwise: bool,
    /// True if a tile whose windows are all absent is absent too, and reads as the first argument's fill value.
    pub preserves_fill: bool,
}

/// A box of one argument.
pub(crate) struct ArgumentWindow {
    /// The argument's number.
    pub argument: usize,
    pub region: Region,
}

pub(crate) type ArgumentWindows = SmallVec<[ArgumentWindow; 1]>;

/// The elements of a box. `bytes` starts at its corner.
pub(crate) struct Patch<'a, Bytes> {
    pub region: &'a [Range<u64>],
    pub bytes: Bytes,
    pub strides: &'a Strides,
    /// The axes from the slowest to the fastest. Elements lie side by side along the fastest.
    pub order: &'a [usize],
}
