//! One codec's name and settings, from JSON to a `Codec`.

use std::ops::RangeInclusive;

use clap::ValueEnum;
use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Rounding, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Overflow};

use crate::zarr::format::codec::{
    Algorithm, Blosc, Checksum, Cname, Codec, Filter, FilterKind, Lzma, PackBits, Padding, Shuffle, Wire, zstd_levels,
};
use crate::zarr::format::element::ByteOrder;
use crate::zarr::format::json::{brief, number};
use crate::zarr::format::{fill, type_names};

pub(super) const NUMCODECS: &str = "numcodecs.";

/// What a codec is given when encoding. Settings that are left out follow from it.
#[derive(Clone, Copy)]
pub(super) struct CodecInput {
    /// The type of the codec's input. `None` unless it is numbers.
    pub wire: Option<Wire>,
    pub item: usize,
}

impl CodecInput {
    pub fn after(self, codec: &Codec) -> Self {
        match codec {
            Codec::Filter(filter) => Self { wire: Some(filter.encoded), item: filter.encoded.dtype.size() },
            Codec::PackBits(_) | Codec::PackBools => Self { wire: Some(Wire::new(DType::UInt8, false)), item: 1 },
            _ => self,
        }
    }
}

pub(super) struct CodecSettings<'a> {
    /// The codec's name as it was given, with any `numcodecs.` in front.
    pub name: &'a str,
    pub config: &'a Value,
    /// Whether a setting out of range is refused. Otherwise one that decoding does not need is brought into range.
    pub strict: bool,
}

impl CodecSettings<'_> {
    pub fn bare_name(&self) -> &str {
        self.name.strip_prefix(NUMCODECS).unwrap_or(self.name)
    }

    pub fn codec(&self, input: CodecInput) -> Result<Codec> {
        match self.known_codec(input) {
            Ok(Some(codec)) => Ok(codec),
            Ok(None) => Err(Error::data(format!("the codec {:?} is not supported", self.name))),
            Err(error) => Err(error.at(self.bare_name())),
        }
    }

    pub fn is_unknown(&self, input: CodecInput) -> bool {
        matches!(self.known_codec(input), Ok(None))
    }

    fn known_codec(&self, input: CodecInput) -> Result<Option<Codec>> {
        let deflate_level = || self.integer("level", -1..=9, 1).map(|level| u32::try_from(level).unwrap_or(6));
        Ok(Some(match self.bare_name() {
            "blosc" => Codec::Blosc(self.blosc(input)?),
            "zstd" => Codec::Zstd {
                level: self.integer("level", zstd_levels(), 0)? as i32,
                checksum: self.config["checksum"] == true,
            },
            "gzip" => Codec::Gzip(deflate_level()?),
            "zlib" => Codec::Zlib(deflate_level()?),
            "bz2" => Codec::Bz2(self.integer("level", 1..=9, 1)? as u32),
            "lz4" => Codec::Lz4 { acceleration: self.integer("acceleration", 1..=65537, 1)? as i32 },
            "lzma" => Codec::Lzma(Lzma::read(self.config)?),
            // netCDF-C writes this text for the size of the type. To numcodecs the number 0 means no shuffle.
            "shuffle" if self.config["elementsize"] == "0" => Codec::Shuffle(input.item),
            "shuffle" => Codec::Shuffle(self.exact("elementsize", 0..=1 << 30, input.item as i64)?.max(1) as usize),
            "packbits" if self.name.starts_with(NUMCODECS) => Codec::PackBools,
            "packbits" => Codec::PackBits(self.packbits(numbers(input)?.dtype)?),
            name => match Algorithm::ALL.into_iter().find(|algorithm| algorithm.name() == name) {
                Some(algorithm) => {
                    let at_start = self.choice("location", &[("start", true), ("end", false)])?;
                    Codec::Checksum(Checksum { algorithm, at_start: at_start.unwrap_or(algorithm.usually_at_start()) })
                }
                None => return Ok(self.filter(input)?.map(Codec::Filter)),
            },
        }))
    }

    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        Error::data(format!("{key} is {}, not {expected}", brief(&self.config[key])))
    }

    /// Reads an integer setting that only encoding needs.
    fn integer(&self, key: &str, range: RangeInclusive<i64>, usual: i64) -> Result<i64> {
        if self.strict {
            return self.exact(key, range, usual);
        }
        Ok(self.whole(key).map_or(usual, |value| value.clamp(*range.start(), *range.end())))
    }

    fn exact(&self, key: &str, range: RangeInclusive<i64>, usual: i64) -> Result<i64> {
        if self.config[key].is_null() {
            return Ok(usual);
        }
        let expected = || self.invalid(key, &format!("a whole number from {} to {}", range.start(), range.end()));
        self.whole(key).filter(|value| range.contains(value)).ok_or_else(expected)
    }

    /// Reads a whole number, which may be a string, as NetCDF writes it.
    fn whole(&self, key: &str) -> Option<i64> {
        let value = &self.config[key];
        i64::try_from(number(value).or_else(|| value.as_str()?.parse().ok())?.whole()?).ok()
    }

    /// Reads a setting that is one of `choices`. `None` where it is left out.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let value = &self.config[key];
        let found = choices.iter().find(|(name, _)| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name)));
        if found.is_none() && !value.is_null() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            return Err(self.invalid(key, &format!("one of {}", names.join(", "))));
        }
        Ok(found.map(|(_, choice)| *choice))
    }

    fn blosc(&self, input: CodecInput) -> Result<Blosc> {
        let typesize = self.integer("typesize", 1..=i32::MAX.into(), input.item as i64)? as usize;
        // GDAL has names of its own.
        let spelled = |name: &str| self.config["shuffle"].as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
        let shuffle = match self.whole("shuffle") {
            Some(-1) if typesize == 1 => Shuffle::Bits,
            Some(-1) => Shuffle::Bytes,
            Some(code @ 0..=2) => Shuffle::ALL[code as usize],
            _ => match ["none", "byte", "bit"].into_iter().position(spelled) {
                Some(code) => Shuffle::ALL[code],
                None => self.choice("shuffle", &Shuffle::ALL.map(|one| (one.name(), one)))?.unwrap_or(Shuffle::Bytes),
            },
        };
        Ok(Blosc {
            cname: self.choice("cname", &Cname::ALL.map(|cname| (cname.name(), cname)))?.unwrap_or(Cname::Lz4),
            level: self.integer("clevel", 0..=9, 5)? as u32,
            shuffle,
            typesize,
            blocksize: self.integer("blocksize", 0..=i32::MAX.into(), 0)? as usize,
        })
    }

    fn packbits(&self, dtype: DType) -> Result<PackBits> {
        let top = i64::from(PackBits::whole(dtype).last);
        let first = self.exact("first_bit", 0..=top, 0)?;
        let paddings = [("none", Padding::None), ("first_byte", Padding::FirstByte), ("last_byte", Padding::LastByte)];
        Ok(PackBits {
            dtype,
            first: first as u32,
            last: self.exact("last_bit", first..=top, top)? as u32,
            padding: self.choice("padding_encoding", &paddings)?.unwrap_or(Padding::None),
        })
    }

    fn filter(&self, input: CodecInput) -> Result<Option<Filter>> {
        let kept = |key: &str| {
            let value = &self.config[key];
            number(value).map(|_| value.clone()).ok_or_else(|| self.invalid(key, "a number"))
        };
        let (kind, [decoded, encoded]) = match self.bare_name() {
            "delta" => (FilterKind::Delta, ["dtype", "astype"]),
            "astype" => (FilterKind::AsType, ["decode_dtype", "encode_dtype"]),
            "quantize" => (FilterKind::Quantize { digits: kept("digits")? }, ["dtype", "astype"]),
            "fixedscaleoffset" => {
                (FilterKind::FixedScaleOffset { scale: kept("scale")?, offset: kept("offset")? }, ["dtype", "astype"])
            }
            "bitround" => return in_place(FilterKind::BitRound { keepbits: kept("keepbits")? }, input),
            "scale_offset" => return in_place(self.scale_offset(numbers(input)?.dtype)?, input),
            "cast_value" => return self.cast_value(numbers(input)?).map(Some),
            _ => return Ok(None),
        };
        let decoded = self.wire(decoded)?.map_or_else(|| numbers(input), Ok)?;
        let encoded = self.wire(encoded)?.unwrap_or(decoded);
        let computes = matches!(kind, FilterKind::Delta | FilterKind::FixedScaleOffset { .. });
        let real = |wire: Wire| matches!(wire.dtype.kind(), Kind::Integer | Kind::Float);
        if computes && !(real(decoded) && real(encoded)) {
            return Err(Error::data(format!("{} stored as {} is not supported", decoded.dtype, encoded.dtype)));
        }
        Ok(Some(Filter { kind, decoded, encoded }))
    }

    fn wire(&self, key: &str) -> Result<Option<Wire>> {
        if self.config[key].is_null() {
            return Ok(None);
        }
        let (element, order) = type_names::read_v2(&self.config[key])?;
        let dtype = element.dtype().filter(|dtype| dtype.numpy_code().is_some());
        Ok(Some(Wire::new(dtype.ok_or_else(|| self.invalid(key, "a numeric NumPy type"))?, order == ByteOrder::Big)))
    }

    fn scale_offset(&self, dtype: DType) -> Result<FilterKind> {
        let scalar = |key: &str, usual| {
            let value = &self.config[key];
            let scalar =
                if value.is_null() { Scalar::nearest(dtype, Number::Int(usual)) } else { fill::scalar(dtype, value) };
            let real = matches!(dtype.kind(), Kind::Integer | Kind::Float);
            scalar.filter(|_| real).ok_or_else(|| self.invalid(key, &format!("a real value of {dtype}")))
        };
        Ok(FilterKind::ScaleOffset { scale: scalar("scale", 1)?, offset: scalar("offset", 0)? })
    }

    fn cast_value(&self, decoded: Wire) -> Result<Filter> {
        // A key from a later version could change the values.
        let known = ["data_type", "rounding", "out_of_range", "scalar_map"];
        if let Some(key) = self
            .config
            .as_object()
            .into_iter()
            .flat_map(|config| config.keys())
            .find(|key| !known.contains(&key.as_str()))
        {
            return Err(Error::data(format!("the setting {key:?} is not supported")));
        }
        let encoded = type_names::read_v3(&self.config["data_type"])?.dtype();
        let encoded = encoded.ok_or_else(|| self.invalid("data_type", "a numeric type"))?;
        let rounding = match &self.config["rounding"] {
            Value::Null => Some(Rounding::NearestEven),
            name => name.as_str().and_then(|name| Rounding::from_str(name, false).ok()),
        };
        let overflows = [("error", Overflow::Error), ("clamp", Overflow::Clamp), ("wrap", Overflow::Wrap)];
        let rule = CastRule {
            rounding: rounding.ok_or_else(|| self.invalid("rounding", "a rounding mode"))?,
            overflow: self.choice("out_of_range", &overflows)?.unwrap_or(Overflow::Error),
            ..CastRule::default()
        };
        let pair =
            |pair: &Value| Some((fill::scalar(encoded, pair.get(0)?)?, fill::scalar(decoded.dtype, pair.get(1)?)?));
        let map = match &self.config["scalar_map"]["decode"] {
            Value::Null => Some(Vec::new()),
            pairs => pairs.as_array().and_then(|pairs| pairs.iter().map(pair).collect()),
        };
        let map = map.ok_or_else(|| self.invalid("scalar_map", "lists of pairs of values"))?;
        let kind = FilterKind::CastValue { config: self.config.clone(), rule, map };
        Ok(Filter { kind, decoded, encoded: Wire::new(encoded, false) })
    }
}

fn numbers(input: CodecInput) -> Result<Wire> {
    input.wire.ok_or_else(|| Error::data("this codec is only for numbers"))
}

fn in_place(kind: FilterKind, input: CodecInput) -> Result<Option<Filter>> {
    numbers(input).map(|wire| Some(Filter { kind, decoded: wire, encoded: wire }))
}
