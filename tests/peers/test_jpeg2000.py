"""JPEG 2000 against GDAL, alone and inside TIFF, and the fax codings of TIFF."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401  (adds .rio)
import tifffile
import xarray as xr

from support import DATA_AT_FAULT, convert, fail, read

pytestmark = pytest.mark.usefixtures("in_own_folder")
LOSSLESS = {"QUALITY": 100, "REVERSIBLE": "YES"}
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(20, 0, 500000, 0, -10, 4000000)}


def write(values, name="in.jp2", driver="JP2OpenJPEG", **options):
    count, height, width = values.shape
    with rasterio.open(name, "w", driver, width, height, count, dtype=values.dtype, **options) as file:
        file.write(values)


def noise(dtype, bands=1, bits=None):
    limits = np.iinfo(dtype)
    bits = bits or limits.bits
    least = -(2 ** (bits - 1)) if limits.min else 0
    return np.random.default_rng(0).integers(least, least + 2**bits, (bands, 150, 210), dtype)


def converted(name="in.jp2"):
    convert(name, "out.zarr")
    return xr.open_zarr("out.zarr", decode_coords="all", mask_and_scale=False).band_data


@pytest.mark.parametrize(
    ("dtype", "bits", "bands"),
    [("u1", 8, 3), ("u1", 4, 1), ("u2", 15, 1), ("u2", 16, 5), ("i2", 16, 2), ("u4", 24, 1), ("i4", 20, 1)],
)
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"BLOCKXSIZE": 64, "BLOCKYSIZE": 48, "TLM": "ON", "PLT": "ON"},
        {"BLOCKXSIZE": 100, "BLOCKYSIZE": 100, "TILEPARTS": "RESOLUTIONS", "PROGRESSION": "RPCL", "RESOLUTIONS": 3},
    ],
)
def test_values_are_exact(dtype, bits, bands, layout):
    values = noise(dtype, bands, bits)
    write(values, NBITS=bits, **LOSSLESS, **UTM, **layout)
    found = converted()
    assert found.dtype == values.dtype and (found.values == values.squeeze()).all()


def test_lossy_values_are_gdals_to_a_level():
    write(noise("u1", 3), QUALITY=30, BLOCKXSIZE=64, BLOCKYSIZE=64, **UTM)
    with rasterio.open("in.jp2") as file:
        assert np.abs(converted().values.astype(int) - file.read()).max() <= 1


@pytest.mark.parametrize("box", [{"GMLJP2": "NO"}, {"GeoJP2": "NO"}, {"GeoJP2": "NO", "GMLJP2V2_DEF": "YES"}])
@pytest.mark.parametrize("epsg", [32633, 4326, 3035, 31467, 3413])
def test_the_map_is_where_gdal_has_it(box, epsg):
    transform = rasterio.Affine(0.02, 0, 10, 0, -0.01, 50) if epsg == 4326 else UTM["transform"]
    write(noise("u1"), crs=f"EPSG:{epsg}", transform=transform, **box)
    assert not Path("in.jp2.aux.xml").exists()
    found = converted()
    assert found.rio.crs.to_epsg() == epsg and found.rio.transform().almost_equals(transform, 1e-9)


def test_nodata_alpha_and_palettes_are_kept():
    write(noise("u2"), nodata=7, **UTM, **LOSSLESS)
    assert converted().rio.nodata == 7
    colours, values = ["blue", "green", "red", "alpha"], np.concatenate([noise("u1", 3), 255 * noise("u1", bits=1)])
    with rasterio.open(
        "alpha.jp2", "w", "JP2OpenJPEG", 210, 150, 4, dtype="uint8", **{"1BIT_ALPHA": "YES"}, **LOSSLESS
    ) as file:
        file.write(values)
        file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
    Path("alpha.jp2.aux.xml").unlink(missing_ok=True)
    convert("alpha.jp2", "alpha.zarr")
    found = xr.open_zarr("alpha.zarr", mask_and_scale=False).band_data
    assert found.color_interpretation == colours and (found.values == values).all()
    with rasterio.open("palette.jp2", "w", "JP2OpenJPEG", 210, 150, 1, dtype="uint8", **UTM, **LOSSLESS) as file:
        file.write(noise("u1", bits=1))
        file.write_colormap(1, {0: (1, 2, 3), 1: (200, 100, 50)})
    convert("palette.jp2", "palette.zarr")
    assert xr.open_zarr("palette.zarr").band_data.color_table[:2] == [[1, 2, 3], [200, 100, 50]]


def test_a_bare_codestream_is_read_and_a_cut_one_refused():
    values = noise("u2")[0]
    stream = imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True)
    Path("in.j2k").write_bytes(stream)
    assert (converted("in.j2k").values == values).all()
    Path("in.j2k").write_bytes(stream[:-100])
    assert "cut short" in fail("in.j2k", "cut.zarr", status=DATA_AT_FAULT)


@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"rowsperstrip": 40}, {"tile": (32, 48), "byteorder": ">"}])
@pytest.mark.parametrize(("dtype", "bands"), [("u1", 3), ("u2", 1), ("i2", 1)])
def test_inside_tiff(layout, dtype, bands):
    values = noise(dtype, bands).transpose(1, 2, 0).squeeze()
    tifffile.imwrite("in.tif", values, compression="jpeg2000", compressionargs={"reversible": True}, **layout)
    convert("in.tif", "out.zarr")
    np.testing.assert_array_equal(read("out.zarr"), tifffile.imread("in.tif"))


@pytest.mark.parametrize("compression", ["CCITTRLE", "CCITTFAX3", "CCITTFAX4"])
@pytest.mark.parametrize("layout", [{"BLOCKYSIZE": 64}, {"TILED": "YES", "BLOCKXSIZE": 64, "BLOCKYSIZE": 32}])
def test_fax_codings(compression, layout):
    values = noise("u1", bits=1).repeat(3, axis=2)[..., :203]
    write(values, "in.tif", "GTiff", NBITS=1, COMPRESS=compression, **layout, **UTM)
    assert (converted("in.tif").values == values[0]).all()
