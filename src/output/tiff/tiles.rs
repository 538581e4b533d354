//! How a variable is cut into a TIFF's tiles, and the tags that say so.

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};

use super::directory::{Tag, Tags};
use crate::dataset::Variable;
use crate::output::Sizing;
use crate::output::file::{
    ArrayPart, ChunkEncoding, Compression, Extent, FileOptions, Filter, Rows, Storage, StorageRequest,
};
use crate::region::{self, Coords};

pub(super) const SUBFILE_TYPE: u16 = 254;
const IMAGE_WIDTH: u16 = 256;
const IMAGE_LENGTH: u16 = 257;
const BITS_PER_SAMPLE: u16 = 258;
const COMPRESSION: u16 = 259;
const PHOTOMETRIC: u16 = 262;
const SAMPLES_PER_PIXEL: u16 = 277;
const PLANAR_CONFIGURATION: u16 = 284;
const PREDICTOR: u16 = 317;
const COLOR_MAP: u16 = 320;
const TILE_WIDTH: u16 = 322;
const TILE_LENGTH: u16 = 323;
const EXTRA_SAMPLES: u16 = 338;
const SAMPLE_FORMAT: u16 = 339;

/// The bits of [`SUBFILE_TYPE`].
pub(super) const IS_OVERVIEW: u32 = 1;
pub(super) const IS_MASK: u32 = 4;

const USUAL_SIDE: u64 = 512;
/// TIFF wants the sides of a tile to be multiples of this.
const SIDE_STEP: u64 = 16;
const MOST_TILE_BYTES: u64 = 1 << 30;
const DEFLATE_LEVEL: u32 = 6;
/// The memory for one tile in the tables of a file that is being written.
const TABLE_BYTES: u64 = 72;

#[derive(Clone)]
pub(super) struct Tiling {
    sizing: Option<Sizing>,
    compression: Compression,
    /// True if the tiles of a small image are made no larger than it needs.
    fits_image: bool,
}

impl Tiling {
    pub fn new(options: &FileOptions, fits_image: bool) -> Result<Self> {
        let compression = Compression::from_flag(options.layout.codec.as_deref(), DEFLATE_LEVEL, "TIFF")?;
        Ok(Self { sizing: options.layout.chunks.clone(), compression, fits_image })
    }

    /// The rows and columns of a variable's tiles.
    pub fn tile(&self, variable: &Variable) -> Result<[u64; 2]> {
        let plane = variable.plane().ok_or_else(|| Error::usage("a TIFF needs rows and columns"))?;
        let whole = plane.map(|axis| variable.dims[axis].len.next_multiple_of(SIDE_STEP));
        let usual = whole.map(|whole| if self.fits_image { whole.min(USUAL_SIDE) } else { USUAL_SIDE });
        let refuse = |why: String| Err(Error::usage(format!("--chunks: {why}")));
        let is_flat = |extent: &Option<u64>| *extent == Some(1);
        let flat = || refuse("a tile of a TIFF has only rows and columns, as in --chunks 256,256".to_owned());
        let asked = match &self.sizing {
            None | Some(Sizing::None) => return Ok(usual),
            Some(Sizing::Bytes(bytes)) => {
                let side = (bytes / variable.numeric()?.dtype.size() as u64).isqrt();
                return Ok([(side / SIDE_STEP).max(1) * SIDE_STEP; 2]);
            }
            Some(Sizing::Extents(extents)) => match extents[..] {
                [None] => [None; 2],
                [ref others @ .., rows, columns] if others.iter().all(is_flat) => [rows, columns],
                _ => return flat(),
            },
            Some(Sizing::Named(named)) => {
                let side =
                    |name: &String| plane.iter().position(|&axis| variable.dims[axis].name.as_ref() == Some(name));
                let mut asked = usual.map(Some);
                for (name, extent) in named {
                    match side(name) {
                        Some(side) => asked[side] = *extent,
                        None if is_flat(extent) => {}
                        None => return flat(),
                    }
                }
                asked
            }
        };
        let tile = [0, 1].map(|side| asked[side].unwrap_or(whole[side]));
        match tile.map(|side| side.next_multiple_of(SIDE_STEP)) {
            rounded if rounded == tile => Ok(tile),
            [rows, columns] => {
                refuse(format!("the sides of a TIFF's tiles are multiples of 16, as {rows},{columns} are"))
            }
        }
    }

    /// How a variable is stored in tiles of this shape. Its last dimension may hold the samples of a pixel.
    pub fn storage(&self, request: &StorageRequest, tile: [u64; 2], is_mask: bool) -> Result<Storage> {
        let (variable, cf) = (request.variable, request.variable.numeric()?);
        let (dtype, [y, x]) =
            (cf.dtype, variable.plane().ok_or_else(|| Error::usage("a TIFF needs rows and columns"))?);
        if dtype.ordinary() != dtype || dtype == DType::Float16 {
            let wider = dtype.ordinary().promote(if dtype.has_nan() { DType::Float32 } else { DType::Bool });
            return Err(Error::usage(format!("a TIFF cannot hold {dtype}; add --dtype {wider}")));
        }
        let extent = |(axis, dim): (usize, &crate::dataset::Dimension)| match axis {
            _ if axis == y => tile[0],
            _ if axis == x => tile[1],
            _ if axis > x => dim.len,
            _ => 1,
        };
        let chunks = Vec::from_iter(request.dims.iter().enumerate().map(extent));
        if region::product(chunks.iter().copied()).saturating_mul(dtype.size() as u64) > MOST_TILE_BYTES {
            return Err(Error::usage("--chunks: a tile of a TIFF takes at most 1 GiB; 512,512 is usual"));
        }
        let samples = region::product(chunks[x + 1..].iter().copied()) as usize;
        let rows = Rows { item: dtype.size(), samples, columns: tile[1] as usize };
        let filter = match dtype.kind() {
            _ if is_mask => Filter::Bits,
            _ if self.compression == Compression::None => Filter::None,
            Kind::Integer => Filter::IntegerPredictor(rows),
            Kind::Float => Filter::FloatPredictor(rows),
            _ => Filter::None,
        };
        let fill = cf.markers().first().map_or(vec![0; dtype.size()], |marker| marker.bytes().to_vec());
        let encoding = ChunkEncoding { filter, compression: self.compression };
        Ok(Storage { element: request.element.clone(), chunks, fill: Some(fill), encoding })
    }

    pub fn memory(tiles: u64, tile_bytes: u64) -> u64 {
        tiles * TABLE_BYTES + 4 * tile_bytes + (2 << 20)
    }
}

/// What the samples of a pixel show.
#[derive(Clone, Default)]
pub(super) struct Colours {
    /// GDAL's name for the colour of each sample, where it has one.
    pub names: Vec<Option<String>>,
    pub palette: Option<Vec<[u8; 3]>>,
    /// True if grey gets darker as the values rise.
    pub is_white_at_zero: bool,
}

impl Colours {
    fn is(&self, sample: usize, name: &str) -> bool {
        self.names[sample].as_deref() == Some(name)
    }

    pub fn is_rgb(&self) -> bool {
        self.names.len() >= 3 && ["red", "green", "blue"].iter().enumerate().all(|(sample, name)| self.is(sample, name))
    }

    /// The colour that the tags alone give a sample.
    pub fn implied(&self, sample: usize) -> &'static str {
        match sample {
            0..3 if self.is_rgb() => ["red", "green", "blue"][sample],
            0 if self.palette.is_some() => "palette",
            0 => "gray",
            _ if self.is(sample, "alpha") => "alpha",
            _ => "undefined",
        }
    }
}

/// The tags that describe the tiles of `array`, whose rows run along the axis `y`.
pub(super) fn page_tags(array: &ArrayPart, y: usize, colours: &Colours) -> Result<Tags> {
    let (storage, shape, samples) = (array.storage(), array.shape(), colours.names.len());
    let (dtype, is_mask) = (storage.element.dtype().unwrap_or(DType::UInt8), storage.encoding.filter == Filter::Bits);
    let long = |len: u64| {
        u32::try_from(len).map(Tag::Long).map_err(|_| Error::usage("a TIFF has under 2^32 rows and columns"))
    };
    let (short, each) = (|value: u16| Tag::Shorts(vec![value]), |value: u16| Tag::Shorts(vec![value; samples]));
    let (photometric, own_samples) = match (is_mask, colours.is_rgb(), &colours.palette) {
        (true, ..) => (4, 1),
        (_, true, _) => (2, 3),
        (.., Some(_)) => (3, 1),
        _ => (u16::from(!colours.is_white_at_zero), 1),
    };
    let compression = match storage.encoding.compression {
        Compression::None => 1,
        Compression::Lzw => 5,
        Compression::Deflate(_) => 8,
        Compression::Zstd(_) => 50000,
    };
    let format = match dtype.kind() {
        Kind::Float => 3,
        Kind::Complex => 6,
        _ => 1 + u16::from(dtype.is_signed_integer()),
    };
    let mut tags = Tags::from([
        (IMAGE_WIDTH, long(shape[y + 1])?),
        (IMAGE_LENGTH, long(shape[y])?),
        (BITS_PER_SAMPLE, each(if is_mask { 1 } else { 8 * dtype.size() as u16 })),
        (COMPRESSION, short(compression)),
        (PHOTOMETRIC, short(photometric)),
        (SAMPLES_PER_PIXEL, short(samples as u16)),
        (PLANAR_CONFIGURATION, short(if samples == 1 || shape.len() > y + 2 { 1 } else { 2 })),
        (TILE_WIDTH, long(storage.chunks[y + 1])?),
        (TILE_LENGTH, long(storage.chunks[y])?),
        (SAMPLE_FORMAT, each(format)),
    ]);
    match storage.encoding.filter {
        Filter::IntegerPredictor(_) => drop(tags.insert(PREDICTOR, short(2))),
        Filter::FloatPredictor(_) => drop(tags.insert(PREDICTOR, short(3))),
        _ => {}
    }
    if samples > own_samples {
        // 2 is an alpha that the colours are not multiplied by.
        let kinds = (own_samples..samples).map(|sample| if colours.is(sample, "alpha") { 2 } else { 0 });
        tags.insert(EXTRA_SAMPLES, Tag::Shorts(kinds.collect()));
    }
    if let Some(palette) = &colours.palette {
        let level = |part: usize, code: usize| palette.get(code).map_or(0, |colour| u16::from(colour[part]) * 257);
        let levels = (0..3).flat_map(|part| (0..1 << dtype.bits()).map(move |code| level(part, code)));
        tags.insert(COLOR_MAP, Tag::Shorts(levels.collect()));
    }
    Ok(tags)
}

/// The tiles of the chunks in `grid`, in C order.
pub(super) fn tiles_in<'a>(
    array: &'a ArrayPart,
    grid: &[std::ops::Range<u64>],
) -> Result<Vec<(&'a ArrayPart<'a>, Extent)>> {
    region::positions(grid).map(|chunk: Coords| Ok((array, array.extent_or_fill(&chunk)?))).collect()
}
