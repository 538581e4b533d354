//! Labels in a subscript of an expression, which a selection must not have cut.

use zarr_convert_kernels::error::Result;

use crate::dataset::{ARRAY, Dataset, Dimension};
use crate::expr::{Dim, Grouper, LabelQuery, Origin, Pick, TimeGrouper};
use crate::ops::coordinates::labelling::Labelling;
use crate::ops::selection::by_label::{check_uncut, find_subscript, labelling_along};
use crate::source::Sources;

/// The positions that `query` selects along a dimension. `None` if nothing labels it.
pub(super) fn find(sources: &Sources, operands: &[Dataset], dim: &Dim, query: LabelQuery) -> Result<Option<Pick>> {
    let mut labelling = None;
    for origin in origins(dim) {
        let operand = &operands[origin.operand];
        let own = &operand.variables[ARRAY].dims[origin.axis];
        let Some(selected) = labelling_along(sources, (operand, ARRAY), own)? else { continue };
        if let Some(input) = unselected_labelling(sources, operand, own)? {
            check_uncut(&selected, &input, query)?;
        }
        if labelling.is_none() && dim.grouping.is_none() {
            labelling = Some(selected.picked(origin.map, dim.len));
        }
    }
    if dim.grouping.is_some() {
        labelling = Labelling::of(sources, operands, dim, true)?;
    }
    labelling.map(|labelling| find_subscript(&labelling, query)).transpose()
}

/// The operands' axes whose labels are of the kind that a dimension has.
fn origins(dim: &Dim) -> &[Origin] {
    let Some((grouping, _)) = &dim.grouping else { return &dim.origins };
    match grouping.grouper {
        Grouper::Blocks(_) | Grouper::Times(TimeGrouper::Periods { .. }) => origins(&grouping.original[0]),
        _ => &[],
    }
}

/// The labels that an operand's dimension had before the selection. `None` if that has left it whole.
fn unselected_labelling(sources: &Sources, operand: &Dataset, dim: &Dimension) -> Result<Option<Labelling>> {
    let Some(input) = operand.unselected.as_deref() else { return Ok(None) };
    let is_same = |own: &&Dimension| own.name == dim.name && own.axis.kind == dim.axis.kind;
    match input.variables.get(ARRAY).and_then(|array| array.dims.iter().find(is_same)) {
        Some(own) if own.len != dim.len => labelling_along(sources, (input, ARRAY), own),
        _ => Ok(None),
    }
}
