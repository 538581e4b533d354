//! A job from start to end: open, apply the operations, plan, execute and commit.

pub(crate) mod append;
mod index;
pub(crate) mod inputs;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Isa};

use self::inputs::{Input, Opening};
use crate::check::check;
use crate::commit::{self, Destination, Identity, Leftover, PhaseRecords, Safety, Share, Transaction, Writer};
use crate::dataset::Dataset;
use crate::exec::{Effort, KINDS, Monitor, Run};
use crate::ops::concat::Concat;
use crate::ops::{self, Context, Operation, Ranges};
use crate::output::{Layout, Offsets};
use crate::plan::{self, Extras, InMemory, Measurement, PhysicalPlan, Purpose, Settings, Sharing};
use crate::report::{Bytes, Report, Sample, SampleChannel, Seconds, print};
use crate::source::{OpenOptions, Surroundings};
use crate::store::{Opener, is_url};
use crate::{backend, conventions, host};

/// Planning and metadata wait on the store more than they compute, which matters over a network.
const REMOTE_THREADS: usize = 32;
/// Under `--max-memory` a preview's sample is made smaller, until each of its elements has this much.
const BYTES_PER_SAMPLE: u64 = 256;

/// One conversion, with every flag parsed and no store yet opened. Make it with [`Job::from_args`].
pub struct Job {
    pub(crate) inputs: Vec<Input>,
    pub(crate) opening: OpenOptions,
    pub(crate) concat: Concat,
    /// The dimension or coordinate of `--append`.
    pub(crate) append: Option<String>,
    /// How values are cast.
    pub(crate) rule: CastRule,
    /// In the order in which they apply.
    pub(crate) operations: Arc<[Box<dyn Operation>]>,
    /// `None` prints the result.
    pub(crate) output: Option<PathBuf>,
    pub(crate) layout: Layout,
    /// The most elements along either side of a preview's sample, if one is wanted.
    pub(crate) preview_side: Option<u64>,
    pub(crate) threads: usize,
    pub(crate) uses_gpu: bool,
    pub(crate) max_memory: Option<u64>,
    pub(crate) temp_dir: Option<PathBuf>,
    pub(crate) safety: Safety,
    pub(crate) share: Share,
    pub(crate) opener: Opener,
    /// The flags that decide the result, as typed. Journals of other commands are not trusted.
    pub(crate) command: String,
    /// `--history`.
    pub(crate) has_history: bool,
}

pub(crate) fn dry_run(job: &Job) -> Result<Report> {
    let mut transaction = open_output(job)?;
    let monitor = Monitor::default();
    let mut open = OpenJob::new(job, &mut transaction, job.safety.overwrite, &monitor)?;
    let Planned { plan, mut report, .. } = open.plan(transaction.as_deref())?;
    let (ptx, mut phases) = (job.uses_gpu.then(|| plan::ptx(&plan)), None);
    if let Some(transaction) = transaction.as_deref().filter(|_| job.append.is_none()) {
        drop(plan);
        let (folder, earlier_phases) = (transaction.destination().phase_folder(""), open.index_phases);
        open.context.range_scans.clear();
        open.sharing = Some(Sharing { folder, memory: job.max_memory, earlier_phases });
        let in_phases = open.plan(Some(transaction));
        phases = in_phases.as_ref().ok().map(|planned| planned.plan.phases.all);
        if job.share.of_phase().is_some() {
            report = in_phases?.report;
        }
    }
    Ok(Report { ptx, phases, ..report })
}

/// Does `run` on the job's threads, and adds the times, bytes and memory to its report.
pub(crate) fn measured(
    job: &Job,
    monitor: &Monitor,
    run: impl FnOnce(&mut Effort) -> Result<Report> + Send,
) -> Result<Report> {
    in_pool(job, || {
        let (start, mut effort) = (Instant::now(), Effort::default());
        if job.uses_gpu && job.share != Share::Finalize {
            backend::require_gpu()?;
        }
        let mut report = run(&mut effort)?;
        let [read, process, write] =
            [effort.clock.read, effort.clock.process, effort.clock.write].map(|time| time.as_secs_f64());
        report.seconds = Some(Seconds { wall: start.elapsed().as_secs_f64(), read, process, write });
        report.bytes =
            Some(Bytes { read: effort.bytes_read, written: effort.bytes_written, processed: monitor.progress().0 });
        report.memory.peak = Some(host::peak_memory());
        report.passes.clear();
        Ok(report)
    })
}

pub(crate) fn run(job: &Job, monitor: &Monitor, effort: &mut Effort) -> Result<Report> {
    let mut transaction = open_output(job)?;
    let leftover =
        transaction.as_mut().map_or(Ok(Leftover::Nothing), |transaction| transaction.recover(&job.command))?;
    if leftover == Leftover::ConvertedInput {
        let why = "an earlier run of this command had already replaced its input; nothing was converted again";
        return Ok(Report { warnings: vec![why.to_owned()], ..Report::empty(job.threads, Isa::detect()?) });
    }
    let safety = Safety { overwrite: job.safety.overwrite || leftover == Leftover::Output, ..job.safety };
    let nothing_done = || Isa::detect().map(|isa| Report::empty(job.threads, isa));
    if let Some((transaction, share)) = transaction.as_mut().zip(job.share.of_phase().filter(|share| share.phase == 0))
    {
        transaction.find_parent_groups()?;
        transaction.check_free(safety.overwrite)?;
        if opening(job, Some(transaction.destination()), monitor).write_index(&job.inputs, share)? {
            return nothing_done();
        }
    }
    let mut open = OpenJob::new(job, &mut transaction, safety.overwrite, monitor)?;
    let mut planned = open.plan(transaction.as_deref())?;
    *effort = std::mem::take(&mut open.effort);
    let is_part = matches!(job.share, Share::Part { .. });
    let mut records = None;
    if let Some(transaction) = &mut transaction {
        transaction.lock(is_part.then_some(&planned.identity.digest), monitor)?;
        records = open.in_phases(&mut planned, &**transaction)?;
    }
    if let (Some(transaction), Some(records), Some(share)) = (&transaction, &records, job.share.of_phase()) {
        if safety.resume && records.is_done(share, &planned.identity)? {
            return nothing_done();
        }
        if share.phase < planned.plan.phases.scanned {
            let passes = std::mem::take(&mut planned.plan.passes);
            let run = Run::new(None, monitor, &passes, job.threads)?.sharing(Some(share));
            run.passes(passes, Purpose::RangeScan, effort)?;
            return records.finish_scan(&**transaction, &planned.identity, share).and_then(|()| nothing_done());
        }
    }
    if !planned.plan.ranges.is_empty() {
        open.sharing.iter_mut().for_each(|sharing| sharing.earlier_phases = planned.plan.phases.scanned);
        let ranges = scan_ranges(planned.plan, job, monitor, effort);
        let replanned = ranges.and_then(|ranges| open.plan_with(ranges, transaction.as_deref()));
        if let (Err(_), Some(transaction), false) = (&replanned, &mut transaction, is_part) {
            transaction.abandon(false);
        }
        planned = replanned?;
    }
    let Planned { mut plan, mut report, identity, channels } = planned;
    match transaction.as_deref_mut() {
        Some(transaction) => {
            Writer { transaction, identity: &identity, safety, share: job.share, phases: records.as_ref(), monitor }
                .write(&mut plan, &mut report, effort)?
        }
        None => report.warnings.extend(run_in_memory(&mut plan, Purpose::Result, job, monitor, effort)?),
    }
    report.results = plan.printed.iter().map(|printed| (printed.name.clone(), print::to_json(printed))).collect();
    report.result = report.results.last().map(|(_, text)| text.clone());
    report.results.retain(|(name, _)| !name.is_empty());
    report.sample = plan.sample.map(|sample| Sample {
        values: sample.floats(),
        columns: sample.shape().last().map_or(1, |&len| len as usize),
        channels,
        title: sample.name,
    });
    Ok(report)
}

/// Runs `work` where rayon's iterators keep to the job's threads.
pub(crate) fn in_pool<T: Send>(job: &Job, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let is_remote = job.inputs.iter().map(|input| &input.path).chain(&job.output).any(|path| is_url(path));
    let threads = if is_remote { job.threads.max(REMOTE_THREADS) } else { job.threads };
    // The deepest expression that is allowed recurses further than a default stack goes.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
    pool.map_err(|error| Error::data(format!("cannot start {threads} threads: {error}")))?.install(work)
}

fn opening<'a>(job: &'a Job, destination: Option<&'a Destination>, monitor: &'a Monitor) -> Opening<'a> {
    // An array that joins a group must have that group's coordinates.
    let joins = destination.is_some_and(|destination| !destination.parents.is_empty());
    let surroundings = if joins { Surroundings::Coordinates } else { job.opening.surroundings };
    let index =
        destination.filter(|_| job.share.of_phase().is_some()).map(|destination| destination.phase_folder("index"));
    Opening {
        opener: &job.opener,
        options: OpenOptions { surroundings, ..job.opening },
        concat: &job.concat,
        operations: &job.operations,
        out: destination.map(|destination| &destination.out),
        index,
        command: &job.command,
        monitor,
    }
}

fn open_output(job: &Job) -> Result<Option<Box<dyn Transaction>>> {
    job.output.as_ref().map(|out| commit::open(&job.opener, out)).transpose()
}

/// Gives the warnings that the values call for.
fn run_in_memory(
    plan: &mut PhysicalPlan,
    purpose: Purpose,
    job: &Job,
    monitor: &Monitor,
    effort: &mut Effort,
) -> Result<Vec<String>> {
    let passes = std::mem::take(&mut plan.passes);
    let run = Run::new(None, monitor, &passes, job.threads)?;
    run.passes(passes, purpose, effort)?;
    Ok(run.into_unmasked().iter().filter_map(|subject| plan.unmasked_warning(subject)).collect())
}

/// Measures the ranges that a provisional plan waits for.
fn scan_ranges(mut plan: PhysicalPlan, job: &Job, monitor: &Monitor, effort: &mut Effort) -> Result<Ranges> {
    run_in_memory(&mut plan, Purpose::RangeScan, job, monitor, effort)?;
    let mut ranges = Ranges::new();
    for [least, greatest] in &plan.ranges {
        let (known, found) =
            (ranges.entry(least.name.clone()).or_default(), least.floats().into_iter().zip(greatest.floats()));
        known.resize(found.len().max(known.len()), (f64::NAN, f64::NAN));
        known.iter_mut().zip(found).for_each(|(known, found)| *known = (known.0.min(found.0), known.1.max(found.1)));
    }
    Ok(ranges)
}

struct Planned {
    plan: PhysicalPlan,
    report: Report,
    identity: Identity,
    /// Those of the preview, if it shows an image in colour.
    channels: Vec<SampleChannel>,
}

/// A job whose inputs are open.
pub(crate) struct OpenJob<'a> {
    job: &'a Job,
    monitor: &'a Monitor,
    /// What the scans and measurements have read.
    effort: Effort,
    pub context: Context,
    pub inputs: Vec<Dataset>,
    started: i64,
    /// 1 if the index of its inputs is a phase, and else 0.
    index_phases: usize,
    sharing: Option<Sharing>,
}

impl<'a> OpenJob<'a> {
    /// `may_replace` allows a Zarr node at the output.
    pub fn new(
        job: &'a Job,
        transaction: &mut Option<Box<dyn Transaction>>,
        may_replace: bool,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        if let Some(transaction) = transaction {
            transaction.find_parent_groups()?;
        }
        let Some(transaction) = transaction.as_deref() else { return Self::beside(job, None, monitor) };
        // In a bucket each is a round trip or more.
        let (open, is_free) = rayon::join(
            || Self::beside(job, Some(transaction.destination()), monitor),
            || transaction.check_free(may_replace),
        );
        let open = open?;
        open.inputs.iter().try_for_each(|input| commit::check_spares(transaction, &input.location))?;
        is_free.map(|_| open)
    }

    /// Opens the inputs, and asks nothing of what is at the destination.
    pub fn beside(job: &'a Job, destination: Option<&Destination>, monitor: &'a Monitor) -> Result<Self> {
        let (started, mut context) = (Identity::now(), Context::default());
        let (inputs, has_index) = opening(job, destination, monitor).open(&mut context, &job.inputs)?;
        if let Some(image) = destination.and_then(Destination::labelled_image) {
            context.labelled = Some(ops::LabelledImage::open(image)?);
        }
        Ok(Self {
            job,
            monitor,
            effort: Effort::default(),
            context,
            inputs,
            started,
            index_phases: has_index.into(),
            sharing: None,
        })
    }

    /// Plans the job again in phases, if this run is one share of a phase or ends a job that was run so.
    fn in_phases(&mut self, planned: &mut Planned, transaction: &dyn Transaction) -> Result<Option<PhaseRecords>> {
        let (job, share) = (self.job, self.job.share.of_phase());
        if share.is_none() && job.share != Share::Finalize {
            return Ok(None);
        }
        let records =
            PhaseRecords::open(transaction.destination(), &planned.identity.digest, job.max_memory, self.index_phases)?;
        let Some(records) = (if share.is_some() { Some(records) } else { records.of_parts() }) else { return Ok(None) };
        self.sharing =
            Some(Sharing { folder: records.data(), memory: records.memory, earlier_phases: self.index_phases });
        self.context.range_scans.clear();
        *planned = self.plan(Some(transaction))?;
        let phases = planned.plan.phases.all;
        match share {
            Some(share) if share.phase >= phases => Err(Error::usage(format!(
                "--phase counts from 0, and this job's last is {}; --finalize comes next",
                phases - 1
            ))),
            _ => records.check_before(share.map_or(phases, |share| share.phase)).map(|()| Some(records)),
        }
    }

    fn plan_with(&mut self, ranges: Ranges, transaction: Option<&dyn Transaction>) -> Result<Planned> {
        self.context.range_scans.clear();
        self.context.ranges = Some(ranges);
        self.plan(transaction)
    }

    /// One dataset from some of the inputs, by every operation.
    pub fn apply(&mut self, inputs: Vec<Dataset>) -> Result<Dataset> {
        let datasets = loop {
            let (asked, context) = (self.context.range_scans.len(), &mut self.context);
            let applied = self
                .job
                .operations
                .iter()
                .try_fold(inputs.clone(), |datasets, operation| operation.apply(context, datasets));
            let scan = |(subject, node)| Measurement { subject, shape: Vec::new(), nodes: vec![node] };
            let scans = Vec::from_iter(context.scans.take_wanted().into_iter().map(scan));
            if scans.is_empty() {
                break applied?;
            }
            context.range_scans.truncate(asked);
            self.measure(&scans, self.monitor)?;
            self.context.scans.end_round();
        };
        let [mut dataset] = <[Dataset; 1]>::try_from(datasets).map_err(|_| {
            Error::usage("several inputs need --concat DIM to join them, or an --expr that combines them")
        })?;
        conventions::encode(&mut dataset);
        Ok(dataset)
    }

    /// Those of a job that stores nothing.
    fn settings(&self) -> Result<Settings<'a>> {
        let job = self.job;
        Ok(Settings {
            kinds: &KINDS,
            format: None,
            store: None,
            verify: job.safety.verify,
            threads: job.threads,
            isa: Isa::detect()?,
            uses_gpu: job.uses_gpu,
            max_memory: job.max_memory,
            input_memory: plan::input_memory(&self.inputs, &self.context.sources),
            temp_dir: job.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
            sharing: self.sharing.clone(),
        })
    }

    /// The plan that stores a dataset as it is, in another layout than the job's.
    pub fn plan_store(
        &self,
        dataset: &Dataset,
        transaction: &dyn Transaction,
        (layout, offsets): (&Layout, Offsets),
    ) -> Result<(PhysicalPlan, Report)> {
        let destination = transaction.destination();
        let (format, store) = (Some(destination.format_for(dataset, layout, offsets)?), Some(&*destination.out.store));
        let settings = Settings { format, store, ..self.settings()? };
        let plan = plan::plan(&self.context, dataset, &Extras::default(), &settings)?;
        let report = plan::report(&plan, &settings);
        Ok((plan, report))
    }

    /// Writes such a store at a place that only this run uses.
    pub fn write_store(
        &self,
        dataset: &Dataset,
        path: &Path,
        layout: (&Layout, Offsets),
        monitor: &Monitor,
        effort: &mut Effort,
    ) -> Result<Report> {
        let mut transaction = commit::open(&self.job.opener, path)?;
        let (mut plan, mut report) = self.plan_store(dataset, &*transaction, layout)?;
        transaction.lock(None, monitor)?;
        let identity = Identity::new(&self.job.command, false, &plan, self.started);
        let safety = Safety { overwrite: false, resume: false, fsync: false, keeps_work: false, ..self.job.safety };
        let writer = Writer {
            transaction: &mut *transaction,
            identity: &identity,
            safety,
            share: Share::Whole,
            phases: None,
            monitor,
        };
        writer.write(&mut plan, &mut report, effort)?;
        Ok(report)
    }

    /// The values of each node of each measurement.
    pub fn measure(&mut self, measurements: &[Measurement], monitor: &Monitor) -> Result<Vec<Vec<Vec<Scalar>>>> {
        if self.job.uses_gpu {
            backend::require_gpu()?;
        }
        let mut plan = plan::measure(&self.context, measurements, &Settings { sharing: None, ..self.settings()? })?;
        let warnings = run_in_memory(&mut plan, Purpose::Result, self.job, monitor, &mut self.effort)?;
        self.context.warnings.extend(plan.warnings.iter().cloned().chain(warnings));
        let scalars = |result: &InMemory| {
            result
                .values
                .contents()
                .chunks(result.dtype.size())
                .map(|bytes| Scalar::from_bytes(result.dtype, bytes))
                .collect()
        };
        let mut results = plan.printed.iter().map(scalars);
        Ok(measurements.iter().map(|measurement| results.by_ref().take(measurement.nodes.len()).collect()).collect())
    }

    fn plan(&mut self, transaction: Option<&dyn Transaction>) -> Result<Planned> {
        let (job, dataset) = (self.job, self.apply(self.inputs.clone())?);
        let destination = transaction.map(Transaction::destination);
        check(&mut self.context, (&self.inputs, &dataset), &job.layout, destination)?;
        let most_sampled = job.max_memory.unwrap_or(u64::MAX) / BYTES_PER_SAMPLE;
        let sample =
            job.preview_side.map(|side| ops::sample(&mut self.context, &dataset, side, most_sampled)).transpose()?;
        let (sample, channels) = sample.map_or((None, Vec::new()), |(sample, channels)| (Some(sample), channels));
        // No part has all of a level.
        let measures_windows = destination.is_some() && !matches!(job.share, Share::Part { .. });
        let windows = if measures_windows { ops::display_windows(&mut self.context, &dataset)? } else { Vec::new() };
        let work_dir = destination.and_then(|destination| destination.work_dir.path());
        let usual = self.settings()?;
        let settings = Settings {
            format: destination
                .map(|destination| destination.format_for(&dataset, &job.layout, Offsets::new()))
                .transpose()?,
            store: destination.map(|destination| &*destination.out.store),
            temp_dir: job.temp_dir.clone().or(work_dir).unwrap_or(usual.temp_dir),
            ..usual
        };
        let plan = plan::plan(&self.context, &dataset, &Extras { sample, windows }, &settings)?;
        let identity = Identity::new(&job.command, job.has_history, &plan, self.started);
        // A group that is converted in place takes all its arrays along. Otherwise none that is read may be in the output.
        let takes_arrays = |transaction: &&dyn Transaction| {
            (dataset.is_converted_group() || self.context.computes_apart)
                && dataset.location.absolute() == transaction.destination().out.absolute()
        };
        if let Some(transaction) = transaction.filter(|transaction| !takes_arrays(transaction)) {
            identity.inputs.iter().try_for_each(|input| commit::check_spares(transaction, input))?;
        }
        Ok(Planned { report: plan::report(&plan, &settings), plan, identity, channels })
    }
}
