//! OME-Zarr 0.4 and 0.5: images' levels, and their attributes under a change.

use std::collections::HashMap;

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::registry::{Convention, TakenRegion};
use crate::dataset::{AxisKind, Spacing, VariablePath};
use crate::expr::Pick;
use crate::store::{join, split};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, Format};

/// The keys that 0.5 nests under `ome`. In 0.4 the first five carry the version.
pub(super) const KEYS: [&str; 8] =
    ["multiscales", "omero", "plate", "well", "image-label", "labels", "bioformats2raw.layout", "series"];
pub(super) const TRANSFORMS: &str = "coordinateTransformations";
/// The group in an image that holds its label images.
pub(crate) const LABELS: &str = "labels";
/// The file in which bioformats2raw describes the images, and its name once they are no longer those.
pub(crate) const XML: &str = "OME/METADATA.ome.xml";
/// The attribute that holds the XML of an OME-TIFF.
pub(crate) const XML_ATTRIBUTE: &str = "ome_xml";
pub(crate) const SOURCE_XML: &str = "OME/SOURCE.ome.xml";

/// The documents of OME's images, wells and plates.
pub(super) struct Images;

impl Convention for Images {
    fn follow_selection(
        &self,
        group: &mut Group,
        _: &str,
        TakenRegion { dataset, picks, .. }: &TakenRegion,
    ) -> Result<()> {
        select(group, |path| {
            let (place, _, variable) =
                dataset.variables.get_full(&VariablePath::member(path)).filter(|_| !dataset.is_array())?;
            variable.image_path().map(|_| (variable.axis_of_kind(AxisKind::Channel), &picks[place][..]))
        })
    }

    fn retain_members(&self, group: &mut Group, exists: &dyn Fn(&str) -> bool) {
        retain_listed(&mut group.attributes, exists);
    }
}

pub(super) fn section(attributes: &Attributes) -> &Attributes {
    attributes.get("ome").and_then(Value::as_object).unwrap_or(attributes)
}

pub(super) fn part_mut<'a>(attributes: &'a mut Attributes, key: &str) -> Option<&'a mut Value> {
    if attributes.contains_key("ome") { attributes.get_mut("ome")?.get_mut(key) } else { attributes.get_mut(key) }
}

pub(super) fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(super) fn items_mut(value: Option<&mut Value>) -> &mut [Value] {
    value.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// One array of a multiscale image.
#[derive(Clone, Debug)]
pub(crate) struct PyramidLevel {
    /// The path of the image's group.
    pub image: String,
    /// The path of the image's level 0.
    pub finest: String,
    pub axes: Vec<Option<String>>,
    /// The size of an element along each axis, where it is given.
    pub scale: Option<Vec<f64>>,
    /// Each axis's spacing, from the scale, the translation, the unit and the whole image's transform. Empty without a
    /// scale.
    pub spacings: Vec<Spacing>,
    /// True if level 0 or the whole image has a translation.
    pub has_position: bool,
    pub channel_axis: Option<usize>,
    pub channels: Vec<String>,
    pub is_label: bool,
}

/// Every image's levels, by their paths.
pub(crate) fn levels(groups: &[Group]) -> HashMap<String, PyramidLevel> {
    let mut levels = HashMap::new();
    for group in groups {
        let flat = group.attributes.get("ome").and_then(super::ome_systems::flattened);
        let ome = flat.as_ref().and_then(Value::as_object).unwrap_or(section(&group.attributes));
        let is_label = ome.contains_key("image-label") || is_under_labels(&group.path);
        let channels = items(ome.get("omero").and_then(|omero| omero.get("channels")));
        let channels: Vec<_> =
            channels.iter().map(|channel| channel["label"].as_str().unwrap_or("").to_owned()).collect();
        for multiscale in items(ome.get("multiscales")) {
            let (axes, datasets) = (items(multiscale.get("axes")), items(multiscale.get("datasets")));
            let path = |dataset: &Value| level_path(&group.path, dataset);
            let name = |axis: &Value| axis.get("name").unwrap_or(axis).as_str().map(str::to_owned);
            for dataset in datasets {
                levels.entry(path(dataset)).or_insert_with(|| PyramidLevel {
                    image: group.path.clone(),
                    finest: path(&datasets[0]),
                    axes: axes.iter().map(name).collect(),
                    scale: transform(dataset, "scale"),
                    spacings: spacings(multiscale, dataset),
                    has_position: [multiscale, &datasets[0]]
                        .iter()
                        .any(|holder| transform(holder, "translation").is_some()),
                    channel_axis: axes
                        .iter()
                        .position(|axis| axis["type"] == "channel" || name(axis).as_deref() == Some("c")),
                    channels: channels.clone(),
                    is_label,
                });
            }
        }
    }
    levels
}

fn spacings(multiscale: &Value, dataset: &Value) -> Vec<Spacing> {
    let term = |holder, kind, axis: usize, usual| {
        transform(holder, kind).and_then(|all| all.get(axis).copied()).unwrap_or(usual)
    };
    let spacing = |(axis, scale): (usize, f64)| {
        let outer = term(multiscale, "scale", axis, 1.0);
        Spacing {
            start: outer * term(dataset, "translation", axis, 0.0) + term(multiscale, "translation", axis, 0.0),
            step: outer * scale,
            unit: multiscale["axes"][axis]["unit"].as_str().map(Into::into),
        }
    };
    // A scale of another length does not say which axis each term is for.
    let rank = items(multiscale.get("axes")).len();
    let scale = transform(dataset, "scale").filter(|scale| rank == 0 || scale.len() == rank);
    scale.unwrap_or_default().into_iter().enumerate().map(spacing).collect()
}

pub(crate) fn is_under_labels(image: &str) -> bool {
    image.split('/').rev().skip(1).any(|part| part == "labels")
}

/// The path of a level's array. Some writers give a level's path as a number.
pub(super) fn level_path(image: &str, dataset: &Value) -> String {
    let path = &dataset["path"];
    join(image, path.as_str().map_or(path.to_string(), str::to_owned).trim_matches('/'))
}

fn transform(holder: &Value, kind: &str) -> Option<Vec<f64>> {
    items(holder.get(TRANSFORMS))
        .iter()
        .find_map(|item| item.get(kind)?.as_array()?.iter().map(Value::as_f64).collect())
}

/// Drops the attributes that make a group an image, for a group that will hold other arrays.
pub(crate) fn drop_all(attributes: &mut Attributes) {
    attributes.retain(|key, _| key != "ome" && !KEYS.contains(&key.as_str()));
}

/// The paths of the wells, images and label images that a group lists.
pub(crate) fn listed_groups(group: &Group) -> impl Iterator<Item = &str> {
    let ome = section(&group.attributes);
    let list = |key: &str, part: &str| items(ome.get(key).and_then(|holder| holder.get(part)));
    let paths = list("plate", "wells").iter().chain(list("well", "images")).filter_map(|entry| entry.get("path"));
    paths.chain(items(ome.get("labels"))).filter_map(Value::as_str)
}

pub(crate) fn is_image(attributes: &Attributes) -> bool {
    items(section(attributes).get("multiscales")).iter().any(|item| item.get("datasets").is_some())
}

/// The name that an image states.
pub(crate) fn name(attributes: &Attributes) -> Option<&str> {
    items(section(attributes).get("multiscales")).first()?["name"].as_str().filter(|name| !name.is_empty())
}

pub(crate) fn is_plate(attributes: &Attributes) -> bool {
    section(attributes).contains_key("plate")
}

/// The paths of an image's levels, finest first. It is an error if the group has several images.
pub(crate) fn level_paths(group: &Group) -> Result<Vec<String>> {
    match items(section(&group.attributes).get("multiscales")) {
        [only] => Ok(items(only.get("datasets")).iter().map(|dataset| level_path(&group.path, dataset)).collect()),
        _ => {
            Err(Error::usage("its levels cannot be made again, as the group has several images; give one array as IN"))
        }
    }
}

/// The method that an image records for its lower levels.
pub(crate) fn downsampling_method(attributes: &Attributes) -> Option<String> {
    Some(items(section(attributes).get("multiscales")).first()?.get("type")?.as_str()?.to_lowercase())
}

/// Whether an image's metadata can follow an expression, and with `is_selected` a selection too.
pub(crate) fn can_follow(attributes: &Attributes, is_selected: bool) -> bool {
    let [multiscale] = items(section(attributes).get("multiscales")) else { return false };
    !is_selected || items(multiscale.get("datasets")).first().is_some_and(|full| transform(full, "scale").is_some())
}

/// Takes the lower levels out of an image's list.
pub(crate) fn drop_lower_levels(attributes: &mut Attributes) {
    for multiscale in items_mut(part_mut(attributes, "multiscales")) {
        if let Some(Value::Array(levels)) = multiscale.get_mut("datasets") {
            levels.truncate(1);
        }
    }
}

/// Drops all but the axes and levels of an image.
pub(crate) fn keep_only_levels(attributes: &mut Attributes) {
    let levels = section(attributes).get("multiscales").cloned();
    *attributes = Attributes::from_iter(levels.map(|levels| ("multiscales".to_owned(), levels)));
}

/// Keeps the wells, images and label images that a group lists, if `exists` accepts them.
fn retain_listed(attributes: &mut Attributes, exists: impl Fn(&str) -> bool) {
    for (key, part) in [("plate", Some("wells")), ("well", Some("images")), (LABELS, None)] {
        let list = part_mut(attributes, key)
            .and_then(|holder| if let Some(part) = part { holder.get_mut(part) } else { Some(holder) });
        if let Some(Value::Array(list)) = list {
            list.retain(|entry| entry.get("path").unwrap_or(entry).as_str().is_none_or(&exists));
        }
    }
}

/// Adds a name to the list in an image's `labels` group.
pub(crate) fn list_label(group: &mut Group, name: &str) {
    let mut names = items(section(&group.attributes).get(LABELS)).to_vec();
    names.extend((!names.iter().any(|known| known == name)).then(|| name.into()));
    match (part_mut(&mut group.attributes, LABELS), group.format) {
        (Some(list), _) => *list = names.into(),
        (None, Format::V2) => drop(group.attributes.insert(LABELS.to_owned(), names.into())),
        (None, Format::V3) => drop(group.attributes.insert("ome".to_owned(), json!({"version": "0.5", LABELS: names}))),
    }
}

/// Whether a group is an image or a well.
pub(crate) fn can_be_listed(group: &Group) -> bool {
    ["multiscales", "well"].iter().any(|key| section(&group.attributes).contains_key(*key))
}

/// Whether a group holds tables or label images, whose arrays are not measurements.
pub(crate) fn is_annotation(group: &Group) -> bool {
    let name = split(&group.path).1;
    let lists = |attributes: &Attributes| matches!(name, "tables" | "labels") && attributes.contains_key(name);
    group.attributes.contains_key("encoding-type") || lists(&group.attributes) || lists(section(&group.attributes))
}

/// The objects that carry the version in 0.4.
pub(crate) fn versioned(ome: &mut Attributes) -> impl Iterator<Item = &mut Attributes> {
    let parts = ome.iter_mut().filter(|(key, _)| KEYS[..5].contains(&key.as_str()));
    let objects = parts.flat_map(|(_, part)| match part {
        Value::Array(several) => several.as_mut_slice(),
        item => std::slice::from_mut(item),
    });
    objects.filter_map(Value::as_object_mut)
}

/// Whether these 0.4 attributes are OME's, and not a user's that happen to share a name.
fn is_ome(group: &Group) -> bool {
    let has = |key: &str, part: &str| group.attributes.get(key).is_some_and(|value| value.get(part).is_some());
    let is_list = |key: &str, folder: &str| {
        group.attributes.get(key).is_some_and(Value::is_array) && [folder, ""].contains(&split(&group.path).1)
    };
    items(group.attributes.get("multiscales")).iter().any(|item| item.get("datasets").is_some())
        || has("plate", "wells")
        || has("well", "images")
        || group.attributes.contains_key("bioformats2raw.layout")
        || (!group.path.is_empty() && (is_list("labels", "labels") || is_list("series", "OME")))
}

/// Moves a group to another Zarr format, and its OME attributes to the version that goes with it.
pub(crate) fn translate(group: &mut Group, format: Format) -> Result<()> {
    let unknown = |version: &Value| {
        Error::data(format!("OME-Zarr {version} has no form in the other Zarr format; only 0.4 and 0.5 translate"))
    };
    match (std::mem::replace(&mut group.format, format), format) {
        (Format::V2, Format::V3) if is_ome(group) => {
            let mut ome = Attributes::from_iter([("version".to_owned(), json!("0.5"))]);
            ome.extend(KEYS.into_iter().chain(["_creator"]).filter_map(|key| group.attributes.shift_remove_entry(key)));
            for version in versioned(&mut ome).filter_map(|part| part.shift_remove("version")) {
                if version != "0.4" {
                    return Err(unknown(&version));
                }
            }
            group.attributes.insert("ome".to_owned(), ome.into());
        }
        (Format::V3, Format::V2)
            if KEYS.iter().any(|key| group.attributes.get("ome").is_some_and(|ome| ome.get(key).is_some())) =>
        {
            let Some(Value::Object(mut ome)) = group.attributes.shift_remove("ome") else { return Ok(()) };
            if let Some(version) = ome.shift_remove("version").filter(|version| version != "0.5") {
                return Err(unknown(&version));
            }
            versioned(&mut ome).for_each(|part| drop(part.insert("version".to_owned(), json!("0.4"))));
            group.attributes.extend(ome);
        }
        _ => {}
    }
    Ok(())
}

/// Rewrites an image's axes, transforms and channels for what `picks` takes from each of its levels. `picks` also gives
/// the level's channel axis.
pub(crate) fn select<'a>(group: &mut Group, picks: impl Fn(&str) -> Option<(Option<usize>, &'a [Pick])>) -> Result<()> {
    let mut channels = None;
    for multiscale in items_mut(part_mut(&mut group.attributes, "multiscales")) {
        let (mut kept, mut mirrors) = (Vec::new(), None);
        for dataset in items_mut(multiscale.get_mut("datasets")) {
            let path = level_path(&group.path, dataset);
            let Some((channel_axis, picks)) = picks(&path) else { continue };
            channels = channels.or(channel_axis.and_then(|axis| picks.get(axis).copied()));
            kept = picks.iter().map(|pick| matches!(pick, Pick::Slice { .. })).collect();
            move_dataset(dataset, picks, &mut mirrors)?;
        }
        let only_kept = |value: Option<&mut Value>| {
            let mut kept = kept.iter();
            if let Some(Value::Array(list)) = value {
                list.retain(|_| kept.next() != Some(&false));
            }
        };
        only_kept(multiscale.get_mut("axes"));
        for item in items_mut(multiscale.get_mut(TRANSFORMS)) {
            only_kept(item.get_mut("scale"));
            only_kept(item.get_mut("translation"));
        }
        if kept.contains(&false)
            && items(multiscale.get("axes")).iter().filter(|axis| axis["type"] == "space").count() < 2
        {
            return Err(Error::usage("an OME image needs two space axes: select N:N+1 in place of N"));
        }
    }
    if let Some((map, len)) = channels.map(Pick::taken) {
        pick_channels(&mut group.attributes, &Vec::from_iter((0..len).map(|i| map.at(i))));
    }
    Ok(())
}

/// Keeps the channels at these positions, in this order.
pub(crate) fn pick_channels(attributes: &mut Attributes, positions: &[u64]) {
    if let Some(all) = part_mut(attributes, "omero").and_then(|omero| omero.get_mut("channels")?.as_array_mut()) {
        *all = positions.iter().filter_map(|&position| all.get(position as usize).cloned()).collect();
    }
}

pub(crate) fn rename_axes(attributes: &mut Attributes, renamed: impl Fn(&str) -> Option<String>) {
    for multiscale in items_mut(part_mut(attributes, "multiscales")) {
        for axis in items_mut(multiscale.get_mut("axes")) {
            let name = if axis.is_object() { &mut axis["name"] } else { axis };
            if let Some(new) = name.as_str().and_then(&renamed) {
                *name = new.into();
            }
        }
    }
}

/// Rewrites one level's scale and translation for `picks`. `mirrors` has the middle of each axis of the first level
/// that was moved. A reversed axis is mirrored about that point.
fn move_dataset(dataset: &mut Value, picks: &[Pick], mirrors: &mut Option<Vec<f64>>) -> Result<()> {
    let scale = transform(dataset, "scale").filter(|scale| scale.len() == picks.len());
    let scale = scale.ok_or_else(|| Error::data("an OME level has no scale, so it cannot follow the selection"))?;
    let translation = transform(dataset, "translation").unwrap_or_default();
    let moved = |(axis, pick): (usize, &Pick)| {
        let Pick::Slice { map, len } = pick else { return None };
        let start = translation.get(axis).unwrap_or(&0.0) + scale[axis] * map.start as f64;
        Some((Spacing { start, step: scale[axis] * map.step as f64, unit: None }, *len))
    };
    let axes = Vec::from_iter(picks.iter().enumerate().filter_map(moved));
    let mirrors = mirrors.get_or_insert_with(|| axes.iter().map(|(spacing, len)| spacing.middle(*len)).collect());
    let ascending = axes.into_iter().zip(mirrors).map(|((spacing, _), middle)| spacing.ascending(*middle));
    let (scales, translations): (Vec<_>, Vec<_>) = ascending.map(|spacing| (spacing.step, spacing.start)).unzip();
    dataset[TRANSFORMS] =
        json!([{"type": "scale", "scale": scales}, {"type": "translation", "translation": translations}]);
    Ok(())
}

/// Applies `change` to each bound of each channel's display window.
pub(crate) fn change_windows(attributes: &mut Attributes, change: impl Fn(usize, f64) -> f64) {
    let channels = items_mut(part_mut(attributes, "omero").and_then(|omero| omero.get_mut("channels")));
    for (channel, settings) in channels.iter_mut().enumerate() {
        for key in ["min", "max", "start", "end"] {
            if let Some(bound) = settings.get_mut("window").and_then(|window| window.get_mut(key))
                && let Some(old) = bound.as_f64().or_else(|| bound.as_str()?.parse().ok())
            {
                *bound = change(channel, old).into();
            }
        }
    }
}
