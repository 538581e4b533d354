"""The corners of TIFF in which a reader goes wrong unnoticed, against tifffile, rasterio and pyproj."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import tifffile

from stores import gdal, load, ome, validate_ome
from support import assert_same, convert, fail, metadata, read, succeed
from test_tiff import band_data, geotiff, in_order, level, random_values

FIXTURES = Path(__file__).parents[2] / "fixtures/tiff"
PLACE = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 5, 5, 0))]

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def values_of(shape, dtype="u2"):
    return random_values(np.random.default_rng(0), shape, dtype)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("name", ["planes.stk", "tiles_as_strips.tif", "axes.tif", "two_descriptions.tif"])
def test_fixtures_as_tifffile_reads_them(out, name):
    convert(FIXTURES / name, out)
    assert_same(read(out), tifffile.imread(FIXTURES / name))


def test_a_predictor_of_12_bits_wraps_there(out):
    convert(FIXTURES / "12_bits_predictor.tif", out)
    assert_same(read(out), tifffile.imread(FIXTURES / "12_bits_predictor.tif") & 0xFFF)


@pytest.mark.parametrize("shape", [(20, 21), (20, 21, 3)])
@pytest.mark.parametrize(
    ("compression", "dtype"), [("packbits", "u1"), ("packbits", ">i4"), ("packbits", "f8"), ("lerc", "i2")]
)
def test_predictors(source, out, compression, dtype, shape):
    values = values_of(shape, dtype.lstrip(">"))
    tifffile.imwrite(source, values.astype(dtype), compression=compression, predictor=True, rowsperstrip=8)
    convert(source, out)
    assert_same(read(out), values)


@pytest.mark.parametrize("options", [{}, {"compress": "lzw", "tiled": True}])
def test_24_bits_in_a_big_endian_file(source, out, options):
    values = values_of((2, 9, 7), "u4") >> 8
    convert(geotiff(source, values, nbits=24, endianness="big", **options), out)
    assert_same(read(out / "band_data"), values)


@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("options", [{}, {"compress": "deflate", "predictor": 2}, {"compress": "lzw", "tiled": True}])
def test_complex_integers(source, out, endianness, options):
    real, imaginary = values_of((2, 2, 9, 7), "i2")
    values = (real + 1j * imaginary).astype("c8")
    convert(geotiff(source, values, dtype="complex_int16", endianness=endianness, **options), out)
    assert_same(read(out / "band_data"), values)


@pytest.mark.parametrize("options", ["ENDIANNESS=BIG", "COMPRESS=ZSTD"])
def test_complex_integers_of_32_bits_stay_exact(tmp_path, source, out, options):
    real, imaginary = values_of((2, 2, 9, 7), "i4")
    floats = geotiff(tmp_path / "floats.tif", real + 1j * imaginary)
    gdal("gdal_translate", "-ot", "CInt32", "-co", options, floats, source)
    convert(source, out)
    assert_same(read(out / "band_data"), real + 1j * imaginary)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("compress", ["lerc", "lerc_zstd"])
def test_lerc_whose_bands_have_their_nans_apart(source, out, compress, dtype):
    values = values_of((3, 40, 30), dtype)
    values[0][values[0] > 50] = values[1, :20] = np.nan
    convert(geotiff(source, values, compress=compress, interleave="pixel", blockysize=16), out)
    np.testing.assert_array_equal(read(out / "band_data"), values)


@pytest.mark.parametrize("tiled", [False, True])
def test_jpeg_with_two_bands(source, out, tiled):
    convert(geotiff(source, values_of((2, 70, 45), "u1"), compress="jpeg", interleave="pixel", tiled=tiled), out)
    with rasterio.open(source) as file:
        np.testing.assert_allclose(read(out / "band_data"), file.read().astype(int), atol=6)


def test_a_short_jpeg_with_two_bands_is_an_error(source, out):
    geotiff(source, values_of((2, 32, 32), "u1"), compress="jpeg", interleave="pixel")
    with tifffile.TiffFile(source, mode="r+") as file:
        tag = file.pages.first.tags["StripByteCounts"]
        tag.overwrite(tag.value[0] // 2)
    assert "in.tif" in fail(source, out, status=1)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 7}, {"tile": (1, 16, 16)}, {"tile": (2, 16, 16)}])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("shape", "planar"), [((2, 5, 20, 18), None), ((5, 20, 18, 3), "contig"), ((3, 5, 20, 18), "separate")]
)
def test_volumes(source, out, layout, compression, shape, planar):
    options = {"compression": compression, "planarconfig": planar, "photometric": "minisblack", **layout}
    tifffile.imwrite(source, values_of(shape), volumetric=True, metadata=None, **options)
    convert(source, out)
    assert_same(read(out), values_of(shape))


@pytest.mark.parametrize(
    ("axes", "shape", "names"),
    [("TYX", (5, 6, 7), "t y x"), ("YXC", (6, 7, 5), "y x c"), ("ZYXS", (2, 6, 7, 3), "z y x band")],
)
def test_tifffiles_axes(source, out, axes, shape, names):
    tifffile.imwrite(source, values_of(shape), metadata={"axes": axes})
    convert(source, out)
    assert_same(read(out), values_of(shape))
    assert metadata(out)["dimension_names"] == names.split()


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_two_descriptions(source, out, options):
    with tifffile.TiffWriter(source, **options) as file:
        for _ in range(2):
            file.write(values_of((2, 5, 6, 7)), description="a note")
    convert(source, out)
    assert_same(read(out / "1"), values_of((2, 5, 6, 7)))


@pytest.mark.parametrize("step", [1, -1])
def test_omes_description_counts_beside_imagejs_as_micro_manager_writes_them(source, out, step):
    xml = tifffile.OmeXml()
    xml.addimage("u2", (5, 6), (1, 1, 1, 5, 6, 1), axes="YX", PhysicalSizeX=0.5)
    first, second = [xml.tostring(), "ImageJ=1.51\n"][::step]
    tifffile.imwrite(source, values_of((5, 6)), description=first, metadata=None, extratags=[(269, "s", 0, second)])
    with tifffile.TiffFile(source, mode="r+") as file:
        file.filehandle.seek(file.pages.first.tags[269].offset)
        file.filehandle.write((270).to_bytes(2, "little"))
    convert(source, out)
    assert level(out)[2] == [1, 0.5]


@pytest.mark.parametrize("order", ["ctz", "zct", "ztc", "tcz", "tzc"])
def test_imagejs_orders(source, out, order):
    description = f"ImageJ=1.54f\nimages=24\nchannels=3\nslices=4\nframes=2\norder={order}\n"
    tifffile.imwrite(source, values_of((24, 5, 6)), description=description, metadata=None)
    convert(source, out)
    got, axes, _ = level(out)
    with tifffile.TiffFile(source) as file:
        assert_same(got, in_order(file.asarray(), file.series[0].axes, axes))


@pytest.mark.parametrize(
    ("dtype", "settings", "function"),
    [
        ("u2", {"cf": 0, "c0": -32768, "c1": 1}, lambda x: x - 32768),
        ("i2", {"cf": 0, "c0": -65536, "c1": 2}, lambda x: 2 * x),
        ("u1", {"cf": 0, "c0": -99, "c1": 1, "zeroclip": "true"}, lambda x: np.maximum(x - 99, 0)),
        ("u2", {"cf": 2, "c0": 1, "c1": 2, "c2": 3, "c3": 4}, lambda x: np.polyval([4, 3, 2, 1], x)),
        ("u1", {"cf": 7, "c0": 1, "c1": 2, "c2": 30, "c3": 4}, lambda x: 4 - 3 / (1 + (x / 30) ** 2)),
        ("u1", {"cf": 21}, lambda x: np.log10(255 / np.maximum(x, 0.5))),
    ],
)
def test_imagejs_calibration(source, out, dtype, settings, function):
    values = values_of((2, 5, 6), dtype)
    tifffile.imwrite(source, values, imagej=True, metadata={"axes": "ZYX", "vunit": "HU", **settings})
    convert(source, out)
    validate_ome(out)
    assert metadata(out / "0")["attributes"]["units"] == "HU"
    for path in (source, out):
        got = json.loads(succeed(path, "-", "--expr", "mean(a)"))
        assert got == pytest.approx(function(values.astype("f8")).mean())


def test_imagejs_origin(out):
    convert(FIXTURES / "imagej_linear.tif", out, "--pyramid", 2)
    validate_ome(out)
    assert ome(out)["multiscales"][0]["datasets"][0]["coordinateTransformations"][1]["translation"] == [0, 0, -1.5]


@pytest.mark.parametrize("compress", ["none", "lzw"])
@pytest.mark.parametrize("imagej", [False, True])
def test_a_plane_that_gdal_cut_from_a_stack(tmp_path, source, out, imagej, compress):
    tifffile.imwrite(tmp_path / "stack.tif", values_of((5, 6, 7)), imagej=imagej)
    rasterio.shutil.copy(tmp_path / "stack.tif", source, driver="GTiff", compress=compress)
    convert(source, out)
    assert_same(read(out / "0" if imagej else out), values_of((5, 6, 7))[0])


@pytest.mark.parametrize(("bands", "interleave"), [(1, "pixel"), (3, "pixel"), (3, "band")])
def test_the_mask_of_a_plain_tiff(source, out, bands, interleave):
    values = values_of((bands, 4, 5), "u1")
    geotiff(source, values, crs=None, transform=None, interleave=interleave)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(source, "r+") as file:
        file.write_mask(values[0] % 3 > 0)
        file.build_overviews([2])
    convert(source, out)
    with rasterio.open(source) as file:
        for path in (source, out):
            assert json.loads(succeed(path, "-", "--expr", "nansum(a)")) == file.read(masked=True).sum()


def test_each_page_has_its_mask(source, out):
    values = values_of((2, 4, 5), "u1")
    with tifffile.TiffWriter(source) as file:
        for plane in values:
            file.write(plane, metadata=None)
            file.write(plane > 99, photometric="mask", subfiletype=4, metadata=None)
    assert json.loads(succeed(source, "-", "--expr", "nansum(a)")) == values[values > 99].sum()


def test_every_image_of_a_geotiff_is_kept(source, out):
    convert(shutil.copy(FIXTURES / "two_maps.tif", source), out)
    for number in range(2):
        got = load(out, group=str(number), decode_coords="all").band_data
        with rasterio.open(f"GTIFF_DIR:{number + 1}:{source}") as file:
            assert (got.rio.crs, got.rio.transform()) == (file.crs, file.transform)
            assert got.values.tolist() == file.read(1).tolist()


@pytest.mark.parametrize("text", ["-1.#INF", "1.#INF", "1.#QNAN", "-1.#IND", "-9999,5", "-3,4028234663852886e+038"])
def test_nodata_in_other_spellings(source, out, text):
    values = np.array([[np.inf, -np.inf, np.nan, -9999.5, np.finfo("f4").min, 1]], "f4")
    tifffile.imwrite(source, values, metadata=None, extratags=[*PLACE, (42113, "s", 0, text)])
    convert(source, out)
    with rasterio.open(source) as file:
        np.testing.assert_array_equal(band_data(out), file.read(1, masked=True).filled(np.nan))


def with_keys(path, keys):
    directory, doubles = [1, 1, 1, len(keys)], [0.0]
    for key, value in sorted(keys.items()):
        directory += [key, 34736, 1, len(doubles)] if isinstance(value, float) else [key, 0, 1, value]
        doubles.append(value)
    tags = [*PLACE, (34735, "H", len(directory), directory), (34736, "d", len(doubles), doubles)]
    tifffile.imwrite(path, np.ones((2, 2), "u1"), metadata=None, extratags=tags)
    return path


def crs_of(out):
    return pyproj.CRS(metadata(out / "spatial_ref")["attributes"]["crs_wkt"])


def assert_same_place(got, want):
    point = (0.3, 0.4) if want.is_geographic else (40000.0, 90000.0)
    places = [pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*point) for crs in (got, want)]
    assert places[0] == pytest.approx(places[1], abs=1e-8)


MERCATOR = {1024: 1, 3072: 32767, 3074: 32767, 3075: 1, 3080: 0.5, 3081: 0.25, 3082: 1000.0, 3083: 0.0, 3092: 1.0}


@pytest.mark.parametrize(
    "keys",
    [
        {**MERCATOR, 2048: 4326, 2054: 9105, 3076: 9002},
        {**MERCATOR, 2048: 4807, 3076: 9001},
        {**MERCATOR, 2048: 32767, 2050: 6326, 2054: 9101, 3076: 9005},
        {1024: 2, 2048: 32767, 2050: 6326, 2054: 9105},
        {1024: 2, 2048: 32767, 2050: 32767, 2054: 9108, 2056: 7011},
        {1024: 1, 3072: 32633, 3076: 9002},
        {1024: 1, 3072: 32633, 3076: 9036},
        {1024: 1, 3072: 2263, 3076: 9001},
    ],
    ids=str,
)
def test_angular_and_linear_units(source, out, keys):
    convert(with_keys(source, keys), out)
    with rasterio.open(source) as file:
        assert_same_place(crs_of(out), pyproj.CRS(file.crs.to_wkt()))


def test_a_projection_in_grads_that_gdal_wrote(source, out):
    wkt = pyproj.CRS(27572).to_wkt("WKT1_GDAL").replace(',AUTHORITY["EPSG","27572"]', "")
    wkt = wkt.replace("600000", "600001").replace("Lambert zone II", "own")
    convert(geotiff(source, np.ones((1, 2, 2), "u1"), crs=wkt), out)
    assert_same_place(crs_of(out), pyproj.CRS(wkt))


def test_grads_are_not_called_degrees(source, out):
    convert(geotiff(source, np.ones((1, 2, 2), "u1"), crs="EPSG:4807"), out)
    assert "units" not in band_data(out).x.attrs


@pytest.mark.parametrize(
    "keys",
    [{4096: code} for code in (6360, 8228, 5754, 5715, 6358)] + [{4096: 32767, 4098: 5103, 4099: 9003}, {4099: 9002}],
    ids=str,
)
def test_vertical_units(source, out, keys):
    convert(with_keys(source, {1024: 1, 3072: 32633, **keys}), out)
    with rasterio.open(source) as file:
        got, want = crs_of(out).axis_info[2], pyproj.CRS(file.crs.to_wkt()).axis_info[2]
    assert got.direction == want.direction
    assert got.unit_conversion_factor == pytest.approx(want.unit_conversion_factor, rel=1e-12)


def test_a_volume_with_a_place_is_refused(source, out):
    options = {"volumetric": True, "photometric": "minisblack", "extratags": PLACE}
    tifffile.imwrite(source, values_of((2, 5, 6)), **options)
    assert "ImageDepth" in fail(source, out, status=1)
