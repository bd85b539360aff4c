"""log and its relatives, without branches.

Each writes its argument as 2^k (1 + f), with f near zero. With s = f / (2 + f), log(1 + f) is
2 atanh(s), whose series has only odd powers.
"""

import math
from collections.abc import Sequence

from quincunx.compiler.elementary import coefficients
from quincunx.compiler.elementary.arithmetic import (
    Format,
    Pair,
    exact_product,
    exact_sum,
    fma,
    polynomial,
)
from quincunx.compiler.elementary.exponential import exp, is_decay
from quincunx.compiler.loops.ir import Operand, Value, intrinsic, where

_SERIES = {8: coefficients.LOG, 4: coefficients.LOG_FLOAT32}
_UNIT_SERIES = {8: coefficients.LOG1P_UNIT, 4: coefficients.LOG1P_UNIT_FLOAT32}

# 1 + f lies between this and twice this. Unlike sqrt(1 / 2), it makes f exact in log1p.
_LOWEST = 0.75


def log(x: Value) -> Value:
    """In float64 or float32."""
    k, significand = _split(x, _LOWEST)
    near_one = _log1p_series(significand - 1, significand + 1, _SERIES[x.dtype.itemsize])
    return fma(_with_limits(x, k), math.log(2), near_one)


def log1p(x: Value) -> Value:
    """In float64 or float32."""
    if is_decay(x):
        # Softplus, log-add-exp and Bernoulli likelihoods need no reduction and no special cases.
        return _log1p_series(x, x + 2, _UNIT_SERIES[x.dtype.itemsize])
    form = Format.of(x)
    whole = x + 1
    exponent = _biased_exponent(whole, _LOWEST)
    # f comes from x, since 1 + x is rounded. The scale is 4 / 2^k, as 1 / 2^k may be subnormal.
    scale = form.power_of_two(2 * form.bias + 2 - exponent)
    # Negating differences, here and for k, keeps the sign of a zero x.
    f = fma(x, scale, -(4 - scale)) * 0.25
    minus_k = (form.rounder + form.bias) - _plus_rounder(exponent, form)
    near_one = _log1p_series(f, f + 2, _SERIES[x.dtype.itemsize])
    return _with_limits(whole, fma(minus_k, -math.log(2), near_one))


def log2(x: Value) -> Value:
    """In float64."""
    high, low = _extended_log(x)
    factor_high, factor_low = coefficients.INVERSE_LOG_2
    return _with_limits(x, fma(high, factor_high, fma(high, factor_low, low * factor_high)))


def power(x: Value, y: Value) -> Value:
    """In float64, with the special cases of C99's pow."""
    size = abs(x)
    log_high, log_low = _extended_log(size)
    high, low = exact_product(y, _with_limits(size, log_high))
    # Where exp overflows or underflows the correction may be huge or NaN.
    result = exp(high, where(abs(high) < 1000, fma(y, log_low, low), 0.0))

    is_integer = _is_integer(y)
    result = where(is_integer & ~_is_integer(y * 0.5), intrinsic("copysign", result, x), result)
    result = where((x < 0) & (x > -math.inf) & ~is_integer, math.nan, result)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return where(is_one, 1.0, result)


def _is_integer(x: Value) -> Value:
    return intrinsic("floor", x).equals(x)


def _log1p_series(f: Value, two_plus_f: Value, series: Sequence[Operand]) -> Value:
    """The leading term 2 s is written as f - s f, which damps the rounding errors of s."""
    s = f / two_plus_f
    square = s * s
    return fma(-s, fma(-square, polynomial(square, series), f), f)


def _extended_log(x: Value) -> Pair:
    """About 64 bits of log(x), for a positive finite float64: exp magnifies its error 700 times."""
    k, significand = _split(x, math.sqrt(0.5))
    f = significand - 1
    reciprocal = 1 / (significand + 1)
    s = f * reciprocal
    s_low = fma(-s, f, fma(s, -2.0, f)) * reciprocal

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    leading, leading_low = coefficients.TWO_THIRDS
    factor, factor_low = exact_sum(leading, square * polynomial(square, coefficients.LOG_EXTENDED))
    curve, curve_low = exact_product(cube, factor)
    curve_low = fma(cube, factor_low + leading_low, curve_low)
    curve_low = fma(fma(square_low, s, cube_low), factor, curve_low)
    # The derivative of 2 atanh(s) is 2 / (1 - s^2).
    curve_low = fma(s_low, polynomial(square, (2.0, 2.0, 2.0)), curve_low)

    log_2, log_2_low = coefficients.LOG_2
    octaves, octaves_low = exact_product(k, log_2)
    linear, linear_low = exact_sum(octaves, s + s)
    total, total_low = exact_sum(linear, curve)
    return total, (fma(k, log_2_low, octaves_low) + linear_low) + (curve_low + total_low)


def _split(x: Value, lowest: float) -> tuple[Value, Value]:
    """k and m, with x = 2^k m and `lowest` <= m < 2 `lowest`. Both are finite whatever x is."""
    form = Format.of(x)
    is_subnormal = x < 2.0 ** (1 - form.bias)
    normal = where(is_subnormal, x * 2.0**form.fraction_bits, x)
    offset = form.rounder + form.bias
    k = _plus_rounder(_biased_exponent(normal, lowest), form) - where(
        is_subnormal, x.like(offset + form.fraction_bits), offset
    )
    fraction = _shifted_bits(normal, lowest) & ((1 << form.fraction_bits) - 1)
    return k, (fraction + form.bits(lowest)).view(x.dtype)


def _shifted_bits(x: Value, lowest: float) -> Value:
    """The bits of x, moved so that the exponent steps at `lowest` rather than at one."""
    form = Format.of(x)
    return x.view(form.unsigned) + (form.bits(1.0) - form.bits(lowest))


def _biased_exponent(x: Value, lowest: float) -> Value:
    return _shifted_bits(x, lowest) >> Format.of(x).fraction_bits


def _plus_rounder(integer: Value, form: Format) -> Value:
    """Stands in for a conversion from 64-bit integers, which AVX2 lacks."""
    return (integer | form.bits(form.rounder)).view(form.dtype)


def _with_limits(x: Value, ordinary: Value) -> Value:
    """`ordinary` where x is positive and finite, and log(x) elsewhere."""
    not_positive = where(x.equals(0), x.like(-math.inf), math.nan)
    return where(x <= 0, not_positive, where(x < math.inf, ordinary, x))
