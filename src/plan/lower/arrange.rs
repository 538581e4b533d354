//! Arranges a pass by its operands' chunks: which operands are streamed, the walking order, and the partitions.

use std::sync::Arc;

use crate::dataset::Edges;
use crate::plan::groups::GroupAxes;
use crate::plan::operand::{Access, ChunkBoundaries, PassOperand};
use crate::plan::pass::{Grain, Partitioning, Pass, Purpose, Schedule, Target, Work};
use crate::region::{self, Coords};

/// A partition has at least this many values for each state, and this many in all, so that merging costs little.
const PARTITION_DEPTH: u64 = 16;
const PARTITION_ELEMENTS: u64 = 1 << 18;
const GROUP_DEPTH: u64 = 4;

/// A pass with no schedule yet. Its targets share one layout.
pub(in crate::plan) fn new_pass(
    subject: Arc<str>,
    purpose: Purpose,
    shape: Coords,
    groups: GroupAxes,
    operands: Vec<PassOperand>,
    work: Arc<dyn Work>,
    targets: Vec<Target>,
) -> Pass {
    let layout = targets[0].layout();
    let mut pass = Pass {
        subject,
        purpose,
        needs: Vec::new(),
        shape,
        groups,
        operands,
        work,
        serves: Vec::new(),
        counted_in: Vec::new(),
        chunks: layout.chunks.iter().map(Edges::longest).collect(),
        objects: layout.objects.iter().map(Edges::longest).collect(),
        target_order: layout.order.clone(),
        order: layout.order.clone(),
        targets,
        partitions: Vec::new(),
        absent: None,
        schedule: Schedule::default(),
        stored_tasks: None,
        spill_region: Coords::new(),
        streams: false,
        shared: None,
        partials: None,
    };
    choose_streamed(&mut pass);
    match pass.work.grain() {
        Grain::Reduction => arrange_reduction(&mut pass),
        Grain::Gathered => arrange_gathered(&mut pass),
        _ => {}
    }
    pass
}

/// Arranges a pass that gathers every operand. It walks in the largest one's order, with one partition on each reduced
/// axis.
fn arrange_gathered(pass: &mut Pass) {
    let fast = pass.lead().map(PassOperand::axes).unwrap_or_default();
    pass.order = (0..pass.shape.len()).filter(|axis| !fast.contains(axis)).chain(fast.iter().copied()).collect();
    pass.operands.iter_mut().for_each(|operand| operand.access = Access::Gathered);
    pass.partitions = pass.shape[pass.rank()..].iter().map(|&len| Partitioning { len: len.max(1), short: 0 }).collect();
}

/// Streams the largest operand, which is then the lead, and each other operand whose chunks end where the lead's do.
pub(in crate::plan) fn choose_streamed(pass: &mut Pass) {
    let elements = |operand: &&PassOperand| operand.bytes_in(&pass.shape) / operand.item().max(1) as u64;
    let candidates = pass.operands.iter().rev().filter(|operand| !operand.is_resampled());
    let Some(lead) = candidates.max_by_key(elements).cloned() else { return };
    for operand in &mut pass.operands {
        let agrees =
            |((own, lead), &len): ((&Option<ChunkBoundaries>, &Option<ChunkBoundaries>), &u64)| match (own, lead) {
                (Some(own), Some(lead)) => own.matches(lead, len),
                (Some(only), None) | (None, Some(only)) => only.count(len) <= 1,
                (None, None) => true,
            };
        // A reduction is walked in the lead's order, and an operand in another order has to be gathered into it.
        let in_order = pass.work.grain() != Grain::Reduction || operand.axes() == lead.axes();
        let is_aligned = operand.boundaries.iter().zip(&lead.boundaries).zip(&pass.shape).all(agrees);
        operand.access =
            if is_aligned && in_order && !operand.is_resampled() { Access::Streamed } else { Access::Gathered };
    }
}

/// Walks a reduction in the lead's order, and makes each partition a whole number of the lead's chunks.
fn arrange_reduction(pass: &mut Pass) {
    let (rank, shape, lead) = (pass.rank(), &pass.shape, pass.lead().cloned());
    let boundaries = |axis: usize| lead.as_ref().and_then(|lead| lead.boundaries[axis].as_ref());
    let chunk = |axis: usize| boundaries(axis).map_or(PARTITION_DEPTH, ChunkBoundaries::period).min(shape[axis]).max(1);
    let fast: Vec<usize> = lead.iter().flat_map(PassOperand::axes).filter(|&axis| chunk(axis) > 1).collect();
    pass.order = (0..shape.len()).filter(|axis| !fast.contains(axis)).chain(fast.iter().copied()).collect();
    let states = region::product((0..rank).filter(|&axis| !pass.groups.contains(axis)).map(chunk));
    // Where groups recur along an axis, a partition has states for all of them.
    let recurring =
        pass.groups.links.iter().filter(|link| link.axis.has_recurring_groups()).filter_map(|link| link.result);
    let groups = region::product(recurring.chain(pass.groups.label_axis).map(|axis| shape[axis]));
    let depth = PARTITION_DEPTH.max(PARTITION_ELEMENTS / states).max(groups.saturating_mul(GROUP_DEPTH));
    let mut lengths: Vec<u64> = (rank..shape.len()).map(chunk).collect();
    // Chunks are added along the last reduced axes first, until a partition is deep enough.
    for n in (0..lengths.len()).rev() {
        let times = depth.div_ceil(region::product(lengths.iter().copied()));
        lengths[n] *= times.min(shape[rank + n].div_ceil(lengths[n])).max(1);
    }
    let partitioning = |(n, len): (usize, u64)| {
        let axis_len = shape[rank + n];
        let offset = boundaries(rank + n).filter(|found| len < axis_len && !found.is_aligned(axis_len));
        let short = offset.map_or(0, |found| (found.period() - found.next_end(0, axis_len) % found.period()) % len);
        Partitioning { len, short }
    };
    pass.partitions = lengths.into_iter().enumerate().map(partitioning).collect();
}
