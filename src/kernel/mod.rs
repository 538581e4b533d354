//! Loops over slices: casts, arithmetic, reductions and strided copies.

mod buffer;
mod level;
mod op;

pub(crate) use buffer::Buffer;
pub(crate) use level::Level;
pub(crate) use op::*;
