//! Plans and writes the files of a series. One plan computes many files, so that they share what they read. A long job
//! is done in a few such batches, which bounds its temporary data and what a kill loses.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use super::series::Series;
use crate::commit::{self, Batch, FileSet, Identity};
use crate::exec::{Monitor, share_of};
use crate::job::FileOutput;
use crate::job::open::{OpenJob, Planned};
use crate::output::{Attachments, FileOptions, FilePlace, Files};
use crate::plan::PhysicalPlan;
use crate::report::{ArrayReport, Report};
use crate::store::Location;

/// A series is done in at most this many batches, each of at least so many bytes of values.
const MOST_BATCHES: u64 = 16;
const LEAST_BATCH_BYTES: u64 = 256 << 20;
/// Batches may read this many times as much as one plan for all their files would.
const MOST_EXTRA_READING: f64 = 1.2;

pub(super) struct FileJob<'a> {
    pub open: OpenJob<'a>,
    pub output: &'a FileOutput,
    /// The folder that the files' paths start from.
    pub folder: Location,
    pub temp_dir: PathBuf,
    pub monitor: &'a Monitor,
}

/// What the plan of all the files of a series says.
pub(super) struct WholePlan {
    /// The plan itself, if it may be the one that is run.
    pub plan: Option<PhysicalPlan>,
    pub report: Report,
    pub identity: Identity,
}

impl FileJob<'_> {
    /// Plans the files of these steps.
    pub fn plan(&mut self, series: &Series, steps: &Range<usize>) -> Result<Planned> {
        let (job, context) = (self.open.job, &mut self.open.context);
        let Series { divided, single, periods, .. } = series;
        let options = FileOptions {
            layout: &job.layout,
            flags: self.output.flags,
            threads: job.threads,
            divided,
            single,
            periods,
        };
        let place = FilePlace {
            temp_dir: self.temp_dir.clone(),
            folder: &self.folder,
            verifies: job.safety.verify,
            is_stopped: self.monitor.stop_flag(),
        };
        let part = series.cut(context, steps)?;
        let (format, stored) = Files::new(context, (self.output.format, &options), part, place)?;
        self.open.plan_files(Arc::new(format), &stored, self.temp_dir.clone())
    }

    /// Cuts a run of steps into batches, unless those would read much more, as where each needs the mean of all.
    fn batches(&mut self, series: &Series, steps: Range<usize>, whole: &Report) -> Result<Vec<Range<usize>>> {
        let (len, share) = (steps.len() as u64, steps.len() as f64 / series.steps().len() as f64);
        let most = ((series.bytes() as f64 * share) as u64 / LEAST_BATCH_BYTES).min(MOST_BATCHES).min(len);
        let reads = |report: &Report| report.arrays.iter().map(|array| array.chunks_read).sum::<u64>() as f64;
        'counts: for count in std::iter::successors(Some(most), |count| Some(count / 2)).take_while(|&count| count > 1)
        {
            let own = (0..count).map(|index| share_of(len, (index, count), 0));
            let all = Vec::from_iter(own.map(|own| steps.start + own.start as usize..steps.start + own.end as usize));
            let mut allowed = reads(whole) * share * MOST_EXTRA_READING;
            for batch in &all {
                allowed -= reads(&self.plan(series, batch)?.report);
                if allowed < 0.0 {
                    continue 'counts;
                }
            }
            return Ok(all);
        }
        Ok(vec![steps])
    }

    /// Writes and publishes the files of these steps, and adds what that took to `report`.
    pub fn write(
        &mut self,
        set: &mut FileSet,
        (series, steps): (&Series, &BTreeSet<usize>),
        mut whole: WholePlan,
        report: &mut Report,
    ) -> Result<()> {
        let mut arrays = IndexMap::<String, ArrayReport>::new();
        for run in Vec::from_iter(steps.iter().copied()).chunk_by(|one, next| one + 1 == *next) {
            for batch in self.batches(series, run[0]..run[0] + run.len(), &whole.report)? {
                let (plan, mut own) = match whole.plan.take().filter(|_| batch == series.steps()) {
                    Some(plan) => (plan, whole.report.clone()),
                    None => self.plan(series, &batch).map(|planned| (planned.plan, planned.report))?,
                };
                let paths = Vec::from_iter(series.paths(|step| batch.contains(&step)));
                self.write_batch(set, plan, Batch { paths: &paths, identity: &whole.identity }, &mut own)?;
                for array in std::mem::take(&mut own.arrays) {
                    arrays.entry(array.path.clone()).and_modify(|known| known.add(&array)).or_insert(array);
                }
                report.add(own);
            }
        }
        for ArrayReport { path, shape, .. } in whole.report.arrays {
            report.arrays.extend(arrays.swap_remove(&path).map(|array| ArrayReport { shape, ..array }));
        }
        Ok(())
    }

    fn write_batch(
        &mut self,
        set: &mut FileSet,
        mut plan: PhysicalPlan,
        batch: Batch,
        report: &mut Report,
    ) -> Result<()> {
        let run = (batch.identity, &self.folder, self.open.job.safety.verify);
        let progress = commit::run_unrecorded(&mut plan, run, self.monitor, report, &mut self.open.effort)?;
        let format = plan.format.as_ref().ok_or_else(|| Error::usage("the plan stores nothing"))?;
        let attachments = Attachments { sightings: commit::sightings(&plan, &progress), ..plan.attachments() };
        set.publish(batch, |data, work_dir| format.finish(&attachments, data, work_dir).map(drop))
    }
}
