//! Arrays of times that are too large to read while planning, brought to the same units as they are read.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, CastRule};

use super::large::InputEncoding;
use crate::dataset::CfEncoding;
use crate::expr::{Graph, NodeId, nodes};
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::encode::decode;
use crate::time::units::{NOT_A_TIME, TimeUnits};

/// Units of which every input's unit and epoch is a whole number, if the inputs' differ. Integers stay integers.
pub(super) fn common_encoding(stored: &[InputEncoding]) -> Option<TimeEncoding> {
    let all: Vec<TimeUnits> = stored.iter().map(|input| input.time).collect::<Option<_>>()?;
    let units =
        *all.first().filter(|first| all.iter().any(|own| (own.step, own.epoch) != (first.step, first.epoch)))?;
    let marks = Vec::from_iter(all.iter().flat_map(|own| [own.epoch, own.epoch + own.step]));
    let whole =
        TimeEncoding::holding(&marks, Some(TimeEncoding { units, dtype: DType::Int64, text: None }), units.calendar);
    let is_whole =
        |input: &InputEncoding| input.cf.as_ref().is_some_and(|cf| cf.dtype.kind() == Kind::Integer && !cf.is_packed());
    Some(TimeEncoding { dtype: if stored.iter().all(is_whole) { DType::Int64 } else { DType::Float64 }, ..whole })
}

/// The marker for a missing time in this encoding.
pub(super) fn marker(encoding: &TimeEncoding) -> Option<Scalar> {
    Scalar::nan(encoding.dtype).or(Scalar::exact(encoding.dtype, NOT_A_TIME))
}

/// Converts an input's stored times to the encoding `to`. An integer that would overflow is an error.
pub(super) fn converted(
    graph: &mut Graph,
    stored: NodeId,
    cf: &CfEncoding,
    from: TimeUnits,
    to: &TimeEncoding,
) -> Result<NodeId> {
    let mut markers = cf.markers();
    markers.extend(Scalar::exact(cf.dtype, NOT_A_TIME).filter(|_| cf.dtype == DType::Int64));
    let missing = decode::is_marked(graph, stored, &markers)?;
    let zero = graph.number(cf.dtype, Number::Int(0))?;
    let valid = missing.map_or(Ok(stored), |missing| nodes::select(graph, missing, zero, stored))?;
    let valid = decode::physical(graph, valid, &CfEncoding { validity: Default::default(), ..cf.clone() })?;
    let mut node = graph.cast(valid, to.dtype, CastRule { exact: true, ..CastRule::default() });
    for (op, length) in [(Binary::Multiply, from.step), (Binary::Add, from.epoch - to.units.epoch)] {
        let term = graph.number(to.dtype, Number::Int(length / to.units.step))?;
        node = nodes::binary(graph, op, node, term)?;
    }
    let (Some(missing), Some(marker)) = (missing, marker(to)) else { return Ok(node) };
    let marker = graph.constant(marker);
    nodes::select(graph, missing, marker, node)
}
