//! From stored values to physical ones.

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Compare, Event, Fault, Op};

use crate::conventions::bands::Transparency;
use crate::dataset::{CfEncoding, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Graph, Index, Node, NodeId, axis_of, either, nodes};

/// A node that is true where `node` is one of the markers. `None` if there are none.
pub(crate) fn is_marked(graph: &mut Graph, node: NodeId, markers: &[Scalar]) -> Result<Option<NodeId>> {
    let mut any = None;
    for &marker in markers {
        let constant = graph.constant(marker);
        let this = match marker.number().is_nan() {
            true => nodes::is_nan(graph, node)?,
            false => nodes::compare(graph, Compare::Equal, node, constant)?,
        };
        any = Some(any.map_or(Ok(this), |others| nodes::binary(graph, Binary::Or, others, this))?);
    }
    Ok(any)
}

/// A node that is true where `stored` lies outside the valid range. `None` if no value can.
pub(crate) fn is_outside(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<Option<NodeId>> {
    let [least, greatest] = cf.limits().map(|limit| limit.map(|limit| graph.constant(limit)));
    let below = least.map(|least| nodes::compare(graph, Compare::Less, stored, least)).transpose()?;
    let above = greatest.map(|greatest| nodes::compare(graph, Compare::Less, greatest, stored)).transpose()?;
    Ok(either(graph, below, above))
}

/// A node that is true where a marker or the valid range makes `stored` missing, and it is not NaN already.
pub(crate) fn is_missing(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<Option<NodeId>> {
    let markers = Vec::from_iter(cf.masking().markers().into_iter().filter(|marker| !marker.number().is_nan()));
    let (marked, outside) = (is_marked(graph, stored, &markers)?, is_outside(graph, stored, cf)?);
    Ok(either(graph, marked, outside))
}

/// `stored`, with a fault wherever it holds the undeclared marker.
pub(crate) fn without_default_fill(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let is_fill = is_marked(graph, stored, cf.validity.undeclared.as_slice())?;
    Ok(is_fill.map_or(stored, |is_fill| graph.note(Event::Fault(Fault::DefaultFill), is_fill, stored)))
}

/// `values` as floats, with NaN where `missing` is true.
pub(crate) fn with_nan(graph: &mut Graph, values: NodeId, missing: Option<NodeId>) -> Result<NodeId> {
    let Some(missing) = missing else { return Ok(values) };
    let own = graph.dtype(values).ordinary();
    let dtype = if own.has_nan() { own } else { own.promote(DType::Float32) };
    let (values, nan) = (graph.convert(values, dtype), graph.number(dtype, Number::Float(f64::NAN))?);
    Ok(graph.apply(Op::Select(dtype), &[missing, nan, values]))
}

/// `stored * scale_factor + add_offset`, with missing values as NaN. A plain integer stays one, so its default fill is
/// a fault.
pub(crate) fn physical(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let Some(dtype) = cf.physical_type() else { return without_default_fill(graph, stored, cf) };
    let mut node = graph.convert(stored, dtype);
    for (op, term) in [(Binary::Multiply, cf.scale), (Binary::Add, cf.offset)] {
        if let Some(term) = term {
            let term = graph.number(dtype, Number::Float(term))?;
            node = nodes::binary(graph, op, node, term)?;
        }
    }
    let missing = is_missing(graph, stored, cf)?;
    with_nan(graph, node, missing)
}

/// As [`physical`], but a 64-bit integer that the result's type would round is an error.
pub(crate) fn exact_physical(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let Some(missing) = is_missing(graph, stored, cf)?.filter(|_| cf.is_wide_integer() && cf.marks_missing()) else {
        return physical(graph, stored, cf);
    };
    let zero = graph.number(cf.dtype, Number::Int(0))?;
    let valid = nodes::select(graph, missing, zero, stored)?;
    let floats = graph.cast(valid, DType::Float64, CastRule { exact: true, ..CastRule::default() });
    with_nan(graph, floats, Some(missing))
}

/// The physical values of the variable at `path`, with NaN wherever one is missing, in flags too.
pub(crate) fn physical_values(graph: &mut Graph, dataset: &Dataset, path: &VariablePath) -> Result<NodeId> {
    let variable = &dataset.variables[path];
    let stored = graph.add(variable.node.clone());
    let (values, hidden) = (physical(graph, stored, &variable.numeric()?.masking())?, is_hidden(graph, dataset, path)?);
    with_nan(graph, values, hidden)
}

/// A node that is true where the mask or the alpha band of the variable at `path` hides it.
pub(crate) fn is_hidden(graph: &mut Graph, dataset: &Dataset, path: &VariablePath) -> Result<Option<NodeId>> {
    hidden_by(graph, &dataset.variables[path], dataset.mask(path).map(|(_, mask)| mask))
}

/// A node that is true where `mask`, or the variable's own alpha band, is 0.
pub(crate) fn hidden_by(graph: &mut Graph, variable: &Variable, mask: Option<&Variable>) -> Result<Option<NodeId>> {
    let (masked, transparent) =
        (mask.map(|mask| is_masked(graph, variable, mask)).transpose()?, is_transparent(graph, variable)?);
    Ok(either(graph, masked, transparent))
}

fn is_zero(graph: &mut Graph, node: Node) -> Result<NodeId> {
    let values = graph.add(node);
    let zero = graph.number(graph.dtype(values), Number::Int(0))?;
    nodes::compare(graph, Compare::Equal, values, zero)
}

pub(crate) fn is_masked(graph: &mut Graph, variable: &Variable, mask: &Variable) -> Result<NodeId> {
    let dims = &variable.dims;
    let index = |own: &Dimension| {
        let place = dims.iter().position(|dim| dim.name == own.name && dim.len == own.len)?;
        Some(Index::Along(axis_of(place, dims.len()), AxisMap::IDENTITY))
    };
    // Dimensions without names meet by position.
    let change: Option<Vec<Index>> = match mask.shape() == variable.shape() && mask.dimension_names().next().is_none() {
        true => Some((0..dims.len() as u32).map(|axis| Index::Along(axis, AxisMap::IDENTITY)).collect()),
        false => mask.dims.iter().rev().map(index).collect(),
    };
    let change = change
        .ok_or_else(|| Error::data(format!("the mask {} has other dimensions than its variable", mask.subject)))?;
    let flags = graph.reindexed(&mask.node, &change)?;
    is_zero(graph, flags)
}

/// A node that is true where a variable's own bands say that it is transparent.
fn is_transparent(graph: &mut Graph, variable: &Variable) -> Result<Option<NodeId>> {
    let Some(transparency) = Transparency::of(variable) else { return Ok(None) };
    let is_clear = is_clear(graph, variable, &transparency)?;
    let (Transparency { axis, keys, .. }, true) = (&transparency, transparency.is_alpha) else {
        return Ok(Some(is_clear));
    };
    let is_colour = (0..variable.dims[*axis].len).map(|place| Number::Int((place != keys[0].0).into()));
    let is_colour = nodes::table(graph, axis_of(*axis, variable.dims.len()), DType::Bool, is_colour)?;
    nodes::binary(graph, Binary::And, is_clear, is_colour).map(Some)
}

/// A node that is true, in every band, at the pixels that have each of the keys of `transparency`.
pub(crate) fn is_clear(graph: &mut Graph, variable: &Variable, transparency: &Transparency) -> Result<NodeId> {
    let (rank, mut all) = (variable.dims.len(), None);
    for &(band, key) in &transparency.keys {
        let mut change = Vec::from_iter((0..rank as u32).map(|axis| Index::Along(axis, AxisMap::IDENTITY)));
        change[axis_of(transparency.axis, rank) as usize] = Index::At(band);
        let values = graph.reindexed(&variable.node, &change)?;
        let values = graph.add(values);
        let key = Scalar::nearest(graph.dtype(values), key);
        let is_key = is_marked(graph, values, key.as_slice())?
            .unwrap_or_else(|| graph.constant(Scalar::from_bits(DType::Bool, 0)));
        all = Some(all.map_or(Ok(is_key), |others| nodes::binary(graph, Binary::And, others, is_key))?);
    }
    Ok(all.unwrap_or_else(|| graph.constant(Scalar::from_bits(DType::Bool, 0))))
}
