"""Special functions, windows, sparse products and the rarer factorisations."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse import BCOO
from scipy import special

from quincunx.compiler.jit import jit
from tests.compiler.agreement import (
    EQUAL,
    ROUNDED,
    SUMMED,
    Tolerance,
    assert_agrees,
    assert_same,
    normal,
    whole,
    with_gradient,
)


def test_bessel_functions():
    x = np.array([0, 1e-200, -1e-5, 0.7, -8, 19.99, 20.01, -300, 1e12, np.nan])
    ours = jit(lambda x: (lax.bessel_i0e(x), lax.bessel_i1e(x)), backend="native")(x)
    assert_same(ours, (special.i0e(x), special.i1e(x)), Tolerance(relative=64))


@pytest.mark.skipif(not hasattr(lax, "sinpi"), reason="This JAX has no such primitives.")
def test_functions_of_half_turns():
    def functions(x):
        names = "sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi", "exp2m1", "log2p1"
        return {name: getattr(lax, name)(x) for name in names}, lax.atan2pi(x, x[::-1])

    x = np.array([0, 1e-30, -0.3, 0.5, 1, -1.5, 2.499, 3 + 1e-9, -1e15 - 0.25, np.inf, np.nan])
    assert_agrees(functions, x, tolerance=ROUNDED)


def test_incomplete_functions_with_their_limits_at_a_shape_of_zero():
    def functions(a, x):
        values = lax.igamma(a, x), lax.igammac(a, x), lax.betainc(a, a[::-1], x / 50)
        return values, lax.igamma_grad_a(a[1], x[1])

    a, x = np.array([0, 2.5, 30, 0.1]), np.array([1, 4, 25, 0.01])
    values, slope = jit(functions, backend="native")(a, x)
    beta = np.array([1, *special.betainc(a, a[::-1], x / 50)[1:3], 0])
    expected = special.gammainc(a, x), special.gammaincc(a, x), beta
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    exact = mpmath.diff(lambda a: mpmath.gammainc(a, 0, 4, regularized=True), 2.5)
    np.testing.assert_allclose(slope, float(exact), rtol=1e-12)


def test_grouped_convolutions_and_pooling():
    """Whole numbers tie, and the first extreme of a window takes its derivative."""
    shape = (2, 3), (1, 2), "SAME"

    def highest(x):
        return lax.reduce_window(x, -np.inf, lax.max, *shape)

    def windows(x, kernels):
        return [
            jax.vmap(jnp.convolve)(x, kernels),
            highest(x),
            lax.reduce_window(x, np.inf, lax.min, *shape),
            lax.reduce_window(x, 0.0, lax.add, *shape, window_dilation=(1, 2)),
        ]

    def everything(x, kernels):
        return with_gradient(windows)(x, kernels), jax.jvp(highest, (x,), (x[::-1],))[1]

    assert_agrees(everything, whole(3, 7), whole(3, 2), tolerance=SUMMED)


def test_sparse_products_skip_their_padding():
    dense = np.triu(whole(3, 4))
    matrix = BCOO(
        (np.array([2.0, 3, 5, 7]), np.array([[0, 1], [2, 3], [0, 1], [3, 4]])), shape=(3, 4)
    )
    full = np.zeros((3, 4))
    full[0, 1], full[2, 3] = 7, 3

    def products(a, x):
        return a @ x[0], a @ x.T, x[:, 0] @ a

    ours = jit(with_gradient(lambda x: products(matrix, x)), backend="native")(dense)
    assert_same(ours, with_gradient(lambda x: products(full, x))(dense), SUMMED)


def test_singular_values_and_vectors():
    def factors(tall, wide):
        values = jnp.linalg.svd(tall, compute_uv=False)
        return values, jnp.linalg.svd(tall[0]), jnp.linalg.svd(wide, full_matrices=False)

    tall, wide = normal(2, 5, 3), normal(2, 40)
    tall[1, 0, 0] = np.nan
    values, full, thin = jit(factors, backend="native")(tall, wide)
    assert_same(values[0], np.linalg.svd(tall[0]).S, SUMMED)
    assert_same(values[1], np.full(3, np.nan), EQUAL)
    for (u, s, vt), matrix in (full, tall[0]), (thin, wide):
        assert_same(u[:, : len(s)] * s @ vt, matrix, SUMMED)
        assert_same((u.T @ u, vt @ vt.T), (np.eye(len(u)), np.eye(len(vt))), SUMMED)


def test_tridiagonal_solves():
    (below, diagonal, above), b = normal(3, 5), normal(5, 2)
    matrix = np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1)
    ours = jit(lax.linalg.tridiagonal_solve, backend="native")(below, diagonal, above, b)
    assert_same(ours, np.linalg.solve(matrix, b), SUMMED)


def test_iterative_solves():
    def solved(b):
        return jax.scipy.sparse.linalg.cg(lambda x: jnp.arange(1, 4) * x, b, tol=1e-14)[0]

    b = normal(3)
    assert_same(jit(solved, backend="native")(b), b / np.arange(1, 4), SUMMED)
