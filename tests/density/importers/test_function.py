"""Log densities that are plain JAX functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quincunx as qx
from tests.monte_carlo import assert_moments


@qx.record
class Layer:
    weights: jax.Array
    bias: jax.Array


def squares(tree):
    return -0.5 * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize(
    ("start", "shapes"),
    [
        (1, {"x": ()}),
        ([[1, 2], [3, 4]], {"x": (2, 2)}),
        ((np.float32(1), jnp.ones(2, int)), {"x.0": (), "x.1": (2,)}),
        ({"b": [1.0], "a": {"logp": 2.0, "unused": None}}, {"a.logp": (), "b": (1,)}),
        ({"net": [Layer(np.ones(3), 2.0)]}, {"net.0.weights": (3,), "net.0.bias": ()}),
    ],
)
def test_each_leaf_is_a_site_and_the_vector_is_the_leaves_end_to_end(start, shapes):
    with jax.enable_x64(False):
        density = qx.from_function(squares, start)
    x = density.unconstrain(start)
    assert_array_equal(x, np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(start)]))
    sites = density.constrain(x + 1e-12)
    assert [(name, value.shape) for name, value in sites.items()] == list(shapes.items())
    assert_array_equal(density.unconstrain(sites), x + 1e-12)
    value, gradient = density.value_and_grad(x)
    assert_allclose([value, *gradient], [-0.5 * x @ x, *-x], rtol=1e-15)


def test_chains_start_where_the_density_is_finite():
    def narrow(x):  # Each element is 55 + 0.001 (2 B - 1), for B ~ Beta(5, 5).
        return 4 * jnp.sum(jnp.log1p(-((1000 * (x - 55)) ** 2)))

    density = qx.from_function(narrow, np.full(6, 55.0))
    assert_moments(qx.mcmc(density, seed=0)["x"][..., 0], 55, 0.001 / 11**0.5)


@pytest.mark.parametrize("side", [-1, 1])
def test_fits_stay_in_the_mode_at_the_start(side):
    density = qx.from_function(lambda x: -0.5 * (abs(x) - 40) ** 2, 39 * side)
    assert_moments(qx.mcmc(density, seed=0)["x"], 40 * side, 1)
    assert_allclose(qx.optimize(density)["x"], 40 * side)


def test_data_in_a_closure_are_copied():
    y = np.arange(20_000.0)
    density = qx.from_function(lambda mean: -0.5 * jnp.sum((y - mean) ** 2), 0.0)
    y[:] = 0
    assert_allclose(density.value_and_grad([1.0])[1], 20_000 * 9998.5)


@pytest.mark.parametrize(
    ("logp", "start", "message"),
    [
        (lambda x: -(x**2), np.ones(3), r"scalar, but its result has shape \(3,\)"),
        (lambda x: None, 1.0, "one real number, but it returns None"),
        (lambda x: (x, x), 1.0, "one real number"),
        (jnp.log, -1.0, r"logp\(start\) is nan"),
        (jnp.log, 0.0, r"logp\(start\) is -inf"),
        (lambda x: -x if x > 0 else x, 1.0, r"test_function.py:\d+ needs a concrete value"),
        (squares, {"a": np.nan}, "finite, but 'a' is nan"),
        (squares, {"a": "text"}, "real numbers, but 'a' is 'text'"),
        (squares, {"a": 1j}, "real numbers"),
        (squares, {}, "at least one number"),
        (squares, {"a.b": 1.0, "a": {"b": 1.0}}, "both be named 'a.b'"),
        (-1.5, 1.0, "must be a function"),
    ],
)
def test_mistakes(logp, start, message):
    with pytest.raises(qx.ModelError, match=message):
        qx.from_function(logp, start)
