//! Stores a computed integer or bool that can be missing.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Event, Fault};

use super::Encode;
use crate::dataset::{CfEncoding, Variable, VariablePath};
use crate::expr::{Graph, NodeId, nodes};

/// An end of the type that lies outside `least..=greatest`, by preference the one that `--pack` takes as its marker.
fn free_value(dtype: DType, (least, greatest): (i128, i128)) -> Option<Scalar> {
    let (low, high) = dtype.limits().filter(|_| dtype.kind() == Kind::Integer)?;
    let mut ends = if low < 0 { [low, high] } else { [high, low] }.into_iter();
    // No count or label reaches the end of 64 bits, and one that did would be a fault.
    let free = ends.find(|&end| dtype.bits() == 64 || (end == high && greatest < high) || (end == low && least > low));
    let fits = |_: &i128| dtype.bits() == 64 || (low <= least && greatest <= high);
    Scalar::exact(dtype, Number::Int(free.filter(fits)?))
}

impl Encode {
    /// Casts `values`, with a marker where they are `missing`. Without `--nodata` that is the marker of the flags that
    /// they were chosen from, or a value that their range leaves free. It is declared only if it is stored.
    pub(super) fn nullable_values(
        &self,
        graph: &mut Graph,
        path: &VariablePath,
        variable: Variable,
        (values, missing): (NodeId, NodeId),
    ) -> Result<Variable> {
        let (old, range) = (variable.numeric()?, nodes::interval(graph, values).unwrap_or((i128::MIN, i128::MAX)));
        let shown = self.dtype.unwrap_or(graph.dtype(values));
        // Text has room for a missing value, whatever the type.
        let dtype =
            if self.is_printed && self.dtype.is_none() && shown != DType::UInt64 { DType::Int64 } else { shown };
        let asked = self.marker(dtype)?;
        let inherited = old.validity.undeclared.and_then(|marker| Scalar::exact(dtype, marker.number()));
        let marker = asked.or(inherited.filter(|_| dtype != DType::Bool)).or_else(|| free_value(dtype, range));
        let mut caster = self.caster(graph, path, &variable);
        let node = match marker {
            Some(marker) => caster.encode_around(values, dtype, Some(missing), &[marker], false)?,
            None => {
                let zero = caster.graph.number(caster.graph.dtype(values), Number::Int(0))?;
                let present = nodes::select(caster.graph, missing, zero, values)?;
                let cast = caster.encode(present, dtype, None, None)?;
                graph.note(Event::Fault(Fault::NoMarker), missing, cast)
            }
        };
        let declared = marker.filter(|_| asked.is_some() || self.is_growing);
        let mut cf = CfEncoding { is_flags: old.is_flags, ..old.retyped(shown, declared) };
        cf.validity.undeclared = marker.filter(|_| declared.is_none());
        Ok(Variable { node: graph.node(node).clone(), cf: Some(cf), has_new_markers: true, ..variable })
    }
}
