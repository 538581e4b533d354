//! The values that an expression sees of an operand.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

use crate::conventions;
use crate::dataset::{ARRAY, Dataset, Variable};
use crate::expr::{Compiler, Dim, Lineage, Value, either, split_nullable};
use crate::ops::encode::decode;

/// Whether a NaN among an array's physical values stands for a missing one.
pub(super) fn can_be_missing(array: &Variable) -> bool {
    array.is_xarray_variable || array.cf.as_ref().is_some_and(|cf| cf.physical_type().is_some())
}

/// The physical values of `dataset`, which is the operand with this number, or with `is_raw` its stored ones.
pub(super) fn value(
    compiler: &mut Compiler,
    (operand, dataset): (usize, &Dataset),
    dims: Vec<Dim>,
    is_raw: bool,
) -> Result<Value> {
    let (array, graph) = (&dataset.variables[ARRAY], &mut *compiler.builder.graph);
    let (cf, stored) = (array.numeric()?, graph.add(array.node.clone()));
    let (units, zero_points) = (array.units.text().map(Into::into), conventions::zero_points(array));
    let mut lineage = Lineage { operands: [operand].into(), units, zero_points, ..Lineage::default() };
    if is_raw {
        (lineage.is_new_quantity, lineage.has_lost_units) = (cf.is_packed(), cf.is_packed());
        return Ok(Value::new(stored, dims).with_lineage(lineage));
    }
    let hidden = decode::is_hidden(graph, dataset, ARRAY)?;
    let (node, missing) = match split_nullable(graph, stored).filter(|_| cf.validity.is_nullable) {
        Some((values, missing)) => (values, Some(missing)),
        // Flags and bools keep their type, so that their bits can be tested.
        None if (cf.is_flags || cf.dtype == DType::Bool) && !cf.is_packed() => {
            let missing = decode::is_missing(graph, stored, cf)?;
            (stored, either(graph, missing, hidden))
        }
        None => {
            let physical = decode::physical(graph, stored, cf)?;
            (decode::with_nan(graph, physical, hidden)?, None)
        }
    };
    let has_default_fill = cf.validity.undeclared.is_some() && cf.physical_type().is_some();
    lineage.has_marker = cf.marks_missing() || has_default_fill || hidden.is_some() || array.is_masked;
    lineage.is_masked = lineage.has_marker || can_be_missing(array);
    compiler.with_missing(Value::new(node, dims).with_lineage(lineage), missing)
}
