"""Outputs whose input has `char` variables, in GDAL and xarray."""

import netCDF4
import pyproj
import pytest

from stores import gdal_raster, load
from support import convert


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dims", "fill"), [((), None), ((), b" "), (("n",), None)])
def test_a_grid_mapping_of_characters_gives_its_crs(tmp_path, zarr_format, dims, fill):
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, length in {"y": 2, "x": 3, "n": 1}.items():
            file.createDimension(name, length)
        file.createVariable("crs", "S1", dims, fill_value=fill).setncatts(pyproj.CRS(32633).to_cf())
        file.createVariable("name", "S1", ("y", "n"))[:] = [[b"a"], [b"b"]]
        file.createVariable("v", "f4", ("y", "x")).grid_mapping = "crs"
    convert(tmp_path / "in.nc", tmp_path / "out.zarr", "--zarr-format", zarr_format)
    assert pyproj.CRS(gdal_raster(tmp_path / "out.zarr", "v")["coordinateSystem"]["wkt"]).to_epsg() == 32633
    assert pyproj.CRS(load(tmp_path / "out.zarr").crs.crs_wkt).to_epsg() == 32633
