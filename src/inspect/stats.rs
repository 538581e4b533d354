//! `--stats`: a summary of each data variable's physical values, in one pass.

use serde::{Serialize, Serializer};
use zarr_convert_kernels::dtype::{Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;

use super::{Findings, each_input};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::exec::Monitor;
use crate::expr::nodes;
use crate::job::{Job, OpenJob};
use crate::ops::{CoordinateLabels, is_band, physical_values, without_default_fill};
use crate::plan::Measurement;
use crate::region;
use crate::zarr::format::json;

/// A dimension of more bands than this is summed up as a whole.
const MOST_CHANNELS: u64 = 1024;

#[derive(Serialize)]
pub(crate) struct Stats {
    pub path: String,
    pub arrays: Vec<Statistics>,
}

/// The statistics of an array, or of one of its channels. A figure that does not exist, such as the mean of no values,
/// is `None`.
#[derive(Default, Serialize)]
pub(crate) struct Statistics {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub units: Option<String>,
    /// The number of values that are not missing.
    pub count: u64,
    pub missing: u64,
    #[serde(serialize_with = "number")]
    pub min: Option<Number>,
    #[serde(serialize_with = "number")]
    pub max: Option<Number>,
    #[serde(serialize_with = "number")]
    pub mean: Option<Number>,
    #[serde(serialize_with = "number")]
    pub std: Option<Number>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Statistics>,
}

/// Serialises a number. An infinity is text, as in Zarr's metadata.
pub(super) fn number<S: Serializer>(number: &Option<Number>, serializer: S) -> Result<S::Ok, S::Error> {
    number.map(|number| json::standard(&json::from_number(number))).serialize(serializer)
}

/// What a pass finds in one channel.
#[derive(Clone, Copy)]
struct Sums {
    count: u64,
    missing: u64,
    ends: [Number; 2],
    sum: f64,
    /// The sum of the squared deviations from the mean.
    spread: f64,
}

/// The statistics of these channels together.
fn statistics(all: &[Sums]) -> Statistics {
    let (count, missing) = (all.iter().map(|sums| sums.count).sum(), all.iter().map(|sums| sums.missing).sum());
    let present = || all.iter().filter(|sums| sums.count > 0);
    let order =
        |one: &Number, other: &Number| one.to_f64().total_cmp(&other.to_f64()).then(one.whole().cmp(&other.whole()));
    let mean = present().map(|sums| sums.sum).sum::<f64>() / count as f64;
    let spread = |sums: &Sums| sums.spread + sums.count as f64 * (sums.sum / sums.count as f64 - mean).powi(2);
    let std = (present().map(spread).sum::<f64>() / count as f64).sqrt();
    let [mean, std] = [mean, std].map(|value| (!value.is_nan()).then_some(Number::Float(value)));
    let (min, max) =
        (present().map(|sums| sums.ends[0]).min_by(order), present().map(|sums| sums.ends[1]).max_by(order));
    Statistics { count, missing, min, max, mean, std, ..Statistics::default() }
}

/// Computes the statistics of each input. With `is_combined` the inputs are the operands of expressions. `raw` takes
/// stored values.
pub(crate) fn stats(job: &Job, is_combined: bool, raw: bool, monitor: &Monitor) -> Result<Vec<Findings<Stats>>> {
    each_input(job, is_combined, monitor, |open, inputs| {
        let dataset = open.apply(inputs)?;
        let is_full_size = |variable: &Variable| dataset.is_array() || !variable.is_scaled();
        let variables = Vec::from_iter(dataset.data_variables().filter(|(_, variable)| is_full_size(variable)));
        let measurements =
            variables.iter().map(|(path, _)| measurement(open, &dataset, path, raw)).collect::<Result<Vec<_>>>()?;
        let mut arrays = Vec::new();
        for ((path, variable), found) in variables.into_iter().zip(open.measure(&measurements)?) {
            let size = region::product(variable.shape()) / found[0].len().max(1) as u64;
            let sums = |n: usize| {
                let value = |part: usize| Scalar::number(found[part][n]);
                let missing = value(0).whole().unwrap_or(0) as u64;
                Sums {
                    count: size - missing,
                    missing,
                    ends: [value(1), value(2)],
                    sum: value(3).to_f64(),
                    spread: value(4).to_f64(),
                }
            };
            let (all, mut channels) = (Vec::from_iter((0..found[0].len()).map(sums)), Vec::new());
            if let Some(axis) = channel_axis(variable) {
                let labels = CoordinateLabels::along(&open.context.sources, &dataset, path, &variable.dims[axis])?;
                let label = |n: usize| {
                    labels.as_ref().filter(|labels| n < labels.len()).map_or(n.to_string(), |labels| labels.text(n))
                };
                channels
                    .extend((0..all.len()).map(|n| Statistics { channel: Some(label(n)), ..statistics(&all[n..=n]) }));
            }
            let units = variable.units.text().filter(|_| !raw).map(str::to_owned);
            arrays.push(Statistics { path: Some(path.to_string()), units, channels, ..statistics(&all) });
        }
        Ok(Stats { path: dataset.title(), arrays })
    })
}

fn channel_axis(variable: &Variable) -> Option<usize> {
    variable.dims.iter().position(|dim| is_band(dim) && dim.len <= MOST_CHANNELS)
}

fn measurement(open: &mut OpenJob, dataset: &Dataset, path: &VariablePath, raw: bool) -> Result<Measurement> {
    let (graph, variable) = (&mut open.context.graph, &dataset.variables[path]);
    let (cf, stored) = (variable.numeric()?, graph.add(variable.node.clone()));
    let mut values = match raw {
        true => stored,
        // Floats would round these figures, so the integers stay, as they do in an expression.
        false if cf.is_wide_integer() && !cf.marks_missing() && dataset.mask(path).is_none() => {
            without_default_fill(graph, stored, cf)?
        }
        false => physical_values(graph, dataset, path)?,
    };
    if graph.dtype(values).kind() == Kind::Complex {
        values = nodes::abs(graph, values)?;
        open.context.warnings.insert(format!("{} is complex, so the figures are of its magnitudes", variable.subject));
    }
    let axis = channel_axis(variable);
    let nodes =
        nodes::summary(graph, values, &variable.shape(), axis)?.into_iter().map(|id| graph.node(id).clone()).collect();
    Ok(Measurement {
        subject: variable.subject.clone(),
        shape: Vec::from_iter(axis.map(|axis| variable.dims[axis].len)),
        nodes,
    })
}
