//! Polygons and points, from GeoJSON, Shapefile, GeoPackage and CSV files.

mod features;
mod geojson;
mod geopackage;
mod points;
mod rings;
mod shapefile;
mod stations;
mod table;

use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

pub(crate) use self::features::Features;
pub(crate) use self::points::Points;
use self::table::Table;
pub(crate) use self::table::{Column, Values};
use crate::crs::Point;
use crate::regrid::Space;
use crate::store::{Opener, without_secrets};

const MOST_BYTES: u64 = 4 << 30;

enum Geometry {
    Empty,
    Point(Point),
    /// Each ring, and whether it is a hole.
    Rings(Vec<(Vec<Point>, bool)>),
    /// A kind that is neither, by its name.
    Other(String),
}

impl Geometry {
    /// A collection as one geometry. Points and lines add nothing to polygons, which are often cut with some left over.
    fn of_parts(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::Empty, |all, part| match (all, part) {
            (Self::Rings(mut all), Self::Rings(rings)) => {
                all.extend(rings);
                Self::Rings(all)
            }
            (only, Self::Empty) | (Self::Empty, only) | (only @ Self::Rings(_), _) | (_, only @ Self::Rings(_)) => only,
            _ => Self::Other("collection of points or lines".to_owned()),
        })
    }
}

/// All that a file of shapes holds.
struct Layer {
    space: Arc<Space>,
    geometries: Vec<Geometry>,
    table: Table,
}

/// Reads the files of shapes, and keeps a digest of them by which a journal tells that they have changed.
pub(crate) struct ShapeFiles<'a> {
    opener: &'a Opener,
    digest: Option<Xxh3>,
}

fn extension(path: &Path) -> String {
    let text = without_secrets(&path.to_string_lossy()).to_lowercase();
    text.split('?').next().and_then(|name| name.rsplit_once('.')).map_or("", |(_, end)| end).to_owned()
}

/// The file of a GeoPackage, and its layer if the path names one, as `regions.gpkg/rivers` does.
fn package_and_layer(path: &Path) -> Option<(&Path, Option<&str>)> {
    let parent = path.parent().filter(|parent| extension(parent) == "gpkg" && parent.is_file());
    let layer = parent.map(|file| (file, path.file_name().and_then(|name| name.to_str())));
    layer.or((extension(path) == "gpkg").then_some((path, None)))
}

fn text(bytes: &[u8]) -> Result<&str> {
    let text =
        str::from_utf8(bytes).map_err(|error| Error::data(format!("save it as UTF-8, which it is not: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

fn space_of(wkt: Option<String>) -> Result<Arc<Space>> {
    let space = Some(Space::of_crs(None, wkt)).filter(|space| space.crs.is_some());
    space.map(Arc::new).ok_or_else(|| Error::data("its CRS is not stated or not known; set it with `ogr2ogr -a_srs`"))
}

impl<'a> ShapeFiles<'a> {
    pub fn new(opener: &'a Opener) -> Self {
        Self { opener, digest: None }
    }

    /// `None` if no file has been read.
    pub fn digest(&self) -> Option<u128> {
        self.digest.as_ref().map(Xxh3::digest128)
    }

    /// Whether an input holds shapes. JSON does unless it is STAC, whose items have assets.
    pub fn holds_shapes(&self, path: &Path) -> bool {
        match &*extension(path) {
            "json" | "geojson" if crate::zarr::strip_metadata_name(path) == path => {
                let bytes = self.opener.input(path, None).and_then(|file| file.get(MOST_BYTES)).ok().flatten();
                bytes.is_some_and(|bytes| text(&bytes).is_ok_and(geojson::is_plain))
            }
            other => other == "shp" || package_and_layer(path).is_some(),
        }
    }

    /// The polygons at `path`, labelled by a property or else by their places in the file.
    pub fn features(&mut self, path: &Path, property: Option<&str>) -> Result<Features> {
        let name = without_secrets(&path.to_string_lossy());
        self.layer(path).and_then(|layer| Features::new(name.clone(), layer, property)).map_err(|error| error.at(name))
    }

    pub fn points(&mut self, path: &Path) -> Result<Points> {
        let name = without_secrets(&path.to_string_lossy());
        let points = match matches!(&*extension(path), "json" | "geojson" | "shp") || package_and_layer(path).is_some()
        {
            true => self.layer(path).and_then(|layer| Points::of_layer(name.clone(), layer)),
            false => self.required(path).and_then(|bytes| stations::read(name.clone(), text(&bytes)?)),
        };
        points.map_err(|error| error.at(name))
    }

    fn layer(&mut self, path: &Path) -> Result<Layer> {
        if let Some((file, layer)) = package_and_layer(path) {
            return geopackage::read(file, layer, self.digest.get_or_insert_default());
        }
        match &*extension(path) {
            "shp" => shapefile::read(self, path),
            "json" | "geojson" => geojson::read(text(&self.required(path)?)?),
            _ => Err(Error::usage("shapes are read from .geojson, .json, .shp and .gpkg files")),
        }
    }

    fn optional(&mut self, path: &Path) -> Result<Option<Buffer>> {
        let bytes = self.opener.input(path, None)?.get(MOST_BYTES)?;
        bytes.iter().for_each(|bytes| self.digest.get_or_insert_default().update(bytes));
        Ok(bytes)
    }

    fn required(&mut self, path: &Path) -> Result<Buffer> {
        self.optional(path)?.ok_or_else(|| Error::data("not found"))
    }
}
