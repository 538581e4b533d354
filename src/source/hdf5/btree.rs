//! B-trees of version 1. They have no checksums, so each node is checked against its place in the tree.

use std::collections::HashSet;

use hdf5_reader::btree_v1::{BTreeV1Key, BTreeV1Node};
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::error::Result;
use hdf5_reader::io::Cursor;

use super::{OpenHdf5, damaged};

/// The addresses of a group's symbol table nodes.
pub(super) fn symbol_nodes(file: &OpenHdf5, root: u64) -> Result<Vec<u64>> {
    Ok(leaves(file, root, None)?.into_iter().map(|(_, address)| address).collect())
}

/// The chunks of a dataset with `rank` axes, in C order.
pub(super) fn chunks(file: &OpenHdf5, root: u64, rank: usize) -> Result<Vec<ChunkEntry>> {
    let entry = |(key, address)| match key {
        // The last offset is that within an element.
        BTreeV1Key::RawData { chunk_size, filter_mask, offsets } if chunk_size > 0 && offsets[rank] == 0 => {
            Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
        }
        _ => Err(damaged("the index of chunks has an entry that is not valid")),
    };
    let entries: Vec<_> = leaves(file, root, Some(rank as u32))?.into_iter().map(entry).collect::<Result<_>>()?;
    if !entries.is_sorted_by(|one, next| one.offsets < next.offsets) {
        return Err(damaged("the index of chunks is out of order"));
    }
    Ok(entries)
}

/// The entries of the lowest nodes, from left to right. A tree of chunks has a `rank`, and that of a group has none.
fn leaves(file: &OpenHdf5, root: u64, rank: Option<u32>) -> Result<Vec<(BTreeV1Key, u64)>> {
    let offset = u64::from(file.offset_size);
    let key = rank.map_or(file.length_size.into(), |rank| 16 + 8 * u64::from(rank));
    let (mut pending, mut visited, mut entries) = (vec![(root, None)], HashSet::new(), Vec::new());
    while let Some((address, level)) = pending.pop() {
        let start = file.bytes(address, 8)?;
        if !start.starts_with(b"TREE") || start[4] != u8::from(rank.is_some()) {
            return Err(damaged("a B-tree node is of the wrong type"));
        }
        let count = u64::from(u16::from_le_bytes([start[6], start[7]]));
        let bytes = file.bytes(address, 8 + 2 * offset + count * (key + offset) + key)?;
        let node = BTreeV1Node::parse(&mut Cursor::new(&bytes), file.offset_size, file.length_size, rank)?;
        // Only the root of an empty tree has no entries.
        let is_hollow = count == 0 && (level.is_some() || node.level > 0);
        if is_hollow || level.is_some_and(|level| level != node.level) || !visited.insert(address) {
            return Err(damaged("a B-tree node is out of place"));
        }
        match node.level.checked_sub(1) {
            Some(below) => pending.extend(node.children.iter().rev().map(|&child| (child, Some(below)))),
            None => entries.extend(node.keys.into_iter().zip(node.children)),
        }
    }
    Ok(entries)
}
