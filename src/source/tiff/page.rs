//! One image of a TIFF file: how its pixels are stored, and where.

use serde_json::Value;
use tiff_reader::{ByteOrder, Ifd, TagValue};
use zarr_convert_kernels::error::{Error, Result};

use super::directories::{IMAGE_DESCRIPTION, SECOND_DESCRIPTION};
use super::library_error;
use crate::zarr::format::NumpyType;

const NEW_SUBFILE_TYPE: u16 = 254;
const RESOLUTIONS: [u16; 2] = [282, 283];
const PLANAR_CONFIGURATION: u16 = 284;
const RESOLUTION_UNIT: u16 = 296;
const SOFTWARE: u16 = 305;
pub(super) const COLOR_MAP: u16 = 320;
const SAMPLE_FORMAT: u16 = 339;
const JPEG_TABLES: u16 = 347;
const IMAGE_DEPTH: u16 = 32997;
const TILE_DEPTH: u16 = 32998;
const T4_OPTIONS: u16 = 292;
pub(in crate::source) const JPEG_2000: u16 = 34712;
const LERC_PARAMETERS: u16 = 50674;
pub(super) const PHOTOMETRIC_WHITE_IS_ZERO: u16 = 0;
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
    Jpeg2000,
    /// A fax coding: the code of the compression, and its options.
    Ccitt(u16, u32),
}

/// What the pages of one array share.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PageFormat {
    /// The page's rows, then its columns.
    pub shape: [u64; 2],
    /// The rows and columns of one tile or strip.
    pub block: [u64; 2],
    /// The planes of the page, then those of one tile. Both are 1 unless the page is a volume.
    pub depth: [u64; 2],
    pub is_tiled: bool,
    pub samples: u64,
    /// True if each block has one sample, and not all of a pixel's together.
    pub is_planar: bool,
    pub bits: u64,
    /// What a sample is decoded to.
    pub stored: NumpyType,
    /// True if a sample is two signed integers, which are decoded to floats of twice their width.
    pub is_complex_integer: bool,
    pub byte_order: ByteOrder,
    pub compression: Compression,
    pub predictor: u16,
    pub is_ycbcr: bool,
    /// True if the bits of each stored byte run from the lowest to the highest.
    pub is_bit_reversed: bool,
    /// What all blocks share: JPEG's tables, or the main header of a JPEG 2000 file.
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

/// True unless the directory is an overview or a mask.
pub(super) fn is_image(ifd: &Ifd) -> bool {
    subfile_type(ifd) & (1 | 4) == 0
}

pub(super) fn is_mask(ifd: &Ifd) -> bool {
    subfile_type(ifd) & 4 != 0
}

/// True if the page has tags that libtiff writes, and that ImageJ and tifffile leave out. GDAL copies a stack's
/// description to a plane that it cuts from it, where that description is stale.
pub(super) fn is_rewritten(ifd: &Ifd) -> bool {
    ifd.tag(PLANAR_CONFIGURATION).is_some() && (ifd.samples_per_pixel() == 1 || ifd.tag(SAMPLE_FORMAT).is_some())
}

/// True if the page gets darker as its values rise, by its photometric interpretation or its palette.
pub(super) fn is_white_at_zero(ifd: &Ifd) -> bool {
    let palette = numbers(ifd, COLOR_MAP);
    match palette.len() / 3 {
        0 => ifd.photometric_interpretation() == Some(PHOTOMETRIC_WHITE_IS_ZERO),
        count => palette.chunks_exact(count).all(|part| part.is_sorted_by(|one, next| one >= next)),
    }
}

/// The columns and the rows in a unit of length, each as a number of pixels and the length that they cover.
pub(super) fn resolutions(ifd: &Ifd) -> [Option<[f64; 2]>; 2] {
    RESOLUTIONS.map(|code| match &ifd.tag(code)?.value {
        TagValue::Rational(ratios) => ratios.first().map(|ratio| ratio.map(f64::from)),
        _ => None,
    })
}

pub(super) fn pixels_per_inch(ifd: &Ifd) -> Option<[f64; 2]> {
    let [across, down] = resolutions(ifd).map(|ratio| ratio.map(|[pixels, length]| pixels / length));
    (numbers(ifd, RESOLUTION_UNIT) == [2.0]).then_some([across?, down?])
}

/// The red, green and blue of each value. TIFF has all the reds, then the greens and the blues, in 16 bits.
pub(super) fn palette(ifd: &Ifd) -> Vec<[u8; 3]> {
    let levels = numbers(ifd, COLOR_MAP);
    // As GDAL does, this takes a palette with no level above 255 for one of 8 bits.
    let (count, shift) = (levels.len() / 3, if levels.iter().any(|&level| level > 255.0) { 8 } else { 0 });
    (0..count).map(|index| [0, 1, 2].map(|part| (levels[part * count + index] as u64 >> shift) as u8)).collect()
}

pub(super) fn descriptions(ifd: &Ifd) -> impl Iterator<Item = &str> {
    [IMAGE_DESCRIPTION, SECOND_DESCRIPTION].into_iter().filter_map(|code| text(ifd, code))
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
        code @ 2..=4 => Compression::Ccitt(code, numbers(ifd, T4_OPTIONS).first().map_or(0, |&options| options as u32)),
        33004 | 33005 | JPEG_2000 => Compression::Jpeg2000,
        code => {
            let name = if code == 33003 { " (Aperio's JPEG 2000 in YCbCr)" } else { "" };
            return Err(Error::data(format!(
                "its compression {code}{name} is not read; `gdal_translate` or `bioformats2raw` converts it"
            )));
        }
    })
}

fn depth(ifd: &Ifd) -> [u64; 2] {
    // ISS Vista states the number of pages as the depth of each.
    let tag = |code| ifd.tag(code).filter(|_| text(ifd, SOFTWARE) != Some("ISS Vista"));
    let [planes, in_tile] = [IMAGE_DEPTH, TILE_DEPTH].map(|code| tag(code).and_then(|tag| tag.value.as_u32()));
    [planes, in_tile.filter(|_| ifd.is_tiled())].map(|count| count.unwrap_or(1).max(1).into())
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
        let compression = compression(ifd)?;
        // JPEG 2000 is decoded to whole little-endian elements.
        let (bits, byte_order) = match compression {
            Compression::Jpeg2000 if format <= 2 && bits <= 32 => {
                (bits.max(8).next_power_of_two(), ByteOrder::LittleEndian)
            }
            Compression::Jpeg2000 => return Err(Error::data("JPEG 2000 is read only with integers of up to 32 bits")),
            Compression::Ccitt(..) if bits != 1 || ifd.samples_per_pixel() != 1 => {
                return Err(Error::data("CCITT holds only one bit for each pixel"));
            }
            _ => (bits, byte_order),
        };
        let kind = match (format, bits) {
            (1 | 4, 1..=32 | 64) => 'u',
            (2, 8 | 16 | 32 | 64) => 'i',
            (3, 16 | 32 | 64) => 'f',
            (5, 32 | 64) | (6, 64 | 128) => 'c',
            _ => return Err(Error::data(format!("samples of {bits} bits in the format {format} are not supported"))),
        };
        let is_complex_integer = format == 5;
        let size = if is_complex_integer { bits / 4 } else { bits.next_power_of_two().div_ceil(8) };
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
        let predictor = match compression {
            Compression::Jpeg | Compression::Webp | Compression::Jpeg2000 | Compression::Ccitt(..) => 1,
            // Writers that decompress a file may leave the tag in it, but libtiff has no predictor for odd widths.
            Compression::None if bits.is_power_of_two() && bits >= 8 => 1,
            _ => ifd.predictor(),
        };
        if !matches!((predictor, format), (1, _) | (2, 1..=5) | (3, 3)) || (predictor, bits) == (2, 24) {
            return Err(Error::data(format!("the predictor {predictor} is not supported for its samples")));
        }
        Ok(Self {
            shape,
            block,
            depth: depth(ifd),
            is_tiled: tile.is_some(),
            samples,
            is_planar: ifd.planar_configuration() == 2 && samples > 1,
            bits,
            stored,
            is_complex_integer,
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

    pub fn is_volume(&self) -> bool {
        self.depth != [1, 1]
    }

    /// Refuses a volume, for the formats that give each page one plane.
    pub fn expect_plane(&self) -> Result<()> {
        match self.is_volume() {
            true => Err(Error::data("pages with an ImageDepth are read only in a plain TIFF")),
            false => Ok(()),
        }
    }

    pub fn samples_in_block(&self) -> u64 {
        if self.is_planar { 1 } else { self.samples }
    }

    /// The bytes of one row of a block, before it is compressed.
    pub fn row_bytes(&self) -> u64 {
        (self.block[1] * self.samples_in_block()).saturating_mul(self.bits).div_ceil(8)
    }

    /// The number of blocks along the samples, the planes, the rows and the columns.
    pub fn block_counts(&self) -> [u64; 4] {
        [
            self.samples / self.samples_in_block(),
            self.depth[0].div_ceil(self.depth[1]),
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
        // libtiff takes the tags of strips for those of tiles, and some writers rely on that.
        let (tiles, strips) = (|| ifd.tile_offsets(), || ifd.strip_offsets());
        let (tile_lengths, strip_lengths) = (|| ifd.tile_byte_counts(), || ifd.strip_byte_counts());
        let (starts, lengths) = match self.is_tiled {
            true => (tiles().or_else(strips), tile_lengths().or_else(strip_lengths)),
            false => (strips(), strip_lengths()),
        };
        let blocks: BlockRanges = starts.unwrap_or_default().into_iter().zip(lengths.unwrap_or_default()).collect();
        let count = crate::region::product(self.block_counts());
        if (blocks.len() as u64) < count {
            return Err(Error::data(format!("it lists {} strips or tiles, and needs {count}", blocks.len())));
        }
        Ok(blocks)
    }
}
