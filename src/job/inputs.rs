//! Finds and opens a job's inputs, and joins those that `--concat` or a pattern's fields make one.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result};

use super::index::HeaderIndex;
use crate::dataset::{Binding, Dataset};
use crate::exec::{Monitor, PhaseShare, share_of};
use crate::ops::concat::{Concat, Open, VARIABLE_FIELD};
use crate::ops::regrid::Regrid;
use crate::ops::{Context, Operation, RenameInputs};
use crate::source::pattern::{FieldValue, Match, Pattern};
use crate::source::{self, AttributeRepair, Headers, OpenOptions, Surroundings, grib, stac};
use crate::store::{Location, Opener, without_secrets};

/// Fewer files than this are opened by every part.
const INDEXED_FILES: usize = 100;

pub(crate) struct Input {
    /// A path, a URL or a pattern.
    pub path: PathBuf,
    /// The name that `-i` gives the input.
    pub binding: Option<Binding>,
}

/// What opening needs to know of a job.
pub(crate) struct Opening<'a> {
    pub opener: &'a Opener,
    pub options: OpenOptions,
    pub concat: &'a Concat,
    pub renames: &'a Arc<RenameInputs>,
    pub regrid: Option<&'a Regrid>,
    pub operations: &'a Arc<[Box<dyn Operation>]>,
    /// The output, if it is a store. No pattern matches it, and no link of an input may lead into it.
    pub out: Option<&'a Location>,
    /// True if the output grows, so that it cannot be among the inputs that are joined.
    pub appends: bool,
    /// The output, if it is one file. No pattern matches that either.
    pub out_file: Option<Location>,
    /// Where the parts of a job in phases keep the index of many files.
    pub index: Option<Location>,
    /// The command, which tells this job's index from others.
    pub command: &'a str,
    pub monitor: &'a Monitor,
    /// What finding the inputs has to say.
    pub warnings: parking_lot::Mutex<Vec<String>>,
}

/// Inputs that become one dataset.
#[derive(Clone)]
pub(super) struct Batch {
    pub fields: Vec<String>,
    pub matches: Vec<Match>,
    pub binding: Option<Binding>,
    pub is_joined: bool,
}

impl Batch {
    fn has_index(&self) -> bool {
        self.is_joined && self.matches.len() >= INDEXED_FILES
    }
}

impl Opening<'_> {
    /// Opens the inputs. Also returns whether so many files are joined that indexing them is a phase.
    pub fn open(&self, context: &mut Context, inputs: &[Input]) -> Result<(Vec<Dataset>, bool)> {
        let opened = self.open_batches(context, inputs)?;
        context.warnings.extend(self.options.repairs.iter().filter_map(AttributeRepair::warning));
        context.warnings.extend(self.renames.warnings().into_iter().chain(self.warnings.lock().drain(..)));
        Ok(opened)
    }

    fn open_batches(&self, context: &mut Context, inputs: &[Input]) -> Result<(Vec<Dataset>, bool)> {
        let (mut datasets, batches) = (Vec::new(), self.batches(inputs)?);
        if let Some(flags) = self.regrid
            && let Some(datasets) = self.open_regridded(context, flags, &batches)?
        {
            return Ok((datasets, false));
        }
        let has_index = self.regrid.is_none() && batches.iter().any(Batch::has_index);
        for batch in batches {
            let index = self.index_of(&batch).map(HeaderIndex::open).transpose()?;
            let Batch { fields, matches, binding, is_joined } = batch;
            let dataset = match is_joined {
                true => {
                    let (headers, total) = (index.as_ref().map(|index| index.headers.clone()), matches.len());
                    let progress = |done| index.iter().try_for_each(|index| index.load_from(done, total));
                    self.join(context, &fields, matches, headers, progress)?
                }
                false => source::open_together(
                    &mut context.sources,
                    self.opener,
                    (&matches[0].path, &matches[0].companions),
                    self.replaced(),
                    &self.options,
                    None,
                )
                .and_then(|input| self.renames.apply(input))?,
            };
            context.warnings.extend(dataset.warnings.iter().cloned());
            datasets.push(Dataset { binding, ..dataset });
        }
        Ok((datasets, has_index))
    }

    /// Opens one share of the files, and stores what that read. False if the job has no such phase.
    pub fn write_index(&self, inputs: &[Input], PhaseShare { index, count, .. }: PhaseShare) -> Result<bool> {
        let batches = if self.regrid.is_some() { Vec::new() } else { self.batches(inputs)? };
        for (batch, folder) in batches.iter().filter_map(|batch| Some((batch, self.index_of(batch)?))) {
            let (own, headers) =
                (share_of(batch.matches.len() as u64, (index, count), 0), Arc::new(Headers::recording()));
            if !own.is_empty() {
                // One share may have gaps that the whole has not, and any real fault is met again in the next phase.
                let matches = batch.matches[own.start as usize..own.end as usize].to_vec();
                drop(self.join(&mut Context::default(), &batch.fields, matches, Some(headers.clone()), |_| Ok(())));
                self.monitor.check()?;
            }
            HeaderIndex::share(&folder, index, count).put(&headers.save()?, true)?;
        }
        Ok(batches.iter().any(Batch::has_index))
    }

    fn index_of(&self, batch: &Batch) -> Option<Location> {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(self.command.as_bytes());
        batch.matches.iter().for_each(|found| hash.update(without_secrets(&found.path.to_string_lossy()).as_bytes()));
        self.index.as_ref().filter(|_| batch.has_index()).map(|index| index.join(&format!("{:x}", hash.digest128())))
    }

    fn replaced(&self) -> Option<PathBuf> {
        self.out.and_then(Location::path)
    }

    /// Groups the inputs into batches. Under `--concat` or `--mosaic` all the inputs without a name are one batch.
    /// Otherwise each input is a batch, and so is a pattern with fields, or a STAC document.
    fn batches(&self, inputs: &[Input]) -> Result<Vec<Batch>> {
        let (mut batches, has_dimension) = (Vec::<Batch>::new(), self.concat.dimension.is_some());
        let merges = self.regrid.is_some_and(|flags| flags.merge.is_some());
        for (number, Input { path, binding }) in inputs.iter().enumerate() {
            let pattern = Pattern::parse(path)?;
            let (mut fields, mut matches) = match &pattern {
                Some(pattern) => (pattern.fields.clone(), self.without_output(pattern.expand(self.opener)?, path)?),
                None => (Vec::new(), vec![Match::of(path.clone())]),
            };
            if fields.is_empty()
                && matches.iter().all(|found| stac::is_document(&found.path))
                && !stac::holds_references(self.opener, &matches[0].path)?
            {
                let assets = matches.par_iter().map(|found| stac::read(self.opener, &found.path));
                matches = assets.collect::<Result<Vec<_>>>()?.concat();
                fields = stac::FIELDS.map(str::to_owned).into();
            }
            let is_apart = binding.is_some() || (self.concat.spares_last && number + 1 == inputs.len());
            let is_joined = !fields.is_empty() || (has_dimension && (!is_apart || pattern.is_some()));
            match batches.first_mut().filter(|first| (has_dimension || merges) && !is_apart && first.binding.is_none())
            {
                Some(first) if first.fields == fields => first.matches.extend(matches),
                Some(_) => {
                    return Err(Error::usage("patterns that are joined need the same fields, in the same order"));
                }
                None if is_joined || merges => {
                    batches.push(Batch { fields, matches, binding: binding.clone(), is_joined })
                }
                None if binding.is_some() && matches.len() > 1 => {
                    return Err(Error::usage(format!(
                        "-i: its pattern matches {} inputs; add --concat DIM to join them",
                        matches.len()
                    )));
                }
                None => batches.extend(matches.into_iter().map(|one| Batch {
                    fields: Vec::new(),
                    matches: vec![one],
                    binding: binding.clone(),
                    is_joined,
                })),
            }
        }
        Ok(batches.into_iter().map(|batch| self.with_grib_as_one(batch)).collect())
    }

    /// Makes one input of GRIB files that are joined along a dimension of their own, so that each field finds its place.
    fn with_grib_as_one(&self, batch: Batch) -> Batch {
        let is_own =
            self.concat.dimension.is_some() && self.concat.names().all(|name| grib::JOINED_DIMENSIONS.contains(&name));
        if !is_own
            || !batch.is_joined
            || !batch.fields.is_empty()
            || self.regrid.is_some_and(|flags| flags.merge.is_some())
        {
            return batch;
        }
        let mut paths =
            batch.matches.iter().map(|found| &found.path).filter(|path| !grib::is_index_name(&path.to_string_lossy()));
        match paths.next().filter(|first| source::is_grib(self.opener, first)) {
            Some(first) => {
                let matches = vec![Match { companions: paths.cloned().collect(), ..Match::of(first.clone()) }];
                Batch { matches, is_joined: false, ..batch }
            }
            None => batch,
        }
    }

    /// Drops the output from the matches: a second run of `'*.zarr' all.zarr` must not read the first one's result.
    fn without_output(&self, mut matches: Vec<Match>, pattern: &Path) -> Result<Vec<Match>> {
        let Some(out) = self.out.or(self.out_file.as_ref()) else { return Ok(matches) };
        let (name, count) = (crate::store::split(&out.key).1, matches.len());
        let is_output = |path: &Path| self.opener.input(path, None).is_ok_and(|input| input.is_within(out));
        matches.retain(|found| !found.path.to_string_lossy().contains(name) || !is_output(&found.path));
        let why = || {
            Error::data("nothing but the output matches this pattern").at(without_secrets(&pattern.to_string_lossy()))
        };
        if matches.len() < count && !self.appends {
            let why = format!("{out} matches the pattern, and is replaced without being read");
            self.warnings.lock().push(format!("{why}; to keep its values, name it as an input too"));
        }
        if matches.is_empty() { Err(why()) } else { Ok(matches) }
    }

    /// Leaves out the inputs whose `{var}` no flag wants. They may be on another grid, as a scene's other bands are.
    pub(super) fn wanted_matches(&self, fields: &[String], mut matches: Vec<Match>) -> Result<Vec<Match>> {
        let Some(field) = fields.iter().position(|field| field == VARIABLE_FIELD) else { return Ok(matches) };
        let name = |found: &Match| match &found.values[field] {
            FieldValue::Text(name) => Some(name.clone()),
            FieldValue::Date(_) => None,
        };
        let mut names: BTreeSet<String> = matches.iter().map(name).collect::<Option<_>>().ok_or_else(|| {
            Error::usage("{var} names a variable, so it takes no date format; give the field another name")
        })?;
        self.operations.iter().try_for_each(|operation| operation.narrow_names(&mut names))?;
        matches.retain(|found| name(found).is_some_and(|name| names.contains(&name)));
        matches.iter().find_map(|found| found.asset.as_ref()?.refusal.clone()).map_or(Ok(matches), Err)
    }

    fn join(
        &self,
        context: &mut Context,
        fields: &[String],
        matches: Vec<Match>,
        headers: Option<Arc<Headers>>,
        progress: impl Fn(usize) -> Result<()>,
    ) -> Result<Dataset> {
        let matches = self.wanted_matches(fields, matches)?;
        let (open, total) = (self.opener_of(&matches, headers, true), matches.len());
        self.concat.join(context, fields, matches, open, &|done| {
            progress(done).and_then(|()| self.monitor.opened(done, total))
        })
    }

    /// What opens one of `matches` on its own, and applies the operations that come before a join.
    pub(super) fn opener_of<'m>(
        &self,
        matches: impl IntoIterator<Item = &'m Match>,
        headers: Option<Arc<Headers>>,
        is_joined: bool,
    ) -> Open {
        let is_more_than_path = |found: &&Match| found.asset.is_some() || !found.companions.is_empty();
        let known = HashMap::<_, _>::from_iter(
            matches.into_iter().filter(is_more_than_path).map(|found| (found.path.clone(), found.clone())),
        );
        let (opener, operations, replaced) = (self.opener.clone(), self.operations.clone(), self.replaced());
        let (options, out) = (
            OpenOptions {
                surroundings: Surroundings::Coordinates,
                names_axes: self.concat.names_axes,
                ..self.options.clone()
            },
            self.out.cloned().filter(|_| is_joined && self.appends),
        );
        let renames = self.renames.clone();
        Arc::new(move |path| {
            let mut context = Context::default();
            let paths = (path, known.get(path).map_or(&[][..], |found| &found.companions));
            let mut dataset = source::open_together(
                &mut context.sources,
                &opener,
                paths,
                replaced.clone(),
                &options,
                headers.as_ref(),
            )?;
            if let Some(out) = out.as_ref().filter(|out| dataset.location.is_within(out)) {
                let why = "is among the inputs that are added to it; leave it out of those";
                return Err(Error::usage(format!("the output {out} {why}")));
            }
            if let Some(asset) = known.get(path).and_then(|found| found.asset.as_ref()) {
                dataset = asset.describe(dataset)?;
            }
            let dataset = operations.iter().try_fold(renames.apply(dataset)?, |dataset, operation| {
                operation.before_joining(&mut context, dataset)
            })?;
            Ok((context, dataset))
        })
    }
}
