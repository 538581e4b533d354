//! GeoJSON, a batch of features at a time, so that a large file is never held as a tree.

use std::sync::Arc;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use smallvec::SmallVec;
use zarr_convert_kernels::error::{Error, Result};

use super::{Geometry, Layer, Table, space_of};
use crate::crs::{Point, wkt_of_code};
use crate::regrid::Space;

/// This many features are parsed side by side.
const BATCH: usize = 1024;

/// A collection, a feature or a geometry.
#[derive(Deserialize)]
struct Object<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    features: Option<Vec<&'a RawValue>>,
    geometries: Option<Vec<Object<'a>>>,
    geometry: Option<Box<Object<'a>>>,
    coordinates: Option<&'a RawValue>,
    properties: Option<Map<String, Value>>,
    id: Option<Value>,
    /// The member of GeoJSON's first edition, which GDAL still writes.
    crs: Option<Value>,
    assets: Option<IgnoredAny>,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::data(format!("this is not GeoJSON: {error}")))
}

/// Whether a document is anything but STAC.
pub(super) fn is_plain(text: &str) -> bool {
    let has_assets = |object: Object| {
        let first = object.features.iter().flatten().next().and_then(|first| parse::<Object>(first.get()).ok());
        object.assets.is_some() || first.is_some_and(|first| first.assets.is_some())
    };
    let is_list = text.trim_start().starts_with('[');
    !(is_list || (text.contains("\"assets\"") && parse(text).is_ok_and(has_assets)))
}

pub(super) fn read(text: &str) -> Result<Layer> {
    let root: Object = parse(text)?;
    let mut layer = Layer { space: space(root.crs.as_ref())?, geometries: Vec::new(), table: Table::default() };
    let Some(features) = &root.features else {
        add(&mut layer, &root, geometry_of_feature(&root)?);
        return Ok(layer);
    };
    for batch in features.chunks(BATCH) {
        let parsed = batch.par_iter().map(|text| {
            let feature = parse(text.get())?;
            Result::<_>::Ok((geometry_of_feature(&feature)?, feature))
        });
        for outcome in parsed.collect::<Vec<_>>() {
            let (geometry, feature) =
                outcome.map_err(|error| error.at(format!("feature {}", layer.geometries.len())))?;
            add(&mut layer, &feature, geometry);
        }
    }
    Ok(layer)
}

fn space(crs: Option<&Value>) -> Result<Arc<Space>> {
    let Some(crs) = crs else { return Ok(Arc::new(Space::degrees())) };
    let name = crs["properties"]["name"].as_str().unwrap_or_default().to_uppercase();
    let code = name.rsplit(':').next().filter(|_| name.contains("EPSG")).and_then(|code| code.parse().ok());
    space_of(code.or(name.ends_with("CRS84").then_some(4326)).and_then(wkt_of_code))
}

fn geometry_of_feature(feature: &Object) -> Result<Geometry> {
    geometry(feature.geometry.as_deref().unwrap_or(feature))
}

fn add(layer: &mut Layer, feature: &Object, geometry: Geometry) {
    layer.geometries.push(geometry);
    let properties = feature.properties.iter().flatten().map(|(name, value)| (name.as_str(), value));
    for (name, value) in properties.chain(feature.id.iter().map(|id| ("id", id))) {
        match value {
            Value::Null => layer.table.set(name, "", false),
            Value::String(text) => layer.table.set(name, text, true),
            other => layer.table.set(name, &other.to_string(), !other.is_number()),
        }
    }
    layer.table.end_row();
}

/// A position, whose height is left out.
#[derive(Deserialize)]
#[serde(try_from = "SmallVec<[f64; 3]>")]
struct Position(Point);

impl TryFrom<SmallVec<[f64; 3]>> for Position {
    type Error = &'static str;

    fn try_from(numbers: SmallVec<[f64; 3]>) -> Result<Self, Self::Error> {
        numbers.first_chunk().copied().map(Self).ok_or("a position has under two numbers")
    }
}

fn geometry(object: &Object) -> Result<Geometry> {
    let rings = |polygon: Vec<Vec<Position>>| {
        polygon.into_iter().zip(0..).map(|(ring, place)| (ring.iter().map(|own| own.0).collect(), place > 0))
    };
    let text = object.coordinates.map_or("[]", RawValue::get);
    Ok(match &*object.kind {
        _ if object.geometries.is_some() => {
            Geometry::of_parts(object.geometries.iter().flatten().map(geometry).collect::<Result<Vec<_>>>()?)
        }
        _ if !text.bytes().any(|byte| byte.is_ascii_digit()) => Geometry::Empty,
        "Point" => Geometry::Point(parse::<Position>(text)?.0),
        "MultiPoint" => Geometry::of_parts(parse::<Vec<Position>>(text)?.iter().map(|own| Geometry::Point(own.0))),
        "Polygon" => Geometry::Rings(rings(parse(text)?).collect()),
        "MultiPolygon" => Geometry::Rings(parse::<Vec<_>>(text)?.into_iter().flat_map(rings).collect()),
        other => Geometry::Other(other.to_owned()),
    })
}
