//! `omero`: the names, colours and display windows of an image's channels.

use std::collections::HashMap;

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;

use super::ome::{items, items_mut, part_mut, section};
use crate::dataset::Variable;
use crate::zarr::format::Attributes;

/// The quantiles that [`set_windows`] takes: the least value, the window's ends, and the greatest.
pub(crate) const WINDOW_QUANTILES: [f64; 4] = [0.0, 0.001, 0.999, 1.0];

/// The key under which a channel keeps these attributes of OME-XML, for which `omero` has no keys.
pub(crate) const LIGHT: &str = "light";
pub(crate) const LIGHT_KEYS: [&str; 5] =
    ["ExcitationWavelength", "ExcitationWavelengthUnit", "EmissionWavelength", "EmissionWavelengthUnit", "Fluor"];

const WHITE: &str = "FFFFFF";
/// Default channel colours, which stay distinguishable when they are blended.
const PALETTE: [&str; 6] = ["00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF"];
/// Parts of labels that say what colour a channel has.
#[rustfmt::skip]
const NAMED_COLOURS: [(&str, &str); 8] = [
    ("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF"), ("dapi", "0000FF"), ("hoechst", "0000FF"),
    ("gfp", "00FF00"), ("rfp", "FF0000"), ("cherry", "FF0000"),
];

/// GDAL's names for the samples of a pixel that state a colour.
#[rustfmt::skip]
const SAMPLE_COLOURS: [(&str, &str); 8] = [
    ("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF"), ("cyan", "00FFFF"), ("magenta", "FF00FF"),
    ("yellow", "FFFF00"), (ALPHA, WHITE), (OPACITY, WHITE),
];
pub(crate) const ALPHA: &str = "alpha";
/// A band that was computed from an alpha band. It is not shown, and hides nothing.
pub(super) const OPACITY: &str = "opacity";

pub(crate) fn colour_of_sample(name: &str) -> Option<&'static str> {
    SAMPLE_COLOURS.iter().find(|(sample, _)| *sample == name).map(|(_, colour)| *colour)
}

/// GDAL's name for the colour of each of an array's `count` channels. Empty if the array states none.
pub(crate) fn samples(array: &Attributes, count: usize) -> Vec<&str> {
    let names = Vec::from_iter(items(array.get("color_interpretation")).iter().filter_map(Value::as_str));
    if names.len() == count { names } else { Vec::new() }
}

/// Whether an array holds the red, green and blue of a picture in 8 bits, which are shown as they are.
pub(crate) fn is_true_colour(array: &Variable) -> bool {
    let is_byte = array.cf.as_ref().is_some_and(|cf| cf.dtype == DType::UInt8 && !cf.is_packed());
    let samples = items(array.attributes.get("color_interpretation"));
    is_byte && ["red", "green", "blue"].iter().all(|name| samples.iter().any(|own| own == name))
}

/// Whether each channel's window runs from 0 to 255.
pub(crate) fn has_byte_windows(attributes: &Attributes) -> bool {
    channels(attributes)
        .iter()
        .all(|own| [&own["window"]["start"], &own["window"]["end"]].map(Value::as_f64) == [Some(0.0), Some(255.0)])
}

/// One channel's entry, with a window over `limits`.
pub(crate) fn channel(label: &str, colour: &str, (least, greatest): (f64, f64), is_shown: bool) -> Value {
    let window = json!({"min": least, "max": greatest, "start": least, "end": greatest});
    json!({"label": label, "color": colour, "window": window, "active": is_shown})
}

pub(crate) fn channels(attributes: &Attributes) -> &[Value] {
    items(section(attributes).get("omero").and_then(|omero| omero.get("channels")))
}

/// The name of each channel, which is empty where it has none.
pub(crate) fn names(attributes: &Attributes) -> impl Iterator<Item = &str> {
    channels(attributes).iter().map(|channel| channel["label"].as_str().unwrap_or_default())
}

/// What matches each channel with those of other images: its name, and its place among the channels of that name.
pub(crate) fn channel_keys(attributes: &Attributes) -> Vec<String> {
    let mut seen = HashMap::<&str, usize>::new();
    let key = |name| format!("{} {name}", seen.entry(name).and_modify(|count| *count += 1).or_default());
    names(attributes).map(key).collect()
}

/// The label and the colour that an image or its array states for one of `count` channels.
pub(crate) fn stated<'a>(
    image: &'a Attributes,
    array: &'a Variable,
    place: usize,
    count: usize,
) -> (Option<&'a str>, Option<u32>) {
    let channel = channels(image).get(place).unwrap_or(&Value::Null);
    let of_sample = samples(&array.attributes, count).get(place).and_then(|name| colour_of_sample(name));
    let colour = channel["color"]
        .as_str()
        .or(of_sample)
        .and_then(|text| u32::from_str_radix(text.trim_start_matches('#'), 16).ok());
    (channel["label"].as_str().or(array.text_attribute("long_name").filter(|_| count == 1)), colour)
}

/// The dye and the wavelengths that an image states for one channel, as attributes of OME-XML.
pub(crate) fn light(image: &Attributes, place: usize) -> impl Iterator<Item = (&'static str, &str)> {
    let light = &channels(image).get(place).unwrap_or(&Value::Null)[LIGHT];
    LIGHT_KEYS.into_iter().filter_map(|key| Some((key, light[key].as_str()?)))
}

fn named_colour(label: &str) -> Option<&'static str> {
    NAMED_COLOURS.iter().find(|(part, _)| label.to_lowercase().contains(part)).map(|(_, colour)| *colour)
}

/// The colour for one of `count` channels. One whose name says none avoids the colours in `taken`.
fn usual_colour(label: &str, place: usize, count: usize, taken: &[&str]) -> &'static str {
    let mut palette = PALETTE.into_iter().cycle().skip(place % PALETTE.len()).take(PALETTE.len());
    let free = palette.find(|colour| !taken.contains(colour)).unwrap_or(PALETTE[place % PALETTE.len()]);
    named_colour(label).unwrap_or(if count == 1 { WHITE } else { free })
}

/// The colour of one of `count` channels. `None` if the channel is hidden.
pub(crate) fn colour(attributes: &Attributes, place: usize, count: usize) -> Option<[u8; 3]> {
    let channel = channels(attributes).get(place).unwrap_or(&Value::Null);
    let own = channel["color"].as_str().and_then(|text| u32::from_str_radix(text.trim_start_matches('#'), 16).ok());
    let usual =
        || u32::from_str_radix(usual_colour(channel["label"].as_str().unwrap_or(""), place, count, &[]), 16).ok();
    let [_, colour @ ..] = own.or_else(usual)?.to_be_bytes();
    (channel["active"] != false).then_some(colour)
}

/// Makes an image in Zarr v3 form list `count` channels, and sets the `labels` that are not empty. A new channel gets a
/// window over `limits`, and the colour that `samples` names. Returns true if any channel was added.
pub(crate) fn complete(
    attributes: &mut Attributes,
    count: usize,
    (labels, samples): (&[String], &[&str]),
    limits: (f64, f64),
) -> bool {
    let mut all = channels(attributes).to_vec();
    let is_new = all.len() < count;
    let mut taken = Vec::from_iter(labels.iter().filter_map(|label| named_colour(label)));
    let new = |place: usize| {
        let (label, sample) = (labels.get(place).map_or("", String::as_str), samples.get(place).copied().unwrap_or(""));
        match colour_of_sample(sample) {
            Some(colour) => channel(sample, colour, limits, sample != ALPHA && sample != OPACITY),
            None if sample == "gray" => channel(label, WHITE, limits, true),
            None => {
                let colour = usual_colour(label, place, count, &taken);
                taken.extend((place < PALETTE.len()).then_some(colour));
                channel(label, colour, limits, place < PALETTE.len())
            }
        }
    };
    all.extend((all.len()..count).map(new));
    all.truncate(count);
    for (channel, label) in
        all.iter_mut().filter_map(Value::as_object_mut).zip(labels).filter(|(_, label)| !label.is_empty())
    {
        channel.insert("label".to_owned(), label[..].into());
    }
    if let Some(Value::Object(ome)) = attributes.get_mut("ome") {
        match ome.get_mut("omero") {
            Some(Value::Object(omero)) => drop(omero.insert("channels".to_owned(), all.into())),
            _ => drop(ome.insert("omero".to_owned(), json!({"channels": all}))),
        }
    }
    is_new
}

/// Drops the plane that a viewer opens first, which an image with other axes may not have.
pub(crate) fn drop_default_plane(attributes: &mut Attributes) {
    if let Some(Value::Object(settings)) = part_mut(attributes, "omero").and_then(|omero| omero.get_mut("rdefs")) {
        settings.iter_mut().filter(|(key, _)| key.starts_with("default")).for_each(|(_, place)| *place = 0.into());
    }
}

/// Takes the windows out, so that two images compare without them.
pub(crate) fn drop_windows(attributes: &mut Attributes) {
    let channels = items_mut(part_mut(attributes, "omero").and_then(|omero| omero.get_mut("channels")));
    channels.iter_mut().filter_map(Value::as_object_mut).for_each(|channel| drop(channel.shift_remove("window")));
}

/// Quantiles that span those of the channels of one name in several images, so that a plate's wells are shown alike.
#[derive(Default)]
pub(crate) struct PooledQuantiles(HashMap<String, [f64; 4]>);

impl PooledQuantiles {
    pub fn add(&mut self, image: &Attributes, quantiles: &[Vec<f64>]) {
        for (place, key) in channel_keys(image).into_iter().enumerate() {
            let pooled = self.0.entry(key).or_insert([f64::NAN; 4]).iter_mut();
            for ((pooled, own), outer) in pooled.zip(quantiles).zip([f64::min, f64::min, f64::max, f64::max]) {
                *pooled = outer(*pooled, own.get(place).copied().unwrap_or(f64::NAN));
            }
        }
    }

    /// The quantiles for an image's channels, as [`set_windows`] takes them.
    pub fn of(&self, image: &Attributes) -> Vec<Vec<f64>> {
        let keys = channel_keys(image);
        let each = |place: usize| keys.iter().map(|key| self.0.get(key).map_or(f64::NAN, |own| own[place])).collect();
        (0..WINDOW_QUANTILES.len()).map(each).collect()
    }
}

/// Sets the display windows. `quantiles` has each of [`WINDOW_QUANTILES`] for each channel. A channel with no value
/// keeps its window.
pub(crate) fn set_windows(attributes: &mut Attributes, quantiles: &[Vec<f64>]) {
    let channels = items_mut(part_mut(attributes, "omero").and_then(|omero| omero.get_mut("channels")));
    for (place, channel) in channels.iter_mut().filter_map(Value::as_object_mut).enumerate() {
        let own = Vec::from_iter(
            quantiles.iter().filter_map(|all| all.get(place).copied().filter(|value| value.is_finite())),
        );
        let [least, start, end, greatest] = own[..] else { continue };
        // A few bright pixels on an even background fall outside the inner quantiles.
        let (start, end) =
            if start < end { (start, end) } else { (least, if least < greatest { greatest } else { least + 1.0 }) };
        channel.insert(
            "window".to_owned(),
            json!({"min": least.min(0.0), "max": greatest.max(end), "start": start, "end": end}),
        );
    }
}
