//! GeoZarr pyramids: the groups `0`, `1` and so on, each a whole dataset.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result, printable};
use zarr_convert_kernels::kernel::Downsample;

use super::{LevelRecipe, Levels, halvings, method_for, method_name};
use crate::conventions::multiscales::{self, NewLevel};
use crate::conventions::{crs, roles};
use crate::dataset::{ARRAY, AxisKind, Dataset, Dimension, Provenance, Variable, VariablePath, candidates};
use crate::expr::{AxisMap, Pick};
use crate::ops::Context;
use crate::ops::coordinates::labelling::Labelling;
use crate::ops::coordinates::labels::CoordinateLabels;
use crate::ops::encode::decode::GdalNodata;
use crate::ops::selection::take::take_blocks;
use crate::store::{is_array_name, join, split};
use crate::zarr::Group;

const PLANE: [AxisKind; 2] = [AxisKind::Y, AxisKind::X];
const SPATIAL_UUID: &str = "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4";
const PROJ_UUID: &str = "f17cb550-5864-4468-aeb7-f3180cfb622f";
/// Coordinates are evenly spaced within this share of their step.
const EVENNESS: f64 = 1e-3;

/// The recipes of one level, by the path of the variable within the level.
type Recipes = IndexMap<VariablePath, LevelRecipe>;

/// The path of the first data variable that has a grid mapping, a CRS, a transform, or latitude and longitude.
fn first_map(dataset: &Dataset) -> Option<&VariablePath> {
    let is_placed = |path: &VariablePath, variable: &Variable| {
        let names = roles::coordinate_names(variable.dimension_names(), &variable.attributes).map(str::to_lowercase);
        let has_degrees = names
            .filter(|name| ["lat", "lon", "nav_lat", "nav_lon"].iter().any(|start| name.starts_with(start)))
            .count()
            >= 2;
        has_degrees
            || dataset.grid_mapping(path).is_some()
            || dataset.grid(path).crs.is_some()
            || dataset.grid(path).transform.is_some()
    };
    let mut maps =
        dataset.data_variables().filter(|(path, variable)| plane(variable).is_some() && is_placed(path, variable));
    maps.next().map(|(path, _)| path)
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
    let full = as_named_group(dataset);
    let path = first_map(&full).ok_or_else(|| Error::usage("there is no map"))?.clone();
    if method.is_none_or(|method| method != Downsample::Nearest) {
        warn_of_other_nodata(context, &full);
    }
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
    // The recipes are applied last, because a level's coordinates are worked out from the values of those above.
    for (number, recipes) in recipes.into_iter().skip(1).enumerate() {
        for (path, recipe) in recipes {
            let above = (&join(&number.to_string(), &path)[..], all[number].variables[&path].shape());
            recipe.apply(&mut context.graph, Arc::make_mut(&mut all[number + 1].variables[&path]), above)?;
        }
    }
    let mut result = Dataset { variables: Default::default(), groups: Default::default(), ..all[0].clone() };
    result.groups.insert(String::new(), Arc::new(root(&all[0], &path, &described, method)));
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
fn as_named_group(mut dataset: Dataset) -> Dataset {
    if let Some(array) = dataset.variables.shift_remove(ARRAY) {
        let own = split(&array.subject).1.to_owned();
        let is_free = is_array_name(&own) && !own.contains(['.', ' ']) && dataset.member(&own).is_none();
        let name = if is_free && array.provenance != Provenance::Computed { own } else { "data".to_owned() };
        dataset.variables.shift_insert(0, VariablePath::Member(name), array);
        dataset.groups.clear();
    }
    let root =
        Group { path: String::new(), format: dataset.format, attributes: Default::default(), is_consolidated: false };
    dataset.groups.entry(String::new()).or_insert_with(|| Arc::new(root));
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

fn warn_of_other_nodata(context: &mut Context, dataset: &Dataset) {
    for (path, variable) in dataset.data_variables() {
        let is_stored = variable.provenance != Provenance::Computed;
        if let Some(GdalNodata { value, .. }) =
            GdalNodata::of(dataset, path).filter(|_| is_stored && dataset.file_format.is_none())
        {
            let what = format!(
                "GDAL takes the fill value {value} of {} for nodata, and the lower levels take it for a value",
                variable.subject
            );
            context.warn(format!("{what}; if it marks missing values, add --in-nodata {value}"));
        }
        if dataset.mask(path).is_some() && is_stored {
            let what = format!("the lower levels of {} include the pixels that its mask hides", variable.subject);
            context.warn(format!("{what}; --each a makes them missing first"));
        }
    }
}

/// The grid of the map at `path`. Without a transform, evenly spaced coordinates give one.
fn grid_of(context: &Context, dataset: &Dataset, path: &VariablePath, factors: [u64; 2]) -> Result<NewLevel> {
    let dims = dataset
        .variables
        .get(path)
        .and_then(|variable| plane(variable))
        .ok_or_else(|| Error::usage("there is no map"))?;
    let spacing = |dim: &Dimension| {
        let Some(CoordinateLabels::Numbers(numbers)) = CoordinateLabels::along(&context.sources, dataset, path, dim)?
        else {
            return Ok(None);
        };
        let values = Vec::from_iter(numbers.values.iter().map(|value| value.to_f64()));
        let [first, .., last] = values[..] else { return Ok::<_, Error>(None) };
        let step = (last - first) / (values.len() - 1) as f64;
        let is_even = values.windows(2).all(|pair| (pair[1] - pair[0] - step).abs() <= step.abs() * EVENNESS);
        Ok(is_even.then_some((step, first - step / 2.0)))
    };
    let transform = match dataset.grid(path).transform {
        None => spacing(dims[0])?
            .zip(spacing(dims[1])?)
            .map(|((height, top), (width, left))| [width, 0.0, left, 0.0, height, top]),
        known => known,
    };
    Ok(NewLevel { shape: dims.map(|dim| dim.len), factors, transform })
}

/// The level below `above`, and the recipes of those of its variables that are downsampled.
fn coarser_dataset(
    context: &mut Context,
    (above, recipes_above): (&Dataset, &Recipes),
    factors: [u64; 2],
    method: Option<Downsample>,
) -> Result<(Dataset, Recipes)> {
    let (mut by_name, mut coordinates) = (HashMap::new(), HashMap::new());
    for (path, variable) in above.variables.iter().filter(|(_, variable)| variable.is_on_map()) {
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
            let method = if is_changed { method_for(old, method, false) } else { Downsample::Nearest };
            recipes.insert(path.clone(), LevelRecipe::new(factors, method)?);
        }
    }
    level.variables.retain(|path, _| !gone.contains(path));
    for (path, variable) in level.variables.iter_mut().filter(|_| !gone.is_empty()) {
        roles::drop_links(variable, |name| candidates(split(path).0, name).any(|path| gone.contains(&path)));
    }
    Ok((level, recipes))
}

/// The group that has the layout. `path` is that of the first map in `full`.
fn root(full: &Dataset, path: &VariablePath, levels: &[NewLevel], method: Option<Downsample>) -> Group {
    let mut root = (*full.groups[""]).clone();
    let attributes = &mut root.attributes;
    attributes.retain(|key, _| !roles::is_reference(key));
    let name = method.filter(|method| *method != Downsample::Mean).map_or("average".to_owned(), method_name);
    multiscales::describe(attributes, levels, &name);
    let names = Vec::from_iter(plane(&full.variables[path]).into_iter().flatten().map(|dim| dim.name.clone()));
    attributes.insert("spatial:dimensions".to_owned(), names.into());
    multiscales::declare(attributes, "spatial:", SPATIAL_UUID);
    let wkt = || crs::stated_wkt(full.grid_mapping(path)?).map(|wkt| ("proj:wkt2", wkt.to_owned()));
    let code = full.grid(path).crs.and_then(|crs| crs.code()).map(|code| ("proj:code", format!("EPSG:{code}")));
    if let Some((key, text)) = code.or_else(wkt).filter(|_| !attributes.keys().any(|key| key.starts_with("proj:"))) {
        attributes.insert(key.to_owned(), text.into());
        multiscales::declare(attributes, "proj:", PROJ_UUID);
    }
    root
}
