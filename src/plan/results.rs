//! Plans a dataset's variables: as outputs, or in memory to be printed.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::planner::{Planner, each};
use super::{PhysicalPlan, Purpose, Settings, Target};
use crate::dataset::{Dataset, Provenance, Variable, VariablePath};
use crate::expr::derived::Derived;
use crate::expr::{Graph, Node, Source};
use crate::ops::Context;
use crate::output::OutputFormat;
use crate::region;
use crate::store::{Location, join, split};

const MAX_PRINTED: u64 = 1_000_000;
/// The most that is kept of tiles computed from other outputs while those are written, and the share of `--max-memory`
/// that it may be.
const MOST_PRECOMPUTED_BYTES: u64 = 64 << 20;
const BUDGET_SHARE: u64 = 16;

/// A variable with its path in the output.
type StoredVariable<'a> = (&'a str, &'a Variable);

/// Plans each member as an output. Members that read other outputs come last, in their order.
pub(super) fn store(
    plan: &mut PhysicalPlan,
    planner: &mut Planner,
    format: &dyn OutputFormat,
    dataset: &Dataset,
) -> Result<()> {
    let (context, mut members, mut readers) = (planner.context, Vec::new(), Vec::new());
    for (path, variable) in dataset.members() {
        let member: StoredVariable = (path, variable);
        match model_of(&context.graph, path, variable) {
            Some(model) => readers.push((member, model)),
            None => members.push(member),
        }
    }
    let together = |variable: &Variable| variable.provenance == Provenance::Computed && !context.computes_apart;
    let batches: Vec<_> = members.chunk_by(|one, other| together(one.1) && together(other.1)).collect();
    for part in each(&batches, |batch| planner.outputs(format, batch))? {
        plan.outputs.extend(part.add_to(&mut plan.passes, &mut plan.warnings));
    }
    planner.planned.extend(plan.outputs.iter().map(|output| (output.path.clone(), Target::Output(output.clone()))));
    plan.precomputed_bytes = precomputed_bytes(readers.iter().map(|((_, variable), _)| *variable), planner.settings);
    planner.precomputed_budget = Arc::new(plan.precomputed_bytes.into());
    for (member, model) in readers {
        let Some(Target::Output(model)) = planner.planned.get(&**model) else {
            return Err(Error::usage(format!("{} is not stored", printable(model))));
        };
        let part = planner.output_like(format, member, model)?;
        for output in part.add_to(&mut plan.passes, &mut plan.warnings) {
            planner.planned.insert(output.path.clone(), Target::Output(output.clone()));
            plan.outputs.push(output);
        }
    }
    plan.files = other_files(context, dataset, &members);
    Ok(())
}

/// The output that a variable is computed from, and is stored like. A level may read its mask too, which has another
/// name.
fn model_of<'g>(graph: &'g Graph, path: &str, variable: &Variable) -> Option<&'g Arc<str>> {
    let first = graph.output_under(&variable.node)?;
    let Node::Apply { args, .. } = &variable.node else { return Some(first) };
    let mut outputs =
        graph.ancestors(args.iter().copied()).into_iter().filter_map(|id| match graph.derived_of(graph.node(id)) {
            Some(Derived::Output(output)) => Some(output),
            _ => None,
        });
    outputs.find(|output| split(output).1 == split(path).1).or(Some(first))
}

/// The bytes that may be kept of these variables before their passes run.
fn precomputed_bytes<'a>(variables: impl Iterator<Item = &'a Variable>, settings: &Settings) -> u64 {
    let bytes = |variable: &Variable| {
        region::product(variable.shape()).saturating_mul(variable.cf.as_ref().map_or(1, |cf| cf.dtype.size()) as u64)
    };
    let most = MOST_PRECOMPUTED_BYTES.min(settings.max_memory.unwrap_or(u64::MAX) / BUDGET_SHARE);
    variables.map(bytes).fold(0, u64::saturating_add).min(most)
}

/// The files that are not Zarr in the dataset's groups and in the arrays that it converts, with their new paths.
fn other_files(context: &Context, dataset: &Dataset, members: &[StoredVariable]) -> Vec<(Location, String)> {
    let placed = |file: &String| (dataset.location.join(file), context.renamed_files.get(file).unwrap_or(file).clone());
    let mut files = Vec::from_iter(dataset.files.iter().map(placed));
    for (path, variable) in members.iter().filter(|(_, variable)| variable.provenance != Provenance::Computed) {
        for source in context.graph.sources_of(&variable.node) {
            let Source::Input(source) = source else { continue };
            let source = &context.sources[source];
            let (Some((location, _)), Some(listing)) = (source.input(), source.listing()) else { continue };
            files.extend(listing.files.iter().map(|file| (location.join(file), join(path, file))));
        }
    }
    files
}

/// Plans each data variable as a result in memory.
pub(super) fn print(plan: &mut PhysicalPlan, planner: &mut Planner, dataset: &Dataset) -> Result<()> {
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
    for printed in &mut plan.printed {
        let variable = dataset.variables.get(&VariablePath::stored_at(&printed.name));
        if let Some(cf) = variable.filter(|own| own.provenance == Provenance::Computed).and_then(|own| own.cf.as_ref())
        {
            (printed.marker, printed.is_bool) = (cf.validity.undeclared, cf.dtype == DType::Bool);
        }
        planner.planned.insert(printed.name.clone(), Target::Scratch(printed.values.clone()));
    }
    Ok(())
}
