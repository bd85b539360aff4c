"""Loops under `vmap`, which run a vector of elements at a time if those do not interact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.graph.nodes import Op, walk
from quincunx.compiler.jaxpr.importer import import_jaxpr, trace
from tests.compiler.agreement import SUMMED, TARGETS, assert_agrees, normal, whole


def collatz(n):
    def step(state):
        n, count = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))


def series(x, scale):
    def step(state):
        k, term, total, flips = state
        return k + 1, term * x / k, total + jnp.sin(scale * term), ~flips

    start = (1, jnp.ones_like(x), jnp.zeros_like(x), x > 0)
    return lax.while_loop(lambda state: jnp.abs(state[1] * scale) > 1e-3, step, start)


def operations(function, *args):
    return {x.op for x in walk(import_jaxpr(trace(function, *args).jaxpr).results)}


@pytest.mark.parametrize("shape", [(2,), (75,), (1, 40), (21, 3), (3, 1, 50)], ids=str)
def test_each_element_stops_alone(shape):
    function, n = jnp.vectorize(collatz), whole(*shape, dtype=np.int32) ** 3
    assert Op.WHILE not in operations(function, n)
    assert_agrees(function, n, targets=TARGETS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fuses_with_broadcast_operands_and_with_reductions_of_its_results(dtype):
    def function(x, scale):
        steps, _, total, flips = jax.vmap(jax.vmap(series, (0, None)), (None, 0))(x, scale)
        return steps.max(0), total - total.mean(), flips, (total * steps).sum(1)

    args = normal(37, dtype=dtype), normal(5, dtype=dtype)
    assert Op.ITERATE in operations(function, *args)
    assert_agrees(function, *args, tolerance=SUMMED, targets=TARGETS)


def test_a_second_vmap_may_leave_the_condition_alone():
    def function(n, weights):
        def weighted(n, weight):
            step = lambda state: (state[0] - 1, state[1] + weight * state[0])  # noqa: E731
            return lax.while_loop(lambda state: state[0] > 0, step, (n, 0.0))

        return jax.vmap(jax.vmap(weighted, (0, None)), (None, 0))(n, weights)

    assert_agrees(function, whole(6), whole(6, seed=1), tolerance=SUMMED)


def test_runs_inside_another_loop():
    def function(n):
        return lax.fori_loop(0, 3, lambda _, n: jax.vmap(collatz)(n + 20)[1], n)

    assert_agrees(function, whole(45, dtype=np.int64))


def test_an_element_with_a_vector_of_its_own_keeps_a_plain_loop():
    def function(rows):
        shrink = lambda row: 0.5 * row[::-1]  # noqa: E731
        return jax.vmap(lambda row: lax.while_loop(lambda r: r[0] > 0.1, shrink, row))(rows)

    assert Op.WHILE in operations(function, abs(normal(9, 4)))
    assert_agrees(function, abs(normal(9, 4)))
