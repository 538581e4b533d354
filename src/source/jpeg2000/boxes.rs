//! The boxes of a JP2 file, which describe its codestream.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};

use crate::source::file::InputFile;

const GEOJP2: [u8; 16] = 0xb14b_f8bd_083d_4b43_a5ae_8cd7_d5a6_ce03_u128.to_be_bytes();
const MOST_TEXT_BYTES: u64 = 4 << 20;
const MOST_BOXES: usize = 10_000;

#[derive(Default)]
pub(super) struct Boxes {
    pub codestream: Range<u64>,
    /// The code of an enumerated colour space.
    pub colour_space: Option<u64>,
    pub palette: Vec<[u8; 3]>,
    /// Each listed component, with its type and the colour that it holds.
    pub channels: Vec<[u64; 3]>,
    /// The place of a TIFF file that has only tags.
    pub geotiff: Option<Range<u64>>,
    pub gml: Option<String>,
    /// The metadata that GDAL keeps in a box.
    pub gdal_xml: Option<String>,
}

pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Boxes {
    pub fn read(file: &InputFile) -> Result<Self> {
        let (mut boxes, mut place) = (Self::default(), 0);
        for _ in 0..MOST_BOXES {
            if file.size - place < 8 {
                break;
            }
            let head = file.header(place, 8)?;
            let (skipped, len) = match number(&head[..4]) {
                0 => (8, file.size - place),
                1 => (16, number(&file.header(place + 8, 8)?)),
                len => (8, len),
            };
            if len < skipped {
                return Err(Error::data(format!("the box at byte {place} is damaged")));
            }
            let content = place + skipped..file.check(place, len)?.end;
            // These boxes hold only other boxes.
            place = if matches!(&head[4..], b"jp2h" | b"asoc") { content.start } else { content.end };
            boxes.add(file, &head[4..], content)?;
        }
        if boxes.codestream.is_empty() { Err(Error::data("it has no codestream")) } else { Ok(boxes) }
    }

    fn add(&mut self, file: &InputFile, kind: &[u8], content: Range<u64>) -> Result<()> {
        let len = content.end - content.start;
        let bytes = |most: u64| file.header(content.start, len.min(most));
        match kind {
            b"jp2c" if self.codestream.is_empty() => self.codestream = content,
            b"colr" if self.colour_space.is_none() => {
                self.colour_space =
                    Some(bytes(7)?).filter(|own| own.len() == 7 && own[0] == 1).map(|own| number(&own[3..]));
            }
            b"pclr" => match &bytes(1 << 13)?[..] {
                [_, _, columns @ (3 | 4), 7, 7, 7, rest @ ..] => {
                    let entries =
                        rest.get(usize::from(*columns) - 3..).unwrap_or_default().chunks_exact((*columns).into());
                    self.palette = entries.filter_map(|entry| entry.first_chunk().copied()).collect();
                }
                _ => return Err(Error::data("a palette is read only if it has colours of 8 bits")),
            },
            b"cdef" => {
                let listed = bytes(1 << 17)?;
                let entries = listed.get(2..).unwrap_or_default().as_chunks::<6>().0;
                self.channels =
                    entries.iter().map(|entry| [0, 2, 4].map(|start| number(&entry[start..start + 2]))).collect();
            }
            b"uuid" if len > 24 && bytes(16)? == GEOJP2 => {
                self.geotiff = self.geotiff.take().or(Some(content.start + 16..content.end))
            }
            b"xml " => {
                let text = String::from_utf8_lossy(&bytes(MOST_TEXT_BYTES)?).trim_end_matches('\0').to_owned();
                if text.starts_with("<GDALMultiDomainMetadata") {
                    self.gdal_xml = Some(text);
                } else if text.contains("RectifiedGrid") {
                    self.gml.get_or_insert(text);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The codestream in `bytes`, which may be a whole JP2 file.
pub(super) fn codestream_in(mut bytes: &[u8]) -> &[u8] {
    while let Some((head, rest)) = bytes.split_first_chunk::<8>().filter(|(head, _)| head[0] != 0xff) {
        if head.ends_with(b"jp2c") {
            return rest;
        }
        bytes = bytes.get((number(&head[..4]) as usize).max(8)..).unwrap_or_default();
    }
    bytes
}
