//! One image of a TIFF file: how its pixels are stored, and where.

use serde_json::Value;
use tiff_reader::{ByteOrder, Ifd};
use zarr_convert_kernels::error::{Error, Result};

use super::library_error;
use crate::zarr::format::NumpyType;

const NEW_SUBFILE_TYPE: u16 = 254;
const JPEG_TABLES: u16 = 347;
const LERC_PARAMETERS: u16 = 50674;
const PHOTOMETRIC_YCBCR: u16 = 6;
/// A strip with no compression that is larger than this is read a few rows at a time.
const SLAB_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compression {
    None,
    Lzw,
    Jpeg,
    Deflate,
    PackBits,
    /// LERC, with the code of the compressor around it: 0 for none, 1 for deflate and 2 for zstd.
    Lerc(u32),
    Zstd,
    Webp,
}

/// What the pages of one array share.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PageFormat {
    /// The page's rows, then its columns.
    pub shape: [u64; 2],
    /// The rows and columns of one tile or strip.
    pub block: [u64; 2],
    pub is_tiled: bool,
    pub samples: u64,
    /// True if each block has one sample, and not all of a pixel's together.
    pub is_planar: bool,
    pub bits: u64,
    /// What a sample is decoded to.
    pub stored: NumpyType,
    pub byte_order: ByteOrder,
    pub compression: Compression,
    pub predictor: u16,
    pub is_ycbcr: bool,
    /// True if the bits of each stored byte run from the lowest to the highest.
    pub is_bit_reversed: bool,
    pub jpeg_tables: Vec<u8>,
}

/// Each block's start and length, by sample and then in C order.
pub(super) type BlockRanges = Vec<(u64, u64)>;

fn subfile_type(ifd: &Ifd) -> u64 {
    ifd.tag(NEW_SUBFILE_TYPE).and_then(|tag| tag.value.as_u64()).unwrap_or(0)
}

pub(super) fn is_overview(ifd: &Ifd) -> bool {
    subfile_type(ifd) & 1 != 0
}

pub(super) fn is_mask(ifd: &Ifd) -> bool {
    subfile_type(ifd) & 4 != 0
}

pub(super) fn text(ifd: &Ifd, code: u16) -> Option<&str> {
    ifd.tag(code)?.value.as_str()
}

pub(super) fn numbers(ifd: &Ifd, code: u16) -> Vec<f64> {
    let value = ifd.tag(code).map(|tag| &tag.value);
    let whole = || Some(value?.as_u64_vec()?.into_iter().map(|number| number as f64).collect());
    value.and_then(|value| value.as_f64_vec()).or_else(whole).unwrap_or_default()
}

fn compression(ifd: &Ifd) -> Result<Compression> {
    Ok(match ifd.compression() {
        1 => Compression::None,
        5 => Compression::Lzw,
        7 => Compression::Jpeg,
        8 | 32946 => Compression::Deflate,
        32773 => Compression::PackBits,
        34887 => Compression::Lerc(numbers(ifd, LERC_PARAMETERS).get(1).map_or(0, |&code| code as u32)),
        50000 => Compression::Zstd,
        50001 => Compression::Webp,
        code => {
            let name = if matches!(code, 33003..=33005 | 34712) { " (JPEG 2000)" } else { "" };
            return Err(Error::data(format!(
                "its compression {code}{name} is not read; `gdal_translate` or `bioformats2raw` converts it"
            )));
        }
    })
}

fn one_value(values: tiff_reader::error::Result<Vec<u16>>) -> Result<u16> {
    match &values.map_err(library_error)?[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => Ok(*first),
        _ => Err(Error::data("its samples have different types, which is not supported")),
    }
}

impl PageFormat {
    pub fn of(ifd: &Ifd, byte_order: ByteOrder) -> Result<Self> {
        let (bits, format) = (u64::from(one_value(ifd.bits_per_sample())?), one_value(ifd.sample_format())?);
        let kind = match (format, bits) {
            (1 | 4, 1..=32 | 64) => 'u',
            (2, 8 | 16 | 32 | 64) => 'i',
            (3, 16 | 32 | 64) => 'f',
            (6, 64 | 128) => 'c',
            _ => return Err(Error::data(format!("samples of {bits} bits in the format {format} are not supported"))),
        };
        let (size, compression) = (bits.next_power_of_two().div_ceil(8), compression(ifd)?);
        let is_big = byte_order == ByteOrder::BigEndian && bits == 8 * size;
        let stored = NumpyType::parse(&Value::from(format!("{}{kind}{size}", if is_big { '>' } else { '<' })))?;
        let shape = [ifd.height(), ifd.width()].map(u64::from);
        let tile = ifd.tile_height().zip(ifd.tile_width()).map(|(rows, columns)| [rows, columns].map(u64::from));
        let block = tile.unwrap_or([u64::from(ifd.rows_per_strip()).min(shape[0]), shape[1]]);
        let (samples, is_ycbcr) =
            (u64::from(ifd.samples_per_pixel()), ifd.photometric_interpretation() == Some(PHOTOMETRIC_YCBCR));
        if shape.contains(&0) || block.contains(&0) || samples == 0 {
            return Err(Error::data("an image or its blocks have a length of 0"));
        }
        if is_ycbcr
            && compression != Compression::Jpeg
            && ifd.ycbcr_subsampling().map_err(library_error)? != Some([1, 1])
        {
            return Err(Error::data("subsampled YCbCr is read only in JPEG"));
        }
        let has_predictor = matches!(compression, Compression::Lzw | Compression::Deflate | Compression::Zstd);
        let predictor = if has_predictor { ifd.predictor() } else { 1 };
        if !matches!((predictor, kind), (1, _) | (2, 'u' | 'i' | 'f') | (3, 'f'))
            || (predictor != 1 && bits != 8 * size)
        {
            return Err(Error::data(format!("the predictor {predictor} is not supported for its samples")));
        }
        Ok(Self {
            shape,
            block,
            is_tiled: tile.is_some(),
            samples,
            is_planar: ifd.planar_configuration() == 2 && samples > 1,
            bits,
            stored,
            byte_order,
            compression,
            predictor,
            is_ycbcr,
            is_bit_reversed: ifd.fill_order() == 2,
            jpeg_tables: ifd.tag(JPEG_TABLES).and_then(|tag| tag.value.as_bytes()).unwrap_or_default().to_vec(),
        })
    }

    pub fn item(&self) -> u64 {
        self.stored.element.size().unwrap_or(1) as u64
    }

    pub fn samples_in_block(&self) -> u64 {
        if self.is_planar { 1 } else { self.samples }
    }

    /// The bytes of one row of a block, before it is compressed.
    pub fn row_bytes(&self) -> u64 {
        (self.block[1] * self.samples_in_block()).saturating_mul(self.bits).div_ceil(8)
    }

    /// The number of blocks along the samples, the rows and the columns.
    pub fn block_counts(&self) -> [u64; 3] {
        [
            self.samples / self.samples_in_block(),
            self.shape[0].div_ceil(self.block[0]),
            self.shape[1].div_ceil(self.block[1]),
        ]
    }

    /// The rows that are decoded at once: a block's, or a part of a large strip that has no compression.
    pub fn chunk_rows(&self) -> u64 {
        let (rows, most) = (self.block[0], (SLAB_BYTES / self.row_bytes()).max(1));
        match self.compression {
            Compression::None if !self.is_tiled && rows > most => {
                (1..=most).rfind(|part| rows % part == 0 || rows == self.shape[0]).unwrap_or(1)
            }
            _ => rows,
        }
    }

    pub fn blocks(&self, ifd: &Ifd) -> Result<BlockRanges> {
        let (starts, lengths) = if self.is_tiled {
            (ifd.tile_offsets(), ifd.tile_byte_counts())
        } else {
            (ifd.strip_offsets(), ifd.strip_byte_counts())
        };
        let blocks: BlockRanges = starts.unwrap_or_default().into_iter().zip(lengths.unwrap_or_default()).collect();
        let count = crate::region::product(self.block_counts());
        if (blocks.len() as u64) < count {
            return Err(Error::data(format!("it lists {} strips or tiles, and needs {count}", blocks.len())));
        }
        Ok(blocks)
    }
}
