//! Turns a graph into passes. Each kind of pass has a rule that says which graphs it can compute.

mod arrange;
mod attribution;
mod intermediate;
mod windowed;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Fold;

pub(super) use self::arrange::{choose_streamed, new_pass};
use self::attribution::{Dependents, attribute};
use super::Settings;
use super::groups::GroupAxes;
use super::operand::PassOperand;
use super::pass::{Pass, Purpose, Target, Work};
use crate::backend::{Offload, Program};
use crate::dataset::Edges;
use crate::expr::{AxisId, Graph, Index, Node, NodeId, Source, Tape};
use crate::region::Coords;
use crate::source::{ChunkSource, Sources};

/// The axes of a pass in order, each with its length.
pub(crate) type Domain = Vec<(AxisId, u64)>;

/// The ordinary axes of an array of this shape.
fn domain_of(shape: &[u64]) -> Domain {
    (0..shape.len() as AxisId).rev().zip(shape.iter().copied()).collect()
}

/// What a pass is to compute: one target for each root, over these axes.
pub(crate) struct Goal<'a> {
    pub roots: &'a [NodeId],
    pub domain: &'a Domain,
    pub targets: &'a [Target],
}

impl Goal<'_> {
    /// The extents of a chunk of the targets, within the result.
    pub fn chunks(&self) -> Vec<u64> {
        self.within(&self.targets[0].layout().chunks)
    }

    /// The extents of a stored object of the targets, within the result.
    pub fn objects(&self) -> Vec<u64> {
        self.within(&self.targets[0].layout().objects)
    }

    fn within(&self, grid: &[Edges]) -> Vec<u64> {
        grid.iter().zip(self.domain).map(|(edges, (_, len))| edges.longest().min(*len).max(1)).collect()
    }
}

/// How a kind of pass would reach a goal.
pub(crate) struct Lowered {
    pub work: Arc<dyn Work>,
    /// The loads that are the pass's operands.
    pub leaves: Vec<NodeId>,
    pub dependents: Dependents,
    /// The axes that the pass reduces, which follow the goal's.
    pub reduced: Domain,
    pub groups: GroupAxes,
}

impl Lowered {
    /// A lowered pass that reduces no axis.
    pub fn new(work: Arc<dyn Work>, leaves: Vec<NodeId>) -> Self {
        Self { work, leaves, dependents: Vec::new(), reduced: Vec::new(), groups: GroupAxes::default() }
    }
}

/// Lowers a goal to one kind of pass. Returns `None` if that kind cannot compute the goal.
pub(crate) type Rule = fn(&mut PassBuilder, &Goal) -> Result<Option<Lowered>>;

/// Every source that a load may name.
#[derive(Clone, Copy)]
pub(super) struct Catalog<'a> {
    pub inputs: &'a Sources,
    /// The results that are planned already, by path.
    pub outputs: &'a HashMap<String, Target>,
    /// The bytes that windowed sources may keep of tiles that they compute ahead.
    pub precomputed_budget: &'a Arc<AtomicU64>,
}

/// Builds the passes for some nodes that are computed together.
pub(crate) struct PassBuilder<'a> {
    /// A copy of just the nodes to compute, so that several builders can work side by side.
    pub graph: Graph,
    pub settings: &'a Settings<'a>,
    catalog: Catalog<'a>,
    subject: Arc<str>,
    pub(super) passes: Vec<Pass>,
    /// The dependents of each pass that has been added for the current targets.
    dependents: Vec<Dependents>,
    pub(super) warnings: Vec<String>,
    intermediates: Sources,
    /// Where each node that an earlier pass has computed is, by the axes that it was computed over.
    results: HashMap<(NodeId, Domain), Source>,
    /// The chunk source of each derived array, by its number.
    derived: HashMap<usize, Arc<dyn ChunkSource>>,
}

impl<'a> PassBuilder<'a> {
    pub(super) fn new(graph: Graph, catalog: Catalog<'a>, settings: &'a Settings<'a>) -> Self {
        let (subject, passes, dependents, warnings, intermediates, results, derived) = Default::default();
        Self { graph, settings, catalog, subject, passes, dependents, warnings, intermediates, results, derived }
    }

    /// Adds the passes that fill `targets`, which share one layout, and gives those passes. The last writes the targets.
    pub(super) fn add(
        &mut self,
        subject: Arc<str>,
        purpose: Purpose,
        roots: &[NodeId],
        targets: Vec<Target>,
    ) -> Result<&mut [Pass]> {
        // Each set of targets does its own reductions, so that its report counts all its reads.
        self.results.clear();
        self.derived.clear();
        self.subject = subject;
        let (before, domain) = (self.passes.len(), domain_of(&targets[0].layout().shape));
        self.lower(purpose, roots, domain, targets)?;
        attribute(&mut self.passes[before..], &std::mem::take(&mut self.dependents));
        Ok(&mut self.passes[before..])
    }

    fn lower(&mut self, purpose: Purpose, roots: &[NodeId], mut domain: Domain, targets: Vec<Target>) -> Result<()> {
        let (goal, rules) = (Goal { roots, domain: &domain, targets: &targets }, self.settings.kinds.rules);
        let lowered = rules.iter().find_map(|rule| rule(self, &goal).transpose());
        let Lowered { work, leaves, dependents, reduced, groups } =
            lowered.unwrap_or_else(|| Err(Error::usage("no kind of pass computes this")))?;
        domain.extend(reduced);
        // A load's axes are the graph's, and an operand's are places in the pass's shape.
        let placed = |index: &Index| match *index {
            Index::Along(axis, map) => {
                let place = domain.iter().position(|(known, _)| *known == axis);
                place.map_or(Index::At(map.at(0)), |place| Index::Along(place as AxisId, map))
            }
            fixed => fixed,
        };
        let (shape, mut operands): (Coords, _) = (domain.iter().map(|(_, len)| *len).collect(), Vec::new());
        self.store_windowed_arguments(&leaves)?;
        for leaf in leaves {
            if let Node::Load { source, view, .. } = self.graph.node(leaf).clone() {
                let operand = PassOperand::new(self.resolve(source)?, view.iter().map(placed).collect(), shape.len());
                operand.source.list(operand.objects_touched(&shape))?;
                operands.push(operand);
            }
        }
        self.passes.push(new_pass(self.subject.clone(), purpose, shape, groups, operands, work, targets));
        self.dependents.push(dependents);
        Ok(())
    }

    /// The chunk source of an input or an intermediate result. `None` for a derived array, which may take passes to
    /// make.
    pub(super) fn source(&self, source: Source) -> Option<&Arc<dyn ChunkSource>> {
        match source {
            Source::Input(n) => self.catalog.inputs.get(n),
            Source::Intermediate(n) => self.intermediates.get(n),
            Source::Derived(_) => None,
        }
    }

    /// Warns that a pass runs on the CPU, if the GPU was asked for.
    pub fn warn_of_cpu(&mut self, lack: &str) {
        if self.settings.uses_gpu {
            self.warnings.push(format!("{}: computed on the CPU, as --device cuda has no {lack}", self.subject));
        }
    }

    /// The program for a tape, on the GPU where that is asked for. `folds` are the reductions that it feeds, if any.
    pub fn program(&mut self, tape: Tape, folds: &[(Fold, DType)]) -> Result<Program> {
        let mut program = Program::new(tape, self.settings.isa)?;
        if self.settings.uses_gpu {
            match Offload::new(&program, folds) {
                Ok(offload) => program.offload = Some(offload),
                Err(lack) => self.warn_of_cpu(&lack.to_string()),
            }
        }
        Ok(program)
    }
}
