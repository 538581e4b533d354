//! From a dataset to passes that fit in memory. Planning decides everything and writes nothing.

mod gpu_gain;
mod groups;
mod levels;
mod lower;
mod operand;
mod output;
mod pass;
mod phases;
mod schedule;
mod summary;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use groups::{GroupAxes, Link};
use indexmap::IndexMap;
pub(crate) use lower::{Domain, Goal, Lowered, PassBuilder, Rule};
pub(crate) use operand::{Access, ChunkPosition, Operand};
pub(crate) use output::Output;
pub(crate) use pass::{Grain, Partials, Pass, Purpose, Spread, StateBytes, Target, Work};
pub(crate) use phases::{Phases, Sharing};
use rayon::prelude::*;
pub(crate) use schedule::{Strip, input_memory};
pub(crate) use summary::{ptx, report};
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, ErrorKind, Result, printable};
use zarr_convert_kernels::kernel::Isa;

use self::lower::Catalog;
use crate::dataset::{Dataset, Provenance, Variable, VariablePath};
use crate::expr::{Node, NodeId, Source};
use crate::ops::{Context, UnmaskingCauses};
use crate::output::{Attachments, OutputFormat};
use crate::region;
use crate::source::{ChunkSource, Scratch, Sources};
use crate::store::{Location, Store, join};

const MAX_PRINTED: u64 = 1_000_000;

/// The kinds of pass that there are, which `exec` defines.
pub(crate) struct Kinds {
    /// Tried in order.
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
}

impl InMemory {
    /// For values of `float64`.
    pub fn floats(&self) -> Vec<f64> {
        bytemuck::pod_collect_to_vec(&self.values.contents())
    }

    pub fn shape(&self) -> &[u64] {
        &self.values.layout().shape
    }
}

/// What a job writes, and the passes that make it. With range scans it is provisional, and only those are to be run.
#[derive(Default)]
pub(crate) struct PhysicalPlan {
    /// Each comes after those that it needs.
    pub passes: Vec<Pass>,
    /// In the order of their paths.
    pub outputs: Vec<Arc<Output>>,
    /// What finishes the outputs. `None` if nothing is stored.
    pub format: Option<Arc<dyn OutputFormat>>,
    /// Files that are not Zarr, each with its path in the output.
    pub files: Vec<(Location, String)>,
    pub printed: Vec<InMemory>,
    /// The least and the greatest values of each range scan, named by its key.
    pub ranges: Vec<[InMemory; 2]>,
    pub sample: Option<InMemory>,
    /// For each image that needs them, named by its path: the values that its display windows are made from.
    pub windows: Vec<Vec<InMemory>>,
    /// The bytes that lower levels keep between passes.
    ready_bytes: u64,
    /// The most resident memory that the run should have.
    pub memory: u64,
    /// Where the job is run in phases.
    pub phases: Phases,
    /// What the passes read, in an order that no schedule changes.
    pub operands: Vec<Arc<dyn ChunkSource>>,
    pub warnings: BTreeSet<String>,
    unmasking_causes: UnmaskingCauses,
}

impl PhysicalPlan {
    /// What the output holds beside its arrays, once the passes have run.
    pub fn attachments(&self) -> Attachments<'_> {
        let windows = self.windows.iter().filter_map(|measured| {
            Some((&measured.first()?.name[..], measured.iter().map(InMemory::floats).collect()))
        });
        Attachments { files: &self.files, display_windows: windows.collect() }
    }

    /// What to say once missing values have become answers in the variables with this subject.
    pub fn unmasked_warning(&self, subject: &str) -> Option<String> {
        let causes = Vec::from_iter(self.unmasking_causes.get(subject)?.iter().map(String::as_str));
        Some(format!("{subject}: missing values became answers. {}", causes.join(" ")))
    }
}

/// Small values to compute in memory beside a dataset. They may load its members as they are stored.
#[derive(Default)]
pub(crate) struct Extras {
    pub sample: Option<Variable>,
    /// Each has the path of an image as its subject.
    pub windows: Vec<Measurement>,
}

pub(crate) fn plan(context: &Context, dataset: &Dataset, extras: &Extras, settings: &Settings) -> Result<PhysicalPlan> {
    let mut plan = PhysicalPlan {
        format: settings.format.clone(),
        warnings: context.warnings.clone(),
        unmasking_causes: context.unmasking_causes.clone(),
        ..PhysicalPlan::default()
    };
    let no_outputs = Planner { context, settings, outputs: &Sources::new() };
    for part in each(&context.range_scans, |scan| {
        no_outputs.in_memory(
            &scan.subject,
            Purpose::RangeScan,
            &scan.ends.each_ref().map(|end| (&scan.key[..], end)),
            &scan.shape,
        )
    })? {
        plan.ranges.extend(<[InMemory; 2]>::try_from(part.add_to(&mut plan.passes, &mut plan.warnings)).ok());
    }
    let outputs = match &settings.format {
        Some(format) => store(&mut plan, no_outputs, &**format, dataset)?,
        None => print(&mut plan, no_outputs, dataset)?,
    };
    plan.operands = plan
        .passes
        .iter()
        .flat_map(|pass| &pass.operands)
        .filter(|operand| operand.is_input())
        .map(|operand| operand.source.clone())
        .collect();
    if let Some(sharing) = &settings.sharing {
        plan.phases = phases::cut(&mut plan.passes, sharing, settings);
    }
    let planner = Planner { outputs: &outputs, ..no_outputs };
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
    /// What errors call it.
    pub subject: Arc<str>,
    pub shape: Vec<u64>,
    pub nodes: Vec<Node>,
}

/// A plan that stores nothing, and prints the nodes of each measurement in turn.
pub(crate) fn measure(context: &Context, measurements: &[Measurement], settings: &Settings) -> Result<PhysicalPlan> {
    let (mut plan, planner) = (PhysicalPlan::default(), Planner { context, settings, outputs: &Sources::new() });
    for part in each(measurements, |Measurement { subject, shape, nodes }| {
        planner.in_memory(subject, Purpose::Result, &Vec::from_iter(nodes.iter().map(|node| ("", node))), shape)
    })? {
        plan.printed.extend(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    schedule::fit_budget(&mut plan, context, settings)?;
    link(&mut plan.passes);
    Ok(PhysicalPlan { unmasking_causes: context.unmasking_causes.clone(), ..plan })
}

/// Plans each member as an output, and gives the sources that read them back, in the members' order.
fn store(plan: &mut PhysicalPlan, planner: Planner, format: &dyn OutputFormat, dataset: &Dataset) -> Result<Sources> {
    let (members, lower): (Vec<_>, Vec<_>) = dataset
        .members()
        .map(|(path, variable)| (&**path, &**variable))
        .partition(|(_, variable)| variable.downsampling.is_none());
    let is_computed = |variable: &Variable| variable.provenance == Provenance::Computed;
    let together = |variable: &Variable| is_computed(variable) && !planner.context.computes_apart;
    let batches: Vec<_> = members.chunk_by(|one, other| together(one.1) && together(other.1)).collect();
    for part in each(&batches, |batch| planner.outputs(format, batch))? {
        plan.outputs.extend(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    let mut by_path: HashMap<&str, _> =
        members.iter().map(|(path, _)| *path).zip(plan.outputs.iter().cloned()).collect();
    plan.ready_bytes = levels::ready_bytes(lower.iter().map(|(_, variable)| *variable), planner.settings);
    let room = Arc::new(plan.ready_bytes.into());
    for (path, variable) in lower {
        let Some((how, above)) = variable.downsampling.as_ref().and_then(|how| Some((how, by_path.get(&how.of[..])?)))
        else {
            return Err(Error::usage(format!("the level above {} is not stored", printable(path))));
        };
        let (output, pass) = levels::lower_level(format, above, (path, variable), how, &room, planner.settings)?;
        by_path.insert(path, output.clone());
        plan.outputs.push(output);
        plan.passes.push(pass);
    }
    plan.files.extend(dataset.files.iter().map(|file| (dataset.location.join(file), file.clone())));
    for (path, variable) in members.iter().filter(|(_, variable)| !is_computed(variable)) {
        let (graph, roots) = planner.context.graph.subgraph([&variable.node].into_iter());
        for source in graph.sources(&roots) {
            let Source::Input(source) = source else { continue };
            let source = &planner.context.sources[source];
            let Some(((location, _), listing)) = source.input().zip(source.listing()) else { continue };
            plan.files.extend(listing.files.iter().map(|file| (location.join(file), join(path, file))));
        }
    }
    Ok(dataset.members().map(|(path, _)| by_path[&path[..]].read_back.clone() as Arc<dyn ChunkSource>).collect())
}

/// Plans each data variable as a result in memory, and gives those as sources.
fn print(plan: &mut PhysicalPlan, planner: Planner, dataset: &Dataset) -> Result<Sources> {
    let (mut count, mut batches) = (0u64, IndexMap::<_, Vec<_>>::new());
    for (path, variable) in dataset.data_variables() {
        variable.numeric()?;
        count = count.saturating_add(region::product(variable.dims.iter().map(|dim| dim.len.max(1))));
        batches.entry((&variable.subject, variable.shape())).or_default().push((&**path, &variable.node));
    }
    if count > MAX_PRINTED {
        return Err(Error::usage(format!(
            "the result has {count} elements, and - prints at most a million; name a store, or --select a part"
        )));
    }
    // Results of one shape from the same inputs share a pass.
    for ((subject, shape), nodes) in batches {
        let part = planner.in_memory(subject, Purpose::Result, &nodes, &shape)?;
        plan.printed.extend(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    plan.printed.sort_by_key(|printed| dataset.variables.get_index_of(&VariablePath::stored_at(&printed.name)));
    Ok(plan.printed.iter().map(|printed| printed.values.clone() as Arc<dyn ChunkSource>).collect())
}

/// Gives each pass the places of the passes that write what it reads.
fn link(passes: &mut [Pass]) {
    let (mut writers, mut folders) = (HashMap::new(), HashMap::new());
    for (place, pass) in passes.iter_mut().enumerate() {
        let mut needs: BTreeSet<usize> =
            pass.operands.iter().filter_map(|operand| writers.get(&operand.source.base_id()).copied()).collect();
        if let Some(partials) = &pass.partials {
            needs.extend(folders.insert(partials.folder.key.clone(), place));
        }
        pass.needs = needs.into_iter().collect();
        writers.extend(pass.targets.iter().map(|target| (target.source().id(), place)));
    }
}

/// `work` on each item in parallel. The error, if there is one, is that of the first item that fails.
fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync + Send) -> Result<Vec<R>> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}

/// A share of a plan that was built apart from the rest, and what its passes make.
struct Part<T> {
    made: Vec<T>,
    passes: Vec<Pass>,
    warnings: Vec<String>,
}

impl<T> Part<T> {
    fn add_to(self, passes: &mut Vec<Pass>, warnings: &mut BTreeSet<String>) -> Vec<T> {
        passes.extend(self.passes);
        warnings.extend(self.warnings);
        self.made
    }
}

#[derive(Clone, Copy)]
struct Planner<'a> {
    context: &'a Context,
    settings: &'a Settings<'a>,
    outputs: &'a Sources,
}

impl<'a> Planner<'a> {
    fn builder<'n>(self, nodes: impl Iterator<Item = &'n Node> + Clone) -> (PassBuilder<'a>, Vec<NodeId>) {
        let (graph, roots) = self.context.graph.subgraph(nodes);
        (
            PassBuilder::new(graph, Catalog { inputs: &self.context.sources, outputs: self.outputs }, self.settings),
            roots,
        )
    }

    /// `nodes` come with their names.
    fn in_memory(
        self,
        subject: &str,
        purpose: Purpose,
        nodes: &[(&str, &Node)],
        shape: &[u64],
    ) -> Result<Part<InMemory>> {
        let (mut builder, roots) = self.builder(nodes.iter().map(|&(_, node)| node));
        let result = |(&root, &(name, _)): (&NodeId, &(&str, &Node))| {
            let dtype = builder.graph.dtype(root);
            InMemory { name: name.to_owned(), dtype, values: Arc::new(Scratch::whole(shape, dtype.size())) }
        };
        let made: Vec<InMemory> = roots.iter().zip(nodes).map(result).collect();
        builder.add(
            subject.into(),
            purpose,
            &roots,
            made.iter().map(|result| Target::Scratch(result.values.clone())).collect(),
        )?;
        Ok(Part { made, passes: builder.passes, warnings: builder.warnings })
    }

    /// Variables that are computed together. Those that share a layout share a pass.
    fn outputs(self, format: &dyn OutputFormat, variables: &[(&str, &Variable)]) -> Result<Part<Arc<Output>>> {
        let (mut builder, roots) = self.builder(variables.iter().map(|(_, variable)| &variable.node));
        let (mut made, mut by_layout) = (Vec::new(), IndexMap::<_, (Vec<NodeId>, Vec<Arc<Output>>)>::new());
        for (&(path, variable), root) in variables.iter().zip(roots) {
            let names_itself =
                |error: &Error| error.kind() == ErrorKind::Data || variable.provenance == Provenance::Computed;
            let named = |error| if path.is_empty() || names_itself(&error) { error } else { error.at(printable(path)) };
            let output = Arc::new(output::describe(&mut builder, format, path, variable, root).map_err(named)?);
            let grid = [output.shape(), &output.chunk_shape(), &output.object_shape()].concat();
            by_layout.entry((grid, output.layout().grid.order.clone())).or_default().extend([(root, output.clone())]);
            made.push(output);
        }
        for (roots, outputs) in by_layout.into_values() {
            let targets = outputs.iter().cloned().map(Target::Output).collect();
            for pass in builder.add(outputs[0].subject.clone(), Purpose::Result, &roots, targets)? {
                pass.serves.clone_from(&outputs);
                // A reduction visits absent chunks too, for their fill value counts.
                if pass.purpose == Purpose::Result && pass.work.grain() != Grain::Reduction {
                    pass.absent = outputs.iter().map(|output| output.absent).collect();
                }
            }
        }
        Ok(Part { made, passes: builder.passes, warnings: builder.warnings })
    }
}
