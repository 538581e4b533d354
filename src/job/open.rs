//! A job whose inputs are open: applying its operations, measuring values, and planning its result.

use std::path::PathBuf;
use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Isa;

use super::contents::Contents;
use super::inputs::Opening;
use super::scans::{self, ScanLog};
use super::{Job, append, preview, rules};
use crate::check::{check, check_for_file};
use crate::commit::{Destination, Identity, LeadingPhases, Resize, Share, Transaction};
use crate::dataset::Dataset;
use crate::exec::{Effort, KINDS, Monitor, Run};
use crate::ops::{self, Context, Outcome, Scan};
use crate::output::OutputFormat;
use crate::plan::{self, Extras, InMemory, Measurement, PhysicalPlan, Purpose, Settings, Sharing};
use crate::report::{Report, SampleChannel};
use crate::source::{OpenOptions, Surroundings};
use crate::store::is_array_name;
use crate::zarr::Document;
use crate::zarr::format::Format;
use crate::{backend, conventions, host};

pub(super) struct Planned {
    pub plan: PhysicalPlan,
    pub report: Report,
    pub identity: Identity,
    /// Set if the job appends to a store that exists.
    pub resize: Option<Resize>,
    /// The channels of the preview, if it shows an image in colour.
    pub channels: Vec<SampleChannel>,
    /// The range scans that the plan waits for. Empty unless it is the plan of a draft.
    pub range_scans: Vec<Scan>,
}

pub(crate) struct OpenJob<'a> {
    pub(super) job: &'a Job,
    pub(super) monitor: &'a Monitor,
    /// What the job has read and written so far.
    pub(super) effort: Effort,
    pub context: Context,
    pub inputs: Vec<Dataset>,
    pub(super) started: i64,
    pub(super) leading_phases: LeadingPhases,
    /// Set once the job is planned in phases.
    pub(super) sharing: Option<Sharing>,
    pub(super) scan_log: ScanLog,
    /// What the operations gave after the phases of scans. Applying them again would renumber the sources that they
    /// make, and the job's digest would differ from that of `--finalize`.
    pub(super) applied: Option<Outcome>,
}

pub(super) fn opening<'a>(job: &'a Job, destination: Option<&'a Destination>, monitor: &'a Monitor) -> Opening<'a> {
    // An array that joins a group must have that group's coordinates.
    let joins = destination.is_some_and(|destination| !destination.parents.is_empty());
    let surroundings = if joins { Surroundings::Coordinates } else { job.opening.surroundings };
    let index =
        destination.filter(|_| job.share.of_phase().is_some()).map(|destination| destination.phase_folder("index"));
    Opening {
        opener: &job.opener,
        options: OpenOptions { surroundings, ..job.opening.clone() },
        concat: &job.concat,
        renames: &job.renames,
        appends: job.append.is_some(),
        regrid: job.regrid.as_ref(),
        operations: &job.operations,
        out: destination.map(|destination| &destination.out),
        // An output that cannot be opened has been refused by now.
        out_file: job.output.as_ref().filter(|_| job.files.is_some()).and_then(|out| job.opener.output(out).ok()),
        index,
        command: &job.command,
        monitor,
        warnings: Default::default(),
    }
}

/// Whether the group that the output joins has a node of this name, or will have once it is written.
fn has_sibling(destination: &Destination, name: &str) -> bool {
    let parent = destination.parents.first().filter(|parent| !parent.path.contains('/'));
    // A name that cannot be looked up is kept.
    parent.is_some_and(|parent| {
        parent.path == name || !is_array_name(name) || !matches!(Document::read(&parent.location.join(name)), Ok(None))
    })
}

/// The one dataset that the operations leave, with attributes encoded from its types.
fn encoded(datasets: Vec<Dataset>) -> Result<Dataset> {
    let [mut dataset] = <[Dataset; 1]>::try_from(datasets)
        .map_err(|_| Error::usage("several inputs need --concat DIM to join them, or an --expr that combines them"))?;
    conventions::encode(&mut dataset);
    Ok(dataset)
}

impl<'a> OpenJob<'a> {
    /// Opens the inputs and checks the destination. `may_replace` allows a Zarr node at the output.
    pub fn new(
        job: &'a Job,
        transaction: Option<&dyn Transaction>,
        may_replace: bool,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let Some(transaction) = transaction else { return Self::open_inputs(job, None, monitor) };
        // The inputs are opened while the output is checked, because in a bucket each takes a round trip or more.
        let (open, is_free) = rayon::join(
            || Self::open_inputs(job, Some(transaction.destination()), monitor),
            || transaction.check_free(may_replace),
        );
        let open = open?;
        open.inputs.iter().try_for_each(|input| transaction.check_input_survives(&input.location))?;
        is_free.map(|_| open)
    }

    /// Opens the inputs, without checking what is at the destination.
    fn open_inputs(job: &'a Job, destination: Option<&Destination>, monitor: &'a Monitor) -> Result<Self> {
        let (started, mut context) = (host::now(), Context::default());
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
            leading_phases: LeadingPhases { index: has_index.into(), scans: 0 },
            sharing: None,
            scan_log: ScanLog::default(),
            applied: None,
        })
    }

    /// Applies every operation to `inputs`, and answers the scans that they need.
    pub fn apply(&mut self, inputs: Vec<Dataset>) -> Result<Dataset> {
        loop {
            let (result, range_scans) = self.draft(&inputs, None)?;
            if range_scans.is_empty() {
                return Ok(result);
            }
            self.answer(&range_scans, None)?;
        }
    }

    /// Applies the operations, but stops at a draft that waits only for ranges. Returns the dataset and those range
    /// scans.
    fn draft(&mut self, inputs: &[Dataset], destination: Option<&Destination>) -> Result<(Dataset, Vec<Scan>)> {
        loop {
            match self.applied.take().map_or_else(|| self.apply_once(inputs), Ok)? {
                Outcome::Ready(datasets) => return Ok((encoded(datasets)?, Vec::new())),
                Outcome::Needs { scans, draft: Some(draft) } => return Ok((encoded(draft)?, scans)),
                Outcome::Needs { scans, draft: None } => self.answer(&scans, destination)?,
            }
        }
    }

    /// Applies the operations as far as the answers so far allow. Scans that have observers come first, and with no
    /// draft. Any ranges are asked for again after them.
    pub(super) fn apply_once(&mut self, inputs: &[Dataset]) -> Result<Outcome> {
        Ok(match ops::apply_all(&self.job.operations, &mut self.context, inputs.to_vec())? {
            Outcome::Needs { mut scans, .. } if !scans.iter().all(Scan::is_range) => {
                scans.retain(|scan| !scan.is_range());
                Outcome::Needs { scans, draft: None }
            }
            outcome => outcome,
        })
    }

    /// Planner settings without an output.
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

    /// The values of each node of each measurement.
    pub fn measure(&mut self, measurements: &[Measurement]) -> Result<Vec<Vec<Vec<Scalar>>>> {
        let mut plan = self.plan_measurements(measurements, None)?;
        self.run_measurements(&mut plan)?;
        let scalars = |result: &InMemory| {
            let bytes = result.values.contents();
            bytes.chunks(result.dtype.size()).map(|bytes| Scalar::from_bytes(result.dtype, bytes)).collect()
        };
        let mut results = plan.printed.iter().map(scalars);
        Ok(measurements.iter().map(|measurement| results.by_ref().take(measurement.nodes.len()).collect()).collect())
    }

    /// `sharing` is set if the parts of a job must all come to the same passes.
    pub(super) fn plan_measurements(
        &mut self,
        measurements: &[Measurement],
        sharing: Option<Sharing>,
    ) -> Result<PhysicalPlan> {
        if self.job.uses_gpu {
            backend::require_gpu()?;
        }
        let plan = plan::measure(&self.context, measurements, &Settings { sharing, ..self.settings()? })?;
        self.context.warnings.extend(plan.warnings.iter().cloned());
        Ok(plan)
    }

    pub(super) fn run_measurements(&mut self, plan: &mut PhysicalPlan) -> Result<()> {
        self.run_in_memory(plan, Purpose::Result)
    }

    /// Runs the passes of this purpose, which store nothing.
    pub(super) fn run_in_memory(&mut self, plan: &mut PhysicalPlan, purpose: Purpose) -> Result<()> {
        let passes = std::mem::take(&mut plan.passes);
        let run = Run::new(None, self.monitor, &passes, self.job.threads)?;
        run.passes(passes, purpose, &mut self.effort)
    }

    /// Applies the operations, checks the result and plans it.
    pub(super) fn plan(&mut self, transaction: Option<&dyn Transaction>) -> Result<Planned> {
        let contents = match transaction {
            Some(transaction) if transaction.appends() => append::contents(self, transaction.destination())?,
            _ => self.contents(transaction.map(Transaction::destination))?,
        };
        self.plan_contents(contents, transaction)
    }

    /// The result as a new output, or to be printed.
    fn contents(&mut self, destination: Option<&Destination>) -> Result<Contents> {
        let job = self.job;
        let (mut dataset, range_scans) = self.draft(&self.inputs.clone(), destination)?;
        check(&mut self.context, (&self.inputs, &dataset), &job.layout, destination)?;
        if let Some(destination) = destination {
            ops::make_self_contained(&mut self.context, (&self.inputs, &mut dataset), |name| {
                has_sibling(destination, name)
            })?;
        }
        let sample = preview::sample(self, &dataset)?;
        let (sample, channels) = sample.map_or((None, Vec::new()), |(sample, channels)| (Some(sample), channels));
        // Display windows need the whole of an array, so `--part` skips them.
        let measures_windows = destination.is_some() && !matches!(job.share, Share::Part { .. });
        let windows = if measures_windows { ops::display_windows(&mut self.context, &dataset)? } else { Vec::new() };
        let is_v2 = job.layout.format == Some(Format::V2);
        self.context.warnings.extend(conventions::ome_systems::restore(&mut dataset, !is_v2));
        let extras = Extras { sample, windows, ranges: range_scans.iter().map(scans::measurement).collect() };
        Ok(Contents { layout: job.layout.clone(), extras, channels, range_scans, ..Contents::plain(dataset) })
    }

    /// The checked result, for formats other than Zarr. A single array keeps its coordinates there.
    pub(super) fn file_result(&mut self) -> Result<Dataset> {
        let mut result = self.apply(self.inputs.clone())?;
        check_for_file(&self.context, (&self.inputs, &result), &self.job.layout)?;
        ops::drop_dangling_names(&mut self.context, (&self.inputs, &mut result));
        Ok(result)
    }

    /// Plans the variables that a format of one file stores.
    pub(super) fn plan_files(
        &self,
        format: Arc<dyn OutputFormat>,
        stored: &Dataset,
        temp_dir: PathBuf,
    ) -> Result<Planned> {
        let settings = Settings { format: Some(format), temp_dir, ..self.settings()? };
        let plan = plan::plan(&self.context, stored, &Extras::default(), &settings)?;
        let identity = Identity::new(&self.job.command, self.job.has_history, &plan, self.started)
            .with_descriptions(&self.inputs, &self.context.sources);
        let (report, channels, range_scans) = (plan::report(&plan, &settings), Vec::new(), Vec::new());
        Ok(Planned { plan, report, identity, resize: None, channels, range_scans })
    }

    pub(super) fn plan_contents(&self, contents: Contents, transaction: Option<&dyn Transaction>) -> Result<Planned> {
        let Contents { dataset, layout, shapes, resize, extras, channels, range_scans } = contents;
        let (job, destination) = (self.job, transaction.map(Transaction::destination));
        // Every job's objects go to the same store, so the digest, which needs the plan, is not asked for.
        let data = transaction.map(|transaction| transaction.data(""));
        let work_dir = destination.and_then(|destination| destination.work_dir.path());
        let usual = self.settings()?;
        let settings = Settings {
            format: destination.map(|destination| destination.format_for(&dataset, &layout, shapes)).transpose()?,
            store: data.as_ref().map(|data| &*data.store),
            temp_dir: job.temp_dir.clone().or(work_dir).unwrap_or(usual.temp_dir),
            ..usual
        };
        let plan = plan::plan(&self.context, &dataset, &extras, &settings)?;
        let rules = rules::version(&self.context.graph, &self.inputs, &dataset);
        let identity = Identity::new(&job.command, job.has_history, &plan, self.started).under_rules(rules);
        // A group that is converted in place takes all its arrays along. Otherwise none that is read may be in the output.
        let takes_arrays = |transaction: &&dyn Transaction| {
            (dataset.is_converted_group() || self.context.computes_apart)
                && dataset.location.absolute() == transaction.destination().out.absolute()
        };
        if let Some(transaction) = transaction.filter(|transaction| !takes_arrays(transaction)) {
            identity.inputs.iter().try_for_each(|input| transaction.check_input_survives(input))?;
        }
        Ok(Planned { report: plan::report(&plan, &settings), plan, identity, resize, channels, range_scans })
    }
}
