//! A small dataset whose every value follows from its position, so that plain loops give the expected results.

use std::fs;
use std::ops::Range;

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{metadata, positions, write_group, write_u16};

/// From 1 January 2020 into March.
pub const DAYS: Range<usize> = 0..70;
pub const MONTHS: [Range<usize>; 3] = [0..31, 31..60, 60..70];
pub const ROWS: usize = 5;
pub const COLUMNS: usize = 6;
pub const MARKER: u16 = 9999;

pub fn stored(day: usize, row: usize, column: usize) -> u16 {
    let is_missing = (day + 2 * row + 3 * column) % 11 == 4;
    if is_missing { MARKER } else { ((day * 37 + row * 101 + column * 13) * (day + 3) % 997 + 1) as u16 }
}

/// NaN where the element is missing.
pub fn value(day: usize, row: usize, column: usize) -> f64 {
    Some(stored(day, row, column)).filter(|&stored| stored != MARKER).map_or(f64::NAN, f64::from)
}

pub fn zone(row: usize, column: usize) -> u16 {
    [7, 300, 20][(row + column / 2) % 3]
}

/// `value` at each position of a shape, in C order.
pub fn tabulate(shape: &[usize], value: impl Fn(&[usize]) -> f64) -> Vec<f64> {
    positions(shape).iter().map(|at| value(at)).collect()
}

/// The stored values of these days.
pub fn days(days: Range<usize>) -> Vec<f64> {
    tabulate(&[days.len(), ROWS, COLUMNS], |at| stored(days.start + at[0], at[1], at[2]).into())
}

pub fn present(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    values.into_iter().filter(|value| !value.is_nan()).collect()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Desk {
    /// Writes an array of `uint16`. Each dimension is its name, its length and its chunk.
    pub fn array(&self, path: &str, dims: &[(&str, usize, usize)], attributes: Value, value: impl Fn(&[usize]) -> u16) {
        let (shape, chunks): (Vec<_>, Vec<_>) = dims.iter().map(|&(_, len, chunk)| (len, chunk)).unzip();
        let path = self.path(path);
        write_u16(&path, &shape, &chunks, &Vec::from_iter(0..dims.len()), value);
        let mut document = metadata(&path);
        document["dimension_names"] = dims.iter().map(|&(name, ..)| name).collect();
        document["attributes"] = attributes;
        fs::write(path.join("zarr.json"), document.to_string()).unwrap();
    }

    /// Writes a group of `v(time, lat, lon)` on these days, `zone(lat, lon)` and their coordinates. The latitudes descend
    /// from 50 in steps of 10, and the longitudes ascend from 0 in steps of 60.
    pub fn cube(&self, name: &str, days: Range<usize>) {
        let (time, lat, lon) = (("time", days.len(), 16), ("lat", ROWS, 3), ("lon", COLUMNS, 4));
        let path = |member: &str| format!("{name}/{member}");
        write_group(&self.path(name));
        let attributes = json!({"units": "K", "_FillValue": MARKER});
        self.array(&path("v"), &[time, lat, lon], attributes, |at| stored(days.start + at[0], at[1], at[2]));
        self.array(&path("zone"), &[lat, lon], json!({}), |at| zone(at[0], at[1]));
        let units = |text: &str| json!({"units": text});
        self.array(&path("time"), &[time], units("days since 2020-01-01"), |at| (days.start + at[0]) as u16);
        self.array(&path("lat"), &[lat], units("degrees_north"), |at| 50 - 10 * at[0] as u16);
        self.array(&path("lon"), &[lon], units("degrees_east"), |at| 60 * at[0] as u16);
    }

    /// A desk with the whole cube at `in`.
    pub fn with_cube() -> Self {
        let desk = Self::new();
        desk.cube("in", DAYS);
        desk
    }
}
