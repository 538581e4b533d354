//! Which arrays of a group hold data, and which describe it.

use std::collections::HashSet;

use serde_json::Value;

use super::structure;
use crate::dataset::{Dataset, Variable, VariablePath, candidates};
use crate::store::split;
use crate::zarr::Group;
use crate::zarr::format::{ArrayMeta, Attributes};

/// The attributes that name coordinates, bounds and grid mappings.
const DESCRIBING: [&str; 4] = ["coordinates", "bounds", "climatology", "grid_mapping"];
/// The attributes that name other data.
const ACCOMPANYING: [&str; 3] = ["ancillary_variables", "cell_measures", "formula_terms"];
/// What grid mappings are called where no attribute names them.
pub(crate) const USUAL_GRID_MAPPINGS: [&str; 2] = ["spatial_ref", "crs"];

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

/// The name of the grid mapping of the variable at `path`: the one that it gives, or a usual one that exists.
pub(crate) fn grid_mapping_name<'a>(dataset: &'a Dataset, path: &VariablePath) -> Option<&'a str> {
    let named = named_by(&dataset.variables.get(path)?.attributes, &["grid_mapping"]).next();
    named.or_else(|| USUAL_GRID_MAPPINGS.into_iter().find(|name| dataset.resolve(path, name).is_some()))
}

pub(crate) fn grid_mapping<'a>(dataset: &'a Dataset, path: &VariablePath) -> Option<&'a Variable> {
    dataset.variables.get(&dataset.resolve(path, grid_mapping_name(dataset, path)?)?).map(|found| &**found)
}

/// The path of the bounds of the coordinate at `path`, if they run along its dimensions and one more.
pub(crate) fn bounds(dataset: &Dataset, path: &VariablePath) -> Option<VariablePath> {
    let coordinate = dataset.variables.get(path)?;
    let found = dataset.resolve(path, named_by(&coordinate.attributes, &DESCRIBING[1..3]).next()?)?;
    let shape = dataset.variables.get(&found)?.shape();
    (shape.split_last()?.1 == coordinate.shape()).then_some(found)
}

/// The `flag_meanings` of a mask, which is 0 where the variable that names it is missing.
pub(crate) const MASK_MEANINGS: &str = "nodata valid";

/// The mask among the ancillary variables of the variable at `path`, and its name.
pub(crate) fn mask<'a>(dataset: &'a Dataset, path: &VariablePath) -> Option<(&'a str, &'a Variable)> {
    let names = named_by(&dataset.variables.get(path)?.attributes, &ACCOMPANYING[..1]);
    let mut found = names.filter_map(|name| Some((name, &**dataset.variables.get(&dataset.resolve(path, name)?)?)));
    found.find(|(_, variable)| variable.text_attribute("flag_meanings") == Some(MASK_MEANINGS))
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
        // The others are lists of terms, which mean nothing once one is missing.
        let is_plain_list = matches!(key.as_str(), "coordinates" | "ancillary_variables");
        let kept = Vec::from_iter(names_in(value).filter(|name| is_plain_list && !is_gone(name))).join(" ");
        *value = kept.into();
        *value != ""
    });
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

/// Whether an array is anything but data, by what it says of itself.
fn describes_itself(name: &str, meta: &ArrayMeta) -> bool {
    let has = |key: &str| meta.attributes.contains_key(key);
    let text = |key: &str| meta.attributes.get(key).and_then(Value::as_str).unwrap_or("");
    meta.element.dtype().is_none()
        || meta.shape.is_empty()
        || meta.dimensions.iter().flatten().any(|dimension| dimension.as_deref() == Some(name))
        || ["flag_values", "flag_masks", "grid_mapping_name", "crs_wkt", "encoding-type"].into_iter().any(has)
        || structure::is_structure(&meta.attributes)
|| text("units").contains(" since ")
        // xarray's spelling of bools and time spans that are stored as integers.
        || text("dtype") == "bool"
        || text("dtype").starts_with("timedelta64")
}

/// The paths of the arrays that are not data variables. OME's labels and tables are judged elsewhere.
pub(crate) fn not_data<'a>(groups: &[Group], arrays: &[(&'a str, &ArrayMeta)]) -> HashSet<&'a str> {
    let paths: HashSet<&str> = arrays.iter().map(|(path, _)| *path).collect();
    let referrers = arrays.iter().map(|(path, meta)| (split(path).0, &meta.attributes));
    let referrers = referrers.chain(groups.iter().map(|group| (group.path.as_str(), &group.attributes)));
    let referred = referrers.flat_map(|(folder, attributes)| {
        describing(attributes).filter_map(|name| candidates(folder, name).find_map(|path| paths.get(&*path).copied()))
    });
    let selves = arrays.iter().filter(|(path, meta)| describes_itself(split(path).1, meta)).map(|(path, _)| *path);
    referred.chain(selves).collect()
}
