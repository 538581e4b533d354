"""What an OME image keeps of its input: colours, coordinates, stage positions and every plane."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from stores import FIXTURES, IMAGE, node, ome, save, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, metadata, read, succeed

RGB = ["FF0000", "00FF00", "0000FF"]
PLANES = np.arange(1, 3 * 8 * 6 + 1, dtype="u2").reshape(3, 8, 6)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def channels(path, key):
    validate_ome(path)
    return [channel.get(key) for channel in ome(path)["omero"]["channels"]]


def transforms(path, level=0):
    """The scale and the translation along each axis, by its name."""
    image = ome(path)["multiscales"][0]
    scale, *others = image["datasets"][level]["coordinateTransformations"]
    translation = others[0]["translation"] if others else [0] * len(image["axes"])
    return {axis["name"]: pair for axis, *pair in zip(image["axes"], scale["scale"], translation, strict=True)}


@pytest.mark.parametrize("dialect", [{}, {"metadata": None}, {"ome": True}, {"imagej": True}])
@pytest.mark.parametrize("shape", [(8, 8, 3), (8, 8, 4), (2, 8, 8, 3), (3, 8, 8)])
def test_samples_are_channels_in_their_colours(source, out, dialect, shape):
    is_planar = shape[-1] == 8
    if is_planar and "imagej" in dialect:
        pytest.skip("ImageJ has no planar RGB")
    colour = np.array([240, 0, 120, 255][: 3 if is_planar else shape[-1]], "u1")
    values = np.broadcast_to(colour[:, None, None] if is_planar else colour, shape)
    tifffile.imwrite(source, values, photometric="rgb", planarconfig="separate" if is_planar else "contig", **dialect)
    convert(source, out, "--pyramid", 2)
    axis = [axis["type"] for axis in ome(out)["multiscales"][0]["axes"]].index("channel")
    assert_array_equal(np.moveaxis(read(out / "1"), axis, -1).reshape(-1, len(colour))[0], colour)
    assert channels(out, "color")[:3] == RGB
    assert channels(out, "active")[: len(colour)] == [True, True, True, False][: len(colour)]


def test_dims_names_the_axes_of_a_picture(source, out):
    tifffile.imwrite(source, np.ones((8, 8, 3), "u1"), photometric="rgb")
    convert(source, out, "--dims", "y,x,c", "--pyramid", 2)
    assert (list(transforms(out)), channels(out, "color")) == (["c", "y", "x"], RGB)


@pytest.mark.parametrize(("dtype", "flags"), [("f4", []), ("u1", ["--dtype", "f32"]), ("u1", ["--nodata", 255])])
def test_what_a_mask_hides_stays_out_of_the_lower_levels(source, out, dtype, flags):
    values = np.array([[1, 1, 1, 6], [1, 1, 6, 6]], dtype)
    tifffile.imwrite(source, values)
    tifffile.imwrite(source, values > 1, append="force", subfiletype=4, photometric="mask", metadata=None)
    if flags:
        assert "--nodata" in fail(source, out, "--pyramid", 2, status=DATA_AT_FAULT)
    convert(source, out, "--pyramid", 2, "--overwrite", *flags)
    assert_array_equal(xr.open_zarr(out, drop_variables=["0", "mask"])["1"], [[np.nan, 6]])


def test_the_last_axis_of_a_picture_is_not_averaged(tmp_path, out):
    np.save(tmp_path / "in.npy", np.full((8, 8, 3), (240, 0, 120), "u1"))
    convert(tmp_path / "in.npy", out, "--pyramid", 2)
    assert_array_equal(read(out / "1"), np.full((4, 4, 3), (240, 0, 120)).transpose(2, 0, 1))


@pytest.mark.parametrize("flags", [[], ["--pyramid", 2], ["--each", "a * 2"], ["--channels", "red,dapi,c"]])
def test_the_colours_of_ome_xml_are_kept(source, out, flags):
    colours = {"Color": [-16776961, 0x00FF00FF, 0x123456FF]}
    tifffile.imwrite(source, PLANES, ome=True, photometric="minisblack", metadata={"axes": "CYX", "Channel": colours})
    convert(source, out, *flags)
    assert channels(out, "color") == ["FF0000", "00FF00", "123456"]


@pytest.mark.parametrize("byteorder", "<>")
def test_imagejs_lookup_tables_are_kept(source, out, byteorder):
    ramp, dark = np.arange(256, dtype="u1"), np.zeros(256, "u1")
    tables = np.array([[ramp, dark, ramp], [dark, ramp, ramp], [ramp[::-1]] * 3])
    tifffile.imwrite(source, PLANES, imagej=True, byteorder=byteorder, metadata={"axes": "CYX", "LUTs": list(tables)})
    convert(source, out, "--pyramid", 2, "--select", "c=::-1")
    assert channels(out, "color") == ["FFFFFF", "00FFFF", "FF00FF"]
    assert channels(out, "color_table") == [tables[2].T.tolist(), None, None]
    tifffile.imwrite(source, PLANES[0].astype("u1"), imagej=True, colormap=tables[0].astype("u2") * 256)
    convert(source, out, "--overwrite")
    assert channels(out, "color") == ["FF00FF"] and "color_table" not in metadata(out / "0")["attributes"]


def write_with_size(path, values, size, **options):
    """An OME-TIFF of these planes, whose XML describes `size` of them."""
    xml = tifffile.OmeXml()
    xml.addimage(values.dtype, (size, 8, 6), (size, 1, 1, 8, 6, 1), axes="ZYX")
    with tifffile.TiffWriter(path) as file:
        for number, plane in enumerate(values):
            file.write(plane, description=None if number else xml.tostring(), metadata=None, **options)


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_planes_that_were_never_written_are_missing(source, out, dtype):
    write_with_size(source, PLANES.astype(dtype), 4)
    assert "--allow-gaps" in fail(source, out, status=DATA_AT_FAULT)
    convert(source, out, "--allow-gaps")
    assert_array_equal(read(out / "0"), [*PLANES, np.full((8, 6), np.nan)])
    assert float(succeed(source, "-", "--allow-gaps", "--expr", "nanmean(a)")) == PLANES.mean()


def test_pages_that_the_xml_leaves_out_are_an_image(source, out):
    write_with_size(source, PLANES, 2)
    convert(source, out)
    assert_array_equal([*read(out / "0/0"), read(out / "1/0")], PLANES)


def test_a_mask_in_an_ome_tiff_is_refused(source, out):
    write_with_size(source, PLANES[:1], 1)
    tifffile.imwrite(source, PLANES[0] > 9, append="force", subfiletype=4, photometric="mask", metadata=None)
    assert "mask" in fail(source, out, status=DATA_AT_FAULT)


def test_nodata_beside_an_ome_tiff_is_missing(source):
    write_with_size(source, PLANES, 3)
    band = '<PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand>'
    source.with_name("in.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert float(succeed(source, "-", "--expr", "nanmin(a)")) == 2


@pytest.mark.parametrize(("unit", "factor"), [(None, 1), ("µm", 1), ("mm", 1000), ("nm", 0.001)])
def test_stage_positions_are_translations(source, out, unit, factor):
    positions = {"PositionX": [100.0] * 3, "PositionY": [-50.0] * 3, "PositionZ": [5.0, 7.0, 9.0]}
    positions |= {f"{key}Unit": [unit] * 3 for key in positions if unit}
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    described = {"axes": "ZYX", "Plane": positions, **sizes}
    tifffile.imwrite(source, PLANES, ome=True, photometric="minisblack", metadata=described)
    convert(source, out, "--pyramid", 2)
    validate_ome(out)
    assert_allclose([*transforms(out).values()], [[2, 5 * factor], [0.5, -50 * factor], [0.5, 100 * factor]])
    assert_allclose(transforms(out, 1)["x"], [1, 100 * factor + 0.25])


@pytest.mark.parametrize("names", [["v"], ["v", "w"]])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_coordinates_that_axes_cannot_hold_stay_beside_the_levels(tmp_path, out, names, zarr_format):
    times = np.array(["2020-01-01", "2020-01-05", "2020-03-01"], "M8[ns]")
    coords = {"time": times, "x": [0, 1, 2, 4, 8, 9.5], "run": ("time", ["a", "b", "c"]), "height": 2.0}
    variables = dict.fromkeys(names, (("time", "y", "x"), PLANES))
    source = save(tmp_path / "in", variables, coords=coords, zarr_format=zarr_format)
    assert convert(source, out, "--pyramid", 2)["warnings"] == []
    convert(out, tmp_path / "cut", "--sel", "time=2020-01", "--select", "x=2:6", "--pyramid", 3)
    for path, want in [(out, coords), (tmp_path / "cut", {"time": times[:2], "x": coords["x"][2:], "height": 2})]:
        validate_ome(path / ("v" if len(names) > 1 else ""))
        got = xr.open_zarr(path, consolidated=False, drop_variables=["0", "1", "2"])
        for name in ["time", "x", "height"]:
            assert_array_equal(got[name], want[name])
        assert got.run.values.tolist()[:2] == ["a", "b"]


def test_a_descending_coordinate_keeps_each_value_at_its_place(tmp_path, out):
    coords = {"y": ("y", 20 - 2.0 * np.arange(8), {"units": "um"}), "row": ("y", np.arange(8) ** 2)}
    source = save(tmp_path / "in", {"v": (("y", "x"), PLANES[0])}, coords=coords)
    assert convert(source, out, "--pyramid", 2)["warnings"] == []
    assert transforms(out)["y"] == [2, 6]
    assert_array_equal(read(out / "0"), PLANES[0, ::-1])
    assert_array_equal(read(out / "row"), coords["row"][1][::-1])


def test_a_map_that_is_made_an_image_keeps_its_crs(out):
    convert(FIXTURES / "files/scene.tif", out, "--pixel-size", "y=10m,x=10m", "--pyramid", 2)
    validate_ome(out)
    assert metadata(out / "0")["attributes"]["grid_mapping"] in node(out)


def test_a_negative_scale_is_copied_and_never_mirrored(tmp_path, out):
    source = shutil.copytree(IMAGE, tmp_path / "in", ignore=shutil.ignore_patterns("labels", ".zmetadata"))
    attributes = json.loads((source / ".zattrs").read_text())
    for level in attributes["multiscales"][0]["datasets"]:
        level["coordinateTransformations"][0]["scale"][-1] *= -1
    (source / ".zattrs").write_text(json.dumps(attributes))
    for flags in [["--pyramid", 2], ["--select", "x=0:4"]]:
        assert "negative scale" in fail(source, out, *flags, status=DATA_AT_FAULT)
    convert(source, out)
    assert transforms(out) == transforms(source)


@pytest.mark.parametrize("pattern", ["labels", "*/labels/*"])
def test_label_images_are_left_out_only_on_request(tmp_path, out, pattern):
    path = IMAGE
    if "*" in pattern:
        path = shutil.copytree(FIXTURES / "plate.ome.zarr", tmp_path / "plate")
        convert(path / "A/1/0", path / "A/1/0/labels/cells", "--expr", "max(a, axis='c') > 5")
    assert pattern in fail(path, out, "--each", "a[x=0:2]", status=COMMAND_AT_FAULT)
    convert(path, out, "--each", "a[x=0:2]", "--drop", pattern)
    assert not list(out.rglob("labels"))


@pytest.mark.parametrize(
    ("spoil", "why", "is_mended"),
    [
        (lambda image, _: image["datasets"][1].update(path="9"), "not there", True),
        (lambda image, _: image["datasets"][1]["coordinateTransformations"][0]["scale"].pop(), "a scale", True),
        (lambda image, _: image["datasets"][0]["coordinateTransformations"][0]["scale"].pop(), "a scale", False),
        (lambda image, _: image["axes"].pop(0), "has 2 axes", False),
        (lambda image, _: image["axes"][1].update(name="x"), "one name", False),
        (lambda image, _: image["axes"].reverse(), "OME's order", True),
        (lambda _, omero: omero["channels"].pop(), "lists 1 channels", True),
    ],
)
def test_faulty_metadata_is_not_passed_on(tmp_path, out, spoil, why, is_mended):
    source = shutil.copytree(IMAGE, tmp_path / "in", ignore=shutil.ignore_patterns("labels", ".zmetadata"))
    attributes = json.loads((source / ".zattrs").read_text())
    spoil(attributes["multiscales"][0], attributes["omero"])
    (source / ".zattrs").write_text(json.dumps(attributes))
    if why == "not there":
        shutil.rmtree(source / "1")
    assert why in fail(source, out, status=DATA_AT_FAULT)
    if is_mended:
        convert(source, out, "--pyramid", 2)
        validate_ome(out)
    else:
        assert why in fail(source, out, "--pyramid", 2, status=DATA_AT_FAULT)
        convert(source / "0", out)
        assert_array_equal(read(out), read(IMAGE / "0"))
