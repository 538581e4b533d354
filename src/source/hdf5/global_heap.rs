//! The global heap, which holds strings and lists of any length. The library misreads it where lengths have 4 bytes.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hdf5_reader::error::Result;
use hdf5_reader::io::Cursor;
use parking_lot::Mutex;

use super::{OpenHdf5, damaged};

/// The cache holds the newest collection, and older ones up to this many bytes, with their tables.
const CACHED_BYTES: usize = 1 << 20;
/// The bytes of a collection's or an object's header, which is padded whatever the size of a length.
const HEADER_BYTES: usize = 16;

struct Collection {
    address: u64,
    bytes: Vec<u8>,
    /// The bytes of each object, by its index.
    objects: HashMap<u32, Range<usize>>,
}

/// The cached collections, from the newest to the oldest.
#[derive(Default)]
pub(super) struct GlobalHeap(Mutex<VecDeque<Arc<Collection>>>);

impl GlobalHeap {
    /// The list that a reference leads to, whose elements have `item` bytes.
    pub fn list(&self, file: &OpenHdf5, reference: &[u8], item: usize) -> Result<Vec<u8>> {
        let mut cursor = Cursor::new(reference);
        let (count, address, index) =
            (cursor.read_u32_le()?, cursor.read_offset(file.offset_size)?, cursor.read_u32_le()?);
        // A reference that was never written is all zeros.
        if count == 0 {
            return Ok(Vec::new());
        }
        let collection = self.collection(file, address)?;
        let object = collection.objects.get(&index).map(|range| &collection.bytes[range.clone()]);
        let list = object.and_then(|object| object.get(..count as usize * item));
        list.map(<[u8]>::to_vec).ok_or_else(|| damaged("a string or list is missing from its heap"))
    }

    pub fn object(&self, file: &OpenHdf5, address: u64, index: u32) -> Result<Vec<u8>> {
        let collection = self.collection(file, address)?;
        let range = collection.objects.get(&index).ok_or_else(|| damaged("an object is missing from its heap"))?;
        Ok(collection.bytes[range.clone()].to_vec())
    }

    fn collection(&self, file: &OpenHdf5, address: u64) -> Result<Arc<Collection>> {
        if let Some(known) = self.0.lock().iter().find(|known| known.address == address) {
            return Ok(known.clone());
        }
        let collection = Arc::new(Collection::read(file, address)?);
        let (mut cached, mut total) = (self.0.lock(), 0);
        cached.retain(|older| {
            total += older.bytes.len() + older.objects.capacity() * size_of::<(u32, Range<usize>)>();
            total <= CACHED_BYTES
        });
        cached.push_front(collection.clone());
        Ok(collection)
    }
}

impl Collection {
    fn read(file: &OpenHdf5, address: u64) -> Result<Self> {
        let size_in = |header: &[u8]| Cursor::new(&header[8..]).read_length(file.length_size);
        let header = file.bytes(address, HEADER_BYTES as u64)?;
        if !header.starts_with(b"GCOL\x01") {
            return Err(damaged("a heap has no signature"));
        }
        let bytes = file.bytes(address, size_in(&header)?)?;
        let (mut objects, mut at) = (HashMap::new(), HEADER_BYTES);
        // Index 0 is the free space, which comes last.
        while let Some(header) = bytes.get(at..at + HEADER_BYTES).filter(|header| header[..2] != [0, 0]) {
            let start = at + HEADER_BYTES;
            let end = start.saturating_add(size_in(header)? as usize);
            if end > bytes.len() {
                return Err(damaged("an object is larger than its heap"));
            }
            objects.insert(u16::from_le_bytes([header[0], header[1]]).into(), start..end);
            at = end.next_multiple_of(8);
        }
        Ok(Self { address, bytes, objects })
    }
}
