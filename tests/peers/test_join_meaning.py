"""Joins and appends keep what their inputs mean: places, times, channels and precision."""

import re
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from stores import files, load, ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read

APPEND = ["--append", "time"]
MINUTES = {"units": "minutes since 2020-01-01"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, dataset, **encoding):
    dataset.to_netcdf(name, encoding=encoding)
    return name


def series(name, values, start=1, coords=None, **encoding):
    times = xr.date_range(f"2020-01-{start:02}", periods=len(values))
    return saved(name, xr.Dataset({"v": ("time", np.asarray(values))}, {"time": times} | (coords or {})), v=encoding)


def wrf(name, minutes, dimension="Time"):
    minutes = np.asarray(minutes, "f8")
    return saved(name, xr.Dataset({"v": (dimension, minutes + 1)}, {"XTIME": (dimension, minutes, MINUTES)}))


def tile(name, west, width=4):
    place = rasterio.Affine(10, 0, 500000 + west, 0, -10, 4000000)
    with rasterio.open(name, "w", "GTiff", width, 2, 1, "EPSG:32633", place, "uint8", nodata=255) as file:
        file.write(np.full((1, 2, width), west // 10, "u1"))
    return name


def ome_tiff(name, values, axes, channels, **metadata):
    metadata = {"axes": axes, "Channel": {"Name": channels}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5} | metadata
    tifffile.imwrite(name, np.asarray(values, "u2"), photometric="minisblack", metadata=metadata)
    return name


def image(path):
    """The axes' names, each level's transforms, and the channels' names."""
    validate_ome(Path(path))
    documents = ome(Path(path))
    [multiscale] = documents["multiscales"]
    levels = [{t["type"]: t[t["type"]] for t in level["coordinateTransformations"]} for level in multiscale["datasets"]]
    channels = [channel["label"] for channel in documents.get("omero", {}).get("channels", [])]
    return "".join(axis["name"] for axis in multiscale["axes"]), levels, channels


def test_an_auxiliary_time_sorts_and_finds_repeats():
    convert(wrf("b.nc", [120, 180]), wrf("a.nc", [0, 60]), "o.zarr", "--concat", "Time")
    assert_array_equal(read("o.zarr/v"), [1, 61, 121, 181])
    assert "--duplicates" in fail("a.nc", wrf("c.nc", [60, 120]), "p.zarr", "--concat", "Time", status=DATA_AT_FAULT)
    convert(wrf("d.nc", [180, 240]), "o.zarr", "--append", "Time")
    assert_array_equal(read("o.zarr/v"), [1, 61, 121, 181, 241])


def test_times_that_label_nothing_leave_the_order_given():
    inputs = wrf("a.nc", [5, 6, 7], "obs"), wrf("b.nc", [5, 5, 1], "obs")
    convert(*inputs, "o.zarr", "--concat", "obs")
    for _ in range(2):
        convert(wrf("c.nc", [2, 2], "obs"), "o.zarr", "--append", "obs")
    assert_array_equal(read("o.zarr/v"), [6, 7, 8, 6, 6, 2, 3, 3])


def test_a_scalar_coordinate_that_varies_is_stacked():
    def forecast(name, start, run):
        coords = {"run": np.datetime64(run, "ns"), "height": 2.0, "model": name}
        return series(name, [start, start + 1.0], start, coords)

    inputs = forecast("b.nc", 3, "2020-01-02T12"), forecast("a.nc", 1, "2019-12-31")
    convert(*inputs, "o.zarr", "--concat", "time")
    parts = [xr.load_dataset(name) for name in sorted(inputs)]
    xr.testing.assert_equal(load("o.zarr"), xr.concat(parts, "time", coords="different", compat="equals"))
    convert(forecast("c.nc", 5, "2020-01-04"), "o.zarr", *APPEND)
    assert load("o.zarr").model.values.tolist() == ["a.nc"] * 2 + ["b.nc"] * 2 + ["c.nc"] * 2


def test_a_scalar_gets_only_the_fields_along_which_it_varies():
    for member in range(2):
        for day in (1, 3):
            coords = {"seed": 10 + member, "level": ((), float(day), {"bounds": "edges"}), "edges": ("nv", [0.0, day])}
            series(f"m{member}_{day}.nc", [member, day], day, coords)
    convert("m{member}_*.nc", "o.zarr", "--concat", "time")
    got = load("o.zarr")
    assert (got.seed.dims, got.seed.values.tolist()) == (("member",), [10, 11])
    assert (got.level.dims, got.edges.values.tolist()) == (("time",), [[0, 1], [0, 1], [0, 3], [0, 3]])


@pytest.mark.parametrize("before", [0, 1, 70])
def test_a_variable_is_scalar_in_some_files_and_along_time_in_others(before):
    whole = xr.Dataset(
        {"v": (("time", "x"), np.arange(150.0).reshape(75, 2)), "orography": ("x", [7.0, 8])},
        {"time": xr.date_range("2020", periods=75), "expver": ("time", [1] * 73 + [5] * 2)},
    )
    picks = [*range(before), slice(before, 72), 72, slice(73, 75)]
    parts = [whole.isel(time=pick) for pick in picks]
    parts[-1]["expver"] = 5
    names = [saved(f"{n}.nc", part.set_coords("expver")) for n, part in enumerate(parts)]
    convert(*names, "o.zarr", "--concat", "time")
    xr.testing.assert_equal(load("o.zarr"), whole)
    for some in (names[:-2], names[-2:-1], names[-1:]):
        convert(*some, "p.zarr", *APPEND)
    xr.testing.assert_equal(load("p.zarr"), whole)


@pytest.mark.parametrize(("west", "flag"), [(15, "--mosaic"), (35, "--mosaic"), (65, "--mosaic"), (60, "--allow-gaps")])
def test_tiles_off_the_grid_or_apart_are_refused(west, flag):
    assert flag in fail(tile("a.tif", 0), tile("b.tif", west), "o.zarr", "--concat", "x", status=DATA_AT_FAULT)


def test_a_missing_tile_is_filled():
    convert(tile("c.tif", 100), tile("a.tif", 0), tile("b.tif", 40, 2), "o.zarr", "--concat", "x", "--allow-gaps")
    [values] = [variable for variable in load("o.zarr").data_vars.values() if variable.ndim == 2]
    assert_array_equal(values.x, 500005 + 10 * np.arange(14))
    assert_array_equal(values[0], [0] * 4 + [4] * 2 + [np.nan] * 4 + [10] * 4)


def test_descending_latitudes_with_a_hole():
    lat = np.linspace(60, 58.1, 20).astype("f4")
    whole = xr.Dataset({"v": ("lat", np.arange(20.0))}, {"lat": lat})
    inputs = saved("s.nc", whole.isel(lat=slice(12, 20))), saved("n.nc", whole.isel(lat=slice(5)))
    assert "--allow-gaps" in fail(*inputs, "o.zarr", "--concat", "lat", status=DATA_AT_FAULT)
    convert(*inputs, "o.zarr", "--concat", "lat", "--allow-gaps")
    assert_allclose(read("o.zarr/lat"), lat, rtol=1e-6)
    assert_array_equal(read("o.zarr/v"), [*range(5), *[np.nan] * 7, *range(12, 20)])
    convert("n.nc", "p.zarr", "--append", "lat")
    assert "--allow-gaps" in fail("s.nc", "p.zarr", "--append", "lat", status=DATA_AT_FAULT)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_missing_plane_or_slab_is_filled(depth):
    for z in (1, 2, 4):
        values = np.full((depth, 2, 2), z, "f4").squeeze()
        tifffile.imwrite(f"p{z}.tif", values, photometric="minisblack", metadata={"axes": "ZYX"[-values.ndim :]})
    assert "z = 3" in fail("p{z}.tif", "o.zarr", status=DATA_AT_FAULT)
    convert("p{z}.tif", "o.zarr", "--allow-gaps")
    assert_array_equal(read("o.zarr")[:, 0, 0], np.repeat([1, 2, np.nan, 4], depth))


def test_uneven_levels_are_no_hole():
    for z in (0, 10, 25, 70):
        saved(f"p{z}.nc", xr.Dataset({"v": ("x", [1.0, z])}))
    convert("p{z}.nc", "o.zarr")
    assert_array_equal(read("o.zarr/z"), [0, 10, 25, 70])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_joined_images_keep_their_levels_channels_and_sizes(zarr_format):
    values = np.arange(3 * 2 * 8 * 8).reshape(3, 2, 8, 8)
    for t in range(3):
        tiff = ome_tiff(f"{t}.ome.tif", values[t], "CYX", ["DAPI", "GFP"])
        convert(tiff, f"t{t}.zarr", "--pyramid", 2, "--downsample", "max", "--zarr-format", zarr_format)
        convert(f"t{t}.zarr", "grown.zarr", "--append", "t")
    convert("t{t}.zarr", "named.zarr")
    convert("t*.zarr", "joined.zarr", "--concat", "t")
    for out in ("grown.zarr", "named.zarr", "joined.zarr"):
        axes, levels, channels = image(out)
        assert (axes, channels) == ("tcyx", ["DAPI", "GFP"])
        assert [level["scale"] for level in levels] == [[1, 1, 0.5, 0.5], [1, 1, 1, 1]]
        assert_array_equal(read(f"{out}/0"), values)
        assert_array_equal(read(f"{out}/1"), values[..., 1::2, 1::2])
    convert("t{t}.zarr", "named.zarr", "--append", "t")
    assert_array_equal(read("named.zarr/0"), values)
    convert("t{t}.zarr", "one.zarr", "--select", "t=1,x=2:6")
    assert_array_equal(read("one.zarr/0"), values[1, ..., 2:6])
    assert image("one.zarr")[0] == "cyx"


def test_channels_are_joined_with_their_names():
    planes = np.arange(2 * 3 * 4 * 4).reshape(2, 3, 4, 4)
    inputs = [ome_tiff(f"{name}.ome.tif", planes[n], "ZYX", [name]) for n, name in enumerate(["DAPI", "GFP"])]
    convert(*inputs, "o.zarr", "--concat", "c")
    convert("{c}.ome.tif", "p.zarr")
    for out in ("o.zarr", "p.zarr"):
        assert image(out)[::2] == ("czyx", ["DAPI", "GFP"])
        assert_array_equal(read(f"{out}/0"), planes)
    convert("o.zarr", "GFP.ome.tif", "q.zarr", "--concat", "c")
    assert image("q.zarr")[2] == ["DAPI", "GFP", "GFP"]
    assert "channel" in fail(*inputs, "r.zarr", "--concat", "t", status=DATA_AT_FAULT)
    convert("{var}.ome.tif", "s.zarr")
    assert_array_equal(load("s.zarr").x, [0, 0.5, 1, 1.5])


def test_parts_of_an_image_go_back_to_their_positions():
    values = np.arange(4 * 12).reshape(4, 12)
    convert(ome_tiff("a.ome.tif", values, "YX", ["A"]), "whole.zarr", "--pyramid", 2)
    for start in (2, 5, 8):
        convert("whole.zarr", f"{start}.zarr", "--select", f"x={start}:{start + 3}")
    convert("8.zarr", "2.zarr", "5.zarr", "o.zarr", "--concat", "x")
    assert_array_equal(read("o.zarr/0"), values[:, 2:11])
    assert image("o.zarr")[1][0]["translation"] == [0, 1] and read("o.zarr/1").shape == (2, 5)
    assert "--allow-gaps" in fail("8.zarr", "2.zarr", "p.zarr", "--concat", "x", status=DATA_AT_FAULT)


def test_single_planes_are_stacked_by_their_stage_positions():
    for name, z in (("b1", 10), ("a2", 12), ("c3", 16)):
        plane = {"PositionZ": [z], "PositionZUnit": ["µm"]}
        ome_tiff(f"{name}.ome.tif", np.full((4, 4), z), "YX", ["A"], PhysicalSizeZ=2, Plane=plane)
    assert "z = 14" in fail("*.ome.tif", "o.zarr", "--concat", "z", status=DATA_AT_FAULT)
    convert("*.ome.tif", "o.zarr", "--concat", "z", "--allow-gaps")
    assert_array_equal(read("o.zarr/0")[:, 0, 0], [10, 12, np.nan, 16])
    for name in ("b1", "a2", "a2"):
        convert(f"{name}.ome.tif", "grown.zarr", "--append", "z")
    assert_array_equal(read("grown.zarr/0")[:, 0, 0], [10, 12])
    Path("c3.ome.tif").unlink()
    convert("*{z:d}.ome.tif", "named.zarr")
    for out in ("o.zarr", "grown.zarr", "named.zarr"):
        assert image(out)[1] == [{"scale": [2, 0.5, 0.5], "translation": [10, 0, 0]}]


def test_an_alpha_band_is_not_lost_in_a_join():
    place = rasterio.Affine(10, 0, 500000, 0, -10, 4000000)
    for name, options in (("a.tif", {"photometric": "RGB", "alpha": "YES"}), ("b.tif", {"photometric": "MINISBLACK"})):
        with rasterio.open(name, "w", "GTiff", 2, 2, 4, "EPSG:32633", place, "uint8", **options) as file:
            file.write(np.zeros((4, 2, 2), "u1"))
    assert "alpha" in fail("a.tif", "b.tif", "o.zarr", "--concat", "time", status=DATA_AT_FAULT)


def test_label_images_are_joined_with_their_image():
    for t in range(2):
        convert(ome_tiff("a.ome.tif", np.arange(16).reshape(4, 4) + t, "YX", ["A"]), f"t{t}.zarr")
        convert(f"t{t}.zarr", f"t{t}.zarr/labels/cells", "--expr", "uint8(a > 8)")
    convert("t0.zarr", "t1.zarr", "o.zarr", "--concat", "t")
    assert image("o.zarr/labels/cells")[0] == "tyx"
    assert_array_equal(read("o.zarr/labels/cells/0"), read("o.zarr/0") > 8)


def packed(name, values, start, scale):
    return series(name, values, start, dtype="i2", scale_factor=scale, _FillValue=-1)


def test_values_that_a_join_unpacked_need_a_flag_to_become_integers():
    inputs = packed("a.nc", [0.25], 1, 0.01), packed("b.nc", [1.5], 2, 0.02), "o.zarr", "--concat", "time"
    assert "--pack" in fail(*inputs, "--dtype", "i16", status=COMMAND_AT_FAULT)
    convert(*inputs, "--dtype", "i16", "--pack", "scale=0.01")
    assert_allclose(load("o.zarr").v, [0.25, 1.5])


def test_an_append_rounds_no_more_than_its_input_did():
    convert(packed("a.nc", [1.0, 2.0], 1, 0.1), "o.zarr", *APPEND)
    convert(packed("b.nc", [3.33], 3, 0.37), packed("c.nc", [4.62], 4, 0.42), "o.zarr", *APPEND)
    before = files("o.zarr")
    for start in (2, 5):
        message = fail(packed("fine.nc", [5.555], start, 0.001), "o.zarr", *APPEND, status=DATA_AT_FAULT)
        assert "--rounding" in message and "fine.nc" in message
    assert files("o.zarr") == before
    assert convert("fine.nc", "o.zarr", *APPEND, "--dtype", "i16")["warnings"] == []
    assert_allclose(load("o.zarr").v, [1, 2, 3.3, 4.6, 5.6])


def ranged(name, values, start, valid):
    dataset = xr.load_dataset(series(name, np.array(values, "f4"), start))
    return saved(name, dataset.assign(v=dataset.v.assign_attrs(valid_range=np.array(valid, "f4"))))


def test_each_inputs_valid_range_holds_for_its_own_values():
    inputs = ranged("a.nc", [1, 50], 1, [0, 10]), ranged("b.nc", [5, 500], 3, [0, 100])
    convert(*inputs, "o.zarr", "--concat", "time")
    assert_array_equal(read("o.zarr/v"), [1, np.nan, 5, np.nan])
    for name in inputs:
        convert(name, "p.zarr", *APPEND)
    assert_array_equal(read("p.zarr/v"), [1, 50, 5, np.nan])
    assert list(load("p.zarr").v.valid_range) == [0, 10]
    assert "valid range" in fail(ranged("c.nc", [50], 5, [0, 100]), "p.zarr", *APPEND, status=DATA_AT_FAULT)


def test_netcdfs_default_fill_stays_missing_after_another_input():
    convert(series("a.nc", [1.0]), "p.zarr")
    series("b.nc", [9.969209968386869e36], 2, _FillValue=None)
    convert("a.nc", "b.nc", "o.zarr", "--concat", "time", "--expr", "w=v+1")
    assert_array_equal(read("o.zarr/w"), [2, np.nan])
    convert("b.nc", "p.zarr", *APPEND)
    assert_array_equal(read("p.zarr/v"), [1, np.nan])


MADE_WITH = [
    ["--dtype", "f32", "--nodata", "-9"],
    ["--chunks", "time=-1,x=2"],
    ["--chunks", "-1"],
    ["--chunks", "3,4", "--shards", "6,-1"],
    ["--chunks", "16B", "--shards", "1KiB"],
    ["--chunks", "1MiB", "--shards", "none"],
    ["--codec", "blosc:lz4:3", "--zarr-format", "2"],
    ["--codec", "none", "--fill-value", "nan"],
    ["--unpack", "--dtype", "f32", "--keepbits", "9"],
    ["--pack", "scale=0.5", "--dtype", "i16"],
]
CONTRADICTING = ["--dtype f64", "--chunks time=2", "--chunks 1MiB", "--shards time=6", "--codec gzip"]
CONTRADICTING += ["--codec zstd:9", "--zarr-format 2", "--nodata 5", "--fill-value 5"]


def rows(name, start, count):
    values = np.arange(start * 10, (start + count) * 10, dtype="f4").reshape(count, 10)
    return saved(name, xr.Dataset({"v": (("time", "x"), values)}, {"time": np.arange(start, start + count)}))


@pytest.mark.parametrize("flags", MADE_WITH, ids=" ".join)
def test_the_command_that_made_a_store_appends_to_it(flags):
    for start, count in ((0, 2), (2, 5), (7, 1)):
        convert(rows("in.nc", start, count), "o.zarr", *APPEND, *flags)
    assert_array_equal(load("o.zarr").v, np.arange(80).reshape(8, 10))


@pytest.mark.parametrize("flag", CONTRADICTING)
def test_a_flag_that_contradicts_the_store_is_refused(flag):
    convert(rows("a.nc", 0, 2), "o.zarr", "--chunks", "3,4", "--codec", "zstd")
    assert flag.split()[0] in fail(rows("b.nc", 2, 1), "o.zarr", *APPEND, *flag.split(), status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_single_array_skips_repeats_by_the_dates_in_names(zarr_format):
    for day in range(1, 5):
        np.save(f"d202001{day:02}.npy", np.full(2, day))
        convert("d{time:%Y%m%d}.npy", "o.zarr", *APPEND, "--zarr-format", zarr_format)
    assert_array_equal(read("o.zarr")[:, 0], [1, 2, 3, 4])
    convert("o.zarr", "part.zarr", "--select", "::-2")
    labels = zarr.open_array("part.zarr").attrs.get("dimension_labels")
    assert labels == {2: None, 3: {"time": ["2020-01-04", "2020-01-02"]}}[zarr_format]
    np.save("d20200102.npy", np.full(2, 9))
    assert "never change" in fail("d{time:%Y%m%d}.npy", "o.zarr", *APPEND, status=DATA_AT_FAULT)


def test_a_single_array_skips_repeats_by_its_inputs_coordinate():
    for start in (1, 2, 2):
        convert(series("in.nc", [start, start + 1.0], start) + "/v", "o.zarr", *APPEND)
    assert_array_equal(read("o.zarr"), [1, 2, 3])
    convert("in.nc/v", "bare.zarr")
    assert "--drop time" in fail("in.nc/v", "bare.zarr", *APPEND, status=COMMAND_AT_FAULT)
    convert("in.nc/v", "bare.zarr", *APPEND, "--drop", "time")
    assert_array_equal(read("bare.zarr"), [2, 3, 2, 3])


@pytest.mark.parametrize(
    ("zarr_format", "layout"),
    [
        (2, {"dtype": ">f4"}),
        (3, {"dtype": "f4", "serializer": zarr.codecs.BytesCodec(endian="big")}),
        (2, {"dtype": "f4", "filters": [numcodecs.BitRound(7)]}),
    ],
)
def test_stores_with_other_byte_orders_and_filters_grow(zarr_format, layout):
    values = np.random.default_rng(0).random(7, "f4")
    xr.load_dataset(series("a.nc", values[:3])).to_zarr("o.zarr", zarr_format=zarr_format, consolidated=False)
    names = {"dimension_names": ["time"]} if zarr_format == 3 else {"attributes": {"_ARRAY_DIMENSIONS": ["time"]}}
    options = {"shape": 3, "chunks": (2,), "fill_value": np.nan, "zarr_format": zarr_format} | names | layout
    zarr.create_array("o.zarr/v", overwrite=True, **options)[:] = values[:3].copy()
    old = read("o.zarr/v")
    convert(series("b.nc", values[1:], 2), "o.zarr", *APPEND)
    assert_array_equal(read("o.zarr/v"), [*old, *values[3:]])


def test_mingled_labels_are_sorted():
    names = np.random.default_rng(0).permutation(3000)
    parts = [
        xr.Dataset({"v": (("x", "id"), np.stack([some, -some]))}, {"id": [f"s{n}" for n in some]}).assign(
            note=lambda part: part.id.astype(object) + "!"
        )
        for some in (names[:1000], names[1000:])
    ]
    for n, part in enumerate(parts):
        part.to_zarr(f"{n}.zarr", encoding={"v": {"chunks": (1, 300)}}, consolidated=False)
    convert("0.zarr", "1.zarr", "o.zarr", "--concat", "id")
    assert_array_equal(read("o.zarr/v"), [np.arange(3000), -np.arange(3000)])
    assert read("o.zarr/note").tolist() == [f"s{n}!" for n in range(3000)]


@pytest.mark.parametrize("kind", ["times", "other units", "text"])
def test_long_labels_keep_to_the_least_budget(kind):
    count = 250_000
    for n in range(2):
        labels = np.arange(n * count, (n + 1) * count, dtype="f8")
        units = {"units": "minutes since 2020-01-01" if n and kind == "other units" else "seconds since 2020-01-01"}
        coordinate = ("i", [f"s{label:.0f}" for label in labels]) if kind == "text" else ("i", labels, units)
        saved(f"{n}.nc", xr.Dataset({"v": ("i", labels.astype("f4"))}, {"i": coordinate}))
    convert("0.nc", "grown.zarr", "--append", "i")
    code = convert(series("small.nc", [1.0]), "small.zarr")["memory"]["peak"]
    for job in (["0.nc", "1.nc", "o.zarr", "--concat", "i"], ["1.nc", "grown.zarr", "--append", "i"]):
        message = fail(*job, "--max-memory", "13MiB", status=COMMAND_AT_FAULT)
        least = int(re.search(r"--max-memory (\d+)MiB", message)[1])
        # A debug build's code takes more than the 12 MiB that a budget has for it.
        peak = convert(*job, "--max-memory", f"{least}MiB")["memory"]["peak"]
        assert least <= 64 and peak - code < (least - 12) << 20
    for out in ("o.zarr", "grown.zarr"):
        assert_array_equal(read(f"{out}/v"), np.arange(2 * count))
