"""A unique value at a known place, time and band, beside missing values and classes, in each input format.

A format joins the landmark test as one function in `MAP_FORMATS` or `IMAGE_FORMATS`, which writes a scene and gives the
arguments that read it.
"""

import gzip
import json
from dataclasses import dataclass

import icechunk
import mrcfile
import netCDF4
import numpy as np
import rasterio
import rioxarray  # noqa: F401  (adds .rio)
import tifffile
import xarray as xr
import zarr

from microscopes import write_imaris, write_n5, write_svs

ROWS, COLUMNS = 28, 32
HOLE = slice(2, 10)
"""The rows and columns of missing values: wide enough to hold a whole pixel of a grid that is four times as coarse."""
BACKGROUND, LANDMARK = 100, 5000
CLASSES = (10, 90)
BANDS = ["red", "nir", "swir"]
GRIDS = {
    32633: rasterio.Affine(10, 0, 500000, 0, -10, 4000000),
    3857: rasterio.Affine(30, 0, -1200, 0, -30, 300),
    4326: rasterio.Affine(0.25, 0, -4, 0, -0.25, 51),
}


@dataclass
class Scene:
    """Values by time, band, row and column. The landmark is at the positions in `at`."""

    epsg: int
    at: tuple
    times = xr.date_range("2020-01-30", periods=4)

    @classmethod
    def random(cls, rng):
        at = (rng.integers(4), rng.integers(3), rng.integers(16, 20), rng.integers(16, 24))
        return cls(int(rng.choice(list(GRIDS))), tuple(map(int, at)))

    @property
    def transform(self):
        return GRIDS[self.epsg]

    def centre(self, row, column):
        """A pixel's x and y."""
        return self.transform * (column + 0.5, row + 0.5)

    def values(self, missing, dtype="i2"):
        values = np.full((len(self.times), len(BANDS), ROWS, COLUMNS), BACKGROUND, dtype)
        values[self.at] = LANDMARK
        values[:, :, HOLE, HOLE] = missing
        return values

    def dataset(self, rng, missing, dtype="i2", **attrs):
        """The scene with a class map, in any order and direction, and often with a transform that is out of date."""
        coords = {
            "time": self.times,
            "band": BANDS,
            "y": [self.centre(row, 0)[1] for row in range(ROWS)],
            "x": [self.centre(0, column)[0] for column in range(COLUMNS)],
        }
        flags = {"flag_values": np.array(CLASSES, "i1"), "flag_meanings": "forest water"}
        variables = {
            "v": (list(coords), self.values(missing, dtype), {"units": "K"} | attrs),
            "cover": (("y", "x"), rng.choice(CLASSES, (ROWS, COLUMNS)).astype("i1"), flags),
        }
        data = xr.Dataset(variables, coords).rio.write_crs(self.epsg).rio.write_transform(self.transform)
        if rng.random() < 0.4:
            data = data.isel(y=slice(None, None, -1))
        if rng.random() < 0.3:
            data = data.isel(x=slice(1, None))
        return data.transpose("band", ...) if rng.random() < 0.3 else data


def marked(scene, rng):
    """A dataset whose missing values are declared in one of CF's ways."""
    match rng.integers(5):
        case 0:
            return scene.dataset(rng, -9999, _FillValue=-9999)
        case 1:
            return scene.dataset(rng, -1, missing_value=-1)
        case 2:
            return scene.dataset(rng, 30000, valid_range=np.array([0, 10000], "i2"))
        case 3:
            return scene.dataset(rng, np.nan, "f4")
    data = scene.dataset(rng, np.nan, "f8")
    data.v.encoding |= {"dtype": "i2", "scale_factor": 0.5, "add_offset": 1000.0, "_FillValue": -32768}
    return data


def zarr_store(scene, folder, rng):
    data = marked(scene, rng)
    data.v.encoding["chunks"] = [int(rng.integers(max(size // 3, 1), size + 1)) for size in data.v.shape]
    data.to_zarr(folder / "in.zarr", zarr_format=int(rng.integers(2, 4)), consolidated=bool(rng.integers(2)))
    return [folder / "in.zarr"]


def netcdf(scene, folder, rng):
    marked(scene, rng).to_netcdf(folder / "in.nc", format=rng.choice(["NETCDF4", "NETCDF3_64BIT"]), engine="netcdf4")
    return [folder / "in.nc"]


def netcdf_with_default_fill(scene, folder, rng):
    data = scene.dataset(rng, netCDF4.default_fillvals["f4"], "f4")
    data.v.encoding["_FillValue"] = None
    data.to_netcdf(folder / "in.nc")
    return [folder / "in.nc"]


def netcdf_for_each_day(scene, folder, rng):
    data = marked(scene, rng)
    for number, day in enumerate(rng.permutation(len(scene.times))):
        data.isel(time=[day]).to_netcdf(folder / f"{number}.nc")
    return [folder / "*.nc", "--concat", "time"]


def geotiffs(scene, folder, rng):
    """A file for each day, with a marker or with a mask."""
    has_mask = rng.random() < 0.5
    for time, values in zip(scene.times, scene.values(7 if has_mask else -9999), strict=True):
        options = {"crs": scene.epsg, "transform": scene.transform, "nodata": None if has_mask else -9999}
        path = folder / f"{time:%Y%m%d}.tif"
        with rasterio.open(path, "w", "GTiff", COLUMNS, ROWS, len(BANDS), dtype="int16", **options) as file:
            file.write(values)
            file.descriptions, file.units = BANDS, ["K"] * len(BANDS)
            if has_mask:
                file.write_mask(values[0] != 7)
    return [folder / "{time:%Y%m%d}.tif"]


def jpeg2000s(scene, folder, rng):
    for time, values in zip(scene.times, scene.values(-9999), strict=True):
        options = {"crs": scene.epsg, "transform": scene.transform, "nodata": -9999, "QUALITY": 100, "REVERSIBLE": True}
        path = folder / f"{time:%Y%m%d}.jp2"
        with rasterio.open(path, "w", "JP2OpenJPEG", COLUMNS, ROWS, len(BANDS), dtype="int16", **options) as file:
            file.write(values)
            file.descriptions, file.units = BANDS, ["K"] * len(BANDS)
    return [folder / "{time:%Y%m%d}.jp2"]


def repository(scene, folder, rng):
    session = icechunk.Repository.create(icechunk.local_filesystem_storage(str(folder / "in"))).writable_session("main")
    marked(scene, rng).to_zarr(session.store, consolidated=False)
    session.commit("scene")
    return [folder / "in"]


def references(scene, folder, rng):
    marked(scene, rng).to_zarr(folder / "in.zarr", zarr_format=2)
    files = (path for path in (folder / "in.zarr").rglob("*") if path.is_file())
    refs = {str(path.relative_to(folder / "in.zarr")): [str(path)] for path in files}
    (folder / "in.json.gz").write_bytes(gzip.compress(json.dumps({"version": 1, "refs": refs}).encode()))
    return [folder / "in.json.gz"]


def variable_name(write):
    return "band_data" if write in (geotiffs, jpeg2000s) else "v"


MAP_FORMATS = [
    zarr_store,
    netcdf,
    netcdf_with_default_fill,
    netcdf_for_each_day,
    geotiffs,
    jpeg2000s,
    repository,
    references,
]

PIXEL = {"y": 0.5, "x": 0.25}
"""The size of an image's pixel in micrometres. The first pixel's centre is at 0."""


def ome_tiff(scene, folder, rng):
    axes = rng.choice(["TCYX", "CTYX"])
    metadata = {"axes": axes, "Channel": {"Name": BANDS}, "PhysicalSizeY": PIXEL["y"], "PhysicalSizeX": PIXEL["x"]}
    values = scene.values(BACKGROUND, "u2").transpose(["TCYX".index(axis) for axis in axes])
    tifffile.imwrite(folder / "in.ome.tif", values, photometric="minisblack", metadata=metadata)
    return [folder / "in.ome.tif"]


def ome_tiff_for_each_time(scene, folder, rng):
    metadata = {"axes": "CYX", "Channel": {"Name": BANDS}, "PhysicalSizeY": PIXEL["y"], "PhysicalSizeX": PIXEL["x"]}
    for time, values in enumerate(scene.values(BACKGROUND, "u2")):
        order = rng.permutation(len(BANDS)) if time else np.arange(len(BANDS))
        metadata["Channel"] = {"Name": [BANDS[band] for band in order]}
        tifffile.imwrite(folder / f"t{time}.ome.tif", values[order], photometric="minisblack", metadata=metadata)
    return [folder / "t*.ome.tif", "--concat", "t"]


def plain_array(scene, folder, rng):
    np.save(folder / "in.npy", scene.values(BACKGROUND, "u2"))
    sizes = ",".join(f"{axis}={size}um" for axis, size in PIXEL.items())
    return [folder / "in.npy", "--dims", "t,c,y,x", "--pixel-size", sizes, "--channels", ",".join(BANDS)]


def ome_zarr(scene, folder, rng):
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in PIXEL]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, *PIXEL.values()]}]}
    window = {"min": 0, "max": 65535, "start": 0, "end": 5000}
    omero = {"channels": [{"label": band, "color": "FFFFFF", "window": window} for band in BANDS]}
    image = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}], "omero": omero}
    group = zarr.create_group(folder / "in.zarr", attributes={"ome": image})
    chunks = (1, 1, int(rng.integers(5, ROWS)), int(rng.integers(5, COLUMNS)))
    group.create_array("0", data=scene.values(BACKGROUND, "u2"), chunks=chunks, dimension_names=list("tcyx"))
    return [folder / "in.zarr"]


def npz(scene, folder, rng):
    np.savez_compressed(folder / "in.npz", cells=scene.values(BACKGROUND, "u2"))
    return [folder / "in.npz/cells", *plain_array(scene, folder, rng)[1:]]


def n5(scene, folder, rng):
    stated = {"axes": list("xytc"), "resolution": [PIXEL["x"], PIXEL["y"], 1, 1], "units": ["um", "um", "", ""]}
    write_n5(folder / "in.n5", scene.values(BACKGROUND, "u2").swapaxes(0, 1), (2, 1, 16, 10), **stated)
    return [folder / "in.n5", "--channels", ",".join(BANDS)]


def mrc_for_each_channel(scene, folder, rng):
    for band, values in zip(BANDS, scene.values(BACKGROUND, "u2").swapaxes(0, 1), strict=True):
        with mrcfile.new(folder / f"{band}.mrcs", values.copy()) as file:
            file.set_image_stack()
            file.voxel_size = (PIXEL["x"], PIXEL["y"], 1)
    return [folder / "{c}.mrcs"]


def imaris(scene, folder, rng):
    size = (1, *PIXEL.values())
    options = {"size": size, "start": [-own / 2 for own in size], "names": BANDS, "chunks": (8, 16, 16)}
    return [write_imaris(folder / "in.ims", scene.values(BACKGROUND, "u2")[:, :, None], **options)]


def slide_for_each_time(scene, folder, rng):
    for time, values in enumerate(scene.values(BACKGROUND, "u2")):
        write_svs(folder / f"{time}.svs", np.moveaxis(values, 0, -1), PIXEL["x"], tile=(16, 16), compression="zlib")
    return [folder / "{t}.svs", "--channels", ",".join(BANDS), "--pixel-size", f"y={PIXEL['y']}um"]


IMAGE_FORMATS = [ome_tiff, ome_tiff_for_each_time, plain_array, ome_zarr]
IMAGE_FORMATS += [npz, n5, mrc_for_each_channel, imaris, slide_for_each_time]
