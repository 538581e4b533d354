//! What tells whether two dimensions of different names are one axis.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AxisDirection {
    X,
    Y,
    Z,
    Time,
    Band,
}

#[derive(Clone, Debug)]
pub(crate) struct AxisIdentity {
    pub direction: Option<AxisDirection>,
    /// The part of the name that a dimension shares with its staggered twins.
    pub stem: String,
    /// Which points of a staggered grid the dimension runs over. Empty for the centres of cells.
    pub point: String,
    /// True if the labels are places or names, and do not merely count positions.
    pub is_measured: bool,
}

impl AxisIdentity {
    /// Whether both run the same way, so that one array cannot get both by broadcasting.
    pub fn is_parallel_to(&self, other: &Self) -> bool {
        (self.direction.is_some() && self.direction == other.direction) || self.is_twin_of(other)
    }

    pub fn is_twin_of(&self, other: &Self) -> bool {
        let is_of_one_family =
            self.stem == other.stem || (self.direction.is_some() && self.direction == other.direction);
        is_of_one_family && self.point != other.point
    }

    /// Whether both are one axis, provided that their labels agree. Only labels can show that of twins, and of two
    /// vertical axes, which come in many kinds.
    pub fn may_be(&self, other: &Self) -> bool {
        let needs_labels = self.point != other.point || self.direction == Some(AxisDirection::Z);
        self.is_parallel_to(other) && (!needs_labels || (self.is_measured && other.is_measured))
    }
}
