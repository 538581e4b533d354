//! The places at which maps are sampled, with what else their file says of each.

use std::sync::Arc;

use indexmap::IndexMap;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Column, Geometry, Layer};
use crate::crs::Point;
use crate::regrid::Space;

pub(crate) struct Points {
    pub file: String,
    /// `None` for places in the CRS of whichever grid they are on.
    pub space: Option<Arc<Space>>,
    /// True if the table says that its x and y are in metres.
    pub is_in_metres: bool,
    pub places: Vec<Point>,
    pub columns: IndexMap<String, Column>,
}

impl Points {
    pub(super) fn of_layer(file: String, layer: Layer) -> Result<Self> {
        let place = |(number, geometry): (usize, Geometry)| {
            let kind = match geometry {
                Geometry::Point(place) => return Ok(place),
                Geometry::Empty => return Ok([f64::NAN; 2]),
                Geometry::Rings(_) => "polygon".to_owned(),
                Geometry::Other(kind) => kind,
            };
            Err(Error::data(format!("feature {number} is a {}, and not one point", printable(&kind))))
        };
        let places = layer.geometries.into_iter().enumerate().map(place).collect::<Result<_>>()?;
        let mut points =
            Self { file, space: Some(layer.space), is_in_metres: false, places, columns: layer.table.columns };
        // A file that was made from a table still has the columns of its coordinates.
        let axes = points.axis_names();
        points.columns.retain(|name, _| !axes.contains(&name.as_str()));
        points.checked()
    }

    pub fn is_in_degrees(&self) -> bool {
        self.space.as_ref().is_some_and(|space| space.is_in_degrees())
    }

    pub fn axis_names(&self) -> [&'static str; 2] {
        if self.is_in_degrees() { ["lon", "lat"] } else { ["x", "y"] }
    }

    pub(super) fn checked(self) -> Result<Self> {
        let is_wrong = |[lon, lat]: &&Point| self.is_in_degrees() && (lat.abs() > 90.0 || lon.abs() > 360.0);
        match self.places.iter().find(is_wrong) {
            Some([lon, lat]) if self.places.iter().all(|[lon, lat]| lon.abs() <= 90.0 && lat.abs() <= 360.0) => {
                Err(Error::data(format!("a point has the longitude {lon} and the latitude {lat}; they look swapped")))
            }
            Some([lon, lat]) => Err(Error::data(format!("the longitude {lon} and the latitude {lat} are no place"))),
            None if self.places.is_empty() => Err(Error::data("it has no point")),
            None => Ok(self),
        }
    }
}
