//! `--drop`: leaves arrays out, and takes their names out of the attributes that refer to them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use zarr_convert_kernels::error::{Error, Result};

use super::keep::ArrayGlob;
use crate::conventions::{retain_members, roles};
use crate::dataset::{Dataset, VariablePath, candidates};
use crate::ops::pyramid::check_images;
use crate::ops::{Context, Operation, Outcome};
use crate::store::{ancestors, split};

/// The `--drop` operation. Its globs have the same form as those of `--var`.
pub(crate) struct LeaveOut {
    globs: Vec<String>,
    /// For each glob, whether it has matched in any input so far.
    has_matched: Vec<AtomicBool>,
}

impl LeaveOut {
    pub fn new(globs: Vec<String>) -> Self {
        Self { has_matched: globs.iter().map(|_| AtomicBool::new(false)).collect(), globs }
    }

    fn patterns(&self) -> Result<Vec<ArrayGlob<'_>>> {
        self.globs.iter().map(|text| ArrayGlob::new("--drop", text)).collect()
    }
}

impl Operation for LeaveOut {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let first = datasets[0].clone();
        let datasets =
            datasets.into_iter().map(|dataset| self.before_joining(context, dataset)).collect::<Result<_>>()?;
        match self.has_matched.iter().position(|has_matched| !has_matched.load(Relaxed)) {
            Some(unused) => Err(self.patterns()?[unused].no_match(&first)),
            None => Ok(Outcome::Ready(datasets)),
        }
    }

    fn narrow_names(&self, names: &mut BTreeSet<String>) -> Result<()> {
        let all = names.clone();
        for (pattern, has_matched) in self.patterns()?.iter().zip(&self.has_matched) {
            has_matched.fetch_or(all.iter().any(|name| pattern.is_match(name)), Relaxed);
            names.retain(|name| !pattern.is_match(name));
        }
        if names.is_empty() { Err(Error::usage("--drop leaves none of the pattern's inputs")) } else { Ok(()) }
    }

    fn before_joining(&self, _: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        let mut gone = HashSet::new();
        for (pattern, has_matched) in self.patterns()?.iter().zip(&self.has_matched) {
            let paths = pattern.arrays(&dataset);
            has_matched.fetch_or(!paths.is_empty(), Relaxed);
            gone.extend(paths);
        }
        let masks =
            dataset.variables.keys().filter(|path| !gone.contains(*path)).filter_map(|path| dataset.mask_path(path));
        for mask in Vec::from_iter(masks).into_iter().filter(|mask| gone.remove(mask)) {
            if let Some(cf) = &mut Arc::make_mut(&mut dataset.variables[&mask]).cf {
                cf.validity.is_dropped_mask = true;
            }
        }
        leave_out(&mut dataset, &gone).map(|()| dataset)
    }
}

pub(crate) fn leave_out(dataset: &mut Dataset, gone: &HashSet<VariablePath>) -> Result<()> {
    check_images(dataset, "--drop", |path| !gone.contains(path))?;
    dataset.variables.retain(|path, _| !gone.contains(path));
    dataset.unreadable.retain(|path, _| !gone.contains(path));
    let kept: HashSet<String> = dataset
        .variables
        .keys()
        .chain(dataset.unreadable.keys())
        .flat_map(|path| ancestors(path))
        .map(str::to_owned)
        .collect();
    let emptied: HashSet<&str> = gone
        .iter()
        .flat_map(|path| ancestors(path))
        .filter(|folder| !folder.is_empty() && !kept.contains(*folder))
        .collect();
    dataset.groups.retain(|path, _| !ancestors(path).any(|folder| emptied.contains(folder)));
    dataset.files.retain(|path| !ancestors(path).any(|folder| emptied.contains(folder)));
    let is_gone = |folder: &str, name: &str| {
        candidates(folder, name)
            .find(|path| gone.contains(path) || kept.contains(&**path))
            .is_some_and(|path| gone.contains(&path))
    };
    for (path, variable) in &mut dataset.variables {
        roles::drop_links(variable, |name| is_gone(split(path).0, name));
    }
    for (folder, group) in &mut dataset.groups {
        let group = Arc::make_mut(group);
        roles::drop_references(&mut group.attributes, |name| is_gone(folder, name));
        retain_members(group, folder, |path| !emptied.contains(path));
    }
    Ok(())
}
