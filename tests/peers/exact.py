"""What a cast must give, worked out with Python's integers and fractions."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

import support

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
NUMPY_TYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
TYPES = [*NUMPY_TYPES, "bfloat16"]
ROUNDINGS = {
    "nearest-even": round,
    "towards-zero": math.trunc,
    "towards-positive": math.ceil,
    "towards-negative": math.floor,
    "nearest-away": lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),
}


@functools.cache
def limits(name):
    """The least and greatest finite values of a type, or of a complex type's parts."""
    if "int" in name:
        info = ml_dtypes.iinfo(support.dtype(name))
        return int(info.min), int(info.max)
    info = ml_dtypes.finfo(support.dtype(name))
    return float(info.min), float(info.max)


def wrapped(whole, name):
    least, greatest = limits(name)
    return (whole - least) % (greatest - least + 1) + least


@functools.cache
def precision(name):
    info = ml_dtypes.finfo(support.dtype(name))
    return int(info.nmant), int(info.minexp)


def rounded(number, name, rounding="nearest-even"):
    """A finite number on the type's grid, with an unbounded exponent."""
    if "int" in name:
        return ROUNDINGS[rounding](Fraction(number))
    mantissa_bits, least_exponent = precision(name)
    exponent = abs(number).bit_length() if isinstance(number, int) else math.frexp(number)[1]
    step = Fraction(2) ** (max(exponent - 1, least_exponent) - mantissa_bits)
    return ROUNDINGS[rounding](Fraction(number) / step) * step or math.copysign(0.0, number)


def cast_real(number, name, rounding):
    """The clamped result, and whether it was in range. NaN into an integer gives None."""
    if name == "bool":
        return number != 0, True
    least, greatest = limits(name)
    if math.isfinite(number):
        number = rounded(number, name, rounding)
    elif "int" not in name:
        return number, True
    elif math.isnan(number):
        return None, False
    clamped = min(max(number, least), greatest)
    return (clamped if "int" in name else float(clamped)), clamped == number


def cast_number(number, name, rounding):
    if name == "bool":
        return number != 0, True
    real, real_fits = cast_real(number.real, name, rounding)
    if "complex" not in name:
        return (None, False) if number.imag != 0 else (real, real_fits)
    imaginary, imaginary_fits = cast_real(number.imag, name, rounding)
    return complex(real, imaginary), real_fits and imaginary_fits


def numbers(values):
    """The elements as Python's own numbers."""
    name = values.dtype.name
    wide = values if name in NUMPY_TYPES else values.astype("int64" if "int" in name else "float64")
    return wide.ravel().tolist()


def cast(values, name, rounding="nearest-even"):
    """The results under `clamp`, where each was in range, and where there is a result at all."""
    results = [cast_number(number, name, rounding) for number in numbers(values)]
    return (
        np.array([0 if result is None else result for result, _ in results], support.dtype(name)).reshape(values.shape),
        np.array([fits for _, fits in results], bool).reshape(values.shape),
        np.array([result is not None for result, _ in results], bool).reshape(values.shape),
    )


def numpy_cast(values, name):
    """`astype`. C leaves a float outside an integer's range undefined: there NaN and infinity give 0, others wrap."""
    result = values.astype(support.dtype(name))
    if "int" in name and "int" not in values.dtype.name:
        least, greatest = limits(name)
        for at, number in enumerate(numbers(values)):
            if not least - 1 < number.real < greatest + 1:
                result.flat[at] = wrapped(int(number.real), name) if math.isfinite(number.real) else 0
    return result


@functools.cache
def edge_values(name):
    """Every type's limits and their neighbours, ties, subnormals and special values, as far as this type has them."""
    dtype = support.dtype(name)
    if name == "bool":
        return np.array([False, True])
    wholes = {0, 3, 100, 1500, 2049, 2051, 65504, 65519, 65520}
    wholes |= {2**power + step for power in (1, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)}
    # Just past a tie, by less than the next wider float can hold: these come out wrong if rounded twice.
    wholes |= {2**60 + 2**36 + 1, 2**60 + 2**52 + 1, 2**30 + 2**22 + 1, 2**24 + 3}
    if "int" in name:
        least, greatest = limits(name)
        return np.array(sorted({n * s for n in wholes for s in (1, -1) if least <= n * s <= greatest}), dtype)
    if "complex" in name:
        parts = edge_values(np.finfo(dtype).dtype.name)
        values = np.concatenate([parts, parts[::7]]).astype(dtype)
        values.imag[len(parts) :] = parts[::-7]
        return values
    floats = [*wholes, 0.1, 0.5, 1.5, 2.5, 0.49999999999999994, 127.5, 128.5, 255.5, 32767.5, 65519.999, 2**31 - 0.5]
    for bits, least_exponent in map(precision, ("float16", "bfloat16", "float32")):
        tiny, tie = 2.0 ** (least_exponent - bits), 1 + 2.0 ** -(bits + 1)
        top = 2.0 ** (2 - least_exponent)
        floats += [tiny, tiny / 2, tiny * 0.75, tiny * 1.5, tie, tie + 2.0**-50, tie + 2.0**-bits]
        floats += [top * (1 - 2.0 ** -(bits + n)) for n in (1, 2, 1.9)]
    floats += [5e-324, 1e30, np.finfo("float64").max, math.inf, math.nan]
    values = np.array([sign * float(number) for number in floats for sign in (1, -1)]).astype(dtype)
    return np.unique(values.view(f"u{dtype.itemsize}")).view(dtype)
