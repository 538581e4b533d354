//! Operations that keep some variables, or some positions of them.

pub(super) mod alpha;
pub(super) mod by_label;
pub(super) mod by_position;
pub(super) mod choose;
pub(super) mod keep;
pub(super) mod leave_out;
pub(super) mod sample;
pub(super) mod take;
