"""The fixture stores, and what xarray, GDAL and ome-zarr-models see in a store."""

import json
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from ome_zarr_models import v04, v05

from support import ROOT

FIXTURES = ROOT / "fixtures"
SCENE, CUBE, IMAGE = (FIXTURES / name for name in ["scene.zarr", "cube.zarr", "image.ome.zarr"])


def load(path, **options):
    """The dataset as xarray decodes it, by default from each array's own metadata."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="variable .* has multiple fill values")
        return xr.open_zarr(path, **{"consolidated": False, "chunks": None, **options}).load()


def save(path, variables, *, zarr_format=3, coords=None, attrs=None, **options):
    """Stores a dataset with xarray. Options go to `to_zarr`."""
    xr.Dataset(variables, coords, attrs).to_zarr(path, zarr_format=zarr_format, **{"consolidated": False, **options})
    return path


def assert_same_dataset(got, expected):
    """Values, masks, coordinates, times and attributes are equal, and so are the types of the coordinates."""
    xr.testing.assert_identical(got, expected)
    assert {name: got[name].dtype for name in got.coords} == {name: expected[name].dtype for name in expected.coords}


def node(path):
    """The array or group as zarr-python opens it."""
    opened = zarr.open(str(path), mode="r")
    return opened if isinstance(opened, zarr.Array) else zarr.open_group(str(path), mode="r", use_consolidated=False)


def arrays(path):
    """Every array below a group, by its path."""
    return {name: member for name, member in node(path).members(max_depth=None) if isinstance(member, zarr.Array)}


def files(path):
    """Every file below a folder, with its bytes."""
    return {str(file.relative_to(path)): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def gdal(program, *args):
    """What one of GDAL's programs prints. It may not complain."""
    env = None
    # .ci/run has a second GDAL for the NetCDF driver.
    if (prefix := os.environ.get("GDAL_WITH_NETCDF")) and any(str(arg).endswith(".nc") for arg in args):
        program, env = f"{prefix}/bin/{program}", os.environ | {"PROJ_DATA": f"{prefix}/share/proj"}
    command = [program, *map(str, args)]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120, env=env)
    assert done.returncode == 0 and "ERROR" not in done.stderr, done.stderr
    return done.stdout


def gdal_arrays(path, *flags):
    """What `gdalmdiminfo` says of each array of the top group."""
    return json.loads(gdal("gdalmdiminfo", *flags, path))["arrays"]


def gdal_raster(path, name):
    """What `gdalinfo` says of one array of a group."""
    return json.loads(gdal("gdalinfo", "-json", f'ZARR:"{path}":/{name}'))


def gdal_nodata(array):
    """The nodata of one of `gdal_arrays` as text, so that NaN equals itself; None if there is none."""
    return repr(float(np.float64(array["nodata_value"]))) if "nodata_value" in array else None


def validate_ome(path, kind="Image"):
    """Raises unless ome-zarr-models takes the group, and its labels, in the version that goes with its format."""
    group = node(path)
    models = {2: v04, 3: v05}[group.metadata.zarr_format]
    model = getattr(models, kind).from_zarr(group)
    if "labels" in group:
        for name in ome(path / "labels")["labels"]:
            validate_ome(path / "labels" / name, "ImageLabel")
    return model


def ome(path):
    attributes = node(path).attrs.asdict()
    return attributes["ome"] if node(path).metadata.zarr_format == 3 else attributes
