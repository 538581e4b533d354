//! Turns a result into what a format other than Zarr can hold, with its meaning unchanged.

mod coordinates;
mod image;
mod parts;
mod plain;
mod plate;
mod raster;
mod rotation;
mod table;

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

pub(crate) use self::coordinates::{labels, listed, name_dimensions};
#[cfg(feature = "netcdf")]
pub(crate) use self::coordinates::{with_coordinates, with_grid_mappings};
pub(crate) use self::image::{Image, images};
pub(crate) use self::parts::{by_variable, cut, labels_named};
pub(crate) use self::plain::{Missing, plain_array};
pub(crate) use self::plate::tables;
pub(crate) use self::raster::{Raster, is_masked_picture, raster};
#[cfg(feature = "netcdf")]
pub(crate) use self::rotation::with_rotations;
pub(crate) use self::table::{Table, TableColumn};
pub(crate) use super::pyramid::is_map;
use super::{Context, DropLevels, applied};
use crate::conventions::{mappings, ome};
use crate::dataset::{ARRAY, Dataset, Provenance, Role, Variable, VariablePath};
use crate::store::{is_array_name, relative, split};
use crate::zarr::Group;

/// The name of an array that has none of its own.
pub(crate) const UNNAMED: &str = "data";

/// The dataset as a group. A single array becomes a member beside its coordinates.
pub(crate) fn as_group(mut dataset: Dataset) -> Dataset {
    if let Some(mut array) = dataset.variables.shift_remove(ARRAY) {
        let own = split(&array.subject).1.to_owned();
        let is_free = is_array_name(&own) && !own.contains(['.', ' ']) && dataset.member(&own).is_none();
        let mut name = if is_free && array.provenance != Provenance::Computed { own } else { UNNAMED.to_owned() };
        while dataset.member(&name).is_some() {
            name.push('_');
        }
        Arc::make_mut(&mut array).pyramid = None;
        dataset.variables.shift_insert(0, VariablePath::Member(name), array);
        dataset.groups.clear();
    }
    let root =
        Group { path: String::new(), format: dataset.format, attributes: Default::default(), is_consolidated: false };
    dataset.groups.entry(String::new()).or_insert_with(|| Arc::new(root));
    dataset
}

/// The dataset as a group, without the lower levels of its pyramids.
pub(crate) fn full_level(context: &mut Context, dataset: Dataset) -> Result<Dataset> {
    applied(&DropLevels { with_labels: true, with_maps: true }, context, Dataset { binding: None, ..as_group(dataset) })
}

/// The variables that a file is written for, as against those that describe them.
fn main_variables(dataset: &Dataset) -> Vec<(&VariablePath, &Arc<Variable>)> {
    let tests: [fn(&Variable) -> bool; 3] = [
        |own| matches!(own.role, Role::Data | Role::Classes) || (own.role == Role::Other && !own.dims.is_empty()),
        |own| own.is_data() || own.role == Role::Mask,
        |own| own.role == Role::Other,
    ];
    let passing = |test: fn(&Variable) -> bool| Vec::from_iter(dataset.members().filter(|(_, own)| test(own)));
    tests.into_iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default()
}

/// The variables of one value that are neither main variables nor describe one.
pub(crate) fn scalars(dataset: &Dataset) -> Vec<(&VariablePath, &Arc<Variable>)> {
    let main = main_variables(dataset);
    let is_scalar = |(path, own): &(&VariablePath, &Arc<Variable>)| {
        own.dims.is_empty()
            && own.role == Role::Other
            && !mappings::is_mapping(dataset, path)
            && main.iter().all(|(other, _)| other != path)
    };
    dataset.members().filter(is_scalar).collect()
}

/// The dataset with only these variables, and no groups to describe them.
fn only(dataset: &Dataset, variables: impl IntoIterator<Item = (VariablePath, Arc<Variable>)>) -> Dataset {
    Dataset { variables: variables.into_iter().collect(), files: Vec::new(), ..dataset.clone() }
}

/// `variable` with its dimensions in this order.
fn transposed(context: &mut Context, variable: &Variable, order: &[usize]) -> Result<Variable> {
    let dims = order.iter().map(|&axis| variable.dims[axis].clone()).collect();
    Ok(Variable { node: context.graph.transpose(&variable.node, order)?, dims, ..variable.clone() })
}

/// The advice for variables that cannot share a file.
const SEPARATE: &str = "choose with --var or --drop, or write a file for each with {var} in OUT";

/// The advice for this dataset's variables, which cannot share a file. `--var` and `--drop` take no image apart.
fn ways_to_separate(dataset: &Dataset) -> String {
    let images = Vec::from_iter(dataset.members().filter_map(|(path, own)| Some((path, own.image_path()?))));
    let Some((first, _)) = images.first() else { return SEPARATE.to_owned() };
    let is_labelled =
        images.len() > 1 && images.iter().all(|(_, image)| image.is_empty() || relative(image, ome::LABELS).is_some());
    let without_labels = if is_labelled { "leave out the label images with --drop labels, " } else { "" };
    format!("{without_labels}write a file for each with {{var}} in OUT, or give one as IN, as in IN/{first}")
}
