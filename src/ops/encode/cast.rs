//! The last instructions of a tape: the cast, with missing values kept apart from valid ones.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar, Specials};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Compare, Event, Fault, Op, Overflow};

use crate::expr::{Builder, Graph, NodeId, nodes};

/// `scale_factor` and `add_offset`.
pub(super) type Packing = (f64, f64);

/// The values just below and just above a marker. If only one exists, it is returned twice.
fn neighbours(marker: Scalar) -> Option<[Scalar; 2]> {
    let (dtype, number) = (marker.dtype(), marker.number());
    let [below, above] = match dtype.float_format() {
        None => [-1, 1].map(|step| Scalar::exact(dtype, Number::Int(number.whole()? + step))),
        Some(_) if dtype.kind() == Kind::Complex => return None,
        Some(format) => [-1, 1].map(|step| {
            let code = marker.bits() as u64;
            let magnitude = i128::from(code & (format.sign_bit() - 1));
            let rank = if code & format.sign_bit() == 0 { magnitude } else { -magnitude } + step;
            let exists =
                rank.abs() <= format.greatest().into() && (rank >= 0 || format.specials != Specials::PowersOfTwo);
            exists.then(|| {
                Scalar::from_bits(dtype, rank.unsigned_abs() | if rank < 0 { format.sign_bit().into() } else { 0 })
            })
        }),
    };
    Some([below.or(above)?, above.or(below)?])
}

pub(super) struct Caster<'a> {
    pub graph: &'a mut Graph,
    pub rule: CastRule,
    /// The mantissa bits that `--keepbits` keeps.
    pub keep_bits: Option<u32>,
    /// True if `--keepbits` passes over an integer type, as it does among the variables of a group.
    pub skips_integers: bool,
}

impl Caster<'_> {
    /// The rule, with a marker at either end of an integer type's range reserved: the cast kernel avoids that marker
    /// itself.
    fn rule_around(&self, markers: &[Scalar]) -> CastRule {
        let rule = self.rule;
        let at_end = |marker: &&Scalar| {
            let ends = marker.dtype().limits().filter(|_| marker.dtype().bits() > 1);
            ends.is_some_and(|(least, greatest)| [Some(least), Some(greatest)].contains(&marker.number().whole()))
        };
        let reserves = matches!(rule.overflow, Overflow::Error | Overflow::Clamp);
        CastRule { reserved: markers.iter().find(at_end).filter(|_| reserves).copied(), ..rule }
    }

    /// Casts or packs values in which NaN means missing.
    pub fn encode(
        &mut self,
        node: NodeId,
        dtype: DType,
        marker: Option<Scalar>,
        packing: Option<Packing>,
    ) -> Result<NodeId> {
        let from = self.graph.dtype(node);
        let markers = Vec::from_iter(marker);
        let missing = nodes::is_nan(self.graph, node)?;
        if marker.is_some_and(|marker| marker.number().is_nan()) || marker.is_none() && packing.is_none() {
            let cast = self.cast_and_trim(node, dtype, self.rule)?;
            let counts = marker.is_some() && from.has_nan();
            return Ok(if counts { self.graph.apply(Op::Note(Event::Nodata, dtype), &[missing, cast]) } else { cast });
        }
        if dtype.kind() != Kind::Integer {
            return self.encode_around(node, dtype, Some(missing).filter(|_| from.has_nan()), &markers, false);
        }
        let rule = CastRule { nan: marker.filter(|_| from.has_nan()), ..self.rule_around(&markers) };
        let cast = match packing {
            None => self.cast_and_trim(node, dtype, rule)?,
            Some((scale, offset)) => {
                let [scale, offset] =
                    [scale, offset].map(|value| Scalar::from_bits(DType::Float64, value.to_bits().into()));
                self.graph.apply(Op::Pack { from, to: dtype, scale, offset, rule }, &[node])
            }
        };
        match marker.filter(|&marker| rule.reserved != Some(marker)) {
            Some(marker) => self.avoid_marker(node, cast, marker, Some(missing), packing),
            None => Ok(cast),
        }
    }

    /// Casts the values that are not `missing`. Missing values become the first marker, or with `same_markers` keep
    /// their own.
    pub fn encode_around(
        &mut self,
        node: NodeId,
        dtype: DType,
        mut missing: Option<NodeId>,
        markers: &[Scalar],
        same_markers: bool,
    ) -> Result<NodeId> {
        let from = self.graph.dtype(node);
        let mut marks = match markers.first() {
            Some(&marker) => self.graph.constant(marker),
            None => node,
        };
        if let Some(was_missing) = missing.filter(|_| same_markers && markers.len() > 1) {
            let first = self.graph.number(from, markers[0].number())?;
            let only_markers = self.graph.apply(Op::Select(from), &[was_missing, node, first]);
            marks = self.graph.convert(only_markers, dtype);
        }
        if from.has_nan() && !dtype.has_nan() {
            let nan = nodes::is_nan(self.graph, node)?;
            missing = Some(nodes::binary(self.graph, Binary::Or, nan, missing.unwrap_or(nan))?);
        }
        let mut rule = self.rule_around(markers);
        let mut valid = node;
        if let Some(missing) = missing {
            // A stand-in that every type holds keeps missing elements from faulting or being counted.
            let is_free = |number: &Number| rule.reserved.is_none_or(|marker| !marker.number().same(*number));
            let held = |number| Scalar::exact(dtype, number).and(Scalar::exact(from, number));
            let stand_in = [1, 0, 2, -1].map(Number::Int).into_iter().filter(is_free).find_map(held);
            rule.reserved = rule.reserved.filter(|_| stand_in.is_some());
            let stand_in = self.graph.constant(stand_in.unwrap_or(Scalar::from_bits(from, 0)));
            valid = self.graph.apply(Op::Select(from), &[missing, stand_in, node]);
        }
        let mut cast = self.cast_and_trim(valid, dtype, rule)?;
        for &marker in markers.iter().filter(|&&marker| rule.reserved != Some(marker) && !marker.number().is_nan()) {
            cast = self.avoid_marker(valid, cast, marker, missing, None)?;
        }
        let Some(missing) = missing else { return Ok(cast) };
        let marked = self.graph.apply(Op::Select(dtype), &[missing, marks, cast]);
        Ok(self.graph.apply(Op::Note(Event::Nodata, dtype), &[missing, marked]))
    }

    /// Casts integers to a type with no room for the `missing` ones, which fail as NaN does. The others never become
    /// floats.
    pub fn encode_without_marker(&mut self, node: NodeId, missing: NodeId, dtype: DType) -> Result<NodeId> {
        let graph = &mut *self.graph;
        let [nan, none] = [f64::NAN, 0.0].map(|value| graph.number(DType::Float32, Number::Float(value)));
        let zero = graph.number(graph.dtype(node), Number::Int(0))?;
        let (gaps, valid) = (nodes::select(graph, missing, nan?, none?)?, nodes::select(graph, missing, zero, node)?);
        let (gaps, valid) = (self.encode(gaps, dtype, None, None)?, self.encode(valid, dtype, None, None)?);
        nodes::select(self.graph, missing, gaps, valid)
    }

    /// Casts `node`, and then applies `--keepbits`.
    fn cast_and_trim(&mut self, node: NodeId, dtype: DType, rule: CastRule) -> Result<NodeId> {
        let cast = Builder { graph: self.graph, rule: self.rule }.cast(node, dtype, rule);
        let Some(bits) = self.keep_bits else { return Ok(cast) };
        let format = dtype.float_format().filter(|_| dtype.kind() == Kind::Float && dtype.size() > 1);
        let Some(format) = format else {
            if self.skips_integers && dtype.kind() <= Kind::Integer {
                return Ok(cast);
            }
            return Err(Error::usage(format!(
                "--keepbits needs a float of 16 bits or more, and the output is {dtype}"
            )));
        };
        if bits >= format.mantissa_bits {
            return Ok(cast);
        }
        let trimmed = self.graph.apply(Op::KeepBits { dtype, bits, overflow: rule.overflow }, &[cast]);
        if !rule.exact {
            return Ok(trimmed);
        }
        let differs = nodes::compare(self.graph, Compare::NotEqual, cast, trimmed)?;
        let is_number = nodes::compare(self.graph, Compare::Equal, cast, cast)?;
        let changed = nodes::binary(self.graph, Binary::And, differs, is_number)?;
        Ok(self.graph.apply(Op::Note(Event::Fault(Fault::Inexact), dtype), &[changed, cast]))
    }

    /// Faults on each valid value of `source` whose `cast` is the marker, or under `clamp` moves it to a neighbour.
    fn avoid_marker(
        &mut self,
        source: NodeId,
        cast: NodeId,
        marker: Scalar,
        missing: Option<NodeId>,
        packing: Option<Packing>,
    ) -> Result<NodeId> {
        let (graph, dtype, rule) = (&mut *self.graph, marker.dtype(), self.rule);
        let constant = graph.constant(marker);
        let mut hit = nodes::compare(graph, Compare::Equal, cast, constant)?;
        if let Some(missing) = missing {
            let is_valid = nodes::not(graph, missing)?;
            hit = nodes::binary(graph, Binary::And, hit, is_valid)?;
        }
        let Some(sides) = neighbours(marker).filter(|_| rule.overflow == Overflow::Clamp && !rule.exact) else {
            return Ok(graph.apply(Op::Note(Event::Fault(Fault::OnMarker), dtype), &[hit, cast]));
        };
        // Whether the value lies below the marker is judged before the cast, in physical units if it is packed.
        let threshold = match packing {
            None => constant,
            Some((scale, offset)) => {
                graph.number(DType::Float64, Number::Float(marker.number().to_f64() * scale + offset))?
            }
        };
        let (left, right) =
            if packing.is_none_or(|(scale, _)| scale > 0.0) { (source, threshold) } else { (threshold, source) };
        let is_below = nodes::compare(graph, Compare::Less, left, right)?;
        let [below, above] = sides.map(|side| graph.constant(side));
        let nearest = graph.apply(Op::Select(dtype), &[is_below, below, above]);
        let moved = graph.apply(Op::Select(dtype), &[hit, nearest, cast]);
        Ok(graph.apply(Op::Note(Event::Clamped, dtype), &[hit, moved]))
    }
}
