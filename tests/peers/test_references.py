"""Inputs that lead to other files: kerchunk's references, and HDF5's links and virtual datasets. Also gzipped files."""

import gzip
import json
import shlex
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray as xr
from kerchunk.hdf import SingleHdf5ToZarr

import servers
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, convert, fail, read

pytestmark = pytest.mark.usefixtures("in_own_folder")
VALUES = np.random.default_rng(0).integers(1, 9000, (6, 20, 30), dtype="i2")


def references(path="data/in.nc", url=None):
    Path(path).parent.mkdir(exist_ok=True)
    data = xr.Dataset({"v": (("time", "y", "x"), VALUES / 4)}, {"time": xr.date_range("2020-01-01", periods=6)})
    data.to_netcdf(path, encoding={"v": {"zlib": True, "chunksizes": (2, 16, 16)}})
    with open(path, "rb") as file:
        return data, SingleHdf5ToZarr(file, url or str(Path(path).absolute()), inline_threshold=100).translate()


def pasted_flag(message):
    return shlex.split(message[message.index("--follow") :].splitlines()[0])


@pytest.mark.parametrize("form", ["version 1", "version 0", "templates", "relative", "gzip"])
def test_kerchunk_gives_the_store_that_it_describes(form):
    data, document = references(url={"templates": "{{u}}/in.nc", "relative": "in.nc"}.get(form))
    if form == "templates":
        document["templates"] = {"u": f"file://{Path('data').absolute()}"}
    text = json.dumps(document["refs"] if form == "version 0" else document).encode()
    name = "data/refs.json.gz" if form == "gzip" else "data/refs.json"
    Path(name).write_bytes(gzip.compress(text) if form == "gzip" else text)
    convert(name, "out.zarr")
    xr.testing.assert_equal(xr.open_zarr("out.zarr"), data)
    assert convert(f"{name}/v", "-", "--expr", "sum(a)")["result"] == data.v.sum()
    Path("data/in.nc").unlink()
    assert "in.nc: not found" in fail(name, "gone.zarr", status=DATA_AT_FAULT)


def test_references_lead_outside_their_folder_only_with_follow(tmp_path):
    with servers.web(tmp_path / "data") as other, servers.web(tmp_path / "refs") as own:
        data, document = references(url=f"{other.url}/in.nc")
        Path("refs").mkdir()
        Path("refs/web.json").write_text(json.dumps(document))
        Path("refs/disk.json").write_text(json.dumps(document).replace(other.url, "../data"))
        for number, source in enumerate([f"http://me:secret@{own.host}/web.json?token=secret", "refs/disk.json"]):
            other.requests.clear()
            flag = pasted_flag(fail(source, f"{number}.zarr", status=COMMAND_AT_FAULT))
            assert other.requests == []
            convert(source, f"{number}.zarr", *flag)
            xr.testing.assert_equal(xr.open_zarr(f"{number}.zarr"), data)
            assert bool(other.requests) == (number == 0)
            assert not any("Authorization" in asked.headers or asked.query for asked in other.requests)


def write_source(name="source.h5", **options):
    with h5py.File(name, "w") as file:
        file.create_dataset("group/v", data=VALUES, chunks=(2, 7, 8), **options).attrs["units"] = "K"
        file["plain"] = VALUES[0]


@pytest.mark.parametrize("version", ["v110", "latest"])
def test_a_virtual_dataset_is_h5pys(version):
    write_source(compression="gzip")
    cube, plane = (
        h5py.VirtualSource("source.h5", "group/v", VALUES.shape),
        h5py.VirtualSource("source.h5", "plain", (20, 30)),
    )
    layout = h5py.VirtualLayout((16, 25, 40), "i2")
    layout[:6, :20, :30] = cube
    layout[6:12:2, 3:13, 1:40:3] = cube[1:4, ::2, 5:18]
    layout[7, 5:, 10:] = plane
    layout[13, :6, 9] = cube[:, 3, 4]
    layout[14, 0, :4] = h5py.VirtualSource(".", "own", (4,))
    with h5py.File("in.h5", "w", libver=(version, "latest")) as file:
        file["own"] = np.arange(4, dtype="i2")
        file.create_virtual_dataset("v", layout, fillvalue=-5)
    convert("in.h5", "out.zarr")
    with h5py.File("in.h5") as file:
        np.testing.assert_array_equal(read("out.zarr/v"), file["v"])
    Path("source.h5").unlink()
    assert "source.h5: not found" in fail("in.h5", "gone.zarr", status=DATA_AT_FAULT)


def test_links_that_end_in_the_inputs_folder_need_no_flag():
    write_source()
    Path("sub").mkdir()
    with h5py.File("sub/step.h5", "w") as step, h5py.File("in.h5", "w") as file:
        step["v"], file["back"] = h5py.ExternalLink("../source.h5", "/plain"), h5py.ExternalLink("sub/step.h5", "/v")
        file["moved"] = h5py.ExternalLink("/no/such/folder/source.h5", "/plain")
    convert("in.h5", "out.zarr")
    np.testing.assert_array_equal([read("out.zarr/back"), read("out.zarr/moved")], [VALUES[0]] * 2)


def test_external_links_are_followed():
    write_source()
    Path("sub").mkdir()
    for name, source in [("in.h5", "source.h5"), ("sub/in.h5", "../source.h5")]:
        with h5py.File(name, "w") as file:
            file["array"], file["folder"] = h5py.ExternalLink(source, "/plain"), h5py.ExternalLink(source, "group")
            file["through"] = h5py.SoftLink("/folder/v")
    flag = pasted_flag(fail("sub/in.h5", "sub.zarr", status=COMMAND_AT_FAULT))
    for command in [["in.h5", "out.zarr"], ["sub/in.h5", "sub.zarr", *flag]]:
        convert(*command)
        for path, expected in [("array", VALUES[0]), ("folder/v", VALUES), ("through", VALUES)]:
            np.testing.assert_array_equal(read(f"{command[1]}/{path}"), expected)
    with h5py.File("loop.h5", "w") as file:
        file["again"] = h5py.ExternalLink("loop.h5", "/")
    assert "circle" in fail("loop.h5", "loop.zarr", status=DATA_AT_FAULT)


@pytest.mark.parametrize("cname", ["none", "lz4", "zstd"])
@pytest.mark.parametrize(("dtype", "block"), [("u1", 0), ("i2", 64), ("f8", 0)])
def test_bitshuffle(cname, dtype, block):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("v", data=VALUES.astype(dtype), chunks=(5, 19, 29), **hdf5plugin.Bitshuffle(block, cname))
    convert("in.h5", "out.zarr")
    np.testing.assert_array_equal(read("out.zarr/v"), VALUES.astype(dtype))


@pytest.mark.parametrize("version", ["earliest", "latest"])
@pytest.mark.parametrize("options", [{}, {"chunks": (4,), "compression": "gzip", "shuffle": True}])
def test_an_array_in_each_element_adds_axes(version, options):
    with h5py.File("in.h5", "w", libver=version) as file:
        file.create_dataset("v", (6,), np.dtype((">i2", (20, 30))), **options)[...] = VALUES
    convert("in.h5", "out.zarr")
    np.testing.assert_array_equal(read("out.zarr/v"), VALUES)


def test_gzipped_files_are_read_and_a_cut_one_refused(tmp_path):
    data, _ = references()
    for day in range(6):
        data.isel(time=[day]).to_netcdf("day.nc")
        Path(f"{day}.nc.gz").write_bytes(gzip.compress(Path("day.nc").read_bytes()))
    convert("*.nc.gz", "out.zarr", "--concat", "time")
    xr.testing.assert_equal(xr.open_zarr("out.zarr"), data)
    with servers.web(tmp_path) as web:
        assert convert(f"{web.url}/0.nc.gz/v", "-", "--expr", "sum(a)")["result"] == data.v[0].sum()
    Path("0.nc.gz").write_bytes(Path("0.nc.gz").read_bytes()[:-5])
    assert "cut short" in fail("0.nc.gz", "cut.zarr", status=DATA_AT_FAULT)
