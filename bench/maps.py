"""Jobs on maps for the benchmark: regridding, mosaics, zonal statistics, GRIB, smoothing and export.

The first peer of each job is the usual tool, and the second a tuned script. zonal has only the script, as exactextract
alone takes minutes for its 1,460 steps.

usage: maps.py JOB PEER FOLDER OUT, which runs one peer and prints its seconds
"""

import json
from pathlib import Path
from typing import Any, cast

import h5py
import imagecodecs
import numpy as np
import pyproj
import rasterio
import rasterio.shutil
import rioxarray
import shapely
import xarray as xr
import zarr
from exactextract import exact_extract
from numpy.typing import NDArray
from pipelines import THREADS, Pipeline, create, cube, field, make_cube, on_threads, save, tensorstore, tiles, time_peer
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from rioxarray.merge import merge_arrays
from scipy import ndimage, sparse
from workloads import LZ4, YEAR, compressors

import eccodes  # isort: skip  (after pyproj, as each brings its own libraries)

SIDE = 8192
UTM = rasterio.Affine(10, 0, 399960, 0, -10, 5400000)
WARPED_SIDE = 7168  # wholly inside the scene
LAEA = rasterio.Affine(10, 0, 4596000, 0, -10, 2852000)
GLOBE = (96, 721, 1440)
COARSE = (145, 192)
VOLUME = (64, 1024, 1024)
PIECE, STRIDE = 2304, 2000
MOSAIC = (3 * STRIDE + PIECE,) * 2


def write_tiff(path: Path, values: NDArray[Any], transform: rasterio.Affine) -> None:
    with rasterio.open(
        path,
        "w",
        "GTiff",
        values.shape[1],
        values.shape[0],
        1,
        "EPSG:32633",
        transform,
        "uint16",
        0,
        tiled=True,
        blockxsize=512,
        blockysize=512,
        compress="deflate",
        predictor=2,
    ) as file:
        file.write(values, 1)


def largest_array(out: Path) -> NDArray[Any]:
    arrays = (array for _, array in zarr.open_group(out, mode="a").arrays())
    return np.asarray(max(arrays, key=lambda array: array.size)[...])


def warp_by_rioxarray(folder: Path, out: Path) -> None:
    band = rioxarray.open_rasterio(folder / "in.tif")[0]
    options = {
        "shape": (WARPED_SIDE,) * 2,
        "transform": LAEA,
        "resampling": Resampling.bilinear,
        "num_threads": THREADS,
    }
    save(band.rio.reproject("EPSG:3035", **options), out, (1024, 1024))


def warp_by_tiles(folder: Path, out: Path) -> None:
    target = create(out / "t", (WARPED_SIDE,) * 2, "uint16", (1024, 1024))
    grid = {"crs": "EPSG:3035", "transform": LAEA, "width": WARPED_SIDE, "height": WARPED_SIDE}
    every_tile = tiles(target.shape, 1024)
    each = -(-len(every_tile) // THREADS)

    def work(share: int) -> None:
        with rasterio.open(folder / "in.tif") as file, WarpedVRT(file, resampling=Resampling.bilinear, **grid) as view:
            for tile in every_tile[share * each : (share + 1) * each]:
                target[tile].write(view.read(1, window=tile)).result()

    on_threads(work, list(range(THREADS)))


def check_warp(folder: Path, out: Path) -> None:
    rows, columns = np.random.default_rng(0).integers(0, WARPED_SIDE, (2, 20000))
    x, y = ~UTM * pyproj.Transformer.from_crs(3035, 32633, always_xy=True).transform(
        *(LAEA * (columns + 0.5, rows + 0.5))
    )
    source = rasterio.open(folder / "in.tif").read(1).astype("f4")
    want = ndimage.map_coordinates(source, [y - 0.5, x - 0.5], order=1)
    error = np.abs(largest_array(out)[rows, columns] - want)
    assert error.mean() < 0.5 + 0.1 * np.abs(np.diff(source[0])).mean(), error.mean()


def lat_lon(shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "lat": ("lat", np.linspace(90, -90, shape[-2]), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(shape[-1]) * 360 / shape[-1], {"units": "degrees_east"}),
    }


def make_globe(folder: Path, rng: np.random.Generator) -> None:
    save(
        xr.DataArray(field(GLOBE, "float32", rng), lat_lon(GLOBE), ("time", "lat", "lon")),
        folder / "in.zarr",
        (1, *GLOBE[1:]),
    )
    xr.Dataset({"z": (("lat", "lon"), np.zeros(COARSE))}, lat_lon(COARSE)).to_netcdf(folder / "grid.nc")


def conservative_weights() -> list[NDArray[Any]]:
    def overlaps(new: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.minimum(new[1:, None], old[1:]) - np.maximum(new[:-1, None], old[:-1])).clip(0)

    lats = [
        np.sin(np.radians(np.clip((np.arange(n + 1) - 0.5) * 180 / (n - 1) - 90, -90, 90)))
        for n in (COARSE[0], GLOBE[1])
    ]
    new, old = ((np.arange(n + 1) - 0.5) * 360 / n for n in (COARSE[1], GLOBE[2]))
    found = [overlaps(*lats), np.sum([overlaps(new, old + turn) for turn in (-360, 0, 360)], axis=0)]
    return [(weights / weights.sum(axis=1, keepdims=True)).astype("f4") for weights in found]


def regrid_by_xarray(folder: Path, out: Path) -> None:
    rows, columns = (
        xr.DataArray(w, dims=dims) for w, dims in zip(conservative_weights(), [("y", "lat"), ("x", "lon")], strict=True)
    )
    save(xr.dot(cube(folder), rows, columns, dim=("lat", "lon"), optimize=True), out, (1, *COARSE))


def regrid_by_hand(folder: Path, out: Path) -> None:
    rows, columns = map(sparse.csr_array, conservative_weights())
    source, target = tensorstore(folder / "in.zarr/t"), create(out / "t", (GLOBE[0], *COARSE), "float32", (1, *COARSE))
    on_threads(lambda i: target[i].write(rows @ source[i].read().result() @ columns.T).result(), list(range(GLOBE[0])))


def check_regrid(folder: Path, out: Path) -> None:
    rows, columns = conservative_weights()
    np.testing.assert_allclose(largest_array(out), rows @ cube(folder).values @ columns.T, rtol=1e-5)


def make_pieces(folder: Path, rng: np.random.Generator) -> None:
    for row, column in np.ndindex(4, 4):
        values = field((PIECE, PIECE), "uint16", rng)
        values[:, -200:] = 0
        write_tiff(
            folder / f"{row}{column}.tif", values, UTM * rasterio.Affine.translation(column * STRIDE, row * STRIDE)
        )


def merged(folder: Path) -> NDArray[Any]:
    pieces, whole = {}, np.zeros(MOSAIC, "uint16")
    on_threads(lambda path: pieces.update({path.stem: rasterio.open(path).read(1)}), list(folder.glob("*.tif")))
    for name in sorted(pieces, reverse=True):
        row, column = (int(digit) * STRIDE for digit in name)
        np.copyto(whole[row : row + PIECE, column : column + PIECE], pieces[name], where=pieces[name] != 0)
    return whole


def mosaic_by_rioxarray(folder: Path, out: Path) -> None:
    save(
        merge_arrays([cast(xr.DataArray, rioxarray.open_rasterio(path)) for path in sorted(folder.glob("*.tif"))])[0],
        out,
        (1024, 1024),
    )


def make_zones(folder: Path, rng: np.random.Generator) -> None:
    make_cube(folder, rng)
    discs = shapely.buffer(
        shapely.points(rng.uniform((15, -70), (165, 70), (250, 2))), rng.uniform(0.5, 12, 250), quad_segs=64
    )
    features = [
        {"type": "Feature", "properties": {"id": i}, "geometry": disc.__geo_interface__} for i, disc in enumerate(discs)
    ]
    (folder / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    for name, units in (("lat", "degrees_north"), ("lon", "degrees_east")):
        zarr.open_array(folder / "in.zarr" / name, mode="a").attrs["units"] = units
    zarr.consolidate_metadata(folder / "in.zarr")


def zones(folder: Path) -> list[dict[str, Any]]:
    return list(json.loads((folder / "zones.geojson").read_text())["features"])


def as_raster(values: xr.DataArray) -> xr.DataArray:
    return cast(xr.DataArray, values.rename(lat="y", lon="x").rio.write_crs(4326))


def zone_weights(folder: Path) -> sparse.csr_array:
    found = exact_extract(as_raster(cube(folder)[0].load()), zones(folder), ["cell_id", "coverage"], output="pandas")
    rows, cells = np.repeat(np.arange(len(found)), found.cell_id.map(len)), np.concatenate(found.cell_id)
    weights = np.concatenate(found.coverage) * np.cos(np.radians(90 - cells // YEAR[2]))
    weights /= np.bincount(rows, weights)[rows]
    return sparse.csr_array((weights.astype("f4"), (rows, cells)), (len(found), YEAR[1] * YEAR[2]))


def zonal_by_hand(folder: Path, out: Path) -> None:
    weights, source = zone_weights(folder), tensorstore(folder / "in.zarr/t")
    means = np.empty((YEAR[0], weights.shape[0]), "f4")

    def work(start: int) -> None:
        for i, step in enumerate(source[start : start + 20].read().result(), start):
            means[i] = weights @ step.ravel()

    on_threads(work, list(range(0, YEAR[0], 20)))
    create(out / "t", means.shape, "float32", means.shape).write(means).result()


def check_zonal(folder: Path, out: Path) -> None:
    np.testing.assert_allclose(
        largest_array(out), cube(folder).values.reshape(YEAR[0], -1) @ zone_weights(folder).T, rtol=1e-4
    )


def make_grib(folder: Path, rng: np.random.Generator) -> None:
    grid = {
        "Ni": GLOBE[2],
        "Nj": GLOBE[1],
        "latitudeOfFirstGridPointInDegrees": 90,
        "latitudeOfLastGridPointInDegrees": -90,
        "longitudeOfFirstGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 359.75,
        "iDirectionIncrementInDegrees": 0.25,
        "jDirectionIncrementInDegrees": 0.25,
        "bitsPerValue": 16,
    }
    with open(folder / "in.grib2", "wb") as file:
        for step, values in enumerate(field(GLOBE, "float32", rng)):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set_key_vals(message, grid | {"step": step})
            eccodes.codes_set_values(message, values.ravel().astype("f8"))
            eccodes.codes_set(message, "packingType", "grid_ccsds")
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


def grib(folder: Path) -> xr.DataArray:
    return xr.open_dataset(folder / "in.grib2", engine="cfgrib", indexpath="", chunks={"step": 1})["t"]


def grib_by_hand(folder: Path, out: Path) -> None:
    target = create(out / "t", GLOBE, "float32", (1, *GLOBE[1:]))
    with open(folder / "in.grib2", "rb") as file:
        messages = list(iter(lambda: eccodes.codes_grib_new_from_file(file), None))

    def work(i: int) -> None:
        target[i].write(eccodes.codes_get_float_array(messages[i], "values").reshape(GLOBE[1:])).result()

    on_threads(work, list(range(GLOBE[0])))


def make_volume(folder: Path, rng: np.random.Generator) -> None:
    save(xr.DataArray(field(VOLUME, "uint16", rng), dims=("z", "y", "x")), folder / "in.zarr", (64, 128, 128))


def smooth(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(ndimage.gaussian_filter(values, 2, output="f4"))


def smooth_by_dask(folder: Path, out: Path) -> None:
    values = cube(folder).data.map_overlap(smooth, depth=(0, 8, 8), boundary="none", dtype="f4")
    save(xr.DataArray(values, dims=("z", "y", "x")), out, (64, 128, 128))


def smooth_by_hand(folder: Path, out: Path) -> None:
    values, target = (
        tensorstore(folder / "in.zarr/t").read().result(),
        create(out / "t", VOLUME, "float32", (64, 128, 128)),
    )

    def work(row: int) -> None:
        start = max(row - 8, 0)
        target[:, row : row + 128].write(smooth(values[:, start : row + 136])[:, row - start :][:, :128]).result()

    on_threads(work, list(range(0, VOLUME[1], 128)))


def make_map(folder: Path, rng: np.random.Generator) -> None:
    x, y = UTM * (np.arange(SIDE) + 0.5, np.arange(SIDE) + 0.5)
    data = xr.Dataset({"t": (("y", "x"), field((SIDE, SIDE), "uint16", rng))}, {"y": y, "x": x}).rio.write_crs(32633)
    encoding = {"chunks": (1024, 1024), "compressors": compressors(LZ4, "uint16")}
    data.t.encoding |= encoding
    data.to_zarr(folder / "in.zarr")


COG = {
    "driver": "COG",
    "compress": "deflate",
    "level": 6,
    "predictor": 2,
    "overview_resampling": "average",
    "num_threads": THREADS,
}


def cog_by_rioxarray(folder: Path, out: Path) -> None:
    out.mkdir()
    xr.open_zarr(folder / "in.zarr", decode_coords="all").t.rio.to_raster(out / "out.tif", **COG)


def cog_by_hand(folder: Path, out: Path) -> None:
    out.mkdir()
    with rasterio.open("", "w", "MEM", SIDE, SIDE, 1, "EPSG:32633", UTM, "uint16") as memory:
        memory.write(tensorstore(folder / "in.zarr/t").read().result(), 1)
        memory.build_overviews([2, 4, 8, 16], Resampling.average)
        rasterio.shutil.copy(memory, out / "out.tif", **COG)


def check_cog(folder: Path, out: Path) -> None:
    with rasterio.open(out / "out.tif") as file:
        assert (
            file.overviews(1)[:4] == [2, 4, 8, 16]
            and file.transform == UTM
            and np.array_equal(file.read(1), cube(folder))
        )


def netcdf_by_xarray(folder: Path, out: Path) -> None:
    out.mkdir()
    encoding: dict[Any, Any] = {"t": {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (20, *YEAR[1:])}}
    cube(folder).drop_encoding().to_netcdf(out / "out.nc", encoding=encoding)


def netcdf_by_hand(folder: Path, out: Path) -> None:
    out.mkdir()
    source = tensorstore(folder / "in.zarr/t")
    with h5py.File(out / "out.nc", "w") as file:
        target = file.create_dataset("t", YEAR, "f4", chunks=(20, *YEAR[1:]), compression=1, shuffle=True)

        def work(start: int) -> None:
            planes = source[start : start + 20].read().result().view("u1").reshape(-1, 4).T.copy()
            target.id.write_direct_chunk((start, 0, 0), imagecodecs.deflate_encode(cast(bytes, planes), level=1))

        on_threads(work, list(range(0, YEAR[0], 20)))


TILED = ["--chunks", "1024,1024", "--codec", LZ4]
BOUNDS = f"{LAEA.c},{LAEA.f - 10 * WARPED_SIDE},{LAEA.c + 10 * WARPED_SIDE},{LAEA.f}"
MAPS = {
    "reproject": Pipeline(
        lambda folder, rng: write_tiff(folder / "in.tif", field((SIDE, SIDE), "uint16", rng), UTM),
        "in.tif",
        ["--to-crs", "EPSG:3035", "--resolution", "10", "--bounds", BOUNDS, "--resample", "bilinear", *TILED],
        {"rioxarray": warp_by_rioxarray, "gdal+tensorstore": warp_by_tiles},
        check_warp,
    ),
    "regrid": Pipeline(
        make_globe,
        "in.zarr",
        ["--like", "{}/grid.nc", "--resample", "mean", "--chunks", "time=1"],
        {"xarray": regrid_by_xarray, "scipy+tensorstore": regrid_by_hand},
        check_regrid,
    ),
    "mosaic": Pipeline(
        make_pieces,
        "*.tif",
        ["--mosaic", "first", *TILED],
        {
            "rioxarray": mosaic_by_rioxarray,
            "numpy+tensorstore": lambda folder, out: (
                create(out / "t", MOSAIC, "uint16", (1024, 1024)).write(merged(folder)).result()
            ),
        },
        lambda folder, out: np.testing.assert_array_equal(largest_array(out), merged(folder)),
    ),
    "zonal": Pipeline(
        make_zones,
        "in.zarr",
        ["-i", "zone={}/zones.geojson[id]", "--each", "mean(a, by=zone)"],
        {"scipy+tensorstore": zonal_by_hand},
        check_zonal,
    ),
    "grib": Pipeline(
        make_grib,
        "in.grib2",
        ["--chunks", "step=1", "--codec", LZ4],
        {"cfgrib": lambda folder, out: save(grib(folder), out, (1, *GLOBE[1:])), "eccodes+tensorstore": grib_by_hand},
        lambda folder, out: np.testing.assert_allclose(largest_array(out), grib(folder), rtol=1e-6),
    ),
    "gaussian": Pipeline(
        make_volume,
        "in.zarr",
        ["--each", "gaussian(a, 2)", "--dtype", "f32"],
        {"dask": smooth_by_dask, "scipy+tensorstore": smooth_by_hand},
        lambda folder, out: np.testing.assert_allclose(
            largest_array(out)[:, :200], smooth(cube(folder).values[:, :208])[:, :200], rtol=1e-5
        ),
    ),
    "cog": Pipeline(
        make_map,
        "in.zarr",
        ["--codec", "gzip:6", "--downsample", "mean"],
        {"rioxarray": cog_by_rioxarray, "gdal+tensorstore": cog_by_hand},
        check_cog,
        "out.tif",
    ),
    "netcdf-export": Pipeline(
        make_cube,
        "in.zarr",
        [],
        {"xarray": netcdf_by_xarray, "libdeflate+h5py": netcdf_by_hand},
        lambda folder, out: np.testing.assert_array_equal(h5py.File(out / "out.nc")["t"], cube(folder)),
        "out.nc",
    ),
}

if __name__ == "__main__":
    time_peer(MAPS)
