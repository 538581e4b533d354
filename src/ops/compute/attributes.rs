//! The attributes that are still true of an expression's result.

use super::result::Evaluated;
use crate::conventions::{cf, roles};
use crate::dataset::{ARRAY, Dataset};
use crate::zarr::format::Attributes;

/// `located` are the attributes of the operand that places the result, cut as the result is.
pub(super) fn of_result(located: &Attributes, operands: &[Dataset], result: &Evaluated) -> Attributes {
    let lineage = &result.lineage;
    let contributors = if lineage.operands.is_empty() {
        result.operands.clone()
    } else {
        Vec::from_iter(lineage.operands.iter().copied())
    };
    let all = Vec::from_iter(contributors.iter().map(|&operand| &operands[operand].variables[ARRAY].attributes));
    let mut agreed = all.first().map(|&first| first.clone()).unwrap_or_default();
    agreed.retain(|key, value| !roles::is_locating(key) && all[1..].iter().all(|other| other.get(key) == Some(value)));
    let earlier = agreed.get("cell_methods").and_then(|methods| methods.as_str());
    let earlier = earlier.filter(|_| !lineage.has_lost_methods && !lineage.operands.is_empty());
    let methods = Vec::from_iter(earlier.into_iter().chain(lineage.methods.iter().map(String::as_str))).join(" ");

    let mut attributes = located.clone();
    attributes.retain(|key, _| roles::is_locating(key) || agreed.contains_key(key));
    attributes.extend(agreed);
    cf::drop_descriptions(&mut attributes, !lineage.is_new_quantity && !lineage.operands.is_empty());
    attributes.extend(lineage.label_units.iter().map(|(key, text)| ((*key).to_owned(), text.clone().into())));
    if !methods.is_empty() {
        attributes.insert("cell_methods".to_owned(), methods.into());
    }
    attributes
}
