//! Runs the tasks of one pass: finds their objects, and hands each to the kind of pass.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Tally;

use super::aggregation::Aggregation;
use super::gather::{Gathered, gather};
use super::kinds::{self, PassKind};
use super::worker::{InOrder, Team, Workers};
use super::{Finished, Run};
use crate::backend::Failure;
use crate::output::ObjectSink;
use crate::plan::{Access, Pass, PassOperand, Spread, Target};
use crate::region::{self, Coords, Pieces, Region, Strides};

/// A pass while it runs.
pub(super) struct PassRunner<'a> {
    pub run: &'a Run<'a>,
    pub pass: &'a Pass,
    kind: &'a dyn PassKind,
    /// A number that tells this run of the pass from others, for the workers' caches.
    pub number: usize,
    /// The whole of each operand that is resident.
    pub resident: Vec<Option<Gathered>>,
    /// For each target: its fill, and the strides of a chunk along the result's axes.
    pub targets: Vec<(Vec<u8>, Strides)>,
    /// The places in the tracker of the outputs that the pass works towards.
    pub serves: Vec<usize>,
    all_objects: Region,
}

/// One target's object while its chunks arrive.
type Writing = (Option<Box<dyn ObjectSink>>, Finished);

/// An object of a task, with a place for each target.
pub(super) struct Object {
    /// The object's number in C order.
    pub number: u64,
    pub coords: Coords,
    /// The object's chunks that lie within the result.
    pub chunks: Region,
    pub progress: InOrder<SmallVec<[Writing; 1]>>,
}

/// The objects of a task that this run must write, in C order.
pub(super) struct Task {
    pub objects: SmallVec<[Object; 1]>,
}

impl<'a> PassRunner<'a> {
    pub fn new(run: &'a Run<'a>, pass: &'a Pass, number: usize, team: Team) -> Result<Self> {
        let target = |target: &Target| {
            let fill = &target.layout().fill;
            (fill.clone(), region::strides(&pass.chunks, &pass.target_order, fill.len()))
        };
        let tracker = run.sink.as_ref().map(|sink| sink.tracker);
        let mut runner = Self {
            run,
            pass,
            kind: kinds::of(pass)?,
            number,
            resident: Vec::new(),
            targets: pass.targets.iter().map(target).collect(),
            serves: pass.serves.iter().filter_map(|output| tracker?.place(output)).collect(),
            all_objects: pass.object_grid(),
        };
        for operand in &pass.operands {
            let is_resident = operand.access == Access::Resident && pass.task_count() > 0;
            let all = is_resident.then(|| {
                gather(&runner, &mut Workers::Team(team), operand, &region::whole(&pass.shape), Default::default())
            });
            runner.resident.push(all.transpose()?);
        }
        Ok(runner)
    }

    /// Counts a chunk that was read, if it came from an input.
    pub fn count_read(&self, operand: &PassOperand) {
        self.count_input_chunks(operand.is_input().into());
    }

    pub fn count_input_chunks(&self, count: u64) {
        if let Some(sink) = self.run.sink.as_ref().filter(|_| count > 0) {
            self.serves.iter().for_each(|&place| sink.tracker.count_reads(place, count));
        }
    }

    /// Counts what happened to the values of a target that is no output, for the outputs that are made from it.
    pub fn count_intermediate(&self, target: usize, tally: &Tally) {
        if !tally.is_empty() {
            self.outputs_of(target).for_each(|output| self.add_tally(output, tally));
        }
    }

    /// Counts what happened to the values of the operands of folds. Several folds often share one cast, which must
    /// count once.
    pub fn count_operands(&self, aggregation: &Aggregation, tallies: &[Tally]) {
        let mut by_output: BTreeMap<usize, Tally> = BTreeMap::new();
        for (method, tally) in tallies.iter().enumerate().filter(|(_, tally)| !tally.is_empty()) {
            for output in aggregation.finish.targets_of(method).into_iter().flat_map(|target| self.outputs_of(target)) {
                let most = by_output.entry(output).or_default();
                most.clamped = most.clamped.max(tally.clamped);
                most.wrapped = most.wrapped.max(tally.wrapped);
            }
        }
        by_output.iter().for_each(|(&output, tally)| self.add_tally(output, tally));
    }

    fn outputs_of(&self, target: usize) -> impl Iterator<Item = usize> {
        self.pass.counted_in.get(target).into_iter().flatten().copied()
    }

    fn add_tally(&self, output: usize, tally: &Tally) {
        if let (Some(sink), Some(&place)) = (&self.run.sink, self.serves.get(output)) {
            sink.tracker.add_tally(place, tally, 1);
        }
    }

    /// The error for an element that has no result. `corner` is where the failure's position counts
    /// from, and `order` the axes that it lists.
    pub fn fault(&self, mut failure: Failure, corner: &[Range<u64>], order: &[usize]) -> Error {
        self.run.has_data_fault.store(true, Ordering::Relaxed);
        let mut position: Coords = corner.iter().map(|range| range.start).collect();
        order.iter().zip(&failure.position).for_each(|(&axis, at)| position[axis] += at);
        failure.position = position;
        let output = self.pass.targets.get(failure.output).and_then(Target::output).or(self.pass.serves.first());
        let mut error = failure.error();
        if let Some(advice) = self.run.sink.as_ref().and_then(|sink| sink.encoding_advice.as_ref())
            && failure.advises_encoding()
        {
            error = error.reword(|why| format!("{why}\n{advice}"));
        }
        match output {
            Some(output) if output.subject.ends_with(&printable(&output.path)) => error.at(&output.subject),
            Some(output) => error.at(format!("{} from {}", printable(&output.path), output.subject)),
            None => error.at(&self.pass.subject),
        }
    }

    /// Whether this run must write the object with this number. False if another part or an earlier run has it.
    fn is_wanted(&self, object: u64) -> bool {
        self.run.is_wanted(self.pass, self.serves.first().copied(), object, &self.all_objects)
    }

    pub fn task(&self, workers: &mut Workers, region: Region) -> Result<()> {
        if self.pass.groups.sequence_axis.is_none() {
            return self.write_objects(workers, region);
        }
        Pieces::new(&region, &self.pass.schedule.tile).iter().try_for_each(|tile| self.write_objects(workers, tile))
    }

    fn write_objects(&self, workers: &mut Workers, region: Region) -> Result<()> {
        let (pass, monitor) = (self.pass, self.run.monitor);
        let object = |coords: Coords| {
            let number = region::ordinal(&self.all_objects, &coords);
            let inside = region::intersection(&region::cell_region(&coords, &pass.objects), &region);
            let progress = pass.targets.iter().map(|_| Default::default()).collect();
            self.is_wanted(number).then(|| Object {
                number,
                coords,
                chunks: region::covering(&inside, &pass.chunks),
                progress: InOrder::new(progress),
            })
        };
        let task =
            Task { objects: region::positions(&region::covering(&region, &pass.objects)).filter_map(object).collect() };
        // A part or a resumed run computes no more than the box around its own objects.
        let cells = task.objects.iter().map(|object| region::cell_region(&object.coords, &pass.objects));
        let own = cells.reduce(|all, one| region::hull(&all, &one)).map(|hull| region::intersection(&hull, &region));
        let skipped = region::volume(&region) - own.as_deref().map_or(0, region::volume);
        monitor.advance(skipped.saturating_mul(pass.progress_bytes()));
        own.map_or(Ok(()), |own| self.kind.run_task(self, workers, &task, &own))
    }

    /// Hands `work` each tile of a task's region.
    pub fn each_tile(
        &self,
        workers: &mut Workers,
        region: &[Range<u64>],
        work: impl Fn(&mut Workers, &[Range<u64>]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (schedule, monitor) = (&self.pass.schedule, self.run.monitor);
        let tiles = Pieces::new(region, &schedule.tile);
        match schedule.spread {
            Spread::Chunks => {
                workers.each(tiles.count(), monitor, |worker, n| work(&mut Workers::Solo(worker), &tiles.nth(n)))
            }
            _ => tiles.iter().try_for_each(|tile| monitor.check().and_then(|()| work(workers, &tile))),
        }
    }

    /// The coordinates of the one chunk that a tile is, which counts as done in the progress.
    pub fn chunk_of(&self, tile: &[Range<u64>]) -> Coords {
        self.run.monitor.advance(region::volume(tile) * self.pass.progress_bytes());
        tile.iter().zip(&self.pass.chunks).map(|(range, chunk)| range.start / chunk).collect()
    }
}
