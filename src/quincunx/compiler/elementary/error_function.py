"""erf, erfc and the inverse of erf, in float64."""

from quincunx.compiler.elementary import coefficients
from quincunx.compiler.elementary.arithmetic import (
    at_most,
    exact_product,
    exact_sum,
    fma,
    polynomial,
    quotient,
)
from quincunx.compiler.elementary.exponential import exp
from quincunx.compiler.elementary.logarithm import log
from quincunx.compiler.loops.ir import Value, intrinsic, rarely, where


def erf(x: Value) -> Value:
    size = at_most(abs(x), 6.0)  # erf(6) rounds to one.
    near_zero = fma(size, polynomial(size * size, coefficients.ERF), size)
    # The subtraction hides most of the tail's error, so this is cheaper than `erfc`.
    scaled_tail = polynomial(size, coefficients.ERF_TAIL) / polynomial(
        size, coefficients.ERF_TAIL_DENOMINATOR
    )
    elsewhere = fma(-exp(-(size * size)), scaled_tail, 1.0)
    return intrinsic("copysign", where(size < 1, near_zero, elsewhere), x)


def erfc(x: Value) -> Value:
    size = at_most(abs(x), 27.5)  # erfc(27.5) rounds to zero.
    square, square_low = exact_product(size, size)
    high, low = quotient(exp(-square, -square_low), exact_sum(1.0, size + size))
    # (1 + 2 x) exp(x^2) erfc(x) stays between 1 and 1.3, and is smooth in u.
    u = size / (size + 3)
    excess = u * polynomial(u - 0.5, coefficients.ERFC)
    tail = high + fma(high, excess, fma(low, excess, low))
    return where(x < 0, 2 - tail, tail)


def erf_inv(x: Value) -> Value:
    """erf_inv(x) / x is smooth in w = -log(1 - x^2), and in its root for large w (Giles)."""
    w = -log(fma(-x, x, 1.0))

    def in_tail() -> Value:
        root = intrinsic("sqrt", w)
        return x * (root + polynomial(1 / root - 0.28125, coefficients.ERF_INV_TAIL))

    ratio = fma(w, polynomial(w - 3.125, coefficients.ERF_INV), coefficients.HALF_ROOT_PI)
    # One uniform draw in a thousand is in the tail.
    return rarely(w > 6.25, in_tail, x * ratio)
