//! Arrays that hold structure and not data: CF's geometries, ragged and gathered arrays, and UGRID's meshes.

use std::collections::HashSet;

use super::roles;
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::zarr::format::Attributes;

/// The attributes that name a geometry's arrays. All those arrays run along dimensions that its counts describe.
const GEOMETRY: [&str; 4] = ["node_coordinates", "node_count", "part_node_count", "interior_ring"];
/// The attributes in which an array names the dimensions that its values count or index.
const INDEXING: [&str; 3] = ["compress", "sample_dimension", "instance_dimension"];

/// Whether an attribute names arrays of structure.
pub(crate) fn is_reference(key: &str) -> bool {
    let of_mesh = |end| {
        key.strip_suffix(end).is_some_and(|start| {
            ["node", "edge", "face", "volume", "boundary"].iter().any(|part| start.starts_with(part))
        })
    };
    GEOMETRY.contains(&key)
        || matches!(key, "geometry" | "mesh" | "nodes" | "location_index_set" | "volume_shape_type")
        || of_mesh("_coordinates")
        || of_mesh("_connectivity")
}

pub(super) fn named_by(attributes: &Attributes) -> impl Iterator<Item = &str> {
    attributes.iter().filter(|(key, _)| is_reference(key)).flat_map(|(_, value)| roles::names_in(value))
}

/// Whether an array's own attributes mark it as structure.
pub(crate) fn is_structure(attributes: &Attributes) -> bool {
    ["cf_role", "geometry_type"].iter().chain(&INDEXING).any(|key| attributes.contains_key(*key))
}

/// Whether a variable is structure that no attribute names, and that data along one of `dimensions` needs.
pub(crate) fn is_needed_along(variable: &Variable, dimensions: &HashSet<&str>) -> bool {
    let is_identifier = variable.text_attribute("cf_role").is_some_and(|role| role.ends_with("_id"));
    let own =
        variable.dimension_names().filter(|_| is_identifier || variable.attributes.contains_key("instance_dimension"));
    own.chain(variable.text_attribute("sample_dimension")).any(|name| dimensions.contains(name))
}

/// The paths of the geometry or mesh of the variable at `path`, and of all their parts.
pub(crate) fn parts(dataset: &Dataset, path: &VariablePath) -> HashSet<VariablePath> {
    let (mut found, mut pending) = (HashSet::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        let names = dataset.variables.get(&path).into_iter().flat_map(|variable| named_by(&variable.attributes));
        pending.extend(names.filter_map(|name| dataset.resolve(&path, name)).filter(|part| found.insert(part.clone())));
    }
    found
}

pub(crate) fn drop_references(attributes: &mut Attributes) {
    if attributes.contains_key("mesh") {
        attributes.shift_remove("location");
    }
    attributes.retain(|key, _| !is_reference(key));
}

/// The dimensions whose positions the variable at `path`, or its parts, hold as values. Cutting such a dimension makes
/// those values wrong.
pub(crate) fn indexed_dimensions<'a>(dataset: &'a Dataset, path: &VariablePath) -> Vec<&'a str> {
    let variable = &dataset.variables[path];
    let attributes = &variable.attributes;
    let part = |name| dataset.variables.get(&dataset.resolve(path, name)?);
    let dimensions_of = |key: &str| {
        let parts = attributes.get(key).into_iter().flat_map(roles::names_in).filter_map(part);
        Vec::from_iter(parts.flat_map(|part| part.dimension_names()))
    };
    let mut indexed = Vec::from_iter(roles::named_by(attributes, &INDEXING));
    if attributes.contains_key("sample_dimension") {
        indexed.extend(variable.dimension_names());
    }
    if attributes.contains_key("node_count") {
        indexed.extend(GEOMETRY.into_iter().flat_map(dimensions_of));
    }
    // UGRID's `face_edge_connectivity` has positions along the dimension of the edges, and so on.
    for element in attributes.keys().filter_map(|key| key.strip_suffix("_connectivity")?.rsplit('_').next()) {
        indexed.extend(variable.text_attribute(&format!("{element}_dimension")).or_else(|| {
            let keys = [format!("{element}_coordinates"), format!("{element}_node_connectivity")];
            keys.iter().find_map(|key| dimensions_of(key).first().copied())
        }));
    }
    indexed
}
