//! Joins a variable whose values stay in the inputs until a pass reads them.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Isa};

use super::unit_change;
use crate::backend::Program;
use crate::conventions::cf;
use crate::dataset::{CfEncoding, Dimension, Variable};
use crate::expr::{Graph, Node, Source, Tape};
use crate::ops::Context;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::values;
use crate::ops::encode::decode;
use crate::source::{Arrangement, Concatenated, InputSet};
use crate::store::Location;
use crate::time::units::TimeUnits;
use crate::zarr::format::ElementType;

/// How one input stores the variable, and where it is.
pub(super) struct InputEncoding<'a> {
    pub input: usize,
    pub location: &'a Location,
    pub cf: Option<CfEncoding>,
    pub element: ElementType,
    pub time: Option<TimeUnits>,
}

pub(crate) fn is_same(one: &CfEncoding, other: &CfEncoding) -> bool {
    // NaN is missing whether or not it is named as a marker.
    let markers = |cf: &CfEncoding| Vec::from_iter(cf.markers().into_iter().filter(|marker| !marker.number().is_nan()));
    let packing = |cf: &CfEncoding| (cf.scale.unwrap_or(1.0), cf.offset.unwrap_or(0.0));
    one.dtype == other.dtype && packing(one) == packing(other) && markers(one) == markers(other)
}

/// A program that converts one input's stored values to physical values of `dtype`, or to the encoding of `times`. A
/// value that would change is an error.
fn conversion(
    cf: &CfEncoding,
    dtype: DType,
    times: Option<(TimeUnits, &TimeEncoding)>,
) -> Result<Option<Arc<Program>>> {
    let mut graph = Graph::default();
    let stored = graph.add(Node::load(Source::Input(0), cf.dtype, &[]));
    let physical = match times {
        Some((from, to)) => unit_change::converted(&mut graph, stored, cf, from, to)?,
        None => decode::physical(&mut graph, stored, &CfEncoding { is_flags: false, ..cf.clone() })?,
    };
    let root = graph.cast(physical, dtype, CastRule { exact: true, ..CastRule::default() });
    (root != stored).then(|| Ok(Arc::new(Program::new(Tape::compile(&graph, &[root]).0, Isa::detect()?)?))).transpose()
}

/// Builds the joined variable. `template` is the first input's variable, with the attributes that all inputs share.
pub(super) fn variable(
    context: &mut Context,
    (location, inputs): (Location, &Arc<InputSet>),
    template: Variable,
    dims: Vec<Dimension>,
    mut arrangement: Arrangement,
    stored: &[InputEncoding],
    has_gaps: bool,
) -> Result<Variable> {
    let (mut meta, mut variable) = (values::reshaped(&template.encoding, &dims), Variable { dims, ..template });
    let differs = |encoding: &&InputEncoding| match (&encoding.cf, &variable.cf) {
        (Some(own), Some(first)) => !is_same(own, first),
        _ => encoding.element != meta.element,
    };
    let (other, times) = (stored.iter().find(differs), unit_change::common_encoding(stored));
    let marker = variable.cf.as_ref().and_then(|cf| cf.markers().first().copied().or(Scalar::nan(cf.dtype)));
    match (
        stored
            .iter()
            .map(|encoding| encoding.cf.as_ref())
            .collect::<Option<Vec<_>>>()
            .filter(|_| variable.cf.is_some()),
        other,
    ) {
        (None, Some(other)) => {
            let types = format!("{} and {}", meta.element.name(), other.element.name());
            return Err(Error::data(format!(
                "{} and {} hold it as {types}, which cannot be joined",
                variable.subject, other.location
            )));
        }
        (None, None) => {}
        (Some(_), None) if times.is_none() && !has_gaps => {}
        (Some(_), None) if times.is_none() && marker.is_some() => {
            meta.fill = marker.map(|marker| marker.bytes().to_vec())
        }
        (Some(all), other) => {
            let physical = |cf: &&CfEncoding| CfEncoding { is_flags: false, ..(*cf).clone() }.physical_type();
            let is_masked = has_gaps || all.iter().any(|cf| physical(cf).is_some());
            let dtypes = all.iter().map(|cf| physical(cf).unwrap_or(cf.dtype.ordinary()));
            let dtype =
                dtypes.chain(is_masked.then_some(DType::Float32)).reduce(DType::promote).unwrap_or(DType::Float64);
            let dtype = times.as_ref().map_or(dtype, |times| times.dtype);
            let mut programs = HashMap::new();
            for (encoding, cf) in stored.iter().zip(all) {
                let known = programs
                    .entry(format!("{cf:?} {:?}", encoding.time))
                    .or_insert_with(|| conversion(cf, dtype, encoding.time.zip(times.as_ref())))
                    .clone()?;
                if let Some(piece) = arrangement.pieces.get_mut(&encoding.input) {
                    piece.convert = known;
                }
            }
            context.warn(match other {
                _ if times.is_some() => format!(
                    "{} has other units of time in some inputs, so its instants are joined, as {dtype}",
                    variable.subject
                ),
                Some(other) => format!(
                    "{} and {} differ in type, packing or markers, so their physical values are joined, as {dtype}",
                    variable.subject, other.location
                ),
                None => {
                    format!("{} has no marker for the gaps, so it becomes {dtype}, with NaN there", variable.subject)
                }
            });
            let missing = times.as_ref().map_or(Scalar::nan(dtype), unit_change::marker);
            if let Some(text) = times.and_then(|times| times.text) {
                variable.units = variable.units.with_time(&text, None);
            }
            meta.codecs = meta.codecs.rewritten(
                &meta.element,
                &ElementType::Number(dtype),
                &meta.chunks,
                false,
                meta.format,
                &mut Vec::new(),
            )?;
            (meta.element, meta.fill) = (ElementType::Number(dtype), missing.map(|missing| missing.bytes().to_vec()));
            let joined = variable.numeric()?.retyped(dtype, missing.filter(|_| is_masked));
            cf::replace_encoding(&mut variable, Some(joined));
            variable.has_new_markers = true;
        }
    }
    variable.encoding = Arc::new(meta);
    let dtype = variable.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype);
    variable.node = Node::load(Source::Input(context.sources.len()), dtype, &variable.shape());
    context.sources.push(Arc::new(Concatenated::new(location, variable.encoding.clone(), inputs.clone(), arrangement)));
    Ok(variable)
}
