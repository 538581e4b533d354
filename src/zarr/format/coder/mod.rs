//! Runs a pipeline over one chunk, with buffers and contexts that last from one chunk to the next.

mod blocks;
mod items;
mod nested;

use std::ops::Range;

pub(crate) use blocks::{BlockEncoder, BlockReader, has_blocks};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::codec::{Codec, Compressor, Contexts, Size};
use super::element::{mask, widen};
use super::pipeline::Serializer;
use super::{ArrayMeta, ElementType, Pipeline};

/// The room first given to a result of unknown length. It doubles until the result fits.
const FIRST_GUESS: u64 = 64 << 10;

/// The buffers and contexts of one worker, for any number of arrays.
#[derive(Default)]
pub(crate) struct Coder {
    contexts: Contexts,
    spare: Vec<Buffer>,
}

/// A chunk of an array, or of a nested shard.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    codecs: &'a Pipeline,
    shape: &'a [u64],
    element: &'a ElementType,
    fill: Option<&'a [u8]>,
}

impl<'a> Chunk<'a> {
    fn of(meta: &'a ArrayMeta) -> Self {
        Self { codecs: &meta.codecs, shape: &meta.chunks, element: &meta.element, fill: meta.fill.as_deref() }
    }

    fn elements(self) -> u64 {
        super::meta::product(self.shape)
    }

    /// The decoded bytes, counting a string as one.
    fn len(self) -> u64 {
        self.elements().saturating_mul(self.element.size().unwrap_or(1) as u64)
    }

    fn size_before(self, codec: usize) -> Size {
        self.codecs.size_before(codec, self.len())
    }

    fn expect_len(self, len: usize) -> Result<()> {
        if self.element.size().is_none() || len as u64 != self.len() {
            return Err(Error::data(format!(
                "{len} bytes are not a chunk of {:?} {}",
                self.shape,
                self.element.name()
            )));
        }
        Ok(())
    }
}

/// Bytes part of the way through a pipeline: in the caller's input until a codec has written its own.
struct ChunkBytes<'a> {
    input: &'a [u8],
    buffer: Option<Buffer>,
    range: Range<usize>,
}

impl<'a> ChunkBytes<'a> {
    fn new(input: &'a [u8]) -> Self {
        Self { input, buffer: None, range: 0..input.len() }
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer.as_deref().unwrap_or(self.input)[self.range.clone()]
    }
}

impl Coder {
    /// Decodes into `out`, which is exactly one chunk. The result is little-endian, in the pipeline's `order`.
    pub fn decode(&mut self, meta: &ArrayMeta, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        Chunk::of(meta).expect_len(out.len())?;
        self.decode_chunk(Chunk::of(meta), encoded, out)
    }

    /// Decodes one stream of a file that is not Zarr, and gives its length.
    pub fn expand(&mut self, compressor: Compressor, encoded: &[u8], out: &mut [u8]) -> Result<usize> {
        compressor.decode(&mut self.contexts, encoded, out)
    }

    /// Encodes a chunk at the start of `out`, and returns its length.
    pub fn encode(&mut self, meta: &ArrayMeta, chunk: &[u8], out: &mut Buffer) -> Result<usize> {
        Chunk::of(meta).expect_len(chunk.len())?;
        self.encode_chunk(Chunk::of(meta), chunk, out)
    }

    /// The cheapest test that finds a truncated chunk, one of the wrong size, and a bad checksum.
    pub fn check(&mut self, meta: &ArrayMeta, encoded: &[u8]) -> Result<()> {
        let (chunk, codecs) = (Chunk::of(meta), &meta.codecs.codecs);
        match &meta.codecs.serializer {
            Serializer::Objects(_) => {}
            _ if meta.element.size().is_none() => return self.decode_items(meta, encoded).map(drop),
            Serializer::Shard(_) => {
                let mut out = self.buffer(chunk.len())?;
                self.decode_chunk(chunk, encoded, &mut out)?;
                self.spare.push(out);
                return Ok(());
            }
            _ => {}
        }
        // Below the innermost compressor or checksum, only the length can be wrong.
        let guards = |codec: &Codec| codec.is_compressor() || matches!(codec, Codec::Checksum(_));
        let innermost = codecs.iter().position(guards).unwrap_or(codecs.len());
        let end = codecs.len().min(innermost + 1);
        let mut held = ChunkBytes::new(encoded);
        self.undo(chunk, end..codecs.len(), &mut held)?;
        match codecs.get(innermost).map(|codec| codec.framed_len(held.bytes())).transpose()?.flatten() {
            Some(len) => expect(len, chunk.size_before(innermost))?,
            None => self.undo(chunk, innermost..end, &mut held)?,
        }
        self.spare.extend(held.buffer);
        Ok(())
    }

    fn decode_chunk(&mut self, chunk: Chunk, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        let codecs = &chunk.codecs.codecs;
        let mut held = ChunkBytes::new(encoded);
        if let Some(nested) = chunk.codecs.nested() {
            self.undo(chunk, 0..codecs.len(), &mut held)?;
            self.decode_shard(chunk, nested, held.bytes(), out)?;
        } else {
            if !codecs.is_empty() {
                self.undo(chunk, 1..codecs.len(), &mut held)?;
                let len = codecs[0].decode(&mut self.contexts, held.bytes(), out)?;
                expect(len.ok_or_else(|| oversized(chunk.len()))? as u64, chunk.size_before(0))?;
            } else {
                expect(encoded.len() as u64, chunk.size_before(0))?;
                out.copy_from_slice(encoded);
            }
            if chunk.codecs.reshapes(chunk.element) {
                chunk.codecs.byte_order().swap(chunk.element, out);
                chunk.element.dtype().inspect(|&dtype| widen(dtype, out));
            }
        }
        self.spare.extend(held.buffer);
        Ok(())
    }

    /// Decodes `held` through a run of codecs, checking its length before and after each.
    fn undo(&mut self, chunk: Chunk, codecs: Range<usize>, held: &mut ChunkBytes) -> Result<()> {
        expect(held.range.len() as u64, chunk.size_before(codecs.end))?;
        for index in codecs.rev() {
            let size = chunk.size_before(index);
            match &chunk.codecs.codecs[index] {
                Codec::Checksum(checksum) => {
                    let body = checksum.verify(held.bytes())?;
                    held.range = held.range.start + body.start..held.range.start + body.end;
                }
                codec => {
                    let (buffer, len) = self.undo_codec(codec, size, held.bytes())?;
                    self.hold(held, buffer, len);
                }
            }
            expect(held.range.len() as u64, size)?;
        }
        Ok(())
    }

    fn undo_codec(&mut self, codec: &Codec, size: Size, src: &[u8]) -> Result<(Buffer, usize)> {
        let mut room = if size.exact { size.len } else { size.len.min(FIRST_GUESS.max(4 * src.len() as u64)) };
        loop {
            let mut buffer = self.buffer(room)?;
            match codec.decode(&mut self.contexts, src, &mut buffer)? {
                Some(len) => return Ok((buffer, len)),
                None if room == size.len => return Err(oversized(size.len)),
                None => room = size.len.min(2 * room),
            }
            self.spare.push(buffer);
        }
    }

    fn encode_chunk(&mut self, chunk: Chunk, values: &[u8], out: &mut Buffer) -> Result<usize> {
        let mut held = ChunkBytes::new(values);
        if chunk.codecs.reshapes(chunk.element) {
            let direct = chunk.codecs.codecs.is_empty();
            let mut buffer = if direct { std::mem::take(out) } else { self.buffer(0)? };
            let len = if let Some(nested) = chunk.codecs.nested() {
                self.encode_shard(chunk, nested, values, &mut buffer)?
            } else {
                buffer.resize(values.len())?;
                buffer.copy_from_slice(values);
                chunk.codecs.byte_order().swap(chunk.element, &mut buffer);
                chunk.element.dtype().inspect(|&dtype| mask(dtype, &mut buffer));
                values.len()
            };
            if direct {
                *out = buffer;
                return Ok(len);
            }
            self.hold(&mut held, buffer, len);
        }
        self.apply(&chunk.codecs.codecs, held, out)
    }

    fn apply(&mut self, codecs: &[Codec], mut held: ChunkBytes, out: &mut Buffer) -> Result<usize> {
        let Some((last, codecs)) = codecs.split_last() else {
            out.resize(held.range.len())?;
            out.copy_from_slice(held.bytes());
            return Ok(out.len());
        };
        for codec in codecs {
            let mut buffer = self.buffer(codec.bound(held.range.len() as u64))?;
            let len = codec.encode(&mut self.contexts, held.bytes(), &mut buffer)?;
            self.hold(&mut held, buffer, len);
        }
        out.resize(last.bound(held.range.len() as u64) as usize)?;
        let len = last.encode(&mut self.contexts, held.bytes(), out);
        self.spare.extend(held.buffer);
        len
    }

    fn hold(&mut self, held: &mut ChunkBytes, buffer: Buffer, len: usize) {
        held.range = 0..len;
        self.spare.extend(held.buffer.replace(buffer));
    }

    fn buffer(&mut self, len: u64) -> Result<Buffer> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.resize(usize::try_from(len).unwrap_or(usize::MAX))?;
        Ok(buffer)
    }
}

fn expect(len: u64, size: Size) -> Result<()> {
    if len > size.len {
        Err(oversized(size.len))
    } else if size.exact && len < size.len {
        Err(Error::data(format!("the chunk is truncated: it holds {len} bytes, not {}", size.len)))
    } else {
        Ok(())
    }
}

fn oversized(limit: u64) -> Error {
    Error::data(format!("the chunk is oversized: it holds more than {limit} bytes"))
}
