//! Makes a result describe itself with nothing but what is written.

use std::sync::Arc;

use zarr_convert_kernels::error::{Result, printable};

use super::transforms;
use crate::conventions::{self, crs, geo, georeference, ome, references};
use crate::dataset::{ARRAY, Dataset, Provenance};
use crate::ops::{Context, CoordinateLabels, is_band};
use crate::store::split;

/// The most labels of one dimension that an attribute takes.
const MOST_LABELS: u64 = 100_000;

/// Gives a single array its CRS and transform, and takes out of every attribute the names of arrays that are not there.
/// `is_beside` tells whether the group that a single array joins has an array of some name.
pub(crate) fn make_self_contained(
    context: &mut Context,
    (inputs, dataset): (&[Dataset], &mut Dataset),
    is_beside: impl Fn(&str) -> bool,
) -> Result<()> {
    if dataset.is_array() {
        let is_placed_by_group = dataset.grid_mapping_name(ARRAY).is_some_and(&is_beside);
        let array = &dataset.variables[ARRAY];
        let has_coordinates = array
            .plane()
            .is_some_and(|axes| axes.iter().all(|&axis| array.dims[axis].name.as_deref().is_some_and(&is_beside)));
        if !is_placed_by_group && (geo::is_on_earth(array) || dataset.grid(ARRAY).is_stated()) {
            state_grid(context, dataset, has_coordinates)?;
        }
        record_labels(context, dataset, &is_beside)?;
        conventions::encode(dataset);
        references::drop_dangling(&mut dataset.variables[ARRAY], is_beside, |name| was_given(inputs, name));
        return Ok(());
    }
    set_aside_stale_xml(context, inputs, dataset);
    drop_dangling_names(context, (inputs, dataset));
    Ok(())
}

fn was_given(inputs: &[Dataset], name: &str) -> bool {
    inputs.iter().flat_map(|input| input.variables.keys()).any(|path| split(path).1 == name)
}

/// Takes out of every attribute the names of arrays that the dataset lacks.
pub(crate) fn drop_dangling_names(context: &mut Context, (inputs, dataset): (&[Dataset], &mut Dataset)) {
    let (before, was_given) = (dataset.clone(), |name: &str| was_given(inputs, name));
    for (path, variable) in &mut dataset.variables {
        let is_computed = variable.provenance == Provenance::Computed;
        for (key, name) in references::drop_dangling(variable, |name| before.resolve(path, name).is_some(), was_given) {
            // A result is not expected to bring along what described its operands.
            if is_computed || before.is_array() {
                continue;
            }
            context.warn(format!(
                "{}: {name:?} is left out of the attribute {key}, as there is no such array",
                printable(path)
            ));
        }
    }
    conventions::encode(dataset);
}

/// Gives the dataset's one array the labels that it needs to line up with others, and that no transform can state: the
/// names of its bands, and the uneven coordinates of its map.
fn record_labels(context: &Context, dataset: &mut Dataset, is_beside: impl Fn(&str) -> bool) -> Result<()> {
    let array = dataset.variables[ARRAY].clone();
    let is_unplaced = geo::is_on_earth(&array) && dataset.grid(ARRAY).transform.is_none();
    for (axis, dim) in
        array.dims.iter().enumerate().filter(|(_, dim)| dim.axis.labels.is_empty() && dim.len <= MOST_LABELS)
    {
        let Some(coordinate) = dataset.coordinate(ARRAY, dim)?.filter(|_| !dim.name.as_deref().is_some_and(&is_beside))
        else {
            continue;
        };
        let is_needed = if coordinate.cf.is_none() { is_band(dim) } else { is_unplaced && dim.axis.is_on_map() };
        if is_needed && let Some(labels) = CoordinateLabels::read(&context.sources, coordinate)? {
            Arc::make_mut(&mut dataset.variables[ARRAY]).dims[axis].axis.labels =
                (0..labels.len()).map(|i| labels.text(i)).collect();
        }
    }
    Ok(())
}

/// Gives OME's XML another name if the images have changed. Readers would take their sizes, type and channels from it,
/// and what it says of the instrument is still worth keeping.
fn set_aside_stale_xml(context: &mut Context, inputs: &[Dataset], result: &Dataset) {
    let images = |dataset: &Dataset| {
        let full = dataset.variables.values().filter(|variable| variable.is_data());
        Vec::from_iter(
            full.filter_map(|variable| Some((variable.full_image_path()?.to_owned(), variable.node.clone()))),
        )
    };
    if inputs.first().is_some_and(|input| input.joined == 0 && images(input) == images(result)) {
        return;
    }
    let stale = result
        .files
        .iter()
        .filter_map(|file| Some((file.clone(), format!("{}{}", file.strip_suffix(ome::XML)?, ome::SOURCE_XML))));
    context.renamed_files.extend(stale);
}

/// States the grid of the dataset's one array in its own attributes. With `has_coordinates`, those stay beside it.
fn state_grid(context: &Context, dataset: &mut Dataset, has_coordinates: bool) -> Result<()> {
    let transform = match dataset.grid(ARRAY).transform {
        _ if dataset.variables[ARRAY].plane().is_none() => None,
        None if !has_coordinates => transforms::of_coordinates(&context.sources, dataset, ARRAY)?,
        stated => stated,
    };
    let mapping = dataset.grid_mapping(ARRAY).cloned();
    if !dataset.variables[ARRAY].inherited.is_empty() {
        geo::adopt_inherited(Arc::make_mut(&mut dataset.variables[ARRAY]));
    }
    crs::state_in_array(dataset);
    georeference::state_in_array(Arc::make_mut(&mut dataset.variables[ARRAY]), transform, mapping.as_ref());
    Ok(())
}
