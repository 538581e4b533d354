//! What a dataset's header says: its shape, type, layout, filters and fill value.

use hdf5_reader::Datatype;
use hdf5_reader::error::{Error, Result};
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::dataspace::{self, DataspaceType};
use hdf5_reader::messages::filter_pipeline::{self, FilterDescription};
use hdf5_reader::messages::layout::{self, DataLayout};
use hdf5_reader::messages::{
    MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_EXTERNAL_FILES, MSG_FILL_VALUE, MSG_FILL_VALUE_OLD,
    MSG_FILTER_PIPELINE, datatype,
};

use super::object::ObjectHeader;
use super::{OpenHdf5, damaged};

/// The fill time of a dataset whose storage is not initialised.
const NEVER: u8 = 1;

/// What the elements that were never written hold.
pub(super) enum Fill {
    Zeros,
    /// An element as it is stored.
    Value(Vec<u8>),
    /// The file does not say, as in NetCDF's no-fill mode.
    Undefined,
}

pub(super) struct DatasetHeader {
    pub shape: Vec<u64>,
    pub max_shape: Vec<u64>,
    pub datatype: Datatype,
    /// The type as it is stored, with the positions of its bits.
    pub datatype_message: Vec<u8>,
    pub layout: DataLayout,
    /// The mappings of a virtual dataset as they are stored. Its layout is that of one that was never written.
    pub mappings: Option<Vec<u8>>,
    pub filters: Vec<FilterDescription>,
    /// Whether the chunks that reach past the shape skip all filters.
    pub has_unfiltered_edges: bool,
    pub fill: Fill,
}

impl DatasetHeader {
    pub fn read(file: &OpenHdf5, header: &ObjectHeader) -> Result<Self> {
        let (offset, length) = (file.offset_size, file.length_size);
        let unread = |why: &str| Err(Error::Other(why.to_owned()));
        let required = |kind, name| header.first(file, kind)?.ok_or_else(|| damaged(&format!("it has no {name}")));
        if header.has_any(&[MSG_EXTERNAL_FILES]) {
            return unread("its values are in other files, which are not read");
        }
        let space = required(MSG_DATASPACE, "dataspace")?;
        let space = dataspace::parse(&mut Cursor::new(&space), offset, length, space.len())?;
        if space.dataspace_type == DataspaceType::Null {
            return unread("it has no shape");
        }
        let max_shape = space.max_dims.unwrap_or_else(|| space.dims.clone());
        if let Some((len, max)) = space.dims.iter().zip(&max_shape).find(|(len, max)| len > max) {
            return Err(damaged(&format!("its length {len} is above its maximum, {max}")));
        }
        let datatype_message = required(MSG_DATATYPE, "type")?;
        let datatype = datatype::parse(&mut Cursor::new(&datatype_message), datatype_message.len())?.datatype;
        let message = required(MSG_DATA_LAYOUT, "layout")?;
        let mut mappings = None;
        let layout = match message[..] {
            [1 | 2, ..] => old_layout(&message, offset)?,
            [4 | 5, 3, ..] => {
                let mut cursor = Cursor::new(&message[2..]);
                let (address, index) = (cursor.read_offset(offset)?, cursor.read_u32_le()?);
                mappings = file.is_defined(address).then(|| file.heap.object(file, address, index)).transpose()?;
                DataLayout::Contiguous { address: u64::MAX >> (64 - 8 * u32::from(offset).clamp(1, 8)), size: 0 }
            }
            _ => layout::parse(&mut Cursor::new(&message), offset, length, message.len())?.layout,
        };
        let has_unfiltered_edges = matches!(message[..], [4 | 5, 2, flags, ..] if flags & 1 != 0);
        let filters = match header.first(file, MSG_FILTER_PIPELINE)? {
            Some(bytes) => filter_pipeline::parse(&mut Cursor::new(&bytes), offset, length, bytes.len())?.filters,
            None => Vec::new(),
        };
        let (shape, fill) = (space.dims, fill(file, header)?);
        Ok(Self { shape, max_shape, datatype, datatype_message, layout, mappings, filters, has_unfiltered_edges, fill })
    }
}

/// A layout message of version 1 or 2. The library misplaces the address in version 2, and expects one in compact data.
fn old_layout(message: &[u8], offset_size: u8) -> Result<DataLayout> {
    let mut cursor = Cursor::new(&message[1..]);
    let (count, class) = (cursor.read_u8()?, cursor.read_u8()?);
    cursor.skip(5)?;
    let address = if class == 0 { 0 } else { cursor.read_offset(offset_size)? };
    let dims = (0..count).map(|_| cursor.read_u32_le()).collect::<Result<Vec<_>>>()?;
    match (class, dims.split_last()) {
        (0, _) => {
            let len = cursor.read_u32_le()? as usize;
            Ok(DataLayout::Compact { data: cursor.read_bytes(len)?.to_vec() })
        }
        // The lengths were cut to 32 bits, so they set no limit on the size.
        (1, _) => Ok(DataLayout::Contiguous { address, size: u64::MAX }),
        (2, Some((&element_size, dims))) => {
            Ok(DataLayout::Chunked { address, dims: dims.to_vec(), element_size, chunk_indexing: None })
        }
        _ => Err(damaged("its layout is of an unknown class")),
    }
}

fn fill(file: &OpenHdf5, header: &ObjectHeader) -> Result<Fill> {
    let Some(message) = header.first(file, MSG_FILL_VALUE)? else {
        let old = header.first(file, MSG_FILL_VALUE_OLD)?;
        return old.map_or(Ok(Fill::Zeros), |old| sized_fill(&old, Fill::Zeros));
    };
    let unstated = |time: u8| if time == NEVER { Fill::Undefined } else { Fill::Zeros };
    match message[..] {
        [1 | 2, _, _, 0, ..] => Ok(Fill::Undefined),
        [1 | 2, _, time, _, ..] => sized_fill(&message[4..], unstated(time)),
        [3, flags, ..] if flags & 0x10 != 0 => Ok(Fill::Undefined),
        [3, flags, ..] if flags & 0x20 != 0 => sized_fill(&message[2..], unstated(flags >> 2 & 3)),
        [3, flags, ..] => Ok(unstated(flags >> 2 & 3)),
        _ => Err(damaged("its fill value is of an unknown version")),
    }
}

/// A fill value after its size, or `unstated` if the size is not positive.
fn sized_fill(bytes: &[u8], unstated: Fill) -> Result<Fill> {
    let mut cursor = Cursor::new(bytes);
    match cursor.read_i32_le()? {
        len @ 1.. => Ok(Fill::Value(cursor.read_bytes(len as usize)?.to_vec())),
        _ => Ok(unstated),
    }
}
