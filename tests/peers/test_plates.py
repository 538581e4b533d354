"""From a folder of TIFFs to a plate, its labels and a table."""

import html
import itertools
import json
import os
from pathlib import Path

import ngff_zarr
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from ome_zarr_models import v04, v05

from maps import write_tiff
from microscopes import axes
from stores import files, node, ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, succeed

PATTERN = "{well}_s{field}_{c}.tif"
WELLS = {"A01": "A/1", "B02": "B/2", "B10": "B/10", "AA03": "AA/3"}
CHANNELS = ["DAPI", "GFP"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def images():
    """Each image's values by its path in the plate. Some have no value above 800."""
    rng, found = np.random.default_rng(0), {}
    for (well, path), field in itertools.product(WELLS.items(), (1, 2, 10)):
        found[f"{path}/{field}"] = rng.integers(0, rng.choice([700, 1000]), (2, 20, 30), "u2")
        for channel, plane in zip(CHANNELS, found[f"{path}/{field}"], strict=True):
            tifffile.imwrite(f"{well}_s{field}_{channel}.tif", plane)
    return found


def validate_plate(path):
    group = node(path)
    plate = {2: v04, 3: v05}[group.metadata.zarr_format].HCS.from_zarr(group)
    assert len(ngff_zarr.from_hcs_zarr(path, validate=True).metadata.wells) == len(list(plate.well_groups))
    return ome(path)["plate"]


@pytest.mark.parametrize("version", [2, 3])
def test_three_commands_give_a_table(images, version):
    convert(PATTERN, "plate", "--pixel-size", "y=0.65um,x=0.65um", "--pyramid", 2, "--zarr-format", version)
    before = files("plate/B/2/1")
    convert("plate", "plate", "--overwrite", "--each", "(DAPI > 400) + (DAPI > 800)", "--as-label", "nuclei")
    convert("plate", "table.csv", "--each", "mean(a, by=nuclei)")

    plate = validate_plate("plate")
    assert [well["path"] for well in plate["wells"]] == list(WELLS.values())
    for well in plate["wells"]:
        assert (
            well["path"] == f"{plate['rows'][well['rowIndex']]['name']}/{plate['columns'][well['columnIndex']]['name']}"
        )
    assert before.items() <= files("plate/B/2/1").items()
    rows = []
    for path, values in images.items():
        labels = (values[0] > 400).astype("u1") + (values[0] > 800)
        assert_same(read(f"plate/{path}/0"), values)
        assert_same(read(f"plate/{path}/labels/nuclei/0"), labels)
        assert read(f"plate/{path}/labels/nuclei/1").shape == (10, 15)
        assert axes(f"plate/{path}")["x"] == axes(f"plate/{path}/labels/nuclei")["x"] == ("micrometer", 0.65, 0)
        validate_ome(Path("plate") / path)
        row, column, field = path.split("/")
        for (channel, plane), label in itertools.product(zip(CHANNELS, values, strict=True), np.unique(labels)):
            rows.append((row + column, int(field), channel, int(label), plane[labels == label].mean()))
    table = pd.DataFrame(rows, columns=["well", "field", "channel", "nuclei", "data"])
    pd.testing.assert_frame_equal(pd.read_csv("table.csv"), table)

    convert("plate", "one.csv", "--each", "mean(GFP, by=nuclei)", "--var", "B/*")
    chosen = table.query("channel == 'GFP' and well in ['B2', 'B10']").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), chosen)


def test_a_table_straight_from_the_files(images):
    convert(PATTERN, "table.csv", "--each", "max(a, axis=('y', 'x'))")
    table = pd.read_csv("table.csv")
    assert list(table) == ["well", "field", "channel", "data"]
    assert table.data.tolist() == [int(plane.max()) for values in images.values() for plane in values]


def test_a_field_that_lacks_a_channel(images):
    os.remove("B02_s2_DAPI.tif")
    message = fail(PATTERN, "plate", status=DATA_AT_FAULT)
    assert all(part in message for part in ["well B/2, field 2", "DAPI", "--allow-gaps"])
    convert(PATTERN, "plate", "--allow-gaps")
    assert np.isnan(read("plate/B/2/2/0")[0]).all()
    assert (read("plate/B/2/2/0")[1] == images["B/2/2"][1]).all()
    assert [own["label"] for own in ome("plate/B/2/2")["omero"]["channels"]] == CHANNELS


def test_numbered_rows_and_planes():
    values = np.random.default_rng(0).integers(0, 999, (2, 3, 2, 8, 8), "u2")
    for row, z, channel in np.ndindex(values.shape[:3]):
        tifffile.imwrite(f"r0{row + 2}c11f01p0{z + 1}-ch{channel + 1}.tiff", values[row, z, channel])
    convert("r{row}c{column}f{field}p{z}-ch{c}.tiff", "plate", "--channels", "DAPI,GFP")
    assert [well["path"] for well in validate_plate("plate")["wells"]] == ["B/11", "C/11"]
    assert_same(read("plate/C/11/1/0"), values[1].swapaxes(0, 1))
    assert node("plate/C/11/1/0").chunks[0] == 1


def test_ome_tiffs_keep_their_positions_and_series_are_fields():
    def stated(x, names=CHANNELS):
        return {
            "axes": "CYX",
            "PhysicalSizeX": 2,
            "PhysicalSizeY": 2,
            "Channel": {"Name": names},
            "Plane": {"PositionX": [x] * 2},
        }

    for well, x in {"c4": 100, "D5": 9000}.items():
        with tifffile.TiffWriter(f"{well}.ome.tif") as file:
            for field in range(2):
                file.write(np.full((2, 8, 8), x + field, "u2"), metadata=stated(x + 16 * field))
    convert("{well}.ome.tif", "plate")
    validate_plate("plate")
    assert (axes("plate/D/5/1")["x"], read("plate/D/5/1/0").max()) == (("micrometer", 2, 9016), 9001)
    tifffile.imwrite("E6.ome.tif", np.ones((2, 8, 8), "u2"), metadata=stated(0, CHANNELS[::-1]))
    assert "differ in their channels" in fail("{well}.ome.tif", "other", status=DATA_AT_FAULT)


def test_what_is_no_plate():
    for row, column in np.ndindex(2, 2):
        write_tiff(f"map_{row}_{column}.tif", np.ones((4, 4), "u1"))
        tifffile.imwrite(f"tile_{row}_{column}.tif", np.ones((4, 4), "u1"))
    convert("map_{row}_{column}.tif", "maps")
    assert read("maps/band_data").shape == (2, 2, 4, 4)
    assert "call the field something else" in fail("tile_{row}_{column}.tif", "tiles", status=DATA_AT_FAULT)
    convert("tile_{i}_{j}.tif", "tiles")


def test_labels_are_integers_and_replace_their_namesakes(images):
    job = ["plate", "plate", "--overwrite", "--as-label"]
    convert(PATTERN, "plate", "--pyramid", 3, "--each", "GFP > mean(GFP)", "--as-label", "cells")
    assert "--dtype" in fail(*job, "cells", "--each", "GFP / 2", status=COMMAND_AT_FAULT)
    convert(*job, "inner", "--each", "cells & (DAPI > 100)")
    convert(*job, "cells", "--each", "floor(GFP / 100)", "--dtype", "u32")
    values = images["A/1/1"]
    assert ome("plate/A/1/1/labels")["labels"] == ["cells", "inner"]
    assert_same(read("plate/A/1/1/0"), values)
    assert_same(read("plate/A/1/1/labels/cells/0"), (values[1] // 100).astype("u4"))
    assert (read("plate/A/1/1/labels/inner/0") == (values[1] > values[1].mean()) & (values[0] > 100)).all()
    validate_ome(Path("plate/A/1/1"))


def lapse(times):
    """Two wells of two planes at each of these times. Each pixel is 100 times its time, plus its plane."""
    for time, well, plane in itertools.product(times, ("A1", "B2"), (1, 2)):
        Path(f"t{time}").mkdir(exist_ok=True)
        tifffile.imwrite(f"t{time}/{well}_p{plane}_sk{time}.tif", np.full((8, 8), 100 * time + plane, "u2"))


def means(source, *flags):
    convert(source, "out.csv", "--overwrite", "--each", "mean(a, axis=('y', 'x'))", *flags)
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("stored", [False, True])
def test_times_and_planes_keep_the_labels_of_their_files(stored):
    lapse([1, 2, 3])
    source = "t*/{well}_p{z}_sk{t}.tif"
    if stored:
        convert(source, "plate.zarr", "--pyramid", "2")
        source = "plate.zarr"
    table = means(source)
    assert len(table) == 12 and list(table.data) == list(100 * table.t + table.z)
    assert list(means(source, "--sel", "t=1,z=2").data) == [102, 102]


@pytest.mark.parametrize(("name", "level"), [("{well}_p{z}_sk{t}.tif", "B/2/0/1"), ("A1_p{z}_sk{t}.tif", "1")])
def test_an_append_goes_by_the_times_in_the_names(name, level):
    lapse([1, 2, 3, 4])
    flags = ["out.zarr", "--append", "t", "--pixel-size", "z=2um,y=1um,x=1um", "--pyramid", "2"]
    for time in (2, 3, 3, 2, 4):
        convert(f"t{time}/{name}", *flags)
    assert "does not come after" in fail(f"t1/{name}", *flags, status=DATA_AT_FAULT)
    assert list(read(f"out.zarr/{level}")[:, 0, 0, 0]) == [201, 301, 401]
    assert sorted(set(means("out.zarr").t)) == [2, 3, 4]


def test_a_label_image_is_empty_at_appended_times():
    lapse([1, 2])
    pattern = "{well}_p{z}_sk{t}.tif"
    convert(f"t1/{pattern}", "plate.zarr")
    convert("plate.zarr", "out.zarr", "--each", "a > 0", "--as-label", "all")
    convert(f"t2/{pattern}", "out.zarr", "--append", "t", "--allow-gaps")
    assert list(read("out.zarr/A/1/0/labels/all/0")[:, 0, 0, 0]) == [1, 0]


def test_the_colours_of_a_picture_are_its_channels():
    for well in ("A1", "B2"):
        tifffile.imwrite(f"{well}.tif", np.full((8, 8, 3), [1, 2, 3], "u1"), photometric="rgb")
    table = means("{well}.tif")
    assert list(table.columns) == ["well", "field", "channel", "data"]
    assert list(zip(table.channel, table.data, strict=True)) == [("red", 1), ("green", 2), ("blue", 3)] * 2


def test_channels_are_pooled_by_name():
    planes = {"DAPI": np.arange(100, 164, dtype="u2"), "GFP": np.arange(900, 964, dtype="u2")}
    for well, names in {"A1": ["DAPI", "GFP"], "B2": ["GFP", "DAPI"]}.items():
        values = np.stack([planes[name].reshape(8, 8) for name in names])
        tifffile.imwrite(f"{well}.ome.tif", values, metadata={"axes": "CYX", "Channel": {"Name": names}})
    convert("{well}.ome.tif", "plate.zarr", "--allow-gaps")
    convert("plate.zarr", "out.zarr", "--rescale", "p0:p100", "--dtype", "u8")
    for image in ("A/1/0", "B/2/0"):
        assert_same(read(f"out.zarr/{image}/0").ravel(), np.tile(np.rint(np.arange(64) * 255 / 63), 2).astype("u1"))
        windows = {own["label"]: own["window"]["max"] for own in ome(f"plate.zarr/{image}")["omero"]["channels"]}
        assert windows == {"DAPI": 163, "GFP": 963}
    assert "names every image alike" in fail("plate.zarr", "named.zarr", "--channels", "a,b", status=COMMAND_AT_FAULT)


def test_a_plate_with_a_gap_is_rescaled_and_labelled(images):
    os.remove("B02_s1_GFP.tif")
    convert(PATTERN, "plate.zarr", "--allow-gaps")
    convert("plate.zarr", "out.zarr", "--rescale", "p1:p99", "--dtype", "f32")
    low, high = np.percentile([own[0] for own in images.values()], [1, 99])
    want = np.clip((images["A/1/1"][0] - low) / (high - low), 0, 1)
    np.testing.assert_allclose(np.clip(read("out.zarr/A/1/1/0")[0], 0, 1), want, atol=1e-6)
    convert("plate.zarr", "labelled.zarr", "--each", "GFP > 500", "--as-label", "bright", "--dtype", "u8")
    assert not read("labelled.zarr/B/2/1/labels/bright/0").any()
    assert_same(read("labelled.zarr/B/2/2/labels/bright/0"), (images["B/2/2"][1] > 500).astype("u1"))


def test_the_columns_and_wells_that_a_user_names(images):
    convert(PATTERN, "plate.zarr")
    assert "--var B/2" in fail("plate.zarr", "out.zarr", "--var", "B02", status=COMMAND_AT_FAULT)
    flags = ["--each", "mean(a, axis=('y', 'x'))", "--rename", "data=well"]
    assert "two columns" in fail("plate.zarr", "out.csv", *flags, status=COMMAND_AT_FAULT)
    assert list(means("plate.zarr", "--rename", "c=stain").columns) == ["well", "field", "stain", "data"]
    convert("plate.zarr", "old.zarr", "--zarr-format", "2")
    succeed("--compare", "plate.zarr", "old.zarr")
    os.remove("old.zarr/B/2/.zattrs")
    Path("old.zarr/.zmetadata").unlink(missing_ok=True)
    assert means("old.zarr").equals(means("plate.zarr"))


def test_a_width_ends_a_field():
    for channel in (1, 2):
        tifffile.imwrite(f"A1_w{channel}12AB.tif", np.full((8, 8), channel, "u2"))
    table = means("{well}_w{c:1d}*.tif")
    assert list(table.channel) == list(table.data) == [1, 2]


@pytest.mark.parametrize("function", ["mean", "min", "max", "median", "std", "sum"])
def test_labels_are_measured_in_each_frame(function):
    rng, dims = np.random.default_rng(0), ("t", "y", "x")
    values, cells = rng.integers(1, 999, (3, 12, 14), "u2"), rng.integers(0, 4, (3, 12, 14), "u1")
    cells[1][cells[1] == 2] = 0
    chunks = {name: {"chunks": (2, 5, 6)} for name in ("v", "cell")}
    xr.Dataset({"v": (dims, values), "cell": (dims, cells)}).to_zarr("in.zarr", encoding=chunks, consolidated=False)
    measure = f"{function}(v, by=cell, axis=('y', 'x'))"
    convert("in.zarr", "out.zarr", "--expr", f"m={measure}", "--dtype", "f64")
    frame = pd.DataFrame({"t": np.indices(values.shape)[0].ravel(), "cell": cells.ravel(), "v": values.ravel()})
    groups = frame.groupby(["t", "cell"]).v
    want = (groups.std(ddof=0) if function == "std" else groups.agg(function)).unstack()
    np.testing.assert_allclose(read("out.zarr/m"), want.fillna(0) if function == "sum" else want, rtol=1e-6)
    assert "all of their dimensions" in fail(
        "in.zarr", "back.zarr", "--expr", f"v - {measure}", status=COMMAND_AT_FAULT
    )


def test_new_labels_lie_on_the_levels_of_an_image_without_translations():
    tifffile.imwrite("in.tif", np.ones((8, 8), "u1"))
    convert("in.tif", "in.zarr", "--pyramid", "2")
    document = json.loads(Path("in.zarr/zarr.json").read_text())
    for level in document["attributes"]["ome"]["multiscales"][0]["datasets"]:
        del level["coordinateTransformations"][1:]
    Path("in.zarr/zarr.json").write_text(json.dumps(document))
    convert("in.zarr", "out.zarr", "--each", "a > 0", "--as-label", "all")
    scale, *moves = ome("out.zarr/labels/all")["multiscales"][0]["datasets"][1]["coordinateTransformations"]
    assert scale["scale"] == [2, 2] and all(move["translation"] == [0, 0] for move in moves)


@pytest.mark.parametrize(
    ("expression", "times"),
    [
        ("a[1:]", ["2", "3", "4"]),
        ("a[::2]", ["1", "3"]),
        ("diff(a, axis='t')", ["2", "3", "4"]),
        ("mean(a, axis='t', every=2)", None),
        ("mean(a, axis='t', keepdims=True)", None),
    ],
)
def test_a_result_has_the_labels_of_its_own_times(expression, times):
    lapse([1, 2, 3, 4])
    convert("t*/{well}_p{z}_sk{t}.tif", "plate.zarr")
    convert("plate.zarr", "out.zarr", "--each", expression)
    labels = node("out.zarr/A/1/0/0").attrs["dimension_labels"]
    assert labels.get("t") == times and labels["z"] == ["1", "2"]


@pytest.mark.parametrize("image", ["", "/A/1/0"])
def test_a_stored_image_is_appended_by_its_labels(image):
    lapse([1, 2, 3, 4])
    convert("t*/{well}_p{z}_sk{t}.tif", "plate.zarr", "--pyramid", "2")
    convert(f"plate.zarr{image}", "out.zarr", "--select", "t=:2")
    for _ in range(2):
        convert(f"plate.zarr{image}", "out.zarr", "--select", "t=1:", "--append", "t")
    level = node("out.zarr/0" if image else "out.zarr/B/2/0/0")
    assert list(level[:, 0, 0, 0]) == [101, 201, 301, 401] and level.attrs["dimension_labels"]["t"] == list("1234")


def test_an_ome_tiff_lists_the_labels():
    lapse([2, 5])
    convert("t*/A1_p{z}_sk{t}.tif", "out.ome.tif")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert '<M K="t">["2","5"]</M>' in html.unescape(file.ome_metadata)
