//! Operations that change what a dataset says of its values, and leave the values alone.

pub(super) mod command_line;
pub(super) mod declare_crs;
pub(super) mod in_nodata;
pub(super) mod self_contained;
pub(super) mod set_attributes;
pub(super) mod transforms;
