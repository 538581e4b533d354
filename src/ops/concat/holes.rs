//! Positions that no input has. A hole in space is refused or filled, because closing it up would move what follows.
//! A hole in time is only reported, because each time keeps its label.

use std::collections::BTreeMap;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::JoinedInput;
use super::label::{Label, Labels, SortedLabels};
use super::order::Order;
use crate::time::calendar::Calendar;
use crate::time::dates::{self, DAY};

/// A warning names at most this many holes, and counts the rest.
const MOST_NAMED: usize = 3;
/// Times with more different steps than this are not evenly spaced.
const MOST_STEPS: usize = 4096;
/// The most positions that `--allow-gaps` adds to an axis.
const MOST_FILLED: u64 = 10_000_000;

/// What an axis requires of the distances between its positions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Continuity {
    /// An axis that is not in space. Its labels may be anything.
    Free,
    /// A vertical axis, whose levels may be uneven.
    Vertical,
    /// The rows or the columns of a map.
    Horizontal,
    /// An axis of an image, which one pixel size describes.
    Regular,
}

/// `len` missing positions, which belong before the position `before`.
pub(crate) struct Hole {
    pub before: u64,
    pub len: u64,
}

/// The distance between neighbouring labels.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    size: f64,
    /// False if the steps differ, and `size` is a long one.
    is_even: bool,
    /// The share of a step by which rounding may move a label.
    tolerance: f64,
}

fn value(label: &Label) -> Option<f64> {
    label.as_number().map(Number::to_f64)
}

pub(crate) fn off_grid_error(what: &str) -> Error {
    let remedy = "for maps or planes, write a new store with --mosaic first in place of the join";
    Error::data(format!("{what}, so they are not parts of one grid; {remedy}"))
}

/// The label of the `nth` of `len` missing positions between two others.
pub(super) fn between(ends: [&Label; 2], nth: u64, len: u64) -> Label {
    match ends.map(value) {
        [Some(left), Some(right)] => {
            Label::number(Number::Float(left + (right - left) * (nth + 1) as f64 / (len + 1) as f64))
        }
        _ => Label::Place(0, nth),
    }
}

impl Step {
    /// The step within inputs. `None` if none of them has two numbers as labels.
    pub fn within<'a>(inputs: impl Iterator<Item = &'a SortedLabels>) -> Option<Self> {
        let (mut sizes, mut tolerance) = (Vec::new(), 0.01);
        for labels in inputs {
            if let Labels::Spaced { step, .. } = labels.labels {
                sizes.push(step.abs());
            } else if let Some(last) = labels.len().checked_sub(1).filter(|&last| last > 0) {
                let distance = |from, to| Some(value(&labels.nth_least(to))? - value(&labels.nth_least(from))?);
                sizes.extend([distance(0, 1)?, distance(last - 1, last)?, distance(0, last)? / last as f64]);
                tolerance = if labels.labels.are_coarse() { 0.1 } else { tolerance };
            }
        }
        let (least, greatest) = (sizes.iter().copied().reduce(f64::min)?, sizes.iter().copied().reduce(f64::max)?);
        let is_even = greatest - least <= greatest * tolerance / 2.0;
        let size = if is_even { sizes[sizes.len() - 1] } else { greatest };
        Some(Self { size, is_even, tolerance }).filter(|_| size > 0.0)
    }

    /// The step of planes that are in order, from the distances between them. `None` if they are simply uneven.
    pub fn between(labels: impl Iterator<Item = Label>, continuity: Continuity) -> Option<Self> {
        let values: Vec<f64> = labels.map(|label| value(&label)).collect::<Option<_>>()?;
        let distances = Vec::from_iter(values.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
        let size = distances.iter().copied().reduce(f64::min).filter(|&size| size > 0.0)?;
        let step = Self { size, is_even: true, tolerance: 0.01 };
        let counts: Option<Vec<u64>> = distances.iter().map(|&distance| step.count(distance)).collect();
        let is_usual = |counts: Vec<u64>| 2 * counts.iter().filter(|&&count| count == 1).count() >= counts.len();
        let are_numbered = size == 1.0 && values.iter().all(|value| value.fract() == 0.0);
        (continuity == Continuity::Regular || are_numbered || counts.is_some_and(is_usual)).then_some(step)
    }

    /// How many steps make `distance`, if a whole number does.
    fn count(self, distance: f64) -> Option<u64> {
        let steps = distance / self.size;
        (steps >= 0.5 && (steps - steps.round()).abs() <= self.tolerance).then_some(steps.round() as u64)
    }

    /// How many positions are missing between two neighbours. `None` if they are not on one grid.
    pub fn missing(self, ends: [&Label; 2], continuity: Continuity) -> Option<u64> {
        let [Some(left), Some(right)] = ends.map(value) else { return Some(0) };
        let distance = (right - left).abs();
        match continuity {
            Continuity::Free => Some(0),
            Continuity::Vertical => Some(self.count(distance).filter(|_| self.is_even).map_or(0, |count| count - 1)),
            Continuity::Horizontal if !self.is_even => Some(((distance / self.size).round() as u64).saturating_sub(1)),
            _ => self.count(distance).filter(|_| self.is_even).map(|count| count - 1),
        }
    }
}

/// Finds the holes along one axis, and refuses them unless they are to be filled.
pub(super) struct HoleFinder<'a> {
    /// The axis's name in messages.
    pub name: &'a str,
    pub continuity: Continuity,
    pub allows_gaps: bool,
}

impl HoleFinder<'_> {
    /// The holes between the inputs along the joined dimension.
    pub fn between_inputs(&self, order: &Order, inputs: &[JoinedInput]) -> Result<Vec<Hole>> {
        if self.continuity == Continuity::Free {
            return Ok(Vec::new());
        }
        let step = Step::within(inputs.iter().map(|input| &input.labels));
        let step = step.or_else(|| Step::between(order.labels(inputs), self.continuity));
        let seams = order.labelled.windows(2).filter(|pair| pair[0].input != pair[1].input).map(|pair| pair[1].start);
        self.holes(step, seams.map(|before| (before, [before - 1, before].map(|at| order.label(inputs, at)))))
    }

    /// The holes among the sorted labels of a pattern's field.
    pub fn between_names(&self, labels: &[Label]) -> Result<Vec<Hole>> {
        let seams = labels.windows(2).zip(1..).map(|(pair, before)| (before, [pair[0].clone(), pair[1].clone()]));
        self.holes(Step::between(labels.iter().cloned(), self.continuity), seams)
    }

    /// A field's sorted labels, with those of its holes.
    pub fn filled(&self, labels: Vec<Label>) -> Result<Vec<Label>> {
        let mut missing = Vec::new();
        for Hole { before, len } in self.between_names(&labels)? {
            let ends = [before - 1, before].map(|at| &labels[at as usize]);
            missing.extend((0..len).map(|nth| between(ends, nth, len)));
        }
        missing.extend(labels);
        missing.sort_unstable();
        Ok(missing)
    }

    fn holes(&self, step: Option<Step>, seams: impl Iterator<Item = (u64, [Label; 2])>) -> Result<Vec<Hole>> {
        let (Some(step), name) = (step, self.name) else { return Ok(Vec::new()) };
        let (mut holes, mut filled) = (Vec::new(), 0u64);
        for (before, ends) in seams {
            let between = || {
                let [left, right] = ends.each_ref().map(|end| end.shown(Calendar::Standard));
                format!("between {name} = {left} and {right}")
            };
            let uneven = || format!("the inputs have steps of {}, but not {}", step.size, between());
            let len = step.missing(ends.each_ref(), self.continuity).ok_or_else(|| off_grid_error(&uneven()))?;
            filled = filled.saturating_add(len);
            if len > 0 && (!self.allows_gaps || filled > MOST_FILLED) {
                let advice = match filled > MOST_FILLED {
                    true => "that is more than --allow-gaps fills",
                    false => "add --allow-gaps to fill it with missing values",
                };
                let first = super::holes::between(ends.each_ref(), 0, len).shown(Calendar::Standard);
                return Err(Error::data(format!("no input has {name} = {first}, in the hole {}; {advice}", between())));
            }
            holes.extend((len > 0).then_some(Hole { before, len }));
        }
        Ok(holes)
    }
}

/// A warning if times that are otherwise evenly spaced skip a step. Months count as even. Holes before position `from`
/// are already known, and are left out.
pub(crate) fn time_warning(
    name: &str,
    labels: impl Iterator<Item = Label> + Clone,
    from: usize,
    calendar: Calendar,
) -> Option<String> {
    let pairs = || {
        let times = labels.clone().map_while(|label| label.as_instant());
        times.scan(None, |last, time| Some(last.replace(time).map(|last| [last, time]))).flatten()
    };
    let mut steps = BTreeMap::<i128, u64>::new();
    for [before, after] in pairs() {
        *steps.entry((after - before).abs()).or_default() += 1;
        if steps.len() > MOST_STEPS {
            return None;
        }
    }
    let (middle, mut seen) = (steps.values().sum::<u64>().checked_sub(1)? / 2, 0);
    let (&usual, &count) = steps.iter().find(|(_, count)| {
        seen += **count;
        seen > middle
    })?;
    let slack = if usual >= 28 * DAY { 3 * DAY } else { usual / 100 };
    let is_hole = |step: i128| step > usual + usual / 2;
    let is_uneven = |&step: &i128| (step - usual).abs() > slack && !is_hole(step);
    // One short step beside a far longer one, as between two scenes of a pass and the next pass, is no rhythm.
    let is_chance = count == 1 && steps.keys().any(|&step| step > 100 * usual);
    if is_chance || steps.keys().any(is_uneven) || !steps.keys().any(|&step| is_hole(step)) {
        return None;
    }
    let mut holes = pairs().skip(from).filter(|[before, after]| is_hole((after - before).abs()));
    let named = Vec::from_iter(holes.by_ref().take(MOST_NAMED).map(|ends| {
        let [before, after] = ends.map(|end| dates::format(end, calendar));
        format!("between {before} and {after}")
    }));
    let more = match holes.count() {
        0 => String::new(),
        more => format!(", and in {more} more places"),
    };
    (!named.is_empty()).then(|| format!("{name} is evenly spaced, but has a hole {}{more}", named.join(", ")))
}
