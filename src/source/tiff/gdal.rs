//! What GDAL keeps in tags of its own: nodata, each band's packing and description, and free metadata.

use serde_json::Value;
use tiff_reader::Ifd;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

use super::colours;
use super::decode::Unpacking;
use super::page::{self, COLOR_MAP};
use super::sidecars::Sidecars;
use super::stack::Stack;
use crate::conventions::cf;
use crate::source::file::FileArray;
use crate::zarr::format::{Attributes, json};

const GDAL_METADATA: u16 = 42112;
const GDAL_NODATA: u16 = 42113;
/// Metadata keys that, as attributes, would mask or unpack values that GDAL does not.
const RESERVED: [&str; 5] = ["_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"];

pub(super) struct Metadata {
    nodata: Option<Number>,
    /// Each band's scale and offset.
    packing: Vec<(f64, f64)>,
    pub descriptions: Vec<Option<String>>,
    pub colours: Vec<String>,
    pub of_file: Attributes,
    of_bands: Vec<Attributes>,
}

impl Metadata {
    pub fn of(ifd: &Ifd, sidecars: &Sidecars) -> Result<Self> {
        let bands = usize::from(ifd.samples_per_pixel());
        let mut metadata = Self {
            nodata: page::text(ifd, GDAL_NODATA).filter(|text| !text.trim().is_empty()).map(number).transpose()?,
            packing: vec![(1.0, 0.0); bands],
            descriptions: vec![None; bands],
            colours: colours::of_tags(ifd),
            of_file: Attributes::new(),
            of_bands: vec![Attributes::new(); bands],
        };
        let xml = roxmltree::Document::parse(
            page::text(ifd, GDAL_METADATA).filter(|text| !text.is_empty()).unwrap_or("<GDALMetadata/>"),
        );
        let xml = xml.map_err(|error| Error::data(format!("its GDAL metadata is not XML: {error}")))?;
        for item in
            xml.root_element().children().filter(|item| item.has_tag_name("Item") && !item.has_attribute("domain"))
        {
            // GDAL escapes each value twice.
            let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")];
            let text = entities
                .iter()
                .fold(item.text().unwrap_or("").to_owned(), |text, (entity, plain)| text.replace(entity, plain));
            let band =
                item.attribute("sample").and_then(|band| band.parse::<usize>().ok()).filter(|&band| band < bands);
            let name = item.attribute("name").unwrap_or("");
            match (band, item.attribute("role")) {
                (Some(band), Some("scale")) => metadata.packing[band].0 = number(&text)?.to_f64(),
                (Some(band), Some("offset")) => metadata.packing[band].1 = number(&text)?.to_f64(),
                (Some(band), Some("description")) => metadata.descriptions[band] = Some(text),
                (Some(band), Some("colorinterp")) => metadata.colours[band] = colours::of_name(&text),
                (Some(band), Some("unittype")) => drop(metadata.of_bands[band].insert("units".to_owned(), text.into())),
                (Some(band), _) if !RESERVED.contains(&name) => {
                    drop(metadata.of_bands[band].insert(name.to_owned(), text.into()))
                }
                (Some(_), _) => {}
                (None, _) => drop(metadata.of_file.insert(name.to_owned(), text.into())),
            }
        }
        // TIFF has all the reds, then the greens and the blues, in 16 bits.
        let levels = page::numbers(ifd, COLOR_MAP);
        if let (count @ 1.., [band]) = (levels.len() / 3, &mut metadata.of_bands[..]) {
            let colour = |index| Value::from_iter((0..3).map(|part| levels[part * count + index] as u64 >> 8));
            band.insert("color_table".to_owned(), (0..count).map(colour).collect());
        }
        for (band, name) in sidecars.colours.iter().filter(|(band, _)| *band < bands && ifd.index == Some(0)) {
            metadata.colours[*band] = name.clone();
        }
        Ok(metadata)
    }

    /// The stack as an array, with its marker, packing and attributes.
    pub fn array(&self, stack: Stack, warnings: &mut Vec<String>) -> Result<FileArray> {
        let unpacking = Unpacking::of(&stack.format, &self.packing, self.nodata);
        let mut attributes = Attributes::new();
        // An item on which the bands differ becomes a list, with a value for each.
        for key in self.of_bands.iter().flat_map(Attributes::keys).collect::<indexmap::IndexSet<_>>() {
            let values = Vec::from_iter(self.of_bands.iter().map(|band| band.get(key).cloned().unwrap_or_default()));
            let is_shared = values.iter().all(|value| *value == values[0]);
            attributes.insert(
                if is_shared { key.clone() } else { format!("band_{key}") },
                if is_shared { values[0].clone() } else { values.into() },
            );
        }
        attributes.extend(colours::attribute(&self.colours));
        let (scale, offset) = self.packing[0];
        let marker = if unpacking.is_some() {
            warnings.push("its bands have different scales or offsets, so they are unpacked to float64".to_owned());
            Some(Number::Float(f64::NAN))
        } else {
            if (scale, offset) != (1.0, 0.0) {
                cf::write_packing(&mut attributes, scale, offset);
            }
            self.nodata
        };
        attributes.extend(marker.map(|marker| (cf::FILL_VALUE.to_owned(), json::from_number(marker))));
        if let Some(limit) =
            marker.and_then(rounded_limit).filter(|_| stack.format.stored.element.dtype() == Some(DType::Float32))
        {
            attributes.insert("missing_value".to_owned(), json::float(limit.into()));
        }
        Ok(FileArray { attributes, ..stack.array(unpacking)? })
    }
}

/// Parses a number as any C library prints it: also with a decimal comma, or as Windows spells NaN and infinity.
fn number(text: &str) -> Result<Number> {
    let plain = text.trim().to_ascii_lowercase().replace(',', ".");
    let unsigned = plain.trim_start_matches(['-', '+']);
    if ["nan", "1.#qnan", "1.#snan", "1.#ind"].iter().any(|spelling| unsigned.starts_with(spelling)) {
        Ok(Number::Float(f64::NAN))
    } else if unsigned.starts_with("1.#inf") {
        Ok(Number::Float(if plain.starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY }))
    } else {
        plain.parse().map_err(|_| Error::data(format!("{text:?} in GDAL's tags is not a number")))
    }
}

/// The end of `float32` that a marker such as -3.40282e38 is a rounding of. GDAL masks both.
fn rounded_limit(marker: Number) -> Option<f32> {
    let marker = marker.to_f64() as f32;
    (0.999_99 * f32::MAX..f32::MAX).contains(&marker.abs()).then(|| f32::MAX.copysign(marker))
}
