//! Turns windowed nodes into sources, after the passes that compute their arguments.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use zarr_convert_kernels::error::Result;

use super::{PassBuilder, domain_of};
use crate::expr::derived::{Derived, WindowedArgument};
use crate::expr::{AxisMap, Index, Node, NodeId, Source, View, axis_of};
use crate::source::{ArgumentSource, ChunkSource, WindowedSource};
use crate::windowed::Windowed;

impl PassBuilder<'_> {
    /// Computes the arguments of the windowed nodes among `loads`. Arguments with the same layout share a pass.
    pub(super) fn store_windowed_arguments(&mut self, loads: &[NodeId]) -> Result<()> {
        let mut by_layout = IndexMap::<_, IndexSet<NodeId>>::new();
        for &load in loads {
            let Some(Derived::Windowed { args, .. }) = self.graph.derived_of(self.graph.node(load)) else { continue };
            for arg in args.iter().filter(|arg| self.as_view(arg).is_none()) {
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
            let (source, view) = match self.as_view(arg) {
                Some((source, view)) => (self.resolve(source)?, view),
                None => {
                    let stored = self.store(&[arg.node], &domain_of(&arg.shape), arg.chunks.clone())?;
                    let whole = |(axis, &len)| Index::along(axis_of(axis, arg.shape.len()), AxisMap::IDENTITY, len);
                    (self.resolve(stored[0])?, arg.shape.iter().enumerate().map(whole).collect())
                }
            };
            resolved.push(ArgumentSource { source, view, shape: arg.shape.clone() });
        }
        Ok(WindowedSource::new(op, resolved, self.catalog.precomputed_budget.clone()))
    }

    /// The source and view of an argument whose windows can be read where they are stored.
    fn as_view(&self, arg: &WindowedArgument) -> Option<(Source, View)> {
        let Node::Load { source, view, .. } = self.graph.node(arg.node) else { return None };
        let repeats = |index: &Index| matches!(index, Index::Along(_, map) if map.repeat > 1);
        (!view.iter().any(repeats)).then(|| (*source, view.clone()))
    }
}
