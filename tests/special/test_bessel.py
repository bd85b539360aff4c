"""The functions that only imported models need."""

import mpmath
import numpy as np

from quincunx.special.bessel import ive
from quincunx.special.normal import erfcx
from tests.special import exact
from tests.special.evaluation import assert_close, with_gradient


def expected(reference, *points):
    def value(*args):
        return (reference(*args),)

    functions = [value, *(exact.derivative(value, i) for i in range(len(points)))]
    return [exact.table(function, *points, digits=60) for function in functions]


def test_ive_matches_mpmath():
    grid = np.meshgrid([-0.5, 0.3, 1.0, 7.0, 60.0], [1e-3, 0.7, 20.0, 70.0, 150.0, 3e3])
    points = [axis.ravel() for axis in grid]
    table = expected(lambda order, x: mpmath.besseli(order, x) * mpmath.exp(-x), *points)
    found = with_gradient(ive)(*points)
    assert_close(found[0], table[0], 1e-11)
    assert_close(found[1:] / found[0], np.divide(table[1:], table[0]), 1e-9, atol=1e-11)


def test_erfcx_matches_mpmath():
    x = np.array([-20.0, -1.0, 0.1, 3.0, 8.4, 8.6, 30.0, 1e6])
    table = expected(lambda x: mpmath.exp(x * x) * mpmath.erfc(x), x)
    assert_close(with_gradient(erfcx)(x), table, 1e-11)
