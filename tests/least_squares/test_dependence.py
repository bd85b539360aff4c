import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import quincunx as qx
from quincunx.least_squares.dependence import row_dependence

INDEX = np.array([3, 3, 0, 7, 11])
EXACT = {
    "differences": lambda x: jnp.diff(x) * jnp.flip(x)[1:],
    "gathers": lambda x: jax.nn.softplus(x)[INDEX] * x[1],
    "sums": lambda x: (x.reshape(2, 3, 2) ** 2).sum(axis=1).T,
    "products": lambda x: jnp.einsum(
        "ibk,bkj->jbi", x[:8].reshape(2, 2, 2), x[4:].reshape(2, 2, 2)
    ),
    "segments": lambda x: jax.ops.segment_sum(x[:5], INDEX, 12) + jnp.pad(x[2:], 1),
}


@pytest.mark.parametrize("name", [*EXACT, "unknown"])
def test_the_pattern_covers_the_jacobian(name):
    function = EXACT.get(name, lambda x: jnp.append(jnp.cumsum(x[:4]), x[jnp.argmax(x)]))
    x = np.random.default_rng(0).normal(size=12)
    actual = qx.jit(jax.jacfwd(function))(x).reshape(-1, 12) != 0
    found = row_dependence(function, 12, 1).toarray()
    assert_array_equal(found if name in EXACT else found & actual, actual)


def test_a_smoother_is_sparse():
    size = 20_000
    y = np.random.default_rng(0).normal(size=size)
    solution = qx.least_squares(lambda u: (u - y, 3 * jnp.diff(u)), np.zeros(size))
    bands = np.array([np.full(size, -9.0), np.r_[10, np.full(size - 2, 19), 10]])
    assert solution.converged and "sparse" in solution.solver
    assert_allclose(solution.value, linalg.solveh_banded(bands, y), atol=1e-7)
