//! Compares stored variables of any rank, a block at a time.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::labels::{AxisLabels, LabelValues};
use crate::conventions::cf::axes;
use crate::conventions::geo;
use crate::dataset::{Dataset, Dimension, Role, Variable, VariablePath};
use crate::expr::{AxisDirection, AxisMap, Graph, Index, Node, Pick, Source};
use crate::ops::coordinates::compare::Coordinate;
use crate::region;
use crate::source::Sources;
use crate::store::split;
use crate::time::units::TimeUnits;
use crate::units::UnitFormula;

/// Small chunks are read together, up to this many elements.
pub(crate) const BLOCK: u64 = 1 << 18;

/// A variable with the source that it is read from, so that it outlives its input's other sources.
#[derive(Clone)]
pub(crate) struct StoredValues {
    variable: Arc<Variable>,
    sources: Sources,
    time: Option<TimeUnits>,
    is_longitude: bool,
    is_upwards: Option<bool>,
    /// True if the values are places, which may differ by a share of their step. Other values must be equal.
    pub is_coordinate: bool,
}

fn is_longitude(name: &str, variable: &Variable) -> bool {
    let is_of_dimension = variable.dimension_names().eq([name]);
    (is_of_dimension && geo::is_longitude(variable)) || axes::lon_or_lat(name, variable) == Some(AxisDirection::X)
}

impl StoredValues {
    /// A coordinate that is called `name`.
    pub fn new(sources: &Sources, name: &str, variable: &Variable) -> Self {
        let (mut own, mut kept) = (variable.clone(), Sources::new());
        if let Node::Load { source: Source::Input(source), .. } = &mut own.node {
            kept.push(sources[std::mem::take(source)].clone());
        }
        Self {
            sources: kept,
            time: variable.time_units(),
            is_longitude: is_longitude(name, variable),
            is_upwards: axes::is_upwards(name, variable),
            is_coordinate: true,
            variable: own.into(),
        }
    }

    /// The variable at `path`. Bounds count what their coordinate does.
    pub fn at(sources: &Sources, dataset: &Dataset, path: &VariablePath) -> Self {
        let own = Self::new(sources, split(path).1, &dataset.variables[path]);
        let bounds_longitudes = |(other, coordinate): (&VariablePath, &Arc<Variable>)| {
            coordinate.bounds.iter().any(|name| name == split(path).1) && is_longitude(split(other).1, coordinate)
        };
        let may_be_bounds = own.variable.dims.len() > 1 && !own.variable.is_data();
        let is_longitude = own.is_longitude || (may_be_bounds && dataset.variables.iter().any(bounds_longitudes));
        Self { time: dataset.time_units(path), is_longitude, ..own }
    }

    pub fn variable(&self) -> &Variable {
        &self.variable
    }

    /// Whether both are parts of one stored array.
    pub fn is_in_one_array_with(&self, other: &Self) -> bool {
        let location = |side: &Self| Some(side.sources.first()?.input()?.0.absolute());
        location(self).is_some_and(|own| Some(own) == location(other))
    }

    /// The values on `dims`, with each axis `n` replaced by `change[n]`.
    pub fn reindexed(&self, change: &[Index], dims: Vec<Dimension>) -> Result<Self> {
        if self.sources.is_empty() {
            return Ok(self.clone());
        }
        let node = Graph::default().reindexed(&self.variable.node, change)?;
        Ok(Self { variable: Arc::new(Variable { node, dims, ..(*self.variable).clone() }), ..self.clone() })
    }

    pub fn picked(&self, picks: &[Pick]) -> Result<Self> {
        let taken = Vec::from_iter(picks.iter().map(|pick| pick.taken()));
        let change =
            Vec::from_iter(taken.iter().rev().zip(0..).map(|(&(map, len), axis)| Index::along(axis, map, len)));
        let dims = self.variable.dims.iter().zip(taken).map(|(dim, (_, len))| Dimension { len, ..dim.clone() });
        self.reindexed(&change, dims.collect())
    }

    /// Reads all the values.
    pub fn read(&self) -> Result<AxisLabels> {
        let mut coordinate = Coordinate::read(&self.sources, &self.variable)?;
        coordinate.time = self.time;
        Ok(AxisLabels {
            unit: self.variable.units.text().filter(|_| self.time.is_none()).map(UnitFormula::parse),
            is_longitude: self.is_longitude,
            is_upwards: self.is_upwards,
            ..AxisLabels::new(LabelValues::Stored(Box::new(coordinate), self.variable.shape()))
        })
    }

    fn read_block(&self, block: &[Range<u64>]) -> Result<AxisLabels> {
        let pick = |range: &Range<u64>| Pick::Slice {
            map: AxisMap { start: range.start, ..AxisMap::IDENTITY },
            len: range.end - range.start,
        };
        self.picked(&Vec::from_iter(block.iter().map(pick)))?.read()
    }

    /// The first position in C order at which `other` differs from `own`, which has all these values.
    pub fn first_difference_from(&self, own: &AxisLabels, other: &AxisLabels) -> Option<u64> {
        let (one, two) = (own.coordinate()?, other.coordinate()?);
        let (maps, len) = ([AxisMap::IDENTITY; 2], one.column.len());
        if self.is_coordinate { own.first_difference(other, maps, len) } else { one.first_difference(two, maps, len) }
    }

    /// A position in C order at which `other`, which has the same shape, differs.
    pub fn find_difference(&self, other: &Self) -> Result<Option<u64>> {
        if self.variable.node == other.variable.node && self.is_in_one_array_with(other) {
            return Ok(None);
        }
        let whole = region::whole(&self.variable.shape());
        let block = self.block_shape(other);
        for cell in region::positions(&region::covering(&whole, &block)) {
            let part = region::intersection(&region::cell_region(&cell, &block), &whole);
            // A sliver at the edge takes in its neighbour, which shows the step.
            let widened = |range: &Range<u64>| range.start.min(range.end.saturating_sub(2))..range.end;
            let part = Vec::from_iter(part.iter().map(widened));
            if let Some(found) = self.first_difference_from(&self.read_block(&part)?, &other.read_block(&part)?) {
                return Ok(Some(region::ordinal(&whole, &region::nth(&part, found))));
            }
        }
        Ok(None)
    }

    /// Whole chunks of the side whose chunks are larger, so that none of them is decoded for each of its parts.
    fn block_shape(&self, other: &Self) -> Vec<u64> {
        let chunk = |side: &Self| Vec::from_iter(side.variable.dims.iter().map(|dim| dim.chunk.min(dim.len).max(1)));
        let [own, theirs] = [self, other].map(chunk);
        let volume = |shape: &[u64]| region::product(shape.iter().copied());
        let mut block = if volume(&own) >= volume(&theirs) { own } else { theirs };
        for (axis, dim) in self.variable.dims.iter().enumerate().rev() {
            let times = (BLOCK / volume(&block)).max(1);
            block[axis] = (block[axis] * times).min(dim.len).max(1);
        }
        block
    }
}

/// Whether both datasets have a coordinate at `path`, of one shape, whose values are equal within a thousandth of their
/// step. Longitudes a turn apart and values in other units are not equal here.
pub(crate) fn coordinates_agree(sources: &Sources, sides: &[Dataset; 2], path: &VariablePath) -> Result<bool> {
    let [one, other] =
        sides.each_ref().map(|side| StoredValues { is_longitude: false, ..StoredValues::at(sources, side, path) });
    let is_coordinate =
        |side: &StoredValues| matches!(side.variable.role, Role::Coordinate | Role::Bounds) && !side.sources.is_empty();
    let is_in_one_unit = one.time.is_some() || one.variable.units.is_same(&other.variable.units);
    Ok(is_coordinate(&one) && is_coordinate(&other) && is_in_one_unit && one.find_difference(&other)?.is_none())
}
