//! Where the physical values of two arrays differ, and by how much.

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare};

use crate::dataset::{Dataset, VariablePath};
use crate::expr::{Graph, NodeId, nodes};
use crate::ops::physical_values;

/// The bits of a 64-bit integer that `float64` may have no room for.
const LOW_BITS: i128 = (1 << 11) - 1;

/// One array's physical values, with NaN where one is missing.
pub(super) struct Compared {
    pub values: NodeId,
    /// For 64-bit integers, which `float64` would round: a small remainder. `values` then has the rest exactly.
    remainder: Option<NodeId>,
}

impl Compared {
    pub fn new(graph: &mut Graph, dataset: &Dataset, path: &VariablePath) -> Result<Self> {
        let (variable, physical) = (&dataset.variables[path], physical_values(graph, dataset, path)?);
        let cf = variable.numeric()?;
        if !cf.is_wide_integer() {
            return Ok(Self { values: physical, remainder: None });
        }
        let (stored, low_bits) = (graph.add(variable.node.clone()), graph.number(cf.dtype, Number::Int(LOW_BITS))?);
        let low = nodes::binary(graph, Binary::And, stored, low_bits)?;
        let high = nodes::binary(graph, Binary::Xor, stored, low)?;
        let [high, low] = [high, low].map(|part| graph.convert(part, DType::Float64));
        let (is_missing, nan) =
            (nodes::is_nan(graph, physical)?, graph.number(DType::Float64, Number::Float(f64::NAN))?);
        Ok(Self { values: nodes::select(graph, is_missing, nan, high)?, remainder: Some(low) })
    }

    /// The values as `float32` holds them.
    pub fn narrowed(self, graph: &mut Graph) -> Result<Self> {
        let whole = match self.remainder {
            Some(remainder) => nodes::binary(graph, Binary::Add, self.values, remainder)?,
            None => self.values,
        };
        Ok(Self { values: graph.convert(whole, DType::Float32), remainder: None })
    }
}

/// Where two arrays differ, and their distance, which is NaN where either is missing.
pub(super) fn difference(graph: &mut Graph, sides: [Compared; 2], tolerance: f64) -> Result<[NodeId; 2]> {
    let [one, other] = sides.each_ref().map(|side| side.values);
    let wide = graph.dtype(one).ordinary().promote(graph.dtype(other).ordinary()).promote(DType::Float64);
    let [wide_one, wide_other] = [one, other].map(|side| graph.convert(side, wide));
    let mut error = nodes::binary(graph, Binary::Subtract, wide_one, wide_other)?;
    // Where two values are close, each of these steps is exact.
    for (side, op) in sides.iter().zip([Binary::Add, Binary::Subtract]) {
        if let Some(remainder) = side.remainder {
            let remainder = graph.convert(remainder, wide);
            error = nodes::binary(graph, op, error, remainder)?;
        }
    }
    let error = nodes::abs(graph, error)?;
    let values_differ = if tolerance > 0.0 || sides.iter().any(|side| side.remainder.is_some()) {
        let tolerance = graph.number(DType::Float64, Number::Float(tolerance))?;
        nodes::compare(graph, Compare::Less, tolerance, error)?
    } else {
        nodes::compare(graph, Compare::NotEqual, one, other)?
    };
    let [one_is_missing, other_is_missing] = [nodes::is_nan(graph, one)?, nodes::is_nan(graph, other)?];
    let is_either_missing = nodes::binary(graph, Binary::Or, one_is_missing, other_is_missing)?;
    let masks_differ = nodes::binary(graph, Binary::Xor, one_is_missing, other_is_missing)?;
    Ok([nodes::select(graph, is_either_missing, masks_differ, values_differ)?, error])
}
