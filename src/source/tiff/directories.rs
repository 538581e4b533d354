//! A file's bytes as `tiff-reader` needs them. It refuses a directory that repeats a tag, which tifffile and
//! Micro-Manager write, so each repeat is given a code of its own on the way.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tiff_reader::source::TiffSource;
use tiff_reader::{ByteOrder, TiffError};
use zarr_convert_kernels::error::{Error, Result};

use crate::source::file::InputFile;

pub(super) const IMAGE_DESCRIPTION: u16 = 270;
/// The code that a directory's first repeat of `ImageDescription` gets. TIFF's own codes start at 254.
pub(super) const SECOND_DESCRIPTION: u16 = 0;
/// The tags that say where the pixels are and how they are coded. A repeat with another value leaves that unknown.
const LAYOUT_TAGS: [u16; 15] = [256, 257, 258, 259, 273, 277, 278, 279, 284, 317, 322, 323, 324, 325, 339];

pub(super) struct DirectorySource {
    file: Arc<InputFile>,
    order: ByteOrder,
    is_bigtiff: bool,
    /// The offset of the directory that the library reads next.
    next: AtomicU64,
}

impl DirectorySource {
    pub fn new(file: &Arc<InputFile>) -> Result<Self> {
        let header = file.header(0, 8)?;
        let order = if header[0] == b'M' { ByteOrder::BigEndian } else { ByteOrder::LittleEndian };
        let is_bigtiff = order.read_u16([header[2], header[3]]) == 43;
        let source = Self { file: file.clone(), order, is_bigtiff, next: AtomicU64::new(0) };
        source.follow(&if is_bigtiff { file.header(8, 8)? } else { header });
        Ok(source)
    }

    /// Notes the offset that a header or a directory ends with.
    fn follow(&self, bytes: &[u8]) {
        let next = match self.is_bigtiff {
            true => bytes.last_chunk().map(|&offset| self.order.read_u64(offset)),
            false => bytes.last_chunk().map(|&offset| self.order.read_u32(offset).into()),
        };
        self.next.store(next.unwrap_or(0), Ordering::Relaxed);
    }

    /// Leaves each code to its first entry, as libtiff and tifffile do.
    fn renumber_repeats(&self, directory: &mut [u8]) -> Result<()> {
        let size = if self.is_bigtiff { 20 } else { 12 };
        let code = |entry: &[u8]| self.order.read_u16([entry[0], entry[1]]);
        if directory.chunks_exact(size).is_sorted_by(|one, other| code(one) < code(other)) {
            return Ok(());
        }
        let stored = directory.to_vec();
        let (used, mut seen) = (HashSet::<u16>::from_iter(stored.chunks_exact(size).map(code)), HashSet::new());
        let mut description_code = Some(SECOND_DESCRIPTION).filter(|code| !used.contains(code));
        let mut spare_codes = (1..254).filter(|code| !used.contains(code));
        for entry in directory.chunks_exact_mut(size) {
            let own = code(entry);
            if seen.insert(own) {
                continue;
            }
            if LAYOUT_TAGS.contains(&own) && stored.chunks_exact(size).any(|other| code(other) == own && other != entry)
            {
                return Err(Error::data(format!("a directory has the tag {own} twice, with different values")));
            }
            let spare = description_code.take_if(|_| own == IMAGE_DESCRIPTION).or_else(|| spare_codes.next());
            let spare = spare.ok_or_else(|| Error::data("a directory repeats hundreds of tags"))?;
            entry[..2].copy_from_slice(&match self.order {
                ByteOrder::BigEndian => spare.to_be_bytes(),
                ByteOrder::LittleEndian => spare.to_le_bytes(),
            });
        }
        Ok(())
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = self.file.header(offset, len as u64)?;
        // The library reads a directory's count, and then its entries and the next offset in one piece.
        let next = self.next.load(Ordering::Relaxed);
        if next != 0 && offset == next.saturating_add(if self.is_bigtiff { 8 } else { 2 }) {
            self.renumber_repeats(&mut bytes)?;
            self.follow(&bytes);
        }
        Ok(bytes)
    }
}

impl TiffSource for DirectorySource {
    fn len(&self) -> u64 {
        self.file.size
    }

    fn read_exact_at(&self, offset: u64, len: usize) -> tiff_reader::error::Result<Vec<u8>> {
        self.read(offset, len).map_err(|error| TiffError::Io(std::io::Error::other(error), String::new()))
    }
}
