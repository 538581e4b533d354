"""CRSs that a GeoTIFF must hold, in the spellings that inputs have."""

EPSG_CODES: list[int] = [
    # Geographic: in grads, and with heights.
    *(4326, 4269, 4258, 4277, 4283, 7844, 4807, 4979),
    # Transverse Mercator: north first, and south orientated.
    *(32633, 32755, 25832, 26910, 27700, 2193, 31467, 3006, 2053),
    # Cones: in feet, and from Paris.
    *(2154, 2263, 2222, 3347, 5070, 3577, 27572, 24200),
    # Polar and azimuthal.
    *(3413, 3031, 3976, 32661, 6931, 3035, 28992),
    # Cylinders.
    *(3857, 3395, 3994, 6933, 4087),
    # Oblique Mercator, Krovak, Cassini, polyconic, New Zealand's grid and Equal Earth.
    *(2056, 3375, 5514, 3068, 5880, 27200, 8857),
    # Compound and geocentric.
    *(7415, 5498, 9518, 4978),
]

PROJ_STRINGS: list[str] = [
    "+proj=longlat +datum=WGS84 +no_defs",
    "+proj=longlat +R=6371229",
    "+proj=longlat +a=3396190 +b=3376200",
    "+proj=longlat +ellps=intl +towgs84=-87,-98,-121",
    "+proj=longlat +ellps=bessel +pm=ferro",
    "+proj=utm +zone=33 +datum=WGS84 +units=m +no_defs",
    "+proj=utm +zone=19 +south +ellps=GRS80",
    "+proj=utm +zone=10 +datum=NAD27 +units=us-ft",
    "+proj=utm +zone=32 +ellps=intl +towgs84=-87,-98,-121,0,0,0,0",
    "+proj=tmerc +lat_0=49 +lon_0=-2 +k=0.9996012717 +x_0=400000 +y_0=-100000 +datum=OSGB36",
    "+proj=tmerc +lon_0=9 +x_0=3500000 +ellps=bessel +towgs84=598.1,73.7,418.2,0.202,0.045,-2.455,6.7",
    "+proj=tmerc +lon_0=28 +ellps=bessel +pm=ferro",
    "+proj=tmerc +lon_0=9 +x_0=500000 +ellps=krass +units=km",
    "+proj=tmerc +lon_0=9 +x_0=500000 +datum=WGS84 +to_meter=2.5",
    "+proj=lcc +lat_1=33 +lat_2=45 +lat_0=40 +lon_0=-97 +a=6370000 +b=6370000",
    "+proj=lcc +lat_1=25 +lat_0=25 +lon_0=265 +R=6371229",
    "+proj=lcc +lat_1=46.8 +lat_0=46.8 +k_0=0.99987742 +x_0=600000 +y_0=2200000 +ellps=clrk80ign +pm=paris",
    "+proj=lcc +lat_1=41 +lat_2=40 +lat_0=39 +lon_0=-74 +x_0=300000 +datum=NAD83 +units=ft",
    "+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-96 +datum=NAD83",
    "+proj=eqdc +lat_1=20 +lat_2=60 +lat_0=40 +lon_0=-96 +datum=WGS84",
    "+proj=laea +lat_0=45 +lon_0=-100 +ellps=sphere",
    "+proj=laea +lat_0=90 +lon_0=10 +datum=WGS84",
    "+proj=aeqd +lat_0=52 +lon_0=5 +x_0=100 +y_0=200 +datum=WGS84",
    "+proj=stere +lat_0=90 +lat_ts=70 +lon_0=-45 +a=6378273 +b=6356889.449",
    "+proj=stere +lat_0=-90 +lat_ts=-71 +lon_0=100 +datum=WGS84",
    "+proj=stere +lat_0=90 +lon_0=10 +k=0.994 +x_0=2000000 +y_0=2000000 +datum=WGS84",
    "+proj=stere +lat_0=40 +lon_0=10 +k=0.99 +datum=WGS84",
    "+proj=sterea +lat_0=52.1 +lon_0=5.4 +k=0.9999079 +x_0=155000 +y_0=463000 +ellps=bessel",
    "+proj=merc +lon_0=110 +k=0.997 +x_0=3900000 +ellps=bessel",
    "+proj=merc +lat_ts=20 +lon_0=-160 +R=6371200",
    "+proj=merc +a=6378137 +b=6378137 +lat_ts=0 +lon_0=0 +x_0=0 +y_0=0 +k=1 +units=m +nadgrids=@null +wktext +no_defs",
    "+proj=cea +lat_ts=30 +lon_0=10 +datum=WGS84",
    "+proj=eqc +lat_ts=30 +lon_0=180 +R=1737400",
    "+proj=cass +lat_0=52 +lon_0=13 +x_0=40000 +y_0=10000 +ellps=bessel",
    "+proj=poly +lat_0=10 +lon_0=-54 +ellps=aust_SA",
    "+proj=gnom +lat_0=50 +lon_0=10 +R=6371000",
    "+proj=ortho +lat_0=50 +lon_0=10 +datum=WGS84",
    "+proj=nsper +lat_0=50 +lon_0=10 +h=3000000 +R=6371000",
    "+proj=omerc +lat_0=4 +lonc=115 +alpha=53.3 +gamma=53.1 +k=0.99984 +x_0=590476 +y_0=442857 +ellps=evrstSS",
    "+proj=omerc +no_uoff +lat_0=57 +lonc=-133 +alpha=323.1 +k=0.9999 +x_0=5000000 +y_0=-5000000 +datum=NAD83",
    "+proj=somerc +lat_0=46.95 +lon_0=7.44 +x_0=600000 +y_0=200000 +ellps=bessel",
    "+proj=sinu +lon_0=0 +x_0=0 +y_0=0 +R=6371007.181 +units=m +no_defs",
    "+proj=robin +lon_0=10 +datum=WGS84",
    "+proj=moll +lon_0=10 +datum=WGS84",
    "+proj=eqearth +lon_0=150 +datum=WGS84",
    "+proj=geos +lon_0=-75 +h=35786023 +sweep=x +ellps=GRS80",
    "+proj=geos +h=35785831 +a=6378169 +b=6356583.8",
    "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +R=6371229",
]

Mapping = dict[str, str | float | list[float]]

SPHERE: Mapping = {"earth_radius": 6371229.0}
GRS80: Mapping = {"semi_major_axis": 6378137.0, "inverse_flattening": 298.257222101}
AIRY: Mapping = {"semi_major_axis": 6377563.396, "semi_minor_axis": 6356256.909}
ORIGIN: Mapping = {"latitude_of_projection_origin": 45.0, "longitude_of_projection_origin": 10.0}
MERIDIAN: Mapping = {"latitude_of_projection_origin": 40.0, "longitude_of_central_meridian": -97.0}
FALSE_ORIGIN: Mapping = {"false_easting": 400000.0, "false_northing": -100000.0}
SCALE: Mapping = {"scale_factor_at_projection_origin": 0.994}
TRANSVERSE: Mapping = {**MERIDIAN, **FALSE_ORIGIN, "scale_factor_at_central_meridian": 0.9996}
SATELLITE: Mapping = {"perspective_point_height": 35786023.0, "longitude_of_projection_origin": -75.0}
POLE: Mapping = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
NORTH: Mapping = {"latitude_of_projection_origin": 90.0, "straight_vertical_longitude_from_pole": -45.0}
SOUTH: Mapping = {**NORTH, "latitude_of_projection_origin": -90.0}

_CF: list[tuple[str, Mapping]] = [
    ("latitude_longitude", {}),
    ("latitude_longitude", SPHERE),
    ("latitude_longitude", {**GRS80, "longitude_of_prime_meridian": 2.5}),
    ("latitude_longitude", {"horizontal_datum_name": "North American Datum 1983"}),
    ("latitude_longitude", {"reference_ellipsoid_name": "Airy 1830"}),
    ("rotated_latitude_longitude", POLE),
    ("rotated_latitude_longitude", {**POLE, **SPHERE, "north_pole_grid_longitude": 10.0}),
    ("albers_conical_equal_area", {**MERIDIAN, **GRS80, "standard_parallel": [29.5, 45.5]}),
    ("azimuthal_equidistant", {**ORIGIN, **FALSE_ORIGIN, **SPHERE}),
    ("geostationary", {**SATELLITE, **GRS80, "sweep_angle_axis": "x", "latitude_of_projection_origin": 0.0}),
    ("geostationary", {**SATELLITE, **GRS80, "fixed_angle_axis": "x"}),
    ("lambert_azimuthal_equal_area", {**ORIGIN, **FALSE_ORIGIN, **GRS80}),
    ("lambert_conformal_conic", {**MERIDIAN, **SPHERE, "standard_parallel": 40.0}),
    ("lambert_conformal_conic", {**MERIDIAN, **FALSE_ORIGIN, "standard_parallel": [33.0, 45.0]}),
    ("lambert_cylindrical_equal_area", {**GRS80, "longitude_of_central_meridian": 10.0, "standard_parallel": 30.0}),
    ("lambert_cylindrical_equal_area", {**SCALE, "longitude_of_central_meridian": 10.0}),
    ("mercator", {**SPHERE, "longitude_of_projection_origin": 110.0, "standard_parallel": 20.0}),
    ("mercator", {**GRS80, **SCALE, "longitude_of_projection_origin": 110.0}),
    ("oblique_mercator", {**ORIGIN, **SCALE, **FALSE_ORIGIN, **GRS80, "azimuth_of_central_line": 30.0}),
    ("orthographic", {**ORIGIN, **SPHERE}),
    ("polar_stereographic", {**NORTH, **GRS80, "standard_parallel": 70.0}),
    ("polar_stereographic", {**SOUTH, **SPHERE, "standard_parallel": -71.0}),
    ("polar_stereographic", {**SOUTH, **SCALE, **FALSE_ORIGIN}),
    ("sinusoidal", {**SPHERE, "longitude_of_projection_origin": 10.0}),
    ("stereographic", {**ORIGIN, **SCALE, **SPHERE}),
    ("transverse_mercator", {**TRANSVERSE, **AIRY}),
    ("transverse_mercator", {**TRANSVERSE, **AIRY, "towgs84": [375.0, -111.0, 431.0]}),
    ("transverse_mercator", {**TRANSVERSE, **AIRY, "towgs84": [446.448, -125.157, 542.06, 0.15, 0.247, 0.842, -20.4]}),
    ("transverse_mercator", {**TRANSVERSE, "horizontal_datum_name": "Ordnance Survey of Great Britain 1936"}),
    ("transverse_mercator", {**TRANSVERSE, "geopotential_datum_name": "North American Vertical Datum 1988"}),
    ("vertical_perspective", {**ORIGIN, **SPHERE, "perspective_point_height": 3000000.0}),
]

CF_MAPPINGS: list[Mapping] = [{"grid_mapping_name": name, **parameters} for name, parameters in _CF]
