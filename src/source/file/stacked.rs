//! Arrays of one file that are stored alike, as one array with further axes in front.

use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::tree::Data;
use super::{ChunkLocator, Decoder, Extent, FileArray, Manifest, Workspace};
use crate::region::{self, Coords};

struct Parts {
    manifests: Vec<Manifest>,
    /// The lengths of the axes in front.
    leading: Vec<u64>,
    /// How many of the parts' first axes have one position, and are left out.
    dropped: usize,
}

impl Parts {
    /// The part that holds a chunk, and the chunk's place there.
    fn find(&self, chunk: &[u64]) -> (&Manifest, Coords) {
        let (outer, inner) = chunk.split_at(self.leading.len());
        let part = &self.manifests[region::ordinal(&region::whole(&self.leading), outer) as usize];
        (part, std::iter::repeat_n(0, self.dropped).chain(inner.iter().copied()).collect())
    }
}

struct PartDecoder(Arc<Parts>);

impl Decoder for PartDecoder {
    fn decode(&self, chunk: &[u64], extent: &Extent, encoded: &[u8], work: Workspace, out: &mut [u8]) -> Result<()> {
        let (part, chunk) = self.0.find(chunk);
        if part.chunk_bytes() == out.len() as u64 {
            return part.decoder.decode(&chunk, extent, encoded, work, out);
        }
        // The part's chunks go on along the axes that are left out.
        let mut whole = vec![0; part.chunk_bytes() as usize];
        part.decoder.decode(&chunk, extent, encoded, work, &mut whole)?;
        out.copy_from_slice(&whole[..out.len()]);
        Ok(())
    }

    fn memory(&self, _: u64) -> u64 {
        let each = self.0.manifests.iter().map(|part| part.decoder.memory(part.chunk_bytes()) + 3 * part.chunk_bytes());
        each.max().unwrap_or(0)
    }

    fn stored_chunk_bytes(&self) -> Option<u64> {
        Some(self.0.manifests[0].chunk_bytes())
    }

    fn name(&self) -> String {
        self.0.manifests[0].decoder.name()
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        Err("they are parts of several arrays".to_owned())
    }
}

/// `parts`, which are in C order over `leading`, each cut to `shape`. Axes of a part before those of `shape` keep their
/// first position.
pub(in crate::source) fn stacked(parts: Vec<FileArray>, leading: &[u64], shape: &[u64]) -> Result<FileArray> {
    let unlike = || Error::data("its arrays differ in type, size or chunks");
    let unwritten = parts.first().and_then(|first| first.gaps.unwritten.clone());
    let manifest = |part: FileArray| if let Data::Manifest(own) = part.data { Ok(*own) } else { Err(unlike()) };
    let manifests = parts.into_iter().map(manifest).collect::<Result<Vec<_>>>()?;
    let first = manifests.first().ok_or_else(unlike)?;
    let dropped = first.shape.len().checked_sub(shape.len()).ok_or_else(unlike)?;
    let is_alike = |part: &Manifest| {
        (&part.stored.element, &part.chunks, &part.order)
            == (&first.stored.element, &first.chunks, &region::c_order(first.shape.len()))
            && part.shape[dropped..].iter().zip(shape).all(|(own, wanted)| own >= wanted)
            && matches!(&part.files[..], [only] if Arc::ptr_eq(only, &first.files[0]))
    };
    if !manifests.iter().all(is_alike) {
        return Err(unlike());
    }
    let (shape, chunks) = ([leading, shape].concat(), [&vec![1; leading.len()], &first.chunks[dropped..]].concat());
    let (files, stored, is_chunked) = (first.files.clone(), first.stored.clone(), first.is_chunked);
    let parts = Arc::new(Parts { manifests, leading: leading.to_vec(), dropped });
    let (decoder, grid) = (Box::new(PartDecoder(parts.clone())), region::covering(&region::whole(&shape), &chunks));
    let index = ChunkLocator::lazy(move || {
        let locate = |(chunk, place): (Coords, u64)| {
            let (part, chunk) = parts.find(&chunk);
            part.locate(&chunk).map(|extent| Some((place, extent?))).transpose()
        };
        region::positions(&grid).zip(0..).filter_map(locate).collect()
    });
    let order = region::c_order(shape.len());
    let mut array = FileArray::new(Manifest { files, stored, shape, chunks, order, is_chunked, index, decoder });
    array.gaps.unwritten = unwritten;
    Ok(array)
}
