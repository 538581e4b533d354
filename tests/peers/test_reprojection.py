"""An image whose pixels hold their own column and row lands where pyproj puts it, however its CRS is spelled."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from maps import regridded
from support import run

pytestmark = pytest.mark.usefixtures("in_own_folder")

GEOS = "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80"
ROTATED = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +datum=WGS84"
# Each CRS, a longitude and latitude on it, and the size of a pixel.
PLACES = [
    ("EPSG:4326", 179.9, 10, 0.01), ("EPSG:4269", -100, 40, 1e-4), ("EPSG:4267", -100, 40, 1e-4),
    ("EPSG:4230", 2, 48, 1e-4), ("EPSG:4807", 2, 47, 1e-4), ("EPSG:32633", 15, 47, 10), ("EPSG:32760", 179.99, -17, 100),
    ("EPSG:25832", 9, 50, 10), ("EPSG:3857", 10, 60, 10), ("EPSG:3395", -40, -30, 100), ("EPSG:3035", 20, 55, 10),
    ("EPSG:27700", -1, 53, 10), ("EPSG:2154", 3, 46, 10), ("EPSG:28992", 5, 52, 10), ("EPSG:2056", 8, 47, 10),
    ("EPSG:21781", 8, 47, 10), ("EPSG:31467", 9, 50, 10), ("EPSG:31370", 4.5, 50.6, 10), ("EPSG:5514", 15, 50, 10),
    ("EPSG:5070", -110, 45, 30), ("EPSG:2263", -74, 40.8, 30), ("EPSG:3577", 140, -30, 25), ("EPSG:2193", 174, -40, 10),
    ("EPSG:27200", 174, -40, 10), ("EPSG:3413", 0, 90, 25000), ("EPSG:3031", 0, -90, 25000), ("EPSG:6931", 0, 90, 9000),
    ("EPSG:6933", 100, 30, 9000), ("EPSG:3376", 115, 5, 30), ("EPSG:8857", 30, 20, 1000), ("EPSG:4087", 30, 20, 1000),
    ("EPSG:27572", 2, 47, 10), ("EPSG:5880", -50, -10, 30), ("EPSG:3068", 13.4, 52.5, 10), ("EPSG:32661", 0, 90, 5000),
    ("ESRI:54009", 60, 40, 1000), ("+proj=sinu +R=6371007.181", 100, 50, 463), (GEOS, -75, 0, 170000),
    ("+proj=geos +h=35785831 +a=6378169 +b=6356583.8", 0, 0, 170000), (ROTATED, 10, 50, 0.11),
    ("+proj=lcc +lat_1=38.5 +lat_2=38.5 +lat_0=38.5 +lon_0=-97.5 +R=6371229", -90, 35, 3000),
    ("+proj=aeqd +lat_0=50 +lon_0=10 +datum=WGS84", 11, 51, 1000), ("+proj=ortho +lat_0=40 +lon_0=0 +R=6371000", 5, 42, 5000),
]  # fmt: skip
SIDE = 64


def spellings(crs):
    """The attributes of a grid mapping in each form that pyproj can give the CRS."""
    forms = {"wkt2": {"crs_wkt": crs.to_wkt()}}
    if code := crs.to_epsg(100):
        forms["code"] = {"epsg_code": f"EPSG:{code}"}
    for name, version in (("wkt1", "WKT1_GDAL"), ("esri", "WKT1_ESRI")):
        try:
            forms[name] = {"crs_wkt": crs.to_wkt(version)}
        except pyproj.exceptions.CRSError:
            pass
    if "grid_mapping_name" in (cf := crs.to_cf()):
        forms["cf"] = {key: value for key, value in cf.items() if key != "crs_wkt"}
    return forms


def meant(attributes):
    """The CRS that pyproj reads from these attributes. A spelling may lose something, such as a sweep axis."""
    return pyproj.CRS(attributes["epsg_code"]) if "epsg_code" in attributes else pyproj.CRS.from_cf(attributes)


def write_ramps(crs, lon, lat, pixel, attributes):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    steps = (np.arange(SIDE) - SIDE / 2 + 0.5) * pixel
    rows, columns = np.indices((SIDE, SIDE), "f8")
    ramps = {
        name: (("y", "x"), values, {"grid_mapping": "crs"}) for name, values in (("row", rows), ("column", columns))
    }
    xr.Dataset(ramps | {"crs": ((), 0, attributes)}, {"x": x + steps, "y": y - steps}).to_netcdf("in.nc")
    return x + steps[0], y - steps[0]


def assert_lands(got, crs, target, first, pixel):
    y, x = np.meshgrid(*(got[name] for name in got.row.dims), indexing="ij")
    x, y = pyproj.Transformer.from_crs(target, crs, always_xy=True).transform(x, y)
    if crs.is_geographic:
        x = (x - first[0] + 180) % 360 - 180 + first[0]
    column, row = (x - first[0]) / pixel, (first[1] - y) / pixel
    inside = (np.minimum(column, row) > 0) & (np.maximum(column, row) < SIDE - 1)
    assert inside.sum() > 500
    assert np.abs(got.column.values - column)[inside].max() < 0.01
    assert np.abs(got.row.values - row)[inside].max() < 0.01
    outside = ~((np.minimum(column, row) > -0.51) & (np.maximum(column, row) < SIDE - 0.49))
    assert got.row.isnull().values[outside].all()


# What is refused by name. Some spellings do not say all that it takes to place a pixel.
REFUSED = {
    ("EPSG:4807", "cf"), ("EPSG:27572", "cf"), ("EPSG:5514", "esri"), ("EPSG:8857", "code"),
    ("+proj=geos +h=35785831 +a=6378169 +b=6356583.8", "esri"),
}  # fmt: skip


@pytest.mark.parametrize(("name", "lon", "lat", "pixel"), PLACES, ids=[place[0] for place in PLACES])
def test_pixels_land_where_pyproj_puts_them(name, lon, lat, pixel):
    refused = set()
    for form, attributes in spellings(pyproj.CRS(name)).items():
        crs = meant(attributes)
        first = write_ramps(crs, lon, lat, pixel, attributes)
        target = "EPSG:32760" if name == "EPSG:4326" else "EPSG:4326"
        done = run("in.nc", "out.zarr", "--to-crs", target, "--resample", "bilinear", "--overwrite")
        if done.returncode:
            assert done.returncode == 2 and ("reprojected" in done.stderr or "datum" in done.stderr), done.stderr
            refused.add((name, form))
            continue
        try:
            assert_lands(xr.open_zarr("out.zarr"), crs, target, first, pixel)
        except AssertionError as error:
            raise AssertionError(f"as {form}") from error
    assert refused == {known for known in REFUSED if known[0] == name}


@pytest.mark.parametrize(("name", "lon", "lat", "pixel"), PLACES[1:], ids=[place[0] for place in PLACES[1:]])
def test_each_crs_is_a_target(name, lon, lat, pixel):
    source, target = pyproj.CRS(4326), pyproj.CRS(name)
    size = pixel if target.is_geographic else pixel / 1e5
    is_polar, lat = abs(lat) == 90, np.clip(lat, -90 + size * SIDE / 2, 90 - size * SIDE / 2)
    first = write_ramps(source, lon, lat, size, {"crs_wkt": source.to_wkt()})
    spelled = target.to_wkt() if name in ("ESRI:54009", "EPSG:8857") else name
    got = regridded("in.nc", "--to-crs", spelled, "--resample", "bilinear", "--resolution", pixel / 3)
    assert_lands(got, source, target, first, size)
    assert_lands(got, source, pyproj.CRS(got.spatial_ref.crs_wkt), first, size)
    # The default bounds hold the whole input. Beside a pole, its pixels are far narrower than the new ones.
    assert is_polar or all(own.min() < 0.6 and own.max() > SIDE - 1.6 for own in (got.row, got.column))


def test_an_unknown_datum_is_refused_until_its_shift_is_given():
    bare = "+proj=tmerc +lon_0=9 +x_0=3500000 +ellps=bessel"
    write_ramps(pyproj.CRS(bare), 9, 50, 10, {"crs_wkt": pyproj.CRS(bare).to_wkt()})
    done = run("in.nc", "out.zarr", "--to-crs", "EPSG:4326")
    assert done.returncode == 2 and "+towgs84" in done.stderr
    shifted = pyproj.CRS(f"{bare} +towgs84=598.1,73.7,418.2,0.202,0.045,-2.455,6.7")
    first = write_ramps(shifted, 9, 50, 10, {"crs_wkt": pyproj.CRS(bare).to_wkt()})
    got = regridded("in.nc", "--crs", shifted.srs, "--to-crs", "EPSG:4326", "--resample", "bilinear")
    assert_lands(got, shifted, "EPSG:4326", first, 10)


@pytest.mark.parametrize(
    ("source", "target", "lon", "lat"),
    [
        (28355, 7855, 147, -37),
        (7855, 3577, 147, -37),
        (20255, 7855, 149.1, -35.3),
        (9000, 6318, -100, 40),
        (23032, 25832, 9, 56),
    ],
)
def test_shifts_between_two_datums_of_a_region_are_made(source, target, lon, lat):
    source, pixel = pyproj.CRS(source), 5e-6 if source == 9000 else 0.5
    first = write_ramps(source, lon, lat, pixel, {"crs_wkt": source.to_wkt()})
    assert_lands(
        regridded("in.nc", "--to-crs", f"EPSG:{target}", "--resample", "bilinear"), source, target, first, pixel
    )
