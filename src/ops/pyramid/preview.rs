//! Which level of a pyramid a preview is drawn from.

use super::is_new_overview;
use crate::dataset::{Dataset, Member, Variable, VariablePath};
use crate::expr::Graph;
use crate::store::split;

/// The coarsest level of a variable's pyramid that still fills a picture of this side.
pub(crate) fn preview_level<'a>(graph: &Graph, dataset: &'a Dataset, full: Member<'a>, side: u64) -> Member<'a> {
    let longest = |variable: &Variable| variable.dims.iter().rev().take(2).map(|dim| dim.len).max().unwrap_or(0);
    let is_level = |path: &VariablePath, variable: &Variable| match (variable.image_path(), full.1.image_path()) {
        (Some(own), Some(theirs)) => own == theirs,
        _ => {
            let is_lower = is_new_overview(graph, variable) || variable.is_scaled();
            is_lower && split(path).1 == split(full.0).1 && variable.dims.len() == full.1.dims.len()
        }
    };
    let members = dataset.members().map(|(path, variable)| (path, &**variable));
    let levels = members.filter(|(path, variable)| is_level(path, variable) && longest(variable) >= side);
    levels.min_by_key(|(_, variable)| longest(variable)).unwrap_or(full)
}
