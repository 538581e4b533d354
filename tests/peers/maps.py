"""Small maps to regrid, and what xarray, GDAL and CDO make of them."""

import subprocess

import numpy as np
import rasterio
import xarray as xr
from rasterio import Affine

from stores import gdal
from support import convert

UTM = Affine(30, 0, 500010, 0, -30, 5200020)


def write_tiff(path, values, transform=UTM, crs="EPSG:32633", nodata=None, **options):
    bands = values.reshape(-1, *values.shape[-2:])
    shape = (bands.shape[2], bands.shape[1], len(bands))
    with rasterio.open(path, "w", "GTiff", *shape, crs, transform, values.dtype, nodata, **options) as file:
        file.write(bands)
    return str(path)


def read_tiff(path):
    """The first band as floats, with NaN where it is missing."""
    with rasterio.open(path) as file:
        return file.read(1, masked=True).astype("f8").filled(np.nan)


def waves(shape, dtype="f4", seed=0):
    """A smooth field with a little noise, around 1000."""
    *_, y, x = np.indices(shape)
    noise = np.random.default_rng(seed).normal(0, 3, shape)
    return (1000 + 200 * np.sin(x / 7) * np.cos(y / 11) + noise).astype(dtype)


def lon_lat(lons, lats, values=None, **attributes):
    """A dataset with the variable `t` on longitudes and latitudes."""
    values = 280 + 10 * np.random.default_rng(1).random((len(lats), len(lons))) if values is None else values
    coordinates = {"lon": ("lon", lons, {"units": "degrees_east"}), "lat": ("lat", lats, {"units": "degrees_north"})}
    return xr.Dataset({"t": (("time", "lat", "lon")[-values.ndim :], values, {"units": "K"} | attributes)}, coordinates)


def regridded(*args, out="out.zarr", **options):
    """The dataset that a command writes."""
    convert(*args[:1], out, *args[1:], "--overwrite")
    return xr.open_dataset(out, engine="zarr" if out.endswith(".zarr") else None, **options).load()


def gdalwarp(source, method, *flags):
    gdal(
        "gdalwarp",
        "-q",
        "-overwrite",
        "-et",
        0,
        "-r",
        method,
        "-ot",
        "Float64",
        "-dstnodata",
        "nan",
        *flags,
        source,
        "gdal.tif",
    )
    return read_tiff("gdal.tif")


def cdo(*args):
    subprocess.run(
        ["cdo", "-s", "-b", "F64", "-f", "nc4", *args, "cdo.nc"], check=True, capture_output=True, timeout=120
    )
    return xr.load_dataset("cdo.nc")
