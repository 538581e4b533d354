//! NetCDF-4, which is HDF5 with dimension scales.

mod hdf5;
mod model;
mod write;

use zarr_convert_kernels::dtype::{DType, Kind, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use self::model::Model;
use super::file::{
    Arranged, ChunkEncoding, Compression, FileFormat, FileOptions, FileWriter, Filter, Storage, StorageRequest,
};
use super::zarr::ChunkRequest;
use super::{Layout, listed};
use crate::conventions::{self, cf};
use crate::dataset::{Dataset, Role};
use crate::ops::{Context, export};
use crate::region;
use crate::zarr::format::Format;

const DEFLATE_LEVEL: u32 = 1;
/// netCDF-C keeps a chunk in its cache only up to 16 MiB, and else decodes it again for each read.
const MOST_USUAL_CHUNK_BYTES: u64 = 16 << 20;
const MOST_CHUNK_BYTES: u64 = 2 << 30;
/// The library's memory for a file, and for each of its chunks.
const FILE_BYTES: u64 = 6 << 20;
const INDEX_BYTES: u64 = 400;

pub(super) fn arrange(context: &mut Context, dataset: Dataset, options: &FileOptions) -> Result<Arranged> {
    let dataset = crate::ops::applied(&options.flags.pyramid, context, dataset)?;
    let mut dataset = export::as_group(dataset);
    options.layout.check_positions(&[&dataset])?;
    export::name_dimensions(&mut dataset);
    let dataset = export::with_coordinates(context, dataset)?;
    let mut dataset = export::with_grid_mappings(context, dataset).map(export::with_rotations)?;
    conventions::mappings::add_cf_parameters(&mut dataset);
    conventions::encode(&mut dataset);
    let compression = Compression::from_flag(options.layout.codec.as_deref(), DEFLATE_LEVEL, "NetCDF")?;
    let format = NetCdf { layout: options.layout.clone(), compression, variables: dataset.variables.len() as u64 };
    Ok(Arranged { format: Box::new(format), described: dataset.clone(), stored: dataset })
}

struct NetCdf {
    layout: Layout,
    compression: Compression,
    variables: u64,
}

impl FileFormat for NetCdf {
    fn storage(&self, request: &StorageRequest) -> Result<Storage> {
        let (element, variable) = (request.element.clone(), request.variable);
        let way = match element.dtype() {
            Some(dtype) if hdf5::number_type(dtype).is_some() => None,
            Some(dtype) if dtype.kind() == Kind::Complex => {
                Some("write its parts, as with --each 'real(a)'".to_owned())
            }
            Some(dtype) if dtype.has_nan() || dtype.kind() == Kind::Float => Some("add --dtype f32".to_owned()),
            Some(dtype) => Some(format!("add --dtype {}", dtype.ordinary())),
            None if element.time_unit().is_some() || element.is_text() => None,
            None => Some("leave it out with --drop".to_owned()),
        };
        if let Some(way) = way {
            return Err(Error::usage(format!("NetCDF cannot hold {}; {way}", element.name())));
        }
        let (item, shape) =
            (element.size().unwrap_or(64) as u64, Vec::from_iter(request.dims.iter().map(|dim| dim.len.max(1))));
        let chunking = ChunkRequest {
            flags: &self.layout,
            dims: &request.dims,
            item,
            format: Format::V2,
            is_data: variable.is_data(),
            in_group: true,
        };
        // No chunk may be longer than a dimension that is not unlimited.
        let mut chunks =
            Vec::from_iter(chunking.resolve(false)?.0.iter().zip(&shape).map(|(extent, len)| *extent.min(len)));
        let bytes = region::product(chunks.iter().copied()).saturating_mul(item);
        if bytes > MOST_USUAL_CHUNK_BYTES && self.layout.chunks.is_none() {
            chunks = region::resized(&chunks, &shape, item, MOST_USUAL_CHUNK_BYTES / 2);
        } else if bytes > MOST_CHUNK_BYTES {
            let smaller = listed(&region::resized(&chunks, &shape, item, MOST_USUAL_CHUNK_BYTES));
            return Err(Error::usage(format!("a chunk of NetCDF takes at most 2 GiB; --chunks {smaller} would work")));
        }
        let is_compressed = self.compression != Compression::None && !shape.is_empty() && !write::is_string(&element);
        let word = if element.is_text() { 1 } else { item as usize };
        let filter = if word > 1 { Filter::Shuffle(word) } else { Filter::None };
        let encoding =
            if is_compressed { ChunkEncoding { filter, compression: self.compression } } else { ChunkEncoding::RAW };
        let fill = variable.cf.as_ref().and_then(|cf| cf.validity.markers.fill).map(|marker| marker.bytes().to_vec());
        Ok(Storage { element, chunks, fill, encoding })
    }

    /// Without `_FillValue`, readers take the type's default fill for missing. A variable that holds it must say whether
    /// that is so.
    fn watched(&self, request: &StorageRequest) -> Option<Scalar> {
        let (cf, dtype) =
            (request.variable.cf.as_ref()?, request.element.dtype().filter(|dtype| *dtype != DType::Bool)?);
        if matches!(request.variable.role, Role::GridMapping | Role::Structure) && request.dims.is_empty() {
            return None;
        }
        let undeclared = cf.validity.undeclared.map(|marker| Scalar::from_bytes(dtype, marker.bytes()));
        undeclared.or(cf::default_fill(dtype).filter(|_| cf.validity.markers.fill.is_none()))
    }

    fn writer(&self, _: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(Model::of(dataset)?))
    }

    fn memory(&self, chunks: u64, chunk_bytes: u64) -> u64 {
        FILE_BYTES + (self.variables << 14) + chunks * INDEX_BYTES + 3 * chunk_bytes
    }
}
