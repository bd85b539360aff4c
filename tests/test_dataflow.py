import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from quincunx.dataflow import Graph, Replay, steps_behind

DATA = np.array([3.0, 1.0, 4.0])


def graph_of(function):
    traced = jax.make_jaxpr(function)(np.zeros(3))
    return Graph(traced.jaxpr, traced.consts)


def test_each_call_of_a_jitted_function_has_steps_of_its_own():
    sine = jax.jit(jax.lax.sin)
    graph = graph_of(lambda x: sine(x) + sine(DATA))
    (total,) = graph.results
    assert [(x.name, x.is_data) for x in total.args] == [("sin", False), ("sin", True)]
    assert len(steps_behind([total])) == 3
    value = Replay({graph.arguments[0]: 2 * DATA})(total)
    np.testing.assert_allclose(value, np.sin(2 * DATA) + np.sin(DATA))


def test_data_are_computed_with_or_without_a_rule_in_numpy():
    def function(x):
        data = jnp.asarray(DATA)
        return jnp.where(data > 2, -data, 0.5), jax.lax.lgamma(jnp.cumsum(data)), x

    simple, compiled, argument = graph_of(function).results
    np.testing.assert_array_equal(simple.array, [-3.0, 0.5, -4.0])
    np.testing.assert_allclose(compiled.array, special.gammaln([3.0, 4.0, 8.0]), rtol=1e-14)
    assert not argument.is_data


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
def test_floats_become_the_integers_that_jax_makes_of_them(dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -2.9, 255.0])
    traced = jax.make_jaxpr(lambda: jnp.asarray(x).astype(dtype))()
    (value,) = Graph(traced.jaxpr, traced.consts).results
    np.testing.assert_array_equal(value.array, jnp.asarray(x).astype(dtype))
