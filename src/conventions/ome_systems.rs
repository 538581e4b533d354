//! OME-Zarr 0.6, whose axes belong to coordinate systems. It is read as 0.5, and written as it was if no job changes it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::ome::{TRANSFORMS, items, items_mut};
use crate::dataset::Dataset;
use crate::zarr::format::Attributes;

/// The attribute that holds a group's own documents while it has those of 0.5.
pub(crate) const ORIGINAL: &str = "ome_0.6";
const SYSTEMS: &str = "coordinateSystems";

/// The scale and the translation of one transform, if it is made of nothing else.
fn scale_and_translation(transform: &Value, (scale, translation): &mut (Vec<f64>, Vec<f64>)) -> Option<()> {
    let terms = |key: &str| {
        serde_json::from_value::<Vec<f64>>(transform[key].clone()).ok().filter(|all| all.len() == scale.len())
    };
    match transform["type"].as_str()? {
        "identity" => {}
        "scale" => {
            for (axis, factor) in terms("scale")?.into_iter().enumerate() {
                (scale[axis], translation[axis]) = (scale[axis] * factor, translation[axis] * factor);
            }
        }
        "translation" => translation.iter_mut().zip(terms("translation")?).for_each(|(own, term)| *own += term),
        "sequence" => {
            let mut both = (scale.clone(), translation.clone());
            items(transform.get("transformations")).iter().try_for_each(|own| scale_and_translation(own, &mut both))?;
            (*scale, *translation) = both;
        }
        _ => return None,
    }
    Some(())
}

/// Documents of 0.6 as those of 0.5, with the axes of the system that the levels map to. `None` for any others.
pub(super) fn flattened(ome: &Value) -> Option<Value> {
    let mut ome = Some(ome).filter(|ome| ome["version"].as_str().is_some_and(|own| own.starts_with("0.6")))?.clone();
    ome["version"] = "0.5".into();
    for multiscale in items_mut(ome.get_mut("multiscales")) {
        let Some(Value::Array(systems)) = multiscale.as_object_mut()?.shift_remove(SYSTEMS) else { continue };
        let output = &multiscale["datasets"][0][TRANSFORMS][0]["output"];
        let axes =
            systems.iter().find(|system| system["name"] == *output.get("name").unwrap_or(output))?["axes"].clone();
        for level in items_mut(multiscale.get_mut("datasets")) {
            let mut both = (vec![1.0; axes.as_array()?.len()], vec![0.0; axes.as_array()?.len()]);
            level.get(TRANSFORMS)?.as_array()?.iter().try_for_each(|own| scale_and_translation(own, &mut both))?;
            level[TRANSFORMS] =
                json!([{"type": "scale", "scale": both.0}, {"type": "translation", "translation": both.1}]);
        }
        multiscale.as_object_mut()?.shift_remove(TRANSFORMS);
        multiscale["axes"] = axes;
    }
    Some(ome)
}

/// Whether documents of 0.6 say more than 0.5 can.
fn has_other_systems(ome: &Value) -> bool {
    let has_others = |own: &Value| items(own.get(SYSTEMS)).len() > 1 || !items(own.get(TRANSFORMS)).is_empty();
    ome.get("scene").is_some() || items(ome.get("multiscales")).iter().any(has_others)
}

/// Gives a group of 0.6 the documents of 0.5.
pub(crate) fn flatten(attributes: &mut Attributes) {
    if let Some(ome) = attributes.get("ome").and_then(flattened) {
        let original = attributes.insert("ome".to_owned(), ome);
        attributes.extend(original.map(|own| (ORIGINAL.to_owned(), own)));
    }
}

/// Drops a group's documents of 0.6, unless they say more than it does.
fn forget(attributes: &mut Attributes) {
    if attributes.get(ORIGINAL).is_some_and(|own| !has_other_systems(own)) {
        attributes.shift_remove(ORIGINAL);
    }
}

/// Gives the groups their documents of 0.6 back, if all still mean the same. Returns a warning if something has no place.
pub(crate) fn restore(dataset: &mut Dataset, is_v3: bool) -> Option<String> {
    let is_same =
        |own: &Attributes| own.get("ome").is_none_or(|ome| own.get(ORIGINAL).and_then(flattened).as_ref() == Some(ome));
    let is_unchanged = is_v3 && dataset.groups.values().all(|group| is_same(&group.attributes));
    let mut is_lost = false;
    for group in dataset.groups.values_mut().filter(|group| group.attributes.contains_key(ORIGINAL)) {
        let attributes = &mut Arc::make_mut(group).attributes;
        if is_unchanged && attributes.contains_key("ome") {
            let original = attributes.shift_remove(ORIGINAL)?;
            attributes.insert("ome".to_owned(), original);
        }
        forget(attributes);
        is_lost |= attributes.contains_key(ORIGINAL);
    }
    (is_lost && !dataset.is_array()).then(|| {
        format!(
            "the result has no place for the input's other coordinate systems, which stay in the attribute {ORIGINAL}"
        )
    })
}
