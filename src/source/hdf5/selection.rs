//! The mappings of a virtual dataset: which elements of which other datasets it shows, and where.

use hdf5_reader::error::{Error, Result};
use hdf5_reader::io::Cursor;

use super::damaged;

/// `count` blocks of `block` positions each, `stride` apart, along one axis.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub start: u64,
    pub stride: u64,
    pub count: u64,
    pub block: u64,
}

impl Slab {
    pub fn whole(len: u64) -> Self {
        Self { start: 0, stride: len.max(1), count: 1, block: len }
    }

    pub fn len(&self) -> u64 {
        self.count.saturating_mul(self.block)
    }

    /// The position of the slab's element of this number.
    pub fn position(&self, number: u64) -> u64 {
        self.start.saturating_add((number / self.block).saturating_mul(self.stride)).saturating_add(number % self.block)
    }

    /// The number of the slab's elements before a position.
    pub fn count_before(&self, position: u64) -> u64 {
        let offset = position.saturating_sub(self.start);
        (offset / self.stride * self.block + (offset % self.stride).min(self.block)).min(self.len())
    }
}

/// A slab for each axis. `None` is the whole dataset.
pub(super) type Selection = Option<Vec<Slab>>;

pub(super) struct Mapping {
    /// The source's file, or `.` for the same one.
    pub file: String,
    pub dataset: String,
    pub source: Selection,
    pub target: Selection,
}

fn unread<T>(what: &str) -> Result<T> {
    Err(Error::Other(format!("it is a virtual dataset with {what}, which is not read")))
}

/// The slabs whose product is these blocks, each of which has its first and then its last position.
fn as_slabs(blocks: &[Vec<u64>], rank: usize) -> Option<Vec<Slab>> {
    let along = |axis: usize| {
        let spans = Vec::from_iter(std::collections::BTreeSet::from_iter(
            blocks.iter().map(|own| (own[axis], own[rank + axis])),
        ));
        let (&(start, last), count) = (spans.first()?, spans.len() as u64);
        let block = last.checked_sub(start)?.checked_add(1)?;
        let stride = spans.get(1).map_or(block, |next| next.0 - start);
        let is_regular = spans
            .array_windows()
            .all(|[one, next]| next.0 - one.0 == stride && next.1.checked_sub(one.1) == Some(stride));
        is_regular.then_some(Slab { start, stride, count, block })
    };
    let slabs = (0..rank).map(along).collect::<Option<Vec<_>>>()?;
    (crate::region::product(slabs.iter().map(|slab| slab.count)) == blocks.len() as u64).then_some(slabs)
}

fn selection(cursor: &mut Cursor) -> Result<Selection> {
    let (is_regular, width) = match (cursor.read_u32_le()?, cursor.read_u32_le()?) {
        (3, _) => return cursor.skip(8).map(|()| None),
        (2, 1) => cursor.skip(8).map(|()| (false, 4))?,
        (2, 2) => cursor.skip(5).map(|()| (true, 8))?,
        (2, 3) => (cursor.read_u8()? & 1 == 1, usize::from(cursor.read_u8()?)),
        _ => return unread("a selection of single points or of nothing"),
    };
    let rank = cursor.read_u32_le()? as usize;
    if !(1..=32).contains(&rank) || !matches!(width, 2 | 4 | 8) {
        return Err(damaged("a selection is not valid"));
    }
    let mut numbers = |count: usize| (0..count).map(|_| cursor.read_uvar(width)).collect::<Result<Vec<u64>>>();
    let slabs = if is_regular {
        let all = numbers(4 * rank)?;
        if all.contains(&(u64::MAX >> (64 - 8 * width))) {
            return unread("an unlimited selection");
        }
        Some(Vec::from_iter(all.as_chunks().0.iter().map(|&[start, stride, count, block]| Slab {
            start,
            stride: if count == 1 { block } else { stride },
            count,
            block,
        })))
    } else {
        let count = numbers(1)?[0];
        as_slabs(&(0..count).map(|_| numbers(2 * rank)).collect::<Result<Vec<_>>>()?, rank)
    };
    match slabs.filter(|slabs| slabs.iter().all(|slab| slab.len() > 0 && slab.stride >= slab.block)) {
        Some(slabs) => Ok(Some(slabs)),
        None => unread("an irregular selection"),
    }
}

/// `block` is the dataset's object in the global heap.
pub(super) fn mappings(block: &[u8], length_size: u8) -> Result<Vec<Mapping>> {
    const SHARED_FILE: u8 = 1;
    const SHARED_DATASET: u8 = 2;
    const SAME_FILE: u8 = 4;
    let (mut cursor, mut mappings) = (Cursor::new(block), Vec::<Mapping>::new());
    let version = cursor.read_u8()?;
    if version > 1 {
        return unread("mappings of a later version");
    }
    for _ in 0..cursor.read_length(length_size)? {
        let flags = if version == 1 { cursor.read_u8()? } else { 0 };
        let mut name = |shared: u8, of: fn(&Mapping) -> &String| match flags & shared {
            0 => cursor.read_null_terminated_string(),
            _ => mappings
                .get(cursor.read_length(length_size)? as usize)
                .map(of)
                .cloned()
                .ok_or_else(|| damaged("a mapping is not valid")),
        };
        let file = if flags & SAME_FILE == 0 { name(SHARED_FILE, |own| &own.file)? } else { ".".to_owned() };
        let dataset = name(SHARED_DATASET, |own| &own.dataset)?;
        mappings.push(Mapping { file, dataset, source: selection(&mut cursor)?, target: selection(&mut cursor)? });
    }
    Ok(mappings)
}
