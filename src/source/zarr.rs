//! Zarr arrays and groups as input.

use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::rectilinear::Rectilinear;
use super::repair::{repair_array, repair_tree};
use super::{AttributeRepair, ChunkLayout, ChunkSource, Medium, OpenOptions, ReadCost, Sources, Surroundings};
use crate::conventions::{StoredArray, decode_array, decode_tree, geo, masks, ome, roles};
use crate::dataset::{ARRAY, Dataset, USUAL_GRID_MAPPINGS, VariablePath};
use crate::store::{Location, Probe, join};
use crate::zarr::format::{ArrayMeta, BlockReader, Format, has_blocks};
use crate::zarr::{Array, ChunkReader, Document, Listing, Tree};

/// A download arrives in buffers of up to this size, which are copied into the chunk's.
const DOWNLOAD_BYTES: u64 = 1 << 20;

pub(crate) struct ZarrSource {
    array: Array,
    layout: ChunkLayout,
}

impl ZarrSource {
    pub fn new(location: Location, meta: Arc<ArrayMeta>) -> Self {
        Self { layout: ChunkLayout::of(&meta), array: Array::new(location, meta) }
    }

    /// The cost of reading an array with this metadata.
    pub fn read_cost_of(meta: &ArrayMeta, is_remote: bool) -> ReadCost {
        let (codecs, bytes, is_raw) = (&meta.codecs, meta.chunk_bytes(), meta.codecs.is_raw(&meta.element));
        let buffers = [codecs.encoded_bound(bytes), codecs.decode_memory(bytes), u64::from(is_remote) * DOWNLOAD_BYTES];
        ReadCost {
            medium: if is_remote { Medium::Network } else { Medium::Files },
            is_raw,
            decode_memory: if is_raw { 0 } else { buffers.into_iter().fold(0, u64::saturating_add) },
            cache_memory: Array::cache_memory(meta),
            work: 1.0,
        }
    }
}

impl ChunkSource for ZarrSource {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        Self::read_cost_of(&self.array.meta, self.array.location.store.is_remote())
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        self.array.fetch_for(chunk, reader, out)
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.array.decode(chunk, reader, out)
    }

    fn encoded_array(&self) -> Option<&Array> {
        (!self.array.meta.codecs.is_raw(&self.array.meta.element)).then_some(&self.array)
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        self.array.read_items(chunk, reader)
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.array.location, &self.array.meta))
    }

    fn list(&self, wanted: u64) -> Result<()> {
        self.array.list(wanted).map(drop)
    }

    fn listing(&self) -> Option<&Listing> {
        self.array.listing()
    }

    fn is_dense(&self) -> bool {
        self.array.is_dense()
    }

    fn has_encoded_chunks(&self) -> bool {
        true
    }

    fn fetch_encoded(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<bool> {
        let len = self.array.fetch(chunk, &mut reader.encoded)?;
        reader.bytes_read += len.unwrap_or(0);
        Ok(len.is_some())
    }

    fn has_blocks(&self) -> bool {
        has_blocks(&self.array.meta)
    }

    fn blocks(&self, chunk: &[u64]) -> Result<Option<(BlockReader, u64)>> {
        self.array.blocks(chunk)
    }

    fn blame(&self, chunk: &[u64], error: Error) -> Error {
        self.array.locate_error(chunk, error)
    }

    fn release(&self) {
        self.array.release();
    }
}

/// An array's metadata, and the source of its chunks.
type OpenArray = (Arc<ArrayMeta>, Arc<dyn ChunkSource>);

fn open_source(location: &Location, document: &Document) -> Result<OpenArray> {
    if let Some(opened) = Rectilinear::open(location, document) {
        return opened.map(|(meta, source)| (meta, Arc::new(source) as _));
    }
    let meta = Arc::new(document.array_meta(location)?);
    let source = ZarrSource::new(location.clone(), meta.clone());
    Ok((meta, Arc::new(source)))
}

fn register(sources: &mut Sources, location: Location, path: String, (meta, source): OpenArray) -> StoredArray {
    sources.push(source);
    StoredArray { path, subject: location.to_string(), source: sources.len() - 1, meta }
}

pub(crate) fn open_group(
    sources: &mut Sources,
    location: Location,
    top: Document,
    repairs: &[AttributeRepair],
) -> Result<Dataset> {
    let mut dataset = Dataset::new(location.clone(), top.format);
    let Tree { nodes, files } = Tree::read(&location, top)?;
    let (documents, groups): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.is_array);
    let parse = |document: Document| (open_source(&location.join(&document.path), &document), document.path);
    let mut arrays = Vec::new();
    for (opened, path) in documents.into_par_iter().map(parse).collect::<Vec<_>>() {
        match opened {
            Ok(opened) => arrays.push(register(sources, location.join(&path), path, opened)),
            Err(error) => drop(dataset.unreadable.insert(VariablePath::Member(path), error)),
        }
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|document| document.group()));
    repair_tree(repairs, (&mut groups, &mut arrays), "")?;
    decode_tree(&mut dataset, groups, &arrays);
    if ome::is_image(&dataset.groups[""].attributes) && is_listed_label(&location) {
        let levels = dataset.variables.values_mut().filter_map(|variable| Arc::make_mut(variable).pyramid.as_mut());
        levels.for_each(|level| level.is_label = true);
    }
    Ok(Dataset { files, ..dataset })
}

/// Whether the `labels` group above an image lists it. Some writers mark a label image in no other way.
fn is_listed_label(image: &Location) -> bool {
    let Some((above, name)) = image.parent() else { return false };
    above.parent().is_some_and(|(_, folder)| folder == ome::LABELS)
        && matches!(Document::read(&above), Ok(Some(found)) if ome::listed_groups(&found.group()).any(|listed| listed == name))
}

pub(super) fn open_array(
    sources: &mut Sources,
    location: Location,
    document: &Document,
    options: &OpenOptions,
) -> Result<Dataset> {
    let mut array = register(sources, location.clone(), String::new(), open_source(&location, document)?);
    repair_array(&options.repairs, &mut array, &location.parent().map(|(_, name)| name).unwrap_or_default(), true)?;
    let mut dataset = Dataset::new(location.clone(), array.meta.format);
    let surroundings = if geo::needs_its_group(&array.meta) { Surroundings::Coordinates } else { options.surroundings };
    // Whether a v2 array's fill value marks missing values depends on whether it is in an OME image.
    let is_ambiguous = array.meta.format == Format::V2 && array.meta.dimensions.is_some();
    let (mut level, mut path, mut below, mut groups) = (None, String::new(), location.clone(), Vec::new());
    // An image's level may be a folder or two below its group.
    for _ in 0..if surroundings != Surroundings::None || is_ambiguous { 2 } else { 0 } {
        let Some((above, name)) = below.parent() else { break };
        let found = match Document::read(&above) {
            // A server may let us read an array and not its parent group, so an error there is not fatal.
            Err(_) if above.store.is_remote() => None,
            found => found?,
        };
        let Some(group) = found.filter(|found| !found.is_array).map(|found| found.group()) else { break };
        path = join(&name, &path);
        level = level.or_else(|| {
            let own = ome::levels(std::slice::from_ref(&group)).remove(&path)?;
            Some(ome::PyramidLevel { is_label: own.is_label || is_listed_label(&above), ..own })
        });
        groups.push((Arc::new(group), path.clone()));
        below = above;
    }
    dataset.groups.extend(groups.first().map(|(group, _)| (String::new(), group.clone())));
    let above =
        groups.iter().filter(|_| array.meta.shape.len() >= 2).map(|(group, path)| (&*group.attributes, &path[..]));
    decode_array(&mut dataset, &array, level.as_ref(), geo::inherited(&array.meta.attributes, above));
    if let Some((parent, _)) =
        location.parent().filter(|_| surroundings == Surroundings::Coordinates && !dataset.groups.is_empty())
    {
        open_coordinates(sources, &mut dataset, &parent, &options.repairs);
    }
    Ok(dataset)
}

/// Adds the arrays of `group` that the dataset's one array names, and those that they name.
fn open_coordinates(sources: &mut Sources, dataset: &mut Dataset, group: &Location, repairs: &[AttributeRepair]) {
    let array = &dataset.variables[ARRAY];
    let names = roles::coordinate_names(array.dimension_names(), &array.attributes);
    let mut pending: Vec<String> = names.map(str::to_owned).collect();
    while let Some(name) = pending.pop() {
        if dataset.resolve(ARRAY, &name).is_none() {
            open_member(sources, dataset, group, &name, repairs);
            let named = dataset.member(&name).into_iter().flat_map(|found| roles::describing(&found.attributes));
            pending.extend(named.map(str::to_owned));
        }
    }
    let ancillary = Vec::from_iter(masks::candidates(&dataset.variables[ARRAY]).map(str::to_owned));
    let unread = Vec::from_iter(ancillary.into_iter().filter(|name| dataset.resolve(ARRAY, name).is_none()));
    unread.iter().for_each(|name| open_member(sources, dataset, group, name, repairs));
    roles::link_masks(dataset);
    // Of the other data that the array names, only its mask is a part of it.
    let mask = dataset.mask(ARRAY).map(|(name, _)| name.to_owned());
    for name in unread.iter().filter(|name| mask.as_ref() != Some(name)) {
        dataset.variables.shift_remove(&VariablePath::member(name));
    }
}

/// Adds the array `name` of `group` to the dataset as a coordinate, if there is one.
pub(crate) fn open_member(
    sources: &mut Sources,
    dataset: &mut Dataset,
    group: &Location,
    name: &str,
    repairs: &[AttributeRepair],
) {
    // A name from metadata must not lead out of the group.
    if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
        return;
    }
    let location = group.join(name);
    // The usual grid mappings are looked for beside every array, and most have none.
    let is_guess = USUAL_GRID_MAPPINGS.contains(&name)
        && !dataset.variables.values().flat_map(|known| roles::describing(&known.attributes)).any(|used| used == name);
    let document = Document::probe(&location).map(|found| match found {
        Probe::Found(document) if document.is_array => {
            dataset.warnings.extend(document.attributes_warning(&location));
            Some(document)
        }
        Probe::Refused(_) if !is_guess => {
            let why = "is taken to be absent: the server answered 403, as it may for a missing key";
            dataset.warnings.push(format!("the coordinate {location} {why}"));
            None
        }
        _ => None,
    });
    let open = |document: Document| {
        let mut array = register(sources, location.clone(), name.to_owned(), open_source(&location, &document)?);
        repair_array(repairs, &mut array, name, false).map(|()| array)
    };
    match document.and_then(|found| found.map(open).transpose()) {
        Ok(Some(array)) => decode_array(dataset, &array, None, Default::default()),
        Ok(None) => {}
        Err(error) => drop(dataset.unreadable.insert(VariablePath::member(name), error)),
    }
}
