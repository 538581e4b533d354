//! A virtual dataset, whose chunks are put together from those of other datasets.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{copy_strided, fill};

use super::selection::{Mapping, Slab};
use crate::dataset::Edges;
use crate::region::{self, Coords};
use crate::source::ChunkSource;
use crate::source::file::{ChunkLocator, Decoder, Extent, InputFile, Manifest, Workspace};
use crate::zarr::ChunkReader;
use crate::zarr::format::NumpyType;

const CHUNK_BYTES: u64 = 4 << 20;

/// A mapping whose source is open.
struct Piece {
    source: Arc<dyn ChunkSource>,
    /// For each axis of the virtual dataset: its slab, and the source's axis that runs with it unless it has one position.
    target: Vec<(Slab, Option<usize>)>,
    slabs: Vec<Slab>,
}

/// Positions that are evenly spaced both in a chunk of the source and in the virtual dataset.
#[derive(Clone, Copy)]
struct Run {
    /// The first position and the step: in the source, then in the virtual dataset.
    starts: [u64; 2],
    steps: [u64; 2],
    len: u64,
}

impl Piece {
    fn new(mapping: Mapping, shape: &[u64], source: Arc<dyn ChunkSource>) -> Result<Self> {
        let own_shape = source.input().map_or(&[][..], |(_, meta)| &meta.shape);
        let [slabs, target] = [(mapping.source, own_shape), (mapping.target, shape)].map(|(selection, shape)| {
            let slabs = selection.unwrap_or_else(|| shape.iter().map(|&len| Slab::whole(len)).collect());
            let fits = |(slab, &len): (&Slab, &u64)| slab.len() > 0 && slab.position(slab.len() - 1) < len;
            (slabs.len() == shape.len() && slabs.iter().zip(shape).all(fits)).then_some(slabs)
        });
        let (Some(slabs), Some(target)) = (slabs, target) else {
            return Err(Error::data(format!(
                "it shows elements that its source {:?} in {:?} does not have",
                mapping.dataset, mapping.file
            )));
        };
        let lengths = |slabs: &[Slab]| Vec::from_iter(slabs.iter().map(Slab::len).filter(|&len| len > 1));
        if lengths(&slabs) != lengths(&target) {
            return Err(Error::data("it is a virtual dataset that reshapes a source, which is not read"));
        }
        let mut axes = (0..slabs.len()).filter(|&axis| slabs[axis].len() > 1);
        let target = target.into_iter().map(|slab| (slab, if slab.len() > 1 { axes.next() } else { None })).collect();
        Ok(Self { source, target, slabs })
    }

    /// The runs within `range` along an axis, in lists that each lie in one chunk of the source.
    fn runs(&self, axis: usize, range: &Range<u64>) -> Vec<Vec<Run>> {
        let ((slab, own), mut lists) = (&self.target[axis], Vec::<Vec<Run>>::new());
        let chunk_of = |position| own.map(|own| self.source.layout().chunks[own].chunk_at(position));
        for number in slab.count_before(range.start)..slab.count_before(range.end) {
            let at = [own.map_or(0, |own| self.slabs[own].position(number)), slab.position(number)];
            let single = Run { starts: at, steps: [1, 1], len: 1 };
            let Some(list) = lists.last_mut().filter(|list| chunk_of(list[0].starts[0]) == chunk_of(at[0])) else {
                lists.push(vec![single]);
                continue;
            };
            match list.last_mut() {
                Some(run) if run.len == 1 => (run.steps, run.len) = ([0, 1].map(|side| at[side] - run.starts[side]), 2),
                Some(run) if [0, 1].map(|side| run.starts[side] + run.len * run.steps[side]) == at => run.len += 1,
                _ => list.push(single),
            }
        }
        lists
    }

    /// Copies the piece's elements in `region` to `out`, which holds that region with these strides.
    fn copy(&self, region: &[Range<u64>], strides: &[isize], work: &mut Workspace, out: &mut [u8]) -> Result<()> {
        let (layout, mut reader, decoded) = (self.source.layout(), ChunkReader::default(), &mut *work.spare[0]);
        let lists = Vec::from_iter(region.iter().enumerate().map(|(axis, range)| self.runs(axis, range)));
        for choice in region::positions(&region::whole(&Vec::from_iter(lists.iter().map(|own| own.len() as u64)))) {
            let lists = Vec::from_iter(lists.iter().zip(&choice).map(|(own, &place)| &own[place as usize]));
            let mut held = None;
            for choice in region::positions(&region::whole(&Vec::from_iter(lists.iter().map(|own| own.len() as u64)))) {
                let runs = Vec::from_iter(lists.iter().zip(&choice).map(|(own, &place)| own[place as usize]));
                let mut first = Coords::from_iter(self.slabs.iter().map(|slab| slab.start));
                for (run, own) in runs.iter().zip(&self.target).filter_map(|(run, (_, own))| Some((run, (*own)?))) {
                    first[own] = run.starts[0];
                }
                let chunk = Coords::from_iter(layout.chunks.iter().zip(&first).map(|(edges, &at)| edges.chunk_at(at)));
                if held.replace(()).is_none() && !self.source.read(&chunk, &mut reader, decoded)? {
                    decoded.resize(layout.chunk_bytes() as usize)?;
                    fill(decoded, &layout.fill);
                }
                let own_strides = layout.strides(&chunk);
                let from = (0..first.len())
                    .map(|own| (first[own] - layout.chunks[own].range(chunk[own]).start) as isize * own_strides[own]);
                let to =
                    (0..runs.len()).map(|axis| (runs[axis].starts[1] - region[axis].start) as isize * strides[axis]);
                let from_steps = Vec::from_iter(
                    runs.iter()
                        .zip(&self.target)
                        .map(|(run, (_, own))| own.map_or(0, |own| run.steps[0] as isize * own_strides[own])),
                );
                let to_steps =
                    Vec::from_iter(runs.iter().zip(strides).map(|(run, stride)| run.steps[1] as isize * stride));
                let (lengths, item) = (Vec::from_iter(runs.iter().map(|run| run.len as usize)), layout.fill.len());
                copy_strided(
                    item,
                    &lengths,
                    decoded,
                    from.sum::<isize>() as usize,
                    &from_steps,
                    out,
                    to.sum::<isize>() as usize,
                    &to_steps,
                );
            }
        }
        Ok(())
    }

    fn hull(&self) -> region::Region {
        self.target.iter().map(|(slab, _)| slab.start..slab.position(slab.len() - 1) + 1).collect()
    }
}

struct Assembler {
    pieces: Vec<Piece>,
    /// The pieces that reach each chunk, by its place. A later piece lies over an earlier one.
    by_chunk: HashMap<u64, Vec<usize>>,
    chunks: Vec<u64>,
    grid: region::Region,
    fill: Vec<u8>,
}

/// `sources` has the open dataset of each mapping. `unwritten` is what the elements outside all mappings hold.
pub(super) fn manifest(
    file: &Arc<InputFile>,
    (stored, shape, unwritten): (NumpyType, Vec<u64>, Vec<u8>),
    mapped: Vec<(Mapping, Arc<dyn ChunkSource>)>,
) -> Result<Manifest> {
    const MOST_CHUNKS: u64 = 1 << 22;
    if mapped.iter().any(|(_, source)| {
        source.input().is_none_or(|(_, meta)| meta.element != stored.element || meta.element.size().is_none())
    }) {
        return Err(Error::data(
            "it is a virtual dataset of strings, or of another type than a source, which is not read",
        ));
    }
    let pieces =
        mapped.into_iter().map(|(mapping, source)| Piece::new(mapping, &shape, source)).collect::<Result<Vec<_>>>()?;
    // Chunks follow those of the first source, so that each of these is read about once.
    let of_source = |piece: &Piece| {
        let along =
            |(_, own): &(Slab, Option<usize>)| own.map_or(1, |own| Edges::longest(&piece.source.layout().chunks[own]));
        Vec::from_iter(piece.target.iter().map(along).zip(&shape).map(|(len, &all)| len.min(all).max(1)))
    };
    let chunks =
        pieces.first().map_or_else(|| region::resized(&shape, &shape, unwritten.len() as u64, CHUNK_BYTES), of_source);
    let (grid, mut by_chunk) = (region::covering(&region::whole(&shape), &chunks), HashMap::<_, Vec<_>>::new());
    let reaches = Vec::from_iter(pieces.iter().map(|piece| region::covering(&piece.hull(), &chunks)));
    if reaches.iter().map(|reach| region::volume(reach)).fold(0, u64::saturating_add) > MOST_CHUNKS {
        return Err(Error::data(format!("its mappings reach over {MOST_CHUNKS} chunks")));
    }
    for (number, reach) in reaches.iter().enumerate() {
        region::positions(reach)
            .for_each(|chunk| by_chunk.entry(region::ordinal(&grid, &chunk)).or_default().push(number));
    }
    let places = Vec::from_iter(by_chunk.keys().copied());
    let files = pieces.iter().flat_map(|piece| piece.source.files()).map(|own| (own.location.absolute(), own.clone()));
    Ok(Manifest {
        files: [file.clone()].into_iter().chain(std::collections::BTreeMap::from_iter(files).into_values()).collect(),
        stored,
        order: region::c_order(shape.len()),
        shape,
        chunks: chunks.clone(),
        is_chunked: true,
        index: ChunkLocator::lazy(move || Ok(places.iter().map(|&place| (place, Extent::default())).collect())),
        decoder: Box::new(Assembler { pieces, by_chunk, chunks, grid, fill: unwritten }),
    })
}

impl Decoder for Assembler {
    fn decode(&self, chunk: &[u64], _: &Extent, _: &[u8], mut work: Workspace, out: &mut [u8]) -> Result<()> {
        let strides = region::strides(&self.chunks, &region::c_order(chunk.len()), self.fill.len());
        let (region, numbers) =
            (region::cell_region(chunk, &self.chunks), self.by_chunk.get(&region::ordinal(&self.grid, chunk)));
        fill(out, &self.fill);
        numbers
            .into_iter()
            .flatten()
            .try_for_each(|&number| self.pieces[number].copy(&region, &strides, &mut work, out))
    }

    fn memory(&self, _: u64) -> u64 {
        let of_piece =
            |piece: &Piece| piece.source.layout().chunk_bytes().saturating_add(piece.source.read_cost().decode_memory);
        self.pieces.iter().map(of_piece).max().unwrap_or(0)
    }

    fn name(&self) -> String {
        "virtual".to_owned()
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        Err("it is a virtual dataset".to_owned())
    }
}
