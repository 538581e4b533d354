//! `--var`: keeps some variables of a group, and what they depend on.

use std::collections::HashSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::ome_plate::Well;
use crate::conventions::{retain_members, roles, structure};
use crate::dataset::{ARRAY, Dataset, VariablePath, candidates};
use crate::ops::pyramid::{check_images, is_plate};
use crate::store::{ancestors, relative, split};

/// Names past this many are left out of a message.
const MOST_LISTED: usize = 30;

/// Applies [`keep`] with only the patterns that match, for an input that need not have every variable.
pub(crate) fn keep_any(dataset: Dataset, patterns: &[String]) -> Result<Dataset> {
    let matches =
        |text: &&String| ArrayGlob::new("--var", text).is_ok_and(|pattern| !pattern.arrays(&dataset).is_empty());
    let matching = Vec::from_iter(patterns.iter().filter(matches).cloned());
    keep(dataset, &matching)
}

/// Keeps the variables that match, and what they depend on. With no patterns everything is kept, so an unreadable array
/// is an error.
pub(crate) fn keep(dataset: Dataset, patterns: &[String]) -> Result<Dataset> {
    if patterns.is_empty() {
        let unreadable =
            if dataset.is_array() { dataset.unreadable.get(ARRAY) } else { dataset.unreadable.values().next() };
        return unreadable.cloned().map_or(Ok(dataset), Err);
    }
    let mut pending = Vec::new();
    for pattern in patterns {
        let pattern = ArrayGlob::new("--var", pattern)?;
        let found = pattern.arrays(&dataset);
        if found.is_empty() {
            return Err(pattern.no_match(&dataset));
        }
        pending.extend(found);
    }
    keep_paths(dataset, pending, |dataset, kept| check_images(dataset, "--var", |path| kept.contains(path)))
}

/// Keeps the variables at `pending` and what they depend on, if `check` accepts all their paths.
pub(crate) fn keep_paths(
    mut dataset: Dataset,
    mut pending: Vec<VariablePath>,
    check: impl Fn(&Dataset, &HashSet<VariablePath>) -> Result<()>,
) -> Result<Dataset> {
    let mut kept = HashSet::new();
    let mut dimensions = HashSet::new();
    while !pending.is_empty() {
        while let Some(path) = pending.pop() {
            if let Some(variable) = dataset.get(&path)?.filter(|_| kept.insert(path.clone())) {
                pending.extend(roles::dependencies(variable).filter_map(|name| dataset.resolve(&path, name)));
                dimensions.extend(variable.dimension_names());
            }
        }
        let needed = dataset
            .variables
            .iter()
            .filter(|(path, variable)| !kept.contains(*path) && structure::is_needed_along(variable, &dimensions));
        pending.extend(needed.map(|(path, _)| path.clone()));
    }
    check(&dataset, &kept)?;
    let folders: HashSet<&str> = kept.iter().flat_map(|path| ancestors(path)).collect();
    dataset.variables.retain(|path, _| kept.contains(path));
    dataset.unreadable.clear();
    dataset.files.retain(|file| folders.contains(split(file).0));
    dataset.groups.retain(|path, _| folders.contains(path.as_str()));
    for (folder, group) in &mut dataset.groups {
        let exists = |name: &str| candidates(folder, name).any(|path| kept.contains(&path));
        let group = Arc::make_mut(group);
        roles::retain_coordinates(&mut group.attributes, exists);
        retain_members(group, folder, |path| folders.contains(path));
    }
    Ok(dataset)
}

/// A glob over the paths of arrays.
pub(crate) struct ArrayGlob<'a> {
    flag: &'a str,
    text: &'a str,
    glob: GlobMatcher,
}

impl<'a> ArrayGlob<'a> {
    pub fn new(flag: &'a str, text: &'a str) -> Result<Self> {
        let text = text.trim_matches('/');
        let glob = GlobBuilder::new(text).build().map_err(|error| Error::usage(format!("{flag}: {error}")))?;
        Ok(Self { flag, text, glob: glob.compile_matcher() })
    }

    pub fn is_match(&self, name: &str) -> bool {
        name == self.text || self.glob.is_match(name)
    }

    /// The paths that the glob matches: whole, by their last component, or as a folder above them.
    pub fn arrays(&self, dataset: &Dataset) -> Vec<VariablePath> {
        let wells = self.wells_or_fields(dataset);
        if !wells.is_empty() {
            let paths = dataset.variables.keys().chain(dataset.unreadable.keys());
            return paths.filter(|path| ancestors(path).any(|folder| wells.contains(folder))).cloned().collect();
        }
        let matches = |path: &&VariablePath| {
            self.is_match(path) || self.is_match(split(path).1) || relative(path, self.text).is_some()
        };
        dataset
            .variables
            .keys()
            .chain(dataset.unreadable.keys())
            .filter(|path| !path.is_array())
            .filter(matches)
            .cloned()
            .collect()
    }

    /// The wells or fields of a plate that the glob matches part by part, so that `*/1` is a column and not every array
    /// called 1.
    fn wells_or_fields<'d>(&self, dataset: &'d Dataset) -> HashSet<&'d str> {
        let (depth, is_plate) = (self.text.split('/').count(), is_plate(dataset));
        let folders = dataset.groups.keys().filter(|_| is_plate && matches!(depth, 2 | 3));
        folders.filter(|path| path.split('/').count() == depth && self.is_match(path)).map(String::as_str).collect()
    }

    pub fn no_match(&self, dataset: &Dataset) -> Error {
        let typed = Well::parse(&self.text.replace('/', "")).map(Well::path);
        if let Some(well) = typed.filter(|well| dataset.groups.contains_key(well)) {
            return Error::usage(format!(
                "{} {:?} matches no array; that well is {} {well}",
                self.flag, self.text, self.flag
            ));
        }
        let names: Vec<_> = dataset.data_variables().take(MOST_LISTED).map(|(path, _)| path).collect();
        Error::usage(format!("{} {:?} matches no array; the data variables are {names:?}", self.flag, self.text))
    }
}
