//! Divides a result among files: by variable, and by the labels of its dimensions.

use std::ops::Range;
use std::sync::Arc;

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::{coordinates, main_variables, scalars};
use crate::conventions::ome;
use crate::dataset::{Dataset, Dimension, Variable, VariablePath};
use crate::expr::{AxisMap, Pick};
use crate::ops::selection::keep::keep_paths;
use crate::ops::selection::take::take;
use crate::ops::{Context, CoordinateLabels};

/// Each main variable's name, and a dataset of it with all that it depends on, and the scalars, which get no files.
pub(crate) fn by_variable(dataset: &Dataset) -> Result<Vec<(String, Dataset)>> {
    let scalars = Vec::from_iter(scalars(dataset).into_iter().map(|(path, _)| path.clone()));
    let alone = |(path, variable): (&VariablePath, &Arc<Variable>)| {
        let name = variable.image_path().filter(|image| !image.is_empty()).unwrap_or(path);
        let mut alone =
            keep_paths(dataset.clone(), [path].into_iter().chain(&scalars).cloned().collect(), |_, _| Ok(()))?;
        // A label image leaves the image that it labels behind.
        for group in alone.groups.values_mut() {
            if ome::is_image(&group.attributes) && variable.image_path().is_some_and(|own| own != group.path) {
                ome::drop_all(&mut Arc::make_mut(group).attributes);
            }
        }
        Ok((name.to_owned(), alone))
    };
    main_variables(dataset).into_iter().map(alone).collect()
}

/// The labels that `name` has in the dataset, and the dimension that they run along. A scalar coordinate has none.
pub(crate) fn labels_named(
    context: &Context,
    dataset: &Dataset,
    name: &str,
) -> Result<(Option<String>, CoordinateLabels)> {
    let main = main_variables(dataset);
    for (path, variable) in &main {
        let along = match variable.dims.iter().find(|dim| dim.name.as_deref() == Some(name)) {
            Some(dim) => {
                let labels = coordinates::labels(&context.sources, dataset, path, dim)?;
                let positions = || CoordinateLabels::of_numbers((0..dim.len).map(|i| Number::Int(i.into())));
                Some((Some(dim), labels.unwrap_or_else(positions)))
            }
            None => match dataset.resolve(path, name).and_then(|found| dataset.variables.get(&found)) {
                Some(named) if !named.is_data() => coordinates::listed(&context.sources, named)?,
                _ => None,
            },
        };
        let Some((dim, labels)) = along else { continue };
        let Some(Dimension { name: Some(own), len, .. }) = dim else { return Ok((None, labels)) };
        let differs = |dim: &Dimension| dim.name.as_ref() == Some(own) && dim.len != *len;
        if dataset.variables.values().any(|variable| variable.dims.iter().any(differs)) {
            return Err(Error::usage(format!("{{{name}}} in OUT: arrays differ in their length along {own:?}")));
        }
        return Ok((Some(own.clone()), labels));
    }
    let known = indexmap::IndexSet::<_>::from_iter(main.iter().flat_map(|(_, variable)| variable.dimension_names()));
    let subject = main.first().map_or("the result".into(), |(_, variable)| variable.subject.clone());
    let known = Vec::from_iter(known);
    Err(Error::usage(format!("{{{name}}} in OUT is no dimension or coordinate of {subject}, which has {known:?}")))
}

/// The dataset at these positions of the dimensions with these names.
pub(crate) fn cut(context: &mut Context, dataset: &Dataset, ranges: &[(String, Range<u64>)]) -> Result<Dataset> {
    if ranges.is_empty() {
        return Ok(dataset.clone());
    }
    let pick = |dim: &Dimension| match ranges.iter().find(|(name, _)| Some(name) == dim.name.as_ref()) {
        Some((name, Range { end, .. })) if *end > dim.len => {
            Err(Error::usage(format!("{{{name}}} in OUT: the lower levels are shorter along {name:?}")))
        }
        Some((_, Range { start, end })) => {
            Ok(Pick::Slice { map: AxisMap { start: *start, ..AxisMap::IDENTITY }, len: end - start })
        }
        None => Ok(Pick::all(dim.len)),
    };
    let picks = dataset.variables.values().map(|variable| variable.dims.iter().map(pick).collect());
    let mut part = take(&mut context.graph, dataset, &picks.collect::<Result<Vec<_>>>()?)?;
    crate::conventions::encode(&mut part);
    Ok(part)
}
