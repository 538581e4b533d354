//! Methods of projection and their parameters, by their names in each dialect of WKT.

use super::keys::METHODS;
use super::letters;

/// What a parameter of a projection sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Term {
    Latitude,
    Longitude,
    Parallel1,
    Parallel2,
    Azimuth,
    GridAngle,
    Scale,
    Easting,
    Northing,
    Height,
}

use Term::*;

#[rustfmt::skip]
const TERM_NAMES: [(Term, &[&str]); 10] = [
    (Latitude, &["latitudeoforigin", "latitudeofcenter", "latitudeofnaturalorigin", "latitudeoffalseorigin",
        "latitudeofprojectioncentre"]),
    (Longitude, &["centralmeridian", "longitudeofcenter", "longitudeofnaturalorigin", "longitudeoffalseorigin",
        "longitudeofprojectioncentre", "longitudeoforigin"]),
    (Parallel1, &["standardparallel1", "latitudeof1ststandardparallel", "latitudeofstandardparallel",
        "pseudostandardparallel1", "latitudeofpseudostandardparallel"]),
    (Parallel2, &["standardparallel2", "latitudeof2ndstandardparallel"]),
    (Azimuth, &["azimuth", "azimuthofinitialline", "azimuthatprojectioncentre", "colatitudeofconeaxis"]),
    (GridAngle, &["rectifiedgridangle", "anglefromrectifiedtoskewgrid", "xyplanerotation"]),
    (Scale, &["scalefactor", "scalefactoratnaturalorigin", "scalefactoroninitialline",
        "scalefactoratprojectioncentre", "scalefactoronpseudostandardparallel"]),
    (Easting, &["falseeasting", "eastingatfalseorigin", "eastingatprojectioncentre"]),
    (Northing, &["falsenorthing", "northingatfalseorigin", "northingatprojectioncentre"]),
    (Height, &["satelliteheight"]),
];

impl Term {
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = letters(name);
        TERM_NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|(term, _)| *term)
    }

    pub(super) fn is_length(self) -> bool {
        matches!(self, Easting | Northing | Height)
    }

    /// The value that changes nothing.
    pub(super) fn neutral(self) -> f64 {
        if self == Scale { 1.0 } else { 0.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    Albers,
    AzimuthalEqualArea,
    AzimuthalEquidistant,
    Cassini,
    CylindricalEqualArea,
    EqualEarth,
    EquidistantConic,
    Equirectangular,
    GeostationaryX,
    GeostationaryY,
    Gnomonic,
    HotineA,
    HotineB,
    Lambert1,
    Lambert2,
    MercatorA,
    MercatorB,
    Miller,
    Mollweide,
    NewZealand,
    ObliqueStereographic,
    Orthographic,
    Perspective,
    PolarA,
    PolarB,
    Polyconic,
    Robinson,
    RotatedPole,
    Sinusoidal,
    Stereographic,
    TransverseMercator,
    WebMercator,
}

/// A parameter, and its name in WKT 2.
pub(super) type Parameter = (Term, &'static str);

const LATITUDE: Parameter = (Latitude, "Latitude of natural origin");
const LONGITUDE: Parameter = (Longitude, "Longitude of natural origin");
const PARALLEL: Parameter = (Parallel1, "Latitude of 1st standard parallel");
const SECOND_PARALLEL: Parameter = (Parallel2, "Latitude of 2nd standard parallel");
const EASTING: Parameter = (Easting, "False easting");
const NORTHING: Parameter = (Northing, "False northing");
const WORLD: &[Parameter] = &[LONGITUDE, EASTING, NORTHING];
const CENTRED: &[Parameter] = &[LATITUDE, LONGITUDE, EASTING, NORTHING];
const SCALED: &[Parameter] = &[LATITUDE, LONGITUDE, (Scale, "Scale factor at natural origin"), EASTING, NORTHING];
const CYLINDER: &[Parameter] = &[PARALLEL, LONGITUDE, EASTING, NORTHING];
const SATELLITE: &[Parameter] = &[LONGITUDE, (Height, "Satellite Height"), EASTING, NORTHING];
#[rustfmt::skip]
const CONE: &[Parameter] = &[
    (Latitude, "Latitude of false origin"), (Longitude, "Longitude of false origin"), PARALLEL, SECOND_PARALLEL,
    (Easting, "Easting at false origin"), (Northing, "Northing at false origin"),
];
const POLAR: &[Parameter] =
    &[(Parallel1, "Latitude of standard parallel"), (Longitude, "Longitude of origin"), EASTING, NORTHING];
#[rustfmt::skip]
const PERSPECTIVE: &[Parameter] = &[
    (Latitude, "Latitude of topocentric origin"), (Longitude, "Longitude of topocentric origin"),
    (Height, "Viewpoint height"), EASTING, NORTHING,
];
#[rustfmt::skip]
const POLE: &[Parameter] = &[
    (Latitude, "Grid north pole latitude (netCDF CF convention)"),
    (Longitude, "Grid north pole longitude (netCDF CF convention)"),
    (GridAngle, "North pole grid longitude (netCDF CF convention)"),
];

#[rustfmt::skip]
const fn oblique(easting: Parameter, northing: Parameter) -> [Parameter; 7] {
    [
        (Latitude, "Latitude of projection centre"), (Longitude, "Longitude of projection centre"),
        (Azimuth, "Azimuth of initial line"), (GridAngle, "Angle from Rectified to Skew Grid"),
        (Scale, "Scale factor on initial line"), easting, northing,
    ]
}

const OBLIQUE_A: &[Parameter] = &oblique(EASTING, NORTHING);
const OBLIQUE_B: &[Parameter] =
    &oblique((Easting, "Easting at projection centre"), (Northing, "Northing at projection centre"));

/// A method's name in WKT 2, its parameters, and its code in GeoTIFF if it has one.
pub(super) type Spelling = (&'static str, &'static [Parameter], Option<u32>);

#[rustfmt::skip]
const SPELLINGS: [(Method, Spelling); 32] = [
    (Method::Albers, ("Albers Equal Area", CONE, Some(11))),
    (Method::AzimuthalEqualArea, ("Lambert Azimuthal Equal Area", CENTRED, Some(10))),
    (Method::AzimuthalEquidistant, ("Azimuthal Equidistant", CENTRED, Some(12))),
    (Method::Cassini, ("Cassini-Soldner", CENTRED, Some(18))),
    (Method::CylindricalEqualArea, ("Lambert Cylindrical Equal Area", CYLINDER, Some(28))),
    (Method::EqualEarth, ("Equal Earth", WORLD, None)),
    (Method::EquidistantConic, ("Equidistant Conic", CONE, Some(13))),
    (Method::Equirectangular, ("Equidistant Cylindrical", &[PARALLEL, LATITUDE, LONGITUDE, EASTING, NORTHING], Some(17))),
    (Method::GeostationaryX, ("Geostationary Satellite (Sweep X)", SATELLITE, None)),
    (Method::GeostationaryY, ("Geostationary Satellite (Sweep Y)", SATELLITE, None)),
    (Method::Gnomonic, ("Gnomonic", CENTRED, Some(19))),
    (Method::HotineA, ("Hotine Oblique Mercator (variant A)", OBLIQUE_A, Some(3))),
    (Method::HotineB, ("Hotine Oblique Mercator (variant B)", OBLIQUE_B, Some(9815))),
    (Method::Lambert1, ("Lambert Conic Conformal (1SP)", SCALED, Some(9))),
    (Method::Lambert2, ("Lambert Conic Conformal (2SP)", CONE, Some(8))),
    (Method::MercatorA, ("Mercator (variant A)", SCALED, Some(7))),
    (Method::MercatorB, ("Mercator (variant B)", CYLINDER, Some(7))),
    (Method::Miller, ("Miller Cylindrical", WORLD, Some(20))),
    (Method::Mollweide, ("Mollweide", WORLD, None)),
    (Method::NewZealand, ("New Zealand Map Grid", CENTRED, Some(26))),
    (Method::ObliqueStereographic, ("Oblique Stereographic", SCALED, Some(16))),
    (Method::Orthographic, ("Orthographic", CENTRED, Some(21))),
    (Method::Perspective, ("Vertical Perspective", PERSPECTIVE, None)),
    (Method::PolarA, ("Polar Stereographic (variant A)", SCALED, Some(15))),
    (Method::PolarB, ("Polar Stereographic (variant B)", POLAR, Some(15))),
    (Method::Polyconic, ("American Polyconic", CENTRED, Some(22))),
    (Method::Robinson, ("Robinson", WORLD, Some(23))),
    (Method::RotatedPole, ("Pole rotation (netCDF CF convention)", POLE, None)),
    (Method::Sinusoidal, ("Sinusoidal", WORLD, Some(24))),
    (Method::Stereographic, ("Stereographic", SCALED, Some(14))),
    (Method::TransverseMercator, ("Transverse Mercator", SCALED, Some(1))),
    (Method::WebMercator, ("Popular Visualisation Pseudo Mercator", CENTRED, None)),
];

/// Names in WKT 1 that GeoTIFF's table lacks, most of them ESRI's.
#[rustfmt::skip]
const ALIASES: [(&str, Method); 14] = [
    ("behrmann", Method::CylindricalEqualArea), ("hotineobliquemercatorazimuthnaturalorigin", Method::HotineA),
    ("albers", Method::Albers), ("cassini", Method::Cassini), ("doublestereographic", Method::ObliqueStereographic),
    ("gausskruger", Method::TransverseMercator), ("lambertconformalconic", Method::Lambert2),
    ("mercator", Method::MercatorB), ("mercator2sp", Method::MercatorB),
    ("mercatorauxiliarysphere", Method::WebMercator),
    ("rectifiedskeworthomorphicnaturalorigin", Method::HotineA), ("rectifiedskeworthomorphiccenter", Method::HotineB),
    ("stereographicnorthpole", Method::PolarB), ("stereographicsouthpole", Method::PolarB),
];

impl Method {
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = letters(name);
        let code = METHODS.iter().find(|(_, known, _)| letters(known) == name).map(|(code, ..)| *code);
        let found =
            SPELLINGS.iter().find(|(_, (known, _, own))| letters(known) == name || (code.is_some() && *own == code));
        let alias = ALIASES.iter().find(|(known, _)| *known == name);
        found.map(|(method, _)| *method).or(alias.map(|(_, method)| *method))
    }

    pub(super) fn spelling(self) -> Option<Spelling> {
        SPELLINGS.iter().find(|(method, _)| *method == self).map(|(_, spelling)| *spelling)
    }
}
