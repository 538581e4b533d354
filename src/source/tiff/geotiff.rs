//! A GeoTIFF as a dataset: `band_data`, its coordinates, its grid mapping and its mask.

use serde_json::{Value, json};
use tiff_reader::Ifd;
use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::aux_xml::AuxXml;
use super::geokeys::{self, GEO_KEY_DIRECTORY, GeoKeys};
use super::sidecars::{CrsText, Sidecars};
use super::stack::Stack;
use super::{Tiff, descriptive, gdal, mask, page, plain};
use crate::conventions::{crs, geo, georeference};
use crate::crs::keys::{ASCII_PARAMETERS, DOUBLE_PARAMETERS};
use crate::dataset::{Affine, AxisKind};
use crate::source::file::{FileArray, FileTree, Inline, attributes};
use crate::zarr::format::{Attributes, ElementType};

const PIXEL_SCALE: u16 = 33550;
pub(in crate::source) const TIE_POINTS: u16 = 33922;
pub(in crate::source) const TRANSFORMATION: u16 = 34264;
const RPC_COEFFICIENTS: u16 = 50844;

/// The tags that place an image.
pub(super) const PLACING_TAGS: [u16; 7] =
    [PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS, GEO_KEY_DIRECTORY, DOUBLE_PARAMETERS, ASCII_PARAMETERS];

pub(super) fn is_placed(ifd: &Ifd) -> bool {
    [GEO_KEY_DIRECTORY, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS].into_iter().any(|code| ifd.tag(code).is_some())
}

pub(super) fn has_transform(ifd: &Ifd) -> bool {
    transform(ifd, false).is_some()
}

pub(super) fn has_crs(ifd: &Ifd) -> bool {
    ifd.tag(GEO_KEY_DIRECTORY).is_some() && matches!(GeoKeys::of(ifd).wkt(), Ok(Some(_)))
}

/// The transform from the corners of pixels to the map. Under `is_point` the tags give their centres.
fn transform(ifd: &Ifd, is_point: bool) -> Option<Affine> {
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

/// A ground control point: a position among the corners of pixels, and its x, y and z on the map.
#[derive(Clone, Default)]
pub(super) struct ControlPoint {
    pub id: String,
    pub info: String,
    pub column: f64,
    pub row: f64,
    pub place: [f64; 3],
}

fn control_points(ifd: &Ifd, is_point: bool) -> Vec<ControlPoint> {
    let half = if is_point { 0.5 } else { 0.0 };
    let point = |(id, &[column, row, _, x, y, z]): (usize, &[f64; 6])| ControlPoint {
        id: (id + 1).to_string(),
        info: String::new(),
        column: column + half,
        row: row + half,
        place: [x, y, z],
    };
    page::numbers(ifd, TIE_POINTS).as_chunks().0.iter().enumerate().map(point).collect()
}

/// Ground control points, in the GeoJSON that rioxarray keeps them in.
fn geojson(points: &[ControlPoint]) -> Value {
    let feature = |ControlPoint { id, info, column, row, place }: &ControlPoint| {
        let properties = json!({"id": id, "info": info, "row": row, "col": column});
        json!({"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": place}})
    };
    json!({"type": "FeatureCollection", "features": Vec::from_iter(points.iter().map(feature))})
}

/// Where an image lies.
struct Placement {
    wkt: Option<String>,
    transform: Option<Affine>,
    control_points: Vec<ControlPoint>,
    rpcs: Vec<f64>,
}

impl Placement {
    /// As in GDAL, an `.aux.xml` counts first, then the tags, then a world file.
    fn of(ifd: &Ifd, keys: &GeoKeys, sidecars: &Sidecars, has_declared_crs: bool) -> Result<Self> {
        let aux = if ifd.index == Some(0) { &sidecars.aux_xml } else { &AuxXml::default() };
        let by_aux_points = aux.transform.is_none() && !aux.control_points.is_empty();
        let transform = aux.transform.or(transform(ifd, keys.is_point())).or(sidecars.world).filter(|_| !by_aux_points);
        let has_own_points = !has_transform(ifd) && sidecars.world.is_none();
        let control_points = match &aux.control_points[..] {
            [] if has_own_points => control_points(ifd, keys.is_point()),
            points => points.to_vec(),
        };
        let wkt = match &aux.crs {
            _ if has_declared_crs => None,
            _ if by_aux_points => aux.control_points_crs.as_ref().map(CrsText::wkt).transpose()?,
            Some(crs) => Some(crs.wkt()?),
            None => match keys.wkt()? {
                None => sidecars.prj.as_ref().map(CrsText::wkt).transpose()?,
                own => own,
            },
        };
        let rpcs = if aux.rpcs.is_empty() { page::numbers(ifd, RPC_COEFFICIENTS) } else { aux.rpcs.clone() };
        Ok(Self { wkt, transform, control_points, rpcs })
    }
}

fn centres(name: &str, len: u64, start: f64, step: f64, is_geographic: Option<bool>) -> FileArray {
    let values = move || (0..len).flat_map(|i| (start + step * (i as f64 + 0.5)).to_le_bytes()).collect();
    let described = geo::coordinate_attributes(if name == "x" { AxisKind::X } else { AxisKind::Y }, is_geographic);
    FileArray::inline(vec![len], ElementType::Number(DType::Float64), Inline::Bytes(Box::new(values)))
        .named(&[name], described)
}

/// The bands' labels: the descriptions if each band has its own, or else numbers from 1.
fn band_labels(bands: &[gdal::Band]) -> (FileArray, bool) {
    let (count, labels) =
        (bands.len(), indexmap::IndexSet::<_>::from_iter(bands.iter().flat_map(|band| &band.description)));
    let (element, values) = match labels.len() == count {
        true => (ElementType::TEXT, Inline::Strings(labels.iter().map(|label| label.as_bytes().to_vec()).collect())),
        false => (
            ElementType::Number(DType::Int64),
            Inline::of_bytes((1..=count as i64).flat_map(i64::to_le_bytes).collect()),
        ),
    };
    (FileArray::inline(vec![count as u64], element, values).named(&["band"], Attributes::new()), labels.len() == count)
}

/// Reads a GeoTIFF. Several images become numbered groups.
pub(super) fn read(tiff: &Tiff, sidecars: &Sidecars, has_declared_crs: bool) -> Result<FileTree> {
    if tiff.images().nth(1).is_none() {
        return read_image(tiff, tiff.first(), sidecars, has_declared_crs);
    }
    let mut tree = FileTree::default();
    tree.groups.push((String::new(), Attributes::new()));
    for (number, ifd) in tiff.images().enumerate() {
        tree.graft(&number.to_string(), read_image(tiff, ifd, sidecars, has_declared_crs)?);
    }
    Ok(tree)
}

/// A page as a stack with its bands first, and the names of its axes.
fn bands_first(tiff: &Tiff, ifd: &Ifd) -> Result<(Stack, &'static [&'static str])> {
    let mut stack = tiff.stack(&[ifd])?;
    stack.format.expect_plane()?;
    if plain::has_unlisted_planes(ifd) {
        return Err(Error::data("a stack with one directory for all its planes is not read as a GeoTIFF"));
    }
    let ([rows, columns], bands) = (stack.format.shape, stack.format.samples);
    if bands == 1 {
        return Ok((stack, &["y", "x"]));
    }
    (stack.shape, stack.row_axis, stack.sample_axis) = (vec![bands, rows, columns], 1, Some(0));
    Ok((stack, &["band", "y", "x"]))
}

fn read_image(tiff: &Tiff, ifd: &Ifd, sidecars: &Sidecars, has_declared_crs: bool) -> Result<FileTree> {
    let (keys, metadata, (stack, names)) =
        (GeoKeys::of(ifd), gdal::Metadata::of(ifd, sidecars)?, bands_first(tiff, ifd)?);
    let ([rows, columns], bands, mut tree) = (stack.format.shape, stack.format.samples, FileTree::default());
    let array = metadata.array(stack, &mut tree.warnings)?;
    let mut own = array.attributes.clone();
    own.extend(attributes(json!({"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"})));
    let (labels, are_descriptions) = band_labels(&metadata.bands);
    own.extend(metadata.description_attribute().filter(|_| bands == 1 || !are_descriptions));
    tree.arrays.extend((bands > 1).then(|| ("band".to_owned(), Ok(labels))));

    let Placement { wkt, transform, control_points, rpcs } = Placement::of(ifd, &keys, sidecars, has_declared_crs)?;
    let mut mapping = wkt.as_deref().map(crs::grid_mapping_attributes).unwrap_or_default();
    if let Some(affine @ [a, b, c, d, e, f]) = transform {
        mapping.insert("GeoTransform".to_owned(), georeference::gdal_text(affine).into());
        // A rotated grid has no coordinate of one dimension.
        if b == 0.0 && d == 0.0 {
            let is_geographic = crs::read(&mapping).and_then(|crs| crs.is_geographic_if_known());
            // CF's longitudes and latitudes are in degrees.
            let is_geographic = is_geographic
                .filter(|&is_geographic| !is_geographic || wkt.as_deref().is_none_or(geokeys::is_in_degrees));
            tree.arrays.push(("x".to_owned(), Ok(centres("x", columns, c, a, is_geographic))));
            tree.arrays.push(("y".to_owned(), Ok(centres("y", rows, f, e, is_geographic))));
        } else {
            geo::state_dimensions(&mut own, ["y", "x"].map(str::to_owned));
            own.insert("spatial:transform".to_owned(), affine.to_vec().into());
        }
    }
    // With a transform the map is already rectified, and the control points describe the sensor's image.
    let prefix = if transform.is_some() { "source_" } else { "" };
    mapping.extend((!control_points.is_empty()).then(|| (format!("{prefix}gcps"), geojson(&control_points))));
    mapping.extend((!rpcs.is_empty()).then(|| (format!("{prefix}rpcs"), rpcs.into())));
    let scalar = FileArray::inline(Vec::new(), ElementType::Number(DType::Int64), Inline::of_bytes(vec![0; 8]));
    tree.arrays.push(("spatial_ref".to_owned(), Ok(scalar.named(&[""; 0], mapping))));

    if let Some((file, mask)) = mask::of(tiff, sidecars, ifd)? {
        let (stack, names) = bands_first(file, mask)?;
        let mut mask = mask::array(stack, names)?;
        mask.attributes.insert("grid_mapping".to_owned(), "spatial_ref".into());
        tree.arrays.push(("mask".to_owned(), Ok(mask)));
        own.insert("ancillary_variables".to_owned(), "mask".into());
    }
    tree.arrays.push(("band_data".to_owned(), Ok(array.named(names, own))));
    let mut of_file = descriptive::items(ifd);
    of_file.extend(metadata.of_file);
    of_file.insert("AREA_OR_POINT".to_owned(), if keys.is_point() { "Point" } else { "Area" }.into());
    tree.groups.push((String::new(), of_file));
    Ok(tree)
}
