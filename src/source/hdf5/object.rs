//! Object headers as their stored messages. The library's own reader loses flags, and refuses shared attribute types.

use std::collections::{HashSet, VecDeque};

use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::error::Result;
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::{MSG_CONTINUATION, MSG_FILL_VALUE, MSG_FILL_VALUE_OLD, MSG_NIL, MSG_SHARED_TABLE};

use super::{OpenHdf5, damaged};

/// The flag of a message that only says where its content is.
pub(super) const SHARED: u8 = 2;
/// The most bytes that all blocks of one header may take.
const MAX_HEADER_BYTES: u64 = 256 << 20;

struct Message {
    kind: u16,
    flags: u8,
    bytes: Vec<u8>,
}

/// The header of a group, a dataset or a committed type.
pub(super) struct ObjectHeader {
    pub address: u64,
    messages: Vec<Message>,
}

impl ObjectHeader {
    pub fn read(file: &OpenHdf5, address: u64) -> Result<Self> {
        let start = file.bytes(address, 6)?;
        let (is_old, flags) = (start[0] == 1, start[5]);
        if !is_old && !start.starts_with(b"OHDR\x02") {
            return Err(damaged("an object header has no signature"));
        }
        // The places of the first block's length and of its first message.
        let (len_at, width, prefix) = if is_old {
            (8, 4, 16)
        } else {
            let len_at = 6 + if flags & 0x20 != 0 { 16 } else { 0 } + if flags & 0x10 != 0 { 4 } else { 0 };
            (len_at, 1 << (flags & 3), len_at + (1 << (flags & 3)))
        };
        let len = Cursor::new(&file.bytes(address + len_at, width)?).read_uvar(width as usize)?;
        let mut blocks = VecDeque::from([(address, len.saturating_add(prefix + if is_old { 0 } else { 4 }))]);
        let (mut messages, mut visited, mut total) = (Vec::new(), HashSet::new(), 0u64);
        while let Some((start, len)) = blocks.pop_back() {
            total = total.saturating_add(len);
            if !visited.insert(start) || total > MAX_HEADER_BYTES {
                return Err(damaged("an object header has no end"));
            }
            let block = file.bytes(start, len)?;
            let body = match (is_old, start == address) {
                (true, true) => &block[prefix as usize..],
                (true, false) => &block[..],
                (false, true) => &checked(&block)?[prefix as usize..],
                (false, false) => checked(&block)?
                    .strip_prefix(b"OCHK")
                    .ok_or_else(|| damaged("an object header has no signature"))?,
            };
            for message in split_block(body, is_old, flags & 4 != 0)? {
                if message.kind == MSG_CONTINUATION {
                    let mut cursor = Cursor::new(&message.bytes);
                    blocks.push_back((cursor.read_offset(file.offset_size)?, cursor.read_length(file.length_size)?));
                } else if message.kind != MSG_NIL {
                    messages.push(message);
                }
            }
        }
        Ok(Self { address, messages })
    }

    pub fn has_any(&self, kinds: &[u16]) -> bool {
        self.messages.iter().any(|message| kinds.contains(&message.kind))
    }

    /// The content of each message of one kind.
    pub fn all<'a>(&'a self, file: &'a OpenHdf5, kind: u16) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        let content = move |message: &Message| match message.flags & SHARED {
            0 => Ok(message.bytes.clone()),
            _ => shared_message(file, kind, &message.bytes),
        };
        self.messages.iter().filter(move |message| message.kind == kind).map(content)
    }

    pub fn first(&self, file: &OpenHdf5, kind: u16) -> Result<Option<Vec<u8>>> {
        self.all(file, kind).next().transpose()
    }

    /// A message that the header holds itself. Shared messages lead only to these, so they cannot form a cycle.
    fn take_own(self, kind: u16) -> Result<Vec<u8>> {
        let own = self.messages.into_iter().find(|message| message.kind == kind && message.flags & SHARED == 0);
        own.map(|message| message.bytes).ok_or_else(|| damaged("a shared message is missing"))
    }
}

/// A block without the checksum that ends it.
fn checked(block: &[u8]) -> Result<&[u8]> {
    match block.split_last_chunk() {
        Some((body, sum)) if jenkins_lookup3(body) == u32::from_le_bytes(*sum) => Ok(body),
        _ => Err(damaged("a checksum does not match")),
    }
}

fn split_block(body: &[u8], is_old: bool, has_creation_order: bool) -> Result<Vec<Message>> {
    let (kind_width, unused) = if is_old { (2, 3) } else { (1, 2 * usize::from(has_creation_order)) };
    let (mut cursor, mut messages) = (Cursor::new(body), Vec::new());
    while cursor.remaining() as usize >= kind_width + 3 + unused {
        let (kind, len, flags) = (cursor.read_uvar(kind_width)? as u16, cursor.read_u16_le()?, cursor.read_u8()?);
        cursor.skip(unused)?;
        messages.push(Message { kind, flags, bytes: cursor.read_bytes(len.into())?.to_vec() });
    }
    Ok(messages)
}

/// The content that `pointer` leads to: in another object's header, or in the file's heap of shared messages.
pub(super) fn shared_message(file: &OpenHdf5, kind: u16, pointer: &[u8]) -> Result<Vec<u8>> {
    let mut cursor = Cursor::new(pointer);
    match (cursor.read_u8()?, cursor.read_u8()?) {
        // Version 1 has reserved bytes, and then a symbol table entry, whose first field is of no use here.
        (1, _) => cursor.skip(6 + usize::from(file.length_size))?,
        (2, _) | (3, 2) => {}
        (3, 1) => return heap_message(file, kind, cursor.read_bytes(8)?),
        _ => return Err(damaged("a shared message is of an unknown kind")),
    }
    ObjectHeader::read(file, cursor.read_offset(file.offset_size)?)?.take_own(kind)
}

/// A message in the file's heap of shared messages.
pub(super) fn heap_message(file: &OpenHdf5, kind: u16, id: &[u8]) -> Result<Vec<u8>> {
    let missing = || damaged("a shared message is missing");
    let extension = file.library.superblock().extension_address.ok_or_else(missing)?;
    let message = ObjectHeader::read(file, extension)?.take_own(MSG_SHARED_TABLE)?;
    let mut cursor = Cursor::new(&message);
    cursor.skip(1)?;
    let (address, count) = (cursor.read_offset(file.offset_size)?, cursor.read_u8()?);
    // An index lists its kinds of message as bits, and ends with the address of its heap.
    let heap_at = 14 + usize::from(file.offset_size);
    let width = heap_at + usize::from(file.offset_size);
    let table = file.bytes(address, 8 + u64::from(count) * width as u64)?;
    let bit = 1 << if kind == MSG_FILL_VALUE_OLD { MSG_FILL_VALUE } else { kind };
    let mut indexes = checked(&table)?[4..].chunks_exact(width);
    let index = indexes.find(|index| u32::from(u16::from_le_bytes([index[2], index[3]])) & bit != 0);
    let heap = Cursor::new(&index.ok_or_else(missing)?[heap_at..]).read_offset(file.offset_size)?;
    Heap::open(file, heap)?.object(id)
}

/// A fractal heap, which holds the links or attributes of an object that has many.
pub(super) struct Heap<'a> {
    file: &'a OpenHdf5,
    heap: FractalHeap,
    blocks: FractalHeapDirectBlockCache,
}

impl<'a> Heap<'a> {
    pub fn open(file: &'a OpenHdf5, address: u64) -> Result<Self> {
        let heap = FractalHeap::parse_at_storage(file.library.storage(), address, file.offset_size, file.length_size)?;
        Ok(Self { file, heap, blocks: FractalHeapDirectBlockCache::default() })
    }

    /// The records of the B-tree at `address`, which name the heap's objects.
    pub fn records(&self, address: u64) -> Result<Vec<BTreeV2Record>> {
        let (storage, offset, length) = (self.file.library.storage(), self.file.offset_size, self.file.length_size);
        let header = BTreeV2Header::parse_at_storage(storage, address, offset, length)?;
        collect_btree_v2_records_storage(storage, &header, offset, length, None, &[], None)
    }

    pub fn object(&mut self, id: &[u8]) -> Result<Vec<u8>> {
        let Self { file, heap, blocks } = self;
        let (storage, filters) = (file.library.storage(), Some(&*super::filters::LIBRARY));
        heap.get_object_storage_cached_with_registry(id, storage, file.offset_size, file.length_size, blocks, filters)
    }
}
