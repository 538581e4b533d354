//! A STAC Item or ItemCollection as a list of inputs: one for each asset of each item.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use zarr_convert_kernels::dtype::{Number, Scalar};
use zarr_convert_kernels::error::{Error, Result, printable};

use super::pattern::{FieldValue, Match};
use crate::conventions::{self, cf};
use crate::dataset::{Dataset, Markers, Units};
use crate::store::{Links, Opener, is_url, kerchunk};
use crate::time::calendar::Calendar;
use crate::time::dates::{self, DAY, Instant};
use crate::zarr::format::Attributes;
use crate::zarr::strip_metadata_name;

/// The fields that the assets' labels stand for, as if a pattern had found them.
pub(crate) const FIELDS: [&str; 2] = ["var", "time"];
const MOST_BYTES: u64 = 1 << 30;
/// The roles, and the parts of media types, of the assets that hold no measurements.
const OTHER_ROLES: [&str; 3] = ["thumbnail", "overview", "metadata"];
const OTHER_TYPES: [&str; 6] = ["xml", "json", "text/", "image/png", "image/jpeg", "pdf"];

/// What an item says of one of its assets.
pub(crate) struct Asset {
    /// The error for using the asset, if it lies where the command does not allow the document to lead.
    pub refusal: Option<Error>,
    /// The longitude of the item's middle, from -180 to 180.
    longitude: f64,
    /// CF's attributes for the asset's classes or bit fields.
    flags: Attributes,
    /// The scale, offset, nodata and unit of each band, where the item states them.
    bands: Vec<[Value; 4]>,
}

/// Whether a path is that of a JSON document, and not a store's own metadata.
pub(crate) fn is_document(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    let name = if is_url(path) { text.split('?').next().unwrap_or_default() } else { &text };
    [".json", ".geojson"].iter().any(|end| name.ends_with(end)) && strip_metadata_name(path) == path && !path.is_dir()
}

/// Whether the JSON document at `path` is kerchunk's, and so no STAC.
pub(crate) fn holds_references(opener: &Opener, path: &Path) -> Result<bool> {
    let Some(file) = super::InputFile::open(opener.input(path, None)?)? else { return Ok(false) };
    Ok(kerchunk::is_kerchunk(&file.location.blame(file.header(0, file.size.min(kerchunk::TELLING_BYTES)))?))
}

/// The assets of the document at `path`.
pub(crate) fn read(opener: &Opener, path: &Path) -> Result<Vec<Match>> {
    let location = opener.input(path, None)?;
    let matches = || {
        let bytes = location.get(MOST_BYTES)?.ok_or_else(|| Error::data("not found"))?;
        let document: Value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map_err(|error| Error::data(format!("this is not JSON in UTF-8: {error}")))?;
        let items = match (document["type"].as_str(), &document["features"], &document) {
            (Some("Feature"), ..) if document["assets"].is_object() => std::slice::from_ref(&document),
            (Some("FeatureCollection"), Value::Array(items), _) | (None, _, Value::Array(items)) => items,
            _ => return Err(Error::data("this JSON is not a STAC Item or ItemCollection, nor kerchunk's references")),
        };
        let (links, mut matches) = (Links::beside(opener, &location)?, Vec::new());
        for (number, item) in items.iter().enumerate() {
            let name = item["id"].as_str().map_or(number.to_string(), |id| format!("{:?}", printable(id).to_string()));
            add_assets(item, &links, &mut matches).map_err(|error| error.at(format!("item {name}")))?;
        }
        if matches.is_empty() { Err(Error::data("it has no item with an asset of data")) } else { Ok(matches) }
    };
    location.blame(matches())
}

fn add_assets(item: &Value, links: &Links, matches: &mut Vec<Match>) -> Result<()> {
    let properties = &item["properties"];
    let stated = ["datetime", "start_datetime"].iter().find_map(|key| properties[key].as_str());
    let time = stated.and_then(|text| dates::parse_period(text, Calendar::ProlepticGregorian));
    let time = time.ok_or_else(|| Error::data("it has no datetime, as in 2021-06-01T10:30:00Z"))?.start;
    let longitude = (longitude(item).unwrap_or(0.0) + 180.0).rem_euclid(360.0) - 180.0;
    for (name, asset) in item["assets"].as_object().into_iter().flatten().filter(|(_, asset)| holds_data(asset)) {
        // Earth Search lists each band a second time, as the JPEG 2000 file that it was made from.
        if name.strip_suffix("-jp2").is_some_and(|twin| item["assets"][twin].is_object()) {
            continue;
        }
        let href = asset["href"].as_str().ok_or_else(|| Error::data(format!("its asset {name:?} has no href")))?;
        let (path, refusal) = links.resolve(href);
        // STAC 1.1 lists `bands`, and what they share stands in the asset or in the item.
        let listed =
            ["raster:bands", "bands"].iter().find_map(|key| asset[key].as_array().filter(|own| !own.is_empty()));
        let band = |band: &Value| {
            ["scale", "offset", "nodata", "unit"].map(|key| {
                let stated =
                    [band, asset, properties].into_iter().flat_map(|own| [&own[key], &own[format!("raster:{key}")]]);
                { stated }.find(|value| !value.is_null()).cloned().unwrap_or_default()
            })
        };
        let listed = listed.map_or(std::slice::from_ref(&Value::Null), Vec::as_slice);
        let (mut bands, flags) = (Vec::from_iter(listed.iter().map(band)), flag_attributes([asset, &listed[0]]));
        // Such files have had the offset taken off already, though the item still lists it (earth-search issue 9).
        if properties["earthsearch:boa_offset_applied"] == true {
            bands.iter_mut().filter(|band| band[1] == -0.1).for_each(|band| band[1] = Value::Null);
        }
        let values = vec![FieldValue::Text(name.clone()), FieldValue::Date(time)];
        matches.push(Match {
            values,
            asset: Some(Arc::new(Asset { refusal, longitude, flags, bands })),
            ..Match::of(path)
        });
    }
    Ok(())
}

/// The classification extension, as the first of `owners` that has it states it, in CF's terms.
fn flag_attributes(owners: [&Value; 2]) -> Attributes {
    let listed = |key: &str| owners.iter().find_map(|owner| owner[key].as_array()).into_iter().flatten();
    let word = |named: &Value| {
        let text = ["name", "description"].iter().find_map(|key| named[key].as_str()).unwrap_or("unnamed");
        Vec::from_iter(text.split(|letter: char| !letter.is_alphanumeric()).filter(|part| !part.is_empty())).join("_")
    };
    let (mut values, mut masks, mut meanings) = (Vec::new(), Vec::new(), Vec::new());
    for field in listed("classification:bitfields") {
        let bits = ["offset", "length"].map(|key| field[key].as_u64().filter(|&count| count < 32));
        for class in field["classes"].as_array().into_iter().flatten() {
            let ([Some(offset), Some(length)], Some(value)) = (bits, class["value"].as_i64()) else { continue };
            values.push(value << offset);
            masks.push(((1_i64 << length) - 1) << offset);
            meanings.push(format!("{}_{}", word(field), word(class)));
        }
    }
    for class in listed("classification:classes").filter(|_| masks.is_empty()) {
        let Some(value) = class["value"].as_i64() else { continue };
        values.push(value);
        meanings.push(word(class));
    }
    cf::flags::attributes(values, masks, &meanings)
}

fn holds_data(asset: &Value) -> bool {
    let roles = Vec::from_iter(asset["roles"].as_array().into_iter().flatten().filter_map(Value::as_str));
    let media = asset["type"].as_str().unwrap_or_default().to_lowercase();
    (roles.contains(&"data") || !roles.iter().any(|role| OTHER_ROLES.contains(role)))
        && !OTHER_TYPES.iter().any(|part| media.contains(part))
}

/// The longitude of an item's middle, by its box or else by the first point of its geometry.
fn longitude(item: &Value) -> Option<f64> {
    let Some(corners) = item["bbox"].as_array() else {
        let mut nested = std::iter::successors(Some(&item["geometry"]["coordinates"]), |own| own.get(0));
        return nested.find_map(Value::as_f64);
    };
    let (west, east) = (corners.first()?.as_f64()?, corners.get(corners.len() / 2)?.as_f64()?);
    Some(west + (east - west).rem_euclid(360.0) / 2.0)
}

/// Gives the items of each solar day the time of the first of them, so that they are merged.
pub(crate) fn merge_days(matches: &mut [Match]) {
    let mut firsts = HashMap::<i128, Instant>::new();
    // Items that lie only round the antimeridian are all on its western side's date.
    let is_in_pacific = matches.iter().filter_map(|found| found.asset.as_ref()).all(|own| own.longitude.abs() > 90.0);
    let solar_day = |time: Instant, asset: &Asset| {
        let east = if is_in_pacific { asset.longitude.rem_euclid(360.0) } else { asset.longitude };
        (time + (east / 360.0 * DAY as f64) as i128).div_euclid(DAY)
    };
    let day_and_time = |found: &Match| match found.values.last()? {
        FieldValue::Date(time) => Some((solar_day(*time, found.asset.as_ref()?), *time)),
        FieldValue::Text(_) => None,
    };
    for (day, time) in matches.iter().filter_map(day_and_time) {
        firsts.entry(day).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
    for found in matches {
        if let Some((day, _)) = day_and_time(found) {
            found.values[1] = FieldValue::Date(firsts[&day]);
        }
    }
}

impl Asset {
    /// Gives the asset's data the scale, offset, nodata, unit and classes that its item states.
    pub fn describe(&self, mut dataset: Dataset) -> Result<Dataset> {
        let fault = |why: &str| Error::data(format!("its STAC item {why}")).at(&dataset.location);
        if self.bands.iter().any(|band| *band != self.bands[0]) {
            return Err(fault(
                "gives its bands different scales, offsets, nodata or units, and a variable has one of each",
            ));
        }
        let [scale, offset, nodata, unit] = &self.bands[0];
        let number = |value: &Value, key: &str| match value {
            Value::Null => Ok(None),
            _ => cf::number(value).map(Some).ok_or_else(|| fault(&format!("has a {key} that is not a number"))),
        };
        let (packing, nodata) = ([number(scale, "scale")?, number(offset, "offset")?], number(nodata, "nodata")?);
        let [scale, offset] = packing.map(|term| term.map(Number::to_f64));
        for variable in dataset.variables.values_mut().filter(|variable| variable.is_on_map()).map(Arc::make_mut) {
            let Some(cf) = variable.cf.as_mut().filter(|_| variable.role != crate::dataset::Role::Mask) else {
                continue;
            };
            if scale.is_some_and(|scale| scale != 1.0) || offset.is_some_and(|offset| offset != 0.0) {
                let (own, stated) = (cf.packing(), (scale.unwrap_or(cf.packing().0), offset.unwrap_or(cf.packing().1)));
                if own != (1.0, 0.0)
                    && [own.0 - stated.0, own.1 - stated.1].iter().any(|apart| apart.abs() > 1e-3 * own.0.abs())
                {
                    return Err(fault(&format!("gives the scale and offset {stated:?}, and the file itself {own:?}")));
                }
                (cf.scale, cf.offset) = (scale.or(cf.scale), offset.or(cf.offset));
            }
            cf.is_flags |= !self.flags.is_empty();
            let marker = nodata.and_then(|number| Scalar::nearest(cf.dtype, number));
            if let Some(marker) = marker.filter(|marker| !cf.markers().contains(marker)) {
                cf.validity.markers = Markers { fill: Some(marker), missing: cf.markers() };
                variable.has_new_markers = true;
            }
            if let Some(unit) = unit.as_str() {
                variable.units = Units::new(Some(unit), None);
            }
            let has_flags = variable.attributes.keys().any(|key| cf::flags::is_flag_attribute(key));
            conventions::edit(variable, |own| own.extend(self.flags.clone().into_iter().filter(|_| !has_flags)));
        }
        Ok(dataset)
    }
}
