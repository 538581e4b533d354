"""The files beside a TIFF, against what GDAL reads from them: on a disk, over HTTP and in a bucket."""

import json
import zipfile

import numpy as np
import pyproj
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint

import servers
from buckets import new_bucket
from stores import gdal
from support import DATA_AT_FAULT, convert, fail, metadata, read, succeed
from test_tiff import band_data, geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

VALUES = np.arange(24, dtype="i2").reshape(2, 3, 4)
WORLD = "2\n0\n0\n-3\n101\n198.5\n"
UTM_34 = pyproj.CRS(32634).to_wkt("WKT1_GDAL")
POINTS = "".join(f'<GCP Id="p{n}" Pixel="{n}" Line="{n % 2}" X="{10 + n}" Y="{50 - n % 2}" Z="7"/>' for n in range(3))


def doubles(name, *values):
    return f"<{name}>{''.join(f'<Double>{value}</Double>' for value in values)}</{name}>"


def esri(*parts):
    reference = f"<SpatialReference><WKT>{UTM_34}</WKT></SpatialReference>"
    return (
        f'<Metadata domain="xml:ESRI" format="xml"><GeodataXform>{"".join(parts)}{reference}</GeodataXform></Metadata>'
    )


def bands(*texts):
    return "".join(f'<PAMRasterBand band="{n}">{text}</PAMRasterBand>' for n, text in enumerate(texts, 1))


def beside(path, xml):
    path.with_name(path.name + ".aux.xml").write_text(f"<PAMDataset>{xml}</PAMDataset>")
    return path


def plain(path, values=VALUES):
    tifffile.imwrite(path, values, planarconfig="separate", photometric="minisblack", resolution=(2, 4))
    return path


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def assert_placed_as_in_gdal(source, out):
    assert convert(source, out, "--overwrite")["warnings"] == []
    mapping = metadata(out / "spatial_ref")["attributes"]
    info = json.loads(gdal("gdalinfo", "-json", source))
    points = info.get("gcps", {})
    assert_allclose([float(term) for term in mapping.get("GeoTransform", "").split()], info.get("geoTransform", []))
    wkts = [mapping.get("crs_wkt"), (points or info).get("coordinateSystem", {}).get("wkt")]
    got, want = (wkt and pyproj.CRS(wkt).to_epsg() for wkt in wkts)
    assert got == want
    features = mapping.get("gcps", mapping.get("source_gcps", {})).get("features", [])
    got = [[one["properties"]["col"], one["properties"]["row"], *one["geometry"]["coordinates"]] for one in features]
    assert got == [[point[key] for key in ["pixel", "line", "x", "y", "z"]] for point in points.get("gcpList", [])]


@pytest.mark.parametrize(
    "xml",
    [
        bands("<NoDataValue>3</NoDataValue>", "<NoDataValue>3.0E+00</NoDataValue>"),
        bands("<NoDataValue>3</NoDataValue>", "<NoDataValue>20</NoDataValue>"),
        bands("", "<NoDataValue>20</NoDataValue>"),
        bands("<Scale>0.5</Scale>", "<Scale>0.5</Scale>"),
        bands("<Offset>7</Offset>", "<Offset>7</Offset><Scale>3</Scale>"),
        bands('<Metadata><MDI key="scale_factor">9</MDI><MDI key="valid_max">2</MDI></Metadata>'),
    ],
)
@pytest.mark.parametrize("has_own", [False, True])
def test_values_mean_what_they_do_in_gdal(source, xml, has_own):
    geotiff(source, VALUES, nodata=5 if has_own else None)
    if has_own:
        with rasterio.open(source, "r+") as file:
            file.scales, file.offsets = (2, 2), (1, 1)
    with rasterio.open(beside(source, xml)) as file:
        want = file.read(masked=True) * np.reshape(file.scales, (2, 1, 1)) + np.reshape(file.offsets, (2, 1, 1))
    got = json.loads(succeed(source, "-", "--expr", "nansum(a, axis='y')"))
    assert_allclose(got, want.sum(1))


def test_nodata_that_only_its_bytes_give_exactly(source, out):
    values = np.array([[[0.1 + 0.2, 0.3]]])
    hexadecimal = values[0, 0, :1].tobytes().hex().upper()
    beside(geotiff(source, values), bands(f'<NoDataValue le_hex_equiv="{hexadecimal}">3.0E-01</NoDataValue>'))
    convert(source, out)
    assert band_data(out).isnull().values.tolist() == [[True, False]]


def test_what_gdal_writes_beside_a_baseline_tiff(source, out):
    geotiff(source, VALUES, nodata=3)
    with rasterio.open(source, "r+") as file:
        file.colorinterp = (rasterio.enums.ColorInterp.green, rasterio.enums.ColorInterp.alpha)
        file.update_tags(source="here & there")
    gdal("gdal_translate", "-co", "PROFILE=BASELINE", source, source.with_name("b.tif"))
    assert_placed_as_in_gdal(source.with_name("b.tif"), out)
    got = band_data(out)
    assert got.color_interpretation == ["green", "alpha"]
    assert (got.encoding["_FillValue"], metadata(out)["attributes"]["source"]) == (3, "here & there")


def test_names_and_units_override_the_files_own(source, out):
    with rasterio.open(geotiff(source, VALUES), "r+") as file:
        file.descriptions, file.units = ("red", "nir"), ("m", "K")
    convert(beside(source, bands("<Description>a &lt;b&gt;</Description><UnitType>K</UnitType>")), out)
    with rasterio.open(source) as file:
        assert (tuple(band_data(out).band.values), {band_data(out).units}) == (file.descriptions, set(file.units))


COLUMN = '<FieldDefn index="{}"><Name>n</Name><Type>{}</Type><Usage>{}</Usage></FieldDefn>'
ROWS = '<Row index="0"><F>1</F><F>open water</F></Row><Row index="1"><F>3</F><F>forest</F></Row>'


@pytest.mark.parametrize(
    "names",
    [
        "<CategoryNames><Category/><Category>open water</Category><Category/><Category>forest</Category></CategoryNames>",
        f"<GDALRasterAttributeTable>{COLUMN.format(0, 0, 5)}{COLUMN.format(1, 2, 2)}{ROWS}</GDALRasterAttributeTable>",
    ],
)
def test_classes_keep_their_names_and_colours(source, out, names):
    table = '<ColorTable><Entry c1="1" c2="2" c3="3" c4="255"/><Entry c1="4" c2="5" c3="6" c4="255"/></ColorTable>'
    convert(beside(geotiff(source, np.array([[[1, 3]]], "u1")), bands(names + table)), out)
    got = band_data(out)
    assert (got.flag_values, got.flag_meanings) == ([1, 3], "open_water forest")
    with rasterio.open(source) as file:
        assert got.color_table == [list(colour[:3]) for colour in file.colormap(1).values()]


@pytest.mark.parametrize(
    "xml",
    [
        "<GeoTransform> 1.0e+02, 2, 0.5, 2.0e+02, 0.25, -3</GeoTransform>",
        f"<SRS>{UTM_34}</SRS>",
        "<SRS>EPSG:4326</SRS><GeoTransform>1,1,0,9,0,-1</GeoTransform>",
        f'<GCPList Projection="EPSG:4326">{POINTS}</GCPList>',
        f"<GCPList>{POINTS}</GCPList>",
        esri(),
        esri("<PolynomialOrder>1</PolynomialOrder>", doubles("CoeffX", 9, 2, 0.5), doubles("CoeffY", 7, 0.25, 3)),
        esri(doubles("SourceGCPs", 0, 0, 1, 0, 1, 0.5), doubles("TargetGCPs", 5, 5, 6, 5, 6, 7)),
    ],
)
@pytest.mark.parametrize("has_world_file", [False, True])
@pytest.mark.parametrize("own", ["nothing", "transform", "points"])
def test_the_place_has_gdals_precedence(source, out, xml, has_world_file, own):
    points = {"transform": None, "gcps": [GroundControlPoint(n, n % 2, n, n, 0) for n in range(3)]}
    plain(source) if own == "nothing" else geotiff(source, VALUES, **(points if own == "points" else {}))
    if has_world_file:
        source.with_suffix(".tfw").write_text(WORLD)
    assert_placed_as_in_gdal(beside(source, xml), out)


@pytest.mark.parametrize(
    ("name", "world"), [("in.tif", "in.tfw"), ("in.tiff", "in.tiffw"), ("IN.TIF", "IN.TFW"), ("a.b.tif", "a.b.wld")]
)
@pytest.mark.parametrize("text", [WORLD, "2,5\r\n\r\n0,5\r\n 0,25\r\n-3\r\n1e2\r\n200\r\n"])
def test_a_world_file_makes_a_map(tmp_path, out, name, world, text):
    (tmp_path / world).write_text(text)
    assert_placed_as_in_gdal(plain(tmp_path / name), out)
    assert_array_equal(read(out / "band_data"), VALUES)


def test_a_prj_file_gives_the_crs_that_nothing_else_does(source, out):
    source.with_suffix(".tfw").write_text(WORLD)
    source.with_suffix(".prj").write_text(pyproj.CRS(32634).to_wkt("WKT1_ESRI"))
    convert(plain(source), out)
    assert band_data(out).rio.crs.to_epsg() == 32634
    assert_placed_as_in_gdal(geotiff(source, VALUES), out)
    source.with_suffix(".prj").write_text("Projection UTM\nZone 33")
    source.with_suffix(".tfw").write_text(WORLD)
    assert "--crs" in fail(plain(source), out, "--overwrite", status=DATA_AT_FAULT)
    convert(source, out, "--overwrite", "--crs", "EPSG:32633")


@pytest.mark.parametrize("name", ["in.tfw", "in.tif.aux.xml", "in.tif.msk"])
def test_a_damaged_sidecar_is_named(source, out, name):
    source.with_name(name).write_text("1\n2\n")
    assert name in fail(plain(source), out, status=DATA_AT_FAULT)
    source.with_name(name).write_text("")
    convert(source, out)


def add_mask(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(np.eye(3, 4, dtype=bool))
    assert path.with_name(path.name + ".msk").exists()
    return path


@pytest.mark.parametrize("is_map", [False, True])
def test_a_mask_file_hides_what_it_does_in_gdal(source, out, is_map):
    add_mask(geotiff(source, VALUES) if is_map else plain(source))
    convert(source, out)
    with rasterio.open(source) as file:
        assert_array_equal(read(out / "mask"), file.read_masks(1))
        for path in [source, out]:
            assert json.loads(succeed(path, "-", "--expr", "nansum(a)")) == file.read(masked=True).sum()


def scene(folder):
    """A plain TIFF with a sidecar of each kind, and the sum of what is not missing."""
    folder.mkdir(exist_ok=True)
    path = beside(add_mask(plain(folder / "in.tif")), bands(*["<Scale>2</Scale>"] * 2))
    path.with_suffix(".tfw").write_text(WORLD)
    path.with_suffix(".prj").write_text(UTM_34)
    return 2 * (VALUES * np.eye(3, 4)).sum()


def assert_is_scene(url, total, out, **options):
    convert(url, out, **options)
    got = band_data(out)
    assert (got.rio.crs.to_epsg(), got.rio.transform()) == (32634, Affine(2, 0, 100, 0, -3, 200))
    assert json.loads(succeed(out, "-", "--expr", "nansum(a)")) == total


@pytest.mark.parametrize("missing", [404, 403, 401, 400, "page"])
def test_over_http(tmp_path, out, missing):
    total = scene(tmp_path / "web")
    with servers.web(tmp_path / "web", missing=missing) as web:
        if missing == "page":
            page = (200, {}, b"<!DOCTYPE html><html>Not here</html>")
            web.fault = lambda request: None if (tmp_path / "web" / request.path[1:]).exists() else page
        assert_is_scene(f"{web.url}/in.tif", total, out)
        geotiff(tmp_path / "web/alone.tif", VALUES)
        web.requests.clear()
        succeed(f"{web.url}/alone.tif", "--info")
        assert len({request.path for request in web.requests}) <= 4


def test_a_signed_url_is_good_for_its_own_file_alone(tmp_path, out):
    geotiff(tmp_path / "in.tif", VALUES)
    with servers.web(tmp_path) as web:
        web.fault = lambda request: None if request.path == "/in.tif" else servers.error(403, "SignatureDoesNotMatch")
        convert(f"{web.url}/in.tif?signature=1", out)


@pytest.mark.parametrize("can_list", [True, False])
def test_in_a_bucket(tmp_path, out, can_list):
    (tmp_path / "s3").mkdir()
    with new_bucket(tmp_path / "s3") as bucket:
        total = scene(bucket / "maps")
        if not can_list:
            bucket.proxy.fault = lambda request: None if (tmp_path / "s3" / request.path[1:]).is_file() else 403
        assert_is_scene(bucket.url("maps/in.tif"), total, out, env=bucket.env)
        assert len(bucket.asked("GET", "list-type")) == 1
        assert bool(bucket.asked("GET", ".wld")) != can_list
        if can_list:
            bucket.refuse("GET", ".aux.xml")
            assert "in.tif.aux.xml" in bucket.fail(bucket.url("maps/in.tif"), "--info")


def test_in_a_zip_file_and_beside_a_link(tmp_path, out):
    total = scene(tmp_path / "maps")
    with zipfile.ZipFile(tmp_path / "maps.zip", "w") as archive:
        for file in (tmp_path / "maps").iterdir():
            archive.write(file, file.name)
    (tmp_path / "maps/in.tif").rename(tmp_path / "blob")
    (tmp_path / "maps/in.tif").symlink_to(tmp_path / "blob")
    assert_is_scene("in.tif", total, out, cwd=tmp_path / "maps")
    assert_is_scene(tmp_path / "maps.zip/in.tif", total, tmp_path / "zipped.zarr")


@pytest.mark.parametrize("name", ["in.tif.msk", "in.tfw", "in.tif.aux.xml"])
def test_parts_do_not_mix_two_versions_of_a_sidecar(tmp_path, out, name):
    scene(tmp_path)
    convert(tmp_path / "in.tif", out, "--part", "0/2")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"\n")
    convert(tmp_path / "in.tif", out, "--part", "1/2")
    assert not (out / "zarr.json").exists()


def test_complex_values_are_kept_and_gdal_keeps_its_nodata(source, out):
    values = np.array([[[0, 1j, 2]]], "c8")
    convert(geotiff(source, values, nodata=0), out)
    assert_array_equal(band_data(out), values[0])
    assert band_data(out).rio.nodata == 0
