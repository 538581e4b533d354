//! What all file formats share. A format describes its arrays, says where their chunks are and how they are decoded.
//! Fetching, threads and memory are then the same code as for Zarr.

mod array;
mod gaps;
mod headers;
mod inline;
mod input;
mod manifest;
mod stacked;
mod tree;

pub(super) use gaps::{Gaps, Tail};
pub(crate) use headers::Headers;
pub(crate) use inline::Inline;
pub(crate) use input::InputFile;
pub(super) use manifest::{ChunkLocator, Decoder, Extent, Manifest, Workspace};
pub(super) use stacked::stacked;
pub(super) use tree::{Data, FileArray, FileTree, attributes};
