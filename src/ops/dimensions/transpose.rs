//! `--transpose`: reorders dimensions.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::geo;
use crate::dataset::{AxisKind, Dataset, Variable, VariablePath};
use crate::ops::pyramid::FIXED_AXES;
use crate::ops::{Context, Operation, Outcome, check_dimensions};

const REST: &str = "...";

/// The new order of dimensions: names, or positions for arrays that have no names, with at most one `...`.
pub(crate) struct Transpose(pub Vec<String>);

impl Operation for Transpose {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        for dataset in &mut datasets {
            let listed = || self.0.iter().map(String::as_str).filter(|name| *name != REST);
            let by_position = listed().all(|name| name.parse::<usize>().is_ok());
            if !by_position {
                check_dimensions("--transpose", listed(), &[dataset])?;
            }
            let old = dataset.clone();
            let of_data = HashSet::from_iter(old.data_variables().flat_map(|(_, variable)| variable.dimension_names()));
            for (path, variable) in &mut dataset.variables {
                let order = match by_position {
                    true if !variable.is_data() => continue,
                    true => {
                        self.order(variable, |name| name.parse().ok().filter(|&axis| axis < variable.dims.len()), None)
                    }
                    false => self.order(
                        variable,
                        |name| variable.dims.iter().position(|dim| dim.name.as_deref() == Some(name)),
                        Some(&of_data),
                    ),
                }?;
                if order.is_sorted() {
                    continue;
                }
                let variable = Arc::make_mut(variable);
                variable.node = context.graph.transpose(&variable.node, &order)?;
                variable.dims = order.iter().map(|&axis| variable.dims[axis].clone()).collect();
                check_meaning(&old, path, variable)?;
            }
        }
        Ok(Outcome::Ready(datasets))
    }
}

impl Transpose {
    /// The old axis number of each new dimension. `of_data` has the dimensions of the data variables, if names are
    /// given.
    fn order(
        &self,
        variable: &Variable,
        axis_of: impl Fn(&str) -> Option<usize>,
        of_data: Option<&HashSet<&str>>,
    ) -> Result<Vec<usize>> {
        let (before, after) = self.0.split_at(self.0.iter().position(|name| name == REST).unwrap_or(self.0.len()));
        let [first, last] = [before, after].map(|names| Vec::from_iter(names.iter().filter_map(|name| axis_of(name))));
        let others = (0..variable.dims.len()).filter(|axis| !first.contains(axis) && !last.contains(axis));
        // CF wants the vertices of bounds, and the characters of text, to come last.
        let is_own = |axis: &usize| match (of_data, variable.dims[*axis].name.as_deref()) {
            (Some(of_data), Some(name)) => !of_data.contains(name),
            _ => false,
        };
        let (own, rest): (Vec<_>, Vec<_>) = others.partition(is_own);
        let is_wrong_rank = of_data.is_none() && first.len() + last.len() + after.len().min(1) != self.0.len();
        let is_incomplete = variable.is_data() && after.is_empty() && !rest.is_empty() && !first.is_empty();
        if is_wrong_rank || is_incomplete {
            let names = Vec::from_iter(
                variable.dims.iter().enumerate().map(|(axis, dim)| dim.name.clone().unwrap_or(axis.to_string())),
            );
            let why = format!(
                "--transpose: {} has the dimensions {names:?}; list each, or write ... for the rest",
                variable.subject
            );
            return Err(Error::usage(why));
        }
        Ok([first, rest, last, own].concat())
    }
}

/// Refuses an order that the metadata cannot describe.
fn check_meaning(old: &Dataset, path: &VariablePath, variable: &Variable) -> Result<()> {
    let plane = [AxisKind::Y, AxisKind::X].map(|kind| variable.axis_of_kind(kind));
    let is_plane_lost = plane[0].is_some()
        && plane != [2, 1].map(|back| variable.dims.len().checked_sub(back))
        && !geo::has_named_plane(variable)
        && old.grid(path).transform.is_some();
    let why = if variable.image_path().is_some() && !old.is_array() {
        FIXED_AXES
    } else if is_plane_lost {
        "its transform is for its last two dimensions; call them y and x, with --rename, or with --dims if they have no names"
    } else {
        return Ok(());
    };
    Err(Error::usage(format!("--transpose: {}: {why}", variable.subject)))
}
