//! A codestream's main header and tile-parts, and the decoding of one tile.

use std::ops::Range;

use hayro_jpeg2000::{ComponentData, DecodeSettings, DecoderContext};
use zarr_convert_kernels::error::{Error, Result};

use super::boxes::{codestream_in, number};
use crate::source::file::InputFile;

/// The markers SOC and SIZ.
pub(super) const START: &[u8] = b"\xff\x4f\xff\x51";
const END: &[u8] = b"\xff\xd9";
const TILE_PART: u64 = 0xff90;
const PACKED_HEADERS: u64 = 0xff60;
/// The markers that list the lengths of all tiles or packets, and comments.
const LEFT_OUT: [u64; 3] = [0xff55, 0xff57, 0xff64];
const MOST_HEADER_BYTES: usize = 1 << 20;
/// The decoder's limit.
const MOST_TILE_SAMPLES: u64 = 1 << 26;
/// The limit of the quicker decoder.
const LONGEST_NARROW_SIDE: u64 = 60_000;
/// The memory that the decoder takes.
pub(in crate::source) const WORK_BYTES_PER_SAMPLE: u64 = 24;

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::data(format!("its JPEG 2000 codestream is damaged: {why}"))
}

/// The marker SIZ. Pairs are along the columns, then along the rows, on the reference grid.
pub(super) struct Geometry {
    end: [u64; 2],
    start: [u64; 2],
    tile: [u64; 2],
    tile_start: [u64; 2],
    /// Each component's bits, and whether it is signed.
    pub components: Vec<(u8, bool)>,
}

impl Geometry {
    fn of(stream: &[u8]) -> Result<Self> {
        let fixed = stream.get(..42).filter(|own| own.starts_with(START)).ok_or_else(|| damaged("it has no header"))?;
        let [end, start, tile, tile_start] =
            [8, 16, 24, 32].map(|first| [first, first + 4].map(|own| number(&fixed[own..own + 4])));
        let listed = stream[42..].as_chunks::<3>().0.get(..number(&fixed[40..]) as usize).unwrap_or_default();
        let is_sound =
            |axis: usize| tile_start[axis] <= start[axis] && start[axis] < end[axis].min(tile_start[axis] + tile[axis]);
        if listed.is_empty() || !is_sound(0) || !is_sound(1) {
            return Err(damaged("its sizes contradict each other"));
        }
        if listed.iter().any(|component| component[1..] != [1, 1]) {
            return Err(Error::data("JPEG 2000 with subsampled components is not read; `gdal_translate` converts it"));
        }
        let components = listed.iter().map(|component| ((component[0] & 0x7f) + 1, component[0] & 0x80 != 0)).collect();
        Ok(Self { end, start, tile, tile_start, components })
    }

    pub fn size(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.end[axis] - self.start[axis])
    }

    pub fn tile_size(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.tile[axis].min(self.size()[axis]))
    }

    fn tile_counts(&self) -> [u64; 2] {
        [0, 1].map(|axis| (self.end[axis] - self.tile_start[axis]).div_ceil(self.tile[axis]))
    }
}

pub(super) struct MainHeader {
    /// The header, less what describes other tiles than one.
    pub bytes: Vec<u8>,
    pub geometry: Geometry,
    end: u64,
}

impl MainHeader {
    pub fn read(file: &InputFile, stream: &Range<u64>) -> Result<Self> {
        let (mut bytes, mut place, mut has_packed_headers) = (file.header(stream.start, 2)?, stream.start + 2, false);
        loop {
            let head = file.header(place, 4)?;
            let (marker, len) = (number(&head[..2]), 2 + number(&head[2..]));
            match marker {
                TILE_PART => break,
                _ if head[0] != 0xff || bytes.len() > MOST_HEADER_BYTES => {
                    return Err(damaged(format!("byte {place} has no marker")));
                }
                _ if LEFT_OUT.contains(&marker) => {}
                _ => bytes.extend(file.header(place, len)?),
            }
            (place, has_packed_headers) = (place + len, has_packed_headers || marker == PACKED_HEADERS);
        }
        let geometry = Geometry::of(&bytes)?;
        let (counts, [columns, rows]) = (geometry.tile_counts(), geometry.tile_size());
        let is_shifted = (0..2).any(|axis| counts[axis] > 1 && geometry.tile_start[axis] != geometry.start[axis]);
        let why = match () {
            _ if counts[0] * counts[1] > u16::MAX.into() => return Err(damaged("it has too many tiles")),
            _ if is_shifted => "its tiles do not start at the corner of the image",
            _ if has_packed_headers && counts != [1, 1] => "its main header holds the packet headers of all tiles",
            _ if (columns * rows).saturating_mul(geometry.components.len() as u64) > MOST_TILE_SAMPLES => {
                "its tiles have over 2^26 samples"
            }
            _ => return Ok(Self { bytes, geometry, end: place }),
        };
        Err(Error::data(format!("{why}, which is not read; `gdal_translate` converts it")))
    }

    /// The places of each tile's parts.
    pub fn tile_parts(&self, file: &InputFile, stream: &Range<u64>) -> Result<Vec<Vec<Range<u64>>>> {
        let (mut tiles, mut place) =
            (vec![Vec::new(); self.geometry.tile_counts().iter().product::<u64>() as usize], self.end);
        while file.header(place, 2)? != END {
            let head = file.header(place, 12)?;
            let len = Some(number(&head[6..10])).filter(|&len| len > 0).unwrap_or(stream.end.saturating_sub(place + 2));
            let parts = tiles
                .get_mut(number(&head[4..6]) as usize)
                .filter(|own| number(&head[..2]) == TILE_PART && len >= 12 && own.len() < 255);
            let part = file.check(place, len)?;
            parts.ok_or_else(|| damaged(format!("no tile starts at byte {place}")))?.push(part.clone());
            place = part.end;
        }
        match tiles.iter().position(Vec::is_empty) {
            Some(absent) => Err(damaged(format!("it lacks tile {absent}"))),
            None => Ok(tiles),
        }
    }
}

/// A codestream of one tile, from the main header and that tile's parts. The tile keeps its place on the reference
/// grid, as its wavelets and code-blocks depend on that.
pub(in crate::source) fn tile_alone(header: &[u8], parts: &[u8]) -> Result<Vec<u8>> {
    let (whole, mut stream) = (Geometry::of(header)?, [header, parts, END].concat());
    let (tile, across) = (number(parts.get(4..6).unwrap_or_default()), whole.tile_counts()[0]);
    for (axis, step) in [tile % across, tile / across].into_iter().enumerate() {
        let first = whole.tile_start[axis] + step * whole.tile[axis];
        for (field, value) in
            [(8, whole.end[axis].min(first + whole.tile[axis])), (16, whole.start[axis].max(first)), (32, first)]
        {
            stream[field + 4 * axis..][..4].copy_from_slice(&(value as u32).to_be_bytes());
        }
    }
    let mut rest = &mut stream[header.len()..];
    while rest.len() >= 12 {
        rest[4..6].fill(0);
        let len = number(&rest[6..10]) as usize;
        rest = if len == 0 { &mut [] } else { rest.get_mut(len..).unwrap_or_default() };
    }
    Ok(stream)
}

/// A decoded image: its columns, and each component's bits and samples.
pub(in crate::source) struct Image {
    pub columns: usize,
    pub components: Vec<(u8, Vec<i32>)>,
}

/// The quicker decoder computes in `float32`, and takes every sample for unsigned.
fn decode_narrow(stream: &[u8], geometry: &Geometry) -> Result<Vec<Vec<i32>>, hayro_jpeg2000::DecodeError> {
    let (settings, mut context) =
        (DecodeSettings { strict: true, ..DecodeSettings::default() }, DecoderContext::default());
    let image = hayro_jpeg2000::Image::from_codestream(stream, geometry.components.len() as u8, &settings)?;
    let decoded = image.decode(&mut context)?;
    let integers = |(component, &(bits, is_signed)): (&ComponentData, &(u8, bool))| {
        let (greatest, shift) = (((1 << bits) - 1) as f32, i32::from(is_signed) << (bits - 1));
        component.samples().iter().map(|sample| (sample.clamp(0.0, greatest) + 0.5) as i32 - shift).collect()
    };
    Ok(decoded.components().iter().zip(&geometry.components).map(integers).collect())
}

/// Decodes a codestream, if its columns and rows and its number of components are as expected.
pub(in crate::source) fn decode(bytes: &[u8], is_expected: impl FnOnce([u64; 2], usize) -> bool) -> Result<Image> {
    let stream = codestream_in(bytes);
    let geometry = Geometry::of(stream)?;
    let ([columns, rows], count) = (geometry.size(), geometry.components.len());
    if !is_expected([columns, rows], count) {
        return Err(damaged(format!("it has {rows} by {columns} pixels of {count} samples")));
    }
    let is_narrow = count <= 4
        && columns.max(rows) <= LONGEST_NARROW_SIDE
        && geometry.components.iter().all(|&(bits, _)| bits <= 16);
    // The other decoder also reads the rare features that the quicker one refuses, and says what is damaged.
    let samples = match is_narrow.then(|| decode_narrow(stream, &geometry).ok()).flatten() {
        Some(samples) => samples,
        None => match rust_j2k::decode(stream) {
            Ok(image) => image.components.into_iter().map(|own| own.samples).collect(),
            Err(rust_j2k::Error::Unsupported(what)) => {
                return Err(Error::data(format!("its JPEG 2000 codestream is of a kind that is not read: {what}")));
            }
            Err(other) => return Err(damaged(other)),
        },
    };
    if samples.len() != count || samples.iter().any(|own| own.len() as u64 != columns * rows) {
        return Err(damaged("its components differ in size"));
    }
    Ok(Image {
        columns: columns as usize,
        components: geometry.components.iter().map(|&(bits, _)| bits).zip(samples).collect(),
    })
}
