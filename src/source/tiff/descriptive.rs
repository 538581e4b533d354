//! The tags that say who made a file, when and for what paper, under GDAL's names.

use tiff_reader::Ifd;

use super::directories::IMAGE_DESCRIPTION;
use super::{ome_xml, page};
use crate::conventions::raster::{RESOLUTION_TAGS, RESOLUTION_UNIT_TAG, TEXT_TAGS};
use crate::zarr::format::Attributes;

/// Whether a description says how the file's pages are arranged, which would be untrue of another file.
fn is_layout(text: &str) -> bool {
    text.starts_with("ImageJ=") || text.starts_with("{\"shape\"") || ome_xml::is_ome(text)
}

pub(super) fn items(ifd: &Ifd) -> Attributes {
    let mut items = Attributes::new();
    for (code, name) in TEXT_TAGS {
        let text = page::text(ifd, code).filter(|text| !text.is_empty());
        let text = text.filter(|text| code != IMAGE_DESCRIPTION || !is_layout(text));
        items.extend(text.map(|text| (name.to_owned(), text.into())));
    }
    for ((_, name), ratio) in RESOLUTION_TAGS.into_iter().zip(page::resolutions(ifd)) {
        let resolution = ratio.map(|[pixels, length]| (pixels / length) as f32).filter(|own| own.is_finite());
        items.extend(resolution.map(|own| (name.to_owned(), own.to_string().into())));
    }
    let unit = match page::numbers(ifd, RESOLUTION_UNIT_TAG.0)[..] {
        [1.0] => Some("1 (unitless)"),
        [2.0] => Some("2 (pixels/inch)"),
        [3.0] => Some("3 (pixels/cm)"),
        _ => None,
    };
    items.extend(unit.map(|unit| (RESOLUTION_UNIT_TAG.1.to_owned(), unit.into())));
    items
}
