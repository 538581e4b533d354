//! The blocks of an N5 dataset. Each is a file with its own size, and big-endian elements with the first axis fastest.

use std::io::Read;
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, copy_strided};

use crate::dataset::Edges;
use crate::region;
use crate::source::{ChunkLayout, ChunkSource, FileStorage, Medium, ReadCost};
use crate::store::{ByteRange, Location};
use crate::zarr::ChunkReader;
use crate::zarr::format::{ArrayMeta, Coder, Compressor, NumpyType};

/// The window of xz's highest preset.
const XZ_BYTES: u64 = 65 << 20;

#[derive(Clone, Copy)]
enum Compression {
    Raw,
    Gzip,
    Xz,
    Shared(Compressor),
}

#[derive(Clone)]
pub(super) struct Blocks {
    pub folder: Location,
    pub stored: NumpyType,
    /// The extents of a block, and the array's axis for each of them, in N5's order.
    pub extents: Vec<u64>,
    pub axes: Vec<usize>,
    compression: (Compression, String),
}

fn read_whole(mut stream: impl Read, out: &mut [u8]) -> Result<usize> {
    // Reading on to the end checks the stream's sum.
    let rest = stream.read_exact(out).and_then(|()| stream.read(&mut [0]));
    Ok(out.len() + rest.map_err(|error| Error::data(format!("the block is corrupt: {error}")))?)
}

impl Blocks {
    /// `compression` is the dataset's attribute of that name, or the name alone, as before version 2.
    pub fn new(
        folder: Location,
        stored: NumpyType,
        (extents, axes): (Vec<u64>, Vec<usize>),
        compression: &Value,
    ) -> Result<Self> {
        let name = compression["type"].as_str().or(compression.as_str()).unwrap_or("raw");
        let method = match name {
            "raw" => Compression::Raw,
            "gzip" if compression["useZlib"] == true => Compression::Shared(Compressor::Zlib),
            "gzip" => Compression::Gzip,
            "xz" => Compression::Xz,
            "bzip2" => Compression::Shared(Compressor::Bz2),
            "blosc" => Compression::Shared(Compressor::Blosc),
            "zstd" => Compression::Shared(Compressor::Zstd),
            _ => return Err(Error::data(format!("its compression {name:?} is not read"))),
        };
        Ok(Self { folder, stored, extents, axes, compression: (method, name.to_owned()) })
    }

    /// A block's extents along the array's axes.
    pub fn chunks(&self) -> Vec<u64> {
        let mut chunks = vec![1; self.axes.len()];
        self.axes.iter().zip(&self.extents).for_each(|(&axis, &extent)| chunks[axis] = extent);
        chunks
    }

    pub fn into_source(self, location: Location, meta: Arc<ArrayMeta>) -> Arc<dyn ChunkSource> {
        let (chunks, order) = (Edges::regular_grid(&self.chunks()), self.axes.iter().rev().copied().collect());
        let layout = ChunkLayout { objects: chunks.clone(), chunks, order, ..ChunkLayout::of(&meta) };
        Arc::new(BlockSource { blocks: self, location, meta, layout })
    }

    fn decompress(&self, coder: &mut Coder, encoded: &[u8], out: &mut [u8]) -> Result<()> {
        let len = match self.compression.0 {
            Compression::Raw => read_whole(encoded, out)?,
            Compression::Gzip => read_whole(flate2::bufread::MultiGzDecoder::new(encoded), out)?,
            Compression::Xz => read_whole(liblzma::bufread::XzDecoder::new(encoded), out)?,
            Compression::Shared(compressor) => coder.expand(compressor, encoded, out)?,
        };
        self.stored.to_little_endian(out);
        if len == out.len() { Ok(()) } else { Err(Error::data("the block is not of the size that it states")) }
    }
}

struct BlockSource {
    blocks: Blocks,
    location: Location,
    meta: Arc<ArrayMeta>,
    layout: ChunkLayout,
}

impl BlockSource {
    fn file(&self, chunk: &[u64]) -> Location {
        self.blocks.folder.join(&Vec::from_iter(self.blocks.axes.iter().map(|&axis| chunk[axis].to_string())).join("/"))
    }

    fn decode_block(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let (Blocks { extents, axes, .. }, item) = (&self.blocks, self.layout.fill.len());
        let (ChunkReader { coder, encoded, spare: [block, ..], .. }, rank) = (reader, axes.len());
        let damaged = || Error::data("the block's header is damaged");
        // The header of mode 1 ends with the number of elements.
        let start = match encoded[..] {
            [0, mode @ (0 | 1), 0, own, ..] if usize::from(own) == rank => 4 * (1 + rank + usize::from(mode)),
            _ => return Err(damaged()),
        };
        let (header, encoded) = encoded.split_at_checked(start).ok_or_else(damaged)?;
        let own = Vec::from_iter(header.as_chunks().0[1..=rank].iter().map(|&len| u64::from(u32::from_be_bytes(len))));
        let needed =
            |place: usize| extents[place].min(self.layout.shape[axes[place]] - chunk[axes[place]] * extents[place]);
        if (0..rank).any(|place| own[place] > extents[place]) {
            return Err(damaged());
        }
        out.resize(self.layout.chunk_bytes() as usize)?;
        if own == *extents {
            return self.blocks.decompress(coder, encoded, out);
        }
        block.resize(region::product(own.iter().copied()) as usize * item)?;
        self.blocks.decompress(coder, encoded, block)?;
        // A block may be from before its dataset grew.
        if (0..rank).any(|place| own[place] < needed(place)) {
            out.fill(0);
        }
        let order = Vec::from_iter((0..rank).rev());
        let [from, to] = [&own, extents].map(|shape| region::strides(shape, &order, item));
        copy_strided(item, &Vec::from_iter(own.iter().map(|&len| len as usize)), block, 0, &from, out, 0, &to);
        Ok(())
    }
}

impl ChunkSource for BlockSource {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let window = if matches!(self.blocks.compression.0, Compression::Xz) { XZ_BYTES } else { 4 << 20 };
        ReadCost {
            medium: if self.location.store.is_remote() { Medium::Network } else { Medium::Files },
            is_raw: false,
            decode_memory: self.layout.chunk_bytes().saturating_mul(3).saturating_add(window),
            cache_memory: 0,
            work: 1.0,
        }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        let limit = self.layout.chunk_bytes().saturating_mul(2).saturating_add(1 << 17);
        let size = self.file(chunk).read(ByteRange::Whole { limit }, &mut reader.encoded)?;
        reader.bytes_read += size.unwrap_or(0);
        Ok(size.is_some())
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.decode_block(chunk, reader, out).map_err(|error| error.at(self.file(chunk)))
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }

    fn stores(&self) -> Vec<&Location> {
        vec![&self.blocks.folder]
    }

    fn stored(&self) -> Option<FileStorage> {
        Some(FileStorage { chunks: Some(self.blocks.chunks()), codecs: self.blocks.compression.1.clone() })
    }
}
