"""Derives the constants of the elementary functions: python tables.py | rustfmt > tables.rs"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpmath import asin, atan, atanh, chebyfit, cos, expm1, floor, log, mp, mpf, pi, sin, sqrt, tan

mp.dps = 120


def literals(values: list[Any], kind: Callable[[float], Any]) -> str:
    return "&[" + ", ".join(str(kind(float(value))).replace("e+", "e") for value in values) + "]"


def fit(function: Callable[[Any], Any], low: Any, high: Any, terms: int) -> Any:
    """Chebyshev interpolation, which is within a fraction of a bit of the best polynomial."""
    return chebyfit(lambda x: function(x or mpf("1e-30")), [low, high], terms)[::-1]


def split(value: Any, bits: int, parts: int) -> list[Any]:
    """`parts` numbers that add up to `value`, all but the last of `bits` bits."""
    if parts == 1:
        return [value]
    step = mpf(2) ** (floor(log(abs(value), 2)) + 1 - bits)
    head = floor(value / step) * step
    return [head] + split(value - head, bits, parts - 1)


def table(name: str, doc: str, single: list[Any], double: list[Any]) -> None:
    print(f"\n/// {doc}\npub(crate) const {name}: Coefficients = Coefficients {{")
    print(f"single: {literals(single, np.float32)}, double: {literals(double, np.float64)} }};")


def doubles(name: str, doc: str, values: list[Any]) -> None:
    print(f"\n/// {doc}\npub(crate) const {name}: &[f64] = {literals(values, np.float64)};")


def series(name: str, doc: str, function: Callable[[Any], Any], low: Any, high: Any, single: int, double: int) -> None:
    table(name, doc, fit(function, low, high, single), fit(function, low, high, double))


def of_root(function: Callable[[Any], Any]) -> Any:
    return lambda z: function(sqrt(z))


def exp_tail(r: Any) -> Any:
    return (expm1(r) - r) / r**2


log_tail = of_root(lambda s: (2 * atanh(s) - 2 * s) / s**3)
half_ln2, log_end, trig_end = mpf("0.3467"), mpf("0.02944"), mpf("0.617")

print("""//! Polynomials, lowest power first, and split constants. Written by `tables.py`.

// Heads of split constants are close to the constants by design.
#![allow(clippy::approx_constant)]

/// Numbers for each float width.
pub(crate) struct Coefficients { pub single: &'static [f32], pub double: &'static [f64] }""")
series("EXP", "`exp(r) = 1 + r + r^2 P(r)` for `|r| <= ln(2) / 2`.", exp_tail, -half_ln2, half_ln2, 5, 11)
series("LOG", "`2 atanh(s) = 2s + s^3 P(s^2)` for `|s| <= 3 - 2 sqrt(2)`.", log_tail, 0, log_end, 3, 7)
series(
    "SIN", "`sin(r) = r + r^3 P(r^2)` for `|r| <= pi / 4`.", of_root(lambda r: (sin(r) - r) / r**3), 0, trig_end, 3, 6
)
series(
    "COS", "`cos(r) = 1 + r^2 P(r^2)` for `|r| <= pi / 4`.", of_root(lambda r: (cos(r) - 1) / r**2), 0, trig_end, 4, 7
)
series(
    "TAN", "`tan(r) = r + r^3 P(r^2)` for `|r| <= pi / 4`.", of_root(lambda r: (tan(r) - r) / r**3), 0, trig_end, 7, 15
)
series("ARCTAN", "`atan(t) = t + t^3 P(t^2)` for `|t| <= 1`.", of_root(lambda t: (atan(t) - t) / t**3), 0, 1, 9, 21)
series(
    "ARCSIN", "`asin(t) = t + t^3 P(t^2)` for `|t| <= 1/2`.", of_root(lambda t: (asin(t) - t) / t**3), 0, 0.25, 5, 13
)
doubles(
    "POW_SINGLE_EXP", "As `EXP`, to the 35 bits that a `float32` power needs.", fit(exp_tail, -half_ln2, half_ln2, 7)
)
doubles("POW_SINGLE_LOG", "As `LOG`, to the 35 bits that a `float32` power needs.", fit(log_tail, 0, log_end, 4))
doubles(
    "POW_DOUBLE_LOG",
    "`2 atanh(s) = 2s + 2 s^3 / 3 + s^5 P(s^2)`, to the 65 bits that a `float64` power needs.",
    fit(lambda z: (log_tail(z) - mpf(2) / 3) / z, 0, log_end, 8),
)
table(
    "LN_2",
    "`ln(2)` as a head and a tail. The head times any exponent is exact.",
    split(log(2), 15, 2),
    split(log(2), 32, 2),
)
table(
    "LOG10_2",
    "`log10(2)` as a head and a tail. The head times any exponent is exact.",
    split(log(2, 10), 15, 2),
    split(log(2, 10), 32, 2),
)
table(
    "HALF_PI",
    "`pi / 2` as the nearest number, and the rest.",
    [np.float32(pi / 2), pi / 2 - float(np.float32(pi / 2))],
    [pi / 2, pi / 2 - float(pi / 2)],
)
doubles("HALF_PI_FOR_SINGLE", "Parts of `pi / 2`. The first times a 24-bit integer is exact.", split(pi / 2, 29, 2))
doubles(
    "HALF_PI_FOR_DOUBLE", "Parts of `pi / 2`. All but the last times a 22-bit integer are exact.", split(pi / 2, 31, 4)
)
