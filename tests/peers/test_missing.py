"""Missing values and packing, as xarray and GDAL read them from our outputs."""

import numpy as np
import pytest
import zarr
from numpy import nan
from numpy.testing import assert_array_equal

from stores import CUBE, assert_same_dataset, gdal_arrays, gdal_nodata, load, node, save
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read


class Variable:
    """One variable `v`, stored by xarray exactly as given, and its conversion."""

    def __init__(self, folder, zarr_format, flags):
        self.given, self.out = folder / "in.zarr", folder / "out.zarr"
        self.zarr_format, self.flags = zarr_format, flags

    def store(self, values, dtype, **attrs):
        encoding = {"chunks": (2,)} | ({} if "_FillValue" in attrs else {"_FillValue": None})
        variables = {"v": ("x", np.array(values, dtype), attrs)}
        save(self.given, variables, zarr_format=self.zarr_format, encoding={"v": encoding})

    def convert(self, *flags):
        """The result as xarray decodes it."""
        (self.report,) = convert(self.given, self.out, *self.flags, *flags)["arrays"]
        self.stored = node(self.out / self.report["path"])
        return load(self.out)[self.report["path"]]

    def fail(self, *flags, status):
        return fail(self.given, self.out, *self.flags, *flags, status=status)

    def gdal_nodata(self):
        return gdal_nodata(gdal_arrays(self.out)[self.report["path"]])


@pytest.fixture(params=[(2, 2), (2, 3), (3, 2), (3, 3)], ids="v{0[0]}-v{0[1]}".format)
def v(request, tmp_path):
    return Variable(tmp_path, request.param[0], ["--zarr-format", request.param[1]])


def test_a_cast_keeps_stored_values_packing_and_marker(v):
    v.store([-9999, -9999, 0, 0, 150], "i2", _FillValue=-9999, scale_factor=0.5, add_offset=10.0, units="K")
    got = v.convert("--dtype", "f32")
    assert_array_equal(got, [nan, nan, 10, 10, 85])
    assert_array_equal(v.stored[...], np.float32([-9999, -9999, 0, 0, 150]), strict=True)
    assert (got.attrs, got.encoding["_FillValue"], v.report["nodata"]) == ({"units": "K"}, -9999, 2)


def test_a_marker_that_a_float_type_lacks_becomes_nan(v):
    v.store([1e20, 1e20, 1.5], "f4", _FillValue=np.float32(1e20))
    assert_array_equal(v.convert("--dtype", "f16"), [nan, nan, 1.5])
    assert_array_equal(v.stored[...], np.float16([nan, nan, 1.5]), strict=True)


def test_a_marker_that_an_integer_type_lacks_needs_nodata(v):
    v.store([-9999, -9999, 0, 0, 254], "i2", _FillValue=-9999)
    message = v.fail("--dtype", "u8", status=COMMAND_AT_FAULT)
    assert "-9999" in message and "--nodata" in message
    assert_array_equal(v.convert("--dtype", "u8", "--nodata", "255"), [nan, nan, 0, 0, 254])
    assert (v.stored[...].tolist(), v.gdal_nodata()) == ([255, 255, 0, 0, 254], "255.0")


def test_nan_into_an_integer_needs_nodata(v):
    v.store([nan, nan, 0, 2.5], "f4", _FillValue=nan)
    assert "--nodata" in v.fail("--dtype", "i16", status=DATA_AT_FAULT)
    assert_array_equal(v.convert("--dtype", "i16", "--nodata", "-1"), [nan, nan, 0, 2])
    assert (v.stored[...].tolist(), v.report["nodata"]) == ([-1, -1, 0, 2], 2)


def test_nodata_alone_replaces_the_marker(v):
    v.store([nan, nan, 0, 2.5], "f4", _FillValue=nan)
    assert_array_equal(v.convert("--nodata", "-1e3"), [nan, nan, 0, 2.5])
    assert (v.stored[...].tolist(), v.gdal_nodata()) == ([-1000, -1000, 0, 2.5], "-1000.0")


def test_a_valid_value_may_not_land_on_the_marker(v):
    v.store([nan, 4.6, 5, 5.4, 7], "f4", _FillValue=nan)
    flags = ["--dtype", "u8", "--nodata", "5"]
    assert "clamp" in v.fail(*flags, status=DATA_AT_FAULT)
    v.fail(*flags, "--out-of-range", "wrap", status=DATA_AT_FAULT)
    assert_array_equal(v.convert(*flags, "--out-of-range", "clamp"), [nan, 4, 6, 6, 7])
    assert (v.report["clamped"], v.report["nodata"]) == (3, 1)


def test_clamping_stops_short_of_a_marker_at_the_end_of_the_range(v):
    v.store([0, -5, 300, 9], "i2", _FillValue=0)
    assert_array_equal(v.convert("--dtype", "u8", "--out-of-range", "clamp"), [nan, 1, 255, 9])


def test_a_marker_that_rounds_does_not_hide_its_neighbour(v):
    v.store([2**31 - 1, 2**31 - 2, 1], "i4", _FillValue=2**31 - 1)
    assert_array_equal(v.convert("--dtype", "f32"), [nan, 2.0**31, 1])


def test_missing_value_is_a_marker_too(v):
    v.store([-1, -2, -3, 4], "i2", _FillValue=-1, missing_value=[-2, -3])
    assert_array_equal(v.convert("--dtype", "f64"), [nan, nan, nan, 4])
    assert_array_equal(v.convert("--expr", "w=v*2", "--overwrite"), [nan, nan, nan, 8])
    assert_array_equal(v.convert("--dtype", "u8", "--nodata", "0", "--overwrite"), [nan, nan, nan, 4])


@pytest.mark.parametrize("flags", [[], ["--dtype", "f32"], ["--dtype", "i64"], ["--expr", "w=v*1"]], ids=" ".join)
def test_zeros_with_no_marker_stay_zeros(v, flags):
    v.store([0, 0, 0, 7], "u2")
    assert_array_equal(v.convert(*flags), [0, 0, 0, 7])


def test_in_nodata_marks_what_the_input_does_not(v):
    v.store([-999, -999, 0, 0, 7], "i2")
    assert_array_equal(v.convert("--in-nodata", "-999"), [nan, nan, 0, 0, 7])
    assert v.gdal_nodata() == "-999.0"
    assert_array_equal(v.convert("--in-nodata", "-999", "--expr", "w=v+1", "--overwrite"), [nan, nan, 1, 1, 8])


def test_in_nodata_adds_to_the_inputs_own_marker(v):
    v.store([-1, -999, 0, 7], "i2", _FillValue=-1)
    assert_array_equal(v.convert("--in-nodata", "-999", "--dtype", "f32"), [nan, nan, 0, 7])


def test_unpack_stores_physical_values(v):
    v.store([0, 0, 2, 100], "u2", _FillValue=0, scale_factor=0.5, add_offset=-1.0, valid_range=[2, 200], units="m")
    got = v.convert("--unpack", "--dtype", "f32")
    assert_array_equal(v.stored[...], np.float32([nan, nan, 0, 49]), strict=True)
    assert_array_equal(got, [nan, nan, 0, 49])
    assert (got.attrs, v.gdal_nodata()) == ({"valid_range": [0, 99], "units": "m"}, "nan")


def test_raw_shows_an_expression_the_stored_values(v):
    v.store([0, 0, 2, 100], "u2", _FillValue=0, scale_factor=0.5, add_offset=-1.0)
    assert_array_equal(v.convert("--raw", "--expr", "w=v+1"), [1, 1, 3, 101])


def test_an_expression_drops_what_described_the_old_values(v):
    described = {"scale_factor": 0.5, "units": "K", "valid_min": 1, "actual_range": [1, 50], "_eopf_attrs": {"a": 1}}
    v.store([0, 2, 100], "u2", _FillValue=0, source="buoy", **described)
    got = v.convert("--expr", "w=v-1")
    assert_array_equal(got, [nan, 0, 49])
    assert (got.attrs, v.gdal_nodata()) == ({"source": "buoy"}, "nan")


@pytest.mark.parametrize(("dtype", "attrs"), [("u1", {}), ("i2", {}), ("i4", {}), ("i2", {"scale_factor": 0.1})])
def test_an_expression_sees_the_type_that_xarray_decodes_to(v, dtype, attrs):
    v.store([1, 2, 3], dtype, _FillValue=1, **attrs)
    assert_array_equal(v.convert("--expr", "w=v").values, load(v.given).v.values, strict=True)


def test_flags_stay_integers_in_an_expression(v):
    v.store([1, 6, 255], "u1", _FillValue=255, flag_masks=[1, 2, 4])
    assert_array_equal(v.convert("--expr", "w=v&2"), [0, 2, nan])
    assert v.stored.dtype == np.uint8


@pytest.mark.parametrize("flags", [[], ["--dtype", "i16"], ["--dtype", "u8"], ["--expr", "w=v"]], ids=" ".join)
def test_unsigned_is_honoured(v, flags):
    v.store([-1, -1, -56, 5], "i1", _FillValue=-1, _Unsigned="true")
    assert_array_equal(v.convert(*flags), [nan, nan, 200, 5])


def test_valid_bounds_follow_the_type(v):
    v.store([-56, 5], "i1", _Unsigned="true", valid_range=[0, -6])
    assert v.convert("--dtype", "i16").attrs == {"valid_range": [0, 250]}
    got = v.convert("--dtype", "f32", "--overwrite")
    assert [(type(bound), bound) for bound in got.attrs["valid_range"]] == [(float, 0), (float, 250)]


def test_fill_value_may_not_change_what_is_masked(v):
    v.store([-1, -1, 7, 7, 3], "i2", _FillValue=-1)
    if 2 in [v.zarr_format, v.flags[1]]:
        assert "--nodata" in v.fail("--fill-value", "7", status=COMMAND_AT_FAULT)
    else:
        # xarray left this v3 array a fill value of 0, which is no marker.
        assert_array_equal(v.convert("--fill-value", "7"), [nan, nan, 7, 7, 3])
        assert (v.stored.fill_value, v.stored.nchunks_initialized) == (7, 2)


def test_absent_chunks_keep_their_values_when_the_fill_changes(tmp_path):
    group = zarr.create_group(tmp_path / "in.zarr")
    group.create_array("v", shape=(6,), chunks=(2,), dtype="f4", fill_value=7, dimension_names=["x"])[:2] = 1
    convert(tmp_path / "in.zarr", tmp_path / "v2.zarr", "--zarr-format", "2")
    convert(tmp_path / "in.zarr", tmp_path / "ones.zarr", "--fill-value", "1")
    for out in ["v2.zarr", "ones.zarr"]:
        assert load(tmp_path / out).v.values.tolist() == [1, 1, 7, 7, 7, 7]
    assert node(tmp_path / "ones.zarr/v").nchunks_initialized == 2


def test_v3_keeps_a_fill_value_that_differs_from_the_marker(tmp_path):
    group = zarr.create_group(tmp_path / "in.zarr")
    options = {"fill_value": 7, "dimension_names": ["x"], "attributes": {"_FillValue": -1}}
    group.create_array("v", shape=(4,), chunks=(2,), dtype="i2", **options)[:2] = [-1, 1]
    for zarr_format, fill in [(3, 7), (2, -1)]:
        out = tmp_path / f"v{zarr_format}.zarr"
        convert(tmp_path / "in.zarr", out, "--dtype", "f32", "--zarr-format", zarr_format)
        assert_array_equal(load(out).v, [nan, 1, 7, 7])
        assert node(out / "v").fill_value == fill


def test_a_v2_fill_value_is_no_marker_without_dimension_names(tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=np.uint16([0, 0, 3]), zarr_format=2, fill_value=0)
    convert(tmp_path / "in.zarr", tmp_path / "out.zarr", "--expr", "a+1")
    assert read(tmp_path / "out.zarr").tolist() == [1, 1, 4]


def test_unpacking_a_cube_gives_what_xarray_decodes(tmp_path):
    convert(CUBE, tmp_path / "out.zarr", "--unpack")
    assert_same_dataset(load(tmp_path / "out.zarr"), load(CUBE))
    assert_array_equal(read(tmp_path / "out.zarr/sst"), load(CUBE).sst.values, strict=True)


def test_pack_and_rescale_see_physical_values(v):
    v.store([0, 2, 100], "u2", _FillValue=0, scale_factor=0.5, valid_max=100, units="m")
    got = v.convert("--dtype", "i16", "--pack", "scale=0.25")
    assert (v.stored[...].tolist(), got.attrs) == ([-32768, 4, 200], {"units": "m"})
    assert_array_equal(got, [nan, 1, 50])
    got = v.convert("--dtype", "u8", "--rescale", "auto", "--nodata", "0", "--overwrite")
    assert (v.stored[...].tolist(), got.attrs) == ([0, 1, 255], {})


def test_raw_gives_rescale_the_stored_values(v):
    v.store([0, 2, 100], "u2", _FillValue=0, scale_factor=0.5)
    assert_array_equal(
        v.convert("--raw", "--dtype", "f32", "--rescale", "0:8", "--out-of-range", "clamp")[:2], [0, 0.25]
    )
