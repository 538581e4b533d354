//! How the chunks of a file are filtered and compressed.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, Isa, shuffle};

use super::deflate;
use super::predictor::Rows;
use crate::output::ArrayMemory;
use crate::zarr::format::{Coder, Compressor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::output) enum Compression {
    None,
    Deflate(u32),
    Zstd(i32),
    Lzw,
}

impl Compression {
    /// The compression that `--codec` names. `deflate_level` is the format's own, and `format` its name.
    pub fn from_flag(flag: Option<&str>, deflate_level: u32, format: &str) -> Result<Self> {
        let text = flag.unwrap_or("gzip").trim().to_ascii_lowercase();
        let (name, level) = text.split_once(':').map_or((&*text, None), |(name, level)| (name, Some(level.parse())));
        Ok(match (name, level) {
            ("none", None) => Self::None,
            ("gzip" | "deflate" | "zlib", None) => Self::Deflate(deflate_level),
            ("gzip" | "deflate" | "zlib", Some(Ok(level @ 0..=9))) => Self::Deflate(level),
            ("zstd", None) => Self::Zstd(3),
            ("zstd", Some(Ok(level @ 1..=19))) => Self::Zstd(level as i32),
            ("lzw", None) if format == "TIFF" => Self::Lzw,
            _ => {
                let own = if format == "TIFF" { "lzw, " } else { "" };
                let forms = format!("none, {own}gzip[:0 to 9] or zstd[:1 to 19]");
                return Err(Error::usage(format!("--codec: {format} has no {text:?}; it takes {forms}")));
            }
        })
    }
}

/// A step before compression, which never changes the meaning of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::output) enum Filter {
    None,
    /// HDF5's shuffle, for elements of this many bytes.
    Shuffle(usize),
    IntegerPredictor(Rows),
    FloatPredictor(Rows),
    /// A bit for each byte, which is 0 or 255. The first is the most significant.
    Bits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::output) struct ChunkEncoding {
    pub filter: Filter,
    pub compression: Compression,
}

fn bound(len: u64) -> u64 {
    // LZW has no stored form, and takes up to 12 bits for a byte.
    deflate::bound(len).saturating_add(len / 2)
}

impl ChunkEncoding {
    pub const RAW: Self = Self { filter: Filter::None, compression: Compression::None };

    pub(super) fn memory(self, bytes: u64) -> ArrayMemory {
        let (encoded, encoding) = match self.compression {
            Compression::None => (0, 0),
            Compression::Deflate(_) => (deflate::bound(bytes), deflate::MEMORY),
            // zstd's tables grow with the chunk and the level.
            Compression::Zstd(level) => (deflate::bound(bytes), (bytes * 24).min(2 << 20 << (level / 3)) + (1 << 20)),
            Compression::Lzw => (bound(bytes), 4 << 20),
        };
        ArrayMemory { encoded, encoding: encoding.saturating_add(bytes), decoding: bytes + (256 << 10), sink: 0 }
    }

    fn filtered_len(self, len: usize) -> usize {
        if self.filter == Filter::Bits { len / 8 } else { len }
    }

    /// Encodes a chunk into the start of `out`, and gives the encoded length.
    pub fn encode(self, chunk: &[u8], out: &mut Buffer) -> Result<usize> {
        let len = self.filtered_len(chunk.len());
        let room = match self.compression {
            Compression::None => 0,
            Compression::Lzw => bound(len as u64) as usize,
            _ => deflate::bound(len as u64) as usize + len / 128,
        };
        out.resize(room + len)?;
        let (dst, spare) = out.split_at_mut(room);
        match self.filter {
            Filter::None if self.compression == Compression::None => spare.copy_from_slice(chunk),
            Filter::None => {}
            Filter::Shuffle(item) => shuffle::shuffle(Isa::detect()?, item, chunk, spare),
            Filter::IntegerPredictor(rows) => rows.difference(chunk, spare),
            Filter::FloatPredictor(rows) => rows.difference_planes(chunk, spare),
            Filter::Bits => {
                for (byte, flags) in spare.iter_mut().zip(chunk.as_chunks::<8>().0) {
                    *byte = flags.iter().fold(0, |bits, flag| bits << 1 | flag & 1);
                }
            }
        }
        let src = if self.filter == Filter::None { chunk } else { spare };
        match self.compression {
            Compression::None => Ok(len),
            Compression::Deflate(level) => {
                deflate::zlib(level, if let Filter::Shuffle(item) = self.filter { item } else { 1 }, src, dst)
            }
            Compression::Zstd(level) => {
                zstd_safe::compress(dst, src, level).map_err(|code| Error::data(zstd_safe::get_error_name(code)))
            }
            Compression::Lzw => {
                let mut encoder = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
                Ok(encoder.into_stream(dst).encode_all(src))
                    .and_then(|done| Ok(done.status.map(|()| done.bytes_written)?))
            }
        }
    }

    /// Decodes into `out`, which is exactly one chunk.
    pub(super) fn decode(self, coder: &mut Coder, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        let mut spare = Buffer::default();
        let is_in_place = !matches!(self.filter, Filter::Shuffle(_) | Filter::Bits);
        spare.resize(if is_in_place { 0 } else { self.filtered_len(out.len()) })?;
        let dst = if is_in_place { &mut *out } else { &mut spare[..] };
        let len = match self.compression {
            Compression::None => std::io::Write::write(&mut &mut *dst, encoded)?,
            Compression::Deflate(_) => coder.expand(Compressor::Zlib, encoded, dst)?,
            Compression::Zstd(_) => coder.expand(Compressor::Zstd, encoded, dst)?,
            Compression::Lzw => {
                let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
                let done = decoder.into_stream(&mut *dst).decode_all(encoded);
                done.status.map(|()| done.bytes_written)?
            }
        };
        if len != dst.len() {
            return Err(Error::data("a chunk that was written does not read back whole"));
        }
        match self.filter {
            Filter::None => {}
            Filter::Shuffle(item) => shuffle::unshuffle(Isa::detect()?, item, &spare, out),
            Filter::IntegerPredictor(rows) => rows.accumulate(out),
            Filter::FloatPredictor(rows) => rows.accumulate_planes(out),
            Filter::Bits => {
                for (flags, byte) in out.as_chunks_mut::<8>().0.iter_mut().zip(&*spare) {
                    *flags = std::array::from_fn(|bit| 0u8.wrapping_sub(byte >> (7 - bit) & 1));
                }
            }
        }
        Ok(())
    }
}
