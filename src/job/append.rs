//! `--append` or `--update` on a store that exists: compares the result with the store, and turns it into a resize and a region to
//! write.

mod layout;
mod markers;

use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};

use super::contents::Contents;
use super::{Job, OpenJob};
use crate::check::check_growth;
use crate::commit::{AppendRecord, Destination, NodeChange, Resize, StagedTail};
use crate::conventions::cf;
use crate::dataset::{ARRAY, Dataset, Variable, VariablePath};
use crate::exec::Effort;
use crate::expr::Source;
use crate::ops::StoredPyramid;
use crate::ops::append::{self, Addition, Rules, Tail};
use crate::ops::concat::Axes;
use crate::output::WholeShapes;
use crate::region::Coords;
use crate::report::Report;
use crate::source::{self, OpenOptions};
use crate::zarr::format::Attributes;
use crate::{conventions, inspect};

/// The region that the job writes, and how the store changes around it.
pub(super) fn contents(open: &mut OpenJob, destination: &Destination) -> Result<Contents> {
    let mut pair = AppendPair::open(open, destination)?;
    pair.check_repeated(open)?;
    // The report counts what is read to write the region, and not what was compared.
    open.effort = Effort::default();
    let mut changes = pair.attribute_changes(open)?;
    let AppendPair { store, axes, length, stopped, addition, .. } = pair;
    let (mut dataset, mut shapes) =
        (Dataset { variables: Default::default(), files: Vec::new(), ..store.clone() }, WholeShapes::new());
    for (path, Tail { variable, axis, positions, len }) in
        append::tails(&mut open.context, (&store, length), &addition, &axes)?
    {
        if let Some(change) = changes.iter_mut().find(|change| change.path == *path) {
            let objects = positions.blocks(variable.dims[axis].object).iter().collect();
            change.tail = Some(StagedTail { meta: variable.encoding.clone(), axis, objects });
            change.length = (addition.fresh_len > 0).then_some((axis, len));
        }
        let mut shape = Coords::from(variable.shape());
        shape[axis] = len;
        shapes.insert(path.to_string(), shape);
        dataset.variables.insert(path, variable);
    }
    let label_path = axes.label_path(&store);
    changes.retain(|change| change.tail.is_some() || !change.attributes.is_empty());
    // A level that is shorter along the dimension does not count towards the store's length, so it must not be left behind.
    let is_shorter = |path: &str| store.member(path).is_some_and(|own| block_len(own, &axes) > 1);
    changes.sort_by_key(|change| (!is_shorter(&change.path), Some(&*change.path) == label_path.as_deref()));
    let replaced =
        addition.replaced.iter().next().zip(addition.replaced.0.last()).map(|(first, last)| [first, last.end]);
    if let Some([start, end]) = stopped.as_ref().and_then(|stopped| stopped.replaced)
        && !addition.replaced.0.iter().any(|own| own.start <= start && end <= own.end)
        && stopped.as_ref().is_some_and(|stopped| !stopped.has_this_command)
    {
        let why =
            format!("an update of {} was stopped, and its positions {start}:{end} may be partly old", store.location);
        open.context.warn(format!("{why}; run that one again"));
    }
    let groups = store.groups.iter().filter(|(_, group)| group.is_consolidated && !store.is_array());
    let (consolidated, rollback) =
        (groups.map(|(path, _)| path.clone()).collect(), stopped.map(|stopped| stopped.rollback));
    let resize = Resize { store: store.location, length, replaced, changes, rollback, consolidated };
    Ok(Contents { shapes, resize: Some(resize), ..Contents::plain(dataset) })
}

/// What a dry run shows: the new values alone, with none compared to the store's.
pub(super) fn dry_contents(open: &mut OpenJob, destination: &Destination) -> Result<Contents> {
    Ok(Contents::plain(AppendPair::open(open, destination)?.addition.fresh))
}

/// An append's report lists each warning once, in order, and has no plan if nothing was added.
pub(super) fn finish_report(report: &mut Report, resize: &Resize) {
    report.warnings.sort();
    report.warnings.dedup();
    if !resize.writes_objects() {
        report.memory.planned = 0;
    }
}

/// The existing store and the result that is appended to it.
struct AppendPair {
    store: Dataset,
    result: Dataset,
    axes: Axes,
    /// Committed length along the append axis. After a stopped append it is the least of the arrays' lengths.
    length: u64,
    stopped: Option<Stopped>,
    /// The markers that the store's variables get with this append.
    declared: Vec<(VariablePath, Scalar)>,
    addition: Addition,
}

/// The state that a stopped append has left.
struct Stopped {
    /// Where the stopped append's values begin, if it had this command and every array has grown.
    landed: Option<u64>,
    /// The changes that shrink the arrays that grew alone back to their old length.
    rollback: Vec<NodeChange>,
    /// The range of the positions that it was to replace, if it was an update.
    replaced: Option<[u64; 2]>,
    has_this_command: bool,
}

/// How many positions of the store one of this variable's stands for.
fn block_len(variable: &Variable, axes: &Axes) -> u64 {
    axes.axis_in(variable).map_or(1, |axis| variable.dims[axis].block_len())
}

fn rules(job: &Job) -> Rules<'_> {
    Rules { concat: &job.concat, fit: job.fit, pyramid: job.pyramid, updates: job.updates }
}

/// Refuses an update that reads the store. After a kill it would take its own results for its input.
fn check_independent(open: &OpenJob, result: &Dataset, destination: &Destination) -> Result<()> {
    let sources = result.members().flat_map(|(_, variable)| open.context.graph.sources_of(&variable.node));
    let inputs = sources
        .filter_map(|source| if let Source::Input(own) = source { Some(&open.context.sources[own]) } else { None });
    let Some(input) = inputs.flat_map(|source| source.stores()).find(|own| own.is_within(&destination.out)) else {
        return Ok(());
    };
    let why =
        format!("--update would replace values of {input}, which it reads, so a stopped run could not be repeated");
    Err(Error::usage(format!("{why}; write the new values to a store of their own, and update from that")))
}

/// The least length of the arrays along the dimension, and what a stopped append has left.
fn committed_state(
    job: &Job,
    store: &Dataset,
    axes: &Axes,
    record: Option<AppendRecord>,
) -> Result<(u64, Option<Stopped>)> {
    let lengths = || {
        store
            .members()
            .filter_map(|(path, variable)| axes.axis_in(variable).map(|axis| (path, axis, &variable.dims[axis])))
    };
    let least = lengths().filter(|(.., dim)| dim.block_len() == 1).map(|(.., dim)| dim.len).min().unwrap_or(0);
    let longer = lengths().filter(|(.., dim)| dim.len > least.div_ceil(dim.block_len()));
    let rollback = Vec::from_iter(longer.map(|(path, axis, dim)| NodeChange {
        path: path.to_string(),
        length: Some((axis, least.div_ceil(dim.block_len()))),
        ..NodeChange::default()
    }));
    match record {
        Some(record) if append::axes_of(store, &record.dimension)?.dimension != axes.dimension => {
            Err(Error::data(format!("an append along {:?} was stopped; run that one again first", record.dimension))
                .at(&store.location))
        }
        Some(record) => {
            let has_this_command = record.command == job.command;
            let landed = Some(record.length).filter(|&length| length < least && has_this_command);
            Ok((least, Some(Stopped { landed, rollback, replaced: record.replaced, has_this_command })))
        }
        None if rollback.is_empty() => Ok((least, None)),
        None => Err(Error::data("its arrays differ in length along that dimension").at(&store.location)),
    }
}

impl AppendPair {
    fn open(open: &mut OpenJob, destination: &Destination) -> Result<Self> {
        let job = open.job;
        let (Some(name), Some(path)) = (&job.append, &job.output) else {
            return Err(Error::usage("--append needs an OUT"));
        };
        let mut store =
            source::open(&mut open.context.sources, &job.opener.of_output(), path, None, &OpenOptions::PLAIN, None)?;
        if let Some(error) = store.unreadable.values().next() {
            return Err(error.clone());
        }
        if store.is_array() && !destination.parents.is_empty() {
            return Err(
                Error::usage("the arrays of a group grow together, so give the group as OUT").at(&store.location)
            );
        }
        check_growth(&destination.parents)?;
        open.context.is_appending = true;
        open.context.growth.pyramid = StoredPyramid::of(&store, job.pyramid)?;
        let result = open.apply(open.inputs.clone())?;
        if job.updates && !destination.is_versioned {
            check_independent(open, &result, destination)?;
        }
        if result.is_array() != store.is_array() {
            return Err(Error::usage(format!(
                "of the result and {}, one is an array and the other a group",
                store.location
            )));
        }
        if let (Some(array), Some(model)) = (store.variables.get_mut(ARRAY), result.variables.get(ARRAY)) {
            conventions::adopt_names(Arc::make_mut(array), model);
        }
        let mut result = append::renamed_like(&mut open.context, result, &store)?;
        let axes = append::axes_of(&store, name)?;
        while append::match_order(&mut open.context, &store, &result, axes.dimension.as_deref())? {
            let reordered = open.apply(open.inputs.clone())?;
            result = append::renamed_like(&mut open.context, reordered, &store)?;
        }
        layout::check(&job.layout, &store, &axes)?;
        let (length, stopped) = committed_state(job, &store, &axes, AppendRecord::unfinished(destination)?)?;
        let mut store = append::cut(&mut open.context, store, &axes, length)?;
        let declared = markers::declare(open, &mut store, &result, &axes)?;
        let landed = stopped.as_ref().and_then(|stopped| stopped.landed);
        if let Some(times) = open.context.growth.plane_times_along(&axes) {
            times.check(&store, landed.unwrap_or(length))?;
        }
        let addition = append::addition(&mut open.context, &store, result.clone(), &axes, rules(job), landed)?;
        Ok(Self { store, result, axes, length, stopped, declared, addition })
    }

    /// Says how the result differs from the store where both have values.
    fn difference(&self, open: &mut OpenJob) -> Result<Option<String>> {
        if self.addition.repeated[0].variables.is_empty() {
            return Ok(None);
        }
        // A value that does not fit the store is blamed on the first side.
        let [old, new] = self.addition.repeated.clone();
        let arrays = inspect::compare_arrays(open, &[new, old], 0.0)?;
        let differing = || arrays.iter().filter(|array| array.differing != Some(0));
        let differs = |path: &VariablePath| differing().any(|array| VariablePath::stored_at(&array.path) == *path);
        let advice = append::advice_on_repeats(&open.context, &self.store, &self.axes, differs);
        let advice = advice.map_or(String::new(), |advice| format!("\n{advice}"));
        Ok(differing().next().map(|array| {
            let [old, new] = self
                .addition
                .repeated
                .each_ref()
                .map(|side| &side.variables[&VariablePath::stored_at(&array.path)].subject);
            let count = array.differing.map_or("the shapes".to_owned(), |count| format!("{count} values"));
            let is_along = self.axes.axis_in(&self.store.variables[&VariablePath::stored_at(&array.path)]).is_some();
            let rule = if is_along {
                "--append never changes those, and --update replaces them"
            } else {
                "it does not run along the dimension, so leave it out with --drop"
            };
            format!("{new} and {old} differ in {count} where the store has values already; {rule}{advice}")
        }))
    }

    fn check_repeated(&mut self, open: &mut OpenJob) -> Result<()> {
        let job = open.job;
        let mut difference = self.difference(open)?;
        // The stopped append's input has other values by now, and without labels they count as new values.
        if difference.is_some() && self.stopped.as_mut().and_then(|stopped| stopped.landed.take()).is_some() {
            let (context, result) = (&mut open.context, self.result.clone());
            self.addition = append::addition(context, &self.store, result, &self.axes, rules(job), None)?;
            difference = self.difference(open)?;
        }
        if let Some(why) = difference {
            return Err(Error::data(why));
        }
        if self.addition.repeated_len > 0 {
            let why = format!(
                "{} has {} of these labels already, with the same values; they are skipped",
                self.store.location, self.addition.repeated_len
            );
            open.context.warn(why);
        }
        Ok(())
    }

    /// What changes in the attributes of each node, by its path.
    fn attribute_changes(&self, open: &mut OpenJob) -> Result<Vec<NodeChange>> {
        let (mut edited, store) = (self.store.clone(), &self.store);
        let has_values = self.addition.fresh_len + self.addition.replaced.len() > 0;
        for (path, variable) in edited.variables.iter_mut().filter(|_| has_values) {
            let axis = self.axes.axis_in(variable).filter(|_| !variable.is_overview());
            if let (Some(labels), Some(axis)) = (&self.addition.recorded, axis) {
                let dim = &mut Arc::make_mut(variable).dims[axis];
                (dim.len, dim.axis.labels) = (labels.len() as u64, labels.clone());
            }
            if let Some(new) = self.result.variables.get(path) {
                let (variable, is_time) = (Arc::make_mut(variable), store.time_units(path).is_some());
                conventions::edit(variable, |old| *old = append::shared_attributes(old, &new.attributes, is_time));
            } else if self.addition.recorded.is_some() {
                conventions::encode_variable(Arc::make_mut(variable));
            }
        }
        for (path, group) in edited.groups.iter_mut().filter(|_| has_values) {
            if let Some(new) = self.result.groups.get(path) {
                Arc::make_mut(group).attributes =
                    append::shared_attributes(&group.attributes, &new.attributes, false).into();
            }
        }
        if let Some(times) = open.context.growth.plane_times_along(&self.axes) {
            times.record(&mut edited, self.length + self.addition.fresh_len);
        }
        if self.addition.fresh_len > 0 || self.addition.replaced.0.last().is_some_and(|last| last.end == self.length) {
            append::record_end(&open.context, &mut edited, &self.axes, open.job.updates);
        }
        for operation in &*open.job.operations {
            operation.set_attributes(&mut open.context, &mut edited)?;
        }
        let mut changes = Vec::new();
        for ((path, before), (_, after)) in nodes(store).zip(nodes(&edited)) {
            let keys = indexmap::IndexSet::<&String>::from_iter(before.keys().chain(after.keys()));
            let mut attributes = Vec::from_iter(
                keys.into_iter()
                    .filter(|key| before.get(*key) != after.get(*key))
                    .map(|key| (key.clone(), after.get(key).cloned())),
            );
            for &(_, marker) in self.declared.iter().filter(|(own, _)| **own == *path) {
                attributes.push((cf::FILL_VALUE.to_owned(), Some(cf::fill_attribute(marker, store.format))));
            }
            for (key, _) in attributes.iter().filter(|(key, value)| value.is_none() && key != append::LAST_TIME) {
                open.context.warn(format!("{}: the attribute {key} is removed", store.location.join(path)));
            }
            changes.push(NodeChange { path: path.to_string(), attributes, ..NodeChange::default() });
        }
        Ok(changes)
    }
}

/// The attributes of each group and array.
fn nodes(dataset: &Dataset) -> impl Iterator<Item = (&str, &Attributes)> {
    let groups =
        dataset.groups.iter().filter(|_| !dataset.is_array()).map(|(path, group)| (&**path, &*group.attributes));
    groups.chain(dataset.members().map(|(path, variable)| (&**path, &variable.attributes)))
}
