"""Values on a new grid are those of GDAL, CDO and exact arithmetic, and keep their meaning."""

import json

import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
from rasterio import Affine

from maps import UTM, cdo, gdalwarp, lon_lat, read_tiff, regridded, waves, write_tiff
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, run, succeed

pytestmark = pytest.mark.usefixtures("in_own_folder")


def holed(shape=(200, 240), dtype="f4"):
    values = waves(shape, dtype)
    values[40:50, 60:90] = values[100, 100] = 0
    return write_tiff("in.tif", values, nodata=0, tiled=True, blockxsize=64, blockysize=64)


def both(method, resolution, *flags, of_gdal=None):
    convert(
        "in.tif", "out.tif", "--resample", method, "--resolution", resolution, *flags, "--dtype", "f64", "--overwrite"
    )
    with rasterio.open("out.tif") as file:
        grid = ["-t_srs", file.crs.to_wkt(), "-te", *file.bounds, "-ts", file.width, file.height]
    # GDAL widens its kernels where it takes the pixels to grow, unless it is told their scale.
    return read_tiff("out.tif"), gdalwarp("in.tif", of_gdal or method, *grid, "-wo", "XSCALE=1", "-wo", "YSCALE=1")


@pytest.mark.parametrize("flags", [[], ["--to-crs", "EPSG:3035"]])
@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic"])
def test_values_at_points_are_gdals(method, flags):
    holed()
    got, want = both(method, 23, *flags, of_gdal=method.replace("nearest", "near"))
    assert np.isfinite(want).mean() > 0.7
    # A centre within a thousandth of a pixel of an edge may take either side.
    assert (~np.isclose(got, want, rtol=0, atol=0.05, equal_nan=True)).mean() < (1e-3 if flags else 1e-9)


@pytest.mark.parametrize(("method", "of_gdal"), [("mean", "average"), ("sum", "sum"), ("min", "min"), ("max", "max")])
def test_values_over_areas_are_gdals(method, of_gdal):
    holed()
    got, want = both(method, 75, "--bounds", "500010,5194020,507210,5200020", of_gdal=of_gdal)
    np.testing.assert_allclose(got, want, rtol=1e-6)


def test_mode_takes_the_class_with_the_most_area():
    write_tiff("in.tif", np.array([[1, 2, 2, 9, 9], [1, 1, 2, 7, 7], [1, 3, 3, 7, 9]], "u1"))
    got = regridded(
        "in.tif", "--resample", "mode", "--resolution", "75,90", "--bounds", "500010,5199930,500160,5200020"
    )
    assert got.band_data.values.tolist() == [[1, 7]] and got.band_data.dtype == "u1"


def gaussian_latitudes(count):
    return np.degrees(np.arcsin(np.polynomial.legendre.leggauss(count)[0]))


GRIDS = {
    "with poles": (np.arange(144) * 2.5, np.linspace(90, -90, 73)),
    "from the west": (np.arange(90) * 4 - 178.0, np.arange(45) * 4 - 88.0),
    "gaussian": (np.arange(64) * 5.625, gaussian_latitudes(32)),
    "regional": (np.arange(30) * 1.3 - 20, np.arange(25) * 1.1 + 35),
}


@pytest.mark.parametrize("target", GRIDS)
@pytest.mark.parametrize("source", list(GRIDS)[:3])
def test_mean_is_cdos_remapcon(source, target):
    data = lon_lat(*GRIDS[source])
    data.t[5:9, 10:20] = np.nan
    data.to_netcdf("in.nc")
    lon_lat(*GRIDS[target]).to_netcdf("grid.nc")
    got = regridded("in.nc", "--like", "grid.nc", "--resample", "mean")
    # CDO puts a Gaussian grid's edges by its weights, so it is given ours as bounds.
    for path in ("in.nc", "grid.nc"):
        own = xr.load_dataset(path)
        lat = own.lat.values
        ends = np.clip([1.5 * lat[0] - lat[1] / 2, 1.5 * lat[-1] - lat[-2] / 2], -90, 90)
        edges = np.r_[ends[0], (lat[1:] + lat[:-1]) / 2, ends[1]]
        edges[[0, -1]] = np.where(np.abs(ends) > 87, np.sign(ends) * 90, ends)
        lon = own.lon.values[:, None] + np.array([-0.5, 0.5]) * np.diff(own.lon)[0]
        own = own.assign(lat_bnds=(("lat", "nv"), np.c_[edges[:-1], edges[1:]]), lon_bnds=(("lon", "nv"), lon))
        own.lat.attrs["bounds"], own.lon.attrs["bounds"] = "lat_bnds", "lon_bnds"
        own.to_netcdf(path)
    np.testing.assert_allclose(got.t, cdo("remapcon,grid.nc", "in.nc").t, rtol=1e-6)
    np.testing.assert_array_equal(got.lat, GRIDS[target][1])


def turned_globe(pole=(40.0, -170.0), size=(60, 30), step=6.0):
    """A global grid whose poles lie elsewhere, with longitudes, latitudes and corners, as an ocean model's."""
    crs = pyproj.CRS(f"+proj=ob_tran +o_proj=longlat +o_lat_p={pole[0]} +lon_0={180 + pole[1]} +R=6371000")
    place = pyproj.Transformer.from_crs(crs, "+proj=longlat +R=6371000", always_xy=True).transform
    x, y = np.meshgrid(*((np.arange(count) - count / 2 + 0.5) * step for count in size))
    corners = [place(x + dx * step / 2, y + dy * step / 2) for dx, dy in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]
    lon, lat = place(x, y)
    values = 280 + 10 * np.cos(np.radians(lat)) * np.sin(np.radians(lon)) + np.random.default_rng(2).random(lon.shape)
    coordinates = {
        "lon": (("j", "i"), lon, {"units": "degrees_east", "bounds": "lon_b", "standard_name": "longitude"}),
        "lat": (("j", "i"), lat, {"units": "degrees_north", "bounds": "lat_b", "standard_name": "latitude"}),
    }
    bounds = {
        name: (("j", "i", "nv"), np.stack([own[n] for own in corners], -1)) for n, name in enumerate(["lon_b", "lat_b"])
    }
    data = xr.Dataset({"t": (("j", "i"), values, {"units": "K"})} | bounds, coordinates)
    for name in bounds:
        data[name].encoding["coordinates"] = None
    return data


@pytest.mark.parametrize(("source", "target"), [("mesh", "globe"), ("globe", "mesh"), ("mesh", "other mesh")])
def test_curvilinear_means_are_cdos(source, target):
    grids = {
        "mesh": turned_globe(),
        "globe": lon_lat(*GRIDS["from the west"]),
        "other mesh": turned_globe((10, 20), (36, 18), 10),
    }
    grids[source].to_netcdf("in.nc")
    grids[target].to_netcdf("grid.nc")
    got = regridded("in.nc", "--like", "grid.nc", "--resample", "mean")
    np.testing.assert_allclose(got.t, cdo("remapcon,grid.nc", "in.nc").t, rtol=1e-6)
    np.testing.assert_array_equal(got.t.lon, grids[target].lon)
    total = regridded("in.nc", "--like", "grid.nc", "--resample", "sum").t.sum()
    np.testing.assert_allclose(total, grids[source].t.sum(), rtol=1e-6)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic"])
def test_a_curvilinear_globe_has_no_seam_and_no_hole(method):
    mesh = turned_globe(size=(180, 90), step=2).drop_vars(["lon_b", "lat_b"])
    field = lambda data: 10 * np.cos(np.radians(data.lat)) * np.sin(np.radians(data.lon))  # noqa: E731
    del mesh.lon.attrs["bounds"], mesh.lat.attrs["bounds"]
    mesh.t.values = field(mesh).values
    # Ocean models repeat two columns, and leave the copies empty.
    halo = mesh.isel(i=np.arange(-1, 181) % 180)
    halo.t[:, [0, -1]] = np.nan
    for data in (mesh, halo):
        data.to_netcdf("in.nc")
        got = regridded("in.nc", "--resolution", 1, "--resample", method)
        assert got.t.shape == (180, 360)
        assert np.abs(got.t - field(got)).max(skipna=False) < 0.26
        assert np.abs(got.t - field(got)).median() < (0.06 if method == "nearest" else 0.003)


@pytest.mark.parametrize(
    "flags",
    [
        ["--resolution", 100],
        ["--resolution", 7],
        ["--resolution", 50000],
        ["--to-crs", "EPSG:3035", "--resolution", 100],
        ["--to-crs", "EPSG:3035", "--resolution", 5.5],
        ["--to-crs", "EPSG:4326", "--resolution", 0.002],
        ["--to-crs", "EPSG:4326", "--resolution", 90, "--bounds", "-180,-90,180,90"],
    ],
    ids=str,
)
def test_sum_keeps_the_total(flags):
    values = np.random.default_rng(3).integers(0, 200, (200, 240)).astype("u1")
    write_tiff("in.tif", values)
    np.testing.assert_allclose(
        regridded("in.tif", "--resample", "sum", *flags).band_data.sum(), values.sum(), rtol=1e-6
    )


@pytest.mark.parametrize("crs", ["EPSG:3413", "EPSG:6931", "EPSG:3031"])
def test_sum_keeps_the_total_across_a_pole(crs):
    values = np.random.default_rng(4).random((41, 40))
    write_tiff("in.tif", values, Affine(5e4, 0, -1e6, 0, -5e4, 1.01e6), crs)
    got = regridded(
        "in.tif", "--resample", "sum", "--to-crs", "EPSG:4326", "--resolution", 3, "--bounds", "0,-90,360,90"
    )
    np.testing.assert_allclose(got.band_data.sum(), values.sum(), rtol=1e-6)
    cap = lon_lat(np.arange(72) * 5.0, np.arange(70.5, 90) * (-1 if crs == "EPSG:3031" else 1))
    cap.to_netcdf("in.nc")
    got = regridded("in.nc", "--resample", "sum", "--to-crs", crs, "--resolution", 190000)
    np.testing.assert_allclose(got.t.sum(), cap.t.sum(), rtol=1e-6)


def test_one_pixel_may_hold_millions():
    values = np.random.default_rng(5).integers(1, 5, (1100, 1000)).astype("u1")
    write_tiff("in.tif", values)
    for method, want in {"mean": values.mean(), "max": 4, "mode": np.bincount(values.ravel()).argmax()}.items():
        got = regridded(
            "in.tif", "--resample", method, "--resolution", 1e5, "--bounds", "5e5,5.15e6,6e5,5.25e6", "--dtype", "f64"
        )
        np.testing.assert_allclose(got.band_data.values, [[want]], rtol=1e-12)


def test_the_seam_and_the_poles_have_values():
    lons, lats = GRIDS["with poles"]
    lon_lat(lons, lats, np.cos(np.radians(lats))[:, None] * np.cos(np.radians(lons))).to_netcdf("in.nc")
    lon_lat(np.arange(360) - 180.0, np.linspace(-90, 90, 181)).to_netcdf("grid.nc")
    got = regridded("in.nc", "--like", "grid.nc")
    assert np.abs(got.t - np.cos(np.radians(got.lat)) * np.cos(np.radians(got.lon))).max(skipna=False) < 5e-4


def test_grids_that_line_up_are_copied_exactly():
    values = np.random.default_rng(6).integers(-(2**62), 2**62, (73, 144))
    lon_lat(*GRIDS["with poles"], values).to_zarr("in.zarr")
    lon_lat(np.arange(144) * 2.5 - 180, np.linspace(-90, 90, 73)).rename(lon="longitude", lat="latitude").to_netcdf(
        "grid.nc"
    )
    got = regridded("in.zarr", "--like", "grid.nc", "--resample", "cubic")
    assert got.t.dims == ("latitude", "longitude")
    np.testing.assert_array_equal(got.t, np.roll(values[::-1], 72, 1), strict=True)


@pytest.mark.parametrize("method", ["bilinear", "mean"])
def test_the_bits_do_not_depend_on_how_the_job_is_run(method):
    values = waves((3, 700, 650), "f8")
    flags = ["--to-crs", "EPSG:3035", "--resample", method, "--resolution", 33 if method == "bilinear" else 70]
    write_tiff("in.tif", values, tiled=True, blockxsize=128, blockysize=128, interleave="band")
    want = regridded("in.tif", *flags, "--threads", 1).band_data.values
    write_tiff("in.tif", values)
    for others in (["--chunks", "1,100,37", "--threads", 5], ["--max-memory", "64MiB", "--chunks", "3,300,300"]):
        assert regridded("in.tif", *flags, *others).band_data.values.tobytes() == want.tobytes()
    for share in (["--part", "1/3"], ["--part", "0/3"], ["--part", "2/3"], ["--finalize"]):
        convert("in.tif", "parts.zarr", *flags, "--chunks", "1,200,200", *share)
    assert xr.open_zarr("parts.zarr").band_data.values.tobytes() == want.tobytes()


def test_each_variable_gets_the_method_of_its_role():
    data = lon_lat(np.arange(40) + 0.5, np.arange(20) + 0.5, cell_measures="area: area")
    codes = np.random.default_rng(7).choice([10, 20, 50], (20, 40)).astype("u1")
    data["cover"], data["area"] = (("lat", "lon"), codes), (("lat", "lon"), np.ones((20, 40)), {"units": "m2"})
    data["flags"] = ("lat", "lon"), codes, {"flag_values": np.array([10, 20, 50], "u1"), "flag_meanings": "a b c"}
    data.to_netcdf("in.nc")
    methods = lambda *flags: convert("in.nc", "out.zarr", "--overwrite", *flags)["resampling"]  # noqa: E731
    assert methods("--resolution", 0.7) == {"t": "bilinear", "cover": "nearest", "flags": "nearest", "area": "sum"}
    assert methods("--resolution", 2) == {"t": "mean", "cover": "nearest", "flags": "nearest", "area": "sum"}
    assert methods("--resolution", 2, "--resample", "mean") == {
        "t": "mean",
        "cover": "mean",
        "flags": "mode",
        "area": "sum",
    }
    got = xr.open_zarr("out.zarr", decode_coords="all")
    assert (
        (got.area == 4).all() and set(np.unique(got["flags"])) == {10, 20, 50} and got["flags"].flag_meanings == "a b c"
    )


def test_packing_markers_and_valid_ranges_keep_their_meaning():
    stored = np.tile(np.array([-1, 1, 3, 7, 500, 9], "i2"), (2, 1))
    data = lon_lat(
        np.arange(6) + 0.5, np.array([-0.5, 0.5]), stored, scale_factor=0.5, add_offset=10.0, valid_max=np.int16(100)
    )
    data.t.attrs["_FillValue"] = np.int16(0)
    data.to_netcdf("in.nc")
    convert("in.nc", "out.nc", "--resolution", 2, "--bounds", "0,-1,8,1")
    with netCDF4.Dataset("out.nc") as file:
        # The mean of -1 and 1 is the marker, so it moves to the next code.
        assert file["t"].dtype == "i2" and file["t"][:].tolist() == [[10.5, 12.5, 14.5, None]]
    got = regridded("in.nc", "--resolution", 2, "--bounds", "0,-1,8,1", "--dtype", "f32")
    np.testing.assert_array_equal(got.t, [[10, 12.5, 14.5, np.nan]])


def test_integers_without_a_marker_get_one_that_hides_no_value():
    values = np.arange(256, dtype="u1").reshape(16, 16)
    write_tiff("in.tif", values)
    wider = ["--bounds", "499980,5199540,500490,5200020"]
    report = convert("in.tif", "out.tif", *wider)
    np.testing.assert_array_equal(read_tiff("out.tif"), np.c_[np.full(16, np.nan), values])
    assert "uint16" in report["warnings"][0]
    assert "marker" in fail("in.tif", "zero.tif", *wider, "--nodata", 0, status=DATA_AT_FAULT)
    assert not convert("in.tif", "zero.tif", *wider, "--in-nodata", 0)["warnings"]
    assert regridded("in.tif", "--resolution", 10).band_data.dtype == "u1"


@pytest.mark.parametrize("hider", ["alpha", "mask", None])
def test_a_picture_stays_bytes_and_hides_what_it_lacks(hider):
    values, valid = np.full((3, 60, 60), 200, "u1"), np.full((60, 60), 255, "u1")
    if hider:
        values[:, 20:40, 20:40], valid[20:40, 20:40] = 7, 0
    alpha = {"alpha": "yes"} if hider == "alpha" else {}
    write_tiff("in.tif", np.r_[values, valid[None]] if alpha else values, photometric="rgb", **alpha)
    if hider == "mask":
        with rasterio.open("in.tif", "r+") as file:
            file.write_mask(valid)
    convert("in.tif", "out.tif", "--to-crs", "EPSG:3035", "--resolution", 20)
    with rasterio.open("out.tif") as file:
        got, middle = file.read([1, 2, 3], masked=True), (0, file.height // 2, file.width // 2)
    assert (
        got.dtype == "u1" and set(got.compressed()) == {200} and got.mask[0, 0, 0] and got.mask[middle] == bool(hider)
    )
    np.testing.assert_allclose(got[0].count() * 400, (valid > 0).sum() * 900, rtol=0.01)


def test_operands_on_different_grids_meet():
    model, observed = (
        lon_lat(*GRIDS["gaussian"]),
        lon_lat(*GRIDS["with poles"]).rename(t="obs", lon="longitude", lat="latitude"),
    )
    model.to_netcdf("model.nc")
    observed.to_zarr("obs.zarr", zarr_format=2)
    moved = regridded("obs.zarr", "--like", "model.nc").obs
    got = regridded("model.nc", "-i", "obs=obs.zarr", "--like", "model.nc", "--expr", "bias=t-obs")
    xr.testing.assert_allclose(got.bias, model.t - moved)
    assert regridded("model.nc", "--like", "obs.zarr").t.dims == ("latitude", "longitude")


def test_bands_of_two_sizes_share_a_run():
    fine, coarse = waves((40, 40), "u2"), waves((20, 20), "u2", seed=1)
    write_tiff("s_red.tif", fine)
    write_tiff("s_swir.tif", coarse, UTM @ Affine.scale(2))
    stretched = coarse.repeat(2, 0).repeat(2, 1).astype("f8")
    expressions = ["--resample", "nearest", "--expr", "both=red+swir", "--expr", "half=swir/2"]
    for inputs in (["s_{var}.tif"], ["-i", "red=s_red.tif", "-i", "swir=s_swir.tif"]):
        convert(*inputs, "out.zarr", *expressions, "--overwrite")
        got = xr.open_zarr("out.zarr")
        np.testing.assert_array_equal(got.both, fine + stretched)
        np.testing.assert_array_equal(got.half, stretched / 2)


def test_what_cannot_move_is_refused_by_name():
    data = turned_globe()
    data["u"] = data.t.assign_attrs(standard_name="x_wind")
    data["zonal"] = data.t.mean("i")
    data.to_netcdf("in.nc")
    assert "axis of its grid" in fail(
        "in.nc", "out.zarr", "--resolution", 5, "--drop", "zonal", status=COMMAND_AT_FAULT
    )
    assert "--drop zonal" in fail("in.nc", "out.zarr", "--resolution", 5, "--drop", "u", status=COMMAND_AT_FAULT)
    data.assign(U10=data.t.assign_attrs(GRIB_uvRelativeToGrid=1)).to_netcdf("grib.nc")
    assert "axis of its grid" in fail("grib.nc", "out.zarr", "--resolution", 5, "--var", "U10", status=COMMAND_AT_FAULT)
    assert list(regridded("in.nc", "--resolution", 5, "--var", "t").data_vars) == ["t"]
    holed()
    message = fail("in.tif", "big.zarr", "--resolution", 0.00025, status=COMMAND_AT_FAULT)
    assert "28800000 by 24000000" in message and "metres" in message
    assert "no input reaches" in fail("in.tif", "big.zarr", "--bounds", "15,46,16,47", status=COMMAND_AT_FAULT)


def test_cdo_reads_the_crs_of_a_netcdf_output():
    write_tiff("in.tif", waves((20, 30)), Affine(1e5, 0, -1e6, 0, -1e5, 3e6), "EPSG:3413")
    convert("in.tif", "out.nc")
    want = pyproj.Transformer.from_crs(3413, 4326, always_xy=True).transform(-95e4, 295e4)
    got = cdo("setgridtype,curvilinear", "out.nc")
    np.testing.assert_allclose([got.lon[0, 0] % 360, got.lat[0, 0]], [want[0] % 360, want[1]], atol=1e-4)


def test_degrees_select_the_box_that_covers_them():
    holed()
    got = regridded("in.tif", "--sel", "lat=46.92..46.94,lon=15.03..15.05")
    lon, lat = np.meshgrid(np.linspace(15.03, 15.05, 99), np.linspace(46.92, 46.94, 99))
    columns, rows = ~UTM @ pyproj.Transformer.from_crs(4326, 32633, always_xy=True).transform(lon, lat)
    box = [slice(int(own.min()), int(own.max()) + 1) for own in (rows, columns)]
    np.testing.assert_array_equal(got.band_data, read_tiff("in.tif")[tuple(box)])
    value = json.loads(succeed("in.tif", "-", "--expr", "a", "--sel", "lat=46.92,lon=15.03", "--nearest"))
    assert np.float32(value) == read_tiff("in.tif")[int(rows[0, 0]), int(columns[0, 0])]
    assert "no pixel" in run("in.tif", "far.zarr", "--sel", "lat=0..1").stderr

    mesh = turned_globe()
    mesh.to_netcdf("in.nc")
    got = regridded("in.nc", "--sel", "lat=30..60,lon=-10..40")
    counts = [((abs(data.lat - 45) < 15) & (abs(data.lon - 15) < 25)).sum() for data in (got, mesh)]
    assert got.t.size < mesh.t.size / 10 and counts[0] == counts[1] > 20


def test_totals_extremes_bearings_and_codes_keep_their_meaning():
    data = lon_lat(np.arange(40) + 0.5, np.arange(20) + 0.5)
    draw = lambda *values: np.random.default_rng(7).choice(values, (20, 40))  # noqa: E731
    for name, values, attributes in [
        ("people", draw(1, 500), {"units": "1", "cell_methods": "time: mean area: sum where land"}),
        ("peak", draw(1.0, 2, 3), {"units": "m", "cell_methods": "lat: lon: maximum"}),
        ("whence", draw(1.0, 359), {"units": "degree", "standard_name": "wind_from_direction"}),
        ("soil", draw(1.0, 7), {"standard_name": "soil_type"}),
    ]:
        data[name] = ("lat", "lon"), values, attributes
    data.to_netcdf("in.nc")
    got, blocks = regridded("in.nc", "--resolution", 2), data.coarsen(lat=2, lon=2)
    np.testing.assert_allclose(got.people, blocks.sum().people)
    np.testing.assert_array_equal(got.peak, blocks.max().peak)
    assert set(np.unique(got.whence)) == {1, 359} and set(np.unique(got.soil)) == {1, 7}
    assert got.people.cell_methods == data.people.cell_methods
    got = regridded("in.nc", "--resolution", 2, "--resample", "max")
    assert (got.t.cell_methods, got.peak.cell_methods) == ("area: maximum", "lat: lon: maximum")
    assert got.people.cell_methods == "time: mean area: sum where land area: maximum"


def test_a_rotated_poles_mean_is_cdos_once_its_edges_are_drawn_finely():
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    values = 280 + 10 * np.random.default_rng(3).random((20, 24))
    for name, split in (("in.nc", 1), ("fine.nc", 16)):
        axes = {
            dim: (dim, (np.arange(count * split) + 0.5) * 0.5 / split - 4, {"standard_name": full, "units": "degrees"})
            for dim, full, count in (("rlat", "grid_latitude", 20), ("rlon", "grid_longitude", 24))
        }
        field = ("rlat", "rlon"), np.kron(values, np.ones((split, split))), {"grid_mapping": "pole", "units": "K"}
        mapping = (), 0, {"grid_mapping_name": "rotated_latitude_longitude"} | pole
        xr.Dataset({"t": field, "pole": mapping}, axes).to_netcdf(name)
    lon_lat(np.arange(15, 26.0), np.arange(49, 55.0)).to_netcdf("grid.nc")
    got = regridded("in.nc", "--like", "grid.nc", "--resample", "mean")
    np.testing.assert_allclose(got.t, cdo("remapcon,grid.nc", "fine.nc").t, rtol=1e-6)


def test_a_map_is_placed_by_what_its_coordinates_mean():
    turned_globe().to_netcdf("mesh.nc")
    numbered = turned_globe().rename(lon="TLONG", lat="TLAT").rename(i="lon", j="lat")
    numbered.assign_coords(lon=np.arange(60), lat=np.arange(30)).to_netcdf("numbered.nc")
    data = lon_lat(np.arange(40) + 0.5, np.arange(20) + 0.5)
    data.to_netcdf("grid.nc")
    np.testing.assert_array_equal(
        *(regridded(name, "--like", "grid.nc").t.values for name in ("mesh.nc", "numbered.nc"))
    )
    data.assign(t=data.t.T.drop_attrs(deep=False)).to_netcdf("columns.nc")
    got = regridded("columns.nc", "--resolution", 2, "--resample", "sum").t
    np.testing.assert_allclose(got.transpose("lat", "lon"), data.t.coarsen(lat=2, lon=2).sum(), rtol=1e-6)
    data.isel(lon=[*range(10), *range(30, 40)]).to_netcdf("holed.nc")
    assert "hole after position 9" in fail("holed.nc", "far.zarr", "--like", "grid.nc", status=DATA_AT_FAULT)
