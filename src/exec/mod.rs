//! Runs the passes of a plan on threads: buffers, tiles and timers. It decides nothing.

mod aggregation;
mod emit;
mod finish;
mod gather;
mod kinds;
mod monitor;
mod packed;
mod partials;
mod partitions;
mod run;
mod runner;
mod scatter;
mod segments;
mod stream;
mod strips;
mod tile;
mod worker;

pub(crate) use kinds::KINDS;
pub use monitor::Monitor;
pub(crate) use run::{Effort, PhaseShare, Run, share_of};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Tally;

use crate::output::WriteMode;
use crate::plan::Output;
use crate::store::Location;

/// Where finished objects go.
pub(crate) struct RunOutput<'a> {
    pub data: Location,
    pub tracker: &'a dyn Tracker,
    pub mode: WriteMode,
    /// Set if no flag changes the outputs' types and markers: what to add to an error that advises such a flag.
    pub encoding_advice: Option<String>,
}

/// One object of one output.
#[derive(Default)]
pub(crate) struct Finished {
    /// `None` if it holds only the fill value and was not written.
    pub size: Option<u64>,
    pub chunks: u64,
    pub tally: Tally,
}

/// Says which objects this run is to write, and is told of each that it has. Objects are numbered in C order.
pub(crate) trait Tracker: Sync {
    /// The number by which the other methods know an output.
    fn place(&self, output: &Output) -> Option<usize>;

    /// False if another part or an earlier run has this one of an output's `objects`.
    fn is_wanted(&self, place: usize, object: u64, objects: u64) -> bool;

    /// Whether any of an output's objects is wanted.
    fn has_work(&self, output: &Output) -> bool;

    fn count_reads(&self, place: usize, chunks: u64);

    /// Counts what happened to values on the way to an output, and not in one of its objects.
    fn count_aside(&self, place: usize, tally: &Tally, times: u64);

    /// Notes that an object is complete in each of these outputs.
    fn record(&self, object: u64, outputs: &mut dyn Iterator<Item = (usize, &Finished)>) -> Result<()>;
}
