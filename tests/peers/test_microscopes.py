""".npz, N5, MRC, Imaris, Aperio's slides and OME-Zarr 0.6, against the libraries that write them."""

import json
import shutil
import struct
from pathlib import Path

import h5py
import mrcfile
import ngff_zarr
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from microscopes import axes, letters, write_imaris, write_n5, write_svs
from stores import node, ome, validate_ome
from support import DATA_AT_FAULT, assert_same, convert, fail, metadata, read, run, succeed, write

UM = "micrometer"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    arrays = {
        "big": noise((900, 700), "f8"),
        "turned": np.asfortranarray(noise((3, 4, 5), ">i2")),
        "one": np.float32(3),
    }
    arrays |= {"text": np.array(["a", "bc"]), "layer/weight": noise(3), "none": np.zeros((0, 2))}
    save("in.npz", **arrays, pickled=np.array([{}]))
    assert "pickled Python objects" in fail("in.npz", "out", status=DATA_AT_FAULT)
    convert("in.npz", "out", "--drop", "pickled")
    for name, values in arrays.items():
        np.testing.assert_array_equal(read(f"out/{name}"), values)
    assert float(succeed("in.npz/big", "-", "--expr", "sum(a)")) == arrays["big"].sum()


COMPRESSIONS = [{"type": name} for name in ["raw", "gzip", "bzip2", "xz"]] + [
    {"type": "gzip", "useZlib": True},
    {"type": "zstd", "level": 1},
    {"type": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
]


@pytest.mark.parametrize(
    "compression, dtype", zip(COMPRESSIONS, ["u1", "u2", "i4", "f4", "f8", "u8", "i2"], strict=True)
)
def test_n5(compression, dtype):
    values = noise((7, 20, 33), dtype)
    values[:4, :8] = 0
    convert(write_n5("plain", values, (4, 8, 16), compression), "array")
    assert_same(read("array"), values)
    convert(
        write_n5("in", values, (4, 8, 16), compression, resolution=[4, 5, 40], units=["nm"] * 3), "out", "--pyramid", 2
    )
    assert_same(read("out/0"), values)
    assert axes("out") == {"z": ("nanometer", 40, 0), "y": ("nanometer", 5, 0), "x": ("nanometer", 4, 0)}
    validate_ome(Path("out"))


def test_n5_blocks_that_end_with_the_dataset():
    values = noise((3, 5))
    write_n5("in", values, (2, 4), {"type": "raw"})
    for row, column in np.ndindex(2, 2):
        block = values[2 * row :, 4 * column :][:2, :4]
        Path(f"in/{column}/{row}").write_bytes(
            struct.pack(">HHII", 0, 2, *block.shape[::-1]) + block.astype(">u2").tobytes()
        )
    convert("in", "out")
    assert_same(read("out"), values)


def test_n5_axes_and_containers():
    values = noise((4, 2, 6, 8))
    stated = {"axes": ["x", "y", "c", "z"], "resolution": [1, 2, 1, 3], "units": ["um", "um", "", "um"]}
    write_n5("in.n5/mixed", values, (2, 1, 4, 4), **stated)
    transform = {"axes": ["z", "y", "x"], "scale": [3, 2, 1], "translate": [30, 20, 10], "units": ["um"] * 3}
    write_n5("in.n5/em/s0", values[:, 0], (2, 4, 4), transform=transform)
    write_n5("in.n5/viewer/s0", values[:, 1], (2, 4, 4))
    write_n5("in.n5/viewer/s1", values[:, 1, ::2, ::2], (2, 4, 4), downsamplingFactors=[2, 2, 1])
    Path("in.n5/viewer/attributes.json").write_text(
        json.dumps({"pixelResolution": {"dimensions": [1, 2, 3], "unit": "um"}})
    )
    convert("in.n5", "out")
    assert_same(read("out/mixed/0"), values.swapaxes(0, 1))
    assert_same(read("out/viewer/0"), values[:, 1])
    assert axes("out/em") == {"z": (UM, 3, 30), "y": (UM, 2, 20), "x": (UM, 1, 10)}
    assert {"c": (None, 1, 0)} | axes("out/viewer") == axes("out/mixed")
    convert("in.n5/viewer/s1", "lower")
    assert axes("lower") == {"z": (UM, 3, 0), "y": (UM, 4, 1), "x": (UM, 2, 0.5)}


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i2", "u2", "f2", "f4", ">f4", "c8"])
def test_mrc(dtype):
    values = noise((5, 6, 7), dtype) - (dtype != "u2") * np.ones(1, dtype)
    with mrcfile.new("in.mrc", values.astype(dtype), compression="gzip" if dtype == "f4" else None) as file:
        file.voxel_size, file.header.origin = (1.06, 2.5, 3), (10, 20, -30)
        file.set_extended_header(np.zeros(24, "V1"))
    convert("in.mrc", "out")
    assert_same(read("out/0"), values)
    assert axes("out") == {"z": ("angstrom", 3, -30), "y": ("angstrom", 2.5, 20), "x": ("angstrom", 1.06, 10)}
    validate_ome(Path("out"))


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2), (2, 1, 3), (2, 3, 1)])
def test_mrc_axes(order):
    values = noise((5, 6, 7), "f4")
    with mrcfile.new("in.map", values.transpose([3 - axis for axis in order[::-1]]).copy()) as file:
        file.header.mapc, file.header.mapr, file.header.maps = order
        file.header.mx, file.header.my, file.header.mz, file.header.cella = 7, 6, 5, (7, 12, 15)
        file.header.nxstart, file.header.nystart, file.header.nzstart = order
    convert("in.map", "out")
    assert_same(read("out/0"), values)
    assert axes("out") == {"z": ("angstrom", 3, 9), "y": ("angstrom", 2, 4), "x": ("angstrom", 1, 1)}


def test_mrc_stacks_are_not_volumes():
    for shape, names in {(4, 8, 8): "tyx", (2, 4, 8, 8): "tzyx", (8, 8): "yx"}.items():
        with mrcfile.new("in.mrcs", noise(shape), overwrite=True) as file:
            if names == "tyx":
                file.set_image_stack()
        convert("in.mrcs", "out", "--overwrite", "--pyramid", 2)
        assert_same(read("out/0"), noise(shape))
        assert list(axes("out")) == list(names) and (names == "yx" or len(read("out/1")) == shape[0])


def test_imods_bytes_are_unsigned_unless_it_says_otherwise():
    with mrcfile.new("in.mrc", np.full((2, 2), -56, "i1")):
        pass
    for flags, value in {0: 200, 1: -56}.items():
        with open("in.mrc", "r+b") as file:
            file.seek(152)
            file.write(struct.pack("<ii", 1146047817, flags))
        assert int(succeed("in.mrc", "-", "--expr", "max(a)")) == value


@pytest.mark.parametrize("shape", [(3, 2, 5, 20, 27), (1, 3, 1, 9, 9), (1, 1, 9, 8, 8)])
@pytest.mark.parametrize("options", [{"chunks": (4, 8, 8), "compression": "gzip"}, {}], ids=["chunks", "contiguous"])
def test_imaris(shape, options):
    values = noise(shape)
    convert(write_imaris("in.ims", values, start=(10, 20, 30), **options), "out")
    assert_same(read("out/0"), values.squeeze())
    every = {
        "t": ("second", 30, 0),
        "c": (None, 1, 0),
        "z": (UM, 2, 11),
        "y": (UM, 0.5, 20.25),
        "x": (UM, 0.25, 30.125),
    }
    assert axes("out") == {name: own for (name, own), length in zip(every.items(), shape, strict=True) if length > 1}
    assert [(own["label"], own["color"]) for own in ome("out")["omero"]["channels"]] == [
        (f"dye {n}", "00FF80") for n in range(shape[1])
    ]
    assert node("out/0").chunks[: sum(length > 1 for length in shape[:2])] in [(), (1,), (1, 1)]
    validate_ome(Path("out"))


def test_uneven_times_of_imaris_get_no_step():
    report = convert(write_imaris("in.ims", noise((3, 1, 1, 8, 8)), seconds=[0, 10, 60]), "out")
    assert axes("out")["t"] == (None, 1, 0) and "not evenly spaced" in report["warnings"][0]


def stained():
    y, x = np.mgrid[:700, :900]
    return np.stack([200 + x // 30, 120 + y // 20, 170 + (x + y) // 80], -1).astype("u1")


@pytest.mark.parametrize("space", ["ycbcr", "rgb", "mislabelled"])
def test_a_slide(space):
    options = {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)} if space == "rgb" else {}
    write_svs("in.svs", stained(), **options)
    if space == "mislabelled":
        with tifffile.TiffFile("in.svs", mode="r+") as file:
            file.pages[0].tags["PhotometricInterpretation"].overwrite(2)
    report = convert("in.svs", "out", "--pyramid", "auto", "--preview", "slide.png")
    assert report["warnings"] == [
        "in.svs: these pictures are left out: thumbnail (113 by 88), label (30 by 20), macro (30 by 20)"
    ]
    assert_allclose(np.moveaxis(read("out/0"), 0, -1), tifffile.imread("in.svs"), atol=1)
    assert_allclose(np.moveaxis(read("out/0"), 0, -1)[:-20, :-20], stained()[:-20, :-20], atol=4)
    assert axes("out") == {"c": (None, 1, 0), "y": (UM, 0.499, 0), "x": (UM, 0.499, 0)}
    channels = [(own["color"], own["window"]["start"], own["window"]["end"]) for own in ome("out")["omero"]["channels"]]
    assert channels == [(colour, 0, 255) for colour in ["FF0000", "00FF00", "0000FF"]]
    picture = np.asarray(Image.open("slide.png").convert("RGB"))
    assert_allclose(picture[36 + 350, picture.shape[1] // 2], stained()[350, 450], atol=5)
    validate_ome(Path("out"))


def damage(path, cut):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 3 : len(data) // 3 + 40] = bytes(40)
    Path(path).write_bytes(Path(path).read_bytes()[: len(data) // 2] if cut else data)


@pytest.mark.parametrize("name", ["in.npz", "in.mrc", "in.ims", "in.svs", "in.n5"])
def test_a_damaged_file_is_named(name):
    values, file = noise((30, 40, 50)), name if name != "in.n5" else "in.n5/0/0/0"
    for cut in (True, False)[: 1 if name in ("in.mrc", "in.svs") else 2]:
        shutil.rmtree("in.n5", ignore_errors=True)
        np.savez("in.npz", a=values)
        mrcfile.write("in.mrc", values, overwrite=True)
        write_imaris("in.ims", values[None, None], compression="gzip")
        write_svs("in.svs", stained())
        write_n5("in.n5", values, (16, 16, 16))
        damage(file, cut)
        assert file in fail(name, "out", status=DATA_AT_FAULT)


@pytest.mark.parametrize("name", ["in.npz", "in.mrc", "in.n5/attributes.json", "in.n5/0/0"])
def test_no_byte_of_a_header_causes_a_panic(name):
    np.savez("in.npz", a=noise(3))
    mrcfile.write("in.mrc", noise((2, 3, 4)))
    write_n5("in.n5", noise((3, 4)), (2, 2), {"type": "raw"}, resolution=[1, 1])
    data = Path(name).read_bytes()
    for place in range(0, min(len(data), 224), 1 + 2 * (len(data) > 50)):
        Path(name).write_bytes(data[:place] + bytes([data[place] ^ (0xFF if place % 2 else 0x08)]) + data[place + 1 :])
        assert run(name.split("/")[0], "out", "--overwrite").returncode in (0, 1, 2)


def test_ome_06():
    values = noise((2, 16, 16))
    image = ngff_zarr.to_ngff_image(values, dims=list("cyx"), scale={"y": 0.5, "x": 0.25}, translation={"y": 1, "x": 2})
    ngff_zarr.to_ngff_zarr(
        "in", ngff_zarr.to_multiscales(image, [2], method=ngff_zarr.Methods.DASK_BIN_SHRINK), version="0.6"
    )
    convert("in", "same", "--chunks", "y=4")
    assert metadata("same")["attributes"] == metadata("in")["attributes"]
    convert("in", "cut", "--sel", "x=3..4", "--pyramid", 2)
    assert_same(read("cut/0"), values[..., 4:9])
    assert axes("cut") == {"c": (None, 1, 0), "y": (None, 0.5, 1), "x": (None, 0.25, 3)}
    validate_ome(Path("cut"))
    convert("in", "old", "--zarr-format", 2)
    validate_ome(Path("old"))

    document = metadata("in")
    (multiscale,) = document["attributes"]["ome"]["multiscales"]
    multiscale["coordinateSystems"].insert(0, {"name": "atlas", "axes": [{"name": name} for name in "abc"]})
    Path("in/zarr.json").write_text(json.dumps(document))
    assert "other coordinate systems" in convert("in", "less", "--select", "y=2:")["warnings"][0]
    assert axes("less")["y"] == (None, 0.5, 2)


def test_compare_takes_a_pyramid_by_its_full_level():
    values = noise((2, 40, 40))
    tifffile.imwrite("in.ome.tif", values, metadata={"axes": "CYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2})
    convert("in.ome.tif", "two", "--pyramid", 2)
    convert("two", "three", "--pyramid", 3)
    for other in ["in.ome.tif", "three"]:
        succeed("--compare", other, "two")
    convert(write("plain", values, dims=tuple("cyx")), "image", "--pyramid", 2)
    succeed("--compare", "plain", "image")
    values[1, 2, 3] += 1
    assert "1 element differs" in run("--compare", write("other", values, dims=tuple("cyx")), "image").stdout
    convert(Path(__file__).parents[2] / "fixtures/files/scene.tif", "map")
    convert("map", "levels", "--pyramid", 2)
    succeed("--compare", "map", "levels")


def test_a_time_lapse_grows_with_its_levels():
    values = noise((4, 2, 3, 20, 20))
    stated = {
        "axes": "CZYX",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 2,
        "Channel": {"Name": ["a", "b"]},
    }
    for time, volume in enumerate(values):
        tifffile.imwrite(f"t{time}.ome.tif", volume, metadata=stated)
        convert(f"t{time}.ome.tif", "out", "--append", "t", "--pyramid", 3, "--pixel-size", "t=30s")
    convert("t{t}.ome.tif", "whole", "--pyramid", 3, "--pixel-size", "t=30s")
    assert_same(read("out/0"), values)
    assert axes("out") == axes("whole") and axes("out")["t"] == ("second", 30, 0)
    for level in "12":
        assert_same(read(f"out/{level}"), read(f"whole/{level}"))
    validate_ome(Path("out"))


def test_imaris_files_are_joined_and_appended_by_their_dates():
    values = noise((4, 1, 2, 8, 8))
    write_imaris("a.ims", values[2:], seconds=[60, 90])
    write_imaris("b.ims", values[:2], seconds=[0, 30])
    convert("a.ims", "b.ims", "joined.zarr", "--concat", "t")
    for name in "baab":
        convert(f"{name}.ims", "grown.zarr", "--append", "t")
    assert_same(read("joined.zarr/0"), values[:, 0])
    assert_same(read("grown.zarr/0"), values[:, 0])


def test_a_header_that_disagrees_with_the_values_is_reported():
    with h5py.File(write_imaris("in.ims", noise((2, 1, 2, 8, 8))), "a") as file:
        file["DataSetInfo/TimeInfo"].attrs["DatasetTimePoints"] = letters(3)
    assert "states 3 time points" in fail("in.ims", "out.zarr", status=DATA_AT_FAULT)
    mrcfile.write("in.mrc", noise((3, 4, 5)))
    with open("in.mrc", "ab") as file:
        file.write(bytes(40))
    assert "40 bytes more" in run("in.mrc", "out.zarr").stderr
    assert ome("out.zarr")["omero"]["channels"][0]["window"]["max"] == noise((3, 4, 5)).max()
