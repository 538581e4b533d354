"""Pyramids of images and maps, and images as results, against NumPy, ome-zarr-models, ngff-zarr and rioxarray."""

import json
import os
import shutil
import signal
import subprocess
import time

import ngff_zarr
import numpy as np
import pytest
import rioxarray  # noqa: F401
import tifffile
import xarray as xr
import zarr
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

from stores import CUBE, FIXTURES, IMAGE, SCENE, files, load, node, ome, save, validate_ome
from support import BINARY, COMMAND_AT_FAULT, assert_same, convert, fail, read, succeed, write
from test_recipes import checkout, examples, shell

PLATE = FIXTURES / "plate.ome.zarr"
WELLS = ["A/1/0", "B/2/0"]
GEOZARR_PYTHON = os.environ.get("GEOZARR_PYTHON")
"""An interpreter that has geozarr-toolkit, which needs a later Python than the other peers do."""


def mode(block):
    values, counts = np.unique(block, return_counts=True)
    return values[counts.argmax()]


def downsampled(values, factors, method, marker=None):
    """Each block's statistic, one block at a time."""
    out = np.empty([-(-length // factor) for length, factor in zip(values.shape, factors, strict=True)], values.dtype)
    for place in np.ndindex(*out.shape):
        block = values[
            tuple(slice(at * factor, (at + 1) * factor) for at, factor in zip(place, factors, strict=True))
        ].ravel()
        known = block[(block == block) & (block != marker)]
        if method == "nearest" or known.size == 0:
            out[place] = block[0]
        elif method == "mean":
            mean = known.mean(dtype="f8")
            out[place] = mean if values.dtype.kind == "f" else np.rint(mean)
        else:
            out[place] = {"min": np.min, "max": np.max, "mode": mode}[method](known)
    return out


def levels(path):
    """Each level's values, scale and translation, as ngff-zarr reads them from an image that is valid."""
    validate_ome(path)
    return [(np.asarray(image.data), image.scale, image.translation) for image in ngff_zarr.from_ngff_zarr(path).images]


@pytest.mark.parametrize("method", ["mean", "nearest", "mode", "min", "max"])
@pytest.mark.parametrize(
    "dtype, chunks", [("u1", (4, 6, 8)), ("i2", (3, 5, 7)), ("u2", (1, 16, 600)), ("i8", (9, 4, 4)), ("f4", (2, 2, 30))]
)
def test_each_level_is_the_one_before_downsampled(dtype, chunks, method, tmp_path):
    rng = np.random.default_rng(1)
    values = (rng.integers(1, 6, (5, 11, 27)) * 23 - (60 if dtype[0] != "u" else 0)).astype(dtype)
    marker = np.nan if dtype == "f4" else 250
    values[rng.random(values.shape) < 0.2] = values[:2, :4, :4] = marker
    source = write(tmp_path / "in", values, chunks=chunks, dims=tuple("zyx"))
    flags = [] if dtype == "f4" else ["--in-nodata", marker]
    convert(source, tmp_path / "out", "--pyramid", 4, "--downsample", method, *flags)
    for got, *_ in levels(tmp_path / "out"):
        assert_same(got, values)
        values = downsampled(values, (2, 2, 2), method, marker)


def test_a_mean_never_becomes_the_marker(tmp_path):
    source = write(
        tmp_path / "in", np.array([[-1, 2, 0, 0], [-1, 0, 0, 0]], "i2"), dims=("y", "x"), attributes={"_FillValue": 0}
    )
    convert(source, tmp_path / "out", "--pyramid", 2)
    assert read(tmp_path / "out/1").tolist() == [[-1, 0]]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("flags", [[], ["--sel", "z=6um..,x=2um..45um"], ["--select", "y=3::2"]])
def test_a_bright_block_stays_in_its_place(zarr_format, flags, tmp_path):
    """The block's centre of mass is exact, as a mean keeps it wherever no block is cut short."""
    grid = np.indices((25, 141, 123))
    centre, size = np.array([12.3, 70.6, 51.2]), np.array([2, 0.5, 0.5])
    values = np.exp(-(((grid.T - centre).T * size[:, None, None, None]) ** 2).sum(0) / 32)
    source = write(tmp_path / "in", values.T, chunks=(40, 50, 7), dims=tuple("xyz"))
    sizes = ["--pixel-size", "z=2um,y=500nm,x=0.5um"]
    convert(source, tmp_path / "out", "--pyramid", 4, "--zarr-format", zarr_format, *sizes, *flags)
    found = levels(tmp_path / "out")
    if not flags:
        assert [level.shape for level, *_ in found] == [(25, 141, 123), (25, 71, 62), (25, 36, 31), (13, 18, 16)]
    assert ngff_zarr.from_ngff_zarr(tmp_path / "out").images[0].axes_units == {
        "z": "micrometer",
        "y": "nanometer",
        "x": "micrometer",
    }
    for level, scale, translation in found:
        mass = [(level * places).sum() / level.sum() for places in np.indices(level.shape)]
        physical = [translation[axis] + scale[axis] * at for axis, at in zip("zyx", mass, strict=True)]
        assert_allclose(np.divide(physical, [1, 1000, 1]), centre * size, atol=0.01)


def test_a_new_image_has_channels_and_windows_from_its_data(tmp_path):
    values = (np.random.default_rng(2).random((2, 700, 90)) * [[[40]], [[3000]]] + 100).astype("u2")
    convert(
        write(tmp_path / "in", values),
        tmp_path / "out",
        "--channels",
        "DAPI,GFP",
        "--pyramid",
        "auto",
        "--downsample",
        "nearest",
    )
    assert [level.shape for level, *_ in levels(tmp_path / "out")] == [(2, 700, 90), (2, 350, 45), (2, 175, 23)]
    for channel, own, colour in zip(
        ome(tmp_path / "out")["omero"]["channels"], values, ["0000FF", "00FF00"], strict=True
    ):
        assert_allclose(
            [channel["window"][end] for end in ("start", "end")], np.quantile(own[::4, ::4], [0.001, 0.999])
        )
        assert channel["color"] == colour


def test_old_levels_are_replaced_and_labels_get_no_new_value(tmp_path):
    report = convert(IMAGE, tmp_path / "out", "--pyramid", 4, "--dtype", "f32", "--zarr-format", 3)
    assert_same(levels(tmp_path / "out")[1][0], downsampled(read(IMAGE / "0").astype("f4"), (1, 2, 2), "mean"))
    assert {array["path"] for array in report["arrays"] if array["chunks_read"]} == {"0", "labels/nuclei/0"}
    labels = read(IMAGE / "labels/nuclei/0")
    for level in range(4):
        assert_same(read(tmp_path / f"out/labels/nuclei/{level}"), labels)
        labels = downsampled(labels, (1, 2, 2), "mode")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plate_is_projected_in_one_run(zarr_format, tmp_path):
    convert(PLATE, tmp_path / "out", "--each", "max(a, axis='z')", "--zarr-format", zarr_format)
    validate_ome(tmp_path / "out", "HCS")
    for well in WELLS:
        (full, scale, _), (half, _, translation) = levels(tmp_path / "out" / well)
        assert_same(full, read(PLATE / well / "0").max(1))
        assert_same(half, downsampled(full, (1, 2, 2), "mean"))
        assert (scale, translation) == ({"c": 1, "y": 0.5, "x": 0.5}, {"c": 0, "y": 0.25, "x": 0.25})
        assert [channel["window"]["end"] for channel in ome(tmp_path / "out" / well)["omero"]["channels"]] == [
            2000,
            2000,
        ]


@pytest.mark.parametrize(
    "expression, labels, reference, keeps_labels",
    [
        ("GFP / DAPI", [""], lambda a: a[1] / a[0], True),
        ("GFP", ["GFP"], lambda a: a[1], True),
        ("a[::-1] // 2", ["GFP", "DAPI"], lambda a: a[::-1] // 2, True),
        ("max(a, axis=('y', 'x'), every=2)", ["DAPI", "GFP"], lambda a: downsampled(a, (1, 2, 2), "max"), False),
    ],
)
def test_an_expression_on_an_image_gives_an_image(expression, labels, reference, keeps_labels, tmp_path):
    if not keeps_labels:
        assert "--drop labels" in fail(IMAGE, tmp_path / "out", "--expr", expression, status=COMMAND_AT_FAULT)
    report = convert(IMAGE, tmp_path / "out", "--expr", expression, *([] if keeps_labels else ["--drop", "labels"]))
    (full, _, translation), _ = levels(tmp_path / "out")
    assert_allclose(full, reference(read(IMAGE / "0")), 1e-6)
    assert [channel["label"] for channel in ome(tmp_path / "out")["omero"]["channels"]] == labels
    assert ("labels" in node(tmp_path / "out"), report["warnings"]) == (keeps_labels, [])
    assert translation["x"] == (0 if keeps_labels else 0.25)


def test_a_result_that_is_no_image_is_an_array_or_an_error(tmp_path):
    convert(IMAGE, tmp_path / "profile", "--expr", "max(GFP, axis='x')")
    assert_same(read(tmp_path / "profile"), read(IMAGE / "0")[1].max(1))
    assert "two or three" in fail(IMAGE, tmp_path / "out", "--each", "max(a, axis='x')", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_label_images_are_listed_with_the_levels_of_their_image(zarr_format, tmp_path):
    convert(PLATE / WELLS[0], tmp_path / "image", "--zarr-format", zarr_format)
    image, values = tmp_path / "image", read(PLATE / WELLS[0] / "0")
    convert(image, image / "labels/bright", "--expr", "DAPI > 400")
    classes = write(tmp_path / "classes", (values[1] // 300).astype("u1"))
    convert(classes, image / "labels/classes")
    convert(image, image / "labels/bright", "--expr", "DAPI > 500", "--overwrite")
    validate_ome(image)
    assert ome(image / "labels")["labels"] == ["bright", "classes"]
    for name, full in [("bright", (values[0] > 500).astype("u1")), ("classes", read(classes))]:
        assert_same(read(image / "labels" / name / "0"), full)
        assert_same(read(image / "labels" / name / "1"), downsampled(full, (1, 2, 2), "mode"))
    assert "holds integers" in fail(image, image / "labels/ratio", "--expr", "GFP / DAPI", status=COMMAND_AT_FAULT)
    assert "the grid of its image" in fail(
        image, image / "labels/cut", "--expr", "DAPI[x=2:] > 1", status=COMMAND_AT_FAULT
    )


@pytest.mark.parametrize("expression", ["a", "a / 7"])
def test_percentiles_are_taken_for_each_channel_over_a_plate(expression, tmp_path):
    report = convert(PLATE, tmp_path / "out", "--each", expression, "--rescale", "p1:p98.5", "--dtype", "u8")
    validate_ome(tmp_path / "out", "HCS")
    values = np.stack([read(PLATE / well / "0") for well in WELLS]).astype("f8")
    low, high = np.percentile(values, [1, 98.5], axis=(0, 2, 3, 4), keepdims=True)
    got = np.stack([read(tmp_path / "out" / well / "0") for well in WELLS])
    assert_allclose(got, np.clip((values - low) / (high - low), 0, 1) * 255, atol=0.501)
    assert sum(array["clamped"] for array in report["arrays"]) == ((values < low) | (values > high)).sum()
    assert "p0:p100" in convert(PLATE, tmp_path / "auto", "--rescale", "auto", "--dtype", "u8")["warnings"][0]


@pytest.mark.parametrize("flags", [["--var", "B/*"], ["--drop", "A/1"], ["--var", "*/2"], ["--drop", "*/1"]])
def test_wells_are_chosen(flags, tmp_path):
    convert(PLATE, tmp_path / "out", *flags)
    validate_ome(tmp_path / "out", "HCS")
    assert ome(tmp_path / "out")["plate"]["wells"] == [{"path": "B/2", "rowIndex": 1, "columnIndex": 1}]
    assert list(node(tmp_path / "out").keys()) == ["B"]
    assert "only whole wells" in fail(PLATE, tmp_path / "level", flags[0], "B/2/0/1", status=COMMAND_AT_FAULT)


def test_a_plate_keeps_a_well(tmp_path):
    assert "no well" in fail(PLATE, tmp_path / "out", "--drop", "*/*", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("part", ["", "0"])
def test_a_label_image_that_is_only_listed_as_one_gets_no_new_value(part, tmp_path):
    shutil.copytree(IMAGE, tmp_path / "in")
    labels = tmp_path / "in/labels/nuclei"
    group = zarr.open_group(labels)
    group.attrs.put({"multiscales": group.attrs["multiscales"]})
    convert(labels / part, tmp_path / "out", "--pyramid", 2)
    assert_same(read(tmp_path / "out/1"), downsampled(read(labels / "0"), (1, 2, 2), "mode"))


def test_a_label_image_is_computed_on(tmp_path):
    labels = IMAGE / "labels/nuclei"
    convert(labels, tmp_path / "flat", "--each", "max(a, axis='c')")
    assert_same(read(tmp_path / "flat/1"), downsampled(read(labels / "0").max(0), (2, 2), "mode"))
    convert(labels, tmp_path / "one", "--expr", "a == 1")
    assert_same(read(tmp_path / "one"), read(labels / "0") == 1)
    convert(labels, tmp_path / "mask", "--each", "a == 1")
    assert_same(read(tmp_path / "mask/0"), (read(labels / "0") == 1).astype("u1"))
    assert "holds integers" in fail(labels, tmp_path / "half", "--each", "a / 2", status=COMMAND_AT_FAULT)
    convert(labels, tmp_path / "half", "--each", "a / 2", "--dtype", "u8")
    assert_same(read(tmp_path / "half/0"), np.rint(read(labels / "0") / 2).astype("u1"))


@pytest.mark.parametrize("flags", [["--select", "x=::-1"], ["--each", "a[x=::-1]", "--drop", "labels"]])
def test_a_reversed_image_is_mirrored_in_its_place(flags, tmp_path):
    convert(IMAGE, tmp_path / "out", *flags)
    validate_ome(tmp_path / "out")
    (full, *place), (old, *old_place) = levels(tmp_path / "out")[0], levels(IMAGE)[0]
    assert_same(full, old[..., ::-1])
    for got, expected in zip(place, old_place, strict=True):
        assert got == pytest.approx(expected)


def test_each_prints_what_is_no_image():
    assert str(read(IMAGE / "0").max()) in succeed(IMAGE, "-", "--each", "max(a)")


def test_a_preview_shows_the_channels_in_their_colours(tmp_path):
    values = np.zeros((2, 3, 2100, 40), "u1")
    values[0, 1:, :1400], values[1, 1:, 700:] = 9, 200
    source = write(tmp_path / "in", values, dims=tuple("czyx"))
    convert(source, tmp_path / "out", "--channels", "red,green", "--pyramid", 3, "--preview", tmp_path / "view.png")
    picture = imread(tmp_path / "view.png")
    column = picture[36 : 36 + 525, picture.shape[1] // 2]
    assert column[[50, 260, 500]].tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0]]


def validate_geozarr(path):
    if GEOZARR_PYTHON:
        script = "import json, sys, zarr; from geozarr_toolkit.helpers import validation as v; root = zarr.open_group(sys.argv[1], mode='r')"
        script += "; print(json.dumps([v.validate_group(root), v.validate_multiscales_structure(root)]))"
        errors, structure = json.loads(subprocess.check_output([GEOZARR_PYTHON, "-W", "ignore", "-c", script, path]))
        assert {"multiscales", "spatial"} <= set(errors) and not any(errors.values()) and structure == [True, []]
    return [
        load(path, group=level["asset"], decode_coords="all") for level in node(path).attrs["multiscales"]["layout"]
    ]


@pytest.mark.parametrize(
    "source, name, flags",
    [
        (SCENE, "nir", ["--select", "y=3:150,x=:77", "--var", "nir"]),
        (SCENE, "ndvi", ["--expr", "ndvi=(nir-red)/(nir+red)", "--chunks", "33,50", "--shards", "66,50"]),
        (SCENE / "red", "red", ["--zarr-format", "2"]),
        (CUBE, "sst", ["--sel", "lat=30..58"]),
    ],
)
def test_every_level_of_a_map_has_its_corner_and_skips_nodata(source, name, flags, tmp_path):
    convert(source, tmp_path / "out", "--pyramid", 4, *flags)
    found = [level[name] for level in validate_geozarr(tmp_path / "out")]
    y, x = found[0].dims[-2:]
    found = [level.rio.set_spatial_dims(x, y) for level in found]
    full = found[0].rio.transform()
    for above, level, entry in zip(
        found, found[1:], node(tmp_path / "out").attrs["multiscales"]["layout"][1:], strict=False
    ):
        for transform in (level.rio.transform(), level.rio.transform(recalc=True)):
            assert_allclose([transform.c, transform.f], [full.c, full.f], 1e-12)
            assert_allclose(transform[:6], entry["spatial:transform"], 1e-9)
        expected = above.coarsen({y: 2, x: 2}, boundary="pad").mean()
        assert_allclose(level, expected, 1e-6, level.encoding.get("scale_factor", 0) * 0.501)
        assert level.rio.crs == found[0].rio.crs


def test_the_old_levels_of_a_map_are_replaced(tmp_path):
    convert(CUBE, tmp_path / "four", "--pyramid", 4)
    convert(
        tmp_path / "four", tmp_path / "two", "--pyramid", 2, "--downsample", "max", "--each", "mean(a, every='season')"
    )
    full, half = validate_geozarr(tmp_path / "two")
    xr.testing.assert_allclose(full.rain, load(CUBE).rain.resample(time="QS-DEC").mean())
    assert_array_equal(half.rain, full.rain.coarsen(lat=2, lon=2).max())


def test_expressions_on_a_map_pyramid(tmp_path):
    convert(CUBE, tmp_path / "in", "--pyramid", 2)
    assert "add --pyramid" in convert(tmp_path / "in", tmp_path / "each", "--each", "a ** 2")["warnings"][0]
    convert(tmp_path / "in", tmp_path / "twice", "--expr", "twice=rain * 2")
    assert_array_equal(load(tmp_path / "twice").twice, load(CUBE).rain * 2)


def test_a_rotated_pole_is_a_map(tmp_path):
    variables = {
        "t": (("rlat", "rlon"), np.ones((4, 6)), {"grid_mapping": "pole"}),
        "pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude"}),
    }
    source = save(tmp_path / "in", variables, coords={"rlat": np.arange(4.0), "rlon": np.arange(6.0)})
    convert(source, tmp_path / "out", "--pyramid", 2)
    assert_array_equal(load(tmp_path / "out/1").rlon, [0.5, 2.5, 4.5])


def test_flags_of_a_map_get_no_new_value(tmp_path):
    flags = np.random.default_rng(4).choice([1, 8, 64], (9, 8)).astype("u1")
    variables = {"t": (("lat", "lon"), flags + 0.5), "qc": (("lat", "lon"), flags, {"flag_values": [1, 8, 64]})}
    convert(
        save(tmp_path / "in", variables, coords={"lat": np.arange(9.0), "lon": np.arange(8.0)}),
        tmp_path / "out",
        "--pyramid",
        2,
    )
    assert_same(read(tmp_path / "out/1/qc"), downsampled(flags, (2, 2), "mode"))


def test_parts_and_a_resumed_run_give_the_same_bytes(tmp_path):
    values = np.random.default_rng(6).integers(0, 4000, (48, 400, 400), "u2")
    command = [
        write(tmp_path / "in", values, chunks=(8, 50, 50), dims=tuple("zyx")),
        "--pyramid",
        "4",
        "--codec",
        "gzip:9",
    ]
    convert(*command, tmp_path / "whole")
    for share in (["--part", "0/2"], ["--part", "1/2"], ["--finalize"]):
        succeed(*command, tmp_path / "parts", *share)
    assert files(tmp_path / "parts") == files(tmp_path / "whole")
    for level in "01":
        process = subprocess.Popen([BINARY, *command, tmp_path / "resumed", "--threads", "1", "-q"])
        while process.poll() is None and not list(tmp_path.glob(f".resumed*/*/{level}/c/1")):
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        if process.wait() != 0:
            assert convert(*command, tmp_path / "resumed", "--resume")["warnings"] == []
        assert files(tmp_path / "resumed") == files(tmp_path / "whole")
        shutil.rmtree(tmp_path / "resumed")


def test_the_recipes(tmp_path):
    folder = checkout(tmp_path)
    for script, shown in examples("docs/guide.md"):
        assert shell(script, folder) == shown
    out = folder / "out"
    cells = levels(out / "cells.ome.zarr")
    assert_same(cells[0][0], tifffile.imread(FIXTURES / "files/cells.ome.tif"))
    assert [level.shape for level, *_ in cells] == [(2, 5, 8, 9), (2, 5, 4, 5), (2, 3, 2, 3)]
    assert node(out / "cells.ome.zarr/1").shards == (1, 5, 4, 8)
    planes = levels(out / "planes.ome.zarr")
    assert_same(planes[0][0][1, 2], tifffile.imread(FIXTURES / "many/planes/img_c1_z10.tif"))
    assert planes[2][1] == {"c": 1, "z": 2, "y": 2, "x": 2}
    validate_ome(out / "mip.ome.zarr", "HCS")
    flat = tifffile.imread(FIXTURES / "files/flat.tif")
    for well in WELLS:
        assert_same(
            levels(out / "mip.ome.zarr" / well)[0][0], np.rint((read(PLATE / well / "0") / flat).max(1)).astype("u2")
        )
    validate_ome(out / "image.ome.zarr")
    assert_same(read(out / "image.ome.zarr/labels/bright/0"), (read(IMAGE / "0")[0] > 500).astype("u1"))
    assert [level.band_data.shape for level in validate_geozarr(out / "map.zarr")] == [
        (2, 20, 24),
        (2, 10, 12),
        (2, 5, 6),
    ]
