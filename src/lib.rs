//! Converts, rechunks and computes on Zarr stores, and never changes a value silently.
//!
//! A [`Job`] takes the command's own arguments. [`plan`] tells what it would do and [`convert`] does it.
//!
//! ```no_run
//! use zarr_convert::{Job, Monitor, convert};
//!
//! let job = Job::from_args(["in.zarr", "out.zarr", "--dtype", "f32"])?;
//! let report = convert(&job, &Monitor::default())?;
//! println!("{} chunks", report.arrays[0].chunks_written);
//! # Ok::<(), zarr_convert::Error>(())
//! ```
//!
//! [`cast`] and [`evaluate`] run the same kernels on `ndarray` views.

#![warn(missing_docs)]
#![warn(clippy::undocumented_unsafe_blocks)]
// Only the NetCDF writer uses some shared parts. The default build finds the code that nothing uses.
#![cfg_attr(not(feature = "netcdf"), allow(dead_code))]

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("zarr-convert needs a 64-bit little-endian Unix system");

mod api;
mod backend;
mod check;
mod cli;
mod commit;
mod conventions;
mod crs;
mod dataset;
mod exec;
mod expr;
mod host;
mod inspect;
mod job;
mod ops;
mod output;
mod plan;
mod region;
mod regrid;
mod report;
mod shapes;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod time;
mod units;
mod windowed;
mod zarr;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use api::fuzzing;
#[doc(hidden)]
pub use api::probes;
pub use api::views::{Element, Operand, Options, OutOfRange, cast, evaluate};
#[doc(hidden)]
pub use cli::main as command_main;
pub use exec::Monitor;
pub use job::Job;
pub use report::{ArrayReport, Bytes, Counts, Memory, PassReport, Report, Seconds};
pub use zarr_convert_kernels::dtype::{DType, Rounding};
pub use zarr_convert_kernels::error::{Error, ErrorKind};

/// What a job would do. Nothing is written, and no chunk is read but those of coordinates.
pub fn plan(job: &Job) -> Result<Report, Error> {
    job::dry_run(job)
}

/// Does a job. If it fails or is halted, nothing new opens at the output.
pub fn convert(job: &Job, monitor: &Monitor) -> Result<Report, Error> {
    job::convert(job, monitor)
}
