//! What GDAL keeps in tags of its own or in an `.aux.xml`: each band's nodata, packing, description and colour, and
//! free metadata.

use serde_json::{Value, json};
use tiff_reader::Ifd;
use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::colours;
use super::decode::Unpacking;
use super::page::{self, PageFormat};
use super::sidecars::Sidecars;
use super::stack::Stack;
use crate::conventions::{bands, cf, raster};
use crate::source::file::FileArray;
use crate::zarr::format::{Attributes, json};

pub(in crate::source) const GDAL_METADATA: u16 = 42112;
const GDAL_NODATA: u16 = 42113;
/// Metadata keys that, as attributes, would mask or unpack values that GDAL does not.
#[rustfmt::skip]
const RESERVED: [&str; 8] =
    ["_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "valid_range", "valid_min", "valid_max"];
/// The domains of metadata that describe a file's own layout, or that are read as its placement.
const OWN_DOMAINS: [&str; 5] = ["IMAGE_STRUCTURE", "TILING_SCHEME", "SUBDATASETS", "DERIVED_SUBDATASETS", "RPC"];

/// Adds an item of a domain other than the default one to the items of a file or a band.
pub(super) fn add_to_domain(items: &mut Attributes, domain: &str, name: &str, text: &str) {
    if OWN_DOMAINS.iter().any(|own| own.eq_ignore_ascii_case(domain)) {
        return;
    }
    if let Value::Object(domains) = items.entry(raster::DOMAINS).or_insert_with(|| json!({})) {
        domains.entry(domain).or_insert_with(|| json!({}))[name] = text.into();
    }
}

/// Overrides `items` with `others`, also within their domains.
fn override_items(items: &mut Attributes, mut others: Attributes) {
    let domains = others.shift_remove(raster::DOMAINS).and_then(|own| raster::domain_items(&raster::as_text(&own)));
    for [domain, name, text] in domains.unwrap_or_default() {
        add_to_domain(items, &domain, &name, &text);
    }
    items.extend(others);
}

/// What is stated of one band.
#[derive(Clone, Default)]
pub(super) struct Band {
    pub nodata: Option<Number>,
    /// The scale and the offset.
    pub packing: Option<(f64, f64)>,
    pub description: Option<String>,
    pub colour: Option<String>,
    pub items: Attributes,
}

impl Band {
    pub fn packing(&self) -> (f64, f64) {
        self.packing.unwrap_or((1.0, 0.0))
    }

    fn override_with(&mut self, other: Self) {
        self.nodata = other.nodata.or(self.nodata);
        self.packing = other.packing.or(self.packing);
        self.description = other.description.or(self.description.take());
        self.colour = other.colour.or(self.colour.take());
        override_items(&mut self.items, other.items);
    }
}

pub(super) struct Metadata {
    pub bands: Vec<Band>,
    pub of_file: Attributes,
    is_white_at_zero: bool,
}

impl Metadata {
    /// An image's metadata. That of the first image is overridden by the `.aux.xml`.
    pub fn of(ifd: &Ifd, sidecars: &Sidecars) -> Result<Self> {
        let mut metadata = Self::of_tags(ifd)?;
        if ifd.index == Some(0) {
            override_items(&mut metadata.of_file, sidecars.aux_xml.items.clone());
            for (number, band) in &sidecars.aux_xml.bands {
                if let Some(own) = metadata.bands.get_mut(*number) {
                    own.override_with(band.clone());
                }
            }
        }
        Ok(metadata)
    }

    pub fn of_tags(ifd: &Ifd) -> Result<Self> {
        let nodata = page::text(ifd, GDAL_NODATA).filter(|text| !text.trim().is_empty()).map(number).transpose()?;
        let band = |colour| Band { nodata, colour: Some(colour), ..Band::default() };
        let (mut bands, mut of_file) = (Vec::from_iter(colours::of_tags(ifd).into_iter().map(band)), Attributes::new());
        let xml = roxmltree::Document::parse(
            page::text(ifd, GDAL_METADATA).filter(|text| !text.is_empty()).unwrap_or("<GDALMetadata/>"),
        );
        let xml = xml.map_err(|error| Error::data(format!("its GDAL metadata is not XML: {error}")))?;
        for item in xml.root_element().children().filter(|item| item.has_tag_name("Item")) {
            // GDAL escapes each value twice.
            let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")];
            let text = entities
                .iter()
                .fold(item.text().unwrap_or("").to_owned(), |text, (entity, plain)| text.replace(entity, plain));
            let band = item.attribute("sample").and_then(|band| bands.get_mut(band.parse::<usize>().ok()?));
            let name = item.attribute("name").unwrap_or("");
            if let Some(domain) = item.attribute("domain").filter(|domain| !domain.is_empty()) {
                add_to_domain(band.map_or(&mut of_file, |band| &mut band.items), domain, name, &text);
                continue;
            }
            match (band, item.attribute("role")) {
                (Some(band), Some("scale")) => band.packing = Some((number(&text)?.to_f64(), band.packing().1)),
                (Some(band), Some("offset")) => band.packing = Some((band.packing().0, number(&text)?.to_f64())),
                (Some(band), Some("description")) => band.description = Some(text),
                (Some(band), Some("colorinterp")) => band.colour = Some(colours::of_name(&text)),
                (Some(band), Some("unittype")) => drop(band.items.insert("units".to_owned(), text.into())),
                (Some(band), _) => drop(band.items.insert(name.to_owned(), text.into())),
                (None, _) => drop(of_file.insert(name.to_owned(), text.into())),
            }
        }
        if let (palette @ [_, ..], [band, ..]) = (&page::palette(ifd)[..], &mut bands[..]) {
            band.items.insert("color_table".to_owned(), json!(palette));
        }
        let is_white_at_zero = ifd.photometric_interpretation() == Some(page::PHOTOMETRIC_WHITE_IS_ZERO);
        Ok(Self { bands, of_file, is_white_at_zero })
    }

    /// The attribute of a picture that gets darker as its values rise.
    pub fn photometric_attribute(&self) -> Option<(String, Value)> {
        self.is_white_at_zero.then(|| (raster::PHOTOMETRIC.to_owned(), raster::MIN_IS_WHITE.into()))
    }

    pub fn colours(&self) -> Vec<String> {
        self.bands.iter().map(|band| band.colour.clone().unwrap_or_default()).collect()
    }

    /// The bands' descriptions as an attribute, for an array that has no labels for its bands.
    pub fn description_attribute(&self) -> Option<(String, Value)> {
        match &Vec::from_iter(self.bands.iter().map(|band| band.description.as_deref()))[..] {
            [only] => only.map(|text| ("long_name".to_owned(), text.into())),
            all => all.iter().any(Option::is_some).then(|| ("band_long_name".to_owned(), json!(all))),
        }
    }

    /// The file's items that may be attributes of an array.
    pub fn file_items(&self) -> impl Iterator<Item = (String, Value)> {
        self.of_file.clone().into_iter().filter(|(key, _)| !RESERVED.contains(&key.as_str()))
    }

    /// The bands' items as attributes. An item on which they differ becomes a list, with a value for each.
    fn band_items(&self) -> Attributes {
        let keys = indexmap::IndexSet::<_>::from_iter(self.bands.iter().flat_map(|band| band.items.keys()));
        let item = |key: &String| {
            let values = Vec::from_iter(self.bands.iter().map(|band| band.items.get(key).cloned().unwrap_or_default()));
            match values.iter().all(|value| *value == values[0]) {
                true => (key.clone(), values[0].clone()),
                false => (format!("band_{key}"), values.into()),
            }
        };
        keys.into_iter().filter(|key| !RESERVED.contains(&key.as_str())).map(item).collect()
    }

    /// How to unpack bands that one marker and one packing cannot describe. `None` where they can.
    pub fn unpacking(&self, format: &PageFormat) -> Result<Option<Unpacking>> {
        let Some(dtype) = format.stored.element.dtype() else { return Ok(None) };
        let bands = Vec::from_iter(
            self.bands
                .iter()
                .map(|band| (band.packing(), band.nodata.and_then(|nodata| Scalar::nearest(dtype, nodata)))),
        );
        let bytes = |marker: Option<Scalar>| marker.map(|marker| marker.bytes().to_vec());
        if bands.iter().all(|&(packing, marker)| packing == bands[0].0 && bytes(marker) == bytes(bands[0].1)) {
            return Ok(None);
        }
        let are_wide_integers = dtype.bits() == 64 && dtype.limits().is_some();
        if dtype.kind() == Kind::Complex || (are_wide_integers && bands.iter().all(|band| band.0 == (1.0, 0.0))) {
            let why = format!("its bands differ in scale, offset or nodata, and float64 cannot hold every {dtype}");
            return Err(Error::data(format!("{why}; `gdal_translate -b` takes one band at a time")));
        }
        Ok(Some(Unpacking::Bands(bands)))
    }

    /// The attributes for the marker and the packing, where the bands share them.
    pub fn encoding(&self, format: &PageFormat) -> Attributes {
        let (mut attributes, band, dtype) = (Attributes::new(), &self.bands[0], format.stored.element.dtype());
        if band.packing() != (1.0, 0.0) {
            cf::write_packing(&mut attributes, band.packing().0, band.packing().1);
        }
        let Some(marker) = band.nodata else { return attributes };
        // GDAL compares only the real part with nodata, which no marker can say. rioxarray reads this attribute too.
        let key = if dtype.is_some_and(|dtype| dtype.kind() == Kind::Complex) { "nodata" } else { cf::FILL_VALUE };
        attributes.insert(key.to_owned(), json::from_number(marker));
        if let Some(limit) = rounded_limit(marker).filter(|_| dtype == Some(DType::Float32)) {
            attributes.insert("missing_value".to_owned(), json::float(limit.into()));
        }
        attributes
    }

    /// The stack as an array, with its marker, packing and attributes.
    pub fn array(&self, stack: Stack, warnings: &mut Vec<String>) -> Result<FileArray> {
        let (unpacking, mut attributes) = (self.unpacking(&stack.format)?, self.band_items());
        attributes.extend(colours::attribute(&self.colours()));
        attributes.extend(self.photometric_attribute());
        let colour = self.of_file.get("NODATA_VALUES").and_then(Value::as_str).filter(|_| unpacking.is_none());
        let colour = colour.and_then(|text| {
            text.split_whitespace().map(|key| number(key).ok().map(json::from_number)).collect::<Option<Vec<_>>>()
        });
        attributes.extend(
            colour
                .filter(|keys| keys.len() == self.bands.len() && keys.len() > 1)
                .map(|keys| (bands::NODATA_COLOUR.to_owned(), keys.into())),
        );
        let mut fill = None;
        if unpacking.is_some() {
            warnings.push("its bands differ in scale, offset or nodata, so they are unpacked to float64".to_owned());
            attributes.insert(cf::FILL_VALUE.to_owned(), json::float(f64::NAN));
        } else {
            attributes.extend(self.encoding(&stack.format));
            // A block that was never written holds nodata.
            let marker =
                self.bands[0].nodata.and_then(|nodata| Scalar::nearest(stack.format.stored.element.dtype()?, nodata));
            fill = marker.map(|marker| marker.bytes().to_vec());
        }
        Ok(FileArray { attributes, fill, ..stack.array(unpacking)? })
    }
}

/// Parses a number as any C library prints it: also with a decimal comma, or as Windows spells NaN and infinity.
pub(super) fn number(text: &str) -> Result<Number> {
    let plain = text.trim().to_ascii_lowercase().replace(',', ".");
    let unsigned = plain.trim_start_matches(['-', '+']);
    if ["nan", "1.#qnan", "1.#snan", "1.#ind"].iter().any(|spelling| unsigned.starts_with(spelling)) {
        Ok(Number::Float(f64::NAN))
    } else if unsigned.starts_with("1.#inf") {
        Ok(Number::Float(if plain.starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY }))
    } else {
        plain.parse().map_err(|_| Error::data(format!("{text:?} in GDAL's metadata is not a number")))
    }
}

/// The end of `float32` that a marker such as -3.40282e38 is a rounding of. GDAL masks both.
fn rounded_limit(marker: Number) -> Option<f32> {
    let marker = marker.to_f64() as f32;
    (0.999_99 * f32::MAX..f32::MAX).contains(&marker.abs()).then(|| f32::MAX.copysign(marker))
}
