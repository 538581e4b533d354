//! GeoZarr pyramids: the groups `0`, `1` and so on, each a whole dataset.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::dtype::{DType, Kind, Scalar};
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Downsample;

use super::recipe::as_stored;
use super::{LevelRecipe, Levels, Method, halvings, method_for};
use crate::conventions::multiscales::{self, NewLevel};
use crate::conventions::{cf, classes, crs, geo, georeference, roles};
use crate::dataset::{AxisKind, CfEncoding, Dataset, Dimension, Provenance, Role, Variable, VariablePath, candidates};
use crate::expr::{AxisMap, Graph, Pick};
use crate::ops::Context;
use crate::ops::coordinates::labelling::Labelling;
use crate::ops::encode::decode;
use crate::ops::metadata::transforms;
use crate::ops::selection::alpha::colours_as_masks;
use crate::ops::selection::take::take_blocks;
use crate::store::{join, split};
use crate::zarr::Group;

const PLANE: [AxisKind; 2] = [AxisKind::Y, AxisKind::X];

/// The recipes of one level, by the path of the variable within the level.
type Recipes = IndexMap<VariablePath, LevelRecipe>;

/// The test for the variables that lie on a dataset's map. Where there is no data, numbers that stand for bools, dates
/// or durations do.
fn on_map(dataset: &Dataset) -> impl Fn(&Variable) -> bool + use<> {
    let has_data = dataset.data_variables().next().is_some();
    move |own| own.is_on_map() || (!has_data && own.role == Role::Other && own.cf.is_some() && own.plane().is_some())
}

/// The path of the first data variable, or else flags, with a grid mapping, a CRS, a transform, or latitude and longitude.
fn first_map(dataset: &Dataset) -> Option<&VariablePath> {
    let is_placed = |path: &VariablePath, variable: &Variable| {
        let names = roles::coordinate_names(variable.dimension_names(), &variable.attributes).map(str::to_lowercase);
        let has_degrees = names
            .filter(|name| ["lat", "lon", "nav_lat", "nav_lon"].iter().any(|start| name.starts_with(start)))
            .count()
            >= 2;
        has_degrees
            || geo::has_longitudes(dataset, path)
            || dataset.grid_mapping(path).is_some()
            || dataset.grid(path).crs.is_some()
            || dataset.grid(path).transform.is_some()
    };
    let is_on_map = on_map(dataset);
    let maps = dataset
        .members()
        .filter(|(path, variable)| is_on_map(variable) && plane(variable).is_some() && is_placed(path, variable));
    maps.min_by_key(|(_, variable)| variable.role != Role::Data).map(|(path, _)| path)
}

pub(super) fn is_map(dataset: &Dataset) -> bool {
    first_map(dataset).is_some()
}

fn plane(variable: &Variable) -> Option<[&Dimension; 2]> {
    let [y, x] = PLANE.map(|kind| variable.axis_of_kind(kind));
    Some([&variable.dims[y?], &variable.dims[x?]])
}

pub(super) fn pyramid(
    context: &mut Context,
    dataset: Dataset,
    levels: Levels,
    method: Option<Downsample>,
) -> Result<Dataset> {
    let mut full = colours_as_masks(&mut context.graph, &as_named_group(dataset))?;
    make_room_for_sums(&mut context.graph, &mut full)?;
    let path = first_map(&full).ok_or_else(|| Error::usage("there is no map"))?.clone();
    let (mut described, mut all) = (vec![grid_of(context, &full, &path, [1, 1])?], vec![full]);
    let mut pixel = described[0].transform.map_or([1.0; 2], |[a, b, _, d, e, _]| [b.hypot(e), a.hypot(d)]);
    let mut recipes = vec![Recipes::new()];
    while let Some(above) = described.last().filter(|above| levels.has_next_level(all.len(), above.shape.into_iter())) {
        let halved = halvings(&[0, 1].map(|axis| (above.shape[axis], pixel[axis])));
        let factors = [halved[0], halved[1]];
        pixel = [0, 1].map(|axis| pixel[axis] * factors[axis] as f64);
        let transform = above.transform.map(|[a, b, c, d, e, f]| {
            let [height, width] = factors.map(|factor| factor as f64);
            [a * width, b * height, c, d * width, e * height, f]
        });
        let (level, own) = coarser_dataset(context, (&all[all.len() - 1], &recipes[all.len() - 1]), factors, method)?;
        all.push(level);
        recipes.push(own);
        described.push(NewLevel {
            shape: [0, 1].map(|axis| above.shape[axis].div_ceil(factors[axis])),
            factors,
            transform,
        });
    }
    let methods = recipes.get(1).into_iter().flatten().filter(|(path, _)| all[0].variables[*path].role == Role::Data);
    let methods = BTreeSet::from_iter(methods.map(|(_, recipe)| recipe.method.name()));
    // The recipes are applied last, because a level's coordinates are worked out from the values of those above.
    for (number, recipes) in recipes.into_iter().skip(1).enumerate() {
        let place = |number: usize, path: &str| join(&number.to_string(), path);
        for (path, mut recipe) in recipes {
            if let Some(found) = all[number].mask_path(&path) {
                let mask = &all[number].variables[&found];
                recipe.mask = Some(as_stored(&mut context.graph, mask, &place(number, &found), &mask.shape())?);
            }
            context.methods.insert(place(number + 1, &path), recipe.method.name());
            let above = (&place(number, &path)[..], all[number].variables[&path].shape());
            recipe.apply(&mut context.graph, Arc::make_mut(&mut all[number + 1].variables[&path]), above)?;
        }
    }
    let mut result = Dataset { variables: Default::default(), groups: Default::default(), ..all[0].clone() };
    result.groups.insert(String::new(), Arc::new(root(&all[0], &path, &described, &methods)));
    for (number, level) in all.into_iter().enumerate() {
        let placed = |path: &str| join(&number.to_string(), path);
        result.variables.extend(
            level.variables.into_iter().map(|(path, variable)| (VariablePath::Member(placed(&path)), variable)),
        );
        result.groups.extend(
            level
                .groups
                .into_values()
                .map(|group| (placed(&group.path), Arc::new(Group { path: placed(&group.path), ..(*group).clone() }))),
        );
    }
    // Other files stay at the top, where the groups that held the rest of them are gone.
    result.files.retain(|file| !file.contains('/'));
    Ok(result)
}

/// The dataset as a group with a name for every dimension. xarray opens only groups whose dimensions have names.
fn as_named_group(dataset: Dataset) -> Dataset {
    let mut dataset = crate::ops::export::as_group(dataset);
    for variable in dataset.variables.values_mut().filter(|variable| variable.dims.iter().any(|dim| dim.name.is_none()))
    {
        let variable = Arc::make_mut(variable);
        for (axis, dim) in variable.dims.iter_mut().enumerate() {
            let usual = PLANE
                .iter()
                .position(|kind| *kind == dim.axis.kind)
                .map_or(format!("dim_{axis}"), |place| ["y", "x"][place].to_owned());
            dim.name.get_or_insert(usual);
        }
        Arc::make_mut(&mut variable.encoding).dimensions.get_or_insert_with(|| vec![None; variable.dims.len()]);
    }
    dataset
}

/// Makes each cell measure plain floats, unless it is. Every level has the encoding of the first, and sums outgrow
/// integers, packings and valid ranges.
fn make_room_for_sums(graph: &mut Graph, dataset: &mut Dataset) -> Result<()> {
    for measure in dataset.variables.values_mut().filter(|variable| variable.role == Role::CellMeasure) {
        let has_room = |cf: &CfEncoding| {
            matches!(cf.dtype, DType::Float32 | DType::Float64) && !cf.is_packed() && cf.limits() == [None; 2]
        };
        let Some(old) = measure.cf.clone().filter(|cf| !has_room(cf)) else { continue };
        let (measure, nan) = (Arc::make_mut(measure), Scalar::nan(DType::Float64));
        let stored = graph.add(measure.node.clone());
        let values = decode::physical(graph, stored, &old.masking())?;
        let values = graph.convert(values, DType::Float64);
        cf::replace_encoding(measure, Some(CfEncoding::plain(DType::Float64, nan)));
        (measure.node, measure.provenance, measure.has_new_markers) =
            (graph.node(values).clone(), Provenance::Converted, true);
    }
    Ok(())
}

/// The grid of the map at `path`. Without a transform, evenly spaced coordinates give one.
fn grid_of(context: &Context, dataset: &Dataset, path: &VariablePath, factors: [u64; 2]) -> Result<NewLevel> {
    let dims = dataset
        .variables
        .get(path)
        .and_then(|variable| plane(variable))
        .ok_or_else(|| Error::usage("there is no map"))?;
    let transform = match dataset.grid(path).transform {
        None => transforms::of_coordinates(&context.sources, dataset, path)?,
        known => known,
    };
    Ok(NewLevel { shape: dims.map(|dim| dim.len), factors, transform })
}

/// The method for the variable at `path`, which follows its role.
pub(super) fn method_of(dataset: &Dataset, path: &VariablePath, asked: Option<Downsample>) -> Method {
    let variable = &dataset.variables[path];
    let is_float = variable
        .cf
        .as_ref()
        .and_then(|cf| cf.physical_type().or(Some(cf.dtype)))
        .is_some_and(|dtype| dtype.kind() == Kind::Float);
    match variable.role {
        Role::CellMeasure => Method::Sum,
        // A block lies at the mean position of its pixels, whichever of their values it shows.
        Role::Coordinate if is_float && geo::is_longitude(variable) => Method::LongitudeMean,
        Role::Coordinate | Role::FormulaTerm if is_float => Downsample::Mean.into(),
        Role::Mask => {
            let is_masked = |user: &&VariablePath| {
                dataset.mask(user).is_some_and(|(name, _)| dataset.resolve(user, name).as_ref() == Some(path))
            };
            let mut users = dataset.variables.keys().filter(|user| *user != path).filter(is_masked);
            // A block has a value if any of its pixels has, unless one pixel stands for it.
            let takes_one = users.any(|user| {
                dataset.variables[user].role != Role::Mask
                    && method_of(dataset, user, asked) == Downsample::Nearest.into()
            });
            if takes_one { Downsample::Nearest.into() } else { Downsample::Max.into() }
        }
        _ if asked.is_none() && !classes::is_classes(variable) && classes::may_be_classes(variable) => {
            Downsample::Nearest.into()
        }
        _ => method_for(variable, asked, false).into(),
    }
}

/// The level below `above`, and the recipes of those of its variables that are downsampled.
fn coarser_dataset(
    context: &mut Context,
    (above, recipes_above): (&Dataset, &Recipes),
    factors: [u64; 2],
    method: Option<Downsample>,
) -> Result<(Dataset, Recipes)> {
    let (mut by_name, mut coordinates) = (HashMap::new(), HashMap::new());
    let is_on_map = on_map(above);
    for (path, variable) in above.variables.iter().filter(|(_, variable)| is_on_map(variable)) {
        for (dim, factor) in plane(variable).into_iter().flatten().zip(factors).filter(|(_, factor)| *factor > 1) {
            let Some(name) = dim.name.as_deref() else { continue };
            by_name.insert(name, factor);
            let Some(place) = above.resolve(path, name).filter(|place| !coordinates.contains_key(place)) else {
                continue;
            };
            let labelling = Labelling::along(&context.sources, (above, path), dim, true)?;
            // A short last block lies where a whole one would, so that the grid stays even.
            let Some(mut labelling) = labelling.and_then(|own| Labelling { is_on_grid: true, ..own }.in_blocks(factor))
            else {
                continue;
            };
            let Some(template) = labelling.coordinate.take() else { continue };
            let mut new = labelling.variables(context, &above.location, name, (*template).clone())?.into_iter();
            coordinates.extend(new.next().map(|(_, coordinate)| (place, coordinate)));
            coordinates.extend(new.map(|(path, bounds)| (VariablePath::Member(path), bounds)));
        }
    }
    let factor_of = |dim: &Dimension| dim.name.as_deref().and_then(|name| by_name.get(name)).copied().unwrap_or(1);
    let pick = |dim: &Dimension| Pick::Slice {
        map: AxisMap { step: factor_of(dim) as i64, ..AxisMap::IDENTITY },
        len: dim.len.div_ceil(factor_of(dim)),
    };
    let picks = Vec::from_iter(above.variables.values().map(|variable| variable.dims.iter().map(pick).collect()));
    let mut level = take_blocks(&mut context.graph, above, &picks, factors.map(|factor| (factor - 1) as f64 / 2.0))?;
    let bounds: HashSet<VariablePath> = above.variables.keys().filter_map(|path| above.bounds(path)).collect();
    let (mut gone, mut recipes) = (HashSet::new(), Recipes::new());
    for ((path, old), new) in above.variables.iter().zip(level.variables.values_mut()) {
        let factors = Vec::from_iter(old.dims.iter().map(factor_of));
        let is_changed = factors.iter().any(|&factor| factor > 1);
        if let Some(coordinate) = coordinates.remove(path) {
            *new = coordinate;
        } else if is_changed && (old.cf.is_none() || bounds.contains(path)) {
            context.warn(format!("{} is only in the full level, as it has no one value for a block", printable(path)));
            gone.insert(path.clone());
        } else if is_changed
            || (old.cf.is_some() && !old.dims.is_empty() && (old.is_data() || recipes_above.contains_key(path)))
        {
            let method = if is_changed { method_of(above, path, method) } else { Downsample::Nearest.into() };
            recipes.insert(path.clone(), LevelRecipe::new(factors, method)?);
        }
    }
    level.variables.retain(|path, _| !gone.contains(path));
    for (path, variable) in level.variables.iter_mut().filter(|_| !gone.is_empty()) {
        roles::drop_links(variable, |name| candidates(split(path).0, name).any(|path| gone.contains(&path)));
    }
    Ok((level, recipes))
}

/// The group that has the layout. `path` is that of the first map in `full`, and `methods` are those of the data.
fn root(full: &Dataset, path: &VariablePath, levels: &[NewLevel], methods: &BTreeSet<String>) -> Group {
    let mut root = (*full.groups[""]).clone();
    let attributes = &mut root.attributes;
    attributes.retain(|key, _| !roles::is_reference(key) && !georeference::is_of_one_level(key));
    let method =
        methods.first().filter(|_| methods.len() == 1).map(|name| if name == "mean" { "average" } else { name });
    multiscales::describe(attributes, levels, method);
    let names = plane(&full.variables[path]).map(|dims| dims.map(|dim| dim.name.clone().unwrap_or_default()));
    // GeoZarr wants a transform for every level of a pyramid that declares its spatial convention.
    if let Some(names) = names.filter(|_| levels[0].transform.is_some()) {
        geo::state_dimensions(attributes, names);
    }
    crs::state_for_geozarr(attributes, full.grid(path).crs.as_deref(), crs::wkt(full, path).as_deref());
    root
}
