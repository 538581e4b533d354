//! `--dtype`, `--nodata`, `--pack`, `--unpack`, `--rescale` and `--keepbits`: the values that are stored, and the CF
//! attributes that describe them.

mod cast;
pub(super) mod decode;
mod percentiles;
mod scale;

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Event, Op, Overflow, apply_once};

use self::cast::Caster;
use self::decode::GdalNodata;
pub(crate) use self::scale::{Pack, Rescale};
use super::{Context, Operation, Outcome};
use crate::conventions::{self, cf, ome};
use crate::dataset::{AxisKind, CfEncoding, Dataset, Markers, Provenance, Validity, Variable, VariablePath};
use crate::expr::{Builder, Graph, NodeId, nodes};

pub(crate) struct Encode {
    pub dtype: Option<DType>,
    pub rule: CastRule,
    pub nodata: Option<Number>,
    pub unpack: bool,
    pub raw: bool,
    pub pack: Option<Pack>,
    pub rescale: Option<Rescale>,
    pub keep_bits: Option<u32>,
}

/// A variable's path, and whether its dataset is an OME plate.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a VariablePath,
    is_plate: bool,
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
            for place in 0..dataset.variables.len() {
                let Some((path, variable)) =
                    dataset.variables.get_index(place).filter(|(_, variable)| self.changes(variable))
                else {
                    continue;
                };
                let is_scaled = (self.pack.is_some() || self.rescale.is_some())
                    && !self.raw
                    && variable.provenance != Provenance::Computed;
                let gdal_nodata = is_scaled.then(|| GdalNodata::of(dataset, path)).flatten();
                dataset.variables[place] =
                    Arc::new(self.variable(context, Place { path, is_plate }, variable, gdal_nodata)?);
            }
            if self.rescale.is_some() {
                self.rescale_windows(context, dataset)?;
            }
        }
        Ok(context.scans.outcome(Some(datasets)))
    }
}

impl Encode {
    fn changes(&self, variable: &Variable) -> bool {
        let is_asked = self.dtype.is_some()
            || self.nodata.is_some()
            || self.unpack
            || self.rescale.is_some()
            || self.keep_bits.is_some();
        variable.is_data() && (is_asked || variable.has_new_markers || variable.provenance == Provenance::Computed)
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
        place: Place,
        variable: &Variable,
        gdal_nodata: Option<GdalNodata>,
    ) -> Result<Variable> {
        // Flags that are packed or rescaled are no longer flags, and their markers must stay missing.
        let old = CfEncoding { is_flags: false, ..variable.numeric()?.clone() };
        let (node, mut variable) = (context.graph.add(variable.node.clone()), variable.clone());
        if variable.provenance == Provenance::Computed {
            return self.physical_values(context, place, variable, node, old.dtype);
        }
        if self.pack.is_none() && self.rescale.is_none() && !(self.unpack && old.is_packed()) {
            return self.stored_values(context, place.path, variable, node);
        }
        let stored = node;
        let mut node = if self.raw { stored } else { decode::physical(&mut context.graph, stored, &old)? };
        if let Some(GdalNodata { value, warning }) = gdal_nodata
            && let Some(is_nodata) = decode::is_marked(&mut context.graph, stored, &[value])?
        {
            node = context.graph.note(Event::Unmasked, is_nodata, node);
            context.unmasking_causes.entry(variable.subject.clone()).or_default().insert(warning);
        }
        variable.is_masked = old.physical_type().is_some() && !self.raw;
        variable.provenance = Provenance::Converted;
        if self.rescale.is_some() {
            conventions::edit(&mut variable, |attributes| cf::drop_descriptions(attributes, false));
            variable.is_masked &= !old.markers().is_empty();
            return self.physical_values(context, place, variable, node, old.dtype);
        }
        cf::drop_encoding(&mut variable.attributes);
        context.unpacked_steps.extend(old.step().map(|step| (variable.subject.clone(), step)));
        let (scale, offset) = old.packing();
        let keeps_range = !(self.pack.is_some() || scale < 0.0);
        let stored = variable.encoding.element.dtype().unwrap_or(old.dtype);
        let physical = |bound| Some(Number::Float(old.bound(bound, stored).to_f64() * scale + offset));
        variable.map_valid_range(|bound| physical(bound).filter(|_| keeps_range));
        let dtype = context.graph.dtype(node);
        self.physical_values(context, place, variable, node, dtype)
    }

    /// Packs, rescales or casts `node`, in which NaN means missing. Without `--dtype` the result has `default_type`.
    fn physical_values(
        &self,
        context: &mut Context,
        Place { path, is_plate }: Place,
        variable: Variable,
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
            // The arrays of an image share one range for each channel.
            let channel_axis = variable.axis_of_kind(AxisKind::Channel);
            let key = variable.image_path().unwrap_or(path);
            let ranges = match rescale {
                Rescale::Fixed(least, greatest) => vec![(least, greatest)],
                Rescale::Auto => scale::range(context, &variable, node, key, channel_axis)?,
                Rescale::Percentiles(fractions) => {
                    let shared = match variable.image_path() {
                        Some(image) if !path.is_array() => {
                            if is_plate {
                                String::new()
                            } else {
                                image.to_owned()
                            }
                        }
                        _ => format!("{}{path}", percentiles::ARRAY_KEY),
                    };
                    percentiles::ranges(context, &variable, node, (&shared, channel_axis), fractions)?
                }
            };
            context.rescaled.insert(key.to_owned(), ranges.clone());
            let channels = channel_axis.map(|axis| (axis, variable.dims.len()));
            values = scale::rescaled(
                context,
                values,
                &ranges,
                channels,
                scale::rescale_target(dtype, marker),
                matches!(rescale, Rescale::Percentiles(_)),
            )?;
        }
        let stored = self.caster(&mut context.graph, path, &variable).encode(values, dtype, marker, packing)?;
        let (scale, offset) = packing.unzip();
        let cf = Some(CfEncoding { scale, offset, ..variable.numeric()?.retyped(dtype, marker) });
        Ok(Variable { node: context.graph.node(stored).clone(), cf, has_new_markers: true, ..variable })
    }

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

    /// A cast: stored values and packing stay, and the markers follow the type.
    fn stored_values(
        &self,
        context: &mut Context,
        path: &VariablePath,
        mut variable: Variable,
        node: NodeId,
    ) -> Result<Variable> {
        let old = variable.numeric()?.clone();
        let (stored, dtype) = (variable.encoding.element.dtype().unwrap_or(old.dtype), self.dtype.unwrap_or(old.dtype));
        let (markers, are_kept) = self.markers_after_cast(&variable, dtype)?;
        let keeps_bits = self.keep_bits.is_none() || (dtype.kind() != Kind::Float && !path.is_array());
        if self.keep_bits.is_some() && keeps_bits {
            context.warn(format!("--keepbits leaves {dtype} variables as they are"));
        }
        let (graph, before, after) = (&mut context.graph, old.markers(), markers.all());
        variable.has_new_markers |= !are_kept;
        variable.cf = Some(CfEncoding { dtype, validity: Validity { markers, ..old.validity.clone() }, ..old.clone() });
        if are_kept && dtype == old.dtype && dtype == stored && keeps_bits {
            return Ok(variable);
        }
        let only_nan = before.iter().all(|marker| marker.number().is_nan());
        let missing = decode::is_marked(graph, node, &before)?;
        let cast = match missing {
            _ if only_nan && (after.is_empty() || missing.is_some() || !dtype.has_nan()) => {
                self.caster(graph, path, &variable).encode(node, dtype, after.first().copied(), None)?
            }
            // A widening cast carries the markers over, and no valid value can land on one.
            Some(missing) if are_kept && dtype.holds(old.dtype) && keeps_bits => {
                let cast = Builder { graph, rule: self.rule }.cast(node, dtype, self.rule);
                graph.apply(Op::Note(Event::Nodata, dtype), &[missing, cast])
            }
            _ => self.caster(graph, path, &variable).encode_around(node, dtype, missing, &after, are_kept)?,
        };
        variable.attributes.shift_remove(cf::UNSIGNED);
        let rule = CastRule { rounding: self.rule.rounding, overflow: Overflow::Clamp, ..CastRule::default() };
        variable.map_valid_range(|bound| cast_number(old.bound(bound, stored), old.dtype, dtype, rule));
        Ok(Variable { node: graph.node(cast).clone(), provenance: Provenance::Converted, ..variable })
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
    let own = CfEncoding { is_flags: false, ..own.clone() };
    let markers = target.markers();
    let has_room_for_missing = !markers.is_empty() || own.markers().is_empty();
    if own.is_wide_integer()
        && !target.is_packed()
        && !target.dtype.has_nan()
        && markers.is_empty()
        && let Some(missing) = decode::is_marked(graph, stored, &own.markers())?
    {
        return Caster { graph, rule, keep_bits: None, skips_integers: false }.encode_without_marker(
            stored,
            missing,
            target.dtype,
        );
    }
    if own.packing() == target.packing() && has_room_for_missing && own.dtype.kind() == Kind::Integer {
        let missing = decode::is_marked(graph, stored, &own.markers())?;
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

/// A bound on values of type `from`, as a bound on them once they are cast.
fn cast_number(number: Number, from: DType, to: DType, rule: CastRule) -> Option<Number> {
    let value = Scalar::nearest(from, number).or_else(|| Scalar::nearest(DType::Float64, number))?;
    let (cast, tally) = apply_once(Op::Cast { from: value.dtype(), to, rule }, &[value])?;
    (tally.faults == 0 && matches!(to.kind(), Kind::Integer | Kind::Float)).then(|| cast.number())
}
