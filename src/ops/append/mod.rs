//! `--append` and `--update`: what a result adds to a store that exists, in that store's encodings.

mod fit;
mod growth;
mod labels;
mod order;
mod plane_times;
mod positions;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{CastRule, Event, Op, Overflow};

pub(crate) use self::fit::Fit;
pub(crate) use self::growth::{CheckPacking, Growth, LAST_TIME, Periods};
use self::labels::{Labelling, Partition};
pub(crate) use self::order::{Orient, match_order};
pub(crate) use self::plane_times::PlaneTimes;
pub(crate) use self::positions::Positions;
pub(crate) use self::tail::{Tail, tails};
use super::align::arrange;
use super::concat::input::{check_recorded_labels, spread};
use super::concat::reference::{self, Reference, References, is_checked, reorient};
use super::concat::{Axes, Concat, is_same, match_masks};
use super::coordinates::compare::Coordinate;
use super::coordinates::times::TimeEncoding;
use super::coordinates::values;
use super::metadata::set_attributes::edit_root;
use super::pyramid::LowerLevels;
use super::selection::by_label;
use super::selection::take::take_variable;
use super::{Context, Operation, Outcome, Pyramid, encode};
use crate::conventions::{AttributeEdit, CELL_METHODS, cf};
use crate::dataset::{ARRAY, AxisKind, CfEncoding, Dataset, Provenance, Role, Variable, VariablePath};
use crate::expr::{AxisMap, Graph, Node, NodeId, Pick, Source, axis_of};
use crate::source::Column;
use crate::store::split;
use crate::time::dates;
use crate::time::units::NOT_A_TIME;
use crate::zarr::format::Attributes;

/// A new store's coordinates have chunks of this length along the dimension, so that they stay few as it grows.
const COORDINATE_CHUNK: u64 = 4096;

/// Prepares a result to become a store that will grow along a dimension or coordinate of this name.
pub(crate) struct Grow {
    pub name: String,
    /// True under `--update`.
    pub updates: bool,
}

/// The attributes of the top group, or of the one array.
fn root_attributes(dataset: &Dataset) -> Option<&Attributes> {
    let of_array = dataset.variables.get(ARRAY).map(|array| &array.attributes);
    of_array.or(dataset.groups.get("").map(|root| &*root.attributes))
}

/// Sets an attribute there, or with `None` removes it.
fn set_root_attribute(dataset: &mut Dataset, key: &str, value: Option<serde_json::Value>) {
    let edit = AttributeEdit { target: None, key: key.to_owned(), value };
    edit_root(dataset, |attributes| edit.apply(attributes));
}

/// Records how much of its last period a store has, after a run that has written that period.
pub(crate) fn record_end(context: &Context, store: &mut Dataset, axes: &Axes, updates: bool) {
    let early_end = context.growth.periods(axes).iter().find_map(Periods::early_end);
    set_root_attribute(store, growth::LAST_TIME, early_end.filter(|_| updates).map(Into::into));
}

pub(crate) fn axes_of(dataset: &Dataset, name: &str) -> Result<Axes> {
    let axes = Axes::of(&Concat { dimension: Some(name.to_owned()), ..Concat::default() }, &[], dataset)?;
    if dataset.members().any(|(_, variable)| axes.axis_in(variable).is_some()) {
        return Ok(axes);
    }
    let known = BTreeSet::from_iter(dataset.members().flat_map(|(_, variable)| variable.dimension_names()));
    Err(Error::usage(format!("{} has no dimension {name:?}, only {known:?}", dataset.location)))
}

impl Operation for Grow {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        for dataset in &mut datasets {
            // The store's name for its times may be another than the result's.
            if context.is_appending
                && axes_of(dataset, &self.name).is_err()
                && let Some(own) = arrange::only_time_dimension(dataset, &self.name)
            {
                let names = [(own, self.name.clone())].into();
                context.growth.rename(&names);
                *dataset = arrange::renamed(dataset.clone(), names)?;
            }
            let advise = |why: &str| format!("{why}; --concat {} gives the inputs one", self.name);
            let axes = axes_of(dataset, &self.name).map_err(|error| error.reword(advise))?;
            if let Some(why) = context.growth.along(&axes).and_then(|notes| notes.obstacle.as_ref()) {
                return Err(Error::usage(why.clone()));
            }
            if !context.is_appending {
                order::record(context, dataset, axes.dimension.as_deref())?;
                let late_start = context.growth.periods(&axes).iter().find_map(Periods::late_start);
                set_root_attribute(dataset, growth::FIRST_TIME, late_start.filter(|_| self.updates).map(Into::into));
                record_end(context, dataset, &axes, self.updates);
                if let (Some(times), Some(len)) = (context.growth.plane_times_along(&axes), axes.len_in(dataset)) {
                    times.record(dataset, len);
                }
            }
            if dataset.is_array()
                && !context.is_appending
                && let Some(labels) = labels::to_record(context, dataset, &self.name)?
                && let Some(axis) = axes.axis_in(&dataset.variables[ARRAY])
            {
                Arc::make_mut(&mut dataset.variables[ARRAY]).dims[axis].axis.labels = labels;
            }
            for variable in
                dataset.variables.values_mut().filter(|variable| !variable.is_data() && variable.dims.len() <= 2)
            {
                let is_small = variable.dims.iter().all(|dim| dim.name == axes.dimension || dim.len <= 64);
                if let Some(axis) = axes.axis_in(variable).filter(|_| is_small) {
                    let dim = &mut Arc::make_mut(variable).dims[axis];
                    (dim.chunk, dim.object) = (COORDINATE_CHUNK, COORDINATE_CHUNK);
                }
            }
        }
        Ok(Outcome::Ready(datasets))
    }
}

/// The result, with the store's names for its dimensions.
pub(crate) fn renamed_like(context: &mut Context, result: Dataset, store: &Dataset) -> Result<Dataset> {
    let renamed = arrange::renamed_like(result.clone(), store)?;
    let pairs = result.data_variables().zip(renamed.data_variables());
    let dims = pairs.flat_map(|((_, old), (_, new))| old.dims.iter().zip(&new.dims));
    context.growth.rename(&dims.filter_map(|(old, new)| old.name.clone().zip(new.name.clone())).collect());
    Ok(renamed)
}

/// What to do if labels that the store has come with other values, where the job shows a likely cause. `differs` says
/// whether the variable at a path is among those that differ.
pub(crate) fn advice_on_repeats(
    context: &Context,
    store: &Dataset,
    axes: &Axes,
    differs: impl Fn(&VariablePath) -> bool,
) -> Option<String> {
    if let Some(periods) = context.growth.periods(axes).first() {
        return Some(format!(
            "to complete a period of {:?}, give all of it, with --update in place of --append",
            periods.text
        ));
    }
    let is_along = |variable: &Variable| variable.dims.len() == 1 && axes.axis_in(variable).is_some();
    let (path, _) = store.members().find(|(path, own)| is_along(own) && own.time_units().is_some() && differs(path))?;
    let (name, other) = (axes.name(), split(path).1);
    (other != name)
        .then(|| format!("{name} repeats its labels, and {other} does not: to go by that, use --append {other}"))
}

/// A result, split into what the store already has and what is new.
pub(crate) struct Addition {
    /// The repeated part, as the store has it and as the result has it. The two must be equal.
    pub repeated: [Dataset; 2],
    /// The variables along the dimension, at the positions that are written only.
    pub fresh: Dataset,
    /// The store's positions that get new values, ascending. `fresh` has them before the new ones, but for its labels.
    pub replaced: Positions,
    /// The levels that are made from those above them.
    pub levels: LowerLevels,
    pub fresh_len: u64,
    pub repeated_len: u64,
    /// All the labels after the append, if the store is a single array that records them.
    pub recorded: Option<Arc<[String]>>,
}

/// The store, cut to `length`. Some of its arrays are longer if an append was interrupted.
pub(crate) fn cut(context: &mut Context, mut store: Dataset, axes: &Axes, length: u64) -> Result<Dataset> {
    for variable in store.variables.values_mut() {
        let own = axes.axis_in(variable).map(|axis| (axis, length.div_ceil(variable.dims[axis].block_len())));
        if let Some((axis, length)) = own.filter(|&(axis, length)| variable.dims[axis].len > length) {
            let mut picks = variable.all();
            picks[axis] = Pick::all(length);
            let node = context.graph.take(&variable.node, &picks)?;
            let variable = Arc::make_mut(variable);
            (variable.node, variable.dims[axis].len) = (node, length);
        }
    }
    Ok(store)
}

/// The variable at these positions along an axis.
fn take_positions(
    context: &mut Context,
    variable: &Variable,
    axis: usize,
    positions: &Positions,
) -> Result<Arc<Variable>> {
    let (mut picks, len) = (variable.all(), positions.len());
    if positions.0.len() <= 1 {
        let map = AxisMap { start: positions.iter().next().unwrap_or(0), ..AxisMap::IDENTITY };
        picks[axis] = Pick::Slice { map, len };
        return take_variable(&mut context.graph, variable, &picks, None).map(Arc::new);
    }
    let positions = Vec::from_iter(positions.iter());
    let mut listed = Variable {
        node: by_label::indexed(context, &variable.node, axis_of(axis, picks.len()), &positions)?,
        ..variable.clone()
    };
    listed.dims[axis].len = len;
    Ok(Arc::new(listed))
}

/// Whether the variable's values can be read while planning.
fn is_load(variable: &Variable) -> bool {
    matches!(variable.node, Node::Load { source: Source::Input(_), .. })
}

fn is_computed(result: &Dataset, path: &VariablePath) -> bool {
    result.variables.get(path).is_some_and(|variable| !is_load(variable))
}

/// Gives the result's variables the dimension where the store's have it, and takes it from the others where they do not
/// change along it.
fn match_dimension(context: &mut Context, store: &Dataset, result: &mut Dataset, axes: &Axes) -> Result<()> {
    let (Some(name), Some(len)) = (&axes.dimension, axes.len_in(result)) else { return Ok(()) };
    for (path, variable) in &mut result.variables {
        let Some(old) = store.variables.get(path) else { continue };
        match (axes.axis_in(old), axes.axis_in(variable)) {
            (Some(_), None) => spread(variable, name, len),
            (None, Some(axis)) if len == 1 || (len > 1 && variable.dims.len() == 1 && is_load(variable)) => {
                let is_constant = |values: Coordinate| {
                    let maps = [AxisMap::IDENTITY, AxisMap { step: 0, ..AxisMap::IDENTITY }];
                    values.first_difference(&values, maps, len).is_none()
                };
                if len == 1 || is_constant(Coordinate::read(&context.sources, variable)?) {
                    let mut picks = variable.all();
                    picks[axis] = Pick::At(0);
                    *variable = Arc::new(take_variable(&mut context.graph, variable, &picks, None)?);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The variable, with no more bits than a store's `bitround` codec keeps. Other writers have rounded what they stored.
fn bit_rounded(graph: &mut Graph, variable: Arc<Variable>, bits: Option<u32>) -> Arc<Variable> {
    let dtype = variable.cf.as_ref().map(|cf| cf.dtype).filter(|dtype| dtype.kind() == Kind::Float);
    let has_more = |dtype: DType, bits| dtype.float_format().is_some_and(|format| format.mantissa_bits > bits);
    let Some((dtype, bits)) = dtype.zip(bits).filter(|&(dtype, bits)| has_more(dtype, bits)) else { return variable };
    let values = graph.add(variable.node.clone());
    let rounded = graph.apply(Op::KeepBits { dtype, bits, overflow: Overflow::Clamp }, &[values]);
    Arc::new(Variable { node: graph.node(rounded).clone(), ..(*variable).clone() })
}

/// A variable's values without their last step, if that only counts missing ones. Encoding them again counts those too.
fn without_missing_count(graph: &mut Graph, variable: &Variable) -> NodeId {
    match &variable.node {
        Node::Apply { op: Op::Note(Event::Nodata, _), args } => args[1],
        node => graph.add(node.clone()),
    }
}

/// The result's variable at `path`, with the store's type, packing, markers and units of time.
fn encode_for_store(
    context: &mut Context,
    (result, store): (&Dataset, &Dataset),
    path: &VariablePath,
    fit: Fit,
) -> Result<Variable> {
    let (own, target, time) = (&result.variables[path], &store.variables[path], store.time_units(path));
    let is_alike = match (&own.cf, &target.cf) {
        (Some(new), Some(old)) => is_same(new, old) && (new.validity.undeclared.is_none() || !own.is_data()),
        _ => own.encoding.element == target.encoding.element,
    };
    let template = Variable { dims: own.dims.clone(), subject: own.subject.clone(), ..(**target).clone() };
    let unfit = |value: String| {
        let why = format!("{}: {value} does not fit the type or units of {}", own.subject, target.subject);
        Error::data(format!("{why}; to get a store that holds it, join the two into a new one with --concat"))
    };
    if own.role == Role::Data && target.role == Role::Data {
        fit.check_flags(own, target)?;
    }
    if is_alike && result.time_units(path) == time {
        return fit.guard_fill_value(&mut context.graph, (**own).clone(), target);
    }
    if let Some(cf) = target.cf.as_ref().filter(|_| time.is_none()) {
        // A label is never rounded to fit.
        let rule =
            CastRule { exact: fit.rule.exact || !target.is_data() && cf.dtype.kind() == Kind::Integer, ..fit.rule };
        let uncounted = without_missing_count(&mut context.graph, own);
        let mut node = encode::reencode(&mut context.graph, uncounted, own.numeric()?, cf, rule)?;
        if target.is_data() {
            let unpacked = own.unpacked.filter(|_| own.provenance != Provenance::Computed);
            let step = own.numeric()?.step().or(unpacked.map(|unpacked| unpacked.step));
            node = fit.guard_rounding(&mut context.graph, (uncounted, own.numeric()?), (node, cf), step)?;
            node = fit::guard_valid_range(&mut context.graph, own.numeric()?, (node, cf))?;
        }
        let (node, cf) = (context.graph.node(node).clone(), Some(cf.clone()));
        let encoded =
            Variable { node, cf, provenance: Provenance::Converted, has_new_markers: true, ..(**own).clone() };
        return fit.guard_fill_value(&mut context.graph, encoded, target);
    }
    if let (Some(cf), Some(units), false) = (&target.cf, result.time_units(path).zip(time), is_load(own)) {
        let (graph, from) = (&mut context.graph, own.numeric()?);
        let stored = graph.add(own.node.clone());
        let times = fit::in_time_units(graph, (stored, from), units)?.ok_or_else(|| unfit("a time".to_owned()))?;
        // A time is never rounded to fit.
        let (rule, plain) =
            (CastRule { exact: true, ..fit.rule }, CfEncoding::plain(DType::Float64, Scalar::nan(DType::Float64)));
        let node = encode::reencode(graph, times, &plain, cf, rule)?;
        let (node, cf, units) = (graph.node(node).clone(), Some(cf.clone()), target.units.clone());
        return Ok(Variable {
            node,
            cf,
            units,
            provenance: Provenance::Converted,
            has_new_markers: true,
            ..(**own).clone()
        });
    }
    let read = Coordinate::read_path(&context.sources, result, path)?;
    context.record_planning_memory(read.column.memory() + Column::reading_memory(&context.sources, own));
    let element = |i| match (time, target.encoding.element.size()) {
        (Some(units), _) => {
            let dtype = target.cf.as_ref().map_or(DType::Int64, |cf| cf.dtype);
            let Some(instant) = read.time_at(i) else {
                let marker = target.cf.as_ref().and_then(|cf| cf.markers().first().copied());
                let marker = marker.or(Scalar::nan(dtype)).or(Scalar::exact(dtype, NOT_A_TIME));
                return marker.map(|marker| marker.bytes().to_vec()).ok_or_else(|| unfit("a missing time".to_owned()));
            };
            let number = TimeEncoding { units, dtype, text: None }
                .number(instant)
                .filter(|_| target.cf.as_ref().is_none_or(|cf| !cf.is_packed()));
            let stored = number.and_then(|number| Scalar::exact(dtype, number));
            stored.map(|stored| stored.bytes().to_vec()).ok_or_else(|| unfit(dates::format(instant, units.calendar)))
        }
        (None, _) => {
            let text = read.column.text(i).ok_or_else(|| unfit(own.encoding.element.name()))?;
            target.encoding.element.stored_text(&text).ok_or_else(|| unfit(format!("{text:?}")))
        }
    };
    let elements = (0..read.column.len()).map(element).collect::<Result<_>>()?;
    Ok(values::stored_like(context, &result.location, &template, own.dims.clone(), elements))
}

/// What the command says about how a result meets the store.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub concat: &'a Concat,
    pub fit: Fit,
    pub pyramid: Pyramid,
    /// True under `--update`.
    pub updates: bool,
}

/// The store's positions that are replaced, and the result's that are written: those in that order, and then its new ones.
fn in_order_of_store(partition: &Partition, result: &Dataset) -> Result<(Positions, Positions)> {
    let mut pairs = Vec::from_iter(partition.in_store.iter().zip(partition.repeated.iter()));
    pairs.sort_unstable();
    if pairs.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        let why = "it has a label twice; to keep one, add --duplicates first or --duplicates last";
        return Err(Error::data(why).at(&result.location));
    }
    let written = pairs.iter().map(|&(_, own)| own).chain(partition.fresh.iter()).collect();
    Ok((pairs.into_iter().map(|(position, _)| position).collect(), written))
}

/// Refuses to replace values by another statistic, as a month's mean by its first day.
fn check_methods(old: &Variable, new: &Variable, path: &VariablePath) -> Result<()> {
    let [Some(own), theirs] = [old, new].map(|side| side.text_attribute(CELL_METHODS)) else { return Ok(()) };
    if theirs.is_some_and(|theirs| theirs.split_whitespace().eq(own.split_whitespace())) {
        return Ok(());
    }
    let (key, target) = (CELL_METHODS, if path.is_array() { String::new() } else { format!("{}@", split(path).1) });
    let why = format!(
        "{} has the {key} {own:?}, and {} has {}",
        old.subject,
        new.subject,
        theirs.map_or("none".to_owned(), |text| format!("{text:?}"))
    );
    Err(Error::data(format!(
        "{why}\ngive the expression that made the store; if they are one statistic, --attr '{target}{key}={own}' says so"
    )))
}

/// Checks the result against the store, as `--concat` checks one input against another. A result without labels is
/// taken for a repeat of the store's values from position `landed` on.
pub(crate) fn addition(
    context: &mut Context,
    store: &Dataset,
    mut result: Dataset,
    axes: &Axes,
    Rules { concat, fit, pyramid, updates }: Rules,
    landed: Option<u64>,
) -> Result<Addition> {
    let levels = LowerLevels::of(&context.graph, store, &mut result, axes.dimension.as_deref(), pyramid)?;
    let (mut references, mut fixed_memory) = (References::new(), 0);
    for (path, variable) in store.members() {
        let is_along = |kinds: &[AxisKind]| {
            axes.axis_in(variable).is_some_and(|axis| kinds.contains(&variable.dims[axis].axis.kind))
        };
        if is_along(&[AxisKind::Channel])
            || is_along(&[AxisKind::Y, AxisKind::X]) && store.grid(path).transform.is_some()
        {
            return Err(Error::usage("its metadata lists its channels or its extent, so it cannot grow that way")
                .at(&variable.subject));
        }
        let is_fixed = axes.axis_in(variable).is_none() && !variable.is_data() && !is_computed(&result, path);
        if is_fixed {
            let (kept, reading) = reference::fixed_memory(&context.sources, variable);
            fixed_memory += kept;
            context.record_planning_memory(fixed_memory + reading);
        }
        references.insert(path.clone(), Reference::of_store(context, store, path, is_fixed)?);
    }
    labels::record_like(context, store, &mut result, axes)?;
    match_dimension(context, store, &mut result, axes)?;
    let (mut result, _) = reorient(context, result, &references, axes.dimension.as_deref())?;
    match_masks(context, store, &mut result)?;
    if let Some((_, extra)) = result.members().find(|(path, _)| !references.contains_key(*path)) {
        return Err(Error::data(format!(
            "{} has nothing to append {} to; leave it out with --drop",
            store.location, extra.subject
        )));
    }
    // Labels mean nothing until their calendars and units are known to agree.
    for (path, reference) in references.iter().filter(|(path, _)| result.variables.contains_key(*path)) {
        reference.check(context, &result, path, axes.dimension.as_deref())?;
        check_recorded_labels(&reference.variable, &result.variables[path], axes)?;
    }
    let partition = Labelling { store, result: &result, axes, concat, landed, updates }.partition(context)?;
    let (replaced, written) =
        if updates { in_order_of_store(&partition, &result)? } else { (Positions::default(), partition.fresh.clone()) };
    let Partition { in_store: mut old_positions, repeated: mut repeated_positions, fresh: fresh_positions, recorded } =
        partition;
    if updates {
        (old_positions, repeated_positions) = Default::default();
    }
    let label_path = axes.label_path(store);
    let empty = |dataset: &Dataset| Dataset { variables: Default::default(), files: Vec::new(), ..dataset.clone() };
    let (mut repeated, mut fresh) = ([empty(store), empty(&result)], empty(&result));
    for (path, reference) in &references {
        let (old, axis) = (&reference.variable, axes.axis_in(&reference.variable));
        if !result.variables.contains_key(path) {
            // A variable that does not grow may have been added to the store since.
            if axis.is_none() || levels.has(path) {
                continue;
            }
            if replaced.len() > 0 && old.is_data() {
                context.warn(format!("{} keeps its old values, as {} lacks it", old.subject, result.location));
            }
            if concat.allows_gaps || (updates && fresh_positions.len() == 0) {
                continue;
            }
            let why = format!("{} has no {path:?}, unlike {}", result.location, store.location);
            let advice = match old.cf.as_ref().is_none_or(|cf| tail::gap_value(old, cf).is_some()) {
                true => "add --allow-gaps to fill it with missing values there",
                false => "only a store that was made with --nodata has a value for such gaps",
            };
            return Err(Error::data(format!("{why}; {advice}")));
        }
        if axis.is_none() && !old.is_data() && !is_computed(&result, path) {
            continue;
        }
        if replaced.len() > 0 && axis.is_some() && old.is_data() {
            check_methods(old, &result.variables[path], path)?;
        }
        let new = encode_for_store(context, (&result, store), path, fit)?;
        let sides = match axis {
            Some(axis) => {
                let positions = if label_path.as_ref() == Some(path) { &fresh_positions } else { &written };
                fresh.variables.insert(path.clone(), take_positions(context, &new, axis, positions)?);
                [
                    take_positions(context, old, axis, &old_positions)?,
                    take_positions(context, &new, axis, &repeated_positions)?,
                ]
            }
            None => [old.clone(), Arc::new(new)],
        };
        // The labels are what has shown these positions to be repeats.
        if !sides[0].shape().contains(&0) && (label_path.as_ref() != Some(path) || axes.is_auxiliary) {
            for (dataset, side) in repeated.iter_mut().zip(sides) {
                let side = bit_rounded(&mut context.graph, side, old.encoding.codecs.kept_bits());
                dataset.variables.insert(path.clone(), side);
            }
        }
    }
    Ok(Addition {
        repeated,
        fresh,
        replaced,
        levels,
        fresh_len: fresh_positions.len(),
        repeated_len: old_positions.len(),
        recorded,
    })
}

/// The store's attributes, less those that would be untrue of the whole: attributes that have another value in the
/// result, and statistics that it does not confirm.
pub(crate) fn shared_attributes(store: &Attributes, result: &Attributes, is_time: bool) -> Attributes {
    let mut agreed = store.clone();
    agreed.retain(|key, value| {
        // Documents such as OME's say what the store is made of.
        let is_document =
            value.is_object() || value.as_array().is_some_and(|items| items.iter().any(|item| item.is_object()));
        is_checked(key, is_time)
            || [growth::FIRST_TIME, growth::LAST_TIME].contains(&key.as_str())
            || cf::is_valid_range(key)
            || key == "history"
            || is_document
            || result.get(key).map_or(!cf::is_statistic(key), |other| other == value)
    });
    agreed
}
