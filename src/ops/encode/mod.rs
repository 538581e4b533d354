//! `--dtype`, `--nodata`, `--pack`, `--unpack`, `--rescale` and `--keepbits`: the values that are stored, and the CF
//! attributes that describe them.

mod cast;
pub(super) mod decode;
mod lost_masks;
mod nullable;
mod percentiles;
mod scale;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Overflow};

use self::cast::Caster;
pub(crate) use self::lost_masks::ApplyLostMasks;
pub(super) use self::lost_masks::apply_mask;
pub(crate) use self::scale::{Pack, Rescale};
use super::{Context, Operation, Outcome};
use crate::conventions::{self, bands, cf, ome};
use crate::dataset::{AxisKind, CfEncoding, Dataset, Provenance, Variable, VariablePath};
use crate::expr::{Graph, NodeId, nodes, split_nullable};
use crate::ops::is_band;

#[derive(Default)]
pub(crate) struct Encode {
    pub dtype: Option<DType>,
    pub rule: CastRule,
    pub nodata: Option<Number>,
    pub unpack: bool,
    pub raw: bool,
    pub pack: Option<Pack>,
    pub rescale: Option<Rescale>,
    pub keep_bits: Option<u32>,
    pub is_printed: bool,
    /// True if later runs may add missing values to the output, so that a marker is declared even if this run stores none.
    pub is_growing: bool,
}

/// A variable's path, and the plate that it is an image of.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a VariablePath,
    plate: Option<percentiles::OfPlate<'a>>,
}

/// Whether the values of all images are decoded to one type.
fn has_one_type(dataset: &Dataset) -> bool {
    let images = dataset.data_variables().filter(|(_, own)| own.pyramid.is_some());
    let mut types =
        images.filter_map(|(_, own)| own.cf.as_ref()).map(|cf| (cf.dtype, cf.is_packed(), cf.markers().is_empty()));
    types.next().is_none_or(|first| types.all(|own| own == first))
}

impl Operation for Encode {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        if context.is_appending && matches!(self.pack, Some(Pack::Auto | Pack::Symmetric)) {
            return Ok(Outcome::Ready(datasets));
        }
        for dataset in &mut datasets {
            let is_plate = dataset.groups.get("").is_some_and(|root| ome::is_plate(&root.attributes));
            if is_plate && matches!(self.rescale, Some(Rescale::Auto)) {
                let what = "--rescale auto gives each image of the plate its own range, so wells no longer compare";
                context.warn(format!("{what}; --rescale p0:p100 takes one for the whole plate"));
            }
            if self.dtype.is_some() && dataset.data_variables().next().is_none() {
                let why =
                    "the group has no data variable, so --dtype changes nothing; give an array as IN to convert it";
                context.warn(why.to_owned());
            }
            let (is_main, has_one_type) = (dataset.main_data_test(), is_plate && has_one_type(dataset));
            for place in 0..dataset.variables.len() {
                let Some((path, variable)) = dataset
                    .variables
                    .get_index(place)
                    .filter(|(_, variable)| self.changes(variable, is_main(variable)))
                else {
                    continue;
                };
                // Areas and the terms of a formula describe the data, so no flag changes their values.
                let plain = Self { rule: self.rule, ..Self::default() };
                let encode = if is_main(variable) { self } else { &plain };
                let image = variable.image_path().filter(|_| is_plate).and_then(|image| dataset.groups.get(image));
                let plate = image.map(|image| percentiles::OfPlate { image: &image.attributes, has_one_type });
                dataset.variables[place] =
                    Arc::new(encode.variable(context, dataset, Place { path, plate }, variable)?);
            }
            lost_masks::apply_dropped_masks(&mut context.graph, dataset)?;
            if self.rescale.is_some() {
                self.rescale_windows(context, dataset)?;
            }
        }
        Ok(context.scans.outcome(Some(datasets)))
    }
}

impl Encode {
    fn changes(&self, variable: &Variable, is_main: bool) -> bool {
        let is_asked = self.dtype.is_some()
            || self.nodata.is_some()
            || self.unpack
            || self.rescale.is_some()
            || self.keep_bits.is_some();
        let is_due = variable.has_new_markers || variable.provenance == Provenance::Computed;
        variable.is_data() && (is_due || (is_asked && is_main))
    }

    /// Refuses to cast values to integers that only a join has unpacked. Alone, each input would have kept its packing.
    fn check_unpacked(&self, variable: &Variable) -> Result<()> {
        let is_unasked = !self.unpack && variable.unpacked.is_some_and(|unpacked| !unpacked.is_asked);
        let Some(dtype) = self.dtype.filter(|dtype| is_unasked && dtype.kind() <= Kind::Integer) else { return Ok(()) };
        let why = format!("joining has unpacked its values, and {dtype} would round them to whole numbers");
        Err(Error::usage(format!("{why}; add --pack auto to pack them again, or --unpack to round them"))
            .at(&variable.subject))
    }

    /// `--nodata` as a value of the output's type.
    fn marker(&self, dtype: DType) -> Result<Option<Scalar>> {
        let unfit = |number| Error::usage(format!("--nodata {number} is not a value of {dtype}"));
        self.nodata.map(|number| Scalar::nearest(dtype, number).ok_or_else(|| unfit(number))).transpose()
    }

    fn caster<'a>(&self, graph: &'a mut Graph, path: &VariablePath, variable: &Variable) -> Caster<'a> {
        let skips_integers = !path.is_array() && variable.provenance != Provenance::Computed;
        Caster { graph, rule: self.rule, keep_bits: self.keep_bits, skips_integers }
    }

    fn variable(
        &self,
        context: &mut Context,
        dataset: &Dataset,
        place: Place,
        variable: &Variable,
    ) -> Result<Variable> {
        // Flags that are packed or rescaled are no longer flags, and their markers must stay missing.
        let old = CfEncoding { is_flags: false, ..variable.numeric()?.clone() };
        let (stored, mut variable) = (context.graph.add(variable.node.clone()), variable.clone());
        let is_scaled = self.pack.is_some() || self.rescale.is_some();
        if variable.provenance == Provenance::Computed {
            let nullable = split_nullable(&context.graph, stored).filter(|_| old.validity.is_nullable);
            let dtype = nullable.map_or(old.dtype, |(values, _)| context.graph.dtype(values));
            return match nullable.filter(|_| !is_scaled && !self.dtype.is_some_and(DType::has_nan)) {
                Some(nullable) => self.nullable_values(&mut context.graph, place.path, variable, nullable),
                None => self.physical_values(context, place, variable, stored, dtype),
            };
        }
        if !(is_scaled || (self.unpack && old.is_packed())) {
            self.check_unpacked(&variable)?;
            return self.stored_values(context, place.path, variable, stored);
        }
        let (mut node, mut hidden) = (stored, None);
        if !self.raw {
            // A packed result has a marker in any case, so a default fill need not stop the run.
            node = decode::physical(
                &mut context.graph,
                stored,
                &if self.pack.is_some() { old.masking() } else { old.clone() },
            )?;
            hidden = decode::is_hidden(&mut context.graph, dataset, place.path)?;
            node = decode::with_nan(&mut context.graph, node, hidden)?;
        }
        variable.is_masked = old.physical_type().is_some() && !self.raw;
        variable.provenance = Provenance::Converted;
        bands::drop_nodata_colour(&mut variable.attributes);
        if self.rescale.is_some() {
            conventions::edit(&mut variable, |attributes| cf::drop_descriptions(attributes, false));
            variable.unpacked = None;
            variable.is_masked = (variable.is_masked && old.marks_missing()) || hidden.is_some();
            return self.physical_values(context, place, variable, node, old.dtype);
        }
        cf::drop_encoding(&mut variable.attributes);
        cf::drop_palette(&mut variable.attributes);
        variable.record_unpacking([&old], true);
        let dtype = context.graph.dtype(node);
        let ((scale, offset), stored) = (old.packing(), variable.encoding.element.dtype().unwrap_or(old.dtype));
        let keeps_range = self.pack.is_none() && self.keep_bits.is_none() && scale > 0.0;
        let rule = CastRule { rounding: self.rule.rounding, overflow: Overflow::Clamp, ..CastRule::default() };
        variable.map_valid_range(|bound| {
            let unpacked = || Number::Float(old.bound(bound, stored).to_f64() * scale + offset);
            let physical = Some(if old.has_physical_range() { bound } else { unpacked() }).filter(|_| keeps_range)?;
            match self.dtype.filter(|dtype| dtype.kind() == Kind::Integer) {
                Some(integer) => stored::cast_number(physical, dtype, integer, rule),
                None => Some(physical),
            }
        });
        if let Some(cf) = variable
            .cf
            .as_mut()
            .filter(|_| old.has_physical_range() && keeps_range && self.dtype.is_none_or(DType::has_nan))
        {
            // The code nearest to a limit is valid, and may unpack to just beyond it.
            let [least, greatest] = old.limits().map(|code| code.map(|code| code.number().to_f64() * scale + offset));
            let widened = |end: Option<Number>, code: Option<f64>, outer: fn(f64, f64) -> f64| {
                Some(Number::Float(outer(end?.to_f64(), code.unwrap_or(f64::NAN))))
            };
            let ends = cf.validity.range.ends();
            cf.validity.range.set([widened(ends[0], least, f64::min), widened(ends[1], greatest, f64::max)]);
        }
        self.physical_values(context, place, variable, node, dtype)
    }

    /// Packs, rescales or casts `node`, in which NaN means missing. Without `--dtype` the result has `default_type`.
    fn physical_values(
        &self,
        context: &mut Context,
        Place { path, plate }: Place,
        mut variable: Variable,
        node: NodeId,
        default_type: DType,
    ) -> Result<Variable> {
        let dtype = self.dtype.unwrap_or(default_type);
        let default_marker = match self.pack {
            Some(_) => scale::default_marker(dtype),
            None => Scalar::nan(dtype).filter(|_| variable.is_masked),
        };
        let marker = self.marker(dtype)?.or(default_marker);
        let (mut values, mut packing) = (node, None);
        if let Some(pack) = self.pack {
            values = scale::real(&mut context.graph, node, self.rule.exact, "--pack")?;
            let range = || Ok(scale::range(context, &variable, node, path, None)?[0]);
            packing = Some(scale::packing(pack, dtype, marker, range)?);
        } else if let Some(rescale) = self.rescale {
            values = scale::real(&mut context.graph, node, self.rule.exact, "--rescale")?;
            // The arrays of an image share one range for each channel, and a map has percentiles for each band.
            let has_percentiles = matches!(rescale, Rescale::Percentiles(_)) && variable.plane().is_some();
            let band_axis = variable.dims.iter().position(|dim| has_percentiles && is_band(dim));
            let channel_axis = variable.axis_of_kind(AxisKind::Channel).or(band_axis);
            let key = variable.image_path().unwrap_or(path);
            let mut ranges = match rescale {
                Rescale::Fixed(least, greatest) => vec![(least, greatest)],
                Rescale::Auto => scale::range(context, &variable, node, key, channel_axis)?,
                Rescale::Percentiles(fractions) => {
                    let shared = match variable.image_path() {
                        Some(image) if !path.is_array() => {
                            if plate.is_some() {
                                String::new()
                            } else {
                                image.to_owned()
                            }
                        }
                        _ => format!("{}{path}", percentiles::ARRAY_KEY),
                    };
                    percentiles::ranges(context, &variable, node, (&shared, channel_axis), plate, fractions)?
                }
            };
            let alpha = bands::Transparency::of(&variable)
                .filter(|own| own.is_alpha && channel_axis.is_none_or(|axis| axis == own.axis));
            if let Some(alpha) = &alpha {
                // Alpha runs from 0 to opaque, whatever the colours' range is.
                let opaque = variable.numeric()?.dtype.limits().map_or(1.0, |(_, most)| most as f64);
                ranges.resize(variable.dims[alpha.axis].len as usize, ranges[0]);
                ranges[alpha.keys[0].0 as usize] = (0.0, opaque);
            }
            context.rescaled.insert(key.to_owned(), ranges.clone());
            let channels = channel_axis.or(alpha.as_ref().map(|own| own.axis)).map(|axis| (axis, variable.dims.len()));
            values = scale::rescaled(
                context,
                values,
                &ranges,
                channels,
                scale::rescale_target(dtype, marker),
                matches!(rescale, Rescale::Percentiles(_)),
            )?;
            if let Some(alpha) = alpha.filter(|_| !self.raw) {
                // With a marker, or where 0 is not the lowest value, only the marker can say what is missing.
                let stays_alpha = self.nodata.is_none() && scale::rescale_target(dtype, marker).0 == 0.0;
                if !stays_alpha || marker.is_none() {
                    let graph = &mut context.graph;
                    let hidden =
                        graph.number(DType::Float64, Number::Float(if stays_alpha { 0.0 } else { f64::NAN }))?;
                    let is_clear = decode::is_clear(graph, &variable, &alpha)?;
                    values = nodes::select(graph, is_clear, hidden, values)?;
                }
                if !stays_alpha {
                    bands::disown_alpha(&mut variable);
                }
            }
        }
        let stored = self.caster(&mut context.graph, path, &variable).encode(values, dtype, marker, packing)?;
        let (scale, offset) = packing.unzip();
        let old = variable.numeric()?;
        let is_flags = old.is_flags && self.pack.is_none() && self.rescale.is_none();
        let cf = Some(CfEncoding { scale, offset, is_flags, ..old.retyped(dtype, marker) });
        Ok(Variable { node: context.graph.node(stored).clone(), cf, has_new_markers: true, ..variable })
    }

    /// Makes the display windows of each rescaled OME image follow its values.
    fn rescale_windows(&self, context: &Context, dataset: &mut Dataset) -> Result<()> {
        let mut images = HashMap::new();
        for (_, variable) in dataset.data_variables() {
            if let Some(image) = variable.full_image_path() {
                images.insert(image.to_owned(), variable.numeric()?.dtype);
            }
        }
        for (path, group) in &mut dataset.groups {
            let Some(&dtype) = images.get(path) else { continue };
            let (low, high) = scale::rescale_target(dtype, self.marker(dtype)?);
            let measured = context.rescaled.get(path);
            ome::change_windows(&mut Arc::make_mut(group).attributes, |channel, bound| {
                let range = measured.and_then(|ranges| ranges.get(channel).or(ranges.first()).copied());
                let (start, width) = scale::rescale_source(range.unwrap_or(scale::ESTIMATED_RANGE));
                (low + (bound - start) / width * (high - low)).clamp(low, high)
            });
        }
        Ok(())
    }
}

/// Encodes the values of `variable` in the encoding `target`. A value that does not fit is out of range.
pub(super) fn reencode(
    graph: &mut Graph,
    stored: NodeId,
    own: &CfEncoding,
    target: &CfEncoding,
    rule: CastRule,
) -> Result<NodeId> {
    let (mut own, markers) = (own.masking(), target.markers());
    // Where the target has the same range, the values outside it stay as they are.
    if own.limits() == target.limits() && own.packing() == target.packing() && own.dtype.kind() == Kind::Integer {
        own.validity.range = Default::default();
    }
    let has_room_for_missing = !markers.is_empty() || !own.marks_missing();
    if own.dtype.kind() == Kind::Integer
        && !own.is_packed()
        && !target.is_packed()
        && !target.dtype.has_nan()
        && markers.is_empty()
        && let Some(missing) = decode::is_missing(graph, stored, &own)?
    {
        return Caster { graph, rule, keep_bits: None, skips_integers: false }.encode_without_marker(
            stored,
            missing,
            target.dtype,
        );
    }
    if own.packing() == target.packing() && has_room_for_missing && own.dtype.kind() == Kind::Integer {
        let missing = decode::is_missing(graph, stored, &own)?;
        return Caster { graph, rule, keep_bits: None, skips_integers: false }.encode_around(
            stored,
            target.dtype,
            missing,
            &markers,
            false,
        );
    }
    let (mut node, mut packing) =
        (decode::physical(graph, stored, &own)?, target.is_packed().then(|| target.packing()));
    if packing.is_some() {
        node = scale::real(graph, node, rule.exact, "a packed store")?;
    }
    if let Some((scale, offset)) = packing.take_if(|_| target.dtype.kind() != Kind::Integer) {
        for (op, term) in [(Binary::Subtract, offset), (Binary::Divide, scale)] {
            let term = graph.number(DType::Float64, Number::Float(term))?;
            node = nodes::binary(graph, op, node, term)?;
        }
    }
    Caster { graph, rule, keep_bits: None, skips_integers: false }.encode(
        node,
        target.dtype,
        markers.first().copied(),
        packing,
    )
}
