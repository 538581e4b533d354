//! An object's attributes as they are stored: in its header, or in a heap.

use hdf5_reader::Attribute;
use hdf5_reader::btree_v2::BTreeV2Record;
use hdf5_reader::error::Result;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::attribute::AttributeMessage;
use hdf5_reader::messages::dataspace::{self, DataspaceType};
use hdf5_reader::messages::{MSG_ATTRIBUTE, MSG_ATTRIBUTE_INFO, MSG_DATASPACE, MSG_DATATYPE, attribute_info, datatype};

use super::object::{Heap, ObjectHeader, SHARED, heap_message, shared_message};
use super::{OpenHdf5, damaged, types};

pub(super) fn read(file: &OpenHdf5, header: &ObjectHeader) -> Result<Vec<Attribute>> {
    let mut messages: Vec<_> = header.all(file, MSG_ATTRIBUTE).collect::<Result<_>>()?;
    if let Some(info) = header.first(file, MSG_ATTRIBUTE_INFO)? {
        let info = attribute_info::parse(&mut Cursor::new(&info), file.offset_size, file.length_size, info.len())?;
        if file.is_defined(info.fractal_heap_address) {
            let mut heap = Heap::open(file, info.fractal_heap_address)?;
            let mut by_creation = Vec::new();
            for record in heap.records(info.btree_name_index_address)? {
                let BTreeV2Record::AttributeNameHash { heap_id, flags, creation_order, .. } = record else {
                    return Err(damaged("a B-tree node is of the wrong type"));
                };
                let message = match flags & SHARED {
                    0 => heap.object(&heap_id)?,
                    _ => heap_message(file, MSG_ATTRIBUTE, &heap_id)?,
                };
                by_creation.push((creation_order, message));
            }
            by_creation.sort_by_key(|(order, _)| *order);
            messages.extend(by_creation.into_iter().map(|(_, message)| message));
        }
    }
    messages.iter().map(|message| parse(file, message)).collect()
}

fn parse(file: &OpenHdf5, message: &[u8]) -> Result<Attribute> {
    let mut cursor = Cursor::new(message);
    let (version, flags) = (cursor.read_u8()?, cursor.read_u8()?);
    if !(1..=3).contains(&version) {
        return Err(damaged("an attribute is of an unknown version"));
    }
    let [name_len, type_len, space_len] = [cursor.read_u16_le()?, cursor.read_u16_le()?, cursor.read_u16_le()?];
    // Version 3 adds the name's encoding. Version 1 pads each field, and has no flags.
    cursor.skip(usize::from(version == 3))?;
    let (alignment, flags) = if version == 1 { (8, 0) } else { (1, flags) };
    let mut field = |len: u16| -> Result<&[u8]> {
        Ok(&cursor.read_bytes(usize::from(len).next_multiple_of(alignment))?[..len.into()])
    };
    let name = field(name_len)?.split(|&byte| byte == 0).next().unwrap_or_default();
    let name = Cursor::new(name).read_fixed_string(name.len())?;
    let content = |bytes: &[u8], flag: u8, kind| match flags & flag {
        0 => Ok(bytes.to_vec()),
        _ => shared_message(file, kind, bytes),
    };
    let (stored, space) = (content(field(type_len)?, 1, MSG_DATATYPE)?, content(field(space_len)?, 2, MSG_DATASPACE)?);
    let stored = datatype::parse(&mut Cursor::new(&stored), stored.len())?;
    let dataspace = dataspace::parse(&mut Cursor::new(&space), file.offset_size, file.length_size, space.len())?;
    let count = if dataspace.dataspace_type == DataspaceType::Null { 0 } else { dataspace.num_elements()? };
    let raw_data = cursor.read_bytes(count.saturating_mul(stored.size.into()) as usize)?.to_vec();
    let mut attribute =
        Attribute::from_message(AttributeMessage { name, datatype: stored.datatype, dataspace, raw_data });
    if types::is_text_of_any_length(&attribute.datatype) {
        let references = attribute.raw_data.chunks_exact(file.reference_size());
        let strings: Vec<_> = references.map(|reference| file.text(reference)).collect::<Result<_>>()?;
        attribute.decoded_strings = strings.into_iter().map(|text| String::from_utf8(text).ok()).collect();
    }
    Ok(attribute)
}
