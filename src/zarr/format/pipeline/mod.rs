//! The codecs of one chunk, in a form that belongs to neither format.

mod flag;
mod inherit;
mod read;
mod settings;
mod write;

use std::fmt;

use serde_json::Value;
use zarr_convert_kernels::dtype::DType;

use super::codec::{Cname, Codec, FilterKind, PackBits, Size};
use super::element::{ByteOrder, is_narrow};
use super::sharding::IndexFormat;
use super::{ElementType, Sharding};

/// The most that a chunk of strings may decode to.
pub(super) const MAX_ITEM_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pipeline {
    /// The axes from slowest to fastest. `None` is C order.
    order: Option<Vec<usize>>,
    pub(super) serializer: Serializer,
    /// The codecs in the order of encoding. Filters count as steps on the serialized bytes, as they do in v2.
    pub(super) codecs: Vec<Codec>,
}

/// How the elements become bytes.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Serializer {
    Bytes(ByteOrder),
    /// `vlen-utf8` or `vlen-bytes`.
    Items,
    /// The v2 filter that encodes Python objects.
    Objects(Value),
    Shard(Box<Nested>),
}

/// A shard that is coded whole, in memory.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Nested {
    /// The shape of an inner chunk, with the axes in the outer pipeline's order.
    pub chunks: Vec<u64>,
    pub chunk_bytes: u64,
    pub codecs: Pipeline,
    pub index: IndexFormat,
}

impl Nested {
    fn len(&self, decoded: u64, chunk: u64) -> u64 {
        let count = decoded.div_ceil(self.chunk_bytes);
        count.saturating_mul(chunk).saturating_add(self.index.len(count))
    }
}

impl Pipeline {
    pub fn plain() -> Self {
        Self { order: None, serializer: Serializer::Bytes(ByteOrder::Little), codecs: Vec::new() }
    }

    /// The axes of a decoded chunk, from slowest to fastest.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        self.order.clone().filter(|order| order.len() == rank).unwrap_or_else(|| (0..rank).collect())
    }

    /// Whether the stored bytes are those in memory.
    pub fn is_raw(&self, element: &ElementType) -> bool {
        self.codecs.is_empty() && element.size().is_some() && !self.reshapes(element)
    }

    /// Whether an encoded chunk is a gzip stream.
    pub fn ends_in_gzip(&self) -> bool {
        matches!(self.codecs.last(), Some(Codec::Gzip(_)))
    }

    /// Whether encoded chunks can move from this pipeline to `other` as they are. A nested shard never can: what its
    /// absent chunks hold depends on the fill value.
    pub fn same_encoding(&self, other: &Self) -> bool {
        self == other && self.nested().is_none()
    }

    /// The most decoded bytes that a chunk may have.
    pub fn max_chunk_bytes(&self) -> u64 {
        let fits = |len: u64| {
            let inner =
                self.nested().is_none_or(|nested| len.min(nested.chunk_bytes) <= nested.codecs.max_chunk_bytes());
            inner && self.codecs.iter().zip(self.bounds(len)).all(|(codec, len)| len <= codec.max_input())
        };
        (0..63).rev().fold(0, |len, bit| if fits(len | 1 << bit) { len | 1 << bit } else { len })
    }

    /// The most that encoding a chunk of `decoded` bytes writes.
    pub fn encoded_bound(&self, decoded: u64) -> u64 {
        self.bounds(decoded).last().unwrap_or(decoded)
    }

    /// The length past which a stored chunk is oversized, whoever wrote it.
    pub fn stored_limit(&self, decoded: u64) -> u64 {
        self.size_before(self.codecs.len(), decoded).len
    }

    /// The resident bytes of one `Coder` that decodes such chunks.
    pub fn decode_memory(&self, decoded: u64) -> u64 {
        // A checksum is verified in place, and the last step writes to the caller's buffer.
        let steps = self.codecs.iter().zip(self.bounds(decoded));
        let between = steps.clone().skip(usize::from(matches!(self.serializer, Serializer::Bytes(_))));
        let between = between.filter(|(codec, _)| !matches!(codec, Codec::Checksum(_))).map(|(_, len)| len);
        let inner = self
            .nested()
            .map_or(0, |nested| nested.chunk_bytes.saturating_add(nested.codecs.decode_memory(nested.chunk_bytes)));
        steps
            .map(|(codec, len)| codec.decode_memory(len))
            .fold(two_buffers(between).saturating_add(inner), u64::saturating_add)
    }

    /// The resident bytes of one `Coder` that encodes such chunks.
    pub fn encode_memory(&self, decoded: u64) -> u64 {
        let steps = self.codecs.iter().zip(self.bounds(decoded));
        let direct = self.serializer == Serializer::Bytes(ByteOrder::Little);
        let between = steps.clone().map(|(_, len)| len).skip(usize::from(direct));
        let inner = self.nested().map_or(0, |nested| {
            nested.chunk_bytes.saturating_mul(2).saturating_add(nested.codecs.encode_memory(nested.chunk_bytes))
        });
        steps
            .map(|(codec, len)| codec.encode_memory(len))
            .fold(two_buffers(between).saturating_add(inner), u64::saturating_add)
    }

    /// The most that each codec is given when we encode, then the most that the last one writes.
    fn bounds(&self, decoded: u64) -> impl Iterator<Item = u64> + Clone {
        let first = self
            .nested()
            .map_or(decoded, |nested| nested.len(decoded, nested.codecs.encoded_bound(nested.chunk_bytes)));
        (0..=self.codecs.len()).map(move |count| self.codecs[..count].iter().fold(first, |len, codec| codec.bound(len)))
    }

    /// What codec number `codec` decodes to, whoever wrote the chunk.
    pub(super) fn size_before(&self, codec: usize, decoded: u64) -> Size {
        let first = match &self.serializer {
            Serializer::Bytes(_) => Size { len: decoded, exact: true },
            Serializer::Items | Serializer::Objects(_) => Size { len: MAX_ITEM_BYTES, exact: false },
            Serializer::Shard(nested) => {
                Size { len: nested.len(decoded, nested.codecs.stored_limit(nested.chunk_bytes)), exact: false }
            }
        };
        self.codecs[..codec].iter().fold(first, |size, codec| codec.encoded(size))
    }

    pub(super) fn nested(&self) -> Option<&Nested> {
        if let Serializer::Shard(nested) = &self.serializer { Some(nested) } else { None }
    }

    pub(super) fn byte_order(&self) -> &ByteOrder {
        if let Serializer::Bytes(order) = &self.serializer { order } else { &ByteOrder::Little }
    }

    /// Whether serializing does more than take the bytes in memory as they are.
    pub(super) fn reshapes(&self, element: &ElementType) -> bool {
        let masked = element.dtype().is_some_and(is_narrow) && !matches!(self.codecs.first(), Some(Codec::PackBits(_)));
        masked || self.serializer != Serializer::Bytes(ByteOrder::Little)
    }

    /// `shape` with its axes in the order of a decoded chunk.
    pub(super) fn arrange(&self, shape: &[u64]) -> Vec<u64> {
        self.order(shape.len()).into_iter().map(|axis| shape[axis]).collect()
    }

    pub(super) fn transpose(&mut self, axes: &[usize]) {
        let before = self.order(axes.len());
        self.order = Some(axes.iter().map(|&axis| before[axis]).collect()).filter(|order: &Vec<_>| !order.is_sorted());
    }

    /// Splits off a shard that is the only codec: the shards, the chunks and the codecs of one chunk.
    pub(super) fn lift_shards(self, grid: Vec<u64>) -> (Option<Sharding>, Vec<u64>, Self) {
        match self.serializer {
            Serializer::Shard(nested) if self.order.is_none() && self.codecs.is_empty() => {
                (Some(Sharding { shape: grid, index: nested.index }), nested.chunks, nested.codecs)
            }
            _ => (None, grid, self),
        }
    }

    /// Whether this pipeline stores `uint8` as its lowest bit, which then counts as all of a `uint1`.
    pub(super) fn adopt_uint1(&mut self) -> bool {
        match (&mut self.serializer, self.codecs.first_mut()) {
            (Serializer::Shard(nested), _) => nested.codecs.adopt_uint1(),
            (_, Some(Codec::PackBits(PackBits { dtype: dtype @ DType::UInt8, last: 0, .. }))) => {
                *dtype = DType::UInt1;
                true
            }
            _ => false,
        }
    }

    /// The codecs that zarr-python 3.1 lacks.
    pub(super) fn beyond_zarr_python(&self) -> Vec<String> {
        let beyond = self.codecs.iter().filter_map(|codec| match codec {
            Codec::Blosc(blosc) if blosc.cname == Cname::Snappy => Some("Blosc's snappy".into()),
            _ => codec.is_v3_only().then(|| format!("the codec {}", codec.name())),
        });
        self.nested().into_iter().flat_map(|nested| nested.codecs.beyond_zarr_python()).chain(beyond).collect()
    }
}

impl Codec {
    fn is_v3_only(&self) -> bool {
        match self {
            Self::Filter(filter) => {
                matches!(filter.kind, FilterKind::ScaleOffset { .. } | FilterKind::CastValue { .. })
            }
            _ => matches!(self, Self::PackBits(_)),
        }
    }

    /// Whether v3 counts this codec as one from array to array.
    fn is_filter(&self) -> bool {
        matches!(self, Self::Filter(_) | Self::PackBools)
    }

    pub(super) fn is_lossy(&self) -> bool {
        match self {
            Self::Filter(filter) => !filter.is_lossless(),
            Self::PackBits(packing) => !packing.is_lossless(),
            Self::Foreign(_) => true,
            _ => false,
        }
    }
}

/// The memory for the results between codecs, which take turns in two buffers.
fn two_buffers(lengths: impl Iterator<Item = u64>) -> u64 {
    let (count, longest) = lengths.fold((0u64, 0), |(count, longest), len| (count + 1, len.max(longest)));
    longest.saturating_mul(count.min(2))
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(numbers: &[impl ToString]) -> String {
            numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
        }
        let serializer = match &self.serializer {
            Serializer::Bytes(ByteOrder::Little) => None,
            Serializer::Bytes(_) => Some("big-endian".into()),
            Serializer::Items => Some("vlen".into()),
            Serializer::Objects(filter) => Some(filter["id"].as_str().unwrap_or("objects").escape_debug().to_string()),
            Serializer::Shard(nested) => Some(format!("shard:{}({})", list(&nested.chunks), nested.codecs)),
        };
        let order = self.order.iter().map(|order| format!("transpose:{}", list(order)));
        let parts: Vec<_> = order.chain(serializer).chain(self.codecs.iter().map(Codec::to_string)).collect();
        f.pad(&if parts.is_empty() { "none".into() } else { parts.join(" + ") })
    }
}
