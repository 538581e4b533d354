//! The dimensions, coordinates and attributes of one expression's result.

use std::sync::Arc;

use indexmap::IndexSet;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Result, printable};

use super::grouped;
use super::operand::can_be_missing;
use crate::conventions::classes::is_classes;
use crate::conventions::{describe_result, geo, georeference, roles, structure};
use crate::dataset::{
    ARRAY, AxisKind, CfEncoding, Dataset, Dimension, Georeference, Grid, Provenance, USUAL_GRID_MAPPINGS, Variable,
    VariablePath,
};
use crate::expr::{AxisMap, Dim, Graph, Lineage, NodeId, Origin, Pick};
use crate::ops::Context;
use crate::ops::coordinates::compare;
use crate::ops::selection::take::{take_blocks, take_variable};
use crate::source::Sources;

/// Inputs past this many are left out of a message.
const MOST_NAMED: usize = 6;

/// A compiled expression.
pub(super) struct Evaluated {
    pub node: NodeId,
    /// True for an integer or bool that can be missing, and that `node` holds as floats.
    pub is_nullable: bool,
    pub dims: Vec<Dim>,
    /// For each dimension, whether slices met along it at different places.
    pub shifted: Vec<bool>,
    pub lineage: Lineage,
    /// The operands that the expression reads, in the order of the inputs.
    pub operands: Vec<usize>,
}

fn origin_in(dim: &Dim, operand: usize) -> Option<Origin> {
    dim.origins.iter().find(|origin| origin.operand == operand).copied()
}

/// A dimension's origin in an operand. `None` if the operand is resampled along the dimension.
fn fine_origin_in(dim: &Dim, operand: usize) -> Option<Origin> {
    origin_in(dim, operand).filter(|origin| origin.map.repeat == 1)
}

/// The result as a dataset of one array. It is stored like its model, the first operand that spans all of it. Its
/// coordinates are those of the first such operand that is placed on the Earth, or else the model's.
pub(super) fn dataset(
    context: &mut Context,
    operands: &[Dataset],
    grids: &[Grid],
    result: &Evaluated,
    raw: bool,
) -> Result<Dataset> {
    let spans = |operand: &&usize| {
        result.dims.iter().all(|dim| dim.origins.is_empty() || fine_origin_in(dim, **operand).is_some())
    };
    let is_placed = |&&operand: &&usize| grids[operand].is_stated();
    let model = result.operands.iter().find(spans).or(result.operands.first()).copied().unwrap_or(0);
    let locator = result.operands.iter().filter(is_placed).find(spans).copied().unwrap_or(model);
    for (dim, _) in result.dims.iter().zip(&result.shifted).filter(|(_, is_shifted)| **is_shifted) {
        context.warnings.extend(shift_warning(operands, dim, locator));
    }
    let graph = &mut context.graph;
    let mut dataset = located_part(graph, &operands[locator], locator, &result.dims)?;
    let arrays = || result.operands.iter().map(|&operand| &operands[operand].variables[ARRAY]);
    let mut array = Variable {
        node: graph.node(result.node).clone(),
        dims: result.dims.iter().map(|dim| grouped::dimension(operands, model, dim)).collect(),
        subject: subject(arrays().map(|array| &*array.subject).collect()).into(),
        provenance: Provenance::Computed,
        cf: Some(encoding(graph, operands, result)),
        is_masked: result.lineage.has_marker || (!raw && arrays().any(|array| can_be_missing(array))),
        pyramid: None,
        ..(*operands[model].variables[ARRAY]).clone()
    };
    let lineage = &result.lineage;
    let contributors = if lineage.operands.is_empty() {
        result.operands.clone()
    } else {
        Vec::from_iter(lineage.operands.iter().copied())
    };
    let contributors = contributors.into_iter().map(|operand| &*operands[operand].variables[ARRAY]);
    describe_result(&mut array, &dataset.variables[ARRAY], contributors, lineage);
    let mut coordinates = coordinates(graph, operands, locator, &dataset, &array, &result.dims)?;
    grouped::regroup(context, (operands, locator), &array, &result.dims, &mut coordinates)?;
    for name in conflicting_scalars(&context.sources, &coordinates, operands, result)? {
        coordinates.retain(|(known, _)| *known != name);
    }
    // An array that was given without its group may still be put beside its coordinates, unless its rank has changed.
    if operands[locator].variables.len() > 1
        || !dataset.groups.is_empty()
        || array.dims.len() != operands[locator].variables[ARRAY].dims.len()
    {
        roles::retain_coordinates(&mut array.attributes, |name| coordinates.iter().any(|(found, _)| found == name));
    }
    let coordinates = coordinates.into_iter().map(|(name, coordinate)| (VariablePath::Member(name), coordinate));
    dataset.variables = [(VariablePath::Array, Arc::new(array))].into_iter().chain(coordinates).collect();
    dataset.unreadable.clear();
    Ok(Dataset { binding: None, file_format: None, format: operands[model].format, ..dataset })
}

/// The encoding of a result before any flag changes it. Codes that are only chosen stay classes, with their marker.
fn encoding(graph: &Graph, operands: &[Dataset], result: &Evaluated) -> CfEncoding {
    let mut cf = CfEncoding::plain(graph.dtype(result.node), None);
    cf.validity.is_nullable = result.is_nullable;
    let mut sources = result.lineage.operands.iter().map(|&operand| &*operands[operand].variables[ARRAY]);
    cf.is_flags = result.lineage.is_chosen() && sources.clone().all(is_classes);
    if cf.is_flags && result.is_nullable {
        let marker = |source: &Variable| source.cf.as_ref()?.masking().markers().first().copied();
        let first = sources.next().and_then(marker);
        cf.validity.undeclared = first.filter(|_| sources.all(|source| marker(source) == first));
    }
    cf
}

fn shift_warning(operands: &[Dataset], dim: &Dim, locator: usize) -> Option<String> {
    let Origin { operand, map: AxisMap { start, step, .. }, .. } = origin_in(dim, locator).or(dim.coordinate())?;
    let name = printable(&operands[operand].binding.as_ref()?.name);
    let along = dim.name.as_ref().map_or("an axis".to_owned(), |name| format!("{name:?}"));
    let step = if step == 1 { String::new() } else { format!(" in steps of {step}") };
    Some(format!(
        "slices meet at different places along {along}; the result has the coordinates of {name} from position {start}{step}"
    ))
}

/// The scalar coordinates on which the operands differ, such as the times of two scenes. As in xarray, they are
/// dropped.
fn conflicting_scalars(
    sources: &Sources,
    coordinates: &[(String, Arc<Variable>)],
    operands: &[Dataset],
    result: &Evaluated,
) -> Result<Vec<String>> {
    let is_label = |variable: &Variable| {
        variable.dims.is_empty()
            && variable.georeference.crs.is_none()
            && !structure::is_structure(&variable.attributes)
    };
    let mut conflicting = Vec::new();
    for (name, own) in coordinates.iter().filter(|(_, own)| is_label(own)) {
        for theirs in result.operands.iter().filter_map(|&operand| operands[operand].member(name)) {
            if theirs.dims.is_empty() && !compare::agree(sources, own, theirs)? {
                conflicting.push(name.clone());
                break;
            }
        }
    }
    Ok(conflicting)
}

fn subject(inputs: IndexSet<&str>) -> String {
    let named = Vec::from_iter(inputs.iter().take(MOST_NAMED).copied()).join(", ");
    if inputs.len() > MOST_NAMED { format!("{named} and {} more", inputs.len() - MOST_NAMED) } else { named }
}

/// An operand, cut as the expression cuts it, so that its transforms and coordinates are the result's. Coordinates
/// along a dimension that the result has lost or resampled are left out.
fn located_part(graph: &mut Graph, dataset: &Dataset, operand: usize, dims: &[Dim]) -> Result<Dataset> {
    let array = &dataset.variables[ARRAY];
    let mut taken: Vec<Option<Pick>> = vec![None; array.dims.len()];
    for dim in dims {
        if let Some(Origin { axis, map, .. }) = origin_in(dim, operand) {
            taken[axis] = Some(Pick::Slice { map, len: dim.len });
        }
    }
    let follow = |dim: &Dimension| match array.dims.iter().position(|own| own.name.is_some() && own.name == dim.name) {
        Some(axis) => taken[axis].filter(|pick| pick.taken().0.repeat == 1 && array.dims[axis].len == dim.len),
        // A dimension that the array lacks, such as the vertices of bounds, stays whole.
        None => dims.iter().all(|other| other.name.is_none() || other.name != dim.name).then_some(Pick::all(dim.len)),
    };
    let (mut part, mut picks) = (dataset.clone(), Vec::new());
    part.variables.retain(|path, variable| {
        let found = match path.is_array() {
            true => Some(taken.iter().zip(variable.all()).map(|(taken, all)| taken.unwrap_or(all)).collect()),
            false => variable.dims.iter().map(follow).collect(),
        };
        found.map(|found| picks.push(found)).is_some()
    });
    // Only the operand's metadata is wanted, and a stepped view could not be resampled.
    let stand_in = graph.number(DType::Bool, Number::Int(0))?;
    Arc::make_mut(&mut part.variables[ARRAY]).node = graph.node(stand_in).clone();
    if structure::parts(dataset, ARRAY).iter().any(|path| !part.variables.contains_key(path)) {
        structure::drop_references(&mut Arc::make_mut(&mut part.variables[ARRAY]).attributes);
    }
    let is_lost = |axis: &usize| array.dims[*axis].axis.is_on_map() && taken[*axis].is_none();
    if let Some(lost) = (0..taken.len()).find(is_lost) {
        // With `keepdims` the dimension is still there, so a reader would apply the grid mapping's transform to it.
        let is_still_named = dims.len() >= array.dims.len()
            || dims.iter().any(|dim| dim.name.is_some() && dim.name == array.dims[lost].name);
        for (_, variable) in part.variables.iter_mut().filter(|(path, _)| path.is_array() || is_still_named) {
            Arc::make_mut(variable).georeference.drop_transforms();
        }
        part.groups.values_mut().for_each(|group| {
            georeference::change_group(&mut Arc::make_mut(group).attributes, Georeference::drop_transforms)
        });
        if !is_still_named {
            Arc::make_mut(&mut part.variables[ARRAY]).attributes.shift_remove(geo::DIMENSIONS);
        }
    }
    let offset = |kind: AxisKind| {
        let has_kind =
            |dim: &&Dim| origin_in(dim, operand).is_some_and(|origin| array.dims[origin.axis].axis.kind == kind);
        dims.iter().find(has_kind).map_or(0.0, |dim| grouped::centre_offset(dim, operand))
    };
    take_blocks(graph, &part, &picks, [AxisKind::Y, AxisKind::X].map(offset))
}

/// The coordinates, bounds and grid mappings of the result: the locator's, and for a dimension whose coordinate it
/// lacks, that of another operand.
fn coordinates(
    graph: &mut Graph,
    operands: &[Dataset],
    locator: usize,
    located_part: &Dataset,
    array: &Variable,
    dims: &[Dim],
) -> Result<Vec<(String, Arc<Variable>)>> {
    let named = roles::describing(&array.attributes).chain(USUAL_GRID_MAPPINGS);
    let mut pending: Vec<(&str, Option<&Dim>)> = named.map(|name| (name, None)).collect();
    pending.extend(dims.iter().filter_map(|dim| Some((dim.name.as_deref()?, Some(dim)))));
    let mut found: Vec<(String, Arc<Variable>)> = Vec::new();
    while let Some((name, dim)) = pending.pop() {
        if found.iter().any(|(known, _)| known == name) {
            continue;
        }
        let lender = dim.and_then(|dim| {
            Some((dim, dim.coordinate().filter(|origin| origin.map.repeat == 1 && origin.operand != locator)?))
        });
        let (original, coordinate) = match (located_part.get(&VariablePath::member(name))?, lender) {
            (Some(own), _) => (own, own.clone()),
            (None, Some((dim, origin))) => {
                let Some(theirs) = operands[origin.operand].get(&VariablePath::member(name))? else { continue };
                let pick = |own: &Dimension| match own.name == dim.name {
                    true => Pick::Slice { map: origin.map, len: dim.len },
                    false => Pick::all(own.len),
                };
                (theirs, Arc::new(take_variable(graph, theirs, &Vec::from_iter(theirs.dims.iter().map(pick)), None)?))
            }
            (None, None) => continue,
        };
        pending.extend(roles::describing(&original.attributes).map(|name| (name, dim)));
        found.push((name.to_owned(), coordinate));
    }
    Ok(found)
}
