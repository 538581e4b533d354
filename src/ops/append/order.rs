//! Gives the inputs of an append the order that earlier inputs had, before anything counts positions in them.
//!
//! The store's labels show that order. For a dimension whose labels the store lacks, the first run records it.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::{axes_of, root_attributes, set_root_attribute};
use crate::dataset::{ARRAY, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, LabelOrder, Selection};
use crate::ops::align::arrange;
use crate::ops::align::labels::{LabelSource, TOLERANCE};
use crate::ops::{Context, CoordinateLabels, Operation, Outcome};
use crate::zarr::format::Attributes;

/// The attribute that has, by the name of an input's dimension, its first and last number or all its names.
const RECORD: &str = "input_order";
const MOST_NAMES: usize = 10_000;

/// Starts the notes for `--append`, and puts the inputs in the orders that [`match_order`] has found.
pub(crate) struct Orient {
    pub dimension: String,
    pub selection: Option<Selection>,
}

impl Operation for Orient {
    fn apply(&self, context: &mut Context, mut inputs: Vec<Dataset>) -> Result<Outcome> {
        context.growth.notes.clear();
        let grows = |input: &Dataset| {
            axes_of(input, &self.dimension).is_ok() || arrange::only_time_dimension(input, &self.dimension).is_some()
        };
        let first = inputs.iter().position(grows).unwrap_or(0);
        let Some(leader) = inputs.get(first).cloned() else { return Ok(Outcome::Ready(inputs)) };
        for (name, order) in context.growth.orders.clone() {
            let led = Ends::along(context, &leader, &name)?;
            for (place, input) in inputs.iter_mut().enumerate() {
                if place == first || grows(input) && Ends::along(context, input, &name)? == led {
                    let order_of = |dim: &Dimension| match dim.name.as_ref() == Some(&name) {
                        true => order.clone(),
                        false => LabelOrder::Same,
                    };
                    let orders = input.variables.values().map(|variable| variable.dims.iter().map(order_of).collect());
                    *input = arrange::reordered(context, input.clone(), &Vec::from_iter(orders))?.0;
                }
            }
        }
        if let Some(selection) = &self.selection {
            let is_selected = |name: &&str| selection.is_positional() || selection.names().any(|own| own == *name);
            let names = leader.data_variables().flat_map(|(_, variable)| variable.dimension_names());
            names.filter(is_selected).for_each(|name| context.growth.depend_on_order(name));
        }
        context.growth.input = Some(inputs[first].clone());
        Ok(Outcome::Ready(inputs))
    }
}

/// The dimension of this name, in the first data variable at full size that has it.
fn find<'a>(dataset: &'a Dataset, name: &str) -> Option<(&'a VariablePath, &'a Dimension)> {
    let named = |(path, variable): (_, &'a Arc<Variable>)| {
        Some((path, variable.dims.iter().find(|dim| dim.name.as_deref() == Some(name) && !dim.is_scaled())?))
    };
    dataset.data_variables().find_map(named)
}

/// As much of a dimension's labels as shows their order.
#[derive(PartialEq)]
enum Ends {
    Numbers([f64; 2]),
    Names(Vec<String>),
}

impl Ends {
    /// `None` if the dimension has no order to lose. Times differ between runs, and an image's positions only rise.
    fn along(context: &Context, dataset: &Dataset, name: &str) -> Result<Option<Self>> {
        let found = find(dataset, name).filter(|(_, dim)| dim.len > 1 && dim.axis.spacing.is_none());
        let Some((path, dim)) = found else { return Ok(None) };
        Ok(match CoordinateLabels::along(&context.sources, dataset, path, dim)? {
            Some(CoordinateLabels::Numbers(numbers)) => {
                let ends = [0, numbers.values.len().saturating_sub(1)].map(|i| numbers.values.get(i).to_f64());
                (ends.iter().all(|end| end.is_finite()) && ends[0] != ends[1]).then_some(Self::Numbers(ends))
            }
            Some(CoordinateLabels::Text(names)) if names.len() <= MOST_NAMES => Some(Self::Names(names)),
            _ => None,
        })
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Numbers(ends) => json!(ends),
            Self::Names(names) => json!(names),
        }
    }

    fn from_json(value: &Value) -> Option<Self> {
        let numbers = serde_json::from_value(value.clone()).map(Self::Numbers);
        numbers.or_else(|_| serde_json::from_value(value.clone()).map(Self::Names)).ok()
    }

    /// The order in which these ends, of `len` labels, have the `first` run's. `None` if they are other labels.
    fn order(&self, first: &Self, len: u64) -> Option<LabelOrder> {
        match (self, first) {
            (Self::Numbers([start, end]), Self::Numbers([old_start, old_end])) => {
                let tolerance = TOLERANCE * (end - start).abs() / len as f64;
                let is_old = |own: &f64| (own - old_start).abs() <= tolerance.max(own.abs() * f64::from(f32::EPSILON));
                match (start < end) == (old_start < old_end) {
                    true => is_old(start).then_some(LabelOrder::Same),
                    false => is_old(end).then_some(LabelOrder::Reversed),
                }
            }
            _ if self == first => Some(LabelOrder::Same),
            (Self::Names(own), Self::Names(old)) => {
                let places = IndexMap::<_, _>::from_iter(own.iter().zip(0..));
                let positions = old.iter().map(|name| places.get(name).copied()).collect::<Option<_>>();
                positions.filter(|_| places.len() == own.len() && own.len() == old.len()).map(LabelOrder::Listed)
            }
            _ => None,
        }
    }
}

/// The dimensions other than `grown` whose order matters, each by its names in the result and in the inputs. In a single
/// array that is each one that no transform places, as the array has no coordinates to compare.
fn ordered(context: &Context, result: &Dataset, grown: Option<&str>) -> IndexMap<String, String> {
    let noted = context.growth.notes.iter().filter_map(|(name, notes)| Some((name.clone(), notes.ordered.clone()?)));
    let mut all = IndexMap::from_iter(noted);
    if let Some(array) = result.variables.get(ARRAY) {
        let is_placed = |dim: &Dimension| dim.axis.is_on_map() && result.grid(ARRAY).transform.is_some();
        let bare = array.dims.iter().filter(|dim| !is_placed(dim) && dim.axis.labels.is_empty());
        for name in bare.filter_map(|dim| dim.name.clone()) {
            all.entry(name.clone()).or_insert(name);
        }
    }
    all.retain(|name, _| Some(name.as_str()) != grown);
    all
}

/// Records in a new store the order of the dimensions that it has no labels for.
pub(super) fn record(context: &Context, store: &mut Dataset, grown: Option<&str>) -> Result<()> {
    let mut record = Attributes::new();
    for (name, in_input) in ordered(context, store, grown) {
        if let Some(input) = &context.growth.input
            && (store.is_array() || Ends::along(context, store, &name)?.is_none())
        {
            record.extend(Ends::along(context, input, &in_input)?.map(|ends| (in_input, ends.to_json())));
        }
    }
    set_root_attribute(store, RECORD, (!record.is_empty()).then(|| record.into()));
    Ok(())
}

fn recorded(store: &Dataset, name: &str) -> Option<Ends> {
    Ends::from_json(root_attributes(store)?.get(RECORD)?.get(name)?)
}

/// The order in which the input's `len` positions give a result with the store's labels along `name`.
fn order_by_labels(context: &Context, [store, result]: [&Dataset; 2], name: &str, len: u64) -> Result<LabelOrder> {
    let (Some((path, old)), Some((own_path, new))) = (find(store, name), find(result, name)) else {
        return Ok(LabelOrder::Same);
    };
    let sources = &context.sources;
    if (old.len, new.len) == (len, len)
        && let Some(one) = LabelSource::of(sources, store, path, old)?
        && let Some(other) = LabelSource::of(sources, result, own_path, new)?
    {
        let all = (AxisMap::IDENTITY, len);
        return Ok(one.read()?.order_in(all, &other.read()?, all).unwrap_or(LabelOrder::Same));
    }
    Ok(match (Ends::along(context, store, name)?, Ends::along(context, result, name)?) {
        (Some(Ends::Numbers(old)), Some(Ends::Numbers(new))) if (old[0] < old[1]) != (new[0] < new[1]) => {
            LabelOrder::Reversed
        }
        _ => LabelOrder::Same,
    })
}

/// Whether the inputs must be put in another order, and the operations applied again. Fails if that has been done.
pub(crate) fn match_order(
    context: &mut Context,
    store: &Dataset,
    result: &Dataset,
    grown: Option<&str>,
) -> Result<bool> {
    let (Some(input), mut orders) = (context.growth.input.clone(), Vec::new()) else { return Ok(false) };
    for (name, in_input) in ordered(context, result, grown) {
        let Some((_, dim)) = find(&input, &in_input).filter(|(_, dim)| dim.len > 1) else { continue };
        let order = match (recorded(store, &in_input), Ends::along(context, &input, &in_input)?) {
            (Some(first), Some(own)) => own.order(&first, dim.len),
            _ => Some(order_by_labels(context, [store, result], &name, dim.len)?),
        };
        let (input, store) = (&input.location, &store.location);
        match order {
            Some(LabelOrder::Same) => {}
            // Longitudes a turn apart are listed even where they are in order.
            Some(LabelOrder::Listed(positions)) if positions.iter().copied().eq(0..dim.len) => {}
            Some(order) if context.growth.orders.is_empty() => {
                context.warn(format!("{input} has {in_input:?} in another order, and is put in that of {store}"));
                orders.push((in_input, order));
            }
            _ => {
                let why =
                    format!("{input} and the earlier inputs of {store} differ in their labels along {in_input:?}");
                let advice = "give it their labels in their order first, or write it to a store of its own";
                return Err(Error::data(format!("{why}, so its positions mean other places; {advice}")));
            }
        }
    }
    let has_changes = !orders.is_empty();
    context.growth.orders.extend(orders);
    Ok(has_changes)
}
