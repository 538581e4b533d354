//! Reading, comparing and building the coordinates of a dataset.

pub(super) mod blocks;
pub(super) mod bounds;
pub(super) mod compare;
pub(super) mod functions;
pub(super) mod labelling;
pub(super) mod labels;
pub(super) mod names;
pub(super) mod time_groups;
pub(super) mod times;
pub(super) mod values;
