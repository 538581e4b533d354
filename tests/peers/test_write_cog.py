"""GDAL's validator passes our COGs, and GDAL reads from them what it reads from their sources."""

import json

import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from crs_cases import CF_MAPPINGS, EPSG_CODES, PROJ_STRINGS
from exports import assert_same_raster, cube, validate_cog
from stores import gdal, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, write

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]
UTM = rasterio.Affine(10, 0, 399960, 0, -10, 5400000)
RGBA = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]


def noise(dtype="u2", count=1, shape=(70, 100)):
    return np.random.default_rng(0).integers(0, 120, (count, *shape)).astype(dtype)


def geotiff(values, edit=None, name="in.tif", **profile):
    profile = {"crs": "EPSG:32633", "transform": UTM} | profile
    count, height, width = values.shape
    with rasterio.open(name, "w", "GTiff", width, height, count, dtype=values.dtype, **profile) as file:
        if edit:
            edit(file)
        file.write(values)
    return name


def assert_round_trip(source, *flags):
    convert(source, "store.zarr")
    for name, origin in [("direct.tif", source), ("back.tif", "store.zarr")]:
        convert(origin, name, "--chunks", "32,48", "--verify", *flags)
        assert_same_raster(name, source)
    validate_cog("back.tif")


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8", "f4", "f8", "c8"])
def test_each_type(dtype):
    assert_round_trip(geotiff(noise(dtype, 2), nodata=7))


@pytest.mark.parametrize("codec", ["none", "lzw", "zstd:9", "gzip:1"])
def test_each_codec(codec):
    assert_round_trip(geotiff(noise("f4")), "--codec", codec)


def describe(file):
    file.descriptions, file.units = ["red & <blue>", "né"], ["m", "s"]
    file.scales, file.offsets = [0.1, 0.1], [-3, -3]
    file.update_tags(title='a "b"\nc', AREA_OR_POINT="Point")
    file.update_tags(2, wavelength="842")


def colour(file):
    file.colorinterp = RGBA[: file.count]


def hide(file):
    file.write_mask(noise("u1")[0] > 30)


@pytest.mark.parametrize(
    ("count", "edit", "profile"),
    [
        (2, describe, {}),
        (3, colour, {}),
        (4, colour, {}),
        (1, hide, {}),
        (2, hide, {}),
        (3, hide, {"photometric": "rgb"}),
        (2, lambda file: setattr(file, "colorinterp", [ColorInterp.gray, ColorInterp.alpha]), {}),
        (3, lambda file: setattr(file, "colorinterp", RGBA[2::-1]), {"photometric": "minisblack"}),
        (1, lambda file: file.write_colormap(1, {code: (code, 255 - code, 3) for code in range(256)}), {}),
        (1, None, {"transform": UTM * rasterio.Affine.rotation(20)}),
        (1, None, {"transform": UTM * rasterio.Affine.scale(1, -1)}),
        (1, None, {"crs": None}),
    ],
)
def test_what_a_geotiff_says_is_kept(count, edit, profile):
    assert_round_trip(geotiff(noise("u1", count), edit, **profile))


def test_control_points_are_kept():
    points = [
        GroundControlPoint(row, col, 10 + col / 100, 50 - row / 100, 2) for row, col in [(0, 0), (5, 90), (60, 7)]
    ]
    convert(geotiff(noise(), gcps=points, transform=None, crs="EPSG:4326"), "out.tif")
    got, crs = rasterio.open("out.tif").gcps
    assert crs.to_epsg() == 4326
    assert [(p.row, p.col, p.x, p.y, p.z) for p in got] == [(p.row, p.col, p.x, p.y, p.z) for p in points]


def test_the_default_layout():
    convert(geotiff(noise(shape=(1100, 2100)), nodata=0), "out.tif")
    validate_cog("out.tif")
    info = json.loads(gdal("gdalinfo", "-json", "out.tif"))
    assert {"LAYOUT": "COG", "COMPRESSION": "DEFLATE", "PREDICTOR": "2"}.items() <= info["metadata"][
        "IMAGE_STRUCTURE"
    ].items()
    assert info["bands"][0]["block"] == [512, 512]
    assert [level["size"] for level in info["bands"][0]["overviews"]] == [[1050, 550], [525, 275], [263, 138]]


@pytest.mark.parametrize("edit", [None, hide])
def test_overviews_leave_out_what_is_missing(edit):
    values = noise("f4")
    source = geotiff(values, edit, nodata=None if edit else 7)
    convert(source, "out.tif", "--pyramid", 2)
    expected = rasterio.open(source).read(1, masked=True).reshape(35, 2, 50, 2).mean((1, 3))
    got = rasterio.open("out.tif", overview_level=0).read(1, masked=True)
    assert_allclose(got.filled(np.nan), expected.filled(np.nan), rtol=1e-6)


def test_what_may_be_classes_is_not_averaged():
    convert(geotiff(noise("u1") // 60 * 10), "out.tif", "--pyramid", 3)
    assert set(np.unique(rasterio.open("out.tif", overview_level=1).read())) == {0, 10}


def test_variables_and_times_are_named_bands_with_north_up():
    data = cube(times=2)
    data["land"] = (("lon", "lat"), np.arange(48, dtype="i2").reshape(8, 6), {"valid_max": 40})
    data.to_zarr("in.zarr")
    convert("in.zarr", "out.tif")
    validate_cog("out.tif")
    with rasterio.open("out.tif") as file:
        assert file.descriptions == ("land", "t 2020-12-30", "t 2020-12-31")
        assert (file.crs.to_epsg(), file.transform) == (4326, rasterio.Affine(0.25, 0, -3.125, 0, -0.5, 42.75))
        expected = np.stack([data.land.where(data.land <= 40).T, *data.t])[:, ::-1]
        assert_array_equal(file.read(masked=True).filled(np.nan), expected)
        assert (file.units, file.tags(3)["time"], file.tags()["title"]) == ((None, "K", "K"), "2020-12-31", "Fields")


def test_one_bands_marker_stays_valid_in_another():
    grid = {name: cube()[name] for name in ("lat", "lon")}
    values = np.arange(48, dtype="u1").reshape(6, 8)
    variables = {"a": (tuple(grid), values, {"missing_value": 0}), "b": (tuple(grid), values + 208)}
    convert(save("in.zarr", variables, coords=grid), "out.tif")
    got = rasterio.open("out.tif").read(masked=True)[:, ::-1]
    assert_array_equal(got.mask, [values == 0, values < 0])
    assert_array_equal(got[1], values + 208)


def assert_same_crs(got, expected):
    """Names and the order of axes may differ. The place of a point may not."""
    got = pyproj.CRS(got.to_wkt(version="WKT2_2019"))
    if not got.equals(expected, ignore_axis_order=True):
        point = (10, 20) if expected.is_geographic else (300_000, 200_000)
        target = "EPSG:4326" if expected.ellipsoid.semi_major_metre > 6e6 else expected.geodetic_crs
        found, wanted = (
            pyproj.Transformer.from_crs(crs, target, always_xy=True).transform(*point) for crs in (got, expected)
        )
        assert np.isfinite(wanted).all()
        assert_allclose(found, wanted, atol=1e-7, rtol=0)


def map_in(mapping):
    attrs = {"grid_mapping": "crs"}
    grid = {"y": [20.0, 10.0], "x": [10.0, 20.0]}
    return save("in.zarr", {"v": (("y", "x"), np.ones((2, 2)), attrs), "crs": ((), 0, mapping)}, coords=grid)


@pytest.mark.parametrize("text", [*(f"EPSG:{code}" for code in EPSG_CODES if code != 4978), *PROJ_STRINGS])
def test_a_crs_in_wkt_is_kept(text):
    convert(map_in({"crs_wkt": pyproj.CRS(text).to_wkt()}), "out.tif")
    assert_same_crs(rasterio.open("out.tif").crs, pyproj.CRS(text))


@pytest.mark.parametrize("mapping", CF_MAPPINGS)
def test_a_grid_mapping_is_kept(mapping):
    convert(map_in(mapping), "out.tif")
    assert_same_crs(rasterio.open("out.tif").crs, pyproj.CRS.from_cf(mapping))


@pytest.mark.parametrize(("crs", "scale"), [("+proj=laea +units=km", 1), ("+proj=laea +units=m", 1000)])
def test_kilometres_become_the_unit_of_the_crs(crs, scale):
    grid = {name: (name, sign * np.array([10.0, 20]), {"units": "km"}) for name, sign in [("y", -1), ("x", 1)]}
    mapping = {"crs_wkt": pyproj.CRS(crs).to_wkt()}
    variables = {"v": (("y", "x"), np.ones((2, 2)), {"grid_mapping": "crs"}), "crs": ((), 0, mapping)}
    convert(save("in.zarr", variables, coords=grid), "out.tif")
    assert rasterio.open("out.tif").xy(1, 1) == (20 * scale, -20 * scale)


def map_of_units(mapping, units, x=(10.0, 20.0), y=(-10.0, -20.0)):
    grid = {"y": ("y", list(y), {"units": units[0]}), "x": ("x", list(x), {"units": units[-1]})}
    variables = {"v": (("y", "x"), [[1.0, 2], [3, 4]], {"grid_mapping": "crs"}), "crs": ((), 0, mapping)}
    return save("in.zarr", variables, coords=grid)


@pytest.mark.parametrize(
    ("crs", "units", "own"),
    [
        ("EPSG:2263", "m", "+units=m"),
        ("EPSG:2263", "feet", "+units=us-ft"),
        ("EPSG:32633", "ft", "+units=ft"),
        ("EPSG:32633", "US_survey_foot", "+units=us-ft"),
        ("EPSG:32633", "100km", "+to_meter=100000"),
        ("EPSG:32633", "1000 m", "+units=km"),
    ],
)
@pytest.mark.parametrize("as_parameters", [False, True])
def test_any_length_becomes_the_unit_of_the_crs(crs, units, own, as_parameters):
    own = pyproj.CRS(" ".join([*(part for part in pyproj.CRS(crs).to_proj4().split() if "units" not in part), own]))
    mapping = {"crs_wkt": pyproj.CRS(crs).to_wkt()}
    if as_parameters and units != "feet":
        mapping = {key: value for key, value in pyproj.CRS(crs).to_cf().items() if "wkt" not in key}
        to_own = pyproj.CRS(crs).axis_info[0].unit_conversion_factor / own.axis_info[0].unit_conversion_factor
        mapping["false_easting"] *= to_own
    convert(map_of_units(mapping, [units], x=(3.0, 4.0), y=(21.0, 20.0)), "out.tif")
    with rasterio.open("out.tif") as file:
        got = pyproj.Transformer.from_crs(file.crs, own, always_xy=True).transform(*file.xy(1, 1))
    assert_allclose(got, (4, 20), atol=1e-4)


@pytest.mark.parametrize(
    ("units", "place"),
    [(["degrees_south", "degrees_west"], (-0.2, 0.2)), (["radians"], np.degrees([0.2, -0.2]))],
)
def test_any_angle_becomes_degrees_east_and_north(units, place):
    convert(map_of_units({"crs_wkt": pyproj.CRS(4326).to_wkt()}, units, (0.1, 0.2), (-0.1, -0.2)), "out.tif")
    with rasterio.open("out.tif") as file:
        assert next(file.sample([place])) == 4 and file.transform.a > 0 > file.transform.e
        assert_allclose(file.xy(*file.index(*place)), place)


@pytest.mark.parametrize(("code", "units"), [(32633, "degrees"), (4326, "m"), (32633, "furlongs")])
def test_a_unit_that_the_crs_cannot_have_is_refused(code, units):
    source = map_of_units({"crs_wkt": pyproj.CRS(code).to_wkt()}, [units])
    assert f'"y" is in "{units}"' in fail(source, "out.tif", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:2222", "EPSG:2263"])
def test_gdals_netcdf_is_north_up_and_in_the_unit_of_its_transform(crs):
    gdal("gdal_translate", "-q", geotiff(noise("i2"), crs=crs), "in.nc")
    convert("in.nc", "out.tif")
    assert rasterio.open("out.tif").transform.almost_equals(UTM)
    assert_array_equal(rasterio.open("out.tif").read(), noise("i2"))


def test_scan_angles_become_metres():
    height = 35786023.0
    mapping = {"grid_mapping_name": "geostationary", "perspective_point_height": height, "sweep_angle_axis": "x"}
    mapping |= {"longitude_of_projection_origin": -75.0, "semi_major_axis": 6378137.0, "semi_minor_axis": 6356752.31414}
    grid = {name: (name, sign * np.array([0.01, 0.02]), {"units": "rad"}) for name, sign in [("y", -1), ("x", 1)]}
    variables = {"v": (("y", "x"), np.ones((2, 2)), {"grid_mapping": "crs"}), "crs": ((), 0, mapping)}
    convert(save("in.zarr", variables, coords=grid), "out.tif")
    assert_allclose(rasterio.open("out.tif").xy(1, 1), [0.02 * height, -0.02 * height])


@pytest.mark.parametrize(
    ("change", "flags", "saying"),
    [
        (lambda data: data.assign_coords(lat=data.lat.copy(data=[1, 2, 4, 8, 16, 32.0])), [], '"lat" is not'),
        (lambda data: data.assign(series=data.t.mean(("lat", "lon"))), [], "{var}"),
        (lambda data: data, ["--chunks", "100,100"], "112,112"),
        (lambda data: data, ["--chunks", "time=2"], "rows and columns"),
        (lambda data: data, ["--dtype", "f16"], "--dtype float32"),
        (lambda data: data.assign(t=data.t.fillna(0).astype("i8"), u=data.t), [], "--dtype f64"),
    ],
)
def test_what_a_geotiff_lacks_is_refused(change, flags, saying):
    change(cube()).to_zarr("in.zarr")
    assert saying in fail("in.zarr", "out.tif", *flags, status=COMMAND_AT_FAULT)


def test_masks_that_differ_between_bands_need_a_marker():
    geotiff(noise(), hide, "s_1.tif"), geotiff(noise(), None, "s_2.tif")
    assert "--nodata" in fail("s_{n}.tif", "out.tif", status=DATA_AT_FAULT)
    convert("s_{n}.tif", "out.tif", "--nodata", 999)
    convert("s_{n}.tif", "out_{n}.tif")
    expected = [rasterio.open(f"s_{n}.tif").read_masks(1) for n in (1, 2)]
    assert_array_equal(rasterio.open("out.tif").read_masks(), expected)
    assert_array_equal([rasterio.open(f"out_{n}.tif").read_masks(1) for n in (1, 2)], expected)
    xr.testing.assert_equal(
        xr.open_dataarray("out_1.tif", engine="rasterio"), xr.open_dataarray("s_1.tif", engine="rasterio")
    )


def test_white_at_zero_stays_so():
    convert(geotiff(noise("u1"), photometric="MINISWHITE"), "store.zarr")
    convert("in.tif", "middle.nc")
    for source in ["in.tif", "store.zarr", "middle.nc"]:
        convert(source, "out.tif", "--chunks", "32,32", "--overwrite")
        assert {page.photometric for page in tifffile.TiffFile("out.tif").pages} == {tifffile.PHOTOMETRIC.MINISWHITE}
        assert_array_equal(tifffile.imread("out.tif"), noise("u1")[0])


def test_tags_and_domains_are_kept():
    tags = {
        "TIFFTAG_DATETIME": "2020:01:02 03:04:05",
        "TIFFTAG_ARTIST": "Zoë",
        "TIFFTAG_COPYRIGHT": "A & B",
        "TIFFTAG_IMAGEDESCRIPTION": "A scene",
        "TIFFTAG_XRESOLUTION": "300",
        "TIFFTAG_YRESOLUTION": "72.5",
        "TIFFTAG_RESOLUTIONUNIT": "2",
    }

    def edit(file):
        file.update_tags(**tags)
        file.update_tags(ns="IMAGERY", CLOUDCOVER="3", SATELLITEID="<1>")
        for band in (1, 2):
            file.update_tags(band, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=f"0.{band}")

    assert_round_trip(geotiff(noise("u2", 2), edit))
    with rasterio.open("back.tif") as got, rasterio.open("in.tif") as expected:
        for band in range(3):
            assert got.tags(band, ns="IMAGERY") == expected.tags(band, ns="IMAGERY") != {}
    assert tifffile.TiffFile("back.tif").pages[0].tags["DateTime"].value == tags["TIFFTAG_DATETIME"]


@pytest.mark.parametrize(("out", "name"), [("out.tif", "out.tif"), ("{var}.tif", "t.tif")])
def test_scalars_become_metadata(out, name):
    cube().assign(gain=((), 0.1, {"units": "m"}), note="calm").to_netcdf("in.nc")
    convert("in.nc", out)
    with rasterio.open(name) as file:
        assert file.tags().items() >= {"gain": "0.1", "gain#units": "m", "note": "calm"}.items()
    cube().assign(title=1).to_netcdf("taken.nc")
    assert "--rename" in fail("taken.nc", "taken.tif", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("dtype", ["bool", "M8[D]", "m8[h]"])
def test_a_map_of_bools_or_times(dtype):
    values = np.tile([[0, 1], [1, 1]], (3, 4)).astype(dtype)
    field = cube().t[0].drop_vars("time").drop_attrs(deep=False).copy(data=values)
    field = field.assign_coords(lon=field.lon.copy(data=0.5 * np.arange(8)))
    field.to_netcdf("in.nc")
    convert("in.nc", "out.tif")
    stored = xr.load_dataset("in.nc", decode_cf=False).t
    with rasterio.open("out.tif") as file:
        assert_array_equal(file.read(1)[::-1], stored)
        assert (file.crs, file.units[0]) == ("EPSG:4326", stored.attrs.get("units"))
    convert("in.nc", "levels.zarr", "--pyramid", 2)
    lower = xr.open_zarr("levels.zarr", group="1").t
    assert_array_equal(lower, np.ones((3, 4), bool) if dtype == "bool" else field[::2, ::2])


def test_a_missing_date_is_nodata():
    dates = np.arange(48).reshape(6, 8).astype("M8[D]")
    dates[0, 0] = "NaT"
    cube().t[0].drop_vars("time").drop_attrs(deep=False).copy(data=dates).to_netcdf("in.nc")
    convert("in.nc", "out.tif")
    with rasterio.open("out.tif") as file:
        assert_array_equal(file.read_masks(1)[::-1] == 0, np.isnat(dates))


def test_a_map_of_numpy_dates_names_the_way_out():
    cube().drop_vars("t").to_zarr("in.zarr")
    write("in.zarr/when", np.arange(48).reshape(6, 8).astype("M8[D]"), dims=["lat", "lon"])
    zarr.consolidate_metadata("in.zarr")
    assert "write NetCDF" in fail("in.zarr", "out.tif", status=COMMAND_AT_FAULT)
    convert("in.zarr", "middle.nc")
    convert("middle.nc", "out.tif")


def test_a_plain_picture_keeps_its_mask():
    source = geotiff(noise("u1"), lambda file: file.write_mask(noise()[0] > 50), crs=None, transform=None)
    convert(source, "out.tif")
    with rasterio.open("out.tif") as got, rasterio.open(source) as expected:
        assert_array_equal(got.read(), expected.read())
        assert_array_equal(got.read_masks(), expected.read_masks())
