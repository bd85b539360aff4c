"""Long tables of a few columns, as in mixtures and categorical models, and convolutions."""

from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.graph.nodes import ARGUMENTS, Op, walk
from quincunx.compiler.jaxpr.importer import import_jaxpr, trace
from quincunx.compiler.jit import jit
from quincunx.compiler.schedule.fusion import schedule
from tests.compiler.agreement import (
    ROUNDED,
    SUMMED,
    TARGETS,
    assert_agrees,
    assert_all_agree,
    normal,
    whole,
    with_gradient,
)

LABELS = np.random.default_rng(0).integers(3, size=(70, 1))


def graph(function, *args):
    return import_jaxpr(trace(function, *args).jaxpr).results


def counts(function, *args):
    return Counter(x.detail for x in walk(graph(function, *args)) if x.op is Op.MAP)


def test_a_softmax_regression_and_its_gradient_take_one_pass_down_the_rows():
    design = normal(70, 4)

    def log_likelihood(weights):
        return jnp.take_along_axis(jax.nn.log_softmax(design @ weights), LABELS, 1).sum()

    function, weights = jax.value_and_grad(log_likelihood), normal(4, 3)
    steps = schedule(graph(function, weights), ARGUMENTS, lanes=8)
    long = [x for x in steps if any(70 in nest.domain for nest in x.nests)]
    assert [{nest.extent for nest in x.nests} for x in long] == [{70}]
    assert_agrees(function, weights, tolerance=SUMMED, targets=TARGETS)


def test_columns_are_moved_exactly():
    table = whole(70, 3)
    table[::5], table[1::7, 1], table[3::9, 0] = -0.0, np.nan, np.inf
    cases = {
        "choose": lambda x: jnp.take_along_axis(-x, LABELS, 1),
        "choose beyond the end": lambda x: jnp.take_along_axis(-x, LABELS + 1, 1),
        "join columns": lambda x: jnp.concatenate([-x[:, :1], x], 1),
        "join rows": lambda x: jnp.concatenate([-x[:3], x]).ravel(),
        "pad": lambda x: lax.pad(x, 7.0, [(2, -1, 0), (-1, 2, 1)]),
        "running maximum": lambda x: lax.cummax(x, 1, reverse=True),
    }
    assert_all_agree(cases, table, targets=TARGETS)


def test_short_running_sums_keep_their_order_and_need_no_loop():
    table = np.exp(30 * normal(70, 7))
    function = partial(jnp.cumsum, axis=1)
    assert not any(x.op is Op.WHILE for x in walk(graph(function, table)))
    np.testing.assert_array_equal(jit(function, backend="native")(table), table.cumsum(axis=1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (jax.nn.sigmoid(x[:, 0] - x[:, 1]) * jax.nn.sigmoid(x[:, 1] - x[:, 0])).sum(),
        lambda x: (jax.nn.sigmoid(x) * jax.nn.sigmoid(-x)).sum(),
        lambda x: jax.nn.logsumexp(x, axis=1).sum(),
    ],
)
def test_a_value_and_its_gradient_share_their_exponentials(function):
    assert counts(jax.value_and_grad(function), normal(70, 3))["exp"] == 1
    assert_agrees(jax.value_and_grad(function), normal(70, 3), tolerance=SUMMED)


def test_a_softmax_keeps_its_limits():
    table = np.array([[0, 1], [np.inf, 1], [-np.inf, 1], [-np.inf, -np.inf], [np.nan, 1]])
    assert_agrees(
        lambda x: jnp.exp(x - x.max(1, keepdims=True, initial=-np.inf)), table, tolerance=ROUNDED
    )


def test_convolutions_and_their_gradients_agree_with_jax():
    def strided(signal, kernel):
        image, window = signal.reshape(2, 5, 3, 2), kernel.reshape(2, 1, 2, 3)
        layout = ("NHWC", "HWIO", "NCHW")
        padding = [(2, -1), (0, 1)]
        return lax.conv_general_dilated(image, window, (2, 1), padding, (1, 2), (2, 1), layout)

    cases = {
        "valid": lambda x, k: jnp.convolve(x, k, "valid"),
        "full": lambda x, k: jnp.correlate(k, x, "full"),
        "strided": strided,
    }
    cases = {name: with_gradient(case) for name, case in cases.items()}
    assert_all_agree(cases, whole(60), whole(12), tolerance=SUMMED)
