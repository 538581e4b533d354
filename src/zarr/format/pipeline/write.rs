//! Writes a `Pipeline` as either format's metadata. `None` means that the format cannot express it.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;

use super::settings::NUMCODECS;
use super::{Pipeline, Serializer};
use crate::zarr::format::codec::{Checksum, Codec, Filter, FilterKind, Padding, Wire};
use crate::zarr::format::element::{ByteOrder, ElementType, VariableLength};
use crate::zarr::format::sharding::IndexFormat;
use crate::zarr::format::{Format, fill};

/// The keys of a `.zarray` that describe the codecs.
pub(in crate::zarr::format) struct V2Codecs {
    pub order: &'static str,
    pub filters: Option<Vec<Value>>,
    pub compressor: Option<Value>,
}

impl Pipeline {
    pub(in crate::zarr::format) fn write_v2(&self, element: &ElementType) -> Option<V2Codecs> {
        let order = match &self.order {
            None => "C",
            Some(order) => order.iter().rev().is_sorted().then_some("F")?,
        };
        let mut filters = match &self.serializer {
            Serializer::Shard(_) => return None,
            Serializer::Objects(filter) => vec![filter.clone()],
            _ => vlen_name(element).map(|id| json!({"id": id})).into_iter().collect(),
        };
        for codec in &self.codecs {
            let mut filter = (!codec.is_v3_only()).then(|| json!({"id": codec.name()}))?;
            filter.as_object_mut()?.append(codec.config(Format::V2).as_object_mut()?);
            filters.push(filter);
        }
        let is_compressor = |codec: &Codec| codec.is_compressor() || matches!(codec, Codec::Checksum(_));
        let compressor = if self.codecs.last().is_some_and(is_compressor) { filters.pop() } else { None };
        Some(V2Codecs { order, filters: Some(filters).filter(|filters| !filters.is_empty()), compressor })
    }

    pub(in crate::zarr::format) fn write_v3(&self, element: &ElementType) -> Option<Vec<Value>> {
        let (filters, mut rest) =
            self.codecs.split_at(self.codecs.iter().take_while(|codec| codec.is_filter()).count());
        let mut big = match self.byte_order() {
            ByteOrder::Mixed(_) => return None,
            order => order.is_big(0),
        };
        let mut ordered = element.has_order();
        for codec in filters {
            let wires = if let Codec::Filter(filter) = codec { Some(filter) } else { None };
            if big || wires.is_some_and(|filter| filter.decoded.big) || element.size().is_none() {
                return None;
            }
            (big, ordered) = wires.map_or((false, false), |filter| (filter.encoded.big, filter.encoded.size() > 1));
        }
        let serializer = match (&self.serializer, vlen_name(element), rest) {
            (Serializer::Objects(_), ..) => return None,
            (Serializer::Shard(nested), ..) => nested.codecs.write_sharded(element, &nested.chunks, &nested.index)?,
            (_, Some(name), _) => json!({"name": name, "configuration": {}}),
            (_, _, [packing @ Codec::PackBits(_), after @ ..]) => {
                rest = after;
                packing.write_v3()
            }
            _ if ordered => bytes(big),
            _ => json!({"name": "bytes"}),
        };
        if rest.iter().any(Codec::is_filter) {
            return None;
        }
        let order = self.order.iter().map(|order| json!({"name": "transpose", "configuration": {"order": order}}));
        let (filters, rest) = (filters.iter().map(Codec::write_v3), rest.iter().map(Codec::write_v3));
        Some(order.chain(filters).chain([serializer]).chain(rest).collect())
    }

    /// The `sharding_indexed` codec that has these codecs within it.
    pub(in crate::zarr::format) fn write_sharded(
        &self,
        element: &ElementType,
        chunks: &[u64],
        index: &IndexFormat,
    ) -> Option<Value> {
        let checksums = index.checksums.iter().map(|&checksum| Codec::Checksum(checksum).write_v3());
        Some(json!({
            "name": "sharding_indexed",
            "configuration": {
                "chunk_shape": chunks,
                "codecs": self.write_v3(element)?,
                "index_codecs": std::iter::once(bytes(index.big_endian)).chain(checksums).collect::<Value>(),
                "index_location": location(index.at_start),
            },
        }))
    }
}

impl Codec {
    fn write_v3(&self) -> Value {
        let registered = self.is_v3_only() || matches!(self, Self::Blosc(_) | Self::Zstd { .. } | Self::Gzip(_));
        if *self == Self::Checksum(Checksum::CRC32C) {
            return json!({"name": self.name()});
        }
        let name = format!("{}{}", if registered { "" } else { NUMCODECS }, self.name());
        json!({"name": name, "configuration": self.config(Format::V3)})
    }

    pub(super) fn config(&self, format: Format) -> Value {
        match self {
            Self::Filter(filter) => filter_config(filter),
            Self::Foreign(foreign) => foreign.config.clone(),
            Self::PackBits(packing) => {
                let mut config = json!({"padding_encoding": match packing.padding {
                    Padding::None => "none",
                    Padding::FirstByte => "first_byte",
                    Padding::LastByte => "last_byte",
                }});
                if !packing.is_lossless() || packing.dtype == DType::UInt1 {
                    (config["first_bit"], config["last_bit"]) = (packing.first.into(), packing.last.into());
                }
                config
            }
            Self::Shuffle(item) => json!({"elementsize": item}),
            Self::Checksum(checksum) if checksum.at_start != checksum.algorithm.usually_at_start() => {
                json!({"location": location(checksum.at_start)})
            }
            Self::Checksum(_) | Self::PackBools => json!({}),
            Self::Blosc(blosc) => {
                let mut config = json!({
                    "cname": blosc.cname.name(),
                    "clevel": blosc.level,
                    "shuffle": blosc.shuffle as u8,
                    "blocksize": blosc.blocksize,
                });
                if format == Format::V3 {
                    (config["shuffle"], config["typesize"]) = (blosc.shuffle.name().into(), blosc.typesize.into());
                }
                config
            }
            // Older numcodecs refuse the key.
            Self::Zstd { level, checksum: false } if format == Format::V2 => json!({"level": level}),
            Self::Zstd { level, checksum } => json!({"level": level, "checksum": checksum}),
            Self::Gzip(level) | Self::Zlib(level) | Self::Bz2(level) => json!({"level": level}),
            Self::Lz4 { acceleration } => json!({"acceleration": acceleration}),
            Self::Lzma(lzma) => lzma.config(),
        }
    }
}

fn filter_config(filter: &Filter) -> Value {
    let name = |wire: Wire| {
        let mark = if wire.big {
            '>'
        } else if wire.size() > 1 {
            '<'
        } else {
            '|'
        };
        wire.dtype.numpy_code().map_or_else(|| wire.dtype.name().into(), |code| format!("{mark}{code}"))
    };
    let (dtype, astype) = (name(filter.decoded), name(filter.encoded));
    match &filter.kind {
        FilterKind::Delta => json!({"dtype": dtype, "astype": astype}),
        FilterKind::AsType => json!({"encode_dtype": astype, "decode_dtype": dtype}),
        FilterKind::Quantize { digits } => json!({"digits": digits, "dtype": dtype, "astype": astype}),
        FilterKind::BitRound { keepbits } => json!({"keepbits": keepbits}),
        FilterKind::FixedScaleOffset { scale, offset } => {
            json!({"scale": scale, "offset": offset, "dtype": dtype, "astype": astype})
        }
        FilterKind::ScaleOffset { scale, offset } => {
            json!({"scale": fill::scalar_value(*scale, Format::V3), "offset": fill::scalar_value(*offset, Format::V3)})
        }
        FilterKind::CastValue { config, .. } => config.clone(),
    }
}

fn vlen_name(element: &ElementType) -> Option<&'static str> {
    match element {
        ElementType::Variable(VariableLength::Utf8) => Some("vlen-utf8"),
        ElementType::Variable(VariableLength::Bytes) => Some("vlen-bytes"),
        _ => None,
    }
}

fn bytes(big: bool) -> Value {
    json!({"name": "bytes", "configuration": {"endian": if big { "big" } else { "little" }}})
}

fn location(at_start: bool) -> &'static str {
    if at_start { "start" } else { "end" }
}
