"""What one node of an expression must give: NumPy's answer, and the departures from it in docs/expressions.md."""

import operator
from dataclasses import dataclass

import numpy as np

import exact
import support

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
COMPARISONS |= {"==": np.equal, "!=": np.not_equal}
INFIX = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.remainder}
INFIX |= {"**": np.power, "&": np.bitwise_and, "|": np.bitwise_or, "<<": np.left_shift, ">>": np.right_shift}
INFIX |= COMPARISONS
PREFIX = {"-x": np.negative, "+x": np.positive, "~x": np.invert}
INEXACT = ["cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"]
INEXACT += ["arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "angle"]
UNARY = [*INEXACT, "abs", "sign", "sqrt", "square", "reciprocal", "floor", "ceil", "trunc", "rint"]
UNARY += ["real", "imag", "conj", "isnan", "isinf", "isfinite", "logical_not"]
EXTREMES = ["minimum", "maximum", "fmin", "fmax"]
BINARY = [*EXTREMES, "arctan2", "hypot", "power", "logical_and", "logical_or", "logical_xor", "bitwise_xor"]
STATISTICS = ["sum", "prod", "min", "max", "mean", "std", "var"]
REDUCTIONS = [*STATISTICS, "any", "all", "count_nonzero", *(f"nan{name}" for name in STATISTICS)]

# The operations that give integers from integers, on Python's unbounded ones. A count past 200 changes only
# how far a result overflows.
UNBOUNDED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda x, y: x ** min(y, 200 + y % 2),
    "<<": lambda x, y: x << min(y, 200),
    ">>": lambda x, y: x >> min(y, 200),
    "&": operator.and_,
    "|": operator.or_,
    "bitwise_xor": operator.xor,
    "-x": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: int(1 / x),
    "minimum": min,
    "maximum": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda condition, x, y: x if condition else y,
}
UNBOUNDED |= {"power": UNBOUNDED["**"], "fmin": min, "fmax": max}
LOGICAL_ON_BOOLS = ["*", "&", "|", "bitwise_xor", "clip", "where", "abs", *EXTREMES]


class Refused(Exception):
    """The run must fail, with a message that matches this pattern."""


class NoOneAnswer(Exception):
    """NumPy's answer depends on the machine, or it has none where we do."""


@dataclass
class Expected:
    value: object
    reference: object = None
    """For an inexact result: the answer in a wider type, which it must be within `slack` of."""
    slack: object = None
    any_integer: bool = False
    """The type follows from intervals, so only the values are given here."""

    @property
    def is_open(self):
        """Whether more than one result is right, so that what uses it must start from the one that was given."""
        return self.any_integer or self.reference is not None

    def check(self, got, what):
        if self.any_integer:
            assert got.dtype.kind in "iu", f"{what}: {got.dtype}"
            assert got.shape == self.value.shape and got.tolist() == self.value.tolist(), (
                f"{what}: {got[got != self.value][:5]}, not {self.value[got != self.value][:5]}"
            )
        elif self.reference is not None and (got.dtype, got.shape) == (self.value.dtype, self.value.shape):
            near = np.isinf(self.slack) | (np.isnan(got) & np.isnan(self.reference))
            real, imaginary = (
                (part(got) == part(self.reference)) | (abs(part(got) - part(self.reference)) <= self.slack)
                for part in (np.real, np.imag)
            )
            near |= real & imaginary
            support.assert_same(np.where(near, self.value, got), self.value, what)
        else:
            support.assert_same(got, self.value, what)


def evaluate(op, args, options, numpy):
    """`args` are arrays, or Python's numbers for literals."""
    with np.errstate(all="ignore"):
        if op == "[]":
            return Expected(np.asarray(args[0][options["index"]]))
        if op in exact.NUMPY_TYPES:
            return Expected(cast(args[0], op, numpy))
        if op in REDUCTIONS:
            return reduction(op, args[0], options, numpy)
        if op == "round" and kind(args[0]) == "b" and options["decimals"]:
            raise NoOneAnswer
        numbers = args[op == "where" :]
        if not numpy and all(kind(arg) in "biu" for arg in numbers):
            if op in UNBOUNDED and not (op in LOGICAL_ON_BOOLS and all(kind(arg) == "b" for arg in numbers)):
                return unbounded(op, UNBOUNDED[op], args)
            if op == "round" and options["decimals"] < 0:
                return unbounded(op, lambda x: round(x, options["decimals"]), args)
        return elementwise(op, args, options, numpy)


def kind(value):
    return np.asarray(value).dtype.kind


def cast(values, name, numpy):
    if numpy:
        return exact.numpy_cast(values, name)
    result, fits, _ = exact.cast(values, name)
    if not fits.all():
        raise Refused("out of range|NaN has no value|imaginary part")
    return result


def unbounded(op, function, args):
    spread = np.broadcast_arrays(*args)
    if op in ("**", "power", "<<", ">>") and np.any(np.less(args[1], 0)):
        raise Refused("negative|overflows") if spread[0].size else NoOneAnswer
    try:
        rows = zip(*(arg.ravel().tolist() for arg in spread), strict=True)
        results = [int(function(*row)) for row in rows]
    except ZeroDivisionError:
        raise Refused("division by zero|overflows") from None
    if results and (min(results) < -(2**63) or max(results) >= 2**64):
        raise Refused("overflows 64 bits")
    is_long = bool(results) and max(results) >= 2**63
    if is_long and (op == "-" or any(kind(arg) == "i" for arg in args)):
        raise NoOneAnswer
    return Expected(np.array(results, "uint64" if is_long else "int64").reshape(spread[0].shape), any_integer=True)


def call(function, *args, **options):
    try:
        return np.asarray(function(*args, **options))
    except TypeError:
        raise Refused("not defined for") from None
    except OverflowError:
        raise Refused("does not fit|negative") from None
    except ValueError:
        raise Refused("negative|no elements") from None


def has_both_zeros(*args):
    """Which of 0 and -0 NumPy takes as the greater depends on the machine and on the element's place."""
    parts = [part for arg in args for part in (np.real(arg), np.imag(arg))[: 1 + (kind(arg) == "c")]]
    signs = np.concatenate([np.signbit(np.ravel(part)[np.ravel(part) == 0]) for part in parts])
    return signs.any() and not signs.all()


def elementwise(op, args, options, numpy):
    function = INFIX.get(op) or PREFIX.get(op) or getattr(np, op)
    if op == "+x" and kind(args[0]) == "b":
        return Expected(args[0])
    value = call(function, *args, **options)
    numbers = args[op == "where" :]
    if op in (*EXTREMES, "clip") and has_both_zeros(*args):
        raise NoOneAnswer
    if value.dtype.kind in "iu":
        if op == "reciprocal":
            value = np.where(args[0] == 0, 0, value)
        if op == "round" and options["decimals"] < 0:
            scale = 10.0 ** -options["decimals"]
            value = exact.numpy_cast(np.asarray(np.rint(args[0] / scale) * scale), value.dtype.name)
        least, greatest = exact.limits(value.dtype.name)
        if op == "where" and any(type(arg) is int and not least <= arg <= greatest for arg in numbers):
            raise Refused("does not fit")
        if op in ("**", "power") and value.size == 0:
            raise NoOneAnswer
    if value.dtype.kind not in "fc":
        return Expected(value)
    dtype = value.dtype
    if not numpy and dtype == "float16" and op not in ("+x", "real", "imag", "conj"):
        if op == "nan_to_num":
            return Expected(value.astype("float32"))
        dtype = np.dtype("float32")
        args = [*args[: op == "where"], *(np.asarray(arg, dtype) for arg in numbers)]
        value = call(function, *args, **options)
    if any(kind(arg) == "c" for arg in numbers):
        return on_complex(op, function, args, value)
    if op in (*INEXACT, "arctan2", "hypot", "power", "**"):
        reference = function(*(np.asarray(arg).astype(dtype).astype(np.longdouble) for arg in args))
        return Expected(value, reference, 4 * last_place(reference, dtype))
    return Expected(value)


def last_place(reference, dtype):
    """The step between values of `dtype` that are the size of `reference`."""
    info = np.finfo(dtype)
    size = np.nan_to_num(abs(reference), posinf=0).clip(info.smallest_normal, info.max)
    return np.ldexp(np.longdouble(info.eps), np.frexp(size)[1] - 1)


def on_complex(op, function, args, value):
    wide = [np.asarray(arg).astype(np.result_type(value, np.complex64)) for arg in args]
    if op == "clip" and any(np.isnan(arg).any() for arg in wide):
        raise NoOneAnswer
    if op in ("*", "square"):
        # NumPy fuses the multiply and add on some machines, so its formula is spelled out.
        x, y = wide[0], wide[-1]
        value = value.copy()
        value.real, value.imag = x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
    if op not in (*INEXACT, "abs", "sign", "sqrt", "reciprocal", "power", "**"):
        return Expected(value)
    wide = [arg.astype(np.clongdouble) for arg in wide]
    reference = function(*wide)
    # The error is measured against the whole number, not each part. A power magnifies that of its logarithm.
    if op == "log1p":
        # NumPy's adds the 1 first, which loses small arguments even in the wider type.
        x, y = wide[0].real, wide[0].imag
        reference = np.where(abs(wide[0]) < 0.1, np.log1p(x * (2 + x) + y * y) / 2 + 1j * reference.imag, reference)
    if op == "exp2":
        wide.insert(0, 2)
    scale = 1 + abs(wide[1] * np.log(wide[0])) + abs(wide[1]) if len(wide) == 2 else 1
    usual = np.isfinite(value) & np.isfinite(scale) & np.isfinite(wide[0]) & (abs(reference) > 1e-30)
    return Expected(value, reference, np.where(usual, 4 * scale * last_place(reference, value.dtype), np.inf))


def reduction(op, values, options, numpy):
    function, statistic = getattr(np, op), op.removeprefix("nan")
    value = call(function, values, **options)
    if statistic in ("min", "max"):
        if has_both_zeros(values):
            raise NoOneAnswer
        return Expected(value, value, 0) if kind(value) == "c" else Expected(value)
    if value.dtype.kind in "iu" and statistic in ("sum", "prod") and not numpy:
        total = np.asarray(getattr(np, statistic)(values.astype(object), **options), object)
        if total.tolist() != value.tolist():
            raise Refused("overflows 64 bits")
    if value.dtype.kind not in "fc":
        return Expected(value)
    dtype = value.dtype if numpy else np.result_type(value, np.float32)
    wide = values.astype(np.result_type(values, np.float64))
    reference = np.asarray(function(wide, **options))
    sizes = np.where(np.isfinite(wide), abs(wide), 0)
    over = {name: setting for name, setting in options.items() if name != "ddof"}
    noise = np.finfo("float64").eps * 4 * (1 + values.size / max(value.size, 1))
    if statistic == "prod":
        # Whether a product overflows on the way depends on its order, and a complex one's infinities do too.
        in_order = abs(np.log(np.where(sizes > 0, sizes, 1))).sum(**over) < 700
        in_order &= np.isfinite(reference) | (kind(values) != "c")
        slack = np.where(in_order, noise * np.nan_to_num(abs(reference), posinf=0), np.inf)
    else:
        greatest = sizes.max(initial=0, **over)
        spread = np.sqrt(np.nan_to_num(abs(reference), posinf=0))
        slack = noise * greatest * (spread + noise * greatest if statistic == "var" else 1)
        slack = np.where(greatest < 1e150, slack, np.inf)
    return Expected(reference.astype(dtype), reference, slack + last_place(reference, dtype) / 2)
