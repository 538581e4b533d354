//! The result of a windowed operation as a source. Each chunk is a tile, which is computed when it is read.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Buffer, fill};

use super::chunk_cache::ENTRY_BYTES;
use super::view::SourceView;
use super::{ChunkCache, ChunkLayout, ChunkSource, Medium, ReadCost, Subscriber};
use crate::backend::{Machine, Program, Strided};
use crate::dataset::Edges;
use crate::expr::{AxisMap, Index, View, axis_of};
use crate::region::{self, Coords, Region, Strides};
use crate::windowed::{ArgumentWindow, Patch, Tiling, Windowed};
use crate::zarr::ChunkReader;

/// The most tiles from which the reads of a plan are estimated.
const SAMPLED_TILES: u64 = 101;
/// The most bytes of one argument's chunks that are kept for neighbouring tiles.
const MOST_CACHED_BYTES: u64 = 256 << 20;

/// An argument of a windowed operation: a source, seen through a view that repeats no element.
pub(crate) struct ArgumentSource {
    pub source: Arc<dyn ChunkSource>,
    pub view: View,
    pub shape: Vec<u64>,
    /// Set if the argument is computed as it is read. `source` is then its first load.
    pub formula: Option<Formula>,
}

pub(crate) struct Formula {
    pub loads: Vec<(Arc<dyn ChunkSource>, View)>,
    pub program: Program,
    /// The bytes of one element of the result.
    pub item: usize,
    /// True if it has one load and never fails, so that it is computed straight from each chunk.
    pub is_conversion: bool,
}

/// Whether workers may wait for each other's reads of a source. One that computes its chunks from nothing may use the
/// pool, whose threads would then wait for themselves.
fn is_shareable(source: &Arc<dyn ChunkSource>) -> bool {
    let inner = source.inner();
    source.input().is_some() || source.read_cost().is_raw || (!inner.is_empty() && inner.into_iter().all(is_shareable))
}

impl ArgumentSource {
    /// All of a source.
    pub fn whole(source: Arc<dyn ChunkSource>) -> Self {
        let shape = source.layout().shape.clone();
        let whole = |(axis, &len)| Index::along(axis_of(axis, shape.len()), AxisMap::IDENTITY, len);
        Self { view: shape.iter().enumerate().map(whole).collect(), source, shape, formula: None }
    }

    fn item(&self) -> usize {
        self.formula.as_ref().map_or(self.source.layout().fill.len(), |formula| formula.item)
    }

    fn sources(&self) -> impl Iterator<Item = &Arc<dyn ChunkSource>> {
        let others = self.formula.iter().flat_map(|formula| &formula.loads[1..]);
        std::iter::once(&self.source).chain(others.map(|(source, _)| source))
    }

    /// Puts a window in `out` at these strides. `decoded` holds one chunk at a time. Returns the number of stored chunks.
    fn read(
        &self,
        (region, strides): (&[Range<u64>], &Strides),
        (cache, reader): (&ChunkCache, &mut ChunkReader),
        decoded: &mut Buffer,
        out: &mut [u8],
    ) -> Result<u64> {
        let mut copy = |source: &Arc<dyn ChunkSource>, view: &View, convert, strides: &Strides, out: &mut [u8]| {
            let cache =
                Some(cache).filter(|cache| cache.has_room_for(source.layout().chunk_bytes()) && is_shareable(source));
            let chunks = SourceView { source: &**source, view, convert }.read_through(
                cache,
                (region, strides),
                reader,
                decoded,
                out,
            )?;
            reader.input_chunks += if source.input().is_some() && cache.is_none() { chunks } else { 0 };
            Ok(chunks)
        };
        let Some(Formula { loads, program, .. }) = self.formula.as_ref().filter(|formula| !formula.is_conversion)
        else {
            return copy(&self.source, &self.view, self.formula.as_ref().map(|formula| &formula.program), strides, out);
        };
        let (extents, mut loaded, mut chunks) = (region::extents(region), Vec::new(), 0);
        for (source, view) in loads {
            let (item, mut buffer) = (source.layout().fill.len(), Buffer::default());
            buffer.resize(region::volume(region) as usize * item)?;
            let strides = region::strides(&extents, &self.order(), item);
            chunks += copy(source, view, None, &strides, &mut buffer)?;
            loaded.push((buffer, strides));
        }
        let inputs = Vec::from_iter(loaded.iter().map(|(bytes, strides)| Strided {
            bytes: &bytes[..],
            offset: 0,
            strides: strides.clone(),
        }));
        let (lengths, to) = (
            Vec::from_iter(extents.iter().map(|&len| len as usize)),
            &mut [Strided { bytes: out, offset: 0, strides: strides.clone() }],
        );
        Machine::default().store(program, &lengths, &inputs, to, &mut program.tallies())?.map_err(|mut failure| {
            failure.position.iter_mut().zip(region).for_each(|(at, range)| *at += range.start);
            self.source.input().iter().fold(failure.error(), |error, (location, _)| error.at(location))
        })?;
        Ok(chunks)
    }

    fn is_whole_source(&self) -> bool {
        let rank = self.shape.len();
        let whole = |(axis, &len): (usize, &u64)| Index::along(axis_of(axis, rank), AxisMap::IDENTITY, len);
        self.shape == self.source.layout().shape
            && self.shape.iter().enumerate().map(whole).eq(self.view.iter().copied())
    }

    /// The one chunk that holds a window as it is, if there is one. Such a window need not be copied.
    fn chunk_round(&self, window: &[Range<u64>]) -> Option<Coords> {
        let along = |(edges, range): (&Edges, &Range<u64>)| {
            Some(edges.chunk_at(range.start)).filter(|&first| !range.is_empty() && range.end <= edges.range(first).end)
        };
        let is_plain = self.formula.is_none() && self.is_whole_source();
        is_plain.then(|| self.source.layout().chunks.iter().zip(window).map(along).collect()).flatten()
    }

    /// The extents of the source's chunks along the argument's axes.
    fn chunks(&self) -> Coords {
        let own = self.source.layout().chunks.iter().map(Edges::longest);
        if self.is_whole_source() {
            return own.collect();
        }
        let mut chunks = Coords::from_iter(self.shape.iter().map(|&len| len.max(1)));
        for (index, chunk) in self.view.iter().zip(own) {
            if let Index::Along(axis, map) = *index {
                chunks[self.shape.len() - 1 - axis as usize] = chunk.div_ceil(map.step.unsigned_abs().max(1));
            }
        }
        chunks
    }

    /// The bytes of chunks to keep so that each is decoded once, if tiles of this shape go in C order. Where that is too
    /// much, chunks are kept only for the neighbours along faster axes.
    fn shared_bytes(&self, tile: &[u64], window: &[u64]) -> u64 {
        let (chunks, rank) = (self.chunks(), self.shape.len());
        let all = |axis: usize| self.shape[axis].div_ceil(chunks[axis]);
        let is_shared = |&axis: &usize| {
            window[axis] < self.shape[axis] && (window[axis] > tile[axis] || !tile[axis].is_multiple_of(chunks[axis]))
        };
        let touched = |axis: usize| all(axis).min(window[axis].div_ceil(chunks[axis]) + u64::from(is_shared(&axis)));
        let each = self.sources().map(|source| source.layout().chunk_bytes() + ENTRY_BYTES).sum::<u64>();
        let bytes = |first: usize| {
            let kept = region::product((0..rank).map(|axis| if axis <= first { touched(axis) } else { all(axis) }));
            kept.saturating_add(region::product((0..rank).map(touched))).saturating_mul(each)
        };
        let mut choices = (0..rank).filter(is_shared).map(bytes);
        choices
            .clone()
            .find(|&bytes| bytes <= MOST_CACHED_BYTES)
            .or(choices.next_back())
            .unwrap_or(0)
            .min(MOST_CACHED_BYTES)
    }

    /// The order of the axes in a window that is copied out of the argument.
    fn order(&self) -> Vec<usize> {
        if self.is_whole_source() { self.source.layout().order.clone() } else { region::c_order(self.shape.len()) }
    }
}

pub(crate) struct WindowedSource {
    op: Arc<dyn Windowed>,
    args: Vec<ArgumentSource>,
    tiling: Tiling,
    layout: ChunkLayout,
    /// The tiles that were computed from offered chunks, until they are read.
    precomputed: Mutex<HashMap<Coords, Buffer>>,
    /// The bytes that all the windowed sources of a job may still keep in `precomputed`.
    budget: Arc<AtomicU64>,
    cache: ChunkCache,
}

impl WindowedSource {
    pub fn new(op: Arc<dyn Windowed>, args: Vec<ArgumentSource>, budget: Arc<AtomicU64>) -> Arc<Self> {
        let mut tiling = op.tiling(&Vec::from_iter(args.iter().map(ArgumentSource::chunks)));
        let is_regular = |arg: &ArgumentSource| arg.source.layout().chunks.iter().all(Edges::is_regular);
        tiling.is_chunkwise &= matches!(&args[..], [only] if only.is_whole_source() && is_regular(only));
        let (shape, item) = (op.shape().to_vec(), op.dtype().size());
        let order = match args.first() {
            Some(first) if first.shape.len() == shape.len() => first.order(),
            _ => region::c_order(shape.len()),
        };
        let fill = args.first().map(|first| first.source.layout().fill.clone()).filter(|fill| fill.len() == item);
        let (chunks, fill) = (Edges::regular_grid(&tiling.tile), fill.unwrap_or_else(|| vec![0; item]));
        let layout = ChunkLayout { shape, objects: chunks.clone(), chunks, order, fill, item: Some(item) };
        let cache = ChunkCache::default();
        if let Some(window) = &tiling.window {
            cache.want(args.iter().map(|arg| arg.shared_bytes(&tiling.tile, window)).sum());
        }
        let source = Arc::new(Self { op, args, tiling, layout, precomputed: Mutex::default(), budget, cache });
        if source.tiling.is_chunkwise {
            source.args[0].source.subscribe(Arc::downgrade(&source) as Weak<dyn Subscriber>);
        }
        source
    }

    /// The part of a chunk that lies within the result.
    fn tile(&self, chunk: &[u64]) -> Region {
        region::intersection(&region::cell_region(chunk, &self.tiling.tile), &region::whole(&self.layout.shape))
    }

    fn compute(&self, chunk: &[u64], tile: &[Range<u64>], windows: &[Patch<&[u8]>], out: &mut Buffer) -> Result<()> {
        out.resize(self.layout.chunk_bytes() as usize)?;
        let (strides, order) = (&self.layout.strides(chunk), &self.layout.order[..]);
        self.op.compute(windows, Patch { region: tile, bytes: out, strides, order })
    }

    /// Computes a tile from its one window, which lies in the argument's decoded chunk `own`.
    fn compute_from_chunk(
        &self,
        chunk: &[u64],
        (window, own): (&ArgumentWindow, &[u64]),
        decoded: &[u8],
        out: &mut Buffer,
    ) -> Result<()> {
        let (layout, region) = (self.args[window.argument].source.layout(), &window.region);
        let strides = &layout.strides(own);
        let offset =
            |axis: usize| (region[axis].start - layout.chunks[axis].range(own[axis]).start) as isize * strides[axis];
        let bytes = &decoded[(0..own.len()).map(offset).sum::<isize>() as usize..];
        self.compute(chunk, &self.tile(chunk), &[Patch { region, bytes, strides, order: &layout.order }], out)
    }

    /// Reads the argument's chunk `own` into `buffer`, and computes a tile from it. False if the tile is absent.
    fn read_within_chunk(
        &self,
        chunk: &[u64],
        (window, own): (&ArgumentWindow, &[u64]),
        reader: &mut ChunkReader,
        buffer: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<bool> {
        let source = &self.args[window.argument].source;
        if source.read(own, reader, buffer)? {
            reader.input_chunks += u64::from(source.input().is_some());
        } else if self.tiling.preserves_fill {
            return Ok(false);
        } else {
            buffer.resize(source.layout().chunk_bytes() as usize)?;
            fill(buffer, &source.layout().fill);
        }
        self.compute_from_chunk(chunk, (window, own), buffer, out).map(|()| true)
    }

    /// Copies a tile's windows side by side into `buffer`, and computes the tile. False if the tile is absent.
    fn read_windows(
        &self,
        chunk: &[u64],
        reader: &mut ChunkReader,
        buffer: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<bool> {
        let tile = self.tile(chunk);
        let windows = self.op.windows(&tile);
        if let [only] = &windows[..]
            && let Some(own) = self.args[only.argument].chunk_round(&only.region)
        {
            return self.read_within_chunk(chunk, (only, &own), reader, buffer, out);
        }
        let item = |window: &ArgumentWindow| self.args[window.argument].item();
        let size = |window: &ArgumentWindow| region::volume(&window.region) as usize * item(window);
        buffer.resize(windows.iter().map(size).sum())?;
        let (mut start, mut stored, mut copies) = (0, 0, SmallVec::<[(Range<usize>, Strides, Vec<usize>); 1]>::new());
        for window in &windows {
            let (arg, place) = (&self.args[window.argument], start..start + size(window));
            let order = arg.order();
            let strides = region::strides(&region::extents(&window.region), &order, item(window));
            let chunks =
                arg.read((&window.region, &strides), (&self.cache, reader), out, &mut buffer[place.clone()])?;
            (start, stored) = (place.end, stored + chunks);
            copies.push((place, strides, order));
        }
        if stored == 0 && self.tiling.preserves_fill {
            return Ok(false);
        }
        let patches = windows.iter().zip(&copies).map(|(window, (place, strides, order))| Patch {
            region: &window.region,
            bytes: &buffer[place.clone()],
            strides,
            order,
        });
        self.compute(chunk, &tile, &Vec::from_iter(patches), out).map(|()| true)
    }
}

impl Subscriber for WindowedSource {
    fn has_room(&self) -> bool {
        self.budget.load(Relaxed) >= self.layout.chunk_bytes()
    }

    fn offer(&self, chunk: &[u64], decoded: &[u8]) -> Result<()> {
        let take = |budget: u64| budget.checked_sub(self.layout.chunk_bytes());
        if region::volume(&self.tile(chunk)) > 0 && self.budget.try_update(Relaxed, Relaxed, take).is_ok() {
            let mut tile = Buffer::default();
            self.compute_from_chunk(chunk, (&self.op.windows(&self.tile(chunk))[0], chunk), decoded, &mut tile)?;
            self.precomputed.lock().insert(chunk.into(), tile);
        }
        Ok(())
    }
}

impl ChunkSource for WindowedSource {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        let mut cost = ReadCost { medium: Medium::Cache, is_raw: false, decode_memory: 0, cache_memory: 0, work: 1.0 };
        // While windows are copied, the tile's own buffer holds each decoded chunk of an argument.
        let lent = if self.tiling.is_chunkwise || self.cache.wanted() > 0 { 0 } else { self.layout.chunk_bytes() };
        for source in self.inner() {
            let own = source.read_cost();
            (cost.medium, cost.work) = (cost.medium.max(own.medium), cost.work.max(own.work));
            let decoded = source.layout().chunk_bytes().saturating_sub(lent);
            cost.decode_memory = cost.decode_memory.max(own.decode_memory.saturating_add(decoded));
            cost.cache_memory = cost.cache_memory.saturating_add(own.cache_memory);
        }
        let copied = if self.tiling.is_chunkwise { 0 } else { self.tiling.window_bytes };
        // A formula holds a window of each of its loads too.
        let loaded = |arg: &ArgumentSource| {
            arg.sources()
                .filter(|_| arg.formula.as_ref().is_some_and(|own| !own.is_conversion))
                .map(|own| own.layout().fill.len() as u64)
                .sum::<u64>()
        };
        let items = self.args.iter().map(|arg| arg.item() as u64).sum::<u64>().max(1);
        let copied =
            copied.saturating_add((copied / items).saturating_mul(self.args.iter().map(loaded).max().unwrap_or(0)));
        cost.decode_memory = cost.decode_memory.saturating_add(copied).saturating_add(self.tiling.working_bytes);
        cost
    }

    /// A tile may take several chunks of each argument, so this decodes and computes too.
    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        let precomputed = self.precomputed.lock().remove(chunk);
        if let Some(precomputed) = precomputed {
            self.budget.fetch_add(self.layout.chunk_bytes(), Relaxed);
            *out = precomputed;
            return Ok(true);
        }
        let mut buffer = std::mem::take(&mut reader.part);
        let is_stored = match self.tiling.is_chunkwise {
            true => {
                let windows = self.op.windows(&self.tile(chunk));
                self.read_within_chunk(chunk, (&windows[0], chunk), reader, &mut buffer, out)
            }
            false => self.read_windows(chunk, reader, &mut buffer, out),
        };
        reader.part = buffer;
        is_stored
    }

    fn decode(&self, _chunk: &[u64], _reader: &mut ChunkReader, _out: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn inner(&self) -> Vec<&Arc<dyn ChunkSource>> {
        self.args.iter().flat_map(ArgumentSource::sources).collect()
    }

    fn input_reads_per_chunk(&self) -> f64 {
        let grid = self.layout.object_grid();
        let step = region::volume(&grid).div_ceil(SAMPLED_TILES).max(1);
        let of_window = |window: &ArgumentWindow| {
            let arg = &self.args[window.argument];
            let view = SourceView { source: &*arg.source, view: &arg.view, convert: None };
            view.overlaps(&window.region).len() as f64
                * arg.sources().map(|own| own.input_reads_per_chunk()).sum::<f64>()
        };
        let of_tile = |n| self.op.windows(&self.tile(&region::nth(&grid, n))).iter().map(of_window).sum::<f64>();
        let samples = Vec::from_iter((0..region::volume(&grid)).step_by(step as usize).map(of_tile));
        samples.iter().sum::<f64>() / samples.len().max(1) as f64
    }

    fn chunk_cache(&self) -> Option<&ChunkCache> {
        Some(&self.cache).filter(|cache| cache.wanted() > 0)
    }

    fn release(&self) {
        self.cache.clear();
        self.inner().iter().for_each(|source| source.release());
    }
}

impl Drop for WindowedSource {
    fn drop(&mut self) {
        self.budget.fetch_add(self.precomputed.get_mut().len() as u64 * self.layout.chunk_bytes(), Relaxed);
    }
}
