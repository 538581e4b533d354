//! The attributes that are still true of an expression's result.

use super::decode::read_meaning;
use super::encode::encode_variable;
use super::{bands, cf, labels, roles};
use crate::dataset::Variable;
use crate::expr::Lineage;
use crate::units::UnitFormula;
use crate::zarr::format::Attributes;

pub(crate) const CELL_METHODS: &str = "cell_methods";

/// CF's attribute that tells a temperature from a difference of two, and its values for what is no temperature.
const UNITS_METADATA: &str = "units_metadata";
const DIFFERENCE: &str = "temperature: difference";
const UNKNOWN: &str = "temperature: unknown";

/// How many times the zero of its scale counts in each of a variable's values, if that is known.
pub(crate) fn zero_points(variable: &Variable) -> Option<i32> {
    let text = |key: &str| variable.text_attribute(key).unwrap_or("").to_lowercase();
    let is_named_difference = ["standard_name", "long_name"].map(text).iter().any(|name| {
        let words = ["anomaly", "anomalies", "difference", "depression", "error", "deviation", "bias"];
        name.split(|letter: char| !letter.is_alphabetic()).any(|word| words.contains(&word))
    });
    let methods = text(CELL_METHODS);
    match text(UNITS_METADATA).as_str() {
        DIFFERENCE => Some(0),
        "temperature: on_scale" => Some(1),
        UNKNOWN => None,
        _ if methods.contains(": standard_deviation") || methods.contains(": range") => Some(0),
        // A name is no proof: a bias-corrected temperature is a temperature.
        _ if is_named_difference || methods.contains(": sum") => None,
        _ => Some(1),
    }
}

fn encoded(variable: &Variable) -> Attributes {
    let mut variable = variable.clone();
    encode_variable(&mut variable);
    variable.attributes
}

/// Gives `result` the locating attributes of `located`, and the descriptions that its `contributors` share and that
/// remain true.
pub(crate) fn describe_result<'a>(
    result: &mut Variable,
    located: &Variable,
    contributors: impl Iterator<Item = &'a Variable>,
    lineage: &Lineage,
) {
    let shared = contributors.map(encoded).reduce(|mut shared, other| {
        shared.retain(|key, value| other.get(key) == Some(value));
        shared
    });
    let mut shared = shared.unwrap_or_default();
    shared.retain(|key, value| !roles::is_locating(key) && !bands::is_per_band(key, value));
    let earlier = shared.get(CELL_METHODS).and_then(|methods| methods.as_str());
    let earlier = earlier.filter(|_| !lineage.has_lost_methods && !lineage.operands.is_empty());
    let methods = Vec::from_iter(earlier.into_iter().chain(lineage.methods.iter().map(String::as_str))).join(" ");

    let mut attributes = encoded(located);
    attributes.retain(|key, _| roles::is_locating(key) || shared.contains_key(key));
    attributes.extend(shared);
    // A difference of times is no time, and a sum of times means nothing.
    let units = attributes.get(cf::UNITS).filter(|units| units.as_str().is_some_and(|text| !text.contains(" since ")));
    let units = units.filter(|_| !lineage.has_lost_units && !lineage.operands.is_empty()).cloned();
    cf::drop_descriptions(&mut attributes, !lineage.is_new_quantity && !lineage.operands.is_empty());
    attributes.extend(units.map(|units| (cf::UNITS.to_owned(), units)));
    if lineage.has_new_units {
        attributes.retain(|key, _| ![cf::UNITS, "unit"].contains(&key.as_str()));
        attributes.extend(lineage.known_units().map(|units| (cf::UNITS.to_owned(), units.into())));
    }
    let units = attributes.get(cf::UNITS).and_then(|units| units.as_str()).map(UnitFormula::parse);
    if units.is_some_and(|units| units.is_temperature()) && lineage.zero_points != Some(1) {
        let kind = if lineage.zero_points == Some(0) { DIFFERENCE } else { UNKNOWN };
        attributes.insert(UNITS_METADATA.to_owned(), kind.into());
    }
    if let Some(units) = &lineage.label_units {
        attributes.insert(cf::UNITS.to_owned(), units.text.clone().into());
        attributes.extend(units.calendar.map(|name| (cf::CALENDAR.to_owned(), name.into())));
    }
    if !methods.is_empty() {
        attributes.insert(CELL_METHODS.to_owned(), methods.into());
    }
    // The result's dimensions have their own labels, which subscripts and groups have changed.
    labels::drop_attribute(&mut attributes);
    result.attributes = attributes;
    bands::keep_colours(result, located);
    read_meaning(result);
}
