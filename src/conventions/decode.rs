//! From stored arrays and groups to a dataset.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::dtype::DType;

use super::ome::{self, PyramidLevel};
use super::registry::CONVENTIONS;
use super::{cf, geo, multiscales, roles};
use crate::dataset::pyramid::{ImageLevel, LevelZero};
use crate::dataset::{
    Axis, AxisKind, Dataset, Dimension, Georeference, Notation, Provenance, Role, Units, Variable, VariablePath,
};
use crate::expr::{Node, Source};
use crate::store::{ancestors, relative, split};
use crate::zarr::Group;
use crate::zarr::format::{ArrayMeta, Attributes};

/// An array as a source describes it.
pub(crate) struct StoredArray {
    /// The array's path in the dataset.
    pub path: String,
    /// The array's name in messages.
    pub subject: String,
    /// The index of the source that reads the array's chunks.
    pub source: usize,
    pub meta: Arc<ArrayMeta>,
}

/// Adds one array that was given alone, or a coordinate of it.
pub(crate) fn decode_array(
    dataset: &mut Dataset,
    array: &StoredArray,
    level: Option<&PyramidLevel>,
    inherited: Attributes,
) {
    let role = match &array.path[..] {
        "" => Role::Data,
        name => roles::stated_role(name, &array.meta).unwrap_or(Role::Coordinate),
    };
    let mut variable = variable(dataset, array, level, role, inherited);
    geo::mark_plane(&mut variable);
    dataset.variables.insert(VariablePath::stored_at(&array.path), Arc::new(variable));
}

/// Adds a whole hierarchy.
pub(crate) fn decode_tree(dataset: &mut Dataset, mut groups: Vec<Group>, arrays: &[StoredArray]) {
    let mut pool = crate::zarr::AttributePool::default();
    for group in &mut groups {
        super::ome_systems::flatten(&mut group.attributes);
        pool.share(&mut group.attributes);
    }
    let levels = ome::levels(&groups);
    let metas: Vec<_> = arrays.iter().map(|array| (array.path.as_str(), &*array.meta)).collect();
    let roles = roles::roles(&groups, &metas);
    let annotations: HashSet<&str> =
        groups.iter().filter(|group| ome::is_annotation(group)).map(|group| &group.path[..]).collect();
    let by_path: HashMap<&str, &Group> = groups.iter().map(|group| (&group.path[..], group)).collect();
    let mut variables = Vec::new();
    for array in arrays {
        let (path, level) = (array.path.as_str(), levels.get(&array.path));
        let role = match level {
            Some(level) if level.is_label => Role::Classes,
            Some(_) if array.meta.element.dtype().is_some() => Role::Data,
            None if !ancestors(path).any(|folder| annotations.contains(folder)) => roles[path],
            _ => Role::Other,
        };
        let above = ancestors(split(path).0).filter(|_| array.meta.shape.len() >= 2);
        let above = above.filter_map(|folder| Some((&*by_path.get(folder)?.attributes, relative(path, folder)?)));
        let inherited = geo::inherited(&array.meta.attributes, above);
        variables.push((path, variable(dataset, array, level, role, inherited)));
    }
    // If the hierarchy has a map, other arrays of two dimensions are tables, and get no y and x.
    let has_map = variables.iter().any(|(_, variable)| variable.is_data() && geo::is_map(variable));
    for (_, variable) in variables.iter_mut().filter(|(_, variable)| !has_map || geo::is_map(variable)) {
        geo::mark_plane(variable);
    }
    link_levels(&mut variables, &levels);
    groups.iter().for_each(|group| link_map_levels(&mut variables, group));
    dataset
        .variables
        .extend(variables.into_iter().map(|(path, variable)| (VariablePath::stored_at(path), Arc::new(variable))));
    dataset.groups.extend(groups.into_iter().map(|group| (group.path.clone(), Arc::new(group))));
    roles::link_masks(dataset);
}

/// Makes NetCDF's default fill missing in each variable that can have missing values. A coordinate of one dimension
/// cannot, and a scalar is often a container whose value was never written.
pub(crate) fn imply_default_fills(dataset: &mut Dataset) {
    for variable in dataset.variables.values_mut() {
        let least_rank = if matches!(variable.role, Role::Coordinate) { 2 } else { 1 };
        if variable.dims.len() >= least_rank && !matches!(variable.role, Role::Bounds | Role::Structure) {
            cf::imply_default_fill(Arc::make_mut(variable));
        }
    }
}

/// Reads what a variable's attributes mean into its types.
pub(super) fn read_meaning(variable: &mut Variable) {
    CONVENTIONS.iter().for_each(|convention| convention.read(variable));
}

/// Builds the variable for a stored array. If its CF attributes cannot be read, the array is also listed as unreadable.
fn variable(
    dataset: &mut Dataset,
    array: &StoredArray,
    level: Option<&PyramidLevel>,
    role: Role,
    inherited: Attributes,
) -> Variable {
    let meta = &array.meta;
    let axes = level.map(|level| &level.axes).filter(|axes| axes.len() == meta.shape.len());
    let names = axes.or(meta.dimensions.as_ref());
    let dimension = |axis: usize| {
        let name = names.and_then(|names| names[axis].clone());
        let (chunk, object) = (meta.chunks[axis].max(1), meta.object_shape()[axis].max(1));
        let stated = match level.filter(|level| level.channel_axis == Some(axis)) {
            Some(level) => Axis { kind: AxisKind::Channel, labels: level.channels[..].into(), ..Axis::default() },
            None => Axis {
                spacing: level.and_then(|level| level.spacings.get(axis).cloned()),
                has_position: level.is_some_and(|level| level.has_position),
                ..Axis::default()
            },
        };
        Dimension { chunk, object, axis: stated, ..Dimension::new(name, meta.shape[axis]) }
    };
    let cf = meta.element.dtype().map(|dtype| cf::read(meta, dtype, level.is_some())).transpose();
    let cf = cf.unwrap_or_else(|error| {
        dataset.unreadable.insert(VariablePath::stored_at(&array.path), error.at(&array.subject));
        None
    });
    // Elements that are not numbers are only ever moved, so their node may have any type.
    let dtype = cf.as_ref().map_or(DType::UInt8, |cf| cf.dtype);
    let mut variable = Variable {
        node: Node::load(Source::Input(array.source), dtype, &meta.shape),
        dims: (0..meta.shape.len()).map(dimension).collect(),
        attributes: meta.attributes.clone(),
        attribute_types: Arc::default(),
        inherited: inherited.into(),
        subject: array.subject.as_str().into(),
        role,
        units: Units::default(),
        georeference: Georeference::default(),
        bounds: Vec::new(),
        provenance: Provenance::Stored,
        cf,
        unpacked: None,
        has_new_markers: false,
        is_masked: false,
        pyramid: level.map(|level| ImageLevel {
            is_label: level.is_label,
            ..ImageLevel::new(level.image.clone(), level.finest == array.path)
        }),
        encoding: meta.clone(),
        is_xarray_variable: cf::is_variable(meta, level.is_some()),
    };
    read_meaning(&mut variable);
    variable
}

/// Ties each dimension of an OME level to that of its image's level 0. A label image follows the image that it labels.
fn link_levels(variables: &mut [(&str, Variable)], levels: &HashMap<String, PyramidLevel>) {
    let finest_of: HashMap<&str, &str> = levels.values().map(|level| (&level.image[..], &level.finest[..])).collect();
    let finest_dims: HashMap<&str, Vec<Arc<Dimension>>> = variables
        .iter()
        .filter(|(_, variable)| variable.pyramid.as_ref().is_some_and(|level| level.is_level_zero))
        .map(|(path, variable)| (*path, variable.dims.iter().cloned().map(Arc::new).collect()))
        .collect();
    for (path, variable) in variables {
        let Some(level) = levels.get(*path) else { continue };
        let labelled = level.image.rsplit_once("labels/").filter(|_| level.is_label);
        let image = labelled.and_then(|(image, _)| finest_of.get(image.trim_end_matches('/')).copied());
        let finest = image.unwrap_or(&level.finest);
        let Some(theirs) = finest_dims.get(finest).filter(|_| finest != *path) else { continue };
        let by_name = variable.dims.iter().chain(theirs.iter().map(|dim| &**dim)).all(|dim| dim.name.is_some());
        let same_rank = variable.dims.len() == theirs.len();
        for (axis, dim) in variable.dims.iter_mut().enumerate() {
            let place = if by_name {
                theirs.iter().position(|other| other.name == dim.name)
            } else {
                same_rank.then_some(axis)
            };
            let Some(place) = place else { continue };
            let scale = |level: &PyramidLevel, axis: usize| level.scale.as_ref()?.get(axis).copied();
            let stated = scale(level, axis).zip(scale(&levels[finest], place)).map(|(own, finest)| own / finest);
            let factor = stated.filter(|factor| factor.is_normal() && *factor > 0.0);
            let factor = factor.unwrap_or(theirs[place].len as f64 / dim.len as f64);
            dim.pyramid.level_zero = Some(LevelZero { dimension: theirs[place].clone(), factor });
        }
    }
}

/// The height and width of a pixel, by GeoZarr's transform.
fn pixel_size(georeference: &Georeference) -> Option<[f64; 2]> {
    let [a, b, _, d, e, _] = georeference.affine_in(Notation::GeoZarr).or(georeference.affine_in(Notation::Stac))?;
    Some([b.hypot(e), a.hypot(d)])
}

/// Ties the y and x dimensions in each level of a GeoZarr pyramid to those of level 0. `variables` are sorted by path.
fn link_map_levels(variables: &mut [(&str, Variable)], group: &Group) {
    let levels = multiscales::levels(&group.attributes);
    if levels.is_empty() {
        return;
    }
    let start = variables.partition_point(|(path, _)| *path < group.path.as_str());
    let count = variables[start..].iter().take_while(|(path, _)| path.starts_with(&group.path)).count();
    let variables = &mut variables[start..start + count];
    let level_of = |path: &str| multiscales::level_of(&levels, relative(path, &group.path)?);
    // The first map of each level represents that level.
    let mut grids = vec![None; levels.len()];
    for (path, variable) in variables.iter() {
        if let (Some(level), Some([y, x])) = (level_of(path), variable.plane()) {
            grids[level].get_or_insert_with(|| {
                ([y, x].map(|axis| Arc::new(variable.dims[axis].clone())), pixel_size(&variable.georeference))
            });
        }
    }
    let Some((finest, finest_pixel)) = grids[0].clone() else { return };
    for (path, variable) in variables {
        let Some(level) = level_of(path).filter(|&level| level > 0) else { continue };
        let Some((own, pixel)) = &grids[level] else { continue };
        let by_pixel = pixel.zip(finest_pixel).map(|(own, finest)| [0, 1].map(|axis| own[axis] / finest[axis]));
        let stated = by_pixel.or_else(|| multiscales::scale(&levels, level));
        for dim in &mut variable.dims {
            let is_same_dimension = |known: &Arc<Dimension>| {
                known.name == dim.name
                    && known.len == dim.len
                    && (dim.name.is_some() || known.axis.kind == dim.axis.kind)
            };
            let Some(axis) = own.iter().position(is_same_dimension) else { continue };
            let factor = stated.map(|factors| factors[axis]).filter(|factor| factor.is_normal() && *factor > 0.0);
            let factor = factor.unwrap_or(finest[axis].len as f64 / dim.len as f64);
            dim.pyramid.level_zero = Some(LevelZero { dimension: finest[axis].clone(), factor });
        }
    }
}
