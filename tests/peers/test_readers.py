"""Other programs read what we write, and we read what they write."""

import json

import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal
from zarr import codecs

from stores import gdal_arrays, node
from support import convert, read, read_tensorstore, succeed, write, write_tensorstore

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

# Chunks of (4, 6) leave an edge on both axes, and the first of them holds only the fill value.
VALUES = np.random.default_rng(6).integers(1, 120, (11, 14)).astype(np.uint16)
VALUES[:4, :6] = 0
CHUNKS = (4, 6)

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
BIG_ENDIAN = {"name": "bytes", "configuration": {"endian": "big"}}
TRANSPOSE = {"name": "transpose", "configuration": {"order": [1, 0]}}
ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
GZIP = {"name": "gzip", "configuration": {"level": 1}}
CRC = {"name": "crc32c"}


def sharding(shape, inner, index_location="end"):
    settings = {"chunk_shape": shape, "codecs": inner, "index_codecs": [BYTES, CRC], "index_location": index_location}
    return {"name": "sharding_indexed", "configuration": settings}


def read_gdal(path):
    (array,) = gdal_arrays(path, "-detailed").values()
    values = np.array(array["values"])
    if values.dtype == object:
        values = np.vectorize(lambda value: complex(value["real"], value["imag"]))(values)
    return values


def assert_all_read(path, expected):
    assert_array_equal(read(path), expected, "zarr-python", strict=True)
    assert_array_equal(read_tensorstore(path), expected, "TensorStore", strict=True)
    assert_array_equal(read_gdal(path), expected, "GDAL")


def assert_we_read(path, expected, tmp_path, reader=read):
    """Our reading is printed, so no writer or codec of ours can hide a mistake. A copy and a rechunk agree."""
    assert_array_equal(json.loads(succeed(path, "-")), expected)
    other = 2 if (path / "zarr.json").exists() else 3
    for name, flags in {"copy": [], "rechunked": ["--chunks", "2,7"], "other": ["--zarr-format", other]}.items():
        convert(path, tmp_path / name, *flags)
        assert_array_equal(reader(tmp_path / name), expected, name)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    return write(tmp_path_factory.mktemp("readers") / "in.zarr", VALUES, chunks=CHUNKS)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "codec",
    [
        "none",
        "zstd",
        "gzip:9",
        "blosc",
        "blosc:zstd:3:bitshuffle",
        "blosc:blosclz:5:noshuffle",
        "blosc:zlib",
        "blosc:lz4hc",
    ],
)
def test_each_codec_is_read_by_all(codec, zarr_format, tmp_path):
    # Large and smooth enough that every compressor really compresses.
    values = np.add.outer(np.arange(40), np.arange(70) // 8).astype(np.uint16)
    given, out = write(tmp_path / "in.zarr", values, chunks=(32, 64)), tmp_path / "out.zarr"
    convert(given, out, "--codec", codec, "--zarr-format", zarr_format, "--dtype", "f32")
    assert_all_read(out, values.astype(np.float32))
    names = [type(one).__name__.lower().removesuffix("codec") for one in node(out).compressors]
    assert names == [name for name in codec.split(":")[:1] if name != "none"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_each_type_is_read_by_all(given, dtype, zarr_format, tmp_path):
    convert(given, tmp_path / "out.zarr", "--dtype", dtype, "--zarr-format", zarr_format)
    assert_all_read(tmp_path / "out.zarr", VALUES.astype(dtype))


@pytest.mark.parametrize(
    ("flags", "shards"),
    [
        (["--shards", "8,12"], (8, 12)),
        (["--shards", "-1,-1", "--codec", "none"], (12, 18)),
        (["--shards", "6,10", "--chunks", "3,5", "--codec", "blosc"], (6, 10)),
        (["--shards", "8,12", "--codec", json.dumps([TRANSPOSE, BYTES, GZIP, CRC])], (8, 12)),
        (["--codec", json.dumps([TRANSPOSE, BYTES, ZSTD])], None),
        (["--chunks", "64,64"], None),
    ],
    ids=["shards", "one shard", "new chunks", "transposed shards", "transposed", "chunk beyond the array"],
)
def test_each_layout_is_read_by_all(given, flags, shards, tmp_path):
    convert(given, tmp_path / "out.zarr", *flags)
    assert_all_read(tmp_path / "out.zarr", VALUES)
    assert node(tmp_path / "out.zarr").shards == shards


LAYOUTS = {
    "v2 F order": {"zarr_format": 2, "order": "F"},
    "v2 nested keys": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v2 null fill": {"zarr_format": 2, "fill_value": None},
    "v3 transposed": {"filters": [TRANSPOSE]},
    "v3 big-endian": {"serializer": BIG_ENDIAN},
    "v3 dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "v3 with v2 keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "v3 shards": {"shards": (8, 12)},
    "v3 index at start": {"shards": {"shape": (8, 12), "index_location": "start"}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_inherited_layout_is_read_by_all(layout, tmp_path):
    given = write(tmp_path / "in.zarr", VALUES, chunks=CHUNKS, **LAYOUTS[layout])
    convert(given, tmp_path / "cast.zarr", "--dtype", "i32")
    assert_all_read(tmp_path / "cast.zarr", VALUES.astype(np.int32))
    convert(given, tmp_path / "other.zarr", "--zarr-format", 5 - node(given).metadata.zarr_format)
    assert_array_equal(read_gdal(tmp_path / "other.zarr"), VALUES)
    assert_array_equal(read_tensorstore(tmp_path / "other.zarr"), VALUES)
    assert_array_equal(read(tmp_path / "other.zarr"), VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)], ids=str)
def test_scalars_and_empty_arrays_are_read_back(shape, zarr_format, tmp_path):
    given = write(tmp_path / "in.zarr", np.full(shape, 7, np.uint8), zarr_format=5 - zarr_format)
    convert(given, tmp_path / "out.zarr", "--dtype", "f32", "--zarr-format", zarr_format)
    for reader in [read, read_tensorstore]:
        assert_array_equal(reader(tmp_path / "out.zarr"), np.full(shape, 7, np.float32), strict=True)


FLOATS = (VALUES / 7).astype(np.float32)
COMPRESSORS = [
    *[
        ("Blosc", {"cname": name, "shuffle": n % 3})
        for n, name in enumerate(["lz4", "lz4hc", "blosclz", "zstd", "zlib"])
    ],
    ("Zstd", {"level": 2, "checksum": True}),
    *[(name, {}) for name in ["GZip", "Zlib", "BZ2", "LZ4", "LZMA", "CRC32", "CRC32C", "Adler32", "Fletcher32"]],
    ("Shuffle", {"elementsize": 2}),
]
FILTERS = [
    ("Delta", {"dtype": "<u2"}, VALUES),
    ("Delta", {"dtype": "<i4", "astype": "<i1"}, VALUES.astype(np.int32)),
    ("FixedScaleOffset", {"offset": 3, "scale": 100, "dtype": "<f4", "astype": "<i2"}, FLOATS),
    ("FixedScaleOffset", {"offset": 0.1, "scale": 1000, "dtype": "<f8", "astype": "<i4"}, VALUES / 7),
    ("Quantize", {"digits": 2, "dtype": "<f4"}, FLOATS),
    ("AsType", {"encode_dtype": "<f4", "decode_dtype": "<f8"}, VALUES / 7),
    ("BitRound", {"keepbits": 5}, FLOATS),
    ("PackBits", {}, VALUES % 2 == 1),
]


def numcodec(name, settings, zarr_format):
    return getattr(numcodecs if zarr_format == 2 else codecs, name)(**settings)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("name", "settings"), COMPRESSORS, ids=[name for name, _ in COMPRESSORS])
def test_we_read_each_compressor_and_checksum_of_numcodecs(name, settings, zarr_format, tmp_path):
    values = np.tile(VALUES, (2, 6))
    options = {"zarr_format": zarr_format, "compressors": numcodec(name, settings, zarr_format)}
    given = write(tmp_path / "in.zarr", values, chunks=(16, 60), **options)
    assert_array_equal(json.loads(succeed(given, "-")), values)
    convert(given, tmp_path / "out.zarr", "--dtype", "i32", "--zarr-format", 5 - zarr_format)
    assert_array_equal(read(tmp_path / "out.zarr"), values)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("name", "settings", "values"), FILTERS, ids=[name for name, *_ in FILTERS])
def test_we_read_each_filter_of_numcodecs(name, settings, values, zarr_format, tmp_path):
    options = {"zarr_format": zarr_format, "filters": [numcodec(name, settings, zarr_format)]}
    given = write(tmp_path / "in.zarr", values, chunks=CHUNKS, **options)
    expected = read(given)
    assert_array_equal(np.array(json.loads(succeed(given, "-")), expected.dtype), expected)
    for out, flags in {"rechunked": ["--chunks", "2,7"], "other": ["--zarr-format", 5 - zarr_format]}.items():
        convert(given, tmp_path / out, *flags)
        assert_array_equal(read(tmp_path / out), expected, out, strict=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "item"), [(str, "Łódź"), (zarr.dtype.VariableLengthBytes(), b"\x00\xff")])
def test_we_read_strings_and_bytes_of_any_length(dtype, item, zarr_format, tmp_path):
    values = [item * n for n in range(7)]
    array = zarr.create_array(tmp_path / "in.zarr", shape=(7,), chunks=(3,), dtype=dtype, zarr_format=zarr_format)
    array[:] = np.array(values, object)
    convert(tmp_path / "in.zarr", tmp_path / "out.zarr", "--chunks", "2", "--zarr-format", 5 - zarr_format)
    assert read(tmp_path / "out.zarr").tolist() == values


def blosc(cname, shuffle):
    settings = {"cname": cname, "clevel": 5, "shuffle": shuffle, "typesize": 2, "blocksize": 0}
    return {"name": "blosc", "configuration": settings}


PIPELINES = {
    "big-endian": [BIG_ENDIAN],
    "transposed gzip": [TRANSPOSE, BYTES, GZIP],
    "zstd and crc32c": [BYTES, ZSTD, CRC],
    "blosc": [BYTES, blosc("lz4", "bitshuffle")],
    "shards": [sharding([4, 6], [BYTES, ZSTD])],
    "index at start": [sharding([4, 6], [TRANSPOSE, BIG_ENDIAN, CRC], "start")],
    "nested shards": [sharding([4, 6], [sharding([2, 3], [BYTES, GZIP], "start")])],
    "transposed shards": [TRANSPOSE, sharding([6, 4], [BYTES])],
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_we_read_tensorstores_v3(pipeline, tmp_path):
    given = write_tensorstore(tmp_path / "in.zarr", VALUES, chunks=(8, 12), codecs=PIPELINES[pipeline])
    # zarr-python cannot open shards behind a transpose, whoever wrote them.
    assert_we_read(given, VALUES, tmp_path, read_tensorstore if pipeline == "transposed shards" else read)


@pytest.mark.parametrize(
    "metadata",
    [
        {"compressor": None, "dtype": ">u2", "order": "F"},
        {"compressor": {"id": "zlib", "level": 1}, "dimension_separator": "/"},
        {"compressor": {"id": "bz2", "level": 1}},
        {"compressor": {"id": "zstd", "level": 1}, "fill_value": 0},
        {"compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": -1}},
    ],
    ids=lambda metadata: (metadata["compressor"] or {"id": "none"})["id"],
)
def test_we_read_tensorstores_v2(metadata, tmp_path):
    metadata = {"shape": VALUES.shape, "chunks": CHUNKS, "dtype": "<u2", **metadata}
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(tmp_path / "in.zarr")}, "metadata": metadata}
    context = tensorstore.Context({"file_io_sync": False})
    tensorstore.open(spec, create=True, context=context).result().write(VALUES).result()
    assert_we_read(tmp_path / "in.zarr", VALUES, tmp_path)
