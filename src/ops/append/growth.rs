//! What the operations of a job note for `--append`: where a series of runs would differ from one run on all inputs.

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::expr::LabelOrder;
use crate::ops::concat::Axes;
use crate::ops::pyramid::StoredPyramid;
use crate::ops::{Context, Operation, Outcome, Pack};
use crate::time::calendar::Calendar;
use crate::time::dates::{self, Instant};
use crate::time::periods::Period;

#[derive(Default)]
pub(crate) struct Growth {
    /// The notes on each dimension, by the name that it has in the result.
    pub(super) notes: IndexMap<String, Notes>,
    /// The first input that grows, before anything is selected or computed.
    pub(super) input: Option<Dataset>,
    /// The orders that give the inputs' dimensions the direction that they had in earlier runs.
    pub(super) orders: Vec<(String, LabelOrder)>,
    /// Set if the inputs are single planes that were joined along `t`.
    pub plane_times: Option<super::PlaneTimes>,
    /// Set if the store is a pyramid or an image, which the result has to become too.
    pub pyramid: Option<StoredPyramid>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// Why the result cannot grow along the dimension, and what works.
    pub obstacle: Option<String>,
    pub periods: Vec<Periods>,
    /// True if each position stands for a block of the inputs'.
    pub has_blocks: bool,
    /// The dimension's name in the inputs, if the result depends on its order.
    pub ordered: Option<String>,
}

impl Growth {
    pub fn plane_times_along(&self, axes: &Axes) -> Option<&super::PlaneTimes> {
        self.plane_times.as_ref().filter(|_| axes.name() == "t")
    }

    /// True under `--append`.
    pub fn is_followed(&self) -> bool {
        self.input.is_some()
    }

    pub fn forbid(&mut self, dimension: &str, why: String) {
        self.notes.entry(dimension.to_owned()).or_default().obstacle.get_or_insert(why);
    }

    pub fn group(&mut self, dimension: &str, periods: Periods) {
        self.notes.entry(dimension.to_owned()).or_default().periods.push(periods);
    }

    pub fn group_in_blocks(&mut self, dimension: &str) {
        self.notes.entry(dimension.to_owned()).or_default().has_blocks = true;
    }

    pub fn depend_on_order(&mut self, dimension: &str) {
        self.notes.entry(dimension.to_owned()).or_default().ordered = Some(dimension.to_owned());
    }

    pub(super) fn along(&self, axes: &Axes) -> Option<&Notes> {
        self.notes.get(axes.dimension.as_ref()?)
    }

    pub(super) fn periods(&self, axes: &Axes) -> &[Periods] {
        self.along(axes).map_or(&[], |notes| &notes.periods)
    }

    /// Makes the notes follow dimensions that get new names.
    pub fn rename(&mut self, names: &IndexMap<String, String>) {
        let notes = std::mem::take(&mut self.notes).into_iter();
        self.notes = notes.map(|(name, notes)| (names.get(&name).cloned().unwrap_or(name), notes)).collect();
    }
}

/// The periods that a reduction has cut this run's times into.
pub(crate) struct Periods {
    pub text: String,
    pub period: Period,
    pub calendar: Calendar,
    /// The start of the first period.
    pub start: Instant,
    /// The first time, and the last.
    pub first: Instant,
    pub last: Instant,
    /// The end of the last period.
    pub end: Instant,
    /// The starts of the periods that have no time, ascending.
    pub empty: Vec<Instant>,
    /// Whether the periods beside the empty ones have all their times.
    pub are_inner_whole: bool,
    /// True if the result has one label for each period, and false if it goes back to the times.
    pub are_labels: bool,
    /// True if the first period has room for earlier times, whose result this run's would add to. An equal value in the
    /// store then does not show a repeat.
    pub may_add: bool,
    /// Whether the run has all the times of its first period, and of its last.
    pub are_ends_whole: [bool; 2],
}

/// The attribute that has a store's first time, if that lies within its first period.
pub(super) const FIRST_TIME: &str = "first_input_time";
/// The attribute that has its last time, if that lies within its last period.
pub(crate) const LAST_TIME: &str = "last_input_time";

impl Periods {
    /// The first time, if it is not at the start of its period.
    pub(super) fn late_start(&self) -> Option<String> {
        (self.are_labels && !self.are_ends_whole[0]).then(|| dates::format(self.first, self.calendar))
    }

    /// The last time, if it is not at the end of its period.
    pub(super) fn early_end(&self) -> Option<String> {
        (self.are_labels && !self.are_ends_whole[1]).then(|| dates::format(self.last, self.calendar))
    }

    /// Refuses to replace a period by the result of a part of it. `is_within` says whether the store has labels before
    /// the first that is replaced, and after the last. With `is_longer` the run has periods that the store lacks.
    pub(super) fn check_whole(&self, is_within: [bool; 2], is_longer: bool, store: &Dataset) -> Result<()> {
        let recorded = |key: &str| {
            let text = super::root_attributes(store)?.get(key)?.as_str()?;
            Some(dates::parse_period(text, self.calendar)?.start)
        };
        let is_as_early =
            !is_within[0] && (!self.are_labels || recorded(FIRST_TIME).is_some_and(|own| self.first <= own));
        let is_as_late = !is_within[1] && (!self.are_labels || recorded(LAST_TIME).is_some_and(|own| self.last >= own));
        let which = match self.are_ends_whole {
            [false, _] if !is_as_early => format!("starts at {}, within one", dates::format(self.first, self.calendar)),
            [_, false] if !is_as_late && !is_longer => {
                format!("ends at {}, within one", dates::format(self.last, self.calendar))
            }
            _ if !self.are_inner_whole => "leaves out a part of one".to_owned(),
            _ => return Ok(()),
        };
        let why =
            format!("--update replaces whole periods of {:?} in {}, and this run {which}", self.text, store.location);
        Err(Error::data(format!(
            "{why}; give it the whole series as IN, and choose whole periods with --sel\n\
             a store knows how much of its first and last period it has only if --update has made it"
        )))
    }

    /// Refuses to replace periods of another length. `labels` are the store's, from before the first that is replaced.
    pub(super) fn check_length(&self, labels: &[Instant], store: &str) -> Result<()> {
        let is_inside = |label: &Instant| {
            (self.start..self.end).contains(label) && !self.period.is_edge(self.start, *label, self.calendar)
        };
        let steps = || labels.windows(2).map(|pair| pair[1] - pair[0]);
        let (least, most) = (steps().min().unwrap_or(0), steps().max().unwrap_or(0));
        let length = self.period.edges(self.first, self.first, self.calendar)?.get(1).map_or(0, |end| end - self.start);
        // Months differ in length by a ninth.
        let are_longer = labels.len() > 2 && most <= least + least / 8 && least > length + length / 2;
        if !self.are_labels || !(are_longer || labels.iter().any(is_inside)) {
            return Ok(());
        }
        Err(Error::data(format!(
            "the labels of {store} are not those of periods of {:?}; give the every= that made it",
            self.text
        )))
    }

    /// Refuses periods that do not continue those of a store. `last` is its last label, and `first` the result's first.
    pub(super) fn check(&self, last: Instant, first: Instant, store: &str) -> Result<()> {
        let continues = match self.are_labels {
            true if self.may_add && last == self.start => false,
            true => self.period.are_in_step(last, self.start, self.calendar),
            // A time with bounds belongs to the period of their middle, and the store's are as far from theirs.
            false => first <= last || last - (first - self.first) < self.start,
        };
        if continues {
            return Ok(());
        }
        let [last, start] = [last, self.start].map(|time| dates::format(time, self.calendar));
        let why = format!("the periods of {:?} start at {start} here, and do not continue those of {store}", self.text);
        let remedy = "give each run whole periods, or keep the plain values in a store, and --update from that";
        Err(Error::data(format!("{why}, whose last label is {last}; {remedy}")))
    }
}

/// Forbids a variable to grow if `--pack` has found no range in it. Its scale is then 1, whatever later values need.
pub(crate) struct CheckPacking(pub Pack);

impl Operation for CheckPacking {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let is_chosen = !context.is_appending && !matches!(self.0, Pack::Fixed { .. });
        for dataset in datasets.iter().filter(|_| is_chosen) {
            let is_main = dataset.main_data_test();
            for (path, variable) in dataset.data_variables().filter(|(_, variable)| is_main(variable)) {
                let has_range = match (context.scans.range(path).as_deref(), self.0) {
                    (Some(&[(least, greatest)]), Pack::Symmetric) => least.abs().max(greatest.abs()) > 0.0,
                    (Some(&[(least, greatest)]), _) => least < greatest,
                    _ => !variable.shape().contains(&0),
                };
                for name in variable.dimension_names().filter(|_| !has_range) {
                    let why = format!("{} has no range of values to choose a packing from", variable.subject);
                    let advice = "give --pack scale=...,offset=... for all the values to come";
                    context.growth.forbid(name, format!("{why}, and later runs must keep the first; {advice}"));
                }
            }
        }
        Ok(Outcome::Ready(datasets))
    }
}
