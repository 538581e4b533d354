//! A job from start to end: open, plan, execute and commit.

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Isa;

use super::open::{OpenJob, Planned, opening};
use super::{Job, append, preview};
use crate::commit::{self, AppendOptions, Leftover, ParentLocks, PhaseRecords, Safety, Share, Transaction, Writer};
use crate::exec::{Effort, Monitor, Run};
use crate::plan::{self, Purpose, Sharing};
use crate::report::{Report, print};

pub(super) fn run(job: &Job, monitor: &Monitor, effort: &mut Effort) -> Result<Report> {
    let mut driver = Driver::new(job, monitor)?;
    if let Some(report) = driver.recover()? {
        return Ok(report);
    }
    driver.join_parents()?;
    if let Some(report) = driver.write_index()? {
        return Ok(report);
    }
    let mut open = OpenJob::new(job, driver.transaction.as_deref(), driver.safety.overwrite, monitor)?;
    if let Some(report) = driver.share_scan(&mut open)? {
        *effort = open.effort;
        return Ok(report);
    }
    let planned = open.plan(driver.transaction.as_deref())?;
    let mut planned = driver.lock(&mut open, planned)?;
    let phases = job.share.of_phase().map(|_| planned.plan.phases.all);
    let report = match driver.skip_or_scan_phase(&mut open, &mut planned)? {
        Some(report) => report,
        None => {
            let planned = driver.measure_ranges(&mut open, planned)?;
            driver.execute(&mut open, planned)?
        }
    };
    *effort = open.effort;
    Ok(Report { phases, ..report })
}

pub(super) fn dry_run(job: &Job) -> Result<Report> {
    let monitor = Monitor::default();
    let Driver { mut transaction, .. } = Driver::new(job, &monitor)?;
    if let Some(transaction) = &mut transaction {
        transaction.find_parent_groups()?;
    }
    let mut open = OpenJob::new(job, transaction.as_deref(), job.safety.overwrite, &monitor)?;
    if let Some(transaction) = transaction.as_deref().filter(|transaction| transaction.appends()) {
        let contents = append::dry_contents(&mut open, transaction.destination())?;
        return Ok(open.plan_contents(contents, Some(transaction))?.report);
    }
    let Planned { plan, mut report, .. } = open.plan(transaction.as_deref())?;
    let (ptx, mut phases) = (job.uses_gpu.then(|| plan::ptx(&plan)), None);
    if let Some(transaction) = transaction.as_deref().filter(|_| job.append.is_none()) {
        drop(plan);
        let (folder, earlier_phases) = (transaction.destination().phase_folder(""), open.leading_phases.count());
        open.sharing = Some(Sharing { folder, memory: job.max_memory, earlier_phases });
        // A job that does not fit its budget in phases can still be run whole, and its report has no count of them.
        let in_phases = open.plan(Some(transaction));
        phases = in_phases.as_ref().ok().map(|planned| planned.plan.phases.all);
        if job.share.of_phase().is_some() {
            report = in_phases?.report;
        }
    }
    Ok(Report { ptx, phases, ..report })
}

/// The steps of a run that concern its output. A step that gives a report has ended the run.
struct Driver<'a> {
    job: &'a Job,
    monitor: &'a Monitor,
    /// `None` if the result is printed.
    transaction: Option<Box<dyn Transaction>>,
    /// Declared after the transaction, so that they outlast it.
    parent_locks: ParentLocks,
    safety: Safety,
    /// Set if the job is run in phases.
    phases: Option<PhaseRecords>,
}

impl<'a> Driver<'a> {
    fn new(job: &'a Job, monitor: &'a Monitor) -> Result<Self> {
        let options = |dimension| AppendOptions { dimension, temp_dir: job.temp_dir.clone(), fsync: job.safety.fsync };
        let open = |out| commit::open(&job.opener, out, job.is_icechunk, job.append.clone().map(options));
        let transaction = job.output.as_deref().map(open).transpose()?;
        Ok(Self { job, monitor, transaction, parent_locks: ParentLocks::default(), safety: job.safety, phases: None })
    }

    fn empty_report(&self) -> Result<Report> {
        Ok(Report::empty(self.job.threads, Isa::detect()?))
    }

    /// Tidies up after a run of this command that was killed while it published.
    fn recover(&mut self) -> Result<Option<Report>> {
        let Some(transaction) = &mut self.transaction else { return Ok(None) };
        match transaction.recover(&self.job.command, self.monitor)? {
            Leftover::Nothing => {}
            Leftover::Output => self.safety.overwrite = true,
            Leftover::ConvertedInput => {
                let why = "an earlier run of this command had already replaced its input; nothing was converted again";
                return Ok(Some(Report { warnings: vec![why.to_owned()], ..self.empty_report()? }));
            }
        }
        Ok(None)
    }

    /// Finds the groups that the output joins, and keeps them as they are until the run ends.
    fn join_parents(&mut self) -> Result<()> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        transaction.find_parent_groups()?;
        self.parent_locks = ParentLocks::take(transaction.destination(), self.monitor)?;
        Ok(())
    }

    /// In phase 0 of a job on many files, opens this part's share of them and records their headers for the other
    /// parts.
    fn write_index(&self) -> Result<Option<Report>> {
        let (job, share) = (self.job, self.job.share.of_phase().filter(|share| share.phase == 0));
        let (Some(transaction), Some(share)) = (&self.transaction, share) else { return Ok(None) };
        transaction.check_free(self.safety.overwrite)?;
        let is_written = opening(job, Some(transaction.destination()), self.monitor).write_index(&job.inputs, share)?;
        is_written.then(|| self.empty_report()).transpose()
    }

    /// In a phase that scans for labels or percentiles, reads this part's share of the values.
    fn share_scan(&mut self, open: &mut OpenJob) -> Result<Option<Report>> {
        let (Some(transaction), Some(share)) = (&mut self.transaction, self.job.share.of_phase()) else {
            return Ok(None);
        };
        let Some(phase) = open.scans_of_phase(share.phase, transaction.destination())? else { return Ok(None) };
        transaction.lock(Some(&phase.shares.identity.digest), self.monitor)?;
        open.scan_share(phase, share)?;
        self.empty_report().map(Some)
    }

    /// Locks the output for the job with this plan. A job in phases then gets the plan that its parts share.
    fn lock(&mut self, open: &mut OpenJob, planned: Planned) -> Result<Planned> {
        let (job, share, digest) = (self.job, self.job.share.of_phase(), &planned.identity.digest);
        let Some(transaction) = &mut self.transaction else { return Ok(planned) };
        transaction.lock(matches!(job.share, Share::Part { .. }).then_some(digest), self.monitor)?;
        open.scan_log.save()?;
        if share.is_none() && job.share != Share::Finalize {
            return Ok(planned);
        }
        let records = PhaseRecords::open(transaction.destination(), digest, job.max_memory, open.leading_phases)?;
        let Some(records) = (if share.is_some() { Some(records) } else { records.of_parts() }) else {
            return Ok(planned);
        };
        drop(planned);
        open.sharing = Some(Sharing {
            folder: records.data(),
            memory: records.memory,
            earlier_phases: open.leading_phases.count(),
        });
        let planned = open.plan(Some(&**transaction))?;
        let count = planned.plan.phases.all;
        if share.is_some_and(|share| share.phase >= count) {
            let last = count - 1;
            return Err(Error::usage(format!(
                "--phase counts from 0, and this job's last is {last}; --finalize comes next"
            )));
        }
        match share {
            Some(share) => records.check_before(share.phase)?,
            None => records.check_before(count).map_err(|error| records.advise(error))?,
        }
        self.phases = Some(records);
        Ok(planned)
    }

    /// Ends a share of a phase that has been done already, or that only scans for ranges.
    fn skip_or_scan_phase(&self, open: &mut OpenJob, planned: &mut Planned) -> Result<Option<Report>> {
        let (Some(transaction), Some(records), Some(share)) =
            (&self.transaction, &self.phases, self.job.share.of_phase())
        else {
            return Ok(None);
        };
        if self.safety.resume && records.is_done(share, &planned.identity)? {
            return self.empty_report().map(Some);
        }
        if share.phase >= planned.plan.phases.scanned {
            return Ok(None);
        }
        let passes = std::mem::take(&mut planned.plan.passes);
        let run = Run::new(None, self.monitor, &passes, self.job.threads)?.sharing(Some(share));
        run.passes(passes, Purpose::RangeScan, &mut open.effort)?;
        records.finish_scan(&**transaction, &planned.identity, share)?;
        self.empty_report().map(Some)
    }

    /// Runs a draft plan's range scans, and plans the result with their answers.
    fn measure_ranges(&mut self, open: &mut OpenJob, planned: Planned) -> Result<Planned> {
        if planned.range_scans.is_empty() {
            return Ok(planned);
        }
        let (Planned { plan, identity, range_scans, .. }, transaction) = (planned, self.transaction.as_deref());
        if let Some(sharing) = &mut open.sharing {
            sharing.earlier_phases = plan.phases.scanned;
        }
        let planned = open
            .answer_ranges(&range_scans, (plan, &identity), transaction.map(Transaction::destination))
            .and_then(|()| open.scan_log.save())
            .and_then(|()| open.plan(transaction));
        // A part does not tidy up after a failure, because other parts may still be at work.
        if let (Err(_), Some(transaction), Share::Whole | Share::Finalize) =
            (&planned, &mut self.transaction, self.job.share)
        {
            transaction.abandon(false);
        }
        planned
    }

    /// Runs the passes, and commits what they have written or puts their results into the report.
    fn execute(&mut self, open: &mut OpenJob, planned: Planned) -> Result<Report> {
        let Planned { mut plan, mut report, identity, resize, channels, .. } = planned;
        let Self { job, monitor, safety, .. } = *self;
        match self.transaction.as_deref_mut() {
            Some(transaction) => {
                let (phases, resize) = (self.phases.as_ref(), resize.as_ref());
                let writer =
                    Writer { transaction, identity: &identity, safety, share: job.share, phases, resize, monitor };
                writer.write(&mut plan, &mut report, &mut open.effort)?;
            }
            None => open.run_in_memory(&mut plan, Purpose::Result)?,
        }
        if let Some(resize) = &resize {
            append::finish_report(&mut report, resize);
        }
        report.results = plan.printed.iter().map(|printed| (printed.name.clone(), print::to_json(printed))).collect();
        report.result = report.results.last().map(|(_, text)| text.clone());
        report.results.retain(|(name, _)| !name.is_empty());
        report.sample = plan.sample.map(|sample| preview::drawn(&sample, sample.name.clone(), channels));
        Ok(report)
    }
}
