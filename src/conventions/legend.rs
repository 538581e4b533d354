//! What an array's bands and codes stand for, beside its units and flags. Arrays that are joined must agree on it, as
//! one description then stands for both.

use std::collections::HashMap;

use serde_json::Value;
use zarr_convert_kernels::error::printable;

use super::cf::axes;
use super::{bands, ome, omero};
use crate::dataset::{AxisKind, Dataset, Units, Variable, VariablePath};
use crate::store::split;

const BAND_UNITS: &str = "band_units";
/// The statistic of a GRIB variable, and the keys that tell it from others of its name, such as a percentile.
pub(crate) const GRIB_QUANTITY: &str = "GRIB_quantity";
/// The lists that name each band, or leave it unnamed.
const BAND_NAMES: [&str; 2] = [bands::COLOURS, "band_long_name"];
/// The attributes that give each code a colour or a name.
const TABLES: [&str; 5] =
    ["color_table", "category_names", "band_color_table", "band_flag_values", "band_flag_meanings"];
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
];

#[derive(Clone, Default)]
pub(crate) struct Legend {
    /// The attributes of [`BAND_UNITS`], [`GRIB_QUANTITY`], [`BAND_NAMES`] and [`TABLES`] that the array has.
    stated: HashMap<&'static str, Value>,
    /// The name of the dimension of the bands or channels.
    band_dimension: Option<String>,
    is_upwards: Option<bool>,
    /// The colours of an image's channels, if they have no names.
    channel_colours: Vec<String>,
    /// The name of the channel of an image with no axis for channels.
    only_channel: Option<String>,
    /// A label image's properties, by the label's value and the property's name.
    properties: HashMap<(String, String), Value>,
}

/// How two legends differ.
pub(crate) enum LegendDifference {
    /// An attribute's name, and what each side says.
    Attribute(&'static str, String),
    ChannelColours(String),
    OnlyChannel(String),
    LabelProperty(String),
}

fn shown(value: Option<&Value>) -> String {
    let text = value.map_or("none".to_owned(), Value::to_string);
    printable(&text.chars().take(60).collect::<String>()).to_string()
}

fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl Legend {
    pub fn of(dataset: &Dataset, path: &VariablePath) -> Self {
        let variable = &dataset.variables[path];
        let keys = [BAND_UNITS, GRIB_QUANTITY].into_iter().chain(BAND_NAMES).chain(TABLES);
        let stated = HashMap::from_iter(keys.filter_map(|key| Some((key, variable.attributes.get(key)?.clone()))));
        let listed = BAND_NAMES.iter().find_map(|key| bands::axis(&variable.dims, stated.get(key)?.as_array()?.len()));
        let channels = variable.axis_of_kind(AxisKind::Channel);
        let mut legend = Self {
            band_dimension: channels.or(listed).and_then(|axis| variable.dims[axis].name.clone()),
            is_upwards: axes::is_upwards(split(path).1, variable),
            stated,
            ..Self::default()
        };
        let image = variable.full_image_path().filter(|_| !dataset.is_array());
        let Some(image) = image.and_then(|image| dataset.groups.get(image)) else { return legend };
        if channels.is_some_and(|axis| variable.dims[axis].axis.labels.iter().all(String::is_empty)) {
            let colour = |channel: &Value| channel["color"].as_str().unwrap_or_default().to_uppercase();
            legend.channel_colours = omero::channels(&image.attributes).iter().map(colour).collect();
        }
        let first = omero::channels(&image.attributes).first().map(super::ome_join::channel_name);
        legend.only_channel = first.filter(|name| channels.is_none() && !name.is_empty()).map(str::to_owned);
        let label = ome::section(&image.attributes).get("image-label");
        for entry in items(label.and_then(|label| label.get("properties"))) {
            let own = entry.as_object().into_iter().flatten();
            let code = entry["label-value"].to_string();
            legend.properties.extend(own.map(|(key, value)| ((code.clone(), key.clone()), value.clone())));
        }
        legend
    }

    /// The first way in which `other` means something else, if they are joined along `dimension`. With `is_stored`,
    /// `self` is a store's, which keeps all its label properties. A join keeps only those that agree.
    pub fn difference(&self, other: &Self, dimension: Option<&str>, is_stored: bool) -> Option<LegendDifference> {
        let meet_by_band = dimension.is_none() || self.band_dimension.as_deref() != dimension;
        let both = |key: &str| [self, other].map(|side| side.stated.get(key));
        let at = |key: &'static str, noun: &str, first: usize, differ: &dyn Fn([Option<&Value>; 2]) -> bool| {
            let lists = both(key).map(items);
            let pair = |place: usize| lists.map(|list| list.get(place));
            let place = (0..lists[0].len().max(lists[1].len())).find(|&place| differ(pair(place)))?;
            let [one, two] = pair(place).map(shown);
            Some(LegendDifference::Attribute(key, format!("{noun} {} has {one} and {two}", place + first)))
        };
        let units_differ = |pair: [Option<&Value>; 2]| {
            let [one, two] = pair.map(|units| Units::new(units.and_then(Value::as_str), None));
            !one.is_same(&two)
        };
        let names_differ = |pair: [Option<&Value>; 2]| {
            let name = |name: Option<&Value>| name?.as_str().filter(|name| *name != "undefined").map(without_dates);
            matches!(pair.map(name), [Some(one), Some(two)] if one != two)
        };
        let of_table = |key: &'static str| {
            let [one, two] = both(key);
            let whole = || LegendDifference::Attribute(key, format!("{} and {}", shown(one), shown(two)));
            let noun = if key.starts_with("band_") { ("band", 1) } else { ("the code", 0) };
            (one != two).then(|| at(key, noun.0, noun.1, &|[one, two]| one != two).unwrap_or_else(whole))
        };
        if let (Some(one), Some(two)) = (self.is_upwards, other.is_upwards)
            && one != two
        {
            let [one, two] = [one, two].map(|is_upwards| if is_upwards { "up" } else { "down" });
            return Some(LegendDifference::Attribute("positive", format!("{one} and {two}")));
        }
        if let [Some(one), Some(two)] = both(GRIB_QUANTITY)
            && one != two
        {
            return Some(LegendDifference::Attribute(GRIB_QUANTITY, format!("{one} and {two}")));
        }
        // A join compares these itself, as it may make an axis of them.
        if let (Some(one), Some(two), true) = (&self.only_channel, &other.only_channel, is_stored)
            && one != two
        {
            return Some(LegendDifference::OnlyChannel(format!("{one:?} and {two:?}")));
        }
        at(BAND_UNITS, "band", 1, &units_differ)
            .or_else(|| BAND_NAMES.iter().filter(|_| meet_by_band).find_map(|key| at(key, "band", 1, &names_differ)))
            .or_else(|| TABLES.into_iter().find_map(of_table))
            .or_else(|| self.moved_colour(other).filter(|_| meet_by_band))
            .or_else(|| self.other_property(other, is_stored))
    }

    /// Colours are a matter of taste, but one that has gone to another channel shows another order.
    fn moved_colour(&self, other: &Self) -> Option<LegendDifference> {
        let (own, theirs) = (&self.channel_colours, &other.channel_colours);
        let is_alone = |all: &[String], colour: &String| all.iter().filter(|known| *known == colour).count() == 1;
        let has_moved = |(one, two): (&String, &String)| one != two && is_alone(own, one) && is_alone(theirs, one);
        let shown = |all: &[String]| printable(&all.join(", ")).to_string();
        (own.iter().zip(theirs).any(has_moved))
            .then(|| LegendDifference::ChannelColours(format!("{} against {}", shown(own), shown(theirs))))
    }

    /// A text says what a label is. A number, such as its area, may change from one input to the next.
    fn other_property(&self, other: &Self, counts_numbers: bool) -> Option<LegendDifference> {
        let differs = |(key, own): &(&(String, String), &Value)| {
            other.properties.get(*key).is_some_and(|theirs| theirs != *own && (counts_numbers || own.is_string()))
        };
        let (key @ (code, name), own) = self.properties.iter().filter(differs).min_by_key(|(key, _)| *key)?;
        let [one, two] = [Some(own), other.properties.get(key)].map(shown);
        Some(LegendDifference::LabelProperty(format!("the {name:?} of label {code} is {one} and {two}")))
    }
}

/// The description of a raster's only band. Elsewhere `long_name` is prose, which may drift from file to file.
pub(crate) fn band_description<'a>(dataset: &Dataset, path: &VariablePath, variable: &'a Variable) -> Option<&'a str> {
    let is_raster = dataset.file_format.is_some_and(|format| format.contains("TIFF")) || split(path).1 == "band_data";
    variable.text_attribute("long_name").filter(|_| is_raster && variable.is_on_map())
}

/// Whether two descriptions name one band. Many give the date too.
pub(crate) fn is_same_band(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(without_dates);
    one == other || one.is_empty() || other.is_empty()
}

/// The words and numbers of a name in lower case, less months, and less the numbers from a year on.
fn without_dates(name: &str) -> String {
    let letters = Vec::from_iter(name.to_lowercase().chars());
    let parts = letters.chunk_by(|one, next| {
        (one.is_alphabetic() && next.is_alphabetic()) || (one.is_ascii_digit() && next.is_ascii_digit())
    });
    let (mut kept, mut is_in_date) = (String::new(), false);
    for part in parts.filter(|part| part[0].is_alphanumeric()).map(String::from_iter) {
        let is_number = part.starts_with(|letter: char| letter.is_ascii_digit());
        let is_year = is_number && part.len() >= 4 && (part.starts_with("19") || part.starts_with("20"));
        let is_month = part.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(&part));
        is_in_date = is_year || is_month || (is_in_date && (is_number || part == "t" || part == "z"));
        kept.extend((!is_in_date).then_some(part));
    }
    kept
}
