//! Gives a dataset as variables what only a Zarr array's attributes said: the labels of its dimensions, and its CRS.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{self, crs, geo, georeference, mappings};
use crate::dataset::{AxisKind, Dataset, Dimension, Role, Units, Variable, VariablePath};
use crate::ops::coordinates::labels::is_rows_of_characters;
use crate::ops::coordinates::values;
use crate::ops::{Context, CoordinateLabels};
use crate::source::Sources;
use crate::store::{join, split};
use crate::time::dates::SECOND;

/// Names each dimension that has no name, and tells apart those of one name and different lengths in a group.
pub(crate) fn name_dimensions(dataset: &mut Dataset) {
    let mut lengths = HashMap::new();
    let mut places = Vec::from_iter(0..dataset.variables.len());
    places.sort_by_key(|&place| {
        (dataset.variables[place].is_overview(), dataset.variables[place].role != Role::Coordinate)
    });
    for place in places {
        let Some((path, variable)) = dataset.variables.get_index_mut(place) else { continue };
        let is_on_earth = geo::is_on_earth(variable);
        for axis in 0..variable.dims.len() {
            let dim = &variable.dims[axis];
            let mut name = dim.name.clone().unwrap_or(match dim.axis.kind {
                AxisKind::Y if is_on_earth => "y".to_owned(),
                AxisKind::X if is_on_earth => "x".to_owned(),
                _ => format!("dim_{axis}"),
            });
            while *lengths.entry(join(split(path).0, &name)).or_insert(dim.len) != dim.len {
                name = format!("{name}_{}", dim.len);
            }
            if dim.name.as_ref() != Some(&name) {
                Arc::make_mut(variable).dims[axis].name = Some(name);
            }
        }
    }
}

/// The labels of one dimension of the variable at `path`, also those that an array records as text.
pub(crate) fn labels(
    sources: &Sources,
    dataset: &Dataset,
    path: &VariablePath,
    dim: &Dimension,
) -> Result<Option<CoordinateLabels>> {
    let counts_pixels =
        dim.axis.spacing.as_ref().is_some_and(|own| own.unit.is_none() && (own.start, own.step) == (0.0, 1.0));
    if counts_pixels && dim.axis.labels.is_empty() && dataset.coordinate(path, dim)?.is_none() {
        return Ok(None);
    }
    Ok(CoordinateLabels::along(sources, dataset, path, dim)?.or_else(|| CoordinateLabels::recorded(dim)))
}

/// The values of a variable that is a scalar or a list, and its dimension.
pub(crate) fn listed<'a>(
    sources: &Sources,
    variable: &'a Variable,
) -> Result<Option<(Option<&'a Dimension>, CoordinateLabels)>> {
    let labels = match variable.dims.len() {
        _ if is_rows_of_characters(variable) => Some(CoordinateLabels::of_rows(sources, variable)?),
        0 | 1 => CoordinateLabels::read(sources, variable)?,
        _ => None,
    };
    Ok(labels.map(|labels| (variable.dims.first(), labels)))
}

/// A coordinate called `name` that holds `labels` along `dim`.
pub(super) fn coordinate_of(
    context: &mut Context,
    (dataset, template): (&Dataset, &Variable),
    (name, dim): (&str, &Dimension),
    labels: &CoordinateLabels,
) -> Result<Variable> {
    let (mut blank, origin) = (values::blank(template, name), &dataset.location);
    let dims = vec![Dimension::new(dim.name.clone(), dim.len)];
    let mut coordinate = match labels {
        CoordinateLabels::Text(texts) => values::of_text(context, origin, &blank, dims, texts.iter().collect())?,
        CoordinateLabels::Numbers(numbers) => {
            blank.units = Units::new(numbers.unit.as_deref(), None);
            values::of_numbers(context, origin, &blank, dims, numbers.dtype, numbers.values.iter())?
        }
        CoordinateLabels::Times(calendar, times) => {
            let is_whole = times.iter().flatten().all(|time| time % SECOND == 0);
            let (unit, step) = if is_whole { ("seconds", SECOND) } else { ("nanoseconds", 1) };
            blank.units = Units::new(Some(&format!("{unit} since 1970-01-01")), Some(calendar.name()));
            let counts = times.iter().flatten().map(|time| Number::Int(time / step));
            values::of_numbers(context, origin, &blank, dims, DType::Int64, counts)?
        }
    };
    conventions::encode_variable(&mut coordinate);
    Ok(coordinate)
}

/// Adds a coordinate for each dimension that has labels and none.
pub(crate) fn with_coordinates(context: &mut Context, dataset: Dataset) -> Result<Dataset> {
    let (mut result, mut ends) = (dataset.clone(), HashMap::new());
    for (path, variable) in &dataset.variables {
        for (axis, dim) in variable.dims.iter().enumerate() {
            let Some(name) = dim.name.as_ref().filter(|name| dataset.resolve(path, name).is_none()) else { continue };
            let Some(labels) = labels(&context.sources, &dataset, path, dim)?.filter(|own| own.len() > 0) else {
                continue;
            };
            let (place, own_ends) = (join(split(path).0, name), [0, labels.len() - 1].map(|end| labels.text(end)));
            if ends.entry(place.clone()).or_insert_with(|| own_ends.clone()) != &own_ends {
                let why = format!("{} has other positions along {name:?} than the arrays beside it", variable.subject);
                return Err(Error::usage(format!("{why}; {}", super::SEPARATE)));
            }
            if result.member(&place).is_none() {
                let mut coordinate = coordinate_of(context, (&dataset, variable), (name, dim), &labels)?;
                if let Some(grid) =
                    Some(dataset.grid(path)).filter(|own| own.transform.is_some() && dim.axis.is_on_map())
                {
                    let is_geographic = grid.crs.and_then(|crs| crs.is_geographic_if_known());
                    let described = geo::coordinate_attributes(dim.axis.kind, is_geographic);
                    conventions::edit(&mut coordinate, |attributes| attributes.extend(described));
                }
                result.variables.insert(VariablePath::Member(place), Arc::new(coordinate));
            }
            if !dim.axis.labels.is_empty() {
                Arc::make_mut(&mut result.variables[path]).dims[axis].axis.labels = Arc::default();
            }
        }
    }
    conventions::encode(&mut result);
    Ok(result)
}

/// Gives each map whose CRS or transform is in its own attributes a grid mapping, where readers of CF look for them.
pub(crate) fn with_grid_mappings(context: &mut Context, dataset: Dataset) -> Result<Dataset> {
    let (mut result, mut made) = (dataset.clone(), HashMap::new());
    for (path, map) in dataset.members().filter(|(path, map)| map.is_on_map() && dataset.grid_mapping(path).is_none()) {
        let of_crs = crs::wkt(&dataset, path).map(|wkt| crs::grid_mapping_attributes(&wkt));
        if of_crs.is_none() && super::rotation::bare_rotation(&dataset, path).is_none() {
            continue;
        }
        let (folder, mut attributes) = (split(path).0, of_crs.unwrap_or_default());
        attributes.extend(dataset.grid(path).transform.map(georeference::gdal_attribute));
        let key = (folder, serde_json::Value::from(attributes.clone()).to_string());
        if !made.contains_key(&key) {
            let mut names = (1..).map(|n| if n == 1 { "spatial_ref".to_owned() } else { format!("spatial_ref_{n}") });
            let name = names.find(|name| result.member(&join(folder, name)).is_none()).unwrap_or_default();
            let blank = Variable { role: Role::GridMapping, ..values::blank(map, &name) };
            let mut mapping =
                values::of_numbers(context, &dataset.location, &blank, Vec::new(), DType::Int32, [Number::Int(0)])?;
            conventions::edit(&mut mapping, |own| own.extend(attributes));
            result.variables.insert(VariablePath::Member(join(folder, &name)), Arc::new(mapping));
            made.insert(key.clone(), name);
        }
        mappings::refer_to(Arc::make_mut(&mut result.variables[path]), &made[&key]);
    }
    Ok(result)
}
