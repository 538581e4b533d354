//! Separates the labels that a store already has from the new ones, reading only as much of its coordinate as that
//! takes.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::{Periods, Positions, axes_of, take_positions};
use crate::dataset::{Dataset, Dimension, Variable};
use crate::ops::Context;
use crate::ops::concat::holes::{Step, off_grid_error, time_warning};
use crate::ops::concat::input::recorded_labels;
use crate::ops::concat::label::{Direction, Label, Labels, SortedLabels};
use crate::ops::concat::{Axes, Concat, pyramid};
use crate::ops::coordinates::compare::Coordinate;
use crate::source::Column;
use crate::time::calendar::Calendar;

/// How many of the store's last labels are read at first. They also show how its labels are spaced.
const FIRST_READ: u64 = 8;
/// The most labels that a single array records in its attributes.
const MOST_RECORDED: u64 = 100_000;

#[derive(Default)]
pub(super) struct Partition {
    /// The repeated labels in the store, and the same labels in the result.
    pub in_store: Positions,
    pub repeated: Positions,
    /// The result's new labels.
    pub fresh: Positions,
    /// All the labels after the append, if the store is a single array or an image that records them.
    pub recorded: Option<Arc<[String]>>,
}

/// The store's labels from position `start` on.
struct Known {
    start: u64,
    labels: SortedLabels,
}

impl Known {
    fn last(&self) -> Option<Label> {
        self.labels.len().checked_sub(1).map(|last| self.labels.at(last))
    }

    fn descends(&self) -> bool {
        let before = self.labels.len().checked_sub(2).map(|before| self.labels.at(before));
        matches!(before, Some(Label::Number(..))) && before > self.last()
    }
}

/// A store and the result that is appended to it.
pub(super) struct Labelling<'a> {
    pub store: &'a Dataset,
    pub result: &'a Dataset,
    pub axes: &'a Axes,
    pub concat: &'a Concat,
    /// Where the values of a stopped append begin. A result without labels is taken for a repeat of them.
    pub landed: Option<u64>,
    /// True if the labels that the store has are to get new values.
    pub updates: bool,
}

/// The labels that a single array has along the dimension, with their calendar.
fn labels_of_array(context: &Context, array: &Dataset, name: &str) -> Result<Option<(SortedLabels, Calendar)>> {
    let (axes, usual) = (axes_of(array, name)?, Calendar::ProlepticGregorian);
    let Some(path) = axes.label_path(array) else {
        let recorded = axes.dimensions_in(array).next().and_then(recorded_labels);
        return recorded.map(|texts| Ok((SortedLabels::new(Labels::parse(texts, usual))?, usual))).transpose();
    };
    let coordinate = Coordinate::read_path(&context.sources, array, &path)?;
    let calendar = coordinate.time.map_or(usual, |time| time.calendar);
    let labels = match SortedLabels::new(Labels::Read(Arc::new(coordinate), None)) {
        labels if axes.is_auxiliary => labels.ok().filter(|labels| labels.direction == Direction::Ascending),
        labels => Some(labels.map_err(|error| error.at(&array.variables[&path].subject))?),
    };
    Ok(labels.map(|labels| (labels, calendar)))
}

fn check_recordable(array: &Dataset, count: u64) -> Result<()> {
    let why = format!("a single array records at most {MOST_RECORDED} labels, by which repeats are skipped");
    let advice = "append a group, which keeps its coordinates, as with --var";
    if count > MOST_RECORDED { Err(Error::usage(format!("{why}; {advice}")).at(&array.location)) } else { Ok(()) }
}

/// The labels that a single array is to record when it becomes a store.
pub(super) fn to_record(context: &Context, array: &Dataset, name: &str) -> Result<Option<Arc<[String]>>> {
    let Some((labels, calendar)) = labels_of_array(context, array, name)? else { return Ok(None) };
    check_recordable(array, labels.len())?;
    Ok(Some((0..labels.len()).map(|i| labels.at(i).written(calendar)).collect()))
}

/// Moves the labels of a result from its coordinate to its variables, if that is where the store has them.
pub(super) fn record_like(context: &Context, store: &Dataset, result: &mut Dataset, axes: &Axes) -> Result<()> {
    let is_recorded = axes.dimensions_in(store).next().and_then(recorded_labels).is_some();
    let is_wanted = is_recorded && !store.is_array() && axes.label_path(store).is_none();
    let Some(path) = axes.label_path(result).filter(|_| is_wanted) else { return Ok(()) };
    let Some(labels) = to_record(context, result, axes.name())? else { return Ok(()) };
    result.variables.shift_remove(&path);
    for variable in result.variables.values_mut().filter(|variable| !variable.is_overview()) {
        if let Some(axis) = axes.axis_in(variable) {
            Arc::make_mut(variable).dims[axis].axis.labels = labels.clone();
        }
    }
    Ok(())
}

impl Labelling<'_> {
    pub fn partition(&self, context: &mut Context) -> Result<Partition> {
        let (Some(old), Some(new)) =
            (self.axes.dimensions_in(self.store).next(), self.axes.dimensions_in(self.result).next())
        else {
            return Ok(Partition::default());
        };
        let labelled = match self.axes.label_path(self.store) {
            _ if self.store.is_array() => self.by_record(context, old)?,
            Some(path) => match self.result.variables.get(&path) {
                Some(coordinate) => self.by_coordinate(context, &self.store.variables[&path], coordinate)?,
                None if self.axes.is_auxiliary => None,
                None => {
                    let (result, store) = (&self.result.location, &self.store.location);
                    return Err(Error::data(format!("{result} has no coordinate {path:?}, unlike {store}")));
                }
            },
            None if recorded_labels(old).and(recorded_labels(new)).is_some() => self.by_record(context, old)?,
            None => self.by_position(context, old, new)?,
        };
        if self.updates && labelled.is_none() {
            return Err(self.unlabelled_error());
        }
        let has_landed = self.landed.is_some_and(|start| start + new.len == old.len);
        Ok(labelled.unwrap_or_else(|| Partition::unlabelled(old.len, new.len, has_landed)))
    }

    fn unlabelled_error(&self) -> Error {
        let (name, result) = (self.axes.name(), &self.result.location);
        let why = format!("--update goes by labels, and {result} and the store have none that rise along {name:?}");
        Error::usage(format!("{why}; --append adds everything"))
    }

    fn by_coordinate(&self, context: &mut Context, old: &Variable, new: &Variable) -> Result<Option<Partition>> {
        let time = old.time_units();
        let calendar = time.map_or(Calendar::Standard, |time| time.calendar);
        let narrow = old.cf.as_ref().map(|cf| cf.dtype).filter(|dtype| time.is_none() && dtype.has_nan());
        let (len, values) = (old.dims[0].len, Arc::new(Coordinate::read(&context.sources, new)?));
        let read_last = |context: &mut Context, count: u64| -> Result<_> {
            let last = take_positions(context, old, 0, &Positions::of(len.saturating_sub(count)..len))?;
            let known = Coordinate::read(&context.sources, &last)?;
            let reading =
                Column::reading_memory(&context.sources, old).max(Column::reading_memory(&context.sources, new));
            // Labels that are not in order take 4 bytes more each.
            let sorting = if time.is_some() { 0 } else { 4 * (known.column.len() + values.column.len()) };
            context.record_planning_memory(values.column.memory() + known.column.memory() + reading.max(sorting));
            Ok(Arc::new(known))
        };
        let labels = SortedLabels::new(Labels::Read(values.clone(), narrow));
        let mut known = SortedLabels::new(Labels::Read(read_last(context, FIRST_READ)?, None));
        let rises = |side: &Result<SortedLabels>| side.as_ref().is_ok_and(|own| own.direction == Direction::Ascending);
        if self.axes.is_auxiliary && !(rises(&labels) && rises(&known)) {
            if self.updates {
                return Err(self.unlabelled_error());
            }
            // Times that do not label the positions still show whether the store ends with this result.
            let (count, maps) = (values.column.len(), [crate::expr::AxisMap::IDENTITY; 2]);
            let is_repeat = count <= len && read_last(context, count)?.first_difference(&values, maps, count).is_none();
            return Ok(Some(Partition::unlabelled(len, count, is_repeat)));
        }
        let (labels, mut count) = (labels.map_err(|error| error.at(&new.subject))?, FIRST_READ);
        loop {
            let last =
                Known { start: len.saturating_sub(count), labels: known.map_err(|error| error.at(&old.subject))? };
            // Text has no order, so all text labels are read.
            let is_enough = match (last.labels.first(), labels.len().checked_sub(1)) {
                (Some(Label::Text(_)), _) => false,
                (Some(first), Some(greatest)) if last.descends() => labels.nth_least(greatest) <= first,
                (Some(first), Some(_)) => labels.nth_least(0) >= first,
                _ => true,
            };
            if last.start == 0 || is_enough {
                return self.split(context, &last, &labels, calendar).map(Some);
            }
            drop(last);
            count = count.saturating_mul(16);
            known = SortedLabels::new(Labels::Read(read_last(context, count)?, None));
        }
    }

    /// Splits by the labels that a single array or an image has recorded.
    fn by_record(&self, context: &mut Context, old: &Dimension) -> Result<Option<Partition>> {
        let (name, result, store) = (self.axes.name(), &self.result.location, &self.store.location);
        let texts = recorded_labels(old).or((old.len == 0).then_some(&[]));
        let (texts, (labels, calendar)) = match (texts, labels_of_array(context, self.result, name)?) {
            (Some(texts), Some(labels)) => (texts, labels),
            (None | Some([]), None) => return Ok(None),
            (Some(_), None) => {
                let why = format!("{result} has no labels along {name:?}, unlike {store}");
                return Err(Error::data(format!("{why}; take them from its name, with {{{name}}} in a pattern")));
            }
            (None, Some(_)) => {
                let why = format!("{store} has no labels along {name:?}, so a repeat could not be skipped");
                let advice =
                    format!("to add everything, add --drop {name}, or in a pattern write * in place of {{{name}}}");
                return Err(Error::usage(format!("{why}; make it again with --append, or, {advice}")));
            }
        };
        let known = match labels.first() {
            Some(Label::Text(_)) => Labels::of_texts(texts),
            _ => Labels::parse(texts, calendar),
        };
        let partition =
            self.split(context, &Known { start: 0, labels: SortedLabels::new(known)? }, &labels, calendar)?;
        check_recordable(self.store, old.len + partition.fresh.len())?;
        let added = partition.fresh.iter().map(|position| labels.at(position).written(calendar));
        let recorded = Some(texts.iter().cloned().chain(added).collect());
        Ok(Some(Partition { recorded, ..partition }))
    }

    /// Splits by the positions of two images, counted in the store's pixels. Images that both start at 0 have none.
    fn by_position(&self, context: &mut Context, old: &Dimension, new: &Dimension) -> Result<Option<Partition>> {
        let (Some(Labels::Spaced { start: origin, step: size, .. }), Some(Labels::Spaced { start, step, .. })) =
            (pyramid::positions(old), pyramid::positions(new))
        else {
            return Ok(None);
        };
        let (store, result, name) = (&self.store.location, &self.result.location, self.axes.name());
        pyramid::check_steps([store, result], name, [size, step])?;
        if start == 0.0 && origin == 0.0 {
            return Ok(None);
        }
        let offset = (start - origin) / size;
        if (offset - offset.round()).abs() > 0.01 {
            return Err(off_grid_error(&format!("{store} and {result} start {offset} pixels apart along {name}")));
        }
        let pixels = |start, len| SortedLabels::new(Labels::Spaced { start, step: 1.0, len });
        let known = Known { start: 0, labels: pixels(0.0, old.len)? };
        self.split(context, &known, &pixels(offset.round(), new.len)?, Calendar::Standard).map(Some)
    }

    fn split(&self, context: &mut Context, known: &Known, new: &SortedLabels, calendar: Calendar) -> Result<Partition> {
        let (old, descends, name) = (&known.labels, known.descends(), self.axes.name());
        let store = self.store.location.to_string();
        let is_replaced = |label: &Label| self.updates && old.find(label).is_some();
        if let (Some(Label::Time(last)), Some(Label::Time(first))) =
            (known.last(), new.first().filter(|own| !is_replaced(own)))
        {
            context.growth.periods(self.axes).iter().try_for_each(|periods| periods.check(last, first, &store))?;
        }
        let ends = old.len().checked_sub(1).map(|last| old.nth_least(0)..=old.nth_least(last));
        let (mut partition, mut last, mut next) = (Partition::default(), known.last(), 0);
        for position in 0..new.len() {
            let label = new.at(position);
            let place = match &ends {
                Some(ends) if ends.contains(&label) && next < old.len() && old.at(next) == label => Some(next),
                Some(ends) if ends.contains(&label) => old.find(&label),
                _ => None,
            };
            if let Some(place) = place {
                // A period with no input has nothing to say against the store's values.
                let is_empty =
                    |own: &Periods| matches!(label, Label::Time(time) if own.empty.binary_search(&time).is_ok());
                if !self.updates || !context.growth.periods(self.axes).iter().any(is_empty) {
                    partition.in_store.push(known.start + place);
                    partition.repeated.push(position);
                }
                next = place + 1;
                continue;
            }
            let follows = |last: &Label| match (&label, &new.direction) {
                _ if !label.is_same_kind(last) => false,
                (Label::Text(_), Direction::Mixed(_)) => new.find(&label) == Some(position),
                (Label::Text(_), _) => true,
                _ => label.cmp(last) == if descends { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater },
            };
            if let Some(last) = last.as_ref().filter(|last| !follows(last)) {
                let (result, store) = (&self.result.location, &self.store.location);
                let (label, last) = (label.shown(calendar), last.shown(calendar));
                let why =
                    format!("{result} has {name} = {label}, which is new to {store} and does not come after {last}");
                return Err(Error::data(format!("{why}; to put it in its place, write a new store with --concat")));
            }
            partition.fresh.push(position);
            last = Some(label);
        }
        if let Some((first, last)) =
            partition.in_store.iter().min().zip(partition.in_store.iter().max()).filter(|_| self.updates)
        {
            let times = Vec::from_iter((0..old.len()).filter_map(|i| old.at(i).as_instant()));
            for periods in context.growth.periods(self.axes) {
                periods.check_length(&times, &store)?;
                periods.check_whole(
                    [first > 0, last + 1 < known.start + old.len()],
                    partition.fresh.len() > 0,
                    self.store,
                )?;
            }
        }
        if let Some(first) = partition.fresh.iter().next() {
            if context.growth.along(self.axes).is_some_and(|notes| notes.has_blocks) {
                self.check_blocks(known, new, &new.at(first))?;
            }
            self.check_seam(known, new, &new.at(first))?;
            let from = old.len().saturating_sub(FIRST_READ);
            let all = (from..old.len()).map(|i| old.at(i)).chain(partition.fresh.iter().map(|i| new.at(i)));
            context.warnings.extend(time_warning(name, all, (old.len() - from).saturating_sub(1) as usize, calendar));
        }
        Ok(partition)
    }

    /// Refuses a `first` new block that overlaps the store's last, as it is nearer to it than blocks are to each other.
    fn check_blocks(&self, known: &Known, new: &SortedLabels, first: &Label) -> Result<()> {
        let value =
            |label: Label| label.as_instant().map(|time| time as f64).or(label.as_number().map(|own| own.to_f64()));
        let distance = |one: Label, other: Label| Some((value(one)? - value(other)?).abs());
        let steps = [&known.labels, new]
            .into_iter()
            .flat_map(|own| (1..own.len()).filter_map(move |i| distance(own.at(i - 1), own.at(i))));
        match steps.reduce(f64::min).zip(known.last().and_then(|last| distance(last, first.clone()))) {
            Some((step, gap)) if gap < 0.875 * step => Err(Error::data(format!(
                "the blocks of this run overlap those of {}; start it where one of those starts or ends",
                self.store.location
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a hole in space between the store's end and the `first` new label.
    fn check_seam(&self, known: &Known, new: &SortedLabels, first: &Label) -> Result<()> {
        let continuity = self.axes.continuity(self.concat, self.store);
        let (Some(last), Some(step)) = (known.last(), Step::within([&known.labels, new].into_iter())) else {
            return Ok(());
        };
        let [left, right] = [&last, first].map(|end| end.shown(Calendar::Standard));
        let (name, store, result) = (self.axes.name(), &self.store.location, &self.result.location);
        let ends = format!("{store} ends at {name} = {left}, and {result} goes on at {right}");
        match step.missing([&last, first], continuity) {
            Some(0) => Ok(()),
            Some(_) => Err(Error::data(format!(
                "{ends}; append what lies between first, or write a new store with --concat and --allow-gaps"
            ))),
            None => Err(off_grid_error(&ends)),
        }
    }
}

impl Partition {
    /// The partition of a result with no labels, which is all new unless it is a repeat of the store's end.
    fn unlabelled(old: u64, new: u64, is_repeat: bool) -> Self {
        match is_repeat {
            true => {
                Self { in_store: Positions::of(old - new..old), repeated: Positions::of(0..new), ..Self::default() }
            }
            false => Self { fresh: Positions::of(0..new), ..Self::default() },
        }
    }
}
