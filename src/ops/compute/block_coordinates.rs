//! The auxiliary coordinates of a result that is made of blocks. As in xarray's `coarsen`, each holds the blocks' means.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::CastRule;

use super::Compute;
use crate::conventions::{cf, roles};
use crate::dataset::{ARRAY, Binding, CfEncoding, Dataset, Dimension, Provenance, Role, Variable, VariablePath};
use crate::expr::{AxisDirection, Dim, Expression, Grouper, Pick};
use crate::ops::Context;
use crate::ops::coordinates::labelling::Labelling;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::selection::take::take_variable;

/// The mean of longitudes. Where a block spans the seam, it is taken with the seam on the other side of the Earth.
const LONGITUDE_MEAN: &str = "where(nanmax(a, BLOCKS) - nanmin(a, BLOCKS) <= 180, nanmean(a, BLOCKS), \
    where(nanmin(a, BLOCKS) < 0, (nanmean(a % 360, BLOCKS) + 180) % 360 - 180, \
    (nanmean((a + 180) % 360, BLOCKS) - 180) % 360))";

/// One thing that an expression does to an operand's axis.
enum Step {
    Take(Pick),
    Blocks(u64),
}

/// The steps from an operand's axis to a result's dimension. `None` unless there are only subscripts and blocks.
fn steps(dim: &Dim, operand: usize) -> Option<Vec<Step>> {
    let (mut steps, map) = match &dim.grouping {
        None => (Vec::new(), dim.origins.iter().find(|origin| origin.operand == operand)?.map),
        Some((grouping, map)) => {
            let Grouper::Blocks(block) = grouping.grouper else { return None };
            let mut steps = steps(&grouping.original[0], operand)?;
            steps.push(Step::Blocks(block));
            (steps, *map)
        }
    };
    steps.push(Step::Take(Pick::Slice { map, len: dim.len }));
    (map.repeat == 1).then_some(steps)
}

/// The coordinate `name` of an operand on the result's `dims`, and its bounds. Empty if it has no mean.
pub(super) fn averaged(
    context: &mut Context,
    (operand, dataset): (usize, &Dataset),
    name: &str,
    dims: &[Dim],
) -> Result<Vec<(String, Arc<Variable>)>> {
    let Some(old) = dataset.member(name).filter(|old| old.role != Role::Bounds) else { return Ok(Vec::new()) };
    let has_mean = old.cf.as_ref().map_or(old.time_units().is_some() && old.dims.len() == 1, |cf| !cf.is_flags);
    let along = |own: &Dimension| steps(dims.iter().find(|dim| dim.name.is_some() && dim.name == own.name)?, operand);
    let Some(steps) = old.dims.iter().map(along).collect::<Option<Vec<_>>>().filter(|_| has_mean) else {
        return Ok(Vec::new());
    };
    let is_longitude = cf::axes::lon_or_lat(name, old) == Some(AxisDirection::X);
    let ([own], [own_steps]) = (&old.dims[..], &steps[..]) else {
        return Ok(vec![(name.to_owned(), Arc::new(of_several_axes(context, dataset, (old, is_longitude), &steps)?))]);
    };
    let named = Dimension::new(Some(name.to_owned()), own.len);
    let mut labelling = Labelling::along(&context.sources, (dataset, ARRAY), &named, true)?;
    if let Some(Labelling { labels: CoordinateLabels::Numbers(numbers), .. }) = &mut labelling {
        numbers.is_longitude = is_longitude;
    }
    for step in own_steps {
        labelling = labelling.and_then(|labelling| match *step {
            Step::Take(pick) => Some(labelling.picked(pick.taken().0, pick.taken().1)),
            Step::Blocks(block) => labelling.in_blocks(block),
        });
    }
    let Some(labelling) = labelling else { return Ok(Vec::new()) };
    labelling.variables_along(context, &dataset.location, (name, own.name.clone()), (**old).clone())
}

/// A coordinate of several dimensions may be as large as the data, so its means are computed as the data's are.
fn of_several_axes(
    context: &mut Context,
    dataset: &Dataset,
    (old, is_longitude): (&Variable, bool),
    steps: &[Vec<Step>],
) -> Result<Variable> {
    let mut new = old.clone();
    for (axis, step) in steps.iter().enumerate().flat_map(|(axis, steps)| steps.iter().map(move |step| (axis, step))) {
        new = match *step {
            Step::Take(pick) => {
                let mut picks = new.all();
                picks[axis] = pick;
                take_variable(&mut context.graph, &new, &picks, None)?
            }
            Step::Blocks(block) => {
                let mean = if is_longitude { LONGITUDE_MEAN } else { "nanmean(a, BLOCKS)" };
                computed(context, dataset, new, &mean.replace("BLOCKS", &format!("axis={axis}, every={block}")))?
            }
        };
    }
    roles::drop_bounds(&mut new);
    new.attributes.shift_remove(cf::ACTUAL_RANGE);
    Ok(new)
}

/// The coordinate with the values of an expression in which it is `a`.
fn computed(context: &mut Context, dataset: &Dataset, mut coordinate: Variable, text: &str) -> Result<Variable> {
    let mut operand = Dataset::new(dataset.location.clone(), dataset.format);
    operand.variables.insert(VariablePath::Array, Arc::new(coordinate.clone()));
    operand.binding = Some(Binding { name: "a".to_owned(), subscript: None, is_band: false });
    let (expressions, rule) = ([Expression::parse(text)?].into(), CastRule::default());
    let compute =
        Compute { expressions, rule, resample: false, raw: false, is_printed: false, is_selected_later: false };
    for (_, evaluated, result) in compute.results(context, &[operand])?.into_iter().flatten() {
        let array = &result.variables[ARRAY];
        (coordinate.node, coordinate.dims) = (array.node.clone(), array.dims.clone());
        (coordinate.provenance, coordinate.is_masked) = (Provenance::Computed, array.is_masked);
        cf::replace_encoding(&mut coordinate, Some(CfEncoding::plain(context.graph.dtype(evaluated.node), None)));
    }
    Ok(coordinate)
}
