//! From the arrays and groups that a format describes to a dataset, with the layout that an output of it gets.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, ErrorKind, Result};

use super::array::ManifestSource;
use super::{Gaps, Inline, InputFile, Manifest};
use crate::conventions::{StoredArray, cf, decode_array, decode_tree, extract};
use crate::dataset::{AttributeTypes, Dataset, VariablePath};
use crate::region;
use crate::source::OpenOptions;
use crate::source::repair::repair_tree;
use crate::source::{ChunkSource, Sources};
use crate::store::{Location, is_array_name, join, relative};
use crate::zarr::Group;
use crate::zarr::format::{ArrayMeta, Attributes, ElementType, Format, Pipeline};

const DEFAULT_CODEC: &str = "blosc:zstd:1:shuffle";
/// An output keeps a file's chunks if they are of these sizes.
const KEPT_CHUNK_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=64 << 20;
const DEFAULT_CHUNK_BYTES: u64 = 4 << 20;
/// A file that is stored row by row is converted a row of chunks at a time, which should take no more than this.
const CHUNK_ROW_BYTES: u64 = 16 << 20;

pub(in crate::source) enum Data {
    Inline(Inline),
    Manifest(Box<Manifest>),
    /// Chunks that are each a file of their own.
    Objects {
        chunks: Vec<u64>,
        source: MakeSource,
    },
}

/// Makes the source of an array, from its name and the metadata that an output of it gets.
type MakeSource = Box<dyn FnOnce(Location, Arc<ArrayMeta>) -> Arc<dyn ChunkSource>>;

pub(in crate::source) struct FileArray {
    pub shape: Vec<u64>,
    pub element: ElementType,
    /// The fill value, where the file states one.
    pub fill: Option<Vec<u8>>,
    pub gaps: Gaps,
    pub dimensions: Option<Vec<Option<String>>>,
    /// The array's attributes, in which a `_FillValue` is a plain number.
    pub attributes: Attributes,
    pub data: Data,
}

impl FileArray {
    pub fn new(manifest: Manifest) -> Self {
        let (shape, element) = (manifest.shape.clone(), manifest.stored.element.clone());
        Self::of_data(shape, element, Data::Manifest(Box::new(manifest)))
    }

    pub fn inline(shape: Vec<u64>, element: ElementType, values: Inline) -> Self {
        Self::of_data(shape, element, Data::Inline(values))
    }

    pub fn of_data(shape: Vec<u64>, element: ElementType, data: Data) -> Self {
        let (fill, gaps, dimensions, attributes) = Default::default();
        Self { shape, element, fill, gaps, dimensions, attributes, data }
    }

    pub fn named(self, names: &[impl AsRef<str>], attributes: Attributes) -> Self {
        Self { dimensions: Some(names.iter().map(|name| Some(name.as_ref().to_owned())).collect()), attributes, ..self }
    }

    /// The array's metadata and its source. `files` are those that describe it.
    pub fn into_source(
        self,
        location: Location,
        files: &[Arc<InputFile>],
        keeps_codecs: bool,
    ) -> Result<(Arc<ArrayMeta>, Arc<dyn ChunkSource>)> {
        // Coordinates are small, so they are encoded afresh whatever --codec says.
        let (meta, is_movable) = self.meta(keeps_codecs && self.shape.len() > 1)?;
        let meta = Arc::new(meta);
        let source = match self.data {
            Data::Inline(values) => values.source(location, meta.clone(), files.to_vec()),
            Data::Objects { source, .. } => source(location, meta.clone()),
            Data::Manifest(mut manifest) => {
                for file in files {
                    if !manifest.files.iter().any(|own| Arc::ptr_eq(own, file)) {
                        manifest.files.push(file.clone());
                    }
                }
                Arc::new(ManifestSource::new(location, meta.clone(), *manifest, self.gaps, is_movable))
            }
        };
        Ok((meta, source))
    }

    /// The array's metadata as Zarr. With `keeps_codecs` and a true second value, the file's chunks can be copied as
    /// they are.
    fn meta(&self, keeps_codecs: bool) -> Result<(ArrayMeta, bool)> {
        let manifest = if let Data::Manifest(manifest) = &self.data { Some(manifest) } else { None };
        let item = self.element.size().unwrap_or(64) as u64;
        let own = match &self.data {
            Data::Objects { .. } if keeps_codecs => {
                return Err(Error::usage("--codec keep: Zarr cannot hold its blocks; choose another --codec"));
            }
            Data::Objects { chunks, .. } => Some(&chunks[..]),
            _ => manifest.filter(|manifest| manifest.is_chunked).map(|manifest| &manifest.chunks[..]),
        };
        let mut meta =
            ArrayMeta::new(self.shape.clone(), default_chunks(&self.shape, own, item), self.element.clone())?;
        meta.codecs = Pipeline::from_flag(DEFAULT_CODEC, &meta.codecs, &meta.element, &meta.chunks, Format::V3)?;
        (meta.fill, meta.dimensions, meta.attributes) =
            (self.fill.clone(), self.dimensions.clone(), self.attributes.clone());
        encode_marker(&mut meta);
        if let Some(tail) = self.gaps.tail.as_ref().filter(|tail| tail.value.iter().any(|&byte| byte != 0))
            && self.element.size().is_some()
        {
            meta.fill.get_or_insert_with(|| tail.value.clone());
        }
        let Some(manifest) = manifest.filter(|_| keeps_codecs && self.element.size().is_some()) else {
            return Ok((meta, false));
        };
        let refuse = |why: &str| {
            Error::usage(format!("--codec keep: Zarr cannot hold its chunks, as {why}; choose another --codec"))
        };
        let codecs = manifest.decoder.as_codecs().map_err(|why| refuse(&why))?;
        if codecs.is_empty() {
            return Ok((ArrayMeta { codecs: Pipeline::plain(), ..meta }, false));
        }
        if manifest.table()?.is_some_and(|table| table.iter().any(|(_, extent)| extent.skipped_filters != 0)) {
            return Err(refuse("some of them skip a filter"));
        }
        let codecs = manifest.stored.pipeline(&manifest.order, &codecs)?;
        let is_whole = manifest.table()?.is_none_or(|table| table.len() as u64 == region::volume(&manifest.grid()));
        let has_plain_gaps = self.gaps.tail.is_none() && (is_whole || self.gaps.all_hold(&meta.fill_bytes()));
        let is_movable = has_plain_gaps && manifest.decoder.is_verbatim();
        Ok((ArrayMeta { chunks: manifest.chunks.clone(), codecs, ..meta }, is_movable))
    }
}

fn default_chunks(shape: &[u64], own: Option<&[u64]>, item: u64) -> Vec<u64> {
    let bytes = |chunks: &[u64]| region::product(chunks.iter().copied()).saturating_mul(item);
    let fitted = own.map(|own| Vec::from_iter(own.iter().zip(shape).map(|(&chunk, &len)| chunk.min(len).max(1))));
    if let Some(fitted) = fitted.clone().filter(|fitted| KEPT_CHUNK_BYTES.contains(&bytes(fitted))) {
        return fitted;
    }
    let rank = shape.len();
    let is_by_rows = rank >= 2 && fitted.as_ref().is_none_or(|own| own[rank - 1] == shape[rank - 1]);
    let mut start = fitted.unwrap_or_else(|| vec![1; rank]);
    if is_by_rows {
        let most_rows = CHUNK_ROW_BYTES / bytes(&shape[rank - 1..]).max(1);
        start[rank - 2..].copy_from_slice(&[shape[rank - 2].min(most_rows.max(1)), shape[rank - 1]]);
    }
    region::resized(&start, shape, item, DEFAULT_CHUNK_BYTES)
}

/// Gives `_FillValue` the form that xarray reads in v3, and makes it the fill value of an array that has none.
fn encode_marker(meta: &mut ArrayMeta) {
    let Some(value) = meta.attributes.get_mut(cf::FILL_VALUE) else { return };
    match meta.element.dtype().map(|dtype| Scalar::nearest(dtype, cf::number(value)?)) {
        Some(Some(marker)) => {
            *value = cf::fill_attribute(marker, Format::V3);
            meta.fill.get_or_insert_with(|| marker.bytes().to_vec());
        }
        // No element can equal this marker, and xarray would fail on it.
        Some(None) => drop(meta.attributes.shift_remove(cf::FILL_VALUE)),
        // In v3 xarray fails on the `_FillValue` of anything but numbers. Text can have a `missing_value`.
        None => {
            let marker = value.take();
            meta.attributes.shift_remove(cf::FILL_VALUE);
            let Some(text) = marker.as_str() else { return };
            if let Some(size) = meta.element.size().filter(|&size| text.len() <= size) {
                meta.fill.get_or_insert_with(|| text.bytes().chain(std::iter::repeat(0)).take(size).collect());
            }
            meta.attributes.entry("missing_value").or_insert(marker);
        }
    }
}

/// What a file holds, by path. A file that is one array has it at the empty path, and no groups.
#[derive(Default)]
pub(in crate::source) struct FileTree {
    pub groups: Vec<(String, Attributes)>,
    /// The arrays by path. One that cannot be read has the reason in its place.
    pub arrays: Vec<(String, Result<FileArray>)>,
    /// The types of the attributes of arrays and groups, by path.
    pub attribute_types: HashMap<String, AttributeTypes>,
    /// The unlimited axes of NetCDF's variables, by path.
    pub unlimited: HashMap<String, Vec<usize>>,
    pub warnings: Vec<String>,
    /// The files beside this one that describe its arrays. A change to one is a change to every array.
    pub sidecars: Vec<Arc<InputFile>>,
}

impl FileTree {
    pub fn of_array(array: FileArray) -> Self {
        Self { arrays: vec![(String::new(), Ok(array))], ..Self::default() }
    }

    /// Adds another tree, with its root at `path`.
    pub fn graft(&mut self, path: &str, other: Self) {
        fn moved<T>(path: &str, entries: impl IntoIterator<Item = (String, T)>) -> impl Iterator<Item = (String, T)> {
            entries.into_iter().map(move |(own, entry)| (join(path, &own), entry))
        }
        self.groups.extend(moved(path, other.groups));
        self.arrays.extend(moved(path, other.arrays));
        self.attribute_types.extend(moved(path, other.attribute_types));
        self.unlimited.extend(moved(path, other.unlimited));
        self.warnings.extend(other.warnings);
    }

    /// The dataset at `inside`: the whole file, one of its groups, or one array with its coordinates.
    pub fn dataset(
        mut self,
        sources: &mut Sources,
        file: &Arc<InputFile>,
        inside: &str,
        options: &OpenOptions,
    ) -> Result<Dataset> {
        self.sidecars.insert(0, file.clone());
        let dataset = self.dataset_at(sources, &file.location, inside, options);
        file.release();
        dataset
    }

    /// As [`Self::dataset`], for a tree that is at `home` and need not be one file.
    pub fn dataset_at(
        mut self,
        sources: &mut Sources,
        home: &Location,
        inside: &str,
        options: &OpenOptions,
    ) -> Result<Dataset> {
        let mut paths = self.groups.iter().map(|(path, _)| path).chain(self.arrays.iter().map(|(path, _)| path));
        if let Some(path) = paths.find(|path| !path.is_empty() && !path.split('/').all(is_array_name)) {
            return Err(Error::data(format!("{path:?} cannot be the name of an array or group in Zarr")).at(home));
        }
        let is_array = !inside.is_empty() && self.arrays.iter().any(|(path, _)| path == inside);
        if !is_array && !inside.is_empty() && !self.groups.iter().any(|(path, _)| path == inside) {
            let names = Vec::from_iter(self.arrays.iter().take(30).map(|(path, _)| path));
            return Err(Error::data(format!("there is no variable {inside:?}, only {names:?}")).at(home));
        }
        let root = if is_array { "" } else { inside };
        let (mut dataset, mut stored) = (Dataset::new(home.join(root), Format::V3), Vec::new());
        let files = self.sidecars;
        self.arrays.sort_by(|one, other| one.0.cmp(&other.0));
        for (full, array) in self.arrays {
            let Some(path) = relative(&full, root).map(str::to_owned) else { continue };
            let location = home.join(&full);
            match array.and_then(|array| array.into_source(location.clone(), &files, options.keeps_codecs)) {
                Ok((meta, source)) => {
                    stored.push(StoredArray { path, subject: location.to_string(), source: sources.len(), meta });
                    sources.push(source);
                }
                Err(error) if path.is_empty() => return Err(error.at(location)),
                // A flag is at fault, and the message names it.
                Err(error) if error.kind() == ErrorKind::Usage => {
                    drop(dataset.unreadable.insert(VariablePath::Member(path), error.at(location)))
                }
                Err(error) => {
                    let error = error.reword(|why| format!("{location}: {why}\nto leave it out, add --drop {path:?}"));
                    dataset.unreadable.insert(VariablePath::Member(path), error);
                }
            }
        }
        let group = |(path, attributes): (String, Attributes)| {
            let path = relative(&path, root)?.to_owned();
            Some(Group { is_consolidated: path.is_empty(), path, format: Format::V3, attributes: attributes.into() })
        };
        let has_groups = !self.groups.is_empty();
        let mut groups = Vec::from_iter(self.groups.into_iter().filter_map(group));
        repair_tree(&options.repairs, (&mut groups, &mut stored), if is_array { inside } else { "" })?;
        match &stored[..] {
            [only] if !has_groups => decode_array(&mut dataset, only, None, Attributes::new()),
            _ => decode_tree(&mut dataset, groups, &stored),
        }
        for (path, variable) in &mut dataset.variables {
            let (full, variable) = (join(root, path), Arc::make_mut(variable));
            variable.attribute_types = Arc::new(self.attribute_types.remove(&full).unwrap_or_default());
            for axis in self.unlimited.remove(&full).unwrap_or_default() {
                variable.dims[axis].is_unlimited = true;
            }
        }
        let of_group = |path: &String| {
            let full = if path.is_empty() { root.to_owned() } else { join(root, path) };
            Some((path.clone(), self.attribute_types.remove(&full)?))
        };
        dataset.attribute_types = Arc::new(dataset.groups.keys().filter_map(of_group).collect());
        if is_array {
            dataset = Dataset { location: home.join(inside), ..extract(&dataset, &VariablePath::member(inside))? };
        }
        let warnings = self.warnings.iter().map(|warning| format!("{}: {warning}", home)).collect();
        Ok(Dataset { warnings, ..dataset })
    }
}

/// The attributes that a `json!` object spells out.
pub(in crate::source) fn attributes(value: serde_json::Value) -> Attributes {
    if let serde_json::Value::Object(attributes) = value { attributes } else { Attributes::new() }
}
