"""Reductions, broadcasting by name, what subscripts read, printing, and the messages about expressions."""

import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import exact
import oracle
from oracle import REDUCTIONS
from support import (
    COMMAND_AT_FAULT,
    DATA_AT_FAULT,
    assert_on_device,
    assert_same,
    compute,
    convert,
    fail,
    metadata,
    read,
    read_tensorstore,
    succeed,
    write,
    write_tensorstore,
)

EXTREMES = ["min", "max", "nanmin", "nanmax"]


def field(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(1, 3, shape).astype(dtype)


def check_reductions(source, values, axes, names=REDUCTIONS, **options):
    cases = [(name, {"axis": axis, **options}) for name in names for axis in axes]
    texts = [f"{name}(a, {', '.join(f'{key}={value}' for key, value in given.items())})" for name, given in cases]
    results = compute(source.parent, texts, source, on_device=np.isrealobj(values))
    for (name, given), text, got in zip(cases, texts, results, strict=True):
        oracle.evaluate(name, [values], given, numpy=False).check(got, text)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
class TestEveryReduction:
    def test_empty_arrays(self, tmp_path, dtype):
        values = field(0, 3, dtype=dtype)
        source = write(tmp_path / "a", values)
        check_reductions(source, values, [1])
        check_reductions(source, values, [None, 0], [name for name in REDUCTIONS if name not in EXTREMES])
        for name in EXTREMES:
            assert "no elements" in fail(source, "-", "--expr", f"{name}(a, axis=0)", status=DATA_AT_FAULT)

    def test_axes_of_length_one(self, tmp_path, dtype):
        values = field(1, 5, 1, dtype=dtype)
        check_reductions(write(tmp_path / "a", values), values, [0, 1, (0, 2), ()], keepdims=dtype == "int16")

    @pytest.mark.parametrize("fill", [0, -2])
    def test_absent_chunks_count_as_their_fill(self, tmp_path, dtype, fill):
        values = np.full((5, 7), fill, dtype)
        values[2:4, 3:6] = field(2, 3, dtype=dtype)
        source = write(tmp_path / "a", values, chunks=(2, 3), fill_value=fill)
        assert len(list(source.glob("c/*/*"))) == 1
        check_reductions(source, values, [None, 0, 1])

    @pytest.mark.parametrize("fill", [0, 9999])
    def test_padding_contributes_nothing(self, tmp_path, dtype, fill):
        values = field(5, 7, dtype=dtype)
        check_reductions(write(tmp_path / "a", values, chunks=(4, 4), fill_value=fill), values, [None, 0, 1])


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
def test_slices_that_are_all_nan(tmp_path, dtype):
    values = field(5, 7, dtype=dtype)
    values[:2] = values[:, 4] = values[3, 1] = np.nan
    source = write(tmp_path / "a", values, chunks=(2, 3), fill_value=np.nan)
    check_reductions(source, values, [None, 0, 1])
    check_reductions(source, values, [0, 1], ["var", "std", "nanvar", "nanstd"], ddof=1)


@pytest.mark.parametrize("shape", [(70, 17), (9, 1000), (2, 200_003)], ids=str)
@pytest.mark.parametrize("dtype", [name for name in exact.NUMPY_TYPES if "complex" not in name])
def test_long_rows(tmp_path: Path, dtype: str, shape: tuple[int, int]) -> None:
    """The reductions that a GPU folds itself, which it does only if none of the others shares the pass."""
    rng = np.random.default_rng(shape)
    values = rng.uniform(0 if dtype[0] in "bu" else -100, 100, shape)
    values = values > 10 if dtype == "bool" else values.astype(dtype)
    if "float" in dtype:
        values = values / 1000
        values[0, 5] = np.nan
    source = write_tensorstore(tmp_path / "a", values, chunks=(4, shape[1]))
    names = [*EXTREMES, "sum", "nansum", "mean", "nanmean", "any", "all", "count_nonzero"]
    for axis in (1, None):
        out = tmp_path / f"axis {axis}"
        report = convert(source, out, *(f"--expr=r_{name}={name}(a, axis={axis})" for name in names))
        assert_on_device(report)
        assert not any("CPU" in warning for warning in report["warnings"])
        for name in names:
            expected = oracle.evaluate(name, [values], {"axis": axis}, numpy=False)
            expected.check(read_tensorstore(out / f"r_{name}"), f"{name} along {axis}")


def test_variance_survives_a_large_mean(tmp_path):
    values = 1e9 + field(40, 50, dtype="float64")
    [got] = compute(tmp_path, ["var(a, axis=0)"], write_tensorstore(tmp_path / "a", values, chunks=(7, 30)))
    np.testing.assert_allclose(got, (values - 1e9).var(axis=0), rtol=1e-6)


def test_an_integer_total_overflows_only_if_the_result_does(tmp_path):
    source = write(tmp_path / "a", np.array([2**62, 2**62, 2**62, -(2**62), -(2**62), 0]), chunks=(2,))
    assert [result.item() for result in compute(tmp_path, ["sum(a)", "prod(a)"], source)] == [2**62, 0]
    for text in ("sum(a[:2])", "prod(a[:2])"):
        assert "overflows" in fail(source, "-", "--expr", text, status=DATA_AT_FAULT)
    assert int(succeed(source, "-", "--expr", "sum(a[:2])", "--numpy")) == -(2**63)


@pytest.mark.parametrize("stored", [False, True], ids=["absent", "stored"])
def test_a_float32_sum_of_a_hundred_million_tenths(tmp_path, stored):
    tenth, source = np.float32(0.1), tmp_path / "a"
    array = zarr.create_array(source, shape=(10**8,), chunks=(10**6,), dtype="f4", fill_value=0 if stored else tenth)
    if stored:
        array[: 10**6] = tenth
        for n in range(1, 100):
            (source / f"c/{n}").write_bytes((source / "c/0").read_bytes())
    total, mean = compute(tmp_path, ["sum(a)", "mean(a)"], source)
    assert_same(total, np.float32(float(tenth) * 10**8))
    assert_same(mean, tenth)


def test_inner_reductions(tmp_path):
    a = field(6, 9, 11, dtype="float64")
    texts = [
        "a - mean(a, axis=0)",
        "(a - mean(a)) / std(a, axis=(1, 2), keepdims=True)",
        "max(sum(a, axis=1), axis=-1)",
    ]
    texts += ["sum(where(a > mean(a, axis=0), a, 0), axis=2)[::-1, 3]", "a[2] / max(a - min(a, axis=0), axis=0)"]
    source = write_tensorstore(tmp_path / "a", a, chunks=(4, 4, 4))
    for text, got in zip(texts, compute(tmp_path, texts, source), strict=True):
        np.testing.assert_allclose(got, eval(text, {**vars(np), "a": a}), atol=1e-13, strict=True, err_msg=text)
    plan = convert(source, tmp_path / "out", "--expr", texts[0], "--dry-run")
    assert [step["kind"] for step in plan["passes"]] == ["reduce", "compute"]


def test_named_dimensions_broadcast_as_in_xarray(tmp_path):
    sizes = {"time": 4, "y": 5, "x": 5}
    operands = {"cube": ("time", "y", "x"), "weight": ("time",), "turned": ("x", "y"), "row": ("x",)}
    arrays = {name: xarray.DataArray(field(*map(sizes.get, dims)), dims=dims) for name, dims in operands.items()}
    flags = [f"-i{name}={write(tmp_path / name, array.values, dims=array.dims)}" for name, array in arrays.items()]
    cube, weight, turned, row = arrays.values()
    cases = {
        "cube * weight": cube * weight,
        "cube - turned": cube - turned,
        "weight * row": weight * row,
        "weight * cube": (weight * cube).transpose(*cube.dims),
        "cube - max(cube, axis='y')": cube - cube.max("y"),
        "min(cube * turned, axis=('time', 'x'))": (cube * turned).min(["time", "x"]),
        "cube[x=1, time=::-2] + weight[time=:2]": cube.isel(x=1, time=slice(None, None, -2)) + weight[:2],
    }
    for text, expected in cases.items():
        convert(*flags, tmp_path / "out", "--expr", text, "--overwrite")
        assert_same(read(tmp_path / "out"), expected.values, text)
        assert tuple(metadata(tmp_path / "out")["dimension_names"]) == expected.dims
    assert "share no dimension name" in fail(*flags, "-", "--expr", "row + turned[x=0]", status=COMMAND_AT_FAULT)


def test_bits_depend_on_neither_threads_nor_memory(tmp_path):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(40, 300, 310)) * 10 ** rng.uniform(-4, 4, (40, 300, 310))
    source = write_tensorstore(tmp_path / "a", values, chunks=(7, 128, 100))
    texts = ["sum(a)", "sum(a, axis=0)", "mean(a, axis=(1, 2))", "var(a, axis=2)", "std(a - mean(a, axis=0))"]
    texts += ["prod(1 + a / 1e6, axis=(0, 1))"]
    first = compute(tmp_path, texts, source, "--threads", 1)
    for flags in (
        ["--threads", 4],
        ["--threads", 4, "--max-memory", "40MiB"],
        ["--threads", 3, "--max-memory", "1GiB"],
    ):
        for text, got, expected in zip(texts, compute(tmp_path, texts, source, *flags), first, strict=True):
            assert_same(got, expected, f"{text} with {flags}")


@pytest.mark.parametrize(
    "subscript", ["3", "-1, 10:20, ::2", "::-1, 5", "..., 0", "::9, ::-17, 12:13", "4:4", "None, 7"]
)
def test_a_subscript_reads_only_the_chunks_that_it_touches(tmp_path, subscript):
    values, index = field(10, 40, 30), eval(f"np.s_[{subscript}]")
    source = write_tensorstore(tmp_path / "a", values, chunks=(4, 8, 10))
    chunk_of = np.indices(values.shape) // np.reshape((4, 8, 10), (3, 1, 1, 1))
    touched = {"c/{}/{}/{}".format(*at) for at in zip(*(axis[index].ravel() for axis in chunk_of), strict=True)}
    for file in source.glob("c/*/*/*"):
        if str(file.relative_to(source)) not in touched:
            file.write_bytes(b"an error if it is read")
    assert convert(source, tmp_path / "out", "--expr", f"a[{subscript}]")["arrays"][0]["chunks_read"] == len(touched)
    assert_same(read(tmp_path / "out"), values[index])


def test_an_input_is_read_once_however_often_it_is_named(tmp_path):
    source = write_tensorstore(tmp_path / "a", field(20, 20), chunks=(10, 10))
    report = convert(source, tmp_path / "out", "--expr", "x=a*a+a", "--expr", "y=sin(a)-x")
    assert report["bytes"]["read"] == 20 * 20 * 4


def test_a_dash_prints_the_result(tmp_path):
    values = np.array([[0.1, np.nan], [-np.inf, 4]], "float32")
    source = write(tmp_path / "a", values)
    assert succeed(source, "-", "--expr", "count_nonzero(a > 0)") == "2\n"
    assert_same(np.array(json.loads(succeed(source, "-", "--expr", "a[::-1]")), "float32"), values[::-1])
    assert json.loads(succeed(source, "-", "--expr", "isnan(a[0])")) == [False, True]
    assert json.loads(succeed(source, "-", "--expr", "a[1, 1] + 2j")) == [4, 2]
    zarr.create_array(tmp_path / "long", shape=(10**6 + 1,), dtype="uint8")
    assert "a million" in fail(tmp_path / "long", "-", status=COMMAND_AT_FAULT)
    assert len(json.loads(succeed(tmp_path / "long", "-", "--expr", "a[1:]"))) == 10**6


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write(tmp_path_factory.mktemp("my scene") / "in", field(4, 5, 6), dims=("band", "y", "x"))


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("1 + sqr(a)", "sqr", "did you mean sqrt"),
        ("a + other * 2", "other", "the names are: a"),
        ("mean(a, axis='bnad')", "'bnad'", 'did you mean "band"'),
        ("a ^ 2", "^", "bitwise_xor"),
        ("0 < a < 1", "<", "(0 < a) & (a < 1)"),
        ("(a > 0) and (a < 1)", "and", "write &"),
        ("max(a, 0)", "0", "maximum(a, b)"),
        ("a[7] + 1", "7", "length of 4"),
        ("1 + a[::0]", "::0", "step"),
        ("sum(a, axis=3)", "3", "no axis 3"),
        ("2 * (a * 1e39)", "(a * 1e39)", "float64(a)"),
        ("1 + (a + a[y=:2])", "(a + a[y=:2])", "do not match"),
        ("1 + 2", "1 + 2", "no array"),
    ],
)
def test_a_mistake_is_underlined_and_explained(scene, text, place, advice):
    message = fail(scene, "-", "--expr", text, status=COMMAND_AT_FAULT)
    lines = message.splitlines()
    shown, marks = next(pair for pair in itertools.pairwise(lines) if pair[0].endswith(f"| {text}"))
    underlined = shown[marks.index("^") : marks.rindex("^") + 1]
    assert underlined.strip("()") == place.strip("()") and advice in message, message


def test_a_band_name_that_is_unknown_gets_a_command_to_paste(scene, tmp_path):
    message = fail(scene, tmp_path / "the result", "--expr", "(nir - red) / (nir + red)", status=COMMAND_AT_FAULT)
    [inputs] = [shlex.split(line) for line in message.splitlines() if line.strip().startswith("-i ")]
    succeed(*inputs, tmp_path / "the result", "--expr", "(nir - red) / (nir + red)")
    nir, red = read(scene)[:2]
    assert_same(read(tmp_path / "the result"), (nir - red) / (nir + red))


@pytest.mark.parametrize(("before", "after"), [("(", ")"), ("abs(", ")"), ("+", ""), ("", "[:]")])
def test_nesting_stops_at_256_levels(scene, before, after):
    [got] = compute(scene.parent, [before * 256 + "a" + after * 256], scene, on_device=before == "abs(")
    assert_same(got, read(scene))
    for levels in (257, 12_000):
        assert "256 levels" in fail(scene, "-", f"--expr={before * levels}a{after * levels}", status=COMMAND_AT_FAULT)


def test_an_expression_may_have_64_kib(tmp_path):
    source = write(tmp_path / "a", np.array([1.0, 2.0]))
    text = "+".join("a" * 2**15) + " "
    assert json.loads(succeed(source, "-", "--expr", text)) == [2**15, 2**16]
    assert "64 KiB" in fail(source, "-", "--expr", text + " ", status=COMMAND_AT_FAULT)


def test_reductions_of_a_scalar_may_nest(tmp_path):
    source = write(tmp_path / "a", np.arange(6.0))
    assert compute(tmp_path, ["max(a)", "sum(max(a))", "min(sum(max(a)))"], source) == [5, 5, 5]
