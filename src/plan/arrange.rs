//! What follows for a pass from its operands' chunks: which are streamed, the walking order, and the slabs.

use num_integer::gcd;
use roaring::RoaringTreemap;

use super::pass::{Access, Cut, Operand, Pass, Schedule, Target, Work};
use crate::dtype::DType;
use crate::expr::{Index, Ramp};
use crate::grid::{self, Coords};
use crate::kernel::Tally;
use crate::zarr::format::ArrayMeta;

/// A slab has at least this many values for each state, and this many in all, so that merging costs little.
const SLAB_DEPTH: u64 = 16;
const SLAB_ELEMENTS: u64 = 1 << 18;
/// A chunk up to this size stays in the cache whole.
const STREAMED_ELEMENTS: u64 = 64 * 1024;
/// A streamed reduction starts the tape afresh for each run of this many states or more.
const STREAMED_ROW: u64 = 2048;

impl Cut {
    /// The distance after which the ends of chunks repeat.
    pub fn period(self) -> u64 {
        let span = self.chunk.saturating_mul(self.ramp.repeat);
        span / gcd(span, self.ramp.step.unsigned_abs())
    }

    /// Whether a chunk ends at each multiple of the period.
    pub fn is_aligned(self, len: u64) -> bool {
        let period = self.period();
        if period >= len {
            self.count(len) <= 1
        } else {
            self.ramp.at(period - 1) / self.chunk != self.ramp.at(period) / self.chunk
        }
    }

    /// The chunks that `len` elements touch.
    pub fn count(self, len: u64) -> u64 {
        let Some(last) = len.checked_sub(1) else { return 0 };
        ((self.ramp.at(0) / self.chunk).abs_diff(self.ramp.at(last) / self.chunk) + 1).min(len)
    }

    fn ends_with(self, other: Self, len: u64) -> bool {
        let phase = |cut: Self| (cut.chunk, cut.ramp.step, cut.ramp.repeat, cut.ramp.start % cut.chunk);
        phase(self) == phase(other) || (self.count(len) <= 1 && other.count(len) <= 1)
    }
}

impl Operand {
    pub fn chunks_touched(&self, shape: &[u64]) -> u64 {
        grid::product(self.cuts.iter().zip(shape).map(|(cut, &len)| cut.map_or(len.min(1), |cut| cut.count(len))))
    }

    pub fn objects_touched(&self, shape: &[u64]) -> u64 {
        let Some(array) = self.source.array() else { return 0 };
        grid::product(self.view.iter().zip(array.meta.object_shape()).map(|(index, &chunk)| match *index {
            Index::At(_) => 1,
            Index::Along(axis, ramp) => Cut { ramp, chunk: chunk.max(1) }.count(shape[axis as usize]),
        }))
    }

    /// The bytes of its distinct elements in a box of these extents.
    pub fn bytes_in(&self, extents: &[u64]) -> u64 {
        let own = self.cuts.iter().zip(extents).filter(|(cut, _)| cut.is_some()).map(|(_, &extent)| extent);
        grid::product(own).saturating_mul(self.item() as u64)
    }
}

impl Pass {
    pub(super) fn new(
        subject: String,
        shape: Coords,
        operands: Vec<Operand>,
        work: Work,
        targets: Vec<Target>,
        absent: Option<Vec<Tally>>,
    ) -> Self {
        let (chunks, objects, target_order) = targets[0].grid();
        let mut pass = Self {
            subject,
            order: target_order.clone(),
            shape,
            operands,
            work,
            targets,
            serves: Vec::new(),
            chunks,
            objects,
            target_order,
            slabs: Vec::new(),
            absent,
            schedule: Schedule::default(),
            stored_units: None,
            is_stage: false,
            window: Coords::new(),
            is_survey: false,
            streams: false,
        };
        pass.choose_streamed();
        if matches!(pass.work, Work::Reduce { .. }) {
            pass.arrange_reduction();
        }
        pass
    }

    /// Streams the largest operand, and each other whose chunks end where its chunks do.
    pub(super) fn choose_streamed(&mut self) {
        let reduces = matches!(self.work, Work::Reduce { .. });
        let candidates = self.operands.iter().rev().filter(|operand| !operand.is_resampled());
        let Some(lead) =
            candidates.max_by_key(|operand| operand.bytes_in(&self.shape) / operand.item().max(1) as u64).cloned()
        else {
            return;
        };
        for operand in &mut self.operands {
            let agrees = |((own, lead), &len): ((&Option<Cut>, &Option<Cut>), &u64)| match (own, lead) {
                (Some(own), Some(lead)) => own.ends_with(*lead, len),
                (Some(cut), None) | (None, Some(cut)) => cut.count(len) <= 1,
                (None, None) => true,
            };
            // A reduction is walked in the lead's order, and gathering is what turns another operand to it.
            let in_order = !reduces || operand.axes() == lead.axes();
            let streams =
                operand.cuts.iter().zip(&lead.cuts).zip(&self.shape).all(agrees) && !operand.is_resampled() && in_order;
            operand.access = if streams { Access::Streamed } else { Access::Gathered };
        }
    }

    fn arrange_reduction(&mut self) {
        let (rank, lead) = (self.rank(), self.lead().cloned());
        let cut = |axis: usize| lead.as_ref().and_then(|lead| lead.cuts[axis]);
        let cell =
            |axis: usize| cut(axis).map_or(self.shape[axis].min(SLAB_DEPTH), Cut::period).min(self.shape[axis]).max(1);
        let fast: Vec<usize> =
            lead.as_ref().map(Operand::axes).unwrap_or_default().into_iter().filter(|&axis| cell(axis) > 1).collect();
        self.order = (0..self.shape.len()).filter(|axis| !fast.contains(axis)).chain(fast.iter().copied()).collect();
        let states = grid::product((0..rank).map(cell));
        let depth = SLAB_DEPTH.max(SLAB_ELEMENTS / states);
        let mut lengths: Vec<u64> = (rank..self.shape.len()).map(cell).collect();
        for n in (0..lengths.len()).rev() {
            let times = depth.div_ceil(grid::product(lengths.iter().copied()));
            lengths[n] *= times.min(self.shape[rank + n].div_ceil(lengths[n])).max(1);
        }
        let slab = |(n, length): (usize, u64)| {
            let len = self.shape[rank + n];
            let first = cut(rank + n).filter(|cut| length < len && !cut.is_aligned(len));
            (
                length,
                first.map_or(0, |cut| (cut.period() - cut.ramp.chunk_end(0, cut.chunk, len) % cut.period()) % length),
            )
        };
        self.slabs = lengths.into_iter().enumerate().map(slab).collect();
    }

    /// Whether every operand's chunks are walked from their first byte to their last, in step with the target's.
    pub(super) fn can_stream(&self) -> bool {
        let Some(lead) = self.lead() else { return false };
        let has_pieces = |meta: &ArrayMeta| meta.has_pieces() && meta.element.dtype() != Some(DType::Bool);
        let in_step = |operand: &Operand| {
            let is_whole = operand.view.iter().all(|index| matches!(index, Index::Along(_, Ramp::IDENTITY)));
            let is_alike = operand.view == lead.view && operand.source.chunks() == lead.source.chunks();
            is_whole
                && is_alike
                && operand.axes() == self.order
                && operand.source.array().is_some_and(|array| has_pieces(&array.meta))
        };
        let chunks = || lead.cuts.iter().map(|cut| cut.map_or(0, |cut| cut.chunk));
        let suits_targets = match (&self.work, &self.targets[..]) {
            (Work::Compute(_), [Target::Output(output)]) => {
                has_pieces(&output.meta) && chunks().eq(self.chunks.iter().copied())
            }
            (Work::Reduce { .. }, _) => {
                self.order.is_sorted_by_key(|&axis| axis < self.rank())
                    && grid::product(chunks().take(self.rank())) >= STREAMED_ROW
            }
            _ => false,
        };
        suits_targets && grid::product(chunks()) > STREAMED_ELEMENTS && self.operands.iter().all(in_step)
    }

    /// Finds the units that stored input objects fall in, so that a sparse array takes only as long as those.
    pub(super) fn find_stored_units(&mut self) {
        let (unit, all) = (self.unit_shape(&self.schedule.tile), self.unit_grid());
        let mut units = RoaringTreemap::new();
        let listed = |operand: &Operand| Some((operand.source.array()?.clone(), operand.view.clone()));
        let Some(sources) = self.operands.iter().map(listed).collect::<Option<Vec<_>>>() else { return };
        let is_sparse = |array: &crate::zarr::Array| array.stored_share().is_some_and(|share| share < 1.0);
        if self.absent.is_none() || !sources.iter().all(|(array, _)| is_sparse(array)) {
            return;
        }
        for (array, view) in &sources {
            let objects = array.meta.object_grid();
            for object in array.listing().into_iter().flat_map(|listing| &listing.objects) {
                let (mut region, mut is_used) = (self.result(), true);
                for (index, range) in
                    view.iter().zip(grid::cell_region(&grid::nth(&objects, object), array.meta.object_shape()))
                {
                    match *index {
                        Index::At(position) => is_used &= range.contains(&position),
                        Index::Along(axis, ramp) => {
                            region[axis as usize] = ramp.within(range, self.shape[axis as usize])
                        }
                    }
                }
                if is_used && grid::volume(&region) > 0 {
                    units.extend(
                        grid::positions(&grid::covering(&region, &unit)).map(|coords| grid::ordinal(&all, &coords)),
                    );
                }
            }
        }
        self.stored_units = Some(units);
    }
}
