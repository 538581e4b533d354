//! The unit of the coordinates that place a map.

use crate::crs::Crs;
use crate::crs::units::Unit;
use crate::dataset::Variable;
use crate::units::UnitFormula;

const FOOT: f64 = 0.3048;
const US_FOOT: f64 = 1200.0 / 3937.0;

/// The lengths that [`UnitFormula`] and EPSG's names lack, in metres, by their letters in the singular.
#[rustfmt::skip]
const LENGTHS: [(&[&str], f64); 4] = [
    (&["ussurveyfeet", "usfoot", "usfeet", "footus", "feetus", "usft", "ftus"], US_FOOT),
    (&["internationalfoot", "internationalfeet"], FOOT), (&["yd"], 0.9144), (&["mi", "mile"], 1609.344),
];
/// Angles other than degrees and radians, in degrees.
#[rustfmt::skip]
const ANGLES: [(&[&str], f64); 3] = [
    (&["arcmin", "arcminute"], 1.0 / 60.0), (&["arcsec", "arcsecond"], 1.0 / 3600.0), (&["grad", "gon"], 0.9),
];

/// What a coordinate's `units` say of its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PositionUnit {
    /// So many metres.
    Length(f64),
    /// So many degrees. They are negative where they count westwards or southwards.
    Angle(f64),
    /// The values are in the unit of their CRS.
    Unstated,
    Other,
}

impl PositionUnit {
    pub fn of(coordinate: &Variable) -> Self {
        Self::named(coordinate.units.text().unwrap_or(""))
    }

    fn named(text: &str) -> Self {
        let lower = text.trim().to_lowercase();
        let word = String::from_iter(lower.chars().filter(|letter| !" _-'().".contains(*letter)));
        let is_called = |name: &str| word == name || word.strip_suffix('s') == Some(name);
        let listed = |table: &[(&[&str], f64)]| {
            table.iter().find(|(names, _)| names.iter().any(|name| is_called(name))).map(|(_, size)| *size)
        };
        let size_in = |unit: &str| {
            let size = |text: &str| UnitFormula::parse(text).size_in(&UnitFormula::parse(unit));
            size(text).or_else(|| size(&lower)).filter(|size| size.is_normal())
        };
        // `degreesS` counts southwards, and `degrees` is a plural.
        let towards = ["degrees", "degree", "deg", "°"].iter().find_map(|degree| word.strip_prefix(degree));
        if matches!(&*lower, "" | "1" | "-" | "none" | "unknown") {
            Self::Unstated
        } else if matches!(towards, Some("west" | "w" | "south" | "s")) || lower == "degree_s" {
            Self::Angle(-1.0)
        } else if matches!(towards, Some("" | "east" | "e" | "north" | "n")) || is_called("decimaldegree") {
            Self::Angle(1.0)
        } else if let Some(degrees) = listed(&ANGLES).or(size_in("degree")).or(size_in("rad").map(f64::to_degrees)) {
            Self::Angle(degrees)
        } else {
            let of_epsg =
                Unit::lengths().find(|unit| is_called(&unit.name.to_lowercase().replace([' ', '\'', '(', ')'], "")));
            listed(&LENGTHS).or(of_epsg.map(|unit| unit.size)).or(size_in("m")).map_or(Self::Other, Self::Length)
        }
    }

    /// What turns values in this unit into those of `crs`. `None` unless both are lengths, or both angles.
    pub fn factor_to(self, crs: &Crs) -> Option<f64> {
        let ratio = |own: f64, theirs: f64| if (own / theirs - 1.0).abs() < 1e-9 { 1.0 } else { own / theirs };
        match (self, crs.angle_unit()) {
            (Self::Unstated, _) => Some(1.0),
            // Surveys have many feet, and a plain one is that of the CRS.
            (Self::Length(FOOT), None) if (crs.length_unit() / FOOT - 1.0).abs() < 1e-4 => Some(1.0),
            (Self::Length(metres), None) => Some(ratio(metres, crs.length_unit())),
            (Self::Angle(degrees), Some(unit)) => Some(ratio(degrees, unit)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PositionUnit::{self, Angle, Length, Other, Unstated};

    #[test]
    fn spellings() {
        #[rustfmt::skip]
        let rows: &[(PositionUnit, &[&str])] = &[
            (Length(1.0), &["m", "Meters", "metre", "M"]), (Length(1e3), &["km", "KM", "1000 m", "Kilometer"]),
            (Length(1e5), &["100km"]), (Length(0.3048), &["ft", "feet", "foot"]),
            (Length(1200.0 / 3937.0), &["US_survey_foot", "US survey feet", "us-ft"]),
            (Angle(1.0), &["degrees", "degree_N", "degreesE", "Degrees east", "deg"]),
            (Angle(-1.0), &["degrees_west", "degree_W", "degrees_S", "degree_S", "degrees south"]),
            (Angle(1f64.to_degrees()), &["rad", "radians"]), (Angle(0.9), &["grad"]),
            (Unstated, &["", "1", "unknown"]), (Other, &["degC", "pixels", "s", "m/s", "0 m"]),
        ];
        for (unit, spellings) in rows {
            spellings.iter().for_each(|text| assert_eq!(PositionUnit::named(text), *unit, "{text}"));
        }
    }
}
