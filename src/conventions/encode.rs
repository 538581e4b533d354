//! From a variable's typed meaning back to attributes.
//!
//! A variable keeps the attributes of its input, so that a job which changes no meaning changes no spelling. An
//! attribute is rewritten, in its place, only where the types no longer agree with it.

use std::sync::Arc;

use super::decode::read_meaning;
use super::registry::CONVENTIONS;
use crate::dataset::{Dataset, Variable};
use crate::zarr::format::Attributes;

/// Makes the attributes of every variable say what its types do.
pub(crate) fn encode(dataset: &mut Dataset) {
    super::labels::drop_redundant(dataset);
    for variable in dataset.variables.values_mut() {
        if !CONVENTIONS.iter().all(|convention| convention.is_written(variable)) {
            encode_variable(Arc::make_mut(variable));
        }
        debug_assert!(links_agree(variable), "{}: attributes were changed outside `edit`", variable.subject);
    }
}

pub(crate) fn encode_variable(variable: &mut Variable) {
    for convention in CONVENTIONS {
        if !convention.is_written(variable) {
            convention.write(variable);
        }
    }
}

/// Changes a variable's attributes directly, as `--attr` does. Its units, valid range, grid and bounds are then what
/// the new attributes say. Its role, packing and markers stay.
pub(crate) fn edit<T>(variable: &mut Variable, change: impl FnOnce(&mut Attributes) -> T) -> T {
    edit_with_inherited(variable, |own, _| change(own))
}

/// Changes attributes like [`edit`], with the attributes that the variable inherits from groups as the second argument.
pub(super) fn edit_with_inherited<T>(
    variable: &mut Variable,
    change: impl FnOnce(&mut Attributes, &mut Arc<Attributes>) -> T,
) -> T {
    encode_variable(variable);
    let outcome = change(&mut variable.attributes, &mut variable.inherited);
    read_meaning(variable);
    outcome
}

/// Whether the parts of the meaning that are never written back are still those of the attributes.
fn links_agree(variable: &Variable) -> bool {
    let mut read = variable.clone();
    read_meaning(&mut read);
    let links = |Variable { georeference: own, bounds, .. }: &Variable| {
        let notations = Vec::from_iter(own.transforms.iter().map(|transform| transform.notation));
        (own.mapping.clone(), own.crs.as_ref().map(ToString::to_string), notations, bounds.clone())
    };
    links(&read) == links(variable)
}
