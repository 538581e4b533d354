//! A manifest as a source of chunks. Small stored chunks are read several at a time, so that neighbours share a request.

use std::sync::{Arc, OnceLock};

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result, guarded};
use zarr_convert_kernels::kernel::{Buffer, copy_strided, fill};

use super::{Extent, Gaps, InputFile, Manifest, Workspace};
use crate::dataset::Edges;
use crate::region::{self, Coords};
use crate::source::{ChunkLayout, ChunkSource, FileStorage, Medium, ReadCost};
use crate::store::Location;
use crate::zarr::format::ArrayMeta;
use crate::zarr::{ChunkReader, Listing};

/// Stored chunks are grouped up to this many decoded bytes, and this many of them.
const GROUP_BYTES: u64 = 512 << 10;
const MOST_IN_GROUP: u64 = 2048;
/// Byte ranges with gaps no wider than this are read as one, up to a limit on its length.
const LOCAL_GAP_BYTES: u64 = 4 << 10;
const REMOTE_GAP_BYTES: u64 = 64 << 10;
const MERGED_BYTES: u64 = 1 << 20;
/// The memory of one entry of a chunk index while a library reads it.
const ENTRY_BYTES: u64 = 160;

pub(super) struct ManifestSource {
    location: Location,
    meta: Arc<ArrayMeta>,
    manifest: Manifest,
    gaps: Gaps,
    /// True if the gaps differ from the fill value, so that no chunk counts as absent.
    fills_gaps: bool,
    /// The number of stored chunks in one chunk of this source, along each axis.
    group: Vec<u64>,
    layout: ChunkLayout,
    /// True if `meta` has the file's own chunks and codecs.
    is_movable: bool,
    listing: OnceLock<Listing>,
}

impl ManifestSource {
    pub fn new(location: Location, meta: Arc<ArrayMeta>, manifest: Manifest, gaps: Gaps, is_movable: bool) -> Self {
        let mut room =
            if is_movable { 1 } else { (GROUP_BYTES / manifest.chunk_bytes().max(1)).clamp(1, MOST_IN_GROUP) };
        let (counts, mut group) = (region::extents(&manifest.grid()), vec![1; manifest.shape.len()]);
        for &axis in manifest.order.iter().rev() {
            group[axis] = counts[axis].clamp(1, room);
            room /= group[axis];
        }
        let chunks = Edges::regular_grid(&Vec::from_iter(
            manifest.chunks.iter().zip(&group).map(|(chunk, times)| chunk * times),
        ));
        let layout =
            ChunkLayout { objects: chunks.clone(), chunks, order: manifest.order.clone(), ..ChunkLayout::of(&meta) };
        // A reference to no text is all zeros.
        let fill = if layout.item.is_some() { layout.fill.clone() } else { vec![0; manifest.item()] };
        let fills_gaps = !is_movable && !gaps.all_hold(&fill);
        Self { location, meta, manifest, gaps, fills_gaps, group, layout, is_movable, listing: OnceLock::new() }
    }

    fn is_grouped(&self) -> bool {
        self.group.iter().any(|&times| times > 1)
    }

    /// The stored chunks within one chunk of this source, in the order of their places in the files.
    fn members(&self, chunk: &[u64]) -> Result<Vec<(Coords, Extent)>> {
        let mut members = Vec::new();
        for coords in
            region::positions(&region::intersection(&region::cell_region(chunk, &self.group), &self.manifest.grid()))
        {
            members.extend(self.location.blame(self.manifest.locate(&coords))?.map(|extent| (coords, extent)));
        }
        members.sort_by_key(|(_, extent)| (extent.file, extent.start));
        Ok(members)
    }

    /// Leaves the members' bytes one after another in `reader.encoded`.
    fn read_members(&self, mut members: &[(Coords, Extent)], reader: &mut ChunkReader) -> Result<()> {
        let file = |extent: &Extent| &self.manifest.files[extent.file as usize];
        let total: u64 = members.iter().map(|(_, extent)| extent.len).sum();
        reader.bytes_read += total;
        if let [(_, only)] = members {
            return file(only).read(only.start, only.len, &mut reader.encoded);
        }
        reader.encoded.resize(total as usize)?;
        let gap = if self.location.store.is_remote() { REMOTE_GAP_BYTES } else { LOCAL_GAP_BYTES };
        let (merged, mut filled) = (&mut reader.spare[0], 0);
        while let Some(&(_, first)) = members.first() {
            let (mut end, mut count) = (first.start + first.len, 1);
            while let Some((_, next)) = members.get(count)
                && next.file == first.file
                && next.start <= end + gap
                && next.start + next.len <= first.start + MERGED_BYTES
            {
                (end, count) = (end.max(next.start + next.len), count + 1);
            }
            file(&first).read(first.start, end - first.start, merged)?;
            for (_, extent) in &members[..count] {
                let bytes = &merged[(extent.start - first.start) as usize..][..extent.len as usize];
                reader.encoded[filled..][..bytes.len()].copy_from_slice(bytes);
                filled += bytes.len();
            }
            members = &members[count..];
        }
        Ok(())
    }

    fn decode_members(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let (manifest, item, members) = (&self.manifest, self.manifest.item(), self.members(chunk)?);
        let extents: Coords = self.layout.chunks.iter().map(Edges::longest).collect();
        out.resize(region::product(extents.iter().copied()).saturating_mul(item as u64) as usize)?;
        if (members.len() as u64) < region::product(self.group.iter().copied()) {
            let absent = if self.layout.item.is_some() { &self.layout.fill[..] } else { &[0] };
            fill(out, self.gaps.unwritten.as_deref().unwrap_or(absent));
        }
        let ChunkReader { coder, encoded, spare: [one, first, second], .. } = reader;
        let [own_strides, strides] =
            [&manifest.chunks[..], &extents].map(|shape| region::strides(shape, &manifest.order, item));
        let lengths = Vec::from_iter(manifest.chunks.iter().map(|&len| len as usize));
        let mut rest = &encoded[..];
        for (coords, extent) in &members {
            let bytes = rest.split_off(..extent.len as usize).unwrap_or_default();
            let target = if self.is_grouped() {
                one.resize(manifest.chunk_bytes() as usize).map(|()| &mut *one)?
            } else {
                &mut *out
            };
            let work = Workspace { coder, spare: [first, second] };
            guarded(|| manifest.decoder.decode(coords, extent, bytes, work, target))
                .map_err(|error| error.at(format!("{}: chunk {coords:?}", self.location)))?;
            if self.is_grouped() {
                let within = |axis: usize| {
                    (coords[axis] % self.group[axis] * manifest.chunks[axis]) as usize * strides[axis] as usize
                };
                copy_strided(item, &lengths, one, 0, &own_strides, out, (0..coords.len()).map(within).sum(), &strides);
            }
        }
        if let Some(tail) = &self.gaps.tail {
            tail.overwrite(chunk, &extents, &strides, out);
        }
        Ok(())
    }
}

impl ChunkSource for ManifestSource {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let (manifest, bytes) = (&self.manifest, self.layout.chunk_bytes());
        let grouping = if self.is_grouped() { MERGED_BYTES + MOST_IN_GROUP * 128 } else { 0 };
        let buffers = [bytes.saturating_add(bytes / 2), grouping, manifest.decoder.memory(manifest.chunk_bytes())];
        // An index cannot have more entries than the files have room for.
        let entries = region::volume(&manifest.grid()).min(manifest.files.iter().map(|file| file.size / 8).sum());
        ReadCost {
            medium: if self.location.store.is_remote() { Medium::Network } else { Medium::Files },
            is_raw: !manifest.is_chunked,
            decode_memory: buffers.into_iter().fold(0, u64::saturating_add),
            cache_memory: if manifest.is_chunked { entries.saturating_mul(ENTRY_BYTES) } else { 0 },
            work: 1.0,
        }
    }

    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        let members = self.members(chunk)?;
        self.location.blame(self.read_members(&members, reader))?;
        Ok(self.fills_gaps || !members.is_empty())
    }

    fn decode(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        self.decode_members(chunk, reader, out)?;
        if self.meta.element.dtype() == Some(DType::Bool) {
            out.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(())
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let mut references = Buffer::default();
        if !self.fetch(chunk, reader, &mut references)? {
            return Ok(None);
        }
        // A short last slab leaves the rest as it is, and zeros refer to no text.
        references.resize(self.layout.chunk_bytes() as usize)?;
        references.fill(0);
        self.decode_members(chunk, reader, &mut references)?;
        let strings = || {
            references.chunks(self.manifest.item()).map(|reference| self.manifest.decoder.string(reference)).collect()
        };
        self.location.blame(guarded(strings)).map(Some)
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }

    fn files(&self) -> &[Arc<InputFile>] {
        &self.manifest.files
    }

    fn stored(&self) -> Option<FileStorage> {
        Some(FileStorage {
            chunks: self.manifest.is_chunked.then(|| self.manifest.chunks.clone()),
            codecs: self.manifest.decoder.name(),
        })
    }

    fn list(&self, _wanted: u64) -> Result<()> {
        let is_wanted = !self.fills_gaps && self.listing.get().is_none();
        let Some(table) = self.location.blame(self.manifest.table())?.filter(|_| is_wanted) else {
            return Ok(());
        };
        let (stored, own) = (self.manifest.grid(), self.layout.object_grid());
        let object = |&(place, _): &(u64, Extent)| {
            let coords: Coords =
                region::nth(&stored, place).iter().zip(&self.group).map(|(at, times)| at / times).collect();
            region::ordinal(&own, &coords)
        };
        self.listing.get_or_init(|| Listing { objects: table.iter().map(object).collect(), files: Vec::new() });
        self.manifest.files.iter().for_each(|file| file.release());
        Ok(())
    }

    fn listing(&self) -> Option<&Listing> {
        self.listing.get()
    }

    fn is_dense(&self) -> bool {
        if self.fills_gaps {
            return true;
        }
        let all = region::volume(&self.layout.object_grid());
        self.listing().map_or(matches!(self.manifest.index, super::ChunkLocator::Contiguous { .. }), |listing| {
            listing.objects.len() == all
        })
    }

    fn has_encoded_chunks(&self) -> bool {
        self.is_movable
    }

    fn fetch_encoded(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<bool> {
        self.fetch(chunk, reader, &mut Buffer::default())
    }

    fn blame(&self, chunk: &[u64], error: Error) -> Error {
        error.at(format!("{}: chunk {chunk:?}", self.location))
    }
}
