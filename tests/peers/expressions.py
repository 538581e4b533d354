"""Seeded random operands and expressions.

    generator = Generator(seed=1, numpy=True)
    inputs = generator.write(folder)        # the -i flags
    generator.expression().text             # what goes after --expr

`numpy` says whether the expressions are meant for --numpy. Those that must be refused are not returned, but
gathered in `generator.refused`.
"""

import ast
import math
import random
from dataclasses import dataclass, field

import numpy as np

import exact
import oracle
import support
from oracle import BINARY, INFIX, PREFIX, REDUCTIONS, UNARY

LITERALS = [0, 1, 2, 2, 3, 5, 7, 100, 255, 300, 70000, -1, -2, -7, 0.5, 0.1, -1.5, 2.0, 1e-3, 1e4, np.inf, np.nan, 2j]
MANY = ["where", "clip", "isin", "round", "nan_to_num"]
OPERATIONS = [*INFIX, *PREFIX, *UNARY, *BINARY, *MANY, *exact.NUMPY_TYPES, *REDUCTIONS, "[]"]


@dataclass(eq=False)
class Node:
    """An operand or a literal if it has no `args`."""

    op: str
    source: str
    expected: oracle.Expected
    args: tuple = ()
    options: dict = field(default_factory=dict)

    @property
    def text(self):
        """With only the parentheses that Python needs, so that precedence is tested too."""
        return ast.unparse(ast.parse(self.source))

    @property
    def value(self):
        return self.expected.value

    def walk(self):
        """Operands before what uses them."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    @property
    def is_real(self) -> bool:
        return not any(np.iscomplexobj(node.value) for node in self.walk())

    @property
    def has_huge_angle(self) -> bool:
        """Whether a GPU may hand the batch back to the CPU."""
        angles = [node.args[0].value for node in self.walk() if node.op in ("sin", "cos", "tan")]
        return any((np.isfinite(angle) & (abs(np.complex128(angle)) > 2**22)).any() for angle in angles)


def literal(number):
    return Node("literal", f"({number!r})", oracle.Expected(number))


def spelled(op, args, options):
    sources = [arg.source for arg in args]
    if op in INFIX:
        return f"({sources[0]} {op} {sources[1]})"
    if op in PREFIX:
        return f"({op[0]}{sources[0]})"
    if op == "[]":
        return f"{sources[0]}[{', '.join(map(spelled_index, options['index']))}]"
    return f"{op}({', '.join(sources + [f'{name}={value!r}' for name, value in options.items()])})"


def spelled_index(index):
    if isinstance(index, slice):
        return ":".join("" if part is None else str(part) for part in (index.start, index.stop, index.step))
    return "..." if index is ... else str(index)


class Generator:
    def __init__(self, seed, *, numpy, shape=None):
        self.random, self.rng, self.numpy = random.Random(seed), np.random.default_rng(seed), numpy
        self.shape = shape or self.random.choice(
            [(70,), (2100,), (5, 5), (9, 37), (33, 4), (1, 19), (3, 4, 17), (6, 6, 6), (7, 1, 9), (2, 3, 4, 5)]
        )
        self.operands = {}
        self.fills = {}
        self.refused = []
        for name in exact.NUMPY_TYPES:
            self.operand(f"{name}_wide", self.wide_values(name, self.shape))
            self.operand(f"{name}_small", self.small_values(name, self.smaller_shape()))

    def operand(self, name, values):
        """Some end in a stretch of their fill value, so that chunks are absent."""
        self.fills[name] = values.dtype.type(self.random.choice([0, 1, 3])).item()
        if values.ndim and self.random.random() < 0.3:
            values[len(values) // 3 + 1 :] = self.fills[name]
        self.operands[name] = Node("operand", name, oracle.Expected(values))

    def smaller_shape(self):
        """One that broadcasts with the full shape."""
        if self.random.random() < 0.5:
            return self.shape
        kept = self.shape[self.random.randint(0, len(self.shape)) :] if self.random.random() < 0.6 else self.shape
        return tuple(self.random.choice([1, length, length]) for length in kept)

    def small_values(self, name, shape):
        """Values that seldom overflow; half of the time all are positive, and so good as divisors and counts."""
        least = 1 if name.startswith("u") or self.random.random() < 0.5 else -6
        if name == "bool":
            return np.asarray(self.rng.random(shape) < 0.7)
        if "int" in name:
            return np.asarray(self.rng.integers(least, 7, shape)).astype(name)
        real, imaginary = self.rng.uniform(least - 1, 4, (2, *shape))
        return np.asarray(real + 1j * imaginary if "complex" in name else real).astype(name)

    def wide_values(self, name, shape):
        """Values of every size, with the type's edges among them."""
        if name == "bool":
            return self.rng.random(shape) < 0.3
        if "int" in name:
            values = self.rng.integers(*exact.limits(name), shape, name, endpoint=True)
            values >>= self.rng.integers(0, 8 * values.itemsize, shape, name)
        else:
            real, imaginary = self.rng.normal(size=(2, *shape)) * 10 ** self.rng.uniform(-2, 3, (2, *shape))
            values = (real + 1j * imaginary if "complex" in name else real).astype(name)
        edges = exact.edge_values(name)
        if values.dtype.kind in "fc":
            edges = np.append(edges, np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1] * 4, name))
        return np.where(self.rng.random(shape) < 0.2, self.rng.choice(edges, shape), values)

    def write(self, folder):
        """Stores the operands, each in a layout of its own, and gives the flags that name them."""
        flags = []
        for name, node in self.operands.items():
            path, shape = folder / name, node.value.shape
            chunks = tuple(self.random.randint(-(-length // 3), length + 1) for length in shape)
            fill = self.fills[name]
            if self.random.random() < 0.1:
                order = self.random.choice("CF")
                support.write(path, node.value, chunks=chunks, fill_value=fill, zarr_format=2, order=order)
            else:
                codecs = self.codecs(len(shape))
                if shape and self.random.random() < 0.2:
                    codecs = [{"name": "sharding_indexed", "configuration": {"chunk_shape": chunks, "codecs": codecs}}]
                    chunks = tuple(2 * length for length in chunks)
                fill = [fill.real, fill.imag] if isinstance(fill, complex) else fill
                support.write_tensorstore(path, node.value, chunks=chunks, codecs=codecs, fill_value=fill)
            flags += ["-i", f"{name}={path}"]
        return flags

    def codecs(self, rank):
        transpose = {"name": "transpose", "configuration": {"order": self.random.sample(range(rank), rank)}}
        return [
            *[transpose] * (rank > 1 and self.random.random() < 0.4),
            {"name": "bytes", "configuration": {"endian": self.random.choice(["little", "little", "big"])}},
            *self.random.choice([[], [], [{"name": "zstd"}], [{"name": "blosc"}]]),
        ]

    def apply(self, op, *args, **options):
        """The node, or None if the shapes clash or multiply out, NumPy has no one answer, or it must be refused."""
        source = spelled(op, args, options)
        try:
            if math.prod(np.broadcast_shapes(*(np.shape(arg.value) for arg in args))) > 8 * math.prod(self.shape):
                return None
        except ValueError:
            return None
        try:
            expected = oracle.evaluate(op, [arg.value for arg in args], options, self.numpy)
        except oracle.NoOneAnswer:
            return None
        except oracle.Refused as reason:
            if not any(node.expected.is_open for arg in args for node in arg.walk()):
                self.refused.append((source, reason))
            return None
        return Node(op, source, expected, args, options)

    def expression(self, depth=3):
        while True:
            group = self.random.choices(
                [["+", "-", "*"], INFIX, PREFIX, UNARY, BINARY, MANY, exact.NUMPY_TYPES, REDUCTIONS, ["[]"]],
                [4, 6, 1, 4, 2, 2, 1, 3, 3],
            )[0]
            if node := self.build(self.random.choice(list(group)), self.subtree(depth), lambda: self.other(depth)):
                return node

    def subtree(self, depth):
        if depth > 1 and self.random.random() < 0.6:
            node = self.expression(depth - 1)
            if node.op not in REDUCTIONS or node.value.dtype not in ("float64", "complex128"):
                return node
            # The last bit of a total depends on the chunks of what shares its pass, and rounding hides that.
            if narrowed := self.apply("float32" if node.value.dtype == "float64" else "complex64", node):
                return narrowed
        return self.random.choice(list(self.operands.values()))

    def other(self, depth):
        return literal(self.random.choice(LITERALS)) if self.random.random() < 0.3 else self.subtree(depth)

    def build(self, op, first, other):
        """`op` on `first`, with further operands from `other()` and random options."""
        choice = self.random.choice
        if op in INFIX or op in BINARY:
            return self.apply(op, *[first, other()][:: choice([1, 1, -1])])
        if op in ("where", "clip"):
            return self.apply(op, first, other(), other())
        if op == "~x" and any(node.expected.any_integer for node in first.walk()):
            return None  # Its value depends on a width that is not known until the run.
        if op == "isin":
            return self.apply(op, first, test_elements=self.random.sample([0, 1, 2, -3, 5, 255, 0.5, 0.1], 3))
        if op == "round":
            return self.apply(op, first, decimals=choice([0, 0, 1, 2, -1, -2]))
        if op == "nan_to_num":
            return self.apply(op, first, **choice([{}, {"nan": -1.5}, {"posinf": 9, "neginf": -9}]))
        if op == "[]":
            return self.apply(op, first, index=self.index(first.value.shape))
        if op in REDUCTIONS:
            rank = first.value.ndim
            axes = [axis - choice([0, rank]) for axis in self.random.sample(range(rank), self.random.randint(0, rank))]
            options = {"axis": axes[0] if len(axes) == 1 else tuple(axes)} if axes else {}
            return self.apply(op, first, **options, **choice([{}, {"keepdims": True}]))
        return self.apply(op, first)

    def index(self, shape):
        items = []
        for length in shape:
            ends = [self.random.randint(-length - 1, length + 1) for _ in range(2)]
            step = self.random.choice([None, 2, 3, -1, -2])
            forms = [slice(None), slice(None, None, -1), slice(*ends, step), slice(ends[0], None, step)]
            forms += [self.random.randrange(-length, length)] * 2 if length else []
            items.append(self.random.choice(forms))
        if not items or self.random.random() < 0.3:
            at = self.random.randint(0, len(items))
            items[at : at + self.random.randint(0, 2)] = [...]
        if self.random.random() < 0.2:
            items.insert(self.random.randint(0, len(items)), None)
        return tuple(items)
