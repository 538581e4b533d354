"""Rare parts of HDF5 and NetCDF, read as h5py, netCDF4 and xarray read them, and damage that must not become zeros."""

import io
import os
import struct

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from stores import FIXTURES, arrays, load, node
from support import DATA_AT_FAULT, assert_same, convert, fail, read

FILES = FIXTURES / "hdf5"


def assert_as_h5py(path, out):
    # HDF5 writes to a file to read the fill value of strings, so it gets a copy.
    with h5py.File(io.BytesIO(path.read_bytes()), "r+") as file:
        names = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        for name in names:
            want = file[name].asstr()[...] if file[name].dtype == object else file[name][...]
            assert read(out / name).tolist() == want.tolist(), name


@pytest.mark.parametrize("name", ["layout_1", "layout_2", "edges", "unwritten", "strings"])
def test_values_are_those_of_h5py(tmp_path, name):
    convert(FILES / f"{name}.h5", tmp_path / "out.zarr")
    assert_as_h5py(FILES / f"{name}.h5", tmp_path / "out.zarr")


@pytest.mark.parametrize("flags", [["--codec", "keep"], ["--zarr-format", "2"]])
@pytest.mark.parametrize("name", ["unwritten", "strings"])
def test_values_do_not_depend_on_the_encoding(tmp_path, name, flags):
    convert(FILES / f"{name}.h5", tmp_path / "out.zarr", *flags)
    assert_as_h5py(FILES / f"{name}.h5", tmp_path / "out.zarr")


def test_an_old_layout_in_a_large_file(tmp_path):
    """A misread address lies within a file this large. The file has a hole, so it takes no room."""
    (tmp_path / "in.h5").write_bytes((FILES / "layout_2.h5").read_bytes())
    os.truncate(tmp_path / "in.h5", 1 << 30)
    convert(tmp_path / "in.h5/contiguous", tmp_path / "out.zarr")
    with h5py.File(tmp_path / "in.h5") as file:
        assert_same(read(tmp_path / "out.zarr"), file["contiguous"][...])


@pytest.mark.parametrize("damage", ["leaf's type", "leaf's count", "offset", "length"])
def test_damage_is_named(tmp_path, damage):
    data = bytearray((FILES / "tree.h5").read_bytes())
    leaf, length = data.index(b"TREE\1\0"), data.index(struct.pack("<QQ", 140, 140))
    places = {"leaf's type": (leaf + 4, 0), "leaf's count": (leaf + 6, 0)}
    at, byte = (places | {"offset": (leaf + 33, 1), "length": (length, 200)})[damage]
    data[at] = byte
    (tmp_path / "in.h5").write_bytes(data)
    assert "in.h5/v" in fail(tmp_path / "in.h5", tmp_path / "out.zarr", status=DATA_AT_FAULT)


def assert_as_netcdf4(path, out):
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        for name, variable in file.variables.items():
            # netCDF-C scrambles one read that is short along an inner axis, so each element is read alone.
            want = np.array([variable[at] for at in np.ndindex(variable.shape)], variable.dtype)
            assert_same(read(out / name), want.reshape(variable.shape), name)


def test_short_variables_end_in_the_default_fill(tmp_path):
    convert(FILES / "short.nc", tmp_path / "out.zarr")
    assert_as_netcdf4(FILES / "short.nc", tmp_path / "out.zarr")


@pytest.mark.parametrize("flags", [[], ["--codec", "keep"], ["--chunks", "t=2,u=2"]])
@pytest.mark.parametrize("marker", [None, -9])
def test_short_along_two_dimensions(tmp_path, marker, flags):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.set_fill_off()
        dimensions = [file.createDimension(name, None) for name in "tu"]
        file.createVariable("long", "i2", dimensions)[:7, :9] = np.ones((7, 9))
        short = file.createVariable("short", "f4", dimensions, chunksizes=(2, 3), compression="zlib", fill_value=marker)
        short[:3, :4] = np.arange(12).reshape(3, 4)
    convert(tmp_path / "in.nc", tmp_path / "out.zarr", *flags)
    assert_as_netcdf4(tmp_path / "in.nc", tmp_path / "out.zarr")


def test_unwritten_chunks_count_in_reductions(tmp_path):
    """The chunks are too large to be read as one, so most of the source's own chunks are absent."""
    with h5py.File(tmp_path / "in.h5", "w") as file:
        dataset = file.create_dataset("v", (4, 1 << 18), "f4", chunks=(1, 1 << 18))
        dataset[1], dataset.attrs["_FillValue"] = 8, np.float32(-9)
    convert(tmp_path / "in.h5", tmp_path / "out.zarr")
    assert_as_h5py(tmp_path / "in.h5", tmp_path / "out.zarr")
    convert(tmp_path / "in.h5/v", tmp_path / "mean.zarr", "--expr", "nanmean(a)")
    assert read(tmp_path / "mean.zarr") == 2


@pytest.mark.parametrize("name", ["committed_old", "committed_new", "shared"])
def test_attributes_of_committed_types(tmp_path, name):
    convert(FILES / f"{name}.h5", tmp_path / "out.zarr")
    assert_as_h5py(FILES / f"{name}.h5", tmp_path / "out.zarr")
    with h5py.File(FILES / f"{name}.h5") as file:
        for path in [".", "group", "v"]:
            want = {key: np.asarray(value).tolist() for key, value in file[path].attrs.items()}
            want["point"] = dict(zip("xy", want["point"], strict=True))
            assert node(tmp_path / "out.zarr" / path).attrs.asdict() == want


def test_strings_where_lengths_have_four_bytes(tmp_path):
    convert(FILES / "narrow.h5", tmp_path / "out.zarr")
    with h5py.File(FILES / "narrow.h5") as file:
        assert node(tmp_path / "out.zarr/v").attrs.asdict() == dict(file["v"].attrs)


def test_strings_in_many_heaps(tmp_path):
    texts = [str(number) * (number % 40) for number in range(80_000)]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("v", data=texts, dtype=h5py.string_dtype(), chunks=1000)
    convert(tmp_path / "in.h5/v", tmp_path / "out.zarr")
    assert read(tmp_path / "out.zarr").tolist() == texts


def test_soft_links(tmp_path):
    convert(FILES / "links.h5", tmp_path / "out.zarr")
    paths = {"absolute", "through", "group/v", "group/relative", "alias/v", "alias/relative"}
    assert set(arrays(tmp_path / "out.zarr")) == paths
    with h5py.File(FILES / "links.h5") as file:
        for path in paths:
            assert_same(read(tmp_path / "out.zarr" / path), file[path][...], path)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["names.nc", "chars3.nc", "chars4.nc"])
def test_xarray_sees_the_same(tmp_path, name, zarr_format):
    convert(FILES / name, tmp_path / "out.zarr", "--zarr-format", zarr_format)
    xr.testing.assert_identical(load(tmp_path / "out.zarr"), xr.load_dataset(FILES / name))
