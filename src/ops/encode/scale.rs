//! Maps a range of values onto a type's: `--pack` and `--rescale`.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Compare, Event};

use super::cast::Packing;
use crate::dataset::Variable;
use crate::expr::{AxisMap, Graph, Index, Node, NodeId, Source, axis_of, nodes};
use crate::ops::Context;
use crate::source::Scratch;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pack {
    Auto,
    Symmetric,
    Fixed { scale: f64, offset: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rescale {
    Auto,
    /// The two percentiles, as fractions. Values beyond them are clamped.
    Percentiles([f64; 2]),
    Fixed(f64, f64),
}

/// The range that a draft is made with.
pub(super) const ESTIMATED_RANGE: (f64, f64) = (0.0, 1.0);

/// Codes past this would be finer than `float64` can work out.
const FINEST_CODE: i128 = 1 << 48;

/// The longest run of codes that leaves out the marker.
fn codes(dtype: DType, marker: Option<Scalar>) -> (i128, i128) {
    let (least, greatest) = dtype.limits().unwrap_or((0, 1));
    match marker.and_then(|marker| marker.number().whole()) {
        Some(marker) if marker - least > greatest - marker => (least, marker - 1),
        Some(marker) => (marker + 1, greatest),
        None => (least, greatest),
    }
}

/// The packing that spreads `least..=greatest` over the codes.
fn fit_packing((least, greatest): (f64, f64), (low, high): (f64, f64), symmetric: bool) -> Packing {
    let size = least.abs().max(greatest.abs());
    let scale = match symmetric {
        true => size / if low < 0.0 { high.min(-low) } else { high },
        false => greatest / (high - low) - least / (high - low),
    };
    // With no range, or no values, every element gets one code and comes back exactly.
    if !(scale > 0.0 && scale.is_finite()) {
        return (1.0, if symmetric || least.is_nan() { 0.0 } else { least - 0f64.clamp(low, high) });
    }
    let mut scale = scale.max(size * f64::EPSILON * 4.0).max(f64::MIN_POSITIVE);
    let mut margin = f64::EPSILON;
    loop {
        let offset = if symmetric { 0.0 } else { (least / 2.0 + greatest / 2.0) - (low + high) / 2.0 * scale };
        let code = |value: f64| (value - offset) / scale;
        // Rounding may leave an end slightly outside, which a directed mode would carry to the next code.
        if (code(greatest) <= high && (code(least) >= low || symmetric && low >= 0.0)) || margin > 1.0 {
            return (scale, offset);
        }
        (scale, margin) = (scale * (1.0 + margin), margin * 2.0);
    }
}

/// The range that `--rescale` maps onto.
pub(super) fn rescale_target(dtype: DType, marker: Option<Scalar>) -> (f64, f64) {
    let (low, high) = codes(dtype, marker.filter(|_| dtype.kind() == Kind::Integer));
    // A 64-bit limit is not exact in float64, and rounds to a value that is out of range.
    let inward = |code: i128| match (code as f64 as i128).abs() > code.abs() {
        true => (code as f64).abs().next_down().copysign(code as f64),
        false => code as f64,
    };
    (inward(low), inward(high))
}

/// The start and width of a range that `--rescale` maps from.
pub(super) fn rescale_source((least, greatest): (f64, f64)) -> (f64, f64) {
    if least.is_nan() { (0.0, 1.0) } else { (least, if greatest == least { 1.0 } else { greatest - least }) }
}

/// `node` as a float of 32 bits or more.
pub(super) fn real(graph: &mut Graph, node: NodeId, exact: bool, flag: &str) -> Result<NodeId> {
    match graph.dtype(node) {
        dtype if dtype.kind() == Kind::Complex => Err(Error::usage(format!("{flag} needs real numbers, not {dtype}"))),
        dtype => {
            Ok(graph.cast(node, dtype.ordinary().promote(DType::Float32), CastRule { exact, ..CastRule::default() }))
        }
    }
}

/// The range of a variable's values, `node`, at each position of `channel_axis`. Until it has been measured, this asks
/// for a scan and gives an estimate.
pub(super) fn range(
    context: &mut Context,
    variable: &Variable,
    node: NodeId,
    key: &str,
    channel_axis: Option<usize>,
) -> Result<Vec<(f64, f64)>> {
    let (shape, channels) = (variable.shape(), channel_axis.map(|axis| variable.dims[axis].len));
    let count = channels.unwrap_or(1) as usize;
    if context.scans.has_ranges() {
        return Ok(context.scans.range(key).unwrap_or_else(|| vec![(f64::NAN, f64::NAN); count]));
    }
    if !shape.contains(&0) {
        let ends = nodes::finite_range(&mut context.graph, node, &shape, channel_axis)?;
        context.scans.ask_range(
            key,
            variable.subject.clone(),
            ends.map(|end| context.graph.node(end).clone()),
            channels,
        );
    }
    Ok(vec![ESTIMATED_RANGE; count])
}

/// The marker of a packed type where `--nodata` names none: its lowest signed or highest unsigned code.
pub(super) fn default_marker(dtype: DType) -> Option<Scalar> {
    let (least, greatest) = codes(dtype, None);
    Scalar::exact(dtype, Number::Int(if least < 0 { least } else { greatest })).filter(|_| dtype.bits() >= 8)
}

/// The scale and offset for `pack`. `range` is called only if they depend on the data.
pub(super) fn packing(
    pack: Pack,
    dtype: DType,
    marker: Option<Scalar>,
    range: impl FnOnce() -> Result<(f64, f64)>,
) -> Result<Packing> {
    let symmetric = match pack {
        Pack::Fixed { scale, offset } => return Ok((scale, offset)),
        Pack::Auto => false,
        Pack::Symmetric => true,
    };
    let (low, high) = codes(dtype, marker);
    if symmetric && (high < 1 || low > 1) {
        return Err(Error::usage(format!(
            "--pack symmetric needs the codes around zero, which --nodata takes from {dtype}"
        )));
    }
    let codes = (low.max(-FINEST_CODE) as f64, high.min(low.max(0) + FINEST_CODE) as f64);
    Ok(fit_packing(range()?, codes, symmetric))
}

/// Maps each channel's range onto `low..=high`, in `float64`. `channels` is the channel axis and the rank.
pub(super) fn rescaled(
    context: &mut Context,
    node: NodeId,
    ranges: &[(f64, f64)],
    channels: Option<(usize, usize)>,
    (low, high): (f64, f64),
    clamps: bool,
) -> Result<NodeId> {
    let (starts, widths): (Vec<_>, Vec<_>) = ranges.iter().copied().map(rescale_source).unzip();
    let x = context.graph.convert(node, DType::Float64);
    let (start, width) = (per_channel(context, &starts, channels)?, per_channel(context, &widths, channels)?);
    let graph = &mut context.graph;
    let mut constant = |value| graph.number(DType::Float64, Number::Float(value));
    let (bottom, top, zero, one) = (constant(low)?, constant(high)?, constant(0.0)?, constant(1.0)?);
    let mut apply = |op, left, right| nodes::binary(graph, op, left, right);
    let above = apply(Binary::Subtract, x, start)?;
    let mut share = apply(Binary::Divide, above, width)?;
    if clamps {
        let at_least = apply(Binary::Maximum, share, zero)?;
        let within = apply(Binary::Minimum, at_least, one)?;
        let is_below = nodes::compare(graph, Compare::Less, share, within)?;
        let is_above = nodes::compare(graph, Compare::Less, within, share)?;
        share = graph.note(Event::Clamped, is_below, within);
        share = graph.note(Event::Clamped, is_above, share);
    }
    let mut apply = |op, left, right| nodes::binary(graph, op, left, right);
    let upper = apply(Binary::Multiply, share, top)?;
    if low == 0.0 {
        return Ok(upper);
    }
    // As `share * high + (1 - share) * low` both ends come out exact, even where `high - low` does not fit float64.
    let rest = apply(Binary::Subtract, one, share)?;
    let lower = apply(Binary::Multiply, rest, bottom)?;
    apply(Binary::Add, upper, lower)
}

/// A node that has one of `numbers` for each channel.
fn per_channel(context: &mut Context, numbers: &[f64], channels: Option<(usize, usize)>) -> Result<NodeId> {
    let Some((axis, rank)) = channels.filter(|_| numbers.len() > 1) else {
        return context.graph.number(DType::Float64, Number::Float(numbers.first().copied().unwrap_or(1.0)));
    };
    let table = Scratch::whole(&[numbers.len() as u64], size_of::<f64>());
    table.write(0, bytemuck::cast_slice(numbers))?;
    context.sources.push(Arc::new(table));
    let (source, view) =
        (Source::Input(context.sources.len() - 1), vec![Index::Along(axis_of(axis, rank), AxisMap::IDENTITY)]);
    Ok(context.graph.add(Node::Load { source, view, dtype: DType::Float64 }))
}
