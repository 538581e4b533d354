//! Where a mask is not written, what it hides is marked in the masked array itself.

use std::collections::HashSet;
use std::sync::Arc;

use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Event, Fault, Op};

use super::decode;
use crate::conventions::{cf, roles};
use crate::dataset::{ARRAY, Dataset, Provenance, Variable, VariablePath};
use crate::expr::Graph;
use crate::ops::selection::leave_out::leave_out;
use crate::ops::{Context, Operation, Outcome};

/// The operation that applies the mask of an array which is written alone.
pub(crate) struct ApplyLostMasks;

impl Operation for ApplyLostMasks {
    fn apply(&self, context: &mut Context, mut datasets: Vec<Dataset>) -> Result<Outcome> {
        datasets.iter_mut().try_for_each(|dataset| apply_mask(&mut context.graph, dataset, ARRAY))?;
        Ok(Outcome::Ready(datasets))
    }
}

/// Applies the masks that `--drop` has named, and leaves them out.
pub(super) fn apply_dropped_masks(graph: &mut Graph, dataset: &mut Dataset) -> Result<()> {
    let is_dropped = |variable: &Variable| variable.cf.as_ref().is_some_and(|cf| cf.validity.is_dropped_mask);
    let gone =
        HashSet::from_iter(dataset.variables.iter().filter(|(_, own)| is_dropped(own)).map(|(path, _)| path.clone()));
    if gone.is_empty() {
        return Ok(());
    }
    let loses_mask = |path: &&VariablePath| dataset.mask_path(path).is_some_and(|mask| gone.contains(&mask));
    for path in Vec::from_iter(dataset.variables.keys().filter(loses_mask).cloned()) {
        apply_mask(graph, dataset, &path)?;
    }
    leave_out(dataset, &gone)
}

/// Gives the variable at `path` its marker where its mask hides it, and unlinks the mask. Without a marker, a hidden
/// integer is a fault.
pub(in crate::ops) fn apply_mask(graph: &mut Graph, dataset: &mut Dataset, path: &VariablePath) -> Result<()> {
    let Some((name, mask)) = dataset.mask(path) else { return Ok(()) };
    let (name, mut array) = (name.to_owned(), Variable::clone(&dataset.variables[path]));
    let Some(hidden) = decode::hidden_by(graph, &array, Some(mask))? else { return Ok(()) };
    let (values, mut encoding) = (graph.add(array.node.clone()), array.numeric()?.clone());
    if encoding.markers().is_empty() {
        encoding.validity.undeclared = encoding.validity.undeclared.or(Scalar::nan(encoding.dtype));
    }
    let node = match encoding.masking().markers().first() {
        Some(&marker) => {
            let marker = graph.constant(marker);
            graph.apply(Op::Select(encoding.dtype), &[hidden, marker, values])
        }
        None => graph.note(Event::Fault(Fault::NoMarker), hidden, values),
    };
    array.attributes.shift_remove(cf::UNSIGNED);
    (array.node, array.cf, array.provenance) = (graph.node(node).clone(), Some(encoding), Provenance::Converted);
    dataset.variables[path] = Arc::new(array);
    roles::drop_links(&mut dataset.variables[path], |linked| linked == name);
    Ok(())
}
