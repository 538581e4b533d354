"""OME-Zarr 0.4 and 0.5: our outputs validate, and keep their levels, labels, plates and tables."""

import json
import re
import shutil

import ngff_zarr
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from stores import IMAGE, arrays, files, node, ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, succeed


def attributes(path):
    """Those of every node."""
    members = [("", node(path)), *node(path).members(max_depth=None)]
    return {name: member.attrs.asdict() for name, member in members}


def assert_same_arrays(got, expected):
    got, expected = arrays(got), arrays(expected)
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(got[name][...], array[...], name, strict=True)


def placement(path):
    """Each level's scale and translation, as ngff-zarr reads them."""
    return [(level.scale, level.translation) for level in ngff_zarr.from_ngff_zarr(str(path)).images]


def windows(path):
    return [channel["window"] for channel in ome(path)["omero"]["channels"]]


@pytest.fixture(params=[2, 3], ids=["0.4", "0.5"])
def in_format(request):
    return ["--zarr-format", request.param]


def test_an_image_goes_to_0_5_and_back(tmp_path):
    new, back = tmp_path / "new.zarr", tmp_path / "back.zarr"
    validate_ome(IMAGE)
    convert(IMAGE, new, "--zarr-format", "3", "--chunks", "y=16,x=16", "--shards", "y=32,x=64")
    validate_ome(new)
    assert_same_arrays(new, IMAGE)
    assert (node(new).attrs.keys(), ome(new)["version"]) == ({"ome"}, "0.5")
    assert {array.metadata.dimension_names for array in arrays(new).values()} == {("c", "y", "x")}
    assert placement(new) == placement(IMAGE)

    convert(new, back, "--zarr-format", "2")
    validate_ome(back)
    assert_same_arrays(back, IMAGE)
    assert {array.metadata.dimension_separator for array in arrays(back).values()} == {"/"}
    groups = ["", "labels", "labels/nuclei"]
    assert [attributes(back)[name] for name in groups] == [attributes(IMAGE)[name] for name in groups]


def test_a_0_5_image_from_ngff_zarr_goes_to_0_4_and_back(tmp_path):
    given = source = tmp_path / "in.zarr"
    pixels = np.random.default_rng(1).integers(0, 3, (2, 4, 16, 16), dtype=np.uint8)
    scale, translation = {"z": 2.0, "y": 0.5, "x": 0.5}, {"z": 1.0, "y": -3.0, "x": 7.0}
    image = ngff_zarr.to_ngff_image(pixels, ["t", "z", "y", "x"], scale, translation)
    levels = ngff_zarr.to_multiscales(image, scale_factors=[], chunks=8)
    ngff_zarr.to_ngff_zarr(str(given), levels, version="0.5", chunks_per_shard=2)
    for zarr_format in [2, 3]:
        out = tmp_path / f"v{zarr_format}.zarr"
        convert(source, out, "--zarr-format", zarr_format)
        validate_ome(out)
        assert_same_arrays(out, given)
        assert placement(out) == placement(given)
        source = out
    assert ome(out) == ome(given)


def test_dtype_leaves_labels_alone_and_masks_no_zeros(in_format, tmp_path):
    out = tmp_path / "out.zarr"
    convert(IMAGE, out, "--dtype", "f32", *in_format)
    validate_ome(out)
    for name, array in arrays(IMAGE).items():
        expected = array[...] if name.startswith("labels") else array[...].astype(np.float32)
        assert_array_equal(read(out / name), expected, name, strict=True)
        assert (node(out / name).fill_value, "_FillValue" in node(out / name).attrs) == (0, False)


@pytest.fixture
def plate(tmp_path):
    """Two wells of a 0.4 plate, one with an AnnData table as Fractal lays it out."""
    path = tmp_path / "plate.zarr"
    wells = [{"path": f"B/{name}", "rowIndex": 0, "columnIndex": n} for n, name in enumerate(["02", "03"])]
    layout = {"version": "0.4", "rows": [{"name": "B"}], "columns": [{"name": "02"}, {"name": "03"}], "wells": wells}
    root = zarr.create_group(path, zarr_format=2, attributes={"plate": layout, "lab": "not OME's"})
    for well in wells:
        root.create_group(well["path"], attributes={"well": {"version": "0.4", "images": [{"path": "0"}]}})
        shutil.copytree(IMAGE, path / well["path"] / "0")
    for level in "01":
        dim = zarr.open_array(path / "B/03/0" / level)
        dim[...] = dim[...] // 4
    tables = root.create_group("B/03/0/tables", attributes={"tables": ["cells"]})
    table = tables.create_group("cells", attributes={"encoding-type": "anndata", "encoding-version": "0.1.0"})
    table.create_array("X", data=np.arange(6).reshape(3, 2) / 7, attributes={"encoding-type": "array"})
    names = np.array(["one", "two", "three"], np.dtypes.StringDType())
    table.create_array("obs/_index", data=names, attributes={"encoding-type": "string-array"})
    table.create_array("obs/label", data=np.int64([1, 2, 2**40]))
    (path / "OME").mkdir()
    (path / "OME/METADATA.ome.xml").write_text("<OME/>")
    return path


@pytest.mark.parametrize("flags", [["--dtype", "f32"], ["--select", "x=1:"], ["--each", "a*2"]])
def test_the_xml_of_changed_images_is_set_aside(plate, tmp_path, flags):
    convert(plate, tmp_path / "out.zarr", *flags)
    assert [name for name in files(tmp_path / "out.zarr") if name.endswith(".xml")] == ["OME/SOURCE.ome.xml"]


def test_a_plate_goes_to_0_5_and_back(plate, tmp_path):
    source = plate
    for zarr_format in [3, 2]:
        out = tmp_path / f"v{zarr_format}.zarr"
        convert(source, out, "--zarr-format", zarr_format)
        assert len(list(validate_ome(out, "HCS").well_groups)) == 2
        validate_ome(out / "B/03/0")
        assert_same_arrays(out, plate)
        assert (node(out).attrs["lab"], files(out)["OME/METADATA.ome.xml"]) == ("not OME's", b"<OME/>")
        source = out
    got = attributes(out)
    for name, expected in attributes(plate).items():
        assert {key: value for key, value in got[name].items() if key != "_ARRAY_DIMENSIONS"} == expected, name


def test_each_image_of_a_plate_is_rescaled_and_its_tables_are_not(plate, tmp_path):
    out = tmp_path / "out.zarr"
    convert(plate, out, "--dtype", "u8", "--rescale", "auto")
    validate_ome(out, "HCS")
    assert [read(out / "B" / column / "0/0").max() for column in ["02", "03"]] == [255, 255]
    assert_same_arrays(out / "B/03/0/tables", plate / "B/03/0/tables")


def test_select_is_in_the_indices_of_level_0(in_format, tmp_path):
    out = tmp_path / "out.zarr"
    convert(IMAGE, out, "--select", "y=16:48,x=40:", *in_format)
    validate_ome(out)
    for image in ["", "labels/nuclei"]:
        assert_array_equal(read(out / image / "0"), read(IMAGE / image / "0")[:, 16:48, 40:])
        assert_array_equal(read(out / image / "1"), read(IMAGE / image / "1")[:, 8:24, 20:])
        corner = {"c": 0, "y": 8, "x": 20}
        assert placement(out / image) == [(scale, corner) for scale, _ in placement(IMAGE)]


def test_a_step_scales_the_pixels(tmp_path):
    convert(IMAGE, tmp_path / "out.zarr", "--select", "x=4::2")
    assert_array_equal(read(tmp_path / "out.zarr/1"), read(IMAGE / "1")[:, :, 2::2])
    assert [(scale["x"], at["x"]) for scale, at in placement(tmp_path / "out.zarr")] == [(1, 2), (2, 2)]


@pytest.mark.parametrize(("selection", "taken"), [("c=1:2", np.s_[1:2]), ("c=1", 1), ('c="GFP"', 1)])
def test_selecting_a_channel_keeps_its_settings_and_the_labels(selection, taken, in_format, tmp_path):
    out = tmp_path / "out.zarr"
    convert(IMAGE, out, "--select", selection, *in_format)
    validate_ome(out)
    assert_array_equal(read(out / "1"), read(IMAGE / "1")[taken], strict=True)
    assert ome(out)["omero"]["channels"] == ome(IMAGE)["omero"]["channels"][1:]
    assert_array_equal(read(out / "labels/nuclei/0").squeeze(), read(IMAGE / "labels/nuclei/0")[0])


def test_a_selection_that_leaves_one_space_axis_is_refused(tmp_path):
    assert "N:N+1" in fail(IMAGE, tmp_path / "out.zarr", "--select", "y=3", status=COMMAND_AT_FAULT)


def test_rescale_auto_is_per_channel_and_the_same_on_every_level(in_format, tmp_path):
    out = tmp_path / "out.zarr"
    convert(IMAGE, out, "--dtype", "u8", "--rescale", "auto", *in_format)
    validate_ome(out)
    low, high = (end(read(IMAGE / "0"), axis=(1, 2), keepdims=True).astype(float) for end in [np.min, np.max])
    for level in "01":
        assert node(out / level).dtype == np.uint8
        assert_allclose(read(out / level), (read(IMAGE / level) - low) / (high - low) * 255, atol=0.500001, rtol=0)
    for old, new, least, greatest in zip(windows(IMAGE), windows(out), low.flat, high.flat, strict=True):
        ends = {key: (old[key] - least) / (greatest - least) * 255 for key in ["start", "end"]}
        assert new == pytest.approx({"min": 0, "max": 255, **ends})
    assert_same_arrays(out / "labels", IMAGE / "labels")


def test_rescale_maps_a_given_range_onto_0_to_1_for_floats(tmp_path):
    convert(IMAGE, tmp_path / "out.zarr", "--dtype", "f32", "--rescale", "0:4000")
    assert_array_equal(read(tmp_path / "out.zarr/0"), (read(IMAGE / "0") / 4000).astype(np.float32), strict=True)
    assert windows(tmp_path / "out.zarr")[0] == {"min": 0, "max": 1, "start": 0.05, "end": 0.75}


def test_values_outside_a_given_range_are_out_of_range(tmp_path):
    flags = [IMAGE, tmp_path / "out.zarr", "--dtype", "u8", "--rescale", "100:1120"]
    assert "clamp" in fail(*flags, status=DATA_AT_FAULT)
    convert(*flags, "--out-of-range", "clamp")
    assert_allclose(read(tmp_path / "out.zarr/0"), np.clip((read(IMAGE / "0") - 100.0) / 4, 0, 255), atol=0.500001)


@pytest.mark.parametrize("given", [IMAGE, IMAGE / "0"], ids=["image", "level"])
def test_channel_labels_are_names(given):
    dapi, gfp = read(IMAGE / "0").astype(int)
    assert json.loads(succeed(given, "-", "--expr", "max(DAPI-GFP)")) == (dapi - gfp).max()


def test_a_result_computed_from_an_image_does_not_claim_to_be_one(tmp_path):
    convert(IMAGE, tmp_path / "out.zarr", "--expr", "ratio=GFP/DAPI")
    assert "multiscales" not in node(tmp_path / "out.zarr").attrs
    assert_allclose(read(tmp_path / "out.zarr/ratio"), read(IMAGE / "0")[1] / read(IMAGE / "0")[0], rtol=1e-7)


def test_var_may_not_leave_out_a_level(tmp_path):
    assert "--var" in fail(IMAGE, tmp_path / "out.zarr", "--var", "0", status=COMMAND_AT_FAULT)


def test_paths_and_windows_of_the_wrong_json_type_are_still_followed(tmp_path):
    """Some plates in use give a level's path as a number, and a window's ends as text."""
    given = shutil.copytree(IMAGE, tmp_path / "in.zarr")
    for image in [given, given / "labels/nuclei"]:
        loose = re.sub(r'"path": "(\d)"', r'"path": \1', (image / ".zattrs").read_text())
        (image / ".zattrs").write_text(re.sub(r'"(start|end)": (\d+)', r'"\1": "\2"', loose))
    for source, out in [(IMAGE, "strict.zarr"), (given, "loose.zarr")]:
        convert(source, tmp_path / out, "--dtype", "u8", "--rescale", "auto", "--select", "y=16:48")
    assert_same_arrays(tmp_path / "loose.zarr", tmp_path / "strict.zarr")
    assert_array_equal(
        read(tmp_path / "loose.zarr/labels/nuclei/0"), read(IMAGE / "labels/nuclei/0")[:, 16:48], strict=True
    )
    assert float(windows(tmp_path / "loose.zarr")[0]["end"]) == windows(tmp_path / "strict.zarr")[0]["end"]


def test_auto_covers_a_coarse_level_that_overshoots_level_0(tmp_path):
    """Cubic and Lanczos downsampling ring past the range of their input."""
    given = shutil.copytree(IMAGE, tmp_path / "in.zarr")
    zarr.open_array(given / "1")[0, 0, 0] = 5000
    convert(given, tmp_path / "out.zarr", "--dtype", "u8", "--rescale", "auto")
    assert read(tmp_path / "out.zarr/0")[0].max() < read(tmp_path / "out.zarr/1")[0, 0, 0] == 255


def test_an_older_version_converts_only_within_its_format(tmp_path):
    given = shutil.copytree(IMAGE, tmp_path / "in.zarr")
    (given / ".zattrs").write_text((IMAGE / ".zattrs").read_text().replace('"0.4"', '"0.3"'))
    assert "0.3" in fail(given, tmp_path / "out.zarr", "--zarr-format", "3", status=DATA_AT_FAULT)
    convert(given, tmp_path / "out.zarr", "--dtype", "f32")
    assert ome(tmp_path / "out.zarr") == ome(given)
