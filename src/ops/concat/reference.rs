//! A variable's reference: what the first input that has the variable states of it. Later inputs are checked against
//! it.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{cf, roles, structure};
use crate::crs::Crs;
use crate::dataset::{Affine, Dataset, Grid, Notation, Variable, VariablePath};
use crate::expr::{AxisMap, Pick};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::selection::take::take;
use crate::ops::{Context, Meeting, Mismatch, Placement, align};
use crate::store::split;
use crate::time::units::TimeUnits;

/// A fact that not every input need state, paired with the subject of the first variable that does.
type Stated<T> = Option<(Arc<str>, T)>;

pub(crate) struct Reference {
    pub variable: Arc<Variable>,
    pub time: Option<TimeUnits>,
    units: Stated<String>,
    crs: Stated<Arc<Crs>>,
    transform: Stated<Affine>,
    /// The variable's values, if every input must have the same.
    values: Option<Coordinate>,
}

/// The reference of each variable, by path.
pub(crate) type References = IndexMap<VariablePath, Reference>;

/// A grid mapping or a mesh, whose one value means nothing.
fn is_container(variable: &Variable) -> bool {
    let stated = &variable.georeference;
    variable.dims.is_empty()
        && (stated.crs.is_some()
            || stated.stated_in(Notation::Gdal).is_some()
            || structure::is_structure(&variable.attributes))
}

impl Reference {
    /// The reference for the variable at `path`. With `is_fixed`, the values are read so that they can be compared.
    pub fn new(context: &Context, dataset: &Dataset, path: &VariablePath, is_fixed: bool) -> Result<Self> {
        let variable = dataset.variables[path].clone();
        let mut reference = Self {
            time: dataset.time_units(path),
            units: None,
            crs: None,
            transform: None,
            values: (is_fixed && !is_container(&variable))
                .then(|| Coordinate::read_path(&context.sources, dataset, path))
                .transpose()?,
            variable,
        };
        reference.record_stated(dataset, path);
        Ok(reference)
    }

    /// Records the units, CRS and transform of the variable at `path`, where no earlier input has stated them.
    pub fn record_stated(&mut self, dataset: &Dataset, path: &VariablePath) {
        let variable = &dataset.variables[path];
        let subject = || variable.subject.clone();
        self.units = self.units.take().or_else(|| Some((subject(), variable.units.text()?.trim().to_owned())));
        if variable.is_on_map() {
            self.crs = self.crs.take().or_else(|| Some((subject(), dataset.grid(path).crs?)));
            self.transform = self.transform.take().or_else(|| Some((subject(), dataset.grid(path).transform?)));
        }
    }

    /// Whether `other` has the same bounds with the two ends of each cell swapped, as reversing an axis leaves them.
    fn has_swapped_ends(&self, other: Option<&Coordinate>) -> bool {
        let (Some(values), Some(other)) = (&self.values, other) else { return false };
        let is_bounds = matches!(&self.variable.dims[..], [_, ends] if ends.len == 2) && !self.variable.is_data();
        let is_swapped = |cell: u64| {
            let maps = [(2 * cell, 1), (2 * cell + 1, -1)].map(|(start, step)| AxisMap { start, step, repeat: 1 });
            values.first_difference(other, maps, 2).is_none()
        };
        is_bounds && (0..values.column.len() / 2).all(is_swapped)
    }

    /// Refuses the variable at `path` unless it can continue the reference along `dimension`.
    pub fn check(
        &self,
        context: &Context,
        dataset: &Dataset,
        path: &VariablePath,
        dimension: Option<&str>,
    ) -> Result<()> {
        let (own, other) = (&self.variable, &dataset.variables[path]);
        let differs_from =
            |first: &str, what: String| Err(Error::data(format!("{first} and {} differ in {what}", other.subject)));
        let differ = |what: String| differs_from(&own.subject, what);
        let is_joined = |name: &Option<String>| dimension.is_some() && name.as_deref() == dimension;
        let shape = |variable: &Variable| {
            let length = |dim: &crate::dataset::Dimension| {
                if is_joined(&dim.name) { String::new() } else { format!(" {}", dim.len) }
            };
            Vec::from_iter(
                variable
                    .dims
                    .iter()
                    .map(|dim| format!("{}{}", dim.name.as_deref().unwrap_or(""), length(dim)).trim().to_owned()),
            )
            .join(", ")
        };
        if shape(own) != shape(other) {
            return differ(format!("their dimensions: ({}) and ({})", shape(own), shape(other)));
        }
        // Inputs that are joined along a map lie side by side, so their transforms differ.
        let is_along_map = own.dims.iter().any(|dim| is_joined(&dim.name) && dim.axis.is_on_map());
        let first = Placement {
            calendar: self.time.map(|time| time.calendar),
            units: self.units.as_ref().map(|(_, units)| units.as_str()),
            grid: Grid {
                crs: self.crs.as_ref().map(|(_, crs)| crs.clone()),
                transform: self.transform.as_ref().map(|(_, transform)| *transform).filter(|_| !is_along_map),
            },
            values: self.values.as_ref(),
        };
        let values =
            self.values.as_ref().map(|_| Coordinate::read_path(&context.sources, dataset, path)).transpose()?;
        let second = Placement {
            calendar: dataset.time_units(path).map(|time| time.calendar),
            units: other.units.text(),
            grid: dataset.grid(path),
            values: values.as_ref(),
        };
        match align(&first, &second, Meeting::Whole { longest: own.shape().into_iter().max().unwrap_or(1) }) {
            Err(Mismatch::Calendars([one, other])) => {
                differ(format!("their calendars: {} and {}", one.name(), other.name()))
            }
            Err(Mismatch::Units) => {
                let [one, other] = [first.units, second.units].map(|units| units.unwrap_or("").trim());
                differs_from(self.subject_of(&self.units), format!("their units: {one:?} and {other:?}"))
            }
            Err(Mismatch::Crs([one, other])) => {
                differs_from(self.subject_of(&self.crs), format!("their CRS: {one} and {other}"))
            }
            Err(Mismatch::Transforms([one, other])) => differs_from(
                self.subject_of(&self.transform),
                format!("where they lie: their transforms are {one:?} and {other:?}"),
            ),
            Err(Mismatch::Values { position }) if !self.has_swapped_ends(second.values) => {
                let along = dimension.map_or(String::new(), |name| format!(", and it does not run along {name:?}"));
                let name = split(path).1;
                let may_be_meant =
                    !own.is_data() && own.dims.len() <= 1 && (self.time.is_some() || dimension.is_none());
                let join =
                    if may_be_meant { format!("to join along it, use --concat {name}; ") } else { String::new() };
                differ(format!(
                    "their values, first at position {position}{along}\n{join}to leave it out, add --drop {name:?}"
                ))
            }
            Err(Mismatch::Values { .. }) | Ok(()) => Ok(()),
        }
    }

    /// What messages call the first variable that stated a fact.
    fn subject_of<'a, T>(&'a self, stated: &'a Stated<T>) -> &'a str {
        stated.as_ref().map_or(&self.variable.subject, |(subject, _)| subject)
    }
}

/// The input with its dimensions in the references' order and direction.
pub(crate) fn reorient(context: &mut Context, mut dataset: Dataset, references: &References) -> Result<Dataset> {
    let mut reversed = Vec::new();
    for (path, variable) in &dataset.variables {
        let values = references.get(path).and_then(|reference| reference.values.as_ref());
        let ([dim], Some(values)) = (&variable.dims[..], values) else { continue };
        if dim.name.as_deref() == Some(split(path).1) && dim.len == values.column.len() && dim.len > 1 {
            let other = Coordinate::read_path(&context.sources, &dataset, path)?;
            let agrees = |map| values.first_difference(&other, [AxisMap::IDENTITY, map], dim.len).is_none();
            if !agrees(AxisMap::IDENTITY) && agrees(AxisMap { start: dim.len - 1, step: -1, repeat: 1 }) {
                context.warn(format!(
                    "{} runs the other way, and is reversed to match {}",
                    variable.subject, references[path].variable.subject
                ));
                reversed.push(path.clone());
            }
        }
    }
    if !reversed.is_empty() {
        let picks = |(path, variable): (&VariablePath, &Arc<Variable>)| {
            let pick = |dim: &crate::dataset::Dimension| match dim
                .name
                .as_ref()
                .and_then(|name| dataset.resolve(path, name))
            {
                Some(coordinate) if reversed.contains(&coordinate) => {
                    Pick::Slice { map: AxisMap { start: dim.len - 1, step: -1, repeat: 1 }, len: dim.len }
                }
                _ => Pick::all(dim.len),
            };
            variable.dims.iter().map(pick).collect()
        };
        dataset = take(&mut context.graph, &dataset, &Vec::from_iter(dataset.variables.iter().map(picks)))?;
    }
    for (path, variable) in &mut dataset.variables {
        let Some(reference) =
            references.get(path).filter(|reference| reference.variable.dims.len() == variable.dims.len())
        else {
            continue;
        };
        let place = |name: &str| variable.dims.iter().position(|dim| dim.name.as_deref() == Some(name));
        let order = indexmap::IndexSet::<usize>::from_iter(reference.variable.dimension_names().filter_map(place));
        if order.len() == variable.dims.len() && !order.iter().is_sorted() {
            let (variable, order) = (Arc::make_mut(variable), Vec::from_iter(order));
            variable.node = context.graph.transpose(&variable.node, &order)?;
            variable.dims = order.iter().map(|&axis| variable.dims[axis].clone()).collect();
        }
    }
    Ok(dataset)
}

/// Whether [`Reference::check`], or the joining itself, decide an attribute, so that inputs need not spell it alike.
pub(crate) fn is_checked(key: &str, is_time: bool) -> bool {
    cf::is_encoding(key) || roles::is_locating(key) || key == "_ARRAY_DIMENSIONS" || (is_time && cf::is_time_units(key))
}
