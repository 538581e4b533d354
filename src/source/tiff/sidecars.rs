//! The files that GDAL reads beside a TIFF. They are looked for only on a disk, where that costs no request.

use zarr_convert_kernels::error::{Error, Result};

use crate::crs;
use crate::store::Location;

const MOST_BYTES: u64 = 16 << 20;
/// The elements of an `.aux.xml` that change what the pixels mean, or where they are.
const MEANINGFUL: [&str; 5] = ["GeoTransform", "GCPList", "NoDataValue", "Scale", "Offset"];
const WORLD_FILES: [&str; 4] = ["tfw", "TFW", "tifw", "wld"];

#[derive(Default)]
pub(super) struct Sidecars {
    /// The CRS of an `.aux.xml`. GDAL keeps one there if GeoTIFF's keys cannot hold it, and prefers it to theirs.
    pub wkt: Option<String>,
    /// The colours that an `.aux.xml` gives bands, which count from 0.
    pub colours: Vec<(usize, String)>,
    /// Warnings about sidecar files that matter and are not read.
    pub warnings: Vec<String>,
}

impl Sidecars {
    /// Looks for a TIFF's sidecars. A world file counts only if the TIFF has no transform of its own.
    pub fn of(tiff: &Location, has_transform: bool) -> Result<Self> {
        let mut found = Self::default();
        let (Some(path), Some((folder, name))) = (tiff.path(), tiff.parent()) else { return Ok(found) };
        let mut unread = |what: String| {
            found
                .warnings
                .push(format!("{what} beside it is not read; `gdal_translate` writes one file that holds all"))
        };
        if path.with_added_extension("msk").is_file() {
            unread(format!("the mask in {name}.msk"));
        }
        if let Some(end) = WORLD_FILES.iter().find(|end| !has_transform && path.with_extension(end).is_file()) {
            unread(format!("the transform in the .{end} file"));
        }
        let Some(bytes) = folder.join(&format!("{name}.aux.xml")).get(MOST_BYTES)? else { return Ok(found) };
        let text = String::from_utf8_lossy(&bytes);
        let Ok(xml) = roxmltree::Document::parse(&text) else {
            unread(format!("{name}.aux.xml, which is not XML,"));
            return Ok(found);
        };
        for key in MEANINGFUL.iter().filter(|key| xml.descendants().any(|node| node.has_tag_name(**key))) {
            unread(format!("the {key} in {name}.aux.xml"));
        }
        let colour = |band: roxmltree::Node| {
            let number = band.attribute("band")?.parse::<usize>().ok()?.checked_sub(1)?;
            let name = band.children().find(|node| node.has_tag_name("ColorInterp"))?.text()?;
            Some((number, super::colours::of_name(name))).filter(|(_, name)| name != "undefined")
        };
        found.colours = xml.root_element().children().filter_map(colour).collect();
        let srs = xml.root_element().children().find(|node| node.has_tag_name("SRS")).and_then(|node| node.text());
        let unknown = || Error::data(format!("the CRS in {name}.aux.xml is not WKT; correct that file, or remove it"));
        let srs = srs.filter(|text| !text.trim().is_empty());
        found.wkt = srs.map(|text| crs::wkt_of_text(text).ok_or_else(unknown)).transpose()?;
        Ok(found)
    }
}
