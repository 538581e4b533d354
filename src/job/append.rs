//! `--append` to a store that exists: compares the result with the store, and turns it into a resize and a region to
//! write.

mod layout;
mod markers;

use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::{Error, Result};

use super::contents::Contents;
use super::{Job, OpenJob};
use crate::check::check_growth;
use crate::commit::{AppendRecord, Destination, NodeChange, Resize};
use crate::conventions::cf;
use crate::dataset::{ARRAY, Dataset, VariablePath};
use crate::exec::Effort;
use crate::ops::append::{self, Addition, Tail};
use crate::ops::concat::Axes;
use crate::output::Offsets;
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
    let AppendPair { store, axes, length, stopped, addition: Addition { fresh, fresh_len, .. }, .. } = pair;
    let (mut dataset, mut offsets) =
        (Dataset { variables: Default::default(), files: Vec::new(), ..store.clone() }, Offsets::new());
    let tails = match fresh_len {
        0 => Vec::new(),
        _ => append::tails(&mut open.context, &store, &fresh, fresh_len, &axes)?,
    };
    for Tail { path, variable, axis, start } in tails {
        if let Some(change) = changes.iter_mut().find(|change| change.path == *path) {
            change.tail = Some((variable.encoding.clone(), axis, start));
            change.length = Some((axis, length + fresh_len));
        }
        let offset = (0..variable.dims.len()).map(|own| if own == axis { start } else { 0 });
        offsets.insert(path.to_string(), offset.collect());
        dataset.variables.insert(path, variable);
    }
    let label_path = axes.label_path(&store);
    changes.retain(|change| change.tail.is_some() || !change.attributes.is_empty());
    changes.sort_by_key(|change| Some(&*change.path) == label_path.as_deref());
    let groups = store.groups.iter().filter(|(_, group)| group.is_consolidated && !store.is_array());
    let (consolidated, rollback) =
        (groups.map(|(path, _)| path.clone()).collect(), stopped.map(|stopped| stopped.rollback));
    let resize = Resize { store: store.location, length, changes, rollback, consolidated };
    Ok(Contents { offsets, resize: Some(resize), ..Contents::plain(dataset) })
}

/// What a dry run shows: the new values alone, with none compared to the store's.
pub(super) fn dry_contents(open: &mut OpenJob, destination: &Destination) -> Result<Contents> {
    Ok(Contents::plain(AppendPair::open(open, destination)?.addition.fresh))
}

/// An append's report lists each warning once, in order, and has no plan if nothing was added.
pub(super) fn finish_report(report: &mut Report, resize: &Resize) {
    report.warnings.sort();
    report.warnings.dedup();
    if !resize.grows() {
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
            .filter_map(|(path, variable)| axes.axis_in(variable).map(|axis| (path, axis, variable.dims[axis].len)))
    };
    let least = lengths().map(|(.., len)| len).min().unwrap_or(0);
    let rollback = Vec::from_iter(lengths().filter(|(.., len)| *len > least).map(|(path, axis, _)| NodeChange {
        path: path.to_string(),
        length: Some((axis, least)),
        ..NodeChange::default()
    }));
    match record {
        Some(record) if append::axes_of(store, &record.dimension)?.dimension != axes.dimension => {
            Err(Error::data(format!("an append along {:?} was stopped; run that one again first", record.dimension))
                .at(&store.location))
        }
        Some(record) => {
            let landed = Some(record.length).filter(|&length| length < least && record.command == job.command);
            Ok((least, Some(Stopped { landed, rollback })))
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
            return Err(Error::usage("--append: the arrays of a group grow together, so give the group as OUT")
                .at(&store.location));
        }
        check_growth(&destination.parents)?;
        open.context.is_appending = true;
        let result = open.apply(open.inputs.clone())?;
        if result.is_array() != store.is_array() {
            return Err(Error::usage(format!(
                "--append: of the result and {}, one is an array and the other a group",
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
        let addition =
            append::addition(&mut open.context, &store, result.clone(), &axes, &job.concat, job.fit, landed)?;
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
            format!(
                "{new} and {old} differ in {count} where the store has values already; old values never change{advice}"
            )
        }))
    }

    fn check_repeated(&mut self, open: &mut OpenJob) -> Result<()> {
        let job = open.job;
        let mut difference = self.difference(open)?;
        // The stopped append's input has other values by now, and without labels they count as new values.
        if difference.is_some() && self.stopped.as_mut().and_then(|stopped| stopped.landed.take()).is_some() {
            let (context, result) = (&mut open.context, self.result.clone());
            self.addition = append::addition(context, &self.store, result, &self.axes, &job.concat, job.fit, None)?;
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
        for (path, variable) in edited.variables.iter_mut().filter(|_| self.addition.fresh_len > 0) {
            if let Some(new) = self.result.variables.get(path) {
                let is_time = store.time_units(path).is_some();
                let variable = Arc::make_mut(variable);
                if let (Some(labels), Some(axis)) = (&self.addition.recorded, self.axes.axis_in(variable)) {
                    (variable.dims[axis].len, variable.dims[axis].axis.labels) = (labels.len() as u64, labels.clone());
                }
                conventions::edit(variable, |old| *old = append::shared_attributes(old, &new.attributes, is_time));
            }
        }
        for (path, group) in edited.groups.iter_mut().filter(|_| self.addition.fresh_len > 0) {
            if let Some(new) = self.result.groups.get(path) {
                Arc::make_mut(group).attributes = append::shared_attributes(&group.attributes, &new.attributes, false);
            }
        }
        if let Some(times) = open.context.growth.plane_times_along(&self.axes) {
            times.record(&mut edited, self.length + self.addition.fresh_len);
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
            for (key, _) in attributes.iter().filter(|(_, value)| value.is_none()) {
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
        dataset.groups.iter().filter(|_| !dataset.is_array()).map(|(path, group)| (&**path, &group.attributes));
    groups.chain(dataset.members().map(|(path, variable)| (&**path, &variable.attributes)))
}
