//! A horizontal CRS that is understood in full. Angles are in degrees and lengths in metres.

use super::earth::Earth;
use super::from_wkt::{self, Conversion};
use super::methods::{Method, Term};

#[derive(Clone, Debug)]
pub(crate) struct System {
    pub name: String,
    pub earth: Earth,
    /// `None` for latitude and longitude.
    pub projection: Option<Projection>,
    /// The metres in a unit of projected coordinates.
    pub unit: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Projection {
    pub method: Method,
    values: Vec<(Term, f64)>,
}

impl System {
    /// `None` unless the WKT is understood in full, and its axes run east and north.
    pub fn of_wkt(text: &str) -> Option<Self> {
        let crs = from_wkt::of_text(text).filter(|crs| crs.odd_axes.is_empty())?;
        let projection = match crs.conversion {
            None => None,
            Some(Conversion::Known(projection)) => Some(projection),
            Some(Conversion::Other(..)) => return None,
        };
        Some(Self { name: crs.name, earth: crs.earth, projection, unit: crs.unit })
    }
}

impl Projection {
    /// `None` if a value that matters is missing or out of range, or if the method has no use for one.
    pub fn new(method: Method, values: Vec<(Term, f64)>) -> Option<Self> {
        let (_, parameters, _) = method.spelling()?;
        let count = |term: Term| values.iter().filter(|(own, _)| *own == term).count();
        let is_sound = |&(term, value): &(Term, f64)| {
            let is_in_range = match term {
                Term::Latitude | Term::Parallel1 | Term::Parallel2 => value.abs() <= 90.0,
                Term::Scale | Term::Height => value.is_finite() && value > 0.0,
                _ => value.is_finite(),
            };
            is_in_range && count(term) == 1 && (value == term.neutral() || parameters.iter().any(|own| own.0 == term))
        };
        let is_needed = |term| matches!(term, Term::Parallel2 | Term::Azimuth | Term::GridAngle | Term::Height);
        let is_complete = parameters.iter().all(|&(term, _)| !is_needed(term) || count(term) == 1);
        let projection = values.iter().all(is_sound).then_some(Self { method, values })?;
        let latitude = projection.value(Term::Latitude);
        let has_origin = match method {
            Method::MercatorA | Method::WebMercator => latitude == 0.0,
            Method::PolarA => latitude.abs() == 90.0,
            Method::PolarB => projection.value(Term::Parallel1) != 0.0,
            _ => true,
        };
        (is_complete && has_origin).then_some(projection)
    }

    pub(super) fn utm(zone: f64, is_south: bool) -> Option<Self> {
        let values = vec![
            (Term::Longitude, 6.0 * zone - 183.0),
            (Term::Scale, 0.9996),
            (Term::Easting, 5e5),
            (Term::Northing, if is_south { 1e7 } else { 0.0 }),
        ];
        Self::new(Method::TransverseMercator, values).filter(|_| zone.fract() == 0.0 && (1.0..=60.0).contains(&zone))
    }

    pub fn value(&self, term: Term) -> f64 {
        value_of(&self.values, term)
    }

    pub(super) fn values(&self) -> &[(Term, f64)] {
        &self.values
    }

    /// The latitude of the pole at the projection's centre, if one is.
    pub(super) fn pole(&self) -> Option<f64> {
        match self.method {
            Method::PolarB => Some(90f64.copysign(self.value(Term::Parallel1))),
            Method::PolarA | Method::AzimuthalEqualArea => {
                Some(self.value(Term::Latitude)).filter(|latitude| latitude.abs() == 90.0)
            }
            _ => None,
        }
    }
}

pub(super) fn value_of(values: &[(Term, f64)], term: Term) -> f64 {
    values.iter().find(|(own, _)| *own == term).map_or(term.neutral(), |(_, value)| *value)
}

/// Whether two lists of parameters differ by no more than about a millimetre on the ground.
pub(super) fn are_same_values(one: &[(Term, f64)], other: &[(Term, f64)]) -> bool {
    one.iter().chain(other).all(|&(term, _)| {
        let tolerance = match term {
            Term::Scale => 1e-10,
            _ if term.is_length() => 1e-3,
            _ => 1e-8,
        };
        (value_of(one, term) - value_of(other, term)).abs() <= tolerance
    })
}
