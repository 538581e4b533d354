//! The list of conventions, and the events in a job that each of them can follow.

use std::collections::HashMap;

use zarr_convert_kernels::error::Result;

use super::{cf, georeference, labels, multiscales, ome, roles};
use crate::dataset::{Dataset, GridCut, Variable};
use crate::expr::Pick;
use crate::store::join;
use crate::zarr::Group;

/// The conventions, in the order in which they are read and written.
pub(super) const CONVENTIONS: &[&dyn Convention] =
    &[&cf::Quantities, &georeference::Grids, &roles::Links, &multiscales::Layouts, &ome::Images, &labels::Recorded];

/// A family of attributes. On a variable they state a part of its types, and on a group they describe its members.
pub(super) trait Convention {
    /// Sets a variable's types from its attributes.
    fn read(&self, _variable: &mut Variable) {}

    /// Whether a variable's attributes still say what its types do.
    fn is_written(&self, _variable: &Variable) -> bool {
        true
    }

    /// Makes a variable's attributes say what its types do.
    fn write(&self, _variable: &mut Variable) {}

    /// Rewrites the attributes of the group at `folder` for a region of its arrays, or refuses the region.
    fn follow_selection(&self, _group: &mut Group, _folder: &str, _taken: &TakenRegion) -> Result<()> {
        Ok(())
    }

    /// Takes out of a group's attributes the subgroups that no longer exist. `exists` takes a path within the group.
    fn retain_members(&self, _group: &mut Group, _exists: &dyn Fn(&str) -> bool) {}
}

/// What a selection takes of a dataset.
pub(crate) struct TakenRegion<'a> {
    /// The dataset before the selection.
    pub dataset: &'a Dataset,
    /// For each variable in the dataset's order, what is taken of each dimension.
    pub picks: &'a [Vec<Pick>],
    /// What is taken of the map at or below each path.
    pub cuts: &'a HashMap<&'a str, GridCut>,
}

/// Has each convention rewrite the group at `folder` for a selection.
pub(crate) fn follow_selection(group: &mut Group, folder: &str, taken: &TakenRegion) -> Result<()> {
    let followed = CONVENTIONS.iter().try_for_each(|convention| convention.follow_selection(group, folder, taken));
    taken.dataset.location.join(folder).blame(followed)
}

/// Has each convention forget the subgroups of the group at `folder` that are gone. `exists` takes a path in the dataset.
pub(crate) fn retain_members(group: &mut Group, folder: &str, exists: impl Fn(&str) -> bool) {
    for convention in CONVENTIONS {
        convention.retain_members(group, &|path| exists(&join(folder, path)));
    }
}
