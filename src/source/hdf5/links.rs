//! The links of a group, and the objects that they lead to.

use std::collections::HashMap;
use std::rc::Rc;

use hdf5_reader::btree_v2::BTreeV2Record;
use hdf5_reader::error::Result;
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::link::{self, LinkMessage, LinkTarget};
use hdf5_reader::messages::{MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE, link_info};
use hdf5_reader::symbol_table::SymbolTableNode;
use indexmap::IndexMap;

use super::object::{Heap, ObjectHeader};
use super::{OpenHdf5, btree, damaged};

/// The most soft links that one path may go through, as in the HDF5 library.
const MAX_SOFT_LINKS: u32 = 16;
/// The cache type of a symbol table entry that is a soft link.
const SOFT_ENTRY: u32 = 2;

/// The links of one group by name, in the order of their creation where the file has it.
type Listing = Rc<IndexMap<String, LinkTarget>>;

pub(super) enum Target {
    Object(u64),
    /// The name of another file, and a path in it.
    External(String, String),
    /// A soft link that leads to no object, which HDF5 allows.
    Dangling,
}

/// Lists groups, each once.
pub(super) struct Links<'a> {
    file: &'a OpenHdf5,
    listings: HashMap<u64, Listing>,
}

impl<'a> Links<'a> {
    pub fn new(file: &'a OpenHdf5) -> Self {
        Self { file, listings: HashMap::new() }
    }

    pub fn of(&mut self, group: u64) -> Result<Listing> {
        if let Some(known) = self.listings.get(&group) {
            return Ok(known.clone());
        }
        let mut listing = IndexMap::new();
        for link in read(self.file, &ObjectHeader::read(self.file, group)?)? {
            if listing.insert(link.name, link.target).is_some() {
                return Err(damaged("two members of a group have one name"));
            }
        }
        Ok(self.listings.entry(group).or_insert(Rc::new(listing)).clone())
    }

    pub fn follow(&mut self, group: u64, link: &LinkTarget) -> Result<Target> {
        self.follow_within(group, link, &mut { MAX_SOFT_LINKS })
    }

    fn follow_within(&mut self, group: u64, link: &LinkTarget, allowance: &mut u32) -> Result<Target> {
        let path = match link {
            LinkTarget::Hard { address } => return Ok(Target::Object(*address)),
            LinkTarget::External { filename, path } => return Ok(Target::External(filename.clone(), path.clone())),
            LinkTarget::Soft { .. } if *allowance == 0 => return Ok(Target::Dangling),
            LinkTarget::Soft { path } => path,
        };
        *allowance -= 1;
        let mut at = if path.starts_with('/') { self.file.root } else { group };
        let mut names = path.split('/').filter(|name| !matches!(*name, "" | "."));
        while let Some(name) = names.next() {
            let listing = self.of(at)?;
            let Some(next) = listing.get(name) else { return Ok(Target::Dangling) };
            match self.follow_within(at, next, allowance)? {
                Target::Object(address) => at = address,
                Target::External(file, there) => {
                    return Ok(Target::External(file, names.fold(there, |path, name| format!("{path}/{name}"))));
                }
                Target::Dangling => return Ok(Target::Dangling),
            }
        }
        Ok(Target::Object(at))
    }
}

fn read(file: &OpenHdf5, header: &ObjectHeader) -> Result<Vec<LinkMessage>> {
    if let Some(table) = header.first(file, MSG_SYMBOL_TABLE)? {
        return symbol_table(file, &table);
    }
    let (offset, length) = (file.offset_size, file.length_size);
    let mut messages: Vec<_> = header.all(file, MSG_LINK).collect::<Result<_>>()?;
    if let Some(info) = header.first(file, MSG_LINK_INFO)? {
        let info = link_info::parse(&mut Cursor::new(&info), offset, length, info.len())?;
        if file.is_defined(info.fractal_heap_address) {
            let mut heap = Heap::open(file, info.fractal_heap_address)?;
            for record in heap.records(info.btree_name_index_address)? {
                let BTreeV2Record::LinkNameHash { heap_id, .. } = record else {
                    return Err(damaged("a B-tree node is of the wrong type"));
                };
                messages.push(heap.object(&heap_id)?);
            }
        }
    }
    let parse = |bytes: &Vec<u8>| link::parse(&mut Cursor::new(bytes), offset, length, bytes.len());
    let mut links: Vec<_> = messages.iter().map(parse).collect::<Result<_>>()?;
    links.sort_by_key(|link| link.creation_order);
    Ok(links)
}

/// The links of a group in the format of HDF5 1.6.
fn symbol_table(file: &OpenHdf5, message: &[u8]) -> Result<Vec<LinkMessage>> {
    let (offset, length, mut cursor) = (file.offset_size, file.length_size, Cursor::new(message));
    let (tree, heap) = (cursor.read_offset(offset)?, cursor.read_offset(offset)?);
    let heap = LocalHeap::parse_at_storage(file.library.storage(), heap, offset, length)?;
    let names = file.bytes(heap.data_segment_address, heap.data_segment_size)?;
    let text = |start: u64| Cursor::new(&names).at_offset(start)?.read_null_terminated_string();
    let mut links = Vec::new();
    for address in btree::symbol_nodes(file, tree)? {
        let start = file.bytes(address, 8)?;
        let count = u64::from(u16::from_le_bytes([start[6], start[7]]));
        let node = file.bytes(address, 8 + count * (2 * u64::from(offset) + 24))?;
        for entry in SymbolTableNode::parse(&mut Cursor::new(&node), offset, length)?.entries {
            let target = match entry.cache_type {
                SOFT_ENTRY => LinkTarget::Soft { path: text(Cursor::new(&entry.scratch).read_uvar(4)?)? },
                _ => LinkTarget::Hard { address: entry.object_header_address },
            };
            links.push(LinkMessage { name: text(entry.link_name_offset)?, target, creation_order: None });
        }
    }
    Ok(links)
}
