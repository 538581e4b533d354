"""After a random chain of flags, other readers find a landmark at the place, time and band where it was put, with
nothing missing turned into a number and no new class.

A flag joins the test as one function in `MAP_STEPS` or `IMAGE_STEPS`, which adds its arguments to the job.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import ome_types
import pyproj
import pytest
import rasterio
import shapely
import tifffile
import xarray as xr

from exports import opened, table
from landmarks import (
    BACKGROUND,
    BANDS,
    CLASSES,
    COLUMNS,
    IMAGE_FORMATS,
    LANDMARK,
    MAP_FORMATS,
    PIXEL,
    ROWS,
    Scene,
    marked,
    variable_name,
)
from polygons import write_geojson
from stores import gdal_raster, load, node, ome, validate_ome
from support import convert, run, succeed

MAP_CHAINS, IMAGE_CHAINS, FILE_CHAINS, OME_TIFF_CHAINS = 400, 100, 210, 50
REGRID_CHAINS, SHAPE_CHAINS = 150, 42


@dataclass
class Job:
    scene: Scene
    folder: object
    name: str = "v"
    """The name of the variable that has the landmark."""
    flags: list = field(default_factory=list)
    background: float = BACKGROUND
    tolerance: float = 1e-3
    names: dict = field(default_factory=dict)
    """New names by the old ones."""
    is_array: bool = False
    is_monthly: bool = False
    is_coarse: bool = False
    has_levels: bool = False
    out: str = "out.zarr"

    @property
    def band(self):
        return BANDS[self.scene.at[1]]

    @property
    def time(self):
        return self.scene.times[self.scene.at[0]]


def some_bands(job, rng):
    others = [band for band in BANDS if band != job.band and rng.random() < 0.7]
    return ",".join(rng.permutation([job.band, *others]))


def cut_by_label(job, rng):
    corners = [job.scene.centre(rng.integers(2), 1), job.scene.centre(ROWS - rng.integers(1, 3), COLUMNS - 2)]
    (west, east), (south, north) = map(sorted, zip(*corners, strict=True))
    job.flags += ["--sel", f"x={west}..{east},y={south}..{north}"]


def cut_time_and_bands(job, rng):
    job.flags += ["--sel", f"time={job.time:%Y-%m}", "--sel", f"band=[{some_bands(job, rng)}]"]


def flip(job, rng):
    if "--sel" not in job.flags:
        job.flags += ["--select", rng.choice(["y=::-1", "x=::-1", "y=::-1,x=1:", "time=::-1"])]


def compute(job, rng):
    """One formula, as --each, as a named result or as a single array."""
    formula, job.background = [
        ("{a}*2-50", 150),
        ("where({a} > 1000, 700, 1)", 1),
        ("({a} > 1000) * 300 + 1", 1),
        ("nanmean({a}, axis=('y', 'x'), every=2)", BACKGROUND),
        ("mean({a}, axis=('y', 'x'), window=3)", BACKGROUND),
        ("nanmax({a}, every='month')", BACKGROUND),
        ("{a}[y=1:][x=::-1]", BACKGROUND),
        ("gaussian({a}, 0.5, axis=('y', 'x'))", BACKGROUND),
    ][rng.integers(8)]
    job.is_monthly, job.is_coarse = "month" in formula, "every=2" in formula
    match rng.integers(3):
        case 0:
            job.flags += ["--each", formula.format(a="a")]
        case 1:
            job.flags += ["--expr", "r=" + formula.format(a=job.name)]
            job.name = "r"
        case _:
            job.flags += ["--expr", formula.format(a=job.name)]
            job.is_array = True


def encode(job, rng):
    choices = ["--dtype f32", "--dtype f64", "--unpack", "--dtype i32 --nodata -77", "--dtype u16 --pack auto"]
    job.flags += rng.choice(choices).split()
    job.tolerance = 0.1


def arrange(job, rng):
    if rng.random() < 0.5:
        job.flags += ["--transpose", "y,x,..." if job.is_array or rng.random() < 0.5 else "band,..."]
    elif not job.is_array:
        job.names = {"time": "date", job.name: "renamed"}
        job.flags += [f"--rename={old}={new}" for old, new in job.names.items()]


def lay_out(job, rng):
    job.flags += ["--chunks", f"y={rng.integers(3, 20)},x={rng.integers(3, 20)}", "--zarr-format", rng.integers(2, 4)]


def add_levels(job, rng):
    job.flags += ["--pyramid", 2 if job.is_coarse else rng.integers(2, 4), "--downsample", rng.choice(["mean", "max"])]
    job.has_levels = True


MAP_STEPS = [cut_by_label, cut_time_and_bands, flip, compute, compute, encode, arrange, lay_out, add_levels]


def run_chain(job, arguments, steps, rng):
    """Runs a random choice of the steps, in their order, at once or in parts."""
    for step in dict.fromkeys(step for step in steps if rng.random() < 0.4):
        step(job, rng)
    paths = [argument for argument in arguments if not isinstance(argument, str)]
    command = [*paths, job.folder / job.out, *arguments[len(paths) :], *job.flags]
    print(*command)
    # The bands of a COG share one type and one marker, which the job may have to name.
    if job.out == "out.tif" and (refusal := run(*command).stderr):
        command += ["--dtype", "f64"] * ("add --dtype f64" in refusal and "--dtype" not in job.flags)
        command += ["--nodata", "-9999"] * ("name one with --nodata" in refusal)
        (job.folder / job.out).unlink(missing_ok=True)
    if rng.random() < 0.15 and not job.has_levels:
        succeed(*command, "--part", "1/2")
        succeed(*command, "--part", "0/2")
        command.append("--finalize")
    convert(*command)
    return job.folder / job.out


def centroid(values, background, tolerance, coordinates):
    """The mean position of what stands out from the background. No value may lie below that."""
    assert np.nanmin(values) == pytest.approx(background, abs=tolerance)
    weights = (values - background).where(values > background + tolerance, 0).astype("f8")
    assert weights.sum() > 0, "the landmark is gone"
    return weights, [float((weights * coordinate).sum() / weights.sum()) for coordinate in coordinates]


def only_label(weights, dim):
    """The one label along a dimension at which the landmark is."""
    if dim not in weights.dims:
        return weights[dim].values[()]
    (position,) = np.flatnonzero(weights.sum([other for other in weights.dims if other != dim]))
    return weights[dim].values[position]


def check_place(job, values, transform):
    """`values` are physical and masked, with the dimensions y and x, which `transform` places."""
    x = xr.DataArray(transform.c + transform.a * (np.arange(values.sizes["x"]) + 0.5), dims="x")
    y = xr.DataArray(transform.f + transform.e * (np.arange(values.sizes["y"]) + 0.5), dims="y")
    for name, centres in {"x": x, "y": y}.items():
        np.testing.assert_allclose(
            values.coords[name] if name in values.coords else centres, centres, atol=1e-12 * abs(transform.a)
        )
    weights, found = centroid(values, job.background, job.tolerance, (x, y))
    # A pixel of a coarser grid holds the landmark, and one of the scene's own grid is centred on it.
    reach = (abs(transform.a) - job.scene.transform.a) / 2 + job.scene.transform.a * 1e-3
    reach *= 1.2 if isinstance(job.scene, MovedScene) else 1
    np.testing.assert_allclose(found, job.scene.centre(*job.scene.at[2:]), atol=reach, rtol=0)
    column, row = ~transform * job.scene.centre(6, 6)
    assert values.isel(y=int(row), x=int(column)).isnull().all(), "missing values became numbers"
    return weights


def masked(data, name):
    """A variable with what xarray leaves to its user applied too: the valid range and the mask."""
    values = data[name]
    if "valid_range" in values.attrs:
        scale, offset = values.encoding.get("scale_factor", 1), values.encoding.get("add_offset", 0)
        least, greatest = np.array(values.attrs["valid_range"]) * scale + offset
        values = values.where((least <= values) & (values <= greatest))
    for mask in data[name].attrs.get("ancillary_variables", "").split():
        values = values.where(data[mask] != 0)
    return values


def check_group(job, path):
    data = (opened if path.suffix == ".nc" else load)(path, decode_coords="all")
    name = job.names.get(job.name, job.name)
    name = "data" if job.is_array else name
    assert data[name].rio.crs.to_epsg() == job.scene.epsg
    stated = rasterio.Affine.from_gdal(*map(float, data.spatial_ref.GeoTransform.split()))
    weights = check_place(job, masked(data, name), stated)
    day = np.datetime64(job.time, "M" if job.is_monthly else "D")
    assert only_label(weights, job.names.get("time", "time")) == day
    assert only_label(weights, "band") in (job.band, job.band.encode())
    if "cover" in data:
        assert set(np.unique(data.cover.fillna(CLASSES[0]))) <= set(CLASSES)
    return name, stated


def check_array(job, path):
    array = node(path)
    attrs, dims = array.attrs.asdict(), getattr(array.metadata, "dimension_names", None)
    assert pyproj.CRS(attrs["_CRS"]["wkt"]).to_epsg() == job.scene.epsg == int(attrs["proj:code"][5:])
    assert not {"grid_mapping", "coordinates", "ancillary_variables"} & set(attrs)
    stored = xr.DataArray(array[...], dims=dims or attrs["_ARRAY_DIMENSIONS"])
    has_marker = "_FillValue" in attrs or (dims is None and array.fill_value is not None)
    values = stored.where(stored != array.fill_value) if has_marker else stored
    values = values * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    check_place(job, values, rasterio.Affine(*attrs["spatial:transform"]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(MAP_CHAINS))
def test_a_landmark_stays_on_its_map(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write = MAP_FORMATS[seed % len(MAP_FORMATS)]
    job = Job(Scene.random(rng), tmp_path, name=variable_name(write))
    out = run_chain(job, write(job.scene, tmp_path, rng), MAP_STEPS, rng)
    if job.has_levels:
        for level in node(out).attrs["multiscales"]["layout"]:
            _, stated = check_group(job, out / level["asset"])
            np.testing.assert_allclose(level["spatial:transform"], stated[:6])
    elif job.is_array:
        check_array(job, out)
    else:
        name, stated = check_group(job, out)
        # GDAL complains of strings in v2, such as the names of bands, whoever wrote them.
        if seed % 3 == 0 and "--transpose" not in job.flags and node(out).metadata.zarr_format == 3:
            np.testing.assert_allclose(gdal_raster(out, f"{name}:0:0")["geoTransform"], stated.to_gdal())


def check_bands(job, path):
    """A COG has the landmark in the band whose name has its time and band, in every level."""
    name = "data" if job.is_array else job.names.get(job.name, job.name)
    day = np.datetime64(job.time, "M" if job.is_monthly else "D").astype("M8[D]")
    for level in [None, *range(len(rasterio.open(path).overviews(1)))]:
        with rasterio.open(path, overview_level=level) as file, rasterio.open(path) as full:
            assert file.crs.to_epsg() == job.scene.epsg
            stored = file.read(masked=True).astype("f8").filled(np.nan)
            values = stored * np.reshape(full.scales, (-1, 1, 1)) + np.reshape(full.offsets, (-1, 1, 1))
            own = [n for n, text in enumerate(full.descriptions) if not (text or "").startswith("cover")]
            transform = full.transform * rasterio.Affine.scale(1 if level is None else 2 << level)
            weights = check_place(job, xr.DataArray(values[own], {"n": own}, ("n", "y", "x")), transform)
            band = int(only_label(weights, "n"))
            assert full.tags(band + 1)[job.names.get("time", "time")] == str(day)
            assert job.band in full.descriptions[band].split(), name
            assert set(np.unique(np.nan_to_num(np.delete(values, own, 0), nan=CLASSES[0]))) <= set(CLASSES)


def check_table(job, path):
    rows, time = table(path), job.names.get("time", "time")
    values = rows.set_index([time, "band", "y", "x"])["data" if job.is_array else job.names.get(job.name, job.name)]
    values = values.to_xarray().sortby("x").sortby("y", ascending=False)
    width, height = float(values.x[1] - values.x[0]), float(values.y[1] - values.y[0])
    corner = rasterio.Affine(width, 0, float(values.x[0]) - width / 2, 0, height, float(values.y[0]) - height / 2)
    weights = check_place(job, values, corner)
    day = np.datetime64(job.time, "M" if job.is_monthly else "D")
    assert (np.datetime64(only_label(weights, time)), only_label(weights, "band")) == (day, job.band)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(FILE_CHAINS))
def test_a_landmark_stays_in_a_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write = MAP_FORMATS[seed // 3 % len(MAP_FORMATS)]
    out, check = [("out.nc", check_group), ("out.tif", check_bands), ("out.csv", check_table)][seed % 3]
    job = Job(Scene.random(rng), tmp_path, name=variable_name(write), out=out)
    steps = [step for step in MAP_STEPS if step is not lay_out and (step is not add_levels or check is check_bands)]
    check(job, run_chain(job, write(job.scene, tmp_path, rng), steps, rng))


@dataclass
class MovedScene(Scene):
    """A scene as it lies in the CRS `epsg`, on a grid that does not line up with its own."""

    own: Scene = None
    transform = rasterio.Affine.scale(0)

    def centre(self, row, column):
        return pyproj.Transformer.from_crs(self.own.epsg, self.epsg, always_xy=True).transform(
            *self.own.centre(row, column)
        )


def tiles(scene, folder, rng):
    """The scene in four stores that overlap."""
    data = marked(scene, rng)
    for number, (y, x) in enumerate(product([slice(19), slice(17, None)], [slice(20), slice(20, None)])):
        data.isel(y=y, x=x).to_zarr(folder / f"{number}.zarr")
    return [folder / "*.zarr", "--mosaic", rng.choice(["first", "last", "mean", "median", "min", "max"])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(REGRID_CHAINS))
def test_a_landmark_moves_to_another_grid(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scene, write = Scene.random(rng), [*MAP_FORMATS, tiles][seed // 3 % (len(MAP_FORMATS) + 1)]
    moved = MovedScene(int(rng.choice([3857, 4326, 6933, scene.epsg])), scene.at, scene)
    out, check = [("out.zarr", check_group), ("out.nc", check_group), ("out.tif", check_bands)][seed % 3]
    job = Job(moved, tmp_path, name=variable_name(write), out=out)
    pixel = 0.4 * np.abs(np.subtract(moved.centre(17, 17), moved.centre(18, 18))).min()
    method = rng.choice(["nearest", "bilinear", "mean", "max"])
    job.flags += ["--to-crs", f"EPSG:{moved.epsg}", "--resolution", pixel, "--resample", method]
    steps = [cut_time_and_bands, flip, compute, encode, arrange, *[lay_out] * (out == "out.zarr")]
    path = run_chain(job, write(scene, tmp_path, rng), steps, rng)
    (check_array if job.is_array and out == "out.zarr" else check)(job, path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(SHAPE_CHAINS))
def test_a_landmark_is_under_its_shapes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scene, write = Scene.random(rng), [*MAP_FORMATS, tiles][seed // 3 % (len(MAP_FORMATS) + 1)]
    out, check = [("out.zarr", check_group), ("out.nc", check_group), ("out.tif", check_bands)][seed % 3]
    job = Job(scene, tmp_path, name=variable_name(write), out=out)
    in_degrees, arguments = MovedScene(4326, scene.at, scene).centre, write(scene, tmp_path, rng)
    outline = shapely.Polygon([in_degrees(*corner) for corner in [(-3, -3), (-3, 24), (20, 36), (33, 20), (24, -3)]])
    shapes = write_geojson(tmp_path / "shapes.json", [outline])
    (tmp_path / "points.csv").write_text("lon,lat\n{},{}\n".format(*in_degrees(*scene.at[2:])))
    for flags in (["--points", tmp_path / "points.csv"], ["-i", f"zone={shapes}", "--each", "nanmax(a, by=zone)"]):
        convert(*arguments, tmp_path / "table", "--overwrite", *flags)
        found = load(tmp_path / "table")[job.name]
        assert found.sel(time=job.time, band=job.band).item() == LANDMARK and (found == LANDMARK).sum() == 1
    job.flags += ["--clip", shapes]
    path = run_chain(job, arguments, [cut_time_and_bands, encode, arrange, *[lay_out] * (out == "out.zarr")], rng)
    check(job, path)


def cut_image(job, rng):
    job.flags += ["--select", f"y={rng.integers(9)}:,x={rng.integers(9)}:-1"]


def choose_channels(job, rng):
    job.flags += ["--sel", f"c=[{some_bands(job, rng)}]"]


def compute_image(job, rng):
    formula, job.background = [
        ("a*2-50", 150),
        ("mean(a, axis=('y', 'x'), every=2)", BACKGROUND),
        ("mean(a, axis=('y', 'x'), window=3)", BACKGROUND),
    ][rng.integers(3)]
    job.flags += [rng.choice(["--each", "--expr"]), formula]
    job.is_coarse = "every" in formula


def cast_image(job, rng):
    job.flags += (
        ["--dtype", rng.choice(["f32", "u32"])] if "--each" not in job.flags and "--expr" not in job.flags else []
    )


IMAGE_STEPS = [cut_image, choose_channels, compute_image, cast_image, lay_out, add_levels]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(IMAGE_CHAINS))
def test_a_landmark_stays_on_its_stage(tmp_path, seed):
    rng = np.random.default_rng(seed)
    job = Job(Scene.random(rng), tmp_path)
    out = run_chain(job, IMAGE_FORMATS[seed % len(IMAGE_FORMATS)](job.scene, tmp_path, rng), IMAGE_STEPS, rng)
    validate_ome(out)
    (image,), channels = ome(out)["multiscales"], [channel["label"] for channel in ome(out)["omero"]["channels"]]
    dims = [axis["name"] for axis in image["axes"]]
    for level in image["datasets"]:
        steps = {
            step["type"]: dict(zip(dims, step[step["type"]], strict=True))
            for step in level["coordinateTransformations"]
        }
        values = xr.DataArray(node(out / level["path"])[...], dims=dims).assign_coords(c=channels)
        start, scale = steps.get("translation", dict.fromkeys(dims, 0)), steps["scale"]
        centres = [xr.DataArray(start[axis] + scale[axis] * np.arange(values.sizes[axis]), dims=axis) for axis in PIXEL]
        weights, found = centroid(values, job.background, job.tolerance, centres)
        for axis, place, position in zip(PIXEL, found, job.scene.at[2:], strict=True):
            assert place == pytest.approx(position * PIXEL[axis], abs=(scale[axis] - PIXEL[axis]) / 2 + 1e-3)
        assert (only_label(weights, "t"), only_label(weights, "c")) == (job.scene.at[0], job.band)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(OME_TIFF_CHAINS))
def test_a_landmark_stays_in_an_ome_tiff(tmp_path, seed):
    rng = np.random.default_rng(seed)
    job, steps = Job(Scene.random(rng), tmp_path, out="out.tif"), [step for step in IMAGE_STEPS if step is not lay_out]
    # The samples of a slide's RGB are one channel in an OME-TIFF.
    out = run_chain(job, IMAGE_FORMATS[seed % (len(IMAGE_FORMATS) - 1)](job.scene, tmp_path, rng), steps, rng)
    with tifffile.TiffFile(out) as file:
        pixels = ome_types.from_xml(file.ome_metadata).images[0].pixels
        shape = (pixels.size_t, pixels.size_c, pixels.size_z, pixels.size_y, pixels.size_x)
        values = xr.DataArray(file.asarray().reshape(shape), {"c": [c.name for c in pixels.channels]}, list("tczyx"))
    starts = {axis: getattr(pixels.planes[0], f"position_{axis}") if pixels.planes else 0 for axis in PIXEL}
    scale = {axis: getattr(pixels, f"physical_size_{axis}") for axis in PIXEL}
    centres = [xr.DataArray((starts[a] or 0) + scale[a] * np.arange(values.sizes[a]), dims=a) for a in PIXEL]
    weights, found = centroid(values, job.background, job.tolerance, centres)
    for axis, place, position in zip(PIXEL, found, job.scene.at[2:], strict=True):
        assert place == pytest.approx(position * PIXEL[axis], abs=(scale[axis] - PIXEL[axis]) / 2 + 1e-3)
    assert (only_label(weights, "t"), only_label(weights, "c")) == (job.scene.at[0], job.band)
