"""lgamma and digamma in float64.

Each has a ratio of polynomials, with the function's zeros factored out, for small arguments;
Stirling's form for large ones; and a reflection for negative ones.
"""

import math

from quincunx.compiler.elementary import coefficients
from quincunx.compiler.elementary.arithmetic import fma, polynomial
from quincunx.compiler.elementary.logarithm import log
from quincunx.compiler.elementary.trigonometric import shifted_sine
from quincunx.compiler.loops.ir import Value, intrinsic, rarely, where

_STIRLING_FROM = 8.0


def lgamma(x: Value) -> Value:
    size = abs(x)
    log_size = log(size)

    # Below one half, lgamma(x) = lgamma(x + 1) - log(x).
    is_low = size < 0.5
    shifted = where(is_low, size + 1, size)
    zeros = (size - 1) * where(is_low, size, size - 2)
    ratio = polynomial(shifted, coefficients.LGAMMA) / polynomial(
        shifted, coefficients.LGAMMA_DENOMINATOR
    )
    small = fma(zeros, ratio, where(is_low, -log_size, 0.0))

    inverse = 1 / size
    series = polynomial(inverse * inverse, coefficients.LGAMMA_STIRLING)
    large = fma(size - 0.5, log_size - 1, fma(inverse, series, coefficients.STIRLING_OFFSET))
    positive = where(size < _STIRLING_FROM, small, large)

    def reflected() -> Value:
        angle = abs(_angle(x))
        finite = -log(shifted_sine(angle, 0) * size * (1 / math.pi)) - positive
        return where(angle > 0, finite, math.inf)

    # Closer to zero the reflection would underflow, and lgamma is even to within rounding.
    return rarely(x < -(2.0**-60), reflected, positive)


def digamma(x: Value) -> Value:
    y = where(x < 0, 1 - x, x)
    root, root_low = coefficients.DIGAMMA_ROOT
    small = (((y - root) - root_low) * polynomial(y, coefficients.DIGAMMA)) / (
        y * polynomial(y, coefficients.DIGAMMA_DENOMINATOR)
    )

    inverse = 1 / y
    series = polynomial(inverse * inverse, coefficients.DIGAMMA_STIRLING)
    large = fma(-inverse, fma(inverse, series, 0.5), log(y))
    positive = where(y < _STIRLING_FROM, small, large)

    def reflected() -> Value:
        angle = _angle(x)
        cotangent_term = math.pi * shifted_sine(angle, 1) / shifted_sine(angle, 0)
        return where(angle.equals(0), math.nan, positive - cotangent_term)

    return rarely(x <= 0, reflected, positive)


def _angle(x: Value) -> Value:
    """pi x, less the nearest multiple of pi."""
    return math.pi * (x - intrinsic("rint", x))
