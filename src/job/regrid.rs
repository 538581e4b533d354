//! Opens a job's inputs on the new grid, and merges those that `--mosaic` makes one.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result};

use super::inputs::{Batch, Opening};
use crate::dataset::Dataset;
use crate::ops::concat::{Open, VARIABLE_FIELD};
use crate::ops::regrid::{Inputs, Regrid, Regridder, Survey, graft};
use crate::ops::{Context, CorrectTransforms, Operation};
use crate::source::pattern::{FieldValue, Match};
use crate::source::{self, OpenOptions, Surroundings, stac};

/// The inputs that become one dataset, under the match of the first.
type Mosaic = (Match, Vec<PathBuf>);

impl Opening<'_> {
    /// `None` if the flags leave the inputs as they are.
    pub(super) fn open_regridded(
        &self,
        context: &mut Context,
        flags: &Regrid,
        batches: &[Batch],
    ) -> Result<Option<Vec<Dataset>>> {
        let mut batches = batches.to_vec();
        for batch in &mut batches {
            batch.matches = self.wanted_matches(&batch.fields, std::mem::take(&mut batch.matches))?;
            if flags.merge.is_some() {
                stac::merge_days(&mut batch.matches);
            }
        }
        let matches = Vec::from_iter(batches.iter().flat_map(|batch| &batch.matches));
        let is_joined = batches.iter().any(|batch| batch.is_joined || batch.matches.len() > 1);
        let open = self.opener_of(matches.iter().copied(), None, is_joined);
        let inputs = Arc::new(Inputs::new(open.clone()));
        let paths = Vec::from_iter(matches.iter().map(|found| found.path.as_path()));
        let surveyed = if flags.needs_survey() { &paths[..] } else { &paths[..usize::from(flags.like.is_none())] };
        let dimensions = Vec::from_iter(self.concat.names().filter(|_| flags.merge.is_some()));
        let survey = Survey::of(&inputs, surveyed, (self.operations, &dimensions), |done| {
            self.monitor.opened(done, surveyed.len())
        });
        if flags.is_optional && !survey.as_ref().is_ok_and(Survey::has_work) {
            return Ok(None);
        }
        let survey = survey?;
        if flags.merge.is_some() && !survey.images.is_empty() {
            let tiles = batches.iter().map(|batch| with_series_apart(batch, &survey)).collect::<Result<Vec<_>>>()?;
            return self.open_regridded(context, flags, &tiles);
        }
        let mut labels = survey.labels.iter().copied();
        let mosaics =
            batches.iter().map(|batch| self.mosaics(flags, batch, &mut labels)).collect::<Result<Vec<_>>>()?;
        let like = flags
            .like
            .as_deref()
            .map(|like| self.open_like(like, paths.contains(&like).then_some(&open)))
            .transpose()?;
        let counts = [paths.len(), mosaics.iter().map(Vec::len).sum()].map(|count| count as u64);
        let regridder = Arc::new(Regridder::new(flags.clone(), inputs, (&survey, like), counts)?);
        drop(survey);
        let mut datasets = Vec::new();
        for (batch, mosaics) in batches.iter().zip(mosaics) {
            let dataset = match batch.is_joined {
                true => self.join_mosaics(context, &regridder, &batch.fields, mosaics)?,
                false => adopted(context, regridder.open(&mosaics[0].1, None)?),
            };
            datasets.push(Dataset { binding: batch.binding.clone(), ..regridder.crop(context, dataset)? });
        }
        regridder.finish(context).map(|()| Some(datasets))
    }

    /// Opens the input of `--like`: as an input if it is one, and else as it is.
    fn open_like(&self, path: &Path, as_input: Option<&Open>) -> Result<(Context, Dataset)> {
        if let Some(open) = as_input {
            return open(path);
        }
        let (mut context, options) =
            (Context::default(), OpenOptions { surroundings: Surroundings::Coordinates, ..OpenOptions::PLAIN });
        let dataset = source::open(&mut context.sources, self.opener, path, None, &options, None)
            .map_err(|error| error.at("--like"))?;
        CorrectTransforms { is_copy: false }.before_joining(&mut context, dataset).map(|dataset| (context, dataset))
    }

    /// Groups a batch's inputs by their labels. `labels` has those along the dimension of `--concat`, input by input.
    fn mosaics(
        &self,
        flags: &Regrid,
        batch: &Batch,
        labels: &mut impl Iterator<Item = Option<u128>>,
    ) -> Result<Vec<Mosaic>> {
        if flags.merge.is_none() {
            return Ok(batch.matches.iter().map(|found| (found.clone(), vec![found.path.clone()])).collect());
        }
        let dimension =
            self.concat.names().find(|name| batch.is_joined && batch.fields.iter().all(|field| field != name));
        let mut mosaics = IndexMap::<(&[FieldValue], Option<u128>), Mosaic>::new();
        for (found, label) in batch.matches.iter().zip(labels) {
            if let (Some(name), None) = (dimension, label) {
                let why = format!(
                    "has no labels along {name:?}, by which --mosaic merges inputs; give them in a pattern, as {{{name}}}"
                );
                return Err(Error::usage(why).at(crate::store::without_secrets(&found.path.to_string_lossy())));
            }
            let key = (&found.values[..], label.filter(|_| batch.is_joined));
            mosaics.entry(key).or_insert_with(|| (found.clone(), Vec::new())).1.push(found.path.clone());
        }
        Ok(mosaics.into_values().collect())
    }

    fn join_mosaics(
        &self,
        context: &mut Context,
        regridder: &Arc<Regridder>,
        fields: &[String],
        mosaics: Vec<Mosaic>,
    ) -> Result<Dataset> {
        let (field, total) = (fields.iter().position(|field| field == VARIABLE_FIELD), mosaics.len());
        let (mut matches, mut members) = (Vec::new(), HashMap::new());
        for (found, paths) in mosaics {
            let name = match field.map(|field| &found.values[field]) {
                Some(FieldValue::Text(name)) => Some(name.clone()),
                _ => None,
            };
            if members.insert(found.path.clone(), (paths.clone(), name)).is_some_and(|(other, _)| other != paths) {
                let why = "is a part of several mosaics";
                return Err(Error::usage(why).at(crate::store::without_secrets(&found.path.to_string_lossy())));
            }
            matches.push(found);
        }
        let regridder = regridder.clone();
        let open: Open = Arc::new(move |path| regridder.open(&members[path].0, members[path].1.as_deref()));
        self.concat.join(context, fields, matches, open, &|done| self.monitor.opened(done, total))
    }
}

/// The batch with an input for each image of a series, as which a microscope saves the tiles of one scan.
fn with_series_apart(batch: &Batch, survey: &Survey) -> Result<Batch> {
    let mut matches = Vec::new();
    for found in &batch.matches {
        let Some(images) = survey.images.get(&found.path) else {
            matches.push(found.clone());
            continue;
        };
        let Ok(numbers) = images.iter().map(|image| image.parse()).collect::<Result<BTreeSet<u64>, _>>() else {
            let why = format!(
                "holds several images, such as {:?}; give --mosaic the paths of its tiles",
                images.first().map_or("", |own| own)
            );
            return Err(Error::usage(why).at(crate::store::without_secrets(&found.path.to_string_lossy())));
        };
        matches
            .extend(numbers.iter().map(|number| Match { path: found.path.join(number.to_string()), ..found.clone() }));
    }
    Ok(Batch { matches, ..batch.clone() })
}

/// A dataset that was opened on its own, as one of the job's.
fn adopted(context: &mut Context, (own, mut dataset): (Context, Dataset)) -> Dataset {
    for variable in dataset.variables.values_mut() {
        graft(Arc::make_mut(variable), &own.sources, &mut context.sources);
    }
    context.warnings.extend(own.warnings);
    dataset
}
