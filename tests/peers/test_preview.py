"""--preview, read back with Pillow and compared with Matplotlib's viridis."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import colormaps
from PIL import Image

from support import COMMAND_AT_FAULT, convert, fail, write

PAPER, MISSING = (255, 255, 255), (200, 200, 200)
TOP, BELOW = 36, 60
PLANE = np.array([[10.0, 11, 12], [13, np.nan, 20]])


def assert_shows(file, plane):
    """The picture has `plane` from the top left, on a scale from its least to its greatest value."""
    image = Image.open(file)
    low, high = float(np.nanmin(plane)), float(np.nanmax(plane))
    assert max(image.size) <= 1024
    assert [float(word) for word in image.text["Description"].split()[3::2]] == pytest.approx([low, high])
    field = np.asarray(image)[TOP:-BELOW]
    field = field[:, (field[0] != PAPER).any(axis=1)]
    zoom = len(field) // len(plane)
    expected = np.where(
        np.isnan(plane)[..., None], MISSING, colormaps["viridis"]((plane - low) / (high - low))[..., :3] * 255
    )
    np.testing.assert_allclose(field[::zoom, ::zoom], expected, atol=10)


def packed(path, latitudes, dims=("time", "lat", "lon")):
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), [PLANE, -PLANE])}, coords={"lat": latitudes})
    encoding = {"sst": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 5.0, "_FillValue": -99}}
    dataset.transpose(*dims).to_zarr(path, encoding=encoding)
    return path


@pytest.mark.parametrize(
    ("source", "out", "flags"),
    [
        ("in", "out", ["--dtype", "i32"]),
        ("in/sst", "out", []),
        ("in", "out", ["--expr", "sst+0"]),
        ("in", "out", ["--expr", "sst[:, ::-1]"]),
        ("in", "out", ["--expr", "first=-sst", "--expr", "last=sst", "--expr", "shown=-first"]),
        ("in", "-", ["--expr", "sst"]),
        ("in/sst", "-", []),
    ],
)
def test_physical_values_are_drawn_with_north_up(tmp_path, source, out, flags):
    packed(tmp_path / "in", [-5.0, 5.0])
    convert(source, out, *flags, "--preview", "new/p.png", cwd=tmp_path)
    assert_shows(tmp_path / "new/p.png", PLANE[::-1])


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("time", "lon", "lat")])
def test_rows_that_run_south_are_not_flipped(tmp_path, dims):
    convert(packed(tmp_path / "in", [5.0, -5.0], dims), tmp_path / "out", "--preview", tmp_path / "p.png")
    assert_shows(tmp_path / "p.png", PLANE)


@pytest.mark.parametrize("values", [np.array([[3 + 4j, 1], [0, -2j]]), np.array([[True, False]])])
def test_complex_numbers_and_bools_are_drawn(tmp_path, values):
    for out in (tmp_path / "out", "-"):
        convert(write(tmp_path / "in", values, overwrite=True), out, "--expr", "a", "--preview", tmp_path / "p.png")
        assert_shows(tmp_path / "p.png", np.abs(values).astype(float))


def test_a_large_result_is_sampled_by_finalize(tmp_path):
    values = (np.add.outer(np.arange(1500) // 100, np.arange(2500) // 500) % 3).astype("uint8")
    job = [write(tmp_path / "in", values, chunks=(500, 500)), tmp_path / "out", "--preview", tmp_path / "p.png"]
    convert(*job, "--part", "0/1")
    assert not (tmp_path / "p.png").exists()
    convert(*job, "--finalize")
    assert_shows(tmp_path / "p.png", values[::3, ::3].astype(float))


@pytest.mark.parametrize("value", [np.nan, 0, 1e308, np.inf])
def test_a_plane_of_one_value_is_drawn(tmp_path, value):
    convert(write(tmp_path / "in", np.full((2, 2), float(value))), tmp_path / "out", "--preview", tmp_path / "p.png")
    assert (Image.open(tmp_path / "p.png").getpixel((400, 400)) == MISSING) == np.isnan(value)


def test_what_cannot_be_drawn_is_refused_before_the_run(tmp_path):
    job = [write(tmp_path / "in", PLANE), tmp_path / "out", "--preview"]
    assert "two dimensions" in fail(*job, tmp_path / "p.png", "--expr", "a[0]", status=COMMAND_AT_FAULT)
    assert ".png" in fail(*job, tmp_path / "p.jpg", status=COMMAND_AT_FAULT)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
