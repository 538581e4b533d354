//! Prepares one input for a concatenation: gives it the joined dimension and its variable's name, and reduces it to the
//! little that has to be kept.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::label::{Direction, Labels, SortedLabels};
use super::masks::MaskLink;
use super::{Axes, VARIABLE_FIELD, pyramid};
use crate::conventions::{bands, roles};
use crate::dataset::{ARRAY, AxisKind, CfEncoding, Dataset, Dimension, Variable, VariablePath};
use crate::expr::{Node, Source};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::{Context, Rename};
use crate::region;
use crate::source::pattern::{FieldValue, Match};
use crate::source::{Piece, omitted_spacing};
use crate::store::split;
use crate::time::calendar::Calendar;
use crate::time::units::TimeUnits;
use crate::zarr::Group;
use crate::zarr::format::ElementType;

/// Times and coordinates of up to this many elements in each input are joined while planning.
const MOST_READ: u64 = 1 << 20;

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

/// The paths of the arrays that get no new dimension: those that say where the others are, and those beside images.
pub(super) fn unstacked_paths(dataset: &Dataset) -> HashSet<VariablePath> {
    let mut paths = coordinate_paths(dataset);
    if pyramid::has_images(dataset) {
        let beside = dataset.variables.iter().filter(|(_, variable)| variable.image_path().is_none());
        paths.extend(beside.map(|(path, _)| path.clone()));
    }
    paths
}

/// Gives the one data variable the name that the pattern found, unless there is a variable of that name.
fn name_variable(mut dataset: Dataset, name: &str) -> Result<Dataset> {
    if !crate::store::is_array_name(name) {
        return Err(Error::usage(format!("{name:?} cannot be the name of an array")).at(&dataset.location));
    }
    if let Some(array) = dataset.variables.shift_remove(ARRAY) {
        dataset.variables.insert(VariablePath::member(name), Arc::new(Variable { pyramid: None, ..(*array).clone() }));
        let root = Group {
            path: String::new(),
            format: dataset.format,
            attributes: Default::default(),
            is_consolidated: true,
        };
        dataset.groups = [(String::new(), Arc::new(root))].into();
    }
    if dataset.member(name).is_some() {
        return Ok(dataset);
    }
    let [(path, _)] = Vec::from_iter(dataset.data_variables())[..] else {
        return Err(Error::usage(format!(
            "{{var}} names the one data variable of each input; leave the others out with --drop, or name one as in {}/NAME",
            dataset.location
        )));
    };
    let mask = dataset.mask(path).map(|(mask, _)| (mask.to_owned(), format!("{name}_{mask}")));
    let renames = Rename(std::iter::once((path.to_string(), name.to_owned())).chain(mask).collect());
    renames.renamed(&dataset)
}

/// The input as the pattern's fields describe it.
pub(super) fn apply_fields(
    context: &mut Context,
    mut dataset: Dataset,
    axes: &Axes,
    fields: &[String],
    found: &Match,
) -> Result<Dataset> {
    for (field, value) in fields.iter().zip(&found.values) {
        if let (VARIABLE_FIELD, FieldValue::Text(name)) = (field.as_str(), value) {
            dataset = name_variable(pyramid::as_variable(context, dataset, axes)?, name)?;
        }
    }
    pyramid::with_joinable_levels(context, dataset, axes)
}

/// Whether each variable runs along the joined dimension, in any of the inputs that have that dimension.
#[derive(Default)]
pub(super) struct AlongJoin(HashMap<VariablePath, bool>);

impl AlongJoin {
    /// Records an input. Returns each path about which it has told something new, and whether that runs along.
    pub fn record(&mut self, dataset: &Dataset, axes: &Axes) -> Vec<(VariablePath, bool)> {
        let mut news = Vec::new();
        let has_dimension = axes.len_in(dataset).is_some();
        for (path, variable) in dataset.variables.iter().filter(|_| has_dimension) {
            let is_along = axes.axis_in(variable).is_some();
            if self.0.get(path).is_none_or(|known| is_along && !known) {
                self.0.insert(path.clone(), is_along);
                news.push((path.clone(), is_along));
            }
        }
        news
    }

    /// Gives the joined dimension to the variables that have it in other inputs. Of the variables that no other input
    /// tells of, an input that lacks the dimension gives it to its data and its label.
    pub fn add_dimension(&self, dataset: &mut Dataset, axes: &Axes) {
        let (Some(name), len) = (&axes.dimension, axes.len_in(dataset)) else { return };
        let mut unstacked = HashSet::new();
        if len.is_none() {
            unstacked = unstacked_paths(dataset);
            for label in dataset.variables.keys().filter(|path| split(path).1 == name) {
                unstacked.remove(label);
                dataset.bounds(label).map(|bounds| unstacked.remove(&bounds));
            }
        }
        let spacing = len.is_none().then(|| omitted_spacing(dataset, name)).flatten();
        for (path, variable) in &mut dataset.variables {
            let is_wanted = self.0.get(path).copied().unwrap_or_else(|| len.is_none() && !unstacked.contains(path));
            if is_wanted && axes.axis_in(variable).is_none() {
                spread(variable, name, len.unwrap_or(1));
                if spacing.is_some() && variable.image_path().is_some() {
                    Arc::make_mut(variable).dims[0].axis.spacing.clone_from(&spacing);
                }
            }
            if len.is_none() {
                roles::retain_coordinates(&mut Arc::make_mut(variable).attributes, |other| other != name);
            }
        }
    }
}

/// Gives a variable a first dimension along which it does not change. Only a scalar is repeated.
pub(crate) fn spread(variable: &mut Arc<Variable>, name: &str, len: u64) {
    if len == 1 || variable.dims.is_empty() {
        // Axes count from the last, so the node stays as it is.
        Arc::make_mut(variable).dims.insert(0, Dimension::new(Some(name.to_owned()), len));
    }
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
#[derive(Default)]
pub(super) struct Kept {
    /// The values, if they are joined while planning.
    pub values: Option<Arc<Coordinate>>,
    pub stored: Option<StoredPiece>,
    pub mask: Option<MaskLink>,
    /// The description of a raster's only band.
    pub description: Option<String>,
}

/// Where an input's variable is, and how it is stored.
pub(super) struct StoredPiece {
    pub piece: Piece,
    pub cf: Option<CfEncoding>,
    pub element: ElementType,
    pub time: Option<TimeUnits>,
}

impl StoredPiece {
    pub fn new(context: &Context, variable: &Variable, time: Option<TimeUnits>) -> Result<Self> {
        let Node::Load { source: Source::Input(source), view, .. } = &variable.node else {
            return Err(Error::usage(format!("{} is computed, so it cannot be joined", variable.subject)));
        };
        let piece = Piece::new(&context.sources, *source, view.clone());
        Ok(Self { piece, cf: variable.cf.clone(), element: variable.encoding.element.clone(), time })
    }
}

/// The labels that an array without a coordinate has recorded along a dimension.
pub(crate) fn recorded_labels(dim: &Dimension) -> Option<&[String]> {
    let is_recorded = dim.axis.kind != AxisKind::Channel && !dim.axis.labels.is_empty();
    dim.axis.labels.get(..dim.len as usize).filter(|_| is_recorded)
}

/// Refuses a variable whose recorded labels are not those of `first`, along any dimension but the joined one.
pub(crate) fn check_recorded_labels(first: &Variable, other: &Variable, axes: &Axes) -> Result<()> {
    for (own, theirs) in first.dims.iter().zip(&other.dims).filter(|(own, _)| own.name != axes.dimension) {
        if let (Some(one), Some(two)) = (recorded_labels(own), recorded_labels(theirs))
            && let Some((one, two)) = one.iter().zip(two).find(|(one, two)| one != two)
        {
            let name = own.name.as_deref().unwrap_or_default();
            let why = format!("differ in their labels along {name:?}: {one} and {two}");
            return Err(Error::data(format!("{} and {} {why}", first.subject, other.subject)));
        }
    }
    Ok(())
}

/// Refuses a variable whose alpha band would no longer hide its own pixels, and only those, once it is joined to `first`.
pub(super) fn check_alpha(first: &Variable, other: &Variable, axes: &Axes) -> Result<()> {
    let (alpha, theirs) = (bands::Transparency::of(first), bands::Transparency::of(other));
    let is_joined =
        first.subject != other.subject && alpha.as_ref().is_some_and(|alpha| axes.axis_in(first) == Some(alpha.axis));
    let why = match is_joined {
        true => "each have an alpha band, and one image has only one",
        false if alpha != theirs => "do not both have the same alpha band or colour of nodata",
        false => return Ok(()),
    };
    let advice = "first turn what it hides into missing values, with --each a --dtype f32";
    Err(Error::data(format!("{} and {} {why}; {advice}", first.subject, other.subject)))
}

/// The input's label for each of its positions along the joined dimension. `rank` orders the inputs that have none.
pub(super) fn labels(context: &Context, dataset: &Dataset, axes: &Axes, rank: usize) -> Result<SortedLabels> {
    if let Some(path) = axes.label_path(dataset) {
        let coordinate = Arc::new(Coordinate::read_path(&context.sources, dataset, &path)?);
        let (len, labels) = (coordinate.column.len(), SortedLabels::new(Labels::Read(coordinate, None)));
        if axes.is_auxiliary {
            let rising = labels.ok().filter(|labels| labels.direction == Direction::Ascending);
            return Ok(rising.unwrap_or(SortedLabels::places(rank, len)));
        }
        return labels.map_err(|error| error.at(&dataset.variables[&path].subject));
    }
    // With no such dimension, the inputs of one cell are duplicates.
    let Some(dim) = axes.dimensions_in(dataset).next() else { return Ok(SortedLabels::places(0, 1)) };
    if axes.dimensions_in(dataset).any(|other| other.len != dim.len) {
        let why = "its variables differ in length along the joined dimension; leave some out with --drop";
        return Err(Error::data(why).at(&dataset.location));
    }
    match (recorded_labels(dim), pyramid::positions(dim)) {
        (Some(texts), _) => SortedLabels::new(Labels::parse(texts, Calendar::ProlepticGregorian)),
        (None, Some(positions)) => SortedLabels::new(positions),
        (None, None) => Ok(SortedLabels::places(rank, dim.len)),
    }
}
