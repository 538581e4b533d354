"""Random expressions, and every function on every type, against NumPy."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import exact
import oracle
import support
from expressions import OPERATIONS, Generator, literal
from support import assert_same, compute, write_tensorstore

SEEDS = range(10)
EXPRESSIONS_A_RUN = 110
modes = pytest.mark.parametrize("numpy", [True, False], ids=["numpy", "default"])


def check(generator, roots, folder):
    """Runs the expressions together. Each node that has several right results is an output too: it is checked,
    and what uses it is then worked out from the result that was given."""
    flags = generator.write(folder) + ["--numpy"] * generator.numpy
    nodes = {node.source: node for root in roots for node in root.walk() if node is root or node.expected.is_open}
    # One complex number or huge angle would keep everything that shares its pass off a GPU.
    runs, results = {}, {}
    for source, node in nodes.items():
        runs.setdefault((node.is_real, node.is_real and node.has_huge_angle), {})[source] = node.text
    for (is_real, _), texts in runs.items():
        results.update(zip(texts, compute(folder, texts.values(), *flags, on_device=is_real), strict=True))

    def value(node):
        if not node.args:
            return node.value
        args = [value(arg) for arg in node.args]
        try:
            expected = oracle.evaluate(node.op, args, node.options, generator.numpy)
        except oracle.NoOneAnswer:
            return results.get(node.source, node.value)
        if node.source not in results:
            return expected.value
        expected.check(results[node.source], node.text)
        return results[node.source]

    wrong = set()
    for root in roots:
        try:
            value(root)
        except AssertionError as error:
            wrong.add(str(error))
    for source, reason in generator.refused:
        used = [flag for flag in flags if "=" in flag and flag.split("=")[0] in source]
        done = support.run(*(f"-i{flag}" for flag in used), "-", "--expr", source, *["--numpy"] * generator.numpy)
        if done.returncode not in (1, 2) or not re.search(str(reason), done.stderr):
            wrong.add(f"{source} must be refused with {str(reason)!r}: {done.stderr[:200]}")
    assert not wrong, "\n".join(sorted(wrong, key=len))


@modes
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions_agree_with_numpy(tmp_path, seed, numpy):
    generator = Generator(2 * seed + numpy, numpy=numpy)
    roots = {}
    while len(roots) < EXPRESSIONS_A_RUN:
        node = generator.expression()
        roots[node.source] = node
    del generator.refused[10:]
    check(generator, roots.values(), tmp_path)


@modes
def test_every_operation_on_every_kind_of_type(tmp_path, numpy):
    generator = Generator(100, numpy=numpy, shape=(3, 23))
    roots = []
    for op, name in itertools.product(
        OPERATIONS, ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"]
    ):
        wide, small = (generator.operands[f"{name}_{size}"] for size in ("wide", "small"))
        refusals = len(generator.refused)
        attempts = [(wide, generator.apply("[]", wide, index=(..., slice(None, None, -1)))), (small, small)]
        for first, other in attempts:
            if node := generator.build(op, first, lambda other=other: other):
                roots.append(node)
                break
        else:
            assert (op, name) == ("round", "bool") or len(generator.refused) > refusals, (
                f"{op} on {name} is neither computed nor refused"
            )
        del generator.refused[refusals + 1 :]
        if node and node.has_huge_angle:
            roots.append(generator.apply(op, small))
    check(generator, roots, tmp_path)


@modes
def test_every_pair_of_types_promotes_as_in_numpy(tmp_path, numpy):
    generator = Generator(101, numpy=numpy, shape=(19,))
    operands = [node for name, node in generator.operands.items() if name.endswith("wide")]
    pairs = itertools.combinations_with_replacement([*operands, literal(3), literal(0.1), literal(2j)], 2)
    roots = [generator.apply(op, x, y) for x, y in pairs if x.op == "operand" for op in ("+", "<")]
    check(generator, list(filter(None, roots)), tmp_path)


def test_integers_widen_to_the_narrowest_type_that_holds_every_result(tmp_path):
    types = {
        "uint16_ - uint16_": "int32",
        "uint8_ + uint8_": "uint16",
        "uint8_ * int8_": "int16",
        "uint32_ * uint32_": "uint64",
        "uint8_ + 1": "uint16",
        "uint8_ - 128": "int8",
        "uint8_ // 2 + 1": "uint8",
        "(uint16_ & 15) * 1000": "uint16",
        "uint8_ << 8": "uint16",
        "uint8_ ** 3": "uint32",
        "-int8_": "int16",
        "-uint8_": "int16",
        "abs(int8_)": "uint8",
        "int8_ // -1": "int16",
        "bool_ + bool_": "uint8",
        "bool_ - bool_": "int8",
        "int64_ // 2 + uint64_ // 4": "int64",
    }
    ends = {f"{name}_": np.array((0, 1) if name == "bool" else exact.limits(name), name) for name in exact.TYPES[:9]}
    flags = [f"-i{name}={write_tensorstore(tmp_path / name, values)}" for name, values in ends.items()]
    unbounded = {name: values.astype(object) for name, values in ends.items()}
    for (text, dtype), got in zip(types.items(), compute(tmp_path, types, *flags), strict=True):
        assert (got.dtype, got.tolist()) == (dtype, eval(text, unbounded).tolist()), text


def test_literals_aliases_and_precedence_are_those_of_python(tmp_path):
    a = np.array([1.5, -2, 0.25], "float32")
    texts = ["-a ** 2", "2 ** -1 * a", "a * 2 ** 3 ** 2", "a - 7 // -2 - 7 % -2", "a + (1 << 4 | 3 & 6)", "a * (1 / 3)"]
    texts += ["a + 0x1F + 0b11 + 1_000", "a * pi + e", "a * sqrt(2)", "np.abs(a) * np.pi", "a + True"]
    source = write_tensorstore(tmp_path / "a", a)
    for text, got in zip(texts, compute(tmp_path, texts, source), strict=True):
        assert_same(got, eval(text, {**vars(np), "np": np, "a": a}), text)
    assert_same(compute(tmp_path, ["a * 1e-3j"], source, on_device=False)[0], a * 1e-3j)
    aliases = ["asin(a)", "acos(a)", "atan(a)", "atan2(a, 2)", "pow(a, 3)", "f16(a)", "absolute(a)"]
    names = ["arcsin(a)", "arccos(a)", "arctan(a)", "arctan2(a, 2)", "power(a, 3)", "float16(a)", "abs(a)"]
    for one, other in zip(compute(tmp_path, aliases, source), compute(tmp_path, names, source), strict=True):
        assert_same(one, other)


def test_bfloat16_is_computed_in_float32_and_rounded_back_only_under_numpy(tmp_path):
    a = exact.edge_values("bfloat16")
    inputs = [write_tensorstore(tmp_path / name, values) for name, values in (("a", a), ("b", a[::-1]))]
    texts = ["a + b", "a * b", "a / b", "sqrt(a)", "a < b"]
    for flags, x in ((["--numpy"], a), ([], a.astype("float32"))):
        for text, got in zip(texts, compute(tmp_path, texts, *inputs, *flags), strict=True):
            assert_same(got, eval(text, {"a": x, "b": x[::-1], "sqrt": np.sqrt}), text)


@pytest.mark.parametrize("threads", [1, 5])
def test_long_chunks_give_every_value_count_and_fault(tmp_path: Path, threads: int) -> None:
    """A chunk is several of a GPU's batches, and ends within one."""
    a, b = np.random.default_rng(0).integers(1, 2**16, (2, 3_000_017), "uint16")
    a[-3] = b[-3] = 0
    inputs = [support.write(tmp_path / name, x, chunks=(1_300_021,)) for name, x in (("a", a), ("b", b))]
    inputs += ["--threads", threads]
    [got] = compute(tmp_path, ["(a - b) / (a + b)"], *inputs, "--dtype", "f32")
    assert_same(got, (a.astype("f4") - b) / (a.astype("f4") + b))
    report = support.convert(*inputs, tmp_path / "out", "--expr", "a - b", "--dtype", "i16", "--out-of-range", "clamp")
    support.assert_on_device(report)
    difference = a.astype("int32") - b
    clamped = difference.clip(-(2**15), 2**15 - 1).astype("int16")
    assert_same(support.read(tmp_path / "out"), clamped)
    assert report["arrays"][0]["clamped"] == (clamped != difference).sum()
    message = support.fail(*inputs, tmp_path / "failed", "--expr", "a // b", status=support.DATA_AT_FAULT)
    assert f"element [{a.size - 3}]" in message


def test_a_later_expression_uses_an_earlier_one(tmp_path):
    a = np.arange(12, dtype="int16").reshape(3, 4)
    source = write_tensorstore(tmp_path / "a", a, chunks=(2, 2))
    support.convert(source, tmp_path / "out", "--expr", "x=a/4", "--expr", "y=x[::-1]*x-max(x)")
    assert_same(support.read(tmp_path / "out/y"), (a / 4)[::-1] * (a / 4) - 11 / 4)


def test_clip_takes_its_type_from_all_three_operands(tmp_path):
    arrays = {"a": np.array([1, -7], "int8"), "b": np.array([500, 0], "uint16"), "c": np.array([0.5, 9], "float32")}
    flags = [f"-i{name}={write_tensorstore(tmp_path / name, values)}" for name, values in arrays.items()]
    texts = ["clip(a, b, 70000)", "clip(a, 0.1, c)", "clip(c, 0.1, float64(b))", "clip(a, -999, 0)", "clip(a, None, b)"]
    for mode in ([], ["--numpy"]):
        for text, got in zip(texts, compute(tmp_path, texts, *flags, *mode), strict=True):
            assert_same(got, eval(text, vars(np) | arrays), f"{text} {mode}")


def test_a_result_that_folds_to_a_constant_still_uses_its_array(tmp_path):
    [got] = compute(tmp_path, ["imag(max(a))"], write_tensorstore(tmp_path / "a", np.ones(3)))
    assert_same(got, np.float64(0))
