//! Under `--each`, the variables that describe the data follow it to its new dimensions: areas are summed, the terms of
//! a formula are averaged, and flags follow a subscript.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use crate::conventions::{self, cf};
use crate::dataset::{ARRAY, CfEncoding, Dataset, Dimension, Provenance, Role, Variable, VariablePath};
use crate::expr::follow::{Follower, Merge};
use crate::expr::{Builder, Compiler, Dim, Graph, Index, Node, NodeId, Origin, Value, axis_of};
use crate::ops::Context;
use crate::ops::compute::result::Evaluated;
use crate::ops::compute::scope::Operands;
use crate::ops::coordinates::labelling::as_times;
use crate::ops::encode::decode;

/// One data variable's way through the expression.
pub(super) struct Guide {
    pub operands: Vec<Dataset>,
    pub before: Arc<Variable>,
    pub after: Arc<Variable>,
    pub evaluated: Evaluated,
    /// The names of the dimensions that the expression changes.
    pub changed: Vec<String>,
}

/// Whether `dim` is the dimension called `name`, or runs over its groups.
fn comes_from(dim: &Dim, name: &str) -> bool {
    dim.name.as_deref() == Some(name)
        || dim.grouping.iter().any(|(grouping, _)| grouping.original.first().is_some_and(|own| comes_from(own, name)))
}

impl Guide {
    /// The one position along a lost axis that the expression reads, if it reads only one.
    fn position(&self, graph: &Graph, axis: usize) -> Option<u64> {
        let Node::Load { source, view, .. } = &self.before.node else { return None };
        let along = axis_of(axis, self.before.dims.len());
        let (place, map) = view.iter().enumerate().find_map(|(place, index)| match index {
            Index::Along(own, map) if *own == along => Some((place, *map)),
            _ => None,
        })?;
        let mut indices = graph.ancestors([self.evaluated.node]).into_iter().filter_map(|id| match graph.node(id) {
            Node::Load { source: own, view, .. } if own == source => Some(view[place]),
            _ => None,
        });
        let first = indices.next().filter(|first| indices.all(|index| index == *first))?;
        (0..self.before.dims[axis].len).find(|&position| first == Index::At(map.at(position)))
    }

    /// The variable at `path` on the guide's new dimensions. `None` if it cannot follow.
    pub fn lead(&self, context: &mut Context, dataset: &Dataset, path: &VariablePath) -> Result<Option<Variable>> {
        let mut variable = (*dataset.variables[path]).clone();
        let Some(encoding) = variable.cf.clone() else { return Ok(None) };
        let stored = context.graph.add(variable.node.clone());
        // Stored values are kept where subscripts alone will do.
        if let Some((node, dims)) = self.followed(context, (dataset, path), stored, false)? {
            return Ok(Some(Variable { node, dims, ..variable }));
        }
        // The bounds of a term have a dimension of their own, and no mean.
        let is_beside = variable.dimension_names().all(|name| self.before.dimension_names().any(|own| own == name));
        if !is_beside || !matches!(variable.role, Role::CellMeasure | Role::FormulaTerm) {
            return Ok(None);
        }
        let physical = decode::physical(&mut context.graph, stored, &encoding)?;
        let Some((node, dims)) = self.followed(context, (dataset, path), physical, true)? else { return Ok(None) };
        let id = context.graph.add(node.clone());
        cf::replace_encoding(&mut variable, Some(CfEncoding::plain(context.graph.dtype(id), None)));
        conventions::edit(&mut variable, |attributes| attributes.retain(|key, _| !cf::is_statistic(key)));
        Ok(Some(Variable { node, dims, provenance: Provenance::Computed, is_masked: true, ..variable }))
    }

    fn followed(
        &self,
        context: &mut Context,
        (dataset, path): (&Dataset, &VariablePath),
        node: NodeId,
        may_merge: bool,
    ) -> Result<Option<(Node, Vec<Dimension>)>> {
        let variable = &dataset.variables[path];
        let scope = Operands::new((&context.sources, &context.scans, &context.features), &self.operands, false);
        let compiler = &mut Compiler::new(Builder::new(&mut context.graph), &scope, false);
        let mut value = Value::new(node, variable.dims.iter().map(|dim| Dim::new(dim.len, None)).collect());
        let mut dims = variable.dims.clone();
        for (axis, dim) in variable.dims.iter().enumerate().rev() {
            let Some(name) = dim.name.as_ref().filter(|name| self.changed.contains(name)) else { continue };
            let is_own = |own: &Dimension| own.name == dim.name && own.len == dim.len;
            let Some(guide_axis) = self.before.dims.iter().position(is_own) else { return Ok(None) };
            // A cell's area adds up over space, and not over time.
            let is_summed = variable.role == Role::CellMeasure && as_times(dataset, path, dim).is_none();
            let merge = may_merge.then_some(if is_summed { Merge::Sum } else { Merge::Mean });
            let is_guide = |origin: &Origin| {
                origin.axis == guide_axis && self.operands[origin.operand].variables[ARRAY].node == self.before.node
            };
            let position = self.position(compiler.builder.graph, guide_axis);
            let mut follower = Follower { compiler, axis, merge, is_guide: &is_guide };
            let next = match self.evaluated.dims.iter().position(|new| comes_from(new, name)) {
                Some(place) => {
                    dims[axis] = self.after.dims[place].clone();
                    follower.along(value, &self.evaluated.dims[place])?
                }
                None => {
                    dims.remove(axis);
                    follower.without(value, position)?
                }
            };
            let Some(next) = next else { return Ok(None) };
            value = next;
        }
        let id = compiler.node_of(&value)?;
        Ok(Some((context.graph.node(id).clone(), dims)))
    }
}
