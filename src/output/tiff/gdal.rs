//! GDAL's tags for nodata, and for each band's packing, name, colour and free metadata.

use zarr_convert_kernels::dtype::Number;

use super::directory::{Tag, Tags};
use super::xml::escaped;
use crate::conventions::raster::{self, BandAttributes};
use crate::dataset::Variable;

const GDAL_METADATA: u16 = 42112;
const GDAL_NODATA: u16 = 42113;

#[derive(Default)]
pub(super) struct Metadata(String);

impl Metadata {
    /// `kind` has the item's role or its domain.
    fn item(&mut self, name: &str, band: Option<usize>, kind: Option<(&str, &str)>, value: &str) {
        let band = band.map_or(String::new(), |band| format!(" sample=\"{band}\""));
        let kind = kind.map_or(String::new(), |(key, text)| format!(" {key}=\"{}\"", escaped(text)));
        // GDAL undoes the escapes of a value twice.
        let value = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        self.0 += &format!("  <Item name=\"{}\"{band}{kind}>{}</Item>\n", escaped(name), escaped(&value));
    }

    fn add_item(&mut self, name: &str, band: Option<usize>, value: &str) {
        match (name == raster::DOMAINS).then(|| raster::domain_items(value)).flatten() {
            Some(items) => {
                items.iter().for_each(|[domain, name, text]| self.item(name, band, Some(("domain", domain)), text));
            }
            None => self.item(name, band, None, value),
        }
    }

    /// Adds the items of a file. Those that TIFF has tags for go to `tags`.
    pub fn add_file_items(&mut self, items: &[(String, String)], tags: &mut Tags) {
        for (name, value) in items {
            match super::descriptive::tag(name, value) {
                Some(tag) => tags.extend([tag]),
                None => self.add_item(name, None, value),
            }
        }
    }

    /// `implied` is the colour that the band has without an item for it.
    pub fn add_band(&mut self, band: usize, variable: &Variable, attributes: &BandAttributes, implied: &str) {
        attributes.items.iter().for_each(|(name, value)| self.add_item(name, Some(band), value));
        let packing = variable.cf.as_ref().filter(|cf| cf.is_packed()).map(|cf| cf.packing());
        let roles = [
            ("offset", packing.map(|(_, offset)| format!("{offset:?}"))),
            ("scale", packing.map(|(scale, _)| format!("{scale:?}"))),
            ("unittype", attributes.units.clone()),
            ("description", attributes.long_name.clone()),
            ("colorinterp", attributes.colour.clone().filter(|colour| colour != implied)),
        ];
        for (role, value) in roles.into_iter().filter_map(|(role, value)| Some((role, value?))) {
            self.item(&role.to_uppercase(), Some(band), Some(("role", role)), &value);
        }
    }

    pub fn add_to(self, tags: &mut Tags) {
        if !self.0.is_empty() {
            tags.insert(GDAL_METADATA, Tag::Text(format!("<GDALMetadata>\n{}</GDALMetadata>", self.0)));
        }
    }
}

/// The tag for a variable's marker.
pub(super) fn nodata(variable: &Variable) -> Option<(u16, Tag)> {
    let marker = variable.cf.as_ref()?.markers().first().map(|marker| marker.number());
    let text = match marker.or(raster::real_nodata(variable))? {
        Number::Int(value) => value.to_string(),
        number if number.is_nan() => "nan".to_owned(),
        number => format!("{:?}", number.to_f64()),
    };
    Some((GDAL_NODATA, Tag::Text(text)))
}
