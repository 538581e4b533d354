"""Packing, bit rounding, narrow integers and small floats, against xarray, numcodecs, ml_dtypes and TensorStore."""

import json

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import xarray

import exact
from support import (
    COMMAND_AT_FAULT,
    DATA_AT_FAULT,
    assert_same,
    cast_all,
    convert,
    dtype,
    fail,
    make_group,
    metadata,
    read,
    read_tensorstore,
    succeed,
    write,
    write_group,
    write_tensorstore,
)

TENSORSTORE_FLOATS = [f"float8_{name}" for name in ("e3m4", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz")]
SMALL_FLOATS = [*TENSORSTORE_FLOATS, "float8_e4m3", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
A_BYTE_EACH = ["--codec", '["bytes"]']


def dataset(path, zarr_format=3, **variables):
    """A store by xarray in which each variable has a dimension of its own."""
    data = xarray.Dataset({name: (f"{name}_at", np.asarray(values)) for name, values in variables.items()})
    data.to_zarr(path, zarr_format=zarr_format, consolidated=False)
    return data


def opened(path, **options):
    return xarray.open_zarr(path, consolidated=False, chunks=None, **options)


def by_hand(path, data_type, length, chunk, codecs, fill=0):
    """A v3 array of one chunk with these bytes, for what no other library writes."""
    (path / "c").mkdir(parents=True)
    (path / "c/0").write_bytes(chunk)
    document = {"zarr_format": 3, "node_type": "array", "shape": [length], "data_type": data_type, "codecs": codecs}
    document |= {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [length]}}, "fill_value": fill}
    (path / "zarr.json").write_text(json.dumps(document | {"chunk_key_encoding": {"name": "default"}}))
    return path


def packed_bits(codes, bits):
    """The packbits specification: each element's low bits in turn, least significant first, then zeros."""
    sequence = np.asarray(codes).astype("int64")[:, None] >> np.arange(bits) & 1
    return np.packbits(sequence.ravel(), bitorder="little").tobytes()


def temperatures():
    values = np.random.default_rng(0).normal(280, 15, 3000)
    values[::17] = np.nan
    return values


@pytest.mark.parametrize(
    ("target", "pack", "zarr_format"),
    [
        *((target, "auto", 3) for target in exact.INTEGERS),
        ("int16", "auto", 2),
        ("uint8", "auto", 2),
        ("int8", "symmetric", 3),
        ("uint16", "symmetric", 2),
        ("int32", "scale=1e-4", 3),
        ("int16", "scale=0.01,offset=273.15", 2),
        ("uint8", "scale=1.5,zero-point=3", 3),
    ],
)
def test_xarray_reads_packed_values_within_half_a_step(tmp_path, target, pack, zarr_format):
    source = dataset(tmp_path / "in", zarr_format, double=temperatures(), single=temperatures().astype("float32"))
    for report in convert(tmp_path / "in", tmp_path / "out", "--dtype", target, "--pack", pack)["arrays"]:
        before, after = source[report["path"]].values, opened(tmp_path / "out")[report["path"]]
        assert after.encoding["dtype"] == target
        assert np.isnan(after.values).tolist() == np.isnan(before).tolist()
        assert report["nodata"] == np.isnan(before).sum()
        error, noise = np.nanmax(abs(after.values - before)), 2 * np.spacing(np.nanmax(before).astype("float64"))
        assert max(error, report["max_error"]) <= after.encoding["scale_factor"] / 2 + noise
        assert report["max_error"] == pytest.approx(error, abs=noise)


@pytest.mark.parametrize(
    ("flags", "codes", "marker"),
    [
        (["i8", "--pack", "auto"], [-127, 0, 127], -128),
        (["u8", "--pack", "auto"], [0, 127, 254], 255),
        (["u8", "--pack", "auto", "--nodata", 0], [1, 128, 255], 0),
        (["i8", "--pack", "symmetric"], [-42, 42, 127], -128),
        (["i16", "--pack", "scale=0.5,offset=1"], [-4, 0, 4], -32768),
        (["u8", "--pack", "scale=0.25,zero-point=10"], [6, 14, 22], 255),
    ],
)
def test_the_codes_of_each_packing(tmp_path, flags, codes, marker):
    convert(write(tmp_path / "in", [-1, 1, 3, np.nan]), tmp_path / "out", "--dtype", *flags)
    assert read(tmp_path / "out").tolist() == [*codes, marker]
    assert metadata(tmp_path / "out")["attributes"]["_FillValue"] == marker


def test_auto_fits_each_variable_and_leaves_coordinates(tmp_path):
    x = np.linspace(0, 1, 50)
    source = xarray.Dataset({"small": ("x", x * 1e-6), "large": ("x", 1e9 + x * 1e6)}, {"x": x})
    source.to_zarr(tmp_path / "in", consolidated=False)
    convert(tmp_path / "in", tmp_path / "out", "--dtype", "i16", "--pack", "auto")
    after = opened(tmp_path / "out")
    assert_same(after.x.values, x)
    for name, span in (("small", 1e-6), ("large", 1e6)):
        assert after[name].encoding["scale_factor"] == pytest.approx(span / 65534, abs=0, rel=1e-6)


@pytest.mark.parametrize("pack", ["auto", "symmetric"])
def test_packing_arrays_that_have_no_range(tmp_path, pack):
    arrays = {"constant": [273.15] * 3, "zero": [0.0] * 3, "empty": [], "missing": [np.nan] * 3, "one": [np.nan, -0.1]}
    source = dataset(tmp_path / "in", **arrays)
    convert(tmp_path / "in", tmp_path / "out", "--dtype", "i16", "--pack", pack)
    xarray.testing.assert_allclose(opened(tmp_path / "out"), source, rtol=1e-15, atol=0)


def test_an_infinity_is_out_of_range_and_takes_no_part_in_the_fit(tmp_path):
    dataset(tmp_path / "in", v=[-np.inf, 1, 2, 3, np.inf, np.nan])
    command = [tmp_path / "in", tmp_path / "out", "--dtype", "i8", "--pack", "auto"]
    assert "element [0]" in fail(*command, status=DATA_AT_FAULT)
    assert convert(*command, "--out-of-range", "clamp")["arrays"][0]["clamped"] == 2
    np.testing.assert_allclose(opened(tmp_path / "out").v, [1, 1, 2, 3, 3, np.nan])


def test_packing_never_turns_a_valid_value_missing(tmp_path):
    dataset(tmp_path / "in", v=[-128.0, -500, 5])
    command = [tmp_path / "in", tmp_path / "out", "--dtype", "i8", "--pack", "scale=1"]
    assert "marks nodata" in fail(*command, status=DATA_AT_FAULT)
    convert(*command, "--out-of-range", "clamp")
    assert opened(tmp_path / "out").v.values.tolist() == [-127, -127, 5]


def test_packing_needs_an_integer_type_and_a_usable_scale(tmp_path):
    source = write(tmp_path / "in", [1.0])
    for target, pack in (("f32", "auto"), ("i8", "scale=0"), ("i8", "scale=nan"), ("i8", "offset=1")):
        assert "--pack" in fail(source, tmp_path / "out", "--dtype", target, "--pack", pack, status=COMMAND_AT_FAULT)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_keepbits_equals_bitround(tmp_path, name):
    values = np.random.default_rng(0).integers(0, 256, 2**15, "uint8").view(name)
    values = np.append(values[abs(values) < np.finfo(name).max / 2], np.arange(-64, 64, 0.125, name))
    source, mantissa_bits = write_tensorstore(tmp_path / "in", values), np.finfo(name).nmant
    for bits in (0, 1, 3, 7, mantissa_bits - 1, mantissa_bits):
        convert(source, tmp_path / "out", "--keepbits", bits, "--overwrite")
        codec = numcodecs.BitRound(bits)
        assert_same(read(tmp_path / "out"), codec.decode(codec.encode(values.copy())), f"{bits} bits", given=values)
        assert metadata(tmp_path / "out")["codecs"] == metadata(source)["codecs"]


def test_keepbits_leaves_markers_and_special_values_alone(tmp_path):
    source = write(tmp_path / "in", np.array([-9999, 9999, np.nan, -np.inf], "float32"))
    convert(source, tmp_path / "out", "--keepbits", 2, "--in-nodata", -9999)
    assert_same(read(tmp_path / "out"), np.array([-9999, 10240, np.nan, -np.inf], "float32"))


def every_code(name):
    return np.arange(2 ** ml_dtypes.finfo(dtype(name)).bits, dtype="uint8").view(dtype(name))


def small_float_array(path, values):
    return by_hand(path, values.dtype.name, len(values), values.tobytes(), [{"name": "bytes"}], "0x00")


def stored_codes(path, name):
    return np.frombuffer((path / "c/0").read_bytes(), dtype(name))


def test_every_code_of_every_small_float_decodes_as_in_ml_dtypes(tmp_path):
    group = make_group(tmp_path / "in")
    for name in SMALL_FLOATS:
        small_float_array(group / name, every_code(name))
    for target in exact.TYPES:
        for name, (got, _) in cast_all(group, target, "--numpy", "--codec", "none").items():
            exactly = every_code(name).astype("float64")
            assert_same(got, exact.numpy_cast(exactly, target), f"{name} to {target}", given=exactly)


def ties_and_neighbours(name):
    """Each value, each point half way between two or past the last, and the float32 on either side of those."""
    values = np.unique(every_code(name).astype("float64"))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype("float32")
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_numpy_mode_encodes_as_ml_dtypes(tmp_path, name):
    sources = {source: exact.edge_values(source) for source in exact.TYPES}
    sources |= {"half": np.arange(2**16, dtype="uint16").view("float16"), "ties": ties_and_neighbours(name)}
    convert(write_group(tmp_path / "in", sources), tmp_path / "out", "--dtype", name, "--numpy", *A_BYTE_EACH)
    for source, values in sources.items():
        assert_same(stored_codes(tmp_path / "out" / source, name), values.astype(dtype(name)), source, given=values)


@pytest.mark.parametrize("name", [name for name in SMALL_FLOATS if name != "float8_e8m0fnu"])
def test_small_floats_follow_the_rounding_and_range_rules(tmp_path, name):
    values = np.append(ties_and_neighbours(name).astype("float64"), [1e30, -1e300, 1e-300])
    source, out = write_tensorstore(tmp_path / "in", values[::2] if len(values) > 800 else values), tmp_path / "out"
    values = read_tensorstore(source)
    assert "out of range" in fail(source, out, "--dtype", name, status=DATA_AT_FAULT)
    for rounding in exact.ROUNDINGS:
        flags = ["--rounding", rounding, "--out-of-range", "clamp", "--overwrite", *A_BYTE_EACH]
        [report] = convert(source, out, "--dtype", name, *flags)["arrays"]
        expected, fits, _ = exact.cast(values, name, rounding)
        assert_same(stored_codes(out, name), expected, rounding, given=values)
        assert report["clamped"] == (~fits).sum()


def test_special_values_that_a_small_float_lacks_are_errors(tmp_path):
    for value, name, advice in (
        (np.nan, "float4_e2m1fn", "--nodata"),
        (np.inf, "float8_e4m3fn", "clamp"),
        (0.0, "float8_e8m0fnu", "clamp"),
        (-1.0, "float8_e8m0fnu", "clamp"),
    ):
        source = write(tmp_path / "in", [1, value], overwrite=True)
        assert advice in fail(source, tmp_path / "out", "--dtype", name, status=DATA_AT_FAULT)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", [*TENSORSTORE_FLOATS, "int4"])
def test_tensorstore_reads_ours_and_we_read_its(tmp_path, name, zarr_format):
    values = np.arange(-8, 8).astype(dtype(name)) if name == "int4" else every_code(name)
    wide = write_tensorstore(tmp_path / "wide", values.astype("float32"), chunks=(11,))
    flags = A_BYTE_EACH if name == "int4" else []
    convert(wide, tmp_path / "ours", "--dtype", name, "--zarr-format", zarr_format, *flags)
    assert_same(read_tensorstore(tmp_path / "ours"), values)
    convert(write_tensorstore(tmp_path / "its", values), tmp_path / "back", "--dtype", "f32")
    assert_same(read(tmp_path / "back"), values.astype("float32"))


@pytest.mark.parametrize("name", ["int2", "int4", "uint1", "uint2", "uint4", "float4_e2m1fn", "float6_e3m2fn"])
def test_packed_bytes_are_those_of_the_specification(tmp_path, name):
    bits = int(name.removeprefix("u").removeprefix("int").removeprefix("float")[0])
    rng = np.random.default_rng(bits)
    codes = {f"n{length}": np.append(1, rng.integers(0, 2**bits, length - 1)) for length in (1, 3, 7, 8, 9, 67, 2501)}
    values = {key: part.astype("uint8").view(dtype(name)).astype("float32") for key, part in codes.items()}
    convert(write_group(tmp_path / "in", values), tmp_path / "out", "--dtype", name, "--codec", "none")
    for key, (back, _) in cast_all(tmp_path / "out", "f32").items():
        assert (tmp_path / "out" / key / "c/0").read_bytes() == packed_bits(codes[key], bits), key
        assert_same(back, values[key], key)
    document = metadata(tmp_path / "out/n9")
    [codec] = document["codecs"]
    assert (document["data_type"], codec["name"]) == ("uint8" if name == "uint1" else name, "packbits")
    assert name != "uint1" or codec["configuration"]["last_bit"] == 0


@pytest.mark.parametrize(
    ("configuration", "chunk"),
    [({}, "f807"), ({"padding_encoding": "first_byte"}, "04f807"), ({"padding_encoding": "last_byte"}, "f80704")],
)
def test_packed_integers_are_sign_extended(tmp_path, configuration, chunk):
    codec = {"name": "packbits", "configuration": configuration}
    assert json.loads(succeed(by_hand(tmp_path / "in", "int4", 3, bytes.fromhex(chunk), [codec]), "-")) == [-8, -1, 7]


def test_narrow_integers_follow_the_range_rules(tmp_path):
    source = write(tmp_path / "in", [-9, -2.5, 7.4, 7.5])
    assert "-8 to 7" in fail(source, "-", "--dtype", "int4", status=DATA_AT_FAULT)
    for rule, expected in (("clamp", [-8, -2, 7, 7]), ("wrap", [7, -2, 7, -8])):
        assert json.loads(succeed(source, "-", "--dtype", "int4", "--out-of-range", rule)) == expected


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_odd_level_types_are_packed_unsigned_integers(tmp_path, bits):
    top, out = 2**bits - 1, tmp_path / "out"
    levels = np.arange(-top, top + 1, 2, "float32")
    convert(write(tmp_path / "in", levels + 0.4), out, "--dtype", f"intb{bits}", "--codec", "none")
    assert (out / "c/0").read_bytes() == packed_bits(range(top + 1), bits)
    assert metadata(out)["attributes"] == {"scale_factor": 2, "add_offset": -top}
    assert json.loads(succeed(out, "-", "--unpack")) == levels.tolist()


def test_cast_value_and_scale_offset_are_read(tmp_path):
    codes = np.array([0, 1, 7, 255], "uint8")
    scale = {"name": "scale_offset", "configuration": {"offset": -10, "scale": 0.5}}
    nan_is_zero = {"encode": [["NaN", 0]], "decode": [[0, "NaN"]]}
    cast = {"name": "cast_value", "configuration": {"data_type": "uint8", "scalar_map": nan_is_zero}}
    stored = np.array([np.nan, 1, 7, 255])
    cases = {
        "cast": ([cast], codes, stored),
        "scale": ([scale], stored, stored / 0.5 - 10),
        "both": ([scale, cast], codes, stored / 0.5 - 10),
    }
    for name, (codecs, chunk, expected) in cases.items():
        source = by_hand(tmp_path / name, "float64", 4, chunk.tobytes(), [*codecs, BYTES], "NaN")
        convert(source, tmp_path / "out", "--dtype", "f32", "--overwrite")
        assert_same(read(tmp_path / "out"), expected.astype("float32"), name)


@pytest.mark.parametrize(("name", "top"), [("int4", 7), ("float8_e4m3fn", 448)])
def test_the_recipe_for_block_scaled_weights(tmp_path, name, top):
    rng = np.random.default_rng(0)
    w = (rng.normal(size=(50, 33)) * 10 ** rng.uniform(-3, 1, (50, 1))).astype("float32")
    w[7] = 0
    path = {part: tmp_path / part for part in ("w", "scale", "q", "back")}
    given = {part: f"-i{part}={path[part]}" for part in path}
    write(path["w"], w, chunks=(16, 20))
    convert(given["w"], path["scale"], "--expr", f"maximum(max(abs(w), axis=1) / {top}, 1e-30)")
    convert(given["w"], given["scale"], path["q"], "--expr", "w / scale[:, None]", "--dtype", name)
    convert(given["q"], given["scale"], path["back"], "--expr", "q * scale[:, None]")
    scale = np.maximum(abs(w).max(axis=1) / top, 1e-30)[:, None]
    q = (np.rint(w / scale) if name == "int4" else w / scale).astype(dtype(name))
    assert_same(read(path["back"]), q.astype("float32") * scale)
