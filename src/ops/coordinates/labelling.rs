//! The labels along a dimension as blocks and groups change them, and the coordinates that hold the result.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;

use super::labels::{CoordinateLabels, Numbers};
use super::times::TimeEncoding;
use super::values;
use crate::conventions::{self, cf, roles};
use crate::dataset::{ARRAY, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Dim, Grouper, Origin, TimeGrouper};
use crate::ops::Context;
use crate::source::Sources;
use crate::store::Location;
use crate::time::calendar::Calendar;
use crate::time::dates::{Instant, SEASONS};

pub(crate) struct Labelling {
    pub labels: CoordinateLabels,
    /// The operand's coordinate that the labels derive from, if there is one.
    pub coordinate: Option<Arc<Variable>>,
    /// The bounds of `coordinate`, if it has any: their name, their variable, and two labels for each position.
    pub bounds: Option<(String, Arc<Variable>, CoordinateLabels)>,
    /// True if a transform says that the positions are evenly spaced.
    pub is_on_grid: bool,
}

/// The dimension, named after the coordinate that has its times: its own, or else the only other coordinate of times
/// along it, as in NEMO's files.
pub(crate) fn as_times(dataset: &Dataset, path: &VariablePath, dim: &Dimension) -> Option<Dimension> {
    let has_times = |named: &Dimension| {
        let coordinate = dataset.coordinate(path, named).ok().flatten();
        coordinate.is_some_and(|found| {
            (named.name == dim.name || found.dims[0].name == dim.name) && found.time_units().is_some()
        })
    };
    if has_times(dim) {
        return Some(dim.clone());
    }
    let named = |name: &str| Dimension { name: Some(name.to_owned()), ..dim.clone() };
    let mut others = roles::describing(&dataset.variables.get(path)?.attributes).map(named).filter(has_times);
    others.next().filter(|_| others.next().is_none())
}

impl Labelling {
    /// The labels along a result's dimension. `None` if nothing labels the dimension. Bounds are read only if asked
    /// for.
    pub fn of(sources: &Sources, operands: &[Dataset], dim: &Dim, with_bounds: bool) -> Result<Option<Self>> {
        let Some((grouping, map)) = &dim.grouping else {
            let Some(origin) = dim.coordinate().or(dim.origins.first().copied()) else { return Ok(None) };
            return Ok(
                Self::of_operand(sources, operands, origin, with_bounds)?.map(|all| all.picked(origin.map, dim.len))
            );
        };
        let original = || Self::of(sources, operands, &grouping.original[0], with_bounds);
        let all = match &grouping.grouper {
            Grouper::Blocks(block) => original()?.and_then(|original| original.in_blocks(*block)),
            Grouper::Times(TimeGrouper::Periods { edges, .. }) => {
                Self::of_times(sources, operands, &grouping.original[0], with_bounds)?
                    .and_then(|times| times.in_periods(edges))
            }
            Grouper::Times(TimeGrouper::Parts { name: "season", values }) => Some(Self::new(CoordinateLabels::Text(
                values.iter().map(|&season| SEASONS[season as usize].to_owned()).collect(),
            ))),
            Grouper::Times(TimeGrouper::Parts { values, .. }) => {
                Some(Self::of_whole_numbers(values.iter().map(|&value| value.into()), DType::Int64))
            }
            Grouper::Labels { values, dtype, .. } => {
                Some(Self::of_whole_numbers(values.iter().filter_map(|value| value.whole()), *dtype))
            }
        };
        Ok(all.map(|all| all.picked(*map, dim.len)))
    }

    /// The labels along a result's dimension, taken from the coordinate of times that [`as_times`] finds.
    pub fn of_times(sources: &Sources, operands: &[Dataset], dim: &Dim, with_bounds: bool) -> Result<Option<Self>> {
        let Some(origin) = dim.coordinate().or(dim.origins.first().copied()).filter(|_| dim.grouping.is_none()) else {
            return Self::of(sources, operands, dim, with_bounds);
        };
        let dataset = &operands[origin.operand];
        let Some(named) = as_times(dataset, ARRAY, &dataset.variables[ARRAY].dims[origin.axis]) else {
            return Ok(None);
        };
        Ok(Self::along(sources, (dataset, ARRAY), &named, with_bounds)?.map(|all| all.picked(origin.map, dim.len)))
    }

    fn new(labels: CoordinateLabels) -> Self {
        Self { labels, coordinate: None, bounds: None, is_on_grid: false }
    }

    fn of_whole_numbers(values: impl Iterator<Item = i128>, dtype: DType) -> Self {
        let values = values.map(Number::Int).collect();
        Self::new(CoordinateLabels::Numbers(Numbers { values, dtype, tolerance: 0.0, unit: None, is_longitude: false }))
    }

    fn of_operand(sources: &Sources, operands: &[Dataset], origin: Origin, with_bounds: bool) -> Result<Option<Self>> {
        let dataset = &operands[origin.operand];
        Self::along(sources, (dataset, ARRAY), &dataset.variables[ARRAY].dims[origin.axis], with_bounds)
    }

    /// The labels along one dimension of the variable at `path`.
    pub fn along(
        sources: &Sources,
        (dataset, path): (&Dataset, &VariablePath),
        dim: &Dimension,
        with_bounds: bool,
    ) -> Result<Option<Self>> {
        let Some(labels) = CoordinateLabels::along(sources, dataset, path, dim)? else { return Ok(None) };
        let name =
            dim.name.as_deref().filter(|_| with_bounds).and_then(|name| dataset.bounds(&dataset.resolve(path, name)?));
        let mut bounds = None;
        if let Some(name) = name.filter(|name| dataset.variables[name].shape() == [dim.len, 2]) {
            bounds = CoordinateLabels::read_path(sources, dataset, &name)?
                .map(|labels| (name.to_string(), dataset.variables[&name].clone(), labels));
        }
        let is_on_grid = dim.axis.is_on_map() && dataset.grid(path).transform.is_some();
        Ok(Some(Self { labels, coordinate: dataset.coordinate(path, dim)?.cloned(), bounds, is_on_grid }))
    }

    fn picked(self, map: AxisMap, len: u64) -> Self {
        let pairs = (0..len).flat_map(|i| [2 * map.at(i), 2 * map.at(i) + 1]);
        let bounds = self.bounds.map(|(name, variable, labels)| (name, variable, labels.at_positions(pairs)));
        Self { labels: self.labels.picked(map, len), bounds, ..self }
    }

    /// Each period is labelled by its start.
    fn in_periods(self, edges: &[Instant]) -> Option<Self> {
        let CoordinateLabels::Times(calendar, _) = self.labels else { return None };
        let times = |instants: &mut dyn Iterator<Item = &Instant>| {
            CoordinateLabels::Times(calendar, instants.copied().map(Some).collect())
        };
        let bounds = self.bounds.map(|(name, variable, _)| (name, variable, times(&mut edges.windows(2).flatten())));
        Some(Self { labels: times(&mut edges.iter().take(edges.len().saturating_sub(1))), bounds, ..self })
    }

    /// Each block is labelled by the mean of its labels. On a grid a short last block lies where a whole one would.
    pub fn in_blocks(self, block: u64) -> Option<Self> {
        let (len, size) = (self.labels.len() as u64, usize::try_from(block).ok()?);
        let labels = match self.labels {
            CoordinateLabels::Times(calendar, times) => mean_times(calendar, &times, size),
            CoordinateLabels::Numbers(numbers) => {
                let values = Vec::from_iter(numbers.values.iter().map(|value| value.to_f64()));
                let step = if self.is_on_grid && len > 1 {
                    (values[values.len() - 1] - values[0]) / (len - 1) as f64
                } else {
                    0.0
                };
                let mean =
                    |own: &[f64]| own.iter().sum::<f64>() / own.len() as f64 + step * (size - own.len()) as f64 / 2.0;
                let dtype = if numbers.dtype == DType::Float32 { numbers.dtype } else { DType::Float64 };
                CoordinateLabels::Numbers(Numbers {
                    values: values.chunks(size).map(mean).map(Number::Float).collect(),
                    dtype,
                    ..numbers
                })
            }
            CoordinateLabels::Text(_) => return None,
        };
        let bounds = self.bounds.map(|(name, variable, labels)| {
            // The bounds of a descending coordinate may still each ascend.
            let is_crossed = len > 1 && labels.text(0) == labels.text(3);
            let ends = (0..len).step_by(size).map(|first| [first, len.min(first.saturating_add(block)) - 1]);
            let pairs = ends.flat_map(
                |[first, last]| if is_crossed { [2 * last, 2 * first + 1] } else { [2 * first, 2 * last + 1] },
            );
            (name, variable, labels.at_positions(pairs))
        });
        Some(Self { labels, bounds, ..self })
    }
}

impl Labelling {
    /// The coordinate of the dimension `name`, described as `template` is, and its bounds. Each comes with its name.
    pub fn variables(
        self,
        context: &mut Context,
        origin: &Location,
        name: &str,
        mut template: Variable,
    ) -> Result<Vec<(String, Arc<Variable>)>> {
        let Self { labels, bounds, .. } = self;
        if bounds.is_none() {
            roles::drop_bounds(&mut template);
        }
        let encoding = match &labels {
            CoordinateLabels::Times(calendar, _) => {
                let all = [Some(&labels), bounds.as_ref().map(|(.., labels)| labels)].into_iter().flatten();
                let all =
                    all.filter_map(
                        |labels| if let CoordinateLabels::Times(_, times) = labels { Some(times) } else { None },
                    );
                let preferred = TimeEncoding::of(&template, template.time_units());
                Some(TimeEncoding::holding(&Vec::from_iter(all.flatten().flatten().copied()), preferred, *calendar))
            }
            _ => None,
        };
        let own = Dimension::new(Some(name.to_owned()), labels.len() as u64);
        let mut variable = |template: &Variable, dims, labels| match (labels, &encoding) {
            (CoordinateLabels::Times(_, times), Some(encoding)) => {
                encoding.variable(context, origin, template, dims, &times).map(Some)
            }
            (CoordinateLabels::Numbers(numbers), _) => {
                values::of_numbers(context, origin, template, dims, numbers.dtype, numbers.values).map(Some)
            }
            (CoordinateLabels::Text(texts), _) => {
                values::of_text(context, origin, template, dims, texts.into_iter().map(Into::into).collect()).map(Some)
            }
            (CoordinateLabels::Times(..), None) => Ok(None),
        };
        let mut found =
            Vec::from_iter(variable(&template, vec![own.clone()], labels)?.map(|new| (name.to_owned(), Arc::new(new))));
        if let Some((name, old, labels)) = bounds {
            let mut old = (*old).clone();
            // Bounds have the units of their coordinate.
            if encoding.is_some() {
                conventions::edit(&mut old, |attributes| attributes.retain(|key, _| !cf::is_time_units(key)));
            }
            found.extend(variable(&old, vec![own, old.dims[1].clone()], labels)?.map(|new| (name, Arc::new(new))));
        }
        Ok(found)
    }
}

fn mean_times(calendar: Calendar, times: &[Option<Instant>], size: usize) -> CoordinateLabels {
    // Most readers have no finer times than microseconds.
    let unit = if times.iter().flatten().all(|time| time % 1000 == 0) { 1000 } else { 1 };
    let mean = |own: &[Option<Instant>]| {
        let count = own.iter().flatten().count() as i128;
        (count > 0).then(|| (own.iter().flatten().sum::<i128>() / unit + count / 2).div_euclid(count) * unit)
    };
    CoordinateLabels::Times(calendar, times.chunks(size).map(mean).collect())
}
