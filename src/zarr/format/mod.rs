//! The Zarr format without any I/O: array metadata, chunk keys, codecs and the shard index.

mod codec;
mod coder;
mod element;
mod fill;
pub(crate) mod json;
mod keys;
mod meta;
pub(super) mod nczarr;
mod numpy_type;
mod pipeline;
mod sharding;
#[cfg(test)]
mod tests;
mod type_names;

pub(crate) use codec::Compressor;
pub(crate) use coder::{BlockEncoder, BlockReader, Coder, has_blocks};
pub(crate) use element::ElementType;
pub(crate) use keys::KeyEncoding;
pub(crate) use meta::{ArrayMeta, check_extension};
pub(crate) use numpy_type::NumpyType;
pub(crate) use pipeline::Pipeline;
pub(crate) use sharding::Sharding;
pub(crate) use type_names::numpy_name;

/// A JSON object that keeps its keys in order.
pub(crate) type Attributes = serde_json::Map<String, serde_json::Value>;

/// The version of the Zarr specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    V2,
    V3,
}
