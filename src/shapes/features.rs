//! The labelled polygons of one file.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Column, Geometry, Layer, Values, rings};
use crate::regrid::{Anchor, Coverage, Outlines, PixelGrid, Ring, Space, Weighting};

/// Whole numbers up to this are exact in the floats that an expression sees.
const LARGEST_CODE: u64 = 1 << 53;

type CoverageKey = (u128, [Vec<u64>; 2], Weighting);

/// The features in the order of their codes. Those that share a label are one.
pub(crate) struct Features {
    pub file: String,
    space: Arc<Space>,
    shapes: Vec<Vec<Ring>>,
    /// Each feature's property if that is a number, and else its place in the file.
    pub codes: Vec<f64>,
    /// Each feature's property, if that is text.
    pub names: Option<Arc<[String]>>,
    /// The feature that each entry of the file belongs to, the last of which is on top.
    pub drawing_order: Vec<u32>,
    pub warning: Option<String>,
    coverages: Mutex<HashMap<CoverageKey, Arc<Coverage>>>,
}

fn column<'a>(layer: &'a Layer, name: &str) -> Result<&'a Column> {
    let columns = &layer.table.columns;
    let in_any_case = || columns.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, column)| column);
    columns.get(name).or_else(in_any_case).ok_or_else(|| {
        let names = Vec::from_iter(columns.keys().map(String::as_str)).join(", ");
        Error::usage(format!("it has no property {name:?}; its properties are: {}", printable(&names)))
    })
}

/// The code of each entry of the file, or NaN where it has no label, and the labels if they are text.
fn codes(column: &Column) -> (Vec<f64>, Option<Vec<String>>) {
    match column.values() {
        Values::Floats(numbers) => (numbers, None),
        Values::Integers(numbers) if numbers.iter().all(|own| own.unsigned_abs() <= LARGEST_CODE) => {
            (numbers.into_iter().map(|own| own as f64).collect(), None)
        }
        _ => {
            let mut firsts = HashMap::from([("", f64::NAN)]);
            let codes = column.cells().zip(0u32..).map(|(cell, place)| *firsts.entry(cell).or_insert(place.into()));
            (codes.collect(), Some(column.cells().map(str::to_owned).collect()))
        }
    }
}

impl Features {
    pub(super) fn new(file: String, layer: Layer, property: Option<&str>) -> Result<Self> {
        let (own_codes, labels) = match property {
            Some(name) => codes(column(&layer, name)?),
            None => ((0..layer.geometries.len()).map(|place| place as f64).collect(), None),
        };
        let mut codes = Vec::from_iter(own_codes.iter().filter(|code| !code.is_nan()).map(|code| code + 0.0));
        codes.sort_by(f64::total_cmp);
        codes.dedup();
        let (mut shapes, mut drawing_order, space) = (vec![Vec::new(); codes.len()], Vec::new(), layer.space);
        let turn = space.angle_unit().map(|degrees| 360.0 / degrees);
        let mut warning = None;
        for (number, (geometry, code)) in layer.geometries.into_iter().zip(own_codes).enumerate() {
            let fault = |why: &str| Error::data(format!("feature {number} {why}"));
            let rings = match geometry {
                Geometry::Empty => continue,
                Geometry::Point(_) => return Err(fault("is a point, and points are for --points")),
                Geometry::Other(kind) => return Err(fault(&format!("is a {}, which has no area", printable(&kind)))),
                Geometry::Rings(rings) => rings,
            };
            let limits = turn.map_or([f64::MAX; 2], |turn| [2.0 * turn, turn * 0.251]);
            let is_outside = |corner: &&[f64; 2]| !(0..2).all(|axis| corner[axis].abs() <= limits[axis]);
            if let Some([x, y]) = rings.iter().flat_map(|(ring, _)| ring).find(is_outside) {
                return Err(fault(&format!(
                    "has a corner at {x}, {y}, which is no place in {space}; its CRS is another, or its latitudes come first"
                )));
            }
            let Ok(place) = codes.binary_search_by(|own| own.total_cmp(&(code + 0.0))) else { continue };
            let (rings, has_crossing_box) = rings::oriented(rings, turn);
            shapes[place].extend(rings);
            if has_crossing_box && warning.is_none() {
                warning = Some(format!(
                    "{file}: feature {number} is a box that is taken across the antimeridian; \
                     to take it the long way round, reverse its corners"
                ));
            }
            drawing_order.push(place as u32);
        }
        if drawing_order.is_empty() {
            return Err(Error::data(if property.is_some() {
                "it has no polygon with a label"
            } else {
                "it has no polygon"
            }));
        }
        let shapes = shapes.into_par_iter().map(rings::simple).collect();
        let names = labels.map(|labels| codes.iter().map(|&code| labels[code as usize].clone()).collect());
        Ok(Self { file, space, shapes, codes, names, drawing_order, warning, coverages: Mutex::default() })
    }

    /// The features among the pixels of a grid. Fails if none reaches it.
    pub fn on(&self, grid: &PixelGrid, anchor: Anchor) -> Result<Outlines> {
        let outlines = Outlines::new(&self.shapes, &self.space, grid, anchor).map_err(|error| error.at(&self.file))?;
        let why = || Error::data(format!("none of its polygons, in {}, reaches the map", self.space)).at(&self.file);
        Some(outlines).filter(|own| !own.is_empty()).ok_or_else(why)
    }

    /// The share of each pixel that each feature covers, in blocks that start at these columns and rows.
    pub fn coverage(&self, grid: &PixelGrid, starts: [Vec<u64>; 2], weighting: Weighting) -> Result<Arc<Coverage>> {
        let key = (grid.fingerprint, starts, weighting.on(grid));
        if let Some(known) = self.coverages.lock().get(&key) {
            return Ok(known.clone());
        }
        let coverage = Arc::new(Coverage::of_outlines(&self.on(grid, Anchor::Edges)?, grid, &key.1, key.2));
        self.coverages.lock().insert(key, coverage.clone());
        Ok(coverage)
    }

    /// The bytes of the corners, here and among a grid's pixels.
    pub fn memory(&self) -> u64 {
        self.shapes.iter().flatten().map(|ring| 2 * (96 + size_of_val(&ring[..]) as u64)).sum()
    }
}
