//! The Zarr format: metadata, codecs and shards.

mod array;
pub(crate) mod format;
mod group;
mod listing;
mod tree;

pub(crate) use array::{Array, ChunkReader};
pub(crate) use group::{AttributePool, Group, ParentGroup, consolidate, refresh_consolidated};
pub(crate) use listing::Listing;
pub(crate) use tree::{Document, Tree, strip_metadata_name};
