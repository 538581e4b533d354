//! Decides everything and writes nothing: names, output metadata, passes, units and memory.

mod arrange;
mod band;
mod budget;
mod compute;
mod convert;
mod coordinates;
mod cost;
mod destination;
mod device;
mod encode;
mod fit;
mod identity;
mod inputs;
mod layout;
mod names;
mod outline;
mod output;
mod pass;
mod piece;
mod planner;
mod schedule;
mod select;
mod stage;
mod summary;
mod values;

use std::sync::Arc;

pub(crate) use band::Band;
pub(crate) use compute::Printed;
pub(crate) use destination::Destination;
pub(crate) use fit::{Ranges, Survey};
pub(crate) use identity::Identity;
pub(crate) use inputs::Dataset;
pub(crate) use outline::Outline;
pub(crate) use output::Output;
pub(crate) use pass::{Access, Operand, Pass, Spread, Target, Work};
pub(crate) use planner::Planner;

use crate::kernel::Level;
use crate::zarr::Group;
use crate::zarr::store::Location;

/// What a job writes, and the passes that make it.
#[derive(Default)]
pub(crate) struct Contents {
    pub outputs: Vec<Arc<Output>>,
    pub passes: Vec<Pass>,
    pub surveys: Vec<Survey>,
    pub groups: Vec<Group>,
    /// Files that are not Zarr, each with its path in the output.
    pub files: Vec<(Location, String)>,
    pub printed: Option<Printed>,
}

impl Contents {
    fn extend(&mut self, other: Self) {
        self.outputs.extend(other.outputs);
        self.passes.extend(other.passes);
        self.surveys.extend(other.surveys);
        self.printed = self.printed.take().or(other.printed);
    }
}

impl From<piece::Piece<'_>> for Contents {
    fn from(piece: piece::Piece) -> Self {
        Self { outputs: piece.outputs, passes: piece.passes, surveys: piece.surveys, ..Self::default() }
    }
}

/// A complete plan. Its outputs are in the order of their paths.
pub(crate) struct Blueprint {
    pub contents: Contents,
    /// `None` where the result is printed.
    pub destination: Option<Destination>,
    pub identity: Identity,
    pub level: Level,
    pub threads: usize,
    /// The most resident memory that the run should have.
    pub memory: u64,
    pub warnings: Vec<String>,
}
