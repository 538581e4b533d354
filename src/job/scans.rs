//! Finds the answers that operations need: from another part's record if there is one, and else by reading the values.

use zarr_convert_kernels::error::Result;

use super::open::OpenJob;
use crate::commit::{Destination, Identity, ScanRecord, Share, scan_location};
use crate::ops::{self, Answers, Scan};
use crate::plan::{InMemory, Measurement, PhysicalPlan, Purpose};
use crate::store::Location;

/// The records of one run's scans.
#[derive(Default)]
pub(super) struct ScanLog {
    rounds: usize,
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

impl OpenJob<'_> {
    /// Answers scans in a plan of their own.
    pub(super) fn answer(&mut self, scans: &[Scan], destination: Option<&Destination>) -> Result<()> {
        let mut plan = self.plan_measurements(&Vec::from_iter(scans.iter().map(measurement)))?;
        let identity = Identity::new(&self.job.command, self.job.has_history, &plan, self.started);
        self.load_or_run_scans(&identity, destination, |open| {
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
        self.load_or_run_scans(identity, destination.filter(|_| self.sharing.is_none()), |open| {
            open.run_in_memory(&mut draft, Purpose::RangeScan)?;
            Ok(ops::answers(scans, draft.ranges.iter().map(|ends| ends.iter().map(InMemory::floats).collect())))
        })
    }

    fn load_or_run_scans(
        &mut self,
        identity: &Identity,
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
            Some(record) => record.answers,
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
