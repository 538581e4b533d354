//! GMLJP2, which places an image by the centre of its first pixel and the steps to its neighbours.

use roxmltree::Node;
use zarr_convert_kernels::error::{Error, Result};

use super::directory::Directory;
use crate::crs::keys::{ASCII_PARAMETERS, DOUBLE_PARAMETERS, GEO_KEY_DIRECTORY};
use crate::crs::{geo_keys, is_northing_first, wkt_of_code};
use crate::source::tiff::TRANSFORMATION;

fn pair(node: Node) -> Option<[f64; 2]> {
    let mut numbers = node.text()?.split([' ', ',', '\t', '\r', '\n']).filter(|word| !word.is_empty()).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// Adds the transform and the CRS, where the directory lacks them.
pub(super) fn add_placement(text: &str, directory: &mut Directory, has_declared_crs: bool) -> Result<()> {
    let document = roxmltree::Document::parse(text).map_err(|error| Error::data(format!("it is not XML: {error}")))?;
    let Some(grid) = document.descendants().find(|node| node.has_tag_name("RectifiedGrid")) else { return Ok(()) };
    let named = |names: &'static [&str]| grid.descendants().filter(move |node| names.contains(&node.tag_name().name()));
    let pairs =
        named(&["pos", "coordinates"]).take(1).chain(named(&["offsetVector"])).map(pair).collect::<Option<Vec<_>>>();
    let mut pairs: [[f64; 2]; 3] = pairs
        .and_then(|own| own.try_into().ok())
        .ok_or_else(|| Error::data("its grid lacks an origin or two steps"))?;
    let name = grid.descendants().chain(document.descendants()).find_map(|node| node.attribute("srsName"));
    let code = name
        .filter(|name| name.to_uppercase().contains("EPSG"))
        .and_then(|name| name.rsplit([':', '/', '#']).next()?.parse().ok());
    let wkt = code.and_then(wkt_of_code);
    if let Some(name) = name.filter(|_| wkt.is_none() && !has_declared_crs && !directory.has_crs()) {
        return Err(Error::data(format!("its CRS {name:?} is not known; give it with --crs")));
    }
    // A URN or a URL keeps EPSG's order of axes, unless GDAL's names say that it did not follow that.
    let is_east_first = named(&["axisName"])
        .next()
        .and_then(|node| node.text())
        .is_some_and(|name| ["Lon", "Long", "Easting"].contains(&name));
    if !is_east_first && !name.is_some_and(|name| name.starts_with("EPSG:")) && code.is_some_and(is_northing_first) {
        pairs = pairs.map(|[north, east]| [east, north]);
    }
    if !directory.has_transform() {
        let [origin, across, down] = pairs;
        let row = |axis: usize| [across[axis], down[axis], 0.0, origin[axis] - 0.5 * (across[axis] + down[axis])];
        directory.set_doubles(TRANSFORMATION, &[row(0), row(1), [0.0; 4], [0.0, 0.0, 0.0, 1.0]].concat());
    }
    if let Some(wkt) = wkt.filter(|_| !directory.has_crs()) {
        let keys = geo_keys(Some(&wkt), false)?;
        directory.set_shorts(GEO_KEY_DIRECTORY, keys.directory);
        directory.set_doubles(DOUBLE_PARAMETERS, &keys.doubles);
        directory.set_text(ASCII_PARAMETERS, &keys.ascii);
    }
    Ok(())
}
