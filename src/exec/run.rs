//! Runs the passes that are needed, each after those that it reads from, and small ones side by side.

use std::collections::HashMap;
use std::ops::{Range, RangeFrom};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;

use super::runner::PassRunner;
use super::threads::Threads;
use super::worker::{Clock, CpuPermits, Team, Worker, Workers};
use super::{Monitor, RunOutput};
use crate::plan::{Access, Pass, Purpose, Spread, Target};
use crate::region::{self, Pieces};

/// A worker takes neighbouring tasks together, so that two seldom write in one folder.
const MOST_TASKS_AT_ONCE: u64 = 64;
const MOST_SCRATCHES_AHEAD: usize = 8;

pub(crate) struct Run<'a> {
    /// Where finished objects go. `None` if no pass has an output.
    pub(super) sink: Option<RunOutput<'a>>,
    pub(super) monitor: &'a Monitor,
    pub(super) isa: Isa,
    /// Set if this run does one share of one phase.
    pub(super) share: Option<PhaseShare>,
    /// The index and the count of the share of the values that observers are shown.
    pub(super) observed_share: (u64, u64),
    pub(super) permits: CpuPermits,
    /// Set by a fault in the data, which a retry would meet again.
    pub(super) has_data_fault: AtomicBool,
}

/// Share `index` of `count`, of the passes of one phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PhaseShare {
    pub phase: usize,
    pub index: u64,
    pub count: u64,
}

/// The range of `total` items that is share `index` of `count`. Each `share_rotation` starts at another part, so that
/// small arrays spread too.
pub(crate) fn share_of(total: u64, (index, count): (u64, u64), share_rotation: usize) -> Range<u64> {
    let own = (index + count - share_rotation as u64 % count) % count;
    let [start, end] = [own, own + 1].map(|own| (u128::from(own) * u128::from(total)).div_ceil(count.into()) as u64);
    start..end
}

/// The times and byte counts that the workers measured.
#[derive(Default)]
pub(crate) struct Effort {
    pub clock: Clock,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

fn team_size<'p>(passes: impl IntoIterator<Item = &'p Pass>) -> usize {
    passes.into_iter().map(|pass| pass.schedule.workers).max().unwrap_or(1)
}

/// Whether a pass needs no other worker, so that it can share the threads with other passes.
fn shares_threads(pass: &Pass) -> bool {
    let has_resident = pass.operands.iter().any(|operand| operand.access == Access::Resident);
    pass.schedule.spread == Spread::Tasks && !has_resident && pass.spill_region.is_empty()
}

/// Passes in the order in which they run, in rounds whose members do not need each other. A spill stays with its reader.
fn rounds(passes: Vec<(usize, Pass)>) -> Vec<Vec<Pass>> {
    let (mut rounds, mut round_of) = (Vec::<Vec<Pass>>::new(), HashMap::new());
    let (mut first, mut on_disk, mut spills) = (0, 0, Vec::new());
    for (place, pass) in passes {
        if pass.purpose == Purpose::Spill {
            spills.push(pass);
            continue;
        }
        // Temporary results stay open until they are read, so only a few are made ahead.
        on_disk += pass.targets.iter().filter_map(Target::scratch).filter(|scratch| !scratch.is_in_memory()).count();
        if on_disk > MOST_SCRATCHES_AHEAD {
            (first, on_disk) = (rounds.len(), 0);
        }
        let needs = spills.iter().chain([&pass]).flat_map(|pass| &pass.needs);
        let round = needs.filter_map(|need| round_of.get(need)).map(|round| round + 1).fold(first, usize::max);
        round_of.insert(place, round);
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].extend(spills.drain(..).chain([pass]));
    }
    rounds
}

impl<'a> Run<'a> {
    pub fn new(sink: Option<RunOutput<'a>>, monitor: &'a Monitor, passes: &[Pass], threads: usize) -> Result<Self> {
        let permits = CpuPermits::new(threads, team_size(passes));
        Ok(Self {
            sink,
            monitor,
            isa: Isa::detect()?,
            share: None,
            observed_share: (0, 1),
            permits,
            has_data_fault: AtomicBool::new(false),
        })
    }

    pub fn sharing(self, share: Option<PhaseShare>) -> Self {
        Self { share, ..self }
    }

    pub fn observing(self, observed_share: (u64, u64)) -> Self {
        Self { observed_share, ..self }
    }

    /// This run's share of the `total` units of a pass: all of them, unless the parts share the pass.
    pub(super) fn units_of(&self, pass: &Pass, total: u64) -> Range<u64> {
        match (self.share, &pass.shared) {
            (Some(share), Some(shared)) => share_of(total, (share.index, share.count), shared.share_rotation),
            _ => 0..total,
        }
    }

    pub fn has_data_fault(&self) -> bool {
        self.has_data_fault.load(Ordering::Relaxed)
    }

    /// Runs the passes that have this purpose, and the passes that they need. Passes are dropped as they end, and with
    /// them the temporary data that they read.
    pub fn passes(&self, passes: Vec<Pass>, purpose: Purpose, effort: &mut Effort) -> Result<()> {
        let passes = self.needed(passes, purpose);
        let size = team_size(passes.iter().map(|(_, pass)| pass));
        let threads = Threads::new(size - 1);
        let workers: Vec<Mutex<Worker>> = (0..size).map(|_| Mutex::default()).collect();
        let bytes = passes.iter().map(|(_, pass)| pass.elements().saturating_mul(pass.progress_bytes()));
        self.monitor.expect(bytes.fold(0, u64::saturating_add));
        let team = |pass: &Pass| Team { threads: &threads, workers: &workers[..pass.schedule.workers] };
        let numbers = &mut (0..);
        for round in rounds(passes) {
            let (mut together, alone): (Vec<_>, Vec<_>) = round.into_iter().partition(shares_threads);
            together.sort_by_key(|pass| pass.schedule.workers);
            for batch in together.chunk_by(|one, other| one.schedule.workers == other.schedule.workers) {
                self.batch(batch, numbers, team(&batch[0]))?;
            }
            drop(together);
            let mut spills = Vec::new();
            for pass in alone {
                match pass {
                    pass if pass.purpose == Purpose::Spill => spills.push(pass),
                    pass if spills.is_empty() => self.batch(std::slice::from_ref(&pass), numbers, team(&pass))?,
                    pass => self.in_spill_regions(&std::mem::take(&mut spills), &pass, numbers, &team)?,
                }
            }
        }
        for worker in workers.into_iter().map(Mutex::into_inner) {
            effort.bytes_read += worker.reader.bytes_read;
            effort.clock.read += worker.clock.read;
            effort.clock.process += worker.clock.process;
            effort.clock.write += worker.clock.write;
        }
        Ok(())
    }

    /// Selects the passes to run. A pass that writes outputs is needed only while this run has objects of them to
    /// write.
    fn needed(&self, passes: Vec<Pass>, purpose: Purpose) -> Vec<(usize, Pass)> {
        let is_goal = |pass: &Pass| match self.share {
            Some(share) => pass.shared.as_ref().is_some_and(|shared| shared.phase == share.phase),
            None => pass.purpose == purpose,
        };
        let mut is_needed: Vec<bool> = passes.iter().map(is_goal).collect();
        let mut is_read = vec![false; passes.len()];
        for (place, pass) in passes.iter().enumerate().rev() {
            // A pass that the parts share has been run in an earlier phase.
            is_needed[place] |= is_read[place] && pass.shared.is_none();
            if let Some(sink) = self.sink.as_ref().filter(|_| pass.writes_outputs()) {
                let outputs = || pass.targets.iter().filter_map(Target::output);
                is_needed[place] &= outputs().any(|output| sink.tracker.has_work(output));
                outputs()
                    .filter(|_| is_read[place])
                    .for_each(|output| output.read_back.bind(sink.data.join(&output.path)));
            }
            pass.needs.iter().filter(|_| is_needed[place]).for_each(|&need| is_read[need] = true);
        }
        passes.into_iter().enumerate().filter(|(place, _)| is_needed[*place]).collect()
    }

    /// Whether this run must write an object. False if another part or an earlier run has it. `place` is the tracker's
    /// number for the pass's first output.
    pub(super) fn is_wanted(&self, pass: &Pass, place: Option<usize>, object: u64, objects: &[Range<u64>]) -> bool {
        if let (Some(sink), Some(place)) = (&self.sink, place)
            && pass.writes_outputs()
        {
            return sink.tracker.is_wanted(place, object, region::volume(objects));
        }
        // A pass that folds partitions is shared by partition, not by object.
        pass.shared.as_ref().filter(|_| !pass.is_folding_partials()).is_none_or(|shared| {
            let (units, corner) = (region::covering(&pass.result(), &shared.unit), region::nth(objects, object));
            let own = corner.iter().zip(&pass.objects).zip(&shared.unit).map(|((at, object), unit)| at * object / unit);
            self.units_of(pass, region::volume(&units))
                .contains(&region::ordinal(&units, &region::Coords::from_iter(own)))
        })
    }

    /// Runs passes side by side, or one alone.
    fn batch(&self, passes: &[Pass], numbers: &mut RangeFrom<usize>, team: Team) -> Result<()> {
        let runners = passes.iter().zip(numbers).map(|(pass, number)| PassRunner::new(self, pass, number, team));
        self.every_task(passes, &runners.collect::<Result<Vec<_>>>()?, team)?;
        passes.iter().for_each(Pass::release_sources);
        team.release()
    }

    fn every_task(&self, passes: &[Pass], runners: &[PassRunner], team: Team) -> Result<()> {
        let mut workers = Workers::Team(team);
        if passes[0].schedule.spread != Spread::Tasks {
            return (0..passes[0].task_count()).try_for_each(|n| runners[0].task(&mut workers, passes[0].task(n)));
        }
        // The tasks of all the passes are numbered in one sequence, and `ends` has the end of each pass's range.
        let mut ends = Vec::new();
        for pass in passes {
            ends.push(ends.last().unwrap_or(&0) + pass.task_count());
        }
        let total = ends.last().copied().unwrap_or(0);
        let at_once =
            if passes.len() > 1 { 1 } else { (total / (32 * team.workers.len() as u64)).clamp(1, MOST_TASKS_AT_ONCE) };
        workers.each(total.div_ceil(at_once), self.monitor, |worker, group| {
            (group * at_once..total.min(group * at_once + at_once)).try_for_each(|n| {
                let which = ends.partition_point(|&end| end <= n);
                let (pass, runner) = (&passes[which], &runners[which]);
                worker.begin(runner.number, pass.schedule.memory / pass.schedule.workers as u64);
                runner.task(&mut Workers::Solo(worker), pass.task(n + pass.task_count() - ends[which]))?;
                if n + 1 == ends[which] {
                    pass.release_sources();
                }
                Ok(())
            })
        })
    }

    /// Runs the passes that spill and the one that reads them, in turn on each spill region.
    fn in_spill_regions<'t>(
        &self,
        spills: &[Pass],
        reader: &Pass,
        numbers: &mut RangeFrom<usize>,
        team: &impl Fn(&Pass) -> Team<'t>,
    ) -> Result<()> {
        let (all, objects) = (region::whole(&reader.shape), reader.object_grid());
        let place = match (&self.sink, reader.targets[0].output()) {
            (Some(sink), Some(output)) => sink.tracker.place(output),
            _ => None,
        };
        for coords in region::positions(&region::covering(&all, &reader.spill_region)) {
            let region = region::intersection(&region::cell_region(&coords, &reader.spill_region), &all);
            let is_wanted = region::positions(&region::covering(&region[..reader.rank()], &reader.objects))
                .any(|object| self.is_wanted(reader, place, region::ordinal(&objects, &object), &objects));
            if !is_wanted {
                let bytes = |pass: &Pass| region::volume(&region[..pass.rank()]).saturating_mul(pass.progress_bytes());
                spills.iter().chain([reader]).for_each(|pass| self.monitor.advance(bytes(pass)));
                continue;
            }
            for chain in spills.chunk_by(Pass::feeds) {
                self.spill(chain, &region, numbers, team)?;
            }
            self.tasks_in(reader, &region, numbers, team(reader))?;
            spills.iter().filter_map(|spill| spill.targets[0].scratch()).for_each(|scratch| scratch.clear());
        }
        Ok(())
    }

    /// Runs the last of a chain of spills on `region`, in turn with those that feed it on each of their regions.
    fn spill<'t>(
        &self,
        chain: &[Pass],
        region: &[Range<u64>],
        numbers: &mut RangeFrom<usize>,
        team: &impl Fn(&Pass) -> Team<'t>,
    ) -> Result<()> {
        let (last, before) = (&chain[chain.len() - 1], &chain[..chain.len() - 1]);
        let Some(inner) = before.last() else { return self.tasks_in(last, region, numbers, team(last)) };
        for part in Pieces::new(&region::intersection(region, &last.result()), &inner.spill_region).iter() {
            self.spill(before, &part, numbers, team)?;
            self.tasks_in(last, &part, numbers, team(last))?;
            inner.targets[0].scratch().iter().for_each(|scratch| scratch.clear());
        }
        Ok(())
    }

    fn tasks_in(&self, pass: &Pass, region: &[Range<u64>], numbers: &mut RangeFrom<usize>, team: Team) -> Result<()> {
        let (runner, tasks) = (PassRunner::new(self, pass, numbers.next().unwrap_or(0), team)?, pass.tasks_in(region));
        let task = |workers: &mut Workers, n| {
            pass.task_at(&region::nth(&tasks, n)).map_or(Ok(()), |region| runner.task(workers, region))
        };
        let (mut workers, count) = (Workers::Team(team), region::volume(&tasks));
        match pass.schedule.spread {
            Spread::Tasks => workers.each(count, self.monitor, |worker, n| task(&mut Workers::Solo(worker), n))?,
            _ => (0..count).try_for_each(|n| task(&mut workers, n))?,
        }
        pass.release_sources();
        team.release()
    }
}
