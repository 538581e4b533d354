//! Gives a value the dimensions that an expression gave another, by the same subscripts and groups.

use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

use super::builder::Term;
use super::compile::Compiler;
use super::frame::{Frame, GroupTable, Membership};
use super::grouping::Grouper;
use super::operators::infix;
use super::reductions::{Groups, ReductionRequest, Statistic, reduce};
use super::shape::{Dim, Origin, Value};
use super::subscript::take;
use super::view::{AxisMap, Pick};

/// How the elements of a group become one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    Sum,
    Mean,
}

/// Changes one axis of a value.
pub(crate) struct Follower<'a, 'c> {
    pub compiler: &'a mut Compiler<'c>,
    pub axis: usize,
    /// `None` for values that can be chosen, and not merged.
    pub merge: Option<Merge>,
    /// Tells the operand axis that the value's axis runs beside.
    pub is_guide: &'a dyn Fn(&Origin) -> bool,
}

impl Follower<'_, '_> {
    /// `value` along `dim`. `None` if it cannot follow the steps that made that dimension.
    pub fn along(&mut self, value: Value, dim: &Dim) -> Result<Option<Value>> {
        let Some((grouping, map)) = &dim.grouping else {
            return match dim.origins.iter().find(|origin| (self.is_guide)(origin)) {
                Some(origin) => self.slice(value, origin.map, dim.len).map(Some),
                None if dim.len == 1 => self.merged(value, Membership::All),
                None => Ok(None),
            };
        };
        let Some(original) = grouping.original.first() else { return Ok(None) };
        let membership = match &grouping.grouper {
            Grouper::Blocks(block) => Membership::Blocks(*block),
            Grouper::Times(grouper) => {
                let groups = self.compiler.scope.time_groups(original, grouper)?;
                Membership::Listed(Arc::new(GroupTable::new(groups, grouper.len())))
            }
            Grouper::Labels { .. } | Grouper::Given(_) => return Ok(None),
        };
        let Some(members) = self.along(value, original)? else { return Ok(None) };
        self.merged(members, membership)?.map(|groups| self.slice(groups, *map, dim.len)).transpose()
    }

    /// `value` without the axis: at one position, or else with all its elements merged.
    pub fn without(&mut self, value: Value, position: Option<u64>) -> Result<Option<Value>> {
        let value = if position.is_some() { Some(value) } else { self.merged(value, Membership::All)? };
        value.map(|value| self.pick(value, Pick::At(position.unwrap_or(0)))).transpose()
    }

    fn slice(&mut self, value: Value, map: AxisMap, len: u64) -> Result<Value> {
        self.pick(value, Pick::Slice { map, len })
    }

    fn pick(&mut self, value: Value, pick: Pick) -> Result<Value> {
        let mut picks = Vec::from_iter(value.dims.iter().map(|dim| Pick::all(dim.len)));
        picks[self.axis] = pick;
        take(self.compiler.builder.graph, value, &picks, &[])
    }

    /// Merges each group's values that are not missing. A group without any is missing.
    fn merged(&mut self, mut value: Value, membership: Membership) -> Result<Option<Value>> {
        let (Some(merge), builder, rank) = (self.merge, &mut self.compiler.builder, value.dims.len()) else {
            return Ok(None);
        };
        value.term = Term::Node(builder.node(value.term, builder.dtype(value.term).promote(DType::Float32))?);
        let memberships = (0..rank).map(|axis| if axis == self.axis { membership.clone() } else { Membership::Kept });
        let frame = Arc::new(Frame::new(value.shape(), memberships));
        let mut dims = vec![None; rank];
        dims[self.axis] = Some(Dim::new(frame.axes[self.axis].results(), None));
        let groups = Some(Groups { frame, labels: None, dims, min_count: 0 });
        let request = |statistic| ReductionRequest {
            groups: groups.clone(),
            ..ReductionRequest::new(statistic, true, (0..rank).map(|axis| axis == self.axis).collect())
        };
        let mut mean = reduce(builder, value.clone(), &request(Statistic::Mean))?;
        if merge == Merge::Sum {
            let (sum, nothing) =
                (reduce(builder, value, &request(Statistic::Sum))?, infix(builder, "*", mean.term, Term::int(0))?);
            mean.term = infix(builder, "+", sum.term, nothing)?;
        }
        Ok(Some(mean))
    }
}
