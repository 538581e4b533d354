"""Values at points are those of xarray's `sel` and `interp`, however the table was saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr

from maps import UTM, lon_lat, regridded, waves, write_tiff
from stores import gdal
from support import DATA_AT_FAULT, convert, fail

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]


def globe(**encoding):
    data = lon_lat(
        np.arange(0, 360, 2.5), np.linspace(90, -90, 73), 280 + 10 * np.random.default_rng(0).random((5, 73, 144))
    )
    data = data.assign_coords(time=pd.date_range("2020-01-01", periods=5))
    data.to_zarr("in.zarr", encoding={"t": {"chunks": (2, 20, 30)} | encoding})
    return xr.load_dataset("in.zarr", engine="zarr")


@pytest.mark.parametrize("encoding", [{}, {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}])
def test_values_are_xarrays(encoding):
    data = globe(**encoding)
    table = pd.DataFrame(np.random.default_rng(1).uniform((-180, -90), (180, 90), (500, 2)), columns=["lon", "lat"])
    table.loc[:1] = [[-1, 90], [358.9, -90]]
    table.to_csv("points.csv", index=False)
    round_the_seam = xr.concat([data, data.isel(lon=[0]).assign_coords(lon=[360])], "lon").t
    places = {
        "lon": xr.DataArray(table.lon.values % 360, dims="point"),
        "lat": xr.DataArray(table.lat.values, dims="point"),
    }
    got = regridded("in.zarr", "--points", "points.csv")
    np.testing.assert_array_equal(got.t, round_the_seam.sel(places, method="nearest"))
    np.testing.assert_array_equal(got.t.lon, table.lon)
    assert got.t.dims == ("time", "point") and got.t.units == "K"
    assert got.t.encoding.get("scale_factor") == encoding.get("scale_factor")
    got = regridded("in.zarr", "--points", "points.csv", "--resample", "bilinear", "--expr", "m=mean(t, axis='time')")
    np.testing.assert_allclose(got.m, round_the_seam.interp(places).mean("time"), rtol=1e-7)


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("name", ["degrees.csv", "metres.csv", "points.shp", "points.gpkg", "points.geojson"])
def test_a_projected_map_and_a_point_outside(name, nodata):
    write_tiff("in.tif", waves((2, 50, 60), "u2"), nodata=nodata)
    x, y = UTM * (np.array([3.3, 59.9, 20.5, -0.2]), np.array([4.7, 0.1, 49.5, 3]))
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(x, y)
    pd.DataFrame({"name": list("abcd"), "lon": lon, "lat": lat}).to_csv("degrees.csv", index=False)
    pd.DataFrame({"name": list("abcd"), "x": x, "y": y}).to_csv("metres.csv", index=False)
    if not name.endswith(".csv"):
        gdal(
            "ogr2ogr",
            "-a_srs",
            "EPSG:4326",
            "-oo",
            "X_POSSIBLE_NAMES=lon",
            "-oo",
            "Y_POSSIBLE_NAMES=lat",
            name,
            "degrees.csv",
        )
    got = regridded("in.tif", "--points", name).band_data
    with rasterio.open("in.tif") as file:
        want = [*file.sample(zip(x[:3], y[:3], strict=True)), [np.nan] * 2]
    np.testing.assert_array_equal(got.T, want)
    assert got["name"].values.tolist() == list("abcd")


CLEAN = "name,code,lon,lat,height\nTromsø,01025,18.94,69.65,100.5\nQuito,84071,-78.5,-0.15,2850\n"
SAVED = [
    "\ufeffname;code;LON;Lat;height\r\nTromsø;01025;18,94;69,65;100,5\r\n;;;;\r\nQuito;84071;-78,5;-0,15;2850\r\n",
    "Stations, 2020\n\nname\tcode\tLongitude\tLatitude (deg)\theight\n\nTromsø\t01025\t18.94\t69.65\t100.5\nQuito\t84071\t\u221278.5\t-0.15\t2850",
    'name, code, lon, lat, height,\n"Tromsø",01025,"18,94","69,65","100,5",\nQuito ,84071,"-78,5","-0,15",2850,\n',
]


@pytest.mark.parametrize("text", SAVED)
def test_a_table_means_the_same_however_it_was_saved(text):
    data = globe()
    for name, own in (("clean", CLEAN), ("saved", text)):
        Path(f"{name}.csv").write_text(own, newline="")
        convert("in.zarr", f"{name}_out.csv", "--points", f"{name}.csv")
    assert Path("saved_out.csv").read_text() == Path("clean_out.csv").read_text()
    rows = pd.read_csv("saved_out.csv", dtype={"code": str}, float_precision="round_trip").query("name == 'Tromsø'")
    assert set(rows.code) == {"01025"} and set(rows.height) == {100.5}
    np.testing.assert_array_equal(rows.t, data.t.sel(lon=20, lat=70))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lon,lat\n35,139\n", "look swapped"),
        ("lon,lat\n46.94,15.02\n", "look swapped"),
        ("lon,lat\n1,1\n", "outside"),
        ("lon,lat\n15,02,46,94\n", "line 2"),
        ("lon,lat\n15.02,46.94\n15.02,\n", "line 3"),
        ('x,y\n"500,100",5200000\n', "thousands"),
        ("x;y\n500.100;5200000\n", "thousands"),
        ("x (km),y (km)\n500,5200\n", "own unit"),
        ("lon [degrees_west],lat\n15,47\n", "degrees east"),
        ("name,lon,lat\na,15.02,46.94\nTotal,15.02,46.94\n", "totals"),
        ("east,north\n1,2\n", "no row names"),
        ("lon,longitude,lat\n1,1,1\n", "several"),
    ],
)
def test_a_doubtful_table_is_refused(text, words):
    write_tiff("in.tif", waves((90, 90)))
    Path("points.csv").write_text(text)
    assert words in fail("in.tif", "out.csv", "--points", "points.csv", status=DATA_AT_FAULT)


def test_a_column_does_not_replace_a_variable():
    data = globe()
    Path("points.csv").write_text("lon,lat,time,t,rain (mm/d)\n1,1,noon,7,2\n,,night,8,3\n")
    got = regridded("in.zarr", "--points", "points.csv").t
    np.testing.assert_array_equal(got.T, [data.t.sel(lon=0, lat=0), [np.nan] * 5])
    assert set(got.coords) == {"time", "lon", "lat", "point_time", "point_t", "rain_(mm_d)"}


def test_x_and_y_are_in_one_crs():
    Path("points.csv").write_text("x,y\n500100,5200000\n")
    maps = [write_tiff(f"{zone}.tif", waves((9, 9)), crs=f"EPSG:326{zone}") for zone in (33, 34)]
    assert "lon and lat" in fail(*maps, "out.csv", "--points", "points.csv", "--expr", "a - b", status=DATA_AT_FAULT)
