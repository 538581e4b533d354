//! `--concat A,B`: a join along several dimensions.
//!
//! A scalar coordinate labels each input as a pattern's field does. Along dimensions that the inputs have, they are joined
//! in rows, and the rows are then joined as inputs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::label::{Label, Labels, SortedLabels};
use super::{Axes, BATCH, Concat, Open, input};
use crate::dataset::{Dataset, Variable};
use crate::ops::Context;
use crate::ops::coordinates::compare::Coordinate;
use crate::source::pattern::{FieldValue, Match};
use crate::time::calendar::Calendar;

type Progress<'a> = &'a dyn Fn(usize) -> Result<()>;

/// The least and the greatest label that an input has along a dimension.
type Ends = [Label; 2];

fn has_dimension(dataset: &Dataset, name: &str) -> bool {
    let is_along = |own: &Arc<Variable>| own.dimension_names().any(|own| own == name);
    dataset.variables.values().any(is_along) || dataset.member(name).is_some_and(|own| own.dims.len() == 1)
}

/// The values of a field that puts the inputs in the order of these labels.
fn field_values(labels: Vec<&Label>) -> Vec<FieldValue> {
    let is_fraction = |label: &&Label| label.as_number().is_some_and(|number| number.whole().is_none());
    let ranked = labels.iter().any(is_fraction).then(|| Vec::from_iter(BTreeSet::from_iter(labels.iter().copied())));
    let value = |&label: &&Label| match (label, &ranked) {
        (Label::Time(instant), _) => FieldValue::Date(*instant),
        (_, Some(ranked)) => FieldValue::Text(ranked.partition_point(|own| *own < label).to_string()),
        _ => FieldValue::Text(label.written(Calendar::ProlepticGregorian)),
    };
    labels.iter().map(value).collect()
}

impl Concat {
    fn along(&self, names: &[&str], siblings: usize) -> Self {
        let mut others = Vec::from_iter(names.iter().map(|&name| name.to_owned()));
        Self { dimension: others.pop(), others, siblings, ..self.clone() }
    }

    fn ends(&self, (context, input): &(Context, Dataset), name: &str) -> Result<Ends> {
        let labels = match input.member(name).filter(|own| own.dims.is_empty()) {
            Some(scalar) => SortedLabels::new(Labels::Read(Coordinate::read(&context.sources, scalar)?.into(), None))?,
            None => input::labels(context, input, &Axes::of(&self.along(&[name], 1), &[], input)?, 0)?,
        };
        if labels.are_places() || labels.len() == 0 {
            let why = format!("--concat: to be joined along several dimensions, it needs a coordinate {name:?}");
            return Err(Error::usage(format!("{why}; to take the labels from the names, put {{{name}}} in a pattern"))
                .at(&input.location));
        }
        Ok([0, labels.len() - 1].map(|nth| labels.nth_least(nth)))
    }

    pub(super) fn join_along_several(
        &self,
        context: &mut Context,
        (fields, mut matches): (&[String], Vec<Match>),
        open: Open,
        progress: Progress,
    ) -> Result<Dataset> {
        let (first, mut fields) = (open(&matches[0].path)?.1, fields.to_vec());
        let is_field = |name: &&str| fields.iter().any(|field| field == name) && !has_dimension(&first, name);
        let (mut own, mut scalars): (Vec<_>, Vec<_>) =
            self.names().filter(|name| !is_field(name)).partition(|name| has_dimension(&first, name));
        if own.len() + scalars.len() < 2 {
            return self.along(&[own, scalars].concat(), 1).join(context, &fields, matches, open, progress);
        }
        own.extend(scalars.pop_if(|_| own.is_empty()));
        let names = [&scalars[..], if own.len() > 1 { &own } else { &[] }].concat();
        let mut ends = Vec::<Vec<Ends>>::new();
        for batch in matches.chunks(BATCH) {
            progress(0)?;
            let of_input = |found: &Match| {
                let input = open(&found.path)?;
                names.iter().map(|name| self.ends(&input, name)).collect::<Result<_>>()
            };
            ends.extend(batch.par_iter().map(of_input).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?);
        }
        for (place, name) in scalars.iter().enumerate() {
            let values = field_values(ends.iter().map(|own| &own[place][0]).collect());
            matches.iter_mut().zip(values).for_each(|(found, value)| found.values.push(value));
            fields.push((*name).to_owned());
        }
        if own.len() == 1 {
            return self.along(&own, 1).join(context, &fields, matches, open, progress);
        }
        // A row has the inputs that agree along all other dimensions. The longest rows are those along the dimension
        // that is cut in the most ways.
        let rows_along = |along: usize| {
            let mut rows = BTreeMap::<Vec<&Ends>, Vec<usize>>::new();
            for (number, ends) in ends.iter().enumerate() {
                let others = ends[scalars.len()..].iter().enumerate().filter(|(place, _)| *place != along);
                rows.entry(others.map(|(_, ends)| ends).collect()).or_default().push(number);
            }
            (along, Vec::from_iter(rows.into_values()))
        };
        let (along, mut rows) = (0..own.len()).map(rows_along).min_by_key(|(_, rows)| rows.len()).unwrap_or_default();
        rows.sort_unstable();
        let inner = self.along(&[own.remove(along)], rows.len());
        let kept = IndexSet::<usize>::from_iter((0..fields.len()).filter(|&field| !own.contains(&&*fields[field])));
        let (fields, mut joined) = (Vec::from_iter(kept.iter().map(|&field| fields[field].clone())), IndexMap::new());
        for row in rows {
            let member = |&number: &usize| {
                let found: &Match = &matches[number];
                Match { values: kept.iter().map(|&field| found.values[field].clone()).collect(), ..found.clone() }
            };
            let mut own = Context::default();
            let dataset =
                inner.join(&mut own, &fields, row.iter().map(member).collect(), open.clone(), &|_| progress(0))?;
            context.warnings.append(&mut own.warnings);
            context.record_planning_memory(own.planning_memory);
            joined.insert(matches[row[0]].path.clone(), (own.sources, dataset));
        }
        let rows = Vec::from_iter(joined.keys().cloned().map(Match::of));
        let joined = HashMap::<PathBuf, _>::from_iter(joined);
        let open_row: Open = Arc::new(move |path| {
            let (sources, dataset) = joined[path].clone();
            Ok((Context { sources, ..Context::default() }, dataset))
        });
        let all = self.along(&own, 1).join(context, &[], rows, open_row, &|_| progress(0));
        let name = inner.dimension.unwrap_or_default();
        let all = all.map_err(|error| error.at(format!("in rows along {name:?}, each named after its first input")))?;
        Ok(Dataset { joined: matches.len() - 1, ..all })
    }
}
