//! The codecs whose libraries stream: zlib, gzip and bzip2, and the loop that they share with LZMA.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use zarr_convert_kernels::error::{Error, Result};

use super::checksum::crc32;
use super::{corrupt, read_u32, trailing, truncated, write_u32};

pub(super) const INFLATE_MEMORY: u64 = 48 << 10;
pub(super) const DEFLATE_MEMORY: u64 = 352 << 10;
/// A gzip header that says deflate, with no name, time or system, so that the bytes depend on the data alone.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// The total bytes that a stream has read and written.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct StreamTotals {
    pub read: usize,
    pub written: usize,
    pub ended: bool,
}

impl StreamTotals {
    pub fn new(read: u64, written: u64, ended: bool) -> Self {
        Self { read: read as usize, written: written as usize, ended }
    }
}

/// Runs one stream to its end. `None` if it has more to write than `dst` holds.
pub(super) fn run_stream(
    src: &[u8],
    dst: &mut [u8],
    mut step: impl FnMut(&[u8], &mut [u8]) -> Result<StreamTotals>,
) -> Result<Option<StreamTotals>> {
    let mut progress = StreamTotals::default();
    while !progress.ended {
        // A full output may be all there is, with only a trailer left to read: one more byte tells.
        let mut spare = [0];
        let room = if progress.written < dst.len() { &mut dst[progress.written..] } else { &mut spare[..] };
        let next = step(&src[progress.read..], room)?;
        if next.written > dst.len() {
            return Ok(None);
        }
        if next == progress {
            return Err(truncated());
        }
        progress = next;
    }
    Ok(Some(progress))
}

/// Decodes streams that follow one another, each starting with `magic`, as Python's modules do.
pub(super) fn members(
    magic: &[u8],
    mut src: &[u8],
    dst: &mut [u8],
    mut member: impl FnMut(&[u8], &mut [u8]) -> Result<Option<StreamTotals>>,
) -> Result<Option<usize>> {
    let mut written = 0;
    loop {
        let Some(progress) = member(src, &mut dst[written..])? else { return Ok(None) };
        (src, written) = (&src[progress.read..], written + progress.written);
        if src.is_empty() {
            return Ok(Some(written));
        }
        if magic.is_empty() || !src.starts_with(magic) {
            return Err(trailing(src.len()));
        }
    }
}

#[derive(Default)]
pub(super) struct Inflater(Option<Decompress>);

impl Inflater {
    pub fn zlib(&mut self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        members(&[], src, dst, |src, dst| self.inflate(true, src, dst))
    }

    pub fn gzip(&mut self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        members(&GZIP_HEADER[..3], src, dst, |src, dst| {
            let start = gzip_header_len(src)?;
            let Some(body) = self.inflate(false, &src[start..], dst)? else { return Ok(None) };
            let end = start + body.read;
            let stated = (read_u32(src, end)? as u32, read_u32(src, end + 4)? as u32);
            if stated != (crc32(&dst[..body.written]), body.written as u32) {
                return Err(Error::data("the checksum does not match"));
            }
            Ok(Some(StreamTotals { read: end + 8, ..body }))
        })
    }

    fn inflate(&mut self, wrapped: bool, src: &[u8], dst: &mut [u8]) -> Result<Option<StreamTotals>> {
        let stream = self.0.get_or_insert_with(|| Decompress::new(wrapped));
        stream.reset(wrapped);
        run_stream(src, dst, |src, dst| {
            let status = stream.decompress(src, dst, FlushDecompress::None).map_err(corrupt)?;
            Ok(StreamTotals::new(stream.total_in(), stream.total_out(), status == flate2::Status::StreamEnd))
        })
    }
}

fn gzip_header_len(src: &[u8]) -> Result<usize> {
    let [extra, name, comment, header_crc] = [4, 8, 16, 2];
    let header = src.get(..GZIP_HEADER.len()).ok_or_else(truncated)?;
    if header[..3] != GZIP_HEADER[..3] || header[3] >= 32 {
        return Err(corrupt("it has no gzip header"));
    }
    let has = |flag: u8| header[3] & flag != 0;
    let mut len = header.len();
    if has(extra) {
        len += 2 + (read_u32(src, len)? & 0xffff);
    }
    for _ in [name, comment].into_iter().filter(|&flag| has(flag)) {
        len += 1 + src.iter().skip(len).position(|&byte| byte == 0).ok_or_else(truncated)?;
    }
    len += 2 * usize::from(has(header_crc));
    if len > src.len() { Err(truncated()) } else { Ok(len) }
}

/// Deflates with a fresh state for each call: what an earlier chunk left in the window could steer the matches.
pub(super) fn deflate(level: u32, wrapped: bool, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let mut stream = Compress::new(Compression::new(level), wrapped);
    let progress = run_stream(src, dst, |src, dst| {
        let flush = if src.len() > u32::MAX as usize { FlushCompress::None } else { FlushCompress::Finish };
        let status = stream.compress(src, dst, flush).map_err(|error| Error::data(error.to_string()))?;
        Ok(StreamTotals::new(stream.total_in(), stream.total_out(), status == flate2::Status::StreamEnd))
    })?;
    Ok(progress.map(|progress| progress.written))
}

pub(super) fn encode_gzip(level: u32, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let (start, limit) = (GZIP_HEADER.len(), dst.len() - 8);
    dst[..start].copy_from_slice(&GZIP_HEADER);
    Ok(deflate(level, false, src, &mut dst[start..limit])?.map(|len| {
        write_u32(dst, start + len, crc32(src) as usize);
        write_u32(dst, start + len + 4, src.len());
        start + len + 8
    }))
}

pub(super) fn decode_bz2(src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    members(b"BZh", src, dst, |src, dst| {
        let mut stream = bzip2::Decompress::new(false);
        run_stream(src, dst, |src, dst| match stream.decompress(src, dst).map_err(corrupt)? {
            bzip2::Status::MemNeeded => Err(Error::data("cannot allocate a block")),
            status => Ok(StreamTotals::new(stream.total_in(), stream.total_out(), status == bzip2::Status::StreamEnd)),
        })
    })
}

pub(super) fn encode_bz2(level: u32, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let mut stream = bzip2::Compress::new(bzip2::Compression::new(level), 0);
    let progress = run_stream(src, dst, |src, dst| {
        let action = if src.is_empty() { bzip2::Action::Finish } else { bzip2::Action::Run };
        let status = stream.compress(src, dst, action).map_err(|error| Error::data(error.to_string()))?;
        Ok(StreamTotals::new(stream.total_in(), stream.total_out(), status == bzip2::Status::StreamEnd))
    })?;
    Ok(progress.map(|progress| progress.written))
}
