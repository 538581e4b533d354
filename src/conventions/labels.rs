//! `dimension_labels`: the labels of an array that has no coordinates beside it, such as the dates in its inputs' names.

use std::sync::Arc;

use serde_json::Value;

use super::registry::Convention;
use crate::dataset::{AxisKind, Dataset, Dimension, Provenance, Variable};
use crate::zarr::format::Attributes;

pub(crate) const KEY: &str = "dimension_labels";

/// The convention for labels in an attribute, which maps each dimension's name to a list of texts.
pub(super) struct Recorded;

/// OME's documents hold the names of channels.
fn is_recorded(dim: &Dimension) -> bool {
    dim.axis.kind != AxisKind::Channel && !dim.axis.labels.is_empty() && dim.axis.labels.len() as u64 == dim.len
}

fn attribute(variable: &Variable) -> Option<Value> {
    let entry = |dim: &Dimension| Some((dim.name.clone()?, Value::from(&dim.axis.labels[..])));
    // A result that is no image has no other place for the names of its channels.
    let has_channel_names = |dim: &Dimension| {
        let is_named = dim.axis.labels.len() as u64 == dim.len && dim.axis.labels.iter().any(|name| !name.is_empty());
        is_named && variable.pyramid.is_none() && variable.provenance == Provenance::Computed
    };
    let entries = Attributes::from_iter(
        variable.dims.iter().filter(|dim| is_recorded(dim) || has_channel_names(dim)).filter_map(entry),
    );
    (!entries.is_empty() && !variable.is_overview()).then(|| entries.into())
}

/// Whether an attribute of this name has the convention's form, and is not a user's own.
fn has_form(value: &Value) -> bool {
    let is_list = |list: &Value| list.as_array().is_some_and(|labels| labels.iter().all(Value::is_string));
    value.as_object().is_some_and(|entries| entries.values().all(is_list))
}

/// Removes the attribute, as where it comes from a variable with other positions.
pub(super) fn drop_attribute(attributes: &mut Attributes) {
    attributes.retain(|key, value| key != KEY || !has_form(value));
}

impl Convention for Recorded {
    fn read(&self, variable: &mut Variable) {
        let Some(entries) = variable.attributes.get(KEY).filter(|value| has_form(value)) else { return };
        for dim in variable.dims.iter_mut().filter(|dim| dim.axis.kind != AxisKind::Channel) {
            // A stopped append may have recorded labels before the array grew.
            let labels = dim.name.as_ref().and_then(|name| entries.get(name)?.as_array()?.get(..dim.len as usize));
            dim.axis.labels = labels.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect();
        }
    }

    fn is_written(&self, variable: &Variable) -> bool {
        let stated = variable.attributes.get(KEY);
        stated.is_some_and(|value| !has_form(value)) || stated == attribute(variable).as_ref()
    }

    fn write(&self, variable: &mut Variable) {
        match attribute(variable) {
            Some(value) => variable.attributes.insert(KEY.to_owned(), value),
            None => variable.attributes.shift_remove(KEY),
        };
    }
}

/// Names the dimensions of an array that has no names as those of `model`, and reads the labels that go with them.
/// Zarr v2 stores no names unless every dimension has one.
pub(crate) fn adopt_names(variable: &mut Variable, model: &Variable) {
    if variable.dimension_names().next().is_none() && variable.dims.len() == model.dims.len() {
        variable.dims.iter_mut().zip(&model.dims).for_each(|(dim, named)| dim.name.clone_from(&named.name));
        Recorded.read(variable);
    }
}

/// Forgets the labels that a coordinate in the same group holds too.
pub(super) fn drop_redundant(dataset: &mut Dataset) {
    for place in 0..dataset.variables.len() {
        let Some((path, variable)) = dataset.variables.get_index(place).filter(|_| !dataset.is_array()) else { return };
        let is_redundant = |dim: &Dimension| is_recorded(dim) && matches!(dataset.coordinate(path, dim), Ok(Some(_)));
        for axis in Vec::from_iter((0..variable.dims.len()).filter(|&axis| is_redundant(&variable.dims[axis]))) {
            Arc::make_mut(&mut dataset.variables[place]).dims[axis].axis.labels = Arc::default();
        }
    }
}
