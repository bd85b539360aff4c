"""sin and cos in float64. The two share everything but their last few instructions."""

import math

from quincunx.compiler.elementary import coefficients
from quincunx.compiler.elementary.arithmetic import (
    Format,
    exact_product,
    exact_sum,
    fma,
    polynomial,
)
from quincunx.compiler.loops.ir import Value, library_call, rarely, where

# Beyond this, three floats hold too few digits of pi.
_LARGEST = 2.0**30
_SIGN_BIT = 1 << 63


def sin(x: Value) -> Value:
    bits = Format.of(x).unsigned
    ordinary = _flip_sign(shifted_sine(abs(x), 0), x.view(bits))
    return rarely(abs(x) > _LARGEST, lambda: library_call("sin", x), ordinary)


def cos(x: Value) -> Value:
    return rarely(abs(x) > _LARGEST, lambda: library_call("cos", x), shifted_sine(abs(x), 1))


def shifted_sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns pi / 2), for x of moderate size."""
    form = Format.of(x)
    rounded = fma(x, 2 / math.pi, form.rounder)
    k = rounded - form.rounder
    first, second, third = coefficients.HALF_PI
    step, step_low = exact_product(k, -second)
    r, r_low = exact_sum(fma(k, -first, x), step)
    r_low = r_low + fma(k, -third, step_low)

    square = r * r
    sine = r + fma(r * square, polynomial(square, coefficients.SIN), r_low)
    cosine = 1 + fma(square, polynomial(square, coefficients.COS), -r * r_low)
    quadrant = rounded.view(form.unsigned) + quarter_turns
    return _flip_sign(where((quadrant & 1).equals(0), sine, cosine), quadrant << 62)


def _flip_sign(x: Value, bits: Value) -> Value:
    """Negates x where the highest of `bits` is set."""
    return (x.view(bits.dtype) ^ (bits & _SIGN_BIT)).view(x.dtype)
