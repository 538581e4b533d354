//! Takes a span of an object out of an answer's body.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use object_store::GetResult;
use zarr_convert_kernels::kernel::Buffer;

use super::PATIENCE;
use super::failure::{Cause, RequestFailure};
use super::retry::within;
use super::transport::Unsized;
use crate::store::ByteRange;

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
/// Enough of a gzip stream to give its first bytes.
const GZIP_START_BYTES: usize = 4096;

type Frames = BoxStream<'static, object_store::Result<Bytes>>;

/// Fills `buffer` and gives the object's size. `holds_gzip` says that the object is itself a gzip stream.
pub(super) async fn read(
    answer: GetResult,
    span: &ByteRange,
    holds_gzip: bool,
    buffer: &mut Buffer,
) -> Result<u64, RequestFailure> {
    let Some(&form) = answer.extensions.get::<Unsized>() else { return read_sized(answer, span, buffer).await };
    let (mut frames, mut start) = (answer.into_stream(), Vec::new());
    let mut has_ended = false;
    while start.len() < GZIP_START_BYTES && !has_ended {
        let frame = within(PATIENCE, frames.try_next()).await?;
        has_ended = frame.is_none();
        start.extend_from_slice(&frame.unwrap_or_default());
    }
    let (rest, mut kept) = ((!has_ended).then_some(frames), RangeCollector { span, bytes: VecDeque::new(), size: 0 });
    // Uploaders often label a gzip file with Content-Encoding, and do not compress it again.
    if form == Unsized::Gzip && (!holds_gzip || unpacks_to_gzip(&start)) {
        let mut decoder = flate2::write::MultiGzDecoder::new(&mut kept);
        copy(&start, rest, &mut decoder).await?;
        decoder.try_finish().map_err(unreadable)?;
    } else {
        copy(&start, rest, &mut kept).await?;
    }
    span.within(kept.size)?;
    buffer.resize(kept.bytes.len())?;
    buffer.copy_from_slice(kept.bytes.make_contiguous());
    Ok(kept.size)
}

/// Reads a body whose size is known from the headers, before any room is made for it.
async fn read_sized(answer: GetResult, span: &ByteRange, buffer: &mut Buffer) -> Result<u64, RequestFailure> {
    let (size, mut at) = (answer.meta.size, answer.range.start);
    let wanted = span.within(size)?;
    buffer.resize((wanted.end - wanted.start) as usize)?;
    let mut frames = answer.into_stream();
    while at < wanted.end && !wanted.is_empty() {
        let frame = within(PATIENCE, frames.try_next()).await?;
        let frame = frame.ok_or_else(|| RequestFailure::new(Cause::Connection, "the answer ended early"))?;
        let (start, end) = (wanted.start.max(at), wanted.end.min(at + frame.len() as u64));
        if start < end {
            buffer[(start - wanted.start) as usize..(end - wanted.start) as usize]
                .copy_from_slice(&frame[(start - at) as usize..(end - at) as usize]);
        }
        at += frame.len() as u64;
    }
    Ok(size)
}

fn unpacks_to_gzip(start: &[u8]) -> bool {
    let mut first = [0; GZIP_MAGIC.len()];
    flate2::read::GzDecoder::new(start).read_exact(&mut first).is_ok() && first == GZIP_MAGIC
}

async fn copy(start: &[u8], rest: Option<Frames>, to: &mut impl Write) -> Result<(), RequestFailure> {
    to.write_all(start).map_err(unreadable)?;
    let Some(mut frames) = rest else { return Ok(()) };
    while let Some(frame) = within(PATIENCE, frames.try_next()).await? {
        to.write_all(&frame).map_err(unreadable)?;
    }
    Ok(())
}

fn unreadable(error: io::Error) -> RequestFailure {
    match error.kind() {
        io::ErrorKind::FileTooLarge | io::ErrorKind::OutOfMemory => RequestFailure::new(Cause::Lasting, error),
        _ => RequestFailure::new(
            Cause::Lasting,
            format!("it is served with Content-Encoding: gzip, but is damaged: {error}"),
        ),
    }
}

/// Counts an object's bytes as they pass, and keeps those of the span.
struct RangeCollector<'a> {
    span: &'a ByteRange,
    bytes: VecDeque<u8>,
    size: u64,
}

impl Write for RangeCollector<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (at, len) = (self.size, bytes.len() as u64);
        self.size += len;
        let wanted = match *self.span {
            ByteRange::Whole { limit } if self.size > limit => {
                let why = format!("oversized: more than {limit} bytes, which is the most");
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
            }
            ByteRange::Range(ref range) => {
                let [start, end] = [range.start, range.end].map(|edge| edge.saturating_sub(at).min(len) as usize);
                &bytes[start..end]
            }
            ByteRange::Whole { .. } | ByteRange::Tail(_) => bytes,
        };
        self.bytes.try_reserve(wanted.len())?;
        self.bytes.extend(wanted);
        if let ByteRange::Tail(len) = *self.span {
            self.bytes.drain(..self.bytes.len().saturating_sub(len as usize));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
