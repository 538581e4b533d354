"""What all file formats share: byte ranges, the memory bound, parts; and .npy, rare Zarr inputs and zip outputs."""

import json
import subprocess

import netCDF4
import numcodecs
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr

import servers
from stores import FIXTURES, files, load
from support import BINARY, DATA_AT_FAULT, assert_same, convert, fail, metadata, read, write

NO_PROXY = {"NO_PROXY": "*"}
FILES = FIXTURES / "files"


@pytest.mark.parametrize("name", ["cube.nc", "classic.nc", "scene.tif", "cells.ome.tif", "plain.npy"])
def test_the_web_and_a_bucket_give_what_the_disk_does(tmp_path, name):
    convert(FILES / name, tmp_path / "disk.zarr")
    with servers.web(FILES) as web:
        convert(f"{web.url}/{name}", tmp_path / "web.zarr", env=NO_PROXY)
    (tmp_path / "buckets/data").mkdir(parents=True)
    (tmp_path / "buckets/data" / name).write_bytes((FILES / name).read_bytes())
    with (
        servers.rclone(tmp_path / "buckets") as port,
        servers.proxy(port) as store,
        servers.metadata_service() as service,
    ):
        keys = {"AWS_ACCESS_KEY_ID": servers.KEY_ID, "AWS_SECRET_ACCESS_KEY": servers.SECRET}
        convert(f"s3://data/{name}", tmp_path / "bucket.zarr", env=servers.environment(store, service) | keys)
    assert files(tmp_path / "web.zarr") == files(tmp_path / "disk.zarr") == files(tmp_path / "bucket.zarr")


def test_one_tile_of_a_cog_is_all_that_is_fetched(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**16, (1, 10240, 10240), "u2")
    profile = {"driver": "COG", "crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "count": 1}
    profile |= {"height": 10240, "width": 10240, "dtype": "uint16", "compress": "zstd", "level": 1, "overviews": "none"}
    with rasterio.open(tmp_path / "in.tif", "w", **profile) as file:
        file.write(values)
    with servers.web(tmp_path) as web:
        respond, sent = web.respond, []
        web.respond = lambda request: (answer := respond(request), sent.append(len(answer[2])))[0]
        convert(f"{web.url}/in.tif", tmp_path / "out.zarr", "--select", "y=5120:5632,x=512:1024", env=NO_PROXY)
    assert_same(read(tmp_path / "out.zarr/band_data"), values[0, 5120:5632, 512:1024])
    assert sum(sent) < 0.01 * (tmp_path / "in.tif").stat().st_size and len(sent) <= 5


def test_small_neighbouring_chunks_share_a_request(tmp_path):
    values = np.random.default_rng(0).integers(0, 99, (2000, 500), "u2")
    tifffile.imwrite(tmp_path / "in.tif", values, rowsperstrip=1, compression="zlib")
    with servers.web(tmp_path) as web:
        convert(f"{web.url}/in.tif", tmp_path / "out.zarr", env=NO_PROXY)
    assert_same(read(tmp_path / "out.zarr"), values)
    assert len(web.requests) < 20


@pytest.mark.parametrize("kind", ["4 GiB of NetCDF-3", "a strip of 1 GiB"])
def test_one_piece_is_read_within_the_budget(tmp_path, kind):
    """The files have holes, so they take no room on the disk."""
    row = np.arange(32768, dtype="f4")
    if "NetCDF" in kind:
        with netCDF4.Dataset(tmp_path / "in", "w", format="NETCDF3_64BIT_DATA") as file:
            file.set_fill_off()
            file.createVariable("v", "f4", [file.createDimension(name, 32768) for name in "yx"])[-1] = row
    else:
        tifffile.memmap(tmp_path / "in", shape=(8192, 32768), dtype="f4", rowsperstrip=8192)[-1] = row
    command = ["/usr/bin/time", "-f", "%M", BINARY, tmp_path / "in", tmp_path / "out", "--max-memory", "128MiB", "-q"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert int(done.stderr.split()[-1]) < 128 << 10
    assert_same(zarr.open_array(tmp_path / ("out/v" if "NetCDF" in kind else "out"))[-1], row)


def test_parts_of_a_file_make_the_whole(tmp_path):
    flags = ["--chunks", "time=1", "--dtype", "f32"]
    for part in ["--part=1/3", "--part=0/3", "--part=2/3", "--finalize"]:
        convert(FILES / "cube.nc", tmp_path / "out.zarr", *flags, part)
    convert(FILES / "cube.nc", tmp_path / "whole.zarr", *flags)
    assert files(tmp_path / "out.zarr") == files(tmp_path / "whole.zarr")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "<f8", ">c8", "M8[s]", "U3"])
def test_npy(tmp_path, dtype, order):
    values = np.asarray(np.arange(600).reshape(10, 20, 3).astype(dtype), order=order)
    np.save(tmp_path / "in.npy", values)
    convert(tmp_path / "in.npy", tmp_path / "out.zarr", "--chunks", "3,7,2")
    assert read(tmp_path / "out.zarr").tolist() == values.tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("shape", [(50,), (13, 21), (5, 9, 11)])
def test_zfp_and_pcodec(tmp_path, dtype, shape):
    values = np.random.default_rng(0).normal(0, 500, shape).astype(dtype)
    chunks = tuple(length // 2 + 1 for length in shape)
    codecs = [numcodecs.ZFPY(), numcodecs.ZFPY(precision=20, mode=3), numcodecs.PCodec()]
    for number, codec in enumerate(codecs):
        write(tmp_path / f"{number}.zarr", values, chunks=chunks, compressors=codec, zarr_format=2)
    write(tmp_path / "3.zarr", values, chunks=chunks, serializer=zarr.codecs.numcodecs.ZFPY(), compressors=None)
    write(tmp_path / "4.zarr", values, chunks=chunks, serializer=zarr.codecs.numcodecs.PCodec())
    for number in range(5):
        convert(tmp_path / f"{number}.zarr", tmp_path / "out.zarr", "--overwrite", "--expr", "a[::-1]")
        assert_same(read(tmp_path / "out.zarr"), read(tmp_path / f"{number}.zarr")[::-1], number)


def test_a_rectilinear_grid(tmp_path):
    values, rows, columns = np.arange(70, dtype="<i4").reshape(10, 7), [0, 1, 4, 7, 10], [0, 4, 8]
    document = metadata(write(tmp_path / "in.zarr", np.zeros_like(values), compressors=None))
    grid = {"kind": "inline", "chunk_shapes": [[1, [3, 3]], 4]}
    document["chunk_grid"] = {"name": "rectilinear", "configuration": grid}
    (tmp_path / "in.zarr/zarr.json").write_text(json.dumps(document))
    padded = np.pad(values, [(0, 0), (0, 1)])
    for i, j in np.ndindex(4, 2):
        (tmp_path / f"in.zarr/c/{i}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in.zarr/c/{i}/{j}").write_bytes(
            padded[rows[i] : rows[i + 1], columns[j] : columns[j + 1]].tobytes()
        )
    convert(tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert_same(read(tmp_path / "out.zarr"), values)


@pytest.mark.parametrize("flags", [[], ["--zarr-format", "2"], ["--chunks", "time=1", "--shards", "time=4"]])
def test_a_zip_as_out(tmp_path, flags):
    convert(FILES / "cube.nc", tmp_path / "out.zip", *flags)
    with zarr.storage.ZipStore(tmp_path / "out.zip") as store:
        xr.testing.assert_identical(load(store, consolidated=True), xr.load_dataset(FILES / "cube.nc"))
    assert [file.name for file in tmp_path.iterdir()] == ["out.zip"]


@pytest.mark.parametrize(("start", "name"), [(b"\x0e\x03\x13\x01", "HDF4"), (b"ZISRAWFILE", "CZI")])
def test_other_formats_are_named(tmp_path, start, name):
    (tmp_path / "in").write_bytes(start + bytes(100))
    assert name in fail(tmp_path / "in", tmp_path / "out.zarr", status=DATA_AT_FAULT)
