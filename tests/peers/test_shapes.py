"""Reductions over polygons are exactextract's, and clips are GDAL's."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rasterio.features
import shapely
import shapely.affinity
import xarray as xr
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource

from maps import UTM, lon_lat, read_tiff, regridded, waves, write_tiff
from polygons import features, random_polygons, write_geojson
from stores import gdal
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail

pytestmark = [pytest.mark.usefixtures("in_own_folder"), pytest.mark.filterwarnings("ignore")]

SHAPE = (90, 110)
BOUNDS = (UTM.c, UTM.f - 30 * SHAPE[0], UTM.c + 30 * SHAPE[1], UTM.f)
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}


def scene(**options):
    values = waves(SHAPE, "f8")
    values[np.random.default_rng(1).random(SHAPE) < 0.03] = np.nan
    write_tiff("in.tif", values, nodata=np.nan, **options)
    return values


def extracted(values, bounds, polygons, operations, weights=None):
    source, weights = (None if own is None else NumPyRasterSource(own, *bounds) for own in (values, weights))
    return exact_extract(source, features(polygons), operations, weights=weights, output="pandas")


def zonal(source, shapes, *expressions, flags=()):
    named = [word for number, text in enumerate(expressions) for word in ("--expr", f"r{number}={text}")]
    got = regridded(source, "-i", f"zone={shapes}", *named, *flags)
    return [got[f"r{number}"] for number in range(len(expressions))]


@pytest.mark.parametrize("options", [TILED, {}], ids=["tiles", "strips"])
def test_statistics_are_exactextracts(options):
    values, polygons = scene(**options), random_polygons(BOUNDS, 30)
    write_geojson("zones.json", polygons, 32633)
    names = {"mean": "mean", "sum": "sum", "var": "variance", "std": "stdev", "min": "min", "max": "max"}
    want = extracted(values, BOUNDS, polygons, [*names.values(), "values"])
    got = zonal(
        "in.tif", "zones.json[id]", *(f"nan{name}(a, by=zone)" for name in [*names, "median"]), "count(a, by=zone)"
    )
    for own, name in zip(got, names.values(), strict=False):
        np.testing.assert_allclose(own, want[name], rtol=1e-6, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(got[-2], want["values"].map(np.median))
    np.testing.assert_array_equal(got[-1], want["values"].map(len))
    assert got[0].dims == ("zone",) and got[0].zone.values.tolist() == list(range(60))
    assert got[0].cell_methods == "area: mean"


def test_the_commonest_class_is_that_of_the_touched_pixels():
    values, polygons = np.random.default_rng(2).integers(1, 6, SHAPE).astype("u1"), random_polygons(BOUNDS, 30)
    write_tiff("in.tif", values, **TILED)
    write_geojson("zones.json", polygons, 32633)
    touched = extracted(values, BOUNDS, polygons, ["values"])["values"]
    (got,) = zonal("in.tif", "zones.json[id]", "mode(a, by=zone)")
    np.testing.assert_array_equal(got, [np.bincount(own).argmax() if len(own) else np.nan for own in touched])


def test_parts_of_a_job_on_other_polygons_are_not_used():
    values, polygons = scene(**TILED), random_polygons(BOUNDS, 30)
    job = ["in.tif", "out.zarr", "-i", "zone=zones.json", "--expr", "r=nanmax(a, by=zone)", "--chunks", "5"]
    write_geojson("zones.json", polygons, 32633)
    convert(*job, "--part", "0/2")
    write_geojson("zones.json", polygons[::-1], 32633)
    convert(*job, "--resume")
    np.testing.assert_array_equal(xr.open_zarr("out.zarr").r, extracted(values, BOUNDS, polygons[::-1], ["max"])["max"])


def test_weights_and_formulas_and_missing_values():
    values, polygons, people = scene(**TILED), random_polygons(BOUNDS, 30), waves(SHAPE, "f8", 4)
    write_tiff("people.tif", people)
    write_geojson("zones.json", polygons, 32633)
    weighted, formula, strict, anomaly = zonal(
        "in.tif", "zones.json", "nanmean(a, by=zone, weights=w)", "nanmean(sqrt(a) - w + nanmean(a), by=zone)",
        "mean(a, by=zone)", "a - nanmean(a, by=zone)", flags=["-i", "w=people.tif"],
    )  # fmt: skip
    np.testing.assert_allclose(
        weighted, extracted(values, BOUNDS, polygons, "weighted_mean", people).iloc[:, 0], rtol=1e-6
    )
    np.testing.assert_allclose(
        formula, extracted(values**0.5 - people + np.nanmean(values), BOUNDS, polygons, "mean")["mean"], atol=1e-4
    )
    np.testing.assert_array_equal(
        strict.isnull(), extracted(np.isnan(values) * 1.0, BOUNDS, polygons, "max")["max"] == 1
    )
    burned = rasterio.features.rasterize(zip(polygons, range(60), strict=True), SHAPE, -1, transform=UTM, dtype="i4")
    means = np.append(extracted(values, BOUNDS, polygons, "mean")["mean"], np.nan)
    np.testing.assert_allclose(anomaly, values - means[burned], atol=1e-3)
    np.testing.assert_array_equal(zonal("in.tif", "zones.json", "zone")[0].fillna(-1), burned)


@pytest.mark.parametrize("west", [0, -180])
def test_the_globe_is_weighed_by_area_across_both_seams(west):
    values = 280 + 10 * np.random.default_rng(0).random((70, 90, 180))
    data = lon_lat(west + 1.0 + 2 * np.arange(180), 89.0 - 2 * np.arange(90), values)
    data = data.assign_coords(time=pd.date_range("2020-01-01", periods=70))
    data.to_zarr("in.zarr", encoding={"t": {"chunks": (8, 40, 50)}})
    polygons = [*random_polygons((-200, -55, 200, 55), 2), shapely.box(170, -20, 190, 5), shapely.box(-7, 40, 9, 90)]
    leaping = shapely.Polygon([(170, -20), (-170, -20), (-170, 5), (170, 5)])
    write_geojson("zones.json", [*polygons[:-2], leaping, polygons[-1]])
    wide = np.tile(np.arange(180), 3)
    found = extracted(np.tile(values[0], 3), (west - 360, -90, west + 720, 90), polygons, ["cell_id", "coverage"])
    cells = [(own // 540, wide[own % 540]) for own in found.cell_id]
    weights = [
        share * np.cos(np.radians(data.lat.values[rows]))
        for share, (rows, _) in zip(found.coverage, cells, strict=True)
    ]
    members = [values[:, rows, columns] for rows, columns in cells]
    means = np.transpose([own @ weight / weight.sum() for own, weight in zip(members, weights, strict=True)])
    np.testing.assert_allclose(
        regridded("in.zarr", "-i", "zone=zones.json", "--each", "mean(a, by=zone)").t, means, rtol=1e-6
    )
    cut = zonal("in.zarr", "zones.json", "mean(t, by=zone)", flags=["--select", "time=3:50"])[0]
    np.testing.assert_allclose(cut, means[3:50], rtol=1e-6)
    monthly = zonal(
        "in.zarr", "zones.json", *(f"{name}(t, by=zone, every='month')" for name in ["mean", "std", "max", "median"])
    )
    for month, days in enumerate([slice(0, 31), slice(31, 60), slice(60, 70)]):
        spreads = [
            np.cov(own[days].ravel(), aweights=np.tile(weight, len(own[days])), ddof=0)
            for own, weight in zip(members, weights, strict=True)
        ]
        want = [
            means[days].mean(0),
            np.sqrt(spreads),
            *([pick(own[days]) for own in members] for pick in (np.max, np.median)),
        ]
        np.testing.assert_allclose([own[month] for own in monthly], want, rtol=1e-6)
    assert monthly[0].dims == ("time", "zone") and monthly[0].cell_methods == "time: area: mean"
    np.testing.assert_allclose(
        zonal("in.zarr", "zones.json", "mean(t, by=zone, axis='time')")[0], means.mean(0), rtol=1e-6
    )


@pytest.mark.parametrize(("name", "crs"), [("a.shp", 32633), ("a.shp", 4326), ("a.gpkg", 3035), ("a.geojson", 4326)])
def test_each_format_in_any_crs(name, crs):
    values, polygons = scene(), random_polygons(BOUNDS, 30, 20)
    names = [f"Sankt Pölten {number}" for number in range(20)]
    write_geojson("zones.json", polygons, 32633, name=names)
    gdal(
        "ogr2ogr",
        "-t_srs",
        f"EPSG:{crs}",
        "-dim",
        "XYZ",
        "-lco",
        "ENCODING=CP1252" if crs == 32633 else "COORDINATE_PRECISION=13",
        name,
        "zones.json",
    )
    got = zonal("in.tif", f"{name}[name]", "nanmean(a, by=zone)")[0]
    np.testing.assert_allclose(
        got, extracted(values, BOUNDS, polygons, "mean")["mean"], rtol=1e-6 if crs == 32633 else 3e-5
    )
    assert got.zone.values.tolist() == names


def test_long_edges_bend_and_far_polygons_are_left_alone():
    write_tiff("in.tif", np.ones((300, 300)), rasterio.Affine(2000, 0, 200000, 0, -2000, 5500000))
    band = shapely.box(-170, 46, 60, 47)
    write_geojson("zones.json", [band, shapely.box(-170, -50, -100, 60)])
    to_utm = pyproj.Transformer.from_crs(4326, 32633, always_xy=True).transform
    near = shapely.transform((band & shapely.box(5, 40, 25, 50)).segmentize(0.01), to_utm, interleaved=False)
    want = (near & shapely.box(200000, 4900000, 800000, 5500000)).area / 4e6
    np.testing.assert_allclose(zonal("in.tif", "zones.json", "sum(a, by=zone)")[0], [want, np.nan], rtol=1e-4)


def test_odd_polygons_and_labels():
    write_tiff("in.tif", np.ones(SHAPE))
    x, y = UTM.c + 300, UTM.f - 900
    bow = shapely.Polygon([(x, y), (x + 300, y + 300), (x + 300, y), (x, y + 300)])
    boxes = [shapely.box(x, y, x + 60, y + 60), shapely.box(x + 30, y, x + 90, y + 60)]
    polygons = [bow, None, shapely.Polygon(), *boxes, shapely.MultiPolygon(boxes), bow]
    write_geojson("zones.json", polygons, 32633, name=["bow", "null", "empty", "007", "007", "both", None])
    Path("zones.json").write_text(Path("zones.json").read_text().replace('"Feature"', '"feature"'))
    got = zonal("in.tif", "zones.json[name]", "sum(a, by=zone)")[0]
    assert got.zone.values.tolist() == ["bow", "null", "empty", "007", "both"]
    np.testing.assert_allclose(got, [50, np.nan, np.nan, 6, 6])
    mean = ["out.csv", "--expr", "mean(a, by=zone)", "-i"]
    assert "its properties are: name" in fail("in.tif", *mean, "zone=zones.json[id]", status=COMMAND_AT_FAULT)
    write_geojson("bare.json", boxes)
    assert "its CRS is another" in fail("in.tif", *mean, "zone=bare.json", status=DATA_AT_FAULT)
    gdal("ogr2ogr", "a.shp", write_geojson("boxes.json", boxes, 32633))
    os.remove("a.prj")
    assert ".prj" in fail("in.tif", *mean, "zone=a.shp", status=DATA_AT_FAULT)


def test_chunks_under_no_shape_are_not_read():
    lon_lat(np.arange(40) + 0.5, np.arange(40) + 0.5).to_zarr("in.zarr", encoding={"t": {"chunks": (10, 10)}})
    write_geojson("zones.json", [shapely.box(1, 1, 4, 4), shapely.box(31, 32, 35, 36)])
    for row, column in np.ndindex(4, 4):
        if row != column or row in (1, 2):
            with open(f"in.zarr/t/c/{row}/{column}", "w") as file:
                file.write("damaged")
    assert zonal("in.zarr", "zones.json", "mean(t * 2, by=zone)", flags=["--select", "lon=1:"])[0].notnull().all()
    assert regridded("in.zarr", "--clip", "zones.json").t.count() == 25


@pytest.mark.parametrize(("dtype", "nodata"), [("f4", None), ("u2", 0), ("u2", None)])
def test_a_clip_is_gdals(dtype, nodata):
    values, polygons = waves(SHAPE, dtype), random_polygons(np.add(BOUNDS, [700, 700, -900, -900]), 30, 8)
    write_tiff("in.tif", values, nodata=nodata, **TILED)
    convert("in.tif", "out.tif", "--clip", write_geojson("zones.json", polygons, 32633))
    want = np.where(rasterio.features.geometry_mask(polygons, SHAPE, UTM), np.nan, values)
    with rasterio.open("in.tif") as whole, rasterio.open("out.tif") as cut:
        window = rasterio.features.geometry_window(whole, polygons)
        assert cut.transform == whole.window_transform(window) and (
            cut.dtypes == whole.dtypes or dtype == "u2" and nodata is None
        )
    np.testing.assert_array_equal(read_tiff("out.tif"), want[window.toslices()])


@pytest.mark.parametrize(("west", "middle"), [(0, 0), (-180, 180)])
def test_a_clip_joins_the_sides_of_a_seam(west, middle):
    data = lon_lat(west + 0.5 + np.arange(360), np.arange(20) + 0.5)
    data.to_netcdf("in.nc")
    triangle = shapely.Polygon([(middle - 9.2, 2.1), (middle + 6.3, 2.1), (middle, 15.8)])
    got = regridded("in.nc", "--clip", write_geojson("zones.json", [triangle])).t
    np.testing.assert_array_equal(got.lon, middle - 9.5 + np.arange(17))
    inside = shapely.contains_xy(triangle, *np.meshgrid(got.lon, got.lat))
    want = data.t.sel(lat=got.lat, lon=(got.lon.values - west) % 360 + west)
    np.testing.assert_array_equal(got, np.where(inside, want, np.nan))


def test_the_bits_do_not_depend_on_how_the_job_is_run():
    scene(**TILED)
    write_geojson("zones.json", random_polygons(BOUNDS, 30), 32633)
    ways = [[], ["--threads", 1], ["--max-memory", "48MiB", "--chunks", 7]]
    results = [zonal("in.tif", "zones.json", "nanstd(a, by=zone)", flags=flags)[0] for flags in ways]
    for other in results[1:]:
        xr.testing.assert_identical(other, results[0])


def test_ten_thousand_fields_fit_in_128_mib():
    write_tiff("in.tif", np.ones((3500, 3500), "u2"), tiled=True)
    centres = np.random.default_rng(0).uniform(
        (UTM.c + 600, UTM.f - 104000), (UTM.c + 104000, UTM.f - 600), (10_000, 2)
    )
    fields = shapely.buffer(shapely.points(centres), 500, quad_segs=3)
    write_geojson("zones.json", fields, 32633)
    report = convert(
        "in.tif", "out.zarr", "-i", "zone=zones.json", "--each", "sum(a, by=zone)", "--max-memory", "128MiB"
    )
    np.testing.assert_allclose(xr.open_zarr("out.zarr").band_data, shapely.area(fields) / 900, rtol=1e-6)
    assert report["memory"]["peak"] <= 128 << 20


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("last", [357, 300])
def test_uneven_longitudes_repeat_after_360_degrees(last, order):
    lons = np.r_[np.arange(0, 180.0), np.arange(180, last + 1, 3)][::order]
    lon_lat(lons, np.arange(4.0), np.tile(lons, (4, 1))).to_netcdf("in.nc")
    write_geojson("zones.json", [shapely.box(west, 1, west + 21, 2) for west in (-91.5, 268.5, -40.5)])
    np.testing.assert_allclose(
        zonal("in.nc", "zones.json", "mean(t, by=zone)")[0], [279, 279, 330 if last > 340 else np.nan]
    )


def test_wide_boxes_long_ids_and_selections_with_gaps():
    lon_lat(np.arange(5, 360, 10.0), np.arange(5, 60, 10.0), np.ones((6, 36))).to_netcdf("in.nc")
    ids = [617700169958293503, 617700169958293505]
    gdal(
        "ogr2ogr",
        "a.shp",
        write_geojson("a.json", [shapely.box(-170, 0, 170, 10), shapely.box(10, 0, 320, 10)], id=ids),
    )
    for name in ("a.json", "a.shp"):
        got = zonal("in.nc", f"{name}[id]", "sum(t, by=zone)")[0]
        assert got.values.tolist() == [34, 31] and got.zone.values.tolist() == list(map(str, ids))
    assert zonal("in.nc", "a.json", "sum(t, by=zone)", flags=["--sel", "lon=-30..30"])[0].values.tolist() == [6, 2]
    flags = ["-i", "zone=a.json", "--each", "sum(a, by=zone)", "--sel", "lat=[5,15,35]"]
    assert "skips rows" in fail("in.nc", "out.csv", *flags, status=COMMAND_AT_FAULT)
