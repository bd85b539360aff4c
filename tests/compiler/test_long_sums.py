"""Sums of many equal terms, whose rounding errors all fall the same way."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx.compiler.jit import jit
from tests.compiler.agreement import TARGETS, whole

each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_sum = pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1_000_003,), None),
        ((4_000_003,), None),  # Shared between threads.
        ((160_001, 6), None),
        ((160_001, 6), 0),
        ((60_001, 17), None),
        ((60_001, 17), 0),
        ((2, 500_001), 1),
        ((3, 20_001, 17), 1),
        ((20_001, 3, 17), 0),
        ((101, 101, 5, 20), (0, 1)),
    ],
    ids=str,
)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def assert_sums_of_tenths(result, terms):
    """Running totals of k equal terms err by up to k / 4 epsilons, and there are two of √n."""
    exact = float(result.dtype.type(0.1)) * terms
    bound = max(math.sqrt(terms), 256) / 2 * np.finfo(result.dtype).eps
    np.testing.assert_allclose(np.asarray(result, np.float64), exact, rtol=bound)


@each_type
@each_sum
def test_rounding_errors_do_not_build_up(shape, axes, dtype):
    x = np.full(shape, 0.1, dtype)
    result = jit(lambda x: jnp.sum(x, axes), backend="native")(x)
    assert_sums_of_tenths(result, x.size // result.size)


@each_type
@pytest.mark.parametrize(("shape", "axis"), [((100_001, 101), 0), ((2, 1_000_003), 1)])
def test_nor_do_they_in_products(shape, axis, dtype):
    X, ones = np.full(shape, 0.1, dtype), np.ones(shape[axis], dtype)
    result = jit(lambda X, ones: jnp.tensordot(X, ones, (axis, 0)), backend="native")(X, ones)
    assert_sums_of_tenths(result, shape[axis])


@pytest.mark.parametrize("reverse", [False, True])
def test_running_totals_in_float32_are_rounded_once(reverse):
    x = np.full(1_000_000, 0.1, np.float32)
    result = jit(lambda x: jax.lax.cumsum(x, reverse=reverse), backend="native")(x)
    exact = float(x[0]) * np.arange(1, len(x) + 1)
    np.testing.assert_array_equal(result[:: -1 if reverse else 1], exact.astype(np.float32))


@each_target
@each_sum
def test_every_term_is_added_once(shape, axes, target):
    x = whole(*shape)
    result = jit(lambda x: jnp.sum(x, axes), backend="native", target=target)(x)
    np.testing.assert_array_equal(result, x.sum(axes))


def test_infinities_and_signed_zeros_last_from_one_stretch_to_the_next():
    x = np.full((100_001, 17), -0.0)
    x[0, :3], x[-1, 1] = [np.inf, np.inf, np.nan], -np.inf
    result = jit(lambda x: jnp.sum(x, 0), backend="native")(x)
    np.testing.assert_array_equal(result[:3], [np.inf, np.nan, np.nan])
    assert np.signbit(result[3:]).all()
