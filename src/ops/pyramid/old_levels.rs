//! Takes away the lower levels of an input, which are to be made again, so that nothing reads them.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result, printable};

use crate::conventions::{geo, multiscales, ome};
use crate::dataset::pyramid::LevelStep;
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::ops::{Context, Operation, Outcome};
use crate::store::{ancestors, join, relative, split};
use crate::zarr::{AttributePool, Group};

/// A ratio of scales this near a whole number is taken for it, as writers often give the ratio of the lengths.
const FACTOR_TOLERANCE: f64 = 0.25;

pub(crate) struct DropLevels {
    pub with_labels: bool,
    pub with_maps: bool,
}

impl Operation for DropLevels {
    fn before_joining(&self, _: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        if !dataset.is_array() {
            drop_image_levels(&mut dataset, self.with_labels)?;
        }
        Ok(dataset)
    }

    fn apply(&self, _: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        for dataset in datasets.iter_mut().filter(|dataset| !dataset.is_array() && dataset.binding.is_none()) {
            drop_image_levels(dataset, self.with_labels)?;
            if self.with_maps {
                drop_map_levels(dataset)?;
            }
        }
        Ok(Outcome::Ready(datasets))
    }
}

/// Keeps only level 0 of each image, and records how the lower levels shrank its dimensions.
pub(super) fn drop_image_levels(dataset: &mut Dataset, with_labels: bool) -> Result<()> {
    let with_labels = with_labels || dataset.label_image().is_some();
    let full = dataset
        .variables
        .values()
        .filter(|variable| variable.is_data() || with_labels)
        .filter_map(|variable| variable.level_zero())
        .filter(|level| level.old_levels.is_none());
    let (mut gone, mut pool) = (HashSet::new(), AttributePool::default());
    for image in Vec::from_iter(full.map(|level| level.image.clone())) {
        let Some(group) = dataset.groups.get_mut(&image).map(Arc::make_mut) else { continue };
        let paths = dataset.location.join(&image).blame(ome::level_paths(group))?;
        if paths.len() > 1 {
            ome::drop_lower_levels(&mut group.attributes);
            pool.share(&mut group.attributes);
        }
        let levels = Vec::from_iter(paths.iter().filter_map(|path| dataset.member(path).cloned()));
        let Some(full) = dataset.variables.get_mut(&VariablePath::member(&paths[0])).map(Arc::make_mut) else {
            continue;
        };
        let steps: Option<Vec<_>> = (0..full.dims.len()).map(|axis| steps(&levels, axis)).collect();
        full.dims.iter_mut().zip(steps.into_iter().flatten()).for_each(|(dim, steps)| dim.pyramid.steps = steps);
        if let Some(level) = &mut full.pyramid {
            level.old_levels = Some(paths.len() - 1);
        }
        gone.extend(paths.into_iter().skip(1));
    }
    dataset.variables.retain(|path, _| !gone.contains(&**path));
    dataset.unreadable.retain(|path, _| !gone.contains(&**path));
    drop_empty_groups(dataset, gone.iter().map(String::as_str));
    Ok(())
}

/// Drops the groups that held only the arrays that were at these paths.
pub(super) fn drop_empty_groups<'a>(dataset: &mut Dataset, gone: impl Iterator<Item = &'a str>) {
    let kept: HashSet<&str> = dataset.variables.keys().flat_map(|path| ancestors(path)).collect();
    for folder in gone.flat_map(ancestors).filter(|folder| !folder.is_empty() && !kept.contains(folder)) {
        dataset.groups.remove(folder);
    }
}

/// The step from each level to the next. `None` unless each level takes whole blocks of the one before along this axis.
fn steps(levels: &[Arc<Variable>], axis: usize) -> Option<Arc<[LevelStep]>> {
    let step = |pair: &[Arc<Variable>]| {
        let (above, own) = (pair[0].dims.get(axis)?, pair[1].dims.get(axis)?);
        let by_scale =
            above.axis.spacing.as_ref().zip(own.axis.spacing.as_ref()).map(|(above, own)| own.step / above.step);
        let fits = |ratio: &f64| {
            let factor = ratio.round().max(1.0) as u64;
            (ratio - factor as f64).abs() <= FACTOR_TOLERANCE
                && (above.len / factor..=above.len.div_ceil(factor)).contains(&own.len)
        };
        let ratio = by_scale.into_iter().chain([above.len as f64 / own.len as f64]).find(fits)?;
        let [start, own_start] = [above, own].map(|dim| dim.axis.spacing.as_ref().map(|spacing| spacing.start));
        let keeps_start = start.is_some() && start == own_start;
        Some(LevelStep { factor: ratio.round().max(1.0) as u64, from: above.len, to: own.len, keeps_start })
    };
    levels.windows(2).map(step).collect()
}

/// Puts level 0 of a GeoZarr pyramid in the pyramid's place.
fn drop_map_levels(dataset: &mut Dataset) -> Result<()> {
    let mut pyramids = dataset.groups.values().filter(|group| !multiscales::levels(&group.attributes).is_empty());
    let root = match (pyramids.next(), pyramids.next()) {
        (None, _) => return Ok(()),
        (Some(root), None) if root.path.is_empty() => root.clone(),
        (Some(first), second) => {
            let inner = dataset.location.join(&second.unwrap_or(first).path);
            return Err(Error::usage(format!("--pyramid: {inner} is a pyramid of its own; give it as IN")));
        }
    };
    let levels = multiscales::levels(&root.attributes);
    let folder_of = |level: usize| match levels[level].asset {
        asset if dataset.member(asset).is_some() => split(asset).0,
        asset => asset,
    };
    let moved = |path: &str| match multiscales::level_of(&levels, path) {
        Some(0) => relative(path, folder_of(0)).map(str::to_owned),
        Some(_) => None,
        None => Some(path.to_owned()),
    };
    for (path, _) in dataset.data_variables() {
        let level = multiscales::level_of(&levels, path).filter(|&level| level > 0 && levels[level].asset != &**path);
        if level
            .and_then(|level| relative(path, folder_of(level)))
            .is_some_and(|name| dataset.member(&join(folder_of(0), name)).is_none())
        {
            let why = format!("--pyramid would lose {}, which the finest level lacks", printable(path));
            return Err(Error::usage(format!("{why}; leave it out with --drop, or give one level as IN")));
        }
    }
    let variable = |(path, variable): (&VariablePath, &Arc<Variable>)| {
        let mut variable = (**variable).clone();
        geo::adopt_inherited(&mut variable);
        Some((VariablePath::stored_at(&moved(path)?), Arc::new(variable)))
    };
    let variables = dataset.variables.iter().filter_map(variable).collect();
    let group = |group: &Arc<Group>| {
        moved(&group.path).map(|path| (path.clone(), Arc::new(Group { path, ..(**group).clone() })))
    };
    let mut groups: std::collections::BTreeMap<_, _> = dataset.groups.values().filter_map(group).collect();
    let mut top = (*root).clone();
    top.attributes.extend(groups.get("").map(|own| (*own.attributes).clone()).unwrap_or_default());
    multiscales::drop_all(&mut top.attributes);
    groups.insert(String::new(), Arc::new(top));
    let unreadable = dataset
        .unreadable
        .iter()
        .filter_map(|(path, error)| Some((VariablePath::stored_at(&moved(path)?), error.clone())))
        .collect();
    let files = dataset.files.iter().filter(|file| moved(file).as_ref() == Some(file)).cloned().collect();
    (dataset.variables, dataset.groups, dataset.unreadable, dataset.files) = (variables, groups, unreadable, files);
    Ok(())
}
