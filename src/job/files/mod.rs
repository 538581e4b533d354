//! A job whose output is one file, or a file for each label. `--part` and `--resume` choose among whole files.

mod batches;
mod series;

use std::collections::{BTreeSet, HashSet};

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Isa;

use self::batches::{FileJob, WholePlan};
use self::series::Series;
use super::open::{OpenJob, Planned};
use super::{FileOutput, Job, preview};
use crate::commit::{FileSet, Share};
use crate::dataset::Dataset;
use crate::exec::{Effort, Monitor, share_of};
use crate::report::Report;
use crate::{plan, store};

pub(super) fn run(job: &Job, output: &FileOutput, monitor: &Monitor, effort: &mut Effort) -> Result<Report> {
    let (mut set, mut report) = (file_set(job, output)?, Report::empty(job.threads, Isa::detect()?));
    if set.recover(monitor)? {
        let why = "an earlier run of this command had already replaced its input; nothing was converted again";
        return Ok(Report { warnings: vec![why.to_owned()], ..report });
    }
    let (mut run, result, all) = open(job, output, &set, monitor)?;
    // Every file is planned before the first is written, so that a job that cannot be done changes nothing.
    let mut plans = Vec::new();
    for series in &all {
        let Planned { plan, report, identity, .. } = run.plan(series, &series.steps())?;
        plans.push(WholePlan { plan: Some(plan).filter(|_| all.len() == 1), report, identity });
    }
    let inputs = run.open.inputs.iter().map(|input| &input.location);
    let all_paths = Vec::from_iter(all.iter().flat_map(|series| series.paths(|_| true)));
    set.check_inputs_survive(&all_paths, inputs.chain(plans.iter().flat_map(|whole| &whole.identity.inputs)))?;
    set.lock(monitor)?;
    let wanted = wanted_steps(job, &set, &all, &plans)?;
    let paths =
        Vec::from_iter(all.iter().zip(&wanted).flat_map(|(series, own)| series.paths(|step| own.contains(&step))));
    if let (Share::Finalize, [missing, more @ ..]) = (job.share, &paths[..]) {
        let others = if more.is_empty() { "is".to_owned() } else { format!("and {} more are", more.len()) };
        let why = format!("{} {others} not finished from these inputs", set.folder.join(missing));
        return Err(Error::data(format!("{why}; run each --part of this command again, with --resume")));
    }
    set.check_free(&paths)?;
    report.sample = preview::measure(&mut run.open, &result)?;
    set.begin(&job.opener, &run.temp_dir)?;
    for (part, whole) in all.iter().zip(&wanted).zip(plans) {
        run.write(&mut set, part, whole, &mut report)?;
    }
    report.files = shown(job, &set, if job.share == Share::Finalize { &all_paths } else { &paths });
    report.warnings.extend(set.finish()?);
    *effort = run.open.effort;
    Ok(Report { phases: job.share.of_phase().map(|_| 1), ..report })
}

pub(super) fn dry_run(job: &Job, output: &FileOutput) -> Result<Report> {
    let (monitor, mut set) = (Monitor::default(), file_set(job, output)?);
    let (mut run, _, all) = open(job, output, &set, &monitor)?;
    let mut report = Report { phases: Some(1), ..Report::empty(job.threads, Isa::detect()?) };
    for series in &all {
        let Planned { plan, report: own, .. } = run.plan(series, &series.steps())?;
        report.ptx = job.uses_gpu.then(|| plan::ptx(&plan));
        report.add(own);
    }
    let paths = Vec::from_iter(all.iter().flat_map(|series| series.paths(|_| true)));
    set.read_records().and_then(|()| set.check_free(&paths))?;
    Ok(Report { files: shown(job, &set, &paths), ..report })
}

fn file_set(job: &Job, output: &FileOutput) -> Result<FileSet> {
    let anchor = match (&output.pattern, &job.output) {
        (Some(pattern), _) => job.opener.output(&pattern.anchor)?,
        (None, Some(out)) => job.opener.output(out)?,
        (None, None) => store::stdout(),
    };
    Ok(FileSet::new(anchor, output.pattern.is_some(), output.format, (&job.command, job.safety, job.share)))
}

/// Opens the inputs, and gives the job's result and its files.
fn open<'a>(
    job: &'a Job,
    output: &'a FileOutput,
    set: &FileSet,
    monitor: &'a Monitor,
) -> Result<(FileJob<'a>, Dataset, Vec<Series>)> {
    let mut open = OpenJob::new(job, None, false, monitor)?;
    let result = open.file_result()?;
    let all = Series::all(&mut open.context, &result, output.pattern.as_ref(), set.only_name())?;
    let temp_dir = job.temp_dir.clone().or(set.temp_dir()).unwrap_or_else(std::env::temp_dir);
    Ok((FileJob { open, output, folder: set.folder.clone(), temp_dir, monitor }, result, all))
}

/// The steps of each series that are this run's share, less those whose files it may keep.
fn wanted_steps(job: &Job, set: &FileSet, all: &[Series], plans: &[WholePlan]) -> Result<Vec<BTreeSet<usize>>> {
    let total = all.iter().map(|series| series.steps().len() as u64).sum();
    let share = match job.share {
        Share::Part { phase: Some(1..), .. } => {
            return Err(Error::usage("--phase counts from 0, and this job's last is 0; --finalize comes next"));
        }
        Share::Part { index, count, .. } => share_of(total, (index, count), 0),
        Share::Whole | Share::Finalize => 0..total,
    };
    let (builds_on_others, mut wanted, mut first) = (job.safety.resume || job.share == Share::Finalize, Vec::new(), 0);
    for (series, whole) in all.iter().zip(plans) {
        let finished = if builds_on_others { set.finished(&whole.identity)? } else { HashSet::new() };
        let steps = series.files.iter().filter(|file| !finished.contains(&file.path)).map(|file| series.step_of(file));
        wanted.push(steps.filter(|step| share.contains(&((first + step) as u64))).collect());
        first += series.steps().len();
    }
    Ok(wanted)
}

/// The files as a report names them.
fn shown(job: &Job, set: &FileSet, paths: &[&str]) -> Vec<String> {
    paths.iter().filter(|_| job.output.is_some()).map(|path| set.folder.join(path).to_string()).collect()
}
