//! Where a dataset's elements are: in its header, in one piece, or in chunks under one of six kinds of index.

use std::sync::Arc;

use hdf5_reader::Dataset;
use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::dataspace::DataspaceType;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use zarr_convert_kernels::error::{Error, Result};

use super::filters::Filters;
use super::{OpenHdf5, attributes, library_error, types};
use crate::region::{self, Coords};
use crate::source::file::{ChunkLocator, Extent, FileArray, Inline, Manifest};
use crate::zarr::format::{ElementType, NumpyType};

/// Describes a dataset as an array. `shape` is the dataset's own, or longer along NetCDF's unlimited dimensions.
pub(super) fn array(opened: &Arc<OpenHdf5>, dataset: &Dataset, shape: Vec<u64>) -> Result<FileArray> {
    let (mut layout, mut filters) = (None, Vec::new());
    for message in &opened.library_error.get_or_parse_header(dataset.address()).map_err(library_error)?.messages {
        match message {
            HdfMessage::DataLayout(message) => layout = Some(message.layout.clone()),
            HdfMessage::FilterPipeline(message) => filters.clone_from(&message.filters),
            HdfMessage::ExternalFiles(_) => {
                return Err(Error::data("its values are in other files, which are not read"));
            }
            HdfMessage::Dataspace(space) if space.dataspace_type == DataspaceType::Null => {
                return Err(Error::data("it has no shape"));
            }
            _ => {}
        }
    }
    let layout = layout.ok_or_else(|| Error::data("it has no layout"))?;
    let is_text = types::is_text_of_any_length(dataset.dtype());
    let stored = match is_text {
        true => NumpyType::parse(&format!("|V{}", dataset.vlen_reference_size()).into())?,
        false => types::numpy_type(dataset.dtype())?,
    };
    types::check_usual_bits(dataset.dtype(), &dataset.raw_datatype().map_err(library_error)?)?;
    let item = stored.element.size().unwrap_or(1);
    let mut fill =
        dataset.fill_value().and_then(|fill| fill.value.clone()).filter(|fill| fill.len() == item && !is_text);
    if let Some(fill) = &mut fill {
        stored.to_little_endian(fill);
    }
    let element = if is_text { ElementType::TEXT } else { stored.element.clone() };
    let decoder = Filters::new(filters, stored.clone(), is_text.then(|| dataset.clone()))?;
    let (order, superblock) = (region::c_order(shape.len()), opened.library_error.superblock());
    let is_written = |address: u64| address != u64::MAX >> (64 - 8 * u32::from(superblock.offset_size));
    let files = vec![opened.file.clone()];

    let array = match layout {
        DataLayout::Compact { mut data } => {
            if data.len() as u64 != region::product(shape.iter().copied()).saturating_mul(item as u64) {
                return Err(Error::data("its size does not match its shape"));
            }
            stored.to_little_endian(&mut data);
            let values = match is_text {
                true => {
                    Inline::Strings(data.chunks(item).map(|reference| decoder.text(reference)).collect::<Result<_>>()?)
                }
                false => Inline::of_bytes(data),
            };
            FileArray::inline(shape, element.clone(), values)
        }
        DataLayout::Contiguous { address, .. } if is_written(address) => {
            if shape != dataset.shape() {
                return Err(Error::data("it is shorter than its dimensions"));
            }
            let manifest = Manifest::contiguous(
                &opened.file,
                stored,
                &shape,
                order,
                superblock.base_address.saturating_add(address),
                None,
            )?;
            FileArray::new(if is_text { Manifest { decoder: Box::new(decoder), ..manifest } } else { manifest })
        }
        DataLayout::Contiguous { .. } => {
            let (chunks, index) =
                (region::resized(&shape, &shape, item as u64, 1 << 20), ChunkLocator::lazy(|| Ok(Vec::new())));
            FileArray::new(Manifest {
                files,
                stored,
                shape,
                chunks,
                order,
                is_chunked: false,
                index,
                decoder: Box::new(decoder),
            })
        }
        DataLayout::Chunked { address, mut dims, chunk_indexing, .. } => {
            // Some versions of the message end with the element's size.
            dims.truncate(shape.len());
            let chunks = Vec::from_iter(dims.iter().map(|&len| u64::from(len)));
            if chunks.len() != shape.len() || chunks.contains(&0) {
                return Err(Error::data("its chunks do not match its shape"));
            }
            let max_shape = dataset.max_dims().unwrap_or(dataset.shape()).to_vec();
            let index = ChunkIndex {
                opened: opened.clone(),
                address,
                kind: chunk_indexing,
                dims,
                item,
                shape: dataset.shape().to_vec(),
                max_shape,
            };
            let (all, is_written) = (region::covering(&region::whole(&shape), &chunks), is_written(address));
            let index = ChunkLocator::lazy(move || if is_written { index.table(&all) } else { Ok(Vec::new()) });
            FileArray::new(Manifest {
                files,
                stored,
                shape,
                chunks,
                order,
                is_chunked: true,
                index,
                decoder: Box::new(decoder),
            })
        }
    };
    Ok(FileArray { element, fill, attributes: attributes::of_enumeration(dataset.dtype()), ..array })
}

struct ChunkIndex {
    opened: Arc<OpenHdf5>,
    address: u64,
    /// The kind of index. `None` is the B-tree of version 1.
    kind: Option<ChunkIndexing>,
    dims: Vec<u32>,
    item: usize,
    shape: Vec<u64>,
    max_shape: Vec<u64>,
}

impl ChunkIndex {
    fn entries(&self) -> hdf5_reader::error::Result<Vec<ChunkEntry>> {
        let Self { address, dims, shape, max_shape, .. } = self;
        let (storage, superblock, rank) =
            (self.opened.library_error.storage(), self.opened.library_error.superblock(), dims.len());
        let (offset, length) = (superblock.offset_size, superblock.length_size);
        // Fixed and implicit indexes have a place for each chunk of the greatest shape that the dataset may have.
        match self.kind {
            None => {
                let leaves =
                    collect_btree_v1_leaves_storage(storage, *address, offset, length, Some(rank as u32), dims, None)?;
                let entry = |(key, address)| match key {
                    BTreeV1Key::RawData { chunk_size, filter_mask, offsets } => {
                        Some(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
                    }
                    BTreeV1Key::Group { .. } => None,
                };
                Ok(leaves.into_iter().filter_map(entry).collect())
            }
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                Ok(vec![chunk_index::single_chunk_entry(*address, filtered_size, filters, rank)])
            }
            Some(ChunkIndexing::Implicit) => {
                chunk_index::collect_implicit_chunk_entries(*address, max_shape, dims, self.item, None, storage.len())
            }
            Some(ChunkIndexing::FixedArray { .. }) => {
                collect_fixed_array_chunk_entries_storage(storage, *address, offset, length, max_shape, dims, None)
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => collect_extensible_array_chunk_entries_storage(
                storage,
                *address,
                offset,
                length,
                shape,
                Some(max_shape),
                dims,
                None,
            ),
            Some(ChunkIndexing::BTreeV2) => chunk_index::collect_v2_chunk_entries_storage(
                storage,
                *address,
                offset,
                length,
                rank as u32,
                dims,
                None,
            ),
        }
    }

    fn table(&self, all: &region::Region) -> Result<Vec<(u64, Extent)>> {
        let base = self.opened.library_error.superblock().base_address;
        let whole = region::product(self.dims.iter().map(|&len| len.into())).saturating_mul(self.item as u64);
        let mut table = Vec::new();
        for ChunkEntry { address, size, filter_mask, offsets } in self.entries().map_err(library_error)? {
            if offsets.len() < self.dims.len()
                || offsets.iter().zip(&self.dims).any(|(start, &len)| start % u64::from(len) != 0)
            {
                return Err(Error::data("its index of chunks is damaged"));
            }
            // A chunk past the edge is what is left when a dataset shrinks.
            if offsets.iter().zip(&self.shape).all(|(start, len)| start < len) {
                let coords: Coords =
                    offsets.iter().zip(&self.dims).map(|(start, &len)| start / u64::from(len)).collect();
                // Without filters, an index does not state sizes.
                let len = if size == 0 { whole } else { size };
                table.push((
                    region::ordinal(all, &coords),
                    Extent { file: 0, start: base.saturating_add(address), len, skipped_filters: filter_mask },
                ));
            }
        }
        Ok(table)
    }
}
