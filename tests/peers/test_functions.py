"""Seeded random cases of the functions along an axis, against xarray, SciPy, NumPy, cftime, pyproj and CDO."""

import itertools
import subprocess

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import scipy.ndimage
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from maps import cdo, write_tiff
from stores import load
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, metadata, read, succeed, write

CALENDARS = ["standard", "proleptic_gregorian", "noleap", "all_leap", "360_day", "julian"]
YEAR = {"noleap": 365, "all_leap": 366, "360_day": 360}
TIMES = {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(rng, dataset, path="in"):
    """Stores a dataset in chunks that fit none of its lengths."""
    chunks = {name: tuple(int(rng.integers(1, len + 1)) for len in own.shape) for name, own in dataset.items()}
    dataset.to_zarr(path, encoding={name: {"chunks": own} for name, own in chunks.items()}, consolidated=False)
    return dataset


def holed(rng, shape, share=0.2):
    return np.where(rng.random(shape) < share, np.nan, rng.normal(280, 9, shape))


def cube(seed, *, steps=800, freq="D", keep=1.0):
    """A series in the seed's calendar that starts anywhere in a year. `keep` is the share of its steps that it has."""
    rng, calendar = np.random.default_rng(seed), CALENDARS[seed % len(CALENDARS)]
    start = f"1999-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}"
    time = xr.date_range(start, periods=steps, freq=freq, calendar=calendar, use_cftime=True)
    time = time[rng.random(steps) < keep]
    values = holed(rng, (len(time), 3, 4))
    values[:, 0, 0], values[: len(time) // 2, 0, 1] = np.nan, np.nan
    coords = {"time": time, "lat": [10.0, 20, 35], "lon": [0.0, 5, 10, 15]}
    return store(rng, xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coords)).t


def computed(expression, *flags):
    convert("in", "out", "--overwrite", "--expr", f"r={expression}", *flags)
    return load("out", **TIMES).r


def check(expression, expected, rtol=1e-11, atol=1e-11):
    """Values, dimensions and their labels are those of `expected`."""
    got = computed(expression)
    assert set(got.dims) == set(expected.dims), expression
    assert_allclose(got, expected.transpose(*got.dims), rtol, atol, err_msg=expression)
    for name in set(got.dims) & set(expected.coords):
        assert_array_equal(got[name], expected[name], err_msg=expression)
    return got


def days(time):
    return np.array([(own - time.values[0]).total_seconds() / 86400 for own in time.values])


@pytest.mark.parametrize("seed", range(6))
def test_min_count(seed):
    t = cube(seed)
    months, by_month = t.resample(time="MS"), t.groupby("time.month")
    check("nansum(t, every='month', min_count=24)", months.sum(min_count=24))
    for name in ["mean", "max", "std", "median"]:
        check(f"nan{name}(t, every='month', min_count=24)", getattr(months, name)().where(months.count() >= 24))
    check("nanmean(t, by='month', min_count=50)", by_month.mean().where(by_month.count() >= 50))
    check("nansum(t, axis='time', min_count=500)", t.sum("time", min_count=500))


@pytest.mark.parametrize("seed", range(6))
def test_where_periods_start_and_end(seed):
    t = cube(seed, steps=500, freq="3h")
    check("nansum(t, every='day', offset='9 hours', min_count=1)", t.resample(time="24h", offset="9h").sum(min_count=1))
    check("nanmean(t, every='day', closed='right')", t.resample(time="24h", closed="right", label="left").mean())
    both = t.resample(time="24h", closed="right", label="left", offset="6h")
    check("nanmax(t, every='day', closed='right', offset='6 hours')", both.max())


@pytest.mark.parametrize("seed", range(6))
def test_water_years_and_sums_that_restart(seed):
    t = cube(seed)
    check("nanmean(t, every='year', offset='9 months')", t.resample(time="YS-OCT").mean())
    for arguments, rule in {"'year'": "YS", "'month'": "MS", "'year', offset='6 months'": "YS-JUL"}.items():
        check(f"nancumsum(t, every={arguments})", t.resample(time=rule).map(lambda own: own.cumsum("time")))


@pytest.mark.parametrize("seed", range(6))
def test_a_window_by_duration(seed):
    t = cube(seed, steps=200, freq="6h", keep=0.7)
    frame = pd.DataFrame(t.values.reshape(len(t), -1), pd.to_timedelta(days(t.time), "D"))
    for name, least in [("sum", 1), ("mean", 6), ("max", 3), ("median", 2)]:
        expected = getattr(frame.rolling("3D", min_periods=least), name)().to_numpy().reshape(t.shape)
        check(f"nan{name}(t, window='3 days', min_count={least})", t.copy(data=expected))
    assert "min_count" in fail("in", "-", "--expr", "nansum(t, window='3 days')", status=COMMAND_AT_FAULT)


def test_a_duration_of_even_steps_is_a_count():
    t = cube(2, steps=60, freq="12h")
    check("mean(t, window='2 days')", t.rolling(time=4).mean())


@pytest.mark.parametrize("seed", range(6))
def test_a_percentile_of_each_day_and_its_neighbours(seed):
    t = cube(seed, steps=1200)
    # The steps of xclim's percentile_doy.
    near = t.rolling(time=5, center=True, min_periods=1).construct("window").groupby("time.dayofyear")
    expected = near.quantile(0.9, ["time", "window"]).drop_vars("quantile")
    check("nanpercentile(t, 90, by='dayofyear', window=5)", expected)
    check("nanmean(t, by='dayofyear', window='5 days')", near.mean(["time", "window"]))


@pytest.mark.parametrize("seed", range(3))
def test_several_quantiles(seed):
    t, shares = cube(seed, steps=100), [0.9, 0.1, 0.5]
    assert check(f"nanquantile(t, {shares}, axis='time')", t.quantile(shares, "time")).dims[0] == "quantile"
    check(f"nanquantile(t, {shares})", t.quantile(shares))
    check(f"nanquantile(t, {shares}, every='month')", t.resample(time="MS").quantile(shares))
    expected = t.quantile([0.05, 0.95], "lon").rename(quantile="percentile").assign_coords(percentile=[5, 95])
    check("nanpercentile(t, [5, 95], axis='lon')", expected)


def slopes(values, along, name):
    def slope(line):
        known = ~np.isnan(line)
        return scipy.stats.linregress(along[known], line[known]).slope if known.sum() > 1 else np.nan

    return xr.apply_ufunc(slope, values, input_core_dims=[[name]], vectorize=True)


@pytest.mark.parametrize("seed", range(6))
def test_trend(seed):
    t = cube(seed, keep=0.8)
    per_year = lambda own: slopes(own, days(own.time) / YEAR.get(CALENDARS[seed], 365.25), "time")  # noqa: E731
    assert check("trend(t, axis='time')", per_year(t), 1e-9).units.startswith("K ")
    check("to_units(trend(t, axis='time'), 'K/day')", slopes(t, days(t.time), "time"), 3e-5)
    check("trend(t, every='year')", t.resample(time="YS").map(per_year), 1e-9)
    check(
        "trend(t, by='season')",
        t.groupby("time.season").map(per_year).sel(season=computed("nanmean(t, by='season')").season),
        1e-9,
    )
    check("trend(t, axis='lat')", slopes(t, t.lat.values, "lat"), 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_filling(seed):
    t = cube(seed, steps=150, keep=0.7)
    frame = pd.DataFrame(t.values.reshape(len(t), -1))
    for name, limit in itertools.product(["ffill", "bfill"], [None, 1]):
        expected = getattr(frame, name)(limit=limit).to_numpy().reshape(t.shape)
        check(f"{name}(t, axis='time'{', limit=1' if limit else ''})", t.copy(data=expected))
    check("fill_gaps(t, axis='time')", t.interpolate_na("time"))
    check("fill_gaps(t, axis='lat')", t.interpolate_na("lat"))
    known = xr.DataArray(days(t.time), {"time": t.time}).where(t.notnull()).transpose(*t.dims)
    frame = pd.DataFrame(known.values.reshape(len(t), -1))
    gaps = (frame.bfill() - frame.ffill()).to_numpy().reshape(t.shape)
    check("fill_gaps(t, axis='time', max_gap='3 days')", t.interpolate_na("time").where(gaps <= 3))


def levels(seed):
    """Temperatures and heights on pressure levels, in either order."""
    rng, plev = np.random.default_rng(seed), np.array([1000.0, 925, 850, 700, 500, 300, 100])[:: (-1) ** seed] * 100
    shape, dims = (3, 7, 4, 5), ("time", "plev", "lat", "lon")
    height = -7000 * np.log(plev / 101325)[:, None, None] + rng.uniform(-200, 200, shape)
    coords = {"time": xr.date_range("2020", periods=3), "plev": ("plev", plev, {"units": "Pa"})}
    coords |= {"lat": [60.0, 50, 45, 30], "lon": ("lon", [0.0, 10, 20, 30, 40], {"units": "degrees_east"})}
    variables = {"t": (dims, holed(rng, shape, 0.05), {"units": "K"}), "z": (dims, height, {"units": "m"})}
    store(rng, xr.Dataset(variables, coords))
    return load("in", **TIMES)


@pytest.mark.parametrize("seed", range(4))
def test_interp_by_a_coordinate(seed):
    t = levels(seed).t
    check("interp(t, plev=[90000, 40000, 5000])", t.interp(plev=[90000, 40000, 5000]))
    check("interp(t, plev='600hPa')", t.interp(plev=60000))
    check("interp(t, plev=[85000])", t.sel(plev=[85000]))
    check("interp(t, lat=[47.5, 33], lon=12)", t.interp(lat=[47.5, 33]).interp(lon=12))
    check("interp(t, time='2020-01-02T06:00')", (0.75 * t[1] + 0.25 * t[2]).drop_vars("time", errors="ignore"))
    assert "100000" in fail("in", "-", "--expr", "interp(t, plev=[850, 500])", status=COMMAND_AT_FAULT)


def test_interp_keeps_a_map_and_an_image_in_place():
    values = np.random.default_rng(0).random((5, 6))
    convert(write_tiff("in.tif", values), "out.tif", "--each", "interp(a, x=[500040, 500100, 500160])")
    with rasterio.open("out.tif") as file:
        assert (file.crs.to_epsg(), file.transform[:6]) == (32633, (60, 0, 500010, 0, -30, 5200020))
        assert_allclose(file.read(1), (values[:, ::2] + values[:, 1::2]) / 2)
    convert(write("in", np.ones((4, 5, 6)), dims=tuple("zyx")), "image", "--pixel-size", "z=2um,y=1um,x=1um")
    convert("image", "out", "--each", "interp(a, z=[1.5, 2.5, 3.5])")
    multiscale = metadata("out")["attributes"]["ome"]["multiscales"][0]
    scale, translation = multiscale["datasets"][0]["coordinateTransformations"]
    assert (multiscale["axes"][0]["unit"], scale["scale"][0], translation["translation"][0]) == ("micrometer", 1, 1.5)


@pytest.mark.parametrize("seed", range(4))
def test_interp_by_a_variable(seed):
    data, at = levels(seed), [-500, 1000, 4321.5, 9000]

    def line(values, heights):
        order = np.argsort(heights)
        return np.interp(at, heights[order], values[order], np.nan, np.nan)

    cores = {"input_core_dims": [["plev"]] * 2, "output_core_dims": [["plev"]], "exclude_dims": {"plev"}}
    expected = xr.apply_ufunc(line, data.t, data.z, vectorize=True, **cores).assign_coords(plev=at)
    assert check(f"interp(t, z, {at}, axis='plev')", expected).plev.units == "m"
    check("interp(t, z, 1000, axis='plev')", expected.sel(plev=1000))


@pytest.mark.parametrize("seed", range(6))
def test_gradient(seed):
    t = cube(seed, steps=40, keep=0.7 if seed % 2 else 1)
    per_day = t.copy(data=np.gradient(t.values, days(t.time), axis=0))
    assert check("gradient(t, axis='time')", per_day).units == "K day-1"
    for name in ["lat", "lon"]:
        check(f"gradient(t, axis='{name}')", t.differentiate(name))


@pytest.mark.parametrize("seed", range(12))
def test_gaussian(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 70, 1 + seed % 3).tolist())
    sigmas = tuple(rng.choice([0.4, 1, 2, 3.3, 9], len(shape)).tolist())
    values = rng.normal(100, 30, shape).astype(["f8", "f4", "u2", "i4"][seed % 4])
    if values.dtype.kind == "f" and seed < 8:
        values[rng.random(shape) < 0.1] = np.nan
    write("in", values, chunks=tuple(int(rng.integers(1, len + 1)) for len in shape))
    known = ~np.isnan(values)
    for arguments, sigma in {"2": 2, f"{sigmas}": sigmas, "1.5, axis=0": (1.5, 0, 0)[: len(shape)]}.items():
        total, weight = (
            scipy.ndimage.gaussian_filter(own, sigma, output="f8") for own in [np.where(known, values, 0), known * 1.0]
        )
        convert("in", "out", "--overwrite", "--expr", f"gaussian(a, {arguments})")
        got = read("out")
        assert got.dtype == ("f4" if seed % 4 in (1, 2) else "f8")
        assert_allclose(got, np.where(known, total / weight, np.nan), 2e-6 if got.dtype == "f4" else 1e-13)


def test_gaussian_does_not_blur_times():
    t = cube(0, steps=4).fillna(1)
    check("gaussian(nan_to_num(t, nan=1), 1)", t.copy(data=scipy.ndimage.gaussian_filter(t.values, (0, 1, 1))))


@pytest.mark.parametrize("seed", range(6))
def test_days_in_month(seed):
    t = cube(seed, steps=110, freq="MS")
    check("days_in_month(time)", t.time.dt.days_in_month)
    check("t * days_in_month(time)", t * t.time.dt.days_in_month)


@pytest.mark.parametrize("lat", [np.arange(-89.0, 90, 2), np.array([90.0, 70, 55, 50, 20])], ids=["even", "uneven"])
def test_cell_area_on_a_sphere(lat):
    coords = {
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(0, 20, 0.25), {"units": "degrees_east"}),
    }
    data = store(np.random.default_rng(0), xr.Dataset({"t": (("lat", "lon"), np.ones((len(lat), 80)))}, coords))
    data.to_netcdf("in.nc")
    # CDO takes the edges of a cell for great circles.
    assert check("cell_area(t)", cdo("gridarea", "in.nc").cell_area, 1e-4).units == "m2"
    check("nansum(t * cell_area(t))", cdo("gridarea", "in.nc").cell_area.sum(), 1e-4)


def test_cell_area_on_an_ellipsoid_and_a_plane():
    subprocess.run("gdal_create -outsize 3 4 -a_srs EPSG:4326 -a_ullr 10 62 10.3 61.6 in.tif".split(), check=True)
    convert("in.tif", "areas", "--expr", "area=cell_area(a)")
    for row, got in enumerate(load("areas").area.values):
        lons, top = np.linspace(10, 10.1, 200), 62 - row / 10
        area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(
            [*lons, *lons[::-1]], [top - 0.1] * 200 + [top] * 200
        )
        assert_allclose(got, area, 1e-8)
    write_tiff("utm.tif", np.ones((2, 4, 5), "u1"))
    # UTM's scale is 0.9996 at the central meridian.
    assert_allclose(float(succeed("utm.tif", "-", "--expr", "sum(cell_area(a))")), 20 * (30 / 0.9996) ** 2, 1e-5)


@pytest.mark.parametrize(
    "own, other, factor, offset",
    [
        ("K", "degC", 1, -273.15),
        ("degree_Celsius", "degF", 1.8, 32),
        ("Pa", "hPa", 0.01, 0),
        ("m s**-1", "km/h", 3.6, 0),
        ("kg m-2 s-1", "kg m-2 day-1", 86400, 0),
        ("m", "mm", 1000, 0),
        ("1", "%", 100, 0),
        ("J m-2", "MJ m-2", 1e-6, 0),
        ("knots", "m s-1", 1852 / 3600, 0),
    ],
)
def test_to_units(own, other, factor, offset):
    rng = np.random.default_rng(0)
    t = store(rng, xr.Dataset({"t": (("time", "x"), holed(rng, (9, 4)), {"units": own})})).t
    assert check(f"to_units(t, '{other}')", t * factor + offset).units == other
    check(f"to_units(nanmean(t, axis='time'), '{other}')", t.mean("time") * factor + offset)
    # The zero point cancels in a difference.
    check(f"to_units(t - t[0], '{other}')", (t - t[0]) * factor)
    check(f"to_units(nanstd(t, axis='time'), '{other}')", t.std("time") * factor)
    fail("in", "-", "--expr", "to_units(t, 'mol')", status=COMMAND_AT_FAULT)


def test_a_stored_difference_stays_one():
    t = cube(0, steps=9)
    convert("in", "anomaly", "--expr", "d=t - t[0]")
    convert("anomaly", "out", "--expr", "r=to_units(d, 'degC')")
    assert_allclose(read("out/r"), t - t[0])


@pytest.mark.parametrize("seed, dtype", enumerate(["u1", "i2", "i8", "f4"]))
def test_lookup(seed, dtype):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 120, (37, 53)).astype(dtype)
    table = {int(key): int(rng.integers(0, 200)) for key in rng.permutation(120)[: [3, 20, 90, 119][seed]]}
    write("in", values, chunks=(10, 16))
    for default, others in {"0": 0, "a": values, "nan": np.nan}.items():
        convert("in", "out", "--overwrite", "--expr", f"lookup(a, {table}, default={default})", "--dtype", "f64")
        assert_array_equal(
            read("out"), np.select([values == key for key in table], list(table.values()), np.float64(others))
        )
    assert "does not list" in fail("in", "out", "--overwrite", "--expr", f"lookup(a, {table})", status=DATA_AT_FAULT)


def test_lookup_keeps_missing_values_missing():
    xr.Dataset({"c": ("x", [10, np.nan, 30, 20])}).to_zarr("in", encoding={"c": {"dtype": "u1", "_FillValue": 0}})
    assert_array_equal(computed("lookup(c, {10: 0, (20, 30): 1})"), [0, np.nan, 1, 1])
    assert_array_equal(computed("lookup(c, {10: 0.5}, default=7)"), [0.5, np.nan, 7, 7])


def test_bits_do_not_change_with_threads_budget_or_parts():
    rng = np.random.default_rng(1)
    values = holed(rng, (400, 60, 70), 0.02).astype("f4")
    coords = {"time": xr.date_range("2001", periods=400), "y": np.cumsum(rng.random(60)), "x": np.arange(70.0)}
    data = xr.Dataset({"t": (("time", "y", "x"), values, {"units": "K"})}, coords)
    data.to_zarr("in", encoding={"t": {"chunks": (33, 25, 32)}}, consolidated=False)
    for text in [
        "gaussian(t, 2, axis=('time', 'y', 'x'))",
        "gradient(t, axis='y')",
        "trend(t, axis='time')",
        "fill_gaps(t, axis='time')",
        "interp(t, y=[3, 9.5])",
        "interp(t, cumsum(abs(t), axis='y'), [900, 2000], axis='y')",
        "nancumsum(t, every='month')",
        "nansum(t, window='5 days', min_count=2)",
        "nanquantile(t, [0.1, 0.9], by='month', window=3)",
    ]:
        job = ["--overwrite", "--expr", f"r={text}"]
        convert("in", "one", *job, "--threads", 1)
        convert("in", "small", *job, "--threads", 5, "--max-memory", "48MiB")
        assert_same(read("small/r"), read("one/r"), text)
        for phase, part in itertools.product(range(convert("in", "parts", *job, "--dry-run")["phases"]), range(3)):
            convert("in", "parts", *job, "--part", f"{part}/3", "--phase", phase)
        convert("in", "parts", *job, "--finalize")
        assert_same(read("parts/r"), read("one/r"), text)
