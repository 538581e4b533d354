//! MRC2014 and CCP4, the maps and image stacks of electron microscopy.

use std::sync::Arc;

use serde_json::json;
use zarr_convert_kernels::error::{Error, Result};

use super::file::{FileArray, FileTree, InputFile, Manifest, attributes};
use super::image::{AxisStep, Channel, ImageDescription, kept_axes, limits};
use crate::zarr::format::NumpyType;

const HEADER_BYTES: u64 = 1024;
/// The places of the header's words of four bytes. Those of three items are in the order of the comment.
const COUNTS: usize = 0; // columns, rows, sections
const MODE: usize = 3;
const STARTS: usize = 4; // columns, rows, sections
const SAMPLING: usize = 7; // x, y, z
const CELL_LENGTHS: usize = 10; // x, y, z
const CELL_ANGLES: usize = 13;
const AXES: usize = 16; // columns, rows, sections
const SPACE_GROUP: usize = 22;
const EXTENDED_BYTES: usize = 23;
const IMOD_STAMP: usize = 38;
const IMOD_FLAGS: usize = 39;
const ORIGIN: usize = 49; // x, y, z
const SIGNATURE: usize = 52;
const LABEL_COUNT: usize = 55;
const LABEL_BYTES: usize = 80;

const IMOD: i32 = 1_146_047_817;
/// IMOD's flags for signed bytes, for an origin with the standard's sign, and for two values in a byte.
const SIGNED_BYTES: i32 = 1;
const STANDARD_ORIGIN: i32 = 4;
const HALF_BYTES: i32 = 16;
const VOLUME_STACKS: std::ops::RangeInclusive<i32> = 401..=630;

pub(super) fn is_mrc(file: &InputFile) -> Result<bool> {
    Ok(file.size >= HEADER_BYTES && matches!(&file.header(4 * SIGNATURE as u64, 4)?[..], b"MAP " | b"MAP\0"))
}

struct Header {
    bytes: Vec<u8>,
    is_big_endian: bool,
}

impl Header {
    fn read(file: &InputFile) -> Result<Self> {
        let bytes = file.header(0, HEADER_BYTES)?;
        // Writers often get the machine stamp wrong. An axis is 1, 2 or 3, which shows the byte order too.
        Ok(Self { is_big_endian: bytes[4 * AXES + 3] != 0, bytes })
    }

    fn integer(&self, word: usize) -> i32 {
        let bytes = self.bytes.as_chunks().0[word];
        if self.is_big_endian { i32::from_be_bytes(bytes) } else { i32::from_le_bytes(bytes) }
    }

    fn floats(&self, first: usize) -> [f64; 3] {
        [0, 1, 2].map(|place| f32::from_bits(self.integer(first + place) as u32).into())
    }

    /// Whether IMOD wrote the file without this flag.
    fn imod_lacks(&self, flag: i32) -> bool {
        self.integer(IMOD_STAMP) == IMOD && self.integer(IMOD_FLAGS) & flag == 0
    }

    fn element(&self) -> Result<NumpyType> {
        let has_half_bytes = self.integer(IMOD_STAMP) == IMOD && !self.imod_lacks(HALF_BYTES);
        let code = match self.integer(MODE) {
            0 if has_half_bytes => return Err(Error::data("its values of 4 bits are not read")),
            0 if self.imod_lacks(SIGNED_BYTES) => "u1",
            0 => "i1",
            1 => "i2",
            2 => "f4",
            4 => "c8",
            6 => "u2",
            12 => "f2",
            mode => return Err(Error::data(format!("its mode {mode} is not read, only 0, 1, 2, 4, 6 and 12"))),
        };
        NumpyType::parse(&format!("{}{code}", if self.is_big_endian { '>' } else { '<' }).into())
    }

    fn labels(&self) -> Vec<String> {
        let all =
            self.bytes[4 * (LABEL_COUNT + 1)..].chunks(LABEL_BYTES).take(self.integer(LABEL_COUNT).max(0) as usize);
        all.map(|label| String::from_utf8_lossy(label).trim_matches([' ', '\0']).to_owned()).collect()
    }
}

/// A length that was stored as `float32`, without the digits that its rounding adds.
fn shortest(length: f64) -> f64 {
    format!("{length:.6e}").parse().unwrap_or(length)
}

pub(super) fn read(file: &Arc<InputFile>) -> Result<FileTree> {
    let (header, damaged) = (Header::read(file)?, |what: &str| Error::data(format!("its header is damaged: {what}")));
    let count = |word| u64::try_from(header.integer(word)).map_err(|_| damaged("a length is negative"));
    // The places in (t, c, z, y, x) of the columns, the rows and the sections.
    let mut places = [0, 1, 2].map(|place| 5usize.wrapping_sub(header.integer(AXES + place) as usize));
    if !(2..5).all(|axis| places.contains(&axis)) {
        return Err(damaged("its axes are not x, y and z"));
    }
    let (mut lengths, mut steps) = ([1; 5], [AxisStep::default(); 5]);
    let (cell, origin) = (header.floats(CELL_LENGTHS), header.floats(ORIGIN));
    let is_square = header.floats(CELL_ANGLES).iter().all(|&angle| angle == 0.0 || (angle - 90.0).abs() < 1e-3);
    for (stored, &place) in places.iter().enumerate() {
        let axis = 4 - place;
        lengths[place] = count(COUNTS + stored)?;
        let step =
            AxisStep::new(Some(shortest(cell[axis] / count(SAMPLING + axis)? as f64)).filter(|_| is_square), "Å");
        let sign = if header.imod_lacks(STANDARD_ORIGIN) { -1.0 } else { 1.0 };
        steps[place] = match origin == [0.0; 3] {
            true => step.with_origin(Some(-f64::from(header.integer(STARTS + stored)))),
            false => step.starting_at((sign * shortest(origin[axis]), None)),
        };
    }
    // The sections of a stack are frames, tilts or particles, which no pyramid may average.
    let (sections, in_volume) = (lengths[places[2]], count(SAMPLING + 2)?);
    if VOLUME_STACKS.contains(&header.integer(SPACE_GROUP)) {
        lengths[0] = sections
            .checked_div(in_volume)
            .filter(|volumes| volumes * in_volume == sections)
            .ok_or_else(|| damaged("its sections are no whole volumes"))?;
        lengths[places[2]] = in_volume;
    } else if header.integer(SPACE_GROUP) == 0 && in_volume <= 1 && places[2] == 2 {
        (lengths[0], lengths[2]) = (sections, 1);
    }
    places.reverse();
    let axes = kept_axes([lengths[0], 1, lengths[2]]);
    let order = [0].iter().chain(&places).filter_map(|place| axes.iter().position(|own| own == place)).collect();
    let (shape, start) =
        (Vec::from_iter(axes.iter().map(|&axis| lengths[axis])), HEADER_BYTES + count(EXTENDED_BYTES)?);
    if lengths.contains(&0) {
        return Err(Error::data("it holds no image"));
    }
    let manifest = Manifest::contiguous(file, header.element()?, &shape, order, start, None)?;
    let (mut tree, array) = (FileTree::default(), FileArray::new(manifest));
    let bytes = crate::region::product(lengths) * array.element.size().unwrap_or(1) as u64;
    if let unread @ 1.. = file.size.saturating_sub(start + bytes) {
        tree.warnings.push(format!("it has {unread} bytes more than its header describes, which are not read"));
    }
    if !is_square {
        tree.warnings
            .push("its cell is not rectangular, which no pixel size describes; the attribute mrc has it".to_owned());
    }
    let stated = json!({"mrc": {
        "labels": header.labels(), "space_group": header.integer(SPACE_GROUP),
        "cell_lengths": cell.map(shortest), "cell_angles": header.floats(CELL_ANGLES).map(shortest),
        "sampling": ([0, 1, 2].map(|axis| header.integer(SAMPLING + axis))),
    }});
    let channels = vec![Channel::default().entry("", limits(&array))];
    ImageDescription { axes, steps, channels, attributes: attributes(stated), ..Default::default() }
        .add_to(&mut tree, "", array);
    Ok(tree)
}
