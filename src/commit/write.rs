//! Runs a plan inside a transaction: builds on earlier work, keeps the journal, and publishes.

use std::collections::HashMap;

use zarr_convert_kernels::error::{Error, ErrorKind, Result};
use zarr_convert_kernels::kernel::Tally;

use super::earlier::{self, EarlierWork};
use super::journal::{Arrays, Journal};
use super::{Commit, Identity, PhaseRecords, Resize, Transaction};
use crate::exec::{Effort, Monitor, PhaseShare, Run, RunOutput, Tracker};
use crate::output::{Attachments, Sighting, WriteMode};
use crate::plan::{Pass, PhysicalPlan, Purpose};
use crate::region;
use crate::report::Report;
use crate::store::Location;

#[derive(Clone, Copy)]
pub(crate) struct Safety {
    pub overwrite: bool,
    pub resume: bool,
    pub fsync: bool,
    pub verify: bool,
}

/// How much of the job this process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    Whole,
    /// One part of the job. Without a phase, it does its share of the outputs and all that they need.
    Part {
        index: u64,
        count: u64,
        phase: Option<usize>,
    },
    Finalize,
}

impl Share {
    pub fn of_phase(self) -> Option<PhaseShare> {
        let Self::Part { index, count, phase: Some(phase) } = self else { return None };
        Some(PhaseShare { phase, index, count })
    }
}

pub(crate) struct Writer<'a> {
    /// The transaction, which is already locked.
    pub transaction: &'a mut dyn Transaction,
    pub identity: &'a Identity,
    pub safety: Safety,
    pub share: Share,
    /// Set if the job is run in phases.
    pub phases: Option<&'a PhaseRecords>,
    /// Set if the transaction appends.
    pub resize: Option<&'a Resize>,
    pub monitor: &'a Monitor,
}

impl Writer<'_> {
    /// Does this run's share of the plan, whose passes it takes, and puts the counts into `report`.
    pub fn write(mut self, plan: &mut PhysicalPlan, report: &mut Report, effort: &mut Effort) -> Result<()> {
        let (Safety { overwrite, fsync, verify, .. }, identity) = (self.safety, self.identity);
        let (passes, is_part) = (std::mem::take(&mut plan.passes), matches!(self.share, Share::Part { .. }));
        let earlier = self.prepare(plan, &mut report.warnings)?;
        let written_before: u64 =
            earlier.iter().flat_map(|work| work.arrays.values()).map(|progress| progress.bytes).sum();
        let (name, done_name) = earlier::journal_names(self.share, &identity.digest);
        let data = self.transaction.data(&identity.digest);
        let done = match (self.phases, self.share.of_phase()) {
            (Some(phases), Some(share)) => phases.record(share),
            _ => self.transaction.journal(&done_name),
        };
        let journal = Journal::new(Some(self.transaction.journal(&name)), identity, &plan.outputs, self.share, earlier);
        let unvisited = unvisited_counts(&passes, &journal);
        if is_part && self.transaction.shares_keys() {
            // The journal tells --finalize whose objects may be there.
            journal.flush()?;
        }
        // A part may be repeated and killed, and must then not spoil what its first run wrote.
        let mode = WriteMode { is_atomic: is_part, verify };
        let encoding_advice = self.resize.map(Resize::encoding_advice);
        let sink = RunOutput { data: data.clone(), tracker: &journal, mode, encoding_advice };
        let run = Run::new(Some(sink), self.monitor, &passes, report.threads)?.sharing(self.share.of_phase());
        if let Err(error) = run.passes(passes, Purpose::Result, effort).and_then(|()| self.monitor.check()) {
            return Err(self.handle_failure(error, &journal, run.has_data_fault()));
        }
        if is_part {
            self.transaction.finish_part(&journal, &done)?;
        } else {
            let format = plan.format.as_ref().ok_or_else(|| Error::usage("the plan stores nothing"))?;
            let work_dir = self.transaction.destination().work_dir.clone();
            let attachments = Attachments { sightings: sightings(plan, &journal.snapshot()), ..plan.attachments() };
            let finish = &|| format.finish(&attachments, &data, &work_dir);
            self.transaction.publish(&Commit {
                identity,
                may_replace: overwrite,
                fsync,
                resize: self.resize,
                finish,
            })?;
            report.warnings.extend(attachments.warnings.into_inner());
            unvisited.iter().for_each(|absent| journal.add_tally(absent.place, &absent.each, absent.count));
        }
        report.warnings.extend(self.transaction.warnings());
        let arrays = journal.snapshot();
        effort.bytes_written = arrays.values().map(|progress| progress.bytes).sum::<u64>() - written_before;
        report_counts(report, plan, &arrays, is_part);
        Ok(())
    }

    /// Prepares the transaction, and gives the earlier work that this run builds on.
    fn prepare(&self, plan: &PhysicalPlan, warnings: &mut Vec<String>) -> Result<Option<EarlierWork>> {
        let transaction = &*self.transaction;
        if self.share == Share::Finalize {
            let work = match self.phases {
                Some(phases) => phases.work(plan.phases.all, self.identity)?,
                None => earlier::parts(transaction, self.identity)?,
            };
            let verified = earlier::verify_parts(transaction, self.identity, &plan.outputs, work, self.phases);
            return verified.map(Some);
        }
        transaction.begin(self.share, &self.identity.digest, self.safety.overwrite)?;
        if self.safety.resume {
            match earlier::resumable(transaction, self.identity, &plan.outputs, self.share)? {
                Ok(work) => return Ok(Some(work)),
                Err(why) => warnings.extend(why.map(|why| format!("--resume starts afresh: {why}"))),
            }
        }
        // Other parts may be at work, so only a whole run clears.
        if self.share == Share::Whole {
            transaction.clear()?;
        }
        Ok(None)
    }

    /// Handles a failed run. Keeps what another run could use, and clears away the rest. The first error is the one to
    /// report, so failures in tidying up are dropped.
    fn handle_failure(&mut self, error: Error, journal: &Journal, has_data_fault: bool) -> Error {
        if let Some(displacement) = self.transaction.displacement() {
            return displacement;
        }
        if self.share == Share::Finalize {
            return error;
        }
        let has_work = journal.snapshot().values().any(|progress| !progress.done.is_empty());
        if (has_data_fault || !has_work || !self.transaction.keeps_work()) && self.share == Share::Whole {
            self.transaction.abandon(true);
        } else if has_work
            && journal.flush_stopped().is_ok()
            && !has_data_fault
            && error.kind() != ErrorKind::Interrupted
        {
            let work_dir = &self.transaction.destination().work_dir;
            return error.reword(|why| format!("{why}\nthe finished objects are kept in {work_dir} for --resume"));
        }
        error
    }
}

/// Runs a plan whose objects no other run can use, and puts the counts into `report`. Returns the outputs' progress.
pub(crate) fn run_unrecorded(
    plan: &mut PhysicalPlan,
    (identity, data, verify): (&Identity, &Location, bool),
    monitor: &Monitor,
    report: &mut Report,
    effort: &mut Effort,
) -> Result<Arrays> {
    let (passes, journal) =
        (std::mem::take(&mut plan.passes), Journal::new(None, identity, &plan.outputs, Share::Whole, None));
    let (unvisited, mode) = (unvisited_counts(&passes, &journal), WriteMode { is_atomic: false, verify });
    let sink = RunOutput { data: data.clone(), tracker: &journal, mode, encoding_advice: None };
    Run::new(Some(sink), monitor, &passes, report.threads)?.passes(passes, Purpose::Result, effort)?;
    monitor.check()?;
    unvisited.iter().for_each(|absent| journal.add_tally(absent.place, &absent.each, absent.count));
    let arrays = journal.snapshot();
    effort.bytes_written += arrays.values().map(|progress| progress.bytes).sum::<u64>();
    report_counts(report, plan, &arrays, false);
    Ok(arrays)
}

fn report_counts(report: &mut Report, plan: &PhysicalPlan, arrays: &Arrays, is_part: bool) {
    for (array, output) in report.arrays.iter_mut().zip(&plan.outputs) {
        let progress = arrays.get(&array.path).cloned().unwrap_or_default();
        let chunks = if is_part { output.chunks_in(&progress.done) } else { output.chunk_count() };
        (array.chunks_read, array.chunks_written) = (progress.chunks_read, progress.chunks_written);
        array.chunks_skipped = chunks - progress.chunks_written;
        array.counts = Some(progress.tally.into());
        array.max_error = output.is_packed.then_some(progress.tally.max_error);
    }
}

/// What the run saw of each output's watched value.
pub(crate) fn sightings<'p>(plan: &'p PhysicalPlan, arrays: &Arrays) -> HashMap<&'p str, Sighting> {
    let mut sightings = HashMap::new();
    for output in plan.outputs.iter().filter(|output| output.watched.is_some()) {
        let progress = arrays.get(&output.path).cloned().unwrap_or_default();
        let has_absent_chunks = progress.chunks_written < output.chunk_count();
        let is_counted = (!output.moves).then_some(progress.tally.unmasked > 0);
        sightings.insert(&output.path[..], Sighting { is_held: is_counted, has_absent_chunks });
    }
    sightings
}

/// The absent elements of one output that no task covers. They still count in the report.
struct Unvisited {
    place: usize,
    each: Tally,
    count: u64,
}

fn unvisited_counts(passes: &[Pass], journal: &Journal) -> Vec<Unvisited> {
    let mut unvisited = Vec::new();
    for pass in passes.iter().filter(|pass| pass.stored_tasks.is_some()) {
        let count = region::volume(&pass.result()) - pass.elements();
        for (target, &each) in pass.targets.iter().zip(pass.absent.iter().flatten()) {
            let place = target.output().and_then(|output| journal.place(output));
            unvisited.extend(place.map(|place| Unvisited { place, each, count }));
        }
    }
    unvisited
}
