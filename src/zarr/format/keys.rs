//! The keys of chunks, to and from their places in the grid.

use serde_json::{Value, json};
use smallvec::SmallVec;
use zarr_convert_kernels::error::{Error, Result};
use zarrs::array::ChunkKeyEncodingTraits;
use zarrs::array::chunk_key_encoding::{DefaultChunkKeyEncoding, V2ChunkKeyEncoding};
use zarrs::metadata::ChunkKeySeparator;
use zarrs::metadata::v3::MetadataV3;

use super::Format;
use super::json::brief;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyEncoding {
    /// The format of the metadata that this key encoding came from or was made for.
    format: Format,
    /// Whether keys start with `c`.
    prefixed: bool,
    separator: ChunkKeySeparator,
}

impl KeyEncoding {
    pub fn default_for(format: Format) -> Self {
        Self { format, prefixed: format == Format::V3, separator: usual_separator(format == Format::V3) }
    }

    pub fn for_format(&self, format: Format) -> Self {
        if format == self.format { self.clone() } else { Self::default_for(format) }
    }

    /// Keys with a folder for each dimension, as OME-Zarr asks.
    pub fn nested(format: Format) -> Self {
        Self { separator: ChunkKeySeparator::Slash, ..Self::default_for(format) }
    }

    pub fn key(&self, coords: &[u64]) -> String {
        let key = if self.prefixed {
            DefaultChunkKeyEncoding::new(self.separator).encode(coords)
        } else {
            V2ChunkKeyEncoding::new(self.separator).encode(coords)
        };
        key.as_str().to_owned()
    }

    /// The coordinates whose key is exactly `key`.
    pub fn parse(&self, key: &str, rank: usize) -> Option<SmallVec<[u64; 8]>> {
        if rank == 0 {
            return (key == if self.prefixed { "c" } else { "0" }).then(SmallVec::new);
        }
        let mut parts = key.split(char::from(self.separator));
        if self.prefixed && parts.next() != Some("c") {
            return None;
        }
        let coord = |part: &str| part.parse().ok().filter(|_| part == "0" || !part.starts_with(['0', '+']));
        parts.map(coord).collect::<Option<SmallVec<_>>>().filter(|coords| coords.len() == rank)
    }

    pub(super) fn read_v2(separator: &Value) -> Result<Self> {
        Self::with_separator(Format::V2, false, separator)
    }

    pub(super) fn read_v3(encoding: &MetadataV3) -> Result<Self> {
        let separator = encoding.configuration().and_then(|config| config.get("separator")).unwrap_or(&Value::Null);
        match encoding.name() {
            name @ ("default" | "v2") => Self::with_separator(Format::V3, name == "default", separator),
            name => Err(Error::data(format!("the chunk key encoding {name:?} is not supported"))),
        }
    }

    fn with_separator(format: Format, prefixed: bool, separator: &Value) -> Result<Self> {
        let separator = match separator.as_str() {
            Some("/") => ChunkKeySeparator::Slash,
            Some(".") => ChunkKeySeparator::Dot,
            None if separator.is_null() => usual_separator(prefixed),
            _ => return Err(Error::data(format!("the chunk key separator is {}, not . or /", brief(separator)))),
        };
        Ok(Self { format, prefixed, separator })
    }

    pub(super) fn write_v2(&self) -> Result<Value> {
        if self.prefixed {
            return Err(Error::usage("Zarr v2 cannot have chunk keys that start with c; use --zarr-format 3"));
        }
        Ok(json!(char::from(self.separator)))
    }

    pub(super) fn write_v3(&self) -> Value {
        let name = if self.prefixed { "default" } else { "v2" };
        json!({"name": name, "configuration": {"separator": char::from(self.separator)}})
    }
}

fn usual_separator(prefixed: bool) -> ChunkKeySeparator {
    if prefixed { ChunkKeySeparator::Slash } else { ChunkKeySeparator::Dot }
}
