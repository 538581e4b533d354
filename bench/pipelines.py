"""Whole jobs for the benchmark: their inputs, their peers and their right answers.

usage: pipelines.py JOB PEER FOLDER OUT, which runs one peer and prints its seconds
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import bottleneck
import distributed  # noqa: F401  (as for flox)
import flox  # noqa: F401  (xarray uses it; imported here so that its import is not timed)
import h5py
import ngff_zarr
import numexpr
import numpy as np
import rasterio
import rioxarray
import tensorstore as ts
import xarray as xr
import zarr
from numpy.typing import NDArray
from workloads import LZ4, TILE, WORKLOADS, YEAR, compressors

THREADS = len(os.sched_getaffinity(0))
SERIES = (YEAR[0], 32, 32)
SCENES = (24, 2048, 2048)
VOLUME = (128, 1024, 1024)
LEVELS = 4
Peer = Callable[[Path, Path], None]


@dataclass(frozen=True)
class Pipeline:
    """`make` fills a folder with inputs; `check` judges an output; `arguments` follow IN and OUT.

    "{}" in an argument is the folder of inputs. An output that is one file is `file`, inside the output folder.
    """

    make: Callable[[Path, np.random.Generator], object]
    inputs: str
    arguments: list[str]
    peers: dict[str, Peer]
    check: Callable[[Path, Path], None]
    file: str = ""


def field(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> NDArray[Any]:
    return np.asarray(WORKLOADS["cast-raw" if dtype == "uint16" else "cast-lz4"].sample(shape, rng))


def lz4(dtype: str, chunks: tuple[int, ...]) -> dict[str, Any]:
    return {"compressors": compressors(LZ4, dtype), "chunks": chunks}


def create(path: Path, shape: tuple[int, ...], dtype: str, chunks: tuple[int, ...]) -> ts.TensorStore:
    zarr.create_array(path, shape=shape, dtype=dtype, **lz4(dtype, chunks))
    return tensorstore(path)


def tensorstore(path: Path) -> ts.TensorStore:
    return ts.open({"driver": "zarr3", "kvstore": f"file://{path}", "context": {"file_io_sync": False}}).result()


def on_threads(work: Callable[[Any], None], items: list[Any]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, items))


def tiles(shape: tuple[int, ...], size: int) -> list[tuple[slice, slice]]:
    rows, columns = ([slice(i, min(i + size, n)) for i in range(0, n, size)] for n in shape[-2:])
    return [(row, column) for row in rows for column in columns]


def save(result: xr.DataArray, out: Path, chunks: tuple[int, ...]) -> None:
    data = result.drop_encoding().chunk(dict(zip(result.dims, chunks, strict=True))).to_dataset(name="t")
    data.to_zarr(out, encoding={"t": lz4(result.dtype.name, chunks)})


def read(path: Path) -> NDArray[Any]:
    return np.asarray(zarr.open_array(path)[...])


def close(out: Path, want: NDArray[Any], rtol: float = 0.0) -> None:
    got = read(out)
    assert got.shape == want.shape and got.dtype == np.float32, (got.shape, got.dtype)
    assert np.allclose(got, want, rtol=rtol, atol=0, equal_nan=True), "wrong values"


def year(rng: np.random.Generator) -> xr.Dataset:
    times = xr.date_range("2021-01-01", periods=YEAR[0], freq="6h")
    coords = {"time": times, "lat": np.linspace(90, -90, YEAR[1]), "lon": np.arange(YEAR[2], dtype="f8")}
    return xr.Dataset({"t": (("time", "lat", "lon"), field(YEAR, "float32", rng))}, coords)


def make_months(folder: Path, rng: np.random.Generator) -> None:
    encoding = {"t": {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *YEAR[1:])}}
    for month, data in year(rng).groupby("time.month"):
        data.to_netcdf(folder / f"{month:02}.nc", encoding=encoding)


def read_months(folder: Path) -> NDArray[Any]:
    return np.concatenate([h5py.File(path)["t"][...] for path in sorted(folder.glob("*.nc"))])


def months_by_xarray(folder: Path, out: Path) -> None:
    save(xr.open_mfdataset(sorted(folder.glob("*.nc")), chunks={"time": -1}).t, out, SERIES)


def months_by_hand(folder: Path, out: Path) -> None:
    create(out / "t", YEAR, "float32", SERIES).write(read_months(folder)).result()


def make_bands(folder: Path, rng: np.random.Generator) -> None:
    for name in ("nir", "red"):
        with rasterio.open(
            folder / f"{name}.tif",
            "w",
            driver="GTiff",
            width=TILE[1],
            height=TILE[0],
            count=1,
            dtype="uint16",
            crs="EPSG:32633",
            transform=rasterio.Affine(10, 0, 399960, 0, -10, 5400000),
            tiled=True,
            blockxsize=1024,
            blockysize=1024,
            compress="deflate",
            predictor=2,
            num_threads=THREADS,
        ) as band:
            band.write(field(TILE, "uint16", rng), 1)


def ndvi_by_rioxarray(folder: Path, out: Path) -> None:
    a, b = (
        rioxarray.open_rasterio(folder / f"{name}.tif", chunks=1024, lock=False)[0].astype("f4")
        for name in ("nir", "red")
    )
    save(cast(xr.DataArray, (a - b) / (a + b)), out, (1024, 1024))


def ndvi_by_hand(folder: Path, out: Path) -> None:
    numexpr.set_num_threads(1)
    target = create(out / "t", TILE, "float32", (1024, 1024))

    def work(share: int) -> None:
        with rasterio.open(folder / "nir.tif") as nir, rasterio.open(folder / "red.tif") as red:
            for tile in tiles(TILE, 1024)[share::THREADS]:
                a, b = (band.read(1, window=tile, out_dtype="float32") for band in (nir, red))
                target[tile].write(numexpr.evaluate("(a-b)/(a+b)", {"a": a, "b": b})).result()

    on_threads(work, list(range(THREADS)))


def check_ndvi(folder: Path, out: Path) -> None:
    a, b = (rasterio.open(folder / f"{name}.tif").read(1).astype("f4") for name in ("nir", "red"))
    close(out / "t", (a - b) / (a + b))


def make_cube(folder: Path, rng: np.random.Generator) -> None:
    save(year(rng).t, folder / "in.zarr", (20, *YEAR[1:]))


def cube(folder: Path) -> xr.DataArray:
    return cast(xr.DataArray, xr.open_zarr(folder / "in.zarr").t)


def monthly_by_hand(folder: Path, out: Path) -> None:
    source, target = tensorstore(folder / "in.zarr/t"), create(out / "t", (12, *YEAR[1:]), "float32", (1, *YEAR[1:]))
    edges = np.searchsorted(cube(folder).time.dt.month.values, np.arange(1, 14))

    def work(month: int) -> None:
        values = source[edges[month] : edges[month + 1]].read().result()
        target[month].write(values.mean(axis=0, dtype="f8").astype("f4")).result()

    on_threads(work, list(range(12)))


def rolling_by_hand(folder: Path, out: Path) -> None:
    values = tensorstore(folder / "in.zarr/t").read().result()

    def work(row: int) -> None:
        values[:, row] = bottleneck.move_mean(values[:, row], 30, axis=0)

    on_threads(work, list(range(YEAR[1])))
    create(out / "t", YEAR, "float32", (20, *YEAR[1:])).write(values).result()


def check_monthly(folder: Path, out: Path) -> None:
    months = cube(folder).load().groupby("time.month")
    close(out / "t", np.stack([month.values.mean(axis=0, dtype="f8") for _, month in months]), 1e-5)


def check_rolling(folder: Path, out: Path) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(cube(folder)[:, :4].values, 30, axis=0)
    got = read(out / "t")[:, :4]
    assert np.isnan(got[:29]).all() and np.allclose(got[29:], windows.mean(axis=-1, dtype="f8"), rtol=1e-4, atol=0)


def make_scenes(folder: Path, rng: np.random.Generator) -> None:
    values = field(SCENES, "uint16", rng)
    values[(rng.random((SCENES[0], 32, 32)) < 0.3).repeat(64, 1).repeat(64, 2)] = 0  # clouds
    save(xr.DataArray(values, dims=("time", "y", "x"), attrs={"_FillValue": 0}), folder / "in.zarr", (1, 512, 512))


def median_by_sorting(folder: Path, out: Path) -> None:
    source, target = tensorstore(folder / "in.zarr/t"), create(out / "t", SCENES[1:], "float32", (512, 512))

    def work(tile: tuple[slice, slice]) -> None:
        values = np.sort(np.moveaxis(source[(..., *tile)].read().result(), 0, -1).copy())
        missing = (values == 0).sum(axis=-1, keepdims=True)
        middle = np.minimum(np.concatenate([(missing + SCENES[0] - i) // 2 for i in (0, 1)], -1), SCENES[0] - 1)
        median = np.take_along_axis(values, middle, -1).mean(axis=-1, dtype="f4")
        target[tile].write(np.where(median == 0, np.float32("nan"), median)).result()

    on_threads(work, tiles(SCENES, 512))


def make_volume(folder: Path, rng: np.random.Generator) -> None:
    zarr.create_array(
        folder / "in.zarr",
        data=field(VOLUME, "uint16", rng),
        dimension_names=("z", "y", "x"),
        **lz4("uint16", (64, 128, 128)),
    )


def pyramid_by_tensorstore(folder: Path, out: Path) -> None:
    source = tensorstore(folder / "in.zarr")
    for index in range(LEVELS):
        target = create(out / str(index), source.shape, "uint16", (64, 128, 128))
        target.write(source).result()
        source = ts.downsample(target, [2, 2, 2], "mean")


def pyramid_by_ngff_zarr(folder: Path, out: Path) -> None:
    image = ngff_zarr.to_ngff_image(cast(Any, zarr.open_array(folder / "in.zarr")), dims=("z", "y", "x"))
    levels = ngff_zarr.to_multiscales(
        image, [2, 4, 8], method=ngff_zarr.Methods.ITKWASM_BIN_SHRINK, chunks=(64, 128, 128)
    )
    ngff_zarr.to_ngff_zarr(out, levels, version="0.5", compressors=compressors(LZ4, "uint16"))


def check_pyramid(folder: Path, out: Path) -> None:
    members = zarr.open_group(out, mode="a").members(max_depth=None)
    arrays = (np.asarray(array[...]) for _, array in members if isinstance(array, zarr.Array))
    levels = sorted(arrays, key=lambda array: -array.size)
    want = read(folder / "in.zarr")
    assert len(levels) == LEVELS and np.array_equal(levels[0][...], want)
    for depth, level in enumerate(levels[1:], 1):
        want = want.reshape([n for size in want.shape for n in (size // 2, 2)]).mean(axis=(1, 3, 5), dtype="f4")
        assert np.abs(level[...] - want).max() <= depth, "wrong values"


def make_file(folder: Path, rng: np.random.Generator) -> None:
    encoding = {"t": {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (20, *YEAR[1:])}}
    year(rng).to_netcdf(folder / "in.nc", encoding=encoding)


def file_by_xarray(folder: Path, out: Path) -> None:
    """As people write it: the file's chunks, and zarr-python's default codec, which is ours too."""
    xr.open_dataset(folder / "in.nc", chunks={}).drop_encoding().to_zarr(out)


def file_by_nccopy(folder: Path, out: Path) -> None:
    """netCDF-C keeps the file's filters, as it has no other choice here."""
    subprocess.run(["nccopy", "-u", folder / "in.nc", f"file://{out}#mode=zarr,file"], check=True)


def check_file(folder: Path, out: Path) -> None:
    close(out / "t", read_months(folder))


PLAIN_CONVERSION = "netcdf-plain"
PIPELINES = {
    "netcdf-series": Pipeline(
        make_months,
        "*.nc",
        ["--concat", "time", "--chunks", "time=-1,lat=32,lon=32", "--codec", LZ4],
        {"xarray": months_by_xarray, "h5py+tensorstore": months_by_hand},
        lambda folder, out: close(out / "t", read_months(folder)),
    ),
    "geotiff-ndvi": Pipeline(
        make_bands,
        "*.tif",
        ["--expr", "t=(a-b)/(a+b)", "--dtype", "f32", "--chunks", "1024,1024", "--codec", LZ4],
        {"rioxarray": ndvi_by_rioxarray, "rasterio+numexpr": ndvi_by_hand},
        check_ndvi,
    ),
    "monthly-mean": Pipeline(
        make_cube,
        "in.zarr",
        ["--each", "mean(a, axis='time', every='month')", "--chunks", "time=1"],
        {
            "xarray+flox": lambda folder, out: save(cube(folder).resample(time="MS").mean(), out, (1, *YEAR[1:])),
            "numpy+tensorstore": monthly_by_hand,
        },
        check_monthly,
    ),
    "rolling-mean": Pipeline(
        make_cube,
        "in.zarr",
        ["--each", "mean(a, axis='time', window=30)"],
        {
            "xarray": lambda folder, out: save(cube(folder).rolling(time=30).mean().astype("f4"), out, (20, *YEAR[1:])),
            "bottleneck+tensorstore": rolling_by_hand,
        },
        check_rolling,
    ),
    "median": Pipeline(
        make_scenes,
        "in.zarr",
        ["--each", "nanmedian(a, axis='time')"],
        {
            "xarray": lambda folder, out: save(cube(folder).median("time").astype("f4"), out, (512, 512)),
            "sort+tensorstore": median_by_sorting,
        },
        lambda folder, out: close(out / "t", np.nanmedian(cube(folder).values, axis=0)),
    ),
    "pyramid": Pipeline(
        make_volume,
        "in.zarr",
        ["--pyramid", str(LEVELS), "--pixel-size", "z=1um,y=1um,x=1um"],
        {"tensorstore": pyramid_by_tensorstore, "ngff-zarr": pyramid_by_ngff_zarr},
        check_pyramid,
    ),
    PLAIN_CONVERSION: Pipeline(
        make_file, "in.nc", [], {"xarray": file_by_xarray, "nccopy": file_by_nccopy}, check_file
    ),
}


def time_peer(jobs: dict[str, Pipeline]) -> None:
    name, peer, *paths = sys.argv[1:]
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    jobs[name].peers[peer](*map(Path, paths))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    time_peer(PIPELINES)
