//! Keeps what an alpha band hides when a selection leaves that band out: it becomes a mask.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Scalar};
use zarr_convert_kernels::error::Result;

use super::take::take_variable;
use crate::conventions::bands::{self, Transparency};
use crate::conventions::masks;
use crate::dataset::{CfEncoding, Dataset, Provenance, Variable, VariablePath};
use crate::expr::{Graph, Pick, nodes};
use crate::ops::encode::decode;
use crate::store::{join, split};

/// Adds a mask to `taken` for each variable of `dataset` whose `picks` leave out a band that its transparency needs.
pub(super) fn keep_as_masks(
    graph: &mut Graph,
    (dataset, picks): (&Dataset, &[Vec<Pick>]),
    taken: &mut Dataset,
) -> Result<()> {
    for ((path, variable), picks) in dataset.variables.iter().zip(picks) {
        let loses_band = |own: &Transparency| !own.lacking(&bands::positions(picks[own.axis])).is_empty();
        if let Some(transparency) = Transparency::of(variable).filter(loses_band) {
            add_mask(graph, (dataset, path), &transparency, picks.clone(), taken)?;
        }
    }
    Ok(())
}

/// The dataset with a mask in place of each colour of nodata, which new values might take by chance.
pub(crate) fn colours_as_masks(graph: &mut Graph, dataset: &Dataset) -> Result<Dataset> {
    let mut masked = dataset.clone();
    for (path, variable) in &dataset.variables {
        if let Some(transparency) = Transparency::of(variable).filter(|own| !own.is_alpha) {
            add_mask(graph, (dataset, path), &transparency, variable.all(), &mut masked)?;
        }
    }
    Ok(masked)
}

/// Gives the part of the variable at `path` that `taken` has, which `picks` took, its transparency as a mask.
fn add_mask(
    graph: &mut Graph,
    (dataset, path): (&Dataset, &VariablePath),
    transparency: &Transparency,
    mut picks: Vec<Pick>,
    taken: &mut Dataset,
) -> Result<()> {
    let (variable, axis) = (&dataset.variables[path], transparency.axis);
    bands::drop_nodata_colour(&mut Arc::make_mut(&mut taken.variables[path]).attributes);
    // As in GDAL, a mask comes first.
    if dataset.mask(path).is_some() {
        return Ok(());
    }
    // Dimensions without names meet by position, so such a mask repeats for each band.
    if variable.dims[axis].name.is_some() {
        picks[axis] = Pick::At(0);
    }
    let is_clear = decode::is_clear(graph, variable, transparency)?;
    let [hidden, shown] = [0, 255].map(|flag| graph.constant(Scalar::from_bits(DType::UInt8, flag)));
    let flags = nodes::select(graph, is_clear, hidden, shown)?;
    let (node, cf) = (graph.node(flags).clone(), Some(CfEncoding::plain(DType::UInt8, None)));
    let whole = Variable {
        node,
        cf,
        provenance: Provenance::Converted,
        has_new_markers: true,
        pyramid: None,
        ..(**variable).clone()
    };
    let mut mask = take_variable(graph, &whole, &picks, variable.grid_cut(&picks))?;
    masks::make_mask(&mut mask);
    let (folder, own) = split(path);
    let name = if taken.resolve(path, "mask").is_none() { "mask".to_owned() } else { format!("{own}_mask") };
    masks::link_mask(Arc::make_mut(&mut taken.variables[path]), &name);
    taken.variables.insert(VariablePath::Member(join(folder, &name)), Arc::new(mask));
    Ok(())
}
