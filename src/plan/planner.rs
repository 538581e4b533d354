//! Builds the passes for a few results at a time, so that the shares of a plan can be built side by side.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use indexmap::IndexMap;
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, ErrorKind, Result, printable};

use super::lower::Catalog;
use super::{Grain, InMemory, Output, Pass, PassBuilder, Purpose, Settings, Target, output};
use crate::dataset::{Provenance, Variable};
use crate::expr::{Node, NodeId};
use crate::ops::Context;
use crate::output::OutputFormat;
use crate::source::Scratch;

/// Runs `work` on each item in parallel. The error, if there is one, is that of the first item that fails.
pub(super) fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync + Send) -> Result<Vec<R>> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}

/// A share of a plan that was built apart from the rest, and what its passes make.
pub(super) struct PlanFragment<T> {
    made: Vec<T>,
    passes: Vec<Pass>,
    warnings: Vec<String>,
}

impl<T> PlanFragment<T> {
    pub fn add_to(self, passes: &mut Vec<Pass>, warnings: &mut BTreeSet<String>) -> Vec<T> {
        passes.extend(self.passes);
        warnings.extend(self.warnings);
        self.made
    }
}

pub(super) struct Planner<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings<'a>,
    /// The results that are planned already, by path.
    pub planned: HashMap<String, Target>,
    /// The bytes that windowed sources may keep of tiles that they compute ahead.
    pub precomputed_budget: Arc<AtomicU64>,
}

impl<'a> Planner<'a> {
    pub fn new(context: &'a Context, settings: &'a Settings<'a>) -> Self {
        Self { context, settings, planned: HashMap::new(), precomputed_budget: Arc::default() }
    }

    fn builder<'n>(&self, nodes: impl Iterator<Item = &'n Node> + Clone) -> (PassBuilder<'_>, Vec<NodeId>) {
        let (graph, roots) = self.context.graph.subgraph(nodes);
        let catalog = Catalog {
            inputs: &self.context.sources,
            outputs: &self.planned,
            precomputed_budget: &self.precomputed_budget,
        };
        (PassBuilder::new(graph, catalog, self.settings), roots)
    }

    /// Plans `nodes` as results in memory. Each node comes with its name.
    pub fn in_memory(
        &self,
        subject: &str,
        purpose: Purpose,
        nodes: &[(&str, &Node)],
        shape: &[u64],
    ) -> Result<PlanFragment<InMemory>> {
        let (mut builder, roots) = self.builder(nodes.iter().map(|&(_, node)| node));
        let result = |(&root, &(name, _)): (&NodeId, &(&str, &Node))| {
            let dtype = builder.graph.dtype(root);
            let values = Arc::new(Scratch::whole(shape, dtype.size()));
            InMemory { name: name.to_owned(), dtype, values, marker: None, is_bool: false }
        };
        let made: Vec<InMemory> = roots.iter().zip(nodes).map(result).collect();
        builder.add(
            subject.into(),
            purpose,
            &roots,
            made.iter().map(|result| Target::Scratch(result.values.clone())).collect(),
        )?;
        Ok(PlanFragment { made, passes: builder.passes, warnings: builder.warnings })
    }

    /// Plans variables that are computed together. Variables with the same layout share a pass.
    pub fn outputs(
        &self,
        format: &dyn OutputFormat,
        variables: &[(&str, &Variable)],
    ) -> Result<PlanFragment<Arc<Output>>> {
        let (mut builder, roots) = self.builder(variables.iter().map(|(_, variable)| &variable.node));
        let (mut made, mut by_layout) = (Vec::new(), IndexMap::<_, (Vec<NodeId>, Vec<Arc<Output>>)>::new());
        for (&(path, variable), root) in variables.iter().zip(roots) {
            let names_itself =
                |error: &Error| error.kind() == ErrorKind::Data || variable.provenance == Provenance::Computed;
            let named = |error| if path.is_empty() || names_itself(&error) { error } else { error.at(printable(path)) };
            let output = Arc::new(output::describe(&mut builder, format, path, variable, root).map_err(named)?);
            let root = output.counting_watched(&mut builder.graph, root)?;
            let grid = [output.shape(), &output.chunk_shape(), &output.object_shape()].concat();
            by_layout.entry((grid, output.layout().grid.order.clone())).or_default().extend([(root, output.clone())]);
            made.push(output);
        }
        for (roots, outputs) in by_layout.into_values() {
            add_outputs(&mut builder, &roots, &outputs)?;
        }
        Ok(PlanFragment { made, passes: builder.passes, warnings: builder.warnings })
    }

    /// Plans a variable that is computed from the output `model`, and is stored like it.
    pub fn output_like(
        &self,
        format: &dyn OutputFormat,
        (path, variable): (&str, &Variable),
        model: &Output,
    ) -> Result<PlanFragment<Arc<Output>>> {
        let (mut builder, roots) = self.builder([&variable.node].into_iter());
        let made = vec![Arc::new(output::describe_like(self.settings, format, path, variable, model)?)];
        add_outputs(&mut builder, &roots, &made)?;
        Ok(PlanFragment { made, passes: builder.passes, warnings: builder.warnings })
    }
}

/// Adds the passes that write `outputs`, which share one layout.
fn add_outputs(builder: &mut PassBuilder, roots: &[NodeId], outputs: &[Arc<Output>]) -> Result<()> {
    let targets = outputs.iter().cloned().map(Target::Output).collect();
    for pass in builder.add(outputs[0].subject.clone(), Purpose::Result, roots, targets)? {
        pass.serves = outputs.to_vec();
        // A reduction visits absent chunks too, for their fill value counts.
        if pass.purpose == Purpose::Result && pass.work.grain() != Grain::Reduction {
            pass.absent = outputs.iter().map(|output| output.absent).collect();
        }
    }
    Ok(())
}
