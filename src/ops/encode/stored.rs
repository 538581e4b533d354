//! A cast of stored values: packing stays, and what marks missing values follows the type.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Event, Fault, Op, Overflow, apply_once};

use super::{Encode, decode};
use crate::conventions::cf;
use crate::dataset::{CfEncoding, Markers, Provenance, Validity, Variable, VariablePath};
use crate::expr::{Builder, NodeId, either, nodes};
use crate::ops::Context;

impl Encode {
    /// The markers after a cast to `dtype`, and whether they are the old ones in the new type.
    fn markers_after_cast(&self, variable: &Variable, dtype: DType) -> Result<(Markers, bool)> {
        let markers = &variable.numeric()?.validity.markers;
        let old = markers.all();
        let retype = |marker: &Scalar| Scalar::exact(dtype, marker.number());
        let retyped = old.iter().all(|marker| retype(marker).is_some()).then(|| Markers {
            fill: markers.fill.as_ref().and_then(retype),
            missing: markers.missing.iter().filter_map(retype).collect(),
        });
        let only_nan = old.iter().all(|marker| marker.number().is_nan());
        Ok(match (self.marker(dtype)?, retyped) {
            (None, Some(markers)) if !variable.has_new_markers || old.len() == 1 => (markers, true),
            (Some(marker), Some(markers)) if markers.all() == [marker] => (markers, true),
            (Some(marker), _) => (Markers::one(Some(marker)), false),
            // xarray cannot write a variable with two markers back, so an added one merges with the first.
            (None, Some(markers)) => (Markers::one(markers.all().first().copied()), false),
            (None, None) if dtype.has_nan() || only_nan => (Markers::one(Scalar::nan(dtype)), false),
            (None, None) => {
                let marker = old.iter().find(|marker| retype(marker).is_none()).unwrap_or(&old[0]);
                let why = format!("its nodata marker {marker} is not a value of {dtype}; choose another with --nodata");
                return Err(Error::usage(why).at(&variable.subject));
            }
        })
    }

    pub(super) fn stored_values(
        &self,
        context: &mut Context,
        path: &VariablePath,
        mut variable: Variable,
        mut node: NodeId,
    ) -> Result<Variable> {
        let old = variable.numeric()?.clone();
        let (stored, dtype) = (variable.encoding.element.dtype().unwrap_or(old.dtype), self.dtype.unwrap_or(old.dtype));
        let (markers, are_kept) = self.markers_after_cast(&variable, dtype)?;
        let keeps_bits = self.keep_bits.is_none() || (dtype.kind() != Kind::Float && !path.is_array());
        if self.keep_bits.is_some() && keeps_bits {
            context.warn(format!("--keepbits leaves {dtype} variables as they are"));
        }
        let (graph, before, mut after) = (&mut context.graph, old.markers(), markers.all());
        variable.has_new_markers |= !are_kept;
        let mut new = CfEncoding { dtype, validity: Validity { markers, ..old.validity.clone() }, ..old.clone() };
        if are_kept && dtype == old.dtype && dtype == stored && keeps_bits {
            return Ok(Variable { cf: Some(new), ..variable });
        }

        // Some missing values have no marker, and the cast could make them valid. They get one.
        let is_lossless = dtype.holds(old.dtype) && keeps_bits;
        new.validity.undeclared = (old.validity.undeclared)
            .and_then(|marker| Scalar::exact(dtype, marker.number()))
            .filter(|_| after.is_empty() && keeps_bits);
        let lost_marker = old.validity.undeclared.filter(|_| new.validity.undeclared.is_none());
        let lost = decode::is_marked(graph, node, lost_marker.as_slice())?;
        let outside = if is_lossless { None } else { decode::is_outside(graph, node, &old)? };
        // A new marker may replace the 0 of an alpha band, so it goes to the pixels that the band hides too.
        let transparent = if are_kept || after.is_empty() { None } else { decode::hidden_by(graph, &variable, None)? };
        let outside_or_transparent = either(graph, outside, transparent);
        let mut unmarked = either(graph, lost, outside_or_transparent);
        if unmarked.is_some() && after.is_empty() {
            let kept = decode::is_marked(graph, node, old.validity.undeclared.as_slice())?;
            new.validity.undeclared = new.validity.undeclared.or(Scalar::nan(dtype));
            after.extend(new.validity.undeclared);
            unmarked = either(graph, unmarked, kept).filter(|_| !after.is_empty());
        }
        if let Some(lost) = lost.filter(|_| after.is_empty()) {
            // The fault comes before the cast, which would complain of the value's range.
            node = graph.note(Event::Fault(Fault::DefaultFill), lost, node);
        }

        let only_nan = unmarked.is_none() && before.iter().all(|marker| marker.number().is_nan());
        let marked = decode::is_marked(graph, node, &before)?;
        let mut cast = match marked {
            _ if only_nan && (after.is_empty() || marked.is_some() || !dtype.has_nan()) => {
                self.caster(graph, path, &variable).encode(node, dtype, after.first().copied(), None)?
            }
            // A widening cast carries the markers over, and no valid value can land on one.
            Some(marked) if are_kept && is_lossless && unmarked.is_none() => {
                let cast = Builder { graph, rule: self.rule }.cast(node, dtype, self.rule);
                graph.apply(Op::Note(Event::Nodata, dtype), &[marked, cast])
            }
            _ => {
                let (missing, same_markers) = (either(graph, marked, unmarked), are_kept && unmarked.is_none());
                self.caster(graph, path, &variable).encode_around(node, dtype, missing, &after, same_markers)?
            }
        };
        variable.attributes.shift_remove(cf::UNSIGNED);
        if !keeps_bits {
            cf::drop_palette(&mut variable.attributes);
        }
        variable.cf = Some(new);
        self.cast_range(&mut variable, (&old, stored), keeps_bits);
        if let Some(outside) = outside.filter(|_| after.is_empty()) {
            // With no marker, only the valid range can keep these values missing.
            let spoilt = match decode::is_outside(graph, cast, variable.numeric()?)? {
                Some(stays) => {
                    nodes::not(graph, stays).and_then(|moves| nodes::binary(graph, Binary::And, outside, moves))?
                }
                None => outside,
            };
            cast = graph.note(Event::Fault(Fault::NoMarker), spoilt, cast);
        }
        Ok(Variable { node: graph.node(cast).clone(), provenance: Provenance::Converted, ..variable })
    }

    /// Makes the valid range of a variable that has been cast hold the same values. `old` was its encoding, over the
    /// type `stored`.
    fn cast_range(&self, variable: &mut Variable, (old, stored): (&CfEncoding, DType), keeps_bits: bool) {
        let dtype = self.dtype.unwrap_or(old.dtype);
        let rule = CastRule { rounding: self.rule.rounding, overflow: Overflow::Clamp, ..CastRule::default() };
        if !keeps_bits {
            // Fewer bits may round a valid value past a limit, and those outside have a marker by now.
            variable.map_valid_range(|_| None);
        } else if !old.has_physical_range() {
            variable.map_valid_range(|bound| cast_number(old.bound(bound, stored), old.dtype, dtype, rule));
        } else if dtype.kind() != Kind::Integer
            && let Some(cf) = &mut variable.cf
        {
            // On floats a range is in stored values.
            cf.validity.range.set(old.limits().map(|limit| cast_number(limit?.number(), old.dtype, dtype, rule)));
        }
    }
}

/// A bound on values of type `from`, as a bound on them once they are cast.
pub(super) fn cast_number(number: Number, from: DType, to: DType, rule: CastRule) -> Option<Number> {
    let value = Scalar::nearest(from, number).or_else(|| Scalar::nearest(DType::Float64, number))?;
    let (cast, tally) = apply_once(Op::Cast { from: value.dtype(), to, rule }, &[value])?;
    (tally.faults == 0 && matches!(to.kind(), Kind::Integer | Kind::Float)).then(|| cast.number())
}
