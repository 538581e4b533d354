"""--concat and patterns, against what xarray and NumPy make of the same files."""

import itertools
import os
import pty
import resource
import select
import shutil
import subprocess
import threading

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr

import servers
from series import PACKED, TIME, assert_holds, bucket, days, joined, netcdf
from stores import gdal_raster, load, node
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, succeed, write

CONCAT = ["--concat", "time"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def warnings(*args, **options):
    return "\n".join(convert(*args, **options)["warnings"])


def scene(path, values, *, crs="EPSG:32633", west=500000):
    place = {"crs": crs, "transform": rasterio.Affine(10, 0, west, 0, -10, 4600000), "nodata": 0}
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, dtype=values.dtype, **place) as file:
        file.write(values, 1)
    return path


def test_formats_lengths_chunks_and_codecs_may_differ_and_the_packing_stays(tmp_path, out):
    inputs = [
        netcdf(tmp_path / "c.nc", days(8, 7), t=PACKED | {"zlib": True, "chunksizes": (3, 3, 2)}),
        netcdf(tmp_path / "a.nc", days(0, 1), format="NETCDF3_CLASSIC", unlimited_dims=["time"]),
        netcdf(tmp_path / "b.nc", days(1, 4)),
        tmp_path / "d.zarr",
    ]
    days(5, 3).to_zarr(inputs[-1], zarr_format=2, encoding={"t": PACKED | {"chunks": (2, 4, 3)}, "time": TIME})
    assert warnings(*inputs, out, *CONCAT) == ""
    assert_holds(out, days(0, 15))
    assert_same(read(out / "t"), np.nan_to_num((days(0, 15).t.values - 280) * 4, nan=-32768).astype("i2"))

    convert(*inputs, tmp_path / "part.zarr", *CONCAT, "--sel", "time=2020-01-03..2020-01-12", "--expr", "c=t-273")
    xr.testing.assert_equal(load(tmp_path / "part.zarr").c, days(2, 10).t - 273)


def test_a_label_of_a_short_input_may_be_taken_twice(tmp_path, out):
    inputs = [netcdf(tmp_path / "a.nc", days(0, 3)), netcdf(tmp_path / "b.nc", days(3))]
    convert(*inputs, out, *CONCAT, "--sel", "time=[2020-01-04,2020-01-04,2020-01-01]")
    assert_holds(out, days(0, 4).isel(time=[3, 3, 0]))


def test_each_file_is_decoded_by_its_own_packing_and_epoch(tmp_path, out):
    random, inputs = np.random.default_rng(0), []
    units = ["days since 2020-01-01", "hours since 1900-1-1 0:0:0.0", "minutes since 2020-01-05T03:00:00Z"]
    for n, unit in enumerate(units):
        dataset = days(2 * n, 2)
        dataset["time"] = dataset.time + np.timedelta64([0, 360, 7][n], "m")
        packing = {"scale_factor": random.uniform(0.01, 0.02), "add_offset": random.uniform(250, 270)}
        t = PACKED | packing | {"_FillValue": -32768 + n}
        inputs.append(netcdf(tmp_path / f"{n}.nc", dataset, t=t, time=TIME | {"units": unit}))
    assert "physical values are joined" in warnings(*inputs, out, *CONCAT)
    assert_holds(out, joined(inputs))
    assert load(out).time.encoding["units"].startswith("minutes since 2020-01-01")


@pytest.mark.parametrize("dtype", ["i8", "i4", "f8"])
def test_bounds_and_fields_of_times_keep_their_instants(tmp_path, out, dtype):
    inputs = []
    for n, units in enumerate(["hours since 2020-01-01", "minutes since 2019-12-25 00:07", "days since 2020-01-05"]):
        dataset = days(2 * n, 2)
        dataset["edges"] = dataset.time + xr.DataArray(np.array([0, 1], "m8[D]"), dims="end")
        dataset["seen"] = (dataset.time + np.timedelta64([60, 7, 0][n], "m")).where(dataset.t.notnull())
        dataset.time.attrs["bounds"], dataset.seen.attrs = "edges", {}
        dataset.seen.encoding = {"units": units, "dtype": dtype} | ({"_FillValue": -1 - n} if dtype == "i4" else {})
        inputs.append(netcdf(tmp_path / f"{n}.nc", dataset, time=TIME | {"units": units}))
    convert(*inputs, out, *CONCAT)
    assert_holds(out, joined(inputs))


def test_a_missing_time_beside_nanoseconds_rounds_none_of_them(tmp_path, out):
    seen = np.array(["2020-01-01T00:00:00.000000001", "NaT", "2020-01-03"], "M8[ns]")
    datasets = [days(0, 2).assign(seen=("time", seen[:2])), days(2).assign(seen=("time", seen[2:]))]
    datasets[0].seen.encoding = {"units": "nanoseconds since 1970-01-01", "dtype": "i8"}
    convert(*(netcdf(tmp_path / f"{n}.nc", dataset) for n, dataset in enumerate(datasets)), out, *CONCAT)
    np.testing.assert_array_equal(load(out).seen, seen)


def test_in_nodata_names_a_stored_value_whatever_the_packing(tmp_path, out):
    for n, scale in enumerate([0.5, 2.0]):
        write(tmp_path / str(n), np.array([4, 8, 2], "i2"), dims=["time"], attributes={"scale_factor": scale})
    convert(tmp_path / "0", tmp_path / "1", out, *CONCAT, "--in-nodata", 4)
    assert_same(read(out), [np.nan, 4, 1, np.nan, 16, 4])
    convert(tmp_path / "0", tmp_path / "0", out, *CONCAT, "--in-nodata", 4, "--overwrite")
    assert (read(out).tolist(), node(out).attrs["_FillValue"]) == ([4, 8, 2] * 2, 4)


def test_texts_of_different_widths_are_joined(tmp_path, out):
    names = ["a", "longer", "\u00e9t\u00e9"]
    for n, name in enumerate(names):
        days(n).assign(name=("time", np.array([name]))).to_zarr(tmp_path / f"{n}.zarr", zarr_format=2)
    convert(tmp_path / "*.zarr", out, *CONCAT)
    assert load(out).name.values.tolist() == names


@pytest.mark.parametrize(
    ("one", "other", "both"), [("u1", "i1", "i2"), ("i4", "f4", "f8"), ("f4", "f8", "f8"), ("u4", "i2", "i8")]
)
def test_two_types_become_one_that_holds_both(tmp_path, out, one, other, both):
    limits = [(np.finfo if name[0] == "f" else np.iinfo)(name) for name in (one, other)]
    parts = [np.array([limit.min, limit.max], limit.dtype) for limit in limits]
    inputs = [write(tmp_path / str(n), part, dims=["time"]) for n, part in enumerate(parts)]
    assert "differ in type" in warnings(*inputs, out, *CONCAT)
    assert_same(read(out), np.concatenate(parts, dtype=both))


def test_a_value_that_no_common_type_holds_is_an_error(tmp_path, out):
    inputs = [write(tmp_path / name, np.array([2**63 - 1], name), dims=["time"]) for name in ("u8", "i8")]
    assert str(2**63 - 1) in fail(*inputs, out, *CONCAT, status=DATA_AT_FAULT)
    labels = [np.array([2**53 + 1]), np.array([0.5])]
    inputs = [netcdf(tmp_path / f"{n}.nc", days(n).assign_coords(time=labels[n]), time={}) for n in range(2)]
    assert str(2**53 + 1) in fail(*inputs, out, *CONCAT, status=DATA_AT_FAULT)


def test_a_reversed_or_transposed_input_is_turned_to_match(tmp_path, out):
    turned = days(2, 2).isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    inputs = [netcdf(tmp_path / "a.nc", days(0, 2)), netcdf(tmp_path / "b.nc", turned)]
    assert "b.nc/lat runs the other way" in warnings(*inputs, out, *CONCAT)
    assert_holds(out, days(0, 4))


CONFLICTS = {
    "calendars": lambda dataset: dataset.convert_calendar("noleap"),
    "units": lambda dataset: dataset.assign(t=dataset.t.assign_attrs(units="degC")),
    "lon": lambda dataset: dataset.assign_coords(lon=dataset.lon + 0.5),
    "height": lambda dataset: dataset.assign(height=dataset.height + 1),
    "dimensions": lambda dataset: dataset.isel(lon=slice(4)),
}


@pytest.mark.parametrize("what", CONFLICTS)
def test_a_conflict_names_both_files(tmp_path, out, what):
    odd = netcdf(tmp_path / "odd.nc", CONFLICTS[what](days(1)), time={"units": TIME["units"]})
    error = fail(netcdf(tmp_path / "first.nc", days(0)), odd, out, *CONCAT, status=DATA_AT_FAULT)
    assert all(word in error for word in ("first.nc", "odd.nc", what)) and not out.exists(), error


def test_units_are_compared_even_if_the_first_input_has_none(tmp_path, out):
    for n, attributes in enumerate([{}, {"units": "K"}, {"units": "degC"}]):
        dataset = days(n)
        dataset.t.attrs = attributes
        netcdf(tmp_path / f"{n}.nc", dataset)
    error = fail(tmp_path / "*.nc", out, *CONCAT, status=DATA_AT_FAULT)
    assert all(word in error for word in ("0.nc", "1.nc", "units")), error


@pytest.mark.parametrize("place", [{"crs": "EPSG:32634"}, {"west": 500010}])
def test_scenes_in_two_places_are_refused(tmp_path, out, place):
    inputs = [
        scene(tmp_path / "a.tif", np.ones((3, 4), "u2")),
        scene(tmp_path / "b.tif", np.ones((3, 4), "u2"), **place),
    ]
    error = fail(*inputs, out, *CONCAT, status=DATA_AT_FAULT)
    assert "a.tif" in error and "b.tif" in error


def test_a_variable_that_one_input_lacks_needs_allow_gaps(tmp_path, out):
    counts = days(1).assign(n=("time", np.array([7], "i2")))
    inputs = [netcdf(tmp_path / "a.nc", days(0)), netcdf(tmp_path / "b.nc", counts.drop_vars("t"))]
    assert "--allow-gaps" in fail(*inputs, out, *CONCAT, status=DATA_AT_FAULT)
    convert(*inputs, out, *CONCAT, "--allow-gaps")
    expected = days(0, 2).assign(n=("time", [np.nan, 7]))
    expected.t[1] = np.nan
    assert_holds(out, expected)


def test_only_attributes_on_which_all_agree_are_kept(tmp_path, out):
    datasets = [days(n).assign_attrs(made=f"day {n}") for n in range(2)]
    datasets[0].t.attrs["note"], datasets[1].t.attrs["note"] = "early", "late"
    convert(*(netcdf(tmp_path / f"{n}.nc", dataset) for n, dataset in enumerate(datasets)), out, *CONCAT)
    assert_holds(out, days(0, 2))


def test_flags_that_differ_in_meaning_are_refused(tmp_path, out):
    for n, meanings in enumerate(["good bad", "bad good"]):
        flags = ("time", np.ones(1, "i1"), {"flag_values": [0, 1], "flag_meanings": meanings})
        netcdf(tmp_path / f"{n}.nc", days(n).assign(quality=flags))
    assert "flag_meanings" in fail(tmp_path / "*.nc", out, *CONCAT, status=DATA_AT_FAULT)


@pytest.mark.parametrize(("keep", "raised"), [("first", [0, 0, 0, 1, 1]), ("last", [0, 0, 1, 1, 1])])
def test_a_repeated_label_is_named_or_chosen(tmp_path, out, keep, raised):
    later = days(2, 3).assign(t=lambda dataset: dataset.t.copy(data=dataset.t + 1))
    inputs = [netcdf(tmp_path / "a.nc", days(0, 3)), netcdf(tmp_path / "b.nc", later)]
    assert "time = 2020-01-03" in fail(*inputs, out, *CONCAT, status=DATA_AT_FAULT)
    convert(*inputs, out, *CONCAT, "--duplicates", keep)
    xr.testing.assert_equal(load(out).t, days(0, 5).t + xr.DataArray(raised, dims="time"))


def test_a_hole_in_even_times_is_located(tmp_path, out):
    inputs = [netcdf(tmp_path / "a.nc", days(0, 3)), netcdf(tmp_path / "b.nc", days(5, 2))]
    assert "between 2020-01-03 and 2020-01-06" in warnings(*inputs, out, *CONCAT)


def test_an_auxiliary_coordinate_sorts_and_a_scalar_one_labels(tmp_path, out):
    counted = [days(n).swap_dims(time="step").assign_coords(step=[0]) for n in range(3)]
    inputs = [netcdf(tmp_path / f"{n}.nc", counted[n]) for n in (2, 0, 1)]
    error = fail(*inputs, out, "--concat", "step", status=DATA_AT_FAULT)
    assert "both have step = 0" in error and "--concat time" in error
    convert(*inputs, out, *CONCAT)
    assert_holds(out, days(0, 3).swap_dims(time="step").assign_coords(step=[0, 0, 0]))

    inputs = [netcdf(tmp_path / f"{n}.nc", days(n).isel(time=0).drop_vars("height")) for n in (2, 0, 1)]
    convert(*inputs, out, *CONCAT, "--overwrite")
    assert_holds(out, days(0, 3).drop_vars("height"))


def test_inputs_without_a_coordinate_keep_the_order_of_the_list(tmp_path, out):
    parts = {"z": np.arange(6).reshape(2, 3), "a b": np.full((3, 3), 9), "m": np.full((1, 3), -1)}
    for name, part in parts.items():
        np.save(tmp_path / f"{name}.npy", part)
    listed = "".join(f"{tmp_path / name}.npy\r\n" for name in parts) + "\n"
    (tmp_path / "list").write_text(listed)
    for source in (tmp_path / "list", "-"):
        convert("--inputs-from", source, out, "--dims", "time,x", *CONCAT, "--overwrite", input=listed)
        assert_same(read(out), np.concatenate(list(parts.values())))


def test_planes_become_a_volume_in_numeric_order(tmp_path, out):
    volume = np.arange(2 * 11 * 3 * 4, dtype="u2").reshape(2, 11, 3, 4)
    for c, z in np.ndindex(2, 11):
        tifffile.imwrite(tmp_path / f"img_c{c}_z{z}.tif", volume[c, z])
    pattern = tmp_path / "img_c{c}_z{z}.tif"
    convert(pattern, out)
    assert_same(read(out), volume)
    assert node(out).metadata.dimension_names == ("c", "z", "y", "x")

    (tmp_path / "img_c1_z4.tif").unlink()
    assert "c = 1, z = 4" in fail(pattern, out, "--overwrite", status=DATA_AT_FAULT)
    convert(pattern, out, "--overwrite", "--allow-gaps")
    volume = volume.astype("f4")
    volume[1, 4] = np.nan
    assert_same(read(out), volume)


@pytest.mark.parametrize(
    ("shape", "options", "names"),
    [
        ((5, 6, 3), {"photometric": "rgb"}, ("y", "x", "band")),
        ((2, 3, 5, 6), {"photometric": "rgb", "planarconfig": "separate"}, ("page", "band", "y", "x")),
    ],
)
def test_stacked_tiffs_get_names_for_their_axes_unless_dims_gives_them(tmp_path, out, shape, options, names):
    values = np.random.default_rng(0).integers(0, 255, (2, *shape), "u1")
    inputs = [tmp_path / f"{n}.tif" for n in range(2)]
    for path, image in zip(inputs, values, strict=True):
        tifffile.imwrite(path, image, **options)
    convert(*inputs, out, *CONCAT)
    assert_same(read(out), values)
    assert node(out).metadata.dimension_names == ("time", *names)
    own = tuple("abcd"[: len(shape)])
    convert(*inputs, out, *CONCAT, "--overwrite", "--dims", ",".join(own))
    assert node(out).metadata.dimension_names == ("time", *own)


def test_parts_without_a_coordinate_line_up_across_the_fields(tmp_path, out):
    values = np.arange(2 * 4 * 3).reshape(2, 4, 3)
    for member, (n, date) in itertools.product(range(2), enumerate(["31122020", "01012021"])):
        write(tmp_path / f"m{member}_{date}", values[member, 2 * n : 2 * n + 2], dims=["time", "x"])
    convert(tmp_path / "m{member}_{time:%d%m%Y}", out)
    assert_same(read(out), values)
    convert(tmp_path / "m{member}_*", out, *CONCAT, "--overwrite")
    assert_same(read(out), np.roll(values, 2, axis=1))
    shutil.rmtree(tmp_path / "m1_01012021")
    assert "{time}" in fail(tmp_path / "m{member}_*", out, *CONCAT, "--overwrite", "--allow-gaps", status=DATA_AT_FAULT)


def test_a_store_is_compared_with_the_inputs_that_it_was_joined_from(tmp_path, out):
    inputs = [netcdf(tmp_path / f"{n}.nc", days(n)) for n in range(3)]
    days(0, 3).to_zarr(out)
    succeed("--compare", *inputs, out, *CONCAT)
    succeed("--compare", out, tmp_path / "*.nc", *CONCAT)
    fail("--compare", *inputs[:2], out, *CONCAT, status=DATA_AT_FAULT)


def test_scenes_become_a_cube_with_dates_and_variables_from_their_names(tmp_path, out):
    dates = np.array(["2021-12-27", "2022-01-01", "2022-01-06"], "M8[ns]")
    values = np.arange(2 * 3 * 20, dtype="u2").reshape(2, 3, 4, 5)
    for band, n in np.ndindex(2, 3):
        (folder := tmp_path / dates[n].astype("M8[D]").item().strftime("%d%m%Y")).mkdir(exist_ok=True)
        last = scene(folder / f"S2_{['red', 'nir'][band]}.tif", values[band, n])
    convert(tmp_path / "{time:%d%m%Y}/S2_{var}.tif", out)
    cube, one = load(out, decode_coords="all"), rioxarray.open_rasterio(last)
    np.testing.assert_array_equal(cube.time, dates)
    np.testing.assert_array_equal([cube.red, cube.nir], np.where(values == 0, np.nan, values))
    assert (cube.nir.dims, cube.nir.rio.crs) == (("time", "y", "x"), one.rio.crs)
    assert gdal_raster(out, "nir:2")["geoTransform"] == list(one.rio.transform().to_gdal())


@pytest.mark.parametrize("flags", [["--var", "B0*"], ["--drop", "B11"], ["--expr", "B08=B08+0", "--expr", "B04=B04+0"]])
def test_bands_that_are_not_wanted_are_never_opened(tmp_path, out, flags):
    values = np.arange(1, 81, dtype="u2").reshape(2, 2, 4, 5)
    for band, z in np.ndindex(2, 2):
        scene(tmp_path / f"{z}_{['B04', 'B08'][band]}.tif", values[band, z])
    (tmp_path / "2_B11.tif").write_text("not a TIFF")
    convert(tmp_path / "{z}_{var}.tif", out, *flags)
    cube = load(out, decode_coords="all")
    assert set(cube.data_vars) == {"B04", "B08"}
    np.testing.assert_array_equal([cube.B04, cube.B08], values)


def test_a_pattern_may_name_a_variable_deep_in_each_file(tmp_path, out):
    values = np.arange(12.0).reshape(2, 2, 3)
    for n, part in enumerate(values):
        with h5py.File(tmp_path / f"{n}.h5", "w") as file:
            file["entry/detector/data"] = part
    convert(tmp_path / "*.h5/entry/detector/data", out, "--dims", "time,x", *CONCAT)
    assert_same(read(out), np.concatenate(values))


def test_a_slip_in_joining_is_answered_with_the_right_flag(tmp_path, out):
    inputs = [netcdf(tmp_path / f"{n}.nc", days(n)) for n in range(2)]
    assert "--concat time" in fail(*inputs, out, "--concat", "tme", status=DATA_AT_FAULT)
    assert "*.nc" in fail(tmp_path, tmp_path.with_suffix(".zarr"), *CONCAT, status=DATA_AT_FAULT)
    assert "--concat" in fail("--compare", *inputs, inputs[0], status=COMMAND_AT_FAULT)


def test_a_pattern_that_matches_nothing_or_has_a_wrong_field_is_refused(tmp_path, out):
    assert "nothing matches" in fail(tmp_path / "*.nc", out, *CONCAT, status=DATA_AT_FAULT)
    assert "%Y" in fail(tmp_path / "{time:%Q}.nc", out, status=COMMAND_AT_FAULT)


def test_a_pattern_in_a_bucket(tmp_path, out):
    for n in range(4):
        netcdf(tmp_path / f"bucket/{2020 + n // 2}/day{n}.nc", days(n))
    (tmp_path / "bucket/2020/notes.txt").write_text("not an input")
    with bucket(tmp_path) as (_, env):
        convert("s3://bucket/*/day*.nc", out, *CONCAT, env=env)
        convert("s3://bucket/2021/day{n}.nc", tmp_path / "fields.zarr", *CONCAT, "--allow-gaps", env=env)
    assert_holds(out, days(0, 4))
    xr.testing.assert_equal(load(tmp_path / "fields.zarr").t.sel(n=3, time=["2020-01-04"], drop=True), days(3).t)


def test_an_input_that_is_ruled_out_has_no_data_read(tmp_path, out):
    for n in range(3):
        days(n).to_zarr(tmp_path / f"{n}.zarr", encoding={"t": PACKED, "time": TIME})
    with servers.web(tmp_path) as server:
        convert(*(f"{server.url}/{n}.zarr" for n in range(3)), out, *CONCAT, "--sel", "time=2020-01-02..2020-01-02")
    assert {request.path for request in server.requests if "/t/c/" in request.path} == {"/1.zarr/t/c/0/0/0"}
    assert_holds(out, days(1))


def test_headers_are_read_side_by_side_under_a_progress_bar(tmp_path, out):
    for n in range(4):
        netcdf(tmp_path / f"{n}.nc", days(n))
    screen, terminal = pty.openpty()
    shown, meeting, waiting = [], threading.Barrier(3, timeout=20), {"/1.nc", "/2.nc", "/3.nc"}

    def hold(request):
        """Answers for the later files only once all of them are asked for, and the bar has been drawn."""
        if request.path in waiting:
            waiting.discard(request.path)
            if meeting.wait() == 0 and select.select([screen], [], [], 20)[0]:
                shown.append(os.read(screen, 1 << 16))

    with servers.web(tmp_path) as server, open(screen, "rb"), open(terminal, "wb") as stderr:
        server.fault = hold
        command = [BINARY, *(f"{server.url}/{n}.nc" for n in range(4)), out, *CONCAT]
        subprocess.run(command, stderr=stderr, env=os.environ | {"TERM": "xterm"}, check=True, timeout=120)
    assert not meeting.broken and b"0/4 inputs opened" in b"".join(shown)
    assert_holds(out, days(0, 4))


def test_more_files_than_may_be_open_join_and_one_bad_file_is_named(tmp_path, out):
    count, first = 600, netcdf(tmp_path / "0.nc", days(0))
    for n in range(1, count):
        with netCDF4.Dataset(shutil.copy(first, tmp_path / f"{n}.nc"), "r+") as file:
            file["time"][0], file["t"][0] = n, days(n).t.to_masked_array()[0]

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    args = [tmp_path / "*.nc", out, *CONCAT, "--max-memory", "256MiB", "--overwrite"]
    convert(*args, preexec_fn=limit)
    assert_holds(out, days(0, count))
    (tmp_path / "417.nc").write_bytes(first.read_bytes()[:3000])
    assert "417.nc" in fail(*args, status=DATA_AT_FAULT, preexec_fn=limit)

    netcdf(tmp_path / "417.nc", days(417), t=PACKED | {"zlib": True})
    with h5py.File(tmp_path / "417.nc", "r+") as file:
        file["t"].id.write_direct_chunk((0, 0, 0), b"not deflate")
    assert "417.nc" in fail(*args, status=DATA_AT_FAULT, preexec_fn=limit)
