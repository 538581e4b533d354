//! Whether new values fit the type and packing of the store that they are appended to.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Compare, Event, Fault};

use crate::conventions::geo;
use crate::dataset::{CfEncoding, Provenance, Variable};
use crate::expr::{Graph, NodeId, nodes};
use crate::ops::Pack;
use crate::ops::encode::decode;
use crate::time::units::TimeUnits;
use crate::zarr::format::Format;

/// What the command says about the encoding of appended values.
#[derive(Clone, Copy)]
pub(crate) struct Fit {
    pub rule: CastRule,
    pub dtype: Option<DType>,
    pub pack: Option<Pack>,
    pub unpack: bool,
    pub nodata: Option<Number>,
    /// True if `--rounding` or `--numpy` says how to round.
    pub has_rounding: bool,
    /// True if `--fill-value` is given.
    pub has_fill_value: bool,
}

impl Fit {
    /// Refuses a `--dtype`, `--pack`, `--unpack` or `--nodata` that contradicts the store.
    pub(super) fn check_flags(&self, own: &Variable, target: &Variable) -> Result<()> {
        let (Some(new), Some(old)) = (&own.cf, &target.cf) else { return Ok(()) };
        // Other writers store a packing as `float32`.
        let packing = |cf: &CfEncoding| {
            let (scale, offset) = cf.packing();
            (scale as f32, offset as f32)
        };
        let is_cast_to_integers =
            self.dtype.is_some_and(|dtype| dtype.kind() == Kind::Integer) && own.provenance != Provenance::Stored;
        let contradicts_packing = match self.pack {
            Some(Pack::Fixed { .. }) => packing(new) != packing(old),
            Some(_) => !old.is_packed(),
            None => old.is_packed() && (self.unpack || !new.is_packed() && is_cast_to_integers),
        };
        if self.dtype.is_none_or(|dtype| dtype == old.dtype) && !contradicts_packing {
            return self.check_nodata(old, &target.subject);
        }
        let (scale, offset) = packing(old);
        let packed =
            if old.is_packed() { format!(", packed with scale {scale} and offset {offset}") } else { String::new() };
        let (subject, stored) = (&target.subject, old.dtype);
        Err(Error::usage(format!(
            "{subject} is {stored}{packed}, and the command asks for another type or packing; \
             leave out --dtype, --pack and --unpack, or give the store's own"
        )))
    }

    /// `encoded`, with a fault wherever it holds the fill value that the map `target` has so that GDAL hides nothing. A
    /// fill value of 0 was not chosen for that.
    pub(super) fn guard_fill_value(&self, graph: &mut Graph, encoded: Variable, target: &Variable) -> Result<Variable> {
        let (Some(cf), Some(fill)) = (&target.cf, &target.encoding.fill) else { return Ok(encoded) };
        let fill = Scalar::from_bytes(cf.dtype, fill);
        let is_unmarked = cf.dtype.kind() == Kind::Integer && cf.markers().is_empty() && fill.bits() != 0;
        if self.has_fill_value || !is_unmarked || target.encoding.format != Format::V3 || !geo::is_on_earth(target) {
            return Ok(encoded);
        }
        let values = graph.add(encoded.node.clone());
        let Some(is_fill) = decode::is_marked(graph, values, &[fill])? else { return Ok(encoded) };
        let guarded = graph.note(Event::Fault(Fault::OnFill), is_fill, values);
        Ok(Variable { node: graph.node(guarded).clone(), ..encoded })
    }

    fn check_nodata(&self, store: &CfEncoding, subject: &str) -> Result<()> {
        let Some(asked) = self.nodata else { return Ok(()) };
        let (markers, stored) = (store.markers(), Scalar::nearest(store.dtype, asked).map(Scalar::number));
        let is_marker = |number: Number| number.is_nan() || markers.iter().any(|marker| marker.number().same(number));
        if stored.is_some_and(is_marker) {
            return Ok(());
        }
        let own = markers.first().map_or("no marker".to_owned(), |marker| format!("the marker {marker}"));
        Err(Error::usage(format!("{subject} has {own}, which --nodata {asked} contradicts; leave it out")))
    }

    /// `encoded`, with a fault wherever it holds `stored` more coarsely than the encoding `own` does. `step` is
    /// the distance between the input's values, if they were packed.
    pub(super) fn guard_rounding(
        &self,
        graph: &mut Graph,
        (stored, own): (NodeId, &CfEncoding),
        (encoded, target): (NodeId, &CfEncoding),
        step: Option<f64>,
    ) -> Result<NodeId> {
        let is_unpacked = !own.is_packed() && !target.is_packed();
        let are_integers = own.dtype.kind() <= Kind::Integer && target.dtype.kind() == Kind::Integer;
        let never_rounds = is_unpacked && (are_integers || target.dtype.holds(own.dtype));
        // Without a range to measure, `--pack auto` chose the scale 1, which says nothing of how the command would round.
        let is_unmeasured = matches!(self.pack, Some(Pack::Auto | Pack::Symmetric)) && target.packing().0 == 1.0;
        if never_rounds || self.has_rounding || self.dtype == Some(target.dtype) && !is_unmeasured {
            return Ok(encoded);
        }
        let (given, kept) = (widened(graph, stored, own)?, widened(graph, encoded, target)?);
        let difference = nodes::binary(graph, Binary::Subtract, kept, given)?;
        let (error, magnitude) = (nodes::abs(graph, difference)?, nodes::abs(graph, given)?);
        let is_coarser = if is_unpacked && own.dtype.kind() == Kind::Integer {
            // Integers are compared as integers, because `float64` rounds those of 64 bits too.
            let restored = graph.convert(kept, own.dtype);
            let differs = nodes::compare(graph, Compare::NotEqual, restored, stored)?;
            let is_present = nodes::compare(graph, Compare::Equal, kept, kept)?;
            nodes::binary(graph, Binary::And, differs, is_present)?
        } else {
            let tolerance = tolerance(graph, magnitude, (own, step), target)?;
            nodes::compare(graph, Compare::Less, tolerance, error)?
        };
        // A value past the store's range is left to `--out-of-range`. Among integers it moves by over half a step.
        let scale = target.packing().0.abs();
        let (measure, limit) = match target.dtype.part().float_format() {
            Some(format) => (magnitude, format.decode(format.greatest()) * scale),
            None if target.dtype == DType::Bool => (error, f64::INFINITY),
            None => (error, 0.51 * scale),
        };
        let limit = graph.number(DType::Float64, Number::Float(limit))?;
        let is_in_range = nodes::compare(graph, Compare::Less, measure, limit)?;
        let is_rounded = nodes::binary(graph, Binary::And, is_coarser, is_in_range)?;
        Ok(graph.note(Event::Fault(Fault::Rounded), is_rounded, encoded))
    }
}

/// `encoded`, with a fault wherever the store's valid range would hide a value that the encoding `own` does not.
pub(super) fn guard_valid_range(
    graph: &mut Graph,
    own: &CfEncoding,
    (encoded, target): (NodeId, &CfEncoding),
) -> Result<NodeId> {
    let is_same_range = own.limits() == target.limits() && own.packing() == target.packing();
    let Some(mut is_hidden) = decode::is_outside(graph, encoded, target)?.filter(|_| !is_same_range) else {
        return Ok(encoded);
    };
    if let Some(is_marked) = decode::is_marked(graph, encoded, &target.markers())? {
        let is_present = nodes::not(graph, is_marked)?;
        is_hidden = nodes::binary(graph, Binary::And, is_hidden, is_present)?;
    }
    Ok(graph.note(Event::Fault(Fault::Invalid), is_hidden, encoded))
}

/// Stored times as `float64` in other units, with NaN for missing ones. `None` if only one side counts months.
pub(super) fn in_time_units(
    graph: &mut Graph,
    (stored, cf): (NodeId, &CfEncoding),
    (from, to): (TimeUnits, TimeUnits),
) -> Result<Option<NodeId>> {
    if from.counts_months != to.counts_months {
        return Ok(None);
    }
    let steps = [(Binary::Multiply, from.step), (Binary::Add, from.epoch - to.epoch), (Binary::Divide, to.step)];
    // In their greatest common unit the terms are small enough to be exact.
    let unit = steps.iter().fold(0i128, |mut one, &(_, mut other)| {
        while other != 0 {
            (one, other) = (other, one % other);
        }
        one.abs()
    });
    let mut node = widened(graph, stored, &cf.masking())?;
    for (op, term) in steps {
        let term = graph.number(DType::Float64, Number::Float((term / unit.max(1)) as f64))?;
        node = nodes::binary(graph, op, node, term)?;
    }
    Ok(Some(node))
}

/// Physical values in double precision, with NaN for missing ones.
fn widened(graph: &mut Graph, stored: NodeId, cf: &CfEncoding) -> Result<NodeId> {
    let values = decode::physical(graph, stored, &CfEncoding { is_flags: false, ..cf.clone() })?;
    Ok(graph.convert(values, graph.dtype(values).ordinary().promote(DType::Float64)))
}

/// How far a scale or offset that was stored as `float32` is from the decimal number that was meant.
fn decimal_error(term: f64) -> f64 {
    let is_narrow = f64::from(term as f32) == term;
    (term as f32).to_string().parse::<f64>().ok().filter(|_| is_narrow).map_or(0.0, |meant| (meant - term).abs())
}

/// The error that a value of this magnitude has from its own encoding, and from the precision of the store's packing.
fn tolerance(
    graph: &mut Graph,
    magnitude: NodeId,
    (own, step): (&CfEncoding, Option<f64>),
    target: &CfEncoding,
) -> Result<NodeId> {
    let format = own.dtype.part().float_format();
    let (scale, offset) = target.packing();
    // Unpacking multiplies and adds, so a value that came from the store's packing may be two last digits off.
    let last_digits = match own.is_packed() || target.is_packed() {
        true => 2.0 * format.map_or(f64::EPSILON, |format| 0.5f64.powi(format.mantissa_bits as i32)),
        false => 0.0,
    };
    let relative = last_digits + 2.0 * decimal_error(scale) / scale.abs();
    let absolute = step.unwrap_or(0.0) / 2.0 + relative * offset.abs() + 2.0 * decimal_error(offset);
    let [relative, absolute] = [relative, absolute].map(|term| graph.number(DType::Float64, Number::Float(term)));
    let scaled = nodes::binary(graph, Binary::Multiply, magnitude, relative?)?;
    nodes::binary(graph, Binary::Add, scaled, absolute?)
}
