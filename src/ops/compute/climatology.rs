//! The groups of a stored climatology, by the labels along its dimension.

use std::collections::HashSet;

use zarr_convert_kernels::error::{Error, Result, printable};

use crate::conventions::roles;
use crate::dataset::{Dataset, Dimension, VariablePath};
use crate::expr::{Pick, TimeGrouper};
use crate::ops::coordinates::labelling::{Labelling, as_times};
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::coordinates::time_groups;
use crate::source::Sources;
use crate::time::calendar::Calendar;
use crate::time::dates::{Instant, SEASONS, TimePart};

/// The groups along a dimension of `len` positions that is named after a part of a time.
pub(super) fn groups(name: &str, len: u64, labels: Option<CoordinateLabels>) -> Result<TimeGrouper> {
    let wrong = |why: String| Error::data(format!("the dimension {name:?} goes back to each time's group, but {why}"));
    let found = TimePart::NAMED.iter().find(|(known, _)| *known == name);
    let &(name, part) = found.ok_or_else(|| wrong("it is no part of a time".to_owned()))?;
    let all = match part {
        TimePart::Month => 1..=12,
        TimePart::DayOfYear => 1..=366,
        TimePart::Hour => 0..=23,
        TimePart::Season => 0..=3,
        _ => i64::MIN..=i64::MAX,
    };
    let Some(labels) = labels else {
        // Writers order seasons by the year or by the alphabet.
        if part == TimePart::Season || all.start().checked_add_unsigned(len) != all.end().checked_add(1) {
            return Err(wrong(
                "no coordinate says which groups it has; write it with --each or --expr NAME=...".to_owned(),
            ));
        }
        return Ok(TimeGrouper::Parts { name, values: all.collect() });
    };
    let mut seen = HashSet::new();
    let value = |i: usize| {
        let value = match (&labels, part) {
            (CoordinateLabels::Text(texts), TimePart::Season) => SEASONS
                .iter()
                .zip(0..)
                .find_map(|(season, n)| season.eq_ignore_ascii_case(texts[i].trim()).then_some(n)),
            (CoordinateLabels::Numbers(numbers), _) if part != TimePart::Season => {
                numbers.values.get(i).whole().and_then(|whole| i64::try_from(whole).ok())
            }
            _ => None,
        };
        let label = labels.text(i);
        match value.filter(|value| all.contains(value)) {
            Some(value) if seen.insert(value) => Ok(value),
            Some(_) => Err(wrong(format!("it has the label {} twice", printable(&label)))),
            None if part == TimePart::Season => {
                Err(wrong(format!("its label {} is none of {SEASONS:?}", printable(&label))))
            }
            None => Err(wrong(format!("its label {} names no {name}", printable(&label)))),
        }
    };
    Ok(TimeGrouper::Parts { name, values: (0..labels.len()).map(value).collect::<Result<_>>()? })
}

/// The time that `picks` takes from a dataset, if it takes one and drops its dimension, or else its one scalar time.
fn only_time(sources: &Sources, dataset: &Dataset, picks: &[Vec<Pick>]) -> Result<Option<(Calendar, Option<Instant>)>> {
    for ((path, variable), picks) in dataset.variables.iter().zip(picks).filter(|((_, own), _)| own.is_data()) {
        for (dim, pick) in variable.dims.iter().zip(picks) {
            if let (Pick::At(position), Some(named)) = (*pick, as_times(dataset, path, dim)) {
                let times =
                    Labelling::along(sources, (dataset, path), &named, true)?.and_then(Labelling::into_instants);
                return Ok(times.map(|(calendar, times)| (calendar, times.get(position as usize))));
            }
        }
        let scalars = roles::describing(&variable.attributes).filter_map(|name| dataset.resolve(path, name));
        let is_time = |found: &VariablePath| {
            dataset.variables.get(found).is_some_and(|own| own.dims.is_empty() && own.time_units().is_some())
        };
        if let [only] = &Vec::from_iter(scalars.filter(is_time))[..]
            && variable.dims.iter().all(|dim| as_times(dataset, path, dim).is_none())
            && let Some(CoordinateLabels::Times(calendar, times)) =
                CoordinateLabels::read(sources, &dataset.variables[only])?
        {
            return Ok(Some((calendar, times.get(0))));
        }
    }
    Ok(None)
}

/// Where a selection leaves one time, takes that time's group from each stored climatology among the datasets.
pub(crate) fn follow_selected_time(
    sources: &Sources,
    datasets: &[Dataset],
    picks: &mut [Vec<Vec<Pick>>],
) -> Result<()> {
    for (n, dataset) in datasets.iter().enumerate().filter(|(_, dataset)| dataset.binding.is_some()) {
        let Some((path, variable)) = dataset.data_variables().next() else { continue };
        if variable.dims.iter().any(|dim| as_times(dataset, path, dim).is_some()) {
            continue;
        }
        for dim in &variable.dims {
            let Some(name) = dim.name.as_deref().filter(|name| TimeGrouper::STORED_PARTS.contains(name)) else {
                continue;
            };
            let has_part = |own: &Dimension| own.name == dim.name;
            let others = datasets
                .iter()
                .zip(&*picks)
                .filter(|(other, _)| !other.members().any(|(_, own)| own.dims.iter().any(has_part)));
            let Some(time) = others.filter_map(|(other, picks)| only_time(sources, other, picks).transpose()).next()
            else {
                continue;
            };
            let ((calendar, time), labels) = (time?, CoordinateLabels::along(sources, dataset, path, dim)?);
            let group =
                time_groups::groups(&groups(name, dim.len, labels)?, calendar, &[time].into_iter().collect())?.get(0);
            let group = group
                .ok_or_else(|| Error::data(format!("{} lacks the {name} of the selected time", variable.subject)))?;
            for (own, picks) in dataset.variables.values().zip(&mut picks[n]) {
                for (_, pick) in
                    own.dims.iter().zip(picks).filter(|(own, pick)| has_part(own) && **pick == Pick::all(dim.len))
                {
                    *pick = Pick::At(group as u64);
                }
            }
        }
    }
    Ok(())
}
