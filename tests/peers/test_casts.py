"""--dtype between all 15 types, against NumPy and exact arithmetic."""

import json
import math

import numpy as np
import pytest
import zarr

import exact
from exact import INTEGERS, ROUNDINGS, TYPES, edge_values
from support import (
    COMMAND_AT_FAULT,
    DATA_AT_FAULT,
    assert_same,
    cast_all,
    convert,
    dtype,
    fail,
    metadata,
    read,
    succeed,
    write,
    write_group,
    write_tensorstore,
)


def edges(keep=lambda values: ...):
    """Each type's edge values, or those of them that `keep` picks."""
    return {name: edge_values(name)[keep(edge_values(name))] for name in TYPES}


def stored_chunks(path):
    return {str(file.relative_to(path / "c")): file.read_bytes() for file in path.glob("c/**/*") if file.is_file()}


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    """Edge values and random bit patterns, with every one of the 8-bit types."""
    rng = np.random.default_rng(0)
    sources = edges()
    for name in TYPES[1:]:
        size = dtype(name).itemsize
        noise = np.arange(256, dtype="uint8") if size == 1 else rng.integers(0, 256, 1100 * size, "uint8")
        sources[name] = np.concatenate([sources[name], noise.view(dtype(name))])
    return write_group(tmp_path_factory.mktemp("types") / "in", sources), sources


@pytest.mark.parametrize("target", TYPES)
def test_numpy_mode_equals_astype(every_type, target):
    group, sources = every_type
    for name, (got, _) in cast_all(group, target, "--numpy").items():
        assert_same(got, exact.numpy_cast(sources[name], target), f"{name} to {target}", given=sources[name])


@pytest.mark.parametrize("target", TYPES)
def test_each_rounding_is_exact_and_clamping_is_counted(tmp_path, target):
    sources = edges(lambda values: exact.cast(values, target)[2])
    group = write_group(tmp_path / "in", sources)
    for rounding in ROUNDINGS:
        for name, (got, report) in cast_all(group, target, "--rounding", rounding, "--out-of-range", "clamp").items():
            expected, fits, _ = exact.cast(sources[name], target, rounding)
            assert_same(got, expected, f"{name} to {target}, {rounding}", given=sources[name])
            assert (report["clamped"], report["wrapped"]) == ((~fits).sum(), 0), (name, rounding)
            assert (report["input_dtypes"], report["dtype"]) == ([name], target)


@pytest.mark.parametrize("target", INTEGERS)
def test_wrap_is_modular_and_counted(tmp_path, target):
    sources = edges(lambda values: np.isfinite(values) & (values.imag == 0))
    for name, (got, report) in cast_all(write_group(tmp_path / "in", sources), target, "--out-of-range=wrap").items():
        wholes = [round(number.real) for number in exact.numbers(sources[name])]
        assert got.tolist() == [exact.wrapped(whole, target) for whole in wholes], name
        changed = sum(whole != exact.wrapped(whole, target) for whole in wholes)
        assert (report["wrapped"], report["clamped"]) == (changed, 0), name


def unchanged(values, target):
    results, fits, _ = exact.cast(values, target)
    pairs = zip(exact.numbers(values), exact.numbers(results), strict=True)
    parts = [[(x.real, y.real), (x.imag, y.imag)] for x, y in pairs]
    return fits & [all(x == y or (math.isnan(x) and math.isnan(y)) for x, y in part) for part in parts]


@pytest.mark.parametrize("flags", [[], ["--exact"]], ids=["default", "exact"])
@pytest.mark.parametrize("target", TYPES)
def test_what_fits_passes_and_the_least_that_does_not_is_named(tmp_path, target, flags):
    def passes(values):
        return unchanged(values, target) if flags else exact.cast(values, target)[1]

    sources = edges(passes)
    for name, (got, _) in cast_all(write_group(tmp_path / "in", sources), target, *flags).items():
        assert_same(got, exact.cast(sources[name], target)[0], f"{name} to {target}", given=sources[name])
    for name, values in edges(lambda values: ~passes(values)).items():
        if values.size:
            least = values[np.argsort(abs(values.astype("complex128")))[0]]
            source = write_tensorstore(tmp_path / name, np.array([0, 1, 0, least, 1], values.dtype))
            assert "element [3]" in fail(source, "-", "--dtype", target, *flags, status=DATA_AT_FAULT)


def test_the_intermediate_type_holds_every_source_value(every_type, tmp_path):
    for target in TYPES:
        for array in convert(every_type[0], tmp_path / "out", "--dtype", target, "--dry-run")["arrays"]:
            assert unchanged(edge_values(array["path"]), array["intermediate"]).all(), (array, target)


def test_a_ratio_of_unsigned_bands_does_not_wrap(tmp_path):
    nir = write(tmp_path / "nir", np.array([1100, 45000], "uint16"))
    red = write(tmp_path / "red", np.array([1400, 40000], "uint16"))
    convert(nir, red, tmp_path / "ndvi", "--expr", "(a-b)/(a+b)")
    assert read(tmp_path / "ndvi").round(4).tolist() == [-0.12, 0.0588]
    convert(nir, red, tmp_path / "narrow", "--expr", "(a-b)/(a+b)", "--dtype", "f32")
    assert_same(read(tmp_path / "narrow"), np.array([-300 / 2500, 5000 / 85000], "float32"))


def test_a_value_out_of_range_is_named_with_the_ways_out(tmp_path):
    values = np.ones((9, 11), "uint16")
    values[7, 5] = 1500
    source, out = write(tmp_path / "bands", values, chunks=(4, 4)), tmp_path / "out"
    message = fail(source, out, "--dtype", "u8", status=DATA_AT_FAULT)
    assert all(part in message for part in ("bands", "[7, 5]", "1500", "--out-of-range clamp", "wrap")), message
    assert not (out / "zarr.json").exists()
    assert convert(source, out, "--dtype", "u8", "--out-of-range", "clamp")["arrays"][0]["clamped"] == 1
    assert_same(read(out), values.clip(0, 255).astype("uint8"))


def test_type_names(tmp_path):
    source = write(tmp_path / "in", np.ones(2, "uint8"))
    names = {"u8": "uint8", "I16": "int16", "bf16": "bfloat16", "Byte": "uint8", "<f4": "float32", "|u1": "uint8"}
    for name, full in (names | {"Float64": "float64", "c64": "complex64", "i8": "int8", "<i8": "int64"}).items():
        assert convert(source, tmp_path / "out", "--dtype", name, "--dry-run")["arrays"][0]["dtype"] == full
    for name in ("f4", "f8", "i2", "i4", "u1", "u2", "u4"):
        assert np.dtype(name).name in fail(source, tmp_path / "out", "--dtype", name, status=COMMAND_AT_FAULT)


def test_nan_into_an_integer_needs_a_marker(tmp_path):
    source, out = write(tmp_path / "in", np.array([1.5, np.nan, -2.5, np.nan], "float32")), tmp_path / "out"
    for flags in ([], ["--out-of-range", "clamp"], ["--out-of-range", "wrap"]):
        assert "--nodata" in fail(source, out, "--dtype", "i16", *flags, status=DATA_AT_FAULT)
    assert "--nodata" in fail(source, out, "--dtype", "u8", "--nodata", "-1e3", status=COMMAND_AT_FAULT)
    assert convert(source, out, "--dtype", "i16", "--nodata", "-1e3")["arrays"][0]["nodata"] == 2
    assert read(out).tolist() == [2, -1000, -2, -1000]
    assert metadata(out)["fill_value"] == metadata(out)["attributes"]["_FillValue"] == -1000


@pytest.mark.parametrize(
    ("marker", "values", "clamped"),
    [(7, [6.6, 7, 7.4], [6, 8, 8]), (0, [0.2, -5], [1, 1]), (255, [255, 1e9], [254, 254])],
)
def test_a_valid_value_never_lands_on_the_marker(tmp_path, marker, values, clamped):
    source = write(tmp_path / "in", [*values, np.nan])
    command = [source, tmp_path / "out", "--dtype", "u8", "--nodata", marker]
    for rule in ("error", "wrap"):
        assert "element [0]" in fail(*command, "--out-of-range", rule, status=DATA_AT_FAULT)
    [report] = convert(*command, "--out-of-range", "clamp")["arrays"]
    assert read(tmp_path / "out").tolist() == [*clamped, marker]
    assert (report["clamped"], report["nodata"]) == (len(values), 1)


def test_a_declared_marker_is_carried_to_the_new_type(tmp_path):
    source = write(tmp_path / "in", np.array([5, -9999, 200], "int16"))
    command = [source, tmp_path / "out", "--in-nodata", -9999, "--overwrite", "--dtype"]
    assert "--nodata" in fail(*command, "u8", status=COMMAND_AT_FAULT)
    for flags, marker in ((["u8", "--nodata", 255], 255), (["f32"], -9999), (["f16"], np.nan)):
        assert convert(*command, *flags)["arrays"][0]["nodata"] == 1
        np.testing.assert_array_equal(read(tmp_path / "out"), [5, marker, 200])


def test_arithmetic_stores_the_canonical_nan(tmp_path):
    source = write(tmp_path / "in", np.array([0, np.inf, -1] * 30, "float32"))
    convert(source, tmp_path / "out", "--expr", "sqrt(a) * a / a")
    assert set(read(tmp_path / "out").view("uint32").tolist()) == {0x7FC00000}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_sparse_array_costs_only_its_stored_chunks(tmp_path, zarr_format):
    source, out = tmp_path / "in", tmp_path / "out"
    layout = {"shape": (10**6, 10**6), "chunks": (100, 100), "zarr_format": zarr_format}
    zarr.create_array(source, dtype="int16", fill_value=7, **layout)[500_000, 199:201] = [1, 2]
    [report] = convert(source, out, "--expr", "a * 2 + 1", "--dtype", "f32")["arrays"]
    assert (report["chunks_read"], report["chunks_written"], report["chunks_skipped"]) == (2, 2, 10**8 - 2)
    result = zarr.open_array(out)
    assert (result.fill_value, result[500_000, 198:202].tolist()) == (15, [15, 3, 5, 15])


def test_a_fill_that_does_not_fit_is_an_error_only_if_an_element_has_it(tmp_path):
    values = np.arange(35, dtype="int16").reshape(5, 7)
    source, out = write(tmp_path / "in", values, chunks=(4, 4), fill_value=-9999), tmp_path / "out"
    for rule in ("error", "clamp", "wrap"):
        [report] = convert(source, out, "--dtype", "u8", "--out-of-range", rule, "--overwrite")["arrays"]
        assert report["clamped"] == report["wrapped"] == 0, "the padding was counted"
        assert_same(read(out), values.astype("uint8"))
    (source / "c/1/1").unlink()
    assert "element [4, 4]: -9999" in fail(source, out, "--dtype", "u8", "--overwrite", status=DATA_AT_FAULT)
    assert convert(source, out, "--dtype", "u8", "--out-of-range", "clamp", "--overwrite")["arrays"][0]["clamped"] == 3
    assert_same(read(out), read(source).clip(0).astype("uint8"))


def test_padding_never_faults_in_an_expression(tmp_path):
    values = np.arange(1, 36, dtype="int32").reshape(5, 7)
    convert(write(tmp_path / "in", values, chunks=(4, 4), fill_value=0), tmp_path / "out", "--expr", "100 // a")
    assert read(tmp_path / "out").tolist() == (100 // values).tolist()


def test_a_chunk_is_left_out_only_if_its_bits_are_the_fill(tmp_path):
    values = np.array([1e-60, 1e-60, -1e-60, -1e-60, 1, 0])
    [report] = convert(write(tmp_path / "in", values, chunks=(2,)), tmp_path / "out", "--dtype", "f32")["arrays"]
    assert (report["chunks_written"], report["chunks_skipped"]) == (2, 1)
    assert sorted(stored_chunks(tmp_path / "out")) == ["1", "2"]
    assert_same(read(tmp_path / "out"), values.astype("float32"))


def test_fill_value_changes_what_is_stored_and_not_what_is_read(tmp_path):
    values, out = np.array([0, 0, 9, 9, 1, 2], "int16"), tmp_path / "out"
    convert(write(tmp_path / "in", values, chunks=(2,), fill_value=0), out, "--fill-value", 9)
    assert (metadata(out)["fill_value"], sorted(stored_chunks(out))) == (9, ["0", "2"])
    assert_same(read(out), values)


def test_the_same_type_copies_the_encoded_chunks(tmp_path):
    # Signalling NaNs with payloads, which arithmetic would alter, under gzip, whose header has a time.
    values = np.arange(0x7F800001, 0x7F800065, dtype="uint32").view("float32")
    source = write(tmp_path / "in", values, chunks=(30,), compressors=zarr.codecs.GzipCodec(level=1))
    convert(source, tmp_path / "copy", "--dtype", "f32")
    assert stored_chunks(tmp_path / "copy") == stored_chunks(source)
    convert(source, tmp_path / "rechunked", "--dtype", "f32", "--chunks", 7)
    assert read(tmp_path / "rechunked").tobytes() == values.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1, 1)])
def test_arrays_with_one_element_or_none(tmp_path, shape):
    source = write(tmp_path / "in", np.full(shape, 2.5))
    convert(source, tmp_path / "out", "--dtype", "i8")
    assert_same(read(tmp_path / "out"), np.full(shape, 2, "int8"))
    assert json.loads(succeed(source, "-", "--dtype", "i8")) == np.full(shape, 2).tolist()
