"""Mosaics of maps, of stage tiles and of STAC items."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from rasterio import Affine

from maps import UTM, gdalwarp, lon_lat, read_tiff, regridded, waves, write_tiff
from stores import ome, validate_ome
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail

pytestmark = pytest.mark.usefixtures("in_own_folder")

CORNERS = [(0, 0), (20, 450), (400, 100), (30, 30)]


def scenes(name="{}.tif", seed=0):
    """Overlapping scenes with holes, and all of them on the whole grid."""
    layers = np.full((len(CORNERS), 700, 750), np.nan)
    for number, (row, column) in enumerate(CORNERS):
        values = waves((300, 300), "u2", seed + number)
        values[np.random.default_rng(number).random(values.shape) < 0.2] = 0
        write_tiff(name.format(number), values, UTM @ Affine.translation(column, row), nodata=0)
        layers[number, row : row + 300, column : column + 300] = np.where(values, values, np.nan)
    return layers


def first(layers):
    return np.take_along_axis(layers, np.isfinite(layers).argmax(0)[None], 0)[0]


@pytest.mark.parametrize("rule", ["first", "last", "mean", "median", "min", "max"])
def test_a_value_beats_a_missing_one(rule):
    layers = scenes()
    with warnings.catch_warnings(action="ignore"):
        want = {"first": first(layers), "last": first(layers[::-1])}.get(rule)
        want = getattr(np, f"nan{rule}")(layers, 0) if want is None else want
    got = regridded("*.tif", "--mosaic", rule).band_data
    np.testing.assert_array_equal(got, np.round(want))
    assert got.encoding["dtype"] == "u2" and (got.x[0], got.y[0]) == UTM @ (0.5, 0.5)
    np.testing.assert_array_equal(
        regridded("*.tif", "--mosaic", rule, "--dtype", "f64").band_data.astype("f4"), want.astype("f4")
    )


def test_what_no_input_covers_is_not_stored_and_what_lies_outside_is_not_read():
    for number in range(2):
        write_tiff(
            f"{number}.tif", waves((64, 64)), UTM @ Affine.translation(*[number * 200_000] * 2), compress="deflate"
        )
    assert convert("*.tif", "out.zarr", "--mosaic", "first")["arrays"][0]["chunks_written"] <= 2
    # The pixels of the second are spoilt, and its header is whole.
    with tifffile.TiffFile("1.tif") as file:
        start = file.pages[0].dataoffsets[0]
    with open("1.tif", "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 64)
    got = regridded("*.tif", "--mosaic", "first", "--bounds", "500010,5199000,501030,5200020")
    np.testing.assert_array_equal(got.band_data, waves((64, 64))[:34, :34])
    assert "1.tif" in fail("*.tif", "all.zarr", "--mosaic", "first", status=DATA_AT_FAULT)


@pytest.mark.parametrize("method", ["bilinear", "cubic", "mean", "sum"])
def test_tiles_are_reprojected_without_seams(method):
    whole = waves((90, 120))
    write_tiff("whole.tiff", whole)
    for row, column in np.ndindex(3, 3):
        part = whole[30 * row :, 40 * column :][:30, :40]
        write_tiff(f"{row}{column}.tif", part, UTM @ Affine.translation(40 * column, 30 * row))
    flags = ["--to-crs", "EPSG:3035", "--resolution", 47, "--resample", method]
    xr.testing.assert_equal(regridded("*.tif", "--mosaic", "first", *flags), regridded("whole.tiff", *flags))


def test_two_zones_meet_as_in_gdal():
    write_tiff("a.tif", waves((100, 100)), Affine(100, 0, 722000, 0, -100, 5210000), "EPSG:32632")
    write_tiff("b.tif", waves((100, 100), seed=1), Affine(100, 0, 270000, 0, -100, 5208000), "EPSG:32633")
    convert("a.tif", "b.tif", "out.tif", "--mosaic", "last")
    with rasterio.open("out.tif") as file:
        assert file.crs == "EPSG:32632" and file.res == (100, 100) and file.bounds.left == 722000
        grid = ["-t_srs", "EPSG:32632", "-te", *file.bounds, "-tr", 100, 100, "-wo", "XSCALE=1", "-wo", "YSCALE=1"]
    want = gdalwarp("b.tif", "bilinear", *grid, "a.tif")
    assert (~np.isclose(read_tiff("out.tif"), want, rtol=0, atol=0.05, equal_nan=True)).mean() < 1e-3


def test_inputs_with_the_same_labels_are_merged():
    layers = [scenes(f"2021060{day}_{{}}.tif", day) for day in (1, 2)]
    got = regridded("{time:%Y%m%d}_*.tif", "--mosaic", "first")
    np.testing.assert_array_equal(got.band_data, [first(day) for day in layers])
    assert got.time.dt.day.values.tolist() == [1, 2]

    whole = lon_lat(
        np.arange(40, dtype="f4") / 10 + np.float32(100.05), np.arange(20, dtype="f4") / 10, waves((4, 20, 40))
    )
    whole["time"] = xr.date_range("2021-01-01", periods=4)
    for time, lon in np.ndindex(2, 2):
        whole.isel(time=slice(2 * time, 2 * time + 2), lon=slice(20 * lon, 20 * lon + 20)).to_netcdf(f"{lon}{time}.nc")
    got = regridded("*.nc", "--mosaic", "first", "--concat", "time")
    np.testing.assert_array_equal(got.t, whole.t)
    np.testing.assert_allclose(got.lon, whole.lon, atol=1e-5)
    assert "--concat time" in fail("*.nc", "all.zarr", "--mosaic", "first", status=DATA_AT_FAULT)


def test_inputs_that_mean_other_things_are_refused():
    for name, units in (("a", "K"), ("b", "degC")):
        lon_lat(np.arange(4.0), np.arange(3.0), units=units).to_netcdf(f"{name}.nc")
    assert '"K" and in "degC"' in fail("a.nc", "b.nc", "out.zarr", "--mosaic", "mean", status=DATA_AT_FAULT)
    for name, bands in (("a", ["red", "nir"]), ("b", ["nir", "red"])):
        with rasterio.open(write_tiff(f"{name}.tif", waves((2, 4, 4))), "r+") as file:
            file.descriptions = bands
    assert '"band"' in fail("a.tif", "b.tif", "out.zarr", "--mosaic", "first", status=DATA_AT_FAULT)


def test_other_bands_and_heights_are_not_merged():
    for name, height in (("B04", 2), ("B08", 10)):
        write_tiff(f"{name}.tif", np.ones((4, 4), "u2"), UTM)
        with rasterio.open(f"{name}.tif", "r+") as file:
            file.descriptions = [name]
        lon_lat(np.arange(4.0), np.arange(4.0)).assign_coords(height=((), height, {"units": "m"})).to_netcdf(
            f"{name}.nc"
        )
    assert "different bands" in fail("*.tif", "out.zarr", "--mosaic", "first", status=DATA_AT_FAULT)
    assert "--concat height" in fail("*.nc", "out.zarr", "--mosaic", "first", status=DATA_AT_FAULT)


def test_exact_and_rounding_govern_new_values():
    for value in (15, 16):
        write_tiff(f"{value}.tif", np.full((4, 4), value, "u2"), UTM)
    assert "--dtype" in fail("*.tif", "out.zarr", "--mosaic", "mean", "--exact", status=COMMAND_AT_FAULT)
    assert "15.5" in fail("*.tif", "out.zarr", "--mosaic", "mean", "--exact", "--dtype", "u16", status=DATA_AT_FAULT)
    assert (
        regridded("*.tif", "--mosaic", "mean", "--rounding", "towards-zero", "--dtype", "u16").band_data == 15
    ).all()


def test_inputs_that_are_stored_differently_are_merged_by_their_values():
    write_tiff("a.tif", np.array([[255, 1]], "u1"), nodata=255)
    write_tiff("b.tif", np.array([[255, -1, 0]], "i2"), nodata=-1)
    with rasterio.open(write_tiff("c.tiff", np.array([[0, 0, 0, 8]], "u1"), nodata=0), "r+") as file:
        file.scales = [0.5]
    np.testing.assert_array_equal(regridded("*.tif", "--mosaic", "first").band_data, [[255, 1, 0]])
    np.testing.assert_array_equal(regridded("*.tif*", "--mosaic", "first").band_data, [[255, 1, 0, 4]])


def test_stage_tiles_are_placed_by_their_positions():
    whole = waves((2, 60, 80), "u2")
    series = tifffile.TiffWriter("series.tiff", ome=True)
    for row, column in np.ndindex(2, 2):
        plane = {"PositionY": [100 + 12.5 * row] * 2, "PositionX": [-40 + 17.5 * column] * 2}
        plane |= {"PositionYUnit": ["µm"] * 2, "PositionXUnit": ["µm"] * 2}
        metadata = {
            "axes": "CYX",
            "PhysicalSizeX": 0.5,
            "PhysicalSizeY": 0.5,
            "Channel": {"Name": ["DAPI", "GFP"]},
            "Plane": plane,
        }
        tifffile.imwrite(f"{row}{column}.ome.tif", whole[:, 25 * row :, 35 * column :][:, :35, :45], metadata=metadata)
        series.write(whole[:, 25 * row :, 35 * column :][:, :35, :45], metadata=metadata)
    series.close()
    convert("series.tiff", "series.zarr", "--mosaic", "first")
    np.testing.assert_array_equal(zarr.open_array("series.zarr/0")[...], whole, strict=True)
    convert("*.ome.tif", "out.zarr", "--mosaic", "mean", "--pyramid", 2)
    np.testing.assert_array_equal(zarr.open_array("out.zarr/0")[...], whole, strict=True)
    validate_ome(Path("out.zarr"))
    described = ome(Path("out.zarr"))
    scale, translation = described["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert scale["scale"][1:] == [0.5, 0.5] and translation["translation"][1:] == [100, -40]
    assert [channel["label"] for channel in described["omero"]["channels"]] == ["DAPI", "GFP"]
    convert("00.ome.tif", "coarse.zarr", "--resolution", 2.5, "--dtype", "f32")
    np.testing.assert_allclose(
        zarr.open_array("coarse.zarr/0")[...], whole[:, :35, :45].reshape(2, 7, 5, 9, 5).mean((2, 4)), rtol=1e-6
    )


def item(name, time, column, values, folder="."):
    """A STAC item with a band of 30 m, classes of 60 m, and assets that must not be opened."""
    place = UTM @ Affine.translation(column, 0)
    write_tiff(f"{folder}/{name}_red.tif", np.full((4, 4), values, "u2"), place)
    write_tiff(f"{folder}/{name}_scl.tif", np.array([[4, 9], [4, 4]], "u1"), place @ Affine.scale(2))
    assets = {
        "red": {"href": f"{folder}/{name}_red.tif", "raster:bands": [{"scale": 0.5, "offset": -1, "nodata": 0}]},
        "scl": {
            "href": f"{folder}/{name}_scl.tif",
            "type": "image/tiff; application=geotiff",
            "bands": [{"nodata": 0}],
        },
        "unused": {"href": "absent.tif"},
        "thumbnail": {"href": "absent.jpg", "roles": ["thumbnail"]},
    }
    return {
        "type": "Feature",
        "id": name,
        "bbox": [170, 46, 171, 47],
        "properties": {"datetime": time},
        "assets": assets,
    }


def write_items(path, items):
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": items}))


def test_stac_items_of_one_solar_day_are_merged():
    times = ["2021-06-01T23:59:50.024Z", "2021-06-02T00:00:05Z", "2021-06-02T23:50:00+00:00"]
    write_items("items.json", [item("a", times[0], 0, 10), item("b", times[1], 4, 20), item("c", times[2], 0, 30)])
    got = regridded("items.json", "--mosaic", "first", "--drop", "unused")
    assert got.time.values.astype("M8[ms]").astype(str).tolist() == [
        "2021-06-01T23:59:50.024",
        "2021-06-02T23:50:00.000",
    ]
    np.testing.assert_array_equal(got.red[:, 0], [[4] * 4 + [9] * 4, [14] * 4 + [np.nan] * 4])
    convert(
        "items.json",
        "clear.tif",
        "--mosaic",
        "first",
        "--expr",
        "clear=nanmedian(where(isin(scl, [4, 5]), red, nan), axis='time')",
    )
    np.testing.assert_array_equal(read_tiff("clear.tif")[[0, 3]], [[9, 9, np.nan, np.nan] * 2, [9] * 8])
    Path("one.json").write_text(json.dumps(item("a", times[0], 0, 10)))
    assert regridded("one.json", "--var", "red").red.values.tolist() == [[[4] * 4] * 4]


def test_items_as_earth_search_and_landsat_write_them():
    items = [item("a", "2021-06-01T23:00:00Z", 0, 1000), item("b", "2021-06-01T23:00:10Z", 4, 2000)]
    cloud = {"name": "cloud", "offset": 3, "length": 1, "classes": [{"value": 1, "name": "high confidence"}]}
    for own, west in zip(items, (179, -180), strict=True):
        own["bbox"] = [west, 46, west + 1, 47]
        own["properties"]["earthsearch:boa_offset_applied"] = west > 0
        own["assets"]["red"]["raster:bands"] = [{"scale": 1e-4, "offset": -0.1}]
        own["assets"]["red-jp2"] = own["assets"].pop("unused")
        own["assets"]["scl"] |= {"bands": [{"unit": "bit index"}], "classification:bitfields": [cloud]}
    write_items("items.json", items)
    got = regridded("items.json", "--mosaic", "first", "--resample", "bilinear")
    np.testing.assert_allclose(got.red, np.full((1, 4, 8), 0.1), rtol=1e-6)
    assert set(np.unique(got.scl)) == {4, 9}
    assert (got.scl.flag_masks, got.scl.flag_meanings) == ([8], "cloud_high_confidence")
    with rasterio.open("a_red.tif", "r+") as file:
        file.scales = [2]
    assert "the file itself" in fail("items.json", "other.zarr", "--mosaic", "first", status=DATA_AT_FAULT)


@pytest.mark.parametrize("href", ["../data", "{root}/data", "file://{root}/data", "link"])
def test_a_document_leads_out_of_its_folder_only_under_follow(href, tmp_path):
    for folder in ("data", "catalogue"):
        os.mkdir(folder)
    os.symlink("../data", "catalogue/link")
    found = item("a", "2021-06-01T10:00:00Z", 0, 10, "data")
    found["assets"]["red"]["href"] = href.format(root=tmp_path) + "/a_red.tif"
    write_items("catalogue/items.json", [found])
    for flags in ([], ["--follow", tmp_path / "dat"]):
        message = fail("catalogue/items.json", "out.zarr", "--var", "red", *flags, status=COMMAND_AT_FAULT)
    prefix = message.split("--follow ")[1].strip()
    assert regridded("catalogue/items.json", "--var", "red", "--follow", prefix).red.max() == 4


def test_a_second_run_does_not_take_the_first_ones_file_for_a_tile():
    layers = scenes()
    for _ in range(2):
        convert("*.tif", "out.tif", "--mosaic", "mean", "--dtype", "f32", "--overwrite")
    assert read_tiff("out.tif")[50, 50] == pytest.approx(np.nanmean(layers[:, 50, 50]))
    os.remove("0.tif")
    convert("*.tif", "out.tif", "--mosaic", "first", "--overwrite")
    assert read_tiff("out.tif").shape == (680, 720)


def test_ten_thousand_tiles_fit_in_256_mib():
    write_tiff("first.tiff", np.full((64, 64), 7, "u2"), nodata=0)
    content, corner = Path("first.tiff").read_bytes(), np.array([UTM.c, UTM.f]).tobytes()
    for row, column in np.ndindex(100, 100):
        place = np.array(UTM @ (64 * column, 64 * row)).tobytes()
        Path(f"{row}_{column}.tif").write_bytes(content.replace(corner, place))
    report = convert("*.tif", "out.zarr", "--mosaic", "first", "--max-memory", "256MiB")
    assert report["memory"]["peak"] <= 256 << 20
    np.testing.assert_array_equal(zarr.open_array("out.zarr/band_data")[...], np.full((6400, 6400), 7))
