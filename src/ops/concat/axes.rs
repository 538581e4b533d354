//! The dimensions along which inputs are joined, and where their labels come from.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::holes::Continuity;
use super::input::coordinate_paths;
use super::{Concat, VARIABLE_FIELD};
use crate::conventions::space;
use crate::dataset::{AxisKind, Dataset, Dimension, Variable, VariablePath};
use crate::store::split;

/// The dimensions along which inputs are joined, as found in the first input.
#[derive(Clone, Default)]
pub(crate) struct Axes {
    /// The dimension along which the inputs are joined.
    pub dimension: Option<String>,
    /// The coordinate that the inputs are sorted by, if it is not the joined dimension's own.
    pub sorted_by: Option<String>,
    /// True if no flag has named `sorted_by`. It then counts only if it rises in every input.
    pub is_auxiliary: bool,
    /// The fields that become dimensions, by their indices in the pattern.
    pub stacked: Vec<usize>,
}

impl Axes {
    pub fn of(concat: &Concat, fields: &[String], first: &Dataset) -> Result<Self> {
        let dimensions =
            HashSet::<&str>::from_iter(first.variables.values().flat_map(|variable| variable.dimension_names()));
        let is_field = |name: &str| fields.iter().any(|field| field == name);
        let mut axes = Self {
            dimension: concat.dimension.clone().filter(|name| dimensions.contains(name.as_str()) || !is_field(name)),
            ..Self::default()
        };
        if let Some(name) = axes.dimension.clone().filter(|name| !dimensions.contains(name.as_str())) {
            match first.variables.iter().find(|(path, _)| split(path).1 == name).map(|(_, variable)| &variable.dims[..])
            {
                Some([Dimension { name: Some(along), .. }]) => {
                    (axes.dimension, axes.sorted_by) = (Some(along.clone()), Some(name))
                }
                Some([]) | None => {}
                Some(_) => {
                    return Err(Error::usage(format!(
                        "--concat: {name:?} has several dimensions, so nothing can be sorted by it"
                    )));
                }
            }
        }
        for (place, field) in fields.iter().enumerate().filter(|(_, field)| *field != VARIABLE_FIELD) {
            if !dimensions.contains(field.as_str()) {
                axes.stacked.push(place);
            } else if axes.dimension.get_or_insert(field.clone()) != field {
                return Err(Error::usage(format!(
                    "the inputs have the dimension {field:?} already, and are joined along only one such; give the field another name"
                )));
            }
        }
        // The inputs' own scalar coordinate says more than their names, so they are sorted by it where that is possible.
        let is_scalar = |name: &str| first.member(name).is_some_and(|own| own.dims.is_empty());
        if axes.dimension.is_none() {
            axes.dimension = axes.stacked.pop_if(|place| is_scalar(&fields[*place])).map(|place| fields[place].clone());
        }
        let is_named_by_field = axes.dimension.as_deref().is_some_and(is_field) && axes.len_in(first) == Some(1);
        if axes.label_path(first).is_none() && !is_named_by_field {
            axes.sorted_by = axes.auxiliary_time(first);
            axes.is_auxiliary = axes.sorted_by.is_some();
        }
        Ok(axes)
    }

    /// The name of the one coordinate of times along the joined dimension. Along a dimension that is called time, it
    /// need not be listed as a coordinate.
    fn auxiliary_time(&self, dataset: &Dataset) -> Option<String> {
        let is_time = self.dimension.as_ref()?.to_lowercase().contains("time");
        let coordinates = coordinate_paths(dataset);
        let is_along = |variable: &Variable| variable.dims.len() == 1 && self.axis_in(variable).is_some();
        let times = dataset.variables.iter().filter(|(_, own)| is_along(own) && own.time_units().is_some());
        let (listed, others): (Vec<_>, Vec<_>) =
            times.map(|(path, _)| path).partition(|path| coordinates.contains(*path));
        match (&listed[..], &others[..]) {
            ([only], _) => Some(split(only).1.to_owned()),
            ([], [only]) if is_time && !only.is_array() => Some(split(only).1.to_owned()),
            _ => None,
        }
    }

    /// The labels' name in messages.
    pub fn name(&self) -> &str {
        self.sorted_by.as_deref().or(self.dimension.as_deref()).unwrap_or_default()
    }

    pub fn axis_in(&self, variable: &Variable) -> Option<usize> {
        variable.dims.iter().position(|dim| dim.name.is_some() && dim.name == self.dimension)
    }

    /// The joined dimension as each variable of a dataset has it, at full size.
    pub fn dimensions_in<'a>(&'a self, dataset: &'a Dataset) -> impl Iterator<Item = &'a Dimension> {
        let full = dataset.variables.values().filter(|variable| !variable.is_overview());
        full.filter_map(|variable| Some(&variable.dims[self.axis_in(variable)?]))
    }

    /// A dataset's length along the joined dimension. `None` if it lacks the dimension.
    pub fn len_in(&self, dataset: &Dataset) -> Option<u64> {
        self.dimensions_in(dataset).next().map(|dim| dim.len)
    }

    /// The path of the coordinate that gives the labels.
    pub fn label_path(&self, dataset: &Dataset) -> Option<VariablePath> {
        let name = self.sorted_by.as_ref().or(self.dimension.as_ref())?;
        let is_label_coordinate = |(path, variable): &(&VariablePath, &Arc<Variable>)| {
            split(path).1 == name && variable.dims.len() == 1 && self.axis_in(variable).is_some()
        };
        dataset.variables.iter().find(is_label_coordinate).map(|(path, _)| path.clone())
    }

    /// What the joined dimension requires of the distances between its positions.
    pub fn continuity(&self, concat: &Concat, dataset: &Dataset) -> Continuity {
        let Some(name) = self.dimension.as_deref().filter(|_| !self.is_auxiliary) else { return Continuity::Free };
        let coordinate = self.label_path(dataset).map(|path| &*dataset.variables[&path]);
        let is_on_map = |(path, variable): (&VariablePath, &Arc<Variable>)| {
            let is_along = self.axis_in(variable).is_some_and(|axis| variable.dims[axis].axis.is_on_map());
            is_along && variable.is_on_map() && dataset.grid(path).transform.is_some()
        };
        let is_spaced = |dim: &Dimension| dim.axis.spacing.is_some() && dim.axis.kind != AxisKind::Channel;
        match concat.continuity(name, coordinate) {
            _ if coordinate.is_none() && self.dimensions_in(dataset).any(is_spaced) => Continuity::Regular,
            Continuity::Free if dataset.variables.iter().any(is_on_map) => Continuity::Horizontal,
            _ if self.sorted_by.is_some() => concat.continuity(self.name(), coordinate),
            stated => stated,
        }
    }
}

impl Concat {
    /// What a dimension requires of the distances between its positions, by its name and its coordinate.
    pub(super) fn continuity(&self, name: &str, coordinate: Option<&Variable>) -> Continuity {
        match space::direction(name, coordinate) {
            _ if self.sized_dimensions.iter().any(|sized| sized == name) => Continuity::Regular,
            Some(space::Direction::Horizontal) => Continuity::Horizontal,
            Some(space::Direction::Vertical) => Continuity::Vertical,
            None => Continuity::Free,
        }
    }
}
