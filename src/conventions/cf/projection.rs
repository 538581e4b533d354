//! A CRS as CF's parameters, for the readers that take no WKT, such as CDO.

use serde_json::Value;

use crate::crs::Method::*;
use crate::crs::Term::{self, *};
use crate::crs::{Projection, System};
use crate::zarr::format::Attributes;

const LATITUDE: (&str, Term) = ("latitude_of_projection_origin", Latitude);
const LONGITUDE: (&str, Term) = ("longitude_of_projection_origin", Longitude);
const MERIDIAN: (&str, Term) = ("longitude_of_central_meridian", Longitude);
const FROM_POLE: (&str, Term) = ("straight_vertical_longitude_from_pole", Longitude);
const SCALE: (&str, Term) = ("scale_factor_at_projection_origin", Scale);
const PARALLEL: (&str, Term) = ("standard_parallel", Parallel1);
const HEIGHT: (&str, Term) = ("perspective_point_height", Height);

/// A projection's name in CF, and its parameters but for the false origin. `None` if CF does not have it.
fn spelling(projection: &Projection) -> Option<(&'static str, &'static [(&'static str, Term)])> {
    Some(match projection.method {
        Albers => ("albers_conical_equal_area", &[LATITUDE, MERIDIAN]),
        AzimuthalEqualArea => ("lambert_azimuthal_equal_area", &[LATITUDE, LONGITUDE]),
        AzimuthalEquidistant => ("azimuthal_equidistant", &[LATITUDE, LONGITUDE]),
        CylindricalEqualArea => ("lambert_cylindrical_equal_area", &[PARALLEL, MERIDIAN]),
        GeostationaryX | GeostationaryY => ("geostationary", &[LATITUDE, LONGITUDE, HEIGHT]),
        Lambert1 if projection.value(Scale) == 1.0 => {
            ("lambert_conformal_conic", &[("standard_parallel", Latitude), LATITUDE, MERIDIAN])
        }
        Lambert2 => ("lambert_conformal_conic", &[LATITUDE, MERIDIAN]),
        MercatorA => ("mercator", &[LONGITUDE, SCALE]),
        MercatorB => ("mercator", &[LONGITUDE, PARALLEL]),
        Orthographic => ("orthographic", &[LATITUDE, LONGITUDE]),
        Perspective => ("vertical_perspective", &[LATITUDE, LONGITUDE, HEIGHT]),
        PolarA => ("polar_stereographic", &[LATITUDE, FROM_POLE, SCALE]),
        PolarB => ("polar_stereographic", &[FROM_POLE, PARALLEL]),
        RotatedPole => (
            "rotated_latitude_longitude",
            &[
                ("grid_north_pole_latitude", Latitude),
                ("grid_north_pole_longitude", Longitude),
                ("north_pole_grid_longitude", GridAngle),
            ],
        ),
        Sinusoidal => ("sinusoidal", &[LONGITUDE]),
        Stereographic => ("stereographic", &[LATITUDE, LONGITUDE, SCALE]),
        TransverseMercator => {
            ("transverse_mercator", &[LATITUDE, MERIDIAN, ("scale_factor_at_central_meridian", Scale)])
        }
        _ => return None,
    })
}

/// The attributes of a grid mapping for this WKT. `None` unless CF can state its projection in full.
pub(crate) fn parameters(wkt: &str) -> Option<Attributes> {
    let System { earth, projection, unit, .. } = System::of_wkt(wkt)?;
    let mut all = Vec::<(&str, Value)>::new();
    match &projection {
        None => all.push(("grid_mapping_name", "latitude_longitude".into())),
        Some(projection) => {
            let ((name, terms), value) = (spelling(projection)?, |term| projection.value(term));
            all.push(("grid_mapping_name", name.into()));
            all.extend(terms.iter().map(|&(key, term)| (key, value(term).into())));
            all.extend(match projection.method {
                Albers | Lambert2 => Some((PARALLEL.0, vec![value(Parallel1), value(Parallel2)].into())),
                PolarB => Some((LATITUDE.0, 90f64.copysign(value(Parallel1)).into())),
                GeostationaryX => Some(("sweep_angle_axis", "x".into())),
                GeostationaryY => Some(("sweep_angle_axis", "y".into())),
                _ => None,
            });
            // The false origin is in the unit of the coordinates.
            let origin = [("false_easting", Easting), ("false_northing", Northing)];
            all.extend(
                origin
                    .into_iter()
                    .filter(|_| projection.method != RotatedPole)
                    .map(|(key, term)| (key, (value(term) / unit).into())),
            );
        }
    }
    match (earth.ellipsoid.major, earth.ellipsoid.inverse_flattening) {
        (radius, 0.0) => all.push(("earth_radius", radius.into())),
        (major, inverse) => all.extend([("semi_major_axis", major.into()), ("inverse_flattening", inverse.into())]),
    }
    all.push(("longitude_of_prime_meridian", earth.meridian.into()));
    all.extend(earth.shift.map(|terms| ("towgs84", terms.to_vec().into())));
    Some(all.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// CF's name for a projection's unit of so many metres.
pub(crate) fn length_unit(metres: f64) -> String {
    let named = [(1.0, "m"), (1000.0, "km"), (0.3048, "ft"), (1200.0 / 3937.0, "US_survey_foot")];
    let found = named.into_iter().find(|(size, _)| (size / metres - 1.0f64).abs() < 1e-10);
    found.map_or(format!("{metres} m"), |(_, name)| name.to_owned())
}
