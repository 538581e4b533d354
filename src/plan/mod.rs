//! From a dataset to passes that fit in memory. Planning decides everything and writes nothing.

mod gpu_gain;
mod groups;
mod lower;
mod operand;
mod output;
mod pass;
mod phases;
mod planner;
mod results;
pub(crate) mod schedule;
mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use groups::{GroupAxes, Link};
pub(crate) use lower::{Domain, Goal, Lowered, PassBuilder, Rule};
pub(crate) use operand::{Access, ChunkPosition, PassOperand};
pub(crate) use output::Output;
pub(crate) use pass::{Grain, Partials, Pass, Purpose, Spread, StateBytes, Target, Work};
pub(crate) use phases::{Phases, Sharing};
pub(crate) use schedule::{Strip, input_memory};
pub(crate) use summary::{ptx, report};
use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::Isa;

use self::planner::{Planner, each};
use crate::dataset::{Dataset, Variable};
use crate::expr::Node;
use crate::ops::Context;
use crate::output::{Attachments, OutputFormat};
use crate::source::{ChunkSource, Scratch, inputs_under};
use crate::store::{Location, Store};

/// The available kinds of pass, which `exec` defines.
pub(crate) struct Kinds {
    /// The lowering rules, which are tried in order.
    pub rules: &'static [Rule],
    /// The work of a pass that only rearranges elements, as a spill does.
    pub copy: fn() -> Arc<dyn Work>,
}

/// All that a plan depends on, beside the dataset.
pub(crate) struct Settings<'a> {
    pub kinds: &'a Kinds,
    /// How the dataset is stored. With `None` its data variables are computed in memory, to be printed.
    pub format: Option<Arc<dyn OutputFormat>>,
    /// The store that takes the objects.
    pub store: Option<&'a dyn Store>,
    pub verify: bool,
    pub threads: usize,
    pub isa: Isa,
    pub uses_gpu: bool,
    pub max_memory: Option<u64>,
    /// The bytes that the open inputs take.
    pub input_memory: u64,
    pub temp_dir: PathBuf,
    /// Set if the job is run in phases.
    pub sharing: Option<Sharing>,
}

impl Settings<'_> {
    fn writes_remotely(&self) -> bool {
        self.store.is_some_and(|store| store.is_remote())
    }
}

/// Values that a pass leaves in memory, in C order.
pub(crate) struct InMemory {
    pub name: String,
    pub dtype: DType,
    pub values: Arc<Scratch>,
    /// The value that is printed as NaN.
    pub marker: Option<Scalar>,
    /// True for bools that are held as integers, to have room for the marker.
    pub is_bool: bool,
}

impl InMemory {
    /// The values, which must be `float64`.
    pub fn floats(&self) -> Vec<f64> {
        bytemuck::pod_collect_to_vec(&self.values.contents())
    }

    pub fn shape(&self) -> &[u64] {
        &self.values.layout().shape
    }
}

/// What a job writes, and the passes that make it. With range scans it is a draft, and only the scans are to be run.
#[derive(Default)]
pub(crate) struct PhysicalPlan {
    /// The passes, each after those that it needs.
    pub passes: Vec<Pass>,
    /// The outputs, sorted by path.
    pub outputs: Vec<Arc<Output>>,
    /// The format that finishes the outputs. `None` if nothing is stored.
    pub format: Option<Arc<dyn OutputFormat>>,
    /// Files that are not Zarr, each with its path in the output.
    pub files: Vec<(Location, String)>,
    pub printed: Vec<InMemory>,
    /// The least and the greatest values of each range scan.
    pub ranges: Vec<[InMemory; 2]>,
    pub sample: Option<InMemory>,
    /// The values that each image's display windows are made from. They are named by the image's path.
    pub windows: Vec<Vec<InMemory>>,
    /// The bytes that windowed sources may keep between passes.
    precomputed_bytes: u64,
    /// The most resident memory that the run should have.
    pub memory: u64,
    /// The phases, if the job is run in phases.
    pub phases: Phases,
    /// The inputs that the passes read, in an order that no schedule changes.
    pub operands: Vec<Arc<dyn ChunkSource>>,
    pub warnings: BTreeSet<String>,
    /// The method that makes each lower level, by its path.
    methods: HashMap<String, String>,
    /// The method that moves each variable to another grid, by its name.
    resampling: BTreeMap<String, String>,
}

impl PhysicalPlan {
    /// What the output holds beside its arrays, once the passes have run.
    pub fn attachments(&self) -> Attachments<'_> {
        let windows = self.windows.iter().filter_map(|measured| {
            Some((&measured.first()?.name[..], measured.iter().map(InMemory::floats).collect()))
        });
        Attachments { files: &self.files, display_windows: windows.collect(), ..Attachments::default() }
    }
}

/// Small values to compute in memory beside a dataset. They may load its members as they are stored.
#[derive(Default)]
pub(crate) struct Extras {
    pub sample: Option<Variable>,
    /// The measurements for display windows. Each has the path of an image as its subject.
    pub windows: Vec<Measurement>,
    /// If the dataset is a draft: the range scans that it waits for. They load only inputs.
    pub ranges: Vec<Measurement>,
}

pub(crate) fn plan(context: &Context, dataset: &Dataset, extras: &Extras, settings: &Settings) -> Result<PhysicalPlan> {
    let mut plan = PhysicalPlan {
        format: settings.format.clone(),
        warnings: context.warnings.clone(),
        methods: context.methods.clone(),
        resampling: context.resampling.clone(),
        ..PhysicalPlan::default()
    };
    let mut planner = Planner::new(context, settings);
    for part in each(&extras.ranges, |Measurement { subject, shape, nodes }| {
        planner.in_memory(subject, Purpose::RangeScan, &Vec::from_iter(nodes.iter().map(|node| ("", node))), shape)
    })? {
        plan.ranges.extend(<[InMemory; 2]>::try_from(part.add_to(&mut plan.passes, &mut plan.warnings)).ok());
    }
    match &settings.format {
        Some(format) => results::store(&mut plan, &mut planner, &**format, dataset)?,
        None => results::print(&mut plan, &mut planner, dataset)?,
    }
    plan.operands = inputs_of(&plan.passes);
    if let Some(sharing) = &settings.sharing {
        plan.phases = phases::cut(&mut plan.passes, sharing, settings);
    }
    for part in each(&extras.windows, |Measurement { subject, shape, nodes }| {
        planner.in_memory(subject, Purpose::Result, &Vec::from_iter(nodes.iter().map(|node| (&**subject, node))), shape)
    })? {
        plan.windows.push(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    if let Some(sample) = &extras.sample {
        let part =
            planner.in_memory("--preview", Purpose::Result, &[(&sample.subject, &sample.node)], &sample.shape())?;
        plan.sample = part.add_to(&mut plan.passes, &mut plan.warnings).pop();
    }
    plan.outputs.sort_by(|one, other| one.path.cmp(&other.path));
    schedule::fit_budget(&mut plan, context, settings)?;
    link(&mut plan.passes);
    plan.warnings.extend(plan.passes.iter().filter_map(|pass| pass.work.warning(pass)));
    plan.warnings.extend(gpu_gain::warning(&plan.passes, settings.threads));
    Ok(plan)
}

/// Values of one shape that are wanted in memory, and so share a pass.
pub(crate) struct Measurement {
    /// The name of the measurement in errors.
    pub subject: Arc<str>,
    pub shape: Vec<u64>,
    pub nodes: Vec<Node>,
}

/// A plan that stores nothing, and prints the nodes of each measurement in turn.
pub(crate) fn measure(context: &Context, measurements: &[Measurement], settings: &Settings) -> Result<PhysicalPlan> {
    let (mut plan, planner) = (PhysicalPlan::default(), Planner::new(context, settings));
    for part in each(measurements, |Measurement { subject, shape, nodes }| {
        planner.in_memory(subject, Purpose::Result, &Vec::from_iter(nodes.iter().map(|node| ("", node))), shape)
    })? {
        plan.printed.extend(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    plan.operands = inputs_of(&plan.passes);
    schedule::fit_budget(&mut plan, context, settings)?;
    link(&mut plan.passes);
    Ok(plan)
}

/// The inputs that the passes read, in the order of their use.
fn inputs_of(passes: &[Pass]) -> Vec<Arc<dyn ChunkSource>> {
    passes.iter().flat_map(|pass| &pass.operands).flat_map(|operand| inputs_under(&operand.source)).collect()
}

/// Gives each pass the places of the passes that write what it reads.
fn link(passes: &mut [Pass]) {
    let (mut writers, mut folders) = (HashMap::new(), HashMap::new());
    for (place, pass) in passes.iter_mut().enumerate() {
        let mut needs: BTreeSet<usize> = pass
            .operands
            .iter()
            .flat_map(|operand| operand.source.base_ids())
            .filter_map(|id| writers.get(&id).copied())
            .collect();
        if let Some(partials) = &pass.partials {
            needs.extend(folders.insert(partials.folder.key.clone(), place));
        }
        pass.needs = needs.into_iter().collect();
        writers.extend(pass.targets.iter().map(|target| (target.source().id(), place)));
    }
}
