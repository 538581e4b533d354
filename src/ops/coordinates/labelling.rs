//! The labels along a dimension as blocks and groups change them, and the coordinates that hold the result.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::PackedInts;

use super::bounds::Bounds;
use super::labels::{CoordinateLabels, Numbers};
use super::times::TimeEncoding;
use super::{blocks, time_groups, values};
use crate::conventions::{self, cf, roles};
use crate::dataset::{ARRAY, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Dim, GivenLabels, GroupTable, Grouper, MOST_GROUPS_IN_CHUNK, Origin, TimeGrouper};
use crate::ops::Context;
use crate::source::{Column, Sources};
use crate::store::Location;
use crate::time::calendar::Calendar;
use crate::time::dates::SEASONS;

/// A dimension that no input has. It is one chunk, unless that would be too long for a small budget.
pub(crate) fn new_dimension(name: Option<String>, len: u64) -> Dimension {
    let chunk = len.clamp(1, MOST_GROUPS_IN_CHUNK);
    Dimension { chunk, object: chunk, ..Dimension::new(name, len) }
}

pub(crate) struct Labelling {
    pub labels: CoordinateLabels,
    /// The operand's coordinate that the labels derive from, if there is one.
    pub coordinate: Option<Arc<Variable>>,
    pub bounds: Option<Bounds>,
    /// True if a transform says that the positions are evenly spaced.
    pub is_on_grid: bool,
    /// The most bytes that reading the labels, and searching or grouping them, takes at once.
    pub working_memory: u64,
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
            Grouper::Times(TimeGrouper::Periods { edges, is_closed_right, .. }) => {
                Self::of_times(sources, operands, &grouping.original[0], with_bounds)?
                    .and_then(|times| times.in_periods(edges, *is_closed_right))
            }
            Grouper::Times(TimeGrouper::Parts { name: "season", values }) => Some(Self::new(CoordinateLabels::Text(
                values.iter().map(|&season| SEASONS[season as usize].to_owned()).collect(),
            ))),
            Grouper::Times(TimeGrouper::Parts { values, .. }) => {
                Some(Self::of_whole_numbers(values.iter().map(|&value| Number::Int(value.into())), DType::Int64))
            }
            Grouper::Given(GivenLabels::Times(calendar, times)) => {
                let times_of = Self::of_times(sources, operands, &grouping.original[0], false)?;
                let labels = CoordinateLabels::Times(*calendar, times.clone());
                Some(Self { coordinate: times_of.and_then(|own| own.coordinate), ..Self::new(labels) })
            }
            Grouper::Given(GivenLabels::Numbers { values, unit }) => {
                let original = grouping.original.first().map(|dim| Self::of(sources, operands, dim, false));
                let coordinate = original.transpose()?.flatten().and_then(|own| own.coordinate);
                let (values, unit) = (values.iter().map(|&value| Number::Float(value)).collect(), unit.clone());
                let numbers = Numbers { values, dtype: DType::Float64, tolerance: 0.0, unit, is_longitude: false };
                Some(Self { coordinate, ..Self::new(CoordinateLabels::Numbers(numbers)) })
            }
            Grouper::Labels { names: Some(names), .. } => Some(Self::new(CoordinateLabels::Text(names.to_vec()))),
            Grouper::Labels { index, dtype, .. } => Some(Self::of_whole_numbers(index.labels(), *dtype)),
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
        Self { labels, coordinate: None, bounds: None, is_on_grid: false, working_memory: 0 }
    }

    fn of_whole_numbers(values: impl Iterator<Item = Number>, dtype: DType) -> Self {
        let values = values.collect();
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
        let coordinate = dataset.coordinate(path, dim)?.cloned();
        let bounds = match dim.name.as_deref().and_then(|name| dataset.resolve(path, name)) {
            Some(place) if with_bounds && coordinate.is_some() => Bounds::read(sources, dataset, &place)?,
            _ => None,
        };
        let is_on_grid = dim.axis.is_on_map() && dataset.grid(path).transform.is_some();
        let held =
            bounds.iter().flat_map(|bounds| &bounds.edges).chain([&labels]).map(CoordinateLabels::memory).sum::<u64>();
        let read = coordinate.iter().chain(bounds.iter().map(|bounds| &bounds.variable));
        let reading = read.map(|variable| Column::reading_memory(sources, variable)).max().unwrap_or(0);
        // What is worked out from the labels takes about as much again.
        let working_memory = held + held.max(reading);
        Ok(Some(Self { labels, coordinate, bounds, is_on_grid, working_memory }))
    }

    pub fn picked(self, map: AxisMap, len: u64) -> Self {
        let bounds = self.bounds.map(|bounds| bounds.picked(map, len));
        Self { labels: self.labels.picked(map, len), bounds, ..self }
    }

    /// The instants that decide which periods the times belong to, if bounds make those differ from the times.
    pub fn middles(&self) -> Option<PackedInts> {
        let CoordinateLabels::Times(_, times) = &self.labels else { return None };
        Some(self.bounds.as_ref()?.middles(self.coordinate.as_ref()?, times))
    }

    /// The calendar, and the instants that decide which periods the times belong to. `None` unless they are times.
    pub fn into_instants(self) -> Option<(Calendar, PackedInts)> {
        let middles = self.middles();
        let CoordinateLabels::Times(calendar, times) = self.labels else { return None };
        Some((calendar, middles.unwrap_or(times)))
    }

    /// Each period is labelled by its start. Its bounds span those of its members, and are its own if it has none.
    fn in_periods(self, edges: &PackedInts, is_closed_right: bool) -> Option<Self> {
        let (CoordinateLabels::Times(calendar, _), count) = (&self.labels, edges.len().saturating_sub(1)) else {
            return None;
        };
        let spans = self.bounds.as_ref().zip(self.middles()).map(|(bounds, middles)| {
            let table = GroupTable::new(
                time_groups::periods_of((edges, is_closed_right), &middles).map(|group| Some(group? as i128)).collect(),
                count,
            );
            let (mut starts, mut ends) = (PackedInts::default(), PackedInts::default());
            for period in 0..count {
                let cells = table.members(period).flatten().filter_map(|i| bounds.interval(i as usize));
                let span = cells.reduce(|[start, end], [own_start, own_end]| [start.min(own_start), end.max(own_end)]);
                starts.push(span.map(|[start, _]| start).or(edges.get(period)));
                ends.push(span.map(|[_, end]| end).or(edges.get(period + 1)));
            }
            [starts, ends].map(|times| CoordinateLabels::Times(*calendar, times))
        });
        let labels = CoordinateLabels::Times(*calendar, edges.iter().take(count).collect());
        let bounds = self.bounds.zip(spans).map(|(bounds, edges)| Bounds { edges, ..bounds });
        Some(Self { labels, bounds, ..self })
    }

    /// Each block is labelled by the mean of its labels, and its bounds span theirs.
    pub fn in_blocks(self, block: u64) -> Option<Self> {
        let size = usize::try_from(block).ok()?;
        let labels = blocks::means(&self.labels, size, self.is_on_grid)?;
        let span = |bounds: Bounds| Some(Bounds { edges: blocks::spans(&bounds.edges, size, &labels)?, ..bounds });
        let bounds = self.bounds.and_then(span);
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
        template: Variable,
    ) -> Result<Vec<(String, Arc<Variable>)>> {
        self.variables_along(context, origin, (name, Some(name.to_owned())), template)
    }

    /// Like [`Self::variables`], for a coordinate `name` along any dimension.
    pub fn variables_along(
        self,
        context: &mut Context,
        origin: &Location,
        (name, dimension): (&str, Option<String>),
        mut template: Variable,
    ) -> Result<Vec<(String, Arc<Variable>)>> {
        let Self { labels, bounds, .. } = self;
        let edges = Vec::from_iter(bounds.iter().flat_map(|bounds| &bounds.edges));
        let encoding = match &labels {
            CoordinateLabels::Times(calendar, _) => {
                let all = edges.iter().copied().chain([&labels]).filter_map(times_of).flat_map(PackedInts::present);
                Some(TimeEncoding::holding(all, TimeEncoding::of(&template, template.time_units()), *calendar))
            }
            _ => None,
        };
        let len = labels.len() as u64;
        let own = new_dimension(dimension, len);
        // The variable whose rows have one label of each column.
        let mut variable = |template: &Variable, dims, columns: &[&CoordinateLabels]| {
            let cells = (0..len as usize).flat_map(|i| columns.iter().map(move |&column| (column, i)));
            match (columns[0], &encoding) {
                (CoordinateLabels::Times(..), Some(encoding)) => {
                    let times = cells.map(|(column, i)| times_of(column)?.get(i));
                    encoding.variable(context, origin, template, dims, times).map(Some)
                }
                (CoordinateLabels::Numbers(first), _) => {
                    let numbers = cells.filter_map(|(column, i)| match column {
                        CoordinateLabels::Numbers(numbers) => Some(numbers.values.get(i)),
                        _ => None,
                    });
                    values::of_numbers(context, origin, template, dims, first.dtype, numbers).map(Some)
                }
                (CoordinateLabels::Text(_), _) => {
                    let texts = cells.map(|(column, i)| column.text(i).to_owned()).collect();
                    values::of_text(context, origin, template, dims, texts).map(Some)
                }
                (CoordinateLabels::Times(..), None) => Ok(None),
            }
        };
        if bounds.is_none() {
            roles::drop_bounds(&mut template);
        }
        let coordinate = variable(&template, vec![own.clone()], &[&labels])?;
        let mut found = Vec::from_iter(coordinate.map(|new| (name.to_owned(), Arc::new(new))));
        if let Some(bounds) = &bounds {
            let mut old = (*bounds.variable).clone();
            // Bounds have the units of their coordinate.
            if encoding.is_some() {
                conventions::edit(&mut old, |attributes| attributes.retain(|key, _| !cf::is_time_units(key)));
            }
            let new = variable(&old, vec![own, bounds.vertices.clone()], &edges)?;
            found.extend(new.map(|new| (bounds.name.clone(), Arc::new(new))));
        }
        Ok(found)
    }
}

fn times_of(labels: &CoordinateLabels) -> Option<&PackedInts> {
    if let CoordinateLabels::Times(_, times) = labels { Some(times) } else { None }
}
