"""tifffile and ome-types read our OME-TIFFs, levels included."""

import numpy as np
import ome_types
import pytest
import tifffile
from numpy.testing import assert_array_equal

from stores import FIXTURES, IMAGE, arrays, ome, save
from support import COMMAND_AT_FAULT, convert, fail, read, succeed, write

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]
STACK = np.random.default_rng(0).integers(0, 200, (2, 3, 4, 50, 70), "u2")


def described(path):
    with tifffile.TiffFile(path) as file:
        assert file.is_ome and file.pages[0].is_tiled
        return ome_types.from_xml(file.ome_metadata, validate=True)


def levels(path, series=0):
    with tifffile.TiffFile(path) as file:
        return [level.asarray() for level in file.series[series].levels]


def acquisition(name="in.ome.tif"):
    metadata = {
        "axes": "TCZYX",
        "Name": "Embryo & yolk",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 2,
        "TimeIncrement": 30,
        "Channel": {"Name": ["DAPI", "Grün", "RFP"], "Color": [65535, 16711935, -16776961]},
        "Plane": {"PositionX": [100.0] * 24, "PositionY": [-7.0] * 24},
    }
    tifffile.imwrite(name, STACK, ome=True, metadata=metadata)
    return name


def test_sizes_channels_and_positions_are_kept():
    convert(acquisition(), "store.zarr")
    convert("store.zarr", "out.ome.tif", "--pyramid", 2, "--downsample", "max", "--chunks", "32,16", "--verify")
    (image,) = described("out.ome.tif").images
    pixels = image.pixels
    assert (image.name, pixels.physical_size_x, pixels.physical_size_y, pixels.physical_size_z) == (
        "Embryo & yolk",
        0.5,
        0.25,
        2,
    )
    assert (pixels.physical_size_x_unit.value, pixels.time_increment, pixels.time_increment_unit.value) == (
        "µm",
        30,
        "s",
    )
    assert [(c.name, c.color.as_hex()) for c in pixels.channels] == [
        ("DAPI", "#00f"),
        ("Grün", "#0f0"),
        ("RFP", "#f00"),
    ]
    assert {(plane.position_x, plane.position_y) for plane in pixels.planes} == {(100, -7)}
    full, half = levels("out.ome.tif")
    assert_array_equal(full, STACK)
    assert_array_equal(half, STACK.reshape(2, 3, 4, 25, 2, 35, 2).max((4, 6)))
    convert("out.ome.tif", "again.zarr")
    assert ome("again.zarr")["multiscales"] == ome("store.zarr")["multiscales"]


def test_the_instruments_xml_is_kept_once():
    original = tifffile.TiffFile(acquisition()).ome_metadata
    convert("in.ome.tif", "one.tif", "--select", "z=1")
    convert("one.tif", "two.tif")
    assert [note.value for note in described("two.tif").structured_annotations.comment_annotations] == [original]


def test_an_image_keeps_its_levels_and_labels():
    convert(IMAGE, "out.tif")
    images, stored = described("out.tif").images, arrays(IMAGE)
    assert len(levels("out.tif")) == len(ome(IMAGE)["multiscales"][0]["datasets"])
    assert [image.name for image in images[1:]] == [
        path[:-2] for path in stored if path.startswith("labels") and path.endswith("/0")
    ]
    for series, path in enumerate(["0", *(f"{image.name}/0" for image in images[1:])]):
        own = levels("out.tif", series)
        assert_array_equal(own[0], stored[path][...].squeeze())
        assert series == 0 or set(np.unique(own[-1])) <= set(np.unique(own[0]))


def test_each_field_of_a_plate_is_an_image():
    plate = FIXTURES / "plate.ome.zarr"
    convert(plate, "out.tif")
    for series, image in enumerate(described("out.tif").images):
        assert_array_equal(levels("out.tif", series)[0], read(plate / image.name / "0").squeeze())


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "f4", "f8", "bool"])
def test_a_plain_array_is_put_in_omes_order(dtype):
    values = STACK[0].astype(dtype)
    write("in.zarr", values.transpose(2, 3, 1, 0), dims=["y", "x", "z", "c"])
    convert("in.zarr", "out.tif", "--channels", "a,b,c", "--pixel-size", "z=1um,y=300nm,x=300nm")
    pixels = described("out.tif").images[0].pixels
    assert ([channel.name for channel in pixels.channels], pixels.size_z) == (["a", "b", "c"], 4)
    assert (pixels.physical_size_x, pixels.physical_size_x_unit.value) == (300, "nm")
    assert_array_equal(levels("out.tif")[0], values)


def test_a_picture_keeps_its_pixels_together():
    picture = STACK[0, :, 0].transpose(1, 2, 0).astype("u1")
    tifffile.imwrite("in.tif", picture, photometric="rgb")
    convert("in.tif", "out.tif", "--pyramid", 2)
    assert described("out.tif").images[0].pixels.channels[0].samples_per_pixel == 3
    assert tifffile.TiffFile("out.tif").pages[0].photometric.name == "RGB"
    assert_array_equal(levels("out.tif")[0], picture)
    assert levels("out.tif")[1].shape == (25, 35, 3)


def test_markers_packing_and_uneven_positions_are_kept():
    attrs = {"scale_factor": 0.5, "missing_value": 7}
    save("in.zarr", {"v": (("z", "y", "x"), STACK[0, 0], attrs)}, coords={"z": ("z", [0, 1, 5, 6], {"units": "um"})})
    convert("in.zarr", "out.tif")
    assert succeed("out.tif", "-", "--expr", "nansum(a)") == succeed("in.zarr", "-", "--expr", "nansum(v)")
    (notes,) = described("out.tif").structured_annotations.map_annotations
    assert dict(notes.value) == {"z": '["0","1","5","6"]', "z units": "um"}


def test_a_file_for_each_time_and_channel():
    convert(acquisition(), "t{t:03d}/{c}.ome.tif")
    pixels = described("t030/Grün.ome.tif").images[0].pixels
    assert (pixels.channels[0].name, pixels.channels[0].color.as_hex(), pixels.planes[0].delta_t) == (
        "Grün",
        "#0f0",
        30,
    )
    assert_array_equal(levels("t030/Grün.ome.tif")[0], STACK[1, 1])


@pytest.mark.parametrize(("shape", "dtype", "saying"), [((4, 4), "i8", "--dtype"), ((4,), "u1", "NetCDF")])
def test_what_ome_tiff_lacks_is_refused(shape, dtype, saying):
    assert saying in fail(write("in.zarr", np.ones(shape, dtype)), "out.tif", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("kind", [{}, {"ome": True}, {"imagej": True}])
def test_white_at_zero_stays_so(kind):
    tifffile.imwrite("in.tif", STACK[0, 0], photometric="miniswhite", **kind)
    convert("in.tif", "store.zarr")
    for source in ["in.tif", "store.zarr"]:
        convert(source, "out.ome.tif", "--overwrite")
        assert tifffile.TiffFile("out.ome.tif").pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert_array_equal(levels("out.ome.tif")[0], STACK[0, 0])


def test_wavelengths_follow_their_channels():
    channels = {"EmissionWavelength": [450.0, 520.0, 610.5], "ExcitationWavelength": [405.0, 488.0, 561.0]}
    tifffile.imwrite("in.ome.tif", STACK, ome=True, metadata={"axes": "TCZYX", "Channel": channels})
    convert("in.ome.tif", "store.zarr")
    convert("store.zarr", "out.ome.tif", "--select", "c=1:3")
    got = described("out.ome.tif").images[0].pixels.channels
    assert [(own.excitation_wavelength, own.emission_wavelength) for own in got] == [(488, 520), (561, 610.5)]
