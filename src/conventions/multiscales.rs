//! GeoZarr's pyramids: the `multiscales.layout` attribute of a group.

use serde_json::Value;
use zarr_convert_kernels::error::{Error, Result};

use super::georeference;
use super::registry::{Convention, TakenRegion};
use crate::dataset::{Affine, GridCut};
use crate::store::{join, relative, split};
use crate::zarr::Group;
use crate::zarr::format::{Attributes, json};

const UUID: &str = "d35379db-88df-4056-af3a-620245f8e347";

/// One entry of a layout. The first is level 0.
pub(crate) struct Level<'a> {
    /// The path of the level's group or array, from the group that has the layout.
    pub asset: &'a str,
    pub entry: &'a Attributes,
}

/// The layouts of GeoZarr's pyramids.
pub(super) struct Layouts;

impl Convention for Layouts {
    fn follow_selection(&self, group: &mut Group, folder: &str, taken: &TakenRegion) -> Result<()> {
        if taken.dataset.is_array() || !taken.cuts.contains_key(folder) {
            return Ok(());
        }
        select(&mut group.attributes, folder, |path| taken.cuts.get(path).copied())
    }

    fn retain_members(&self, group: &mut Group, exists: &dyn Fn(&str) -> bool) {
        retain(&mut group.attributes, exists);
    }
}

fn asset_of(entry: &Value) -> Option<&str> {
    Some(entry.get("asset")?.as_str()?.trim_matches('/'))
}

pub(crate) fn levels(attributes: &Attributes) -> Vec<Level<'_>> {
    let layout = attributes.get("multiscales").and_then(|multiscales| multiscales.get("layout")?.as_array());
    layout
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(Level { asset: asset_of(entry)?, entry: entry.as_object()? }))
        .collect()
}

/// The method that the group records for its lower levels.
pub(crate) fn method(attributes: &Attributes) -> Option<String> {
    Some(attributes.get("multiscales")?.get("resampling_method")?.as_str()?.to_lowercase())
}

fn layout_mut(attributes: &mut Attributes) -> Option<&mut Vec<Value>> {
    attributes.get_mut("multiscales")?.get_mut("layout")?.as_array_mut()
}

/// The index in `levels` of the level that holds the array at `path`.
pub(crate) fn level_of(levels: &[Level], path: &str) -> Option<usize> {
    levels.iter().position(|level| relative(path, level.asset).is_some()).or_else(|| {
        // Where an asset is an array in a group of its own, the coordinates beside it belong to its level.
        let folder = split(path).0;
        let mut beside =
            (0..levels.len()).filter(|&place| !folder.is_empty() && split(levels[place].asset).0 == folder);
        beside.next().filter(|_| beside.next().is_none())
    })
}

/// The last two numbers of a list, which are for y and x.
fn pair(value: &Value) -> Option<[f64; 2]> {
    let [y, x] = value.as_array()?.last_chunk()?;
    Some([y.as_f64()?, x.as_f64()?])
}

/// The size of a level's pixel along y and x, in pixels of level 0.
pub(super) fn scale(levels: &[Level], mut place: usize) -> Option<[f64; 2]> {
    let mut total = [1.0; 2];
    // A chain that is longer than the layout is a loop.
    for _ in levels {
        let entry = levels[place].entry;
        let Some(source) = entry.get("derived_from").and_then(Value::as_str) else {
            return (place == 0).then_some(total);
        };
        let scale = pair(entry.get("transform")?.get("scale")?)?;
        total = [total[0] * scale[0], total[1] * scale[1]];
        place = levels.iter().position(|level| level.asset == source)?;
    }
    None
}

/// Rewrites the layout of the group at `folder`. `cuts` gives what is taken of the map at or below a path.
pub(crate) fn select(attributes: &mut Attributes, folder: &str, cuts: impl Fn(&str) -> Option<GridCut>) -> Result<()> {
    if attributes.get("multiscales").is_some_and(|multiscales| multiscales.get("tile_matrix_set").is_some()) {
        return Err(Error::data("a pyramid with a tile_matrix_set cannot follow the selection; give one level as IN"));
    }
    let cut_of = |asset: &str| cuts(&join(folder, asset));
    for entry in layout_mut(attributes).into_iter().flatten() {
        let (own, source) = (asset_of(entry).and_then(cut_of), entry["derived_from"].as_str().and_then(cut_of));
        if let (Some(own), Some(entry)) = (own, entry.as_object_mut()) {
            georeference::cut_group(entry, own)?;
        }
        if let Some(transform) = entry.get_mut("transform").and_then(Value::as_object_mut) {
            move_translation(transform, own, source);
        }
    }
    Ok(())
}

/// Updates a level's translation after a cut, as the level may now start within a pixel of its source. The translation
/// counts in the source's pixels.
fn move_translation(transform: &mut Attributes, own: Option<GridCut>, source: Option<GridCut>) {
    let (Some(scale), Some(source)) = (transform.get("scale").and_then(pair), source) else { return };
    let rank = transform["scale"].as_array().map_or(2, Vec::len);
    let old = transform.get("translation").and_then(pair).unwrap_or_default();
    let new = [0, 1].map(|axis| {
        let (start, (theirs, _)) = (own.map_or(0, |own| own.taken[axis].0.start), source.taken[axis]);
        (old[axis] + scale[axis] * start as f64 - theirs.start as f64) / theirs.step as f64
    });
    if new != old
        && let Value::Array(items) = transform.entry("translation").or_insert(vec![0.0; rank].into())
    {
        items.splice(items.len().saturating_sub(2).., new.map(json::float));
    }
}

/// Keeps the levels whose asset `exists`.
fn retain(attributes: &mut Attributes, exists: impl Fn(&str) -> bool) {
    let Some(layout) = layout_mut(attributes) else { return };
    layout.retain(|entry| asset_of(entry).is_none_or(&exists));
    for entry in layout.iter_mut().filter_map(Value::as_object_mut) {
        if entry.get("derived_from").and_then(Value::as_str).is_some_and(|source| !exists(source)) {
            entry.retain(|key, _| key != "derived_from" && key != "transform");
        }
    }
    if layout.is_empty() {
        drop_all(attributes);
    }
}

/// Drops the attributes that make a group a pyramid.
pub(crate) fn drop_all(attributes: &mut Attributes) {
    attributes.shift_remove("multiscales");
    if let Some(Value::Array(conventions)) = attributes.get_mut("zarr_conventions") {
        conventions.retain(|convention| convention["uuid"] != UUID && convention["name"] != "multiscales");
    }
}

/// The size and place of one new level.
pub(crate) struct NewLevel {
    /// The level's lengths along y and x.
    pub shape: [u64; 2],
    pub factors: [u64; 2],
    pub transform: Option<Affine>,
}

/// Declares one of GeoZarr's conventions in its version 0.1, unless it is declared.
pub(super) fn declare(attributes: &mut Attributes, name: &str, uuid: &str) {
    if let Value::Array(all) = attributes.entry("zarr_conventions").or_insert_with(|| Value::Array(Vec::new()))
        && !all.iter().any(|convention| convention["uuid"] == uuid)
    {
        let schema = format!("https://raw.githubusercontent.com/zarr-conventions/{name}/refs/tags/v0.1/schema.json");
        all.push(serde_json::json!({"uuid": uuid, "name": name, "schema_url": schema}));
    }
}

/// Makes a group the pyramid of the groups `0`, `1` and so on. `method` is stated if all the data shares it.
pub(crate) fn describe(attributes: &mut Attributes, levels: &[NewLevel], method: Option<&str>) {
    let entry = |(number, level): (usize, &NewLevel)| {
        let mut entry = serde_json::json!({"asset": number.to_string()});
        if let Some(above) = number.checked_sub(1) {
            entry["derived_from"] = above.to_string().into();
        }
        entry["transform"] =
            serde_json::json!({"scale": level.factors.map(|factor| factor as f64), "translation": [0.0, 0.0]});
        entry["spatial:shape"] = level.shape.to_vec().into();
        if let Some(transform) = level.transform {
            entry["spatial:transform"] = transform.map(json::float).to_vec().into();
        }
        entry
    };
    let layout = Vec::from_iter(levels.iter().enumerate().map(entry));
    let mut multiscales = serde_json::json!({"layout": layout});
    if let Some(method) = method {
        multiscales["resampling_method"] = method.into();
    }
    attributes.insert("multiscales".to_owned(), multiscales);
    declare(attributes, "multiscales", UUID);
}
