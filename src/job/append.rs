//! `--append` to a store that exists: check, stage what has to be computed, stage the tails, and publish.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Isa;

use super::{Job, OpenJob};
use crate::commit::{self, Append, AppendRecord, Change, Leftover, Transaction};
use crate::dataset::{ARRAY, Dataset, Variable, VariablePath};
use crate::exec::{Effort, Monitor};
use crate::expr::Node;
use crate::ops::append::{self, Addition, Tail};
use crate::ops::concat::Axes;
use crate::output::{Layout, Offsets};
use crate::report::Report;
use crate::source::{self, OpenOptions};
use crate::zarr::Document;
use crate::zarr::format::Attributes;
use crate::{conventions, inspect};

/// The names of the two staged stores.
const COMPUTED: &str = "computed";
const TAILS: &str = "tails";

/// The output's transaction, if the job appends and the output is there.
fn existing(job: &Job) -> Result<Option<Box<dyn Transaction>>> {
    let Some(out) = job.output.as_ref().filter(|_| job.append.is_some()) else { return Ok(None) };
    let mut transaction = commit::open(&job.opener, out)?;
    let out = transaction.destination().out.clone();
    if out.path().is_some_and(|path| path.is_file() || !path.exists() && out.key.to_lowercase().ends_with(".zip")) {
        return Err(Error::usage("--append needs a folder or a bucket, and no file").at(&out));
    }
    match Document::read(&out)? {
        Some(top) if top.is_nczarr() => {
            Err(Error::usage("--append cannot update netCDF-C's own metadata; convert the store first").at(&out))
        }
        Some(_) => transaction.find_parent_groups().map(|()| Some(transaction)),
        None => Ok(None),
    }
}

pub(crate) fn dry_run(job: &Job) -> Result<Report> {
    super::in_pool(job, || {
        let Some(transaction) = existing(job)? else { return super::dry_run(job) };
        let monitor = Monitor::default();
        let sides = Sides::open(job, transaction.destination(), &monitor)?;
        sides
            .open
            .plan_store(&sides.addition.fresh, &*transaction, (&Layout::default(), Offsets::new()))
            .map(|(_, report)| report)
    })
}

/// Any other job, and an append that makes its store, is [`job::run`].
pub(crate) fn convert(job: &Job, monitor: &Monitor) -> Result<Report> {
    super::measured(job, monitor, |effort| {
        let Some(mut transaction) = existing(job)? else { return super::run(job, monitor, effort) };
        let leftover = transaction.recover(&job.command)?;
        let append = Append::begin(transaction, &job.opener, job.temp_dir.as_deref(), job.safety.fsync, monitor)?;
        // A run that was stopped just after it made the store is like a stopped append to an empty one.
        if leftover == Leftover::Output {
            append.record(&record(job, 0))?;
        }
        run(job, &append, monitor, effort)
    })
}

fn record(job: &Job, length: u64) -> AppendRecord {
    AppendRecord::new(&job.command, job.append.as_deref().unwrap_or(""), length)
}

/// The store and the result.
struct Sides<'a> {
    open: OpenJob<'a>,
    store: Dataset,
    result: Dataset,
    axes: Axes,
    /// The length that holds. After a stopped append it is the least of the arrays', as the coordinate grows last.
    length: u64,
    stopped: Option<Stopped>,
    addition: Addition,
}

/// What an append that was stopped has left.
struct Stopped {
    /// Where its values begin, if it had this command and every array has grown.
    landed: Option<u64>,
    /// What takes the arrays that have grown alone back to their old length.
    undoing: Vec<Change>,
}

/// The least length of the arrays along the dimension, and what a stopped append has left.
fn survey(job: &Job, store: &Dataset, axes: &Axes, record: Option<AppendRecord>) -> Result<(u64, Option<Stopped>)> {
    let lengths = || {
        store
            .members()
            .filter_map(|(path, variable)| axes.axis_in(variable).map(|axis| (path, axis, variable.dims[axis].len)))
    };
    let least = lengths().map(|(.., len)| len).min().unwrap_or(0);
    let undoing = Vec::from_iter(lengths().filter(|(.., len)| *len > least).map(|(path, axis, _)| Change {
        path: path.to_string(),
        length: Some((axis, least)),
        ..Change::default()
    }));
    match record {
        Some(record) if append::axes_of(store, &record.dimension)?.dimension != axes.dimension => {
            Err(Error::data(format!("an append along {:?} was stopped; run that one again first", record.dimension))
                .at(&store.location))
        }
        Some(record) => {
            let landed = Some(record.length).filter(|&length| length < least && record.command == job.command);
            Ok((least, Some(Stopped { landed, undoing })))
        }
        None if undoing.is_empty() => Ok((least, None)),
        None => Err(Error::data("its arrays differ in length along that dimension").at(&store.location)),
    }
}

impl<'a> Sides<'a> {
    fn open(job: &'a Job, destination: &commit::Destination, monitor: &'a Monitor) -> Result<Self> {
        let (name, path) =
            job.append.as_ref().zip(job.output.as_ref()).ok_or_else(|| Error::usage("--append needs an OUT"))?;
        let mut open = OpenJob::open_inputs(job, Some(destination), monitor)?;
        let store =
            source::open(&mut open.context.sources, &job.opener.of_output(), path, None, OpenOptions::PLAIN, None)?;
        if let Some(error) = store.unreadable.values().next() {
            return Err(error.clone());
        }
        if store.is_array() && !destination.parents.is_empty() {
            return Err(Error::usage("--append: the arrays of a group grow together, so give the group as OUT")
                .at(&store.location));
        }
        let axes = append::axes_of(&store, name)?;
        let (length, stopped) = survey(job, &store, &axes, Append::unfinished(destination)?)?;
        let store = append::cut(&mut open.context, store, &axes, length)?;
        open.context.is_appending = true;
        let result = open.apply(open.inputs.clone())?;
        if result.is_array() != store.is_array() {
            return Err(Error::usage(format!(
                "--append: of the result and {}, one is an array and the other a group",
                store.location
            )));
        }
        let landed = stopped.as_ref().and_then(|stopped| stopped.landed);
        let addition =
            append::addition(&mut open.context, &store, result.clone(), &axes, &job.concat, job.rule, landed)?;
        Ok(Self { open, store, result, axes, length, stopped, addition })
    }

    /// Says how the result differs from the store where both have values.
    fn difference(&mut self) -> Result<Option<String>> {
        let arrays = inspect::compare_arrays(&mut self.open, &self.addition.repeated, 0.0)?;
        Ok(arrays.iter().find(|array| array.differing != Some(0)).map(|array| {
            let [old, new] = self
                .addition
                .repeated
                .each_ref()
                .map(|side| &side.variables[&VariablePath::stored_at(&array.path)].subject);
            let count = array.differing.map_or("the shapes".to_owned(), |count| format!("{count} values"));
            format!("{new} and {old} differ in {count} where the store has values already; old values never change")
        }))
    }

    fn check_repeated(&mut self, job: &Job) -> Result<()> {
        let mut difference = self.difference()?;
        // The stopped append's input has other values by now, and without labels those are new.
        if difference.is_some() && self.stopped.as_mut().and_then(|stopped| stopped.landed.take()).is_some() {
            let (context, result) = (&mut self.open.context, self.result.clone());
            self.addition = append::addition(context, &self.store, result, &self.axes, &job.concat, job.rule, None)?;
            difference = self.difference()?;
        }
        if let Some(why) = difference {
            return Err(Error::data(why));
        }
        if self.addition.repeated_len > 0 {
            let why = format!(
                "{} has {} of these labels already, with the same values; they are skipped",
                self.store.location, self.addition.repeated_len
            );
            self.open.context.warn(why);
        }
        Ok(())
    }

    /// What changes in the attributes of each node, by its path.
    fn attribute_changes(&mut self, job: &Job) -> Result<Vec<Change>> {
        let (mut edited, store) = (self.store.clone(), &self.store);
        for (path, variable) in edited.variables.iter_mut().filter(|_| self.addition.fresh_len > 0) {
            if let Some(new) = self.result.variables.get(path) {
                let is_time = store.time_units(path).is_some();
                conventions::edit(Arc::make_mut(variable), |old| *old = append::agreed(old, &new.attributes, is_time));
            }
        }
        for (path, group) in edited.groups.iter_mut().filter(|_| self.addition.fresh_len > 0) {
            if let Some(new) = self.result.groups.get(path) {
                Arc::make_mut(group).attributes = append::agreed(&group.attributes, &new.attributes, false);
            }
        }
        for operation in &*job.operations {
            operation.set_attributes(&mut self.open.context, &mut edited)?;
        }
        let mut changes = Vec::new();
        for ((path, before), (_, after)) in nodes(store).zip(nodes(&edited)) {
            let keys = indexmap::IndexSet::<&String>::from_iter(before.keys().chain(after.keys()));
            let attributes = Vec::from_iter(
                keys.into_iter()
                    .filter(|key| before.get(*key) != after.get(*key))
                    .map(|key| (key.clone(), after.get(key).cloned())),
            );
            for (key, _) in attributes.iter().filter(|(_, value)| value.is_none()) {
                self.open.context.warn(format!("{}: the attribute {key} is removed", store.location.join(path)));
            }
            changes.push(Change { path: path.to_string(), attributes, ..Change::default() });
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

/// A cast's error may advise flags that change nothing in a store that exists.
fn with_advice(why: &str, store: &Dataset) -> String {
    if !why.contains("--dtype") && !why.contains("--nodata") {
        return why.to_owned();
    }
    let advice = "so convert that first, with --unpack, --dtype or --nodata";
    format!("{why}\nnew values take the type, packing and marker of {}, {advice}", store.location)
}

fn run(job: &Job, append: &Append, monitor: &Monitor, effort: &mut Effort) -> Result<Report> {
    let mut sides = Sides::open(job, append.destination(), monitor)?;
    sides.check_repeated(job)?;
    let mut changes = sides.attribute_changes(job)?;
    let Sides { mut open, store, axes, length, stopped, addition: Addition { mut fresh, fresh_len, .. }, .. } = sides;
    let mut report = Report::empty(job.threads, Isa::detect()?);
    if fresh_len > 0 {
        let mut computed = fresh.clone();
        computed.variables.retain(|_, variable| !matches!(variable.node, Node::Load { .. }));
        let quick = Layout {
            codec: Some("blosc:lz4:1:shuffle".to_owned()),
            format: Some(crate::zarr::format::Format::V3),
            ..Layout::default()
        };
        let counted = (!computed.variables.is_empty())
            .then(|| open.write_store(&computed, &append.staged(COMPUTED), (&quick, Offsets::new()), monitor, effort))
            .transpose()
            .map_err(|error| error.reword(|why| with_advice(why, &store)))?;
        for (path, variable) in &computed.variables {
            let staged = source::open(
                &mut open.context.sources,
                &job.opener,
                &append.staged(COMPUTED).join(&**path),
                None,
                OpenOptions::PLAIN,
                None,
            )?;
            fresh.variables[path] =
                Arc::new(Variable { node: staged.variables[ARRAY].node.clone(), ..(**variable).clone() });
        }
        let (dataset, tails) = append::tails(&mut open.context, &store, &fresh, fresh_len, &axes)?;
        let offset = |((path, variable), tail): ((&VariablePath, &Arc<Variable>), &Tail)| {
            let along = |axis| if axis == tail.axis { tail.start } else { 0 };
            (path.to_string(), (0..variable.dims.len()).map(along).collect())
        };
        let offsets = dataset.variables.iter().zip(&tails).map(offset).collect();
        report = open.write_store(&dataset, &append.staged(TAILS), (&Layout::default(), offsets), monitor, effort)?;
        for array in &mut report.arrays {
            let Some((place, _, variable)) = dataset.variables.get_full(&VariablePath::stored_at(&array.path)) else {
                continue;
            };
            let Tail { axis, start } = tails[place];
            if let Some(own) = counted.iter().flat_map(|report| &report.arrays).find(|own| own.path == array.path) {
                (array.counts, array.max_error) = (own.counts, own.max_error);
                (array.input_dtypes, array.intermediate) = (own.input_dtypes.clone(), own.intermediate.clone());
            }
            if let Some(change) = changes.iter_mut().find(|change| change.path == array.path) {
                (change.tail, change.length) =
                    (Some((variable.encoding.clone(), axis, start)), Some((axis, length + fresh_len)));
            }
        }
        open.context.warnings.extend(counted.into_iter().flat_map(|report| report.warnings));
    }
    let label_path = axes.label_path(&store);
    changes.retain(|change| change.tail.is_some() || !change.attributes.is_empty());
    changes.sort_by_key(|change| Some(&*change.path) == label_path.as_deref());
    monitor.check()?;
    // A stopped append's record stays until its work is undone or complete.
    stopped.iter().flat_map(|stopped| &stopped.undoing).try_for_each(|change| append.write_documents(change))?;
    if fresh_len > 0 || (stopped.is_none() && !changes.is_empty()) {
        append.record(&record(job, length))?;
    }
    if stopped.is_some() || !changes.is_empty() {
        let groups = store.groups.iter().filter(|(_, group)| group.is_consolidated && !store.is_array());
        append.publish(TAILS, &changes, &Vec::from_iter(groups.map(|(path, _)| path)))?;
    }
    open.context.warnings.extend(append.warnings());
    Ok(Report { warnings: open.context.warnings.into_iter().collect(), ..report })
}
