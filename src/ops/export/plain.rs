//! A result as one array that needs no metadata to be read.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Event, Fault, Op};

use super::{full_level, main_variables, only, ways_to_separate};
use crate::dataset::{CfEncoding, Dataset, Provenance, Variable};
use crate::expr::{Graph, NodeId, either};
use crate::ops::Context;
use crate::ops::encode::{decode, reencode};

/// What becomes of packed and missing values where nothing can describe them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    /// They become physical values and NaN.
    Decoded,
    /// As `Decoded`, but a flag has fixed the type.
    Typed,
    /// A flag has named the marker, which stands among the physical values. Another may have fixed the type.
    Marked { is_typed: bool },
    /// A flag has asked for the stored values.
    Stored,
}

/// The dataset's one main variable.
pub(crate) fn plain_array(context: &mut Context, dataset: Dataset, missing: Missing) -> Result<Dataset> {
    let dataset = full_level(context, dataset)?;
    let path = match &main_variables(&dataset)[..] {
        [(path, _)] => (*path).clone(),
        all => {
            let names = Vec::from_iter(all.iter().take(10).map(|(path, _)| path));
            return Err(Error::usage(format!(
                "a .npy file holds one array, and the result has {names:?}; {}",
                ways_to_separate(&dataset)
            )));
        }
    };
    let Some(cf) = dataset.variables[&path].cf.clone() else {
        return Ok(only(&dataset, [(path.clone(), dataset.variables[&path].clone())]));
    };
    let is_typed = matches!(missing, Missing::Typed | Missing::Marked { is_typed: true });
    let is_fixed_integer = is_typed && cf.dtype.kind() <= Kind::Integer;
    if cf.is_packed() && is_fixed_integer {
        let why = format!("{} is packed, and a .npy file cannot say how", dataset.variables[&path].subject);
        return Err(Error::usage(format!("{why}; add --unpack for physical values, or --raw for the stored ones")));
    }
    let (graph, array) = (&mut context.graph, &dataset.variables[&path]);
    let (stored, hidden) = (graph.add(array.node.clone()), decode::is_hidden(graph, &dataset, &path)?);
    let is_decoded = cf.marks_missing() || cf.is_packed() || cf.dtype.has_nan() || hidden.is_some();
    let marker = cf.markers().first().copied().filter(|_| matches!(missing, Missing::Marked { .. }));
    let node = if missing == Missing::Stored {
        stored
    } else if let Some(marker) = marker {
        let dtype = cf.physical_type().filter(|_| cf.is_packed() && !is_typed).unwrap_or(cf.dtype);
        let marker = Scalar::nearest(dtype, marker.number()).unwrap_or(marker);
        marked(graph, (stored, &cf), hidden, marker)?
    } else if is_fixed_integer || !is_decoded {
        let marked = decode::is_missing(graph, stored, &cf)?;
        let any = either(graph, marked, hidden);
        any.map_or(stored, |any| graph.note(Event::Fault(Fault::NoMarker), any, stored))
    } else {
        let physical = decode::exact_physical(graph, stored, &cf.masking())?;
        let values = decode::with_nan(graph, physical, hidden)?;
        if is_typed { graph.convert(values, cf.dtype) } else { values }
    };
    let (dtype, is_same): (DType, _) =
        (graph.dtype(node), node == stored && array.encoding.element.dtype() == Some(cf.dtype));
    let provenance =
        if is_same || array.provenance == Provenance::Computed { array.provenance } else { Provenance::Converted };
    let (node, cf) = (graph.node(node).clone(), Some(CfEncoding::plain(dtype, None)));
    Ok(only(&dataset, [(path.clone(), Arc::new(Variable { node, cf, provenance, ..(**array).clone() }))]))
}

/// The physical values in the type of `marker`, which stands wherever one is missing or `hidden`.
fn marked(
    graph: &mut Graph,
    (stored, cf): (NodeId, &CfEncoding),
    hidden: Option<NodeId>,
    marker: Scalar,
) -> Result<NodeId> {
    let missing = decode::is_missing(graph, stored, cf)?;
    let (any, mut values) = (either(graph, missing, hidden), stored);
    if cf.is_packed() {
        values = decode::physical(graph, stored, &cf.masking())?;
        let physical = CfEncoding::plain(graph.dtype(values), None);
        if let Some(any) = any {
            // The cast refuses a valid value that equals the marker. It would also count each missing one again.
            let other = graph.number(physical.dtype, Number::Int((marker.number().to_f64() == 0.0).into()))?;
            values = graph.apply(Op::Select(physical.dtype), &[any, other, values]);
        }
        let target = CfEncoding::plain(marker.dtype(), Some(marker));
        values = reencode(graph, values, &physical, &target, CastRule::default())?;
    }
    let Some(any) = any else { return Ok(values) };
    let constant = graph.constant(marker);
    Ok(graph.apply(Op::Select(marker.dtype()), &[any, constant, values]))
}
