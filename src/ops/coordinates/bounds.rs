//! The edges of a coordinate's cells.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::PackedInts;

use super::labels::CoordinateLabels;
use crate::conventions::roles;
use crate::dataset::{Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Graph, Node, Pick};
use crate::ops::selection::take::take_variable;
use crate::source::Sources;
use crate::time::dates::{DAY, Instant};

/// The shortest year of any calendar.
const YEAR: Instant = 360 * DAY;

pub(crate) struct Bounds {
    pub name: String,
    pub variable: Arc<Variable>,
    /// The dimension that runs over a cell's edges.
    pub vertices: Dimension,
    /// Each cell's first edge, and each cell's second.
    pub edges: [CoordinateLabels; 2],
}

/// The axis of `bounds` that runs over two edges. CF puts it last, and a transposed dataset has it first.
fn vertex_axis(coordinate: &Variable, bounds: &Variable) -> Option<usize> {
    let fits = |&axis: &usize| {
        let mut others = bounds.shape();
        let is_named_apart = |dim: &Dimension| dim.name.is_none() || dim.name != bounds.dims[axis].name;
        others.remove(axis) == 2 && others == coordinate.shape() && coordinate.dims.iter().all(is_named_apart)
    };
    [bounds.dims.len().checked_sub(1)?, 0].into_iter().find(fits)
}

impl Bounds {
    /// The bounds of the coordinate at `path`, if its cells have two edges.
    pub fn read(sources: &Sources, dataset: &Dataset, path: &VariablePath) -> Result<Option<Self>> {
        let Some(coordinate) = dataset.variables.get(path) else { return Ok(None) };
        let Some(name) = coordinate.bounds.first().and_then(|name| dataset.resolve(path, name)) else {
            return Ok(None);
        };
        let Some(variable) = dataset.variables.get(&name).cloned() else { return Ok(None) };
        let Some(vertices) = vertex_axis(coordinate, &variable) else { return Ok(None) };
        // Bounds have the units of time and the calendar of their coordinate, unless they state their own.
        let units = match (coordinate.time_units(), variable.units.text()) {
            (Some(_), None) => coordinate.units.clone(),
            (Some(time), Some(text)) => variable.units.with_time(text, Some(time.calendar)),
            (None, _) => variable.units.clone(),
        };
        let edge = |at: u64| {
            let Node::Load { .. } = variable.node else { return CoordinateLabels::read(sources, &variable) };
            let mut picks = variable.all();
            picks[vertices] = Pick::At(at);
            let edge = take_variable(&mut Graph::default(), &variable, &picks, None)?;
            CoordinateLabels::read(sources, &Variable { units: units.clone(), ..edge })
        };
        let (Some(first), Some(second)) = (edge(0)?, edge(1)?) else { return Ok(None) };
        Ok(Some(Self {
            name: name.to_string(),
            vertices: variable.dims[vertices].clone(),
            variable,
            edges: [first, second],
        }))
    }

    pub fn picked(self, map: AxisMap, len: u64) -> Self {
        Self { edges: self.edges.map(|edge| edge.picked(map, len)), ..self }
    }

    /// The start and the end of cell `i`. `None` unless both are times.
    pub fn interval(&self, i: usize) -> Option<[Instant; 2]> {
        let [CoordinateLabels::Times(_, first), CoordinateLabels::Times(_, second)] = &self.edges else { return None };
        let (first, second) = (first.get(i)?, second.get(i)?);
        Some([first.min(second), first.max(second)])
    }

    /// The instants that decide which periods `times` belong to: the middles of their cells. A time stands for itself
    /// where its cell is missing or has no length, and in a climatology, whose cells each run through many years.
    pub fn middles(&self, coordinate: &Variable, times: &PackedInts) -> PackedInts {
        let is_climatology = roles::is_climatology(coordinate)
            || matches!((self.interval(0), self.interval(1)), (Some([start, end]), Some([next, _]))
                if end - start > YEAR + 6 * DAY && (next - start).abs() < YEAR);
        let middle = |(i, time): (usize, Option<Instant>)| match self.interval(i) {
            Some([start, end]) if start < end && !is_climatology => Some(start.midpoint(end)),
            _ => time,
        };
        times.iter().enumerate().map(middle).collect()
    }
}
