//! Writes a NetCDF-4 file from chunks that are already compressed.

use std::collections::HashMap;
use std::path::Path;

use rust_hdf5::{DatatypeMessage, FillTime, FilterPipeline, H5Dataset, H5File, H5Group, LibverBound};
use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Buffer;

use super::hdf5::{self, Owner, library_error};
use super::model::{Model, NcDimension, NcVariable, characters};
use crate::conventions::cf::{self, FILL_VALUE};
use crate::conventions::netcdf::TypedValue;
use crate::output::file::{
    ArrayPart, ChunkEncoding, Compression, FileContents, FileWriter, Filter, Target, each_encoded,
};
use crate::region::{self, Coords};
use crate::source::Column;
use crate::store::split;
use crate::zarr::format::ElementType;

/// The name of a scale that only gives a dimension its length, which follows in ten columns.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable.";
/// The prefix of a variable that has a dimension's name and is not its coordinate.
const NOT_COORDINATE: &str = "_nc4_non_coord_";
/// An array of up to this many bytes is joined into one chunk, if the division into files has cut it small.
const SMALL_BYTES: u64 = 1 << 20;
const SLAB_ELEMENTS: u64 = 1 << 14;
/// The most values beside the default fill among which an unused one is sought.
const MOST_CANDIDATES: i128 = 1 << 16;

/// Whether elements are stored as NetCDF's strings, which lie in a heap and are not compressed.
pub(super) fn is_string(element: &ElementType) -> bool {
    element.is_text() && element.bytes_len().is_none()
}

impl FileWriter for Model {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()> {
        target.write_by_path(|path| {
            let options = H5File::options().no_locking().track_order(true).track_times(false).libver(LibverBound::V18);
            let file = options.create(path).map_err(library_error)?;
            let written = self.fill_file(&file, contents, target);
            // A file that is only dropped would report its own failure on stderr.
            let closed = file.close_no_sync().map_err(library_error);
            let chunks = written.and_then(|chunks| closed.map(|()| chunks))?;
            if target.verifies { verify(path, &chunks) } else { Ok(()) }
        })
    }
}

/// The path of a dataset, and the coordinates and the digest of one of its chunks.
type WrittenChunk = (String, Coords, u64);

fn verify(path: &Path, chunks: &[WrittenChunk]) -> Result<()> {
    let file = H5File::options().no_locking().open(path).map_err(library_error)?;
    for own in chunks.chunk_by(|one, other| one.0 == other.0) {
        let dataset = file.dataset(&own[0].0).map_err(library_error)?;
        for (_, chunk, digest) in own {
            if xxhash_rust::xxh3::xxh3_64(&dataset.read_chunk_raw_at(chunk).map_err(library_error)?.0) != *digest {
                return Err(Error::data("--verify: what was read back is not what was written"));
            }
        }
    }
    Ok(())
}

impl Model {
    /// Writes everything. Under `--verify` it returns the chunks to read back.
    fn fill_file(&self, file: &H5File, contents: &FileContents, target: &Target) -> Result<Vec<WrittenChunk>> {
        let mut groups = HashMap::from([("", file.root_group())]);
        let properties = format!("version=2,zarr-convert={}", env!("CARGO_PKG_VERSION"));
        Owner::Root(file).set("_NCProperties", &TypedValue::Text(properties))?;
        for (path, attributes) in &self.groups {
            if !path.is_empty() {
                let (above, name) = split(path);
                groups.insert(path, groups[above].create_group(name).map_err(library_error)?);
            }
            let owner = if path.is_empty() { Owner::Root(file) } else { Owner::Group(&groups[&**path]) };
            attributes.iter().try_for_each(|(key, value)| owner.set(key, value))?;
        }
        let (mut scales, mut datasets, mut written) = (HashMap::new(), Vec::new(), Vec::new());
        for (number, dimension) in self.dimensions.iter().enumerate().filter(|(_, own)| own.coordinate.is_none()) {
            scales.insert(number, bare_scale(&groups[split(&dimension.path).0], dimension).map_err(library_error)?);
        }
        for (number, variable) in self.variables.iter().enumerate() {
            let array = contents.array(&variable.path)?;
            let dataset = self.variable(&groups[split(&variable.path).0], number, &array, (target, &mut written));
            datasets.push(dataset.map_err(|error| error.at(printable(&variable.path)))?);
        }
        let scale =
            |number: usize| self.dimensions[number].coordinate.map_or_else(|| &scales[&number], |own| &datasets[own]);
        let link = || -> rust_hdf5::Result<()> {
            for number in 0..self.dimensions.len() {
                let id = (number as i32).to_le_bytes().to_vec();
                Owner::Dataset(scale(number)).set_scalar("_Netcdf4Dimid", DatatypeMessage::i32_type(), id)?;
            }
            for (number, (variable, dataset)) in self.variables.iter().zip(&datasets).enumerate() {
                let ids = Vec::from_iter(variable.dimensions.iter().map(|&own| own as i32));
                if !ids.is_empty() {
                    Owner::Dataset(dataset).set_numbers("_Netcdf4Coordinates", &ids)?;
                }
                // A scale can have no scales of its own.
                for (axis, &own) in variable.dimensions.iter().enumerate().filter(|_| !self.is_coordinate(number)) {
                    dataset.attach_scale(axis, scale(own))?;
                }
            }
            Ok(())
        };
        link().map(|()| written).map_err(library_error)
    }

    fn is_coordinate(&self, number: usize) -> bool {
        self.variables[number].dimensions.first().is_some_and(|&own| self.dimensions[own].coordinate == Some(number))
    }

    fn variable(
        &self,
        group: &H5Group,
        number: usize,
        array: &ArrayPart,
        (target, written): (&Target, &mut Vec<WrittenChunk>),
    ) -> Result<H5Dataset> {
        let (variable, storage) = (&self.variables[number], array.storage());
        let (element, own_name) = (&storage.element, split(&variable.path).1);
        let dimensions = Vec::from_iter(variable.dimensions.iter().map(|&own| &self.dimensions[own]));
        let shadows = !self.is_coordinate(number) && self.dimensions.iter().any(|own| own.path == variable.path);
        let datatype = match element.dtype() {
            Some(dtype) => {
                hdf5::number_type(dtype).ok_or_else(|| Error::usage(format!("NetCDF cannot hold {dtype}")))?
            }
            None if is_string(element) => DatatypeMessage::vlen_string_utf8(),
            None if element.is_text() => hdf5::text_type(1, true),
            None => DatatypeMessage::i64_type(),
        };
        let (shape, marker) = (array.shape(), marker(variable, array)?);
        let bytes = region::product(shape.iter().copied()).saturating_mul(element.size().unwrap_or(64) as u64);
        let is_joined = shape.is_empty() || (array.is_divided && bytes <= SMALL_BYTES && shape.len() <= 2 && bytes > 0);
        let chunks = Vec::from_iter(
            (if is_joined { &shape[..] } else { &storage.chunks }).iter().copied().chain(characters(element)),
        );
        let mut builder = group.new_dataset::<u8>().datatype(datatype);
        builder = match dimensions.is_empty() {
            true => builder.scalar(),
            false => builder
                .shape(Vec::from_iter(dimensions.iter().map(|own| own.len)))
                .max_shape(&Vec::from_iter(dimensions.iter().map(|own| (!own.is_unlimited).then_some(own.len))))
                .chunk(&chunks),
        };
        if let Some(filters) = filters(storage.encoding) {
            builder = builder.filter_pipeline(filters);
        }
        builder = match marker {
            Some(marker) => builder.fill_value_bytes(marker.bytes()),
            // With no fill value, readers take no byte for missing.
            None if !is_string(element) => builder.fill_time(FillTime::Never),
            None => builder,
        };
        let name = if shadows { format!("{NOT_COORDINATE}{own_name}") } else { own_name.to_owned() };
        let dataset = match is_string(element) && dimensions.is_empty() {
            true => group.write_vlen_strings_nd(&name, &[&texts(&array.read(&[])?)?.concat()], &[]),
            false => builder.create(&name),
        };
        let dataset = dataset.map_err(library_error)?;
        if self.is_coordinate(number) {
            dataset.set_scale(Some(own_name)).map_err(library_error)?;
        }
        if let Some(marker) = marker {
            Owner::Dataset(&dataset).set(FILL_VALUE, &TypedValue::Numbers(vec![marker]))?;
        }
        variable.attributes.iter().try_for_each(|(key, value)| Owner::Dataset(&dataset).set(key, value))?;
        let mut put = |chunk: &[u64], encoded: &[u8]| {
            let chunk = Coords::from_iter(chunk.iter().copied().chain(characters(element).map(|_| 0)));
            written.extend(
                target
                    .verifies
                    .then(|| (dataset.name().to_owned(), chunk.clone(), xxhash_rust::xxh3::xxh3_64(encoded))),
            );
            // By its coordinates, a last chunk would lengthen an unlimited dimension. The library numbers chunks with
            // that dimension as the slowest.
            let mut axes = Vec::from_iter(0..chunk.len());
            axes.sort_by_key(|&axis| !dimensions[axis].is_unlimited);
            let number =
                axes.iter().fold(0, |number, &axis| number * dimensions[axis].len.div_ceil(chunks[axis]) + chunk[axis]);
            match storage.encoding {
                ChunkEncoding::RAW => dataset.write_chunk(number, encoded),
                _ => dataset.write_chunk_raw(number, encoded, 0),
            }
            .map_err(library_error)
        };
        let mut encoded = Buffer::default();
        if is_string(element) {
            write_strings(&dataset, array)?;
        } else if dimensions.is_empty() {
            dataset.write_raw_bytes(array.read(&[])?.all_bytes()).map_err(library_error)?;
        } else if is_joined {
            let len = storage.encoding.encode(array.read(&region::whole(&shape))?.all_bytes(), &mut encoded)?;
            put(&vec![0; shape.len()], &encoded[..len])?;
        } else if bytes > 0 {
            let grid = array.chunk_grid();
            let stored =
                region::positions(&grid).filter_map(|chunk| array.extent(&chunk).map(|extent| (chunk, array, extent)));
            each_encoded(stored, |chunk, encoded| target.check_running().and_then(|()| put(&chunk, encoded)))?;
        }
        Ok(dataset)
    }
}

fn bare_scale(group: &H5Group, dimension: &NcDimension) -> rust_hdf5::Result<H5Dataset> {
    let mut builder = group.new_dataset::<f32>().shape([dimension.len]).chunk(&[dimension.len.clamp(1, 1024)]);
    if dimension.is_unlimited {
        builder = builder.max_shape(&[None]);
    }
    let scale = builder.create(split(&dimension.path).1)?;
    scale.set_scale(Some(&format!("{BARE_DIMENSION}{:10}", dimension.len))).map(|()| scale)
}

fn filters(encoding: ChunkEncoding) -> Option<FilterPipeline> {
    let compressor = match encoding.compression {
        Compression::Deflate(level) => FilterPipeline::deflate(level),
        Compression::Zstd(level) => FilterPipeline::zstd(level as u32),
        Compression::None | Compression::Lzw => return None,
    };
    let mut all = if encoding.filter == Filter::None { FilterPipeline::none() } else { FilterPipeline::shuffle() };
    all.filters.extend(compressor.filters);
    Some(all)
}

fn texts(column: &Column) -> Result<Vec<String>> {
    let texts = (0..column.len()).map(|i| column.text(i).filter(|text| !text.contains('\0'))).collect::<Option<_>>();
    texts.ok_or_else(|| Error::data("NetCDF's strings are UTF-8 with no NUL; leave it out with --drop"))
}

fn write_strings(dataset: &H5Dataset, array: &ArrayPart) -> Result<()> {
    for slab in array.slabs(SLAB_ELEMENTS).filter(|slab| !slab.is_empty()) {
        let texts = texts(&array.read(&slab)?)?;
        let (starts, texts) =
            (Vec::from_iter(slab.iter().map(|range| range.start)), Vec::from_iter(texts.iter().map(String::as_str)));
        dataset.write_vlen_strings_slice_nd(&starts, &region::extents(&slab), &texts).map_err(library_error)?;
    }
    Ok(())
}

/// The variable's `_FillValue`. One that holds the default fill as a valid value gets another that it does not hold.
fn marker(variable: &NcVariable, array: &ArrayPart) -> Result<Option<Scalar>> {
    let Some(dtype) = array.storage().element.dtype().filter(|dtype| *dtype != DType::Bool) else { return Ok(None) };
    if variable.marker.is_some() || array.sighting.is_held != Some(true) {
        return Ok(variable.marker);
    }
    // xarray reads integers that have a marker as floats, which round those of 64 bits.
    if let (DType::Int64 | DType::UInt64, [], Some(default)) = (dtype, &variable.others[..], cf::default_fill(dtype)) {
        match variable.undeclared {
            Some(own) if own == default => return Ok(None),
            Some(_) => {}
            None => {
                let why = format!("it holds {default}, which NetCDF's readers take for missing");
                let ways = format!("add --in-nodata {default} if it is missing, or name another marker with --nodata");
                return Err(Error::data(format!("{why}; {ways}")));
            }
        }
    }
    if let Some(own) = variable.undeclared.or(variable.others.first().copied()).or(Scalar::nan(dtype)) {
        return Ok(Some(own));
    }
    let (Some(default), Some((least, greatest))) = (cf::default_fill(dtype), dtype.limits()) else { return Ok(None) };
    let (first, direction) = if least < 0 { (least, 1) } else { (greatest, -1) };
    let mut is_held = vec![false; MOST_CANDIDATES as usize];
    for slab in array.chunk_regions() {
        let column = array.read(&slab)?;
        for value in (0..column.len()).filter_map(|i| column.number(i)?.whole()) {
            if let Some(is_held) = usize::try_from((value - first) * direction).ok().and_then(|at| is_held.get_mut(at))
            {
                *is_held = true;
            }
        }
    }
    let unused = is_held.iter().position(|is_held| !is_held).map(|distance| first + direction * distance as i128);
    unused.map(|value| Scalar::exact(dtype, Number::Int(value))).ok_or_else(|| {
        let why = format!("it holds {default}, which NetCDF's readers take for missing, and no value is free for that");
        Error::data(format!("{why}; add a wider --dtype"))
    })
}
