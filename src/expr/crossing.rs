//! Where an expression depends on the order or the extent of a dimension, and so differs on a part of it.

use super::shape::{Dim, Origin};
use crate::time::periods::Period;

/// How a result is made from other positions than its own along a dimension.
#[derive(Clone, Debug)]
pub(crate) enum Reach {
    /// This function makes each element from its neighbours.
    Neighbours(String),
    /// A subscript counts positions from an end.
    Positions,
    /// A reduction takes elements from anywhere along the dimension.
    Whole,
    /// A reduction takes blocks of this many elements.
    Blocks(u64),
    /// A reduction takes the periods that `text` names. `accumulates` is false if two parts of a period that have one
    /// result give the whole period that result too, as their means do and their sums do not.
    Periods { text: String, period: Period, accumulates: bool },
    /// The result is a position, or the first of several labels.
    Order,
}

#[derive(Clone, Debug)]
pub(crate) struct Crossing {
    pub dim: Dim,
    pub reach: Reach,
}

impl Dim {
    /// The operand axes that the dimension runs along, or that its groups are made of.
    pub fn roots(&self) -> Vec<Origin> {
        let grouped = self.grouping.iter().flat_map(|(grouping, _)| &grouping.original).flat_map(Self::roots);
        self.origins.iter().copied().chain(grouped).collect()
    }
}
