//! What colour each sample of a pixel is, under GDAL's names in lower case.

use serde_json::Value;
use tiff_reader::Ifd;

use super::page::{self, COLOR_MAP};

const EXTRA_SAMPLES: u16 = 338;
const COMPRESSION_JPEG: u16 = 7;
pub(super) const UNDEFINED: &str = "undefined";

/// Each sample's colour by the page's photometric interpretation and its extra samples.
pub(super) fn of_tags(ifd: &Ifd) -> Vec<String> {
    let samples = usize::from(ifd.samples_per_pixel());
    let own: &[&str] = match ifd.photometric_interpretation().unwrap_or(1) {
        _ if ifd.tag(COLOR_MAP).is_some() => &["palette"],
        0 | 1 => &["gray"],
        2 => &["red", "green", "blue"],
        // JPEG's decoder converts YCbCr.
        6 if ifd.compression() == COMPRESSION_JPEG => &["red", "green", "blue"],
        6 => &["ycbcr_y", "ycbcr_cb", "ycbcr_cr"],
        5 => &["cyan", "magenta", "yellow", "black"],
        _ => &[],
    };
    // The tag describes the last samples. 1 is alpha that the colours are multiplied by, and 2 is alpha that they are not.
    let extra = page::numbers(ifd, EXTRA_SAMPLES);
    let is_alpha = |sample: usize| {
        let place = (sample + extra.len()).checked_sub(samples);
        place.is_some_and(|place| extra[place] == 1.0 || extra[place] == 2.0)
    };
    let name = |sample| own.get(sample).copied().unwrap_or(if is_alpha(sample) { "alpha" } else { UNDEFINED });
    (0..samples).map(|sample| name(sample).to_owned()).collect()
}

/// The colour that GDAL's metadata names.
pub(super) fn of_name(name: &str) -> String {
    match name.trim().to_ascii_lowercase().as_str() {
        "" => UNDEFINED,
        "grey" => "gray",
        other => other,
    }
    .to_owned()
}

/// False if the names say no more than every TIFF does, or than its `color_table` does.
pub(super) fn are_stated(colours: &[String]) -> bool {
    colours.iter().any(|colour| !matches!(colour.as_str(), "gray" | "palette" | UNDEFINED))
}

/// The attribute that lists an array's colours, one for each band, if they are stated.
pub(super) fn attribute(colours: &[String]) -> Option<(String, Value)> {
    are_stated(colours).then(|| ("color_interpretation".to_owned(), colours.into()))
}
