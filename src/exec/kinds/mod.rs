//! The kinds of pass. Each is one file: the rule that says which graphs it computes, what the scheduler must know of
//! it, and how it runs.

mod histogram;
mod labelled;
mod lookup;
mod map;
mod members;
mod moves;
mod observe;
mod reduce;
mod strings;
mod window;

use std::any::Any;
use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};

use super::runner::{PassRunner, Task};
use super::worker::Workers;
use crate::plan::{Goal, Kinds, Lowered, Pass, PassBuilder, Work};

pub(super) trait PassKind: Work {
    /// Lowers a goal to this kind of pass. `None` if this kind cannot compute it.
    fn lower(builder: &mut PassBuilder, goal: &Goal) -> Result<Option<Lowered>>
    where
        Self: Sized;

    /// Computes and writes the objects of one task, which cover `region` of the result.
    fn run_task(&self, runner: &PassRunner, workers: &mut Workers, task: &Task, region: &[Range<u64>]) -> Result<()>;
}

macro_rules! kinds {
    ($($kind:ty),*) => {
        pub(crate) const KINDS: Kinds = Kinds { rules: &[$(<$kind>::lower),*], copy: map::Map::copy };

        /// Downcasts a pass's `Work`, which is all that the planner knows, to the `PassKind` that runs it.
        pub(super) fn of(pass: &Pass) -> Result<&dyn PassKind> {
            let work: &dyn Any = &*pass.work;
            $(if let Some(kind) = work.downcast_ref::<$kind>() {
                return Ok(kind);
            })*
            Err(Error::usage(format!("nothing runs a pass of the kind {}", pass.work.name())))
        }
    };
}

// The first kind whose rule accepts a goal computes it. `Map` accepts any goal.
kinds!(
    moves::Move,
    strings::Strings,
    window::MovingWindow,
    labelled::GroupedSelection,
    histogram::Histogram,
    reduce::Reduce,
    members::Members,
    lookup::Lookup,
    observe::Observe,
    map::Map
);
