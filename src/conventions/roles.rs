//! Which arrays of a group hold data, and which describe it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::encode::edit;
use super::registry::Convention;
use super::{cf, structure};
use crate::dataset::{Dataset, Role, USUAL_GRID_MAPPINGS, Variable, candidates};
use crate::store::split;
use crate::zarr::Group;
use crate::zarr::format::{ArrayMeta, Attributes};

pub(super) const GRID_MAPPING: &str = "grid_mapping";
const CLIMATOLOGY: &str = "climatology";
const BOUNDS: [&str; 2] = ["bounds", CLIMATOLOGY];
/// The attributes that name coordinates, bounds and grid mappings.
const DESCRIBING: [&str; 4] = ["coordinates", BOUNDS[0], BOUNDS[1], GRID_MAPPING];
/// The attributes that name other data.
const ACCOMPANYING: [&str; 3] = ["ancillary_variables", "cell_measures", "formula_terms"];

/// The names in an attribute's value.
pub(super) fn names_in(value: &Value) -> impl Iterator<Item = &str> {
    let texts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    texts.iter().filter_map(Value::as_str).flat_map(str::split_whitespace).map(|name| name.trim_end_matches(':'))
}

pub(super) fn named_by<'a>(attributes: &'a Attributes, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
    keys.iter().filter_map(|key| attributes.get(*key)).flat_map(names_in)
}

/// The names of the coordinates, bounds, grid mappings, geometries and meshes that these attributes refer to.
pub(crate) fn describing(attributes: &Attributes) -> impl Iterator<Item = &str> {
    named_by(attributes, &DESCRIBING).chain(structure::named_by(attributes))
}

/// Whether a time's bounds are a climatology's, which run from the first year to the last.
pub(crate) fn is_climatology(coordinate: &Variable) -> bool {
    coordinate.attributes.contains_key(CLIMATOLOGY)
}

pub(super) fn grid_mapping_in(attributes: &Attributes) -> Option<&str> {
    named_by(attributes, &[GRID_MAPPING]).next()
}

/// The convention for the names of a variable's bounds and mask.
pub(super) struct Links;

impl Convention for Links {
    fn read(&self, variable: &mut Variable) {
        variable.bounds = named_by(&variable.attributes, &BOUNDS).map(str::to_owned).collect();
        // Only the whole dataset shows which variable is a mask, so `link_masks` sets it.
        if let Some(cf) = &mut variable.cf {
            cf.validity.mask.take_if(|mask| ancillary_names(&variable.attributes).all(|name| name != mask));
        }
    }
}

/// Removes a coordinate's reference to its bounds.
pub(crate) fn drop_bounds(coordinate: &mut Variable) {
    edit(coordinate, |attributes| attributes.retain(|key, _| !BOUNDS.contains(&key.as_str())));
}

/// The `flag_meanings` of a mask, which is 0 where the variable that names it is missing.
pub(crate) const MASK_MEANINGS: &str = "nodata valid";

fn is_mask(attributes: &Attributes) -> bool {
    attributes.get("flag_meanings").is_some_and(|meanings| meanings == MASK_MEANINGS)
}

fn ancillary_names(attributes: &Attributes) -> impl Iterator<Item = &str> {
    named_by(attributes, &ACCOMPANYING[..1])
}

/// Gives each variable the first of its ancillary variables that is a mask.
pub(crate) fn link_masks(dataset: &mut Dataset) {
    for place in 0..dataset.variables.len() {
        let Some((path, variable)) = dataset.variables.get_index(place) else { continue };
        let names_mask = |name: &&str| {
            let named = dataset.resolve(path, name).and_then(|found| dataset.variables.get(&found));
            named.is_some_and(|named| is_mask(&named.attributes))
        };
        let Some(name) = ancillary_names(&variable.attributes).find(names_mask).map(str::to_owned) else { continue };
        if let Some(cf) = &mut Arc::make_mut(&mut dataset.variables[place]).cf {
            cf.validity.mask = Some(name);
        }
    }
}

/// Whether an attribute says where values are, and not what they are.
pub(crate) fn is_locating(key: &str) -> bool {
    DESCRIBING.contains(&key) || structure::is_reference(key) || key == "location" || super::geo::is_georeferencing(key)
}

/// The names that may be those of a variable's coordinates, bounds and grid mapping.
pub(crate) fn coordinate_names<'a>(
    dimensions: impl Iterator<Item = &'a str>,
    attributes: &'a Attributes,
) -> impl Iterator<Item = &'a str> {
    dimensions.chain(describing(attributes)).chain(USUAL_GRID_MAPPINGS)
}

/// The names of all that a variable depends on, if arrays of those names exist.
pub(crate) fn dependencies(variable: &Variable) -> impl Iterator<Item = &str> {
    coordinate_names(variable.dimension_names(), &variable.attributes)
        .chain(named_by(&variable.attributes, &ACCOMPANYING))
        .chain(named_by(&variable.attributes, &["compress"]))
}

/// Keeps only the names in the `coordinates` attribute that `keep` allows.
pub(crate) fn retain_coordinates(attributes: &mut Attributes, keep: impl Fn(&str) -> bool) {
    let (kept, gone): (Vec<_>, Vec<_>) = named_by(attributes, &DESCRIBING[..1]).partition(|name| keep(name));
    match (kept.join(" "), gone.is_empty()) {
        (_, true) => None,
        (kept, _) if kept.is_empty() => attributes.shift_remove(DESCRIBING[0]),
        (kept, _) => attributes.insert(DESCRIBING[0].to_owned(), kept.into()),
    };
}

/// Takes the names that `is_gone` accepts out of every attribute that refers to arrays.
pub(crate) fn drop_references(attributes: &mut Attributes, is_gone: impl Fn(&str) -> bool) {
    attributes.retain(|key, value| {
        if !is_reference(key) || !names_in(value).any(&is_gone) {
            return true;
        }
        // The other references are lists of terms, which mean nothing once one is missing.
        let is_plain_list = matches!(key.as_str(), "coordinates" | "ancillary_variables");
        let kept = Vec::from_iter(names_in(value).filter(|name| is_plain_list && !is_gone(name))).join(" ");
        *value = kept.into();
        *value != ""
    });
}

/// Applies [`drop_references`] to a variable's attributes.
pub(crate) fn drop_links(variable: &mut Arc<Variable>, is_gone: impl Fn(&str) -> bool) {
    if variable.attributes.iter().any(|(key, value)| is_reference(key) && names_in(value).any(&is_gone)) {
        edit(Arc::make_mut(variable), |attributes| drop_references(attributes, is_gone));
    }
}

/// Whether an attribute names arrays.
pub(crate) fn is_reference(key: &str) -> bool {
    DESCRIBING.contains(&key) || ACCOMPANYING.contains(&key) || structure::is_reference(key)
}

/// Adds a name to the `coordinates` attribute.
pub(crate) fn add_coordinate(attributes: &mut Attributes, name: &str) {
    let others: Vec<_> = named_by(attributes, &DESCRIBING[..1]).filter(|known| *known != name).collect();
    let all = [&others[..], &[name]].concat().join(" ");
    attributes.insert(DESCRIBING[0].to_owned(), all.into());
}

/// The role that an array's own metadata states. `None` if the array may be data.
pub(super) fn stated_role(name: &str, meta: &ArrayMeta) -> Option<Role> {
    let has = |key: &str| meta.attributes.contains_key(key);
    let text = |key: &str| meta.attributes.get(key).and_then(Value::as_str).unwrap_or("");
    // xarray's spelling of bools and time spans that are stored as integers.
    let is_coded = text("dtype") == "bool" || text("dtype").starts_with("timedelta64");
    let is_no_quantity = meta.element.dtype().is_none() || is_coded || text(cf::UNITS).contains(" since ");
    if meta.dimensions.iter().flatten().any(|dimension| dimension.as_deref() == Some(name)) {
        Some(Role::Coordinate)
    } else if has("grid_mapping_name") || has("crs_wkt") {
        Some(Role::GridMapping)
    } else if structure::is_structure(&meta.attributes) {
        Some(Role::Structure)
    } else if has("flag_values") || has("flag_masks") {
        Some(if is_mask(&meta.attributes) { Role::Mask } else { Role::Classes })
    } else {
        (is_no_quantity || meta.shape.is_empty() || has("encoding-type")).then_some(Role::Other)
    }
}

/// The role that an attribute gives the arrays that it names.
fn role_named_by(key: &str) -> Option<Role> {
    match key {
        "coordinates" => Some(Role::Coordinate),
        GRID_MAPPING => Some(Role::GridMapping),
        "cell_measures" => Some(Role::CellMeasure),
        "formula_terms" => Some(Role::FormulaTerm),
        _ if BOUNDS.contains(&key) => Some(Role::Bounds),
        _ => structure::is_reference(key).then_some(Role::Structure),
    }
}

/// The role of each array, by its path. OME's labels and tables get their roles in `decode_tree`.
pub(super) fn roles<'a>(groups: &[Group], arrays: &[(&'a str, &ArrayMeta)]) -> HashMap<&'a str, Role> {
    let stated = |&(path, meta): &(&'a str, &ArrayMeta)| (path, stated_role(split(path).1, meta).unwrap_or(Role::Data));
    let mut roles: HashMap<&str, Role> = arrays.iter().map(stated).collect();
    let referrers = arrays.iter().map(|(path, meta)| (split(path).0, &meta.attributes));
    for (folder, attributes) in referrers.chain(groups.iter().map(|group| (group.path.as_str(), &*group.attributes))) {
        for (key, value) in attributes {
            let Some(given) = role_named_by(key) else { continue };
            // In a measure or a formula, each name follows a term that ends in a colon.
            let step = if given.is_data() { 2 } else { 1 };
            for name in names_in(value).skip(step - 1).step_by(step) {
                let named = candidates(folder, name).find(|path| roles.contains_key(&**path));
                if let Some(role) = named.and_then(|path| roles.get_mut(&*path))
                    && (role.is_data() || (*role == Role::Other && !given.is_data()))
                {
                    *role = given;
                }
            }
        }
    }
    roles
}
