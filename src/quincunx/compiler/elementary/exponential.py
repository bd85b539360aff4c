"""exp and its relatives, in float64 and float32, without branches.

Each writes its argument as k log 2 + r, with k an integer and |r| <= log(2) / 2.
"""

import math

from quincunx.compiler.elementary import coefficients
from quincunx.compiler.elementary.arithmetic import (
    Format,
    at_least,
    at_most,
    exact_sum,
    fma,
    polynomial,
    quotient,
)
from quincunx.compiler.loops.ir import Value, intrinsic, where

_LOG_2 = math.log(2)
_LOG_2_PARTS = {8: coefficients.LOG_2, 4: coefficients.LOG_2_FLOAT32}
_SERIES = {8: coefficients.EXP, 4: coefficients.EXP_FLOAT32}

# 2^k is applied as two factors, the second 2^64 or 2^-64, since 2^k itself may be out of range.
_HEADROOM = 64


def exp(x: Value, correction: Value | None = None) -> Value:
    """The exponential of `x`, or of its unrounded sum with a small finite `correction`."""
    clamped = _clamp(x, _LOG_2)
    rounder = _rounder(x)
    rounded = fma(clamped, 1 / _LOG_2, rounder)
    k = rounded - rounder
    high, low = _LOG_2_PARTS[x.dtype.itemsize]
    r = fma(k, -high, clamped)
    r = fma(k, -low, r) if correction is None else r + fma(k, -low, correction)
    return _assemble(x, rounded, r)


def exp2(x: Value) -> Value:
    clamped = _clamp(x, 1.0)
    rounder = _rounder(x)
    rounded = clamped + rounder
    return _assemble(x, rounded, (clamped - (rounded - rounder)) * _LOG_2)


def expm1(x: Value) -> Value:
    form = Format.of(x)
    clamped = at_most(at_least(x, -form.fraction_bits), (form.bias + 1.25) * _LOG_2)
    # Works on half the result, because 2^k overflows before the result does.
    rounder = form.rounder + form.bias - 1
    rounded = fma(clamped, 1 / _LOG_2, rounder)
    k = rounded - rounder
    high, low = _LOG_2_PARTS[x.dtype.itemsize]
    r_high, r_low = fma(k, -high, clamped), k * -low
    scale = form.power_of_two(rounded)
    half = fma(scale, _curvature_plus(r_high + r_low, r_low), fma(scale, r_high, scale - 0.5))
    # Halving loses the last bit of a subnormal number, and the sum loses the sign of zero.
    return where(abs(x) < 2.0 ** -(form.fraction_bits + 2), x, half + half)


def tanh(x: Value) -> Value:
    # The limit rounds to one, and is low enough for the sum below to be exact.
    growth = expm1(2 * at_most(abs(x), (Format.of(x).fraction_bits + 3.5) * _LOG_2 / 2))
    high, low = quotient(growth, exact_sum(2.0, growth))
    return intrinsic("copysign", high + low, x)


def is_decay(x: Value) -> bool:
    """Whether `x` was built as `exp(-abs(y))`, and so is NaN or lies in [0, 1]."""
    if x.op != "mul" or x.args[1].op != "select" or x.args[1].args[0].op != "lt":
        return False
    # The test of the argument's sign in `_assemble` leads to it. The builder merges equal values.
    power = x.args[1].args[0].args[1]
    return power.op == "neg" and power.args[0].detail == "fabs" and exp(power) is x


def _clamp(x: Value, unit: float) -> Value:
    """At the lower limit the first factor of 2^k is zero, so minus infinity meets no subnormals."""
    bias = Format.of(x).bias
    return at_most(at_least(x, -(bias + _HEADROOM) * unit), (bias + 2) * unit)


def _rounder(x: Value) -> Value:
    form = Format.of(x)
    centre = form.rounder + form.bias
    return where(x > 0, x.like(centre - _HEADROOM), centre + _HEADROOM)


def _assemble(x: Value, rounded: Value, r: Value) -> Value:
    """2^k exp(r), where `rounded` is k plus `_rounder(x)`."""
    scale = Format.of(x).power_of_two(rounded)
    second_scale = where(x > 0, x.like(2.0**_HEADROOM), 2.0**-_HEADROOM)
    return fma(_curvature_plus(r, r), scale, scale) * second_scale


def _curvature_plus(r: Value, addend: Value) -> Value:
    """exp(r) - 1 - r + addend."""
    return fma(r * r, polynomial(r, _SERIES[r.dtype.itemsize]), addend)
