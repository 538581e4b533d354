//! Prepares one input for a concatenation: gives it the joined dimension and its variable's name, and reduces it to the
//! little that has to be kept.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::label::Label;
use super::{Concat, VARIABLE_FIELD};
use crate::conventions::{extract, roles};
use crate::dataset::{ARRAY, CfEncoding, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::{Context, Rename};
use crate::region;
use crate::source::Piece;
use crate::source::pattern::{FieldValue, Match};
use crate::store::split;
use crate::time::units::TimeUnits;
use crate::zarr::Group;
use crate::zarr::format::{Attributes, ElementType};

/// Times and coordinates of up to this many elements in each input are joined while planning.
const MOST_READ: u64 = 1 << 20;

/// The dimensions along which inputs are joined, as found in the first input.
#[derive(Clone, Default)]
pub(crate) struct Axes {
    /// The dimension along which the inputs are joined.
    pub dimension: Option<String>,
    /// The coordinate that the inputs are sorted by, if it is not the joined dimension's own.
    pub sorted_by: Option<String>,
    /// The fields that become dimensions, by their indices in the pattern.
    pub stacked: Vec<usize>,
}

impl Axes {
    pub fn of(concat: &Concat, fields: &[String], first: &Dataset) -> Result<Self> {
        let dimensions =
            HashSet::<&str>::from_iter(first.variables.values().flat_map(|variable| variable.dimension_names()));
        let is_field = |name: &str| fields.iter().any(|field| field == name);
        let mut axes = Self {
            dimension: concat.dimension.clone().filter(|name| dimensions.contains(name.as_str()) || !is_field(name)),
            ..Self::default()
        };
        if let Some(name) = axes.dimension.clone().filter(|name| !dimensions.contains(name.as_str())) {
            match first.variables.iter().find(|(path, _)| split(path).1 == name).map(|(_, variable)| &variable.dims[..])
            {
                Some([Dimension { name: Some(along), .. }]) => {
                    (axes.dimension, axes.sorted_by) = (Some(along.clone()), Some(name))
                }
                Some([]) | None => {}
                Some(_) => {
                    return Err(Error::usage(format!(
                        "--concat: {name:?} has several dimensions, so nothing can be sorted by it"
                    )));
                }
            }
        }
        for (place, field) in fields.iter().enumerate().filter(|(_, field)| *field != VARIABLE_FIELD) {
            if !dimensions.contains(field.as_str()) {
                axes.stacked.push(place);
            } else if axes.dimension.get_or_insert(field.clone()) != field {
                return Err(Error::usage(format!(
                    "the inputs have the dimension {field:?} already, and are joined along only one such; give the field another name"
                )));
            }
        }
        Ok(axes)
    }

    pub fn axis_in(&self, variable: &Variable) -> Option<usize> {
        variable.dims.iter().position(|dim| dim.name.is_some() && dim.name == self.dimension)
    }

    /// The path of the coordinate that gives the labels.
    pub fn label_path(&self, dataset: &Dataset) -> Option<VariablePath> {
        let name = self.sorted_by.as_ref().or(self.dimension.as_ref())?;
        let is_label_coordinate = |(path, variable): &(&VariablePath, &Arc<Variable>)| {
            split(path).1 == name && variable.dims.len() == 1 && self.axis_in(variable).is_some()
        };
        dataset.variables.iter().find(is_label_coordinate).map(|(path, _)| path.clone())
    }
}

/// The paths of the arrays that say where the others are: coordinates, bounds and grid mappings.
pub(super) fn coordinate_paths(dataset: &Dataset) -> HashSet<VariablePath> {
    let of_groups = dataset
        .groups
        .iter()
        .flat_map(|(path, group)| roles::describing(&group.attributes).map(move |name| (&**path, name)));
    let of_variables = dataset.variables.iter().flat_map(|(path, variable)| {
        roles::coordinate_names(variable.dimension_names(), &variable.attributes).map(move |name| (split(path).0, name))
    });
    of_groups.chain(of_variables).filter_map(|(folder, name)| dataset.resolve_in(folder, name)).collect()
}

/// Replaces an OME image by its array at full size, because the image's metadata cannot follow a new axis.
pub(super) fn without_image(dataset: Dataset) -> Result<Dataset> {
    let mut full = dataset.data_variables().filter(|(_, variable)| variable.full_image_path().is_some());
    match (full.next(), full.next()) {
        (Some((path, _)), None) if !dataset.is_array() => Ok(Dataset {
            file_format: dataset.file_format,
            warnings: dataset.warnings.clone(),
            ..extract(&dataset, path)?
        }),
        (Some(_), Some(_)) => Err(Error::usage("it holds several images; name one of them").at(&dataset.location)),
        _ => {
            drop(full);
            Ok(dataset)
        }
    }
}

/// Gives the one data variable the name that the pattern found, unless there is a variable of that name.
fn name_variable(mut dataset: Dataset, name: &str) -> Result<Dataset> {
    if !crate::store::is_array_name(name) {
        return Err(Error::usage(format!("{name:?} cannot be the name of an array")).at(&dataset.location));
    }
    if let Some(array) = dataset.variables.shift_remove(ARRAY) {
        dataset.variables.insert(VariablePath::member(name), Arc::new(Variable { pyramid: None, ..(*array).clone() }));
        let root =
            Group { path: String::new(), format: dataset.format, attributes: Attributes::new(), is_consolidated: true };
        dataset.groups = [(String::new(), Arc::new(root))].into();
    }
    if dataset.member(name).is_some() {
        return Ok(dataset);
    }
    let [(path, _)] = Vec::from_iter(dataset.data_variables())[..] else {
        return Err(Error::usage(format!(
            "{{var}} names the one data variable of each input; choose it with --var, or name one as in {}/NAME",
            dataset.location
        )));
    };
    let mask = dataset.mask(path).map(|(mask, _)| (mask.to_owned(), format!("{name}_{mask}")));
    let renames = Rename(std::iter::once((path.to_string(), name.to_owned())).chain(mask).collect());
    renames.renamed(&dataset)
}

/// The input with its variable named and the joined dimension present.
pub(super) fn prepare(mut dataset: Dataset, axes: &Axes, fields: &[String], found: &Match) -> Result<Dataset> {
    for (place, (field, value)) in fields.iter().zip(&found.values).enumerate() {
        match value {
            FieldValue::Text(name) if field == VARIABLE_FIELD => dataset = name_variable(dataset, name)?,
            // The label from the input's name replaces the input's own scalar coordinate.
            _ if axes.stacked.contains(&place) => {
                dataset.variables.retain(|path, variable| **path != **field || !variable.dims.is_empty())
            }
            _ => {}
        }
    }
    let Some(name) =
        axes.dimension.as_ref().filter(|_| dataset.variables.values().all(|variable| axes.axis_in(variable).is_none()))
    else {
        return Ok(dataset);
    };
    let coordinates = coordinate_paths(&dataset);
    let labels = Vec::from_iter(dataset.variables.keys().filter(|path| split(path).1 == name).cloned());
    let bounds = Vec::from_iter(labels.iter().filter_map(|path| dataset.bounds(path)));
    for (path, variable) in &mut dataset.variables {
        if !coordinates.contains(path) || labels.contains(path) || bounds.contains(path) {
            // Axes count from the last, so the node stays as it is.
            let variable = Arc::make_mut(variable);
            variable.dims.insert(0, Dimension::new(Some(name.clone()), 1));
            roles::retain_coordinates(&mut variable.attributes, |other| other != name);
        }
    }
    Ok(dataset)
}

/// Whether a variable along the joined dimension is read while planning. That holds for labels, for times, which may
/// need other units, and for texts, which may need another width.
pub(super) fn is_read_early(dataset: &Dataset, path: &VariablePath, is_coordinate: bool) -> bool {
    let variable = &dataset.variables[path];
    let is_small = variable.dims.len() <= 2 && region::product(variable.shape()) <= MOST_READ;
    is_small
        && !path.is_array()
        && (dataset.time_units(path).is_some() || (is_coordinate || variable.cf.is_none()) && variable.dims.len() == 1)
}

/// What is kept of one variable of one input.
pub(super) enum Kept {
    Values(Coordinate),
    Piece { piece: Piece, cf: Option<CfEncoding>, element: ElementType, time: Option<TimeUnits> },
}

impl Kept {
    pub fn piece(context: &Context, variable: &Variable, time: Option<TimeUnits>) -> Result<Self> {
        let Node::Load { source: Source::Input(source), view, .. } = &variable.node else {
            return Err(Error::usage(format!("{} is computed, so it cannot be joined", variable.subject)));
        };
        let piece = Piece::new(&context.sources, *source, view.clone());
        Ok(Self::Piece { piece, cf: variable.cf.clone(), element: variable.encoding.element.clone(), time })
    }
}

/// The input's label for each of its positions along the joined dimension. `rank` orders the inputs that have no
/// coordinate.
pub(super) fn labels(context: &Context, dataset: &Dataset, axes: &Axes, rank: usize) -> Result<Vec<Label>> {
    if let Some(path) = axes.label_path(dataset) {
        return Label::all(&Coordinate::read_path(&context.sources, dataset, &path)?)
            .map_err(|error| error.at(&dataset.variables[&path].subject));
    }
    let lengths = HashSet::<u64>::from_iter(
        dataset.variables.values().filter_map(|variable| Some(variable.dims[axes.axis_in(variable)?].len)),
    );
    if lengths.len() > 1 {
        return Err(Error::data("its variables differ in length along the joined dimension").at(&dataset.location));
    }
    // With no such dimension, the inputs of one cell are duplicates.
    Ok(lengths
        .into_iter()
        .next()
        .map_or(vec![Label::Place(0, 0)], |len| (0..len).map(|position| Label::Place(rank, position)).collect()))
}
