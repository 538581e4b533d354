//! OME's documents for images that are joined.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::ome::{self, KEYS, TRANSFORMS, items_mut, part_mut, section};
use super::{ome_axes, omero};
use crate::dataset::Dimension;
use crate::zarr::Group;
use crate::zarr::format::Attributes;

/// Whether a group's attribute is one of OME's documents, which the join itself rewrites.
pub(crate) fn is_document(key: &str) -> bool {
    key == "ome" || KEYS.contains(&key)
}

/// Drops the colours and properties of label values that another input does not share. Fails if the two groups list
/// different wells, images or label images.
pub(crate) fn retain_shared(group: &mut Group, other: &Group) -> Result<()> {
    let [own, theirs] = [&*group, other].map(|group| BTreeSet::from_iter(ome::listed_groups(group)));
    if let Some(path) = own.symmetric_difference(&theirs).next() {
        return Err(Error::data(format!("only some of the inputs list {path:?}; leave it out with --drop")));
    }
    let theirs = section(&other.attributes).get("image-label").unwrap_or(&Value::Null);
    if let Some(Value::Object(own)) = part_mut(&mut group.attributes, "image-label") {
        own.retain(|key, value| !matches!(&key[..], "colors" | "properties") || theirs.get(key) == Some(value));
    }
    Ok(())
}

/// Rewrites an image's axes and transforms for levels with these dimensions. The rest of its documents stays.
pub(crate) fn set_axes(group: &mut Group, levels: &[&[Dimension]]) {
    let mut described = group.clone();
    ome_axes::describe(&mut described, levels, "", false);
    let new = &section(&described.attributes)["multiscales"][0];
    for multiscale in
        items_mut(part_mut(&mut group.attributes, "multiscales")).iter_mut().filter_map(Value::as_object_mut)
    {
        multiscale.insert("axes".to_owned(), new["axes"].clone());
        // Each level's transforms now include those of the whole image.
        multiscale.shift_remove(TRANSFORMS);
        for (number, level) in items_mut(multiscale.get_mut("datasets")).iter_mut().enumerate() {
            let transforms = new["datasets"][number][TRANSFORMS].clone();
            level.as_object_mut().map(|level| level.insert(TRANSFORMS.to_owned(), transforms));
        }
    }
}

/// The name of one of the channels that [`omero::channels`] lists.
pub(crate) fn channel_name(channel: &Value) -> &str {
    channel["label"].as_str().unwrap_or_default()
}

/// Makes an image list these channels, under these names. A channel that no input describes gets the usual settings,
/// with a window over `limits`.
pub(crate) fn set_channels(
    attributes: &mut Attributes,
    channels: &[Option<&Value>],
    names: &[String],
    limits: (f64, f64),
) {
    let mut usual = Attributes::from_iter([("ome".to_owned(), json!({}))]);
    omero::complete(&mut usual, names.len(), (names, &[]), limits);
    let channel = |((own, usual), name): ((&Option<&Value>, &Value), &String)| {
        let mut channel = own.filter(|own| own.is_object()).unwrap_or(usual).clone();
        channel["label"] = name[..].into();
        channel
    };
    let all = Value::from_iter(channels.iter().zip(omero::channels(&usual)).zip(names).map(channel));
    if let Some(Value::Object(settings)) = part_mut(attributes, "omero") {
        settings.insert("channels".to_owned(), all);
        return;
    }
    match attributes.get_mut("ome") {
        Some(Value::Object(ome)) => ome.insert("omero".to_owned(), json!({"channels": all})),
        _ => attributes.insert("omero".to_owned(), json!({"version": "0.4", "channels": all})),
    };
}
