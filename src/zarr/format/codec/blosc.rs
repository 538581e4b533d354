//! The Blosc 1 container.
//!
//! A 16-byte header, the offset of each block, then the blocks. A block is shuffled, and then stored as
//! one stream or split into one for each byte of the type. A stream follows its length, and is
//! uncompressed where that is its decoded length.

mod blocks;

pub(crate) use blocks::{BlockTable, BloscBlocks};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::shuffle::{self, MAX_PLANES, Planes, PlanesMut};
use zarr_convert_kernels::kernel::{Buffer, Isa};

use super::{Contexts, blosclz, copy, corrupt, lz4, read_u32, stream, trailing, truncated, write_u32, zstd};

pub(super) const HEADER: usize = 16;
pub(super) const MAX_INPUT: usize = i32::MAX as usize - HEADER;
const VERSION: u8 = 2;
const STREAM_VERSION: u8 = 1;
const SHUFFLED: u8 = 1;
const UNCOMPRESSED: u8 = 2;
const BITSHUFFLED: u8 = 4;
const RESERVED: u8 = 8;
const UNSPLIT: u8 = 16;
/// The shortest stream: no shorter chunk is compressed, and no block is split into shorter streams.
const MIN_STREAM: usize = 128;
/// The shortest plane for our LZ4 encoder. It leaves a plane's last bytes as literals, which would cost a shorter plane
/// too much.
const MIN_PLANE: usize = 8 << 10;
/// Keeps planes from starting at the same place in a page, where they would compete for the cache.
const PLANE_GAP: usize = 320;
/// The largest block, which is well within the greatest that c-blosc reads.
const MAX_BLOCK: usize = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cname {
    BloscLz,
    Lz4,
    Lz4Hc,
    Snappy,
    Zlib,
    Zstd,
}

impl Cname {
    pub const ALL: [Self; 6] = [Self::BloscLz, Self::Lz4, Self::Lz4Hc, Self::Snappy, Self::Zlib, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"][self as usize]
    }

    /// The number in the top three bits of the header's flags.
    fn code(self) -> u8 {
        [0, 1, 1, 2, 3, 4][self as usize]
    }
}

/// Blosc's shuffles, in the order of v2's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shuffle {
    None,
    Bytes,
    Bits,
}

impl Shuffle {
    pub const ALL: [Self; 3] = [Self::None, Self::Bytes, Self::Bits];

    pub fn name(self) -> &'static str {
        ["noshuffle", "shuffle", "bitshuffle"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blosc {
    pub cname: Cname,
    pub level: u32,
    pub shuffle: Shuffle,
    pub typesize: usize,
    /// The size of a block. 0 leaves the choice to the encoder.
    pub blocksize: usize,
}

impl Blosc {
    /// The type's size as the header stores it, in one byte.
    fn item(&self) -> usize {
        if (1..=255).contains(&self.typesize) { self.typesize } else { 1 }
    }

    fn splits(&self) -> bool {
        self.cname != Cname::Zstd && self.item() <= MAX_PLANES
    }

    /// Whether to use our LZ4 encoder, which is made for byte planes, and for the ratio of levels up to 5.
    fn is_for_plane_encoder(&self, stream: usize) -> bool {
        self.shuffle == Shuffle::Bytes && self.splits() && self.level <= 5 && stream >= MIN_PLANE
    }

    fn zstd_level(&self) -> i32 {
        if self.level < 9 { 2 * self.level as i32 - 1 } else { 22 }
    }

    /// The block that c-blosc chooses at this level, so that a level means the same ratio here.
    fn block(&self, len: usize) -> usize {
        let thorough = matches!(self.cname, Cname::Lz4Hc | Cname::Zlib | Cname::Zstd);
        let kib = [8, 16, 32, 64, 128, 128, 256, 256, 256, if thorough { 512 } else { 256 }][self.level as usize];
        let mut block = match self.blocksize {
            0 => kib << (10 + u32::from(thorough)),
            asked => asked.clamp(MIN_STREAM, MAX_BLOCK),
        };
        if self.splits() {
            block = (block.min(256 << 10) * self.item()).clamp(64 << 10, 1 << 20);
        }
        let block = block.max(self.item()).min(len);
        if block > self.item() { block - block % self.item() } else { block.max(1) }
    }

    pub(super) fn decode_memory(&self, len: u64) -> u64 {
        let context = match self.cname {
            Cname::Zstd => zstd::DECODE_MEMORY,
            Cname::Zlib => stream::INFLATE_MEMORY,
            _ => 0,
        };
        // A byte shuffle goes through one block, and a bit shuffle through two.
        context + self.block(len.min(MAX_INPUT as u64) as usize) as u64 * self.shuffle as u64
    }

    pub(super) fn encode_memory(&self, len: u64) -> u64 {
        let header = self.header(len.min(MAX_INPUT as u64) as usize);
        let context = match self.cname {
            Cname::Zstd => zstd::encode_memory(self.zstd_level(), header.block as u64),
            Cname::Zlib => stream::DEFLATE_MEMORY,
            Cname::Lz4Hc | Cname::Snappy => lz4::HIGH_ENCODE_MEMORY,
            Cname::Lz4 | Cname::BloscLz => lz4::ENCODE_MEMORY,
        };
        let spare = if self.shuffle == Shuffle::None { 0 } else { header.block + MAX_PLANES * PLANE_GAP };
        context + (header.block / header.streams(header.block) + spare) as u64
    }

    fn header(&self, len: usize) -> BloscHeader {
        let (item, block) = (self.item(), self.block(len));
        let shuffle = [0, SHUFFLED, BITSHUFFLED][self.shuffle as usize];
        let split = self.splits() && block / item >= MIN_STREAM;
        BloscHeader { flags: self.cname.code() << 5 | shuffle | if split { 0 } else { UNSPLIT }, item, len, block }
    }

    /// The length of a chunk in which no stream shrinks. One that ends up so long is stored plain.
    pub(super) fn room(&self, len: u64) -> u64 {
        let header = self.header(len.min(MAX_INPUT as u64) as usize);
        len.saturating_add((HEADER + 4 * header.blocks() * (1 + header.streams(header.block))) as u64)
    }

    pub(super) fn encode(&self, contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let (mut header, plain) = (self.header(src.len()), HEADER + src.len());
        let mut len = plain;
        if self.level > 0 && src.len() >= MIN_STREAM.max(header.item) {
            let mut blocks = std::mem::take(&mut contexts.blocks);
            len = HEADER + 4 * header.blocks();
            for (index, block) in src.chunks(header.block).enumerate() {
                write_u32(dst, HEADER + 4 * index, len);
                len += self.encode_block(contexts, &mut blocks, &header, block, &mut dst[len..])?;
            }
            contexts.blocks = blocks;
        }
        if len >= plain {
            (header.flags, len) = (header.flags | UNCOMPRESSED, plain);
            dst[HEADER..plain].copy_from_slice(src);
        }
        header.write(dst, len);
        Ok(len)
    }

    /// Lays the block out in `dst` as if no stream shrank, then replaces each one that does.
    fn encode_block(
        &self,
        contexts: &mut Contexts,
        [compressed, spare]: &mut BlockBuffers,
        header: &BloscHeader,
        block: &[u8],
        dst: &mut [u8],
    ) -> Result<usize> {
        let (isa, item, streams) = (Isa::detect()?, header.item, header.streams(block.len()));
        let (len, whole) = (block.len() / streams, block.len() - block.len() % item);
        // The noisy low bytes of numbers go where they will stay, and the others are compressed straight into place. The
        // last block tells which are which, and a wrong guess costs only a copy.
        let (mut spread, mut in_place) = (true, streams);
        match header.shuffle(block.len()) {
            Shuffle::Bytes if streams > 1 => {
                in_place = contexts.plain_planes.min(streams);
                spare.resize((streams - in_place) * (len + PLANE_GAP))?;
                let low = dst[4..].chunks_mut(4 + len).take(in_place);
                let planes = low.chain(spare.chunks_mut(len + PLANE_GAP)).map(|plane| &mut plane[..len]);
                shuffle::deinterleave(isa, block, &mut PlanesMut::from_iter(planes));
            }
            Shuffle::Bytes => shuffle::shuffle(isa, item, block, &mut dst[4..4 + len]),
            Shuffle::Bits => {
                spare.resize(whole)?;
                let shuffled = &mut dst[4 * streams..][..block.len()];
                shuffle::bitshuffle(isa, item, &block[..whole], spare, &mut shuffled[..whole]);
                shuffled[whole..].copy_from_slice(&block[whole..]);
                spread = false;
            }
            Shuffle::None => {
                dst[4 * streams..][..block.len()].copy_from_slice(block);
                spread = false;
            }
        }
        compressed.resize(len - 1)?;
        let (mut at, mut plain_planes) = (0, 0);
        for stream in 0..streams {
            let stored = if let Some(high) = stream.checked_sub(in_place) {
                let (plane, out) = (&spare[high * (len + PLANE_GAP)..][..len], &mut dst[at + 4..][..len]);
                self.compress(contexts, plane, &mut out[..len - 1])?.or_else(|| copy(plane, out))
            } else {
                let start = 4 * if spread { stream + 1 } else { streams } + stream * len;
                let stored = self.compress(contexts, &dst[start..start + len], compressed)?;
                match stored {
                    Some(stored) => dst[at + 4..][..stored].copy_from_slice(&compressed[..stored]),
                    None if start == at + 4 => {}
                    None => dst.copy_within(start..start + len, at + 4),
                }
                stored
            };
            write_u32(dst, at, stored.unwrap_or(len));
            at += 4 + stored.unwrap_or(len);
            plain_planes += usize::from(at == (stream + 1) * (4 + len));
        }
        contexts.plain_planes = if streams > 1 { plain_planes } else { contexts.plain_planes };
        Ok(at)
    }

    fn compress(&self, contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        match self.cname {
            Cname::BloscLz => Ok(blosclz::encode(src, dst)),
            Cname::Lz4 if self.is_for_plane_encoder(src.len()) => {
                // A plane that barely shrinks is far quicker to write and to read as it is.
                let limit = dst.len().min(src.len() - src.len() / 64);
                Ok(contexts.planes.get_or_insert_default().encode(
                    Isa::detect()?,
                    5 - self.level as usize,
                    src,
                    &mut dst[..limit],
                ))
            }
            Cname::Lz4 => Ok(lz4::encode(10 - self.level as i32, src, dst)),
            Cname::Lz4Hc => Ok(lz4::encode_high(self.level, src, dst)),
            Cname::Snappy => Ok(snap::raw::Encoder::new().compress_vec(src).ok().and_then(|bytes| copy(&bytes, dst))),
            Cname::Zlib => stream::deflate(self.level, true, src, dst),
            Cname::Zstd => contexts.zstd.encode(self.zstd_level(), false, src, dst),
        }
    }
}

type BlockBuffers = [Buffer; 2];

struct BloscHeader {
    flags: u8,
    item: usize,
    /// Decoded bytes in all, and in each block but the last.
    len: usize,
    block: usize,
}

impl BloscHeader {
    fn write(&self, dst: &mut [u8], stored: usize) {
        dst[..4].copy_from_slice(&[VERSION, STREAM_VERSION, self.flags, self.item as u8]);
        for (at, value) in [(4, self.len), (8, self.block), (12, stored)] {
            write_u32(dst, at, value);
        }
    }

    fn read(src: &[u8]) -> Result<Self> {
        Self::parse(src, src.len())
    }

    /// Parses the header from `src`, the start of a chunk of `size` bytes.
    fn parse(src: &[u8], size: usize) -> Result<Self> {
        let stored = read_u32(src, 12)?;
        let header = Self { flags: src[2], item: src[3].into(), len: read_u32(src, 4)?, block: read_u32(src, 8)? };
        if src[0] != VERSION || header.flags & RESERVED != 0 {
            return Err(Error::data(format!("the chunk is corrupt, or not Blosc 1: its format is {}", src[0])));
        }
        if stored != size {
            return Err(if stored > size { truncated() } else { trailing(size - stored) });
        }
        let consistent = match header.flags & UNCOMPRESSED {
            0 if header.len > 0 => (1..=header.len).contains(&header.block) && header.item > 0,
            _ => header.len == stored - HEADER,
        };
        if consistent && header.len <= MAX_INPUT { Ok(header) } else { Err(corrupt("its header is invalid")) }
    }

    fn blocks(&self) -> usize {
        if self.flags & UNCOMPRESSED != 0 || self.len == 0 { 0 } else { self.len.div_ceil(self.block) }
    }

    /// How many streams a block of `len` bytes has.
    fn streams(&self, len: usize) -> usize {
        let split = self.flags & UNSPLIT == 0 && self.item <= MAX_PLANES && len / self.item >= MIN_STREAM;
        if split && len == self.block { self.item } else { 1 }
    }

    /// The shuffle of a block of `len` bytes. Bits are shuffled only in whole groups of eight items.
    fn shuffle(&self, len: usize) -> Shuffle {
        if self.flags & SHUFFLED != 0 && self.item > 1 {
            Shuffle::Bytes
        } else if self.flags & BITSHUFFLED != 0 && len >= self.item && (len / self.item).is_multiple_of(8) {
            Shuffle::Bits
        } else {
            Shuffle::None
        }
    }

    fn block_len(&self, index: usize) -> usize {
        self.block.min(self.len - index * self.block)
    }

    /// The stored streams of one block of a whole chunk.
    fn locate<'a>(&self, src: &'a [u8], index: usize) -> Result<Planes<'a>> {
        let start = read_u32(src, HEADER + 4 * index).ok().filter(|&start| start >= HEADER + 4 * self.blocks());
        self.streams_at(src, start.unwrap_or(src.len()), index)
    }

    fn streams_at<'a>(&self, src: &'a [u8], mut at: usize, index: usize) -> Result<Planes<'a>> {
        let len = self.block_len(index);
        let outside = || corrupt(format!("block {index} lies outside it"));
        if !len.is_multiple_of(self.streams(len)) {
            return Err(outside());
        }
        let mut streams = Planes::new();
        for _ in 0..self.streams(len) {
            let stored = read_u32(src, at).map_err(|_| outside())?;
            streams.push(src[at + 4..].get(..stored).ok_or_else(outside)?);
            at += 4 + stored;
        }
        Ok(streams)
    }
}

/// The decoded length, once every stream is seen to lie within the chunk.
pub(super) fn framed_len(src: &[u8]) -> Result<u64> {
    let header = BloscHeader::read(src)?;
    (0..header.blocks()).try_for_each(|index| header.locate(src, index).map(drop))?;
    Ok(header.len as u64)
}

pub(super) fn decode(contexts: &mut Contexts, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let header = BloscHeader::read(src)?;
    if header.blocks() == 0 {
        return Ok(copy(&src[HEADER..], dst));
    }
    let Some(dst) = dst.get_mut(..header.len) else { return framed_len(src).map(|_| None) };
    let mut blocks = std::mem::take(&mut contexts.blocks);
    let decoded = dst.chunks_mut(header.block).enumerate().try_for_each(|(index, block)| {
        decode_block(contexts, &mut blocks, &header, &header.locate(src, index)?, block)
    });
    contexts.blocks = blocks;
    decoded.map(|()| Some(header.len))
}

fn decode_block(
    contexts: &mut Contexts,
    [shuffled, spare]: &mut BlockBuffers,
    header: &BloscHeader,
    streams: &[&[u8]],
    block: &mut [u8],
) -> Result<()> {
    let (isa, item, shuffle) = (Isa::detect()?, header.item, header.shuffle(block.len()));
    let len = block.len() / streams.len();
    if shuffle == Shuffle::None {
        return streams.iter().zip(block.chunks_mut(len)).try_for_each(|(src, dst)| expand(contexts, header, src, dst));
    }
    shuffled.resize(block.len())?;
    if shuffle == Shuffle::Bytes && streams.len() == item {
        // Planes that are stored as they are, as noisy ones are, are read where they lie.
        let mut room = shuffled.chunks_mut(len);
        let mut planes = Planes::from_slice(streams);
        for (plane, dst) in planes.iter_mut().filter(|plane| plane.len() != len).zip(&mut room) {
            expand(contexts, header, plane, dst)?;
            *plane = dst;
        }
        shuffle::interleave(isa, &planes, block);
        return Ok(());
    }
    streams.iter().zip(shuffled.chunks_mut(len)).try_for_each(|(src, dst)| expand(contexts, header, src, dst))?;
    if shuffle == Shuffle::Bytes {
        shuffle::unshuffle(isa, item, shuffled, block);
    } else {
        let whole = block.len() - block.len() % item;
        spare.resize(whole)?;
        shuffle::bitunshuffle(isa, item, &shuffled[..whole], spare, &mut block[..whole]);
        block[whole..].copy_from_slice(&shuffled[whole..]);
    }
    Ok(())
}

/// Decodes a stream of exactly `dst`'s length.
fn expand(contexts: &mut Contexts, header: &BloscHeader, src: &[u8], dst: &mut [u8]) -> Result<()> {
    let len = dst.len();
    let decoded = match Cname::ALL.into_iter().find(|cname| cname.code() == header.flags >> 5) {
        _ if src.len() == len => copy(src, dst),
        Some(Cname::BloscLz) => blosclz::decode(src, dst).map(|()| len),
        Some(Cname::Lz4 | Cname::Lz4Hc) => return lz4::decode(src, dst),
        Some(Cname::Snappy) => snap::raw::Decoder::new().decompress(src, dst).ok(),
        Some(Cname::Zlib) => contexts.inflater.zlib(src, dst)?,
        Some(Cname::Zstd) => contexts.zstd.decode(src, dst)?,
        None => return Err(corrupt(format!("its header names compressor {}", header.flags >> 5))),
    };
    if decoded == Some(len) { Ok(()) } else { Err(corrupt("a block does not decode to its length")) }
}
