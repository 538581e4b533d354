//! The codecs, each as a step from bytes to bytes.
//!
//! A decoder is given the room that it may use. It returns the length that it wrote, or `None` if the
//! data does not fit, so nothing that a chunk claims about itself can cause an allocation.

mod blosc;
mod blosclz;
mod checksum;
mod filter;
mod foreign;
mod lz4;
mod lzma;
mod packbits;
mod stream;
mod zstd;

use std::fmt;

pub(super) use blosc::{BlockTable, Blosc, BloscBlocks, Cname, Shuffle};
pub(super) use checksum::{Algorithm, Checksum};
pub(super) use filter::{Filter, FilterKind, Wire};
pub(super) use foreign::Foreign;
pub(super) use lzma::Lzma;
pub(super) use packbits::{PackBits, Padding};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{self, Buffer, Isa, shuffle};
pub(super) use zstd::levels as zstd_levels;

/// What the codecs keep from one chunk to the next. Each part is made on first use.
#[derive(Default)]
pub(super) struct Contexts {
    zstd: zstd::ZstdContexts,
    inflater: stream::Inflater,
    whole_inflater: Option<libdeflater::Decompressor>,
    planes: Option<kernel::lz4::Encoder>,
    /// How many of the last shuffled Blosc block's first planes did not shrink.
    plain_planes: usize,
    /// One Blosc block, or a filter's elements.
    blocks: [Buffer; 2],
}

/// A length in bytes, or a limit on one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    pub len: u64,
    pub exact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Codec {
    Filter(Filter),
    /// v3's `packbits`.
    PackBits(PackBits),
    /// numcodecs' `packbits`: booleans, most significant bit first, after a count of the padding.
    PackBools,
    Shuffle(usize),
    Checksum(Checksum),
    Blosc(Blosc),
    Zstd {
        level: i32,
        checksum: bool,
    },
    Gzip(u32),
    Zlib(u32),
    Bz2(u32),
    Lz4 {
        acceleration: i32,
    },
    Lzma(Lzma),
    Foreign(Foreign),
}

/// The compressors that other file formats share with Zarr.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compressor {
    Zlib,
    Zstd,
    Blosc,
    Bz2,
    /// LZ4 blocks as HDF5's filter frames them.
    Hdf5Lz4,
}

impl Compressor {
    /// Decodes one stream, and returns the length written.
    pub(super) fn decode(self, contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let decoded = match self {
            // libdeflate is quicker than a stream, but cannot report bytes after the end, which TIFF writers leave.
            Self::Zlib => match contexts
                .whole_inflater
                .get_or_insert_with(libdeflater::Decompressor::new)
                .zlib_decompress(src, dst)
            {
                Err(libdeflater::DecompressionError::BadData) => Err(corrupt("it is not a deflate stream")),
                outcome => Ok(outcome.ok()),
            },
            Self::Zstd => contexts.zstd.decode(src, dst),
            Self::Blosc => blosc::decode(contexts, src, dst),
            Self::Bz2 => stream::decode_bz2(src, dst),
            Self::Hdf5Lz4 => lz4::decode_hdf5(src, dst),
        };
        decoded?.ok_or_else(|| Error::data(format!("the chunk is oversized: it holds more than {} bytes", dst.len())))
    }
}

impl Codec {
    pub fn is_compressor(&self) -> bool {
        !matches!(self, Self::Filter(_) | Self::PackBits(_) | Self::PackBools | Self::Shuffle(_) | Self::Checksum(_))
    }

    /// The room that `encode` needs, which is exactly what it writes unless it compresses.
    pub fn bound(&self, len: u64) -> u64 {
        match self {
            Self::Filter(filter) => (len / filter.decoded.size()).saturating_mul(filter.encoded.size()),
            Self::PackBits(packing) => packing.encoded_len(len),
            Self::PackBools => len.div_ceil(8) + 1,
            Self::Shuffle(_) => len,
            Self::Checksum(_) => len.saturating_add(Checksum::LEN as u64),
            Self::Blosc(blosc) => blosc.room(len),
            Self::Zstd { .. } | Self::Lz4 { .. } => len.saturating_add(len / 255 + 128),
            Self::Bz2(_) | Self::Foreign(_) => len.saturating_add(len / 64 + 1024),
            // Deflate's fixed codes and LZMA1 have no stored form to fall back on.
            Self::Gzip(_) | Self::Zlib(_) | Self::Lzma(_) => len.saturating_add(len / 7 + 1024),
        }
    }

    /// The size that any writer could encode `decoded` bytes to.
    pub fn encoded(&self, decoded: Size) -> Size {
        if matches!(self, Self::Foreign(_)) {
            // zfp pads each axis to a multiple of 4, and has up to four.
            Size { len: decoded.len.saturating_mul(1024).saturating_add(1 << 17), exact: false }
        } else if self.is_compressor() {
            Size { len: decoded.len.saturating_add(decoded.len / 2).saturating_add(1 << 17), exact: false }
        } else {
            Size { len: self.bound(decoded.len), ..decoded }
        }
    }

    /// The longest input that the format can describe.
    pub fn max_input(&self) -> u64 {
        match self {
            Self::Blosc(_) => blosc::MAX_INPUT as u64,
            Self::Lz4 { .. } => lz4::MAX_INPUT as u64,
            _ => u64::MAX,
        }
    }

    /// The resident bytes of contexts and blocks while decoding to `len` bytes.
    pub fn decode_memory(&self, len: u64) -> u64 {
        match self {
            Self::Filter(_) => filter::MEMORY,
            Self::Blosc(blosc) => blosc.decode_memory(len),
            Self::Zstd { .. } => zstd::DECODE_MEMORY,
            Self::Gzip(_) | Self::Zlib(_) => stream::INFLATE_MEMORY,
            Self::Bz2(level) => (64 << 10) + 4 * len.min(100_000 * u64::from(*level)),
            Self::Lzma(lzma) => (64 << 10) + lzma.window(len),
            Self::Foreign(_) => len.saturating_mul(6).saturating_add(1 << 20),
            _ => 0,
        }
    }

    pub fn encode_memory(&self, len: u64) -> u64 {
        match self {
            Self::Blosc(blosc) => blosc.encode_memory(len),
            Self::Zstd { level, .. } => zstd::encode_memory(*level, len),
            Self::Gzip(_) | Self::Zlib(_) => stream::DEFLATE_MEMORY,
            Self::Bz2(level) => (400 << 10) + 800_000 * u64::from(*level),
            Self::Lz4 { .. } => lz4::ENCODE_MEMORY,
            Self::Lzma(lzma) => (2 << 20) + 11 * lzma.window(len),
            _ => 0,
        }
    }

    pub fn decode(&self, contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let decoded = match self {
            Self::Filter(filter) => filter.decode(&mut contexts.blocks, src, dst),
            Self::PackBits(packing) => packing.decode(src, dst).map(|()| Some(dst.len())),
            Self::PackBools => packbits::unpack_bools(src, dst),
            Self::Shuffle(item) => {
                let isa = Isa::detect()?;
                Ok(dst.get_mut(..src.len()).map(|dst| shuffle::unshuffle(isa, *item, src, dst)).map(|()| src.len()))
            }
            Self::Checksum(checksum) => checksum.verify(src).map(|body| copy(&src[body], dst)),
            Self::Blosc(_) => blosc::decode(contexts, src, dst),
            Self::Zstd { .. } => contexts.zstd.decode(src, dst),
            Self::Gzip(_) => contexts.inflater.gzip(src, dst),
            Self::Zlib(_) => contexts.inflater.zlib(src, dst),
            Self::Bz2(_) => stream::decode_bz2(src, dst),
            Self::Lz4 { .. } => lz4::decode_sized(src, dst),
            Self::Lzma(lzma) => lzma.decode(src, dst),
            Self::Foreign(foreign) => foreign.decode(src, dst).map(|()| Some(dst.len())),
        };
        decoded.map_err(|error| error.at(self.name()))
    }

    /// The decoded length, where the framing alone shows that the chunk is whole and there is no checksum inside.
    pub fn framed_len(&self, src: &[u8]) -> Result<Option<u64>> {
        match self {
            Self::Blosc(_) => blosc::framed_len(src).map(Some),
            Self::Zstd { .. } => zstd::framed_len(src),
            _ => Ok(None),
        }
        .map_err(|error| error.at(self.name()))
    }

    /// Encodes into `dst`, which has room for `bound`.
    pub fn encode(&self, contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        if src.len() as u64 > self.max_input() {
            let (name, len, limit) = (self.name(), src.len(), self.max_input());
            return Err(Error::usage(format!(
                "{name} takes {limit} bytes, not {len}; use smaller --chunks or another --codec"
            )));
        }
        let encoded = match self {
            Self::Filter(filter) => filter.encode(src, dst).map(|()| dst.len()),
            Self::PackBits(packing) => packing.encode(src, dst).map(|()| dst.len()),
            Self::PackBools => packbits::pack_bools(src, dst).map(|()| dst.len()),
            Self::Shuffle(item) => Isa::detect().map(|isa| shuffle::shuffle(isa, *item, src, dst)).map(|()| dst.len()),
            Self::Checksum(checksum) => Ok(checksum.encode(src, dst)),
            Self::Blosc(blosc) => blosc.encode(contexts, src, dst),
            Self::Zstd { level, checksum } => contexts.zstd.encode(*level, *checksum, src, dst).and_then(require_fit),
            Self::Gzip(level) => stream::encode_gzip(*level, src, dst).and_then(require_fit),
            Self::Zlib(level) => stream::deflate(*level, true, src, dst).and_then(require_fit),
            Self::Bz2(level) => stream::encode_bz2(*level, src, dst).and_then(require_fit),
            Self::Lz4 { acceleration } => require_fit(lz4::encode_sized(*acceleration, src, dst)),
            Self::Lzma(lzma) => lzma.encode(src, dst).and_then(require_fit),
            Self::Foreign(_) => Err(lossy()),
        };
        encoded.map_err(|error| error.at(self.name()))
    }

    /// The name without any `numcodecs.` in front.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Filter(filter) => filter.name(),
            Self::PackBits(_) | Self::PackBools => "packbits",
            Self::Shuffle(_) => "shuffle",
            Self::Checksum(checksum) => checksum.algorithm.name(),
            Self::Blosc(_) => "blosc",
            Self::Zstd { .. } => "zstd",
            Self::Gzip(_) => "gzip",
            Self::Zlib(_) => "zlib",
            Self::Bz2(_) => "bz2",
            Self::Lz4 { .. } => "lz4",
            Self::Lzma(_) => "lzma",
            Self::Foreign(foreign) => foreign.name,
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Blosc(blosc) => write!(f, ":{}:{}:{}", blosc.cname.name(), blosc.level, blosc.shuffle.name()),
            Self::Zstd { level, checksum } => write!(f, ":{level}{}", if *checksum { ":checksum" } else { "" }),
            Self::Gzip(level) | Self::Zlib(level) | Self::Bz2(level) => write!(f, ":{level}"),
            _ => Ok(()),
        }
    }
}

fn copy(src: &[u8], dst: &mut [u8]) -> Option<usize> {
    dst.get_mut(..src.len())?.copy_from_slice(src);
    Some(src.len())
}

fn require_fit(len: Option<usize>) -> Result<usize> {
    len.ok_or_else(|| Error::data("the encoded chunk is larger than the codec's bound; try another --codec"))
}

fn truncated() -> Error {
    Error::data("the chunk is truncated")
}

fn corrupt(why: impl fmt::Display) -> Error {
    Error::data(format!("the chunk is corrupt: {why}"))
}

fn trailing(len: usize) -> Error {
    Error::data(format!("the chunk has {len} stray bytes after its end"))
}

/// The little-endian `u32` at `at`.
fn read_u32(src: &[u8], at: usize) -> Result<usize> {
    let bytes = src.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(truncated)?;
    Ok(u32::from_le_bytes(*bytes) as usize)
}

fn write_u32(dst: &mut [u8], at: usize, value: usize) {
    dst[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
}

/// The error for encoding with a lossy codec, which has no encoder: its chunks move as they are or lose the codec.
fn lossy() -> Error {
    Error::usage("this codec changes values, so chunks are not written with it; choose another --codec")
}
