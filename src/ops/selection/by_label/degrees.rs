//! `--sel lat=..,lon=..` on a grid that has no such coordinates of its rows and columns: the box that covers the region.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::ByLabel;
use super::criterion::{Criterion, unquoted};
use crate::conventions::cf::axes;
use crate::dataset::Dataset;
use crate::expr::{AxisDirection, AxisMap, Pick};
use crate::ops::regrid::locate::Locator;
use crate::regrid::covering_box;
use crate::source::Sources;
use crate::store::{ancestors, split};

/// Longitudes from west to east, and latitudes.
pub(crate) struct Degrees {
    ranges: [RangeInclusive<f64>; 2],
    /// True if the region is a point, whose pixel is taken without its dimensions.
    is_point: bool,
    typed: String,
}

/// The axis, 0 for longitudes and 1 for latitudes, that a name stands for, unless the inputs have labels under it.
fn axis_named(name: &str, inputs: &[Dataset]) -> Option<usize> {
    let variables = || inputs.iter().flat_map(|input| &input.variables);
    let named = variables().find(|(path, _)| split(path).1 == name).map(|(_, variable)| variable);
    if named.is_some_and(|own| own.dims.len() < 2)
        || variables().any(|(_, own)| own.dimension_names().any(|own| own == name))
    {
        return None;
    }
    match (named.and_then(|own| axes::lon_or_lat(name, own)), name.to_lowercase().as_str()) {
        (Some(AxisDirection::X), _) | (None, "lon" | "longitude") => Some(0),
        (Some(_), _) | (None, "lat" | "latitude") => Some(1),
        _ => None,
    }
}

impl ByLabel {
    /// Splits off the criteria that are in degrees and name no coordinate, if there is a map for them.
    pub(crate) fn split_degrees(&self, sources: &Sources, inputs: &[Dataset]) -> Result<(Self, Option<Degrees>)> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.criteria.iter().cloned().partition(|own| axis_named(&own.name, inputs).is_some());
        let has_map = |input: &Dataset| {
            Locator::default()
                .maps(sources, input)
                .values()
                .any(|map| map.as_ref().is_ok_and(|own| own.grid.space.crs.is_some()))
        };
        if own.is_empty() || !inputs.iter().any(has_map) {
            return Ok((self.clone(), None));
        }
        let (mut ranges, mut given) = ([-180.0..=180.0, -90.0..=90.0], [None; 2]);
        for criterion in &own {
            let axis = axis_named(&criterion.name, inputs).unwrap_or(0);
            let fault = |why: &str| Error::usage(format!("--sel {}: {why}", criterion.typed));
            let (range, is_point) = range(criterion, axis, &ranges[axis])
                .ok_or_else(|| fault("on this grid, give a range of degrees, as in lat=30..60"))?;
            if given[axis].replace(is_point).is_some() {
                return Err(fault("it is given twice"));
            }
            ranges[axis] = range;
        }
        let (typed, is_point) =
            (Vec::from_iter(own.iter().map(|own| &own.typed[..])).join(","), given == [Some(true); 2]);
        if given.contains(&Some(true)) && !(is_point && self.takes_nearest) {
            let why = "on this grid, give ranges of degrees, or both a latitude and a longitude with --nearest";
            return Err(Error::usage(format!("--sel {typed}: {why}")));
        }
        Ok((Self { criteria: others, ..self.clone() }, Some(Degrees { ranges, is_point, typed })))
    }
}

/// A criterion's range, and whether that is one value. An open end is that of `all`.
fn range(criterion: &Criterion, axis: usize, all: &RangeInclusive<f64>) -> Option<(RangeInclusive<f64>, bool)> {
    let text = criterion.labels.as_str();
    let (first, last) = text.split_once("..").or(text.split_once(':')).unwrap_or((text, text));
    let bound = |text: &str, open: f64| match unquoted(text) {
        "" => Some(open),
        text => text.parse::<Number>().ok().map(Number::to_f64).filter(|own| own.is_finite()),
    };
    let (start, end) = (bound(first, *all.start())?, bound(last, *all.end())?);
    let range = match axis {
        0 => start..=if end < start { end + 360.0 } else { end.min(start + 360.0) },
        _ => start.min(end).max(-90.0)..=start.max(end).min(90.0),
    };
    (!range.is_empty()).then_some((range, first.len() == text.len()))
}

impl Degrees {
    /// Narrows `picks`, which has an entry for each variable of each dataset.
    pub(crate) fn narrow(&self, sources: &Sources, datasets: &[Dataset], picks: &mut [Vec<Vec<Pick>>]) -> Result<()> {
        let fault = |why: &str| Error::usage(format!("--sel {}: {why}", self.typed));
        // The positions along each dimension of a map: by its dataset, folder, name and length, and by the last two alone.
        let (locator, mut boxes) = (Locator::default(), HashMap::new());
        let (mut found, mut of_any) = (HashMap::new(), HashMap::new());
        for (place, dataset) in datasets.iter().enumerate() {
            for (path, located) in locator.maps(sources, dataset) {
                let Some(located) = located.ok().filter(|own| own.grid.space.crs.is_some()) else { continue };
                let (grid, variable) = (&located.grid, &dataset.variables[&path]);
                let covering = boxes.entry(grid.fingerprint).or_insert_with(|| covering_box(grid, self.ranges.clone()));
                let covering =
                    covering.clone()?.ok_or_else(|| fault(&format!("{} has no pixel there", variable.subject)))?;
                for (dim, range) in located.dims(variable).into_iter().zip(covering) {
                    let (key, range) = (
                        (dim.name.clone(), dim.len, dim.name.is_none().then_some(dim.axis.kind as u8)),
                        range.start as u64..range.end as u64,
                    );
                    for folder in ancestors(split(&path).0) {
                        found.entry((place, folder.to_owned(), key.clone())).or_insert(range.clone());
                    }
                    of_any.entry(key).or_insert(range);
                }
            }
        }
        for (place, (dataset, picks)) in datasets.iter().zip(picks).enumerate() {
            for ((path, variable), picks) in dataset.variables.iter().zip(picks) {
                for (dim, pick) in variable.dims.iter().zip(picks) {
                    let key = (dim.name.clone(), dim.len, dim.name.is_none().then_some(dim.axis.kind as u8));
                    let Some(range) = found.get(&(place, split(path).0.to_owned(), key.clone())).or(of_any.get(&key))
                    else {
                        continue;
                    };
                    let (map, len) = pick.taken();
                    let kept = Some(map.within(range.clone(), len)).filter(|kept| !kept.is_empty());
                    let kept = kept.ok_or_else(|| fault("the other selections leave none of it"))?;
                    *pick = match pick {
                        Pick::Slice { .. } if !self.is_point => Pick::Slice {
                            map: AxisMap { start: map.at(kept.start), ..map },
                            len: kept.end - kept.start,
                        },
                        _ => Pick::At(map.at(kept.start)),
                    };
                }
            }
        }
        Ok(())
    }
}
