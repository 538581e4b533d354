//! Takes the place of `driver` in a build without the `cuda` feature.

use zarr_convert_kernels::error::{Error, Result};

use super::batch::DeviceQueue;

pub(crate) fn require_gpu() -> Result<()> {
    open_queue().map(drop)
}

pub(super) fn open_queue() -> Result<Box<dyn DeviceQueue>> {
    Err(Error::usage("this build of zarr-convert has no --device cuda; build it with the cargo feature `cuda`"))
}
