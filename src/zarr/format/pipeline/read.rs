//! Lists of codecs, from either format's metadata to a `Pipeline`.

use serde::Deserialize;
use serde_json::Value;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarrs::metadata::v3::MetadataV3;

use super::settings::{CodecInput, CodecSettings, NUMCODECS};
use super::{Nested, Pipeline, Serializer};
use crate::zarr::format::codec::{Codec, FilterKind, Foreign, Wire};
use crate::zarr::format::element::{ByteOrder, ElementType, VariableLength};
use crate::zarr::format::json::brief;
use crate::zarr::format::meta::{chunk_shape, product};
use crate::zarr::format::sharding::IndexFormat;

const MAX_CODECS: usize = 32;
const MAX_NESTING: usize = 8;

impl CodecInput {
    pub(super) fn of(element: &ElementType, big: bool) -> Self {
        Self { wire: element.dtype().map(|dtype| Wire::new(dtype, big)), item: element.size().unwrap_or(1) }
    }
}

impl Pipeline {
    /// Reads a v2 array's codecs. Its filters also tell what an object array holds.
    pub(in crate::zarr::format) fn read_v2(
        zarray: &Value,
        element: &mut ElementType,
        order: ByteOrder,
        rank: usize,
    ) -> Result<Self> {
        let mut codecs: Vec<&Value> = match &zarray["filters"] {
            Value::Array(filters) => filters.iter().collect(),
            other => vec![other],
        };
        codecs.push(&zarray["compressor"]);
        // N5 writers say "raw" for no compressor.
        codecs.retain(|codec| !codec.is_null() && codec.get("id").or(codec.get("type")).is_none_or(|id| id != "raw"));
        within_limit(codecs.len())?;
        let mut input = CodecInput::of(element, order == ByteOrder::Big);
        let mut pipeline = Self { serializer: Serializer::Bytes(order), ..Self::plain() };
        if element.size().is_none() {
            let first =
                *codecs.first().ok_or_else(|| Error::data("an array of objects has no filter to encode them"))?;
            (*element, pipeline.serializer) = match first["id"].as_str() {
                Some("vlen-utf8") => (ElementType::Variable(VariableLength::Utf8), Serializer::Items),
                Some("vlen-bytes") => (ElementType::Variable(VariableLength::Bytes), Serializer::Items),
                _ => (ElementType::Variable(VariableLength::Object), Serializer::Objects(first.clone())),
            };
            codecs.remove(0);
        }
        match zarray["order"].as_str() {
            Some("F") => pipeline.transpose(&(0..rank).rev().collect::<Vec<_>>()),
            Some("C") => {}
            None if zarray["order"].is_null() => {}
            _ => return Err(Error::data(format!("order is {}, not \"C\" or \"F\"", brief(&zarray["order"])))),
        }
        for config in codecs {
            let id =
                config["id"].as_str().ok_or_else(|| Error::data(format!("the codec {} has no id", brief(config))))?;
            let name = if id == "packbits" { &format!("{NUMCODECS}{id}") } else { id };
            let foreign =
                Foreign::new(name, config, input.wire.map(|wire| wire.dtype), &[]).filter(|found| found.name != "zfp");
            let codec = foreign.map_or_else(
                || CodecSettings { name, config, strict: false }.codec(input),
                |found| Ok(Codec::Foreign(found)),
            )?;
            // zarrs can write v3's packbits under the id of numcodecs', whose bits run the other way.
            if codec.is_v3_only()
                || (codec == Codec::PackBools && config.as_object().is_some_and(|keys| keys.len() > 1))
            {
                return Err(Error::data(format!("the codec {} is not supported in Zarr v2", brief(config))));
            }
            input = input.after(&codec);
            pipeline.codecs.push(codec);
        }
        Ok(pipeline)
    }

    pub(in crate::zarr::format) fn read_v3(
        codecs: &[MetadataV3],
        element: &ElementType,
        shape: &[u64],
    ) -> Result<Self> {
        Reader { element, strict: false, depth: 0 }.pipeline(codecs, shape, Vec::new())
    }
}

fn within_limit(count: usize) -> Result<()> {
    if count > MAX_CODECS { Err(Error::data(format!("there are more than {MAX_CODECS} codecs"))) } else { Ok(()) }
}

pub(super) fn config_of(codec: &MetadataV3) -> Value {
    Value::Object(codec.configuration().map(|config| (**config).clone()).unwrap_or_default())
}

/// Reads a list in v3's form. One that lacks a codec from array to bytes is given the plain one.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub element: &'a ElementType,
    pub strict: bool,
    pub depth: usize,
}

impl Reader<'_> {
    /// Reads a list of codecs. `filters` stood in front of the shard that holds the list.
    pub fn pipeline(self, codecs: &[MetadataV3], shape: &[u64], filters: Vec<Codec>) -> Result<Pipeline> {
        within_limit(codecs.len() + filters.len())?;
        let mut input = filters.iter().fold(CodecInput::of(self.element, false), CodecInput::after);
        let mut pipeline = Pipeline { codecs: filters, ..Pipeline::plain_for(self.element) };
        let mut is_bytes = false;
        for codec in codecs {
            let settings = CodecSettings { name: codec.name(), config: &config_of(codec), strict: self.strict };
            let name = settings.bare_name();
            let misplaced = || Error::data(format!("the codec {name} comes after the array has become bytes"));
            if matches!(name, "transpose" | "bytes" | "endian" | "vlen-utf8" | "vlen-bytes" | "sharding_indexed") {
                if std::mem::replace(&mut is_bytes, name != "transpose") {
                    return Err(misplaced());
                }
                self.arrange(&settings, shape, &mut pipeline).map_err(|error| error.at(name))?;
                continue;
            }
            if let Some(foreign) =
                Foreign::new(name, settings.config, input.wire.map(|wire| wire.dtype), &pipeline.arrange(shape))
            {
                if std::mem::replace(&mut is_bytes, true) {
                    return Err(misplaced());
                }
                pipeline.codecs.push(Codec::Foreign(foreign));
                continue;
            }
            if !self.strict && !codec.must_understand() && settings.is_unknown(input) {
                continue;
            }
            let codec = settings.codec(input)?;
            if is_bytes && (codec.is_filter() || matches!(codec, Codec::PackBits(_))) {
                return Err(misplaced());
            }
            if let Codec::Filter(filter) = &codec {
                // v3's arrays have no byte order, and readers disagree on what to make of one.
                if filter.decoded.big || filter.encoded.big {
                    return Err(Error::data(format!("{name}: a big-endian type is not supported here")));
                }
            }
            is_bytes = !codec.is_filter();
            input = input.after(&codec);
            pipeline.codecs.push(codec);
        }
        Ok(pipeline)
    }

    /// Applies a codec that decides where each element goes.
    fn arrange(self, settings: &CodecSettings, shape: &[u64], pipeline: &mut Pipeline) -> Result<()> {
        let name = settings.bare_name();
        // A filter that takes each element alone gives the same whether it comes before or after.
        let alone = |codec: &Codec| matches!(codec, Codec::Filter(filter) if filter.kind != FilterKind::Delta);
        match name {
            "transpose" | "sharding_indexed" if !pipeline.codecs.iter().all(alone) => {
                return Err(Error::data("this codec is not supported after delta or packbits"));
            }
            "transpose" => pipeline.transpose(&axes(settings, shape.len())?),
            "sharding_indexed" => {
                let nested = self.shard(settings, &pipeline.arrange(shape), std::mem::take(&mut pipeline.codecs))?;
                pipeline.serializer = Serializer::Shard(Box::new(nested));
            }
            _ if name.starts_with("vlen") != self.element.size().is_none() => {
                return Err(Error::data(format!("this codec is not for {}", self.element.name())));
            }
            "bytes" | "endian" => {
                let big = settings.choice("endian", &[("little", false), ("big", true)])? == Some(true);
                match pipeline.codecs.last_mut() {
                    Some(Codec::Filter(filter)) => filter.encoded = Wire::new(filter.encoded.dtype, big),
                    None if big && self.element.has_order() => pipeline.serializer = Serializer::Bytes(ByteOrder::Big),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn shard(self, settings: &CodecSettings, shape: &[u64], filters: Vec<Codec>) -> Result<Nested> {
        if self.depth >= MAX_NESTING {
            return Err(Error::data(format!("shards are nested more than {MAX_NESTING} deep")));
        }
        let list = |key| {
            Vec::<MetadataV3>::deserialize(&settings.config[key]).map_err(|_| settings.invalid(key, "a list of codecs"))
        };
        let chunks = chunk_shape("chunk_shape", &settings.config["chunk_shape"], shape)?;
        if shape.iter().zip(&chunks).any(|(shard, chunk)| shard % chunk != 0) {
            return Err(Error::data(format!("chunks of {chunks:?} do not divide a shard of {shape:?}")));
        }
        let codecs = Self { depth: self.depth + 1, ..self }.pipeline(&list("codecs")?, &chunks, filters)?;
        let mut index = IndexFormat::default();
        if !settings.config["index_codecs"].is_null() {
            let reader = Reader { element: &ElementType::Number(DType::UInt64), depth: MAX_NESTING, ..self };
            let coding = reader.pipeline(&list("index_codecs")?, &vec![1; shape.len() + 1], Vec::new())?;
            let checksum = |codec: &Codec| if let Codec::Checksum(checksum) = codec { Some(*checksum) } else { None };
            let checksums =
                coding.codecs.iter().map(checksum).collect::<Option<_>>().filter(|_| coding.order.is_none());
            index.checksums = checksums.ok_or_else(|| settings.invalid("index_codecs", "bytes and checksums"))?;
            index.big_endian = coding.byte_order().is_big(0);
        }
        index.at_start = settings.choice("index_location", &[("start", true), ("end", false)])? == Some(true);
        let chunk_bytes = product(&chunks).saturating_mul(self.element.size().unwrap_or(1) as u64);
        Ok(Nested { chunks, chunk_bytes, codecs, index })
    }
}

fn axes(settings: &CodecSettings, rank: usize) -> Result<Vec<usize>> {
    let order = &settings.config["order"];
    let axes = match order.as_str() {
        Some("C") => Some((0..rank).collect()),
        Some("F") => Some((0..rank).rev().collect()),
        _ => Vec::<usize>::deserialize(order).ok(),
    };
    axes.filter(|axes| axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)))
        .ok_or_else(|| settings.invalid("order", &format!("a permutation of {rank} axes")))
}
