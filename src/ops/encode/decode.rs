//! From stored values to physical ones.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Compare, Op};

use crate::dataset::{CfEncoding, Dataset, Dimension, VariablePath};
use crate::expr::{AxisMap, Graph, Index, NodeId, axis_of, nodes};
use crate::zarr::format::Format;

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

/// `stored * scale_factor + add_offset`, with missing values as NaN.
pub(crate) fn physical(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let Some(dtype) = cf.physical_type() else { return Ok(stored) };
    let mut node = graph.convert(stored, dtype);
    for (op, term) in [(Binary::Multiply, cf.scale), (Binary::Add, cf.offset)] {
        if let Some(term) = term {
            let term = graph.number(dtype, Number::Float(term))?;
            node = nodes::binary(graph, op, node, term)?;
        }
    }
    let markers: Vec<_> = cf.markers().into_iter().filter(|marker| !marker.number().is_nan()).collect();
    if let Some(missing) = is_marked(graph, stored, &markers)? {
        let nan = graph.number(dtype, Number::Float(f64::NAN))?;
        node = graph.apply(Op::Select(dtype), &[missing, nan, node]);
    }
    Ok(node)
}

/// As [`physical`], but a 64-bit integer that the result's type would round is an error.
pub(crate) fn exact_physical(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let Some(missing) = is_marked(graph, stored, &cf.markers())?.filter(|_| cf.is_wide_integer()) else {
        return physical(graph, stored, cf);
    };
    let (zero, nan) = (graph.number(cf.dtype, Number::Int(0))?, graph.number(DType::Float64, Number::Float(f64::NAN))?);
    let valid = nodes::select(graph, missing, zero, stored)?;
    let floats = graph.cast(valid, DType::Float64, CastRule { exact: true, ..CastRule::default() });
    nodes::select(graph, missing, nan, floats)
}

/// The physical values of the variable at `path`, with NaN wherever one is missing, in flags too.
pub(crate) fn physical_values(graph: &mut Graph, dataset: &Dataset, path: &VariablePath) -> Result<NodeId> {
    let variable = &dataset.variables[path];
    let stored = graph.add(variable.node.clone());
    let values = physical(graph, stored, &CfEncoding { is_flags: false, ..variable.numeric()?.clone() })?;
    masked(graph, dataset, path, values)
}

/// `values`, which are those of the variable at `path`, with NaN where its mask hides them.
pub(crate) fn masked(graph: &mut Graph, dataset: &Dataset, path: &VariablePath, values: NodeId) -> Result<NodeId> {
    let Some((_, mask)) = dataset.mask(path) else { return Ok(values) };
    let dims = &dataset.variables[path].dims;
    let index = |own: &Dimension| {
        let place = dims.iter().position(|dim| dim.name == own.name && dim.len == own.len)?;
        Some(Index::Along(axis_of(place, dims.len()), AxisMap::IDENTITY))
    };
    let change: Option<Vec<Index>> = mask.dims.iter().rev().map(index).collect();
    let change = change
        .ok_or_else(|| Error::data(format!("the mask {} has other dimensions than its variable", mask.subject)))?;
    let flags = graph.reindexed(&mask.node, &change)?;
    let (flags, zero) = (graph.add(flags), graph.number(mask.numeric()?.dtype, Number::Int(0))?);
    let is_hidden = nodes::compare(graph, Compare::Equal, flags, zero)?;
    let dtype = graph.dtype(values).ordinary().promote(DType::Float32);
    let (values, nan) = (graph.convert(values, dtype), graph.number(dtype, Number::Float(f64::NAN))?);
    Ok(graph.apply(Op::Select(dtype), &[is_hidden, nan, values]))
}

/// A value that GDAL takes for nodata and xarray for data: the fill value of a v3 integer map that has no marker.
pub(crate) struct GdalNodata {
    pub value: Scalar,
    /// The warning to give if the value occurs.
    pub warning: String,
}

impl GdalNodata {
    pub fn of(dataset: &Dataset, path: &VariablePath) -> Option<Self> {
        let variable = &dataset.variables[path];
        let (cf, meta) = (variable.cf.as_ref()?, &variable.encoding);
        let is_unmarked = cf.dtype.kind() == Kind::Integer && cf.markers().is_empty() && !cf.is_flags;
        let fill =
            meta.fill.as_ref().filter(|_| is_unmarked && meta.format == Format::V3 && variable.dims.len() >= 2)?;
        let has_crs = variable.georeference.mapping.is_some() || dataset.grid(path).crs.is_some();
        let (value, subject) = (Scalar::from_bytes(cf.dtype, fill), &variable.subject);
        let warning = format!(
            "The fill value {value} occurs in {subject}, and GDAL takes it for nodata; if it marks missing values, add --in-nodata {value}, and if not, --raw or raw(...)."
        );
        has_crs.then_some(Self { value, warning })
    }
}
