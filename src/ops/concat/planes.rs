//! Files of one plane each, which state where or when the plane was taken.

use std::collections::BTreeMap;

use zarr_convert_kernels::error::{Error, Result};

use super::label::{Labels, SortedLabels};
use super::{Concatenation, JoinedInput};
use crate::region;
use crate::source::PlanePosition;

/// The share of a step by which a stage or a camera's clock may miss it.
const JITTER: f64 = 0.25;

/// The planes' positions, if all state one, count from one origin, and do not all lie together.
fn positions<'a>(planes: impl Iterator<Item = Option<&'a PlanePosition>>) -> Option<(Vec<f64>, Option<f64>)> {
    let planes: Vec<_> = planes.collect::<Option<_>>()?;
    let first = planes.first()?;
    let is_apart = |plane: &&PlanePosition| (plane.at - first.at).abs() > first.step.unwrap_or(0.0) * JITTER;
    (planes.iter().all(|plane| plane.origin == first.origin) && planes.iter().any(is_apart))
        .then(|| (planes.iter().map(|plane| plane.at).collect(), first.step))
}

fn least_distance(positions: &[f64]) -> Option<f64> {
    positions.windows(2).map(|pair| (pair[1] - pair[0]).abs()).filter(|&distance| distance > 0.0).reduce(f64::min)
}

/// How many steps make `distance`, if a whole number nearly does.
fn count(distance: f64, step: f64) -> Option<f64> {
    Some((distance / step).round()).filter(|count| (distance / step - count).abs() <= JITTER)
}

impl Concatenation<'_> {
    fn has_step(&self, name: &str, stated: Option<f64>) -> bool {
        stated.is_some() || self.concat.sized_dimensions.iter().any(|sized| sized == name)
    }

    /// Labels inputs that have no other labels by their planes' positions. Returns false if those say nothing.
    pub(super) fn place_planes(&mut self) -> Result<bool> {
        let stated = positions(self.inputs.iter().map(|input| input.plane.as_ref()));
        let Some((all, stated)) = stated.filter(|_| self.inputs.iter().all(|input| input.labels.are_places())) else {
            return Ok(false);
        };
        // Each channel of a time point has its own time, so each series of planes is counted apart.
        let mut series = BTreeMap::<_, Vec<usize>>::new();
        for (number, JoinedInput { cell, variable, .. }) in self.inputs.iter().enumerate() {
            series.entry((*cell, variable.clone())).or_default().push(number);
        }
        series.values_mut().for_each(|own| own.sort_by(|&one, &other| all[one].total_cmp(&all[other])));
        let least = |own: &Vec<usize>| least_distance(&Vec::from_iter(own.iter().map(|&number| all[number])));
        let Some(step) = stated.or(series.values().filter_map(least).reduce(f64::min)) else { return Ok(false) };
        let (origin, name) = (all.iter().copied().fold(f64::INFINITY, f64::min), self.axes.name().to_owned());
        let (mut places, mut uneven) = (vec![0.0; all.len()], None);
        for own in series.values() {
            places[own[0]] = ((all[own[0]] - origin) / step + JITTER).floor();
            for pair in own.windows(2) {
                let steps = count(all[pair[1]] - all[pair[0]], step);
                uneven = uneven.or(steps.is_none().then_some([pair[0], pair[1]]));
                places[pair[1]] = places[pair[0]] + steps.unwrap_or(1.0);
            }
        }
        if let Some(pair) = uneven.filter(|_| self.has_step(&name, stated)) {
            let [one, other] =
                pair.map(|number| format!("{} has {name} = {}", self.inputs[number].location, all[number]));
            let why = format!("{one} and {other}, which is no whole number of steps of {step} apart");
            return Err(Error::data(format!("{why}; {AS_ARRAYS}")));
        }
        for own in series.values() {
            for (rank, &number) in own.iter().enumerate() {
                self.inputs[number].labels = match uneven {
                    Some(_) => SortedLabels::places(rank, 1),
                    None => SortedLabels::new(Labels::Spaced { start: origin + places[number] * step, step, len: 1 })?,
                };
            }
        }
        Ok(true)
    }

    /// Refuses planes whose names put them in another order than their positions do, or at other distances.
    pub(super) fn check_named_planes(&self) -> Result<()> {
        for (field, (name, _)) in self.stacked.iter().enumerate() {
            let mut firsts = BTreeMap::new();
            for input in &self.inputs {
                firsts.entry(region::nth(&self.cells(), input.cell)[field]).or_insert(input);
            }
            let planes = firsts.values().map(|input| input.stacked_planes[field].as_ref());
            let Some((all, stated)) = positions(planes) else { continue };
            let (named, sign) = (Vec::from_iter(firsts), (all[all.len() - 1] - all[0]).signum());
            let slots = |at: usize| (named[at + 1].0 - named[at].0) as f64;
            let distance = |at: usize| (all[at + 1] - all[at]) * sign / slots(at);
            let step = (0..all.len() - 1).map(|at| distance(at).abs()).fold(f64::INFINITY, f64::min);
            let fits = |&at: &usize| {
                distance(at) > 0.0 && (!self.has_step(name, stated) || count(distance(at), step) == Some(1.0))
            };
            if let Some(at) = (0..all.len() - 1).find(|at| !fits(at)) {
                let [one, other] = [at, at + 1].map(|at| format!("{} has {name} = {}", named[at].1.location, all[at]));
                return Err(Error::data(format!(
                    "{one} and {other}, which is out of step with their names; to go by these positions, write * for \
                     {{{name}}} and add --concat {name}; {AS_ARRAYS}"
                )));
            }
        }
        Ok(())
    }
}

const AS_ARRAYS: &str = "to join plain arrays without positions, add /0 to each input";
