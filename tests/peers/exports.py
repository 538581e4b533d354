"""What the usual readers see in NetCDF, GeoTIFF and CSV files."""

import subprocess
import warnings

import numpy as np
import pandas as pd
import rasterio
import xarray as xr

from stores import gdal


def opened(path, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="variable .* has multiple fill values")
        return xr.load_dataset(path, engine="netcdf4", **options)


def tool(*command):
    done = subprocess.run(list(map(str, command)), check=False, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def table(path, **options):
    return pd.read_csv(path, float_precision="round_trip", **options)


def validate_cog(path):
    """GDAL's own validator, with the Python that came with GDAL."""
    prefix = gdal("gdal-config", "--prefix").strip()
    module = "osgeo_utils.samples.validate_cloud_optimized_geotiff"
    said = tool(f"{prefix}/bin/python", "-m", module, "--full-check=yes", path)
    assert "is a valid cloud optimized GeoTIFF" in said and "warning" not in said, said


def raster(path):
    """All that rasterio says of a file's meaning."""
    with rasterio.open(path) as file:
        names = ["crs", "transform", "dtypes", "scales", "offsets", "descriptions", "colorinterp", "units"]
        seen = {name: getattr(file, name) for name in names}
        seen |= {"nodata": repr(file.nodata), "tags": [file.tags(band) for band in range(file.count + 1)]}
        return seen, file.read(), file.read_masks()


def assert_same_raster(got, expected):
    (described, *arrays), (wanted, *wanted_arrays) = raster(got), raster(expected)
    assert described == wanted
    for one, other in zip(arrays, wanted_arrays, strict=True):
        np.testing.assert_array_equal(one, other)


def cube(rng=None, times=5, rows=6, columns=8):
    """Daily fields on longitudes and latitudes that run northwards, with a missing value."""
    values = (rng or np.random.default_rng(0)).normal(280, 5, (times, rows, columns)).astype("f4")
    values[0, 1, 2] = np.nan
    coords = {
        "time": pd.date_range("2020-12-30", periods=times),
        "lat": ("lat", 40 + 0.5 * np.arange(rows), {"units": "degrees_north"}),
        "lon": ("lon", -3 + 0.25 * np.arange(columns), {"units": "degrees_east"}),
    }
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coords, {"title": "Fields"})
