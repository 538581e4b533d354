//! What a pass reads that is not an input: results of earlier passes, and the arrays that the graph defines.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Domain, Goal, PassBuilder, domain_of};
use crate::expr::derived::{self, Aggregate, Derived, WindowedArgument};
use crate::expr::{
    AxisId, AxisMap, Index, MOST_GROUPS_IN_CHUNK, Membership, Node, NodeId, Source, aggregated_parts, axis_of,
    reduced_parts,
};
use crate::plan::pass::{Purpose, Target};
use crate::plan::phases::USUAL_PARTS;
use crate::region;
use crate::source::{ChunkSource, Indexed, Packed, Positions, Scratch};

/// The largest intermediate result that stays in memory.
const IN_MEMORY_BYTES: u64 = 256 * 1024;
/// The most that one chunk of an intermediate result takes, if the input's chunks would give more.
const SCRATCH_CHUNK_BYTES: u64 = 16 << 20;
/// A reduction of fewer members for each result gains too little from one more phase.
const LEAST_MEMBERS: u64 = 16;
/// One part reads every chunk that the others have left for it, so they must not be many.
const MOST_SHARED_CHUNKS: u64 = 4096;

impl PassBuilder<'_> {
    /// Adds a pass for each reduction and aggregate in `roots`, and gives roots that load the results in their place.
    pub fn after_reductions(&mut self, roots: &[NodeId], domain: &Domain) -> Result<Vec<NodeId>> {
        let mut loads = HashMap::new();
        for (axes, parts) in reduced_parts(&self.graph, roots) {
            let own: Domain = domain.iter().filter(|(axis, _)| axes.free.contains(axis)).copied().collect();
            let stored = self.stored(&parts, &own, None)?;
            loads.extend(parts.into_iter().zip(stored));
        }
        for (key, parts) in aggregated_parts(&self.graph, roots, domain) {
            // An aggregate is computed whole, however it is subscripted.
            let shape = key.frame.result_shape();
            let unsubscripted = |_, node: &Node| match *node {
                Node::Load { source, dtype, .. } => Ok(Some(Node::load(source, dtype, &shape))),
                _ => Ok(None),
            };
            let whole = parts.iter().map(|&part| self.graph.rewrite(part, false, unsubscripted));
            let whole = whole.collect::<Result<Vec<_>>>()?;
            for (part, source) in parts.into_iter().zip(self.store(&whole, &domain_of(&shape), None)?) {
                loads.insert(part, Node::Load { source, view: key.view.clone(), dtype: self.graph.dtype(part) });
            }
        }
        if loads.is_empty() {
            return Ok(roots.to_vec());
        }
        roots.iter().map(|&root| self.graph.rewrite(root, false, |id, _| Ok(loads.get(&id).cloned()))).collect()
    }

    /// Computes nodes into temporary chunks, by default those of their operands, and gives the loads that read them.
    pub fn stored(&mut self, nodes: &[NodeId], domain: &Domain, chunks: Option<Vec<u64>>) -> Result<Vec<Node>> {
        let view = Vec::from_iter(domain.iter().map(|&(axis, len)| Index::along(axis, AxisMap::IDENTITY, len)));
        let sources = self.store(nodes, domain, chunks)?;
        let load = |(source, &id)| Node::Load { source, view: view.clone(), dtype: self.graph.dtype(id) };
        Ok(sources.into_iter().zip(nodes).map(load).collect())
    }

    pub(super) fn store(&mut self, nodes: &[NodeId], domain: &Domain, chunks: Option<Vec<u64>>) -> Result<Vec<Source>> {
        let new = Vec::from_iter(nodes.iter().copied().filter(|&id| !self.results.contains_key(&(id, domain.clone()))));
        let shape = Vec::from_iter(domain.iter().map(|(_, len)| *len));
        let chunks = chunks.unwrap_or_else(|| self.natural_chunks(&new, domain));
        let (mut targets, mut results) = (Vec::new(), Vec::new());
        for &id in &new {
            let item = self.graph.dtype(id).size();
            let is_small = region::product(shape.iter().copied()).saturating_mul(item as u64) <= IN_MEMORY_BYTES;
            let folder = (!is_small).then(|| self.settings.temp_dir.clone());
            let scratch = Arc::new(Scratch::new(&shape, &chunks, region::c_order(shape.len()), vec![0; item], folder));
            results.push(((id, domain.clone()), Source::Intermediate(self.intermediates.len())));
            self.intermediates.push(scratch.clone());
            targets.push(Target::Scratch(scratch));
        }
        if !new.is_empty() {
            self.lower(Purpose::Intermediate, &new, domain.clone(), targets)?;
        }
        // The results are registered only now, or a part that feeds another in the same pass would be read before it is
        // written.
        self.results.extend(results);
        Ok(nodes.iter().map(|&id| self.results[&(id, domain.clone())]).collect())
    }

    /// The chunk source that a load reads. The passes that produce it are added first.
    pub(super) fn resolve(&mut self, source: Source) -> Result<Arc<dyn ChunkSource>> {
        let unknown = || Error::usage("a load names no source");
        let Source::Derived(number) = source else { return self.source(source).cloned().ok_or_else(unknown) };
        if let Some(known) = self.derived.get(&number) {
            return Ok(known.clone());
        }
        let resolved: Arc<dyn ChunkSource> = match self.graph.derived(number).clone() {
            Derived::Aggregate(aggregate) => {
                let shape = aggregate.frame.result_shape();
                let load = derived::aggregate(&mut self.graph, aggregate);
                self.resolve_stored(load, &shape)?
            }
            Derived::Stored { arg, shape } => self.resolve_stored(arg, &shape)?,
            Derived::Taken { arg, axis, positions } => {
                let Node::Load { source, .. } = *self.graph.node(arg) else { return Err(unknown()) };
                Arc::new(Indexed::new(self.resolve(source)?, axis, positions))
            }
            Derived::Table { dtype, bits } => Arc::new(Packed::new(bits.clone(), &[bits.len() as u64], dtype.size())),
            Derived::Positions(len) => Arc::new(Positions::new(len)),
            Derived::Output(path) => {
                let output = self.catalog.outputs.get(&*path).map(Target::source);
                output.ok_or_else(|| Error::usage(format!("{} is not stored", printable(&path))))?
            }
            Derived::Windowed { op, args } => self.resolve_windowed(op.0, &args)?,
        };
        self.derived.insert(number, resolved.clone());
        Ok(resolved)
    }

    fn resolve_stored(&mut self, node: NodeId, shape: &[u64]) -> Result<Arc<dyn ChunkSource>> {
        let sources = self.store(&[node], &domain_of(shape), None)?;
        self.resolve(sources[0])
    }

    /// Default chunks for temporary results. They never depend on the budget, because a later reduction takes the order
    /// of its sums from them.
    fn natural_chunks(&self, roots: &[NodeId], domain: &Domain) -> Vec<u64> {
        let along = |&(axis, len): &(AxisId, u64)| self.chunk_along(roots, axis).unwrap_or(len).min(len).max(1);
        let chunks: Vec<u64> = domain.iter().map(along).collect();
        region::resized(&chunks, &chunks, 8, SCRATCH_CHUNK_BYTES)
    }

    /// Temporary chunks by which the parts of a job in phases can share a reduction over `reduced`, if its targets have
    /// too few objects and the input's chunks give many more.
    pub fn chunks_for_parts(&self, goal: &Goal, reduced: &Domain) -> Option<Vec<u64>> {
        let along = |chunks: &[u64], axis: usize| goal.domain[axis].1.div_ceil(chunks[axis]);
        let count = |chunks: &[u64]| region::product((0..chunks.len()).map(|axis| along(chunks, axis)));
        let (objects, members) = (count(&goal.objects()), region::product(reduced.iter().map(|(_, len)| *len)));
        if self.settings.sharing.is_none() || objects >= USUAL_PARTS || members < LEAST_MEMBERS {
            return None;
        }
        let mut chunks = self.natural_chunks(goal.roots, goal.domain);
        while count(&chunks) > MOST_SHARED_CHUNKS {
            let axis = (0..chunks.len()).max_by_key(|&axis| along(&chunks, axis))?;
            chunks[axis] *= 2;
        }
        (count(&chunks) >= USUAL_PARTS && region::product(chunks.iter().copied()) <= SCRATCH_CHUNK_BYTES / 8)
            .then_some(chunks)
    }

    /// The length of a chunk of the first source that runs along an axis.
    pub(super) fn chunk_along(&self, roots: &[NodeId], axis: AxisId) -> Option<u64> {
        self.graph.reachable(roots, true).into_iter().find_map(|id| {
            let Node::Load { source, view, .. } = self.graph.node(id) else { return None };
            self.chunk_of(*source, view.iter().position(|index| matches!(index, Index::Along(own, _) if *own == axis))?)
        })
    }

    fn chunk_of(&self, source: Source, own: usize) -> Option<u64> {
        let Source::Derived(number) = source else { return Some(self.source(source)?.layout().chunks[own].longest()) };
        match self.graph.derived(number) {
            Derived::Aggregate(Aggregate { arg, frame, labels, .. }) => {
                if frame.labels.as_ref().is_some_and(|(axis, _)| *axis == own) {
                    return Some(MOST_GROUPS_IN_CHUNK);
                }
                // Each group that recurs is read again for every cycle, so a small result is best kept in one piece.
                let bytes = region::product(frame.result_shape()).saturating_mul(size_of::<f64>() as u64);
                if frame.axes[own].has_recurring_groups() && bytes <= IN_MEMORY_BYTES {
                    return Some(frame.axes[own].results());
                }
                let (args, axis) = (Vec::from_iter(labels.iter().copied().chain([*arg])), &frame.axes[own]);
                let chunk = self
                    .chunk_along(&args, axis_of(own, frame.axes.len()))
                    .filter(|_| axis.membership != Membership::All)?;
                Some(axis.results_for(chunk))
            }
            Derived::Stored { arg, shape } => self.chunk_along(&[*arg], axis_of(own, shape.len())),
            Derived::Taken { arg, .. } => match *self.graph.node(*arg) {
                Node::Load { source, .. } => self.chunk_of(source, own),
                _ => None,
            },
            Derived::Output(path) => Some(self.catalog.outputs.get(&**path)?.layout().chunks[own].longest()),
            Derived::Windowed { op, args } => {
                let natural = |arg: &WindowedArgument| self.natural_chunks(&[arg.node], &domain_of(&arg.shape));
                let chunks = |arg: &WindowedArgument| arg.chunks.clone().unwrap_or_else(|| natural(arg)).into();
                Some(op.0.tiling(&Vec::from_iter(args.iter().map(chunks))).tile[own])
            }
            Derived::Table { .. } | Derived::Positions(_) => None,
        }
    }
}
