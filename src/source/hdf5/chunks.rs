//! Where a dataset's elements are: in its header, in one piece, or in chunks under one of six kinds of index.

use std::sync::Arc;

use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::is_filled;

use super::dataset::{DatasetHeader, Fill};
use super::elsewhere::Elsewhere;
use super::filters::Filters;
use super::selection::{self, Mapping};
use super::{OpenHdf5, attributes, btree, damaged, library_error, types, virtual_dataset};
use crate::region::{self, Coords};
use crate::source::file::{ChunkLocator, Decoder, Extent, FileArray, Gaps, Inline, Manifest, Tail};
use crate::zarr::format::{ElementType, NumpyType};

/// Describes a dataset as an array. `shape` is the dataset's own, or longer along NetCDF's unlimited dimensions.
pub(super) fn array(
    opened: &Arc<OpenHdf5>,
    dataset: &DatasetHeader,
    shape: Vec<u64>,
    elsewhere: &mut Elsewhere,
) -> Result<FileArray> {
    // An array in each element becomes the last axes, as in h5py.
    let (datatype, message, inner) = types::array_element(&dataset.datatype, &dataset.datatype_message);
    let (rank, with_inner) = (shape.len(), |outer: &[u64]| [outer, &inner].concat());
    let (shape, stored_shape) = (with_inner(&shape), with_inner(&dataset.shape));
    let is_text = types::is_text_of_any_length(datatype);
    let stored = match is_text {
        true => NumpyType::parse(&format!("|V{}", opened.reference_size()).into())?,
        false => types::numpy_type(datatype)?,
    };
    types::check_usual_bits(datatype, message)?;
    let item = stored.element.size().unwrap_or(1);
    let element = if is_text { ElementType::TEXT } else { stored.element.clone() };
    let decoder = Filters::new(dataset, datatype, stored.clone(), is_text.then(|| opened.clone()))?;
    let element_bytes = region::product(inner.iter().copied()).saturating_mul(item as u64);
    let fill = match &dataset.fill {
        Fill::Value(value) if value.len() as u64 == element_bytes && is_filled(value, &value[..item]) => {
            let mut value = value[..item].to_vec();
            decoder.normalize(&mut value);
            Some(value)
        }
        Fill::Value(_) => return Err(library_error(damaged("its fill value is not of its type"))),
        Fill::Zeros | Fill::Undefined => None,
    };
    let gaps = Gaps {
        unwritten: fill.clone().or_else(|| matches!(dataset.fill, Fill::Zeros).then(|| vec![0; item])),
        tail: (shape != stored_shape).then(|| Tail {
            stored_shape: stored_shape.clone(),
            value: fill.clone().unwrap_or_else(|| types::netcdf_default_fill(datatype, item)),
        }),
    };
    let (order, files) = (region::c_order(shape.len()), vec![opened.file.clone()]);
    let bytes = region::product(shape.iter().copied()).saturating_mul(item as u64);

    let array = match dataset.layout.clone() {
        _ if let Some(block) = &dataset.mappings => {
            let open = |own: Mapping| {
                elsewhere
                    .source(opened, &own.file.replace("%%", "%"), &own.dataset.replace("%%", "%"))
                    .map(|source| (own, source))
            };
            let mapped = selection::mappings(block, opened.length_size).map_err(library_error)?.into_iter().map(open);
            let described = (stored, shape, fill.clone().unwrap_or_else(|| vec![0; item]));
            FileArray::new(virtual_dataset::manifest(&opened.file, described, mapped.collect::<Result<_>>()?)?)
        }
        DataLayout::Compact { mut data } => {
            if data.len() as u64 != bytes {
                return Err(Error::data("its size does not match its shape"));
            }
            decoder.normalize(&mut data);
            let values = match is_text {
                true => {
                    Inline::Strings(data.chunks(item).map(|reference| decoder.text(reference)).collect::<Result<_>>()?)
                }
                false => Inline::of_bytes(data),
            };
            FileArray::inline(shape, element.clone(), values)
        }
        DataLayout::Contiguous { address, size } if opened.is_defined(address) => {
            if shape != stored_shape {
                return Err(Error::data("it is shorter than its dimensions"));
            }
            if size < bytes {
                return Err(Error::data("its size does not match its shape"));
            }
            let manifest = Manifest::contiguous(&opened.file, stored, &shape, order, opened.position(address), None)?;
            let is_plain = !is_text && decoder.is_verbatim();
            FileArray::new(if is_plain { manifest } else { Manifest { decoder: Box::new(decoder), ..manifest } })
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
            dims.truncate(rank);
            let chunks = with_inner(&Vec::from_iter(dims.iter().map(|&len| u64::from(len))));
            if chunks.len() != shape.len() || chunks.contains(&0) {
                return Err(Error::data("its chunks do not match its shape"));
            }
            let index = ChunkIndex {
                opened: opened.clone(),
                address,
                kind: chunk_indexing,
                dims,
                item: element_bytes as usize,
                shape: dataset.shape.clone(),
                max_shape: dataset.max_shape.clone(),
                has_unfiltered_edges: dataset.has_unfiltered_edges,
            };
            let (all, is_written) =
                (region::covering(&region::whole(&shape[..rank]), &chunks[..rank]), opened.is_defined(address));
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
    let fill = fill.filter(|_| !is_text);
    Ok(FileArray { element, fill, gaps, attributes: attributes::of_enumeration(datatype), ..array })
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
    has_unfiltered_edges: bool,
}

impl ChunkIndex {
    fn entries(&self) -> hdf5_reader::error::Result<Vec<ChunkEntry>> {
        let Self { address, dims, shape, max_shape, .. } = self;
        let (storage, rank) = (self.opened.library.storage(), dims.len());
        let (offset, length) = (self.opened.offset_size, self.opened.length_size);
        // Fixed and implicit indexes have a place for each chunk of the greatest shape that the dataset may have.
        match self.kind {
            None => btree::chunks(&self.opened, *address, rank),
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
        let whole = region::product(self.dims.iter().map(|&len| len.into())).saturating_mul(self.item as u64);
        let mut table = Vec::new();
        for ChunkEntry { address, size, filter_mask, offsets } in self.entries().map_err(library_error)? {
            if offsets.len() < self.dims.len()
                || offsets.iter().zip(&self.dims).any(|(start, &len)| start % u64::from(len) != 0)
                || offsets.iter().zip(&self.max_shape).any(|(start, max)| start > max)
            {
                return Err(Error::data("its index of chunks is damaged"));
            }
            // A chunk past the edge is what is left when a dataset shrinks.
            if offsets.iter().zip(&self.shape).all(|(start, len)| start < len) {
                let coords: Coords =
                    offsets.iter().zip(&self.dims).map(|(start, &len)| start / u64::from(len)).collect();
                // Without filters, an index does not state sizes.
                let len = if size == 0 { whole } else { size };
                let ends = offsets.iter().zip(&self.dims).map(|(start, &len)| start.saturating_add(len.into()));
                let is_unfiltered = self.has_unfiltered_edges && ends.zip(&self.shape).any(|(end, &len)| end > len);
                let skipped_filters = if is_unfiltered { u32::MAX } else { filter_mask };
                table.push((
                    region::ordinal(all, &coords),
                    Extent { file: 0, start: self.opened.position(address), len, skipped_filters },
                ));
            }
        }
        Ok(table)
    }
}
