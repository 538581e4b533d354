//! Gathers a map's pixels for features or points, a block at a time. A feature that lies in several blocks has a piece
//! in each, and an aggregate by label then makes one result of its pieces.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;

use super::{ArgumentWindow, ArgumentWindows, Patch, Tiling, Windowed};
use crate::region::{self, Coords, Region};
use crate::regrid::{Coverage, Run};

/// The most elements in a tile, unless one run needs more, and the empty slots that are never worth a second read.
const TILE_ELEMENTS: u64 = 1 << 21;
const FREE_SLOTS: usize = 1 << 14;
/// A small piece that is summed in many planes has its pixels listed, as the ends of short runs are hard to predict.
const LISTED_PLANES: usize = 4;
const MOST_LISTED: usize = 2048;

/// What is made of each piece.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Summary {
    /// Its pixels as they are, each in a slot of its own.
    Pixels,
    /// Its weighted sum and its weight, and with `spread` its weighted squares about its own mean.
    Moments {
        skip_nan: bool,
        spread: bool,
    },
    Extreme {
        skip_nan: bool,
        is_greatest: bool,
    },
}

impl Summary {
    fn parts(self) -> u64 {
        if let Self::Moments { spread, .. } = self { 2 + u64::from(spread) } else { 1 }
    }
}

/// The slots of one tile.
enum Batch {
    /// Some pieces of a block, or under [`Summary::Pixels`] some runs, with the rows and columns that they span.
    Within { block: usize, members: Range<usize>, window: [Range<u64>; 2] },
    /// One slot with no value for each of these features that lie outside.
    Outside(Range<usize>),
}

/// The arguments are the values and perhaps `float64` weights, with rows and columns as their last axes. The result
/// has an axis for the parts of the summary, then the others, and last the slots.
pub(crate) struct Gather {
    coverage: Arc<Coverage>,
    summary: Summary,
    inputs: Vec<DType>,
    batches: Vec<Batch>,
    /// The empty positions before each of the other axes, which put the tiles' edges on those of the chunks.
    lead: Vec<u64>,
    shape: Vec<u64>,
    tile: Coords,
}

impl Gather {
    /// `planes` has the length of each of the other axes, that of its chunks, and its lead.
    pub fn new(coverage: Arc<Coverage>, summary: Summary, inputs: Vec<DType>, planes: &[[u64; 3]]) -> Self {
        let sizes = |block: usize| -> Box<dyn Iterator<Item = usize> + '_> {
            let block = &coverage.blocks[block].1;
            match summary {
                Summary::Pixels => Box::new(block.runs.iter().map(|run| run.len.into())),
                _ => Box::new(block.pieces.iter().map(|_| 1)),
            }
        };
        let totals = Vec::from_iter((0..coverage.blocks.len()).map(|block| sizes(block).sum::<usize>()));
        // Tiles have one length, so a crowded block is read several times where the others would be mostly empty.
        let fair = (4 * totals.iter().sum::<usize>() + FREE_SLOTS) / totals.len().max(1);
        let room = TILE_ELEMENTS / region::product(planes.iter().map(|own| own[1]).chain([summary.parts()]));
        let longest_run = (0..totals.len()).flat_map(sizes).max().unwrap_or(1);
        let most = totals.iter().copied().max().unwrap_or(1).max(coverage.outside.len());
        let slots = most.min(fair).min((room as usize).max(64)).max(longest_run);
        let mut batches = Vec::new();
        for (number, ([top, left], block)) in coverage.blocks.iter().enumerate() {
            let (mut cuts, mut used, mut count) = (vec![0], 0, 0);
            for size in sizes(number) {
                if used + size > slots {
                    cuts.push(count);
                    used = 0;
                }
                (used, count) = (used + size, count + 1);
            }
            cuts.push(count);
            for members in cuts.windows(2).map(|ends| ends[0]..ends[1]) {
                let runs = match summary {
                    Summary::Pixels => &block.runs[members.clone()],
                    _ => &block.runs[block.runs_of(members.start).start..block.runs_of(members.end - 1).end],
                };
                let span = |corner: u64, ends: fn(&Run) -> [u16; 2]| {
                    let [start, end] =
                        runs.iter().map(ends).fold([u16::MAX, 0], |all, own| [all[0].min(own[0]), all[1].max(own[1])]);
                    corner + u64::from(start)..corner + u64::from(end)
                };
                let window =
                    [span(*top, |run| [run.row, run.row + 1]), span(*left, |run| [run.column, run.column + run.len])];
                batches.push(Batch::Within { block: number, members, window });
            }
        }
        let outside = coverage.outside.len();
        batches.extend((0..outside).step_by(slots).map(|first| Batch::Outside(first..outside.min(first + slots))));
        let framed = |own: &dyn Fn(&[u64; 3]) -> u64, last: usize| {
            Vec::from_iter([summary.parts()].into_iter().chain(planes.iter().map(own)).chain([last as u64]))
        };
        let (shape, tile) =
            (framed(&|own| own[0] + own[2], batches.len() * slots), framed(&|own| own[1], slots).into());
        Self { lead: planes.iter().map(|own| own[2]).collect(), coverage, summary, inputs, batches, shape, tile }
    }

    fn slots(&self) -> usize {
        self.tile[self.tile.len() - 1] as usize
    }

    /// The feature of each slot. `None` for the slots that fill up a tile.
    pub fn features(&self) -> impl Iterator<Item = Option<u32>> {
        self.batches.iter().flat_map(|batch| {
            let own: Box<dyn Iterator<Item = u32>> = match batch {
                Batch::Outside(members) => Box::new(self.coverage.outside[members.clone()].iter().copied()),
                Batch::Within { block, members, .. } => {
                    let block = &self.coverage.blocks[*block].1;
                    let of_run = |run: usize| {
                        let piece = block.pieces.partition_point(|&(_, end)| end as usize <= run);
                        std::iter::repeat_n(block.pieces[piece].0, block.runs[run].len.into())
                    };
                    match self.summary {
                        Summary::Pixels => Box::new(members.clone().flat_map(of_run)),
                        _ => Box::new(block.pieces[members.clone()].iter().map(|&(feature, _)| feature)),
                    }
                }
            };
            own.map(Some).chain(std::iter::repeat(None)).take(self.slots())
        })
    }

    fn batch(&self, tile: &[Range<u64>]) -> &Batch {
        &self.batches[tile[tile.len() - 1].start as usize / self.slots()]
    }

    /// The positions of the arguments along the other axes that a tile has.
    fn planes(&self, tile: &[Range<u64>]) -> Region {
        tile[1..].iter().zip(&self.lead).map(|(own, &lead)| own.start.saturating_sub(lead)..own.end - lead).collect()
    }
}

/// One plane of a window.
#[derive(Clone, Copy)]
struct Plane<'a> {
    bytes: &'a [u8],
    /// Where the block's first pixel would be, and the bytes from one row and from one column to the next.
    corner: isize,
    strides: [isize; 2],
}

impl<'a> Plane<'a> {
    #[inline(always)]
    fn start(&self, run: Run) -> usize {
        (self.corner + run.row as isize * self.strides[0] + run.column as isize * self.strides[1]) as usize
    }

    /// A run's floats of `N` bytes.
    #[inline(always)]
    fn floats<const N: usize>(self, run: Run) -> impl Iterator<Item = f64> {
        let (start, step) = (self.start(run), self.strides[1] as usize);
        (0..usize::from(run.len)).map(move |place| float::<N>(&self.bytes[start + place * step..][..N]))
    }

    /// The sum of a run. Four sums that do not wait for each other are quicker than one.
    #[inline(always)]
    fn sum<const N: usize>(self, run: Run) -> f64 {
        if run.len < 4 || self.strides[1] as usize != N {
            return self.floats::<N>(run).sum();
        }
        let (values, _) = self.bytes[self.start(run)..][..usize::from(run.len) * N].as_chunks::<N>();
        let (fours, rest) = values.as_chunks::<4>();
        let mut sums = [0.0; 4];
        for four in fours {
            for lane in 0..4 {
                sums[lane] += float::<N>(&four[lane]);
            }
        }
        rest.iter().fold((sums[0] + sums[1]) + (sums[2] + sums[3]), |sum, own| sum + float::<N>(own))
    }
}

#[inline(always)]
fn float<const N: usize>(bytes: &[u8]) -> f64 {
    if N == 4 { bytemuck::pod_read_unaligned::<f32>(bytes).into() } else { bytemuck::pod_read_unaligned(bytes) }
}

type Summarise = fn(Summary, &[Run], Plane, Option<Plane>) -> [f64; 3];
type ListedSum = fn(&[(isize, f64)], Plane) -> f64;

/// The sum of the values at these distances from the block's corner, each times its weight.
fn listed_sum<const N: usize>(pixels: &[(isize, f64)], values: Plane) -> f64 {
    let term = |&(distance, weight): &(isize, f64)| {
        float::<N>(&values.bytes[(values.corner + distance) as usize..][..N]) * weight
    };
    let (fours, rest) = pixels.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for four in fours {
        for lane in 0..4 {
            sums[lane] += term(&four[lane]);
        }
    }
    rest.iter().fold((sums[0] + sums[1]) + (sums[2] + sums[3]), |sum, own| sum + term(own))
}

/// The parts of a summary for the piece with these runs.
fn summarise<const N: usize>(summary: Summary, runs: &[Run], values: Plane, weights: Option<Plane>) -> [f64; 3] {
    let (skip_nan, spread) = match summary {
        Summary::Moments { skip_nan, spread } => (skip_nan, spread),
        Summary::Extreme { skip_nan, is_greatest } => {
            let all = runs.iter().flat_map(|&run| values.floats::<N>(run));
            let pick = if is_greatest { f64::max } else { f64::min };
            let (extreme, has_nan) =
                all.fold((f64::NAN, false), |(all, has_nan), own| (pick(all, own), has_nan | own.is_nan()));
            return [if has_nan && !skip_nan { f64::NAN } else { extreme }; 3];
        }
        Summary::Pixels => return [f64::NAN; 3],
    };
    // The sums of a term of each pixel times its weight, and of the weights.
    let sums = |term: &dyn Fn(f64) -> f64| {
        let mut sums = [0.0; 2];
        for &run in runs {
            let mut factors = weights.map(|weights| weights.floats::<8>(run));
            for value in values.floats::<N>(run) {
                let weight = f64::from(run.weight.abs()) * factors.as_mut().and_then(Iterator::next).unwrap_or(1.0);
                if !(skip_nan && run.weight > 0.0 && (value.is_nan() || weight.is_nan())) {
                    sums = [sums[0] + term(value) * weight, sums[1] + weight];
                }
            }
        }
        sums
    };
    let by_runs = || {
        runs.iter().fold([0.0; 2], |sums, &run| {
            let weight = f64::from(run.weight.abs());
            [sums[0] + values.sum::<N>(run) * weight, sums[1] + f64::from(run.len) * weight]
        })
    };
    let quick = weights.is_none().then(by_runs).filter(|[sum, _]| !(skip_nan && sum.is_nan()));
    let [sum, weight] = quick.unwrap_or_else(|| sums(&|value| value));
    [sum, weight, if spread && weight != 0.0 { sums(&|value| (value - sum / weight).powi(2))[0] } else { 0.0 }]
}

impl Windowed for Gather {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        if self.summary == Summary::Pixels { self.inputs[0] } else { DType::Float64 }
    }

    fn tiling(&self, _chunks: &[Coords]) -> Tiling {
        let pixels = |batch: &Batch| if let Batch::Within { window, .. } = batch { region::volume(window) } else { 0 };
        let item = self.inputs.iter().map(|dtype| dtype.size() as u64).sum();
        let planes = self.tile[1..self.tile.len() - 1].iter().copied();
        let working_bytes =
            region::product(planes.clone()).saturating_mul(2 * size_of::<(usize, Plane, Plane)>() as u64);
        let window_bytes = region::product(planes.chain([self.batches.iter().map(pixels).max().unwrap_or(0), item]));
        Tiling {
            tile: self.tile.clone(),
            window: None,
            window_bytes,
            working_bytes,
            is_chunkwise: false,
            preserves_fill: false,
        }
    }

    fn windows(&self, tile: &[Range<u64>]) -> ArgumentWindows {
        let Batch::Within { window, .. } = self.batch(tile) else { return ArgumentWindows::new() };
        let region = Region::from_iter(self.planes(tile).into_iter().chain(window.clone()));
        (0..self.inputs.len()).map(|argument| ArgumentWindow { argument, region: region.clone() }).collect()
    }

    fn compute(&self, windows: &[Patch<&[u8]>], tile: Patch<&mut [u8]>) -> Result<()> {
        let (dtype, last, planes) = (self.dtype(), tile.region.len() - 1, self.planes(tile.region));
        let (item, nothing) = (dtype.size(), Scalar::nan(dtype).unwrap_or(Scalar::from_bits(dtype, 0)));
        zarr_convert_kernels::kernel::fill(tile.bytes, nothing.bytes());
        let Batch::Within { block, members, window } = self.batch(tile.region) else { return Ok(()) };
        let (corner, block) = &self.coverage.blocks[*block];
        let (before, mut targets) = (planes.len(), Vec::new());
        for position in region::positions(&planes) {
            let [Some(values), weights] = [0, 1].map(|argument| {
                let &Patch { bytes, strides, .. } = windows.get(argument)?;
                let along = (0..before).map(|axis| (position[axis] - planes[axis].start) as isize * strides[axis]);
                let within =
                    [0, 1].map(|axis| -((window[axis].start - corner[axis]) as isize) * strides[before + axis]);
                Some(Plane {
                    bytes,
                    corner: along.chain(within).sum(),
                    strides: [strides[before], strides[before + 1]],
                })
            }) else {
                continue;
            };
            let along = |axis: usize| {
                (position[axis] + self.lead[axis] - tile.region[axis + 1].start) as usize
                    * tile.strides[axis + 1] as usize
            };
            targets.push(((0..before).map(along).sum::<usize>(), values, weights));
        }
        let step = tile.strides[last] as usize;
        if self.summary == Summary::Pixels {
            for (first, values, _) in targets {
                let starts =
                    |&run: &Run| (values.start(run)..).step_by(values.strides[1] as usize).take(run.len.into());
                for (from, to) in block.runs[members.clone()].iter().flat_map(starts).zip((first..).step_by(step)) {
                    tile.bytes[to..][..item].copy_from_slice(&values.bytes[from..][..item]);
                }
            }
            return Ok(());
        }
        let is_single = self.inputs[0] == DType::Float32;
        let (summarise, listed_sum): (Summarise, ListedSum) =
            if is_single { (summarise::<4>, listed_sum::<4>) } else { (summarise::<8>, listed_sum::<8>) };
        let is_plain_sum = matches!(self.summary, Summary::Moments { spread: false, .. }) && windows.len() == 1;
        let mut listed = Vec::new();
        for (slot, runs) in members.clone().map(|piece| &block.runs[block.runs_of(piece)]).enumerate() {
            listed.clear();
            let pixels = runs.iter().map(|run| usize::from(run.len)).sum::<usize>();
            if is_plain_sum && targets.len() >= LISTED_PLANES && pixels <= MOST_LISTED {
                let plane = Plane { corner: 0, ..targets[0].1 };
                for &run in runs {
                    let (start, weight) = (plane.start(run) as isize, f64::from(run.weight.abs()));
                    listed.extend((0..run.len).map(|pixel| (start + pixel as isize * plane.strides[1], weight)));
                }
            }
            let weight: f64 = listed.iter().map(|(_, weight)| weight).sum();
            for &(first, values, weights) in &targets {
                let sum = if listed.is_empty() { f64::NAN } else { listed_sum(&listed, values) };
                let parts =
                    if sum.is_nan() { summarise(self.summary, runs, values, weights) } else { [sum, weight, 0.0] };
                for (place, part) in parts.iter().enumerate().take(self.summary.parts() as usize) {
                    tile.bytes[first + slot * step + place * tile.strides[0] as usize..][..8]
                        .copy_from_slice(&part.to_le_bytes());
                }
            }
        }
        Ok(())
    }

    fn table(&self) -> Option<(usize, u64)> {
        Some((Arc::as_ptr(&self.coverage).addr(), self.coverage.memory()))
    }
}
