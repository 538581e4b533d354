//! Finds the result that each element goes to, where labels decide that or elements are counted one by one.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Buffer, SKIPPED};

use super::aggregation::Aggregation;
use super::gather::with_inputs;
use super::packed::evaluate_packed;
use super::partitions::Overlap;
use super::runner::PassRunner;
use super::worker::{Worker, timed};
use crate::backend::Tallies;
use crate::plan::Pass;
use crate::region::{self, Pieces};

/// This many values and their places stay in the cache.
pub(super) const PIECE_ELEMENTS: u64 = 8192;

/// The bytes that [`scatter`] needs in each worker.
pub(super) fn scatter_memory(aggregation: &Aggregation) -> u64 {
    aggregation.memory() + PIECE_ELEMENTS * (aggregation.value_bytes() + 3 * size_of::<u32>() as u64)
}

/// Hands `take` the places among `results` of an overlap's elements, and their values, a piece at a time.
pub(super) fn scatter(
    runner: &PassRunner,
    worker: &mut Worker,
    aggregation: &Aggregation,
    overlap: &Overlap,
    results: &[Range<u64>],
    mut take: impl FnMut(&[u32], &[Buffer]) -> Result<()>,
) -> Result<Tallies> {
    let (pass, mut tallies) = (runner.pass, aggregation.program.tallies());
    if region::volume(results) >= SKIPPED.into() {
        return Err(Error::usage("a chunk of the result has 2^32 elements or more; use smaller --chunks"));
    }
    let strides = region::strides(&region::extents(results), &pass.state_order(), 1);
    with_inputs(runner, worker, overlap.region, overlap.gathered, |worker, inputs| {
        for piece in Pieces::of_at_most(overlap.region, &pass.order, PIECE_ELEMENTS).iter() {
            let counted =
                evaluate_packed(runner, worker, &aggregation.program, (inputs, overlap.region), (&piece, &pass.order))?;
            tallies.iter_mut().zip(&counted).for_each(|(all, counted)| all.add(counted, 1));
            timed(&mut worker.clock.process, || {
                let mut places = places(pass, &piece, results, &strides);
                if let (Some(index), Some(labels)) = (&aggregation.labels, worker.values.last()) {
                    let (wanted, stride) =
                        pass.groups.label_axis.map_or((0..1, 0), |axis| (results[axis].clone(), strides[axis]));
                    for (place, group) in places.iter_mut().zip(index.groups(labels)) {
                        *place = place.saturating_add(offset(Some(group.into()), &wanted, stride));
                    }
                }
                take(&places, &worker.values)
            })?;
        }
        Ok(())
    })?;
    Ok(tallies)
}

fn offset(result: Option<u64>, wanted: &Range<u64>, stride: isize) -> u32 {
    result
        .filter(|result| wanted.contains(result))
        .map_or(SKIPPED, |result| (result - wanted.start) as u32 * stride as u32)
}

/// The result's place for each element of `piece`, in the walking order, before its label's offset is added.
fn places(pass: &Pass, piece: &[Range<u64>], results: &[Range<u64>], strides: &[isize]) -> Vec<u32> {
    let mut places = vec![0u32];
    for &axis in pass.order.iter().filter(|&&axis| !pass.groups.contains(axis)) {
        let along = |position: u64| match pass.groups.link_of(axis) {
            Some(link) => {
                let stride = link.result.map_or(0, |result| strides[result]);
                offset(link.axis.run_at(position, position + 1).0, &link.results_in(results), stride)
            }
            None if axis < pass.rank() => offset(Some(position), &results[axis], strides[axis]),
            None => 0,
        };
        let own = Vec::from_iter(piece[axis].clone().map(along));
        let mut finer = Vec::with_capacity(places.len() * own.len());
        places.iter().for_each(|outer| finer.extend(own.iter().map(|&own| outer.saturating_add(own))));
        places = finer;
    }
    places
}
