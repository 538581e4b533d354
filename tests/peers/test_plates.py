"""From a folder of TIFFs to a plate, its labels and a table."""

import itertools
import os
from pathlib import Path

import ngff_zarr
import numpy as np
import pandas as pd
import pytest
import tifffile
from ome_zarr_models import v04, v05

from maps import write_tiff
from microscopes import axes
from stores import files, node, ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read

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
