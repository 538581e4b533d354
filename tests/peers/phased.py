"""Jobs that need all of their input before they can write, and their inputs."""

import netCDF4
import numpy as np
import xarray as xr

from support import write

JOBS = {
    "packing": (["cube", "--dtype", "i16", "--pack", "auto"], 2),
    "anomaly": (["cube", "--expr", "d=t - mean(t, axis='time', by='month')"], 2),
    "mean": (["cube", "--expr", "m=mean(t)"], 2),
    "labels": (["cube", "--expr", "m=mean(t, by=floor(t / 20))"], 3),
    "percentiles": (["cube", "--dtype", "u8", "--rescale", "p2:p98", "--nodata", "255"], 3),
    "median": (["cube", "--expr", "d=t - median(t)"], 3),
    "rechunk": (["cube", "--chunks", "time=-1,y=8,x=8", "--max-memory", "28MiB"], 2),
    "pyramid": (["volume", "--pyramid", "3"], 3),
    "concat": (["days/*.nc", "--concat", "time", "--chunks", "time=10"], 2),
}
"""The input and the flags of each, and its phases."""


def make_inputs(folder):
    rng = np.random.default_rng(8)
    days = xr.date_range("2001-01-01", periods=1461)
    cube = xr.Dataset({"t": (("time", "y", "x"), rng.normal(280, 9, (days.size, 48, 64)).astype("f4"))}, {"time": days})
    cube.to_zarr(folder / "cube", encoding={"t": {"chunks": (7, 48, 64)}}, consolidated=False)
    write(folder / "volume", rng.integers(0, 999, (64, 96, 96), "u2"), chunks=(8, 24, 24), dims=tuple("zyx"))
    (folder / "days").mkdir()
    for day in range(1000):
        with netCDF4.Dataset(folder / f"days/{day}.nc", "w", format="NETCDF3_CLASSIC") as file:
            file.createDimension("time", 1)
            file.createDimension("x", 300)
            file.createVariable("time", "i4", "time")[:] = day
            file["time"].units = "days since 2001-01-01"
            file.createVariable("t", "f4", ("time", "x"))[:] = rng.random((1, 300))
    return folder
