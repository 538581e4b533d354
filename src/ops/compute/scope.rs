//! The operands as an expression sees them.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{LabelIndex, PackedInts};

use super::{climatology, label_subscript, operand};
use crate::conventions::cf::axes;
use crate::dataset::{ARRAY, Dataset, Variable};
use crate::expr::zonal::Map;
use crate::expr::{
    self, AxisMap, Compiler, CoordinateValues, Dim, GivenLabels, Graph, Grouper, LabelOrder, LabelQuery, LabelUnits,
    Locator, NodeId, Origin, Pick, Scope, TimeGrouper, Value,
};
use crate::ops::align::labels::TOLERANCE;
use crate::ops::align::operands::Aligner;
use crate::ops::coordinates::labelling::{Labelling, as_times};
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::coordinates::times::TimeEncoding;
use crate::ops::coordinates::{names, time_groups};
use crate::ops::scan::Scans;
use crate::ops::shapes::{self, NamedFeatures};
use crate::regrid::PixelGrid;
use crate::shapes::Features;
use crate::source::Sources;
use crate::time::calendar::Calendar;
use crate::time::dates::Instant;
use crate::time::periods::Period;

pub(super) struct Operands<'a> {
    pub sources: &'a Sources,
    scans: &'a Scans,
    features: &'a NamedFeatures,
    datasets: &'a [Dataset],
    pub aligner: Aligner<'a>,
    by_name: HashMap<&'a str, usize>,
    /// True if `--raw` asks for stored values.
    raw: bool,
    /// The most bytes that a coordinate of times has taken while it was grouped.
    pub grouping_memory: Cell<u64>,
}

impl<'a> Operands<'a> {
    pub fn new(
        (sources, scans, features): (&'a Sources, &'a Scans, &'a NamedFeatures),
        datasets: &'a [Dataset],
        raw: bool,
    ) -> Self {
        let name = |(n, dataset): (usize, &'a Dataset)| Some((dataset.binding.as_ref()?.name.as_str(), n));
        Self {
            sources,
            scans,
            features,
            datasets,
            aligner: Aligner::new(sources, datasets),
            by_name: datasets.iter().enumerate().filter_map(name).collect(),
            raw,
            grouping_memory: Cell::new(0),
        }
    }

    fn labelling(&self, dim: &Dim) -> Result<Option<Labelling>> {
        Labelling::of(self.sources, self.datasets, dim, false)
    }

    /// The picks that take the band called `name` from `value`, which is a part of an operand.
    fn band(&self, operand: usize, value: &Value, name: &str) -> Result<Vec<Pick>> {
        let dataset = &self.datasets[operand];
        let mut picks: Vec<_> = value.dims.iter().map(|dim| Pick::all(dim.len)).collect();
        for (place, dim) in value.dims.iter().enumerate() {
            let Some(origin) = dim.origins.first() else { continue };
            let names = names::names(self.sources, dataset, ARRAY, &dataset.variables[ARRAY].dims[origin.axis])?;
            let is_named_band = |&i: &u64| names.get(origin.map.at(i) as usize).is_some_and(|label| label == name);
            if let Some(position) = (0..dim.len.min(names.len() as u64)).find(is_named_band) {
                picks[place] = Pick::At(position);
                return Ok(picks);
            }
        }
        Err(Error::usage(format!("--select leaves out the band {name:?}")))
    }
}

impl Scope for Operands<'_> {
    fn lookup(&self, name: &str, compiler: &mut Compiler) -> Result<Option<Value>> {
        let Some(&operand) = self.by_name.get(name) else { return Ok(None) };
        let dataset = &self.datasets[operand];
        let (array, Some(binding)) = (&dataset.variables[ARRAY], &dataset.binding) else { return Ok(None) };
        let mut dims = Vec::new();
        for (axis, dim) in array.dims.iter().enumerate() {
            let origin = Origin { operand, axis, map: AxisMap::IDENTITY };
            dims.push(Dim {
                origins: vec![origin],
                references: self.aligner.references(origin)?,
                identity: Some(Arc::new(axes::identity(dataset, ARRAY, dim))),
                is_band: names::is_band(dim),
                ..Dim::new(dim.len, dim.name.clone())
            });
        }
        let is_raw = self.raw || compiler.is_raw;
        let mut value = operand::value(compiler, (operand, dataset), dims, is_raw)?;
        if let Some(subscript) = &binding.subscript {
            value = expr::subscript(compiler, value, subscript)?;
        }
        if binding.is_band {
            let picks = self.band(operand, &value, name)?;
            value = expr::take(compiler.builder.graph, value, &picks, &[])?;
        }
        Ok(Some(value))
    }

    fn labels(&self, operand: usize, axis: usize) -> Result<Arc<[String]>> {
        let dataset = &self.datasets[operand];
        names::labels(self.sources, dataset, ARRAY, &dataset.variables[ARRAY].dims[axis])
    }

    fn find_labels(&self, dim: &Dim, query: LabelQuery) -> Result<Option<Pick>> {
        label_subscript::find(self.sources, self.datasets, dim, query)
    }

    fn has_times(&self, dim: &Dim) -> bool {
        match &dim.grouping {
            Some((grouping, _)) => {
                let keeps_times = matches!(
                    grouping.grouper,
                    Grouper::Blocks(_)
                        | Grouper::Times(TimeGrouper::Periods { .. })
                        | Grouper::Given(GivenLabels::Times(..))
                );
                keeps_times && self.has_times(&grouping.original[0])
            }
            None => {
                dim.coordinate().or(dim.origins.first().copied()).is_some_and(|Origin { operand, axis, .. }| {
                    let dataset = &self.datasets[operand];
                    as_times(dataset, ARRAY, &dataset.variables[ARRAY].dims[axis]).is_some()
                })
            }
        }
    }

    fn times(&self, dim: &Dim) -> Result<(Calendar, PackedInts)> {
        let labelling = Labelling::of_times(self.sources, self.datasets, dim, true)?;
        // Groups that recur are sorted through a list of their runs, once the labels are gone.
        let sorting = dim.len * size_of::<u32>() as u64;
        let memory = labelling.as_ref().map_or(0, |labelling| labelling.working_memory).max(sorting);
        self.grouping_memory.set(self.grouping_memory.get().max(memory));
        let instants = labelling.and_then(Labelling::into_instants);
        instants.ok_or_else(|| Error::usage("groups of times meet a dimension whose coordinate is not times"))
    }

    fn periods(&self, dim: &Dim, period: Period) -> Result<TimeGrouper> {
        let (calendar, times) = self.times(dim)?;
        time_groups::periods(period, calendar, &times)
    }

    fn time_parts(&self, dim: &Dim, text: &str) -> Result<TimeGrouper> {
        let (calendar, times) = self.times(dim)?;
        time_groups::parts(text, calendar, &times)
    }

    fn time_groups(&self, dim: &Dim, grouper: &TimeGrouper) -> Result<PackedInts> {
        let (calendar, times) = self.times(dim)?;
        time_groups::groups(grouper, calendar, &times)
    }

    fn check_groups(&self, dim: &Dim) -> Result<()> {
        let origins = Vec::from_iter(dim.references[Locator::Labels as usize]);
        let is_image =
            origins.iter().any(|own| self.datasets[own.operand].variables[ARRAY].dims[own.axis].axis.spacing.is_some());
        let ungrouped = Dim { grouping: None, origins, ..dim.clone() };
        let (Some(own), Some(theirs)) = (self.labelling(dim)?, self.labelling(&ungrouped)?) else { return Ok(()) };
        let differs = |&i: &usize| match (&own.labels, &theirs.labels) {
            (CoordinateLabels::Numbers(own), CoordinateLabels::Numbers(theirs)) => {
                let neighbour = own.values.get(if i > 0 { i - 1 } else { usize::from(own.values.len() > 1) }).to_f64();
                let [own, theirs] = [own, theirs].map(|numbers| numbers.values.get(i).to_f64());
                // Many writers put the first pixel's centre at the same place in every level of an image.
                let tolerance = (neighbour - own).abs() * if is_image { 0.5 } else { TOLERANCE };
                (own - theirs).abs() > tolerance.max(own.abs() * f64::from(f32::EPSILON))
            }
            (own, theirs) => own.text(i) != theirs.text(i),
        };
        let Some(place) = (0..own.labels.len().min(theirs.labels.len())).find(differs) else { return Ok(()) };
        let (own, theirs) = (own.labels.text(place), theirs.labels.text(place));
        Err(Error::data(format!("group {place} is {own}, and it meets an operand whose coordinate there is {theirs}")))
    }

    fn stored_groups(&self, dim: &Dim) -> Result<TimeGrouper> {
        let labels = self.labelling(dim)?.map(|labelling| labelling.labels);
        climatology::groups(dim.name.as_deref().unwrap_or(""), dim.len, labels)
    }

    fn order(&self, leader: (Origin, u64), other: (Origin, u64)) -> Result<LabelOrder> {
        self.aligner.order(leader, other)
    }

    fn check_codes(&self, operands: [usize; 2]) -> Result<()> {
        self.aligner.check_codes(operands)
    }

    fn coordinate_values(&self, dim: &Dim) -> Result<Option<CoordinateValues>> {
        match self.labelling(dim)? {
            Some(Labelling { labels: CoordinateLabels::Numbers(numbers), .. }) => {
                let units = numbers.unit.map(|text| LabelUnits { text, calendar: None });
                let is_longitude = numbers.is_longitude;
                let values = Box::new((0..numbers.values.len()).map(move |i| numbers.values.get(i)));
                Ok(Some(CoordinateValues { values, dtype: numbers.dtype, units, is_longitude }))
            }
            Some(Labelling {
                labels: CoordinateLabels::Times(calendar, times), coordinate: Some(coordinate), ..
            }) => Ok(Some(stored_times(calendar, times, &coordinate))),
            _ => Ok(None),
        }
    }

    fn position_of_label(&self, dim: &Dim, number: i128) -> Result<Option<u64>> {
        // A transform or a pixel size gives no labels that anyone would type as whole numbers.
        if self.has_times(dim) || (dim.coordinate().is_none() && dim.grouping.is_none()) {
            return Ok(None);
        }
        let Some(mut labels) = self.coordinate_values(dim)? else { return Ok(None) };
        Ok(labels.values.position(|label| label.whole() == Some(number)).map(|position| position as u64))
    }

    fn features(&self, name: &str) -> Option<Arc<Features>> {
        self.features.get(name).filter(|_| self.by_name.contains_key(name)).map(|(features, _)| features.clone())
    }

    fn map_of(&self, graph: &Graph, node: NodeId, (name, dims): (&str, &[Dim])) -> Result<(Map, Arc<PixelGrid>)> {
        let operand = self.by_name[name];
        shapes::map_under(self.sources, (graph, node, dims), (operand, &self.datasets[operand], &self.features[name].1))
    }

    fn distinct(&self, graph: &mut Graph, node: NodeId, shape: &[u64], text: &str) -> Result<Option<Arc<LabelIndex>>> {
        let (sources, arrays) = (graph.sources(&[node]), self.datasets.iter().map(|dataset| &dataset.variables[ARRAY]));
        let subjects = arrays.filter(|array| !graph.sources_of(&array.node).is_disjoint(&sources));
        let subject = Vec::from_iter(subjects.map(|array| &*array.subject)).join(", ");
        let key = format!("labels of {text:?} from {subject}");
        Ok(self.scans.labels(graph, (key, subject.into()), (node, shape)))
    }
}

/// Times as `float64`, which has NaN for missing ones, in their coordinate's units if it holds them exactly.
fn stored_times(calendar: Calendar, times: PackedInts, coordinate: &Variable) -> CoordinateValues {
    let own =
        TimeEncoding::of(coordinate, coordinate.time_units()).map(|own| TimeEncoding { dtype: DType::Float64, ..own });
    let mut encoding = TimeEncoding::holding(times.present(), own, calendar);
    let is_inexact = |time| encoding.number(time).is_none_or(|number| Scalar::exact(DType::Float64, number).is_none());
    if let Some(first) = times.present().next().filter(|_| times.present().any(is_inexact)) {
        encoding = encoding.since(first);
    }
    let text = encoding.text.clone().or(coordinate.units.text().map(str::to_owned));
    let units = Some(LabelUnits { text: text.unwrap_or_default(), calendar: Some(calendar.name()) });
    let number =
        move |time: Option<Instant>| time.and_then(|time| encoding.number(time)).unwrap_or(Number::Float(f64::NAN));
    CoordinateValues {
        values: Box::new((0..times.len()).map(move |i| number(times.get(i)))),
        dtype: DType::Float64,
        units,
        is_longitude: false,
    }
}
