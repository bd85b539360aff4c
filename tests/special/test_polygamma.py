"""JAX's polygamma and zeta on the native back end."""

import jax
import mpmath
import numpy as np
import scipy.special
from jax import lax

import quincunx as qx
from tests.special import exact
from tests.special.evaluation import assert_close


def test_polygamma_matches_mpmath():
    grid = np.meshgrid([0.0, 1, 2, 3, 8, 30], [1e-3, 0.5, 2.5, 10.9, 11.1, 1e3, 1e8, -0.3, -30.2])
    n, x = (each.ravel() for each in grid)
    expected = exact.table(lambda n, x: mpmath.psi(int(n), x), n, x, digits=30)
    assert_close(qx.jit(lax.polygamma, backend="native")(n, x), expected, 1e-14)


def test_zeta_matches_scipy_at_poles_and_large_powers_too():
    s = np.array([1.001, 2.5, 200, 1e12, 1, 2, 0.5, 2.5, np.nan, 2])
    q = np.array([1, 0.01, 3, 1, 1, -1, 1, -0.5, 1, np.nan])
    expected = np.where(s == 1e12, 1, scipy.special.zeta(s, q))
    np.testing.assert_allclose(qx.jit(lax.zeta, backend="native")(s, q), expected, rtol=1e-14)


def test_lgamma_has_a_second_derivative_in_float32():
    with jax.enable_x64(False):
        value = qx.jit(jax.grad(jax.grad(lax.lgamma)), backend="native")(1.0)
    assert value.dtype == np.float32
    assert_close(value, np.pi**2 / 6, 1e-7)
