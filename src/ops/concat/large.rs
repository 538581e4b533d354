//! Joins a variable whose values stay in the inputs until a pass reads them.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Isa};

use super::{integers, unit_change};
use crate::backend::Program;
use crate::conventions::cf;
use crate::dataset::{CfEncoding, Dimension, Validity, Variable};
use crate::expr::{Graph, Node, NodeId, Source, Tape};
use crate::ops::Context;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::values;
use crate::ops::encode::{self, decode};
use crate::source::{Arrangement, Concatenated, InputSet};
use crate::store::Location;
use crate::time::units::TimeUnits;
use crate::zarr::format::{ArrayMeta, ElementType};

/// How one input stores the variable, and where it is.
pub(super) struct InputEncoding<'a> {
    pub input: usize,
    pub location: &'a Location,
    pub cf: Option<CfEncoding>,
    pub element: ElementType,
    pub time: Option<TimeUnits>,
}

/// What the positions hold that no input has.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops) enum Gaps {
    /// There are no such positions.
    None,
    Missing,
    /// Missing values of a picture. Viewers know NaN, but would show a marker as the brightest value.
    InPicture,
    /// A valid value.
    Filled(Number),
}

pub(crate) fn is_same(one: &CfEncoding, other: &CfEncoding) -> bool {
    // NaN is missing whether or not it is named as a marker.
    let markers = |cf: &CfEncoding| Vec::from_iter(cf.markers().into_iter().filter(|marker| !marker.number().is_nan()));
    one.dtype == other.dtype
        && one.packing() == other.packing()
        && markers(one) == markers(other)
        && one.limits() == other.limits()
}

/// A program that converts one input's stored values to physical values of `dtype`, or to the encoding of `times`. A
/// value that would change is an error.
fn conversion(
    cf: &CfEncoding,
    dtype: DType,
    times: Option<(TimeUnits, &TimeEncoding)>,
) -> Result<Option<Arc<Program>>> {
    program(cf, |graph, stored| {
        let physical = match times {
            Some((from, to)) => unit_change::converted(graph, stored, cf, from, to)?,
            None => decode::exact_physical(graph, stored, &CfEncoding { is_flags: false, ..cf.clone() })?,
        };
        Ok(graph.cast(physical, dtype, exact()))
    })
}

pub(in crate::ops) fn exact() -> CastRule {
    CastRule { exact: true, ..CastRule::default() }
}

/// The program that `convert` makes of stored values of `cf`. `None` if it leaves them as they are.
fn program(
    cf: &CfEncoding,
    convert: impl FnOnce(&mut Graph, NodeId) -> Result<NodeId>,
) -> Result<Option<Arc<Program>>> {
    let mut graph = Graph::default();
    let stored = graph.add(Node::load(Source::Input(0), cf.dtype, &[]));
    let root = convert(&mut graph, stored)?;
    (root != stored).then(|| Ok(Arc::new(Program::new(Tape::compile(&graph, &[root]).0, Isa::detect()?)?))).transpose()
}

/// Gives each input's piece its conversion. Inputs with one encoding share a program.
fn set_conversions(
    arrangement: &mut Arrangement,
    stored: &[InputEncoding],
    conversion: impl Fn(&CfEncoding, Option<TimeUnits>) -> Result<Option<Arc<Program>>>,
) -> Result<()> {
    let mut programs = HashMap::new();
    for InputEncoding { input, cf, time, .. } in stored {
        if let (Some(cf), Some(piece)) = (cf, arrangement.pieces.get_mut(input)) {
            piece.convert =
                programs.entry(format!("{cf:?} {time:?}")).or_insert_with(|| conversion(cf, *time)).clone()?;
        }
    }
    Ok(())
}

/// Makes the joined variable hold plain values of `dtype`. `fill` is what a gap reads as.
pub(in crate::ops) fn retype(
    variable: &mut Variable,
    meta: &mut ArrayMeta,
    dtype: DType,
    fill: Option<Scalar>,
    marker: Option<Scalar>,
) -> Result<()> {
    let element = ElementType::Number(dtype);
    meta.codecs = meta.codecs.rewritten(&meta.element, &element, &meta.chunks, false, meta.format, &mut Vec::new())?;
    (meta.element, meta.fill) = (element, fill.map(|fill| fill.bytes().to_vec()));
    let joined = variable.numeric()?.retyped(dtype, marker);
    cf::replace_encoding(variable, Some(joined));
    variable.has_new_markers = true;
    Ok(())
}

/// Builds the joined variable. `template` is the first input's variable, with the attributes that all inputs share.
pub(super) fn variable(
    context: &mut Context,
    (location, inputs): (Location, &Arc<InputSet>),
    template: Variable,
    dims: Vec<Dimension>,
    mut arrangement: Arrangement,
    stored: &[InputEncoding],
    gaps: Gaps,
) -> Result<Variable> {
    let has_gaps = matches!(gaps, Gaps::Missing | Gaps::InPicture);
    let (mut meta, mut variable) = (values::reshaped(&template.encoding, &dims), Variable { dims, ..template });
    let differs = |encoding: &&InputEncoding| match (&encoding.cf, &variable.cf) {
        // An integer that is one input's default fill may be a value of another.
        (Some(own), Some(first)) => !is_same(own, first) || !(own.dtype.has_nan() || own.has_same_limits(first)),
        _ => encoding.element != meta.element,
    };
    let (other, times) = (stored.iter().find(differs), unit_change::common_encoding(stored));
    if let Some(cf) = variable.cf.as_mut().filter(|_| other.is_none()) {
        cf.validity.undeclared = stored.iter().find_map(|input| input.cf.as_ref()?.validity.undeclared);
    }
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
        (Some(all), _)
            if times.is_none()
                && let Some(joined) = integers::common_encoding(&all, gaps) =>
        {
            set_conversions(&mut arrangement, stored, |cf, _| {
                program(cf, |graph, node| encode::reencode(graph, node, cf, &joined, exact()))
            })?;
            let marker = joined.markers().first().copied();
            if let Some(marker) = marker.filter(|_| all.iter().all(|cf| cf.dtype != joined.dtype)) {
                let (subject, dtype) = (&variable.subject, joined.dtype);
                context.warn(format!(
                    "{subject} is joined as {dtype}, with the marker {marker}, which is no input's valid value"
                ));
            }
            retype(&mut variable, &mut meta, joined.dtype, marker, marker)?;
            let mask = variable.numeric()?.validity.mask.clone();
            variable.cf = Some(CfEncoding { validity: Validity { mask, ..joined.validity }, ..joined });
        }
        (Some(all), other) => {
            let physical = |cf: &&CfEncoding| CfEncoding { is_flags: false, ..(*cf).clone() }.physical_type();
            let is_masked = has_gaps || all.iter().any(|cf| physical(cf).is_some());
            let dtypes = all.iter().map(|cf| physical(cf).unwrap_or(cf.dtype.ordinary()));
            let dtype =
                dtypes.chain(is_masked.then_some(DType::Float32)).reduce(DType::promote).unwrap_or(DType::Float64);
            let dtype = times.as_ref().map_or(dtype, |times| times.dtype);
            set_conversions(&mut arrangement, stored, |cf, time| conversion(cf, dtype, time.zip(times.as_ref())))?;
            let is_changed = is_masked || times.is_some() || all.iter().any(|cf| cf.dtype != dtype);
            context.warnings.extend(is_changed.then(|| match other {
                _ if times.is_some() => format!(
                    "{} has other units of time in some inputs, so its instants are joined, as {dtype}",
                    variable.subject
                ),
                Some(other) => format!(
                    "{} and {} differ in type, packing, markers or valid range, so their physical values are joined, as {dtype}",
                    variable.subject, other.location
                ),
                None => {
                    format!("{} has no marker for the gaps, so it becomes {dtype}, with NaN there", variable.subject)
                }
            }));
            let missing = times.as_ref().map_or(Scalar::nan(dtype), unit_change::marker);
            if let Some(text) = times.and_then(|times| times.text) {
                variable.units = variable.units.with_time(&text, None);
            }
            retype(&mut variable, &mut meta, dtype, missing, missing.filter(|_| is_masked))?;
            variable.record_unpacking(all, false);
        }
    }
    if let (Gaps::Filled(number), Some(cf)) = (gaps, &variable.cf) {
        meta.fill = Scalar::exact(cf.dtype, number).map(|fill| fill.bytes().to_vec());
    }
    variable.encoding = Arc::new(meta);
    let dtype = variable.cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype);
    variable.node = Node::load(Source::Input(context.sources.len()), dtype, &variable.shape());
    context.sources.push(Arc::new(Concatenated::new(location, variable.encoding.clone(), inputs.clone(), arrangement)));
    Ok(variable)
}
