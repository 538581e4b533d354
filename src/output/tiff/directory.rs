//! The structure of a TIFF or BigTIFF: all the directories first, and then the tiles.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::Result;

use crate::output::file::{ArrayPart, Extent, Target, each_encoded};

const TILE_OFFSETS: u16 = 324;
const TILE_BYTE_COUNTS: u16 = 325;
const SUB_DIRECTORIES: u16 = 330;
/// The bytes of GDAL's leader before a tile, and of its trailer.
const FRAME: usize = 4;

#[derive(Clone)]
pub(super) enum Tag {
    Text(String),
    Shorts(Vec<u16>),
    Long(u32),
    /// A numerator and a denominator.
    Ratio([u32; 2]),
    Doubles(Vec<f64>),
}

pub(super) type Tags = BTreeMap<u16, Tag>;

/// One image file directory.
pub(super) struct Page<'a> {
    pub tags: Tags,
    /// Each tile, and the array that has it.
    pub tiles: Vec<(&'a ArrayPart<'a>, Extent)>,
    /// The number of pages right after this one that are its lower levels, and so are in no chain.
    pub sub_pages: usize,
}

pub(super) struct Tiff<'a> {
    pub pages: Vec<Page<'a>>,
    /// The tiles in the order in which they are stored, each by its page and its place there.
    pub order: Vec<(u32, u32)>,
    /// GDAL's statement of the layout, which goes before the first directory. With it, each tile is framed by its
    /// length and a repeat of its last bytes.
    pub layout: Option<String>,
}

/// A tag's type, its count, and its bytes.
type Field = (u16, u64, Vec<u8>);

/// The size of the offsets in a file.
#[derive(Clone, Copy, PartialEq)]
enum Width {
    Classic = 4,
    Big = 8,
}

impl Width {
    fn word(self, value: u64) -> impl Iterator<Item = u8> {
        value.to_le_bytes().into_iter().take(self as usize)
    }

    /// `kinds` has the type of the words in a classic TIFF and in a BigTIFF.
    fn words(self, kinds: [u16; 2], values: impl ExactSizeIterator<Item = u64>) -> Field {
        (
            kinds[usize::from(self == Self::Big)],
            values.len() as u64,
            values.flat_map(|value| self.word(value)).collect(),
        )
    }
}

fn field(tag: &Tag) -> Field {
    match tag {
        Tag::Text(text) => (2, text.len() as u64 + 1, text.bytes().chain([0]).collect()),
        Tag::Shorts(values) => (3, values.len() as u64, values.iter().flat_map(|own| own.to_le_bytes()).collect()),
        Tag::Long(value) => (4, 1, value.to_le_bytes().to_vec()),
        Tag::Ratio(terms) => (5, 1, terms.iter().flat_map(|own| own.to_le_bytes()).collect()),
        Tag::Doubles(values) => (12, values.len() as u64, values.iter().flat_map(|own| own.to_le_bytes()).collect()),
    }
}

/// Where everything is in the file.
#[derive(Default)]
struct Places {
    /// The offset of each page's directory, and of its tables of tiles.
    pages: Vec<[u64; 2]>,
    tiles: Vec<Vec<u64>>,
    end: u64,
}

impl Tiff<'_> {
    fn header(&self, width: Width, first: u64) -> Vec<u8> {
        let magic: &[u8] = if width == Width::Big { b"II\x2b\0\x08\0\0\0" } else { b"II\x2a\0" };
        let mut header = Vec::from_iter(magic.iter().copied().chain(width.word(first)));
        if let Some(layout) = &self.layout {
            header.extend(format!("GDAL_STRUCTURAL_METADATA_SIZE={:06} bytes\n{layout}", layout.len()).bytes());
        }
        header.resize(header.len().next_multiple_of(2), 0);
        header
    }

    /// A page's directory with the values of its tags, and its tables of tiles. The tables of all pages follow the last
    /// directory, so that a reader finds every directory in the file's first bytes.
    fn directory(&self, width: Width, number: usize, places: &Places) -> [Vec<u8>; 2] {
        let (page, start) = (&self.pages[number], |page: usize| places.pages.get(page).map_or(0, |place| place[0]));
        let mut fields = BTreeMap::from_iter(page.tags.iter().map(|(code, tag)| (*code, field(tag))));
        let offset = |tile: usize| places.tiles.get(number).map_or(0, |offsets| offsets[tile]);
        fields.insert(TILE_OFFSETS, width.words([4, 16], (0..page.tiles.len()).map(offset)));
        fields.insert(TILE_BYTE_COUNTS, width.words([4, 16], page.tiles.iter().map(|(_, extent)| extent.len)));
        if page.sub_pages > 0 {
            fields.insert(SUB_DIRECTORIES, width.words([13, 18], (number + 1..number + 1 + page.sub_pages).map(start)));
        }
        let is_chained = !self.pages[number.saturating_sub(64)..number]
            .iter()
            .rev()
            .zip(1..)
            .any(|(own, back)| own.sub_pages >= back);
        let (size, [own, tables]) = (width as usize, places.pages.get(number).copied().unwrap_or_default());
        let mut entries =
            Vec::from_iter((fields.len() as u64).to_le_bytes().into_iter().take(if size == 8 { 8 } else { 2 }));
        let starts = [own + (entries.len() + fields.len() * (4 + 2 * size) + size) as u64, tables];
        let mut values = [Vec::new(), Vec::new()];
        for (code, (kind, count, mut bytes)) in fields {
            entries.extend(code.to_le_bytes().into_iter().chain(kind.to_le_bytes()).chain(width.word(count)));
            let area = usize::from(matches!(code, TILE_OFFSETS | TILE_BYTE_COUNTS));
            bytes.resize(bytes.len().next_multiple_of(2).max(size), 0);
            if bytes.len() == size {
                entries.extend(bytes);
            } else {
                entries.extend(width.word(starts[area] + values[area].len() as u64));
                values[area].extend(bytes);
            }
        }
        entries.extend(width.word(if is_chained { start(number + 1 + page.sub_pages) } else { 0 }));
        let [own_values, tables] = values;
        [[entries, own_values].concat(), tables]
    }

    fn places(&self, width: Width) -> Places {
        let sizes =
            (0..self.pages.len()).map(|page| self.directory(width, page, &Places::default()).map(|own| own.len()));
        let (sizes, mut end) = (Vec::from_iter(sizes), self.header(width, 0).len() as u64);
        let mut pages = vec![[0; 2]; sizes.len()];
        for area in 0..2 {
            for (place, size) in pages.iter_mut().zip(&sizes) {
                (place[area], end) = (end, end + size[area] as u64);
            }
        }
        let frame = if self.layout.is_some() { FRAME as u64 } else { 0 };
        let mut tiles = Vec::from_iter(self.pages.iter().map(|page| vec![0; page.tiles.len()]));
        for &(page, tile) in &self.order {
            tiles[page as usize][tile as usize] = end + frame;
            end += self.pages[page as usize].tiles[tile as usize].1.len + 2 * frame;
        }
        Places { pages, tiles, end }
    }

    pub fn write(&self, target: &Target) -> Result<()> {
        let fits = self.places(Width::Classic).end <= u32::MAX.into();
        self.write_as(if fits { Width::Classic } else { Width::Big }, target)
    }

    fn write_as(&self, width: Width, target: &Target) -> Result<()> {
        let (places, mut stream) = (self.places(width), target.stream()?);
        stream.write(&self.header(width, places.pages[0][0]))?;
        for area in 0..2 {
            (0..self.pages.len()).try_for_each(|page| stream.write(&self.directory(width, page, &places)[area]))?;
        }
        let tiles = self.order.iter().map(|&(page, tile)| self.pages[page as usize].tiles[tile as usize]);
        each_encoded(tiles.map(|(array, extent)| (extent.len, array, extent)), |len, encoded| {
            let frame = if self.layout.is_some() { FRAME } else { 0 };
            stream.write(&len.to_le_bytes()[..frame])?;
            stream.write(encoded)?;
            stream.write(&encoded[encoded.len().saturating_sub(frame)..])
        })?;
        stream.finish()
    }
}
