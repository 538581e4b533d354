//! A job whose output is one file, or a file for each label.
//!
//! One plan computes many files, so that they share what they read. A long job is done in a few such batches, and
//! `--part` and `--resume` choose among the files before anything is planned for them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Isa;

use super::open::{OpenJob, Planned};
use super::{FileOutput, Job, preview};
use crate::commit::{self, FileSet, Identity, Share};
use crate::dataset::Dataset;
use crate::exec::{Effort, Monitor, share_of};
use crate::ops::export;
use crate::output::{FileName, FileOptions, FilePlace, Files, NamePattern};
use crate::report::Report;
use crate::store::{self, Location};
use crate::{plan, region};

/// A job is done in at most this many batches, each of at least so many bytes of values.
const MOST_BATCHES: u64 = 16;
const LEAST_BATCH_BYTES: u64 = 256 << 20;
/// Batches may read this many times as much as one plan for all their files would.
const MOST_EXTRA_READING: f64 = 1.2;

/// The files of one variable under `{var}`, and else all the files.
struct Series {
    dataset: Dataset,
    files: Vec<FileName>,
    /// The dimensions that the files divide, and those of which each file has one position.
    divided: Vec<String>,
    single: Vec<String>,
    /// The place in `divided` of the dimension along which batches follow each other, and the files' ranges along it.
    /// Without such a dimension there is one step.
    axis: usize,
    steps: Vec<Range<u64>>,
}

impl Series {
    fn new(dataset: Dataset, files: Vec<FileName>) -> Self {
        let divided = Vec::from_iter(files[0].ranges.iter().map(|(name, _)| name.clone()));
        let along = |axis: usize| {
            Vec::from_iter(indexmap::IndexSet::<_>::from_iter(files.iter().map(|file| file.ranges[axis].1.clone())))
        };
        let all = Vec::from_iter((0..divided.len()).map(along));
        let single = divided.iter().zip(&all).filter(|(_, own)| own.iter().all(|range| range.end - range.start == 1));
        let single = single.map(|(name, _)| name.clone()).collect();
        let longest = all.into_iter().enumerate().rev().max_by_key(|(_, own)| own.len());
        let (axis, steps) = longest.unwrap_or((0, vec![Range { start: 0, end: 1 }]));
        Self { dataset, files, divided, single, axis, steps }
    }

    /// The step that a file belongs to.
    fn step_of(&self, file: &FileName) -> usize {
        file.ranges.get(self.axis).map_or(0, |(_, own)| self.steps.partition_point(|step| step.start < own.start))
    }

    fn files_in(&self, steps: &Range<usize>) -> impl Iterator<Item = &FileName> {
        self.files.iter().filter(|file| steps.contains(&self.step_of(file)))
    }
}

struct FileJob<'a> {
    job: &'a Job,
    output: &'a FileOutput,
    open: OpenJob<'a>,
    folder: Location,
    temp_dir: std::path::PathBuf,
    monitor: &'a Monitor,
}

fn file_set(job: &Job, output: &FileOutput) -> Result<FileSet> {
    let anchor = match (&output.pattern, &job.output) {
        (Some(pattern), _) => job.opener.output(&pattern.anchor)?,
        (None, Some(out)) => job.opener.output(out)?,
        (None, None) => store::stdout(),
    };
    Ok(FileSet::new(anchor, output.pattern.is_some(), output.format, (&job.command, job.safety, job.share)))
}

pub(super) fn run(job: &Job, output: &FileOutput, monitor: &Monitor, effort: &mut Effort) -> Result<Report> {
    let mut set = file_set(job, output)?;
    // A job whose inputs do not open leaves no trace, unless there is one of an earlier run to tidy up.
    let has_trace = set.temp_dir().is_some_and(|work_dir| work_dir.exists());
    if has_trace {
        set.lock(monitor)?;
        if set.has_converted_input()? {
            let why = "an earlier run of this command had already replaced its input; nothing was converted again";
            return set
                .finish()
                .and(Ok(Report { warnings: vec![why.to_owned()], ..Report::empty(job.threads, Isa::detect()?) }));
        }
    }
    let mut is_locked = has_trace;
    let outcome = FileJob::open(job, output, &set, monitor).and_then(|mut run| {
        let report = run.write(&mut set, &mut is_locked);
        *effort = run.open.effort;
        report
    });
    if is_locked && (outcome.is_err() || matches!(job.share, Share::Part { .. })) {
        set.abandon();
    }
    outcome
}

pub(super) fn dry_run(job: &Job, output: &FileOutput) -> Result<Report> {
    let (monitor, mut set) = (Monitor::default(), file_set(job, output)?);
    let mut run = FileJob::open(job, output, &set, &monitor)?;
    let (_, all) = run.series(&set)?;
    let mut report = Report { phases: Some(1), ..Report::empty(job.threads, Isa::detect()?) };
    for series in &all {
        let Planned { plan, report: own, .. } = run.plan(series, 0..series.steps.len())?;
        report.ptx = job.uses_gpu.then(|| plan::ptx(&plan));
        report.add(own);
    }
    let names = Vec::from_iter(all.iter().flat_map(|series| &series.files).map(|file| &*file.path));
    set.read_records().and_then(|()| if job.share == Share::Whole { set.check_free(&names) } else { Ok(()) })?;
    report.files = run.shown(&names);
    Ok(report)
}

impl<'a> FileJob<'a> {
    fn open(job: &'a Job, output: &'a FileOutput, set: &FileSet, monitor: &'a Monitor) -> Result<Self> {
        let open = OpenJob::new(job, None, false, monitor)?;
        let temp_dir = job.temp_dir.clone().or(set.temp_dir()).unwrap_or_else(std::env::temp_dir);
        Ok(Self { job, output, open, folder: set.folder.clone(), temp_dir, monitor })
    }

    fn shown(&self, names: &[&str]) -> Vec<String> {
        names.iter().filter(|_| self.job.output.is_some()).map(|name| self.folder.join(name).to_string()).collect()
    }

    /// The job's result, and its files.
    fn series(&mut self, set: &FileSet) -> Result<(Dataset, Vec<Series>)> {
        let result = self.open.file_result()?;
        let Some(pattern) = &self.output.pattern else {
            let only = FileName { path: set.only_name().to_owned(), ranges: Vec::new() };
            return Ok((result.clone(), vec![Series::new(result, vec![only])]));
        };
        let group = export::as_group(result.clone());
        let datasets = match pattern.divides_variables() {
            true => export::by_variable(&export::full_level(&mut self.open.context, group)?)?,
            false => vec![(String::new(), group)],
        };
        let mut all = Vec::new();
        for (name, dataset) in datasets {
            let files = pattern.files(&self.open.context, &dataset, &name)?;
            all.push(Series::new(dataset, files));
        }
        if all.is_empty() {
            return Err(Error::usage("the result has no variable for {var} in OUT to name"));
        }
        NamePattern::check_distinct(all.iter().flat_map(|series| &series.files))?;
        Ok((result, all))
    }

    /// Plans the files of these steps.
    fn plan(&mut self, series: &Series, steps: Range<usize>) -> Result<Planned> {
        let (job, context) = (self.job, &mut self.open.context);
        let range = series.steps[steps.start].start..series.steps[steps.end - 1].end;
        let cut = Vec::from_iter(series.divided.get(series.axis).map(|name| (name.clone(), range.clone())));
        let dataset =
            export::cut(context, &series.dataset, if steps.len() == series.steps.len() { &[] } else { &cut })?;
        let mut files = Vec::from_iter(series.files_in(&steps).cloned());
        for (_, own) in files.iter_mut().filter_map(|file| file.ranges.get_mut(series.axis)) {
            *own = own.start - range.start..own.end - range.start;
        }
        let (layout, flags, threads) = (&job.layout, self.output.flags, job.threads);
        let options = FileOptions { layout, flags, threads, divided: &series.divided, single: &series.single };
        let place = FilePlace {
            temp_dir: self.temp_dir.clone(),
            folder: &self.folder,
            verifies: job.safety.verify,
            is_stopped: self.monitor.stop_flag(),
        };
        let (format, stored) = Files::new(context, (self.output.format, &options), (dataset, files), place)?;
        self.open.plan_files(Arc::new(format), &stored, self.temp_dir.clone())
    }

    /// Cuts a run of steps into batches, unless those would read much more. `whole` is the report of all the steps' plan.
    fn batches(&mut self, series: &Series, steps: Range<usize>, whole: &Report) -> Result<Vec<Range<usize>>> {
        let bytes = |(_, own): (_, &Arc<crate::dataset::Variable>)| {
            region::product(own.shape()).saturating_mul(own.cf.as_ref().map_or(1, |cf| cf.dtype.size()) as u64)
        };
        let per_step = series.dataset.members().map(bytes).fold(0, u64::saturating_add) / series.steps.len() as u64;
        let count =
            (per_step.saturating_mul(steps.len() as u64) / LEAST_BATCH_BYTES).min(MOST_BATCHES).min(steps.len() as u64);
        let reads = |report: &Report| report.arrays.iter().map(|array| array.chunks_read).sum::<u64>() as f64;
        let allowed = reads(whole) * MOST_EXTRA_READING * steps.len() as f64 / series.steps.len() as f64;
        for count in std::iter::successors(Some(count), |count| Some(count / 2)).take_while(|&count| count > 1) {
            let share = |index| share_of(steps.len() as u64, (index, count), 0);
            let all = Vec::from_iter(
                (0..count).map(share).map(|own| steps.start + own.start as usize..steps.start + own.end as usize),
            );
            let mut total = 0.0;
            for batch in &all {
                total += if total <= allowed { reads(&self.plan(series, batch.clone())?.report) } else { 0.0 };
            }
            if total <= allowed {
                return Ok(all);
            }
        }
        Ok(vec![steps])
    }

    fn write(&mut self, set: &mut FileSet, is_locked: &mut bool) -> Result<Report> {
        let (job, (result, all)) = (self.job, self.series(set)?);
        let total = all.iter().map(|series| series.steps.len() as u64).sum();
        let share = match job.share {
            Share::Part { phase: Some(1..), .. } => {
                return Err(Error::usage("--phase counts from 0, and this job's last is 0; --finalize comes next"));
            }
            Share::Part { index, count, .. } => share_of(total, (index, count), 0),
            Share::Whole | Share::Finalize => 0..total,
        };
        // Every file is planned before the first is written, so that a job that cannot be done changes nothing.
        let mut plans = Vec::new();
        for series in &all {
            let Planned { plan, report, identity, .. } = self.plan(series, 0..series.steps.len())?;
            plans.push((Some(plan).filter(|_| all.len() == 1), report, identity));
        }
        let names = Vec::from_iter(all.iter().flat_map(|series| &series.files).map(|file| &*file.path));
        let read = plans.iter().flat_map(|(.., identity)| &identity.inputs);
        let inputs = Vec::from_iter(self.open.inputs.iter().map(|input| &input.location).chain(read).cloned());
        let replaces_input = job.output.is_some() && set.check_inputs_survive(&names, &inputs)?;
        if !std::mem::replace(is_locked, true) {
            set.lock(self.monitor).inspect_err(|_| *is_locked = false)?;
        }
        let (mut wanted, mut first) = (Vec::new(), 0);
        for (series, (.., identity)) in all.iter().zip(&plans) {
            let builds_on_others = job.safety.resume || job.share == Share::Finalize;
            let finished = if builds_on_others { set.finished(identity)? } else { HashSet::new() };
            let steps =
                series.files.iter().filter(|file| !finished.contains(&file.path)).map(|file| series.step_of(file));
            wanted.push(std::collections::BTreeSet::from_iter(
                steps.filter(|step| share.contains(&(first + *step as u64))),
            ));
            first += series.steps.len() as u64;
        }
        let of_run = all
            .iter()
            .zip(&wanted)
            .flat_map(|(series, steps)| series.files.iter().filter(|file| steps.contains(&series.step_of(file))));
        let of_run = Vec::from_iter(of_run.map(|file| &*file.path));
        if let (Share::Finalize, [missing, more @ ..]) = (job.share, &of_run[..]) {
            let (missing, more) = (self.folder.join(missing), more.len());
            let why = format!("{missing} and {more} more files are not finished by this command from these inputs");
            return Err(Error::data(format!("{why}; run each --part again, with --resume")));
        }
        set.check_free(&of_run)?;
        let mut report = Report::empty(job.threads, Isa::detect()?);
        report.sample = preview::measure(&mut self.open, &result)?;
        let [data, work_dir] = set.begin(&job.opener, &self.temp_dir)?;
        for ((series, steps), (mut plan, whole, identity)) in all.iter().zip(&wanted).zip(plans) {
            let (steps, mut arrays) = (Vec::from_iter(steps.iter().copied()), IndexMap::new());
            for run in steps.chunk_by(|one, next| one + 1 == *next) {
                for batch in self.batches(series, run[0]..run[0] + run.len(), &whole)? {
                    let names = Vec::from_iter(series.files_in(&batch).map(|file| &*file.path));
                    let (plan, mut own) = match plan.take().filter(|_| batch.len() == series.steps.len()) {
                        Some(plan) => (plan, whole.clone()),
                        None => self.plan(series, batch.clone()).map(|planned| (planned.plan, planned.report))?,
                    };
                    self.write_batch(set, plan, (&names, &identity, replaces_input), [&data, &work_dir], &mut own)?;
                    for array in std::mem::take(&mut own.arrays) {
                        arrays
                            .entry(array.path.clone())
                            .and_modify(|known: &mut crate::report::ArrayReport| known.add(&array))
                            .or_insert(array);
                    }
                    report.add(own);
                }
            }
            for (array, planned) in
                whole.arrays.iter().filter_map(|planned| Some((arrays.shift_remove(&planned.path)?, planned)))
            {
                report.arrays.push(crate::report::ArrayReport { shape: planned.shape.clone(), ..array });
            }
        }
        report.files = self.shown(if job.share == Share::Finalize { &names } else { &of_run });
        report.warnings.extend(set.warnings());
        if !matches!(job.share, Share::Part { .. }) {
            set.finish()?;
        }
        Ok(report)
    }

    fn write_batch(
        &mut self,
        set: &mut FileSet,
        mut plan: plan::PhysicalPlan,
        batch: (&[&str], &Identity, bool),
        [data, work_dir]: [&Location; 2],
        report: &mut Report,
    ) -> Result<()> {
        let verify = self.job.safety.verify;
        let progress =
            commit::run_unrecorded(&mut plan, (batch.1, data, verify), self.monitor, report, &mut self.open.effort)?;
        let format = plan.format.as_ref().ok_or_else(|| Error::usage("the plan stores nothing"))?;
        let attachments =
            crate::output::Attachments { sightings: commit::sightings(&plan, &progress), ..plan.attachments() };
        set.publish(batch, || format.finish(&attachments, data, work_dir).map(drop))
    }
}
