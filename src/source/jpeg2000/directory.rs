//! The TIFF directory that describes a JPEG 2000 image.

use std::collections::BTreeMap;

use tiff_reader::TagValue;
use zarr_convert_kernels::error::{Error, Result};

use super::boxes::Boxes;
use super::codestream::MainHeader;
use crate::crs::keys::GEO_KEY_DIRECTORY;
use crate::source::tiff::{GDAL_METADATA, JPEG_2000, TIE_POINTS, TRANSFORMATION};

const TILE_OFFSETS: u16 = 324;
const SRGB: u64 = 16;
const SYCC: u64 = 18;

/// Each tag's type, count and little-endian bytes.
#[derive(Default)]
pub(super) struct Directory {
    tags: BTreeMap<u16, (u16, usize, Vec<u8>)>,
    tile_lengths: Vec<u64>,
}

/// GDAL's items as it writes them in a TIFF, where each value is escaped twice.
fn gdal_items(xml: &str) -> Result<String> {
    let document = roxmltree::Document::parse(xml)
        .map_err(|error| Error::data(format!("its GDAL metadata is not XML: {error}")))?;
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
    let item = |node: roxmltree::Node| {
        let (name, text) = (escaped(node.attribute("key")?), escaped(&escaped(node.text().unwrap_or(""))));
        let domain = escaped(node.parent()?.attribute("domain").unwrap_or(""));
        Some(format!("<Item name=\"{name}\" domain=\"{domain}\">{text}</Item>"))
    };
    Ok(String::from_iter(document.descendants().filter_map(item)))
}

impl Directory {
    pub fn set_shorts(&mut self, code: u16, values: impl IntoIterator<Item = u16>) {
        let bytes = Vec::from_iter(values.into_iter().flat_map(u16::to_le_bytes));
        self.tags.insert(code, (3, bytes.len() / 2, bytes));
    }

    fn set_longs(&mut self, code: u16, values: &[u64]) {
        self.tags.insert(code, (16, values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect()));
    }

    pub fn set_doubles(&mut self, code: u16, values: &[f64]) {
        self.tags.insert(code, (12, values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect()));
    }

    pub fn set_text(&mut self, code: u16, text: &str) {
        self.tags.insert(code, (2, text.len() + 1, [text.as_bytes(), &[0]].concat()));
    }

    pub fn of_image(header: &MainHeader, boxes: &Boxes, tile_lengths: &[u64]) -> Result<Self> {
        let (geometry, mut own) = (&header.geometry, Self { tile_lengths: tile_lengths.to_vec(), ..Self::default() });
        let (count, is_signed) =
            (geometry.components.len(), geometry.components.iter().any(|(_, is_signed)| *is_signed));
        let bits =
            geometry.components.iter().map(|&(bits, signed)| u16::from(bits) + u16::from(is_signed && !signed)).max();
        let bits = bits.unwrap_or(8).max(8).next_power_of_two();
        let is_in_order = boxes.channels.iter().all(|&[component, kind, colour]| kind != 0 || colour == component + 1);
        let (photometric, colours) = match boxes.colour_space {
            _ if !boxes.palette.is_empty() && bits == 8 => (3, 1),
            Some(SRGB) if count >= 3 && is_in_order => (2, 3),
            Some(SYCC) if count >= 3 && is_in_order => (6, 3),
            _ => (1, 1),
        };
        for (code, value) in [256, 257, 322, 323].into_iter().zip([geometry.size(), geometry.tile_size()].concat()) {
            own.tags.insert(code, (4, 1, (value as u32).to_le_bytes().to_vec()));
        }
        for (code, value, times) in [
            (258, bits, count),
            (259, JPEG_2000, 1),
            (262, photometric, 1),
            (277, count as u16, 1),
            (339, 1 + u16::from(is_signed), count),
            (530, 1, 2),
        ] {
            own.set_shorts(code, std::iter::repeat_n(value, times));
        }
        // JP2's types 1 and 2 are TIFF's extra samples 2 and 1: plain and premultiplied opacity.
        let opacity =
            |component| boxes.channels.iter().find(|own| own[0] == component as u64 && matches!(own[1], 1 | 2));
        if count > colours {
            own.set_shorts(
                338,
                (colours..count).map(|component| opacity(component).map_or(0, |own| 3 - own[1] as u16)),
            );
        }
        if photometric == 3 {
            let level =
                |place: usize| boxes.palette.get(place % 256).map_or(0, |entry| 257 * u16::from(entry[place / 256]));
            own.set_shorts(320, (0..3 * 256).map(level));
        }
        let mut items = boxes.gdal_xml.as_deref().map(gdal_items).transpose()?.unwrap_or_default();
        for &[component, kind, colour] in boxes.channels.iter().filter(|_| boxes.colour_space == Some(SRGB)) {
            if let (0, Some(name)) = (kind, ["Red", "Green", "Blue"].get((colour as usize).wrapping_sub(1))) {
                items += &format!("<Item sample=\"{component}\" role=\"colorinterp\">{name}</Item>");
            }
        }
        own.set_text(GDAL_METADATA, &format!("<GDALMetadata>{items}</GDALMetadata>"));
        // The tag of JPEG's shared tables holds the main header.
        own.tags.insert(347, (7, header.bytes.len(), header.bytes.clone()));
        own.set_longs(TILE_OFFSETS, tile_lengths);
        own.set_longs(325, tile_lengths);
        Ok(own)
    }

    pub fn add_georeferencing(&mut self, tags: Vec<(u16, TagValue)>) {
        for (code, value) in tags {
            match value {
                TagValue::Short(values) => self.set_shorts(code, values),
                TagValue::Double(values) => self.set_doubles(code, &values),
                TagValue::Ascii(text) => self.set_text(code, &text),
                _ => {}
            }
        }
    }

    pub fn has_transform(&self) -> bool {
        self.tags.contains_key(&TIE_POINTS) || self.tags.contains_key(&TRANSFORMATION)
    }

    pub fn has_crs(&self) -> bool {
        self.tags.contains_key(&GEO_KEY_DIRECTORY)
    }

    /// The start of a BigTIFF file, which the tiles follow in order.
    pub fn into_bytes(mut self) -> Vec<u8> {
        let first_value = 32 + 20 * self.tags.len();
        let values = self.tags.values().map(|(.., bytes)| bytes.len()).filter(|&len| len > 8);
        let first_tile = (first_value + values.sum::<usize>()) as u64;
        let offsets = self.tile_lengths.iter().scan(first_tile, |next, len| Some(std::mem::replace(next, *next + len)));
        self.set_longs(TILE_OFFSETS, &Vec::from_iter(offsets));
        let mut head =
            [&b"II\x2b\0\x08\0\0\0"[..], &16_u64.to_le_bytes(), &(self.tags.len() as u64).to_le_bytes()].concat();
        let mut values = Vec::new();
        for (code, (kind, count, mut bytes)) in self.tags {
            if bytes.len() > 8 {
                let offset = ((first_value + values.len()) as u64).to_le_bytes();
                values.append(&mut bytes);
                bytes.extend(offset);
            }
            bytes.resize(8, 0);
            head.extend([&code.to_le_bytes()[..], &kind.to_le_bytes(), &(count as u64).to_le_bytes(), &bytes].concat());
        }
        [head, vec![0; 8], values].concat()
    }
}
