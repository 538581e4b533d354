//! The chunks and coordinates of a result's dimensions that run over groups.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::block_coordinates;
use crate::dataset::{ARRAY, Dataset, Dimension, Spacing, Units, Variable};
use crate::expr::{Dim, GivenLabels, Grouper, Grouping};
use crate::ops::Context;
use crate::ops::coordinates::labelling::{Labelling, new_dimension};
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::coordinates::values;

/// A longer chunk of periods would not fit a small budget.
const MOST_PERIODS_IN_CHUNK: u64 = 1 << 17;

/// How far the centre of each block lies from its first element, in an operand's positions.
pub(super) fn centre_offset(dim: &Dim, operand: usize) -> f64 {
    let Some((grouping, _)) = &dim.grouping else { return 0.0 };
    let (Grouper::Blocks(block), [original]) = (&grouping.grouper, &grouping.original[..]) else { return 0.0 };
    let step = original.origins.iter().find(|origin| origin.operand == operand).map_or(0, |origin| origin.map.step);
    (block - 1) as f64 / 2.0 * step as f64 + centre_offset(original, operand)
}

/// The result's dimension for `dim`. It takes the chunks of the `model` operand, if that has the dimension.
pub(super) fn dimension(operands: &[Dataset], model: usize, dim: &Dim) -> Dimension {
    let origin = dim.origins.iter().find(|origin| origin.operand == model).or(dim.origins.first());
    match (origin, dim.grouping.as_ref().map(|(grouping, _)| &**grouping)) {
        (Some(origin), grouping) => {
            let old = &operands[origin.operand].variables[ARRAY].dims[origin.axis];
            let mut new = Dimension { name: dim.name.clone(), ..old.along(origin.map, dim.len) };
            if grouping.is_some() {
                new.axis.labels = Arc::default();
                let moved = old.axis.spacing.as_ref().map_or(0.0, |old| old.step * centre_offset(dim, origin.operand));
                if let Some(spacing) = &mut new.axis.spacing {
                    spacing.start += moved;
                }
            }
            new
        }
        (None, Some(grouping)) if matches!(grouping.grouper, Grouper::Times(_)) => {
            // A chunk spans the same share of the axis, so that maps stay maps and series stay series.
            let old = dimension(operands, model, &grouping.original[0]);
            let share = |extent: u64| {
                let share = (u128::from(extent.min(old.len)) * u128::from(dim.len)).div_ceil(old.len.max(1).into());
                (share as u64).clamp(1, MOST_PERIODS_IN_CHUNK)
            };
            Dimension {
                chunk: share(old.chunk),
                object: share(old.object),
                ..Dimension::new(dim.name.clone(), dim.len)
            }
        }
        (None, Some(Grouping { grouper: Grouper::Given(labels), original })) if !original.is_empty() => {
            let (old, mut new) = (dimension(operands, model, &original[0]), new_dimension(dim.name.clone(), dim.len));
            new.axis.kind = old.axis.kind;
            new.axis.spacing = old.axis.spacing.and_then(|old| even_spacing(labels, dim, old));
            new
        }
        (None, Some(_)) => new_dimension(dim.name.clone(), dim.len),
        (None, None) => Dimension::new(dim.name.clone(), dim.len),
    }
}

/// The spacing of the targets of `interp` that `dim` runs over, if they ascend evenly. `old` is that of their image.
fn even_spacing(labels: &GivenLabels, dim: &Dim, old: Spacing) -> Option<Spacing> {
    let (GivenLabels::Numbers { values, .. }, Some((_, map))) = (labels, &dim.grouping) else { return None };
    let values = Vec::from_iter((0..dim.len).map(|i| values[map.at(i) as usize]));
    let (start, last) = (*values.first()?, values.last()?);
    let step = if dim.len > 1 { (last - start) / (dim.len - 1) as f64 } else { old.step };
    let is_even = values.iter().zip(0..).all(|(value, n)| (value - start - step * f64::from(n)).abs() <= step * 1e-6);
    (is_even && step > 0.0).then_some(Spacing { start, step, ..old })
}

/// Replaces those of a result's coordinates that run along groups. They are those of the operand `locator`.
pub(super) fn regroup(
    context: &mut Context,
    (operands, locator): (&[Dataset], usize),
    array: &Variable,
    dims: &[Dim],
    all: &mut Vec<(String, Arc<Variable>)>,
) -> Result<()> {
    let grouped = || dims.iter().filter(|dim| dim.grouping.is_some());
    let is_grouped = |own: &Dimension| own.name.is_some() && grouped().any(|dim| dim.name == own.name);
    let old = Vec::from_iter(all.extract_if(.., |(_, old)| old.dims.iter().any(is_grouped)).map(|(name, _)| name));
    for dim in grouped() {
        all.extend(coordinates(context, operands, array, dim)?);
    }
    for name in &old {
        if all.iter().all(|(known, _)| known != name) {
            all.extend(block_coordinates::averaged(context, (locator, &operands[locator]), name, dims)?);
        }
    }
    for name in old.iter().filter(|name| all.iter().all(|(known, _)| known != *name)) {
        context.warn(format!("the coordinate {name:?} is left out, because it has no one value for a group"));
    }
    Ok(())
}

/// The coordinate and the bounds of a dimension that runs over groups, each with its name. `array` is the result.
fn coordinates(
    context: &mut Context,
    operands: &[Dataset],
    array: &Variable,
    dim: &Dim,
) -> Result<Vec<(String, Arc<Variable>)>> {
    let (Some(name), Some(labelling)) = (&dim.name, Labelling::of(&context.sources, operands, dim, true)?) else {
        return Ok(Vec::new());
    };
    context.record_planning_memory(labelling.working_memory);
    let template = match &labelling.coordinate {
        Some(coordinate) => (**coordinate).clone(),
        // The transform or the spacing that gave the labels of these blocks has been moved already.
        None if !dim.origins.is_empty()
            || array.dims.iter().any(|own| own.name == dim.name && own.axis.spacing.is_some()) =>
        {
            return Ok(Vec::new());
        }
        None => {
            let mut blank = values::blank(array, name);
            if let CoordinateLabels::Numbers(numbers) = &labelling.labels {
                blank.units = Units::new(numbers.unit.as_deref(), None);
            }
            blank
        }
    };
    labelling.variables(context, &operands[0].location, name, template)
}
