//! Keeps what an alpha band hides when a selection leaves that band out: it becomes a mask.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use super::take::take_variable;
use crate::conventions::{bands, masks};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::expr::{AxisMap, Graph, Index, Pick, axis_of};
use crate::store::{join, split};

/// Adds a mask to `taken` for each variable of `dataset` whose alpha band its `picks` leave out.
pub(super) fn keep_as_masks(
    graph: &mut Graph,
    (dataset, picks): (&Dataset, &[Vec<Pick>]),
    taken: &mut Dataset,
) -> Result<()> {
    for ((path, variable), picks) in dataset.variables.iter().zip(picks) {
        let Some((axis, band)) = bands::alpha(variable).filter(|_| dataset.mask(path).is_none()) else { continue };
        if bands::positions(picks[axis]).contains(&band) {
            continue;
        }
        let (mut picks, rank) = (picks.clone(), variable.dims.len());
        // Dimensions without names meet by position, so such a mask repeats for each band.
        if variable.dims[axis].name.is_some() {
            picks[axis] = Pick::At(band);
        }
        let mut change = Vec::from_iter((0..rank as u32).map(|axis| Index::Along(axis, AxisMap::IDENTITY)));
        change[axis_of(axis, rank) as usize] = Index::At(band);
        let alpha = Variable { node: graph.reindexed(&variable.node, &change)?, pyramid: None, ..(**variable).clone() };
        let mut mask = take_variable(graph, &alpha, &picks, variable.grid_cut(&picks))?;
        masks::make_mask(&mut mask);
        let (folder, own) = split(path);
        let name = if taken.resolve(path, "mask").is_none() { "mask".to_owned() } else { format!("{own}_mask") };
        masks::link_mask(Arc::make_mut(&mut taken.variables[path]), &name);
        taken.variables.insert(VariablePath::Member(join(folder, &name)), Arc::new(mask));
    }
    Ok(())
}
