"""Expressions on datasets: names from groups and labels, and results that keep their coordinates and CRS."""

import json
import shlex
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from stores import CUBE, SCENE, arrays, assert_same_dataset, files, gdal_raster, load, node, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read, run, succeed, write

NDVI = "(nir-red)/(nir+red)"


def ndvi(scene):
    return (scene.nir - scene.red) / (scene.nir + scene.red)


def assert_result(got, expected, rtol=0):
    """Values, dimensions and coordinates are those of xarray's own result."""
    xr.testing.assert_allclose(got, expected, rtol=rtol, atol=0)
    assert_same_dataset(got.coords.to_dataset(), expected.coords.to_dataset())


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def scene(request, tmp_path):
    """A copy of the scene, written by xarray in each format."""
    path = tmp_path / "scene.zarr"
    stored = load(SCENE, mask_and_scale=False).drop_encoding()
    encoding = {band: {"chunks": (96, 96)} for band in ["nir", "red"]}
    stored.to_zarr(path, zarr_format=request.param, consolidated=True, encoding=encoding)
    return path


def test_ndvi_sees_reflectance_and_missing_values(scene, tmp_path):
    assert read(scene / "nir")[0, :4].tolist() == [5000, 1100, 5000, 45000]
    assert read(scene / "red")[0, :4].tolist() == [1500, 1400, 0, 40000]
    convert(scene, tmp_path / "group.zarr", "--expr", f"ndvi={NDVI}")
    convert(scene, tmp_path / "array.zarr", "--expr", NDVI)
    convert(scene / "nir", scene / "red", tmp_path / "lettered.zarr", "--expr", "(a-b)/(a+b)")
    convert("-i", f"nir={scene}/nir", "-i", f"red={scene}/red", tmp_path / "named.zarr", "--expr", NDVI)
    for out in ["group.zarr/ndvi", "array.zarr", "lettered.zarr", "named.zarr"]:
        assert_allclose(read(tmp_path / out)[0, :4], [0.778, -0.600, np.nan, 0.060], atol=0.0005)
        assert_array_equal(read(tmp_path / out), ndvi(load(scene)))


def test_named_results_form_a_dataset_with_coordinates_and_crs(scene, tmp_path):
    out = tmp_path / "out.zarr"
    convert(scene, out, "--expr", f"ndvi={NDVI}", "--expr", "green=nan_to_num(ndvi>0.5)", "--expr", "total=nir+red")
    got, given = load(out, consolidated=True), load(scene)
    assert set(got.data_vars) == {"ndvi", "green", "total"}
    assert got.attrs == given.attrs
    assert_result(got.ndvi, ndvi(given))
    assert_result(got.green, ndvi(given) > 0.5)
    assert_result(got.total, given.nir + given.red)
    raster = gdal_raster(out, "ndvi")
    assert raster["coordinateSystem"] == gdal_raster(scene, "red")["coordinateSystem"]
    assert (raster["geoTransform"], raster["bands"][0]["noDataValue"]) == ([500000, 10, 0, 4650000, 0, -10], "NaN")


def test_several_results_read_the_inputs_once(tmp_path):
    one = convert(SCENE, tmp_path / "one.zarr", "--expr", f"ndvi={NDVI}")
    three = convert(SCENE, tmp_path / "three.zarr", *[f"--expr={name}={NDVI}*{n}" for n, name in enumerate("pqr", 2)])
    on_disk = sum(len(content) for name, content in files(SCENE).items() if not name.endswith(".json"))
    assert 0.9 * on_disk < one["bytes"]["read"] == three["bytes"]["read"] <= on_disk


def test_a_packed_result_reads_back_within_half_a_step(scene, tmp_path):
    convert(scene, tmp_path / "out.zarr", "--expr", f"ndvi={NDVI}", "--dtype", "i16", "--pack", "scale=1e-4")
    assert_allclose(load(tmp_path / "out.zarr").ndvi, ndvi(load(scene)), atol=0.50001e-4, rtol=0)
    assert node(tmp_path / "out.zarr/x").dtype == np.float64


def test_reductions_keep_the_coordinates_that_still_apply(tmp_path):
    flags = ["--expr", 'normal=mean(sst, axis="time")', "--expr", "anomaly=sst-normal"]
    convert(CUBE, tmp_path / "out.zarr", *flags, "--expr", 'series=nanmax(sst, axis=("lat", "lon"))')
    got, sst = load(tmp_path / "out.zarr"), load(CUBE).sst
    assert_result(got.normal, sst.mean("time"), rtol=1e-14)
    assert_result(got.series, sst.max(["lat", "lon"]))
    assert_allclose(got.anomaly, sst - sst.mean("time"), atol=1e-12)
    convert(CUBE, tmp_path / "map.zarr", *flags[:2])
    assert arrays(tmp_path / "map.zarr").keys() == {"normal", "lat", "lon"}


@pytest.mark.parametrize(
    "flags", [["--expr", "part=red[y=20:100, x=30::2]"], ["--expr", "part=red", "--select", "y=20:100,x=30::2"]]
)
def test_a_subscript_slices_the_coordinates_and_moves_the_geotransform(flags, tmp_path):
    convert(SCENE, tmp_path / "out.zarr", *flags)
    got = load(tmp_path / "out.zarr")
    xr.testing.assert_equal(got.part, load(SCENE).red[20:100, 30::2])
    assert [float(number) for number in got.crs.attrs["GeoTransform"].split()] == [500295, 20, 0, 4649800, 0, -10]


def test_operands_broadcast_by_dimension_name(tmp_path):
    convert(CUBE, tmp_path / "out.zarr", "--expr", "product=sst*lat")
    assert_result(load(tmp_path / "out.zarr").product, load(CUBE).sst * load(CUBE).lat)


def test_an_unknown_name_lists_those_that_exist(tmp_path):
    message = fail(SCENE, tmp_path / "out.zarr", "--expr", "(b08-red)/2", status=COMMAND_AT_FAULT)
    assert "b08" in message and "nir" in message


def test_a_nested_array_goes_by_its_last_name_where_that_is_unique(tmp_path):
    given = tmp_path / "in.zarr"
    group = zarr.create_group(given)
    for number, name in enumerate(["r10m/b04", "r10m/b08", "r20m/b04"], 1):
        group.create_array(name, data=np.full(2, number))
    assert json.loads(succeed(given, "-", "--expr", "b08*10+`r20m/b04`")) == [23, 23]
    message = fail(given, "-", "--expr", "b04", status=COMMAND_AT_FAULT)
    assert "r10m/b04" in message and "r20m/b04" in message


STACK = np.arange(1, 49, dtype=np.uint16).reshape(3, 4, 4) ** 2


def stack(path, bands, zarr_format=3):
    coords = {"band": bands, "y": [5.0, 15.0, 25.0, 35.0], "x": [1.0, 2.0, 3.0, 4.0]}
    return save(path, {"data": (("band", "y", "x"), STACK)}, coords=coords, zarr_format=zarr_format)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["U3", "S3", object])
def test_band_labels_are_names(zarr_format, dtype, tmp_path):
    given = stack(tmp_path / "in.zarr", np.array(["B08", "B03", "B04"], dtype), zarr_format)
    expected = (STACK[0].astype(int) - STACK[2]).tolist()
    assert json.loads(succeed(given / "data", "-", "--expr", "B08-B04")) == expected
    assert json.loads(succeed(given, "-", "--expr", 'data[band="B08"]-data[band=2]')) == expected
    convert(given, tmp_path / "out.zarr", "--expr", "gap=B08-B04")
    assert_result(
        load(tmp_path / "out.zarr").gap, xr.DataArray(expected, load(given).drop_dims("band").coords, ["y", "x"])
    )


def test_a_position_that_is_another_bands_label_is_refused(tmp_path):
    given = stack(tmp_path / "in.zarr", [1, 2, 3])
    assert "band" in fail(given, "-", "--expr", "data[band=2]", status=COMMAND_AT_FAULT)
    assert json.loads(succeed(given, "-", "--expr", "data[2]")) == STACK[2].tolist()


def test_unlabelled_bands_are_never_guessed_and_the_suggested_command_works(tmp_path):
    given = write(tmp_path / "in.zarr", STACK)
    message = fail(given, "-", "--expr", "nir-red", status=COMMAND_AT_FAULT)
    (inputs,) = [shlex.split(line) for line in message.splitlines() if line.strip().startswith("-i")]
    assert json.loads(succeed(*inputs, "-", "--expr", "nir-red")) == (STACK[0].astype(int) - STACK[1]).tolist()


def test_inputs_may_be_named_with_a_subscript(tmp_path):
    given = stack(tmp_path / "in.zarr", np.array(["B08", "B03", "B04"], object))
    inputs = ["-i", f'nir={given}/data[band="B08"]', "-i", f"red={given}/data[2]"]
    convert(*inputs, tmp_path / "out.zarr", "--expr", "ratio=nir/red")
    got = load(tmp_path / "out.zarr").ratio
    assert_allclose(got, STACK[0] / STACK[2], rtol=1e-7)
    assert got.x.values.tolist() == [1, 2, 3, 4]


def band(path, size, *, west=0.0):
    """One band of a 120 m square, in a group of its own."""
    step = 120 / size
    centres = (np.arange(size) + 0.5) * step
    crs = ((), 0, {"GeoTransform": f"{west} {step} 0 120 0 {-step}"})
    values = np.arange(size * size, dtype=np.uint16).reshape(size, size)
    variables = {"b": (("y", "x"), values, {"grid_mapping": "crs"})}
    coords = {"x": west + centres, "y": 120 - centres, "crs": crs}
    return save(path, variables, coords=coords, encoding={"b": {"chunks": (5, 5)}}) / "b"


def test_resample_lets_coarse_bands_meet_on_the_finest_grid(tmp_path):
    bands = [band(tmp_path / f"{size}.zarr", size) for size in [6, 12, 2]]
    flags = [tmp_path / "out.zarr", "--expr", "mix=a+100*b+100000*c"]
    assert "--resample" in fail(*bands, *flags, status=COMMAND_AT_FAULT)
    convert(*bands, *flags, "--resample", "nearest")
    a, b, c = (load(path.parent).b.astype(int) for path in bands)
    a, c = (coarse.drop_vars("crs").reindex_like(b, method="nearest") for coarse in [a, c])
    assert_result(load(tmp_path / "out.zarr").mix, a + 100 * b + 100000 * c)


def test_resample_refuses_a_ratio_that_is_not_whole(tmp_path):
    bands = [band(tmp_path / f"{size}.zarr", size) for size in [12, 8]]
    fail(*bands, "-", "--expr", "a+b", "--resample", "nearest", status=COMMAND_AT_FAULT)


@pytest.mark.parametrize(("size", "flags"), [(12, []), (6, ["--resample", "nearest"])])
def test_operands_at_different_places_are_refused(size, flags, tmp_path):
    here, there = band(tmp_path / "here.zarr", 12), band(tmp_path / "there.zarr", size, west=20.0)
    message = fail(here, there, "-", "--expr", "a-b", *flags, status=DATA_AT_FAULT)
    assert "here.zarr/x" in message and "there.zarr/x" in message


def test_operands_subscripted_to_the_part_that_they_share_are_accepted(tmp_path):
    here, there = band(tmp_path / "here.zarr", 12), band(tmp_path / "there.zarr", 12, west=20.0)
    convert(here, there, tmp_path / "out.zarr", "--expr", "gap=a[x=2:]-b[x=:-2]")
    xr.testing.assert_equal(load(tmp_path / "out.zarr").gap, load(here.parent).b - load(there.parent).b)


def test_a_result_joins_its_group_and_changes_no_other_array(scene):
    before, given = files(scene), load(scene)
    convert(scene, scene / "ndvi", "--expr", NDVI)
    got, after = load(scene, consolidated=True), files(scene)
    assert_result(got.ndvi, ndvi(given))
    assert_same_dataset(got.drop_vars("ndvi"), given)
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    assert {name for name in changed if not name.startswith("ndvi/")} in [{"zarr.json"}, {".zmetadata"}]
    assert gdal_raster(scene, "ndvi")["coordinateSystem"] == gdal_raster(scene, "red")["coordinateSystem"]


def test_replacing_a_member_refreshes_the_consolidated_metadata(scene):
    given = load(scene)
    convert(scene / "red", scene / "red", "--dtype", "f32", "--chunks", "50,50", "--overwrite")
    got = load(scene, consolidated=True)
    assert_same_dataset(got, given)
    assert got.red.encoding["chunks"] == (50, 50)


def test_named_results_join_as_a_subgroup(scene):
    convert(scene, scene / "derived/indices", "--expr", f"ndvi={NDVI}")
    tree = xr.open_datatree(scene, engine="zarr", consolidated=True)
    assert_array_equal(tree["derived/indices"].ndvi, ndvi(load(scene)))


def test_an_array_that_joins_a_group_takes_its_format(tmp_path):
    cube = shutil.copytree(CUBE, tmp_path / "cube.zarr")
    convert(SCENE / "red", cube / "red")
    assert_array_equal(load(cube, consolidated=True).red, load(SCENE).red)


def test_a_result_that_would_stop_its_group_from_opening_is_refused(scene):
    before = files(scene)
    assert '"x"' in fail(scene, scene / "part", "--expr", "red[x=:10]", status=COMMAND_AT_FAULT)
    assert files(scene) == before


def test_a_result_whose_coordinates_are_not_its_groups_is_refused(scene):
    """Under the group's own `y`, a flipped band would be drawn in the wrong place."""
    before = files(scene)
    assert '"y"' in fail(scene, scene / "flipped", "--expr", "red[y=::-1]", status=COMMAND_AT_FAULT)
    assert files(scene) == before


def test_a_result_from_another_place_may_not_join_a_group(tmp_path):
    here, there = band(tmp_path / "here.zarr", 12), band(tmp_path / "there.zarr", 12, west=20.0)
    done = run(there, here.parent / "doubled", "--expr", "a*2")
    assert done.returncode != 0 and "x" in done.stderr
    assert not (here.parent / "doubled").exists()


def test_select_counts_the_pixels_of_the_finest_grid(tmp_path):
    coarse, fine = band(tmp_path / "coarse.zarr", 6), band(tmp_path / "fine.zarr", 12)
    convert(coarse, fine, tmp_path / "out.zarr", "--expr", "mix=a+100*b", "--resample", "nearest", "--select", "x=3:8")
    got = load(tmp_path / "out.zarr")
    assert_array_equal(got.mix, (read(coarse).repeat(2, 0).repeat(2, 1) + 100 * read(fine))[:, 3:8])
    assert (got.x[0], got.crs.attrs["GeoTransform"]) == (35, "30.0 10.0 0.0 120.0 0.0 -10.0")


def test_a_scalar_result_is_a_variable(tmp_path):
    for zarr_format in [2, 3]:
        out = tmp_path / f"v{zarr_format}.zarr"
        convert(
            SCENE, out, "--expr", "brightest=nanmax(red)", "--expr", "none=nansum(red>9)", "--zarr-format", zarr_format
        )
        assert (load(out).brightest, load(out).none) == (load(SCENE).red.max(), 0)


def test_results_that_differ_along_a_dimension_cannot_share_a_group(tmp_path):
    flags = ["--expr", "early=sst[time=:6]", "--expr", "late=sst[time=6:]"]
    assert '"time"' in fail(CUBE, tmp_path / "out.zarr", *flags, status=COMMAND_AT_FAULT)


def test_a_scalar_and_a_profile_join_their_group(scene):
    convert(scene, scene / "none", "--expr", "nansum(red>9)")
    convert(scene, scene / "profile", "--expr", 'nanmax(red, axis="y")')
    got = load(scene, consolidated=True)
    assert got.none == 0
    assert_result(got.profile, got.red.max("y"))
