from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

import quincunx as qx

BACKENDS = ("native", "xla")


@cache
def with_gradient(function, backend="native"):
    """Of arguments of one shape, an array whose axes are (value or derivative, result, element)."""

    def pull_back(args, chosen):
        values, pull = jax.vjp(lambda *args: jax.tree.leaves(function(*args)), *args)
        return values, pull([jnp.full_like(x, chosen == i) for i, x in enumerate(values)])

    compiled = qx.jit(pull_back, backend=backend)

    def evaluate(*args):
        values, _ = compiled(args, 0)
        return np.stack([[x, *compiled(args, i)[1]] for i, x in enumerate(values)], axis=1)

    return evaluate


def assert_close(actual, expected, rtol, atol=1e-290):
    """By default anything that XLA might flush to zero counts as zero."""
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)
