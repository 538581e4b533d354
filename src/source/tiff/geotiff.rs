//! A GeoTIFF as a dataset: `band_data`, its coordinates, its grid mapping and its mask.

use serde_json::{Value, json};
use tiff_reader::Ifd;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::Result;

use super::geokeys::{GEO_KEY_DIRECTORY, GeoKeys};
use super::{Tiff, gdal, page};
use crate::conventions::{crs, georeference, roles};
use crate::dataset::Affine;
use crate::source::file::{FileArray, FileTree, Inline};
use crate::zarr::format::{Attributes, ElementType};

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const RPC_COEFFICIENTS: u16 = 50844;

pub(super) fn is_placed(ifd: &Ifd) -> bool {
    [GEO_KEY_DIRECTORY, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS].into_iter().any(|code| ifd.tag(code).is_some())
}

fn attributes(value: Value) -> Attributes {
    if let Value::Object(attributes) = value { attributes } else { Attributes::new() }
}

/// The transform from the corners of pixels to the map. Under `is_point` the tags give their centres.
pub(super) fn transform(ifd: &Ifd, is_point: bool) -> Option<Affine> {
    let [scale, ties, matrix] = [PIXEL_SCALE, TIE_POINTS, TRANSFORMATION].map(|code| page::numbers(ifd, code));
    let [a, b, c, d, e, f] = match (&scale[..], &ties[..], &matrix[..]) {
        // GDAL takes the height as positive whatever its sign, as some writers get that wrong.
        (&[width, height, ..], &[column, row, _, x, y, ..], _) if width != 0.0 && height != 0.0 => {
            [width, 0.0, x - column * width, 0.0, -height.abs(), y + row * height.abs()]
        }
        (_, _, &[a, b, _, c, d, e, _, f, ..]) => [a, b, c, d, e, f],
        _ => return None,
    };
    let half = if is_point { 0.5 } else { 0.0 };
    Some([a, b, c - half * (a + b), d, e, f - half * (d + e)])
}

/// Ground control points, in the GeoJSON that rioxarray keeps them in.
fn control_points(ifd: &Ifd, is_point: bool) -> Option<Value> {
    let (ties, half) = (page::numbers(ifd, TIE_POINTS), if is_point { 0.5 } else { 0.0 });
    let feature = |(id, &[column, row, _, x, y, z]): (usize, &[f64; 6])| {
        let properties = json!({"id": (id + 1).to_string(), "info": "", "row": row + half, "col": column + half});
        json!({"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": [x, y, z]}})
    };
    let features = Vec::from_iter(ties.as_chunks().0.iter().enumerate().map(feature));
    (!features.is_empty()).then(|| json!({"type": "FeatureCollection", "features": features}))
}

fn centres(name: &str, len: u64, start: f64, step: f64, is_geographic: Option<bool>) -> FileArray {
    let values = move || (0..len).flat_map(|i| (start + step * (i as f64 + 0.5)).to_le_bytes()).collect();
    let axis = name.to_uppercase();
    let described = match (is_geographic, name) {
        (Some(true), "x") => json!({"axis": axis, "standard_name": "longitude", "units": "degrees_east"}),
        (Some(true), _) => json!({"axis": axis, "standard_name": "latitude", "units": "degrees_north"}),
        (Some(false), _) => json!({"axis": axis, "standard_name": format!("projection_{name}_coordinate")}),
        (None, _) => json!({"axis": axis}),
    };
    FileArray::inline(vec![len], ElementType::Number(DType::Float64), Inline::Bytes(Box::new(values)))
        .named(&[name], attributes(described))
}

/// The bands' labels: the descriptions if each band has its own, or else numbers from 1.
fn band_labels(descriptions: &[Option<String>]) -> (FileArray, bool) {
    let (count, labels) = (descriptions.len(), indexmap::IndexSet::<_>::from_iter(descriptions.iter().flatten()));
    let (element, values) = match labels.len() == count {
        true => (ElementType::TEXT, Inline::Strings(labels.iter().map(|label| label.as_bytes().to_vec()).collect())),
        false => (
            ElementType::Number(DType::Int64),
            Inline::of_bytes((1..=count as i64).flat_map(i64::to_le_bytes).collect()),
        ),
    };
    (FileArray::inline(vec![count as u64], element, values).named(&["band"], Attributes::new()), labels.len() == count)
}

/// Reads a GeoTIFF. `wkt_beside` is the CRS in a sidecar file.
pub(super) fn read(tiff: &Tiff, wkt_beside: Option<String>, has_declared_crs: bool) -> Result<FileTree> {
    let (ifd, mut tree) = (tiff.first(), FileTree::default());
    if let others @ 1.. = tiff.images().count() - 1 {
        tree.warnings.push(format!("only its first image is read, and not the {others} after it"));
    }
    let (keys, metadata, mut stack) = (GeoKeys::of(ifd), gdal::Metadata::of(ifd)?, tiff.stack(&[ifd])?);
    let ([rows, columns], bands) = (stack.format.shape, stack.format.samples);
    let names = if bands > 1 { &["band", "y", "x"][..] } else { &["y", "x"] };
    if bands > 1 {
        (stack.shape, stack.row_axis, stack.sample_axis) = (vec![bands, rows, columns], 1, Some(0));
    }
    let array = metadata.array(stack, &mut tree.warnings)?;
    let mut own = array.attributes.clone();
    own.extend(attributes(json!({"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"})));
    let (labels, are_descriptions) = band_labels(&metadata.descriptions);
    match &metadata.descriptions[..] {
        [only] => own.extend(only.clone().map(|text| ("long_name".to_owned(), text.into()))),
        all if !are_descriptions && all.iter().any(Option::is_some) => {
            drop(own.insert("band_long_name".to_owned(), json!(all)))
        }
        _ => {}
    }
    tree.arrays.extend((bands > 1).then(|| ("band".to_owned(), Ok(labels))));

    let wkt = if has_declared_crs { None } else { wkt_beside.map_or_else(|| keys.wkt(), |wkt| Ok(Some(wkt)))? };
    let mut mapping = wkt.as_deref().map(crs::grid_mapping_attributes).unwrap_or_default();
    match transform(ifd, keys.is_point()) {
        Some(affine @ [a, b, c, d, e, f]) => {
            mapping.insert("GeoTransform".to_owned(), georeference::gdal_text(affine).into());
            // A rotated grid has no coordinate of one dimension.
            if b == 0.0 && d == 0.0 {
                let is_geographic = crs::read(&mapping).and_then(|crs| crs.is_geographic_if_known());
                tree.arrays.push(("x".to_owned(), Ok(centres("x", columns, c, a, is_geographic))));
                tree.arrays.push(("y".to_owned(), Ok(centres("y", rows, f, e, is_geographic))));
            } else {
                own.extend(attributes(json!({"spatial:dimensions": ["y", "x"], "spatial:transform": affine})));
            }
        }
        None => mapping.extend(control_points(ifd, keys.is_point()).map(|points| ("gcps".to_owned(), points))),
    }
    if let coefficients @ [_, ..] = &page::numbers(ifd, RPC_COEFFICIENTS)[..] {
        // With a transform the map is already rectified, and the control points describe the sensor's image.
        let key = if mapping.contains_key("GeoTransform") { "source_rpcs" } else { "rpcs" };
        mapping.insert(key.to_owned(), coefficients.into());
    }
    let scalar = FileArray::inline(Vec::new(), ElementType::Number(DType::Int64), Inline::of_bytes(vec![0; 8]));
    tree.arrays.push(("spatial_ref".to_owned(), Ok(scalar.named(&[""; 0], mapping))));

    let is_own_mask = |mask: &&Ifd| {
        page::is_mask(mask) && !page::is_overview(mask) && (mask.height(), mask.width()) == (ifd.height(), ifd.width())
    };
    if let Some(mask) =
        tiff.directories.ifds()[1..].iter().find(is_own_mask).filter(|mask| mask.samples_per_pixel() == 1)
    {
        let stack = tiff.stack(&[mask])?;
        let valid = (1u64 << stack.format.bits.min(8)) - 1;
        let described =
            json!({"flag_values": [0, valid], "flag_meanings": roles::MASK_MEANINGS, "grid_mapping": "spatial_ref"});
        tree.arrays.push(("mask".to_owned(), Ok(stack.array(None)?.named(&["y", "x"], attributes(described)))));
        own.insert("ancillary_variables".to_owned(), "mask".into());
    }
    tree.arrays.push(("band_data".to_owned(), Ok(array.named(names, own))));
    let mut of_file = metadata.of_file;
    of_file.insert("AREA_OR_POINT".to_owned(), if keys.is_point() { "Point" } else { "Area" }.into());
    tree.groups.push((String::new(), of_file));
    Ok(tree)
}
