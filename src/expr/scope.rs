//! What the compiler asks of the arrays that an expression names, and of their coordinates.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{LabelIndex, PackedInts};

use super::compile::Compiler;
use super::graph::{Graph, NodeId};
use super::grouping::TimeGrouper;
use super::lineage::LabelUnits;
use super::shape::{Dim, LabelOrder, Origin, Value};
use super::subscript::LabelQuery;
use super::view::Pick;
use super::zonal::Map;
use crate::regrid::PixelGrid;
use crate::shapes::Features;
use crate::time::calendar::Calendar;
use crate::time::periods::Period;

/// What the names in an expression stand for.
pub(crate) trait Scope {
    fn lookup(&self, _name: &str, _compiler: &mut Compiler) -> Result<Option<Value>> {
        Ok(None)
    }

    /// The message for a name that `lookup` does not know.
    fn unknown(&self, name: &str) -> String {
        format!("unknown name {name:?}")
    }

    /// The labels along one axis of an operand; empty if it has none.
    fn labels(&self, _operand: usize, _axis: usize) -> Result<Arc<[String]>> {
        Ok(Arc::default())
    }

    /// The positions that `query` selects along a dimension. `None` if nothing labels it.
    fn find_labels(&self, _dim: &Dim, _query: LabelQuery) -> Result<Option<Pick>> {
        Ok(None)
    }

    fn has_times(&self, _dim: &Dim) -> bool {
        false
    }

    /// The calendar, and the instants that decide which periods a dimension's times belong to.
    fn times(&self, _dim: &Dim) -> Result<(Calendar, PackedInts)> {
        Err(no_coordinates())
    }

    /// The periods that a dimension's times are cut into.
    fn periods(&self, _dim: &Dim, _period: Period) -> Result<TimeGrouper> {
        Err(no_coordinates())
    }

    /// The groups of `by=text` along a dimension of times.
    fn time_parts(&self, _dim: &Dim, _text: &str) -> Result<TimeGrouper> {
        Err(no_coordinates())
    }

    /// The group of each of a dimension's times, if it has one.
    fn time_groups(&self, _dim: &Dim, _grouper: &TimeGrouper) -> Result<PackedInts> {
        Err(no_coordinates())
    }

    /// Fails if a dimension's groups are not those that the coordinate of another operand along it names.
    fn check_groups(&self, _dim: &Dim) -> Result<()> {
        Ok(())
    }

    /// The groups along a dimension of an operand that is named after a part of a time, such as `month`.
    fn stored_groups(&self, _dim: &Dim) -> Result<TimeGrouper> {
        Err(no_coordinates())
    }

    /// The order in which an axis of one operand has the labels of the leader's. Each comes with its length.
    fn order(&self, _leader: (Origin, u64), _other: (Origin, u64)) -> Result<LabelOrder> {
        Ok(LabelOrder::Same)
    }

    /// Fails if two operands are flags whose codes have different meanings.
    fn check_codes(&self, _operands: [usize; 2]) -> Result<()> {
        Ok(())
    }

    /// The labels along a dimension. `None` unless they are numbers or times.
    fn coordinate_values(&self, _dim: &Dim) -> Result<Option<CoordinateValues>> {
        Ok(None)
    }

    /// The position that a coordinate of numbers labels `number`, if it has that label.
    fn position_of_label(&self, _dim: &Dim, _number: i128) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The polygons that a name stands for, if it is that of a file of them.
    fn features(&self, _name: &str) -> Option<Arc<Features>> {
        None
    }

    /// How `node` is gathered for the polygons of this name, which have met it on these dimensions, and their grid.
    fn map_of(&self, _graph: &Graph, _node: NodeId, _polygons: (&str, &[Dim])) -> Result<(Map, Arc<PixelGrid>)> {
        Err(no_coordinates())
    }

    /// The distinct values of a 64-bit node, which was typed as `text`. `None` until they are scanned.
    fn distinct(
        &self,
        _graph: &mut Graph,
        _node: NodeId,
        _shape: &[u64],
        _text: &str,
    ) -> Result<Option<Arc<LabelIndex>>> {
        Err(no_coordinates())
    }
}

pub(super) fn no_coordinates() -> Error {
    Error::usage("this needs coordinates, which arrays in memory do not have")
}

/// The labels along a dimension, as numbers.
pub(crate) struct CoordinateValues {
    pub values: Box<dyn Iterator<Item = Number>>,
    pub dtype: DType,
    /// The units and calendar of the values.
    pub units: Option<LabelUnits>,
    pub is_longitude: bool,
}
