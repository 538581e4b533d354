//! Folds an overlap into groups. Runs of equal length that go to consecutive groups are folded in one call, as two axes.

use std::ops::Range;

use smallvec::SmallVec;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Accumulator, Tally};

use super::gather::{Inputs, distance};
use super::runner::PassRunner;
use super::worker::Worker;
use crate::backend::{Failure, Program, States, Strided};
use crate::expr::Membership;
use crate::plan::{Link, Pass};
use crate::region::{self, Coords, Region, Strides};

/// Shorter runs along the fastest axis are folded side by side, and longer ones each as a row.
const SHORTEST_ROW: u64 = 16;

/// `count` runs of `run` positions from `start` on, which belong to the groups from `group` on.
#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    run: u64,
    count: u64,
    group: u64,
}

/// The parts of `positions` that belong to the groups `wanted`.
fn segments(link: &Link, positions: Range<u64>, wanted: Range<u64>) -> Vec<Segment> {
    let (hull, mut found) = (link.axis.hull(wanted.clone()), Vec::<Segment>::new());
    let (mut start, limit) = (positions.start.max(hull.start), positions.end.min(hull.end));
    while start < limit {
        let (group, end) = link.axis.run_at(start, limit);
        let run = end - start;
        let count = if link.axis.membership == Membership::Blocks(run) { (limit - start) / run } else { 1 };
        match (found.last_mut(), group.filter(|group| wanted.contains(group))) {
            (_, None) => {}
            (Some(last), Some(group))
                if (last.run, last.group + last.count, last.start + last.count * run) == (run, group, start) =>
            {
                last.count += count;
            }
            (_, Some(group)) => found.push(Segment { start, run, count, group }),
        }
        start += run * count;
    }
    found
}

/// The segments of a box of the operands along each link.
pub(super) struct Segments(SmallVec<[Vec<Segment>; 2]>);

/// The running states of a box of results.
pub(super) struct StateBox<'a> {
    pub accumulators: &'a mut [Accumulator],
    pub results: &'a [Range<u64>],
    /// The stride along each axis of the result, in states.
    pub strides: &'a [isize],
}

impl Segments {
    /// Cuts `region` into segments. `None` if nothing in it goes to `results`.
    pub fn of(pass: &Pass, region: &[Range<u64>], results: &[Range<u64>]) -> Option<Self> {
        let along = |link: &Link| segments(link, region[link.reduced].clone(), link.results_in(results));
        Some(Self(pass.groups.links.iter().map(along).collect())).filter(|all| !all.0.iter().any(Vec::is_empty))
    }

    /// The least part of `results` that has all the segments' groups.
    pub fn narrow(&self, pass: &Pass, results: &[Range<u64>]) -> Region {
        let mut narrowed = Region::from(results);
        for (link, segments) in pass.groups.links.iter().zip(&self.0) {
            let groups = segments.iter().map(|segment| segment.group..segment.group + segment.count);
            let hull = groups.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
            if let (Some(axis), Some(hull)) = (link.result, hull) {
                narrowed[axis] = hull;
            }
        }
        narrowed
    }

    /// Folds each segment into `states`. `inputs` start at the corner of `overlap`.
    pub fn fold(
        &self,
        runner: &PassRunner,
        worker: &mut Worker,
        program: &Program,
        (inputs, overlap): (&Inputs, &[Range<u64>]),
        states: &mut StateBox,
        tallies: &mut [Tally],
    ) -> Result<()> {
        let (pass, counts) = (runner.pass, Coords::from_iter(self.0.iter().map(|segments| segments.len() as u64)));
        for choice in region::positions(&region::whole(&counts)) {
            let chosen = Vec::from_iter(self.0.iter().zip(choice).map(|(segments, at)| segments[at as usize]));
            let walk = Walk::new(pass, overlap, &chosen, states);
            let input = |input: &Strided<_>| Strided {
                bytes: input.bytes,
                offset: input.offset.wrapping_add_signed(distance(&walk.corner, starts(overlap), &input.strides)),
                strides: walk.axes.iter().map(|&(axis, step)| input.strides[axis] * step as isize).collect(),
            };
            let (inputs, Worker { machine, clock, .. }): (Inputs, _) =
                (inputs.iter().map(input).collect(), &mut *worker);
            let layout =
                Strided { bytes: &mut *states.accumulators, offset: walk.first_state, strides: walk.state_strides };
            let states = States { layout, row_axes: walk.row_axes };
            let fold = || machine.fold(program, &walk.shape, &inputs, states, tallies);
            runner.run.permits.timed(&mut clock.process, fold)?.map_err(|failure| {
                let position = failure.position.iter().zip(&walk.axes).map(|(at, (_, step))| at * step).collect();
                let axes = Vec::from_iter(walk.axes.iter().map(|&(axis, _)| axis));
                runner.fault(Failure { output: 0, position, ..*failure }, &walk.corner, &axes)
            })?;
        }
        Ok(())
    }
}

fn starts(region: &[Range<u64>]) -> impl Iterator<Item = u64> {
    region.iter().map(|range| range.start)
}

/// One call of the tape. Its order of sums follows from the overlap and the runs, and never from the tile.
#[derive(Default)]
struct Walk {
    corner: Region,
    /// For each axis of the walk, the axis of the pass and the positions that one step moves along it.
    axes: SmallVec<[(usize, u64); 6]>,
    shape: SmallVec<[usize; 6]>,
    state_strides: Strides,
    first_state: usize,
    row_axes: usize,
}

impl Walk {
    fn new(pass: &Pass, overlap: &[Range<u64>], segments: &[Segment], states: &StateBox) -> Self {
        let mut walk = Self { corner: overlap.into(), ..Self::default() };
        for &axis in pass.order.iter().filter(|&&axis| !pass.groups.contains(axis)) {
            let len = overlap[axis].end - overlap[axis].start;
            let Some((link, segment)) = pass.groups.links.iter().zip(segments).find(|(link, _)| link.reduced == axis)
            else {
                let stride = states.strides.get(axis).copied();
                walk.first_state += stride
                    .map_or(0, |stride| (overlap[axis].start - states.results[axis].start) as usize * stride as usize);
                walk.push(axis, 1, len, stride);
                continue;
            };
            let stride = link.result.map_or(0, |result| states.strides[result]);
            walk.corner[axis].start = segment.start;
            walk.first_state += (segment.group - link.results_in(states.results).start) as usize * stride as usize;
            if pass.order.last() == Some(&axis) && segment.run < SHORTEST_ROW {
                walk.push(axis, 1, segment.run, None);
                walk.push(axis, segment.run, segment.count, Some(stride));
            } else {
                walk.push(axis, segment.run, segment.count, Some(stride));
                walk.push(axis, 1, segment.run, None);
            }
        }
        walk
    }

    /// Adds an axis to the walk. An axis with no stride is reduced.
    fn push(&mut self, axis: usize, step: u64, len: u64, state_stride: Option<isize>) {
        self.axes.push((axis, step));
        self.shape.push(len as usize);
        self.state_strides.push(state_stride.unwrap_or(0));
        self.row_axes = if state_stride.is_some() { 0 } else { self.row_axes + 1 };
    }
}
