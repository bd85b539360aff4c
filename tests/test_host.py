"""Callbacks keep 64 bits, though JAX's global setting is 32."""

import jax
import numpy as np
import pytest

import quincunx as qx
from quincunx.host import on_host
from tests.monte_carlo import assert_moments


@pytest.mark.parametrize(
    "x", [np.array(1 + 2e-16), np.array([[-(2**60) - 1, 3]]), np.array([True]), np.zeros((0, 2))]
)
def test_arrays_go_there_and_back_unchanged(x):
    def there_and_back(x):
        return on_host(lambda seen: [seen.T], [jax.typeof(x.T)], x)[0]

    np.testing.assert_array_equal(jax.jit(there_and_back)(x), x.T, strict=True)


def test_a_density_may_call_back():
    @jax.custom_jvp
    def offset(x):
        # In 32 bits this would round to a multiple of 64.
        return jax.pure_callback(lambda x: (x + 1e9) - (1e9 + 3.0), jax.typeof(x), x)

    offset.defjvps(lambda tangent, *_: tangent)
    fit = qx.mcmc(qx.from_function(lambda x: -0.5 * offset(x) ** 2, 0.0), draws=400, seed=0)
    assert fit.backend == "xla" and "pure_callback" in fit.fallback_reason
    assert_moments(fit["x"], 3.0, 1.0)
