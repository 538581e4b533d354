//! Zarr arrays whose chunks have uneven lengths.

use std::sync::Arc;

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{ChunkLayout, ChunkSource, ReadCost};
use crate::dataset::{ChunkGrid, Edges};
use crate::region::{self, Coords};
use crate::store::{ByteRange, Location};
use crate::zarr::format::ArrayMeta;
use crate::zarr::{ChunkReader, Document};

const MAX_CHUNKS_ALONG_AXIS: usize = 1 << 22;

pub(super) struct Rectilinear {
    location: Location,
    /// The array as if each object had the longest lengths, which is how an output of it is stored.
    meta: Arc<ArrayMeta>,
    /// The array's document without the attributes, from which each object's codecs are read for its own shape.
    document: Value,
    layout: ChunkLayout,
}

/// Parses the chunks of one axis: a length for all chunks, or a list of lengths and of pairs of a length and a count.
fn edges(axis: &Value, len: u64) -> Option<Edges> {
    let positive = |value: &Value| value.as_u64().filter(|&number| number > 0);
    let Some(runs) = axis.as_array() else { return positive(axis).map(Edges::Regular) };
    let (mut lengths, mut covered) = (Vec::new(), 0u64);
    for run in runs {
        let (length, count) =
            if run.is_array() { (positive(&run[0])?, positive(&run[1])?) } else { (positive(run)?, 1) };
        for _ in 0..count.min(len.saturating_sub(covered).div_ceil(length)).min(MAX_CHUNKS_ALONG_AXIS as u64) {
            lengths.push(length);
            covered = covered.checked_add(length).filter(|_| lengths.len() < MAX_CHUNKS_ALONG_AXIS)?;
        }
    }
    (covered >= len).then(|| Edges::from_lengths(&lengths))
}

fn with_regular_grid(document: &Value, lengths: impl Iterator<Item = u64>) -> Result<ArrayMeta> {
    let mut document = document.clone();
    document["chunk_grid"] = json!({"name": "regular", "configuration": {"chunk_shape": Vec::from_iter(lengths)}});
    ArrayMeta::from_v3(&document)
}

impl Rectilinear {
    /// Opens a rectilinear array. `None` if the array has another kind of grid.
    pub fn open(location: &Location, document: &Document) -> Option<Result<(Arc<ArrayMeta>, Self)>> {
        let mut document = (document.main["chunk_grid"]["name"] == "rectilinear").then(|| document.main.clone())?;
        let (axes, shape) =
            (document["chunk_grid"]["configuration"]["chunk_shapes"].as_array(), document["shape"].as_array());
        let objects: Option<ChunkGrid> = match (axes, shape) {
            (Some(axes), Some(shape)) => axes.iter().zip(shape).map(|(axis, len)| edges(axis, len.as_u64()?)).collect(),
            _ => None,
        };
        let open = || {
            let objects = objects.ok_or_else(|| Error::data("its rectilinear chunk_shapes do not cover its shape"))?;
            let meta = Arc::new(with_regular_grid(&document, objects.iter().map(Edges::longest))?);
            let chunks = if meta.shards.is_some() { Edges::regular_grid(&meta.chunks) } else { objects.clone() };
            let layout = ChunkLayout { chunks, objects, ..ChunkLayout::of(&meta) };
            (document["attributes"], document["chunk_grid"]) = (Value::Null, Value::Null);
            Ok((meta.clone(), Self { location: location.clone(), meta, document, layout }))
        };
        Some(location.join("zarr.json").blame(open()))
    }

    /// The object that holds a chunk, the array as if all objects had its shape, and the chunk's place in it.
    fn locate(&self, chunk: &[u64]) -> Result<(Location, ArrayMeta, usize)> {
        let layout = &self.layout;
        let starts: Coords = layout.chunks.iter().zip(chunk).map(|(edges, &at)| edges.range(at).start).collect();
        let object: Coords = layout.objects.iter().zip(&starts).map(|(edges, &start)| edges.chunk_at(start)).collect();
        let region: region::Region = layout.objects.iter().zip(&object).map(|(edges, &at)| edges.range(at)).collect();
        let location = crate::zarr::Array::chunk_folder(&self.location, &self.meta).join(&self.meta.keys.key(&object));
        let meta = location.blame(with_regular_grid(&self.document, region::extents(&region).into_iter()))?;
        let within: Coords =
            (0..chunk.len()).map(|axis| (starts[axis] - region[axis].start) / meta.chunks[axis]).collect();
        let place = meta.locate(&within).1 as usize;
        Ok((location, meta, place))
    }
}

impl ChunkSource for Rectilinear {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let cost = super::ZarrSource::read_cost_of(&self.meta, self.location.store.is_remote());
        let buffers = [cost.decode_memory, self.meta.chunk_bytes(), self.meta.index_memory()];
        ReadCost { decode_memory: buffers.into_iter().fold(0, u64::saturating_add), cache_memory: 0, ..cost }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        let (object, meta, place) = self.locate(chunk)?;
        let mut byte_range = ByteRange::Whole { limit: meta.codecs.stored_limit(meta.chunk_bytes()) };
        if let Some(shards) = &meta.shards {
            let (count, encoded) = (meta.chunks_per_object(), &mut reader.encoded);
            let len = shards.index_len(count);
            let index = if shards.index_at_start() { ByteRange::Range(0..len) } else { ByteRange::Tail(len) };
            let Some(size) = object.read(index, encoded)? else { return Ok(false) };
            let Some(range) = object.blame(shards.decode_index(encoded, count as usize, size))?.swap_remove(place)
            else {
                return Ok(false);
            };
            object.blame(byte_range.within(range.end - range.start))?;
            byte_range = ByteRange::Range(range);
        }
        let is_stored = object.read(byte_range, &mut reader.encoded)?.is_some();
        reader.bytes_read += if is_stored { reader.encoded.len() as u64 } else { 0 };
        Ok(is_stored)
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let (object, meta, _) = self.locate(chunk)?;
        out.resize(meta.chunk_bytes() as usize)?;
        object.blame(reader.coder.decode(&meta, &reader.encoded, out))?;
        if meta.element.dtype() == Some(DType::Bool) {
            out.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(())
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let (is_stored, (object, meta, _)) = (self.fetch(chunk, reader, &mut Buffer::default())?, self.locate(chunk)?);
        is_stored.then(|| object.blame(reader.coder.decode_items(&meta, &reader.encoded))).transpose()
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }
}
