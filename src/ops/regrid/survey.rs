//! A first look at every input: its grids, from which the new one follows, and the labels by which it is merged.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;
use zarr_convert_kernels::error::{Error, Result};

use super::inputs::{Inputs, OpenInput};
use crate::dataset::VariablePath;
use crate::ops::concat::BATCH;
use crate::ops::concat::pyramid::is_label;
use crate::ops::{CoordinateLabels, Operation};
use crate::regrid::PixelGrid;
use crate::source::omitted_position;
use crate::store::split;

/// A grid, and the first map that has it.
pub(super) struct Sighting {
    pub input: PathBuf,
    pub map: VariablePath,
    pub grid: Arc<PixelGrid>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub(super) grids: Vec<Sighting>,
    /// For each input in turn, a digest of its labels along the dimensions of `--concat`. `None` if it has none.
    pub labels: Vec<Option<u128>>,
    /// The inputs that hold several OME images, each with the paths of those.
    pub images: HashMap<PathBuf, BTreeSet<String>>,
    has_other_inputs: bool,
}

impl Survey {
    /// Opens each input. `operations` say which variables are used, and `progress` is told how many inputs are done.
    pub fn of(
        inputs: &Inputs,
        paths: &[&Path],
        (operations, dimensions): (&[Box<dyn Operation>], &[&str]),
        progress: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        let (mut survey, mut seen) = (Self::default(), HashSet::new());
        let look = |path: &&Path| {
            let input = inputs.get(path)?;
            let labels =
                dimensions.iter().filter_map(|name| labels(&input, name).transpose()).collect::<Result<Vec<_>>>()?;
            let labels = labels.into_iter().reduce(|all, own| all.rotate_left(1) ^ own);
            let pictures = input.dataset.variables.values().filter(|own| !is_label(own));
            let images = BTreeSet::from_iter(pictures.filter_map(|own| own.image_path()).map(str::to_owned));
            Ok((
                used_grids(&input, path, operations)?,
                labels,
                (images.len() > 1).then(|| (path.to_path_buf(), images)),
            ))
        };
        for batch in paths.chunks(BATCH) {
            progress(survey.labels.len())?;
            for outcome in batch.par_iter().map(look).collect::<Vec<Result<_>>>() {
                let (grids, labels, images) = outcome?;
                survey.images.extend(images);
                survey.has_other_inputs |= grids.is_empty();
                survey.grids.extend(grids.into_iter().filter(|own| seen.insert(own.grid.fingerprint)));
                survey.labels.push(labels);
            }
        }
        progress(paths.len()).map(|()| survey)
    }

    /// Whether all the inputs are maps that can be put on one grid, and are not on one yet.
    pub fn has_work(&self) -> bool {
        let can_meet = |own: &Sighting| own.grid.space.link_to(&self.grids[0].grid.space).is_ok();
        !self.has_other_inputs && self.grids.len() > 1 && self.grids.iter().all(can_meet)
    }
}

/// The grids of the maps that the job uses. Fails if there is none, and a map that cannot be located.
fn used_grids(input: &OpenInput, path: &Path, operations: &[Box<dyn Operation>]) -> Result<Vec<Sighting>> {
    let mut names = BTreeSet::from_iter(input.maps.keys().map(|map| split(map).1.to_owned()));
    if names.len() > 1 {
        operations.iter().try_for_each(|operation| operation.narrow_names(&mut names))?;
    }
    let used = input.maps.iter().filter(|(map, _)| names.contains(split(map).1));
    let sighting = |(map, located): (&VariablePath, &Result<super::locate::Located>)| {
        Some(Sighting { input: path.to_owned(), map: map.clone(), grid: located.as_ref().ok()?.grid.clone() })
    };
    let grids = Vec::from_iter(used.clone().filter_map(sighting));
    let fault: Option<&Error> = used.filter(|_| grids.is_empty()).find_map(|(_, located)| located.as_ref().err());
    fault.cloned().map_or(Ok(grids), Err)
}

/// A digest of all that labels an input along the dimension that `--concat` names.
fn labels(OpenInput { sources, dataset, .. }: &OpenInput, name: &str) -> Result<Option<u128>> {
    let (mut hash, mut is_labelled) = (Xxh3::new(), false);
    let mut add = |text: String| {
        hash.update(text.as_bytes());
        hash.update(b"\n");
        is_labelled = true;
    };
    let is_named = dataset.variables.keys().any(|path| split(path).1 == name);
    for (path, variable) in dataset.variables.iter().filter(|(_, own)| own.dims.len() <= 1 && !own.is_data()) {
        let is_along = variable.dimension_names().eq([name]) || (name == "time" && variable.time_units().is_some());
        if split(path).1 == name || (!is_named && is_along) {
            let labels = CoordinateLabels::read(sources, variable)?;
            labels.iter().for_each(|labels| (0..labels.len()).for_each(|i| add(labels.text(i))));
        }
    }
    let mut dims = dataset.data_variables().flat_map(|(_, variable)| &variable.dims);
    match dims.find(|dim| dim.name.as_deref() == Some(name)).map(|dim| &dim.axis) {
        Some(axis) if !axis.labels.is_empty() => add(axis.labels.join("\n")),
        Some(axis) => axis.spacing.iter().for_each(|spacing| add(format!("{spacing:?}"))),
        None => omitted_position(dataset, name).iter().for_each(|position| add(format!("{position:?}"))),
    }
    Ok(is_labelled.then(|| hash.digest128()))
}
