//! A variable's attributes as what GDAL keeps for the bands of a raster.

use serde_json::Value;
use zarr_convert_kernels::dtype::{DType, Number};

use super::bands::{self, COLOURS, NODATA_COLOUR};
use super::cf::{self, axes};
use super::{geo, roles};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::zarr::format::{Attributes, json};

/// The name that a GeoTIFF's bands have as a variable.
pub(crate) const BAND_DATA: &str = "band_data";
const PALETTE: &str = "color_table";
const DESCRIPTION: &str = "long_name";
const REGISTRATION: &str = "AREA_OR_POINT";
const NODATA_VALUES: &str = "NODATA_VALUES";
/// The attribute, and its value, of a picture that gets darker as its values rise.
pub(crate) const PHOTOMETRIC: &str = "photometric_interpretation";
pub(crate) const MIN_IS_WHITE: &str = "min_is_white";
/// The attribute with GDAL's metadata outside the default domain: an object of items for each domain.
pub(crate) const DOMAINS: &str = "gdal_domains";
/// TIFF's tags of text about a file, each with GDAL's name for it.
#[rustfmt::skip]
pub(crate) const TEXT_TAGS: [(u16, &str); 9] = [
    (269, "TIFFTAG_DOCUMENTNAME"), (270, "TIFFTAG_IMAGEDESCRIPTION"), (305, "TIFFTAG_SOFTWARE"),
    (306, "TIFFTAG_DATETIME"), (315, "TIFFTAG_ARTIST"), (316, "TIFFTAG_HOSTCOMPUTER"), (33432, "TIFFTAG_COPYRIGHT"),
    (50908, "TIFF_RSID"), (50909, "GEO_METADATA"),
];
/// The tags of the pixels in a unit of paper, and the tag of that unit.
pub(crate) const RESOLUTION_TAGS: [(u16, &str); 2] = [(282, "TIFFTAG_XRESOLUTION"), (283, "TIFFTAG_YRESOLUTION")];
pub(crate) const RESOLUTION_UNIT_TAG: (u16, &str) = (296, "TIFFTAG_RESOLUTIONUNIT");

/// What is stated of one band.
#[derive(Default)]
pub(crate) struct BandAttributes {
    pub long_name: Option<String>,
    pub units: Option<String>,
    /// GDAL's name for the band's colour, in lower case.
    pub colour: Option<String>,
    pub items: Vec<(String, String)>,
}

/// An attribute's value as text: itself if it is text, and else JSON.
pub(crate) fn as_text(value: &Value) -> String {
    match (json::number(value), json::standard(value)) {
        (Some(number), _) => number.to_string(),
        (_, Value::String(text)) => text,
        (_, other) => other.to_string(),
    }
}

/// Whether a TIFF has tags for what an attribute says, or nothing that it could refer to.
fn is_in_tags(key: &str) -> bool {
    #[rustfmt::skip]
    const OWN: [&str; 9] =
        [NODATA_COLOUR, NODATA_VALUES, "nodata", "dimension_labels", "_ARRAY_DIMENSIONS", "gcps", "rpcs", "ome", "ome_xml"];
    OWN.contains(&key)
        || cf::is_encoding(key)
        || cf::is_valid_range(key)
        || geo::is_georeferencing(key)
        || roles::is_reference(key)
}

/// The attributes of the band at `position`, which has a place along each of the variable's dimensions.
pub(crate) fn band(variable: &Variable, position: &[u64], has_palette_tag: bool) -> BandAttributes {
    let mut band = BandAttributes::default();
    for (key, value) in variable.attributes.iter().filter(|(key, _)| !is_in_tags(key)) {
        let listed = value.as_array().filter(|_| bands::is_per_band(key, value)).and_then(|items| {
            let place = bands::axis(&variable.dims, items.len()).map(|axis| position[axis] as usize);
            items.get(place.or((items.len() == 1).then_some(0))?)
        });
        let (key, value) = listed.map_or((&**key, value), |own| (key.strip_prefix(bands::PREFIX).unwrap_or(key), own));
        match key {
            _ if value.is_null() => {}
            PALETTE if has_palette_tag => {}
            PHOTOMETRIC if value == MIN_IS_WHITE => {}
            DESCRIPTION => band.long_name = Some(as_text(value)),
            cf::UNITS => band.units = Some(as_text(value)),
            COLOURS if listed.is_some() => band.colour = Some(as_text(value)),
            _ => band.items.push((key.to_owned(), as_text(value))),
        }
    }
    band
}

/// The items of a whole file, from the attributes of its group and of its first variable.
pub(crate) fn file_items(group: &Attributes, first: &Variable) -> Vec<(String, String)> {
    let own = group.iter().filter(|(key, _)| !is_in_tags(key) && !["multiscales", "omero"].contains(&key.as_str()));
    let mut items = Vec::from_iter(own.map(|(key, value)| (key.clone(), as_text(value))));
    let colour = first.attributes.get(NODATA_COLOUR).and_then(Value::as_array);
    items.extend(colour.map(|values| (NODATA_VALUES.to_owned(), Vec::from_iter(values.iter().map(as_text)).join(" "))));
    items
}

/// The attributes that stay true beside a scalar's physical value as text.
pub(crate) fn scalar_items(scalar: &Variable) -> impl Iterator<Item = (&str, String)> {
    let is_date = scalar.time_units().is_some();
    let kept = scalar.attributes.iter().filter(move |(key, _)| !(is_in_tags(key) || (is_date && *key == cf::UNITS)));
    kept.map(|(key, value)| (key.as_str(), as_text(value)))
}

/// Whether a variable is shown darker as its values rise.
pub(crate) fn is_white_at_zero(variable: &Variable) -> bool {
    variable.text_attribute(PHOTOMETRIC) == Some(MIN_IS_WHITE)
}

/// The domain, name and text of each item in the text of the attribute [`DOMAINS`].
pub(crate) fn domain_items(text: &str) -> Option<Vec<[String; 3]>> {
    let mut all = Vec::new();
    for (domain, items) in serde_json::from_str::<Attributes>(text).ok()? {
        all.extend(items.as_object()?.iter().map(|(name, value)| [domain.clone(), name.clone(), as_text(value)]));
    }
    Some(all)
}

/// Whether each value is a sample at its pixel's centre, and not of its area.
pub(crate) fn is_point(group: &Attributes, variable: &Variable) -> bool {
    let stated = variable.attributes.get(REGISTRATION).or(group.get(REGISTRATION));
    stated.is_some_and(|stated| stated == "Point")
}

/// GDAL's nodata for complex values, which it compares with the real part alone.
pub(crate) fn real_nodata(variable: &Variable) -> Option<Number> {
    cf::number(variable.attributes.get("nodata")?)
        .filter(|_| variable.cf.as_ref().is_some_and(|cf| cf.dtype.part() != cf.dtype))
}

/// A structured attribute, also where a format without such attributes has kept it as JSON text.
fn structured<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
    serde_json::from_str(&as_text(value)).ok()
}

/// The colour of each stored value, if a TIFF's palette can hold them.
pub(crate) fn palette(variable: &Variable) -> Option<Vec<[u8; 3]>> {
    let dtype = variable.cf.as_ref()?.dtype;
    let colours: Vec<[u8; 3]> = structured(variable.attributes.get(PALETTE)?)?;
    (matches!(dtype, DType::UInt8 | DType::UInt16) && colours.len() <= 1 << dtype.bits()).then_some(colours)
}

/// The axis along which a picture has red, green and blue, and perhaps alpha.
pub(crate) fn picture_axis(variable: &Variable) -> Option<usize> {
    let colours: Vec<String> = structured(variable.attributes.get(COLOURS)?)?;
    let is_picture =
        colours.len() <= 4 && colours.first_chunk().is_some_and(|first| *first == ["red", "green", "blue"]);
    bands::axis(&variable.dims, colours.len()).filter(|_| is_picture)
}

/// What places a map that has no transform, or placed the image that it was made from.
#[derive(Default)]
pub(crate) struct ControlPoints {
    /// Each point's column and row among the corners of pixels, and its x, y and z.
    pub points: Vec<[f64; 5]>,
    /// Rational polynomial coefficients.
    pub rpcs: Vec<f64>,
}

pub(crate) fn control_points(dataset: &Dataset, path: &VariablePath) -> ControlPoints {
    let mut found = ControlPoints::default();
    let source = dataset.grid_mapping(path).and_then(|mapping| mapping.attributes.get("source_rpcs"));
    for value in source.cloned().into_iter().chain(axes::control_points(dataset, path)) {
        let value: Value = structured(&value).unwrap_or_default();
        let point = |feature: &Value| {
            let (own, place) = (&feature["properties"], &feature["geometry"]["coordinates"]);
            let height = place[2].as_f64().unwrap_or(0.0);
            Some([own["col"].as_f64()?, own["row"].as_f64()?, place[0].as_f64()?, place[1].as_f64()?, height])
        };
        found.points.extend(value["features"].as_array().into_iter().flatten().filter_map(point));
        found.rpcs = structured(&value).unwrap_or(found.rpcs);
    }
    found
}
