//! From a field's stored bytes to its values.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::unpack::{self, BitReader, Ccsds, Differences, Group, MOST_BITS, Scaled};

use super::grid::{Grid, SPECTRAL};
use super::octets::Octets;
use super::scan::END;
use crate::source::file::{Decoder, Extent, InputFile, Workspace};
use crate::source::jpeg2000;

/// Wider integers than this are read as `float64`.
const FLOAT32_BITS: i64 = 24;

/// Where a field's values are stored.
#[derive(Clone)]
pub(super) struct Packed {
    /// The start of the field's message.
    pub message: u64,
    pub bytes: Range<u64>,
    /// True if `bytes` reach to the end of the message.
    pub is_last: bool,
    /// True if `float32` cannot hold the values.
    pub is_double: bool,
    pub is_jpeg: bool,
    pub layout: Layout,
}

#[derive(Clone)]
pub(super) enum Layout {
    /// Any bitmap section, and the data section, which starts `data` bytes in.
    Edition1 { data: u32, decimal_scale: i16 },
    /// Sections 5, 6 and 7.
    Edition2 { earlier_bitmap: Option<Box<Range<u64>>> },
}

/// Whether the values need `float64`, or why they cannot be read.
type Survey = Result<bool, String>;

/// `head` has the first 14 octets of the data section.
pub(super) fn survey_edition_1(head: Octets) -> Result<Survey> {
    let (flags, extended) = (head.unsigned(4, 1)?, head.unsigned(14, 1)?);
    Ok(match flags & 0xd0 {
        0 => Ok(head.unsigned(11, 1)? > FLOAT32_BITS),
        0x80.. => Err(SPECTRAL.to_owned()),
        // General extended second-order packing, with groups of different widths and no matrix or second bitmap.
        // Octet 11 is the width of the references, and the values may be far wider.
        0x40 | 0x50 if extended & 0x78 == 0x18 => Ok(true),
        _ => Err("its packing is not read; `grib_set -r -s packingType=grid_simple` repacks it".to_owned()),
    })
}

pub(super) fn survey_edition_2(representation: Octets) -> Result<Survey> {
    Ok(match representation.unsigned(10, 2)? {
        0 | 2 | 3 | 40..=42 | 40_000 | 40_010 | 50_002 => Ok(representation.unsigned(20, 1)? > FLOAT32_BITS),
        4 if representation.unsigned(12, 1)? <= 2 => Ok(representation.unsigned(12, 1)? == 2),
        200 => Ok(false),
        50 | 51 | 53 => Err(SPECTRAL.to_owned()),
        other => Err(format!(
            "its packing, template 5.{other}, is not read; `grib_set -r -s packingType=grid_simple` repacks it"
        )),
    })
}

pub(super) struct FieldDecoder {
    pub files: Vec<Arc<InputFile>>,
    /// Each field's file, place and grid, sorted by the first two.
    pub fields: Vec<(u32, Packed, Arc<Grid>)>,
    pub is_double: bool,
    pub has_jpeg: bool,
}

fn width(section: Octets, place: usize) -> Result<u32> {
    match section.unsigned(place, 1)? as u32 {
        width if width <= MOST_BITS => Ok(width),
        width => Err(Error::data(format!("its integers have {width} bits; the limit is {MOST_BITS}"))),
    }
}

/// Sets the scaling. The power of ten is built by steps, as in ecCodes, so that the last bit is the same.
fn set_scales(out: &mut Scaled, reference: f64, binary: i64, decimal: i64) -> Result<()> {
    let step = |power: f64, _| if decimal > 0 { power / 10.0 } else { power * 10.0 };
    (out.reference, out.binary, out.decimal) =
        (reference, 2_f64.powi(binary as i32), (0..decimal.abs().min(400)).fold(1.0, step));
    if (out.reference + out.binary + out.decimal).is_finite() {
        Ok(())
    } else {
        Err(Error::data("its scaling is not finite"))
    }
}

/// A field with no bits holds its reference value, to which writers apply no decimal scale.
fn constant(out: &mut Scaled) -> Result<()> {
    out.decimal = 1.0;
    out.unpack(BitReader::new(&[]), 0)
}

/// Groups cannot outnumber values by much, which bounds the work that a header can ask for.
fn group_count(stated: i64, out: &Scaled) -> Result<usize> {
    Some(stated as usize)
        .filter(|&count| count <= out.remaining() + 1)
        .ok_or_else(|| Error::data("it has more groups than values"))
}

fn complex(section: Octets, data: &[u8], out: &mut Scaled) -> Result<()> {
    let (count, mut bits, mut differences) =
        (group_count(section.unsigned(32, 4)?, out)?, BitReader::new(data), Differences::default());
    if count == 0 {
        return constant(out);
    }
    if section.unsigned(10, 2)? == 3 {
        let (order, width) = (section.unsigned(48, 1)?, 8 * section.unsigned(49, 1)? as u32);
        if order > 2 || width > MOST_BITS {
            return Err(Error::data("its spatial differencing is not valid"));
        }
        differences.first = (0..order).map(|_| bits.take(width) as i64).collect();
        differences.bias = if order > 0 { bits.take_signed(width) } else { 0 };
    }
    let sizes = [width(section, 20)?, width(section, 37)?, width(section, 47)?];
    let [mut references, mut widths, mut lengths] = sizes.map(|size| bits.split_off(count, size));
    let [least_width, least_len, len_step, last_len, missing_codes] = [
        section.unsigned(36, 1)?,
        section.unsigned(38, 4)?,
        section.unsigned(42, 1)?,
        section.unsigned(43, 4)?,
        section.unsigned(23, 1)?,
    ]
    .map(|own| own as u64);
    let groups = (1..=count).map(|number| Group {
        reference: references.take(sizes[0]),
        width: least_width + widths.take(sizes[1]),
        len: if number == count { last_len } else { least_len + len_step * lengths.take(sizes[2]) },
    });
    unpack::unpack_groups(groups, bits, (sizes[0], missing_codes.min(2)), &differences, out)
}

/// The first values and the bias of second-order packing, after the octet that has their width.
fn first_values(bits: &mut BitReader, order: i64) -> Result<Differences> {
    let width = if order == 0 { return Ok(Differences::default()) } else { bits.take(8) as u32 };
    if order > 3 || width > MOST_BITS {
        return Err(Error::data("its spatial differencing is not valid"));
    }
    let mut own = bits.split_off(order as usize + 1, width);
    Ok(Differences { first: (0..order).map(|_| own.take(width) as i64).collect(), bias: own.take_signed(width) })
}

/// `sizes` has the bits of a group's width, length and reference. The first values are in no group.
fn second_order(
    mut bits: BitReader,
    count: i64,
    sizes: [u32; 3],
    differences: &Differences,
    out: &mut Scaled,
) -> Result<()> {
    let count = group_count(count, out)?;
    if count == 0 {
        return constant(out);
    }
    let [mut widths, mut lengths, mut references] = sizes.map(|size| bits.split_off(count, size));
    let groups = (0..count).map(|_| Group {
        width: widths.take(sizes[0]),
        len: lengths.take(sizes[1]),
        reference: references.take(sizes[2]),
    });
    let first = Group { reference: 0, width: 0, len: differences.first.len() as u64 };
    unpack::unpack_groups([first].into_iter().chain(groups), bits, (sizes[2], 0), differences, out)
}

fn png(data: &[u8], out: &mut Scaled) -> Result<()> {
    let damaged = |error: png::DecodingError| Error::data(format!("its PNG stream is damaged: {error}"));
    let mut image = png::Decoder::new(Cursor::new(data)).read_info().map_err(damaged)?;
    let (info, columns) = (image.info(), image.info().width as usize);
    let width = info.bits_per_pixel() as u32;
    if columns * info.height as usize != out.remaining() || width > 32 || info.interlaced {
        return Err(Error::data("its PNG image does not have its number of values"));
    }
    while let Some(row) = image.next_row().map_err(damaged)? {
        let mut bits = BitReader::new(row.data());
        out.extend((0..columns).map(|_| bits.take(width) as f64));
    }
    Ok(())
}

/// Each level is followed by the digits of its count, which are the integers above the greatest level.
fn run_lengths(section: Octets, data: &[u8], out: &mut Scaled) -> Result<()> {
    let (width, greatest) = (width(section, 12)?.max(1), section.unsigned(13, 2)? as u64);
    set_scales(out, 0.0, 0, section.signed(17, 1)?)?;
    let (mut bits, base) = (BitReader::new(data), ((1_u64 << width) - 1).saturating_sub(greatest));
    let (mut value, mut weight) = (f64::NAN, 0_u64);
    while out.remaining() > 0 {
        let (code, mut count) = (bits.take(width), 1);
        bits.check()?;
        if code <= greatest {
            (value, weight) =
                (if code == 0 { f64::NAN } else { section.unsigned(16 + 2 * code as usize, 2)? as f64 }, 1);
        } else {
            (count, weight) = ((code - greatest - 1).saturating_mul(weight), weight.saturating_mul(base));
        }
        if count > out.remaining() as u64 {
            return Err(Error::data("its runs do not add up to its number of values"));
        }
        out.extend(std::iter::repeat_n(value, count as usize));
    }
    Ok(())
}

/// Returns whether every second line is stored backwards.
fn edition_1(data: Octets, decimal_scale: i64, out: &mut Scaled) -> Result<bool> {
    set_scales(out, data.ibm_float(7)?, data.signed(5, 2)?, decimal_scale)?;
    if data.unsigned(4, 1)? & 0x40 == 0 {
        let width = width(data, 11)?;
        return if width == 0 { constant(out) } else { out.unpack(BitReader::new(data.from(12)), width) }
            .map(|()| false);
    }
    let (flags, mut bits) = (data.unsigned(14, 1)?, BitReader::new(data.from(26)));
    let (count, differences) =
        (data.unsigned(17, 2)? + (data.unsigned(21, 1)? << 16), first_values(&mut bits, flags & 3)?);
    second_order(bits, count, [width(data, 22)?, width(data, 23)?, width(data, 11)?], &differences, out)
        .map(|()| flags & 4 != 0)
}

/// Returns whether the packing stores every second line backwards.
fn edition_2(section: Octets, data: &[u8], out: &mut Scaled) -> Result<bool> {
    let (stated, template) = (section.unsigned(6, 4)?, section.unsigned(10, 2)?);
    if stated != out.remaining() as i64 {
        return Err(Error::data(format!("it has {stated} values for {} points", out.remaining())));
    }
    if !matches!(template, 4 | 200) {
        set_scales(out, section.ieee_float(12)?, section.signed(16, 2)?, section.signed(18, 2)?)?;
    }
    match template {
        _ if stated == 0 => {}
        4 if section.unsigned(12, 1)? == 1 => {
            out.extend(data.as_chunks().0.iter().map(|own| f32::from_be_bytes(*own).into()))
        }
        4 => out.extend(data.as_chunks().0.iter().map(|own| f64::from_be_bytes(*own))),
        200 => run_lengths(section, data, out)?,
        2 | 3 => complex(section, data, out)?,
        _ if width(section, 20)? == 0 => constant(out)?,
        0 => out.unpack(BitReader::new(data), width(section, 20)?)?,
        40 | 40_000 => {
            let count = out.remaining() as u64;
            let image = jpeg2000::decode(data, |size, components| size[0] * size[1] == count && components == 1)?;
            out.extend(image.components[0].1.iter().map(|&sample| f64::from(sample)));
        }
        41 | 40_010 => png(data, out)?,
        42 => {
            let (block_len, interval) = (section.unsigned(23, 1)? as usize, section.unsigned(24, 2)? as usize);
            Ccsds { width: width(section, 20)?, flags: section.unsigned(22, 1)? as u8, block_len, interval }
                .unpack(data, out)?;
        }
        _ => {
            let differences = first_values(&mut BitReader::new(section.from(34)), section.unsigned(33, 1)?)?;
            let sizes = [width(section, 30)?, width(section, 31)?, width(section, 21)?];
            second_order(BitReader::new(data), section.unsigned(22, 4)?, sizes, &differences, out)?;
            return Ok(section.unsigned(32, 1)? & 0x80 != 0);
        }
    }
    Ok(false)
}

fn arrange<const N: usize>(out: &mut [u8], bitmap: Option<(&[u8], usize)>, reversed: &[u64], missing: [u8; N]) {
    let mut values = out.as_chunks_mut::<N>().0;
    if let Some((bitmap, present)) = bitmap {
        unpack::spread(values, bitmap, present, missing);
    }
    for (number, &len) in reversed.iter().enumerate() {
        if let Some(line) = values.split_off_mut(..len as usize).filter(|_| number % 2 == 1) {
            line.reverse();
        }
    }
}

impl FieldDecoder {
    fn field(
        &self,
        (file, packed, grid): &(u32, Packed, Arc<Grid>),
        stored: &[u8],
        work: Workspace,
        out: &mut [u8],
    ) -> Result<()> {
        let stored = if packed.is_last { stored.strip_suffix(END) } else { Some(stored) };
        let (stored, points) =
            (Octets(stored.ok_or_else(|| Error::data("it does not end with 7777"))?), grid.points as usize);
        let predefined = || Error::data("its bitmap is given only by a number in its centre's catalogue");
        let (representation, bitmap, data) = match &packed.layout {
            Layout::Edition1 { data: 0, .. } => (stored, None, stored.0),
            Layout::Edition1 { .. } if stored.unsigned(5, 2)? != 0 => return Err(predefined()),
            &Layout::Edition1 { data, .. } => {
                (stored, Some(Octets(stored.bytes(1, data as usize)?).from(7)), stored.from(data as usize + 1))
            }
            Layout::Edition2 { earlier_bitmap } => {
                let representation = Octets(stored.bytes(1, stored.unsigned(1, 4)? as usize)?);
                let rest = Octets(stored.from(representation.0.len() + 1));
                let section = Octets(rest.bytes(1, rest.unsigned(1, 4)? as usize)?);
                let bitmap = match (section.unsigned(6, 1)?, earlier_bitmap) {
                    (0, _) => Some(section.from(7)),
                    (255, _) => None,
                    (_, Some(range)) => {
                        let ([spare, _], len) = (work.spare, (range.end - range.start).min(grid.points.div_ceil(8)));
                        self.files[*file as usize].read(range.start, len, spare)?;
                        Some(&spare[..])
                    }
                    _ => return Err(predefined()),
                };
                (representation, bitmap, rest.from(section.0.len() + 6))
            }
        };
        if bitmap.is_some_and(|bitmap| 8 * bitmap.len() < points) {
            return Err(Error::data("its bitmap is shorter than its grid"));
        }
        let bitmap = bitmap.map(|bitmap| (bitmap, unpack::count_present(bitmap, points)));
        let room = &mut out[..bitmap.map_or(points, |(_, present)| present) * if self.is_double { 8 } else { 4 }];
        let mut scaled = Scaled { reference: -0.0, binary: 1.0, decimal: 1.0, is_double: self.is_double, out: room };
        let is_winding = match packed.layout {
            Layout::Edition1 { decimal_scale, .. } => edition_1(Octets(data), decimal_scale.into(), &mut scaled)?,
            Layout::Edition2 { .. } => edition_2(representation, data, &mut scaled)?,
        };
        if scaled.remaining() > 0 {
            return Err(Error::data("its values end early"));
        }
        let reversed = if is_winding == grid.alternates { Vec::new() } else { grid.line_lengths() };
        match self.is_double {
            true => arrange(out, bitmap, &reversed, f64::NAN.to_le_bytes()),
            false => arrange(out, bitmap, &reversed, f32::NAN.to_le_bytes()),
        }
        Ok(())
    }
}

impl Decoder for FieldDecoder {
    fn decode(&self, _: &[u64], extent: &Extent, encoded: &[u8], work: Workspace, out: &mut [u8]) -> Result<()> {
        let place =
            self.fields.partition_point(|(file, packed, _)| (*file, packed.bytes.start) < (extent.file, extent.start));
        let field @ (file, packed, _) = &self.fields[place];
        let blame = |error: Error| {
            error.at(format!("the message at byte {} of {}", packed.message, self.files[*file as usize].location))
        };
        self.field(field, encoded, work, out).map_err(blame)
    }

    fn memory(&self, chunk_bytes: u64) -> u64 {
        let copies = if self.has_jpeg { jpeg2000::WORK_BYTES_PER_SAMPLE / 4 } else { 0 };
        chunk_bytes * copies + chunk_bytes / 32 + (1 << 20)
    }

    fn name(&self) -> String {
        "grib".to_owned()
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        Err("it lacks GRIB's packings".to_owned())
    }
}
