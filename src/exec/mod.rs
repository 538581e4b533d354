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
mod threads;
mod tile;
mod tile_buffer;
mod worker;

pub(crate) use kinds::KINDS;
pub use monitor::Monitor;
pub(crate) use run::{Effort, PhaseShare, Run, share_of};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Tally;

use crate::output::WriteMode;
use crate::plan::Output;
use crate::store::Location;

/// Where a run's finished objects go.
pub(crate) struct RunOutput<'a> {
    pub data: Location,
    pub tracker: &'a dyn Tracker,
    pub mode: WriteMode,
    /// Advice to add to an error that suggests a flag for the type or markers. Set if no flag can change those.
    pub encoding_advice: Option<String>,
}

/// One finished object of one output.
#[derive(Default)]
pub(crate) struct Finished {
    /// The object's stored size. `None` if it holds only the fill value and was not written.
    pub size: Option<u64>,
    pub chunks: u64,
    pub tally: Tally,
}

/// Says which objects this run is to write, and records each one that is finished. Objects are numbered in C order.
pub(crate) trait Tracker: Sync {
    /// The number by which the other methods know an output.
    fn place(&self, output: &Output) -> Option<usize>;

    /// Whether this run must write `object`, of an output's `objects`. False if another part or an earlier run has it.
    fn is_wanted(&self, place: usize, object: u64, objects: u64) -> bool;

    /// Whether any of an output's objects is wanted.
    fn has_work(&self, output: &Output) -> bool;

    fn count_reads(&self, place: usize, chunks: u64);

    /// Counts what happened to values on the way to an output, and not in one of its objects.
    fn add_tally(&self, place: usize, tally: &Tally, times: u64);

    /// Notes that an object is complete in each of these outputs.
    fn record(&self, object: u64, outputs: &mut dyn Iterator<Item = (usize, &Finished)>) -> Result<()>;
}
