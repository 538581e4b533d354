//! Updates the attributes that name arrays or dimensions, after a rename or where those are gone.

use std::sync::Arc;

use serde_json::Value;

use super::encode::{edit, edit_with_inherited};
use super::{ome, roles};
use crate::dataset::Variable;
use crate::zarr::format::Attributes;

/// The attributes in which each name follows a term that ends in a colon.
const TERMS: [&str; 2] = ["cell_measures", "formula_terms"];

/// Maps an old name to its new one, or to `None` if it stays.
pub(crate) type Renamed<'a> = &'a dyn Fn(&str) -> Option<String>;

fn names_dimensions(key: &str) -> bool {
    matches!(key, "compress" | "spatial:dimensions" | "_ARRAY_DIMENSIONS") || key.ends_with("_dimension")
}

/// Changes each word of a text, or of a list of texts. `change` is also told whether a colon follows the word.
fn change_words(value: &mut Value, change: &dyn Fn(&str, bool) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| change_words(item, change)),
        Value::String(text) => {
            let word = |piece: &str| {
                let name = piece.trim_end_matches(|c: char| c == ':' || c.is_whitespace());
                let rest = &piece[name.len()..];
                change(name, rest.starts_with(':')).map_or(piece.to_owned(), |new| new + rest)
            };
            *text = text.split_inclusive(char::is_whitespace).map(word).collect();
        }
        _ => {}
    }
}

/// Renames the references of a variable. `mapping` is the usual name by which its grid mapping was found, if it was.
pub(crate) fn rename_in_variable(variable: &mut Variable, mapping: Option<&str>, array: Renamed, dimension: Renamed) {
    let mask = variable.cf.as_ref().and_then(|cf| cf.validity.mask.clone());
    edit_with_inherited(variable, |own, inherited| {
        // A grid mapping that was found by its usual name needs an explicit reference once it is renamed.
        if let Some(name) = mapping.filter(|name| array(name).is_some()) {
            own.entry(roles::GRID_MAPPING).or_insert(name.into());
        }
        rename(own, array, dimension);
        rename(Arc::make_mut(inherited), &|_| None, dimension);
    });
    if let Some(cf) = &mut variable.cf {
        cf.validity.mask = mask.map(|name| array(&name).unwrap_or(name));
    }
}

pub(crate) fn rename(attributes: &mut Attributes, array: Renamed, dimension: Renamed) {
    for (key, value) in attributes.iter_mut() {
        match key.as_str() {
            // A word before a colon is a term, such as `area`, and not an array.
            key if TERMS.contains(&key) => change_words(value, &|word, is_key| array(word).filter(|_| !is_key)),
            "cell_methods" => {
                change_words(value, &|word, is_key| dimension(word).or_else(|| array(word)).filter(|_| is_key))
            }
            key if roles::is_reference(key) => change_words(value, &|word, _| array(word)),
            key if names_dimensions(key) => change_words(value, &|word, _| dimension(word)),
            _ => {}
        }
    }
    ome::rename_axes(attributes, dimension);
}

/// Takes the names for which `exists` is false out of CF's references, and returns each with its attribute. A cell
/// measure may be in another file, so it stays unless it `was_given` as an input.
pub(crate) fn drop_dangling(
    variable: &mut Arc<Variable>,
    exists: impl Fn(&str) -> bool,
    was_given: impl Fn(&str) -> bool,
) -> Vec<(&'static str, String)> {
    let is_name =
        |word: &str| word.chars().all(|c| c.is_alphanumeric() || "_-./:".contains(c)) && word.parse::<f64>().is_err();
    let mut dangling = Vec::new();
    for key in ["coordinates", "bounds", "climatology", roles::GRID_MAPPING, "ancillary_variables", TERMS[0], TERMS[1]]
    {
        // Outside CF the same keys may hold any text.
        let Some(text) = variable.text_attribute(key).filter(|text| text.split_whitespace().all(is_name)) else {
            continue;
        };
        let names = text.split_whitespace().filter(|word| !TERMS.contains(&key) || !word.ends_with(':'));
        let gone = names
            .map(|word| word.trim_end_matches(':'))
            .filter(|name| !exists(name) && (key != TERMS[0] || was_given(name)));
        dangling.extend(gone.map(|name| (key, name.to_owned())));
    }
    if !dangling.is_empty() {
        edit(Arc::make_mut(variable), |attributes| {
            for (key, name) in &dangling {
                let mut one =
                    Attributes::from_iter(attributes.get(*key).map(|value| ((*key).to_owned(), value.clone())));
                roles::drop_references(&mut one, |named| named == name);
                match one.into_values().next() {
                    Some(rest) => attributes.insert((*key).to_owned(), rest),
                    None => attributes.shift_remove(*key),
                };
            }
        });
    }
    dangling
}
