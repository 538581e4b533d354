//! The chunks of a tile while they are filled. A team's chunks are cut into stripes, which each have a lock, so that
//! many workers can fill one chunk at once.

use std::ops::Range;

use parking_lot::Mutex;
use smallvec::SmallVec;
use zarr_convert_kernels::kernel::{Tally, copy_strided, fill};

use super::gather::{distance, lengths};
use super::runner::PassRunner;
use super::worker::Workers;
use crate::backend::Tallies;
use crate::plan::Pass;
use crate::region::{self, Coords, Region, Strides};

/// With this many stripes each, two workers seldom want the same one.
const STRIPES_PER_WORKER: u64 = 64;
/// A smaller stripe is not worth a call of the program.
const LEAST_STRIPE_ELEMENTS: u64 = 16 * 1024;
/// A stripe is at least this long along the lead's fastest axis, so that a transposing copy uses whole cache lines.
const LEAST_STRIPE_DEPTH: u64 = 64;

/// A box of one chunk of every target, whose elements lie side by side.
pub(super) struct Stripe<'a> {
    pub bytes: SmallVec<[&'a mut [u8]; 1]>,
    /// The number of elements that have been computed. The rest of a touched stripe has the fill value.
    pub computed: u64,
    pub tallies: Tallies,
}

/// Chunks of objects that this run does not write have no buffer.
pub(super) struct TileBuffer<'a> {
    chunks: Region,
    /// The shape of a stripe, and the stripes of one chunk.
    stripe: Coords,
    stripe_grid: Region,
    /// The stripes of one chunk after another, both in C order.
    stripes: SmallVec<[Option<Mutex<Stripe<'a>>>; 1]>,
    /// An axis, and the strip along it that the buffers hold, where they do not hold whole chunks.
    rows: Option<(usize, Range<u64>)>,
}

/// The shape of the stripes in which `workers` fill a tile of so many chunks.
fn stripe_shape(pass: &Pass, workers: &Workers, chunks: u64) -> Coords {
    let team = match workers {
        Workers::Team(team) if team.workers.len() > 1 && !pass.is_on_gpu() => team.workers.len() as u64,
        _ => return pass.chunks.clone(),
    };
    let strides = region::strides(&pass.chunks, &pass.target_order, 1);
    let fastest = pass.lead().and_then(|lead| lead.axes().pop());
    let least = fastest
        .and_then(|axis| strides.get(axis))
        .map_or(0, |&stride| LEAST_STRIPE_DEPTH.saturating_mul(stride as u64));
    let share = region::product(pass.chunks.iter().copied()).div_ceil((STRIPES_PER_WORKER * team).div_ceil(chunks));
    region::leading_box(&pass.chunks, &pass.target_order, share.max(least).max(LEAST_STRIPE_ELEMENTS))
}

impl<'a> TileBuffer<'a> {
    pub fn new(pass: &Pass, workers: &Workers, tile: &[Range<u64>]) -> Self {
        let chunks = region::covering(tile, &pass.chunks);
        Self::in_stripes(pass, stripe_shape(pass, workers, region::volume(&chunks).max(1)), chunks)
    }

    /// A buffer for these rows of each chunk.
    pub fn of_strip(pass: &Pass, tile: &[Range<u64>], axis: usize, rows: Range<u64>) -> Self {
        let chunks = region::covering(tile, &pass.chunks);
        Self { rows: Some((axis, rows)), ..Self::in_stripes(pass, pass.chunks.clone(), chunks) }
    }

    fn in_stripes(pass: &Pass, stripe: Coords, chunks: Region) -> Self {
        let stripe_grid = region::covering(&region::whole(&pass.chunks), &stripe);
        let stripes = (0..region::volume(&chunks) * region::volume(&stripe_grid)).map(|_| None).collect();
        Self { chunks, stripe, stripe_grid, stripes, rows: None }
    }

    /// Gives a chunk its buffer in each target.
    pub fn add(&mut self, runner: &PassRunner, chunk: &[u64], bytes: impl IntoIterator<Item = &'a mut [u8]>) {
        let (mut rest, first): (SmallVec<[_; 1]>, _) = (bytes.into_iter().collect(), self.places(chunk).start);
        let stripe = |bytes: SmallVec<[_; 1]>| {
            let tallies = Tallies::from_elem(Tally::default(), bytes.len());
            Some(Mutex::new(Stripe { bytes, computed: 0, tallies }))
        };
        if region::volume(&self.stripe_grid) == 1 {
            self.stripes[first] = stripe(rest);
            return;
        }
        let (pass, mut coords) = (runner.pass, Coords::from_elem(0, chunk.len()));
        let in_memory = Region::from_iter(pass.target_order.iter().map(|&axis| self.stripe_grid[axis].clone()));
        for position in region::positions(&in_memory) {
            pass.target_order.iter().zip(position).for_each(|(&axis, at)| coords[axis] = at);
            let own = region::intersection(&region::cell_region(&coords, &self.stripe), &region::whole(&pass.chunks));
            let bytes = rest.iter_mut().zip(&runner.targets);
            let bytes =
                bytes.map_while(|(rest, (value, _))| rest.split_off_mut(..region::volume(&own) as usize * value.len()));
            self.stripes[first + region::ordinal(&self.stripe_grid, &coords) as usize] = stripe(bytes.collect());
        }
    }

    fn places(&self, chunk: &[u64]) -> Range<usize> {
        let (first, count) =
            (region::ordinal(&self.chunks, chunk) as usize, region::volume(&self.stripe_grid) as usize);
        first * count..first * count + count
    }

    pub fn has(&self, chunk: &[u64]) -> bool {
        self.stripes[self.places(chunk).start].is_some()
    }

    /// Each stripe of a chunk that `region` overlaps, with its positions, padding included.
    pub fn stripes_in(
        &self,
        pass: &Pass,
        chunk: &[u64],
        region: &[Range<u64>],
    ) -> impl Iterator<Item = (&Mutex<Stripe<'a>>, Region)> + use<'_, 'a> {
        let (mut cell, first) = (region::cell_region(chunk, &pass.chunks), self.places(chunk).start);
        if let Some((axis, rows)) = &self.rows {
            cell[*axis] = rows.clone();
        }
        let along = |((own, cell), len): ((Range<u64>, &Range<u64>), &u64)| {
            (own.start - cell.start) / len..(own.end - cell.start).div_ceil(*len)
        };
        let touched: Region =
            region::intersection(&cell, region).into_iter().zip(&cell).zip(&self.stripe).map(along).collect();
        (0..region::volume(&touched)).filter_map(move |n| {
            let coords = region::nth(&touched, n);
            let along = |((at, len), cell): ((&u64, &u64), &Range<u64>)| {
                cell.start + at * len..cell.end.min(cell.start + at * len + len)
            };
            let stripe = self.stripes[first + region::ordinal(&self.stripe_grid, &coords) as usize].as_ref()?;
            Some((stripe, coords.iter().zip(&self.stripe).zip(&cell).map(along).collect()))
        })
    }

    /// Whether any of a chunk was evaluated, and the counts for its part of `tile`, absent elements included.
    pub fn outcome(&self, pass: &Pass, chunk: &[u64], tile: &[Range<u64>]) -> (bool, Tallies) {
        let (mut computed, mut tallies) = (0, Tallies::from_elem(Tally::default(), pass.targets.len()));
        for stripe in self.stripes[self.places(chunk)].iter().flatten().map(Mutex::lock) {
            computed += stripe.computed;
            tallies.iter_mut().zip(&stripe.tallies).for_each(|(all, own)| all.add(own, 1));
        }
        let all = region::volume(&region::intersection(&region::cell_region(chunk, &pass.chunks), tile));
        tallies.iter_mut().zip(pass.absent.iter().flatten()).for_each(|(tally, each)| tally.add(each, all - computed));
        (computed > 0, tallies)
    }

    /// The untouched stripes of touched chunks, which still need the fill value.
    pub fn gaps(&self) -> Vec<&Mutex<Stripe<'a>>> {
        let count = region::volume(&self.stripe_grid) as usize;
        let touched = |chunk: &&[Option<Mutex<Stripe>>]| {
            count > 1 && chunk.iter().flatten().any(|stripe| stripe.lock().computed > 0)
        };
        self.stripes
            .chunks(count)
            .filter(touched)
            .flatten()
            .flatten()
            .filter(|stripe| stripe.lock().computed == 0)
            .collect()
    }
}

impl Stripe<'_> {
    pub fn fill(&mut self, runner: &PassRunner) {
        self.bytes.iter_mut().zip(&runner.targets).for_each(|(bytes, (value, _))| fill(bytes, value));
    }

    /// Gives the fill value to what may never be evaluated: padding, and the places of absent inputs. The stripe has the
    /// positions `whole`, of which `first` are about to be computed.
    pub fn prefill(&mut self, runner: &PassRunner, whole: &[Range<u64>], first: &[Range<u64>]) {
        let inside = region::intersection(whole, &runner.pass.result());
        if runner.pass.absent.is_some() && *inside != *first {
            return self.fill(runner);
        }
        for (bytes, (value, strides)) in self.bytes.iter_mut().zip(&runner.targets) {
            for axis in (0..whole.len()).filter(|&axis| inside[axis] != whole[axis]) {
                let mut padding = Region::from(whole);
                padding[axis].start = inside[axis].end;
                let offset = distance(&padding, whole.iter().map(|range| range.start), strides) as usize;
                let nowhere = Strides::from_elem(0, whole.len());
                copy_strided(value.len(), &lengths(&padding), value, 0, &nowhere, bytes, offset, strides);
            }
        }
    }
}
