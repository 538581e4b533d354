//! A [`System`] as WKT 2.

use super::earth::Earth;
use super::methods::{Method, Term};
use super::system::{Projection, System};
use super::units::{DEGREE, Unit};
use super::wkt::quoted;

const IN_DEGREES: &str = "ANGLEUNIT[\"degree\",0.0174532925199433]";
const IN_METRES: &str = "LENGTHUNIT[\"metre\",1]";
const LONGITUDE_FIRST: &str = "CS[ellipsoidal,2],AXIS[\"longitude\",east],AXIS[\"latitude\",north]";
const LATITUDE_FIRST: &str = "CS[ellipsoidal,2],AXIS[\"latitude\",north],AXIS[\"longitude\",east]";

impl System {
    pub fn wkt(&self) -> Option<String> {
        let (name, datum) = (quoted(&self.name), datum(&self.earth));
        // The code of a CRS in grads would not be true of this one.
        let id = id(self.earth.code.filter(|_| DEGREE.has_size(self.earth.unit)));
        let base = format!("BASEGEOGCRS[{},{datum}{id}]", quoted(&self.earth.name));
        let crs = match &self.projection {
            None => format!("GEOGCRS[{},{datum},{LONGITUDE_FIRST},{IN_DEGREES}]", quoted(&self.earth.name)),
            Some(pole) if pole.method == Method::RotatedPole => {
                format!("GEOGCRS[{name},{base},DERIVING{},{LONGITUDE_FIRST},{IN_DEGREES}]", conversion(pole)?)
            }
            Some(projection) => {
                let unit = Unit::length_code(self.unit).and_then(Unit::of_length).map_or("unknown", |unit| unit.name);
                format!(
                    "PROJCRS[{name},{base},{},CS[Cartesian,2],{},LENGTHUNIT[{},{}]]",
                    conversion(projection)?,
                    axes(projection),
                    quoted(unit),
                    self.unit
                )
            }
        };
        match self.earth.shift {
            Some(shift) => bound(&crs, shift),
            None => Some(crs),
        }
    }
}

/// A horizontal CRS together with heights in metres above a vertical datum.
pub(crate) fn with_heights(wkt: &str, datum: &str, geoid: Option<&str>) -> String {
    let geoid = geoid.map_or(String::new(), |name| format!(",GEOIDMODEL[{}]", quoted(name)));
    let axis = format!("CS[vertical,1],AXIS[\"gravity-related height (H)\",up,{IN_METRES}]");
    format!("COMPOUNDCRS[\"unknown\",{wkt},VERTCRS[\"unknown\",VDATUM[{}],{axis}{geoid}]]", quoted(datum))
}

fn id(code: Option<u32>) -> String {
    code.map_or(String::new(), |code| format!(",ID[\"EPSG\",{code}]"))
}

fn datum(earth: &Earth) -> String {
    let shape = &earth.ellipsoid;
    // PROJ finds a datum by WKT 1's spelling of its name only in WKT 1.
    let name = match earth.datum.as_str() {
        "WGS_1984" => "World Geodetic System 1984".to_owned(),
        "OSGB_1936" => "Ordnance Survey of Great Britain 1936".to_owned(),
        "Militar_Geographische_Institute" => "Militar-Geographische Institut".to_owned(),
        listed if earth.code.is_some() => listed.replace('_', " "),
        other => other.to_owned(),
    };
    format!(
        "DATUM[{},ELLIPSOID[{},{},{},{IN_METRES}]{}],PRIMEM[\"{}\",{},{IN_DEGREES}]",
        quoted(&name),
        quoted(&shape.name),
        shape.major,
        shape.inverse_flattening,
        id(earth.datum_code),
        earth.meridian_name(),
        earth.meridian
    )
}

fn axes(projection: &Projection) -> String {
    let polar = |away: &str, meridian: u32| {
        format!("AXIS[\"(E)\",{away},MERIDIAN[90,{IN_DEGREES}]],AXIS[\"(N)\",{away},MERIDIAN[{meridian},{IN_DEGREES}]]")
    };
    match projection.pole() {
        Some(90.0) => polar("south", 180),
        Some(_) => polar("north", 0),
        None => "AXIS[\"(E)\",east],AXIS[\"(N)\",north]".to_owned(),
    }
}

fn conversion(projection: &Projection) -> Option<String> {
    let (name, parameters, _) = projection.method.spelling()?;
    let mut text = format!("CONVERSION[\"unknown\",METHOD[\"{name}\"]");
    for &(term, name) in parameters {
        let unit = match term {
            Term::Scale => "SCALEUNIT[\"unity\",1]",
            _ if term.is_length() => IN_METRES,
            _ => IN_DEGREES,
        };
        // EPSG has renamed these two, so only their codes suit each version of PROJ.
        let id = id(match (term, projection.method) {
            (Term::Azimuth, _) => Some(8813),
            (Term::Scale, Method::HotineA | Method::HotineB) => Some(8815),
            _ => None,
        });
        text += &format!(",PARAMETER[\"{name}\",{},{unit}{id}]", projection.value(term));
    }
    Some(text + "]")
}

/// A CRS with its shift to WGS 84.
fn bound(crs: &str, mut shift: [f64; 7]) -> Option<String> {
    #[rustfmt::skip]
    const NAMES: [&str; 7] = [
        "X-axis translation", "Y-axis translation", "Z-axis translation", "X-axis rotation", "Y-axis rotation",
        "Z-axis rotation", "Scale difference",
    ];
    let (method, code, count) = match shift {
        [_, _, _, 0.0, 0.0, 0.0, 0.0] => ("Geocentric translations", 9603, 3),
        _ => ("Position Vector transformation", 9606, 7),
    };
    shift[6] = 1.0 + shift[6] * 1e-6;
    let parameter =
        |((name, value), id): ((&str, f64), u32)| format!(",PARAMETER[\"{name}\",{value},ID[\"EPSG\",{id}]]");
    let parameters: String = NAMES.into_iter().zip(shift).zip(8605..).take(count).map(parameter).collect();
    let target = datum(&Earth::of_code(4326)?);
    Some(format!(
        "BOUNDCRS[SOURCECRS[{crs}],TARGETCRS[GEOGCRS[\"WGS 84\",{target},{LATITUDE_FIRST},{IN_DEGREES},ID[\"EPSG\",4326]]],\
         ABRIDGEDTRANSFORMATION[\"To WGS 84\",METHOD[\"{method} (geog2D domain)\",ID[\"EPSG\",{code}]]{parameters}]]"
    ))
}
