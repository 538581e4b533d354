//! The coordinates of a group, with cfgrib's names and attributes.

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;

use super::grid::{Grid, Layout, Side};
use super::product::LevelType;
use super::series::{Dimension, Label};
use crate::source::file::{FileArray, Inline, attributes};
use crate::zarr::format::ElementType;

pub(super) const GRID_MAPPING: &str = "spatial_ref";
pub(super) const VALID_TIME: &str = "valid_time";
const TIME_UNITS: &str = "seconds since 1970-01-01T00:00:00";

pub(super) type Named = Vec<(String, FileArray)>;

/// An array whose values are made when they are wanted. `dims` has the name and the length of each axis.
fn array<I: Iterator<Item = f64>>(
    dims: &[(&str, u64)],
    dtype: DType,
    described: Value,
    values: impl Fn() -> I + Send + Sync + 'static,
) -> FileArray {
    let element =
        move |value: f64| if dtype == DType::Int64 { (value as i64).to_le_bytes() } else { value.to_le_bytes() };
    let (names, shape): (Vec<&str>, _) = dims.iter().copied().unzip();
    let bytes = Inline::Bytes(Box::new(move || values().flat_map(element).collect()));
    FileArray::inline(shape, ElementType::Number(dtype), bytes).named(&names, attributes(described))
}

/// One of the dimensions before those of the grid.
pub(super) struct Axis {
    pub dimension: Dimension,
    pub name: &'static str,
    level_units: &'static str,
    /// In rising order.
    pub labels: Vec<Label>,
    /// False if the one label is a scalar coordinate.
    pub is_kept: bool,
}

impl Axis {
    /// The dimensions named in `kept` stay even with a single label.
    pub fn new(dimension: Dimension, level_type: Option<&LevelType>, labels: Vec<Label>, kept: &[String]) -> Self {
        let is_named = |name: &str| kept.iter().any(|own| own == name);
        let name = match dimension {
            Dimension::Member => "number",
            Dimension::Time if is_named(VALID_TIME) => VALID_TIME,
            Dimension::Time => "time",
            Dimension::Step => "step",
            Dimension::Level => level_type.map_or("level", |own| own.name),
            Dimension::Direction => "directionNumber",
            Dimension::Frequency => "frequencyNumber",
        };
        let (level_units, is_kept) = (level_type.map_or("1", |own| own.units), labels.len() > 1 || is_named(name));
        Self { dimension, name, level_units, labels, is_kept }
    }

    pub fn dim(&self) -> Option<(&'static str, u64)> {
        self.is_kept.then_some((self.name, self.labels.len() as u64))
    }

    fn descends(&self) -> bool {
        self.name.starts_with("isobaricIn")
    }

    pub fn position(&self, label: Label) -> u64 {
        let place = self.labels.partition_point(|own| *own < label);
        (if self.descends() { self.labels.len() - 1 - place } else { place }) as u64
    }

    fn describe(&self) -> Value {
        let level = |standard_name: &str, long_name: &str, positive: &str| json!({"units": self.level_units, "standard_name": standard_name, "long_name": long_name, "positive": positive});
        match self.name {
            "number" => {
                json!({"units": "1", "standard_name": "realization", "long_name": "ensemble member numerical id"})
            }
            "time" => json!({
                "units": TIME_UNITS, "calendar": "proleptic_gregorian", "standard_name": "forecast_reference_time",
                "long_name": "initial time of forecast",
            }),
            VALID_TIME => valid_time_attributes(),
            "step" => json!({
                "units": "hours", "standard_name": "forecast_period", "long_name": "time since forecast_reference_time",
                "dtype": "timedelta64[ns]",
            }),
            "isobaricInhPa" | "isobaricInPa" | "isobaricLayer" => level("air_pressure", "pressure", "down"),
            "heightAboveGround" | "heightAboveGroundLayer" => level("height", "height above the surface", "up"),
            "depthBelowLand" | "depthBelowLandLayer" => level("depth", "soil depth", "down"),
            "hybrid" => level("atmosphere_hybrid_sigma_pressure_coordinate", "hybrid level", "down"),
            name if self.dimension == Dimension::Level => json!({"units": self.level_units, "long_name": name}),
            name => json!({"units": "1", "long_name": name}),
        }
    }

    /// The coordinate, and the bounds of layers or periods.
    pub fn arrays(&self) -> Named {
        let (mut labels, mut described, mut dims) = (self.labels.clone(), self.describe(), Vec::from_iter(self.dim()));
        if self.descends() {
            labels.reverse();
        }
        let (dtype, unit) = match self.dimension {
            Dimension::Step => (DType::Float64, 3600.0),
            Dimension::Level => (DType::Float64, 1.0),
            _ => (DType::Int64, 1.0),
        };
        let sides = labels
            .iter()
            .map(|label| (label.0, label.1.unwrap_or(label.0)))
            .map(|(one, other)| [one.min(other), one.max(other)]);
        let sides = labels.iter().any(|label| label.1.is_some()).then(|| Vec::from_iter(sides));
        let bounds = format!("{}_bounds", self.name);
        if sides.is_some() {
            described["bounds"] = bounds.clone().into();
        }
        let own = array(&dims, dtype, described, move || labels.clone().into_iter().map(move |label| label.0 / unit));
        dims.push(("bounds", 2));
        let sides =
            sides.map(|sides| (bounds, array(&dims, dtype, json!({}), move || sides.clone().into_iter().flatten())));
        [(self.name.to_owned(), own)].into_iter().chain(sides).collect()
    }
}

fn valid_time_attributes() -> Value {
    json!({"units": TIME_UNITS, "calendar": "proleptic_gregorian", "standard_name": "time", "long_name": "time"})
}

pub(super) fn valid_time(time: &Axis, step: &Axis) -> FileArray {
    let (times, steps) = (time.labels.clone(), step.labels.clone());
    let values = move || {
        let steps = steps.clone();
        times.clone().into_iter().flat_map(move |time| steps.clone().into_iter().map(move |step| time.0 + step.0))
    };
    array(&Vec::from_iter(time.dim().into_iter().chain(step.dim())), DType::Int64, valid_time_attributes(), values)
}

fn degrees(name: &str) -> Value {
    json!({"units": if name == "latitude" { "degrees_north" } else { "degrees_east" }, "standard_name": name, "long_name": name})
}

pub(super) fn grid_dimensions(grid: &Grid) -> Vec<(&'static str, u64)> {
    match &grid.layout {
        Layout::Regular { rows, columns, mapping: None } => vec![("latitude", rows.len), ("longitude", columns.len)],
        Layout::Regular { rows, columns, .. } => vec![("y", rows.len), ("x", columns.len)],
        _ => vec![("values", grid.points)],
    }
}

pub(super) fn of_grid(grid: &Grid) -> Named {
    let dims = grid_dimensions(grid);
    let side = |axis: usize, side: Side, described| {
        (dims[axis].0.to_owned(), array(&dims[axis..=axis], DType::Float64, described, move || side.positions()))
    };
    match &grid.layout {
        &Layout::Regular { rows, columns, mapping: None } => {
            vec![side(0, rows, degrees("latitude")), side(1, columns, degrees("longitude"))]
        }
        Layout::Regular { rows, columns, mapping: Some(mapping) } => {
            let (units, names) = match grid.name.starts_with("rotated") {
                true => ("degrees", ["grid_latitude", "grid_longitude"]),
                false => ("m", ["projection_y_coordinate", "projection_x_coordinate"]),
            };
            let [y, x] = [(0, "Y"), (1, "X")]
                .map(|(axis, letter)| json!({"units": units, "standard_name": names[axis], "axis": letter}));
            let mapping = array(&[], DType::Int64, mapping.clone().into(), || [0.0].into_iter());
            vec![side(0, *rows, y), side(1, *columns, x), (GRID_MAPPING.to_owned(), mapping)]
        }
        Layout::Reduced { rows, columns } => {
            let (rows, lengths, columns) = (*rows, grid.line_lengths(), columns.clone());
            let latitudes = move || {
                rows.positions().zip(lengths.clone()).flat_map(|(own, len)| std::iter::repeat_n(own, len as usize))
            };
            let longitudes = move || columns.clone().into_iter().flat_map(Side::positions);
            vec![
                ("latitude".to_owned(), array(&dims, DType::Float64, degrees("latitude"), latitudes)),
                ("longitude".to_owned(), array(&dims, DType::Float64, degrees("longitude"), longitudes)),
            ]
        }
        Layout::Unplaced | Layout::Refused(_) => Vec::new(),
    }
}
