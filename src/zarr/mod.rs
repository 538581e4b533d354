//! Stores, metadata, codecs and shards.

mod array;
mod chunked;
pub(crate) mod format;
mod group;
mod listing;
mod piece_writer;
mod scratch;
pub(crate) mod store;
mod tree;
mod writer;

pub(crate) use array::{Array, ChunkReader};
pub(crate) use chunked::Chunked;
pub(crate) use group::{Group, consolidate, refresh_consolidated};
pub(crate) use piece_writer::{PieceTools, PieceWriter};
pub(crate) use scratch::Scratch;
pub(crate) use tree::{Document, METADATA_NAMES, Tree, is_stray, strip_metadata_name};
pub(crate) use writer::ObjectWriter;
