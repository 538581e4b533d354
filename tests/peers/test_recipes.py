"""The commands in the guide, the reference pages and the README's first example run, and do what the pages say."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rioxarray
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from series import joined
from stores import CUBE, FIXTURES, IMAGE, SCENE, assert_same_dataset, gdal_raster, load, node, validate_ome
from support import BINARY, CPU_IS_FASTER, EVERY_RUN, ROOT, read

MANY = FIXTURES / "many"


def examples(page, section=None):
    """Each `sh` block of a page or one of its sections, with the `text` block that directly follows it, if any."""
    text = (ROOT / page).read_text()
    if section:
        (text,) = [part for part in text.split("\n## ") if part.startswith(f"{section}\n")]
    return re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL)


def checkout(folder):
    shutil.copytree(FIXTURES, folder / "fixtures")
    return folder


def shell(script, folder):
    """What a script prints, with `zarr-convert` standing for the binary under test."""
    binary = shlex.join([os.path.abspath(shutil.which(BINARY)), *EVERY_RUN])
    command = ["bash", "-ec", f'zarr-convert() {{ {binary} "$@"; }}\n{script}']
    done = subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True, timeout=300)
    expected = (CPU_IS_FASTER, "these pictures are left out")
    warnings = [line for line in done.stderr.splitlines() if "warning" in line and not any(e in line for e in expected)]
    assert done.returncode == 0 and not warnings, script + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def out(tmp_path_factory) -> Path:
    """The folder that the guide writes, once each command has printed what the page shows."""
    folder = checkout(tmp_path_factory.mktemp("recipes"))
    for script, shown in examples("docs/guide.md"):
        assert shell(script, folder) == shown
    return folder / "out"


def printed(part):
    """The number that the page shows after the command that contains `part`."""
    (shown,) = [shown for script, shown in examples("docs/guide.md") if part in script and shown]
    return float(shown)


def test_the_guide_shows_the_pictures_that_its_commands_draw(out):
    names = re.findall(r'src="pictures/(.*?)"', (ROOT / "docs/guide.md").read_text())
    assert sorted(names) == sorted(path.name for path in out.glob("*.png"))
    for name in names:
        with Image.open(out / name) as drawn, Image.open(ROOT / "docs/pictures" / name) as shown:
            assert_array_equal(drawn.convert("RGB"), shown.convert("RGB"), f"copy out/{name} to docs/pictures")


def test_the_netcdf_file(out):
    cube = xr.load_dataset(FIXTURES / "files/cube.nc")
    assert_same_dataset(load(out / "air.zarr"), cube)
    europe = cube.tas.sel(time=slice("2021-06", "2021-08"), lat=slice(75, 35), lon=[330, 0, 30])
    xr.testing.assert_equal(load(out / "europe.zarr").celsius, europe.assign_coords(lon=[-30, 0, 30]) - 273.15)
    model = xr.load_dataset(FIXTURES / "files/classic.nc").tas
    winters = model.sel(time=model.time.dt.season == "DJF").transpose(..., "time")
    xr.testing.assert_equal(load(out / "winters.zarr").t2m, winters)


def test_the_files_to_hand_on(out):
    daily, scene = xr.load_dataset(FIXTURES / "files/daily.nc"), load(SCENE)
    xr.testing.assert_equal(xr.load_dataset(out / "tas_2021.nc"), daily[["tas"]].sel(time="2021"))
    with rioxarray.open_rasterio(out / "ndvi.tif") as ndvi:
        assert_allclose(ndvi[0], (scene.nir - scene.red) / (scene.nir + scene.red), rtol=1e-6)
    assert_array_equal(tifffile.imread(out / "mip.ome.tif"), tifffile.imread(FIXTURES / "files/cells.ome.tif").max(1))


def test_the_geotiff_and_the_ome_tiff(out):
    with rioxarray.open_rasterio(FIXTURES / "files/scene.tif", masked=True) as scene:
        red, nir = scene.sel(x=slice(500050, 500150), y=slice(4599950, 4599850)).values
    assert_array_equal(load(out / "field.zarr").ndvi, (nir - red) / (nir + red))
    assert gdal_raster(out / "field.zarr", "ndvi")["geoTransform"] == [500050, 10, 0, 4599950, 0, -10]
    validate_ome(out / "nuclei.ome.zarr")
    assert_array_equal(read(out / "nuclei.ome.zarr/0"), tifffile.imread(FIXTURES / "files/cells.ome.tif")[0, 1:4])


@pytest.mark.parametrize(
    "page",
    [
        f"docs/{name}.md"
        for name in ["guide", "command", "datasets", "expressions", "formats", "many-inputs", "outputs", "selections"]
    ],
)
def test_the_manuals_examples_print_what_it_shows(tmp_path, page):
    folder = checkout(tmp_path)
    assert examples(page)
    for script, shown in examples(page):
        assert shell(script, folder) == shown
    for script in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        places = {"PYTHONPATH": str(ROOT / "python"), "ZARR_CONVERT": os.path.abspath(shutil.which(BINARY))}
        subprocess.run([sys.executable, "-c", script], cwd=folder, env=os.environ | places, check=True, timeout=300)


def test_the_jobs_that_change_the_grid(out):
    clear = rioxarray.open_rasterio(out / "clear.tif", masked=True)[0]
    crop = np.arange(7)
    fields = (900 + 600 * crop) / (4100 + 200 * crop)
    assert clear.rio.crs == 32632 and clear.rio.resolution() == (60, -60)
    assert_allclose([clear.min(), clear.max()], [fields[0], fields[-1]], rtol=1e-5)
    bias = xr.load_dataset(out / "bias.nc").bias.sel(lat=slice(60, 40), lon=slice(0, 30))
    assert_allclose(bias, 3 * np.exp(-((bias.lat - 46) ** 2 * 3 + (bias.lon - 20) ** 2) / 200) - 1, atol=0.1)
    heights = load(out / "dem.zarr/0", decode_coords="all").band_data
    assert heights.rio.crs == 3857 and 0.7 < heights.notnull().mean() < 0.76


def test_the_satellite_scene(out):
    nir, red = load(SCENE).nir, load(SCENE).red
    ndvi, indices = (nir - red) / (nir + red), load(out / "indices.zarr")
    xr.testing.assert_equal(indices.ndvi, ndvi.astype(np.float32))
    xr.testing.assert_equal(indices.savi, (1.5 * (nir - red) / (nir + red + 0.5)).astype(np.float32))
    window = load(out / "window.zarr", consolidated=True)
    xr.testing.assert_allclose(window.ndvi, ndvi[40:120, 20:100], atol=0.50001e-4, rtol=0)
    assert gdal_raster(out / "window.zarr", "ndvi")["geoTransform"] == [500200, 10, 0, 4649600, 0, -10]


def test_the_climate_cube(out):
    cube = load(CUBE)
    assert_same_dataset(load(out / "series.zarr"), cube)
    assert (node(out / "series.zarr/sst").chunks, node(out / "series.zarr/sst").shards) == ((12, 6, 6), (12, 18, 12))
    assert_same_dataset(load(out / "summer.zarr"), cube[["sst"]].sel(time=slice("2020-06", "2020-08")).astype("f4"))
    xr.testing.assert_allclose(load(out / "anomaly.zarr").anomaly, cube.sst - cube.sst.mean("time"))
    july = cube.sst.sel(time="2020-07").weighted(np.cos(np.radians(cube.lat))).mean()
    assert_allclose(printed("nansum"), july - 273.15, rtol=1e-7)


def test_the_microscope_image(out):
    for name in ["sharded", "8bit", "crop"]:
        validate_ome(out / f"{name}.ome.zarr")
    pixels, nuclei = read(IMAGE / "0"), read(IMAGE / "labels/nuclei/0")
    assert_array_equal(read(out / "sharded.ome.zarr/0"), pixels)
    assert node(out / "sharded.ome.zarr/0").shards == (1, 96, 128)
    assert read(out / "8bit.ome.zarr/0").max(axis=(1, 2)).tolist() == [255, 255]
    assert_array_equal(read(out / "crop.ome.zarr/0"), pixels[:1, 32:, 64:])
    assert printed("GFP") == pixels[1][nuclei[0] == 1].sum()


def test_the_year_of_netcdf(out):
    assert_same_dataset(load(out / "year.zarr"), joined(sorted(MANY.glob("months/*.nc"))))
    assert (node(out / "year.zarr/tas").dtype, node(out / "year.zarr/tas").chunks) == ("i2", (366, 2, 2))


def test_the_nightly_append(out):
    inputs = sorted(MANY.glob("*/*.nc"), key=lambda path: path.name)
    assert_same_dataset(load(out / "growing.zarr", consolidated=True), joined(inputs))


def test_the_folder_of_scenes(out):
    def band(name):
        paths = sorted(MANY.glob(f"scenes/*_{name}.tif"))
        return xr.concat([rioxarray.open_rasterio(path, masked=True)[0].astype("f8") for path in paths], "time")

    cube, nir, red = load(out / "scenes.zarr", decode_coords="all"), band("nir"), band("red")
    assert_array_equal([cube.nir, cube.red], [nir, red])
    assert_array_equal(cube.time, np.array(["2021-06-05", "2021-06-15", "2021-06-25"], "M8[ns]"))
    assert (cube.nir.rio.crs, cube.nir.rio.transform()) == (nir.rio.crs, nir.rio.transform())
    assert_allclose(load(out / "greenest.zarr").ndvi, ((nir - red) / (nir + red))[1:].max("time"), rtol=1e-6)


def test_the_folder_of_wells(out):
    table = pd.read_csv(out / "screen.csv").query("channel == 'GFP' and nuclei == 1")
    assert table.well.tolist() == ["B2", "B2", "B3", "B3", "C2", "C2"]
    assert table.data.tolist() == [50 + 200 * n + 10 * field for n in range(3) for field in (1, 2)]


def test_the_folder_of_planes(out):
    planes = [[tifffile.imread(MANY / f"planes/img_c{c}_z{z}.tif") for z in (0, 5, 10)] for c in (0, 1)]
    assert_array_equal(read(out / "volume.zarr"), planes)


def test_the_readmes_first_example_computes_ndvi(tmp_path):
    script = next(script for script, _ in examples("README.md") if "fixtures" in script)
    lines = script.replace("\\\n", "").splitlines()
    shell("\n".join(line for line in lines if line.startswith("zarr-convert ")), checkout(tmp_path))
    written = [path.parent for path in tmp_path.rglob("zarr.json") if "ndvi" in path.parent.name]
    (ndvi,) = [path for path in written if hasattr(node(path), "shape")]
    assert_allclose(read(ndvi)[0, :4], [0.778, -0.600, np.nan, 0.060], atol=0.0005)


def test_the_tables_of_places(out):
    tas = xr.load_dataset(FIXTURES / "files/daily.nc").tas
    monthly = tas.resample(time="MS").mean()
    table = pd.read_csv(out / "countries.csv").query("country == 'Westland'")
    assert_allclose(table.tas, (1950 * monthly[:, 1, 0] + 450 * monthly[:, 1, 1]) / 2400, rtol=1e-6)
    table = pd.read_csv(out / "stations.csv").query("name == 'Pass'")
    assert_allclose(table.tas, tas.interp(lon=100.2, lat=-60.1), rtol=1e-6)
