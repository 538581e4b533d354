//! What other operations must not do to a pyramid, whose metadata lists its levels.

use std::collections::HashSet;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{multiscales, ome};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::store::{ancestors, join};

/// Why an image cannot be transposed.
pub(crate) const FIXED_AXES: &str =
    "OME-Zarr fixes the order of an image's axes; give one level as IN to transpose it as a plain array";

pub(crate) fn is_plate(dataset: &Dataset) -> bool {
    dataset.groups.get("").is_some_and(|root| ome::is_plate(&root.attributes))
}

/// Refuses to leave out a level of an image, unless the whole image goes and is a label image or part of a plate.
pub(crate) fn check_images(dataset: &Dataset, flag: &str, is_kept: impl Fn(&VariablePath) -> bool) -> Result<()> {
    let levels =
        || dataset.variables.iter().filter_map(|(path, variable)| Some((path, variable.image_path()?, variable)));
    let kept: HashSet<&str> =
        levels().filter(|(path, ..)| is_kept(path)).flat_map(|(_, image, _)| ancestors(image)).collect();
    let is_plate = is_plate(dataset);
    if is_plate && kept.is_empty() && levels().next().is_some() {
        return Err(Error::usage(format!("{flag} would leave the plate with no well")));
    }
    let can_go = |image: &str| !kept.contains(image) && (ome::is_under_labels(image) || is_plate);
    match levels().find(|(path, image, _)| !is_kept(path) && !can_go(image)) {
        Some((.., level)) => Err(Error::usage(format!(
            "{flag} would leave out {}, which OME metadata lists; only whole wells and label images can go, so give the image or array that you want as IN",
            level.subject
        ))),
        None => Ok(()),
    }
}

/// The variables that cannot be renamed.
pub(crate) struct FixedNames {
    /// The paths that the layouts of GeoZarr pyramids list.
    assets: HashSet<String>,
}

impl FixedNames {
    pub fn of(dataset: &Dataset) -> Self {
        let assets = dataset.groups.iter().flat_map(|(folder, group)| {
            multiscales::levels(&group.attributes).into_iter().map(|level| join(folder, level.asset))
        });
        Self { assets: assets.collect() }
    }

    /// Refuses a new name for the variable at `path`, if it is a level of a pyramid.
    pub fn check(&self, path: &str, variable: &Variable) -> Result<()> {
        if variable.image_path().is_some() || self.assets.contains(path) {
            return Err(Error::usage(format!("{} is a level of a pyramid, and keeps its name", variable.subject)));
        }
        Ok(())
    }
}
