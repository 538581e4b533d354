//! NCZarr, the keys that netCDF-C adds to Zarr v2.
//!
//! They repeat each dimension's length, each group's members and each attribute's type, so most changes would make them
//! stale. The dimension names are read, and then the keys are dropped whole: netCDF-C opens plain Zarr too.

use serde_json::Value;

use super::Attributes;

/// The files in which netCDF-C 4.8.0 kept NCZarr's metadata.
pub(crate) const FILES: [&str; 5] = [".nczarr", ".nczgroup", ".nczarray", ".nczvar", ".nczattr"];

/// Finds a key in either letter case, as netCDF-C has written both.
fn find<'a>(object: &'a Attributes, key: &str) -> Option<&'a Value> {
    object.iter().find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
}

pub(crate) fn has_group_key(document: &Value) -> bool {
    document.as_object().is_some_and(|object| find(object, "_nczarr_group").is_some())
}

pub(crate) fn drop_keys(attributes: &mut Attributes) {
    const PREFIX: &str = "_nczarr_";
    attributes.retain(|key, _| !key.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX)));
}

/// An array's dimension names. The key was in `.zarray` until netCDF-C 4.9.3 moved it among the attributes.
pub(super) fn dimensions(zarray: &Value, attributes: &Attributes, shape: &[u64]) -> Option<Vec<Option<String>>> {
    let array = find(attributes, "_nczarr_array").or_else(|| find(zarray.as_object()?, "_nczarr_array"))?;
    let paths = array.get("dimension_references").or(array.get("dimrefs"))?.as_array()?;
    if paths.is_empty() && shape == [1] {
        // netCDF-C stores a scalar as one element, and gives xarray this name for its dimension.
        return Some(vec![Some("_scalar_".to_owned())]);
    }
    let name = |path: &Value| Some(Some(path.as_str()?.rsplit('/').next()?.to_owned()));
    paths.iter().map(name).collect::<Option<Vec<_>>>().filter(|names| names.len() == shape.len())
}
