//! The `--codec` flag.

use serde::Deserialize;
use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarrs::metadata::v3::MetadataV3;

use super::Pipeline;
use super::inherit::opaque_error;
use super::read::{Reader, config_of};
use super::settings::{CodecInput, CodecSettings, NUMCODECS};
use crate::zarr::format::codec::Codec;
use crate::zarr::format::element::is_narrow;
use crate::zarr::format::{ArrayMeta, ElementType, Format, json};

const FORMS: &str =
    "none, zstd[:LEVEL], gzip[:LEVEL], blosc[:CNAME[:LEVEL[:shuffle|bitshuffle|noshuffle]]] or a JSON list";
const LOSSY: [&str; 6] = ["fixedscaleoffset", "quantize", "astype", "bitround", "cast_value", "scale_offset"];

impl Pipeline {
    pub fn from_flag(
        flag: &str,
        inherited: &Self,
        element: &ElementType,
        chunks: &[u64],
        format: Format,
    ) -> Result<Self> {
        let mut codecs = codecs(flag).map_err(usage)?;
        if element.is_opaque() {
            return Err(opaque_error());
        }
        let serializes = |codec: &MetadataV3| matches!(codec.name(), "bytes" | "packbits");
        if format == Format::V3 && element.dtype().is_some_and(is_narrow) && !codecs.iter().any(serializes) {
            let at = codecs.iter().take_while(|codec| codec.name() == "transpose").count();
            codecs.insert(at, MetadataV3::new("packbits"));
        }
        let reader = Reader { element, strict: true, depth: 0 };
        let mut pipeline = reader.pipeline(&codecs, chunks, Vec::new()).map_err(usage)?;
        if !is_json(flag) {
            pipeline.order = inherited.order.clone().filter(|order| order.len() == chunks.len());
            pipeline.order.take_if(|order| format == Format::V2 && !order.iter().rev().is_sorted());
        }
        if let Some(codec) = pipeline.codecs.iter().find(|codec| codec.is_lossy()) {
            return Err(usage(lossy(codec.name())));
        }
        if pipeline.uneven_shuffle(element, chunks).is_some() {
            return Err(usage(Error::usage("shuffle must be given a whole number of its elements")));
        }
        if !pipeline.is_portable_in(element, format) {
            let way_out = if format == Format::V2 { " in Zarr v2; use --zarr-format 3" } else { "" };
            return Err(usage(Error::usage(format!("{pipeline} cannot store {}{way_out}", element.name()))));
        }
        Ok(pipeline)
    }

    /// Whether `--codec` describes these codecs, which are those of `meta`. A bare name allows any settings.
    pub fn is_named_by(&self, flag: &str, meta: &ArrayMeta) -> Result<bool> {
        let asked = Self::from_flag(flag, self, &meta.element, &meta.chunks, meta.format)?;
        let is_bare = !is_json(flag) && !flag.contains(':');
        let shown = |pipeline: &Self| {
            let codecs = pipeline.codecs.iter().filter(|codec| !codec.is_lossy());
            Vec::from_iter(codecs.map(|codec| if is_bare { codec.name().to_owned() } else { codec.to_string() }))
        };
        Ok(shown(&asked) == shown(self))
    }

    /// Checks what can be checked of `--codec` before the arrays are known.
    pub fn check_flag(flag: &str) -> Result<()> {
        codecs(flag).map(drop).map_err(usage)
    }
}

fn usage(error: Error) -> Error {
    Error::usage(format!("--codec: {error}"))
}

fn lossy(name: &str) -> Error {
    Error::usage(format!("{name} would change values unseen; to store fewer bits use --pack or --keepbits"))
}

fn is_json(flag: &str) -> bool {
    flag.trim_start().starts_with(['[', '{'])
}

fn codecs(flag: &str) -> Result<Vec<MetadataV3>> {
    let list = match if is_json(flag) { json::parse(flag.as_bytes())? } else { short_form(flag)? } {
        Value::Array(list) => list,
        one => vec![one],
    };
    list.into_iter().map(|codec| named(codec).and_then(check_codec)).collect()
}

fn short_form(flag: &str) -> Result<Value> {
    let lower = flag.trim().to_ascii_lowercase();
    let mut parts = lower.split(':');
    let name = parts.next().unwrap_or_default();
    let (mut config, keys): (Value, &[&str]) = match name {
        "none" if lower == name => return Ok(json!([])),
        "zstd" => (json!({"level": 3}), &["level"]),
        "gzip" => (json!({"level": 5}), &["level"]),
        "blosc" => (json!({}), &["cname", "clevel", "shuffle"]),
        _ => (Value::Null, &[]),
    };
    for (key, part) in keys.iter().zip(&mut parts) {
        config[key] = part.parse::<i64>().map_or_else(|_| part.into(), Value::from);
    }
    if config.is_null() || parts.next().is_some() {
        return Err(Error::usage(format!("{flag:?} is not one of {FORMS}")));
    }
    Ok(json!({"name": name, "configuration": config}))
}

/// Converts a codec from numcodecs' style to v3's.
fn named(mut codec: Value) -> Result<MetadataV3> {
    if let Some(Value::String(id)) = codec.as_object_mut().and_then(|config| config.shift_remove("id")) {
        codec = json!({"name": format!("{NUMCODECS}{id}"), "configuration": codec});
    }
    MetadataV3::deserialize(&codec).map_err(|_| {
        let example = r#"{"name": "zstd", "configuration": {"level": 3}}"#;
        Error::usage(format!("{} is not a codec such as {example}", json::brief(&codec)))
    })
}

fn check_codec(codec: MetadataV3) -> Result<MetadataV3> {
    let settings = CodecSettings { name: codec.name(), config: &config_of(&codec), strict: true };
    let known: Vec<String> = match settings.bare_name() {
        name if LOSSY.contains(&name) => return Err(lossy(name)),
        "sharding_indexed" => return Err(Error::usage("shards are made with --shards; list the codecs of one chunk")),
        "transpose" => vec!["order".into()],
        "bytes" => vec!["endian".into()],
        "vlen-utf8" | "vlen-bytes" => Vec::new(),
        _ => {
            let codec = settings.codec(CodecInput::of(&ElementType::Number(DType::UInt64), false))?;
            let optional: &[&str] = match codec {
                Codec::Checksum(_) => &["location"],
                Codec::PackBits(_) => &["first_bit", "last_bit"],
                _ => &[],
            };
            keys(&codec.config(Format::V3)).chain(optional.iter().copied()).map(String::from).collect()
        }
    };
    // A misspelt setting would otherwise be left at its default unnoticed.
    if let Some(key) = keys(settings.config).find(|key| !known.iter().any(|known| known == key)) {
        return Err(Error::usage(format!("{} has no setting {key:?}", settings.bare_name())));
    }
    Ok(codec)
}

fn keys(config: &Value) -> impl Iterator<Item = &str> {
    config.as_object().into_iter().flat_map(|config| config.keys()).map(String::as_str)
}
