//! One variable of many inputs as one source. Inputs are opened again as they are needed, so that few are held at once.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::view::SourceView;
use super::{ChunkLayout, ChunkSource, InputFile, Medium, ReadCost, Sources};
use crate::backend::Program;
use crate::dataset::{ChunkGrid, Edges};
use crate::expr::{AxisMap, Index, View, axis_of};
use crate::region::{self, Region, Strides};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// The most inputs that are held open, and the memory that each takes.
pub(crate) const MOST_OPEN: usize = 128;
pub(crate) const OPEN_BYTES: u64 = 192 << 10;
/// The memory that is kept for each variable of each input.
const PIECE_BYTES: u64 = 1 << 10;
/// Where inputs are chunked in different ways, a chunk that covers theirs is cut down to this size.
const MOST_CHUNK_BYTES: u64 = 64 << 20;

/// Inputs are mingled if they have more runs than this for each of their chunks. A chunk for each run would then decode
/// the same chunks over and over.
const MINGLED_RUNS: u64 = 16;

type OpenInputs = Arc<OnceLock<Result<Arc<Sources>>>>;

/// The inputs, by their numbers.
pub(crate) struct InputSet {
    reopen: Box<dyn Fn(usize) -> Result<Sources> + Send + Sync>,
    /// The open inputs, with the most recently used at the end.
    open: Mutex<VecDeque<(usize, OpenInputs)>>,
    most_open: usize,
    /// True if the inputs are open only during a pass.
    is_transient: bool,
    pub files: Vec<Arc<InputFile>>,
    /// The inputs that are Zarr.
    pub stores: Vec<Location>,
}

impl InputSet {
    pub fn new(reopen: impl Fn(usize) -> Result<Sources> + Send + Sync + 'static) -> Self {
        Self {
            reopen: Box::new(reopen),
            open: Mutex::default(),
            most_open: MOST_OPEN,
            is_transient: false,
            files: Vec::new(),
            stores: Vec::new(),
        }
    }

    /// Keeps only this set's share of the inputs open, where there are `count` sets. Sets with no share keep none between passes.
    pub fn share_limit(&mut self, count: usize) {
        self.is_transient = count > MOST_OPEN;
        self.most_open = if self.is_transient { MOST_OPEN } else { MOST_OPEN / count.max(1) };
    }

    /// Keeps an input that has just been opened, while there is room.
    pub fn offer(&self, input: usize, sources: Sources) {
        let mut open = self.open.lock();
        if open.len() < self.most_open && !self.is_transient {
            open.push_back((input, Arc::new(Ok(Arc::new(sources)).into())));
        }
    }

    fn get(&self, input: usize) -> Result<Arc<Sources>> {
        let mut open = self.open.lock();
        let known = open.iter().rposition(|(number, _)| *number == input).and_then(|place| open.remove(place));
        let opened = known.map_or_else(OpenInputs::default, |(_, opened)| opened);
        let oldest = (open.len() >= self.most_open).then(|| open.pop_front());
        open.push_back((input, opened.clone()));
        drop((open, oldest));
        opened.get_or_init(|| (self.reopen)(input).map(Arc::new)).clone()
    }
}

/// A variable of one input.
pub(crate) struct Piece {
    /// The variable's index among the input's sources.
    source: usize,
    view: View,
    shape: Vec<u64>,
    chunks: ChunkGrid,
    order: Vec<usize>,
    chunk_bytes: u64,
    cost: ReadCost,
    /// The conversion from the input's stored values to the joined ones, where those differ.
    pub convert: Option<Arc<Program>>,
}

impl Piece {
    pub fn new(sources: &Sources, source: usize, view: View) -> Self {
        let (layout, cost) = (sources[source].layout(), sources[source].read_cost());
        let (shape, chunks, order) = (layout.shape.clone(), layout.chunks.clone(), layout.order.clone());
        Self { source, view, shape, chunks, order, chunk_bytes: layout.chunk_bytes(), cost, convert: None }
    }

    /// The piece's chunks along an axis of the joined variable, and the positions that it has there.
    fn along(&self, axis: usize, rank: usize) -> Option<(&Edges, AxisMap)> {
        self.view.iter().zip(&self.chunks).find_map(|(index, edges)| match *index {
            Index::Along(own, map) if own == axis_of(axis, rank) => Some((edges, map)),
            _ => None,
        })
    }
}

/// Neighbouring positions of the joined axis that come from one input.
#[derive(Clone, Copy)]
pub(crate) struct InputRun {
    pub start: u64,
    pub len: u64,
    pub input: usize,
    /// The input's positions, from the run's start on.
    pub map: AxisMap,
}

impl InputRun {
    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    /// Adds this run after `runs`, as a part of the last one if it continues that.
    pub fn push_to(self, runs: &mut Vec<Self>) {
        let Some(last) = runs.last_mut().filter(|last| last.input == self.input && last.end() == self.start) else {
            return runs.push(self);
        };
        let step = if last.len == 1 { self.map.start.wrapping_sub(last.map.start) as i64 } else { last.map.step };
        let map = AxisMap { step, ..last.map };
        if map.at(last.len) == self.map.start && (self.len == 1 || self.map.step == step) {
            (last.map, last.len) = (map, last.len + self.len);
        } else {
            runs.push(self);
        }
    }
}

/// Which input has each part of a variable.
#[derive(Default)]
pub(crate) struct Arrangement {
    /// How many of the first axes have one input for each position.
    pub stacked: usize,
    /// The axis along which inputs follow each other. Without one, each list of runs has one of length 1.
    pub along: Option<usize>,
    /// The runs in order, keyed by their place in C order along the stacked axes. What no run covers is absent.
    pub runs: HashMap<u64, Vec<InputRun>>,
    /// Each input's variable, by the input's number.
    pub pieces: HashMap<usize, Piece>,
}

pub(crate) struct Concatenated {
    location: Location,
    meta: Arc<ArrayMeta>,
    inputs: Arc<InputSet>,
    arrangement: Arrangement,
    layout: ChunkLayout,
    cost: ReadCost,
    /// True if a chunk spans many runs, and is gathered from them.
    is_mingled: bool,
}

/// Chunks that end wherever an input or one of its chunks does, and are no longer than `most`.
fn joined_edges(Arrangement { runs, pieces, .. }: &Arrangement, axis: usize, shape: &[u64], most: u64) -> Edges {
    let mut ends = vec![0, shape[axis]];
    for run in runs.values().flatten() {
        ends.extend([run.start, run.start + run.len]);
        let Some((edges, map)) = pieces[&run.input].along(axis, shape.len()) else { continue };
        let Some(map) = map.after(run.map) else { continue };
        let next = |&at: &u64| (at < run.len).then(|| map.within(edges.range(edges.chunk_at(map.at(at))), run.len).end);
        ends.extend(std::iter::successors(Some(0), next).map(|at| run.start + at));
    }
    ends.sort_unstable();
    let cut = |pair: &[u64]| {
        let end = pair[1];
        (pair[0]..end).step_by(most as usize).map(move |start| most.min(end - start))
    };
    match &Vec::from_iter(ends.windows(2).flat_map(cut))[..] {
        [whole @ .., last] if whole.iter().all(|len| *len == whole[0] && len >= last) => {
            Edges::Regular(*whole.first().unwrap_or(last))
        }
        lengths => Edges::from_lengths(lengths),
    }
}

/// Whether the runs are far more than the chunks that their inputs have along the joined axis.
fn are_mingled(Arrangement { runs, pieces, .. }: &Arrangement, axis: usize, shape: &[u64]) -> bool {
    let chunks = |piece: &Piece| {
        let own = piece
            .view
            .iter()
            .position(|index| matches!(index, Index::Along(own, _) if *own == axis_of(axis, shape.len())));
        own.map_or(1, |own| piece.chunks[own].count(piece.shape[own]))
    };
    runs.values().map(|runs| runs.len() as u64).sum::<u64>() > MINGLED_RUNS * pieces.values().map(chunks).sum::<u64>()
}

/// The memory for gathering a chunk: its stretches, and what one chunk of an input has of it.
fn gathering_memory(layout: &ChunkLayout, along: Option<usize>, largest: u64) -> u64 {
    let stretches = along.map_or(1, |axis| layout.chunks[axis].longest()) * size_of::<Stretch>() as u64;
    stretches.saturating_add(layout.chunk_bytes().max(largest))
}

/// A part of a run whose positions lie in one chunk of its input.
struct Stretch {
    /// The input, and its chunk along the joined axis.
    origin: (usize, u64),
    /// Where the stretch begins in the joined chunk.
    start: u64,
    len: u64,
    map: AxisMap,
}

impl Concatenated {
    /// Joins the inputs. `meta` has the shape, the type, and the fill value of what no input has.
    pub fn new(location: Location, meta: Arc<ArrayMeta>, inputs: Arc<InputSet>, arrangement: Arrangement) -> Self {
        let (rank, pieces) = (meta.shape.len(), || arrangement.pieces.values());
        let longest =
            |axis| pieces().filter_map(|piece| piece.along(axis, rank)).map(|(edges, _)| edges.longest()).max();
        let across = |axis| Edges::Regular(longest(axis).filter(|_| Some(axis) != arrangement.along).unwrap_or(1));
        let mut layout = ChunkLayout { chunks: (0..rank).map(across).collect(), ..ChunkLayout::of(&meta) };
        let largest = pieces().map(|piece| piece.chunk_bytes).max().unwrap_or(0);
        let is_mingled = arrangement.along.is_some_and(|axis| are_mingled(&arrangement, axis, &meta.shape));
        if let Some(axis) = arrangement.along {
            let most =
                (MOST_CHUNK_BYTES.max(largest) / layout.chunk_bytes().max(1)).clamp(1, longest(axis).unwrap_or(1));
            layout.chunks[axis] =
                if is_mingled { Edges::Regular(most) } else { joined_edges(&arrangement, axis, &meta.shape, most) };
        }
        layout.objects.clone_from(&layout.chunks);
        let first = arrangement.pieces.iter().min_by_key(|(input, _)| **input).map(|(_, piece)| piece);
        let own_order = first.into_iter().flat_map(|piece| piece.order.iter().map(|&own| piece.view[own]));
        let own_order =
            Vec::from_iter(own_order.filter_map(|index| {
                if let Index::Along(axis, _) = index { Some(rank - 1 - axis as usize) } else { None }
            }));
        layout.order = (0..rank).filter(|axis| !own_order.contains(axis)).chain(own_order.iter().copied()).collect();
        let most = |part: fn(&ReadCost) -> u64| pieces().map(|piece| part(&piece.cost)).max().unwrap_or(0);
        let (count, converting) = (
            arrangement.pieces.len() as u64,
            pieces().filter_map(|piece| piece.convert.as_ref()).map(|program| program.memory()).max(),
        );
        let cost = ReadCost {
            medium: if pieces().any(|piece| piece.cost.medium == Medium::Network) {
                Medium::Network
            } else {
                Medium::Files
            },
            is_raw: pieces().all(|piece| piece.cost.is_raw),
            decode_memory: most(|cost| cost.decode_memory)
                .saturating_add(largest)
                .saturating_add(if is_mingled { gathering_memory(&layout, arrangement.along, largest) } else { 0 })
                .saturating_add(converting.unwrap_or(0)),
            cache_memory: most(|cost| cost.cache_memory)
                .saturating_add(OPEN_BYTES)
                .saturating_mul(count.min(MOST_OPEN as u64))
                .saturating_add(count * PIECE_BYTES),
            work: pieces().map(|piece| piece.cost.work).fold(1.0, f64::max),
        };
        Self { location, meta, inputs, arrangement, layout, cost, is_mingled }
    }

    /// A chunk's box, and the runs of its cell from the first that ends in or after it.
    fn runs_from(&self, chunk: &[u64]) -> (Region, &[InputRun]) {
        let (Arrangement { stacked, along, runs, .. }, shape) = (&self.arrangement, &self.layout.shape);
        let padded: Region = self.layout.chunks.iter().zip(chunk).map(|(edges, &at)| edges.range(at)).collect();
        let region = region::intersection(&padded, &region::whole(shape));
        let runs = runs.get(&region::ordinal(&region::whole(&shape[..*stacked]), chunk)).map_or(&[][..], Vec::as_slice);
        let at = along.map_or(0, |axis| region[axis].start);
        (region, &runs[runs.partition_point(|run| run.end() <= at)..])
    }

    /// Hands `work` an input's variable at the positions that `map` picks along the joined axis.
    fn with_input<T>(&self, input: usize, map: AxisMap, work: impl FnOnce(SourceView) -> Result<T>) -> Result<T> {
        let (piece, sources) = (&self.arrangement.pieces[&input], self.inputs.get(input)?);
        let source = sources.get(piece.source).filter(|source| {
            source.layout().shape == piece.shape && source.layout().chunk_bytes() == piece.chunk_bytes
        });
        let source =
            source.ok_or_else(|| Error::data("one of the inputs has changed during the run").at(&self.location))?;
        let (mut view, along) = (piece.view.clone(), self.arrangement.along);
        for index in &mut view {
            if let Index::Along(own, own_map) = index
                && Some(*own) == along.map(|axis| axis_of(axis, self.layout.shape.len()))
            {
                *own_map = own_map.after(map).unwrap_or(*own_map);
            }
        }
        work(SourceView { source: &**source, view: &view, convert: piece.convert.as_deref() })
    }

    /// Hands `work` the part of an input that a chunk is, and the box of it. `None` if no input has it.
    fn with_part<T>(&self, chunk: &[u64], work: impl FnOnce(SourceView, &Region) -> Result<T>) -> Result<Option<T>> {
        let ((mut region, runs), along) = (self.runs_from(chunk), self.arrangement.along);
        let at = along.map_or(0, |axis| region[axis].start);
        let Some(run) = runs.first().filter(|run| run.start <= at) else { return Ok(None) };
        if let Some(axis) = along {
            region[axis] = at - run.start..region[axis].end - run.start;
        }
        self.with_input(run.input, run.map, |part| work(part, &region)).map(Some)
    }

    /// The stretches that lie in `range` of the joined axis, sorted by where they come from.
    fn stretches(&self, runs: &[InputRun], axis: usize, range: &Range<u64>) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        for run in runs.iter().take_while(|run| run.start < range.end) {
            let own = self.arrangement.pieces[&run.input].along(axis, self.layout.shape.len());
            let own = own.and_then(|(edges, map)| Some((edges, map.after(run.map)?)));
            let (mut at, end) = (range.start.saturating_sub(run.start), run.len.min(range.end - run.start));
            while at < end {
                let chunk = own.map_or(0, |(edges, map)| edges.chunk_at(map.at(at)));
                let next = own.map_or(end, |(edges, map)| map.within(edges.range(chunk), end).end);
                let map = AxisMap { start: run.map.at(at), ..run.map };
                stretches.push(Stretch {
                    origin: (run.input, chunk),
                    start: run.start + at - range.start,
                    len: next - at,
                    map,
                });
                at = next;
            }
        }
        stretches.sort_unstable_by_key(|stretch| stretch.origin);
        stretches
    }

    /// Gathers a chunk of mingled inputs into `out`, in which an element takes `item` places. `read` fills a buffer
    /// from a box of an input, at the given strides. Each chunk of an input is read once.
    fn gather<T: Clone + Default>(
        &self,
        chunk: &[u64],
        (out, item): (&mut [T], usize),
        mut read: impl FnMut(SourceView, &Region, &Strides, &mut [T]) -> Result<()>,
    ) -> Result<bool> {
        let ((region, runs), axis) = (self.runs_from(chunk), self.arrangement.along.unwrap_or(0));
        let (stretches, to, mut slab) =
            (self.stretches(runs, axis, &region[axis]), self.layout.strides(chunk), Vec::new());
        for group in stretches.chunk_by(|one, other| one.origin == other.origin) {
            let ends = group.iter().flat_map(|stretch| [stretch.map.at(0), stretch.map.at(stretch.len - 1)]);
            let (mut wanted, first) = (region.clone(), ends.clone().min().unwrap_or(0));
            wanted[axis] = first..ends.max().unwrap_or(0) + 1;
            let mut shape = region::extents(&wanted);
            let from = region::strides(&shape, &self.layout.order, item);
            slab.resize(region::volume(&wanted) as usize * item, T::default());
            self.with_input(group[0].origin.0, AxisMap::IDENTITY, |part| read(part, &wanted, &from, &mut slab))?;
            shape[axis] = 1;
            for row in region::positions(&region::whole(&shape)) {
                let offset = |strides: &Strides| {
                    row.iter().zip(strides).map(|(&at, &stride)| at as usize * stride as usize).sum()
                };
                let (from_row, to_row): (usize, usize) = (offset(&from), offset(&to));
                for (stretch, i) in group.iter().flat_map(|stretch| (0..stretch.len).map(move |i| (stretch, i))) {
                    let source = from_row + (stretch.map.at(i) - first) as usize * from[axis] as usize;
                    let target = to_row + (stretch.start + i) as usize * to[axis] as usize;
                    out[target..target + item].clone_from_slice(&slab[source..source + item]);
                }
            }
        }
        Ok(!stretches.is_empty())
    }

    fn padded_bytes(&self, chunk: &[u64]) -> usize {
        let padded: Region = self.layout.chunks.iter().zip(chunk).map(|(edges, &at)| edges.range(at)).collect();
        region::volume(&padded) as usize * self.layout.item.unwrap_or(1)
    }

    /// The input's chunk that is identical to this joined chunk, if there is one.
    fn same_chunk(&self, chunk: &[u64], part: &SourceView, region: &Region) -> Option<region::Coords> {
        let ([only], layout) = (<[_; 1]>::try_from(part.overlaps(region)).ok()?, part.source.layout());
        let strides = only.strides.iter().zip(self.layout.strides(chunk)).zip(region);
        let is_in_place = only.offset == 0 && { strides }
            .all(|((own, joined), range)| *own == joined || range.end - range.start == 1);
        let own: Region = layout.chunks.iter().zip(&only.chunk).map(|(edges, &at)| edges.range(at)).collect();
        let is_same = part.convert.is_none()
            && is_in_place
            && region::volume(&own) as usize * layout.fill.len() == self.padded_bytes(chunk);
        is_same.then_some(only.chunk)
    }
}

impl ChunkSource for Concatenated {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        self.cost
    }

    /// One chunk may take several of an input's chunks, so this decodes too.
    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        if self.is_mingled {
            let (fill, mut decoded) = (&self.layout.fill, std::mem::take(&mut reader.part));
            out.resize(self.padded_bytes(chunk))?;
            out.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(fill));
            let outcome = self.gather(chunk, (out, fill.len()), |part, region, strides, slab| {
                part.read_into(region, strides, reader, &mut decoded, slab).map(drop)
            });
            reader.part = decoded;
            return outcome;
        }
        let read = |part: SourceView, region: &Region| {
            if let Some(own) = self.same_chunk(chunk, &part, region) {
                let is_stored = part.source.read(&own, reader, out)?;
                if is_stored || part.source.layout().fill == self.layout.fill {
                    return Ok(is_stored);
                }
            }
            out.resize(self.padded_bytes(chunk))?;
            let mut decoded = std::mem::take(&mut reader.part);
            let outcome = part.read_into(region, &self.layout.strides(chunk), reader, &mut decoded, out);
            reader.part = decoded;
            outcome.map(|_| true)
        };
        Ok(self.with_part(chunk, read)? == Some(true))
    }

    fn decode(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn read_strings(&self, chunk: &[u64], reader: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        if self.is_mingled {
            let mut strings = vec![self.layout.fill.clone(); self.padded_bytes(chunk)];
            let is_stored = self.gather(chunk, (&mut strings, 1), |part, region, strides, slab| {
                part.read_strings_into(region, strides, reader, slab)
            })?;
            return Ok(is_stored.then_some(strings));
        }
        self.with_part(chunk, |part, region| {
            let mut strings = vec![Vec::new(); self.padded_bytes(chunk)];
            part.read_strings_into(region, &self.layout.strides(chunk), reader, &mut strings).map(|()| strings)
        })
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }

    fn files(&self) -> &[Arc<InputFile>] {
        &self.inputs.files
    }

    fn release(&self) {
        if self.inputs.is_transient {
            self.inputs.open.lock().clear();
        }
    }

    fn table_memory(&self) -> u64 {
        self.arrangement.runs.values().map(|runs| size_of_val(&runs[..]) as u64).sum()
    }

    fn stores(&self) -> Vec<&Location> {
        self.inputs.stores.iter().collect()
    }
}
