//! What a grid's coordinates mean, and how they become those of another grid.

use std::fmt;
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use crate::crs::{Crs, Point, Projector, Transformer, wkt_of_code};

#[derive(Default)]
pub(crate) struct Space {
    /// `None` for a plane that is not known to lie on the Earth, such as a microscope's stage.
    pub crs: Option<Arc<Crs>>,
    pub wkt: Option<String>,
    /// `None` for a CRS that cannot be computed. Its grids can still meet each other.
    pub projector: Option<Arc<Projector>>,
    /// The unit of a plane.
    pub plane_unit: Option<String>,
    /// True for longitudes and latitudes that name no CRS, and so count as WGS 84.
    pub is_assumed: bool,
}

impl Space {
    pub fn of_crs(crs: Option<Arc<Crs>>, wkt: Option<String>) -> Self {
        let crs = crs.or_else(|| Crs::from_text(wkt.as_deref()?).map(Arc::new));
        Self { crs, projector: wkt.as_deref().and_then(Projector::new).map(Arc::new), wkt, ..Self::default() }
    }

    pub fn degrees() -> Self {
        Self { is_assumed: true, ..Self::of_crs(None, wkt_of_code(4326)) }
    }

    /// The degrees in one unit of the coordinates, if they are angles.
    pub fn angle_unit(&self) -> Option<f64> {
        self.projector.as_ref().map_or_else(|| self.crs.as_ref()?.angle_unit(), |own| own.angle_unit())
    }

    /// The metres in one unit of the coordinates, if they are those of a projection.
    pub fn length_unit(&self) -> Option<f64> {
        let stated = || self.crs.as_ref().filter(|crs| crs.angle_unit().is_none()).map(|crs| crs.length_unit());
        self.projector.as_ref().map_or_else(stated, |own| own.length_unit())
    }

    pub fn is_rotated(&self) -> bool {
        self.projector.as_ref().is_some_and(|own| own.is_rotated())
    }

    /// Whether the coordinates are true longitudes and latitudes in degrees.
    pub fn is_in_degrees(&self) -> bool {
        self.angle_unit() == Some(1.0) && !self.is_rotated()
    }

    /// The distance along x after which the map repeats.
    pub fn circumference(&self) -> Option<f64> {
        self.projector.as_ref().map_or_else(|| Some(360.0 / self.angle_unit()?), |own| own.circumference())
    }

    /// The name of the coordinates' unit, in the plural.
    pub fn unit_name(&self) -> String {
        match (self.angle_unit(), self.length_unit()) {
            (Some(1.0), _) => "degrees".to_owned(),
            (Some(degrees), _) => format!("units of {degrees} degrees"),
            (_, Some(1.0)) => "metres".to_owned(),
            (_, Some(metres)) => format!("units of {metres} metres"),
            _ => self.plane_unit.clone().unwrap_or("units of its coordinates".to_owned()),
        }
    }

    /// The way from this space to another, or why there is none.
    pub fn link_to(&self, other: &Self) -> Result<Link> {
        let is_same = match (&self.crs, &other.crs) {
            (None, None) => self.plane_unit == other.plane_unit,
            (Some(_), Some(_)) if self.wkt.is_some() && self.wkt == other.wkt => true,
            (Some(one), Some(two)) if self.projector.is_none() || other.projector.is_none() => {
                one.is_same(two) && one.length_unit() == two.length_unit()
            }
            _ => false,
        };
        if is_same {
            return Ok(Link(None));
        }
        let (Some(from), Some(to)) = (&self.projector, &other.projector) else {
            let why = match [self, other].into_iter().find(|side| side.projector.is_none()) {
                Some(Self { crs: Some(crs), .. }) => format!("the CRS {crs} is not one that can be reprojected"),
                _ if self.crs.is_some() || other.crs.is_some() => "one has no CRS; declare it with --crs".to_owned(),
                _ => "their units differ".to_owned(),
            };
            return Err(Error::usage(format!("there is no way from {self} to {other}: {why}")));
        };
        let transformer = Transformer::new(from.clone(), to.clone()).map_err(|side| {
            let why =
                format!("the shift of the datum of {} is not known, and may be 100 m or more", [self, other][side]);
            Error::usage(format!("{why}; give that CRS as an EPSG code, or as a PROJ string with +towgs84"))
        })?;
        Ok(Link((!transformer.is_identity()).then_some(transformer)))
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.crs, &self.plane_unit) {
            (Some(crs), _) => crs.fmt(f),
            (None, Some(unit)) => write!(f, "a plane in {unit:?}"),
            (None, None) => f.write_str("a plane with no unit"),
        }
    }
}

/// From the coordinates of one space to those of another.
pub(crate) struct Link(Option<Transformer>);

impl Link {
    pub fn is_identity(&self) -> bool {
        self.0.is_none()
    }

    pub fn apply(&self, point: Point) -> Point {
        self.0.as_ref().map_or(point, |transformer| transformer.apply(point))
    }
}
