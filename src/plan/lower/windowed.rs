//! Turns windowed nodes into sources, after the passes that compute their arguments.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use zarr_convert_kernels::error::Result;

use super::{PassBuilder, domain_of};
use crate::backend::Program;
use crate::expr::derived::{Derived, WindowedArgument};
use crate::expr::{Index, Node, NodeId, Source, Tape, View, axis_of};
use crate::source::{ArgumentSource, ChunkSource, Formula, WindowedSource};
use crate::windowed::{Tiling, Windowed};

/// A chunk that more tiles than this would each decode for a part of it is copied into their shape first.
const MOST_DECODES: u64 = 4;

impl PassBuilder<'_> {
    /// Computes the arguments of the windowed nodes among `loads`. Arguments with the same layout share a pass.
    pub(super) fn store_windowed_arguments(&mut self, loads: &[NodeId]) -> Result<()> {
        let mut by_layout = IndexMap::<_, IndexSet<NodeId>>::new();
        for &load in loads {
            let Some(Derived::Windowed { args, .. }) = self.graph.derived_of(self.graph.node(load)) else { continue };
            for arg in args.iter().filter(|arg| self.as_view(arg).is_none() && !arg.is_fused) {
                by_layout.entry((arg.shape.clone(), arg.chunks.clone())).or_default().insert(arg.node);
            }
        }
        for ((shape, chunks), nodes) in by_layout {
            self.store(&Vec::from_iter(nodes), &domain_of(&shape), chunks)?;
        }
        Ok(())
    }

    pub(super) fn resolve_windowed(
        &mut self,
        op: Arc<dyn Windowed>,
        args: &[WindowedArgument],
    ) -> Result<Arc<dyn ChunkSource>> {
        let mut resolved = Vec::new();
        for arg in args {
            if let Some(chunks) = self.better_chunks(&*op, args, arg) {
                let stored = self.store(&[arg.node], &domain_of(&arg.shape), Some(chunks))?;
                resolved.push(ArgumentSource::whole(self.resolve(stored[0])?));
                continue;
            }
            if let Some(fused) = self.fused(arg)? {
                resolved.push(fused);
                continue;
            }
            resolved.push(match self.as_view(arg) {
                Some((source, view)) => {
                    ArgumentSource { source: self.resolve(source)?, view, shape: arg.shape.clone(), formula: None }
                }
                None => {
                    let stored = self.store(&[arg.node], &domain_of(&arg.shape), arg.chunks.clone())?;
                    ArgumentSource::whole(self.resolve(stored[0])?)
                }
            });
        }
        Ok(WindowedSource::new(op, resolved, self.catalog.precomputed_budget.clone()))
    }

    /// The chunks to copy an argument into first, if its own are so unlike the tiles that each would be decoded many times.
    fn better_chunks(&self, op: &dyn Windowed, args: &[WindowedArgument], arg: &WindowedArgument) -> Option<Vec<u64>> {
        let chunk = |arg: &WindowedArgument, axis: usize| {
            self.chunk_along(&[arg.node], axis_of(axis, arg.shape.len())).map(|chunk| chunk.min(arg.shape[axis]).max(1))
        };
        let chunks = |arg: &WindowedArgument| {
            (0..arg.shape.len()).map(|axis| chunk(arg, axis).unwrap_or(arg.shape[axis].max(1))).collect()
        };
        let Tiling { mut tile, window, .. } = op.tiling(&Vec::from_iter(args.iter().map(chunks)));
        for (axis, &window) in window?.iter().enumerate() {
            tile[axis] = if window >= args[0].shape[axis] { arg.shape[axis].max(1) } else { tile[axis] };
        }
        let decodes = (0..tile.len()).filter_map(|axis| Some(chunk(arg, axis)?.div_ceil(tile[axis])));
        (crate::region::product(decodes) > MOST_DECODES).then(|| tile.to_vec())
    }

    /// An argument that is computed window by window. `None` unless it asks for that, and its loads can be read so.
    fn fused(&mut self, arg: &WindowedArgument) -> Result<Option<ArgumentSource>> {
        if !arg.is_fused || self.as_view(arg).is_some() {
            return Ok(None);
        }
        let roots = self.after_reductions(&[arg.node], &domain_of(&arg.shape))?;
        let (tape, leaves) = Tape::compile(&self.graph, &roots);
        let views = leaves.iter().map(|&leaf| self.as_view(&WindowedArgument::new(leaf, Vec::new())));
        let Some(views) = views.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let loads =
            views.into_iter().map(|(source, view)| Ok((self.resolve(source)?, view))).collect::<Result<Vec<_>>>()?;
        let Some((source, view)) = loads.first().cloned() else { return Ok(None) };
        let is_conversion = loads.len() == 1 && !tape.steps.iter().any(|step| step.op.can_fail());
        let (program, item) = (Program::new(tape, self.settings.isa)?, self.graph.dtype(arg.node).size());
        Ok(Some(ArgumentSource {
            source,
            view,
            shape: arg.shape.clone(),
            formula: Some(Formula { loads, program, item, is_conversion }),
        }))
    }

    /// The source and view of an argument whose windows can be read where they are stored.
    fn as_view(&self, arg: &WindowedArgument) -> Option<(Source, View)> {
        let Node::Load { source, view, .. } = self.graph.node(arg.node) else { return None };
        let repeats = |index: &Index| matches!(index, Index::Along(_, map) if map.repeat > 1);
        (!view.iter().any(repeats)).then(|| (*source, view.clone()))
    }
}
