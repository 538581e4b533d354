"""TIFF files that rasterio and tifffile write at random, read as their writers read them."""

import json

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import tifffile
from rasterio.transform import Affine

from stores import gdal, gdal_raster, load, ome, validate_ome
from support import COMMAND_AT_FAULT, assert_same, convert, fail, metadata, read, succeed

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
UTM = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500000, 0, -10, 4600000)}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "fc":
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def geotiff(path, values, **profile):
    count, height, width = values.shape
    profile = {"driver": "GTiff", "dtype": values.dtype, **UTM, **profile}
    with rasterio.open(path, "w", count=count, height=height, width=width, **profile) as file:
        file.write(values)
    return path


def band_data(path):
    return load(path, decode_coords="all").band_data


@pytest.mark.parametrize("seed", range(140))
def test_random_geotiff(tmp_path, seed):
    rng = np.random.default_rng(seed)
    compress = ["none", "lzw", "deflate", "packbits", "zstd", "lerc", "lerc_deflate", "lerc_zstd", "webp"][seed % 9]
    dtype, bands = pick(rng, [*TYPES, "c8"]), int(rng.integers(1, 5))
    profile = {"interleave": pick(rng, ["pixel", "band"]), "endianness": pick(rng, ["little", "big"])}
    profile |= {"compress": compress, "bigtiff": pick(rng, ["yes", "no"]), "sparse_ok": rng.random() < 0.4}
    if compress == "webp":
        dtype, bands, profile = "u1", pick(rng, [3, 4]), profile | {"interleave": "pixel", "webp_lossless": True}
    elif "lerc" in compress:
        dtype = pick(rng, ["u1", "u2", "i2", "u4", "i4", "f4", "f8"])
    elif compress in ("lzw", "deflate", "zstd") and dtype != "c8":
        profile["predictor"] = pick(rng, [1, 2, 3] if dtype[0] == "f" else [1, 2])
    if rng.random() < 0.5:
        profile |= {"tiled": True, "blockxsize": pick(rng, [16, 48]), "blockysize": pick(rng, [16, 32])}
    else:
        profile["blockysize"] = int(rng.integers(1, 90))
    values = random_values(rng, (bands, *rng.integers(2, 90, 2)), dtype)
    nodata = None if dtype == "c8" else pick(rng, [None, 0, 100])
    values[:, :32] = nodata or 0
    geotiff(tmp_path / "in.tif", values, nodata=nodata, **profile)
    convert(tmp_path / "in.tif", tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "in.tif") as file:
        assert_same(read(tmp_path / "out.zarr/band_data"), file.read()[0] if bands == 1 else file.read(), str(profile))
    got, want = band_data(tmp_path / "out.zarr"), rioxarray.open_rasterio(tmp_path / "in.tif")
    assert (got.rio.crs, got.rio.transform(), got.rio.encoded_nodata) == (want.rio.crs, want.rio.transform(), nodata)
    assert (got.x.values.tolist(), got.y.values.tolist()) == (want.x.values.tolist(), want.y.values.tolist())


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("bands", "profile"), [(1, {}), (3, {}), (3, {"photometric": "ycbcr"}), (3, {"interleave": "band"}), (4, {})]
)
def test_jpeg_is_within_what_decoders_differ_by(tmp_path, bands, profile, tiled):
    y, x = np.mgrid[:300, :275]
    values = np.stack([128 + 100 * np.sin(x / 30 + band) * np.cos(y / 40) for band in range(bands)]).astype("u1")
    geotiff(tmp_path / "in.tif", values, compress="jpeg", tiled=tiled, **profile)
    convert(tmp_path / "in.tif", tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "in.tif") as file:
        np.testing.assert_allclose(read(tmp_path / "out.zarr/band_data"), file.read().squeeze().astype(int), atol=6)


@pytest.mark.parametrize("bits", [1, 4, 12])
def test_samples_of_odd_widths(tmp_path, bits):
    values = np.random.default_rng(0).integers(0, 2**bits, (2, 21, 37)).astype("u1" if bits < 8 else "u2")
    convert(geotiff(tmp_path / "in.tif", values, nbits=bits, compress="lzw"), tmp_path / "out.zarr")
    assert read(tmp_path / "out.zarr/band_data").tolist() == values.tolist()


CRSS = [
    *["EPSG:4326", "EPSG:3857", "EPSG:27700", "EPSG:3035", "EPSG:2263", "EPSG:3413", "EPSG:2056", "EPSG:4269"],
    *["EPSG:31467", "EPSG:2193", "EPSG:3031", "EPSG:6931", "EPSG:32661", "EPSG:32761", "EPSG:4979"],
    *["EPSG:32633+5773", "ESRI:54009", "ESRI:102003", "ESRI:54030"],
    "+proj=sinu +R=6371007.181 +units=m",
    "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29.5 +lat_2=45.5 +datum=WGS84",
    "+proj=lcc +lat_0=40 +lon_0=-97 +lat_1=33 +lat_2=45 +x_0=300 +R=6370000 +units=us-ft",
    "+proj=lcc +lat_0=40 +lat_1=40 +lon_0=7 +k_0=0.999 +ellps=GRS80",
    "+proj=tmerc +lat_0=3 +lon_0=14 +k=0.9992 +x_0=1000 +y_0=-200 +ellps=bessel +towgs84=598,73,418,0.2,0.04,-2.4,6.7",
    "+proj=stere +lat_0=-90 +lat_ts=-70 +lon_0=20 +datum=WGS84",
    "+proj=stere +lat_0=90 +lon_0=20 +k=0.98 +datum=WGS84",
    "+proj=sterea +lat_0=52 +lon_0=5 +k=0.9999 +ellps=bessel",
    "+proj=laea +lat_0=45 +lon_0=-100 +R=6370997",
    "+proj=merc +lat_ts=20 +lon_0=100 +datum=WGS84",
    "+proj=cea +lat_ts=31 +lon_0=4 +datum=WGS84",
    "+proj=eqc +lat_ts=10 +lon_0=180 +R=3396190",
    "+proj=aeqd +lat_0=50 +lon_0=8 +datum=WGS84",
    "+proj=geos +h=35785831 +lon_0=9.5 +a=6378169 +b=6356583.8",
    "+proj=utm +zone=21 +south +ellps=intl",
    "+proj=longlat +R=1737400",
    "+proj=longlat +ellps=clrk80 +pm=paris",
]


@pytest.mark.parametrize("crs", CRSS)
def test_a_crs_puts_points_where_the_file_does(tmp_path, crs):
    convert(geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), crs=crs, nodata=9), tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "in.tif") as file:
        want = pyproj.CRS(file.crs.to_wkt())
    seen = gdal_raster(tmp_path / "out.zarr", "band_data")
    assert (seen["geoTransform"], seen["bands"][0]["noDataValue"]) == (list(UTM["transform"].to_gdal()), 9)
    point = (12.0, 40.0) if want.is_geographic else (40000.0, 90000.0)
    for got in map(pyproj.CRS, [band_data(tmp_path / "out.zarr").rio.crs.to_wkt(), seen["coordinateSystem"]["wkt"]]):
        assert got.to_epsg(100) == want.to_epsg(100)
        assert got.ellipsoid.semi_minor_metre == pytest.approx(want.ellipsoid.semi_minor_metre, abs=1e-4)
        moved = pyproj.Transformer.from_crs(want, got, always_xy=True).transform(*point)
        assert moved == pytest.approx(point, abs=1e-8 if want.is_geographic else 1e-3)


@pytest.mark.parametrize("code", [8857, 3973])
def test_a_code_with_no_true_definition_at_hand_needs_the_crs_flag(tmp_path, code):
    path = geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), crs="EPSG:32633")
    assert "WKT" in fail(path, tmp_path / "out.zarr", "--crs", f"EPSG:{code}", status=COMMAND_AT_FAULT)
    convert(path, tmp_path / "out.zarr", "--crs", pyproj.CRS(code).to_wkt())
    assert pyproj.CRS(band_data(tmp_path / "out.zarr").spatial_ref.crs_wkt) == pyproj.CRS(code)


@pytest.mark.parametrize("code", [7084, 5845, 4979])
def test_a_declared_code_has_epsgs_axes(tmp_path, code):
    convert(geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1")), tmp_path / "out.zarr", "--crs", f"EPSG:{code}")
    got = pyproj.CRS(band_data(tmp_path / "out.zarr").spatial_ref.crs_wkt)
    assert [axis.direction for axis in got.axis_info] == [axis.direction for axis in pyproj.CRS(code).axis_info]


def test_a_local_grid_has_no_longitudes(tmp_path):
    path = geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), crs='LOCAL_CS["site",UNIT["metre",1]]')
    convert(path, tmp_path / "out.zarr")
    got = band_data(tmp_path / "out.zarr")
    assert pyproj.CRS(got.spatial_ref.crs_wkt).is_engineering and "units" not in got.x.attrs


@pytest.mark.parametrize("transform", [UTM["transform"], Affine(10, 2, 500, 3, -10, 900), Affine(1, 0, 5, 0, 2, 7)])
@pytest.mark.parametrize("kind", ["Area", "Point"])
def test_transforms(tmp_path, transform, kind):
    with rasterio.open(geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), transform=transform), "r+") as file:
        file.update_tags(AREA_OR_POINT=kind)
    convert(tmp_path / "in.tif", tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "in.tif") as file:
        assert band_data(tmp_path / "out.zarr").rio.transform() == file.transform


def test_labels_scales_and_masks(tmp_path):
    values = np.arange(40, dtype="i2").reshape(2, 4, 5)
    with rasterio.open(geotiff(tmp_path / "in.tif", values, nodata=3), "r+") as file:
        file.descriptions, file.scales, file.offsets = ("red", "nir"), (0.5, 0.5), (1, 1)
    convert(tmp_path / "in.tif", tmp_path / "same.zarr")
    got = band_data(tmp_path / "same.zarr")
    assert (got.band.values.tolist(), got.encoding["dtype"]) == (["red", "nir"], "i2")
    np.testing.assert_array_equal(got, np.where(values == 3, np.nan, values * 0.5 + 1))

    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.scales = (0.5, 2)
    assert "unpacked" in str(convert(tmp_path / "in.tif", tmp_path / "apart.zarr")["warnings"])
    want = np.where(values == 3, np.nan, values * [[[0.5]], [[2]]] + 1)
    np.testing.assert_array_equal(band_data(tmp_path / "apart.zarr"), want)

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(geotiff(tmp_path / "m.tif", values), "r+") as file:
        file.write_mask(values[0] % 3 > 0)
        file.build_overviews([2])
    convert(tmp_path / "m.tif", tmp_path / "masked.zarr")
    assert (read(tmp_path / "masked.zarr/mask") > 0).tolist() == (values[0] % 3 > 0).tolist()
    for source in ["m.tif", "masked.zarr"]:
        total = succeed(tmp_path / source, "-", "--expr", "nansum(band_data)")
        assert json.loads(total) == values[:, values[0] % 3 > 0].sum()


def test_crs_flag(tmp_path):
    source = geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"))
    (tmp_path / "own.wkt").write_text(pyproj.CRS(3035).to_wkt(pretty=True))
    for flag, code in [("EPSG:25833", 25833), (pyproj.CRS(2056).to_wkt(), 2056), (tmp_path / "own.wkt", 3035)]:
        convert(source, tmp_path / "out.zarr", "--overwrite", "--crs", flag)
        assert band_data(tmp_path / "out.zarr").rio.crs.to_epsg() == code
    convert(source, tmp_path / "out.zarr", "--overwrite", "--crs", "none")
    got = band_data(tmp_path / "out.zarr")
    assert (got.rio.crs, got.rio.transform()) == (None, UTM["transform"])
    assert "--crs" in fail(source, tmp_path / "bad.zarr", "--crs", "EPSG:1", status=COMMAND_AT_FAULT)


def test_a_cog_that_gdal_wrote(tmp_path):
    values = np.random.default_rng(1).integers(0, 999, (2, 700, 1100), "u2")
    gdal("gdal_translate", "-of", "COG", geotiff(tmp_path / "plain.tif", values), tmp_path / "cog.tif")
    convert(tmp_path / "cog.tif", tmp_path / "out.zarr")
    assert_same(read(tmp_path / "out.zarr/band_data"), values)


@pytest.mark.parametrize("seed", range(60))
def test_random_plain_tiff(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype, compression = pick(rng, [*TYPES, "f2"]), pick(rng, [None, "lzw", "zlib", "zstd", "packbits"])
    shape, planar = [int(size) for size in rng.integers(5, 50, 2)], pick(rng, [None, "contig", "separate"])
    shape = {None: shape, "contig": [*shape, 3], "separate": [3, *shape]}[planar]
    values = random_values(rng, [*pick(rng, [[], [2], [2, 5]]), *shape], dtype)
    options = {"byteorder": pick(rng, "<>"), "bigtiff": rng.random() < 0.5, "planarconfig": planar}
    options |= pick(rng, [{"tile": (16, 32)}, {"rowsperstrip": 7}, {}])
    options["predictor"] = compression in ("lzw", "zlib", "zstd") and dtype[1] != "8" and rng.random() < 0.6
    tifffile.imwrite(tmp_path / "in.tif", values, compression=compression, photometric="minisblack", **options)
    convert(tmp_path / "in.tif", tmp_path / "out.zarr")
    assert_same(read(tmp_path / "out.zarr"), tifffile.imread(tmp_path / "in.tif"), str(options))


def level(path):
    """The first level's values, axes and scale."""
    image = ome(path)["multiscales"][0]
    first = image["datasets"][0]
    return read(path / first["path"]), image["axes"], first["coordinateTransformations"][0]["scale"]


def in_order(values, axes, wanted):
    """With the axes of OME-Zarr, in which a pixel's samples are channels."""
    axes = axes.lower().replace("s", "c")
    return values.transpose([axes.index(axis["name"]) for axis in wanted])


@pytest.mark.parametrize("axes", ["TCZYX", "TZCYX", "ZCTYX", "CYX", "YX", "ZYXS"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "tile": (16, 16)}])
def test_ome_tiff(tmp_path, axes, options):
    sizes = {"T": 2, "C": 3, "Z": 4, "Y": 20, "X": 30, "S": 3}
    values = random_values(np.random.default_rng(0), [sizes[axis] for axis in axes], "u2")
    described = {"axes": axes, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeYUnit": "µm"}
    described |= {"Channel": {"Name": ["DAPI", "GFP", "Cy5"]}} if "C" in axes else {}
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "in.ome.tif", values, metadata=described, photometric=photometric, **options)
    convert(tmp_path / "in.ome.tif", tmp_path / "out.zarr")
    validate_ome(tmp_path / "out.zarr")
    got, got_axes, scale = level(tmp_path / "out.zarr")
    kept = [axis for axis, size in zip(got_axes, got.shape, strict=True) if size > 1]
    assert_same(got.squeeze(), in_order(values, axes, kept))
    assert (scale[-2:], got_axes[-1]["unit"]) == ([0.5, 0.25], "micrometer")
    if "C" in axes:
        assert [channel["label"] for channel in ome(tmp_path / "out.zarr")["omero"]["channels"]] == [
            "DAPI",
            "GFP",
            "Cy5",
        ]


def test_several_series(tmp_path):
    series = [np.full((2, 8, 9), 5, "u1"), np.full((3, 6, 7), 0.5, "f4")]
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as file:
        for values in series:
            file.write(values, metadata={"axes": "ZYX"}, photometric="minisblack", subifds=1)
            file.write(values[:, ::2, ::2], subfiletype=1, photometric="minisblack")
    convert(tmp_path / "in.ome.tif", tmp_path / "out.zarr")
    assert ome(tmp_path / "out.zarr")["bioformats2raw.layout"] == 3
    for number, values in enumerate(series):
        validate_ome(tmp_path / f"out.zarr/{number}")
        assert_same(level(tmp_path / f"out.zarr/{number}")[0].squeeze(), values)


@pytest.mark.parametrize("other", ["b.ome.tif", "../b.ome.tif"])
def test_an_image_in_several_files_stays_in_its_folder(tmp_path, other):
    planes = random_values(np.random.default_rng(0), (2, 6, 7), "u2")
    data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(["a.ome.tif", other])
    )
    (tmp_path / "in").mkdir()
    for z, name in enumerate(["a.ome.tif", other]):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="7" SizeY="6" '
            f'SizeZ="2" SizeC="1" SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>{data}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / "in" / name, planes[z], description=xml, metadata=None)
    if other.startswith(".."):
        assert "folder" in fail(tmp_path / "in/a.ome.tif", tmp_path / "out.zarr", status=1)
    else:
        convert(tmp_path / "in/a.ome.tif", tmp_path / "out.zarr")
        assert_same(level(tmp_path / "out.zarr")[0].squeeze(), tifffile.imread(tmp_path / "in/a.ome.tif"))


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_hyperstack(tmp_path, truncate):
    values = random_values(np.random.default_rng(0), (2, 4, 3, 20, 30), "f4")
    described = {"axes": "TZCYX", "spacing": 1.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "in.tif", values, imagej=True, resolution=(4, 2), metadata=described, truncate=truncate)
    convert(tmp_path / "in.tif", tmp_path / "out.zarr")
    validate_ome(tmp_path / "out.zarr")
    got, axes, scale = level(tmp_path / "out.zarr")
    assert_same(got, in_order(values, "TZCYX", axes))
    assert (scale[2:], metadata(tmp_path / "out.zarr/0")["dimension_names"]) == ([1.5, 0.5, 0.25], list("tczyx"))


def test_a_crs_that_gdal_keeps_beside_the_file_is_read(tmp_path):
    crs = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=40 +lon_0=10 +R=6371229"
    path = geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), crs=crs, transform=Affine(1, 0, 5, 0, -1, 7))
    assert convert(path, tmp_path / "out.zarr")["warnings"] == []
    got = band_data(tmp_path / "out.zarr")
    with rasterio.open(path) as file:
        assert "ob_tran" in file.crs.to_wkt() and got.rio.crs == file.crs
    assert got.x.attrs.get("standard_name") != "longitude"


@pytest.mark.parametrize("nodata", [-3.40282306074e38, 3.40282e38])
def test_a_marker_that_is_a_rounded_end_of_float32_masks_what_gdal_does(tmp_path, nodata):
    values = np.array([[[1, nodata, np.copysign(np.finfo("f4").max, nodata)]]], "f4")
    convert(geotiff(tmp_path / "in.tif", values, nodata=nodata), tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "in.tif") as file:
        assert band_data(tmp_path / "out.zarr").isnull().values.tolist() == (file.read_masks(1) == 0).tolist()


def test_codec_keep_does_not_suggest_dropping_the_image(tmp_path):
    path = geotiff(tmp_path / "in.tif", np.ones((1, 4, 5), "u1"), compress="lzw")
    message = fail(path, tmp_path / "out.zarr", "--codec", "keep", status=COMMAND_AT_FAULT)
    assert "lzw" in message and "--drop" not in message
