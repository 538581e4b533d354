//! Runs a tape over buffers.

mod cpu;
mod cuda;
mod cursor;
mod failure;
mod walk;

pub(crate) use cpu::{Program, Tallies};
pub(crate) use cuda::{Offload, require_gpu};
pub(crate) use cursor::Strided;
pub(crate) use failure::Failure;
pub(crate) use walk::{Machine, States};
