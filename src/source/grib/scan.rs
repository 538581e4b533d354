//! Finds the messages of a file and the fields in each, without reading their values.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::grid::Grid;
use super::header::{Header, Labels};
use super::octets::Octets;
use super::packing::{self, Packed};
use super::product::Product;
use super::tables::Keys;
use crate::source::file::InputFile;

pub(super) const MAGIC: &[u8] = b"GRIB";
pub(super) const END: &[u8] = b"7777";
/// A first request for a header takes this much, which is enough for most.
const HEADER_BYTES: u64 = 256;
const LONGEST_SECTION: u64 = 4 << 20;
/// A bulletin's heading or a Fortran record's length may stand between messages. A message has more odd bytes.
const MOST_ODD_BYTES: usize = 16;

#[derive(Clone)]
pub(super) struct Field {
    pub product: Arc<Product>,
    pub grid: Arc<Grid>,
    pub labels: Labels,
    /// The coefficients of hybrid levels.
    pub coefficients: Option<Arc<[f64]>>,
    pub file: u32,
    pub packed: Packed,
}

/// What fields share, so that each product and grid is worked out and held once.
#[derive(Default)]
pub(super) struct Catalog {
    products: Mutex<HashMap<Keys, Arc<Product>>>,
    grids: Mutex<HashMap<Vec<u8>, Arc<Grid>>>,
    coefficients: Mutex<HashMap<Vec<u8>, Arc<[f64]>>>,
}

fn shared<T: ?Sized>(
    known: &Mutex<HashMap<Vec<u8>, Arc<T>>>,
    bytes: &[u8],
    make: impl FnOnce() -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    let mut known = known.lock();
    if let Some(found) = known.get(bytes) {
        return Ok(found.clone());
    }
    Ok(known.entry(bytes.to_vec()).or_insert(make()?).clone())
}

impl Catalog {
    fn product(&self, edition: u8, keys: Keys) -> Arc<Product> {
        self.products
            .lock()
            .entry(keys)
            .or_insert_with_key(|keys| Arc::new(Product::new(edition, keys.clone())))
            .clone()
    }

    fn grid(&self, section: &[u8], parse: impl FnOnce(Octets) -> Result<Grid>) -> Result<Arc<Grid>> {
        shared(&self.grids, section, || parse(Octets(section)).map(Arc::new))
    }

    fn refusal(&self, why: &str) -> Result<Arc<Grid>> {
        self.grid(why.as_bytes(), |_| Ok(Grid::refused(why)))
    }

    /// The coefficients of a product on hybrid levels.
    fn coefficients(
        &self,
        product: &Product,
        list: &[u8],
        float: impl Fn(Octets) -> Result<f64>,
    ) -> Result<Option<Arc<[f64]>>> {
        let is_hybrid = product.quantity.level_type.as_ref().is_some_and(|own| own.name.starts_with("hybrid"));
        let parse = || list.chunks_exact(4).map(Octets).map(float).collect();
        (is_hybrid && !list.is_empty()).then(|| shared(&self.coefficients, list, parse)).transpose()
    }
}

pub(super) struct Scanner<'a> {
    file: &'a InputFile,
    number: u32,
    catalog: &'a Catalog,
    /// Set if messages are visited out of order, and so fetched in small pieces: the last piece and its start.
    piece: Option<(u64, Buffer)>,
    pub fields: Vec<Field>,
    /// Where bytes start that follow the last message and are no message, as when a longer file was written over.
    pub leftover: Option<u64>,
}

/// Whether these first bytes of a file hold the start of a message, perhaps after a bulletin's heading.
pub(super) fn has_message(start: &[u8]) -> bool {
    start.array_windows::<8>().any(|own| own.starts_with(MAGIC) && matches!(own[7], 1 | 2))
}

/// Whether 16 bytes look like the start of a message, or of its padding or heading, after damage. Packed values do not.
fn may_have_been_message(start: &[u8]) -> bool {
    let letters = start.iter().zip(MAGIC).filter(|(own, letter)| own == letter).count();
    let is_plain = start[..4].iter().all(|&byte| byte == start[0]) || start[..8].is_ascii();
    letters >= 2 || is_plain || matches!(start[7..], [1, 0, 0, ..] | [2, 0, 0, 0, ..])
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a InputFile, number: u32, catalog: &'a Catalog, is_in_order: bool) -> Self {
        Self { file, number, catalog, piece: (!is_in_order).then(Default::default), fields: Vec::new(), leftover: None }
    }

    fn bytes(&mut self, start: u64, len: u64) -> Result<Vec<u8>> {
        let Some((first, piece)) = &mut self.piece else { return self.file.header(start, len) };
        if start < *first || self.file.check(start, len)?.end > *first + piece.len() as u64 {
            self.file.read(start, len.max(HEADER_BYTES.min(self.file.size.saturating_sub(start))), piece)?;
            *first = start;
        }
        Ok(piece[(start - *first) as usize..][..len as usize].to_vec())
    }

    fn section(&mut self, section: &Range<u64>) -> Result<Vec<u8>> {
        match section.end - section.start {
            len if len <= LONGEST_SECTION => self.bytes(section.start, len),
            len => Err(Error::data(format!("a section of its header has {len} bytes; the limit is 4 MiB"))),
        }
    }

    /// The place of the section at `start`, whose length has `width` bytes.
    fn span(&mut self, start: u64, width: usize, end: u64) -> Result<Range<u64>> {
        let len = Octets(&self.bytes(start, width as u64)?).unsigned(1, width)? as u64;
        if len < 5 || start + len > end {
            return Err(Error::data(format!("the section at byte {start} has a length that does not fit the message")));
        }
        Ok(start..start + len)
    }

    /// Reads every message from the start of the file.
    pub fn read_all(&mut self) -> Result<()> {
        let mut end = 0;
        while let Some(start) = self.next_message(end)? {
            end = self.message(start)?;
        }
        Ok(())
    }

    /// Skips padding and headings, but nothing that may be a message.
    fn next_message(&mut self, from: u64) -> Result<Option<u64>> {
        let (mut place, mut odd_bytes, mut has_zero, mut has_end) = (from, 0, false, false);
        let damaged = || Error::data(format!("the message at byte {from} is damaged: it does not start with GRIB"));
        while place < self.file.size {
            let bytes = self.bytes(place, (self.file.size - place).min(if place == from { 8 } else { 4096 }))?;
            let is_last = place + bytes.len() as u64 == self.file.size;
            for offset in 0..bytes.len() - if is_last { 0 } else { MAGIC.len() } {
                let rest = &bytes[offset..];
                if rest.starts_with(MAGIC) || MAGIC.starts_with(rest) {
                    return if has_end || odd_bytes > MOST_ODD_BYTES { Err(damaged()) } else { Ok(Some(place)) };
                }
                has_zero |= rest[0] == 0;
                has_end |= has_zero && place - from > 64 && rest.starts_with(END);
                odd_bytes += usize::from(!matches!(rest[0], 0 | b'\t'..=b'\r' | b' '..=b'~'));
                place += 1;
            }
        }
        if has_end || odd_bytes > MOST_ODD_BYTES {
            if may_have_been_message(&self.bytes(from, 16)?) {
                return Err(damaged());
            }
            self.leftover = Some(from);
        }
        Ok(None)
    }

    /// Adds the fields of the message at `start`, and returns its end.
    pub fn message(&mut self, start: u64) -> Result<u64> {
        let mut read = || {
            let indicator = self.bytes(start, 16)?;
            let end = match indicator[7] {
                _ if !indicator.starts_with(MAGIC) => Err(Error::data("it does not start with GRIB")),
                1 => self.edition_1(start, Octets(&indicator).unsigned(5, 3)? as u64),
                2 => self.edition_2(start, Octets(&indicator)),
                other => Err(Error::data(format!("it is of edition {other}, and only 1 and 2 are read"))),
            }?;
            // Out of order, the end is checked when the values are read.
            if self.piece.is_none() && self.bytes(end - 4, 4)? != END {
                return Err(Error::data("it does not end with 7777"));
            }
            Ok(end)
        };
        read().map_err(|error: Error| error.at(format!("the message at byte {start}")))
    }

    fn edition_1(&mut self, start: u64, stated_len: u64) -> Result<u64> {
        /// With this bit and a short data section, ECMWF's lengths count in units of 120 bytes.
        const LARGE: u64 = 1 << 23;
        let span = self.span(start + 8, 3, u64::MAX)?;
        let (definition, mut place) = (self.section(&span)?, span.end);
        let definition = Octets(&definition);
        let Header { keys, labels, .. } = Header::of_edition_1(definition)?;
        let (product, flags) = (self.catalog.product(1, keys), definition.unsigned(8, 1)?);
        let labels = labels.with_statistic(product.quantity.statistic, definition.unsigned(21, 1)? as u8);
        let (mut grid, mut coefficients) = (None, None);
        if flags & 0x80 != 0 {
            let span = self.span(place, 3, u64::MAX)?;
            let section = self.section(&span)?;
            let (count, first) = (usize::from(section[3]), usize::from(section[4]));
            let list = Octets(&section).bytes(first, 4 * count).unwrap_or_default();
            coefficients = self.catalog.coefficients(&product, list, |own| own.ibm_float(1))?;
            (grid, place) = (Some(self.catalog.grid(&section, Grid::of_edition_1)?), span.end);
        }
        let first = place;
        if flags & 0x40 != 0 {
            place = self.span(place, 3, u64::MAX)?.end;
        }
        let head = self.bytes(place, 14)?;
        let data_len = Octets(&head).unsigned(1, 3)? as u64;
        let is_large = stated_len & LARGE != 0 && data_len < 120;
        let len = if is_large { ((stated_len - LARGE) * 120 + 4).saturating_sub(data_len) } else { stated_len };
        let end = self.file.check(start, len)?.end;
        if place + if is_large { 11 } else { data_len.max(11) } + 4 > end {
            return Err(Error::data("its sections do not fit its length"));
        }
        let survey = packing::survey_edition_1(Octets(&head))?;
        let grid = match (grid, &survey) {
            (_, Err(why)) => self.catalog.refusal(why)?,
            (None, _) => self.catalog.refusal("its grid is given only by a number in its centre's catalogue")?,
            (Some(grid), _) => grid,
        };
        let layout =
            packing::Layout::Edition1 { data: (place - first) as u32, decimal_scale: definition.signed(27, 2)? as i16 };
        let packed = Packed {
            message: start,
            bytes: first..end,
            is_last: true,
            is_jpeg: false,
            is_double: survey.unwrap_or(false),
            layout,
        };
        self.fields.push(Field { product, grid, labels, coefficients, file: self.number, packed });
        Ok(end)
    }

    fn edition_2(&mut self, start: u64, indicator: Octets) -> Result<u64> {
        let end = self.file.check(start, indicator.unsigned(9, 8)? as u64)?.end;
        let (mut place, mut previous, last) = (start + 16, 0, end.saturating_sub(4));
        let (mut sections, mut first, mut bitmap, mut earlier_bitmap) = (<[Vec<u8>; 6]>::default(), 0, None, None);
        while place < last {
            let (span, number) = (self.span(place, 4, last)?, self.bytes(place + 4, 1)?[0]);
            if !matches!((previous, number), (0, 1) | (1, 2 | 3) | (7, 2..=4))
                && (!(2..=6).contains(&previous) || number != previous + 1)
            {
                return Err(Error::data(format!("its section {number} follows section {previous}")));
            }
            match number {
                1..=5 => (sections[usize::from(number)], first) = (self.section(&span)?, place),
                6 => match self.bytes(place + 5, 1)?[0] {
                    254 if bitmap.is_none() => return Err(Error::data("it refers to an earlier bitmap, and has none")),
                    254 => earlier_bitmap = bitmap.clone(),
                    0 => bitmap = Some(span.start + 6..span.end),
                    _ => {}
                },
                _ => {
                    let [_, identification, local, grid, definition, representation] =
                        sections.each_ref().map(|own| Octets(own));
                    let Header { mut keys, labels, refusal } =
                        Header::of_edition_2(indicator.0[6], identification, local, definition)?;
                    let template = grid.unsigned(13, 2)?;
                    keys.0.push(("gridDefinitionTemplateNumber", template));
                    keys.0.extend(
                        (template == 101)
                            .then(|| grid.unsigned(19, 1))
                            .transpose()?
                            .map(|own| ("numberOfGridInReference", own)),
                    );
                    let list_start = definition.0.len().saturating_sub(4 * definition.unsigned(6, 2)? as usize);
                    let product = self.catalog.product(2, keys);
                    let coefficients =
                        self.catalog.coefficients(&product, &definition.0[list_start..], |own| own.ieee_float(1))?;
                    let survey = packing::survey_edition_2(representation)?;
                    let grid = match refusal.as_ref().or(survey.as_ref().err()) {
                        Some(why) => self.catalog.refusal(why)?,
                        None => self.catalog.grid(grid.0, Grid::of_edition_2)?,
                    };
                    let (is_last, layout) = (
                        span.end == last,
                        packing::Layout::Edition2 { earlier_bitmap: earlier_bitmap.take().map(Box::new) },
                    );
                    let bytes = first..if is_last { end } else { span.end };
                    let is_jpeg = matches!(representation.unsigned(10, 2)?, 40 | 40_000);
                    let packed =
                        Packed { message: start, bytes, is_last, is_jpeg, is_double: survey.unwrap_or(false), layout };
                    self.fields.push(Field { product, grid, labels, coefficients, file: self.number, packed });
                }
            }
            (place, previous) = (span.end, number);
        }
        if previous == 7 { Ok(end) } else { Err(Error::data("it ends before its values")) }
    }
}
