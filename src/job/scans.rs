//! Finds the answers that operations need: from the parts' shares or another part's record if they are
//! there, and else by reading the values.

use zarr_convert_kernels::error::Result;

use super::open::OpenJob;
use crate::commit::{Destination, Identity, ScanRecord, ScanShares, Share, scan_location};
use crate::exec::{PhaseShare, Run};
use crate::ops::{self, Answers, Outcome, Scan};
use crate::plan::{InMemory, Measurement, PhysicalPlan, Purpose, Sharing};
use crate::store::{Location, ShareName};

/// The records of one run's scans.
#[derive(Default)]
pub(super) struct ScanLog {
    rounds: usize,
    /// Set once a round has been taken from a record. Observers have then missed it, and can merge no later shares.
    has_recalled: bool,
    /// Records that wait for the lock on the output.
    unsaved: Vec<(Location, ScanRecord)>,
}

impl ScanLog {
    pub fn save(&mut self) -> Result<()> {
        self.unsaved.drain(..).try_for_each(|(location, record)| record.write(&location))
    }
}

pub(super) fn measurement(scan: &Scan) -> Measurement {
    Measurement { subject: scan.subject.clone(), shape: scan.shape.clone(), nodes: scan.nodes.clone() }
}

/// One round of scans that have observers, which is a phase that parts share.
pub(super) struct ScanPhase {
    scans: Vec<Scan>,
    plan: PhysicalPlan,
    pub shares: ScanShares,
}

impl OpenJob<'_> {
    /// Merges the shares of the phases of scans before `phase`. Gives that phase, if it is one of them too.
    pub(super) fn scans_of_phase(&mut self, phase: usize, destination: &Destination) -> Result<Option<ScanPhase>> {
        loop {
            let scans = match self.apply_once(&self.inputs.clone())? {
                Outcome::Needs { scans, draft: None } => scans,
                outcome => {
                    self.applied = Some(outcome);
                    return Ok(None);
                }
            };
            if scans.iter().all(Scan::is_range) {
                self.answer(&scans, Some(destination))?;
                continue;
            }
            let (plan, shares) = self.plan_shared_scans(&scans, destination)?;
            if self.leading_phases.count() == phase {
                return Ok(Some(ScanPhase { scans, plan, shares }));
            }
            self.answer_from_shares(&scans, &shares)??;
        }
    }

    /// Reads a part's share of the values, and saves what the observers have seen.
    pub(super) fn scan_share(&mut self, ScanPhase { scans, plan, shares }: ScanPhase, share: PhaseShare) -> Result<()> {
        let (job, PhaseShare { index, count, .. }) = (self.job, share);
        let name = ShareName { index, count, memory: job.max_memory.unwrap_or(0), started: self.started };
        if job.safety.resume && shares.has(name)? {
            return Ok(());
        }
        let run = Run::new(None, self.monitor, &plan.passes, job.threads)?.observing((index, count));
        run.passes(plan.passes, Purpose::Result, &mut self.effort)?;
        self.monitor.check()?;
        shares.save(name, &scans)
    }

    fn plan_shared_scans(&mut self, scans: &[Scan], destination: &Destination) -> Result<(PhysicalPlan, ScanShares)> {
        let sharing = Sharing { folder: destination.phase_folder(""), memory: self.job.max_memory, earlier_phases: 0 };
        let plan = self.plan_measurements(&Vec::from_iter(scans.iter().map(measurement)), Some(sharing))?;
        let identity = Identity::new(&self.job.command, self.job.has_history, &plan, self.started)
            .with_descriptions(&self.inputs, &self.context.sources);
        Ok((plan, ScanShares::open(destination, identity, self.leading_phases.scans)?))
    }

    /// The inner error says why the shares cannot be used.
    fn answer_from_shares(&mut self, scans: &[Scan], shares: &ScanShares) -> Result<Result<()>> {
        Ok(shares.merge(scans, self.leading_phases.count())?.map(|()| {
            self.context.scans.learn(ops::answers(scans, std::iter::repeat(Vec::new())));
            self.leading_phases.scans += 1;
            self.scan_log.rounds += 1;
        }))
    }

    /// Answers scans in a plan of their own.
    pub(super) fn answer(&mut self, scans: &[Scan], mut destination: Option<&Destination>) -> Result<()> {
        if !scans.iter().all(Scan::is_range) {
            let is_in_phases = self.job.share.of_phase().is_some();
            let may_merge = (is_in_phases || self.job.share == Share::Finalize) && !self.scan_log.has_recalled;
            if let Some(destination) = destination.filter(|_| may_merge) {
                let (_, shares) = self.plan_shared_scans(scans, destination)?;
                if self.answer_from_shares(scans, &shares)?.is_ok() {
                    return Ok(());
                }
            }
            self.leading_phases.scans += 1;
            // Records may have more rounds than the job has phases.
            destination = destination.filter(|_| !is_in_phases);
        }
        let mut plan = self.plan_measurements(&Vec::from_iter(scans.iter().map(measurement)), None)?;
        let identity = Identity::new(&self.job.command, self.job.has_history, &plan, self.started);
        self.load_or_run_scans((&identity, scans), destination, |open| {
            open.run_measurements(&mut plan)?;
            let mut results = plan.printed.iter();
            let of_scan = |scan: &Scan| {
                let own = Vec::from_iter(results.by_ref().take(scan.nodes.len()));
                own.into_iter().filter(|_| scan.is_range()).map(InMemory::floats).collect()
            };
            Ok(ops::answers(scans, scans.iter().map(of_scan)))
        })
    }

    /// Answers range scans by the passes that the plan of a draft has for them.
    pub(super) fn answer_ranges(
        &mut self,
        scans: &[Scan],
        (mut draft, identity): (PhysicalPlan, &Identity),
        destination: Option<&Destination>,
    ) -> Result<()> {
        // In phases the parts have shared the reading, and only the merging is left.
        self.load_or_run_scans((identity, scans), destination.filter(|_| self.sharing.is_none()), |open| {
            open.run_in_memory(&mut draft, Purpose::RangeScan)?;
            Ok(ops::answers(scans, draft.ranges.iter().map(|ends| ends.iter().map(InMemory::floats).collect())))
        })
    }

    fn load_or_run_scans(
        &mut self,
        (identity, scans): (&Identity, &[Scan]),
        destination: Option<&Destination>,
        scan: impl FnOnce(&mut Self) -> Result<Answers>,
    ) -> Result<()> {
        let destination = destination.filter(|_| self.job.share != Share::Whole);
        let shared = destination.map(|destination| {
            let identity = identity.with_descriptions(&self.inputs, &self.context.sources);
            (scan_location(destination, &identity, self.scan_log.rounds), identity)
        });
        self.scan_log.rounds += 1;
        let recalled = shared.as_ref().map(|(location, identity)| ScanRecord::read(location, identity)).transpose()?;
        let answers = match recalled.flatten() {
            Some(record) => {
                self.scan_log.has_recalled |= !scans.iter().all(Scan::is_range);
                record.answers
            }
            None => {
                let answers = scan(self)?;
                if let (Some((location, identity)), Share::Part { .. }) = (shared, self.job.share) {
                    self.scan_log.unsaved.extend(ScanRecord::new(&identity, &answers).map(|record| (location, record)));
                }
                answers
            }
        };
        self.context.scans.learn(answers);
        Ok(())
    }
}
