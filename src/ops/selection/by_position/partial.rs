//! Refuses a selection by position that would cut some data and leave other data whole, such as images but not their
//! labels.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::{Dataset, Dimension, Variable, VariablePath};
use crate::expr::{Expression, Pick};
use crate::store::split;

/// What a selection does to one variable.
pub(super) struct Selected {
    /// One pick for each dimension.
    pub picks: Vec<Pick>,
    /// True if the selection cuts a dimension, and the variable has none of those that it cuts.
    pub is_passed_over: bool,
}

fn cut_dimensions<'a>(variable: &'a Variable, selected: &'a Selected) -> impl Iterator<Item = &'a Dimension> {
    variable.dims.iter().zip(&selected.picks).filter(|(dim, pick)| **pick != Pick::all(dim.len)).map(|(dim, _)| dim)
}

fn refusal((cut, selected): (&Variable, &Selected), whole: &Variable) -> Error {
    let by_name = match cut_dimensions(cut, selected).find_map(|dim| dim.name.as_deref()) {
        Some(name) => format!("name the dimensions, as in --select {name}=0:10, or "),
        None => String::new(),
    };
    Error::usage(format!(
        "--select by position would cut {} and leave {} whole; {by_name}convert one variable at a time, with --var",
        cut.subject, whole.subject
    ))
}

/// Checks the variables of a group.
pub(super) fn check_group(dataset: &Dataset, selected: &[Selected]) -> Result<()> {
    let all = || dataset.variables.iter().zip(selected);
    let is_cut = |variable: &Variable, selected: &Selected| cut_dimensions(variable, selected).next().is_some();
    let cut =
        Vec::from_iter(all().filter(|((_, variable), selected)| variable.is_data() && is_cut(variable, selected)));
    for ((path, whole), _) in all().filter(|((_, whole), own)| own.is_passed_over && !whole.dims.is_empty()) {
        // Text, classes and coordinates follow by name. Without names only a length shows that they belong to the data.
        let lengths = Vec::from_iter(whole.dims.iter().filter(|dim| dim.name.is_none()).map(|dim| dim.len));
        let belongs = |&&((other, variable), selected): &&((&VariablePath, &Arc<Variable>), _)| {
            split(other).0 == split(path).0 && cut_dimensions(variable, selected).any(|dim| lengths.contains(&dim.len))
        };
        let found =
            if whole.is_data() { cut.first() } else { cut.iter().take_while(|_| !lengths.is_empty()).find(belongs) };
        if let Some(&((_, variable), selected)) = found {
            return Err(refusal((variable, selected), whole));
        }
    }
    Ok(())
}

/// Checks the results of expressions. An operand that the selection passes over is broadcast if it meets one that is cut.
pub(super) fn check_results<'a>(
    expressions: &[Expression],
    operands: impl Iterator<Item = (&'a str, &'a Variable, &'a Selected)>,
) -> Result<()> {
    // For each name: an operand under it that is cut, and one that is passed over.
    let mut known = HashMap::new();
    for (name, variable, selected) in operands {
        let cut = cut_dimensions(variable, selected).next().map(|_| (variable, selected));
        known.insert(name, (cut, (selected.is_passed_over && !variable.dims.is_empty()).then_some(variable)));
    }
    let (mut any_cut, mut any_whole) = (None, None);
    for expression in expressions {
        let used = Vec::from_iter(expression.names().into_iter().filter_map(|name| known.get(name).copied()));
        let (cut, whole) = (used.iter().find_map(|used| used.0), used.iter().find_map(|used| used.1));
        if expression.is_result {
            (any_cut, any_whole) = (any_cut.or(cut), any_whole.or(whole.filter(|_| cut.is_none())));
        }
        known.extend(expression.name.as_deref().map(|name| (name, (cut, whole))));
    }
    match (any_cut, any_whole) {
        (Some(cut), Some(whole)) => Err(refusal(cut, whole)),
        _ => Ok(()),
    }
}
