//! GeoTIFF's keys and methods of projection. The numbers are those of the OGC's GeoTIFF standard, version 1.1.

pub(crate) const GEO_KEY_DIRECTORY: u16 = 34735;
pub(crate) const DOUBLE_PARAMETERS: u16 = 34736;
pub(crate) const ASCII_PARAMETERS: u16 = 34737;
pub(crate) const USER_DEFINED: u32 = 32767;
/// What precedes WKT in a citation.
pub(crate) const WKT_CITATION: &str = "ESRI PE String = ";

pub(crate) const MODEL_TYPE: u16 = 1024;
pub(crate) const RASTER_TYPE: u16 = 1025;
pub(crate) const CITATION: u16 = 1026;
pub(crate) const GEOGRAPHIC_CRS: u16 = 2048;
pub(crate) const GEOGRAPHIC_CITATION: u16 = 2049;
pub(crate) const DATUM: u16 = 2050;
pub(crate) const PRIME_MERIDIAN: u16 = 2051;
pub(crate) const ELLIPSOID_UNITS: u16 = 2052;
pub(crate) const ANGULAR_UNITS: u16 = 2054;
pub(crate) const ELLIPSOID: u16 = 2056;
pub(crate) const SEMI_MAJOR_AXIS: u16 = 2057;
pub(crate) const SEMI_MINOR_AXIS: u16 = 2058;
pub(crate) const INVERSE_FLATTENING: u16 = 2059;
pub(crate) const AZIMUTH_UNITS: u16 = 2060;
pub(crate) const PRIME_MERIDIAN_LONGITUDE: u16 = 2061;
pub(crate) const TO_WGS84: u16 = 2062;
pub(crate) const PROJECTED_CRS: u16 = 3072;
pub(crate) const PROJECTED_CITATION: u16 = 3073;
pub(crate) const PROJECTION: u16 = 3074;
pub(crate) const METHOD: u16 = 3075;
pub(crate) const LINEAR_UNITS: u16 = 3076;
pub(crate) const VERTICAL_CRS: u16 = 4096;
pub(crate) const VERTICAL_CITATION: u16 = 4097;
pub(crate) const VERTICAL_DATUM: u16 = 4098;
pub(crate) const VERTICAL_UNITS: u16 = 4099;

/// A parameter of a projection: its name in WKT, the keys that writers use for it, and its value without one.
pub(crate) type Parameter = (&'static str, &'static [u16], f64);

pub(crate) const LATITUDE_KEYS: &[u16] = &[3081, 3085, 3089];
pub(crate) const LONGITUDE_KEYS: &[u16] = &[3080, 3084, 3088];
pub(crate) const SCALE_KEYS: &[u16] = &[3092, 3093];
pub(crate) const ORIGIN_LATITUDE: Parameter = ("latitude_of_origin", LATITUDE_KEYS, 0.0);
pub(crate) const CENTRAL_MERIDIAN: Parameter = ("central_meridian", LONGITUDE_KEYS, 0.0);
pub(crate) const CENTRE_LATITUDE: Parameter = ("latitude_of_center", LATITUDE_KEYS, 0.0);
pub(crate) const CENTRE_LONGITUDE: Parameter = ("longitude_of_center", LONGITUDE_KEYS, 0.0);
pub(crate) const PARALLEL_1: Parameter = ("standard_parallel_1", &[3078], 0.0);
pub(crate) const PARALLEL_2: Parameter = ("standard_parallel_2", &[3079], 0.0);
pub(crate) const SCALE: Parameter = ("scale_factor", SCALE_KEYS, 1.0);
pub(crate) const OBLIQUE: &[Parameter] =
    &[CENTRE_LATITUDE, CENTRE_LONGITUDE, ("azimuth", &[3094], 0.0), ("rectified_grid_angle", &[3096], 90.0), SCALE];
pub(crate) const FALSE_ORIGIN: [Parameter; 2] =
    [("false_easting", &[3082, 3086, 3090], 0.0), ("false_northing", &[3083, 3087, 3091], 0.0)];

#[rustfmt::skip]
pub(crate) const METHODS: [(u32, &str, &[Parameter]); 24] = [
    (1, "Transverse_Mercator", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (3, "Hotine_Oblique_Mercator", OBLIQUE),
    (7, "Mercator_1SP", &[CENTRAL_MERIDIAN, SCALE]),
    (8, "Lambert_Conformal_Conic_2SP", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, PARALLEL_1, PARALLEL_2]),
    (9, "Lambert_Conformal_Conic_1SP", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (10, "Lambert_Azimuthal_Equal_Area", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (11, "Albers_Conic_Equal_Area", &[CENTRE_LATITUDE, CENTRE_LONGITUDE, PARALLEL_1, PARALLEL_2]),
    (12, "Azimuthal_Equidistant", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (13, "Equidistant_Conic", &[CENTRE_LATITUDE, CENTRE_LONGITUDE, PARALLEL_1, PARALLEL_2]),
    (14, "Stereographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (15, "Polar_Stereographic", &[ORIGIN_LATITUDE, ("central_meridian", &[3095, 3080, 3084, 3088], 0.0), SCALE]),
    (16, "Oblique_Stereographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, SCALE]),
    (17, "Equirectangular", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN, PARALLEL_1]),
    (18, "Cassini_Soldner", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (19, "Gnomonic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (20, "Miller_Cylindrical", &[CENTRE_LATITUDE, CENTRE_LONGITUDE]),
    (21, "Orthographic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (22, "Polyconic", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (23, "Robinson", &[CENTRE_LONGITUDE]),
    (24, "Sinusoidal", &[CENTRE_LONGITUDE]),
    (25, "VanDerGrinten", &[CENTRAL_MERIDIAN]),
    (26, "New_Zealand_Map_Grid", &[ORIGIN_LATITUDE, CENTRAL_MERIDIAN]),
    (28, "Cylindrical_Equal_Area", &[PARALLEL_1, CENTRAL_MERIDIAN]),
    (9815, "Hotine_Oblique_Mercator_Azimuth_Center", OBLIQUE),
];
